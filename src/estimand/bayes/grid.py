"""Quadrature in up to three dimensions: the trapezoid rule, on a grid that spreads as far as the mass does.

The grid is sheared along the posterior's ridge, fine at each peak and coarser away from them. Its first coordinate is
one parameter alone, so sums over the others give that parameter's marginal.
"""

import itertools

import numpy as np

from estimand.bayes.draws import even_points
from estimand.errors import EstimationError
from estimand.families.constraints import Constraint
from estimand.families.tabulated import LogLinearDensity, TailCoordinate
from estimand.numerics.peaks import LogDensity, Mode
from estimand.numerics.quadrature import log_sum
from estimand.numerics.roots import solve_increasing
from estimand.numerics.types import Array

# Steps are even for about this many standard deviations from a peak, and then grow in proportion.
_EVEN = 3.0
# Of a coordinate's spread given the earlier ones, to its whole spread.
_THIN = 0.45
_BITS = 20
_MOST_NODES = 600_000
# The log of the volume of the largest cell, in standard deviations.
_FURTHEST = 60.0
# On the change in the integrals as the step is halved, in one, two and three dimensions.
_TOLERANCES = (1e-4, 1e-3, 4e-3)
# Every sweep sorts all the nodes again, so their total over the sweeps is bounded too.
_MOST_WORK = 12 * _MOST_NODES
# Steps are doubled as the grid is refined, and must still fit their bits.
_MOST_STEPS = 1 << _BITS - 3
# A frontier with fewer nodes costs little to push further at each sweep.
_SHORT_FRONTIER = 2000
# Nodes count towards the variance down to this share of the depth to which they count towards the mass.
_VARIANCE_DEPTH = 0.6
# A remote node that is within this of the top, in the log of its mass or variance, shows that the tail goes on.
_MASS_GOES_ON, _VARIANCE_GOES_ON = 6.0, 5.0
# The weight, for each unit of step, that may border on nodes which floats cannot evaluate.
_MOST_AT_BORDER = 1e-4
# A node with less changes no sum of weights.
NEGLIGIBLE_WEIGHT = 1e-13
# A slice is whole if the nodes that matter hold this share of its mass.
_WHOLE_SLICE = 0.98


class EndlessError(EstimationError):
    """The mass goes on as far as floats reach."""


