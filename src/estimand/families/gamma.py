"""The Gamma family and its close kin."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from estimand.data.statistics import LOG_GAP, Centred, Mean, Statistic, log_gap
from estimand.families import papers
from estimand.families.base import Spelling, param, respelled, with_signature
from estimand.families.constraints import nonnegative, positive
from estimand.families.counts import FittedByMean
from estimand.families.family import Family
from estimand.families.glm import GLMForm, Wanted
from estimand.families.lmoment_ratios import gamma_table, pearson_table
from estimand.numerics.special import (
    digamma_gap,
    inverse_digamma_gap,
    log_failure,
    log_gamma_kernel,
    log_gamma_peak,
    ratio_gap,
)
from estimand.numerics.tails import LARGE_SHAPE, gamma_tail, gamma_tails, tail_at_hazard
from estimand.numerics.types import Array, Value

_RECIPROCAL_LOG_GAP = Mean(np.reciprocal, log_gap)


def _entropy_of_log(shape: Value) -> Value:
    return shape * digamma_gap(shape) - log_gamma_peak(shape)


@with_signature
class Exponential(FittedByMean):
    """The wait for an event that is equally likely at every moment, with sf = exp(-rate x)."""

    rate: Value = param(positive)
    _: KW_ONLY
    mean: Value = respelled()
    main = "mean"
    support = nonnegative
    spellings = (Spelling({"mean": positive}, lambda mean: (1 / mean,), lambda rate: (1 / rate,)),)
    paper = papers.EXPONENTIAL

    def _logpdf(self, x: Value) -> Value:
        return np.log(self.rate) - self.rate * x

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return log_failure(np.log(self.rate) + np.log(x)), -self.rate * x

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(self.rate * x, upper)

    def _quantile(self, q: Array) -> Array:
        return np.log1p(-q) / -self.rate

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return (1 / self.rate) * rng.standard_exponential(size)

    def _mean(self) -> Value:
        return 1 / self.rate

    def _variance(self) -> Value:
        return self.rate**-2

    def _entropy(self) -> Value:
        return 1 - np.log(self.rate)

    def _scipy(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.rate)

    def _from_lmoments(self, l1: Value) -> tuple[Value, ...]:
        return (np.divide(1, l1),)

    def lcv_at(self, lskewness: Value) -> Value:
        return 0.5

    def _estimate(self, values: Centred) -> tuple[Value, ...]:
        return (1 / values.centre,)

    def _mean_logpdf(self, values: Centred) -> Value:
        return self._logpdf(values.centre)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        return {"rate": fitted.rate * (1 - 1 / n)} if "rate" in self.holes else {}

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        return {"rate": fitted.rate * special.gammaincinv(n, tails) / n}


def _log_linear(y: Array, wanted: Wanted) -> Callable[[Value], Sequence[Array]]:
    if wanted == "score":
        return lambda eta: [y * np.exp(-eta) - 1.0]
    log_y = np.log(y)

    def slopes(eta: Value) -> Sequence[Array]:
        log_ratio = log_y - eta
        score = np.expm1(log_ratio)
        return score - log_ratio, score, score + 1.0 if wanted == "observed" else np.ones(len(y))

    return slopes


@with_signature
class Gamma(Family):
    """Positive amounts with mean shape / rate. The scale is 1 / rate."""

    shape: Value = param(positive)
    rate: Value = param(positive)
    _: KW_ONLY
    mean: Value = respelled()
    scale: Value = respelled()
    main = "mean"
    locations = ("scale",)
    dispersion_powers: ClassVar = {"shape": -1.0}
    glm = GLMForm(
        lambda y, mean, _: ratio_gap(y / mean),
        lambda mean, _: mean * mean,
        fast={"log": _log_linear},
        mean_half_deviance=(digamma_gap, inverse_digamma_gap),
    )
    support = positive
    special_cases = (Exponential,)
    searched_as = Spelling({"mean": positive, "shape": positive}, lambda m, a: (a, a / m), lambda a, r: (a / r, a))
    spellings = (
        searched_as,
        Spelling({"shape": positive, "scale": positive}, lambda a, s: (a, 1 / s), lambda a, r: (a, 1 / r)),
    )
    closed_form = _costly = True
    paper = papers.WEIBULL

    def _logpdf(self, x: Value) -> Value:
        return log_gamma_kernel(self.shape, self.rate * x) - np.log(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return gamma_tails(self.shape, self.rate * x)

    def _tail(self, x: Array, upper: bool) -> Value:
        return gamma_tail(self.shape, self.rate * x, upper)

    def _quantile(self, q: Array) -> Array:
        guess = special.gammaincinv(self.shape, q) / self.rate
        return self._polished(q, guess, (self.shape < LARGE_SHAPE) | (q > 1e-5))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.gamma(self.shape, 1 / self.rate, size)

    def _mean(self) -> Value:
        return self.shape / self.rate

    def _variance(self) -> Value:
        return self.shape / self.rate**2

    def log_exponential_moment(self, power: float) -> Value:
        return -self.shape * np.log1p(-np.minimum(power / self.rate, 1.0))

    def _entropy(self) -> Value:
        return _entropy_of_log(self.shape) + special.psi(self.shape) - np.log(self.rate)

    def _scipy(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        shape = (gamma_table()(lcv := l2 / l1)[0] * lcv) ** -2
        return shape, shape / l1

    def lcv_at(self, lskewness: Value) -> Value:
        skew, sd = pearson_table()(lskewness)
        return skew / (2 * sd)

    def _statistics(self) -> tuple[Statistic, ...]:
        return (LOG_GAP,)

    def _estimate(self, values: Centred) -> tuple[Value, ...]:
        shape = inverse_digamma_gap(values.spread)
        return shape, shape / values.centre

    def _mean_logpdf(self, values: Centred) -> Value:
        return self._logpdf(values.centre) - (self.shape - 1) * values.spread

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        if "shape" in self.holes:
            return None
        return {"rate": fitted.rate * (1 - 1 / (n * self.shape))} if "rate" in self.holes else {}


@with_signature
class InverseGamma(Family):
    """An amount whose reciprocal is Gamma, with `scale` as that Gamma's rate."""

    shape: Value = param(positive)
    scale: Value = param(positive)
    main = "scale"
    locations = ("scale",)
    support = positive
    searched_as = Spelling({"shape": positive, "ratio": positive}, lambda a, r: (a, a * r), lambda a, s: (a, s / a))
    closed_form = _costly = True

    def _logpdf(self, x: Value) -> Value:
        return log_gamma_kernel(self.shape, self.scale / x) - np.log(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return gamma_tails(self.shape, self.scale / x)[::-1]

    def _tail(self, x: Array, upper: bool) -> Value:
        return gamma_tail(self.shape, self.scale / x, not upper)

    def _quantile(self, q: Array) -> Array:
        guess = self.scale / special.gammainccinv(self.shape, q)
        return self._polished(q, guess, (self.shape < LARGE_SHAPE) | (q < 1 - 1e-5))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.scale / rng.gamma(self.shape, 1.0, size)

    def _mean(self) -> Value:
        return np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)

    def _variance(self) -> Value:
        return np.where(self.shape > 2, self._mean() ** 2 / (self.shape - 2), np.inf)

    def _entropy(self) -> Value:
        return _entropy_of_log(self.shape) - special.psi(self.shape) + np.log(self.scale)

    def _scipy(self, stats: Any) -> Any:
        return stats.invgamma(self.shape, scale=self.scale)

    def _statistics(self) -> tuple[Statistic, ...]:
        return (_RECIPROCAL_LOG_GAP,)

    _estimate = Gamma._estimate

    def _mean_logpdf(self, reciprocals: Centred) -> Value:
        return self._logpdf(1 / reciprocals.centre) - (self.shape + 1) * reciprocals.spread
