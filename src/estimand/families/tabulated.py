"""The marginal and predictive distributions of a posterior that was integrated numerically."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.fold import BLOCK, spans
from estimand.families.base import setting
from estimand.families.circular import circular_moments, mean_resultant
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.numerics.expression import Expr
from estimand.numerics.quadrature import log_sum
from estimand.numerics.tails import both_tails, from_smaller_tail
from estimand.numerics.types import Array, Value

# A tail's rate of decay and its power are known only to about these, so a moment that near diverging is infinite.
_RATE_SLACK, _POWER_SLACK = 0.02, 0.05
# An expectation diverges if members with the first share of the weight give the second share of it.
_REMOTE_WEIGHT, _REMOTE_SHARE = 1e-9, 0.01


class TailCoordinate(NamedTuple):
    """A coordinate y for a range, in which a tail that falls as a power of x is exponential."""

    range: Constraint
    centre: float
    scale: float

    def of_real(self, u: Array) -> tuple[Array, Value]:
        """y from the unconstrained coordinate, and the log of du / dy."""
        if self.range.bounded:
            return u, 0.0
        return np.arcsinh((u - self.centre) / self.scale), np.log(np.hypot(u - self.centre, self.scale))

    def of(self, x: Array) -> tuple[Array, Value]:
        """y, and the log of dx / dy."""
        y, stretch = self.of_real(u := self.range.to_real(x))
        return y, stretch + self.range.log_stretch(u)

    def at(self, y: Array) -> Array:
        return self.range.from_real(y) if self.range.bounded else self.centre + self.scale * np.sinh(y)


def _decay(y: Array, logs: Array) -> float:
    """How fast a log density falls beyond its last node. A grid is coarse there, so one slope may be too slight."""
    last = (logs[-2] - logs[-1]) / (y[-1] - y[-2])
    earlier = min(int(np.searchsorted(y, (y[logs.argmax()] + 2 * y[-1]) / 3)), len(y) - 2)
    # A tail that does not fall is where the density was cut off.
    return max(last, (logs[earlier] - logs[-1]) / (y[-1] - y[earlier])) if last > 0 else 1e9


class LogLinearDensity:
    """A density whose logarithm is straight between close nodes along `line`, and beyond the last ones."""

    # Those of 1 / x as which the tails fall far beyond the nodes, where that is known.
    powers = (np.inf, np.inf)

    def __init__(self, line: TailCoordinate, u: Array, log_density: Array) -> None:
        y, stretch = line.of_real(u)
        logs = log_density + stretch
        slopes = np.diff(logs) / np.diff(y)
        # Piece i ends at node i.
        self.slopes = np.r_[_decay(-y[::-1], logs[::-1]), slopes, -_decay(y, logs)]
        heights = np.exp(logs - logs.max())
        inner = heights[:-1] * np.diff(y) * special.exprel(np.diff(logs))
        masses = np.r_[heights[0] / self.slopes[0], inner, -heights[-1] / self.slopes[-1]]
        self.line, self.y, self.logs = line, y, logs - logs.max() - np.log(masses.sum())
        masses /= masses.sum()
        self.below, self.above = np.cumsum(masses)[:-1], np.cumsum(masses[::-1])[::-1][1:]

    def log_density(self, y: Array) -> Array:
        piece = np.searchsorted(self.y, y)
        node = np.maximum(piece - 1, 0)
        return self.logs[node] + self.slopes[piece] * (y - self.y[node])

    def smaller_tail(self, y: Array) -> tuple[Array, Array]:
        piece, last = np.searchsorted(self.y, y), len(self.y) - 1
        is_upper = self.below[np.minimum(piece, last)] > 0.5
        node = np.clip(piece - 1 + is_upper, 0, last)
        run, slope = y - self.y[node], self.slopes[piece]
        partial = np.exp(self.logs[node]) * np.abs(run) * special.exprel(slope * run)
        inside = np.log(np.where(is_upper, self.above[node], self.below[node]) + partial)
        return np.where((piece == 0) | (piece > last), self.log_density(y) - np.log(np.abs(slope)), inside), is_upper

    def quantile(self, q: Array) -> Array:
        piece = np.searchsorted(self.below, q)
        node, slope = np.maximum(piece - 1, 0), self.slopes[piece]
        run = (q - self.below[node]) / np.exp(self.logs[node])
        inside = np.where(slope == 0, run, np.log1p(np.maximum(slope * run, -1 + 1e-16)) / slope)
        tail = np.log(np.where(piece == 0, q / self.below[0], (1 - q) / self.above[-1])) / slope
        return self.line.at(self.y[node] + np.where((piece == 0) | (piece == len(self.y)), tail, inside))

    def moment(self, about: float, power: int) -> float:
        total: Value = 0.0
        for end, bound in ((0, self.line.range.low), (-1, self.line.range.high)):
            decay = abs(self.slopes[end]) - power * np.isinf(bound)
            last = (self.line.at(self.y[end]) - about) ** power
            is_heavy = decay < _RATE_SLACK or self.powers[end] < power + _POWER_SLACK
            diverges = np.isinf(bound) and (is_heavy or np.isinf(last))
            total += np.inf * last if diverges else np.exp(self.logs[end]) * last / decay
        if not np.isfinite(total):
            return float(total)
        run = np.diff(self.y)
        y = (self.y[:-1] + run * (0.5 + np.array([[-0.5], [0.5]]) * 3**-0.5)).ravel()
        weights = np.exp(self.log_density(y)) * np.tile(run / 2, 2)
        return float(total + weights @ (self.line.at(y) - about) ** power)


class Tabulated(Family):
    """One parameter's numerical marginal."""

    curve = setting(None)

    def _bounds(self) -> tuple[Value, Value]:
        return self.curve.line.range.low, self.curve.line.range.high

    def _logpdf(self, x: Value) -> Value:
        if type(x) is Expr:
            raise NotImplementedError("es.fit cannot use a numerical marginal as a prior; use the posterior's updated")
        y, stretch = self.curve.line.of(x)
        return self.curve.log_density(y) - stretch

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return both_tails(*self.curve.smaller_tail(self.curve.line.of(x)[0]))

    def _quantile(self, q: Array) -> Array:
        return self.curve.quantile(q)

    def _mean(self) -> Value:
        return self.median + self.curve.moment(self.median, 1)

    def _variance(self) -> Value:
        return self.curve.moment(self.mean, 2) if np.isfinite(self.mean) else abs(self.mean)

    def __format__(self, digits: str) -> str:
        return f"Tabulated(mean={self.mean:{digits or '.6g'}}, sd={self.sd:{digits or '.6g'}})"


