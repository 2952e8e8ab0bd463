"""EM steps for mixtures of vectors."""

import copy
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand.data.fold import fold
from estimand.data.matrix import Block, Matrix
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.inference.mixture.em import Step, shares
from estimand.inference.mixture.flat import dirichlet_alpha
from estimand.inference.starts import from_declared
from estimand.numerics.linalg import Factor
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

# From this many entries, the compiled pass repays the time that it takes to load.
COMPILED_FROM = 100_000
# A standard deviation this small, relative to the data's, is rounding.
_COLLAPSED = 1e-10

_Sums = tuple[Array, ...]


def add(a: _Sums, b: _Sums) -> _Sums:
    return tuple(map(np.add, a, b))


class JointSpace:
    """A point begins with the log odds of each weight against the first, if the weights are free."""

    can_extrapolate = True
    # The search on a subsample does without them.
    wants_gradients = True

    def __init__(self, model: Any, matrix: Matrix) -> None:
        self.model, self.matrix, self.k, self.width = model, matrix, model.k, matrix.width
        self._held_weights = model.weights if isinstance(model.weights, np.ndarray) else None
        self._extra = (
            dirichlet_alpha(model.weights, model.k) - 1 if hasattr(model.weights, "_holes") else np.zeros(model.k)
        )
        self._odds = 0 if self._held_weights is not None else model.k - 1

    def on(self, matrix: Matrix, wants_gradients: bool = True) -> Self:
        """The same coordinates, on other rows."""
        twin = copy.copy(self)
        twin.matrix, twin.wants_gradients = matrix, wants_gradients
        for cached in ("_block", "_base_total"):
            twin.__dict__.pop(cached, None)
        return twin

    @cached_property
    def _block(self) -> Block:
        block = self.matrix.block(slice(None))
        return block._replace(columns=np.ascontiguousarray(block.columns))

    def _fold(self, summarise: Callable[[Block], _Sums]) -> _Sums:
        return summarise(self._block) if len(self.matrix) <= 8192 else self.matrix.fold(summarise, add)

    def _log_weights(self, points: Array) -> Array:
        if self._held_weights is not None:
            return np.tile(np.log(self._held_weights), (len(points), 1))
        odds = np.zeros((len(points), self.k))
        odds[:, 1:] = points[:, : self._odds]
        return odds - np.logaddexp.reduce(odds, axis=1, keepdims=True)

    def _odds_from(self, sizes: Array) -> Array:
        sizes = sizes + self._extra
        return np.log(sizes[:, 1 : 1 + self._odds] / sizes[:, :1])

    def _odds_gradient(self, log_weights: Array, sizes: Array) -> Array:
        sizes = sizes + self._extra
        return (sizes - sizes.sum(-1, keepdims=True) * np.exp(log_weights))[:, 1 : 1 + self._odds]

    def log_prior(self, points: Array) -> Array:
        return self._log_weights(points) @ self._extra if self._extra.any() else np.zeros(len(points))

    def _log_joint(self, points: Array, columns: Array) -> Array:
        raise NotImplementedError

    def responsibilities(self, points: Array) -> Array:
        return shares(self._log_joint(points, self._block.columns))[0]

    def components(self, point: Array) -> list[Any]:
        raise NotImplementedError

    def dist(self, point: Array) -> JointMixture:
        dist = JointMixture._of(self.components(point), np.exp(self._log_weights(point[None])[0]))
        dist.__dict__["names"] = self.matrix.names
        return dist

    def start(self, responsibilities: Array) -> Array:
        raise NotImplementedError

    def step(self, points: Array) -> Step:
        raise NotImplementedError

    def point_of(self, dist: Any) -> Array:
        raise NotImplementedError

    def steps(self, point: Array) -> Array:
        """About a standard error in each coordinate, or infinity for one that is at the end of its range."""
        return np.full(len(point), self.matrix.total_weight**-0.5)

    def _with_weights(self, dist: Any, rest: Array) -> Array:
        return np.r_[np.log(dist.weights[1 : 1 + self._odds] / dist.weights[0]), rest]


