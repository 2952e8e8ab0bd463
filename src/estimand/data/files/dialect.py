"""How text divides into rows and cells.

`Dialect.records` says what the text means. Arrow's parser is its fast path, for blocks without comments in which
every quotation mark is where RFC 4180 puts it. Elsewhere Arrow would guess.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from estimand.data.files import arrays, cells
from estimand.data.files.options import FileError
from estimand.data.files.records import Batch, Record
from estimand.data.files.source import MOST_COLUMNS, LineBlock, count_lines
from estimand.numerics.types import Array

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n)")
_STARTS_COMMENT = re.compile(rf"{cells.COMMENT}|\Asep=.[\r\n]")
_MOST_LINES_IN_ROW = 100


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

    def _is_quoted(self, codes: Array) -> Array:
        is_mark = codes == ord(self._quote or "\0")
        return np.logical_xor.accumulate(is_mark) if is_mark.any() else is_mark

    def _squeezed(self, data: bytes) -> bytes:
        """With one space between cells, and none around them."""
        codes = np.frombuffer(data, np.uint8)
        is_gap = ((codes == ord(" ")) | (codes == ord("\t"))) & ~self._is_quoted(codes)
        # The last space of each run stays, if there is a cell on both sides of the run.
        is_kept = ~(is_gap & np.append(is_gap[1:], True))
        codes, is_gap = np.where(is_gap, np.uint8(ord(" ")), codes)[is_kept], is_gap[is_kept]
        is_end = (codes == ord("\n")) | (codes == ord("\r"))
        return codes[~(is_gap & (np.append(is_end[1:], True) | np.append(True, is_end[:-1])))].tobytes()

    def _is_regular(self, data: bytes) -> bool:
        if self._comment is None:
            if (b"#" in data or b"`" in data) and arrays.bytes_match(data, rf"(?:^|[\r\n]){cells.COMMENT}"):
                return False
        elif self._comment and self._comment.encode() in data:
            return False
        if not self._quote or self._quote.encode() not in data:
            return True
        mark, ends = _hex(self._quote), _hex(self.separator) + r"\r\n" + r"\t" * self._is_spaced
        row = rf"(?:{mark}(?:[^{mark}]|{mark}{mark})*{mark}|[^{mark}{ends}]*)[{ends}]"
        return arrays.bytes_match(data, rf"^(?:{row})*$")

    def _parsed(self, data: bytes, length: int) -> list[pa.Array] | None:
        names = list(map(str, range(length)))
        reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        parsing = pa.csv.ParseOptions(
            delimiter=self.separator, quote_char=self._quote or False, newlines_in_values=True, ignore_empty_lines=False
        )
        converting = pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            # In a single column, "" is a missing value, and an empty line is nothing.
            null_values=[""],
            strings_can_be_null=length == 1,
            quoted_strings_can_be_null=False,
        )
        try:
            table = pa.csv.read_csv(pa.py_buffer(data), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _parsed_uneven(self, data: bytes) -> tuple[list[pa.Array], Array] | None:
        """Arrow takes only rows of one length, so the shorter ones are padded. Also gives the true lengths."""
        codes = np.frombuffer(data, np.uint8)
        is_outside, is_return = ~self._is_quoted(codes), codes == ord("\r")
        is_end = is_return | ((codes == ord("\n")) & ~np.append(False, is_return[:-1]))
        ends = np.flatnonzero(is_end & is_outside)
        lengths = np.diff(np.flatnonzero((codes == ord(self.separator)) & is_outside).searchsorted(ends), prepend=0) + 1
        if not 1 < (longest := int(lengths.max(initial=0))) <= min(len(data) / max(len(ends), 1), MOST_COLUMNS):
            return None
        padded = np.insert(codes, np.repeat(ends, longest - lengths), ord(self.separator))
        if (columns := self._parsed(padded.tobytes(), longest)) is None:
            return None
        return [arrays.null_unless(column, lengths > place) for place, column in enumerate(columns)], lengths

    def regular_batch(self, block: LineBlock, usual_length: int) -> Batch | None:
        """What `records` would give, if the block is regular."""
        marks = self.separator + self._quote
        # Arrow would drop a byte-order mark.
        if len(self.separator) > 1 or not marks.isascii() or block.data.startswith("\ufeff".encode()):
            return None
        if not self._is_regular(block.data):
            return None
        data = self._squeezed(block.data) if self._is_spaced else block.data
        if (columns := self._parsed(data, usual_length)) and usual_length == 1:
            lengths = arrays.to_numpy(columns[0].is_valid()).astype(np.int64)
            # Arrow does not tell whether a cell of spaces was quoted.
            if np.diff(arrays.offsets_and_bytes(columns[0])[0])[arrays.is_blank(columns[0])].any():
                return None
        elif columns:
            lengths = np.full(len(columns[0]), usual_length)
        elif usual_length > 1 and (uneven := self._parsed_uneven(data)):
            columns, lengths = uneven
        else:
            return None
        lines = np.arange(block.line, block.line + len(lengths))
        if len(lines) < block.length:
            broken = (column for column in columns if arrays.may_have_line_ends(column))
            breaks = sum(arrays.to_numpy(pc.count_substring_regex(column, r"\r\n|\r|\n")) for column in broken)
            lines += np.cumsum(breaks) - breaks
        return Batch(lines, lengths, columns)

    def likely_end(self, data: bytes) -> int:
        """Of the last whole row. A wrong guess costs only time."""
        if not self._quote or (mark := self._quote.encode()) not in data:
            return len(data)
        end, is_open = len(data), np.count_nonzero(np.frombuffer(data, np.uint8) == mark[0]) % 2
        for _ in range(_MOST_LINES_IN_ROW):
            if not is_open:
                return end or len(data)
            start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
            end, is_open = start, is_open ^ data.count(mark, start, end) % 2
        return len(data)
