"""Weighted subsamples of a long table, on which a mixture of vectors is searched for."""

from collections.abc import Callable

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.methods.mixture.moves import squared_distances
from estimand.numerics.types import Array

POOL_ROWS = 12_000
# A subsample saves nothing unless the table has this multiple of its rows.
WORTH_SAMPLING = 1.5
# The least likely rows of all that are added to a random pool. A distant cluster needs only some of its rows there.
_WORST_ROWS = 500


def _cells(columns: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The nearest of `count` seeds for each point, with the seeds spread as k-means++ spreads them."""
    nearest, cells = np.full(len(weights), np.inf), np.zeros(len(weights), np.intp)
    for _ in range(rounds := min(count, 6)):
        odds = weights * nearest if np.isfinite(nearest[0]) else weights
        seeds = np.minimum(np.searchsorted(np.cumsum(odds), rng.random(count // rounds) * odds.sum()), len(odds) - 1)
        distances = squared_distances(columns, seeds)
        closest = distances.min(axis=0)
        closer = closest < nearest
        cells[closer], nearest[closer] = cells.max() + 1 + distances[:, closer].argmin(axis=0), closest[closer]
    return cells


def subsample(matrix: Matrix, size: int, k: int, rng: np.random.Generator) -> tuple[Matrix, Array, Array]:
    """Weighted rows, drawn evenly from each region to show rare clusters; and the columns' centres and scales."""
    pool = matrix.drawn(max(POOL_ROWS, 2 * size), rng)
    values = pool.values.astype(float, copy=False)
    weights = pool.frequencies
    gaps = np.isnan(values) if np.isnan(values.sum()) else None
    seen = weights.sum() if gaps is None else weights @ ~gaps
    centre = weights @ (values if gaps is None else np.where(gaps, 0.0, values)) / seen
    squares = np.square(values - centre if gaps is None else np.where(gaps, 0.0, values - centre))
    scale = np.sqrt(weights @ squares / seen)
    if len(pool) <= WORTH_SAMPLING * size:
        return Matrix(values, pool.weights, matrix.names), centre, scale
    standard = np.nan_to_num((values - centre) / np.where(scale > 0, scale, 1.0))
    cells = _cells(np.ascontiguousarray(standard.T), weights, 3 * k, rng)
    totals = np.bincount(cells, weights)
    chance = np.minimum(size * weights * (0.4 / weights.sum() + 0.6 / np.count_nonzero(totals) / totals[cells]), 1.0)
    kept = rng.random(len(pool)) < chance
    weights = weights[kept] / chance[kept]
    return Matrix(values[kept], weights * (matrix.total_weight / weights.sum()), matrix.names), centre, scale


def pool_with_worst(matrix: Matrix, size: int, logpdf: Callable[[Array], Array], rng: np.random.Generator) -> Matrix:
    """About `size` random rows, and the least likely of all the rows, weighted to stand for the table."""

    def worst(logs: Array, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        kept = np.argpartition(logs, _WORST_ROWS)[:_WORST_ROWS] if len(logs) > _WORST_ROWS else slice(None)
        return logs[kept], rows[kept], weights[kept]

    def summarise(block: Block) -> tuple[Array, Array, Array]:
        block = block if block.weights is None else block.take(block.weights > 0)
        return worst(logpdf(block.columns.T), block.columns.T, block.frequencies)

    pool = matrix.drawn(size, rng)
    values = pool.values.astype(float, copy=False)
    if np.isclose(pool.total_weight, matrix.total_weight, rtol=1e-12) and len(matrix) <= size:
        return Matrix(values, pool.weights, matrix.names)
    logs, rows, weights = matrix.fold(summarise, lambda a, b: worst(*map(np.concatenate, zip(a, b, strict=True))))
    likely = logpdf(values) > logs.max()
    rest = pool.frequencies[likely]
    rest = rest * ((matrix.total_weight - weights.sum()) / rest.sum())
    return Matrix(np.r_[values[likely], rows], np.r_[rest, weights], matrix.names)


def by_component(
    pool: Matrix, size: int, responsibilities: Array, certain: Array, rng: np.random.Generator
) -> tuple[Matrix, Array]:
    """About `size` rows, as many from each component, with the `certain` ones. Also their numbers in the pool."""
    weights = pool.frequencies
    chance = size / len(responsibilities) * weights * (1 / (responsibilities @ weights) @ responsibilities)
    chance[certain] = 1.0
    kept = np.flatnonzero(rng.random(len(pool)) < chance)
    return Matrix(pool.values[kept], weights[kept] / np.minimum(chance[kept], 1.0), pool.names), kept
