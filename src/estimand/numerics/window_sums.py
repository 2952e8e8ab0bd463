"""Sums of a piecewise polynomial over sorted points, from running moments, at a cost that ignores their number."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from estimand.numerics.types import Array

_BLOCK = 1 << 11


@functools.cache
def _shift_tables(function: Callable[[Array], Array], width: float, panels: int, degree: int) -> Array:
    """For each panel, T such that the function at `a + b` panel widths from its middle is sum(T[i, j] a^i b^j)."""
    tables = np.zeros((2 * panels, degree + 1, degree + 1))
    for table, panel in zip(tables, range(-panels, panels), strict=True):
        fitted = Chebyshev.interpolate(lambda s: function((s + panel + 0.5) * width), degree, (-0.5, 0.5))  # noqa: B023
        for power, coefficient in enumerate(fitted.convert(kind=Polynomial).coef.tolist()):
            for i in range(power + 1):
                table[i, power - i] = coefficient * math.comb(power, i)
    return tables


class WindowSums:
    """For functions that are polynomials of some `degree` on `panels` intervals of one `width` each side of zero."""

    def __init__(self, points: Array, weights: Array, width: float, panels: int, degree: int) -> None:
        self._layout, self._places = (width, panels, degree), points / width
        # Each moment is about the middle of the point's own cell, so the running sums never grow large.
        within = self._places - np.floor(self._places) - 0.5
        self._moments, term = np.zeros((degree + 1, len(points) + 1)), weights.copy()
        for row in self._moments:
            np.cumsum(term, out=row[1:])
            term *= within

    def total(self, function: Callable[[Array], Array], at: Array, before: float = 0.0) -> Array:
        """The sum of weight * function(point - at), where it is `before` left of the panels and zero right of them."""
        tables = _shift_tables(function, *self._layout)
        order, found = np.argsort(at), np.empty(len(at))
        for start in range(0, len(at), _BLOCK):
            which = order[start : start + _BLOCK]
            found[which] = self._sums(tables, at[which] / self._layout[0], before)
        return found

    def _sums(self, tables: Array, places: Array, before: float) -> Array:
        cell, panels = np.floor(places), len(tables) // 2
        # A panel covers the end of one cell and the start of the next.
        powers = [np.vander(cell - places + offset, len(tables[0]), increasing=True).T for offset in (0, 1)]
        last = self._moments.take(np.searchsorted(self._places, places - panels), axis=1)
        total = before * last[0]
        for panel, table in enumerate(tables, 1 - panels):
            for end, power in zip((cell, places), powers, strict=True):
                reached = self._moments.take(np.searchsorted(self._places, end + panel), axis=1)
                total += np.einsum("ij,ij->j", table @ power, reached - last)
                last = reached
        return total
