"""Johnson's transforms of a Normal: the unbounded SU, and the lognormal SL that is its limit."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families.base import Spelling, param, respelled, with_signature
from estimand.families.constraints import positive, positive_or_limit, real
from estimand.families.extremes import WELL_INSIDE, expanded, reduced
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.normal import Normal, log_standard_normal
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_SQRT_2PI, log1p_square
from estimand.numerics.types import Array, Value

# Starts match the quantiles at a Normal's 0, ±1 and ±2 times this.
_STEP = 0.8
# Below this b, half the probability is a spike beside one value.
_SPIKE = 0.1
_PILED_UP = "the density piles up on one value, and the likelihood grows without bound"


class _FromNormal(Family):
    """An increasing function of a standard Normal."""

    def _to_normal(self, x: Value) -> Value:
        raise NotImplementedError

    def _from_normal(self, z: Array) -> Array:
        raise NotImplementedError

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = self._to_normal(x)
        return special.log_ndtr(z), special.log_ndtr(-z)

    def _tail(self, x: Array, upper: bool) -> Value:
        z = self._to_normal(x)
        return special.ndtr(-z if upper else z)

    def _quantile(self, q: Array) -> Array:
        return self._from_normal(special.ndtri(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._from_normal(rng.standard_normal(size))


@with_signature
class JohnsonSL(_FromNormal):
    """A LogNormal that is moved, and mirrored if `shape` is negative. It is JohnsonSU's limit, and Normal at 0.

    It is median + scale (exp(shape Z) - 1) / shape for a standard Normal Z, and so ends at median - scale / shape.
    """

    median: Value = param(real)
    scale: Value = param(positive)
    shape: Value = param(real)
    main = "median"
    locations = ("median",)
    scales = ("scale",)
    special_cases = (Normal,)
    advice_at_wall = "Hold shape, or fit a LogNormal from a known start"

    def _bounds(self) -> tuple[Value, Value]:
        end = self.median - self.scale / self.shape
        return where(self.shape > 0, end, -np.inf), where(self.shape < 0, end, np.inf)

    def _to_normal(self, x: Value) -> Value:
        return reduced((x - self.median) / self.scale, self.shape)

    def _from_normal(self, z: Array) -> Array:
        return np.clip(self.median + self.scale * expanded(z, self.shape), *self._bounds())

    def _logpdf(self, x: Value) -> Value:
        z = self._to_normal(x)
        return -z * (z / 2 + self.shape) - (np.log(self.scale) + LOG_SQRT_2PI)

    def _mean(self) -> Value:
        return self.median + self.scale * self.shape / 2 * special.exprel(self.shape**2 / 2)

    def _variance(self) -> Value:
        return self.scale**2 * np.exp(self.shape**2) * special.exprel(self.shape**2)

    def _entropy(self) -> Value:
        return np.log(self.scale) + LOG_SQRT_2PI + 0.5

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        low, median, high = points.quantile(special.ndtr([-2 * _STEP, 0.0, 2 * _STEP]))
        shape = np.clip(np.nan_to_num(np.log((high - median) / (median - low))) / (2 * _STEP), -3, 3)
        scale = (high - low) / (expanded(2 * _STEP, shape) - expanded(-2 * _STEP, shape))
        # Widen it until every value is well inside the support.
        reach = shape * (median - np.where(shape > 0, points.x.min(axis=0), points.x.max(axis=0)))
        return [(median, np.fmax(scale, reach / WELL_INSIDE), shape), (points.mean, points.sd, 0.0)]


def _from_local(median: Value, slope: Value, lean: Value, lightness: Value) -> tuple[Value, ...]:
    """From the median, the slope of x in z there, JohnsonSL's shape, and a number that is infinite at that limit."""
    variance, excess = lean * lean + 1 / lightness, 1 / np.sqrt(lightness)
    b = 1 / np.sqrt(variance)
    return -b * np.arcsinh(lean / excess), b, median - slope * lean / variance, slope * excess / variance


def _to_local(a: Value, b: Value, loc: Value, scale: Value) -> tuple[Value, ...]:
    tilt = -a / b
    return loc + scale * np.sinh(tilt), scale * np.cosh(tilt) / b, np.tanh(tilt) / b, np.square(b * np.cosh(tilt))


