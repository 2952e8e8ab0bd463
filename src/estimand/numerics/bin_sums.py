"""Sums of powers in each of many bins, without a sort.

An uneven bin is read from a table of cells that widen away from where the values are densest. A cell's number
is the leading bits of the float `abs(x - centre) + width`, so heavy tails cost no logarithm and little table.
"""

from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array

# A float keeps this many bits after the nine that divide each doubling of the distance into cells.
_DROPPED_BITS = 43
_GUIDED_FROM = 1 << 12
_IN_CACHE = 1 << 15
# Loading the compiled loop takes as long as NumPy does over this many rows. Both add up in the order of the rows,
# so they agree to the last bit, and a process changes over once it has seen that many.
_COMPILE_AFTER = 1 << 24
_rows_seen = 0


class BinCells(NamedTuple):
    centre: float
    width: float

    @classmethod
    def suiting(cls, x: Array, edges: Array) -> "BinCells":
        marks = np.unique(np.r_[edges[0], np.sort(x[:: len(x) // 256])[8::16], edges[-1]])
        gaps = np.diff(marks, append=np.inf)
        # The bound on the width limits the size of the table.
        return cls(marks[gaps.argmin()], max(min(gaps.min(), marks[-1] - marks[0]), 1e-15 * (marks[-1] - marks[0])))

    def of(self, x: Array) -> Array:
        distances = x - self.centre
        cells = (np.abs(distances) + self.width).view(np.int64)
        cells -= np.float64(self.width).view(np.int64)
        cells >>= _DROPPED_BITS
        cells ^= distances.view(np.int64) >> 63
        return cells


def is_worth_compiling(rows: int) -> bool:
    """Count these rows, and say whether the process has now binned enough to load a compiled loop."""
    global _rows_seen
    _rows_seen += rows
    return _rows_seen > _COMPILE_AFTER


def even_cell_sums(x: Array, weights: Array | None, origin: float, step: float, cells: int) -> tuple[Array, Array]:
    """As `binning.cell_sums`."""
    if is_worth_compiling(len(x)):
        from estimand.numerics.binning import cell_sums

        return cell_sums(x, weights, origin, step, cells)
    places = np.subtract(x, origin, dtype=float) * (1 / step)
    places[outside := np.flatnonzero(~((places >= 0) & (places < cells)))] = cells
    places -= (homes := places.astype(np.intp))
    sums = [np.bincount(homes, own, cells + 1) for own in (weights, places if weights is None else weights * places)]
    return np.column_stack(sums)[:cells], outside


def bin_moments(x: Array, weights: Array | None, edges: Array) -> Array:
    """For each bin, the weighted sums of the first four powers of the distance from its lower edge."""
    is_compiled = is_worth_compiling(len(x))
    moments, tops = np.zeros((4, len(edges))), np.r_[edges[1:], np.inf]
    if len(x) < _GUIDED_FROM:
        _add(moments, x, weights, edges, np.searchsorted(tops, x, "right"))
        return moments
    cells = BinCells.suiting(x, edges)
    marked = cells.of(edges)
    # For each cell, the first bin that reaches into it. One more entry ends the last cell.
    guide = np.r_[0, np.repeat(np.arange(len(edges)), np.diff(marked, append=marked[-1] + 1))]
    if is_compiled:
        from estimand.numerics.bin_loop import guided_moments

        return guided_moments(x, weights, edges, tops, *cells, marked[0], guide.astype(np.uint32), _DROPPED_BITS).T
    for start in range(0, len(x), _IN_CACHE):
        run = x[start : start + _IN_CACHE]
        bins = guide.take(cells.of(run) - marked[0], mode="clip")
        bins += run >= tops.take(bins)
        beyond = np.flatnonzero(run >= tops.take(bins))
        bins[beyond] = np.searchsorted(tops, run[beyond], "right")
        _add(moments, run, None if weights is None else weights[start : start + _IN_CACHE], edges, bins)
    return moments


def _add(moments: Array, x: Array, weights: Array | None, edges: Array, bins: Array) -> None:
    distances, power = x - edges.take(bins), 1.0 if weights is None else weights
    np.add.at(moments[0], bins, power)
    for sums in moments[1:]:
        np.add.at(sums, bins, power := power * distances)
