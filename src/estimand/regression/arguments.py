"""The arguments of a fit that have rows, in any library's containers: some of their rows, or a fit for each group."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import is_lazy, same_length
from estimand.data.frames import Frame, is_frame
from estimand.errors import DataError
from estimand.numerics.types import Array


def check_aligned(*columns: Any) -> None:
    """Rows are matched by position, which is not what pandas users expect of Series in a different order."""
    indexes = [part.index for part in columns if hasattr(part, "iloc")]
    for index in indexes[1:]:
        if len(index) == len(indexes[0]) and not index.equals(indexes[0]) and index.isin(indexes[0]).all():
            raise DataError("the pandas inputs have the same index in different orders; reindex them to match")


def _length(value: Any) -> int:
    return len(Frame(value)) if is_frame(value) else value.shape[0] if hasattr(value, "shape") else len(value)


def _indexable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _indexable(column) for name, column in value.items()}
    if isinstance(value, list | range | tuple) and not (isinstance(value, tuple) and np.ndim(value[0])):
        array = np.asarray(value)
        return np.asarray(value, dtype=object) if array.dtype.kind in "US" else array
    return value.tocsr() if hasattr(value, "tocsr") else value


def _taken(value: Any, rows: Array, length: int) -> Any:
    if type(value) is np.ndarray and value.shape[:1] == (length,):
        return value[rows]
    if value is None or isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return value
    if isinstance(value, Mapping):
        return {name: _taken(column, rows, length) for name, column in value.items()}
    if isinstance(value, tuple):
        return tuple(_taken(_indexable(column), rows, length) for column in value)
    same_length(range(_length(value)), length, "every argument")  # type: ignore[arg-type]
    if isinstance(value, Censored):
        return Censored(value.lower[rows], value.upper[rows])
    return value.take(rows) if type(value).__module__.startswith(("pandas", "pyarrow")) else value[rows]


def _joined(values: Sequence[Any]) -> Any:
    if isinstance(values[0], Censored):
        return Censored(np.concatenate([v.lower for v in values]), np.concatenate([v.upper for v in values]))
    if any(hasattr(value, "iloc") for value in values):
        import pandas as pd

        return pd.concat([v if hasattr(v, "iloc") else pd.Series(v) for v in values], ignore_index=True)
    return np.concatenate(values) if np.ndim(values[0]) else values[0]


def _called(method: Callable[..., Array], names: Sequence[str], new: Any, *options: Any) -> Array:
    return method(new, **dict(zip(names, options, strict=True)))


def lazily(method: Callable[..., Array], new: Any, **options: Any) -> Any:
    """`method` of each piece of scanned files or Dask partitions, as a column like theirs."""
    from estimand.data.parts import Derived, alongside

    columns = (value if isinstance(value, str) else alongside(value, name) for name, value in options.items())
    return Derived(_called, method, list(options), new, *columns)


class Arguments(NamedTuple):
    """`options` has the weights, offset and so on, by name."""

    data: Any
    X: Any
    y: Any
    options: dict[str, Any]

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
    def length(self) -> int:
        return _length(self.table if self.y is None or isinstance(self.y, str) else self.y)

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.table) or (type(self.y) is not np.ndarray and is_lazy(self.y))

    def map(self, change: Callable[[Any], Any]) -> "Arguments":
        return self.of(list(self.options), *map(change, self.flat))

    def take(self, rows: Array) -> "Arguments":
        length = self.length
        return self.map(lambda value: _taken(value, rows, length))

    def indexable(self) -> "Arguments":
        """With arrays for lists, so that `take` can pick rows."""
        return self.map(_indexable)
