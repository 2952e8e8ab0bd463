"""A maximum of Laplace's likelihood, the climb to it, and the intervals around it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.methods.kriging.kernels import Linear, Matern32
from estimand.methods.kriging.latent.blocks import NoFieldError, Tiling
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood, WorkingModel
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.region import LikelihoodRegion
from estimand.methods.kriging.solution import DIFFERENCE, KrigingSolution, last_step, not_converged
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import LEVEL, Ascent, Box, Score
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.solution import Outcome
from estimand.numerics.types import Array

# The gain in log-likelihood at which to stop climbing. One more step follows.
PRECISE = 1e-4
# The same on blocks. More would pass for a move of the estimates.
ROUGH = 1e-2
# How far the coordinate of a family's constant may go, unless it has units.
_FAR = 16.0
# Where a line parts presences from absences, the variance has no maximum. With this one, the map is a step already.
_STEPLIKE = 100.0
# The log-likelihood that is reported has one block up to so many sites, and beyond that blocks of this size.
_MOST_WHOLE, _COMMON_SIZE = 2500, 512
# In the predictor's unit, the variance of a field that is not there; and blocks that are quick to factorise.
_ABSENT, _SMALL_SIZE = 1e-8, 64


def box_of(likelihood: LaplaceLikelihood) -> Box:
    model, rows = likelihood.model, likelihood.rows
    own = np.array(Scales(model, likelihood.sites).box) if model.free else np.zeros((3, 0))
    for i, slot in enumerate(model.holes if rows.model.form.link.for_probabilities else ()):
        if slot.is_variance and not slot.prior and not isinstance(model.leaves[slot.leaf or 0], Linear):
            own[1, i] = np.log(_STEPLIKE)
    is_bounded = np.array([allowed.high < np.inf for allowed in rows.model.form.ranges.values()], bool)
    ends = np.where(rows.fades | is_bounded, _FAR, np.inf)
    trend = np.tile([[-np.inf], [np.inf], [0.0]], likelihood.basis.shape[1])
    return Box(*np.c_[own, [-ends, ends, -1.0 * rows.fades], trend])


class LatentSolution(KrigingSolution):
    """Its point, Hessian, `level` and `log_cov` have all of the likelihood's coordinates."""

    objective: LaplaceLikelihood  # type: ignore[assignment]

    @classmethod
    def at(cls, likelihood: Any, point: Array, value: float, information: Array, level: Array) -> "LatentSolution":
        found = cls(likelihood, point, value, -information)
        found.values, found.level = likelihood.model.values(likelihood.split(point)[0]), level
        return found

    @cached_property
    @np.errstate(all="ignore")
    def working(self) -> WorkingModel:
        return self.objective.working(self.point)

    @property
    def loglik(self) -> float:
        return float(self.value - self.objective.model.log_prior(self.objective.split(self.point)[0])[0])

    @np.errstate(all="ignore")
    @one_blas_thread()
    def common_loglik(self) -> float:
        """With blocks that go by the sites alone. Those of a search go by the model too, and would bias its AIC."""
        own, count = self.objective, len(self.objective.sites.patch)
        if own.solver.is_exact:
            return self.loglik
        is_whole = count <= _MOST_WHOLE
        tiling = Tiling.whole(count) if is_whole else Tiling.for_kernel(own.model, own.sites, self.values, _COMMON_SIZE)
        return type(own)(own.model, own.sites, own.rows, tiling, own.eta).loglik(self.point)

    @np.errstate(all="ignore")
    @one_blas_thread()
    def gain_over_noise(self, names: tuple[str, ...], globe: Any) -> float:
        """In log-likelihood, over the same trend and nugget without a field."""
        own, count, (_, *others) = self.objective, len(self.objective.sites.patch), self.objective.split(self.point)
        kernel = Matern32(variance=_ABSENT * own.rows.unit**2, lengthscale=1.0)
        model = CovarianceModel(kernel, own.model.slots[-1].held, names, globe)
        tiling = Tiling(np.arange(count), np.r_[0:count:_SMALL_SIZE, count], np.arange(0))
        plain = type(own)(model, own.sites, own.rows, tiling, own.eta)
        # The nugget takes over the field's variance, as far as the rows show it.
        nugget = np.log(self.values[-1] + np.var(self.working.field) + _ABSENT)
        start = np.r_[[nugget] * model.noise_is_free, own.rows.short_of_limits(others[0]), others[1]]
        return self.loglik - climb(plain, box_of(plain), start, ROUGH).score.value

    @property
    def constants(self) -> Array:
        return self.objective.split(self.point)[1]

    @property
    def coef(self) -> Array:
        return self._to_trend @ self.objective.split(self.point)[2]

    @cached_property
    def _to_trend(self) -> Array:
        """From the trend's coordinates to its coefficients."""
        return np.linalg.inv(self.objective.sites.triangle) * self.objective.stretch

    @property
    def coef_stderr(self) -> Array:
        own = slice(len(self.point) - len(self._to_trend), None)
        return np.sqrt(np.vecdot(self._to_trend @ self.log_cov[own, own], self._to_trend))

    @np.errstate(all="ignore")
    def _information(self, seen: Array) -> Array:
        """Observed. A trend of several terms keeps its rough block, which is close and far cheaper."""
        found, size, terms = -self.hessian, len(self.point), self.objective.basis.shape[1]
        moved = np.flatnonzero(seen[: size - terms * (terms > 1)])
        slopes = np.empty((len(moved), size))
        for row, i in zip(slopes, moved, strict=True):
            step = DIFFERENCE / np.sqrt(max(found[i, i], 1.0))
            below, above = (self.objective(self.point + own * (np.arange(size) == i)) for own in (-step, step))
            row[:] = (below.gradient - above.gradient) / (2 * step)
        self.objective.release()
        if np.isfinite(slopes).all():
            found[moved], found[:, moved] = slopes, slopes.T
        return ((found + found.T) / 2)[np.ix_(seen, seen)]

    def left_out(self, precision: Array) -> tuple[Array, Array]:
        """The mean and variance of each row's predictor, if the other rows give its reading this precision."""
        found = self.working
        variance = np.maximum(1 / precision - found.noise, 0.0)
        return self.objective.trend(self.point) + found.field - variance * found.pulls, variance

    @property
    def excess(self) -> float:
        """Under a log link, the total of the rows' means, each from the other rows, over their real total."""
        mean, variance = self.left_out(self.working.diagonal)
        return float(np.exp(mean + variance / 2).sum() / self.objective.rows.response.y.sum())

    def simulated(self, factor: Array, rng: np.random.Generator) -> Any:
        """New rows at the same sites. `factor` is a root of the field's covariance there."""
        likelihood, sites = self.objective, self.objective.sites
        nugget = np.sqrt(self.values[-1] * sites.rows.noise) * rng.standard_normal(len(sites.site))
        eta = likelihood.trend(self.point) + (factor @ rng.standard_normal(factor.shape[1]))[sites.site] + nugget
        return likelihood.rows.drawn(eta, self.constants, rng)


