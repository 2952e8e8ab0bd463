"""A sample's own distribution, with no family: which estimate suits its rows, and which rows stand for long data."""

import operator
from dataclasses import replace
from functools import cached_property

import numpy as np

from estimand.data.cells import NPMLE, Cells, spread
from estimand.data.columns import needs_memory
from estimand.data.fold import SMALL_BLOCK
from estimand.data.kaplan_meier import KaplanMeier, ReverseKaplanMeier, mirrored
from estimand.data.life_table import is_right_censored
from estimand.data.rows import Lattice, Rows
from estimand.data.sample import Sample, concatenate
from estimand.data.sketch import sketch
from estimand.data.turnbull import Turnbull
from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.numerics.types import Array

# So many rows are fetched from files or Dask as they are. More are counted, up to so many that differ.
MOST_FETCHED, MOST_COUNTED = 1 << 24, 1 << 20


def tallied(rows: Rows) -> Rows:
    """The rows that differ, in order, with their frequencies."""
    order = np.lexsort(replace(rows, weights=None).columns()[::-1])
    rows = rows.take(order)
    changes = [column[1:] != column[:-1] for column in replace(rows, weights=None).columns()]
    first = np.flatnonzero(np.r_[True, np.logical_or.reduce(changes)])
    return replace(rows.take(first), weights=np.add.reduceat(rows.frequencies, first))


def _kept(column: Array) -> Array:
    """The ends of `Censored` are frozen copies already."""
    is_frozen = column.base is None and not column.flags.writeable
    return column.astype(float, copy=not is_frozen)


def own_rows(sample: Sample) -> Rows:
    """All the usable rows, in arrays that are not the caller's. Too many to fetch are counted, if they repeat."""
    if sample.rows is not None:
        return sample.rows
    if not sample.streamed and sample.extent.rows == len(sample.source):
        return sample.source.map(_kept)
    if not sample.streamed or len(sample.source) <= MOST_FETCHED:
        return concatenate(*sample.fold(lambda rows: [rows], list.__add__))
    if is_sampled(sample.weighting):
        raise needs_memory(f"beyond {MOST_FETCHED:,} rows with sampling weights, the data's own distribution")

    def merge(first: Rows, second: Rows) -> Rows:
        if len(both := tallied(concatenate(first, second))) > MOST_COUNTED:
            raise needs_memory(
                f"beyond {MOST_FETCHED:,} rows, unless they are rounded so that at most {MOST_COUNTED:,} differ,"
                " the data's own distribution"
            )
        return both

    return sample.fold(tallied, merge)


def window_of(rows: Rows) -> tuple[float, float]:
    """Outside which no row could have been recorded."""
    return (-np.inf, np.inf) if rows.window is None else (float(np.min(rows.window[0])), float(np.max(rows.window[1])))


def _within_window(rows: Rows) -> Rows:
    """Without an end of the window that all the rows share. The estimate is of the values inside it."""
    if rows.window is None:
        return rows
    (low, high), (least, greatest) = rows.window, window_of(rows)
    if rows.upper is not None:
        censored = rows.x < rows.upper
        upper = np.where(censored & (rows.upper >= greatest), np.inf, rows.upper)
        rows = replace(rows, x=np.where(censored & (rows.x < least), least, rows.x), upper=upper)
    is_shared = np.all(low == least), np.all(high == greatest)
    low, high = (
        np.full(len(rows), -np.inf) if is_shared[0] else low,
        np.full(len(rows), np.inf) if is_shared[1] else high,
    )
    return replace(rows, window=None if all(is_shared) else (low, high))


def informative(rows: Rows) -> Rows:
    """What the estimate depends on. A row that could be anything is left out."""
    rows = _within_window(rows)
    if rows.upper is None or rows.x.min() > -np.inf:
        return rows
    if not (is_known := (rows.x > -np.inf) | (rows.upper < np.inf)).any():
        raise DataError("every row is censored to the whole of its range, which says nothing")
    return rows.take(is_known)


def _as_intervals(rows: Rows, step: float, floor: float) -> Rows:
    """Of the true values that are recorded as these."""
    ends = [np.maximum(rows.x - step / 2, floor), np.where(rows.high == floor, floor, rows.high + step / 2)]
    ends += [rows.window[0] - step / 2, rows.window[1] + step / 2] if rows.window else []
    # Half a step above one value and half a step below the next must be the same float.
    every, fine = np.concatenate(ends), Lattice(step * Lattice(step).slack)
    _, first, which = np.unique(fine.nearest(every), return_index=True, return_inverse=True)
    low, high, *window = np.split(every[first][which], len(ends))
    return Rows(low, high, rows.weights, (window[0], window[1]) if window else None)


