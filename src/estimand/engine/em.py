"""The one EM driver: accelerated steps on a stack of starts, and a quasi-Newton finish on one."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimand.numerics.newton import maximise, maximise_many
from estimand.numerics.solution import Outcome, Solution, Taylor
from estimand.numerics.types import Array, Value

# On the log-likelihood that is estimated to be left to gain.
_LEFT = 1e-7
# Newton's step needs no safeguard within this share of the reach, and this decrement for each observation.
_SAFE_STEP, _SAFE_DECREMENT = 0.2, 0.02
# What is left to gain may be understated by this factor.
UNDERSTATED = 10.0
# An accelerated step that has been cut to this share gives way to plain EM.
_SHORTEST_STEP = 0.01
# Within this many tolerances of the top, a gain that stops growing is enough.
_NEARLY_DONE = 100.0


class EMStep(NamedTuple):
    """For each of a stack of points: where one EM step leads, and the log-likelihood before it."""

    points: Array
    values: Array
    gradients: Array | None = None


class EMSpace(Protocol):
    """A model's parameters as unconstrained vectors, on some rows."""

    def step(self, points: Array) -> EMStep:
        """A point that has collapsed gives NaN."""


class EMSolution(Solution[EMSpace]):
    """`trace` has the values on the way, and `left` is an estimate of what is left to gain. EM finds no Hessian."""

    def __init__(
        self,
        space: EMSpace,
        point: Array,
        value: float,
        trace: list[float],
        left: float = np.inf,
        outcome: Outcome = Outcome.STOPPED,
    ) -> None:
        self.objective, self.point, self.value, self.outcome = space, point, value, outcome
        self.trace, self.left = trace, left


def _squarem(start: Array, first: Array, second: Array, reach: Array, unit: Value) -> tuple[Array, Array]:
    """A leap along two steps, of at most `reach` times the first; and how many times it the limit seems to be away."""
    change = first - start
    bend = second - first - change
    along, across = change / unit, bend / unit
    length = np.sqrt(np.vecdot(along, along) / np.vecdot(across, across))
    stride = np.fmax(np.fmin(length, reach), 1.0)[..., None]
    return start + stride * (change + change + stride * bend), length


def newton_step(objective: Callable[[Array, Array], Taylor], points: Array, reach: Array, n: float) -> Array:
    """A generalised M-step for a stack of points. Steps so short that the objective is quadratic need no check."""
    known = [objective(points, np.arange(len(points)))]
    _, gradients, hessians = known[0]
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(-hessians)
        steps = np.linalg.solve(-hessians, gradients[..., None])[..., 0]
        if not (
            (np.abs(steps) > _SAFE_STEP * reach).any() or (np.vecdot(steps, gradients) > _SAFE_DECREMENT * n).any()
        ):
            return points + steps
    return maximise_many(lambda *at: known.pop() if known else objective(*at), points, reach=reach, max_iterations=2)[0]


class Climbers:
    """Starts that climb together by SQUAREM. An extrapolation that loses likelihood is undone."""

    def __init__(self, space: EMSpace, points: Array, unit: Value = 1.0) -> None:
        self._space, self._unit = space, unit
        self.points, (self._next, values, _) = points, space.step(points)
        # Rows for the values, what is left to gain, the longest leap, and the slowness: EM closes about its reciprocal
        # of the remaining gap in each step. Then one for the values at first and after each cycle.
        self._state = np.array([[0.0], [np.inf], [4.0], [np.inf], [0.0]]).repeat(len(points), axis=1)
        self._state[0] = self._state[-1] = values
        self.keep(np.isfinite(values))

    @property
    def values(self) -> Array:
        return self._state[0]

    @property
    def left(self) -> Array:
        return self._state[1]

    def keep(self, which: Array) -> None:
        which = which.nonzero()[0] if which.dtype == bool else which
        self.points, self._next = self.points.take(which, 0), self._next.take(which, 0)
        self._state = self._state.take(which, 1)

    def ends(self, outcome: Outcome = Outcome.STOPPED) -> list[EMSolution]:
        """Where they have got to."""
        each = zip(self.points, self.values, self._state[4:].T.tolist(), self.left, strict=True)
        return [EMSolution(self._space, *own, outcome) for own in each]

    @property
    def distances(self) -> Array:
        """From each to its maximum, as the last cycle suggests. It still shows where rounding hides the gain."""
        slowness = np.fmax(np.fmin(self._state[3], 1e4), 1)
        return np.linalg.norm((self._next - self.points) / self._unit, axis=-1) * slowness

    def can_reach(self, to_beat: float) -> Array:
        """For each, whether it could reach this value."""
        return self.values + UNDERSTATED * self.left > to_beat

    def cycle(self, tolerance: float) -> bool:
        """Advance those with more than `tolerance` left to gain, and say whether there were any."""
        state, moving = self._state, (self.left > tolerance).nonzero()[0]
        if not moving.size:
            return False
        start, first = self.points.take(moving, 0), self._next.take(moving, 0)
        before, reach = state[0][moving], state[2][moving]
        second, middle, _ = self._space.step(first)
        points, length = _squarem(start, first, second, reach, self._unit)
        following, values, _ = self._space.step(points)
        further = np.where(length > reach, 4 * reach, reach)
        is_better = (values >= middle) & np.isfinite(np.add.reduce(following, 1))
        if is_undone := np.count_nonzero(is_better) < len(moving):
            values, further = (
                np.where(is_better, values, middle),
                np.where(is_better, further, np.maximum(reach / 4, 2.0)),
            )
            points, following = np.where(is_better[:, None], (points, following), (first, second))
        left = np.maximum(values - before, (middle - before) * np.fmin(length, 1e3))
        state[:4, moving], self.points[moving], self._next[moving] = (values, left, further, length), points, following
        self._state = np.concatenate([state, state[:1]])
        if not math.isfinite(sum(values.tolist()) + (is_undone and following.sum())):
            self.keep(np.isfinite(self.values + self._next.sum(-1)))
        return True


