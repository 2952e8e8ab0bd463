"""A fitted Gaussian process: its predictions and checks."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np

from estimand.data.fold import spans
from estimand.data.pairing import check_paired
from estimand.families.back_transformed import ResponseScale
from estimand.families.family import Family
from estimand.families.multivariate.base import Size, shape_of
from estimand.families.normal import Normal
from estimand.methods.kriging.errors import PredictionErrors, means
from estimand.methods.kriging.estimates import KrigingEstimates
from estimand.methods.kriging.inputs import KrigingInputs, NewPoints
from estimand.methods.kriging.loo import LeaveOneOut, left_out_precisions
from estimand.methods.kriging.region import LikelihoodRegion
from estimand.methods.kriging.search import solve_process
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.solvers import SolverChoice
from estimand.methods.kriging.trend_test import ONLY_TRENDS, trend_test
from estimand.methods.kriging.variogram import Variogram, variogram
from estimand.methods.regression.prediction import check_interval
from estimand.model.stated import OTHERS, WEAK
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit
from estimand.results.intervals import Replicates, critical
from estimand.results.result import Estimate, Heading, Part, Test, check_level, count, parts_of

_TINY = np.finfo(float).tiny
# From this many sites, taking the kernel as known costs a 95% interval about a point of its coverage, or less.
_MANY_SITES = 100
# As a share of the range of the data, an error of interpolation that could be seen.
_MISSED = 1e-5
# In ranges of the data, a threshold this far beyond them is on another scale if that puts it twice as close.
_ASTRAY = 0.25
# And how far beyond it must be if the transform is unknown, so that nothing can confirm it.
_FAR_ASTRAY = 2.0
# Joint draws for the interval of an average. Its ends are then within 3% of an sd or so.
_DRAWS = 8000
# The most numbers that are drawn at once.
_BATCH = 1 << 24
# The share of the noise from which the floor on the diagonal visibly stands in for it.
_FLOORED = 0.05

NO_PATTERN = "The data show no pattern that this kernel can find: independent errors fit about as well."

Scale = Literal["fitted", "original", "link"] | None


def simulated_average(means: Array, sample: Callable[..., Array], level: float) -> Estimate:
    """Of some points, from their means and their joint draws."""
    sizes, rng = (span.stop - span.start for span in spans(_DRAWS, max(_BATCH // max(means.size, 1), 1))), own_rng()
    averages = np.concatenate([sample(size, seed=rng).reshape(size, -1).mean(axis=1) for size in sizes])
    low, high = np.quantile(averages, [0.5 - level / 2, 0.5 + level / 2]).tolist()
    return Estimate(float(means.mean()), low, high, level, "simulated")


class Kriging(KrigingEstimates):
    """What `es.krige` returns.

    `plot(kind)` draws a "curve", the "maps" ("mean" and "sd"), the "exceedance" of a `threshold=`, "loo", the
    "variogram", or that in four "directions". A curve and maps take `scale=`, and `new=`, the points to draw,
    which a mean with covariates needs.
    """

    def __init__(
        self, inputs: KrigingInputs, solution: KrigingSolution, notes: list[str], kernels: Array | None = None
    ) -> None:
        """`kernels` are those that `plausible_kernels` would otherwise find."""
        self.known_kernels, self.solution, likelihood = kernels, solution, solution.objective
        self._describe(inputs, solution, notes, likelihood.restricted)
        self._solver, self.solver = likelihood.solver, likelihood.solver.name
        self._region = LikelihoodRegion(solution, inputs.mean_is_constant and bool(inputs.mean_names))
        self.loglik = likelihood.loglik(solution.summary)

    @cached_property
    def _factor(self) -> Array:
        return self.solution.dense_factor('use method="profile"')

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        # A copy holds the dense factor, which is too large to keep.
        return Fit._replicates(copy(self), count, rng, resample)

    def _refit(self, rng: np.random.Generator, resample: bool) -> dict[str, Any]:
        trend = self._sites.rows.y - self._sites.columns @ self.solution.residual
        sites = self._sites.with_response(trend + self.solution.simulated_errors(self._factor, rng))
        restricted, choice = self.solution.objective.restricted, SolverChoice.of(self._solver)
        solution = solve_process(self._model, sites, restricted, choice)
        solution.values = self._model.values(self._model.turned_near(solution.point, self.solution.point))
        return Kriging(self.inputs, solution, []).params

    def posterior_model(self) -> Any:
        from estimand.methods.kriging.posterior import KrigingPosteriorModel

        return KrigingPosteriorModel(self)

    def nested_test(self, restricted: Any, **options: Any) -> Test:
        if not isinstance(restricted, Kriging):
            raise TypeError(ONLY_TRENDS)
        if type(restricted) is not type(self):
            raise TypeError("a likelihood-ratio test of krigings needs the same family in both")
        return self._trend_test(restricted, **options)

    def _trend_test(self, restricted: Any, **options: Any) -> Test:
        return trend_test(restricted, self, **options)

    @property
    def observed(self) -> Array:
        """The response in each row that was fitted."""
        return self._sites.rows.y + self.inputs.offset[self._sites.rows.numbers]

    def plausible_kernels(self) -> Array:
        """Equally likely values of the kernel's parameters and the noise, in rows, for which predictions allow."""
        if self.known_kernels is None:
            self.known_kernels = self.kernels_under({}, _MANY_SITES)
        return self.known_kernels

    def kernels_under(self, priors: dict[str, Any], many_sites: int) -> Array:
        """With these priors by name, and weak ones for the rest. From `many_sites` on, the estimate alone."""
        if not self._model.free or len(self._sites.patch) >= many_sites:
            return self._values[None]
        from estimand.methods.kriging.plausible import plausible

        holes = plausible(self.posterior_model().target(priors | {OTHERS: WEAK})[0])
        kernels = self._values[None].repeat(len(holes), axis=0)
        kernels[:, self._model.free] = holes
        return kernels

    @cached_property
    def _predictions(self) -> PredictionErrors:
        return PredictionErrors(self.solution, self.plausible_kernels())

    def _noise(self, new: NewPoints, latent: bool, noise_variance: Any) -> Array:
        return self.inputs.new_noise(new, self._predictions.noise_variance, latent, noise_variance)

    @overload
    def predict(self, new: Any, *, interval: None = None, **options: Any) -> Array: ...
    @overload
    def predict(self, new: Any, *, interval: str, **options: Any) -> Estimate: ...

    def predict(  # type: ignore[misc]
        self,
        new: Any,
        *,
        interval: str | None = None,
        level: float | None = None,
        scale: Scale = None,
        latent: bool = False,
        noise_variance: Any = None,
    ) -> Array | Estimate:
        """The mean at each new point; NaN where one of its inputs is missing.

        Args:
            new: A frame, or an array with the inputs along its last axis. A grid keeps its shape.
            interval: "confidence" for the mean, or "prediction" for a new observation. The result is then an
                `Estimate`.
            level: The chance that the interval covers, by default 0.95.
            scale: As for `predictive`, like the next two. On the original scale, the mean depends on the noise.
            latent: Whether to leave the noise out.
            noise_variance: To replace the fitted noise.
        """
        level, undo = check_interval(interval, level, None), self.inputs.scale(scale)
        check_paired({"new": new, "noise_variance": noise_variance})
        points, is_curved = self.inputs.read_new(new), undo.power is not None
        noise = self._noise(points, latent, noise_variance) if is_curved or interval == "prediction" else 0.0
        if not (is_curved or interval):
            return undo.original(means(self.solution, points)).reshape(points.shape)
        mean, variance = self._predictions.moments(points)
        value = undo.original(mean, variance + noise).reshape(points.shape)
        if interval is None:
            return value
        unknown, averaged = (variance + noise, 0.0) if interval == "prediction" else (variance, noise)
        ends = undo.original(mean + critical(level) * np.sqrt(unknown) * [[-1], [1]], averaged)
        low, high = np.sort(ends, axis=0).reshape(2, *points.shape)
        return Estimate(value, low, high, level, interval)

    @overload
    def predictive(self, new: Any, *, scale: Literal["fitted"] | None = None, **options: Any) -> Normal: ...
    @overload
    def predictive(self, new: Any, *, scale: Scale, **options: Any) -> Family: ...

    def predictive(  # type: ignore[misc]
        self, new: Any, *, scale: Scale = None, latent: bool = False, noise_variance: Any = None
    ) -> Family:
        """The distribution at each new point. On the fitted scale it is a `Normal`.

        Args:
            new: As for `predict`.
            scale: "original" undoes the formula's logarithm or power of the response. The default is "fitted".
            latent: Whether to describe the underlying function, and not a new, noisy observation.
            noise_variance: A number, one for each point or a column's name, to replace the fitted noise.
        """
        indexes, undo = check_paired({"new": new, "noise_variance": noise_variance}), self.inputs.scale(scale)
        points = self.inputs.read_new(new)
        noise = self._noise(points, latent, noise_variance)
        mean, variance = self._predictions.moments(points)
        variance = np.maximum(variance + noise, _TINY)
        return undo.distribution(mean.reshape(points.shape), variance.reshape(points.shape)).for_rows(indexes)

    def _refuse_other_scale(self, threshold: Any) -> None:
        undo, observed, given = self.inputs.original_scale, self.observed, np.asarray(threshold, float)
        if undo == ResponseScale() or not (given := given[np.isfinite(given)]).size:
            return
        low, high, typical = observed.min(), observed.max(), np.median(given)
        beyond, otherwise = (max(low - x, x - high) for x in (typical, undo.fitted(typical) if undo else low))
        if beyond > max((_ASTRAY if undo else _FAR_ASTRAY) * (high - low), 2 * otherwise):
            way = 'pass scale="original"' if undo and not self.inputs.link else "transform it likewise"
            raise ValueError(
                f"the threshold {typical:g} is far from {self.inputs.response_name}, which runs from {low:.3g} to"
                f' {high:.3g}; if it is on the original scale, {way}, and if it is meant as it is, pass scale="fitted"'
            )

    def exceedance(
        self, new: Any, threshold: Any, *, scale: Scale = None, latent: bool = False, noise_variance: Any = None
    ) -> Array:
        """The probability of a value above `threshold` at each new point. The rest is as for `predictive`.

        If `scale` is left out, the threshold is on the fitted scale, and one that plainly is not is refused.
        """
        if scale is None:
            self._refuse_other_scale(threshold)
        return self.predictive(new, scale=scale, latent=latent, noise_variance=noise_variance).sf(threshold)

    def average(
        self, new: Any, *, level: float = 0.95, scale: Scale = None, latent: bool = False, noise_variance: Any = None
    ) -> Estimate:
        """The mean over a block, such as a field or a month, with its interval. The noise averages out.

        Args:
            new: Points spread evenly over the block, as for `predict`.
            level: The chance that the interval covers.
            scale: As for `predict`, like the next two. On the original scale, the interval is from joint draws.
            latent: Whether to leave out what the noise adds to the mean on the original scale.
            noise_variance: To replace the fitted noise.
        """
        check_level(level)
        undo, points = self.inputs.scale(scale), self.inputs.read_new(new)
        points.require_complete()
        each = self.predict(new, scale=scale, latent=latent, noise_variance=noise_variance)
        if undo.power is None:
            value = float(each.mean())
            half = critical(level) * math.sqrt(max(self._predictions.variance_of_mean(points), 0.0)) / abs(undo.factor)
            return Estimate(value, value - half, value + half, level, "confidence")
        noise = self._noise(points, latent, noise_variance)

        def sample(size: int, seed: Seed) -> Array:
            return undo.original(self.sample(new, size, latent=True, seed=seed).reshape(size, -1), noise)

        return simulated_average(each, sample, level)

    def _joint(self, new: Any, latent: bool, noise_variance: Any) -> tuple[NewPoints, Array]:
        """The points and their noise."""
        check_paired({"new": new, "noise_variance": noise_variance})
        points = self.inputs.read_new(new)
        points.require_complete()
        return points, self._noise(points, latent, noise_variance)

    def covariance(self, new: Any, *, latent: bool = False, noise_variance: Any = None) -> Array:
        """The joint covariance of the predictions at new points. The arguments are those of `predictive`."""
        points, noise = self._joint(new, latent, noise_variance)
        matrix = self._predictions.covariance(points)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0.0) + noise)
        return matrix

    def sample(
        self,
        new: Any,
        size: Size = 1,
        *,
        scale: Scale = None,
        latent: bool = False,
        noise_variance: Any = None,
        seed: Seed = None,
    ) -> Array:
        """Joint draws at the new points, one in each row.

        Args:
            new: As for `predict`.
            size: The number of draws, or their shape.
            scale: As for `predictive`.
            latent: Whether to draw paths of the underlying function, without noise.
            noise_variance: As for `predictive`.
            seed: A number or a NumPy generator, to make the draws repeat.
        """
        points, noise = self._joint(new, latent, noise_variance)
        rng, shape, undo = np.random.default_rng(seed), shape_of(size), self.inputs.scale(scale)
        draws = self._predictions.draws(points, math.prod(shape), rng)
        if noise.any():
            draws += np.sqrt(noise) * rng.standard_normal(draws.shape)
        return undo.original(draws).reshape(*shape, *points.shape)

    @cached_property
    def _precision(self) -> tuple[Array, Array]:
        return self._solver.precision(self._values)

    @property
    def _floors(self) -> Array:
        return self._sites.patch.floor * self._model.variance(self._sites.patch.points, self._values)

    def _interpolation_error(self) -> float:
        """The most by which the floor on the diagonal keeps a noiseless fit from its data."""
        return float(np.abs(self._floors * (self._precision[0] @ self.solution.residual)).max())

    @cached_property
    def loo(self) -> LeaveOneOut:
        """Leave-one-out predictions in closed form. The mean's coefficients are estimated anew for each."""
        solved, diagonal = self._sites.by_row(*self._precision, self._values[-1])
        precision, known = left_out_precisions(diagonal, solved[:, 1:], self.solution.mean_cov)
        residuals = (solved @ self.solution.residual)[known] / precision[known]
        numbers = self._sites.rows.numbers[known]
        return LeaveOneOut(numbers, residuals, self.observed[known] - residuals, 1 / precision[known])

    def variogram(
        self, bins: int = 15, max_distance: float | None = None, *, inputs: Any = None, angle: float | None = None
    ) -> Variogram:
        """Half the mean squared difference of residuals against distance, and what the model expects of it.

        Args:
            bins: The number of equal bins of distance.
            max_distance: Where they end. By default it is a third of the diagonal of the sites' range.
            inputs: The names or positions of those in which distance is measured, by default the place if there are
                dates too. Only pairs that are close in the other inputs count.
            angle: On a map, a direction in degrees from east towards north. Only pairs within 22.5 of it count.
        """
        return variogram(self.solution, self.inputs, bins, max_distance, inputs, angle)

    def _remarks_on_fit(self) -> list[str]:
        notes, model = [], self._model
        # By AIC, each parameter has to earn a unit of log-likelihood.
        if model.noise_is_free and self.solution.objective.gain_over_noise(self.loglik) < len(model.free) - 1:
            notes.append(NO_PATTERN)
        miss, floor = self._interpolation_error() if self._values[-1] == 0 else 0.0, self._floors.mean()
        misses = miss > _MISSED * np.ptp(self._sites.rows.y) > 0
        if misses and not model.noise_is_free:
            notes.append(
                f"This kernel is too smooth to pass through the data, and misses them by up to {miss:.2g}."
                " Put any steep trend in the mean, estimate the noise, or use a rougher kernel."
            )
        elif misses or floor > _FLOORED * self._values[-1] * self._sites.patch.noise.mean() > 0:
            notes.append(
                f"The kernel's variance is so large that the allowance for rounding acts as a noise variance of"
                f" {floor:.2g}, beside noise_variance. Put any steep trend in the mean."
            )
        return notes

    @cached_property
    def notes(self) -> list[str]:
        return [*self.fitting_notes, *self._remarks_on_fit(), *self._limit_notes()]

    @property
    def _kind(self) -> str:
        return "Universal" if not self.inputs.mean_is_constant else "Ordinary" if self.coef else "Simple"

    def _parts(self) -> list[Part]:
        fitted = f"fitted to {count(self.n)} observations by {self.method}"
        return [
            Heading(f"{self._kind} kriging with {self.kernel:name}, {fitted}"),
            *self._shown_table(),
            *(parts_of(self.loo) if len(self.loo.rows) else []),
            *self._closing_parts(),
        ]
