"""Maxima in parameters where the likelihood has corners: an edge of the support, or a kink in the density.

The corners sit at the data's values, here called knots. Each such parameter is moved along the knots and then
within the gaps beside the best one, while Newton's method fits the regular parameters.
"""

from collections.abc import Callable

import numpy as np

from estimand.data.evidence import evidence
from estimand.data.rows import Kind
from estimand.data.sketch import FINEST_REACH
from estimand.engine.climb import Finish, climb, cusps
from estimand.engine.focus import END, MOST_REFINEMENTS, kinks_of, rough_kink_stderr
from estimand.engine.likelihood import Likelihood, Problem
from estimand.families.family import Family
from estimand.families.probes import density_beside, is_bare_formula
from estimand.numerics.roots import first_whole
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array

_MAX_SWEEPS = 60
# A kink's standard error is measured again until it is within this factor of the guess that set the measuring points.
_NEAR_GUESS, _MOST_GUESSES = 1.5, 6
# Around a zero of the density: how many gaps are tried, in roots of their number, and how many are then searched.
# A standard error of the median spans half a root.
_GAPS_TRIED, _GAPS_SEARCHED = 6, 3
# As a share of a gap, which is itself less than a standard error.
_GAP_PRECISION = 1e-4
# An edge's standard error is about one gap, and the last gap has no end.
_EDGE_PRECISION = 1e-9
# A scan tries about so many knots over the whole range, and then halves its steps beside so many of the best.
_FIRST_SCAN, _SCAN_LEADERS = 16, 3

_Profile = Callable[[float], Solution[Likelihood]]
# In half cells: neighbouring cells share an end, up to this much rounding.
_SAME_KNOT = 1e-6
# A climb that has come this share of the way back is returning to the known peak.
_BACK = 0.999
# In log-likelihood: a gain that is more than the tolerance of a climb, one that is worth another sweep, and what a
# climb may lose by releasing an edge.
_HIGHER, _SWEEP_GAIN, _RELEASE_LOSS = 1e-6, 1e-11, 1e-2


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
    return knots[np.diff(knots, prepend=-np.inf) > _SAME_KNOT * half]


def _profile(best: Solution[Likelihood], name: str, finish: Finish = "never") -> _Profile:
    problem, pinned, start = best.objective.problem, best.objective.pinned, best.member
    seen: dict[float, Solution[Likelihood]] = {}

    def at(value: float) -> Solution[Likelihood]:
        if value not in seen:
            seen[value] = climb(Likelihood(problem, pinned | {name: np.float64(value)}), start, finish=finish)
        return seen[value]

    return at


def _within(profile: _Profile, place: Callable[[float], float], precision: float) -> Solution[Likelihood]:
    """The best of the places for 0 < t < 1."""
    from scipy.optimize import minimize_scalar

    def depth(t: float) -> float:
        return min(-_height(profile(place(t))), 1e300)

    return profile(place(minimize_scalar(depth, bounds=(0, 1), method="bounded", options={"xatol": precision}).x))


def _gap(start: float, end: float, width: float) -> Callable[[float], float]:
    if np.isfinite(end):
        return lambda t: start + t * (end - start)
    return lambda t: start + np.copysign(width, end) * t / (1 - t)


def _between(best: Solution[Likelihood], name: str, knots: Array) -> Solution[Likelihood]:
    """Where the density is zero at the kink, the likelihood dips at every knot and each gap has its own peak."""
    likelihood, middles, terms = best.objective, (knots[1:] + knots[:-1]) / 2, best.objective.problem.evidence.terms

    def height(index: int) -> float:
        member = likelihood.programs.member(best.point, likelihood.held | {name: middles[index]})
        return sum(float(likelihood.log_probabilities(member, term) @ term.weights) for term in terms)

    near = np.argsort(np.abs(middles - likelihood.pinned[name]))[: int(_GAPS_TRIED * np.sqrt(len(middles)))]
    gaps = [_gap(knots[index], knots[index + 1], 0.0) for index in sorted(near, key=height)[-_GAPS_SEARCHED:]]
    found = [_within(_profile(best, name), gap, _GAP_PRECISION) for gap in gaps]
    # Another shape may turn the zero into a pole, which draws a search onto a knot.
    return max([peak for peak in found if cusps(peak).get(name) != "pole"] or found, key=_height)


