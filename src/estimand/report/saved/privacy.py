"""Whether a saved file holds rows of the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.report.saved.kinds import codec_kind, record_kind

_OF_A_MODEL = {"fit", "exact posterior", "numerical posterior"}
_MADE_OF_ROWS = {"kriging rows", "leave-one-out", "shrinkage", "regression stream"}
_holders: ContextVar[list[object]] = ContextVar("holders")


def _holds_rows(value: object) -> bool:
    """Itself, and not through its parts, which are asked in their turn."""
    if isinstance(value, Distribution):
        return isinstance(value.params.get("points"), np.ndarray)
    if (kind := record_kind(value) or codec_kind(value)) == "stream":
        return getattr(value, "holds_rows", True)  # a stepping stream keeps the rows that wait for its next step
    if kind in _OF_A_MODEL and isinstance(model := getattr(value, "model", None), Family):
        # It may be given a value for each row, such as a number of trials. A mixture's array is its weights.
        return not hasattr(model, "components") and any(isinstance(own, np.ndarray) for own in model.params.values())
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
