"""Add columns to a file's rows a block at a time, so that memory does not grow with their number."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from estimand.cli.command import tell
from estimand.cli.records import json_text
from estimand.data.files import arrays, convert
from estimand.data.files.options import FileError
from estimand.data.files.spool import Kept, Spool
from estimand.data.files.table import ROW, FileTable
from estimand.data.files.write import as_arrow, write_batches
from estimand.errors import DataError
from estimand.numerics.types import Array

# Long enough to repay the reading of a formula, and short enough for a design with hundreds of columns.
BLOCK_ROWS = 1 << 16


class _Queue:
    """Hands out a column, which comes in chunks of any lengths, so many rows at a time."""

    def __init__(self, chunks: Iterable[pa.Array]) -> None:
        self._chunks, self._waiting = iter(chunks), list[pa.Array]()

    def take(self, rows: int) -> pa.Array:
        held = sum(map(len, self._waiting))
        while held < rows:
            self._waiting.append(chunk := next(self._chunks))
            held += len(chunk)
        joined = pa.concat_arrays(self._waiting) if self._waiting[1:] else self._waiting[0]
        self._waiting = [joined[rows:]] if held > rows else []
        return joined[:rows]

    def finish(self) -> None:
        """Some faults of a column show only after its last chunk."""
        for _ in self._chunks:
            pass


class TableBlock:
    """Some rows of a table, read as they are in the whole of it. Each block must be asked for the same columns."""

    def __init__(self, table: FileTable, length: int, queues: dict[object, _Queue]) -> None:
        self._table, self._length, self._queues = table, length, queues
        self._taken: dict[object, pa.Array] = {}
        self.matches = table.matches

    def __len__(self) -> int:
        return self._length

    def _next(self, key: object, chunks: Callable[[], Iterable[pa.Array]]) -> pa.Array:
        if key not in self._queues:
            self._queues[key] = _Queue(chunks())
        if key not in self._taken:
            self._taken[key] = self._queues[key].take(self._length)
        return self._taken[key]

    def numbers(self, name: str | None, period: float | None = None) -> Array:
        key = self._table.find(name), period
        found = self._next(key, lambda: map(arrays.from_numpy, self._table.value_chunks(name, period)))
        return arrays.to_numpy(found).copy()

    def labels(self, name: str | None) -> Array:
        column = self._table[name]
        texts, codes = convert.distinct(self._next(column.index, column.label_chunks))
        return np.array([text or None for text in texts], dtype=object)[codes]

    def values(self, name: str) -> Array:
        """Labels or numbers, whichever the column has."""
        return self.labels(name) if self._table[name].kind == "labels" else self.numbers(name)


def _blocks_of(
    table: FileTable, work: Callable[[TableBlock], Mapping[str, Array]], size: int
) -> Iterator[Mapping[str, Array]]:
    queues: dict[object, _Queue] = {}
    for start in range(0, len(table), size):
        try:
            yield work(TableBlock(table, min(size, len(table) - start), queues))
        except FileError:
            raise
        except DataError as error:
            raise DataError(_moved(str(error), start)) from None
    for queue in queues.values():
        queue.finish()


def _moved(message: str, start: int) -> str:
    return ROW.sub(lambda row: f"{row[1]} {start + int(row[2])}", message)


def _print_json(columns: Mapping[str, Iterable[pa.Array]]) -> None:
    """An object with a list for each column, which comes in pieces. Text is JSON already."""
    for place, (name, pieces) in enumerate(columns.items()):
        print(f"{', ' if place else '{'}{json_text(name)}: [", end="")
        for number, piece in enumerate(pieces):
            is_text = piece.type == pa.string()
            items = ", ".join(piece.to_pylist()) if is_text else json_text(arrays.to_numpy(piece, np.nan), None)[1:-1]
            print(", " * bool(number) + items, end="")
        print("]", end="")
    print("}")


def _for_json(values: Array) -> pa.Array:
    """Labels are spelled at once, so that they keep their types."""
    if values.dtype.kind in "iuf":
        return as_arrow(values)
    return arrays.from_texts([json_text(value, indent=None) for value in values.tolist()])


def print_with(table: FileTable, work: Callable[[TableBlock], Mapping[str, Array]], size: int, as_json: bool) -> None:
    """The table's rows beside the columns that `work` gives for each block. Nothing is printed if any block fails."""
    spool, added = Spool(), dict[str, list[Kept]]()
    for block in _blocks_of(table, work, size):
        for name, values in block.items():
            added.setdefault(name, []).append(spool.put((_for_json if as_json else as_arrow)(np.asarray(values))))
    for note in table.notes:
        tell(note)
    if as_json:
        return _print_json({name: map(spool.get, kept) for name, kept in added.items()})
    names = [*table.names, *(f"{name} (model)" if table.matches(name) else name for name in added)]
    queues = [_Queue(map(spool.get, kept)) for kept in added.values()]
    batches = ([*batch.columns, *(queue.take(len(batch)) for queue in queues)] for batch in table.text_batches())
    return write_batches(sys.stdout.buffer, names, batches)
