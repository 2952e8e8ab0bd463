"""A few thousand weighted rows that stand in for any number of them.

One pass keeps four moments in each of many narrow bins, and a two-point Gauss rule turns each bin into two
rows with the same moments. The same rule on wider bins gives a coarse sketch, whose disagreement with the
fine one bounds the error for whichever function is being summed.
"""

import operator
from typing import NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.numerics.bin_sums import bin_moments
from estimand.numerics.types import Array

_MERGED_BINS = 3
# How far the coarse error exceeds the fine one: ninefold at a kink, and far more where the function is smooth.
COARSE_ERROR_RATIO = 6.0
_WIDEST_TABLE, _WIDEST_RANGE = 4096, 1 << 18
# Around a focus, a bin's width is this share of its distance, so that a kink in it costs 1e-5 of the likelihood's fall.
_FOCUS_STEP = 0.02
# Within about this many standard errors of it, the bins are so narrow that they place a kink to 0.001 of one.
FINEST_REACH = 0.1


class Sketch(NamedTuple):
    """`coarse` is None where `fine` is an exact frequency table. `below` is the weight under each of `edges`."""

    fine: Rows
    coarse: Rows | None
    edges: Array
    below: Array


class Focus(NamedTuple):
    """Places around which a sketch is to resolve a small part of a standard error, and `cuts` that no bin spans."""

    places: tuple[float, ...] = ()
    cuts: tuple[float, ...] = ()

    @property
    def cut_edges(self) -> Array:
        """A value on a cut has a bin of its own."""
        return np.r_[self.cuts, np.nextafter(self.cuts, np.inf)]

    def edges(self, width: float, low: float, high: float, n: float) -> Array:
        """For n rows from `low` to `high`, half of which lie within `width` of their median."""
        finest = FINEST_REACH / np.sqrt(n)
        distances = width * finest * np.sinh(np.arange(0, np.arcsinh(1 / finest), _FOCUS_STEP))
        return np.clip(np.add.outer(self.places, np.r_[-distances, distances]).ravel(), low, high)


UNFOCUSED = Focus()


def _geometric(start: float, end: float, step: float, most: int) -> Array:
    if not 0 < start < end:
        return np.empty(0)
    span = np.log(end) - np.log(start)
    return np.exp(np.linspace(np.log(start), np.log(end), min(int(span / step) + 2, most)))


