"""Laplace's approximation to the likelihood of a latent field, with its exact gradient.

At the field's mode, each row acts as a Normal reading of its predictor whose precision is the row's information W.
Where that is negative, as for an outlier of Student's t, the row counts for nothing in the determinant.
"""

import copy
from typing import NamedTuple

import numpy as np

from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.latent.blocks import Blocks, NoFieldError, Tiling
from estimand.methods.kriging.latent.rows import RowModel
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Measurements, Sites
from estimand.methods.kriging.steps import Score
from estimand.numerics.types import Array

# In the predictor's unit, the least information that a row is given.
_LEAST_INFORMATION = 1e-6
# On Newton's decrement. The step that follows squares the error, which the determinant feels in the first order.
_TOLERANCE = 1e-7
# Within this decrement, rounding can hide a step's rise.
_CLOSE = 1e-4
_MOST_STEPS, _MOST_HALVINGS, _MOST_GRADIENTS = 100, 30, 100
# The relative errors of Newton's steps, and of the solves in a gradient.
_STEP_ERROR, _SOLVE_ERROR = 1e-3, 1e-8
# Beyond so many sites, a factor is kept until some row's variance has changed by this much, in logarithms.
_CHEAP_FACTOR, _STALE = 400, 1.0


def latent_sites(rows: Measurements, inputs: KrigingInputs) -> Sites:
    """The rows' `noise` multiplies the nugget. Where it is 0 they still have their family's, so they may differ."""
    sites = Sites(rows._replace(noise=np.ones(len(rows.y))), inputs.mean_names, inputs.globe)
    sites.rows = rows
    return sites


class FieldMode(NamedTuple):
    """`field` has each row's part of the predictor, with any nugget, and `pulls` is its precision matrix times that."""

    field: Array
    pulls: Array
    value: float  # the log-likelihood, less the field's penalty
    scores: Array
    information: Array


class WorkingModel(NamedTuple):
    """The Gaussian model at a mode. Its readings have the covariance S: the field's, plus their own `noise`."""

    score: Score
    # The field's posterior mean, to the first order in its skewness, and its precision matrix times that.
    field: Array
    pulls: Array
    noise: Array
    diagonal: Array  # of S^-1
    solved: Array  # S^-1 times the trend's basis


