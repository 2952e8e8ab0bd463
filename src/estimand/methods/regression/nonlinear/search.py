"""Solve a regression whose main predictor is a curve: where its search begins, and what to say when that fails."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize

from estimand.data.design import Design
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.regression.any_family import SINGULAR, Solver, solve_any
from estimand.methods.regression.curve import LONG, CurveBasis, CurveDesign
from estimand.methods.regression.general import General
from estimand.methods.regression.glm import glm_of
from estimand.methods.regression.linear import SQUARES
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.nonlinear.restarts import Restarts
from estimand.methods.regression.nonlinear.squares import (
    PILOT_ROWS,
    Squares,
    SquaresSolution,
    finish,
    least_squares,
    lowest_nearby,
)
from estimand.methods.regression.objective import Predictors, RegressionObjective
from estimand.methods.regression.priors import Priors
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import Prepare, Start, spaced_rows
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.methods.regression.starts import Guess, follows_trend, main_unit, other_guesses, pooled_values
from estimand.model import holes
from estimand.model.links import IDENTITY
from estimand.numerics.corners import highest_nearby, maximise_on_corner
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Solution
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array

# The curve's own bend is left out of the Hessian, so steps shrink steadily and not by squaring, and must go further.
# On long data they shrink fast, and cost more.
_TOLERANCE, _LONG_TOLERANCE = 1e-12, 1e-6
# The share of each tail that a start by least squares ignores, where the family expects outliers.
_TRIMMED = 0.05
# The most that one row's score moves its predictor, in a working response.
_LONGEST_SCORE = 2.0
# With more rows, the peaks that a breakpoint has between them are too close and too level to be worth comparing.
_FEW_ROWS = 1000


def check_range(model: RegressionModel, rows: Array | None, values: Array, problem: str) -> None:
    """`values` are the curve's in these `rows`. `problem` has a place for a bad one, and for what it must be."""
    allowed = model.form.spelling.constraints[model.form.centre]
    bad = ~(np.isfinite(values) & (values >= allowed.low) & (values <= allowed.high))
    if bad.any():
        row = int(bad.argmax() if rows is None else rows[bad.argmax()])
        needed = f"the {model.labels[model.form.centre]} must be {allowed}"
        raise DataError(problem.format(f"{values[bad.argmax()]:g} in row {row}", needed), row)


def _check_start(model: RegressionModel, design: CurveDesign) -> None:
    x, length = design.dense.x, design.dense.length
    values = np.asarray(design.function(x, **dict(zip(design.names, design.point, strict=True))), dtype=float)
    if values.shape not in ((length,), ()):
        raise DataError(f"the function must give one value for each of the {length} rows, not shape {values.shape}")
    problem = "at the start, the function is {}, but {}; start elsewhere"
    check_range(model, design.rows, design.used(np.broadcast_to(values, length)), problem)


def _is_place(model: RegressionModel) -> bool:
    """Whether the main parameter is a typical value of the response, or of its logarithm."""
    name, family = holes.own_name(model.form.centre), type(holes.owner(model.spelled, model.form.centre))
    return not family.circular and (name in ("mean", "scale", *family.locations) or glm_of(family) is not None)


def _is_on_logs(model: RegressionModel) -> bool:
    return model.form.link is IDENTITY and model.form.family.support.low == 0 and not model.form.family.circular


def working_response(model: RegressionModel, response: Response) -> Array:
    """What each row suggests for the main parameter, so that least squares can find a start."""
    form, y = model.form, response.representatives
    if form.is_normal:
        return y
    if not _is_place(model):
        values = pooled_values(model, response)
        eta = np.full(len(y), form.link.forward(values[form.centre]))
        others = form.chart.point(values)
        scores = General(model).bind(response, "score")([eta, *others])[0]
        longest = _LONGEST_SCORE * main_unit(model, response)
        return form.link.inverse(eta + np.clip(np.nan_to_num(scores / np.mean(scores**2)), -longest, longest))
    if _is_on_logs(model):
        return np.log(np.maximum(y, y.min(where=y > 0, initial=np.inf)))
    if response.trials is not None:
        return np.clip(y / response.trials, 0.0, 1.0)
    return np.clip(y, *np.quantile(y, [_TRIMMED, 1 - _TRIMMED])) if form.family.has_power_tails else y


