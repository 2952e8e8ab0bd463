"""Safeguarded Newton's method for log-likelihoods, on one problem or a stack of them.

Every test is in log-likelihood units or is a ratio, so none depends on the parameters' units.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dposv

from estimand.numerics.linalg import finite
from estimand.numerics.solution import Objective, Outcome, Solution, Taylor
from estimand.numerics.types import Array, Value

# From the point that a search has reached, a step and twice the rise that it promises.
Steer = Callable[[Array], tuple[Array, float]]

# On the Newton decrement, the squared distance to the maximum in standard errors. One more step is
# taken from there, which squares the error again.
TOLERANCE = 1e-8

_SUFFICIENT_RISE = 1e-4
_ROUNDING = 1e-13
_SINGULAR = 1e-13
_CLOSE = 1e-2
# Near a true maximum the curvature settles; along an asymptote or a ridge it keeps shrinking.
_SETTLED = 0.05
_PATIENCE = 6
_MAX_HALVINGS, _MAX_STEERED_HALVINGS = 40, 2
# An upward curvature, relative to the diagonal, that is more than rounding.
_SADDLE = 1e-6
# For fewer numbers, Python's sum is quicker than NumPy's.
_FEW = 8
# A full step has reached the top if it leaves no more than this share of the slope along it.
_FLATTENED = 0.3
# A search has stalled if it cuts a step to the first share, and one of a stack is given up at the second.
_STALLED_STEP, _GIVEN_UP_STEP = 1e-3, 1e-6
# A parabola rises by half the decrement. A step is doubled if it rose by the first share of that, and by the second
# number for each observation, up to the third number of times its reach.
_STEEPER_THAN_PARABOLA, _FAR_FROM_TOP, _MOST_REACHES = 0.6, 10.0, 20.0


def _uphill(gradient: Array, hessian: Array) -> tuple[Array, Array]:
    """Newton's step with every curvature made negative, and the curvatures after scaling to a unit diagonal."""
    scale = np.sqrt(np.abs(np.diagonal(hessian, axis1=-2, axis2=-1)))
    scale = np.where(scale > 0, scale, np.where(gradient != 0, np.abs(gradient), 1.0))
    curvatures, axes = np.linalg.eigh(finite(-hessian / scale[..., None] / scale[..., None, :]))
    slopes = ((gradient / scale)[..., None, :] @ axes)[..., 0, :]
    magnitudes = np.maximum(np.abs(curvatures), _SINGULAR)
    moves = slopes / magnitudes
    # At a saddle the slope vanishes, but a direction of upward curvature still leads on.
    least = np.where(curvatures < -_SADDLE, 0.1 / np.sqrt(magnitudes), 0.0)
    moves = np.copysign(np.maximum(np.abs(moves), least), moves)
    return np.vecdot(axes, moves[..., None, :]) / scale, curvatures


def _finite(taylor: Taylor) -> Value:
    value, gradient, hessian = taylor
    if gradient.ndim == 1 and len(gradient) < _FEW:
        return math.isfinite(value + sum(gradient.tolist()) + sum(hessian.ravel().tolist()))
    return np.isfinite(value + gradient.sum(-1) + hessian.sum((-2, -1)))


def maximise(
    objective: Objective,
    start: Array,
    *,
    size: float = 1.0,
    reach: Array | None = None,
    stop: Callable[[Array, float], bool] | None = None,
    steer: Steer | None = None,
    polishing: bool = False,
    tolerance: float = TOLERANCE,
    max_iterations: int = 200,
) -> Solution[Objective]:
    """Climb from `start`. Call it with floating-point warnings silenced.

    `size` is the number of observations, which sets the rounding noise. `reach` bounds each coordinate's first
    step (infinite for no bound), and grows while steps succeed. `stop(point, value)` can end the search.
    `polishing` says that `start` is known to be beside a regular maximum, which saves an evaluation.
    `steer` replaces Newton's step, for a costly function that has bounds or only a rough Hessian. If its step fails
    it is asked again at the same point, and the search has converged once it promises next to nothing.
    """
    point = start
    current = objective(point)
    if not _finite(current):
        return Solution(objective, point, -np.inf, current[2], Outcome.INFEASIBLE, 0)
    if not point.size:
        return Solution(objective, point, current[0], current[2], Outcome.CONVERGED, 0)
    tolerance = max(tolerance * min(size, 1.0), 1e-24 * size)
    radius, level_steps, pivots, outcome = 1.0, 0, None, Outcome.EXHAUSTED
    for iteration in range(1, max_iterations + 1):
        value, gradient, hessian = current
        previous_pivots = pivots
        if steer is None:
            factor, step, failure = dposv(-hessian, gradient)
            pivots = None if failure else factor.diagonal().tolist()
            if failure:
                step = _uphill(gradient, hessian)[0]
            trial = point + step
            # A step too small to change a coordinate promises nothing.
            decrement = abs(gradient.dot(trial - point))
        else:
            step, decrement = steer(point)
            trial = point + step
        regular = pivots is not None and decrement < max(1e-5, tolerance) and _independent(pivots, hessian)
        if decrement <= tolerance:
            if steer or (regular and (polishing or _settled(pivots, previous_pivots))):
                return Solution(objective, trial, value + decrement / 2, hessian, Outcome.CONVERGED, iteration, start)
            level_steps += 1
            if level_steps > _PATIENCE:
                outcome = Outcome.FLAT
                break
        else:
            level_steps = 0

        stretch = 0.0 if reach is None else max(map(abs, (step / reach).tolist()))
        length = first_length = radius / stretch if stretch > radius else 1.0
        noise = _ROUNDING * (abs(value) + size)
        for _ in range(_MAX_STEERED_HALVINGS if steer else _MAX_HALVINGS):
            if length != 1.0:
                trial = point + length * step
            candidate = objective(trial)
            rise = candidate[0] - value
            # Close to the top, rounding can hide a rise that the slope still shows.
            flattened = (
                decrement < _CLOSE
                and length == 1.0
                and abs(candidate[1].dot(step)) < _FLATTENED * decrement
                and rise > -_CLOSE
            )
            if (rise >= _SUFFICIENT_RISE * length * decrement - noise or flattened) and _finite(candidate):
                break
            length *= 0.5 if rise > -length * decrement else 0.2
        else:
            if steer:
                continue
            outcome = Outcome.STALLED
            break
        if length < _STALLED_STEP * first_length and rise <= noise:
            # Rounding in the function hides whatever is left to gain.
            outcome = Outcome.CONVERGED if regular and _settled(pivots, previous_pivots) else Outcome.STALLED
            break
        # Far up an exponential wall each Newton step gains only a factor of e, so go on while it pays.
        is_on_wall = not steer and rise > _STEEPER_THAN_PARABOLA * decrement > _FAR_FROM_TOP * size
        while is_on_wall and length >= 1 and 2 * length * stretch < _MOST_REACHES:
            further = objective(point + 2 * length * step)
            if not (further[0] > candidate[0] and _finite(further)):
                break
            length *= 2
            trial, candidate = point + length * step, further
        radius = 2 * radius if length == first_length < 1 else 1.0
        point, current = trial, candidate
        if stop is not None and stop(point, current[0]):
            outcome = Outcome.STOPPED
            break
    return Solution(objective, point, current[0], current[2], outcome, iteration, start)