class Members(NamedTuple):
    """One family with a column of values for each hole, and the log probability of each row."""

    stacked: Family
    log_weights: Array


class Averaged(Family):
    """A family averaged over the posterior of its parameters."""

    members = setting(None)
    batch_shape = ()
    _costly = True

    def set_values(self, spelling: Any, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        shared = "support", "circular", "has_mass_at_zero", "has_mass_at_infinity"
        vars(self).update({name: getattr(self.members.stacked, name) for name in shared})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Averaged) and self.members is other.members

    __hash__ = Family.__hash__

    def _average(self, formula: Callable[[Array], Array], x: Value) -> Array:
        flat, logs = np.ravel(x), self.members.log_weights[:, None]
        result = np.empty(flat.size)
        for span in spans(flat.size, max(BLOCK // len(logs), 1)):
            result[span] = log_sum(formula(flat[span]) + logs)
        return result.reshape(np.shape(x))

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.members.stacked._bounds()
        return np.min(low), np.max(high)

    def _logpdf(self, x: Value) -> Value:
        return self._average(self.members.stacked.logpdf_anywhere, x)

    def logpdf_anywhere(self, x: Array) -> Value:
        return self._logpdf(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below = self._average(lambda x: self.members.stacked.log_tails(x)[0], x)
        above = self._average(lambda x: self.members.stacked.log_tails(x)[1], x)
        return from_smaller_tail(below, above)

    def probability(self, low: Any, high: Any) -> Value:
        """P(low <= X <= high). On a circle, the arc may pass through zero."""
        if not self.circular:
            return super().probability(low, high)
        stacked, logs = self.members
        low, high = np.broadcast_arrays(low, high)
        return (np.exp(logs) @ stacked.probability(low.ravel(), high.ravel())).reshape(low.shape)[()]

    def _picked(self, rows: Any) -> Family:
        return self.members.stacked.member_at((len(self.members.log_weights), 1), (rows, 0))

    def rough_quantile(self, log_odds: Array) -> Array:
        return self._picked(self.members.log_weights.argmax()).quantile(special.expit(np.clip(log_odds, -30, 30)))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        weights = np.exp(self.members.log_weights)
        return self._picked(rng.choice(len(weights), size, p=weights)).sample((), rng)

    def _circular_moments(self) -> tuple[Value, Value]:
        stacked, logs = self.members
        return circular_moments(np.sum(np.exp(logs)[:, None] * mean_resultant(stacked)), stacked.period)

    def _moment(self, values: Value) -> Value:
        """An expectation, which diverges if much of it comes from the members that have next to no weight."""
        order = np.argsort(self.members.log_weights)
        weights = np.exp(self.members.log_weights)[:, None]
        terms, is_remote = (weights * values)[order], np.cumsum(weights[order]) < _REMOTE_WEIGHT
        ends = [
            np.sum(np.maximum(sign * terms[is_remote], 0.0)) > _REMOTE_SHARE * np.abs(terms).sum() for sign in (-1, 1)
        ]
        return terms.sum() + (-np.inf if ends[0] else 0.0) + (np.inf if ends[1] else 0.0)

    def _mean(self) -> Value:
        if self.circular:
            return self._circular_moments()[0]
        return self._moment(self.members.stacked.mean)

    def _variance(self) -> Value:
        stacked = self.members.stacked
        if self.circular:
            return self._circular_moments()[1]
        return self._moment(stacked.variance + (stacked.mean - self.mean) ** 2) if np.isfinite(self.mean) else np.inf

    def __format__(self, digits: str) -> str:
        return f"Averaged({type(self.members.stacked).__name__}, over the posterior)"
