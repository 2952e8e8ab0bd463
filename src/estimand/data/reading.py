"""From what users pass to a source of rows: a `Sample` for one column, or a `Matrix` for several."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from estimand.data.arguments import by_pieces
from estimand.data.censored import Censored
from estimand.data.columns import as_column, as_numbers, has_labels, is_lazy, is_number, needs_memory
from estimand.data.matrix import NEEDS_BOXES, Matrix, Names
from estimand.data.parts import LazyCensored
from estimand.data.sample import Sample, read_rows
from estimand.data.source import Source
from estimand.data.tables import as_table, check_width
from estimand.data.weights import Weights, declared
from estimand.errors import DataError
from estimand.numerics.types import Array

S = TypeVar("S", bound=Source[Any])


def with_weights(source: S, weights: Weights | None) -> S:
    return source if weights is None else source.weighted(weights.sampling)


def read_resolution(resolution: Any) -> float | None:
    if resolution is not None and not (is_number(resolution) and 0 < resolution < math.inf):
        raise DataError(f"resolution is the step that the data were rounded to, so it cannot be {resolution!r}")
    return resolution and float(resolution)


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
    resolution, weights = read_resolution(resolution), declared(weights)
    if type(data) is not np.ndarray and is_lazy(data):
        from estimand.data.streamed import streamed_sample

        sample = streamed_sample(data, weights, truncated, resolution, held)
    else:
        sample = Sample(read_rows(data, weights, truncated, held), resolution)
    return with_weights(sample, weights)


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
    return with_weights(matrix, weights)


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


def is_censored(data: Any) -> bool:
    return isinstance(data, Censored | LazyCensored)


def read_column(data: Any) -> Any:
    """One column of numbers or of labels, in a form that can be read more than once."""
    return data if isinstance(data, Censored | Sample) or is_lazy(data) else as_column(data)


def as_rows(data: Any) -> tuple[Array, Names]:
    """An array with one row for each observation, and the names of its columns if it has any."""
    if isinstance(data, Censored | Sample):
        raise DataError(
            "a density without a family needs exact values, since nothing says where in its interval a censored one"
            " lies; fit a family such as es.Weibull() instead"
        )
    if hasattr(type(data), "name") and getattr(data, "ndim", 1) == 1:
        # A series, whose keys name rows, not columns.
        name = data.name if isinstance(data.name, str) else None
        return as_numbers(data)[:, None], (name,) if name else None
    if isinstance(data, set | frozenset | str | bytes):
        raise DataError(f"the data must be a column or a table of numbers, not a {type(data).__name__}")
    values, names = as_table(data)
    return values[:, None] if values.ndim == 1 else values, names


def as_rows_or_labels(data: Any) -> tuple[Array, Names]:
    """Numbers, or one column of text."""
    if np.ndim(data) == 1 and not isinstance(data, Mapping) and has_labels(column := as_column(data)):
        return column[:, None], None
    return as_rows(data)


def read_unwatched(data: Any, weights: Any) -> Sample:
    """For a fit that keeps nothing of the caller's arrays, so that its passes need no checksum."""
    sample = read_sample(data, weights)
    sample.borrowed = False
    return sample


def read_exact(data: Any, weights: Any, what: str) -> tuple[Sample | Matrix, Names]:
    """Exact values and their names: one column from anywhere, or several in memory, which `what` needs."""
    if is_lazy(data):
        if data.ndim == 2 and data.shape[1] > 1:
            raise needs_memory(what)
        name = None if hasattr(data, "chunks") else getattr(data, "name", None)
        return read_exact(read_sample(data, weights), None, what)[0], (name,) if isinstance(name, str) else None
    if isinstance(data, Sample) and data.plain and data.source.window is None:
        return data, None
    values, names = as_rows(data)
    if values.ndim == 2 and values.shape[1] == 1:
        return read_unwatched(values[:, 0], weights), names
    return read_matrix(values, weights, names), names


def _of_complete_rows(table: Any, index: int) -> Array:
    values = as_table(table)[0]
    return np.where(np.isnan(values).any(axis=1), np.nan, values[:, index])


def read_complete_column(table: Any, index: int, weights: Any) -> Sample:
    """One column of a table, without the rows that lack any entry."""
    return read_sample(by_pieces(partial(_of_complete_rows, index=index), table), weights)
