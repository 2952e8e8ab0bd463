"""A column as numbers: its decimal mark, its signs, and the cells that are limits."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from estimand.data.censored import Censored
from estimand.data.files import arrays, cells, convert, totals
from estimand.data.files.column import CellColumn
from estimand.data.files.load import SECOND_DIGITS
from estimand.data.files.options import CellError
from estimand.data.quantities import with_limits
from estimand.numerics.types import Array

_MOST_CLUES = 20


def _points_may_group(column: CellColumn) -> bool:
    """Whether, in a column without commas, 1.234 may be 1234."""
    source = column.source
    if source.separator == ";" or (source.grid is not None and source.decimal_marks == {","}):
        return True
    # A program that writes 1.200 for 1.2 would not write 980 for 980.000.
    is_typed = source.separator not in (",", None) or len(source.headings) == 1
    return bool(is_typed and column.first(r"\...0$") and column.first("^-?[1-9][0-9]*$"))


def _decimal_mark(column: CellColumn) -> str:
    if column.options.decimal:
        return column.options.decimal
    telling = itertools.islice(column.where("[0-9][.,]|[.,][0-9]", ".,", cells.EITHER_MARK), _MOST_CLUES)
    if mark := next(filter(None, (cells.decimal_mark(text) for _, text in telling)), None):
        return mark
    if not (doubt := column.first(cells.EITHER_MARK.replace("[.,]", ","), ",")):
        doubt = column.first(cells.EITHER_MARK, ".")
        if not (doubt and _points_may_group(column)):
            return "."
    if len(column.source.decimal_marks) == 1:
        return str(*column.source.decimal_marks)
    values = (cells.number(cells.without_limit(doubt[1]), mark) for mark in ".,")
    if readings := " or ".join(f"{value:g}" for value in values if value is not None):
        choice = " or ".join(column.options.say("decimal", mark) for mark in ".,")
        column.refuse(*doubt, f"which could be {readings}; give {choice}", droppable=False)
    return "."


def _why_no_number(column: CellColumn, text: str, decimal: str) -> str:
    say, for_scan = column.options.say, column.options.for_scan
    if cells.limit_ends(text, decimal):
        if for_scan:
            return "a limit and not a value; es.parse_censored reads such a column"
        return "a limit and not a value, but only the one column that is being fitted can be censored"
    if cells.is_number(cells.without_limit(text)):
        return "whose decimal mark or sign is not that of the other numbers; correct it"
    if cells.name_key(text) == cells.name_key(column.name):
        return "which repeats the header; remove it"
    if cells.is_limit(text) and not re.search(r"\d", text):
        given = "es.parse_censored its limit" if for_scan else "--detection-limit"
        return f"a limit with no number; write it as in <0.5{f', or give {given}' * cells.is_undetected(text)}"
    if " " in text and all(map(cells.is_number, text.split())):
        return f"which is several numbers; if spaces divide the columns, give {say('separator', ' ')}"
    if not text.isascii() and column.source.guessed_encoding:
        return f"which is not a number; if it looks garbled give {say('encoding')}, such as utf-8"
    if cells.is_quantity(text) or cells.has_measurement(text):
        return "a number with text beside it; remove the text"
    return f"which is not a number; correct it, name it with {say('missing')}"


def _without_codes(column: CellColumn, values: Array, decimal: str) -> Array:
    """A number that stands for a missing value does so however it is written."""
    for text in column.options.missing_words:
        if (code := cells.typed_number(text, decimal)) is not None:
            values[values == code] = np.nan
    return values


def _refuse_spaced_columns(column: CellColumn) -> None:
    if len(column.source.headings) > 1 or column.options.decimal or column.first("^ *[^ ]+ *$"):
        return
    if (found := column.first("^ *[-0-9.]+( [0-9.]+)+ *$")) and cells.is_number(found[1]):
        choice = f"{column.options.say('decimal', '.')} for one, or {column.options.say('separator', ' ')}"
        column.refuse(*found, f"which could be one number or several; give {choice}", droppable=False)


def _refuse_merged(column: CellColumn) -> None:
    """A label holds for each of its rows. A number may too, or may have been measured once."""
    sheet, grid = column.source.sheet, column.source.grid
    if sheet and grid and (rows := [row for row in sheet.merged.get(column.index, ()) if row > grid.first_line]):
        raise CellError(
            f"row {min(rows)}: {column.name} is merged with the cell above; "
            "unmerge them, and write the number in each row that it holds for"
        )


def number_chunks(column: CellColumn, as_labels: bool = False, limits: dict[str, Any] | None = None) -> Iterator[Array]:
    """Some faults show only after the last chunk. Given `limits`, such cells go there with their ends, and are NaN."""
    source, options = column.source, column.options
    if (stored := next(source.chunks(column.index)).type) != pa.string():
        if is_duration := pa.types.is_duration(stored):
            source.note(f"Read {column.name} as durations, in hours.")
        for chunk in source.chunks(column.index):
            chunk = chunk.view(pa.int64()) if is_duration else chunk
            values = arrays.to_numpy(chunk.cast(pa.float64(), safe=False), np.nan)
            values = values / (3600 * 10 ** SECOND_DIGITS[stored.unit] if is_duration else 1)
            yield _without_codes(column, values, options.decimal or ".")
        return
    _refuse_spaced_columns(column)
    if not as_labels:
        _refuse_merged(column)
    decimal, signs = _decimal_mark(column), set[str]()
    sums = totals.Sums(source.mentions.rows, source.length) if source.mentions else None

    def number(text: str) -> float | None:
        signs.update(cells.sign(text))
        if len(signs) > 1:
            return None
        is_stated = options.detection_limit and cells.is_undetected(text)
        if limits is not None and (ends := (-np.inf, np.nan) if is_stated else cells.limit_ends(text, decimal)):
            limits[text] = ends
            return np.nan
        return cells.number(text, decimal)

    for values in column.converted(number, lambda text: _why_no_number(column, text, decimal), decimal):
        values = _without_codes(column, values, decimal)
        if sums:
            sums.add(values)
        yield values
    if "%" in signs and (bare := column.first("^[0-9.,+ -]*[1-9][0-9.,]* *$")):
        column.refuse(*bare, "without the % that other cells have; write them alike")
    if signs:
        source.note(f"Read {column.name} without its {signs.pop()} signs.")
    if sums and source.mentions:
        source.refuse_total(sums.labelled(column.name) or sums.last(column.name, source.mentions.unlabelled), options)


def numbers_with_limits(column: CellColumn, detection_limits: Callable[[Array], Any]) -> Array | Censored:
    """`detection_limits` gives the limits of the chosen rows, whose cells are such as ND."""
    limits: dict[str, tuple[float, float]] = {}
    values = column.whole(number_chunks(column, limits=limits))
    if not limits:
        return values
    lower, upper, start = values, values.copy(), 0
    for chunk in column.text_chunks():
        rows = np.flatnonzero(np.isnan(values[start : start + len(chunk)]))
        texts, codes = convert.distinct(arrays.take(chunk, rows))
        ends = np.reshape([limits.get(cells.tidy(text), (np.nan, np.nan)) for text in texts], (-1, 2))
        lower[start + rows], upper[start + rows] = ends[codes].T
        start += len(chunk)
    if (undetected := np.isinf(lower) & np.isnan(upper)).any():
        upper[undetected] = detection_limits(undetected)
    sides = [("below", np.isneginf(lower) & np.isfinite(upper)), ("above", np.isposinf(upper) & np.isfinite(lower))]
    counts = " and ".join(f"{rows.sum():,} {side} a limit" for side, rows in sides if rows.any())
    column.source.note(f"Read cells of {column.name} such as {next(iter(limits))} as censored: {counts}.")
    censored = Censored(lower, upper)
    censored.name = with_limits(column.name)
    return censored
