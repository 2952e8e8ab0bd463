"""Estimators other than maximum likelihood: bias-corrected, and the methods of moments and L-moments."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.sample import Sample
from estimand.engine.likelihood import Problem, log_likelihood
from estimand.errors import DataError, NoEstimateError
from estimand.families.family import Family
from estimand.methods.lmoments.match import LMomentMatch
from estimand.methods.lmoments.result import LMomentFit
from estimand.methods.moments import match_moments
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import failure_notes
from estimand.results.result import Part
from estimand.results.univariate import FamilyFit, by_likelihood

ESTIMATORS = ("mle", "unbiased", "moments", "lmoments")
_BIAS_REPLICATES = 2000


class OtherFit(Fit):
    """Estimates by another method. Fit and tests belong to the likelihood, so they are those of its fit."""

    has_own_intervals = False

    def __init__(
        self, problem: Problem, dist: Family, cov: Array, estimator: Estimator, notes: Sequence[str] = ()
    ) -> None:
        self._problem, self.model, self.dist, self.cov, self.estimator = problem, problem.model, dist, cov, estimator
        self.n, self.n_missing, self.n_params = problem.n, problem.sample.extent.missing, len(self.model.holes)
        self.loglik = float(problem.sample.fold(lambda rows: log_likelihood(dist, rows, problem.lattice), np.add))
        self.notes, self.weighting = list(notes), problem.sample.weighting
        if self.loglik == -np.inf:
            self.notes.append("Some of the data is impossible under these estimates.")

    @property
    def fitted_sample(self) -> Sample:
        return self._problem.sample

    @cached_property
    def by_likelihood(self) -> FamilyFit:
        with np.errstate(all="ignore"):
            return by_likelihood(self._problem)

    @property
    def _interval_source(self) -> FamilyFit:
        return self.by_likelihood

    def _parts(self) -> list[Part]:
        return [self._title(), self._estimate_table(), *self._closing_parts()]


def by_other_method(problem: Problem, method: str) -> Any:
    if method not in ESTIMATORS:
        raise ValueError(f'method must be "mle", "unbiased", "moments" or "lmoments", not {method!r}')
    if problem.priors:
        raise ValueError(f'method="{method}" takes no priors; a prior is a bias that you choose')
    if not problem.model.holes:
        return by_likelihood(problem)
    if method == "lmoments":
        return LMomentFit(LMomentMatch(problem))
    return _unbiased(problem) if method == "unbiased" else _moments(problem)


def _unbiased(problem: Problem) -> OtherFit:
    model, title = problem.model, type(problem.model).__name__
    fit = by_likelihood(problem)
    if fit.at_limit:
        raise NoEstimateError(f"{title} has no unbiased estimate here. {fit.limit_note}")
    exact = model.unbiased_values(fit.dist, np.float64(problem.n)) if problem.is_complete else None
    corrected, notes = (exact, ()) if exact is not None else _bootstrap_corrected(fit)
    values = fit.dist.given | corrected
    if not all(model.spelling.constraints[name].contains(values[name]) for name in model.holes):
        raise NoEstimateError(f"there are too few observations for an unbiased estimate of {title}")
    ratios = [
        values[name] / fit.dist.given[name] if name in corrected and model.spelling.constraints[name].low == 0 else 1.0
        for name in model.holes
    ]
    cov = fit.cov * np.outer(ratios, ratios)
    found = OtherFit(problem, model.filled(values), cov, Estimator.UNBIASED, [*fit.notes, *notes])
    if exact is None:
        found.method = "maximum likelihood with a bootstrap bias correction"
    return found


def _bootstrap_corrected(fit: FamilyFit) -> tuple[dict[str, Any], tuple[str, ...]]:
    sets = fit.simulated_fits(_BIAS_REPLICATES, own_rng())
    notes, corrected = failure_notes(sets.failed, _BIAS_REPLICATES), {}
    assert sets.scores is not None
    # The scores have mean zero and explain most of the scatter, so regressing on them sharpens the mean.
    usable = not sets.failed and np.isfinite(sets.scores).all()
    predictors = np.c_[np.ones(len(sets.scores)), sets.scores / sets.scores.std(axis=0)][:, : None if usable else 1]
    for name, draws in sets.params.items():
        value, allowed = fit.params[name], fit.model.spelling.constraints[name]
        bias = np.linalg.lstsq(predictors, draws - value)[0][0]
        if not abs(bias) <= 3 * (np.subtract(*np.quantile(draws, [0.9, 0.1])) or np.inf):
            raise NoEstimateError(
                f"the estimate of {name} has no finite mean with this much data, so its bias cannot be removed"
            )
        corrected[name] = value * value / (value + bias) if (allowed.low, allowed.high) == (0, np.inf) else value - bias
    return corrected, notes


def _moments(problem: Problem) -> OtherFit:
    if not problem.is_complete:
        raise DataError("the method of moments needs exact values: not censored, truncated, rounded or held row by row")
    if problem.model.circular:
        fit = by_likelihood(problem)
        found = OtherFit(problem, fit.dist, fit.cov, Estimator.MOMENTS)
        found.method = "the method of trigonometric moments"
        return found
    return OtherFit(problem, *match_moments(problem), Estimator.MOMENTS)
