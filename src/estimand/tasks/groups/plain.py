"""A table of groups as a spreadsheet needs it: one number or text in each cell."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from estimand.numerics.types import Array
from estimand.results.result import entry_labels


def key_text(key: Any) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def entries(values: Mapping[str, Any], names: Callable[[], Any] = tuple) -> Iterator[tuple[str, Any]]:
    """Each number under a name such as `mean[1]`. The `levels` among the values, or else `names()`, label the axes."""
    for name, value in values.items():
        if not np.ndim(value):
            yield name, value.item() if isinstance(value, np.generic | np.ndarray) else value
        elif name != "levels":
            value, labels = np.asarray(value), list(values["levels"]) if "levels" in values else names()
            yield from ((label, value.item(index)) for label, index in entry_labels(name, value, labels).items())


def _is_nested(cell: Any) -> bool:
    return isinstance(cell, dict | tuple | list | np.ndarray)


def _narrowed(column: Array) -> Array:
    is_numbers = all(isinstance(cell, int | float | None) for cell in column)
    return column.astype(float) if is_numbers else column


def plain_columns(columns: Mapping[str, Array], names: Callable[[int], Any] = lambda _: None) -> dict[str, Array]:
    """The columns of dicts and arrays give way to a column for each entry. `names(row)` label a row's axes."""
    nested = {name: own for name, own in columns.items() if own.dtype == object and any(map(_is_nested, own))}
    length = len(columns["n"])
    spread: dict[str, Array] = defaultdict(lambda: np.full(length, None))
    for row in range(length if nested else 0):
        values: dict[str, Any] = {}
        for name, column in nested.items():
            values |= cell if isinstance(cell := column[row], dict) else {name: cell} if _is_nested(cell) else {}
        for name, value in entries(values, partial(names, row)):
            # A Binomial's n is not the number of rows.
            spread[name + "_estimate" * (name in columns and "[" not in name)][row] = value
    found: dict[str, Array] = {}
    for name, column in columns.items():
        if name not in nested:
            found[name] = column
        elif name == next(iter(nested)):
            # Single numbers first, since a few mixtures can have more entries than all the rest.
            found |= {label: _narrowed(spread[label]) for label in sorted(spread, key=lambda label: "[" in label)}
    return found
