"""What calibrates a family's intervals: exact ends, or its tangent model. Each serves one fit or a stack of them."""

from dataclasses import replace

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.engine.likelihood import Likelihood, Problem, with_row_values
from estimand.engine.solution import FamilySolution
from estimand.families.constraints import TowardsLimit
from estimand.families.family import Family
from estimand.numerics.types import Array, Value
from estimand.results.calibration import FEW_OBSERVATIONS, Calibration, NormalErrors
from estimand.results.delta import Neighbourhood
from estimand.results.simulation import quantiles_within
from estimand.results.tangent import MemberStencil, TangentModel

# Censored data may have few failures in many rows. Up to so many, it is looked through for them.
_MOST_CENSORED_ROWS = 100_000
# The quantiles that stand in for rows which have sufficient statistics.
_STAND_INS = np.linspace(0.1, 0.9, 5)
# How much of a row is spent on estimating each kind of corner. A median shortens the deviations by half a row's.
_ROWS_USED = {"edge": 1.0, "kink": 0.5}


def exact_ends(problem: Problem, fitted: Family, n: Value, level: float) -> dict[str, Array]:
    """Of each declared parameter that has them, along a last axis."""
    model = problem.model
    # A subclass may have another density, and so inherits none.
    if problem.priors or not (problem.is_complete and model.holes and "exact_ends" in vars(type(model))):
        return {}
    return model.exact_ends(fitted, n, 0.5 + np.array([-level, level]) / 2)


def with_declared(model: Family, fitted: Family, name: str, value: Value) -> Family:
    """The fitted member with another value for one declared parameter, spelled as the model is."""
    declared = fitted.spelled(model.standard_spelling) | model.settings | {name: value}
    return model.filled(model.unchecked(declared).spelled(model.spelling))


def has_tangent(problem: Problem, fitted: Family) -> bool:
    """Whether each value moves smoothly with the parameters, and the likelihood is all that was maximised."""
    return bool(problem.model.holes) and not (problem.priors or problem.irregular or fitted.has_mass_at_zero)


def are_few(rows: Rows) -> Array:
    """Whether so few observations are uncensored that a profile needs correcting."""
    return np.sum(rows.frequencies * np.isfinite(rows.high - rows.x), axis=-1) <= FEW_OBSERVATIONS


def stand_ins(problem: Problem, fitted: Family) -> Rows:
    """With sufficient statistics, the tangent model is the family itself, whichever rows it is found from."""
    window = problem.sample.source.window
    return Rows(quantiles_within(fitted, _STAND_INS, window), window=window)


def few_rows(problem: Problem, fitted: Family) -> Rows | None:
    """The distinct rows, if they are a small sample."""
    sample = problem.sample
    if problem.n > FEW_OBSERVATIONS if sample.source.upper is None else sample.extent.rows > _MOST_CENSORED_ROWS:
        return None
    if not sample.has_values:
        return stand_ins(problem, fitted)
    if not are_few(rows := sample.rows or sample.gathered()):
        return None
    if rows.held or rows.has_row_windows or not (rows.upper is not None or problem.lattice):
        return rows
    ends, weights = tabulate(np.stack([rows.x, rows.high], axis=-1).view(complex)[:, 0], rows.frequencies)
    return Rows(ends.real.copy(), None if rows.upper is None else ends.imag.copy(), weights, rows.window)


def beside_corners(solution: FamilySolution) -> Problem | None:
    """That of a small sample's other holes, with its edges and kinks held, on the rows that those have not used up.

    Given the least value, the others are a sample that is truncated there, so an edge takes that row.
    """
    problem, pinned = solution.problem, solution.pinned
    if not (
        pinned and pinned.keys() == problem.irregular.keys() < set(problem.model.holes) and problem.sample.has_values
    ):
        return None
    if problem.lattice or (rows := few_rows(problem, solution.dist)) is None or rows.held or rows.window:
        return None
    weights = np.array(rows.frequencies, float)
    for name, place in pinned.items():
        nearest = np.where((rows.x == rows.high) & (weights > 0), np.abs(rows.x - place), np.inf).argmin()
        weights[nearest] = max(weights[nearest] - _ROWS_USED[problem.irregular[name]], 0.0)
    return Problem(problem.model.replace(**pinned), Sample(replace(rows, weights=weights).take(weights > 0)))


def calibration_for(likelihood: Likelihood, surface: Neighbourhood, rows: Rows, n: Value) -> Calibration:
    """`surface` is in the likelihood's coordinates."""
    problem, family = likelihood.problem, type(likelihood.problem.model)
    steps, inverse = surface.steps[0].swapaxes(0, -2), surface.steps[1]
    offsets = np.concatenate([0 * steps[:1], steps, -steps])
    to_slopes = np.moveaxis(surface.axes @ inverse / 2, (-2, -1), (0, 1))[..., None]

    def stencil_at(point: Array) -> MemberStencil:
        members = likelihood.member(np.moveaxis(point + offsets, -1, 0)[..., None])
        return MemberStencil(with_row_values(members, rows.held), to_slopes)

    def sd_ratio(point: Array) -> Value:
        moved, fitted = (getattr(likelihood.member(at.T), family.scales[0]) for at in (point, surface.point))
        return moved / fitted

    glm = vars(vars(family).get("log_family") or family).get("glm")
    is_normal = glm and glm.is_squares and problem.is_complete and likelihood.size == 2
    tangent = TangentModel(stencil_at, surface.point, rows, problem.lattice)
    limits = tuple(place for place, own in enumerate(likelihood.chart.holes.values()) if isinstance(own, TowardsLimit))
    return Calibration(tangent, NormalErrors(n, 1, sd_ratio) if is_normal else None, limits)
