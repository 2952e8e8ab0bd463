"""Families with a power-law tail: Pareto, Lomax and the generalised Pareto."""

from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.data.statistics import EXTREMES, LOG_MEAN, Centred, Range, Statistic
from estimand.families import papers
from estimand.families.base import Spelling, param, setting, with_signature
from estimand.families.constraints import nonnegative, positive, positive_or_limit, real
from estimand.families.extremes import REGULAR_SHAPE, check_regular_shape, expanded, reduced
from estimand.families.family import Family
from estimand.families.gamma import Exponential
from estimand.families.limit import Limit
from estimand.numerics.expression import where
from estimand.numerics.special import log1mexp
from estimand.numerics.tails import tail_at_hazard
from estimand.numerics.types import Array, Value

# No generalised Pareto has its mean so many sds from its threshold, and so many rows show that it is no chance.
_REMOTE, _MANY_ROWS = 2.0, 30
# The greatest value as a share of the way to the upper end, and the least shape, of the starts for such data.
_REACHES, _SHARPEST = special.expit(np.r_[-3.0:8.0:0.75, 9.0:20.0:2.0]), -0.994


class _ByHazard(Family):
    """A family that states its cumulative hazard, -log sf."""

    def _hazard(self, x: Value) -> Value:
        raise NotImplementedError

    def _tails(self, x: Value) -> tuple[Value, Value]:
        hazard = self._hazard(x)
        return log1mexp(-hazard), -hazard

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(self._hazard(x), upper)


def _excess_starts(points: Points, threshold: Value) -> list[tuple[Value, Value]]:
    """Generalised Pareto scales and shapes, from two quantiles and from the mean."""
    median, upper = points.quantile((0.5, 0.75)) - threshold
    shape = np.log2(upper / median - 1)
    heavy = median / (np.log(2) * special.exprel(shape * np.log(2))), shape
    light = 0.9 * (points.mean - threshold), 0.1
    is_heavy = shape > 0.2
    first = np.where(is_heavy, heavy[0], light[0])[()], np.where(is_heavy, heavy[1], light[1])[()]
    return [first, light, (median / 2, 2.0)] if np.any(is_heavy) else [light, (median / 2, 2.0)]


def _bounded_start(points: Points, threshold: Value) -> tuple[Value, Value]:
    """The best generalised Pareto with each of some upper ends, for which the best shape is a formula.

    A peak among them comes before the sharpest edge. From any other start, a search creeps along that end.
    """
    excess = points.x - threshold
    top = excess.max(axis=0)
    logs = np.array([points.average(np.log1p(excess * (-reach / top))) for reach in _REACHES])
    shapes, reaches = np.maximum(logs, _SHARPEST), _REACHES.reshape(-1, *[1] * top.ndim)
    heights = -np.log(-shapes / reaches) - (1 + 1 / shapes) * logs
    is_peak = (logs > _SHARPEST) & (np.diff(heights, axis=0, append=np.inf) < 0)
    best = np.where(is_peak | ~is_peak.any(axis=0), heights, -np.inf).argmax(axis=0, keepdims=True)
    scale, shape = (np.take_along_axis(own, best, 0)[0] for own in (-shapes / reaches * top, shapes))
    return scale, shape


class _PowerTail(_ByHazard):
    """The moments of the excess over the lower end, which Pareto and Lomax share."""

    shape: Value
    scale: Value

    def _mean_excess(self) -> Value:
        return np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)

    def _mean(self) -> Value:
        return self._bounds()[0] + self._mean_excess()

    def _variance(self) -> Value:
        return np.where(self.shape > 2, self._mean_excess() ** 2 * self.shape / (self.shape - 2), np.inf)

    def _entropy(self) -> Value:
        return np.log(self.scale / self.shape) + 1 + 1 / self.shape


