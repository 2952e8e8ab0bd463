"""The quantities that --estimate takes, such as `tail_mean(0.99) / mean`."""

import ast
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

import estimand as es
from estimand.cli import models
from estimand.families.base import Distribution
from estimand.methods.formulas.arithmetic import CONSTANTS, tree_of, worked_out
from estimand.methods.formulas.code import unquoted

_SUMMARIES = ("mean", "sd", "variance", "median", "mode", "entropy", "correlation")
_PIECES = ("base", "parts", "components")
# With the number of arguments that each takes.
_METHODS = {
    **dict.fromkeys(
        ("quantile", "isf", "cdf", "sf", "pdf", "hazard", "limited_mean", "tail_mean", "remaining_life"), 1
    ),
    "probability": 2,
}
_OF_SHARES = ("quantile", "isf", "tail_mean")
_OTHER_NAMES = {"survival": "sf", "reliability": "sf", "density": "pdf"}
# These are values of the column, and so times where it has times.
_OF_COLUMN = ("mean", "median", "mode", "quantile", "isf")
_ITSELF = "fitted"
_BULK = (0.01, 0.99)


def _saved_path(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("saved"), [ast.Constant(str(path))], []):
            return path
    return None


def _estimates_of(subject: Any) -> Mapping[str, Any]:
    return subject if isinstance(subject, Mapping) else subject.params


def _of_components(subject: Any) -> set[str]:
    return {name for part in getattr(subject, "components", ()) for name in part.params}


class UnknownNameError(ValueError):
    pass


class Quantity:
    """A function of what a result's `estimate` passes, and then of the same for each result in `paths`."""

    def __init__(self, text: str) -> None:
        self.text, self._tree = text.strip(), tree_of(text)
        self.paths = list(dict.fromkeys(filter(None, map(_saved_path, ast.walk(self._tree)))))
        self.reads_parameters = False

    @np.errstate(all="ignore")
    def __call__(self, subject: Any, *others: Any) -> Any:
        found = self._value(self._tree, subject, dict(zip(self.paths, others, strict=True)))
        if isinstance(found, Distribution | Mapping):
            raise ValueError(f"{self.text[:80]} is a whole distribution; ask for a number, as in {self.text[:80]}.mean")
        return found

    @property
    def is_value(self) -> bool:
        """Whether it is one of the column's values, and not a share or a gap between two."""
        node = self._tree
        node = node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
        return getattr(node, "id", getattr(node, "attr", None)) in _OF_COLUMN

    def is_of(self, subject: Any) -> bool:
        """Whether that has all its names."""
        try:
            self(subject, *(subject for _ in self.paths))
        except ValueError as error:
            return not isinstance(error, UnknownNameError)
        return True

    def places(self, dist: Any) -> list[Any]:
        """The values whose shares it rests on. A summary of the whole, such as a mean, reaches far into both tails."""
        found = []
        for node in ast.walk(self._tree):
            match node:
                case ast.Name(name) if name in _SUMMARIES:
                    found += [dist.median] if name in ("median", "mode") else list(dist.quantile(_BULK))
                case ast.Call(ast.Name(name), items) if _OTHER_NAMES.get(name, name) in _METHODS and not self.paths:
                    given = [self._value(item, dist, {}) for item in items]
                    found += [_called(dist, name, given)] if name in _OF_SHARES else given
        return found

    def _value(self, node: ast.expr, subject: Any, saved: Mapping[str, Any]) -> Any:
        value = functools.partial(self._value, subject=subject, saved=saved)

        def other(node: ast.expr) -> Any:
            match node:
                case ast.Call() if path := _saved_path(node):
                    return saved[path]
                case ast.Name(name) if name == _ITSELF:
                    return subject
                case ast.Name(name):
                    return CONSTANTS[name] if name in CONSTANTS else self._named(subject, name)
                case ast.Attribute(owner, name):
                    return self._named(value(owner), name)
                case ast.Subscript(ast.Name()) if (name := ast.unparse(node)) in _estimates_of(subject):
                    return self._named(subject, name)
                case ast.Subscript(ast.Name(name), place) if name in _of_components(subject):
                    return self._named(_entry(subject.components, place), name)
                case ast.Subscript(owner, ast.Constant(int()) | ast.Tuple() as place):
                    return _entry(value(owner), place)
                case ast.Call(ast.Name(name), items, named) if name[0].isupper() and all(key.arg for key in named):
                    _estimates_of(subject)  # rows that stand in for a rejected fit refuse: each draw would build one
                    build = models.builder(name, False)
                    return build(*map(value, items), **{str(key.arg): value(key.value) for key in named})
                case ast.Call(ast.Name(name), items, []) if _OTHER_NAMES.get(name, name) in _METHODS:
                    return _called(subject, name, list(map(value, items)))
                case ast.Call(ast.Attribute(owner, name), items, []) if _OTHER_NAMES.get(name, name) in _METHODS:
                    return _called(value(owner), name, list(map(value, items)))
                case ast.Call() if isinstance(subject, Mapping) and ast.unparse(node) in subject:
                    return subject[ast.unparse(node)]  # a coefficient, such as log(dose)
            raise UnknownNameError(f"--estimate cannot read {ast.unparse(node)[:80]}; {_choices(subject)}")

        return worked_out(node, other)

    def _named(self, subject: Any, written: str) -> Any:
        """A summary is of the whole, and a name in backticks is a parameter's, which may be that of a part."""
        if not isinstance(subject, Distribution | Mapping):
            raise ValueError(f"--estimate cannot take {written[:80]} of a number")
        if written in _SUMMARIES and isinstance(subject, Distribution) and hasattr(type(subject), written):
            return getattr(subject, written)
        if written in _PIECES and isinstance(subject, Distribution) and hasattr(subject, written):
            self.reads_parameters = True
            return getattr(subject, written)
        if (name := unquoted(written)) in _estimates_of(subject):
            self.reads_parameters = True
            return _estimates_of(subject)[name]
        if isinstance(subject, Distribution) and any(name in own.constraints for own in subject.spellings):
            self.reads_parameters = True
            return getattr(subject, name)
        raise UnknownNameError(f"--estimate does not know {name[:80]}; {_choices(subject)}")


