"""Adaptive Gauss-Hermite quadrature, for a model whose only penalised term has one coefficient in each level."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import special

from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.likelihood import BoundRows, RowLikelihood
from estimand.methods.hierarchical.mode import PosteriorMode
from estimand.methods.regression.objective import add_parts
from estimand.numerics.types import Array, Value


def is_scalar(hierarchy: Hierarchy) -> bool:
    return hierarchy.widths[:-1] == [1] and not hierarchy.smooths


def _at_nodes(rows: BoundRows, raw: Array, steps: Array, nodes: Array) -> Iterator[list[Value]]:
    """The predictors, with each level's raw coefficient moved by each node times its own step."""
    etas, (own,) = rows.etas(raw), rows.block.levels
    step = steps.take(own.codes) if own.columns[0] is None else steps.take(own.codes) * own.columns[0]
    for node in nodes:
        yield [eta + node * step if number == own.predictor else eta for number, eta in enumerate(etas)]


def integrated(likelihood: RowLikelihood, mode: PosteriorMode, count: int) -> tuple[float, float, Array, bool]:
    """The marginal log-likelihood by `count` nodes about each level's mode, and its slopes in the variance's coordinate
    and in the dense coefficients. Those are the posterior means of the scores, which take a second pass.

    Last is whether some node puts a row outside the family's support.
    """
    hierarchy, (nodes, weights) = mode.hierarchy, special.roots_hermitenorm(count)
    raw, loading = hierarchy.raw(mode.coefficients), hierarchy.loadings[0].item()
    widths = np.sqrt(mode.factor.inverse().blocks[0, 0].ravel())
    units = mode.units[: len(widths)] + np.outer(nodes, widths)
    at_nodes = partial(_at_nodes, raw=raw, steps=loading * mode.theta[0] * widths, nodes=nodes)

    def losses(rows: BoundRows) -> Array:
        return np.array([rows.block.levels[0].sums(rows.losses(etas)) for etas in at_nodes(rows)])

    logs = (
        (np.log(weights / weights.sum()) + nodes**2 / 2)[:, None] - units**2 / 2 - likelihood.fold(losses, operator.add)
    )
    logs[np.isnan(logs)] = -np.inf  # a far node may leave the family's range
    shares = np.exp(logs - (top := logs.max(axis=0)))
    shares /= (totals := shares.sum(axis=0))

    def slopes(rows: BoundRows) -> tuple[float, Array]:
        (own,), means, spread = rows.block.levels, np.zeros((rows.count, rows.block.length)), 0.0
        column = 1.0 if own.columns[0] is None else own.columns[0]
        centre, width = (values.take(own.codes) * column for values in (mode.units, widths))
        for etas, share, node in zip(at_nodes(rows), shares, nodes, strict=True):
            weight = share.take(own.codes)
            for number, score in enumerate(rows.scores(etas)):
                score = score * weight if share.all() else np.where(weight > 0, score * weight, 0.0)
                means[number] += score
                spread += node * (score @ width) if number == own.predictor else 0.0
        return spread + means[own.predictor] @ centre, rows.block.dense_sums(list(means))

    spread, dense = likelihood.fold(slopes, add_parts)
    value = float(np.sum(top + np.log(totals * widths))) + likelihood.constant
    return value, loading * spread, dense @ hierarchy.loadings[-1], not np.isfinite(logs).all()
