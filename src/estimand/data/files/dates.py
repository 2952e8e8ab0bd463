"""Dates as people write them. A table's dates share one order of day, month and year."""

import datetime
import re
from typing import NamedTuple

from estimand.data.files import cells

ORDERS = ("dmy", "mdy", "ymd")
DAY = 86_400.0

_MONTHS = "january february march april may june july august september october november december"
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_BETWEEN = r"[-/., 年月]+"
_WRITTEN = re.compile(
    rf"(?:(\d{{4}})(\d\d)(\d\d)|{_PART}{_BETWEEN}{_PART}{_BETWEEN}(\d{{1,4}})[.日]?)"
    r"(?:[ t,]+(.+?) ?(z|utc|[-+]\d\d(?::?\d\d)?)?)?"
)
# As in POSIX, a year of two digits is in the last century from this one on.
_EARLIEST_SHORT_YEAR = 69


class Moment(NamedTuple):
    """The `time` of day and the `zone`'s lead on UTC are in seconds, and NaN where they are not written."""

    day: float
    time: float
    zone: float


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text) if len(text) <= 2 else 0
    return next((number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(text)), 0)


def _lead(zone: str | None) -> float:
    if zone is None or zone.isalpha():
        return 0.0 if zone else float("nan")
    digits = zone[1:].replace(":", "")
    return float(f"{zone[0]}{3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)}")


def moment(text: str, order: str) -> Moment | None:
    """The `order` counts only where the text does not show its own, by a long year first or by a month's name."""
    if not (found := _WRITTEN.fullmatch(text.lower())):
        return None
    *parts, clock, zone = found.groups()
    parts = list(filter(None, parts))
    if parts[0].isalpha() or len(parts[0]) == 4:
        order = "mdy" if parts[0].isalpha() else "ymd"
    elif parts[1].isalpha():
        order = "dmy"
    written, hours = dict(zip(order, parts, strict=True)), cells.hour(clock) if clock else float("nan")
    if hours is None or len(written["y"]) not in (2, 4) or len(written["d"]) > 2:
        return None
    try:
        year = int(written["y"])
        year += 0 if len(written["y"]) == 4 else 1900 if year >= _EARLIEST_SHORT_YEAR else 2000
        day = datetime.date(year, _month(written["m"]), int(written["d"])).toordinal()
    except ValueError:
        return None
    return Moment(day + bool(clock and clock.startswith("24")), 3600 * hours, _lead(zone))
