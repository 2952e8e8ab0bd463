"""Cubic B-splines, on a line or on a circle, and the penalty on their curvature."""

import functools
from dataclasses import dataclass

import numpy as np

from estimand.numerics.types import Array

# The functions that are not zero between two knots.
ORDER = 4
# A table of this many even cells for each interval finds most values' intervals without a search.
_CELLS_PER_INTERVAL, _WORTH_TABLE = 64, 1 << 12


@dataclass(frozen=True, eq=False)
class Spline:
    """Beyond its knots it goes on in a straight line. With a `period`, the last knot is the first, a cycle later."""

    knots: Array
    period: float | None = None

    @classmethod
    def among(cls, places: Array, size: int, period: float | None = None) -> "Spline":
        """With `size` functions, or as many as the sorted, distinct `places` have knots for."""
        if period is not None:
            places = np.unique(places % period)
            places = np.r_[places, places[0] + period]
        count = min(size - 2 if period is None else size + 1, len(places))
        return cls(np.interp(np.linspace(0, len(places) - 1, count), np.arange(len(places)), places), period)

    @property
    def size(self) -> int:
        return len(self.knots) + (ORDER - 2 if self.period is None else -1)

    @functools.cached_property
    def powers(self) -> Array:
        """By power, function and interval: the coefficients of the cubics, in the share of the interval covered."""
        knots, count = (self.knots - self.knots[0]) / np.ptp(self.knots), len(self.knots) - 1
        beyond = np.arange(1 - ORDER, count + ORDER)
        padded = knots[beyond.clip(0, count)] if self.period is None else knots[beyond % count] + beyond // count
        first, widths = np.arange(count) + ORDER - 1, np.diff(knots)
        pieces = np.zeros((ORDER, 1, count))
        pieces[0] = 1.0
        for degree in range(1, ORDER):  # de Boor's recursion, on polynomials
            steps = np.arange(degree)[:, None]
            low, high = padded[first + steps + 1 - degree], padded[first + steps + 1]
            rising = (pieces * (knots[:-1] - low) + np.roll(pieces, 1, axis=0) * widths) / (high - low)
            blank = np.zeros((ORDER, 1, count))
            pieces = np.concatenate([pieces - rising, blank], axis=1) + np.concatenate([blank, rising], axis=1)
        return pieces

    def _wrapped(self, x: Array) -> Array:
        return x if self.period is None else self.knots[0] + (x - self.knots[0]) % self.period

    def intervals(self, x: Array) -> Array:
        """The number of each value's interval, or of the nearest."""
        x, knots, inner = self._wrapped(x), self.knots, self.knots[1:-1]
        if len(x) < _WORTH_TABLE:
            return np.searchsorted(inner, x, "right")
        cells = _CELLS_PER_INTERVAL * len(knots)
        edges = np.searchsorted(inner, np.linspace(knots[0], knots[-1], cells + 1), "right")
        table = np.where(edges[:-1] == edges[1:], edges[1:], -1)
        found = table.take(((x - knots[0]) * (cells / np.ptp(knots))).clip(0, cells - 1).astype(np.intp))
        unsure = np.flatnonzero(found < 0)
        found[unsure] = np.searchsorted(inner, x[unsure], "right")
        return found

    def at(self, x: Array) -> tuple[Array, Array]:
        """The numbers and the values of the functions that are not zero, with a column for each of `x`."""
        interval = self.intervals(x)
        share = (self._wrapped(x) - self.knots.take(interval)) * (1 / np.diff(self.knots)).take(interval)
        inside, values = share.clip(0.0, 1.0), self.powers[-1].take(interval, axis=1)
        for power in self.powers[-2::-1]:
            values *= inside
            values += power.take(interval, axis=1)
        if (rows := np.flatnonzero(share != inside)).size:
            _, linear, square, cube = self.powers[:, :, interval[rows]]
            values[:, rows] += (share - inside)[rows] * (linear + inside[rows] * (2 * square + 3 * cube))
        numbers = interval.astype(np.int32) + np.arange(ORDER, dtype=np.int32)[:, None]
        return numbers if self.period is None else numbers % self.size, values

    def _matrix(self, numbers: Array, values: Array) -> Array:
        matrix = np.zeros((values.shape[1], self.size))
        np.add.at(matrix, (np.arange(values.shape[1]), numbers % self.size), values)
        return matrix

    @functools.cached_property
    def parts(self) -> tuple[Array, Array]:
        """Coefficients, as columns: of the curves with no curvature, and of those that make up the rest.

        The first are the constant and any straight line. The integral of the squared curvature of a sum of the others
        is the sum of its squared weights, in some unit. Over the knots, those others are orthogonal to the first.
        """
        widths = np.diff(self.knots) / np.ptp(self.knots)
        numbers = np.arange(len(widths)) + np.arange(ORDER)[:, None]
        # The curvature is linear in an interval, so its mean and its slope there give the integral.
        mean, slope = 2 * self.powers[2] + 3 * self.powers[3], np.sqrt(3) * self.powers[3]
        root = np.vstack([self._matrix(numbers, own * widths**-1.5) for own in (mean, slope)])
        # A straight line's coefficients are the means of each function's inner knots.
        ends = np.pad((self.knots - self.knots.mean()) / self.knots.std(), 2, "edge")
        flat = np.ones((self.size, 1))
        if self.period is None:
            flat = np.c_[flat, (ends[:-2] + ends[1:-1] + ends[2:]) / 3]
        rest = np.linalg.qr(flat, "complete")[0][:, flat.shape[1] :]
        _, singular, turn = np.linalg.svd(root @ rest, full_matrices=False)
        curved = rest @ turn.T[:, ::-1] / singular[::-1]
        at_knots = self._matrix(*self.at(self.knots if self.period is None else self.knots[1:]))
        return flat, curved - flat @ np.linalg.lstsq(at_knots @ flat, at_knots @ curved)[0]
