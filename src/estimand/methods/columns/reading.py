"""Read a table for a model of its columns, and settle what that model leaves to the data: levels and margins."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimand.data.arguments import Arguments, rows_of
from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, refuse_first
from estimand.data.frames import Frame, Labels, as_labels, as_values, is_ordered, no_column
from estimand.data.levels import as_integers_if_whole, in_order
from estimand.data.matrix import Matrix
from estimand.data.named_columns import named_columns
from estimand.data.reading import read_matrix
from estimand.data.tables import as_names
from estimand.data.weights import weight_column
from estimand.errors import DataError, EstimationError
from estimand.families.binomial import Bernoulli
from estimand.families.categorical import Categorical
from estimand.families.counts import NegativeBinomial
from estimand.families.gamma import Gamma
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.margins import Limits, as_range, codes_of, text_levels
from estimand.families.normal import Normal
from estimand.families.zeros import ZeroInflated
from estimand.methods.categorical import check_order
from estimand.methods.columns.ties import ValueCounts
from estimand.numerics.types import Array


class Choice(NamedTuple):
    """A column's model, whether that is rounded to whole numbers, and where it is clipped."""

    margin: Any
    is_rounded: bool = False
    limits: Limits | None = None


# From a column's numbers and the weights.
Chooser = Callable[[Array, Any], Choice]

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


def by_kind(values: Array, weights: Any) -> Choice:
    """For a mixture's component, where the shape of the whole column is no guide."""
    seen, rows = tally = ValueCounts.of(values, weights)
    if len(seen) <= FEW_VALUES:
        return Choice(Categorical())
    mean = np.average(seen, weights=rows)
    if seen[0] < 0 or mean > _FAR_FROM_ZERO * np.sqrt(np.average((seen - mean) ** 2, weights=rows)):
        return Choice(Normal())
    return Choice(NegativeBinomial() if tally.is_whole else Gamma() if seen[0] else ZeroInflated(Gamma()))


def as_observed(values: Array, is_rounded: bool, limits: Limits | None) -> tuple[Any, dict[str, float]]:
    """The data and options for a fit of a column's family. A value on a limit stands for any beyond it."""
    if not limits:
        return values, {"resolution": 1.0} if is_rounded else {}
    (floor, cap), half = as_range(limits), is_rounded / 2
    problem = f"row {{row}} is {{value}}, but the column is clipped at {limits}"
    refuse_first((values < floor) | (values > cap), values, problem)
    lower, upper = np.where(values == floor, -np.inf, values - half), np.where(values == cap, np.inf, values + half)
    return Censored(lower, upper), {}


def unexplained_piles(model: ByColumn, matrix: Matrix) -> Iterator[str]:
    """In words, each column that has many rows at a value to which its model gives only a density."""
    for (name, margin), values in zip(model.margins.items(), matrix.values.T, strict=True):
        if pile := ValueCounts.of(values, matrix.given_weights).unexplained(model.as_recorded(name, margin)):
            yield f"column {name!r} has {pile}, a value to which {type(margin).__name__} gives no probability"


@contextmanager
def about_piles(mixture: Any, matrix: Matrix) -> Iterator[list[str]]:
    """Notes on the values that a latent class may shrink onto. An error from its fit says them too."""
    part = mixture.components[0]
    piles = unexplained_piles(part, matrix) if isinstance(part, ByColumn) else ()
    notes = [
        f"The {pile}. A class may shrink onto it and have no estimate, which limits k; cut the column into bands, "
        "give it es.Categorical(), or leave it out."
        for pile in piles
    ]
    try:
        yield notes
    except EstimationError as error:
        error.args = (". ".join([error.args[0], *notes]), *error.args[1:])
        raise


def _without_idle_rows(columns: dict[Hashable, Any], weights: Any) -> dict[Hashable, Any]:
    """A row of no weight becomes a copy of one that has some, so it settles nothing and no row is renumbered."""
    length = len(Frame(columns))
    if weights is None or (is_used := weight_column(weights, length) > 0).all():
        return columns
    rows = np.where(is_used, np.arange(length), is_used.argmax())
    return rows_of(Arguments(columns, None, None, {}).indexable().data, rows, length)


def _with_levels(margin: Categorical, name: Hashable, column: Any) -> tuple[Categorical, Array]:
    with about_column(name):
        check_order(margin, column)
    labels = as_labels(column, f"column {name!r}")
    if margin.levels is None:
        levels = labels.present() if is_ordered(column) else in_order(labels.present())
        margin = margin.replace(levels=as_integers_if_whole(levels))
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
    levels = margin.levels if isinstance(margin, Categorical) else ()
    if len(levels) <= 2 or is_ordered(column) or getattr(given, "levels", None):
        return
    # Numbers are in order, unless the column declares that they are only codes.
    if text_levels(margin) or isinstance(as_values(column, f"column {name!r}"), Labels):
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
    columns = _without_idle_rows(columns, weights)
    margins, numbers, rounded, clipped = {}, [], list(model.rounded), dict(model.clipped)
    for name in columns if takes_all else model.margins:
        margins[name], values = _read(given := model.margins.get(name), name, columns[name], isinstance(data, Matrix))
        if is_joined:
            _refuse_unordered(name, given, margins[name], columns[name])
        numbers.append(values)
    matrix = read_matrix(np.array(numbers, float).T, weights, as_names(margins))
    if isinstance(data, Matrix):
        matrix = replace(matrix, weights=data.weights, weighting=data.weighting)
    matrix.check_finite()
    for name, values in zip(margins, matrix.values.T, strict=True):
        if not (~np.isnan(values) @ matrix.frequencies):
            raise DataError(f"column {name!r} has no values; leave it out")
        if margins[name] is None:
            with about_column(name):
                chosen, is_rounded, limits = choose(values, matrix.given_weights)
            margins[name] = _read(chosen, name, values, False)[0]
            rounded += [name] * is_rounded
            clipped |= {name: limits} if limits else {}
    model = model.replace(margins=margins, rounded=rounded, clipped=clipped)
    for pile in unexplained_piles(model, matrix) if is_joined else ():
        raise DataError(
            f"{pile}, so its correlations would be too weak. Leave its model to the data with None, or use "
            "clipped={column: (floor, cap)} for a limit, or es.ZeroInflated for zeros"
        )
    return model, matrix.copy()
