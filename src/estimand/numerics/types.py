"""Type names shared by every layer."""

from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# What a formula computes with: a number, an array, or a traced expression that stands for either.
Value: TypeAlias = Any

# Whatever `numpy.random.default_rng` accepts.
Seed: TypeAlias = Any

# `by=` in the overloads with groups, which come first, and in those without. As plain types they would make mypy call
# the result Any whenever the keys are, as the column of an untyped data frame is.
Keys = TypeVar("Keys", bound=Iterable[Any])
NoKeys = TypeVar("NoKeys", bound=None)
