"""What a sample says of its own distribution, with no family: its cdf, allowing for weights and censoring."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import COPY_LIMIT, Sample
from estimand.data.sketch import sketch, tabulate
from estimand.numerics.types import Array

_MOST_POINTS = 600
_TURNBULL_STEPS = 300


@dataclass(frozen=True)
class Observed:
    """`shares` of the data lie between each of `lows` and `highs`, which rise. An open end is infinite."""

    lows: Array
    highs: Array
    shares: Array
    n: float
    name: str = "data"
    # At each place, the number of exact values that would give the cdf as precisely, where it is less than `n`.
    worth: Array | None = None

    @cached_property
    def _running(self) -> Array:
        return np.cumsum(self.shares)

    @cached_property
    def finite(self) -> Array:
        return np.isfinite(self.highs - self.lows)

    @property
    def ends(self) -> tuple[float, float]:
        known = (both := np.r_[self.lows, self.highs])[np.isfinite(both)]
        return known.min(), known.max()

    def corners(self) -> tuple[Array, Array]:
        """The cdf as a line."""
        x = np.column_stack([self.lows, self.highs]).ravel()
        y = np.column_stack([self._running - self.shares, self._running]).ravel()
        return x[np.isfinite(x)], y[np.isfinite(x)]

    def below(self, x: Array) -> Array:
        return np.interp(x, *self.corners())

    def quantile(self, q: Any) -> Array:
        places, heights = self.corners()
        return np.interp(q, heights, places)

    def points(self) -> tuple[Array, Array, Array]:
        """Values with their plotting positions and worth: every row of short data, and the tails of long data."""
        if self.name != "data":
            chosen = np.flatnonzero(self.finite & (self.shares > 1e-3 / self.n))
            chosen = chosen[np.unique(_ranks(len(chosen))).astype(int) - 1]
            worth = np.full(len(chosen), self.n) if self.worth is None else self.worth[chosen]
            return (self.lows / 2 + self.highs / 2)[chosen], (self._running - self.shares / 2)[chosen], worth
        positions = (_ranks(round(self.n)) - 0.5) / round(self.n)
        return self.quantile(positions), positions, np.full(len(positions), self.n)


def _ranks(n: int) -> Array:
    if n <= _MOST_POINTS:
        return np.arange(1.0, n + 1)
    half = np.rint(np.geomspace(1, n / 2, _MOST_POINTS // 3))
    return np.unique(np.r_[half, n + 1 - half, np.rint(np.linspace(1, n, _MOST_POINTS // 3))])


def _size(n: float, places: int) -> float:
    """Weights that are shares, and not frequencies, still stand for their rows."""
    return max(n, places) if n < places else n


def of_values(x: Array, weights: Array | None = None) -> Observed:
    values, totals = tabulate(x, weights)
    return Observed(values, values, totals / totals.sum(), _size(totals.sum(), len(values)))


def _from_sketch(sample: Sample) -> Observed:
    found, n = sketch(sample), sample.extent.n
    if found.coarse is None:
        return of_values(found.fine.x, found.fine.weights)
    shares = np.diff(found.below, append=n) / n
    lows, highs = found.edges, np.r_[found.edges[1:], found.edges[-1]]
    return Observed(lows[shares > 0], highs[shares > 0], shares[shares > 0], _size(n, int(np.count_nonzero(shares))))


def _weight_below(x: Array, weights: Array, places: Array, side: Any) -> Array:
    order = np.argsort(x)
    return np.r_[0.0, np.cumsum(weights[order])][np.searchsorted(x[order], places, side)]


def _kaplan_meier(rows: Rows) -> Observed:
    weights, exact = rows.frequencies, rows.x == rows.high
    times, events = tabulate(rows.x[exact], weights[exact])
    entered = _weight_below(rows.window[0], weights, times, "right") if rows.has_row_windows else weights.sum()  # type: ignore[index]
    at_risk = np.maximum(entered - _weight_below(rows.x, weights, times, "left"), events)
    surviving = np.cumprod(1 - events / at_risk)
    shares, n = -np.diff(surviving, prepend=1.0), _size(weights.sum(), len(times))
    # From Greenwood's formula for the variance.
    worth = (1 - surviving) / (surviving * np.cumsum(events / (at_risk * (at_risk - events))))
    worth = np.minimum(np.where(np.isfinite(worth), worth, np.r_[n, worth[:-1]]) * n / weights.sum(), n)
    lows, highs = np.r_[times, rows.x.max()], np.r_[times, np.inf]
    return Observed(lows, highs, np.r_[shares, surviving[-1]], n, "data (Kaplan-Meier)", np.r_[worth, n])


def _turnbull(rows: Rows) -> Observed:
    """Each row shares its weight among the places that it covers, until those shares agree with their sum."""
    pairs, which = np.unique(np.column_stack([rows.x, rows.high]), axis=0, return_inverse=True)
    weights, (low, high) = np.bincount(which.ravel(), rows.frequencies), pairs.T
    low = np.where(low < high, np.nextafter(low, np.inf), low)
    # The weight can lie only between a lower end and an upper end that comes straight after it.
    ends, is_upper = np.r_[low, high], np.repeat([False, True], len(low))
    order = np.lexsort((is_upper, ends))
    inner = np.flatnonzero(~is_upper[order][:-1] & is_upper[order][1:])
    lows, highs = ends[order][inner], ends[order][inner + 1]
    first, last = np.searchsorted(lows, low), np.searchsorted(highs, high, "right")
    shares = np.full(len(lows), 1 / len(lows))
    for _ in range(_TURNBULL_STEPS):
        running = np.r_[0.0, np.cumsum(shares)]
        pull = weights / weights.sum() / (running[last] - running[first])
        shares = shares * np.cumsum(np.bincount(first, pull, len(running)) - np.bincount(last, pull, len(running)))[:-1]
    lows[lows < -np.finfo(float).max / 2] = -np.inf
    return Observed(lows, highs, shares, _size(weights.sum(), len(lows)), "data (Turnbull)")


def observed(sample: Sample) -> Observed | None:
    """None where the rows have no one distribution, or too little is known of it."""
    source = sample.source
    if source.held:
        return None
    if sample.plain:
        return _from_sketch(sample)
    rows = sample.pilot if sample.streamed and sample.extent.rows > COPY_LIMIT else sample.gathered()
    exact = rows.x == rows.high
    only_lives = exact.any() and np.all(exact | (rows.high == np.inf))
    if rows.has_row_windows:
        return _kaplan_meier(rows) if only_lives and np.all(rows.window[1] == np.inf) else None  # type: ignore[index]
    found = _kaplan_meier(rows) if only_lives else _turnbull(rows if len(rows) <= 50_000 else sample.pilot)
    return found if found.finite.any() else None
