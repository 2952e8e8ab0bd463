"""Fit a model for each column of a table, with `select` choosing those that it leaves out."""

from typing import Any

import numpy as np

from estimand.errors import NoEstimateError
from estimand.families.categorical import Categorical
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.copula import Copula
from estimand.methods.columns.reading import FEW_VALUES, read_columns
from estimand.methods.columns.result import ColumnsFit, CopulaFit
from estimand.methods.fit import fit_model
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.results.verdict import PLAUSIBLE
from estimand.tasks.selection.select import rank

# A model may give this much probability to negative values where the data has none.
_NEGLIGIBLE = 1e-9
_REPEATS = 5


def _is_like(fit: Any, distinct: Array, is_whole: bool) -> bool:
    """Whether it can give each of the values as it stands, and would give no negative one unless they have some."""
    if distinct[0] >= 0 and fit.dist.cdf(-0.5 if is_whole else -np.finfo(float).tiny) > _NEGLIGIBLE:
        return False
    return is_whole or bool(np.isfinite(fit.dist.logpdf(distinct[[0, -1]])).all())


def _best_margin(values: Array, weights: Any) -> tuple[Any, bool]:
    """The first in the ranking whose draws would be like the data, and whether to round them to whole numbers."""
    seen = values[~np.isnan(values)]
    distinct = np.unique(seen)
    is_whole = bool(np.all(distinct % 1 == 0))
    # The values of a scale are few and repeat. Only counts from zero may go on beyond those that were seen.
    is_scale = len(distinct) <= min(FEW_VALUES, len(seen) / _REPEATS)
    if len(distinct) <= 2 or (is_scale and not (is_whole and distinct[0] == 0)):
        return Categorical(), False
    fits = [fit for fit in rank(values, weights=weights).fits if _is_like(fit, distinct, is_whole)]
    counts = [fit for fit in fits if fit.dist.support.whole and (is_scale or fit.bic < fits[0].bic + PLAUSIBLE)]
    if is_scale and not (counts and counts[0].bic < fit_model(Categorical(), values, weights=weights).bic):
        return Categorical(), False
    if not fits:
        raise NoEstimateError("every family that fits would give impossible values, so name one")
    return (counts or fits)[0].model, is_whole and not counts


@quiet
def fit_by_column(model: ByColumn, data: Any, weights: Any = None) -> ColumnsFit:
    is_joined = isinstance(model, Copula)
    return (CopulaFit if is_joined else ColumnsFit)(*read_columns(model, data, weights, _best_margin, is_joined))
