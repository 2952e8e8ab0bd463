"""Compiled loops that drop rows into bins. Importing this loads Numba, so only long data should."""

import numpy as np
from numba import uintp

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

# Rows whose cells are found in one loop, which vectorises, before a second loop scatters them.
_RUN = 512


@compiled()
def cell_sums(x: Array, weights: Array | None, origin: float, step: float, cells: int) -> tuple[Array, Array]:
    """Each cell's weight and weighted sum of positions within it, and the numbers of the rows outside all cells."""
    sums, per_unit, end = np.zeros((cells + 1, 2)), 1 / step, float(cells)
    homes, within = np.empty(len(x), np.uint32), np.empty(_RUN)
    for start in range(0, len(x), _RUN):
        run, run_homes = x[start : start + _RUN], homes[start : start + _RUN]
        for row in range(len(run)):
            place = (run[row] - origin) * per_unit
            place = place if (place >= 0) & (place < end) else end
            run_homes[row], within[row] = np.int32(place), place - np.int32(place)
        for row in range(len(run)):
            weight = 1.0 if weights is None else weights[start + row]
            home = sums[run_homes[row]]
            home[0], home[1] = home[0] + weight, home[1] + weight * within[row]
    return sums[:cells], np.flatnonzero(homes[: len(x) if sums[cells, 0] else 0] == cells)


@compiled()
def guided_totals(x: Array, weights: Array | None, edges: Array, origin: float, per_unit: float, guide: Array) -> Array:
    """The weight before, between and after the edges. `guide` has how many lie before each of some equal cells."""
    totals, cells, last = np.zeros(len(edges) + 1), np.empty(_RUN, np.uint32), len(guide) - 2.0
    for start in range(0, len(x), _RUN):
        run = x[start : start + _RUN]
        for row in range(len(run)):
            place = (run[row] - origin) * per_unit
            place = place if place > 0 else 0.0
            cells[row] = np.int32(place if place < last else last)
        for row in range(len(run)):
            low, high = guide[cells[row]], guide[cells[row] + np.uint32(1)]
            while low != high:
                middle = np.uint32((low + high) >> 1)
                low, high = (low, middle) if run[row] < edges[middle] else (np.uint32(middle + 1), high)
            totals[low] += 1.0 if weights is None else weights[start + row]
    return totals


@compiled()
def spread_squares(grid: Array, corners: Array, row_length: int, down: Array, across: Array) -> None:
    """Add the outer product of `down[:, i]` and `across[:, i]`, 4 by 4, to a flat grid from each corner."""
    for point in range(len(corners)):
        for i in range(4):
            start, share = corners[point] + i * row_length, down[i, point]
            for j in range(4):
                grid[uintp(start + j)] += share * across[j, point]


@compiled(fastmath=True)
def spread_discs(points: Array, weights: Array | None, form: Array, power: int, rows: int, columns: int) -> Array:
    """Sums of weight * (1 - r^2)^power within r = 1, for a power up to 3, on a grid whose steps measure the points.

    A move of (i, j) has r^2 = (a i)^2 + (b i + c j)^2, where `form` is [[a, 0], [b, c]].
    """
    height, slant, width = 1 / form[0, 0], form[1, 0] / form[1, 1], 1 / form[1, 1]
    # The innermost loop vectorises only in whole runs of 16, so the grid has a margin for them.
    steps = np.arange(int(min(2 * width, columns)) // 16 * 16 + 16) / width
    stride = columns + len(steps)
    grid = np.zeros(rows * stride)
    for point in range(points.shape[1]):
        x, y, weight = points[0, point], points[1, point], 1.0 if weights is None else weights[point]
        for i in range(int(max(np.ceil(x - height), 0)), int(min(np.floor(x + height) + 1, rows))):
            room, middle = 1 - ((i - x) * form[0, 0]) ** 2, y - slant * (i - x)
            first = min(max(np.ceil(middle - width), 0), columns)
            start, gap = uintp(i * stride + int(first)), (first - middle) * form[1, 1]
            for j in range(uintp(len(steps))):
                base = room - (steps[j] + gap) ** 2
                shape = (base if power > 0 else 1.0) * (base if power > 1 else 1.0) * (base if power > 2 else 1.0)
                grid[start + j] += weight * shape if base >= 0 else 0.0
    return grid.reshape(rows, stride)[:, :columns]