class _CurveProblem:
    def __init__(self, model: RegressionModel, design: CurveDesign, response: Response, priors: Priors | None) -> None:
        self.model, self.design, self.response, self.priors = model, design, response, priors
        self.basis = CurveBasis(design)
        # By starting point, since several ways of guessing may give the same one.
        self._failures: dict[bytes, EstimationError] = {}
        # The rows in hand, which for a stream are its pilot.
        self.rows = response.take(slice(None))

    @functools.cached_property
    def _target(self) -> Array:
        return working_response(self.model, self.rows)

    @functools.cached_property
    def _restarts(self) -> Restarts:
        return Restarts(Squares.of(self.basis, self.rows._replace(y=self._target)), self.design)

    @property
    def _may_be_multimodal(self) -> bool:
        is_cornered = bool(self.basis.curve.cornered) and not self.design.is_smooth
        return is_cornered and self.design.is_guess and self.response.n_rows <= _FEW_ROWS

    @functools.cached_property
    def _pilot(self) -> "_CurveProblem | None":
        """The same on a sample of long data."""
        if self.basis.small:
            return None
        some = spaced_rows(len(self.rows.y), PILOT_ROWS)
        return _CurveProblem(self.model, self.design.take(some), self.rows.take(some), self.priors)

    def _least_squares(self, target: Array) -> SquaresSolution:
        squares = Squares.of(self.basis, self.rows._replace(y=target))
        found = least_squares(squares, self.design.point, max(self.rows.spare(self.basis.size), 1.0))
        if not found.converged and self.design.is_guess and target is self._target:
            found = self._restarts.improve(found) if np.isfinite(found.rss) else found
        return found

    def _failure(self, goal: str, end: Array) -> EstimationError:
        """The data is blamed only for what would be so from any start."""
        _check_start(self.model, self.design)
        lost = ", ".join(self._restarts.redundant(end))
        if self.design.is_guess and self.priors is None and (always := self._restarts.undetermined(end)):
            return NoEstimateError(
                f"the data does not determine {', '.join(always)}: a small change in it has no effect that the other "
                "parameters lack. Hold it, or use a curve with fewer parameters"
            )
        cause = "A parameter may be running to infinity, as a plateau does when the data shows no sign of it"
        if lost:
            cause = f"Where it ended, changing {lost} has no effect that the other parameters lack"
        elif self.model.form.link is not IDENTITY:
            cause += f", or the curve to an end of the range of {self.model.labels[self.model.form.centre]}"
        return EstimationError(
            f"the search found no {goal} from this start. {cause}. Try another start, or a simpler curve"
        )

    def by_least_squares(self) -> GLMSolution:
        model, spare = self.model, self.response.spare(self.basis.size)
        response = self.response.logged() if model.form.log_family else self.response
        if not self._target.dot(self._target) < np.inf:
            raise DataError("y is too large to square; change its units")
        found: SquaresSolution | None = (rough := self._least_squares(self._target))
        if response.is_pilot and rough.converged:
            found = finish(Squares.of(self.basis, response), rough.point, max(spare, 1.0))
        if found is None or not found.converged:
            raise self._failure("minimum", rough.point)
        if self._may_be_multimodal:
            found = lowest_nearby(Squares.of(self.basis, response), found, max(spare, 1.0))
        assert found.inverse is not None
        predictors, dispersion = Predictors([self.basis.about(found.point)]), model.dispersion or found.rss / spare
        solution = GLMSolution(
            model, SQUARES, predictors, response, found.point, found.inverse, found.rss / 2, dispersion
        )
        solution.df, solution.pearson = np.inf if model.dispersion else spare, found.rss
        solution.method = "least squares"
        return solution

    def _guess(self, point: Array) -> Guess:
        """With the family's other parameters to suit the curve at `point`."""
        model, form, rows, y = self.model, self.model.form, self.rows, self.rows.representatives
        centre = form.link.inverse(self.basis.predictor(point))
        if not np.isfinite(centre.sum()):
            raise self._failure("maximum", self.design.point)
        others, unit = {}, main_unit(model, rows)
        if form.link is IDENTITY and _is_place(model):
            unit = float(np.abs(self._target - centre).mean()) or unit
        if form.constants and follows_trend(form):
            centre = np.exp(centre) if _is_on_logs(model) else centre
            flat = y - centre if form.family.support.low < 0 else y / centre * np.median(centre)
            others = other_guesses(form, np.where(np.isfinite(flat), flat, np.median(centre)), rows, True)
        if not np.isfinite(form.chart.point(dict.fromkeys(form.constants, np.nan) | others)).all():
            others = pooled_values(model, rows)
        return Guess([point], others, unit)

    def _from_squares(self, shrinkage: float, *_: Any) -> Guess:
        """Shrinking the response towards its mean keeps the curve off the ends of the parameter's range."""
        for own in filter(None, (self._pilot, self)):
            target = own._target + shrinkage * (own._target.mean() - own._target) if shrinkage else own._target
            if (found := own._least_squares(target)).converged:
                return own._guess(found.point)
        # Least squares knows nothing of a prior or of censoring, and so may have no minimum.
        return self._from_start()

    def _from_start(self, *_: Any) -> Guess:
        return (self._pilot or self)._guess(self.design.point)

    def _peak(
        self, prepare: Prepare, designs: Sequence[Design], response: Response, advice: str
    ) -> Solution[RegressionObjective]:
        start = prepare(designs, self.rows, np.inf)
        own, key = start.objective, start.point.tobytes()
        if key in self._failures:
            raise self._failures[key]
        whole = own.replace(response=response)
        if self._pilot is not None:
            predictors, rows = own.predictors.over([self._pilot.design]), self._pilot.rows
            pilot = own.replace(predictors=predictors, response=rows, scale=response.n / rows.n)
            rough = maximise(pilot, start.point, size=response.n, reach=start.reach, max_iterations=50)
            start = start._replace(point=rough.point) if start.leads_on(rough) else start
        found = _climb(start._replace(objective=whole), self.basis.curve.may_have_corners)
        if not (found.converged and invert(-found.hessian)[1] < SINGULAR):
            self._failures[key] = self._failure("maximum", found.point[: self.basis.size])
            raise self._failures[key]
        if self._may_be_multimodal:
            climb = functools.partial(maximise_on_corner, whole, size=response.n)
            found = highest_nearby(whole, found, self.basis.curve.cornered, climb)
        return found.replace(objective=whole.about(found.point))

    def by_likelihood(self, solve: Solver) -> RegressionSolution:
        form = self.model.form
        starts = [(functools.partial(self._from_squares, 0.0), False)]
        # Outside the exponential families, least squares may be misled to a lesser peak.
        is_doubtful = self.design.is_guess and (form.family.has_power_tails or not _is_place(self.model))
        starts.insert(int(self.design.is_guess), (self._from_start, is_doubtful))  # type: ignore[arg-type]
        if form.link is not IDENTITY:
            starts.append((functools.partial(self._from_squares, 0.5), False))
        return solve_any(self.model, [self.design], self.response, self.priors, solve, starts, self._peak)


