"""EM steps for mixtures of multivariate Normals with nothing held."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.data.gaps import Gaps, group_gaps
from estimand.data.matrix import Block, Matrix
from estimand.data.source import COPY_LIMIT
from estimand.engine.em import EMStep
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.structure import Structure
from estimand.methods.mixture.joint.covariances import Covariances, Ties, Whitening
from estimand.methods.mixture.joint.space import JointSpace, Sums, add
from estimand.methods.mixture.space import shares
from estimand.numerics.linalg import Factor
from estimand.numerics.rotations import lower_whiteners
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

# From this many entries times components, the compiled pass repays the time that it takes to load.
COMPILED_FROM = 200_000
# From this many columns, products are faster than that pass for a stack of mixtures.
_WIDE = 7
# Responsibilities that stay in cache.
_CELLS = 1 << 16
# The rows' products are kept if they have no more entries than this.
MOST_PRODUCTS = 1 << 21
# Products cancel by a component's squared distance from the centre, in its own widths. A search can bear more.
_MOST_CANCELLED, _MOST_CANCELLED_IN_SEARCH = 1e4, 1e8
_LEAST_LOAN = 1e-3


def _moments(deviations: Array, weights: Array) -> Sums:
    weighted = deviations * weights[..., None, :]
    return weights.sum(-1), weighted.sum(-1), weighted @ deviations.mT


def _log_joint(deviations: Array, whiteners: Array, constants: Array) -> Array:
    z = whiteners @ deviations
    return constants[..., None] - 0.5 * np.einsum("skdn,skdn->skn", z, z)


class _Normals(NamedTuple):
    """A stack of mixtures, standardised. `constants` are the logs of weight times peak density."""

    means: Array
    whiteners: Array
    constants: Array


class GaussianSpace(JointSpace):
    """After the weights come the standardised means, and then the coordinates of `Covariances`.

    Where columns are rounded, a row's log density in a component is the mean of that over the row's cell.
    """

    def __init__(self, model: Any, matrix: Matrix, centre: Array, scale: Array, has_gaps: bool = False) -> None:
        super().__init__(model, matrix)
        self._centre, self._scale, self._has_gaps = centre, scale, has_gaps
        self._rounding = None if matrix.steps is None else matrix.rounding_variances / scale**2
        self._covariances = Covariances(structures := self._structures(), self.k, scale)
        self._table, self._own = Ties.table(structures), slice(self._odds + self.k * self.width, None)
        self._only_ties = Ties.of(self._table)
        self._entries: Any = np.nonzero((np.eye if self._covariances.is_diagonal else np.tri)(self.width))
        self._on_diagonal = np.equal(*self._entries)
        self._log_unit = np.log(scale) + LOG_SQRT_2PI
        self._compiled = matrix.size * self.k >= COMPILED_FROM

    def _structures(self) -> Sequence[Structure]:
        return [Structure.of(self.model)]

    def _ties(self, points: Array) -> Ties:
        return self._only_ties

    def _unpack(self, points: Array, ties: Ties) -> tuple[Array, Whitening, _Normals]:
        """The log weights come first."""
        log_weights, spread = self._log_weights(points), self._covariances.spread(points[:, self._own], ties)
        means = points[:, self._odds : self._own.start].reshape(-1, self.k, self.width)
        whiteners, constants = spread.whiteners, log_weights + spread.scales.sum(-1) - self._log_unit.sum()
        if self._rounding is not None:
            constants -= np.square(whiteners).sum(-2) @ self._rounding / 2
        return log_weights, spread, _Normals(means, whiteners, constants)

    def _tied(self, points: Array) -> Array:
        """A step along a gradient may let the copies of what is tied drift apart, though no EM step does."""
        return np.hstack([points[:, : self._own.start], self._covariances.tied(points[:, self._own], self._only_ties)])

    def _triangular(self, members: _Normals) -> _Normals:
        return members._replace(whiteners=lower_whiteners(members[1])) if self._covariances.has_rotations else members

    def _pack(self, sizes: Array, means: Array, scatter: Array, ties: Ties, now: Whitening | None = None) -> Array:
        own = self._covariances.maximised(sizes, scatter, ties, now)
        return np.concatenate([self._odds_from(sizes), means.reshape(len(means), -1), own], axis=1)

    def _following(self, points: Array, *statistics: Any) -> Array:
        """Where the M-step leads from these points."""
        return self._pack(*statistics)

    def _with_rounding(self, sizes: Array, second: Array) -> Array:
        return second if self._rounding is None else second + sizes[..., None, None] * np.diag(self._rounding)

    def _standard(self, columns: Array) -> Array:
        return np.subtract(columns, self._centre[:, None], order="C") / self._scale[:, None]

    @cached_property
    def _products(self) -> Array | None:
        """Each row's 1, entries and products of entries. Both halves of a step are then one product of matrices."""
        (i, j), matrix = self._entries, self.matrix
        if self._has_gaps or len(matrix) > COPY_LIMIT or len(matrix) * (1 + self.width + len(i)) > MOST_PRODUCTS:
            return None
        columns = self._standard(self._block.columns)
        return np.vstack([np.ones(len(matrix)), columns, columns[i] * columns[j]])

    def _can_use_products(self, means: Array, whiteners: Array) -> bool:
        most = _MOST_CANCELLED if self.wants_gradients else _MOST_CANCELLED_IN_SEARCH
        return self._products is not None and not (np.square(np.abs(whiteners) @ np.abs(means)[..., None]) > most).any()

    def _joint_by_products(self, means: Array, whiteners: Array, constants: Array) -> Array:
        precisions = whiteners.mT @ whiteners
        slopes = (precisions @ means[..., None])[..., 0]
        bends = precisions[..., *self._entries] * np.where(self._on_diagonal, -0.5, -1.0)
        rates = np.concatenate([(constants - 0.5 * np.vecdot(slopes, means))[..., None], slopes, bends], axis=-1)
        return (rates.reshape(constants.size, -1) @ self._products).reshape(*constants.shape, -1)

    def _moments_by_products(self, means: Array, weights: Array) -> Sums:
        assert self._products is not None
        totals = (weights.reshape(-1, weights.shape[-1]) @ self._products.T).reshape(*weights.shape[:2], -1)
        (i, j), sizes, sums = self._entries, totals[..., 0], totals[..., 1 : 1 + self.width]
        first, second = sums - sizes[..., None] * means, np.zeros((*means.shape, self.width))
        entries = totals[..., 1 + self.width :] - means[..., i] * sums[..., j] - first[..., i] * means[..., j]
        second[..., i, j] = second[..., j, i] = entries
        return sizes, first, second

    def _with_gaps(self, gaps: Gaps, columns: Array, means: Array, whiteners: Array, constants: Array) -> Any:
        """The log joint of the entries that some rows have, their filled deviations, and the spread of the gaps."""
        factor = Factor.of_stack(whiteners)
        filled = gaps.fill(columns[:, gaps.rows] - means[..., None], factor)
        changes = (factor.log_det[..., None] - filled.log_dets) / 2 + self._log_unit[gaps.patterns].sum(-1)
        return _log_joint(filled.deviations, whiteners, constants) + changes[..., gaps.pattern], *filled[:2]

    def responsibilities(self, points: Array) -> Array:
        members = self._unpack(points, self._ties(points))[2]
        if self._can_use_products(*members[:2]):
            return shares(self._joint_by_products(*members))[0]
        columns, joint = self._standard(self._block.columns), np.empty((len(points), self.k, len(self.matrix)))
        members = self._triangular(members)
        for gaps in group_gaps(np.isnan(columns.T)):
            joint[..., gaps.rows] = self._with_gaps(gaps, columns, *members)[0]
        return shares(joint)[0]

    def _first_statistics(self, responsibilities: Array) -> Sums:
        """Each component's weight, mean and scatter."""
        columns, weights = self._standard(self._block.columns), responsibilities * self._block.frequencies
        sizes, seen, columns = weights.sum(-1), ~np.isnan(columns), np.nan_to_num(columns)
        means = weights @ columns.T / (weights @ seen.T if self._has_gaps else sizes[..., None])
        second = None if self._products is None else self._moments_by_products(means, weights)[2]
        if second is None or np.any(
            second.diagonal(0, -2, -1) < sizes[..., None] * means**2 / _MOST_CANCELLED_IN_SEARCH
        ):
            second = _moments((columns - means[..., None]) * seen, weights)[2]
        # A component borrows a row's worth of the pooled scatter, so that it is not singular before it has moved.
        # One with rows enough borrows far less, or it could not start narrow.
        rows = responsibilities.sum(-1)
        loan = sizes / rows * np.clip(2 - rows / (self.width + 1), _LEAST_LOAN, 1.0)
        pooled = second.sum(1, keepdims=True) / sizes.sum(1)[:, None, None, None]
        return sizes, means, self._with_rounding(sizes, second + loan[..., None, None] * pooled)

    def start(self, responsibilities: Array) -> Array:
        sizes, means, scatter = self._first_statistics(responsibilities)
        return self._pack(sizes, means, scatter, self._only_ties)

    def _plain_sums(self, block: Block, means: Array, whiteners: Array, constants: Array) -> Sums:
        columns = self._standard(block.columns)

        def of(gaps: Gaps) -> Sums:
            joint, deviations, spread = self._with_gaps(gaps, columns, means, whiteners, constants)
            weights, logs = shares(joint)
            weights *= (frequencies := block.frequencies[gaps.rows])
            sizes, first, second = _moments(deviations, weights)
            return logs @ frequencies, sizes, first, second + gaps.summed(spread, weights, self.width)

        return reduce(add, map(of, group_gaps(np.isnan(columns.T))))

    def _product_sums(self, means: Array, whiteners: Array, constants: Array) -> Sums:
        weights, logs = shares(self._joint_by_products(means, whiteners, constants))
        if self.matrix.is_weighted:
            weights *= self._block.frequencies
        return logs @ self._block.frequencies, *self._moments_by_products(means, weights)

    def _compiled_sums(self, block: Block, means: Array, whiteners: Array, constants: Array) -> Sums:
        from estimand.numerics.gaussian_mixture import em_pass

        rows = np.require(block.columns.T, float, ["C", "W"])
        own = np.empty(0) if block.weights is None else np.require(block.weights, float, ["C", "W"])
        scale, is_diagonal = self._scale, self._covariances.is_diagonal
        *sums, first, lower = em_pass(
            rows, own, self._centre + means * scale, whiteners / scale, constants, is_diagonal
        )
        return *sums, first / scale, (lower + np.tril(lower, -1).mT) / np.outer(scale, scale)

    def _sums(self, members: _Normals) -> Sums:
        """The log-likelihood, and each component's weight and first two moments about its mean."""
        means, whiteners, _ = members
        if (not self._compiled or (len(means) > 1 and self.width >= _WIDE)) and self._can_use_products(
            means, whiteners
        ):
            parts = spans(len(means), 1 + _CELLS // (self.k * len(self.matrix)))
            found = [self._product_sums(*(member[span] for member in members)) for span in parts]
            return found[0] if len(found) == 1 else tuple(map(np.concatenate, zip(*found, strict=True)))
        members = self._triangular(members)

        def summarise(block: Block) -> Sums:
            if not self._compiled:
                return self._plain_sums(block, *members)
            if not (self._has_gaps and (lacking := np.isnan(block.columns).any(axis=0)).any()):
                return self._compiled_sums(block, *members)
            return add(
                self._compiled_sums(block.take(~lacking), *members), self._plain_sums(block.take(lacking), *members)
            )

        return self.matrix.fold(summarise, add, light=self._compiled and self.width < _WIDE)

    def step(self, points: Array) -> EMStep:
        ties, covariances = self._ties(points), self._covariances
        points = self._tied(points) if self.wants_gradients else points
        log_weights, spread, members = self._unpack(points, ties)
        values, sizes, first, second = self._sums(members)
        second, shifts = self._with_rounding(sizes, second), first / sizes[..., None]
        scatter = second - first[..., None] * shifts[..., None, :]
        following = self._following(points, sizes, members.means + shifts, scatter, ties, spread)
        values = values + self.log_prior(points)
        if not self.wants_gradients:
            return EMStep(following, values)
        # Fisher's identity: the log-likelihood's gradient is that of the M-step's objective.
        by_mean = (members.whiteners.mT @ (members.whiteners @ first[..., None])).reshape(len(points), -1)
        by_own = covariances.gradient(points[:, self._own], spread, sizes, second, ties)
        return EMStep(following, values, np.hstack([self._odds_gradient(log_weights, sizes), by_mean, by_own]))

    def steps(self, point: Array) -> Array:
        _, spread, members = self._unpack(point[None], self._only_ties)
        widths, own = 1 / np.linalg.norm(members.whiteners, axis=-2), self._covariances.steps(spread, self._only_ties)
        return super().steps(point) * np.r_[np.ones(self._odds), widths.ravel(), own]

    def along(self, point: Array, moves: Array) -> Array:
        spread = self._unpack(point[None], self._only_ties)[1]
        own = self._covariances.along(moves[:, self._own], spread, self._only_ties)
        return np.hstack([moves[:, : self._own.start], own])

    def components(self, point: Array) -> list[Any]:
        points = self._tied(point[None]) if self.wants_gradients else point[None]
        means, whiteners, _ = self._triangular(self._unpack(points, self._ties(points))[2])
        factors, form = map(Factor.of_lower_whitener, whiteners[0] / self._scale), self.model.components[0].covariance
        return [
            MultivariateNormal.from_cholesky(mean, factor, self.matrix.names, form)
            for mean, factor in zip(self._centre + means[0] * self._scale, factors, strict=True)
        ]

    def point_of(self, dist: Any) -> Array:
        """Covariances that lack the structure give way to the nearest that have it."""
        means, covs = (np.array([[getattr(part, name) for part in dist.components]]) for name in ("mean", "cov"))
        standard = (means - self._centre) / self._scale, covs / np.outer(self._scale, self._scale)
        return self._with_weights(dist, self._pack(np.ones((1, self.k)), *standard, self._only_ties)[0, self._odds :])