def _independent(pivots: list[float], hessian: Array) -> bool:
    return all(pivot * pivot > -_SINGULAR * entry for pivot, entry in zip(pivots, hessian.diagonal(), strict=True))


def _settled(pivots: list[float] | None, previous: list[float] | None) -> bool:
    if pivots is None or previous is None:
        return False
    return all(abs(new - old) < _SETTLED * old for new, old in zip(pivots, previous, strict=True))


def maximise_many(
    objective: Callable[[Array, Array], Taylor],
    starts: Array,
    *,
    size: float = 1.0,
    reach: Array | None = None,
    stop: Callable[[Array, Array], Array] | None = None,
    max_iterations: int = 60,
) -> tuple[Array, Array, Array, Array]:
    """Climb a stack of problems in step; `objective(points, which)` evaluates those numbered `which`.

    `stop(points, which)` marks those that are to go no further. Returns the points, values and Hessians, and which
    converged. `maximise` can diagnose the others.
    """
    count = len(starts)
    points, active = starts.copy(), np.arange(count)
    values, gradients, hessians = first = objective(points, active)
    active = active[_finite(first)]
    converged, lengths, volumes = np.zeros(count, bool), np.ones(count), np.full(count, np.nan)
    level_steps = np.zeros(count, int)
    for _ in range(max_iterations):
        if not active.size:
            break
        steps, curvatures = _uphill(gradients[active], hessians[active])
        decrements = np.vecdot(gradients[active], steps)
        volume = curvatures.prod(-1) * np.abs(np.diagonal(hessians[active], axis1=1, axis2=2)).prod(-1)
        settled = np.abs(volume / volumes[active] - 1) < 2 * _SETTLED
        volumes[active] = volume
        is_level = decrements <= TOLERANCE * min(size, 1.0)
        level_steps[active] = (level_steps[active] + 1) * is_level
        done = is_level & (curvatures[:, 0] > _SINGULAR) & settled
        finished = active[done]
        points[finished] += steps[done]
        values[finished] += decrements[done] / 2
        converged[finished] = True
        active, steps, decrements = active[~done], steps[~done], decrements[~done]
        if not active.size:
            break

        length = lengths[active]
        if reach is not None:
            length = length / np.maximum(1.0, np.abs(steps / reach).max(-1))
        trials = points[active] + length[:, None] * steps
        candidate = objective(trials, active)
        noise = _ROUNDING * (np.abs(values[active]) + size)
        better = (candidate[0] - values[active] >= _SUFFICIENT_RISE * length * decrements - noise) & _finite(candidate)
        moved = active[better]
        points[moved] = trials[better]
        values[moved], gradients[moved], hessians[moved] = (part[better] for part in candidate)
        lengths[active] = np.where(better, 1.0, 0.3 * lengths[active])
        volumes[active[~better]] = np.nan
        active = active[(lengths[active] > _GIVEN_UP_STEP) & (level_steps[active] <= _PATIENCE)]
        if stop is not None and active.size:
            active = active[~stop(points[active], active)]
    return points, values, hessians, converged


def covariance(hessian: Array) -> Array:
    """The inverse of the observed information, scaled first so that parameters' units cost no accuracy."""
    scale = np.sqrt(np.abs(np.diagonal(hessian, axis1=-2, axis2=-1)))
    outer = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(-hessian / outer) / outer
