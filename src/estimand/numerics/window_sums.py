"""Exact sums of a kernel over sorted points on a line, from running totals, at a cost that ignores their number."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.linalg.blas import dtbsv

from estimand.numerics.types import Array

_BLOCK = 1 << 11


@functools.cache
def _shift_tables(function: Callable[[Array], Array], degree: int) -> Array:
    """For each side of zero, T such that the function at `a + b` from its middle is sum(T[i, j] a^i b^j)."""
    tables = np.zeros((2, degree + 1, degree + 1))
    for table, middle in zip(tables, (-0.5, 0.5), strict=True):
        fitted = Chebyshev.interpolate(lambda s: function(s + middle), degree, (-0.5, 0.5))  # noqa: B023
        for power, coefficient in enumerate(fitted.convert(kind=Polynomial).coef.tolist()):
            for i in range(power + 1):
                table[i, power - i] = coefficient * math.comb(power, i)
    return tables


class WindowSums:
    """For functions that are polynomials from -1 to 0 and from 0 to 1."""

    def __init__(self, points: Array, weights: Array | None) -> None:
        self._points, self._weights = points, weights
        self._moments: dict[int, Array] = {}

    def _running(self, order: int) -> Array:
        """Each point's moment is about the middle of its own unit cell, so the running sums never grow large."""
        if order not in self._moments:
            running, within = np.zeros(len(self._points) + 1), self._points - np.floor(self._points) - 0.5
            terms = math.prod([within] * order, start=1.0 if self._weights is None else self._weights)
            np.cumsum(terms, out=running[1:])
            self._moments[order] = running
        return self._moments[order]

    def total(self, function: Callable[[Array], Array], degree: int, at: Array, before: float = 0.0) -> Array:
        """The sum of weight * function(point - at), where it is `before` below -1 and zero above 1."""
        order, found = np.argsort(at), np.empty(len(at))
        for start in range(0, len(at), _BLOCK):
            x = at[which := order[start : start + _BLOCK]]
            # Each side covers the end of one cell and the start of the next.
            cell = np.floor(x)
            cuts = np.searchsorted(self._points, [x - 1, cell, x, cell + 1, np.nextafter(x + 1, np.inf)])
            weights = cuts if self._weights is None else self._running(0)[cuts]
            moments = np.diff([weights, *(self._running(k + 1)[cuts] for k in range(degree))], axis=1)
            shifted = _shift_tables(function, degree).repeat(2, axis=0) @ moments.swapaxes(0, 1)
            total, shifts = np.zeros((4, len(x))), cell - x + [[0], [1], [0], [1]]
            for power in reversed(range(degree + 1)):
                total = total * shifts + shifted[:, power]
            found[which] = total.sum(axis=0) + before * weights[0]
        return found


class DecayingSums:
    """For exp(-distance). The sum up to each point is the last one, faded, plus its weight: a banded system."""

    def __init__(self, points: Array, weights: Array) -> None:
        self._points, weights = np.r_[-np.inf, points, np.inf], np.r_[0.0, weights, 0.0]
        band = np.zeros((2, len(weights)), order="F")
        band[1, :-1] = -np.exp(self._points[:-1] - self._points[1:])
        self._up, self._down = (dtbsv(1, band, weights, lower=1, diag=1, trans=back) for back in (0, 1))
        self._running = np.cumsum(weights)

    def sides(self, at: Array) -> tuple[Array, Array, Array]:
        """The sums over the points below and above each place, and the weight below."""
        last = np.searchsorted(self._points, at) - 1
        below = self._up[last] * np.exp(self._points[last] - at)
        return below, self._down[last + 1] * np.exp(at - self._points[last + 1]), self._running[last]
