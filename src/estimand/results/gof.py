"""The test of fit of one column: its statistics, and a parametric bootstrap that refits."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from estimand.data.life_table import life_table
from estimand.data.observed import are_lives
from estimand.data.rows import Lattice, Rows
from estimand.data.sketch import sketch, tabulate
from estimand.engine.likelihood import Problem
from estimand.engine.refit import Refits, Refitter
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import solve
from estimand.families.family import Family
from estimand.numerics.types import Array
from estimand.results.misfit import Misfit
from estimand.results.replicas import Source, simulation, size_of, stacks
from estimand.results.result import count
from estimand.results.rounding import apparent_lattice, as_recorded
from estimand.results.simulated_tests import Trial

# Name, statistic, and the power of n that makes its null distribution the same at every large n.
_Statistic = tuple[str, Callable[[Misfit], Array], float]
STATISTICS: dict[str, _Statistic] = {
    "ad": ("Anderson-Darling", Misfit.anderson, 0.0),
    "ks": ("Kolmogorov-Smirnov", Misfit.kolmogorov, 0.5),
    "cvm": ("Cramer-von Mises", Misfit.cramer, 0.0),
}
_CIRCULAR: dict[str, _Statistic] = {"watson": ("Watson", Misfit.watson, 0.0), "kuiper": ("Kuiper", Misfit.kuiper, 0.5)}
_CIRCULAR |= {"cvm": _CIRCULAR["watson"], "ks": _CIRCULAR["kuiper"]}

Solver = Callable[[Problem, Family], FamilySolution]

# Simulated data sets need no more informative rows than this, and never have more rows than the second.
_ENOUGH_ROWS = 2000
_MOST_ROWS = 50_000
_MOST_SORTED = 1 << 20
_QUICK_ROWS_PER_PARAMETER = 150
# Where nearly all the values are the same, as with rare events, they need this many of the others.
_OTHER_ROWS = 100


def testable(solution: FamilySolution, solver: Solver = solve) -> FamilySolution:
    """The solution, or its model's on a stand-in for the data that simulated data sets can be compared with.

    Long data without a sketch is thinned. Long data with ties is taken as rounded, since its ties alone would reject.
    """
    model, sample = solution.problem.model, solution.problem.sample
    if not sample.plain and len(sample.source) > _MOST_ROWS:
        sample = sample.thinned()
    if not model.support.whole:
        sample = as_recorded(sample, ties_matter=sample.extent.n > _ENOUGH_ROWS)
    return solution if sample is solution.problem.sample else solver(Problem(model, sample), solution.dist)


def _bins(solution: FamilySolution, is_quick: bool) -> Array | None:
    """The lower edges of those that the data is measured in, if it is too long to sort."""
    sample = solution.problem.sample
    if sample.rows is not None or not sample.plain or sketch(sample).coarse is None:
        return None
    return None if sample.has_at_hand(_MOST_ROWS if is_quick else _MOST_SORTED) else sketch(sample).edges


def _upper_ends(edges: Array, lattice: Lattice | None) -> Array:
    return np.maximum(np.r_[edges[1:] - (lattice.step * 1e-5 if lattice else 0.0), edges[-1]], edges)


def _binned(rows: Rows, edges: Array, lattice: Lattice | None) -> Rows:
    """Values beyond the bins stay as they are."""
    places, is_inside = np.searchsorted(edges, rows.x, "right") - 1, (edges[0] <= rows.x) & (rows.x <= edges[-1])
    low, high = (np.where(is_inside, ends[places], rows.x) for ends in (edges, _upper_ends(edges, lattice)))
    return replace(rows, x=low, upper=high)


def observed_misfit(solution: FamilySolution, recorded: Lattice | None = None, is_quick: bool = True) -> Misfit:
    """`recorded` is a grid that the likelihood does not know of."""
    sample, lattice = solution.problem.sample, solution.problem.lattice or recorded
    if (edges := _bins(solution, is_quick)) is not None:
        counts = np.diff(sketch(sample).below, append=sample.extent.n)
        rows = Rows(edges, _upper_ends(edges, lattice), counts, sample.source.window).take(counts > 0)
    elif sample.rows is None and sample.plain and sketch(sample).coarse is None:
        rows = replace(sketch(sample).fine, window=sample.source.window)
    else:
        rows = sample.gathered()
    return Misfit(solution.dist, rows, lattice)


def null_design(solution: FamilySolution, is_quick: bool = False) -> Source:
    """For simulating a test statistic, whose distribution settles once the data sets are large.

    A quick test has too few data sets to see the last of that, unless it comes from ties that the fit ignores.
    """
    sample = solution.problem.sample
    rows = sample.pilot
    informative = rows.frequencies[np.isfinite(rows.high - rows.x)].sum() / rows.frequencies.sum()
    recorded, enough = None if solution.problem.lattice else apparent_lattice(sample), _ENOUGH_ROWS
    if is_quick and not recorded:
        enough = min(enough, _QUICK_ROWS_PER_PARAMETER * max(len(solution.problem.model.holes), 2))
    others = 1 - tabulate(rows.x, rows.weights)[1].max() / rows.frequencies.sum()
    needed = max(enough / (informative or 1.0), _OTHER_ROWS / max(others, 1 / _MOST_ROWS))
    return simulation(solution, max(round(min(size_of(sample), needed, _MOST_ROWS)), 1), recorded)


def _refitter(solution: FamilySolution, n: float) -> Refitter:
    """Of the model, less what data sets of `n` rows would often show too little of."""
    problem = solution.problem
    if problem.priors or not (changes := problem.model.scant_parts(solution.dist, problem.sample.pilot, n)[1]):
        return Refitter.like(solution)
    steadied = Problem(problem.model.replace(**changes), problem.sample)
    return Refitter(steadied, solution.dist, [name for name in solution.pinned if name not in changes])


def _distance(solution: FamilySolution, misfit: Misfit) -> float:
    """From Kaplan and Meier's cdf where there is one, since the test lets the fit itself place the censored rows."""
    sample = solution.problem.sample
    rows = sample.pilot
    if rows.upper is None or rows.held or rows.window or solution.dist.circular or not are_lives(rows):
        return float(misfit.kolmogorov())
    table = life_table(sample.in_memory())
    times, below = table.times, 1 - np.r_[1.0, table.survival]
    lattice = solution.problem.lattice
    before, after = map(solution.dist.cdf, lattice.span(times, times) if lattice else (times, times))
    return float(np.abs(np.r_[below[:-1] - before, below[1:] - after]).max())