def bin_edges(pilot: Array, low: float, high: float, n: float, by_rank: bool = True, focus: Focus = UNFOCUSED) -> Array:
    """Lower edges that are close by rank, and close relative to the distance from every place where a density
    may be singular or heavy-tailed. The extremes have bins of their own."""
    step = np.clip(0.7 * n**-0.25, 0.007, 0.06)  # the error grows as n * step^4
    pilot = np.sort(np.r_[pilot, low, high])
    ranks = pilot[np.linspace(0, len(pilot) - 1, int(3 / step) * by_rank).astype(int)]
    median, quartiles = pilot[len(pilot) // 2], pilot[[len(pilot) // 4, 3 * len(pilot) // 4]]
    width = (quartiles[1] - quartiles[0]) / 2 or np.abs(pilot - median).mean()
    reach = np.arcsinh((np.array([low, high]) - median) / width) if width else np.zeros(2)
    grids = [ranks, median + width * np.sinh(np.linspace(reach[0], reach[1], min(int(np.ptp(reach) / step) + 1, 4000)))]
    grids.append(focus.cut_edges)
    grids.append(low + _geometric(width / n, min(width, median - low), 4 * step, 400))
    grids.append(high - _geometric(width / n, min(width, high - median), 4 * step, 400))
    if focus.places:
        grids.append(focus.edges(width, low, high, n))
    if low > 0:
        grids.append(_geometric(low, median, 2 * step, 4000))
    elif low == 0 < high:
        # Zeros hide how small the other values get, so the pilot's reach on a log scale is doubled.
        amounts = pilot[pilot > 0]
        least, middle = amounts[0], amounts[len(amounts) // 2]
        grids.append(_geometric(least * (least / middle) or least, middle, 2 * step, 4000))
    else:
        grids.append(np.array([0.0, np.nextafter(0.0, 1.0)]))  # zero may have a mass of its own
    if low >= 0 and high < 1:
        grids.append(1 - _geometric(1 - high, 1 - median, 2 * step, 2000))
    return np.unique(np.clip(np.concatenate([*grids, [low, np.nextafter(low, np.inf), high]]), low, high))


@np.errstate(all="ignore")
def gauss_rows(moments: Array, edges: Array, ends: Array | None = None) -> Rows:
    """Two rows with the moments of each bin. Without `ends`, a bin ends where the next begins."""
    used = moments[0] > 0
    ends = (np.r_[edges[1:], edges[-1]] if ends is None else ends)[used]
    weight, edges = moments[0, used], edges[used]
    mean, second, third = moments[1:, used] / weight
    variance = second - mean * mean
    spread = variance > 1e-10 * second
    # The two nodes are the roots of the bin's second orthogonal polynomial.
    lean = np.where(spread, (third - mean * (3 * variance + mean * mean)) / variance, 0.0) / 2
    half_gap = np.where(spread, np.sqrt(lean * lean + variance), 0.0)
    upper_share = np.where(spread, 0.5 - lean / (2 * half_gap), 0.0)
    x = np.clip(edges + (mean + lean + np.array([[-1], [1]]) * half_gap), edges, ends).T.ravel()
    weights = (weight * np.array([1 - upper_share, upper_share])).T.ravel()
    return Rows(x, weights=weights).take(weights > 0)


def from_moments(moments: Array, edges: Array, focus: Focus = UNFOCUSED) -> Sketch:
    fine = gauss_rows(moments, edges)
    wider = np.unique(np.r_[edges[0], edges[1::_MERGED_BINS], edges[-1], np.intersect1d(edges, focus.cut_edges)])
    coarse = gauss_rows(bin_moments(fine.x, fine.weights, wider), wider)
    return Sketch(fine, coarse, edges, np.cumsum(moments[0]) - moments[0])


def tabulate(x: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct values and their total weights."""
    if weights is None:
        return np.unique(x, return_counts=True)
    values, codes = np.unique(x, return_inverse=True)
    return values, np.bincount(codes, weights)


def counted(sample: Sample) -> Sample:
    """Long data as a frequency table, if it is whole numbers of modest range. Other data stays as it is."""

    def count() -> Sample | None:
        low, size = sample.extent.least_upper, sample.extent.greatest_lower - sample.extent.least_upper + 1
        if not (size <= _WIDEST_RANGE and sample.whole):
            return None
        counts = sample.fold(
            lambda rows: np.bincount((rows.x - low).astype(np.intp), rows.weights, int(size)), operator.add
        )
        return Sample(Rows(low + np.arange(size), None, counts, sample.source.window).take(counts > 0))

    return (sample.plain and sample.rows is None and sample.remember("counted", count)) or sample


def _build(sample: Sample, focus: Focus) -> Sketch:
    table = counted(sample)
    if table.rows is not None and (table is sample or len(table.rows) <= _WIDEST_TABLE):
        values, counts = tabulate(table.rows.x, table.rows.weights)
        return Sketch(Rows(values, weights=counts.astype(float)), None, values, np.cumsum(counts, dtype=float) - counts)
    extent = sample.extent
    size = max(extent.n, extent.rows)
    edges = bin_edges(sample.pilot.x, extent.least_upper, extent.greatest_lower, size, focus=focus)
    return from_moments(table.fold(lambda rows: bin_moments(rows.x, rows.weights, edges), operator.add), edges, focus)


def sketch(sample: Sample, focus: Focus = UNFOCUSED) -> Sketch:
    """The sketch of exact values. Those of a small sample, and whole numbers of modest range, are just counted."""
    return sample.remember("sketch" if focus == UNFOCUSED else focus, lambda: _build(sample, focus))
