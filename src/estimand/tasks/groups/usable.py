"""Which columns of a sheet are samples, and which only say what a row is."""

import re
from typing import Any

import numpy as np

from estimand.data.columns import as_column, has_labels, is_missing

# A column of row numbers may have a few gaps, or start again. Fewer rows than this may be evenly spaced by chance.
_EVEN_SHARE, _FEWEST_EVEN = 0.8, 5
# A pattern must hold, without exception, for so many rows after its first round.
_FEWEST_PLANNED = 10
# The last word of a heading that names a thing, as in "Serial no." or "partID".
_IDENTIFIERS = {"id", "no", "nr", "number", "#", "serial", "code", "key", "index", "row", "lot", "batch", "zip"}
# After these, the last word is a unit: "defects per lot".
_RATE = re.compile(r"/|\b(per|in|of)\b")

LABELS, DATES, FLAGS, EMPTY = "holds labels", "holds dates", "holds only yes or no", "is empty"


def _names_an_identifier(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
    words = re.findall(r"[^\W\d]+|#", spaced)
    return bool(words) and words[-1] in _IDENTIFIERS and not _RATE.search(spaced)


def _is_evenly_spaced(values: Any) -> bool:
    if len(values) < _FEWEST_EVEN or not (step := np.median(steps := np.diff(values))):
        return False
    return np.mean(np.isclose(steps, step, rtol=1e-6, atol=0)) >= _EVEN_SHARE


def _follows_a_plan(values: Any) -> bool:
    """Whether they go round in a cycle, or up in equal runs, as cavities and subgroups do."""
    run = int(np.argmax(values != values[0]))
    cycle = run + int(np.argmax(values[run:] == values[0]))
    steps = (values[lag:] - values[:-lag] for lag in (run, cycle) if len(values) >= lag + max(lag, _FEWEST_PLANNED))
    return any(not np.ptp(own) for own in steps)


@np.errstate(all="ignore")
def why_not_a_sample(name: Any, column: Any) -> str | None:
    """The reason to leave a column out when it was not asked for by name."""
    values = as_column(column)
    if getattr(getattr(column, "dtype", values.dtype), "kind", None) in ("M", "m") or values.dtype.kind in "Mm":
        return DATES
    if values.dtype.kind not in "biuf":
        values = np.array([own for own in values.tolist() if not is_missing(own)], object)
        if len(values) and has_labels(values):
            return DATES if hasattr(values[0], "year") else LABELS
    values = values.astype(float)
    if not len(values := values[~np.isnan(values)]):
        return EMPTY
    if values.min() == values.max():
        return f"is always {values[0]:.15g}"
    if np.all((values == 0) | (values == 1)):
        return FLAGS
    if _is_evenly_spaced(values):
        return "goes in even steps, like a row number"
    if _follows_a_plan(values):
        return "repeats in a pattern, like a subgroup's number"
    return "is named like an identifier" if _names_an_identifier(str(name)) and not np.any(values % 1) else None
