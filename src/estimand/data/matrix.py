"""A table of numbers as checked blocks of rows."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.fold import SMALL_BLOCK, fold
from estimand.data.rows import Rows
from estimand.data.scatter import Scatter
from estimand.data.source import COPY_LIMIT, PILOT_ROWS
from estimand.data.weights import Weighting, Weights, like, weight_column
from estimand.errors import DataError
from estimand.numerics.types import Array

T = TypeVar("T")
Names = tuple[Hashable, ...] | None

_FEW_ENTRIES, _BLOCK_ENTRIES = 1 << 14, 1 << 16
_FEWEST_BLOCK_ROWS = 1 << 10
_FINGERPRINT_ROWS = 32

NEEDS_BOXES = (
    "a row that is censored, truncated or rounded in several columns has the probability of a box as its likelihood, "
    "and that integral has no formula; fit each column on its own, or mark unknown entries as missing"
)


def block_rows(width: int) -> int:
    """How many rows of this width to work on at once."""
    return min(max(_BLOCK_ENTRIES // width, _FEWEST_BLOCK_ROWS), SMALL_BLOCK)


def fold_rows(
    length: int, width: int, summarise: Callable[[slice], T], merge: Callable[[T, T], T], light: bool = False
) -> T:
    """The fold, over blocks that suit this width. Its threads take the place of those of BLAS.

    `light` work gets longer blocks, since threads would otherwise queue for the interpreter between its short calls.
    """
    if length * width <= _FEW_ENTRIES:
        with np.errstate(all="ignore"):
            return summarise(slice(0, length))
    from estimand.numerics.blas_threads import one_blas_thread

    with one_blas_thread():
        return fold(length, summarise, merge, block_rows(width) * (4 if light else 1))


def map_rows(formula: Callable[[Array], Array], rows: Array, *shape: int, dtype: Any = float) -> Array:
    """Apply a formula to blocks that have one row in each column. Each row's result has `shape`."""
    result = np.empty((len(rows), *shape), dtype)

    def work(span: slice) -> None:
        result[span] = formula(rows[span].T.astype(float, copy=False)).T

    if len(rows):
        fold_rows(len(rows), rows.shape[1], work, lambda a, b: None, light=True)
    return result


def column_label(names: Names, index: int) -> str:
    return f"column {index if names is None else names[index]!r}"


def with_names(values: Array, names: Names) -> Any:
    """Rows, in a form that `es.fit` takes."""
    return values if names is None else dict(zip(names, values.T, strict=True))


class Block(NamedTuple):
    """Neighbouring rows, from row `start`, as floats with one observation in each column. Never write to it."""

    columns: Array
    weights: Array | None
    start: int

    def take(self, which: Any) -> "Block":
        return Block(self.columns[:, which], None if self.weights is None else self.weights[which], self.start)

    @property
    def frequencies(self) -> Array:
        return Rows(self.columns, weights=self.weights).frequencies

    def complete(self) -> "Block":
        """The rows with no missing entry."""
        return self.take(~np.isnan(self.columns).any(axis=0)) if np.isnan(self.columns.sum()) else self


def rescaled(scale: float, matrix: "Matrix") -> "Matrix":
    return matrix if scale == 1 else replace(matrix, weights=matrix.frequencies * scale, weighting=None)


