"""Points of many groups' curves at once, since with short groups the time goes on NumPy's calls."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from estimand.data.life_table import LifeTable
from estimand.data.rows import Rows
from estimand.families.empirical import ROUNDING
from estimand.families.family import checked_probabilities
from estimand.methods.empirical.bands import StackedBetaProduct
from estimand.methods.empirical.result import UNKNOWN, EmpiricalFit
from estimand.numerics.types import Array


class EmpiricalFits:
    """Fits that all have formulas for their intervals. Each answer has an entry for each, along its last axis."""

    # Each fit must say for itself why a value is NaN.
    if_unknown = ""

    def __init__(self, fits: Sequence[EmpiricalFit]) -> None:
        self._fits, self.formula_names = fits, [fit.formula_name() for fit in fits]

    def read(self, asked: str, x: Array) -> Array:
        return np.stack([getattr(fit.dist, asked)(x) for fit in self._fits], axis=-1)

    def formula_ends(self, asked: str, x: Array, level: float = 0.95) -> Array:
        return np.stack([fit.formula_ends(asked, x, level) for fit in self._fits], axis=-1)


class StackedCurves:
    """The same for a padded stack of exact or right-censored rows, with no fit for each."""

    if_unknown = UNKNOWN

    def __init__(self, rows: Rows) -> None:
        order = rows.x.argsort(axis=1)
        self._times, gone, events = (
            np.take_along_axis(np.broadcast_to(own, order.shape), order, 1)
            for own in (rows.x, rows.frequencies, rows.frequencies * (rows.x == rows.high))
        )
        self.exact, self.censored = events.sum(axis=1), (gone - events).sum(axis=1)
        self.formula_names = np.where(self.censored > 0, StackedBetaProduct.name, "exact").tolist()
        self._is_new = is_new = np.diff(self._times, prepend=-np.inf) > 0
        at_risk, first = gone[:, ::-1].cumsum(axis=1)[:, ::-1], np.flatnonzero(is_new)
        events, gone = (np.add.reduceat(own.ravel(), first) for own in (events, gone))
        self._table = LifeTable(self._times[is_new], events, at_risk[is_new], gone)
        self._hazards = np.zeros(order.shape)
        self._hazards[is_new] = self._table.hazards

    def tables(self) -> list[LifeTable]:
        ends = pairwise([0, *self._is_new.sum(axis=1).cumsum().tolist()])
        return [LifeTable(*(own[start:stop] for own in self._table)) for start, stop in ends]

    def read(self, asked: str, x: Array) -> Array:
        """NaN beyond a curve that ends above zero."""
        survival, times = np.ones((len(self._times), self._times.shape[1] + 1)), self._times
        np.cumprod(1 - self._hazards, axis=1, out=survival[:, 1:])
        below = np.pad((survival[:, :-1] * self._hazards).cumsum(axis=1), [(0, 0), (1, 0)])
        below /= below[:, -1:] + survival[:, -1:]
        each, found = np.arange(len(times)), np.full((x.size, len(times)), np.nan)
        for index, at in enumerate(x.ravel() if asked in ("cdf", "sf") else checked_probabilities(x, asked).ravel()):
            if asked in ("cdf", "sf"):
                is_known = (at <= times[:, -1]) | ((survival[:, -1] == 0) & (at == at))
                values = (below if asked == "cdf" else survival)[each, np.count_nonzero(times <= at, axis=1)]
                is_known, values = (True, float(asked == "cdf")) if at == np.inf else (is_known, values)
            else:
                has_passed = survival <= at * (1 + ROUNDING) if asked == "isf" else below >= at * (1 - ROUNDING)
                has_passed = has_passed[:, 1:] & (self._hazards > 0)
                is_known, values = has_passed.any(axis=1), times[each, has_passed.argmax(axis=1)]
            np.copyto(found[index], values, where=is_known)
        return found.reshape(*x.shape, -1)

    @cached_property
    def _band(self) -> StackedBetaProduct:
        return StackedBetaProduct(self._table, self._is_new.sum(axis=1))

    def formula_ends(self, asked: str, x: Array, level: float = 0.95) -> Array:
        floors, at = np.where(self._times[:, 0] >= 0, 0.0, -np.inf), x[:, None]
        if asked in ("cdf", "sf"):
            passed = np.array([np.count_nonzero(self._is_new & (self._times <= own), axis=1) for own in x])
            ends = np.where((at < floors) | (at == np.inf), at < floors, self._band.sf_after(passed, x, level))
            ends = ends if asked == "sf" else 1 - ends[::-1]
        else:
            ends = np.maximum(self._band.isf(x if asked == "isf" else 1 - x, level), floors)
        return np.where(np.isnan(at), np.nan, ends)
