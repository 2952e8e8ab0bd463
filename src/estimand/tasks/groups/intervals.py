"""The table of `groups.estimate`. The groups that were solved together get their intervals together too."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from estimand.data.fold import fold_tasks
from estimand.data.grouping import by_size
from estimand.engine.stacked_solve import Solutions
from estimand.families.constraints import Constraint
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.intervals import BOOTSTRAPS, METHOD_NAMES, SCALES, Side, both_sides, one_sided
from estimand.results.result import Estimate, Question, count
from estimand.results.stacked import StackedEnds, StackedFits
from estimand.tasks.groups.stacks import FEWEST_STACKED, Stacks


class SolvedTogether(NamedTuple):
    stacks: Stacks
    solutions: list[Solutions]

    def ends(self, function: Question, level: float, method: str, scale: Constraint | None) -> list[StackedEnds]:
        """Of the regular fits, numbered as the groups are."""
        stacks = self.stacks.shortest(self.solutions[0].model)

        def of_stack(solved: Solutions) -> list[StackedEnds]:
            fits = StackedFits(solved.model, stacks.stack(solved.which), stacks.resolution, solved.params, solved.peaks)
            found = [own._replace(which=solved.which[own.which]) for own in fits.ends(function, level, method, scale)]
            advance(1)
            return found

        chunks = [
            solved.take(chosen)
            for solved in self.solutions
            if solved.params and not (solved.limit or any(own.irregular for own in solved.model.declared.values()))
            for chosen in by_size(np.flatnonzero(stacks.stackable[solved.which]), stacks.sizes[solved.which])
            if len(chosen) >= FEWEST_STACKED
        ]
        if stacks.sampling or stacks.rows.held or not chunks:
            return []
        with progress(len(chunks), "intervals") as advance:
            # The first, alone, sorts the rows for them all.
            return of_stack(chunks[0]) + (fold_tasks(chunks[1:], of_stack, list.__iadd__) if chunks[1:] else [])


class EstimateTable:
    """Filled in any order. `left` marks the groups that have no interval yet."""

    def __init__(self, length: int, level: float, side: Side) -> None:
        self._level, self._side, self.left = level, side, np.ones(length, bool)
        self._numbers, self._methods = np.full((3, length), np.nan), np.full(length, None)
        self.two_sided_level = both_sides(level, side)
        self._alone: dict[int, Estimate] = {}
        self._notes: dict[int, tuple[str, ...]] = {}
        self.title = f"The estimate and its {100 * level:g}% {f'{side} bound' if side else 'interval'} in"

    def put(self, index: int, found: Estimate) -> None:
        if not self._alone:
            self._numbers = np.full((3, len(self.left), *np.shape(found.value)), np.nan)
        if np.shape(found.value) != self._numbers.shape[2:]:
            raise ValueError(
                "the function must give as many numbers for every group; where a value is held row by row, ask for a "
                "parameter, such as lambda d: d.p"
            )
        self._numbers[:, index], self._methods[index] = (found.value, found.low, found.high), found.method
        self._alone[index], self.left[index] = found, False

    @np.errstate(all="ignore")
    def put_together(self, solved: SolvedTogether, function: Question, method: str | None, scale: str | None) -> None:
        if method in BOOTSTRAPS:
            return
        for which, used, value, low, high in solved.ends(
            function, self.two_sided_level, method or "calibrated", SCALES.get(scale or "")
        ):
            self.put_many(which, METHOD_NAMES[used], value, low, high)

    def put_many(
        self, which: Array, methods: str | list[str], value: Array, low: Array, high: Array, if_unknown: str = ""
    ) -> None:
        """From two-sided intervals, with the groups along the first axis.

        A group with a NaN is `left`, unless that is only in its value and there is a note to give `if_unknown`.
        """
        numbers = np.array([value, *one_sided(low, high, self._side)]).reshape(3, len(which), *self._numbers.shape[2:])
        lacks = np.isnan(numbers).reshape(3, len(which), -1).any(axis=2)
        is_found = self.left[which] & ~lacks[bool(if_unknown) :].any(axis=0)
        self._notes |= dict.fromkeys(which[is_found & lacks[0]].tolist(), (if_unknown,))
        which, names = which[is_found], np.broadcast_to(np.array(methods, object), len(which))[is_found]
        self._numbers[:, which], self._methods[which], self.left[which] = numbers[:, is_found], names, False

    def estimate(self, index: int) -> Estimate:
        if index in self._alone:
            return self._alone[index]
        value, low, high = (own if own.ndim else float(own) for own in self._numbers[:, index])
        return Estimate(
            value, low, high, self._level, self._methods[index], self._notes.get(index, ()), side=self._side
        )

    def columns(self) -> dict[str, Array]:
        return {
            f"{name}{list(index) or ''}": numbers[:, *index]
            for index in np.ndindex(self._numbers.shape[2:])
            for name, numbers in zip(("value", "low", "high"), self._numbers, strict=True)
        }

    def notes(self) -> list[str]:
        methods = Counter(self._methods[~self.left].tolist()).most_common()
        shown = ", ".join(f"{name} in {count(times)}" if methods[1:] else name for name, times in methods)
        remarked = len(self._notes) + sum(bool(found.notes) for found in self._alone.values())
        return [f"Method: {shown}."] * bool(methods) + [f"Groups whose estimate has notes: {count(remarked)}."] * bool(
            remarked
        )
