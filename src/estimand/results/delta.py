"""The delta method: the slopes and standard error of any quantity, by differences around a likelihood's peak."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from estimand.numerics.newton import covariance
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.types import Array
from estimand.results.at_once import REFUSALS, at_once, checked_members
from estimand.results.sandwich import Neighbours

Quantity = Callable[[Any], float]

# For differences, in standard errors.
_STEP = 2e-3
_NEAR_ZERO = 1e-3
# With more coordinates, a difference for every pair of them costs too much.
_MOST_MIXED = 12
# A function is tried on a stack of so many members, up to this many standard errors from the peak.
_CHECKED, _CHECKED_REACH = 22, 0.5


@dataclass(frozen=True)
class LinearQuantity:
    """A quantity that is linear in the coordinates, for a surface whose `dist` is those. It needs no differences."""

    slopes: Array

    def __call__(self, point: Array) -> float:
        return np.vecdot(self.slopes, point)


@dataclass(frozen=True)
class StackableQuantity:
    """A quantity that is known to give, for members whose parameters are columns, a number for each."""

    of_one: Quantity
    of_stack: Callable[[Any], Array]

    def __call__(self, subject: Any) -> float:
        return self.of_one(subject)


def mapped(change: Callable[[Any], Any], quantity: Quantity) -> Quantity:
    """A function of the quantity. `change` takes a number or an array."""
    if not isinstance(quantity, StackableQuantity):
        return lambda subject: change(quantity(subject))
    of_one, of_stack = quantity.of_one, quantity.of_stack
    return StackableQuantity(lambda subject: change(of_one(subject)), lambda members: change(of_stack(members)))


@cache
def _pairs(size: int) -> tuple[Array, Array]:
    return np.tril_indices(size, -1)


def _around(point: Array, moves: Array) -> Array:
    return np.concatenate([point[None], point + moves, point - moves])


def far_points(point: Array, unit_free: Array, errors: Array) -> Iterator[Array]:
    """Each coordinate in turn, moved far enough to show what a quantity can become."""
    moves = np.diag(np.where(unit_free, 1.0, 50 * (np.abs(point) + errors)))
    yield from (point + size * move for move in moves for size in (-30, -3, 3, 30))
    if unit_free.any():  # a coordinate that folds has its family's limit at zero
        yield np.where(unit_free, _NEAR_ZERO, point)


@dataclass(frozen=True)
class Neighbourhood:
    """A log-likelihood in unconstrained coordinates, with its peak at `point`.

    For `differences` and `stderr`, the points may stack independent likelihoods along a first axis.
    """

    objective: Objective
    dist: Callable[[Array], Any]  # what users' functions are applied to, at given coordinates
    point: Array
    size: float  # the number of observations
    reach: Array | None = None  # finite for each coordinate that is free of units, such as the log of a scale
    # As `dist`, for a row of coordinates for each member, where their parameters can be columns.
    members: Callable[[Array], Any] | None = field(default=None, kw_only=True)

    @cached_property
    def top(self) -> Taylor:
        return self.objective(self.point)

    @cached_property
    def axes(self) -> Array:
        """Rows that are uncorrelated steps of one standard error."""
        cov = covariance(self.top[2])
        scale = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))[..., None, :]
        variances, directions = np.linalg.eigh(cov / (scale.mT * scale))
        return (directions * np.sqrt(np.abs(variances))[..., None, :]).mT * scale

    def place_of(self, point: Array) -> Array:
        """In steps along the axes."""
        return np.matvec(self.axes @ self.top[2], self.point - point)

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """Steps for differences, exact in floating point, and the inverse of their matrix."""
        stretch = 1.0 if self.reach is None else np.abs(self.axes / self.reach).max(axis=-1, initial=1.0)[..., None]
        steps = (self.point[..., None, :] + _STEP * self.axes / stretch) - self.point[..., None, :]
        scale = np.abs(steps).max(axis=-2, initial=0.0, keepdims=True)
        return steps, np.linalg.pinv(steps / scale) / scale.mT

    def neighbours(self) -> Neighbours:
        steps, inverse = self.steps
        ahead, behind = ([self.dist(self.point + step) for step in sign * steps] for sign in (1, -1))
        return Neighbours(ahead, behind, self.axes @ inverse / 2)

    def stackable(self, function: Callable[[Any], Any]) -> Callable[[Any], Array] | None:
        """A version of `function` for `members`, with a row for each, if it gives what it does one by one."""
        if self.members is None or not self.point.size:
            return None
        points = self.point + np.linspace(-_CHECKED_REACH, _CHECKED_REACH, _CHECKED)[:, None] * self.axes.mean(axis=0)
        with suppress(ArithmeticError, *REFUSALS):
            checked = np.array([function(self.dist(point)) for point in points[checked_members(_CHECKED)]], float)
            if found := at_once(function, [self.members(points)], _CHECKED, checked):
                return found[0]
        return None

    def _values(self, quantity: Quantity, points: Array) -> Array:
        if self.members is not None and isinstance(quantity, StackableQuantity):
            with suppress(*REFUSALS):
                if (values := quantity.of_stack(self.members(points))).shape == (len(points),):
                    return values
        return np.array([quantity(self.dist(point)) for point in points])

    def differences(self, quantity: Quantity, point: Array, curved: bool = False) -> Taylor:
        if isinstance(quantity, LinearQuantity):
            return quantity(point), quantity.slopes, np.zeros((point.shape[-1],) * 2)
        steps, inverse = self.steps[0].swapaxes(0, -2), self.steps[1]
        size = len(steps)
        rows, columns = _pairs(size if curved and size <= _MOST_MIXED else 0)
        moves = np.concatenate([steps, steps[rows] + steps[columns]])
        values = self._values(quantity, _around(point, moves))
        centre = values[0]
        forth, back = (values[1:] - centre).reshape(2, len(moves), *centre.shape)
        ahead, behind, sums = forth[:size], back[:size], forth + back
        slopes, bends = np.matvec(inverse, (ahead - behind).T) / 2, np.zeros((size, *ahead.shape))
        if curved and size > _MOST_MIXED:
            # The curvature along the slope and the mean curvature across it are all that count, to first order.
            toward = (ahead - behind) / np.linalg.norm(ahead - behind, axis=0)
            along = np.multiply.outer([1, -1], np.vecmat(toward.T, self.steps[0]))
            lengthwise = (self._values(quantity, point + along) - centre).sum(axis=0)
            crosswise = (sums.sum(axis=0) - lengthwise) / (size - 1)
            bends += np.multiply.outer(np.eye(size), crosswise) + toward[:, None] * toward * (lengthwise - crosswise)
        elif curved:
            bends.reshape(size * size, *centre.shape)[:: size + 1] = sums[:size]
            bends[rows, columns] = bends[columns, rows] = (sums[size:] - sums[rows] - sums[columns]) / 2
        return centre, slopes, inverse @ bends.T @ inverse.mT

    def stderr(self, quantity: Quantity, point: Array | None = None) -> Any:
        """By the delta method."""
        slopes = self.differences(quantity, self.point if point is None else point)[1]
        return np.linalg.norm(np.matvec(self.axes, slopes), axis=-1)

    def is_smooth(self, quantity: Quantity) -> bool:
        """False for a quantity that moves in steps, such as a quantile of counts, or not at all."""
        if isinstance(quantity, StackableQuantity):
            values = self._values(quantity, _around(self.point, self.steps[0]))
            return bool((values[1:] != values[0]).reshape(2, -1).all(axis=0).any())
        centre = quantity(self.dist(self.point))
        return any(all(quantity(self.dist(self.point + s * step)) != centre for s in (1, -1)) for step in self.steps[0])

    def has_slope(self, quantity: Quantity) -> bool:
        return bool(quantity.slopes.any()) if isinstance(quantity, LinearQuantity) else self.is_smooth(quantity)

    def far_dists(self) -> Iterator[Any]:
        errors = np.linalg.norm(self.axes, axis=0)
        unit_free = np.isfinite(self.reach) if self.reach is not None else np.zeros(len(errors), bool)
        return map(self.dist, far_points(self.point, unit_free, errors))
