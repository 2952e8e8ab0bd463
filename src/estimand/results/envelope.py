"""Intervals for any function of a distribution, from its rows alone.

Each end comes from the Bayesian bootstrap with one more row, which has not been seen and lies as low or as high as it
can. For exact values, that gives Clopper and Pearson's interval for a probability and the order statistics' for a
quantile. Whatever censoring or truncation hides is put as low or as high as it can be too.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.data.cells import Cells, Draw, Redraws
from estimand.data.empirical import OwnDistribution
from estimand.families.empirical import Empirical
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed, Value
from estimand.progress import progress
from estimand.results.intervals import REPLICATES

# Truncation may hide all but this share of a distribution. Less would cost a conditional question its digits.
_LEAST_SEEN = 1e-6
# No quantile or probability that anyone asks for can tell a share this small from none, but a moment can.
_TRACE = 1e-15
# The default draws are kept for the next question, if they have no more cells than this.
_MOST_KEPT = 1024

Question = Callable[[Any], Any]


class Redrawn(Empirical):
    """One that could have given the rows. Its answers are NumPy's floats, since a user may divide by one that is 0."""

    # If the unseen row is as low as can be: its share, and the greatest value.
    stray, top = 0.0, np.inf

    def _evaluate(self, formula: Any, x: Any, of_log_odds: Any = None) -> Value:
        return np.asarray(super()._evaluate(formula, x))[()]

    def _summary(self, formula: Callable[[], Value]) -> Value:
        return np.float64(super()._summary(formula))

    def _between(self, low: Array, high: Array, closed: bool) -> Array:
        # For the probability of a range in the middle, the furthest that the unseen row can go is into it.
        is_inner = closed & (self.points[0] < low) & (low <= high) & (high < self.top)
        return np.minimum(super()._between(low, high, closed) + self.stray * is_inner, 1.0)


class Bounds(NamedTuple):
    """The ends of an interval. For a moment, the unseen row stayed within the data."""

    low: Array
    high: Array
    is_moment: Array


