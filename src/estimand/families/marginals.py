"""The marginal and predictive distributions of conjugate posteriors that no other family gives."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from estimand.families.base import param, setting
from estimand.families.constraints import nonnegative, positive
from estimand.families.counts import CountFamily, Poisson
from estimand.families.family import Family
from estimand.families.fittable import LogPrior
from estimand.families.gamma import InverseGamma
from estimand.families.multivariate.base import Size
from estimand.families.multivariate.wishart import Wishart
from estimand.numerics.linalg import Factor
from estimand.numerics.special import log1mexp, log_beta_kernel, log_gamma_ratio, log_rising_excess
from estimand.numerics.tails import beta_tails
from estimand.numerics.types import Array, Seed, Value


class ExposedPoisson(CountFamily):
    """The events at a steady `rate` over an `exposure`, which may differ from row to row."""

    rate = param(nonnegative)
    exposure = setting(positive, 1.0)

    def jeffreys(self, free: Collection[str]) -> LogPrior:
        return lambda values: -0.5 * np.log(values["rate"])

    @property
    def _counts(self) -> Poisson:
        return Poisson.unchecked({"rate": self.rate * self.exposure})

    def _logpdf(self, x: Value) -> Value:
        return self._counts._logpdf(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self._counts._tails(x)

    def _mean(self) -> Value:
        return self.rate * self.exposure

    _variance = _mean

    def _starts(self, points: Any) -> list[tuple[Value, ...]]:
        return [(points.mean / self.exposure,)]


class BetaGeometric(CountFamily):
    """The failures before the first success, when the chance of success is Beta(a, b)."""

    a = param(positive)
    b = param(positive)

    def _log_failures(self, count: Value) -> Value:
        """The log probability that the first `count` trials all fail."""
        a, b = self.a, self.b
        few = log_rising_excess(b, count) - log_rising_excess(a + b, count) - count * np.log1p(a / b)
        many = log_rising_excess(b, a) - log_rising_excess(b + count, a) - a * np.log1p(count / b)
        return np.where(count < a, few, many)

    def _logpdf(self, x: Value) -> Value:
        return self._log_failures(x) + np.log(self.a / (self.a + self.b + x))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        log_sf = self._log_failures(x + 1)
        return log1mexp(log_sf), log_sf

    def rough_quantile(self, log_odds: Array) -> Array:
        return self.b * np.expm1(np.logaddexp(0, log_odds) / self.a)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.geometric(np.maximum(rng.beta(self.a, self.b, size), 1e-300)) - 1

    def _mean(self) -> Value:
        return np.where(self.a > 1, self.b / (self.a - 1), np.inf)

    def _variance(self) -> Value:
        return np.where(self.a > 2, self._mean() * (1 + self._mean()) * self.a / (self.a - 2), np.inf)


class BetaPrime(Family):
    """A Gamma with shape `a` whose rate is itself Gamma(b, scale)."""

    a = param(positive)
    b = param(positive)
    scale = param(positive)
    support = positive
    _costly = True

    def _logpdf(self, x: Value) -> Value:
        return log_beta_kernel(self.a, self.b, x / (x + self.scale), self.scale / (x + self.scale)) - np.log(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return beta_tails(self.a, self.b, x, self.scale)

    def rough_quantile(self, log_odds: Array) -> Array:
        return self.scale * self.a / self.b * np.exp(0.5 * log_odds * np.sqrt(1 / self.a + 1 / self.b))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.scale * rng.gamma(self.a, 1.0, size) / rng.gamma(self.b, 1.0, size)

    def _mean(self) -> Value:
        return np.where(self.b > 1, self.scale * self.a / (self.b - 1), np.inf)

    def _variance(self) -> Value:
        return np.where(self.b > 2, self._mean() * (self._mean() + self.scale) / (self.b - 2), np.inf)

    def _scipy(self, stats: Any) -> Any:
        return stats.betaprime(self.a, self.b, scale=self.scale)


class RootInverseGamma(Family):
    """A standard deviation whose square is InverseGamma(shape, scale)."""

    shape = param(positive)
    scale = param(positive)
    support = positive
    _costly = True

    @property
    def _square(self) -> InverseGamma:
        return InverseGamma.unchecked(self.given)

    def _logpdf(self, x: Value) -> Value:
        return self._square._logpdf(x * x) + np.log(2 * x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self._square._tails(x * x)

    def _quantile(self, q: Array) -> Array:
        return np.sqrt(self._square._quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.sqrt(self._square._sample(rng, size))

    def _mean(self) -> Value:
        return np.where(self.shape > 0.5, np.sqrt(self.scale) / np.exp(log_gamma_ratio(self.shape - 0.5, 0.5)), np.inf)

    def _variance(self) -> Value:
        shortfall = -np.expm1(-2 * log_rising_excess(self.shape - 0.5, 0.5) - np.log1p(0.5 / (self.shape - 1)))
        return np.where(self.shape > 1, self.scale / (self.shape - 1) * shortfall, np.inf)


class InverseWishart(Wishart):
    """A covariance matrix whose inverse is Wishart, with the inverse of `scale` as its own."""

    @cached_property
    def _inverse(self) -> Wishart:
        return Wishart.unchecked(self.given | {"scale": Factor.of(self.scale).precision})

    def logpdf(self, x: Any) -> Value:
        """Of one matrix, or of matrices stacked along leading axes."""
        sign, log_det = np.linalg.slogdet(x)
        inverse = np.linalg.inv(np.where((sign == 0)[..., None, None], -np.eye(self.dim), x))
        return self._inverse.logpdf(inverse) - (self.dim + 1) * np.where(sign == 0, 0.0, log_det)

    def sample(self, size: Size = (), seed: Seed = None) -> Array:
        """Random matrices, stacked in the shape `size`."""
        return np.linalg.inv(self._inverse.sample(size, seed))

    @property
    def mean(self) -> Array:
        """NaN unless df is above the dimension plus one."""
        return self.scale / (self.df - self.dim - 1 if self.df > self.dim + 1 else np.nan)

    @property
    def mode(self) -> Array:
        return self.scale / (self.df + self.dim + 1)

    @property
    def variance(self) -> Array:
        """Of each entry. NaN unless df is above the dimension plus three."""
        spare, diagonal = self.df - self.dim if self.df > self.dim + 3 else np.nan, self.scale.diagonal()
        products = (spare + 1) * np.square(self.scale) + (spare - 1) * np.outer(diagonal, diagonal)
        return products / (spare * (spare - 1) ** 2 * (spare - 3))

    @property
    def mean_log_det(self) -> float:
        return -self._inverse.mean_log_det

    @property
    def entropy(self) -> float:
        """In nats."""
        return self._inverse.entropy + (self.dim + 1) * self.mean_log_det

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        return stats.invwishart(self.df, self.scale)
