"""Fisher scoring within bounds, for a likelihood that is costly and whose Hessian is known only roughly.

Coordinates are logarithms, so a step of 1 means the same in each, and many a function levels off at one end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array

_SHORT, _LONGEST_STEP = 0.5, 4.0
_MAX_STEPS = 300
_BACKTRACKS = 6
_DAMPINGS = np.concatenate([[0.0], np.geomspace(1e-9, 2.0, 20)])
# If no step goes uphill but less than this is promised, rounding in the function hides the rest.
HIDDEN_GAIN = 0.5
# Below this information, multiplying a parameter by e changes next to nothing.
LEVEL = 1e-2
# Below this, a parameter's effect is in proportion to its power, and one step may change that by these factors.
_FAINT, _MOST_SHRINKING, _MOST_GROWTH = 0.3, 1e-3, 1e12


class Score(NamedTuple):
    """The objective may answer for a better `point` than it was asked about."""

    point: Array
    value: float
    gradient: Array
    information: Array


class Box(NamedTuple):
    low: Array
    high: Array
    # A parameter's effect fades out in proportion to this power of it; 0 if it never does.
    powers: Array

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


def _bounded_step(gradient: Array, information: Array, down: Array, up: Array, radius: float) -> Array:
    moving = np.where(gradient > 0, up > 0, down < 0)
    step = np.zeros(len(gradient))
    while moving.any():
        rest = gradient[moving] - information[moving][:, ~moving] @ step[~moving]
        wanted = _damped(rest, information[moving][:, moving], radius) - step[moving]
        with np.errstate(all="ignore"):
            room = np.where(wanted != 0, (np.where(wanted > 0, up[moving], down[moving]) - step[moving]) / wanted, 1.0)
        step[moving] += min(room.min(), 1.0) * wanted
        if room.min() >= 1:
            break
        moving[np.flatnonzero(moving)[room.argmin()]] = False
    return step


def _corrected(information: Array, secants: list[tuple[Array, Array]]) -> Array:
    """BFGS updates, so that it agrees with how the gradient changed over recent steps."""
    for step, change in secants:
        expected = information @ step
        if change @ step > 0.02 * (expected @ step) > 0:
            gained, lost = np.outer(change, change) / (change @ step), np.outer(expected, expected) / (expected @ step)
            information = information + gained - lost
    return information


class _Plan(NamedTuple):
    """A step that is straight in the powers of faint parameters, and in the logarithms of the others.

    In logarithms, a faint parameter would creep over a plateau for many steps, or be left on it.
    """

    straight: Array
    powers: Array
    gain: float

    def step(self, length: float = 1.0) -> Array:
        move, faint = length * self.straight, self.powers != 0
        move[faint] = np.log1p((self.powers * move)[faint]) / self.powers[faint]
        return move


def _plan(score: Score, secants: list[tuple[Array, Array]], box: Box, radius: float) -> _Plan:
    gradient, own = score.gradient, score.information.diagonal()
    faint = (own < _FAINT) & (box.powers != 0)
    ends = np.array([np.minimum(box.low - score.point, 0), np.maximum(box.high - score.point, 0)])
    factors = np.exp(box.powers[faint] * ends[:, faint]).clip(_MOST_SHRINKING, _MOST_GROWTH)
    ends[:, faint] = (factors - 1) / box.powers[faint]
    units = np.where(faint, np.maximum(own, _MOST_GROWTH**-2) ** -0.5, 1.0)
    information = _corrected(score.information, [(step * ~faint, change * ~faint) for step, change in secants])
    down, up = ends / units
    step = units * _bounded_step(gradient * units, information * np.outer(units, units), down, up, radius)
    return _Plan(step, box.powers * faint, float(gradient @ step - step @ information @ step / 2))


def _backtrack(objective: Callable[[Array], Score], score: Score, plan: _Plan, tries: int) -> tuple[Score, float]:
    """The first trial along a plan that is higher, or else the last one, and its share of the full step."""
    length, slope = 1.0, score.gradient @ plan.straight
    trial = objective(score.point + plan.step())
    for _ in range(tries - 1):
        if (rise := trial.value - score.value) > 0:
            break
        length *= max(0.1, slope * length / (2 * (slope * length - rise))) if np.isfinite(rise) else 0.1
        trial = objective(score.point + plan.step(length))
    return trial, length


def ascend(
    objective: Callable[[Array], Score],
    start: Array,
    box: Box,
    tolerance: float,
    hopeless: Callable[[Score, Array, float], bool] = lambda score, step, gain: False,
) -> Summit:
    """Climb until a step promises less than `tolerance`, or until `hopeless(score, step, promised gain)`."""
    score, radius, still = objective(box.clip(start)), 1.5, np.zeros(len(start))
    secants: list[tuple[Array, Array]] = []
    # Steps in powers can mislead, as along a ridge of two faint parameters. Then logarithms take over.
    bold, plain_box = True, box._replace(powers=still)
    for _ in range(_MAX_STEPS if np.isfinite(score.value) else 0):
        plan = _plan(score, secants, box if bold else plain_box, radius)
        if plan.gain < tolerance:
            leap = plan if bold else _plan(score, [], box, radius)
            trial = _backtrack(objective, score, leap, 2)[0] if leap.gain > tolerance and leap.powers.any() else score
            if not trial.value > score.value + tolerance:
                return Summit(score, plan.step().clip(-_SHORT, _SHORT), True)
            score, secants = trial, []
            continue
        if hopeless(score, plan.step(), plan.gain):
            break
        in_powers = plan.powers.any()
        trial, length = _backtrack(objective, score, plan, 1 if in_powers else _BACKTRACKS)
        rise = trial.value - score.value
        as_promised = length == 1 and rise > plan.gain / 4
        bold &= as_promised or not in_powers
        if not rise > 0:
            if not (secants or in_powers):
                return Summit(score, still, plan.gain < HIDDEN_GAIN)
            secants = []
            continue
        longest = np.abs(plan.step(length)).max(where=plan.powers == 0, initial=0.0)
        radius = np.clip(2 * longest if as_promised else longest, 1.0, _LONGEST_STEP)
        # Curvature changes too much over a long step for its secant to say anything about the end.
        recent = [*secants, (trial.point - score.point, score.gradient - trial.gradient)][-len(start) :]
        score, secants = trial, recent if longest < _SHORT and rise < 5 else []
    return Summit(score, still, False)
