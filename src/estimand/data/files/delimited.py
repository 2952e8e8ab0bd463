"""Delimited text as rows of cells.

`Dialect.records` says what the text means. Arrow's parser is its fast path, for blocks in which every line is a row
of the usual length, and every quotation mark is where RFC 4180 puts it. Elsewhere Arrow would guess.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from estimand.data.files import arrays, cells
from estimand.data.files.ahead import map_ahead
from estimand.data.files.header import find_separator
from estimand.data.files.options import FileError, Options
from estimand.data.files.records import FEWEST_BATCH_ROWS, Batch, Record, Skipped, batched, head_of
from estimand.data.files.source import MOST_LINE_BYTES, Block, Text, check_width, count_lines

NO_SEPARATOR = "\x1f"

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n)")
# Without the space, #10 would be lost, and it is a name.
_COMMENT = r" *(?:#+(?: |\r|\n)|##[A-Za-z]|```)"
_STARTS_COMMENT = re.compile(rf"{_COMMENT}|\Asep=.[\r\n]")
_MOST_HEAD_BYTES = 4 * MOST_LINE_BYTES
_TYPICAL_CELL_BYTES = 8
_SAMPLED_ITEMS = 200


class UnclosedQuote(FileError):
    """`rest` is the text from that row on, if a later block may yet close it."""

    def __init__(self, line: int, rest: str = "") -> None:
        super().__init__(f"line {line} has a quotation mark that does not close its cell")
        self.line, self.rest = line, rest


def _hex(character: str) -> str:
    return f"\\x{ord(character):02x}"


class Dialect:
    """A space as the separator stands for any run of spaces and tabs."""

    def __init__(self, separator: str, quote: str = '"', comment: str | None = None) -> None:
        self.separator, self._quote, self._comment = separator, quote, comment
        self._is_spaced = separator == " "
        mark = re.escape(quote) if quote else r"\x00"  # which no text has
        between = r"[ \t]" if self._is_spaced else re.escape(separator)
        remark = re.escape(comment) if comment else r"\x00"
        plain = rf"(?:(?!{between}|{remark})[^\r\n])"
        padding = "" if self._is_spaced else " *" if "\t" in separator else r"[ \t]*"
        quoted = rf"{padding}{mark}((?:[^{mark}]+|{mark}{mark})*+)"
        line_end = rf"(?:{remark}[^\r\n]*)?(?:\r\n|\r|\n)"
        self._unclosed = re.compile(rf"{quoted}\Z")
        self._cell = re.compile(
            (r"[ \t]*+" if self._is_spaced else "")
            + rf"(?:{quoted}{mark}{padding}"
            + rf"|{padding}{mark}((?:[^{mark}\\\r\n]|\\.)*+){mark}{padding}"  # as R escapes its quotes
            + rf"|((?:{padding}{mark}(?:(?!{mark}){plain})*+{mark}(?!{mark})|(?!{padding}{mark})){plain}*+))"
            + (rf"(?:([ \t]*+{line_end})|[ \t])" if self._is_spaced else rf"(?:({line_end})|{between})")
        )

    def _split(self, line: str) -> list[str]:
        if self._is_spaced:
            return list(filter(None, line.replace("\t", " ").split(" ")))
        return line.split(self.separator) if line.strip() else []

    def _quoted_row(self, text: str, position: int, line: int) -> tuple[list[str], int]:
        """The cells, and where the next row starts."""
        row, start = [], position
        while cell := self._cell.match(text, position):
            doubled, escaped, plain, line_end = cell.groups()
            if doubled is not None:
                plain = doubled.replace(2 * self._quote, self._quote)
            row.append(plain if escaped is None else escaped.replace("\\" + self._quote, self._quote))
            position = cell.end()
            if line_end:
                return row, position
        rest = text[position:].lstrip(" \t")
        raise UnclosedQuote(line, text[start:] if self._unclosed.match(rest) else "")

    def _comment_cells(self, line: str) -> list[str]:
        line = "" if line.startswith(("```", "sep=")) else line.lstrip(f"# {self._comment or ''}")
        try:
            return self._quoted_row(line + "\n", 0, 0)[0]
        except UnclosedQuote:
            return [line]

    def records(self, text: str, line: int) -> Iterator[Record]:
        """Every line of the text, which starts at `line`, is part of exactly one."""
        position, quote, comment = 0, self._quote or "\0", self._comment or "\0"
        while found := _LINE.match(text, position):
            own, start, position = found[1], position, found.end()
            if (
                _STARTS_COMMENT.match(text, start) and (line == 1 or not own.startswith("sep="))
                if self._comment is None
                else own.lstrip(" ").startswith(comment)
            ):
                yield Record(line, line, self._comment_cells(own), is_comment=True)
            elif quote not in own and comment not in own:
                yield Record(line, line, self._split(own))
            else:
                row, position = self._quoted_row(text, start, line)
                first = line
                if position > found.end():
                    line += count_lines(text[found.end() : position].encode())
                yield Record(first, line, row, starts_quoted=own.lstrip().startswith(quote))
            line += 1

    def _squeezed(self, data: bytes) -> bytes:
        """With one space between cells, and none around them."""
        codes = np.frombuffer(data, np.uint8)
        is_gap = (codes == ord(" ")) | (codes == ord("\t"))
        if self._quote and self._quote.encode() in data:
            is_gap &= ~np.logical_xor.accumulate(codes == ord(self._quote))
        # The last space of each run stays, if there is a cell on both sides of the run.
        is_kept = ~(is_gap & np.append(is_gap[1:], True))
        codes, is_gap = np.where(is_gap, np.uint8(ord(" ")), codes)[is_kept], is_gap[is_kept]
        is_end = (codes == ord("\n")) | (codes == ord("\r"))
        return codes[~(is_gap & (np.append(is_end[1:], True) | np.append(True, is_end[:-1])))].tobytes()

    def _is_regular(self, data: bytes) -> bool:
        if self._comment is None:
            if (b"#" in data or b"`" in data) and arrays.bytes_match(data, rf"(?:^|[\r\n]){_COMMENT}"):
                return False
        elif self._comment and self._comment.encode() in data:
            return False
        if not self._quote or self._quote.encode() not in data:
            return True
        mark, ends = _hex(self._quote), _hex(self.separator) + r"\r\n" + r"\t" * self._is_spaced
        row = rf"(?:{mark}(?:[^{mark}]|{mark}{mark})*{mark}|[^{mark}{ends}]*)[{ends}]"
        return arrays.bytes_match(data, rf"^(?:{row})*$")

    def regular_batch(self, block: Block, length: int) -> Batch | None:
        """What `records` would give, if the block is regular and its rows have that length."""
        marks = self.separator + self._quote
        # Arrow would drop a byte-order mark.
        if len(self.separator) > 1 or not marks.isascii() or block.data.startswith("\ufeff".encode()):
            return None
        if not self._is_regular(block.data):
            return None
        data = self._squeezed(block.data) if self._is_spaced else block.data
        names = list(map(str, range(length)))
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self._quote or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    # In a single column, "" is a missing value, and an empty line is nothing.
                    null_values=[""],
                    strings_can_be_null=length == 1,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        spans = np.ones(len(table), np.int64)
        if len(table) < block.length:
            for column in columns:
                spans += arrays.to_numpy(pc.count_substring_regex(column, r"\r\n|\r|\n"))
            if spans.sum() != block.length:
                return None
        lengths = np.full(len(table), length)
        if length == 1:
            lengths = arrays.to_numpy(columns[0].is_valid()).astype(np.int64)
            if (arrays.is_blank(columns[0]) & (arrays.to_numpy(pc.binary_length(columns[0])) > 0)).any():
                return None
        return Batch(block.line + np.cumsum(spans) - spans, lengths, columns)


def _items(text: str) -> list[str]:
    text = text.strip()
    return re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", text) else ",", text.rstrip(",;"))


def _joined(first: Block, second: Block) -> Block:
    return Block(first.line, first.length + second.length, first.data + second.data)


class Delimited:
    """The `Records` of a text."""

    def __init__(self, text: Text, options: Options) -> None:
        self.word, self.comments, self._options = "line", Skipped(), options
        opening = text.opening.strip()
        is_list = "\n" not in opening and all(map(cells.is_value, _items(opening)[:_SAMPLED_ITEMS]))
        self._blocks = text.blocks(long_lines=is_list and not options.separator)
        self._head = Block(1, 0, b"")
        self._extend_head()
        self.divide_at(options.separator or find_separator(text.opening, options.quote))
        if is_list and not options.separator:
            self._extend_head()
            self._extend_head()
            if b"\n" not in self._head.data.strip():
                items = _items(self._head.data.decode())
                self._head, self.word = Block(1, len(items), "\n".join([*items, ""]).encode()), "item"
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

    def _body(self, first: int, least_bytes: int) -> Iterator[Block]:
        start = 0
        for _, found in zip(range(first - 1), re.finditer(rb"\r\n|\r|\n", self._head.data), strict=False):
            start = found.end()
        waiting = Block(first, self._head.length - first + 1, self._head.data[start:])
        for block in self._blocks:
            if len(waiting.data) < least_bytes:
                block = _joined(waiting, block)
            else:
                yield waiting
            waiting = block
        yield waiting

    def batches(self, first: int, width: int, usual_length: int) -> Iterator[Batch]:
        def quickly(block: Block) -> tuple[Block, Batch | None]:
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

        unclosed: UnclosedQuote | None = None
        for block, batch in map_ahead(quickly, self._body(first, width * FEWEST_BATCH_ROWS * _TYPICAL_CELL_BYTES)):
            if unclosed:
                yield from batched(plainly(unclosed.rest + block.data.decode(), unclosed.line), width, self.comments)
            elif batch is None:
                yield from batched(plainly(block.data.decode(), block.line), width, self.comments)
            else:
                absent = itertools.repeat(pa.nulls(len(batch.lines), pa.string()), width - usual_length)
                yield batch._replace(columns=[*batch.columns, *absent])
        if unclosed:
            raise unclosed
