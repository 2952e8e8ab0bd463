"""Find a model's maximum: by formula, by Newton's method, at a corner, or at a limit of the family."""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from estimand.engine.checks import check_magnitude, check_spread, check_support, check_total
from estimand.engine.climb import Peak, along_wall, climb, failure, is_at_pole
from estimand.engine.focus import kinks_of, trusted_problem
from estimand.engine.kinks import behind_truncation, kink_shifts, search_irregular
from estimand.engine.likelihood import UNSEEN_LOGLIK, Likelihood, Problem
from estimand.engine.starts import from_declared, informed_starts, trial_starts
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family, Limit
from estimand.numerics.newton import Maximum, Outcome, covariance
from estimand.numerics.types import Array, Value

# Small samples often have several local maxima, and are cheap to search from every start.
_FEW_ROWS = 60
_MOST_CORNERS = 64
# Distances from a limit: within the first it is worth comparing, and within the second it has been reached.
_NEAR_LIMIT = 0.3
AT_LIMIT = 1e-7


class Solution:
    """A maximum of `problem`. What a formula did not need to compute is left until it is asked for."""

    def __init__(self, problem: Problem, dist: Family, pinned: Mapping[str, Value], peak: Peak | None = None) -> None:
        self.problem, self.dist, self.pinned = problem, dist, pinned
        # Where this is the limit of another model: which limit, and the nearest that its own search came.
        self.limit: Limit | None = None
        self.approach: Peak | None = None
        if peak is not None:
            self.peak = peak

    @classmethod
    def at(cls, peak: Peak) -> "Solution":
        return cls(peak.likelihood.problem, peak.likelihood.dist(peak.top.point), peak.likelihood.pinned, peak)

    @cached_property
    def peak(self) -> Peak:
        with np.errstate(all="ignore"):
            likelihood = Likelihood(self.problem, self.pinned)
            point = likelihood.point_of(self.dist)
            value, _, hessian = likelihood(point) if likelihood.is_close(point) else likelihood.exact(point)
        return Peak(likelihood, point, Maximum(point, value, hessian, Outcome.CONVERGED, 0))

    @cached_property
    def trusted(self) -> Peak:
        """The peak, on a likelihood that can be trusted away from it too."""
        with np.errstate(all="ignore"):
            problem = trusted_problem(self.peak)
        return (
            self.peak._replace(likelihood=Likelihood(problem, self.pinned))
            if problem is not self.problem
            else self.peak
        )

    @property
    def resolves_kinks(self) -> bool:
        """Whether every pinned estimate is a kink that the trusted sketch resolves as the rows do."""
        is_sketched = self.trusted.likelihood.problem.evidence.coarse is not None
        return is_sketched and 0 < len(kinks_of(self.peak)) == len(self.pinned)

    @cached_property
    def shifts(self) -> dict[str, dict[str, float]]:
        """For each edge and kink: its standard error, and how far that moves any holes that follow it."""
        problem = self.problem
        return {
            name: kink_shifts(self.trusted, name)
            if kind == "kink" and not problem.summaries
            else {name: float(np.mean(self.dist.stderr_at_corner(name, problem.n)))}
            for name, kind in problem.irregular.items()
            if name in self.pinned
        }

    def beside_kinks(self, share: float) -> list[tuple[Family, Family]]:
        """For each kink, the best members that are this share of its standard error below and above it."""
        values, model = self.dist.params, self.problem.model

        def moved(name: str, step: float) -> Family:
            shifts = self.shifts[name]
            return model.filled({n: np.float64(values[n] + step * shifts.get(n, 0.0)) for n in model.holes})

        return [(moved(name, -share), moved(name, share)) for name in kinks_of(self.peak)]

    @property
    def in_family(self) -> "Solution":
        """For the model that was asked for. At a limit, the last member that its search reached stands for it."""
        return Solution.at(self.approach) if self.approach else self

    @property
    def loglik(self) -> float:
        log_prior = sum(prior.logpdf(self.dist.given[name]) for name, prior in self.problem.priors.items())
        return float(self.peak.value - log_prior)

    @cached_property
    def cov(self) -> Array:
        """Of the model's holes, in order."""
        problem, likelihood, top = self.problem, self.peak.likelihood, self.peak.top
        names = problem.model.holes
        regular = [names.index(name) for name in likelihood.programs.estimated]
        cov = np.zeros((len(names), len(names)))
        with np.errstate(all="ignore"):
            slopes = likelihood.programs.jacobian.bind(*likelihood.held.values())(top.point)
            # A slope is a column only where a value held row by row enters a change of spelling.
            jacobian = np.reshape([np.mean(slope) for slope in slopes], (len(regular), len(regular)))
            cov[np.ix_(regular, regular)] = jacobian @ covariance(top.hessian) @ jacobian.T
            for shifts in self.shifts.values():
                shift = np.array([shifts.get(name, 0.0) for name in names])
                cov += np.outer(shift, shift)
        if not np.isfinite(cov).all():
            raise EstimationError("the standard errors overflow, since the values span too many orders of magnitude")
        return cov