def _along(best: Solution[Likelihood], name: str, knots: Array) -> Solution[Likelihood]:
    profile, current = _profile(best, name), best.objective.pinned[name]
    is_unknown_kink = best.objective.problem.irregular[name] == "kink" and is_bare_formula(best.member)
    if is_unknown_kink and len(knots) > 1 and cusps(best).get(name) == "zero":
        return _between(best, name, knots)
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
    precision = _GAP_PRECISION if best.objective.problem.model.has_jumps else _EDGE_PRECISION
    for gap in gaps:
        smooth = _smooth_peak(profile(gap(0.5)), {name: knots})
        found.append(smooth or _within(profile, gap, precision))
    return max(found, key=_height)


def _smooth_peak(start: Solution[Likelihood], knots: dict[str, Array]) -> Solution[Likelihood] | None:
    """Pinned where Newton's method takes these edges, if each stays between its two knots, where all is smooth."""
    problem, pinned = start.objective.problem, start.objective.pinned
    is_smooth = all(problem.irregular[name] == "edge" and pinned[name] not in own for name, own in knots.items())
    if problem.model.has_jumps or not (is_smooth and start.converged):
        return None

    def has_left(member: Family, value: float) -> bool:
        return any(np.ptp(own.searchsorted([getattr(member, name), pinned[name]])) for name, own in knots.items())

    released = Likelihood(problem, {name: value for name, value in pinned.items() if name not in knots})
    if not (top := climb(released, start.member, has_left, finish="never")).converged:
        return None
    places = {name: getattr(top.member, name) for name in knots}
    return climb(Likelihood(problem, pinned | places), top.member, finish="never")


def _first(problem: Problem, start: Family, knots: dict[str, Array]) -> Solution[Likelihood]:
    """A fit with the irregular parameters pinned at the start's values, or outside all the data if need be."""
    pinned = {name: np.clip(getattr(start, name), *_range(problem, name)) for name in knots}
    if is_bare_formula(start) and (on_extremes := _on_extremes(problem, start, knots)):
        # A coarse search leaves an edge well short of the data, where a jump is nearly always best.
        peak = climb(Likelihood(problem, pinned | on_extremes), start, finish="never")
        if peak.converged or _has_run_away(peak):
            return peak
    peak = climb(Likelihood(problem, pinned), start, finish="never")
    if np.isfinite(peak.value):
        return peak
    return climb(Likelihood(problem, pinned | _outside(problem, start, knots)), start, finish="never")


def _on_extremes(problem: Problem, member: Family, knots: dict[str, Array]) -> dict[str, float]:
    """The outermost knot for each edge."""
    edges = [name for name, kind in problem.irregular.items() if kind == "edge" and len(knots[name])]
    return {name: knots[name][0 if getattr(member, name) == member.support_ends()[0] else -1] for name in edges}


def _outside(problem: Problem, member: Family, knots: dict[str, Array]) -> dict[str, float]:
    """A place for each edge, well clear of all the knots."""
    places = {}
    for name, values in knots.items():
        if problem.irregular[name] == "edge" and len(values):
            low, high = _range(problem, name)
            is_lower = getattr(member, name) == member.support_ends()[0]
            places[name] = _gap(*((values[0], low) if is_lower else (values[-1], high)), np.ptp(values) or 1.0)(0.2)
    return places


def _densities_at_edges(peak: Solution[Likelihood]) -> set[str]:
    """What the density tends to at the pinned parameters, if they are all edges."""
    member, problem = peak.member, peak.objective.problem
    if member.batch_shape or "kink" in problem.irregular.values() or not np.isfinite(peak.value):
        return set()
    low, ends = member.support_ends()[0], peak.objective.pinned.values()
    return {density_beside(member, end, 1 if end == low else -1, problem.spread) for end in ends}


