"""Data sets like the real one, a stack at a time: simulated from a fit, or drawn again from its rows.

Where a short table of rows can stand for everything that might be drawn, a data set is just their counts, and costs
the same however many observations it has.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from estimand.data.fold import SMALL_BLOCK
from estimand.data.rows import Lattice, Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch
from estimand.data.weights import is_sampled
from estimand.engine.solution import FamilySolution
from estimand.progress import progress
from estimand.results.misfit import log_tails_within, own_turn
from estimand.results.simulation import SamplingDesign, common_classes, quantiles_within

# Counts beyond these quantiles join the last one within them.
_NEVER = 1e-13
# Quantiles stand for a density beyond this many observations. They are spaced evenly in log odds, by the first of
# these steps that serves.
_MANY, _ODDS_STEPS = 2000, (0.25, 0.04)
# In standard errors: how far a table may move the estimates. The bootstrap's own scatter is several times this.
_UNSEEN = 0.01
# Values in one stack of data sets: more would leave the cache, and fewer would be mostly Python's overhead.
STACK_VALUES = 1 << 15


@dataclass
class _Draws:
    """`size` draws from some rows, in proportion to their weights, or evenly if they keep `sampling` weights."""

    rows: Rows
    size: int
    sampling: bool = False

    @property
    def n(self) -> float:
        return self.size

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, rng: np.random.Generator, count: int) -> Rows:
        rows = self.rows
        if rows.weights is None or self.sampling:
            return rows.take(rng.integers(len(rows), size=(count, len(rows))))
        counts = rng.multinomial(self.size, rows.weights / rows.weights.sum(), count)
        return replace(rows, weights=counts.astype(float)).take(counts.max(axis=0) > 0)


Source = SamplingDesign | _Draws


def size_of(sample: Sample) -> int:
    """How many rows are drawn for a data set like this one."""
    return sample.extent.rows if is_sampled(sample.weighting) else max(round(sample.extent.n), 1)


def _stands_in(solution: FamilySolution, fine: Rows, coarse: Rows) -> bool:
    """Whether a table would move the estimates too little to see, to judge by a coarser one."""
    if solution.pinned or solution.problem.irregular:
        return False
    return solution.objective.shift_between(fine, coarse, solution) < _UNSEEN


def _classes(solution: FamilySolution, size: int) -> Rows | None:
    """Every class or value that can be recorded, weighted by its chance, if there are few enough."""
    dist, sample, lattice = solution.dist, solution.problem.sample, solution.problem.lattice
    window = sample.source.window
    if sample.source.held or sample.source.has_row_windows or is_sampled(sample.weighting):
        return None
    span = lattice.span(*window) if lattice and window else window
    if sample.source.upper is not None:
        classes = common_classes(dist, rows := sample.gathered(), lattice)
        span = span or own_turn(dist, rows, lattice)
    elif lattice is not None:
        ends = quantiles_within(dist, np.array([_NEVER, 1 - _NEVER]), span)
        first, last = np.rint(((np.clip(ends, *window) if window else ends) - lattice.origin) / lattice.step)
        fits = last - first < min(2 * size, SMALL_BLOCK)
        classes = Rows(lattice.origin + lattice.step * np.arange(first, last + 1)) if fits else None
    else:
        return None
    if classes is None:
        return None
    cuts = lattice.span(classes.x[1:], np.inf)[0] if lattice else classes.x[1:]
    chances = np.diff(np.r_[0.0, np.exp(log_tails_within(dist, cuts, span)[0]), 1.0])
    if window and classes.upper is None:
        classes.x = np.clip(classes.x, *window)
    return replace(classes, weights=chances, window=window).take(chances > 0)


def _quadrature(solution: FamilySolution, size: int) -> Rows | None:
    """Weighted quantiles on which smooth functions have the same moments as under the fitted density."""
    sample, reach = solution.problem.sample, np.log(size) + 8
    if not sample.plain or size <= _MANY or solution.problem.lattice or is_sampled(sample.weighting):
        return None
    window = sample.source.window
    for step in _ODDS_STEPS:
        shares = special.expit(np.arange(-reach, min(reach, 35), step))
        x, weights = quantiles_within(solution.dist, shares, window), shares * (1 - shares)
        fine, coarse = (Rows(x[::k], None, weights[::k] * (size / weights[::k].sum()), window) for k in (1, 2))
        if _stands_in(solution, fine, coarse):
            return fine
    return None


def simulation(solution: FamilySolution, size: int, recorded: Lattice | None = None) -> Source:
    """From the fit, collected as the real data was. `recorded` is a grid that the likelihood does not know of."""
    if not recorded and (table := _classes(solution, size)):
        return _Draws(table, size)
    return SamplingDesign(solution.problem.sample, solution.dist, solution.problem.lattice, size, recorded)


def bootstrapping(solution: FamilySolution) -> Source:
    """A simulation of which only the estimates are wanted."""
    size = size_of(solution.problem.sample)
    return _Draws(table, size) if (table := _quadrature(solution, size)) else simulation(solution, size)


def redrawing(sample: Sample) -> Source:
    """From the rows themselves."""
    return _Draws(sample.gathered(), size_of(sample), is_sampled(sample.weighting))


def resampling(solution: FamilySolution) -> Source:
    sample = solution.problem.sample
    size = size_of(sample)
    if sample.plain and not is_sampled(sample.weighting):
        found, window = sketch(sample, solution.trusted.objective.problem.focus), sample.source.window
        table = replace(found.fine, window=window)
        if 4 * len(table) <= sample.extent.rows and (
            found.coarse is None
            or solution.resolves_kinks
            or _stands_in(solution, table, replace(found.coarse, window=window))
        ):
            return _Draws(table, size)
    return redrawing(sample)


def stacks(
    source: Source, count: int, rng: np.random.Generator, what: str, first: int | None = None, summarised: bool = False
) -> Iterator[Rows]:
    """`count` data sets. With `first`, stacks start that small, for callers that may stop early.

    Stacks that are only `summarised` by sufficient statistics make few temporaries, and can be higher.
    """
    highest = max(STACK_VALUES * (4 if summarised else 1) // len(source), 1)
    height = min(first or highest, highest)
    with progress(count, what) as advance:
        while count:
            height = min(height, count)
            yield source.draw(rng, height)
            advance(height)
            count, height = count - height, min(2 * height, highest)
