"""A user's function of one distribution, applied to many members at once where broadcasting allows that."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand.errors import EstimationError
from estimand.numerics.types import Array

# Relative. Long inputs may take another route through a formula, such as a table.
_SAME = 1e-7
# What a function that takes only one member raises for a stack of them.
REFUSALS = (TypeError, ValueError, IndexError, AttributeError, AssertionError, NotImplementedError, EstimationError)


def checked_members(count: int) -> list[int]:
    return [0, count // 3, count - 1]


def at_once(
    function: Callable[..., Any], subjects: Sequence[Any], count: int, checked: Array
) -> tuple[Callable[..., Array], Array] | None:
    """A version of `function` for subjects whose parameters are columns, with a row for each member, and its answer.

    `checked` has the answers of the `checked_members`, one by one. None unless they are the same.
    """
    shape = checked.shape[1:]

    def stacked(*members: Any) -> Array:
        answer = np.asarray(function(*members), float)
        # A list of answers has the members last, and an array of arguments has them first.
        if answer.shape[:-2] == shape and answer.shape[-1] == 1:
            return np.moveaxis(answer[..., 0], -1, 0)
        return answer

    try:
        values = stacked(*subjects)
    except REFUSALS:
        return None
    is_same = values.shape == (count, *shape) and np.allclose(values[checked_members(count)], checked, _SAME, 0, True)
    return (stacked, values) if is_same else None
