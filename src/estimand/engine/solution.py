"""The solution of one column's likelihood, and the errors that follow from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from estimand.engine.focus import kinks_of, trusted_problem
from estimand.engine.kinks import kink_shifts
from estimand.engine.likelihood import Likelihood, Problem
from estimand.errors import EstimationError
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.numerics.newton import covariance
from estimand.numerics.solution import Solution, Taylor
from estimand.numerics.types import Array, Value


class FamilySolution(Solution[Likelihood]):
    """A maximum of `problem`. What a formula did not need to compute is left until it is asked for."""

    # At a limit, which of the family's it is.
    family_limit: Limit | None = None

    def __init__(self, problem: Problem, dist: Family, pinned: Mapping[str, Value]) -> None:
        self.problem, self.dist, self.pinned = problem, dist, pinned

    @classmethod
    def at(cls, end: Solution[Likelihood]) -> Self:
        found = cls(end.objective.problem, end.objective.dist(end.point), end.objective.pinned)
        vars(found).update(vars(end))
        return found

    @cached_property
    def objective(self) -> Likelihood:  # type: ignore[override]
        return Likelihood(self.problem, self.pinned)

    @cached_property
    @np.errstate(all="ignore")
    def point(self) -> Array:  # type: ignore[override]
        return self.objective.point_of(self.dist)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        return self.point

    @cached_property
    @np.errstate(all="ignore")
    def _taylor(self) -> Taylor:
        likelihood, point = self.objective, self.point
        return likelihood(point) if likelihood.is_close(point) else likelihood.exact(point)

    @cached_property
    def value(self) -> float:  # type: ignore[override]
        return self._taylor[0]

    @cached_property
    def hessian(self) -> Array:  # type: ignore[override]
        return self._taylor[2]

    @cached_property
    def trusted(self) -> Solution[Likelihood]:
        """The peak, on a likelihood that can be trusted away from it too."""
        with np.errstate(all="ignore"):
            problem = trusted_problem(self)
        return self if problem is self.problem else self.replace(objective=Likelihood(problem, self.pinned))

    @property
    def resolves_kinks(self) -> bool:
        """Whether every pinned estimate is a kink that the trusted sketch resolves as the rows do."""
        is_sketched = self.trusted.objective.problem.evidence.coarse is not None
        return is_sketched and 0 < len(kinks_of(self)) == len(self.pinned)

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

        return [(moved(name, -share), moved(name, share)) for name in kinks_of(self)]

    @property
    def in_family(self) -> "FamilySolution":
        """For the model that was asked for. At a limit, the last member that its search reached stands for it."""
        return FamilySolution.at(self.approach) if self.approach else self

    @property
    def loglik(self) -> float:
        log_prior = sum(prior.logpdf(self.dist.given[name]) for name, prior in self.problem.priors.items())
        return float(self.value - log_prior)

    @cached_property
    def cov(self) -> Array:
        """Of the model's holes, in order."""
        problem, likelihood = self.problem, self.objective
        names = problem.model.holes
        regular = [names.index(name) for name in likelihood.programs.estimated]
        cov = np.zeros((len(names), len(names)))
        with np.errstate(all="ignore"):
            slopes = likelihood.programs.jacobian.bind(*likelihood.held.values())(self.point)
            # A slope is a column only where a value held row by row enters a change of spelling.
            jacobian = np.reshape([np.mean(slope) for slope in slopes], (len(regular), len(regular)))
            cov[np.ix_(regular, regular)] = jacobian @ covariance(self.hessian) @ jacobian.T
            for shifts in self.shifts.values():
                shift = np.array([shifts.get(name, 0.0) for name in names])
                cov += np.outer(shift, shift)
        if not np.isfinite(cov).all():
            raise EstimationError("the standard errors overflow, since the values span too many orders of magnitude")
        return cov
