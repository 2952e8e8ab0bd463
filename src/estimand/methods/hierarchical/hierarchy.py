"""All the coefficients of a regression with penalised terms, as the groups of a `BlockMatrix`.

Each random effect is a group. The dense group has the fixed coefficients, then the coordinates of the family's other
parameters, and then the smooths. The rows are written in raw coefficients: those of B-splines, and of a random effect's
centred columns. The search is in working ones, whose prior is simple and which have no units.
"""

import copy
import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estimand.data.design import MAX_COLUMNS, check_width
from estimand.errors import DataError
from estimand.methods.hierarchical.terms import RandomEffect, Smooth
from estimand.methods.hierarchical.variances import Variances
from estimand.methods.regression.objective import Predictors
from estimand.numerics.block_cholesky import BlockCholesky, Ordering
from estimand.numerics.block_matrix import BlockMatrix, Pair, Pattern
from estimand.numerics.types import Array

# Crossed groupings other than the largest fill a dense matrix, which at this width takes 3 GB.
_MOST_CROSSED = 2 * MAX_COLUMNS


def distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def pair_keys(effects: Sequence[RandomEffect], predictors: Predictors) -> dict[Pair, Array]:
    """The pairs of known levels that meet in these rows, numbered as a `Pattern` has them."""
    codes, found = [np.asarray(effect.columns(predictors).codes) for effect in effects], {}
    for g, h in itertools.combinations(range(len(effects)), 2):
        found[g, h] = distinct(np.where((codes[g] | codes[h]) < 0, -1, codes[g] * len(effects[h].levels) + codes[h]))
    return found


def merged_keys(first: dict[Pair, Array], second: dict[Pair, Array]) -> dict[Pair, Array]:
    return {pair: distinct(np.r_[keys, second[pair]]) for pair, keys in first.items()}


class Hierarchy:
    """`loadings` has a matrix for each group, which gives its raw coefficients from its working ones."""

    def __init__(
        self,
        predictors: Predictors,
        effects: Sequence[RandomEffect],
        smooths: Sequence[Smooth],
        keys: dict[Pair, Array],
    ) -> None:
        self.effects, self.smooths, self.n_fixed = effects, smooths, predictors.size
        self.pattern = Pattern([len(effect.levels) for effect in effects], keys)
        sizes = [basis.size for basis in predictors.bases]
        check_width(
            self.n_fixed + sum(smooth.size for smooth in smooths), "; use smaller smooths, or fewer levels in by="
        )
        # A predictor's raw coefficients are together: its fixed ones, then those of each of its smooths.
        self.raw_parts, self.raw_starts, fixed_rows, end = list[slice](), dict[int, int](), list[int](), 0
        for predictor, size in enumerate(sizes):
            start, end = end, end + size
            fixed_rows += range(start, end)
            for number, smooth in enumerate(smooths):
                if smooth.predictor == predictor:
                    self.raw_starts[number], end = end, end + smooth.size
            self.raw_parts.append(slice(start, end))
        dense, owners, self.smooth_of = self._dense_loadings(fixed_rows)
        self.loadings = [*(np.eye(len(effect.names)) for effect in effects), dense]
        self.raw_widths = [len(own) for own in self.loadings]
        self.widths = [own.shape[1] for own in self.loadings]
        shapes = [(np.tri if effect.correlated else np.eye)(len(effect.names), dtype=bool) for effect in effects]
        self.variances = Variances(shapes, owners)
        self.is_constant = np.zeros(len(owners), bool)
        self.is_constant[self.n_fixed - list(predictors.prefixes).count(None) : self.n_fixed] = True
        self.is_fixed = ~self.is_constant & ~self.variances.penalised
        # The fixed coefficients of the main formula, which the first few predictors may share.
        self.is_main = np.zeros(len(owners), bool)
        self.is_main[: sum(basis.size for basis in predictors.bases if basis is predictors.bases[0])] = True
        # Those of the predictors that have random effects, which can stand in for them.
        self.has_effects = np.zeros(len(owners), bool)
        self.has_effects[: self.n_fixed] = np.repeat(
            [any(own.predictor == n for own in effects) for n in range(len(sizes))], sizes
        )
        self.size = sum(width * levels for width, levels in zip(self.widths, (*self.pattern.levels, 1), strict=True))

    def _dense_loadings(self, fixed_rows: Sequence[int]) -> tuple[Array, Array, Array]:
        """Also the number of each working coefficient's variance, and of each variance's smooth."""
        blocks = [
            (number, self.raw_starts[number] + level * len(curves), curves)
            for number, smooth in enumerate(self.smooths)
            for level in range(max(len(smooth.levels), 1))
            for curves in smooth.penalties.values()
        ]
        owners = np.repeat(np.arange(-1, len(blocks)), [self.n_fixed, *(curves.shape[1] for *_, curves in blocks)])
        dense = np.zeros((self.raw_parts[-1].stop, len(owners)))
        dense[fixed_rows, range(self.n_fixed)] = 1.0
        for owner, (_, start, curves) in enumerate(blocks):
            dense[start : start + len(curves), owners == owner] = curves
        return dense, owners, np.array([number for number, *_ in blocks], int)

    @cached_property
    def ordering(self) -> Ordering:
        found = Ordering(self.pattern, self.widths[:-1])
        if found.n_crossed > _MOST_CROSSED:
            raise DataError(
                f"besides the largest grouping, {found.n_crossed:,} random effects are crossed, and the limit is "
                f"{_MOST_CROSSED:,}; nested groupings have none"
            )
        return found

    def within(self, keys: dict[Pair, Array]) -> "Hierarchy":
        """With room for these pairs of levels too."""
        keys = merged_keys(self.pattern.keys, keys)
        if all(len(own) == self.pattern.length(*pair) for pair, own in keys.items()):
            return self
        other = copy.copy(self)
        other.pattern = Pattern(self.pattern.levels, keys)
        vars(other).pop("ordering", None)
        return other

    def rescaled(self, scales: Sequence[Array]) -> "Hierarchy":
        """In working coefficients that give the present ones when they are multiplied by `scales`."""
        other = copy.copy(self)
        other.loadings = [*map(np.matmul, self.loadings[:-1], scales), self.loadings[-1] * scales[-1]]
        return other

    def split(self, vectors: Array) -> list[Array]:
        return self.pattern.split(vectors, self.widths)

    def dense(self, vectors: Array) -> Array:
        """A view of the dense group's part."""
        return vectors[..., self.size - self.widths[-1] :]

    def raw(self, working: Array) -> Array:
        return self.pattern.mapped(self.loadings, working)

    @property
    def transposed(self) -> list[Array]:
        return [own.T for own in self.loadings]

    def factor(
        self, information: BlockMatrix, factors: Sequence[Array], kept: Array, damping: float = 0.0
    ) -> BlockCholesky:
        """Of the posterior precision of the standardised coefficients. `damping` inflates its diagonal."""
        precision = information.transformed(factors)
        for g, prior in enumerate([*[1.0] * len(self.effects), self.variances.penalised[:, None]]):
            diagonal = np.einsum("aal->al", precision.blocks[g, g])
            diagonal += prior + damping * (np.abs(diagonal) + prior) if damping else prior
        return BlockCholesky(precision, self.ordering, kept)
