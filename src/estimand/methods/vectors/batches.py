"""A table as the batches that the likelihood works on: centred, and grouped by their gaps."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.data.gaps import Gaps, group_gaps, sorted_patterns
from estimand.data.matrix import Matrix, block_rows, column_label
from estimand.data.scatter import Scatter
from estimand.errors import DataError
from estimand.numerics.linalg import uncorrelated_steps
from estimand.numerics.types import Array

_PILOT_ROWS = 2048
_SD_PER_MEDIAN_DEVIATION = 1.4826


class TableBatch(NamedTuple):
    """Rows less the origin, one in each column."""

    columns: Array
    weights: Array
    gaps: Gaps

    @property
    def seen(self) -> int:
        """How many entries each row has."""
        return len(self.columns) - self.gaps.patterns.shape[1]

    def masks(self) -> Array:
        """Which entries each pattern has."""
        present = np.ones((len(self.gaps.patterns), len(self.columns)), bool)
        np.put_along_axis(present, self.gaps.patterns, False, axis=1)
        return present


class Batches(NamedTuple):
    """`origin` and `scale` are a rough centre and spread of each column, which outliers do not move."""

    batches: list[TableBatch]
    origin: Array
    scale: Array
    n: float

    @classmethod
    def of(cls, values: Array, weights: Array, origin: Array, scale: Array) -> "Batches":
        missing = np.isnan(values)
        if missing.any() or not weights.all():
            missing[weights == 0] = True
            batches = [
                TableBatch(np.subtract(values[gaps.rows].T, origin[:, None], order="C"), weights[gaps.rows], gaps)
                for gaps in group_gaps(missing)
            ]
        else:
            batches, size = [], block_rows(len(origin))
            pattern = np.zeros(size, int)
            for span in spans(len(values), size):
                columns = np.subtract(values[span].T, origin[:, None], order="C")
                gaps = Gaps(np.arange(span.start, span.stop), pattern[: columns.shape[1]], np.empty((1, 0), int))
                batches.append(TableBatch(columns, weights[span].copy(), gaps))
        return cls(batches, origin, np.where(scale > 0, scale, 1.0), float(sum(b.weights.sum() for b in batches)))

    def weighted(self, weights: Array) -> "Batches":
        """The same rows with other weights, which are in the table's order."""
        batches = [batch._replace(weights=weights[batch.gaps.rows]) for batch in self.batches]
        return self._replace(batches=batches, n=float(weights.sum()))

    @property
    def rows(self) -> int:
        return sum(len(batch.weights) for batch in self.batches)

    @property
    def n_incomplete(self) -> float:
        return float(sum(batch.weights.sum() for batch in self.batches if batch.gaps.patterns.size))

    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and variance, over the rows that have it."""
        weight = sum(~np.isnan(b.columns) @ b.weights for b in self.batches)
        mean = np.sum([np.nan_to_num(b.columns) @ b.weights for b in self.batches], axis=0) / weight
        squares = [np.nan_to_num(b.columns - mean[:, None]) ** 2 @ b.weights for b in self.batches]
        return mean, np.sum(squares, axis=0) / weight

    def seen_together(self) -> Array:
        """Whether some row has both of each pair of columns."""
        return np.greater(sum(masks.T @ masks for masks in (b.masks().astype(float) for b in self.batches)), 0)


def _median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals, totals[-1] / 2)]]


def _rough(matrix: Matrix, weights: Array) -> tuple[Array, Array]:
    matrix.check_finite()
    origin, scale = np.empty((2, matrix.width))
    stride = 1 + len(matrix) // _PILOT_ROWS
    for index, column in enumerate(matrix.values.T):
        for step in (stride, 1):
            usable = ~np.isnan(column[::step]) & (weights[::step] > 0)
            values, own = column[::step][usable].astype(float), weights[::step][usable]
            if len(values) and values.min() < values.max():
                break
        if not len(values):
            raise DataError(f"{column_label(matrix.names, index)} has no values; remove it")
        origin[index] = _median(values, own)
        distances = np.abs(values - origin[index])
        scale[index] = _SD_PER_MEDIAN_DEVIATION * _median(distances, own) or distances @ own / own.sum()
    if not np.isfinite(scale @ scale):
        raise DataError("the values are so large that their squares overflow; divide them by a constant")
    return origin, scale


def scatter_rows(scatter: Scatter, origin: Array) -> tuple[Array, Array]:
    """Two rows for each column, less `origin`, and weights that give them the same statistics."""
    cov, width = scatter.cov, len(origin)
    sd = np.sqrt(np.maximum(cov if cov.ndim == 1 else cov.diagonal(), 0.0))
    spokes = np.diag(sd) if cov.ndim == 1 else uncorrelated_steps(cov, sd)
    rows = scatter.offset_from(origin) + np.sqrt(width) * np.r_[spokes, -spokes]
    return rows, np.full(len(rows), scatter.n / len(rows))


def sigma_points(normal: Any) -> tuple[Array, Array]:
    """Rows with a Normal's mean and covariance, and their weights, which add up to one."""
    return scatter_rows(Scatter(1.0, normal.mean, np.zeros(normal.dim), normal.cov), np.zeros(normal.dim))


def every_row(matrix: Matrix) -> Batches:
    weights = matrix.frequencies
    return Batches.of(matrix.values, weights, *_rough(matrix, weights))


def summarised(scatter: Scatter) -> Batches:
    """Rows with the same Normal likelihood as the complete rows that `scatter` describes."""
    rows, weights = scatter_rows(scatter, scatter.origin)
    return Batches.of(rows, weights, np.zeros(rows.shape[1]), rows.std(axis=0))._replace(origin=scatter.origin)


def condensed(matrix: Matrix) -> Batches:
    """Rows with the same Normal likelihood as the table: each common pattern of gaps needs only its statistics."""
    # Any origin near the rows keeps their digits, and stand-ins can be condensed again.
    origin = np.nan_to_num(matrix.fold(lambda b: np.fmin.reduce(b.columns, axis=1), np.fmax), posinf=0, neginf=0)

    def summarise(piece: Matrix) -> Matrix:
        piece.check_finite()
        return condensed_rows(piece, origin)

    def merge(a: Matrix, b: Matrix) -> Matrix:
        return condensed_rows(Matrix(np.r_[a.values, b.values], np.r_[a.weights, b.weights]), 0 * origin)

    found = every_row(replace(matrix.fold_pieces(summarise, merge), names=matrix.names))
    return found._replace(origin=origin + found.origin)


def condensed_rows(matrix: Matrix, origin: Array) -> Matrix:
    """Weighted rows, less `origin`."""
    weights = matrix.frequencies
    missing = np.isnan(matrix.values)
    order, is_first = sorted_patterns(missing)
    firsts = np.flatnonzero(is_first)
    lengths = np.diff(firsts, append=len(order))
    common = lengths > 64 + 4 * matrix.width
    rare = order[np.repeat(~common, lengths)]
    parts = [(matrix.values[rare] - origin, weights[rare])]
    for first, length in zip(firsts[common], lengths[common], strict=True):
        own, lacking = order[first : first + length], missing[order[first]]
        values = matrix.values.take(own, axis=0) if matrix.values.flags.c_contiguous else matrix.values[own]
        values[:, lacking] = 0.0
        if not weights[own].any():
            continue
        rows, shares = scatter_rows(Matrix(values, None if matrix.weights is None else weights[own]).scatter(), origin)
        parts.append((np.where(lacking, np.nan, rows), shares))
    rows, shares = map(np.concatenate, zip(*parts, strict=True))
    return Matrix(rows, shares)
