"""The likelihood around a Gaussian process's estimates, and the intervals that it gives them."""

import math
from bisect import bisect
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
from estimand.results.profile import crossing
from estimand.results.surface import Surface

# A logarithm that has moved this far with no end in sight has none.
_FAR = 12.0
# The same for the mean, in standard errors.
_FAR_MEAN = 1e3
# In standard errors, how close a profile comes to its end before one more of Newton's steps, and the gain at which a
# climb on a slice stops. Together they leave an error of about 0.0001.
_NEAR, _LEAST_GAIN = 0.02, 1e-4
# Far out, a profile is flatter than at its peak, which magnifies that error. Both are tightened, up to this factor.
_MOST_MAGNIFIED = 1e3
# A slice this far above the floor only shows the way, so it is climbed to within this share of that height.
_WELL_INSIDE, _ROUGHLY = 0.1, 0.01
# A fall in the log-likelihood that makes no difference.
_UNFELT = 1e-3
# As a share of the distance to an end, the error that is left where Newton's method fails.
_BISECTED = 1e-5
# In logarithms, the longest first move from the peak, and the longest along a ridge.
_FIRST_MOVE, _LONGEST_MOVE = 3.0, 4.0


def _rough_cov(score: Score) -> Array:
    return np.linalg.inv(score.information + LEVEL * np.eye(len(score.point)))


class LikelihoodRegion:
    """A point holds each hole's coordinate and then, if it `has_mean`, that constant's shift in standard errors."""

    def __init__(self, solution: KrigingSolution, has_mean: bool) -> None:
        self._solution, self.has_mean = solution, has_mean
        self._model, self._sites = solution.objective.model, solution.objective.sites
        self._holes, self._peak = len(solution.point), np.append(solution.point, [0.0] * has_mean)
        # So many coordinates have intervals.
        self._shown = len(self._peak)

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

    @cached_property
    def origin(self) -> Array:
        """The peak, but with each faded parameter where it is about to make a difference, so that a climb feels it."""
        box = self._box
        point, floor = box.clip(self._peak), self._solution.value - _UNFELT
        for index in np.flatnonzero(self._solution.level & (box.powers[: len(self._solution.level)] != 0)):
            way = np.sign(box.powers[index])
            places = np.arange(point[index], (box.high if way > 0 else box.low)[index], way * _FIRST_MOVE)[1:]
            trials = [np.where(np.arange(len(point)) == index, place, point) for place in places]
            point = [point, *trials][bisect(trials, False, key=lambda trial: not self._score(trial).value > floor)]
        return point

    def params_at(self, point: Array) -> dict[str, Any]:
        """The estimated ones."""
        found = self._model.by_name(self._model.values(point[: self._holes]), self._model.free)
        if self.has_mean:
            found["mean"] = float(self._solution.coef[0] + point[-1] * self._solution.coef_stderr[0])
        return found

    def wald(self, z: float) -> Array:
        """The points that hold the lower ends and the upper ends."""
        errors = np.append(np.sqrt(self._solution.log_cov.diagonal()), 1.0)[: len(self._peak)]
        sides = np.array([[-z], [z]])
        ends = np.where(np.isnan(errors), sides * np.inf, self._peak + sides * errors)
        ratios = [i for i, slot in enumerate(self._model.holes) if slot.parameter == "ratio"]
        ends[:, ratios] = np.minimum(ends[:, ratios], 0.0)
        return ends

    def profile(self, z: float) -> Array:
        with np.errstate(all="ignore"), one_blas_thread(len(self._sites.patch) < THREADED):
            top = self._score(self._box.clip(self._peak))
            if self._solution.level.any():
                top = self._score(self.origin)._replace(value=top.value)
            ends = np.array([self._peak, self._peak])
            ends[:, : self._shown] = [[self._end(top, i, side, z) for i in range(self._shown)] for side in (-1, 1)]
            return ends

    def _held(self, near: Score, index: int, value: float, tolerance: float, floor: float) -> Score | None:
        """The best point with one coordinate held, starting from where the ridge through a `near` one leads."""
        ridge = _rough_cov(near)[index]
        move = np.clip(value - near.point[index], -_FAR, _FAR) * ridge / ridge[index]
        low, high = self._box.low.copy(), self._box.high.copy()
        low[index] = high[index] = value

        def is_well_inside(score: Score, step: Array, gain: float) -> bool:
            return score.value - floor > max(_WELL_INSIDE, gain / _ROUGHLY)

        ascent = Ascent(self._score, Box(low, high, self._box.powers), tolerance, is_well_inside)
        outcome = ascent.climb(near.point + move.clip(-_LONGEST_MOVE, _LONGEST_MOVE))
        return None if outcome is Outcome.INFEASIBLE else ascent.top

    def _end(self, top: Score, index: int, side: int, z: float) -> float:
        """Where the root of twice the fall reaches z. It is nearly straight in the coordinate."""
        start, is_log = top.point[index], index < self._holes
        near, guess, is_close = top, np.nan, False

        def excess(value: float) -> float:
            nonlocal near, guess, is_close
            factor = np.clip(np.exp(value - start) if is_log else ((value - start) / z) ** 4, 1.0, _MOST_MAGNIFIED)
            score = (
                top if value == start else self._held(near, index, value, _LEAST_GAIN / factor, top.value - z**2 / 2)
            )
            if score is None:
                guess = np.nan
                return -np.inf
            root = np.sqrt(2 * max(top.value - score.value, 0.0))
            guess, is_close = value + (root - z) * root / score.gradient[index], abs(root - z) < _NEAR / np.sqrt(factor)
            # A slice beyond the end may be on another ridge, so it starts the next only if it is just beyond.
            near = score if root < 1.2 * z else near
            return z - root

        far = np.inf if is_log and self._solution.level[index] else _FAR if is_log else _FAR_MEAN
        far = np.pi / 2 if is_log and self._model.holes[index].is_angle else far
        room = min(abs(self._box[side > 0][index] - start), far)
        distances = [min(z * math.sqrt(abs(_rough_cov(top)[index, index])), _FIRST_MOVE, room)]
        while distances[-1] < room:
            distances.append(min(3 * distances[-1] or room, room))
        end = crossing(excess, start, start + side * np.array(distances), _BISECTED, lambda: (guess, is_close))
        if end is not None:
            return end
        slot = self._model.holes[index] if is_log else None
        return slot.coordinate((slot.range.low, slot.range.high)[side > 0]) if slot else side * np.inf

    def surface(self, params: dict[str, Any]) -> Surface:
        """On which a function sees `params`, with the estimated ones moved."""
        bounded = [i for i, slot in enumerate(self._model.holes) if slot.prior or slot.parameter == "ratio"]
        is_bounded = np.isin(range(len(self._peak)), bounded)

        def objective(point: Array) -> Taylor:
            score, is_barred = self._score(point), np.any(is_bounded & (point != self._box.clip(point)))
            hessian = -score.information - LEVEL**2 * np.eye(len(point))
            return -np.inf if is_barred else score.value, score.gradient, hessian

        reach = np.where(np.arange(len(self._peak)) < self._holes, 1.0, np.inf)
        return Surface(
            objective, lambda point: params | self.params_at(point), self.origin, len(self._sites.site), reach
        )
