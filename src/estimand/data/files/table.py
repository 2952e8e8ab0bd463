"""A file's columns by name, as numbers, times or labels. A cell in doubt raises an error that names its line."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from estimand.data.files import cells, totals
from estimand.data.files.clocks import are_durations, duration_chunks, time_chunks
from estimand.data.files.column import CellColumn
from estimand.data.files.digests import text_digests
from estimand.data.files.kinds import Kind
from estimand.data.files.load import SAMPLED_COLUMNS, as_written, read_cells
from estimand.data.files.numbers import number_chunks, numbers_with_limits
from estimand.data.files.options import FileError, Options, listed
from estimand.numerics.types import Array

# How the library's messages name a row.
ROW = re.compile(r"\b(row|new point) (\d+)")


class FileColumn(NamedTuple):
    """Missing values are NaN, or None among labels. Times and durations are in hours. With limits, it is `Censored`."""

    kind: Kind
    values: Any


def _fit_floats(texts: Collection[str]) -> bool:
    """Longer whole numbers are identifiers, which floats and readers of JSON would round."""
    return not any(re.fullmatch("-?[0-9]{16,}", text) for text in texts)


def _kind_read(column: CellColumn, period: float | None) -> Kind:
    """A period of 24 asks for times of day, even from timestamps, and one of 0 for durations."""
    if column.kind == "dates" and period != 24:
        row, text = column.first("[0-9]") or (0, "")
        advice = "--period 24 fits their times of day" if cells.hour(text, True) is not None else "convert them"
        advice += ", or give --start-date and --end-date for the time between two" * (not column.options.for_scan)
        column.refuse(row, text, f"but dates are not numbers; {advice}", droppable=False)
    if column.kind not in ("dates", "clock"):
        return column.kind
    return "durations" if (are_durations(column) if period is None else not period) else "clock"


def _value_chunks(column: CellColumn, kind: Kind) -> Iterator[Array]:
    readers: dict[Kind, Any] = {"clock": time_chunks, "durations": duration_chunks, "flags": CellColumn.flag_chunks}
    return readers.get(kind, number_chunks)(column)


class FileTable:
    """The table in a file, or on standard input for "-". `wanted` names help to find its header.

    `notes` gathers everything that was skipped or assumed, for the user to see. With `only`, the columns at the other
    positions are checked but not kept. `learnt` is what a later file of the same stream may not show by itself.
    """

    def __init__(
        self,
        path: str,
        options: Options | None = None,
        wanted: Collection[str] = (),
        only: Collection[int] | None = None,
    ) -> None:
        self._options = options or Options()
        self._cells = read_cells(path, self._options, wanted, only)
        unnamed = "column {}" if self._cells.has_header else "{}"
        self.names = [name or unnamed.format(place) for place, name in enumerate(self._cells.headings, 1)]
        self.columns = [CellColumn(self._cells, index, name, self._options) for index, name in enumerate(self.names)]
        self.notes, self.note, self.place = self._cells.notes, self._cells.note, self._cells.place
        self.chunk_lengths = self._cells.chunk_lengths
        self.learnt: dict[str, Any] = {}
        if self._cells.mentions and len(self.names) > 1:
            total = totals.by_label(self._cells.first_rows, self._cells.last_rows, len(self), self.names)
            self._cells.refuse_total(total, self._options)
        if self._cells.grid:
            self._cells.grid.refuse_shifted_rows()

    def __len__(self) -> int:
        return self._cells.length

    def __getitem__(self, name: str | None) -> CellColumn:
        return self.columns[self.find(name)]

    def with_lines(self, text: str) -> str:
        """The library counts rows from zero. The user needs the file's lines."""
        text = re.sub(r"\brows (\d+) and (?=\d)", r"row \1 and row ", text)
        return ROW.sub(lambda row: self.place(int(row[2])), text)

    def text_batches(self) -> Iterator[pa.RecordBatch]:
        """Every cell as it was written, in order, in batches of bounded size: for giving the rows back unchanged.

        A batch has a column of strings for each of `names`, called c0, c1, ... A cell that its row lacks is null.
        """
        names = [f"c{index}" for index in range(len(self.names))]
        return (pa.record_batch(list(map(as_written, columns)), names=names) for columns in self._cells.rows())

    def digests(self, lengths: Collection[int]) -> dict[int, str]:
        """Of the first so many rows, as the first release's streams recorded them."""
        return text_digests(self._cells, lengths)

    def first_cells(self) -> Iterator[tuple[str, list[str]]]:
        """The name and the first cells of each of the first columns."""
        return ((name, self._cells.first_cells(index)) for index, name in enumerate(self.names[:SAMPLED_COLUMNS]))

    def matches(self, name: str) -> list[int]:
        """The columns of that name: spelled exactly so, or else in any letter case."""
        exact = [index for index, own in enumerate(self.names) if own == name]
        return exact or [index for index, own in enumerate(self.names) if cells.name_key(own) == cells.name_key(name)]

    def find(self, name: str | None) -> int:
        """A column by name or position. Without either, the only one that could be meant."""
        if name is None:
            return self._only_column()
        found = self.matches(name)
        if len(found) > 1:
            places = " and ".join(str(index + 1) for index in found)
            raise FileError(f"columns {places} are both named {name!r}; give the position of the one that you mean")
        if found or (name.isdecimal() and 1 <= int(name) <= len(self.names)):
            return found[0] if found else int(name) - 1
        keys = {cells.name_key(own): own for own in self.names}
        close = difflib.get_close_matches(cells.name_key(name), keys, n=1)
        hint = f"did you mean {keys[close[0]]!r}?" if close else f"the columns are {listed(self.names)}."
        if len(self.names) == 1 and cells.name_key(name) in map(cells.name_key, self.names[0].split()):
            hint = f"if spaces divide the columns, give {self._options.say('separator', ' ')}."
        raise FileError(" ".join([f"there is no column {name!r}; {hint}", *self.notes]).rstrip("."))

    def name(self, name: str | None) -> str:
        """As the file spells it."""
        return self.names[self.find(name)]

    def _only_column(self) -> int:
        if len(self.names) == 1:
            return 0
        kinds = [column.kind for column in self.columns] if len(self.names) <= SAMPLED_COLUMNS else []
        filled = [index for index, kind in enumerate(kinds) if kind != "empty"]
        measured = [index for index in filled if kinds[index] in ("numbers", "clock")]
        if len(measured or filled) == 1:
            self.note(f"Used the column {self.names[(measured or filled)[0]]}.")
            return (measured or filled)[0]
        doubt = not self._cells.has_header and len(self.names) == 2 and self._cells.separator == ","
        hint = f"; if it is one column with decimal commas, give {self._options.say('decimal', ',')}" * doubt
        raise FileError(f"name the column to use, one of {listed(self.names)}{hint}")

    def column(self, name: str | None, period: float | None = None) -> FileColumn:
        """A column as whatever its cells are."""
        kind = _kind_read(column := self[name], period)
        if kind == "labels":
            return FileColumn(kind, self.labels(name))
        if kind == "numbers":
            return FileColumn(kind, numbers_with_limits(column, self._detection_limits))
        return FileColumn(kind, column.whole(_value_chunks(column, kind)))

    def _detection_limits(self, rows: Array) -> Any:
        name = self._options.detection_limit or ""
        if (limit := cells.typed_number(name)) is not None:
            return limit
        limits = self.numbers(name)
        if (blank := rows & np.isnan(limits)).any():
            raise FileError(f"{self.place(int(blank.argmax()))}: {self.name(name)} is blank, but its limit is needed")
        return limits[rows]

    def value_chunks(self, name: str | None, period: float | None = None) -> Iterator[Array]:
        """Of numbers, flags, times of day or durations, whichever the column has."""
        return _value_chunks(column := self[name], _kind_read(column, period))

    def numbers(self, name: str | None, period: float | None = None) -> Array:
        return self[name].whole(self.value_chunks(name, period))

    def labels(self, name: str | None) -> Array:
        levels, codes = self[name].levels()
        return np.array([*levels, None], dtype=object)[codes]

    def keys(self, name: str) -> Array:
        """Labels, but whole numbers sort as numbers, unless that would lose a leading zero."""
        levels, codes = self[name].levels()
        are_whole = all(re.match(cells.WHOLE_NUMBER, level) for level in levels) and _fit_floats(levels)
        return np.array([*(map(int, levels) if are_whole else levels), None], dtype=object)[codes]

    def categories(self, name: str | None) -> Array:
        """Numbers, so that they keep their order, if the column has nothing else and none would merge. Else labels."""
        spellings = (column := self[name]).spellings()
        if cells.are_distinct_numbers(spellings) and _fit_floats(spellings):
            return column.whole(number_chunks(column, as_labels=True))
        return self.labels(name)
