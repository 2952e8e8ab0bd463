"""Whether each smooth's basis is large enough."""

import math
from functools import partial

import numpy as np
from scipy import special

from estimand.methods.hierarchical.likelihood import BoundRows, RowLikelihood
from estimand.methods.hierarchical.terms import Smooth
from estimand.methods.regression.objective import add_parts
from estimand.numerics.types import Array

# A smooth is cramped if it uses more than this share of its curves, or leaves a pattern with a p-value below that.
_MOST_USED, _PATTERN_PVALUE = 0.75, 1e-3
# The pattern is sought in cells this many times as fine as the basis, and in coarser ones, down to so many.
_FINER, _FEWEST_CELLS = 4, 20


def _cell_sums(smooths: list[Smooth], raw: Array, rows: BoundRows) -> tuple[Array, ...]:
    """For each smooth, the sums of the scores and of their squares between its knots."""
    scores, found = rows.scores(rows.etas(raw)), []
    for smooth in smooths:
        own, shape = rows.columns(smooth), [max(len(smooth.levels), 1), *(spline.size for spline in smooth.splines)]
        cells = 0 if own.codes is None else own.codes
        for spline, x in zip(smooth.splines, own.columns, strict=False):
            cells = cells * spline.size + spline.intervals(np.asarray(x))
        score = scores[smooth.predictor] * (own.columns[-1] if own.columns[len(smooth.splines) :] else 1.0)
        squares = score**2 if rows.rows.frequency is None else score**2 / rows.rows.frequency
        found.append(np.array([np.bincount(cells, own, math.prod(shape)).reshape(shape) for own in (score, squares)]))
    return tuple(found)


def _has_pattern(sums: Array) -> bool:
    """In the cells, or in any of their successive halvings. The last axes are those of the inputs."""
    totals, squares = sums
    statistics = totals[squares > 0] ** 2 / squares[squares > 0]
    if special.chdtrc(len(statistics), statistics.sum()) < _PATTERN_PVALUE:
        return True
    for axis in range(2, sums.ndim):
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], 2), axis)
    return max(sums.shape[2:]) >= _FEWEST_CELLS and _has_pattern(sums)


def cramped(likelihood: RowLikelihood, coefficients: Array, edfs: Array) -> list[bool]:
    """`edfs` has the effective number of parameters for each of the smooths' variances.

    A basis that is far too coarse sees only noise and uses few of its curves, so the residuals are examined too.
    """
    hierarchy, found = likelihood.hierarchy, []
    if not hierarchy.smooths:
        return []
    finer = [smooth.finer(_FINER) for smooth in hierarchy.smooths]
    sums = likelihood.fold(partial(_cell_sums, finer, hierarchy.raw(coefficients)), add_parts)
    shares = edfs / hierarchy.variances.by_owner(np.ones(hierarchy.widths[-1]))
    for number, (smooth, other, own) in enumerate(zip(hierarchy.smooths, finer, sums, strict=True)):
        is_used_up = shares[hierarchy.smooth_of == number].max() > _MOST_USED
        found.append(bool(other.size > smooth.size and (is_used_up or _has_pattern(own))))
    return found
