"""What needs the rows again after a fit: leverage, residuals, robust covariances and the likelihood."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.errors import DataError
from estimand.methods.regression.general import pairs
from estimand.methods.regression.objective import RegressionObjective
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.priors import Priors, penalty_of, with_jeffreys
from estimand.methods.regression.response import product
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.numerics.solution import Taylor
from estimand.numerics.triangle import invert, root_of
from estimand.numerics.types import Array

ROBUST_KINDS = ("HC0", "HC1", "HC2", "HC3")
RESIDUAL_KINDS = ("response", "pearson", "deviance", "standardized", "quantile")
# A row with more leverage than this determines a coefficient alone, and has no residual to speak of.
_ALL_LEVERAGE = 1 - 1e-9


def _per_observation(solution: RegressionSolution, span: slice) -> tuple[Any, list[Array]]:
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
        (block,), (_, _, information) = _per_observation(solution, span)
        return np.square(block.times(root)).sum(axis=1) * information

    return predictors.widest.each_row(compute, filled=True)


def _cluster_meat(solution: RegressionSolution, groups: Array) -> Array:
    """The cross product of each cluster's total score. Totals stay sparse if the design is."""
    from scipy import sparse

    is_sparse = any(basis.design.sparse is not None for basis in solution.predictors.bases)

    def stack(parts: list[Any], axis: int) -> Any:
        if not is_sparse:
            return np.concatenate(parts, axis)
        return (sparse.hstack if axis else sparse.vstack)(list(map(sparse.csr_array, parts)), format="csr")

    def adder(clusters: Array, factors: Array) -> Any:
        return sparse.csc_array((factors, clusters, np.arange(len(clusters) + 1))).tocsr()

    def summarise(span: slice) -> list[tuple[Array, Any]]:
        blocks, scores, weights = solution.objective.rows(span, solution.point, "score")
        present, local = np.unique(groups[span], return_inverse=True)
        sums = []
        for block, score in zip(blocks, scores, strict=True):
            add, own = adder(local, score if weights is None else score * weights), block.explicit()
            sums += [add @ part for part in (own.columns.T, own.sparse) if part is not None]
        return [(present, stack(sums, 1))]

    def joined(parts: Any) -> tuple[Array, Any]:
        present, local = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
        return present, adder(local, np.ones(len(local))) @ stack([part[1] for part in parts], 0)

    def merge(first: Any, second: Any) -> Any:
        # Joined only as they double, so that many small clusters do not cost quadratic time.
        parts = first + second
        return [joined(parts)] if sum(len(part[0]) for part in parts) > 2 * len(parts[0][0]) else parts

    sums = joined(solution.predictors.widest.fold(summarise, merge))[1]
    return (sums.T @ sums).toarray() if is_sparse else sums.T @ sums


def _meat(solution: RegressionSolution, kind: str) -> Array:
    predictors = solution.predictors
    factor = np.ones(len(solution.response.y)) if (counts := solution.response.counts) is None else counts
    if kind in ("HC2", "HC3"):
        if not isinstance(solution, GLMSolution):
            raise ValueError(f"{kind} needs a hat matrix, which only exponential families have; use HC0 or HC1")
        if (hat := leverage(solution)).max() > _ALL_LEVERAGE:
            raise DataError(f"{kind} is undefined, since one row alone determines a coefficient; use HC1")
        factor = factor / (1 - hat) ** (1 if kind == "HC2" else 2)

    def summarise(span: slice) -> Array:
        blocks, (_, *scores) = _per_observation(solution, span)
        return predictors.outer(blocks, (scores[i] * scores[j] * factor[span] for i, j in pairs(len(blocks))))

    return predictors.widest.fold(summarise, np.add)


def robust_cov(solution: RegressionSolution, kind: str, groups: Array | None) -> Array:
    """The sandwich estimate, with the corrections of R's sandwich package."""
    response, predictors = solution.response, solution.predictors
    n = response.n if response.sampling is None else response.n_rows
    if kind not in ROBUST_KINDS or (groups is not None and kind not in ROBUST_KINDS[:2]):
        allowed = ROBUST_KINDS if groups is None else ROBUST_KINDS[:2]
        raise ValueError(
            f"kind must be one of {', '.join(allowed)}{'' if groups is None else ' with clusters'}, not {kind!r}"
        )
    if groups is not None:
        if (count := groups.max() + 1) < 2:
            raise DataError("clustered errors need at least two clusters")
        meat = _cluster_meat(solution, groups) * count / (count - 1)
    else:
        meat = response.fold_as(solution, functools.partial(_meat, kind=kind), np.add)
    if kind == "HC1":
        meat = meat * (n - (groups is not None)) / max(n - predictors.size, 1)
    return solution.bread @ meat @ solution.bread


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
        loss, score, information = _per_observation(solution, span)[1]
        size = (
            np.abs(score) / np.sqrt(information + 1e-300) if kind == "pearson" else np.sqrt(np.maximum(2 * loss, 0.0))
        )
        return np.copysign(size, score if solution.on_logs else gaps[span])

    found = solution.predictors.widest.each_row(compute)
    if kind != "standardized":
        return found
    hat = find_leverage()
    return np.where(hat < _ALL_LEVERAGE, found / np.sqrt(solution.dispersion * (1 - hat)), np.nan)


def target(solution: RegressionSolution, prior: Any) -> Callable[[Array], Taylor]:
    """What the fit maximised, at its final dispersion."""
    predictors = solution.predictors
    objective = RegressionObjective(solution.kernel, predictors, solution.response, 1 / solution.dispersion)
    if isinstance(prior, str):
        return functools.partial(with_jeffreys, objective)
    objective.penalty = penalty_of(solution.model, None if prior is None else Priors(prior), predictors)
    return objective
