"""Work out arithmetic that a user has typed. Its syntax tree is walked, and nothing is compiled or run."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.methods.formulas.code import expression

_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_OF_ONE = ("log", "log10", "log2", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tanh")
FUNCTIONS: dict[str, np.ufunc] = {name: getattr(np, name) for name in (*_OF_ONE, "minimum", "maximum")}
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_MOST_NODES = 400


def tree_of(text: str) -> ast.expr:
    """Names may be in backticks. A power is written with ** or ^."""
    pieces = text.split("`")
    pieces[::2] = [piece.replace("^", "**") for piece in pieces[::2]]
    try:
        tree = expression("`".join(pieces)).tree
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"cannot read {text[:80]!r}; check its brackets, and put odd names in `backticks`") from None
    if sum(1 for _ in ast.walk(tree)) > _MOST_NODES:
        raise ValueError(f"cannot read {text[:80]!r}: it is too long")
    return tree


def worked_out(node: ast.expr, other: Callable[[ast.expr], Any]) -> Any:
    """`other` gives the value of any part that is not arithmetic, such as a name, or refuses it."""
    match node:
        case ast.Constant(int() | float() as number):
            return float(str(+number))  # a whole number may be too large for a float
        case ast.UnaryOp(ast.USub(), operand):
            return np.negative(worked_out(operand, other))
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](worked_out(left, other), worked_out(right, other))
        case ast.Call(ast.Name(name), items, []) if name in FUNCTIONS and len(items) == FUNCTIONS[name].nin:
            return FUNCTIONS[name](*(worked_out(item, other) for item in items))
    return other(node)
