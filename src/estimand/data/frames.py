"""Read named columns from pandas, Polars, Arrow or a mapping, as numbers or as coded labels."""

import difflib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.columns import as_column, as_numbers, is_lazy, is_number, needs_memory, with_dates
from estimand.data.foreign import is_a
from estimand.data.pairing import check_paired
from estimand.errors import DataError
from estimand.numerics.types import Array

_NUMPY_LABELS = (np.number, np.str_)
# Counting beats sorting while the range has no more than so many places for each number.
_SPARSEST = 4


class Labels:
    """A column of categories: each row's position in `levels`, or -1 where it is missing."""

    def __init__(self, codes: Array, levels: Iterable[Any]) -> None:
        self.codes, self.levels = codes, tuple(levels)
        if any(issubclass(kind, _NUMPY_LABELS) for kind in set(map(type, self.levels))):
            self.levels = tuple(level.item() if isinstance(level, _NUMPY_LABELS) else level for level in self.levels)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array([*self.levels, None], dtype=object)[self.codes]

    def isin(self, wanted: Iterable[Any]) -> Array:
        """1 or 0 for each row, and NaN where the label is missing."""
        wanted = set(wanted)
        return np.array([*(level in wanted for level in self.levels), np.nan], dtype=float)[self.codes]

    def __eq__(self, level: object) -> Any:
        return self.isin([level])

    def __ne__(self, level: object) -> Any:
        return 1 - self.isin([level])

    def present(self, rows: Array | None = None) -> tuple[Any, ...]:
        """The levels that occur, in order."""
        counts = np.bincount((self.codes if rows is None else self.codes[rows]) + np.intp(1))
        return tuple(itertools.compress(self.levels, counts[1:].tolist()))

    def positions(self, levels: Sequence[Any]) -> Array:
        """Each row's position in other levels, or -1."""
        position = {level: index for index, level in enumerate(levels)}
        return np.array([*(position.get(level, -1) for level in self.levels), -1], np.int32).take(self.codes)


def _narwhals(data: Any, **kind: bool) -> Any:
    """A Polars or Arrow object behind one interface, and anything else as None."""
    if type(data).__module__.partition(".")[0] in ("numpy", "builtins", "pandas"):
        return None
    import narwhals

    wrapped = narwhals.from_native(data, pass_through=True, **kind)
    return wrapped if isinstance(wrapped, narwhals.DataFrame | narwhals.Series) else None


def _series_labels(series: Any) -> Labels:
    """Of a Polars or Arrow column."""
    import narwhals as nw

    if series.dtype in (nw.Enum, nw.Categorical) and series.implementation.is_polars():
        # Its own codes are renumbered, which is much quicker than looking up each row's text.
        native = series.to_native()
        found = native.unique().drop_nulls()
        texts, own = found.to_list(), found.to_physical().to_numpy()
        levels = series.dtype.categories if series.dtype == nw.Enum else sorted(texts)
        places = np.full(int(own.max(initial=0)) + 2, -1, np.int32)
        places[own] = Labels(np.arange(len(texts)), texts).positions(levels)
        codes = nw.from_native(native.to_physical(), series_only=True).cast(nw.Int32).fill_null(-1)
        return Labels(places.take(codes.to_numpy()), levels)
    series = series.cast(nw.String) if series.dtype == nw.Categorical else series
    if not (levels := [level for level in series.unique().drop_nulls().sort().to_list() if level == level]):
        return Labels(np.full(len(series), -1), ())
    codes = series.replace_strict(levels, range(len(levels)), default=-1, return_dtype=nw.Int32)
    return Labels(codes.fill_null(-1).to_numpy(), levels)


def _is_ordered_arrow(data: Any) -> bool:
    """Whether it is an Arrow dictionary whose order is declared, on its own or in a pandas column."""
    kind = getattr(data.dtype, "pyarrow_dtype", None) if hasattr(data, "dtype") else getattr(data, "type", None)
    return getattr(kind, "ordered", False)


def is_ordered(data: Any) -> bool:
    """Whether a column declares the order of its categories."""
    if (series := _narwhals(data, series_only=True)) is not None and is_a(series.dtype, "narwhals", "Enum"):
        return True
    return bool(_is_ordered_arrow(data) or getattr(getattr(data, "dtype", None), "ordered", False))


def compact(numbers: Array) -> tuple[Array, Array, Array]:
    """The distinct whole numbers, each number's position among them, and how often each occurs."""
    low = numbers.min()
    if int(numbers.max()) - int(low) > _SPARSEST * len(numbers) or numbers.dtype == np.uint64:
        return np.unique(numbers, return_inverse=True, return_counts=True)
    offsets = np.subtract(numbers, low, dtype=np.int64)
    present = (counts := np.bincount(offsets)) > 0
    places = offsets if present.all() else (np.cumsum(present) - 1).take(offsets)
    return np.flatnonzero(present) + low, places, counts[present]


