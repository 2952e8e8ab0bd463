"""Find a model's maximum: by formula, by Newton's method, at a corner, or at a limit of the family."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from estimand.engine.checks import check_magnitude, check_spread, check_support, check_total, total_if_wrong
from estimand.engine.climb import along_wall, climb, cusps, failure, is_at_pole
from estimand.engine.kinks import behind_truncation, search_irregular
from estimand.engine.likelihood import UNSEEN_LOGLIK, Likelihood, Problem
from estimand.engine.search import Search, height
from estimand.engine.solution import FamilySolution
from estimand.engine.starts import from_declared, informed_starts, trial_starts
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.placed import Placed, always_placed, placed_like
from estimand.families.probes import is_bare_formula, is_sharp_cusp
from estimand.numerics.solution import LimitNote, Outcome, Solution
from estimand.numerics.types import Array, Value

# Small samples often have several local maxima, and are cheap to search from every start.
FEW_ROWS = 60
_MOST_CORNERS = 64
# A part that accounts for fewer rows than this can shrink onto one of them.
_SPIKE_ROWS = 2.0
# Distances from a limit: within the first it is worth comparing, and within the second it has been reached.
NEAR_LIMIT = 0.3
AT_LIMIT = 1e-7
# In log-likelihood: what a search may still gain once it has reached a limit, and what rounding may add elsewhere.
_SLACK_AT_LIMIT, _ROUNDING = 1e-4, 1e-8


def slack_for_limit(distance: Value) -> Value:
    """How far a limit may fall short in log-likelihood, and still beat a search that ended at this distance."""
    return np.where(distance < 10 * AT_LIMIT, _SLACK_AT_LIMIT, _ROUNDING)[()]


def solve(problem: Problem, start: Family | None = None, *, may_place: bool = False) -> FamilySolution:
    """The regular maximum, or an error. Call it with floating-point warnings silenced.

    With `may_place`, it may be the solution of the model's `Placed` twin.
    """
    check_support(problem)
    check_magnitude(problem)
    check_spread(problem)
    if (solution := _by_formula(problem)) is not None:
        return solution
    if may_place and is_bare_formula(problem.model) and (solution := _of_twin(problem, always_placed(problem.model))):
        return solution
    search = (_PlacingSearch if may_place else _FamilySearch)(problem, start)
    if isinstance(found := search.solve(), FamilySolution):
        return found
    search.check_total(found)
    return FamilySolution.at(found)


def _of_twin(problem: Problem, twin: Placed | None) -> FamilySolution | None:
    """The twin's maximum, unless that has a pole on a value."""
    if twin is None:
        return None
    found = solve(Problem(twin, problem.sample))
    if found.pinned and "pole" in cusps(found).values():
        raise failure(found)
    edges = found.pinned.keys() & found.problem.irregular.keys()
    return found if all(found.member.is_finite_at(name, problem.spread) for name in edges) else None


def has_formula(problem: Problem) -> bool:
    model = problem.model
    all_free = len(model.holes) == len(model.spelling.constraints)
    return bool(
        model.closed_form and problem.summaries and all_free and not (problem.priors or problem.sample.source.window)
    )


def _by_formula(problem: Problem) -> FamilySolution | None:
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
    return FamilySolution(problem, model.filled(values), pinned)


def _without_lower_peaks(peaks: list[Solution[Likelihood]]) -> list[Solution[Likelihood]]:
    """A peak is no estimate if the likelihood is higher elsewhere.

    A pole, which many families have, is exempt, and so is a place where the formula has lost its digits.
    """
    best = max((peak.value for peak in peaks if peak.converged), default=np.inf)
    ends = [along_wall(peak) for peak in peaks if best < np.inf and not (peak.converged or is_at_pole(peak))]
    higher = [end for end in ends if end.value > best + UNSEEN_LOGLIK and not is_at_pole(end)]
    return [end for end in higher if total_if_wrong(end.objective.problem, end.member) is None] or peaks


def _is_spurious(end: Solution[Likelihood], limit: Limit) -> bool:
    """Whether a search has only shrunk onto a value the part that the limit does without."""
    if end.converged or not limit.beats_spikes:
        return False
    return is_at_pole(end) or np.max(limit.distance(end.member)) * end.objective.problem.n < _SPIKE_ROWS


