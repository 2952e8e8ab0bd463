"""A sample's own distribution, with no family, and other distributions that could have given the same rows."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from estimand.data.fold import SMALL_BLOCK
from estimand.data.observed import Turnbull, are_lives, life_table, spaced_ranks
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.data.weights import is_sampled
from estimand.numerics.types import Array, Seed, Value

# Turnbull's estimate is an iteration, so each redrawn one serves this many times, and starts from the data's own.
_TURNBULL_REUSES, _WARM_STEPS = 4, 60


@dataclass(frozen=True)
class Empirical:
    """`shares` spread evenly from each of `lows` to `highs`, with the methods that users' questions call."""

    lows: Array
    highs: Array
    shares: Array
    n: float
    is_discrete: bool = False
    period: float | None = None
    # The share of a row that has not been seen, and so may lie in any range that is asked about.
    stray: float = 0.0

    @cached_property
    def _below(self) -> Array:
        return np.r_[0.0, np.cumsum(self.shares)]

    @cached_property
    def _above(self) -> Array:
        return np.r_[np.cumsum(self.shares[::-1])[::-1], 0.0]

    def _passed(self, x: ArrayLike) -> tuple[Array, Array]:
        """The last cell that starts at or below x, and how much of its share is at or below x."""
        x = np.asarray(x, float)
        cell = np.maximum(np.searchsorted(self.lows, x, "right") - 1, 0)
        low, high = self.lows[cell], self.highs[cell]
        return cell, np.where(x >= high, 1.0, np.where(x < low, 0.0, (x - low) / (high - low)))

    def cdf(self, x: ArrayLike) -> Value:
        cell, part = self._passed(x)
        return np.minimum(self._below[cell] + part * self.shares[cell], 1.0)

    def sf(self, x: ArrayLike) -> Value:
        cell, part = self._passed(x)
        return np.minimum(self._above[cell + 1] + (1 - part) * self.shares[cell], 1.0)

    def probability(self, low: ArrayLike, high: ArrayLike) -> Value:
        low, high = np.asarray(low, float), np.asarray(high, float)
        turns = 0.0
        if self.period is not None:
            turns = np.floor(high / self.period) - np.floor(low / self.period) + (low > high)
            low, high = low % self.period, high % self.period
        before = np.where(low == -np.inf, 1.0, self.sf(np.nextafter(low, -np.inf)))
        return np.clip(before - np.where(high == np.inf, 0.0, self.sf(high)) + turns + self.stray, 0.0, 1.0)[()]

    def quantile(self, q: ArrayLike) -> Value:
        q = np.asarray(q, float)
        # A sum of equal shares can fall just short of the fraction that it stands for.
        cell = np.minimum(np.searchsorted(self._below[1:], np.maximum(q * (1 - 1e-12), 1e-300)), len(self.shares) - 1)
        low, high = self.lows[cell], self.highs[cell]
        return np.where(low < high, low + (high - low) * (q - self._below[cell]) / self.shares[cell], low)[()]

    def pdf(self, x: ArrayLike) -> Value:
        """The slope of the cdf, over few enough rows that its bias is small beside its error."""
        if self.is_discrete:
            return self.probability(x, x)
        centre = self.cdf(x)
        reach = (self.n * np.minimum(centre, 1 - centre)) ** (2 / 3) / self.n
        return 2 * reach / (self.quantile(centre + reach) - self.quantile(centre - reach))

    def logpdf(self, x: ArrayLike) -> Value:
        return np.log(self.pdf(x))

    def logcdf(self, x: ArrayLike) -> Value:
        return np.log(self.cdf(x))

    def logsf(self, x: ArrayLike) -> Value:
        return np.log(self.sf(x))

    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Value:
        return self.quantile(np.random.default_rng(seed).random(size))

    def _average(self, of_cells: Array) -> Value:
        return np.nan if self.period else self.shares @ np.where(self.shares > 0, of_cells, 0.0)

    @property
    def mean(self) -> Value:
        return self._average(self.lows / 2 + self.highs / 2)

    @property
    def variance(self) -> Value:
        if np.isinf(mean := self.mean):
            return np.inf
        return self._average((self.lows / 2 + self.highs / 2 - mean) ** 2 + (self.highs - self.lows) ** 2 / 12)

    @property
    def sd(self) -> Value:
        return np.sqrt(self.variance)

    @property
    def median(self) -> Value:
        return self.quantile(0.5)


