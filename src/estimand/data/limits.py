"""A column of text, in which some values are written as limits."""

from functools import partial
from typing import Any

import numpy as np

from estimand.data.censored import Censored, piece_by_piece, refuse_labels
from estimand.data.columns import is_lazy, is_missing, is_number, name_of, per_row, refuse_first
from estimand.data.files import cells
from estimand.data.frames import as_labels
from estimand.data.pairing import check_paired
from estimand.data.parts import Lazy
from estimand.data.quantities import with_limits

_JUDGED_ROWS = 1000


def _ends(cell: Any, decimal: str) -> tuple[float, float] | None:
    if is_number(cell):
        return cell, cell
    if (text := cells.tidy(str(cell))).lower() in cells.NO_NUMBER:
        return np.nan, np.nan
    if cells.is_undetected(text):
        return -np.inf, np.nan
    return cells.limit_ends(text, decimal) if (value := cells.number(text, decimal)) is None else (value, value)


def has_limits(labels: Any) -> bool:
    """Whether an array's first labels are numbers and limits, with some of each."""
    if not isinstance(labels, np.ndarray):
        return False
    first = [cell for cell in labels[:_JUDGED_ROWS].tolist() if not is_missing(cell)]
    ends = [_ends(cell, ".") or _ends(cell, ",") for cell in first]
    return None not in ends and 0 < sum(own[0] == own[1] for own in ends if own) < len(ends)


def parse_censored(texts: Any, limit: Any = None, decimal: str = ".") -> Censored:
    """Read a column of numbers, some of which are written as limits, such as "<0.5", ">100" or "100+".

    Args:
        texts: The column, in memory or scanned. A blank is missing.
        limit: What a bare "ND" or "<LOD" is below: a number, or one for each row.
        decimal: The decimal mark.
    """
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    limit = np.nan if limit is None else limit
    if is_lazy(texts):
        texts = texts.used_as("labels", None) if isinstance(texts, Lazy) else texts
        return piece_by_piece(partial(parse_censored, decimal=decimal), texts, limit)
    indexes = check_paired({"texts": texts, "limit": limit})
    labels = as_labels(np.array(texts, object) if isinstance(texts, list | tuple) else texts)
    ends = [_ends(cell, decimal) for cell in labels.levels]
    refuse_labels(labels, [own is None for own in ends], f"which is not a number, or a limit such as <0{decimal}5")
    lower, upper = np.array([own or (np.nan, np.nan) for own in [*ends, None]])[labels.codes].T
    undetected = np.isinf(lower) & np.isnan(upper)
    upper = np.where(undetected, per_row(limit, len(upper), "limit"), upper)
    refuse_first(undetected & np.isnan(upper), upper, "row {row} is under a limit that it does not state; give limit")
    censored = Censored(lower, upper)
    censored.row_indexes, censored.name = indexes, (name := name_of(texts)) and with_limits(name)
    return censored
