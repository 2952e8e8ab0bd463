"""Take predictions of a transformed response, such as log(zinc), back to the scale on which it was measured."""

import ast
import functools
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.families.base import param, setting
from estimand.families.constraints import positive, real
from estimand.families.family import Family
from estimand.families.normal import LogNormal, Normal
from estimand.methods.formulas.code import bare_column, expression
from estimand.numerics.types import Array, Value

# Each function as a power (0 for a logarithm), what it adds to its argument, and what multiplies its result.
_FUNCTIONS = {
    "log": (0.0, 0.0, 1.0),
    "log1p": (0.0, 1.0, 1.0),
    "log2": (0.0, 0.0, 1 / math.log(2)),
    "log10": (0.0, 0.0, 1 / math.log(10)),
    "sqrt": (0.5, 0.0, 1.0),
}
# A smaller sd, as a share of the mean, changes a moment by less than rounding does.
_LEAST_SD = 1e-8


class ResponseScale(NamedTuple):
    """The fitted response is shift + factor * g(inner_shift + inner_factor * y), where g is a power or the log.

    `power` is 0 for the logarithm, and None if there is no g. A fitted value below a power's range stands for its end.
    """

    shift: float = 0.0
    factor: float = 1.0
    power: float | None = None
    inner_shift: float = 0.0
    inner_factor: float = 1.0

    @property
    def rises(self) -> bool:
        return self.factor * self.inner_factor > 0

    @np.errstate(all="ignore")
    def fitted(self, y: Value) -> Array:
        """Infinite for a value beyond the end of g's domain."""
        inner = self.inner_shift + self.inner_factor * np.asarray(y, float)
        if self.power is not None:
            inner = np.where(inner < 0, -np.inf, inner**self.power if self.power else np.log(inner))
        return self.shift + self.factor * inner

    @np.errstate(all="ignore")
    def _inner_moment(self, mean: Value, variance: Value, order: int) -> Array:
        """Of g's argument, if the fitted response is Normal."""
        mean, variance = (np.asarray(mean) - self.shift) / self.factor, np.asarray(variance) / self.factor**2
        if self.power is None:
            return mean if order == 1 else mean**2 + variance
        if not self.power:
            return np.exp(order * (mean + order * variance / 2))
        k = order / self.power
        if not variance.any():
            return np.maximum(mean, 0.0) ** k
        sd = np.maximum(np.sqrt(2 * variance), _LEAST_SD * np.abs(mean))
        z = np.where(sd == 0, 0.0, mean / sd)
        even = special.gamma((k + 1) / 2) * special.hyp1f1(-k / 2, 0.5, -z * z)
        odd = 2 * z * special.gamma(k / 2 + 1) * special.hyp1f1((1 - k) / 2, 1.5, -z * z)
        return sd**k * np.maximum(even + odd, 0.0) / (2 * math.sqrt(math.pi))

    def original(self, mean: Value, variance: Value = 0.0) -> Array:
        """The mean of y, if the fitted response is Normal. With no variance, that undoes the transform."""
        return (self._inner_moment(mean, variance, 1) - self.inner_shift) / self.inner_factor

    def original_variance(self, mean: Value, variance: Value) -> Array:
        first, second = (self._inner_moment(mean, variance, order) for order in (1, 2))
        return np.maximum(second - first**2, 0.0) / self.inner_factor**2

    def distribution(self, mean: Array, variance: Array) -> Family:
        """Of y."""
        if self.power is None:
            return Normal.unchecked(
                {"mean": self.original(mean), "variance": variance / self.factor**2}, Normal.spellings[0]
            )
        if not self.power and not self.inner_shift and self.inner_factor > 0:
            meanlog = (mean - self.shift) / self.factor - math.log(self.inner_factor)
            return LogNormal.unchecked({"meanlog": meanlog, "sdlog": np.sqrt(variance) / abs(self.factor)})
        # A setting that is a tuple would be taken for an array.
        undo = functools.partial(ResponseScale, *self)
        return BackTransformed.unchecked({"centre": mean, "spread": np.sqrt(variance), "undo": undo})

    def _then(self, shift: float = 0.0, factor: float = 1.0) -> "ResponseScale | None":
        return self._replace(shift=shift + factor * self.shift, factor=factor * self.factor) if factor else None

    def _inside(self, power: float, added: float = 0.0, factor: float = 1.0) -> "ResponseScale | None":
        return ResponseScale(0.0, factor, power, self.shift + added, self.factor) if self.power is None else None


class BackTransformed(Family):
    """A value whose transform is Normal, with mean `centre` and standard deviation `spread`."""

    centre = param(real)
    spread = param(positive)
    undo = setting()

    @property
    def _rising(self) -> tuple[Normal, float]:
        """The transform's distribution, after multiplying it by the sign that makes it rise with the value."""
        sign = 1.0 if self.undo().rises else -1.0
        return Normal.unchecked({"mean": sign * self.centre, "sd": self.spread}), sign

    def _logpdf(self, x: Value) -> Value:
        (normal, sign), scale = self._rising, self.undo()
        inner, rate = scale.inner_shift + scale.inner_factor * x, scale.factor * scale.inner_factor * (scale.power or 1)
        log_slope = np.log(abs(rate)) + (scale.power - 1) * np.log(inner)
        return np.where(inner <= 0, -np.inf, normal.logpdf(sign * scale.fitted(x)) + log_slope)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        normal, sign = self._rising
        return normal.log_tails(sign * self.undo().fitted(x))

    def _quantile(self, q: Array) -> Array:
        normal, sign = self._rising
        return self.undo().original(sign * normal.quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.undo().original(self.centre + self.spread * rng.standard_normal(size))

    def _mean(self) -> Value:
        return self.undo().original(self.centre, self.spread**2)

    def _variance(self) -> Value:
        return self.undo().original_variance(self.centre, self.spread**2)

    def __format__(self, digits: str) -> str:
        return f"<a Normal for each of {np.size(self.centre)} points, taken back to the original scale>"


def _combined(left: Any, operation: ast.operator, right: Any) -> Any:
    """Each side is a number or a scale."""
    match left, operation, right:
        case float(), ast.Div(), float() if right:
            return left / right
        case float(), ast.Add() | ast.Mult(), ResponseScale():
            return _combined(right, operation, left)
        case float(), ast.Sub(), ResponseScale():
            return right._then(left, -1.0)
        case ResponseScale(), ast.Add() | ast.Sub(), float():
            return left._then(right if isinstance(operation, ast.Add) else -right)
        case ResponseScale(), ast.Mult() | ast.Div(), float() if right:
            return left._then(factor=right if isinstance(operation, ast.Mult) else 1 / right)
        case ResponseScale(), ast.Pow(), float() if right > 0:
            return left._inside(right)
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
                return inner._inside(*_FUNCTIONS[name])
            return inner if name == "I" else None
    return None


def scale_of(code: str, constants: Mapping[str, Any]) -> ResponseScale | None:
    """None if the code is no logarithm or positive power of one column. `constants` are the user's own names."""
    try:
        found = _read(expression(code).tree, constants)
    except SyntaxError:
        return None
    return found if isinstance(found, ResponseScale) else None
