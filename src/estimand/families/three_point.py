"""Triangular and PERT, which are given by the least, the likeliest and the greatest value, and their limit."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families.base import Spelling, param, with_signature
from estimand.families.bounded import Beta
from estimand.families.constraints import interval, positive, real
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_2, log1mexp
from estimand.numerics.tails import beta_tails, both_tails
from estimand.numerics.types import Array, Value

# A triangle's ends are first tried at so many distances from the data, and so many modes then get Newton's steps.
_GAPS, _MODES, _STEPS = 10, 24, 6
# Censoring and rounding can put a value beyond a held tip. For a start, it counts as this share of the way from there.
_LEAST_SHARE = 1e-100


@with_signature
class PowerFunction(Family):
    """Values from `tip` to a sharp `edge` on either side of it: a share t^shape lie within the first t of the way."""

    shape: Value = param(positive)
    tip: Value = param(real)
    edge: Value = param(real, irregular="edge")
    # Below a shape of 1 the density is infinite at the tip, so the likelihood has no bound unless that is held. The tip
    # has another name here, so that a model that holds it is searched as declared.
    searched_as = Spelling({"shape": interval(1), "free_tip": real, "edge": real})
    advice_at_wall = "Hold tip"

    def _check(self) -> None:
        if not {"tip", "edge"} & set(self.holes) and np.any(self.tip == self.edge):
            raise ValueError("PowerFunction's tip and edge must differ")

    def _bounds(self) -> tuple[Value, Value]:
        return np.minimum(self.tip, self.edge), np.maximum(self.tip, self.edge)

    def _log_share(self, x: Value) -> Value:
        """Of the way from the tip to the edge."""
        share = (x - self.tip) / (self.edge - self.tip)
        return where(share < 0.5, np.log(share), np.log1p((x - self.edge) / (self.edge - self.tip)))

    def _logpdf(self, x: Value) -> Value:
        return np.log(self.shape / np.abs(self.edge - self.tip)) + (self.shape - 1) * self._log_share(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        near, rises = self.shape * self._log_share(x), self.edge > self.tip
        return where(rises, near, log1mexp(near)), where(rises, log1mexp(near), near)

    def _quantile(self, q: Array) -> Array:
        log_share, length = np.where(self.edge > self.tip, np.log(q), np.log1p(-q)) / self.shape, self.edge - self.tip
        return np.where(log_share < -1, self.tip + length * np.exp(log_share), self.edge + length * np.expm1(log_share))

    def _mean(self) -> Value:
        return self.edge + (self.tip - self.edge) / (self.shape + 1)

    def _variance(self) -> Value:
        return np.square((self.edge - self.tip) / (self.shape + 1)) * self.shape / (self.shape + 2)

    def _entropy(self) -> Value:
        return 1 - 1 / self.shape - np.log(self.shape / np.abs(self.edge - self.tip))

    def _scipy(self, stats: Any) -> Any:
        a, b = (np.where(self.edge > self.tip, *pair) for pair in ((self.shape, 1.0), (1.0, self.shape)))
        return stats.beta(a, b, self._bounds()[0], np.abs(self.edge - self.tip))

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        def towards(edge: Value, last: Value) -> tuple[Value, ...]:
            tip = last + (last - edge) / np.sqrt(1 + points.n) if "tip" in self.holes else self.tip
            edge = edge if "edge" in self.holes else self.edge
            log_share = points.average(np.log(np.clip((points.x - tip) / (edge - tip), _LEAST_SHARE, 1.0)))
            shape = np.fmax(1 / np.abs(log_share), 1.1 * ("tip" in self.holes)) if "shape" in self.holes else self.shape
            is_possible = (points.mean - tip) * (edge - points.mean) > 0
            height = np.log(shape / np.abs(edge - tip)) + (shape - 1) * log_share
            return np.where(is_possible, height, -np.inf), shape, tip, edge

        ends = points.x.min(axis=0), points.x.max(axis=0)
        (falling, *down), (rising, *up) = towards(*ends), towards(*ends[::-1])
        sides = [rising >= falling, rising < falling][: 1 + ({"tip", "edge"} <= set(self.holes))]
        return [tuple(np.where(rises, *pair)[()] for pair in zip(up, down, strict=True)) for rises in sides]

    def irregular_stderr(self, n: Value) -> Value:
        return np.abs(self.edge - self.tip) / (n * self.shape)


def _one_sided(shape: float) -> tuple[Limit, ...]:
    """The mode at an end. It is one limit, with each way in which held values can be its tip and its edge."""
    return tuple(
        Limit(
            lambda near: PowerFunction(shape),
            lambda near: 2 * np.minimum(near.mode - near.low, near.high - near.mode) / (near.high - near.low),
            "the density is highest at one end, so that end and mode are both edge, and the other end is tip",
            {tip: "tip", edge: "edge"},
            way_back=lambda limit: ("mode", limit.edge, limit.tip),
        )
        for tip, edge in (("low", "high"), ("high", "low"), ("low", "mode"), ("high", "mode"))
    )


class _ThreePoint(Family):
    low: Value
    mode: Value
    high: Value
    main = "mode"

    def _check(self) -> None:
        given = [(name, value) for name, value in self.given.items() if name not in self.holes]
        for (name, value), (later, bound) in combinations(given, 2):
            if np.any(value > bound if "mode" in (name, later) else value >= bound):
                relation = "at most" if "mode" in (name, later) else "below"
                raise ValueError(f"{type(self).__name__}'s {name} must be {relation} its {later}")

    def _bounds(self) -> tuple[Value, Value]:
        return self.low, self.high

    @property
    def _width(self) -> Value:
        """NaN if a search has put the parameters out of order."""
        return where((self.low <= self.mode) & (self.mode <= self.high), self.high - self.low, np.nan)

    def _within_held(self, low: Value, mode: Value, high: Value) -> tuple[Value, ...]:
        """A start that is in order once any held values have taken their places."""
        low, mode, high = (
            guess if name in self.holes else self.given[name]
            for name, guess in zip(self.given, (low, mode, high), strict=True)
        )
        margin = (high - low) / 1000
        if "mode" in self.holes:
            return low, np.clip(mode, low + margin, high - margin), high
        return np.minimum(low, mode - margin), mode, np.maximum(high, mode + margin)


def _side(distances: Array, weights: Array, modes: Array, gaps: Array) -> tuple[Array, Array, Array]:
    """What the values short of each mode add to a triangle's log-likelihood, and two derivatives in log(gap).

    `distances` are from the outermost value, and the end is a gap beyond that.
    """
    spans, at_mode = np.minimum(distances, modes[:, None]) + gaps[:, None], modes + gaps
    shares, share, n = gaps[:, None] / spans, gaps / at_mode, weights.sum()
    slope = shares @ weights - n * share
    return np.log(spans) @ weights - n * np.log(at_mode), slope, slope - (shares * shares) @ weights + n * share**2


def _best_triangle(x: Array, weights: Array, is_free: tuple[bool, bool], held_gaps: Array) -> tuple[Array, int]:
    """The gaps from sorted values between 0 and 1 to the ends, and which of them is the mode.

    The likelihood is convex in the mode between values, so the best mode is one of them. Running sums try them all.
    """
    n, sides = weights.sum(), (x, 1 - x)
    grids = [np.geomspace(0.1 / n, 1, _GAPS) if free else held_gaps[[i]] for i, free in enumerate(is_free)]

    def running(distances: Array, weights: Array, gaps: Array) -> Array:
        logs = np.log(distances + gaps[:, None])
        return np.cumsum(logs * weights, axis=1) - np.cumsum(weights) * logs

    below, above = running(x, weights, grids[0]), running(1 - x[::-1], weights[::-1], grids[1])[:, ::-1]
    heights = (below[:, None] + above - n * np.log1p(grids[0][:, None] + grids[1])[..., None]).reshape(-1, len(x))
    modes = np.argsort(-heights.max(axis=0))[:_MODES]
    cells = np.divmod(heights[:, modes].argmax(axis=0), len(grids[1]))
    gaps = np.array([grid[cell] for grid, cell in zip(grids, cells, strict=True)])
    for _ in range(_STEPS):
        values, slopes, bends = np.stack([_side(d, weights, d[modes], g) for d, g in zip(sides, gaps, strict=True)], 1)
        width = 1 + gaps.sum(axis=0)
        best = (values.sum(axis=0) - n * np.log(width)).argmax()
        slopes, bends = slopes - n * gaps / width, bends - n * gaps / width * (1 - gaps / width)
        gaps = gaps * np.exp(np.clip(slopes / np.abs(bends), -1, 1) * np.array(is_free)[:, None])
    return gaps[:, best], modes[best]


@with_signature
class Triangular(_ThreePoint):
    """A density that rises in a straight line from `low` to `mode`, and falls in one to `high`."""

    low: Value = param(real)
    mode: Value = param(real, irregular="kink")
    high: Value = param(real)
    limits = _one_sided(2)

    def _logpdf(self, x: Value) -> Value:
        end = where(x < self.mode, self.low, self.high)
        return where(x == self.mode, 0.0, np.log((x - end) / (self.mode - end))) + np.log(2 / self._width)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        rise, fall, width = self.mode - self.low, self.high - self.mode, self._width
        is_past_mode = (x > self.mode) | (rise == 0)
        near, own, other = (
            where(is_past_mode, *pair) for pair in ((self.high - x, x - self.low), (fall, rise), (rise, fall))
        )
        # On this side of x is a triangle. Beyond it are the rest of this side and all of the other.
        log_near = np.log(near / own) + np.log(near / width)
        log_far = np.log((other + where(is_past_mode, x - self.mode, self.mode - x) * (1 + near / own)) / width)
        is_near = log_near < -LOG_2
        log_area, is_upper = where(is_near, log_near, log_far), is_near == is_past_mode
        return both_tails(log_area, is_upper)

    def _quantile(self, q: Array) -> Array:
        width = self.high - self.low
        rise, fall = (self.mode - self.low) / width, (self.high - self.mode) / width
        # Each is measured from the nearer end, so that a mode at an end costs no digits.
        up, down = np.sqrt(q * rise), np.sqrt((1 - q) * fall)
        from_low = np.where(q < rise, up, (rise + q * fall) / (1 + down))
        from_high = np.where(q < rise, (fall + (1 - q) * rise) / (1 + up), down)
        return np.where(from_low < 0.5, self.low + width * from_low, self.high - width * from_high)

    def _mean(self) -> Value:
        return self.mode + ((self.high - self.mode) - (self.mode - self.low)) / 3

    def _variance(self) -> Value:
        return ((self.high - self.low) ** 2 - (self.mode - self.low) * (self.high - self.mode)) / 18

    def _entropy(self) -> Value:
        return 0.5 + np.log((self.high - self.low) / 2)

    def _scipy(self, stats: Any) -> Any:
        return stats.triang((self.mode - self.low) / (self.high - self.low), self.low, self.high - self.low)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        x, weights, _ = points.ranked
        span, is_free = x[-1] - x[0] or 1.0, ("low" in self.holes, "high" in self.holes)
        low, _, high = self._within_held(x[0], x[0], x[-1])
        held_gaps = np.maximum(np.array([x[0] - low, high - x[-1]]) / span, 1e-12)
        gaps, mode = _best_triangle((x - x[0]) / span, weights / min(weights.mean(), 1.0), is_free, held_gaps)
        if "mode" not in self.holes:
            gaps = np.full(2, 0.5 / np.sqrt(len(x)))
        low, _, high = start = self._within_held(x[0] - gaps[0] * span, x[mode], x[-1] + gaps[1] * span)
        return [(low, x[mode], high) if "mode" in self.holes and low <= x[mode] <= high else start]


@with_signature
class PERT(_ThreePoint):
    """The Beta from `low` to `high` that peaks at `mode` and has the mean (low + 4 mode + high) / 6."""

    low: Value = param(real)
    mode: Value = param(real)
    high: Value = param(real)
    limits = _one_sided(5)
    _costly = True

    @property
    def _powers(self) -> tuple[Value, Value]:
        """Of the distances to the ends, in the density."""
        return 4 * (self.mode - self.low) / self._width, 4 * (self.high - self.mode) / self._width

    @property
    def _beta(self) -> Beta:
        return Beta.unchecked({name: 1 + power for name, power in zip("ab", self._powers, strict=True)})

    def _logpdf(self, x: Value) -> Value:
        total = np.log(120 / self._width)
        for power, distance in zip(self._powers, (x - self.low, self.high - x), strict=True):
            # An end that the mode has met belongs to the support.
            total = total + where((distance == 0) & (power == 0), 0.0, power * np.log(distance / self._width))
            total = total - special.gammaln(1 + power)
        return total

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return beta_tails(self._beta.a, self._beta.b, x - self.low, self.high - x)

    def _quantile(self, q: Array) -> Array:
        return self.low + (self.high - self.low) * self._beta._quantile(q)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.low + (self.high - self.low) * self._beta._sample(rng, size)

    def _mean(self) -> Value:
        return self.low + (self.high - self.low) * self._beta._mean()

    def _variance(self) -> Value:
        return (self.high - self.low) ** 2 * self._beta._variance()

    def _entropy(self) -> Value:
        return self._beta._entropy() + np.log(self.high - self.low)

    def _scipy(self, stats: Any) -> Any:
        return stats.beta(self._beta.a, self._beta.b, self.low, self.high - self.low)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        # The variance is (mean - low) (high - mean) / 7, and the skewness sets the ratio of those two.
        lean = np.exp(np.arcsinh(np.clip(points.skewness, -1.0, 1.0) * 2 / np.sqrt(7)))
        least, greatest, reach = points.x.min(axis=0), points.x.max(axis=0), np.sqrt(7) * points.sd
        margin = (greatest - least) / (1 + points.n)
        low = np.minimum(points.mean - reach / lean, least - margin)
        high = np.maximum(points.mean + reach * lean, greatest + margin)
        low, _, high = self._within_held(low, points.mean, high)
        return [self._within_held(low, points.mean + (2 * points.mean - low - high) / 4, high)]
