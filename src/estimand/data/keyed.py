"""A call's rows with the keys of their groups: split by key, fetched together, or fed to a summary."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from estimand.data.arguments import Arguments, Pieces, in_pieces
from estimand.data.columns import is_lazy, is_number
from estimand.data.frames import Frame, as_labels, is_frame
from estimand.data.grouping import Grouping, lazy_keys
from estimand.data.parts import Derived, Parts, column_names
from estimand.data.source import check_fetchable
from estimand.errors import DataError

T = TypeVar("T")

# The options that may have a value for each row.
BY_ROW = ("weights", "exposure", "truncated")
# Each group of scanned files or Dask partitions takes its own passes over all of them.
_MOST_LAZY_GROUPS = 100


def key_names(by: Any, table: Any) -> list[str] | None:
    """The columns that `by` names, if that is what it does."""
    if isinstance(by, str):
        return [by]
    columns = (column_names(table) or ()) if is_lazy(table) else Frame(table).names if is_frame(table) else ()
    is_short = isinstance(by, list | tuple) and 0 < len(by) <= len(columns)
    return list(by) if is_short and all(isinstance(name, str) and name in columns for name in by) else None


class _SplitInMemory:
    def __init__(self, given: Arguments, by: Any) -> None:
        self._given = given = given.indexable()
        if names := key_names(by, given.table):
            if not is_frame(given.table):
                raise DataError(f"by={by!r} names a column, but there is no data frame; pass the values instead")
            by = {name: Frame(given.table).raw(name) for name in names}
        self.grouping = grouping = Grouping(by, given.length)
        self.keys, self.columns, self.n_missing = grouping.keys, grouping.columns, grouping.n_missing
        given.take(grouping.rows(0))  # arguments of different lengths are no one group's fault

    def apply(self, function: Callable[[Any], T], index: int) -> T:
        try:
            return function(self._given.take(self.grouping.rows(index)))
        except DataError as error:
            raise self.grouping.renumbered(error, index) from None


def _keys_of(columns: dict[Any, Any], start: int) -> tuple[set[tuple[Any, ...]], int, list[Any]]:
    grouping = Grouping(columns, len(Frame(columns)), may_be_empty=True)
    return set(zip(*grouping.columns.values(), strict=True)), grouping.n_missing, list(columns)


def _rows_with(key: Sequence[Any], piece: Arguments, columns: dict[Any, Any]) -> Arguments:
    matches = [as_labels(column).positions([level]) == 0 for level, column in zip(key, columns.values(), strict=True)]
    return piece.take(np.flatnonzero(np.all(matches, axis=0)))


class _SplitInPieces:
    grouping = None

    def __init__(self, given: Arguments, by: Any) -> None:
        named = key_names(by, given.table)
        self._given, self._by = given, lazy_keys({name: given.table[name] for name in named} if named else by)
        found = Parts(self._by).fold(
            _keys_of, lambda a, b: (set(islice(a[0] | b[0], 2 * _MOST_LAZY_GROUPS)), a[1] + b[1], a[2])
        )
        if not (found and 0 < len(found[0]) <= _MOST_LAZY_GROUPS):
            raise DataError(f"by= needs from 1 to {_MOST_LAZY_GROUPS} groups of scanned files or Dask partitions")
        self._keys, self.n_missing, names = sorted(found[0]), found[1], found[2]
        self.keys = self._keys if len(names) > 1 else [key[0] for key in self._keys]
        self.columns = dict(zip(names, map(list, zip(*self._keys, strict=True)), strict=True))

    def apply(self, function: Callable[[Any], T], index: int) -> T:
        key, by = self._keys[index], self._by
        try:
            return function(Pieces(self._given, lambda piece: Derived(_rows_with, key, piece, by)))
        except DataError as error:
            # The number counts only this group's rows in some piece.
            raise DataError(str(error).replace(f"row {error.row}", "a row", 1)) from None


def split_by(given: Arguments, by: Any) -> _SplitInMemory | _SplitInPieces:
    """The groups' `keys`, also as `columns`, with `apply` to call a function on one group's `Arguments` or `Pieces`."""
    return (_SplitInPieces if given.is_lazy else _SplitInMemory)(given, by)


def fetch_keyed(
    data: Any, by: Any, options: dict[str, Any], most: int | None = None
) -> tuple[Any, Any, dict[str, Any]]:
    """The data, the keys and the options in memory, or a `NeedsMemoryError` if there are too many rows to fetch."""
    if not is_lazy(data):
        return data, by, options
    options = {name: value for name, value in options.items() if value is not None}
    by_row = {name: options[name] for name in BY_ROW if name in options}
    parts = Arguments(data, None, None, by_row | {"by": lazy_keys(by)}).parts()
    check_fetchable(len(parts), "by=", most)
    given = Arguments.joined(parts.pieces())
    return given.data, given.options.pop("by"), options | given.options


def feed(
    data: Any,
    weights: Any,
    by: Any,
    add: Callable[[Any, Any, Any], None],
    summarise: Callable[[Any, Any, Any], T],
    merge: Callable[[T, T], T],
) -> T | None:
    """Rows that are here go to `add`. Pieces that are elsewhere are summarised there, and give one merged summary."""
    if not is_lazy(data):
        add(data, weights, by)
        return None
    keys = by if by is None or isinstance(by, str) or is_number(by) else lazy_keys(by)
    return Parts(Derived(summarise, data, in_pieces(weights, "weights"), keys)).fold(lambda own, start: own, merge)
