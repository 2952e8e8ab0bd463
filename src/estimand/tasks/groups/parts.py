"""The arguments of a call, split by group."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments, rows_of
from estimand.data.censored import Censored
from estimand.data.columns import as_column, per_row
from estimand.data.frames import Frame
from estimand.data.grouping import Grouping
from estimand.data.keyed import BY_ROW
from estimand.data.named_columns import named_columns
from estimand.data.parts import collected
from estimand.data.reading import read_resolution, with_weights
from estimand.data.rows import Rows
from estimand.data.sample import Sample, read_rows, read_window, without_idle_upper
from estimand.data.tables import as_table
from estimand.data.weights import declared, is_sampled
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.families.mixture import Mixture
from estimand.model.holes import is_parametric, with_values
from estimand.numerics.types import Array
from estimand.results.univariate import by_row
from estimand.tasks.groups.result import Groups, one_by_one
from estimand.tasks.groups.stacks import Stacks


def _own_copy(data: Any, keeps_labels: bool) -> tuple[Any, int]:
    """Data in a form whose rows can be picked, and its length."""
    if isinstance(data, Censored):
        return data, len(data)
    if keeps_labels:
        columns = {name: copy.deepcopy(column) for name, column in named_columns(data)[0].items()}
        return Arguments(columns, None, None, {}).indexable().data, len(Frame(columns))
    if isinstance(data, Iterator):
        data = list(data)
    try:
        values, names = as_column(data), None
    except DataError:
        values, names = as_table(data)
    values = values.copy(order="K")
    return values if names is None else dict(zip(names, values.T, strict=True)), len(values)


class Split:
    """Copies of the data and of the options that go with its rows, since a group's result is computed on first use."""

    def __init__(self, data: Any, by: Any, options: dict[str, Any], keeps_labels: bool = False) -> None:
        self.data, self._length = _own_copy(data, keeps_labels)
        self.grouping = Grouping(by, self._length)
        self.options = options = {name: value for name, value in options.items() if value is not None}
        if (weights := declared(options.get("weights"))) is not None:
            options["weights"] = type(weights)(per_row(weights.values, self._length, "weights").copy())
        if "exposure" in options:
            options["exposure"] = per_row(options["exposure"], self._length, "exposure").copy()
        if "truncated" in options:
            window = read_window(options["truncated"], self._length)
            options["truncated"] = tuple(end.copy() for end in window) if window else (None, None)

    def _held(self, model: Distribution | None) -> dict[str, Array]:
        held = by_row(model) if is_parametric(model) else {}
        return {name: per_row(collected(own), self._length, name) for name, own in held.items()}

    def model(self, model: Distribution, index: int) -> Distribution:
        """`model` with any values that it holds row by row cut to one group."""
        if isinstance(model, Mixture) and model.batch_shape:
            return model.replace(components=[self.model(part, index) for part in model.components])
        held = self._held(model)
        return with_values(model, rows_of(held, self.grouping.rows(index), self._length)) if held else model  # type: ignore[arg-type]

    def in_group(self, function: Callable[..., Any], index: int) -> Any:
        """`function(data, **options)` on one group's rows."""
        rows = self.grouping.rows(index)
        own = {name: rows_of(value, rows, self._length) for name, value in self.options.items() if name in BY_ROW}
        try:
            return function(rows_of(self.data, rows, self._length), **self.options | own)
        except DataError as error:
            raise self.grouping.renumbered(error, index) from None

    def with_model(self, function: Callable[..., Any], model: Distribution, index: int) -> Any:
        """`function(model, data, **options)` on one group's rows."""
        return self.in_group(partial(function, self.model(model, index)), index)

    def _rows(self, model: Distribution | None = None) -> Rows:
        if isinstance(self.data, dict):
            raise DataError(f"the data must be one column, but it has {len(self.data)}; choose one, as in data['name']")
        return read_rows(self.data, self.options.get("weights"), self.options.get("truncated"), self._held(model))

    def stacks(self, model: Distribution | None = None) -> Stacks:
        resolution = read_resolution(self.options.get("resolution"))
        return Stacks(self._rows(model), self.grouping, resolution, is_sampled(self.options.get("weights")))

    def samples(self, function: Callable[[Sample], Any]) -> Callable[[int], Any]:
        """From a group's number to `function` of its sample. The arguments are read once, for all the groups."""
        return partial(self._of_sample, function, self._rows(), read_resolution(self.options.get("resolution")))

    def _of_sample(self, function: Callable[[Sample], Any], rows: Rows, resolution: float | None, index: int) -> Any:
        try:
            own = without_idle_upper(rows.take(self.grouping.rows(index)))
            for column in own.columns():
                column.flags.writeable = False  # so a fit may keep it without another copy
            return function(with_weights(Sample(own, resolution), self.options.get("weights")))
        except DataError as error:
            raise self.grouping.renumbered(error, index) from None

    def finish(self, table: Any, result_of: Callable[[int], Any], twins: Array | None = None) -> Groups:
        """Fill in the rest of the table one group at a time."""
        grouping = self.grouping
        groups = completed(table, result_of, grouping.keys, grouping.columns, grouping.n_missing, twins)
        groups.grouping = grouping
        return groups


def completed(
    table: Any, result_of: Callable[[int], Any], keys: list[Any], key_columns: Any, n_missing: int, twins: Any = None
) -> Groups:
    """A group takes the row, or the error, of its entry in `twins`."""
    left = np.flatnonzero(table.left)
    sources = left if twins is None else twins[left]
    errors = one_by_one(left[sources == left].tolist(), result_of, table.put_result)
    table.repeat(left, sources)
    errors = {index: errors[own] for index, own in zip(left.tolist(), sources.tolist(), strict=True) if own in errors}
    groups = table.groups_class(table.title, keys, key_columns, table.finished(), errors, result_of, n_missing)
    groups.model = table.model
    return groups