def _entry(values: Any, place: ast.expr) -> Any:
    try:
        return (values if isinstance(values, list | tuple) else np.asarray(values, float))[ast.literal_eval(place)]
    except (IndexError, ValueError, TypeError):
        raise ValueError(f"--estimate finds no entry {ast.unparse(place)[:80]}; they are counted from 0") from None


def _called(dist: Any, written: str, arguments: list[Any]) -> Any:
    name = _OTHER_NAMES.get(written, written)
    if not isinstance(dist, es.Family):
        raise ValueError(f"{written} is for the distribution of one column of numbers; for a regression, give --at")
    if len(arguments) != _METHODS[name] or any(isinstance(own, Distribution) for own in arguments):
        raise ValueError(f"{written} takes {'one number' if _METHODS[name] == 1 else 'two numbers'}")
    if name in _OF_SHARES and not np.all((arguments[0] >= 0) & (arguments[0] <= 1)):
        raise ValueError(f"{written} takes a probability between 0 and 1, such as 0.99")
    return getattr(dist, name)(*arguments)


def _choices(subject: Any) -> str:
    names = [name if name.isidentifier() else f"`{name}`" for name in _estimates_of(subject)][:12]
    if isinstance(subject, Mapping):
        return f"it takes arithmetic of {', '.join(names)}, or with --at, of the distribution there"
    calls = [f"{name}()" for name in _METHODS] * isinstance(subject, es.Family)
    summaries = [name for name in _SUMMARIES if hasattr(type(subject), name)]
    return f"it takes arithmetic of {', '.join(dict.fromkeys([*names, *summaries, *calls]))}"
