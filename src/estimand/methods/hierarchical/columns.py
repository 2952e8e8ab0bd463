"""Products with a block of rows of a `Hierarchy`'s design, in its raw coefficients."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from estimand.data.fold import BLOCK
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.regression.objective import Predictors
from estimand.numerics.block_matrix import BlockMatrix, Pair, joined
from estimand.numerics.blocks import Explicit, Mixed, cross
from estimand.numerics.types import Array, Value

# With no more cells than this, B-splines are quicker as dense columns; from so many rows, they repay compiled loops.
_FEW_CELLS, _COMPILED_FROM = 1 << 19, 1 << 15
_MOST_CELLS = 1 << 23


class _Levels(NamedTuple):
    """A random effect's rows. A column of ones is None. New levels have the code -1, and -1, -2, ... in `own_codes`."""

    predictor: int
    codes: Array
    columns: list[Array | None]
    size: int
    own_codes: Array

    @property
    def n_new(self) -> int:
        return -int(self.own_codes.min(initial=0))

    def sums(self, values: Array) -> Array:
        return np.bincount(self.codes, values, self.size)


def _product(*factors: Array | None) -> Value:
    return functools.reduce(operator.mul, (own for own in factors if own is not None))


def block_rows(hierarchy: Hierarchy, predictors: Predictors) -> int:
    """Each block's summary has an entry for every level, so a block has at least as many rows if memory allows."""
    entries = [*hierarchy.pattern.levels, *map(len, hierarchy.pattern.keys.values())]
    width = sum(basis.design.n_dense for basis in predictors.bases)
    return max(min(max([BLOCK // 2, *entries]), _MOST_CELLS // max(width, 1)), 512)


class RowBlock:
    """Values for each row come in lists, with an item for each predictor, or in dicts, by pairs of predictors."""

    def __init__(self, hierarchy: Hierarchy, predictors: Predictors, span: slice) -> None:
        self._hierarchy, self.length = hierarchy, span.stop - span.start
        self._dense = [self._dense_block(predictors, number, span) for number in range(len(predictors.bases))]
        self.levels = []
        for effect in hierarchy.effects:
            rows = effect.columns(predictors).take(span)
            columns = effect.centred(rows)
            codes = np.asarray(rows.codes)
            merged = np.maximum(codes, -1) if codes.min(initial=0) < -1 else codes
            self.levels.append(_Levels(effect.predictor, merged, columns, len(effect.levels), codes))

    def _dense_block(self, predictors: Predictors, number: int, span: slice) -> Explicit:
        basis, hierarchy = predictors.bases[number], self._hierarchy
        fixed, part = basis.block(span).explicit(), hierarchy.raw_parts[number]
        smooths = {index: own for index, own in enumerate(hierarchy.smooths) if own.predictor == number}
        if not smooths:
            return fixed
        found = [own.at(own.columns(predictors).take(span)) for own in smooths.values()]
        for index, (numbers, _) in zip(smooths, found, strict=True):
            numbers += hierarchy.raw_starts[index] - part.start - basis.size
        numbers, values = (np.concatenate(own).T.ravel() for own in zip(*found, strict=True))
        ends = np.arange(self.length + 1, dtype=np.int32) * sum(len(own) for own, _ in found)
        curves = sparse.csr_array((values, numbers, ends), (self.length, part.stop - part.start - basis.size))
        curves = curves if fixed.sparse is None else sparse.hstack([fixed.sparse, curves], format="csr")
        block = Mixed(fixed.columns, curves, len(basis.design) >= _COMPILED_FROM)
        return Explicit(block.filled()) if len(basis.design) * curves.shape[1] <= _FEW_CELLS else block

    def _split(self, raw: Array) -> list[Array]:
        return self._hierarchy.pattern.split(raw, self._hierarchy.raw_widths)

    def predictors(self, raw: Array, new: Sequence[Array] = ()) -> list[Value]:
        """New levels need `new`, their coefficients in each grouping, with a column for each."""
        *groups, dense = self._split(raw)
        etas = [block.times(dense[part, 0]) for block, part in zip(self._dense, self._hierarchy.raw_parts, strict=True)]
        for rows, coefficients in zip(
            self.levels, map(np.column_stack, zip(groups, new, strict=True)) if new else groups, strict=True
        ):
            for column, own in zip(rows.columns, coefficients, strict=True):
                etas[rows.predictor] = etas[rows.predictor] + _product(own.take(rows.own_codes), column)
        return etas

    def stacked(self, raw: Array) -> Array:
        """With a row for each predictor. A new level's coefficients are zero."""
        etas = self.predictors(raw, [np.zeros((len(rows.columns), rows.n_new)) for rows in self.levels])
        return np.array([np.broadcast_to(eta, self.length) for eta in etas])

    def dense_sums(self, values: Sequence[Array]) -> Array:
        """Any predictors that `values` lacks get zeros."""
        found = np.zeros(self._hierarchy.raw_widths[-1])
        for block, part, own in zip(self._dense, self._hierarchy.raw_parts, values, strict=False):
            found[part] = block.sums(own)
        return found

    def sums(self, values: Sequence[Array]) -> Array:
        groups = [
            np.array([rows.sums(_product(values[rows.predictor], z)) for z in rows.columns]) for rows in self.levels
        ]
        return joined([*groups, self.dense_sums(values)[:, None]])

    @cached_property
    def _pairs(self) -> dict[Pair, Array]:
        """Each row's place among the pairs of levels that meet. For a new level it means nothing."""
        found = {}
        for (g, h), keys in self._hierarchy.pattern.keys.items():
            own = self.levels[g].codes * self.levels[h].size + self.levels[h].codes
            order, found[g, h] = np.argsort(own), np.empty(self.length, np.intp)
            found[g, h][order] = np.searchsorted(keys, own[order]).clip(max=len(keys) - 1)  # quicker in order
        return found

    def _between_levels(self) -> Iterator[tuple[Pair, _Levels, _Levels, Array]]:
        for (g, left), (h, right) in itertools.combinations_with_replacement(enumerate(self.levels), 2):
            yield (g, h), left, right, left.codes if g == h else self._pairs[g, h]

    def gram(self, weights: Mapping[Pair, Array]) -> BlockMatrix:
        """Z'WZ. Any pairs of predictors that `weights` lacks get zeros."""
        hierarchy, parts = self._hierarchy, self._hierarchy.raw_parts
        found, both = BlockMatrix.zeros(hierarchy.pattern, hierarchy.raw_widths), _symmetric(weights)
        for (i, j), weight in weights.items():
            own = self._dense[i].gram(weight) if i == j else cross(self._dense[i], weight, self._dense[j])
            found.corner[parts[i], parts[j]], found.corner[parts[j], parts[i]] = own, own.T
        for (g, h), left, right, places in self._between_levels():
            block, weight = found.blocks[g, h], both[left.predictor, right.predictor]
            for (a, first), (b, second) in itertools.product(enumerate(left.columns), enumerate(right.columns)):
                is_known = g == h and b < a
                block[a, b] = (
                    block[b, a] if is_known else np.bincount(places, _product(weight, first, second), len(block[a, b]))
                )
        for (g, rows), (j, dense) in itertools.product(enumerate(self.levels), enumerate(self._dense)):
            if (rows.predictor, j) in both:
                for border, column in zip(found.blocks[g, len(self.levels)], rows.columns, strict=True):
                    _fill_border(border[parts[j]], rows, _product(both[rows.predictor, j], column), dense)
        return found

    def covariances(self, cov: BlockMatrix, count: int, priors: Sequence[Array] = ()) -> dict[Pair, Array]:
        """Of each row's first `count` predictors. New levels need `priors`, the covariance of each grouping."""
        parts, found = self._hierarchy.raw_parts, {}
        for i, j in itertools.combinations_with_replacement(range(count), 2):
            found[i, j] = _row_forms(self._dense[i], cov.corner[parts[i], parts[j]], self._dense[j])

        def add(i: int, j: int, values: Array, is_mirrored: bool) -> None:
            found[min(i, j), max(i, j)] += 2 * values if is_mirrored and i == j else values

        for (g, h), left, right, places in self._between_levels():
            for (a, first), (b, second) in itertools.product(enumerate(left.columns), enumerate(right.columns)):
                own = cov.blocks[g, h][a, b].take(places)
                if priors:
                    own[(left.codes | right.codes) < 0] = priors[g][a, b] if g == h else 0.0
                add(left.predictor, right.predictor, _product(own, first, second), g != h)
        for (g, rows), j in itertools.product(enumerate(self.levels), range(count)):
            for border, column in zip(cov.blocks[g, len(self.levels)], rows.columns, strict=True):
                own = _with_border(border[parts[j]], rows.codes, self._dense[j])
                add(rows.predictor, j, _product(own, column, rows.codes >= 0 if priors else None), True)
        return found


def _symmetric(upper: Mapping[Pair, Array]) -> dict[Pair, Array]:
    return {**upper, **{(j, i): own for (i, j), own in upper.items()}}


def _cell_rows(dense: Explicit) -> Array:
    return np.repeat(np.arange(dense.sparse.shape[0]), np.diff(dense.sparse.indptr))


def _fill_border(border: Array, rows: _Levels, weights: Array, dense: Explicit) -> None:
    """Each level's weighted sums of the dense block's columns."""
    for target, column in zip(border, dense.columns, strict=False):
        target[:] = rows.sums(weights * column)
    if dense.sparse is not None:
        row, rest = _cell_rows(dense), border[len(dense.columns) :]
        places = dense.sparse.indices * np.intp(rows.size) + rows.codes.take(row)
        rest[:] = np.bincount(places, dense.sparse.data * weights.take(row), rest.size).reshape(rest.shape)


def _with_border(border: Array, codes: Array, dense: Explicit) -> Array:
    """Each row of the dense block, times its level's column of the border."""
    found = np.einsum("pr,pr->r", dense.columns, border[: len(dense.columns)].take(codes, axis=1))
    if dense.sparse is not None:
        row = _cell_rows(dense)
        cells = border[len(dense.columns) :][dense.sparse.indices, codes.take(row)]
        found += np.bincount(row, dense.sparse.data * cells, len(codes))
    return found


def _row_forms(left: Explicit, matrix: Array, right: Explicit) -> Array:
    """Each row of `left`, times the matrix, times that row of `right`."""
    width = len(right.columns)
    found = np.einsum("rp,pr->r", left.times(matrix[:, :width]), right.columns)
    if right.sparse is None:
        return found
    found += np.einsum("rp,pr->r", right.sparse @ matrix[: len(left.columns), width:].T, left.columns)
    if left.sparse is None:
        return found
    rest = np.ascontiguousarray(matrix[len(left.columns) :, width:])
    if not (isinstance(left, Mixed) and left.compiled):
        return found + right.sparse.multiply(left.sparse @ rest).sum(axis=1)
    from estimand.numerics.sparse_loops import add_row_forms

    add_row_forms(
        *(part for own in (left.sparse, right.sparse) for part in (own.indptr, own.indices, own.data)), rest, found
    )
    return found
