"""Lay a result's parts out as plain text or HTML."""

import html
import math
import numbers
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any

from estimand.results.result import Heading, Line, Measured, Part, Table

_WIDTH = 100
# Sizes between these read best without an exponent. So do those with a long run of digits that a float can hold.
_LEAST_PLAIN, _MOST_PLAIN = 1e-4, 1e7
_LONG_RUNS = range(7, 15)
_MOST_DECIMALS = 15


def _measured(value: float, error: float) -> str:
    """Down to the third digit of the error."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.6g}"
    last = math.floor(math.log10(error)) - 2
    digits = min(max(math.floor(math.log10(abs(value) or error)) - last, 2), 16)
    size = max(abs(value), error)
    is_plain = _LEAST_PLAIN <= size < _MOST_PLAIN or digits in _LONG_RUNS
    if is_plain and -last <= _MOST_DECIMALS and (value == 0 or abs(value) >= 10.0**last):
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{digits}e}"


def cell_text(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, Measured):
        return _measured(*cell)
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return f"{cell:.6g}"
    return printable(str(cell))


def printable(text: str) -> str:
    """Users' labels may hold control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(own if own.isprintable() or unicodedata.category(own) == "Zs" else repr(own)[1:-1] for own in text)


def width(text: str) -> int:
    """In a terminal's columns: two for a full-width character, and none for a combining mark."""
    if text.isascii():
        return len(text)
    letters = (own for own in unicodedata.normalize("NFC", text) if unicodedata.category(own) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(own) in ("W", "F")) for own in letters)


def _paragraph(part: Line | str) -> str:
    return "".join(map(cell_text, part.cells)) if isinstance(part, Line) else printable(part)


def _worded(table: Table) -> list[bool]:
    """The columns of words, which are set to the left."""
    return [all(isinstance(row[i], str | None) for row in table.rows) for i in range(len(table.columns))]


def _table_lines(table: Table) -> list[str]:
    cells = [[cell_text(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    worded = _worded(table)

    def line(row: list[str]) -> str:
        gaps = (" " * (room - width(text)) for text, room in zip(row, widths, strict=True))
        padded = (text + gap if left else gap + text for text, gap, left in zip(row, gaps, worded, strict=True))
        return ("  " + "  ".join(padded)).rstrip()

    return [line(row) for row in cells]


def as_text(parts: Sequence[Part]) -> str:
    lines: list[str] = []
    for part in parts:
        if isinstance(part, Table):
            lines += ["", *_table_lines(part), ""]
        elif isinstance(part, Heading):
            lines += ["", printable(part.text)]
        else:
            lines += textwrap.wrap(_paragraph(part), _WIDTH, break_on_hyphens=False, break_long_words=False)
    return "\n".join(line for i, line in enumerate(lines) if line or (i and lines[i - 1])).strip("\n")


def _html_table(table: Table) -> str:
    styles = [' style="text-align: left; white-space: normal"' * worded for worded in _worded(table)]

    def row(cells: Sequence[Any], tag: str) -> str:
        texts = (html.escape(cell_text(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for text, style in zip(texts, styles, strict=True))}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    return f'<div class="scroll"><table><thead>{row(table.columns, "th")}</thead><tbody>{body}</tbody></table></div>'


def as_html(parts: Sequence[Part], heading: str = "h4") -> str:
    def element(part: Part) -> str:
        if isinstance(part, Table):
            return _html_table(part)
        tag, text = (heading, printable(part.text)) if isinstance(part, Heading) else ("p", _paragraph(part))
        return f"<{tag}>{html.escape(text)}</{tag}>"

    return "\n".join(map(element, parts))
