"""Turnbull's estimate: the likeliest distribution of rows that are censored and truncated in any way."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.cells import Cells, Draw, Redraws, reweighted, spaced_ranks
from estimand.data.life_table import entries, from_the_end, weight_from
from estimand.data.rows import Rows
from estimand.errors import EstimationError, NoEstimateError
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# The order of ends that have the same value. A value that is censored from the left is below an exact one at its limit.
_UNDER, _FROM, _UP_TO, _ABOVE = range(4)
_ORDERS = 4
# At the maximum, no cell's gradient exceeds its price by more than this share (Kuhn and Tucker's conditions).
_TOLERANCE, _HALVINGS = 1e-8, 8
# Without truncation the search always ends. With it, one that goes on for long is emptying a window.
_MOST_STEPS, _MOST_TRUNCATED_STEPS = 100_000, 3000
# Most searches end within so many steps, and need no banded ones.
_PLAIN_STEPS = 8
# With so few edges between cells, there is no band.
_FEWEST_BANDED = 3
# Each redrawn estimate starts from the data's own, needs few digits, and serves several times.
_DRAW_TOLERANCE, _DRAW_STEPS, _REUSES = 1e-3, 25, 8
# In rows: a cell with less than the first is empty, and one with less than the second is no landmark.
_EMPTY, _LEAST_ROWS = 1e-6, 0.5
# The number of rows that bear on a value is taken to change at no more than so many values.
_MOST_CHANGES = 400
# A window with so little probability is being emptied, which raises the likelihood without end.
_EMPTIED = 1e-9


class _Ranges(NamedTuple):
    """Each covers the cells from `first` up to but not including `last`."""

    first: Array
    last: Array

    def probabilities(self, cdf: Array) -> Array:
        return cdf[self.last] - cdf[self.first]

    def at_ends(self, values: Array, size: int) -> tuple[Array, Array]:
        return np.bincount(self.first, values, size), np.bincount(self.last, values, size)

    def covering(self, values: Array, size: int) -> Array:
        """For each cell, the total of the values of the ranges that cover it."""
        return np.subtract(*self.at_ends(values, size)).cumsum()[:-1]

    def link(self, cells: Array, size: int) -> bool:
        """Whether each of these cells shares a range with the next. If not, nothing says how they compare."""
        reach = np.zeros(size, np.intp)
        np.maximum.at(reach, self.first, self.last)
        return bool(np.all(np.maximum.accumulate(reach)[cells[:-1]] > cells[1:]))


def _keys(values: list[Array], orders: list[Array]) -> tuple[Array, list[Array]]:
    """The distinct values, and whole numbers that sort as the ends do."""
    distinct, ranks = np.unique(np.concatenate(values), return_inverse=True)
    return distinct, [_ORDERS * own + order for own, order in zip(np.split(ranks, len(values)), orders, strict=True)]


class Turnbull:
    """Each row lies above its lower end and up to its upper one. `units` are as for `KaplanMeier`."""

    name = "Turnbull"

    def __init__(self, rows: Rows, units: Array | None = None) -> None:
        low, high, windows = rows.x, rows.high, []
        exact, from_floor = low == high, low == low.min()
        if rows.window is not None and rows.has_row_windows:
            windows = [entries(rows), rows.window[1]]
            low, high = np.maximum(low, windows[0]), np.minimum(high, windows[1])
        orders = [np.where(low == high, _FROM, _ABOVE), np.where(from_floor & (low < high), _UNDER, _UP_TO)]
        values, keys = _keys([low, high, *windows], [*orders, *np.array([_ABOVE, _UP_TO])[: len(windows)]])
        # Weight can lie only between a lower end and an upper end that comes straight after it. It also gains by
        # lying outside a window, so the start of a window acts as an upper end, and its end as a lower one (Frydman).
        ends = np.unique(
            np.concatenate([*keys[:2], *(own + turn for own, turn in zip(keys[2:], (-1, 1), strict=False))])
        )
        inner = np.flatnonzero((ends[:-1] % 2 == 1) & (ends[1:] % 2 == 0))
        lowers, uppers = ends[inner], ends[inner + 1]
        self._lows, self._highs = values[lowers // _ORDERS], values[uppers // _ORDERS]
        self._size, self._ends = len(inner) + 1, (low.min(), high.max())

        # Rows that cover the same cells are merged.
        covers = [lowers.searchsorted(own) for own in keys[::2]], [uppers.searchsorted(k, "right") for k in keys[1::2]]
        which = np.zeros(len(rows), np.int64)
        for first, last in zip(*covers, strict=True):
            pairs = np.unique(first * self._size + last, return_inverse=True)[1]
            _, chosen, which = np.unique(which * len(rows) + pairs, return_index=True, return_inverse=True)
        self._rows, *others = (_Ranges(first[chosen], last[chosen]) for first, last in zip(*covers, strict=True))
        self._windows, self._which = others[0] if others else None, which
        self._weights = np.bincount(which, rows.frequencies)
        self._units = 1.0 if units is None else np.bincount(which, rows.frequencies * units) / self._weights
        self._intervals = Rows(low, high, rows.weights, (windows[0], windows[1]) if windows else None)
        self._n = max(self._weights.sum(), len(chosen))
        # Classes, such as those of a histogram, each keep their own rows. That is not so if each was inspected once.
        is_open = np.isinf(high - low)
        is_open &= not np.all(is_open | from_floor)
        self._is_grouped = bool(np.all((covers[1][0] - covers[0][0] == 1) | is_open | exact))

        self._shares = self._maximum()
        used = self._shares > 0
        self.cells = Cells(self._lows[used], self._highs[used], self._shares[used])

    def __len__(self) -> int:
        """The number of rows that differ."""
        return len(self._weights)

    def survival_around_rows(self) -> tuple[Array, Array]:
        """For each row, the probability of its own range and all above, and of only what is above."""
        survival = from_the_end(np.append(self._shares, 0.0)) / self._shares.sum()
        return survival[self._rows.first][self._which], survival[self._rows.last][self._which]

    def _maximum(self) -> Array:
        start = self._rows.covering(self._weights / (self._rows.last - self._rows.first), self._size)
        start = np.maximum(start, 0.0) * (self._rows.covering(np.ones(len(self)), self._size) > 0)
        steps = _MOST_STEPS if self._windows is None else _MOST_TRUNCATED_STEPS
        shares, is_done = self._climb(self._weights, start / start.sum(), _TOLERANCE, steps)
        if self._windows is not None and not (is_done and self._windows.link(np.flatnonzero(shares), self._size)):
            raise NoEstimateError(
                "too few of the truncated rows' windows overlap to link them, so the likelihood has no maximum without"
                " a family; leave out the rows whose windows are most extreme, narrow the windows, or fit a family"
            )
        if not is_done:
            raise EstimationError(f"Turnbull's estimate did not converge in {_MOST_STEPS:,} steps")
        is_needed = np.isin(np.arange(len(shares)), self._rows.first[self._rows.last - self._rows.first == 1])
        return np.where(is_needed | (shares > _EMPTY * self._weights.min() / self._weights.sum()), shares, 0.0)

    @quiet
    def _climb(self, weights: Array, shares: Array, tolerance: float, steps: int) -> tuple[Array, bool]:
        """Steps of EM, which suit exact rows, alternate with those of the convex minorant, which suit wide ones.

        Both are slow where a few exact rows lie among wide ones, so a long search adds a third kind.
        """
        weights, cdf = weights / weights.sum(), np.zeros(self._size)
        for step in range(steps):
            shares.cumsum(out=cdf[1:])
            ratios = self._rows.covering(weights / self._rows.probabilities(cdf), self._size)
            if (windows := self._windows) is not None:
                if not (seen := windows.probabilities(cdf)).min() > _EMPTIED:
                    break
                ratios = np.nan_to_num(ratios / windows.covering(weights / seen, self._size), posinf=0.0)
            if ratios.max() < 1 + tolerance and (shares * np.abs(ratios - 1)).sum() < tolerance:
                return shares, True
            (shares * np.maximum(ratios, 0.0)).cumsum(out=cdf[1:])
            better = self._minorant_step(weights, cdf / cdf[-1])
            shares = np.diff(self._banded_step(weights, better) if step >= _PLAIN_STEPS and windows is None else better)
        return shares, False

    def _minorant_step(self, weights: Array, cdf: Array) -> Array:
        """Newton's step with a diagonal Hessian, kept increasing."""
        from scipy.optimize import isotonic_regression  # it is slow to import

        if self._size <= 2:
            return cdf
        gradient, curvature, terms = np.zeros(self._size), np.zeros(self._size), []
        for sign, ranges in ((1, self._rows), (-1, self._windows)):
            if ranges is not None:
                terms.append((sign, ranges, probabilities := ranges.probabilities(cdf)))
                gradient -= sign * np.subtract(*ranges.at_ends(pull := weights / probabilities, self._size))
                curvature = np.maximum(curvature, np.add(*ranges.at_ends(pull / probabilities, self._size)))
        if not np.isfinite(target := (cdf + gradient / curvature)[1:-1]).all():
            return cdf
        goal = cdf.copy()
        goal[1:-1] = isotonic_regression(target, weights=curvature[1:-1]).x.clip(0.0, 1.0)
        return self._towards(goal, cdf, weights, terms)

    def _banded_step(self, weights: Array, cdf: Array) -> Array:
        """Newton's step among the cells that have a share, with the Hessian's three middle diagonals."""
        from scipy.linalg.lapack import dptsv

        edges = np.concatenate([[0], (cdf[1:] > cdf[:-1]).cumsum()])
        if (size := edges[-1] + 1) <= _FEWEST_BANDED:
            return cdf
        ranges = _Ranges(edges[self._rows.first], edges[self._rows.last])
        pull = weights / (probabilities := self._rows.probabilities(cdf))
        bend = pull / probabilities
        gradient, curvature = -np.subtract(*ranges.at_ends(pull, size)), np.add(*ranges.at_ends(bend, size))
        links = np.bincount(ranges.first, bend * (ranges.last - ranges.first == 1), size)
        *_, step, is_singular = dptsv(curvature[1:-1], -links[1:-2], gradient[1:-1])
        goal = np.maximum.accumulate((cdf + np.concatenate([[0.0], step, [0.0]])[edges]).clip(0.0, 1.0))
        return cdf if is_singular else self._towards(goal, cdf, weights, [(1, self._rows, probabilities)])

    def _towards(self, goal: Array, cdf: Array, weights: Array, terms: list[tuple[int, _Ranges, Array]]) -> Array:
        """The step is halved until the likelihood rises. `terms` has its ranges, with signs and probabilities."""
        for _ in range(_HALVINGS):
            step = goal - cdf
            # A product by BLAS would wake its threads for less work than that takes.
            gain = sum(sign * (weights * np.log1p(own.probabilities(step) / now)).sum() for sign, own, now in terms)
            if 0 <= gain < np.inf and self._rows.probabilities(goal).min() > 0:
                return goal
            goal = (goal + cdf) / 2
        return cdf

    def _limits(self) -> tuple[Array, Array]:
        """How low and how high each cell's share is taken to lie.

        Where rows overlap, the estimate gathers onto a few cells what may be anywhere near them, and the bootstrap
        does not show that. In simulations, going half way to the neighbours is enough for intervals to hold.
        """
        used, every = np.flatnonzero(self._shares * self._n > _LEAST_ROWS), np.arange(len(self._shares))
        before = np.maximum(np.r_[-np.inf, self._highs[used]][used.searchsorted(every)], self._ends[0])
        after = np.minimum(np.r_[self._lows[used], np.inf][used.searchsorted(every, "right")], self._ends[1])
        is_point = self._lows == self._highs
        is_own = is_point | self._is_grouped
        lows = np.where(is_own, self._lows, self._lows / 2 + before / 2)
        highs = np.where(is_own, self._highs, self._highs / 2 + after / 2)
        return np.where(is_point | np.isinf(lows), lows, np.nextafter(lows, np.inf)), highs

    def _watched(self) -> tuple[Array, Callable[[Array], Array]]:
        """The weight of the rows that are known to be on one side of a value, and some values where that changes."""
        rows, weights = self._intervals, self._intervals.weights
        starts = np.where((rows.x < rows.high) & (rows.x > -np.inf), np.nextafter(rows.x, np.inf), rows.x)

        def between(low: Array, high: Array, x: Array) -> Array:
            """The weight of the ranges that start at or below x and end above it."""
            above = np.nextafter(x, np.inf)
            return weight_from(high, weights, above) - weight_from(low, weights, above)

        def watched(x: Array) -> Array:
            window: Any = rows.window
            possible = between(window[0], window[1], x) if window else self._weights.sum()
            return np.maximum(possible - between(starts, rows.high, x), 0.0)

        changes = np.unique(np.r_[starts, rows.high])
        return changes[spaced_ranks(len(changes), _MOST_CHANGES).astype(int) - 1], watched

    def redraws(self, marks: Sequence[float]) -> Redraws:
        """At each value, the unseen row counts as one of the rows that are known to be on one side of it."""
        limits, (changes, watched_at) = self._limits(), self._watched()
        places = np.unique(np.r_[-np.inf, *limits, changes, np.inf])
        watched, cells = watched_at(places[:-1]), [places.searchsorted(own) for own in limits]

        def draws(rng: np.random.Generator) -> Iterator[Draw]:
            while True:
                weights = np.maximum(reweighted(self._weights, self._units, rng), _EMPTY * self._weights)
                shares = self._climb(weights, self._shares, _DRAW_TOLERANCE, _DRAW_STEPS)[0]
                lower, upper = (from_the_end(np.bincount(own, shares, len(places)))[1:] for own in cells)
                for unseen in rng.standard_exponential(_REUSES):
                    with np.errstate(divide="ignore"):
                        seen = np.exp(-unseen / watched)
                    # A bound at one value holds for all those on one side of it.
                    sides = (
                        np.maximum.accumulate((lower * seen)[::-1])[::-1],
                        np.minimum.accumulate(1 - (1 - upper) * seen),
                    )
                    lowest, highest = (np.maximum(-np.diff(own, prepend=1.0, append=0.0), 0.0) for own in sides)
                    yield Draw(lowest, highest)

        return Redraws((places, places), (places, places), draws)
