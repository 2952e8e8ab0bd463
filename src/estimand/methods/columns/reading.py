"""Read a table for a model of its columns, and settle what that model leaves to the data: levels and margins."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers
from estimand.data.frames import Labels, as_labels, as_values, is_ordered, no_column
from estimand.data.levels import in_order
from estimand.data.matrix import Matrix, as_names
from estimand.data.named_columns import named_columns
from estimand.data.reading import read_matrix
from estimand.errors import DataError, EstimationError
from estimand.families.binomial import Bernoulli
from estimand.families.categorical import Categorical
from estimand.families.counts import NegativeBinomial
from estimand.families.gamma import Gamma
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.margins import codes_of, text_levels
from estimand.families.normal import Normal
from estimand.families.zeros import ZeroInflated
from estimand.methods.categorical import check_order
from estimand.numerics.types import Array

# From a column's numbers and the weights, its model and whether that is rounded to whole numbers.
Chooser = Callable[[Array, Any], tuple[Any, bool]]

# A column with no more distinct values than this may be a scale or a code.
FEW_VALUES = 12
# In standard deviations. Nearer to zero than this, a Normal would give negative values.
_FAR_FROM_ZERO = 3.0


@contextmanager
def about_column(name: Hashable) -> Iterator[None]:
    """An error from one column's own fit says which column that is."""
    try:
        yield
    except (DataError, EstimationError) as error:
        error.args = (f"in column {name!r}, {error.args[0]}", *error.args[1:])
        raise


def by_kind(values: Array, weights: Any) -> tuple[Any, bool]:
    """For a mixture's component, where the shape of the whole column is no guide."""
    seen = values[~np.isnan(values)]
    if len(np.unique(seen)) <= FEW_VALUES:
        return Categorical(), False
    if seen.min() < 0 or seen.mean() > _FAR_FROM_ZERO * seen.std():
        return Normal(), False
    return (NegativeBinomial() if np.all(seen % 1 == 0) else Gamma() if seen.all() else ZeroInflated(Gamma())), False


def _with_levels(margin: Categorical, name: Hashable, column: Any) -> tuple[Categorical, Array]:
    with about_column(name):
        check_order(margin, column)
    labels = as_labels(column, f"column {name!r}")
    if margin.levels is None:
        levels = labels.present() if is_ordered(column) else in_order(labels.present())
        is_whole = all(isinstance(level, float) and level.is_integer() for level in levels)
        margin = margin.replace(levels=list(map(int, levels)) if is_whole else levels)
    codes = codes_of(labels, margin.levels)
    if (unknown := np.flatnonzero(codes < 0)).size:
        row, listed = int(unknown[0]), f"{list(margin.levels)!r:.80}"
        found = labels.levels[labels.codes[row]]
        raise DataError(f"row {row}, column {name!r} is {found!r:.60}, which is not one of the levels {listed}", row)
    if text_levels(margin):
        return margin, codes
    return margin, np.array([*margin.levels, np.nan], float)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _read(margin: Any, name: Hashable, column: Any, is_coded: bool) -> tuple[Any, Array]:
    """The model with any levels, and the column as numbers. Labels and flags need no choice of a model."""
    if is_coded and text_levels(margin):
        return margin, column
    if not isinstance(margin, Categorical):
        values = as_values(column, f"column {name!r}")
        if margin is not None:
            return margin, as_numbers(np.asarray(values), f"column {name!r}")
        if not (isinstance(values, Labels) or values.dtype.kind == "b"):
            is_flag = np.all((values == 0) | (values == 1) | np.isnan(values))
            return Bernoulli() if is_flag else None, values
    return _with_levels(margin or Categorical(), name, column)


def _refuse_unordered(name: Hashable, given: Any, margin: Any, column: Any) -> None:
    levels = text_levels(margin) or ()
    if len(levels) > 2 and not (is_ordered(column) or getattr(given, "levels", None)):
        raise DataError(
            f"column {name!r} has {len(levels)} labels with no order, and a copula needs one. If they have one, give "
            "it as es.Categorical(levels=[...]). If not, fit a copula for each with by=, or use a mixture of "
            "es.Independent components"
        )


def read_columns(
    model: ByColumn, data: Any, weights: Any, choose: Chooser, is_joined: bool = False
) -> tuple[Any, Matrix]:
    """The model with a margin for each column, and the rows as numbers.

    Columns that are to be joined need an order, and include those that the model does not name.
    """
    takes_all = not model.margins or (is_joined and "correlation" in model.holes)
    columns, weights = named_columns(data, weights, tuple(model.margins), takes_all)
    if absent := [name for name in model.margins if name not in columns]:
        raise no_column(absent[0], columns)
    margins, numbers, rounded = {}, [], list(model.rounded)
    for name in columns if takes_all else model.margins:
        margins[name], values = _read(given := model.margins.get(name), name, columns[name], isinstance(data, Matrix))
        if is_joined:
            _refuse_unordered(name, given, margins[name], columns[name])
        numbers.append(values)
    matrix = read_matrix(np.array(numbers, float).T, weights, as_names(margins))
    if isinstance(data, Matrix):
        matrix = replace(matrix, weights=data.weights, weighting=data.weighting)
    _ = matrix.has_gaps  # which refuses an infinite entry
    for name, values in zip(margins, matrix.values.T, strict=True):
        if not (~np.isnan(values) @ matrix.frequencies):
            raise DataError(f"column {name!r} has no values; leave it out")
        if margins[name] is None:
            with about_column(name):
                chosen, is_rounded = choose(values, matrix.given_weights)
            margins[name] = _read(chosen, name, values, False)[0]
            rounded += [name] * is_rounded
    return model.replace(margins=margins, rounded=rounded), matrix.copy()
