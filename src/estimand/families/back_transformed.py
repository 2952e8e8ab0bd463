"""A Normal on the scale of a logarithm or a power, taken back to the scale on which it was measured."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.families.base import param, setting
from estimand.families.constraints import positive, real
from estimand.families.family import Family
from estimand.families.normal import LogNormal, Normal
from estimand.numerics.types import Array, Value

# A smaller sd, as a share of the mean, changes a moment by less than rounding does.
_LEAST_SD = 1e-8
# A peak so many of its widths above 0 is integrated by Gauss's rule, whose nodes then all lie above 0.
_CLEAR, _NODES = 9.0, 20


def _power_moment(mean: Array, sd: Array, k: float) -> Array:
    """Of a Normal's positive part. The closed form's factors overflow for a high power, or far from 0."""
    z = np.where(sd == 0, 0.0, mean / sd)
    # Where the integrand peaks, in sds above the mean and above 0, and its width there.
    lift = 2 * k / (z + np.sqrt(z * z + 4 * k))
    peak = z + lift
    width, total = (1 + k / peak**2) ** -0.5, np.zeros(z.shape)
    for node, weight in zip(*special.roots_hermitenorm(_NODES), strict=True):
        move = lift + width * node
        total += weight * np.exp(k * np.log(mean + sd * move) + (node**2 - move**2) / 2)
    is_clear = peak > _CLEAR * width
    z = np.where(is_clear, 0.0, z / math.sqrt(2))
    even = special.gamma((k + 1) / 2) * special.hyp1f1(-k / 2, 0.5, -z * z)
    odd = 2 * z * special.gamma(k / 2 + 1) * special.hyp1f1((1 - k) / 2, 1.5, -z * z)
    closed = (math.sqrt(2) * sd) ** k * np.maximum(even + odd, 0.0) / math.sqrt(2)
    return np.where(is_clear, width * total, closed) / math.sqrt(2 * math.pi)


class ResponseScale(NamedTuple):
    """The fitted response is shift + factor * g(inner_shift + inner_factor * y), where g is a power or the log.

    `power` is 0 for the logarithm, and None if there is no g. A fitted value below a power's range stands for its end.
    """

    shift: float = 0.0
    factor: float = 1.0
    power: float | None = None
    inner_shift: float = 0.0
    inner_factor: float = 1.0

    @np.errstate(all="ignore")
    def fitted(self, y: Value) -> Array:
        """Infinite for a value beyond the end of g's domain."""
        inner = self.inner_shift + self.inner_factor * np.asarray(y, float)
        if self.power is not None:
            inner = np.where(inner < 0, -np.inf, inner**self.power if self.power else np.log(inner))
        return self.shift + self.factor * inner

    @np.errstate(all="ignore")
    def _inner_moment(self, mean: Value, variance: Value, order: int) -> Array:
        """Of g's argument, if the fitted response is Normal."""
        mean, variance = (np.asarray(mean) - self.shift) / self.factor, np.asarray(variance) / self.factor**2
        if self.power is None:
            return mean if order == 1 else mean**2 + variance
        if not self.power:
            return np.exp(order * (mean + order * variance / 2))
        k = order / self.power
        if not variance.any():
            return np.maximum(mean, 0.0) ** k
        return _power_moment(mean, np.maximum(np.sqrt(variance), _LEAST_SD * np.abs(mean)), k)

    def original(self, mean: Value, variance: Value = 0.0) -> Array:
        """The mean of y, if the fitted response is Normal. With no variance, that undoes the transform."""
        return (self._inner_moment(mean, variance, 1) - self.inner_shift) / self.inner_factor

    def original_variance(self, mean: Value, variance: Value) -> Array:
        first, second = (self._inner_moment(mean, variance, order) for order in (1, 2))
        return np.maximum(second - first**2, 0.0) / self.inner_factor**2

    def distribution(self, mean: Array, variance: Array) -> Family:
        """Of y."""
        if self.power is None:
            return Normal.unchecked(
                {"mean": self.original(mean), "variance": variance / self.factor**2}, Normal.spellings[0]
            )
        if not self.power and not self.inner_shift and self.inner_factor > 0:
            meanlog = (mean - self.shift) / self.factor - math.log(self.inner_factor)
            return LogNormal.unchecked({"meanlog": meanlog, "sdlog": np.sqrt(variance) / abs(self.factor)})
        given = {"centre": (mean - self.shift) / self.factor, "spread": np.sqrt(variance) / abs(self.factor)}
        settings = {"power": self.power, "shift": self.inner_shift, "factor": self.inner_factor}
        return BackTransformed.unchecked(given | settings)

    def then(self, shift: float = 0.0, factor: float = 1.0) -> "ResponseScale | None":
        return self._replace(shift=shift + factor * self.shift, factor=factor * self.factor) if factor else None

    def inside(self, power: float, added: float = 0.0, factor: float = 1.0) -> "ResponseScale | None":
        """Within a function that adds to its argument, raises it to a power, and multiplies the result."""
        return ResponseScale(0.0, factor, power, self.shift + added, self.factor) if self.power is None else None


class BackTransformed(Family):
    """A value y for which g(shift + factor * y) is Normal, with mean `centre` and standard deviation `spread`.

    g raises to `power`, or if that is 0 takes the logarithm.
    """

    centre = param(real)
    spread = param(positive)
    power = setting(real)
    shift = setting(real)
    factor = setting(real)

    @property
    def _scale(self) -> ResponseScale:
        return ResponseScale(0.0, 1.0, *(float(np.ravel(own)[0]) for own in (self.power, self.shift, self.factor)))

    @property
    def _rising(self) -> tuple[Normal, float]:
        """The transform's distribution, after multiplying it by the sign that makes it rise with the value."""
        sign = np.sign(self._scale.inner_factor)
        return Normal.unchecked({"mean": sign * self.centre, "sd": self.spread}), sign

    def _logpdf(self, x: Value) -> Value:
        (normal, sign), scale = self._rising, self._scale
        inner, rate = scale.inner_shift + scale.inner_factor * x, self.factor * (scale.power or 1)
        log_slope = np.log(abs(rate)) + (self.power - 1) * np.log(inner)
        return np.where(inner <= 0, -np.inf, normal.logpdf(sign * scale.fitted(x)) + log_slope)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        normal, sign = self._rising
        return normal.log_tails(sign * self._scale.fitted(x))

    def _quantile(self, q: Array) -> Array:
        normal, sign = self._rising
        return self._scale.original(sign * normal.quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._scale.original(self.centre + self.spread * rng.standard_normal(size))

    def _mean(self) -> Value:
        return self._scale.original(self.centre, self.spread**2)

    def _variance(self) -> Value:
        return self._scale.original_variance(self.centre, self.spread**2)

    def __format__(self, digits: str) -> str:
        return f"<a Normal for each of {np.size(self.centre)} points, taken back to the original scale>"
