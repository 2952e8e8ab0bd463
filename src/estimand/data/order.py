"""Order statistics: quantiles of a few points, and the exact median of any number of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.statistics import MOMENTS, Centred, Mean
from estimand.numerics.types import Array, Value

_MOST_KEPT = 1 << 20
_CELLS = 8192


class Points:
    """Weighted values, with the rough summaries that families start their searches from."""

    def __init__(self, x: Array, weights: Array | None = None) -> None:
        self.rows = Rows(x, weights=weights)
        self.x = x
        self.n, self.mean, self.variance = MOMENTS.of(self.rows)
        self.sd = np.sqrt(self.variance)

    def average(self, values: Array) -> Value:
        return values.dot(self.rows.frequencies) / self.n

    @cached_property
    def skewness(self) -> Value:
        z = (self.x - self.mean) / self.sd
        return self.average(z * z * z)

    @cached_property
    def logs(self) -> "Points":
        return Points(np.log(self.x), self.rows.weights)

    @cached_property
    def ranked(self) -> tuple[Array, Array, Array]:
        """The sorted values, their weights, and the share of the weight below the middle of each."""
        if self.rows.weights is None:
            return np.sort(self.x), self.rows.frequencies, np.arange(0.5, self.n) / self.n
        order = np.argsort(self.x)
        weights = self.rows.weights[order]
        return self.x[order], weights, (np.cumsum(weights) - weights / 2) / self.n

    def quantile(self, q: Value) -> Value:
        x, _, shares = self.ranked
        return np.interp(q, shares, x)

    @cached_property
    def robust(self) -> tuple[Value, Value]:
        """The median, and a standard deviation that ignores outliers."""
        low, median, high = self.quantile((0.25, 0.5, 0.75))
        return median, (high - low) / 1.349 or self.sd


def row_codes(columns: Array) -> tuple[Array, Array]:
    """Each row's rank among the distinct rows, and one row of each rank. A row is a column of the array."""
    order = np.argsort(columns[0])
    tied = np.r_[False, np.diff(columns[0, order]) == 0]
    tied[:-1] |= tied[1:]
    order[tied] = order[tied][np.lexsort(columns[::-1, order[tied]])]
    is_new = np.r_[True, np.diff(columns.take(order, axis=1)).any(axis=0)]
    codes = np.empty(len(order), np.intp)
    codes[order] = np.cumsum(is_new) - 1
    return codes, order[is_new]


def _weighted_middle(x: Array, weights: Array, half: Value) -> Value:
    """Where the weight, added up in order of `x`, reaches `half`. Between two rows, it is their midpoint."""
    order = np.argsort(x, axis=-1)
    x, weights = np.broadcast_arrays(np.take_along_axis(x, order, -1), weights)
    running = np.cumsum(np.take_along_axis(weights, np.broadcast_to(order, weights.shape), -1), axis=-1)
    ranks = ((running < half * nudge).sum(-1, keepdims=True) for nudge in (1 - 1e-13, 1 + 1e-13))
    low, high = (np.take_along_axis(x, np.minimum(rank, x.shape[-1] - 1), -1) for rank in ranks)
    middle = low + (high - low) / 2
    return middle if middle.ndim > 1 else middle[0]


@dataclass(frozen=True)
class Median:
    """The median, or a given centre, and the mean distance from it. It does not merge, so it takes two passes."""

    centre: float | None = None
    wrap = Centred

    def of(self, rows: Rows) -> Centred:
        centre: Value = self.centre
        if centre is None and rows.weights is None:
            # NumPy is several times quicker at one rank than at two.
            half = len(rows) // 2
            split, stacked = np.partition(rows.x, half), rows.x.ndim > 1
            below = split[..., : len(rows) - half].max(-1, keepdims=stacked)
            centre = (below + split[..., half : half + 1].max(-1, keepdims=stacked)) / 2
        elif centre is None:
            centre = _weighted_middle(rows.x, rows.frequencies, rows.frequencies.sum(-1, keepdims=True) / 2)
        return self._about(centre, _distance_from(centre).of(rows))

    def over(self, sample: Sample) -> Centred:
        if sample.rows is not None:
            return self.of(sample.rows)
        centre = _long_median(sample) if self.centre is None else self.centre
        return self._about(centre, _distance_from(centre).over(sample))

    @staticmethod
    def _about(centre: Value, distance: Centred) -> Centred:
        return Centred(distance.n, centre, distance.centre)


