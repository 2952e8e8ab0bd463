"""A k-d tree that finds the nearest points among those that come earlier in an ordering. Compiled."""

import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

_LEAF = 16


@compiled()
def _partition(points: Array, order: Array, axis: int, low: int, high: int, middle: int) -> None:
    """Hoare's selection: afterwards no point before `middle` lies beyond one from `middle` on."""
    while low < high:
        pivot, i, j = points[middle, axis], low, high
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(points.shape[1]):
                    points[i, k], points[j, k] = points[j, k], points[i, k]
                i, j = i + 1, j - 1
        if j < middle:
            low = i
        if middle < i:
            high = j


@compiled()
def _build(points: Array, order: Array, ranges: Array, boxes: Array) -> None:
    """Node i has the children 2 i and 2 i + 1, and holds a range of the points, which are rearranged."""
    ranges[1, 0], ranges[1, 1] = 0, len(points)
    for node in range(1, len(ranges)):
        start, stop = ranges[node, 0], ranges[node, 1]
        widest, width = 0, 0.0
        for k in range(points.shape[1]):
            low, high = np.inf, -np.inf
            for i in range(start, stop):
                low, high = min(low, points[i, k]), max(high, points[i, k])
            boxes[node, k, 0], boxes[node, k, 1] = low, high
            if high - low > width:
                widest, width = k, high - low
        if 2 * node < len(ranges):
            middle = (start + stop) // 2
            _partition(points, order, widest, start, stop - 1, middle)
            ranges[2 * node, 0], ranges[2 * node, 1] = start, middle
            ranges[2 * node + 1, 0], ranges[2 * node + 1, 1] = middle, stop


@compiled()
def _search(
    points: Array,
    ranks: Array,
    ranges: Array,
    boxes: Array,
    earliest: Array,
    queries: Array,
    limits: Array,
    found: Array,
) -> None:
    wanted, width = found.shape[1], points.shape[1]
    best, pending, gaps = np.empty(wanted), np.empty(128, np.int64), np.empty(128)
    for q in range(len(queries)):
        count, worst, depth, limit = 0, np.inf, 1, limits[q]
        pending[0], gaps[0] = 1, 0.0
        while depth:
            depth -= 1
            node = pending[depth]
            if gaps[depth] >= worst or earliest[node] >= limit:
                continue
            if 2 * node < len(ranges):
                left = right = 0.0
                for k in range(width):
                    x = queries[q, k]
                    left += max(boxes[2 * node, k, 0] - x, x - boxes[2 * node, k, 1], 0.0) ** 2
                    right += max(boxes[2 * node + 1, k, 0] - x, x - boxes[2 * node + 1, k, 1], 0.0) ** 2
                pending[depth], gaps[depth] = 2 * node + (left <= right), max(left, right)
                pending[depth + 1], gaps[depth + 1] = 2 * node + (left > right), min(left, right)
                depth += 2
                continue
            for i in range(ranges[node, 0], ranges[node, 1]):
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
    firsts = np.full(count, len(places))
    np.minimum.at(firsts, places, np.arange(len(places)))
    used = np.zeros(len(places), bool)
    used[firsts] = True
    return (used.cumsum() - 1)[firsts]


class Tree:
    """Points are rows. They are kept, and numbered in answers, in `order`, where near ones are mostly adjacent."""

    def __init__(self, points: Array) -> None:
        self.points, self.order = np.array(points, float, order="C"), np.arange(len(points))
        leaves = 1 << ((len(points) - 1) // _LEAF).bit_length()
        self._ranges, self._boxes = np.zeros((2 * leaves, 2), np.int64), np.zeros((2 * leaves, points.shape[1], 2))
        _build(self.points, self.order, self._ranges, self._boxes)
        self.ranks = coarse_to_fine(len(points))
        levels = [np.minimum.reduceat(self.ranks, self._ranges[leaves:, 0])]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, 2).min(axis=1))
        self._earliest = np.concatenate([levels[0], *levels])

    def nearest(self, queries: Array, count: int, before: Array | None = None) -> Array:
        """Each query's nearest points among those of a rank below its entry in `before`, padded with -1."""
        found = np.full((len(queries), count), -1, np.int32)
        limits = np.full(len(queries), len(self.points)) if before is None else before
        queries = np.ascontiguousarray(queries)
        _search(self.points, self.ranks, self._ranges, self._boxes, self._earliest, queries, limits, found)
        return found