def solve(problem: Problem, start: Family | None = None) -> Solution:
    """The regular maximum, or an error. Call it with floating-point warnings silenced."""
    check_support(problem)
    check_magnitude(problem)
    check_spread(problem)
    if (solution := _by_formula(problem)) is not None:
        return solution
    limits = _Limits(problem)
    peaks = _search(problem, start, limits)
    if problem.irregular:
        peaks.append(behind_truncation(max(peaks, key=lambda peak: peak.value)))
    # A search can stall at a limit that lies inside the family, with the maximum on the other side of it.
    for limit, peak in itertools.product(limits.available, peaks):
        if limit.beyond is not None and np.max(limit.distance(peak.member)) < 10 * AT_LIMIT:
            peaks.append(climb(peak.likelihood, limit.beyond(peak.member), limits.reached))
    converged, furthest = [peak for peak in peaks if peak.converged], max(peaks, key=lambda peak: peak.value)
    if not converged or (problem.priors and not furthest.converged):
        converged += at_corners(problem, furthest, problem.model.holes)
    best = max(converged or peaks, key=lambda peak: peak.value)
    if (solution := limits.better_than(best, peaks)) is not None:
        return solution
    if start is None and problem.model.holes and np.isfinite(best.value):
        check_total(problem, best.likelihood.dist(best.top.point if best.converged else best.start))
    if not best.converged:
        raise failure(best)
    return Solution.at(best)


def has_formula(problem: Problem) -> bool:
    model = problem.model
    all_free = len(model.holes) == len(model.spelling.constraints)
    return bool(
        model.closed_form and problem.summaries and all_free and not (problem.priors or problem.sample.source.window)
    )


def _by_formula(problem: Problem) -> Solution | None:
    if not has_formula(problem):
        return None
    model = problem.model
    estimates = model.from_statistics(*problem.summaries)
    values = dict(zip(model.standard_spelling.constraints, estimates, strict=True))
    pinned = {}
    for name, value in values.items():
        declared, allowed = model.declared[name], model.standard_spelling.constraints[name]
        if declared.irregular or not allowed.low < value < allowed.high:
            if not (math.isfinite(value) and allowed.contains(value)):
                return None
            pinned[name] = value
    if model.spelling is not model.standard_spelling:
        values = from_declared(model, estimates).spelled(model.spelling)
    return Solution(problem, model.filled(values), pinned)


def _search(problem: Problem, warm_start: Family | None, limits: "_Limits") -> list[Peak]:
    model, sample = problem.model, problem.sample

    def search(start: Family) -> Peak:
        if not problem.irregular:
            return climb(likelihood, start, limits.reached if limits.available else None)
        if problem.summaries and model.closed_form and not problem.priors.keys() & problem.irregular.keys():
            # The extremes, or the median, are best whatever the other parameters are.
            best = from_declared(model, model.from_statistics(*problem.summaries))
            return climb(Likelihood(problem, {name: getattr(best, name) for name in problem.irregular}), start)
        return search_irregular(problem, start)

    def succeeded(peak: Peak) -> bool:
        return peak.converged or limits.reached(peak.member, peak.value)

    likelihood = Likelihood(problem)
    if warm_start is not None and succeeded(peak := search(warm_start)):
        return [peak]
    unusual = not sample.plain or sample.source.window or len(model.holes) < len(model.spelling.constraints)
    thorough = model.multimodal or problem.priors or problem.n <= _FEW_ROWS or (unusual and problem.evidence.exact)
    peaks: list[Peak] = []
    for start in informed_starts(problem):
        peaks.append(search(start))
        if not thorough and succeeded(peaks[-1]):
            return peaks
    # Values from the data are the last resort, for when the family offers no usable start.
    if all(peak.top.outcome is Outcome.INFEASIBLE for peak in peaks):
        peaks = _without_lower_peaks(peaks + [search(start) for start in trial_starts(problem)])
    return peaks


