"""Sums of a smooth function over all pairs of values, from the autocorrelation of narrow bins."""

import math

import numpy as np
from scipy import fft

from estimand.methods.density.tally import WeightedValues, merge_cells
from estimand.numerics.types import Array

_CELLS_PER_SD, _LAGS = 40, 600
_SERVES = (0.3, 2.0)
_CLOSE_GAPS_FROM, _THIN_FROM = 1 << 14, 1 << 17
_HERMITE = {0: (1.0,), 4: (1.0, -6.0, 3.0), 6: (1.0, -15.0, 45.0, -15.0)}


class Pairs:
    """Pairs include each value with itself, and with the images of the others across bounds or a period."""

    def __init__(self, tally: WeightedValues) -> None:
        self._tally = tally
        self._tables: dict[float, Array] = {}

    def mean(self, order: int, sd: float) -> float:
        """The mean over pairs of a derivative of the standard normal density, at their distance divided by `sd`."""
        base = next((base for base in self._tables if _SERVES[0] <= sd / base <= _SERVES[1]), sd)
        if base not in self._tables:
            self._tables[base] = self._lags(base / _CELLS_PER_SD)
        squares = np.square(np.arange(_LAGS) * (base / sd / _CELLS_PER_SD))
        terms = np.polyval(_HERMITE[order], squares) * np.exp(-0.5 * squares)
        return float(terms @ self._tables[base]) / math.sqrt(2 * math.pi)

    def _lags(self, step: float) -> Array:
        """The share of pairs at each whole number of steps apart."""
        tally, alone = self._tally, 0.0
        x, shares = merge_cells(tally.x, tally.weights / tally.n, step / 2)
        own = shares
        if not tally.axis.is_free:
            images, sources = tally.axis.images(x, _LAGS * step)
            order = np.argsort(images)
            own = np.where(order < len(x), shares[sources[order]], 0.0)
            x, shares = images[order], shares[sources[order]]
        places = _closed_up(x, step)
        if places[-1] > _THIN_FROM:
            # In a long thin tail, values pair with hardly anything but themselves.
            running = np.r_[0.0, np.cumsum(shares)]
            around = running[np.searchsorted(places, places + _LAGS)] - running[np.searchsorted(places, places - _LAGS)]
            busy = around > 1e-3 * around.max()
            alone = np.square(own[~busy]).sum()
            places, shares, own = _closed_up(x[busy], step), shares[busy], own[busy]
        size = fft.next_fast_len(int(places[-1]) + 2 * _LAGS, real=True)
        spectrum = _spectrum(places, shares, size)
        partner = spectrum if tally.axis.is_free else _spectrum(places, own, size)
        lags = 2 * fft.irfft((spectrum * partner.conj()).real, size)[:_LAGS]
        lags[0] = lags[0] / 2 + alone
        return lags


def _closed_up(x: Array, step: float) -> Array:
    """Places in steps from the first, with gaps too wide to matter made narrower."""
    if x[-1] - x[0] < _CLOSE_GAPS_FROM * step:
        return (x - x[0]) / step
    return np.r_[0.0, np.cumsum(np.minimum(np.diff(x) / step, _LAGS + 2))]


def _spectrum(places: Array, weights: Array, size: int) -> Array:
    cells = places.astype(np.intp)
    upper = weights * (places - cells)
    return fft.rfft(np.bincount(cells, weights - upper, size) + np.bincount(cells + 1, upper, size))
