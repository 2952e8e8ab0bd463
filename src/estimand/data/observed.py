"""A sample's own distribution as pictures show it: a line, and points with their plotting positions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.cells import spaced_ranks
from estimand.data.empirical import own_distribution
from estimand.data.kaplan_meier import KaplanMeier
from estimand.data.life_table import LifeTable, is_right_censored
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch, tabulate
from estimand.numerics.types import Array

# A place with less than this share of a row is not drawn.
_LEFTOVER = 1e-3


@dataclass(frozen=True)
class Observed:
    """`shares` of the data lie between each of `lows` and `highs`, which rise. An open end is infinite."""

    lows: Array
    highs: Array
    shares: Array
    # It is at least the number of places, since weights that are shares still stand for their rows.
    n: float
    # The name of the estimate, where the rows are censored or truncated.
    estimator: str | None = None
    # At each place, the number of exact values that would give the cdf as precisely, where it is less than `n`.
    worth: Array | None = None

    @property
    def name(self) -> str:
        return "data" if self.estimator is None else f"data ({self.estimator})"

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
        if self.estimator is not None:
            chosen = np.flatnonzero(self.finite & (self.shares > _LEFTOVER / self.n))
            chosen = chosen[np.unique(spaced_ranks(len(chosen))).astype(int) - 1]
            worth = np.full(len(chosen), self.n) if self.worth is None else self.worth[chosen]
            return (self.lows / 2 + self.highs / 2)[chosen], (self._running - self.shares / 2)[chosen], worth
        positions = (spaced_ranks(round(self.n)) - 0.5) / round(self.n)
        return self.quantile(positions), positions, np.full(len(positions), self.n)


def of_values(x: Array, weights: Array | None = None) -> Observed:
    values, totals = tabulate(x, weights)
    return Observed(values, values, totals / totals.sum(), max(totals.sum(), len(values)))


def _from_sketch(sample: Sample) -> Observed:
    found, n = sketch(sample), sample.extent.n
    if found.coarse is None:
        return of_values(found.fine.x, found.fine.weights)
    shares = np.diff(found.below, append=n) / n
    lows, highs = found.edges, np.r_[found.edges[1:], found.edges[-1]]
    # A value that is often tied has a bin of its own.
    highs = np.where(highs == np.nextafter(lows, np.inf), lows, highs)
    return Observed(lows[shares > 0], highs[shares > 0], shares[shares > 0], max(n, int(np.count_nonzero(shares))))


def are_lives(rows: Rows) -> bool:
    """Whether the rows suit Kaplan and Meier, and some of them failed."""
    return is_right_censored(rows) and bool(np.any(rows.x == rows.high))


def _worth(table: LifeTable, n: float) -> Array:
    """At each failure, from Greenwood's formula for the variance."""
    survival, variance = (column[table.events > 0] for column in (table.survival, table.greenwood))
    with np.errstate(divide="ignore", invalid="ignore"):  # the last row at risk may fail
        worth = (1 - survival) / (survival * variance)
    return np.where(np.isfinite(worth), worth, np.r_[n, worth[:-1]])


def observed(sample: Sample) -> Observed | None:
    """None where the rows have no one distribution, or too little is known of it."""
    if sample.plain:
        return _from_sketch(sample)
    if (own := own_distribution(sample)) is None:
        return None
    (lows, highs, weights), total, worth = own.estimate.cells, own.rows.frequencies.sum(), None
    n = max(total, len(lows))
    if isinstance(own.estimate, KaplanMeier):
        worth = np.minimum(np.r_[_worth(own.estimate.table, total) * n / total, n], n)[: len(lows)]
    found = Observed(lows, highs, weights / weights.sum(), n, own.estimate.name, worth)
    return found if found.finite.any() else None
