"""Exact derivatives of traced formulas, and their weighted sums over rows.

Derivatives are kept as sums of (scalar factor) x (row vector), with the factors pulled outside the sums
over rows. Newton's method then costs about what hand-written derivatives would.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from estimand.numerics.expression import (
    ROWS,
    Expr,
    Operation,
    UntraceableError,
    ancestors,
    apply,
    choose,
    where,
)
from estimand.numerics.types import Array, Value

# From an operation's result and arguments to its partial derivative in each argument.
Rule = Callable[..., Sequence[Value]]

# Only derivatives use these two operations. Sums are distributed over them, but never over a formula's own
# arithmetic, where sum(x - mean) must not become sum(x) - n * mean.
_PLUS, _SCALED = np.add, np.multiply

_LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)


def _normal_density(z: Value, log_divisor: Value = 0.0) -> Value:
    return np.exp(-0.5 * z * z - _LOG_SQRT_2PI - log_divisor)


def _hurwitz(order: Value, x: Value) -> Value:
    return apply(special.zeta, order, x)


RULES: dict[Any, Rule] = {
    operator.add: lambda y, a, b: (1.0, 1.0),
    _PLUS: lambda y, a, b: (1.0, 1.0),
    operator.sub: lambda y, a, b: (1.0, -1.0),
    operator.neg: lambda y, a: (-1.0,),
    operator.mul: lambda y, a, b: (b, a),
    _SCALED: lambda y, a, b: (b, a),
    operator.truediv: lambda y, a, b: (1 / b, times(-1.0, times(y, 1 / b))),
    operator.mod: lambda y, a, b: (1.0, -np.floor(a / b)),
    operator.pow: lambda y, a, b: (times(b, a ** (b - 1)), y * np.log(where(a == 0, 1.0, a))),
    np.square: lambda y, a: (times(2.0, a),),
    np.reciprocal: lambda y, a: (times(-1.0, y * y),),
    np.sqrt: lambda y, a: (0.5 / y,),
    np.cbrt: lambda y, a: (y / (3 * a),),
    np.hypot: lambda y, a, b: (a / y, b / y),
    np.exp: lambda y, a: (y,),
    np.expm1: lambda y, a: (np.exp(a),),
    np.log: lambda y, a: (1 / a,),
    np.log2: lambda y, a: (1 / np.log(2) / a,),
    np.log10: lambda y, a: (1 / np.log(10) / a,),
    np.log1p: lambda y, a: (1 / (1 + a),),
    np.logaddexp: lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    np.absolute: lambda y, a: (np.sign(a),),
    np.maximum: lambda y, a, b: (where(a >= b, 1.0, 0.0), where(a >= b, 0.0, 1.0)),
    np.minimum: lambda y, a, b: (where(a <= b, 1.0, 0.0), where(a <= b, 0.0, 1.0)),
    np.sin: lambda y, a: (np.cos(a),),
    np.cos: lambda y, a: (times(-1.0, np.sin(a)),),
    np.tan: lambda y, a: (1 + y * y,),
    np.arcsin: lambda y, a: (1 / np.sqrt(1 - a * a),),
    np.arccos: lambda y, a: (-1 / np.sqrt(1 - a * a),),
    np.arctan: lambda y, a: (1 / (1 + a * a),),
    np.arctan2: lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    np.sinh: lambda y, a: (np.cosh(a),),
    np.cosh: lambda y, a: (np.sinh(a),),
    np.tanh: lambda y, a: (1 - y * y,),
    np.arcsinh: lambda y, a: (1 / np.hypot(1.0, a),),
    special.expit: lambda y, a: (y * special.expit(-a),),
    special.logit: lambda y, a: (1 / (a * (1 - a)),),
    special.log_expit: lambda y, a: (special.expit(-a),),
    special.erf: lambda y, a: (2 / np.sqrt(np.pi) * np.exp(-a * a),),
    special.erfc: lambda y, a: (-2 / np.sqrt(np.pi) * np.exp(-a * a),),
    special.ndtr: lambda y, a: (_normal_density(a),),
    special.log_ndtr: lambda y, a: (_normal_density(a, y),),
    special.gamma: lambda y, a: (y * special.psi(a),),
    special.gammaln: lambda y, a: (special.psi(a),),
    special.psi: lambda y, a: (_hurwitz(2.0, a),),
    special.zeta: lambda y, order, a: (np.nan, -order * _hurwitz(order + 1, a)),
    special.betaln: lambda y, a, b: (special.psi(a) - special.psi(a + b), special.psi(b) - special.psi(a + b)),
    special.xlogy: lambda y, a, b: (np.log(b), where(a == 0, 0.0, a / b)),
    special.xlog1py: lambda y, a, b: (np.log1p(b), where(a == 0, 0.0, a / (1 + b))),
}

_STEPWISE = {
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_not, np.isfinite, np.isinf, np.isnan),
    *(np.sign, np.floor, np.ceil, np.rint),
}


def primitive(rule: Rule) -> Callable[[Operation], Operation]:
    """Make a numerical function one node of a graph, whose partial derivatives are `rule(result, *args)`."""

    def declare(function: Operation) -> Operation:
        RULES[function] = rule
        return functools.wraps(function)(lambda *args: apply(function, *args))

    return declare


def _is(value: Value, constant: float) -> bool:
    return type(value) is not Expr and value == constant


def _on_rows(value: Value) -> bool:
    return type(value) is Expr and bool(value.depends & ROWS)


def _factor(value: Value) -> tuple[Value, Value]:
    """Split into a scalar factor and a row vector; either may be 1."""
    if not _on_rows(value):
        return value, 1.0
    return value.args if value.op is _SCALED else (1.0, value)


def _product(a: Value, b: Value) -> Value:
    if _is(a, 1):
        return b
    if _is(b, 1):
        return a
    if type(a) is Expr and (type(b) is not Expr or b.index < a.index):
        a, b = b, a
    if type(a) is not Expr and type(b) is Expr and b.op is operator.mul and type(b.args[0]) is not Expr:
        return _product(a * b.args[0], b.args[1])
    return a * b


def _scaled(factor: Value, vector: Value) -> Value:
    if _is(factor, 0):
        return 0.0
    return _product(factor, vector) if _is(factor, 1) or _is(vector, 1) else apply(_SCALED, factor, vector)


def times(a: Value, b: Value) -> Value:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    (a_factor, a_vector), (b_factor, b_vector) = _factor(a), _factor(b)
    return _scaled(_product(a_factor, b_factor), _product(a_vector, b_vector))


def _plus(a: Value, b: Value) -> Value:
    if _is(a, 0):
        return b
    if _is(b, 0):
        return a
    if not (_on_rows(a) or _on_rows(b)):
        return a + b
    (a_factor, a_vector), (b_factor, b_vector) = _factor(a), _factor(b)
    return _scaled(a_factor + b_factor, a_vector) if a_vector is b_vector else apply(_PLUS, a, b)


class Differentiator:
    """Derivatives with respect to one input, remembered node by node."""

    def __init__(self, variable: Expr) -> None:
        self._known: dict[int, Value] = {variable.index: 1.0}

    def __call__(self, value: Value) -> Value:
        for node in ancestors([value], self._known):
            self._known[node.index] = self._derive(node)
        return self._of(value)

    def _of(self, value: Value) -> Value:
        return self._known[value.index] if type(value) is Expr else 0.0

    def _derive(self, node: Expr) -> Value:
        inner = [self._of(arg) for arg in node.args]
        if node.op in _STEPWISE or all(_is(slope, 0) for slope in inner):
            return 0.0
        if node.op is choose:
            return where(node.args[0], inner[1], inner[2])
        rule = getattr(node.op, "rule", None) or RULES.get(node.op)
        if rule is None:
            raise UntraceableError(f"no derivative is known for {node.op}")
        return functools.reduce(_plus, map(times, rule(node, *node.args), inner))


def first_order(value: Value, variables: Sequence[Expr]) -> list[Value]:
    """The value and its first derivatives."""
    return [value, *(Differentiator(variable)(value) for variable in variables)]


def taylor(value: Value, variables: Sequence[Expr]) -> list[Value]:
    """The value, its k first derivatives and its k x k second derivatives, in one flat list."""
    along = [Differentiator(variable) for variable in variables]
    gradient = [derive(value) for derive in along]
    order = range(len(variables))
    return [value, *gradient, *(along[max(i, j)](gradient[min(i, j)]) for i in order for j in order)]


def dot(a: Array, b: Array) -> Value:
    """Sum of products over rows. Problems stacked along leading axes keep a last axis of length one."""
    return a.dot(b) if a.ndim == b.ndim == 1 else np.vecdot(a, b)[..., None]


def _sum(weights: Array) -> Value:
    return weights.sum(axis=-1)[..., None] if weights.ndim > 1 else np.add.reduce(weights)


def total(value: Value, weights: Expr, *, all_ones: bool = False) -> Value:
    """The weighted sum of `value` over rows."""
    if not _on_rows(value):
        return times(value, apply(_sum, weights, over_rows=True))
    if value.op is _PLUS:
        return _plus(*(total(part, weights, all_ones=all_ones) for part in value.args))
    if value.op is _SCALED:
        return times(value.args[0], total(value.args[1], weights, all_ones=all_ones))
    if value.op is operator.mul and all(map(_on_rows, value.args)):
        first, second = value.args
        return apply(dot, first if all_ones else first * weights, second, over_rows=True)
    return apply(dot, value, weights, over_rows=True)
