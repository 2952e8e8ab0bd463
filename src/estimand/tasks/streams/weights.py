"""What a stream remembers of its weights, beside what it remembers of its rows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.data.grouping import Grouping
from estimand.data.rows import Rows
from estimand.data.weights import Weighting
from estimand.numerics.types import Array
from estimand.tasks.streams.memory import Memory, State, nothing

# A state's number of rows, and the sum of their squared weights. Without weights, both are its `n`.
_SUMS = ("weighted_rows", "squares")


def sum_of(state: State, name: str) -> float:
    return state[name if name in state else "n"]


class WeightedMemory(NamedTuple):
    """Makes and merges a memory's states, with the sums that give the effective number of rows.

    With sampling weights, `squared` sketches the same rows with their weights squared, for the sandwich.
    """

    memory: Memory
    squared: Memory | None

    def _sums(self, rows: Rows, given: Array) -> Array:
        """Each row's part in them. Its weight may have been discounted from the one that was `given`."""
        used = ~self.memory.missing(rows) & (given > 0)
        return np.where(used, [rows.frequencies / given, rows.frequencies * given], 0.0)

    def summarise(self, rows: Rows, given: Array) -> State:
        state = self.memory.summarise(rows) | dict(zip(_SUMS, self._sums(rows, given).sum(1).tolist(), strict=True))
        if self.squared is not None:
            state["squared"] = self.squared.summarise(replace(rows, weights=rows.frequencies * given))
        return state

    def summarise_groups(self, rows: Rows, grouping: Grouping) -> Iterable[State]:
        sums = (np.bincount(grouping.codes, own).tolist() for own in self._sums(rows, rows.frequencies))
        parts: dict[str, Iterable[object]] = dict(zip(_SUMS, sums, strict=True))
        if self.squared is not None:
            parts["squared"] = self.squared.summarise_groups(replace(rows, weights=rows.frequencies**2), grouping)
        states = zip(self.memory.summarise_groups(rows, grouping), *parts.values(), strict=True)
        return (state | dict(zip(parts, own, strict=True)) for state, *own in states)

    def merge(self, a: State, b: State) -> State:
        merged = self.memory.merge(a, b) | {name: sum_of(a, name) + sum_of(b, name) for name in _SUMS}
        if self.squared is not None:
            merged["squared"] = self.squared.merge(a.get("squared", nothing()), b.get("squared", nothing()))
        return merged

    def scaled(self, state: State, factor: float) -> State:
        """As a half-life discounts it, which leaves each row's own weight as it was."""
        scaled = self.memory.scaled(state, factor)
        if scaled["n"]:
            scaled |= {name: sum_of(state, name) * factor for name in _SUMS}
            if self.squared is not None and "squared" in state:
                scaled["squared"] = self.squared.scaled(state["squared"], factor)
        return scaled

    def settled(self, state: State, sampling: bool) -> State:
        """Ready to answer from, with a `weighting`. Sampling weights add up to the effective number of rows."""
        if not state["n"]:
            return state
        rows, squares = (sum_of(state, name) for name in _SUMS)
        weighting = Weighting(sampling, round(rows), state["n"], math.sqrt(squares))
        settled = self.memory.scaled(state, weighting.scale) if sampling else dict(state)
        if self.squared is not None and state.get("squared", nothing())["n"]:
            settled["squared_rows"] = self.squared, self.squared.scaled(state["squared"], weighting.scale**2)
        return settled | {"weighting": weighting}
