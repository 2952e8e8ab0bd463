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
_LONGEST_LOG_STEP = 30.0
# The greatest itself has no spacing.
_LAST_FLOAT = np.nextafter(np.finfo(float).max, 0.0)
# A stride that doubles stops short of overflow.
_LONGEST_STRIDE = 1e300


def _rank(x: Array) -> Array:
    """Each float's place among all floats, and back: bisecting places takes at most 64 steps at any magnitude."""
    return np.where(x < 0, _SIGN_BIT - x, x)


def _midway(low: Array, high: Array) -> Array:
    return _rank((_rank(low.view(np.int64)) >> 1) + (_rank(high.view(np.int64)) >> 1)).view(np.float64)


def _else_midway(is_usable: Array, x: Array, low: Array, high: Array) -> Array:
    return x if np.count_nonzero(is_usable) == len(x) else np.where(is_usable, x, _midway(low, high))


def solve_increasing(
    function: Callable[[Array, Array], tuple[Array, Array]], guess: Array, low: Value, high: Value
) -> Array:
    """Roots by Newton's method inside shrinking brackets; `function(x, which)` gives values and slopes."""
    x = guess.astype(float)
    low, high = np.full(x.shape, low, float), np.full(x.shape, high, float)
    here, active = _else_midway((x > low) & (x < high), x.copy(), low, high), np.arange(len(x))
    for iteration in range(120):
        value, slope = function(here, active)
        is_below, size, newton = value < 0, np.abs(value), here - value / slope
        low, high = np.where(is_below, here, low), np.where(is_below, high, here)
        if np.count_nonzero(passes_zero := (newton < 0) & (low == 0)):
            # The same step in the logarithm stays positive, where a bisection would go halfway to the least float.
            newton = np.where(passes_zero, here * np.exp(np.maximum(newton / here - 1, -_LONGEST_LOG_STEP)), newton)
        may_try = size < (_FAR if iteration < _NEWTON_ONLY or iteration % 2 == 0 else 0.0)
        usable = (newton >= low) & (newton <= high) & np.isfinite(slope) & np.isfinite(newton) & may_try
        following = x[active] = _else_midway(usable, newton, low, high)
        is_open = ~(usable & (size < _SOLVED)) & (np.abs(following - here) > 2 * np.spacing(np.abs(here)))
        if not (count := np.count_nonzero(is_open)):
            break
        here = following
        if iteration == _NEWTON_ONLY:
            # A root that is still not bracketed may lie beyond the floats, which one look at the last of them shows.
            here = np.where(high == np.inf, _LAST_FLOAT, np.where(low == -np.inf, -_LAST_FLOAT, here))
        if count < len(active):
            active, here, low, high = active[is_open], here[is_open], low[is_open], high[is_open]
    return np.where(np.abs(x) >= _LAST_FLOAT, np.copysign(np.inf, x), x)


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
