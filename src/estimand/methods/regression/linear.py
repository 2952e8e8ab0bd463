"""Least squares."""

import numpy as np

from estimand.data.design import Design
from estimand.errors import DataError, NoEstimateError
from estimand.families.normal import Normal
from estimand.methods.regression.basis import Basis, choose
from estimand.methods.regression.glm import GLMKernel
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RegressionObjective, add_parts
from estimand.methods.regression.response import Response
from estimand.methods.regression.solution import GLMSolution
from estimand.methods.regression.streamed.squares import conditioned_on_all_rows
from estimand.model.links import IDENTITY
from estimand.numerics.types import Array

SQUARES = GLMKernel(Normal, IDENTITY)
# A step that gains only this share of the squares leaves nothing to refine: from all the rows' fit, and from a pilot's.
_REFINED_GAIN, _PILOT_GAIN = 1e-6, 0.01


def residual_df(response: Response, size: int) -> float:
    n = response.n if response.sampling is None else response.n_rows
    if (spare := response.spare(size)) <= 0:
        advice = "Use fewer terms or more rows, or a prior such as prior=es.Normal(0, 1)"
        raise NoEstimateError(
            f"there is no estimate of the spread: {n:g} observations leave nothing over once {size} coefficients "
            f"are fitted. {advice}"
        )
    return spare


def residual_sums(basis: Basis, y: Array, weights: Array | None, point: Array) -> tuple[float, Array]:
    """The residual sum of squares and Z'Wr, from the residuals themselves so that nothing cancels."""

    def summarise(span: slice) -> tuple[float, Array]:
        block = basis.block(span)
        residuals = y[span] - block.times(point)
        weighted = residuals if weights is None else residuals * weights[span]
        return weighted.dot(residuals), block.sums(weighted)

    return basis.fold(summarise, add_parts)


def least_squares(model: RegressionModel, design: Design, response: Response) -> GLMSolution:
    y, weights = response.y if response.offset is None else response.y - response.offset, response.weight
    basis = choose(design, weights)
    point = basis.project(y, weights)
    for _ in range(3):
        # Refining on the residuals recovers the digits that the normal equations lose.
        if response.is_pilot:
            basis, point, squares, score = conditioned_on_all_rows(
                RegressionObjective(SQUARES, Predictors((basis,)), response), point
            )
            enough = _PILOT_GAIN
        else:
            (squares, score), enough = residual_sums(basis, y, weights, point), _REFINED_GAIN
        step = basis.inverse.dot(score)
        gain = step.dot(score)
        point = point + step
        if gain <= enough * squares:
            break
    if not squares < np.inf:
        raise DataError("the response is too large to square; change its units")
    squares = max(float(squares - gain), 0.0)
    dispersion, df = model.dispersion, np.inf
    if dispersion is None:
        df = residual_df(response, basis.size)
        dispersion = squares / df
    solution = GLMSolution(
        model, SQUARES, Predictors((basis,)), response, point, basis.inverse, squares / 2, dispersion
    )
    solution.df, solution.pearson, solution.method = df, squares, "least squares"
    return solution
