"""The cross product of a block with sparse columns, compiled. SciPy's general product is several times slower."""

import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

_TILE = 512


@compiled(fastmath={"reassoc", "contract"})
def _dot(a: Array, b: Array, c: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * c[i]
    return total


@compiled()
def narrow_gram(dense: Array, weights: Array) -> Array:
    """D'WD from D', for so few columns that BLAS would spend its time packing them."""
    gram = np.zeros((len(dense), len(dense)))
    for start in range(0, len(weights), _TILE):
        stop = start + _TILE
        for i in range(len(dense)):
            for j in range(i + 1):
                gram[i, j] += _dot(dense[i][start:stop], dense[j][start:stop], weights[start:stop])
                gram[j, i] = gram[i, j]
    return gram


@compiled()
def sparse_gram(dense: Array, ends: Array, columns: Array, cells: Array, weights: Array, out: Array) -> None:
    """Fill all of the zeroed `out` but its dense corner, for the columns D and then a CSR matrix. `dense` is D'."""
    first, one = len(dense), np.uint64(1)  # unsigned indices spare the check for negative ones
    width = len(out) - first
    beside, diagonal, half = np.zeros((width, first)), np.zeros(width), out[first:, first:]
    for row in range(len(weights)):
        stop = np.uint64(ends[row + 1])
        for a in range(np.uint64(ends[row]), stop):
            weight, column = weights[row] * cells[a], np.uint64(columns[a])
            diagonal[column] += weight * cells[a]
            for b in range(a + one, stop):
                half[column, np.uint64(columns[b])] += weight * cells[b]
            for k in range(first):
                beside[column, k] += weight * dense[k, row]
    for i in range(width):
        half[i, i] = 2 * half[i, i] + diagonal[i]
        for j in range(i):
            half[i, j] = half[j, i] = half[i, j] + half[j, i]
        for k in range(first):
            out[first + i, k] = out[k, first + i] = beside[i, k]


@compiled(fastmath={"reassoc", "contract"})
def add_row_forms(
    ends: Array, columns: Array, cells: Array, ends2: Array, columns2: Array, cells2: Array, matrix: Array, out: Array
) -> None:
    """Add the diagonal of A M B', for two CSR matrices."""
    for row in range(len(out)):
        total = 0.0
        for a in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
            own, inner = matrix[np.uint64(columns[a])], 0.0
            for b in range(np.uint64(ends2[row]), np.uint64(ends2[row + 1])):
                inner += own[np.uint64(columns2[b])] * cells2[b]
            total += cells[a] * inner
        out[row] += total
