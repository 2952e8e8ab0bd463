"""Gompertz's law of mortality."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families import papers
from estimand.families.base import Spelling, param, respelled, with_signature
from estimand.families.constraints import nonnegative, positive
from estimand.families.extremes import GUMBEL_SD, reduced
from estimand.families.family import Family
from estimand.families.gamma import Exponential
from estimand.families.limit import Limit
from estimand.numerics.special import LOG_2, expm1_ratio, log_failure, polynomial
from estimand.numerics.tails import tail_at_hazard
from estimand.numerics.types import Array, Value

# The mean times the rate, in powers of shape / rate. It serves within the second number, where exp overflows.
_MEAN_SERIES, _NEARLY_CONSTANT = (1, -1, 2, -6, 24, -120, 720), 2e-3
# Derivatives hold powers of 1 / rate, so the hazard can grow by only about this many powers of e.
_MOST_GROWTH = 200.0


def _exposure(shape: Value, x: Value) -> Value:
    """The cumulative hazard at a rate of 1."""
    return x * expm1_ratio(shape * x)


@with_signature
class Gompertz(Family):
    """Lifetimes whose hazard starts at `rate` and grows exponentially: it is rate exp(shape x)."""

    shape: Value = param(positive)
    rate: Value = param(positive)
    _: KW_ONLY
    median: Value = respelled()
    main = "rate"
    support = nonnegative
    searched_as = Spelling(
        {"shape": positive, "median": positive},
        lambda shape, median: (shape, LOG_2 / _exposure(shape, median)),
        lambda shape, rate: (shape, reduced(LOG_2 / rate, shape)),
    )
    spellings = (searched_as,)
    limits = (
        Limit(
            lambda near: Exponential(),
            lambda near: near.shape / near.rate,
            "the hazard does not grow, so shape runs to 0",
            {"rate": "rate"},
            inverts={"rate": "mean"},
            way_back=lambda limit: ("shape", 0.0, 30 * limit.rate),
        ),
    )
    paper = papers.WEIBULL

    def _logpdf(self, x: Value) -> Value:
        return np.log(self.rate) + self.shape * x - self.rate * _exposure(self.shape, x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        exposure = _exposure(self.shape, x)
        return log_failure(np.log(self.rate) + np.log(exposure)), -self.rate * exposure

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(self.rate * _exposure(self.shape, x), upper)

    def _quantile(self, q: Array) -> Array:
        return reduced(np.log1p(-q) / -self.rate, self.shape)

    def rough_quantile(self, log_odds: Array) -> Array:
        return reduced(np.logaddexp(0.0, log_odds) / self.rate, self.shape)

    def _mean(self) -> Value:
        ratio = self.rate / self.shape
        exact = np.exp(ratio) * special.exp1(ratio) / self.shape
        return np.where(1 / ratio < _NEARLY_CONSTANT, polynomial(_MEAN_SERIES, 1 / ratio) / self.rate, exact)

    def _entropy(self) -> Value:
        return 1 - np.log(self.rate) - self.shape * self._mean()

    def _scipy(self, stats: Any) -> Any:
        return stats.gompertz(self.rate / self.shape, scale=1 / self.shape)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        # The shape is 0 where the sd equals the mean, and tends to a Gumbel's as the sd shrinks.
        shape = GUMBEL_SD * np.fmax(1 / points.sd - 1 / points.mean, 0.05 / points.mean)
        shape = np.fmin(shape, _MOST_GROWTH / 2 / points.x.max(axis=0)) if "shape" in self.holes else self.shape
        shapes = (shape, 0.05 / points.x.max(axis=0))
        return [(shape, 1 / points.average(_exposure(shape, points.x))) for shape in shapes]

    def why_degenerate(self) -> str | None:
        if np.all(self.shape / self.rate < np.exp(_MOST_GROWTH)):
            return None
        return "the values are so far from zero, for their spread, that rate vanishes; measure them from a later start"