def as_labels(data: Any, what: str = "the data") -> Labels:
    """Any column as categories. Declared categories keep their order, and others are sorted."""
    if isinstance(data, Labels):
        return data
    if _is_ordered_arrow(data):
        import pyarrow as pa

        coded = (
            pa.chunked_array(pa.array(data) if hasattr(data, "iloc") else data).unify_dictionaries().combine_chunks()
        )
        return Labels(coded.indices.cast("int32").fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
    if (series := _narwhals(data, series_only=True)) is not None:
        return _series_labels(series)
    import pandas as pd

    if isinstance(getattr(data, "dtype", None), pd.CategoricalDtype):
        coded = pd.Categorical(data)
        return Labels(coded.codes, coded.categories.tolist())
    column = data if isinstance(data, pd.Series) else as_column(data, what)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        numbers, codes, _ = compact(np.asarray(column))
        return Labels(codes, numbers.tolist())
    codes, found = pd.factorize(column, sort=True)
    return Labels(codes, (found if isinstance(found, pd.Index) else with_dates(found)).tolist())


def as_values(data: Any, what: str) -> Array | Labels:
    """A column as numbers, or as labels if it holds text or declared categories."""
    if isinstance(data, Labels):
        return data
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return as_column(data, what)
    if _is_ordered_arrow(data):
        return as_labels(data)
    if (series := _narwhals(data, series_only=True)) is not None:
        if is_a(series.dtype, "narwhals", "String", "Categorical", "Enum"):
            return as_labels(data)
    elif getattr(getattr(data, "dtype", None), "name", "") in ("category", "str", "string"):
        return as_labels(data)
    elif is_a(data, "pandas", "Series") and data.dtype.kind in "biuf" and not isinstance(data.dtype, np.dtype):
        return data.to_numpy(float, na_value=np.nan)
    column = as_column(data, what)
    if column.dtype.kind in "OUST":
        labels = as_labels(column)
        if not any(map(is_number, labels.levels)) and labels.levels:
            return labels
    return as_numbers(column, what)


def is_frame(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, Mapping | Frame) or is_a(data, "pandas", "DataFrame") or hasattr(data, "schema")


def no_column(name: Hashable, names: Iterable[Any]) -> DataError:
    known = list(map(str, names))
    close = difflib.get_close_matches(str(name), known, n=1)
    listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed}"
    return DataError(f"the data has no column {name!r}; {hint}")


class Frame:
    """A table's columns by name. In a mapping, a single value stands for every row."""

    def __init__(self, data: Any) -> None:
        data = data._data if isinstance(data, Frame) else data
        self._data: Any = data
        self.names: list[Any]
        if is_lazy(data):
            raise needs_memory()
        if is_a(data, "pandas", "DataFrame"):
            self.names, self.length = list(data.columns), len(data)
        elif isinstance(data, np.ndarray) and data.dtype.names:
            self.names, self.length = list(data.dtype.names), len(data)
        elif isinstance(data, Mapping):
            lengths = {len(column) for column in data.values() if not _is_single(column)}
            if len(lengths) > 1:
                raise DataError(f"the columns must be equally long, but their lengths are {sorted(lengths)}")
            check_paired({"the data": data})
            self.names, self.length = list(data), max(lengths, default=1)
        elif (wrapped := _narwhals(data, eager_only=True)) is not None:
            self.names, self.length = wrapped.columns, len(wrapped)
        else:
            raise TypeError(f"expected a data frame or a dict of columns, not {type(data).__name__}")

    def __len__(self) -> int:
        return self.length

    def __contains__(self, name: Hashable) -> bool:
        return name in self.names

    def raw(self, name: Hashable) -> Any:
        """The column as its own library holds it."""
        if name not in self.names:
            raise no_column(name, self.names)
        if self.names.count(name) > 1:
            raise DataError(f"the data has more than one column named {name!r}; rename all but one")
        column = self._data[name]
        return [column] * self.length if _is_single(column) else column

    def values(self, name: Hashable) -> Array | Labels:
        return as_values(self.raw(name), f"column {name!r}")

    def numbers(self, name: Hashable) -> Array:
        values = self.values(name)
        return as_numbers(np.asarray(values), f"column {name!r}")

    def labels(self, name: Hashable) -> Labels:
        return as_labels(self.raw(name), f"column {name!r}")


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0
