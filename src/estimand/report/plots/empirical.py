"""The data's own distribution as a step curve, with its band and the rows that were censored."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from estimand.data.cells import run_ends, spaced_ranks
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.families.empirical import Empirical
from estimand.methods.empirical.result import EmpiricalFit
from estimand.methods.empirical.summary import is_quick
from estimand.report.plots import Picture, thresholds
from estimand.report.plots.axes import axes, label
from estimand.report.plots.parts import in_legend, key_words, legend, told_apart
from estimand.report.plots.scene import UNNAMED
from estimand.results.result import censoring_words, check_level

# What each kind of picture shows, and how that follows from the survival.
_KINDS = {
    "sf": ("share surviving", lambda survival: survival),
    "cdf": ("share at or below", lambda survival: 1 - survival),
    "cumulative hazard": ("cumulative hazard", lambda survival: 0.0 - np.log(survival)),
}
_MOST_STEPS, _MOST_MARKS, _MOST_CURVES, _MOST_BANDS = 1500, 300, 10, 4
# The axis starts at zero if the least value is within this share of the range from it.
_NEAR_ZERO = 0.25


def _span(dist: Empirical, fit: EmpiricalFit | None) -> tuple[float, float]:
    ends = np.r_[dist.cells.lows[:2], dist.cells.highs[:1], dist.cells.lows[-1:], dist.cells.highs[-2:]]
    if fit is not None:
        ends = np.r_[ends, fit.params["time"][:1], fit.own.window[0]]
    low, high = np.min(ends := ends[np.isfinite(ends)]), np.max(ends)
    if fit is not None and np.isfinite(fit.own.window[0]):
        return low, high
    if 0 <= low <= _NEAR_ZERO * high or (low > 0 and fit is not None and fit.row_counts.right):
        return 0.0, high
    return low - 0.03 * (high - low or abs(low) or 1.0), high


def _curve(ax: Any, dist: Empirical, span: tuple[float, float], height: Any, colour: str, name: str | None) -> None:
    """Where the share of an interval may lie anywhere in it, the curve is a box."""
    lows, highs, weights = dist.cells
    after, last = np.append(weights[::-1].cumsum()[::-1], 0.0) / weights.sum(), run_ends(weights, _MOST_STEPS)
    first = np.r_[0, last[:-1] + 1]
    lows, highs = (
        (lows, lows) if dist.within == "lower" else (highs, highs) if dist.within == "upper" else (lows, highs)
    )
    starts, stops, tops, bottoms = lows[first], highs[last], after[first], after[last + 1]
    is_open = np.isinf(starts) | np.isinf(stops)
    is_box = (first == last) & (starts < stops) & ~is_open & (dist.within is None)
    x = np.column_stack([starts, starts, stops]).clip(*span)
    y = np.column_stack([tops, np.where(is_box, np.nan, tops), bottoms])
    y[np.isinf(stops), 1:], y[np.isneginf(starts), :2] = np.nan, np.nan
    start = np.nan if np.isneginf(starts[0]) else 1.0
    ax.plot(np.r_[span[0], x.ravel()], height(np.r_[start, y.ravel()]), color=colour, label=name)
    for low, high, top, bottom in zip(*(own[is_box] for own in (starts, stops, tops, bottoms)), strict=True):
        ax.fill_between([low, high], height(bottom), height(top), facecolor=colour, edgecolor=colour, alpha=0.45)


def _band(ax: Any, fit: EmpiricalFit, span: tuple[float, float], height: Any, colour: str, level: float) -> None:
    (lows, highs, weights), times = fit.dist.cells, fit.params["time"]
    last = run_ends(weights, _MOST_STEPS // 3)
    edges = np.r_[span, lows[last], highs[last], times[spaced_ranks(len(times), _MOST_MARKS).astype(int) - 1]]
    if fit.resolution:
        edges = np.r_[edges, np.linspace(*span, _MOST_MARKS)]
    edges = np.unique(edges.clip(*span))
    middles = edges[:-1] / 2 + edges[1:] / 2
    found = fit.estimate(lambda d: d.sf(middles), level)
    ends = (np.minimum(height(end), np.finfo(np.float32).max).repeat(2) for end in (found.low, found.high))
    ax.fill_between(edges.repeat(2)[1:-1], *ends, color=colour, alpha=0.18, linewidth=0)


def _marks(ax: Any, fit: EmpiricalFit, height: Any, colour: str) -> None:
    rows = fit.rows
    limits = np.unique(np.r_[rows.x[rows.high == np.inf], rows.high[rows.x == -np.inf]])
    if len(limits := limits[np.isfinite(limits)]) <= _MOST_MARKS and "at_risk" in fit.life_table:
        ax.plot(limits, height(fit.dist.sf(limits)), "|", color=colour, markersize=7)


def _draw(
    curves: Mapping[str | None, tuple[Empirical, EmpiricalFit | None]],
    kind: str,
    title: str,
    ax: Any = None,
    level: float = 0.95,
    band: bool | None = None,
) -> Any:
    check_level(level)
    ax, (words, height), top, has_band = axes(ax), _KINDS[kind], 0.0, False
    spans = {name: _span(*own) for name, own in curves.items()}
    for index, (name, (dist, fit)) in enumerate(curves.items()):
        is_cut = fit is not None and np.isfinite(fit.own.window[0])
        colour, span = (
            f"C{index}",
            (spans[name][0] if is_cut else min(own[0] for own in spans.values()), spans[name][1]),
        )
        _curve(ax, dist, span, height, colour, name)
        heights = ax.lines[-1].get_ydata()
        top = max(top, np.max(heights, where=np.isfinite(heights), initial=0.0))
        if fit is not None:
            _marks(ax, fit, height, colour)
            if band or (band is None and len(curves) <= _MOST_BANDS and is_quick(fit)):
                _band(ax, fit, span, height, colour, level)
                has_band = True
    ax.set_ylim(0, 1.02 if kind in ("sf", "cdf") else 1.25 * top or 1.0)
    legend(ax)
    name = next((fit.column for _, fit in curves.values() if fit is not None), None)
    return label(ax, name or UNNAMED, words + f", with {100 * level:g}% intervals" * has_band, title)


def _pictures(curves: Mapping[str | None, tuple[Empirical, EmpiricalFit]], title: str) -> dict[str, Picture]:
    """Lives are shown by those that survive, and other values by their cdf."""
    are_lives = any(fit.row_counts.right or fit.rows.has_row_windows for _, fit in curves.values())
    kinds = ["sf", "cdf", "cumulative hazard"] if are_lives else ["cdf", "sf", "cumulative hazard"]
    return {kind: partial(_draw, curves, kind, title) for kind in kinds}


def of_empirical(fit: EmpiricalFit) -> dict[str, Picture]:
    counts = censoring_words(fit.censoring) if fit.censoring else fit.observations
    found = _pictures({None: (fit.dist, fit)}, f"{fit.method[0].upper()}{fit.method[1:]}: {counts}")

    def sample() -> Sample:
        own = Sample(fit.rows, fit.resolution)
        return own.weighted(True) if is_sampled(fit.weighting) else own

    return found | thresholds.of_rows(fit.rows, sample, fit.column)


def of_curves(groups: Any) -> dict[str, Picture]:
    keys = list(groups)[:_MOST_CURVES]
    title = (
        "Each group's distribution" if len(keys) == len(groups) else f"The first {len(keys)} of {len(groups):,} groups"
    )
    if (test := groups.summary_test) is not None:
        title += f" (log-rank p = {test.pvalue:.2g})"
    names = told_apart(in_legend(key_words(key)) for key in keys)
    return _pictures({name: (groups[key].dist, groups[key]) for name, key in zip(names, keys, strict=True)}, title)


def of_dist(dist: Empirical) -> dict[str, Picture]:
    dist.require_complete()
    kinds = ("cdf", "sf", "cumulative hazard")
    return {kind: partial(_draw, {None: (dist, None)}, kind, "Empirical distribution") for kind in kinds}
