"""Which rows belong to which group, and the groups' rows as padded stacks."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.data.columns import INEXACT, as_column, is_lazy, is_missing
from estimand.data.foreign import is_a
from estimand.data.frames import Frame, Labels, as_labels, compact, is_frame
from estimand.data.parts import Derived, renumbered, used_as
from estimand.data.rows import Rows
from estimand.errors import DataError
from estimand.numerics.types import Array

# Values in one stack, so that its temporaries stay in cache.
_STACK_VALUES = 1 << 16
# A stack pads its groups by at most this factor, unless it is so small that padding costs less than another stack.
_PADDING, _SMALL_STACK = 1.4, 1 << 13


def hashed(keys: Sequence[Any]) -> Labels:
    """Keys of any type. Those that cannot be sorted keep their order of appearance."""
    try:
        levels = [key for key in dict.fromkeys(keys) if not is_missing(key)]
    except TypeError as error:
        raise DataError(f"the keys in `by` must be hashable, such as numbers, text or tuples: {error}") from None
    with suppress(TypeError):
        levels = sorted(levels)
    position = {level: index for index, level in enumerate(levels)}
    return Labels(np.array([position.get(key, -1) for key in keys], int), levels)


def _labels(column: Any) -> Labels:
    if isinstance(column, Labels):
        return column
    if isinstance(column, list | tuple | Iterator):
        return hashed(list(column))
    if is_a(column, "pyarrow", "Int64Array", "UInt64Array") and column.null_count:
        return hashed(column.to_pylist())  # as floats, long keys would merge
    try:
        return as_labels(column, "by")
    except TypeError:
        return hashed(as_column(column, "by").tolist())


def _coded(column: Any) -> tuple[list[Any], Array, Array]:
    """The keys that occur, each row's position among them or -1, and their counts."""
    dtype = getattr(column, "dtype", None)
    if (isinstance(dtype, np.dtype) and dtype.kind in "iu" and not np.ma.is_masked(column)) or _is_polars_whole(column):
        keys, codes, sizes = compact(as_column(column, "by"))
        return keys.tolist(), codes, sizes
    labels = _labels(column)
    used, codes, sizes = _without_missing(labels.codes)
    return [labels.levels[index] for index in used.tolist()], codes, sizes


def _is_polars_whole(column: Any) -> bool:
    return hasattr(column, "has_nulls") and column.dtype.is_integer() and not column.has_nulls()


def _without_missing(numbers: Array) -> tuple[Array, Array, Array]:
    found, codes, sizes = compact(numbers)
    return (found[1:], codes - 1, sizes[1:]) if found[0] < 0 else (found, codes, sizes)


def _key_columns(by: Any, length: int) -> tuple[dict[Hashable, Any], bool]:
    """The columns by name, and whether a key is a tuple of them."""
    if isinstance(by, str):
        raise DataError(f"by takes a key for each row, not a name; pass the column itself, as in by=frame[{by!r}]")
    if is_frame(by):
        frame = Frame(by)
        return {name: frame.raw(name) for name in frame.names}, len(frame.names) > 1
    if getattr(by, "ndim", 1) == 2:
        by = list(by.T)
    if isinstance(by, list | tuple) and by and all(_is_column(part, length, len(by)) for part in by):
        return dict(zip(_names(by), by, strict=True)), len(by) > 1
    return {_names([by])[0]: by}, False


def _names(columns: Sequence[Any]) -> list[Hashable]:
    plain: list[Hashable] = [f"group_{index}" for index in range(len(columns))] if columns[1:] else ["group"]
    # A Dask array's name is that of its task.
    own = [
        None if hasattr(column, "__dask_graph__") and hasattr(column, "chunks") else getattr(column, "name", None)
        for column in columns
    ]
    names = [name or fallback for name, fallback in zip(own, plain, strict=True)]
    return names if len(set(names)) == len(names) else plain


def _is_column(part: Any, length: int, parts: int) -> bool:
    return hasattr(part, "__len__") and not isinstance(part, Hashable if parts == length else str | bytes | tuple)


