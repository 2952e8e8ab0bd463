"""Pairs of points, as a kernel sees them. Distances come from differences, so no offset can cancel them."""

from collections.abc import Callable, Sequence

import numpy as np

from estimand.numerics.types import Array


class Pairs:
    """`first` and `second` have an input along their first axis, and broadcast over the rest."""

    def __init__(self, first: Array, second: Array) -> None:
        self._first, self._second = first, second
        self._distances: dict[tuple[int, ...], Array] = {}

    @staticmethod
    def between(rows: Array, columns: Array) -> "Pairs":
        """Every point of `rows` with every point of `columns`. A point is a column of its array."""
        return Pairs(rows[:, :, None], columns[:, None, :])

    def ends(self, axis: int, transform: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        return transform(self._first[axis]), transform(self._second[axis])

    def gap(self, axis: int) -> Array:
        return np.subtract(*self.ends(axis))

    def squared(self, axes: Sequence[int], weights: Sequence[float] | Array | None = None) -> Array:
        """The weighted sum of squared gaps, as a new array."""
        total = None
        for i, axis in enumerate(axes):
            gap = self.gap(axis)
            gap *= gap
            if weights is not None:
                gap *= weights[i]
            total = gap if total is None else np.add(total, gap, out=total)
        assert total is not None
        return total

    def distance(self, axes: tuple[int, ...]) -> Array:
        """Kept for later calls, so it must not be changed."""
        if axes not in self._distances:
            squared = self.squared(axes)
            self._distances[axes] = np.sqrt(squared, out=squared)
        return self._distances[axes]
