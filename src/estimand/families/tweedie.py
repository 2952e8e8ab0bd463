"""Tweedie's compound of Poisson and Gamma."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families import numerical
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import interval, nonnegative, positive
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.glm import GLMForm, Wanted
from estimand.families.limit import Limit
from estimand.numerics.expression import where
from estimand.numerics.poisson_gamma import log_height, poisson_gamma_tails
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array, Value

_POWERS = interval(1, 2)
# Below this power, every amount is within 3% of the same size.
_LATTICE = 1.001
# The least amount, and minus the least log mean, whose powers stay finite.
_TINY, _REMOTEST = 1e-300, 700.0


def _half_deviance(y: Value, mean: Value, power: Value) -> Value:
    """How far the log density at a dispersion of 1 falls when the mean moves away from y."""
    # A zero is measured against 1, which leaves only the first power of the mean.
    is_amount, up, down = y > 0, 2 - power, power - 1
    log_y = np.log(where(is_amount, y, 1.0))
    log_ratio = np.log(mean) - log_y
    gap = np.expm1(up * log_ratio) / up + np.expm1(-down * log_ratio) / down
    return np.exp(up * log_y) * where(is_amount, gap, np.exp(up * log_ratio) / up)


def _log_linear(y: Array, wanted: Wanted, power: Value) -> Callable[[Value], Sequence[Array]]:
    up, down = 2 - float(power), float(power) - 1
    saturated = None if wanted == "score" else y * np.exp(-down * np.log(np.maximum(y, _TINY))) / (up * down)

    def slopes(eta: Value) -> Sequence[Array]:
        eta = np.maximum(eta, -_REMOTEST)
        seen, expected = y * np.exp(-down * eta), np.exp(up * eta)
        if saturated is None:
            return [seen - expected]
        score, expected = seen - expected, expected if expected.ndim else np.full(len(y), expected)
        loss = (expected + up * score) * (1 / (up * down)) - saturated
        return loss, score, expected + down * score if wanted == "observed" else expected

    return slopes


@with_signature
class Tweedie(Family):
    """Amounts with exact zeros, such as claims or rainfall, whose variance is dispersion mean^power.

    It is the sum of a Poisson number of Gammas. `pdf(0)` is the probability of zero, and elsewhere `pdf` is a density.
    """

    mean: Value = param(positive)
    dispersion: Value = param(positive)
    power: Value = param(_POWERS)
    main = "mean"
    dispersion_powers: ClassVar = {"dispersion": 1.0}
    glm = GLMForm(
        _half_deviance, lambda mean, power: mean**power, known="power", fast={"log": _log_linear}, has_series=True
    )
    support = nonnegative
    has_mass_at_zero = _costly = True
    # The dispersion's unit depends on the power, and the relative variance has none.
    searched_as = Spelling(
        {"mean": positive, "relative_variance": positive, "power": _POWERS},
        lambda mean, relative, power: (mean, relative * np.exp((2 - power) * np.log(mean)), power),
        lambda mean, dispersion, power: (mean, dispersion * np.exp((power - 2) * np.log(mean)), power),
    )
    limits = (
        Limit(
            lambda near: Gamma(mean=None),
            lambda near: ((2 - near.power) / 3) ** 2,
            "there are no zeros and the skew is at least a Gamma's, so power runs to 2",
            {"mean": "mean"},
            way_back=lambda limit: ("power", 2.0, 1.0),
        ),
    )

    @property
    def _shape(self) -> Value:
        """Of each Gamma."""
        return (2 - self.power) / (self.power - 1)

    def _log_count(self, mean: Value) -> Value:
        """The mean number of Gammas."""
        return (2 - self.power) * np.log(mean) - np.log(self.dispersion * (2 - self.power))

    def _logpdf(self, x: Value) -> Value:
        at_own_mean = where(x > 0, log_height(self._log_count(x), self._shape) - np.log(x), 0.0)
        return at_own_mean - _half_deviance(x, self.mean, self.power) / self.dispersion

    def _tails(self, x: Value) -> tuple[Value, Value]:
        count = np.exp(self._log_count(self.mean))
        log_cdf, log_sf = poisson_gamma_tails(count, self._shape, x / self.mean)
        return where(x > 0, log_cdf, -count), where(x > 0, log_sf, log1mexp(-count))

    def rough_quantile(self, log_odds: Array) -> Array:
        """Zero, or that of the Gamma with the mean and variance of the other values."""
        share = -np.expm1(-np.exp(self._log_count(self.mean)))
        shape = 1 / (share * (1 + self._variance() / self.mean**2) - 1)
        above = np.clip(special.expit(-log_odds) / share, 1e-300, 1.0)
        return special.gammainccinv(shape, above) * self.mean / (share * shape)

    def _quantile_at_odds(self, log_odds: Array) -> Array:
        count = np.exp(self._log_count(self.mean))
        is_zero = log_odds <= -count - log1mexp(-count) + numerical.slack(log_odds)
        # The search needs a root for those too, and any past the mass will do.
        target = np.where(is_zero, np.logaddexp(0.0, -count - log1mexp(-count)) + 1, log_odds)
        return np.where(is_zero, 0.0, numerical.invert(self, target))

    def _quantile(self, q: Array) -> Array:
        return self._quantile_at_odds(np.log(q) - np.log1p(-q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        count = np.exp(self._log_count(self.mean))
        return rng.standard_gamma(rng.poisson(count, size) * self._shape, size) * (self.mean / (count * self._shape))

    def _variance(self) -> Value:
        return self.dispersion * self.mean**self.power

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        mean, zeros = np.where(points.mean > 0, points.mean, 1.0)[()], points.average(1.0 * (points.x == 0))
        relative = np.where(points.variance > 0, points.variance / mean**2, 1.0)[()]
        # The mean count is -log P(0), and is also 1 / (relative variance (2 - power)).
        power = np.clip(2 + 1 / (relative * np.log(zeros)), 1.2, 1.8)
        powers = [power, 1.5] if "power" in self.holes else [self.power]
        return [(mean, relative * mean ** (2 - power), power) for power in powers]

    def why_degenerate(self) -> str | None:
        if np.all(self.power > _LATTICE):
            return None
        return (
            "power runs to 1, as it does if the values are multiples of one amount or are less skewed than any "
            "Tweedie's. Hold power, or give resolution if they are rounded; for counts, use a NegativeBinomial"
        )
