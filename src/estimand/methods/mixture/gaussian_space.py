"""EM steps for mixtures of multivariate Normals with nothing held."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from estimand.data.fold import spans
from estimand.data.gaps import Gaps, group_gaps
from estimand.data.matrix import Block, Matrix
from estimand.data.source import COPY_LIMIT
from estimand.engine.em import EMStep
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.mixture.joint_space import JointSpace, Sums, add
from estimand.methods.mixture.space import shares
from estimand.model.transforms import Root
from estimand.numerics.linalg import SINGULAR, Factor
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
# A standard deviation this small, relative to the data's, is rounding.
_COLLAPSED = 1e-10
_LEAST_LOAN = 1e-3


def _moments(deviations: Array, weights: Array) -> Sums:
    weighted = deviations * weights[..., None, :]
    return weights.sum(-1), weighted.sum(-1), weighted @ deviations.mT


def _log_joint(deviations: Array, whiteners: Array, constants: Array) -> Array:
    z = whiteners @ deviations
    return constants[..., None] - 0.5 * np.einsum("skdn,skdn->skn", z, z)


class GaussianSpace(JointSpace):
    """After the weights come the means, then the free entries of each inverse Cholesky factor, all standardised.

    The factors' diagonals are in logs. `_slots` maps entries to coordinates, which is all that the forms differ in.
    """

    def __init__(self, model: Any, matrix: Matrix, centre: Array, scale: Array, has_gaps: bool = False) -> None:
        super().__init__(model, matrix)
        k, width = self.k, self.width
        self.form, self._tied, self._has_gaps = model.components[0].covariance, bool(model.tied), has_gaps
        self._centre = centre
        self._scale = np.full(width, np.sqrt(np.mean(scale**2))) if self.form == "spherical" else scale
        self._root = root = Root(np.eye(width), self.form)
        self._entries, self._on_diagonal = root.entries, root.on_diagonal
        self._slots = (
            np.arange(len(root.on_diagonal)) % root.size + (not self._tied) * root.size * np.arange(k)[:, None]
        )
        self._firsts = np.unique(self._slots, return_index=True)[1]
        self._log_unit = np.log(self._scale) + LOG_SQRT_2PI
        self._compiled = matrix.size * k >= COMPILED_FROM

    def _unpack(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Log weights, means, inverse factors, and the logs of weight times peak density."""
        k, width, first = self.k, self.width, self._odds + self.k * self.width
        entries, log_weights = points[:, first + self._slots], self._log_weights(points)
        whiteners = self._root.triangle(entries.transpose(2, 0, 1))
        constants = log_weights + entries @ self._on_diagonal - self._log_unit.sum()
        return log_weights, points[:, self._odds : first].reshape(-1, k, width), whiteners, constants

    def _pack(self, odds: Array, means: Array, covs: Array) -> Array:
        if self.form == "full":
            try:
                roots = np.linalg.cholesky(covs)
            except np.linalg.LinAlgError:
                least = np.linalg.eigvalsh(np.nan_to_num(covs))[..., :1, None]
                regular = least > 1e-14 * covs.max((-1, -2), keepdims=True)
                roots = np.linalg.cholesky(np.where(regular, covs, np.eye(self.width) * _COLLAPSED**4))
            is_regular = np.square(roots.diagonal(0, -2, -1)) > SINGULAR * covs.diagonal(0, -2, -1)
            entries = np.where(is_regular[..., self._entries[0]], np.linalg.inv(roots)[..., *self._entries], np.nan)
        else:
            variances = covs[..., *self._entries]
            entries = (
                variances if self.form == "diagonal" else variances @ np.full(covs.shape[-2:], 1 / self.width)
            ) ** -0.5
        entries = np.where(
            self._on_diagonal, np.log(np.where(entries < 1 / _COLLAPSED, np.abs(entries), np.nan)), entries
        )
        return np.hstack([odds, means.reshape(len(means), -1), entries.reshape(len(means), -1)[:, self._firsts]])

    def _maximised(self, means: Array, sizes: Array, first: Array, second: Array) -> Array:
        shifts = first / sizes[..., None]
        scatter = second - first[..., None] * shifts[..., None, :]
        if self._tied:
            covs = scatter.sum(1, keepdims=True) / sizes.sum(1)[:, None, None, None]
        else:
            covs = scatter / sizes[..., None, None]
        return self._pack(self._odds_from(sizes), means + shifts, covs)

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
        _, means, whiteners, constants = self._unpack(points)
        if self._can_use_products(means, whiteners):
            return shares(self._joint_by_products(means, whiteners, constants))[0]
        columns, joint = self._standard(self._block.columns), np.empty((*constants.shape, len(self.matrix)))
        for gaps in group_gaps(np.isnan(columns.T)):
            joint[..., gaps.rows] = self._with_gaps(gaps, columns, means, whiteners, constants)[0]
        return shares(joint)[0]

    def start(self, responsibilities: Array) -> Array:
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
        return self._maximised(means, sizes, 0 * means, second + loan[..., None, None] * pooled)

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
        scale, is_diagonal = self._scale, self.form != "full"
        *sums, first, lower = em_pass(
            rows, own, self._centre + means * scale, whiteners / scale, constants, is_diagonal
        )
        return *sums, first / scale, (lower + np.tril(lower, -1).mT) / np.outer(scale, scale)

    def _sums(self, *members: Array) -> Sums:
        """The log-likelihood, and each component's weight and first two moments about its mean."""
        means, whiteners, _ = members
        if (not self._compiled or (len(means) > 1 and self.width >= _WIDE)) and self._can_use_products(
            means, whiteners
        ):
            parts = spans(len(means), 1 + _CELLS // (self.k * len(self.matrix)))
            found = [self._product_sums(*(member[span] for member in members)) for span in parts]
            return found[0] if len(found) == 1 else tuple(map(np.concatenate, zip(*found, strict=True)))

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
        log_weights, means, whiteners, constants = self._unpack(points)
        values, sizes, first, second = self._sums(means, whiteners, constants)
        following, values = self._maximised(means, sizes, first, second), values + self.log_prior(points)
        if not self.wants_gradients:
            return EMStep(following, values)
        # Fisher's identity: the log-likelihood's gradient is that of the M-step's objective.
        by_mean = (whiteners.mT @ (whiteners @ first[..., None])).reshape(len(points), -1)
        by_entry = -(whiteners @ second)[..., *self._entries]
        logged = by_entry * whiteners[..., *self._entries] + sizes[..., None]
        by_slot = np.zeros((len(points), len(self._firsts)))
        np.add.at(by_slot.T, self._slots, np.moveaxis(np.where(self._on_diagonal, logged, by_entry), 0, -1))
        return EMStep(following, values, np.hstack([self._odds_gradient(log_weights, sizes), by_mean, by_slot]))

    def steps(self, point: Array) -> Array:
        whiteners = self._unpack(point[None])[2][0]
        widths = 1 / np.linalg.norm(whiteners, axis=1)
        entries = np.where(self._on_diagonal, 1.0, np.diagonal(whiteners, axis1=1, axis2=2)[:, self._entries[1]])
        return super().steps(point) * np.r_[np.ones(self._odds), widths.ravel(), entries.ravel()[self._firsts]]

    def components(self, point: Array) -> list[Any]:
        _, means, whiteners, _ = self._unpack(point[None])
        factors = map(Factor.of_lower_whitener, whiteners[0] / self._scale)
        return [
            MultivariateNormal.from_cholesky(mean, factor, self.matrix.names, self.form)
            for mean, factor in zip(self._centre + means[0] * self._scale, factors, strict=True)
        ]

    def point_of(self, dist: Any) -> Array:
        means, covs = (np.array([[getattr(part, name) for part in dist.components]]) for name in ("mean", "cov"))
        standard = (means - self._centre) / self._scale, covs / np.outer(self._scale, self._scale)
        return self._with_weights(dist, self._pack(np.empty((1, 0)), *standard)[0])
