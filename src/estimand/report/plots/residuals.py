"""Residuals against fitted values, Normal quantiles and leverage."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.observed import observed
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.methods.regression.missing import scattered
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.recorded import score_ranges
from estimand.numerics.types import Array
from estimand.report.plots import univariate
from estimand.report.plots.axes import FIT_COLOUR, SKEWED, label
from estimand.report.plots.marks import mark_censored, scatter, values_and_sides
from estimand.report.plots.parts import legend
from estimand.report.plots.scene import CensoredRows

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

# The trend of fewer residuals is mostly noise.
_FEWEST_FOR_TREND = 30
_MOST_BINS = 30


class Residuals(NamedTuple):
    """A censored row's value is a random one within its range. That of a row that was left out is NaN."""

    values: Array
    name: str
    # As for `scatter`, with the residual of each row's limit, and the rows' frequencies.
    sides: Array | None = None
    limits: Array | None = None
    counts: Array | None = None

    @classmethod
    def of(cls, fit: "Regression", kind: str, name: str) -> "Residuals":
        values, given, inputs = fit.residuals(kind), fit.solution.given, fit.inputs
        if given.upper is None:
            return cls(values, name)
        sides = values_and_sides(Rows(given.observed, given.upper), fit.solution.model.form.family.support.low)[1]
        ranges = score_ranges(fitted(fit.solution).plain, given, None)
        parts = sides, np.where(sides > 0, ranges.x, ranges.high), given.frequency  # type: ignore[operator]
        return cls(values, name, *(own if own is None else scattered(own, inputs.rows, inputs.length) for own in parts))

    @property
    def at_limits(self) -> Array:
        return self.values if self.sides is None else np.where(self.sides == 0, self.values, self.limits)  # type: ignore[arg-type]


def local_averages(x: Array, y: Array, weights: Array | None = None) -> list[list[float]] | None:
    """The means of both in bins of x that have about equally many rows, if there are enough."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) < _FEWEST_FOR_TREND:
        return None
    rows, count = rows[np.argsort(x[rows])], min(int(len(rows) ** 0.4), _MOST_BINS)
    # Rows that share a value share a bin.
    cuts = np.searchsorted(x[rows], x[rows[len(rows) * np.arange(1, count) // count]])
    bins = np.split(rows, np.unique(cuts[cuts > 0]))
    return [
        [np.average(own[part], weights=None if weights is None else weights[part]) for part in bins] for own in (x, y)
    ]


def against_fitted(ax: Any, means: Array, found: Residuals) -> Any:
    """The trend takes censored rows at their random values, since their limits would drag it towards them."""
    scatter(ax, means, found.at_limits, found.sides)
    ax.axhline(0, color="0.2", linewidth=0.8)
    if (trend := local_averages(means, found.values)) is not None:
        ax.plot(*trend, color=FIT_COLOUR, marker="o", markersize=3, label="local average")
    if (known := means[np.isfinite(means)]).size and known.min() > 0 and known.max() > SKEWED * np.median(known):
        ax.set_xscale("log")
    legend(ax)
    return label(ax, "fitted mean", found.name, "Residuals")


def _qq_of_censored(ax: Any, found: Residuals, sides: Array) -> bool:
    """By Kaplan and Meier's estimate or Turnbull's. Random values beyond the limits would only echo the fit."""
    x, used = found.at_limits, np.isfinite(found.at_limits)
    rows = Rows(np.where(sides < 0, -np.inf, x), np.where(sides > 0, np.inf, x), found.counts).take(used)
    if not np.any(sides[used]) or (data := observed(Sample(rows))) is None:
        return False
    scores, positions, worth = data.points()
    univariate.against_diagonal(ax, special.ndtri(positions), scores, special.ndtri(univariate.band(positions, worth)))
    limits = [(np.unique(x[used & (sides == side)]), side > 0) for side in (-1, 1)]
    marks = [
        CensoredRows(own, is_right, ("left-censored", "censored")[is_right]) for own, is_right in limits if len(own)
    ]
    ax.set_ylim(ax.get_ylim())
    mark_censored(ax, marks, upright=True)
    return True


def qq(ax: Any, found: Residuals) -> Any:
    if found.sides is None or not _qq_of_censored(ax, found, found.sides):
        scores = np.sort(found.values[np.isfinite(found.values)])
        n, expected = len(scores), special.ndtri((np.arange(len(scores)) + 0.5) / len(scores))
        shown = np.searchsorted(expected, np.linspace(expected[0], expected[-1], 200)).clip(max=n - 1)
        band = special.ndtri(univariate.band((shown + 0.5) / n, np.array(n)))
        ax.fill_between(expected[shown], *band, color=FIT_COLOUR, alpha=0.15, linewidth=0, label="95% pointwise band")
        ax.axline((0, 0), slope=1, color=FIT_COLOUR, linewidth=1)
        scatter(ax, expected, scores, zorder=3)
    legend(ax)
    return label(ax, "Normal quantile", found.name, "Q-Q plot")


def leverage(ax: Any, hat: Array, found: Residuals, size: int) -> Any:
    """A censored row pulls as a value beyond its limit would, so it is drawn at one."""
    residuals = found.values
    scatter(ax, hat, residuals, found.sides, words=("right-censored", "left-censored"))
    ax.axhline(0, color="0.2", linewidth=0.8)
    distance = np.nan_to_num(residuals**2 * hat / (1 - hat).clip(1e-12))
    for row in np.argsort(-distance)[:3]:
        ax.annotate(f"row {row}", (hat[row], residuals[row]), xytext=(3, 3), textcoords="offset points", fontsize=8)
    ax.set_xlim(0, 1.15 * np.nanmax(hat))
    ax.set_ylim(ax.get_ylim())
    grid = np.linspace(1e-9, min(ax.get_xlim()[1], 1.0), 200)
    bound = np.sqrt(0.5 * size * (1 - grid) / grid)
    if bound.min() < max(np.abs(ax.get_ylim())):
        ax.plot(
            np.r_[grid, np.nan, grid], np.r_[bound, np.nan, -bound], "--", color=FIT_COLOUR, label="Cook's distance 0.5"
        )
    legend(ax)
    return label(ax, "leverage", found.name, "Influence")
