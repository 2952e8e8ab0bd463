"""Values that a column repeats far more often than any density would explain, as at a floor or a cap."""

from typing import Any, NamedTuple

import numpy as np

from estimand.data.weights import is_sampled, values_of
from estimand.families.multivariate.margins import Limits, is_discrete
from estimand.numerics.types import Array

# A pile has at least so many rows, and so many times those of each of the two values on either side. Rounding alone
# gives neighbours like numbers.
_FEWEST_PILED, _TIMES_NEIGHBOURS = 10, 5
# A pile with this share of a column's rows distorts a model that gives it no mass.
_HEAVY = 0.05


class ValueCounts(NamedTuple):
    """A column's distinct values in order, and how many rows each stands for."""

    values: Array
    rows: Array

    @classmethod
    def of(cls, column: Array, weights: Any) -> "ValueCounts":
        """A sampling weight, however large, is on one observation."""
        each = np.ones(len(column)) if weights is None else np.asarray(values_of(weights), float)
        seen = ~np.isnan(column) & (each > 0)
        values, index = np.unique(column[seen], return_inverse=True)
        return cls(values, np.bincount(index, None if is_sampled(weights) else each[seen]))

    @property
    def is_whole(self) -> bool:
        return bool(np.all(self.values % 1 == 0))

    @property
    def _is_pile(self) -> Array:
        padded = np.pad(self.rows, 2)
        beside = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
        return (self.rows >= _FEWEST_PILED) & (self.rows > _TIMES_NEIGHBOURS * beside) & (beside > 0)

    @property
    def limits(self) -> Limits:
        """The least value and the greatest, where rows pile up on them."""
        floor, cap = (float(self.values[end]) if self._is_pile[end] else None for end in (0, -1))
        return floor, cap

    def unexplained(self, margin: Any) -> str | None:
        """In words, the heaviest pile to which a model of numbers gives no probability of its own."""
        if is_discrete(margin):
            return None
        rows = self.rows * (self._is_pile & ~np.isin(self.values, margin.mass_places()))
        if rows.max() < _HEAVY * self.rows.sum():
            return None
        return f"{rows.max():,.0f} rows at {self.values[rows.argmax()]:.15g}"
