"""The exponential family that is tangent to a model at its data (Fraser, Reid and Wu, 1999).

Its canonical parameter is the slope of the log-likelihood as the data moves with the parameters, each value keeping
its place in its own cdf. A censoring limit, or the edge of a count's or a rounded value's cell, cannot move. There
probability moves across the limit, and the change in log-likelihood that this brings is the same slope on average.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Lattice, Rows
from estimand.engine.programs import TRACING_ERRORS
from estimand.families import numerical
from estimand.families.family import Family
from estimand.numerics.types import Array, Value


class MemberStencil(NamedTuple):
    """The rows' distributions at a point, then a step ahead of it in each of some directions, then a step behind.

    The parameters of `members` have a row for each of those, and one column or a column for each row of data.
    `to_slopes` turns the gaps across the steps into slopes along the peak's axes. Its last axis is like those columns.
    """

    members: Family
    to_slopes: Array

    def of_rows(self, which: Array) -> "MemberStencil":
        def pick(value: Any) -> Any:
            return value[..., which] if np.ndim(value) and np.shape(value)[-1] > 1 else value

        given = {name: pick(value) for name, value in self.members.given.items()}
        return MemberStencil(self.members.unchecked(given, self.members.spelling), pick(self.to_slopes))

    def untraced(self) -> "MemberStencil":
        """For a family whose formulas take only one value of each parameter."""
        twin = numerical.opaque(type(self.members))
        return self._replace(members=twin.unchecked(self.members.given, self.members.spelling))

    def slopes(self, values: Array) -> Array:
        """A row for each axis, from a function's values for the members."""
        ahead, behind = values[1:].reshape(2, self.to_slopes.shape[1], -1)
        return (self.to_slopes * (ahead - behind)).sum(axis=1)


# The share of its nearer tail by which a value moves each way, for the slope of its log density.
_NUDGE = 1e-3


def tails_within(member: Family, x: Array, window: tuple[Value, Value] | None) -> tuple[Array, Array]:
    """The log cdf and the log sf, given that the value is within a window."""
    if window is None:
        return member.log_tails(x)
    (floor, ceiling), x = window, np.clip(x, *window)
    below, above, within = (
        np.where(a < b, member.log_between(a, b, b - a), -np.inf) for a, b in ((floor, x), (x, ceiling), window)
    )
    return below - within, above - within


class _Summand(NamedTuple):
    """Some rows add `weights` times a function of their distributions. Both have a column for each row."""

    which: Array
    function: Callable[[Family], Array]
    weights: Array


