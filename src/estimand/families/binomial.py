"""Counts of successes in a known number of trials."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.data.statistics import Centred
from estimand.families.base import Spelling, param, respelled, setting, with_signature
from estimand.families.constraints import interval, positive, positive_or_limit, probability, unit_interval
from estimand.families.counts import CountFamily, FittedByMean
from estimand.families.fittable import LogPrior
from estimand.families.glm import GLMForm, Wanted
from estimand.families.limit import Limit
from estimand.numerics.expression import where
from estimand.numerics.special import log_poisson, log_rising_excess
from estimand.numerics.tails import beta_tails
from estimand.numerics.types import Array, Value

_TRIALS = interval(1, whole=True)
# The square of a smaller probability underflows.
_LEAST_SQUARED = 1e-150


def log_binomial(x: Value, n: Value, p: Value, complement: Value) -> Value:
    return log_poisson(x, n * p) + log_poisson(n - x, n * complement) - log_poisson(n, n)


def _clopper_pearson(p: Value, trials: float, tails: Array) -> dict[str, Array]:
    ends = special.betaincinv(trials * p + np.array([0, 1]), trials * (1 - p) + np.array([1, 0]), tails)
    return {"p": np.where(p == (limits := np.array([0.0, 1.0])), limits, ends)}


def _logistic(y: Array, wanted: Wanted) -> Callable[[Value], Sequence[Array] | None]:
    if wanted == "score":
        return lambda eta: [y - 1 / (1 + np.exp(-eta))]
    sign = y + y - 1.0
    against = -sign

    def slopes(eta: Value) -> Sequence[Array] | None:
        odds = np.exp(eta * against)  # against what happened
        total = odds + 1.0
        if wanted == "loss":
            return [np.log(total)] if total.max() < np.inf else None
        miss = odds / total
        if not np.vdot(miss, miss) >= 0:
            return None
        return (np.log(total), miss * sign) if wanted == "gradient" else (np.log(total), miss * sign, miss / total)

    return slopes


def _probit(y: Array, wanted: Wanted) -> Callable[[Value], Sequence[Array] | None]:
    sign = y + y - 1.0

    def slopes(eta: Value) -> Sequence[Array] | None:
        t = eta * sign  # towards what happened
        tail, density = special.ndtr(-np.abs(t)), np.exp(-0.5 * t * t) * (2 * np.pi) ** -0.5
        if not tail.min() > _LEAST_SQUARED:
            return None
        chance = np.abs((t > 0) - tail)
        ratio = density / chance
        if wanted == "score":
            return [ratio * sign]
        information = ratio * (ratio + t) if wanted == "observed" else density * density / (tail - tail * tail)
        return -np.log(chance), ratio * sign, information

    return slopes


@with_signature
class Bernoulli(FittedByMean):
    """One trial: 1 with probability `p`, otherwise 0."""

    p: Value = param(probability)
    main = "p"
    support = interval(0, 1, whole=True)
    support_advice = "for successes out of a total, use es.Binomial() with trials="
    most_levels = 2
    glm = GLMForm(canonical="logit", fast={"logit": _logistic, "probit": _probit})

    def _logpdf(self, x: Value) -> Value:
        return where(x > 0, np.log(self.p), np.log1p(-self.p))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return np.log1p(-self.p), np.log(self.p)

    def _quantile(self, q: Array) -> Array:
        return np.where(q > (1 - self.p) * (1 + 1e-15), 1.0, 0.0)

    def _mean(self) -> Value:
        return self.p

    def _variance(self) -> Value:
        return self.p * (1 - self.p)

    def _entropy(self) -> Value:
        return special.entr(self.p) - special.xlog1py(1 - self.p, -self.p)

    def _scipy(self, stats: Any) -> Any:
        return stats.bernoulli(self.p)

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        return _clopper_pearson(fitted.p, n, tails)


@with_signature
class Binomial(CountFamily, FittedByMean):
    """The successes in `n` trials, each with probability `p`. `n` may differ from row to row."""

    n: Value = setting(_TRIALS, takes_prior=True)
    p: Value = param(probability)
    main = "p"
    support_advice = "give the number of successes, not their proportion"
    glm = GLMForm(canonical="logit")

    def jeffreys(self, free: Collection[str]) -> LogPrior:
        return lambda values: -0.5 * np.log(values["p"] * (1 - values["p"]))

    def _bounds(self) -> tuple[Value, Value]:
        return 0.0, self.n

    def _logpdf(self, x: Value) -> Value:
        return log_binomial(x, self.n, self.p, 1 - self.p)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return beta_tails(self.n - x, x + 1, 1 - self.p, self.p)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.binomial(self.n.astype(np.int64), self.p, size)

    def _mean(self) -> Value:
        return self.n * self.p

    def _variance(self) -> Value:
        return self.n * self.p * (1 - self.p)

    def _scipy(self, stats: Any) -> Any:
        return stats.binom(self.n.astype(np.int64), self.p)

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        return _clopper_pearson(fitted.p, n * self.n, tails)

    def _estimate(self, values: Centred) -> tuple[Value, ...]:
        return (values.centre / self.n,)


@with_signature
class BetaBinomial(CountFamily):
    """The successes in `n` trials whose shared probability is Beta(a, b). `n` may differ from row to row."""

    n: Value = setting(_TRIALS, takes_prior=True)
    a: Value = param(positive)
    b: Value = param(positive)
    _: KW_ONLY
    p: Value = respelled()
    concentration: Value = respelled()
    main = "p"
    searched_as = Spelling(
        {"p": unit_interval, "concentration": positive_or_limit},
        lambda p, total: (p * total, (1 - p) * total),
        lambda a, b: (a / (a + b), a + b),
    )
    spellings = (
        Spelling({"p": unit_interval, "concentration": positive}, searched_as.to_declared, searched_as.from_declared),
    )
    limits = (
        Limit(
            lambda near: Binomial(n=1),
            lambda near: np.max(near.n) / (near.a + near.b),
            "the counts vary no more than a Binomial's, so a and b run to infinity",
            {"n": "n", "p": "p"},
        ),
    )

    def _bounds(self) -> tuple[Value, Value]:
        return 0.0, self.n

    def _logpdf(self, x: Value) -> Value:
        a, b, n = self.a, self.b, self.n
        excess = log_rising_excess(a, x) + log_rising_excess(b, n - x) - log_rising_excess(a + b, n)
        return log_binomial(x, n, a / (a + b), b / (a + b)) + excess

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.binomial(self.n.astype(np.int64), rng.beta(self.a, self.b, size))

    def _mean(self) -> Value:
        return self.n * self.a / (self.a + self.b)

    def _variance(self) -> Value:
        total = self.a + self.b
        return self._mean() * self.b / total * (total + self.n) / (total + 1)

    def _scipy(self, stats: Any) -> Any:
        return stats.betabinom(self.n.astype(np.int64), self.a, self.b)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        p = points.mean / self.n
        inflation = points.variance / (self.n * p * (1 - p))
        total = np.maximum((self.n - inflation) / np.maximum(inflation - 1, 0.05), 0.5)
        return [(p * size, (1 - p) * size) for size in (total, 2.0, 20.0)]