class Grouping:
    """`keys` in order, and the rows of each. A row whose key is missing belongs to no group."""

    def __init__(self, by: Any, length: int, may_be_empty: bool = False) -> None:
        if not length:
            raise DataError("the data is empty")
        named, several = _key_columns(by, length)
        self.columns: dict[Hashable, list[Any]] = {}
        for name, column in named.items():
            if hasattr(column, "__len__") and not len(column):
                raise DataError(f"by must have one key for each of the {length} rows, but it is empty")
            keys, codes, sizes = _coded(column)
            if len(codes) != length:
                raise DataError(f"by must have one key for each of the {length} rows, but there are {len(codes)}")
            if self.columns:
                width, missing = max(len(keys), 1), (self.codes < 0) | (codes < 0)
                pairs, codes, sizes = _without_missing(np.where(missing, -1, self.codes * width + codes))
                self.columns = {n: [old[i] for i in (pairs // width).tolist()] for n, old in self.columns.items()}
                keys = [keys[i] for i in (pairs % width).tolist()]
            self.columns[name] = keys
            self.codes: Array = codes
            self.sizes: Array = sizes
        self.keys: list[Any] = list(zip(*self.columns.values(), strict=True)) if several else keys if named else []
        if not (self.keys or (may_be_empty and named)):
            raise DataError("every key in `by` is missing")
        self.n_missing, self.starts = length - int(self.sizes.sum()), np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def order(self) -> Array:
        """The row numbers, group after group."""
        return in_group_order(self.codes)[self.n_missing :]

    def span(self, index: int) -> slice:
        """Where a group lies in `order`."""
        return slice(self.starts[index], self.starts[index] + self.sizes[index])

    def rows(self, index: int) -> Array:
        return self.order[self.span(index)]

    def renumbered(self, error: DataError, index: int) -> DataError:
        """An error about one group's rows, with the row's number in the whole of the data."""
        return renumbered(error, self.rows(index).item)


def in_group_order(codes: Array) -> Array:
    """A stable argsort. Sorting numbers that carry their row is several times faster than NumPy's."""
    rows, bits = np.arange(len(codes)), len(codes).bit_length()
    if np.any(codes[1:] < codes[:-1]):
        rows |= codes << bits
        rows.sort()
        rows &= (1 << bits) - 1
    return rows


def _named(names: list[Hashable], *columns: Any) -> dict[Hashable, Any]:
    for column in columns:
        if column.dtype.kind == "f" and np.any(np.isfinite(column) & (np.abs(column) >= INEXACT)):
            raise DataError(
                "the keys were read as floats, and are too long for floats to tell apart; store them as text"
            )
    return dict(zip(names, columns, strict=True))


def lazy_keys(by: Any) -> Derived:
    """Keys from scanned or Dask columns, of which each piece is a dict."""
    columns = list(by) if isinstance(by, list | tuple) else list(by.values()) if isinstance(by, dict) else [by]
    if not (columns and all(map(is_lazy, columns))):
        raise DataError("the data is scanned or on Dask, so by must be one or more columns of the same kind")
    if getattr(by, "ndim", 1) == 2:
        by = {name: by[name] for name in by.columns} if hasattr(by, "columns") else list(by.T)
        columns = list(by.values()) if isinstance(by, dict) else by
    keys = (used_as(column, "keys") for column in columns)
    return Derived(partial(_named, list(by) if isinstance(by, dict) else _names(columns)), *keys)


def by_size(which: Array, sizes: Array) -> Iterator[Array]:
    """Split the groups numbered `which` into stacks of similar size."""
    which = which[np.argsort(-sizes[which], kind="stable")]
    shortness, first = -sizes[which], 0
    while first < len(which):
        width = -shortness[first]
        similar = int(np.searchsorted(shortness, -width / _PADDING, "right")) - first
        height = max(min(similar, _STACK_VALUES // width), _SMALL_STACK // width, 1)
        yield which[first : first + height]
        first += height


def stack(rows: Rows, starts: Array, sizes: Array) -> Rows:
    """Runs of `rows`, one above another. The shorter ones repeat their last row with no weight."""
    places = np.arange(sizes.max())
    stacked = rows.take(starts[:, None] + np.minimum(places, sizes[:, None] - 1))
    if sizes.min() < len(places):
        stacked.weights = stacked.frequencies * (places < sizes[:, None])
    return stacked