@dataclass(frozen=True)
class Matrix:
    """Observations in rows, with NaN for missing entries. `values` and `weights` may be the caller's own arrays."""

    values: Array
    weights: Array | None = None
    names: Names = None
    # Of the weights that the user gave. Sampling weights are scaled to add up to the effective number of rows.
    weighting: Weighting | None = None
    # For each column, the step that it is taken as rounded to, or zero. A value is spread evenly over its step.
    steps: Array | None = None

    def rounded(self, steps: Array | None) -> "Matrix":
        if steps is self.steps:
            return self
        twin = copy.copy(self)
        vars(twin)["steps"] = steps
        return twin

    @property
    def rounding_variances(self) -> Array:
        return np.zeros(self.width) if self.steps is None else self.steps**2 / 12

    def as_columns(self) -> Any:
        return with_names(self.values, self.names)

    def weighted(self, sampling: bool) -> "Matrix":
        """With its weights taken as one kind."""

        def of_block(block: Block) -> Weighting:
            return Weighting.of(block.frequencies * ~np.isnan(block.columns).all(axis=0), sampling)

        weighting = self.fold(of_block, Weighting.merge, light=True)
        if not (weighting.rows or self.total_weight):
            raise DataError("every weight is zero, so there is nothing to fit")
        return self._rescaled(weighting)

    def _rescaled(self, weighting: Weighting) -> "Matrix":
        return replace(rescaled(weighting.scale, self), weighting=weighting)

    def fold_squared(self, summarise: Callable[[Block], Array]) -> Array:
        """The sum over blocks whose weights are squared."""
        return self.fold(lambda block: summarise(block._replace(weights=block.frequencies**2)), np.add)

    @classmethod
    def of(cls, values: Array, weights: Any, names: Names) -> "Matrix":
        """A row whose weight is missing becomes a missing row."""
        if weights is not None:
            weights = weight_column(weights, len(values))
            if (unknown := np.isnan(weights)).any():
                values, weights = np.where(unknown[:, None], np.nan, values), np.where(unknown, 1.0, weights)
        return cls(values, weights, names)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def frequencies(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def given_weights(self) -> Weights | None:
        """With their kind and their first scale, for another reader."""
        return like(self.weighting, self.frequencies / self.weighting.scale if self.weighting else self.weights)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def size(self) -> int:
        return len(self) * self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    def fold_pieces(self, summarise: Callable[["Matrix"], T], merge: Callable[[T, T], T]) -> T:
        """The fold over pieces that each fit in memory, of which an array is one."""
        return summarise(self)

    def take(self, rows: Array) -> "Matrix":
        """The rows with these numbers, which are in order."""
        weights = None if self.weights is None else self.weights[rows]
        return Matrix(self.values.take(rows, axis=0), weights, self.names, steps=self.steps)

    def with_columns(self, places: list[int]) -> "Matrix":
        """Only these. Columns that had no names are named by their places."""
        names = tuple(places if self.names is None else (self.names[place] for place in places))
        return Matrix(self.values[:, places], self.weights, names, self.weighting)

    def drawn(self, count: int, rng: np.random.Generator) -> "Matrix":
        """The rows that have some weight, or about `count` of them at random if there are more."""
        if self.weights is None:
            edges = np.arange(min(count, len(self)) + 1) * len(self) // min(count, len(self))
            return self.take(rng.integers(edges[:-1], edges[1:]))
        if np.count_nonzero(self.weights) <= count:
            return self.take(np.flatnonzero(self.weights))
        # Rows are drawn in proportion to their weights, and each then stands for those that it beat.
        share = self.total_weight / count
        kept = np.flatnonzero(rng.random(len(self)) * share < self.weights)
        return Matrix(self.values[kept], np.maximum(self.weights[kept], share), self.names)

    def preview(self, count: int = PILOT_ROWS) -> "Matrix":
        return self

    def fetched(self, what: str = "this") -> "Matrix":
        return self

    def kept(self) -> "Matrix":
        """For a result to hold: a copy if it is short. A long one stays where it is."""
        return self.copy() if self.size <= COPY_LIMIT else self

    def fingerprint(self) -> Array | None:
        """A copy of a few of the rows that `kept` leaves in the caller's arrays, to notice if those change."""
        return None if self.size <= COPY_LIMIT else self.values[:: len(self) // _FINGERPRINT_ROWS + 1].copy()

    def where(self, keep: Callable[["Matrix"], Array]) -> "Matrix":
        """The rows that `keep` marks."""
        return self.take(np.flatnonzero(keep(self)))

    def copy(self) -> "Matrix":
        weights = None if self.weights is None else self.weights.copy()
        return replace(self, values=self.values.copy(order="K"), weights=weights)

    def block(self, span: slice) -> Block:
        weights = None if self.weights is None else self.weights[span]
        return Block(self.values[span].T.astype(float, copy=False), weights, span.start or 0)

    def fold(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T], light: bool = False) -> T:
        return fold_rows(len(self), self.width, lambda span: summarise(self.block(span)), merge, light)

    def refuse(self, block: Block, bad: Array, problem: str) -> None:
        """Raise a `DataError` on the first entry of `block` where `bad` holds."""
        if bad.any():
            row, column = np.argwhere(bad.T)[0].tolist()
            place = f"row {block.start + row}, {column_label(self.names, column)}"
            raise DataError(f"{place} is {block.columns[column, row]:.15g}; {problem}", block.start + row)

    def refuse_infinite(self, block: Block) -> None:
        self.refuse(block, np.isinf(block.columns), "remove it, or mark it as missing with NaN")

    def check_finite(self) -> None:
        _ = self.has_gaps

    @cached_property
    def has_gaps(self) -> bool:
        """Whether an entry is missing. An infinite entry is an error."""

        def in_block(block: Block) -> bool:
            self.refuse_infinite(block)
            return bool(np.isnan(block.columns).any())

        def in_piece(piece: Matrix) -> bool:
            is_odd = piece.dtype.kind == "f" and not np.isfinite(np.einsum("ij->", piece.values))
            return is_odd and piece.fold(in_block, max)

        return self.fold_pieces(in_piece, max)

    def scatter(self, diagonal: bool = False) -> Scatter:
        """The statistics of the complete rows, in one pass that also settles `has_gaps`."""

        def summarise(block: Block) -> tuple[Scatter, bool]:
            found = Scatter.of(block.columns, block.weights, diagonal)
            if found.n and np.isfinite(found.shift).all():
                return found, False
            self.refuse_infinite(block)
            whole = block.complete()
            return Scatter.of(whole.columns, whole.weights, diagonal), whole.columns.size < block.columns.size

        found, vars(self)["has_gaps"] = self.fold(summarise, lambda a, b: (a[0].merge(b[0]), a[1] or b[1]), light=True)
        if not np.isfinite(found.products).all():
            raise DataError("the values are so large that their squares overflow; divide them by a constant")
        if self.steps is None:
            return found
        within = found.n * self.rounding_variances
        return found._replace(products=found.products + (within if diagonal else np.diag(within)))
