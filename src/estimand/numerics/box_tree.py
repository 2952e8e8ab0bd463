"""A balanced tree of boxes that lists the squared distances to all the points within reach. It loads Numba."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import uintp

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

_LEAF = 96
_BATCH = 1 << 15


class BoxTree:
    """Of weighted points, one in each column. Node i has the children 2i + 1 and 2i + 2."""

    def __init__(self, points: Array, weights: Array) -> None:
        width, count = points.shape
        depth = max(math.ceil(math.log2(count / _LEAF)), 0)
        # Weightless repeats make all leaves the same size.
        order = np.arange(math.ceil(count / 2**depth) << depth)
        points, lows, highs = points.take(order, axis=1, mode="wrap"), [], []
        for level in range(depth + 1):
            nodes = points.reshape(width, 1 << level, -1)
            lows.append(nodes.min(axis=2).T)
            highs.append(nodes.max(axis=2).T)
            if level < depth:
                numbers, size = np.arange(1 << level), nodes.shape[2]
                keys = nodes[(highs[-1] - lows[-1]).argmax(axis=1), numbers]
                moves = (np.argpartition(keys, size // 2) + numbers[:, None] * size).ravel()
                points, order = points.take(moves, axis=1), order[moves]
        weights = np.where(order < count, weights.take(order, mode="wrap"), 0.0).reshape(1 << depth, -1)
        parts = np.concatenate(lows), np.concatenate(highs), nodes.transpose(1, 0, 2), weights
        self._parts, self._size = tuple(map(np.ascontiguousarray, parts)), len(order)

    def near(self, at: Array, reach: tuple[float, float, float]) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For runs of the columns of `at`: how many points each reaches and its least squared distance, then the
        squared distances and weights of all those points. With `reach` (a, b, c), the radius is the smaller
        of sqrt(least + a) + b and c. Each run overwrites the last."""
        rows = np.ascontiguousarray(at.T)
        squares, weights = np.empty((2, self._size + _BATCH + 1))
        counts, least = np.empty(len(rows), np.intp), np.empty(len(rows))
        arguments: tuple[Any, ...] = (*self._parts, *reach, squares, weights, counts, least)
        while len(rows):
            done, used = _gather(rows, *arguments)
            yield counts[:done], least[:done], squares[:used], weights[:used]
            rows = rows[done:]


@compiled(inline="always")
def _gap(rows: Array, row: int, lows: Array, highs: Array, node: int) -> float:
    total = 0.0
    for axis in range(rows.shape[1]):
        gap = max(lows[node, axis] - rows[row, axis], rows[row, axis] - highs[node, axis], 0.0)
        total += gap * gap
    return total


@compiled(fastmath={"contract"})
def _gather(
    rows: Array,
    lows: Array,
    highs: Array,
    leaves: Array,
    leaf_weights: Array,
    added_square: float,
    added: float,
    most: float,
    squares: Array,
    weights: Array,
    counts: Array,
    least: Array,
) -> tuple[int, int]:
    first_leaf, size = len(leaves) - 1, leaves.shape[2]
    nodes, gaps, distances = np.empty(128, np.intp), np.empty(128), np.empty(size)
    used = done = 0
    while done < len(rows) and used <= _BATCH:
        start, best, limit = used, np.inf, most * most
        nodes[0], gaps[0], waiting = 0, 0.0, 1
        while waiting:
            waiting -= 1
            node, gap = nodes[waiting], gaps[waiting]
            if gap > limit:
                continue
            if node < first_leaf:
                left, right = _gap(rows, done, lows, highs, 2 * node + 1), _gap(rows, done, lows, highs, 2 * node + 2)
                # The nearer child goes on top, so that the limit shrinks early.
                nodes[waiting], nodes[waiting + 1] = 2 * node + 1 + (left < right), 2 * node + 2 - (left < right)
                gaps[waiting], gaps[waiting + 1] = max(left, right), min(left, right)
                waiting += 2
                continue
            leaf = uintp(node - first_leaf)
            for i in range(size):
                distances[i] = 0.0
            for axis in range(rows.shape[1]):
                place = rows[done, axis]
                for i in range(size):
                    distances[i] += (leaves[leaf, axis, i] - place) ** 2
            if gap < best:
                best = min(best, distances.min())
                limit = min((math.sqrt(best + added_square) + added) * (1 + 1e-15), most) ** 2
            for i in range(size):
                squares[uintp(used)], weights[uintp(used)] = distances[i], leaf_weights[leaf, i]
                used += distances[i] <= limit
        counts[done], least[done] = used - start, best
        done += 1
    return done, used
