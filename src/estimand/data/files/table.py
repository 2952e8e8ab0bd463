"""A file's columns as numbers, times of day or labels. A cell that is in doubt raises an error that names its line."""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.censored import Censored
from estimand.data.files import arrays, cells, convert, totals
from estimand.data.files.ahead import map_ahead
from estimand.data.files.digests import text_digests
from estimand.data.files.kinds import Kind, column_kind
from estimand.data.files.load import SAMPLED_COLUMNS, as_text, as_written, read_cells
from estimand.data.files.options import CellError, FileError, Options
from estimand.data.quantities import with_limits
from estimand.data.status import code_of, meanings
from estimand.numerics.types import Array

_MOST_LISTED = 12
_MOST_CLUES = 20


class FileColumn(NamedTuple):
    """Missing values are NaN, or None among labels. Clock times are in hours. With limits, it is `Censored`."""

    kind: Kind
    values: Any


def _listed(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


def _fit_floats(texts: Collection[str]) -> bool:
    """Longer whole numbers are identifiers, which floats and readers of JSON would round."""
    return not any(re.fullmatch("-?[0-9]{16,}", text) for text in texts)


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
        self._say = self._options.say
        self._missing = {cells.tidy(text).lower() for text in self._options.missing}
        self._cells = read_cells(path, self._options, wanted, only)
        unnamed = "column {}" if self._cells.has_header else "{}"
        self.names = [name or unnamed.format(place) for place, name in enumerate(self._cells.headings, 1)]
        self.notes = self._cells.notes
        self._kinds: dict[int, Kind] = {}
        self.learnt: dict[str, Any] = {}
        if self._cells.mentions and len(self.names) > 1:
            self._refuse_total(totals.by_label(self._cells.first_rows, self._cells.last_rows, len(self), self.names))
        if self._cells.grid:
            self._cells.grid.refuse_shifted_rows()

    def __len__(self) -> int:
        return self._cells.length

    def place(self, row: int) -> str:
        """Where a row is in the file, such as "line 12"."""
        word = self._cells.grid.word if self._cells.grid else "line"
        return f"{word} {line}" if (line := self._cells.line(row)) else f"record {row + 1}"

    def with_lines(self, text: str) -> str:
        """The library counts rows from zero. The user needs the file's lines."""
        return re.sub(r"\b(?:row|new point) (\d+)", lambda row: self.place(int(row[1])), text)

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
        hint = f"did you mean {keys[close[0]]!r}?" if close else f"the columns are {_listed(self.names)}."
        if len(self.names) == 1 and cells.name_key(name) in map(cells.name_key, self.names[0].split()):
            hint = f"if spaces divide the columns, give {self._say('separator', ' ')}."
        raise FileError(" ".join([f"there is no column {name!r}; {hint}", *self.notes]).rstrip("."))

    def name(self, name: str | None) -> str:
        """As the file spells it."""
        return self.names[self.find(name)]

    def _only_column(self) -> int:
        if len(self.names) == 1:
            return 0
        kinds = [self.kind(index) for index in range(len(self.names))] if len(self.names) <= SAMPLED_COLUMNS else []
        filled = [index for index, kind in enumerate(kinds) if kind != "empty"]
        measured = [index for index in filled if kinds[index] in ("numbers", "clock")]
        if len(measured or filled) == 1:
            self.note(f"Used the column {self.names[(measured or filled)[0]]}.")
            return (measured or filled)[0]
        doubt = not self._cells.has_header and len(self.names) == 2 and self._cells.separator == ","
        hint = f"; if it is one column with decimal commas, give {self._say('decimal', ',')}" * doubt
        raise FileError(f"name the column to use, one of {_listed(self.names)}{hint}")

    def kind(self, index: int) -> Kind:
        if index not in self._kinds:
            self._kinds[index] = column_kind(self._cells.chunks(index), self.is_missing)
        return self._kinds[index]

    def column(self, name: str | None, *, dated_times: bool = False) -> FileColumn:
        """A column as whatever its cells are. With `dated_times`, timestamps give their time of day."""
        index = self.find(name)
        kind = self.kind(index)
        if kind == "labels":
            return FileColumn(kind, self.labels(name))
        if kind == "numbers":
            return FileColumn(kind, self._with_limits(index))
        values = self._whole(self.value_chunks(index, dated_times=dated_times))
        return FileColumn("clock" if kind == "dates" else kind, values)

    def _with_limits(self, index: int) -> Array | Censored:
        limits: dict[str, tuple[float, float]] = {}
        values = self._whole(self.number_chunks(index, limits=limits))
        if not limits:
            return values
        lower, upper, start = values, values.copy(), 0
        for chunk in self.text_chunks(index):
            rows = np.flatnonzero(np.isnan(values[start : start + len(chunk)]))
            texts, codes = convert.distinct(arrays.take(chunk, rows))
            ends = np.reshape([limits.get(cells.tidy(text), (np.nan, np.nan)) for text in texts], (-1, 2))
            lower[start + rows], upper[start + rows] = ends[codes].T
            start += len(chunk)
        if (undetected := np.isinf(lower) & np.isnan(upper)).any():
            upper[undetected] = self._detection_limits(undetected)
        sides = [("below", np.isneginf(lower) & np.isfinite(upper)), ("above", np.isposinf(upper) & np.isfinite(lower))]
        counts = " and ".join(f"{rows.sum():,} {side} a limit" for side, rows in sides if rows.any())
        self.note(f"Read cells of {self.names[index]} such as {next(iter(limits))} as censored: {counts}.")
        censored = Censored(lower, upper)
        censored.name = with_limits(self.names[index])
        return censored

    def _detection_limits(self, rows: Array) -> Any:
        name = self._options.detection_limit or ""
        if (limit := cells.number(name, cells.decimal_mark(name) or ".")) is not None:
            return limit
        limits = self.numbers(name)
        if (blank := rows & np.isnan(limits)).any():
            raise FileError(f"{self.place(int(blank.argmax()))}: {self.name(name)} is blank, but its limit is needed")
        return limits[rows]

    def value_chunks(self, index: int, *, dated_times: bool = False) -> Iterator[Array]:
        """As `text_chunks`, of numbers, flags or times of day, whichever the column has."""
        kind = self.kind(index)
        if kind == "dates" and not dated_times:
            row, text = self._first(index, "[0-9]") or (0, "")
            advice = "--period 24 fits their times of day" if cells.hour(text, True) is not None else "convert them"
            advice += ", or give --start-date and --end-date for the time between two" * (not self._options.for_scan)
            self._refuse(index, row, text, f"but dates are not numbers; {advice}", droppable=False)
        if kind in ("dates", "clock"):
            self.note(f"Read {self.names[index]} as times of day, in hours.")
            return self._converted(index, self._hour, "a time of day")
        return self.flag_chunks(index) if kind == "flags" else self.number_chunks(index)

    def numbers(self, name: str | None, *, dated_times: bool = False) -> Array:
        return self._whole(self.value_chunks(self.find(name), dated_times=dated_times))

    def labels(self, name: str | None) -> Array:
        levels, codes = self.levels(self.find(name))
        return np.array([*levels, None], dtype=object)[codes]

    def keys(self, name: str) -> Array:
        """Labels, but whole numbers sort as numbers, unless that would lose a leading zero."""
        levels, codes = self.levels(self.find(name))
        are_whole = all(re.match(cells.WHOLE_NUMBER, level) for level in levels) and _fit_floats(levels)
        return np.array([*(map(int, levels) if are_whole else levels), None], dtype=object)[codes]

    def categories(self, name: str | None) -> Array:
        """Numbers, so that they keep their order, if the column has nothing else and none would merge. Else labels."""
        spellings = self.spellings(index := self.find(name))
        if cells.are_distinct_numbers(spellings) and _fit_floats(spellings):
            return self._whole(self.number_chunks(index, as_labels=True))
        return self.labels(name)

    def spellings(self, index: int) -> set[str]:
        """A column's distinct cells, but for those that are missing if the categories are numbers."""
        texts = {text for chunk in self.text_chunks(index) for text in convert.distinct(chunk)[0]}
        absent = cells.NO_CATEGORY | self._missing
        return {text for text in map(cells.tidy, texts) if text.lower() not in absent}

    def chunk_lengths(self) -> list[int]:
        return self._cells.chunk_lengths()

    def text_chunks(self, index: int) -> Iterator[pa.Array]:
        """A column's cells as they were written. All the columns of a text file or a sheet are cut at the same rows."""
        return map(as_text, self._cells.chunks(index))

    def label_chunks(self, index: int) -> Iterator[pa.Array]:
        """As `text_chunks`, tidied, and null where they are missing."""
        for chunk in self.text_chunks(index):
            found = convert.labels(chunk, cells.NO_LABEL | self._missing)
            if arrays.to_numpy(pc.is_in(found, value_set=arrays.from_texts(["NA"]))).any():
                self.note(f"NA counts as a label in {self.names[index]}; {self._say('missing', 'NA')} leaves it out.")
            yield found

    def flag_chunks(self, index: int) -> Iterator[Array]:
        """As `text_chunks`, with 1 for true and 0 for false."""
        flags = cells.FLAGS | {"1": 1.0, "0": 0.0}
        return self._converted(index, lambda text: flags.get(text.lower()), "true or false")

    def number_chunks(
        self, index: int, as_labels: bool = False, limits: dict[str, Any] | None = None
    ) -> Iterator[Array]:
        """As `text_chunks`. Some faults show only after the last. Given `limits`, such cells go there and are NaN."""
        if next(self._cells.chunks(index)).type != pa.string():
            for chunk in self._cells.chunks(index):
                values = arrays.to_numpy(chunk.cast(pa.float64(), safe=False), np.nan).copy()
                yield self._without_codes(values, self._options.decimal or ".")
            return
        self._refuse_spaced_columns()
        if not as_labels:
            self._refuse_merged(index)
        decimal, signs = self._decimal(index), set[str]()
        mentions = self._cells.mentions
        sums = totals.Sums(mentions.rows, len(self)) if mentions else None

        def number(text: str) -> float | None:
            signs.update(cells.sign(text))
            is_stated = self._options.detection_limit and cells.is_undetected(text)
            if (
                limits is not None
                and len(signs) < 2
                and (ends := (-np.inf, np.nan) if is_stated else cells.limit_ends(text, decimal))
            ):
                limits[text] = ends
                return np.nan
            return cells.number(text, decimal) if len(signs) < 2 else None

        for values in self._converted(index, number, "a number", decimal):
            values = self._without_codes(values, decimal)
            if sums:
                sums.add(values)
            yield values
        if "%" in signs and (bare := self._first(index, "^[0-9.,+ -]*[1-9][0-9.,]* *$")):
            self._refuse(index, *bare, "without the % that other cells have; write them alike")
        if signs:
            self.note(f"Read {self.names[index]} without its {signs.pop()} signs.")
        if sums and mentions:
            self._refuse_total(sums.labelled(self.names[index]) or sums.last(self.names[index], mentions.unlabelled))

    def _whole(self, chunks: Iterator[Array]) -> Array:
        values, start = np.empty(len(self)), 0
        for chunk in chunks:
            values[start : (start := start + len(chunk))] = chunk
        return values

    def _where(self, index: int, pattern: str, needs: str = "", unless: str = "") -> Iterator[tuple[int, str]]:
        """The rows and cells that have a pattern, `unless` they have that one. It `needs` one of some characters."""
        start = 0
        for chunk in self.text_chunks(index):
            codes = arrays.offsets_and_bytes(chunk)[1]
            if not needs or any((codes == ord(character)).any() for character in needs):
                # What is looked for is most often in the first few.
                for first, part in ((0, chunk[:_MOST_CLUES]), (_MOST_CLUES, chunk[_MOST_CLUES:])):
                    found = arrays.matching(part, pattern)
                    for row in np.flatnonzero(found & ~arrays.matching(part, unless) if unless else found):
                        yield start + first + int(row), cells.tidy(part[row].as_py())
            start += len(chunk)

    def _first(self, index: int, pattern: str, needs: str = "") -> tuple[int, str] | None:
        return next(self._where(index, pattern, needs), None)

    def _hour(self, text: str) -> float | None:
        # A workbook does not tell midnight from a bare date.
        is_midnight = self._cells.sheet and re.fullmatch(r"\d{4}-\d\d-\d\d", text)
        return 0.0 if is_midnight else cells.hour(text, True)

    def is_missing(self, text: str) -> bool:
        return text.lower() in cells.NO_NUMBER or text.lower() in self._missing

    def _refuse(self, index: int, row: int, text: str, cause: str, droppable: bool = True) -> NoReturn:
        # A fit without the values that lie beyond a limit is biased.
        droppable = droppable and not cells.is_limit(text) and cells.without_limit(text) == text
        if droppable and self._cells.grid and self._cells.grid.word != "item":
            line = self._cells.line(row)
            cause += f", or leave it out with {self._say('drop_lines', line)}"
            cause += f"; if it is a name, give {self._say('header', line)}" * (row == 0 and not self._cells.has_header)
        raise CellError(f"{self.place(row)}: {self.names[index]} is {text[:60]!r}, {cause}", row)

    def _converted(
        self, index: int, value_of: Callable[[str], float | None], what: str, decimal: str | None = None
    ) -> Iterator[Array]:
        """With a `decimal` mark, plain numbers are converted in bulk, and `value_of` gets only the other cells."""

        def quickly(chunk: pa.Array) -> tuple[pa.Array, Array]:
            return chunk, convert.plain_numbers(chunk, decimal) if decimal else np.full(len(chunk), np.nan)

        start = 0
        for chunk, values in map_ahead(quickly, self.text_chunks(index)):
            if len(rows := np.flatnonzero(np.isnan(values))):
                texts, codes = convert.distinct(arrays.take(chunk, rows))
                converted = np.empty(len(texts))
                for code, text in enumerate(map(cells.tidy, texts)):
                    if (value := np.nan if self.is_missing(text) else value_of(text)) is None:
                        self._refuse(index, start + int(rows[codes == code][0]), text, self._cause(index, text, what))
                    converted[code] = value
                values[rows] = converted[codes]
            start += len(chunk)
            yield values

    def _cause(self, index: int, text: str, what: str) -> str:
        if what != "a number":
            return f"which is not {what}; correct it"
        if cells.limit_ends(text, self._decimal(index)):
            if self._options.for_scan:
                return "a limit and not a value; es.parse_censored reads such a column"
            return "a limit and not a value, but only the one column that is being fitted can be censored"
        if cells.is_number(cells.without_limit(text)):
            return "whose decimal mark or sign is not that of the other numbers; correct it"
        if cells.name_key(text) == cells.name_key(self.names[index]):
            return "which repeats the header; remove it"
        if cells.is_limit(text) and not re.search(r"\d", text):
            given = "es.parse_censored its limit" if self._options.for_scan else "--detection-limit"
            return f"a limit with no number; write it as in <0.5{f', or give {given}' * cells.is_undetected(text)}"
        if " " in text and all(map(cells.is_number, text.split())):
            return f"which is several numbers; if spaces divide the columns, give {self._say('separator', ' ')}"
        if not text.isascii() and self._cells.guessed_encoding:
            return f"which is not a number; if it looks garbled give {self._say('encoding')}, such as utf-8"
        if cells.is_quantity(text) or cells.has_measurement(text):
            return "a number with text beside it; remove the text"
        return f"which is not a number; correct it, name it with {self._say('missing')}"

    def levels(self, index: int, quietly: bool = False) -> tuple[list[str], Array]:
        """The labels, and each row's place among them, or -1 if it has none. `quietly` leaves no notes."""
        places: dict[str, int] = {"": -1}
        noted = len(self.notes)
        codes, start = np.empty(len(self), np.int32), 0
        for chunk in self.label_chunks(index):
            texts, own = convert.distinct(chunk)
            known = np.array([places.setdefault(text, len(places) - 1) for text in texts], np.int32)
            codes[start : (start := start + len(chunk))] = known[own]
        levels, spellings = list(places)[1:], dict[str, str]()
        for level in levels:
            if (first := spellings.setdefault(cells.name_key(level).rstrip("."), level)) != level:
                but = ", but as one status code" * (code_of(level) in meanings(map(code_of, levels)))
                self.note(
                    f"{self.names[index]} has both {first!r} and {level!r}, which count as different labels{but}."
                )
                break
        if quietly:
            del self.notes[noted:]
        return levels, codes

    @cached_property
    def _clues(self) -> set[str]:
        """The decimal marks that the first cells of the columns show."""
        columns = map(self._cells.first_cells, range(min(len(self.names), SAMPLED_COLUMNS)))
        marked = ((cells.tidy(cell) for cell in column if "." in cell or "," in cell) for column in columns)
        return set(filter(None, (next(filter(None, map(cells.decimal_mark, texts)), None) for texts in marked)))

    def _points_may_group(self, index: int) -> bool:
        """Whether, in a column without commas, 1.234 may be 1234."""
        separator = self._cells.separator
        if separator == ";" or (self._cells.grid is not None and self._clues == {","}):
            return True
        # A program that writes 1.200 for 1.2 would not write 980 for 980.000.
        is_typed = separator not in (",", None) or len(self.names) == 1
        return bool(is_typed and self._first(index, r"\...0$") and self._first(index, "^-?[1-9][0-9]*$"))

    def _decimal(self, index: int) -> str:
        if self._options.decimal:
            return self._options.decimal
        telling = itertools.islice(self._where(index, "[0-9][.,]|[.,][0-9]", ".,", cells.EITHER_MARK), _MOST_CLUES)
        if mark := next(filter(None, (cells.decimal_mark(text) for _, text in telling)), None):
            return mark
        if not (doubt := self._first(index, cells.EITHER_MARK.replace("[.,]", ","), ",")):
            doubt = self._first(index, cells.EITHER_MARK, ".")
            if not (doubt and self._points_may_group(index)):
                return "."
        if len(self._clues) == 1:
            return str(*self._clues)
        row, text = doubt
        values = (cells.number(cells.without_limit(text), mark) for mark in ".,")
        readings = " or ".join(f"{value:g}" for value in values if value is not None)
        if not readings:
            return "."
        choice = f"{self._say('decimal', '.')} or {self._say('decimal', ',')}"
        return self._refuse(index, row, text, f"which could be {readings}; give {choice}", droppable=False)

    def _without_codes(self, values: Array, decimal: str) -> Array:
        """A number that stands for a missing value does so however it is written."""
        for text in self._missing:
            mark = cells.decimal_mark(text) or decimal
            values[values == (np.nan if (code := cells.number(text, mark)) is None else code)] = np.nan
        return values

    def _refuse_spaced_columns(self) -> None:
        if len(self.names) > 1 or self._options.decimal or self._first(0, "^ *[^ ]+ *$"):
            return
        if (found := self._first(0, "^ *[-0-9.]+( [0-9.]+)+ *$")) and cells.is_number(found[1]):
            choice = f"{self._say('decimal', '.')} for one, or {self._say('separator', ' ')}"
            self._refuse(0, *found, f"which could be one number or several; give {choice}", droppable=False)

    def _refuse_merged(self, index: int) -> None:
        """A label holds for each of its rows. A number may too, or may have been measured once."""
        sheet, grid = self._cells.sheet, self._cells.grid
        if sheet and grid and (rows := [row for row in sheet.merged.get(index, ()) if row > grid.first_line]):
            raise CellError(
                f"row {min(rows)}: {self.names[index]} is merged with the cell above; "
                "unmerge them, and write the number in each row that it holds for"
            )

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _refuse_total(self, total: totals.Total | None) -> None:
        if total:
            drop = self._say("drop_lines", self._cells.line(total.row))
            raise FileError(
                f"{self.place(total.row)} looks like a total row, since {total.cause}; "
                f"leave it out with {drop}, or keep it with {self._say('keep_totals')}",
                total.row,
            )