def at_corners(problem: Problem, furthest: Solution[Likelihood], names: Iterable[str]) -> list[Solution[Likelihood]]:
    """Maxima that Newton's method cannot reach: on a closed end of a parameter's range, or a kink of its prior."""
    values = furthest.objective.dist(furthest.point).given

    def choices(name: str) -> list[dict[str, Value]]:
        prior, allowed = problem.priors.get(name), problem.allowed(name)
        corners = [end for end in (allowed.low, allowed.high) if allowed.contains(end)] + (prior.kinks if prior else [])
        return [{}, {name: np.float64(min(corners, key=lambda end: abs(end - values[name])))}] if corners else [{}]

    found = []
    for choice in itertools.islice(itertools.product(*map(choices, names)), 1, _MOST_CORNERS):
        pinned = furthest.objective.pinned | {name: value for part in choice for name, value in part.items()}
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


class _FamilySearch(Search[Family, Solution[Likelihood]]):
    """Each limit that the model's holes allow is fitted only when a climb comes near it."""

    def __init__(self, problem: Problem, warm_start: Family | None) -> None:
        super().__init__()
        self._problem, self._warm_start, self._likelihood = problem, warm_start, Likelihood(problem)
        self._limits = [limit for limit in problem.model.limits if limit.applies_to(problem.model)]
        self._solved: dict[Family, FamilySolution | None] = {}

    def _has_succeeded(self) -> bool:
        return any(end.converged or self._is_at_limit(end.member, end.value) for end in self.ends[-1:])

    def starts(self) -> Iterator[Family]:
        problem, model, sample = self._problem, self._problem.model, self._problem.sample
        if self._warm_start is not None:
            yield self._warm_start
            if self._has_succeeded():
                return
            self.ends.clear()
        unusual = not sample.plain or sample.source.window or len(model.holes) < len(model.spelling.constraints)
        thorough = model.multimodal or problem.priors or problem.n <= FEW_ROWS or (unusual and problem.evidence.exact)
        for start in informed_starts(problem):
            yield start
            if not thorough and self._has_succeeded():
                return
        # Values from the data are the last resort, for when the family offers no usable start.
        if all(end.outcome is Outcome.INFEASIBLE for end in self.ends):
            yield from self._trial_starts()
            self.ends = _without_lower_peaks(self.ends)

    def _trial_starts(self) -> Iterator[Family]:
        """A formula can lose every digit at extreme parameters, which then seem to fit best."""

        def is_sound(member: Family) -> bool:
            return total_if_wrong(self._problem, member) is None

        for start in trial_starts(self._problem):
            yield start
            if self.ends and not self.ends[-1].converged and np.isfinite(self.ends[-1].value) and not is_sound(start):
                earlier, self.ends = self.ends, []
                yield from trial_starts(self._problem, is_sound)
                self.ends = [end for end in self.ends if np.isfinite(end.value) and is_sound(end.member)] or earlier
                return

    def climb(self, start: Family) -> Solution[Likelihood]:
        problem, model = self._problem, self._problem.model
        if not problem.irregular:
            # A bare formula may have a corner, and so a small peak, at every value.
            known = () if is_bare_formula(start) else self.ends
            return climb(self._likelihood, start, self._is_at_limit if self._limits else None, known=known)
        if problem.summaries and model.closed_form and not problem.priors.keys() & problem.irregular.keys():
            # The extremes, or the median, are best whatever the other parameters are.
            best = from_declared(model, model.from_statistics(*problem.summaries))
            return climb(Likelihood(problem, {name: getattr(best, name) for name in problem.irregular}), start)
        return search_irregular(problem, start)

    def maxima(self) -> list[Solution[Likelihood]]:
        problem, ends = self._problem, self.ends
        if not ends:
            return []
        if problem.irregular:
            ends.append(behind_truncation(max(ends, key=height)))
        # A search can stall at a limit that lies inside the family, with the maximum on the other side of it.
        for limit, end in itertools.product(self._limits, ends):
            if limit.beyond is not None and np.max(limit.distance(end.member)) < 10 * AT_LIMIT:
                ends.append(climb(end.objective, limit.beyond(end.member), self._is_at_limit))
        maxima, furthest = super().maxima(), max(ends, key=height)
        if not maxima or (problem.priors and not furthest.converged):
            maxima += at_corners(problem, furthest, problem.model.holes)
        return maxima

    def _solve_limit(self, limit: Limit, near: Family) -> FamilySolution | None:
        model = self._problem.model
        try:
            target = limit.model_for(model, near)
        except ValueError:  # the held values rule it out
            return None
        if target not in self._solved:
            try:
                found = self._solved[target] = solve(Problem(target, self._problem.sample))
                found.family_limit = limit
                found.limit = LimitNote(type(model).__name__, type(found.dist).__name__, limit.why)
            except (DataError, EstimationError):
                self._solved[target] = None
        return self._solved[target]

    def _slack(self, distance: float) -> float:
        own = slack_for_limit(distance)
        return own + (0 if self._problem.evidence.exact else 2 * UNSEEN_LOGLIK)

    def _is_at_limit(self, member: Family, value: float) -> bool:
        for limit in self._limits:
            distance = np.max(limit.distance(member))
            if distance < AT_LIMIT and (found := self._solve_limit(limit, member)):
                return found.value >= value - self._slack(distance)
        return False

    def limits(self, best: Solution[Likelihood] | None) -> Iterator[tuple[FamilySolution, float]]:
        if not (best and self._limits):
            return
        ends, few = [end for end in self.ends if np.isfinite(end.value)], self._problem.n <= FEW_ROWS
        # Which of two mirrored limits a search on a few rows ends nearer to is luck, so its start counts too.
        members = [end.member for end in ends] + [end.objective.member(end.start) for end in ends if few]
        for limit, member in itertools.product(self._limits, members):
            is_near = few or not best.converged or np.max(limit.distance(member)) < NEAR_LIMIT
            if is_near and (found := self._solve_limit(limit, member)) is not None:
                found.approach = min(ends, key=lambda end: np.max(limit.distance(end.member)))
                yield found, np.inf if _is_spurious(best, limit) else self._slack(np.max(limit.distance(best.member)))

    def check_total(self, end: Solution[Likelihood]) -> None:
        if self._warm_start is None and self._problem.model.holes and np.isfinite(end.value):
            check_total(self._problem, end.objective.dist(end.point if end.converged else end.start))

    def failure(self, furthest: Solution[Likelihood] | None) -> Exception:
        if furthest is None:
            return super().failure(furthest)
        self.check_total(furthest)
        return failure(furthest)


