"""Factor a positive definite `BlockMatrix`: its determinant, solves, and the inverse's entries on its own pattern.

The largest group is eliminated level by level, and so is each group that those before it are nested in. That makes no
fill. Any groups that cross them are then one dense matrix, and the dense group comes last, as a Schur complement.
"""

import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from estimand.numerics.block_matrix import BlockMatrix, Pair, Pattern, joined
from estimand.numerics.types import Array

# Up to this many coefficients, a dense factorisation of several groups is quicker than loading compiled loops.
_FEW_COEFFICIENTS = 300


class _DenseCholesky:
    """It reads the upper triangle, and writes over it."""

    _root: Array

    def __init__(self, matrix: Array) -> None:
        self._root, failure = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True) if len(matrix) else (matrix, 0)
        self.logdet = np.nan if failure else 2 * float(np.log(self._root.diagonal()).sum())
        if not np.isfinite(self.logdet):
            raise np.linalg.LinAlgError

    def solve(self, vectors: Array) -> Array:
        return lapack.dpotrs(self._root, vectors.T, lower=True)[0].T if vectors.size else vectors

    def upper_inverse(self) -> Array:
        return lapack.dpotri(self._root, lower=True)[0].T if len(self._root) else self._root


class _GroupFactor(Protocol):
    """Of all the groups but the dense one."""

    logdet: float

    def solve(self, vectors: Array) -> Array: ...

    @property
    def inverse(self) -> dict[Pair, Array]: ...


class _OneGroup:
    """Each level's small block is inverted by the sweep operator, all the levels at once."""

    def __init__(self, blocks: Array) -> None:
        swept, self.logdet = blocks.copy(), 0.0
        for k in range(len(swept)):
            pivot = swept[k, k].copy()
            if not pivot.min() > 0:
                raise np.linalg.LinAlgError
            self.logdet += float(np.log(pivot).sum())
            ratios = swept[k] / pivot
            swept -= swept[k][:, None] * ratios
            swept[k], swept[:, k], swept[k, k] = ratios, ratios, -1 / pivot
        self._inverse = -swept

    def solve(self, vectors: Array) -> Array:
        return joined(
            [np.einsum("abl,kbl->kal", self._inverse, vectors.reshape(len(vectors), *self._inverse.shape[1:]))]
        )

    @property
    def inverse(self) -> dict[Pair, Array]:
        return {(0, 0): self._inverse}


def _levels_met(pattern: Pattern, g: int, h: int) -> tuple[Array, Array]:
    if g == h:
        return (np.arange(pattern.levels[g]),) * 2
    return pattern.links[g, h] if g < h else pattern.links[h, g][::-1]


def is_nested(pattern: Pattern, g: int, h: int) -> bool:
    """Whether no level of the first group meets two of the second."""
    return bool(np.bincount(_levels_met(pattern, g, h)[0]).max(initial=0) <= 1)


class Ordering:
    """The order of elimination for a pattern, and where each entry of its blocks is stored in the factor."""

    def __init__(self, pattern: Pattern, widths: Sequence[int]) -> None:
        self._pattern, self._widths = pattern, widths
        sizes = [width * levels for width, levels in zip(widths, pattern.levels, strict=False)]
        self.size, largest_first = sum(sizes), sorted(range(len(sizes)), key=lambda g: -sizes[g])
        self._nested: list[int] = []
        for h in largest_first if self.size > _FEW_COEFFICIENTS else ():
            if all(is_nested(pattern, g, h) for g in self._nested):
                self._nested.append(h)
        self._groups = self._nested + [g for g in largest_first if g not in self._nested]
        self._first = dict(zip(self._groups, np.cumsum([0] + [sizes[g] for g in self._groups]), strict=False))
        self.n_sparse = sum(sizes[g] for g in self._nested)
        self.n_crossed = self.size - self.n_sparse
        self.places = np.concatenate([np.arange(0), *(self._first[g] + np.arange(n) for g, n in enumerate(sizes))])

    def _keys(self, g: int, h: int, rows: Array, columns: Array) -> Array:
        left, right = (
            self._first[own] + self._pattern.levels[own] * np.arange(self._widths[own])[:, None] + levels
            for own, levels in ((g, rows), (h, columns))
        )
        return np.minimum(left[:, None], right) * self.size + np.maximum(left[:, None], right)

    def _fill(self) -> list[Array]:
        """Where a level meets another group, so must its parent. Rows that have all their levels leave none to add."""
        met, found = {pair: _levels_met(self._pattern, *pair) for pair in itertools.permutations(self._groups, 2)}, []
        for g, h, j in itertools.combinations(self._groups, 3):
            if h in self._nested:
                parents = np.full(self._pattern.levels[g], -1)
                parents[met[g, h][0]] = met[g, h][1]
                rows, columns = parents[met[g, j][0]], met[g, j][1]
                found.append(self._keys(h, j, rows[rows >= 0], columns[rows >= 0]))
                met[h, j] = np.r_[met[h, j][0], rows[rows >= 0]], np.r_[met[h, j][1], columns[rows >= 0]]
        return found

    @functools.cached_property
    def storage(self) -> tuple[Array, Array, dict[Pair, Array]]:
        """The starts and columns of the sparse rows, and each block's places among their cells and then the tail's."""
        pairs = itertools.combinations_with_replacement(range(self._pattern.dense), 2)
        keys = {pair: self._keys(*pair, *_levels_met(self._pattern, *pair)) for pair in pairs}
        every = np.sort(np.concatenate([np.arange(0), *(own.ravel() for own in (*keys.values(), *self._fill()))]))
        every = every[: np.searchsorted(every, self.n_sparse * self.size)]
        every = every[np.diff(every, prepend=-1) > 0]
        places = {}
        for pair, own in keys.items():
            if any(g in self._nested for g in pair):
                places[pair] = np.searchsorted(every, own)
            else:
                row, column = np.divmod(own, self.size)
                places[pair] = len(every) + (row - self.n_sparse) * self.n_crossed + column - self.n_sparse
        starts = np.searchsorted(every, np.arange(self.n_sparse + 1) * self.size)
        return starts, (every % max(self.size, 1)).astype(np.int32), places