class LaplaceLikelihood:
    """A point has the kernel's and the nugget's coordinates, the family's constants, and the trend's in `basis`.

    Each search for the mode starts from the last, or once it `is_anchored` from the same `eta`, so that answers repeat.
    """

    name = "Laplace's approximation"
    # At the last point, the mean variance that is left in the rows' predictors, in their unit.
    width = 0.0
    is_anchored = False

    def __init__(self, model: CovarianceModel, sites: Sites, rows: RowModel, tiling: Tiling, eta: Array) -> None:
        self.model, self.sites, self.rows, self.tiling, self.eta = model, sites, rows, tiling, eta
        self.solver, self._least = Blocks(model, sites, tiling), _LEAST_INFORMATION / rows.unit**2
        # The first column rises with its coefficient.
        self.stretch = rows.unit * np.sqrt(len(eta)) * np.sign(sites.triangle[:1, :1]).prod()
        self.basis, self._has_repeats = sites.columns[:, 1:] * self.stretch, len(eta) > len(sites.patch)

    def for_rows(self, rows: RowModel) -> "LaplaceLikelihood":
        other = copy.copy(self)
        other.rows, other.is_anchored = rows, False
        return other

    def release(self) -> None:
        """Free the factors, which are large."""
        self.solver = Blocks(self.model, self.sites, self.tiling)

    def split(self, point: Array) -> tuple[Array, Array, Array]:
        holes, own = len(self.model.free), len(self.model.free) + self.rows.chart.size
        return point[:holes], point[holes:own], point[own:]

    def trend(self, point: Array) -> Array:
        return self.rows.response.offset + self.basis @ self.split(point)[2]

    def _factorise(self, information: Array) -> float:
        """Returns the log determinant of S W."""
        self._noise, site = 1 / np.maximum(information, self._least), self.sites.site
        self._precisions = 1 / (self._noise + self._nugget)
        noise = 1 / np.bincount(site, self._precisions)
        self._shares = self._precisions * noise[site]
        return self.solver.factorise(noise) - np.log(noise).sum() - np.log(self._precisions * self._noise).sum()

    def _solve(self, vector: Array) -> Array:
        """S^-1 times it."""
        site = self.sites.site
        means = np.bincount(site, self._shares * vector)
        solved = self._shares * self.solver.solve(means)[site]
        return solved + self._precisions * (vector - means[site]) if self._has_repeats else solved

    def _newton(self, force: Array, information: Array, error: float) -> tuple[Array, Array]:
        """The move of the field under a force, and of its pulls: by conjugate gradients, steered by the last factor."""
        total, direction = np.zeros((2, 2, len(force)))
        last, least = np.inf, error * np.abs(force).max()
        for _ in range(_MOST_GRADIENTS):
            pulls = self._solve(self._noise * force)
            steered = np.array([self._noise * (force - pulls), pulls])
            size = force @ steered[0]
            direction = steered + size / last * direction
            reply = direction[1] + information * direction[0]
            if not (curvature := reply @ direction[0]) > 0:
                total = total if total.any() else direction
                break
            total, force, last = total + size / curvature * direction, force - size / curvature * reply, size
            if np.abs(force).max() <= least:
                break
        return total[0], total[1]

    def _mode(self, trend: Array, coordinates: list[Array]) -> FieldMode:
        def at(field: Array, pulls: Array) -> FieldMode:
            loglik, scores, information = self.rows(trend + field, coordinates)
            value = loglik - field @ pulls / 2
            return FieldMode(
                field, pulls, value if np.isfinite(value + information.sum()) else -np.inf, scores, information
            )

        _, scores, information = self.rows(self.eta, coordinates)
        self._factorise(information)
        pulls = self._solve(readings := self.eta - trend + self._noise * scores)
        mode = max(at(readings - self._noise * pulls, pulls), at(0 * pulls, 0 * pulls), key=lambda own: own.value)
        for _ in range(_MOST_STEPS * bool(np.isfinite(mode.value))):
            changes = np.log(np.maximum(mode.information, self._least) * self._noise)
            if np.abs(changes).max() > _STALE * (len(self.sites.patch) > _CHEAP_FACTOR) + _STEP_ERROR:
                self._factorise(mode.information)
            force, length = mode.scores - mode.pulls, 1.0
            step, pulls = self._newton(force, mode.information, _STEP_ERROR)
            if abs(decrement := force @ step) < _TOLERANCE:
                return at(mode.field + step, mode.pulls + pulls)
            for _ in range(_MOST_HALVINGS):
                trial = at(mode.field + length * step, mode.pulls + length * pulls)
                if trial.value > mode.value - _CLOSE * (decrement < _CLOSE):
                    break
                length /= 2
            else:
                break
            mode = trial
        raise NoFieldError

    def _prepare(self, own: Array) -> None:
        self._nugget = (values := self.model.values(own))[-1] * self.sites.rows.noise
        self.solver.prepare(values)

    def _diagonal(self) -> Array:
        """Of S^-1."""
        return self._shares**2 * self.solver.invert()[self.sites.site] + self._precisions * (1 - self._shares)

    def _integrated(self, point: Array) -> tuple[FieldMode, float]:
        own, constants, _ = self.split(point)
        self._prepare(own)
        mode = self._mode(self.trend(point), self.rows.coordinates(constants))
        if not np.isfinite(value := mode.value - self._factorise(mode.information) / 2):
            raise NoFieldError
        return mode, value

    def loglik(self, point: Array) -> float:
        """Without a prior, or the work of a gradient."""
        return float(self._integrated(point)[1])

    def working(self, point: Array) -> WorkingModel:
        """Raises `NoFieldError` if there is none."""
        (mode, value), constants, trend = self._integrated(point), self.split(point)[1], self.trend(point)
        if not self.is_anchored:
            self.eta = trend + mode.field
        bends, diagonal = self.rows.bends(trend + mode.field, constants), self._diagonal()
        # The determinant's slope in each row's information. Through it, a move of the mode changes the likelihood.
        rates = -self._noise * (1 - self._noise * diagonal) / 2 * (mode.information > self._least)
        shift, extra = self._newton(rates * bends.information, mode.information, _SOLVE_ERROR)
        slopes = bends.scores.sum(axis=1) + bends.information_slopes @ rates - bends.cross @ shift
        moves = [self._newton(cross, mode.information, _STEP_ERROR)[0] for cross in bends.cross]
        curvature = _positive(bends.own - bends.cross @ np.reshape(moves, bends.cross.shape).T)
        return self._finished(point, value, mode.field + shift, mode.pulls, extra, diagonal, slopes, curvature)

    def _finished(
        self, point: Array, value: float, field: Array, pulls: Array, extra: Array, diagonal: Array, *constants: Array
    ) -> WorkingModel:
        """`extra` is the change in the pulls from the mode to the mean. The `constants` have slopes and information."""
        site, places = self.sites.site, self.split(np.arange(len(point)))
        traces, pushed = self.solver.slopes(np.bincount(site, pulls))
        pushed = pushed[:, site]
        if self.model.noise_is_free:
            traces, pushed = np.append(traces, self._nugget @ diagonal), np.vstack([pushed, self._nugget * pulls])
        prior, prior_slopes, prior_curvatures = self.model.log_prior(point[places[0]])
        own_slopes = pushed @ (pulls / 2 + extra) - traces / 2 + prior_slopes
        gradient = np.concatenate([own_slopes, constants[0], (pulls + extra) @ self.basis])
        # For the kernel, the average of the observed and the expected information.
        solved = np.reshape([self._solve(column) for column in (*pushed, *self.basis.T)], (-1, len(site)))
        own, solved = pushed @ solved[: len(pushed)].T / 2 + np.diag(np.abs(prior_curvatures)), solved[len(pushed) :]
        information = np.zeros((len(point),) * 2)
        for place, part in zip(places, (own, constants[1], solved @ self.basis), strict=True):
            information[place[:, None], place] = (part + part.T) / 2
        if not np.isfinite(gradient.sum() + information.sum()):
            raise NoFieldError
        self.width = float(np.mean(self._noise * (1 - self._noise * diagonal))) / self.rows.unit**2
        score = Score(point, value + prior, gradient, information)
        return WorkingModel(score, field, pulls + extra, self._noise, diagonal, solved.T)

    @np.errstate(all="ignore")
    def __call__(self, point: Array) -> Score:
        """With any log prior added."""
        try:
            return self.working(point).score
        except NoFieldError:
            return Score(point, -np.inf, np.nan * point, np.diag(np.nan * point))


def _positive(matrix: Array) -> Array:
    if not matrix.size:
        return matrix
    curvatures, axes = np.linalg.eigh(matrix)
    return (axes * np.abs(curvatures)) @ axes.T