class OwnDistribution:
    """Rows, and the `estimate` that suits them. `step` is what they were rounded to."""

    def __init__(self, rows: Rows, sampling: bool = False, step: float | None = None) -> None:
        self.window, self.rows, self.sampling, self.step = window_of(rows), informative(rows), sampling, step
        self.estimate = self._estimated(self.rows)

    def _estimated(self, rows: Rows) -> NPMLE:
        units = rows.weights if self.sampling else None
        if is_right_censored(rows):
            return self._kaplan_meier(rows, units, True)
        if (negatives := mirrored(rows)) is not None:
            least = rows.x[rows.x < rows.high].max(initial=-np.inf) - (self.step or 0.0) / 2
            return ReverseKaplanMeier(self._kaplan_meier(negatives, units, False), float(least))
        return Turnbull(_as_intervals(rows, self.step, self.floor) if self.step else rows, units)

    def _kaplan_meier(self, rows: Rows, units: Array | None, is_forward: bool) -> KaplanMeier:
        found = KaplanMeier(rows, units)
        if self.step:
            found.spans = spread(*found.spans, self.step, self.floor if is_forward else -np.inf)
        return found

    @cached_property
    def floor(self) -> float:
        """Data with no negative value is taken to be of a quantity that has none."""
        low, high = self.rows.x, self.rows.high
        if low.min() >= 0:
            return 0.0
        return -np.inf if np.any((low < 0) & ((low > -np.inf) | (high <= 0))) else 0.0

    @property
    def recordable(self) -> tuple[float, float]:
        """The least and the greatest true value that a row could have had."""
        half = (self.step or 0.0) / 2
        return max(self.window[0] - half, self.floor), self.window[1] + half

    @property
    def cells(self) -> Cells:
        is_whole = self.window == (-np.inf, np.inf) and not self.step
        return self.estimate.cells if is_whole else self.estimate.cells.clipped(*self.recordable)


def _binned(sample: Sample, step: float | None) -> OwnDistribution:
    """Long exact values, in the bins of their sketch."""
    found = sketch(sample)
    lows = highs = found.edges

    def totals(rows: Rows) -> Array:
        return np.bincount(np.searchsorted(lows, rows.x, "right") - 1, rows.weights, len(lows))

    counts = np.diff(found.below, append=sample.extent.n) if found.coarse else found.fine.frequencies
    if found.coarse is not None:
        values, repeats = np.unique(sample.pilot.x, return_counts=True)
        if (tied := values[repeats > 1]).size:
            # A spike must keep its place, rather than be spread over a bin.
            lows = np.union1d(lows, np.r_[tied, np.minimum(np.nextafter(tied, np.inf), lows[-1])])
            counts = sample.fold(totals, operator.add)
        highs = np.r_[np.nextafter(lows[1:], -np.inf), lows[-1]]
    used = counts > 0
    own = OwnDistribution(Rows(lows[used], weights=counts[used]), is_sampled(sample.weighting), step)
    # With sampling weights, a bin varies as if it had only so many rows of its typical weight.
    units = sample.fold_squared(totals)[used] / counts[used] if own.sampling else None
    own.estimate = estimate = KaplanMeier(own.rows, units)
    estimate.spans = spread(lows[used], highs[used], step, own.floor) if step else (lows[used], highs[used])
    return own


def own_distribution(sample: Sample, step: float | None = None, period: float | None = None) -> OwnDistribution | None:
    """Quickly, so from a sketch or a pilot of long data. None where the rows have no one distribution to show."""
    if sample.source.held or (period and not sample.plain):
        return None
    if period and not 0 <= sample.extent.least_upper <= sample.extent.greatest_lower < period:
        rows = sample.in_memory()
        sample = sample.with_rows(replace(rows, x=rows.x % period, window=None))
    if sample.plain:
        return _binned(sample, step)
    rows = sample.in_memory()
    if not is_right_censored(rows):
        if rows.has_row_windows:
            return None
        if len(rows) > SMALL_BLOCK and mirrored(rows) is None and len(tallied(rows)) > SMALL_BLOCK:
            rows = sample.pilot
    return OwnDistribution(rows, is_sampled(sample.weighting), step)
