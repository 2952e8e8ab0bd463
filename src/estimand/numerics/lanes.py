"""Linear algebra on many small matrices at once, compiled, with one matrix in each SIMD lane.

Arrays have the shape (groups, entries, LANES). A symmetric or triangular matrix is its lower triangle, row by row.
"""

import numba
import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

LANES = 32

_compiled = compiled(fastmath={"contract"})
_inlined = numba.njit(inline="always")
# An unsigned index needs no check for wrapping round, which would keep a loop from being vectorised.
_at = numba.uint64


@_inlined
def _row(i: int) -> int:
    return i * (i + 1) // 2


@_inlined
def _subtract_products(total: Array, a: Array, a_start: int, b: Array, b_start: int, count: int) -> None:
    """total -= the sum over `count` entries of a * b. Four at a time spares loads and stores of the total."""
    for k in range(0, count - 3, 4):
        i, j = a_start + k, b_start + k
        for lane in range(LANES):
            first = a[_at(i), lane] * b[_at(j), lane] + a[_at(i + 1), lane] * b[_at(j + 1), lane]
            second = a[_at(i + 2), lane] * b[_at(j + 2), lane] + a[_at(i + 3), lane] * b[_at(j + 3), lane]
            total[lane] -= first + second
    for k in range(count - count % 4, count):
        for lane in range(LANES):
            total[lane] -= a[_at(a_start + k), lane] * b[_at(b_start + k), lane]


@_compiled
def cholesky(matrices: Array, extra: Array, floor: float) -> tuple[Array, Array]:
    """The factors L after adding `extra` and a share `floor` of itself to the diagonal, and the last row of L^-1.

    The factors' diagonals hold their reciprocals.
    """
    factors, lasts, total = np.empty(matrices.shape), np.zeros(extra.shape), np.empty(LANES)
    size = extra.shape[1]
    for g in range(len(matrices)):
        matrix, factor, last = matrices[g], factors[g], lasts[g]
        for i in range(size):
            for j in range(i + 1):
                entry, pivot = _at(_row(i) + j), _at(_row(j) + j)
                for lane in range(LANES):
                    total[lane] = matrix[entry, lane]
                _subtract_products(total, factor, _row(i), factor, _row(j), j)
                if j < i:
                    for lane in range(LANES):
                        factor[entry, lane] = total[lane] * factor[pivot, lane]
                else:
                    for lane in range(LANES):
                        added = extra[g, _at(i), lane] + floor * matrix[entry, lane]
                        factor[entry, lane] = 1 / np.sqrt(max(total[lane] + added, added / 2, 1e-300))
        last[size - 1] = 1.0
        for i in range(size - 1, -1, -1):
            for lane in range(LANES):
                total[lane] = last[_at(i), lane] = last[_at(i), lane] * factor[_at(_row(i) + i), lane]
            for j in range(i):
                for lane in range(LANES):
                    last[_at(j), lane] -= total[lane] * factor[_at(_row(i) + j), lane]
    return factors, lasts


@_compiled
def whiten(factors: Array, vectors: Array) -> None:
    """Replace each of a stack of vectors by L^-1 times it."""
    total = np.empty(LANES)
    for g in range(len(factors)):
        for v in range(len(vectors)):
            factor, vector = factors[g], vectors[v, g]
            for i in range(len(vector)):
                for lane in range(LANES):
                    total[lane] = vector[_at(i), lane]
                _subtract_products(total, factor, _row(i), vector, 0, i)
                for lane in range(LANES):
                    vector[_at(i), lane] = total[lane] * factor[_at(_row(i) + i), lane]


@_compiled
def multiply(matrices: Array, vectors: Array, floor: float, products: Array) -> None:
    """Symmetric matrices, with a share `floor` of their diagonals added, times vectors."""
    total = np.empty(LANES)
    for g in range(len(matrices)):
        matrix, vector, product = matrices[g], vectors[g], products[g]
        for i in range(len(vector)):
            for lane in range(LANES):
                total[lane] = (1 + floor) * matrix[_at(_row(i) + i), lane] * vector[_at(i), lane]
            for j in range(i):
                for lane in range(LANES):
                    entry = matrix[_at(_row(i) + j), lane]
                    total[lane] += entry * vector[_at(j), lane]
                    product[_at(j), lane] += entry * vector[_at(i), lane]
            for lane in range(LANES):
                product[_at(i), lane] = total[lane]


@_compiled
def squared_distances(points: Array, axes: Array, weights: Array) -> Array:
    """Between the members of each set, as weighted sums over `axes`, which index the first axis of `points`."""
    _, groups, size, _ = points.shape
    squares = np.zeros((groups, _row(size), LANES))
    for g in range(groups):
        for k in range(len(axes)):
            x, square, weight = points[axes[k], g], squares[g], weights[k]
            for i in range(size):
                for j in range(i):
                    for lane in range(LANES):
                        gap = x[_at(i), lane] - x[_at(j), lane]
                        square[_at(_row(i) + j), lane] += gap * gap * weight
    return squares
