"""Choose the solver for a regression, start it, and finish what it finds."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.design import Design, check_width
from estimand.data.order import Points
from estimand.data.rows import Rows
from estimand.errors import EstimationError, NoEstimateError
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.categorical import Categorical
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.gamma import Gamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.normal import LogNormal, Normal
from estimand.families.symmetric import Cauchy, StudentT
from estimand.numerics.blocks import ones
from estimand.numerics.newton import maximise
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import invert, root_of
from estimand.numerics.types import Array
from estimand.regression.basis import Basis, choose, constant
from estimand.regression.general import General, Softmax
from estimand.regression.glm import Exponential, exponential
from estimand.regression.linear import least_squares, residual_df, ridge
from estimand.regression.links import IDENTITY, LOG
from estimand.regression.model import Form, Model
from estimand.regression.objective import Objective, Predictors
from estimand.regression.priors import JEFFREYS, Priors, penalty_of, with_jeffreys
from estimand.regression.response import Response
from estimand.regression.search import LimitReached, Peak, Start, find_peak
from estimand.regression.solution import GLMSolution, Solution

_WITH_PRIOR = "a prior on the coefficients, such as prior=es.Normal(0, 2.5)"
_WITH_FIRTH = f'prior="jeffreys" (Firth\'s estimate) or {_WITH_PRIOR}'
_LAPLACE = "its posterior mode, with Laplace's approximation"
# The longest first step in a parameter that is free of units, such as the logarithm of a scale.
_REACH = 1.5
_ROUNDING = 1e-14
# Predictors whose errors are this many times a large change in them are not determined at all.
_LEVEL = 300.0
_OFF_THE_EDGE = (
    "there is no estimate: the likelihood keeps rising as more of the population moves outside truncated=. Either "
    "some group's values are all at the limit, or the tail is too heavy for this family; try another, or fewer terms"
)
_EXACT = "there is no estimate: the model fits the data exactly, so the spread shrinks to nothing"


def _basis(design: Design, response: Response, limit: float, priors: Priors | None, prefix: str = "") -> Basis:
    return choose(design, response.weight, limit, priors.shrunk(design, prefix) if priors else None)


def _covariance(hessian: Array) -> Array:
    cov, inflation = invert(-hessian)
    if not inflation < 1e13:
        raise NoEstimateError("there is no regular estimate: the data says nothing about some of the coefficients")
    return cov


def _less_offset(eta: Any, response: Response) -> Array:
    return np.broadcast_to(eta, len(response.y)) if response.offset is None else eta - response.offset


def _first_guess(kernel: Exponential, basis: Basis, response: Response) -> tuple[Array, Array, Any]:
    """Coefficients that give every row a mean in range, the linked response, and the linked average."""
    guess, average = kernel.start(response)
    point = basis.project(guess if response.offset is None else guess - response.offset, response.weight)
    if not kernel.unbounded:
        objective = Objective(kernel, Predictors((basis,)), response)
        level = basis.project(_less_offset(average, response), response.weight)
        # An offset may leave some rows out of range even then, so the level is also moved further in.
        inward = (level + far * basis.project(np.full(len(guess), average), response.weight) for far in (1, 10, 1e3))
        tries = (point, (point + level) / 2, level, *inward)
        point = next((point for point in tries if np.isfinite(objective(point)[0])), point)
    return point, guess, average


def _rough_dispersion(kernel: Exponential, response: Response, eta: Array, average: Any) -> float:
    """Until the dispersion is known, this makes the search's tolerance free of units. Too small is the safe side."""
    slopes, weights, found = kernel.bind(response, "expected"), response.weight, []
    for at in (eta if response.offset is None else eta + response.offset, np.float64(average)):
        loss, score, information = slopes([at])
        weights = ones(len(loss)) if weights is None else weights
        found.append(np.fmin(2 * loss.dot(weights), (score / information * score).dot(weights)) / response.n)
    return float(np.fmax(np.fmin(*found), 1e-12 * found[1])) or 1.0


