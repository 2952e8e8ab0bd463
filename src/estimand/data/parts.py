"""Rows that are not in memory, as pieces that are: the batches of scanned files, or Dask's partitions."""

import functools
import sys
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from estimand.data.columns import has_labels, is_lazy, is_number, needs_memory
from estimand.data.fold import or_none
from estimand.errors import DataError
from estimand.numerics.types import Array

T = TypeVar("T")

# What a column of a text file is for, which decides its type: 01 is the value 1, but not the key 1. Keys and categories
# are read as `FileTable` reads them, and labels are always text.
Use = Literal["values", "keys", "categories", "labels"]
# Dask has its workers hand freed memory back at once, so large temporaries cost them a page fault for every page.
_DASK_BLOCK_CELLS = 1 << 16


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """A column that is read piece by piece. Arithmetic and NumPy's ufuncs give another."""

    _is_scanned = True
    ndim = 1

    @property
    def is_whole(self) -> bool:
        """Whether it is known, without a pass over the rows, to have no fractions."""
        return False

    def used_as(self, use: Use, names: Collection[Hashable] | None) -> "Lazy":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise needs_memory()
        return Derived(ufunc, *inputs) if ufunc.nout == 1 and not options else NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise needs_memory()

    def __bool__(self) -> bool:
        raise TypeError("a scanned column is neither true nor false; combine conditions with & and |")

    def collect(self) -> Any:
        """All the rows, in memory."""
        return np.concatenate(Parts(Derived(np.asarray, self)).pieces() or [[]])


class Derived(Lazy):
    """`function` of each piece of the arguments that are lazy, and of the others as they are."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __repr__(self) -> str:
        return f"{getattr(self.function, '__name__', 'function')}({', '.join(map(repr, self.arguments))})"


class LazyCensored(Derived):
    """Each piece is a `Censored`."""

    name: str | None = None


class LazyParameter(Derived):
    """A parameter's value for each row, checked as it is read. It answers `np.shape` and `np.max`."""

    @functools.cached_property
    def _length_and_max(self) -> tuple[int, float]:
        parts = Parts(self)
        return len(parts), parts.fold(lambda piece, start: piece.max(), max)

    @property
    def shape(self) -> tuple[int]:
        return self._length_and_max[:1]

    def max(self, **options: Any) -> float:
        return self._length_and_max[1]

    def __repr__(self) -> str:
        return "<a column that is not in memory>"


def checked_parameter(check: Callable[[Any, str], Any], value: Any, name: str) -> Any:
    """`check` of a value now, or of each piece of a column as it is read."""
    return LazyParameter(check, value, name) if is_lazy(value) else check(value, name)


def collected(column: Any) -> Any:
    """A parameter's values in memory, however many."""
    return column.collect() if isinstance(column, Lazy) else column


class _Placeholder(NamedTuple):
    number: int


def _with_slots(node: Any, leaves: list[Any]) -> Any:
    if isinstance(node, Derived):
        return Derived(node.function, *(_with_slots(argument, leaves) for argument in node.arguments))
    if not is_lazy(node):
        return node
    if not any(leaf is node for leaf in leaves):
        leaves.append(node)
    return _Placeholder([leaf is node for leaf in leaves].index(True))


def _evaluate(node: Any, pieces: Sequence[Any]) -> Any:
    if isinstance(node, Derived):
        return node.function(*(_evaluate(argument, pieces) for argument in node.arguments))
    return pieces[node.number] if isinstance(node, _Placeholder) else node


def _summarise(tree: Derived, summarise: Callable[[Any, int], T], pieces: Sequence[Any], start: int) -> T:
    try:
        return summarise(_evaluate(tree, pieces), start)
    except DataError as error:
        raise renumbered(error, lambda row: start + row) from None


def renumbered(error: DataError, in_whole: Callable[[int], int]) -> DataError:
    """An error about some of the rows, with its row's number among them all."""
    if error.row is None:
        return error
    row = in_whole(error.row)
    return DataError(str(error).replace(f"row {error.row}", f"row {row}", 1), row)


class Parts:
    """The pieces of a `Derived` value. A `DataError` about a piece's row gets that row's number in the whole."""

    # A function that refers to these is sent to Dask's workers without them.
    _stays_behind = True

    def __init__(self, value: Derived) -> None:
        self.value, self._leaves = value, list[Any]()
        self._tree = _with_slots(value, self._leaves)
        kinds = {hasattr(type(leaf), "_is_scanned") for leaf in self._leaves}
        if len(kinds) > 1:
            raise DataError("scanned files and Dask collections cannot be mixed in one call")
        # Each has a `length`, and a `fold` whose `summarise` takes a piece of each leaf and its first row's number.
        self._source: Any
        # The most entries that a temporary array should have.
        self.most_cells = sys.maxsize if True in kinds else _DASK_BLOCK_CELLS
        if True in kinds:
            self._source = self._leaves[0].source_of(self._leaves)
        else:
            from estimand.data.partitions import Partitions

            self._source = Partitions(self._leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parts, (self.value,)

    def __len__(self) -> int:
        return self._source.length

    def map(self, change: Callable[[Any], Any]) -> "Parts":
        """The same pieces, each changed."""
        changed = object.__new__(Parts)
        vars(changed).update(vars(self))
        changed.value, changed._tree = Derived(change, self.value), Derived(change, self._tree)
        return changed

    def fold(self, summarise: Callable[[Any, int], T | None], merge: Callable[[T, T], T]) -> Any:
        """One pass. `summarise` takes a piece and the number of its first row, and may give None for nothing."""
        return self._source.fold(functools.partial(_summarise, self._tree, summarise), or_none(merge))

    def pieces(self) -> list[Any]:
        """All of them, in memory."""
        return self.fold(lambda piece, start: [piece], list.__iadd__) or []


def within(numbers: Array, start: int, length: int) -> Array:
    """Those of some ordered row numbers that are in a piece, counted from its start."""
    first, last = np.searchsorted(numbers, [start, start + length])
    return numbers[first:last] - start


def alongside(value: Any, what: str) -> Any:
    """An argument with a value for each row of lazy data."""
    if value is None or is_number(value) or is_lazy(value):
        return value
    raise DataError(f"the data is scanned or on Dask, so {what} must be a column of the same kind, or one number")


def used_as(data: Any, use: Use, names: Collection[Hashable] | None = None) -> Any:
    """A scan's columns, or those with these names, to be read for that use. Other data has its types already."""
    return data.used_as(use, names) if hasattr(type(data), "_is_scanned") else data


def holds_text(column: Any) -> bool:
    """Whether a column's type is one for labels. An array of objects is judged by its values."""
    if isinstance(column, np.ndarray):
        return has_labels(column)
    return (
        bool(getattr(column, "is_text", False))
        if isinstance(column, Lazy)
        else getattr(getattr(column, "dtype", None), "kind", "") in ("O", "U", "S", "T")
    )


def column_names(table: Any) -> list[Hashable] | None:
    """Of a scan or a Dask frame."""
    return list(table.columns) if table.ndim == 2 and hasattr(table, "columns") else None
