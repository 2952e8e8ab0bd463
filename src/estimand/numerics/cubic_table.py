"""Smooth functions from a table of their values, which inverts a costly function in a microsecond."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np

from estimand.numerics.types import Array, Value


class CubicTable:
    """Each of `columns` as a function of the rising `knots`, by the cubic through the nearest four. NaN outside."""

    def __init__(self, knots: Array, *columns: Array) -> None:
        near = np.clip(np.arange(len(knots) - 1) - 1, 0, len(knots) - 4)[:, None] + np.arange(4)
        widths = np.diff(knots)[:, None]
        powers = ((knots[near] - knots[:-1, None]) / widths)[..., None] ** np.arange(4)
        cubics = np.linalg.solve(powers, np.transpose(columns)[near]) / (widths ** np.arange(4))[..., None]
        self._knots = knots
        self._starts = np.r_[knots[0], knots]
        self._cubics = np.pad(cubics.mT, ((1, 1), (0, 0), (0, 0)), constant_values=np.nan)
        # One number is far quicker in plain Python.
        self._listed = knots.tolist(), self._starts.tolist(), self._cubics.tolist()

    def __call__(self, x: Value) -> Sequence[Value]:
        if isinstance(x, float):
            knots, starts, cubics = self._listed
            cell = bisect(knots, x := float(x))
            step, chosen = x - starts[cell], cubics[cell]
        else:
            cells = np.searchsorted(self._knots, x, "right")
            step, chosen = x - self._starts[cells], np.moveaxis(self._cubics[cells], (-2, -1), (0, 1))
        return [a + step * (b + step * (c + step * d)) for a, b, c, d in chosen]