def _start_glm(
    model: Model,
    kernel: Exponential,
    priors: Priors | None,
    designs: Sequence[Design],
    response: Response,
    limit: float,
) -> Start:
    basis = _basis(designs[0], response, limit, priors)
    point, guess, average = _first_guess(kernel, basis, response)
    dispersion, predictors = model.dispersion, Predictors((basis,))
    if dispersion is None:
        residual_df(response, basis.size)
        if kernel.family is InverseGaussian:
            # Its likelihood levels off for large means. The Gamma's does not, and estimates the same coefficients.
            gamma = Objective(exponential(Gamma, kernel.link), predictors, response)
            point = maximise(gamma, point, size=response.n, max_iterations=30).point
        dispersion = _rough_dispersion(kernel, response, basis.predictor(point), average)
    unit = float(np.abs(guess).mean()) if kernel.link.name in ("identity", "inverse") else 1.0
    return Start(
        Objective(kernel, predictors, response, 1 / dispersion, penalty_of(model, priors, predictors), unit), point
    )


def _expected_peak(objective: Objective, point: Array, iterations: int) -> Peak:
    totals = objective.totals(point, "expected", pearson=True)
    value, _, hessian = objective.taylor(point, totals)
    return Peak(objective, point, value, hessian, iterations, totals[3])


def _finish_glm(model: Model, peak: Peak, dispersion: float | None) -> GLMSolution:
    if peak.pearson is None and (dispersion is None or not peak.objective.kernel.canonical):
        peak = _expected_peak(peak.objective, peak.point, peak.iterations)
    objective, point, value, hessian, iterations, pearson = peak
    predictors, response, scale = objective.predictors, objective.response, objective.scale
    loss = (-value if objective.penalty is None else objective.penalty(point)[0] - value) / scale
    df = np.inf
    if dispersion is None:
        df = residual_df(response, predictors.size)
        dispersion = float(pearson or 0.0) / df
    bread = _covariance(hessian) * scale
    solution = GLMSolution(model, objective.kernel, predictors, response, point, bread, max(loss, 0.0), dispersion)
    solution.df, solution.iterations = df, iterations
    if pearson is not None:
        solution.pearson = float(pearson)
    elif not predictors.widest.small and model.form.family is not Bernoulli:
        _ = solution.pearson  # the caller's array may change
    if objective.penalty is not None:
        solution.method = _LAPLACE
    return solution


def _glm(model: Model, designs: Sequence[Design], response: Response, priors: Priors | None) -> GLMSolution:
    family = model.form.family
    kernel = exponential(family, model.form.link, model.held.get("size", 0.0))
    advice = _WITH_FIRTH if family in (Bernoulli, Binomial, Poisson) else _WITH_PRIOR
    peak = find_peak(functools.partial(_start_glm, model, kernel, priors), designs, response, advice)
    return _finish_glm(model, peak, model.dispersion)


def _firth(model: Model, designs: Sequence[Design], response: Response) -> GLMSolution:
    kernel = exponential(model.form.family, model.form.link, model.held.get("size", 0.0))
    objective, point, *_ = _start_glm(model, kernel, None, designs, response, 1e3)
    # The Hessian is approximate, so the steps shrink steadily and not by squaring.
    found = maximise(
        functools.partial(with_jeffreys, objective), point, size=response.n, tolerance=1e-16, max_iterations=2000
    )
    if not found.converged:
        raise EstimationError(f"the search for Firth's estimate did not converge in {found.iterations} steps")
    solution = _finish_glm(model, _expected_peak(objective, found.point, found.iterations), model.dispersion)
    solution.method = "Firth's penalised likelihood"
    return solution


