"""The maximum of any family's regression: regular, on an edge or a kink, or at a limit of the family."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.columns import needs_memory
from estimand.data.design import Design
from estimand.engine.search import Search
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.family import Family
from estimand.families.flat import nested
from estimand.families.placed import always_placed
from estimand.methods.regression.basis import AS_GIVEN
from estimand.methods.regression.edges import EdgeProfile
from estimand.methods.regression.kinks import climb_kinked
from estimand.methods.regression.mixture_space import fewest_rows
from estimand.methods.regression.mixtures import starts_for
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import RegressionObjective
from estimand.methods.regression.priors import Priors
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import (
    AT_LIMIT,
    NEAR_LIMIT,
    WITH_PRIOR,
    Prepare,
    SeparationError,
    Start,
    find_peak,
    spaced_rows,
)
from estimand.methods.regression.solution import RegressionSolution
from estimand.methods.regression.starts import (
    Guesser,
    from_pooled,
    pooled_fit,
    pooled_values,
    start_at,
)
from estimand.model import holes
from estimand.model.limits import Approach, approaches, distance_to_limit
from estimand.model.links import OF_RECIPROCAL
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Solution
from estimand.numerics.triangle import invert, root_of
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.univariate import PlacedFit

# Solves another model on the same rows, with the prior's names changed as given.
Solver = Callable[[RegressionModel, Mapping[str, str]], RegressionSolution]
PeakFinder = Callable[[Prepare, Sequence[Design], Response, str], Solution[RegressionObjective]]

LAPLACE = "its posterior mode, with Laplace's approximation"
# Predictors whose errors are this many times a large change in them are not determined at all.
_LEVEL = 300.0
# A limit wins if it is no lower than the end of a climb towards it by this much.
_LIMIT_SLACK = 1e-4
# A component whose weight in some rows is this share of that in others is on its way to having none there.
_NO_WEIGHT = 1e-20
# The rows on which the distance to a limit is watched.
_WATCHED_ROWS = 32
# In standard errors: a step across which a link is straight.
_SLOPE_STEP = 0.001
# Above this variance inflation, an inverse has no digits left.
SINGULAR = 1e13
_OFF_THE_EDGE = (
    "there is no estimate: the likelihood keeps rising as more of the population moves outside truncated=. Either "
    "some group's values are all at the limit, or the tail is too heavy for this family; try another, or fewer terms"
)


def watched_rows(length: int) -> Array:
    return spaced_rows(length, min(_WATCHED_ROWS, length))


def covariance_of(hessian: Array) -> Array:
    cov, inflation = invert(-hessian)
    if not inflation < SINGULAR:
        raise NoEstimateError("there is no regular estimate: the data says nothing about some of the coefficients")
    return cov


def solution_at(model: RegressionModel, peak: Solution[RegressionObjective]) -> RegressionSolution:
    objective, point = peak.objective, peak.point
    loss = -peak.value + (0.0 if objective.penalty is None else objective.penalty(point)[0])
    cov = covariance_of(peak.hessian)
    solution = RegressionSolution(model, objective.kernel, objective.predictors, objective.response, point, cov, loss)
    solution.iterations, solution.params, solution.params_stderr = peak.iterations, {}, {}
    solution.value = peak.value
    if objective.penalty is not None:
        solution.method = LAPLACE
    return solution


def _with_constants(model: RegressionModel, peak: Solution[RegressionObjective]) -> RegressionSolution:
    solution, form = solution_at(model, peak), model.form
    if peak.objective.response.floor is not None:
        # A truncated likelihood is a difference, whose rounding can make a false peak far along a level ridge.
        errors = own_rng().normal(size=(3, len(root := root_of(solution.cov)))) @ root
        if max(map(peak.objective.movement, errors)) > _LEVEL:
            raise NoEstimateError(_OFF_THE_EDGE)
    solution.params = {name: float(value) for name, value in (model.held | form.constants_at(peak.point)).items()}
    solution.params_stderr = form.errors_of_constants(peak.point, solution.cov)
    return solution


class _RegressionSearch(Search[Guesser, RegressionSolution]):
    """A climb that ends near a limit of the family gives way to it, if that is as good."""

    def __init__(
        self,
        model: RegressionModel,
        designs: Sequence[Design],
        response: Response,
        priors: Priors | None,
        solve_other: Solver,
        guessers: Iterable[tuple[Guesser, bool]],
        find: PeakFinder,
    ) -> None:
        super().__init__()
        self.model, self.designs, self.response, self.priors = model, designs, response, priors
        self._solve_other, self._guessers, self._find = solve_other, guessers, find
        self._spelled = model.spelled
        self._distance_of = distance_to_limit(self._spelled)
        # Where the latest climb ended.
        self._last: tuple[RegressionObjective, Array] | None = None
        self._limits: list[RegressionSolution] = []

    def _prepare(self, guesser: Guesser, designs: Sequence[Design], response: Response, limit: float) -> Start:
        start = start_at(guesser, self.model, self.priors, designs, response, limit)
        if (distance_of := self._distance_of) is None:
            return start
        rows = watched_rows(len(response.y))
        watched, some = start.objective.predictors.over([design.take(rows) for design in designs]), response.take(rows)
        blocks = watched.blocks(slice(0, len(rows)))

        def at_limit(point: Array, near: float) -> bool:
            etas = watched.etas(blocks, point, some.offset)
            self._last, self._member = (start.objective, point), self.model.member(etas, point, some.trials)
            self._distance = distance_of(self._member)
            return self._distance < near

        return start._replace(at_limit=at_limit)

    def _climb(self, guesser: Guesser) -> RegressionSolution:
        prepare, form = functools.partial(self._prepare, guesser), self.model.form
        if form.kinks and self.response.step is None:
            peak = climb_kinked(form, prepare(self.designs, self.response, AS_GIVEN))
        else:
            peak = self._find(prepare, self.designs, self.response, WITH_PRIOR)
        solution = _with_constants(self.model, peak)
        has_lines = form.is_mixed and not is_level(self.model, self.designs, self.response)
        if has_lines and self._lightest_component() < fewest_rows(solution.predictors.bases[0].size):
            raise NoEstimateError("there is no estimate: a component shrinks onto a handful of rows; use fewer of them")
        return solution

    def _lightest_component(self) -> float:
        """Its number of rows."""
        mixture: Any = nested(self._member)
        return float(mixture.weights.reshape(mixture.k, -1).mean(axis=1).min()) * self.response.n

    def _is_separated(self) -> bool:
        weights = nested(self._member).weights  # type: ignore[attr-defined]
        return weights.ndim > 1 and bool(np.any(weights.min(axis=1) < _NO_WEIGHT * weights.max(axis=1)))

    def _limit_near(self, found: RegressionSolution | None) -> RegressionSolution | None:
        """The limit that the latest search was nearest to, if it is as good as where that ended."""
        if self._last is None or (found is not None and self._distance > NEAR_LIMIT):
            return None
        objective, point = self._last
        for approach in sorted(approaches(self._spelled, self._member), key=lambda own: own.distance):
            if found is not None and approach.distance > NEAR_LIMIT:
                break
            limit = model_at_limit(self.model, approach)
            if limit.form.edges and not is_level(limit, self.designs, self.response):
                if found is None and approach.distance < NEAR_LIMIT:
                    raise NoEstimateError(f"there is no estimate: {approach.why}, and an edge cannot follow covariates")
                continue
            with suppress(DataError, EstimationError):
                solution = self._solve_other(limit, approach.carries)
                is_whole = objective.response.n == self.response.n
                bar = found.value if found else objective(point)[0] if is_whole else -np.inf
                if max(solution.value, solution.loglik) >= bar - _LIMIT_SLACK or approach.distance < AT_LIMIT:
                    return solution.as_limit_of(self.model, limit, approach.why)
        return None

    def starts(self) -> Iterator[Guesser]:
        for guesser, always in self._guessers:
            if always or not (self.ends or self._limits):
                yield guesser

    def climb(self, start: Guesser) -> RegressionSolution | None:
        self._last = end = None
        try:
            end = self._climb(start)
        except (DataError, EstimationError) as error:
            self.errors.append(error)
        if (limit := self._limit_near(end)) is None:
            return end
        self._limits.append(limit)
        return None

    def limits(self, best: RegressionSolution | None) -> list[tuple[RegressionSolution, float]]:
        return [(limit, 0.0) for limit in reversed(self._limits)]  # of equals, the last wins

    def failure(self, furthest: RegressionSolution | None) -> Exception:
        error, family = super().failure(furthest), self.model.family
        is_one = isinstance(family, Family) and not self.model.form.family.is_mixed
        if isinstance(error, EstimationError) and is_one and (twin := always_placed(family)):
            return EstimationError(
                f"{type(family).__name__}'s density has a jump or a kink at a place that depends on "
                f"{' and '.join(twin.corner_of)}, which a regression cannot follow; choose a smooth family"
            )
        if self.model.form.is_mixed and self._last and isinstance(error, EstimationError) and self._is_separated():
            return NoEstimateError(
                "there is no estimate: the covariates of the weights can tell some components' rows apart perfectly, "
                "so their coefficients run to infinity. Use fewer components or fewer terms, or give a prior="
            )
        if self.response.floor is not None and isinstance(error, SeparationError):
            return NoEstimateError(_OFF_THE_EDGE)
        if self.response.floor is not None and type(error) is EstimationError:
            return EstimationError(f"{error}; perhaps the tail beyond truncated= is too heavy for this family")
        return error


def model_at_limit(model: RegressionModel, approach: Approach) -> RegressionModel:
    """With the links that keep the coefficients' meaning, under the limit's names."""
    chosen, centre = model.link, model.form.centre
    if centre in approach.inverts and (link := OF_RECIPROCAL.get(model.form.link.name)):
        chosen = dict(chosen) if isinstance(chosen, Mapping) else {}
        chosen.pop(centre, None)
        chosen[approach.inverts[centre]] = link
    if isinstance(chosen, Mapping):
        chosen = {approach.carries.get(name, name): link for name, link in chosen.items()}
    return RegressionModel.of(approach.model, chosen)


def is_level(model: RegressionModel, designs: Sequence[Design], response: Response) -> bool:
    """Whether every row has the same distribution, so that this is the family's own fit."""
    is_plain = response.offset is None and response.precision is None and not response.is_pilot
    return is_plain and not model.form.varying and len(designs[0].names) == 1 and designs[0].intercept


