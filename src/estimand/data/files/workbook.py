"""A workbook's sheet as rows of cells."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import IO, TYPE_CHECKING, cast

from estimand.data.files import cells
from estimand.data.files.options import FileError, Options
from estimand.data.files.records import Batch, Comments, Record, batched, head_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MOST_WORKBOOK_BYTES = 2**30
MOST_WORKBOOK_CELLS = 200_000_000
_ROWS_WITH_NAMES = 50


def _check_unpacked_size(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_WORKBOOK_BYTES:
            raise FileError(f"the workbook unpacks to over {MOST_WORKBOOK_BYTES // 2**30} GiB; save the sheet as CSV")
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', member.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                if columns * int(corner[2]) > MOST_WORKBOOK_CELLS:
                    raise FileError(
                        f"a sheet reaches cell {(corner[1] + corner[2]).decode()}, which makes over "
                        f"{MOST_WORKBOOK_CELLS:,} cells; delete the rows and columns beyond the table"
                    )


def _cell_text(cell: object) -> str:
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        # A fourth decimal place, so that text cells with decimal commas cannot turn 1.125 into 1125.
        return text + "0" if text[-4:-3] == "." and 1 <= abs(cell) < 1000 else text
    if isinstance(cell, datetime.timedelta):
        return cells.duration(cell // datetime.timedelta(microseconds=1), 6)
    # An error cell has its text as a value.
    return str(getattr(cell, "value", cell))


def _chosen_sheet(file: IO[bytes], options: Options, columns: Collection[str], notes: list[str]) -> "CalamineSheet":
    """The one in the options, or else the first that names the columns."""
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    def loaded(name: str) -> "CalamineSheet":
        try:
            return book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:
            return book.get_sheet_by_name(name, load_merged_cells=False)

    book, wanted = CalamineWorkbook.from_filelike(file), options.sheet
    names = [sheet.name for sheet in book.sheets_metadata if wanted or sheet.visible == SheetVisibleEnum.Visible]
    chosen = [name for name in names if wanted is None or name.strip().casefold() == wanted.strip().casefold()]
    if not chosen:
        raise FileError(f"there is no sheet {wanted!r}; the sheets are {', '.join(names)}")
    keys, sheet = set(map(cells.name_key, columns)), None
    for other in filter(lambda other: other.height, map(loaded, chosen)):
        if keys <= {
            cells.name_key(_cell_text(cell)) for row in other.to_python(nrows=_ROWS_WITH_NAMES) for cell in row
        }:
            sheet = other
            break
        sheet = sheet or other
    sheet = sheet or loaded(chosen[0])
    if others := [name for name in chosen if name != sheet.name]:
        notes.append(f"Read the sheet {sheet.name}; {options.say('sheet')} picks one of {', '.join(others)}.")
    return sheet


class Sheet:
    """The `Records` of a sheet. `merged` has, for some columns, the rows that a merged number was copied to.

    `durations` are the columns that are formatted as such.
    """

    word = "row"
    separator: str | None = None

    def __init__(self, file: IO[bytes], options: Options, columns: Collection[str], notes: list[str]) -> None:
        from python_calamine import CalamineError, MergedCellsNotSupported

        self.comments, self.merged = Comments(), dict[int, list[int]]()
        try:
            file.seek(0)
            if file.read(2) == b"PK":
                _check_unpacked_size(file)
            file.seek(0)
            sheet = _chosen_sheet(file, options, columns, notes)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            ranges = sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            ranges = []
        except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise FileError(f"it cannot be read as a workbook: {error}") from None
        self._rows = cast(list[list[object]], rows)
        first = (pair for row in rows[:_ROWS_WITH_NAMES] for pair in enumerate(row))
        self.durations = {column for column, cell in first if isinstance(cell, datetime.timedelta)}
        for (top, column), (bottom, _) in ranges:
            self._fill(column, top, bottom)
        for span in options.drop_lines:
            if span.start > len(self._rows) + 1:
                raise FileError(f"there is no row {span.start} to drop")
            chosen = slice(max(span.start - 1, 0), span.stop - 1)
            self._rows[chosen] = [[]] * len(self._rows[chosen])

    def _fill(self, column: int, top: int, bottom: int) -> None:
        """A merged cell belongs to each of its rows that has another cell."""
        for number, row in enumerate(self._rows[top + 1 : bottom + 1], top + 2):
            if column < len(row) and row.count("") < len(row):
                row[column] = self._rows[top][column]
                if type(row[column]) in (int, float):
                    self.merged.setdefault(column, []).append(number)

    def _records(self, first: int) -> Iterator[Record]:
        for number, row in enumerate(self._rows[first - 1 :], first):
            texts = list(map(_cell_text, row))
            if is_comment := bool(texts) and texts[0].startswith("# "):
                texts[0] = texts[0].lstrip("# ")
            yield Record(number, number, texts if any(texts) else [], is_comment)

    def head(self, rows: int) -> list[Record]:
        return head_of(self._records(1), rows)

    def batches(self, first: int, width: int, usual_length: int) -> Iterator[Batch]:
        return batched(self._records(first), width, self.comments)
