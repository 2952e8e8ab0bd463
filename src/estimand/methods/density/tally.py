"""One column as sorted values with weights, and what the rules for bandwidths and bins need to know of it."""

import math
from functools import cached_property

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sketch import tabulate
from estimand.data.statistics import Direction
from estimand.families.density.domain import Axis
from estimand.numerics.types import Array

# A value is a pile, such as the zeros of zero-inflated data, if it outweighs both neighbours this many times.
_PILE = 3.0
# Gaps below this share of the wide ones, with none of a size in between, come from floating point.
_NOISE = 1e-4
# Values are snapped only if so many gaps can be seen, no more than this share are real, and those exceed the noise
# by this factor. Otherwise the small gaps may be chance.
_FEWEST_GAPS, _MOST_REAL_GAPS, _CLEAR_OF_NOISE = 8, 0.8, 100.0
# Up to this, floats number cells exactly, with a few bits to spare.
_MOST_CELL_NUMBER = 2.0**50
# The quartiles of fewer distinct values are no more robust than their range.
_FEWEST_FOR_QUARTILES = 5
# A heavier value is repeated. The slack is for rounding in the weights.
_ONE_ROW = 1 + 1e-9
# Neighbouring gaps within this ratio are evenly spaced.
_EVEN_GAPS = 1.25
# A spacing of fewer cells than this may be that of the merging, and not of the data.
_LEAST_SPACING = 1.5
# Ties are left alone if this share of the sum of squared weights would remain without them.
_FEW_TIES = 0.9


def order_statistics(x: Array, running: Array, ranks: Array) -> Array:
    """Interpolated values at ranks that count from 0, given sorted values and the weight up to each."""
    whole = np.floor(ranks)
    low, high = x.take(np.searchsorted(running, [whole + 1e-7, whole + 1 + 1e-7]), mode="clip")
    return low + (ranks - whole) * (high - low)


def merge_cells(x: Array, weights: Array | None, step: float, origin: float | None = None) -> tuple[Array, Array]:
    """Replace the sorted values in each cell of some width by their mean. One alone in its cell does not move."""
    cells = np.floor((x - (x[len(x) // 2] if origin is None else origin)) / step)
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]) | (np.abs(cells[1:]) > _MOST_CELL_NUMBER)])
    counts = np.diff(starts, append=len(x))
    shifts = x - np.repeat(x[starts], counts)
    totals = counts.astype(float) if weights is None else np.add.reduceat(weights, starts)
    return x[starts] + np.add.reduceat(shifts if weights is None else shifts * weights, starts) / totals, totals


