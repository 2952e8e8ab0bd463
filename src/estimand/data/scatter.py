"""The mergeable centred statistics of a table."""

from typing import NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.numerics.types import Array


def deviations_from(columns: Array, centre: Array) -> Array:
    """`columns - centre`, laid out so that NumPy's inner loops are long."""
    return np.subtract(columns, centre[:, None], order="K" if len(centre) > 12 else "C")


class Scatter(NamedTuple):
    """The total weight of some rows, their mean, and their summed products of deviations from it.

    The mean is `origin + shift`, so that a large offset costs no digits. `products` may be just the diagonal.
    """

    n: float
    origin: Array
    shift: Array
    products: Array

    @classmethod
    def of(cls, columns: Array, weights: Array | None = None, diagonal: bool = False) -> "Scatter":
        """From complete observations, one in each column."""
        width, length = columns.shape
        frequencies = Rows(columns, weights=weights).frequencies
        n = float(length if weights is None else weights.sum())
        if not n:
            return cls(0.0, np.zeros(width), np.zeros(width), np.zeros(width if diagonal else (width, width)))
        if weights is None:
            # Any point among the rows is close enough to their mean.
            few = columns[:, :: 1 + length // 64]
            origin = few @ frequencies[: few.shape[1]] / few.shape[1]
        else:
            origin = columns @ weights / n
        deviations = deviations_from(columns, origin)
        # Unlike `@` with a small result, `dot` lets other threads run.
        shift = deviations.dot(frequencies) / n
        if weights is not None:
            deviations *= np.sqrt(weights)
        if diagonal:
            return cls(n, origin, shift, np.einsum("ij,ij->i", deviations, deviations) - n * shift * shift)
        return cls(n, origin, shift, deviations.dot(deviations.T) - n * (shift[:, None] * shift))

    def _square(self, vector: Array) -> Array:
        return vector * vector if self.products.ndim == 1 else vector[:, None] * vector

    def merge(self, other: "Scatter") -> "Scatter":
        if not (self.n and other.n):
            return self if self.n else other
        n, gap = self.n + other.n, other.offset_from(self.origin) - self.shift
        products = self.products + other.products + self.n * (other.n / n) * self._square(gap)
        return Scatter(n, self.origin, self.shift + gap * (other.n / n), products)

    @property
    def mean(self) -> Array:
        return self.origin + self.shift

    @property
    def cov(self) -> Array:
        """Divided by n."""
        return self.products / self.n

    def offset_from(self, point: Array) -> Array:
        return (self.origin - point) + self.shift

    def about(self, point: Array) -> Array:
        """The summed products of deviations from `point`."""
        return self.products + self.n * self._square(self.offset_from(point))
