"""Choose the solver for a regression, start it, and finish what it finds."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.design import Design, check_width
from estimand.errors import EstimationError
from estimand.methods.regression.any_family import LAPLACE, covariance_of, is_level, solution_at, solve_any
from estimand.methods.regression.basis import AS_GIVEN, choose
from estimand.methods.regression.curve import CurveDesign
from estimand.methods.regression.general import Softmax
from estimand.methods.regression.glm import GLMKernel
from estimand.methods.regression.linear import least_squares, residual_df
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.nonlinear.search import solve_curve
from estimand.methods.regression.objective import Predictors, RegressionObjective
from estimand.methods.regression.priors import JEFFREYS, Priors, penalty_of, with_jeffreys
from estimand.methods.regression.response import Response
from estimand.methods.regression.ridge import ridge
from estimand.methods.regression.search import WITH_PRIOR, ScoringSolution, Start, find_peak
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.methods.regression.starts import basis_of, first_guess, pooled_fit
from estimand.model.links import IDENTITY
from estimand.numerics.blocks import ones
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array

_WITH_FIRTH = f'prior="jeffreys" (Firth\'s estimate) or {WITH_PRIOR}'


def _rough_dispersion(kernel: GLMKernel, response: Response, eta: Array, average: Any) -> float:
    """Until the dispersion is known, this makes the search's tolerance free of units. Too small is the safe side."""
    slopes, weights, found = kernel.bind(response, "expected"), response.weight, []
    for at in (eta if response.offset is None else eta + response.offset, np.float64(average)):
        loss, score, information = slopes([at])
        weights = ones(len(loss)) if weights is None else weights
        found.append(np.fmin(2 * loss.dot(weights), (score / information * score).dot(weights)) / response.n)
    return float(np.fmax(np.fmin(*found), 1e-12 * found[1])) or 1.0


def _start_glm(
    model: RegressionModel,
    kernel: GLMKernel,
    priors: Priors | None,
    designs: Sequence[Design],
    response: Response,
    limit: float,
) -> Start:
    basis = basis_of(designs[0], response, limit, priors)
    point, guess, average = first_guess(kernel, basis, response)
    dispersion, predictors = model.dispersion, Predictors((basis,))
    if dispersion is None:
        residual_df(response, basis.size)
        if (other := kernel.family.glm.starts_as) is not None:
            easier = RegressionObjective(GLMKernel(other, kernel.link), predictors, response)
            point = maximise(easier, point, size=response.n, max_iterations=30).point
        dispersion = _rough_dispersion(kernel, response, basis.predictor(point), average)
    unit = float(np.abs(guess).mean()) if kernel.link.power else 1.0
    return Start(
        RegressionObjective(kernel, predictors, response, 1 / dispersion, penalty_of(model, priors, predictors), unit),
        point,
    )


def _expected_peak(objective: RegressionObjective, point: Array, iterations: int) -> ScoringSolution:
    totals = objective.totals(point, "expected", pearson=True)
    return ScoringSolution(objective, point, objective.taylor(point, totals), iterations, totals[3])


def _finish_glm(model: RegressionModel, peak: Solution[RegressionObjective], dispersion: float | None) -> GLMSolution:
    if not isinstance(peak, ScoringSolution) and (dispersion is None or not peak.objective.kernel.canonical):
        peak = _expected_peak(peak.objective, peak.point, peak.iterations)
    objective, point, value = peak.objective, peak.point, peak.value
    pearson = peak.pearson if isinstance(peak, ScoringSolution) else None
    predictors, response, scale = objective.predictors, objective.response, objective.scale
    loss = (-value if objective.penalty is None else objective.penalty(point)[0] - value) / scale
    df = np.inf
    if dispersion is None:
        df = residual_df(response, predictors.size)
        dispersion = float(pearson or 0.0) / df
    bread = covariance_of(peak.hessian) * scale
    solution = GLMSolution(model, objective.kernel, predictors, response, point, bread, max(loss, 0.0), dispersion)
    solution.df, solution.iterations = df, peak.iterations
    if pearson is not None:
        solution.pearson = float(pearson)
    elif not predictors.widest.small and not model.form.has_levels:
        _ = solution.pearson  # the caller's array may change
    if objective.penalty is not None:
        solution.method = LAPLACE
    return solution


def _glm(model: RegressionModel, designs: Sequence[Design], response: Response, priors: Priors | None) -> GLMSolution:
    kernel, advice = model.glm_kernel(), WITH_PRIOR if model.form.spread or model.form.known else _WITH_FIRTH
    peak = find_peak(functools.partial(_start_glm, model, kernel, priors), designs, response, advice)
    return _finish_glm(model, peak, model.dispersion)


def _firth(model: RegressionModel, designs: Sequence[Design], response: Response) -> GLMSolution:
    objective, point, *_ = _start_glm(model, model.glm_kernel(), None, designs, response, AS_GIVEN)
    # The Hessian is approximate, so the steps shrink steadily and not by squaring.
    found = maximise(
        functools.partial(with_jeffreys, objective), point, size=response.n, tolerance=1e-16, max_iterations=2000
    )
    if not found.converged:
        raise EstimationError(f"the search for Firth's estimate did not converge in {found.iterations} steps")
    solution = _finish_glm(model, _expected_peak(objective, found.point, found.iterations), model.dispersion)
    solution.method = "Firth's penalised likelihood"
    return solution


