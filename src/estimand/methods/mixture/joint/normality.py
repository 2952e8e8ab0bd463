"""A score test of whether each Normal component of a mixture is one cluster: neither two, nor chance."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Block, Matrix
from estimand.methods.mixture.joint.space import Sums, add
from estimand.methods.mixture.multistart import CHANCE
from estimand.methods.mixture.space import shares
from estimand.numerics.types import Array

# A false alarm costs only time.
_SIGNIFICANCE = 0.01
# A row with less than this share in a component is left out of its moments.
_NEGLIGIBLE = 1e-6
# With less of its own rows than this, a component's neighbours can take up its misfit and so hide it.
_DISTINCT = 0.8


def _moments(columns: Array, part: Any, shares: Array, weights: Array) -> Sums:
    """Hermite's polynomials of the whitened rows: the second, and the next two summed over a pair of their indices.

    Lastly those two of each column alone, where clusters that differ in few of many columns show far better.
    """
    rows = np.flatnonzero(shares > _NEGLIGIBLE)
    deviations, own = columns[:, rows] - part.mean[:, None], shares[rows] * weights[rows]
    z, alone = part.cholesky.whitener @ deviations, deviations / part.sd[:, None]
    width, squared, identity = len(z), np.einsum("ij,ij->j", z, z), np.eye(len(z))
    second, third = (z * own) @ z.T - own.sum() * identity, z @ (own * (squared - width - 2))
    fourth = (z * (own * (squared - width - 4))) @ z.T - own @ (squared - width - 2) * identity
    less = alone * alone - 3
    return own.sum(), own @ shares[rows], second, third, fourth, (alone * less) @ own, (less * less - 6) @ own


def has_doubtful_component(dist: Any, matrix: Matrix) -> bool:
    """Whether one has the wrong spread, is skewed or flat, or is too faint to tell. Rows must be complete."""

    def summarise(block: Block) -> Sums:
        columns = np.ascontiguousarray(block.columns)
        each = zip(dist.components, shares(dist.joint_columns(columns))[0], strict=True)
        found = (_moments(columns, *own, block.frequencies) for own in each)
        return tuple(map(np.array, zip(*found, strict=True)))

    width, (sizes, kept, second, third, fourth, skews, excesses) = matrix.width, matrix.fold(summarise, add)
    traces, entries = np.trace(fourth, axis1=1, axis2=2), width * (width + 1) // 2
    uneven = (np.square(fourth).sum((1, 2)) - traces**2 / width) / (4 * (width + 4))
    statistics = [
        np.square(second).sum((1, 2)) / 2,
        np.square(third).sum(1) / (2 * (width + 2)),
        uneven + traces**2 / (8 * width * (width + 2)),
        np.maximum(skews**2 / 6, excesses.clip(None, 0.0) ** 2 / 24).max(1),
    ]
    chances = special.chdtrc([[entries], [width], [entries], [1]], np.array(statistics) / kept)
    chances[-1] *= 2 * width
    is_clear = (kept > _DISTINCT * sizes) & (kept > 2 * entries + CHANCE)
    return not (chances.min() * chances.size > _SIGNIFICANCE and is_clear.all())
