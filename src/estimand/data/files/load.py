"""A file's cells, column by column, and where each row came from. Both the command and a scan read files here."""

import bisect
import itertools
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.files import arrays, cells, source, totals
from estimand.data.files.delimited import Delimited
from estimand.data.files.grid import CellGrid
from estimand.data.files.json_records import SparseBatch, is_json, json_batches
from estimand.data.files.options import FileError, NoDataRowsError, Options
from estimand.data.files.records import BATCH_CELLS, FEWEST_BATCH_ROWS, Batch
from estimand.data.files.spool import Kept, Spool
from estimand.data.files.workbook import Sheet
from estimand.numerics.types import Array
from estimand.progress import progress

AnyBatch = TypeVar("AnyBatch", Batch, SparseBatch)

# A table's first and last rows, and its first columns, are kept at hand for clues.
_SAMPLED_ROWS = 500
SAMPLED_COLUMNS = 50
SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class CellSource(ABC):
    """`headings` are the names as the file has them, with "" for none. `notes` say what was skipped or assumed."""

    headings: list[str]
    notes: list[str]
    length = 0
    has_header = True
    guessed_encoding = False
    separator: str | None = None
    # These are for delimited text and sheets, which people edit.
    grid: CellGrid | None = None
    sheet: Sheet | None = None
    mentions: totals.Mentions | None = None
    first_rows: Sequence[list[str]] = ()
    last_rows: Sequence[list[str]] = ()  # none of them is among the first

    @abstractmethod
    def chunks(self, index: int) -> Iterator[pa.Array]:
        """A column's cells. Only Parquet has other types than text."""

    @abstractmethod
    def rows(self) -> Iterator[list[pa.Array]]:
        """All the columns, some rows at a time. Those of Parquet keep their types."""

    def chunk_lengths(self) -> list[int]:
        return list(map(len, self.chunks(0)))

    def line(self, row: int) -> int | None:
        return None

    def place(self, row: int) -> str:
        """Where a row is in the file, such as "line 12"."""
        return f"{self.grid.word if self.grid else 'line'} {line}" if (line := self.line(row)) else f"record {row + 1}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refuse_total(self, total: totals.Total | None, options: Options) -> None:
        if total:
            drop, keep = options.say("drop_lines", self.line(total.row)), options.say("keep_totals")
            finding = f"{self.place(total.row)} looks like a total row, since {total.cause}"
            raise FileError(f"{finding}; leave it out with {drop}, or keep it with {keep}", total.row)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those that the first cells of the columns show."""
        columns = map(self.first_cells, range(min(len(self.headings), SAMPLED_COLUMNS)))
        marked = ((cells.tidy(cell) for cell in column if "." in cell or "," in cell) for column in columns)
        return set(filter(None, (next(filter(None, map(cells.decimal_mark, texts)), None) for texts in marked)))

    def first_cells(self, index: int) -> list[str]:
        """Of one of the first `SAMPLED_COLUMNS`."""
        first = next(self.chunks(index), pa.nulls(0, pa.string()))[:_SAMPLED_ROWS]
        return [cell or "" for cell in first.to_pylist()] if first.type == pa.string() else []


def _with_progress(batches: Iterator[AnyBatch]) -> Iterator[AnyBatch]:
    with progress(None, "parsing rows") as advance:
        for batch in batches:
            yield batch
            advance(len(batch.lines))


def _heading(name: str) -> str:
    return " ".join(cells.label(name).split())


class _Spooled(CellSource):
    """Text is parsed once, and its cells are kept."""

    def __init__(self, notes: list[str]) -> None:
        self.notes, self._spool = notes, Spool()
        self._starts: list[int] = [0]
        self._lines: list[int | Kept] = []
        self._columns: dict[int, dict[int, Kept]] = {}

    def _add_rows(self, lines: Array) -> int:
        """Returns the batch's number."""
        is_unbroken = lines[-1] - lines[0] == len(lines) - 1 and lines.all()
        self._lines.append(int(lines[0]) if is_unbroken else self._spool.put(arrays.from_numpy(lines)))
        self.length += len(lines)
        self._starts.append(self.length)
        return len(self._lines) - 1

    def _chunk(self, index: int, batch: int, start: int = 0, stop: int | None = None) -> pa.Array:
        length = self._starts[batch + 1] - self._starts[batch]
        if (kept := self._columns[index].get(batch)) is None:
            return pa.nulls(length, pa.string())[start:stop]
        if not pa.types.is_struct((chunk := self._spool.get(kept)).type):
            return chunk[start:stop]
        places = np.full(length, -1, np.int32)
        places[arrays.to_numpy(chunk.field("rows"))] = np.arange(len(chunk))
        return chunk.field("cells").take(arrays.from_numpy(places[start:stop], places[start:stop] >= 0))

    def chunks(self, index: int) -> Iterator[pa.Array]:
        return (self._chunk(index, batch) for batch in range(len(self._lines)))

    def chunk_lengths(self) -> list[int]:
        return np.diff(self._starts).tolist()

    def rows(self) -> Iterator[list[pa.Array]]:
        # The batches of sparse JSON are small only while their empty cells are left out.
        size = max(8 * BATCH_CELLS // len(self.headings), 4 * FEWEST_BATCH_ROWS)
        for batch, (first, last) in enumerate(itertools.pairwise(self._starts)):
            for start in range(0, last - first, size):
                yield [self._chunk(index, batch, start, start + size) for index in range(len(self.headings))]

    def line(self, row: int) -> int | None:
        if not 0 <= row < self.length:
            return None
        batch = bisect.bisect(self._starts, row) - 1
        lines, place = self._lines[batch], row - self._starts[batch]
        return lines + place if isinstance(lines, int) else self._spool.get(lines)[place].as_py() or None


class _GridCells(_Spooled):
    def __init__(self, grid: CellGrid, sheet: Sheet | None, options: Options, notes: list[str]) -> None:
        super().__init__(notes)
        self.grid, self.sheet, self.separator, self.has_header = grid, sheet, grid.separator, grid.has_header
        self.headings = list(map(_heading, grid.names))
        self.mentions = None if options.keep_totals else totals.Mentions()
        self.first_rows: list[list[str]] = []
        self.last_rows: list[list[str]] = []

    def read(self, only: Collection[int] | None) -> None:
        assert self.grid is not None
        self._columns = {index: {} for index in (range(len(self.headings)) if only is None else only)}
        last: deque[tuple[Batch, Array]] = deque(maxlen=2)
        for batch in _with_progress(self.grid.batches()):
            if self.mentions:
                self.mentions.add(batch, self.length)
            number = self._add_rows(batch.lines)
            for index, chunks in self._columns.items():
                chunks[number] = self._spool.put(batch.columns[index])
            batch, rows = batch._replace(columns=batch.columns[:SAMPLED_COLUMNS]), np.arange(len(batch.lines))
            room = _SAMPLED_ROWS - len(self.first_rows)
            self.first_rows += batch.texts(rows[:room])
            last.append((batch, rows[room:][-_SAMPLED_ROWS:]))
        self.last_rows = [row for batch, rows in last for row in batch.texts(rows)]

    def first_cells(self, index: int) -> list[str]:
        return [row[index] for row in self.first_rows]


class _JsonCells(_Spooled):
    def __init__(self, batches: Iterator[SparseBatch], notes: list[str]) -> None:
        super().__init__(notes)
        found: dict[str, dict[int, Kept]] = {}
        filled: set[str] = set()
        for batch in _with_progress(batches):
            number = self._add_rows(batch.lines)
            for name, (rows, texts) in batch.columns.items():
                chunks = found.setdefault(name, {})
                if texts.null_count == len(texts):
                    continue
                if len(rows) < len(batch.lines):
                    texts = pa.StructArray.from_arrays([arrays.from_numpy(rows), texts], ["rows", "cells"])
                chunks[number] = self._spool.put(texts)
                filled.add(name)
            source.check_width(len(found))
        # A null in place of an object is no column.
        outer = {name[:place] for name in found for place, mark in enumerate(name) if mark == "."} - filled
        names = [name for name in found if name not in outer]
        self.headings, self._columns = list(map(_heading, names)), dict(enumerate(found[name] for name in names))
        self.has_header = any(self.headings)


def _leaves(field: pa.Field, path: tuple[int, ...], prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    if pa.types.is_struct(field.type):
        for place, child in enumerate(field.type):
            yield from _leaves(child, (*path, place), f"{prefix}{field.name}.")
    else:
        yield prefix + field.name, path


def as_text(values: pa.Array) -> pa.Array:
    """A timestamp is written in its own zone."""
    if values.type == pa.string():
        return values
    try:
        return values.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return arrays.from_texts([None if cell is None else str(cell) for cell in values.to_pylist()])


def as_written(values: pa.Array) -> pa.Array:
    """For people to read. To `as_text`, a duration is a bare count of its units."""
    if not pa.types.is_duration(values.type):
        return as_text(values)
    digits, counts = SECOND_DIGITS[values.type.unit], values.cast(pa.int64()).to_pylist()
    return arrays.from_texts([None if count is None else cells.duration(count, digits) for count in counts])


class _ParquetCells(CellSource):
    """Columns are read as they are asked for, so damage can show late."""

    def __init__(self, file: IO[bytes], stack: ExitStack) -> None:
        import pyarrow.parquet as pq

        weakref.finalize(self, stack.close)
        with self._explained():
            self._file = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        self._fields = list(self._file.schema_arrow)
        leaves = [leaf for place, field in enumerate(self._fields) for leaf in _leaves(field, (place,))]
        source.check_width(len(leaves))
        self.headings, self._paths = [_heading(name) for name, _ in leaves], [path for _, path in leaves]
        self.notes, self.length = [], self._file.metadata.num_rows

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise FileError(f"it cannot be read: {str(error).splitlines()[0]}") from None

    @staticmethod
    def _leaf(column: pa.Array, path: tuple[int, ...]) -> pa.Array:
        column = pc.struct_field(column, list(path)) if path else column
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def chunks(self, index: int) -> Iterator[pa.Array]:
        place, *path = self._paths[index]
        name = self._fields[place].name
        earlier = sum(field.name == name for field in self._fields[:place])
        with self._explained():
            for batch in self._file.iter_batches(BATCH_CELLS, columns=[name], use_threads=False):
                leaf = self._leaf(batch.column(batch.schema.get_all_field_indices(name)[earlier]), tuple(path))
                is_number = pa.types.is_integer(leaf.type) or pa.types.is_floating(leaf.type)
                yield leaf if is_number or pa.types.is_duration(leaf.type) else as_text(leaf)

    def rows(self) -> Iterator[list[pa.Array]]:
        with self._explained():
            for batch in self._file.iter_batches(max(BATCH_CELLS // len(self._paths), FEWEST_BATCH_ROWS)):
                yield [self._leaf(batch.column(path[0]), path[1:]) for path in self._paths]


def _opened(path: str, options: Options, wanted: Collection[str], stack: ExitStack) -> CellSource:
    file, notes = source.open_file(path, options, stack), list[str]()
    if file.magic == source.PARQUET:
        options.refuse({"header", "separator", "encoding", "drop_lines", "sheet", "keep_totals", "comment"}, "Parquet")
        return _ParquetCells(file.whole, stack.pop_all())
    if file.magic in (source.ZIP, source.OLD_WORKBOOK):
        options.refuse({"separator", "encoding", "comment"}, "a workbook")
        sheet = Sheet(file.whole, options, wanted, notes)
        return _GridCells(CellGrid(sheet, options, wanted, notes), sheet, options, notes)
    options.refuse({"sheet"}, "a file that is not a workbook")
    text = source.Text(file.pieces, options, notes)
    if is_json(text):
        options.refuse({"header", "separator", "keep_totals", "comment"}, "JSON")
        return _JsonCells(json_batches(text, notes), notes)
    found = _GridCells(CellGrid(Delimited(text, options), options, wanted, notes), None, options, notes)
    found.guessed_encoding = text.guessed_encoding
    return found


def read_headings(path: str, options: Options) -> list[str]:
    """Of delimited text, it reads only the first rows."""
    with ExitStack() as stack:
        return _opened(path, options, (), stack).headings


def read_cells(path: str, options: Options, wanted: Collection[str], only: Collection[int] | None) -> CellSource:
    """`wanted` names help to find the header. All the columns are checked, even if `only` some are kept."""
    with ExitStack() as stack:
        found = _opened(path, options, wanted, stack)
        if isinstance(found, _GridCells):
            found.read(only)
    if not found.length or not found.headings:
        comments = f", only lines that start as comments do{options.if_comments_are_rows()}"
        comments *= bool(found.grid and found.grid.comments.count)
        raise NoDataRowsError(f"it has {'a header but ' * bool(found.grid)}no rows of data{comments}")
    return found
