"""Intervals for any function of a distribution, from its rows alone.

Each end comes from the Bayesian bootstrap with one more row, which has not been seen and lies as low or as high as it
can. For exact values, that gives Clopper and Pearson's interval for a probability and the order statistics' for a
quantile. Whatever censoring or truncation hides is put as low or as high as it can be too. A question that
does not simply rise or fall with the values, such as the probability of a range, also has that row where it looks.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from estimand.data.cells import Cells, Draw, Redraws, spaced_ranks
from estimand.data.empirical import OwnDistribution
from estimand.families.empirical import Empirical
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed, Value
from estimand.progress import progress
from estimand.results.intervals import REPLICATES
from estimand.results.result import Question

# Truncation may hide all but this share of a distribution. Less would cost a conditional question its digits.
_LEAST_SEEN = 1e-6
# No quantile or probability that anyone asks for can tell a share this small from none, but a moment can.
_TRACE = 1e-15
# The default draws are kept for the next question, if they have no more cells than this.
_MOST_KEPT = 1024
# The unseen row is tried at no more than so many of the values that a question looks at.
_MOST_PLACES = 512
# Answers that differ by less than this share differ only by rounding.
_ROUNDING = 1e-9


class Redrawn(Empirical):
    """One that could have given the rows. Its answers are NumPy's floats, since a user may divide by one that is 0."""

    # If it is a list, it gains the values whose tails are asked for.
    asked: list[Array] | None = None
    # The attributes that a subclass has beside its cells, which other weights inherit.
    settings_of_draws: ClassVar[tuple[str, ...]] = ()

    def _evaluate(self, formula: Any, x: Any, of_log_odds: Any = None) -> Value:
        return np.asarray(super()._evaluate(formula, x))[()]

    def with_weights(self, weights: Array) -> Self:
        found = super().with_weights(weights)
        vars(found).update({name: vars(self)[name] for name in self.settings_of_draws})
        return found

    def _summary(self, formula: Callable[[], Value]) -> Value:
        return np.float64(super()._summary(formula))

    def _share(self, x: Array, upper: bool, strict: bool = False) -> Array:
        if self.asked is not None:
            self.asked.append(np.ravel(x))
        return super()._share(x, upper, strict)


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
    # Values at which the draws keep every row apart, though they merge the rows of long data elsewhere.
    marks: tuple[float, ...] = ()

    @cached_property
    def _redraws(self) -> Redraws:
        return self.own.estimate.redraws(self.marks)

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

    def _placing(
        self, side: int, ends: tuple[Array, Array], far_cells: bool, far_row: bool
    ) -> Callable[[Array], Redrawn]:
        """From the shares of these cells, of which the outermost holds the unseen row."""
        limits = self.reach(0, far_cells, far_row), self.reach(1, far_cells, far_row)
        lows, highs = (own.clip(*limits) for own in ends)
        beyond = self.possible[side]
        if hidden := (1 - _LEAST_SEEN) * (far_cells and beyond != self.recordable[side]):
            lows, highs = (np.insert(own, side * len(own), beyond) for own in (lows, highs))
        blank = self._blank(lows, highs)

        def place(shares: Array) -> Redrawn:
            return blank.with_weights(
                np.insert(shares * (1 - hidden), side * len(shares), hidden) if hidden else shares
            )

        return place

    def _blank(self, lows: Array, highs: Array) -> Redrawn:
        """Cells that await each draw's shares."""
        return self.make(Cells(lows, lows if np.array_equal(lows, highs) else highs, np.empty(0)), "even")

    def with_row(self, side: int, far_cells: bool, far_row: bool, share: float) -> Redrawn:
        """The estimate itself, with the unseen row at this share."""
        lows, highs, weights = (own.copy() for own in self.closed)
        place, end = side * len(lows), np.inf if side else -np.inf
        if far_cells and np.isinf(self.own.cells[side][-side]):
            lows[-side] = highs[-side] = end
        ends = np.insert(lows, place, end), np.insert(highs, place, end)
        return self._placing(side, ends, far_cells, far_row)(np.insert(weights * (1 - share), place, share))

    def _splicing(self, place: float, far_row: bool) -> Callable[[Draw], Redrawn]:
        """With the unseen row at `place`: the highest distribution before it, and the lowest from there on."""
        limits = self.reach(0, True, far_row), self.reach(1, True, far_row)
        place = float(np.clip(place, *limits))
        lows, highs, starts, stops = (own.clip(*limits) for own in (*self._redraws.highest, *self._redraws.lowest))
        head, tail = slice(lows.searchsorted(place)), slice(stops.searchsorted(place, "right"), None)
        # A cell that straddles the place gives its part.
        before = np.where(highs > place, (place - lows) / (highs - lows), 1.0)[head]
        after = np.where((starts < place) & (stops < np.inf), (stops - place) / (stops - starts), 1.0)[tail]
        lows = np.concatenate([lows[head], [place], np.maximum(starts[tail], place)])
        blank = self._blank(lows, np.concatenate([np.minimum(highs[head], place), [place], stops[tail]]))

        def splice(draw: Draw) -> Redrawn:
            first, last = draw.highest[head] * before, draw.lowest[tail] * after
            return blank.with_weights(np.concatenate([first, [max(1 - first.sum() - last.sum(), 0.0)], last]))

        return splice

    def _sides(self, far_row: bool) -> list[Callable[[Draw], Redrawn]]:
        lowest, highest = (self._placing(side, self._redraws[side], True, far_row) for side in (0, 1))  # type: ignore[arg-type]
        return [lambda draw: lowest(draw.lowest), lambda draw: highest(draw.highest)]

    def pairs(self, count: int | None, seed: Seed) -> Iterator[tuple[Redrawn, Redrawn]]:
        """The lowest and the highest distribution of each draw."""
        lowest, highest = self._sides(True)
        return ((lowest(draw), highest(draw)) for draw in self._draws(count, seed))

    def _extremes(self, function: Question, values: Array, far_row: bool) -> list[Callable[[Draw], Redrawn]]:
        """Both sides, and each place between them where the unseen row takes some answer further than they do."""
        sides, draw = self._sides(far_row), next(self._redraws.draws(own_rng(0)))
        answers = np.array([function(side(draw)) for side in sides], float).reshape(2, -1)
        places = np.concatenate([values, np.nextafter(values, np.inf)])
        # The least answers are negated, so that further is greater in both rows.
        furthest = np.array([-answers.min(axis=0), answers.max(axis=0)])
        chosen = np.full(furthest.shape, -1)
        for index, place in enumerate(places):
            found = np.outer([-1.0, 1.0], function(self._splicing(place, far_row)(draw)))
            is_further = found > furthest + _ROUNDING * np.abs(furthest)
            furthest[is_further], chosen[is_further] = found[is_further], index
        return sides + [self._splicing(place, far_row) for place in places[np.unique(chosen[chosen >= 0])]]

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

    def _first_look(self, function: Question) -> tuple[Array, Array]:
        """The answer for the `closed` cells, and the values at which it looks at the tails."""
        dist, asked = self.make(self.closed, "even"), [np.empty(0)]
        vars(dist)["asked"] = asked
        near, values = np.asarray(function(dist), float), np.unique(np.concatenate(asked))
        values = values[(values >= self.recordable[0]) & (values < self.recordable[1]) & np.isfinite(values)]
        return near, values[spaced_ranks(len(values), _MOST_PLACES).astype(int) - 1]

    def _is_moment(self, function: Question, near: Array) -> Array:
        """Whether one remote row could make the answer anything."""
        try:
            far = [np.asarray(function(self.with_row(side, False, True, _TRACE)), float) for side in (0, 1)]
        except ValueError:  # it refuses a distribution with an infinite value
            return np.ones(near.shape, bool)
        return np.isfinite(near) & ~np.isfinite(far).all(axis=0)

    @np.errstate(all="ignore")
    def bounds(self, function: Question, level: float, count: int | None = None, seed: Seed = None) -> Bounds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a user's quadrature objects to the steps
            near, values = self._first_look(function)
            is_moment = self._is_moment(function, near)
            drawn = replace(self, marks=tuple(values)) if len(values) and len(self.own.rows) > _MOST_KEPT else self

            def ask(dist: Redrawn) -> Any:
                try:
                    return function(dist)
                except (ArithmeticError, ValueError):  # such as math.log of a quantile that is zero
                    return np.full(is_moment.shape, np.nan)

            def ends_with(far_row: bool) -> Array:
                extremes = drawn._extremes(ask, values, far_row)
                draws = np.array([[ask(own(draw)) for own in extremes] for draw in drawn._draws(count, seed)], float)
                least = np.nan_to_num(draws.min(axis=1), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
                greatest = np.nan_to_num(draws.max(axis=1), nan=np.inf, neginf=-np.inf, posinf=np.inf)
                low = np.quantile(least, (1 - level) / 2, axis=0, method="lower")
                return np.array([low, np.quantile(greatest, (1 + level) / 2, axis=0, method="higher")])

            ends = ends_with(False) if is_moment.any() else np.zeros((2, *is_moment.shape))
            # Rows that are all alike leave the unseen one no room within the data, and say nothing of the spread.
            is_moment = is_moment & ~np.isclose(ends[0], ends[1], _ROUNDING, 0.0)
            if not is_moment.all():
                ends = np.where(is_moment, ends, ends_with(True))
        return Bounds(ends[0], ends[1], is_moment)
