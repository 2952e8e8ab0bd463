"""One compiled pass of EM for Gaussian mixtures. Rows go across the SIMD lanes, a tile at a time."""

import numba
import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

_TILE = 256
# Each row's total is between 1 and k, so this many of them can be multiplied before taking one logarithm.
_TILES_PER_LOG = 64

_FAST = {"contract", "reassoc", "nsz"}


@numba.njit(inline="always")
def _exp(values: Array, scratch: Array) -> None:
    """exp in place, for values of at most zero, since the library's own does not vectorise."""
    powers = scratch.view(np.int64)
    for i in range(_TILE):
        t = max(values[i], -600.0)
        n = np.floor(t * 1.4426950408889634 + 0.5)
        r = t - n * 0.6931471805599453
        series = 1 / 39916800 + r / 479001600
        for coefficient in (
            1 / 3628800,
            1 / 362880,
            1 / 40320,
            1 / 5040,
            1 / 720,
            1 / 120,
            1 / 24,
            1 / 6,
            0.5,
            1.0,
            1.0,
        ):
            series = coefficient + r * series
        values[i], powers[i] = series, (np.int64(n) + 1023) << 52
    for i in range(_TILE):
        values[i] *= scratch[i]


@numba.njit(inline="always")
def _log_joint(deviations: Array, whitener: Array, constant: float, diagonal: bool, z: Array, out: Array) -> None:
    for i in range(_TILE):
        out[i] = constant
    for a in range(len(whitener)):
        own, b = whitener[a, a], a if diagonal else 0
        for i in range(_TILE):
            z[i] = own * deviations[a, i]
        while b + 4 <= a:
            w0, w1, w2, w3 = whitener[a, b], whitener[a, b + 1], whitener[a, b + 2], whitener[a, b + 3]
            d0, d1, d2, d3 = deviations[b], deviations[b + 1], deviations[b + 2], deviations[b + 3]
            for i in range(_TILE):
                z[i] += w0 * d0[i] + w1 * d1[i] + w2 * d2[i] + w3 * d3[i]
            b += 4
        for c in range(b, a):
            w0, d0 = whitener[a, c], deviations[c]
            for i in range(_TILE):
                z[i] += w0 * d0[i]
        for i in range(_TILE):
            out[i] -= 0.5 * z[i] * z[i]


@numba.njit(inline="always")
def _accumulate(deviations: Array, shares: Array, diagonal: bool, z: Array, first: Array, second: Array) -> None:
    for a in range(len(first)):
        own, total, square = deviations[a], 0.0, 0.0
        for i in range(_TILE):
            z[i] = shares[i] * own[i]
            total += z[i]
            square += z[i] * own[i]
        first[a] += total
        second[a, a] += square
        b = a if diagonal else 0
        while b + 4 <= a:
            d0, d1, d2, d3 = deviations[b], deviations[b + 1], deviations[b + 2], deviations[b + 3]
            s0 = s1 = s2 = s3 = 0.0
            for i in range(_TILE):
                s0 += z[i] * d0[i]
                s1 += z[i] * d1[i]
                s2 += z[i] * d2[i]
                s3 += z[i] * d3[i]
            second[a, b] += s0
            second[a, b + 1] += s1
            second[a, b + 2] += s2
            second[a, b + 3] += s3
            b += 4
        for c in range(b, a):
            d0, s0 = deviations[c], 0.0
            for i in range(_TILE):
                s0 += z[i] * d0[i]
            second[a, c] += s0


@numba.njit(inline="always")
def _centre(tile: Array, mean: Array, deviations: Array) -> None:
    for a in range(len(mean)):
        own = mean[a]
        for i in range(_TILE):
            deviations[a, i] = tile[a, i] - own


@compiled(fastmath=_FAST)
def em_pass(
    rows: Array, weights: Array, means: Array, whiteners: Array, constants: Array, diagonal: bool
) -> tuple[Array, Array, Array, Array]:
    """For a stack of mixtures: the log-likelihoods, and each component's weight and moments about its mean.

    `rows` is C-contiguous, and `weights` is empty if all are one. Only the lower triangles are filled.
    """
    stack, k, width = means.shape
    logliks, sizes = np.zeros(stack), np.zeros((stack, k))
    first, second = np.zeros((stack, k, width)), np.zeros((stack, k, width, width))
    tile, deviations, joint = np.empty((width, _TILE)), np.empty((width, _TILE)), np.empty((k, _TILE))
    z, top, total, frequency = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    products = np.ones((stack, _TILE))
    for start in range(0, len(rows), _TILE):
        count = min(_TILE, len(rows) - start)
        for a in range(width):
            column = rows[start:, a]
            for i in range(count):
                tile[a, i] = column[i]
            tile[a, count:] = column[0]
        frequency[:] = 1.0
        if len(weights):
            frequency[:count] = weights[start : start + count]
        frequency[count:] = 0.0
        for s in range(stack):
            top[:], total[:] = -np.inf, 0.0
            for j in range(k):
                own = joint[j]
                _centre(tile, means[s, j], deviations)
                _log_joint(deviations, whiteners[s, j], constants[s, j], diagonal, z, own)
                for i in range(_TILE):
                    top[i] = max(top[i], own[i])
            for j in range(k):
                own = joint[j]
                for i in range(_TILE):
                    own[i] -= top[i]
                _exp(own, z)
                for i in range(_TILE):
                    total[i] += own[i]
            loglik, product = 0.0, products[s]
            for i in range(_TILE):
                loglik += frequency[i] * top[i]
            if len(weights):
                for i in range(count):
                    loglik += frequency[i] * np.log(total[i])
            else:
                for i in range(count):
                    product[i] *= total[i]
                if (start // _TILE + 1) % _TILES_PER_LOG == 0 or start + count == len(rows):
                    for i in range(_TILE):
                        loglik += np.log(product[i])
                        product[i] = 1.0
            logliks[s] += loglik
            for i in range(_TILE):
                total[i] = frequency[i] / total[i]
            for j in range(k):
                own, size = joint[j], 0.0
                for i in range(_TILE):
                    own[i] *= total[i]
                    size += own[i]
                sizes[s, j] += size
                _centre(tile, means[s, j], deviations)
                _accumulate(deviations, own, diagonal, z, first[s, j], second[s, j])
    return logliks, sizes, first, second
