"""The units that the search for variances works in, and where it starts."""

import numpy as np

from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.search import positive_definite
from estimand.numerics.block_matrix import BlockMatrix
from estimand.numerics.types import Array


def working_scales(hierarchy: Hierarchy, information: BlockMatrix, n: float) -> tuple[list[Array], Array]:
    """Those that give a level, or a smooth's plainest curve, one unit of information; and where the variances start.

    A random effect starts as about half the noise, and a smooth as using about half of its curves.
    """
    variances, scales, starts = hierarchy.variances, [], []
    for g, (effect, shape) in enumerate(zip(hierarchy.effects, variances.shapes, strict=True)):
        typical = positive_definite(information.blocks[g, g].mean(axis=-1) * (shape | shape.T))
        scales.append(np.linalg.inv(np.linalg.cholesky(typical)).T * (shape | shape.T))
        starts.append(np.eye(len(shape))[shape] * np.sqrt(1 + n / len(effect.levels) / 4))
    dense, sizes = np.ones(len(variances.owners)), np.abs(information.corner.diagonal())
    for owner in range(len(hierarchy.smooth_of)):
        own = sizes[(variances.owners == owner) & (sizes > 0)]
        own = own if own.size else np.ones(1)
        dense[variances.owners == owner] = own.max() ** -0.5
        starts.append(np.sqrt([own.max() / np.median(own)]))
    return [*scales, dense], np.concatenate([[], *starts])
