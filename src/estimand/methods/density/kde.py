"""Fits of kernel density estimates."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.families.base import Distribution
from estimand.families.density.kde import KDE, JointKDE, bandwidth_matrix
from estimand.families.density.kernels import KERNELS, SmoothingKernel
from estimand.methods.density.bandwidth import LEAST_STEPS, joint_bandwidth, one_bandwidth
from estimand.methods.density.column import FEWEST_CELLS, Column, UsableRows, read
from estimand.methods.density.result import DensityFit
from estimand.methods.density.tally import WeightedValues
from estimand.numerics.types import Array
from estimand.results import result
from estimand.results.result import Part

_METHODS = {
    "sj": "Sheather and Jones's method",
    "silverman": "Silverman's rule",
    "scott": "Scott's rule",
    "cv": "least-squares cross-validation",
}
# The share of the mass below zero that is worth a note.
_LEAK = 0.002
# Cells to the bandwidth that keep the error within bounds at a kernel's corner, whatever the data.
_CELLS_AT_CORNER = 4000
# A bandwidth this many times narrower leaves a ninth of the bias, or a third beside an edge of the data.
_UNDERSMOOTHING = 3


class KDEFit(DensityFit):
    """`loglik` is that of the rows it was fitted to, and `n_params` is the effective number of parameters."""

    model: KDE

    def _undersmoothed(self) -> Distribution:
        bandwidth = self.dist.bandwidth
        # For several columns it is a covariance matrix.
        return self.dist.replace(bandwidth=bandwidth / _UNDERSMOOTHING ** (2 if np.ndim(bandwidth) else 1))

    @cached_property
    def method(self) -> str:
        return _METHODS[self.model.bandwidth] if isinstance(self.model.bandwidth, str) else "a given bandwidth"

    @cached_property
    def _own_logs(self) -> Array:
        return self.dist.logpdf(self.dist.points)

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return float(self.n * np.average(self._own_logs, weights=self.dist.weights))

    @cached_property
    def n_params(self) -> float:  # type: ignore[override]
        """The sum over the rows of each one's share in its own density."""
        shares = np.minimum(np.exp(self.dist.log_height - self._own_logs), 1.0)
        return float(self.n * np.average(shares, weights=self.dist.weights))

    def _description(self) -> list[Part]:
        dist = self.dist
        chosen = f"chosen by {self.method}" if isinstance(self.model.bandwidth, str) else "as given"
        kernel = f"{dist.kernel.capitalize()} kernel"
        if isinstance(dist, KDE):
            return [f"{kernel} with bandwidth (standard deviation) {dist.bandwidth:.4g}, {chosen}."]
        sds = np.sqrt(dist.bandwidth.diagonal())
        rows = zip(self._labels(), sds, np.round(dist.bandwidth / np.outer(sds, sds), 3), strict=True)
        return [
            f"{kernel} with these bandwidths (standard deviations) and correlations, {chosen}:",
            result.Table(["column", "bandwidth", *self._labels()], [[name, sd, *rest] for name, sd, rest in rows]),
        ]

    @cached_property
    def notes(self) -> list[str]:
        is_joint, notes = isinstance(self.dist, JointKDE), list(self.own_notes)
        for index, dist in enumerate(map(self.dist.column_alone, range(self.dist.dim)) if is_joint else [self.dist]):
            if dist.axes_for(1)[0].low < 0 <= dist.points.min() and (leak := dist.cdf(0.0)) > _LEAK:
                subject = f"Column {self._labels()[index]}" if is_joint else "The data"
                advice = "give it the bounds (0, None)" if is_joint else "use es.KDE(bounds=(0, None))"
                notes.append(
                    f"{subject} has no negative values, but {leak:.1%} of the density lies below zero; "
                    f"if they are impossible, {advice}."
                )
        return notes


def _corner_error(merged: WeightedValues, bandwidth: float) -> float:
    """A bound on what merging changes where a cell straddles a corner of the kernel, as a share of the peak."""
    busiest = (merged.below(merged.x + bandwidth) - merged.running + merged.weights).max()
    return merged.weights.max() / busiest * merged.cell / bandwidth


def _points(column: Column, bandwidth: float, kernel: SmoothingKernel) -> tuple[Rows, list[str]]:
    """The rows, or for long data the fewer points that give the same density."""
    if not column.is_long or kernel.smoothness == 0:
        return column.rows, []
    merged = column.merged(bandwidth / (FEWEST_CELLS if math.isinf(kernel.smoothness) else 128))
    if kernel.smoothness == 1 and _corner_error(merged, bandwidth) > 1e-4:
        merged = column.merged(bandwidth / _CELLS_AT_CORNER)
    note = f"The rows were binned into {len(merged.x):,} points, which moves the density by under 1e-4 of its peak."
    return Rows(merged.x, weights=merged.weights), [note]


def _rounding_notes(tally: WeightedValues, bandwidth: float, rule: str, label: str) -> list[str]:
    if not tally.rounding or bandwidth > 1.01 * LEAST_STEPS * tally.rounding:
        return []
    rounded = f"The values in {label} seem rounded to steps of {tally.rounding:.3g}"
    if rule in ("sj", "cv"):
        return [f"{rounded}, so the bandwidth was kept wide enough to smooth over them."]
    return [f'{rounded}, which this rule ignores, so the density ripples; bandwidth="sj" allows for rounding.']


def _fit_column(model: KDE, column: Column) -> tuple[KDE, list[str]]:
    notes = []
    if isinstance(model.bandwidth, str):
        bandwidth, tally = one_bandwidth(column, model.bandwidth)
        notes += _rounding_notes(tally, bandwidth, model.bandwidth, column.label)
    else:
        is_single = np.ndim(model.bandwidth) == 0
        bandwidth = model.bandwidth if is_single else math.sqrt(bandwidth_matrix(model.bandwidth, 1).item())
    rows, binned = _points(column, bandwidth, KERNELS[model.kernel])
    column.check_bounds()
    column.check_varies()
    return model.with_table(KDE, bandwidth=bandwidth, points=rows.x, weights=rows.weights), notes + binned


def _fit_table(model: KDE, table: UsableRows) -> tuple[JointKDE, list[str]]:
    dim, notes = len(table.values), []
    axes = model.axes_for(dim)
    if isinstance(model.bandwidth, str):
        columns = table.columns(axes)
        matrix, tallies = joint_bandwidth(table, columns, model.bandwidth)
        for column, tally, variance in zip(columns, tallies, matrix.diagonal(), strict=True):
            notes += _rounding_notes(tally, math.sqrt(variance), model.bandwidth, column.label)
    else:
        matrix = bandwidth_matrix(model.bandwidth, dim)
        if np.array_equal(table.values[:, 0], table.values[:, -1]) and not np.ptp(table.values, axis=1).any():
            raise table.columns(axes)[0].constant_error()
    dist = model.with_table(JointKDE, bandwidth=matrix, points=table.values.T, weights=table.weights, names=table.names)
    dist.check_bandwidth()
    return dist, notes


def fit_kde(model: KDE, data: Any, weights: Any = None) -> KDEFit:
    with np.errstate(all="ignore"):
        rows, names = read(data, weights, model.axes_for)
        dist, notes = _fit_column(model, rows) if isinstance(rows, Column) else _fit_table(model, rows)
    return KDEFit(model, dist, rows, names, notes)
