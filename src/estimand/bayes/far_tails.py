"""How a posterior falls off beyond the reach of its integration, which decides whether it and its moments exist."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.bayes.errors import improper
from estimand.bayes.space import PriorSpace
from estimand.data.rows import Kind
from estimand.engine.stacked_likelihood import Terms
from estimand.families.constraints import Constraint
from estimand.numerics.peaks import LogDensity, Mode, climb
from estimand.numerics.types import Array

# The stops on a walk from the peak, in the log of the parameter, or of its distance where it has no bound.
_STOPS = (0.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# A tail that is still steep at a probability of 1e-30 counts for nothing in a moment.
_DEPTH, _STEEP = 69.0, 3.0
# A walk with no more stops than this has not left the peak.
_NEAR_STOPS = 3
# Beyond this, rounding hides the fall of a log-likelihood.
_LARGEST_LOGLIK = 1e11


def _walk(density: LogDensity, peak: Mode, index: int, allowed: Constraint, side: int, depth: float) -> list[float]:
    """One parameter's log marginal at each stop, by Laplace's method along the ridge of the others."""
    others = [np.delete(peak.point, index)]
    logs: list[float] = []
    unit = np.linalg.norm(peak.axes[index])
    for stop in _STOPS:
        offset, stretch = (stop, 1.0) if allowed.bounded else (unit * np.sinh(stop), np.cosh(stop))
        held = peak.point[index] + side * offset

        def across(points: Array, held: float = held) -> Array:
            return np.fmax(density(np.insert(points, index, held, axis=1)), -np.inf)

        starts = np.array([others[-1], *(others[-1] + k * (others[-1] - p) for p in others[-2:-1] for k in (1, 2))])
        heights = across(starts)
        ridge = Mode(across, starts[heights.argmax()], heights.max(), np.eye(starts.shape[1]))
        if ridge.point.size and np.isfinite(ridge.value):
            ridge = climb(across, ridge.point, ridge.value)
        # A climb that ends beside points where floats cannot tell has not found the ridge.
        around = np.insert(ridge.point + np.r_[ridge.axes.T, -ridge.axes.T], index, held, axis=1)
        if not (np.isfinite(ridge.log_mass) and ridge.converged) or (len(around) and np.isnan(density(around)).any()):
            # A walk that loses the ridge so near the peak has seen nothing of the tail.
            return logs if len(logs) > _NEAR_STOPS else []
        others.append(ridge.point)
        logs.append(ridge.log_mass + np.log(stretch))
        if logs[-1] < logs[0] - depth and _decay(logs) > _STEEP:
            break
    return logs


def _decay(logs: list[float]) -> float:
    last = len(logs) - 1
    return (logs[-2] - logs[-1]) / (_STOPS[last] - _STOPS[last - 1]) if last > 0 else np.inf


def tail_powers(density: LogDensity, peak: Mode, index: int, allowed: Constraint) -> tuple[float, float]:
    """The powers of 1 / x as which a marginal's two tails fall. Infinite at an end that is finite."""
    low, high = (
        _decay(_walk(density, peak, index, allowed, side, _DEPTH)) if np.isinf(end) else np.inf
        for side, end in ((-1, allowed.low), (1, allowed.high))
    )
    return low, high


def check_ridges(density: LogDensity, peak: Mode, space: PriorSpace) -> None:
    """Refuse infinite mass along a ridge. Truncation makes one: a remote tail fits the rows as an exponential would."""
    for index, (name, allowed) in enumerate(space.ranges.items()):
        for side, end in () if name in space.priors else ((-1, allowed.low), (1, allowed.high)):
            logs = _walk(density, peak, index, allowed, side, np.inf)
            # Each stop is twice as far as the last, so the mass between them falls only if the density halves.
            if len(logs) > _NEAR_STOPS and logs[-2] - logs[-1] < np.log(2):
                why = f"truncation lets the likelihood level off as {name} runs to {end:g}"
                raise improper(why, f"give {name} a proper prior")


def check_flat(loglik: Callable[[dict[str, Array]], Array], peak: Mode, space: PriorSpace) -> None:
    """The likelihood must fall faster than 1 / value in each flat direction, wherever the other parameters are."""
    values = space.values(peak.point + np.concatenate([move * np.eye(len(peak.point)) for move in (0, -25, 25)]))
    for name, allowed in space.ranges.items():
        for end in () if name in space.priors else filter(np.isinf, (allowed.low, allowed.high)):
            remote = np.sign(end) * max(abs(values[name][0]), 1.0) * np.array([1e40, 1e80])
            probes = {n: np.tile(v, 2) for n, v in values.items()} | {name: np.repeat(remote, len(values[name]))}
            near, far = loglik(probes).reshape(2, -1)
            if np.any((near - far < np.log(1e40)) & (np.abs(near) < _LARGEST_LOGLIK)):
                why = f"the likelihood falls too slowly for a flat prior as {name} runs to {end:g}"
                raise improper(why, f"give {name} a proper prior")


def truncated_weights(model: Any, terms: Terms) -> tuple[float, float]:
    """The weight of the rows that are truncated below, and above, at a point inside the support."""
    below = above = 0.0
    for term, _ in terms:
        weights = np.maximum(-term.weights, 0.0)
        if term.kind in (Kind.ABOVE, Kind.BETWEEN):
            below += np.sum(weights * (term.columns[0] > model.support.low - model.support.whole))
        if term.kind in (Kind.BELOW, Kind.BETWEEN):
            above += np.sum(weights * (term.columns[-1] < model.support.high))
    return below, above


def can_leave_the_window(model: Any, prior: str) -> bool:
    """Whether its place and width are both free, and `prior` has infinite mass where only a tail is left in view."""
    bare = set(model.holes) - model.priors.keys()
    # A tail that is a power fits only as the width runs to zero, where a flat prior has little mass.
    if prior == "flat" and model.has_power_tails:
        return False
    is_free = not (bare.isdisjoint(model.locations) or bare.isdisjoint(model.scales))
    return is_free and not model.moves_support()
