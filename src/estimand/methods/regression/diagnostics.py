"""What needs the rows again after a fit: leverage, residuals and the likelihood."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.methods.regression.objective import RegressionObjective
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.priors import Priors, penalty_of, with_jeffreys
from estimand.methods.regression.response import product
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.numerics.solution import Taylor
from estimand.numerics.triangle import invert, root_of
from estimand.numerics.types import Array

RESIDUAL_KINDS = ("response", "pearson", "deviance", "standardized", "quantile")
# A row with more leverage than this determines a coefficient alone, and has no residual to speak of.
ALL_LEVERAGE = 1 - 1e-9


def per_observation(solution: RegressionSolution, span: slice) -> tuple[Any, list[Array]]:
    """A block's columns, and the loss, scores and information of one observation from each of its rows."""
    blocks, results, weights = solution.objective.rows(span, solution.point, "expected")
    frequency = solution.response.counts
    if weights is None:
        return blocks, list(results)
    share = weights if frequency is None else weights / frequency[span]
    return blocks, [values * share for values in results]


def leverage(solution: RegressionSolution) -> Array:
    """The diagonal of the hat matrix, for one observation from each row."""
    predictors, basis = solution.predictors, solution.predictors.bases[0]
    if not isinstance(solution, GLMSolution):
        # The observed information of a row can be negative, so this is the leverage of its position alone.
        share = product(solution.response.precision, solution.response.sampling)
        root = root_of(invert(basis.gram(solution.response.weight))[0]).T
        lengths = basis.each_row(lambda span: np.square(basis.block(span).times(root)).sum(axis=1), filled=True)
        return lengths if share is None else lengths * share
    root = root_of(solution.bread).T

    def compute(span: slice) -> Array:
        (block,), (_, _, information) = per_observation(solution, span)
        return np.square(block.times(root)).sum(axis=1) * information

    return predictors.widest.each_row(compute, filled=True)


def residuals(solution: RegressionSolution, kind: str, find_leverage: Callable[[], Array]) -> Array:
    """Of any kind but "quantile"."""
    own, response = fitted(solution), solution.response
    if kind not in RESIDUAL_KINDS:
        raise ValueError(f"kind must be one of {', '.join(RESIDUAL_KINDS)}, not {kind!r}")
    if own.form.is_softmax:
        if kind != "response":
            raise ValueError('a Categorical regression has only "response" residuals, one for each level')
        return np.eye(len(own.etas) + 1)[response.y.astype(np.intp)] - own.means()
    if response.upper is not None or response.floor is not None:
        raise ValueError('a censored or truncated response has only "quantile" residuals')
    gaps = solution.given.observed - own.means()
    if kind == "response":
        return gaps
    if not isinstance(solution, GLMSolution):
        if kind != "pearson":
            raise ValueError(f'{kind} residuals are for exponential families; use "quantile", "pearson" or "response"')
        return gaps / own.member(list(own.etas), solution.params).sd

    def compute(span: slice) -> Array:
        loss, score, information = per_observation(solution, span)[1]
        size = (
            np.abs(score) / np.sqrt(information + 1e-300) if kind == "pearson" else np.sqrt(np.maximum(2 * loss, 0.0))
        )
        return np.copysign(size, score if solution.on_logs else gaps[span])

    found = solution.predictors.widest.each_row(compute)
    if kind != "standardized":
        return found
    hat = find_leverage()
    return np.where(hat < ALL_LEVERAGE, found / np.sqrt(solution.dispersion * (1 - hat)), np.nan)


def maximised(solution: RegressionSolution, prior: Any) -> Callable[[Array], Taylor]:
    """What the fit maximised, at its final dispersion."""
    predictors = solution.predictors
    objective = RegressionObjective(solution.kernel, predictors, solution.response, 1 / solution.dispersion)
    if isinstance(prior, str):
        return functools.partial(with_jeffreys, objective)
    objective.penalty = penalty_of(solution.model, None if prior is None else Priors(prior), predictors)
    return objective
