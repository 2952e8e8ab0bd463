"""A fitted mixture of numbers."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.engine.refit import pick, stack_height
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint, unit_interval
from estimand.families.family import Family
from estimand.families.flat import nested
from estimand.families.mixture import Mixture
from estimand.methods.mixture.result import MixtureResult
from estimand.methods.mixture.search import (
    MixtureOptions,
)
from estimand.methods.mixture.univariate.search import UnivariateSolution, solve_univariate
from estimand.methods.mixture.univariate.space import UnivariateSpace
from estimand.numerics.linalg import uncorrelated_steps
from estimand.numerics.types import Array
from estimand.results.intervals import Replicates
from estimand.results.result import Measured, Part, Table
from estimand.results.shown_level import end_headings, shown_level
from estimand.results.univariate import FamilyFit


class MixtureFit(MixtureResult, FamilyFit):
    model: Mixture
    _solution: UnivariateSolution
    # A small sample's likelihood has poles and several peaks, so there is no one root to correct.
    _can_calibrate = False

    def __init__(self, model: Mixture, solution: UnivariateSolution, start: Mixture | None = None) -> None:
        self.start = start
        self._fitted_model, self.trace = solution.model, np.array(solution.trace)
        super().__init__(model, solution)

    def __reduce__(self) -> tuple[Any, ...]:
        options = MixtureOptions(start=None if self.at_limit or self.ranking else self.dist)
        model = self.model if self.at_limit else self._fitted_model
        kept = {name: getattr(self, name) for name in ("trace", "model", "start", "column", "notes", "ranking")}
        return partial(fit_univariate, options=options), (model, self._sample), kept

    @property
    def limit_model(self) -> Family:
        return self._fitted_model if self._fitted_model.k > 1 else self._fitted_model.components[0]

    def _em_space(self) -> tuple[UnivariateSpace, Callable[[Any], Array], Callable[[Array], Any]]:
        flat: Any = self._solution.problem.model
        space = UnivariateSpace(flat, self._sample.fetched("EM's path"))

        def point_of(dist: Mixture) -> Array:
            return space.likelihood.point_of(flat.filled(flat.values_of(dist.components, dist.weights)))

        return space, point_of, lambda point: self._shown(space.likelihood.dist(point))

    def _on_edge(self) -> list[str]:
        names = self._estimated if super()._on_edge() else ()
        return [name for name in names if self._needs_profile(lambda dist: np.sum(self._parameter(dist, name)))]  # noqa: B023

    def _shown(self, member: Any) -> Family:
        return nested(member)

    def _remarks(self) -> list[str]:
        if (outlier := self._solution.outlier) is None:
            return super()._remarks()
        note = f"The value {outlier:g} lies far from the rest, and widens its component; StudentT ones resist that."
        return [*super()._remarks(), note]

    def _parameter_scale(self, name: str) -> Constraint | None:
        if name == "weights":
            return unit_interval
        own, which = self._layout[name]
        ranges = {self._fitted_model.components[j].spelling.constraints[own] for j in np.ravel(which)}
        return ranges.pop() if len(ranges) == 1 else None

    @cached_property
    def _inverse_information(self) -> Array:
        model, own = self._solution.problem.model, self._solution.cov
        axes = uncorrelated_steps(own, np.sqrt(own.diagonal()))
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
                    self.model, Sample(pick(rows, index), self._sample.resolution), MixtureOptions()
                ).loglik
        return values

    def _entropy_of_labels(self) -> float:
        sample = self._sample
        rows = sketch(sample).fine if sample.plain else sample.pilot
        entropies = special.entr(np.nan_to_num(self.dist.responsibilities(rows.representatives()))).sum(-1)
        return float(self.n * np.average(entropies, weights=rows.frequencies))

    def _parts(self) -> list[Part]:
        rows, params, intervals = [], self.params, self.confint(shown_level())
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
            Table(["component", "parameter", "estimate", "stderr", *end_headings()], rows),
            *self._closing_parts(),
        ]


@np.errstate(all="ignore")
def fit_univariate(model: Mixture, sample: Sample, options: MixtureOptions) -> MixtureFit:
    return MixtureFit(model, solve_univariate(model, sample, options), options.start)
