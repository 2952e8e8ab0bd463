"""Goodness of fit, with p-values from a parametric bootstrap that refits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from estimand.data.observed import are_lives, life_table
from estimand.data.rows import Lattice, Rows
from estimand.data.sketch import sketch
from estimand.engine.likelihood import Problem
from estimand.engine.refit import Refitter
from estimand.engine.solve import Solution, solve
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.intervals import check_replicates, failure_notes
from estimand.results.misfit import Misfit
from estimand.results.replicas import Source, simulation, size_of, stacks
from estimand.results.result import Part, Test, count
from estimand.results.rounding import apparent_lattice, as_recorded

# Name, statistic, and the power of n that makes its null distribution the same at every large n.
_Statistic = tuple[str, Callable[[Misfit], Array], float]
_LINEAR: dict[str, _Statistic] = {
    "ad": ("Anderson-Darling", Misfit.anderson, 0.0),
    "ks": ("Kolmogorov-Smirnov", Misfit.kolmogorov, 0.5),
    "cvm": ("Cramer-von Mises", Misfit.cramer, 0.0),
}
_CIRCULAR: dict[str, _Statistic] = {"watson": ("Watson", Misfit.watson, 0.0), "kuiper": ("Kuiper", Misfit.kuiper, 0.5)}
_CIRCULAR |= {"cvm": _CIRCULAR["watson"], "ks": _CIRCULAR["kuiper"]}

# Simulated data sets need no more informative rows than this, and never have more rows than the second.
_ENOUGH_ROWS = 2000
_MOST_ROWS = 50_000


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Test):
    """`distance` is the size of the misfit: the largest gap between the data's cdf and the fitted one."""

    distance: float = 0.0

    @property
    def size_of_misfit(self) -> str:
        return f"at most {float(f'{max(100 * self.distance, 0.001):.2g}'):g} percentage points from the data's"

    def _parts(self) -> list[Part]:
        test, *notes = super()._parts()
        return [test, f"The fitted cdf is {self.size_of_misfit}.", *notes]


def simulated_pvalue(observed: float, nulls: Iterator[Array], enough: int | None = None) -> tuple[float, int, int]:
    """The p-value, the number of data sets simulated, and how many of them failed (NaN).

    With `enough`, it stops once so many exceed the observed value, which is Besag and Clifford's sequential test.
    """
    exceeding = total = failed = 0
    for values in nulls:
        exceeding += int(np.sum(values >= observed - 1e-9 * max(abs(observed), 1.0)))
        total, failed = total + len(values), failed + int(np.isnan(values).sum())
        if enough and exceeding >= enough:
            break
    return float((exceeding + 1) / (total - failed + 1)), total, failed


def testable(solution: Solution) -> Solution:
    """The solution, or its model's on a stand-in for the data that simulated data sets can be compared with.

    Long data without a sketch is thinned. Long data with ties is taken as rounded, since its ties alone would reject.
    """
    model, sample = solution.problem.model, solution.problem.sample
    if not sample.plain and len(sample.source) > _MOST_ROWS:
        sample = sample.thinned()
    if not model.support.whole:
        sample = as_recorded(sample, ties_matter=sample.extent.n > _ENOUGH_ROWS)
    return solution if sample is solution.problem.sample else solve(Problem(model, sample), solution.dist)


def observed_misfit(solution: Solution, recorded: Lattice | None = None) -> Misfit:
    """`recorded` is a grid that the likelihood does not know of."""
    sample, lattice = solution.problem.sample, solution.problem.lattice or recorded
    if sample.rows is not None or not sample.plain:
        return Misfit(solution.dist, sample.gathered(), lattice)
    found, window = sketch(sample), sample.source.window
    if found.coarse is None:
        return Misfit(solution.dist, Rows(found.fine.x, weights=found.fine.weights, window=window), lattice)
    counts = np.diff(found.below, append=sample.extent.n)
    ends = np.r_[found.edges[1:] - (lattice.step * 1e-5 if lattice else 0.0), found.edges[-1]]
    bins = Rows(found.edges, np.maximum(ends, found.edges), counts, window)
    return Misfit(solution.dist, bins.take(counts > 0), lattice)


def null_design(solution: Solution) -> Source:
    """For simulating a test statistic, whose distribution settles once the data sets are large."""
    sample = solution.problem.sample
    rows = sample.pilot
    informative = rows.frequencies[np.isfinite(rows.high - rows.x)].sum() / rows.frequencies.sum()
    size = max(round(min(size_of(sample), _ENOUGH_ROWS / (informative or 1.0), _MOST_ROWS)), 1)
    return simulation(solution, size, None if solution.problem.lattice else apparent_lattice(sample))


def _distance(solution: Solution, misfit: Misfit) -> float:
    """From Kaplan and Meier's cdf where there is one, since the test lets the fit itself place the censored rows."""
    sample = solution.problem.sample
    rows = sample.pilot
    if rows.upper is None or rows.held or rows.window or solution.dist.circular or not are_lives(rows):
        return float(misfit.kolmogorov())
    times, events, at_risk, _ = life_table(sample.in_memory())
    below = 1 - np.cumprod(np.r_[1.0, 1 - events / at_risk])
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


def goodness_of_fit(
    whole: Solution, statistic: str | None, replicates: int, seed: Seed, enough: int | None = None
) -> GoodnessOfFit:
    choices = _CIRCULAR if whole.dist.circular else _LINEAR
    if statistic is not None and statistic not in choices:
        raise ValueError(f"statistic must be one of {', '.join(choices)} for this family, not {statistic!r}")
    check_replicates(replicates)
    name, measure, power = choices[statistic or next(iter(choices))]
    with np.errstate(all="ignore"):
        solution = testable(whole)
        problem, misfit = solution.problem, observed_misfit(solution)
        design = null_design(solution)
        refit = Refitter.like(solution)

        def nulls() -> Iterator[Array]:
            for rows in stacks(design, replicates, own_rng(seed), "goodness of fit", first=enough and 2 * enough):
                found = refit(rows)
                yield (np.where(found.ok, measure(Misfit(found.dist, rows, problem.lattice)), np.nan) * design.n**power)

        observed, distance = float(measure(misfit)), _distance(solution, misfit)
        pvalue, total, failed = simulated_pvalue(observed * problem.n**power, nulls(), enough)
    notes = failure_notes(failed, total) + _allowances(whole.problem, problem)
    method = f"{total - failed} simulated data sets, each refitted"
    return GoodnessOfFit(name, observed, pvalue, method, None, notes, failed, distance)
