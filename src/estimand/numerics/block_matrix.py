"""Symmetric matrices over groups of coefficients, in which each group has a few columns for each of many levels.

Two levels of one group share no entry, and two groups share entries only for some pairs of their levels. The last group
is dense: it has one level, which meets all the others. A vector holds each group as a (columns, levels) matrix, and a
block is a (columns, columns, pairs) array, so that NumPy's inner loops run over the levels.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from estimand.numerics.types import Array

Pair = tuple[int, int]


class Pattern:
    """`levels` counts those of each group but the dense one. For each two of those groups, `keys` has the sorted
    numbers of the pairs that meet: the first's level times the second's count, plus the second's level."""

    def __init__(self, levels: Sequence[int], keys: Mapping[Pair, Array]) -> None:
        self.levels, self.keys, self.dense = tuple(levels), dict(keys), len(levels)
        self.links = {(g, h): np.divmod(own, levels[h]) for (g, h), own in keys.items()}

    def length(self, g: int, h: int) -> int:
        """The number of pairs in a block."""
        return len(self.keys[g, h]) if (g, h) in self.keys else (*self.levels, 1)[g]

    @functools.cached_property
    def _compressed(self) -> dict[Pair, tuple[Array, Array]]:
        return {
            (g, h): (columns, np.searchsorted(rows, np.arange(self.levels[g] + 1)))
            for (g, h), (rows, columns) in self.links.items()
        }

    def link_matrix(self, g: int, h: int, values: Array) -> Any:
        return sparse.csr_array((values, *self._compressed[g, h]), shape=(self.levels[g], self.levels[h]))

    def split(self, vectors: Array, widths: Sequence[int]) -> list[Array]:
        """Views of the last axis, as a (columns, levels) matrix for each group."""
        shapes, start, views = zip(widths, (*self.levels, 1), strict=True), 0, []
        for width, levels in shapes:
            views.append(
                vectors[..., start : (start := start + width * levels)].reshape(*vectors.shape[:-1], width, levels)
            )
        return views

    def mapped(self, maps: Sequence[Array], vectors: Array) -> Array:
        """With each group's columns multiplied by its own matrix."""
        parts = self.split(vectors, [own.shape[-1] for own in maps])
        return joined([_times(own, part) for own, part in zip(maps, parts, strict=True)])


def joined(parts: Sequence[Array]) -> Array:
    """The inverse of `Pattern.split`."""
    return np.concatenate([part.reshape(*part.shape[:-2], part.shape[-2] * part.shape[-1]) for part in parts], axis=-1)


def _times(matrix: Array, stack: Array) -> Array:
    """Along the last axis but one. A vector stands for a diagonal matrix."""
    if matrix.ndim == 1 or matrix.size == 1:
        return stack * matrix.reshape(-1, 1)
    return (stack[..., 0] @ matrix.T)[..., None] if stack.shape[-1] == 1 else matrix @ stack


class BlockMatrix(NamedTuple):
    """It has the blocks on and above the diagonal."""

    pattern: Pattern
    blocks: dict[Pair, Array]

    @classmethod
    def zeros(cls, pattern: Pattern, widths: Sequence[int]) -> "BlockMatrix":
        pairs = itertools.combinations_with_replacement(range(len(widths)), 2)
        return cls(pattern, {(g, h): np.zeros((widths[g], widths[h], pattern.length(g, h))) for g, h in pairs})

    @property
    def widths(self) -> list[int]:
        return [len(self.blocks[g, g]) for g in range(self.pattern.dense + 1)]

    @property
    def corner(self) -> Array:
        """A view of the dense group's own block."""
        return self.blocks[self.pattern.dense, self.pattern.dense][..., 0]

    def plus(self, other: "BlockMatrix") -> "BlockMatrix":
        return BlockMatrix(self.pattern, {pair: block + other.blocks[pair] for pair, block in self.blocks.items()})

    def scaled(self, factor: float) -> "BlockMatrix":
        return BlockMatrix(self.pattern, {pair: block * factor for pair, block in self.blocks.items()})

    def within(self, pattern: Pattern) -> "BlockMatrix":
        """With zeros for the further pairs of another pattern."""
        blocks = dict(self.blocks)
        for pair, keys in self.pattern.keys.items():
            blocks[pair] = np.zeros((*blocks[pair].shape[:2], pattern.length(*pair)))
            blocks[pair][..., np.searchsorted(pattern.keys[pair], keys)] = self.blocks[pair]
        return BlockMatrix(pattern, blocks)

    def transformed(self, maps: Sequence[Array]) -> "BlockMatrix":
        """M'AM, where M has each group's matrix once for each of its levels."""

        def both(g: int, h: int, block: Array) -> Array:
            block = _times(maps[h].T, block)
            return _times(maps[g].T, block.reshape(len(block), -1)).reshape(-1, *block.shape[1:])

        return BlockMatrix(self.pattern, {(g, h): both(g, h, block) for (g, h), block in self.blocks.items()})

    def times(self, vectors: Array) -> Array:
        """Of a vector, or of each row of a matrix."""
        pattern, stack = self.pattern, np.atleast_2d(vectors)
        result = np.zeros(stack.shape)
        given, found = pattern.split(stack, self.widths), pattern.split(result, self.widths)
        found[-1][..., 0] = given[-1][..., 0] @ self.corner
        for (g, h), block in self.blocks.items():
            if (g, h) in pattern.links:
                for a, b in np.ndindex(block.shape[:2]):
                    link = pattern.link_matrix(g, h, block[a, b])
                    found[g][:, a] += (link @ given[h][:, b].T).T
                    found[h][:, b] += (link.T @ given[g][:, a].T).T
            elif g != h:
                for a, border in enumerate(block):
                    found[g][:, a] += given[h][..., 0] @ border
                    found[h][..., 0] += given[g][:, a] @ border.T
            elif g != pattern.dense:
                found[g] += np.einsum("abl,kbl->kal", block, given[g])
        return result.reshape(vectors.shape)

    def traces(self, maps: Sequence[Array], other: "BlockMatrix") -> list[Array]:
        """For each group, the diagonal blocks of A M B, summed over its levels. The dense group has only a diagonal."""
        dense = self.pattern.dense
        found = [np.zeros((width, width)) for width in self.widths[:-1]] + [np.zeros(self.widths[-1])]
        for (g, h), block in self.blocks.items():
            sides = [(g, h, block, other.blocks[g, h]), (h, g, block.swapaxes(0, 1), other.blocks[g, h].swapaxes(0, 1))]
            for own, across, left, right in sides[: 1 + (g != h)]:
                found[own] += np.einsum(
                    "abl,abl->a" if own == dense else "abl,cbl->ac", _times(maps[across].T, left), right
                )
        return found
