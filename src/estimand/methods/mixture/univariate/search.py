"""The search for a mixture of numbers. EM finds optima on a condensed sample, and Newton's method finishes them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from estimand.data.evidence import Evidence
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.engine.checks import check_support
from estimand.engine.climb import climb
from estimand.engine.em import UNDERSTATED, EMSolution, finish_by_em
from estimand.engine.kinks import search_irregular
from estimand.engine.likelihood import Likelihood, Problem, log_likelihood
from estimand.engine.search import height
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import AT_LIMIT, at_corners, solve
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.flat import Flat, with_held_of
from estimand.families.limit import Limit
from estimand.families.mixture import Mixture
from estimand.families.symmetric import Cauchy, StudentT
from estimand.methods.mixture.cloud import is_sensible
from estimand.methods.mixture.multistart import Multistart, View
from estimand.methods.mixture.search import (
    LIMIT_SLACK,
    MOST_FINISHED,
    OUTCLASSED,
    REAL_GAIN,
    MixtureOptions,
    MixtureSearch,
    MixtureSolution,
    check_start,
    no_sensible_optimum,
    stable_order,
)
from estimand.methods.mixture.univariate.condense import search_sample
from estimand.methods.mixture.univariate.cure import WHY_CURED, cures
from estimand.methods.mixture.univariate.fine_sketch import FineSketch
from estimand.methods.mixture.univariate.louis import LouisLikelihood
from estimand.methods.mixture.univariate.space import UnivariateSpace, flat_with_starts
from estimand.methods.univariate import fit_family
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import LimitNote, Solution
from estimand.numerics.types import Array

_FEWEST_BINS = 12
# The share of the range that lies between an outlier and the next value.
_OUTLIER_GAP = 0.35
# An outlier is one row or two, among enough values for its gap to stand out.
_MOST_OUTLYING_ROWS, _FEWEST_VALUES = 2.5, 10
# A component is redundant if its log densities are this near another's, or if it holds less than this of a row.
_REDUNDANT = 1e-3
# A climb with such a component ends once so many steps have gained less than this.
_LEVEL_STEPS, _SAME_HEIGHT = 3, 1e-6
# In log-likelihood, more than an optimum of the searched rows gains by moving to that of the sample.
_FINISHING_GAIN = 2.0


class UnivariateSolution(MixtureSolution, FamilySolution):
    # A lone value that widens its component.
    outlier: float | None = None

    @classmethod
    def of(cls, model: Mixture, end: Solution[Likelihood], trace: list[float]) -> "UnivariateSolution":
        found = cls.at(end)
        found.model, found.trace = model, trace
        return found


def _is_redundant(member: Any, problem: Problem) -> bool:
    """Whether a component with a free weight has none, or repeats another."""
    mixture, x = member.mixture, problem.sample.pilot.representatives()[:: len(problem.sample.pilot) // 200 + 1]
    if "stick[0]" not in problem.model.holes or "stick[0]" in problem.priors:
        return False
    if problem.sample.source.held:
        x = problem.sample.source.x
    logs = [part.logpdf_anywhere(x) for part in mixture.components]
    repeats = any(np.all((a == b) | (np.abs(a - b) < _REDUNDANT)) for a, b in itertools.combinations(logs, 2))
    return repeats or min(mixture.weights) * max(problem.n, len(x)) < _REDUNDANT


def _units(likelihood: Likelihood, point: Array) -> Array:
    return np.nan_to_num(1 / np.sqrt(np.abs(likelihood(point)[2].diagonal())), nan=np.inf, posinf=np.inf)


def _check_enough_values(model: Mixture, sample: Sample, small: Sample) -> None:
    distinct = len(small.source)
    if sample.plain and distinct == 1 and not model.support.whole:
        raise NoEstimateError(
            f"the data is constant, {sample.extent.least_upper:.15g}, so there is no spread to measure"
        )
    if distinct < model.k:
        raise DataError(
            f"a mixture of {model.k} components needs at least {model.k} distinct values, but the data has {distinct}"
        )


def _check_visible(model: Mixture, sample: Sample) -> None:
    window = sample.pilot.window
    for part in model.components if window and model.weights is None else ():
        if window and not part.holes and not np.any(part.probability(*window)):
            raise NoEstimateError(f"truncation hides all of {part:g}, so nothing settles its weight")


def _limit_reached(model: Mixture, member: Any) -> tuple[int, Limit] | None:
    for index, (blank, part) in enumerate(zip(model.components, member.mixture.components, strict=True)):
        for limit in part.limits if not model.tied else ():
            if limit.applies_to(blank) and limit.distance(part) < 10 * AT_LIMIT:
                return index, limit
    return None


class _Candidate(NamedTuple):
    member: Any
    trace: Sequence[float] = ()
    # Whether it could turn out to be the best, and so is finished even after another has been.
    is_close: bool = True


class _UnivariateSearch(MixtureSearch[_Candidate, UnivariateSolution]):
    def __init__(self, model: Mixture, problem: Problem, options: MixtureOptions) -> None:
        super().__init__(model, options)
        self._problem = problem
        self._flat = cast(Flat, problem.model)
        self._sample = sample = problem.sample
        small = search_sample(sample)
        _check_enough_values(model, sample, small)
        self._space = UnivariateSpace(self._flat, small)
        extent = sample.extent if sample.plain else small.extent
        is_data = (
            sample.plain and sketch(sample).coarse is None and np.array_equal(small.source.x, sketch(sample).fine.x)
        )
        self._is_same = small is sample or (is_data and small.resolution == sample.resolution)
        shows_ties = is_data or len(small.source) < 200
        self._rows_per_weight = max(extent.rows / extent.n, 1.0)
        self._cloud = self._space.cloud(self._rows_per_weight, shows_ties)
        self._fine_sketch = FineSketch(sample)
        is_blurred = sample.plain and not (shows_ties or model.support.whole or self._space.edges)
        look = self._look if is_blurred else None
        # A peak as faint as chance is worth a start only where steps are cheap.
        clear_only = options.is_candidate or not self._space.by_formula
        self._multistart = Multistart(self._space, self._cloud, own_rng(options.seed), True, clear_only, look)
        # Climbs that ended at no regular maximum. They may have been heading for a limit.
        self._unfinished: list[Solution[Likelihood]] = []

    def _member(self, components: Any, weights: Any) -> Any:
        return self._flat.filled(self._flat.values_of(components, weights))

    def _look(self, point: Array, least_evidence: float) -> View:
        """Search on with narrow cells wherever this point leaves some of all the rows unexplained."""
        mixture = cast(Flat, self._space.likelihood.member(point)).mixture
        if found := self._fine_sketch.unexplained(mixture, least_evidence):
            self._space = UnivariateSpace(self._flat, self._fine_sketch.sharpened([edges for _, edges in found]))
            self._cloud = self._space.cloud(self._rows_per_weight, is_data=False)
        x = self._space.values
        places = [excess._replace(rows=np.flatnonzero((x >= e[0]) & (x <= e[-1]))) for excess, e in found]
        return View(self._space, self._cloud, places)

    def _most_from(self, optima: list[EMSolution]) -> float:
        """What finishing these may reach on the sample itself, of which the searched rows are only a likeness."""
        best, rows = optima[0], self._sample.gathered()
        so_far = log_likelihood(self._space.likelihood.member(best.point), rows, self._problem.lattice)
        to_come = max(own.value + UNDERSTATED * own.left for own in optima) - best.value
        return so_far + to_come + _FINISHING_GAIN if so_far > -np.inf else np.inf

    def _candidates(self) -> list[_Candidate]:
        model, space, options = self._model, self._space, self._options
        if options.start is not None:
            check_start(model, options.start)
            return [_Candidate(self._member(options.start.components, options.start.weights))]
        is_inflated = model.is_zero_inflated and not model.components[1].priors
        if is_inflated and options.starts is None:
            # Extra zeros leave one maximum, so there is nothing to search for.
            extra = np.where(space.values == 0, 0.5, 1e-3)
            return [_Candidate(space.likelihood.member(space.start(np.array([[extra, 1 - extra]]))[0]))]
        if model.k == 1 and not space.edges:
            return [_Candidate(space.likelihood.member(space.start(np.ones((1, 1, len(space.values))))[0]))]
        optima = self._multistart.run_briefly() if options.is_brief else self._multistart.run(options.starts)
        if optima and options.to_reach > -np.inf and self._most_from(optima) < options.to_reach:
            raise NoEstimateError(OUTCLASSED)
        return [
            _Candidate(
                space.likelihood.member(optimum.point),
                np.unique(optimum.trace).tolist() if self._is_same else (),
                self._multistart.is_close(optimum, self._is_same),
            )
            for optimum in optima[: 2 * MOST_FINISHED]
        ]

    def _on_real_rows(self, starts: list[_Candidate]) -> list[_Candidate]:
        """Put the sketch aside where it would blur an edge or a narrow component."""
        problem, sample, close = self._problem, self._sample, [start for start in starts if start.is_close]
        if self._space.edges:
            problem.evidence = Evidence(sample.gathered().terms(problem.lattice))
            whole = UnivariateSpace(self._flat, sample)
            return [_Candidate(whole.sharpened(start.member)) for start in close[:MOST_FINISHED]]
        if sample.plain and not problem.evidence.exact:
            spans = [part.quantile([0.02, 0.98]) for start in close for part in start.member.mixture.components]
            if any(np.ptp(np.searchsorted(sketch(sample).edges, span)) < _FEWEST_BINS for span in spans):
                problem.evidence = self._fine_sketch.evidence(problem.lattice, spans)
        return starts

    def starts(self) -> Iterator[_Candidate]:
        for start in self._on_real_rows(self._candidates()):
            if self.ends and (len(self.ends) == MOST_FINISHED or not start.is_close):
                break
            yield start
            self._raise_errors()
        if self.ends and self._options.start is None:
            yield from map(_Candidate, self._space.other_modes(max(self.ends, key=height).member))
            self._raise_errors()

    def climb(self, start: _Candidate) -> UnivariateSolution | None:
        end = self._finished(start.member, list(start.trace))
        return end if end in self.ends or (end and self._is_sensible(end)) else None

    def _finished(self, start: Any, trace: list[float], relabel: bool = True) -> UnivariateSolution | None:
        """The maximum on the real sample that a start leads to."""
        model, problem, options, likelihood = self._model, self._problem, self._options, Likelihood(self._problem)
        order, mixture = stable_order(model, start.mixture), start.mixture
        start = self._member([mixture.components[j] for j in order], [mixture.weights[j] for j in order])
        if options.method == "em":
            space = UnivariateSpace(self._flat, self._sample)
            point = space.likelihood.point_of(start)
            found = self._converged(finish_by_em(space, point, options.max_iter, _units(space.likelihood, point)))
            if found is None:
                return None
            start, trace = space.likelihood.member(found.point), np.unique(trace + found.trace).tolist()

        def record(member: Any, value: float) -> bool:
            if trace and value < trace[-1] - 1e-6:
                trace.clear()  # what came before was on a stand-in for the data
            trace.append(max([value, *trace[-1:]]))
            if len(trace) > options.max_iter + 1:
                raise self._out_of_iterations()
            is_level = len(trace) > _LEVEL_STEPS and trace[-1] - trace[-1 - _LEVEL_STEPS] < _SAME_HEIGHT
            return _limit_reached(model, member) is not None or (is_level and _is_redundant(member, problem))

        if not trace:
            record(start, likelihood(likelihood.point_of(start))[0])
        known = [end for end in self.ends if not end.objective.pinned]
        if self._space.stacked and model.k > (1 if problem.lattice and not model.support.whole else 2):
            with one_blas_thread():
                peak: Any = climb(LouisLikelihood(problem, self._space.component), start, record, known=known)
            peak = peak.replace(objective=likelihood)
        else:
            is_smooth = not problem.irregular
            peak = climb(likelihood, start, record, known=known) if is_smooth else search_irregular(problem, start)
        if same := [end for end in known if end.point is peak.point]:
            return same[0]
        if not peak.converged:
            is_repeat = any(abs(peak.value - end.value) < _SAME_HEIGHT for end in self._unfinished)
            self._unfinished.append(peak)
            if is_repeat and _is_redundant(peak.member, problem):
                return None  # it is the same smaller mixture, whose corners have been tried
            names = [name for name in self._flat.holes if not name.startswith("stick")]
            if _limit_reached(model, peak.member) or not (inner := at_corners(problem, peak, names)):
                return None
            peak = max(inner, key=lambda corner: corner.value)
        if _is_redundant(peak.member, problem):
            self._unfinished.append(peak)
            return None
        if relabel and not np.array_equal(stable_order(model, peak.member.mixture), np.arange(model.k)):
            return self._finished(peak.member, trace, relabel=False)
        record(peak.member, peak.value)
        return UnivariateSolution.of(model, peak, trace)

    def _is_sensible(self, peak: Solution[Likelihood]) -> bool:
        point = self._space.likelihood.point_of(peak.member)
        return bool(peak.objective.pinned or is_sensible(self._cloud, self._space.responsibilities(point[None]))[0])

    @cached_property
    def _outlier(self) -> float | None:
        """A lone value that is so far from the rest that it would take a light-tailed component for itself."""
        cloud, x = self._cloud, self._cloud.columns[0]
        is_heavy = any(isinstance(part, StudentT | Cauchy) for part in self._model.components)
        if is_heavy or self._model.circular or len(x) < _FEWEST_VALUES or not cloud.collapsible.any():
            return None
        below, above = np.diff(np.sort(x))[[0, -1]]
        lone = x.argmax() if above > below else x.argmin()
        is_outlier = max(below, above) > _OUTLIER_GAP * np.ptp(x) and 0 < cloud.counts[lone] < _MOST_OUTLYING_ROWS
        return self._space.values[lone] if is_outlier else None

    def _solve_other(self, model: Mixture, options: MixtureOptions) -> UnivariateSolution:
        return solve_univariate(model, self._sample, options._replace(to_reach=-np.inf))

    def _component_limit(self, peak: Any, to_beat: float) -> UnivariateSolution | None:
        """The mixture with a component replaced by the family that it has run to, if it has."""
        if (reached := _limit_reached(model := self._model, peak.member)) is None:
            return None
        (index, limit), mixture = reached, peak.member.mixture
        parts, blanks = list(mixture.components), list(model.components)
        blanks[index] = limit.model_for(blanks[index], parts[index])
        parts[index] = fit_family(blanks[index], parts[index].quantile(np.linspace(0.001, 0.999, 500))).dist
        options = self._options._replace(start=Mixture.of_components(parts, mixture.weights))
        try:
            found = self._solve_other(model.replace(components=blanks), options)
        except (DataError, EstimationError):
            return None
        # A climb that was cut short has its value from a sketch of long data, which may be a little high.
        if found.value < (to_beat if found.model.k == model.k else peak.value) - LIMIT_SLACK:
            return None
        old, new = (type(part).__name__ for part in (model.components[index], blanks[index]))
        found.reach(LimitNote(f"{old} for component {index}", new, limit.why))
        return found

    def _fewer_components(self) -> UnivariateSolution | None:
        """With no maximum, the smaller mixture that the climbs were heading for."""
        can_collapse = bool(self._cloud.collapsible.any())
        to_beat = max(map(height, self._unfinished), default=np.inf if can_collapse else -np.inf) - LIMIT_SLACK
        if can_collapse:
            to_beat = min(to_beat, self._multistart.needless_above) if self._outlier is None else np.inf
        collapsed = can_collapse and self._options.start is None and self._model.k > 2
        return self._smaller(to_beat, collapsed) if collapsed or to_beat < np.inf else None

    def maxima(self) -> list[UnivariateSolution]:
        """A likelihood of counts is bounded, so there a climb that got higher rules them out."""
        furthest = max(map(height, self._unfinished), default=-np.inf)
        is_beaten = self._model.support.whole and all(furthest > end.value + 1e-6 for end in self.ends)
        return [] if is_beaten else self.ends

    def limits(self, best: UnivariateSolution | None) -> Iterator[tuple[UnivariateSolution, float]]:
        yield from self._simpler(best)
        yield from ((found, LIMIT_SLACK) for found in self._cures(best))

    def _cures(self, best: UnivariateSolution | None) -> Iterator[UnivariateSolution]:
        """No climb shows the way to these, since a component with no row of its own is dropped as collapsed."""
        model, options = self._model, self._options
        if not self._space.has_survivors:
            return
        for limit in dict.fromkeys(cures(model, self._sample.extent.greatest_lower)):
            with suppress(DataError, EstimationError):
                found = self._solve_other(limit, options._replace(start=None))
                # A start that was given asks for the end of its own climb, and not for a better one elsewhere.
                is_elsewhere = best and options.start is not None and found.value > best.value + LIMIT_SLACK
                if found.member.mixture.components[0].cured > 0 and not is_elsewhere:
                    names = " and ".join(type(part).__name__ for part in limit.components)
                    found.reach(LimitNote(f"mixture of {model.k} components", names, WHY_CURED))
                    yield found

    def _simpler(self, best: UnivariateSolution | None) -> Iterator[tuple[UnivariateSolution, float]]:
        """At most one, which has been compared with the unfinished climbs too."""
        to_beat = best.value if best else -np.inf
        for end in sorted([*self._unfinished, *self.ends], key=height, reverse=True)[:MOST_FINISHED]:
            if end.value >= to_beat and (found := self._component_limit(end, to_beat)):
                yield found, np.inf
                return
        if not (best and self.maxima()):
            if found := self._fewer_components():
                yield found, np.inf
        elif self._options.start is None and self._outlier is not None:
            best.outlier = self._outlier
            # Where the better optima collapse onto an outlier, the one that is left may lose to a smaller mixture.
            if found := self._smaller(to_beat + REAL_GAIN):
                found.outlier = self._outlier
                yield found, np.inf

    def failure(self, furthest: UnivariateSolution | None) -> Exception:
        if self._cloud.collapsible.any():
            return no_sensible_optimum(self._model.k, self._outlier)
        return NoEstimateError(
            f"the data does not settle the parameters of {self._model:.4g}; use fewer components, or hold some"
        )


def solve_univariate(model: Mixture, sample: Sample, options: MixtureOptions) -> UnivariateSolution:
    """Call it with floating-point warnings silenced."""
    flat = cast(Flat, flat_with_starts(model))
    check_support(problem := Problem(flat, sample := with_held_of(flat, sample)))
    if not problem.model.holes:
        return UnivariateSolution.of(model, solution := solve(problem), [solution.value])
    _check_visible(model, sample)
    return _UnivariateSearch(model, problem, options).solve()
