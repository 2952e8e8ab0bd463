"""A fitted Gaussian process: its parameters, predictions and checks."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy import linalg, special

from estimand.data.fold import spans
from estimand.data.pairing import check_paired
from estimand.families.multivariate.base import Size, shape_of
from estimand.families.normal import Normal
from estimand.methods.kriging.exact import refuse_unless_fits
from estimand.methods.kriging.inputs import Inputs, NewPoints
from estimand.methods.kriging.likelihood import Likelihood, best_mean
from estimand.methods.kriging.model import NOISE, Model
from estimand.methods.kriging.search import Optimum, optimum_of
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.uncertainty import Uncertainty
from estimand.methods.kriging.variogram import Variogram, variogram
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.fit import Fit
from estimand.results.intervals import check_interval_options
from estimand.results.result import Estimate, Heading, Measured, Part, Result, Table, count

if TYPE_CHECKING:
    import pandas as pd

_Z95 = float(special.ndtri(0.975))
_PREDICTED_ROWS = 1 << 14
_TINY = np.finfo(float).tiny
# Up to this many sites, a summary can afford profile intervals.
_MOST_PROFILED = 400
# As a share of the range of the data, an error of interpolation that could be seen.
_MISSED = 1e-5


@dataclass(frozen=True, repr=False)
class LeaveOneOut(Result):
    """Each observation predicted from all the others, with the kernel as fitted. `rows` are their positions."""

    rows: Array
    residuals: Array
    mean: Array
    variance: Array

    @property
    def z(self) -> Array:
        """Standard Normal if the model is right."""
        return self.residuals / np.sqrt(self.variance)

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    @property
    def coverage(self) -> float:
        """The share of observations within their 95% bands."""
        return float(np.mean(np.abs(self.z) <= _Z95))

    def _parts(self) -> list[Part]:
        return [
            f"Leave-one-out: RMSE {self.rmse:.4g}; 95% bands cover {self.coverage:.1%};"
            f" mean squared z-score {np.mean(self.z**2):.3g} (1 if calibrated)."
        ]


class Kriging(Fit):
    """What `es.krige` returns.

    `plot(kind)` draws a "curve", the "maps" ("mean" and "sd"), "loo" or the "variogram". A curve and maps take `new=`,
    the points to draw, which a mean with covariates needs.
    """

    def __init__(
        self, inputs: Inputs, model: Model, sites: Sites, optimum: Optimum, restricted: bool, notes: list[str]
    ) -> None:
        self._inputs, self._model, self._sites, self._optimum = inputs, model, sites, optimum
        self._solver, self._values, self._own_notes = optimum.solver, optimum.values, notes
        self._likelihood = Likelihood(model, sites, optimum.solver, restricted)
        summary = optimum.summary
        self._residual, self._mean_cov = best_mean(summary.gram)
        self.loglik, self.solver = self._likelihood.loglik(summary), optimum.solver.name
        self.n, self.n_missing = len(sites.site), inputs.n_missing
        self.n_params = len(model.free) + len(inputs.mean_names)
        self.kernel = model.completed(self._values)
        self.at_limit = bool(optimum.level.any())
        self.method = "restricted maximum likelihood" if restricted else "maximum likelihood"
        if any(slot.prior for slot in model.holes):
            self.method = "maximum a posteriori" + (" on the restricted likelihood" if restricted else "")

    @property
    def params(self) -> dict[str, Any]:
        """The kernel's parameters, held or estimated, the noise variance, and the mean if it is a constant."""
        found = self._model.by_name(self._values, range(len(self._values)))
        if self._inputs.noise_by_row:
            found[NOISE] = self._sites.rows.noise.copy()
        if self._inputs.mean_is_constant:
            found["mean"] = self.coef.get("Intercept", self._inputs.known_mean)
        return found

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self)

    @property
    def cov(self) -> Array:
        """The covariance of the estimated parameters of the kernel and noise; NaN for one that is at a limit."""
        estimates = self._values[self._model.free]
        return self._uncertainty.log_cov * np.outer(estimates, estimates)

    @cached_property
    def _errors(self) -> Array:
        errors = np.zeros(len(self._values))
        errors[self._model.free] = np.sqrt(self.cov.diagonal())
        return errors

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each entry of `params` that was estimated."""
        found = self._model.by_name(self._errors, self._model.free)
        if self._inputs.mean_is_constant and self._inputs.mean_names:
            found["mean"] = self.coef_stderr["Intercept"]
        return found

    def confint(
        self, level: float = 0.95, method: str = "profile", *, replicates: int | None = None, seed: Seed = None
    ) -> dict[str, tuple[Any, Any]]:
        """The (low, high) of each entry of `stderr`. An end that does not exist is 0 or infinite.

        Args:
            level: The chance that an interval covers the true value.
            method: "profile", "wald" (in logarithms, for all but the mean) or "bootstrap", which simulates from the
                fit at the same sites.
            replicates: For the bootstrap, the number of data sets to refit. By default 2,000.
            seed: For the bootstrap. Without one it repeats.
        """
        check_interval_options(level, method, replicates, seed)
        if method not in ("profile", "wald"):
            return Uncertainty(self).confint(level, method, replicates=replicates, seed=seed)
        found = self._uncertainty
        ends = (found.profile if method == "profile" else found.wald)(special.ndtri((1 + level) / 2))
        with np.errstate(over="ignore"):
            lows, highs = map(found.params_at, ends)
        return {name: (lows[name], highs[name]) for name in lows}

    def estimate(
        self, function: Callable[[dict[str, Any]], Any], level: float = 0.95, method: str = "profile", **options: Any
    ) -> Estimate:
        """`function(params)` with an interval: `k.estimate(lambda p: p["noise_variance"] / p["variance"])`.

        Args:
            function: From a dict like `params` to a number, or an array of them.
            level: The chance that the interval covers the true value.
            method: As for `confint`.
            **options: `replicates` and `seed` for the bootstrap; `scale` ("identity", "log" or "logit") for Wald's.
        """
        return Uncertainty(self).estimate(function, level, method, **options)

    def gof(self, *args: Any, **options: Any) -> NoReturn:
        """Refused, since the usual tests need independent rows."""
        raise TypeError(
            "the observations are one correlated draw, and a test of fit needs independent ones;"
            " check the calibration in `loo`, its `plot()`, and `variogram()`"
        )

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        listed = (slot for slot in self._model.slots if slot.name == name and slot.is_listed)
        return {slot.label: (i,) for i, slot in enumerate(listed) if slot.held is None} or {name: ()}

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame of each `estimate`, `stderr`, `low` and `high`. The arguments are `confint`'s.

        The coefficients of a trend come last, and always have Wald's intervals.
        """
        import pandas as pd

        table = super().to_frame(level, method, **options)
        if self._inputs.mean_is_constant:
            return table
        trend = pd.DataFrame({"estimate": self.coef, "stderr": self.coef_stderr})
        half = special.ndtri((1 + level) / 2) * trend["stderr"]
        return pd.concat([table, trend.assign(low=trend["estimate"] - half, high=trend["estimate"] + half)])

    def check_testable(self) -> NoReturn:
        raise TypeError(
            "kriging has no likelihood-ratio test: groups drop the correlation between them, and a simpler kernel or"
            " independent errors lie on the edge of a richer kernel, where the chi-square law fails; compare `aic` or"
            " `loo`, or see whether `confint()` covers the held value"
        )

    def _refitted(self, y: Array) -> "Kriging":
        """The same model, on other responses at the same sites."""
        model, restricted = self._model, self._likelihood.restricted
        sites = Sites(self._sites.rows._replace(y=y), self._inputs.mean_names)
        optimum = optimum_of(model, sites, restricted, getattr(self._solver, "neighbours", None))
        return Kriging(self._inputs, model, sites, optimum, restricted, [])

    @cached_property
    def _to_coefficients(self) -> Array:
        return linalg.solve_triangular(self._sites.triangle, np.eye(len(self._mean_cov)))

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients of the mean."""
        values = self._to_coefficients @ (self._sites.least_squares - self._residual[1:])
        return dict(zip(self._inputs.mean_names, values.tolist(), strict=True))

    @property
    def coef_stderr(self) -> dict[str, float]:
        variances = np.vecdot(self._to_coefficients @ self._mean_cov, self._to_coefficients)
        return dict(zip(self._inputs.mean_names, np.sqrt(variances).tolist(), strict=True))

    def _local(self, new: NewPoints, rows: Any, variances: bool) -> tuple[Array, Array, Array]:
        """The mean, the variance if the mean's coefficients were known, and a root of the covariance that they add."""
        points = np.ascontiguousarray((new.X[rows] - self._sites.centre).T)
        basis = new.design[rows] @ self._to_coefficients
        columns, variance = self._solver.interpolate(self._values, points, variances)
        trend = new.offset[rows] + basis @ (self._sites.least_squares - self._residual[1:])
        root = (basis - columns[:, 1:]) @ np.linalg.cholesky(self._mean_cov)
        return trend + columns @ self._residual, np.maximum(variance, 0.0), root

    def _moments(self, new: NewPoints, variances: bool) -> tuple[Array, Array]:
        mean, variance = np.full((2, len(new.X)), np.nan)
        with progress(len(mean), "Predicting") as advance:
            for span in spans(len(mean), _PREDICTED_ROWS):
                if (rows := span.start + np.flatnonzero(new.complete[span])).size:
                    mean[rows], own, root = self._local(new, rows, variances)
                    variance[rows] = own + np.vecdot(root, root)
                advance(span.stop - span.start)
        return mean, variance

    def _noise(self, new: NewPoints, latent: bool, noise_variance: Any) -> Array:
        if latent and noise_variance is not None:
            raise ValueError("the underlying function has no noise; give latent=True or noise_variance, not both")
        own = None if self._inputs.noise_by_row else self._values[-1]
        return new.noise(0.0 if latent else own if noise_variance is None else noise_variance)

    def predict(self, new: Any) -> Array:
        """The mean at each new point; NaN where one of its inputs is missing.

        Args:
            new: A frame, or an array with the inputs along its last axis. A grid keeps its shape.
        """
        points = self._inputs.read_new(new)
        return self._moments(points, variances=False)[0].reshape(points.shape)

    def predictive(self, new: Any, *, latent: bool = False, noise_variance: Any = None) -> Normal:
        """The distribution at each new point.

        Args:
            new: As for `predict`.
            latent: Whether to describe the underlying function, and not a new, noisy observation.
            noise_variance: A number, one for each point or a column's name, to replace the fitted noise.
        """
        indexes = check_paired({"new": new, "noise_variance": noise_variance})
        points = self._inputs.read_new(new)
        noise = self._noise(points, latent, noise_variance)
        mean, variance = self._moments(points, variances=True)
        values = {"mean": mean, "variance": np.maximum(variance + noise, _TINY)}
        found = Normal.unchecked({k: v.reshape(points.shape) for k, v in values.items()}, Normal.spellings[0])
        return found.for_rows(indexes)

    def exceedance(self, new: Any, threshold: Any, *, latent: bool = False, noise_variance: Any = None) -> Array:
        """The probability of a value above `threshold` at each new point. The rest is as for `predictive`."""
        return self.predictive(new, latent=latent, noise_variance=noise_variance).sf(threshold)

    def _joint(self, new: Any, latent: bool, noise_variance: Any) -> tuple[NewPoints, Array, Array, Array]:
        """The points, their noise, the distinct ones, and which of those each is."""
        check_paired({"new": new, "noise_variance": noise_variance})
        points = self._inputs.read_new(new)
        points.require_complete()
        distinct, which = np.unique(points.X - self._sites.centre, axis=0, return_inverse=True)
        return points, self._noise(points, latent, noise_variance), np.ascontiguousarray(distinct.T), which.ravel()

    def covariance(self, new: Any, *, latent: bool = False, noise_variance: Any = None) -> Array:
        """The joint covariance of the predictions at new points. The arguments are those of `predictive`."""
        points, noise, distinct, which = self._joint(new, latent, noise_variance)
        refuse_unless_fits(len(which), 4, f"the covariance of {len(which):,} points", "use predictive() or sample()")
        root = self._local(points, slice(None), variances=False)[2]
        matrix = self._solver.covariance(self._values, distinct)[np.ix_(which, which)]
        matrix += root @ root.T
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0.0) + noise)
        return matrix

    def sample(
        self, new: Any, size: Size = 1, *, latent: bool = False, noise_variance: Any = None, seed: Seed = None
    ) -> Array:
        """Joint draws at the new points, one in each row.

        Args:
            new: As for `predict`.
            size: The number of draws, or their shape.
            latent: Whether to draw paths of the underlying function, without noise.
            noise_variance: As for `predictive`.
            seed: A number or a NumPy generator, to make the draws repeat.
        """
        points, noise, distinct, which = self._joint(new, latent, noise_variance)
        rng, shape = np.random.default_rng(seed), shape_of(size)
        size = math.prod(shape)
        draws = self._solver.errors(self._values, distinct, rng.standard_normal((distinct.shape[1], size)))[which].T
        mean, _, root = self._local(points, slice(None), variances=False)
        draws += mean + rng.standard_normal((size, root.shape[1])) @ root.T
        if noise.any():
            draws += np.sqrt(noise) * rng.standard_normal(draws.shape)
        return draws.reshape(*shape, *points.shape)

    @cached_property
    def _precision(self) -> tuple[Array, Array]:
        return self._solver.precision(self._values)

    def _interpolation_error(self) -> float:
        """The most by which the floor on the diagonal keeps a noiseless fit from its data."""
        patch = self._sites.patch
        floors = patch.floor * self._model.variance(patch.points, self._values)
        return float(np.abs(floors * (self._precision[0] @ self._residual)).max())

    @cached_property
    def loo(self) -> LeaveOneOut:
        """Leave-one-out predictions in closed form. The mean's coefficients are estimated anew for each."""
        solved, diagonal = self._sites.by_row(*self._precision, self._values[-1])
        precision = diagonal - np.vecdot(solved[:, 1:] @ self._mean_cov, solved[:, 1:])
        # The only row with some level of a factor cannot be predicted from the others.
        known = precision > 1e-9 * diagonal
        rows, residuals = self._sites.rows.take(known), (solved @ self._residual)[known] / precision[known]
        observed = self._inputs.offset[rows.numbers] + rows.y
        return LeaveOneOut(rows.numbers, residuals, observed - residuals, 1 / precision[known])

    def variogram(self, bins: int = 15, max_distance: float | None = None) -> Variogram:
        """Half the mean squared difference of residuals against distance, and what the model expects of it.

        Args:
            bins: The number of equal bins of distance.
            max_distance: Where they end. By default it is a third of the diagonal of the sites' range.
        """
        return variogram(self._model, self._values, self._sites, self._residual, bins, max_distance)

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        notes, model = list(self._own_notes), self._model
        # By AIC, each parameter has to earn a unit of log-likelihood.
        if model.noise_is_free and self._likelihood.gain_over_noise(self.loglik) < len(model.free) - 1:
            notes.append("The data show no pattern that this kernel can find: independent errors fit about as well.")
        if self._values[-1] == 0 and (miss := self._interpolation_error()) > _MISSED * np.ptp(self._sites.rows.y) > 0:
            notes.append(
                f"This kernel is too smooth to pass through the data, and misses them by up to {miss:.2g}."
                " Put any steep trend in the mean, estimate the noise, or use a rougher kernel."
            )
        unknown = [slot.label for slot, error in zip(model.slots, self._errors, strict=True) if np.isnan(error)]
        if NOISE in unknown and self._values[-1] == 0:
            unknown.remove(NOISE)
            notes.append("The best noise variance is 0.")
        if unknown:
            notes.append(
                f"No standard error for {', '.join(unknown)}: the estimate is at a limit of its range, or the data"
                " cannot tell it from other values."
            )
        return notes

    def _entries(self) -> list[tuple[str, float, float]]:
        """The name, value and standard error of each number that was estimated."""
        own = [(self._model.slots[i].label, self._values[i], self._errors[i]) for i in self._model.free]
        names = ["mean"] * len(self.coef) if self._inputs.mean_is_constant else self.coef
        return own + list(zip(names, self.coef.values(), self.coef_stderr.values(), strict=True))

    @cached_property
    @np.errstate(over="ignore")
    def _table(self) -> list[Part]:
        is_small, found, holes = len(self._sites.patch) <= _MOST_PROFILED, self._uncertainty, len(self._model.free)
        points, rows = (found.profile if is_small else found.wald)(_Z95), []
        # The coefficients of a trend have Wald's intervals.
        ends = itertools.chain(points.T, itertools.repeat(np.array([-_Z95, _Z95])))
        for i, ((name, value, error), pair) in enumerate(zip(self._entries(), ends, strict=False)):
            pair, digits = (np.exp(pair), min(error, value)) if i < holes else (value + error * pair, error)
            numbers = [value, error, *pair]
            rows.append([name, *(Measured(v, digits) for v in numbers)] if error > 0 else [name, value, None, *pair])
        held: dict[str, Any] = {slot.label: slot.held for slot in self._model.slots if slot.held is not None}
        held |= {NOISE: "by row"} if self._inputs.noise_by_row else {}
        held |= {} if self._inputs.mean_names else {"mean": self._inputs.known_mean}
        rows += [[name, value, "held", None, None] for name, value in held.items()]
        table = Table(["parameter", "estimate", "stderr", "95% low", "95% high"], rows)
        return [table] if is_small or not holes else [table, "The intervals are Wald's; confint() gives profile ones."]

    def _parts(self) -> list[Part]:
        kind = "Universal" if not self._inputs.mean_is_constant else "Ordinary" if self.coef else "Simple"
        fitted = f"fitted to {count(self.n)} observations by {self.method}"
        return [
            Heading(f"{kind} kriging with {self.kernel:name}, {fitted}"),
            *self._table,
            *(self.loo._parts() if len(self.loo.rows) else []),
            *self._closing_parts(),
        ]
