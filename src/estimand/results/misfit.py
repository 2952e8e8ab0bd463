"""How far data is from a distribution, measured on the probability scale.

Each row is mapped to its cdf value, which is uniform if the distribution is right. A count, or a rounded or
censored value, maps to a range, over which its weight is spread evenly. One definition of each statistic then
serves every kind of data, and it is the classical one for exact values.
"""

from functools import cached_property

import numpy as np

from estimand.data.rows import Lattice, Rows
from estimand.engine.likelihood import with_row_values
from estimand.families.family import Family
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array, Value

# A narrower range counts as a point, since its slope would swamp the sums.
_NARROW = 1e-7

_Tails = tuple[Array, Array]


def closed(dist: Family, low: Value, high: Value) -> tuple[Value, Value]:
    """On a circle, an open end is at zero or the period."""
    if not dist.circular:
        return dist.just_below(np.asarray(low, float)), np.asarray(high, float)
    return np.where(np.isinf(low), 0.0, low), np.where(np.isinf(high), dist.support_ends()[1], high)


def own_turn(dist: Family, rows: Rows, lattice: Lattice | None) -> tuple[Value, Value] | None:
    """The turn of the circle that intervals are written in, which need not begin at zero."""
    if not (dist.circular and rows.upper is not None and np.isfinite(rows.high - rows.x).all()):
        return None
    start = rows.x.min() - (lattice.step / 2 if lattice else 0.0)
    return start, start + dist.support_ends()[1]


def tails_within(member: Family, x: Array, window: tuple[Value, Value] | None) -> tuple[Array, Array]:
    """The log cdf and the log sf, given that the value is within a window."""
    if window is None:
        return member.log_tails(x)
    (floor, ceiling), x = window, np.clip(x, *window)
    below, above, within = (
        np.where(a < b, member.log_between(a, b, b - a), -np.inf) for a, b in ((floor, x), (x, ceiling), window)
    )
    return below - within, above - within


def log_tails_within(dist: Family, x: Array, window: tuple[Value, Value] | None) -> _Tails:
    """For a window that includes its lower end."""
    return tails_within(dist, x, window and closed(dist, *window))


def _circular_tails(dist: Family, low: Array, high: Array, cut: Value) -> tuple[_Tails, _Tails]:
    period = dist.support_ends()[1]
    start = (low - cut + 1e-12 * period) % period
    ends = (start,) if high is low else (start, np.minimum(start + (high - low), period))
    logs = [dist.log_between(cut + 0 * end, cut + end, end) for end in ends]
    tails = [(own, log1mexp(own)) for own in logs]
    return tails[0], tails[-1]


def row_tails(dist: Family, rows: Rows, lattice: Lattice | None) -> tuple[_Tails, _Tails]:
    """At the start and at the end of each row's range. If all the rows are points, the two are one object."""
    dist, low, high, window = with_row_values(dist, rows.held), rows.x, rows.high, rows.window
    if lattice is not None:
        exact, reach = low == high, (1.0, 0.0) if lattice.discrete else (lattice.step / 2,) * 2
        spanned = lattice.span(low, high)
        low, high = np.where(exact, low - reach[0], spanned[0]), np.where(exact, high + reach[1], spanned[1])
        window = window and lattice.span(*window)
    low = dist.just_below(low)
    if dist.circular and window is None:
        if rows.upper is not None:
            low, high = closed(dist, low, high)
        turn = own_turn(dist, rows, lattice)
        cut = turn[0] if turn else lattice.origin - lattice.step / 2 if lattice else 0.0
        return _circular_tails(dist, low, high, cut)
    start = log_tails_within(dist, low, window)
    return start, start if high is low else log_tails_within(dist, high, window)


