"""Profile intervals where some estimates sit on an edge or a kink, so that the likelihood is not quadratic."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from estimand.data.rows import Kind, Rows
from estimand.data.sample import concatenate
from estimand.engine.climb import climb
from estimand.engine.likelihood import UNSEEN_STDERRS, Likelihood
from estimand.engine.solution import FamilySolution
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array, Value
from estimand.results.delta import Quantity
from estimand.results.intervals import Side, chi_square_fall
from estimand.results.profile import best_slice, crossing
from estimand.results.surface import Surface

_SIMULATED_CUTOFFS = 100_000
# An interval at this level is next to no wider than its estimate.
LEAST_LEVEL = 0.01
# A parameter that has moved by this factor, towards an open end of its range, stands for that end.
_ENDLESS = 1e10
# Enough rows to average their weights, and few enough to be near.
_NEAR_EDGE = 10
# A fall in the log-likelihood that moves an end by a hundredth of what could be seen. Rounding stalls a search in it.
_NO_ROOM = (UNSEEN_STDERRS / 100) ** 2 / 2
# As shares of an edge's range: the error in its ends, which can be exact, and in the place of a quantity's maximum.
_END_TOLERANCE, _PLACE_TOLERANCE = 1e-11, 1e-4
# An edge's standard error says nothing if its profile reaches so many of them.
_MOST_STDERRS = 20.0
# A quantity depends on an edge alone if its other errors are below this share of the edge's effect.
_EDGE_ALONE = 1e-6
# In log-likelihood: a height that is above the floor by more than the search's error.
_ABOVE_FLOOR = 1e-3


def edge_fall(level: float, n: float, holes: int) -> float:
    """The cut-off for one edge. It is exact for a Uniform's ends and a Pareto's scale."""
    return float(-np.log1p(-level) * n / max(n + 1 - holes, 1e-9))


def _stops(start: float, step: float, bound: float) -> Iterator[float]:
    """Ever longer steps, and then ever shorter ones that never reach the bound. `step` has the sign of the way."""
    last, length, nearest = start, step, min(abs(bound - start), abs(step)) / _ENDLESS
    while abs(last - start) < _ENDLESS * abs(step) and abs(bound - last) > nearest:
        last = start + length if abs(length) < abs(bound - start) else bound + (last - bound) / 4
        yield last
        length *= 4


def _outermost(side: int, rows: Rows, more: Rows | None = None) -> Rows:
    rows = rows if more is None else concatenate(rows, more)
    return rows.take(np.argpartition(-side * rows.x, _NEAR_EDGE)[:_NEAR_EDGE]) if len(rows) > _NEAR_EDGE else rows


def weight_at_edges(solution: FamilySolution) -> float | None:
    """The mean weight of the rows nearest an edge. The gap to it follows how densely they lie, not what they weigh."""
    sample, means = solution.problem.sample, []
    extremes = sample.extent.least_upper, sample.extent.greatest_lower
    for side, bound, extreme in zip((-1, 1), solution.dist.support_ends(), extremes, strict=True):
        if np.all(np.abs(bound - extreme) <= (sample.resolution or 0.0)):
            nearest = partial(_outermost, side)
            means.append(sample.fold(nearest, nearest).frequencies.mean())
    return float(max(means)) if means else None


@lru_cache(maxsize=2)
def _error_draws(edges: int) -> tuple[Array, Array]:
    """Draws of a regular parameter's error, and of each edge's."""
    rng = own_rng()
    return rng.standard_normal(_SIMULATED_CUTOFFS), rng.exponential(size=(edges, _SIMULATED_CUTOFFS))


def _signed_falls(changes: Array, stderr: float) -> Array:
    """Simulated falls in the log-likelihood at a quantity's true value, positive where that is above the estimate."""
    regular, edged = _error_draws(changes.size)
    errors = stderr * regular + changes @ edged
    # The cheapest way to explain each error: by the normal part up to a point, then by the strongest edge.
    strongest = np.where(errors > 0, changes.max(initial=0.0), -changes.min(initial=0.0))
    by_edge = np.abs(errors) / strongest - (stderr / strongest) ** 2 / 2
    return np.copysign(np.where(np.abs(errors) * strongest > stderr**2, by_edge, (errors / stderr) ** 2 / 2), errors)


