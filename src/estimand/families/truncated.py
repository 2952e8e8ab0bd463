"""A family that is cut to a range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.data.order import Points
from estimand.families.base import setting
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.wrapper import Wrapper, require_continuous
from estimand.numerics.expression import where
from estimand.numerics.types import Array, Value


@dataclass(frozen=True)
class _End(Constraint):
    def contains(self, value: Value) -> Value:
        return ~np.isnan(value)

    def __str__(self) -> str:
        return "a number, or None for an open end"


class Truncated(Wrapper):
    """A value of `base`, given that it is from `low` to `high`, both included.

    Its likelihood is that of `fit(base, x, truncated=(low, high))`, but its quantiles and draws keep to the range too.

    Args:
        base: Any family of one column.
        low: The least value, or None.
        high: The greatest value, or None.
    """

    low = setting(_End(), -np.inf)
    high = setting(_End(), np.inf)
    sets_ends = is_cut = multimodal = True

    def __new__(cls, base: Family | type[Family], low: Value = None, high: Value = None) -> "Truncated":
        return cls.around([base], low=low, high=high)

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        if not parts[0].support.whole:
            require_continuous(cls, *parts)
        return {}

    def _check(self) -> None:
        low, high = np.maximum(self.low, self.support.low), np.minimum(self.high, self.support.high)
        if not np.all(np.ceil(low) <= high if self.support.whole else low < high):
            raise ValueError(f"no value of {type(self.base).__name__} lies from low={self.low} to high={self.high}")
        with np.errstate(all="ignore"):
            if not (self.holes or np.all(self._log_kept > -np.inf)):
                raise ValueError(f"{self.base!r} gives no probability to the range from {self.low} to {self.high}")

    @property
    def _range(self) -> tuple[Value, Value]:
        """Open below."""
        return (np.ceil(self.low) - 1, np.floor(self.high)) if self.support.whole else (self.low, self.high)

    def _log_within(self, low: Value, high: Value) -> Value:
        return where(low < high, self.base.log_between(low, high, high - low), -np.inf)

    @property
    def _log_kept(self) -> Value:
        return self._log_within(*self._range)

    def _bounds(self) -> tuple[Value, Value]:
        (low, high), (least, greatest) = self._range, self.base._bounds()
        return np.fmax(low + self.support.whole, least), np.fmin(high, greatest)

    def _logpdf(self, x: Value) -> Value:
        return self.base._logpdf(x) - self._log_kept

    def _tails(self, x: Value) -> tuple[Value, Value]:
        (low, high), kept = self._range, self._log_kept
        return np.minimum(self._log_within(low, x) - kept, 0.0), np.minimum(self._log_within(x, high) - kept, 0.0)

    def _quantile(self, q: Array) -> Array:
        return self.base.quantile_within(q, *self._range)

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        return self._part_starts(points)
