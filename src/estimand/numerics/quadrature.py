"""Integrals of densities, in logarithms so that remote tails keep their digits."""

from collections.abc import Callable, Iterable

import numpy as np

from estimand.numerics.types import Array, Value

LogDensity = Callable[[Array], Array]

# An integrand that has fallen by this many powers of e no longer counts.
DECAY = 40.0

_LEGENDRE = {order: np.polynomial.legendre.leggauss(order) for order in (8, 12, 32)}
_LAGUERRE = np.polynomial.laguerre.laggauss(16)
_DEPTH = 800.0
_MOST_MODES = 8
_OFFSETS = np.exp2(np.arange(-500.0, 500.0))
_MAX_PANELS, _MOST_LENT_PANELS = 20_000, 500
# In the log density: a change that is more than rounding, and the fall from a mode at which its first panel ends.
_LEAST_CHANGE, _FIRST_FALL = 1e-6, 0.05
# The relative error of a panel's mass, and of the total.
_TOLERANCE = 1e-11
# After so many halvings a panel holds a jump, and after the second number floats cannot halve it again.
_JUMP_DEPTH, _MOST_HALVINGS = 10, 44
# On borrowed panels: how well two rules must agree, and the least log tail that is safe from underflow.
_AGREEMENT, _LEAST_LOG_TAIL = 1e-8, -600.0


class NotADensityError(ValueError):
    """A formula does not integrate to one: it is wrong, or its parameters are beyond what floats can follow."""


def log_sum(logs: Array) -> Array:
    """log(sum(exp(logs))) over the first axis."""
    top = logs.max(axis=0)
    top = np.where(np.isfinite(top), top, 0.0)
    return np.log(np.exp(logs - top).sum(axis=0)) + top


def _log_terms(log_density: LogDensity, start: Value, width: Value, order: int) -> tuple[Array, Array]:
    shape = (-1,) + (1,) * max(np.ndim(start), np.ndim(width))
    nodes, weights = (part.reshape(shape) for part in _LEGENDRE[order])
    points = start + width * ((nodes + 1) / 2)
    return points, log_density(points) + np.log(weights / 2) + np.log(np.abs(width))


def log_integral(log_density: LogDensity, start: Value, width: Value, order: int = 32) -> Array:
    """The log integral over `width` from `start`, by one Gauss-Legendre rule along a new first axis."""
    return log_sum(_log_terms(log_density, start, width, order)[1])