def _has_run_away(peak: Solution[Likelihood]) -> bool:
    """Whether the regular parameters found no top though each jump is on an extreme, where exact values want it."""
    problem, extent = peak.objective.problem, peak.objective.problem.sample.extent
    if peak.converged or problem.lattice or not problem.sample.plain:
        return False
    is_on_extremes = set(peak.objective.pinned.values()) <= {extent.least_upper, extent.greatest_lower}
    return is_on_extremes and _densities_at_edges(peak) == {"finite"}


def behind_truncation(peak: Solution[Likelihood]) -> Solution[Likelihood]:
    """Truncation can hide an edge that still shapes the density, which then has an ordinary maximum out of sight."""
    problem = peak.objective.problem
    if not (problem.sample.source.window and "edge" in problem.irregular.values() and peak.converged):
        return peak
    member = peak.objective.dist(peak.point)
    if not (places := _outside(problem, member, {name: _knots(problem, name) for name in problem.irregular})):
        return peak

    def is_back(near: Family, value: float) -> bool:
        return any((getattr(near, n) - place) / (getattr(member, n) - place) > _BACK for n, place in places.items())

    hidden = climb(Likelihood(problem), climb(Likelihood(problem, places), member, finish="never").member, is_back)
    return hidden if hidden.converged and hidden.value > peak.value + _HIGHER else peak


def _scanned(best: Solution[Likelihood], name: str, knots: Array) -> Solution[Likelihood]:
    """Where two formulas meet, the profile has many peaks. Look over all the knots, then closer round the best ones."""
    problem, pinned = best.objective.problem, best.objective.pinned
    seen: dict[int, Solution[Likelihood]] = {}

    def visit(index: int) -> None:
        near = min((own for own in seen if seen[own].converged), key=lambda own: abs(own - index), default=None)
        start = best if near is None else seen[near]
        seen[index] = climb(Likelihood(problem, pinned | {name: knots[index]}), start.member, finish="never")

    def rank(index: int) -> tuple[bool, float]:
        return seen[index].converged, _height(seen[index])

    spacing, centre = max(len(knots) // _FIRST_SCAN, 1), np.searchsorted(knots, pinned[name])
    for index in sorted(range(spacing // 2, len(knots), spacing), key=lambda index: abs(index - centre)):
        visit(index)
    while spacing > 1:
        spacing, leaders = (spacing + 1) // 2, sorted(seen, key=rank)[-_SCAN_LEADERS:]
        for index in sorted({own + step for own in leaders for step in (-spacing, spacing)} - seen.keys()):
            if 0 <= index < len(knots):
                visit(index)
    return seen[max(seen, key=rank)]


def _swept(best: Solution[Likelihood], knots: dict[str, Array]) -> Solution[Likelihood]:
    """Move each irregular parameter in turn, until none gains."""
    for _ in range(_MAX_SWEEPS if np.isfinite(best.value) else 0):
        before = best.value
        for name, values in knots.items():
            best = _along(best, name, values)
        if len(knots) == 1 or best.value - before < _SWEEP_GAIN:
            break
        best = max(best, _smooth_peak(best, knots) or best, key=_height)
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
    best = _first(problem, start, knots)
    if is_bare_formula(start):
        if _has_run_away(best):
            return best
        # Moving one edge at a time is slow, and needless where the density dies away at each.
        if _densities_at_edges(best) == {"zero"} and (peak := climb(Likelihood(problem), start)).converged:
            return peak
    for name, values in knots.items() if problem.model.has_jumps else ():
        best = _scanned(best, name, values) if problem.irregular[name] == "kink" and len(values) else best
    best = _swept(best, knots)
    pinned = best.objective.pinned
    # An edge between knots is an ordinary maximum, which has an ordinary standard error.
    smooth = [name for name, kind in problem.irregular.items() if kind == "edge" and pinned[name] not in knots[name]]
    if smooth:
        released = climb(Likelihood(problem, {n: v for n, v in pinned.items() if n not in smooth}), best.member)
        if released.converged and released.value > best.value - _RELEASE_LOSS:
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
