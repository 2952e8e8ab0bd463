"""The arguments of a fit, copied in the order of their groups."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_column, per_row
from estimand.data.fold import SMALL_BLOCK, fold_tasks
from estimand.data.grouping import Grouping, by_size, check_aligned, rows_of, stack
from estimand.data.matrix import as_table
from estimand.data.rows import Rows
from estimand.data.sample import Sample, _missing, read_rows, read_window
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.inference.fit import fit
from estimand.inference.groups.together import Solved, is_parametric, solve_stack, supported, with_values
from estimand.inference.univariate import by_row
from estimand.numerics.types import Array, Value
from estimand.progress import progress

# Fewer groups than this are fitted faster one by one.
_FEWEST_STACKED = 4
_BY_ROW = ("weights", "exposure")


def one_by_one(
    which: Iterable[int], result_of: Callable[[int], Any], record: Callable[[int, Any], None]
) -> dict[int, Exception]:
    """Record each group's result, and return the errors of those that have none."""
    errors: dict[int, Exception] = {}
    which = list(which)
    with progress(len(which), "fitting groups") as advance:
        for index in which:
            try:
                record(index, result_of(index))
            except (DataError, EstimationError) as error:
                errors[index] = error.with_traceback(None)
            advance(1)
    return errors


def _indexable(data: Any) -> tuple[Any, int]:
    """Data in a form whose rows can be picked, and its length."""
    if isinstance(data, Censored):
        return data, len(data)
    if isinstance(data, Iterator):
        data = list(data)
    try:
        data = as_column(data)
    except DataError:
        data, names = as_table(data)
        return data if names is None else dict(zip(names, data.T, strict=True)), len(data)
    return data, len(data)


class Parts:
    """Data and the options that go with its rows, split by a key."""

    def __init__(self, data: Any, by: Any, options: dict[str, Any]) -> None:
        check_aligned(data, by)
        data, length = _indexable(data)
        self.grouping, self._length = Grouping(by, length), length
        self.options = {name: value for name, value in options.items() if value is not None}
        # The options that have a number for each row, in the caller's order.
        self.by_row = {name: per_row(options[name], length, name) for name in _BY_ROW if name in self.options}
        self.options |= self.by_row
        if "truncated" in self.options:
            self.options["truncated"] = read_window(options["truncated"], length)
        self.data, self.options = rows_of(data, self.grouping.order), self._options(self.grouping.order)

    def _options(self, rows: Array | slice) -> dict[str, Any]:
        options = self.options | {name: self.options[name][rows] for name in self.by_row}
        if options.get("truncated"):
            options["truncated"] = tuple(rows_of(end, rows) for end in options["truncated"])
        return options

    def arguments(self, index: int) -> tuple[Any, dict[str, Any]]:
        """One group's data and options."""
        span = self.grouping.span(index)
        return rows_of(self.data, span), self._options(span)

    def _held(self, model: Distribution | None, rows: Array) -> dict[str, Array]:
        held = by_row(model) if is_parametric(model) else {}
        return {name: per_row(values, self._length, name)[rows] for name, values in held.items()}

    def model(self, model: Distribution, index: int) -> Distribution:
        """`model` with any values that it holds row by row cut to one group."""
        held = self._held(model, self.grouping.order[self.grouping.span(index)])
        return with_values(model, held) if held else model  # type: ignore[arg-type]

    @cached_property
    def _plain(self) -> "Stacks":
        return self._stacks({})

    def _stacks(self, held: dict[str, Array]) -> "Stacks":
        weights, truncated, resolution = map(self.options.get, ("weights", "truncated", "resolution"))
        resolution = Sample.read([0.0], resolution=resolution).resolution
        if isinstance(self.data, dict):
            raise DataError(f"the data must be one column, but it has {len(self.data)}; choose one, as in data['name']")
        try:
            rows = read_rows(self.data, weights, truncated, held)
        except DataError as error:
            raise self.grouping.renumbered(error, 0) from None
        return Stacks(rows.map(lambda column: column.astype(float, copy=False)), self.grouping, resolution)

    def stacks(self, model: Family | None) -> "Stacks":
        held = self._held(model, self.grouping.order)
        return self._stacks(held) if held else self._plain