@dataclass(frozen=True)
class Envelope:
    """Pairs of distributions, between which the true one could lie.

    The least and greatest values are those that there can be, and those that could have been `recordable`.
    """

    own: OwnDistribution
    possible: tuple[float, float]
    recordable: tuple[float, float]
    make: Callable[[Cells, str], Redrawn] = Redrawn.of

    @cached_property
    def _redraws(self) -> Redraws:
        return self.own.estimate.redraws()

    @cached_property
    def _kept(self) -> list[Draw]:
        return list(self._fresh(REPLICATES, 0))

    def _fresh(self, count: int, seed: Seed) -> Iterator[Draw]:
        with progress(count, "bootstrap") as advance:
            for draw in itertools.islice(self._redraws.draws(own_rng(seed)), count):
                yield draw
                advance(1)

    def _draws(self, count: int | None, seed: Seed) -> Iterable[Draw]:
        if count is None and seed is None and len(self._redraws.lowest[0]) <= _MOST_KEPT:
            return self._kept
        return self._fresh(count or REPLICATES, 0 if seed is None else seed)

    @cached_property
    def closed(self) -> Cells:
        """The estimate's cells, where those with an open end shrink to the other."""
        lows, highs, weights = self.own.cells
        lows, highs = np.where(lows == -np.inf, highs, lows), np.where(highs == np.inf, lows, highs)
        return Cells(lows, highs, weights / weights.sum()).clipped(*self.recordable)

    def reach(self, side: int, far_cells: bool, far_row: bool) -> float:
        """How far to one side anything may go. What is not pushed `far` stays at the edge of the data."""
        edge = (self.own.cells if far_cells else self.closed)[side][-side]
        return self.recordable[side] if far_row else float(np.clip(edge, *self.recordable))

    def _placing(self, side: int, ends: tuple[Array, Array], far_cells: bool, far_row: bool) -> Callable[..., Redrawn]:
        """From the shares of these cells, of which the outermost holds the unseen row."""
        limits = self.reach(0, far_cells, far_row), self.reach(1, far_cells, far_row)
        lows, highs = (own.clip(*limits) for own in ends)
        beyond = self.possible[side]
        if hidden := (1 - _LEAST_SEEN) * (far_cells and beyond != self.recordable[side]):
            lows, highs = (np.insert(own, side * len(own), beyond) for own in (lows, highs))
        highs = lows if np.array_equal(lows, highs) else highs

        def place(shares: Array, unseen: float = 0.0) -> Redrawn:
            shares = np.insert(shares * (1 - hidden), side * len(shares), hidden) if hidden else shares
            found = self.make(Cells(lows, highs, shares), "even")
            vars(found).update(stray=unseen, top=self.recordable[1])
            return found

        return place

    def with_row(self, side: int, far_cells: bool, far_row: bool, share: float) -> Redrawn:
        """The estimate itself, with the unseen row at this share."""
        lows, highs, weights = (own.copy() for own in self.closed)
        place, end = side * len(lows), np.inf if side else -np.inf
        if far_cells and np.isinf(self.own.cells[side][-side]):
            lows[-side] = highs[-side] = end
        ends = np.insert(lows, place, end), np.insert(highs, place, end)
        return self._placing(side, ends, far_cells, far_row)(np.insert(weights * (1 - share), place, share))

    def pairs(self, count: int | None, seed: Seed, far_row: bool = True) -> Iterator[tuple[Redrawn, Redrawn]]:
        """The lowest and the highest distribution of each draw."""
        lowest, highest = (self._placing(side, self._redraws[side], True, far_row) for side in (0, 1))  # type: ignore[arg-type]
        return ((lowest(draw.lowest, draw.unseen), highest(draw.highest)) for draw in self._draws(count, seed))

    def replicates(self, count: int, seed: Seed) -> Iterator[Empirical]:
        """One of each pair at random, as for a mid-p interval. What the estimate leaves open stays unknown."""
        cells, rng = self.own.cells, own_rng(seed)
        limits = float(self.closed.lows[0]), float(self.closed.highs[-1])
        places = []
        for ends in (self._redraws.lowest, self._redraws.highest):
            lows, highs = (own.clip(*limits) for own in ends)
            if cells.lows[0] == -np.inf:
                lows = np.where(highs == limits[0], -np.inf, lows)
            if cells.highs[-1] == np.inf:
                highs = np.where(ends[1] > limits[1], np.inf, highs)
            places.append((lows, highs))
        for draw in self._fresh(count, int(rng.integers(1 << 62))):
            side = int(rng.integers(2))
            yield Empirical.of(Cells(*places[side], draw.highest if side else draw.lowest), "even")

    def _is_moment(self, function: Question) -> Array:
        """Whether one remote row could make the answer anything."""
        near = np.asarray(function(self.make(self.closed, "even")), float)
        try:
            far = [np.asarray(function(self.with_row(side, False, True, _TRACE)), float) for side in (0, 1)]
        except ValueError:  # it refuses a distribution with an infinite value
            return np.ones(near.shape, bool)
        return np.isfinite(near) & ~np.isfinite(far).all(axis=0)

    @np.errstate(all="ignore")
    def bounds(self, function: Question, level: float, count: int | None = None, seed: Seed = None) -> Bounds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a user's quadrature objects to the steps
            is_moment = self._is_moment(function)
            ends = np.empty((2, *is_moment.shape))

            def ask(dist: Redrawn) -> Any:
                try:
                    return function(dist)
                except (ArithmeticError, ValueError):  # such as math.log of a quantile that is zero
                    return np.full(is_moment.shape, np.nan)

            for far_row in np.unique(~is_moment).tolist():
                draws = np.array([[ask(own) for own in pair] for pair in self.pairs(count, seed, far_row)], float)
                least = np.nan_to_num(draws.min(axis=1), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
                greatest = np.nan_to_num(draws.max(axis=1), nan=np.inf, neginf=-np.inf, posinf=np.inf)
                low = np.quantile(least, (1 - level) / 2, axis=0, method="lower")
                high = np.quantile(greatest, (1 + level) / 2, axis=0, method="higher")
                ends = np.where(is_moment != far_row, [low, high], ends)
        return Bounds(ends[0], ends[1], is_moment)
