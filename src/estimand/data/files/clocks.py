"""A column such as 19:42 or 0:12:30: times of day, which lie on a circle, or durations. Both are read as hours."""

import itertools
import re
from collections.abc import Iterator

from estimand.data.files import cells
from estimand.data.files.column import CellColumn
from estimand.numerics.types import Array

_OF_DURATIONS = re.compile(r"\b(duration|elapsed)|\b(lap|wait|waiting|delay|latency|pace|length)( ?time)?( ?\(.*\))?$")
_NOT_OF_A_DAY = r"^\s*(-|(0*(2[4-9]|[3-9]\d)|[1-9]\d{2,}):|\d+:\d\d[.,]\d)"
_MIDNIGHT, _SMALL_HOURS = r"^\s*24(:00)+\s*$", r"^\s*0?[0-5]:"
_WITH_SECONDS = ":.*:"
# Fewer cells that no clock could show are slips, and are refused.
_FEWEST_BEYOND_CLOCK = 3


def are_durations(column: CellColumn) -> bool:
    """Times of day that all fell before 6:00 would lose nothing as durations, since none passes midnight."""
    source = column.source
    if column.first(r"(?i)\d\W*[ap]\.?m", "mM"):
        return False
    if (source.sheet and column.index in source.sheet.durations) or column.first(r"\d days?\b", "d"):
        return True
    if _OF_DURATIONS.search(cells.name_key(column.name)) or not column.first("[:\uff1a]", unless=_SMALL_HOURS):
        return True
    return any(itertools.islice(column.where(_NOT_OF_A_DAY, unless=_MIDNIGHT), _FEWEST_BEYOND_CLOCK - 1, None))


def duration_chunks(column: CellColumn) -> Iterator[Array]:
    """In the unit of their first part, since 12:30 may be hours or minutes."""
    short, long = column.first(r"\d:\d", unless=_WITH_SECONDS), column.first(_WITH_SECONDS)
    if short and long:
        cause = f"which could be hours or minutes beside {long[1]}; write them all as hours:minutes:seconds"
        column.refuse(*short, cause, droppable=False)
    column.source.note(f"Read {column.name} as durations, {'so that 1:30 is 1.5' if short else 'in hours'}.")
    return column.converted(cells.elapsed_hours, lambda _: "which is not a duration; correct it")


def time_chunks(column: CellColumn) -> Iterator[Array]:
    """A timestamp gives its time of day."""

    def hour(text: str) -> float | None:
        # A workbook does not tell midnight from a bare date.
        return 0.0 if column.source.sheet and re.fullmatch(r"\d{4}-\d\d-\d\d", text) else cells.hour(text, True)

    def cause(text: str) -> str:
        advice = "; if these are durations, put that word in the heading; otherwise"
        return f"which is not a time of day{';' if cells.elapsed_hours(text) is None else advice} correct it"

    column.source.note(f"Read {column.name} as times of day, in hours.")
    return column.converted(hour, cause)
