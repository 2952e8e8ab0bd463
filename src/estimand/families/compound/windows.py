"""The distribution of a sum of several claims within one window, by FFT.

Payments too large to matter in the window are left out, and their chance is added to the upper tail. The rest are
tilted by exp(tilt * x), so that the part of the sum that is wanted stands above the FFT's rounding, and Chernoff's
bound then says how wide a grid must be for nothing to wrap round. The grid is halved until the answer stands still.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from estimand.families.compound.claims import Claims, Payments
from estimand.numerics.quadrature import log_sum
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array

# In powers of e: what may wrap round a grid, and how far under the tilted peak a tail is still above the rounding.
_WRAPPED, _MOST_LOSS = 32.0, 18.5
# A lesser tilt needs a narrower grid, and may lose so many powers of e against the best one.
_SPARED = 2.0
# As multiples of one over the window's scale: tilts to try, and steps from the one chosen for Chernoff's bound.
_TILTS, _NUDGES = np.r_[0.0, np.exp2(np.arange(-2, 11.5, 0.5))], np.exp2(np.arange(-9.0, 12.0))
# A downward tilt is at least this, which keeps a long upper tail from widening the grid. It serves the upper tail too
# where the grid would otherwise be more than so many windows wide.
_LEAST_FALL, _WIDEST = 3.0, 64.0
# Log odds from two grids must agree this well. The finer is then some sixteen times closer, where it is smooth.
_AGREEMENT = 1e-4
# That for one of a bootstrap's thousands of replicates. They differ far more, and no grid would resolve their steps.
_ROUGH_AGREEMENT = 3e-3
# Beside a kink, at no more than this share of the nodes, it is enough that the quantiles agree this well.
_KINKED, _SAME_QUANTILE = 0.02, 3e-4
_FEWEST_NODES, _MOST_NODES = 1 << 11, 1 << 18
# Spare nodes at each end of a grid, as a share of them.
_MARGIN = 1 / 32


class OddsTable(NamedTuple):
    """Increasing values, the log odds of the cdf at each, and their slopes. Cubics join them."""

    x: Array
    odds: Array
    slopes: Array

    def at(self, x: Array) -> tuple[Array, Array]:
        """The log odds and their slope."""
        i = np.clip(np.searchsorted(self.x, x) - 1, 0, len(self.x) - 2)
        width = self.x[i + 1] - self.x[i]
        z, mean = (x - self.x[i]) / width, (self.odds[i + 1] - self.odds[i]) / width
        # Slopes in this range keep a cubic from falling.
        left, right = (np.clip(self.slopes[j], 0.0, 3 * mean) for j in (i, i + 1))
        square, cube = 3 * mean - 2 * left - right, left + right - 2 * mean
        return self.odds[i] + width * z * (left + z * (square + z * cube)), left + z * (2 * square + 3 * z * cube)

    def where(self, kept: Array) -> "OddsTable":
        return OddsTable(self.x[kept], self.odds[kept], self.slopes[kept])


@functools.lru_cache(maxsize=8)
def _turns(nodes: int) -> Array:
    return special.expm1(-2j * np.pi * fft.rfftfreq(nodes))


def _spread(y: Array, logs: Array, tilt: float, step: float, nodes: int) -> tuple[float, Array]:
    """The log total of tilted masses, and their transform less one. Four nodes share each, to keep three moments."""
    index = np.floor(y / step)
    z, logs = y / step - index, logs + tilt * step * index
    masses = np.exp(logs - logs.max())
    inner, outer = masses * (z * (1 - z) / -6), masses * ((1 + z) * (2 - z) / 2)
    shares = inner * (2 - z), outer * (1 - z), outer * z, inner * (1 + z)
    index, grid = (index % nodes).astype(np.intp), np.zeros(nodes)
    for offset, share in enumerate(shares, -1):
        grid += np.bincount((index + offset) % nodes, share, nodes) * np.exp(tilt * step * offset)
    # Summed by parts, the transform less one keeps its digits at low frequencies.
    beyond = np.cumsum(grid[::-1])[::-1]
    return logs.max() + np.log(beyond[0]), _turns(nodes) * fft.rfft(beyond[1:], nodes) / beyond[0]


class Window:
    """For sums in which no payment is above `cut`. Their log probability is at most `log_mass`, that of them all."""

    def __init__(self, claims: Claims, payments: Payments, log_mass: float, cut: float, scale: float) -> None:
        self._claims, self._payments, self._log_mass, self._cut, self._scale = claims, payments, log_mass, cut, scale
        self._y, self._logs = map(np.concatenate, zip(payments.points(cut), payments.with_limit(cut), strict=True))
        self._log_beyond = -np.inf
        if cut < payments.most:
            some = claims.log_several_with(payments.excess.logsf(cut))
            capped = claims.log_several(np.array([payments.log_capped]))[0]
            self._log_beyond = some + log1mexp(capped - some) if capped < some else -np.inf

    def _cumulants(self, tilts: Array) -> Array:
        if not len(self._y):
            return np.full(len(tilts), -np.inf)
        return self._claims.log_several(log_sum(self._logs[:, None] + self._y[:, None] * tilts))

    def tilt_for(self, x: float, side: int) -> tuple[float, float]:
        """A tilt for the tail on one side of `x`, and the log of Chernoff's bound on that tail."""
        tilts = side * _TILTS[_LEAST_FALL * (side < 0) <= _TILTS] / self._scale
        best = np.argmin(bounds := self._cumulants(tilts) - tilts * x)
        finer = np.linspace(tilts[max(best - 2, 0)], tilts[min(best + 1, len(tilts) - 1)], 24)
        tilts, bounds = np.r_[tilts, finer], np.r_[bounds, self._cumulants(finer) - finer * x]
        best = np.argmin(np.where(bounds <= max(bounds.min(), self._log_beyond) + _SPARED, np.abs(tilts), np.inf))
        return tilts[best], bounds[best]

    def reach(self, tilt: float, depth: float = _WRAPPED) -> tuple[float, float]:
        """Beyond each of two values, the tilted sum has a probability of at most exp(-depth)."""
        nudges = np.r_[-_NUDGES, _NUDGES] / self._scale
        found = self._cumulants(tilt + np.r_[0.0, nudges])
        ends = (found[1:] - found[0] + depth) / nudges
        return np.fmax.reduce(ends[: len(_NUDGES)]), np.fmin.reduce(ends[len(_NUDGES) :])

    def _on_grid(
        self, points: tuple[Array, Array], tilt: float, start: float, step: float, nodes: int, low: float, high: float
    ) -> OddsTable:
        """Between the nodes from `low` to `high`, as far as rounding allows."""
        limit = self._payments.with_limit(self._cut)
        y, logs = map(np.concatenate, zip(points, limit, strict=True))
        log_z, change = _spread(y, logs, tilt, step, nodes)
        log_total, spectrum = self._claims.log_several(np.array([log_z]))[0], self._claims.spectrum(log_z, change)
        if len(limit[0]):
            # Sums in which every claim is at the limit are masses, which are known exactly.
            log_z, change = _spread(*limit, tilt, step, nodes)
            share = np.exp(self._claims.log_several(np.array([log_z]))[0] - log_total)
            spectrum -= share * self._claims.spectrum(log_z, change) if share else 0.0
        first = int(start // step)
        x, anchor = step * (first + np.arange(nodes)), low if tilt > 0 else high
        # In units of Chernoff's bound at the anchor. On the side that is not summed they may overflow.
        masses = np.roll(fft.irfft(spectrum, nodes), -(first % nodes)) * np.exp(-tilt * (x - anchor))
        log_unit = log_total - tilt * anchor
        below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1]
        i = np.flatnonzero((x[1:-2] >= low - step) & (x[1:-2] <= high)) + 1
        # A node's mass is its density times the step, and not the integral over that step.
        bend = 0.0 if self._payments.whole and step == 1 else (masses[i + 1] - masses[i]) / 24
        log_below = np.log(below[i] + bend) + log_unit
        log_above = np.logaddexp(np.log(np.maximum(above[i + 1] - bend, 0.0)) + log_unit, self._log_beyond)
        is_upper = log_above < log_below if tilt == 0 else np.full(len(i), tilt > 0)
        tail = np.where(is_upper, log_above, log_below) - self._log_mass
        other, x = log1mexp(tail), x[i] + step / 2
        density = (9 * (masses[i] + masses[i + 1]) - masses[i - 1] - masses[i + 2]) / (16 * step)
        slopes = density * np.exp(log_unit - self._log_mass - tail - other)
        is_sound = np.minimum(tail, other) + self._log_mass > log_total - tilt * x - _MOST_LOSS
        return OddsTable(x, np.where(is_upper, other - tail, tail - other), slopes).where(is_sound)

    def piece(self, tilt: float, low: float, high: float) -> OddsTable:
        """The log odds from `low` to `high`, or over the part of that which this tilt makes accurate."""
        first, last = self.reach(tilt)
        if tilt >= 0 and last - first > _WIDEST * (span := high - first) > 0:
            found = self.piece(-_LEAST_FALL / span, low, high)
            if len(found.x) and found.x[-1] > low / 2 + high / 2:
                return found
        # Where the sums leave a gap, the cdf is level, and the grid must still cross it.
        if tilt < 0 or self._log_beyond > self._cumulants(np.array([tilt]))[0] - tilt * last - _MOST_LOSS:
            last = max(last, high)
        first = min(first, low) if tilt > 0 else first
        start, width = first - _MARGIN * (last - first), (1 + 2 * _MARGIN) * (last - first)
        if not 0 < width < np.inf:
            return OddsTable(*np.zeros((3, 0)))
        tilted = self._logs + tilt * self._y
        matter = self._y[tilted > tilted.max() - 2 * _WRAPPED]
        nodes, furthest = _FEWEST_NODES, min(self._payments.cell_end(matter.max()), self._cut)
        agreement = _ROUGH_AGREEMENT if self._payments.is_replicate else _AGREEMENT
        while True:
            is_exact = self._payments.whole and width <= min(8 * nodes, _MOST_NODES)
            step, nodes = (1.0, fft.next_fast_len(int(width) + 8, real=True)) if is_exact else (width / nodes, nodes)
            lowest, highest = matter.min() // step - 1, furthest / step + 1
            cells = np.arange(lowest, highest, (highest - lowest) // (4 * nodes) + 1)
            points = self._payments.points(self._cut, step * cells)
            fine = self._on_grid(points, tilt, start - 3 * is_exact, step, nodes, low, high)
            if is_exact or nodes >= _MOST_NODES:
                return fine
            coarse, error = self._on_grid(points, tilt, start, 2 * step, nodes // 2, low, high), np.inf
            if len(fine.x) > 1 and len((coarse := coarse.where((coarse.x > fine.x[0]) & (coarse.x < fine.x[-1]))).x):
                odds, slopes = fine.at(coarse.x)
                errors = np.abs(odds - coarse.odds)
                is_excused = (errors > agreement) & (errors < _SAME_QUANTILE * slopes * coarse.x)
                error = errors.max(where=~is_excused | (is_excused.mean() > _KINKED), initial=0.0)
            if error <= agreement:
                return fine
            nodes = min(nodes * (2 if error < 8 * agreement else 4), _MOST_NODES)
