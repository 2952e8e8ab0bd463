"""The levels of a column that is in scanned files or Dask partitions."""

from collections import Counter
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.frames import as_labels
from estimand.data.parts import LazyCensored, used_as
from estimand.data.weights import weight_column
from estimand.errors import DataError


def _count(piece: Arguments) -> tuple[Counter[Any], int]:
    labels = as_labels(piece.data)
    weights = weight_column(piece.options["weights"], len(labels))
    present = (labels.codes >= 0) & ~np.isnan(weights)
    totals = np.bincount(labels.codes[present], weights[present], len(labels.levels))
    return +Counter(dict(zip(labels.levels, totals.tolist(), strict=True))), int(np.count_nonzero(~present))


def _merge(a: tuple[Counter[Any], int], b: tuple[Counter[Any], int]) -> tuple[Counter[Any], int]:
    a[0].update(b[0])
    return a[0], a[1] + b[1]


def in_order(levels: Any) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        kinds = " and ".join(sorted({type(level).__name__ for level in levels}))
        raise DataError(f"the levels mix {kinds}; convert them to one type") from None


def count_lazy_levels(data: Any, weights: Any) -> tuple[dict[Any, float], int]:
    """The total weight of each level, in sorted order, and the number of missing rows."""
    if isinstance(data, LazyCensored):
        raise DataError("Categorical takes exact values")
    data = used_as(data, "categories")
    parts = Arguments(data, None, None, {"weights": 1 if weights is None else weights}).parts(_count)
    totals, missing = parts.fold(lambda counted, start: counted, _merge) or ({}, 0)
    if not totals:
        raise DataError("every row is missing or has no weight")
    is_whole = all(isinstance(level, float) and level.is_integer() for level in totals)
    return {int(level) if is_whole else level: totals[level] for level in in_order(totals)}, missing
