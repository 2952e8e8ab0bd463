"""A fitted latent field: its parameters, and its predictions on the response's scale."""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from scipy import special

from estimand.data.pairing import check_paired
from estimand.errors import EstimationError
from estimand.families.multivariate.base import Size, shape_of
from estimand.families.normal import LogNormal, Normal
from estimand.methods.kriging.exact import cross_covariance, refuse_unless_fits
from estimand.methods.kriging.inputs import KrigingInputs, NewPoints
from estimand.methods.kriging.latent.predictions import FieldPrediction, MeanResponse
from estimand.methods.kriging.latent.solution import LatentRegion, LatentSolution, refitted
from estimand.methods.kriging.latent.trend_test import latent_trend_test
from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.loo import LeaveOneOut, left_out_precisions
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.result import NO_PATTERN, Kriging, simulated_average
from estimand.methods.kriging.sites import Sites, Summary
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.solvers import SolverChoice
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.prediction import check_interval, mean_of
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.result import Estimate, Test, check_level

# In the predictor's unit, the largest variance of a reading. One that says even less would only cost digits.
_NOISIEST = 1e4
# Predictions allow for the kernel's uncertainty if the rows are worth fewer precise ones, and the sites are few.
_MANY_READINGS, _AFFORDABLE_SITES = 100, 250
# It is worth a longer wait where a variance is within a standard error of 0, as a flat map would look certain.
_AFFORDABLE_IF_VAGUE = 500
# The sd of the logarithm of the variance, in its weak prior. The link gives it a natural size.
_WIDTH = 1.25
# For the slope of a family's constant in its coordinate.
_STEP = 1e-6


def working_fit(
    inputs: KrigingInputs, solution: LatentSolution, choice: SolverChoice, noise: Array | None = None
) -> Kriging:
    """Ordinary kriging of Normal readings, each with a known noise, that give the field the same posterior.

    With another `noise`, only its mean is the same.
    """
    likelihood, found, values = solution.objective, solution.working, np.r_[solution.values[:-1], 1.0]
    given = likelihood.sites.rows
    noise = np.minimum(found.noise if noise is None else noise, _NOISIEST * likelihood.rows.unit**2)
    y = given.design @ solution.coef + found.field + noise * found.pulls
    sites = Sites(given._replace(y=y, noise=noise + solution.values[-1] * given.noise), inputs.mean_names, inputs.globe)
    model = CovarianceModel(likelihood.model.kernel, 1.0, inputs.names, inputs.globe)
    gaussian = KrigingLikelihood(model, sites, choice.at(model, sites, values).solver(model, sites, values))
    # The trend is Laplace's, whichever solver predicts.
    combinations = np.c_[sites.triangle @ solution.coef - sites.least_squares, np.eye(len(sites.triangle))]
    gram = combinations.T @ (likelihood.basis.T @ found.solved / likelihood.stretch**2) @ combinations
    own = slice(len(model.free))
    estimate = values, Summary(len(y), 0.0, gram), -solution.hessian[own, own], solution.level[own]
    return Kriging(inputs, KrigingSolution.of_estimate(gaussian, *estimate), [])


