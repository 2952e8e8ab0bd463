"""A mixture's lesser optima. A fit drops each as soon as it cannot win, but a posterior has mass at all of them."""

import numpy as np

from estimand.engine.em import Climbers
from estimand.methods.mixture.cloud import Cloud, is_sensible, likeness
from estimand.methods.mixture.moves import random_starts, splits
from estimand.methods.mixture.space import MixtureSpace
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

_STARTS, _CYCLES, _MOST_RIVALS = 12, 12, 5
# In log-likelihood: what is left of a climb that has ended, and how far behind an optimum is negligible.
_ROUGH, _NEGLIGIBLE = 1e-3, 15.0
# The overlap of the rows of two components that are the same.
_ALIKE = 0.98


def with_rivals(space: MixtureSpace, cloud: Cloud, best: Array) -> list[Array]:
    """The best optimum, and then the other sensible ones that are nearly as likely."""
    if space.k == 1:
        return [best]
    rng = own_rng()
    starts = [random_starts(cloud, space.k, _STARTS, rng, varied) for varied in (False, True)]
    points = space.start(np.concatenate([splits(cloud, space.responsibilities(best[None])[0], rng), *starts]))
    climbers, height = Climbers(space, points[np.isfinite(points.sum(-1))]), space.step(best[None]).values[0]
    for _ in range(_CYCLES):
        climbers.cycle(_ROUGH)
        climbers.keep(climbers.can_reach(height - _NEGLIGIBLE))
    order = np.argsort(-climbers.values)[: np.count_nonzero(climbers.values > height - _NEGLIGIBLE)]
    shares = space.responsibilities(points := np.vstack([best, climbers.points[order]]))
    # Two optima can be equally likely, so they are told apart by how they divide the rows.
    kept = [0]
    for index in np.flatnonzero(is_sensible(cloud, shares)).tolist():
        if likeness(shares[kept], shares[index], cloud.weights).max() < _ALIKE:
            kept.append(index)
    return list(points[kept[: 1 + _MOST_RIVALS]])
