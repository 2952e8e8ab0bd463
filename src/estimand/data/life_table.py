"""Who fails and who is at risk at each time: the counts behind Kaplan and Meier's estimate and the log-rank test."""

from typing import NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.numerics.types import Array

_ONE = np.uint64(1)
# One weight that any number of rows can share.
_UNIT = np.float64(1.0).tobytes()


class LifeTable(NamedTuple):
    """At each distinct time, the weight of the rows that fail, that were at risk, and that fail or are censored."""

    times: Array
    events: Array
    at_risk: Array
    gone: Array

    @property
    def hazards(self) -> Array:
        return self.events / np.where(self.events > 0, self.at_risk, 1.0)

    @property
    def survival(self) -> Array:
        """Kaplan and Meier's estimate, just after each time."""
        return (1 - self.hazards).cumprod()

    @property
    def greenwood(self) -> Array:
        """The variance of the logarithm of `survival`. It is infinite once that is zero."""
        with np.errstate(divide="ignore"):
            return np.cumsum(self.hazards / np.where(self.events > 0, self.at_risk - self.events, 1.0))


def is_right_censored(rows: Rows) -> bool:
    """Whether all the rows are exact or right-censored, and truncated row by row only on the left."""
    is_open = rows.window is None or not rows.has_row_windows or np.all(rows.window[1] == np.inf)
    return bool(is_open and (rows.upper is None or ((rows.x == rows.upper) | (rows.upper == np.inf)).all()))


def entries(rows: Rows) -> Array:
    """The time after which each row is at risk.

    One that enters at t cannot fail at t, so a life may be split into episodes. But where a row did fail as it
    entered, that was evidently possible, and all who enter then are at risk.
    """
    low = np.broadcast_to(-np.inf if rows.window is None else rows.window[0], len(rows))
    is_closed = np.isin(low, low[low == rows.high])
    return np.where(is_closed, np.nextafter(low, -np.inf), low)


def weight_from(x: Array, weights: Array | None, places: Array) -> Array:
    """The total weight of the values that are at or above each place."""
    if weights is None:
        return len(x) - np.sort(x).searchsorted(places).astype(float)
    order = x.argsort()
    return from_the_end(np.append(weights[order], 0.0))[x[order].searchsorted(places)]


def from_the_end(weights: Array) -> Array:
    return weights[::-1].cumsum()[::-1]


def _in_order(x: Array, upper: Array | None, weights: Array | None) -> tuple[Array, Array | None, Array | None]:
    """The values, whether each is exact, and their weights."""
    if weights is None and upper is None:
        return np.sort(x), None, None
    exact = None if upper is None else x == upper
    if weights is None and exact is not None and x.min() >= 0:
        # The sign's bit is spare, so the flag can travel with its value. That is several times faster than argsort.
        keys = x.view(np.uint64) << _ONE
        keys |= exact
        keys.sort()
        exact = np.bitwise_and(keys, _ONE, out=exact.view(np.uint8), casting="unsafe")
        keys >>= _ONE
        return keys.view(float), exact, None
    order = x.argsort()
    return x[order], None if exact is None else exact[order], None if weights is None else weights[order]


def life_table(rows: Rows) -> LifeTable:
    """Of rows that are exact or right-censored. One that is censored at t was still at risk at t."""
    entered = entries(rows) if rows.has_row_windows else None
    exits = rows.x if entered is None else np.maximum(rows.x, entered)
    times, exact, weights = _in_order(exits, rows.upper, rows.weights)
    gone = np.ndarray(len(times), float, _UNIT, strides=(0,)) if weights is None else weights
    events = gone if exact is None else exact.astype(float) if weights is None else weights * exact
    at_risk = np.arange(float(len(times)), 0.0, -1.0) if weights is None else from_the_end(weights)
    if np.count_nonzero(is_new := times[1:] != times[:-1]) < len(is_new):
        first = np.concatenate([[True], is_new]).nonzero()[0]
        times, at_risk = times[first], at_risk[first]
        events, gone = np.add.reduceat(events, first), np.add.reduceat(gone, first)
    if entered is not None:
        at_risk = at_risk - weight_from(entered, rows.weights, times)
        if weights is not None:
            # Rounding in the two sums must not leave a trace at risk where nobody is.
            others = weight_from(exits, None, times) - weight_from(entered, None, times)
            others -= life_table(Rows(exits, rows.upper)).events
            at_risk = np.where(others > 0, np.maximum(at_risk, events), events)
    return LifeTable(times, events, at_risk, gone)
