"""`fit --each`: which of a file's columns to fit, and each one's fit."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

from estimand.cli.inputs import Observations, Recording, quantity
from estimand.data.censored import Censored
from estimand.data.columns import has_labels
from estimand.data.files.options import CellError, FileError
from estimand.data.files.table import FileTable
from estimand.errors import DataError
from estimand.tasks.groups import usable

_KINDS = {"labels": usable.LABELS, "flags": usable.FLAGS, "dates": usable.DATES, "empty": usable.EMPTY}
# These take a number or a column, so a number is not a column's position.
_MAY_BE_NUMBERS = ("truncate_below", "truncate_above", "trials", "detection_limit")


def _roles(table: FileTable, options: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """The columns that options name."""
    for option, given in options.items():
        for text in given if isinstance(given, list | tuple) else [given]:
            if isinstance(text, str) and not (option in _MAY_BE_NUMBERS and quantity(text) is not None):
                # A status may have its codes after it. Reading reports a name that is misspelt.
                with suppress(FileError):
                    name = text if table.matches(text) else text.rpartition("=")[0] or text
                    yield table.find(name), f"is used for --{option.replace('_', '-')}"


def _title(table: FileTable, index: int) -> str:
    name = table.names[index]
    return name if table.names.count(name) == 1 else f"{name} (column {index + 1})"


def _as_typed(table: FileTable, index: int) -> str:
    return name if table.names.count(name := table.names[index]) == 1 else str(index + 1)


def _as_placed(text: str) -> str:
    """A workbook's rows get a capital, or they would be taken for the library's and counted again."""
    return re.sub(r"\brow (?=\d)", "Row ", text)


def _fail(reason: str) -> NoReturn:
    raise DataError(reason)


def _task(task_of: Callable[[Observations], Callable[[], Any]], seen: Observations) -> Callable[[], Any]:
    """A family that was named for the amounts need not suit the times of day beside them."""
    try:
        return task_of(seen)
    except ValueError as error:
        if not seen.period:
            raise
        return partial(_fail, str(error))


def _why_not(seen: Observations) -> str | None:
    values = seen.data
    if isinstance(values, Censored):
        values = np.where(np.isfinite(values.lower), values.lower, values.upper)
    return None if has_labels(values) else usable.why_not_a_sample(seen.name, values)


def column_tasks(
    table: FileTable,
    columns: list[str] | None,
    recording: Recording,
    task_of: Callable[[Observations], Callable[[], Any]],
    labels: bool,
    **options: Any,
) -> tuple[dict[str, Callable[[], Any]], dict[str, str]]:
    """The call that fits each column, and the reason for each that is left out. `options` may name columns too."""
    if recording.upper:
        raise ValueError("--upper goes with one column, so it does not apply to --each")
    roles = dict(_roles(table, vars(recording) | {"weight_kind": None} | options))
    chosen = list(map(table.find, columns)) if columns else range(len(table.names))
    wanted = {"labels", "flags"} if labels else {"dates"} if recording.period == 24 else set()
    tasks, left_out = dict[str, Callable[[], Any]](), {}
    for index in chosen:
        title, kind = _title(table, index), table.columns[index].kind
        why = None if columns else roles.get(index) or (None if kind in wanted else _KINDS.get(kind))
        try:
            if not why:
                seen = recording.read(table, [_as_typed(table, index)], labels, by=options["by"])
                why = None if columns else _why_not(seen)
                tasks |= {} if why else {title: _task(task_of, seen)}
        except DataError as error:
            if isinstance(error, FileError) and not isinstance(error, CellError):
                raise  # such as a row of totals, which is in the other columns too
            tasks[title] = partial(_fail, _as_placed(str(error)) if isinstance(error, CellError) else str(error))
        if why:
            left_out[title] = why
    return tasks, left_out
