"""Find a table's separator and header among the first rows of a file."""

import re
import statistics
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from estimand.data.files import cells

_SAMPLED_CHARACTERS = 2**16
_NO_SEPARATORS = re.compile(
    r"""
    (?<![^\n\t,;|\ ]) "(?:[^"]|"")*" (?![^\n\t,;|\ ])  # a quoted cell
    | (?<=[\t;|]) -?\d+,\d+ (?![^\n\t;|]) | ^-?\d+,\d+ (?=[\t;|])  # a cell with a decimal comma
    | (?<=[,;|]) \t+ | (?<!\t) \t++$  # padding
    | ^\#[\ \#].*  # a comment
    """,
    re.MULTILINE | re.VERBOSE,
)


def find_separator(text: str) -> str:
    """The character that most neighbouring lines share. Commas are common within cells, so they lose a tie.

    DuckDB's sniffer will not do: one semicolon in one cell can turn it from commas.
    """
    lines = _NO_SEPARATORS.sub("x", text[:_SAMPLED_CHARACTERS]).split("\n")

    def score(mark: str) -> float:
        present = [mark in line for line in lines]
        # A double-spaced file has no neighbouring lines.
        return sum(map(all, pairwise(present))) or sum(present) / (len(lines) + 1)

    best = max("\t;|,", key=score)
    return best if score(best) else ","


class Record(NamedTuple):
    """A row that is not empty, with its first and last line in the file."""

    line: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max(index for index, cell in enumerate(self.cells, 1) if cell)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("# ", "##", "```", "sep=")) or self.cells == ["#"]


def _kind(cell: str) -> str | None:
    text = cells.tidy(cell)
    # A dirty value, such as 12 kg, must not vanish by becoming a name.
    is_value = cells.is_value(text) or cells.is_quantity(text)
    return None if text.lower() in cells.NO_NUMBER else "value" if is_value else "word"


def _is_bare(cell: str) -> bool:
    return _kind(cell) is None or cells.is_value(cells.tidy(cell))


def _is_unlike_data(records: Sequence[Record]) -> bool:
    return not records[0].cells[0] or not any(record.cells[-1].isdecimal() for record in records[1:])


def could_be_data(header: Record, body: Sequence[Record]) -> bool:
    """Whether the header has a value, or a word that comes again below it."""
    below = {pair for record in body for pair in enumerate(record.cells)}
    return any(cell and (_kind(cell) == "value" or (column, cell) in below) for column, cell in enumerate(header.cells))


def find_header(records: Sequence[Record], wanted: Collection[str]) -> Record | None:
    """The row that names the columns. `wanted` are names that the user expects there.

    It has words where the rows below have values. Of several such rows above the first full row of values, it is the
    fullest, and then the first of the last paragraph. So a doubtful row is read as data, where it is not overlooked.
    """
    numbered = [cell for cell in records[0].cells if cell]
    if len(records[0].cells) > 1 and numbered == list(map(str, range(len(numbered)))) and _is_unlike_data(records):
        return records[0]  # as pandas names the columns of an array
    body = records[len(records) // 2 :]
    width = statistics.median_high(record.extent for record in body)
    below = [[_kind(row.cells[column]) for row in body[-20:] if column < len(row.cells)] for column in range(width)]
    valued = [column for column, kinds in enumerate(below) if kinds.count("value") > kinds.count("word")]
    keys = {cells.name_key(name) for name in wanted if not (name.isdecimal() and int(name) <= width)}

    def is_named(record: Record, columns: Collection[int]) -> bool:
        return any(cells.name_key(cell) in keys for column, cell in enumerate(record.cells) if column in columns)

    candidates, paragraph = [], 0
    for previous, record in zip([records[0], *records], records, strict=False):
        paragraph += record.line > previous.end + 1
        kinds = [_kind(record.cells[column]) for column in valued if column < len(record.cells)]
        named = is_named(record, range(len(record.cells)))
        if "value" not in kinds or "word" in kinds:
            if not record.is_comment or record.extent == width > 1 or named:
                rank = (record.extent >= width, named, not record.is_comment, record.filled, paragraph * bool(valued))
                candidates.append((rank, record))
        elif record.extent >= width:
            break
        if not valued and record.extent >= width and not record.is_comment and (named or not keys):
            break
    best = max(candidates, key=lambda candidate: candidate[0], default=None)
    if best and best[0][0] and width > 1:
        # Below a full header, a number that the user gave is a cell of data and no name.
        keys = {key for key in keys if not cells.is_value(key)}
    if keys and not (best and best[0][1]):
        # Details such as "Year,2024" can pass for data, and so can names such as 2024.
        later = (record for record in records if is_named(record, valued))
        if (found := next(later, None)) and (found is records[0] or not all(map(_is_bare, found.cells))):
            return found
    if best is None or (valued and not any(map(_kind, best[1].cells))):
        return None
    return best[1]
