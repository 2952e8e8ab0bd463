"""Where a fit is a limit of its family, members short of the limit are plausible too, and widen its intervals."""

from collections.abc import Iterator

import numpy as np

from estimand.engine.climb import climb
from estimand.engine.likelihood import Likelihood
from estimand.engine.solution import FamilySolution
from estimand.engine.starts import informed_starts
from estimand.families.constraints import TowardsLimit
from estimand.families.family import Family
from estimand.numerics.solution import Solution
from estimand.results.intervals import means_the_same
from estimand.results.surface import Quantity, Surface

# Slices run between these distances from the limit, with the parameter that leads there changing by this factor.
_NEAREST, _FURTHEST, _FACTOR = 1e-5, 30.0, 1.35


def is_smooth_limit(solution: FamilySolution) -> bool:
    """Whether the limit is an ordinary maximum in the coordinates that the family is searched in."""
    approach = solution.approach
    if approach is None or solution.pinned or approach.value < solution.value - 0.1:
        return False
    return any(isinstance(c, TowardsLimit) for c in approach.objective.chart.holes.values())


def slices(solution: FamilySolution, fall: float) -> Iterator[Solution[Likelihood]]:
    """The family's best members on the way back from a limit with an edge, while they are within `fall` of it."""
    limit, approach = solution.family_limit, solution.approach
    if limit is None or approach is None or not solution.pinned:
        return
    problem, member = approach.objective.problem, approach.objective.dist(approach.point)

    def distance(name: str, value: float) -> float:
        return limit.distance(problem.model.filled(member.given | {name: value}))

    moves = [(name, factor) for name in problem.model.holes for factor in (_FACTOR, 1 / _FACTOR)]
    name, factor = max(moves, key=lambda move: distance(move[0], member.given[move[0]] * move[1]))
    value, floor, found = member.given[name], solution.value - fall, []
    while distance(name, value) > _NEAREST:
        value /= factor
    while distance(name, value := value * factor) < _FURTHEST:
        found.append(value)
    # From the far end, since each slice then starts the next, which is harder.
    start = next(informed_starts(problem))
    for value in found[::-1]:
        if (peak := climb(Likelihood(problem, {name: np.float64(value)}), start)).converged:
            start = peak.member
            if peak.value > floor:
                yield peak


def furthest_on_slices(
    pairs: list[tuple[Surface, float]], quantity: Quantity, limit: Family, far: float
) -> list[float]:
    """The quantity's maxima on the most promising slices, each given with the fall that it has left."""
    if not pairs or not means_the_same(quantity, limit, pairs[-1][0].dist(pairs[-1][0].point)):
        return []

    def promise(pair: tuple[Surface, float]) -> float:
        surface, fall = pair
        return np.nan_to_num(quantity(surface.dist(surface.point)) + np.sqrt(2 * fall) * surface.stderr(quantity))

    return [surface.furthest(quantity, fall, far) for surface, fall in sorted(pairs, key=promise)[-2:]]
