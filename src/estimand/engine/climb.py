"""One search of a likelihood from one start, and what to make of where it ended."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from estimand.data.evidence import starting_points
from estimand.engine.likelihood import UNSEEN_LOGLIK, Likelihood, Problem
from estimand.errors import EstimationError, NoEstimateError
from estimand.families.family import Family
from estimand.families.probes import corner_at, cusp_at, density_beside, is_bare_formula
from estimand.numerics.newton import TOLERANCE, covariance, maximise
from estimand.numerics.solution import Objective, Outcome, Solution, Taylor
from estimand.numerics.types import Array, Value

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
# An end of the support is near the data within this share of its range.
_NEAR_WALL = 1e-5
# It has hit the data within this share of the gap between the last two values, once the search has taken a few steps.
_AT_WALL, _WALL_STEPS = _NEAR_WALL, 3
# A density that gains less than this in its log at twice the distance from its end is as good as a jump there.
_SLOW_FADE = 0.15
# The log of a density, in units of the data's spread, that only a pole reaches.
_SPIKE = 7.0
_MOST_SIMPLICES = 4
# A peak's cap reaches this fall in log-likelihood, which is half a standard error, if it is a parabola to this share.
_CAP, _CAP_ERROR = 0.125, 0.1
# Log-likelihoods this close differ only by where their searches stopped.
_SAME_HEIGHT = 1e-8

Finish = Literal["never", "if needed", "always"]


def climb(
    likelihood: Likelihood,
    start: Family,
    stop: Callable[[Family, float], bool] | None = None,
    *,
    finish: Finish = "if needed",
    known: Sequence[Solution[Likelihood]] = (),
) -> Solution[Likelihood]:
    """Search the compact evidence, then `finish` on the rows if that was an approximation.

    A search that comes onto the cap of a `known` peak of this likelihood ends at that peak.
    """
    problem, reach = likelihood.problem, likelihood.chart.reach
    origin = likelihood.point_of(start)
    if not np.isfinite(origin.sum()):
        origin = np.where(np.isfinite(origin), origin, 0.0)
    watched = stop is not None or type(start).why_degenerate is not Family.why_degenerate
    is_walled = not (watched or problem.irregular) and _moves_support(type(start))

    values: list[float] = []
    rejoined: list[Solution[Likelihood]] = []

    def give_up(point: Array, value: float) -> bool:
        values.append(value)
        rejoined.extend(peak for peak in known if _is_on_cap(peak, point, value))
        if rejoined:
            return True
        if len(values) > 2 * _CRAWL_STEPS and value - values[-_CRAWL_STEPS] < _CRAWL_GAIN * min(problem.n, 1.0):
            return True
        if max(map(abs, ((point - origin) / reach).tolist())) > _RUNAWAY:
            return True
        if not (watched or is_walled):
            return False
        member = likelihood.member(point)
        if is_walled and len(values) > _WALL_STEPS and _has_hit_wall(member, start, problem):
            return True
        return bool(member.why_degenerate()) or (stop is not None and stop(member, value))

    def search(objective: Objective, point: Array, tolerance: float, polishing: bool = False) -> Solution[Any]:
        values.clear()
        return maximise(
            objective, point, size=problem.n, reach=reach, stop=give_up, tolerance=tolerance, polishing=polishing
        )

    def within_walls(point: Array) -> Taylor:
        """Differences are costly, and of no use where the support leaves out a value."""
        low, high = likelihood.member(point).support_ends()
        is_outside = (low > problem.sample.extent.least_upper) | (high < problem.sample.extent.greatest_lower)
        if np.count_nonzero(is_outside) == np.size(is_outside):
            return -np.inf, np.zeros(len(point)), np.zeros((len(point), len(point)))
        return likelihood(point)

    found, compact = problem.evidence, within_walls if is_walled and not problem.lattice else likelihood
    top = search(compact, origin, _SUMMARY_TOLERANCE if problem.summaries and found.exact else TOLERANCE)
    if rejoined:
        return rejoined[0].replace(start=origin)
    if not found.exact and found.coarse is None:
        # The evidence is only a subsample, good for a start and no more.
        top = search(likelihood.exact, top.point, _PASS_TOLERANCE) if top.converged else top
        top = top if top.converged else search(likelihood.exact, origin, _PASS_TOLERANCE)
    elif top.converged and not (
        found.exact or finish == "never" or (finish != "always" and likelihood.is_close(top.point))
    ):
        top = search(likelihood.exact, top.point, _PASS_TOLERANCE, polishing=True)
    is_cut = start.is_cut or problem.sample.source.window
    if top.converged and not problem.priors and ((is_bare := is_bare_formula(start)) or is_cut):
        # Rounding can pass for a peak on a level ridge: that of differences, or of tails that cancel a vanishing shape.
        is_level = covariance(top.hessian).diagonal() * min(problem.n, 1.0) > _LEVEL**2
        if np.any(is_level & (np.isfinite(reach) if is_bare else np.abs(top.point - origin) > _FAR * reach)):
            top = top.replace(outcome=Outcome.FLAT)
    top.objective, top.start = likelihood, origin
    return top


def _is_on_cap(peak: Solution[Likelihood], point: Array, value: float) -> bool:
    """Whether a point is close to a peak, and as far below it as its curvature says."""
    if not (peak.converged and 0 < (fall := peak.value - value) < _CAP and point.shape == peak.point.shape):
        return False
    move = point - peak.point
    return bool(abs(move @ peak.hessian @ move / 2 + fall) < _CAP_ERROR * fall)


def _moves_support(family: type[Family]) -> bool:
    return family.moves_support() and not (family.support.whole or family.circular)


def _gaps(member: Family, problem: Problem) -> Array:
    """From each end of the support to the nearest value, or to the outside of its cell, where the corner then is."""
    extent, half = problem.sample.extent, (problem.sample.resolution or 0.0) / 2
    ends = [end.mean() if type(end) is np.ndarray else end for end in member.support_ends()]
    return np.abs(np.array(ends) - (extent.least_upper - half, extent.greatest_lower + half))


def _walls(peak: Solution[Likelihood]) -> dict[int, float]:
    """The ends of the support that have run into the data and are not pinned there, by the side that the data is on."""
    member, problem, extent = peak.member, peak.objective.problem, peak.objective.problem.sample.extent
    if not _moves_support(type(member)):
        return {}
    near = _NEAR_WALL * abs(extent.greatest_lower - extent.least_upper)
    pinned = [value for name, value in peak.objective.pinned.items() if problem.irregular.get(name) == "edge"]
    ends = zip((1, -1), map(np.mean, member.support_ends()), _gaps(member, problem), strict=True)
    return {side: float(end) for side, end, gap in ends if gap < near and end not in pinned}


def _is_near_hidden_wall(peak: Solution[Likelihood]) -> bool:
    """Whether the density drops to nothing just beyond the data, though the stated support goes on."""
    member, extent = peak.member, peak.objective.problem.sample.extent
    if member.support.whole or member.batch_shape:
        return False
    extremes, (low, high) = np.array([extent.least_upper, extent.greatest_lower]), member.support_ends()
    beyond = extremes + _NEAR_WALL * (extremes - extremes[::-1])
    drops = np.isfinite(member.logpdf_anywhere(extremes)) & (member.logpdf_anywhere(beyond) == -np.inf)
    return bool(np.any(drops & (beyond > low) & (beyond < high)))


def _has_hit_wall(member: Family, start: Family, problem: Problem) -> bool:
    """Whether an end of the support has moved nearer to the data than any regular maximum would put it."""

    def outer_spacings() -> Value:
        x = np.unique(starting_points(problem.sample, -np.inf, np.inf).x)
        return np.diff(x)[[0, -1]] if len(x) > 1 else 0.0

    gaps, step = _gaps(member, problem), problem.sample.resolution
    is_near = gaps < _AT_WALL * (step or problem.sample.remember("spacings", outer_spacings))
    if step and np.count_nonzero(is_near) and not member.batch_shape:
        # Where the density dies away, the end of a cell is no corner, and a maximum may lie however close to it.
        ends, inward = np.array(member.support_ends()), np.array([_AT_WALL, -_AT_WALL]) * step
        is_near &= member.logpdf_anywhere(ends + 2 * inward) - member.logpdf_anywhere(ends + inward) < _SLOW_FADE
    return bool(np.count_nonzero(is_near) and np.any(is_near & (gaps < _gaps(start, problem))))


def _undeclared_kink(peak: Solution[Likelihood]) -> str | None:
    member, problem = peak.member, peak.objective.problem
    if member.support.whole or member.batch_shape:
        return None
    width = problem.spread
    names = [name for name in problem.model.holes if name in member.given and name not in problem.irregular]
    # Close to a limit a smooth density can bend sharply, so the start must have the kink too.
    both = member, peak.objective.member(peak.start)
    return next((name for name in names if all(corner_at(m, m.given[name], width) == "kink" for m in both)), None)


def cusps(peak: Solution[Likelihood]) -> dict[str, str]:
    """The holes at whose own value the density has a zero or a pole."""
    member, problem = peak.member, peak.objective.problem
    if member.support.whole or member.batch_shape:
        return {}
    names = [name for name in problem.model.holes if name in member.given]
    return {name: kind for name in names if (kind := cusp_at(member, member.given[name], problem.spread))}


def along_wall(peak: Solution[Likelihood]) -> Solution[Likelihood]:
    """Newton's method stops where an end of the support meets the data. A simplex can go on along that wall."""
    from scipy.optimize import minimize

    likelihood, problem = peak.objective, peak.objective.problem
    if not _walls(peak) or problem.priors:
        return peak

    def depth(point: Array) -> float:
        member = likelihood.member(point)
        value = sum(likelihood.log_probabilities(member, term) @ term.weights for term in problem.evidence.terms)
        return float(np.fmin(-value, np.inf))

    top, options = peak, {"xatol": np.inf, "fatol": UNSEEN_LOGLIK / 100}
    # A simplex collapses against a wall, and a fresh one gets further.
    for _ in range(_MOST_SIMPLICES):
        found, before = minimize(depth, top.point, method="Nelder-Mead", options=options), top.value
        top = top.replace(point=found.x, value=-found.fun)
        if top.value < before + UNSEEN_LOGLIK:
            break
    return top


