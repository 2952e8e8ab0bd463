"""Values that are known only to lie in an interval."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers, is_lazy, is_number, name_of, per_row, refuse_first, same_length
from estimand.data.frames import Labels, as_values
from estimand.data.pairing import check_paired
from estimand.data.quantities import Lives
from estimand.data.status import BLANK, are_flags, code_of, exactness, meaning_of_name, names_non_detects
from estimand.errors import DataError
from estimand.numerics.types import Array


class Censored:
    """Each value lies between `lower` and `upper`. Equal ends are an exact value; open ends are -inf and inf.

    Args:
        lower: The least that each value can be: a column, or one number for all rows.
        upper: The most that it can be. A row with both ends missing is left out and counted.
    """

    # The pandas indexes of the columns that it was made from, for pairing it with others.
    row_indexes: Mapping[str, Any] = MappingProxyType({})
    # That of the column of values, or of the lower ends.
    name: str | None = None

    def __new__(cls, lower: Any = None, upper: Any = None) -> Any:
        return piece_by_piece(cls, lower, upper) if is_lazy(lower) or is_lazy(upper) else super().__new__(cls)

    def __init__(self, lower: Any, upper: Any) -> None:
        self.row_indexes = check_paired({"lower": lower, "upper": upper})
        self.name = name_of(lower) or name_of(upper)
        length = len(as_numbers(upper if is_number(lower) else lower, "the ends of the intervals"))
        self.lower: Array = per_row(lower, length, "the lower ends").astype(float)
        self.upper: Array = per_row(upper, length, "the upper ends").astype(float)
        self.lower.flags.writeable = self.upper.flags.writeable = False
        refuse_first(
            np.isnan(self.lower) != np.isnan(self.upper),
            self.lower,
            "row {row} has one end missing; write an open end as -inf or inf, or leave out both ends",
        )
        refuse_first(self.lower > self.upper, self.lower, "row {row} has its lower end, {value}, above its upper end")
        refuse_first(
            np.isinf(self.lower) & (self.lower == self.upper), self.lower, "row {row} is {value}; values must be finite"
        )

    @classmethod
    def right(cls, values: Any, observed: Any) -> "Censored":
        """Where `observed` is false, the true value is at least the one given: a unit that had not yet failed.

        Args:
            values: Each row's value, or the limit that it is known to have reached.
            observed: For each row, true or 1 if its value is exact, or a code such as "failed" or "suspended".
        """
        if is_lazy(values):
            return piece_by_piece(cls.right, values, observed)
        return cls._one_sided(values, observed, np.inf)

    @classmethod
    def left(cls, values: Any, observed: Any) -> "Censored":
        """Where `observed` is false, the true value is at most the one given: a reading below a detection limit.

        Args:
            values: Each row's value, or the limit that it is known not to exceed.
            observed: For each row, true or 1 if its value is exact, or a code such as "detected" or "ND".
        """
        if is_lazy(values):
            return piece_by_piece(cls.left, values, observed)
        return cls._one_sided(values, observed, -np.inf)

    @classmethod
    def _one_sided(cls, values: Any, observed: Any, open_end: float) -> "Censored":
        indexes, name = check_paired({"the values": values, "observed": observed}), name_of(values)
        observed = _from_codes(observed, values, open_end < 0)
        if isinstance(values, Censored):
            censored = values._opened(observed, open_end)
            censored.name = name_with_status(name, censored) if open_end > 0 else name
            return censored
        values, seen = _with_flags(values, observed)
        # A look-up is quicker than a choice, and ends that are made so need no more checks.
        other = np.array([open_end, 0.0]).take(seen.view(np.uint8))
        other += values
        values.flags.writeable = other.flags.writeable = False
        censored = object.__new__(cls)
        censored.lower, censored.upper = (values, other) if open_end > 0 else (other, values)
        censored.row_indexes, censored.name = indexes, name_with_status(name, censored) if open_end > 0 else name
        return censored

    def _opened(self, observed: Any, open_end: float) -> "Censored":
        """Some rows are censored already. Their flags must agree, or be missing."""
        near, far = (self.lower, self.upper)[:: 1 if open_end > 0 else -1]
        known, seen = _with_flags(np.zeros(len(self)), observed)
        is_open = far == open_end
        clashes = ~np.isnan(known) & np.where(seen, is_open, np.isinf(near))
        refuse_first(
            clashes, near, "row {row} has a status that contradicts its limit, or its lack of an end; correct it"
        )
        is_missing = np.isnan(near) | (np.isnan(known) & ~is_open)
        ends = np.where(is_missing, np.nan, [near, np.where(seen, far, open_end)])
        return Censored(*ends[:: 1 if open_end > 0 else -1])

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        return f"Censored({len(self)} rows, {np.count_nonzero(self.lower == self.upper)} exact)"


def name_with_status(name: Any, values: Censored) -> Any:
    """Those that come with a status are lives, unless some may be negative."""
    return Lives(name) if name and not (values.lower < 0).any() else name


def piece_by_piece(make: Any, *columns: Any) -> Any:
    from estimand.data.parts import LazyCensored, alongside

    found = LazyCensored(make, *(alongside(column, "each argument of Censored") for column in columns))
    found.name = name_of(columns[0]) or name_of(columns[1])
    return found


def refuse_labels(labels: Labels, are_bad: list[bool], cause: str, what: str = "row {row}") -> None:
    if (bad := np.array([*are_bad, False])[labels.codes]).any():
        row = int(bad.argmax())
        raise DataError(f"{what.format(row=row)} is {labels.levels[labels.codes[row]]!r:.60}, {cause}", row)


def needs_status(values: Any) -> Array:
    """The rows that have a value which is not a limit already."""
    return np.isfinite(values.upper - values.lower if isinstance(values, Censored) else as_numbers(values))


def check_flag_name(name: str, observed: Any, is_left: bool) -> None:
    """For a formula's column. A series will not do, since `~censored` and `censored == 0` keep its name."""
    if isinstance(observed, Labels) and not are_flags(set(map(code_of, observed.levels)), is_left):
        return
    true, false = ("its code for yes", "its code for no") if isinstance(observed, Labels) else ("1", "0")
    if not is_left and names_non_detects(name):
        raise DataError(f"{name} seems to mark values below a limit; use Censored.left, or compare it with {true}")
    if meaning_of_name(name, is_left) == "censored":
        raise DataError(
            f"Censored takes true for an exact value, which is the opposite of the name {name}; "
            f"if true means censored, compare it with {false}, as in {name} == {'0' if false == '0' else repr('no')}"
        )


