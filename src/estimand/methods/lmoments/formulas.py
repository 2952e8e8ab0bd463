"""Estimates by a family's own formula, for a stack of data sets at once."""

import numpy as np

from estimand.data.rows import Rows
from estimand.engine.likelihood import log_likelihood
from estimand.engine.stacked_solve import Solutions, supported
from estimand.engine.starts import from_declared
from estimand.families.family import Family
from estimand.numerics.lmoments import lmoment_variance, sample_lmoments
from estimand.numerics.types import Array

# In units of the second L-moment, the step of a difference.
_NUDGE = 1e-5


def has_formula(model: Family) -> bool:
    return model.states_lmoments() and len(model.holes) == len(model.spelling.constraints)


def sorted_rows(rows: Rows) -> tuple[Array, Array | None]:
    """The values in order along the last axis, and their weights."""
    if rows.weights is None:
        x = rows.x.copy()
        x.sort()
        return x, None
    x, weights = np.broadcast_arrays(rows.x, rows.weights)
    order = np.argsort(x)
    return np.take_along_axis(x, order, -1), np.take_along_axis(weights, order, -1)


def by_formula(model: Family, lmoments: Array) -> Array:
    """A row for each hole, from a row for each L-moment. A column is NaN where no member has them."""
    values = from_declared(model, model.from_lmoments(*lmoments[: len(model.holes)])).spelled(model.spelling)
    is_member = np.all([model.spelling.constraints[name].contains(own) for name, own in values.items()], axis=0)
    return np.where(is_member, [*values.values()], np.nan)


def formula_slopes(model: Family, lmoments: Array) -> Array:
    """For each column of L-moments, the slopes in them of each hole."""
    count = len(model.holes)
    lmoments, size = lmoments[:count], lmoments[:count][:2][-1]
    # A mean may be so far from zero that a shorter step is lost in rounding.
    ends = [np.maximum(_NUDGE * size, np.abs(np.spacing(lmoments)) / _NUDGE) * axis[:, None] for axis in np.eye(count)]
    slopes = [(by_formula(model, lmoments + step) - by_formula(model, lmoments - step)) / step.sum(0) for step in ends]
    return np.transpose(slopes) / 2


def solve_by_lmoments(model: Family, rows: Rows, sampling: bool) -> list[Solutions]:
    """The fits of a stack of groups. One that is out of the ordinary is left out, to be fitted or explained alone."""
    (base, to_base), (x, counts) = model.for_lmoments(), sorted_rows(rows)
    if not has_formula(base) or rows.upper is not None or rows.window or rows.held or model.priors:
        return []
    x = x if to_base is None else to_base(x)
    lmoments = sample_lmoments(x, counts, len(base.holes))
    values = by_formula(base, lmoments)
    squares = counts**2 if sampling and counts is not None else counts
    cov = lmoment_variance(x, counts, squares, formula_slopes(base, lmoments))
    loglik = np.ravel(log_likelihood(model.filled(dict(zip(model.holes, values[..., None], strict=True))), rows, None))
    is_ordinary = supported(model, rows, None).all(axis=1) & (x[:, 0] < x[:, -1]) & np.isfinite(cov).all(axis=(1, 2))
    is_ordinary &= np.isfinite(values[0]) & (rows.frequencies.sum(axis=-1) >= len(values))
    params = dict(zip(model.holes, values, strict=True))
    return [Solutions(np.arange(len(x)), model, params, cov, loglik, loglik).take(is_ordinary)]