class GaussianSpace(JointSpace):
    """After the weights come the standardised means, then the free entries of each inverse Cholesky factor.

    The factors' diagonals are in logs. `_slots` maps entries to coordinates, which is all that the forms differ in.
    """

    def __init__(self, model: Any, matrix: Matrix, centre: Array, scale: Array) -> None:
        super().__init__(model, matrix)
        k, width = self.k, self.width
        self.form, self._tied = model.components[0].covariance, bool(model.tied)
        self._centre, self._scale = (
            centre,
            np.full(width, np.sqrt(np.mean(scale**2))) if self.form == "spherical" else scale,
        )
        self._entries: Any = np.tril_indices(width) if self.form == "full" else np.diag_indices(width)
        each = np.zeros(width, int) if self.form == "spherical" else np.arange(len(self._entries[0]))
        self._slots = each + (0 if self._tied else (each.max() + 1) * np.arange(k)[:, None]) + np.zeros((k, 1), int)
        self._firsts = np.unique(self._slots, return_index=True)[1]
        self._on_diagonal = self._entries[0] == self._entries[1]
        self._compiled = matrix.size >= COMPILED_FROM

    def _unpack(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Log weights, means, inverse factors and the logs of weight times peak density, in the data's units."""
        k, width, first = self.k, self.width, self._odds + self.k * self.width
        entries = points[:, first + self._slots]
        log_peaks = entries[..., self._on_diagonal].sum(-1) - (np.log(self._scale).sum() + width * LOG_SQRT_2PI)
        whiteners = np.zeros((len(points), k, width, width))
        whiteners[..., *self._entries] = np.where(self._on_diagonal, np.exp(entries), entries)
        means = self._centre + points[:, self._odds : first].reshape(-1, k, width) * self._scale
        log_weights = self._log_weights(points)
        return log_weights, means, whiteners / self._scale, log_weights + log_peaks

    def _pack(self, odds: Array, means: Array, covs: Array) -> Array:
        covs = covs / np.outer(self._scale, self._scale)
        if self.form == "full":
            try:
                roots = np.linalg.cholesky(covs)
            except np.linalg.LinAlgError:
                singular = ~(
                    np.linalg.eigvalsh(np.nan_to_num(covs))[..., :1, None] > 1e-14 * covs.max((-1, -2), keepdims=True)
                )
                roots = np.linalg.cholesky(np.where(singular, np.eye(self.width) * _COLLAPSED**4, covs))
            entries = np.linalg.inv(roots)[..., *self._entries]
        else:
            variances = covs[..., *self._entries]
            entries = (
                variances if self.form == "diagonal" else variances.mean(-1, keepdims=True) + 0 * variances
            ) ** -0.5
        diagonal = entries[..., self._on_diagonal]
        entries[..., self._on_diagonal] = np.log(np.where(diagonal < 1 / _COLLAPSED, diagonal, np.nan))
        standard = ((means - self._centre) / self._scale).reshape(len(means), -1)
        return np.concatenate([odds, standard, entries.reshape(len(means), -1)[:, self._firsts]], axis=1)

    def _maximised(self, means: Array, sizes: Array, first: Array, second: Array) -> Array:
        shifts = first / sizes[..., None]
        scatter = second - first[..., None] * shifts[..., None, :]
        if self._tied:
            covs = scatter.sum(1, keepdims=True) / sizes.sum(1)[:, None, None, None]
        else:
            covs = scatter / sizes[..., None, None]
        return self._pack(self._odds_from(sizes), means + shifts, covs)

    @staticmethod
    def _moments(deviations: Array, weights: Array) -> _Sums:
        weighted = deviations * weights[..., None, :]
        return weights.sum(-1), weighted.sum(-1), weighted @ np.swapaxes(deviations, -1, -2)

    @staticmethod
    def _joint(deviations: Array, whiteners: Array, constants: Array) -> Array:
        z = whiteners @ deviations
        return constants[..., None] - 0.5 * np.einsum("skdn,skdn->skn", z, z)

    def _log_joint(self, points: Array, columns: Array) -> Array:
        _, means, whiteners, constants = self._unpack(points)
        return self._joint(columns - means[..., None], whiteners, constants)

    def start(self, responsibilities: Array) -> Array:
        columns, weights = self._block.columns - self._centre[:, None], responsibilities * self._block.frequencies
        sizes = weights.sum(-1)
        means = weights @ columns.T / sizes[..., None]
        second = self._moments(columns - means[..., None], weights)[2]
        # Each start borrows a few rows' worth of the pooled scatter, so that none is singular before it has moved.
        borrowed = second.sum(1, keepdims=True) / sizes.sum(1)[:, None, None, None] * self._block.frequencies.mean()
        return self._maximised(means + self._centre, sizes, 0 * means, second + borrowed)

    def _sums(self, means: Array, whiteners: Array, constants: Array) -> _Sums:
        def by_numpy(block: Block) -> _Sums:
            deviations = block.columns - means[..., None]
            weights, logs = shares(self._joint(deviations, whiteners, constants))
            return logs @ block.frequencies, *self._moments(
                deviations, weights if block.weights is None else weights * block.weights
            )

        if not self._compiled:
            return self._fold(by_numpy)
        from estimand.numerics.gaussian_mixture import em_pass

        is_diagonal, block = self.form != "full", max((1 << 16) // self.width, 1 << 11)

        def over(piece: Matrix) -> _Sums:
            def compiled(span: slice) -> _Sums:
                rows = np.require(piece.values[span], float, ["C", "W"])
                own = np.empty(0) if piece.weights is None else np.require(piece.weights[span], float, ["C", "W"])
                return em_pass(rows, own, means, whiteners, constants, is_diagonal)

            return fold(len(piece), compiled, add, block)

        *sums, lower = self.matrix.fold_pieces(over, add)
        return *sums, lower + np.swapaxes(np.tril(lower, -1), -1, -2)

    def step(self, points: Array) -> Step:
        log_weights, means, whiteners, constants = self._unpack(points)
        values, sizes, first, second = self._sums(means, whiteners, constants)
        following, values = self._maximised(means, sizes, first, second), values + self.log_prior(points)
        if not self.wants_gradients:
            return Step(following, values)
        # Fisher's identity: the log-likelihood's gradient is that of the M-step's objective.
        by_mean = (np.swapaxes(whiteners, -1, -2) @ (whiteners @ first[..., None]))[..., 0] * self._scale
        by_entry = (-(whiteners @ second) / self._scale)[..., *self._entries]
        logged = by_entry * (whiteners * self._scale)[..., *self._entries] + sizes[..., None]
        by_slot = np.zeros((len(points), len(self._firsts)))
        np.add.at(by_slot.T, self._slots, np.moveaxis(np.where(self._on_diagonal, logged, by_entry), 0, -1))
        gradients = np.concatenate(
            [self._odds_gradient(log_weights, sizes), by_mean.reshape(len(points), -1), by_slot], axis=1
        )
        return Step(following, values, gradients)

    def steps(self, point: Array) -> Array:
        whiteners = self._unpack(point[None])[2][0] * self._scale
        widths = 1 / np.linalg.norm(whiteners, axis=1)
        entries = np.where(self._on_diagonal, 1.0, np.diagonal(whiteners, axis1=1, axis2=2)[:, self._entries[1]])
        return super().steps(point) * np.r_[np.ones(self._odds), widths.ravel(), entries.ravel()[self._firsts]]

    def components(self, point: Array) -> list[Any]:
        _, means, whiteners, _ = self._unpack(point[None])
        factors = map(Factor._of_whitener, whiteners[0])
        return [
            MultivariateNormal._from_factor(m.copy(), f, self.matrix.names, self.form)
            for m, f in zip(means[0], factors, strict=True)
        ]

    def point_of(self, dist: Any) -> Array:
        means, covs = (np.array([[getattr(part, name) for part in dist.components]]) for name in ("mean", "cov"))
        return self._with_weights(dist, self._pack(np.empty((1, 0)), means, covs)[0])


class ColumnsSpace(JointSpace):
    """Independent columns, from a family whose log density is linear in x: Bernoulli, Poisson and their like."""

    # Estimates at the end of their range, such as a probability of zero, stop this far along it.
    END = 30.0

    def __init__(self, model: Any, matrix: Matrix) -> None:
        super().__init__(model, matrix)
        self._part = model.components[0]
        ((self._name, self._range),) = self._part._spelling.constraints.items()
        self._reference = self._member(np.float64(0.0))

    def _member(self, coordinates: Any) -> Any:
        return self._part._completed({self._name: self._range.from_real(coordinates)})

    def _line(self, coordinates: Array) -> tuple[Array, Array]:
        """The intercept and slope, in x, of the log density less that of the reference member."""
        at_zero, at_one = (self._member(coordinates)._logpdf(x) - self._reference._logpdf(x) for x in np.arange(2.0))
        return at_zero, at_one - at_zero

    def _own(self, points: Array) -> Array:
        return points[:, self._odds :].reshape(-1, self.k, self.width)

    def _log_joint(self, points: Array, columns: Array) -> Array:
        intercepts, slopes = self._line(self._own(points))
        missing = np.isnan(columns)
        constant = intercepts @ ~missing if missing.any() else intercepts.sum(-1, keepdims=True)
        return slopes @ np.where(missing, 0.0, columns) + constant + self._log_weights(points)[..., None]

    @cached_property
    def _base_total(self) -> float:
        """The reference member's log-likelihood."""
        return self.matrix.fold(
            lambda b: np.nansum(self._reference.logpdf(b.columns), axis=0) @ b.frequencies, operator.add
        )

    @staticmethod
    def _totals(block: Block, responsibilities: Array) -> _Sums:
        weights, missing = responsibilities * block.frequencies, np.isnan(block.columns)
        sizes = weights.sum(-1)
        seen = weights @ ~missing.T if missing.any() else sizes[..., None] + np.zeros(len(missing))
        return sizes, seen, weights @ np.where(missing, 0.0, block.columns).T

    def _maximised(self, sizes: Array, seen: Array, totals: Array) -> Array:
        summary = self._part._statistics()[0].wrap(seen, totals / seen, 0.0)
        value = from_declared(self._part, self._part._estimate(summary))._spelled(self._part._spelling)[self._name]
        coordinates = self._range.to_real(np.clip(value, self._range.low, self._range.high))
        return np.concatenate(
            [self._odds_from(sizes), np.clip(coordinates, -self.END, self.END).reshape(len(sizes), -1)], axis=1
        )

    def start(self, responsibilities: Array) -> Array:
        return self._maximised(*self._totals(self._block, 0.9 * responsibilities + 0.1 / self.k))

    def step(self, points: Array) -> Step:
        def summarise(block: Block) -> _Sums:
            responsibilities, logs = shares(self._log_joint(points, block.columns))
            return logs @ block.frequencies, *self._totals(block, responsibilities)

        values, sizes, seen, totals = self._fold(summarise)
        ahead, behind = (self._line(self._own(points) + move) for move in (1e-5, -1e-5))
        slopes = (seen * (ahead[0] - behind[0]) + totals * (ahead[1] - behind[1])) / 2e-5
        slopes = np.where(np.abs(self._own(points)) < self.END / 2, slopes, 0.0).reshape(len(points), -1)
        gradients = np.concatenate([self._odds_gradient(self._log_weights(points), sizes), slopes], axis=1)
        return Step(self._maximised(sizes, seen, totals), values + self._base_total + self.log_prior(points), gradients)

    def steps(self, point: Array) -> Array:
        return np.where(np.abs(point) < self.END / 3, super().steps(point), np.inf)

    def components(self, point: Array) -> list[Any]:
        return [self._member(own) for own in self._own(point[None])[0]]

    def point_of(self, dist: Any) -> Array:
        values = np.array([part._spelled(self._part._spelling)[self._name] for part in dist.components])
        return self._with_weights(dist, np.clip(self._range.to_real(values), -self.END, self.END).ravel())
