"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# What a formula computes with: a number, an array, or a traced expression that stands for either.
Value: TypeAlias = Any

# Whatever `numpy.random.default_rng` accepts.
Seed: TypeAlias = Any
