"""Vecchia's approximation: order the sites from coarse to fine, and condition each on its nearest earlier ones."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from estimand.data.fold import fold
from estimand.methods.kriging.exact import Exact
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.pooling import pooled
from estimand.methods.kriging.sites import Patch, Summary
from estimand.numerics import lanes
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.lanes import LANES
from estimand.numerics.neighbours import Tree
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# Covariances in a block: its temporaries fit a core's own cache.
_BLOCK_ENTRIES = 1 << 16
# A new point is conditioned on this many times as many neighbours as a site is, to begin with.
_PREDICTION_FACTOR = 2
# The cost of a prediction goes with the cube of its neighbours.
_MOST_PREDICTORS = 240
# Predictions are checked in so many patches of so many sites, at some that are left out of the middle of each.
_PATCHES, _PATCH_SITES, _LEFT_OUT = 2, 800, 16
# A rise in the sd of predictions that cannot be seen: as a share of it, and as a share of the function's own.
_UNSEEN, _UNSEEN_OF_FUNCTION = 0.025, 1e-3


class _SetPairs(PointPairs):
    """The pairs within each of many small sets of points, laid out in lanes."""

    def __init__(self, points: Array) -> None:
        super().__init__(points, points)

    def ends(self, axis: int, transform: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        x = transform(self._first[axis])
        rows, columns = np.tril_indices(x.shape[1])
        return x.take(rows, axis=1), x.take(columns, axis=1)

    def squared(self, axes: Sequence[int], weights: Sequence[float] | Array | None = None) -> Array:
        weights = np.ones(len(axes)) if weights is None else np.array(weights)
        return lanes.squared_distances(self._first, np.array(axes), weights)


def _in_lanes(by_row: Array) -> Array:
    """From (rows, members) to (groups, members, LANES). The last group is filled up with repeats."""
    if spare := -len(by_row) % LANES:
        by_row = np.concatenate([by_row, by_row[-1:].repeat(spare, axis=0)])
    return np.ascontiguousarray(by_row.reshape(-1, LANES, by_row.shape[1]).transpose(0, 2, 1))


def _by_row(in_lanes: Array, rows: int) -> Array:
    return in_lanes.transpose(0, 2, 1).reshape(-1, in_lanes.shape[1])[:rows]


def _block_rows(members: int) -> int:
    return LANES * max(round(_BLOCK_ENTRIES / (LANES * members * members / 2)), 1)


def _each_block(length: int, block: int, work: Callable[[slice], None]) -> None:
    fold(length, work, lambda first, second: None, block)


class Vecchia:
    """The index -1 pads a short list of neighbours. It stands for a site too noisy to say anything."""

    name, is_exact = "vecchia", False

    def __init__(self, model: CovarianceModel, patch: Patch, spreads: Array, metric: Array, neighbours: int) -> None:
        """`metric` holds the values of the parameters by which neighbours are chosen."""
        self.model, self._spreads, self.metric = model, spreads, metric
        self.neighbours = min(neighbours, max(len(patch) - 1, 1))
        self.predictors = _PREDICTION_FACTOR * self.neighbours
        bulk = patch.points.clip(-2e3 * spreads[:, None], 2e3 * spreads[:, None])
        self._grain = 2.0**-36 * (np.ptp(model.embed(bulk, metric, spreads), axis=0).max() or 1.0)
        self._tree = tree = Tree(self._embedded(patch.points))
        self.patch = patch.take(tree.order)
        self._pooled: dict[bytes, tuple[Tree, Patch]] = {}
        self._columns = np.ascontiguousarray(self.patch.columns.T)
        self._sets = np.empty((len(patch), self.neighbours + 1), np.int32)
        self._sets[:, -1] = np.arange(len(patch))

        def find(span: slice) -> None:
            self._sets[span, :-1] = tree.nearest(tree.points[span], self.neighbours, tree.ranks[span])

        _each_block(len(patch), 1024, find)

    def _embedded(self, points: Array) -> Array:
        """Rounded, so that the ties on a regular grid stay ties whatever the units."""
        return np.rint(self.model.embed(points, self.metric, self._spreads) / self._grain)

    def thinned(self, rows: int) -> "Vecchia":
        """About this many of the conditionals, the coarsest among them: a cheaper likelihood with the same peak."""
        thin, ranks = copy.copy(self), self._tree.ranks
        chosen = own_rng().random(len(ranks)) < 0.8 * rows / len(ranks)
        thin._sets = self._sets[chosen | (ranks < 0.2 * rows)]
        return thin

    def _factorise(self, covariance: Array, members: Array, noise: Array) -> tuple[Array, Array]:
        silent = 1e60 * (covariance[:, :1] + noise[:, -1:])
        return lanes.cholesky(covariance, np.where(members < 0, silent, noise), self.patch.floor)

    def _summarise_block(self, sets: Array, values: Array, slopes: bool) -> Summary:
        members, rows, model = _in_lanes(sets), len(sets), self.model
        pairs = _SetPairs(self.patch.points.take(members, axis=1))
        covariance, own_slopes = model.with_slopes(pairs, values) if slopes else (model.covariance(pairs, values), [])
        noise = values[-1] * self.patch.noise.take(members)
        factors, weights = self._factorise(covariance, members, noise)
        logdet = -2 * np.log(weights[:, -1].ravel()[:rows]).sum()
        # The repeats that fill the last group drop out of every sum with their weights.
        weights[-1, :, (rows - 1) % LANES + 1 :] = 0.0
        columns = self._columns.take(members, axis=1)
        residuals = np.einsum("cgml,gml->cgl", columns, weights).reshape(len(columns), -1)
        summary = Summary(rows, logdet, residuals @ residuals.T)
        if not slopes:
            return summary

        # With u the weights and L the factor, everything follows from L^-1 (dK u).
        moves = np.empty((len(model.free), *weights.shape))
        for slope, move in zip(own_slopes, moves, strict=False):
            lanes.multiply(slope, weights, self.patch.floor, move)
        if model.noise_is_free:
            np.multiply(noise, weights, out=moves[-1])
        lanes.whiten(factors, moves)
        lanes.whiten(factors, columns)
        lasts, flat = moves[:, :, -1].reshape(len(moves), -1).copy(), moves.reshape(len(moves), -1)
        fisher = flat @ flat.T - lasts @ lasts.T / 2
        moves[:, :, -1] /= 2
        half = np.einsum("jgml,cgml->jcgl", moves, columns).reshape(len(moves), *residuals.shape) @ residuals.T
        return Summary(*summary[:3], lasts.sum(axis=1), -half - half.transpose(0, 2, 1), fisher)

    def summarise(self, values: Array, slopes: bool) -> Summary:
        sets, size = self._sets, _block_rows(self.neighbours + 1)
        with one_blas_thread():
            return fold(len(sets), lambda span: self._summarise_block(sets[span], values, slopes), Summary.merged, size)

    def _condition(self, values: Array, source: Patch, sets: Array, targets: Array | None = None) -> tuple[Array, ...]:
        """The weights that predict the last member of each set from the others, and the variance that is left.

        If `targets` are given, they take its place, without noise.
        """
        members = _in_lanes(sets)
        points, noise = source.points.take(members, axis=1), values[-1] * source.noise.take(members)
        if targets is not None:
            points[:, :, -1], noise[:, -1] = _in_lanes(targets.T).transpose(1, 0, 2), 0.0
        last = _by_row(self._factorise(self.model.covariance(_SetPairs(points), values), members, noise)[1], len(sets))
        return -last[:, :-1] / last[:, -1:], last[:, -1] ** -2

    def precision(self, values: Array) -> tuple[Array, Array]:
        """K^-1 Y and the diagonal of K^-1."""
        columns = self.patch.columns
        solved, diagonal = np.zeros(columns.shape[::-1]), np.zeros(len(columns))

        def block(span: slice) -> list[tuple[Array, Array, Array]]:
            sets = self._sets[start:][span]
            weights, variance = self._condition(values, self.patch, sets)
            white = np.column_stack([-weights, np.ones(len(sets))]) / np.sqrt(variance)[:, None]
            return [(sets, white, np.einsum("rm,rmc->cr", white, columns[sets]))]

        for start in range(0, len(columns), batch := 1 << 16):
            rows = min(batch, len(columns) - start)
            for sets, white, residuals in fold(rows, block, list.__add__, _block_rows(self.neighbours + 1)):
                np.add.at(diagonal, sets.ravel(), white.ravel() ** 2)
                for total, residual in zip(solved, residuals, strict=True):
                    np.add.at(total, sets.ravel(), (white * residual[:, None]).ravel())
        back = np.argsort(self._tree.order)
        return solved.T[back], diagonal[back]

    def _sources(self, values: Array) -> tuple[Tree, Patch]:
        """What predictions are made from, in the order of its tree. Only the latest are kept: a posterior has many."""
        if (key := values.tobytes()) not in self._pooled:
            patch = pooled(self.model, values, self.patch, self._embedded, self.predictors)
            tree = self._tree if patch is self.patch else Tree(self._embedded(patch.points))
            self._pooled = {key: (tree, patch if patch is self.patch else patch.take(tree.order))}
        return self._pooled[key]

    def interpolate(self, values: Array, new: Array, variances: bool) -> tuple[Array, Array]:
        """The columns interpolated at new points, and the variance that is left when the mean is known."""
        (tree, patch), embedded = self._sources(values), self._embedded(new)
        count = min(self.predictors, len(patch))
        columns, variance = np.empty((new.shape[1], len(self._columns))), np.empty(new.shape[1])

        def block(span: slice) -> None:
            found = tree.nearest(embedded[span], count)
            weights, variance[span] = self._condition(values, patch, found[:, [*range(count), 0]], new[:, span])
            columns[span] = (weights[:, None] @ patch.columns.take(found, axis=0))[:, 0]

        _each_block(new.shape[1], 2 * _block_rows(count + 1), block)
        return columns, variance

    def _patches(self) -> Iterator[tuple[Patch, Array]]:
        """Some sites around a random one, and the points that are left out."""
        for middle in own_rng().integers(len(self.patch), size=_PATCHES):
            nearest = np.argsort(np.square(self._tree.points - self._tree.points[middle]).sum(axis=1))[:_PATCH_SITES]
            left_out = np.arange(len(nearest))[: 4 * _LEFT_OUT : 4]
            yield self.patch.take(np.delete(nearest, left_out)), self.patch.points[:, nearest[left_out]]

    def _widen(self, values: Array) -> float:
        """Predict from enough neighbours to match exact kriging on patches. Returns the share of sd still too much."""
        if len(self.patch) <= self.predictors:
            return 0.0
        patches = list(self._patches())
        exact = np.mean([Exact(self.model, own).interpolate(values, new, True)[1] for own, new in patches])
        least = _UNSEEN_OF_FUNCTION**2 * self.model.variance(patches[0][1], values).mean()

        def variance(patch: Patch, new: Array) -> Array:
            local = Vecchia(self.model, patch, self._spreads, self.metric, 1)
            local.predictors = self.predictors
            return local.interpolate(values, new, True)[1]

        while True:
            excess = np.sqrt((np.mean([variance(*own) for own in patches]) + least) / (exact + least)) - 1
            if excess <= _UNSEEN or 2 * self.predictors > _MOST_PREDICTORS:
                return float(excess)
            self.predictors *= 2

    def checked(self, values: Array, may_widen: bool) -> str:
        """A note on the approximation, after choosing the neighbours of predictions if it may."""
        excess = self._widen(values) if may_widen else 0.0
        note = (
            f"This is Vecchia's approximation: each of the {len(self.patch):,} sites is conditioned on"
            f" {self.neighbours} neighbours, and each prediction on {self.predictors}."
        )
        if excess > _UNSEEN:
            note += f' On a trial patch, that leaves the errors {excess:.0%} larger than with solver="exact".'
        return note

    def errors(self, values: Array, new: Array, size: int, rng: np.random.Generator) -> Array:
        """Draws of the function's errors, with a row for each new point."""
        return self._correlated(values, new, rng.standard_normal((new.shape[1], size)))

    def _correlated(self, values: Array, new: Array, shocks: Array) -> Array:
        """Standard Normal `shocks`, a row for each new point, given the covariance of the function's errors there.

        Each point is conditioned on its nearest sites and its nearest earlier new points.
        """
        (site_tree, patch), tree = self._sources(values), Tree(self._embedded(new))
        n, size, count = len(patch), new.shape[1], self.predictors
        unseen = Patch(new[:, tree.order], np.zeros((size, len(self._columns))), np.zeros(size), patch.floor)
        both = patch.joined(unseen)
        earlier = tree.nearest(tree.points, self.neighbours, tree.ranks)
        weights, variance = np.empty(earlier.shape), np.empty(size)

        def block(span: slice) -> None:
            sites, own = site_tree.nearest(tree.points[span], count), n + np.arange(span.start, span.stop)
            sets = np.column_stack([sites, np.where(earlier[span] < 0, -1, earlier[span] + n), own])
            on_all, variance[span] = self._condition(values, both, sets)
            weights[span] = on_all[:, count:]

        _each_block(size, _block_rows(count + self.neighbours + 1), block)
        rows, places = np.nonzero(earlier >= 0)
        ranks = tree.ranks.astype(np.intc)  # SciPy 1.17.0's solver takes no wider indices
        entries = -weights[rows, places], (ranks[rows], ranks[earlier[rows, places]])
        sequence = np.argsort(tree.ranks)
        scaled = shocks[tree.order[sequence]] * np.sqrt(variance[sequence])[:, None]
        errors = np.empty(scaled.shape)
        system = sparse.csr_array(entries, (size, size))
        errors[tree.order[sequence]] = spsolve_triangular(system, scaled, unit_diagonal=True, overwrite_b=True)
        return errors

    def covariance(self, values: Array, new: Array) -> Array:
        """Of the function at new points, if the mean is known: correlated like `errors`, as large as predicted."""
        root = self._correlated(values, new, np.eye(new.shape[1]))
        root *= np.sqrt(self.interpolate(values, new, True)[1] / np.vecdot(root, root))[:, None]
        return root @ root.T