class _SeveralGroups:
    def __init__(self, matrix: BlockMatrix, ordering: Ordering) -> None:
        self._ordering, (starts, columns, places) = ordering, ordering.storage
        stored, cells, tail = self._blank()
        for pair, own in places.items():
            stored[own] = matrix.blocks[pair]
        self._sparse = starts, columns, cells
        if ordering.n_sparse:
            from estimand.numerics import ldl_loops

            if not ldl_loops.eliminate(*self._sparse, tail):
                raise np.linalg.LinAlgError
        self._tail = _DenseCholesky(tail)
        self.logdet = float(np.log(cells[starts[:-1]]).sum()) + self._tail.logdet

    def _blank(self) -> tuple[Array, Array, Array]:
        count, width = len(self._ordering.storage[1]), self._ordering.n_crossed
        stored = np.zeros(count + width * width)
        return stored, stored[:count], stored[count:].reshape(width, width)

    def solve(self, vectors: Array) -> Array:
        places, count, moved = self._ordering.places, self._ordering.n_sparse, np.empty(vectors.shape)
        moved[:, places] = vectors
        if not count:
            return self._tail.solve(moved)[:, places]
        from estimand.numerics import ldl_loops

        ldl_loops.forward(*self._sparse, moved)
        moved[:, count:] = self._tail.solve(moved[:, count:])
        ldl_loops.backward(*self._sparse, moved)
        return moved[:, places]

    @functools.cached_property
    def inverse(self) -> dict[Pair, Array]:
        stored, cells, tail = self._blank()
        tail[:] = self._tail.upper_inverse()
        if self._ordering.n_sparse:
            from estimand.numerics import ldl_loops

            ldl_loops.select_inverse(*self._sparse, tail, cells)
        return {pair: stored.take(own) for pair, own in self._ordering.storage[2].items()}


class BlockCholesky:
    """Of the matrix without those dense rows and columns that are not `kept`. Solves and inverses are zero in those.

    It raises a `LinAlgError` unless that is positive definite.
    """

    def __init__(self, matrix: BlockMatrix, ordering: Ordering, kept: Array) -> None:
        self._pattern, self._widths, dense = matrix.pattern, matrix.widths, matrix.pattern.dense
        self._groups: _GroupFactor = _OneGroup(matrix.blocks[0, 0]) if dense == 1 else _SeveralGroups(matrix, ordering)
        border = joined([np.empty((len(kept), 0, 0)), *(matrix.blocks[g, dense].swapaxes(0, 1) for g in range(dense))])
        self._solved = self._groups.solve(border)
        self._schur = matrix.corner - self._solved @ border.T
        self._keep(kept)

    def _keep(self, kept: Array) -> None:
        self.kept, self._corner = kept, _DenseCholesky(self._schur[np.ix_(kept, kept)])
        self.logdet = self._groups.logdet + self._corner.logdet

    def keeping(self, kept: Array) -> "BlockCholesky":
        """Of another choice of dense rows, which shares the work on the other groups."""
        if np.array_equal(kept, self.kept):
            return self
        other = copy.copy(self)
        other._keep(kept)
        return other

    def solve(self, vectors: Array) -> Array:
        """For a vector, or for each row of a matrix."""
        grouped, dense = np.split(np.atleast_2d(vectors), [self._solved.shape[1]], axis=1)
        last = np.zeros(dense.shape)
        last[:, self.kept] = self._corner.solve((dense - grouped @ self._solved.T)[:, self.kept])
        return np.hstack([self._groups.solve(grouped) - last @ self._solved, last]).reshape(vectors.shape)

    def corner_inverse(self) -> Array:
        corner, upper = np.zeros(self._schur.shape), np.triu(self._corner.upper_inverse())
        corner[np.ix_(self.kept, self.kept)] = upper + np.triu(upper, 1).T
        return corner

    def inverse(self, corner: Array | None = None) -> BlockMatrix:
        """Its entries on the pattern. Another `corner` replaces the dense group's, with all that follows from that."""
        pattern, dense = self._pattern, self._pattern.dense
        corner = self.corner_inverse() if corner is None else corner
        solved, moved = (pattern.split(own, [*self._widths[:-1], 0]) for own in (self._solved, corner @ self._solved))
        blocks = {(dense, dense): corner[..., None]} | {(g, dense): -moved[g].swapaxes(0, 1) for g in range(dense)}
        for (g, h), own in self._groups.inverse.items():
            if g == h:
                blocks[g, h] = own + np.einsum("pal,pbl->abl", solved[g], moved[g])
            else:
                (rows, columns), blocks[g, h] = pattern.links[g, h], own.copy()
                for p in np.flatnonzero(self.kept):
                    blocks[g, h] += solved[g][p].take(rows, axis=1)[:, None] * moved[h][p].take(columns, axis=1)
        return BlockMatrix(pattern, blocks)
