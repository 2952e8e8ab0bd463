"""How many rows are exact, and how many are censored in each way."""

from typing import NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.numerics.types import Array


def censored_sides(rows: Rows, lowest: float) -> tuple[Array, Array]:
    """Which rows are known only to lie below a limit, and which above one.

    `lowest` is where the family's values start. An interval from there, such as (0, limit), is a non-detect.
    """
    above = rows.high == np.inf
    return (rows.x <= lowest) & (rows.x < rows.high) & ~above, above


class Censoring(NamedTuple):
    """Numbers of observations. `are_times` if the values could be lives: neither counts nor ever negative."""

    exact: float = 0.0
    left: float = 0.0
    interval: float = 0.0
    right: float = 0.0
    are_times: bool = True

    @classmethod
    def of(cls, rows: Rows, counts: Array | None, lowest: float, whole: bool) -> "Censoring":
        exact, (left, right) = rows.x == rows.high, censored_sides(rows, lowest)
        kinds = (exact, left, ~(exact | left | right), right)
        totals = (float(np.count_nonzero(kind) if counts is None else counts @ kind) for kind in kinds)
        return cls(*totals, not whole and bool(np.all(rows.x >= 0)))  # type: ignore[call-arg, arg-type]

    def merge(self, other: "Censoring") -> "Censoring":
        totals = (mine + theirs for mine, theirs in zip(self[:-1], other[:-1], strict=True))
        return Censoring(*totals, self.are_times and other.are_times)  # type: ignore[call-arg, arg-type]

    @property
    def censored(self) -> float:
        return self.left + self.interval + self.right

    @property
    def is_life_test(self) -> bool:
        """Whether each row is the time of a failure, or one that a unit was seen to outlast."""
        return self.are_times and not (self.left or self.interval)


def censoring_of(sample: Sample, lowest: float, whole: bool) -> Censoring | None:
    """None if no row is censored. Under sampling weights, each row counts once."""
    if sample.source.upper is None:
        return None
    by_rows = is_sampled(sample.weighting)

    def of_block(rows: Rows) -> Censoring:
        return Censoring.of(rows, None if by_rows else rows.weights, lowest, whole)

    found = sample.remember(("censoring", lowest, whole), lambda: sample.fold(of_block, Censoring.merge))
    return found if found.censored else None
