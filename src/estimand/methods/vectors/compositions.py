"""Fits of Multinomial, Dirichlet and DirichletMultinomial. A row with a missing entry is left out."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.families.constraints import Constraint, positive
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.compositions import DirichletMultinomial, Multinomial
from estimand.methods.vectors.dirichlet import (
    AlphaLikelihood,
    MultinomialSolution,
    ThroughLimit,
    filled,
    solve_composition,
)
from estimand.numerics.newton import covariance
from estimand.numerics.types import Array, Seed
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.result import Part
from estimand.results.surface import Surface
from estimand.results.table_fit import ENDLESS, TableFit, TableSolution, read_for


class CompositionFit(TableFit):
    """A family of shares or of split counts, fitted."""

    @staticmethod
    @np.errstate(all="ignore")
    def fitter(model: Any, matrix: Matrix) -> "CompositionFit":
        return composition_fit(model, matrix, solve_composition(model, matrix))

    def _surface_of(self, likelihood: AlphaLikelihood | ThroughLimit, point: Array) -> Surface:
        return Surface(likelihood, likelihood.member, point, self.n, likelihood.chart.reach)

    def _parts(self) -> list[Part]:
        (name,) = self.dist.spelling.constraints
        values = self.dist.given[name]
        quantities = {name: (values, self.stderr.get(name))}
        if name == "alpha":
            quantities["mean share"] = np.round(values / values.sum(), 4), None
        return [self._title(), *self._by_column(quantities), *self._closing_parts()]


class MultinomialFit(CompositionFit):
    """`counts` has each column's sum."""

    def __init__(self, model: Multivariate, matrix: Matrix, solution: MultinomialSolution) -> None:
        super().__init__(model, matrix, solution)
        self._columns, self.counts = solution.columns, solution.columns.counts

    def _remarks(self) -> list[str]:
        is_unseen = bool(self._estimated) and not self.dist.probs.all()
        return ["A column that never occurs has no useful standard error; confint gives its range."] * is_unseen

    @property
    def _inverse_information(self) -> Array:
        return self._columns.cov

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self._columns.stderr if self._sandwich is None else {"probs": np.sqrt(self.cov.diagonal())}

    @cached_property
    def _surface(self) -> Surface:
        pooled = self._columns._surface
        return replace(pooled, dist=lambda point: filled(self.dist, self._matrix, probs=pooled.dist(point).probs))

    @cached_property
    def _surface_short_of_limit(self) -> Surface:
        """Some overdispersion is plausible too."""
        if (approach := self._solution.approach) is None:
            return self._surface
        likelihood = ThroughLimit(approach.objective)
        return self._surface_of(likelihood, likelihood.point_of(approach.dist.alpha))

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        """Only "resample" and sampling weights need whole rows."""
        if method == "resample" or self._sandwich is not None:
            return None
        return self._columns.confint(level, method, replicates=replicates, seed=seed)


class AlphaFit(CompositionFit):
    """A Dirichlet or a DirichletMultinomial, fitted."""

    _endless_at_limit = "alpha"

    @cached_property
    def _inverse_information(self) -> Array:
        if not self._estimated:
            return np.empty((0, 0))
        with np.errstate(all="ignore"):
            return covariance(self._solution.objective(self._solution.point)[2]) * np.outer(
                self.dist.alpha, self.dist.alpha
            )

    @cached_property
    def _surface(self) -> Surface:
        if not self._estimated:
            return Surface(lambda point: (self.loglik, point, self.cov), lambda _: self.dist, np.empty(0), self.n)
        return self._surface_of(self._solution.objective, self._solution.point)

    def _short_of_limit(self, limit: Multinomial) -> DirichletMultinomial:
        return filled(self.dist, self._matrix, alpha=ENDLESS * limit.probs)

    def _parameter_scale(self, name: str) -> Constraint:
        return positive


def composition_fit(model: Multivariate, matrix: Matrix, solution: TableSolution) -> CompositionFit:
    if isinstance(solution, MultinomialSolution):
        return MultinomialFit(model, matrix, solution)
    return AlphaFit(model, matrix, solution)


def fit_composition(model: Multivariate, data: Any, weights: Any = None) -> CompositionFit:
    return CompositionFit.fitter(model, read_for(model, data, weights))