class _PlacingSearch(_FamilySearch):
    """Some families have a jump or a cusp only for some shapes. A climb that ends at one gives way to their twin."""

    def climb(self, start: Family) -> Solution[Likelihood]:
        end = super().climb(start)
        is_false = end.converged and is_bare_formula(start) and self._is_on_cusp(end.member)
        return end.replace(outcome=Outcome.STALLED) if is_false else end

    def _twin(self) -> Placed | None:
        """For the highest climb that stuck, unless its corners may be only a failing formula's rounding."""
        stuck = [end for end in self.ends if np.isfinite(end.value) and not end.converged]
        if not stuck or (end := max(stuck, key=height)).member.why_degenerate():
            return None
        problem, member = self._problem, end.objective.dist(end.point)
        twin = placed_like(problem.model, member, problem.spread, problem.sample.source.window)
        return twin if twin and total_if_wrong(problem, member) is None else None

    def _is_on_cusp(self, member: Family) -> bool:
        problem, model = self._problem, self._problem.model
        if problem.lattice or member.batch_shape:
            return False
        free = [name for name in model.locations if name in model.holes and name not in problem.priors]
        return any(is_sharp_cusp(member, getattr(member, name), problem.spread) for name in free)

    def _trial_starts(self) -> Iterator[Family]:
        for start in super()._trial_starts():
            if self._twin():
                self.ends = [end for end in self.ends if not end.converged]
                return  # the twin has starts of its own
            yield start

    def limits(self, best: Solution[Likelihood] | None) -> Iterator[tuple[FamilySolution, float]]:
        limits = list(super().limits(best))
        if best and not best.converged and not limits and (found := _of_twin(self._problem, self._twin())):
            # The height of a climb towards a pole means nothing.
            limits.append((found, np.inf if "pole" in cusps(best).values() else UNSEEN_LOGLIK))
        return iter(limits)