def _from_codes(observed: Any, values: Any, is_left: bool) -> Any:
    """Status codes as 1 and 0. Numbers stay as they are."""
    if not np.ndim(observed) or not isinstance(labels := as_values(observed, "observed"), Labels):
        return observed
    codes = list(map(code_of, labels.levels))
    found = exactness(set(codes) - {BLANK}, is_left)
    advice = "say which code is exact, as in status == 'F'"
    are_unknown = [code not in found and code != BLANK for code in codes]
    refuse_labels(labels, are_unknown, f"which could mean exact or censored; {advice}", "the status in row {row}")
    flags = np.array([*(found.get(code, np.nan) for code in codes), np.nan], float)[labels.codes]
    if len(set(found.values())) == 1:
        refuse_first(
            np.isnan(flags) & same_length(needs_status(values), len(flags), "the values"),
            flags,
            "the status in row {row} is blank, which may be a code of its own; fill it in",
        )
    return flags


def _with_flags(values: Any, observed: Any) -> tuple[Array, Array]:
    values = as_numbers(values).astype(float)
    flags = per_row(observed, len(values), "observed")
    refuse_first(np.isinf(values), values, "row {row} is {value}; values must be finite")
    if flags.dtype.kind == "b":
        return values, flags
    missing = np.isnan(flags)
    refuse_first(
        (flags != 0) & (flags != 1) & ~missing,
        flags,
        "observed is {value} in row {row}; use true or 1 for an exact value, and false or 0 for a censored one",
    )
    values[missing] = np.nan
    return values, flags == 1