def _resist_outliers(basis: Basis, values: Array, point: Array, weights: Array | None) -> Array:
    """Reweighted least squares, with a Cauchy's weights."""
    for _ in range(15):
        residuals = values - basis.predictor(point)
        spread = 2 * np.median(np.abs(residuals))
        trust = (1.0 if weights is None else weights) / (1 + (residuals / spread) ** 2)
        inverse, inflation = invert(basis.gram(trust))
        if not inflation < 1e12:
            break
        step = basis.changed(inverse=inverse).project(residuals, trust)
        point = point + step
        if np.abs(basis.predictor(step)).mean() < 0.05 * spread:
            break
    return point


def _start_centre(model: Model, basis: Basis, response: Response, resistant: bool) -> tuple[Array, Array, float]:
    """The main coefficients, the response with their trend taken out, and its spread on the link's scale."""
    family, link = model.form.family, model.form.link
    y = Rows(response.observed, response.upper).representatives()
    if response.trials is not None:
        shares = response._replace(y=np.clip(y / response.trials, 0.0, 1.0))
        return _first_guess(Exponential(family, link), basis, shares)[0], y, 1.0
    is_amount = family.support.low == 0 and not family.support.whole
    if is_amount:
        y = np.maximum(y, y.min(where=y > 0, initial=np.inf))
    on_logs = family is LogNormal or (is_amount and link is LOG)
    like = Normal if on_logs or family.support.low < 0 else Gamma if is_amount else Poisson
    rows = Response(np.log(y) if on_logs else y, offset=response.offset, weight=response.weight)
    kernel = Exponential(like, IDENTITY if on_logs and family is not LogNormal else link)
    guess = rows.y if kernel.link is IDENTITY and like is Normal else None
    point = (
        _first_guess(kernel, basis, rows)[0] if guess is None else basis.project(_less_offset(guess, rows), rows.weight)
    )
    guess = _less_offset(kernel.start(rows)[0] if guess is None else guess, rows)
    if resistant and family in (StudentT, Cauchy):
        point = _resist_outliers(basis, guess, point, rows.weight)
    eta = basis.predictor(point)
    centre = kernel.link.inverse(eta if rows.offset is None else eta + rows.offset)
    centre = np.exp(centre) if on_logs else centre
    flat = y - centre if family.support.low < 0 else y / centre * np.median(centre)
    spread, size = float(np.abs(guess - eta).mean()), on_logs + np.abs(guess).mean()
    if spread <= _ROUNDING * size and not family.support.whole and (model.form.constants or model.form.varying):
        raise NoEstimateError(_EXACT)
    return point, flat, spread


def _other_guesses(form: Form, flat: Array, response: Response, resistant: bool) -> dict[str, Any]:
    """Starts for the parameters beside the centre, from the response with its trend taken out."""
    family, guesses = form.family, dict.fromkeys(form.spelling.constraints, 1.0)
    if (declared := next(iter(family()._starts(Points(flat, response.frequency))), None)) is not None:
        member = family._trusted(dict(zip(family._standard.constraints, declared, strict=True)))
        guesses = member._spelled(form.spelling)
    if family is StudentT:
        # The likelihood is unbounded as df and scale shrink together, so the search comes from the other side.
        guesses |= {"df": max(guesses["df"], 4.0)} if resistant else {"df": 100.0, "scale": flat.std()}
    if response.precision is not None and form.spread is not None:
        guesses[form.spread] *= response.precision.mean() ** form.power
    for name, prior in form.priors.items():
        guesses[name] = np.clip(guesses[name], *prior.quantile(np.array([0.001, 0.999])))
    return guesses


