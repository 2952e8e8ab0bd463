"""Where the search of any family's regression begins: from the response's trend, or from one fit to all the rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.design import Design
from estimand.data.order import Points
from estimand.data.reading import read_sample
from estimand.data.sample import Sample
from estimand.data.weights import as_frequencies
from estimand.engine.likelihood import Problem
from estimand.engine.starts import informed_starts, trial_starts
from estimand.errors import NoEstimateError
from estimand.families.counts import Poisson
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.normal import Normal
from estimand.methods.fit import fit_model
from estimand.methods.mixture.univariate.space import flat_with_starts
from estimand.methods.regression.basis import AS_GIVEN, Basis, choose, constant
from estimand.methods.regression.curve import CurveBasis, CurveDesign
from estimand.methods.regression.general import General
from estimand.methods.regression.glm import GLMKernel, standard_member
from estimand.methods.regression.linear import residual_df
from estimand.methods.regression.model import Form, RegressionModel
from estimand.methods.regression.objective import Predictors, RegressionObjective
from estimand.methods.regression.priors import Priors, penalty_of
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import Start
from estimand.model import holes
from estimand.model.links import IDENTITY, LOG
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.univariate import by_row

_ROUNDING = 1e-14
# A parameter at an end of its range starts this far along its link, from where its slope can still be felt.
_INSIDE = 4.0
# A direction's slope is sought among so many, up to this many turns across the range of its column.
_SLOPES, _MOST_TURNS = 161, 4
# Each slice has less of the trend in it than the whole, and still enough rows for a fit.
_SLICES = 3
FITS_EXACTLY = "there is no estimate: the model fits the data exactly, so the spread shrinks to nothing"


class Guess(NamedTuple):
    """The coefficients of each main parameter, values of the others, and a large change in the main predictor.

    A parameter that has a formula may have a function in place of its value, which takes its design.
    """

    mains: list[Array]
    others: dict[str, Any]
    unit: float


Guesser = Callable[[RegressionModel, Basis, Response], Guess]


def basis_of(design: Design, response: Response, limit: float, priors: Priors | None, prefix: str = "") -> Basis:
    if isinstance(design, CurveDesign):
        return CurveBasis(design)
    return choose(design, response.weight, limit, priors.shrunk(design, prefix) if priors else None)


def _less_offset(eta: Any, response: Response) -> Array:
    return np.broadcast_to(eta, len(response.y)) if response.offset is None else eta - response.offset


def first_guess(kernel: GLMKernel, basis: Basis, response: Response) -> tuple[Array, Array, Any]:
    """Coefficients that give every row a mean in range, the linked response, and the linked average."""
    guess, average = kernel.start(response)
    point = basis.project(guess if response.offset is None else guess - response.offset, response.weight)
    if not kernel.unbounded:
        objective = RegressionObjective(kernel, Predictors((basis,)), response)
        level = basis.project(_less_offset(average, response), response.weight)
        # An offset may leave some rows out of range even then, so the level is also moved further in.
        inward = (level + far * basis.project(np.full(len(guess), average), response.weight) for far in (1, 10, 1e3))
        tries = (point, (point + level) / 2, level, *inward)
        point = next((point for point in tries if np.isfinite(objective(point)[0])), point)
    return point, guess, average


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


def _start_centre(
    model: RegressionModel, basis: Basis, response: Response, resistant: bool
) -> tuple[Array, Array, float]:
    """The main coefficients, the response with their trend taken out, and its spread on the link's scale."""
    family, link = model.form.family, model.form.link
    y = response.representatives
    if response.trials is not None:
        shares = response._replace(y=np.clip(y / response.trials, 0.0, 1.0))
        return first_guess(GLMKernel(family, link), basis, shares)[0], y, 1.0
    is_amount = family.support.low == 0 and not family.can_be_zero()
    if is_amount:
        y = np.maximum(y, y.min(where=y > 0, initial=np.inf))
    on_logs = model.form.log_family is not None or (is_amount and link is LOG)
    like = Normal if on_logs or family.support.low < 0 else Gamma if is_amount else Poisson
    rows = Response(np.log(y) if on_logs else y, offset=response.offset, weight=response.weight)
    kernel = GLMKernel(like, IDENTITY if on_logs and not model.form.log_family else link)
    guess = rows.y if kernel.link is IDENTITY and kernel.is_squares else None
    point = (
        first_guess(kernel, basis, rows)[0] if guess is None else basis.project(_less_offset(guess, rows), rows.weight)
    )
    guess = _less_offset(kernel.start(rows)[0] if guess is None else guess, rows)
    if resistant and family.has_power_tails:
        point = _resist_outliers(basis, guess, point, rows.weight)
    eta = basis.predictor(point)
    centre = kernel.link.inverse(eta if rows.offset is None else eta + rows.offset)
    centre = np.exp(centre) if on_logs else centre
    flat = y - centre if family.support.low < 0 else y / centre * np.median(centre)
    spread, size = float(np.abs(guess - eta).mean()), on_logs + np.abs(guess).mean()
    if spread <= _ROUNDING * size and not family.support.whole and (model.form.constants or model.form.varying):
        raise NoEstimateError(FITS_EXACTLY)
    return point, flat, spread