class Corners:
    """The pinned parameters of a solution, moved one within another around the regular ones."""

    def __init__(self, solution: FamilySolution, surface_of: Callable[[Solution[Likelihood]], Surface]) -> None:
        self._solution, self._surface_of = solution, surface_of
        problem = solution.problem
        self.edges = [name for name in solution.pinned if problem.irregular.get(name) != "kink"]
        # An edge that lies short of the exact values is an ordinary maximum, but the likelihood drops off a cliff
        # where it meets one. Newton's method cannot follow that, so it is moved with the others.
        has_jumps = problem.irregular and any(term.kind is Kind.EXACT for term in problem.evidence.terms)
        self.moved = {name: solution.dist.given[name] for name in problem.irregular if has_jumps} | dict(
            solution.pinned
        )
        self._problem = solution.trusted.objective.problem
        self._crossings: dict[tuple[Hashable, ...], float] = {}

    def _peak(self, pinned: Mapping[str, Value]) -> Solution[Likelihood]:
        return climb(Likelihood(self._problem, pinned), self._solution.dist, finish="never")

    def _height(self, pinned: Mapping[str, Value]) -> float:
        return float(np.nan_to_num(self._peak(pinned).value, nan=-np.inf, neginf=-np.inf))

    @cached_property
    def _top(self) -> float:
        return self._height(self._solution.pinned)

    def _crossing(self, pinned: Mapping[str, Value], name: str, floor: float, side: int) -> float:
        """How far one pinned parameter can go before the profile likelihood falls to `floor`."""
        if (key := (*pinned.items(), name, floor, side)) not in self._crossings:
            self._crossings[key] = self._search_crossing(pinned, name, floor, side)
        return self._crossings[key]

    def _search_crossing(self, pinned: Mapping[str, Value], name: str, floor: float, side: int) -> float:
        start, problem = pinned[name], self._problem
        allowed = problem.allowed(name)
        bound = allowed.high if side > 0 else allowed.low

        def excess(value: float) -> float:
            return self._height({**pinned, name: np.float64(value)}) - floor

        index = problem.model.holes.index(name)
        step = np.sqrt(self._solution.cov[index, index]) or 1 / problem.n
        inside = start + side * max(1e-9 * step, abs(np.spacing(start)))
        if start == bound or excess(inside) < 0:
            return start
        end = crossing(excess, inside, _stops(start, side * step, bound), _END_TOLERANCE)
        if end is not None:
            return end
        return bound if allowed.contains(bound) else [inside, *_stops(start, side * step, bound)][-1]

    def unsettled(self) -> list[str]:
        """Edges that the data bounds on one side only, as when truncation hides the edge."""
        pinned, floor = self._solution.pinned, self._top - 0.5
        errors = dict(zip(self._problem.model.holes, np.sqrt(np.diag(self._solution.cov)), strict=True))
        reach = {
            n: max(abs(self._crossing(pinned, n, floor, side) - pinned[n]) for side in (-1, 1)) for n in self.edges
        }
        return [name for name in self.edges if errors[name] and reach[name] > _MOST_STDERRS * errors[name]]

    def changes(self, quantity: Quantity) -> Array:
        """What each edge does to the quantity while it lowers the log-likelihood by one."""
        solution, found = self._solution, []
        centre = quantity(self._surface_of(solution).dist(solution.point))
        for name in self.edges:
            floor, pinned = self._top - 1.0, solution.pinned
            ends = [self._crossing(pinned, name, floor, side) for side in (-1, 1)]
            moved = {**pinned, name: np.float64(max(ends, key=lambda end: abs(end - pinned[name])))}
            surface = self._surface_of(solution.replace(objective=Likelihood(self._problem, moved)))
            found.append(quantity(surface.dist(surface.point)) - centre)
        return np.array(found)

    def fall(self, quantity: Quantity, level: float, stderr: float) -> float:
        """The cut-off for a quantity whose regular and kinked parameters alone would give it `stderr`.

        An edge's error is exponential rather than normal.
        """
        changes = self.changes(quantity)
        changes = changes[np.abs(changes) > 0]
        if not changes.size:
            return chi_square_fall(level)
        one_edge = edge_fall(level, self._problem.n, len(self._problem.model.holes))
        if changes.size == 1 and not stderr > _EDGE_ALONE * abs(changes[0]):
            return one_edge
        falls, rank = np.abs(_signed_falls(changes, stderr)), int(level * _SIMULATED_CUTOFFS)
        return float(np.partition(falls, rank)[rank] * one_edge / -np.log1p(-level))

    def two_sided_level(self, quantity: Quantity, level: float, side: Side, stderr: float) -> float:
        """At which an end of the interval misses on this side as often as a one-sided bound should."""
        changes = self.changes(quantity)
        if np.count_nonzero(changes) == 1 and not stderr > _EDGE_ALONE * np.abs(changes).max():
            return level
        falls = _signed_falls(changes[changes != 0], stderr) * (1 if side == "upper" else -1)
        return max(float(np.mean(np.abs(falls) <= np.quantile(falls, level))), LEAST_LEVEL)

    def furthest(self, quantity: Quantity, fall: float, far: float) -> float:
        floor, peak = self._top - fall, self._solution
        growth = min(far, 1e6 * abs(quantity(self._surface_of(peak).dist(peak.point))) or np.inf)

        def best(pinned: Mapping[str, Value], names: list[str]) -> float:
            if not names:
                peak = self._peak(pinned)
                spare = peak.value - floor
                return self._surface_of(peak).furthest(quantity, spare if spare > _NO_ROOM else 0.0, far)
            name, *others = names
            low, high = (self._crossing(pinned, name, floor, side) for side in (-1, 1))

            @cache
            def at(value: float) -> float:
                return best({**pinned, name: np.float64(value)}, others)

            for end in (low, high) if low < high else ():
                is_open = self._height({**pinned, name: np.float64(end)}) > floor + _ABOVE_FLOOR
                if is_open and at(end) > at(float(pinned[name])) + growth:
                    return np.inf
            return best_slice(at, low, high, _PLACE_TOLERANCE)

        return best(self.moved, list(self.moved))
