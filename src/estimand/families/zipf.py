"""Zipf's power law on the whole numbers."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.statistics import LOG_MEAN, Centred, Statistic
from estimand.families import numerical
from estimand.families.base import param, with_signature
from estimand.families.constraints import interval
from estimand.families.family import Family
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array, Value

# So many terms are added up, and Euler and Maclaurin's formula then gives the rest to rounding.
_SUMMED = 10
_BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600)
# Beyond this, the tail is its integral to rounding.
_SMOOTH = 1e12
# NumPy's draws leave out counts beyond 64 bits, which from this exponent up have under 1e-9 of the probability.
_LIGHT = 1.5


def _log_zeta(s: Value, first: Value = 1.0) -> Value:
    """The logarithm of the sum of k^-s from `first` up. It can be traced, and does not underflow."""
    *terms, last = (np.exp(-s * np.log1p(j / first)) for j in range(1, _SUMMED + 1))
    end, correction = first + _SUMMED, 0.0
    for k, coefficient in reversed(list(enumerate(_BERNOULLI))):
        correction = coefficient + correction * ((s + (2 * k + 1)) / end) * ((s + (2 * k + 2)) / end)
    return np.log1p(sum(terms) + last * (end / (s - 1) + 0.5 + correction * s / end)) - s * np.log(first)


@with_signature
class Zipf(Family):
    """Sizes or frequencies on 1, 2, ..., with the mass k^-exponent / zeta(exponent)."""

    exponent: Value = param(interval(1))
    main = "exponent"
    support = interval(1, whole=True)
    _costly = True

    def _logpdf(self, x: Value) -> Value:
        return -self.exponent * np.log(x) - _log_zeta(self.exponent)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        near = np.minimum(x, _SMOOTH)
        beyond = (1 - self.exponent) * np.log((x + 0.5) / (near + 0.5))
        log_sf = _log_zeta(self.exponent, near + 1) - _log_zeta(self.exponent) + beyond
        return log1mexp(log_sf), log_sf

    def rough_quantile(self, log_odds: Array) -> Array:
        excess = self.exponent - 1
        log_size = (np.logaddexp(0.0, log_odds) - np.log(excess) - _log_zeta(self.exponent)) / excess
        return np.maximum(np.ceil(np.exp(log_size) - 0.5), 1.0)

    def _quantile_at_odds(self, log_odds: Array) -> Array:
        guess = self.rough_quantile(log_odds)
        is_far = guess > _SMOOTH
        searched = numerical.invert(self, np.where(is_far, -np.inf, log_odds), np.where(is_far, 1.0, guess))
        return np.where(is_far, guess, searched)

    def _quantile(self, q: Array) -> Array:
        return self._quantile_at_odds(np.log(q) - np.log1p(-q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return (
            rng.zipf(self.exponent, size) if np.all(self.exponent >= _LIGHT) else self._sample_by_inversion(rng, size)
        )

    def _excess_moments(self) -> tuple[Value, Value]:
        """The first two of X - 1, which do not cancel where nearly all the mass is at 1."""
        zeroth, first, second = (special.zetac(self.exponent - order) for order in range(3))
        return (first - zeroth) / (1 + zeroth), (second - 2 * first + zeroth) / (1 + zeroth)

    def _mean(self) -> Value:
        return np.where(self.exponent > 2, 1 + self._excess_moments()[0], np.inf)

    def _variance(self) -> Value:
        first, second = self._excess_moments()
        return np.where(self.exponent > 3, second - first**2, np.inf)

    def _entropy(self) -> Value:
        # A complex step gives the slope without a difference.
        step = 1e-30
        return _log_zeta(self.exponent) - self.exponent * _log_zeta(self.exponent + 1j * step).imag / step

    def _scipy(self, stats: Any) -> Any:
        return stats.zipf(self.exponent)

    def _statistics(self) -> tuple[Statistic, ...]:
        return (LOG_MEAN,)

    def _estimate(self, logs: Centred) -> tuple[Value, ...]:
        return (1 + np.log1p(0.7 / np.maximum(logs.centre, 1e-9)) / 0.75,)

    def _mean_logpdf(self, logs: Centred) -> Value:
        return -self.exponent * logs.centre - _log_zeta(self.exponent)
