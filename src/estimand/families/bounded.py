"""Families on a finite range: Beta and Uniform."""

from collections.abc import Collection
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.statistics import EXTREMES, LOG_GAP, Centred, Mean, Range, Statistic, log_gap
from estimand.families import papers
from estimand.families.base import Spelling, param, respelled, with_signature
from estimand.families.constraints import positive, real, unit_interval
from estimand.families.family import Family
from estimand.families.fittable import LogPrior
from estimand.numerics.expression import where
from estimand.numerics.special import digamma_gap, log_beta_kernel
from estimand.numerics.tails import beta_tails, both_tails
from estimand.numerics.types import Array, Value

_COMPLEMENT_LOG_GAP = Mean(lambda x: 1 - x, log_gap)


@with_signature
class Beta(Family):
    """Proportions strictly between 0 and 1. The mean is a / (a + b), and the concentration is a + b."""

    a: Value = param(positive)
    b: Value = param(positive)
    _: KW_ONLY
    mean: Value = respelled()
    concentration: Value = respelled()
    main = "mean"
    support = unit_interval
    searched_as = Spelling(
        {"mean": unit_interval, "concentration": positive},
        lambda mean, total: (mean * total, (1 - mean) * total),
        lambda a, b: (a / (a + b), a + b),
    )
    spellings = (searched_as,)
    _costly = True

    def _log_density(self, x: Value, complement: Value) -> Value:
        return log_beta_kernel(self.a, self.b, x, complement) - np.log(x * complement)

    def _logpdf(self, x: Value) -> Value:
        return self._log_density(x, 1 - x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return beta_tails(self.a, self.b, x, 1 - x)

    def _quantile(self, q: Array) -> Array:
        guess, is_sure = special.betaincinv(self.a, self.b, q), q > 1e-20
        if np.count_nonzero(self.a + self.b > 1e5):
            is_sure = is_sure & (abs(special.betainc(self.a, self.b, guess) - q) < q * (1e-9 * (1 - q) + 1e-15))
        return self._polished(q, guess, is_sure)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.beta(self.a, self.b, size)

    def _mean(self) -> Value:
        return self.a / (self.a + self.b)

    def _variance(self) -> Value:
        total = self.a + self.b
        return self.a * self.b / (total * total * (total + 1))

    def _entropy(self) -> Value:
        total = self.a + self.b
        means = (Centred(1, part / total, digamma_gap(part) - digamma_gap(total)) for part in (self.a, self.b))
        return -self._mean_logpdf(*means)

    def _scipy(self, stats: Any) -> Any:
        return stats.beta(self.a, self.b)

    def _statistics(self) -> tuple[Statistic, ...]:
        return LOG_GAP, _COMPLEMENT_LOG_GAP

    def _estimate(self, values: Centred, complements: Centred) -> tuple[Value, ...]:
        total = 0.5 / sum(-part.centre * np.expm1(-part.spread) for part in (values, complements))
        return values.centre * total, complements.centre * total

    def _mean_logpdf(self, values: Centred, complements: Centred) -> Value:
        at_mean = self._log_density(values.centre, complements.centre)
        return at_mean - (self.a - 1) * values.spread - (self.b - 1) * complements.spread


@with_signature
class Uniform(Family):
    """Every value from `low` to `high` is equally likely."""

    low: Value = param(real, irregular="edge")
    high: Value = param(real, irregular="edge")
    closed_form = True
    paper = papers.UNIFORM

    def jeffreys(self, free: Collection[str]) -> LogPrior | None:
        if len(free) < len(self.holes):
            return None
        return lambda values: -np.log((self.given | dict(values))["high"] - (self.given | dict(values))["low"])

    def _check(self) -> None:
        if not self.holes and np.any(self.low >= self.high):
            raise ValueError("Uniform's low must be below its high")

    def _bounds(self) -> tuple[Value, Value]:
        return self.low, self.high

    def _logpdf(self, x: Value) -> Value:
        return 0 * x - np.log(self.high - self.low)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below, above = x - self.low, self.high - x
        return both_tails(np.log(np.minimum(below, above) / (self.high - self.low)), above < below)

    def _tail(self, x: Array, upper: bool) -> Value:
        return (self.high - x if upper else x - self.low) / (self.high - self.low)

    def _quantile(self, q: Array) -> Array:
        return self.low + q * (self.high - self.low)

    def _mean(self) -> Value:
        return (self.low + self.high) / 2

    def _variance(self) -> Value:
        return (self.high - self.low) ** 2 / 12

    def _entropy(self) -> Value:
        return np.log(self.high - self.low)

    def _scipy(self, stats: Any) -> Any:
        return stats.uniform(self.low, self.high - self.low)

    def _statistics(self) -> tuple[Statistic, ...]:
        return (EXTREMES,)

    def _estimate(self, extremes: Range) -> tuple[Value, ...]:
        return extremes.low, extremes.high

    def _mean_logpdf(self, extremes: Range) -> Value:
        return where((extremes.low >= self.low) & (extremes.high <= self.high), self._logpdf(0.0), -np.inf)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        gap = (fitted.high - fitted.low) / (n + 1 - len(self.holes))
        return {
            name: end for name, end in (("low", fitted.low - gap), ("high", fitted.high + gap)) if name in self.holes
        }

    def irregular_stderr(self, n: Value) -> Value:
        return (self.high - self.low) * np.sqrt(n / (n + 2)) / (n + 1)
