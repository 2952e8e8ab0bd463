"""Check a formula that comes from a command line or a saved file, before anything evaluates it."""

import ast
from collections.abc import Iterable
from typing import NamedTuple

from formulaic.utils.code import sanitize_variable_names

from estimand.regression.formula import _parse

_ARITHMETIC = ("log", "log10", "log2", "log1p", "exp", "exp2", "sqrt", "abs", "sin", "cos", "minimum", "maximum")
# These learn from the data, and formulaic puts the text of their calls into the code that it compiles.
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
    """The names that a formula reads as columns, and those of them that it declares to be categories."""

    columns: list[str]
    categories: set[str]


def check_formula(text: str, columns: Iterable[str] = ()) -> Uses:
    """Raise a ValueError unless the formula holds only columns, constants, arithmetic and calls of `FUNCTIONS`.

    `columns` are what a `.` in the formula stands for.
    """
    if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
        raise ValueError(f"a formula must be text of at most {_MOST_CHARACTERS:,} characters")
    uses = Uses([], set())
    try:
        parsed = _parse(text, tuple(columns))
        factors = [parsed.response, *(name for term in parsed.terms for name in term), *parsed.offsets]
        for factor in filter(None, dict.fromkeys(factors)):
            if factor in parsed.code:
                _Checker(factor, uses)
            else:
                uses.columns.append(factor)
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"cannot read the formula {text[:200]!r}: {error}") from None
    return Uses(list(dict.fromkeys(uses.columns)), uses.categories)


def _is_dotted(node: ast.AST) -> bool:
    is_attribute = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    return is_attribute and node.attr in _DOTTED.get(node.value.id, ())  # type: ignore[attr-defined]


def _is_small_power(node: ast.BinOp) -> bool:
    """Python would work out a tower of whole numbers exactly, however long it took."""
    if any(isinstance(part, ast.Name) for part in ast.walk(node)):
        return True
    numbers = [part.operand if isinstance(part, ast.UnaryOp) else part for part in (node.left, node.right)]
    return all(isinstance(getattr(number, "value", None), int | float) for number in numbers) and (
        numbers[1].value <= _LARGEST_POWER  # type: ignore[attr-defined]
    )


class _Checker:
    def __init__(self, factor: str, uses: Uses) -> None:
        self._uses, self._aliases = uses, dict[str, str]()
        self._check(ast.parse(sanitize_variable_names(factor, {}, self._aliases).strip(), mode="eval").body, False)

    def _column(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(name):
                return self._aliases.get(name, name)
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return name
        return None

    def _check(self, node: ast.AST, learning: bool) -> None:
        children: list[ast.expr] = []
        match node:
            case ast.Name(name) if not name.startswith("__"):
                self._uses.columns.append(self._aliases.get(name, name))
            case ast.Constant(value) if not (learning and isinstance(value, str | bytes) and _has_quotes(value)):
                pass
            case ast.Attribute() if _is_dotted(node):
                pass
            case ast.UnaryOp(_, operand):
                children = [operand]
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS) and _is_arithmetic(node):
                children = [left, right]
            case ast.Compare(left, _, others):
                children = [left, *others]
            case ast.List(items) | ast.Tuple(items):
                children = items
            case ast.Call(ast.Attribute(owner, "isin"), items, []) if self._column(owner):
                children = [owner, *items]
            case ast.Call(function, items, named) if getattr(function, "id", "") in FUNCTIONS or _is_dotted(function):
                name = getattr(function, "id", "")
                learning = learning or name in _LEARNING
                if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in named):
                    self._refuse(node)
                children = [*items, *(keyword.value for keyword in named)]
                if name == "Q":
                    self._uses.columns.append(self._column(node) or self._refuse(node))
                if name == "C" and items:
                    self._uses.categories.update(filter(None, [self._column(items[0])]))
                    # A bare name after the data is a coding, which gets called.
                    if any(isinstance(part, ast.Name) and part.id not in _CONTRASTS for part in children[1:]):
                        self._refuse(node)
                    children = [items[0], *(part for part in children[1:] if not isinstance(part, ast.Name))]
                elif name == "C":
                    self._refuse(node)
            case _:
                self._refuse(node)
        for child in children:
            self._check(child, learning)

    def _refuse(self, node: ast.AST) -> str:
        raise ValueError(
            f"a formula here cannot hold {ast.unparse(node)[:80]}; it may use columns, numbers, arithmetic and "
            f"the functions {', '.join(FUNCTIONS)}"
        )


def _has_quotes(value: str | bytes) -> bool:
    return isinstance(value, bytes) or not value.isprintable() or any(mark in value for mark in "'\"\\")


def _is_arithmetic(node: ast.BinOp) -> bool:
    def is_sequence(part: ast.expr) -> bool:
        return isinstance(part, ast.List | ast.Tuple) or isinstance(getattr(part, "value", None), str | bytes)

    return not any(map(is_sequence, (node.left, node.right))) and (
        not isinstance(node.op, ast.Pow) or _is_small_power(node)
    )
