"""How sure a Gaussian process is of its parameters: their covariance, and intervals of each kind."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.methods.kriging.exact import THREADED, Exact, refuse_unless_fits
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import LEVEL, Ascent, Box, Score
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.surface import Surface

if TYPE_CHECKING:
    from estimand.methods.kriging.result import Kriging

# In standard errors, the step for the differences of the gradient that give the observed information.
_DIFFERENCE = 0.02
# A logarithm that has moved this far with no end in sight has none.
_FAR = 12.0
# In standard errors, how close a profile comes to its end before one more of Newton's steps.
_NEAR = 0.02
_MOST_TRIALS = 40


def _rough_cov(score: Score) -> Array:
    return np.linalg.inv(score.information + LEVEL * np.eye(len(score.point)))


class Uncertainty(Fit):
    """A fit's `params`, as the shared intervals see them.

    A point holds the logarithm of each hole and then, if the mean is an unknown constant, its shift in standard errors.
    """

    def __init__(self, fit: "Kriging") -> None:
        self._fit, self.dist, self.n = fit, fit.params, fit.n
        self._holes = len(fit._model.free)
        self._has_mean = fit._inputs.mean_is_constant and bool(fit._inputs.mean_names)
        with np.errstate(divide="ignore"):
            self._peak = np.append(np.log(fit._values[fit._model.free]), [0.0] * self._has_mean)

    @cached_property
    def log_cov(self) -> Array:
        """Of the holes' logarithms; NaN for one that is at a limit."""
        seen = ~self._fit._optimum.level
        found = np.full((len(seen), len(seen)), np.nan)
        if seen.any():
            curvatures, axes = np.linalg.eigh(self._information(seen))
            flat = curvatures < LEVEL**2
            inner = (axes[:, ~flat] / curvatures[~flat]) @ axes[:, ~flat].T
            unknown = np.abs(axes[:, flat]).sum(axis=1) > 0.1
            found[np.ix_(seen, seen)] = np.where(unknown | unknown[:, None], np.nan, inner)
        return found

    def _information(self, seen: Array) -> Array:
        """Observed for the exact solver, and expected for Vecchia's."""
        rough, likelihood = self._fit._optimum.information[np.ix_(seen, seen)], self._fit._likelihood
        if self._fit.solver != "exact":
            return rough
        curvatures, axes = np.linalg.eigh(rough)
        steps = _DIFFERENCE * axes / np.sqrt(np.maximum(curvatures, 1.0))
        point, moves = self._peak[: self._holes], np.zeros((len(steps), len(seen)))
        moves[:, seen] = steps.T
        with np.errstate(all="ignore"):
            scores = [[likelihood(point + side * move, rescale=False) for side in (-1, 1)] for move in moves]
        if not all(np.isfinite(score.value) for pair in scores for score in pair):
            return rough
        along = np.array([(below.gradient - above.gradient)[seen] / 2 for below, above in scores]) @ steps
        back = np.linalg.inv(steps)
        return back.T @ (along + along.T) @ back / 2

    @cached_property
    def _box(self) -> Box:
        own = Scales(self._fit._model, self._fit._sites).box if self._holes else np.zeros((3, 0))
        return Box(*np.c_[np.array(own), [-np.inf, np.inf, 0]][:, : len(self._peak)])

    def _score(self, point: Array) -> Score:
        fit = self._fit
        if not self._has_mean:
            return fit._likelihood(point, rescale=False)
        unit = math.sqrt(fit._mean_cov.item()) * np.sign(fit._sites.triangle.item())
        return fit._likelihood.at_mean(point, fit._residual, unit)

    def params_at(self, point: Array) -> dict[str, Any]:
        """The estimated ones."""
        fit, model = self._fit, self._fit._model
        found = model.by_name(model.values(point[: self._holes]), model.free)
        if self._has_mean:
            found["mean"] = float(fit.coef["Intercept"] + point[-1] * fit.coef_stderr["Intercept"])
        return found

    def wald(self, z: float) -> Array:
        """The points that hold the lower ends and the upper ends."""
        errors = np.append(np.sqrt(self.log_cov.diagonal()), [1.0] * self._has_mean)
        sides = np.array([[-z], [z]])
        return np.where(np.isnan(errors), sides * np.inf, self._peak + sides * errors)

    def profile(self, z: float) -> Array:
        with np.errstate(all="ignore"), one_blas_thread(len(self._fit._sites.patch) < THREADED):
            top = self._score(self._box.clip(self._peak))
            return np.array([[self._end(top, i, side, z) for i in range(len(self._peak))] for side in (-1, 1)])

    def _held(self, near: Score, index: int, value: float) -> Score | None:
        """The best point with one coordinate held, starting from where the ridge through a `near` one leads."""
        ridge = _rough_cov(near)[index]
        move = np.clip(value - near.point[index], -_FAR, _FAR) * ridge / ridge[index]
        low, high = self._box.low.copy(), self._box.high.copy()
        low[index] = high[index] = value
        summit = Ascent(self._score, Box(low, high, self._box.powers), 3e-4).climb(near.point + move.clip(-4, 4))
        return summit and summit.score

    def _end(self, top: Score, index: int, side: int, z: float) -> float:
        """Where the root of twice the fall reaches z, by Newton's method within a bracket."""
        start, bound = top.point[index], self._box[side > 0][index]
        is_log = index < self._holes
        far = np.inf if is_log and self._fit._optimum.level[index] else _FAR if is_log else 1e3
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
                prior = self._fit._model.holes[index].prior if is_log else None
                return np.log((prior.constraint.low, prior.constraint.high)[side > 0]) if prior else side * np.inf
            if outside - inside < 1e-4 * outside < np.inf:
                break
            longest = min(outside, 3 * distance)
            distance = guess if inside < guess < longest else min((inside + outside) / 2, longest)
        return start + side * inside

    @cached_property
    def _surface(self) -> Surface:
        has_prior = np.isin(range(len(self._peak)), [i for i, slot in enumerate(self._fit._model.holes) if slot.prior])

        def objective(point: Array) -> Any:
            score, is_barred = self._score(point), np.any(has_prior & (point != self._box.clip(point)))
            hessian = -score.information - LEVEL**2 * np.eye(len(point))
            return -np.inf if is_barred else score.value, score.gradient, hessian

        # A parameter that has faded out starts where it is about to make a difference.
        point = self._box.clip(self._peak)
        floor = objective(point)[0] - 1e-3
        for index in np.flatnonzero(self._fit._optimum.level):
            inwards = 3.0 * np.sign(self._box.powers) * (np.arange(len(point)) == index)
            while (trial := self._box.clip(point + inwards))[index] != point[index] and objective(trial)[0] > floor:
                point = trial
        reach = np.where(np.arange(len(point)) < self._holes, 1.0, np.inf)
        return Surface(objective, lambda point: self.dist | self.params_at(point), point, self.n, reach)

    @property
    def _estimated(self) -> list[str]:
        return list(self.params_at(self._peak))

    def _parameter(self, dist: Any, name: str) -> Any:
        return dist[name]

    @cached_property
    def _simulator(self) -> Exact:
        count = len(patch := self._fit._sites.patch)
        refuse_unless_fits(count, 2, f"simulating {count:,} sites", 'use method="profile"')
        return Exact(self._fit._model, patch)

    def _refit(self, rng: np.random.Generator, resample: bool) -> dict[str, Any]:
        """The shared bootstrap's hook: the parameters for one simulated data set."""
        if resample:
            raise ValueError(
                'nearby rows are dependent, and drawing them again would ignore that; use method="bootstrap"'
            )
        fit, sites = self._fit, self._fit._sites
        noise = np.sqrt(fit._values[-1] * sites.rows.noise) * rng.standard_normal(len(sites.site))
        means = self._simulator.factor(fit._values) @ rng.standard_normal(len(sites.patch))
        errors = noise + (means - np.bincount(sites.site, sites.shares * noise))[sites.site]
        return fit._refitted(sites.rows.y - sites.columns @ fit._residual + errors).params
