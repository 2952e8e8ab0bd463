"""Check that a row gets the same value alone as among the others, which `x - x.mean()` does not give it."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from estimand.data.frames import Labels
from estimand.numerics.types import Array

Column = Array | Labels
# A function's values on some columns, with a row for each of theirs.
Evaluate = Callable[[Sequence[Column]], Array]

# Runs from the top and the bottom are tried too, for functions that need several rows. Longer ones tell no more.
_LONGEST_RUN = 32


def tolerance(values: Array, slack: float = 0.0) -> float:
    """What rounding can change `values` by, or a share `slack` of their range if that is more."""
    if values.dtype.kind != "f" or not (finite := values[np.isfinite(values)]).size:
        return 0.0
    return float(max(np.sqrt(np.finfo(values.dtype).eps) * np.abs(finite).max(), slack * np.ptp(finite)))


def agree(first: Array, second: Array, within: float) -> bool:
    if first.shape != second.shape:
        return False
    same = (first == second) | ((first != first) & (second != second))
    if first.dtype.kind == second.dtype.kind == "f":
        same |= np.abs(first - second) <= within
    return bool(same.all())


def _probe_rows(columns: Iterable[Column], length: int) -> set[int]:
    """A summary of a column differs most from its extremes, and may fill its gaps."""
    rows = {length // 2}
    for column in columns:
        values = column.codes if isinstance(column, Labels) else column
        if values.dtype.kind in "biuf":
            rows |= {int((values == extreme.reduce(values)).argmax()) for extreme in (np.fmin, np.fmax)}
            rows.add(int((values != values).argmax()))
    return rows


def _attempt(evaluate: Evaluate, columns: Sequence[Column]) -> Array | None:
    try:
        return evaluate(columns)
    except Exception:  # a user's function may want more rows, or other values, which proves nothing
        return None


def _is_constant(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f" and bool((column == column[0]).all())


def differs_alone(
    evaluate: Evaluate, columns: Sequence[Column], length: int, among: Callable[[Array], Array], slack: float = 0.0
) -> bool:
    """Whether some rows get other values by themselves. `among` gives the values that rows have among all."""
    if length < 2:
        return False
    run = np.arange(min(max(length // 2, 2), length - 1, _LONGEST_RUN))
    subsets = [*(np.array([row]) for row in _probe_rows(columns, length)), run, run + length - len(run)]
    within, answered = tolerance(among(np.concatenate(subsets)), slack), False
    for rows in subsets:
        if (alone := _attempt(evaluate, [column[rows] for column in columns])) is not None:
            if not agree(alone, among(rows), within):
                return True
            answered = True
    # With only two rows, each subset was a single one.
    return length > 2 and not answered


def mixes_rows(
    evaluate: Evaluate, columns: Sequence[Column], length: int, among: Callable[[Array], Array], slack: float = 0.0
) -> bool:
    """Whether a row's value depends on the other rows.

    A column with one value, as in a single row, cannot show that. So a row is also tried between two made-up ones.
    """
    if not length:
        return False
    with np.errstate(all="ignore"):
        if differs_alone(evaluate, columns, length, among, slack):
            return True
        if not any(constant := [_is_constant(column) for column in columns]):
            return False
        trio = [column[np.zeros(3, int)] for column in columns]
        for index in np.flatnonzero(constant):
            middle = np.asarray(trio[index])
            trio[index] = middle + (np.abs(middle) + 1) * [-0.25, 0.0, 0.5]
        between = _attempt(evaluate, trio)
        return between is not None and not agree(between[1:2], among(np.zeros(1, int)), tolerance(between, slack))
