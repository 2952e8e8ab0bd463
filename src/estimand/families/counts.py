"""Counts with no upper limit."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.data.statistics import MEAN, Centred, Statistic
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import Constraint, counts, nonnegative, positive, positive_or_limit
from estimand.families.family import Family
from estimand.families.glm import GLMForm, Shortcut, Wanted
from estimand.families.limit import Limit
from estimand.numerics.derivatives import primitive
from estimand.numerics.expression import where
from estimand.numerics.special import log1mexp, log_gamma_peak, log_poisson, log_ratio, ratio_gap, stirling_error
from estimand.numerics.tails import beta_tails, gamma_tail, gamma_tails
from estimand.numerics.types import Array, Value

# Below this, a table of a NegativeBinomial's gamma functions is many times faster than computing them for each row.
_MOST_TABLED = 4096


class _SuccessProbability(Constraint):
    def contains(self, value: Value) -> Value:
        return (value > 0) & (value <= 1)

    def __str__(self) -> str:
        return "a number above 0 and at most 1"


class CountFamily(Family):
    """A family on 0, 1, 2, ... that states its mean and variance."""

    support = counts
    _costly = has_costly_tail_from_zero = True

    def rough_quantile(self, log_odds: Array) -> Array:
        """Wilson and Hilferty's quantile of the Gamma with the same mean and variance."""
        z, variation = special.ndtri_exp(-np.logaddexp(0.0, -log_odds)), self.sd / (self.mean + 0.5) / 3
        return (self.mean + 0.5) * np.maximum(1 + variation * (z - variation), 0.0) ** 3 - 0.5


class FittedByMean(Family):
    """A family for which the mean is sufficient. Unless it says otherwise, that is also its unbiased estimate."""

    closed_form = True

    def _statistics(self) -> tuple[Statistic, ...]:
        return (MEAN,)

    def _estimate(self, values: Centred) -> tuple[Value, ...]:
        return (values.centre,)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        return {}


def _poisson_gap(y: Value, mean: Value) -> Value:
    return where(y > 0, y * ratio_gap(mean / y), mean)


def _log_linear(y: Array, wanted: Wanted) -> Callable[[Value], Sequence[Array]]:
    if wanted == "score":
        return lambda eta: [y - np.exp(eta)]
    log_y = np.log(np.maximum(y, 1.0))

    def slopes(eta: Value) -> Sequence[Array]:
        mean = np.exp(eta)
        score = y - mean
        return y * (log_y - eta) - score, score, mean if mean.ndim else np.full(len(y), mean)

    return slopes


@with_signature
class Poisson(CountFamily, FittedByMean):
    """The number of independent events that happen at a steady `rate`."""

    rate: Value = param(nonnegative)
    main = "rate"
    support_advice = "for rates, model the counts with offset(log(exposure))"
    glm = GLMForm(
        lambda y, mean, _: _poisson_gap(y, mean),
        lambda mean, _: mean,
        "log",
        fast={"log": _log_linear},
        wider="NegativeBinomial",
    )

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        """Garwood's."""
        return {"rate": np.nan_to_num(special.gammaincinv(n * fitted.rate + np.arange(2), tails)) / n}

    def _logpdf(self, x: Value) -> Value:
        return where((self.rate > 0) | (x == 0), log_poisson(x, self.rate), -np.inf)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return gamma_tails(x + 1, self.rate)[::-1]

    def _tail(self, x: Array, upper: bool) -> Value:
        return gamma_tail(x + 1, self.rate, not upper)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.poisson(self.rate, size)

    def _mean(self) -> Value:
        return self.rate

    _variance = _mean

    def _scipy(self, stats: Any) -> Any:
        return stats.poisson(self.rate)


