"""A result for each column of a table, in the form of the results for each group."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.numerics.types import Array
from estimand.results.ranking import Ranking
from estimand.results.result import Heading, Part, Table, common_dist, count
from estimand.tasks.groups.comparison import GroupComparison
from estimand.tasks.groups.plain import entries, plain_columns
from estimand.tasks.groups.result import Groups, Result_co
from estimand.tasks.groups.tables import GroupTable, common_params
from estimand.tasks.processes import map_in_processes

# On a screen, more parameters than this share one column, and more than the second number are only counted.
_MOST_APART, _MOST_TOGETHER = 4, 6
_MOST_LISTED = 6
_VERDICTS = {"fits": "fits", "several": "fits, as do others", "none": "does not fit", "untested": "untested"}


class EachColumn(Groups[Result_co]):
    """Maps each column's name to its result, or with `by` each name and key. `left_out` has the reason for each column
    that was not tried."""

    unit = "column"
    left_out: Mapping[Any, str] = {}
    # With `by`, how the groups differ in each column.
    comparisons: Mapping[Any, GroupComparison] = {}
    # By key, what the `describe` of `each_column` gave.
    descriptions: Mapping[Any, Any] = {}

    @cached_property
    def columns(self) -> Mapping[str, Array]:
        return plain_columns(self.first_columns)

    @property
    def heading(self) -> str:
        names = count(n := len(set(self.key_columns[self.unit])))
        by = ", ".join(map(str, list(self.key_columns)[1:]))
        return f"{self.title} each of {names} column{'s' * (n != 1)}" + f", by {by}" * bool(by)

    @property
    def headline(self) -> str:
        if tested := [bool(own.differ) for own in self.comparisons.values() if own.test]:
            return f"The groups differ in {count(sum(tested))} of {count(len(tested))} column{'s' * (len(tested) > 1)}"
        kinds = [kind for kind in self.columns.get("verdict", ()) if kind not in (None, "untested")]
        if len(kinds) < 2 or len(self.key_columns) > 1:
            return self.heading
        return f"A model fits {count(len(kinds) - kinds.count('none'))} of the {count(len(self.all_keys))} columns"

    def _shown_columns(self) -> Mapping[str, Array]:
        first = self.first_columns
        shown = {name: first[name] for name in ("n", "model")}
        params = [dict(entries(own or {})) for own in first["params"]]
        names = list(dict.fromkeys(name for own in params for name in own if not name.endswith("_stderr")))
        if len(names) <= _MOST_APART and "n" not in names:
            shown |= {name: np.array([own.get(name) for own in params]) for name in names}
        else:
            shown["parameters"] = np.array([_in_one_cell(own or {}) for own in first["params"]], object)
        verdicts = {"verdict": np.array(list(map(_VERDICTS.get, first["verdict"])))} if "verdict" in first else {}
        return shown | verdicts

    def _closing_parts(self, most: int) -> list[Part]:
        parts = [part for name, own in self.comparisons.items() for part in own.parts(most, str(name))]
        if self.left_out:
            rows = [[str(name), why] for name, why in self.left_out.items()]
            parts += [Heading("Columns that were left out"), Table(["column", "reason"], rows)]
        return parts


def _in_one_cell(params: Mapping[str, Any]) -> str | None:
    shown = {name: np.ravel(own) for name, own in params.items() if name != "levels" and not name.endswith("_stderr")}
    if (size := sum(map(len, shown.values()))) > _MOST_TOGETHER:
        return f"{size} numbers"
    return (
        ", ".join(
            f"{name} {'/'.join(format(x, '.3g' if own.size > 1 else '.5g') for x in own)}"
            for name, own in shown.items()
        )
        or None
    )


def _row(result: Any) -> dict[str, Any]:
    """A ranking has its verdict and its runner-up. Where there was no choice of model, the errors are there too."""
    best = getattr(result, "best", result)
    dist = common_dist(best) or best.model
    name = result.names[0] if isinstance(result, Ranking) else type(dist).__name__
    params = {name: own.mean if hasattr(own, "logpdf") else own for name, own in common_params(best).items()}
    row = {"n": float(best.n), "n_missing": float(best.n_missing), "model": name, "params": params}
    if not isinstance(result, Ranking) or len(result) == 1:
        with suppress(EstimationError):  # they overflow, but the estimates stand
            params |= {f"{name}_stderr": own for name, own in getattr(best, "stderr", {}).items()}
    if isinstance(result, Ranking):
        test = result.verdict.test
        row |= {"verdict": result.verdict.kind, "pvalue": float(test.pvalue if test else np.nan)}
        row[result.criterion] = float(result.scores[0])
        if len(result) > 1:
            row |= {"runner_up": result.names[1], "difference": float(result.differences[1])}
    return row


class _ColumnOutcome(NamedTuple):
    """What is known of one column. The keys are what follows its name: nothing, unless it has groups."""

    # A row of the table and a description, or else the reason for having none.
    rows: dict[tuple[Any, ...], tuple[dict[str, Any], Any] | str]
    key_names: tuple[Any, ...] = ()
    n_missing: int = 0
    comparison: GroupComparison | None = None


class _ColumnTasks:
    """A result stays in the process that found it, since unpickling refits it, and not to the last digit."""

    def __init__(self, tasks: Mapping[Any, Callable[[], Any]], describe: Callable[[Any], Any] | None) -> None:
        self._tasks, self._describe, self._found = tasks, describe, dict[Any, Any]()

    def _of(self, name: Any) -> Any:
        if name not in self._found:
            self._found[name] = self._tasks[name]().of_column(str(name))
        return self._found[name]

    def result(self, keys: list[tuple[Any, ...]], index: int) -> Any:
        name, *key = keys[index]
        return self._of(name)[tuple(key) if key[1:] else key[0]] if key else self._of(name)

    def outcome(self, name: Any) -> _ColumnOutcome:
        def described(result: Any) -> tuple[dict[str, Any], Any]:
            return _row(result), self._describe and self._describe(result)

        try:
            if not isinstance(found := self._of(name), Groups):
                return _ColumnOutcome({(): described(found)})
            keys = zip(zip(*found.key_columns.values(), strict=True), found.all_keys, strict=True)
            rows = {parts: found.failed[key] if key in found.failed else described(found[key]) for parts, key in keys}
            return _ColumnOutcome(rows, tuple(found.key_columns), found.n_missing, found.comparison)
        except (DataError, EstimationError) as error:
            return _ColumnOutcome({(): str(error)})


def each_column(
    tasks: Mapping[Any, Callable[[], Any]],
    left_out: Mapping[Any, str],
    describe: Callable[[Any], Any] | None = None,
    keeps_results: bool = False,
) -> EachColumn[Any]:
    """`tasks` gives each column's result. An error in the data fails only its own column, unless all fail.

    `describe` draws plain values from a result while it is at hand. With `keeps_results`, no other process is used.
    """
    if not tasks:
        reasons = "; ".join(f"{name} {why}" for name, why in islice(left_out.items(), _MOST_LISTED))
        raise DataError(f"no column looks like a sample: {reasons}; name those that you mean")
    columns = _ColumnTasks(tasks, describe)
    outcomes = map_in_processes(columns.outcome, list(tasks), "columns", stays_here=keeps_results)
    by = max((own.key_names for own in outcomes), key=len)
    found = {
        (name, *(key or [None] * len(by))): row
        for name, own in zip(tasks, outcomes, strict=True)
        for key, row in own.rows.items()
    }
    keys = list(found) if by else list(tasks)
    table, descriptions, errors = GroupTable("", None, np.full(len(found), np.nan)), {}, {}
    for index, own in enumerate(found.values()):
        if isinstance(own, str):
            errors[index] = EstimationError(own)
            continue
        row, descriptions[keys[index]] = own
        for name, value in row.items():
            table.put(name, index, value)
    if not descriptions:
        raise DataError(f"no column could be fitted. {next(iter(tasks))}: {errors[0]}")
    names = ["column", *(f"{name}_key" if name == "column" else name for name in by)]
    key_columns = dict(zip(names, map(list, zip(*found, strict=True)), strict=True))
    title = "The best model of" if "runner_up" in table else "The fit to"
    result_of, n_missing = partial(columns.result, list(found)), max(own.n_missing for own in outcomes)
    each = EachColumn(title, keys, key_columns, table.finished(), errors, result_of, n_missing)
    each.left_out, each.descriptions = dict(left_out), descriptions if describe else {}
    each.comparisons = {name: own.comparison for name, own in zip(tasks, outcomes, strict=True) if own.comparison}
    return each
