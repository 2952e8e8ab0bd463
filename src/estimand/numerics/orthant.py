"""The probability that correlated standard Normals, or t's, are all below their limits."""

import functools

import numpy as np
from scipy import special

from estimand.numerics.types import Array

_LOG2_POINTS = 14
# A standard Normal is never beyond this.
_FAR = 38.0


def _below_pair(h: Array, k: Array, correlation: float) -> Array:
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


def _tilted(squares: Array, df: float, least: float) -> tuple[Array, Array]:
    """The factors of a t's limits, and their weights. A far tail comes from small factors, so they are favoured."""
    excess = np.clip(least, -1e150, 0.0) ** 2 / df
    log_weights = (squares * (excess / (1 + excess)) - df * np.log1p(excess)) / 2
    return np.sqrt(squares / df) / np.sqrt(1 + excess), np.exp(log_weights)


def below(limits: Array, correlation: Array, df: float) -> Array:
    """For limits with one point in each column. A Normal has an infinite `df`.

    This is Genz's method: each variable is drawn below its limit given those before it, at fixed Sobol' points.
    """
    if len(limits) == 2 and df == np.inf:
        return _below_pair(limits[0], limits[1], correlation[0, 1])
    points, found = _points(len(limits)), np.empty(limits.shape[1])
    squares = np.maximum(special.chdtri(df, points[0]), 1e-300) if df < np.inf else None
    for row, own in enumerate(limits.T):
        order = np.argsort(own)  # the tightest limit first leaves the least to chance
        factors, chance = (1.0, 1.0) if squares is None else _tilted(squares, df, own.min())
        root, scores = np.linalg.cholesky(correlation[np.ix_(order, order)]), np.empty(points.shape)
        for j, limit in enumerate(own[order]):
            room = special.ndtr((limit * factors - (root[j, :j] @ scores[:j] if j else 0.0)) / root[j, j])
            chance = chance * room
            if j + 1 < len(own):
                scores[j] = np.maximum(special.ndtri(room * points[j + 1]), -_FAR)
        found[row] = np.mean(chance)
    return found