class Misfit:
    """The data's cdf less the diagonal, as straight pieces between sorted breaks along the last axis."""

    def __init__(self, dist: Family, rows: Rows, lattice: Lattice | None) -> None:
        start, end = row_tails(dist, rows, lattice)
        self.n = rows.frequencies.sum(axis=-1)
        share = rows.frequencies / np.expand_dims(self.n, -1)
        if end is start and rows.weights is None:
            # With equal shares, the two tails can each be sorted alone, which is far quicker.
            self._trace(np.sort(start[0]), np.sort(start[1])[..., ::-1], share)
            return
        columns = [*start, share]
        if end is not start:
            width = np.exp(end[0]) - np.exp(start[0])
            slope = np.where(width > _NARROW, share / width, 0.0)
            jump = np.where(width > _NARROW, 0.0, share / 2)
            pairs = (start[0], end[0]), (start[1], end[1]), (jump, jump), (slope, -slope)
            parts = np.broadcast_arrays(*(part for pair in pairs for part in pair))
            columns = [np.concatenate(parts[i : i + 2], axis=-1) for i in range(0, 8, 2)]
        columns = list(np.broadcast_arrays(*columns))
        order = np.argsort(columns[0] - columns[1], axis=-1)
        self._trace(*(np.take_along_axis(column, order, -1) for column in columns))

    def _trace(self, log_u: Array, log_rest: Array, jumps: Array, bends: Array | None = None) -> None:
        """At each sorted break, the data's cdf `jumps`, and its slope changes by `bends`."""

        def padded(values: Array, first: float, last: float) -> Array:
            result = np.empty((*values.shape[:-1], values.shape[-1] + 2))
            result[..., 0], result[..., 1:-1], result[..., -1] = first, values, last
            return result

        def finite(logs: Array) -> Array:
            """A value on an estimated edge has no probability beyond it, so it counts as the most extreme other."""
            least = np.min(logs, axis=-1, keepdims=True, initial=0.0, where=logs > -np.inf)
            return np.maximum(logs, np.minimum(least, -np.log1p(np.expand_dims(self.n, -1))))

        log_u = padded(log_u, -np.inf, 0.0)
        self._u, self._log_u, self._log_rest = np.exp(log_u), finite(log_u), finite(padded(log_rest, 0.0, -np.inf))
        self._widths = np.diff(self._u)
        rises, self._slopes = padded(jumps, 0.0, 0.0)[..., :-1], np.full(self._widths.shape[-1], -1.0)
        if bends is not None:
            density = np.cumsum(padded(bends, 0.0, 0.0), axis=-1)[..., :-1]
            rises, self._slopes = rises + density * self._widths, density - 1
        # The gap at the end of each piece, and at its start.
        self._ends = np.cumsum(rises, axis=-1) - self._u[..., 1:]
        self._starts = self._ends - self._slopes * self._widths

    @cached_property
    def _extremes(self) -> tuple[Array, Array]:
        # Between tied values, the gap passes through levels that it never holds; they lie within its range.
        return np.minimum(self._starts, self._ends).min(-1), np.maximum(self._starts, self._ends).max(-1)

    def kolmogorov(self) -> Value:
        return np.maximum(-self._extremes[0], self._extremes[1])

    def kuiper(self) -> Value:
        return self._extremes[1] - self._extremes[0]

    def cramer(self) -> Value:
        a, b = self._starts, self._ends
        return self.n * np.vecdot(self._widths, a * a + a * b + b * b) / 3

    def watson(self) -> Value:
        return self.cramer() - self.n * np.vecdot(self._widths, self._starts + self._ends) ** 2 / 4

    def anderson(self) -> Value:
        at_zero = self._starts - self._slopes * self._u[..., :-1]
        at_one = at_zero + self._slopes
        pieces = (
            at_zero**2 * np.diff(self._log_u) - at_one**2 * np.diff(self._log_rest) - self._slopes**2 * self._widths
        )
        return self.n * pieces.sum(-1)

    def share_below(self, u: Array) -> Array:
        """The data's share below each of the distribution's quantiles `u`."""
        piece = np.clip(np.searchsorted(self._u, u) - 1, 0, len(self._widths) - 1)
        return np.clip(u + self._starts[piece] + self._slopes[piece] * (u - self._u[piece]), 0.0, 1.0)
