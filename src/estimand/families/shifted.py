"""A family of positive values, moved to start at a threshold."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.order import Points
from estimand.families.base import param
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.families.wrapper import Wrapper
from estimand.numerics.types import Array, Value

# Searches start with the threshold this many standard deviations below the least value.
_GAPS = (0.3, 0.03, 3.0)


def _starts_with_a_jump(base: type[Family]) -> bool:
    """Whether the density is finite and positive at its start, whatever its parameters. The start is then an edge."""
    settings = {name: base.declared[name].default for name in base.setting_names}
    for place in (-0.4, 0.7):
        member = base.unchecked(
            {name: c.from_real(np.float64(place)) for name, c in base.standard_spelling.constraints.items()} | settings
        )
        with np.errstate(all="ignore"):
            near, nearer = member.logpdf_anywhere(member._bounds()[0] + np.array([1e-6, 1e-9]))
        if not abs(near - nearer) < 1e-3:
            return False
    return True


class Shifted(Wrapper):
    """A value of `base` plus `shift`, as in the three-parameter Weibull, LogNormal and Gamma.

    Where the density can be infinite at its start, the likelihood has no bound, and the estimate is its interior
    maximum. If there is none, as for a Weibull shape below 1, the fit says so.

    Args:
        base: A continuous family whose values start at zero, such as `Weibull()`.
        shift: Where the values start instead.
    """

    shift = param(real)

    if TYPE_CHECKING:  # the wrapper's own constructor takes any parameter

        def __init__(self, base: Family | type[Family], shift: Value = None) -> None: ...

    @classmethod
    def _declarations(cls, base: type[Family]) -> dict[str, Any]:
        if "loc" in base.declared or any(p.irregular for p in base.declared.values()):
            raise ValueError(f"{base.__name__} has a parameter that says where it lies, so it needs no shift")
        if base.support.whole or base.circular or base.support.low != 0:
            raise ValueError(f"Shifted takes a continuous family whose values start at zero, unlike {base.__name__}")
        shift = param(real, irregular="edge" if _starts_with_a_jump(base) else None)
        return {"shift": shift, "main": base().main_parameter(), "multimodal": True}

    @property
    def _costly(self) -> bool:
        return self.base._costly

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.base._bounds()
        return low + self.shift, high + self.shift

    def _logpdf(self, x: Value) -> Value:
        return self.base._logpdf(x - self.shift)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.base._tails(x - self.shift)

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

    def why_degenerate(self) -> str | None:
        return self.base.why_degenerate()

    def irregular_stderr(self, n: Value) -> Value:
        return self.base._quantile(np.asarray(1 / (n + 1))) - self.base._bounds()[0]

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        is_held = "shift" not in self.holes
        for shift in [self.shift] if is_held else [points.x.min() - gap * points.sd for gap in _GAPS]:
            above = Points(np.maximum(points.x - shift, 1e-3 * points.sd), points.rows.weights)
            yield from ((*start, shift) for start in self.base._starts(above))
