"""Fits of univariate mixtures. EM finds the optima on a condensed sample, and Newton's method finishes them."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.evidence import Evidence
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.circular import nearest_turn
from estimand.families.constraints import Constraint, unit_interval
from estimand.families.counts import Poisson
from estimand.families.family import Limit
from estimand.families.mixture import Mixture
from estimand.families.symmetric import Cauchy, StudentT
from estimand.inference.checks import check_support
from estimand.inference.climb import Peak, climb
from estimand.inference.intervals import Replicates
from estimand.inference.kinks import search_irregular
from estimand.inference.likelihood import Likelihood, Problem
from estimand.inference.mixture.condense import narrow_peaks, search_sample
from estimand.inference.mixture.em import Options, check_start, finish_by_em, no_sensible_optimum, out_of_iterations
from estimand.inference.mixture.flat import Flat, flatten
from estimand.inference.mixture.result import MixtureResult, smaller_mixture, stable_order
from estimand.inference.mixture.search import Cloud, Search, is_sensible
from estimand.inference.mixture.univariate_space import UnivariateSpace
from estimand.inference.refit import pick, stack_height
from estimand.inference.result import Measured, Part, Table
from estimand.inference.solve import AT_LIMIT, Solution, at_corners, solve
from estimand.inference.univariate import FamilyFit, fit_family
from estimand.numerics.types import Array, Value

_MOST_FINISHED = 3
_FEWEST_BINS = 12
_MOST_SWEEPS = 12
# The share of the range that lies between an outlier and the next value.
_LONELY = 0.35


class MixtureFit(MixtureResult, FamilyFit):
    model: Mixture

    def __init__(self, model: Mixture, solution: Solution, trace: list[float]) -> None:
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

    def _shown(self, member: Any) -> Mixture:
        return Mixture._of(member.mixture.components, np.array(np.broadcast_arrays(*member.mixture.weights)))

    def _component_value(self, dist: Any, name: str, index: int) -> Value:
        part = dist.components[index]
        if part.circular and name == "mean":
            return nearest_turn(part.mean, self.dist.components[index].mean, part.period)
        return part._given[name]

    def _parameter_scale(self, name: str) -> Constraint | None:
        if name == "weights":
            return unit_interval
        own, which = self._layout[name]
        ranges = {self._fitted_model.components[j]._spelling.constraints[own] for j in np.ravel(which)}
        return ranges.pop() if len(ranges) == 1 else None

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        model, own = self._solution.problem.model, self._solution.cov
        scale = np.where(np.diag(own) > 0, np.sqrt(np.diag(own)), np.inf)
        variances, directions = np.linalg.eigh(own / np.outer(scale, scale))
        axes = (directions * np.sqrt(np.abs(variances))).T * np.sqrt(np.diag(own))
        point = np.array([self._solution.dist._given[name] for name in model._holes])
        slopes = self._slopes(
            lambda p: self._shown(model._completed(dict(zip(model._holes, p, strict=True)))), point, axes
        )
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


def _member(flat: Flat, components: Any, weights: Any) -> Flat:
    return flat._completed(flat.values_of(components, weights))


class _Finisher:
    """Takes a start to its maximum on the real sample."""

    def __init__(self, model: Mixture, problem: Problem, options: Options) -> None:
        self._model, self._problem, self._options = model, problem, options
        self._likelihood = Likelihood(problem)
        self.unfinished: list[Peak] = []

    def __call__(self, start: Flat, trace: list[float], relabel: bool = True) -> tuple[Peak, list[float]] | None:
        problem, options, trace = self._problem, self._options, list(trace)
        order, mixture = stable_order(self._model, start.mixture), start.mixture
        start = _member(problem.model, [mixture.components[j] for j in order], [mixture.weights[j] for j in order])  # type: ignore[arg-type]
        if options.method == "em":
            space = UnivariateSpace(problem.model, problem.sample)  # type: ignore[arg-type]
            point = space.likelihood.chart.coordinates(start)
            if (found := finish_by_em(space, point, _units(space.likelihood, point), options.max_iter)) is None:
                return None
            start, trace = space.likelihood.member(found[0]), np.unique(trace + found[1]).tolist()  # type: ignore[assignment]

        def record(member: Any, value: float) -> bool:
            if trace and value < trace[-1] - 1e-6:
                trace.clear()  # what came before was on a stand-in for the data
            trace.append(max([value, *trace[-1:]]))
            if len(trace) > options.max_iter + 1:
                raise out_of_iterations(options.max_iter)
            return _limit_reached(self._model, member) is not None

        if not trace:
            record(start, self._likelihood(self._likelihood.chart.coordinates(start))[0])
        peak = search_irregular(problem, start) if problem.irregular else climb(self._likelihood, start, record)
        if not peak.converged:
            self.unfinished.append(peak)
            if _limit_reached(self._model, peak.member):
                return None
            inner = at_corners(problem, peak, [name for name in problem.model._holes if not name.startswith("stick")])
            if not inner:
                return None
            peak = max(inner, key=lambda corner: corner.value)
        if _is_redundant(peak.member, problem):
            self.unfinished.append(peak)
            return None
        if relabel and not np.array_equal(stable_order(self._model, peak.member.mixture), np.arange(self._model.k)):  # type: ignore[attr-defined]
            return self(peak.member, trace, relabel=False)  # type: ignore[arg-type]
        record(peak.member, peak.value)
        return peak, trace


def _is_redundant(member: Any, problem: Problem) -> bool:
    """Whether a component with a free weight has none, or repeats another."""
    mixture, x = member.mixture, problem.sample.pilot.representatives()[:: len(problem.sample.pilot) // 200 + 1]
    if "stick[0]" not in problem.model._holes or "stick[0]" in problem.priors:
        return False
    if problem.sample.source.held:
        x = problem.sample.source.x
    logs = [part._checked_logpdf(x) for part in mixture.components]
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


def _is_blurred(part: Any, sample: Sample) -> bool:
    return bool(np.ptp(np.searchsorted(sketch(sample).edges, part.quantile([0.02, 0.98]))) < _FEWEST_BINS)


def _sharpened(problem: Problem, start: Flat) -> Any:
    """The start with its edges moved among the real rows, which no sketch can stand for at an edge."""
    sample = problem.sample
    problem.evidence = Evidence(sample.gathered().terms(problem.lattice))
    space = UnivariateSpace(problem.model, sample)  # type: ignore[arg-type]
    points = space.likelihood.chart.coordinates(start)[None]
    for _ in range(_MOST_SWEEPS):
        if np.array_equal(points, points := space.moved_edges(points)):
            break
    return space.likelihood.member(points[0])


def _check_visible(model: Mixture, sample: Sample) -> None:
    window = sample.pilot.window
    for part in model.components if window and model.weights is None else ():
        if window and not part._holes and not np.any(part.probability(*window)):
            raise NoEstimateError(f"truncation hides all of {part:g}, so nothing settles its weight")


@np.errstate(all="ignore")
def fit_univariate(model: Mixture, sample: Sample, options: Options) -> MixtureFit:
    flat = flatten(model)
    problem = Problem(flat, sample)
    check_support(problem)
    if not flat._holes:
        return MixtureFit(model, solution := solve(problem), [solution.peak.value])
    _check_visible(model, sample)
    small, peaks = search_sample(sample), narrow_peaks(sample)
    _check_enough_values(model, sample, small)
    space = UnivariateSpace(flat, small)
    extent = sample.extent if sample.plain else small.extent
    is_data = sample.plain and np.array_equal(small.source.x, sketch(sample).fine.x) and sketch(sample).coarse is None
    cloud = space.cloud(max(extent.rows / extent.n, 1.0), peaks, is_data or len(small.source) < 200)
    is_same = is_data and small.resolution == sample.resolution

    search = Search(space, cloud, np.random.default_rng(options.seed))

    def starts() -> Iterator[tuple[Any, list[float], bool]]:
        if options.start is not None:
            check_start(model, options.start)
            yield _member(flat, options.start.components, options.start.weights), [], True
            return
        is_inflated = model.k == 2 and model.components[0] == Poisson(0.0) and not model.components[1]._priors
        if is_inflated and options.starts is None:
            # Extra zeros leave one maximum, so there is nothing to search for.
            extra = np.where(space.values == 0, 0.5, 1e-3)
            yield space.likelihood.member(space.start(np.array([[extra, 1 - extra]]))[0]), [], True
            return
        for optimum in search.run(options.starts)[: 2 * _MOST_FINISHED]:
            own_trace = np.unique(optimum.trace).tolist() if is_same or small is sample else []
            yield space.likelihood.member(optimum.point), own_trace, search.is_close(optimum, is_same)

    candidates = list(starts())
    parts = [part for start, _, is_close in candidates if is_close and peaks for part in start.mixture.components]
    if not problem.evidence.exact and any(_is_blurred(part, sample) for part in parts):
        # The sketch would blur so narrow a component, so the finish is on the rows.
        problem.evidence = Evidence(small.gathered().terms(problem.lattice), exact=False)
    if space.edges:
        candidates = [
            (_sharpened(problem, start), [], True) for start, _, is_close in candidates[:_MOST_FINISHED] if is_close
        ]
    finish = _Finisher(model, problem, options)
    found: list[tuple[Peak, list[float]]] = []
    for start, trace, is_close in candidates:
        if found and (len(found) == _MOST_FINISHED or not is_close):
            break
        if (finished := finish(start, trace)) is not None:
            point = space.likelihood.chart.coordinates(finished[0].member)
            if finished[0].likelihood.pinned or is_sensible(cloud, space.responsibilities(point[None]))[0]:
                found.append(finished)
    best = max(found, key=lambda pair: pair[0].value, default=None)
    leading = max([*finish.unfinished, *(peak for peak, _ in found)], key=lambda peak: peak.value, default=None)
    if leading is not None and (limit := _component_limit(model, sample, options, leading)) is not None:
        return limit
    if best is None or (model.support.whole and leading is not None and leading.value > best[0].value + 1e-6):
        # The searches that did not finish may have been heading for a smaller mixture.
        outlier = _outlier(model, cloud, space.values) if cloud.fragile.any() else None
        to_beat = (
            max((peak.value for peak in finish.unfinished), default=np.inf if cloud.fragile.any() else -np.inf) - 1e-3
        )
        if cloud.fragile.any() and outlier is None:
            to_beat = min(to_beat, search.needless_above)
        if to_beat < np.inf and (fit := _smaller(model, sample, options, to_beat)):
            return fit
        if cloud.fragile.any():
            raise no_sensible_optimum(model.k, outlier)
        raise NoEstimateError(
            f"the data does not settle the parameters of {model:.4g}; use fewer components, or hold some"
        )
    fit = MixtureFit(model, Solution.at(best[0]), best[1])
    if options.start is None and cloud.fragile.any() and (outlier := _outlier(model, cloud, space.values)) is not None:
        # Where the better optima collapse onto an outlier, the one that is left may lose to a smaller mixture.
        fit = _smaller(model, sample, options, best[0].value + 1e-2) or fit
        fit.notes = [note for note in fit.notes if not note.startswith("The value ")] + [
            f"The value {outlier:g} lies far from the rest, and widens its component; StudentT components resist that."
        ] * bool(fit.dist.k > 1)
    return fit


def _outlier(model: Mixture, cloud: Cloud, values: Array) -> float | None:
    """A lone value that is so far from the rest that it would take a light-tailed component for itself."""
    if model.circular or any(isinstance(part, StudentT | Cauchy) for part in model.components):
        return None
    x = np.sort(cloud.columns[0])
    gaps = np.diff(x)[[0, -1]] if len(x) > 3 else np.zeros(2)
    lone = cloud.columns[0].argmax() if gaps[1] > gaps[0] else cloud.columns[0].argmin()
    return values[lone] if gaps.max() > _LONELY * (x[-1] - x[0]) and 0 < cloud.counts[lone] < 2.5 else None


def _limit_reached(model: Mixture, member: Any) -> tuple[int, Limit] | None:
    for index, (blank, part) in enumerate(zip(model.components, member.mixture.components, strict=True)):
        for limit in part.limits if not model.tied else ():
            if limit.applies_to(blank) and limit.distance(part) < 10 * AT_LIMIT:
                return index, limit
    return None


def _component_limit(model: Mixture, sample: Sample, options: Options, peak: Peak) -> MixtureFit | None:
    """The fit with a component replaced by the family that it has run to, if it has."""
    if (reached := _limit_reached(model, peak.member)) is None:
        return None
    index, limit = reached
    mixture = peak.member.mixture  # type: ignore[attr-defined]
    parts, blanks = list(mixture.components), list(model.components)
    blanks[index] = limit.model_for(blanks[index], parts[index])
    parts[index] = fit_family(blanks[index], parts[index].quantile(np.linspace(0.001, 0.999, 500))).dist
    try:
        fit = fit_univariate(
            model.replace(components=blanks), sample, options._replace(start=Mixture._of(parts, mixture.weights))
        )
    except (DataError, EstimationError):
        return None
    if fit._solution.peak.value < peak.value - 1e-3:
        return None
    old, new = (type(part).__name__ for part in (model.components[index], blanks[index]))
    fit._reached_limit(model, f"The best {old} for component {index} is its limit, {new}: {limit.why}.")
    return fit


def _smaller(model: Mixture, sample: Sample, options: Options, to_beat: float) -> MixtureFit | None:
    return smaller_mixture(model, lambda rest: fit_univariate(rest, sample, options._replace(start=None)), to_beat)
