"""A formula and what it learnt from its frame. Its text is checked as it is loaded, since predicting evaluates it."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from formulaic.transforms import contrasts

from estimand.errors import DataError
from estimand.methods.formulas.code import call_text, find_name
from estimand.methods.formulas.coding import Coding
from estimand.methods.formulas.formula import Formula
from estimand.methods.formulas.safe import check_formula
from estimand.methods.formulas.scope import State
from estimand.report.saved.kinds import Fields, Supplied, needs_code
from estimand.report.saved.values import encode

_CONTRASTS = {
    name: getattr(contrasts, f"{name}Contrasts") for name in ("Treatment", "SAS", "Sum", "Helmert", "Diff", "Poly")
}


def _contrasts_state(given: Any) -> dict[str, Any]:
    given = given() if isinstance(given, type) else given
    if isinstance(given, contrasts.CustomContrasts):
        names = given.contrast_names
        return {"table": given.contrasts if names is None else dict(zip(names, given.contrasts.T, strict=True))}
    if not isinstance(given, contrasts.Contrasts):
        return {"table": given}
    name = next((name for name, kind in _CONTRASTS.items() if kind is type(given)), None)
    if name is None:
        raise TypeError(f"the contrasts {type(given).__name__} cannot be saved; give them as a matrix")
    defaults = {field.name: field.default for field in dataclasses.fields(given)}
    return {"name": name, "options": {key: v for key, v in vars(given).items() if v is not defaults.get(key, v)}}


def _contrasts(state: dict[str, Any]) -> Any:
    return state["table"] if "table" in state else _CONTRASTS[state["name"]](**state["options"])


def _is_data(value: Any) -> bool:
    try:
        encode(value)
    except TypeError:
        return False
    return True


def state(formula: Formula, whole: bool) -> dict[str, Any]:
    # A context is often a whole namespace, which may hold the data itself.
    expressions = formula.parsed.code.values()
    read = {name for code in expressions for name in code.names if not formula.is_column.get(name)}
    used = {find_name(name, formula.context) for name in read.union(*(code.functions for code in expressions))}
    named = {name: value for name, value in formula.context.items() if name in used}
    constants = {name: value for name, value in named.items() if _is_data(value)}
    codings = formula.codings or {}
    return Fields("text columns state is_column").of(formula) | {
        **({"groups": formula.groups} if formula.groups else {}),
        "unportable": sorted(formula.unportable),
        "constants": constants,
        "functions": [name for name in named if name not in constants],
        "codings": {name: [coding.levels, _contrasts_state(coding.contrasts)] for name, coding in codings.items()},
    }


def _function(name: str, supplied: Supplied) -> Any:
    def pick(item: Any) -> Any:
        if isinstance(item, Mapping):
            return item.get(name)
        return item if getattr(item, "__name__", None) == name else None

    if (found := supplied.take(pick)) is None:
        raise needs_code(f"the formula's {name}", f"{{{name!r}: ...}}")
    return found


def _check(text: str, columns: Any, functions: Mapping[str, Any], supplied: Supplied) -> None:
    """The caller's own functions count as listed ones. Text that the caller repeats may use anything."""
    if supplied.take(lambda item: (isinstance(item, str) and item == text) or None):
        return
    try:
        check_formula(text, columns or (), functions)
    except ValueError as error:
        raise DataError(
            f"{error}. If you trust the formula {text!r:.300}, pass its text to es.load as model="
        ) from None


def _with_backticks(formula: Formula) -> State:
    """In the keys of files without `is_column`, the name `a b` is spelt a_b, or a_b_ and ten random letters."""

    def respelt(quoted: re.Match[str]) -> str:
        name = re.sub(r"\W", "_", quoted[1])
        return f"{'_' * name[:1].isdigit()}{name}\0"

    keys, state = {call_text(call) for code in formula.parsed.code.values() for call in code.calls}, {}
    # A column that is really named a_b has first claim to that key.
    written = sorted(formula.state, key=keys.__contains__)
    for key in sorted(keys):
        parts = re.sub(r"`([^`]*)`", respelt, key).split("\0")
        pattern = re.compile("(?:_[a-z]{10})?".join(map(re.escape, parts)))
        if (found := next(filter(pattern.fullmatch, written), None)) is not None:
            state[key] = formula.state[found]
    return state


def restore(state: dict[str, Any], supplied: Supplied) -> Formula:
    functions = {name: _function(name, supplied) for name in state["functions"]}
    _check(state["text"], state["columns"], functions, supplied)
    formula = Formula(state["text"], state["constants"] | functions)
    formula.columns, formula.state = state["columns"], state["state"]
    formula.groups = state.get("groups", {})
    if "is_column" in state:
        formula.is_column, formula.unportable = state["is_column"], frozenset(state["unportable"])
    else:
        # In those files, a dot took a column named 1 for the intercept.
        formula.columns = formula.columns and tuple(name for name in formula.columns if name != "1")
        formula.state = _with_backticks(formula)
    formula.codings = {name: Coding(levels, _contrasts(rest)) for name, (levels, rest) in state["codings"].items()}
    return formula
