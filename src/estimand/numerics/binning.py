"""Compiled loops that drop rows into bins. Importing this loads Numba, so only long data should."""

import numpy as np
from numba import njit, uintp

from estimand.numerics.types import Array

_compiled = njit(nogil=True, cache=True, error_model="numpy")


@_compiled
def cell_sums(x: Array, weights: Array | None, origin: float, step: float, cells: int) -> tuple[Array, Array]:
    """Each cell's weight and weighted sum of positions within it, and the numbers of the rows outside all cells."""
    sums, outside, spilt = np.zeros(2 * cells), np.empty(len(x), np.int32), 0
    per_unit, end = 1 / step, float(cells)
    for row in range(len(x)):
        place = (x[row] - origin) * per_unit
        if 0 <= place < end:
            cell = int(place)
            weight = 1.0 if weights is None else weights[row]
            sums[uintp(2 * cell)] += weight
            sums[uintp(2 * cell + 1)] += weight * (place - cell)
        else:
            outside[spilt] = row
            spilt += 1
    return sums, outside[:spilt].copy()


@_compiled
def _cell(value: float, origin: float, per_unit: float, last: float) -> np.uintp:
    place = (value - origin) * per_unit
    place = place if place > 0 else 0.0
    return uintp(np.int64(place if place < last else last))


@_compiled
def search_guide(edges: Array, origin: float, per_unit: float, cells: int) -> Array:
    """How many edges lie before each of some equal cells. The end cells take in everything beyond them."""
    guide = np.zeros(cells + 1, np.uint32)
    for edge in edges:
        guide[np.int64(_cell(edge, origin, per_unit, cells - 1.0)) + 1] += 1
    return np.cumsum(guide).astype(np.uint32)


@_compiled
def guided_search(x: Array, edges: Array, origin: float, per_unit: float, guide: Array) -> Array:
    """`np.searchsorted(edges, x, "right")`. Most cells of the guide hold no edge, and so give the answer."""
    found, last = np.empty(len(x), np.uint32), len(guide) - 2.0
    for row in range(len(x)):
        found[row] = _cell(x[row], origin, per_unit, last)
    for row in range(len(x)):
        low, high = guide[found[row]], guide[found[row] + np.uint32(1)]
        while low != high:
            middle = np.uint32((low + high) >> 1)
            if x[row] < edges[middle]:
                high = middle
            else:
                low = np.uint32(middle + 1)
        found[row] = low
    return found


@_compiled
def add_up(bins: Array, weights: Array | None, size: int) -> Array:
    """`np.bincount`, without its passes to check and convert the bins."""
    totals = np.zeros(size)
    for row in range(len(bins)):
        totals[bins[row]] += 1.0 if weights is None else weights[row]
    return totals


@_compiled
def spread_squares(grid: Array, corners: Array, row_length: int, down: Array, across: Array) -> None:
    """Add the outer product of `down[:, i]` and `across[:, i]`, 4 by 4, to a flat grid from each corner."""
    for point in range(len(corners)):
        for i in range(4):
            start, share = corners[point] + i * row_length, down[i, point]
            for j in range(4):
                grid[uintp(start + j)] += share * across[j, point]
