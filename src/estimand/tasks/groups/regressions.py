"""`by=`: a regression or a curve for each group of rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import is_lazy
from estimand.data.frames import Frame, as_labels, is_frame
from estimand.data.grouping import Grouping, lazy_keys
from estimand.data.parts import Derived, Parts, column_names
from estimand.errors import DataError, EstimationError
from estimand.methods.regression.result import Regression
from estimand.methods.regression.streamed.pieces import Pieces
from estimand.numerics.types import Array
from estimand.tasks.groups.parts import one_by_one
from estimand.tasks.groups.result import Groups

# Each group of scanned files or Dask partitions takes its own passes over all of them.
_MOST_LAZY_GROUPS = 100
_SCORES = ("loglik", "aic", "bic")


def key_names(by: Any, table: Any) -> list[str] | None:
    """The columns that `by` names, if that is what it does."""
    if isinstance(by, str):
        return [by]
    columns = (column_names(table) or ()) if is_lazy(table) else Frame(table).names if is_frame(table) else ()
    is_short = isinstance(by, list | tuple) and 0 < len(by) <= len(columns)
    return list(by) if is_short and all(isinstance(name, str) and name in columns for name in by) else None


class RegressionGroups(Groups[Regression]):
    """The result of `es.regress` with `by`."""

    def robust(self, kind: str | None = None, *, cluster: str | None = None) -> "RegressionGroups":
        """Each group's fit with sandwich errors, as from `Regression.robust`. `cluster` is a column's name."""
        if not isinstance(cluster, str | None):
            raise TypeError("each group has its own rows, so cluster= must be a column's name")

        if first := next((fit for fit in self.values() if fit.lacks_data), None):
            first.robust()  # which says that it needs the data

        def of_group(index: int) -> Regression:
            if index in self.reasons:
                raise EstimationError(self.reasons[index])
            return self._result_of(index).robust(kind, cluster=cluster)

        found = _groups(self.title, self.all_keys, self.key_columns, of_group, self.n_missing)
        kinds = ", ".join(sorted({fit.robust_kind.split(",")[0] for fit in found.values()}))
        found.notes = [f"The standard errors are robust ({kinds}{f', clustered by {cluster}' if cluster else ''})."]
        return found


def _groups(title: str, keys: Any, key_columns: Any, fit_group: Callable[[int], Regression], n_missing: int) -> Any:
    results: dict[int, Regression] = {}
    errors = one_by_one(range(len(keys)), fit_group, results.__setitem__)
    if not results and len(set(map(str, errors.values()))) == 1 and isinstance(errors[0], DataError):
        raise errors[0]  # such as a misspelt column, which is no one group's fault
    table: dict[str, Array] = defaultdict(lambda: np.full(len(keys), np.nan), n=np.full(len(keys), np.nan))
    for index, fit in results.items():
        table["n"][index], table["n_missing"][index] = fit.n, fit.n_missing
        for (name, value), error in zip(fit.coef.items(), fit.stderr.values(), strict=True):
            name += "_estimate" * (name in ("n", "n_missing", "error", *_SCORES))
            table[name][index], table[f"{name}_stderr"][index] = value, error
    for name in _SCORES:
        table[name][list(results)] = [getattr(fit, name) for fit in results.values()]
    kind: type[Groups[Any]] = RegressionGroups if any(hasattr(fit, "robust") for fit in results.values()) else Groups
    return kind(title, keys, key_columns, dict(table), errors, results.__getitem__, n_missing)


def _in_memory(title: str, fit: Callable[[Arguments], Regression], given: Arguments, by: Any) -> Groups:
    given = given.indexable()
    if names := key_names(by, given.table):
        if not is_frame(given.table):
            raise DataError(f"by={by!r} names a column, but there is no data frame; pass the values instead")
        by = {name: Frame(given.table).raw(name) for name in names}
    grouping = Grouping(by, given.length)
    given.take(grouping.rows(0))  # arguments of different lengths are no one group's fault

    def fit_group(index: int) -> Regression:
        try:
            return fit(given.take(grouping.rows(index)))
        except DataError as error:
            raise grouping.renumbered(error, index) from None

    groups = _groups(title, grouping.keys, grouping.columns, fit_group, grouping.n_missing)
    groups.grouping = grouping
    return groups


def _keys_of(columns: dict[Any, Any], start: int) -> tuple[set[tuple[Any, ...]], int, list[Any]]:
    grouping = Grouping(columns, len(Frame(columns)), may_be_empty=True)
    return set(zip(*grouping.columns.values(), strict=True)), grouping.n_missing, list(columns)


def _rows_with(key: Sequence[Any], piece: Arguments, columns: dict[Any, Any]) -> Arguments:
    matches = [as_labels(column).positions([level]) == 0 for level, column in zip(key, columns.values(), strict=True)]
    return piece.take(np.flatnonzero(np.all(matches, axis=0)))


def _lazily(title: str, fit: Callable[[Any], Regression], given: Arguments, by: Any) -> Groups:
    named = key_names(by, given.table)
    columns = lazy_keys({name: given.table[name] for name in named} if named else by)
    found = Parts(columns).fold(
        _keys_of, lambda a, b: (set(islice(a[0] | b[0], 2 * _MOST_LAZY_GROUPS)), a[1] + b[1], a[2])
    )
    if not (found and 0 < len(found[0]) <= _MOST_LAZY_GROUPS):
        raise DataError(f"by= needs from 1 to {_MOST_LAZY_GROUPS} groups of scanned files or Dask partitions")
    keys, n_missing, names = sorted(found[0]), found[1], found[2]

    def fit_group(index: int) -> Regression:
        try:
            return fit(Pieces(given, lambda piece: Derived(_rows_with, keys[index], piece, columns)))
        except DataError as error:
            # The number counts only this group's rows in some piece.
            raise DataError(str(error).replace(f"row {error.row}", "a row", 1)) from None

    by_name = dict(zip(names, map(list, zip(*keys, strict=True)), strict=True))
    return _groups(title, keys if len(names) > 1 else [key[0] for key in keys], by_name, fit_group, n_missing)


def fit_groups(title: str, fit: Callable[[Any], Any], given: Arguments, by: Any) -> Any:
    """`fit` takes some rows as `Arguments`, or as `Pieces` if they are not in memory."""
    return (_lazily if given.is_lazy else _in_memory)(f"{title}, fitted to", fit, given, by)
