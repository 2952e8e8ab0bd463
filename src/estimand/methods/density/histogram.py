"""Fits of histograms."""

import math
import operator
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.data.fold import BLOCK, fold
from estimand.errors import DataError, NeedsMemoryError
from estimand.families.density.histogram import MOST_BINS, Histogram, JointHistogram, bins_by_column
from estimand.methods.density.bins import choose_edges
from estimand.methods.density.column import Column, UsableRows, read
from estimand.methods.density.result import DensityFit
from estimand.methods.density.streamed import StreamedTable
from estimand.numerics.locator import Locator
from estimand.numerics.types import Array
from estimand.results import result
from estimand.results.result import Part

_MOST_COLUMNS = 8
_METHODS = {
    "auto": "Freedman and Diaconis's rule or Sturges', whichever is finer",
    "fd": "Freedman and Diaconis's rule",
    "scott": "Scott's rule",
    "sturges": "Sturges' rule",
    "doane": "Doane's rule",
    "rice": "the Rice rule",
    "sqrt": "the square-root rule",
    "cv": "least-squares cross-validation",
    "blocks": "Bayesian blocks",
}


class HistogramFit(DensityFit):
    """`n_params` counts the heights that are free, and not the choice of edges."""

    model: Histogram

    @cached_property
    def method(self) -> str:
        return _METHODS[self.model.bins] if isinstance(self.model.bins, str) else "given bins"

    @property
    def n_params(self) -> int:
        return self.dist.counts.size - 1

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        used = self.dist.counts > 0
        return float(self.n * np.average(np.log(self.dist.heights[used]), weights=self.dist.counts[used]))

    def _description(self) -> list[Part]:
        dist, all_edges = self.dist, [self.dist.edges] if isinstance(self.dist, Histogram) else self.dist.edges
        chosen = f"chosen by {self.method}" if isinstance(self.model.bins, str) else "as given"
        parts: list[Part]
        if isinstance(dist, Histogram):
            narrowest, widest = (f"{width:.3g}" for width in (dist.volumes.min(), dist.volumes.max()))
            widths = f"width {widest}" if narrowest == widest else f"widths {narrowest} to {widest}"
            bins = "1 bin" if dist.counts.size == 1 else f"{dist.counts.size:,} bins"
            parts = [f"{bins} of {widths}, from {dist.edges[0]:.6g} to {dist.edges[-1]:.6g}, {chosen}."]
        else:
            rows = [[name, len(e) - 1, e[0], e[-1]] for name, e in zip(self._labels(), all_edges, strict=True)]
            parts = [f"{dist.counts.size:,} bins, {chosen}:", result.Table(["column", "bins", "from", "to"], rows)]
        places = (
            ["beyond the bins"]
            if any(math.isinf(axis.high - axis.low) for axis in dist.axes_for(len(all_edges)))
            else []
        )
        if empty := dist.counts.size - np.count_nonzero(dist.counts):
            places.append("in the one empty bin" if empty == 1 else f"in the {empty:,} empty bins")
        if places and not dist.unseen:
            parts.append(
                f"The density is zero {' and '.join(places)}, so a new value there has a log density of minus "
                "infinity; es.Histogram(unseen=1) reserves the weight of one observation for such values."
            )
        return parts


def _count_column(column: Column, edges: Array) -> Array:
    locate, length = Locator(edges), len(column.sample.source)
    totals = column.sample.refold(
        lambda rows: locate.totals(column.axis.wrapped(rows.x), rows.weights, length), operator.iadd
    )
    if totals[0] or totals[-1]:
        column.check_within(edges[0], edges[-1], "the bins")
    return totals[1:-1]


def _count_table(table: UsableRows, all_edges: list[Array]) -> Array:
    shape, locators = [len(edges) - 1 for edges in all_edges], [Locator(edges) for edges in all_edges]
    cells = np.zeros(table.values.shape[1], np.intp)

    def locate(span: slice) -> None:
        for locator, x, count in zip(locators, table.values[:, span], shape, strict=True):
            cells[span] *= count
            cells[span] += locator(x) - 1

    fold(len(cells), locate, lambda first, second: None, BLOCK // 2)
    return np.bincount(cells, table.weights, math.prod(shape)).astype(float).reshape(shape)


def _count(rows: Column | UsableRows | StreamedTable, columns: list[Column], all_edges: list[Array]) -> Array:
    if isinstance(rows, Column):
        return _count_column(rows, all_edges[0])
    if (size := math.prod(len(edges) - 1 for edges in all_edges)) > MOST_BINS:
        raise ValueError(f"that makes {size:,} bins, and the limit is {MOST_BINS:,}; ask for fewer, or use es.KDE()")
    for column, edges in zip(columns, all_edges, strict=True):
        column.check_bounds()
        if not column.axis.periodic:
            column.check_within(edges[0], edges[-1], "the bins")
    count = partial(_count_table, all_edges=all_edges)
    return count(rows) if isinstance(rows, UsableRows) else rows.total(count)


def fit_histogram(model: Histogram, data: Any, weights: Any = None) -> HistogramFit:
    rows: Column | UsableRows | StreamedTable
    with np.errstate(all="ignore"):
        try:
            rows, names = read(data, weights, model.axes_for)
            columns = [rows] if isinstance(rows, Column) else rows.columns(model.axes_for(len(rows.values)))
        except NeedsMemoryError:
            rows = StreamedTable(data, weights, model.axes_for(data.shape[1]))
            columns, names = rows.columns, rows.names
        if len(columns) > _MOST_COLUMNS:
            raise DataError(f"a histogram takes at most {_MOST_COLUMNS} columns, not {len(columns)}; use es.KDE()")
        wanted = bins_by_column(model.bins, len(columns))
        edges = [choose_edges(column, bins, len(columns)) for column, bins in zip(columns, wanted, strict=True)]
        kind, bins = (JointHistogram, edges) if len(edges) > 1 else (Histogram, edges[0])
        # The counts are sums of the weights as they were given.
        weighting = (rows if isinstance(rows, UsableRows) else columns[0].sample).weighting
        scale = weighting.scale if weighting else 1.0
        counts, unseen = _count(rows, columns, edges) / scale, model.unseen / scale
        dist = model.with_table(kind, bins=bins, counts=counts, unseen=unseen, names=names)
        return HistogramFit(model, dist, rows if isinstance(rows, UsableRows) else columns[0], names, [])
