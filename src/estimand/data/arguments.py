"""The one way in for a call's rows, in any library's containers: checked together, then taken whole or in parts."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import is_lazy, same_length
from estimand.data.frames import Frame, is_frame
from estimand.data.pairing import check_paired
from estimand.data.parts import Derived, Parts, alongside, column_names, used_as
from estimand.data.weights import Weights, declared, values_of
from estimand.errors import DataError
from estimand.numerics.types import Array

T = TypeVar("T")
Labeller = Callable[[Collection[Hashable]], Collection[Hashable]]


def _length(value: Any) -> int:
    return len(Frame(value)) if is_frame(value) else value.shape[0] if hasattr(value, "shape") else len(value)


def _indexable(value: Any) -> Any:
    if isinstance(value, Weights):
        return type(value)(_indexable(value.values))
    if isinstance(value, Mapping):
        return {name: _indexable(column) for name, column in value.items()}
    if isinstance(value, list | range | tuple) and not (isinstance(value, tuple) and np.ndim(value[0])):
        array = np.asarray(value)
        return np.asarray(value, dtype=object) if array.dtype.kind in "US" else array
    return value.tocsr() if hasattr(value, "tocsr") else value


def rows_of(value: Any, rows: Array, length: int) -> Any:
    """Some rows of an argument that has a value for each of `length` rows, or one for them all."""
    if type(value) is np.ndarray and value.shape[:1] == (length,):
        return value[rows]
    if isinstance(value, Weights):
        return type(value)(rows_of(value.values, rows, length))
    if value is None or isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return value
    if isinstance(value, Mapping):
        return {name: rows_of(column, rows, length) for name, column in value.items()}
    if isinstance(value, tuple):
        return tuple(rows_of(_indexable(column), rows, length) for column in value)
    same_length(range(_length(value)), length, "every argument")  # type: ignore[arg-type]
    if isinstance(value, Censored):
        return Censored(value.lower[rows], value.upper[rows])
    return value.take(rows) if type(value).__module__.startswith(("pandas", "pyarrow")) else value[rows]


def _joined(pieces: Sequence[Any]) -> Any:
    """One argument from its pieces."""
    first = pieces[0]
    if isinstance(first, Weights):
        return type(first)(_joined([piece.values for piece in pieces]))
    if isinstance(first, Censored):
        return Censored(_joined([piece.lower for piece in pieces]), _joined([piece.upper for piece in pieces]))
    if isinstance(first, dict):
        return {name: _joined([piece[name] for piece in pieces]) for name in first}
    if isinstance(first, tuple):
        return tuple(map(_joined, zip(*pieces, strict=True)))
    if not np.ndim(first):
        return first
    if all(isinstance(piece, np.ndarray) and (piece.dtype == first.dtype or piece.ndim > 1) for piece in pieces):
        return np.concatenate(pieces)
    import pandas as pd

    columns = [piece if hasattr(piece, "iloc") else pd.Series(piece) for piece in pieces]
    whole = [column for column in columns if column.ndim == 1 and column.dtype.kind in "iu" and len(column)]
    if len({str(getattr(column, "dtype", "")) for column in columns}) > 1 and any(
        (c.abs() > 2**53).any() for c in whole
    ):
        columns = [column.astype(object) for column in columns]  # as floats, long keys would merge
    return pd.concat(columns, ignore_index=True)


def _tupled(*columns: Any) -> tuple[Any, ...]:
    return columns


def in_pieces(value: Any, what: str) -> Any:
    """An argument beside scanned or Dask data, in a form that gives its own piece beside each of the data's."""
    if isinstance(value, Weights):
        return Derived(type(value), in_pieces(value.values, what))
    if what == "truncated" and isinstance(value, tuple | list):
        return Derived(_tupled, *(alongside(end, "each end of truncated") for end in value))
    return value if isinstance(value, str) else alongside(value, what)


def _called(method: Callable[..., Array], names: Sequence[str], new: Any, *options: Any) -> Array:
    return method(new, **dict(zip(names, options, strict=True)))


def by_pieces(function: Callable[..., Array], rows: Any, labels: Iterable[Labeller] = (), /, **options: Any) -> Any:
    """`function` of rows that are in memory, or of each piece of those that are not, as a column like theirs.

    Each of `labels` picks, from the names of a file's columns, some that are to be read as text.
    """
    if not is_lazy(rows):
        return function(rows, **options)
    for pick in labels:
        rows = used_as(rows, "labels", pick(column_names(rows) or ()))
    return Derived(_called, function, list(options), rows, *(in_pieces(value, name) for name, value in options.items()))


