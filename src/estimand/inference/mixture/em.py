"""The EM driver: accelerated steps on a stack of starts, and a quasi-Newton finish on one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimand.errors import EstimationError, NoEstimateError
from estimand.numerics.newton import Taylor, maximise_many
from estimand.numerics.types import Array, Seed

# On the log-likelihood that is estimated to be left to gain.
_LEFT = 1e-7


Curvature = list[tuple[Array, Array, float]]


class Options(NamedTuple):
    method: str = "mle"
    start: Any = None
    starts: int | None = None
    max_iter: int = 1000
    seed: Seed = 0
    # For a fit that is unlikely to be wanted: one wave of starts, and only its best is finished.
    is_hasty: bool = False


class Step(NamedTuple):
    """For each of a stack of points: where one EM step leads, and the log-likelihood before it."""

    points: Array
    values: Array
    gradients: Array | None = None


class Space(Protocol):
    """A mixture's parameters as unconstrained vectors, on some rows. Every method takes a stack of them."""

    k: int

    def start(self, responsibilities: Array) -> Array:
        """The points that an M-step gives, for responsibilities of shape (starts, k, rows)."""

    def step(self, points: Array) -> Step:
        """A point that has collapsed gives NaN."""

    def responsibilities(self, points: Array) -> Array: ...


def shares(log_joint: Array) -> tuple[Array, Array]:
    """Responsibilities and each row's log density, from components along the last axis but one. It reuses its input."""
    top = log_joint.max(axis=-2, keepdims=True)
    log_joint -= top
    # Denormal numbers are slow, and such shares are nothing anyway.
    np.exp(np.maximum(log_joint, -600.0, out=log_joint), out=log_joint)
    total = log_joint.sum(axis=-2, keepdims=True)
    log_joint *= 1 / total
    return log_joint, (np.log(total) + top)[..., 0, :]


def newton_step(objective: Callable[[Array, Array], Taylor], points: Array, reach: Array, n: float) -> Array:
    """A generalised M-step for a stack of points. Steps so short that the objective is quadratic need no check."""
    known = [objective(points, np.arange(len(points)))]
    _, gradients, hessians = known[0]
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(-hessians)
        steps = np.linalg.solve(-hessians, gradients[..., None])[..., 0]
        if not ((np.abs(steps) > 0.2 * reach).any() or (np.vecdot(steps, gradients) > 0.02 * n).any()):
            return points + steps
    return maximise_many(lambda *at: known.pop() if known else objective(*at), points, reach=reach, max_iterations=2)[0]


class Climbers:
    """Starts that climb together by SQUAREM. An extrapolation that loses likelihood is undone."""

    def __init__(self, space: Space, points: Array, unit: Array) -> None:
        self._space, self._unit = space, unit
        self.points, (self._next, self.values, _) = points, space.step(points)
        self.left, self._reach = np.full(len(points), np.inf), np.full(len(points), 4.0)
        self.history = self.values[:, None].copy()
        self.keep(np.isfinite(self.values))

    def keep(self, which: Array) -> None:
        for name in ("points", "_next", "values", "left", "_reach", "history"):
            setattr(self, name, getattr(self, name)[which])

    def cycle(self, tolerance: float) -> bool:
        """Advance those with more than `tolerance` left to gain, and say whether there were any."""
        moving = np.flatnonzero(self.left > tolerance)
        if not moving.size:
            return False
        space, start, first = self._space, self.points[moving], self._next[moving]
        second, middle, _ = space.step(first)
        change, bend, reach = first - start, second - 2 * first + start, self._reach[moving]
        length = np.sqrt(np.square(change / self._unit).sum(-1) / np.square(bend / self._unit).sum(-1))
        stride = np.fmax(np.fmin(length, reach), 1.0)[:, None]
        leap = start + 2 * stride * change + stride * stride * bend
        after, heights, _ = space.step(leap)
        better = (heights >= middle) & np.isfinite(after.sum(-1))
        points, following = np.where(better[:, None], leap, first), np.where(better[:, None], after, second)
        values = np.where(better, heights, middle)
        self._reach[moving] = np.where(better, np.where(length > reach, 4 * reach, reach), np.maximum(reach / 4, 2.0))
        # EM closes about 1 / length of the remaining gap in each step.
        self.left[moving] = np.maximum(
            values - self.values[moving], (middle - self.values[moving]) * np.fmin(length, 1e3)
        )
        self.points[moving], self._next[moving], self.values[moving] = points, following, values
        self.history = np.concatenate([self.history, self.values[:, None]], axis=1)
        if not (sound := np.isfinite(self.values + self._next.sum(-1))).all():
            self.keep(sound)
        return True


