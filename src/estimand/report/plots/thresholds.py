"""Where a generalized Pareto tail begins: from there the mean excess is straight, and the fitted shape is steady."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.columns import as_numbers
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import sketch, tabulate
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.pareto import GeneralizedPareto
from estimand.methods.fit import fit_model
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import FIT_COLOUR, SKEWED, axes, label
from estimand.report.plots.bands import LEVEL, MOST_SEARCHED_ROWS, intervals_of, shade
from estimand.report.plots.parts import legend, only_on_request, plain_number
from estimand.report.plots.scene import band_name
from estimand.results.result import check_level

# For each picture: the number of thresholds, the fewest values that the last leaves above it, and how many times
# the median it must be for them to be spaced by their logarithms. A mean excess is straight only on even axes.
_MEAN_EXCESS, _STABILITY = (200, 5, np.inf), (20, 15, SKEWED)
_COUNTS_SHOWN = 6
# The view of the shape stops this far from its estimates, however wide their intervals are.
_WIDEST_SHAPE = 1.0


class _NamedSample(NamedTuple):
    """The sample is made only when a picture needs it."""

    sample: Callable[[], Sample]
    name: str | None


class _Exceedances:
    """A sample's rows in order of size. Long exact data is its sketch, whose bins are narrowest in the tails."""

    def __init__(self, sample: Sample) -> None:
        self.is_sampled = is_sampled(sample.weighting)
        is_sketched = sample.plain and sample.rows is None and not self.is_sampled
        rows = sketch(sample).fine if is_sketched else sample.in_memory()
        self.sample, self.rows = sample, replace(rows, window=None).take(np.argsort(rows.x, kind="stable"))
        self._counts = np.ones(len(rows)) if self.is_sampled else self.rows.frequencies
        self._above = np.r_[np.cumsum(self._counts[::-1])[::-1], 0.0]

    def first_above(self, thresholds: Any) -> Array:
        return np.searchsorted(self.rows.x, thresholds, "right")

    def count_above(self, thresholds: Any) -> Array:
        return self._above[self.first_above(thresholds)]

    def thresholds(self, asked: Any, count: int, fewest: int, skewed: float) -> tuple[Array, bool]:
        """Also whether they are spaced by their logarithms."""
        rows = self.rows
        # Below this, a censored row may be on either side of a threshold.
        floor = rows.high[(rows.x < rows.high) & (rows.high < np.inf)].max(initial=-np.inf)
        if asked is not None:
            found = np.unique(as_numbers(asked, "thresholds").astype(float))
            if not (len(found) and np.all(np.isfinite(found) & (found >= floor) & (self.count_above(found) >= 2))):
                least = f"at least {floor:g}, " * bool(floor > -np.inf)
                raise ValueError(f"thresholds must be numbers, {least}with two or more values above each")
            return found, False
        values, repeats = tabulate(rows.x[(rows.x == rows.high) & (rows.x >= floor)], None)
        # A censored row above a threshold says little of the shape, so it is not counted.
        open_ended = np.r_[np.cumsum((self._counts * (rows.x < rows.high))[::-1])[::-1], 0.0]
        if len(usable := values[self.count_above(values) - open_ended[self.first_above(values)] >= fewest]) < 2:
            raise DataError(f"a threshold needs {fewest} values above it, so there are too few to choose one")
        median = rows.x[np.searchsorted(-self._above, -self._above[0] / 2) - 1]
        is_log = bool(usable[0] > 0 and usable[-1] > skewed * median > 0)
        found = (np.geomspace if is_log else np.linspace)(usable[0], usable[-1], count)
        if len(values) < len(rows) / 2 or repeats.max() > 1 or self.sample.resolution or self.sample.whole:
            # Rounded values stand for those around them, so a threshold goes halfway between two.
            places = np.unique(np.searchsorted(values, found, "right").clip(1, len(values) - 1))
            found = values[places - 1] / 2 + values[places] / 2
        return found, is_log


def _mean_excesses(above: _Exceedances, thresholds: Array, level: float) -> Array:
    """With Student's intervals."""
    x, weights, found = above.rows.x, above.rows.frequencies, []
    for threshold, first in zip(thresholds, above.first_above(thresholds), strict=True):
        excesses, own = x[first:] - threshold, weights[first:]
        mean, total = np.average(excesses, weights=own), own.sum()
        n, squares = (len(own), own * own) if above.is_sampled else (total, own)
        error = np.sqrt(squares @ np.square(excesses - mean) * n / (n - 1)) / total
        half = special.stdtrit(n - 1, 0.5 + level / 2) * error
        found.append([mean, mean - half, mean + half])
    return np.transpose(found)


