"""The limits that a model's holes allow, at any depth, and how near a member is to each."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from estimand.families.constraints import probability
from estimand.families.family import Family
from estimand.families.flat import nested
from estimand.families.limit import Limit
from estimand.families.mixture import Mixture
from estimand.families.wrapper import ordinary

_VANISHES = "another component would have no weight, repeat one of these, or shrink onto a handful of rows"


class Approach(NamedTuple):
    """A limit that a model's holes allow, and how far some member is from it: 0 at the limit, and free of units."""

    model: Family
    distance: float
    why: str
    # The holes that keep their meaning there, and their new names.
    carries: Mapping[str, str]
    # A main parameter whose reciprocal is the main one there, and that one's name.
    inverts: Mapping[str, str] = MappingProxyType({})


def limit_families(family: type[Family]) -> list[type[Family]]:
    """The family of each of its limits, as approached from an ordinary member."""
    return [type(limit.model(ordinary(family))) for limit in family.limits]


def _idle_share(model: Family, name: str) -> Limit:
    carries = {own: own for own in model.given if own != name}
    return Limit(lambda near: model.replace(**{name: 0.0}), lambda near: near.given[name], f"{name} runs to 0", carries)


def _limits(model: Family) -> list[Limit]:
    """The family's own, and those at which a probability beside the main parameter is zero."""
    shares = [name for name in model.holes if model.spelling.constraints[name] == probability]
    idle = [_idle_share(model, name) for name in shares if name not in model.main_parameters()]
    return [limit for limit in (*model.limits, *idle) if limit.applies_to(model)]


def distance_to_limit(model: Family) -> Callable[[Family], float] | None:
    """From a member of the flat family to the nearest limit that the holes allow. None if they allow none."""
    if isinstance(model, Mixture):
        return lambda member: min((approach.distance for approach in approaches(model, member)), default=np.inf)
    limits = _limits(model)
    return (lambda member: min(float(np.max(limit.distance(member))) for limit in limits)) if limits else None


def approaches(model: Family, member: Family) -> list[Approach]:
    """`member` is of the flat family, and may have parameters for each of some rows."""
    if not isinstance(model, Mixture):
        return [
            Approach(
                limit.model_for(model, near),
                float(np.max(limit.distance(member))),
                limit.why,
                limit.carries,
                limit.inverts,
            )
            for limit in _limits(model)
            for near in [member.member_at(member.batch_shape, 0)]
        ]
    found, mixture = [], nested(member)
    for index, part in enumerate(model.components):
        before, after = model.components[:index], model.components[index + 1 :]
        if model.weights is None and not part.formulas and any(other.holes for other in before + after):
            rest = model.replace(components=before + after) if model.k > 2 else (before + after)[0]
            found.append(Approach(rest, float(np.max(mixture.weights[index])), _VANISHES, {}))  # type: ignore[attr-defined]
        for own in approaches(part, mixture.components[index]) if not model.tied else ():  # type: ignore[attr-defined]
            found.append(
                own._replace(model=model.replace(components=[*before, own.model, *after]), carries={}, inverts={})
            )
    return found