def check_start(model: Any, start: Any) -> None:
    kinds = [type(part) for part in model.components]
    if getattr(start, "_holes", True) or [type(part) for part in getattr(start, "components", ())] != kinds:
        raise ValueError(
            f"start must be a mixture of the same {model.k} families, with all their parameters and weights"
        )


def no_sensible_optimum(k: int, outlier: float | None = None) -> NoEstimateError:
    problem = f"every mixture of {k} components shrinks one of them onto tied values or a handful of rows"
    if outlier is not None:
        return NoEstimateError(f"{problem}, such as the outlier {outlier:g}; remove it, or use StudentT components")
    return NoEstimateError(
        f"{problem}; remove outliers or use Student's t components, use fewer components, or tie their spreads"
    )


def out_of_iterations(max_iter: int) -> EstimationError:
    return EstimationError(f"the mixture did not converge in {max_iter} iterations; raise max_iter")


def finish_by_em(space: Space, point: Array, unit: Array, max_iter: int) -> tuple[Array, list[float]] | None:
    """The maximum that EM alone reaches, and its trace. None if a component collapses."""
    climbers, settled = Climbers(space, point[None], unit), 0
    for _ in range(max_iter):
        climbers.cycle(-np.inf)
        if not len(climbers.points):
            return None
        settled = settled + 1 if climbers.left[0] < max(_LEFT, 1e-13 * abs(climbers.values[0])) else 0
        if settled == 2:
            return climbers.points[0], climbers.history[0].tolist()
    raise out_of_iterations(max_iter)


def finish_directly(
    step: Callable[[Array], Step],
    point: Array,
    max_iter: int,
    tolerance: float = _LEFT,
    updates: Curvature | None = None,
) -> tuple[Array, list[float]] | None:
    """Quasi-Newton ascent that takes the EM step as its first guess at Newton's (Jamshidian and Jennrich's QN2).

    `updates` is what has been learnt of the curvature, perhaps on a subsample. It is added to in place.
    """
    learnt: Curvature = [] if updates is None else updates

    def at(point: Array) -> tuple[float, Array, Array]:
        points, values, gradients = step(point[None])
        assert gradients is not None
        return values[0] + 0 * points[0].sum(), gradients[0], points[0] - point

    def correction(vector: Array) -> Array:
        return sum(
            (move * (move @ vector * gain - other @ vector) - other * (move @ vector) for move, other, gain in learnt),
            0 * vector,
        )

    value, gradient, em_move = at(point)
    trace, previous = [float(value)], np.inf
    for _ in range(max_iter):
        if not np.isfinite(value):
            return None
        direction = em_move - correction(gradient)
        left, noise = gradient @ direction / 2, 1e-14 * abs(value)
        if (
            0 <= left < max(tolerance, noise)
            or 0 <= left <= previous < 100 * tolerance
            or not gradient @ em_move > noise
        ):
            return point, trace
        for length in (1.0, 0.3, 0.05) if left > 0 else ():
            if (found := at(point + length * direction))[0] >= value:
                break
        else:
            learnt.clear()
            length, direction = 1.0, em_move
            found = at(point + em_move)
        move, turn = length * direction, found[1] - gradient
        if (curvature := move @ turn) < 0:
            other = correction(turn) - (found[2] - em_move)
            learnt.append((move, other / curvature, (1 + turn @ other / curvature) / curvature))
        point, previous, (value, gradient, em_move) = point + move, left, found
        trace.append(float(value))
    raise out_of_iterations(max_iter)
