"""Answer a question about a distribution from its rows alone, for when no model fits them.

Each end of an interval comes from the Bayesian bootstrap with one more row, which has not been seen and lies as low or
as high as it can. For exact values, that gives Clopper and Pearson's interval for a probability and the order
statistics' for a quantile. Whatever censoring or truncation hides is put as low or as high as it can be too.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimand.data.empirical import Cells, Empirical, cells_of
from estimand.data.sample import Sample
from estimand.families.family import Family
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed

_REPLICATES = 1000
# Truncation may hide all but this share of a distribution. Less would cost a conditional question its digits.
_LEAST_SEEN = 1e-6
# No quantile or probability that anyone asks for can tell a share this small from none, but a moment can.
_TRACE = 1e-15
# The rows settle an answer if what they do not show could move it by no more than this share of its interval.
_SETTLED = 0.1


class RowsAnswer(NamedTuple):
    """Where a value is not `settled`, the rows only bound it."""

    value: Array
    low: Array
    high: Array
    settled: Array


@dataclass(frozen=True)
class _Placing:
    """Makes distributions of cells, with all that is unknown pushed to one side."""

    cells: Cells
    like: Empirical
    # The least and greatest values: that there can be, and that could have been recorded.
    possible: tuple[float, float]
    recordable: tuple[float, float]

    def _closed(self, low: float, high: float) -> tuple[Array, Array]:
        """The cells, where those with an open end shrink to these values, or as near as they can."""
        lows, highs = self.cells.lows, self.cells.highs
        open_below, open_above = np.isinf(lows), np.isinf(highs)
        points = np.where(open_below, np.minimum(low, highs), np.maximum(high, lows))
        is_open, floor = open_below | open_above, self.possible[0]
        return np.where(is_open, points, np.maximum(lows, floor)), np.where(is_open, points, highs)

    def central(self) -> Empirical:
        lows, highs = self._closed(np.inf, -np.inf)
        return replace(self.like, lows=lows, highs=highs)

    def pushed(self, side: int, far_cells: bool, far_row: bool) -> Callable[[Array, float], Empirical]:
        """From the cells' shares and the unseen row's. What is not pushed `far` stays at the edge of the data."""
        limit, beyond, central = self.recordable[side], self.possible[side], self.central()
        lows, highs = central.lows, central.highs
        if far_cells:
            lows, highs = self._closed(np.inf, limit) if side else self._closed(limit, -np.inf)
        if self.cells.limits is not None:
            furthest = np.clip(self.cells.limits[side], *self.recordable)
            own = highs if side else lows
            lows = highs = np.sort(
                furthest if far_cells else np.where(np.isinf(self.cells.limits[side]), own, furthest)
            )
        # An open cell with no rows in it must not carry the unseen one away.
        used = np.flatnonzero(self.cells.shares > 0)
        row = limit if far_row else highs[used[-1]] if side else lows[used[0]]
        lows, highs = ((np.minimum if side else np.maximum)(ends, row) for ends in (lows, highs))
        hidden = (1 - _LEAST_SEEN) * (far_cells and beyond != limit)
        lows, highs = (np.r_[ends, row, beyond] if side else np.r_[beyond, row, ends] for ends in (lows, highs))

        def place(shares: Array, unseen: float) -> Empirical:
            seen = np.append(shares, unseen) if side else np.append(unseen, shares)
            seen = seen * (1 - hidden)
            whole = np.append(seen, hidden) if side else np.append(hidden, seen)
            return replace(self.like, lows=lows, highs=highs, shares=whole, stray=unseen * side)

        return place


def _placing(sample: Sample, dist: Family) -> _Placing | None:
    period = float(dist.support_ends()[1]) if dist.circular else None
    if (cells := cells_of(sample, period)) is None:
        return None
    # Data with no negative value is taken to be of a quantity that has none.
    least = cells.lows[0] if np.isfinite(cells.lows[0]) else np.nextafter(cells.highs[0], -np.inf)
    floor = 0.0 if least >= 0 else -np.inf
    possible = recordable = floor, period or np.inf
    if (window := sample.pilot.window) is not None and not period:
        low, high = min(np.min(window[0]), cells.highs[0]), np.max(window[1])
        # A cut that even the rejected fit has less than one row beyond, such as the earliest late entry, hides none.
        hides = cells.n * dist.cdf(np.nextafter(low, -np.inf)) >= 1, cells.n * dist.sf(high) >= 1
        recordable = max(float(low), floor) if hides[0] else floor, float(high) if hides[1] else np.inf
    # Whole numbers stay as they are, since they may be counts.
    if (step := sample.resolution) and step != 1 and not period:
        cells = cells.rounded(step, floor)
        recordable = max(recordable[0] - step / 2, floor), recordable[1] + step / 2
    like = Empirical(cells.lows, cells.highs, cells.shares, cells.n, dist.support.whole, period)
    return _Placing(cells, like, possible, recordable)


def _lowered(shares: Array, watched: Array, n: float, luck: float) -> tuple[Array, float]:
    """The unseen row takes its share from every survivor, and a larger one where fewer rows were still watched."""
    kept = np.minimum.accumulate(luck ** (1 / np.r_[n, watched]))
    surviving = np.append(np.cumsum(shares[::-1])[::-1], 0.0) * kept
    return -np.diff(surviving), 1 - kept[0]


@np.errstate(all="ignore")
def answer_from_rows(
    sample: Sample,
    dist: Family,
    function: Callable[[Any], Any],
    level: float,
    replicates: int | None = None,
    seed: Seed = None,
) -> RowsAnswer | None:
    """None if the question needs a model, as one about a parameter does. `dist` says what kind of values they are."""
    if (placing := _placing(sample, dist)) is None:
        return None
    cells, rng = placing.cells, own_rng(0 if seed is None else seed)

    def ask(empirical: Empirical) -> Array:
        return np.asarray(function(empirical), float)

    def with_row(side: int, far_cells: bool, far_row: bool, share: float) -> Array:
        return ask(placing.pushed(side, far_cells, far_row)(cells.shares * (1 - share), share))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a user's quadrature objects to the steps
        try:
            value = ask(placing.central())
        except (AttributeError, ArithmeticError):
            return None
        # A row at infinity would leave no bound on any moment, so for those it stays at the edge of the data.
        is_moment = np.isfinite(value) & ~np.isfinite(with_row(1, False, True, _TRACE))
        ends, doubt = np.empty((2, *value.shape)), np.empty(value.shape)
        for far_row in np.unique(~is_moment).tolist():
            lowest, highest = (placing.pushed(side, True, far_row) for side in (0, 1))
            draws = []
            for shares in itertools.islice(cells.redraw(rng), replicates or _REPLICATES):
                kept = (luck := rng.random()) ** (1 / cells.n)
                lowered = _lowered(shares, cells.watched, cells.n, luck)
                draws.append([ask(lowest(*lowered)), ask(highest(shares * kept, 1 - kept))])
            least = np.nan_to_num(np.min(draws, axis=1), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
            greatest = np.nan_to_num(np.max(draws, axis=1), nan=np.inf, neginf=-np.inf, posinf=np.inf)
            low = np.quantile(least, (1 - level) / 2, axis=0, method="lower")
            high = np.quantile(greatest, (1 + level) / 2, axis=0, method="higher")
            moves = [with_row(s, True, far_row, 1 / cells.n) - with_row(s, False, False, 1 / cells.n) for s in (0, 1)]
            own = is_moment != far_row
            ends, doubt = np.where(own, [low, high], ends), np.where(own, np.abs(moves).max(axis=0), doubt)
    settled = np.isfinite(value) & np.isfinite(doubt) & (doubt <= _SETTLED * (ends[1] - ends[0]))
    return RowsAnswer(value, np.fmin(ends[0], value), np.fmax(ends[1], value), settled)