def _allowances(fitted: Problem, tested: Problem) -> tuple[str, ...]:
    """How the data that was tested differs from the data that was fitted."""
    notes, is_cut = [], fitted.sample.source.window is not None
    if not fitted.lattice and (grid := tested.lattice or apparent_lattice(tested.sample)):
        advice = " With truncation the estimates may depend on it too, so give it as resolution." * is_cut
        notes.append(f"The test allows for the values being rounded to steps of {grid.step:.4g}.{advice}")
    elif fitted.sample.plain and not tested.sample.plain:
        notes.append("The test allows for the values being rounded, each to the nearest of those that occur.")
    if not fitted.sample.plain and len(fitted.sample.source) > _MOST_ROWS:
        notes.append(f"The test uses {count(len(tested.sample.source))} of the rows, chosen at random.")
    elif is_cut and round(fitted.n - tested.n):
        notes.append(f"The test leaves out {count(round(fitted.n - tested.n))} values on the truncation point.")
    return tuple(notes)


def trial(
    whole: FamilySolution,
    statistic: str | None,
    replicates: int,
    rng: np.random.Generator,
    first: int | None = None,
    solver: Solver = solve,
    refit: Callable[[Rows], Refits] | None = None,
) -> Trial:
    """Run it with floating-point warnings silenced. A quick test, which may stop early, gives the height of its
    `first` stack of data sets.

    An estimator other than the likelihood's gives its own `solver`, and its `refit` of a stack.
    """
    choices = _CIRCULAR if whole.dist.circular else STATISTICS
    if statistic is not None and statistic not in choices:
        raise ValueError(f"statistic must be one of {', '.join(choices)} for this family, not {statistic!r}")
    name, measure, power = choices[statistic or next(iter(choices))]
    solution = testable(whole, solver)
    problem, is_quick = solution.problem, first is not None
    misfit, edges = observed_misfit(solution, is_quick=is_quick), _bins(solution, is_quick)
    design = null_design(solution, is_quick)
    refit = refit or _refitter(solution, design.n)

    def nulls() -> Iterator[Array]:
        for rows in stacks(design, replicates, rng, "goodness of fit", first=first):
            found = refit(rows)
            seen = rows if edges is None else _binned(rows, edges, problem.lattice)
            yield np.where(found.ok, measure(Misfit(found.dist, seen, problem.lattice)), np.nan) * design.n**power

    notes = _allowances(whole.problem, problem)
    return Trial(name, float(measure(misfit)), nulls(), _distance(solution, misfit), notes, problem.n**power)
