"""Columns as a workbook. Numbers are numbers, and text is never a formula."""

import io
import math
import numbers
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from estimand.errors import DataError

Columns = Sequence[tuple[str, Sequence[Any]]]

# The archive's comment. A spreadsheet drops it on saving, so a table that has been worked on is its user's own.
_SIGNATURE = b"A table from estimand"
_MOST_ROWS, _MOST_COLUMNS = 2**20, 2**14
# In characters. The widths are those of the first rows.
_NUMBER_WIDTH, _WIDEST, _MEASURED_ROWS = 11, 90, 500
# A spreadsheet keeps 15 digits, so a longer key would become another.
_LONGEST_WHOLE = 10**15
# XlsxWriter takes text of this form for its own markup.
_MARKUP = re.compile("<r>.*</r>", re.DOTALL)


def is_written_here(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == _SIGNATURE
    return False


def _plain(cell: Any) -> float | str | None:
    if cell is None or cell != cell:
        return None
    is_long = isinstance(cell, numbers.Integral) and abs(int(cell)) >= _LONGEST_WHOLE
    return float(cell) if isinstance(cell, numbers.Real) and math.isfinite(cell) and not is_long else str(cell)


def _write_sheet(sheet: Any, columns: Columns, bold: Any) -> None:
    if len(columns) > _MOST_COLUMNS or (rows := len(columns[0][1])) >= _MOST_ROWS:
        raise DataError("the table is too large for a workbook; write it as CSV")
    for place, (name, column) in enumerate(columns):
        cells = [name, *map(_plain, column)]
        for row, cell in enumerate(cells):
            style = [bold] * (row == 0)
            if isinstance(cell, float):
                sheet.write_number(row, place, cell)
            elif cell and _MARKUP.fullmatch(cell):
                sheet.write_rich_string(row, place, cell[0], cell[1], cell[2:], *style)
            elif cell:
                sheet.write_string(row, place, cell, *style)
        widths = (len(cell) if isinstance(cell, str) else _NUMBER_WIDTH for cell in cells[1:_MEASURED_ROWS] if cell)
        # The header has a button for its filter too.
        sheet.set_column(place, place, min(max(len(name) + 3, max(widths, default=0)) + 2, _WIDEST))
    sheet.freeze_panes(1, int(len(columns) > 1))
    sheet.autofilter(0, 0, rows, len(columns) - 1)
    sheet.set_landscape()
    sheet.repeat_rows(0)


def write_xlsx(file: BinaryIO, sheets: Mapping[str, Columns]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(whole := io.BytesIO(), {"in_memory": True}) as book:
        bold = book.add_format({"bold": True, "bottom": 1, "bg_color": "#eef4fa"})
        for name, columns in sheets.items():
            _write_sheet(book.add_worksheet(name), columns, bold)
    with zipfile.ZipFile(whole, "a") as archive:
        archive.comment = _SIGNATURE
    file.write(whole.getbuffer())