def _start_general(
    model: Model,
    priors: Priors | None,
    designs: Sequence[Design],
    response: Response,
    limit: float,
    resistant: bool = True,
) -> Start:
    """Unless `resistant`, Student's t starts beside least squares."""
    form = model.form
    prefixes = model.prefixes
    bases = [_basis(design, response, limit, priors, prefix) for design, prefix in zip(designs, prefixes, strict=True)]
    if priors is None and (form.constants or form.varying):
        residual_df(response, bases[0].size)
    point, flat, spread = _start_centre(model, bases[0], response, resistant)
    guesses = _other_guesses(form, flat, response, resistant) if form.constants or form.varying else {}
    points: list[Any] = [point]
    for name, basis in zip(form.varying, bases[1:], strict=True):
        points.append(basis.project(np.full(len(flat), form.links[name].forward(guesses[name])), response.weight))
    points += [[form.ranges[name].to_real(guesses[name])] for name in form.constants]
    point = np.concatenate(points)
    if not np.isfinite(point).all():
        raise NoEstimateError(_EXACT)

    count = len(form.constants)
    predictors = Predictors([*bases, *(constant(len(flat)) for _ in range(count))], [*prefixes, *[None] * count])
    reach = np.r_[np.full(len(point) - count, np.inf), [_REACH if r.bounded else np.inf for r in form.ranges.values()]]
    unit = 1.0 if form.link is LOG else spread or 1.0
    objective = Objective(General(model), predictors, response, 1.0, penalty_of(model, priors, predictors), unit)
    if form.family not in _LIMITS or _LIMITS[form.family] not in form.constants or _LIMITS[form.family] in form.priors:
        return Start(objective, point, reach)
    largest = 1.0 if form.family is StudentT else max(response.y.max(), 1.0)
    return Start(objective, point, reach, lambda at, near: largest / form.constants_at(at)[_LIMITS[form.family]] < near)


# The parameter that runs to infinity at a family's limit.
_LIMITS: dict[type, str] = {NegativeBinomial: "size", StudentT: "df"}


def _finish_general(model: Model, peak: Peak) -> Solution:
    objective, point = peak.objective, peak.point
    loss = -peak.value + (0.0 if objective.penalty is None else objective.penalty(point)[0])
    cov = _covariance(peak.hessian)
    solution = Solution(model, objective.kernel, objective.predictors, objective.response, point, cov, loss)
    solution.iterations, solution.params, solution.params_stderr = peak.iterations, {}, {}
    if objective.penalty is not None:
        solution.method = _LAPLACE
    return solution


def _check_is_peak(solution: Solution, objective: Objective) -> None:
    """A truncated likelihood is a difference, whose rounding can make a false peak far along a level ridge."""
    errors = own_rng().normal(size=(3, len(root := root_of(solution.cov)))) @ root
    if max(map(objective.movement, errors)) > _LEVEL:
        raise NoEstimateError(_OFF_THE_EDGE)


def _general(model: Model, designs: Sequence[Design], response: Response, priors: Priors | None) -> Solution:
    form = model.form
    start = functools.partial(_start_general, model, priors)
    try:
        peak = find_peak(start, designs, response, _WITH_PRIOR)
    except NoEstimateError:
        if form.family is not StudentT:
            raise
        # On few rows the resistant start can fit some exactly, and so lie beyond the regular maximum.
        peak = find_peak(functools.partial(start, resistant=False), designs, response, _WITH_PRIOR)
    solution = _finish_general(model, peak)
    if response.floor is not None:
        _check_is_peak(solution, peak.objective)
    constants, nudge = form.constants_at(peak.point), 1e-6 * np.sqrt(solution.cov.diagonal())
    moved = form.constants_at(peak.point + nudge)
    solution.params = {name: float(value) for name, value in (model.held | constants).items()}
    solution.params_stderr = {name: 1e6 * float(abs(moved[name] - value)) for name, value in constants.items()}
    if not form.is_glm or not response.is_exact:
        return solution

    # An exponential family reports the usual deviance, and a NegativeBinomial its errors given the size.
    predictors = Predictors(solution.predictors.bases[:1])
    size, own = solution.params.get("size", 0.0), slice(predictors.size)
    dispersion = 1.0 if form.spread is None else solution.params[form.spread] ** (1 / form.power)
    kernel, penalty = exponential(form.family, form.link, size), penalty_of(model, priors, predictors)
    given = Objective(kernel, predictors, response, 1 / dispersion, penalty)
    usual = _finish_glm(model, _expected_peak(given, peak.point[own], peak.iterations), dispersion)
    usual.joint = solution
    if form.family is NegativeBinomial:
        usual.estimated_size = size, solution.params_stderr["size"]
    else:
        usual.cov, usual._best_dispersion = solution.cov[own, own], dispersion
    return usual


