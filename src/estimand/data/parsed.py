"""The columns of a scan's text files, once they are parsed: each is kept in its type, and read in batches."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.columns import is_beyond_floats
from estimand.data.files import arrays, cells
from estimand.data.files.column import CellColumn
from estimand.data.files.numbers import number_chunks
from estimand.data.files.options import CellError
from estimand.data.files.spool import Kept, Spool
from estimand.data.parquet import STRETCH_ROWS, Field, Stretch, batch_rows, plain
from estimand.data.parts import Use
from estimand.errors import DataError

Stored = Literal["empty", "numbers", "integers", "flags", "text"]

# What measurements have, and codes do not: a fraction, or a word such as ND.
_MEASURED = rf"(?i)[0-9][.,][0-9]|^\s*(?:{cells.NON_DETECT})\s*$"
_TYPES = {
    "empty": pa.float64(),
    "numbers": pa.float64(),
    "integers": pa.int64(),
    "flags": pa.bool_(),
    "text": pa.string(),
}


@dataclasses.dataclass
class Part:
    """One column of one file. A `doubt` is why cells that look like numbers are kept as text."""

    stored: Stored
    chunks: list[Kept] = dataclasses.field(default_factory=list)
    is_whole: bool = False
    doubt: str | None = None
    is_measured: bool = False
    spellings: Collection[str] = ()  # of categories that are kept as numbers


def has_measurements(chunks: Iterable[pa.Array]) -> bool:
    return any(arrays.matching(chunk, _MEASURED).any() for chunk in chunks)


def _numbers(column: CellColumn, spool: Spool) -> Part:
    part = Part("numbers", is_whole=True)
    for values, texts in zip(number_chunks(column), column.text_chunks(), strict=True):
        part.is_whole = part.is_whole and bool(np.all(np.rint(values) == values))
        chunk = arrays.from_numpy(values)
        if is_beyond_floats(values):
            # Identifiers that floats would merge.
            texts = pc.utf8_trim_whitespace(texts)
            try:
                chunk = pc.if_else(arrays.from_numpy(np.isnan(values)), pa.nulls(len(texts), texts.type), texts)
                chunk = chunk.cast(pa.int64())
            except pa.ArrowInvalid:
                chunk, part.is_whole = arrays.from_numpy(values), False
        part.chunks.append(spool.put(chunk))
    return part


def _text_part(column: CellColumn, spool: Spool) -> Part:
    return Part("text", list(map(spool.put, column.label_chunks())))


def _typed_part(column: CellColumn, spool: Spool) -> Part:
    kind = column.kind
    if kind == "empty":
        return Part("empty")
    if kind == "numbers":
        try:
            return _numbers(column, spool)
        except CellError as error:
            is_measured = has_measurements(column.text_chunks())
            return Part("text", _text_part(column, spool).chunks, doubt=str(error), is_measured=is_measured)
    # Other words for true and false are compared as text.
    if kind == "flags" and not any(arrays.matching(c, r"(?i)^\s*(yes|no)\s*$").any() for c in column.text_chunks()):
        flags = (arrays.from_numpy(values == 1, ~np.isnan(values)) for values in column.flag_chunks())
        return Part("flags", list(map(spool.put, flags)))
    return _text_part(column, spool)


def _key_part(column: CellColumn, spool: Spool) -> Part:
    part = Part("empty")
    for labels in column.label_chunks():
        if not arrays.matching(labels.unique().drop_null(), cells.WHOLE_NUMBER).all():
            distinct = (own.unique().drop_null() for own in column.label_chunks())
            is_plain = all(arrays.matching(own, cells.PLAIN_KEY).all() for own in distinct)
            return (_category_part if is_plain else _text_part)(column, spool)
        try:
            part.chunks.append(spool.put(labels.cast(pa.int64())))
        except pa.ArrowInvalid:
            return _text_part(column, spool)
        if labels.null_count < len(labels):
            part.stored = "integers"
    return part


def _category_part(column: CellColumn, spool: Spool) -> Part:
    if cells.are_distinct_numbers(spellings := column.spellings()):
        return dataclasses.replace(_typed_part(column, spool), spellings=spellings)
    are_flags = all(text.lower() in cells.FLAGS for text in spellings)
    return (_typed_part if are_flags else _text_part)(column, spool)


def read_part(column: CellColumn, use: Use, spool: Spool) -> Part:
    readers = {"values": _typed_part, "keys": _key_part, "categories": _category_part, "labels": _text_part}
    return readers[use](column, spool)


@dataclasses.dataclass
class ParsedFile:
    path: str
    lengths: list[int]
    parts: dict[Field, Part]
    notes: list[str]


class ParsedColumns:
    """Some columns of all the files. They are read as `ParquetFiles` are."""

    def __init__(self, files: list[ParsedFile], fields: Sequence[Field], spool: Spool) -> None:
        self.fields, self._files, self._spool = list(fields), {file.path: file for file in files}, spool
        self._stored: dict[Field, Stored] = {}
        self._whole = set[Field]()
        for field in fields:
            parts = [file.parts.get(field, Part("empty")) for file in files if file.lengths]
            self._stored[field] = next((part.stored for part in parts if part.stored != "empty"), "empty")
            self._whole |= {field} if all(part.is_whole for part in parts) else set()
        self.length, self.stretches = 0, list[Stretch]()
        for file in files:
            for chunks, rows in _runs(file.lengths, range(len(file.lengths)), STRETCH_ROWS):
                self.stretches.append(Stretch(file.path, (0, 0), chunks, self.length, rows))
                self.length += rows

    def is_text(self, field: Field) -> bool:
        return self._stored[field] == "text"

    def check_measurements(self, fields: Collection[Field]) -> None:
        """Measurements with a stray word among them must not be fitted as labels."""
        for file in self._files.values():
            for field in fields:
                if (part := file.parts.get(field)) and part.doubt and part.is_measured:
                    advice = f"if the column holds labels, give labels=[{field.name!r}]"
                    raise DataError(f"{file.path}: {part.doubt}; {advice}")

    def _column(self, file: ParsedFile, field: Field, chunks: range) -> Any:
        convert = _integers if self._stored[field] == "integers" else plain
        if (part := file.parts.get(field)) is None or part.stored == "empty":
            return convert(pa.nulls(sum(file.lengths[chunks.start : chunks.stop]), _TYPES[self._stored[field]]))
        pieces = [self._spool.get(part.chunks[chunk]) for chunk in chunks]
        if part.stored != "numbers":
            return convert(pa.concat_arrays(pieces))
        if all(piece.type == pa.float64() for piece in pieces):
            kind = np.int64 if field in self._whole else float
            return np.concatenate(list(map(arrays.to_numpy, pieces))).astype(kind)
        numbers = (arrays.to_numpy(piece) if piece.type == pa.float64() else piece for piece in pieces)
        pieces = [arrays.from_numpy(own, ~np.isnan(own)) if isinstance(own, np.ndarray) else own for own in numbers]
        try:
            return plain(pa.concat_arrays([piece.cast(pa.int64()) for piece in pieces]))
        except pa.ArrowInvalid:
            return plain(pa.concat_arrays([piece.cast(pa.float64(), safe=False) for piece in pieces]))

    def batches(self, stretch: Stretch, fields: Sequence[Field]) -> Iterator[tuple[int, dict[Field, Any]]]:
        file, start = self._files[stretch.path], stretch.start
        for chunks, rows in _runs(file.lengths, stretch.groups, size := batch_rows(len(fields))):
            columns = {field: self._column(file, field, chunks) for field in fields}
            # One chunk of short lines can be longer than a batch.
            for first in range(0, rows, size):
                yield start + first, {field: _some(column, first, size) for field, column in columns.items()}
            start += rows


def _integers(keys: pa.Array) -> Any:
    """A missing key does not turn the others into floats."""
    if not keys.null_count:
        return arrays.to_numpy(keys)
    import pandas as pd

    return keys.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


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
