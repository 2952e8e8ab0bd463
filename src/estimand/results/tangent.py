"""The exponential family that is tangent to a model at its data (Fraser, Reid and Wu, 1999).

Its canonical parameter is the slope of the log-likelihood as the data moves with the parameters, each value keeping
its place in its own cdf. A censoring limit, or the edge of a count's or a rounded value's cell, cannot move. There
probability moves across the limit, and the change in log-likelihood that this brings is the same slope on average.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Lattice, Rows
from estimand.families import numerical
from estimand.families.family import Family
from estimand.numerics.linalg import solved
from estimand.numerics.types import Array, Value
from estimand.results.misfit import tails_within


class MemberStencil(NamedTuple):
    """The rows' distributions at a point, then a step ahead of it in each of some directions, then a step behind.

    The parameters of `members` have a row for each of those, and one column or a column for each row of data.
    `to_slopes` turns the gaps across the steps into slopes along the peak's axes. Its last axis is like those columns.
    For stacked data sets, both have an axis for those, before their last.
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
        ahead, behind = values[1:].reshape(2, -1, *values.shape[1:])
        return (self.to_slopes * (ahead - behind)).sum(axis=1)


# The share of its nearer tail by which a value moves each way, for the slope of its log density.
_NUDGE = 1e-3


class _Summand(NamedTuple):
    """Some columns of rows add `weights` times a function of their distributions, where they are `chosen`."""

    which: Array
    chosen: Array
    function: Callable[[Family], Array]
    weights: Array


def _stopped_at_a_failure(rows: Rows, is_exact: Array) -> Array:
    """The survivors whose limits move with a failure, since they were taken off test when it came."""
    keys = np.arange(rows.x.size).reshape(rows.x.shape) // rows.x.shape[-1] + 1j * np.nan_to_num(rows.x)
    return (rows.high == np.inf) & np.isin(keys, keys[is_exact])


class TangentModel:
    """Its coordinates are steps along the axes of the peak. The rows may be a stack of data sets."""

    def __init__(
        self, stencil_at: Callable[[Array], MemberStencil], peak: Array, rows: Rows, lattice: Lattice | None
    ) -> None:
        self._stencil_at, self._rows = stencil_at, rows
        self._window = rows.window and (lattice.span(*rows.window) if lattice else rows.window)
        around = stencil_at(peak)
        is_exact = (rows.x == rows.high) & (lattice is None)
        self._low: Array
        self._high: Array
        self._low, self._high = lattice.span(rows.x, rows.high) if lattice else (rows.x, rows.high)
        if self._window is not None:
            self._low, self._high = np.maximum(self._low, self._window[0]), np.minimum(self._high, self._window[1])
        stopped = np.zeros_like(is_exact) if rows.upper is None else _stopped_at_a_failure(rows, is_exact)
        fixed = ~(is_exact | stopped)
        kinds: list[tuple[Callable[..., tuple[Callable[[Family], Array], Array]], Array]] = [
            (self._exact, is_exact),
            (self._stopped, stopped),
            (partial(self._at_limit, side=-1), fixed & np.isfinite(self._low)),
            (partial(self._at_limit, side=1), fixed & np.isfinite(self._high)),
        ]
        self._summands = []
        for summand, chosen in kinds:
            if (which := np.flatnonzero(np.atleast_2d(chosen).any(axis=0))).size:
                function, weights = summand(around.of_rows(which), which, own := chosen[..., which])
                self._summands.append(_Summand(which, own, function, np.where(own, weights, 0.0)))
        self._top = self._sums(around)

    def _window_of(self, which: Array) -> tuple[Value, Value] | None:
        if self._window is None or not self._rows.has_row_windows:
            return self._window
        return self._window[0][..., which], self._window[1][..., which]

    def _flow(self, around: MemberStencil, which: Array, x: Array) -> tuple[Array, Array]:
        """The slopes of the cdf at x as shares of its nearer tail, and the log of that tail in the whole population."""
        member = around.members
        log_cdf, log_sf = tails_within(member, x, window := self._window_of(which))
        is_lower = log_cdf[0] < log_sf[0]
        logs = np.where(is_lower, log_cdf, log_sf)
        log_tail, slopes = logs[0], around.slopes(logs)
        if window is not None:
            log_tail = log_tail + member.log_between(*window, window[1] - window[0])[0]
        counted = np.where(is_lower, 1.0, -1.0) * self._rows.frequencies[..., which]
        return np.where(log_tail > -np.inf, slopes * counted, 0.0), log_tail

    def _exact(self, around: MemberStencil, which: Array, chosen: Array) -> tuple[Callable[[Family], Array], Array]:
        member, x = around.members, self._rows.x[..., which]
        flow, log_tail = self._flow(around, which, x)
        reach = np.exp(log_tail - member.unchecked_logpdf(x)[0])
        nudge = np.maximum(_NUDGE * reach, np.abs(np.spacing(x)))
        below, above = beside = np.array([x - nudge, x + nudge])[:, None]
        return lambda own: np.subtract(*own.unchecked_logpdf(beside)), flow * reach / (above - below)

    def _stopped(self, around: MemberStencil, which: Array, chosen: Array) -> tuple[Callable[[Family], Array], Array]:
        member, x = around.members, self._rows.x[..., which]
        flow, log_tail = self._flow(around, which, x)
        log_reach = log_tail - member.unchecked_logpdf(x)[0]
        return lambda own: np.exp(own.unchecked_logpdf(x) - own.log_tails(x)[1] + log_reach), flow

    def _at_limit(
        self, around: MemberStencil, which: Array, chosen: Array, side: int
    ) -> tuple[Callable[[Family], Array], Array]:
        low, high = self._low[..., which], self._high[..., which]
        member, end = around.members, high if side > 0 else low
        is_single = member.support.whole and np.all(high - low == 1, where=chosen)
        is_open = np.isinf(low if side > 0 else high).all(where=chosen)

        def log_probability(own: Family) -> Array:
            if is_single:
                return own.unchecked_logpdf(high)
            return own.log_tails(end)[side < 0] if is_open else own.log_between(low, high, high - low)

        def gap(own: Family) -> Array:
            """From the limit itself, which for counts is half way between two, to the row."""
            at_end = own.unchecked_logpdf(end)
            if own.support.whole:
                at_end = (at_end + own.unchecked_logpdf(end + 1)) / 2
            return np.where(is_crossed, log_probability(own) - at_end, 0.0)

        flow, log_tail = self._flow(around, which, end)
        is_crossed = log_tail > -np.inf
        return gap, side * flow * np.exp(log_tail - log_probability(member)[0])

    def _sums(self, around: MemberStencil) -> Array:
        """The canonical parameter, and then a row of its slopes along each axis."""
        total = 0.0
        for which, chosen, function, weights in self._summands:
            own = around if len(which) == self._rows.x.shape[-1] else around.of_rows(which)
            values = function(own.members) if chosen.all() else np.where(chosen, function(own.members), 0.0)
            rows = np.concatenate([values[:1], own.slopes(values)])
            total = total + rows.swapaxes(0, -2) @ weights.swapaxes(0, -2).mT
        return np.asarray(total)

    @cached_property
    def _to_unit(self) -> Array:
        return solved(self._top[..., 1:, :], np.eye(self._top.shape[-1]))

    def __call__(self, point: Array) -> tuple[Array, Array]:
        """The canonical parameter's move from the peak, and its slopes, scaled so that those are the identity there."""
        found = self._sums(self._stencil_at(point))
        return np.vecmat(found[..., 0, :] - self._top[..., 0, :], self._to_unit), found[..., 1:, :] @ self._to_unit
