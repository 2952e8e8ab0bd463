"""A family of positive values, moved to start at a threshold."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from estimand.data.order import Points
from estimand.families.base import param
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.families.wrapper import Wrapper, ordinary, require_continuous
from estimand.numerics.types import Array, Value

# Searches start with the threshold this many standard deviations below the least value.
_GAPS = (0.3, 0.03, 3.0)


def _starts_with_a_jump(base: type[Family]) -> bool:
    """Whether the density is finite and positive at its start, whatever its parameters. The start is then an edge."""
    for member in (ordinary(base, -0.4), ordinary(base, 0.7)):
        with np.errstate(all="ignore"):
            near, nearer = member.logpdf_anywhere(member._bounds()[0] + np.array([1e-6, 1e-9]))
        if not abs(near - nearer) < 1e-3:
            return False
    return True


def _above(shift: Value, least: Value, x: Array) -> Array:
    return np.maximum(x - shift, least)


class Shifted(Wrapper):
    """A value of `base` plus `shift`, as in the three-parameter Weibull, LogNormal and Gamma.

    Where the density can be infinite at its start, the likelihood has no bound, and the estimate is its interior
    maximum. If there is none, as for a Weibull shape below 1, the fit says so.

    Args:
        base: A continuous family whose values start at zero, such as `Weibull()`.
        shift: Where the values start instead.
    """

    shift = param(real)
    sets_ends = True

    def __new__(cls, base: Family | type[Family], shift: Value = None) -> "Shifted":
        return cls.around([base], shift=shift)

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        require_continuous(cls, base := parts[0])
        if "loc" in base.declared or any(p.irregular for p in base.declared.values()):
            raise ValueError(f"{base.__name__} has a parameter that says where it lies, so it needs no shift")
        if base.support.low != 0:
            raise ValueError(f"Shifted takes a continuous family whose values start at zero, unlike {base.__name__}")
        return {"shift": param(real, irregular="edge" if _starts_with_a_jump(base) else None), "support": real}

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.base._bounds()
        return low + self.shift, high + self.shift

    def _logpdf(self, x: Value) -> Value:
        return self.base._logpdf(x - self.shift)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.base.log_tails(x - self.shift)

    def _quantile(self, q: Array) -> Array:
        return self.base._quantile(q) + self.shift

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.base._sample(rng, size) + self.shift

    def _mean(self) -> Value:
        return self.base._mean() + self.shift

    def _variance(self) -> Value:
        return self.base._variance()

    def _entropy(self) -> Value:
        return self.base._entropy()

    def irregular_stderr(self, n: Value) -> Value:
        return self.base._quantile(np.asarray(1 / (n + 1))) - self.base._bounds()[0]

    @classmethod
    def states_lmoments(cls) -> bool:
        return hasattr(cls.slots[0].family, "lcv_at")

    def _from_lmoments(self, l1: Value, l2: Value, l3: Value = 0.0) -> tuple[Value, ...]:
        base = self.base
        mean = np.divide(l2, base.lcv_at(l3 / l2))
        values = base._from_lmoments(*(mean, l2)[: len(base.holes)])
        member = base.unchecked(dict(zip(base.standard_spelling.constraints, values, strict=True)))
        return *member.spelled(base.spelling).values(), l1 - mean

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        is_held = "shift" not in self.holes
        for shift in [self.shift] if is_held else [points.x.min() - gap * points.sd for gap in _GAPS]:
            above = points.map(functools.partial(_above, shift, 1e-3 * points.sd))
            yield from ((*start, shift) for start in self._part_starts(above))
