"""The probability that correlated standard Normals are all below their limits."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from estimand.numerics.types import Array, Value

_LOG2_POINTS = 14
# A standard Normal is never beyond this.
_FAR = 38.0


def below_pair(h: Array, k: Array, correlation: float) -> Array:
    """By Owen's T function."""
    # The formula has a limit at zero, where it divides by it.
    h, k = (np.where(limit == 0, 1e-150, np.clip(limit, -_FAR, _FAR)) for limit in (h, k))
    rest, first, second = np.sqrt(1 - correlation**2), special.ndtr(h), special.ndtr(k)
    wedges = special.owens_t(h, (k / h - correlation) / rest) + special.owens_t(k, (h / k - correlation) / rest)
    return np.clip((first + second - ((h < 0) != (k < 0))) / 2 - wedges, 0.0, np.minimum(first, second))


@functools.lru_cache(maxsize=2)
def _points(width: int) -> Array:
    from scipy.stats import qmc

    return np.ascontiguousarray(np.clip(qmc.Sobol(width, seed=0).random_base2(_LOG2_POINTS).T, 1e-12, 1 - 1e-12))


def below(limits: Array, correlation: Array, shrinkage: Callable[[Array], Value]) -> Array:
    """For limits with one point in each column, each multiplied by a random number whose quantiles are given.

    This is Genz's method: each variable is drawn below its limit given those before it, at fixed Sobol' points.
    """
    points = _points(len(limits))
    factors, found = shrinkage(points[0]), np.empty(limits.shape[1])
    for row, own in enumerate(limits.T):
        order = np.argsort(own)  # the tightest limit first leaves the least to chance
        root, scores, chance = np.linalg.cholesky(correlation[np.ix_(order, order)]), np.empty(points.shape), 1.0
        for j, limit in enumerate(own[order]):
            room = special.ndtr((limit * factors - (root[j, :j] @ scores[:j] if j else 0.0)) / root[j, j])
            chance = chance * room
            if j + 1 < len(own):
                scores[j] = np.maximum(special.ndtri(room * points[j + 1]), -_FAR)
        found[row] = np.mean(chance)
    return found
