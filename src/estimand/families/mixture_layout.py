"""The names under which a mixture reports its components' parameters."""

from collections.abc import Mapping
from typing import Any

from estimand.families.categorical import simplex
from estimand.families.constraints import Constraint, real
from estimand.numerics.types import Value


def layout_of(model: Any) -> dict[str, tuple[str, list[int] | int]]:
    """For each reported name, the components' own name for it and the component or components that have it."""
    parts, layout = model.components, {}
    for j, part in enumerate(parts):
        for name in part.spelling.constraints:
            alike = all(name in p.spelling.constraints and (name in p.holes) == (name in part.holes) for p in parts)
            layout[name if alike else f"{name}[{j}]"] = (name, list(range(len(parts))) if alike else j)
    return layout


def holdings(dist: Any, name: str) -> list[tuple[str, Constraint, tuple[int, ...]]]:
    """For each component that has a reported parameter: its own name for it, its range, and its index in the value.

    A distribution that is no mixture is its own one component.
    """

    def held_by(part: Any, own: str, *index: int) -> tuple[str, Constraint, tuple[int, ...]]:
        return own, part.spelling.constraints.get(own, real), index

    if "components" not in dist.given:
        return [held_by(dist, name)]
    if name == "weights":
        return [(name, simplex, ())]
    if all(name in part.given for part in dist.components):
        return [held_by(part, name, j) for j, part in enumerate(dist.components)]
    own, _, place = name.rpartition("[")
    return [held_by(dist.components[int(place[:-1])], own)]


def with_parameters(dist: Any, values: Mapping[str, Value]) -> Any:
    """With other values under the reported names, unchecked. No hole may be left."""
    if "components" not in dist.given:
        return dist.unchecked(dist.given | values, dist.spelling)

    def of(j: int, part: Any) -> Any:
        own = {name: values[f"{name}[{j}]"] for name in part.given if f"{name}[{j}]" in values}
        return with_parameters(part, own | {name: values[name][j] for name in part.given if name in values})

    parts = (of(j, part) for j, part in enumerate(dist.components))
    return dist.of_components(parts, values.get("weights", dist.weights))
