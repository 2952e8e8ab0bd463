"""The exact posterior of a linear model with Normal priors on its coefficients."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from estimand.data.design import Design
from estimand.errors import NoEstimateError
from estimand.families.family import Family
from estimand.families.normal import Normal
from estimand.methods.regression.averaged import averaged
from estimand.methods.regression.basis import Basis, choose
from estimand.methods.regression.glm import standard_member
from estimand.methods.regression.linear import SQUARES, residual_sums
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RegressionObjective
from estimand.methods.regression.priors import Priors, penalty_of
from estimand.methods.regression.response import Response
from estimand.methods.regression.solution import GLMSolution
from estimand.numerics.types import Array, Value

# Values of sd whose posterior density is this far below the peak, in logarithms, are left out.
_NEGLIGIBLE = 22.0
_NODES = 64
# A sum of squares that an update has cut to this share has lost digits, so it is summed afresh.
_CANCELLED = 1e-3
# A direction with a smaller share of its precision from the data is the prior's alone.
_UNINFORMED = 1e-12
# The grid of log sd is narrowed until this share of its nodes matter.
_FILLED = 0.8
# The unit is kept once the best sd is within this of it, on a log scale.
_NEAR_UNIT = 3.0


def _sums(basis: Basis, response: Response, y: Array, point: Array) -> tuple[float, Array, Array | None]:
    """`residual_sums` over all the rows, and their cross product where the basis has only a pilot's."""
    if not response.is_pilot:
        return *residual_sums(basis, y, response.weight, point), None
    loss, score, gram, _ = RegressionObjective(SQUARES, Predictors((basis,)), response).totals(point, "expected")
    return 2 * loss, score, gram


class RidgePosterior(NamedTuple):
    """A mixture over values of sd. Given each, the coefficients are independent Normals along `axes`.

    `means` and `variances` have a row for each axis and a column for each value of sd.
    """

    sd: Array
    log_weights: Array
    centre: Array
    axes: Array
    means: Array
    variances: Array


def _given_sd(
    sd: Array, unit: float, shares: Array, pulls: tuple[Array, Array], squares: float, n: float
) -> tuple[Array, Array, Array]:
    """Each sd's log evidence, means and variances. `shares` is the data's part of each axis's precision at `unit`."""
    ratio = (unit / sd) ** 2
    precision = np.outer(shares, ratio) + (1 - shares)[:, None]
    pull = np.outer(pulls[0], ratio) + pulls[1][:, None]
    log_evidence = (
        0.5 * (pull * pull / precision - np.log(precision)).sum(axis=0) - n * np.log(sd) - squares / (2 * sd**2)
    )
    return log_evidence, pull / precision, 1 / precision


def ridge(model: RegressionModel, design: Design, response: Response, priors: Priors) -> GLMSolution:
    """An unknown sd is integrated out, with a flat prior on its logarithm, or on itself if the fit can be exact."""
    y, weights = response.y if response.offset is None else response.y - response.offset, response.weight
    basis = choose(design, weights, shrunk=priors.shrunk(design))
    predictors, n, held = Predictors((basis,)), response.n, model.dispersion
    penalty, point = penalty_of(model, priors, predictors), basis.project(y, weights)
    assert penalty is not None
    squares, score, gram = _sums(basis, response, y, point)
    if gram is None:
        gram = basis.cross if basis.whitener is None and design.sparse is None else basis.gram(weights)
    stiffness = -penalty(point)[2]
    precision = 1.0 if response.precision is None else response.precision.mean()
    unit = float(np.sqrt(held or np.var(y) * precision or y[0] ** 2 or 1.0))
    for _ in range(1 if held else 4):
        try:
            shares, axes = linalg.eigh(gram / unit**2, gram / unit**2 + stiffness)
        except linalg.LinAlgError:
            raise NoEstimateError("the prior is too wide to settle the redundant columns; narrow it") from None
        shares = np.clip(shares, 0.0, 1.0)
        step = axes @ (axes.T @ (score / unit**2 + penalty(point)[1]))
        point, before = point + step, squares
        squares, score = squares - step @ (2 * score - gram @ step), score - gram @ step
        if squares < _CANCELLED * before:
            squares, score, _ = _sums(basis, response, y, point)
        pulls = axes.T @ score / unit**2, axes.T @ penalty(point)[1]
        counted = n - (np.count_nonzero(shares > _UNINFORMED) >= n)
        low, high = (0.0, 0.0) if held else (-12.0, 24.0)
        for _ in range(1 if held else 6):
            grid = np.linspace(low, high, 1 if held else _NODES)
            log_evidence, means, variances = _given_sd(unit * np.exp(grid), unit, shares, pulls, squares, counted)
            alive = np.flatnonzero(log_evidence >= log_evidence.max() - _NEGLIGIBLE)
            if len(alive) > _FILLED * _NODES:
                break
            low, high = grid[max(alive[0] - 1, 0)], grid[min(alive[-1] + 1, len(grid) - 1)]
        sd, best = unit * np.exp(grid), grid[log_evidence.argmax()]
        unit *= np.exp(best)
        if abs(best) < _NEAR_UNIT:
            break
    else:
        raise NoEstimateError("the model fits the data exactly, so sd has no posterior; hold it, as in es.Normal(sd=1)")
    log_weights = log_evidence - np.logaddexp.reduce(log_evidence)
    chances = np.exp(log_weights)
    mean = means @ chances
    apart = (means - mean[:, None]) * np.sqrt(chances)
    cov = axes @ (np.diag(variances @ chances) + apart @ apart.T) @ axes.T
    step, variance = axes @ mean, float(np.exp(2 * np.log(sd) @ chances))
    estimate, loss = point + step, max(squares - step @ (2 * score - gram @ step), 0.0) / 2
    solution = GLMSolution(model, SQUARES, predictors, response, estimate, cov / variance, loss, variance)
    solution.posterior, solution.method = (
        RidgePosterior(sd, log_weights, point, axes, means, variances),
        "its exact posterior",
    )
    solution.fitted_dispersion, solution.pearson = variance, solution.deviance
    return solution


def _mixture_nodes(family: Any, means: Array, sds: Array, log_weights: Array, rows: Array) -> tuple[Family, Array]:
    members = standard_member(family, means[rows], sds[rows])
    return members, np.broadcast_to(log_weights, (len(rows), len(log_weights)))


def posterior_of_combinations(
    posterior: RidgePosterior, centres: Array, loadings: Array, noise: Value = 0.0, family: Any = Normal
) -> Family:
    """The posterior of linear combinations with these `loadings` on its axes, plus `noise` times the variance."""
    means = centres[:, None] + loadings @ posterior.means
    sds = np.sqrt(loadings**2 @ posterior.variances + np.reshape(noise, (-1, 1)) * posterior.sd**2)
    if len(posterior.sd) == 1:
        return standard_member(family, means[:, 0], sds[:, 0])
    return averaged(functools.partial(_mixture_nodes, family, means, sds, posterior.log_weights), len(centres))
