"""Rows of cells, before anything is known of the table that they make."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from estimand.data.files import arrays
from estimand.numerics.types import Array

BATCH_CELLS = 1 << 18
# In a wide table, fewer would spend the time on each column's overhead.
FEWEST_BATCH_ROWS = 1 << 7


class Record(NamedTuple):
    """A row, with its first and last line in the file. A comment's cells are without its mark."""

    line: int
    end: int
    cells: list[str]
    is_comment: bool = False
    starts_quoted: bool = False

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max((index for index, cell in enumerate(self.cells, 1) if cell), default=0)


class Batch(NamedTuple):
    """Some rows, by column. A row has `lengths` cells, and is null beyond them. An empty line has none."""

    lines: Array
    lengths: Array
    columns: list[pa.Array]

    def take(self, rows: Array) -> "Batch":
        return Batch(self.lines[rows], self.lengths[rows], [arrays.take(column, rows) for column in self.columns])

    def texts(self, rows: Array) -> list[list[str]]:
        """Those rows' cells, without outer spaces."""
        if not len(rows):
            return []
        columns = (column.to_pylist() for column in self.take(rows).columns)
        return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]


class Skipped:
    """Lines of one kind that are not rows."""

    def __init__(self) -> None:
        self.count = self.first = 0

    def add(self, first: int, count: int = 1) -> None:
        self.count, self.first = self.count + count, self.first or first


class Comments(Skipped):
    """`could_be_rows` if one of them has as many cells as a row."""

    could_be_rows = False


class Records(Protocol):
    """Delimited text, or a sheet."""

    word: str  # for a place in it
    separator: str | None
    comments: Comments  # those that `batches` passed over

    def head(self, rows: int) -> list[Record]:
        """The first rows that have a cell, and the comments among them. Cells are without outer spaces."""

    def batches(self, first: int, width: int, usual_length: int) -> Iterator[Batch]:
        """From the line `first` on, with at least `width` columns."""


def head_of(records: Iterable[Record], rows: int) -> list[Record]:
    head = []
    for record in records:
        if any(cells := [cell.strip() for cell in record.cells]):
            head.append(record._replace(cells=cells))
            if not (rows := rows - (not record.is_comment)):
                break
    return head


def batched(records: Iterable[Record], width: int, comments: Comments) -> Iterator[Batch]:
    """Cells beyond `width` share one more column."""
    records = iter(records)
    while some := list(itertools.islice(records, max(BATCH_CELLS // width, FEWEST_BATCH_ROWS))):
        for record in some:
            if record.is_comment:
                comments.add(record.line)
                comments.could_be_rows |= len(record.cells) == width
        if not (some := [record for record in some if not record.is_comment]):
            continue
        rows = [record.cells for record in some]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        for row in np.flatnonzero(lengths > width + 1):
            rows[row] = [*rows[row][:width], "".join(rows[row][width:])]
        columns = list(map(arrays.from_texts, itertools.zip_longest(*rows)))
        columns += [pa.nulls(len(rows), pa.string())] * (width - len(columns))
        yield Batch(np.array([record.line for record in some]), lengths, columns)
