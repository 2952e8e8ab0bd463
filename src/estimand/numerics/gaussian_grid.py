"""Sums of unit Gaussians in one or two dimensions: spread on a grid by cubic B-splines, smooth by FFT, read back.

The smoothing undoes the splines' own blur, so the error falls as the fourth power of the cell. At four cells to
the standard deviation it is at most 3e-5 of the peak for each dimension.
"""

import functools
import itertools
import math

import numpy as np
from scipy import fft

from estimand.numerics.types import Array

COARSEST, FINEST = 4.0, 128.0
# Standard deviations of empty grid on each side. A Gaussian is below 1e-12 of its peak there.
_MARGIN = 7.5
_CHEAP_CELLS = 1 << 14
_BLOCK = 1 << 13
_COMPILED_FROM = 1 << 18
_SPLINES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


def resolution(widths: Array) -> float:
    """Cells to the standard deviation, for points in a box of these widths."""
    return min(max(_CHEAP_CELLS / (widths[0] + 2 * _MARGIN), COARSEST), FINEST) if len(widths) == 1 else COARSEST


def cell_count(widths: Array) -> float:
    return math.prod(((widths + 2 * _MARGIN) * resolution(widths)).tolist())


def _splines(place: Array) -> tuple[Array, Array]:
    """The first of the four cells that each place touches, and their shares."""
    whole = np.floor(place)
    powers = np.empty((4, len(place)))
    powers[0] = 1
    part = np.subtract(place, whole, out=powers[1])
    np.multiply(np.multiply(part, part, out=powers[2]), part, out=powers[3])
    return whole.astype(np.intp) - 1, _SPLINES @ powers


class GaussianGrid:
    """The sum of weight * exp(-distance^2 / 2) over points, one in each column, between `low` and `high`."""

    def __init__(self, points: Array, weights: Array | None, low: Array, high: Array) -> None:
        self.resolution, self._origin = resolution(high - low), (low - _MARGIN)[:, None]
        lengths = np.ceil((high - low + 2 * _MARGIN) * self.resolution).astype(int).tolist()
        self._shape = tuple(fft.next_fast_len(length, real=True) for length in lengths)
        self._area = math.sqrt(2 * np.pi) * self.resolution
        self._strides = (*self._shape[1:], 1)
        self._offsets = np.array(list(itertools.product(range(4), repeat=len(low)))).dot(self._strides)[:, None]
        self._spectrum = fft.rfftn(self._spread(points, weights).reshape(self._shape))
        frequencies = [*map(fft.fftfreq, self._shape[:-1]), fft.rfftfreq(self._shape[-1])]
        for frequency in np.ix_(*frequencies):
            fading = np.exp(-2 * np.minimum(np.pi * self.resolution * np.abs(frequency), 9) ** 2)
            self._spectrum *= fading * self._area / np.square(np.sinc(frequency) ** 2) ** 2
        self._heights = fft.irfftn(self._spectrum, self._shape).ravel()
        self.peak = self._heights.max()

    def _stencil(self, places: Array) -> tuple[Array, list[Array]]:
        firsts, shares = zip(*map(_splines, places), strict=True)
        return firsts[0] if len(firsts) == 1 else firsts[0] * self._strides[0] + firsts[1], list(shares)

    def _spread(self, points: Array, weights: Array | None) -> Array:
        grid = np.zeros(math.prod(self._shape))
        for start in range(0, points.shape[1], _BLOCK):
            span = slice(start, start + _BLOCK)
            corners, shares = self._stencil((points[:, span] - self._origin) * self.resolution)
            if weights is not None:
                shares[0] *= weights[span]
            if len(points) == 2 and points.shape[1] >= _COMPILED_FROM:
                from estimand.numerics.binning import spread_squares

                spread_squares(grid, corners, self._strides[0], *shares)
            else:
                np.add.at(grid, (corners + self._offsets).ravel(), _outer(shares).ravel())
        return grid

    def _read(self, table: Array, places: Array) -> Array:
        """Places off the grid get the value at its rim."""
        places = np.clip(places, 1, np.array(self._shape)[:, None] - 3)
        found = np.empty(places.shape[1])
        for start in range(0, len(found), _BLOCK // 2):
            span = slice(start, start + _BLOCK // 2)
            corners, shares = self._stencil(places[:, span])
            found[span] = np.einsum("ij,ij->j", table.take(corners + self._offsets), _outer(shares))
        return found

    def values(self, at: Array) -> Array:
        return self._read(self._heights, (at - self._origin) * self.resolution)

    @functools.cached_property
    def _running(self) -> Array:
        # Multiplying by sinc integrates over each cell, so the running sum reaches half a cell further on.
        masses = fft.irfft(self._spectrum * np.sinc(fft.rfftfreq(self._shape[0])), self._shape[0])
        return np.cumsum(masses) / self._area

    def weight_below(self, at: Array) -> Array:
        """In one dimension, the sum of weight * Phi(at - point)."""
        return self._read(self._running, (at - self._origin) * self.resolution - 0.5)


def _outer(shares: list[Array]) -> Array:
    return shares[0] if len(shares) == 1 else (shares[0][:, None] * shares[1]).reshape(16, -1)
