"""Fit one model to a stack of data sets at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from estimand.data.fold import SMALL_BLOCK
from estimand.data.rows import Rows, Term
from estimand.data.sample import Sample
from estimand.engine.likelihood import Likelihood, Problem, log_likelihood
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import has_formula, solve
from estimand.engine.starts import from_declared
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.numerics.newton import maximise_many
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array


class Refits(NamedTuple):
    """One fit for each data set. The holes of `dist` are columns, with NaN where `ok` is false."""

    dist: Family
    ok: Array
    values: Array  # the maxima of the log-likelihood plus any log prior
    scores: Array  # the gradients at the start


def stack_height(rows: Rows) -> int:
    return max(len(column) for column in rows.columns() if column.ndim > 1)


def pick(rows: Rows, which: Array | int) -> Rows:
    """Some of the stacked data sets."""
    return rows.map(lambda column: column[which] if column.ndim > 1 else column)


def pick_terms(terms: list[Term], which: Array) -> list[Term]:
    def some(column: Array) -> Array:
        return column[which] if np.ndim(column) > 1 else column

    return [
        t._replace(
            columns=tuple(map(some, t.columns)), weights=some(t.weights), held={n: some(c) for n, c in t.held.items()}
        )
        for t in terms
    ]


class Refitter:
    """Repeats a problem's fit on new data sets, from a start that is close to their estimates."""

    def __init__(self, problem: Problem, start: Family, pinned: Iterable[str] | None = None) -> None:
        self.problem, self._start = problem, start
        pinned = problem.irregular if pinned is None else pinned
        self._likelihood = Likelihood(problem, {name: start.spelled(problem.model.spelling)[name] for name in pinned})
        self._point = self._likelihood.point_of(start)

    @classmethod
    def like(cls, solution: FamilySolution) -> "Refitter":
        return cls(solution.problem, solution.dist, solution.pinned)

    def __call__(self, rows: Rows, want_values: bool = False) -> Refits:
        model, count = self.problem.model, stack_height(rows)
        found = Refits(
            model.filled({name: np.full((count, 1), np.nan) for name in model.holes}),
            np.zeros(count, bool),
            np.full(count, np.nan),
            np.full((count, self._likelihood.size), np.nan),
        )
        estimates = self._together(rows, want_values, found)
        for name in estimates.keys() & model.holes:
            found.dist.given[name][found.ok] = estimates[name][found.ok]
        for index in np.flatnonzero(~found.ok).tolist():
            if (solution := self._alone(pick(rows, index))) is not None:
                found.ok[index], found.values[index] = True, solution.value
                for name in model.holes:
                    found.dist.given[name][index] = solution.in_family.dist.given[name]
        # Parameters in other spellings follow from those just filled in.
        return found._replace(dist=model.filled(found.dist.given))

    def _together(self, rows: Rows, want_values: bool, found: Refits) -> dict[str, Array]:
        """The estimates, where a formula or one search serves all the data sets. It fills in the rest of `found`."""
        problem, likelihood, model = self.problem, self._likelihood, self.problem.model
        if not model.holes:
            found.values[:], found.ok[:] = log_likelihood(model, rows, problem.lattice)[:, 0], True
            return {}
        if not has_formula(problem) and (likelihood.pinned or len(rows) > SMALL_BLOCK):
            return {}
        summaries = [statistic.of(rows) for statistic in problem.statistics]
        terms, starts = problem.stacked_terms(rows, summaries), np.tile(self._point, (len(found.ok), 1))
        if not has_formula(problem):
            whole = likelihood.stacked(terms)

            def objective(points: Array, which: Array) -> Taylor:
                taylor = (whole if len(which) == len(starts) else likelihood.stacked(pick_terms(terms, which)))(points)
                if np.array_equal(points, starts):
                    found.scores[:] = taylor[1]
                return taylor

            reach = likelihood.chart.reach
            points, found.values[:], _, found.ok[:] = maximise_many(objective, starts, size=problem.n, reach=reach)
            return likelihood.dist(points.T[..., None]).given
        if not likelihood.pinned:
            found.scores[:] = likelihood.stacked(terms)(starts)[1]
        estimates = from_declared(model, model.from_statistics(*summaries)).spelled(model.spelling)
        found.ok[:] = np.all([problem.allowed(name).contains(estimates[name]) for name in model.holes], axis=0)[:, 0]
        if want_values:
            found.values[:] = log_likelihood(model.filled(estimates), rows, problem.lattice)[:, 0]
        return estimates

    def _alone(self, rows: Rows) -> FamilySolution | None:
        try:
            return solve(Problem(self.problem.model, Sample(rows, self.problem.sample.resolution)), self._start)
        except (DataError, EstimationError):
            return None