class Stacks:
    """Each group's usable rows. It is `sound` if it has some and none is bad, and `stackable` if short too."""

    def __init__(self, rows: Rows, grouping: Grouping, resolution: float | None) -> None:
        def per_group(values: Array) -> Array:
            return np.add.reduceat(values, grouping.starts, dtype=float if values.dtype.kind == "f" else int)

        self.resolution, self.sizes = resolution, grouping.sizes
        self.n, self.n_missing = self.sizes.astype(float), np.zeros(len(grouping), int)
        self.sound = np.ones(len(grouping), bool)
        if len(rows.columns()) > 1 or rows.window or not np.isfinite(rows.x.sum()):
            missing, weights = _missing(rows), rows.frequencies
            bad = (weights < 0) | np.isinf(weights) | (np.isinf(rows.x) & (rows.x == rows.high))
            if rows.window:
                bad |= (rows.high < rows.window[0]) | (rows.x > rows.window[1]) | (rows.window[0] >= rows.window[1])
            keep = ~missing & (weights > 0)
            self.sizes, self.n, self.n_missing = map(per_group, (keep, np.where(keep, weights, 0.0), missing))
            self.sound = (self.sizes > 0) & (per_group(bad) == 0)
            rows = rows.take(keep)
        self.stackable = self.sound & (self.sizes <= SMALL_BLOCK)
        self.rows, self.starts = rows, np.cumsum(self.sizes) - self.sizes

    def totals(self, values: Value) -> Array:
        """Each group's weighted sum."""
        sums, used = np.zeros(len(self.sizes)), self.sizes > 0
        sums[used] = np.add.reduceat(values * self.rows.frequencies, self.starts[used])
        return sums

    def every(self, holds: Array) -> Array:
        """Whether something holds of every row of each group."""
        failures = np.r_[0, np.cumsum(~holds)]
        return failures[self.starts + self.sizes] == failures[self.starts]

    def ordinary(self, model: Family) -> Sample:
        """The rows of all the groups that have no bad row, as one sample."""
        good = self.sound & self.every(supported(model, self.rows, self.resolution))
        if not np.any(good & (self.sizes > 0)):
            raise DataError(f"every group has a row that {type(model).__name__} cannot use")
        return Sample(self.rows.take(np.repeat(good, self.sizes)), self.resolution)

    def sample(self, index: int) -> Sample:
        return Sample(
            self.rows.take(slice(self.starts[index], self.starts[index] + self.sizes[index])), self.resolution
        )

    def stack(self, which: Array) -> Rows:
        return stack(self.rows, self.starts[which], self.sizes[which])

    def solve(self, model: Family, chosen: Array, resolution: float | None) -> list[Solved]:
        """The fits of as many of the chosen groups as can be had together."""
        stacks = [s for s in by_size(np.flatnonzero(chosen & self.stackable), self.sizes) if len(s) >= _FEWEST_STACKED]

        def solve(which: Array) -> list[Solved]:
            found = solve_stack(model, self.stack(which), resolution)
            advance(1)
            return [solved._replace(which=which[solved.which]) for solved in found]

        with progress(len(stacks), "fitting groups") as advance:
            return fold_tasks(stacks, solve, list.__iadd__) if stacks else []

    def solve_all(self, model: Family, chosen: Array, resolution: float | None) -> list[Solved]:
        """The fits of all the chosen groups that have one."""
        found, left = self.solve(model, chosen, resolution), chosen & self.sound
        for solved in found:
            left[solved.which] = False

        def alone(index: int) -> Solved:
            sample = self.sample(index).rounded(resolution)
            return Solved.of(index, fit(with_values(model, sample.source.held), sample))

        one_by_one(np.flatnonzero(left).tolist(), alone, lambda _, solved: found.append(solved))
        return found
