"""JSON Lines, an array of records, or one object of columns, as columns of text. Numbers stay as they were written."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa

from estimand.data.files import arrays
from estimand.data.files.options import FileError
from estimand.data.files.source import BLOCK_BYTES, Text, check_width
from estimand.numerics.types import Array

# A number is its own bytes.
Value: TypeAlias = "str | bytes | bool | list[Value] | dict[str, Value] | None"
Column: TypeAlias = tuple[Sequence[int], Sequence[Value]]

# A line that is no part of any JSON.
_REMARK = r"[ \t]*(?:#|//|```).*"
_OPENING = re.compile(rf"(?:{_REMARK}\n|\s*\n)*+" + r'\s*(?:\{\s*"|\[\s*(?:[{"]|[-+.\deE\s]+[],]))')
_REMARKS = re.compile(rf"(?m)^{_REMARK}")
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode)


class SparseBatch(NamedTuple):
    """For each name, the rows of the batch that have it, and their cells. `lines` are 0 where they tell nothing."""

    lines: Array
    columns: dict[str, tuple[Array, pa.Array]]


def is_json(text: Text) -> bool:
    return _OPENING.match(text.opening) is not None


def _written(value: Value) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _cell(value: Value) -> str | None:
    return value if value is None or isinstance(value, str) else _written(value)


def _fields(rows: Sequence[int], values: Sequence[Value]) -> dict[str | None, Column]:
    """The objects' values by name, and under None the values that are not objects."""
    if set(map(type, values)) == {dict}:
        objects = cast(Sequence[dict[str, Value]], values)
        # Most often, they all have the same names.
        if len(set(map(len, objects))) == 1:
            with suppress(KeyError):
                return {name: (rows, list(map(itemgetter(name), objects))) for name in objects[0]}
    found: dict[str | None, tuple[list[int], list[Value]]] = defaultdict(lambda: ([], []))
    for row, value in zip(rows, values, strict=True):
        for name, item in value.items() if isinstance(value, dict) else [(None, value)] * (value is not None):
            own_rows, own_values = found[name]
            own_rows.append(row)
            own_values.append(item)
    return dict(found)


def _columns(rows: Sequence[int], values: Sequence[Value], prefix: str) -> Iterator[tuple[str, Column]]:
    for name, column in _fields(rows, values).items():
        if name is None:
            yield prefix.removesuffix("."), column
        elif dict in set(map(type, column[1])):
            yield from _columns(*column, f"{prefix}{name}.")
        else:
            yield prefix + name, column


def _texts(values: Sequence[Value]) -> pa.Array:
    if (kinds := set(map(type, values))) == {bytes}:
        return arrays.from_utf8(cast(Sequence[bytes], values))
    return arrays.from_texts(cast(Sequence[str], values) if kinds == {str} else list(map(_cell, values)))


def _batch(lines: Sequence[int], values: Sequence[Value]) -> SparseBatch:
    columns: dict[str, tuple[Array, pa.Array]] = {}
    for name, (rows, own) in _columns(range(len(values)), values, ""):
        if name in columns:
            raise FileError(f"{name!r} is both a name and the path to a nested field; rename one")
        columns[name] = np.arange(len(values)) if len(rows) == len(values) else np.array(rows), _texts(own)
        check_width(len(columns))
    return SparseBatch(np.array(lines), columns)


class _JSONReader:
    """The values at the top of a text, or those in an array there."""

    def __init__(self, text: Text) -> None:
        self._blocks = text.blocks(long_lines=True)
        self._buffer, self._position, self._line, self._previous = "", 0, 1, 0
        self.in_array, self.remarks = False, 0

    def _extend(self) -> bool:
        """To twice the length, so that a long value is parsed only a few times."""
        parts, added = [self._buffer[self._position :]], 0
        for block in self._blocks:
            part = block.data.decode().replace("\r\n", "\n").replace("\r", "\n")
            if arrays.bytes_match(block.data, f"(?:^|[\r\n]){_REMARK}"):
                part, count = _REMARKS.subn("", part)
                self.remarks += count
            parts.append(part)
            if (added := added + len(part)) >= len(parts[0]):
                break
        if len(parts) > 1:
            self._buffer, self._position = "".join(parts), 0
        return len(parts) > 1

    def _invalid(self, error: json.JSONDecodeError) -> FileError:
        # The fault of a record that never ends shows on the next line.
        is_next = self._buffer[error.pos - 1 : error.pos + 1] == "\n{"
        end = self._position if is_next else min(error.pos, len(self._buffer.rstrip()))
        return FileError(f"line {self._line + self._buffer.count(chr(10), self._position, end)} is not valid JSON")

    def _run(self, lines: list[int], values: list[Value]) -> None:
        """Add values until a bracket, the end of the buffer, or a batch's worth of text."""
        buffer, position, line, previous = self._buffer, self._position, self._line, self._previous
        stop, bracket = min(len(buffer), position + BLOCK_BYTES), "[]"[self.in_array]
        decode, gap, count = _DECODER.raw_decode, _GAP.match, buffer.count
        try:
            while position < stop and buffer[position] != bracket:
                value, end = decode(buffer, position)
                values.append(value)
                lines.append(line * (line != previous))
                end = gap(buffer, end).end()  # type: ignore[union-attr]
                previous, line, position = line, line + count("\n", position, end), end
        finally:
            self._position, self._line, self._previous = position, line, previous

    def runs(self) -> Iterator[tuple[list[int], list[Value]]]:
        """Some values at a time, each with its line, or 0 if it shares that line."""
        while True:
            start = _GAP.match(self._buffer, self._position).end()  # type: ignore[union-attr]
            self._line, self._position = self._line + self._buffer.count("\n", self._position, start), start
            if start == len(self._buffer):
                if not self._extend():
                    return
            elif self._buffer[start] == "[]"[self.in_array]:
                self.in_array, self._position = not self.in_array, start + 1
            else:
                lines, values = list[int](), list[Value]()
                try:
                    self._run(lines, values)
                except json.JSONDecodeError as error:
                    if self._buffer[error.pos :].strip() or not self._extend():
                        raise self._invalid(error) from None
                if values:
                    yield lines, values


def _as_rows(value: Value) -> list[Value] | None:
    """One object may hold the columns: as lists, or as pandas writes them, with each cell under its row's number."""
    if not isinstance(value, dict) or not value:
        return None
    numbered = {name: own for name, own in value.items() if isinstance(own, dict) and "".join(own).isdecimal()}
    if len(numbered) == len(value) and len(set(map(tuple, numbered.values()))) == 1:
        value = {name: list(own.values()) for name, own in numbered.items()}
    columns = [(name, column) for name, column in value.items() if isinstance(column, list)]
    if len(columns) < len(value):
        return None
    rows = range(max(len(column) for _, column in columns))
    return [{name: column[row] for name, column in columns if row < len(column)} for row in rows]


def json_batches(text: Text, notes: list[str]) -> Iterator[SparseBatch]:
    reader = _JSONReader(text)
    try:
        first = list(itertools.islice(runs := reader.runs(), 2))
        if [len(values) for _, values in first] == [1] and (rows := _as_rows(first[0][1][0])) is not None:
            first = [([0] * len(rows), rows)] * bool(rows)
        yield from itertools.starmap(_batch, itertools.chain(first, runs))
    except RecursionError:
        raise FileError("its JSON is nested too deeply") from None
    if reader.in_array:
        raise FileError("the JSON array does not end, so the file may be cut short")
    if reader.remarks:
        notes.append(f"Skipped {reader.remarks:,} comment line{'s' * (reader.remarks > 1)}.")
