"""A regression's likelihood in all its parameters together, as a small sample's intervals and predictions need it."""

import itertools
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.methods.regression.basis import constant, is_small
from estimand.methods.regression.curve import CurveDesign
from estimand.methods.regression.diagnostics import maximised
from estimand.methods.regression.general import General
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.solution import ConstantNodes, GLMSolution, RegressionSolution
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array
from estimand.results.calibration import Calibration, NormalErrors
from estimand.results.family_calibration import are_few
from estimand.results.surface import Surface
from estimand.results.tangent import MemberStencil, TangentModel

# In standard errors: the step for a slope, and the longer one for a third derivative.
_STEP, _LONG_STEP = 2e-3, 0.1
# In standard errors, the spacing of the constants' nodes. It integrates a Normal to 3 parts in 10,000.
_SPACING = 1.5
# The nodes spread until their log weight has fallen by this much, or they are so many spacings out.
_FALL, _MOST_SPACINGS = 8.0, 10
# With more, the searches for all the coefficients' ends would keep a summary waiting for seconds.
_MOST_COEFFICIENTS = 50
# With more constants than this, there would be thousands of nodes.
_MOST_CONSTANTS = 2
# The quantiles over which a constant's expected information is taken.
_SHARES = (np.arange(64) + 0.5) / 64


def is_small_and_regular(solution: RegressionSolution) -> bool:
    """Whether it has few enough observations to need calibrating, and a smooth peak that allows it."""
    form, response = solution.model.form, solution.response
    # A mixture's values do not move smoothly with its weights, where they lie between its components.
    if form.is_softmax or form.is_mixed:
        return False
    has_corners = form.edges or form.kinks or solution.corners or solution.on_edges or form.family.has_mass_at_zero
    if has_corners or response.is_pilot or len(solution.predictors.names) > _MOST_COEFFICIENTS:
        return False
    return all(map(is_small, solution.designs)) and bool(are_few(Rows(response.y, response.upper, response.frequency)))


def lacks_others(solution: RegressionSolution) -> bool:
    """Whether its point has only the coefficients, although other parameters were estimated."""
    return isinstance(solution, GLMSolution) and bool(solution.model.form.constants)


def whole_point(solution: RegressionSolution) -> Array:
    """The coefficients, and then the coordinates of the family's other estimates."""
    if not lacks_others(solution):
        return solution.point
    form = solution.model.form
    return np.r_[solution.point, form.chart.point({name: np.float64(solution.params[name]) for name in form.constants})]


def joined(solution: RegressionSolution, prior: Any) -> RegressionSolution:
    """An exponential family's fit, with its dispersion as one more predictor."""
    predictors = Predictors([*solution.predictors.bases, constant(len(solution.response.y))], ["", None])
    point, model = whole_point(solution), solution.model
    joint = RegressionSolution(model, General(model), predictors, solution.given, point, np.eye(len(point)), 0)
    joint.cov = joint.bread = np.linalg.inv(-maximised(joint, prior)(point)[2])
    return joint


def calibration_of(joint: RegressionSolution, surface: Surface, is_least_squares: bool) -> Calibration:
    """`surface` is in steps of one standard error. A row's slopes are taken in its own few predictors."""
    predictors, response, form = joint.predictors, joint.given, joint.model.form
    if isinstance(joint, GLMSolution) and joint.kernel.canonical and not isinstance(joint.designs[0], CurveDesign):
        return Calibration.of_canonical_coordinates(surface)
    root, length = root_of(joint.model_cov), len(response.y)
    blocks, axes, unit = predictors.blocks(slice(0, length)), surface.axes @ root, np.eye(len(predictors.bases))
    signs = np.c_[0 * unit[0], unit, -unit][..., None]

    def stencil_at(steps: Array) -> MemberStencil:
        slopes, at = predictors.tangent(blocks, joint.point + steps @ root, response.offset)
        etas = np.array([np.broadcast_to(eta, length) for eta in at])
        loadings = np.transpose(predictors.changes(slopes, axes.T), (2, 0, 1))
        moves = (etas + _STEP * np.linalg.norm(loadings, axis=0)) - etas
        stacked, count = etas[:, None] + signs * moves[:, None], len(form.links)
        members = joint.model.member([*stacked], stacked[count:, :, :1], response.trials, response.precision)
        return MemberStencil(members, np.where(moves > 0, loadings / (2 * moves), 0.0))

    def sd_ratio(steps: Array) -> float:
        moved, fitted = (form.constants_at(at)[form.spread or ""] for at in (joint.point + steps @ root, joint.point))
        return (moved / fitted) ** (0.5 / form.power)

    rows, lattice = response.recorded(form.family.support.whole)
    rows.weights = response.frequency
    errors = NormalErrors(response.n, len(joint.point) - 1, sd_ratio) if is_least_squares and form.constants else None
    return Calibration(TangentModel(stencil_at, surface.point, rows, lattice), errors)


