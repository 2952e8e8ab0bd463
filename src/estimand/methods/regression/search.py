"""Climb to a regression's maximum, or say why there is none.

Long data is first fitted on a pilot sample, whose Hessian then steers cheap passes that compute only the gradient.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.design import Design
from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.regression.basis import AS_GIVEN, SMALL, Basis, choose, lengths
from estimand.methods.regression.glm import GLMKernel
from estimand.methods.regression.objective import Predictors, RegressionObjective, is_intercept
from estimand.methods.regression.response import Response
from estimand.numerics.newton import maximise
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Outcome, Solution, Taylor
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array

WITH_PRIOR = "a prior on the coefficients, such as prior=es.Normal(0, 2.5)"
# A pilot has at least this many rows for each coefficient, and at most this share of all rows.
_PILOT_DEPTH, _PILOT_SHARE = 100, 0.25
# From this many rows a pilot pays, however few the columns.
_LONG = 1 << 15
# From this many multiplications, a Hessian is worth reusing.
_COSTLY_HESSIAN = 1 << 22
# The last pass is taken this near the maximum: as a change in any predictor, and as the squared distance in standard
# errors. Its step then leaves a squared distance below the third figure.
_NEAR_MOVEMENT, _NEAR_DECREMENT, _UNSEEN = 4e-4, 1e-2, 4e-7
# A guide that is this much stiffer than the true Hessian takes short steps on a plateau too, as it does at a peak.
_MOST_STIFFER = 10.0
# A Hessian is worth reusing once a step from it gains this little for each observation.
_STALE = 0.01
# The variance inflation up to which single precision leaves six digits in the standard errors.
_SINGLE_INFLATION = 100.0
# Long data's columns are centred from this variance inflation, so that single precision can serve.
_LONG_AS_GIVEN = 10.0
# Predictors that move this far while the log-likelihood gains so little are on their way to infinity.
_RUNAWAY_MOVEMENT, _RUNAWAY_GAIN = 0.05, 1e-6
# Distances to a limit of the family: that at which it is compared with the end of a climb, that at which the climb
# has reached it, and that at which there is no need to go on.
NEAR_LIMIT, AT_LIMIT, _DEEP_IN_LIMIT = 1e-3, 1e-6, 1e-10
# Single precision holds numbers up to about 1e38, so scales within so many powers of ten are safe in it.
_SINGLE_DECADES = 20
# A step that moves the pilot's rows further is not near, however its effects cancel.
_FAR_MOVEMENT = 10 * _NEAR_MOVEMENT
# The pilot's Hessian steers while each step leaves no more than this share of the decrement.
_LEAST_PROGRESS = 0.25
# A start is flattened while all the rows score worse than the pilot by the first share, and that still moves it by
# the second number.
_OVERFITTED, _LEAST_FLATTENING = 0.2, 0.01
# If no covariate explains this share of a direction's effect, it is the intercept's.
_INTERCEPT_ONLY = 1e-4
# The relative rounding in a log-likelihood.
_ROUNDING = 1e-13
_MOST_LISTED = 8
# Parameters that have moved so far from their start, on the link's scale, are heading for a limit.
_RAN_OFF = 10.0


class Start(NamedTuple):
    objective: RegressionObjective
    point: Array
    reach: Array | None = None
    # Whether a point is at a limit of the family, within a tolerance.
    at_limit: Callable[[Array, float], bool] | None = None

    def leads_on(self, rough: Solution[Any]) -> bool:
        return rough.converged and not (self.at_limit and self.at_limit(rough.point, NEAR_LIMIT))

    def has_arrived(self, point: Array, value: float) -> bool:
        """Whether a climb can stop, being at a limit."""
        return self.at_limit is not None and self.at_limit(point, _DEEP_IN_LIMIT)

    def refuse_limit(self, end: Solution[Any]) -> None:
        if self.at_limit is not None and self.at_limit(end.point, AT_LIMIT):
            raise EstimationError("the search ran to a limit of the family that has no estimate")


# Sets up the search on some rows. The number is the variance inflation above which columns are centred.
Prepare = Callable[[Sequence[Design], Response, float], Start]


class ScoringSolution(Solution[RegressionObjective]):
    """One whose Hessian is the expected one, from a pass that gave Pearson's statistic too."""

    def __init__(
        self, objective: RegressionObjective, point: Array, taylor: Taylor, iterations: int, pearson: float
    ) -> None:
        super().__init__(objective, point, taylor[0], taylor[2], iterations=iterations)
        self.pearson = pearson


