"""A k-d tree that lists the squared distances to all the points within reach. It loads Numba."""

import math
from collections.abc import Iterator

import numpy as np
from numba import uintp

from estimand.numerics.compiled import compiled
from estimand.numerics.neighbours import Tree, gap_to
from estimand.numerics.types import Array

_LEAF = 96
_BATCH = 1 << 15


class BoxTree:
    """Of weighted points, one in each column."""

    def __init__(self, points: Array, weights: Array) -> None:
        tree = Tree(points.T, _LEAF)
        self._parts = tree.boxes, tree.starts, np.ascontiguousarray(tree.points.T), weights[tree.order]

    def near(self, at: Array, reach: tuple[float, float, float]) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For runs of the columns of `at`: how many points each reaches and its least squared distance, then the
        squared distances and weights of all those points. With `reach` (a, b, c), the radius is the smaller
        of sqrt(least + a) + b and c. Each run overwrites the last."""
        rows = np.ascontiguousarray(at.T)
        squares, weights = np.empty((2, len(self._parts[-1]) + _BATCH + 1))
        counts, least = np.empty(len(rows), np.intp), np.empty(len(rows))
        while len(rows):
            done, used = _gather(rows, self._parts, reach, (counts, least, squares, weights))
            yield counts[:done], least[:done], squares[:used], weights[:used]
            rows = rows[done:]


@compiled(fastmath={"contract"})
def _gather(rows: Array, tree: tuple[Array, ...], reach: tuple[float, ...], out: tuple[Array, ...]) -> tuple[int, int]:
    (boxes, starts, points, point_weights), (added_square, added, most) = tree, reach
    counts, least, squares, weights = out
    leaves = len(starts) - 1
    nodes, gaps, distances = np.empty(128, np.intp), np.empty(128), np.empty(_LEAF)
    used = done = 0
    while done < len(rows) and used <= _BATCH:
        start, best, limit = used, np.inf, most * most
        nodes[0], gaps[0], waiting = 1, 0.0, 1
        while waiting:
            waiting -= 1
            node, gap = nodes[waiting], gaps[waiting]
            if gap > limit:
                continue
            if node < leaves:
                left, right = gap_to(boxes, 2 * node, rows, done), gap_to(boxes, 2 * node + 1, rows, done)
                # The nearer child goes on top, so that the limit shrinks early.
                nodes[waiting], nodes[waiting + 1] = 2 * node + (left < right), 2 * node + (left >= right)
                gaps[waiting], gaps[waiting + 1] = max(left, right), min(left, right)
                waiting += 2
                continue
            first, size = uintp(starts[node - leaves]), uintp(starts[node - leaves + 1] - starts[node - leaves])
            for i in range(size):
                distances[i] = 0.0
            for axis in range(rows.shape[1]):
                place = rows[done, axis]
                for i in range(size):
                    distances[i] += (points[axis, first + i] - place) ** 2
            if gap < best:
                best = min(best, distances[:size].min())
                limit = min((math.sqrt(best + added_square) + added) * (1 + 1e-15), most) ** 2
            for i in range(size):
                squares[uintp(used)], weights[uintp(used)] = distances[i], point_weights[first + i]
                used += distances[i] <= limit
        counts[done], least[done] = used - start, best
        done += 1
    return done, used
