"""Intervals for single points of Kaplan and Meier's curve, from formulas."""

import numpy as np
from scipy import special

from estimand.data.life_table import LifeTable
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# A search for a quantile's end looks at so many times at once.
_PROBES = np.linspace(0, 1, 16)


class BetaProduct:
    """Fay, Brittain and Proschan's interval, with each product of Betas taken as the Beta of the same two moments.

    It is the limit of the envelope's draws, and without censoring it is Clopper and Pearson's interval exactly.
    """

    name = "beta-product"

    def __init__(self, table: LifeTable) -> None:
        self.table, self._failed = table, (table.events > 0).nonzero()[0]
        self._sums = np.zeros((2, len(self._failed) + 1))
        for terms, sums in zip(
            self._moments(table.events[self._failed], table.at_risk[self._failed]), self._sums, strict=True
        ):
            terms.cumsum(out=sums[1:])

    @staticmethod
    def _moments(events: Array, at_risk: Array) -> tuple[Array, Array]:
        """Of the share that survives, with one more row: the logarithms of its mean, and of 1 + its squared CV."""
        return np.log1p(-events / (at_risk + 1)), np.log1p(events / ((at_risk - events + 1) * (at_risk + 2)))

    def _beta(self, passed: Array, watched: Array, side: int) -> tuple[Array, Array]:
        log_mean, spread = self._sums.take(self._failed.searchsorted(passed), axis=1)
        if not side:
            # The unseen row fails just there.
            log_mean, spread = log_mean - np.log1p(1 / watched), spread + np.log1p(1 / (watched * (watched + 2)))
        size = np.expm1(-log_mean) / np.expm1(spread) - 1
        return np.exp(log_mean) * size, -np.expm1(log_mean) * size

    @quiet
    def end(self, passed: Array, watched: Array, side: int, level: float) -> Array:
        """Of the survival after so many of the table's times, with so many rows still `watched`."""
        found = special.betaincinv(*self._beta(passed, watched, side), 0.5 + level * (side - 0.5))
        # It is no Beta before any row has failed, or once none is watched.
        return np.where(np.isnan(found), float(side), found)

    @quiet
    def _has_fallen(self, passed: Array, share: Array, side: int, level: float) -> Array:
        """Whether that end is at most `share`, just after so many times."""
        watched = self._next_at_risk(passed)
        found = special.betainc(*self._beta(passed, watched, side), share) >= 0.5 + level * (side - 0.5)
        return found if side else found | (watched == 0)

    def _next_at_risk(self, passed: Array) -> Array:
        return self.table.at_risk.take(passed, mode="clip") * (passed < len(self.table.times))

    def sf(self, x: Array, level: float) -> tuple[Array, Array]:
        table = self.table
        passed = table.times.searchsorted(x, "right")
        last = np.maximum(passed - 1, 0)
        # The rows that were censored at x were watched up to it.
        watched = np.where(table.times[last] == x, table.at_risk[last] - table.events[last], self._next_at_risk(passed))
        return self.end(passed, watched, 0, level), self.end(passed, watched, 1, level)

    def isf(self, p: Array, level: float) -> tuple[Array, Array]:
        """Where each side of the band first falls to p."""
        times = np.concatenate([[-np.inf], self.table.times, [np.inf]])
        return times[self._first_fallen(p, 0, level)], times[self._first_fallen(p, 1, level)]

    def _first_fallen(self, p: Array, side: int, level: float) -> Array:
        most, rows = len(self.table.times), np.arange(p.size)
        low, high = np.zeros(p.size, np.intp), np.full(p.size, most + 1)
        while np.any(low < high):
            probes = (low[:, None] + (high - low)[:, None] * _PROBES).astype(np.intp)
            has_fallen = self._has_fallen(np.minimum(probes, most), p.reshape(-1, 1), side, level)
            first = (has_fallen | (probes == high[:, None])).argmax(axis=1)
            low, high = np.where(first > 0, probes[rows, first - 1] + 1, low), probes[rows, first]
        return high.reshape(p.shape)


class LogLog(BetaProduct):
    """Greenwood's interval, symmetric in log(-log S). Where S is 0 or 1 it has no width, and the other stands in."""

    name = "log-log Wald"

    def __init__(self, table: LifeTable) -> None:
        super().__init__(table)
        self._survival, self._variance = np.r_[1.0, table.survival], np.r_[0.0, table.greenwood]

    @quiet
    def end(self, passed: Array, watched: Array, side: int, level: float) -> Array:
        survival, z = self._survival[passed], special.ndtri(0.5 + level * (side - 0.5))
        found = survival ** np.exp(z * np.sqrt(self._variance[passed]) / np.log(survival))
        is_usual = (survival > 0) & (survival < 1) & ((watched > 0) | bool(side))
        return found if is_usual.all() else np.where(is_usual, found, super().end(passed, watched, side, level))

    def _has_fallen(self, passed: Array, share: Array, side: int, level: float) -> Array:
        return self.end(passed, self._next_at_risk(passed), side, level) <= share
