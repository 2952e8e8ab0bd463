"""The two kinds of weights: frequencies, which count rows, and sampling weights, which only say how rows compare."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from estimand.data.columns import as_numbers, is_lazy, is_number, per_row, refuse_first
from estimand.data.fold import fold
from estimand.data.pairing import row_indexes
from estimand.data.parts import Derived, Lazy, Parts
from estimand.numerics.types import Array

# A count that was computed, such as 0.07 * 100, is off a whole number by this share at most.
_ROUNDING = 8 * np.finfo(float).eps


class Weights:
    """A weight for each row, of a declared kind."""

    sampling: ClassVar[bool]

    def __init__(self, values: Any) -> None:
        if values is None or isinstance(values, Weights):
            raise TypeError(f"{type(self).__name__} takes a weight for each row, not {values!r:.60}")
        self.values = values

    @property
    def row_indexes(self) -> dict[str, Any]:
        return dict(row_indexes(self.values, "weights"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.values!r:.60})"


class FrequencyWeights(Weights):
    """Weights that count observations: a weight of 3 is three equal rows. Whole numbers are taken so by default.

    Args:
        values: Whatever `weights=` takes.
    """

    sampling = False


class SamplingWeights(Weights):
    """Weights that say how much of a population each row stands for, as in a survey. Their scale does not matter.

    Each row is still one observation, so errors come from a sandwich, and `n` is the effective number of rows.
    Weights that are not all whole numbers are taken so by default.

    Args:
        values: Whatever `weights=` takes.
    """

    sampling = True


def has_fractions(weights: Any) -> bool:
    if getattr(getattr(weights, "dtype", None), "kind", "f") in "biu" or (
        isinstance(weights, Lazy) and weights.is_whole
    ):
        return False
    if is_lazy(weights):
        return bool(Parts(Derived(has_fractions, weights)).fold(lambda found, start: found, max))
    column = as_numbers(
        np.ravel(weights) if is_number(weights) or getattr(weights, "ndim", 1) == 0 else weights, "weights"
    )

    def in_span(span: slice) -> bool:
        return bool(np.any(np.abs(column[span] - np.rint(column[span])) > _ROUNDING * np.abs(column[span])))

    with np.errstate(invalid="ignore"):
        # A fraction usually turns up at once.
        return column.dtype.kind == "f" and (
            in_span(slice(64)) or (len(column) > 64 and fold(len(column), in_span, max))
        )


def declared(weights: Any, column: Any = None) -> Weights | None:
    """Weights with their kind settled. `column` has their values, if `weights` is only its name."""
    if weights is None or isinstance(weights, Weights):
        return weights
    weights = list(weights) if hasattr(weights, "__next__") else weights
    return (SamplingWeights if has_fractions(weights if column is None else column) else FrequencyWeights)(weights)


def as_frequencies(weights: Array | None) -> FrequencyWeights | None:
    """For weights of the library's own making, which stand for rows whether or not they are whole."""
    return None if weights is None else FrequencyWeights(weights)


def values_of(weights: Any) -> Any:
    return weights.values if isinstance(weights, Weights) else weights


def check_weights(weights: Array, offset: int = 0) -> None:
    problem = "the weight in row {row} is {value}; weights must be finite and not negative"
    refuse_first((weights < 0) | np.isinf(weights), weights, problem, offset)


def weight_column(weights: Any, length: int) -> Array:
    """One checked number for each row, which is NaN where it is missing. It may be the caller's own array."""
    column = per_row(values_of(weights), length, "weights").astype(float, copy=False)
    check_weights(column)
    return column


def optional_weights(weights: Any, length: int) -> Array | None:
    return None if weights is None else weight_column(weights, length)


class Weighting(NamedTuple):
    """The kind of some rows' weights, and their sums as they were given. `norm` is the root of the sum of squares."""

    sampling: bool
    rows: int
    total: float
    norm: float = math.nan

    @classmethod
    def of(cls, weights: Array, sampling: bool = True) -> "Weighting":
        """Of rows that are all usable, but for any that have no weight."""
        largest = float(weights.max(initial=0.0)) or 1.0
        shares = weights / largest
        rows, squares = int(np.count_nonzero(weights)), float(np.einsum("i,i", shares, shares))
        return cls(sampling, rows, largest * float(shares.sum()), largest * math.sqrt(squares))

    @classmethod
    def effective(cls, n: float) -> "Weighting":
        """Of sampling weights of which only the effective number of rows is known."""
        return cls(True, round(n), n, math.sqrt(n))

    def merge(self, other: "Weighting") -> "Weighting":
        return Weighting(
            self.sampling, self.rows + other.rows, self.total + other.total, math.hypot(self.norm, other.norm)
        )

    @property
    def scale(self) -> float:
        """The factor that brings sampling weights to add up to Kish's effective number of rows."""
        return self.total / self.norm / self.norm if self.sampling and self.norm else 1.0

    @property
    def n(self) -> float:
        return self.total * self.scale

    def correction(self, estimates: int) -> float:
        """The factor on a sandwich for the rows that its estimates use up."""
        return self.rows / (self.rows - estimates) if self.rows > estimates else 1.0


def is_sampled(weighting: Weighting | Weights | None) -> bool:
    return weighting is not None and weighting.sampling


def like(kind: Weighting | Weights | None, weights: Array | None) -> Weights | None:
    """Other weights of the same kind."""
    return SamplingWeights(weights) if is_sampled(kind) else as_frequencies(weights)
