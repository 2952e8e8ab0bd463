"""Factorise one covariance with many different noises, as the search for a latent field's mode needs.

Sites in one block have their true covariance, and those in different blocks are tied through some knots. That is a
covariance in its own right, so Laplace's method needs no further approximation. One block is the exact solver.

Vecchia's approximation does not suit: counts and presences are so noisy that a few neighbours screen off nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from estimand.errors import EstimationError
from estimand.methods.kriging.exact import (
    KEEP_DISTANCES,
    add_slopes,
    cross_covariance,
    refuse_unless_fits,
    triangle_inverse,
    triangle_panels,
)
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Sites
from estimand.numerics.types import Array

# The share that is added to each knot's variance, so that a smooth kernel's matrix can be factorised.
_JITTER = 1e-9


class NoFieldError(EstimationError):
    def __str__(self) -> str:
        return "the field has no regular posterior at these values; check those that are held"


class Tiling(NamedTuple):
    """The numbers of the sites, block after block; where each block starts and the last ends; and the knots."""

    order: Array
    edges: Array
    knots: Array

    @classmethod
    def whole(cls, count: int) -> "Tiling":
        return cls(np.arange(count), np.array([0, count]), np.arange(0))

    @classmethod
    def of(cls, embedded: Array, size: int) -> "Tiling":
        """Compact blocks of up to `size` sites, and as many knots, spread as the sites are."""
        from estimand.numerics.neighbours import Tree, coarse_to_fine  # loads Numba

        order, count = Tree(embedded).order, len(embedded)
        edges = np.linspace(0, count, 1 + (1 << ((count - 1) // size).bit_length())).round().astype(int)
        return cls(order, edges, order[coarse_to_fine(count) < size])

    @classmethod
    def for_kernel(cls, model: CovarianceModel, sites: Sites, values: Array, size: int) -> "Tiling":
        return cls.of(model.embed(sites.patch.points, values, sites.spreads), size)


def _cholesky(matrix: Array) -> Array:
    """From the upper triangle, which is lost."""
    factor, failure = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=1)
    if failure:
        raise NoFieldError
    return factor


class Blocks:
    """For S, the kernel's matrix plus a diagonal. Call `prepare` for each kernel, and then `factorise` for each noise.

    With V the covariances to the whitened knots, S is V V' plus a matrix C C' of blocks. G is C^-1 V, and R R' is
    I + G' G. Of a block's symmetric matrices, only the upper triangle is formed.
    """

    def __init__(self, model: CovarianceModel, sites: Sites, tiling: Tiling) -> None:
        self.model, self.tiling, self.is_exact = model, tiling, not len(tiling.knots)
        count, widest = len(tiling.order), np.diff(tiling.edges).max()
        way_out = "leave solver out" if self.is_exact else "fit parts of the map with by="
        size = int(np.sqrt(count * (widest + len(tiling.knots))))
        refuse_unless_fits(size, 5, f"a latent field at {count:,} sites", way_out)
        self._points, self._knots = (sites.patch.points.take(own, axis=1) for own in (tiling.order, tiling.knots))
        self._spans, self._back = list(map(slice, tiling.edges, tiling.edges[1:])), np.argsort(tiling.order)
        self._kept: dict[int, list[tuple[slice, PointPairs]]] = {}

    def _panels(self, block: slice) -> list[tuple[slice, PointPairs]]:
        """Some rows of a block, and their pairs with the columns from the first of them on."""
        if block.start in self._kept:
            return self._kept[block.start]
        found = list(triangle_panels(self._points[:, block], 32, (block.stop - block.start) // 4))
        if len(self._back) <= KEEP_DISTANCES:
            self._kept[block.start] = found
        return found

    def prepare(self, values: Array) -> None:
        self._values, self._own, self._loadings = values, [], []
        if not self.is_exact:
            among = cross_covariance(self.model, values, self._knots, self._knots)
            np.fill_diagonal(among, (1 + _JITTER) * among.diagonal())
            self._unknot = triangle_inverse(_cholesky(among))
        for block in self._spans:
            matrix = np.zeros((block.stop - block.start,) * 2)
            for rows, pairs in self._panels(block):
                matrix[rows, rows.start :] = self.model.covariance(pairs, values)
            if not self.is_exact:
                cross = cross_covariance(self.model, values, self._knots, self._points[:, block]).T
                self._loadings.append(blas.dtrmm(1.0, self._unknot, cross, 1, 1, 1, overwrite_b=1))
                blas.dsyrk(-1.0, self._loadings[-1], 1.0, matrix.T, lower=1, overwrite_c=1)
            self._own.append(matrix)

    def factorise(self, noise: Array) -> float:
        """Returns the log determinant."""
        noise, self._roots, self._white = noise[self.tiling.order], [], []
        for block, own in zip(self._spans, self._own, strict=True):
            matrix = own.copy()
            matrix.ravel()[:: len(own) + 1] += noise[block]
            self._roots.append(_cholesky(matrix))
        diagonals = [root.diagonal() for root in self._roots]
        if not self.is_exact:
            core = np.eye(self._knots.shape[1])
            for root, loadings in zip(self._roots, self._loadings, strict=True):
                self._white.append(blas.dtrsm(1.0, root, loadings, lower=1))
                blas.dsyrk(1.0, self._white[-1], 1.0, core.T, trans=1, lower=1, overwrite_c=1)
            self._uncore = triangle_inverse(_cholesky(core))
            diagonals.append(1 / self._uncore.diagonal())
        return 2 * float(np.log(np.concatenate(diagonals)).sum())

    def solve(self, vector: Array) -> Array:
        """S^-1 times it."""
        vector = vector[self.tiling.order]
        parts = [blas.dtrsv(root, vector[own], lower=1) for own, root in zip(self._spans, self._roots, strict=True)]
        if not self.is_exact:
            shared = self._uncore @ sum(map(np.dot, parts, self._white)) @ self._uncore
            parts = [part - white @ shared for part, white in zip(parts, self._white, strict=True)]
        solved = [blas.dtrsv(root, part, lower=1, trans=1) for root, part in zip(self._roots, parts, strict=True)]
        return np.concatenate(solved)[self._back]

    def invert(self) -> Array:
        """Write S^-1 as (C C')^-1 - T T', and form it within the blocks. Returns its diagonal."""
        self._inverses, self._taken = [], []
        for i, root in enumerate(self._roots):
            inverse = lapack.dlauum(unroot := triangle_inverse(root), lower=1)[0]
            if not self.is_exact:
                taken = blas.dtrmm(1.0, unroot, self._white[i], lower=1, trans_a=1)
                taken = blas.dtrmm(1.0, self._uncore, taken, 1, 1, 1, overwrite_b=1)
                inverse = blas.dsyrk(-1.0, taken, 1.0, inverse, lower=1, overwrite_c=1)
                self._taken.append(taken)
            self._inverses.append(inverse)
        return np.concatenate([inverse.diagonal() for inverse in self._inverses])[self._back]

    def slopes(self, vector: Array) -> tuple[Array, Array]:
        """Once, after `invert`: for each dS in a coordinate of the kernel, tr(S^-1 dS) and dS times a vector."""
        count, vector = len(self.model.free) - self.model.noise_is_free, vector[self.tiling.order]
        traces, pushed = np.zeros(count), np.zeros((count, len(vector)))
        if count and not self.is_exact:
            self._add_between(vector, traces, pushed)
        for block, inverse in zip(self._spans, self._inverses, strict=True) if count else ():
            np.fill_diagonal(inverse, inverse.diagonal() / 2)
            for rows, pairs in self._panels(block):
                slopes = self.model.with_slopes(pairs, self._values)[1]
                add_slopes(rows, slopes, inverse, vector[block], traces, pushed[:, block])
        self._inverses, self._taken = [], []
        return traces, pushed[:, self._back]

    def _add_between(self, vector: Array, traces: Array, pushed: Array) -> None:
        """The slopes of V V' outside the blocks."""
        unroot, loadings, between = self._unknot, self._loadings, []
        # The part of S^-1 that lies there, times V.
        for taken, inverse, own in zip(self._taken, self._inverses, loadings, strict=True):
            solved = blas.dtrmm(1.0, self._uncore, taken, 1, 1, overwrite_b=1)
            between.append(blas.dsymm(-1.0, inverse, own, 1.0, solved, lower=1, overwrite_c=1))
        among = np.array(self.model.with_slopes(PointPairs.between(self._knots, self._knots), self._values)[1])
        among = unroot @ (among * (1 + _JITTER * np.eye(len(unroot)))) @ unroot.T
        traces -= np.tensordot(among, sum(own.T @ outside for own, outside in zip(loadings, between, strict=True)))
        sums = np.array([vector[block] @ own for block, own in zip(self._spans, loadings, strict=True)])
        others, moved = sums.sum(axis=0) - sums, np.empty((len(sums), *among.shape[:2]))
        for i, block in enumerate(self._spans):
            pairs = PointPairs.between(self._knots, self._points[:, block])
            weights, pull = blas.dtrmm(1.0, unroot, between[i], 1, 1, overwrite_b=1).T, others[i] @ unroot
            for j, slope in enumerate(self.model.with_slopes(pairs, self._values)[1]):
                traces[j] += 2 * np.vdot(weights, slope)
                pushed[j, block] += pull @ slope
                moved[i, j] = unroot @ (slope @ vector[block])
        for block, own, rest, other in zip(self._spans, loadings, moved.sum(axis=0) - moved, others, strict=True):
            pushed[:, block] += (rest - among @ other) @ own.T
