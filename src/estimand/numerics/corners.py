"""Climb to a maximum that is on a corner, where the gradient jumps and so Newton's steps hop from side to side.

This is a bundle method. Each point that is tried gives a parabola, and a step goes to the top of the lowest of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from estimand.numerics.newton import maximise
from estimand.numerics.solution import Objective, Outcome, Solution, Taylor
from estimand.numerics.triangle import invert, root_of
from estimand.numerics.types import Array

# A parabola from d standard errors away is out by at least this share of d^2, so only near ones end a search.
_LEAST_ERROR = 0.01
# Above this variance inflation, slopes differ between neighbouring points even where the function is smooth.
_MOST_INFLATION = 1e8
_KEPT, _MOST_STEPS, _TOLERANCE = 24, 60, 1e-10
# Where to look for a higher peak beyond other corners, in standard errors, and the gain that counts as one.
_PROBES, _HIGHER = (0.4, -0.4, 0.8, -0.8, 1.3, -1.3, 2.0, -2.0), 1e-6
# A step that ends within this many standard errors of the peak is leading back to it.
_SAME_PEAK = 0.15
# A step towards a higher peak that is on a corner overshoots it, and so may end this much below the present one.
_OVERSHOT = 0.03


class _Bundle:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._tried: list[tuple[Array, float, Array, Array]] = []
        self._asked: Array | None = None
        self._damping, self._promise = 1.0, np.inf
        # The Hessians of the sides that meet at the latest point, each with its share.
        self.sides: list[tuple[float, Array]] = []

    def __call__(self, point: Array) -> Taylor:
        value, gradient, hessian = self._objective(point)
        if np.isfinite(value + gradient.sum() + hessian.sum()):
            self._tried.append((point, value, gradient, hessian))
        return value, gradient, hessian

    def steer(self, point: Array) -> tuple[Array, float]:
        here = next(own for own in reversed(self._tried) if own[0] is point)
        self._tried = [own for own in self._tried[-_KEPT:] if own is not here] + [here]
        points, values, gradients, hessians = map(np.array, zip(*self._tried, strict=True))
        inverse, inflation = invert(-here[3])
        self.sides = [(1.0, here[3])]
        if not inflation < _MOST_INFLATION:
            return 0 * point, 0.0
        moves, root = point - points, root_of(inverse)
        bends = np.vecdot(hessians, moves[:, None])
        distances = np.abs(np.vecdot(moves @ here[3], moves))
        gaps = np.abs(values + np.vecdot(gradients + bends / 2, moves) - here[1])
        gaps, slopes = np.maximum(gaps, _LEAST_ERROR * distances), (gradients + bends) @ root.T
        shares = _shares(slopes, gaps)
        slope = shares @ slopes
        promise = float(slope @ slope + 2 * shares @ gaps)
        self.sides = [(share, own) for share, own in zip(shares, hessians, strict=True) if share > 1e-6]
        # A failed step that taught nothing was too long for the parabolas.
        is_too_long = self._asked is point and promise > self._promise / 2
        self._damping = 4 * self._damping if is_too_long else 1.0
        self._asked, self._promise = point, promise
        return slope @ root / self._damping, promise


def _shares(slopes: Array, gaps: Array) -> Array:
    """Those, adding up to 1, that minimise |shares @ slopes|^2 / 2 + shares @ gaps. The last gap is 0.

    That is the nearest point to 0 of a hull, once each gap is made a coordinate that is far from 0.
    """
    far = 10 * np.linalg.norm(slopes[-1]) or 1.0
    columns = np.vstack([slopes.T / far, 1 + gaps / far**2, np.ones(len(gaps))])
    scale = np.linalg.norm(columns, axis=0)
    shares = optimize.nnls(np.nan_to_num(columns / scale), np.eye(len(columns))[-1], maxiter=1000)[0] / scale
    return shares / shares.sum()


def maximise_on_corner(objective: Objective, start: Array, size: float, tolerance: float = _TOLERANCE) -> Solution[Any]:
    """From near the maximum. The Hessian is an average over the sides that meet there."""
    bundle = _Bundle(objective)
    found = maximise(bundle, start, size=size, steer=bundle.steer, tolerance=tolerance, max_iterations=_MOST_STEPS)
    if not found.converged:
        return found
    if any(not invert(-hessian)[1] < _MOST_INFLATION for _, hessian in bundle.sides):
        return found.replace(outcome=Outcome.FLAT)
    hessian = np.sum([share * own for share, own in bundle.sides], axis=0)
    return found.replace(value=objective(found.point)[0], hessian=hessian)


def highest_nearby(
    objective: Objective, found: Solution[Any], cornered: Sequence[int], climb: Callable[[Array], Solution[Any]]
) -> Solution[Any]:
    """Corners can part several peaks that are nearly level. `cornered` has the coordinates that move them."""
    for index in cornered:
        centre, cov = found.point, invert(-found.hessian)[0]
        for probe in _PROBES:
            point = centre + probe * cov[index] / np.sqrt(cov[index, index])
            value, gradient, hessian = objective(point)
            step = invert(-hessian)[0] @ gradient
            apart = point + step - found.point
            if not (value + gradient @ step / 2 > found.value and -apart @ found.hessian @ apart > _SAME_PEAK**2):
                continue
            if objective(point := point + step)[0] > found.value - _OVERSHOT:
                other = climb(point)
                found = other if other.converged and other.value > found.value + _HIGHER else found
    return found
