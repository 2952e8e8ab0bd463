"""The likelihood-ratio test of regressions with random effects or smooths, whose variances may be on a boundary."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.solve import solve_hierarchical
from estimand.methods.hierarchical.terms import Smooth
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import RegressionSolution
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.nested import simulated_test, wants_simulation
from estimand.results.result import Test
from estimand.tasks.comparison.compared import NOT_NESTED, Side
from estimand.tasks.comparison.regressions import ComparedRegression, boundary_test, remade_for
from estimand.tasks.comparison.sides import OTHER_ROWS

# Each simulated data set takes two searches for variances.
_REPLICATES = 199
# A statistic within this of zero is zero. Quadrature and searches are no more exact.
_ROUNDING = 0.02


def _smooths(solution: RegressionSolution) -> list[Smooth]:
    return list(solution.hierarchy.smooths) if isinstance(solution, HierarchicalSolution) else []


def _identity(smooth: Smooth) -> tuple[Any, ...]:
    return smooth.prefix, smooth.term.by, *smooth.term.axes


def _parameters(solution: RegressionSolution) -> set[tuple[Any, ...]]:
    """A key for each variance, and for each covariance. The last two items of a key say which terms it is between."""
    if not isinstance(solution, HierarchicalSolution):
        return set()
    found: set[tuple[Any, ...]] = set()
    for effect in solution.hierarchy.effects:
        names, owner = sorted(effect.names), (effect.prefix, frozenset(effect.grouping.split(":")))
        found |= {(*owner, a, b) for a in names for b in names if a == b or (a < b and effect.correlated)}
    for smooth in solution.hierarchy.smooths:
        for key in smooth.penalties:
            found |= {(smooth.prefix, (smooth.term.by, level), key, key) for level in smooth.levels or [None]}
    return found


class _Pair:
    """Both models by one likelihood, with each smooth that they share on the wider one's basis."""

    def __init__(self, small: RegressionSolution, large: HierarchicalSolution, restricted: bool) -> None:
        self._restricted, wider = restricted, {_identity(own): own for own in _smooths(large)}
        bases = [own.with_basis_of(wider.get(_identity(own), own)) for own in _smooths(small)]
        self._sides = [(small, bases), (large, _smooths(large))]

    def _height(self, solution: RegressionSolution, smooths: list[Smooth], rows: Array | None, response: Any) -> float:
        is_alike = all(own.splines is other.splines for own, other in zip(smooths, _smooths(solution), strict=True))
        if rows is None and is_alike and getattr(solution, "restricted", None) == self._restricted:
            found: Any = solution
        else:
            designs = solution.designs if rows is None else [design.take(rows) for design in solution.designs]
            found = solve_hierarchical(solution.asked, designs, response, self._restricted, smooths)
        return found.restricted_loglik if self._restricted else found.loglik

    def statistic(self, rows: Array | None = None, response: Any = None) -> float:
        """Of the data, or of another response to some of its rows."""
        small, large = (self._height(*side, rows, response or self._sides[1][0].response) for side in self._sides)
        return 2 * (large - small)


@np.errstate(all="ignore")
def hierarchical_test(restricted: Any, full: Any, method: str | None, replicates: int | None, seed: Seed) -> Test:
    if not (isinstance(restricted, Regression) and isinstance(full, Regression)):
        raise ValueError('with random effects or smooths, both fits must be regressions without by=, such as "y ~ 1"')
    is_simulated, small, large = wants_simulation(method, replicates, seed), restricted.solution, full.solution
    lesser, greater = _parameters(small), _parameters(large)
    if not (isinstance(large, HierarchicalSolution) and lesser <= greater):
        raise ValueError(f"{NOT_NESTED}, or keep each term of the first in the second, as in s(x) + s(x, by=g)")
    wider = ComparedRegression(full)
    sides = Side([remade_for(restricted, full) or ComparedRegression(restricted)]), Side([wider])
    if not sides[0].has_rows_of(sides[1]):
        raise ValueError(OTHER_ROWS)
    at_edge = wider.nesting(*sides).limiting is boundary_test
    gained = len(full.coef) + large.n_others - len(restricted.coef) - small.n_others
    if (df := gained + len(greater - lesser)) <= 0:
        raise ValueError("the second fit must estimate more parameters than the first")
    # Restricted likelihoods can be compared only if they integrate over the same coefficients.
    by_reml = large.restricted and list(full.coef) == list(restricted.coef) and not gained
    pair = _Pair(small, large, by_reml)

    def nulls(count: int, rng: np.random.Generator) -> Iterator[Array]:
        with progress(count, "likelihood ratio") as advance:
            for _ in range(count):
                try:
                    yield np.array([_cleaned(pair.statistic(*restricted.simulated_response(rng)))])
                except (DataError, EstimationError):
                    yield np.array([np.nan])
                advance(1)

    statistic = _cleaned(pair.statistic())
    if is_simulated:
        restricted.check_in_memory("simulating a test")
        found = simulated_test(
            statistic, df, nulls, "simulated data sets, each refitted", replicates or _REPLICATES, seed
        )
    else:
        found = boundary_test(statistic, df, at_edge + sum(key[-1] == key[-2] for key in greater - lesser))
    how = "The likelihoods are the restricted ones." if by_reml else "Both models are fitted by maximum likelihood."
    return replace(found, notes=(how, *found.notes))


def _cleaned(statistic: float) -> float:
    if statistic < -_ROUNDING:
        raise EstimationError("the wider model's fit is less likely than the other's, so it is not at its highest peak")
    return statistic if statistic > _ROUNDING**3 else 0.0
