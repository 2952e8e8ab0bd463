"""The member of any model that has given L-moments, by Newton's method on its quantiles.

A distribution's L-moments and a sample's are both weighted sums of quantiles. So one search serves the estimate, where
the shares are those of a quadrature, and its intervals, where they are sorted uniform draws.
"""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.families.family import Family
from estimand.methods.moments import identifying_orders
from estimand.model.chart import Chart
from estimand.numerics.lmoments import MOST_ORDERS, gap_weights, quantile_weights, value_weights
from estimand.numerics.newton import maximise_many
from estimand.numerics.solution import Taylor
from estimand.numerics.stencil import probe_length
from estimand.numerics.types import Array

# The trapezoid rule in log odds that spread out as a sinh. For smooth quantiles, even twice this step gives 8 digits.
_STEP, _SPREAD = 0.35, 10.0
_PLACES = np.arange(-90, 53) * _STEP
_LOG_ODDS = _SPREAD * np.sinh(_PLACES / _SPREAD)
_SHARES = special.expit(_LOG_ODDS)
_WIDTHS = _STEP * np.cosh(_PLACES / _SPREAD) * _SHARES * special.expit(-_LOG_ODDS)
_WEIGHTS = np.array([*quantile_weights(_SHARES)]) * _WIDTHS
# Where a parameter's effect on the quantiles is looked at.
_PROBES = np.array([0.03, 0.2, 0.5, 0.8, 0.97])
# In units of the second L-moment: a difference's step, and a gap too small to see.
_NUDGE, _MATCHED = 1e-6, 1e-7
_MOST_CORRECTIONS, _MOST_STEPS = 20, 40
# A simulated sample has only so many of its order statistics, with straight lines in log odds between them.
_MOST_RANKS = 64


class _Placement(NamedTuple):
    """The coordinates that only move the values and only stretch them, which need no search."""

    location: int
    scale: int
    power: float  # of exp(that coordinate), by which the values are stretched