class WeightedValues:
    """Distinct sorted values and their weights. If `cell` is not 0, values closer than that have been merged."""

    def __init__(self, x: Array, weights: Array, axis: Axis, cell: float = 0.0) -> None:
        self.x, self.weights, self.axis, self.cell = x, weights, axis, cell

    @classmethod
    def of(cls, rows: Rows, axis: Axis) -> "WeightedValues":
        x = axis.wrapped(rows.x)
        if rows.weights is None and np.all((x := np.sort(x))[1:] != x[:-1]):
            return cls(x, np.ones(len(x)), axis)
        x, weights = tabulate(x, rows.weights)
        return cls(x, weights.astype(float), axis)

    def snapped(self) -> "WeightedValues":
        """Rounded values that have been through arithmetic, such as 0.1 + 0.2 and 0.3, made equal again."""
        gaps = np.diff(self.x)
        central = gaps[len(gaps) // 20 : len(gaps) - len(gaps) // 20]
        if len(central) < _FEWEST_GAPS:
            return self
        noise = _NOISE * np.partition(central, -4)[-4]
        apart = gaps > noise
        if apart.mean() > _MOST_REAL_GAPS or np.any(apart & (gaps < _CLEAR_OF_NOISE * noise)):
            return self
        starts = np.flatnonzero(np.r_[True, apart])
        return WeightedValues(self.x[starts], np.add.reduceat(self.weights, starts), self.axis, self.cell)

    def reweighted(self, weights: Array) -> "WeightedValues":
        return WeightedValues(self.x, weights, self.axis, self.cell)

    @cached_property
    def running(self) -> Array:
        return np.cumsum(self.weights)

    @property
    def n(self) -> float:
        return float(self.running[-1])

    def below(self, edges: Array) -> Array:
        """The weight under each edge."""
        return np.r_[0.0, self.running][np.searchsorted(self.x, edges)]

    @cached_property
    def unrolled(self) -> "WeightedValues":
        """On a line. A circle is cut opposite its mean direction."""
        if not self.axis.periodic:
            return self
        period = self.axis.high
        centre = Direction(period).of(Rows(self.x, weights=self.weights)).centre
        return WeightedValues.of(Rows((self.x - centre + period / 2) % period, weights=self.weights), Axis())

    def quantile(self, q: Array) -> Array:
        return order_statistics(self.x, self.running, (self.n - 1) * q)

    def standard_moment(self, order: int) -> tuple[float, float]:
        """A central moment in units of the range, in which it cannot overflow, and that range."""
        span = self.x[-1] - self.x[0]
        shifts = (self.x - self.x[len(self.x) // 2]) / span
        shifts -= np.einsum("i,i", shifts, self.weights) / self.n
        return float(np.einsum("i," * order + "i", *[shifts] * order, self.weights)) / self.n, span

    @cached_property
    def sd(self) -> float:
        second, span = self.unrolled.standard_moment(2)
        return span * math.sqrt(second * self.n / (self.n - 1)) if self.n > 1 else span * math.sqrt(second)

    @cached_property
    def iqr(self) -> float:
        return float(np.ptp(self.unrolled.quantile(np.array([0.25, 0.75]))))

    @cached_property
    def spread(self) -> float:
        """A standard deviation that outliers cannot inflate, even if most values are equal."""
        iqr = self.iqr
        if iqr <= self.cell and len(self.x) >= _FEWEST_FOR_QUARTILES:
            iqr = np.ptp(np.quantile(self.unrolled.x, [0.25, 0.75]))
        return min(self.sd, iqr / 1.349) or self.sd

    @cached_property
    def _trimmed(self) -> Array:
        if len(self.x) < 3:
            return self.weights
        padded = np.r_[0.0, self.weights, 0.0]
        return np.minimum(self.weights, _PILE * np.maximum(padded[2:], padded[:-2]))

    @cached_property
    def has_ties(self) -> bool:
        return bool(self.weights.max() > _ONE_ROW)

    @cached_property
    def _spacing(self) -> float:
        """The usual gap between values if most are evenly spaced, or else 0."""
        gaps = np.diff(self.x)
        if len(gaps) < 2:
            return float(gaps.sum())
        narrower, weights = np.minimum(gaps[1:], gaps[:-1]), self._trimmed[1:-1]
        even = np.maximum(gaps[1:], gaps[:-1]) < _EVEN_GAPS * narrower
        if weights[even].sum() < weights.sum() / 2:
            return 0.0
        gaps, weights = tabulate(narrower[even], weights[even])
        return float(gaps[np.searchsorted(np.cumsum(weights), weights.sum() / 2)])

    @property
    def rounding(self) -> float:
        """The step that the values seem to be rounded to, or 0."""
        return self._spacing if self.has_ties and self._spacing > _LEAST_SPACING * self.cell else 0.0

    @cached_property
    def untied(self) -> "WeightedValues":
        """Without the ties that rounding does not explain: piles are trimmed, and repeated rows count once."""
        if not self.has_ties:
            return self
        weights = self._trimmed
        if not self._spacing:
            weights = weights * min(weights.sum() / np.square(weights).sum(), 1.0)
        change = np.square(weights).sum() / np.square(self.weights).sum()
        return self if change > _FEW_TIES or weights.sum() < 2 else self.reweighted(weights)
