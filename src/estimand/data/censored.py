"""Values that are known only to lie in an interval."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers, is_lazy, is_number, name_of, per_row, refuse_first
from estimand.data.pairing import check_paired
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
        return _piece_by_piece(cls, lower, upper) if is_lazy(lower) or is_lazy(upper) else super().__new__(cls)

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
            observed: For each row, true or 1 if its value is exact.
        """
        if is_lazy(values):
            return _piece_by_piece(cls.right, values, observed)
        return cls._one_sided(values, observed, np.inf)

    @classmethod
    def left(cls, values: Any, observed: Any) -> "Censored":
        """Where `observed` is false, the true value is at most the one given: a reading below a detection limit.

        Args:
            values: Each row's value, or the limit that it is known not to exceed.
            observed: For each row, true or 1 if its value is exact.
        """
        if is_lazy(values):
            return _piece_by_piece(cls.left, values, observed)
        return cls._one_sided(values, observed, -np.inf)

    @classmethod
    def _one_sided(cls, values: Any, observed: Any, open_end: float) -> "Censored":
        indexes, name = check_paired({"the values": values, "observed": observed}), name_of(values)
        values, seen = _with_flags(values, observed)
        # A look-up is quicker than a choice, and ends that are made so need no more checks.
        other = np.array([open_end, 0.0]).take(seen.view(np.uint8))
        other += values
        values.flags.writeable = other.flags.writeable = False
        censored = object.__new__(cls)
        censored.lower, censored.upper = (values, other) if open_end > 0 else (other, values)
        censored.row_indexes, censored.name = indexes, name
        return censored

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        return f"Censored({len(self)} rows, {np.count_nonzero(self.lower == self.upper)} exact)"


def _piece_by_piece(make: Any, *columns: Any) -> Any:
    from estimand.data.parts import LazyCensored, alongside

    found = LazyCensored(make, *(alongside(column, "each argument of Censored") for column in columns))
    found.name = name_of(columns[0]) or name_of(columns[1])
    return found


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
