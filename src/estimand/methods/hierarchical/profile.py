"""Profile-likelihood intervals for any function of the variances and of the family's constants."""

from collections.abc import Callable

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.hierarchical.marginal import Evaluation
from estimand.methods.hierarchical.search import Climb
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

# The spring that holds the quantity near a target is this many times as stiff as the likelihood at its peak.
_STIFFNESS = 9.0
# In standard errors: how near an end is found before it is interpolated, and the step for the quantity's slopes.
_NEAR, _STEP = 0.02, 1e-4
_TOLERANCE, _MOST_TARGETS = 1e-5, 30
# The steps that each search is given, cheap ones and then exact ones, and the searches that may fail.
_MOST_STEPS, _MOST_FAILURES = (15, 3), 3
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


def profile_end(peak: Evaluation, quantity: Callable[[Array], float], points: Array, root: float, n: float) -> float:
    """The quantity's greatest value at which the root of twice the fall in the log-likelihood is within `root`.

    `points` are about a standard error from the peak. The likelihood is maximised with a spring that pulls the quantity
    towards a target. Wherever that comes to rest is on the profile, and the spring's force is the profile's slope.

    An end that cannot be reached is infinite, which errs on the wide side. That can happen to a correlation, which
    changes without limit as one of its standard deviations nears zero.
    """
    centre = quantity(peak.point)
    changes = np.array([quantity(point) for point in points]) - centre
    if not (unit := float(np.sqrt(np.nansum(changes**2) / 2))):
        return centre
    steps = _STEP * np.abs(points - peak.point).max(axis=0) * ~peak.marginal.is_fixed
    low, high, target = 0.0, np.inf, root * (1 + 1 / _STIFFNESS)
    at, place, failures = peak, 0.0, 0

    def spring(point: Array) -> Taylor:
        value, slope, bend = _differences(lambda own: (quantity(own) - centre) / unit, point, steps)
        pull = _STIFFNESS * (target - value)
        return -pull * (target - value) / 2, pull * slope, pull * bend - _STIFFNESS * np.outer(slope, slope)

    for _ in range(_MOST_TARGETS):
        try:
            found = Climb(at, spring).run(n, _TOLERANCE, _MOST_STEPS)
        except EstimationError:
            if (failures := failures + 1) > _MOST_FAILURES:
                break
            target = (low + target) / 2
            continue
        before, place = place, (quantity(found.point) - centre) / unit
        reached, force = np.sqrt(2 * max(peak.value - found.value, 0.0)), _STIFFNESS * (target - place)
        # Newton's step on the root of the fall, which is close to a straight line.
        step = (root - reached) * reached / force if force > 0 and reached > 0 else np.inf
        if abs(root - reached) < _NEAR and abs(step) < np.inf:
            return centre + unit * (place + step)
        if place > _ENDLESS:
            break
        if reached < root and abs(place - before) < _STUCK and target - low > 1 and high == np.inf:
            return centre + unit * place
        low, high, at = (target, high, found) if reached < root else (low, target, at)
        aim = target + min(step, 3 * abs(place) + root) + (force / _STIFFNESS) * (root / max(reached, root / 2) - 1)
        target = aim if low < aim < high else 2 * low + root if high == np.inf else (low + high) / 2
    return np.inf
