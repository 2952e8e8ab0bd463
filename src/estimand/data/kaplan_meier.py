"""Kaplan and Meier's estimate, and its mirror image for values that are censored from the left."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from estimand.data.cells import Cells, Draw, Redraws, reweighted, run_ends
from estimand.data.life_table import entries, from_the_end, life_table
from estimand.data.rows import Rows
from estimand.numerics.types import Array

# Draws merge a longer table into runs of times. With late entry they have a weight for each pair of runs.
_MOST_RUNS, _MOST_PAIRED_RUNS = 4096, 512


class KaplanMeier:
    """Of rows that are exact or right-censored, and may enter late. Without either, it is their own cdf.

    `units` is the weight of one observation in each row, where that is not 1.
    """

    def __init__(self, rows: Rows, units: Array | None = None) -> None:
        self.rows, self.units, self.table = rows, units, life_table(rows)
        self.is_complete = rows.upper is None and not rows.has_row_windows
        self.name = "ECDF" if self.is_complete else "Kaplan-Meier"
        # The values that each time stands for. They may be widened before the cells are asked for.
        self.spans = self.table.times, self.table.times

    @cached_property
    def cells(self) -> Cells:
        (lows, highs), table = self.spans, self.table
        if self.is_complete:
            return Cells(lows, highs, table.events)
        failed = (table.events > 0).nonzero()[0]
        # The last cell is for those that outlive every row.
        starts, stops, weights = np.empty((3, len(failed) + 1))
        weights[0], starts[-1], stops[-1] = 1.0, highs[-1], np.inf
        # Fresh memory costs as much as the arithmetic, so the ends' arrays serve for the hazards first.
        hazards = table.events.take(failed, out=stops[:-1], mode="clip")
        hazards /= table.at_risk.take(failed, out=starts[:-1], mode="clip")
        np.subtract(1.0, hazards, out=weights[1:])
        weights.cumprod(out=weights)
        weights[:-1] *= hazards
        lows.take(failed, out=starts[:-1], mode="clip")
        stops[:-1] = starts[:-1] if highs is lows else highs.take(failed)
        if weights[-1]:
            return Cells(starts, stops, weights)
        end = np.count_nonzero(weights)
        starts = starts[:end]
        return Cells(starts, starts if highs is lows else stops[:end], weights[:end])

    def _classes(self, last: Array) -> tuple[Array, Array, Array, Array, Array | float]:
        """The rows that are alike within runs: the first and last run at risk, whether they fail, weight and units."""
        rows, ends, size = self.rows, self.table.times[last], len(last) + 1
        entered = entries(rows) if rows.has_row_windows else np.float64(-np.inf)
        exits, weights = ends.searchsorted(np.maximum(rows.x, entered)), rows.frequencies * (rows.x > entered)
        codes = (ends.searchsorted(entered, "right") * size + exits) * 2 + (rows.x == rows.high)
        used, codes = np.unique(codes, return_inverse=True) if rows.has_row_windows else (np.arange(2 * size), codes)
        totals = np.bincount(codes, weights, len(used))
        kept = totals > 0
        units = 1.0 if self.units is None else np.bincount(codes, weights * self.units, len(used))[kept] / totals[kept]
        return *np.divmod(used[kept] // 2, size), used[kept] % 2, totals[kept], units

    def redraws(self, marks: Sequence[float]) -> Redraws:
        """The unseen row is at risk throughout. It outlives all the others, or fails just when it is asked about."""
        table, is_late = self.table, self.rows.has_row_windows
        last = run_ends(table.gone, _MOST_PAIRED_RUNS if is_late and len(table.times) > _MOST_RUNS else _MOST_RUNS)
        cuts = np.concatenate([table.times.searchsorted(marks), table.times.searchsorted(marks, "right")])
        last = np.union1d(last, cuts[cuts > 0] - 1)
        first, size = np.r_[0, last[:-1] + 1], len(last)
        start, stop, fails, totals, units = self._classes(last)

        def counts(weights: Array) -> tuple[Array, Array]:
            at_risk = from_the_end(np.bincount(stop, weights, size))
            if is_late:
                at_risk = at_risk - from_the_end(np.bincount(start, weights, size + 1))[1:]
            events = np.bincount(stop, weights * fails, size)
            return events, np.maximum(at_risk, events)

        # Within a run the order of failures and censorings is lost, and this restores its hazard.
        events, at_risk = counts(totals)
        hazards = 1 - np.multiply.reduceat(1 - table.hazards, first)
        correction = np.where((last > first) & (events > 0), hazards * at_risk / np.where(events > 0, events, 1.0), 1.0)

        def draws(rng: np.random.Generator) -> Iterator[Draw]:
            while True:
                (events, at_risk), unseen = counts(reweighted(totals, units, rng)), rng.standard_exponential()
                events = np.minimum(events * correction, at_risk)
                upper = np.concatenate([[1.0], (1 - events / (at_risk + unseen)).cumprod(), [0.0]])
                # Before each time and at it, the unseen row is one of those who are still watched.
                watched = np.zeros(2 * size + 1)
                watched[:-1:2], watched[1::2] = at_risk, at_risk - events
                lower = upper.repeat(2)[:-2] * np.concatenate([[1.0], watched / (watched + unseen)])
                if is_late:
                    lower = np.maximum.accumulate(lower[::-1])[::-1]
                lowest = np.maximum(lower[:-1] - lower[1:], 0.0)
                yield Draw(lowest, upper[:-1] - upper[1:])

        lows, highs = self.spans[0][first], self.spans[1][last]
        leaving = np.where(lows < highs, highs, np.nextafter(highs, np.inf))
        below, above = (np.r_[-np.inf, np.column_stack([ends, leaving]).ravel()] for ends in (lows, highs))
        return Redraws((below, above), (np.r_[lows, np.inf], np.r_[highs, np.inf]), draws)


class ReverseKaplanMeier:
    """Of values that are exact or below a limit, and may be truncated on the right: that of their negatives."""

    name = "reverse Kaplan-Meier"

    def __init__(self, forward: KaplanMeier, least: float) -> None:
        self.forward, cells = forward, forward.cells.mirrored()
        # The censored rows are above `least`.
        self.cells = cells.clipped(least, np.inf)

    def redraws(self, marks: Sequence[float]) -> Redraws:
        return self.forward.redraws([-mark for mark in marks]).mirrored()


def mirrored(rows: Rows) -> Rows | None:
    """The negatives of the rows, if those are right-censored. Non-detects may be written from any common floor."""
    censored = rows.x < rows.high
    floor = rows.x[censored].max(initial=-np.inf)
    if np.any(rows.x[censored] < floor) or np.any(rows.x[~censored] <= floor):
        return None
    negatives = Rows(0.0 - rows.high, np.where(censored, np.inf, 0.0 - rows.high), rows.weights)
    if rows.window is not None and rows.has_row_windows:
        if np.any(rows.window[0] > -np.inf):
            return None
        # A value at the upper end of its window could be recorded.
        negatives.window = np.nextafter(0.0 - rows.window[1], -np.inf), 0.0 - rows.window[0]
    return negatives if np.isfinite(negatives.x).all() else None
