"""The columns of a scan's text files, once they are parsed: each is kept in its type, and read in batches."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.files import arrays, cells
from estimand.data.files.options import CellError
from estimand.data.files.spool import Kept, Spool
from estimand.data.files.table import FileTable
from estimand.data.parquet import STRETCH_ROWS, Stretch, batch_rows, plain
from estimand.errors import DataError

Stored = Literal["empty", "numbers", "flags", "text"]

_EXACT_FLOATS = 2.0**53
# What measurements have, and codes do not: a fraction, or a word such as ND.
_MEASURED = rf"(?i)[0-9][.,][0-9]|^\s*(?:{cells.NON_DETECT})\s*$"
_TYPES = {"empty": pa.float64(), "numbers": pa.float64(), "flags": pa.bool_(), "text": pa.string()}


@dataclass
class Part:
    """One column of one file. A `doubt` is why cells that look like numbers are kept as text."""

    stored: Stored
    chunks: list[Kept] = field(default_factory=list)
    is_whole: bool = False
    doubt: str | None = None
    is_measured: bool = False


def has_measurements(chunks: Iterable[pa.Array]) -> bool:
    return any(arrays.matching(chunk, _MEASURED).any() for chunk in chunks)


def _numbers(table: FileTable, index: int, spool: Spool) -> Part:
    part = Part("numbers", is_whole=True)
    for values, texts in zip(table.number_chunks(index), table.text_chunks(index), strict=True):
        part.is_whole = part.is_whole and bool(np.all(np.rint(values) == values))
        chunk = arrays.from_numpy(values)
        if np.fmax.reduce(np.abs(values), initial=0.0) >= _EXACT_FLOATS:
            # Identifiers that floats would merge.
            texts = pc.utf8_trim_whitespace(texts)
            try:
                chunk = pc.if_else(arrays.from_numpy(np.isnan(values)), pa.nulls(len(texts), texts.type), texts)
                chunk = chunk.cast(pa.int64())
            except pa.ArrowInvalid:
                chunk, part.is_whole = arrays.from_numpy(values), False
        part.chunks.append(spool.put(chunk))
    return part


def text_part(table: FileTable, index: int, spool: Spool) -> Part:
    return Part("text", list(map(spool.put, table.label_chunks(index))))


def typed_part(table: FileTable, index: int, spool: Spool) -> Part:
    kind = table.kind(index)
    if kind == "empty":
        return Part("empty")
    if kind == "numbers":
        try:
            return _numbers(table, index, spool)
        except CellError as error:
            is_measured = has_measurements(table.text_chunks(index))
            return Part("text", text_part(table, index, spool).chunks, doubt=str(error), is_measured=is_measured)
    # Other words for true and false are compared as text.
    if kind == "flags" and not any(arrays.matching(c, r"(?i)^\s*(yes|no)\s*$").any() for c in table.text_chunks(index)):
        flags = (arrays.from_numpy(values == 1, ~np.isnan(values)) for values in table.flag_chunks(index))
        return Part("flags", list(map(spool.put, flags)))
    return text_part(table, index, spool)


@dataclass
class ParsedFile:
    path: str
    lengths: list[int]
    parts: dict[str, Part]
    notes: list[str]


class ParsedColumns:
    """Some columns of all the files. They are read as `ParquetFiles` are."""

    def __init__(self, files: list[ParsedFile], names: Sequence[str], spool: Spool) -> None:
        self.names, self._files, self._spool = list(names), {file.path: file for file in files}, spool
        self._stored: dict[str, Stored] = {}
        self._whole = set[str]()
        for name in names:
            parts = [file.parts.get(name, Part("empty")) for file in files if file.lengths]
            self._stored[name] = next((part.stored for part in parts if part.stored != "empty"), "empty")
            self._whole |= {name} if all(part.is_whole for part in parts) else set()
        self.texts = {name for name in names if self._stored[name] == "text"}
        self.length, self.stretches = 0, list[Stretch]()
        for file in files:
            for chunks, rows in _runs(file.lengths, range(len(file.lengths)), STRETCH_ROWS):
                self.stretches.append(Stretch(file.path, (0, 0), chunks, self.length, rows))
                self.length += rows

    def check_measurements(self, names: Collection[str]) -> None:
        """Measurements with a stray word among them must not be fitted as labels."""
        for file in self._files.values():
            for name in names:
                if (part := file.parts.get(name)) and part.doubt and part.is_measured:
                    raise DataError(f"{file.path}: {part.doubt}; if the column holds labels, give labels=[{name!r}]")

    def _column(self, file: ParsedFile, name: str, chunks: range) -> Any:
        if (part := file.parts.get(name)) is None or part.stored == "empty":
            return plain(pa.nulls(sum(file.lengths[chunks.start : chunks.stop]), _TYPES[self._stored[name]]))
        pieces = [self._spool.get(part.chunks[chunk]) for chunk in chunks]
        if part.stored != "numbers":
            return plain(pa.concat_arrays(pieces))
        if all(piece.type == pa.float64() for piece in pieces):
            return np.concatenate(list(map(arrays.to_numpy, pieces))).astype(np.int64 if name in self._whole else float)
        numbers = (arrays.to_numpy(piece) if piece.type == pa.float64() else piece for piece in pieces)
        pieces = [arrays.from_numpy(own, ~np.isnan(own)) if isinstance(own, np.ndarray) else own for own in numbers]
        try:
            return plain(pa.concat_arrays([piece.cast(pa.int64()) for piece in pieces]))
        except pa.ArrowInvalid:
            return plain(pa.concat_arrays([piece.cast(pa.float64(), safe=False) for piece in pieces]))

    def batches(self, stretch: Stretch, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        file, start = self._files[stretch.path], stretch.start
        for chunks, rows in _runs(file.lengths, stretch.groups, size := batch_rows(len(names))):
            columns = {name: self._column(file, name, chunks) for name in names}
            # One chunk of short lines can be longer than a batch.
            for first in range(0, rows, size):
                yield start + first, {name: _some(column, first, size) for name, column in columns.items()}
            start += rows


def _some(column: Any, first: int, size: int) -> Any:
    some = column[first : first + size]
    return some if isinstance(some, np.ndarray) else some.reset_index(drop=True)


def _runs(lengths: list[int], chunks: range, most_rows: int) -> Iterator[tuple[range, int]]:
    """Neighbouring chunks, and their rows."""
    first, rows = chunks.start, 0
    for chunk in chunks:
        if rows and rows + lengths[chunk] > most_rows:
            yield range(first, chunk), rows
            first, rows = chunk, 0
        rows += lengths[chunk]
    if rows:
        yield range(first, chunks.stop), rows