def _shapes(above: _Exceedances, thresholds: Array, level: float) -> Array:
    """NaN where the values above a threshold have no fit."""
    found = np.full((3, len(thresholds)), np.nan)
    for index, (threshold, first) in enumerate(zip(thresholds, above.first_above(thresholds), strict=True)):
        rows: Rows = above.rows.take(slice(first, None))
        try:
            fit = fit_model(GeneralizedPareto(loc=threshold), above.sample.with_rows(rows))
        except (DataError, EstimationError):
            continue
        # Censoring can leave a short tail's likelihood so flat that each search for an end takes a second.
        method = "wald" if len(rows) > MOST_SEARCHED_ROWS or fit.censoring else None
        ends = intervals_of(fit, method, lambda dist: dist.shape, level) or (np.nan, np.nan)
        found[:, index] = fit.params["shape"], *ends
    if np.isnan(found[0]).all():
        raise EstimationError("no generalized Pareto fits the values above any of these thresholds")
    return found


def _count_along_top(ax: Any, above: _Exceedances, thresholds: Array) -> None:
    places = thresholds[np.unique(np.rint(np.linspace(0, len(thresholds) - 1, _COUNTS_SHOWN)).astype(int))]
    top = ax.secondary_xaxis("top")
    top.set_xticks(places, [plain_number(round(n), 9) for n in above.count_above(places)], fontsize="small")
    top.set_xticks([], minor=True)
    top.set_xlabel("values above the threshold", fontsize="small")


def _draw(
    column: _NamedSample,
    ax: Any,
    asked: Any,
    level: float | None,
    find: Callable[..., Array],
    sizes: tuple[int, int, float],
    **style: Any,
) -> tuple[Any, Array]:
    check_level(LEVEL if level is None else level)
    above = _Exceedances(column.sample())
    thresholds, is_log = above.thresholds(asked, *sizes)
    found = find(above, thresholds, level or LEVEL)
    (ax := axes(ax)).plot(thresholds, found[0], color=FIT_COLOUR, **style)
    if level is not None:
        shade(
            ax.fill_between, thresholds, np.nan_to_num(found[1:], nan=np.nan, posinf=1e9, neginf=-1e9), band_name(level)
        )
    ax.set_xscale("log" if is_log else "linear")
    _count_along_top(ax, above, thresholds)
    legend(ax)
    return label(ax, f"threshold for {column.name}" if column.name else "threshold"), found


def mean_excess(column: _NamedSample, ax: Any = None, *, thresholds: Any = None, level: float | None = LEVEL) -> Any:
    ax, found = _draw(column, ax, thresholds, level, _mean_excesses, _MEAN_EXCESS, label="mean excess")
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * found[0].max()))
    return label(ax, y="mean excess over the threshold", title="Mean excess")


def stability(column: _NamedSample, ax: Any = None, *, thresholds: Any = None, level: float | None = LEVEL) -> Any:
    ax, found = _draw(column, ax, thresholds, level, _shapes, _STABILITY, marker="o", markersize=3, label="estimate")
    bottom, top = ax.get_ylim()
    ax.set_ylim(max(bottom, np.nanmin(found[0]) - _WIDEST_SHAPE), min(top, np.nanmax(found[0]) + _WIDEST_SHAPE))
    ax.axhline(0, color="0.2", linewidth=0.8)
    return label(ax, y="shape of the generalized Pareto", title="Stability of the shape")


def of_rows(source: Rows, sample: Callable[[], Sample], name: str | None) -> dict[str, Picture]:
    """They are of the rows alone, which must all have one distribution and show its upper tail."""
    if source.held or source.has_row_windows or (source.window is not None and source.window[1] < np.inf):
        return {}
    kinds = ({"mean_excess": mean_excess} if source.upper is None else {}) | {"stability": stability}
    return {kind: only_on_request(partial(draw, _NamedSample(sample, name))) for kind, draw in kinds.items()}


def of_fit(fit: Any) -> dict[str, Picture]:
    if not fit.has_values or fit.dist.circular:
        return {}
    return of_rows(fit.fitted_sample.source, lambda: fit.fitted_sample, fit.column)
