"""Parquet files as stretches of row groups, each read in batches of bounded size."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from estimand.data.columns import is_beyond_floats
from estimand.data.fold import LONG_BLOCK
from estimand.data.parts import Use
from estimand.errors import DataError

STRETCH_ROWS = 1 << 21
_BATCH_CELLS = 1 << 21
_FEWEST_BATCH_ROWS = 1 << 10
# With a buffer, a column is read page by page, and a huge row group takes no more memory than a small one.
_BUFFER_BYTES = 1 << 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Field(NamedTuple):
    """A column, and what it is read for. One call can read a column in two ways."""

    name: str
    use: Use = "values"


class Stretch(NamedTuple):
    """Neighbouring row groups of a file. `start` is its first row's number among those of all the files."""

    path: str
    stamp: tuple[int, int]
    groups: range
    start: int
    length: int


def batch_rows(columns: int) -> int:
    return min(max(_BATCH_CELLS // max(columns, 1), _FEWEST_BATCH_ROWS), LONG_BLOCK)


def is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: str, before: tuple[int, int]) -> None:
    if not os.path.exists(path) or stamp(path) != before:
        raise DataError(f"{path} has changed since it was scanned; scan it again")


@functools.lru_cache(maxsize=16)
def _footer(path: str, stamp: tuple[int, int]) -> Any:
    try:
        return pq.read_metadata(path)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def _folder_columns(paths: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The columns that are spelled in folders' names, as in year=2024/, with each file's value."""
    columns: dict[str, dict[str, Any]] = {}
    for path in paths:
        for name, equals, value in (folder.partition("=") for folder in Path(path).parent.parts):
            if equals and name and value != _HIVE_NULL:
                columns.setdefault(name, {})[path] = unquote(value)
    for values in columns.values():
        if all(value.removeprefix("-").isdecimal() for value in values.values()):
            values.update({path: int(value) for path, value in values.items()})
    return columns


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(column: Any) -> Any:
    """Numbers as a NumPy array with NaN for nulls, and anything else as a pandas Series."""
    kind = column.type
    if pa.types.is_decimal(kind) or pa.types.is_null(kind) or (pa.types.is_boolean(kind) and column.null_count):
        column = column.cast(kind := pa.float64())
    if column.null_count and pa.types.is_integer(kind) and is_beyond_floats(column.to_numpy(zero_copy_only=False)):
        return column.to_pandas(integer_object_nulls=True)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.to_numpy(zero_copy_only=False)
    return column.to_pandas()


class ParquetFiles:
    """Columns are matched by name, and are missing in the rows of a file that lacks them."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths, self._from_folders = list(paths), _folder_columns(paths)
        self.notes: list[str] = []
        self.stretches: list[Stretch] = []
        self.texts = {name for name, values in self._from_folders.items() if str in map(type, values.values())}
        self.length, names, not_integers = 0, dict[str, None](), set[str]()
        for path in paths:
            footer = _footer(path, seen := stamp(path))
            schema = footer.schema.to_arrow_schema()
            names |= dict.fromkeys(schema.names)
            self.texts |= {field.name for field in schema if _is_text(field.type)}
            not_integers |= {field.name for field in schema if not pa.types.is_integer(field.type)}
            first = rows = 0
            for group in range(1, footer.num_row_groups + 1):
                rows += footer.row_group(group - 1).num_rows
                if rows >= STRETCH_ROWS or (rows and group == footer.num_row_groups):
                    self.stretches.append(Stretch(path, seen, range(first, group), self.length, rows))
                    first, rows, self.length = group, 0, self.length + rows
        self.integers = names.keys() - not_integers
        # pandas stores an unnamed index as a column.
        self.names = [name for name in names | self._from_folders if not name.startswith("__index_level_")]

    def holding(self, fields: Sequence[Field]) -> "ParquetFiles":
        return self

    def is_text(self, field: Field) -> bool:
        return field.name in self.texts

    def check_measurements(self, fields: Sequence[Field]) -> None:
        """A Parquet column's type is no guess."""

    def batches(self, stretch: Stretch, fields: Sequence[Field]) -> Iterator[tuple[int, dict[Field, Any]]]:
        """Each batch's first row number and its columns."""
        path, start, names = stretch.path, stretch.start, {field.name for field in fields}
        check_unchanged(path, stretch.stamp)
        footer = _footer(path, stretch.stamp)
        try:
            with pq.ParquetFile(path, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
                stored = names.intersection(file.schema_arrow.names)
                for batch in file.iter_batches(batch_rows(len(names)), stretch.groups, list(stored), use_threads=False):
                    columns = {name: plain(batch[name]) for name in stored}
                    for name in names - stored:
                        columns[name] = np.full(len(batch), self._from_folders.get(name, {}).get(path, np.nan))
                    yield start, {field: columns[field.name] for field in fields}
                    start += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read {path}: {error}") from error