def _given_constants(objective: Objective, constants: Array, start: Array, n: float) -> tuple[float, Array, Array]:
    """By Laplace's method, the log integral of the likelihood over the coefficients, and their mean and covariance."""
    size = len(start)

    def sliced(coefficients: Array) -> Taylor:
        value, gradient, hessian = objective(np.r_[coefficients, constants])
        return value, gradient[:size], hessian[:size, :size]

    peak = maximise(sliced, start, size=n)
    if not (peak.converged and np.all(np.linalg.eigvalsh(peak.hessian) < 0)):
        return -np.inf, start, np.eye(size)
    cov = np.linalg.inv(-peak.hessian)
    # A skewed likelihood's mean is off its peak by its third derivatives.
    skew = sum(sliced(peak.point + sign * step)[1] for step in _LONG_STEP * root_of(cov) for sign in (-1, 1))
    shift = cov @ (skew - 2 * size * sliced(peak.point)[1]) / (2 * _LONG_STEP**2)
    return peak.value + np.linalg.slogdet(cov)[1] / 2, peak.point + np.nan_to_num(shift), cov


def _log_prior(joint: RegressionSolution, typical: list[float], constants: Array, steps: Array) -> float:
    """Jeffreys' for the constants alone, at a typical row. It is flat in a spread's log, and fades towards a limit."""
    trials = joint.given.trials if joint.given.trials is None else joint.given.trials.max()

    def member(at: Array) -> Any:
        return joint.model.member(typical, at, trials)

    x = member(constants).quantile(_SHARES)
    scores = np.reshape(
        [member(constants + s).logpdf(x) - member(constants - s).logpdf(x) for s in steps], (-1, len(x))
    )
    return float(np.linalg.slogdet(scores @ scores.T)[1] / 2)


def constant_nodes(joint: RegressionSolution) -> ConstantNodes | None:
    """A lattice over the family's other parameters, weighted by their posterior. The coefficients' prior is flat.

    For a model of location and scale, the predictions of that posterior cover exactly as often as they say.
    """
    form, predictors, response = joint.model.form, joint.predictors, joint.given
    if (count := form.chart.size) > _MOST_CONSTANTS:
        return None
    size, objective = len(joint.point) - count, maximised(joint, None)
    axes = np.linalg.cholesky(joint.model_cov[size:, size:]).T
    etas = predictors.etas(predictors.blocks(slice(0, len(response.y))), joint.point, response.offset)
    typical = [np.median(eta) for eta in etas[: len(form.links)]]
    found: dict[tuple[int, ...], tuple[float, Array, Array]] = {}
    waiting, best = [((0,) * count, joint.point[:size])], -np.inf
    for place, start in waiting:
        if place in found or np.abs(place).max(initial=0) > _MOST_SPACINGS:
            continue
        constants = joint.point[size:] + _SPACING * np.array(place) @ axes
        height, mean, cov = _given_constants(objective, constants, start, response.n)
        if height > -np.inf:
            height += _log_prior(joint, typical, constants, _STEP * axes)
        found[place], best = (height, np.r_[mean, constants], cov), np.fmax(best, height)
        if height > best - _FALL:
            moves = itertools.product(np.eye(count, dtype=int), (-1, 1))
            waiting += [(tuple(place + sign * move), mean) for move, sign in moves]
    if not (kept := [node for node in found.values() if node[0] > best - _FALL]):
        return None
    heights, points, covs = map(np.array, zip(*kept, strict=True))
    return ConstantNodes(heights - np.logaddexp.reduce(heights), points, covs)