def _distance_from(centre: Value) -> Mean:
    return Mean(lambda x: np.abs(x - centre))


def _long_median(sample: Sample) -> Value:
    """Narrow a bracket round the median until the rows inside it can be kept and sorted."""
    pilot = Points(sample.pilot.x, sample.pilot.weights)
    low, high = pilot.quantile((0.47, 0.53))
    keep_every = 1 + int(0.08 * len(sample.source)) // _MOST_KEPT
    while True:
        below, inside, values, weights = _census(sample, low, high, keep_every)
        extent = sample.extent
        share = (extent.n / 2 - below) / max(inside, 1e-300)
        if not 1e-12 < share < 1 - 1e-12:
            wider = extent.least_upper if share < 0.5 else low, high if share < 0.5 else extent.greatest_lower
            (low, high), keep_every = wider, 1 + extent.rows // _MOST_KEPT
        elif low == high:
            return low
        elif keep_every == 1:
            return _weighted_middle(values, weights, extent.n / 2 - below)
        else:
            narrower = tuple(Points(values, weights).quantile((share - 0.01, share + 0.01)))
            # Ties can stop the bracket from narrowing, but they are kept once each, so keeping all is cheap.
            keep_every = 1 if narrower == (low, high) else 1 + keep_every // 16
            low, high = narrower


def _census(sample: Sample, low: float, high: float, keep_every: int) -> tuple[Value, Value, Array, Array]:
    """The weight below the bracket and in it, and some of the values in it, with those on its ends merged."""

    def count(rows: Rows) -> tuple[Array, list[Array], list[Array]]:
        under, through = rows.x < low, rows.x <= high
        which = np.flatnonzero(through ^ under)
        x, weights = rows.x[which], rows.frequencies[which]
        inner = (x > low) & (x < high)
        below = np.count_nonzero(under) if rows.weights is None else rows.weights[under].sum()
        totals = np.array([below, weights.sum(), weights[x == low].sum(), weights[(x == high) & (x > low)].sum()])
        return totals, [x[inner][::keep_every].copy()], [weights[inner][::keep_every] * keep_every]

    totals, values, weights = sample.fold(count, lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]))
    x, w = np.concatenate([[low, high], *values]), np.concatenate([totals[2:], *weights])
    return totals[0], totals[1], x[w > 0], w[w > 0]


def exact_quantiles(sample: Sample, shares: Array) -> Array:
    """NumPy's quantiles of unweighted rows. Each pass narrows a bracket round every order statistic that they need."""
    places = shares * (sample.extent.rows - 1)
    ranks = np.unique(np.r_[np.floor(places), np.ceil(places)]).tolist()
    edges = np.unique(np.r_[-np.inf, sample.pilot.x])
    # For each rank: the edges that divide its bracket, and the top of the bracket.
    brackets, found = dict.fromkeys(ranks, (edges, np.inf)), dict[float, float]()

    def census(rows: Rows) -> list[Array]:
        x = np.r_[-np.inf, np.sort(rows.x), np.inf]
        cuts = [np.r_[np.searchsorted(x[1:-1], own), np.searchsorted(x[1:-1], top, "right")] for own, top in pending]
        # At each edge: the number of rows under it, the least that is not, and the greatest that is.
        return [np.array([cut, x[cut + 1], x[cut]]) for cut in cuts]

    def merge(first: list[Array], second: list[Array]) -> list[Array]:
        pairs = zip(first, second, strict=True)
        return [np.array([a[0] + b[0], np.minimum(a[1], b[1]), np.maximum(a[2], b[2])]) for a, b in pairs]

    while pending := list(brackets.values()):
        for rank, (under, least, greatest) in zip(list(brackets), sample.fold(census, merge), strict=True):
            cell = np.searchsorted(under, rank, "right") - 1
            low, high = least[cell], greatest[cell + 1]
            brackets[rank] = np.unique(np.linspace(low, high, _CELLS)), high
            if low == high or rank in (under[cell], under[cell + 1] - 1):
                found[rank] = low if rank == under[cell] else high
                del brackets[rank]
    return np.interp(places, ranks, [found[rank] for rank in ranks])
