"""Turn what users pass as a column into a NumPy array, without copying where that can be avoided."""

import numbers
import re
import sys
from collections.abc import Iterator, Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np

from estimand.data.foreign import is_a
from estimand.data.spellings import NON_DETECT
from estimand.errors import DataError, NeedsMemoryError
from estimand.numerics.types import Array

# From here on, floats skip whole numbers.
INEXACT = 2.0**53


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA and NaT."""
    unequal = value is None or value != value
    if type(unequal) is bool:
        return unequal
    return unequal is value if unequal is getattr(sys.modules.get("pandas"), "NA", None) else bool(np.all(unequal))


def missing_in(column: Array) -> Array:
    """Marks the missing values in a column of any type."""
    return np.array(list(map(is_missing, column)), bool) if column.dtype.kind == "O" else column != column


def is_lazy(data: Any) -> bool:
    """Whether the rows are in scanned files or Dask partitions."""
    return hasattr(type(data), "__dask_graph__") or hasattr(type(data), "_is_scanned")


def is_one_value(data: Any) -> bool:
    is_many = hasattr(data, "__len__") or hasattr(data, "__iter__") or is_lazy(data)
    return not is_many or isinstance(data, str) or getattr(data, "ndim", 1) == 0


def is_column(value: Any) -> bool:
    """Whether a parameter that has been checked has a value for each row."""
    return type(value) is np.ndarray or is_lazy(value)


def name_of(data: Any) -> str | None:
    """Of a series, a scanned or censored column, or a table's only column. A Dask array's is not the user's."""
    if type(data) is np.ndarray or hasattr(type(data), "chunks"):
        return None
    names = [getattr(data, "name", None)]
    if hasattr(data if is_lazy(data) else type(data), "columns"):
        names = list(data.column_names if hasattr(type(data), "column_names") else data.columns)
    return names[0] if len(names) == 1 and isinstance(names[0], str) and names[0] else None


def needs_memory(what: str = "this") -> NeedsMemoryError:
    return NeedsMemoryError(
        f"{what} needs all the rows in memory at once, so it cannot be streamed or distributed. If they fit, pass "
        "data.collect() from es.scan, or data.compute() from Dask; if not, use a sample of them"
    )


def require_memory(what: str, *arguments: Any) -> None:
    """Refuse scanned files and Dask partitions of any length, for work that `what` names."""
    if any(is_lazy(argument) or getattr(type(argument), "streamed", False) for argument in arguments):
        raise needs_memory(what)


def with_nulls(data: Any) -> Any:
    """pyarrow drops the nulls of a chunked dictionary on the way to NumPy, but not those of its decoded values."""
    is_coded = is_a(data, "pyarrow", "ChunkedArray") and hasattr(data.type, "index_type")
    return data.cast(data.type.value_type) if is_coded else data


def with_dates(values: Array) -> Array:
    """NumPy turns nanoseconds into bare integers on the way to Python objects, but pandas does not."""
    if values.dtype.kind not in "mM" or np.datetime_data(values.dtype)[0] != "ns":
        return values
    import pandas as pd

    return pd.Series(values.ravel()).to_numpy(object).reshape(values.shape)


def is_beyond_floats(values: Array) -> bool:
    """Whether some of these numbers are so large that neighbouring integers are one float."""
    return bool(values.size) and bool(
        max(-float(np.fmin.reduce(values, None)), np.fmax.reduce(values, None)) >= INEXACT
    )


def as_column(data: Any, what: str = "the data") -> Array:
    """A one-dimensional array of any type, in which different values stay different."""
    data = list(data) if isinstance(data, Iterator) else data
    column = _numpy_column(data, what)
    # Integers become floats if one is missing, or if no one integer type holds them all.
    was_float = getattr(getattr(data, "dtype", None), "kind", "") == "f"
    if column.dtype.kind != "f" or was_float or not is_beyond_floats(column):
        return column
    listed = next((getattr(data, name)() for name in ("to_pylist", "to_list", "tolist") if hasattr(data, name)), data)
    exact = np.array(listed, dtype=object)
    return np.where(np.isnan(column), np.array(None), exact.ravel()) if exact.size == column.size else column


def _numpy_column(data: Any, what: str) -> Array:
    if type(data) is np.ndarray and data.ndim == 1:
        return data
    if is_lazy(data):
        raise needs_memory()
    if isinstance(data, Mapping | Set | str | bytes):
        raise DataError(f"{what} must be a column of values, not a {type(data).__name__}")
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    if isinstance(data, Iterator):
        data = list(data)
    try:
        column = np.asarray(with_nulls(data))
    except ValueError as error:
        raise DataError(f"{what} must be one column, but its rows have different lengths") from error
    if column.dtype.kind in "US" and not isinstance(data, np.ndarray):
        # NumPy turns every number in a mixed list into text.
        column = np.asarray(data, dtype=object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        found = f"has shape {column.shape}" if column.ndim else f"is a single {type(data).__name__}"
        raise DataError(f"{what} must be one column of values, but it {found}")
    return column


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal | np.bool_)


def has_labels(column: Array) -> bool:
    """Whether every value that is present is text."""
    if column.dtype.kind == "O":
        present = (value for value in column if not is_missing(value))
        return isinstance(next(present, None), str) and all(isinstance(value, str) for value in present)
    return column.dtype.kind in "UST"


def as_numbers(data: Any, what: str = "the data") -> Array:
    """A one-dimensional array of some real type, with NaN for missing values."""
    column = _numpy_column(data, what)
    if column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "mM":
        raise DataError(f"{what} holds dates or durations; convert them to numbers in the unit that you want")
    converted = np.full(len(column), np.nan)
    for row, value in enumerate(column.tolist()):
        if is_number(value):
            try:
                converted[row] = value
            except OverflowError:
                raise DataError(f"row {row} of {what} is too large for a float", row) from None
        elif not is_missing(value):
            raise DataError(f"{what} must be numbers, but row {row} is {value!r:.60}; {_advice(str(value))}", row)
    return converted


def _advice(text: str) -> str:
    if re.fullmatch(NON_DETECT, text.strip(), re.IGNORECASE):
        return "es.parse_censored reads such limits, and leaving them out biases a fit"
    return "convert or remove it"


def same_length(column: Array, length: int, what: str) -> Array:
    if len(column) != length:
        raise DataError(f"{what} must have one value for each of the {length} rows, but there are {len(column)}")
    return column


def per_row(values: Any, length: int, what: str) -> Array:
    """Numbers, one for each row. A single number stands for all of them."""
    if is_number(values) or (isinstance(values, np.ndarray) and values.ndim == 0):
        return np.broadcast_to(np.float64(values), length)
    return same_length(as_numbers(values, what), length, what)


def refuse_first(bad: Array, values: Array, problem: str, offset: int = 0) -> None:
    """Raise a `DataError` on the first row where `bad` holds. `problem` has `{row}` and `{value}` to fill."""
    if bad.any():
        index = int(bad.argmax())
        raise DataError(problem.format(row=offset + index, value=f"{values[index]:.15g}"), offset + index)
