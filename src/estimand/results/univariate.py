"""Fits of univariate families."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from estimand.data.columns import is_column
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.engine.likelihood import Likelihood, Problem, row_log_likelihoods
from estimand.engine.programs import TRACING_ERRORS
from estimand.engine.refit import Refitter
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import run_to_limits, solve
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.placed import Placed
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array, Seed
from estimand.results.calibration import Calibration
from estimand.results.delta import Quantity, far_points
from estimand.results.edges import Corners, weight_at_edges
from estimand.results.family_calibration import (
    beside_corners,
    calibration_for,
    exact_ends,
    few_rows,
    has_tangent,
    with_declared,
)
from estimand.results.fit import Estimator, Fit
from estimand.results.gof import observed_misfit, testable, trial
from estimand.results.intervals import ConfidenceIntervals, Replicates, Side, both_sides, chi_square_fall
from estimand.results.misfit import Misfit
from estimand.results.near_limit import LimitSlices, is_smooth_limit
from estimand.results.nested import family_lr_test
from estimand.results.profile import best_slice
from estimand.results.replicas import bootstrapping, resampling, stacks
from estimand.results.result import Part, Test
from estimand.results.sandwich import Neighbours, RowLogs, Sandwich, WeightedRows
from estimand.results.shown_level import shown_level
from estimand.results.simulated_tests import Trial
from estimand.results.surface import Surface

if TYPE_CHECKING:
    from estimand.families.base import Distribution

# In standard errors: the step across which a kink's scores are taken.
_KINK_STEP = 0.01
# In standard errors: a step across which a change of parameters is straight, and which rounding does not hide.
_SLOPE_STEP = 0.001
# As a share of an exact interval, the error in the place of a quantity's maximum inside it.
_PLACE_TOLERANCE = 1e-6
# With so many holes a family has a shape, and once truncated it can pass for the far tail of a very different member.
_WITH_SHAPE = 3


class FamilyFit(Fit):
    """A univariate family, fitted."""

    _solution: FamilySolution

    def __init__(self, model: "Distribution", solution: FamilySolution) -> None:
        self.model, self._solution, self._sample = model, solution, solution.problem.sample
        self.dist = self._shown(solution.dist)
        extent = self._sample.extent
        self.n, self.n_missing, self.weighting = extent.n, extent.missing, self._sample.weighting
        if solution.problem.priors:
            self.estimator = Estimator.POSTERIOR_MODE
        if self._sample.borrowed:
            _ = solution.hessian  # the caller's array may change

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled likelihoods do not pickle, and a fit repeats exactly.
        kept = {"weighting": self.weighting, "_stand_in": self._stand_in, "column": self.column}
        return _refitted, (self.model, self._sample), kept

    def _shown(self, member: Family) -> Any:
        """The distribution that users see, from the one that the likelihood is written in."""
        return member.without_row_labels()

    @property
    def solution(self) -> FamilySolution:
        return self._solution

    @property
    def fitted_sample(self) -> Sample:
        return self._sample

    @property
    def can_be_judged(self) -> bool:
        return self.has_values

    def misfit(self) -> Misfit:
        """Of the rows, each to its own distribution."""
        return observed_misfit(testable(self._solution))

    def stderr_of(self, quantity: Quantity) -> float:
        """The standard error of a function of `dist`, by the delta method."""
        return self._stderr_of(quantity, self._surface)

    def simulated_fits(self, count: int, rng: np.random.Generator) -> Replicates:
        """The estimates from so many data sets that are drawn from `dist`."""
        return self._replicates(count, rng, resample=False)

    @property
    def limit_model(self) -> Family:
        """At a limit, the model whose holes `dist` fills."""
        return self._solution.problem.model

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return self._solution.loglik

    @property
    def _inverse_information(self) -> Array:
        if self._edge_weight is None:
            return self._solution.cov
        scale = np.where(np.isin(self._estimated, self._corners.edges), self._edge_weight, 1.0)
        return self._solution.cov * np.outer(scale, scale)

    @cached_property
    def _edge_weight(self) -> float | None:
        """Under sampling weights, the design effect of an edge."""
        if not (is_sampled(self.weighting) and self._solution.pinned and self._corners.edges) or self._stand_in:
            return None
        return weight_at_edges(self._solution)

    @property
    def _row_logs(self) -> RowLogs:
        return partial(row_log_likelihoods, lattice=self._solution.problem.lattice)

    @property
    def _weighted_rows(self) -> WeightedRows:
        return self._stand_in or self._sample

    def _row_sandwich(self) -> Sandwich | None:
        ahead, behind, to_slopes = replace(self._surface, dist=self._solution.trusted.objective.dist).neighbours()
        kinked = list(self._solution.beside_kinks(_KINK_STEP))
        members = Neighbours(
            [*ahead, *(above for _, above in kinked)],
            [*behind, *(below for below, _ in kinked)],
            block_diag(to_slopes, np.eye(len(kinked)) / (2 * _KINK_STEP)),
        )
        found = Sandwich.of(members, self._row_logs, self._weighted_rows, self.weighting)  # type: ignore[arg-type]
        return found and found._replace(neighbours=members.map(self._shown))

    @property
    def _estimated(self) -> Sequence[str]:
        return self._solution.problem.model.holes

    def _remarks(self) -> list[str]:
        solution, notes = self._solution, []
        if self._sample.resolution is not None and not solution.dist.support.whole:
            notes.append(f"The values are taken as rounded to steps of {self._sample.resolution:g}.")
        for name in solution.pinned:
            if name not in solution.problem.irregular:
                notes.append(
                    f"The estimate of {name} is at a corner of its range or prior, so it has no standard error."
                )
        if solution.pinned and self._sample.source.window and not self._sample.borrowed:
            with np.errstate(all="ignore"):
                hidden = self._corners.unsettled()
            notes += [
                f"Truncation hides {name}: values further out fit as well, so its stderr means nothing."
                for name in hidden
            ]
        return notes

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        return trial(self._solution, statistic, replicates, rng)

    def nested_test(self, restricted: Any, **options: Any) -> Test:
        if not isinstance(restricted, FamilyFit):
            raise TypeError("lr_test takes two fits of the same kind")
        return family_lr_test(restricted, self, **options)

    def _maxima(self, rows: Rows) -> Array:
        """This model's greatest log-likelihood on each of some stacked data sets."""
        return Refitter.like(self._solution.in_family)(rows, True).values

    def _surface_of(self, peak: Solution[Likelihood]) -> Surface:
        likelihood, top = peak.objective, peak
        found, objective = likelihood.problem.evidence, likelihood.exact
        if found.coarse is not None:
            # Near the peak, the sketch's small error is its own Taylor series, so the rows are not needed again.
            value, gradient, _ = likelihood(top.point)

            def objective(point: Array) -> tuple[Any, Array, Array]:
                step, (v, g, h) = point - top.point, likelihood(point)
                return v + (top.value - value) - gradient @ step, g - gradient, h if step.any() else top.hessian

        reach = likelihood.chart.reach
        may_branch = len(reach) == _WITH_SHAPE and self._sample.source.window is not None

        def dist(point: Array) -> Any:
            return self._shown(likelihood.dist(point))

        return Surface(objective, dist, top.point, self.n, reach, may_branch, members=lambda at: dist(at.T[..., None]))

    @cached_property
    def _surface(self) -> Surface:
        with np.errstate(all="ignore"):
            return self._surface_of(self._solution.trusted)

    @property
    def _surface_short_of_limit(self) -> Surface:
        approach = self._solution.approach
        return self._surface_of(approach) if approach and is_smooth_limit(self._solution) else self._surface

    @cached_property
    def _corners(self) -> Corners:
        return Corners(self._solution, self._surface_of)

    def _parameter(self, dist: Any, name: str) -> Any:
        return dist.parameter_near(name, self.dist)

    def _parameter_scale(self, name: str) -> Constraint | None:
        return self._solution.problem.allowed(name)

    def _on_edge(self) -> list[str]:
        irregular = self._solution.problem.irregular
        return [
            name
            for name in self._solution.problem.model.holes
            if name in self._solution.pinned and irregular.get(name) != "kink"
        ]

    @property
    def _has_regular_peak(self) -> bool:
        return not (self._solution.pinned or self.at_limit)

    def _needs_profile(self, quantity: Quantity) -> bool:
        if not (self._solution.pinned and self._corners.edges):
            return False
        with np.errstate(all="ignore"):
            changes = np.abs(self._corners.changes(quantity))
            return bool(changes.max() > 0.2 * self._surface.stderr(quantity))

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        if not self._solution.pinned:
            return surface.far_dists()
        free = Likelihood(self._solution.problem)
        point = np.nan_to_num(free.point_of(self._solution.dist), posinf=0.0, neginf=0.0)
        moved = far_points(point, np.isfinite(free.chart.reach), np.sqrt(np.diag(self._solution.cov)))
        return (self._shown(free.dist(far)) for far in moved)

    def _stderr_of(self, quantity: Quantity, surface: Surface) -> float:
        pairs = self._solution.beside_kinks(0.5)
        kinked = [quantity(self._shown(above)) - quantity(self._shown(below)) for below, above in pairs]
        return float(np.linalg.norm([surface.stderr(quantity), *kinked]))

    def _furthest(self, quantity: Quantity, level: float, far: float, surface: Surface, effect: float) -> float:
        if self._corners.moved:
            if self._edge_weight is not None and self._needs_profile(quantity):
                effect = max(self._edge_weight, effect * (self._stderr_of(quantity, surface) > 0))
            fall = effect * self._corners.fall(quantity, level, self._stderr_of(quantity, surface))
            ends = [self._corners.furthest(quantity, fall, far)]
        else:
            ends = [super()._furthest(quantity, level, far, surface, effect)]
        if self.at_limit:
            fall = effect * chi_square_fall(level)
            slices = self._sample.remember(
                (self.model, "slices", fall), lambda: LimitSlices(self._solution, fall, self._surface_of)
            )
            ends.append(slices.furthest(quantity, self.dist, far))
        return np.fmax.reduce(ends)

    @property
    def _is_by_own_likelihood(self) -> bool:
        """Whether the estimates are a plain maximum, of rows that count as their weights say."""
        return not (self._solution.problem.priors or self.at_limit or is_sampled(self.weighting))

    def _exact_ends(self, level: float) -> dict[str, Array]:
        solution = self._solution
        return exact_ends(solution.problem, solution.dist, self.n, level) if self._is_by_own_likelihood else {}

    @cached_property
    @np.errstate(all="ignore")
    def _regular_part(self) -> "FamilyFit | None":
        """Where an edge or a kink was estimated, the fit that calibrates the other parameters."""
        if not self._is_by_own_likelihood or isinstance(self._solution.dist, Placed):
            return None
        with suppress(DataError, EstimationError):
            if (problem := beside_corners(self._solution)) and (fit := by_likelihood(problem))._can_calibrate:
                return fit
        return None

    @cached_property
    def _can_calibrate(self) -> bool:
        return bool(self._exact_ends(0.5)) or self._calibration is not None or self._regular_part is not None

    def _two_sided_level(self, quantity: Quantity, level: float, side: Side, method: str) -> float:
        if (method == "calibrated" and self._exact_ends(level)) or not self._needs_profile(quantity):
            return both_sides(level, side)
        return self._corners.two_sided_level(quantity, level, side, self._stderr_of(quantity, self._surface))

    @cached_property
    @np.errstate(all="ignore")
    def _calibration(self) -> Calibration | None:
        solution = self._solution
        is_regular = self._is_by_own_likelihood and not solution.pinned and has_tangent(solution.problem, solution.dist)
        if not is_regular or (rows := few_rows(solution.problem, solution.dist)) is None:
            return None
        with suppress(*TRACING_ERRORS):  # a user's formula may refuse a column of parameters, as `math.log` does
            return calibration_for(solution.trusted.objective, self._surface, rows, self.n)
        return None

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        ends = self._exact_ends(level) if method == "calibrated" else {}
        if not ends or set(ends) != set(self._estimated):
            return None
        return ConfidenceIntervals((name, tuple(ends[name].tolist())) for name in self._estimated)

    def _calibrated_end(self, quantity: Quantity, level: float, far: float, surface: Surface) -> float:
        if (part := self._regular_part) is not None:
            # The profile's end moves as far as calibration moves it with the corners held.
            held = surface.furthest(quantity, chi_square_fall(level), far)
            shift = part._calibrated_end(quantity, level, far, part._surface) - held
            return self._furthest(quantity, level, far, surface, 1.0) + (shift if np.isfinite(held) else 0.0)
        if len(self._estimated) > 1 or not (exact := self._exact_ends(level)):
            return super()._calibrated_end(quantity, level, far, surface)
        ((name, ends),), model = exact.items(), self._solution.problem.model

        def at(value: float) -> float:
            return quantity(self._shown(with_declared(model, self._solution.dist, name, np.float64(value))))

        return best_slice(at, ends[0], ends[1], _PLACE_TOLERANCE)

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        solution, problem = self._solution, self._solution.problem
        source, refit = (resampling if resample else bootstrapping)(solution), Refitter.like(solution)
        found = [refit(rows) for rows in stacks(source, count, rng, "bootstrap", summarised=bool(problem.summaries))]
        ok = np.concatenate([part.ok for part in found])
        values = {
            name: np.concatenate([part.dist.given[name][:, 0] for part in found])[ok] for name in problem.model.holes
        }
        members = (problem.model.filled({name: v[i] for name, v in values.items()}) for i in range(ok.sum()))
        stacked = self._shown(run_to_limits(problem.model, values, solution.dist))
        params = {name: self._parameter(stacked, name) for name in self._estimated}
        scores = np.concatenate([part.scores for part in found])[ok]
        return Replicates(map(self._shown, members), params, count - int(ok.sum()), scores)

    def _parts(self) -> list[Part]:
        return [self._title(), self._estimate_table(self.confint(shown_level())), *self._closing_parts()]