class Grid:
    """Nodes are whole numbers of steps, packed into sorted `keys`. `logs` is the log density per unit of steps."""

    def __init__(self, log_density: LogDensity, modes: list[Mode], lead: int, allowed: Constraint) -> None:
        self._log_density, self.origin, self._allowed, self.lead = log_density, modes[0].point, allowed, lead
        size = self._size = len(self.origin)
        order = [lead, *(index for index in range(size) if index != lead)]
        self.shear = np.zeros((size, size))
        root = np.linalg.qr(modes[0].axes[order].T).R.T
        # A shear is straight, so far out it leaves the mass behind. Only a thin ridge is worth that.
        thin = np.abs(root.diagonal()) < _THIN * np.linalg.norm(root, axis=1)
        self.shear[order] = np.where(thin[:, None], root, np.diag(root.diagonal())) * np.sign(root.diagonal())
        self.centres = np.linalg.solve(self.shear, np.array([mode.point - self.origin for mode in modes]).T)
        self.widths = _EVEN * np.array([np.linalg.norm(np.linalg.solve(self.shear, m.axes), axis=1) for m in modes]).T
        self._work = 0
        self.strides = 1 << _BITS * np.arange(size)[::-1]
        self._depth, self.step = (32.0, 24.0, 16.0)[size - 1], (0.25, 1.0, 1.0)[size - 1]
        self.keys, self.logs, self.points = np.empty(0, np.int64), np.empty(0), np.empty((0, size))
        seeds = np.array([self._along(axis, self.centres[axis])[0] for axis in range(size)]).T
        self._spread_from(self._packed(np.rint(seeds / self.step).astype(np.int64)))
        self._refine()
        del self._log_density  # which has the rows

    def _packed(self, steps: Array) -> Array:
        return (steps + (1 << _BITS - 1)) @ self.strides

    def _steps(self, keys: Array) -> Array:
        return (keys[:, None] // self.strides) % (1 << _BITS) - (1 << _BITS - 1)

    def _along(self, axis: int, v: Array) -> tuple[Array, Array]:
        """The grid's coordinate at a sheared one, and its slope."""
        offsets, widths = v[:, None] - self.centres[axis], self.widths[axis]
        return _EVEN * np.arcsinh(offsets / widths).sum(axis=1), _EVEN * (1 / np.hypot(offsets, widths)).sum(axis=1)

    def _sheared(self, axis: int, z: Array) -> tuple[Array, Array]:
        """The inverse of `_along`, and the log of its slope."""
        peaks = self.centres.shape[1]
        v = self.widths[axis, 0] * np.sinh(z / (_EVEN * peaks))
        if peaks == 1:
            return v, np.log(np.hypot(v, self.widths[axis, 0]) / _EVEN)
        distinct, first, places = np.unique(z, return_index=True, return_inverse=True)

        def excess(v: Array, which: Array) -> tuple[Array, Array]:
            here, slope = self._along(axis, v)
            return here - distinct[which], slope

        v = solve_increasing(excess, v[first], -1e300, 1e300)
        return v[places], -np.log(self._along(axis, v)[1])[places]

    def _place(self, steps: Array) -> tuple[Array, Array]:
        v, stretches = zip(*(self._sheared(axis, self.step * z) for axis, z in enumerate(steps.T)), strict=True)
        return self.origin + np.transpose(v) @ self.shear.T, np.sum(stretches, axis=0)

    def _find(self, keys: Array) -> tuple[Array, Array]:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, self.keys[places] == keys

    def _neighbours(self, keys: Array, reach: int = 1) -> Array:
        moves = np.outer(np.r_[-reach:0, 1 : reach + 1], self.strides).ravel()
        return keys + moves[:, None]

    def _distances(self, points: Array) -> Array:
        """The log distance of the leading parameter from its peak, on its own scale."""
        value = self._allowed.from_real
        return np.log(np.abs(value(points[:, self.lead]) - value(self.origin[self.lead])))

    def _matter(self) -> Array:
        """The nodes with weight, or with weight in the leading parameter's variance."""
        top, tilted = np.nanmax(self.logs), self.logs + 2 * self._distances(self.points)
        deep = self.logs >= top - 2 * self._depth
        return (self.logs > top - self._depth) | (
            deep & (tilted > np.max(tilted[deep]) - _VARIANCE_DEPTH * self._depth)
        )

    def _spread_from(self, fresh: Array) -> None:
        for sweep in itertools.count():
            fresh = np.sort(fresh, axis=None)
            fresh = fresh[np.diff(fresh, prepend=-1) > 0]
            fresh = fresh[~self._find(fresh)[1]] if len(self.keys) else fresh
            if not len(fresh):
                return
            self._work += len(self.keys)
            if len(self.keys) + len(fresh) > _MOST_NODES or self._work > _MOST_WORK:
                raise EstimationError("the grid did not converge")
            points, stretch = self._place(steps := self._steps(fresh))
            within = (np.abs(steps).max(axis=1) < _MOST_STEPS) & (stretch < _FURTHEST)
            logs = np.where(within, self._log_density(points) + stretch, np.nan)
            keys = np.r_[self.keys, fresh]
            order = np.argsort(keys, kind="stable")
            self.keys, self.logs, self.points = (
                keys[order],
                np.r_[self.logs, logs][order],
                np.r_[self.points, points][order],
            )
            if not np.any(self.logs > -np.inf):
                raise EstimationError("the grid missed the posterior's mass")
            remote = self.logs[np.searchsorted(self.keys, fresh[stretch > _FURTHEST / 2])]
            if np.any(remote > np.nanmax(self.logs) - _MASS_GOES_ON):
                raise EndlessError
            frontier = self.keys[self._matter() & (order >= len(keys) - len(fresh))]
            fresh = self._neighbours(
                frontier, min((32, 3, 1)[self._size - 1] + sweep // 2 * (len(frontier) < _SHORT_FRONTIER), 48)
            ).ravel()

    def _measure(self) -> Array:
        """Set the weights, and return integrals that must settle as the grid is refined."""
        logs = np.fmax(self.logs, -np.inf)
        total = log_sum(logs)
        self.weights = np.exp(logs - total)
        self.log_total = float(total + self._size * np.log(self.step) + np.linalg.slogdet(self.shear)[1])
        places, known = self._find(self._neighbours(self.keys[np.isnan(self.logs)]))
        if self.weights[places[known]].sum() > _MOST_AT_BORDER * self.step:
            raise EndlessError
        z = self._steps(self.keys) * self.step
        moment = log_sum(tilted := np.fmax(logs + 2 * self._distances(self.points), -np.inf)) - total
        # A variance that comes from the remotest nodes is infinite, and cannot settle.
        contained = tilted[logs < total - self._depth].max(initial=-np.inf) < tilted.max() - _VARIANCE_GOES_ON
        return np.r_[
            self.log_total,
            self.weights @ z / _EVEN,
            self.weights @ (z * z) / _EVEN**2,
            moment / 4 if contained else np.nan,
        ]

    def _refine(self) -> None:
        before = self._measure()
        corners = np.array(list(itertools.product((0, 1), repeat=self._size))) @ self.strides
        for level in range(12):
            self.coarse = self.points[self.weights > NEGLIGIBLE_WEIGHT], self.weights[self.weights > NEGLIGIBLE_WEIGHT]
            kept = self._matter()
            self.keys, self.step = self._packed(2 * self._steps(self.keys)), self.step / 2
            self._spread_from(
                np.r_[(self.keys[kept] + corners[:, None]).ravel(), self._neighbours(self.keys[kept]).ravel()]
            )
            after = self._measure()
            self.error, before = float(np.nanmax(np.abs(after - before))), after
            # In one dimension nodes are cheap, and kinks are resolved sooner than they could be detected.
            if self.error < _TOLERANCES[self._size - 1] and (level or self._size > 1):
                return
        raise EstimationError("the grid did not converge")

    def marginal(self) -> LogLinearDensity:
        from scipy.interpolate import CubicSpline

        steps = self._steps(self.keys)[:, 0]
        slices, starts = np.unique(steps, return_index=True)
        masses, inside = np.add.reduceat(self.weights, starts), np.add.reduceat(self.weights * self._matter(), starts)
        # The outermost slices are cut short, so the tails are continued from the last whole ones.
        whole = np.flatnonzero((inside > _WHOLE_SLICE * masses) & (masses > 0))
        used = slice(whole[0], whole[-1] + 1)
        z, logs = slices[used] * self.step, np.log(np.maximum(masses[used], 1e-3 * masses[whole].min()))
        fine = np.interp(np.arange(0, len(z) - 0.99, 1 / max(min(16, 8192 // len(z)), 1)), np.arange(len(z)), z)
        # A spline overshoots beside a cliff.
        straight = np.interp(fine, z, logs)
        v, stretch = self._sheared(0, fine)
        centre, scale = self.origin[self.lead], self.shear[self.lead, 0]
        logs = np.clip(CubicSpline(z, logs)(fine), straight - 0.5, straight + 0.5) - stretch
        u, first = np.unique(centre + scale * v, return_index=True)
        return LogLinearDensity(TailCoordinate(self._allowed, centre, _EVEN * scale), u, logs[first])

    def _sharpened(self) -> Array:
        """The weights, sharpened by as much as scattering the nodes to their neighbours blurs them."""
        places, known = self._find(self._neighbours(self.keys))
        bend = (self.weights[places] * known - self.weights).sum(axis=0)
        return np.maximum(self.weights - bend / 12, 0.0)

    def _scatter(self, nodes: Array, uniforms: Array) -> Array:
        centred = 2 * uniforms.T - 1
        return self._place(self._steps(self.keys[nodes]) + np.sign(centred) * (1 - np.sqrt(1 - np.abs(centred))))[0]

    def draw(self, uniforms: Array) -> Array:
        below = np.cumsum(self._sharpened())
        return self._scatter(np.searchsorted(below, uniforms[0] * below[-1]), uniforms[1:])

    def scattered(self, length: int) -> tuple[Array, Array]:
        """About so many weighted points, spread evenly between the nodes. Every node with weight gets one."""
        weights = self._sharpened()
        counts = np.ceil(length * np.sqrt(weights) / np.sqrt(weights).sum()).astype(int) * (weights > NEGLIGIBLE_WEIGHT)
        nodes = np.repeat(np.arange(len(counts)), counts)
        return self._scatter(nodes, even_points(len(nodes), 1 + self._size)[1:]), weights[nodes] / counts[nodes]
