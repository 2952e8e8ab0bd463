"""Hosking's L-moments of sorted values, along their last axis, and the covariance of those.

Beyond the mean, each is a weighted sum of the gaps between neighbouring values, so none depends on the origin.
"""

import functools
from collections.abc import Iterator
from itertools import islice

import numpy as np

from estimand.numerics.types import Array, Value

MOST_ORDERS = 5
# Up to so many values, their weights are kept for the next sample of that size.
_MOST_REMEMBERED = 2048


def gap_weights(below: Array, n: Value) -> Iterator[Array]:
    """For each unbiased L-moment in turn, the weight of a gap that has `below` of the `n` values under it."""
    yield (above := n - below) / n
    yield (weights := below * above / (n * (n - 1)))
    lean, weights = below - above, weights / (n - 2)
    yield weights * lean
    weights /= 4 * (n - 3)
    yield weights * (5 * lean * lean - n * n + 4)
    yield weights * lean * (7 * lean * lean - 3 * n * n + 20) / (n - 4)


def quantile_weights(shares: Array) -> Iterator[Array]:
    """For each of a distribution's L-moments, the weight of its quantiles: the shifted Legendre polynomials."""
    before, last, lean = np.zeros(shares.shape), np.ones(shares.shape), 2 * shares - 1
    for degree in range(MOST_ORDERS):
        yield last
        before, last = last, ((2 * degree + 1) * lean * last - degree * before) / (degree + 1)


def value_weights(of_gaps: Array) -> Array:
    """The same sums as weights of the values themselves. There is a row for each L-moment, from the first."""
    return -np.diff(of_gaps, prepend=np.eye(len(of_gaps), 1), append=0.0)


@functools.lru_cache(maxsize=256)
def _equal_weights(n: int, orders: int) -> Array:
    return value_weights(np.array([*islice(gap_weights(np.arange(1.0, n), np.float64(n)), orders)]))


def _ranks(x: Array, counts: Array | None) -> tuple[Array, Array]:
    """How many values are under each gap, and in all."""
    ranks = np.arange(1.0, x.shape[-1] + 1) if counts is None else np.cumsum(counts, axis=-1)
    return ranks[..., :-1], ranks[..., -1:]


def sample_lmoments(x: Array, counts: Array | None, orders: int) -> Array:
    """The first few, along a new first axis. They are not numbers beyond the order of the total count."""
    if counts is None and x.shape[-1] <= _MOST_REMEMBERED:
        return _equal_weights(x.shape[-1], orders).dot(x.T)
    gaps = np.diff(x)
    each = islice(gap_weights(*_ranks(x, counts)), orders)
    found = np.array([np.einsum("...i,...i", weights, gaps) for weights in each])
    found[0] += x[..., 0]
    return found


def lmoment_variance(x: Array, counts: Array | None, squares: Array | None, slopes: Array) -> Array:
    """The sandwich covariance of functions that have these `slopes`, a row for each, in the first few L-moments.

    `squares` are the counts again for frequencies, and their squares for sampling weights.
    """
    (below, n), gaps = _ranks(x, counts), np.diff(x)
    steps = np.stack([weights * gaps for weights in islice(quantile_weights(below / n), slopes.shape[-1])], axis=-2)
    influences = np.zeros((*slopes.shape[:-1], x.shape[-1]))
    np.cumsum(slopes @ steps, axis=-1, out=influences[..., 1:])
    counts, squares = (np.ones(x.shape[-1]) if own is None else own[..., None, :] for own in (counts, squares))
    influences -= np.vecdot(influences, counts)[..., None] / n[..., None]
    return (influences * squares) @ influences.mT / np.square(n[..., None])
