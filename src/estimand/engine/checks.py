"""What must hold of a sample before a family can be fitted to it."""

import numpy as np

from estimand.data.evidence import starting_points
from estimand.data.rows import Rows
from estimand.engine.likelihood import Problem
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.probes import wrong_total
from estimand.numerics.types import Array, Value

# Derivatives hold cubes of the scale, which leave the range of floats beyond this and below its reciprocal.
_LARGEST = 1e100
# The data's quantiles cut the integral of a density into this many pieces.
_PANELS = 16
# Rounding can take an angle a little past a whole turn.
_TURN_SLACK = 1.01
ZEROS_ADVICE = ", and if such values are truly zero, wrap the family in ZeroInflated"
BEYOND_A_TURN = (
    "row {row} is {value}, which is more than a turn in radians. Give the period: 24 for hours of the day,"
    " or 360 for degrees. If these are radians, take them modulo 2 pi"
)


def known_bounds(model: Family, by_row: dict[str, Array]) -> tuple[Value, Value]:
    """The support, narrowed by whichever of its ends the held values settle."""
    if not model.moves_support() or model.circular or len(model.holes) == len(model.given):
        return model.support.low, model.support.high
    values = model.given | dict.fromkeys(model.holes, np.float64("nan")) | by_row
    low, high = model.unchecked(values, model.spelling).support_ends()
    return np.fmax(low, model.support.low), np.fmin(high, model.support.high)


def is_censored_outside(low: Array, high: Array, support: Constraint) -> Array:
    """Rows that allow every value because a limit lies beyond the support, like a lifetime of at least -3."""
    is_beyond = ((low < support.low) & (low > -np.inf)) | ((high > support.high) & (high < np.inf))
    return is_beyond & (low <= support.low) & (high >= support.high)


def censored_outside(title: str, support: Constraint) -> str:
    """The problem with such a row."""
    return f"row {{row}} is censored at {{value}}, but a value from {title} must be {support}; correct or remove it"


def widest_angle(model: Family, rows: Rows) -> float:
    """On a circle of the default period, values beyond this are more likely hours or degrees than radians."""
    if not model.circular:
        return np.inf
    period = model.filled(dict.fromkeys(model.holes, np.float64(1.0))).support_ends()[1]
    # A range through zero is written past the period.
    turns = 1 if rows.upper is None and rows.window is None else 2
    return _TURN_SLACK * turns * 2 * np.pi if np.all(period == 2 * np.pi) else np.inf


def check_support(problem: Problem) -> None:
    model, sample, support = problem.model, problem.sample, problem.model.support
    least, greatest = sample.extent.least_upper, sample.extent.greatest_lower
    if sample.extent.least_limit < support.low or sample.extent.greatest_limit > support.high:
        message = censored_outside(type(model).__name__, support)
        sample.refuse(lambda rows: is_censored_outside(rows.x, rows.high, support), message)
    if max(-least, greatest) > (widest := widest_angle(model, sample.source)):
        sample.refuse(lambda rows: (rows.x > widest) | (rows.high < -widest), BEYOND_A_TURN)
    if support.whole:
        if sample.resolution not in (None, 1):
            raise DataError(f"{type(model).__name__} is for whole numbers, so resolution can only be 1")
        if not sample.whole:
            message = f"row {{row}} is {{value}}, but {type(model).__name__} is for whole numbers"
            sample.refuse(lambda rows: (np.rint(rows.x) != rows.x) & (rows.x == rows.high), message)
    low, high = (np.inf, -np.inf) if sample.source.held else known_bounds(model, {})
    if low < least and greatest < high:
        return
    if support.closed and sample.plain and low <= least and greatest <= high:
        return
    slack = 0.0 if support.whole or sample.resolution is None else sample.resolution / 2

    def outside(rows: Rows) -> Array:
        low, high = known_bounds(model, rows.held)
        ends_count = support.whole | ((rows.x == rows.high) & (slack == 0))
        low_counts = ends_count | model.has_mass_at_zero
        below = np.where(low_counts & (support.closed | (low > support.low)), rows.high < low, rows.high + slack <= low)
        above = np.where(ends_count & (support.closed | (high < support.high)), rows.x > high, rows.x - slack >= high)
        return below | above

    allowed = (
        support if sample.source.held else Constraint(low, high, support.closed or low > support.low, support.whole)
    )
    needs = "within the limits for that row" if sample.source.held else str(allowed)
    advice = "; if it was rounded, give resolution" if least == low and not (slack or support.whole) else ""
    advice += ZEROS_ADVICE if advice and low == 0 else ""
    sample.refuse(outside, f"row {{row}} is {{value}}, but a value from {type(model).__name__} must be {needs}{advice}")


def total_if_wrong(problem: Problem, member: Family) -> float | None:
    if member.is_normalised or member.batch_shape:
        return None
    x = starting_points(problem.sample, -np.inf, np.inf).quantile(np.linspace(0, 1, _PANELS))
    return wrong_total(member, np.rint(x) if member.support.whole else x)


def check_total(problem: Problem, member: Family) -> None:
    """A formula that does not add up to 1 gives wrong estimates, and a likelihood that compares with no other."""
    if (total := total_if_wrong(problem, member)) is not None:
        raise EstimationError(
            f"the total probability of {member:.4g} is {total:.4g}, not 1, so it cannot be fitted. Check its"
            " support and its constants; for a density that repeats round a circle, use es.VonMises"
        )


def check_spread(problem: Problem) -> None:
    """A family with two free parameters can close in on one value, and does if every row allows that value."""
    model, extent = problem.model, problem.sample.extent
    if len(model.holes) < 2 or problem.priors or model.support.whole or problem.sample.source.held:
        return
    least, greatest = extent.least_upper, extent.greatest_lower
    step, title = problem.sample.resolution or 0.0, f"{type(model).__name__} has no estimate"
    if model.has_mass_at_zero and len(model.holes) > 2 and (rows := problem.sample.rows) and rows.upper is None:
        others = rows.x[rows.x != 0]
        if len(others) and not np.ptp(others):
            raise NoEstimateError(f"{title}: every value but the zeros is {others[0]:.15g}, so there is no spread")
    if greatest > least + 1.5 * step * problem.sample.plain:
        return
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
