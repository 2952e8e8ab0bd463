"""The delta method: the slopes and standard error of any quantity, by differences around a likelihood's peak."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from estimand.numerics.newton import covariance
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.types import Array
from estimand.results.sandwich import Neighbours

Quantity = Callable[[Any], float]

# For differences, in standard errors.
_STEP = 2e-3
_NEAR_ZERO = 1e-3
# With more coordinates, a difference for every pair of them costs too much.
_MOST_MIXED = 12


@dataclass(frozen=True)
class LinearQuantity:
    """A quantity that is linear in the coordinates, for a surface whose `dist` is those. It needs no differences."""

    slopes: Array

    def __call__(self, point: Array) -> float:
        return np.vecdot(self.slopes, point)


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

    def differences(self, quantity: Quantity, point: Array, curved: bool = False) -> Taylor:
        if isinstance(quantity, LinearQuantity):
            return quantity(point), quantity.slopes, np.zeros((point.shape[-1],) * 2)
        steps, inverse = self.steps[0].swapaxes(0, -2), self.steps[1]
        centre = quantity(self.dist(point))

        def changes(moves: Array) -> Array:
            return np.array([quantity(self.dist(point + move)) for move in moves]) - centre

        ahead, behind = changes(steps), changes(-steps)
        slopes, bends = np.matvec(inverse, (ahead - behind).T) / 2, np.zeros((len(steps), *ahead.shape))
        if curved and len(steps) > _MOST_MIXED:
            # The curvature along the slope and the mean curvature across it are all that count, to first order.
            toward = (ahead - behind) / np.linalg.norm(ahead - behind, axis=0)
            lengthwise = changes(np.multiply.outer([1, -1], np.vecmat(toward.T, self.steps[0]))).sum(axis=0)
            crosswise = ((ahead + behind).sum(axis=0) - lengthwise) / (len(steps) - 1)
            bends += np.multiply.outer(np.eye(len(steps)), crosswise) + toward[:, None] * toward * (
                lengthwise - crosswise
            )
        elif curved:
            for i, step in enumerate(steps):
                bends[i, i] = ahead[i] + behind[i]
                if i:
                    both = changes(step + steps[:i]) + changes(-step - steps[:i])
                    bends[i, :i] = bends[:i, i] = (both - bends[i, i] - ahead[:i] - behind[:i]) / 2
        return centre, slopes, inverse @ bends.T @ inverse.mT

    def stderr(self, quantity: Quantity, point: Array | None = None) -> Any:
        """By the delta method."""
        slopes = self.differences(quantity, self.point if point is None else point)[1]
        return np.linalg.norm(np.matvec(self.axes, slopes), axis=-1)

    def is_smooth(self, quantity: Quantity) -> bool:
        """False for a quantity that moves in steps, such as a quantile of counts, or not at all."""
        centre = quantity(self.dist(self.point))
        return any(all(quantity(self.dist(self.point + s * step)) != centre for s in (1, -1)) for step in self.steps[0])

    def has_slope(self, quantity: Quantity) -> bool:
        return bool(quantity.slopes.any()) if isinstance(quantity, LinearQuantity) else self.is_smooth(quantity)

    def far_dists(self) -> Iterator[Any]:
        errors = np.linalg.norm(self.axes, axis=0)
        unit_free = np.isfinite(self.reach) if self.reach is not None else np.zeros(len(errors), bool)
        return map(self.dist, far_points(self.point, unit_free, errors))