def _softmax(model: Model, design: Design, response: Response, priors: Priors | None) -> Solution:
    prefixes = model.prefixes
    check_width(len(prefixes) * len(design.names), f"; is the response meant to have {len(prefixes) + 1:,} levels?")

    def start(designs: Sequence[Design], rows: Response, limit: float) -> Start:
        shrunk = np.all([priors.shrunk(designs[0], prefix) for prefix in prefixes], axis=0) if priors else None
        predictors = Predictors([choose(designs[0], rows.weight, limit, shrunk)] * len(prefixes), prefixes)
        penalty = penalty_of(model, priors, predictors)
        return Start(Objective(Softmax(), predictors, rows, 1.0, penalty), np.zeros(predictors.size))

    return _finish_general(model, find_peak(start, [design], response, _WITH_PRIOR, len(prefixes)))


def _at_limit(model: Model, designs: Sequence[Design], response: Response, prior: Any) -> Solution:
    (limit,) = model.form.family.limits
    carried = {limit.carries[name]: value for name, value in model.family._given.items() if name in limit.carries}
    if isinstance(prior, Mapping):
        for name, carried_as in limit.carries.items():
            prior = {key.replace(f"{name}~", f"{carried_as}~"): dist for key, dist in prior.items()}
    solution = solve(Model.of(limit.model(None).replace(**carried), model.form.link.name), designs, response, prior)
    solution.limit_of = model, limit.why
    return solution


def _priors(model: Model, designs: Sequence[Design], prior: Any) -> Priors:
    named = zip(model.prefixes, itertools.cycle(designs))
    return Priors(prior).check([prefix + name for prefix, design in named for name in design.names])


def solve(model: Model, designs: Sequence[Design], response: Response, prior: Any) -> Solution:
    """`designs` has the main design, then one for each parameter with a formula of its own."""
    form, family = model.form, model.form.family
    is_plain = response.is_exact and not form.varying and not form.priors
    is_linear = is_plain and form.link is IDENTITY and (family is Normal or family is LogNormal)
    is_firth = isinstance(prior, str) and prior.lower() == JEFFREYS
    priors = None if prior is None or is_firth else _priors(model, designs, prior)
    if is_linear and (priors is None or priors.all_normal):
        # Jeffreys' prior on the coefficients of a linear model is flat.
        response = response.logged() if family is LogNormal else response
        return ridge(model, designs[0], response, priors) if priors else least_squares(model, designs[0], response)
    is_glm = is_plain and form.is_glm
    if is_firth:
        if not is_glm or form.constants:
            raise ValueError(
                'prior="jeffreys" is for exact responses of exponential families whose other parameters are held, '
                f"such as Bernoulli, Binomial and Poisson; instead, pass {_WITH_PRIOR}"
            )
        return _firth(model, designs, response)
    if family is Categorical:
        return _softmax(model, designs[0], response, priors)
    if is_glm and (not form.constants or (priors is None and family is not NegativeBinomial)):
        return _glm(model, designs, response, priors)
    try:
        return _general(model, designs, response, priors)
    except LimitReached:
        return _at_limit(model, designs, response, prior)
    except EstimationError as error:
        if response.floor is not None and "separation" in str(error):
            raise NoEstimateError(_OFF_THE_EDGE) from None
        if type(error) is EstimationError and response.floor is not None:
            raise EstimationError(f"{error}; perhaps the tail beyond truncated= is too heavy for this family") from None
        if type(error) is EstimationError and family.limits and family not in _LIMITS:
            raise EstimationError(f"{error}; perhaps {family.limits[0].why}") from None
        raise
