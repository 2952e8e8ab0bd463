"""Maxima in parameters where the likelihood has corners: an edge of the support, or a kink in the density.

The corners sit at the data's values, here called knots. Each such parameter is moved along the knots and then
within the gaps beside the best one, while Newton's method fits the regular parameters.
"""

from collections.abc import Callable

import numpy as np

from estimand.data.evidence import evidence
from estimand.data.rows import Kind
from estimand.data.sketch import FINEST_REACH
from estimand.engine.climb import Finish, climb
from estimand.engine.focus import END, MOST_REFINEMENTS, kinks_of, rough_kink_stderr
from estimand.engine.likelihood import Likelihood, Problem
from estimand.families.family import Family
from estimand.numerics.roots import first_whole
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array

_MAX_SWEEPS = 60
# A kink's standard error is measured again until it is within this factor of the guess that set the measuring points.
_NEAR_GUESS, _MOST_GUESSES = 1.5, 6

_Profile = Callable[[float], Solution[Likelihood]]


def _height(peak: Solution[Likelihood]) -> float:
    return peak.value if np.isfinite(peak.value) else -np.inf


def _range(problem: Problem, name: str) -> tuple[float, float]:
    allowed = problem.allowed(name)
    return allowed.low, allowed.high


def _knots(problem: Problem, name: str) -> Array:
    extent, half = problem.sample.extent, problem.lattice.step / 2 if problem.lattice else 0.0
    values = [np.array([extent.least_upper, extent.greatest_lower])]
    # Statistics may be all that there is, and an edge is then bounded by the extremes alone.
    for term in () if problem.summaries else evidence(problem.sample, problem.lattice, problem.focus).terms:
        values += [term.columns[0] - half, term.columns[0] + half] if term.kind is Kind.ROUNDED else term.columns
    low, high = _range(problem, name)
    knots = np.concatenate(values)
    knots = knots[(knots > low) & (knots < high)]
    if prior := problem.priors.get(name):
        knots = np.r_[knots, prior.kinks, low, high]
    knots = np.unique(knots[np.isfinite(knots)])
    # Neighbouring cells share an end, up to rounding.
    return knots[np.diff(knots, prepend=-np.inf) > 1e-6 * half]


def _profile(best: Solution[Likelihood], name: str, finish: Finish = "never") -> _Profile:
    problem, pinned, start = best.objective.problem, best.objective.pinned, best.member
    seen: dict[float, Solution[Likelihood]] = {}

    def at(value: float) -> Solution[Likelihood]:
        if value not in seen:
            seen[value] = climb(Likelihood(problem, pinned | {name: np.float64(value)}), start, finish=finish)
        return seen[value]

    return at


def _within(profile: _Profile, place: Callable[[float], float], precision: float = 1e-9) -> Solution[Likelihood]:
    """The best of the places for 0 < t < 1."""
    from scipy.optimize import minimize_scalar

    def depth(t: float) -> float:
        return min(-_height(profile(place(t))), 1e300)

    return profile(place(minimize_scalar(depth, bounds=(0, 1), method="bounded", options={"xatol": precision}).x))


def _gap(start: float, end: float, width: float) -> Callable[[float], float]:
    if np.isfinite(end):
        return lambda t: start + t * (end - start)
    return lambda t: start + np.copysign(width, end) * t / (1 - t)


def _along(best: Solution[Likelihood], name: str, knots: Array) -> Solution[Likelihood]:
    profile, current = _profile(best, name), best.objective.pinned[name]
    low, high = _range(best.objective.problem, name)
    ends, width = np.r_[low, knots, high], np.ptp(knots) if len(knots) > 1 else abs(current) or 1.0

    def falls_after(indices: Array, which: Array) -> Array:
        index = int(indices[0])
        if index == len(knots) - 1:
            return np.array([True])
        here, following = _height(profile(knots[index])), _height(profile(knots[index + 1]))
        return np.array([knots[index] >= current if here == following == -np.inf else here >= following])

    found, position = [best], int(np.searchsorted(knots, current))
    finite_end, other_end = sorted(ends[position : position + 2], key=np.isinf)
    gaps = [_gap(finite_end, other_end, width)]
    if len(knots):
        index = int(first_whole(falls_after, np.array([float(position)]), 0, len(knots) - 1)[0])
        found.insert(0, corner := profile(knots[index]))
        rounding = 1e-13 * abs(corner.value) if np.isfinite(corner.value) else 0.0
        if _height(corner) >= _height(best) - rounding or knots[index] == current:
            for other in knots[max(index - 1, 0) : index + 2]:
                level = other != knots[index] and abs(_height(profile(other)) - corner.value) <= rounding
                if level and (middle := profile((other + knots[index]) / 2)).value <= corner.value + rounding:
                    return middle  # of a flat top, as with the median of an even number of rows
            beside = [_gap(knots[index], end, width) for end in ends[[index, index + 2]] if end != knots[index]]
            gaps = [gap for gap in beside if _height(profile(gap(1e-5))) > _height(corner) + rounding]
    return max(found + [_within(profile, gap) for gap in gaps], key=_height)


