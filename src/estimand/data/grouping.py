"""Which rows belong to which group, and the groups' rows as padded stacks."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_column, is_missing, is_number
from estimand.data.frames import Frame, Labels, as_labels, is_frame
from estimand.data.rows import Rows
from estimand.errors import DataError
from estimand.numerics.types import Array

# Values in one stack, so that its temporaries stay in cache.
_STACK_VALUES = 1 << 16
# A stack pads its groups by at most this factor, unless it is so small that padding costs less than another stack.
_PADDING, _SMALL_STACK = 1.4, 1 << 13


def _compact(numbers: Array) -> tuple[Array, Array]:
    """The distinct whole numbers, and each one's position among them."""
    low = numbers.min()
    if int(numbers.max()) - int(low) > 4 * len(numbers) or numbers.dtype == np.uint64:
        return np.unique(numbers, return_inverse=True)
    offsets = np.subtract(numbers, low, dtype=np.int64)
    present = np.bincount(offsets) > 0
    return np.flatnonzero(present) + low, offsets if present.all() else (np.cumsum(present) - 1)[offsets]


def _hashed(keys: Sequence[Any]) -> Labels:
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
    if isinstance(column, list | tuple | Iterator):
        return _hashed(list(column))
    if type(column).__name__ in ("Int64Array", "UInt64Array") and column.null_count:
        return _hashed(column.to_pylist())  # as floats, long keys would merge
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and not np.ma.is_masked(column):
        levels, codes = _compact(as_column(column, "by"))
        return Labels(codes, levels.tolist())
    try:
        return as_labels(column, "by")
    except TypeError:
        return _hashed(as_column(column, "by").tolist())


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
        names = [getattr(part, "name", None) or f"group_{index}" for index, part in enumerate(by)]
        if len(set(names)) < len(names):
            names = [f"group_{index}" for index in range(len(by))]
        return dict(zip(names, by, strict=True)), len(by) > 1
    return {getattr(by, "name", None) or "group": by}, False


def _is_column(part: Any, length: int, parts: int) -> bool:
    return hasattr(part, "__len__") and not isinstance(part, Hashable if parts == length else str | bytes | tuple)


def check_aligned(data: Any, by: Any) -> None:
    """Keys go with rows by position, which is not what pandas would do if their indexes differ."""
    parts = by if isinstance(by, list | tuple) and by and hasattr(by[0], "iloc") else [by]
    if hasattr(data, "iloc") and any(
        hasattr(part, "iloc") and len(part) == len(data) and not part.index.equals(data.index) for part in parts
    ):
        raise DataError("the data and `by` have different indexes; align them, or pass .to_numpy() to go by position")


class Grouping:
    """`keys` in order, and the rows of each. A row whose key is missing belongs to no group."""

    def __init__(self, by: Any, length: int, may_be_empty: bool = False) -> None:
        if not length:
            raise DataError("the data is empty")
        named, several = _key_columns(by, length)
        codes, self.columns = np.zeros(0, int), dict[Hashable, list[Any]]()
        for name, column in named.items():
            if hasattr(column, "__len__") and not len(column):
                raise DataError(f"by must have one key for each of the {length} rows, but it is empty")
            labels = _labels(column)
            if len(labels) != length:
                raise DataError(f"by must have one key for each of the {length} rows, but there are {len(labels)}")
            own, width = labels.codes.astype(np.int64, copy=False), max(len(labels.levels), 1)
            found, codes = _compact(np.where((codes < 0) | (own < 0), -1, codes * width + own) if len(codes) else own)
            if found[0] < 0:
                found, codes = found[1:], codes - 1
            self.columns = {n: [old[i] for i in (found // width).tolist()] for n, old in self.columns.items()}
            self.columns[name] = [labels.levels[i] for i in (found % width).tolist()]
        self.keys: list[Any] = (
            list(zip(*self.columns.values(), strict=True)) if several else [*self.columns.values(), []][0]
        )
        if not (self.keys or may_be_empty):
            raise DataError("every key in `by` is missing")
        self.codes = codes
        sizes = np.bincount(codes + 1)
        self.n_missing, self.sizes = int(sizes[0]), sizes[1:]
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def order(self) -> Array:
        """The row numbers, group after group."""
        codes, rows = self.codes, np.arange(len(self.codes))
        if np.any(codes[1:] < codes[:-1]):
            # Sorting numbers that carry their row is several times faster than a stable argsort.
            bits = len(codes).bit_length()
            rows = np.sort((codes << bits) | rows) & ((1 << bits) - 1)
        return rows[self.n_missing :]

    def span(self, index: int) -> slice:
        """Where a group lies in `order`."""
        return slice(self.starts[index], self.starts[index] + self.sizes[index])

    def renumbered(self, error: Exception, index: int) -> Exception:
        """An error about one group's rows, with the row's number in the whole of the data."""
        if not isinstance(error, DataError) or error.row is None:
            return error
        row = int(self.order[self.starts[index] + error.row])
        return DataError(str(error).replace(f"row {error.row}", f"row {row}", 1), row)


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


def rows_of(value: Any, rows: Array | slice) -> Any:
    """Some rows of an argument that has a value for each row, or one for all."""
    if isinstance(value, Censored):
        return Censored(value.lower[rows], value.upper[rows])
    if isinstance(value, Mapping):
        return {name: rows_of(column, rows) for name, column in value.items()}
    return value if value is None or is_number(value) else value[rows]
