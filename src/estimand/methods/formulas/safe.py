"""Check a formula that comes from a command line or a saved file, before anything evaluates it."""

import ast
import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from estimand.methods.formulas.code import bare_column
from estimand.methods.formulas.terms import parse

_ARITHMETIC = ("log", "log10", "log2", "log1p", "exp", "exp2", "sqrt", "abs", "sin", "cos", "minimum", "maximum")
_LEARNING = ("bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize")
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
FUNCTIONS = (*_ARITHMETIC, "exp10", *_LEARNING, "lag", "offset", "I", "C", "Q", "Censored", *_CONTRASTS)
_DOTTED = {
    "np": {*_ARITHMETIC, "pi", "inf", "tan", "tanh", "expm1", "square", "power", "floor", "ceil", "clip", "where"},
    "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"},
    "Censored": {"left", "right"},
}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)
_MOST_CHARACTERS = 100_000
_LARGEST_POWER = 300


class Uses(NamedTuple):
    """The names that a formula reads as columns, those that it declares to be categories, and those right of the ~."""

    columns: list[str]
    categories: set[str]
    covariates: list[str]


def check_formula(text: str, columns: Iterable[str] = (), functions: Collection[str] = ()) -> Uses:
    """Raise a ValueError unless the formula holds only columns, constants, arithmetic and calls of `FUNCTIONS`.

    `columns` are what a `.` in the formula stands for, and `functions` are the caller's own, which it may call too.
    """
    if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
        raise ValueError(f"a formula must be text of at most {_MOST_CHARACTERS:,} characters")
    parsed, checker = parse(text, tuple(columns), "s" not in functions), _Checker({*FUNCTIONS, *functions})
    try:
        read = {f: checker.columns(parsed.code[f].tree) if f in parsed.code else [f] for f in parsed.factors}
    except RecursionError:
        raise ValueError(f"cannot read the formula {text[:200]!r}: it is nested too deeply") from None
    covariates = dict.fromkeys(name for factor in parsed.covariates for name in read[factor])
    categories = checker.categories | (set(parsed.grouping_factors) - parsed.code.keys())
    return Uses(list(dict.fromkeys(itertools.chain(*read.values()))), categories, list(covariates))


def _is_dotted(node: ast.AST) -> bool:
    is_attribute = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    return is_attribute and node.attr in _DOTTED.get(node.value.id, ())  # type: ignore[attr-defined]


def _is_small_power(node: ast.BinOp) -> bool:
    """Python would work out a tower of whole numbers exactly, however long it took."""
    called = {part.func for part in ast.walk(node) if isinstance(part, ast.Call)}
    if any(bare_column(part) and part not in called for part in ast.walk(node)):
        return True
    if any(isinstance(getattr(part, "value", None), float) for part in (node.left, node.right)):
        return True
    numbers = [part.operand if isinstance(part, ast.UnaryOp) else part for part in (node.left, node.right)]
    return all(isinstance(getattr(number, "value", None), int | float) for number in numbers) and (
        numbers[1].value <= _LARGEST_POWER  # type: ignore[attr-defined]
    )


class _Checker:
    def __init__(self, functions: Collection[str]) -> None:
        self._functions, self.categories = functions, set[str]()

    def columns(self, node: ast.AST) -> list[str]:
        """Those that an expression reads, if all of it is allowed."""
        if (
            (name := bare_column(node)) is not None
            and not name.startswith("__")
            and not getattr(node, "keywords", None)
        ):
            return [name]
        return [name for child in self._children(node) for name in self.columns(child)]

    def _children(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.Constant():
                return []
            case ast.Attribute() if _is_dotted(node):
                return []
            case ast.UnaryOp(_, operand):
                return [operand]
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS) and _is_arithmetic(node):
                return [left, right]
            case ast.Compare(left, _, others):
                return [left, *others]
            case ast.List(items) | ast.Tuple(items):
                return items
            case ast.Call(ast.Attribute(owner, "isin"), items, []) if bare_column(owner):
                return [owner, *items]
            case ast.Call(function, items, named) if all(key.arg and key.arg[0] != "_" for key in named):
                name, children = getattr(function, "id", ""), [*items, *(key.value for key in named)]
                # A bare name after the data is a coding, which gets called.
                codings = {part.id for part in children[1:] if isinstance(part, ast.Name)}
                if name == "C" and items and codings.issubset(_CONTRASTS):
                    self.categories.update(filter(None, [bare_column(items[0])]))
                    return [items[0], *(part for part in children[1:] if not isinstance(part, ast.Name))]
                if name not in ("C", "Q") and (name in self._functions or _is_dotted(function)):
                    return children
        raise ValueError(
            f"a formula here cannot hold {ast.unparse(node)[:80]}; it may use columns, numbers, arithmetic and "
            f"the functions {', '.join(FUNCTIONS)}"
        )


def _is_arithmetic(node: ast.BinOp) -> bool:
    def is_sequence(part: ast.expr) -> bool:
        return isinstance(part, ast.List | ast.Tuple) or isinstance(getattr(part, "value", None), str | bytes)

    return not any(map(is_sequence, (node.left, node.right))) and (
        not isinstance(node.op, ast.Pow) or _is_small_power(node)
    )