def is_at_pole(peak: Solution[Likelihood]) -> bool:
    """Whether a search was climbing towards an infinite density at one of the values."""
    member = peak.member
    if member.support.whole or member.batch_shape or not np.isfinite(peak.value):
        return False
    points = starting_points(peak.objective.problem.sample, -np.inf, np.inf)
    logs, width = member.logpdf_anywhere(points.x), points.robust[1]
    limits = [density_beside(member, end, side, width) for side, end in _walls(peak).items()]
    return bool(logs.max() + np.log(width) > _SPIKE or "pole" in limits)


def _are_redundant(peak: Solution[Likelihood], names: Iterable[str]) -> bool:
    """Whether a bare formula does as well with these parameters held in the middle of their ranges."""
    if peak.outcome is not Outcome.FLAT or not is_bare_formula(peak.member):
        return False
    problem = peak.objective.problem
    middles = {name: problem.allowed(name).from_real(np.float64(0.0)) for name in names}
    other = climb(Likelihood(problem, peak.objective.pinned | middles), peak.objective.member(peak.start))
    return other.converged and other.value > peak.value - _SAME_HEIGHT


def failure(peak: Solution[Likelihood]) -> EstimationError:
    """The error that explains a search that did not converge."""
    programs, outcome = peak.objective.programs, peak.outcome
    title = programs.family.__name__
    if outcome is Outcome.INFEASIBLE:
        return EstimationError(
            f"no {title} was found that gives every row a chance; check any held values against the data"
        )
    if reason := peak.member.why_degenerate():
        return NoEstimateError(f"{title} has no estimate: {reason}")
    if kink := _undeclared_kink(peak):
        return EstimationError(
            f"{title}'s density has a kink at {kink}, which Newton's method cannot settle on; "
            'declare it as es.param(..., irregular="kink")'
        )
    for name, kind in cusps(peak).items():
        shape = "is infinite at every value" if kind == "pole" else "has a peak between every two values"
        return NoEstimateError(
            f"{title} has no regular estimate: its density has a {kind} at {name}, so the likelihood {shape}. "
            f"Hold {name}"
        )
    if _walls(peak) or _is_near_hidden_wall(peak):
        return NoEstimateError(
            f"{title} has no regular estimate: an end of its support runs into the data. " + peak.member.advice_at_wall
        )
    before, after = (peak.objective.dist(point).given for point in (peak.start, peak.point))
    far = {}
    for name in programs.estimated:
        constraint = programs.spelling.constraints[name]
        move = np.nan_to_num(constraint.to_real(after[name]) - constraint.to_real(before[name]))
        if constraint.bounded and abs(move) > (5 if outcome is Outcome.STALLED else 1):
            far[name] = f"{name} runs towards {constraint.high if move > 0 else constraint.low:g}"
    if far and not _are_redundant(peak, far):
        return NoEstimateError(
            f"{title} has no estimate: the likelihood keeps rising as "
            + " and ".join(far.values()).replace("towards inf", "towards infinity")
        )
    if outcome in (Outcome.FLAT, Outcome.STOPPED):
        return NoEstimateError(f"{title} has no estimate: the likelihood levels off, so the data does not settle it")
    return EstimationError(f"the search for {title}'s parameters did not converge; it ended at {peak.member:.4g}")