@with_signature
class Geometric(CountFamily, FittedByMean):
    """The failures before the first success, when each trial succeeds with probability `p`."""

    p: Value = param(_SuccessProbability(0.0, 1.0, closed=True))
    main = "p"
    _costly = False

    def _logpdf(self, x: Value) -> Value:
        return np.log(self.p) + where(x > 0, x * np.log1p(-self.p), 0.0)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        log_sf = (x + 1) * np.log1p(-self.p)
        return log1mexp(log_sf), log_sf

    def _quantile(self, q: Array) -> Array:
        # The slack forgives the rounding in a probability that came from `cdf`.
        failures = (np.log1p(-q) * (1 - 1e-14) + 3e-16 * np.minimum(q / (1 - q), 1e13)) / np.log1p(-self.p)
        return np.maximum(np.ceil(failures) - 1, 0.0)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.geometric(self.p, size) - 1

    def _mean(self) -> Value:
        return (1 - self.p) / self.p

    def _variance(self) -> Value:
        return self._mean() / self.p

    def _entropy(self) -> Value:
        return -self._logpdf(self._mean())

    def _scipy(self, stats: Any) -> Any:
        return stats.geom(self.p, loc=-1)

    def _estimate(self, values: Centred) -> tuple[Value, ...]:
        return (1 / (1 + values.centre),)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        return {"p": (n - 1) / (n / fitted.p - 1)}


def _over_counts(y: Array, term: Callable[[Array], Array]) -> Array:
    """The sum of `term` over the whole numbers below each y, from a table."""
    y = y.astype(np.intp)
    steps = term(np.arange(-1.0, y.max()))
    steps[..., 0] = 0.0
    return steps.cumsum(axis=-1).take(y, axis=-1)


@primitive(lambda result, size, y: (np.nan, np.nan))
def _rising_curvature(size: Value, y: Array) -> Array:
    return _over_counts(y, lambda j: j * (2 * size + j) / (size * (size + j)) ** 2)


@primitive(lambda result, size, y: (_rising_curvature(size, y), np.nan))
def _rising_slope(size: Value, y: Array) -> Array:
    return _over_counts(y, lambda j: -j / (size * (size + j)))


@primitive(lambda result, size, y: (_rising_slope(size, y), np.nan))
def _rising(size: Value, y: Array) -> Array:
    """log(Gamma(size + y) / (Gamma(size) size^y y!))."""
    return _over_counts(y, lambda j: np.log((1 + j / size) / (1 + j)))


def _negative_binomial_gap(y: Value, mean: Value, size: Value) -> Value:
    return _poisson_gap(y, mean * ((size + y) / (size + mean))) + size * ratio_gap((size + y) / (size + mean))


@with_signature
class NegativeBinomial(CountFamily):
    """Counts that vary more than a Poisson's: the variance is mean + mean^2 / size."""

    mean: Value = param(positive)
    size: Value = param(positive)
    main = "mean"
    searched_as = Spelling({"mean": positive, "size": positive_or_limit})
    special_cases = (Geometric,)
    glm = GLMForm(_negative_binomial_gap, lambda mean, size: mean * (1 + mean / size), known="size")
    shortcut = Shortcut(
        lambda y, upper: (y, y) if upper is None and y.max() < _MOST_TABLED else None,
        lambda own, log_mean, y, _: (
            _rising(own.size, y) + y * log_mean - (y + own.size) * np.log1p(own.mean / own.size)
        ),
        others_may_vary=False,
    )
    limits = (
        Limit(
            lambda near: Poisson(),
            lambda near: near.mean / near.size,
            "the counts vary no more than a Poisson's, so size runs to infinity",
            {"mean": "rate"},
        ),
    )

    def _logpdf(self, x: Value) -> Value:
        # Arranged so that nothing large cancels, whether the counts are huge or the size is.
        mean, size = self.mean, self.size
        surplus = x - mean
        by_count = log_gamma_peak(x) - np.log(x) - x * log_ratio(x * (size + mean), mean * (size + x), size * surplus)
        by_size = size * log_ratio(size + x, size + mean, surplus) - 0.5 * np.log1p(x / size)
        return where(x > 0, by_count, 0.0) + by_size + (stirling_error(size + x) - stirling_error(size))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return beta_tails(self.size, x + 1, self.size, self.mean)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.poisson(rng.gamma(self.size, self.mean / self.size, size))

    def _variance(self) -> Value:
        return self.mean * (1 + self.mean / self.size)

    def _scipy(self, stats: Any) -> Any:
        return stats.nbinom(self.size, self.size / (self.size + self.mean))

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [(points.mean, points.mean / np.maximum(points.variance / points.mean - 1, 0.01))]
