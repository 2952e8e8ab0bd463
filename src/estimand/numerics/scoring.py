"""Fisher scoring within bounds, for a likelihood that is costly and whose Hessian is known only roughly.

Coordinates are logarithms, so a step of 1 means the same in each, and many a function levels off at one end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array

_LONGEST_STEP = 4.0
_MAX_STEPS = 300
_BACKTRACKS = 6
_DAMPINGS = np.concatenate([[0.0], np.geomspace(1e-9, 2.0, 20)])
# If no step goes uphill but less than this is promised, rounding in the function hides the rest.
HIDDEN_GAIN = 0.5
# Below this information, multiplying a parameter by e changes next to nothing.
LEVEL = 1e-2


class Score(NamedTuple):
    """The objective may answer for a better `point` than it was asked about."""

    point: Array
    value: float
    gradient: Array
    information: Array


class Box(NamedTuple):
    low: Array
    high: Array

    def clip(self, point: Array) -> Array:
        return np.clip(point, self.low, self.high)


class Summit(NamedTuple):
    """The last point evaluated, the small step that is left, and whether that is all there is to gain."""

    score: Score
    step: Array
    converged: bool


def _damped(gradient: Array, information: Array, radius: float) -> Array:
    """Newton's step, with the moves along the least informed directions cut to `radius`."""
    scale = np.sqrt(information.diagonal().clip(0) + 1e-8)
    curvatures, axes = np.linalg.eigh(information / np.outer(scale, scale))
    # A curvature that rounding made negative is taken as positive.
    positive = (axes * np.abs(curvatures)) @ axes.T
    penalties = 1e-13 + _DAMPINGS[:, None] * (np.linalg.norm(gradient) / radius / scale**2)
    steps = np.linalg.solve(positive + penalties[:, None] * np.eye(len(scale)), gradient / scale) / scale
    # The heaviest damping always gives a short enough step.
    return steps[(np.abs(steps).max(axis=1) <= radius).argmax()]


def _bounded_step(score: Score, information: Array, box: Box, radius: float) -> tuple[Array, float]:
    """A step that stays in the box, and the gain that it promises."""
    point, gradient = score.point, score.gradient
    down, up = np.minimum(box.low - point, 0), np.maximum(box.high - point, 0)
    moving = np.where(gradient > 0, up > 0, down < 0)
    step = np.zeros(len(point))
    while moving.any():
        rest = gradient[moving] - information[moving][:, ~moving] @ step[~moving]
        wanted = _damped(rest, information[moving][:, moving], radius) - step[moving]
        with np.errstate(all="ignore"):
            room = np.where(wanted != 0, (np.where(wanted > 0, up[moving], down[moving]) - step[moving]) / wanted, 1.0)
        step[moving] += min(room.min(), 1.0) * wanted
        if room.min() >= 1:
            break
        moving[np.flatnonzero(moving)[room.argmin()]] = False
    return step, float(gradient @ step - step @ information @ step / 2)


def _corrected(information: Array, secants: list[tuple[Array, Array]]) -> Array:
    """BFGS updates, so that it agrees with how the gradient changed over recent steps."""
    for step, change in secants:
        expected = information @ step
        if change @ step > 0.02 * (expected @ step) > 0:
            gained, lost = np.outer(change, change) / (change @ step), np.outer(expected, expected) / (expected @ step)
            information = information + gained - lost
    return information


def _leap(score: Score) -> Array:
    """A step off a plateau. There the function is about quadratic in a power of the parameter, not its logarithm."""
    gradient, curvature = score.gradient, score.information.diagonal()
    promising = (curvature > 0) & (curvature < LEVEL) & (gradient**2 > 0.01 * curvature)
    return np.where(promising, np.sign(gradient) * np.log1p(np.abs(gradient) / np.where(promising, curvature, 1)), 0.0)


def ascend(
    objective: Callable[[Array], Score],
    start: Array,
    box: Box,
    tolerance: float,
    hopeless: Callable[[Score, Array, float], bool] = lambda score, step, gain: False,
) -> Summit:
    """Climb until a step promises less than `tolerance`, or until `hopeless(score, step, promised gain)`."""
    score, radius = objective(box.clip(start)), 1.5
    secants: list[tuple[Array, Array]] = []
    still = np.zeros(len(start))
    if not np.isfinite(score.value):
        return Summit(score, still, False)
    for _ in range(_MAX_STEPS):
        step, gain = _bounded_step(score, _corrected(score.information, secants), box, radius)
        if gain < tolerance:
            leap = _leap(score)
            # A parameter that is still fading out leaps further out, which gains nothing.
            if not leap.any() or not (trial := objective(box.clip(score.point + leap))).value > score.value + tolerance:
                return Summit(score, step, True)
            score, secants = trial, []
            continue
        if hopeless(score, step, gain):
            break
        length, slope = 1.0, score.gradient @ step
        for _ in range(_BACKTRACKS):
            trial = objective(score.point + length * step)
            rise = trial.value - score.value
            if rise > 0:
                break
            length *= max(0.1, slope * length / (2 * (slope * length - rise))) if np.isfinite(rise) else 0.1
        else:
            if not secants:
                return Summit(score, still, gain < HIDDEN_GAIN)
            secants = []
            continue
        longest = length * np.abs(step).max()
        radius = min(max(2 * longest, 1.0) if length == 1 and rise > gain / 4 else max(longest, 1.0), _LONGEST_STEP)
        # Curvature changes too much over a long step for its secant to say anything about the end.
        recent = [*secants, (trial.point - score.point, score.gradient - trial.gradient)][-len(start) :]
        score, secants = trial, recent if longest < 0.5 and rise < 5 else []
    return Summit(score, still, False)
