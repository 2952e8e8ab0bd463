"""Choose the models that a table's columns have not been given, by `select`."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.weights import as_frequencies, is_sampled
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.categorical import Categorical
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.copula import Copula
from estimand.families.multivariate.margins import has_masses, of_numbers
from estimand.methods.columns.fit import columns_fit
from estimand.methods.columns.reading import FEW_VALUES, Choice, as_observed, read_columns
from estimand.methods.columns.result import ColumnsFit
from estimand.methods.columns.ties import ValueCounts
from estimand.methods.fit import checked_options, fit_model
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.results.verdict import PLAUSIBLE
from estimand.tasks.selection.select import rank_column

# A model may give this much probability to negative values where the data has none.
_NEGLIGIBLE = 1e-9
_REPEATS = 5


def _is_like(dist: Any, tally: ValueCounts) -> bool:
    """Whether it can give each of the values as it stands, and would give no negative one unless they have some."""
    if tally.values[0] >= 0 and dist.cdf(-0.5 if tally.is_whole else -np.finfo(float).tiny) > _NEGLIGIBLE:
        return False
    return tally.is_whole or bool(np.isfinite(dist.logpdf(tally.values[[0, -1]])).all())


def _best_clipped(values: Array, weights: Any, tally: ValueCounts) -> Choice | None:
    """The best density for values that stop at a floor or a cap. A floor of zero alone has families of its own."""
    if (limits := tally.limits) in ((None, None), (0, None)):
        return None
    if not is_sampled(weights):
        values, weights = tally.values, as_frequencies(tally.rows)  # which spares work on each repeat of a range
    with suppress(DataError, EstimationError):
        for fit in rank_column(as_observed(values, tally.is_whole, limits)[0], weights=weights).fits:
            if not has_masses(fit.dist) and _is_like(of_numbers(fit.dist, limits=limits), tally):
                return Choice(fit.model, tally.is_whole, limits)
    return None


def _best_plain(values: Array, weights: Any, tally: ValueCounts, is_scale: bool) -> Choice:
    fits = [fit for fit in rank_column(values, weights=weights).fits if _is_like(fit.dist, tally)]
    counts = [fit for fit in fits if fit.dist.support.whole and (is_scale or fit.bic < fits[0].bic + PLAUSIBLE)]
    if is_scale and not (counts and counts[0].bic < fit_model(Categorical(), values, weights=weights).bic):
        return Choice(Categorical())
    if not fits:
        raise NoEstimateError("every family that fits would give impossible values, so name one")
    return Choice((counts or fits)[0].model, tally.is_whole and not counts)


def _best_margin(values: Array, weights: Any) -> Choice:
    """The first in the ranking whose draws would be like the data, or else the column's own values."""
    tally = ValueCounts.of(values, weights)
    # The values of a scale are few and repeat. Only counts from zero may go on beyond those that were seen.
    is_scale = len(tally.values) <= min(FEW_VALUES, tally.rows.sum() / _REPEATS)
    if len(tally.values) <= 2 or (is_scale and not (tally.is_whole and tally.values[0] == 0)):
        return Choice(Categorical())
    found = None if is_scale else _best_clipped(values, weights, tally)
    found = found or _best_plain(values, weights, tally, is_scale)
    return Choice(Categorical()) if tally.unexplained(of_numbers(*found)) else found


def read_by_column(model: ByColumn, data: Any, weights: Any = None) -> tuple[Any, Matrix]:
    return read_columns(model, data, weights, _best_margin, isinstance(model, Copula))


@quiet
def fit_with_margins(model: ByColumn, data: Any, **options: Any) -> ColumnsFit:
    return columns_fit(*read_by_column(model, data, **checked_options(model, data, options)))
