"""Read the data for a density, as columns that can be tallied however long they are."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.matrix import Matrix, Names, column_label
from estimand.data.order import row_codes
from estimand.data.reading import read_exact, read_unwatched
from estimand.data.rows import Rows
from estimand.data.sample import Sample, concatenate
from estimand.data.sketch import tabulate
from estimand.data.weights import Weighting, as_frequencies
from estimand.errors import DataError, NoEstimateError
from estimand.families.density.domain import Axis
from estimand.methods.density.tally import WeightedValues, merge_cells, order_statistics
from estimand.numerics.bin_sums import even_cell_sums
from estimand.numerics.types import Array, Value

_MOST_CELLS = 1 << 15
# Rows beyond the cells wait to be sorted at once, while they take no more than 8 MB.
_MOST_SPILT = 1 << 20
# Cells to the bandwidth or bin: in a first guess, and at least. Merging then moves a Gaussian estimate by at
# most 1 / (8 * 48^2) of its peak.
_GUESSED_CELLS, FEWEST_CELLS = 80, 48
_REFINEMENTS = 6
# One observation, with slack for rounding in the weights.
_ONE_ROW = 1 + 1e-6
# The cells span the pilot's range and an eighth more on each side, for the rows that it missed.
_PADDED = 1.25
# A window that holds this share of the pilot leaves few enough rows to sort.
_MOST_ROWS_HELD = 0.95


class Column:
    """One variable. Long data is merged into narrow cells, in one pass."""

    def __init__(self, sample: Sample, axis: Axis, label: str = "the data") -> None:
        self.sample, self.axis, self.label = sample, axis, label
        self.is_long = sample.is_long
        self._finest: WeightedValues | None = None

    @cached_property
    def rows(self) -> Rows:
        """All the usable rows, in arrays of their own."""
        rows = self.sample.gathered()
        return Rows(self.axis.wrapped(rows.x), weights=rows.weights)

    @property
    def ends(self) -> tuple[float, float]:
        return self.sample.extent.least_upper, self.sample.extent.greatest_lower

    def check_within(self, low: float, high: float, what: str) -> None:
        if self.ends[0] < low or self.ends[1] > high:
            where = "" if self.label == "the data" else " of " + self.label.replace("{", "{{").replace("}", "}}")
            problem = f"row {{row}}{where} is {{value}}, outside {what}, {low:g} to {high:g}; widen them or remove it"
            self.sample.refuse(lambda rows: (rows.x < low) | (rows.x > high), problem)

    def check_bounds(self) -> None:
        if not self.axis.periodic:
            self.check_within(self.axis.low, self.axis.high, "the bounds")

    def constant_error(self) -> NoEstimateError:
        return NoEstimateError(f"every value in {self.label} is {self.ends[0]:.15g}, so it has no density to estimate")

    def check_varies(self) -> None:
        if self.ends[0] == self.ends[1]:
            raise self.constant_error()
        if not math.isfinite(self.ends[1] - self.ends[0]):
            raise DataError(f"the range of {self.label} overflows; divide it by a constant")

    def _checked(self, tally: WeightedValues) -> WeightedValues:
        self.check_bounds()
        self.check_varies()
        if tally.n < _ONE_ROW:
            raise NoEstimateError("nearly all the weight is on one row, so there is no density to estimate")
        return tally

    @cached_property
    def _pilot(self) -> WeightedValues:
        return WeightedValues.of(Rows(self.sample.pilot.x), self.axis).snapped()

    def merged(self, cell: float) -> WeightedValues:
        """The rows merged into cells no wider than `cell`, with their own weights."""
        if self._finest is None or self._finest.cell > cell:
            self._finest = WeightedValues(*self._merge(cell), self.axis, cell)
        return self._finest

    def _merge(self, cell: float) -> tuple[Array, Array]:
        origin, cells = _busiest_window(self._pilot, cell)

        def summarise(rows: Rows) -> tuple[Array, list[Rows]]:
            x = self.axis.wrapped(rows.x)
            sums, outside = even_cell_sums(x, rows.weights, origin, cell, cells)
            return sums, [Rows(x, weights=rows.weights).take(outside)] if len(outside) else []

        def merge(a: tuple[Array, list[Rows]], b: tuple[Array, list[Rows]]) -> tuple[Array, list[Rows]]:
            spilt = a[1] + b[1]
            # Rows are merged as they double, so that long tails take no more room than their cells.
            is_due = spilt and sum(map(len, spilt)) > 2 * len(spilt[0]) + _MOST_SPILT
            return operator.iadd(a[0], b[0]), [_in_cells(spilt, cell, origin)] if is_due else spilt

        sums, spilt = self.sample.refold(summarise, merge)
        used = np.flatnonzero(sums[:, 0])
        weights = sums[used, 0]
        x = origin + cell * (used + sums[used, 1] / weights)
        if spilt:
            others = _in_cells(spilt, cell, origin)
            rest, totals = others.x, others.frequencies
            at = np.searchsorted(rest, origin)
            x, weights = np.r_[rest[:at], x, rest[at:]], np.r_[totals[:at], weights, totals[at:]]
        return np.clip(x, *(self.axis[:2] if self.axis.periodic else self.ends)), weights

    @cached_property
    def _whole(self) -> WeightedValues:
        return self._checked(WeightedValues.of(self.rows, self.axis).snapped())

    def settle(
        self, choose: Callable[[WeightedValues], float], power: float = 0.2, on_pilot: bool = False
    ) -> tuple[float, WeightedValues]:
        """A width chosen from a tally that is fine enough for it. Widths shrink as n to some `power`.

        With `on_pilot` the rule is tried on a few rows first, which saves a pass where it finds fine detail.
        """
        if not self.is_long:
            if len(self._whole.x) == 1:
                raise self.constant_error()
            return choose(self._whole), self._whole
        if len(self._pilot.x) == 1:
            self.check_varies()
            guess = self.ends[1] - self.ends[0]
        else:
            pilot = self._pilot
            guess = min(choose(pilot) * pilot.n**power, pilot.spread) if on_pilot else pilot.spread
        cell = guess * len(self.sample.source) ** -power / _GUESSED_CELLS
        width, tally = 0.0, self._checked(self.merged(cell))
        for _ in range(_REFINEMENTS):
            width = choose(tally) if len(tally.x) > 1 else 0.0
            if width >= FEWEST_CELLS * tally.cell:
                break
            tally = self._checked(self.merged(max(width, tally.cell / 32) / _GUESSED_CELLS))
        if not width:
            raise self.constant_error()
        return width, tally

    @property
    def tally(self) -> WeightedValues:
        return self.settle(lambda tally: tally.spread * len(self.sample.source) ** -0.2)[1]

    def exact_iqr(self, tally: WeightedValues) -> float:
        """Merged cells say roughly where the quartiles are, and one more pass finds them."""
        if not tally.cell or self.axis.periodic:
            return tally.iqr
        ranks = (tally.n - 1) * np.array([0.25, 0.75])
        lows, highs = (order_statistics(tally.x, tally.running, ranks + 2 * s) + 2 * s * tally.cell for s in (-1, 1))

        def around(rows: Rows, low: float, high: float) -> Rows:
            """The rows from `low` to `high`, after one that has the weight of all those before."""
            under = rows.x < low
            near = rows.take(np.flatnonzero((rows.x <= high) ^ under))
            weight = np.count_nonzero(under) if rows.weights is None else rows.weights[under].sum()
            values, counts = tabulate(near.x, near.weights)
            return Rows(np.r_[low, values], weights=np.r_[weight, counts])

        blocks = self.sample.refold(lambda rows: [list(map(partial(around, rows), lows, highs))], operator.iadd)
        nears = (WeightedValues.of(concatenate(*parts), Axis()) for parts in zip(*blocks, strict=True))
        first, third = (order_statistics(t.x, t.running, r) for t, r in zip(nears, ranks, strict=True))
        return float(third - first)


def _in_cells(blocks: list[Rows], cell: float, origin: float) -> Rows:
    rows = concatenate(*(Rows(block.x, weights=block.frequencies) for block in blocks))
    is_plain = all(block.weights is None for block in blocks)
    values, counts = (np.sort(rows.x), None) if is_plain else tabulate(rows.x, rows.weights)
    x, weights = merge_cells(values, counts, cell, origin)
    return Rows(x, weights=weights)


def _busiest_window(pilot: WeightedValues, cell: float) -> tuple[float, int]:
    """The start and number of the cells that take most rows. The others are sorted, which is slower."""
    low, high = pilot.x[0], pilot.x[-1]
    if _PADDED * (high - low) < _MOST_CELLS * cell:
        return low - (high - low) / 8 - cell / 2, int(_PADDED * (high - low) / cell) + 2
    for cells in (_MOST_CELLS, 4 * _MOST_CELLS):
        held = pilot.below(pilot.x + 0.98 * cells * cell) - pilot.below(pilot.x)
        if held.max() > _MOST_ROWS_HELD * pilot.n:
            break
    return pilot.x[held.argmax()] - 0.01 * cells * cell, cells


class UsableRows(NamedTuple):
    """The usable rows of several columns, in arrays of their own: `values` has one observation in each column."""

    values: Array
    weights: Array | None
    names: Names
    missing: int
    weighting: Weighting | None = None

    @classmethod
    def of(cls, matrix: Matrix, axes: list[Axis]) -> "UsableRows":
        block = matrix.block(slice(None))
        block = block._replace(columns=np.array(block.columns, order="C"))
        keep: Value = None if block.weights is None else block.weights > 0
        missing = 0
        if not np.isfinite(block.columns.sum()):
            matrix.refuse_infinite(block)
            complete = ~np.isnan(block.columns).any(axis=0)
            keep, missing = complete if keep is None else keep & complete, int(np.count_nonzero(~complete))
            if not keep.any():
                raise DataError("every row has a missing value")
        for index, (axis, x) in enumerate(zip(axes, block.columns, strict=True)):
            if not (axis.is_free or axis.periodic):
                bad = np.zeros(block.columns.shape, bool)
                bad[index] = axis.excludes(x) & (True if keep is None else keep)
                matrix.refuse(block, bad, f"that is outside the bounds, {axis.low:g} to {axis.high:g}")
        block = block if keep is None else block.take(keep)
        values = np.ascontiguousarray(block.columns)
        for axis, x in zip(axes, values, strict=True):
            if axis.periodic:
                x[:] = axis.wrapped(x)
        return cls(values, block.weights, matrix.names, missing, matrix.weighting)

    @property
    def n(self) -> float:
        return float(self.values.shape[1] if self.weights is None else self.weights.sum())

    def distinct(self) -> tuple[Array, Array, Array]:
        """The distinct rows in sorted order, their weights, and which of them each row is."""
        codes, firsts = row_codes(self.values)
        return self.values.take(firsts, axis=1), np.bincount(codes, self.weights).astype(float), codes

    def columns(self, axes: list[Axis]) -> list[Column]:
        samples = (read_unwatched(x, as_frequencies(self.weights)) for x in self.values)
        return [Column(sample, axes[i], column_label(self.names, i)) for i, sample in enumerate(samples)]


def read(data: Any, weights: Any, axes_for: Callable[[int], list[Axis]]) -> tuple[Column | UsableRows, Names]:
    """One column, which may be very long, or a table of several."""
    source, names = read_exact(data, weights, "a kernel density of several columns")
    if isinstance(source, Sample):
        return Column(source, axes_for(1)[0]), names
    return UsableRows.of(source, axes_for(source.width)), names