def _places(model: RegressionModel, pinned: Sequence[str], response: Response, pooled: Fit) -> dict[str, Any]:
    """Of edges and kinks in the pooled fit, or where it set out from if it has run to a limit without them."""
    if not pooled.limit_note:
        values = holes.flat_values(model.spelled, pooled.dist)
    else:
        values = pooled_values(model, response, pooled) | holes.flat_values(pooled.limit_model, pooled.dist)  # type: ignore[attr-defined]
    return {name: values[name] for name in pinned}


def _with_edges_moved(
    held: RegressionModel, edges: Sequence[str], response: Response, solve: Solver
) -> RegressionModel:
    for name in edges:
        held = held.with_values({name: EdgeProfile(held, name, response, lambda own: solve(own, {})).highest()})
    return held


def _as_pooled(
    model: RegressionModel, designs: Sequence[Design], response: Response, pooled: Fit
) -> RegressionSolution:
    """Where there is only an intercept, and it moves an edge or a kink, so that no curvature gives its error."""
    objective, point, *_ = start_at(functools.partial(from_pooled, found=pooled), model, None, designs, response)
    form, names = model.form, (model.form.centre, *model.form.constants)

    def coordinates(share: float) -> Array:
        values = {name: pooled.params[name] + share * pooled.stderr[name] for name in names}
        return np.r_[form.link.forward(np.float64(values[form.centre])), form.chart.point(values)]

    errors = (coordinates(_SLOPE_STEP) - coordinates(-_SLOPE_STEP)) / (2 * _SLOPE_STEP)
    errors[0] /= objective.predictors.shown(np.eye(len(point)))[0, 0]
    order = [list(pooled.stderr).index(name) for name in names]
    cov = pooled.cov[np.ix_(order, order)]
    information = np.linalg.inv(cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))) / np.outer(errors, errors)
    solution = _with_constants(model, Solution(objective, point, pooled.loglik, -information))
    solution.corners = (form.centre,)
    return solution