class DensityTable:
    """Both tails of any density on the real line, from panels that adapt to its place, width and kinks."""

    def __init__(self, log_density: LogDensity, hints: Iterable[float] = ()) -> None:
        """`hints` are places besides zero near which the mass may lie."""
        self._log_density = lambda y: np.nan_to_num(log_density(y), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        self.edges, masses = self._refine(self._first_edges({0.0, *hints}))
        self._below = np.logaddexp.accumulate(np.r_[-np.inf, masses])
        self._above = np.logaddexp.accumulate(np.r_[-np.inf, masses[::-1]])[::-1]
        self.log_total = self._below[-1]

    def _first_edges(self, centres: set[float]) -> Array:
        grid = np.unique([centre + np.r_[-_OFFSETS, 0.0, _OFFSETS] for centre in centres])
        heights = self._log_density(grid)
        if not np.isfinite(heights.max()):
            raise NotADensityError(
                "the density is zero or not a number wherever it was tried; check _logpdf and the support"
            )
        # One point of each level stretch, which rounding makes near every centre.
        changes = np.abs(np.diff(heights, prepend=-np.inf)) > _LEAST_CHANGE
        grid, heights = grid[changes], heights[changes]
        padded = np.r_[-np.inf, heights, -np.inf]
        tops = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
        brackets = (
            grid[np.clip([top - 1, top + 1], 0, len(grid) - 1)]
            for top in tops[np.argsort(-heights[tops])[:_MOST_MODES]]
        )
        return np.unique(np.concatenate([self._edges_round(*bracket) for bracket in brackets]))

    def _edges_round(self, low: float, high: float) -> Array:
        """Edges at doubling distances from the mode between `low` and `high`."""
        for _ in range(12):
            grid = np.linspace(low, high, 41)
            heights = self._log_density(grid)
            best = int(heights.argmax())
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, 40)]
        mode, edges = grid[best], [grid[best : best + 1]]
        for direction in (-1, 1):
            drop = heights[best] - self._log_density(mode + direction * _OFFSETS)
            first = max(int(np.argmax(drop > _FIRST_FALL)) - 1, 0)
            edges.append(mode + direction * _OFFSETS[first : np.flatnonzero(drop < _DEPTH).max(initial=first) + 2])
        return np.concatenate(edges)

    def _refine(self, edges: Array) -> tuple[Array, Array]:
        if len(edges) < 2:
            raise NotADensityError("the density is highest where floats cannot resolve it; check _logpdf")
        starts, widths = edges[:-1], np.diff(edges)
        masses = log_integral(self._log_density, starts, widths, 12)
        top = masses.max()
        kept_starts, kept_masses = [], []
        for depth in range(_MOST_HALVINGS + 1):
            starts, widths = np.stack([starts, starts + widths / 2]), np.stack([widths, widths]) / 2
            halves = log_integral(self._log_density, starts, widths, 12)
            # A jump never converges relative to its own panel, so deep panels are judged against the total.
            error = np.abs(log_sum(halves) - masses) * (np.exp(masses - top) if depth > _JUMP_DEPTH else 1.0)
            split = (error > _TOLERANCE) & (log_sum(halves) > top - _DEPTH)
            split &= depth < _MOST_HALVINGS and len(masses) < _MAX_PANELS
            kept_starts.append(starts[:, ~split].ravel())
            kept_masses.append(halves[:, ~split].ravel())
            starts, widths, masses = (part[:, split].ravel() for part in (starts, widths, halves))
            if not len(masses):
                break
        starts = np.concatenate(kept_starts)
        order = np.argsort(starts)
        return np.r_[starts[order], edges[-1]], np.concatenate(kept_masses)[order]

    def smaller_tail(self, y: Array) -> tuple[Array, Array]:
        """The log of the smaller tail at each of `y`, and whether that is the upper one."""
        panel = np.clip(np.searchsorted(self.edges, y) - 1, 0, len(self.edges) - 2)
        is_upper = self._above[panel + 1] < self._below[panel]
        inside = np.clip(y, self.edges[0], self.edges[-1])
        partial = log_integral(self._log_density, inside, self.edges[panel + is_upper] - inside, 12)
        tail = np.logaddexp(partial, np.where(is_upper, self._above[panel + 1], self._below[panel]))
        remote = (tail < self.log_total - _DEPTH + 2 * DECAY) & np.isfinite(y)
        if remote.any():
            tail[remote] = self._remote_tail(y[remote], np.where(is_upper[remote], 1.0, -1.0))
        return np.minimum(tail - self.log_total, 0.0), is_upper

    def lend(self, stacked: LogDensity, chosen: LogDensity, which: Array, y: Array) -> tuple[Array, Array]:
        """`smaller_tail` of other densities, which are `stacked` along a last axis, and `chosen` for each y by `which`.

        It is NaN unless these panels hold all of that density's mass, and a rule of lower order agrees.
        """
        edges = self.edges[:: 1 + len(self.edges) // _MOST_LENT_PANELS]
        panel = np.clip(np.searchsorted(edges, y) - 1, 0, len(edges) - 2)
        found = []
        for order in (8, 12):
            masses = np.exp(log_integral(stacked, edges[:-1, None], np.diff(edges)[:, None], order))
            below, above = (np.cumsum(np.r_[0 * masses[:1], m], axis=0) for m in (masses, masses[::-1]))
            before, after = below[panel, which], above[-2 - panel, which]
            is_upper = after < before
            partial = np.exp(log_integral(chosen, y, edges[panel + is_upper] - y, order))
            found.append(np.log(np.minimum(before, after) + partial))
        outermost = np.where(is_upper, masses[-1, which], masses[0, which])
        is_sound = (abs(below[-1, which] - 1) < _TOLERANCE) & (abs(found[0] - found[1]) < _AGREEMENT)
        is_sound &= found[1] > _LEAST_LOG_TAIL
        is_sound &= (np.log(outermost) < found[1] - DECAY) & (y > edges[0]) & (y < edges[-1])
        return np.where(is_sound, found[1], np.nan), is_upper

    def _remote_tail(self, y: Array, direction: Array) -> Array:
        """So far out, a density decays almost exponentially."""
        nudge = 1e-7 * np.abs(y - self.edges[np.argmin(np.abs(self._below - self._above))])
        length = nudge / (self._log_density(y) - self._log_density(y + direction * nudge))
        nodes, weights = (part[:, None] for part in _LAGUERRE)
        terms = self._log_density(y + direction * length * nodes) + nodes + np.log(weights * length)
        return np.nan_to_num(log_sum(terms), nan=-np.inf, neginf=-np.inf)

    def rough_quantile(self, log_odds: Array) -> Array:
        return np.interp(log_odds, np.clip(self._below - self._above, -1e300, 1e300), self.edges)

    def points(self) -> tuple[Array, Array]:
        """Ordered points and their log probabilities, which stand for the density in any smooth expectation."""
        points, logs = _log_terms(self._log_density, self.edges[:-1], np.diff(self.edges), 12)
        return points.T.ravel(), logs.T.ravel() - self.log_total
