"""Pool close, noisy sites, so that a prediction from a few neighbours can still average over many observations.

Two sites become one where the function differs between them by much less than the noise of their mean.
"""

from collections.abc import Callable

import numpy as np

from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Patch
from estimand.numerics.neighbours import Tree
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# The largest variance of the function's difference, as a share of the pooled noise variance.
_UNSEEN = 0.3
# Stop once a round pools less than this share of the sites.
_FEW = 0.05


def _mutually_nearest(embedded: Array) -> tuple[Array, Array]:
    # On a regular grid, ties would leave long chains and few pairs.
    tree = Tree(embedded + 16 * own_rng().random(embedded.shape))
    own, nearest = np.arange(len(embedded)), tree.nearest(tree.points, 2)[:, 1]
    first = np.flatnonzero((nearest[nearest] == own) & (own < nearest))
    return tree.order[first], tree.order[nearest[first]]


def pooled(model: CovarianceModel, values: Array, patch: Patch, embed: Callable[[Array], Array], least: int) -> Patch:
    """Down to about `least` sites. `embed` gives coordinates in which a step of 16 is negligible."""

    def difference(first: Array, second: Array) -> Array:
        own = model.variance(first, values) + model.variance(second, values)
        return own - 2 * model.covariance(PointPairs(first, second), values)

    while len(patch) > least and patch.noise.any() and values[-1] > 0:
        a, b = map(patch.take, indices := _mutually_nearest(embed(patch.points)))
        with np.errstate(invalid="ignore"):
            share = b.noise / (a.noise + b.noise)
        middle, noise = share * a.points + (1 - share) * b.points, share * a.noise
        apart = difference(a.points, b.points)
        # The variance of the gap between the function's average and its value in the middle.
        gap = share * difference(a.points, middle) + (1 - share) * difference(b.points, middle)
        gap = np.maximum(gap - share * (1 - share) * apart, 0.0)
        chosen = np.flatnonzero(np.maximum(apart, gap) < _UNSEEN * values[-1] * noise)
        if len(chosen) < _FEW * len(patch):
            break
        columns = share[:, None] * a.columns + (1 - share[:, None]) * b.columns
        merged = Patch(middle, columns, noise + gap / values[-1], patch.floor).take(chosen)
        rest = np.ones(len(patch), bool)
        rest[indices[0][chosen]] = rest[indices[1][chosen]] = False
        patch = patch.take(np.flatnonzero(rest)).joined(merged)
    return patch
