"""Pairs of points, as a kernel sees them. Distances come from differences, so no offset can cancel them."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Self

import numpy as np

from estimand.numerics.types import Array


class PointPairs:
    """`first` and `second` have an input along their first axis, and broadcast over the rest."""

    def __init__(self, first: Array, second: Array) -> None:
        self._first, self._second = first, second
        self._distances: dict[tuple[int, ...], Array] = {}

    @classmethod
    def between(cls, rows: Array, columns: Array) -> Self:
        """Every point of `rows` with every point of `columns`. A point is a column of its array."""
        return cls(rows[:, :, None], columns[:, None, :])

    def ends(self, axis: int, transform: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        return transform(self._first[axis]), transform(self._second[axis])

    def gap(self, axis: int) -> Array:
        return np.subtract(*self.ends(axis))

    def squared(self, axes: Sequence[int], weights: Sequence[float] | Array | None = None) -> Array:
        """The weighted sum of squared gaps, as a new array."""
        squares = (np.square(gap, out=gap) for gap in map(self.gap, axes))
        return reduce(operator.iadd, squares if weights is None else map(operator.imul, squares, weights))

    def distance(self, axes: tuple[int, ...]) -> Array:
        """Kept for later calls, so it must not be changed."""
        if axes not in self._distances:
            squared = self.squared(axes)
            self._distances[axes] = np.sqrt(squared, out=squared)
        return self._distances[axes]


class KeptPairs(PointPairs):
    """Pairs that will be measured many times, with other weights. They keep the squared gaps in every input."""

    @cached_property
    def _squares(self) -> Array:
        return np.square(self._first - self._second)

    def squared(self, axes: Sequence[int], weights: Sequence[float] | Array | None = None) -> Array:
        if weights is None:
            return super().squared(axes)
        if len(axes) == 1:
            return self._squares[axes[0]] * weights[0]
        every = np.bincount(axes, weights, len(self._squares))
        return (every @ self._squares.reshape(len(every), -1)).reshape(self._squares.shape[1:])
