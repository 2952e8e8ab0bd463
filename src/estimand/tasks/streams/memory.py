"""What a stream remembers of its rows, for each kind of model.

A state is a dict of numbers and arrays, and is never changed in place.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from estimand.data.columns import is_one_value
from estimand.data.grouping import Grouping
from estimand.data.rows import Rows
from estimand.data.weights import Weighting
from estimand.errors import DataError
from estimand.methods.fit import fit_model
from estimand.results.fit import FROM_SKETCH
from estimand.results.sandwich import Squared

State = dict[str, Any]

# A weight that a half-life has brought below this is dropped.
FORGOTTEN = 2.0**-60


class Memory:
    """Reads batches into `Rows`, with missing rows still among them, and turns those into states that merge."""

    model: Any
    # Whether it keeps rows, or something that can stand for them under any model.
    sketched = False
    # The types of single value that need no check but that they lie within `bounds`.
    quick_types: frozenset[type] = frozenset()
    bounds = (np.inf, -np.inf)

    # Batches this long are summarised as they come, and shorter ones wait until there are twice as many rows.
    long_batch = 1 << 13
    # What the first batch settled about the columns, as plain values.
    columns: Any = None
    # The entries of a state that grow in proportion to the weights.
    sums: tuple[str, ...] = ()

    def with_columns(self, columns: Any) -> "Memory":
        return self

    def is_one_row(self, data: Any) -> bool:
        return is_one_value(data)

    def is_quick(self, data: Any) -> bool:
        """Whether it is a short array of numbers that are known to be sound."""
        return False

    def read(self, data: Any, weights: Any) -> tuple["Memory", Rows]:
        """This memory with whatever the batch teaches it about its columns, and the batch, unchecked."""
        raise NotImplementedError

    def missing(self, rows: Rows) -> Any:
        raise NotImplementedError

    def check(self, rows: Rows) -> None:
        self.summarise(rows)

    def summarise(self, rows: Rows) -> State:
        """It checks the rows too. Every state has `n` and `missing`, and nothing else if `n` is zero."""
        raise NotImplementedError

    def summarise_groups(self, rows: Rows, grouping: Grouping) -> Iterable[State]:
        """Each group's state, from rows that have been checked."""
        rows = rows.take(grouping.order)
        return (self.summarise(rows.take(grouping.span(index))) for index in range(len(grouping)))

    def _merge(self, a: State, b: State) -> State:
        raise NotImplementedError

    def merge(self, a: State, b: State) -> State:
        merged = self._merge(a, b) if a["n"] and b["n"] else a if a["n"] else b
        return merged | {"n": a["n"] + b["n"], "missing": a["missing"] + b["missing"]}

    def scaled(self, state: State, factor: float) -> State:
        """With every row's weight multiplied by `factor`."""
        if state["n"] * factor < FORGOTTEN:
            return nothing(state["missing"])
        state = state | {name: state[name] * factor for name in ("n", *self.sums)}
        if "x" in state:  # weighted rows
            remembered = state["weights"] >= min(FORGOTTEN, state["weights"].max(initial=0))
            state |= {"x": state["x"][:, remembered], "weights": state["weights"][remembered]}
        return state

    def arguments(self, state: State) -> tuple[Any, dict[str, Any]]:
        """Data and options on which `fit` gives what it would have given on the rows."""
        raise NotImplementedError

    def is_approximate(self, state: State) -> bool:
        return False

    def holds_rows(self, state: State) -> bool:
        """Whether a state that has had rows shows their values. Even a long sketch has the extreme ones exactly."""
        return self.sketched

    def fit(self, state: State, **options: Any) -> Any:
        data, own = self.arguments(state)
        return fit_model(self.model, data, **own, **options)

    def answer(self, state: State, **options: Any) -> Any:
        """`fit`, with the counts of the rows that the state stands for."""
        _require_rows(state)
        found = self.fit(state, **options)
        found.n, found.n_missing = state["n"], state["missing"]
        _with_weighting(found, state)
        if self.is_approximate(state):
            found.notes.append(FROM_SKETCH)
        return found

    def as_rows(self, state: State) -> Any:
        """The sketch, as a `Sample` or a `Matrix`."""
        return self.arguments(state)[0]

    def weigh(self, found: Any, weighting: Weighting, squared: State) -> None:
        """Give a fit its sandwich, from this memory's state of the rows with their weights squared."""
        found.stands_for(weighting, Squared(self.as_rows(squared)))

    def fit_together(self, states: list[State]) -> list[Any]:
        """The fits of those of many states that can be solved as a batch."""
        return []

    def posterior(self, state: State, prior: Any) -> Any:
        from estimand.bayes.posterior import posterior_given

        data, options = self.arguments(state)
        return posterior_given(self.model, data, prior=prior, **options)

    def select(self, state: State, **options: Any) -> Any:
        from estimand.tasks.selection.rank import rank

        _require_rows(state)
        data, own = self.arguments(state)
        ranking = rank(data, **own, **options)
        for found in ranking.fits:
            found.n_missing = state["missing"]
            _with_weighting(found, state)
        return ranking

    def agreed_with(self, other: "Memory") -> "Memory":
        """The memory for a merged stream, or a ValueError."""
        if type(self) is not type(other):
            raise ValueError("streams merge only if they were made with the same sketch, and have the same columns")
        return self


def nothing(missing: int = 0) -> State:
    return {"n": 0.0, "missing": missing}


def _with_weighting(found: Any, state: State) -> None:
    if "squared_rows" in state:
        memory, squared = state["squared_rows"]
        memory.weigh(found, state["weighting"], squared)
    elif "weighting" in state:
        found.stands_for(state["weighting"])


def _require_rows(state: State) -> None:
    if not state["n"]:
        raise DataError("every row so far is missing" if state["missing"] else "the stream has had no rows yet")
