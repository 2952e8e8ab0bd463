"""Intervals for single points of Kaplan and Meier's curve, from formulas."""

import numpy as np
from scipy import special

from estimand.data.life_table import LifeTable
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# A search for a quantile's end looks at so many times at once. That of many tables is a bisection.
_PROBES, _BISECTION = np.linspace(0, 1, 16), np.array([0.5, 1.0])
# Both ends are found at once, along the first axis: the lower and then the upper.
_IS_UPPER = np.array([[False], [True]])
_HALVES = _IS_UPPER - 0.5


class BetaProduct:
    """Fay, Brittain and Proschan's interval, with each product of Betas taken as the Beta of the same two moments.

    It is the limit of the envelope's draws, and without censoring it is Clopper and Pearson's interval exactly.
    """

    name = "beta-product"

    def __init__(self, table: LifeTable) -> None:
        self.table, self._failed = table, (table.events > 0).nonzero()[0]
        events, at_risk = table.events[self._failed], table.at_risk[self._failed]
        # Of the share that survives, with one more row: the logarithms of its mean, and of 1 + its squared CV.
        self._log_mean, self._spread = np.zeros((2, len(events) + 1))
        np.log1p(events / (-1 - at_risk)).cumsum(out=self._log_mean[1:])
        np.log1p(events / ((at_risk - events + 1) * (at_risk + 2))).cumsum(out=self._spread[1:])

    def _beta(self, passed: Array, watched: Array) -> tuple[Array, Array]:
        # For the lower end, the unseen row fails just there.
        failed, watched = self._failed.searchsorted(passed), np.where(_IS_UPPER, np.inf, watched)
        log_mean = self._log_mean[failed] - np.log1p(1 / watched)
        spread = self._spread[failed] + np.log1p(1 / (watched * (watched + 2)))
        size = np.expm1(-log_mean) / np.expm1(spread) - 1
        return np.exp(log_mean) * size, -np.expm1(log_mean) * size

    def ends(self, passed: Array, watched: Array, level: float) -> Array:
        """Of the survival after so many of the table's times, with so many rows still `watched`."""
        found = special.betaincinv(*self._beta(passed, watched), 0.5 + level * _HALVES)
        # It is no Beta before any row has failed, or once none is watched.
        return np.where(np.isnan(found), _IS_UPPER, found)

    def _has_fallen(self, passed: Array, share: Array, level: float) -> Array:
        """Whether each end is at most `share`, just after so many times."""
        watched = self._next_at_risk(passed)
        found = special.betainc(*self._beta(passed, watched), share) >= 0.5 + level * _HALVES
        found[0] |= watched[0] == 0
        return found

    def _next_at_risk(self, passed: Array) -> Array:
        return self.table.at_risk.take(passed, mode="clip") * (passed < len(self.table.times))

    def sf(self, x: Array, level: float) -> Array:
        """The two ends for a column of values."""
        return self._sf(self.table.times.searchsorted(x, "right"), x, level)

    @quiet
    def _sf(self, passed: Array, x: Array, level: float) -> Array:
        table, last = self.table, passed - 1
        # The rows that were censored at x were watched up to it.
        watched = np.where(table.times[last] == x, table.at_risk[last] - table.events[last], self._next_at_risk(passed))
        return self.ends(passed, watched, level)

    def isf(self, p: Array, level: float) -> Array:
        """Where each side of the band first falls to each of a column of shares."""
        return self._first_fallen(p, level, np.zeros(2 * len(p), np.intp), len(self.table.times), _PROBES)

    @quiet
    def _first_fallen(self, p: Array, level: float, start: Array, stop: Array | int, marks: Array) -> Array:
        """Among the times from `start` to `stop`, which have an entry for each end of each share."""
        rows, shares, last = np.arange(len(start)), p.repeat(len(marks)), np.reshape(stop, (-1, 1))
        low, high = start, np.full(len(start), stop + 1, np.intp)
        while np.count_nonzero(low < high):
            probes = (low[:, None] + (high - low)[:, None] * marks).astype(np.intp)
            has_fallen = self._has_fallen(np.minimum(probes, last).reshape(2, -1), shares, level).reshape(probes.shape)
            first = (has_fallen | (probes == high[:, None])).argmax(axis=1)
            low, high = np.where(first > 0, probes[rows, first - 1] + 1, low), probes[rows, first]
        found = np.where(high > stop, np.inf, self.table.times.take(high - 1, mode="clip"))
        return np.where(high > start, found, -np.inf).reshape(2, -1)


class StackedBetaProduct(BetaProduct):
    """Of tables that lie end to end. Each answer has an entry for each table, along its last axis."""

    def __init__(self, tables: LifeTable, lengths: Array) -> None:
        # Each is closed by an entry that has no time, and nobody at risk.
        stops, closing = lengths.cumsum(), LifeTable(*np.array([np.nan, 0.0, 0.0, 0.0]))
        super().__init__(LifeTable(*(np.insert(own, stops, end) for own, end in zip(tables, closing, strict=True))))
        self._stops = stops + np.arange(len(lengths))
        self._starts = self._stops - lengths
        # The sums start afresh in each table.
        failed = self._failed.searchsorted(every := np.arange(len(self.table.times)))
        before, self._failed = failed[self._starts].repeat(lengths + 1), every
        self._log_mean, self._spread = (own[failed] - own[before] for own in (self._log_mean, self._spread))

    def sf_after(self, passed: Array, x: Array, level: float) -> Array:
        """At each of `x`, which has `passed` so many of each table's times."""
        return self._sf((passed + self._starts).ravel(), x.repeat(len(self._starts)), level).reshape(2, len(x), -1)

    def isf(self, p: Array, level: float) -> Array:
        start, stop = (np.tile(own, 2 * len(p)) for own in (self._starts, self._stops))
        return self._first_fallen(p.repeat(len(self._starts)), level, start, stop, _BISECTION).reshape(2, len(p), -1)


class LogLog(BetaProduct):
    """Greenwood's interval, symmetric in log(-log S). Where S is 0 or 1 it has no width, and the other stands in."""

    name = "log-log Wald"

    def __init__(self, table: LifeTable) -> None:
        super().__init__(table)
        self._survival, self._variance = np.r_[1.0, table.survival], np.r_[0.0, table.greenwood]

    def ends(self, passed: Array, watched: Array, level: float) -> Array:
        survival, z = self._survival[passed], special.ndtri(0.5 + level * _HALVES)
        found = survival ** np.exp(z * np.sqrt(self._variance[passed]) / np.log(survival))
        is_usual = (survival > 0) & (survival < 1) & ((watched > 0) | _IS_UPPER)
        return found if is_usual.all() else np.where(is_usual, found, super().ends(passed, watched, level))

    def _has_fallen(self, passed: Array, share: Array, level: float) -> Array:
        return self.ends(passed, self._next_at_risk(passed), level) <= share
