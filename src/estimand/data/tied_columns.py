"""Columns of tied values, and the steps that they seem to have been rounded to."""

import operator

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

_LOOKED_AT = 2000
# As many as a mixture may have components by default, so that each level could get its own.
_FEW_LEVELS = 12
# With more equal values than this, a component on them is no longer rejected as a handful of rows.
_HEAP = 10


def count_levels(columns: Array) -> Array:
    """How many distinct values each column has."""
    return 1 + np.count_nonzero(np.diff(np.sort(columns)) > 0, axis=1)


def usual_steps(columns: Array) -> Array:
    """For each column whose values are mostly tied or have a heap, the usual step between them. For any other, zero."""
    gaps = np.diff(ordered := np.sort(columns))
    distinct, has_heap = np.count_nonzero(gaps > 0, axis=1), (ordered[:, _HEAP:] == ordered[:, :-_HEAP]).any(axis=1)
    is_tied = (distinct > 0) & (has_heap | (distinct < np.count_nonzero(gaps == 0, axis=1)))
    return np.array([np.median(own[own > 0]) if tied else 0.0 for own, tied in zip(gaps, is_tied, strict=True)])


def _are_coarse(columns: Array, weights: Array) -> Array:
    """For each column, whether it has few levels, or one value has over half of its weight."""
    seen = ~np.isnan(columns)
    middle = np.take_along_axis(np.sort(columns), seen.sum(axis=1, keepdims=True) // 2, axis=1)
    return (count_levels(columns) <= _FEW_LEVELS) | (2 * ((columns == middle) @ weights) > seen @ weights)


def as_rounded(matrix: Matrix, only_if_coarse: bool = False) -> Matrix:
    """The table with its tied columns taken as rounded, or itself if it has none or nothing varies.

    A table is coarse if some tied column is. A Normal that shrinks onto one of its values gains without bound.
    """
    if matrix.steps is not None:
        return matrix
    rows = matrix.drawn(_LOOKED_AT, own_rng())
    columns = np.ascontiguousarray(rows.values.T, float)
    lowest = np.fmin.reduce(columns, axis=1)
    steps, is_flat = usual_steps(columns), np.fmax.reduce(columns, axis=1) == lowest
    is_tied = is_flat | (steps > 0)
    if not is_tied.any() or (only_if_coarse and not _are_coarse(columns[is_tied], rows.frequencies).any()):
        return matrix

    def nearest(block: Block) -> Array:
        gaps = np.abs(block.columns[is_flat] - lowest[is_flat, None])
        return gaps.min(axis=1, where=(gaps > 0) & (block.frequencies > 0), initial=np.inf)

    if is_flat.any():
        steps[is_flat] = matrix.fold(nearest, lambda a, b: np.minimum(a, b))
        # A constant column tells no row from another, so any step will do. It takes that of the others, or their range.
        others = steps[(steps > 0) & (steps < np.inf)]
        others = others if len(others) else (np.fmax.reduce(columns, axis=1) - lowest)[~is_flat]
        if not len(others):
            return matrix
        steps[steps == np.inf] = np.nanmedian(others)
    return matrix.rounded(steps)


def constant_columns(matrix: Matrix) -> Array:
    """Marks those that have one value. It takes a pass only if a few rows suggest that there are any."""
    some = matrix.drawn(_LOOKED_AT, own_rng()).values.astype(float)
    value = np.fmin.reduce(some)

    def varies(block: Block) -> Array:
        return ((np.abs(block.columns - value[:, None]) > 0) & (block.frequencies > 0)).any(axis=1)

    is_flat = np.fmax.reduce(some) == value
    return is_flat & ~matrix.fold(varies, operator.or_) if is_flat.any() else is_flat
