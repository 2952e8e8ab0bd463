"""Where a density lives: each column is free, bounded, or wrapped round a period."""

import math
from typing import Any, NamedTuple

import numpy as np

from estimand.data.columns import is_number
from estimand.numerics.types import Array

_MOST_IMAGES = 1 << 26


class Axis(NamedTuple):
    """One column's range. If it is `periodic`, its ends meet."""

    low: float = -math.inf
    high: float = math.inf
    periodic: bool = False

    @property
    def is_free(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    def wrapped(self, x: Array) -> Array:
        """The values, brought into one period if there is one."""
        if not self.periodic or not x.size or (x.min() >= 0 and x.max() < self.high):
            return x
        # Several times faster than np.mod. Rounding can put a value near the seam just outside.
        x = x - np.floor(x / self.high) * self.high
        x[(x < 0) | (x >= self.high)] = 0.0
        return x

    def excludes(self, x: Array) -> Array:
        return ~np.isfinite(x) if self.periodic or self.is_free else ~np.isfinite(x) | (x < self.low) | (x > self.high)

    def folded(self, x: Array) -> Array:
        """The values, wrapped or reflected into the range."""
        if self.periodic or self.is_free:
            return self.wrapped(x)
        if math.isfinite(width := self.high - self.low):
            return np.clip(self.high - np.abs(np.mod(x - self.low, 2 * width) - width), self.low, self.high)
        return self.low + np.abs(x - self.low) if self.low > -math.inf else self.high - np.abs(x - self.high)

    def images(self, x: Array, reach: float) -> tuple[Array, Array]:
        """The values and their reflections or repeats, with the index in `x` of each.

        On each side it keeps those within `reach` of the nearest, which are all that count even in a remote tail.
        """
        found, sources = [x], [np.arange(len(x))]
        width = self.high - self.low
        laps = math.ceil(reach / width) + 2 if math.isfinite(width) else 1
        if laps > 3 and laps * len(x) > _MOST_IMAGES:
            raise ValueError(f"the bandwidth is far wider than the range from {self.low:g} to {self.high:g}")
        for edge, other, outwards in ((self.low, self.high, -1), (self.high, self.low, 1)):
            if math.isinf(edge):
                continue
            for lap in range(laps):
                beyond = np.abs(x - (other if self.periodic or lap % 2 else edge)) + (lap * width if lap else 0.0)
                if not lap:
                    limit = beyond.min() + reach
                sources.append(np.flatnonzero(beyond <= limit))
                found.append(edge + outwards * beyond[sources[-1]])
        return np.concatenate(found), np.concatenate(sources)


def _is_pair(bounds: Any) -> bool:
    return len(bounds) == 2 and all(end is None or is_number(end) for end in bounds)


def as_bounds(bounds: Any) -> Any:
    """None, a pair of floats, or a tuple of those with one for each column."""
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list | np.ndarray) or not len(bounds):
        raise ValueError(
            f"bounds must be (low, high), with None for an open end, or a pair for each column: {bounds!r}"
        )
    if not _is_pair(bounds):
        pairs = tuple(map(as_bounds, bounds))
        if not all(pair is None or _is_pair(pair) for pair in pairs):
            raise ValueError(f"bounds must be (low, high), or one such pair for each column, not {bounds!r:.60}")
        return tuple(pair or (-math.inf, math.inf) for pair in pairs)
    low, high = (infinity if end is None else float(end) for end, infinity in zip(bounds, Axis(), strict=False))
    if not low < high:
        raise ValueError(f"bounds must be (low, high) with low below high, not ({low:g}, {high:g})")
    return low, high


def as_period(period: Any) -> Any:
    """None, a float, or a tuple of those with one for each column."""
    if isinstance(period, tuple | list | np.ndarray) and all(np.ndim(part) == 0 for part in period):
        return tuple(map(as_period, period))
    if period is not None and not (is_number(period) and 0 < period < math.inf):
        raise ValueError(f"period must be a number above 0, or a list with one or None for each column, not {period!r}")
    return period and float(period)


def for_each_column(value: Any, is_single: bool, dim: int, what: str) -> list[Any]:
    if not is_single and len(value) != dim:
        raise ValueError(f"{what} is given for {len(value)} columns, but the data has {dim}")
    return [value] * dim if is_single else list(value)


def axes_of(bounds: Any, period: Any, dim: int) -> list[Axis]:
    pairs = for_each_column(bounds, bounds is None or _is_pair(bounds), dim, "bounds")
    axes = [Axis(*pair or ()) for pair in pairs]
    for column, length in enumerate(for_each_column(period, not isinstance(period, tuple), dim, "period")):
        if length is not None and not axes[column].is_free:
            raise ValueError("a column takes bounds or a period, not both; with a period it runs from 0 to the period")
        axes[column] = axes[column] if length is None else Axis(0.0, length, True)
    return axes