def plain_steps(space: EMSpace, point: Array) -> Iterator[tuple[Array, float]]:
    """Each point of EM without acceleration, from this one on, and its value."""
    while True:
        following, values, _ = space.step(point[None])
        yield point, values[0]
        point = following[0]


def overtaking(space: EMSpace, point: Array, to_beat: float, max_iter: int) -> Array | None:
    """Where EM from a point first rises above a value. None as soon as it plainly will not."""
    climbers = Climbers(space, point[None])
    for _ in range(max_iter):
        if not climbers.can_reach(to_beat).any():
            break
        if climbers.values[0] > to_beat:
            return climbers.points[0]
        climbers.cycle(-np.inf)
    return None


def finish_by_em(space: EMSpace, point: Array, max_iter: int, unit: Value = 1.0) -> EMSolution | None:
    """The maximum that EM alone reaches. None if it collapses."""
    climbers, settled = Climbers(space, point[None], unit), 0
    for _ in range(max_iter):
        climbers.cycle(-np.inf)
        if not len(climbers.points):
            return None
        settled = settled + 1 if climbers.left[0] < max(_LEFT, 1e-13 * abs(climbers.values[0])) else 0
        if settled == 2:
            return climbers.ends(Outcome.CONVERGED)[0]
    return climbers.ends(Outcome.EXHAUSTED)[0]


class _QuasiNewton:
    """Steers by the EM step, corrected by what past steps showed of the curvature (Jamshidian and Jennrich's QN2)."""

    point: Array
    _gradient: Array
    _em_move: Array

    def __init__(self, space: EMSpace, tolerance: float) -> None:
        self._space, self._tolerance = space, tolerance
        self._learnt: list[tuple[Array, Array, float]] = []
        self.trace: list[float] = []
        self.has_collapsed, self._left, self._length = False, np.inf, 1.0

    def objective(self, point: Array) -> Taylor:
        self._latest: Any = [part[0] for part in self._space.step(point[None])]  # type: ignore[index]
        following, value, gradient = self._latest
        return value + 0 * following.sum(), gradient, np.zeros((1, 1))

    def _correction(self, vector: Array) -> Array:
        terms = (a * (a @ vector * gain - b @ vector) - b * (a @ vector) for a, b, gain in self._learnt)
        return sum(terms, 0 * vector)

    def steer(self, point: Array) -> tuple[Array, float]:
        following, value, gradient = self._latest
        if not self.trace or point is not self.point:
            if self.trace and (bend := (move := point - self.point) @ (turn := gradient - self._gradient)) < 0:
                other = self._correction(turn) - (following - point - self._em_move)
                self._learnt.append((move, other / bend, (1 + turn @ other / bend) / bend))
            self.point, self._gradient, self._em_move, self._length = point, gradient, following - point, 1.0
            self.trace.append(float(value))
        elif self._learnt:
            self._length, self._left = self._length / 20, np.inf
        else:
            # Plain EM fails only if a component collapses, or if rounding hides the rise.
            self.has_collapsed = not np.isfinite(value + following.sum())
            return 0 * point, 0.0
        step = self._em_move - self._correction(self._gradient)
        if self._length < _SHORTEST_STEP or not step @ self._gradient > 0:
            self._learnt.clear()
            step, self._length = self._em_move, 1.0
        previous, self._left, noise = self._left, step @ self._gradient / 2, 1e-14 * abs(self.trace[-1])
        # The first estimate is plain EM's, which understates what is left.
        has_settled = len(self.trace) > 2 and self._left <= previous < _NEARLY_DONE * self._tolerance
        is_done = self._left < max(self._tolerance, noise) or has_settled
        return self._length * step, 0.0 if is_done else 2 * self._length * self._left


def finish_directly(space: EMSpace, point: Array, max_iter: int, tolerance: float = _LEFT) -> EMSolution | None:
    """As `finish_by_em`, but quicker, for a space that has gradients."""
    path = _QuasiNewton(space, tolerance)
    outcome = maximise(path.objective, point, steer=path.steer, max_iterations=max_iter).outcome
    if outcome is Outcome.INFEASIBLE or path.has_collapsed:
        return None
    return EMSolution(space, path.point, path.trace[-1], path.trace, outcome=outcome)
