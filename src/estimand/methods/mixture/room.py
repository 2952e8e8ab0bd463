"""Whether the rows leave room for one more component beside a fitted Gaussian mixture. It is far quicker than a fit."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Block, Matrix
from estimand.methods.mixture.cloud import excesses
from estimand.methods.mixture.joint import UNDERSTATED, cloud_of, most_scanned
from estimand.methods.mixture.joint_space import Sums, add
from estimand.methods.mixture.space import shares
from estimand.methods.mixture.subsample import pool_with_worst
from estimand.methods.mixture.unexplained import CLEAR_EVIDENCE
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed

# A false alarm costs only time.
_SIGNIFICANCE = 0.01
# A row with less than this share in a component is left out of its moments.
_NEGLIGIBLE = 1e-6
# With less of its own rows than this, a component's neighbours can take up its misfit and so hide it.
_DISTINCT = 0.8


def _moments(columns: Array, part: Any, shares: Array, weights: Array) -> Sums:
    """Hermite's third and fourth polynomials of the whitened rows, each summed over a pair of its indices."""
    rows = np.flatnonzero(shares > _NEGLIGIBLE)
    z, own = part.cholesky.whitener @ (columns[:, rows] - part.mean[:, None]), shares[rows] * weights[rows]
    width, squared = len(z), np.einsum("ij,ij->j", z, z)
    fourth = (z * (own * (squared - width - 4))) @ z.T - own @ (squared - width - 2) * np.eye(width)
    return own.sum(), own @ shares[rows], z @ (own * (squared - width - 2)), fourth


def _hides_a_pair(dist: Any, matrix: Matrix) -> bool:
    """Whether some component is too skewed or too flat to be one Normal, by a score test."""

    def summarise(block: Block) -> Sums:
        columns = np.ascontiguousarray(block.columns)
        each = zip(dist.components, shares(dist.joint_columns(columns))[0], strict=True)
        return tuple(map(np.array, zip(*(_moments(columns, *own, block.frequencies) for own in each), strict=True)))

    width, (sizes, counts, third, fourth) = matrix.width, matrix.fold(summarise, add)
    traces = np.trace(fourth, axis1=1, axis2=2)
    uneven = (np.square(fourth).sum((1, 2)) - traces**2 / width) / (4 * (width + 4))
    skewed, flat = np.square(third).sum(1) / (2 * (width + 2)), traces**2 / (8 * width * (width + 2))
    chances = special.chdtrc([[width], [width * (width + 1) // 2]], np.array([skewed, uneven + flat]) / counts)
    return not (chances.min() * chances.size > _SIGNIFICANCE and np.all(counts > _DISTINCT * sizes))


def _misses_a_peak(fit: Any, matrix: Matrix, seed: Seed) -> bool:
    dist = fit.dist
    pool = pool_with_worst(matrix, most_scanned(matrix), dist.logpdf, own_rng(seed))
    cloud = cloud_of(fit.model, pool, dist.mean, dist.sd, False, None)
    charge = fit.n_params / dist.k * np.log(fit.n) / 2
    places = excesses(cloud, shares(dist.joint_columns(pool.values.T))[0], CLEAR_EVIDENCE)
    return any(UNDERSTATED * place.gain > charge for place in places)


@np.errstate(all="ignore")
def leaves_room(fit: Any, matrix: Matrix, seed: Seed) -> bool:
    """False only if a further component cannot repay what BIC charges for it."""
    with one_blas_thread():
        is_testable = not matrix.has_gaps and matrix.steps is None
        return not is_testable or _hides_a_pair(fit.dist, matrix) or _misses_a_peak(fit, matrix, seed)
