"""Order statistics: quantiles of a few points, and exact ones of any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.statistics import MOMENTS, Centred, Mean
from estimand.numerics.types import Array, Value

_MOST_KEPT = 1 << 20


class Points:
    """Weighted values, with the rough summaries that families start their searches from."""

    # Whether they are known to be the data itself, with nothing censored or cut off.
    are_complete = False

    def __init__(self, x: Array, weights: Array | None = None) -> None:
        self.rows = Rows(x, weights=weights)
        self.x = x
        self.n, self.mean, self.variance = MOMENTS.of(self.rows)
        self.sd = np.sqrt(self.variance)

    def average(self, values: Array) -> Value:
        return values.dot(self.rows.frequencies) / self.n

    def where(self, chosen: Array) -> "Points":
        """Some of them, or all if those are too few to have a spread."""
        some = self.rows.take(chosen)
        return Points(some.x, some.weights) if len(some) and np.ptp(some.x) > 0 else self

    def map(self, change: Callable[[Array], Array]) -> "Points":
        return Points(change(self.x), self.rows.weights)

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
        return median, np.where(high == low, self.sd, (high - low) / 1.349)[()]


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
        n, distance, _ = Mean(lambda x: np.abs(x - centre)).of(rows)
        return Centred(n, centre, distance)

    def over(self, sample: Sample) -> Centred:
        if sample.rows is not None:
            return self.of(sample.rows)
        centre = _order_statistics(sample, [0.5])[0] if self.centre is None else self.centre
        n, distance, _ = Mean(lambda x: np.abs(x - centre)).over(sample)
        return Centred(n, centre, distance)


class _Bracket(NamedTuple):
    """A range in which to look for an order statistic, keeping one in `every` of the values there."""

    low: float
    high: float
    every: int

    def census(self, rows: Rows) -> list[tuple[Value, Array, Array]]:
        """The weight below it, and the values kept with their weights. Those on its ends are merged."""
        low, high, every = self
        under = rows.x < low
        which = np.flatnonzero((rows.x <= high) ^ under)
        x, weights = rows.x[which], rows.frequencies[which]
        inner = np.flatnonzero((x > low) & (x < high))
        ends, kept = [weights[x == low].sum(), weights[(x == high) & (x > low)].sum()], weights[inner[::every]]
        kept *= weights[inner].sum() / (kept.sum() or 1.0)
        below = np.count_nonzero(under) if rows.weights is None else rows.weights[under].sum()
        return [(below, np.r_[low, high, x[inner[::every]]], np.r_[ends, kept])]


def _order_statistics(sample: Sample, shares: list[float]) -> list[Value]:
    """Where the weight, added up in order, reaches each share. Brackets narrow until their rows can be sorted."""
    pilot, most = Points(sample.pilot.x, sample.pilot.weights), _MOST_KEPT // len(shares)
    every = 1 + int(0.08 * len(sample.source)) // most
    pending = {s: _Bracket(pilot.quantile(s - 0.03), pilot.quantile(s + 0.03), every) for s in shares}
    found, sure = {}, dict[float, _Bracket]()
    while pending:
        counted = sample.fold(
            lambda rows: [bracket.census(rows) for bracket in pending.values()], lambda a, b: [*map(list.__add__, a, b)]
        )
        n, rows, _, least, greatest, *_ = sample.extent
        for (share, (low, high, every)), parts in zip(list(pending.items()), counted, strict=True):
            below, x, weights = (np.hstack(column) for column in zip(*parts, strict=True))
            x, weights, left = x[weights > 0], weights[weights > 0], share * n - below.sum()
            if not 1e-12 < (within := left / (weights.sum() or 1e-30 * n)) < 1 - 1e-12:
                # Uneven weights can mislead a thinned census again and again, so each miss keeps more.
                floor, ceiling, every = sure.get(share, (least, greatest, 1 + 2 * rows // most))
                pending[share] = _Bracket(*((floor, high) if within < 0.5 else (low, ceiling)), (every + 1) // 2)
            elif low == high or every == 1:
                found[share] = _weighted_middle(x, weights, left)
                del pending[share]
            else:
                sure[share], (start, end) = pending[share], Points(x, weights).quantile((within - 0.01, within + 0.01))
                # Ties can stop the bracket from narrowing, but they are kept once each, so keeping all is cheap.
                pending[share] = _Bracket(start, end, 1 if (start, end) == (low, high) else 1 + every // 16)
    return [found[share] for share in shares]


def exact_quantiles(sample: Sample, shares: Array) -> Array:
    """NumPy's quantiles of unweighted rows."""
    places = shares * (sample.extent.rows - 1)
    ranks = np.unique(np.r_[np.floor(places), np.ceil(places)])
    return np.interp(places, ranks, _order_statistics(sample, ((ranks + 0.5) / sample.extent.rows).tolist()))