def _first(problem: Problem, start: Family, knots: dict[str, Array]) -> Solution[Likelihood]:
    """A fit with the irregular parameters pinned at the start's values, or outside all the data if need be."""
    pinned = {name: np.clip(getattr(start, name), *_range(problem, name)) for name in knots}
    peak = climb(Likelihood(problem, pinned), start, finish="never")
    if np.isfinite(peak.value):
        return peak
    return climb(Likelihood(problem, pinned | _outside(problem, start, knots)), start, finish="never")


def _outside(problem: Problem, member: Family, knots: dict[str, Array]) -> dict[str, float]:
    """A place for each edge, well clear of all the knots."""
    places = {}
    for name, values in knots.items():
        if problem.irregular[name] == "edge" and len(values):
            low, high = _range(problem, name)
            is_lower = getattr(member, name) == member.support_ends()[0]
            places[name] = _gap(*((values[0], low) if is_lower else (values[-1], high)), np.ptp(values) or 1.0)(0.2)
    return places


def behind_truncation(peak: Solution[Likelihood]) -> Solution[Likelihood]:
    """Truncation can hide an edge that still shapes the density, which then has an ordinary maximum out of sight."""
    problem = peak.objective.problem
    if not (problem.sample.source.window and "edge" in problem.irregular.values() and peak.converged):
        return peak
    member = peak.objective.dist(peak.point)
    if not (places := _outside(problem, member, {name: _knots(problem, name) for name in problem.irregular})):
        return peak

    def is_back(near: Family, value: float) -> bool:
        return any((getattr(near, n) - place) / (getattr(member, n) - place) > 0.999 for n, place in places.items())

    hidden = climb(Likelihood(problem), climb(Likelihood(problem, places), member, finish="never").member, is_back)
    return hidden if hidden.converged and hidden.value > peak.value + 1e-6 else peak


def _swept(best: Solution[Likelihood], knots: dict[str, Array]) -> Solution[Likelihood]:
    """Move each irregular parameter in turn, until none gains."""
    for _ in range(_MAX_SWEEPS if np.isfinite(best.value) else 0):
        before = best.value
        for name, values in knots.items():
            best = _along(best, name, values)
        if len(knots) == 1 or best.value - before < 1e-11:
            break
    return best


def search_irregular(problem: Problem, start: Family) -> Solution[Likelihood]:
    has_exact = any(term.kind is Kind.EXACT for term in evidence(problem.sample, problem.lattice).terms)
    # Probabilities of intervals smooth a kink away.
    if (
        not has_exact
        and "edge" not in problem.irregular.values()
        and (peak := climb(Likelihood(problem), start)).converged
    ):
        return peak
    knots = {name: _knots(problem, name) for name in problem.irregular}
    best = _swept(_first(problem, start, knots), knots)
    pinned = best.objective.pinned
    # An edge between knots is an ordinary maximum, which has an ordinary standard error.
    smooth = [name for name, kind in problem.irregular.items() if kind == "edge" and pinned[name] not in knots[name]]
    if smooth:
        released = climb(Likelihood(problem, {n: v for n, v in pinned.items() if n not in smooth}), best.member)
        if released.converged and released.value > best.value - 1e-2:
            return released
    return best if problem.evidence.exact else climb((best := _refocused(best)).objective, best.member)


def _refocused(best: Solution[Likelihood]) -> Solution[Likelihood]:
    """A sketch blurs the kinks within each of its bins, so the last stretch is searched on ever finer ones."""
    problem = best.objective.problem
    for _ in range(MOST_REFINEMENTS if kinks_of(best) and problem.evidence.coarse and best.converged else 0):
        before = kinks_of(best)
        focused = problem.focused(tuple(before.values()))
        best = climb(Likelihood(focused, best.objective.pinned), best.member, finish="never")
        best = _swept(best, {name: _knots(focused, name) for name in problem.irregular})
        move = max(abs(value - before[name]) for name, value in kinks_of(best).items())
        if move < FINEST_REACH * rough_kink_stderr(problem):
            break
    return best


def kink_shifts(peak: Solution[Likelihood], name: str) -> dict[str, float]:
    """One standard error of a kink, and how far the best values of the other holes follow it.

    The error comes from the fall of the profile likelihood over about two of them, which averages over the kinks.
    """
    problem = peak.objective.problem
    profile, centre, stderr = _profile(peak, name), peak.objective.pinned[name], rough_kink_stderr(problem)
    slopes = {name: 1.0}
    for _ in range(_MOST_GUESSES):
        guess, ends = stderr, [profile(centre + side * END * stderr) for side in (-1, 1)]
        fall = profile(centre).value - (_height(ends[0]) + _height(ends[1])) / 2
        if not 0 < fall < np.inf:
            # Beyond the kink's range, a guess is too long. Where the likelihood is level, it is too short.
            stderr = guess / 3 if fall > 0 else 3 * guess
            continue
        low, high = (end.objective.dist(end.point).params for end in ends)
        slopes = {hole: float(np.mean(high[hole] - low[hole])) / (2 * END * guess) for hole in problem.model.holes}
        stderr = float(guess * END / np.sqrt(2 * fall))
        if 1 / _NEAR_GUESS < stderr / guess < _NEAR_GUESS:
            break
    return {hole: slope * stderr for hole, slope in slopes.items()}