def named_column(table: Any, name: str, what: str) -> Any:
    """The column that an option names, as its own library holds it."""
    if is_lazy(table) and (names := column_names(table)) is not None:
        return table[name] if name in names else Frame(dict.fromkeys(names)).raw(name)
    if table is None or not is_frame(table):
        raise DataError(f"{what}={name!r} names a column, but there is no data frame; pass the values instead")
    return Frame(table).raw(name)


class Arguments(NamedTuple):
    """The arguments that have rows. `X` and `y` are a regression's. `options` has the weights and so on, by name."""

    data: Any
    X: Any
    y: Any
    options: dict[str, Any]

    @classmethod
    def read(cls, data: Any, options: Mapping[str, Any], X: Any = None, y: Any = None, **beside: Any) -> "Arguments":
        """Every public call starts here. Options that are None are dropped, and weights come out with their kind.

        `beside` has what else goes with the rows, such as the keys of groups, or a model that holds values by row.
        """
        options = {name: value for name, value in options.items() if value is not None}
        check_paired({"the data": data, "X": X, "y": y, **options, **beside})
        given = cls(data, X, y, options)
        if (weights := options.get("weights")) is not None and not isinstance(weights, Weights):
            column = named_column(given.table, weights, "weights") if isinstance(weights, str) else None
            options["weights"] = declared(weights, column)
        return given

    @classmethod
    def of(cls, names: Sequence[str], data: Any, X: Any, y: Any, *options: Any) -> "Arguments":
        return cls(data, X, y, dict(zip(names, options, strict=True)))

    @classmethod
    def joined(cls, pieces: Sequence["Arguments"]) -> "Arguments":
        return cls.of(list(pieces[0].options), *map(_joined, zip(*(piece.flat for piece in pieces), strict=True)))

    @property
    def flat(self) -> tuple[Any, ...]:
        return self.data, self.X, self.y, *self.options.values()

    @property
    def table(self) -> Any:
        """Where names of columns are looked up."""
        return self.X if self.data is None else self.data

    @property
    def column_names(self) -> list[str]:
        """Those that stand for arguments."""
        return [value for value in map(values_of, self.flat) if isinstance(value, str)]

    @property
    def length(self) -> int:
        return _length(self.table if self.y is None or isinstance(self.y, str) else self.y)

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.table) or (type(self.y) is not np.ndarray and is_lazy(self.y))

    def map(self, change: Callable[[Any], Any]) -> "Arguments":
        return self.of(list(self.options), *map(change, self.flat))

    def take(self, rows: Array) -> "Arguments":
        length = self.length
        return self.map(lambda value: rows_of(value, rows, length))

    def indexable(self) -> "Arguments":
        """With arrays for lists, so that `take` can pick rows."""
        return self.map(_indexable)

    def read_by(self, whole: Callable[["Arguments"], T], in_pieces: Callable[["Pieces"], T]) -> T:
        """By whichever of the two readers suits where the rows are."""
        if not self.is_lazy:
            return whole(self)
        self._check_table_is_lazy()
        return in_pieces(Pieces(self))

    def _check_table_is_lazy(self) -> None:
        if not is_lazy(self.table):
            raise DataError("the data is in memory, so the response, weights and other columns must be too")

    def piece(self) -> Derived:
        """Of scanned files or Dask partitions: what gives the `Arguments` of each piece."""
        self._check_table_is_lazy()
        columns = (in_pieces(value, name) for name, value in {"y": self.y, **self.options}.items())
        return Derived(Arguments.of, list(self.options), self.data, self.X, *columns)

    def parts(self, read: Callable[["Arguments"], Any] | None = None) -> Parts:
        """The pieces, or what `read` makes of each."""
        parts = Parts(self.piece() if read is None else Derived(read, self.piece()))
        if not len(parts):
            raise DataError("the data is empty")
        return parts


class Pieces(NamedTuple):
    """Arguments that are scanned or on Dask. `choose` wraps a piece so that only some of its rows are kept."""

    given: Arguments
    choose: Callable[[Derived], Derived] | None = None

    def read_by(self, whole: Callable[[Arguments], T], in_pieces: Callable[["Pieces"], T]) -> T:
        return in_pieces(self)

    def parts(self) -> Parts:
        piece = self.given.piece()
        if not len(parts := Parts(piece if self.choose is None else self.choose(piece))):
            raise DataError("there are no rows to fit")
        return parts
