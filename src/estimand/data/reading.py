"""From what users pass to a source of rows: a `Sample` for one column, or a `Matrix` for several."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import is_lazy, is_number
from estimand.data.matrix import NEEDS_BOXES, Matrix, Names, as_table, check_width
from estimand.data.sample import Sample, read_rows
from estimand.data.source import Source
from estimand.data.weights import Weights, declared
from estimand.errors import DataError
from estimand.numerics.types import Array

S = TypeVar("S", bound=Source[Any])


def _weighted(source: S, weights: Weights | None) -> S:
    return source if weights is None else source.weighted(weights.sampling)


def read_sample(
    data: Any,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    held: Mapping[str, Array] | None = None,
) -> Sample:
    """From the arguments that users give to `fit`. A sample that has been read already is returned as it is."""
    if isinstance(data, Sample):
        return data
    if resolution is not None and not (is_number(resolution) and 0 < resolution < math.inf):
        raise DataError(f"resolution is the step that the data were rounded to, so it cannot be {resolution!r}")
    weights, resolution = declared(weights), resolution and float(resolution)
    if type(data) is not np.ndarray and is_lazy(data):
        from estimand.data.streamed import streamed_sample

        sample = streamed_sample(data, weights, truncated, resolution, held)
    else:
        sample = Sample(read_rows(data, weights, truncated, held), resolution)
    return _weighted(sample, weights)


def read_matrix(data: Any, weights: Any = None, names: Names = None, width: int | None = None) -> Matrix:
    """Check a table's shape and weights. `names` and `width` are what the model expects, if it says."""
    if isinstance(data, Matrix) and weights is None:
        if names in (None, data.names):
            check_width(data.width, names, width)
            return data
        picked = read_matrix(data.as_columns(), None, names, width)
        return Matrix(picked.values, data.weights, picked.names, data.weighting)
    weights = declared(weights)
    if type(data) is not np.ndarray and is_lazy(data):
        from estimand.data.streamed_matrix import streamed_matrix

        matrix = streamed_matrix(data, weights, names, width)
    else:
        matrix = _in_memory(data, weights, names, width)
    return _weighted(matrix, weights)


def _in_memory(data: Any, weights: Any, names: Names, width: int | None) -> Matrix:
    if isinstance(data, Censored):
        raise DataError(f"a table must be of exact values: {NEEDS_BOXES}")
    values, found = as_table(data, names)
    if values.ndim == 1 and width == 1:
        values = values[:, None]
    if values.ndim and not values.size:
        raise DataError("the data is empty")
    if values.ndim != 2:
        hint = "; a single observation x is given as [x]" * (values.ndim == 1)
        raise DataError(f"the data must have one row for each observation, not the shape {values.shape}{hint}")
    check_width(values.shape[1], names, width)
    return Matrix.of(values, weights, found or names)