def solve_any(
    model: RegressionModel,
    designs: Sequence[Design],
    response: Response,
    priors: Priors | None,
    solve: Solver,
    starts: Iterable[tuple[Guesser, bool]] = (),
    find: PeakFinder = find_peak,
) -> RegressionSolution:
    """A curve brings its own `starts`, and its own way to `find` a peak from one."""
    form, starts = model.form, starts or starts_for(model, designs, response)
    if (form.edges or form.kinks) and response.is_pilot:
        raise needs_memory("a regression with an edge or a kink")
    has_no_slopes = is_level(model, designs, response) and priors is None
    if form.centre in form.edges and not has_no_slopes:
        raise ValueError(f"every parameter of {form.family.__name__} is an edge, so none can follow covariates")
    # Without slopes, a kink that the formula does not set is found as an edge is.
    pinned = form.edges + tuple(name for name in form.kinks if has_no_slopes and name != form.centre)
    if has_no_slopes or pinned:
        pooled = pooled_fit(model, response)
        if has_no_slopes and pooled.limit_note:
            limit, link = pooled.limit_model, model.link if isinstance(model.link, str) else None  # type: ignore[attr-defined]
            solution = solve(RegressionModel.of(limit, link), {})
            solution.limit_of = model, pooled.limit_note.why
            return solution
        if has_no_slopes and (form.centre in form.edges or isinstance(pooled, PlacedFit)):
            return _as_pooled(model, designs, response, pooled)
        if pinned:
            held = model.with_values(_places(model, pinned, response, pooled))
            # Among exact values the likelihood rises until an edge meets the data, whatever the coefficients are.
            if has_no_slopes or (response.is_exact and not pooled.limit_note):
                return solve(held, {}).on_edges_of(model)
            moved = _with_edges_moved(held, pinned, response, solve)
            on_edges = solve(moved, {}).on_edges_of(model)
            if moved.held != held.held and not response.is_exact:
                # Short of the data, an edge is a parameter like any other, and shares in the errors.
                with suppress(DataError, EstimationError):
                    start = [(functools.partial(from_pooled, found=pooled_fit(moved, response)), False)]
                    free = _RegressionSearch(model, designs, response, priors, solve, start, find).solve()
                    return free if free.value >= on_edges.value - _LIMIT_SLACK else on_edges
            return on_edges
        starts = [(functools.partial(from_pooled, found=pooled), False)]
    return _RegressionSearch(model, designs, response, priors, solve, starts, find).solve()