def other_guesses(form: Form, flat: Array, response: Response, resistant: bool) -> dict[str, Any]:
    """Starts for the parameters beside the centre, from the response with its trend taken out."""
    family, guesses = form.family, dict.fromkeys(form.spelling.constraints, 1.0)
    if (declared := next(iter(family().starting_values(Points(flat, response.frequency))), None)) is not None:
        guesses = standard_member(family, *declared).spelled(form.spelling)
    guesses = family.residual_start(guesses, flat, resistant)
    if response.precision is not None and form.spread is not None:
        guesses[form.spread] *= response.precision.mean() ** form.power
    for name, prior in form.priors.items():
        guesses[name] = np.clip(guesses[name], *prior.quantile(np.array([0.001, 0.999])))
    return guesses


def _pooled(model: RegressionModel, response: Response) -> tuple[Family, Sample]:
    changes = dict.fromkeys(model.form.varying) | dict.fromkeys(model.form.trials, response.trials)
    family = holes.replaced(model.spelled, changes)
    data = response.observed if response.upper is None else Censored(response.observed, response.upper)
    window = None if response.floor is None else (response.floor, response.ceiling)
    step = None if response.step is None else response.step[0]
    return family, read_sample(data, as_frequencies(response.frequency), window, step, by_row(holes.flat(family)))


def pooled_fit(model: RegressionModel, response: Response) -> Fit:
    """The family's own fit, with no covariates."""
    return fit_model(*_pooled(model, response))


def pooled_values(model: RegressionModel, response: Response, found: Fit | None = None) -> dict[str, Any]:
    """Those of the pooled fit. Where that is at a limit or has no maximum, covariates may yet give one, so then they
    are the values that it set out from."""
    with suppress(NoEstimateError):
        found = found or pooled_fit(model, response)
    if found is None or found.at_limit:
        family, sample = _pooled(model, response)
        problem = Problem(flat_with_starts(family), sample)
        values = (next(informed_starts(problem), None) or next(trial_starts(problem))).spelled(model.form.spelling)
    else:
        values = holes.flat_values(model.spelled, found.dist)
    for name, allowed in model.form.spelling.constraints.items():
        if allowed.bounded and name not in model.held and not allowed.low < values[name] < allowed.high:
            values[name] = allowed.from_real(np.float64(_INSIDE if values[name] > allowed.low else -_INSIDE))
    return values


def _flat_coefficients(model: RegressionModel, name: str, value: float, basis: Basis, response: Response) -> Array:
    eta = model.form.links[name].forward(np.float64(value))
    mean_offset = 0.0 if response.offset is None else np.average(response.offset, weights=response.weight)
    return basis.project(np.full(len(response.y), eta - mean_offset), response.weight)


def main_unit(model: RegressionModel, response: Response) -> float:
    if model.form.link is not IDENTITY:
        return 1.0
    y = response.representatives
    return float(np.abs(y - np.median(y)).mean()) or 1.0


def from_pooled(model: RegressionModel, basis: Basis, response: Response, found: Fit | None = None) -> Guess:
    """No slopes, which needs no knowledge of what the main parameter means. `found` is the pooled fit, if known."""
    values = pooled_values(model, response, found)
    mains = [_flat_coefficients(model, name, values[name], basis, response) for name in model.form.mains]
    return Guess(mains, values, main_unit(model, response))


