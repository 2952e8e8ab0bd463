"""Let a user's function divide by zero, as a ratio of rates does when one count is zero.

Distributions answer with Python's floats, which raise. NumPy's give the infinity that an interval can start from.
"""

from typing import Any

import numpy as np

from estimand.families.base import Distribution
from estimand.results.result import Question


class _WithNumPyFloats:
    def __init__(self, dist: Distribution) -> None:
        self._dist = dist

    def __getattr__(self, name: str) -> Any:
        return _with_numpy_floats(getattr(self._dist, name))


def _with_numpy_floats(value: Any) -> Any:
    if isinstance(value, Distribution):
        return _WithNumPyFloats(value)
    if isinstance(value, dict):
        return {name: _with_numpy_floats(own) for name, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_numpy_floats, value))
    if callable(value):
        return lambda *args, **options: _with_numpy_floats(value(*args, **options))
    return np.float64(value) if isinstance(value, float) else value


def dividing_by_zero(function: Question) -> Question:
    def answer(subject: Any) -> Any:
        try:
            return function(subject)
        except ZeroDivisionError:
            with np.errstate(all="ignore"):
                return function(_with_numpy_floats(subject))

    return answer