@with_signature
class Pareto(_PowerTail):
    """Amounts of at least `scale`, with sf = (scale / x)^shape."""

    shape: Value = param(positive)
    scale: Value = param(positive, irregular="edge")
    main = "shape"
    locations = ("scale",)
    scales = ("shape",)
    support = positive
    closed_form = True
    paper = papers.EXPONENTIAL.on_logs()

    def _bounds(self) -> tuple[Value, Value]:
        return self.scale, np.inf

    def _log_density_of_log(self, log_x: Value) -> Value:
        return np.log(self.shape) - self.shape * (log_x - np.log(self.scale))

    def _logpdf(self, x: Value) -> Value:
        log_x = np.log(x)
        return self._log_density_of_log(log_x) - log_x

    def _hazard(self, x: Value) -> Value:
        return self.shape * np.log1p((x - self.scale) / self.scale)

    def _quantile(self, q: Array) -> Array:
        return self.scale * np.exp(np.log1p(-q) / -self.shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.pareto(self.shape, scale=self.scale)

    def _statistics(self) -> tuple[Statistic, ...]:
        return LOG_MEAN, EXTREMES

    def _estimate(self, logs: Centred, extremes: Range) -> tuple[Value, ...]:
        return 1 / (logs.centre - np.log(extremes.low)), extremes.low

    def _mean_logpdf(self, logs: Centred, extremes: Range) -> Value:
        return where(extremes.low >= self.scale, self._log_density_of_log(logs.centre) - logs.centre, -np.inf)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        shape = fitted.shape * (n - len(self.holes)) / n
        scale = fitted.scale * (1 - 1 / (fitted.shape * (n + 1 - len(self.holes))))
        return {name: value for name, value in (("shape", shape), ("scale", scale)) if name in self.holes}

    def irregular_stderr(self, n: Value) -> Value:
        return self.scale / (n * self.shape)


@with_signature
class Lomax(_PowerTail):
    """A Pareto moved to start at zero, with sf = (1 + x / scale)^-shape."""

    shape: Value = param(positive)
    scale: Value = param(positive)
    main = "scale"
    locations = ("scale",)
    support = nonnegative
    searched_as = Spelling(
        {"shape": positive_or_limit, "ratio": positive}, lambda a, r: (a, a * r), lambda a, s: (a, s / a)
    )
    limits = (
        Limit(
            lambda near: Exponential(),
            lambda near: 1 / near.shape,
            "the tail is no heavier than an exponential one, so shape runs to infinity",
        ),
    )
    paper = papers.LOGISTIC.on_logs()

    def _logpdf(self, x: Value) -> Value:
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)

    def _hazard(self, x: Value) -> Value:
        return self.shape * np.log1p(x / self.scale)

    def _quantile(self, q: Array) -> Array:
        return self.scale * np.expm1(np.log1p(-q) / -self.shape)

    def _scipy(self, stats: Any) -> Any:
        return stats.lomax(self.shape, scale=self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [(1 / shape, scale / shape) for scale, shape in _excess_starts(points, 0.0)]


@with_signature
class GeneralizedPareto(_ByHazard):
    """Amounts over the threshold `loc`, which is given. The tail is heavy if `shape` is positive, else bounded."""

    loc: Value = setting(real, 0.0)
    scale: Value = param(positive)
    shape: Value = param(real)
    main = "scale"
    locations = ("scale",)
    special_cases = (Exponential,)
    searched_as = Spelling({"scale": positive, "shape": REGULAR_SHAPE})
    paper = papers.EXPONENTIAL

    def _bounds(self) -> tuple[Value, Value]:
        return self.loc, where(self.shape < 0, self.loc - self.scale / self.shape, np.inf)

    def _hazard(self, x: Value) -> Value:
        return reduced((x - self.loc) / self.scale, self.shape)

    def _logpdf(self, x: Value) -> Value:
        return -(1 + self.shape) * self._hazard(x) - np.log(self.scale)

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * expanded(-np.log1p(-q), self.shape)

    def _mean(self) -> Value:
        return np.where(self.shape < 1, self.loc + self.scale / (1 - self.shape), np.inf)

    def _variance(self) -> Value:
        return np.where(self.shape < 0.5, (self.scale / (1 - self.shape)) ** 2 / (1 - 2 * self.shape), np.inf)

    def _entropy(self) -> Value:
        return np.log(self.scale) + self.shape + 1

    def _scipy(self, stats: Any) -> Any:
        return stats.genpareto(self.shape, self.loc, self.scale)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        shape = 2 - (excess := l1 - self.loc) / l2
        return (1 - shape) * excess, shape

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        usual = [*_excess_starts(points, self.loc), (2 * (points.x.max(axis=0) - self.loc), -0.5)]
        is_remote = (points.mean - self.loc > _REMOTE * points.sd) & (points.n > _MANY_ROWS)
        if not (points.are_complete and len(self.holes) == 2 and np.any(is_remote)):
            return usual
        bounded = _bounded_start(points, self.loc)
        if np.all(is_remote):
            return [bounded]
        return [tuple(np.where(is_remote, *pair) for pair in zip(bounded, start, strict=True)) for start in usual]

    def why_degenerate(self) -> str | None:
        return check_regular_shape(self.shape)
