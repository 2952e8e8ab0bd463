"""Azzalini's skew-normal family."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families.base import Spelling, param, respelled, with_signature
from estimand.families.constraints import positive, real
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.normal import HalfNormal, Normal, log_standard_normal
from estimand.numerics.derivatives import RULES, primitive
from estimand.numerics.expression import where
from estimand.numerics.quadrature import DECAY, log_integral
from estimand.numerics.special import LOG_2
from estimand.numerics.tails import both_tails
from estimand.numerics.types import Array, Value

_HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)
# The Normal cdf underflows at about -38, and Owen's T somewhat sooner.
_LOWEST_Z, _LOWEST_OWEN_Z = -35.0, -30.0
# A difference that is below this share of its terms has lost too many digits.
_CANCELLED = 1e-3


def _standard_mean(shape: Value) -> Value:
    return _HALF_NORMAL_MEAN * shape / np.sqrt(1 + shape * shape)


def _from_centred(mean: Value, sd: Value, shape: Value) -> tuple[Value, ...]:
    shift = _standard_mean(shape)
    scale = sd / np.sqrt(1 - shift * shift)
    return mean - scale * shift, scale, shape


def _to_centred(loc: Value, scale: Value, shape: Value) -> tuple[Value, ...]:
    shift = _standard_mean(shape)
    return loc + scale * shift, scale * np.sqrt(1 - shift * shift), shape


@primitive(lambda y, t: RULES[special.log_ndtr](y, t))
def _log_normal_cdf(t: Value) -> Value:
    """Quicker than SciPy's, and as good in a sum, where a value near zero needs no relative accuracy."""
    return np.log(special.ndtr(t)) if np.ndim(t) and t.min(initial=0.0) > _LOWEST_Z else special.log_ndtr(t)


def _log_standard(z: Value, shape: Value) -> Value:
    return log_standard_normal(z) + _log_normal_cdf(shape * z) + LOG_2


def _log_cdf_slopes(log_cdf: Value, z: Value, shape: Value) -> tuple[Value, Value]:
    spread = 1 + shape * shape
    return np.exp(_log_standard(z, shape) - log_cdf), np.exp(z * z * spread * -0.5 - log_cdf) / (-np.pi * spread)


@primitive(_log_cdf_slopes)
def _log_standard_cdf(z: Value, shape: Value) -> Value:
    z, shape = np.broadcast_arrays(z, shape)
    normal = special.ndtr(z)
    cdf = normal - 2 * special.owens_t(z, shape)
    result = np.log(cdf, out=np.empty(z.shape))
    lost = (z < 0) & (z > -np.inf) & ((cdf < _CANCELLED * normal) | (z < _LOWEST_OWEN_Z))
    if lost.any():
        # The density is log-concave, so its slope and least curvature bound how far there is to integrate.
        z, shape = z[lost], shape[lost]
        slope = -z + shape * np.exp(log_standard_normal(shape * z) - special.log_ndtr(shape * z))
        curvature = 1 + 2 / np.pi * np.maximum(shape, 0) ** 2
        width = 2 * DECAY / (slope + np.sqrt(slope * slope + 2 * DECAY * curvature))
        result[lost] = log_integral(lambda t: _log_standard(t, shape), z, -width)
    return result[()]


@with_signature
class SkewNormal(Family):
    """A bell curve that leans right if `shape` is positive."""

    loc: Value = param(real)
    scale: Value = param(positive)
    shape: Value = param(real)
    _: KW_ONLY
    mean: Value = respelled()
    sd: Value = respelled()
    main = "mean"
    locations = ("loc",)
    scales = ("scale",)
    searched_as = Spelling({"mean": real, "sd": positive, "shape": real}, _from_centred, _to_centred)
    spellings = (searched_as,)
    _costly = True
    limits = (
        Limit(
            lambda near: HalfNormal(side=1 if np.all(near.shape > 0) else -1),
            lambda near: (near.shape / 2) ** -2,
            "the data has a sharp edge, so shape runs to infinity",
            {"loc": "loc", "scale": "scale"},
            side=lambda near: near.shape > 0,
        ),
        Limit(
            lambda near: Normal(),
            lambda near: (10 * near.shape) ** 4,
            "the data has no skew at all, so shape is 0",
            {"loc": "mean", "scale": "sd", "mean": "mean", "sd": "sd"},
            beyond=lambda near: SkewNormal(mean=near.mean, sd=near.sd, shape=-np.copysign(0.5, near.shape)),
        ),
    )

    def _logpdf(self, x: Value) -> Value:
        return _log_standard((x - self.loc) / self.scale, self.shape) - np.log(self.scale)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = (x - self.loc) / self.scale
        is_upper = z > _standard_mean(self.shape)
        flip = where(is_upper, -1.0, 1.0)
        return both_tails(_log_standard_cdf(flip * z, flip * self.shape), is_upper)

    def rough_quantile(self, log_odds: Array) -> Array:
        """Far enough into the long tail, it is a HalfNormal's."""
        side = np.sign(self.shape)
        folded = -special.ndtri_exp(special.log_expit(-side * log_odds) - LOG_2)
        bell = self.mean + self.sd * np.sign(log_odds) * (np.sqrt(2 * np.abs(log_odds) + 2.5) - 2.5**0.5)
        return np.where(np.abs(self.shape) * folded > 1, self.loc + self.scale * side * folded, bell)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        half, full = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
        return self.loc + self.scale * (self.shape * half + full) / np.hypot(1.0, self.shape)

    def _mean(self) -> Value:
        return _to_centred(self.loc, self.scale, self.shape)[0]

    def _variance(self) -> Value:
        return _to_centred(self.loc, self.scale, self.shape)[1] ** 2

    def _scipy(self, stats: Any) -> Any:
        return stats.skewnorm(self.shape, self.loc, self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        # Shape 0 is always a stationary point, so a search must start on the right side of it.
        ratio = np.cbrt(2 * np.minimum(abs(points.skewness), 0.9) / (4 - np.pi))
        delta = ratio / np.hypot(1.0, ratio) / _HALF_NORMAL_MEAN
        shape = np.copysign(np.maximum(delta / np.sqrt(1 - delta * delta), 0.05), points.skewness)
        return [_from_centred(points.mean, points.sd, s) for s in (shape, np.copysign(2.0, -shape))]