class ClimbEnd(NamedTuple):
    """The last score, and the small step that is left."""

    score: Score
    step: Array


def climb(
    likelihood: LaplaceLikelihood, box: Box, start: Array, tolerance: float, watch: Callable[..., bool] | None = None
) -> ClimbEnd:
    if not start.size:
        return ClimbEnd(likelihood.working(start).score, start)
    ascent = Ascent(likelihood, box, tolerance, watch)
    if (outcome := ascent.climb(start)) is Outcome.INFEASIBLE:
        raise NoFieldError
    if outcome is not Outcome.CONVERGED:
        raise not_converged(likelihood.model, ascent.score.point)
    return ClimbEnd(ascent.score, ascent.step)


def settled(likelihood: LaplaceLikelihood, box: Box, ascent: ClimbEnd) -> LatentSolution:
    (point, level), information = last_step(likelihood.model, box, *ascent), ascent.score.information
    constants = likelihood.split(np.arange(len(point)))[1]
    level[constants] |= information.diagonal()[constants] < LEVEL
    working = None
    with suppress(NoFieldError):
        working = likelihood.working(point)
    if working is None or working.score.value < ascent.score.value - PRECISE:
        working = likelihood.working(ascent.score.point)
    found = LatentSolution.at(likelihood, *working.score[:2], information, level)
    found.working = working
    return found


def refitted(solution: LatentSolution, likelihood: LaplaceLikelihood, start: Array | None = None) -> LatentSolution:
    """The same model's maximum, for other rows or blocks. The climb starts from this one."""
    box = box_of(likelihood)
    return settled(likelihood, box, climb(likelihood, box, solution.point if start is None else start, PRECISE))


class LatentRegion(LikelihoodRegion):
    """A point is the likelihood's own. Of the trend, only a constant has intervals here."""

    _solution: LatentSolution

    def __init__(self, solution: LatentSolution, has_mean: bool, labels: dict[str, str]) -> None:
        """`labels` has what results call each of the family's constants."""
        super().__init__(solution, False)
        self.has_mean, self._labels, self._holes = has_mean, labels, len(self._model.free)
        self._shown = self._holes + len(labels) + has_mean

    @cached_property
    def _box(self) -> Box:
        return box_of(self._solution.objective)

    def _score(self, point: Array) -> Score:
        return self._solution.objective(point)

    def params_at(self, point: Array) -> dict[str, Any]:
        own, constants, trend = self._solution.objective.split(point)
        found = self._model.by_name(self._model.values(own), self._model.free)
        values = self._solution.objective.rows.chart.values(constants)
        found |= {label: float(values[name]) for name, label in self._labels.items()}
        if self.has_mean:
            found["mean"] = float(trend[0] * self._solution.objective.stretch / self._sites.triangle.item())
        return found
