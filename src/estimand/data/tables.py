"""Frames, records, mappings and arrays as an array of numbers and the names of its columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers, is_lazy, needs_memory, same_length
from estimand.data.matrix import Matrix, Names, column_label
from estimand.data.pairing import check_paired
from estimand.errors import DataError
from estimand.numerics.types import Array


def as_names(labels: Any) -> Names:
    """Labels as a tuple, or None if they only number the columns."""
    names = () if labels is None else tuple(name.item() if isinstance(name, np.generic) else name for name in labels)
    if len(set(names)) < len(names):
        raise DataError(f"two columns are named {next(n for n in names if names.count(n) > 1)!r}; rename one")
    return None if names == tuple(range(len(names))) else names


def labels_of(data: Any) -> Names:
    """The names in a frame, a structured array, a mapping or a pandas Series."""
    if isinstance(data, np.ndarray):
        return data.dtype.names
    for attribute in ("column_names", "columns"):
        if hasattr(type(data), attribute):
            return as_names(getattr(data, attribute))
    return as_names(data.keys()) if hasattr(data, "keys") else None


def is_table(data: Any) -> bool:
    """Whether the data has several columns."""
    if isinstance(data, list | tuple):
        return bool(data) and (len(data[0]) if isinstance(data[0], Mapping) else np.size(data[0])) > 1
    if isinstance(data, Mapping | Matrix):
        return (data.width if isinstance(data, Matrix) else len(data)) > 1
    if isinstance(data, np.ndarray) and data.dtype.names:
        return len(data.dtype.names) > 1
    if is_lazy(data) and hasattr(data, "columns"):
        return getattr(data, "ndim", 2) == 2 and len(data.columns) > 1
    shape: Any = getattr(data, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def chosen_names(names: Names, wanted: Names) -> Names:
    if names is None or wanted is None:
        return names
    if absent := [name for name in wanted if name not in names]:
        raise DataError(f"the data has no column {absent[0]!r}; its columns are {list(names)!r:.200}")
    return wanted


def materialised(data: Any) -> Any:
    """An iterator as a list, a list of records as a dict of columns, and a lazy Polars frame collected."""
    data = list(data) if isinstance(data, Iterator) else data
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    return data.collect() if hasattr(type(data), "collect") else data


def _stacked(columns: Sequence[Any], names: Names) -> Array:
    labels = [column_label(names, index) for index in range(len(columns))]
    numbers = [as_numbers(column, label) for column, label in zip(columns, labels, strict=True)]
    return np.array([same_length(c, len(numbers[0]), label) for c, label in zip(numbers, labels, strict=True)]).T


def _is_plain_frame(data: Any) -> bool:
    """Whether it is a pandas frame of NumPy's floats and integers, which may be one array already."""
    is_frame = getattr(data, "ndim", 0) == 2 and hasattr(data, "dtypes")
    return is_frame and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in data.dtypes)


def _by_place(table: Array, wanted: tuple[Any, ...]) -> tuple[Array, Names]:
    """Names that are numbers pick columns from an array that has others too."""
    width = table.shape[-1] if table.ndim > (len(wanted) == 1) else 0
    is_wider = width > len(wanted) and all(type(name) is int and 0 <= name < width for name in wanted)
    return (table[..., list(wanted)], wanted) if is_wider else (table, None)


def as_table(data: Any, wanted: Names = None) -> tuple[Array, Names]:
    """An array of some real type with NaN for missing entries, and the names along its last axis.

    Where the data has names, the `wanted` ones are picked in their order. An array is not copied.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return _by_place(data, wanted) if wanted else (data, None)
    if isinstance(data, Matrix):
        data = data.as_columns()
    if is_lazy(data):
        raise needs_memory()
    if isinstance(data := materialised(data), Mapping):
        check_paired({"the data": data})
    labels = labels_of(data)
    if labels is None and wanted and hasattr(type(data), "columns") and all(isinstance(n, int) for n in wanted):
        labels = tuple(data.columns)  # numbers that are names after all
    names = chosen_names(labels, wanted)
    if names is not None and not (names == labels and _is_plain_frame(data)):
        columns = [data[name] for name in names]
        if np.isscalar(columns[0]) or columns[0] is None:
            return as_numbers(columns, "the row"), names
        return _stacked(columns, names), names
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        table = np.asarray(data)
    except ValueError as error:
        raise DataError("the data must be a table, but its rows have different lengths") from error
    if table.dtype.kind in "biuf":
        return _by_place(table, wanted) if wanted and not names else (table, names)
    if table.dtype.kind in "US":
        # NumPy turns every number in a mixed list into text.
        table = np.asarray(data, dtype=object)
    if table.ndim == 0:
        raise DataError(f"the data must be a table of numbers, not a {type(data).__name__}")
    return (_stacked(list(table.T), None) if table.ndim == 2 else as_numbers(table)), None


def check_width(found: int, names: Names, width: int | None) -> None:
    width = len(names) if names else width
    if width not in (None, found):
        raise DataError(f"the model has {width} dimensions, but the data has {found} columns")
