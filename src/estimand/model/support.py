"""The ends of a model's support: those that the model settles, and those that a fit estimates."""

import math
from collections.abc import Iterable

import numpy as np

from estimand.families.base import Distribution
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.mixture import Mixture

# Arbitrary places on a parameter's unconstrained scale, where no family has a special case.
_ORDINARY = (0.21, 0.83)
# Two shares of a distribution, so near an end that its density there is a power of the distance.
_NEAR_END = np.array([1e-6, 1e-4])
_NUDGE = 1e-6
# For criteria whose charges do not grow with n. An edge's optimism is 2 more than a parameter's, but a fit that calls
# the next extreme impossible loses more than that: at 2, a third of Normal samples of 20 would be called Uniform.
_PREDICTIVE_PENALTY = 3.0


def _has_own_ends(model: Family) -> bool:
    return model.moves_support() and not (model.circular or model.batch_shape)


def has_mass_at_zero(model: Distribution) -> bool:
    """Whether it gives a probability to zero, and a density to other values."""
    return isinstance(model, Family) and model.has_mass_at_zero


def fixed_ends(model: Distribution) -> set[float]:
    """The finite ends of a density's support that stay put whatever its holes are."""
    if isinstance(model, Mixture):
        return set().union(*map(fixed_ends, model.components))
    if not isinstance(model, Family) or isinstance(model, Nonparametric) or model.support.whole or model.circular:
        return set()
    ends = {model.support.low, model.support.high}
    if _has_own_ends(model):
        ranges = model.spelling.constraints
        fillings = ({name: ranges[name].from_real(u + u * i) for i, name in enumerate(model.holes)} for u in _ORDINARY)
        first, second = (model.unchecked(model.given | values, model.spelling).support_ends() for values in fillings)
        ends |= {float(a) for a, b in zip(first, second, strict=True) if a == b}
    return set(filter(math.isfinite, ends))


def _sharpness(dist: Family, end: float, upper: bool) -> float:
    """From 0 to 1, as the error in an estimate of this end goes from order 1/sqrt(n) to 1/n.

    Where the share within d of the end is d^power, that error is of order n^(-1/power), for a power below 2.
    """
    near, far = np.abs(dist.unchecked_quantile(1 - _NEAR_END if upper else _NEAR_END) - end).tolist()
    if not 0 < near < far:
        return 1.0
    power = math.log(_NEAR_END[1] / _NEAR_END[0]) / math.log(far / near)
    return min(max(round(2 / power - 1, 3), 0.0), 1.0)


def _moves(dist: Family, holes: list[str], upper: bool) -> bool:
    end = dist.support_ends()[upper]
    nudged = (dist.given | {name: dist.given[name] + _NUDGE * (abs(dist.given[name]) or 1.0)} for name in holes)
    return any(abs(dist.unchecked(values, dist.spelling).support_ends()[upper] - end) > 0 for values in nudged)


def _edges_of(dist: Family, holes: Iterable[str]) -> float:
    holes = [name for name in holes if name in dist.given]
    declared = sum(name in dist.declared and dist.declared[name].irregular == "edge" for name in holes)
    bounds = dist.support_ends() if _has_own_ends(dist) else ()
    ends = [(float(end), bool(side)) for side, end in enumerate(bounds) if math.isfinite(end)]
    if dist.support.whole or declared >= min(len(ends), len(holes)):
        return declared
    with np.errstate(all="ignore"):
        sharp = [(_sharpness(dist, end, upper), upper) for end, upper in ends]
        measured = sum(sharpness for sharpness, upper in sharp if sharpness and _moves(dist, holes, upper))
    return max(declared, min(measured, len(holes)))


def estimated_edges(model: Distribution, dist: Distribution) -> float:
    """How many ends of `dist`'s support were placed to suit the data. One that the density tapers to counts less."""
    if isinstance(dist, Mixture):
        parts = model.components if isinstance(model, Mixture) and len(model.components) == dist.k else [dist] * dist.k
        return sum(map(estimated_edges, parts, dist.components))
    if not isinstance(dist, Family) or isinstance(dist, Nonparametric) or not may_have_edges(dist):
        return 0.0
    # At a limit of the model, `dist` is of another family, with parameters of its own.
    return _edges_of(dist, model.holes if type(model) is type(dist) else dist.spelling.constraints)


def may_have_edges(model: Family) -> bool:
    """Short of a limit, whether any fit of it could."""
    return _has_own_ends(model) or any(declared.irregular == "edge" for declared in model.declared.values())


def edge_penalty(model: Distribution, dist: Distribution, n: float, criterion: str) -> float:
    """What a ranking adds to a criterion, which takes every estimate's error to be of order 1/sqrt(n).

    An edge's is of order 1/n, so the argument that charges a parameter log n in BIC charges an edge twice that.
    """
    return estimated_edges(model, dist) * (math.log(max(n, 1.0)) if criterion == "bic" else _PREDICTIVE_PENALTY)
