"""A result for each group, and the table of them all."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from estimand.data.grouping import Grouping
from estimand.errors import DataError, EstimationError
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.division import dividing_by_zero
from estimand.results.result import Estimate, Heading, Part, Question, Result, Table, common_dist, count
from estimand.results.unfailed import NoFailuresError
from estimand.tasks.groups.comparison import GroupComparison
from estimand.tasks.groups.intervals import EstimateTable, SolvedTogether
from estimand.tasks.groups.plain import key_text, plain_columns

_MOST_SHOWN = 10
# Of the reasons for failures: these, or one for so many rows that may be shown.
_FEWEST_REASONS, _ROWS_PER_REASON = 3, 10

Result_co = TypeVar("Result_co", bound=Result, covariant=True)


def one_by_one(
    which: Iterable[int],
    result_of: Callable[[int], Any],
    record: Callable[[int, Any], None],
    task: str = "fitting groups",
) -> dict[int, Exception]:
    """Record each group's result, and return the errors of those that have none."""
    errors: dict[int, Exception] = {}
    which = list(which)
    with progress(len(which), task) as advance:
        for index in which:
            try:
                record(index, result_of(index))
            except (DataError, EstimationError) as error:
                errors[index] = error.with_traceback(None)
            advance(1)
    return errors


class Groups(Result, Mapping[Any, Result_co]):
    """Maps the key of each group that could be fitted to its result. `failed` maps the other keys to the reason.

    `n_missing` counts the rows that have no key.
    """

    # The model of every group. After pooling, it has the priors that were learnt.
    model: Any = None
    # Which rows each group had, unless they were streamed or are not in the file that this was loaded from.
    grouping: Grouping | None = None
    # What finds the intervals of many of the groups at once, if they were solved so.
    together: SolvedTogether | None = None
    # How the groups differ, if that has been asked.
    comparison: GroupComparison | None = None
    # More to show under the table, such as answers to questions.
    added: Sequence[Part] = ()
    # What each key stands for.
    unit: ClassVar[str] = "group"

    def __init__(
        self,
        title: str,
        keys: list[Any],
        key_columns: Mapping[Hashable, list[Any]],
        columns: Mapping[str, Array],
        errors: Mapping[int, Exception],
        result_of: Callable[[int], Result_co],
        n_missing: int = 0,
    ) -> None:
        self.title, self.all_keys, self.key_columns, self.first_columns = title, keys, key_columns, columns
        self._result_of, self._results, self.n_missing = result_of, dict[int, Any](), n_missing
        self.reasons = {index: str(errors[index]) for index in sorted(errors)}
        self.failed = {keys[index]: reason for index, reason in self.reasons.items()}
        self.notes: list[str] = []
        # These have no estimate, but they have bounds.
        self._unfailed = {index: error.fit for index, error in errors.items() if isinstance(error, NoFailuresError)}

    @cached_property
    def columns(self) -> Mapping[str, Array]:
        """The table. A subclass may add to the `first_columns`, which were found with the results."""
        return self.first_columns

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self.all_keys) if index not in self.reasons}

    def __len__(self) -> int:
        return len(self.all_keys) - len(self.failed)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._positions)

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __getitem__(self, key: Any) -> Result_co:
        if key in self.failed:
            raise KeyError(f"{self.unit} {key!r} could not be fitted: {self.failed[key]}")
        index = self._positions[key]
        if index not in self._results:
            self._results[index] = self._result_of(index).of_column(self.column)
        return self._results[index]

    def each(self) -> Iterator[Result_co | None]:
        """The result for each of `all_keys`, or None. They are not kept, since together they may be very large."""
        for index in range(len(self.all_keys)):
            yield None if index in self.reasons else self._results.get(index) or self._result_of(index)

    def with_results(self, results: Mapping[Any, Any], grouping: Grouping) -> Self:
        """The same table, with another result for each key."""
        found = copy.copy(self)
        found._result_of = {index: results[key] for key, index in self._positions.items()}.__getitem__
        found._results, found.grouping, found.together = {}, grouping, None
        return found

    def estimate(
        self, function: Question, level: float = 0.95, method: str | None = None, **options: Any
    ) -> "Groups[Estimate]":
        """Each group's `estimate`, as a table of `value`, `low` and `high`: `groups.estimate(lambda d: d.median)`.

        Args:
            function: From a group's distribution, or a regression's estimates, to a number or an array.
            level: The chance that an interval covers its group's true value.
            method: As for one result, whose default it has.
            **options: Others of one result's `estimate`, such as `side`.
        """
        function = dividing_by_zero(function)
        options |= {} if method is None else {"method": method}

        def own(index: int) -> Estimate:
            result = self._results.get(index) or self._unfailed.get(index) or self._result_of(index)
            if not hasattr(result, "estimate"):
                raise TypeError(f"these groups have a {type(result).__name__} each, which has no estimate()")
            return result.estimate(function, level, **options)

        table, which = (
            EstimateTable(len(self.all_keys), level, options.get("side")),
            [*self._positions.values(), *self._unfailed],
        )
        errors: dict[int, Exception] = {}
        # The first to succeed, alone, checks the arguments and shows the answer's shape.
        while len(errors) < len(which) and (error := one_by_one([which[len(errors)]], own, table.put)):
            errors |= error
        if which := which[len(errors) :]:
            self._put_together(table, function, options)
        twins = self.together.stacks.twins(self.model, table.left).tolist() if self.together else range(len(table.left))
        of_twin, which = cache(own), [index for index in which if table.left[index]]
        errors |= one_by_one(which, lambda index: of_twin(twins[index]), table.put, "intervals")
        reasons = errors | {
            index: EstimationError(reason) for index, reason in self.reasons.items() if index not in self._unfailed
        }
        columns = {"n": self.first_columns["n"]} | table.columns()
        found = Groups(table.title, self.all_keys, self.key_columns, columns, reasons, table.estimate, self.n_missing)
        found.notes = table.notes()
        return found

    def _put_together(self, table: EstimateTable, function: Question, options: dict[str, Any]) -> None:
        if self.together is not None:
            table.put_together(self.together, function, options.get("method"), options.get("scale"))

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for every group, indexed by key. `error` says why a group has no fit."""
        import pandas as pd

        levels = [pd.Index(keys, name=name, tupleize_cols=False) for name, keys in self.key_columns.items()]
        length = len(self.all_keys)
        reasons = pd.Series(self.reasons).reindex(range(length)).array if self.reasons else np.full(length, None)
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        return pd.DataFrame({**self.columns, "error": reasons}, index=index)

    def plain_table(self) -> list[tuple[str, Array]]:
        """The columns of `to_frame`, keys first, with one number or text in each cell."""
        keys = [(str(name), np.fromiter(own, object)) for name, own in self.key_columns.items()]
        reasons = np.fromiter(map(self.reasons.get, range(len(self.all_keys))), object)
        return [*keys, *plain_columns(self.columns, self._variable_names).items(), ("error", reasons)]

    def _variable_names(self, index: int) -> Any:
        """What the axes of a group's parameters stand for, unless some may be a mixture's components."""
        dist = common_dist(getattr(found := self[self.all_keys[index]], "best", found))
        return None if hasattr(dist, "components") else getattr(dist, "names", None)

    @property
    def heading(self) -> str:
        return f"{self.title} each of {count(len(self.all_keys))} {self.unit}{'s' * (len(self.all_keys) != 1)}"

    @property
    def headline(self) -> str:
        """The finding, for a report."""
        return (self.comparison and self.comparison.finding) or self.heading

    def _parts(self) -> list[Part]:
        return self.table_parts(_MOST_SHOWN)

    def _shown_columns(self) -> Mapping[str, Array]:
        hidden = ("n_missing", "aic", "bic", "at_limit", "params")
        return {
            name: column
            for name, column in self.columns.items()
            if name not in hidden and not any(map(np.ndim, column[:_MOST_SHOWN]))
        }

    def table_parts(self, most: int) -> list[Part]:
        columns, shown = self._shown_columns(), range(min(len(self.all_keys), most))
        rows = [
            [*(str(keys[i]) for keys in self.key_columns.values()), *(_cell(own[i]) for own in columns.values())]
            for i in shown
        ]
        parts: list[Part] = [Heading(self.heading), Table([*map(str, self.key_columns), *columns], rows)]
        if hidden := len(self.all_keys) - len(shown):
            parts.append(f"{count(hidden)} more are in to_frame().")
        if self.failed:
            parts.append(f"Could not be fitted (`failed` says why): {count(len(self.failed))}.")
            reasons = list(self.failed.items())[: max(_FEWEST_REASONS, most // _ROWS_PER_REASON)]
            parts += [f"{key_text(key)}: {why}." for key, why in reasons]
        if self.n_missing:
            parts.append(f"Left out for want of a key: {count(self.n_missing)}.")
        return [*parts, *self.notes, *self._closing_parts(most), *self.added]

    def _closing_parts(self, most: int) -> list[Part]:
        return self.comparison.parts(most) if self.comparison else []


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and np.isnan(value) else value
