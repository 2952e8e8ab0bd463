"""A stream's memory of labels."""

from collections import Counter
from typing import Any

import numpy as np

from estimand.data.columns import as_column, is_missing, missing_in
from estimand.data.levels import count_levels
from estimand.data.rows import Rows
from estimand.data.weights import FrequencyWeights, Weighting, optional_weights
from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.methods.categorical import align
from estimand.numerics.types import Array
from estimand.tasks.streams.memory import Memory, State, nothing


class LabelMemory(Memory):
    """It grows with the number of distinct labels."""

    sketched, sums = True, ("counts",)

    def __init__(self, model: Categorical, is_text: bool | None = None) -> None:
        self.model, self.columns = model, is_text

    def with_columns(self, columns: Any) -> Memory:
        return LabelMemory(self.model, columns)

    def agreed_with(self, other: Memory) -> Memory:
        if {self.columns, other.columns} >= {True, False}:
            raise DataError("the levels mix text and other values; convert them to one type")
        return other if self.columns is None else self

    def read(self, data: Any, weights: Any) -> tuple[Memory, Rows]:
        labels = as_column(data)
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(object)
        first = next((label for label in labels if not is_missing(label)), None)
        settled = self if first is None else self.agreed_with(LabelMemory(self.model, isinstance(first, str)))
        return settled, Rows(labels, weights=optional_weights(weights, len(labels)))

    def missing(self, rows: Rows) -> Array:
        return missing_in(rows.x) | np.isnan(rows.frequencies)

    def summarise(self, rows: Rows) -> State:
        suspect = not len(rows) or rows.weights is not None or is_missing(rows.x[0])
        if suspect and np.all(self.missing(rows) | (rows.frequencies == 0)):
            return nothing(int(self.missing(rows).sum()))
        totals, missing = count_levels(rows.x, rows.weights)
        counts = align(totals, self.model.levels or totals)
        levels = list(self.model.levels or totals)
        return {"n": float(counts.sum()), "missing": missing, "levels": levels, "counts": counts}

    def _merge(self, a: State, b: State) -> State:
        totals: Counter[Any] = Counter()
        for state in (a, b):
            totals.update(dict(zip(state["levels"], state["counts"].tolist(), strict=True)))
        return {"levels": list(totals), "counts": np.array(list(totals.values()), float)}

    def holds_rows(self, state: State) -> bool:
        return False  # it has no more than its fit does

    def arguments(self, state: State) -> tuple[Any, dict[str, Any]]:
        return np.array(state["levels"], object), {"weights": FrequencyWeights(state["counts"])}

    def weigh(self, found: Any, weighting: Weighting, squared: State) -> None:
        found.stands_for(weighting)
        squares = align(dict(zip(squared["levels"], squared["counts"], strict=True)), found.dist.levels)
        # Rows from before any sampling weights count as equal ones would.
        found.squares = squares + max(1 - squares.sum() / found.n, 0.0) * found.counts
