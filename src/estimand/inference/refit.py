"""Fit one model to a stack of data sets at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from estimand.data.evidence import summary_terms
from estimand.data.fold import SMALL_BLOCK
from estimand.data.rows import Rows, Term
from estimand.data.sample import Sample
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.inference.likelihood import Likelihood, Problem, log_likelihood
from estimand.inference.solve import Solution, has_formula, solve
from estimand.inference.starts import from_declared
from estimand.numerics.newton import maximise_many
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
        self._likelihood = Likelihood(problem, {name: start._spelled(problem.model._spelling)[name] for name in pinned})
        self._point = self._likelihood.chart.coordinates(start)

    @classmethod
    def like(cls, solution: Solution) -> "Refitter":
        return cls(solution.problem, solution.dist, solution.pinned)

    @classmethod
    def of_model(cls, solution: Solution) -> "Refitter":
        """For the model that was asked for, even if its solution is a limit."""
        return cls.like(Solution.at(solution.approach) if solution.approach else solution)

    def __call__(self, rows: Rows, want_values: bool = False) -> Refits:
        problem, count = self.problem, stack_height(rows)
        found = {name: np.full((count, 1), np.nan) for name in problem.model._holes}
        ok, values = np.zeros(count, bool), np.full(count, np.nan)
        scores = np.full((count, self._likelihood.size), np.nan)
        if len(rows) <= SMALL_BLOCK or has_formula(problem):
            self._together(rows, want_values, found, ok, values, scores)
        for index in np.flatnonzero(~ok).tolist():
            if (solution := self._alone(pick(rows, index))) is not None:
                ok[index], values[index] = True, solution.peak.value
                # Close to a limit, the model's own last member stands for it.
                own = Solution.at(solution.approach) if solution.approach else solution
                for name, column in found.items():
                    column[index] = own.dist._given[name]
        for column in found.values():
            column[~ok] = np.nan
        return Refits(problem.model._completed(found), ok, values, scores)

    def _together(
        self, rows: Rows, want_values: bool, found: dict[str, Array], ok: Array, values: Array, scores: Array
    ) -> None:
        problem, likelihood, model = self.problem, self._likelihood, self.problem.model
        summaries = [statistic.of(rows) for statistic in problem.statistics]
        if summaries and hasattr(model, "_mean_logpdf"):
            terms = summary_terms(summaries, rows.window, problem.lattice)
        else:
            terms = rows.terms(problem.lattice)
        starts = np.tile(self._point, (len(ok), 1))

        def objective(points: Array, which: Array) -> tuple[Array, Array, Array]:
            taylor = (whole if whole and len(which) == len(ok) else likelihood.stacked(pick_terms(terms, which)))(
                points
            )
            if np.array_equal(points, starts):
                scores[:] = taylor[1]
            return taylor

        whole = None if likelihood.pinned else likelihood.stacked(terms)
        if not found:
            values[:], ok[:] = log_likelihood(model, rows, problem.lattice)[:, 0], True
            return
        if has_formula(problem):
            estimates = from_declared(model, model._estimate(*summaries))._spelled(model._spelling)
            ok[:] = np.all([model._spelling.constraints[n].contains(estimates[n]) for n in found], axis=0)[:, 0]
            if whole is not None:
                objective(starts, np.arange(len(ok)))
            if want_values:
                values[:] = log_likelihood(model._completed(estimates), rows, problem.lattice)[:, 0]
        elif whole is None:
            return
        else:
            points, values[:], _, ok[:] = maximise_many(objective, starts, size=problem.n, reach=likelihood.chart.reach)
            estimates = likelihood.dist(points.T[..., None])._given
        for name, column in found.items():
            column[:] = estimates[name]

    def _alone(self, rows: Rows) -> Solution | None:
        try:
            return solve(Problem(self.problem.model, Sample(rows, self.problem.sample.resolution)), self._start)
        except (DataError, EstimationError):
            return None
