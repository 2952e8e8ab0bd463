"""Fewer rows of a table, with weights that make them stand for the rest.

The rows are split into compact cells. Each cell keeps a random few, favouring the heavy and the unusual, and adjusts
their weights to match its own mean and covariance. Only what is not locally quadratic is then left to chance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimand.data.fold import LONG_BLOCK, fold
from estimand.data.rows import Rows
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# A cell keeps at least this many rows for each moment that it matches, so that their weights change little.
_ROWS_PER_MOMENT, _FEWEST_ROWS = 12, 128
# In wider tables, products of different columns are not matched.
_WIDEST_FULL = 16
# One adjustment is exact, unless it would cut a weight by more than this.
_LEAST_FACTOR, _MOST_ADJUSTMENTS = 0.25, 4
# More rows than the second are thinned to the first.
_KEPT, _MOST_KEPT = 1 << 16, 3 << 16
# Sums of the squares of larger values could overflow.
LARGEST = 1e100
# A chance of 1, with slack for rounding.
_CERTAIN = 1 + 1e-9
# An axis with less than this share of the largest variance is only rounding.
_ROUNDING = 1e-12


def _pairs(width: int) -> tuple[Array, Array]:
    """The moments to match, as products of two of the columns and a constant that follows them."""
    first, second = np.triu_indices(width + 1)
    matched = (first == second) | (second == width) | (width <= _WIDEST_FULL)
    return first[matched], second[matched]


def _cells(z: Array, weights: Array, rows: Array, budget: int, fewest: int) -> Iterator[tuple[Array, Array, int]]:
    """Halve along the longest axis. Yields each cell's centred values, its row numbers, and how many to keep."""
    own = weights[rows] / weights[rows].sum()
    z = z - (z @ own)[:, None]
    if len(rows) > budget >= 2 * fewest:
        above = np.linalg.eigh((z * own) @ z.T)[1][:, -1] @ z > 0
        if 0 < np.count_nonzero(above) < len(rows):
            # The lighter side gets more than its share, which keeps small clusters in view.
            claims = np.array([own @ above, own @ ~above]) ** 0.75
            first = int(np.clip(budget * claims[0] / claims.sum(), fewest, budget - fewest))
            for side, share in (above, first), (~above, budget - first):
                yield from _cells(z.compress(side, axis=1), weights, rows.compress(side), share, fewest)
            return
    yield z, rows, budget


def _chances(odds: Array, count: int) -> Array:
    """In proportion to `odds` but at most 1, and adding up to `count`."""
    rising = np.sort(odds)
    factors = np.arange(1, count + 1) / np.cumsum(rising)[-count:]
    return np.minimum(odds * factors.max(where=factors * rising[-count:] <= _CERTAIN, initial=0.0), 1.0)


def _reweighted(z: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """New weights for a cell's rows, of which all but about `count` are zero."""
    total = weights.sum()
    variances, axes = np.linalg.eigh((z * weights) @ z.T / total)
    varying = variances > _ROUNDING * variances[-1]
    z = np.vstack([(axes[:, varying] / np.sqrt(variances[varying])).T @ z, np.ones(len(weights))])
    chances = _chances(weights * np.einsum("ij,ij->j", z, z), count)
    kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0))
    drawn, (first, second) = weights[kept] / chances[kept], _pairs(len(z) - 1)
    moments = z[:, kept][first] * z[:, kept][second]
    # A row that was sure to be kept brings no error of chance, so its weight stays.
    adjustable = moments * (1 - chances[kept])
    for _ in range(_MOST_ADJUSTMENTS):
        gram, shortfall = (adjustable * drawn) @ moments.T, total * (first == second) - moments @ drawn
        # Moments may repeat each other, as where a column takes two values.
        factors = 1 + np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal() + 1e-12 * total), shortfall) @ adjustable
        drawn *= np.clip(factors, _LEAST_FACTOR, 1 / _LEAST_FACTOR)
        if factors.min() >= _LEAST_FACTOR:
            break
    return np.bincount(kept, drawn * (total / drawn.sum()), len(weights))


def thinned(rows: Rows, size: int) -> Rows:
    """About `size` of these rows, which have a row of `x` for each column, and may have missing entries."""
    weights, found = rows.frequencies, np.zeros(len(rows))
    seen = ~np.isnan(rows.x)
    z = np.where(seen, rows.x, 0.0)
    z = (z - (z @ weights / np.maximum(seen @ weights, np.finfo(float).tiny))[:, None]) * seen
    sd = np.sqrt(np.square(z) @ weights)
    z /= np.where(sd > 0, sd, 1.0)[:, None]
    fewest = max(_ROWS_PER_MOMENT * len(_pairs(len(z))[0]), _FEWEST_ROWS)
    rng = own_rng(weights.sum().view(np.uint64))
    with one_blas_thread():
        for centred, own, count in _cells(z, weights, np.arange(len(rows)), size, fewest):
            found[own] = weights[own] if len(own) <= count else _reweighted(centred, weights[own], count, rng)
    return Rows(rows.x, weights=found).take(np.flatnonzero(found))


class Coreset(NamedTuple):
    """A table's rows, one in each column of `x`, until they are many. From then on they are `thinned`."""

    x: Array
    weights: Array
    thinned: bool

    @classmethod
    def of(cls, rows: Rows) -> "Coreset":
        if len(rows) <= LONG_BLOCK:
            return _kept(rows, False)
        return fold(len(rows), lambda span: _kept(rows.take(span), False), cls.merge, LONG_BLOCK)

    def merge(self, other: "Coreset") -> "Coreset":
        both = Rows(np.concatenate([self.x, other.x], axis=1), weights=np.concatenate([self.weights, other.weights]))
        return _kept(both, self.thinned or other.thinned)

    def halved(self) -> "Coreset":
        half = thinned(Rows(self.x, weights=self.weights), _KEPT // 2)
        return Coreset(half.x, half.frequencies, True)

    @property
    def sampling_effect(self) -> float:
        """The factor on the variances if thinning had matched no moments.

        Choices among models allow for all of it, or the accidents of thinning would pass for evidence of a richer one.
        """
        return 1 + np.square(self.weights).sum() / self.weights.sum() if self.thinned else 1.0


def _kept(rows: Rows, was_thinned: bool) -> Coreset:
    is_long = len(rows) > _MOST_KEPT
    rows = thinned(rows, _KEPT) if is_long else rows
    return Coreset(rows.x.astype(float, copy=False), rows.frequencies, was_thinned or is_long)
