"""The likelihood of the covariance's parameters, at the best mean and, where it is free, the best overall scale."""

from typing import Any

import numpy as np
from scipy import linalg

from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Sites, Summary
from estimand.methods.kriging.steps import Score
from estimand.numerics.types import Array


def best_mean(gram: Array) -> tuple[Array, Array]:
    """The combination of the columns that is the generalised least-squares residual, and its covariance."""
    # A subset of the sites may miss a level of a factor.
    inverse = np.linalg.pinv(np.nan_to_num(gram[1:, 1:]), hermitian=True) if len(gram) > 2 else 1 / gram[1:, 1:]
    return np.concatenate([[1.0], -inverse @ gram[1:, 0]]), inverse


class KrigingLikelihood:
    def __init__(self, model: CovarianceModel, sites: Sites, solver: Any, restricted: bool = False) -> None:
        """`solver` has a `patch`, which it can `summarise`."""
        self.model, self.sites, self.solver, self.restricted = model, sites, solver, restricted

    def summary(self, values: Array, slopes: bool = False) -> Summary:
        return self.sites.with_repeats(self.solver.summarise(values, slopes), values[-1], self.model.noise_is_free)

    def parts(self, summary: Summary) -> tuple[int, float, float]:
        """The degrees of freedom, the log determinants and the residual's quadratic form."""
        residual = best_mean(summary.gram)[0]
        misfit = residual @ summary.gram @ residual
        if not self.restricted:
            return summary.rows, summary.logdet, misfit
        return summary.rows - len(residual) + 1, summary.logdet + np.linalg.slogdet(summary.gram[1:, 1:])[1], misfit

    def loglik(self, summary: Summary, scale: float = 1.0) -> float:
        """With the covariance multiplied by `scale`."""
        freedom, logdet, misfit = self.parts(summary)
        return float(-(freedom * np.log(2 * np.pi * scale) + logdet + misfit / scale) / 2)

    def gain_over_noise(self, value: float) -> float:
        """How far `value` is above the log-likelihood of independent errors, or infinity if they do not compare."""
        patch = self.solver.patch
        if not patch.noise.all() or any(slot.prior for slot in self.model.holes):
            return np.inf
        own = Summary(len(patch), np.log(patch.noise).sum(), patch.columns.T @ (patch.columns / patch.noise[:, None]))
        freedom, _, misfit = self.parts(summary := self.sites.with_repeats(own, 1.0, False))
        return value - self.loglik(summary, misfit / freedom) if misfit > 0 else np.inf

    def __call__(self, point: Array, slopes: bool = True, rescale: bool = True) -> Score:
        """With any log prior added."""
        summary, scale = self.summary(self.model.values(point), slopes), 1.0
        if rescale and self.model.scaling is not None and np.isfinite(summary.gram.sum()):
            freedom, _, misfit = self.parts(summary)
            scale = misfit / freedom
            point = point + np.log(scale) * self.model.scaling
        return self._score(point, summary, scale, slopes)

    def at_mean(self, point: Array, origin: Array, unit: float) -> Score:
        """A constant mean is the last coordinate, counted in some `unit` from where the residual is `origin`."""
        summary = self.summary(self.model.values(point[:-1]), slopes=True)
        residual = origin - [0.0, unit * point[-1]]
        score = self._score(point[:-1], summary, 1.0, True, residual)
        slope, own = unit * summary.gram[1] @ residual, unit**2 * summary.gram[1, 1]
        information = linalg.block_diag(score.information, own)
        return Score(point, score.value - slope**2 / own / 2, np.append(score.gradient, slope), information)

    def _score(self, point: Array, summary: Summary, scale: float, slopes: bool, residual: Any = None) -> Score:
        value, nothing = -np.inf, np.nan * point
        prior, prior_slopes, prior_curvatures = self.model.log_prior(point)
        if np.isfinite(summary.logdet + summary.gram.sum()):
            value = self.loglik(summary, scale) + prior
        if not (slopes and np.isfinite(value)):
            return Score(point, value if np.isfinite(value) else -np.inf, nothing, np.diag(nothing))

        best, inverse = best_mean(summary.gram)
        residual = best if residual is None else residual
        fall = summary.logdet_slopes + summary.gram_slopes @ residual @ residual / scale
        if self.restricted:
            fall = fall + (summary.gram_slopes[:, 1:, 1:] * inverse).sum(axis=(1, 2))
        information = summary.fisher + np.diag(np.abs(prior_curvatures))
        if np.ndim(summary.curvature):
            information = information + residual @ (summary.curvature @ residual) / scale
        finite = np.isfinite(fall.sum() + information.sum())
        return Score(point, value if finite else -np.inf, prior_slopes - fall / 2, information)