class TangentModel:
    """Its coordinates, and those of its canonical parameter, are steps along the axes of the peak."""

    def __init__(
        self, stencil_at: Callable[[Array], MemberStencil], peak: Array, rows: Rows, lattice: Lattice | None
    ) -> None:
        self._stencil_at, self._rows = stencil_at, rows
        self._window = rows.window and (lattice.span(*rows.window) if lattice else rows.window)
        around = stencil_at(peak)
        try:
            around.members.unchecked_logpdf(rows.x)
        except TRACING_ERRORS:
            self._stencil_at, around = lambda point: stencil_at(point).untraced(), around.untraced()
        is_exact = (rows.x == rows.high) & (lattice is None)
        low, high = lattice.span(rows.x, rows.high) if lattice else (rows.x, rows.high)
        if self._window is not None:
            low, high = np.maximum(low, self._window[0]), np.minimum(high, self._window[1])
        # A test that stopped at a failure has limits that move with that failure.
        stopped = (rows.high == np.inf) & np.isin(rows.x, rows.x[is_exact]) if rows.upper is not None else False
        kinds = [(self._exact, is_exact), (self._stopped, stopped)]
        fixed = ~(is_exact | stopped)
        self._summands = [
            part(around.of_rows(which), which) for part, chosen in kinds if (which := np.flatnonzero(chosen)).size
        ]
        for side, end in ((-1, low), (1, high)):
            if (which := np.flatnonzero(fixed & np.isfinite(end))).size:
                self._summands.append(self._at_limit(around.of_rows(which), which, low[which], high[which], side))
        self._top = self._canonical(around)

    def _window_of(self, which: Array) -> tuple[Value, Value] | None:
        return (
            self._window and (self._window[0][which], self._window[1][which])
            if self._rows.has_row_windows
            else self._window
        )

    def _flow(self, around: MemberStencil, which: Array, x: Array) -> tuple[Array, Array]:
        """The slopes of the cdf at x as shares of its nearer tail, and the log of that tail in the whole population."""
        member = around.members
        log_cdf, log_sf = tails_within(member, x, window := self._window_of(which))
        is_lower = log_cdf[0] < log_sf[0]
        logs = np.where(is_lower, log_cdf, log_sf)
        log_tail, slopes = logs[0], around.slopes(logs)
        if window is not None:
            log_tail = log_tail + member.log_between(*window, window[1] - window[0])[0]
        counted = np.where(is_lower, 1.0, -1.0) * self._rows.frequencies[which]
        return np.where(log_tail > -np.inf, slopes * counted, 0.0), log_tail

    def _exact(self, around: MemberStencil, which: Array) -> _Summand:
        member, x = around.members, self._rows.x[which]
        flow, log_tail = self._flow(around, which, x)
        reach = np.exp(log_tail - member.unchecked_logpdf(x)[0])
        nudge = np.maximum(_NUDGE * reach, np.abs(np.spacing(x)))
        below, above = beside = np.array([x - nudge, x + nudge])[:, None]
        return _Summand(which, lambda own: np.subtract(*own.unchecked_logpdf(beside)), flow * reach / (above - below))

    def _stopped(self, around: MemberStencil, which: Array) -> _Summand:
        member, x = around.members, self._rows.x[which]
        flow, log_tail = self._flow(around, which, x)
        log_reach = log_tail - member.unchecked_logpdf(x)[0]
        return _Summand(which, lambda own: np.exp(own.unchecked_logpdf(x) - own.log_tails(x)[1] + log_reach), flow)

    def _at_limit(self, around: MemberStencil, which: Array, low: Array, high: Array, side: int) -> _Summand:
        member, end = around.members, high if side > 0 else low
        is_single = member.support.whole and np.all(high - low == 1)
        is_open = np.isinf(low if side > 0 else high).all()

        neighbours = np.array([high, high + side])[:, None]

        def log_probability(own: Family) -> Array:
            if is_single:
                return own.unchecked_logpdf(high)
            return own.log_tails(end)[side < 0] if is_open else own.log_between(low, high, high - low)

        def gap(own: Family) -> Array:
            """From the limit itself, which for counts is half way between two, to the row."""
            if is_single:
                return np.where(is_crossed, np.subtract(*own.unchecked_logpdf(neighbours)) / 2, 0.0)
            at_end = (
                (own.unchecked_logpdf(end) + own.unchecked_logpdf(end + 1)) / 2
                if own.support.whole
                else own.unchecked_logpdf(end)
            )
            return np.where(is_crossed, log_probability(own) - at_end, 0.0)

        flow, log_tail = self._flow(around, which, end)
        is_crossed = log_tail > -np.inf
        return _Summand(which, gap, side * flow * np.exp(log_tail - log_probability(member)[0]))

    def _canonical(self, around: MemberStencil) -> Array:
        """Its value, and then a row of its slopes along each axis."""
        total = 0.0
        for which, function, weights in self._summands:
            own = around if len(which) == len(self._rows) else around.of_rows(which)
            values = function(own.members)
            total = total + np.vstack([values[0], own.slopes(values)]) @ weights.T
        return np.asarray(total)

    def departure(self, point: Array, normal: Array) -> float:
        """How far the canonical parameter at a point is from the peak's, across a surface that has this unit normal."""
        found = self._canonical(self._stencil_at(point))
        # By Cramer's rule, this is the determinant of the change beside the slopes along that surface.
        along = found[1:] - np.outer(normal, normal @ found[1:] - (found[0] - self._top[0]))
        return float(np.linalg.det(along) / np.linalg.det(self._top[1:]))
