"""What a sample says of its own distribution, with no family: its cdf, allowing for weights and censoring."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch, tabulate
from estimand.numerics.types import Array

_MOST_POINTS = 600
_TURNBULL_STEPS = 300
# A place with fewer rows than this is one that the iteration is still emptying.
_LEAST_ROWS = 0.5
# Turnbull's iteration leaves less than this share of a row where its limit has none.
_LEFTOVER = 1e-3
# Of more intervals, it is given a pilot.
_MOST_TURNBULL_ROWS = 50_000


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
            chosen = np.flatnonzero(self.finite & (self.shares > _LEFTOVER / self.n))
            chosen = chosen[np.unique(spaced_ranks(len(chosen))).astype(int) - 1]
            worth = np.full(len(chosen), self.n) if self.worth is None else self.worth[chosen]
            return (self.lows / 2 + self.highs / 2)[chosen], (self._running - self.shares / 2)[chosen], worth
        positions = (spaced_ranks(round(self.n)) - 0.5) / round(self.n)
        return self.quantile(positions), positions, np.full(len(positions), self.n)


def spaced_ranks(n: int, most: int = _MOST_POINTS) -> Array:
    """From 1 to n: all of them if they are few, and otherwise those that are evenly spaced or near an end."""
    if n <= most:
        return np.arange(1.0, n + 1)
    half = np.rint(np.geomspace(1, n / 2, most // 3))
    return np.unique(np.r_[half, n + 1 - half, np.rint(np.linspace(1, n, most // 3))])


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
    # A value that is often tied has a bin of its own.
    highs = np.where(highs == np.nextafter(lows, np.inf), lows, highs)
    return Observed(lows[shares > 0], highs[shares > 0], shares[shares > 0], _size(n, int(np.count_nonzero(shares))))


def _weight_below(x: Array, weights: Array, places: Array, side: Any) -> Array:
    order = np.argsort(x)
    return np.r_[0.0, np.cumsum(weights[order])][np.searchsorted(x[order], places, side)]


class LifeTable(NamedTuple):
    """At each distinct time, the weight of the rows that fail, that were at risk, and that fail or are censored."""

    times: Array
    events: Array
    at_risk: Array
    gone: Array


def are_lives(rows: Rows) -> bool:
    """Whether the rows suit Kaplan and Meier: exact or right-censored, and truncated row by row only on the left."""
    exact = rows.x == rows.high
    is_open = rows.window is None or not rows.has_row_windows or np.all(rows.window[1] == np.inf)
    return bool(exact.any() and np.all(exact | (rows.high == np.inf)) and is_open)


def life_table(rows: Rows) -> LifeTable:
    weights = rows.frequencies
    times, codes = np.unique(rows.x, return_inverse=True)
    events, gone = np.bincount(codes, weights * (rows.x == rows.high)), np.bincount(codes, weights)
    entered = _weight_below(rows.window[0], weights, times, "right") if rows.has_row_windows else weights.sum()  # type: ignore[index]
    return LifeTable(times, events, np.maximum(entered - (np.cumsum(gone) - gone), gone), gone)


def _kaplan_meier(rows: Rows) -> Observed:
    weights, table = rows.frequencies, life_table(rows)
    times, events, at_risk, _ = (column[table.events > 0] for column in table)
    surviving = np.cumprod(1 - events / at_risk)
    shares, n = -np.diff(surviving, prepend=1.0), _size(weights.sum(), len(times))
    # From Greenwood's formula for the variance.
    with np.errstate(divide="ignore", invalid="ignore"):  # the last row at risk may fail
        worth = (1 - surviving) / (surviving * np.cumsum(events / (at_risk * (at_risk - events))))
    worth = np.minimum(np.where(np.isfinite(worth), worth, np.r_[n, worth[:-1]]) * n / weights.sum(), n)
    lows, highs = np.r_[times, rows.x.max()], np.r_[times, np.inf]
    return Observed(lows, highs, np.r_[shares, surviving[-1]], n, "data (Kaplan-Meier)", np.r_[worth, n])


class Turnbull:
    """Each row shares its weight among the places that it covers, until those shares agree with their sum."""

    def __init__(self, rows: Rows) -> None:
        pairs, which = np.unique(np.column_stack([rows.x, rows.high]), axis=0, return_inverse=True)
        self.weights, (low, high) = np.bincount(which.ravel(), rows.frequencies), pairs.T
        self._ends, self._is_open = (low.min(), high.max()), np.isinf(high - low)
        self._is_open &= not np.all(self._is_open | (low == low.min()))  # unless each row was inspected once
        low = np.where(low < high, np.nextafter(low, np.inf), low)
        # The weight can lie only between a lower end and an upper end that comes straight after it.
        ends, is_upper = np.r_[low, high], np.repeat([False, True], len(low))
        order = np.lexsort((is_upper, ends))
        inner = np.flatnonzero(~is_upper[order][:-1] & is_upper[order][1:])
        self.lows, self.highs = ends[order][inner], ends[order][inner + 1]
        self._first, self._last = np.searchsorted(self.lows, low), np.searchsorted(self.highs, high, "right")
        self.lows[self.lows < -np.finfo(float).max / 2] = -np.inf

    def limits(self, shares: Array) -> tuple[Array, Array]:
        """How low and how high each place's share could lie.

        Where rows overlap, the estimate gathers onto a few places what may be anywhere between their neighbours.
        """
        used = np.flatnonzero(shares * self.weights.sum() > _LEAST_ROWS)
        before = np.r_[-np.inf, self.highs[used]][np.searchsorted(used, np.arange(len(shares)))]
        after = np.r_[self.lows[used], np.inf][np.searchsorted(used, np.arange(len(shares)), "right")]
        is_own = (self.lows == self.highs) | np.all((self._last - self._first == 1) | self._is_open)
        lows, highs = np.where(is_own, self.lows, before), np.where(is_own, self.highs, after)
        lows, highs = np.maximum(lows, self._ends[0]), np.minimum(highs, self._ends[1])
        return np.minimum.accumulate(lows[::-1])[::-1], np.maximum.accumulate(highs)

    def shares(self, weights: Array | None = None, start: Array | None = None, steps: int = _TURNBULL_STEPS) -> Array:
        """Of each place. `weights` replace those of the distinct rows."""
        first, last, size = self._first, self._last, len(self.lows)
        weights = self.weights if weights is None else weights
        weights, running = weights / weights.sum(), np.zeros(size + 1)
        shares = np.full(size, 1 / size) if start is None else start
        for _ in range(steps):
            np.cumsum(shares, out=running[1:])
            pull = weights / np.maximum(running[last] - running[first], np.finfo(float).eps)
            shares = shares * np.cumsum(np.bincount(first, pull, size + 1) - np.bincount(last, pull, size + 1))[:-1]
        return np.maximum(shares, 0.0)


def _turnbull(rows: Rows) -> Observed:
    table = Turnbull(rows)
    n = _size(table.weights.sum(), len(table.lows))
    return Observed(table.lows, table.highs, table.shares(), n, "data (Turnbull)")


def observed(sample: Sample) -> Observed | None:
    """None where the rows have no one distribution, or too little is known of it."""
    source = sample.source
    if source.held:
        return None
    if sample.plain:
        return _from_sketch(sample)
    rows = sample.in_memory()
    if rows.has_row_windows:
        return _kaplan_meier(rows) if are_lives(rows) else None
    found = (
        _kaplan_meier(rows)
        if are_lives(rows)
        else _turnbull(rows if len(rows) <= _MOST_TURNBULL_ROWS else sample.pilot)
    )
    return found if found.finite.any() else None
