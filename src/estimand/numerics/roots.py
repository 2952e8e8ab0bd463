"""Inverses of increasing functions, for whole arrays at once."""

from collections.abc import Callable

import numpy as np

from estimand.numerics.types import Array, Value

# The functions are logarithms. So far from a root, a slope is a ratio of tails whose own logarithms have cancelled.
_FAR = 1e12
_SIGN_BIT = np.int64(np.iinfo(np.int64).min)
# After so many of Newton's steps every other one is a bisection, which must converge.
_NEWTON_ONLY = 12
# One more of Newton's steps from a value this small reaches full precision.
_SOLVED = 1e-9
# A stride that doubles stops short of overflow.
_LONGEST_STRIDE = 1e300


def _rank(x: Array) -> Array:
    """Each float's place among all floats, and back: bisecting places takes at most 64 steps at any magnitude."""
    return np.where(x < 0, _SIGN_BIT - x, x)


def _midway(low: Array, high: Array) -> Array:
    return _rank((_rank(low.view(np.int64)) >> 1) + (_rank(high.view(np.int64)) >> 1)).view(np.float64)


def solve_increasing(
    function: Callable[[Array, Array], tuple[Array, Array]], guess: Array, low: Value, high: Value
) -> Array:
    """Roots by Newton's method inside shrinking brackets; `function(x, which)` gives values and slopes."""
    x = guess.astype(float)
    low, high = (np.broadcast_to(end, x.shape).astype(float) for end in (low, high))
    x = np.where((x > low) & (x < high), x, _midway(low, high))
    active = np.arange(len(x))
    for iteration in range(120):
        here = x[active]
        value, slope = function(here, active)
        below = low[active] = np.where(value < 0, here, low[active])
        above = high[active] = np.where(value < 0, high[active], here)
        newton = here - value / slope
        may_try = (np.abs(value) < _FAR) & (iteration < _NEWTON_ONLY or iteration % 2 == 0)
        usable = (newton >= below) & (newton <= above) & np.isfinite(slope) & np.isfinite(newton) & may_try
        following = x[active] = np.where(usable, newton, _midway(below, above))
        active = active[
            ~(usable & (np.abs(value) < _SOLVED)) & (np.abs(following - here) > 2 * np.spacing(np.abs(here)))
        ]
        if not active.size:
            break
    return x


def first_whole(reached: Callable[[Array, Array], Array], guess: Array, low: Value, high: Value) -> Array:
    """The smallest whole numbers in [low, high] at which `reached(x, which)` holds."""
    below, above = (np.broadcast_to(end, guess.shape).astype(float) for end in (low - 1, high))
    x = np.clip(np.nan_to_num(np.rint(guess), posinf=0.0, neginf=0.0), below + 1, above)
    active, stride = np.arange(len(x)), 1.0
    while active.size and stride < _LONGEST_STRIDE:
        here = x[active]
        holds = reached(here, active)
        lower = below[active] = np.where(holds, below[active], here)
        upper = above[active] = np.where(holds, here, above[active])
        middle = np.floor(lower / 2 + upper / 2)
        x[active] = np.where(holds, np.fmax(here - stride, middle), np.fmin(here + stride, middle))
        active, stride = (
            active[(upper - lower > 1) & (np.isinf(middle) | ((lower < middle) & (middle < upper)))],
            2 * stride,
        )
    return above
