"""Fits of univariate mixtures. EM finds the optima on a condensed sample, and Newton's method finishes them."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from estimand.data.evidence import Evidence
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.engine.checks import check_support
from estimand.engine.climb import climb
from estimand.engine.kinks import search_irregular
from estimand.engine.likelihood import Likelihood, Problem
from estimand.engine.refit import pick, stack_height
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import AT_LIMIT, at_corners, solve
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.circular import nearest_turn
from estimand.families.constraints import Constraint, unit_interval
from estimand.families.counts import Poisson
from estimand.families.family import Family, Limit
from estimand.families.flat import Flat, flatten, with_held_of
from estimand.families.mixture import Mixture
from estimand.families.symmetric import Cauchy, StudentT
from estimand.methods.mixture.alike import AlikeLikelihood
from estimand.methods.mixture.cloud import is_sensible
from estimand.methods.mixture.condense import search_sample
from estimand.methods.mixture.detail import Detail
from estimand.methods.mixture.em import Options, finish_by_em, out_of_iterations
from estimand.methods.mixture.result import (
    MixtureResult,
    check_start,
    no_sensible_optimum,
    smaller_mixture,
    stable_order,
)
from estimand.methods.mixture.search import Search, View
from estimand.methods.mixture.univariate_space import UnivariateSpace
from estimand.methods.univariate import fit_family
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import LimitNote, Solution
from estimand.numerics.types import Array, Value
from estimand.results.intervals import Replicates
from estimand.results.result import Measured, Part, Table
from estimand.results.univariate import FamilyFit

_MOST_FINISHED = 3
_FEWEST_BINS = 12
# The share of the range that lies between an outlier and the next value.
_LONELY = 0.35


class MixtureFit(MixtureResult, FamilyFit):
    model: Mixture

    def __init__(self, model: Mixture, solution: FamilySolution, trace: list[float]) -> None:
        self._fitted_model, self.trace = model, np.array(trace)
        super().__init__(model, solution)

    def __reduce__(self) -> tuple[Any, ...]:
        options = Options(start=None if self.at_limit or self.ranking else self.dist)
        model = self.model if self.at_limit else self._fitted_model
        return (
            partial(fit_univariate, options=options),
            (model, self._sample),
            {"trace": self.trace, "model": self.model},
        )

    @property
    def limit_model(self) -> Family:
        return self._fitted_model if self._fitted_model.k > 1 else self._fitted_model.components[0]

    def _shown(self, member: Any) -> Mixture:
        return Mixture._of(member.mixture.components, np.array(np.broadcast_arrays(*member.mixture.weights)))

    def _component_value(self, dist: Any, name: str, index: int) -> Value:
        part = dist.components[index]
        if part.circular and name == "mean":
            return nearest_turn(part.mean, self.dist.components[index].mean, part.period)
        return part.given[name]

    def _parameter_scale(self, name: str) -> Constraint | None:
        if name == "weights":
            return unit_interval
        own, which = self._layout[name]
        ranges = {self._fitted_model.components[j].spelling.constraints[own] for j in np.ravel(which)}
        return ranges.pop() if len(ranges) == 1 else None

    @cached_property
    def _inverse_information(self) -> Array:
        model, own = self._solution.problem.model, self._solution.cov
        scale = np.where(np.diag(own) > 0, np.sqrt(np.diag(own)), np.inf)
        variances, directions = np.linalg.eigh(own / np.outer(scale, scale))
        axes = (directions * np.sqrt(np.abs(variances))).T * np.sqrt(np.diag(own))
        point = np.array([self._solution.dist.given[name] for name in model.holes])
        slopes = self._slopes(lambda p: self._shown(model.filled(dict(zip(model.holes, p, strict=True)))), point, axes)
        return slopes.T @ slopes

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        found = super()._replicates(count, rng, resample)
        return found._replace(params={name: draws.T for name, draws in found.params.items()})

    def _maxima(self, rows: Rows) -> Array:
        """Each data set gets the whole search, as the real one did."""
        values = np.full(stack_height(rows), np.nan)
        for index in range(len(values)):
            with suppress(DataError, EstimationError):
                values[index] = fit_univariate(
                    self.model, Sample(pick(rows, index), self._sample.resolution), Options()
                ).loglik
        return values

    def _entropy_of_labels(self) -> float:
        sample = self._sample
        rows = sketch(sample).fine if sample.plain else sample.pilot
        entropies = special.entr(np.nan_to_num(self.dist.responsibilities(rows.representatives()))).sum(-1)
        return float(self.n * np.average(entropies, weights=rows.frequencies))

    def _parts(self) -> list[Part]:
        rows, params, intervals = [], self.params, self.confint()
        entries: list[tuple[int, str, str, Any]] = [(j, "weight", "weights", j) for j in range(self.dist.k)]
        for name, (own, which) in self._layout.items():
            entries += [(which, own, name, ())] if isinstance(which, int) else [(j, own, name, j) for j in which]
        for j, label, name, index in sorted(entries, key=lambda entry: entry[0]):
            value = np.asarray(params[name])[index]
            cells: list[Any] = [value, None, None, None]
            if name in self.stderr:
                numbers = [np.asarray(part)[index] for part in (params[name], self.stderr[name], *intervals[name])]
                cells = [Measured(number, numbers[1]) for number in numbers]
            rows.append([f"{j}: {type(self.dist.components[j]).__name__}" if label == "weight" else "", label, *cells])
        return [
            self._title(),
            Table(["component", "parameter", "estimate", "stderr", "95% low", "95% high"], rows),
            *self._closing_parts(),
        ]


def _is_redundant(member: Any, problem: Problem) -> bool:
    """Whether a component with a free weight has none, or repeats another."""
    mixture, x = member.mixture, problem.sample.pilot.representatives()[:: len(problem.sample.pilot) // 200 + 1]
    if "stick[0]" not in problem.model.holes or "stick[0]" in problem.priors:
        return False
    if problem.sample.source.held:
        x = problem.sample.source.x
    logs = [part.logpdf_anywhere(x) for part in mixture.components]
    repeats = any(np.all((a == b) | (np.abs(a - b) < 1e-3)) for a, b in itertools.combinations(logs, 2))
    return repeats or min(mixture.weights) * max(problem.n, len(x)) < 1e-3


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


class _Start(NamedTuple):
    member: Any
    trace: Sequence[float] = ()
    # Whether it could turn out to be the best, and so is finished even after another has been.
    is_close: bool = True


class _Fitter:
    def __init__(self, model: Mixture, problem: Problem, options: Options) -> None:
        self._model, self._problem, self._options = model, problem, options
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
        self._detail = Detail(sample)
        is_blurred = sample.plain and not (shows_ties or model.support.whole or self._space.edges)
        look = self._look if is_blurred else None
        self._search = Search(self._space, self._cloud, own_rng(options.seed), True, options.is_candidate, look)
        # Climbs that ended at no regular maximum. They may have been heading for a limit.
        self._unfinished: list[Solution[Likelihood]] = []

    def _member(self, components: Any, weights: Any) -> Any:
        return self._flat.filled(self._flat.values_of(components, weights))

    def _look(self, point: Array, least_evidence: float) -> View:
        """Search on with narrow cells wherever this point leaves some of all the rows unexplained."""
        mixture = cast(Flat, self._space.likelihood.member(point)).mixture
        if found := self._detail.unexplained(mixture, least_evidence):
            self._space = UnivariateSpace(self._flat, self._detail.sharpened([edges for _, edges in found]))
            self._cloud = self._space.cloud(self._rows_per_weight, is_data=False)
        x = self._space.values
        places = [excess._replace(rows=np.flatnonzero((x >= e[0]) & (x <= e[-1]))) for excess, e in found]
        return View(self._space, self._cloud, places)

    def _starts(self) -> list[_Start]:
        model, space, options = self._model, self._space, self._options
        if options.start is not None:
            check_start(model, options.start)
            return [_Start(self._member(options.start.components, options.start.weights))]
        is_inflated = model.k == 2 and model.components[0] == Poisson(0.0) and not model.components[1].priors
        if is_inflated and options.starts is None:
            # Extra zeros leave one maximum, so there is nothing to search for.
            extra = np.where(space.values == 0, 0.5, 1e-3)
            return [_Start(space.likelihood.member(space.start(np.array([[extra, 1 - extra]]))[0]))]
        optima = self._search.glance() if options.is_hasty else self._search.run(options.starts)
        return [
            _Start(
                space.likelihood.member(optimum.point),
                np.unique(optimum.trace).tolist() if self._is_same else (),
                self._search.is_close(optimum, self._is_same),
            )
            for optimum in optima[: 2 * _MOST_FINISHED]
        ]

    def _on_real_rows(self, starts: list[_Start]) -> list[_Start]:
        """Put the sketch aside where it would blur an edge or a narrow component."""
        problem, sample, close = self._problem, self._sample, [start for start in starts if start.is_close]
        if self._space.edges:
            problem.evidence = Evidence(sample.gathered().terms(problem.lattice))
            whole = UnivariateSpace(self._flat, sample)
            return [_Start(whole.sharpened(start.member)) for start in close[:_MOST_FINISHED]]
        if sample.plain and not problem.evidence.exact:
            spans = (part.quantile([0.02, 0.98]) for start in close for part in start.member.mixture.components)
            if any(np.ptp(np.searchsorted(sketch(sample).edges, span)) < _FEWEST_BINS for span in spans):
                problem.evidence = self._detail.evidence(problem.lattice)
        return starts

    def _finished(
        self, start: Any, trace: list[float], relabel: bool = True
    ) -> tuple[Solution[Likelihood], list[float]] | None:
        """The maximum on the real sample that a start leads to, and its trace."""
        model, problem, options, likelihood = self._model, self._problem, self._options, Likelihood(self._problem)
        order, mixture = stable_order(model, start.mixture), start.mixture
        start = self._member([mixture.components[j] for j in order], [mixture.weights[j] for j in order])
        if options.method == "em":
            space = UnivariateSpace(self._flat, self._sample)
            point = space.likelihood.point_of(start)
            if (found := finish_by_em(space, point, _units(space.likelihood, point), options.max_iter)) is None:
                return None
            start, trace = space.likelihood.member(found[0]), np.unique(trace + found[1]).tolist()

        def record(member: Any, value: float) -> bool:
            if trace and value < trace[-1] - 1e-6:
                trace.clear()  # what came before was on a stand-in for the data
            trace.append(max([value, *trace[-1:]]))
            if len(trace) > options.max_iter + 1:
                raise out_of_iterations(options.max_iter)
            return _limit_reached(model, member) is not None

        if not trace:
            record(start, likelihood(likelihood.point_of(start))[0])
        if self._space.stacked and model.k > 2:
            with one_blas_thread():
                peak: Any = climb(AlikeLikelihood(problem, self._space.component), start, record)
            peak = peak.replace(objective=likelihood)
        else:
            peak = search_irregular(problem, start) if problem.irregular else climb(likelihood, start, record)
        if not peak.converged:
            self._unfinished.append(peak)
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
        return peak, trace

    def _is_sensible(self, peak: Solution[Likelihood]) -> bool:
        point = self._space.likelihood.point_of(peak.member)
        return bool(peak.objective.pinned or is_sensible(self._cloud, self._space.responsibilities(point[None]))[0])

    def _outlier(self) -> float | None:
        """A lone value that is so far from the rest that it would take a light-tailed component for itself."""
        cloud, x = self._cloud, self._cloud.columns[0]
        is_heavy = any(isinstance(part, StudentT | Cauchy) for part in self._model.components)
        if is_heavy or self._model.circular or len(x) < 10 or not cloud.fragile.any():
            return None
        below, above = np.diff(np.sort(x))[[0, -1]]
        lone = x.argmax() if above > below else x.argmin()
        is_outlier = max(below, above) > _LONELY * np.ptp(x) and 0 < cloud.counts[lone] < 2.5
        return self._space.values[lone] if is_outlier else None

    def _smaller(self, to_beat: float, collapsed: bool = False) -> MixtureFit | None:
        options = self._options._replace(start=None)
        refit = partial(fit_univariate, sample=self._sample, options=options)
        return smaller_mixture(self._model, refit, to_beat, collapsed)

    def _component_limit(self, peak: Any, to_beat: float) -> MixtureFit | None:
        """The fit with a component replaced by the family that it has run to, if it has."""
        if (reached := _limit_reached(model := self._model, peak.member)) is None:
            return None
        (index, limit), mixture = reached, peak.member.mixture
        parts, blanks = list(mixture.components), list(model.components)
        blanks[index] = limit.model_for(blanks[index], parts[index])
        parts[index] = fit_family(blanks[index], parts[index].quantile(np.linspace(0.001, 0.999, 500))).dist
        options = self._options._replace(start=Mixture._of(parts, mixture.weights))
        try:
            fit = fit_univariate(model.replace(components=blanks), self._sample, options)
        except (DataError, EstimationError):
            return None
        # A climb that was cut short has its value from a sketch of long data, which may be a little high.
        if fit._solution.value < (to_beat if fit.dist.k == model.k else peak.value) - 1e-3:
            return None
        old, new = (type(part).__name__ for part in (model.components[index], blanks[index]))
        fit._reached_limit(model, LimitNote(f"{old} for component {index}", new, limit.why))
        return fit

    def _without_maximum(self) -> MixtureFit:
        """The smaller mixture that the climbs were heading for, or an error that says why there is none."""
        heights = [peak.value for peak in self._unfinished]
        is_fragile, outlier = bool(self._cloud.fragile.any()), self._outlier()
        to_beat = max(heights, default=np.inf if is_fragile else -np.inf) - 1e-3
        if is_fragile:
            to_beat = min(to_beat, self._search.needless_above) if outlier is None else np.inf
        collapsed = is_fragile and self._options.start is None and self._model.k > 2
        if (collapsed or to_beat < np.inf) and (fit := self._smaller(to_beat, collapsed)):
            return fit
        if is_fragile:
            raise no_sensible_optimum(self._model.k, outlier)
        raise NoEstimateError(
            f"the data does not settle the parameters of {self._model:.4g}; use fewer components, or hold some"
        )

    def fit(self) -> MixtureFit:
        found: list[tuple[Solution[Likelihood], list[float]]] = []
        for start in self._on_real_rows(self._starts()):
            if found and (len(found) == _MOST_FINISHED or not start.is_close):
                break
            if (finished := self._finished(start.member, list(start.trace))) and self._is_sensible(finished[0]):
                found.append(finished)
        peaks = sorted([*self._unfinished, *(peak for peak, _ in found)], key=lambda peak: -peak.value)
        best, trace = max(found, key=lambda pair: pair[0].value, default=(None, []))
        to_beat = best.value if best else -np.inf
        for peak in peaks[:_MOST_FINISHED]:
            if peak.value >= to_beat and (fit := self._component_limit(peak, to_beat)):
                return fit
        if best is None or (self._model.support.whole and peaks[0].value > best.value + 1e-6):
            return self._without_maximum()
        fit = MixtureFit(self._model, FamilySolution.at(best), trace)
        if self._options.start is None and (outlier := self._outlier()) is not None:
            # Where the better optima collapse onto an outlier, the one that is left may lose to a smaller mixture.
            fit = self._smaller(best.value + 1e-2) or fit
            note = f"The value {outlier:g} lies far from the rest, and widens its component; StudentT ones resist that."
            fit.notes = list(dict.fromkeys([*fit.notes, note]))
        return fit


@np.errstate(all="ignore")
def fit_univariate(model: Mixture, sample: Sample, options: Options) -> MixtureFit:
    flat = flatten(model)
    check_support(problem := Problem(flat, sample := with_held_of(flat, sample)))
    if not problem.model.holes:
        return MixtureFit(model, solution := solve(problem), [solution.value])
    _check_visible(model, sample)
    return _Fitter(model, problem, options).fit()
