"""The mergeable statistics of tables of counts and of shares. Rows with a missing entry are left out."""

import operator
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.data.columns import refuse_first
from estimand.data.matrix import Block, Matrix
from estimand.errors import DataError
from estimand.numerics.types import Array

# How far from one a row of shares may add up to: enough for single precision.
SUM_TOLERANCE = 1e-6
_MOST_KEY = 2.0**62


def _tally(keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct whole numbers that have some weight, and their weights."""
    if keys.max(initial=0) < 4 * len(keys):
        totals = np.bincount(keys, weights)
        distinct = np.arange(len(totals))
    else:
        distinct, places = np.unique(keys, return_inverse=True)
        totals = np.bincount(places, weights)
    return distinct[totals > 0], totals[totals > 0].astype(float)


class Tallies(NamedTuple):
    """The weight with which each positive count appears in each column, and with which each row total does."""

    sums: Array
    columns: Array
    counts: Array
    weights: Array
    totals: Array
    total_weights: Array

    @property
    def n(self) -> float:
        return float(self.total_weights.sum())

    @property
    def log_arrangements(self) -> float:
        """The sum of the rows' log multinomial coefficients."""
        return self.total_weights @ special.gammaln(self.totals + 1) - self.weights @ special.gammaln(self.counts + 1)


def _require_columns(matrix: Matrix) -> None:
    if matrix.width < 2:
        raise DataError("the data needs a column for each of at least two categories, but it has one")


def _require_rows(n: float) -> None:
    if not n:
        raise DataError("every row has a missing entry or no weight")


def count_tallies(matrix: Matrix, total: int | None = None) -> Tallies:
    """Check that the entries are counts, that add up to `total` if it is given, and tally them."""
    _require_columns(matrix)
    width = matrix.width

    def summarise(block: Block) -> list[tuple[Array, ...]]:
        columns, totals = block.columns, np.ones(width) @ block.columns
        if total is not None:
            problem = f"row {{row}} adds up to {{value}}, but n is {total}; leave n out if the totals differ"
            refuse_first(np.abs(totals - total) > 0, totals, problem, block.start)
        whole = columns.astype(np.int64)
        if not (whole.min() >= 0 and totals.max() < _MOST_KEY / width and (whole == columns).all()):
            matrix.refuse(
                block,
                (columns < 0) | (np.rint(columns) - columns != 0) & ~np.isnan(columns),
                "counts must be whole numbers, 0 or more",
            )
            matrix.refuse(block, columns >= _MOST_KEY / width, "that is too large a count")
            block = block.complete()
            whole, totals = block.columns.astype(np.int64), block.columns.sum(axis=0)
        keys = (whole * width + np.arange(width)[:, None]).T.ravel()
        weights = None if block.weights is None else np.repeat(block.weights, width)
        return [(*_tally(keys, weights), *_tally(totals.astype(np.int64), block.weights))]

    keys, weights, totals, total_weights = map(np.concatenate, zip(*matrix.fold(summarise, operator.add), strict=True))
    _require_rows(len(totals))
    (keys, weights), (totals, total_weights) = _tally(keys, weights), _tally(totals, total_weights)
    (counts, columns), weights = np.divmod(keys[keys >= width], width), weights[keys >= width]
    sums = np.bincount(columns, counts * weights, width).astype(float)
    return Tallies(sums, columns, counts.astype(float), weights, totals.astype(float), total_weights)


def log_share_sums(matrix: Matrix) -> tuple[float, Array]:
    """Check that each row is positive shares of a whole. Returns the total weight and each column's sum of logs."""
    _require_columns(matrix)

    def summarise(block: Block) -> Array:
        totals = np.ones(matrix.width) @ block.columns
        if not block.columns.min() > 0:
            problem = "a Dirichlet's shares must be above 0; for counts with zeros, fit DirichletMultinomial"
            matrix.refuse(block, block.columns <= 0, problem)
        problem = "row {row} adds up to {value}, but shares must add up to 1; divide each row by its sum"
        refuse_first(np.abs(totals - 1) > SUM_TOLERANCE, totals, problem, block.start)
        if np.isnan(totals.sum()):
            block, totals = block.complete(), totals[~np.isnan(totals)]
        weights = block.frequencies
        return np.append(np.log(block.columns).dot(weights) - np.log(totals).dot(weights), weights.sum())

    sums = matrix.fold(summarise, operator.add)
    _require_rows(sums[-1])
    return float(sums[-1]), sums[:-1]
