"""Steer Newton's method by Fisher scoring within bounds, for a costly likelihood whose Hessian is only rough.

Coordinates are logarithms, so a step of 1 means the same in each, and many a function levels off at one end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.newton import maximise
from estimand.numerics.solution import Outcome, Taylor
from estimand.numerics.types import Array

_SHORT, _LONGEST_STEP = 0.5, 4.0
_MOST_BACKTRACKS = 2
_DAMPINGS = np.geomspace(1e-9, 2.0, 20)
# If no step goes uphill but less than this is promised, rounding in the function hides the rest.
HIDDEN_GAIN = 0.5
# Below this information, multiplying a parameter by e changes next to nothing.
LEVEL = 1e-2
# Below this, a parameter's effect is in proportion to its power, and one step may change that by these factors.
_FAINT, _MOST_SHRINKING, _MOST_GROWTH = 0.3, 1e-3, 1e12
# A secant with less than this share of the expected curvature would leave the update nearly singular. It gets that.
_LEAST_CURVATURE = 0.02
# A step has done as promised if it gains this share of that.
_AS_PROMISED = 0.25
# Over a larger rise the curvature changes too much for a secant.
_MOST_SECANT_RISE = 5.0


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


def _damped(gradient: Array, information: Array, radius: float) -> Array:
    """Newton's step, with the moves along the least informed directions cut to `radius`."""
    scale = np.sqrt(information.diagonal().clip(0) + 1e-8)
    curvatures, axes = np.linalg.eigh(information / np.outer(scale, scale))
    # A curvature that rounding made negative is taken as positive.
    positive = (axes * np.abs(curvatures)) @ axes.T
    newton = axes @ (gradient / scale @ axes / (np.abs(curvatures) + 1e-13)) / scale
    if np.abs(newton).max() <= radius:
        return newton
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
        if (curvature := expected @ step) > 0 and change @ step > 0:
            change = change + max(_LEAST_CURVATURE - change @ step / curvature, 0.0) * expected
            gained, lost = np.outer(change, change) / (change @ step), np.outer(expected, expected) / (expected @ step)
            information = information + gained - lost
    return information


class _Plan(NamedTuple):
    step: Array
    gain: float
    faint: Array


def _plan(score: Score, secants: list[tuple[Array, Array]], box: Box, radius: float) -> _Plan:
    """A step that is straight in the powers of faint parameters, and in the logarithms of the others.

    In logarithms, a faint parameter would creep over a plateau for many steps, or be left on it.
    """
    gradient, own = score.gradient, score.information.diagonal()
    faint = (own < _FAINT) & (box.powers != 0)
    powers = box.powers[faint]
    ends = np.array([np.minimum(box.low - score.point, 0), np.maximum(box.high - score.point, 0)])
    ends[:, faint] = (np.exp(powers * ends[:, faint]).clip(_MOST_SHRINKING, _MOST_GROWTH) - 1) / powers
    units = np.where(faint, np.maximum(own, _MOST_GROWTH**-2) ** -0.5, 1.0)
    information = _corrected(score.information, [(step * ~faint, change * ~faint) for step, change in secants])
    down, up = ends / units
    step = units * _bounded_step(gradient * units, information * np.outer(units, units), down, up, radius)
    gain = float(gradient @ step - step @ information @ step / 2)
    step[faint] = np.log1p(powers * step[faint]) / powers
    return _Plan(step, gain, faint)


class Ascent:
    """One climb. `cannot_win(score, step, promised gain)` can end it early."""

    # Where it stands, and the step that it last proposed from there.
    score: Score
    _plan: _Plan

    def __init__(
        self,
        score_at: Callable[[Array], Score],
        box: Box,
        tolerance: float,
        cannot_win: Callable[[Score, Array, float], bool] | None = None,
    ) -> None:
        self._score_at, self._box, self._tolerance, self._cannot_win = score_at, box, tolerance, cannot_win
        self._secants: list[tuple[Array, Array]] = []
        self._radius, self._trials = 1.5, 0
        self._point: Array | None = None
        # Steps in powers can mislead, as along a ridge of two faint parameters. Then logarithms take over, with
        # leaps in powers once they have no more to gain.
        self._bold = self._may_leap = True

    def climb(self, start: Array) -> Outcome:
        start, tolerance = self._box.clip(start), 2 * self._tolerance
        outcome = maximise(self._objective, start, steer=self._steer, tolerance=tolerance, max_iterations=300).outcome
        if outcome in (Outcome.INFEASIBLE, Outcome.EXHAUSTED):
            return outcome
        return Outcome.CONVERGED if self._plan.gain < HIDDEN_GAIN else Outcome.STALLED

    @property
    def step(self) -> Array:
        """The small step that is left after a climb, which has not been evaluated."""
        return self._plan.step.clip(-_SHORT, _SHORT) * (self._plan.gain < self._tolerance)

    @property
    def top(self) -> Score:
        """Where that step leads, with the value and the slopes that are expected there."""
        (point, value, gradient, information), step = self.score, self.step
        return Score(point + step, value + gradient @ step / 2, gradient - information @ step, information)

    def _objective(self, point: Array) -> Taylor:
        self._trial, self._trials = self._score_at(point), self._trials + 1
        return self._trial.value, self._trial.gradient, -self._trial.information

    def _learn(self, before: Score, after: Score) -> None:
        """From a step that succeeded: how far to go, and the true curvature."""
        rise, moved = after.value - before.value, after.point - before.point
        as_promised = self._trials == 1 and rise > _AS_PROMISED * self._plan.gain
        self._may_leap = self._bold or not self._plan.faint.any() or rise > self._tolerance
        self._bold &= as_promised or not self._plan.faint.any()
        longest = np.abs(self._plan.step if as_promised else moved).max(where=~self._plan.faint, initial=0.0)
        self._radius = min(max(2 * longest if as_promised else longest, 1.0), _LONGEST_STEP)
        # Curvature changes too much over a long step for its secant to say anything about the end.
        recent = [*self._secants, (moved, before.gradient - after.gradient)][-len(moved) :]
        self._secants = recent if longest < _SHORT and rise < _MOST_SECANT_RISE else []

    def _steer(self, point: Array) -> tuple[Array, float]:
        """At the same point again, the last step failed. Each failure gives up one more of the bolder devices."""
        if point is not self._point:
            if self._point is not None:
                self._learn(self.score, self._trial)
            self._point, self.score, self._backtracks = point, self._trial, 0
        elif self._plan.faint.any():
            self._bold, self._may_leap = False, self._bold
        elif self._secants:
            self._secants = []
        elif self._backtracks < _MOST_BACKTRACKS:
            self._radius, self._backtracks = np.abs(self._plan.step).max() / 20, self._backtracks + 1
        else:
            return 0 * point, 0.0
        box, self._trials = self._box if self._bold else self._box._replace(powers=0 * self._box.powers), 0
        plan = _plan(self.score, self._secants, box, self._radius)
        if plan.gain < self._tolerance and self._may_leap and not self._bold:
            leap = _plan(self.score, [], self._box, self._radius)
            plan = leap if leap.gain > self._tolerance and leap.faint.any() else plan
        self._plan = plan
        if plan.gain > self._tolerance and self._cannot_win and self._cannot_win(self.score, plan.step, plan.gain):
            return 0 * point, 0.0
        return self.score.point - point + plan.step, 2 * plan.gain
