"""Distributions of one column against their data: density, cdf, Q-Q and tails."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from estimand.data.observed import Observed
from estimand.families.mixture import Mixture
from estimand.numerics.types import Array
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes
from estimand.report.plots.bands import LEVEL, cdf_band, shade
from estimand.report.plots.marks import DOTS, dot_size, mark_censored
from estimand.report.plots.scene import MOST_BINS, Scene

BARS = "0.82"
# A smaller share would be printed as 0.0%.
LEAST_PRINTED = 0.0005


def mark_masses(
    ax: Any, places: Array, masses: Array, is_log: bool, colour: str, name: str, width: float = 1.5
) -> None:
    """A probability is not on a density's scale, so its stem is that share of the picture's height."""
    for place, mass in zip(places, masses, strict=True):
        if mass >= LEAST_PRINTED:
            x, frame = (0.01, ax.transAxes) if is_log and place <= 0 else (place, ax.get_xaxis_transform())
            style = {"color": colour, "linewidth": width, "markevery": [1], "transform": frame, "clip_on": False}
            ax.plot([x, x], [0, mass], "-o", label=f"{name}{mass:.1%} is exactly {place:.4g}", **style)


def _histogram(ax: Any, scene: Scene, data: Observed) -> tuple[float, str]:
    """Returns its height, and the axis's label."""
    edges = scene.edges()
    is_mass = (data.lows == data.highs) & np.isin(data.lows, scene.best.atoms[0])
    shares = np.diff(replace(data, shares=data.shares * ~is_mass).below(edges))
    heights = shares / np.diff(np.log10(edges) if scene.is_log else edges)
    ax.stairs(heights, edges, fill=True, color=BARS, label=data.name)
    ax.vlines(edges[1:-1], 0, np.minimum(heights[1:], heights[:-1]), color="white", linewidth=0.5, zorder=1.5)
    mark_masses(ax, data.lows[is_mass], data.shares[is_mass], scene.is_log, DATA_COLOUR, f"{data.name}: ", 5)
    hidden = 1 - shares.sum() - data.shares[is_mass].sum()
    return heights.max(), scene.name + f" ({hidden:.1%} lies beyond the bars)" * bool(hidden > LEAST_PRINTED)


def _reaching(scene: Scene, view: tuple[float, float], limits: Any) -> tuple[float, float]:
    """A curve goes as far as any specification limits."""
    ends = np.array([*view, *(limits or ())], float)
    ends = ends[np.isfinite(ends) & ((ends > 0) | (not scene.is_log))]
    return ends.min(), ends.max()


def density(scene: Scene, ax: Any = None, *, limits: Any = None) -> Any:
    ax, best, (low, high) = axes(ax), scene.best, _reaching(scene, scene.view(), limits)
    tallest, title = (0.0, scene.name) if scene.data is None else _histogram(ax, scene, scene.data)
    x = np.setdiff1d(scene.grid(low, high), best.atoms[0])
    stretch = x * np.log(10) if scene.is_log else 1.0
    marks = {"marker": "o", "markersize": 4} if best.whole and len(x) <= MOST_BINS + 3 else {}
    if len(scene.fits) == 1:
        for index, (weight, part) in enumerate(components(best.dist)):
            name, heights = f"{index}: {type(part).__name__}, {weight:.0%}", weight * part.pdf(x) * stretch / best.kept
            step = "mid" if best.whole else None
            ax.fill_between(x, heights * (best.pdf(x) > 0), step=step, label=name, **component_style(index))
    for fit, style in scene.styles():
        ax.plot(x, fit.pdf(x) * stretch, **style | (marks and marks | {"linewidth": 0.8}))
    mark_masses(ax, *best.atoms, scene.is_log, "C0", "fitted: ")
    # A density may be infinite at an edge.
    heights = np.nan_to_num(best.pdf(x) * stretch, posinf=0.0)
    top = max(tallest, min(heights.max(), 1.6 * tallest or 3 * np.quantile(heights, 0.98) or np.inf))
    ax.set_ylim(0, 1.08 * top or 1.0)
    what = "probability" if best.whole else "density per factor of 10" if scene.is_log else "density"
    return scene.finish(ax, title, what, "The fit over the data" if scene.data else "The fitted distribution")


def components(dist: Any) -> list[tuple[float, Any]]:
    return list(zip(dist.weights, dist.components, strict=True)) if isinstance(dist, Mixture) and dist.k > 1 else []