def _without_lower_peaks(peaks: list[Peak]) -> list[Peak]:
    """A peak is no estimate if the likelihood is higher elsewhere. A pole, which many families have, is exempt."""
    best = max((peak.value for peak in peaks if peak.converged), default=np.inf)
    ends = [along_wall(peak) for peak in peaks if best < np.inf and not (peak.converged or is_at_pole(peak))]
    return [end for end in ends if end.value > best + UNSEEN_LOGLIK and not is_at_pole(end)] or peaks


def at_corners(problem: Problem, furthest: Peak, names: Iterable[str]) -> list[Peak]:
    """Maxima that Newton's method cannot reach: on a closed end of a parameter's range, or a kink of its prior."""
    values = furthest.likelihood.dist(furthest.top.point).given

    def choices(name: str) -> list[dict[str, Value]]:
        prior, allowed = problem.priors.get(name), problem.allowed(name)
        corners = [end for end in (allowed.low, allowed.high) if allowed.contains(end)] + (prior.kinks if prior else [])
        return [{}, {name: np.float64(min(corners, key=lambda end: abs(end - values[name])))}] if corners else [{}]

    found = []
    for choice in itertools.islice(itertools.product(*map(choices, names)), 1, _MOST_CORNERS):
        pinned = furthest.likelihood.pinned | {name: value for part in choice for name, value in part.items()}
        found.append(climb(Likelihood(problem, pinned), furthest.member))
    return [peak for peak in found if peak.converged and peak.value >= furthest.value - 1e-6]


def run_to_limits(model: Family, values: dict[str, Array], usual: Family) -> Family:
    """Stacked estimates as a distribution. Where one is at a limit, whatever was running away is made infinite."""
    stacked, values = model.filled(values), dict(values)
    for limit in model.limits:
        arrived = limit.distance(stacked) < 10 * AT_LIMIT
        for name in values.keys() - limit.carries.keys():
            far = np.abs(values[name]) > 10 * abs(usual.spelled(model.spelling)[name])
            values[name] = np.where(arrived & far, values[name] * np.inf, values[name])
    return model.filled(values)


class _Limits:
    """The limits that a model's holes allow, each fitted only when a search comes near it."""

    def __init__(self, problem: Problem) -> None:
        self._problem, model = problem, problem.model
        self.available = [limit for limit in model.limits if limit.applies_to(model)]
        self._solved: dict[Family, Solution | None] = {}

    def _solve(self, limit: Limit, near: Family) -> Solution | None:
        target = limit.model(near)
        if target not in self._solved:
            try:
                model = limit.model_for(self._problem.model, near)
                solution = self._solved[target] = solve(Problem(model, self._problem.sample))
                solution.limit = limit
            except (DataError, EstimationError):
                self._solved[target] = None
        return self._solved[target]

    def _slack(self, distance: float) -> float:
        """How far below a search's value the limit may be, and still be where the search was going."""
        return (1e-4 if distance < 10 * AT_LIMIT else 1e-8) + (0 if self._problem.evidence.exact else 2 * UNSEEN_LOGLIK)

    def reached(self, member: Family, value: float) -> bool:
        for limit in self.available:
            if (distance := np.max(limit.distance(member))) < AT_LIMIT and (found := self._solve(limit, member)):
                return found.peak.value >= value - self._slack(distance)
        return False

    def better_than(self, best: Peak, peaks: list[Peak]) -> Solution | None:
        winner, bar, few = None, best.value, self._problem.n <= _FEW_ROWS
        peaks = [peak for peak in peaks if np.isfinite(peak.value)]
        # Which of two mirrored limits a search on a few rows ends nearer to is luck, so its start counts too.
        members = [peak.member for peak in peaks] + [peak.likelihood.member(peak.start) for peak in peaks if few]
        for limit, member in itertools.product(self.available, members):
            if few or not best.converged or np.max(limit.distance(member)) < _NEAR_LIMIT:
                found = self._solve(limit, member)
                slack = self._slack(np.max(limit.distance(best.member))) if winner is None else 0.0
                if found is not None and found.peak.value >= bar - slack:
                    winner, bar = found, found.peak.value
                    winner.approach = min(peaks, key=lambda p: np.max(limit.distance(p.member)))
        return winner