class SeparationError(NoEstimateError):
    """Some coefficients run to infinity. `finding` is the message without its advice."""

    finding = ""


def spaced_rows(length: int, count: int) -> Array:
    """One row from each stretch, at random, so that neither sorted nor periodic data misleads."""
    return ((np.arange(count) + own_rng().random(count)) * (length / count)).astype(np.intp)


def _pilot_rows(designs: Sequence[Design], width: int) -> Array | None:
    length = len(designs[0])
    if (length * width <= 2 * SMALL and length < _LONG) or any(design.sparse is not None for design in designs):
        return None
    count = max(_PILOT_DEPTH * width, min(length // 16, 2 * SMALL // width))
    return None if count > _PILOT_SHARE * length else spaced_rows(length, count)


def _in_single(predictors: Predictors) -> Predictors:
    def change(basis: Basis) -> Basis:
        in_range = basis.size > 1 and np.all(np.abs(np.log10(basis.inverse.diagonal())) < _SINGLE_DECADES)
        return basis.changed(single=True) if in_range and basis.inflation < _SINGLE_INFLATION else basis

    return predictors.map(change)


def _steer(
    whole: RegressionObjective, pilot: RegressionObjective, rough: Solution[Any], rate: float
) -> tuple[Array, int, Solution[RegressionObjective] | None]:
    """Steps with the pilot's Hessian, for as long as they shrink fast. The last pass computes the true Hessian.

    `rate` is a first guess at how much each step shrinks the squared distance.
    """
    quick, canonical = copy.copy(whole), whole.kernel.canonical
    quick.predictors = _in_single(whole.predictors)
    most_inflation = 4 * _SINGLE_INFLATION if quick.predictors.widest.single else 1e8
    # A sample's expected information is nearer to the whole's observed one than its own observed one is.
    hessian = rough.hessian if canonical or pilot is whole else pilot.by_scoring(rough.point)[2]
    guide, point, previous, last = invert(-hessian)[0], rough.point, rough.point, np.inf
    is_last, first_rate = False, rate

    def is_near(decrement: float, step: Array, is_forecast: bool = False) -> bool:
        if not (decrement < _NEAR_DECREMENT and (canonical or decrement * rate < _UNSEEN)):
            return False
        movement = pilot.movement(step)
        if movement < _NEAR_MOVEMENT or pilot is whole or movement > _FAR_MOVEMENT:
            return movement < _NEAR_MOVEMENT
        # Rows that move further do no harm if their effects on the variances cancel, which the pilot can show.
        if is_forecast:
            return True
        before, after = (invert(-pilot(at)[2])[0].diagonal() for at in (point, point + step))
        return bool(np.abs(after / before - 1).max() < _NEAR_MOVEMENT / 2)

    for passes in itertools.count(rough.iterations + 1):
        if is_last:
            totals = quick.totals(point, "expected", pearson=True)
            value, gradient, hessian = whole.taylor(point, totals)
            inverse, inflation = invert(-hessian)
            if not (inflation < most_inflation and np.isfinite(value)):
                break
            if canonical:
                guide = inverse
            elif np.any(inverse.diagonal() > _MOST_STIFFER * guide.diagonal()):
                return rough.point, passes, None
        else:
            gradient = whole.gradient(point)
        step = guide @ gradient
        decrement = float(gradient @ step)
        if is_last and is_near(decrement, step):
            top = value + decrement / 2, gradient, hessian
            return point, passes, ScoringSolution(whole, point + step, top, passes, totals[3])
        if not decrement < _LEAST_PROGRESS * last:
            point = previous
            break
        # A step that happened to shrink it far says little about the next.
        rate = max(decrement / last, first_rate) if last < np.inf else rate
        point, previous, last = point + step, point, decrement
        is_last = is_last or is_near(2 * decrement * rate, step * (2 * rate) ** 0.5, is_forecast=True)
    return point, passes, None


def _with_flatter_slopes(whole: RegressionObjective, pilot: RegressionObjective, point: Array) -> Array:
    """The slopes are halved for as long as that helps.

    Remote rows that the pilot lacked can have absurd means, from which Newton's steps come back one e at a time.
    """
    basis, part, level = pilot.predictors.bases[0], pilot.predictors.parts[0], point.copy()
    level[part] = basis.project(
        np.full(len(basis.design), np.median(basis.predictor(point[part]))), pilot.response.weight
    )
    value, expected = whole(point)[0], pilot(point)[0]
    while not value > expected - _OVERFITTED * abs(expected):
        flatter = (point + level) / 2
        if (better := whole(flatter)[0]) <= value or pilot.movement(flatter - point) < _LEAST_FLATTENING:
            break
        point, value = flatter, better
    return point


def _finish(
    whole: RegressionObjective, pilot: RegressionObjective, rough: Solution[Any], rate: float, start: Start
) -> Solution[RegressionObjective] | None:
    """None if the `rough` fit is no guide."""
    if not start.leads_on(rough):
        return None
    point, passes, peak = _steer(whole, pilot, rough, rate)
    is_pilot_unhelpful = pilot is not whole and point is rough.point
    if peak is None:
        point = _with_flatter_slopes(whole, pilot, point) if is_pilot_unhelpful else point
        found = maximise(whole, point, size=whole.response.n, reach=start.reach, max_iterations=20)
        if not found.converged:
            return None
        peak = found.replace(iterations=passes + found.iterations)
    return None if start.at_limit and start.at_limit(peak.point, 10 * AT_LIMIT) else peak


def _from_pilot(
    prepare: Prepare, designs: Sequence[Design], response: Response, rows: Array
) -> Solution[RegressionObjective] | None:
    """None if the pilot is no guide to the whole, as when it lacks a rare level."""
    try:
        pilot, point, reach, _ = start = prepare(
            [d.take(rows).copied() for d in designs], response.take(rows), _LONG_AS_GIVEN
        )
    except EstimationError:
        return None
    exact = pilot.predictors.over(designs)
    if any(basis.breaks_tie(basis.design).any() for basis in dict.fromkeys(exact.bases)):
        return None
    pilot.predictors = _in_single(pilot.predictors)
    whole = pilot.replace(predictors=exact, response=response)
    share = len(rows) / len(response.y)
    pilot.scale /= share
    rough = maximise(pilot, point, size=len(response.y), reach=reach, polishing=True, tolerance=1 / share)
    return _finish(whole, pilot, rough, 2 * exact.size / len(rows), start)


def _from_stream(
    prepare: Prepare, designs: Sequence[Design], response: Response, advice: str
) -> Solution[RegressionObjective]:
    """The rows in hand are a stream's pilot. They give the columns and a start, and if they can, a Hessian."""
    pilot, point, reach, at_limit = start = prepare(designs, response.take(slice(None)), _LONG_AS_GIVEN)
    whole = pilot.replace(response=response)
    pilot.scale *= response.n / pilot.response.n
    rough = maximise(
        pilot, point, size=response.n, reach=reach, tolerance=1e-8 * response.n / pilot.response.n, max_iterations=30
    )
    peak = _finish(whole, pilot, rough, 2 * len(point) / len(response.y), start)
    return peak or climb(Start(whole, rough.point if start.leads_on(rough) else point, reach, at_limit), advice)


def _moved_coefficients(objective: RegressionObjective, direction: Array, least: float) -> list[str]:
    """The coefficients that a direction moves, by their effect on the predictors."""
    predictors, sizes = objective.predictors, []
    for basis, prefix in zip(predictors.bases, predictors.prefixes, strict=True):
        if prefix is not None:
            spread = lengths(basis.design)
            spread[: basis.design.intercept] = 0.0
            sizes.append(spread[basis.shown])
    effects, names = np.abs(predictors.shown(direction)) * np.concatenate(sizes), predictors.names
    if effects.max() < _INTERCEPT_ONLY * objective.movement(direction) * objective.unit:
        return [name for name in names if is_intercept(name)]
    return [names[index] for index in np.argsort(-effects, kind="stable") if effects[index] > least * effects.max()]


def _runaway(objective: RegressionObjective, trail: list[tuple[Array, float]], advice: str) -> NoEstimateError | None:
    if len(trail) < 3:
        return None
    end, top = trail[-1]
    direction = end - next(point for point, value in trail if top - value <= _RUNAWAY_GAIN + _ROUNDING * abs(top))
    if not objective.movement(direction) > _RUNAWAY_MOVEMENT:
        return None
    is_complete = abs(top) < _RUNAWAY_GAIN
    names = _moved_coefficients(objective, direction, 0.1 if is_complete else 1e-3)
    listed = ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    finding = (
        f"there is no estimate: the likelihood keeps rising as the coefficient{'s' * (len(names) > 1)} of {listed} "
        f"run{'s' * (len(names) == 1)} to infinity, because {'all' if is_complete else 'some'} outcomes can be "
        f"predicted perfectly ({'complete' if is_complete else 'quasi-complete'} separation)."
    )
    error = SeparationError(f"{finding} Drop those terms, merge rare levels, or pass {advice}")
    error.finding = finding
    return error


def _rebased(start: Start, point: Array) -> Start | None:
    """The same search in columns that suit the information at `point`, which may rest on few of the rows."""
    old = start.objective
    basis = old.predictors.bases[0]

    def information(span: slice) -> Array:
        _, (*_, rows), weights = old.rows(span, point, "expected")
        return rows if weights is None else rows * weights

    if old.penalty is not None or len(old.predictors.bases) > 1:
        return None
    weights = basis.each_row(information)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        return None
    better = choose(basis.design, weights, 1.0)
    if list(better.dropped) != list(basis.dropped):
        return None
    objective = old.replace(predictors=Predictors([better], old.predictors.prefixes))
    return Start(objective, better.project(basis.predictor(point), weights))


def climb(start: Start, advice: str, may_retry: bool = True) -> Solution[RegressionObjective]:
    objective, point, reach, _ = start
    size, trail = objective.response.n, list[tuple[Array, float]]()

    def watch(point: Array, value: float) -> bool:
        trail.append((point, value))
        return start.has_arrived(point, value)

    found: Solution[Any] = maximise(objective, point, size=size, reach=reach, stop=watch)
    start.refuse_limit(found)
    if found.converged:
        return found
    if error := _runaway(objective, trail, advice):
        raise error
    if may_retry and found.outcome is not Outcome.INFEASIBLE:
        if not objective.kernel.canonical:
            # The expected information grows towards the edge of a link's range, and so keeps the search off it.
            point = maximise(objective.by_scoring, point, size=size).point
            return climb(start._replace(point=point), advice, may_retry=False)
        if again := _rebased(start, found.point):
            return climb(again, advice, may_retry=False)
    raise _failure(start, found)


def _failure(start: Start, found: Solution[Any]) -> EstimationError:
    if isinstance(kernel := start.objective.kernel, GLMKernel) and not kernel.unbounded:
        return NoEstimateError(
            f"there is no regular estimate: with the {kernel.link.name} link, the likelihood rises until some fitted "
            "means reach the edge of their range. Use the family's default link"
        )
    if found.outcome is Outcome.FLAT or (start.reach is not None and _ran_off(start, found)):
        return NoEstimateError(
            "there is no estimate: the likelihood has no peak, as when the model fits some rows exactly and their "
            "spread shrinks to nothing. Use fewer terms, or hold the family's other parameters at a number"
        )
    return EstimationError(f"the search for the coefficients did not converge in {found.iterations} steps")


def _ran_off(start: Start, found: Solution[Any]) -> bool:
    others = (found.point - start.point) * (np.arange(len(found.point)) >= start.objective.predictors.bases[0].size)
    return start.objective.movement(others) > _RAN_OFF


def _with_few_hessians(start: Start) -> Solution[RegressionObjective] | None:
    """Where no pilot serves, the whole data's Hessian stays good enough to steer by once the maximum is near."""
    objective, point, reach, _ = start
    size, quick = objective.response.n, copy.copy(objective)
    quick.predictors = _in_single(objective.predictors)
    rough = maximise(quick, point, size=size, reach=reach, polishing=True, tolerance=_STALE * size)
    return _finish(objective, objective, rough, _STALE, start)


def find_peak(
    prepare: Prepare, designs: Sequence[Design], response: Response, advice: str, copies: int = 1
) -> Solution[RegressionObjective]:
    """`copies` is the number of predictors that share each design."""
    if response.is_pilot:
        return _from_stream(prepare, designs, response, advice)
    width = copies * sum([len(design.names) for design in designs])
    rows = _pilot_rows(designs, width)
    if rows is not None and (peak := _from_pilot(prepare, designs, response, rows)):
        return peak
    if len(response.y) * width <= SMALL and len(response.y) * width**2 < _COSTLY_HESSIAN:
        return climb(prepare(designs, response, AS_GIVEN), advice)
    start = prepare(designs, response, _LONG_AS_GIVEN)
    return _with_few_hessians(start) or climb(start, advice)
