"""What must hold of a sample before a family can be fitted to it."""

import numpy as np

from estimand.data.rows import Rows
from estimand.errors import DataError, NoEstimateError
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.inference.likelihood import Problem
from estimand.numerics.types import Array, Value

# Derivatives hold cubes of the scale, which leave the range of floats beyond this and below its reciprocal.
_LARGEST = 1e100


def _known_bounds(model: Family, by_row: dict[str, Array]) -> tuple[Value, Value]:
    """The support, narrowed by whichever of its ends the held values settle."""
    if type(model)._bounds is Family._bounds or model.circular or len(model._holes) == len(model._given):
        return model.support.low, model.support.high
    values = model._given | dict.fromkeys(model._holes, np.float64("nan")) | by_row
    low, high = model._trusted(values, model._spelling)._bounds()
    return np.fmax(low, model.support.low), np.fmin(high, model.support.high)


def check_support(problem: Problem) -> None:
    model, sample, support = problem.model, problem.sample, problem.model.support
    least, greatest = sample.extent.least_upper, sample.extent.greatest_lower
    if support.whole:
        if sample.resolution not in (None, 1):
            raise DataError(f"{type(model).__name__} is for whole numbers, so resolution can only be 1")
        if not sample.whole:
            message = f"row {{row}} is {{value}}, but {type(model).__name__} is for whole numbers"
            sample.refuse(lambda rows: (np.rint(rows.x) != rows.x) & (rows.x == rows.high), message)
    low, high = (np.inf, -np.inf) if sample.source.held else _known_bounds(model, {})
    if low < least and greatest < high:
        return
    if support.closed and sample.plain and low <= least and greatest <= high:
        return
    slack = 0.0 if support.whole or sample.resolution is None else sample.resolution / 2

    def outside(rows: Rows) -> Array:
        low, high = _known_bounds(model, rows.held)
        ends_count = support.whole | ((rows.x == rows.high) & (slack == 0))
        below = np.where(ends_count & (support.closed | (low > support.low)), rows.high < low, rows.high + slack <= low)
        above = np.where(ends_count & (support.closed | (high < support.high)), rows.x > high, rows.x - slack >= high)
        return below | above

    allowed = (
        support if sample.source.held else Constraint(low, high, support.closed or low > support.low, support.whole)
    )
    needs = "within the limits for that row" if sample.source.held else str(allowed)
    advice = "; if it was rounded, give resolution" if least == low and not (slack or support.whole) else ""
    sample.refuse(outside, f"row {{row}} is {{value}}, but a value from {type(model).__name__} must be {needs}{advice}")


def check_spread(problem: Problem) -> None:
    """A family with two free parameters can close in on one value, and does if every row allows that value."""
    model, extent = problem.model, problem.sample.extent
    if len(model._holes) < 2 or problem.priors or model.support.whole or problem.sample.source.held:
        return
    least, greatest = extent.least_upper, extent.greatest_lower
    step = problem.sample.resolution or 0.0
    if greatest > least + 1.5 * step * problem.sample.plain:
        return
    title = f"{type(model).__name__} has no estimate"
    if greatest > least:
        raise NoEstimateError(f"{title}: two neighbouring rounded values cannot settle both a centre and a spread")
    if problem.sample.source.upper is None:
        which = "there is only one value" if extent.rows == 1 else "the data is constant"
        raise NoEstimateError(f"{title}: {which}, {least:.15g}, so there is no spread to measure")
    if np.isinf(least) or np.isinf(greatest):
        raise NoEstimateError(f"{title}: every row is censored on the same side, so nothing limits the other")
    raise NoEstimateError(
        f"{title}: every row allows the value {least:.15g}, so the likelihood rises for ever as the spread shrinks"
    )


def check_magnitude(problem: Problem) -> None:
    extent = problem.sample.extent
    size = max(abs(extent.least_upper), abs(extent.greatest_lower))
    if _LARGEST < size < np.inf or 0 < size < 1 / _LARGEST:
        raise DataError(f"values of size {size:.3g} are too extreme to compute with; change their unit")
