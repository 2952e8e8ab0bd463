"""The likelihood around a Gaussian process's estimates, and the intervals that it gives them."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from estimand.methods.kriging.exact import THREADED
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import LEVEL, Ascent, Box, Score
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.solution import Outcome, Taylor
from estimand.numerics.types import Array
from estimand.results.surface import Surface

# A logarithm that has moved this far with no end in sight has none.
_FAR = 12.0
# In standard errors, how close a profile comes to its end before one more of Newton's steps.
_NEAR = 0.02
_MOST_TRIALS = 40


def _rough_cov(score: Score) -> Array:
    return np.linalg.inv(score.information + LEVEL * np.eye(len(score.point)))


class LikelihoodRegion:
    """A point holds the logarithm of each hole and then, if it `has_mean`, that constant's shift in standard errors."""

    def __init__(self, solution: KrigingSolution, has_mean: bool) -> None:
        self._solution, self.has_mean = solution, has_mean
        self._model, self._sites = solution.objective.model, solution.objective.sites
        self._holes, self._peak = len(solution.point), np.append(solution.point, [0.0] * has_mean)

    @cached_property
    def _box(self) -> Box:
        own = Scales(self._model, self._sites).box if self._holes else np.zeros((3, 0))
        return Box(*np.c_[np.array(own), [-np.inf, np.inf, 0]][:, : len(self._peak)])

    def _score(self, point: Array) -> Score:
        solution = self._solution
        if not self.has_mean:
            return solution.objective(point, rescale=False)
        unit = math.sqrt(solution.mean_cov.item()) * np.sign(self._sites.triangle.item())
        return solution.objective.at_mean(point, solution.residual, unit)

    def params_at(self, point: Array) -> dict[str, Any]:
        """The estimated ones."""
        found = self._model.by_name(self._model.values(point[: self._holes]), self._model.free)
        if self.has_mean:
            found["mean"] = float(self._solution.coef[0] + point[-1] * self._solution.coef_stderr[0])
        return found

    def wald(self, z: float) -> Array:
        """The points that hold the lower ends and the upper ends."""
        errors = np.append(np.sqrt(self._solution.log_cov.diagonal()), [1.0] * self.has_mean)
        sides = np.array([[-z], [z]])
        return np.where(np.isnan(errors), sides * np.inf, self._peak + sides * errors)

    def profile(self, z: float) -> Array:
        with np.errstate(all="ignore"), one_blas_thread(len(self._sites.patch) < THREADED):
            top = self._score(self._box.clip(self._peak))
            return np.array([[self._end(top, i, side, z) for i in range(len(self._peak))] for side in (-1, 1)])

    def _held(self, near: Score, index: int, value: float) -> Score | None:
        """The best point with one coordinate held, starting from where the ridge through a `near` one leads."""
        ridge = _rough_cov(near)[index]
        move = np.clip(value - near.point[index], -_FAR, _FAR) * ridge / ridge[index]
        low, high = self._box.low.copy(), self._box.high.copy()
        low[index] = high[index] = value
        ascent = Ascent(self._score, Box(low, high, self._box.powers), 3e-4)
        return None if ascent.climb(near.point + move.clip(-4, 4)) is Outcome.INFEASIBLE else ascent.score

    def _end(self, top: Score, index: int, side: int, z: float) -> float:
        """Where the root of twice the fall reaches z, by Newton's method within a bracket."""
        start, bound = top.point[index], self._box[side > 0][index]
        is_log = index < self._holes
        far = np.inf if is_log and self._solution.level[index] else _FAR if is_log else 1e3
        room, near, inside, outside = min(abs(bound - start), far), top, 0.0, np.inf
        distance = min(z * math.sqrt(abs(_rough_cov(top)[index, index])), 3)
        for _ in range(_MOST_TRIALS):
            distance = min(distance, room)
            score = self._held(near, index, start + side * distance)
            root = np.inf if score is None else np.sqrt(2 * max(top.value - score.value, 0.0))
            guess = np.nan if score is None else distance + (root - z) * root / (side * score.gradient[index])
            if abs(root - z) < _NEAR and inside < guess < outside:
                return start + side * guess
            if score is not None and root < z:
                near, inside = score, distance
            else:
                outside = distance
            if inside == room:
                prior = self._model.holes[index].prior if is_log else None
                return np.log((prior.constraint.low, prior.constraint.high)[side > 0]) if prior else side * np.inf
            if outside - inside < 1e-4 * outside < np.inf:
                break
            longest = min(outside, 3 * distance)
            distance = guess if inside < guess < longest else min((inside + outside) / 2, longest)
        return start + side * inside

    def surface(self, params: dict[str, Any]) -> Surface:
        """On which a function sees `params`, with the estimated ones moved."""
        has_prior = np.isin(range(len(self._peak)), [i for i, slot in enumerate(self._model.holes) if slot.prior])

        def objective(point: Array) -> Taylor:
            score, is_barred = self._score(point), np.any(has_prior & (point != self._box.clip(point)))
            hessian = -score.information - LEVEL**2 * np.eye(len(point))
            return -np.inf if is_barred else score.value, score.gradient, hessian

        # A parameter that has faded out starts where it is about to make a difference.
        point = self._box.clip(self._peak)
        floor = objective(point)[0] - 1e-3
        for index in np.flatnonzero(self._solution.level):
            inwards = 3.0 * np.sign(self._box.powers) * (np.arange(len(point)) == index)
            while (trial := self._box.clip(point + inwards))[index] != point[index] and objective(trial)[0] > floor:
                point = trial
        reach = np.where(np.arange(len(point)) < self._holes, 1.0, np.inf)
        return Surface(objective, lambda point: params | self.params_at(point), point, len(self._sites.site), reach)
