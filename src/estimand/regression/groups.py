"""`by=`: a regression or a curve for each group of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand.data.frames import Frame, as_labels, is_frame
from estimand.data.grouping import Grouping
from estimand.data.parts import Derived, Parts, alongside
from estimand.errors import DataError
from estimand.inference.groups.parts import one_by_one
from estimand.inference.groups.result import Groups
from estimand.inference.groups.tables import Columns
from estimand.regression.arguments import Arguments, check_aligned
from estimand.regression.estimates import Estimates
from estimand.regression.streamed.pieces import Pieces

# Each group of scanned files or Dask partitions takes its own passes over all of them.
_MOST_LAZY_GROUPS = 100


def _names(by: Any, table: Any) -> list[str] | None:
    """The columns that `by` names, if that is what it does."""
    if isinstance(by, str):
        return [by]
    columns = Frame(table).names if is_frame(table) and not hasattr(table, "columns") else getattr(table, "columns", ())
    columns = list(getattr(table, "column_names", columns))
    is_short = isinstance(by, list | tuple) and 0 < len(by) <= len(columns)
    return list(by) if is_short and all(isinstance(name, str) and name in columns for name in by) else None


def _groups(title: str, keys: Any, key_columns: Any, fit_group: Callable[[int], Estimates], n_missing: int) -> Groups:
    table, results = Columns(len(keys)), {}

    def record(index: int, fit: Estimates) -> None:
        results[index] = fit
        table.put("n", index, fit.n)
        table.put("n_missing", index, fit.n_missing)
        for name, value, error in fit._entries():
            name += "_estimate" * (name in ("n", "n_missing", "loglik", "aic", "bic", "error"))
            table.put(name, index, value)
            table.put(f"{name}_stderr", index, error)
        for name in ("loglik", "aic", "bic"):
            table.put(name, index, getattr(fit, name))

    errors = one_by_one(range(len(keys)), fit_group, record)
    return Groups(f"{title}, fitted to", keys, key_columns, table.finished(), errors, results.__getitem__, n_missing)


def _in_memory(title: str, fit: Callable[[Arguments], Estimates], given: Arguments, by: Any) -> Groups:
    check_aligned(*given.flat, by)
    given = given.indexable()
    if names := _names(by, given.table):
        if not is_frame(given.table):
            raise DataError(f"by={by!r} names a column, but there is no data frame; pass the values instead")
        by = {name: Frame(given.table).raw(name) for name in names}
    grouping = Grouping(by, given.length)
    given.take(grouping.order[:1])  # arguments of different lengths are no one group's fault

    def fit_group(index: int) -> Estimates:
        try:
            return fit(given.take(grouping.order[grouping.span(index)]))
        except DataError as error:
            raise grouping.renumbered(error, index) from None

    return _groups(title, grouping.keys, grouping.columns, fit_group, grouping.n_missing)


def _keys_of(*columns: Any) -> tuple[set[tuple[Any, ...]], int]:
    grouping = Grouping(dict(enumerate(columns)), len(columns[0]), may_be_empty=True)
    return set(zip(*grouping.columns.values(), strict=True)), grouping.n_missing


def _rows_with(key: Sequence[Any], piece: Arguments, *columns: Any) -> Arguments:
    matches = [as_labels(column).positions([level]) == 0 for level, column in zip(key, columns, strict=True)]
    return piece.take(np.flatnonzero(np.all(matches, axis=0)))


def _merged_keys(first: Any, second: Any) -> Any:
    if len(keys := first[0] | second[0]) > _MOST_LAZY_GROUPS:
        raise DataError(f"by= takes at most {_MOST_LAZY_GROUPS} groups of scanned files or Dask partitions")
    return keys, first[1] + second[1]


def _lazily(title: str, fit: Callable[[Any], Estimates], given: Arguments, by: Any) -> Groups:
    names = _names(by, given.table)
    columns = [given.table[name] for name in names] if names else [alongside(by, "by")]
    found = Parts(Derived(_keys_of, *columns)).fold(lambda own, start: own, _merged_keys)
    keys, n_missing = _merged_keys(found or (set(), 0), (set(), 0))
    if not (keys := sorted(keys)):
        raise DataError("there are no rows with a key in `by`")

    def fit_group(index: int) -> Estimates:
        try:
            return fit(Pieces(given, lambda piece: Derived(_rows_with, keys[index], piece, *columns)))
        except DataError as error:
            # The number counts only this group's rows in some piece.
            raise DataError(str(error).replace(f"row {error.row}", "a row", 1)) from None

    by_name = dict(
        zip(names or [getattr(by, "name", None) or "group"], map(list, zip(*keys, strict=True)), strict=True)
    )
    return _groups(title, keys if len(columns) > 1 else [key[0] for key in keys], by_name, fit_group, n_missing)


def fit_groups(title: str, fit: Callable[[Any], Any], given: Arguments, by: Any) -> Groups:
    """`fit` takes some rows as `Arguments`, or as `Pieces` if they are not in memory."""
    return (_lazily if given.is_lazy else _in_memory)(title, fit, given, by)
