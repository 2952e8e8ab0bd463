"""Rows grouped by which entries they lack, so that a block's conditional distributions come in one batch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.data.matrix import block_rows
from estimand.numerics.linalg import Factor, solved
from estimand.numerics.types import Array

_MOST_ENTRIES = 1 << 20


class Filled(NamedTuple):
    """Deviations with each gap at its conditional mean; then, for each pattern, the conditional covariance
    of its gaps (None if the columns are independent) and the log determinant of the covariance of the rest."""

    deviations: Array
    spread: Array | None
    log_dets: Array


class Gaps(NamedTuple):
    """Rows that lack equally many entries. Row `rows[i]` lacks the columns `patterns[pattern[i]]`."""

    rows: Array
    pattern: Array
    patterns: Array

    def fill(self, deviations: Array, factor: Factor) -> Filled:
        """Overwrite the gaps in these rows' deviations from a centre, which have one observation in each column.

        Leading axes, of the deviations and the factor alike, stack several distributions.
        """
        log_det, lacking = np.asarray(factor.log_det)[..., None], self.patterns
        if not lacking.size:
            return Filled(deviations, None, log_det)
        holes = ..., lacking[self.pattern].T, np.arange(len(self.rows))
        deviations[holes] = 0.0
        sd = factor.precision.diagonal(0, -2, -1)[..., lacking] ** -0.5
        log_dets, units = log_det - 2 * np.log(sd).sum(-1), sd[..., None] * sd[..., None, :]
        if factor.is_diagonal:
            return Filled(deviations, None, log_dets)
        precisions = factor.precision[..., lacking[:, :, None], lacking[:, None, :]] * units
        spread = solved(precisions, np.eye(lacking.shape[1])) * units
        each_row = spread[..., self.pattern, :, :]
        # With nearly collinear columns one solve leaves rounding error, which the next ones remove.
        for _ in range(1 if factor.inflation < 1e4 else 3):
            pull = (factor.whitener.mT @ (factor.whitener @ deviations))[holes]
            deviations[holes] -= np.einsum("...rij,...jr->...ir", each_row, pull)
        return Filled(deviations, spread, log_dets + np.linalg.slogdet(precisions)[1])

    def by_pattern(self, values: Array) -> Array:
        """Sums along the last axis, over the rows of each pattern."""
        return np.add.reduceat(values, np.searchsorted(self.pattern, np.arange(len(self.patterns))), axis=-1)

    def summed(self, spread: Array | None, weights: Array, width: int) -> Array:
        """The weighted sum of the rows' conditional covariances, each in its place in the whole matrix."""
        total = np.zeros((*weights.shape[:-1], width, width))
        if spread is not None:
            places: Any = ..., self.patterns[:, :, None], self.patterns[:, None, :]
            np.add.at(total, places, spread * self.by_pattern(weights)[..., None, None])
        return total


def sorted_patterns(missing: Array) -> tuple[Array, Array]:
    """The order of rows by their number of gaps and then their pattern, and where in it each pattern starts."""
    keys = np.packbits(missing, axis=1).T
    order = np.lexsort((*keys, missing.sum(axis=1, dtype=np.min_scalar_type(missing.shape[1]))))
    keys = keys[:, order]
    return order, np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)]


def group_gaps(missing: Array) -> Iterator[Gaps]:
    """Blocks of the rows of a mask. Rows that lack every entry are left out."""
    width = missing.shape[1]
    order, is_first = sorted_patterns(missing)
    firsts, pattern = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    masks = missing[order[firsts]]
    edges = np.r_[firsts, len(order)][np.searchsorted(masks.sum(axis=1), np.arange(width + 1))]
    for lacking in np.flatnonzero(np.diff(edges)).tolist():
        rows, own = (whole[edges[lacking] : edges[lacking + 1]] for whole in (order, pattern))
        for span in spans(len(rows), min(block_rows(width), 1 + _MOST_ENTRIES // (1 + lacking**2))):
            first, last = own[span][[0, -1]]
            columns = np.nonzero(masks[first : last + 1])[1].reshape(last + 1 - first, lacking)
            yield Gaps(rows[span], own[span] - first, columns)
