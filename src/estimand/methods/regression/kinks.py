"""A regression whose density has a kink, as Laplace's does. Its maximum is where some rows sit exactly on theirs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.regression.curve import CurveBasis
from estimand.methods.regression.general import General, pairs
from estimand.methods.regression.model import Form
from estimand.methods.regression.objective import RegressionObjective
from estimand.methods.regression.search import Start
from estimand.numerics.corners import maximise_on_corner
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Outcome, Solution, Taylor
from estimand.numerics.types import Array

# Rounding the response smooths the kink. These are the steps, as shares of its spread. Below the last, an interval's
# probability comes from the density again.
_STEPS = (1.0, 0.2, 0.04, 0.008)
# The most steps at each: for a line, and for a curve, whose search ends in another way.
_SMOOTHED_STEPS = (200, 25)
# The shares of the way from the start to the end of those climbs at which the exact likelihood is compared.
_WAY_BACK = (1.0, 0.9, 0.5, 0.0)
# For each coefficient, the rows nearest to their kinks that may still cross them.
_NEAR_ROWS = 50
_MOST_ROUNDS, _SETTLED = 20, 1e-10
# For a curve: the most rounds, the shares of a step to try, and the squared distance in standard errors to stop at.
_CURVE_ROUNDS, _LENGTHS, _UNSEEN = 6, (1.0, 0.25, 0.05, 0.0), 1e-6
# A gain in log-likelihood that is too small to matter.
_LEVEL = 1e-3


def _rounded(objective: RegressionObjective, step: float) -> RegressionObjective:
    response = objective.response._replace(step=np.full(len(objective.response.y), step))
    return objective.replace(response=response)


def _to_corner(objective: RegressionObjective, point: Array) -> Array:
    """The main coefficients that are best if each row's log density is straight on either side of its kink."""
    from scipy.optimize import linprog

    predictors, rows, everything = (
        objective.predictors.about(point),
        objective.response,
        slice(0, len(objective.response.y)),
    )
    assert isinstance(objective.kernel, General)
    blocks, own, link = predictors.blocks(everything), predictors.parts[0], objective.kernel.model.form.link
    etas, slopes = predictors.etas(blocks, point, rows.offset), objective.kernel.bind(rows, "score")
    weights, nudge = np.ones(len(rows.y)) if rows.frequency is None else rows.frequency, 1e-9 * objective.unit
    gaps = np.where(rows.upper is None or rows.y == rows.upper, link.forward(rows.y) - etas[0], np.inf)
    near = np.argsort(np.abs(gaps))[: min(_NEAR_ROWS * len(point[own]), np.count_nonzero(np.isfinite(gaps)))]
    at_kinks, pulls = etas[0] + np.nan_to_num(gaps, posinf=0.0), slopes(etas)[0] * weights
    before, after = ((slopes([at_kinks + side * nudge, *etas[1:]])[0] * weights)[near] for side in (-1, 1))
    pulls[near] = 0.0
    # In the dual, each near row pulls with a slope between those of its two sides, and all the pulls balance.
    columns = predictors.bases[0].over(predictors.bases[0].design.take(near)).block(slice(0, len(near)))
    found = linprog(
        -gaps[near] / objective.unit,
        A_eq=columns.times(np.eye(len(point[own]))).T * objective.unit,
        b_eq=-blocks[0].sums(pulls) * objective.unit**2,
        bounds=np.c_[np.minimum(after, before), before] * objective.unit,
    )
    moved = point.copy()
    if found.success:
        moved[own] -= found.eqlin.marginals * objective.unit**2
    return moved


