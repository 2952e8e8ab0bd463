"""Lifetimes of which a fraction never ends."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from estimand.data.order import Points
from estimand.families.base import param
from estimand.families.constraints import probability
from estimand.families.family import Family
from estimand.families.wrapper import Wrapper, entropy_of_choice
from estimand.numerics.special import log_add
from estimand.numerics.types import Array, Value

# Searches start with these fractions cured, and the rest failing as the shortest of the times do.
_FRACTIONS = (0.4, 0.05, 0.8)


class Cured(Wrapper):
    """A lifetime from `base`, except that a fraction never fails. Fit it to censored times.

    The sf levels off at `cured`, so the mean and the highest quantiles are infinite, as are some draws.

    Args:
        base: The lifetimes of those that do fail, such as `Weibull()`.
        cured: The probability of never failing.
    """

    cured = param(probability)
    has_mass_at_infinity = True
    _costly = False

    def __new__(cls, base: Family | type[Family], cured: Value = None) -> "Cured":
        return cls.around([base], cured=cured)

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        if parts[0].support.whole or parts[0].support.high < np.inf:
            raise ValueError(
                f"Cured takes a continuous family of lifetimes with no last value, not {parts[0].__name__}"
            )
        return {}

    def _bounds(self) -> tuple[Value, Value]:
        return self.base._bounds()[0], np.inf

    def _logpdf(self, x: Value) -> Value:
        return np.log1p(-self.cured) + self._inside(self.base, x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        (below, above), failing = self.base.log_tails(x), np.log1p(-self.cured)
        return failing + below, log_add(np.log(self.cured), failing + above)

    def _quantile(self, q: Array) -> Array:
        within = q / (1 - self.cured)
        return np.where(within < 1, self.base.quantile(np.minimum(within, 1.0)), np.inf)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.where(rng.random(size) < self.cured, np.inf, self.base._sample(rng, size))

    def _mean(self) -> Value:
        return np.where(self.cured > 0, np.inf, self.base.mean)

    def _variance(self) -> Value:
        return np.where(self.cured > 0, np.inf, self.base.variance)

    def _entropy(self) -> Value:
        return entropy_of_choice(self.cured) + (1 - self.cured) * self.base.entropy

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        for cured in _FRACTIONS:
            early = points.where(points.x <= points.quantile(1 - cured))
            yield *next(self._part_starts(early)), np.float64(cured)
