"""What the EM steps for mixtures of vectors share, and the steps for independent columns."""

import copy
import functools
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.data.statistics import MEAN
from estimand.engine.em import EMStep
from estimand.engine.starts import from_declared
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.families.flat import dirichlet_alpha
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.elliptical import Elliptical
from estimand.methods.mixture.space import MixtureSpace, shares
from estimand.model.priors import priors_of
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
    def lacking(model: Any) -> Any:
        """The rows that are left out lack `np.all` of their entries, or `np.any` if the components need them all."""
        return np.all if all(isinstance(part, Family | Elliptical) for part in model.components) else np.any

    @classmethod
    def usable(cls, model: Any, matrix: Matrix) -> Matrix:
        usable = matrix.where(functools.partial(_has_entries, cls.lacking(model))) if matrix.has_gaps else matrix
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

    def steps(self, point: Array) -> Array:
        """About a standard error in each coordinate, or infinity for one that is at the end of its range."""
        return np.full(len(point), self.matrix.total_weight**-0.5)

    def along(self, point: Array, moves: Array) -> Array:
        """Moves in the directions that `steps` is for, as changes in the point. Here those are its coordinates."""
        return moves

    def limits(self, point: Array) -> dict[int, TableSolution]:
        """For each component that has run to a limit of its family, the solution of that limit."""
        return {}

    def _with_weights(self, dist: Any, rest: Array) -> Array:
        return np.r_[self._shares.to_real(dist.weights)[: self._odds], rest]


class ColumnsSpace(JointSpace):
    """Independent columns, from a family whose log density is linear in x: Bernoulli, Poisson and their like."""

    reach, least_curvature = 1.5, 1e-6

    def __init__(self, model: Any, matrix: Matrix, centre: Array) -> None:
        super().__init__(model, matrix)
        self._part = part = model.components[0]
        ((self._name, allowed),) = part.spelling.constraints.items()
        self._prior = priors_of(part).get(self._name)
        self._range = self._prior.constraint if self._prior else allowed
        # Everything is measured from each column's own fit, so that its units cost no digits.
        self._typical = np.maximum(np.rint(centre), 1.0) if part.support.whole else np.where(centre > 0, centre, 1.0)
        self._origin = np.nan_to_num(self._coordinates(centre), posinf=0.0, neginf=0.0)
        self._reference = self._member(0.0)

    def _coordinates(self, means: Array) -> Array:
        member = from_declared(self._part, self._part.from_statistics(MEAN.wrap(1.0, means, 0.0)))
        value = member.spelled(self._part.spelling)[self._name]
        return self._range.to_real(np.clip(value, self._range.low, self._range.high))

    def _member(self, own: Any) -> Any:
        return self._part.filled({self._name: self._range.from_real(self._origin + own)})

    def _line(self, own: Array) -> tuple[Array, Array]:
        """The intercept and slope, in x, of the log density less that of the reference member."""
        member, ends = self._member(own), (0 * self._typical, self._typical)
        at_zero, at_typical = (member.unchecked_logpdf(x) - self._reference.unchecked_logpdf(x) for x in ends)
        return at_zero, (at_typical - at_zero) / self._typical

    def _own(self, points: Array) -> Array:
        return points[:, self._odds :].reshape(-1, self.k, self.width)

    def _log_joint(self, points: Array, columns: Array) -> Array:
        intercepts, slopes = self._line(self._own(points))
        constant = self._log_weights(points)[..., None]
        if self.matrix.has_gaps:
            return slopes @ np.nan_to_num(columns) + (intercepts @ ~np.isnan(columns) + constant)
        return slopes @ columns + (intercepts.sum(-1, keepdims=True) + constant)

    def responsibilities(self, points: Array) -> Array:
        return shares(self._log_joint(points, self._block.columns))[0]

    def _own_log_prior(self, own: Array) -> Array:
        return self._prior.logpdf(self._range.from_real(self._origin + own)) if self._prior else np.zeros(own.shape)

    def log_prior(self, points: Array) -> Array:
        return super().log_prior(points) + self._own_log_prior(self._own(points)).sum((1, 2))

    @cached_property
    def _base_total(self) -> float:
        """The reference member's log-likelihood."""
        return self.matrix.fold(
            lambda b: np.nansum(self._reference.logpdf(b.columns.T), axis=1) @ b.frequencies, operator.add
        )

    def _totals(self, block: Block, responsibilities: Array) -> Sums:
        """Each component's weight; and in each column, the weight that is seen and the sum of its values."""
        weights = responsibilities * block.frequencies
        sizes = weights.sum(-1)
        if self.matrix.has_gaps:
            return sizes, weights @ ~np.isnan(block.columns).T, weights @ np.nan_to_num(block.columns).T
        return sizes, np.repeat(sizes[..., None], self.width, -1), weights @ block.columns.T

    def _slopes(self, coordinates: Array, seen: Array, totals: Array) -> Sums:
        """The first two derivatives of the M-step's objective."""
        near = coordinates + np.array([-1e-4, 0.0, 1e-4])[:, None, None, None]
        intercepts, slopes = self._line(near)
        behind, here, ahead = seen * intercepts + totals * slopes + self._own_log_prior(near)
        return (ahead - behind) / 2e-4, (ahead - 2 * here + behind) / 1e-8

    def _maximised(self, sizes: Array, seen: Array, totals: Array) -> Array:
        own = self._coordinates(totals / seen) - self._origin
        if self._prior:
            own = np.where(np.isfinite(own), own, 0.0)
            for _ in range(int(2 * END)):
                slope, bend = self._slopes(own, seen, totals)
                own = np.clip(own + np.clip(np.nan_to_num(slope / np.abs(bend)), -1.0, 1.0), -END / 2, END / 2)
                if not np.any(slope * slope > 1e-10 * np.abs(bend)):
                    break
        return np.hstack([self._odds_from(sizes), np.clip(own, -END, END).reshape(len(sizes), -1)])

    def start(self, responsibilities: Array) -> Array:
        return self._maximised(*self._totals(self._block, blurred(responsibilities, 0.1)))

    def step(self, points: Array) -> EMStep:
        def summarise(block: Block) -> Sums:
            responsibilities, logs = shares(self._log_joint(points, block.columns))
            return logs @ block.frequencies, *self._totals(block, responsibilities)

        values, sizes, seen, totals = self.matrix.fold(summarise, add)
        following, values = self._maximised(sizes, seen, totals), values + self._base_total + self.log_prior(points)
        if not self.wants_gradients:
            return EMStep(following, values)
        own = self._own(points)
        slopes = np.where(np.abs(own) < END / 2, self._slopes(own, seen, totals)[0], 0.0).reshape(len(points), -1)
        return EMStep(following, values, np.hstack([self._odds_gradient(self._log_weights(points), sizes), slopes]))

    def steps(self, point: Array) -> Array:
        return np.where(np.abs(point) < END / 3, super().steps(point), np.inf)

    def components(self, point: Array) -> list[Any]:
        return [self._member(own) for own in self._own(point[None])[0]]

    def point_of(self, dist: Any) -> Array:
        values = np.array([part.spelled(self._part.spelling)[self._name] for part in dist.components])
        return self._with_weights(dist, np.clip(self._range.to_real(values) - self._origin, -END, END).ravel())
