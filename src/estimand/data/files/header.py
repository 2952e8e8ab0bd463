"""Find a table's separator and header among the first rows of a file."""

import io
import itertools
import re
import statistics
from collections.abc import Collection, Sequence

from estimand.data.files import cells
from estimand.data.files.records import Record

_SAMPLED_CHARACTERS = 2**16
_SAMPLED_LINES = 200
_MOST_DETAILS = 12
_FEWEST_VARIED = 10
_QUOTED = r'(?<![^\n\t,;| ])"(?:[^"]|"")*"(?![^\n\t,;| ])'
_NO_SEPARATORS = re.compile(
    r"""
    (?<=[\t;|]) [-<>≤≥=\ ]*\d+,\d+ (?![^\n\t;|]) | ^[-<>≤≥=\ ]*\d+,\d+ (?=[\t;|])  # a cell with a decimal comma
    | (?<=[,;|]) \t+ | (?<!\t) \t++$  # padding
    """,
    re.MULTILINE | re.VERBOSE,
)
# Stands for a quoted cell.
_MASK = "\ufffc"


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces divide columns, and are not within the cells of a single one, such as 12 kg or Group 1."""
    rows = [line.split() for line in lines]
    body = rows[len(rows) // 2 :]
    width = statistics.mode(map(len, body))
    body = [row for row in body if len(row) == width]
    if width < 2 or all(cells.is_value(" ".join(row)) for row in body):
        return False
    values = [sum(_is_bare(cell) for cell in row) for row in body]
    if all(_MASK in row or count > 1 for row, count in zip(body, values, strict=True)):
        return True
    # With a single value to a row, it takes a name for each column, and more variety than labels have.
    has_names = any(len(row) == width and not any(map(cells.is_value, row)) for row in rows[: len(rows) // 2 or 1])
    is_varied = len(set(map(tuple, body))) >= min(len(body), _FEWEST_VARIED)
    has_units = width == 2 and all(cells.is_quantity(" ".join(row)) for row in body)
    is_numbered = width == 2 and len({row[0] for row in body}) == 1 < len(body)
    return has_names and is_varied and all(values) and not (has_units or is_numbered)


def find_separator(text: str, quote: str, comment: str | None) -> str:
    """The character that most neighbouring lines share. Commas are common within cells, so they lose a tie."""
    start = cells.COMMENT if comment is None else " *" + re.escape(comment or "\0")
    uncommented = itertools.filterfalse(re.compile(start).match, io.StringIO(text))
    sample = "".join(itertools.islice(uncommented, _SAMPLED_LINES))[:_SAMPLED_CHARACTERS]
    sample = re.sub(_QUOTED.replace('"', re.escape(quote)), _MASK, sample) if quote else sample
    lines = _NO_SEPARATORS.sub("x", sample).split("\n")

    def score(mark: str) -> float:
        present = [mark in line for line in lines]
        # A double-spaced file has no neighbouring lines.
        return sum(map(all, itertools.pairwise(present))) or sum(present) / (len(lines) + 1)

    best = max("\t;|,", key=score)
    filled = [line for line in lines if line.strip()]
    if 2 * sum(best in line for line in filled) < len(filled) and _is_spaced(filled):
        return " "
    return best if score(best) else ","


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


def _after_details(records: list[Record]) -> list[Record]:
    """Lines such as "Year,2024" pass for rows of a narrow table, but an empty line and a row of words follow them."""
    for place, (last, first) in enumerate(itertools.pairwise(records[:_MOST_DETAILS]), 1):
        if last.extent > 2:
            break
        if first.line > last.end + 1:
            is_words = first.extent > 1 and all(_kind(cell) == "word" for cell in first.cells[: first.extent])
            below = records[place + 1 :]
            is_table = len(below) >= place and all(
                any(_kind(cell) == "value" for cell in row.cells) for row in below[:2]
            )
            if is_words and is_table and set(first.cells).isdisjoint(filter(None, records[0].cells)):
                return records[place:]
    return records


def table_width(rows: Sequence[Record]) -> int:
    return statistics.median_high(row.extent for row in rows[len(rows) // 2 :])


def find_header(head: Sequence[Record], wanted: Collection[str]) -> Record | None:
    """The row that names the columns. `wanted` are names that the user expects there.

    It has words where the rows below have values. Of several such rows above the first full row of values, it is the
    fullest, and then the first of the last paragraph. So a doubtful row is read as data, where it is not overlooked.
    Failing that, it may be a comment just above the table.
    """
    records = _after_details([record for record in head if not record.is_comment])
    numbered = [cell for cell in records[0].cells if cell]
    if len(records[0].cells) > 1 and numbered == list(map(str, range(len(numbered)))) and _is_unlike_data(records):
        return records[0]  # as pandas names the columns of an array
    body, width = records[len(records) // 2 :], table_width(records)
    below = [[_kind(row.cells[column]) for row in body[-20:] if column < len(row.cells)] for column in range(width)]
    valued = {column for column, kinds in enumerate(below) if kinds.count("value") > kinds.count("word")}
    keys = {cells.name_key(name) for name in wanted if not (name.isdecimal() and int(name) <= width)}

    def is_named(record: Record, columns: Collection[int]) -> bool:
        return any(cells.name_key(cell) in keys for column, cell in enumerate(record.cells) if column in columns)

    def has_names(record: Record) -> bool:
        kinds = [_kind(record.cells[column]) for column in valued if column < len(record.cells)]
        return "value" not in kinds or "word" in kinds

    commented = None
    # The last may be a row of units. Over a single column, several words are as likely to be a title.
    for comment in reversed([record for record in head if record.line < records[0].line][-2:]):
        is_wanted = is_named(comment, range(width))
        fits = comment.extent == width and not any(_kind(cell) == "value" for cell in comment.cells)
        is_title = width == 1 and " " in comment.cells[0] and not is_wanted
        if fits and not is_title and not (valued and has_names(records[0])) and (valued or is_wanted):
            commented = comment
            if is_wanted or not keys:
                break
    candidates, paragraph = [], 0
    for previous, record in zip([records[0], *records], records, strict=False):
        paragraph += record.line > previous.end + 1
        named = is_named(record, range(len(record.cells)))
        if has_names(record):
            candidates.append(((record.extent >= width, named, record.filled, paragraph * bool(valued)), record))
        elif record.extent >= width:
            break
        if not valued and record.extent >= width and (named or not keys):
            break
    best = max(candidates, key=lambda candidate: candidate[0], default=None)
    if commented and not (best and best[0][1]):
        return commented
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
