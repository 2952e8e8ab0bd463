"""The hazard of fits, over that of their data."""

from typing import Any

import numpy as np

from estimand.numerics.types import Array
from estimand.report.plots.axes import axes, label
from estimand.report.plots.bands import LEVEL, hazard_band, shade
from estimand.report.plots.layers import Scenes, explain_groups, layers_of, level_for
from estimand.report.plots.marks import mark_censored
from estimand.report.plots.parts import legend_clear_of_data
from estimand.report.plots.scales import rule_values, spaced
from estimand.report.plots.scene import Scene

_CURVE_POINTS = 400
_MOST_STEPS = 25
# A hazard may be infinite at an end, so the top of the view follows all but this share of the curve.
_OUT_OF_VIEW = 0.04
# A band raises the top of the view to at most so many times that of the curves.
_TALLEST_BAND = 1.8
# The view ends where so few rows are left that the data can show no hazard.
_FEWEST_LEFT = 1.0


def steps(scene: Scene) -> tuple[Array, Array] | None:
    """Edges, and the data's average hazard between them. Each step has about as many of the values."""
    data = scene.data
    if data is None or not (known := data.finite & (data.shares > 0)).any():
        return None
    seen = data.n * data.shares[known].sum() if data.worth is None else np.count_nonzero(known)
    # Under censoring a late failure has a larger share than an early one, and tells no more.
    shares = np.cumsum(data.shares[known]) if data.worth is None else np.arange(1.0, seen + 1)
    count = int(np.clip(np.sqrt(seen) / 1.5, 2, _MOST_STEPS))
    # The last of those steps would span the whole tail, so it is divided again.
    wanted = np.r_[
        np.arange(1, count + 1) / count,
        1 - np.geomspace(1 / count, min(0.5 / np.sqrt(seen), 1 / count), int(np.log10(seen + 1)) + 1),
    ]
    edges = np.unique(data.highs[known][np.searchsorted(shares, wanted * shares[-1]).clip(max=len(shares) - 1)])
    left = 1 - data.below(edges)
    edges, left = edges[left * data.n > _FEWEST_LEFT / 2], left[left * data.n > _FEWEST_LEFT / 2]
    first, before = data.lows[known][0], 1 - data.shares[: known.argmax()].sum()
    half = 0.5 if scene.best.whole else (scene.step or 0.0) / 2
    floor = max(scene.best.dist.support_ends()[0], (scene.best.window or [-np.inf])[0])
    # Time at risk starts where the values can, if that is near.
    is_near = len(edges) and known[0] and not half and not scene.is_log and first - floor < edges[0] - first
    edges, left = np.r_[floor if is_near else first - half, edges + half], np.r_[before, left]
    edges, left = (part[int(len(edges) > 1 and edges[0] == edges[1]) :] for part in (edges, left))
    if len(edges) < 2:
        return None
    rates = -np.diff(np.log(left)) / np.diff(edges)
    return edges, -np.expm1(-rates) if scene.best.whole else rates


def _view(scenes: Scenes, is_log: bool) -> tuple[float, float]:
    views = np.array([scene.view() for scene in scenes.values()])
    low, high = views[:, 0].min(), views[np.isfinite(views)].max()
    floor = min(
        max(scene.best.dist.support_ends()[0], (scene.best.window or [-np.inf])[0]) for scene in scenes.values()
    )
    return (floor if not is_log and low - floor < (high - low) / 2 else low), high


def hazard(scenes: Scenes, ax: Any = None, *, level: Any = ...) -> Any:
    layers, level = layers_of(scenes), level_for(scenes, level, LEVEL)
    is_log, is_whole = all(scene.is_log for scene in scenes.values()), layers[0].scene.best.whole
    low, high = _view(scenes, is_log)
    # Each curve stops where its own values do. The ends themselves may be poles.
    grids = [spaced(*_view({"": scene}, is_log), is_log, _CURVE_POINTS) for scene in scenes.values()]
    grids = [np.unique(np.rint(x)) if is_whole else x[1:-1] for x in grids]
    bands = [hazard_band(layer.scene.best, x, level, is_log) for layer, x in zip(layers, grids, strict=True)]
    ax, heights = axes(ax), []
    for layer, x, ends in zip(layers, grids, bands, strict=True):
        if (found := steps(layer.scene)) is not None:
            style = {"color": layer.data_colour, "label": layer.data_name, "alpha": 1 if layer.row is None else 0.6}
            ax.stairs(found[1], found[0], baseline=None, linewidth=1, **style)
            heights.append(found[1])
        for fit, style in layer.curves():
            ax.plot(x, curve := fit.hazard(x), **style)
            if fit is layer.scene.best and len(curve := curve[np.isfinite(curve)]):
                heights.append(curve if is_log else np.minimum(curve, 1.3 * np.quantile(curve, 1 - _OUT_OF_VIEW)))
        if ends is not None:
            shade(ax.fill_between, x, ends, layer.band_name(level), layer.colour)
        mark_censored(ax, layer.scene.censored, layer.data_colour, layer.row)
    shown = (shown := np.concatenate([[], *heights]))[shown > 0]
    least, top = (shown.min(), shown.max()) if len(shown) else (0.1, 1.0)
    uppers = np.concatenate([[top], *(ends[1] for ends in bands if ends is not None)])
    tallest = np.nanquantile(uppers, 0.75, method="lower")
    top = np.fmin(np.fmax(top, 1.1 * tallest), _TALLEST_BAND * top)
    rule_values(ax.xaxis, low - is_whole / 2, high + is_whole / 2, is_log)
    rule_values(ax.yaxis, *((least / 2, 2 * top) if is_log else (0.0, 1.15 * top)), is_log)
    explain_groups(ax, layers, level if any(ends is not None for ends in bands) else None)
    legend_clear_of_data(ax, len(layers) > 2)
    what = "chance of a count, given no less" if is_whole else "hazard"
    return label(ax, layers[0].scene.name, what, layers[0].scene.titled("Hazard"))
