"""Fits of univariate families."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.sample import Sample
from estimand.families.family import Family
from estimand.inference.likelihood import Problem
from estimand.inference.result import Fit, Heading, Measured, Part, Table
from estimand.inference.solve import Solution, solve


class FamilyFit(Fit):
    """A univariate family, fitted."""

    model: Family
    dist: Family

    def __init__(self, model: Family, solution: Solution) -> None:
        self.model, self.dist, self._solution = model, solution.dist, solution
        self._sample = solution.problem.sample
        extent = self._sample.extent
        self.n, self.n_missing, self.n_params = extent.n, extent.missing, len(model._holes)
        self.at_limit = solution.limit is not None
        if self._sample.borrowed:
            _ = solution.peak  # the caller's array may change

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return self._solution.loglik

    @cached_property
    def cov(self) -> Any:  # type: ignore[override]
        return self._solution.cov

    @cached_property
    def method(self) -> str:  # type: ignore[override]
        return "maximum a posteriori" if self.model._priors else "maximum likelihood"

    @property
    def _estimated(self) -> Sequence[str]:
        return self._solution.problem.model._holes

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        solution, notes = self._solution, []
        if solution.limit is not None:
            family, limit = type(self.model).__name__, type(self.dist).__name__
            notes.append(f"The best {family} is its limit, {limit}: {solution.limit.why}.")
        if self._sample.resolution is not None and not self.dist.support.whole:
            notes.append(f"The values are taken as rounded to steps of {self._sample.resolution:g}.")
        for name in solution.pinned:
            if name not in solution.problem.irregular:
                notes.append(
                    f"The estimate of {name} is at a corner of its range or prior, so it has no standard error."
                )
        return notes

    def _parts(self) -> list[Part]:
        z = special.ndtri(0.975)
        rows = []
        for name, value in self.params.items():
            if name in self.stderr:
                e = self.stderr[name]
                rows.append([name, *(Measured(v, e) for v in (value, e, value - z * e, value + z * e))])
        return [
            Heading(self._title().text),
            Table(["parameter", "estimate", "stderr", "low", "high"], rows),
            *self._closing_parts(),
        ]


def by_row(model: Family) -> dict[str, Any]:
    """The parameters that are given as one value for each row."""
    return {name: value for name, value in model._given.items() if type(value) is np.ndarray}


def fit_sample(model: Family, sample: Sample) -> FamilyFit:
    with np.errstate(all="ignore"):
        return FamilyFit(model, solve(Problem(model, sample)))


def fit_family(
    model: Family, data: Any, weights: Any = None, truncated: Any = None, resolution: float | None = None
) -> FamilyFit:
    return fit_sample(model, Sample.read(data, weights, truncated, resolution, by_row(model)))