def component_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 9 + 1}", "alpha": 0.3, "linewidth": 0, "zorder": 2}


def cdf(scene: Scene, ax: Any = None, level: float | None = LEVEL) -> Any:
    ax, x = axes(ax), scene.grid(*scene.view())
    if scene.data is not None:
        ax.plot(*scene.data.corners(), color="0.35", linewidth=1.2, label=scene.data.name, zorder=4)
    for fit, style in scene.styles():
        ax.plot(x, fit.cdf(x), drawstyle="steps-post" if fit.whole else "default", **style)
    if (ends := cdf_band(scene.best, x, level, scene.is_log)) is not None:
        shade(ax.fill_between, x, ends, scene.band_name(level), step="post" if scene.best.whole else None)
    mark_censored(ax, scene.censored)
    ax.set(xlim=(x[0], x[-1]), ylim=(0, None))
    return scene.finish(ax, scene.name, "share at or below", "Cumulative distribution")


def band(positions: Array, worth: Array, level: float = 0.95) -> Array:
    """Where the order statistics of uniform values fall, each with probability `level`."""
    return special.betaincinv(
        positions * worth + 0.5, (1 - positions) * worth + 0.5, [[0.5 - level / 2], [0.5 + level / 2]]
    )


def against_diagonal(ax: Any, expected: Array, found: Array, ends: Array) -> None:
    ax.fill_between(expected, *ends, color=FIT_COLOUR, alpha=0.15, linewidth=0, label="95% pointwise band")
    ax.plot(expected, expected, color=FIT_COLOUR, linewidth=1)
    ax.scatter(expected, found, s=dot_size(len(found)), color=DOTS, linewidths=0, zorder=3)


def qq(scene: Scene, ax: Any = None) -> Any:
    assert scene.data is not None
    ax, fit, (x, positions, worth) = axes(ax), scene.best, scene.data.points()
    expected, ends = fit.quantile(positions), fit.quantile(band(positions, worth))
    if scene.step and not fit.whole:
        expected, ends = (x[0] + scene.step * np.rint((part - x[0]) / scene.step) for part in (expected, ends))
    against_diagonal(ax, expected, x, ends)
    # A heavy tail's band would dwarf the points.
    low, high = min(x[0], expected[0]), max(x[-1], expected[-1])
    if scene.is_log:
        ax.set_yscale("log")
    elif scene.has_remote_values:
        scene.squeeze(ax.set_xscale, ax.set_yscale)
    elif high > low:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, low - (high - low) / 4), min(top, high + (high - low) / 4))
    name = next(iter(scene.fits))
    found = f"quantile of {scene.name}" if scene.column else f"quantile of the {scene.data.name}"
    return scene.finish(ax, f"quantile of the fitted {name}", found, "Q-Q plot")


def _tails_shown(data: Observed | None) -> str:
    """Censoring may hide a whole half of the distribution."""
    if data is None or data.shares[~data.finite].max(initial=0.0) < 0.5:
        return "Both tails"
    return "The lower tail" if np.isinf(data.highs[data.shares.argmax()]) else "The upper tail"


def tails(scene: Scene, ax: Any = None, *, limits: Any = None) -> Any:
    """The chance of a value further from the median, on a logarithmic scale."""
    ax, data, x = axes(ax), scene.data, scene.grid(*_reaching(scene, scene.view(trimmed=False), limits))
    if data is not None:
        values, positions, _ = data.points()
        x = x if scene.best.whole else np.union1d(x, values)
        if scene.best.whole or scene.step:
            values = np.unique(values)
            half = (scene.step or 1.0) / 2
            shares = np.minimum(data.below(values + half), 1 - data.below(values - half))
        else:
            at_or_below = np.where(np.isin(values, scene.best.atoms[0]), data.below(values), positions)
            shares = np.minimum(at_or_below, 1 - positions)
        ax.scatter(values, shares, s=12, color=DATA_COLOUR, linewidths=0, label=data.name)
    for fit, style in scene.styles():
        half = 0.5 if fit.whole else (scene.step or 0.0) / 2
        chance = np.minimum(fit.cdf(x + half), fit.sf(x - half))
        ax.plot(x, np.where(chance > 0, chance, np.nan), **style)
    ax.set(yscale="log", ylim=(0.05 / data.n if data else 1e-4, 1.2))
    scene.squeeze(ax.set_xscale)
    return scene.finish(ax, scene.name, "chance of a value this far out", _tails_shown(data))
