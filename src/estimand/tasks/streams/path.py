"""The steps that a stream keeps when it is asked to, in bounded memory."""

from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array

_MOST_STEPS = 2000


class ThinnedPath(NamedTuple):
    """Every `stride`th of the steps that have been `taken`. When there are too many, every other one is dropped."""

    rows: tuple[Array, ...] = ()
    taken: int = 0
    stride: int = 1

    @property
    def wants_next(self) -> bool:
        return self.taken % self.stride == 0

    def after(self, row: Array | None) -> "ThinnedPath":
        """`row` is None unless it is wanted."""
        rows = self.rows if row is None else (*self.rows, row)
        thinning = 1 + (len(rows) > _MOST_STEPS)
        return ThinnedPath(rows[::thinning], self.taken + 1, self.stride * thinning)

    def ending_at(self, row: Array) -> Array:
        """As columns. Each row starts with the number of observations so far."""
        return np.transpose([*(own for own in self.rows if own[0] < row[0]), row])
