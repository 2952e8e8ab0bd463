"""What the EM steps for mixtures of vectors share."""

import copy
import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.errors import DataError
from estimand.families.flat import dirichlet_alpha
from estimand.families.mixture import JointMixture
from estimand.methods.incomplete_rows import lacking_rule
from estimand.methods.mixture.cloud import Cloud
from estimand.methods.mixture.space import MixtureSpace
from estimand.model.transforms import Shares
from estimand.numerics.types import Array
from estimand.results.table_fit import TableSolution

# Estimates at the end of their range, such as a probability of zero, stop this far along its coordinate.
END = 30.0

Sums = tuple[Array, ...]


def add(a: Sums, b: Sums) -> Sums:
    return tuple(map(np.add, a, b))


def blurred(responsibilities: Array, share: float) -> Array:
    """With a share of every row spread over the components, by their sizes so that a light one is not swamped."""
    return (1 - share) * responsibilities + share * responsibilities.mean(-1, keepdims=True)


def _has_entries(lacking: Callable[..., Array], matrix: Matrix) -> Array:
    return ~lacking(np.isnan(matrix.values), axis=1)


class JointSpace(MixtureSpace):
    """A point begins with the log odds of each weight against the first, if the weights are free."""

    # The search on a subsample does without gradients.
    has_cheap_gradients = wants_gradients = True
    # The longest first step in a coordinate, where they are all free of units.
    reach = np.inf
    # Relative to the curvature along the coordinates. A direction with less is one that the data does not settle.
    least_curvature = 0.0

    def __init__(self, model: Any, matrix: Matrix) -> None:
        self.model, self.matrix, self.k, self.width = model, matrix, model.k, matrix.width
        self._held_weights = model.weights if isinstance(model.weights, np.ndarray) else None
        self._extra = (
            dirichlet_alpha(model.weights, model.k) - 1 if hasattr(model.weights, "holes") else np.zeros(model.k)
        )
        self._shares = Shares(np.ones(model.k, bool))
        self._odds = 0 if self._held_weights is not None else self._shares.size

    @staticmethod
    def usable(model: Any, matrix: Matrix) -> Matrix:
        usable = matrix.where(functools.partial(_has_entries, lacking_rule(model))) if matrix.has_gaps else matrix
        if not len(usable) or not usable.total_weight:
            raise DataError("every row has missing entries")
        return usable

    def on(self, matrix: Matrix, wants_gradients: bool = False) -> Self:
        """The same coordinates, on other rows."""
        twin = copy.copy(self)
        twin.matrix, twin.wants_gradients = matrix, wants_gradients
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(twin, name)
        return twin

    @cached_property
    def _block(self) -> Block:
        block = self.matrix.block(slice(None))
        return block._replace(columns=np.ascontiguousarray(block.columns))

    def _log_weights(self, points: Array) -> Array:
        if self._held_weights is not None:
            return np.tile(np.log(self._held_weights), (len(points), 1))
        return self._shares.logs(points.T[: self._odds])

    def _odds_from(self, sizes: Array) -> Array:
        return self._shares.to_real(sizes + self._extra)[: self._odds].T

    def _odds_gradient(self, log_weights: Array, sizes: Array) -> Array:
        sizes = sizes + self._extra
        return (sizes - sizes.sum(-1, keepdims=True) * np.exp(log_weights))[:, 1 : 1 + self._odds]

    def log_prior(self, points: Array) -> Array:
        return self._log_weights(points) @ self._extra if self._extra.any() else np.zeros(len(points))

    def components(self, point: Array) -> list[Any]:
        raise NotImplementedError

    def dist(self, point: Array) -> JointMixture:
        dist = JointMixture.of_components(self.components(point), np.exp(self._log_weights(point[None])[0]))
        dist.__dict__["names"] = self.matrix.names
        return dist

    def point_of(self, dist: Any) -> Array:
        raise NotImplementedError

    def point_of_start(self, start: Any) -> Array:
        """Of a mixture that the user gave."""
        if start.dim != self.width:
            raise DataError(f"start has {start.dim} dimensions, but the data has {self.width} columns")
        return self.point_of(start)

    def steps(self, point: Array) -> Array:
        """About a standard error in each coordinate, or infinity for one that is at the end of its range."""
        return np.full(len(point), self.matrix.total_weight**-0.5)

    def along(self, point: Array, moves: Array) -> Array:
        """Moves in the directions that `steps` is for, as changes in the point. Here those are its coordinates."""
        return moves

    def limits(self, point: Array) -> dict[int, TableSolution]:
        """For each component that has run to a limit of its family, the solution of that limit."""
        return {}

    def as_seen(self, cloud: Cloud, rows: Matrix) -> Cloud:
        """The standardised rows, as starts and moves should see them."""
        return cloud

    def _with_weights(self, dist: Any, rest: Array) -> Array:
        return np.r_[self._shares.to_real(dist.weights)[: self._odds], rest]
