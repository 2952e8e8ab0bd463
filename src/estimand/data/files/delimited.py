"""Delimited text as rows of cells, a block at a time."""

import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from estimand.data.files import cells
from estimand.data.files.ahead import map_ahead
from estimand.data.files.dialect import Dialect, UnclosedQuote
from estimand.data.files.header import find_separator
from estimand.data.files.options import Options
from estimand.data.files.records import FEWEST_BATCH_ROWS, Batch, Comments, Record, batched, head_of
from estimand.data.files.source import MOST_LINE_BYTES, LineBlock, Text, check_width, count_lines

NO_SEPARATOR = "\x1f"

_MOST_HEAD_BYTES = 4 * MOST_LINE_BYTES
_TYPICAL_CELL_BYTES = 8
_SAMPLED_ITEMS = 200


def _items(text: str) -> list[str]:
    text = text.strip()
    return re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", text) else ",", text.rstrip(",;"))


def _joined(first: LineBlock, second: LineBlock) -> LineBlock:
    return LineBlock(first.line, first.length + second.length, first.data + second.data)


class Delimited:
    """The `Records` of a text."""

    def __init__(self, text: Text, options: Options) -> None:
        self.word, self.comments, self._options = "line", Comments(), options
        opening = text.opening.strip()
        is_list = "\n" not in opening and all(map(cells.is_value, _items(opening)[:_SAMPLED_ITEMS]))
        self._blocks = text.blocks(long_lines=is_list and not options.separator)
        self._head = LineBlock(1, 0, b"")
        self._extend_head()
        self.divide_at(options.separator or find_separator(text.opening, options.quote, options.comment))
        if is_list and not options.separator:
            self._extend_head()
            self._extend_head()
            if b"\n" not in self._head.data.strip():
                items = _items(self._head.data.decode())
                self._head, self.word = LineBlock(1, len(items), "\n".join([*items, ""]).encode()), "item"
                self.divide_at(NO_SEPARATOR)

    def divide_at(self, separator: str) -> None:
        self.separator: str | None = separator
        self._dialect = Dialect(separator, self._options.quote, self._options.comment)

    def _extend_head(self) -> bool:
        if block := next(self._blocks, None):
            self._head = _joined(self._head, block)
        return block is not None

    def head(self, rows: int) -> list[Record]:
        def readable() -> Iterator[Record]:
            try:
                for record in self._dialect.records(self._head.data.decode(), 1):
                    check_width(len(record.cells) * (not record.is_comment))
                    yield record
            except UnclosedQuote as error:
                faults.append(error)

        while True:
            faults: list[UnclosedQuote] = []
            head = head_of(readable(), rows)
            if sum(not record.is_comment for record in head) == rows:
                return head
            if faults and (not faults[0].rest or len(faults[0].rest) > MOST_LINE_BYTES):
                raise faults[0]
            if head and len(self._head.data) > _MOST_HEAD_BYTES and not head[-1].is_comment:
                return head
            if not self._extend_head():
                if faults:
                    raise faults[0]
                return head

    def _body(self, first: int, least_bytes: int) -> Iterator[LineBlock]:
        start = 0
        for _, found in zip(range(first - 1), re.finditer(rb"\r\n|\r|\n", self._head.data), strict=False):
            start = found.end()
        waiting = LineBlock(first, self._head.length - first + 1, self._head.data[start:])
        for block in self._blocks:
            end = self._dialect.likely_end(waiting.data) if len(waiting.data) >= least_bytes else 0
            kept = count_lines(rest := waiting.data[end:])
            if end:
                yield LineBlock(waiting.line, waiting.length - kept, waiting.data[:end])
            waiting = LineBlock(block.line - kept, block.length + kept, rest + block.data)
        yield waiting

    def batches(self, first: int, width: int, usual_length: int) -> Iterator[Batch]:
        unclosed: UnclosedQuote | None = None

        def quickly(block: LineBlock) -> tuple[LineBlock, Batch | None]:
            return block, self._dialect.regular_batch(block, usual_length)

        def plainly(text: str, line: int) -> Iterator[Record]:
            nonlocal unclosed
            try:
                yield from self._dialect.records(text, line)
                unclosed = None
            except UnclosedQuote as error:
                if not error.rest or len(error.rest) > MOST_LINE_BYTES:
                    raise
                unclosed = error

        for block, batch in map_ahead(quickly, self._body(first, width * FEWEST_BATCH_ROWS * _TYPICAL_CELL_BYTES)):
            if unclosed:
                yield from batched(plainly(unclosed.rest + block.data.decode(), unclosed.line), width, self.comments)
            elif batch is None:
                yield from batched(plainly(block.data.decode(), block.line), width, self.comments)
            else:
                absent = itertools.repeat(pa.nulls(len(batch.lines), pa.string()), width - len(batch.columns))
                yield batch._replace(columns=[*batch.columns, *absent])
        if unclosed:
            raise unclosed