@with_signature
class JohnsonSU(_FromNormal):
    """Skewed values with heavy tails: a + b asinh((x - loc) / scale) is standard Normal. A negative `a` leans right."""

    a: Value = param(real)
    b: Value = param(positive)
    loc: Value = param(real)
    scale: Value = param(positive)
    _: KW_ONLY
    median: Value = respelled()
    main = "median"
    locations = ("loc",)
    scales = ("scale",)
    searched_as = Spelling(
        {"median": real, "slope": positive, "lean": real, "lightness": positive_or_limit}, _from_local, _to_local
    )
    spellings = (
        Spelling(
            {"a": real, "b": positive, "median": real, "scale": positive},
            lambda a, b, median, scale: (a, b, median + scale * np.sinh(a / b), scale),
            lambda a, b, loc, scale: (a, b, loc - scale * np.sinh(a / b), scale),
        ),
    )
    limits = (
        Limit(
            lambda near: JohnsonSL(),
            lambda near: 3 / np.square(near.b * np.cosh(near.a / near.b)),
            "the tails are no heavier than those of a LogNormal with the same skew, so a or b runs to infinity",
            {"median": "median"},
        ),
    )

    def _to_normal(self, x: Value) -> Value:
        return self.a + self.b * np.arcsinh((x - self.loc) / self.scale)

    def _from_normal(self, z: Array) -> Array:
        return self.loc + self.scale * np.sinh((z - self.a) / self.b)

    def _logpdf(self, x: Value) -> Value:
        log_slope = np.log(self.b / self.scale) - 0.5 * log1p_square((x - self.loc) / self.scale)
        return log_standard_normal(self._to_normal(x)) + log_slope

    def _mean(self) -> Value:
        return self.loc - self.scale * np.where(self.a == 0, 0.0, np.exp(0.5 / self.b**2) * np.sinh(self.a / self.b))

    def _variance(self) -> Value:
        return self.scale**2 / 2 * np.expm1(self.b**-2) * (np.exp(self.b**-2) * np.cosh(2 * self.a / self.b) + 1)

    def _entropy(self) -> Value:
        # The mean of log cosh(t) for a Normal t: that of |t| - log 2, and of a remainder that soon vanishes.
        centre, sd = (np.asarray(value)[..., None] for value in (np.abs(self.a) / self.b, 1 / self.b))
        low = np.clip(centre - 9 * sd, 0.0, 20.0)
        nodes, weights = np.polynomial.legendre.leggauss(96)
        t = low + (half := (np.minimum(centre + 9 * sd, 20.0) - low) / 2) * (nodes + 1)
        folded = (np.exp(log_standard_normal((t - centre) / sd)) + np.exp(log_standard_normal((t + centre) / sd))) / sd
        rest = (half * folded * np.log1p(np.exp(-2 * t))) @ weights
        size = (2 * np.exp(log_standard_normal(self.a)) + self.a * special.erf(self.a / np.sqrt(2))) / self.b
        return LOG_SQRT_2PI + 0.5 + np.log(self.scale / self.b / 2) + size + rest

    def _scipy(self, stats: Any) -> Any:
        return stats.johnsonsu(self.a, self.b, self.loc, self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        lowest, low, median, high, highest = points.quantile(special.ndtr(_STEP * np.arange(-2, 3)))
        inner = np.where(high > low, high - low, points.sd)[()]
        # The outer range over the inner is 2 cosh(step / b).
        bend = np.arccosh(np.clip((highest - lowest) / inner / 2, 1.02, 20)) / _STEP
        lean = np.nan_to_num((highest + lowest - 2 * median) / (highest - lowest))
        tilt = np.clip(lean / np.tanh(bend * _STEP), -0.9, 0.9)
        slope = inner * bend / (2 * np.sinh(bend * _STEP))
        return [
            _from_local(median, slope, bend * tilt, 1 / (bend**2 * (1 - tilt**2))),
            _from_local(median, slope, 0.0, 1.0),
        ]

    def why_degenerate(self) -> str | None:
        return _PILED_UP if np.all(self.b < _SPIKE) else None
