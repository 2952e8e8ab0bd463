"""Whether a saved file holds rows of the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.report.registry import saved_kind
from estimand.report.saved.kinds import STREAMS

_OF_A_MODEL = {"fit", "exact posterior", "numerical posterior", "discrete posterior"}
# A level's sums are a row if it has only one, and a smooth keeps values of its inputs.
_MADE_OF_ROWS = {"empirical fit", "hierarchical regression", "kriging rows", "leave-one-out", "shrinkage"}
_MADE_OF_ROWS |= {"predictive check", "posterior leave-one-out"}
_holders: ContextVar[list[object]] = ContextVar("holders")


def _holds_rows(value: Any) -> bool:
    """Itself, and not through its parts, which are asked in their turn."""
    if isinstance(value, Distribution):
        return isinstance(value.params.get("points"), np.ndarray)
    if (kind := saved_kind(value)) in STREAMS:
        return value.holds_rows
    if kind in _OF_A_MODEL and isinstance(model := value.model, Family):
        # It may be given a value for each row, such as a number of trials. A mixture's array is its weights.
        return not isinstance(model, Mixture) and any(isinstance(own, np.ndarray) for own in model.params.values())
    return kind in _MADE_OF_ROWS


def note(value: object) -> None:
    """Each result and distribution comes here as it is encoded."""
    if (holders := _holders.get(None)) == [] and _holds_rows(value):
        holders.append(value)


@contextmanager
def holders_of_rows() -> Iterator[list[object]]:
    """A list that gains the first thing to be encoded that holds rows."""
    token = _holders.set([])
    try:
        yield _holders.get()
    finally:
        _holders.reset(token)
