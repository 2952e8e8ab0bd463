"""A posterior as weighted draws, and the marginal distributions that they give."""

from functools import cached_property

import numpy as np

from estimand.families.base import shape_of
from estimand.families.constraints import Constraint
from estimand.families.multivariate.base import Size
from estimand.families.tabulated import LogLinearDensity, TailCoordinate
from estimand.numerics.golden import golden_steps
from estimand.numerics.types import Array, Seed, Value

_COARSE_DRAWS = 1 << 13
_BINS = 300
# An average of many draws diverges if one of them makes up this much of it.
RUNAWAY_SHARE = 0.03
# A marginal's table ends at this probability, or sooner if that would leave fewer effective draws beyond it.
_LEAST_TAIL, _TAIL_DRAWS = 1e-3, 20
# In standard deviations, a histogram's smoothing is the first over the root of the effective draws, up to the second.
_SMOOTHING, _MOST_SMOOTHING = 10.0, 0.35


def even_points(length: int, width: int) -> Array:
    """Points that fill the unit cube more evenly than random ones: a row for each of `width` coordinates."""
    index = np.arange(length) + 0.5
    return np.vstack([index / length, np.outer(golden_steps(width - 1), index) % 1])


class WeightedDraws:
    """`coarse` has fewer points, of equal weight."""

    def __init__(self, points: Array, weights: Array) -> None:
        self.points, self.weights = points, weights
        if len(points) <= _COARSE_DRAWS:
            self.coarse = points[weights > 0], weights[weights > 0]
        else:
            shares = (np.arange(_COARSE_DRAWS) + 0.5) / _COARSE_DRAWS
            self.coarse = self.draw(shares[None]), np.full(_COARSE_DRAWS, 1 / _COARSE_DRAWS)

    def draw(self, uniforms: Array) -> Array:
        below = np.cumsum(self.weights)
        return self.points[np.searchsorted(below, uniforms[0] * below[-1])]


def marginal_curve(values: Array, weights: Array, allowed: Constraint, effective: float) -> LogLinearDensity:
    """Of one number: a histogram of its unconstrained values, smoothed a little without widening it."""
    inside = np.nextafter([allowed.low, allowed.high], [allowed.high, allowed.low])
    u, weights = allowed.to_real(values[weights > 0].clip(*inside)), weights[weights > 0]
    order, tail = np.argsort(u), max(_LEAST_TAIL, _TAIL_DRAWS / effective)
    below = np.cumsum(weights[order])
    ends = u[order[np.searchsorted(below, [tail, 0.16, 0.5, 0.84, 1 - tail])]]
    centre, scale = ends[2], ends[3] - ends[1]
    line, z = TailCoordinate(allowed, centre, scale), np.arcsinh((u - centre) / scale)
    low, high = np.arcsinh((ends[[0, -1]] - centre) / scale)
    # The narrowest fifth of the mass gives the scale of the finest detail, even where there are several peaks.
    fifths = z[order[np.searchsorted(below, np.linspace(0.025, 0.975, 39))]]
    width, finest = (
        (high - low) / _BINS,
        min(2 * np.min(fifths[8:] - fifths[:-8]), np.sqrt(np.cov(z, aweights=weights, ddof=0))),
    )
    blur = max(finest * min(_SMOOTHING / np.sqrt(effective), _MOST_SMOOTHING) / width, 1.0)
    middle, margin = weights @ z, int(4 * blur) + 1
    z = middle + (z - middle) * np.sqrt(1 - (blur * width) ** 2 / (weights @ (z - middle) ** 2))
    masses = np.histogram(z, _BINS + 2 * margin, (low - margin * width, high + margin * width), weights=weights)[0]
    kernel = np.exp(-0.5 * (np.arange(-margin, margin + 1) / blur) ** 2)
    z, masses = low + width * (np.arange(_BINS) + 0.5), np.convolve(masses, kernel / kernel.sum(), "valid")
    logs = np.log(np.maximum(masses, 1e-12) / np.cosh(z))
    nodes, y = centre + scale * np.sinh(z), line.of_real(u)[0]
    # Each tail goes on at the rate at which the draws in it thin out, so a mean that diverges is seen to.
    outer = np.array([2 * nodes[0] - nodes[1], 2 * nodes[-1] - nodes[-2]])
    (last, stretch), (further, further_stretch) = line.of_real(nodes[[0, -1]]), line.of_real(outer)
    excess = [
        np.average(np.abs(y - end), weights=weights * beyond)
        for end, beyond in ((last[0], y < last[0]), (last[1], y > last[1]))
    ]
    low, high = logs[[0, -1]] + stretch - further_stretch - np.abs(further - last) / excess
    return LogLinearDensity(line, np.r_[outer[0], nodes, outer[1]], np.r_[low, logs, high])


class Drawn:
    """A vector's or a matrix's marginal, as weighted draws."""

    def __init__(self, draws: Array, weights: Array) -> None:
        self._draws, self._weights, self.dim = draws, weights, draws.shape[-1] if draws.ndim > 1 else 1
        self.mean = self._expect(draws)
        self.variance = np.where(np.isfinite(self.mean), self._expect(np.square(draws - self.mean)), abs(self.mean))[()]
        self.sd = np.sqrt(self.variance)

    def _expect(self, values: Array) -> Value:
        """Infinite where one draw among so many outweighs the rest."""
        terms = (values.T * self._weights).T
        total, most = terms.sum(axis=0), RUNAWAY_SHARE * np.abs(terms).sum(axis=0)
        return total + np.where(terms.max(axis=0) > most, np.inf, 0) - np.where(-terms.min(axis=0) > most, np.inf, 0)

    def sample(self, size: Size = (), seed: Seed = None) -> Array:
        return self._draws[np.random.default_rng(seed).choice(len(self._weights), shape_of(size), p=self._weights)]


class DrawnEntries(Drawn):
    """A vector with an entry for each component or level. Its quantiles are those of the draws themselves."""

    def _expect(self, values: Array) -> Value:
        # A component that rarely strays gives one draw a large share of an average that is finite all the same.
        return np.tensordot(self._weights, values, 1)

    @cached_property
    def _ranked(self) -> tuple[Array, Array]:
        entries = self._draws.reshape(len(self._draws), -1).T
        order = np.argsort(entries)
        weights = self._weights[order]
        return np.cumsum(weights, axis=1) - weights / 2, np.take_along_axis(entries, order, 1)

    def quantile(self, q: Value) -> Array:
        """Of each entry. The last axes of `q` are for the entries."""
        shares = np.asarray(q) + np.zeros(self._draws.shape[1:])
        by_entry = shares.reshape(-1, len(self._ranked[0])).T
        return np.transpose(list(map(np.interp, by_entry, *self._ranked))).reshape(shares.shape)

    def __repr__(self) -> str:
        return f"<draws with means {np.array2string(np.asarray(self.mean), precision=4)}>"
