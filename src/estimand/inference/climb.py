"""One search of a likelihood from one start, and what to make of where it ended."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from estimand.errors import EstimationError, NoEstimateError
from estimand.families.family import Family
from estimand.inference.likelihood import Likelihood
from estimand.numerics.newton import TOLERANCE, Maximum, Objective, Outcome, covariance, maximise
from estimand.numerics.types import Array

# In first steps. A scale that has moved so far, by a factor of about 1e65, is not coming back.
_RUNAWAY = 100.0
# A search that gains so little in so many steps is crawling along a ridge with no top.
_CRAWL_STEPS, _CRAWL_GAIN = 25, 0.01
# A logarithm with so large a standard error, so many first steps from its start, is on a ridge.
_LEVEL, _FAR = 500.0, 4.0
# Passes over long data are costly, and from this close the last Newton step leaves no visible error.
_PASS_TOLERANCE = 1e-4
# Steps on sufficient statistics cost next to nothing.
_SUMMARY_TOLERANCE = 1e-15

Finish = Literal["never", "if needed", "always"]


class Peak(NamedTuple):
    """Where a search ended."""

    likelihood: Likelihood
    start: Array
    top: Maximum

    @property
    def value(self) -> float:
        return self.top.value

    @property
    def converged(self) -> bool:
        return self.top.converged

    @property
    def member(self) -> Family:
        return self.likelihood.member(self.top.point)


def climb(
    likelihood: Likelihood,
    start: Family,
    stop: Callable[[Family, float], bool] | None = None,
    *,
    finish: Finish = "if needed",
) -> Peak:
    """Search the compact evidence, then `finish` on the rows if that was an approximation."""
    problem, reach = likelihood.problem, likelihood.chart.reach
    origin = likelihood.chart.coordinates(start)
    if not np.isfinite(origin.sum()):
        origin = np.where(np.isfinite(origin), origin, 0.0)
    watched = stop is not None or type(start)._degenerate is not Family._degenerate

    values: list[float] = []

    def give_up(point: Array, value: float) -> bool:
        values.append(value)
        if len(values) > 2 * _CRAWL_STEPS and value - values[-_CRAWL_STEPS] < _CRAWL_GAIN * min(problem.n, 1.0):
            return True
        if max(map(abs, ((point - origin) / reach).tolist())) > _RUNAWAY:
            return True
        if not watched:
            return False
        member = likelihood.member(point)
        return bool(member._degenerate()) or (stop is not None and stop(member, value))

    def search(objective: Objective, point: Array, tolerance: float, polishing: bool = False) -> Maximum:
        values.clear()
        return maximise(
            objective, point, size=problem.n, reach=reach, stop=give_up, tolerance=tolerance, polishing=polishing
        )

    found = problem.evidence
    top = search(likelihood, origin, _SUMMARY_TOLERANCE if problem.summaries and found.exact else TOLERANCE)
    if not found.exact and found.coarse is None:
        # The evidence is only a subsample, good for a start and no more.
        top = search(likelihood.exact, top.point, _PASS_TOLERANCE) if top.converged else top
        top = top if top.converged else search(likelihood.exact, origin, _PASS_TOLERANCE)
    elif top.converged and not (
        found.exact or finish == "never" or (finish != "always" and likelihood.is_close(top.point))
    ):
        top = search(likelihood.exact, top.point, _PASS_TOLERANCE, polishing=True)
    if top.converged and problem.sample.source.window and not problem.priors:
        # Truncation cancels a vanishing shape, and the tails' rounding can then pass for a peak on the level ridge.
        is_level = covariance(top.hessian).diagonal() * min(problem.n, 1.0) > _LEVEL**2
        if np.any(is_level & (np.abs(top.point - origin) > _FAR * reach)):
            top = top._replace(outcome=Outcome.FLAT)
    return Peak(likelihood, origin, top)


def failure(peak: Peak) -> EstimationError:
    """The error that explains a search that did not converge."""
    chart, outcome = peak.likelihood.chart, peak.top.outcome
    title = chart.family.__name__
    if outcome is Outcome.INFEASIBLE:
        return EstimationError(
            f"no {title} was found that gives every row a chance; check any held values against the data"
        )
    if reason := peak.member._degenerate():
        return NoEstimateError(f"{title} has no estimate: {reason}")
    moves_support = chart.family._bounds is not Family._bounds and not chart.family.support.whole
    extent = peak.likelihood.problem.sample.extent
    ends = np.array([extent.least_upper, extent.greatest_lower])
    if (
        np.any(np.abs([np.mean(bound) for bound in peak.member._bounds()] - ends) < 1e-5 * np.ptp(ends))
        and moves_support
    ):
        return NoEstimateError(
            f"{title} has no regular estimate: an end of its support runs into the data. "
            "Hold the parameter that sets that end"
        )
    before, after = (peak.likelihood.dist(point)._given for point in (peak.start, peak.top.point))
    moves = {}
    for name in chart.estimated:
        constraint = chart.spelling.constraints[name]
        if constraint.bounded:
            move = np.nan_to_num(constraint.to_real(after[name]) - constraint.to_real(before[name]))
            moves[f"{name} runs towards {constraint.high if move > 0 else constraint.low:g}"] = abs(move)
    far = [text for text, size in moves.items() if size > (5 if outcome is Outcome.STALLED else 1)]
    if far:
        return NoEstimateError(
            f"{title} has no estimate: the likelihood keeps rising as {' and '.join(far).replace('inf', 'infinity')}"
        )
    if outcome in (Outcome.FLAT, Outcome.STOPPED):
        return NoEstimateError(f"{title} has no estimate: the likelihood levels off, so the data does not settle it")
    return EstimationError(f"the search for {title}'s parameters did not converge; it ended at {peak.member:.4g}")
