"""The one map between a model's holes and the unconstrained coordinates in which searches and integrals move."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estimand.families.constraints import Constraint
from estimand.model.transforms import Transform
from estimand.numerics.types import Array, Value

# The longest first step in a coordinate that is free of units, such as the logarithm of a scale.
REACH = 1.5

# Its first axis has the coordinates. They may be traced, or have further axes that stack several points.
Point = Sequence[Value] | Array


class Chart:
    """Named holes in a fixed order. A number has a `Constraint`, and a vector or a matrix has a `Transform`."""

    def __init__(self, holes: Mapping[str, Constraint | Transform]) -> None:
        self.holes = dict(holes)
        self.places: dict[str, int | slice] = {}
        self.size = 0
        for name, hole in self.holes.items():
            width = 1 if isinstance(hole, Constraint) else hole.size
            self.places[name] = self.size if isinstance(hole, Constraint) else slice(self.size, self.size + width)
            self.size += width
        self._parts: list[tuple[str, Any, Any]] = [(name, self.holes[name], at) for name, at in self.places.items()]
        self._is_of_numbers = all(isinstance(hole, Constraint) for hole in self.holes.values())
        self.reach = np.empty(self.size)
        for _, hole, place in self._parts:
            self.reach[place] = REACH if hole.bounded else np.inf

    def values(self, point: Point) -> dict[str, Value]:
        """Each hole's value. The axes of a stack come before those of a vector or a matrix."""
        return {name: hole.from_real(point[place]) for name, hole, place in self._parts}

    def point(self, values: Mapping[str, Value]) -> Array:
        """The inverse of `values`."""
        found = [hole.to_real(values[name]) for name, hole, _ in self._parts]
        if self._is_of_numbers:
            return np.array(found, float)
        return np.concatenate(
            [[u] if type(at) is int else u for u, at in zip(found, self.places.values(), strict=True)]
        )

    def log_jacobian(self, point: Point) -> Value:
        """What turns a log density of the values into one of the coordinates."""
        return sum(hole.log_stretch(point[place]) for _, hole, place in self._parts)