class PlacedFit(FamilyFit):
    """A family that was fitted by the places of its edges and kinks, and is shown in its own parameters."""

    def _shown(self, member: Any) -> Family:
        return member.original

    def _parameter_scale(self, name: str) -> Constraint | None:
        return super()._parameter_scale(name) if name in self.model.priors else self.model.spelling.constraints[name]

    @cached_property
    @np.errstate(all="ignore")
    def _inverse_information(self) -> Array:
        model, values, own = self._solution.problem.model, self._solution.dist.given, super()._inverse_information

        def shown(name: str, step: float) -> Array:
            return self._flattened(self._shown(model.filled(values | {name: values[name] + step})))

        pairs = zip(model.holes, _SLOPE_STEP * np.sqrt(np.diag(own)), strict=True)
        slopes = np.array([(shown(name, step) - shown(name, -step)) / (2 * step or 1.0) for name, step in pairs])
        return slopes.T @ own @ slopes


def by_likelihood(problem: Problem) -> FamilyFit:
    """Call it with floating-point warnings silenced."""
    solution = solve(problem, may_place=True)
    return (PlacedFit if isinstance(solution.dist, Placed) else FamilyFit)(problem.model, solution)


@np.errstate(all="ignore")
def _refitted(model: Family, sample: Sample) -> FamilyFit:
    return by_likelihood(Problem(model, sample))


def by_row(model: Family) -> dict[str, Any]:
    """The parameters that are given as one value for each row."""
    return {name: value for name, value in model.given.items() if is_column(value)}
