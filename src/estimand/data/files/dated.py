"""A table with one more column: the time between two columns of dates, censored where a unit is still running."""

import datetime
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.files import cells
from estimand.data.files.dates import DAY, ORDERS, moment
from estimand.data.files.options import FileError, Options
from estimand.data.files.table import FileColumn, FileTable
from estimand.data.quantities import Lives
from estimand.data.status import code_of, meanings
from estimand.numerics.types import Array

_YEAR = 365.25 * DAY
UNITS = {
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": DAY,
    "weeks": 7 * DAY,
    "months": _YEAR / 12,
    "years": _YEAR,
}
_UNKNOWN = (np.nan,) * 3
# Databases write a date in the year 9999 for "not yet".
_NEVER = datetime.date(9999, 1, 1).toordinal()
# What spreadsheets and databases show for a date of zero.
_ZERO_DATES = [1, *(datetime.date(1900, 1, 1).toordinal() - days for days in range(3))]
_NOT_KNOWN = ("?", "missing")
# So many dates, none after the 12th of a month, are no accident.
_FEWEST_SUSPICIOUS = 6


class DateColumns(NamedTuple):
    """The columns of dates, the date or column that a blank end stands for, and the order of a date's parts."""

    start: str
    end: str
    as_of: str | None
    unit: str
    order: str | None


class _Dates:
    """A column's distinct texts, read in every order that suits them all."""

    def __init__(self, table: FileTable, name: str, orders: Collection[str]) -> None:
        column = table[name]
        self.name, (texts, self.places) = column.name, column.levels(quietly=True)
        self.texts = list(map(cells.tidy, texts))
        running = {code for code, meaning in meanings(map(code_of, self.texts)).items() if meaning == "censored"}
        are_blank = [column.options.is_missing(text) or code_of(text) in running for text in self.texts]
        # Nobody knows when such a unit ended, so it cannot count as running.
        self.are_unknown = np.array([*(text.lower() in _NOT_KNOWN for text in self.texts), False])[self.places]
        self.readings = {
            order: [
                _UNKNOWN if is_blank else moment(text, order)
                for text, is_blank in zip(self.texts, are_blank, strict=True)
            ]
            for order in orders
        }

    def cell(self, place: int) -> str:
        return f"row {np.argmax(self.places == place)}: {self.name} is {self.texts[place][:60]!r}"

    def on(self, row: int) -> str:
        return f"{self.name} ({self.texts[self.places[row]]})"

    def moments(self, order: str) -> Array:
        """Each row's day, time and zone."""
        found = np.array([*self.readings[order], _UNKNOWN], float)
        found[found[:, 0] >= _NEVER] = np.nan
        return found[self.places].T


def _common_orders(columns: list[_Dates], orders: list[str]) -> list[str]:
    """Those in which every cell is a date, provided that they agree."""
    for column in columns:
        for place in range(len(column.texts)):
            if not (suited := [order for order in orders if column.readings[order][place]]):
                if any(moment(column.texts[place], order) for order in ORDERS):
                    raise FileError(
                        f"{column.cell(place)}, but the dates are in the order {' or '.join(orders)}; correct it"
                    )
                raise FileError(f"{column.cell(place)}, which is not a date; write or format it as 2024-03-31")
            orders = suited
    for other in orders[1:]:
        for column in columns:
            if len(rows := np.flatnonzero(np.abs(column.moments(orders[0])[0] - column.moments(other)[0]) > 0)):
                choice = " or ".join(f"--date-order {order}" for order in orders)
                raise FileError(f"{column.cell(column.places[rows[0]])}, whose order is in doubt; give {choice}")
    return orders


def _refuse_half_converted(columns: list[_Dates]) -> None:
    """A spreadsheet that expects the other order turns 03/04 into the wrong date, and leaves 13/04 as text."""
    dated = [text for column in columns for text in column.texts if cells.is_date(text)]
    days = [int(text[8:10]) for text in dated if text[4:5] + text[7:8] == "--" and text[8:10].isdecimal()]
    typed = [text for text in dated if not text[:4].isdecimal()]
    if typed and len(days) >= _FEWEST_SUSPICIOUS and max(days) <= 12:
        raise FileError(
            f"some dates are text, such as {typed[0]!r}, and none of the others is after the 12th, so a spreadsheet "
            "seems to have swapped their days and months; import the dates again in the right order"
        )


def _refuse_first(bad: Array, problem: Any) -> None:
    if bad.any():
        raise FileError(f"row {(row := int(bad.argmax()))}: {problem(row)}")


