"""The log posterior of a Gaussian process's kernel and noise. The mean has a flat prior, and is integrated out."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from estimand.data.pairing import check_paired
from estimand.engine.stacked_priors import StackedPriors
from estimand.engine.target import Target, Values
from estimand.errors import EstimationError
from estimand.families.bounded import Uniform
from estimand.families.constraints import Constraint, interval
from estimand.families.family import Family
from estimand.families.normal import LogNormal, Normal
from estimand.methods.kriging.errors import PredictionErrors
from estimand.methods.kriging.exact import THREADED, Exact
from estimand.methods.kriging.kernels import Linear, Periodic, range_of
from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.model import Hyperparameter
from estimand.methods.kriging.region import LikelihoodRegion
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.starts import Scales
from estimand.methods.regression.averaged import averaged
from estimand.methods.weak_priors import WIDTH
from estimand.model.stated import WEAK, StatedPriors, check_named, split_prior
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import Mode, climb_by_gradient
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.posterior_model import PosteriorModel

# Each draw in a prediction takes a factorisation. With so many, a mean is within 1% of a prediction's sd or so.
_PREDICTED_DRAWS = 256
# In rows of a simple formula, the interpreter's work at one point, and that for each site by Vecchia's method.
_CALL_COST, _SITE_COST = 10_000, 3000
# As a share of the sites' range, the middle of a lengthscale's weak prior.
_TYPICAL_LENGTH = 0.25
_TINY = np.finfo(float).tiny


def _ranges(solution: KrigingSolution, stated: Collection[str]) -> dict[str, Constraint]:
    """Half a turn holds every direction, so an angle keeps within that unless a prior is `stated` for it."""
    model = solution.objective.model
    return {
        slot.label: interval(at - 90, at + 90)
        if slot.is_angle and slot.label not in stated
        else range_of(slot.parameter)
        for slot, at in zip(model.holes, solution.values[model.free], strict=True)
    }


class KrigingTarget(Target):
    def __init__(self, solution: KrigingSolution, stated: StatedPriors) -> None:
        fitted, self._solution, self._stated = solution.objective, solution, stated
        self._model, sites = fitted.model, len(fitted.sites.patch)
        self._likelihood = KrigingLikelihood(self._model, fitted.sites, fitted.solver, restricted=True)
        self._priors = StackedPriors(_ranges(solution, stated.priors), stated.priors)
        self.chart, self.has_small_matrices = self._priors.chart, sites < THREADED
        self.cost = _CALL_COST + sites * (sites if isinstance(fitted.solver, Exact) else _SITE_COST)

    def _loglik(self, numbers: Array, with_slopes: bool) -> tuple[Array, Any]:
        logs, slopes = np.empty(len(numbers)), np.empty(numbers.shape)
        holes = self._model.holes
        for index, values in enumerate(numbers):
            point = np.array([slot.coordinate(value) for slot, value in zip(holes, values, strict=True)])
            score, (own, pull, _) = self._likelihood(point, with_slopes, rescale=False), self._model.log_prior(point)
            logs[index], slopes[index] = score.value - own, score.gradient - pull
            slopes[index] /= self._model.stretches(values)
        return np.fmax(logs, -np.inf), slopes

    def log_density(self, points: Array) -> Array:
        return self._priors.posterior(self._loglik, points, False)[0]

    def gradient(self, scales: Array) -> Gradient:
        return partial(self._priors.posterior, self._loglik, with_slopes=True)

    def _climb(self, values: Array) -> Mode:
        point, axes = self._priors.start(values, np.diag(self._model.stretches(values)) / 4, self._stated.priors)
        return climb_by_gradient(self.log_density, self.gradient(axes.diagonal()), point, axes)

    def peaks(self) -> list[Mode]:
        """A parameter at a limit starts from its prior, and from near that limit, as smooth data with no noise need."""
        solution, free = self._solution, self._model.free
        medians = [self._stated.priors[name].quantile(0.5) for name in self.chart.holes]
        starts = [np.where(solution.level, medians, solution.values[free])]
        if solution.level.any():
            starts.append(self._model.values(LikelihoodRegion(solution, has_mean=False).origin)[free])
        peak = max(map(self._climb, starts), key=lambda peak: np.fmax(peak.log_mass, -np.inf))
        if not np.isfinite(peak.log_mass):
            raise EstimationError("no parameters that the prior allows were found to give the data a chance")
        return [peak]


def _normal_nodes(means: Array, sds: Array, rows: Array) -> tuple[Normal, Array]:
    members = Normal.unchecked({"mean": means[rows], "sd": sds[rows]})
    return members, np.full((len(rows), means.shape[1]), -np.log(means.shape[1]))


class KrigingPlaces:
    def __init__(
        self,
        model: "KrigingPosteriorModel",
        new: Any,
        *,
        scale: str | None = None,
        latent: bool = False,
        noise_variance: Any = None,
    ) -> None:
        if scale == "original":
            raise ValueError("a posterior predicts on the fitted scale; undo the transform on its quantiles or draws")
        model.fit.inputs.scale(scale)
        check_paired({"new": new, "noise_variance": noise_variance})
        self._model, self._points = model, model.fit.inputs.read_new(new)
        self._points.require_complete()
        self._latent, self._noise_variance = latent, noise_variance

    def _errors(self, draw: Values) -> PredictionErrors:
        solution = self._model.solution_at(draw)
        return PredictionErrors(solution, solution.values[None])

    def _noise(self, errors: PredictionErrors) -> Array:
        return self._model.fit.inputs.new_noise(self._points, errors.noise_variance, self._latent, self._noise_variance)

    def member(self, values: Values) -> Normal:
        """The noise about a draw of the underlying function, which repeats for the same values."""
        errors, shape = self._errors(values), self._points.shape
        rng = np.random.default_rng(np.array([*values.values()], float).view(np.uint64).tolist())
        mean, sd = errors.draws(self._points, 1, rng), np.sqrt(np.maximum(self._noise(errors), _TINY))
        return Normal.unchecked({"mean": mean.reshape(shape), "sd": sd.reshape(shape)})

    def predictive(self, draws: Values, latent: bool = False) -> Any:
        count, moments = len(next(iter(draws.values()))), []
        with progress(_PREDICTED_DRAWS, "Predicting") as advance:
            for index in ((np.arange(_PREDICTED_DRAWS) + 0.5) * count / _PREDICTED_DRAWS).astype(int):
                errors = self._errors({name: own[index] for name, own in draws.items()})
                mean, variance = errors.moments(self._points)
                moments.append((mean, np.sqrt(np.maximum(variance + (0.0 if latent else self._noise(errors)), _TINY))))
                advance(1)
        means, sds = np.transpose(moments, (1, 2, 0))
        found = averaged(partial(_normal_nodes, means, sds), len(means))
        return found.unchecked(found.given | {"row": found.row.reshape(self._points.shape)})

    def mean_summary(self, draws: Values, shares: Sequence[float]) -> Array:
        latent = self.predictive(draws, latent=True)
        return np.array([latent.mean, *(latent.quantile(share) for share in shares)])


class KrigingPosteriorModel(PosteriorModel):
    def __init__(self, fit: Any) -> None:
        self.fit, self.title, self._model = fit, f"Kriging with {fit.kernel:name}", fit.solution.objective.model
        self._coefficients = ["mean"] * len(fit.coef) if fit.inputs.mean_is_constant else list(fit.coef)

    def _weak(self, slot: Hyperparameter) -> Family:
        if (own := _ranges(self.fit.solution, ())[slot.label]).high < np.inf:
            return Uniform(own.low, own.high)
        sites, leaf = self.fit.solution.objective.sites, None if slot.leaf is None else self._model.leaves[slot.leaf]
        variance, place = Scales(self._model, sites).variance, self._model.holes.index(slot)
        if leaf is None:
            typical = variance / sites.rows.noise.mean()
        elif slot.is_variance and not isinstance(leaf, Linear):
            typical = variance
        elif slot.parameter == "lengthscale" and not isinstance(leaf, Linear | Periodic):
            typical = _TYPICAL_LENGTH * np.linalg.norm(sites.spreads[list(slot.axes)])
        else:
            typical = self.fit.solution.values[self._model.free[place]]
        return LogNormal(np.log(typical), WIDTH)

    def target(self, prior: Any, own: Any = None) -> tuple[Target, StatedPriors]:
        (named, rest), slots = split_prior(prior), {slot.label: slot for slot in self._model.holes}
        if not slots:
            raise ValueError("the kernel and the noise are held, so the fit's own predictive() is the posterior's")
        if rest not in (None, WEAK):
            raise ValueError('the priors of a kernel and its noise go in their places or in a dict, or else are "weak"')
        check_named(named, [*slots, *(slot.name for slot in slots.values())])
        given = {n: named.get(n) or named.get(own.name) or (own.prior and own.prior.dist) for n, own in slots.items()}
        stated = StatedPriors.of(
            _ranges(self.fit.solution, [name for name in given if given[name]]),
            given,
            lambda name: rest and self._weak(slots[name]),
            lambda name: False,
        )
        return KrigingTarget(self.fit.solution, stated), stated._replace(flat=self._coefficients)

    def solution_at(self, draw: Values) -> KrigingSolution:
        fitted, values = self.fit.solution, self._model.held.copy()
        values[self._model.free] = [draw[slot.label] for slot in self._model.holes]
        return fitted.moved_to(values)

    def completed(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        distinct, which = np.unique(np.column_stack(list(draws.values())), axis=0, return_inverse=True)
        found = np.empty((len(which), len(self._coefficients)))
        with progress(len(distinct), "the mean") as advance:
            for index, numbers in enumerate(distinct if self._coefficients else ()):
                own, rows = self.solution_at(dict(zip(draws, numbers, strict=True))), np.flatnonzero(which == index)
                root = own.to_coefficients @ np.linalg.cholesky(own.mean_cov)
                found[rows] = own.coef + rng.standard_normal((len(rows), len(root))) @ root.T
                advance(1)
        return dict(zip(self._coefficients, found.T.copy(), strict=True))

    def at(self, new: Any, **options: Any) -> KrigingPlaces:
        return KrigingPlaces(self, new, **options)

    def observations(self) -> NoReturn:
        raise TypeError(
            "the observations are one correlated draw, and these checks need independent ones; see the fit's `loo`"
        )
