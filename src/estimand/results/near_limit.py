"""Where a fit is a limit of its family, members short of the limit are plausible too, and widen its intervals."""

from collections.abc import Callable
from functools import cache

import numpy as np

from estimand.engine.climb import climb
from estimand.engine.likelihood import UNSEEN_STDERRS, Likelihood
from estimand.engine.solution import FamilySolution
from estimand.engine.starts import informed_starts
from estimand.families.constraints import TowardsLimit
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.numerics.solution import Solution
from estimand.numerics.types import Value
from estimand.results.delta import Quantity
from estimand.results.intervals import means_the_same
from estimand.results.profile import best_slice, crossing
from estimand.results.surface import Surface

# Slices run between these distances from the limit, with the parameter that leads there changing by this factor.
_NEAREST, _FURTHEST, _FACTOR = 1e-5, 30.0, 1.35
# The first look is at every so many slices.
_STRIDE = 3
# As shares of the gap between slices: the error in where they leave the region, and in the place of a maximum.
_END_TOLERANCE, _PLACE_TOLERANCE = 1e-7, 5e-2


def is_smooth_limit(solution: FamilySolution) -> bool:
    """Whether the limit is an ordinary maximum in the coordinates that the family is searched in."""
    approach = solution.approach
    if approach is None or solution.pinned or approach.value < solution.value - 0.1:
        return False
    return any(isinstance(c, TowardsLimit) for c in approach.objective.chart.holes.values())


def _way_back(limit: Limit, model: Family, approach: Solution[Likelihood]) -> tuple[str, Value, list[float]]:
    """The parameter that runs to zero or infinity, its sign, and the logarithms of its sizes from near to far."""
    member, grid = approach.objective.dist(approach.point), []

    def distance(name: str, value: float) -> float:
        return limit.distance(model.filled(member.given | {name: value}))

    moves = [(name, factor) for name in model.holes for factor in (_FACTOR, 1 / _FACTOR)]
    name, factor = max(moves, key=lambda move: distance(move[0], member.given[move[0]] * move[1]))
    value = member.given[name]
    while distance(name, value) > _NEAREST and 0 < abs(value) < np.inf:
        value /= factor
    while distance(name, value := value * factor) < _FURTHEST and 0 < abs(value) < np.inf:
        grid.append(np.log(abs(value)))
    return name, np.sign(member.given[name]), grid


class LimitSlices:
    """The best members on the way back from a limit that is no smooth maximum, by the log of how far back they are."""

    def __init__(
        self, solution: FamilySolution, fall: float, surface_of: Callable[[Solution[Likelihood]], Surface]
    ) -> None:
        self._surface = cache(lambda place: surface_of(self._peaks[place]))
        self._floor = solution.value - fall
        self._peaks: dict[float, Solution[Likelihood]] = {}
        self._grid: list[float] = []
        limit, approach = solution.family_limit, solution.approach
        if limit is None or approach is None or not (solution.pinned or limit.way_back):
            return
        self._problem = approach.objective.problem
        if limit.way_back is None:
            self._origin = 0.0
            self._name, self._unit, self._grid = _way_back(limit, self._problem.model, approach)
        elif (way := limit.way_back(solution.dist))[0] in self._problem.model.holes:
            self._name, self._origin, furthest = way
            self._unit = furthest - self._origin
            self._grid = np.arange(np.log(_NEAREST), 0, np.log(_FACTOR), dtype=float).tolist()
        # From the far end, since each slice then starts the next, which is harder.
        for place in self._grid[::-1]:
            self._excess(place)

    def _excess(self, place: float) -> float:
        """How far a slice's peak is above the floor. One that cannot be found is left out, as if far below."""
        if place not in self._peaks:
            found = (known for known, peak in self._peaks.items() if peak.converged)
            nearest = min(found, key=lambda known: abs(known - place), default=None)
            start = next(informed_starts(self._problem)) if nearest is None else self._peaks[nearest].member
            self._peaks[place] = climb(
                Likelihood(self._problem, {self._name: self._origin + self._unit * np.exp(place)}), start
            )
        return self._peaks[place].value - self._floor if self._peaks[place].converged else -np.inf

    def _reach(self, index: int, side: int) -> float:
        """The next slice of the grid, or where the region ends before it."""
        place, beside = self._grid[index], self._grid[np.clip(index + side, 0, len(self._grid) - 1)]
        if self._excess(beside) == -np.inf:
            return place
        end = crossing(self._excess, place, [beside], _END_TOLERANCE)
        return beside if end is None else end

    def furthest(self, quantity: Quantity, limit: Family, far: float) -> float:
        """The quantity's maximum, around the slice that promises most. The profile need not fall all the way."""
        inside = [index for index, place in enumerate(self._grid) if self._excess(place) > 0]
        nearest = self._surface(self._grid[inside[0]]) if inside else None
        if nearest is None or not means_the_same(quantity, limit, nearest.dist(nearest.point)):
            return -np.inf

        @cache
        def promise(index: int) -> float:
            surface, left = self._surface(self._grid[index]), self._excess(self._grid[index])
            value, slopes, _ = surface.differences(quantity, surface.point)
            return np.nan_to_num(value + np.sqrt(2 * left) * np.linalg.norm(surface.axes @ slopes))

        @cache
        def on_slice(place: float) -> float:
            left = self._excess(place)
            return self._surface(place).furthest(quantity, left, far) if left > -np.inf else -np.inf

        rough = max([*inside[::_STRIDE], inside[-1]], key=promise)
        best = max((index for index in inside if abs(index - rough) < _STRIDE), key=promise)
        if best == 0:  # beyond it there is only the limit, which has its own search
            return on_slice(self._grid[0])
        unseen = UNSEEN_STDERRS * self._surface(self._grid[best]).stderr(quantity)
        for side in (-1, 1):
            while best + side in inside and on_slice(self._grid[best + side]) > on_slice(self._grid[best]) + unseen:
                best += side
        low, high = self._reach(best, -1), self._reach(best, 1)
        values = [on_slice(place) for place in (low, self._grid[best], high)]
        # A parabola rises above the middle of three even points by an eighth of their range at most.
        if np.ptp(values) < 8 * unseen:
            return max(values)
        return max(best_slice(on_slice, low, high, _PLACE_TOLERANCE), *values)
