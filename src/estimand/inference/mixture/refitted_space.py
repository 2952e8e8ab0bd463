"""EM for any components of vectors: each M-step is that component's own weighted fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.errors import DataError, EstimationError
from estimand.families.mixture import JointMixture
from estimand.inference.fit import fit
from estimand.inference.mixture.em import Step
from estimand.inference.mixture.joint_spaces import JointSpace
from estimand.numerics.types import Array

# Where a component's best fit is a limit, this stands for infinity in the parameter that runs away.
_ENDLESS = 1e9


class RefittedSpace(JointSpace):
    """After the weights come the components' estimated parameters as they are, flattened."""

    can_extrapolate = False

    def __init__(self, model: Any, matrix: Matrix) -> None:
        super().__init__(model, matrix)
        self._examples = [self._as_member(part, self._fit(part, matrix.weights)) for part in model.components]

    def _fit(self, part: Any, weights: Array | None) -> Any:
        named = part if self.matrix.names is None or part.names else part.replace(names=self.matrix.names)
        return fit(named, self.matrix.values, weights=weights)

    @staticmethod
    def _as_member(part: Any, found: Any) -> Any:
        if not found.at_limit:
            return found.dist
        member = found._short_of_limit(found.dist)
        largest = {name: np.max(member._given[name]) for name in ("df", "alpha") if name in part._holes}
        return member.replace(**{name: member._given[name] * (_ENDLESS / value) for name, value in largest.items()})

    def _flattened(self, components: Sequence[Any]) -> Array:
        pairs = zip(self.model.components, components, strict=True)
        return np.concatenate(
            [np.ravel(found._spelled(part._spelling)[name]) for part, found in pairs for name in part._holes]
        )

    def components(self, point: Array) -> list[Any]:
        found, rest = [], point[self._odds :]
        for part, example in zip(self.model.components, self._examples, strict=True):
            values = dict(example._given)
            for name in part._holes:
                own, rest = np.split(rest, [np.size(values[name])])
                values[name] = own.reshape(np.shape(values[name])).copy()[()]
            found.append(example._trusted(values, example._spelling))
        return found

    def point_of(self, dist: Any) -> Array:
        return self._with_weights(dist, self._flattened(dist.components))

    def _log_joint(self, points: Array, columns: Array) -> Array:
        return np.array([self.dist(point)._joint_columns(columns) for point in points])

    def log_prior(self, points: Array) -> Array:
        def own(point: Array) -> float:
            pairs = zip(self.model.components, self.components(point), strict=True)
            return sum(
                prior.logpdf(found._given[name]) for part, found in pairs for name, prior in part._priors.items()
            )

        return super().log_prior(points) + [own(point) for point in points]

    def _maximised(self, weights_of: Any) -> Array:
        sizes, components = np.empty((1, self.k)), []
        try:
            for j, part in enumerate(self.model.components):
                sizes[0, j] = (weights := weights_of(j)).sum()
                components.append(self._as_member(part, self._fit(part, weights)))
        except (DataError, EstimationError):
            return np.full(self._odds + len(self._flattened(self._examples)), np.nan)
        return np.r_[self._odds_from(sizes)[0], self._flattened(components)]

    def start(self, responsibilities: Array) -> Array:
        softened = (0.99 * responsibilities + 0.01 / self.k) * self._block.frequencies
        return np.array([self._maximised(weights.__getitem__) for weights in softened])

    def weights_under(self, dist: JointMixture) -> tuple[float, Any]:
        """The log-likelihood, and a function from a component to its rows' weights, which spares an n x k array."""
        values, frequencies = self.matrix.values, 1.0 if self.matrix.weights is None else self.matrix.weights
        logs = dist.logpdf(values)
        return np.sum(
            logs * frequencies
        ), lambda j: np.exp(np.log(dist.weights[j]) + dist.components[j].logpdf(values) - logs) * frequencies

    def step(self, points: Array) -> Step:
        following, values = np.full(points.shape, np.nan), np.full(len(points), np.nan)
        for index in np.flatnonzero(np.isfinite(points.sum(-1))):
            value, weights_of = self.weights_under(self.dist(points[index]))
            following[index], values[index] = (
                self._maximised(weights_of),
                value + self.log_prior(points[index, None])[0],
            )
        return Step(following, values)


class Charted:
    """Unconstrained coordinates about a maximum, borrowed from each component's last weighted fit."""

    def __init__(self, space: RefittedSpace, point: Array) -> None:
        self._space = space
        weights_of = space.weights_under(space.dist(point))[1]
        self._surfaces = [space._fit(part, weights_of(j))._surface for j, part in enumerate(space.model.components)]
        self.point = np.concatenate([point[: space._odds], *(surface.point for surface in self._surfaces)])
        self._ends = space._odds + np.cumsum([0, *(len(surface.point) for surface in self._surfaces)])

    def _owns(self, point: Array) -> list[Array]:
        return np.split(point, self._ends)[1:-1]

    def dist(self, point: Array) -> JointMixture:
        space, parts = self._space, []
        for surface, own, example in zip(self._surfaces, self._owns(point), space._examples, strict=True):
            parts.append(part := surface.dist(own))
            if type(part) is not type(example):
                raise EstimationError(
                    f"a component is at its limit, {type(part).__name__}; fit that family in its place"
                )
        return JointMixture._of(parts, np.exp(space._log_weights(point[None])[0]))

    def gradient(self, point: Array) -> tuple[float, Array]:
        """By Fisher's identity, with each component's own slopes taken by differences."""
        space, dist = self._space, self.dist(point)
        value, weights_of = space.weights_under(dist)
        slopes, sizes = [], np.empty((1, space.k))
        for j, (surface, own) in enumerate(zip(self._surfaces, self._owns(point), strict=True)):
            sizes[0, j] = (weights := weights_of(j)).sum()
            priors = space.model.components[j]._priors

            def height(part: Any, weights: Array = weights, priors: Any = priors) -> float:
                return part.logpdf(space.matrix.values) @ weights + sum(
                    p.logpdf(part._given[n]) for n, p in priors.items()
                )

            slopes.append(surface.differences(height, own)[1])
        by_odds = space._odds_gradient(space._log_weights(point[None]), sizes)[0]
        return value + space.log_prior(space.point_of(dist)[None])[0], np.concatenate([by_odds, *slopes])

    def steps(self) -> Array:
        """About a standard error in each coordinate."""
        errors = [1 / np.sqrt(np.abs(surface.top[2].diagonal())) for surface in self._surfaces]
        return np.concatenate([np.full(self._space._odds, self._space.matrix.total_weight**-0.5), *errors])
