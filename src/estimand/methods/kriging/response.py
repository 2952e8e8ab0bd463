"""Read the transform of a response, such as log(zinc), from its formula."""

import ast
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from estimand.families.back_transformed import ResponseScale
from estimand.methods.formulas.code import bare_column, expression

# Each function as a power (0 for a logarithm), what it adds to its argument, and what multiplies its result.
_FUNCTIONS = {
    "log": (0.0, 0.0, 1.0),
    "log1p": (0.0, 1.0, 1.0),
    "log2": (0.0, 0.0, 1 / math.log(2)),
    "log10": (0.0, 0.0, 1 / math.log(10)),
    "sqrt": (0.5, 0.0, 1.0),
}


def _combined(left: Any, operation: ast.operator, right: Any) -> Any:
    """Each side is a number or a scale."""
    match left, operation, right:
        case float(), ast.Div(), float() if right:
            return left / right
        case float(), ast.Add() | ast.Mult(), ResponseScale():
            return _combined(right, operation, left)
        case float(), ast.Sub(), ResponseScale():
            return right.then(left, -1.0)
        case ResponseScale(), ast.Add() | ast.Sub(), float():
            return left.then(right if isinstance(operation, ast.Add) else -right)
        case ResponseScale(), ast.Mult() | ast.Div(), float() if right:
            return left.then(factor=right if isinstance(operation, ast.Mult) else 1 / right)
        case ResponseScale(), ast.Pow(), float() if right > 0:
            return left.inside(right)
    return None


def _read(node: ast.AST, constants: Mapping[str, Any]) -> Any:
    """A number, a scale, or None for any other code."""
    if (name := bare_column(node)) is not None:
        return float(constants[name]) if isinstance(constants.get(name), Real) else ResponseScale()
    match node:
        case ast.Constant(int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            inner = _read(operand, constants)
            return -inner if isinstance(inner, float) else _combined(0.0, ast.Sub(), inner)
        case ast.BinOp(left, operation, right):
            return _combined(_read(left, constants), operation, _read(right, constants))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []) if name not in constants:
            inner = _read(argument, constants)
            if name in _FUNCTIONS and isinstance(inner, ResponseScale):
                return inner.inside(*_FUNCTIONS[name])
            return inner if name == "I" else None
    return None


def scale_of(code: str, constants: Mapping[str, Any]) -> ResponseScale | None:
    """None if the code is no logarithm or positive power of one column. `constants` are the user's own names."""
    try:
        found = _read(expression(code).tree, constants)
    except SyntaxError:
        return None
    return found if isinstance(found, ResponseScale) else None
