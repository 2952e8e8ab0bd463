"""Weak priors. Each is wide about a rough estimate from all the rows, so a change of units changes no conclusion."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.sample import Sample
from estimand.engine.likelihood import Problem
from estimand.engine.starts import informed_starts, trial_starts
from estimand.errors import DataError
from estimand.families.bounded import Uniform
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.marginals import InverseWishart
from estimand.families.mixture import BaseMixture
from estimand.families.multivariate.compositions import Dirichlet
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.wishart import NormalWishart, Wishart
from estimand.families.normal import LogNormal, Normal
from estimand.methods.vectors.stacked import pattern_scatters, rough_estimate, rough_values
from estimand.model.holes import own_name
from estimand.numerics.types import Array, Value

# A weak prior's standard deviation: in logarithms, or in changes that one observation can barely tell apart.
WIDTH = 2.5
# Of each of a mixture's weights. Above 1, it keeps a component from vanishing unless the data insists.
WEIGHT_ALPHA = 2.0
_SHARES = (np.arange(64) + 0.5) / 64
# The Bhattacharyya coefficient of two Normals that are a standard deviation apart.
_ONE_SD_APART = np.exp(-1 / 8)
_SEARCHED_POWERS, _REFINEMENTS = 1000.0, 6


def no_scale() -> DataError:
    return DataError('prior="weak" takes its scale from the data, and these values do not give one; state the priors')


def discernible_change(member: Family, moved: Callable[[Array], Family]) -> float:
    """The change in a parameter that one observation can barely tell apart, as a Normal's sd is for its mean.

    `moved` gives the members after a column of changes.
    """
    x, powers = member.quantile(_SHARES * (1 - member.mass_at_infinity())), np.array([-1, 1]) * _SEARCHED_POWERS
    x = x[np.isfinite(logs := member.logpdf(x))]
    for _ in range(_REFINEMENTS):
        grid = np.linspace(powers[0], powers[1], 33)
        ratios = [moved(sign * 2 ** grid[:, None]).logpdf_anywhere(x) - logs[np.isfinite(logs)] for sign in (-1, 1)]
        is_near = np.nan_to_num(np.exp(np.array(ratios) / 2), posinf=0.0).mean(axis=(0, 2)) > _ONE_SD_APART
        if is_near.all() or not is_near[0]:
            raise no_scale()
        powers = grid[is_near.argmin() - 1 :][:2]
    return float(2 ** powers.mean())


def weak_prior(member: Family, name: str) -> Family:
    """For one parameter of a rough estimate."""
    allowed, value = member.spelling.constraints[name], member.given[name]
    if member.circular and own_name(name) == "mean":
        return Uniform(0.0, member.given[name.replace("mean", "period")])
    if np.isfinite(allowed.high - allowed.low):
        return Uniform(allowed.low, allowed.high)
    if allowed.low == 0:
        return LogNormal(np.log(value), WIDTH)

    def moved(change: Value) -> Family:
        return member.unchecked(member.given | {name: value + change}, member.spelling)

    room = min(value - allowed.low, allowed.high - value)
    return Normal(value, WIDTH * (room if allowed.bounded else discernible_change(member, moved)))


def _rough_member(model: Family, sample: Sample) -> Family:
    """Where the search for a fit would begin, which unlike its end is never at a limit."""
    model = model.replace(**dict.fromkeys(model.priors.keys() & model.spelling.constraints.keys()))
    typical = {name: np.median(own) for name, own in model.held.items() if np.ndim(own)}
    typical |= {name: prior.quantile(0.99) for name, prior in model.priors.items()}
    problem, ranges = Problem(model.replace(**typical), sample), model.spelling.constraints
    with suppress(ArithmeticError, ValueError):
        for start in itertools.chain(informed_starts(problem), trial_starts(problem)):
            values = start.spelled(model.spelling)
            if all(ranges[name].low < values[name] < ranges[name].high for name in problem.model.holes):
                return problem.model.filled(values)
    raise no_scale()


def bare_holes(model: Any) -> list[str]:
    return [name for name in model.holes if model.given[name] is None]


def weak_for_column(model: Family, sample: Sample) -> dict[str, Family]:
    """For the holes that have no prior."""
    bare, ranges = bare_holes(model), model.spelling.constraints
    if all(np.isfinite(ranges[name].high - ranges[name].low) for name in bare):
        return {name: Uniform(ranges[name].low, ranges[name].high) for name in bare}
    if len(bare) > 1 and not model.support.whole and sample.extent.least_upper >= sample.extent.greatest_lower:
        raise no_scale()  # one value agrees with every row, so nothing shows a spread
    member = _rough_member(model, sample)
    return {name: weak_prior(member, name) for name in bare}


def weak_for_table(model: Any, matrix: Matrix) -> dict[str, Any]:
    """For the holes that have no prior. A matrix's is worth about one observation."""
    bare, width = bare_holes(model), matrix.width
    if bare == ["alpha"]:
        return {"alpha": LogNormal(0.0, WIDTH)}
    if "cov" not in (rough := rough_values(rough_estimate(pattern_scatters(matrix)))):
        raise no_scale()
    centre, spread = MultivariateNormal(rough["mean"][0], WIDTH**2 * rough["cov"]), InverseWishart(width, rough["cov"])
    priors = {"mean": centre, "loc": centre, "cov": spread, "shape": spread, "df": Gamma(2.0, 0.1)}
    return {name: priors.get(name) or Wishart(width, rough["precision"]) for name in bare}


def weak_joint(priors: dict[str, Any]) -> NormalWishart:
    """The conjugate prior that is most like those of a multivariate Normal's mean and matrix."""
    centre = priors["mean"]
    return NormalWishart(centre.mean, WIDTH**-2, centre.dim, WIDTH**2 * centre.cholesky.precision)


def weak_for_mixture(model: BaseMixture, of_part: Callable[[Any], dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
    """The model with its priors, and those by name. Each component's are those that it would get alone."""
    found = {part: of_part(part) if bare_holes(part) else {} for part in dict.fromkeys(model.components)}
    tied = {name: own for name, own in found[model.components[0]].items() if name in model.tied}
    weights = {"weights": Dirichlet(np.full(model.k, WEIGHT_ALPHA))} if model.weights is None and model.k > 1 else {}
    parts = [part.replace(**found[part] | tied) for part in model.components]
    named = {
        name if len(found) == 1 or name in tied else f"{name}[{index}]": parts[index].given[name]
        for index, part in enumerate(model.components)
        for name in found[part]
    }
    return model.replace(components=parts, **weights), weights | named
