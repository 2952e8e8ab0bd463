"""JSON Lines, an array of records, or one object of columns, as columns of text. Numbers stay as they were written."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from estimand.data.files import arrays
from estimand.data.files.options import FileError
from estimand.data.files.records import BATCH_CELLS
from estimand.data.files.source import Text, check_width
from estimand.numerics.types import Array

# A number is its own bytes, and an object is a tuple of pairs.
Value: TypeAlias = "str | bytes | bool | list[Value] | tuple[tuple[str, Value], ...] | None"

# A line that is no part of any JSON.
_REMARK = r"[ \t]*(?:#|//|```).*"
_OPENING = re.compile(rf"(?:{_REMARK}\n|\s*\n)*+" + r'\s*(?:\{\s*"|\[\s*(?:[{"]|[-+.\deE\s]+[],]))')
_REMARKS = re.compile(rf"(?m)^{_REMARK}")
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(
    parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)
_BATCH_RECORDS = 1 << 13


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
    if isinstance(value, tuple):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value) + "}"
    return json.dumps(value, ensure_ascii=False)


def _cell(value: Value) -> str | None:
    return value if value is None or isinstance(value, str) else _written(value)


def _columns(rows: Sequence[int], values: Sequence[Value], prefix: str) -> Iterator[tuple[str, list[int], list[Value]]]:
    """The leaves of some rows' values, by name."""
    found: dict[str, tuple[list[int], list[Value]]] = defaultdict(lambda: ([], []))
    plain: tuple[list[int], list[Value]] = [], []
    for row, value in zip(rows, values, strict=True):
        if isinstance(value, tuple):
            for name, item in value:
                own_rows, own_values = found[name]
                own_rows.append(row)
                own_values.append(item)
        elif value is not None or not prefix:
            plain[0].append(row)
            plain[1].append(value)
    if plain[0]:
        yield prefix.removesuffix("."), *plain
    for name, (own_rows, own_values) in found.items():
        if tuple in set(map(type, own_values)):
            yield from _columns(own_rows, own_values, f"{prefix}{name}.")
        else:
            yield prefix + name, own_rows, own_values


def _batch(records: list[tuple[int, Value]]) -> SparseBatch:
    lines, values = zip(*records, strict=True)
    columns: dict[str, tuple[Array, pa.Array]] = {}
    for name, rows, own in _columns(range(len(values)), values, ""):
        places, kinds = np.array(rows, np.int32), set(map(type, own))
        if name in columns or len(twice := places[1:][np.diff(places) == 0]):
            line = lines[rows[0] if name in columns else twice[0]]
            raise FileError(f"{f'line {line}' if line else 'a record'} has the name {name!r} twice")
        texts = own if kinds == {str} else list(map(bytes.decode if kinds == {bytes} else _cell, own))  # type: ignore[arg-type]
        columns[name] = places, arrays.from_texts(texts)  # type: ignore[arg-type]
        check_width(len(columns))
    return SparseBatch(np.array(lines), columns)


def _values(text: Text, notes: list[str]) -> Iterator[tuple[int, Value]]:
    """The values at the top, or those in an array there, each with its line, or 0 if it shares that line."""
    blocks, remarks = text.blocks(long_lines=True), 0
    buffer, position, line, previous, in_array = "", 0, 1, 0, False

    def extend() -> bool:
        """To twice the length, so that a long value is parsed only a few times."""
        nonlocal buffer, position, remarks
        parts, added = [buffer[position:]], 0
        for block in blocks:
            part = block.data.decode().replace("\r\n", "\n").replace("\r", "\n")
            if arrays.bytes_match(block.data, f"(?m)^{_REMARK}"):
                part, count = _REMARKS.subn("", part)
                remarks += count
            parts.append(part)
            if (added := added + len(part)) >= len(parts[0]):
                break
        if len(parts) > 1:
            buffer, position = "".join(parts), 0
        return len(parts) > 1

    while True:
        start = _GAP.match(buffer, position).end()  # type: ignore[union-attr]
        line, position = line + buffer.count("\n", position, start), start
        if start == len(buffer):
            if not extend():
                break
        elif buffer[start] == "[]"[in_array]:
            in_array, position = not in_array, start + 1
        else:
            try:
                value, position = _DECODER.raw_decode(buffer, start)
            except json.JSONDecodeError as error:
                if buffer[error.pos :].strip() or not extend():
                    # The fault of a record that never ends shows on the next line.
                    is_next = buffer[error.pos - 1 : error.pos + 1] == "\n{"
                    line += 0 if is_next else buffer.count("\n", start, min(error.pos, len(buffer.rstrip())))
                    raise FileError(f"line {line} is not valid JSON") from None
                continue
            yield line * (line != previous), value
            previous, line = line, line + buffer.count("\n", start, position)
    if in_array:
        raise FileError("the JSON array does not end, so the file may be cut short")
    if remarks:
        notes.append(f"Skipped {remarks:,} comment line{'s' * (remarks > 1)}.")


def _as_rows(value: Value) -> list[tuple[int, Value]] | None:
    """One object may hold the columns."""
    if not isinstance(value, tuple) or not value:
        return None
    columns = [(name, column) for name, column in value if isinstance(column, list)]
    if len(columns) < len(value):
        return None
    rows = range(max(len(column) for _, column in columns))
    return [(0, tuple((name, column[row]) for name, column in columns if row < len(column))) for row in rows]


def json_batches(text: Text, notes: list[str]) -> Iterator[SparseBatch]:
    records: list[tuple[int, Value]] = []
    size, is_first = 0, True
    try:
        for record in _values(text, notes):
            if len(records) >= _BATCH_RECORDS or (size >= BATCH_CELLS and len(records) > 1):
                yield _batch(records)
                records, size, is_first = [], 0, False
            records.append(record)
            size += len(record[1]) if isinstance(record[1], tuple) else 1
        if is_first and len(records) == 1 and (rows := _as_rows(records[0][1])) is not None:
            records = rows
        for start in range(0, len(records), _BATCH_RECORDS):
            yield _batch(records[start : start + _BATCH_RECORDS])
    except RecursionError:
        raise FileError("its JSON is nested too deeply") from None