class Cells(NamedTuple):
    """Where the rows lie. In a cell with an open end, they could be anywhere."""

    lows: Array
    highs: Array
    shares: Array
    n: float
    # After each cell, how many of the rows would still have been under observation.
    watched: Array
    # Shares that could be the true ones, without end: the Bayesian bootstrap.
    redraw: Callable[[np.random.Generator], Iterator[Array]]
    # How low and how high the rows of each cell could be, where they are known only to lie in intervals.
    limits: tuple[Array, Array] | None = None

    def rounded(self, step: float, floor: float) -> "Cells":
        """Values on the `floor`, such as days without rain, may well be exact, so they stay there."""
        lows, highs = self.lows - step / 2, np.where(self.highs == floor, floor, self.highs + step / 2)
        limits = self.limits and (self.limits[0] - step / 2, self.limits[1] + step / 2)
        return self._replace(lows=lows, highs=np.minimum(highs, np.r_[lows[1:], np.inf]), limits=limits)


def _of_values(sample: Sample) -> Cells:
    found, n = sketch(sample), sample.extent.n
    lows = highs = found.edges

    def totals(rows: Rows) -> Array:
        return np.bincount(np.searchsorted(lows, rows.x, "right") - 1, rows.weights, len(lows))

    counts = np.diff(found.below, append=n) if found.coarse else found.fine.frequencies
    if found.coarse is not None:
        values, repeats = np.unique(sample.pilot.x, return_counts=True)
        if (tied := values[repeats > 1]).size:
            # A spike must keep its place, rather than be spread over a bin.
            lows = np.union1d(lows, np.r_[tied, np.minimum(np.nextafter(tied, np.inf), lows[-1])])
            counts = sample.fold(totals, operator.add)
        highs = np.r_[np.nextafter(lows[1:], -np.inf), lows[-1]]
    # The weight of a typical row of each cell: with sampling weights, a cell varies as if it had so few rows.
    used = counts > 0
    units = sample.fold_squared(totals)[used] / counts[used] if is_sampled(sample.weighting) else 1.0
    counts = counts[used]

    def redraw(rng: np.random.Generator) -> Iterator[Array]:
        while True:
            yield (drawn := units * rng.standard_gamma(counts / units)) / drawn.sum()

    return Cells(lows[used], highs[used], counts / counts.sum(), n, np.full(len(counts), n), redraw)


def _of_lives(rows: Rows) -> Cells:
    """Kaplan and Meier's estimate. A row leaves just after it was last seen, and that is a cell too."""
    leaving = np.where(rows.x == rows.high, rows.x, np.nextafter(rows.x, np.inf))
    times, events, at_risk, gone = life_table(replace(rows, x=leaving, upper=np.maximum(rows.high, leaving)))
    surviving = np.cumprod(1 - events / at_risk)
    watched = np.where(surviving > 0, (at_risk - gone) / surviving, at_risk / np.r_[1.0, surviving[:-1]])
    # A long table is merged into runs of times, which are short at each end.
    last = spaced_ranks(len(times), SMALL_BLOCK).astype(int) - 1
    first, surviving = np.r_[0, last[:-1] + 1], surviving[last]
    events, hazards = np.add.reduceat(events, first), np.nan_to_num(1 - surviving / np.r_[1.0, surviving[:-1]], nan=1.0)
    spared = np.where(events > 0, events * (1 - hazards) / hazards, 1.0)

    def redraw(rng: np.random.Generator) -> Iterator[Array]:
        while True:
            failed, lived = rng.standard_gamma(events), rng.standard_gamma(spared)
            yield -np.diff(np.r_[1.0, np.cumprod(lived / (lived + failed)), 0.0])

    lows, highs, watched = np.r_[times[first], times[-1]], np.r_[times[last], np.inf], np.nan_to_num(watched[last])
    shares = -np.diff(np.r_[1.0, surviving, 0.0])
    return Cells(lows, highs, shares, rows.frequencies.sum(), np.r_[watched, 0.0], redraw)


def _of_intervals(rows: Rows) -> Cells:
    table, n = Turnbull(rows), rows.frequencies.sum()
    shares = table.shares()

    def redraw(rng: np.random.Generator) -> Iterator[Array]:
        start = (shares + 1 / len(shares)) / 2
        while True:
            yield from [table.shares(rng.standard_gamma(table.weights), start, _WARM_STEPS)] * _TURNBULL_REUSES

    return Cells(table.lows, table.highs, shares, n, np.full(len(shares), n), redraw, table.limits(shares))


def cells_of(sample: Sample, period: float | None = None) -> Cells | None:
    """None where the rows have no one distribution to show."""
    if sample.source.held or (period and not sample.plain):
        return None
    if period and not 0 <= sample.extent.least_upper <= sample.extent.greatest_lower < period:
        rows = sample.in_memory()
        sample = sample.with_rows(replace(rows, x=rows.x % period, window=None))
    if sample.plain:
        return _of_values(sample)
    rows = sample.in_memory()
    if are_lives(rows):
        return _of_lives(rows)
    if rows.has_row_windows:
        return None
    if len(np.unique(rows.x + 1j * np.minimum(rows.high, np.finfo(float).max))) > SMALL_BLOCK:
        rows = sample.pilot
    return _of_intervals(rows)