class DatedTable(FileTable):
    """The durations are named after their unit, and are the column that is meant if none is named."""

    def __init__(self, path: str, options: Options, dates: DateColumns) -> None:
        super().__init__(path, options, [dates.start, dates.end])
        self._dates = dates

    def is_duration(self, name: str | None) -> bool:
        return name is None or cells.name_key(name) == self._dates.unit

    def matches(self, name: str) -> list[int]:
        return [len(self.names)] if self.is_duration(name) else super().matches(name)

    def find(self, name: str | None) -> int:
        if self.is_duration(name):
            raise FileError(f"{self._dates.unit} is worked out from the dates, so it can only be what is fitted")
        return super().find(name)

    def name(self, name: str | None) -> str:
        return Lives(self._dates.unit) if self.is_duration(name) else super().name(name)

    def column(self, name: str | None, period: float | None = None) -> FileColumn:
        if not self.is_duration(name):
            return super().column(name, period)
        try:
            return FileColumn("numbers", self._durations())
        except FileError as error:
            raise FileError(self.with_lines(str(error))) from None

    def _as_of(self, columns: list[_Dates], order: str) -> Array:
        """A typed date need not be in the file's order, so it must be clear by itself."""
        if columns[2:] or not (text := self._dates.as_of):
            return columns[2].moments(order) if columns[2:] else np.array(_UNKNOWN)[:, None]
        orders = [self._dates.order] if self._dates.order else ORDERS
        readings = {found.day: found for own in orders if (found := moment(cells.tidy(text), own))}
        if len(readings) != 1:
            raise FileError(f"--as-of takes a date such as 2024-03-31, or a column, and not {text!r}")
        return np.array(list(readings.values())).T

    def _durations(self) -> Any:
        dates = self._dates
        orders = [dates.order] if dates.order else self.learnt.get("date_order", list(ORDERS))
        names = [dates.start, dates.end, *[dates.as_of or ""] * bool(dates.as_of and self.matches(dates.as_of))]
        first, last, *_ = columns = [_Dates(self, name, orders) for name in names]
        self.learnt["date_order"] = orders = _common_orders(columns, orders)
        _refuse_half_converted(columns)
        start, end, as_of = first.moments(orders[0]), last.moments(orders[0]), self._as_of(columns, orders[0])
        is_running = np.isnan(end[0]) & ~np.isnan(start[0])
        _refuse_first(
            is_running & last.are_unknown,
            lambda row: f"{last.on(row)} is not known; write the date, or a blank for a unit that is still running",
        )
        _refuse_first(
            np.isin(start[0], _ZERO_DATES),
            lambda row: f"{first.on(row)} is how a date of zero is shown; correct it, or leave it blank",
        )
        advice = "give --as-of, with the date up to which the records are complete"
        _refuse_first(
            is_running & np.isnan(as_of[0]), lambda _: f"{last.name} is blank, as for a unit still running; {advice}"
        )
        if not columns[2:]:
            # A date such as 2099-12-31 stands for "not yet". It is already tomorrow somewhere.
            latest = as_of[0] if dates.as_of else datetime.date.today().toordinal() + 1
            problem = f"is after {dates.as_of or 'today'}; correct it, or {advice}"
            _refuse_first(end[0] > latest, lambda row: f"{last.on(row)} {problem}")
        days, time, zone = np.where(is_running, as_of, end) - start
        has_times = ~np.isnan(time)
        clock = np.nan_to_num(np.where(is_running, as_of[1], end[1])) - np.nan_to_num(start[1])
        seconds = np.round(days * DAY + clock - np.nan_to_num(zone), 6)
        _refuse_first(
            np.where(has_times, seconds, days) < 0,
            lambda row: f"{'--as-of' if is_running[row] else last.on(row)} is before {first.on(row)}; correct it",
        )
        # Bare dates say only that such a unit lasted less than a day.
        is_brief = (days == 0) & ~has_times & ~is_running
        lower = np.where(is_brief, 0.0, np.maximum(seconds, 0.0))
        upper = np.select([is_running, is_brief], [np.inf, DAY], lower)
        self.note(f"Took {dates.unit} as the time from {first.name} to {last.name}.")
        if is_running.any():
            self.note(f"Rows with no {last.name}, which count as still running at {dates.as_of}: {is_running.sum():,}.")
        if is_brief.any():
            self.note(f"Rows that end on the day they start, which count as lasting under a day: {is_brief.sum():,}.")
        unit = UNITS[dates.unit]
        return Censored(lower / unit, upper / unit) if (is_running | is_brief).any() else lower / unit
