"""One estimate from several fits: the points of their confidence curves, averaged with their weights."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit

# In normal scores, certainty.
_SURE = 9.0
_HALVINGS = 60
# A fit with less of the weight than this moves the average too little to repay a finely traced curve.
_LIGHT = 0.025


class _ConfidenceCurve(NamedTuple):
    """A fit's confidence curve: the quantity's `values` at rising normal scores `z`."""

    values: Array
    z: Array

    def mirrored(self) -> "_ConfidenceCurve":
        return _ConfidenceCurve(-self.values[::-1], self.z)


def _crossing(curves: Sequence[_ConfidenceCurve], weights: Array, target: float) -> float:
    """Where the averaged confidence reaches the normal score `target`."""
    known = [(values[np.isfinite(values)], z[np.isfinite(values)], values) for values, z in curves]

    def is_reached(value: float) -> bool:
        # Beyond its last finite end, a curve that runs to infinity gains no more confidence.
        scores = [
            np.interp(value, x, y, -_SURE if np.isfinite(c[0]) else y[0], _SURE if np.isfinite(c[-1]) else y[-1])
            if len(x)
            else -_SURE * np.sign(c[0])
            for x, y, c in known
        ]
        return bool(weights @ special.ndtr(scores) >= special.ndtr(target))

    own = np.array([values[np.abs(z - target).argmin()] for values, z in curves])
    knots = np.unique(np.concatenate([values for values, _, _ in known]))
    if np.all(own == own[0]) or not knots.size:
        return own[0]
    # A wild fit's knots can be any number of orders of magnitude apart, so the search starts between two neighbours.
    knots = np.r_[np.nextafter(knots[0], -np.inf), knots, np.nextafter(knots[-1], np.inf)]
    after = bisect.bisect_left(knots, True, key=is_reached)
    if after in (0, len(knots)):
        return np.inf if after else -np.inf
    low, high = knots[after - 1], knots[after]
    for _ in range(_HALVINGS):
        middle = low / 2 + high / 2
        low, high = (low, middle) if is_reached(middle) else (middle, high)
    return high


def _scores(target: float, weight: float) -> Array:
    """The normal scores at which to find a fit's ends. Each costs a search."""
    if weight == 1:
        return np.array([target])
    if weight < _LIGHT:
        return np.array([target / 2, target])
    return target + np.array([-0.66 * target, -0.3 * target, 0.0, 0.6, 1.3])


def averaged(
    fits: Sequence[Fit],
    weights: Array,
    function: Callable[[Any], Any],
    level: float,
    method: str,
    scale: str | None,
    replicates: int | None,
    seed: Seed,
) -> tuple[Array, int]:
    """The value, the low end and the high end along the first axis, and the number of replicates that failed.

    The value is the curve's median. A mean of the fits' values would follow any wild one, however light its weight.
    """
    target = special.ndtri(0.5 + level / 2)
    grids = [_scores(target, weight) for weight in weights]
    found = [
        fit._ends_at_levels(function, 2 * special.ndtr(z) - 1, fit.method_for(method), scale, replicates, seed)
        for fit, z in zip(fits, grids, strict=True)
    ]
    # A calibrated curve's median is not quite the estimate, and a near end can pass that.
    tables = [np.sort([*lows[::-1], value, *highs], axis=0) for value, lows, highs, _ in found]
    points = np.empty((3, *tables[0].shape[1:]))
    for index in np.ndindex(points.shape[1:]):
        curves = [
            _ConfidenceCurve(table[:, *index], np.r_[-z[::-1], 0.0, z]) for table, z in zip(tables, grids, strict=True)
        ]
        low = -_crossing([curve.mirrored() for curve in curves], weights, target)
        points[:, *index] = _crossing(curves, weights, 0.0), low, _crossing(curves, weights, target)
        if all(np.array_equal(curve.values, np.rint(curve.values)) for curve in curves):
            points[:, *index] = np.rint(points[:, *index])  # counts
    return points, sum(part[3] for part in found)