def _needs_no_joint_fit(model: RegressionModel, priors: Priors | None) -> bool:
    """Whether an exponential family's coefficients are the same whatever its other parameter is."""
    return not model.form.constants or (priors is None and model.form.known not in model.form.constants)


def _reported(solution: RegressionSolution, priors: Priors | None) -> RegressionSolution:
    """An exponential family reports the usual deviance, and its errors given any parameter of the variance."""
    model, form, response = solution.model, solution.model.form, solution.response
    if solution.limit_of or not (form.is_glm and response.is_exact):
        return solution
    predictors = Predictors(solution.predictors.bases[:1])
    own = slice(predictors.size)
    dispersion = form.dispersion_of(solution.params)
    kernel, penalty = model.glm_kernel(solution.params), penalty_of(model, priors, predictors)
    given = RegressionObjective(kernel, predictors, response, 1 / dispersion, penalty)
    peak = _expected_peak(given, solution.point[own], solution.iterations)
    if _needs_no_joint_fit(model, priors):
        return _finish_glm(model, peak, model.dispersion)
    usual = _finish_glm(model, peak, dispersion)
    usual.joint, usual.value = solution, solution.value
    if form.known and form.known in form.constants:
        usual.estimated_size = solution.params[form.known], solution.params_stderr[form.known]
    else:
        usual.cov, usual.fitted_dispersion = solution.cov[own, own], dispersion
    return usual


def _softmax(model: RegressionModel, design: Design, response: Response, priors: Priors | None) -> RegressionSolution:
    prefixes = model.prefixes
    check_width(len(prefixes) * len(design.names), f"; is the response meant to have {len(prefixes) + 1:,} levels?")

    def start(designs: Sequence[Design], rows: Response, limit: float) -> Start:
        shrunk = np.all([priors.shrunk(designs[0], prefix) for prefix in prefixes], axis=0) if priors else None
        predictors = Predictors([choose(designs[0], rows.weight, limit, shrunk)] * len(prefixes), prefixes)
        penalty = penalty_of(model, priors, predictors)
        return Start(RegressionObjective(Softmax(), predictors, rows, 1.0, penalty), np.zeros(predictors.size))

    return solution_at(model, find_peak(start, [design], response, WITH_PRIOR, len(prefixes)))


def _solve_other(
    designs: Sequence[Design], response: Response, prior: Any, model: RegressionModel, renamed: Mapping[str, str]
) -> RegressionSolution:
    """A model that stands in for the one that was asked for, with some parameters under other names."""
    for name, carried_as in renamed.items() if isinstance(prior, Mapping) else ():
        prior = {key.replace(f"{name}~", f"{carried_as}~"): dist for key, dist in prior.items()}
    return solve(model, designs, response, prior)


def _priors(model: RegressionModel, designs: Sequence[Design], prior: Any) -> Priors:
    named = model.named_designs(designs)
    return Priors(prior).check([prefix + name for prefix, design in named for name in design.names])


def solve(model: RegressionModel, designs: Sequence[Design], response: Response, prior: Any) -> RegressionSolution:
    """`designs` has the main design, then one for each parameter with a formula of its own."""
    form = model.form
    is_plain = response.is_exact and not form.varying and not form.priors
    is_linear = is_plain and form.link is IDENTITY and form.is_squares
    is_firth = isinstance(prior, str) and prior.lower() == JEFFREYS
    priors = None if prior is None or is_firth else _priors(model, designs, prior)
    solve_other = functools.partial(_solve_other, designs, response, prior)
    if isinstance(designs[0], CurveDesign):
        solution = solve_curve(model, designs[0], response, priors, solve_other)
        return solution if form.is_squares else _reported(solution, priors)
    if prior is None and not form.is_softmax and is_level(model, designs, response) and not np.ptp(response.y):
        pooled_fit(model, response)  # the family's own fit says if constant data has no estimate, and why
    if is_linear and (priors is None or priors.all_normal):
        # Jeffreys' prior on the coefficients of a linear model is flat.
        response = response.logged() if form.log_family else response
        return ridge(model, designs[0], response, priors) if priors else least_squares(model, designs[0], response)
    is_glm = is_plain and form.is_glm
    if is_firth:
        if not is_glm or form.constants:
            raise ValueError(
                'prior="jeffreys" is for exact responses of exponential families whose other parameters are held, '
                f"such as Bernoulli, Binomial and Poisson; instead, pass {WITH_PRIOR}"
            )
        return _firth(model, designs, response)
    if form.is_softmax:
        return _softmax(model, designs[0], response, priors)
    if is_glm and _needs_no_joint_fit(model, priors):
        return _glm(model, designs, response, priors)
    return _reported(solve_any(model, designs, response, priors, solve_other), priors)
