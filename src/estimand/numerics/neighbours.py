"""A k-d tree that finds the nearest points among those that come earlier in an ordering. Compiled."""

from functools import cached_property

import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array


@compiled(inline="always")
def gap_to(boxes: Array, node: int, queries: Array, query: int) -> float:
    """The squared distance to a node's box."""
    total = 0.0
    for axis in range(queries.shape[1]):
        x = queries[query, axis]
        total += max(boxes[node, axis, 0] - x, x - boxes[node, axis, 1], 0.0) ** 2
    return total


@compiled()
def _search(tree: tuple[Array, ...], queries: Array, limits: Array, found: Array) -> None:
    points, starts, boxes, ranks, earliest = tree
    wanted, width, leaves = found.shape[1], points.shape[1], len(starts) - 1
    best, pending, gaps = np.empty(wanted), np.empty(128, np.int64), np.empty(128)
    for q in range(len(queries)):
        count, worst, depth, limit = 0, np.inf, 1, limits[q]
        pending[0], gaps[0] = 1, 0.0
        while depth:
            depth -= 1
            node = pending[depth]
            if gaps[depth] >= worst or earliest[node] >= limit:
                continue
            if node < leaves:
                left, right = gap_to(boxes, 2 * node, queries, q), gap_to(boxes, 2 * node + 1, queries, q)
                pending[depth], gaps[depth] = 2 * node + (left <= right), max(left, right)
                pending[depth + 1], gaps[depth + 1] = 2 * node + (left > right), min(left, right)
                depth += 2
                continue
            for i in range(starts[node - leaves], starts[node - leaves + 1]):
                if ranks[i] >= limit:
                    continue
                distance = 0.0
                for k in range(width):
                    distance += (points[i, k] - queries[q, k]) ** 2
                if distance < worst:
                    count = min(count + 1, wanted)
                    place = count - 1
                    while place and best[place - 1] > distance:
                        best[place], found[q, place] = best[place - 1], found[q, place - 1]
                        place -= 1
                    best[place], found[q, place] = distance, i
                    if count == wanted:
                        worst = best[wanted - 1]


def coarse_to_fine(count: int) -> Array:
    """Ranks for points in a tree's order, such that those below any rank are spread evenly over all of them."""
    reversed_bits = np.zeros(1, np.int64)
    while len(reversed_bits) < count:
        reversed_bits = np.concatenate([2 * reversed_bits, 2 * reversed_bits + 1])
    # Stretching the sequence over all points keeps it in step with the tree's halves.
    places = reversed_bits * count // len(reversed_bits)
    firsts = np.unique(places, return_index=True)[1]
    return np.bincount(firsts).cumsum()[firsts] - 1


class Tree:
    """Points are rows. They are kept, and numbered in answers, in `order`, where near ones are mostly adjacent.

    Node i, from 1, has the children 2 i and 2 i + 1, which halve its points. `starts` divides the leaves.
    """

    def __init__(self, points: Array, leaf: int = 16) -> None:
        count, depth = len(points), ((len(points) - 1) // leaf).bit_length()
        # A few repeats make all the nodes of a level the same size, so that one call splits them.
        size = -(-count >> depth) << depth
        sources, order = np.arange(size) * count // size, np.arange(size)
        columns = points.T.take(sources, axis=1)
        for level in range(depth):
            nodes, numbers = columns.reshape(len(columns), 1 << level, -1), np.arange(1 << level)
            keys = nodes[np.ptp(nodes, axis=2).argmax(axis=0), numbers]
            moves = (np.argpartition(keys, keys.shape[1] // 2) + numbers[:, None] * keys.shape[1]).ravel()
            columns, order = columns.take(moves, axis=1), order.take(moves)
        is_first = np.r_[True, np.diff(sources) > 0][order]
        self.order, self.starts = sources[order[is_first]], np.r_[0, is_first.cumsum()][:: size >> depth].copy()
        self.points = points.take(self.order, axis=0).astype(float, copy=False)
        self.boxes = np.stack([self._by_node(extreme, self.points) for extreme in (np.minimum, np.maximum)], axis=2)

    def _by_node(self, extreme: np.ufunc, values: Array) -> Array:
        levels = [extreme.reduceat(values, self.starts[:-1])]
        while len(levels[0]) > 1:
            levels.insert(0, extreme(levels[0][::2], levels[0][1::2]))
        return np.concatenate([levels[0], *levels])

    @cached_property
    def ranks(self) -> Array:
        return coarse_to_fine(len(self.points))

    @cached_property
    def _earliest(self) -> Array:
        return self._by_node(np.minimum, self.ranks)

    def nearest(self, queries: Array, count: int, before: Array | None = None) -> Array:
        """Each query's nearest points among those of a rank below its entry in `before`, padded with -1."""
        found = np.full((len(queries), count), -1, np.int32)
        limits = np.full(len(queries), len(self.points)) if before is None else before
        tree = self.points, self.starts, self.boxes, self.ranks, self._earliest
        _search(tree, np.ascontiguousarray(queries), limits, found)
        return found