def _approach(objective: RegressionObjective, start: Array) -> Array:
    """From a poor start, Newton's steps can leap into a curved valley and crawl along it. These begin short."""
    units = np.nan_to_num(np.abs(objective(start)[2].diagonal()) ** -0.5, posinf=1.0)

    def loss(move: Array) -> tuple[float, Array]:
        value, gradient, _ = objective(start + move * units)
        return (-value, -gradient * units) if np.isfinite(value + gradient.sum()) else (np.inf, 0 * move)

    return start + units * optimize.minimize(loss, np.zeros(len(start)), jac=True, method="BFGS").x


def _climb(start: Start, may_have_corners: bool) -> Solution[Any]:
    objective, point, reach, _ = start
    size, stop = objective.response.n, start.has_arrived
    tolerance = _LONG_TOLERANCE if objective.response.n_rows > LONG else _TOLERANCE
    for is_again, steps in ((False, 50), (True, 200)):
        point = _approach(objective, point) if is_again else point
        found = maximise(objective, point, size=size, reach=reach, stop=stop, tolerance=tolerance, max_iterations=steps)
        start.refuse_limit(found)
        if may_have_corners and not found.converged:
            corner = maximise_on_corner(objective, found.point, size)
            found = corner if corner.converged else found
        if found.converged or found.value == -np.inf:
            break
    return found


def solve_curve(
    model: RegressionModel, design: CurveDesign, response: Response, priors: Priors | None, solve: Solver
) -> RegressionSolution:
    """`solve` is for the family's limits."""
    form, size = model.form, len(design.names)
    if response.n_rows < size or (form.constants and response.spare(size) <= 0):
        spread = " and the spread about them" * bool(form.constants)
        raise NoEstimateError(f"{response.n_rows} rows are too few for {size} parameters{spread}")
    design = design if design.link is form.link else dataclasses.replace(design, link=form.link)
    problem = _CurveProblem(model, design, response, priors)
    if not problem.basis.curve.exact:
        _check_start(model, design)
    if form.is_squares and response.is_exact and priors is None and not form.priors:
        return problem.by_least_squares()
    return problem.by_likelihood(solve)
