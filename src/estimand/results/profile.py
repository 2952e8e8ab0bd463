"""A profile along one pinned coordinate, for where the likelihood is too far from quadratic for a `Surface` alone.

That coordinate is an edge, a kink, a bound or the way to a limit. Each of its values cuts a slice through the others.
One end of an interval is the furthest that a quantity goes on any slice whose peak is above a floor.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

# Newton's method takes two or three steps. One that has taken this many is left for bisection.
_MOST_STEPS = 20
# A slice that is impossible counts as this far below the floor, since Brent's method needs numbers.
_DEEPEST = 1e3
# As a share of a range, how far inside its end to look for whether a quantity is still rising.
PROBE = 1e-3


def crossing(
    excess: Callable[[float], float],
    start: float,
    stops: Iterable[float],
    tolerance: float,
    newton: Callable[[], tuple[float, bool]] | None = None,
) -> float | None:
    """Where the profile first falls to its floor, or None if it is still above it at the last stop.

    Args:
        excess: Of the coordinate. It is negative where the profile is below the floor, which it is not at `start`.
        start: Where the walk begins.
        stops: Places ever further from there. None of them is passed without a look.
        tolerance: As a share of the distance from `start`.
        newton: From the place that was last tried, a guess at the crossing, and whether that is close enough.
    """
    from scipy.optimize import brentq

    excess, inside, steps = cache(excess), start, 0
    for stop in stops:
        outside = None
        while inside != stop:
            end = stop if outside is None else outside
            guess, is_close = newton() if newton and 0 < steps < _MOST_STEPS else (np.nan, False)
            if min(inside, end) < guess < max(inside, end):
                if is_close:
                    return guess
                tried = guess
            elif outside is None:
                tried = stop
            else:
                least = tolerance * abs(outside - start)
                return brentq(lambda place: max(excess(place), -_DEEPEST), inside, outside, xtol=least)
            inside, outside = (inside, tried) if excess(tried) < 0 else (tried, outside)
            steps += 1
    return None


def best_slice(furthest: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """The maximum of `furthest` between two values of the coordinate. `tolerance` is a share of that range."""
    from scipy.optimize import minimize_scalar

    def at(share: float) -> float:
        return furthest(high if share == 1 else low + share * (high - low))

    if low == high:
        return at(0.0)
    ends = at(0.0), at(1.0)
    if max(ends) == np.inf or max(ends) >= at(PROBE if ends[0] > ends[1] else 1 - PROBE):
        return max(ends)
    return -minimize_scalar(lambda share: -at(share), bounds=(0, 1), method="bounded", options={"xatol": tolerance}).fun
