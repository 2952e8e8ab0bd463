"""Directions and times of day."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.pairing import check_paired
from estimand.data.statistics import Centred, Direction, Statistic
from estimand.families.base import param, setting, with_signature
from estimand.families.constraints import nonnegative, positive, real
from estimand.families.family import Family
from estimand.numerics.expression import Expr
from estimand.numerics.quadrature import DECAY, log_integral, log_sum
from estimand.numerics.special import bessel_gap, log_i0e, versine
from estimand.numerics.stencil import differenced
from estimand.numerics.tails import from_smaller_tail
from estimand.numerics.types import Array, Value

_TURN = 2 * np.pi
_SERIES_BELOW = 100.0


def nearest_turn(angle: Value, centre: Value, period: Value) -> Value:
    """The same direction within half a period of `centre`, which may be below 0 or past the period."""
    return (angle - centre + period / 2) % period + centre - period / 2


def mean_resultant(dist: Any) -> Value:
    """The mean of the unit vectors, as a complex number."""
    radians = _TURN / dist.period
    return np.exp(1j * radians * dist.mean - radians**2 * dist.variance / 2)


def circular_moments(mean_vector: Value, period: Value) -> tuple[Value, Value]:
    """The mean and the variance that have this `mean_resultant`."""
    return np.angle(mean_vector) / _TURN * period % period, -2 * np.log(abs(mean_vector)) * (period / _TURN) ** 2


def _arc_lengths(kappa: Value, start: Value, width: Value) -> tuple[Value, ...]:
    return kappa, 1 / np.sqrt(1 + kappa), None


@differenced(_arc_lengths, stacks=False)
def _log_arc(kappa: Value, start: Value, width: Value) -> Value:
    """The log probability of the arc that begins `start` radians past the mean."""
    if np.max(kappa) < _SERIES_BELOW:
        probability = _arc_by_series(kappa, start, width)
        # The series is good to about 1e-16, which is too little for a small probability.
        small = probability < 1e-4
        result = np.log(np.minimum(probability, 1.0), out=np.empty(probability.shape))
        if small.any():
            result[small] = _log_arc_by_quadrature(*(part[small] for part in np.broadcast_arrays(kappa, start, width)))
        return result[()]
    return _log_arc_by_quadrature(*np.broadcast_arrays(kappa, start, width))


def _arc_by_series(kappa: Value, start: Value, width: Value) -> Array:
    """From the density's Fourier series."""
    kappa, start, width = (np.asarray(value)[..., None] for value in (kappa, start, width))
    orders = np.arange(1, 12 + int(np.sqrt(80 * kappa.max())))
    tangents = np.tan(orders * (start + width / 2) / 2), np.tan(orders * width / 4)
    waves = (2 / (1 + tangents[0] ** 2) - 1) * (2 * tangents[1] / (1 + tangents[1] ** 2))
    return np.asarray(
        width[..., 0] / _TURN + np.vecdot(special.ive(orders, kappa) / (orders * special.i0e(kappa)), waves) * 2 / np.pi
    )


def _log_arc_by_quadrature(kappa: Array, start: Array, width: Array) -> Value:
    # Cut it at each peak and trough into at most three pieces, each integrated downhill from its top.
    half_turn = np.floor(start / np.pi)
    pieces = np.full((3, *kappa.shape), -np.inf)
    for index in range(3):
        begin = np.maximum(start, (half_turn + index) * np.pi)
        length = np.minimum(width - (begin - start), (half_turn + index + 1) * np.pi - begin)
        peak = np.pi * 2 * np.ceil((half_turn + index) / 2)
        top = np.where((half_turn + index) % 2 == 0, begin - peak, peak - begin - length)
        faded = 2 * np.arcsin(np.sqrt(np.minimum((versine(top) + DECAY / kappa) / 2, 1.0)))
        used = length > 0
        length = np.where(faded < np.pi, np.minimum(length, faded - top), length)
        concentration = kappa[used]
        pieces[index, ...][used] = log_integral(lambda t: -concentration * versine(t), top[used], length[used])  # noqa: B023
    return np.minimum(log_sum(pieces) - np.log(_TURN) - log_i0e(kappa), 0.0)[()]


@with_signature
class VonMises(Family):
    """A bell curve on a circle of circumference `period`. The cdf runs from 0 to `period`."""

    mean: Value = param(real)
    kappa: Value = param(nonnegative)
    period: Value = setting(positive, _TURN)
    main = "mean"
    circular = _costly = True

    def set_values(self, spelling: Any, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        if "mean" not in holes and type(values["mean"]) is not Expr:
            # Twice, because a tiny negative angle wraps to the period itself.
            values = values | {"mean": values["mean"] % values["period"] % values["period"]}
        super().set_values(spelling, values, holes)

    def parameter_near(self, name: str, other: Any) -> Value:
        return nearest_turn(self.mean, other.mean, self.period) if name == "mean" else self.given[name]

    def _bounds(self) -> tuple[Value, Value]:
        return 0.0, self.period

    def _angle(self, x: Value) -> Value:
        return (x - self.mean) * (_TURN / self.period)

    def _logpdf(self, x: Value) -> Value:
        return -self.kappa * versine(self._angle(x)) - (np.log(self.period) + log_i0e(self.kappa))

    def logpdf_anywhere(self, x: Array) -> Value:
        return self._logpdf(x)

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        return _log_arc(self.kappa, self._angle(low), np.minimum(width / self.period, 1.0) * _TURN)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below, above = self.log_between(0.0 * x, x, x), self.log_between(x, self.period, self.period - x)
        return from_smaller_tail(below, above)

    def probability(self, low: Any, high: Any) -> Value:
        """The probability of the arc from `low` forwards to `high`, which may pass through zero."""
        check_paired({"low": low, "high": high})
        width = np.subtract(high, low)
        return super().probability(low, np.add(low, np.where(width < 0, width % self.period, width)))

    def rough_quantile(self, log_odds: Array) -> Array:
        return self.mean

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return (self.mean + rng.vonmises(0.0, self.kappa, size) * self.period / _TURN) % self.period

    def _variance(self) -> Value:
        """Of the wrapped Normal with the same resultant, so that `sd` is the circular standard deviation."""
        return -2 * np.log1p(-bessel_gap(self.kappa)) * (self.period / _TURN) ** 2

    def _entropy(self) -> Value:
        return -self._mean_logpdf(Centred(1, self.mean, bessel_gap(self.kappa)))

    def _scipy(self, stats: Any) -> Any:
        return stats.vonmises(self.kappa, self.mean, self.period / _TURN)

    def _statistics(self) -> tuple[Statistic, ...]:
        return (Direction(self.period),)

    def _estimate(self, angles: Centred) -> tuple[Value, ...]:
        resultant = 1 - angles.spread
        return angles.centre, resultant * (2 - resultant**2) / (angles.spread * (1 + resultant))

    def _mean_logpdf(self, angles: Centred) -> Value:
        cosine = 1 - versine(self._angle(angles.centre))
        return self._logpdf(angles.centre) - self.kappa * cosine * angles.spread
