"""A maximum of a Gaussian process's likelihood, and what follows from it: the mean, and the estimates' covariance."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from estimand.errors import EstimationError
from estimand.methods.kriging.exact import Exact, refuse_unless_fits
from estimand.methods.kriging.likelihood import KrigingLikelihood, best_mean
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Summary
from estimand.methods.kriging.steps import LEVEL, Ascent, Box, Score
from estimand.numerics.solution import Outcome, Solution
from estimand.numerics.types import Array

# In standard errors, the step for the differences of the gradient that give the observed information.
DIFFERENCE = 0.02
# In logarithms, how near a bound is at it.
AT_BOUND = 1e-6


def not_converged(model: CovarianceModel, point: Array) -> EstimationError:
    return EstimationError(
        f"the search did not converge; it ended near {model.completed(model.values(point[: len(model.free)])):.3g}."
        " Hold some parameters, give them priors, or use a simpler kernel"
    )


def last_step(
    model: CovarianceModel, box: Box, end: Score, step: Array, may_vanish: bool = True
) -> tuple[Array, Array]:
    """The point that it leads to, and which coordinates are at a limit. A noise that is fading away is put at zero."""
    point, information, noise = end.point + step, end.information.diagonal(), len(model.free) - 1
    level = (information < LEVEL**2) | (point < box.low + AT_BOUND) | (point > box.high - AT_BOUND)
    may_vanish = may_vanish and model.noise_is_free and not model.holes[-1].prior
    if may_vanish and information[noise] < min(LEVEL, -end.gradient[noise]):
        point[noise], level[noise] = -np.inf, True
    point[: noise + 1] = model.turned_near(point[: noise + 1])
    return point, level


class KrigingSolution(Solution[KrigingLikelihood]):
    """Its Hessian is the rough one that steered the search."""

    # At the end of a climb: the slopes there, and the small step that is left.
    gradient: Array
    step: Array
    # At the estimate: a number for each slot, and what the likelihood needs of the data.
    values: Array
    summary: Summary
    # And which holes are at a bound, or so far out that the likelihood no longer sees them.
    level: Array

    @classmethod
    def of_climb(cls, likelihood: KrigingLikelihood, ascent: Ascent, outcome: Outcome) -> Self:
        point, value, gradient, information = ascent.score
        found = cls(likelihood, point, value, -information, outcome)
        found.gradient, found.step = gradient, ascent.step
        return found

    @classmethod
    @np.errstate(divide="ignore")
    def of_estimate(
        cls, likelihood: KrigingLikelihood, values: Array, summary: Summary, information: Array, level: Array
    ) -> Self:
        point = likelihood.model.point(values)
        found = cls(likelihood, point, likelihood.loglik(summary) + likelihood.model.log_prior(point)[0], -information)
        found.values, found.summary, found.level = values, summary, level
        return found

    def moved_to(self, values: Array) -> "KrigingSolution":
        """As if these were the estimates."""
        if np.array_equal(values, self.values):
            return self
        return self.of_estimate(self.objective, values, self.objective.summary(values), -self.hessian, self.level)

    @cached_property
    def residual(self) -> Array:
        """The combination of the sites' columns that is the response less its mean."""
        return best_mean(self.summary.gram)[0]

    @cached_property
    def mean_cov(self) -> Array:
        """Of the mean's coefficients in the sites' orthonormal basis."""
        return best_mean(self.summary.gram)[1]

    @cached_property
    def to_coefficients(self) -> Array:
        return linalg.solve_triangular(self.objective.sites.triangle, np.eye(len(self.mean_cov)))

    @property
    def coef(self) -> Array:
        return self.to_coefficients @ (self.objective.sites.least_squares - self.residual[1:])

    @property
    def coef_stderr(self) -> Array:
        return np.sqrt(np.vecdot(self.to_coefficients @ self.mean_cov, self.to_coefficients))

    @cached_property
    def log_cov(self) -> Array:
        """Of the holes' coordinates; NaN for one that is at a limit."""
        seen = ~self.level
        found = np.full((len(seen), len(seen)), np.nan)
        if seen.any():
            curvatures, axes = np.linalg.eigh(self._information(seen))
            flat = curvatures < LEVEL**2
            inner = (axes[:, ~flat] / curvatures[~flat]) @ axes[:, ~flat].T
            unknown = np.abs(axes[:, flat]).sum(axis=1) > 0.1
            found[np.ix_(seen, seen)] = np.where(unknown | unknown[:, None], np.nan, inner)
        return found

    def _information(self, seen: Array) -> Array:
        """Observed for the exact solvers, and expected for Vecchia's."""
        rough, likelihood = -self.hessian[np.ix_(seen, seen)], self.objective
        if not likelihood.solver.is_exact:
            return rough
        curvatures, axes = np.linalg.eigh(rough)
        steps = DIFFERENCE * axes / np.sqrt(np.maximum(curvatures, 1.0))
        point, moves = self.point, np.zeros((len(steps), len(seen)))
        moves[:, seen] = steps.T
        with np.errstate(all="ignore"):
            scores = [[likelihood(point + side * move, rescale=False) for side in (-1, 1)] for move in moves]
        if not all(np.isfinite(score.value) for pair in scores for score in pair):
            return rough
        along = np.array([(below.gradient - above.gradient)[seen] / 2 for below, above in scores]) @ steps
        back = np.linalg.inv(steps)
        return back.T @ (along + along.T) @ back / 2

    def dense_factor(self, way_out: str) -> Array:
        """The Cholesky factor of the covariance of the sites' means, whatever the solver."""
        size = len(patch := self.objective.sites.patch)
        refuse_unless_fits(size, 2, f"simulating {size:,} sites", way_out)
        return Exact(self.objective.model, patch).factor(self.values)

    def simulated_errors(self, factor: Array, rng: np.random.Generator) -> Array:
        """New responses at the same sites, less their mean. `factor` is the `dense_factor`."""
        sites = self.objective.sites
        noise = np.sqrt(self.values[-1] * sites.rows.noise) * rng.standard_normal(len(sites.site))
        means = factor @ rng.standard_normal(len(sites.patch))
        return noise + (means - np.bincount(sites.site, sites.shares * noise))[sites.site]
