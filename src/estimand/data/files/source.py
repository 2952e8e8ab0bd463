"""From a file's bytes to its text."""

import codecs
import csv
import datetime
import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estimand.data.files import cells
from estimand.errors import DataError

MOST_BYTES = 2**31
MOST_WORKBOOK_BYTES = 2**30
MOST_WORKBOOK_CELLS = 200_000_000
MOST_LINE_BYTES = 2**21
MOST_COLUMNS = 16_384

# What spreadsheets write.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("big5", "gb18030", "cp932", "cp949", *(f"cp{page}" for page in range(1250, 1258))),
]
# Cells of plain ASCII. They are the same in all of those encodings, and would drown a few other letters.
_ASCII_CELLS = re.compile(rb"(?:^|[\n\t,;])[ -~\s]{2}[\0-\x7f]*(?:[\n\t,;]|\Z)")
_MOST_TELLING_CELLS = 10_000

PARQUET, GZIP, ZIP, OLD_WORKBOOK = b"PAR1", b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class FileError(DataError):
    """A file cannot be read as it is. The message already names the place."""


@dataclass(frozen=True)
class Options:
    """What a user can say about a file, where it does not speak for itself."""

    sheet: str | None = None
    header: int | None = None  # its line, or 0 for none
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    drop_lines: tuple[range, ...] = ()
    keep_totals: bool = False


def _read_within_limit(stream: Any, size: int = 0) -> bytes:
    contents = io.BytesIO()
    while max(size, contents.tell()) <= MOST_BYTES:
        if not contents.write(stream.read(max(size, 2**24))):
            return contents.getvalue()
    raise FileError(f"it holds over {MOST_BYTES // 2**30} GiB; convert it to Parquet, or use es.scan in Python")


def read_bytes(path: str) -> bytes:
    """The contents of a file, or of standard input for "-", unpacked if they are gzip."""
    if path == "-":
        contents = _read_within_limit(sys.stdin.buffer)
    else:
        with open(path, "rb") as file:
            contents = _read_within_limit(file, Path(path).stat().st_size)
    try:
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(contents))) if contents[:2] == GZIP else contents
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(f"the gzip file is damaged: {error}") from None


def decode(contents: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, with every line ending in a line feed, and the name of its encoding."""
    contents = contents.removesuffix(b"\x1a")  # DOS ended files with it
    if encoding is None:
        import chardet

        telling = _ASCII_CELLS.sub(b"", contents, _MOST_TELLING_CELLS)
        encoding = chardet.detect(telling, max_bytes=len(telling) or 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise FileError("it is not text, Parquet or a workbook; if it is text, give its --encoding")
    try:
        text = contents.decode(encoding)
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise FileError(f"line {line} is not in the encoding {encoding}; name the right one with --encoding") from None
    except LookupError:
        raise FileError(f"there is no encoding named {encoding!r}") from None
    # Null bytes pad the end of some files. Elsewhere they are damage, and must not join the digits around them.
    text = text.removeprefix("\ufeff").rstrip("\0").replace("\0", "\ufffd")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True), codecs.lookup(encoding).name


def _check_unpacked_size(contents: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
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


def _cell_text(cell: Any) -> str:
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        # A fourth decimal place, so that text cells with decimal commas cannot turn 1.125 into 1125.
        return text + "0" if text[-4:-3] == "." and 1 <= abs(cell) < 1000 else text
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # An error cell has its text as a value. All on one line, so that the lines of the text are the rows of the sheet.
    return " ".join(str(getattr(cell, "value", cell)).splitlines())


def workbook_text(contents: bytes, wanted: str | None, columns: Collection[str]) -> tuple[str, list[str]]:
    """The `wanted` sheet, or else the first that names the `columns`, as comma-separated text; and notes."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if contents.startswith(ZIP):
            _check_unpacked_size(contents)
        book = CalamineWorkbook.from_filelike(io.BytesIO(contents))
        names = [sheet.name for sheet in book.sheets_metadata if wanted or sheet.visible == SheetVisibleEnum.Visible]
        chosen = [name for name in names if wanted is None or name.strip().casefold() == wanted.strip().casefold()]
        if not chosen:
            raise FileError(f"there is no sheet {wanted!r}; the sheets are {', '.join(names)}")
        keys, sheet = set(map(cells.name_key, columns)), None
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
        for other in filter(lambda other: other.height, sheets):
            if keys <= {cells.name_key(_cell_text(cell)) for row in other.to_python(nrows=50) for cell in row}:
                sheet = other
                break
            sheet = sheet or other
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True) if sheet else []
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(f"it cannot be read as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    others = [name for name in chosen if sheet and name != sheet.name]
    notes = [f"Read the sheet {sheet.name}; --sheet picks one of {', '.join(others)}."] if sheet and others else []
    return text.getvalue(), notes
