"""Sandwich covariances, of rows or of clusters."""

import copy
import functools
from typing import Any

import numpy as np

from estimand.data.columns import same_length
from estimand.data.frames import Frame, as_labels
from estimand.data.pairing import check_paired
from estimand.errors import DataError
from estimand.methods.regression.diagnostics import ALL_LEVERAGE, leverage, per_observation
from estimand.methods.regression.general import pairs
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.numerics.types import Array

ROBUST_KINDS = ("HC0", "HC1", "HC2", "HC3")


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
        if (hat := leverage(solution)).max() > ALL_LEVERAGE:
            raise DataError(f"{kind} is undefined, since one row alone determines a coefficient; use HC1")
        factor = factor / (1 - hat) ** (1 if kind == "HC2" else 2)

    def summarise(span: slice) -> Array:
        blocks, (_, *scores) = per_observation(solution, span)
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


def with_robust_errors(
    fitted: RegressionSolution, kind: str | None, groups: Array | None
) -> tuple[RegressionSolution, str]:
    """A copy whose errors are the sandwich's, in the place of any earlier ones; and their kind."""
    solution = copy.copy(fitted)
    if kind is None and groups is None:
        kind = "HC3" if isinstance(solution, GLMSolution) else "HC1"
    kind = str(kind or ("HC1" if solution.is_quadratic else "HC0")).upper()
    solution.cov = robust_cov(solution, kind, groups)
    if (joint := solution.joint or fitted).params_stderr:
        cov = solution.cov if solution.joint is None else robust_cov(joint, "HC1", groups)
        widening = np.sqrt(cov.diagonal() / joint.bread.diagonal())
        solution.widen_others(widening / solution.widening)
        solution.widening = widening
    solution.unclustered_df = fitted.unclustered_df or fitted.df
    solution.df = solution.unclustered_df if groups is None else int(groups.max())
    return solution, kind


def cluster_codes(inputs: Inputs, cluster: Any) -> Array:
    """Each fitted row's cluster, as a code."""
    inputs.check_in_memory("clustering the errors")
    if isinstance(cluster, str):
        if inputs.frame is None:
            raise DataError(f"cluster={cluster!r} names a column, but the fit has no data frame; pass its values")
        cluster = Frame(inputs.frame).raw(cluster)
    check_paired({"the data": inputs, "cluster": cluster})
    codes = same_length(as_labels(cluster, "cluster").codes, inputs.length, "cluster")
    codes = codes if inputs.rows is None else codes[inputs.rows]
    if codes.min() < 0:
        row = int(codes.argmin() if inputs.rows is None else inputs.rows[codes.argmin()])
        raise DataError(f"the cluster is missing in row {row}; fill it in, or fit without that row", row)
    return np.unique(codes, return_inverse=True)[1]