class LatentKriging(Kriging):
    """What `es.krige` returns for a `family`.

    Parameters are on the scale of the link, and predictions on that of the response, unless `scale="link"`. Each
    prediction takes `offset=` and `trials=` for the new points. With `latent=True` it is of the mean response.
    """

    def __init__(self, field: Kriging, laplace: LatentSolution, notes: list[str]) -> None:
        """`field` is the `working_fit`."""
        self.field, self.laplace, self._rows = field, laplace, laplace.objective.rows
        laplace.objective.is_anchored = True
        self._describe(field.inputs, laplace, notes, restricted=False)
        self.solution, self.family, self.link = field.solution, self._rows.model.family, field.inputs.link
        self.solver, self.levels = "exact" if laplace.objective.solver.is_exact else "blocks", field.inputs.levels
        self.approximation = laplace.objective.name
        self.n_params += len(laplace.constants)
        taken, model = {slot.name for slot in self._model.slots} | {"mean"}, self._rows.model
        named = {name: model.labels.get(name, name) for name in model.form.constants}
        self._labels = {name: "family." * (label in taken) + label for name, label in named.items()}
        has_mean = self.inputs.mean_is_constant and bool(self.inputs.mean_names)
        self._region = LatentRegion(laplace, has_mean, self._labels)

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        """It compares with that of any other family or trend on the same rows."""
        return self.laplace.common_loglik()

    @cached_property
    def _constants(self) -> dict[str, tuple[float, float]]:
        point, chart = self.laplace.constants, self._rows.chart
        errors = self.laplace.objective.split(np.sqrt(self.laplace.log_cov.diagonal()))[1]
        below, at, above = (chart.values(point + step) for step in (-_STEP, 0.0, _STEP))
        return {
            label: (float(at[name]), float(error * abs(above[name] - below[name]) / (2 * _STEP)))
            for (name, label), error in zip(self._labels.items(), errors, strict=True)
        }

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        with np.errstate(all="ignore"):
            found = super()._direct_intervals(level, method, replicates, seed)
        self.laplace.objective.release()
        return found

    def field_factor(self, way_out: str) -> Array:
        """A root of the field's covariance at the sites."""
        points = self._sites.patch.points
        refuse_unless_fits(points.shape[1], 4, f"simulating {points.shape[1]:,} sites", way_out)
        sizes, axes = np.linalg.eigh(cross_covariance(self._model, self._values, points, points))
        return axes * np.sqrt(sizes.clip(0))

    @cached_property
    def _factor(self) -> Array:
        return self.field_factor('use method="profile"')

    def _refit(self, rng: np.random.Generator, resample: bool) -> dict[str, Any]:
        own = self.laplace
        point = refitted(own, own.objective.for_rows(own.simulated(self._factor, rng)), self._region.origin).point
        holes = len(self._model.free)
        point[:holes] = self._model.turned_near(point[:holes], own.point[:holes])
        return self.params | self._region.params_at(point)

    def posterior_model(self) -> NoReturn:
        raise TypeError("a latent field has no posterior here; give the kernel priors for their mode, or see confint()")

    def variogram(self, *args: Any, **options: Any) -> NoReturn:
        """Refused: the field is never observed."""
        raise TypeError("a latent field is never observed, so it has no variogram; check the fit with `loo`")

    def _trend_test(self, restricted: Any, **options: Any) -> Test:
        return latent_trend_test(restricted, self, **options)

    @property
    def observed(self) -> Array:
        """The response in each row that was fitted."""
        return self._rows.response.observed

    @property
    def per_unit(self) -> Array:
        """The response in each row as if its offset were 0 and it had one trial, in proportion to the mean."""
        rows, eta = self._rows, self.laplace.objective.trend(self.laplace.point) + self.laplace.working.field
        own, unit = (mean_of(rows.member(at, self.laplace.constants)) for at in (eta, eta - rows.response.offset))
        return rows.response.y * unit / own if "offset" in self.inputs.options else rows.response.y

    def plausible_kernels(self) -> Array:
        """Equally likely values of the kernel's parameters, in rows, for which predictions allow."""
        field, holes = self.field, self.field.solution.objective.model.holes
        if field.known_kernels is None:
            # The readings' own scatter is mostly noise, so it is no guide to the field's.
            typical = LogNormal(2 * np.log(self._rows.unit), _WIDTH)
            named = {slot.label: typical for slot in holes if slot.is_variance and not slot.prior}
            worth = np.sum(1 / (1 + field.solution.objective.sites.patch.noise / self._rows.unit**2))
            variances = [i for i, slot in enumerate(holes) if slot.is_variance]
            is_vague = not np.all(self.laplace.log_cov.diagonal()[variances] < 1)
            sites = (_AFFORDABLE_IF_VAGUE if is_vague else _AFFORDABLE_SITES) * bool(worth < _MANY_READINGS)
            judge = self._calibrated() if holes and len(self._sites.patch) < sites else field
            field.known_kernels = judge.kernels_under(named, sites)
        return field.known_kernels

    @np.errstate(all="ignore")
    def _calibrated(self) -> Kriging:
        """The working fit, with no reading further from its row's predictor than the family makes likely.

        A zero among clumped counts has a steep score but next to no information. As a reading it is wild, and only a
        huge variance would explain it. So its information is raised to its squared score, or to that which is expected.
        """
        own, found = self.laplace, self.laplace.working
        expected = self._rows.expected_information(own.objective.trend(own.point) + found.field, own.constants)
        noise = 1 / np.maximum(1 / found.noise, np.fmin(expected, found.pulls**2))
        return working_fit(self.inputs, own, SolverChoice.of(self.solution.objective.solver), noise)

    def _new(self, new: Any, offset: Any, trials: Any, scale: Any) -> tuple[NewPoints, Any]:
        """The points with their whole offsets, and their trials."""
        check_paired({"new": new, "offset": offset, "trials": trials})
        self.inputs.scale(scale)
        self.plausible_kernels()
        points, reader = self.inputs.read_new(new), Inputs(False)
        reader.options, length = dict(self.inputs.options), len(points.X)
        given = (np.ravel(own) if np.ndim(own) > 1 else own for own in (offset, trials))
        named = zip(("offset", "trials"), given, (True, scale != "link"), strict=True)
        offset, trials = (reader.new_option(name, own, new, length, required) for name, own, required in named)
        offset = points.offset + (0.0 if offset is None else offset)
        complete = points.complete & np.isfinite(offset + (0.0 if trials is None else trials))
        return points._replace(offset=offset, complete=complete), trials

    def _nugget(self, points: NewPoints, scale: Any, latent: bool, given: Any) -> Array:
        """Even the mean response depends on it. Only the field itself does not."""
        check_paired({"new": points.source, "noise_variance": given})
        return self.inputs.new_noise(points, self._values[-1], latent and scale == "link" and given is None, given)

    def predict(  # type: ignore[override]
        self,
        new: Any,
        *,
        interval: str | None = None,
        level: float | None = None,
        scale: str | None = None,
        latent: bool = False,
        offset: Any = None,
        trials: Any = None,
        noise_variance: Any = None,
    ) -> Any:
        """The mean response at each new point, averaged over what is unknown of the field; NaN where one is incomplete.

        Args:
            new: A frame, or an array with the inputs along its last axis. A grid keeps its shape.
            interval: "confidence" for the mean response, or "prediction" for a new observation.
            level: The chance that the interval covers, by default 0.95.
            scale: As for `predictive`, like the rest.
            latent: Whether a "prediction" interval is for the mean response too.
            offset: For the new points.
            trials: For the new points.
            noise_variance: To replace the fitted nugget.
        """
        level, is_mean = check_interval(interval, level, None), latent or interval != "prediction"
        options = {"offset": offset, "trials": trials, "noise_variance": noise_variance}
        found = self.predictive(new, scale=scale, latent=is_mean, **options)
        if interval is None:
            return np.asarray(found.mean)
        return Estimate(found.mean, found.quantile(0.5 - level / 2), found.quantile(0.5 + level / 2), level, interval)

    @np.errstate(all="ignore")
    def predictive(  # type: ignore[override]
        self,
        new: Any,
        *,
        scale: str | None = None,
        latent: bool = False,
        offset: Any = None,
        trials: Any = None,
        noise_variance: Any = None,
    ) -> Any:
        """The distribution of a new observation at each point.

        Args:
            new: As for `predict`.
            scale: "link" gives the `Normal` of the linear predictor.
            latent: Whether to describe the mean response, or on the link's scale the field without its nugget.
            offset: A number, one for each point or a column's name. By default, the fitted column of `new`.
            trials: Likewise. With 1, the mean is a probability.
            noise_variance: Likewise, to replace the fitted nugget.
        """
        points, trials = self._new(new, offset, trials, scale)
        nugget, moments = self._nugget(points, scale, latent, noise_variance), self.field._predictions.moments(points)
        found = FieldPrediction(self._rows, self.laplace.constants, *moments, nugget, trials)
        dist: Any
        if scale == "link":
            sd = np.maximum(found.sd if latent else np.sqrt(found.cov[:, 0, 0]), np.finfo(float).tiny)
            dist = Normal.unchecked({"mean": found.etas.reshape(points.shape), "sd": sd.reshape(points.shape)})
        elif latent:
            rows = np.arange(float(len(nugget))).reshape(points.shape)
            dist = MeanResponse.unchecked({"row": rows, "prediction": found})
        else:
            dist = found.predictive()
            shaped = {name: own.reshape(points.shape) for name, own in dist.given.items() if np.ndim(own)}
            dist = dist.unchecked(dist.given | shaped)
        return dist.for_rows(check_paired({"new": new}))

    def exceedance(self, new: Any, threshold: Any, **options: Any) -> Array:
        """The chance that a new observation is above `threshold`, or with `latent=True` that the mean response is.

        The options are those of `predictive`. Without `scale`, a threshold that is plainly on another is refused.
        """
        if options.get("scale") is None and not self._rows.model.form.family.support.whole:
            self._refuse_other_scale(threshold)
        elif options.get("scale") is None:
            self._refuse_rate(new, np.asarray(threshold, float), options)
        return self.predictive(new, **options).sf(threshold)

    def _refuse_rate(self, new: Any, threshold: Array, options: dict[str, Any]) -> None:
        """A count that is over a fraction is merely not 0, which nobody who names a rate is asking."""
        if not (threshold.size and np.all((threshold > 0) & (threshold < 1))):
            return
        trials = self._new(new, *map(options.get, ("offset", "trials", "scale")))[1]
        is_total = trials is not None and bool(np.any(trials > 1))
        if is_total or not options.get("latent"):
            raise ValueError(
                f"{self.inputs.response_name} is a count, and the threshold {threshold.flat[0]:g} looks like a rate or"
                f" a probability; for that, pass latent=True (--mean){' and 1 trial in each new row' * is_total},"
                ' and if it is meant as it is, pass scale="fitted"'
            )

    @np.errstate(all="ignore")
    def sample(
        self,
        new: Any,
        size: Size = 1,
        *,
        scale: str | None = None,
        latent: bool = False,
        offset: Any = None,
        trials: Any = None,
        noise_variance: Any = None,
        seed: Seed = None,
    ) -> Array:
        """Joint draws at the new points, one in each row.

        Args:
            new: As for `predict`.
            size: The number of draws, or their shape.
            scale: As for `predictive`, like the next four.
            latent: Whether to draw maps of the mean response.
            offset: For the new points.
            trials: For the new points.
            noise_variance: To replace the fitted nugget.
            seed: A number or a NumPy generator, to make the draws repeat.
        """
        points, trials = self._new(new, offset, trials, scale)
        nugget = self._nugget(points, scale, latent, noise_variance)
        points.require_complete()
        rng, shape = np.random.default_rng(seed), shape_of(size)
        draws = self.field._predictions.draws(points, math.prod(shape), rng)
        about = FieldPrediction(self._rows, self.laplace.constants, 0 * nugget, 0 * nugget, nugget, trials)
        if scale == "link":
            draws = draws if latent else draws + np.sqrt(nugget) * rng.standard_normal(draws.shape)
        else:
            draws = about.curve(draws.T, np.arange(len(nugget))).T if latent else about.drawn_about(draws, rng)
        return draws.reshape(*shape, *points.shape)

    def average(self, new: Any, *, level: float = 0.95, **options: Any) -> Estimate:
        """The mean response over a block that the points fill evenly, with its interval from joint draws.

        The options are those of `predictive`.
        """
        check_level(level)
        options = options | {"latent": True}
        return simulated_average(self.predict(new, **options), partial(self.sample, new, **options), level)

    def covariance(
        self, new: Any, *, scale: str | None = None, latent: bool = False, noise_variance: Any = None
    ) -> Array:
        """The joint covariance of the linear predictors at new points, which needs `scale="link"`."""
        if scale != "link":
            raise ValueError('only the field is jointly Normal; pass scale="link", or use the draws from sample()')
        self.plausible_kernels()
        nugget = self._nugget(self.inputs.read_new(new), scale, latent, noise_variance)
        return self.field.covariance(new, noise_variance=0 * nugget if latent else nugget)

    @cached_property
    @np.errstate(all="ignore")
    def loo(self) -> LeaveOneOut:
        """Each row predicted with its Normal reading left out. Its `z` has randomised quantile residuals."""
        found, likelihood, response = self.laplace.working, self.laplace.objective, self._rows.response
        precision, known = left_out_precisions(
            found.diagonal, found.solved / likelihood.stretch, self.solution.mean_cov
        )
        mean, variance = self.laplace.left_out(precision)
        rows, nothing = response.take(known), np.zeros(len(known))
        each = FieldPrediction(self._rows, self.laplace.constants, mean[known], variance[known], nothing, rows.trials)
        each.precision, y = rows.precision, rows.observed
        dist = each.predictive()
        upper = dist.cdf(y)
        jumps = dist.pdf(y) * (dist.support.whole | (dist.has_mass_at_zero & (y == 0)))
        scores = special.ndtri((upper - own_rng().random(len(y)) * jumps).clip(1e-16, 1 - 1e-16))
        return LeaveOneOut(self._sites.rows.numbers[known], y - each.mean, each.mean, dist.variance, scores)

    def _remarks_on_fit(self) -> list[str]:
        unknown = [label for label, (_, error) in self._constants.items() if np.isnan(error)]
        notes = [f"The parameters are on the {self.link} scale, and the likelihood is by {self.approximation}."]
        if self.levels:
            notes.insert(0, f"The probability is that of {self.levels[1]!r}, against {self.levels[0]!r}.")
        # By AIC, each parameter has to earn a unit of log-likelihood.
        if holes := len(self._model.free) - self._model.noise_is_free:
            with suppress(EstimationError):
                if self.laplace.gain_over_noise(self.inputs.names, self.inputs.globe) < holes:
                    notes.insert(0, NO_PATTERN)
        return notes + [f"The data cannot tell {label} from its limit; a simpler family will do." for label in unknown]

    @property
    def _kind(self) -> str:
        return self._rows.model.form.family.__name__