def _from_slices(model: RegressionModel, basis: Basis, response: Response) -> Guess:
    """Lines through the family's own fits to slices of the rows, from those where the response is expected least."""
    form, weights = model.form, response.weight
    ranks = np.argsort(np.argsort(response.representatives)).astype(float)
    trend = basis.predictor(basis.project(ranks, weights))
    slices = np.array_split(np.argsort(trend), _SLICES)
    found = [pooled_values(model, response.take(rows)) for rows in slices]
    values, middles = found[_SLICES // 2], [trend[rows].mean() for rows in slices]
    etas = {}
    for name, link in form.links.items():
        own = link.forward(np.array([fitted[name] for fitted in found], float))
        etas[name] = own.mean() + (trend - np.mean(middles)) * np.nan_to_num(np.diff(own).sum() / np.ptp(middles))
    mains = [basis.project(_less_offset(etas[name], response), weights) for name in form.mains]
    return Guess(mains, values | {n: form.links[n].inverse(etas[n]) for n in form.varying}, main_unit(model, response))


def _from_turns(model: RegressionModel, basis: Basis, response: Response) -> Guess:
    """On a circle the likelihood has a peak at many slopes. Each column's is the one that lines the rows up best."""
    period, weights = model.held["period"], response.weight
    angles = _less_offset(response.representatives, response) * (2 * np.pi / period)
    columns = [(own - own.mean()) / np.ptp(own) for own in basis.design.to_array().T if np.ptp(own)]
    trend = np.zeros(len(angles))
    slopes, parts = np.linspace(-2 * np.pi, 2 * np.pi, _SLOPES) * _MOST_TURNS, np.zeros((len(columns), len(angles)))
    slopes = slopes[np.argsort(np.abs(slopes), kind="stable")]  # of slopes that fit alike, the gentlest
    for index in 2 * [*range(len(columns))]:
        left = np.exp(1j * (angles - trend + parts[index]))
        lengths = [abs(np.average(left * np.exp(-1j * slope * columns[index]), weights=weights)) for slope in slopes]
        parts[index] = slopes[np.argmax(np.round(lengths, 9))] * columns[index]
        trend = parts.sum(axis=0)
    values = pooled_values(model, Response((angles - trend) * (period / (2 * np.pi)) % period, frequency=weights))
    level = values[model.form.centre] + trend * (period / (2 * np.pi))
    return Guess([basis.project(level, weights)], values, period / (2 * np.pi))


def follows_trend(form: Form) -> bool:
    """Whether the main parameter rises with the response, and the family can guess its others from what is left."""
    family = form.family
    is_place = form.centre == "mean" or form.centre in family.locations or form.glm is not None
    return is_place and not family.circular and (family.has_starts() or not (form.constants or form.varying))


def guessers(model: RegressionModel) -> Iterator[tuple[Guesser, bool]]:
    """In the order to try them, each with whether it is tried even after another has found a peak."""
    form = model.form
    if form.family.circular and form.link is IDENTITY and "period" in model.held:
        yield _from_turns, True
    elif follows_trend(form) and not form.is_mixed:
        yield _from_trend, False
        if form.family.has_power_tails:
            # On few rows the resistant start can fit some exactly, and so lie beyond the regular maximum.
            yield functools.partial(_from_trend, resistant=False), False
    yield from_pooled, False
    if not form.is_mixed:
        yield _from_slices, form.family.multimodal


def _from_trend(model: RegressionModel, basis: Basis, response: Response, resistant: bool = True) -> Guess:
    """Unless `resistant`, even a family with heavy tails starts beside least squares."""
    form = model.form
    point, flat, spread = _start_centre(model, basis, response, resistant)
    others = other_guesses(form, flat, response, resistant) if form.constants or form.varying else {}
    return Guess([point], others, 1.0 if form.link is LOG else spread or 1.0)


def start_at(
    guesser: Guesser,
    model: RegressionModel,
    priors: Priors | None,
    designs: Sequence[Design],
    response: Response,
    limit: float = AS_GIVEN,
) -> Start:
    form, prefixes, length = model.form, model.prefixes, len(response.y)
    shared = len(form.mains) - 1
    named = zip(designs, prefixes[shared:], strict=True)
    bases = [basis_of(design, response, limit, priors, prefix) for design, prefix in named]
    if priors is None and (form.constants or form.varying):
        residual_df(response, bases[0].size)
    points, others, unit = guesser(model, bases[0], response)
    for name, basis in zip(form.varying, bases[1:], strict=True):
        values = own(basis.design) if callable(own := others[name]) else own
        points.append(basis.project(np.full(length, form.links[name].forward(values)), response.weight))
    point = np.concatenate([*points, form.chart.point(others)])
    if not np.isfinite(point).all():
        raise NoEstimateError(FITS_EXACTLY)
    count = len(form.constants)
    bases = [*[bases[0]] * shared, *bases, *(constant(length) for _ in range(count))]
    predictors = Predictors(bases, [*prefixes, *[None] * count], len(form.mains))
    reach = np.r_[np.full(len(point) - count, np.inf), form.chart.reach]
    objective = RegressionObjective(
        General(model), predictors, response, 1.0, penalty_of(model, priors, predictors), unit
    )
    return Start(objective, point, reach)
