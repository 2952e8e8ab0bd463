"""Fit a regression with penalised terms: start from the one without them, and grow any basis that is too small."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimand.data.design import Design
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.hierarchical import checks
from estimand.methods.hierarchical.hierarchy import Hierarchy, merged_keys, pair_keys
from estimand.methods.hierarchical.likelihood import CrossProducts, RowLikelihood, WithPriors
from estimand.methods.hierarchical.marginal import Marginal
from estimand.methods.hierarchical.search import find_variances, first_evaluation
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.start import working_scales
from estimand.methods.hierarchical.terms import Smooth, terms_of
from estimand.methods.regression.any_family import model_at_limit, watched_rows
from estimand.methods.regression.basis import constant
from estimand.methods.regression.general import General
from estimand.methods.regression.mixtures import starts_for
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RowKernel
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.priors import Priors, penalty_of
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import NEAR_LIMIT
from estimand.methods.regression.small_samples import lacks_others, whole_point
from estimand.methods.regression.solution import GLMSolution
from estimand.methods.regression.solve import solve
from estimand.methods.regression.starts import FITS_EXACTLY, start_at
from estimand.model.limits import approaches, distance_to_limit
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array

# The log-likelihood that a limit of the family may lose.
_LIMIT_SLACK = 1e-3


class _Base(NamedTuple):
    """The regression without its penalised terms. `constant` is what the kernel leaves out of the log-likelihood."""

    kernel: RowKernel
    predictors: Predictors
    response: Response
    point: Array
    constant: float = 0.0
    # Where the kernel is that of least squares.
    is_squares: bool = False


def unpenalised(model: RegressionModel, designs: Sequence[Design], response: Response, prior: Any) -> _Base:
    fixed, form = solve(model, designs, response, prior), model.form
    if fixed.limit_of or fixed.on_edges:  # which the penalised terms may yet draw it away from
        objective, point, *_ = start_at(
            next(starts_for(model, designs, response))[0], model, prior and Priors(prior), designs, response
        )
        return _Base(objective.kernel, objective.predictors, response, point)
    if not isinstance(fixed, GLMSolution):
        return _Base(fixed.kernel, fixed.predictors, response, fixed.point)
    if not fixed.fitted_dispersion > 0:
        raise NoEstimateError(FITS_EXACTLY)
    predictors, point = fixed.predictors, whole_point(fixed)
    if lacks_others(fixed):
        predictors = Predictors([*predictors.bases, constant(len(response.y))], ["", None])
    if not fixed.is_quadratic and (form.spread or form.constants):
        return _Base(General(model), predictors, response, point)
    saturated = fixed.loglik + fixed.deviance / (2 * fixed.fitted_dispersion)
    left_out = saturated + response.n / 2 * np.log(fixed.fitted_dispersion)
    return _Base(fixed.kernel, predictors, fixed.response, point, left_out, fixed.is_quadratic)


def _dispersion_rates(model: RegressionModel, hierarchy: Hierarchy) -> Array:
    """For each dense coefficient, the slope of the log dispersion."""
    form, rates = model.form, np.zeros(hierarchy.widths[-1])
    if form.spread in form.constants and not form.ranges[form.spread].from_real(np.float64(0.0)) - 1:
        rates[np.flatnonzero(hierarchy.is_constant)[form.constants.index(form.spread)]] = 1 / form.power
    return rates


def _solved(
    model: RegressionModel, base: _Base, response: Response, hierarchy: Hierarchy, restricted: bool, prior: Any
) -> HierarchicalSolution:
    count = 1 if base.is_squares else len(base.predictors.bases)
    rows = RowLikelihood(
        hierarchy, base.kernel, base.predictors, base.response, count, 0.0 if base.is_squares else base.constant
    )
    units, rates = np.zeros(hierarchy.size), _dispersion_rates(model, hierarchy)
    hierarchy.dense(units)[: len(base.point)] = base.point
    squares = (
        CrossProducts(rows, units, np.log(model.dispersion or 1.0), rates.sum(), base.constant)
        if base.is_squares
        else None
    )
    information = (squares or rows)(units).information
    checks.check_columns(hierarchy, information)
    scales, theta = working_scales(hierarchy, information, response.n)
    rows.hierarchy = hierarchy.rescaled(scales)
    checks.check_not_absorbed(rows.hierarchy, information.transformed(scales))
    if squares is None:
        links = list(model.form.links.values())
        rows.find_units(units, links * (len(model.prefixes) // len(links)))
    else:
        squares.rescale(scales)
    penalty, likelihood = penalty_of(model, prior and Priors(prior), base.predictors), squares or rows
    marginal = Marginal(WithPriors(likelihood, penalty, len(base.point)) if penalty else likelihood, restricted)
    try:
        peak, steps, lacks_quadrature = find_variances(marginal, theta, units, rates[marginal.outer], response.n)
    except EstimationError:
        # With a prior on every coefficient the posterior is proper, and it can start where the search did.
        if base.is_squares or len(prior or ()) < len(base.predictors.names):
            raise
        peak, steps, lacks_quadrature = first_evaluation(marginal, theta, units), 0, False
    kernel = General(model) if base.is_squares else base.kernel
    found = HierarchicalSolution(model, kernel, rows, response, peak, rates[marginal.outer])
    found.iterations, found.lacks_quadrature = steps, lacks_quadrature
    return found


def _grown(solution: HierarchicalSolution) -> list[Smooth] | None:
    """None unless a basis whose size was not given is too small, and can grow."""
    smooths = solution.hierarchy.smooths
    larger = [smooth.grown() for smooth in smooths]
    grows = [
        new.size > old.size and solution.cramped[n] for n, (old, new) in enumerate(zip(smooths, larger, strict=True))
    ]
    return [new if grow else old for old, new, grow in zip(smooths, larger, grows, strict=True)] if any(grows) else None


def _height(solution: HierarchicalSolution) -> float:
    return solution.restricted_loglik or solution.loglik


def _limit_near(found: HierarchicalSolution) -> HierarchicalSolution | None:
    """The fit of a limit of the family, if this one is next to it and no better."""
    model, length = found.model, len(found.response.y)
    if model.form.is_softmax or distance_to_limit(model.spelled) is None:
        return None
    member = fitted(found, watched_rows(length)).plain
    for approach in sorted(approaches(model.spelled, member), key=lambda own: own.distance):
        with suppress(DataError, EstimationError, ValueError):
            if approach.distance < NEAR_LIMIT:
                limit = model_at_limit(model, approach)
                other = solve_hierarchical(limit, found.designs, found.response, found.restricted)
                if _height(other) >= _height(found) - _LIMIT_SLACK:
                    return other.as_limit_of(model, limit, approach.why)
    return None


@one_blas_thread()
def solve_hierarchical(
    model: RegressionModel,
    designs: Sequence[Design],
    response: Response,
    restricted: bool,
    smooths: Sequence[Smooth] | None = None,
    prior: Any = None,
) -> HierarchicalSolution:
    """`designs` are as for any regression. `smooths` are those of an earlier fit, whose bases are to be kept.

    A `prior` on the fixed coefficients is for the start of a posterior, and does not go with `restricted`.
    """
    checks.check_model(model, response)
    effects, first = terms_of(model.named_designs(designs))
    effects.sort(key=lambda effect: -len(effect.levels))
    base = unpenalised(model, designs, response, prior)
    keys = (
        response.fold_beside(base.predictors, lambda own, _: pair_keys(effects, own), merged_keys)
        if effects[1:]
        else {}
    )
    hierarchy = Hierarchy(base.predictors, effects, first if smooths is None else smooths, keys)
    checks.check_levels(hierarchy, model, response)
    found = _solved(model, base, response, hierarchy, restricted, prior)
    while smooths is None and (larger := _grown(found)):
        try:
            hierarchy = Hierarchy(base.predictors, effects, larger, keys)
            found = _solved(model, base, response, hierarchy, restricted, prior)
        except (DataError, NoEstimateError):  # it would be too large or fit exactly, and the notes say it is cramped
            break
    return found if prior else _limit_near(found) or found
