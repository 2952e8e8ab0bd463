"""A table in any container as its columns by name, with their own types, for models that take labels too."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import is_lazy
from estimand.data.frames import Frame, is_frame
from estimand.data.matrix import NEEDS_BOXES, Matrix, Names
from estimand.data.parts import column_names
from estimand.data.source import check_fetchable
from estimand.data.tables import as_names, chosen_names, materialised
from estimand.errors import DataError


def _fetched(data: Any, weights: Any, wanted: Names) -> tuple[Any, Any]:
    if (names := as_names(column_names(data))) and wanted:
        data = data[list(chosen_names(names, wanted) or ())]
    parts = Arguments(data, None, None, {"weights": weights}).parts()
    check_fetchable(len(parts), "a model for each column")
    whole = Arguments.joined(parts.pieces())
    return whole.data, whole.options["weights"]


def named_columns(
    data: Any, weights: Any = None, wanted: Names = None, takes_all: bool = True
) -> tuple[dict[Hashable, Any], Any]:
    """The columns and the weights, in memory. Unless it `takes_all`, it has only the `wanted`."""
    if is_lazy(data):
        data, weights = _fetched(data, weights, None if takes_all else wanted)
    if isinstance(data, Censored):
        raise DataError(f"a table must be of exact values: {NEEDS_BOXES}")
    if isinstance(data, Matrix):
        data = data.fetched("a model for each column").as_columns()
    if not is_frame(data := materialised(data)):
        rows = data if type(data) is np.ndarray else np.ma.filled(np.ma.asarray(data, dtype=object), np.nan)
        if rows.ndim != 2:
            raise DataError(f"the data must be a table with one row for each observation, not the shape {rows.shape}")
        # As elsewhere, a model's names label an array that has as many columns.
        is_labelled = wanted and len(wanted) == rows.shape[1] and not all(isinstance(name, int) for name in wanted)
        data = dict(zip(wanted if wanted and is_labelled else range(rows.shape[1]), rows.T, strict=True))
    if not ((frame := Frame(data)).names and len(frame)):
        raise DataError("the data is empty")
    return {name: frame.raw(name) for name in (frame.names if takes_all else wanted or ())}, weights
