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


@dataclass(frozen=True)
class LinearQuantity:
    """A quantity that is linear in the coordinates, for a surface whose `dist` is those. It needs no differences."""

    slopes: Array

    def __call__(self, point: Array) -> float:
        return self.slopes.dot(point)


def far_points(point: Array, unit_free: Array, errors: Array) -> Iterator[Array]:
    """Each coordinate in turn, moved far enough to show what a quantity can become."""
    moves = np.diag(np.where(unit_free, 1.0, 50 * (np.abs(point) + errors)))
    return (point + size * move for move in moves for size in (-30, -3, 3, 30))


@dataclass(frozen=True)
class Neighbourhood:
    """A log-likelihood in unconstrained coordinates, with its peak at `point`."""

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
        scale = np.sqrt(np.abs(np.diag(cov)))
        variances, directions = np.linalg.eigh(cov / np.outer(scale, scale))
        return (directions * np.sqrt(np.abs(variances))).T * scale

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """Steps for differences, exact in floating point, and the inverse of their matrix."""
        stretch = 1.0 if self.reach is None else np.abs(self.axes / self.reach).max(axis=1, initial=1.0)[:, None]
        steps = (self.point + _STEP * self.axes / stretch) - self.point
        scale = np.abs(steps).max(axis=0, initial=0.0)
        return steps, np.linalg.pinv(steps / scale) / scale[:, None]

    def neighbours(self) -> Neighbours:
        steps, inverse = self.steps
        ahead, behind = ([self.dist(self.point + step) for step in sign * steps] for sign in (1, -1))
        return Neighbours(ahead, behind, self.axes @ inverse / 2)

    def differences(self, quantity: Quantity, point: Array, curved: bool = False) -> Taylor:
        if isinstance(quantity, LinearQuantity):
            return quantity(point), quantity.slopes, np.zeros((len(point), len(point)))
        steps, inverse = self.steps
        centre = quantity(self.dist(point))
        ahead, behind = (np.array([quantity(self.dist(point + s)) for s in sign * steps]) - centre for sign in (1, -1))
        bends = np.diag(ahead + behind) * curved
        for i, j in zip(*np.triu_indices(len(steps) * curved, 1), strict=True):
            both = quantity(self.dist(point + steps[i] + steps[j])) - centre
            bends[i, j] = bends[j, i] = both - ahead[i] - ahead[j]
        return centre, inverse @ (ahead - behind) / 2, inverse @ bends @ inverse.T

    def stderr(self, quantity: Quantity, point: Array | None = None) -> float:
        """By the delta method."""
        return float(np.linalg.norm(self.axes @ self.differences(quantity, self.point if point is None else point)[1]))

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
