"""Families of maxima: Gumbel and the generalised extreme value family."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families import papers
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import interval, positive, real
from estimand.families.family import Family
from estimand.families.lmoment_ratios import gev_table
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_2, log1p_ratio, log_failure, polynomial
from estimand.numerics.tails import tail_at_hazard
from estimand.numerics.types import Array, Value

GUMBEL_SD = np.pi / np.sqrt(6)
# Below -1 the density is infinite at the upper end, so the likelihood has no bound.
REGULAR_SHAPE = interval(-1.0)
# A search starts with the data reaching at most this share of the way from its centre to an end of the support.
WELL_INSIDE = 0.97
USE_LMOMENTS = 'For exact values, method="lmoments" needs no maximum'

# log Gamma(1 - s) = euler_gamma s + s^2 (these, in powers of s).
_LOG_GAMMA_SERIES = tuple(float(special.zeta(k)) / k for k in range(2, 12))


def reduced(z: Value, shape: Value) -> Value:
    """log(1 + shape z) / shape, which is z at shape 0."""
    return z * log1p_ratio(shape * z)


def expanded(y: Value, shape: Value) -> Value:
    """The inverse of `reduced`."""
    return where(abs(shape) < 1e-100, y, np.expm1(shape * y) / shape)


def check_regular_shape(shape: Value) -> str | None:
    if shape > -0.995:
        return None
    reason = "the data stops at a sharp upper edge, so shape runs to -1, beyond which the likelihood is unbounded"
    return f"{reason}. {USE_LMOMENTS}"


def gumbel_start(points: Points, side: int = 1) -> tuple[Value, Value]:
    """A scale from the moments and the best location for it; `side` is -1 for minima."""
    scale = points.sd / GUMBEL_SD
    below = (points.mean - points.x) * (side / scale)
    # One value far down the short tail would swamp all the others.
    stretch = np.fmax(below.max(axis=0) / 12, 1.0)
    scale, below = scale * stretch, below / stretch
    return points.mean - side * scale * np.log(points.average(np.exp(below))), scale


def _gumbel_tails(z: Value) -> tuple[Value, Value]:
    return -np.exp(-z), log_failure(-z)


def _log_gamma_curvature(shape: Value) -> Value:
    """(log Gamma(1 - shape) - euler_gamma shape) / shape^2."""
    direct = (special.gammaln(1 - shape) - np.euler_gamma * shape) / shape**2
    return np.where(np.abs(shape) < 0.02, polynomial(_LOG_GAMMA_SERIES, shape), direct)


def _standard_mean(shape: Value) -> Value:
    slope = np.euler_gamma + shape * _log_gamma_curvature(shape)
    return slope * special.exprel(shape * slope)


@with_signature
class Gumbel(Family):
    """The largest of many light-tailed values, with cdf = exp(-exp(-(x - loc) / scale))."""

    loc: Value = param(real)
    scale: Value = param(positive)
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    paper = papers.GUMBEL

    def _logpdf(self, x: Value) -> Value:
        below = (self.loc - x) / self.scale
        return below - np.exp(below) - np.log(self.scale)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return _gumbel_tails((x - self.loc) / self.scale)

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(np.exp((self.loc - x) / self.scale), not upper)

    def _quantile(self, q: Array) -> Array:
        return self.loc - self.scale * np.log(-np.log(q))

    def _mean(self) -> Value:
        return self.loc + np.euler_gamma * self.scale

    def _variance(self) -> Value:
        return (GUMBEL_SD * self.scale) ** 2

    def _entropy(self) -> Value:
        return np.log(self.scale) + np.euler_gamma + 1

    def _scipy(self, stats: Any) -> Any:
        return stats.gumbel_r(self.loc, self.scale)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        return l1 - np.euler_gamma * l2 / LOG_2, l2 / LOG_2

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [gumbel_start(points)]


@with_signature
class GEV(Family):
    """The largest of many values. The tail is heavy if `shape` is positive, and bounded if it is negative."""

    loc: Value = param(real)
    scale: Value = param(positive)
    shape: Value = param(real)
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    special_cases = (Gumbel,)
    advice_at_wall = f"Hold shape. {USE_LMOMENTS}"
    searched_as = Spelling({"loc": real, "scale": positive, "shape": REGULAR_SHAPE})
    paper = papers.GUMBEL

    def _bounds(self) -> tuple[Value, Value]:
        end = self.loc - self.scale / self.shape
        return where(self.shape > 0, end, -np.inf), where(self.shape < 0, end, np.inf)

    def _logpdf(self, x: Value) -> Value:
        y = reduced((x - self.loc) / self.scale, self.shape)
        return -(1 + self.shape) * y - np.exp(-y) - np.log(self.scale)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return _gumbel_tails(reduced((x - self.loc) / self.scale, self.shape))

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(np.exp(-reduced((x - self.loc) / self.scale, self.shape)), not upper)

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * expanded(-np.log(-np.log(q)), self.shape)

    def _mean(self) -> Value:
        return np.where(self.shape < 1, self.loc + self.scale * _standard_mean(self.shape), np.inf)

    def _variance(self) -> Value:
        shape = self.shape
        excess = 4 * _log_gamma_curvature(2 * shape) - 2 * _log_gamma_curvature(shape)
        finite = (self.scale * special.gamma(1 - shape)) ** 2 * excess * special.exprel(excess * shape**2)
        return np.where(shape < 0.5, finite, np.inf)

    def _entropy(self) -> Value:
        return np.log(self.scale) + np.euler_gamma * (1 + self.shape) + 1

    def _scipy(self, stats: Any) -> Any:
        return stats.genextreme(-self.shape, self.loc, self.scale)

    def _from_lmoments(self, l1: Value, l2: Value, l3: Value) -> tuple[Value, ...]:
        shape, scale, gap = gev_table()(l3 / l2)
        return l1 - gap * l2, scale * l2, shape

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        # Three quantiles evenly spaced on the Gumbel scale give the shape, however heavy the tail is.
        step = 1.3
        low, middle, high = points.quantile(np.exp(-np.exp([0.8, 0.8 - step, 0.8 - 2 * step])))
        shape = np.clip(np.log((high - middle) / (middle - low)) / step, -0.7, 5.0)
        offsets = [y * special.exprel(shape * y) for y in (-0.8, step - 0.8, 2 * step - 0.8)]
        scale = (high - low) / (offsets[2] - offsets[0])
        loc = middle - scale * offsets[1]
        # Shrink the shape until every value is well inside the support.
        x = points.ranked[0]
        reach = shape * (loc - np.where(shape > 0, x[0], x[-1])) / scale
        return [(loc, scale, shape * np.fmin(1.0, 0.85 / reach)), (*gumbel_start(points), 0.0)]

    def why_degenerate(self) -> str | None:
        if self.shape > 20:
            return f"the density piles up on the smallest value, and the likelihood grows without bound. {USE_LMOMENTS}"
        return check_regular_shape(self.shape)