def _others_climbed(objective: RegressionObjective, point: Array, reach: Array | None) -> Array:
    """With the main coefficients as they are."""
    first = objective.predictors.bases[0].size

    def of_others(others: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = objective(np.r_[point[:first], others])
        return value, gradient[first:], hessian[first:, first:]

    own = None if reach is None else reach[first:]
    return np.r_[point[:first], maximise(of_others, point[first:], size=objective.response.n, reach=own).point]


def _score_information(objective: RegressionObjective, point: Array) -> Array:
    """The sum of the scores' products, since a kink has no curvature to give the information."""

    def summarise(own: RegressionObjective, span: slice) -> Array:
        blocks, scores, weights = own.rows(span, point, "score")
        share = 1.0 if weights is None else weights
        return own.predictors.outer(blocks, (scores[i] * scores[j] * share for i, j in pairs(len(blocks))))

    return objective.fold(summarise, np.add)


def _tangent_gain(objective: RegressionObjective, point: Array, step: Array) -> float:
    """What the best step would gain if a curve were its tangent. At a maximum that is nothing."""
    rows, predictors = objective.response, objective.predictors
    blocks, etas = predictors.tangent(predictors.blocks(slice(0, len(rows.y))), point, None)
    slopes = objective.kernel.bind(rows)
    gains = slopes(etas)[0] - slopes([etas[0] + predictors.changes(blocks, step)[0], *etas[1:]])[0]
    return float(gains.sum() if rows.frequency is None else gains @ rows.frequency)


def _with_information(objective: RegressionObjective, point: Array) -> Taylor:
    value, gradient, _ = objective(point)
    prior = 0.0 if objective.penalty is None else objective.penalty(point)[2]
    return value, gradient, prior - _score_information(objective, point)


def _among_corners(objective: RegressionObjective, point: Array) -> Solution[Any]:
    """For a likelihood that bends between its corners, so that its maximum need not be on one."""
    informed = functools.partial(_with_information, objective)
    return maximise_on_corner(informed, point, objective.response.n, _UNSEEN)


def _along_curve(objective: RegressionObjective, point: Array) -> tuple[Array, float]:
    """A curve's tangent holds only nearby, so the corner that it gives need not be the maximum, if there is one."""
    climb = functools.partial(_among_corners, objective)
    basis: Any = objective.predictors.bases[0]
    has_tangent = objective.penalty is None and (basis.design.is_smooth or not basis.curve.may_have_corners)
    found = climb(point)
    for _ in range(_CURVE_ROUNDS):
        step = _to_corner(objective, found.point) - found.point
        if found.converged and not (has_tangent and _tangent_gain(objective, found.point, step) > _LEVEL):
            return found.point, found.value
        # Short steps crawl along a bent ridge, so they go on from a long one that has left it.
        others = (climb(found.point + length * step) for length in _LENGTHS)
        if (better := next((other for other in others if other.value > found.value), None)) is None:
            break
        found = better
    raise EstimationError("the search found no maximum from this start. Try another start, or a simpler curve")


def _smoothed(start: Start, shares: Sequence[float], most: int) -> tuple[Array, int]:
    """The end of climbs with the response rounded ever more finely, and their number of steps."""
    objective, point, reach, _ = start
    rows, iterations = objective.response, 0
    spread = float(np.abs(rows.y - np.median(rows.y))[np.isfinite(rows.y)].mean())
    spread = min(spread, objective.unit) if objective.unit != 1 else spread
    for share in shares:
        found = maximise(_rounded(objective, share * spread), point, size=rows.n, reach=reach, max_iterations=most)
        point, iterations = found.point, iterations + found.iterations
    # The start may have been on a higher one of many small peaks, and rounding lets the support lose some rows.
    tries = (start.point + length * (point - start.point) for length in _WAY_BACK)
    return max(tries, key=lambda own: np.fmax(objective(own)[0], -np.inf)), iterations


def _at_other_kinks(start: Start) -> Solution[RegressionObjective]:
    """Where a parameter beside the main one, or each of several, has a kink."""
    objective = start.objective
    # Coarse rounding could hide a narrow component, or the side of a threshold that a row is on.
    point, iterations = _smoothed(start, _STEPS[-2:], _SMOOTHED_STEPS[0])
    for _ in range(_MOST_ROUNDS):
        found = _among_corners(objective, point)
        point, iterations = found.point, iterations + found.iterations
        if found.outcome is not Outcome.EXHAUSTED:
            break
    start.refuse_limit(found)
    if not found.converged:
        raise EstimationError("the search for the coefficients did not converge")
    value, _, hessian = _with_information(objective := objective.about(point), point)
    return Solution(objective, point, value, hessian, iterations=iterations)


def climb_kinked(form: Form, start: Start) -> Solution[RegressionObjective]:
    if form.kinks != (form.centre,):
        return _at_other_kinks(start)
    objective, rows, reach = start.objective, start.objective.response, start.reach
    is_curve, first = isinstance(objective.predictors.bases[0], CurveBasis), objective.predictors.bases[0].size
    point, iterations = _smoothed(start, _STEPS, _SMOOTHED_STEPS[is_curve])
    value = objective(point)[0]
    for _ in range(_MOST_ROUNDS if objective.penalty is None else 0):
        moved = _others_climbed(objective, _to_corner(objective, point), reach)
        if not (gain := objective(moved)[0] - value) > 0:
            break
        point, value = moved, value + gain
        if gain < _SETTLED:
            break
    if is_curve:
        point, value = _along_curve(objective, point)
    elif objective(point)[2][:first, :first].any() and (found := _among_corners(objective, point)).value > value:
        point, value = found.point, found.value
    if not np.isfinite(value):
        raise EstimationError("the search for the coefficients did not converge")
    objective = objective.about(point)
    basis = objective.predictors.bases[0]
    # A row on its kink has no slope, so the information is taken from just beside them all.
    beside = point + np.r_[basis.project(np.full(len(rows.y), 1e-7 * objective.unit), rows.weight), 0 * point[first:]]
    hessian = objective(point)[2]
    hessian[:first, :first] = -_score_information(objective, beside)[:first, :first]
    if objective.penalty is not None:
        hessian[:first, :first] += objective.penalty(point)[2][:first, :first]
    return Solution(objective, point, value, hessian, iterations=iterations)