class LMomentSearch:
    """Among the members near `start`. `size` is the data's second L-moment, and `most_orders` how many it has.

    Points are rows, and so are the L-moments that go with them.
    """

    def __init__(self, model: Family, start: Family, size: float, most_orders: int) -> None:
        self._model, self._size = model, size
        self._chart = Chart({name: model.spelling.constraints[name] for name in model.holes})
        self.point = self._chart.point(start.spelled(model.spelling))
        self._placement = self._find_placement()
        self._searched = [axis for axis in range(len(self.point)) if axis not in (self._placement or ())[:2]]
        self._units = np.array([self._unit(axis) for axis in range(len(self.point))])
        # What the quadrature misses in each L-moment, near the estimate.
        self._errors = np.zeros(MOST_ORDERS)
        self.orders = identifying_orders(self._slopes(self.point)[:most_orders])

    def values(self, points: Array) -> dict[str, Array]:
        return self._chart.values(points.T)

    def _quantiles(self, points: Array, shares: Array) -> Array:
        return self._model.filled(self._chart.values(points.T[..., None])).unchecked_quantile(shares)

    def _moved(self, axis: int, to: float, point: Array) -> Array:
        return self._quantiles(np.where(np.arange(len(point)) == axis, to, point)[None], _PROBES)[0] / self._size

    def _find_placement(self) -> _Placement | None:
        point, close = self.point, partial(np.allclose, rtol=0.0, atol=_MATCHED)

        def is_location(axis: int) -> bool:
            here, there = (self._moved(axis, to, point) for to in (0.0, self._size))
            return close(there - here, 1.0)

        if (location := next(filter(is_location, range(len(point))), None)) is None:
            return None
        unmoved = np.where(np.arange(len(point)) == location, 0.0, point)
        for axis in range(len(point)):
            below, here, above = (self._moved(axis, point[axis] + step, unmoved) for step in (-1, 0, 1))
            factor = np.ptp(above) / np.ptp(here)
            if not close(factor, 1.0) and close(above, here * factor) and close(below, here / factor):
                return _Placement(location, axis, np.log(factor))
        return None

    def _unplaced(self, points: Array) -> Array:
        """Moved to zero, where the quantiles keep all their digits."""
        if self._placement is None:
            return points
        return np.where(np.arange(points.shape[-1]) == self._placement.location, 0.0, points)

    def _unit(self, axis: int) -> float:
        """A coordinate with no bound may be in the data's units."""
        if np.isfinite(self._chart.reach[axis]):
            return 1.0
        point = self._unplaced(self.point)
        return float(probe_length(lambda to: self._moved(axis, to, point), point[axis]))

    def _slopes(self, point: Array) -> Array:
        """Of each L-moment, in all the coordinates, and free of units."""
        nudges, point = _NUDGE * np.diag(self._units), self._unplaced(point)
        ahead, behind = (_WEIGHTS @ self._quantiles(point + step, _SHARES).T for step in (nudges, -nudges))
        return (ahead - behind) / (2 * _NUDGE * self._size)

    def sensitivities(self) -> Array:
        """The slopes of the holes, a row for each, in the data's L-moments up to the last that is matched."""
        assert self.orders is not None
        holes = zip(self._chart.holes.values(), self.point, strict=True)
        stretches = np.exp([hole.log_stretch(place) for hole, place in holes]) * self._units / self._size
        found = np.zeros((len(self.point), self.orders[-1] + 1))
        found[:, self.orders] = stretches[:, None] * np.linalg.inv(self._slopes(self.point)[self.orders])
        return found

    def _compared(self, lmoments: Array) -> Array:
        """What the searched coordinates must match. Ratios depend on neither a location nor a scale."""
        return lmoments / self._size if self._placement is None else lmoments[:, 2:] / lmoments[:, 1:2]

    def _nearest(self, shares: Array, weights: Array, errors: Array, lmoments: Array) -> tuple[Array, Array]:
        """The points at which weighted quantiles come nearest to rows of L-moments, and whether they match."""
        origin, moves = self._unplaced(self.point), np.diag(self._units)[self._searched]
        weights, errors, lmoments = weights[self.orders], errors[self.orders], lmoments[:, self.orders]
        wanted, nudges = self._compared(lmoments), _NUDGE * np.eye(len(moves))

        def at(points: Array, which: Array | slice) -> Array:
            return self._quantiles(points, shares[which] if shares.ndim > 1 else shares) @ weights.T + errors

        def closeness(steps: Array, which: Array) -> Taylor:
            here, *near = (self._compared(at(origin + (steps + nudge) @ moves, which)) for nudge in (0.0, *nudges))
            gaps, slopes = here - wanted[which], (np.stack(near, axis=-1) - here[..., None]) / _NUDGE
            return -np.vecdot(gaps, gaps) / 2, -np.vecmat(gaps, slopes), -slopes.mT @ slopes

        steps, heights = np.zeros((len(wanted), len(moves))), np.zeros(len(wanted))
        if len(moves):
            steps, heights, *_ = maximise_many(closeness, steps, reach=np.ones(len(moves)), max_iterations=_MOST_STEPS)
        points = origin + steps @ moves
        if (placement := self._placement) is not None:
            found = at(points, slice(None))
            factors = lmoments[:, 1] / found[:, 1]
            points[:, placement.scale] += np.log(factors) / placement.power
            points[:, placement.location] = lmoments[:, 0] - factors * found[:, 0]
        points[~(np.isfinite(points).all(axis=1) & np.isfinite(heights))] = np.nan
        return points, (heights > -(_MATCHED**2)) & ~np.isnan(points[:, 0])

    def _quadrature_errors(self) -> Array:
        """Kinks and very heavy tails defeat the fixed rule, and then the adaptive one measures what it missed."""
        assert self.orders is not None
        point, errors = self._unplaced(self.point), np.zeros(MOST_ORDERS)
        quantiles = self._quantiles(point[None], _SHARES)[0]
        terms = _WEIGHTS[self.orders] * (quantiles - np.median(quantiles))
        doubts = np.c_[terms.sum(1) - 2 * terms[:, ::2].sum(1), terms[:, [0, -1]] / _STEP]
        if np.all(np.abs(doubts) < _MATCHED * self._size):
            return errors
        member = self._model.filled(self._chart.values(point))

        def weighted(order: int, x: Array) -> Array:
            return x * next(islice(quantile_weights(np.asarray(member.cdf(x))), order, None))

        for order in self.orders:
            errors[order] = member.expect(partial(weighted, order)) - _WEIGHTS[order] @ quantiles
        return errors

    def settle(self, lmoments: Array) -> bool:
        """Move `point` to the member that has the data's L-moments, if there is one."""
        for _ in range(_MOST_CORRECTIONS if self.orders else 0):
            (self.point,), (is_matched,) = self._nearest(_SHARES, _WEIGHTS, self._errors, lmoments[None])
            if not is_matched:
                return False
            before, self._errors = self._errors, self._quadrature_errors()
            if np.all(np.abs(self._errors - before) < _MATCHED * self._size):
                return True
        return False

    def matched(self, lmoments: Array) -> Array:
        """The points for data sets like the one that it has settled on. NaN where there is none."""
        points, is_matched = self._nearest(_SHARES, _WEIGHTS, self._errors, lmoments)
        return np.where(is_matched[:, None], points, np.nan)

    def inverted(self, lmoments: Array, n: int, count: int, rng: np.random.Generator) -> Array:
        """For each simulated sample of shares, the point at which its quantiles have the data's L-moments.

        Were those the data's own shares, it would be the truth. So the points' percentiles are confidence limits,
        exactly so for a lone shape, and for the quantiles of a location and a scale. Shares that no member suits get
        the one that comes nearest.
        """
        ranks, weights = _thinned(n)
        sums = np.cumsum(rng.standard_gamma(np.diff(ranks, prepend=0, append=n + 1), (count, len(ranks) + 1)), axis=1)
        wanted = np.tile(lmoments, (count, 1))
        return self._nearest(sums[:, :-1] / sums[:, -1:], weights, np.zeros(MOST_ORDERS), wanted)[0]


def _thinned(n: int) -> tuple[Array, Array]:
    """Some ranks of a sample, and the weights with which their values stand for them all in each L-moment."""
    ranks = np.arange(1, n + 1)
    weights, odds = np.array([*gap_weights(ranks[:-1], np.float64(n))]), special.logit(ranks / (n + 1))
    if n <= _MOST_RANKS:
        return ranks, value_weights(weights)
    kept = np.unique(np.rint((n + 1) * special.expit(np.linspace(odds[0], odds[-1], _MOST_RANKS))).astype(int)) - 1
    return ranks[kept], value_weights(np.add.reduceat(weights * np.diff(odds), kept[:-1], axis=1) / np.diff(odds[kept]))
