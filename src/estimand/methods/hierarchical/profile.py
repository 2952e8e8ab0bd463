"""Profile-likelihood intervals for any function of the variances and of the family's constants."""

from collections.abc import Callable

import numpy as np

from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.hierarchical.marginal import Evaluation
from estimand.methods.hierarchical.search import Climb
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

# The spring that holds the quantity near a target is this many times as stiff as the likelihood at its peak.
_STIFFNESS = 9.0
# In standard errors: how near an end is found before it is interpolated, and the step for the quantity's slopes.
_NEAR, _STEP = 0.02, 1e-4
_TOLERANCE, _MOST_TARGETS = 1e-5, 30
# A quantity has reached the end of its range once it follows its target by less than this share of a standard error,
# and has no end once it has moved this many of them.
_STUCK, _ENDLESS = 1e-3, 1e6


def _differences(quantity: Callable[[Array], float], point: Array, steps: Array) -> Taylor:
    moves, value = np.diag(steps)[steps > 0], quantity(point)
    ahead, behind = (np.array([quantity(point + move) for move in side * moves]) - value for side in (1, -1))
    bends = np.diag(ahead + behind)
    for i, j in zip(*np.tril_indices(len(moves), -1), strict=True):
        if (ahead[i] or behind[i]) and (ahead[j] or behind[j]):
            bends[i, j] = bends[j, i] = quantity(point + moves[i] + moves[j]) - value - ahead[i] - ahead[j]
    inverse = np.linalg.pinv(moves)
    return value, inverse @ (ahead - behind) / 2, inverse @ bends @ inverse.T


def furthest(peak: Evaluation, quantity: Callable[[Array], float], points: Array, root: float, n: float) -> float:
    """The quantity's greatest value at which the root of twice the fall in the log-likelihood is within `root`.

    `points` are about a standard error from the peak. The likelihood is maximised with a spring that pulls the quantity
    towards a target. Wherever that comes to rest is on the profile, and the spring's force is the profile's slope.
    """
    centre = quantity(peak.point)
    changes = np.array([quantity(point) for point in points]) - centre
    if not (unit := float(np.sqrt(np.nansum(changes**2) / 2))):
        return centre
    steps = _STEP * np.abs(points - peak.point).max(axis=0) * ~peak.marginal.is_fixed
    low, high, target, stiffness = 0.0, np.inf, root * (1 + 1 / _STIFFNESS), _STIFFNESS
    at, place = peak, 0.0

    def spring(point: Array) -> Taylor:
        value, slope, bend = _differences(lambda own: (quantity(own) - centre) / unit, point, steps)
        pull = stiffness * (target - value)
        return -pull * (target - value) / 2, pull * slope, pull * bend - stiffness * np.outer(slope, slope)

    for _ in range(_MOST_TARGETS):
        # An end that is far away is on a flatter profile, where a stiff spring would make a narrow, curved valley.
        stiffness = _STIFFNESS * min((root / target) ** 2, 1.0)
        try:
            found = Climb(at, spring).run(n, _TOLERANCE)
        except NoEstimateError:
            return np.inf
        except EstimationError:
            high, target = target, (low + target) / 2
            continue
        before, place = place, (quantity(found.point) - centre) / unit
        reached, force = np.sqrt(2 * max(peak.value - found.value, 0.0)), stiffness * (target - place)
        # Newton's step on the root of the fall, which is close to a straight line.
        step = (root - reached) * reached / force if force > 0 and reached > 0 else np.inf
        if abs(root - reached) < _NEAR and abs(step) < np.inf:
            return centre + unit * (place + step)
        if reached < root and (abs(place - before) < _STUCK < target - place or place > _ENDLESS):
            return np.inf if place > _ENDLESS else centre + unit * place
        low, high, at = (target, high, found) if reached < root else (low, target, at)
        aim = target + min(step, 3 * abs(place) + root) + (force / stiffness) * (root / max(reached, root / 2) - 1)
        target = aim if low < aim < high else (low + min(high, 2 * low + root)) / 2 + (root if high == np.inf else 0.0)
    raise EstimationError('the profile of a variance could not be followed; use method="bootstrap" or "wald"')
