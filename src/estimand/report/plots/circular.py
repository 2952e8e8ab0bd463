"""A clock face: zero at the top, and values running clockwise. It is drawn on ordinary axes."""

from typing import Any

import numpy as np

from estimand.numerics.types import Array
from estimand.report.plots.axes import axes, label
from estimand.report.plots.parts import legend
from estimand.report.plots.scene import Scene
from estimand.report.plots.univariate import BARS, component_style, components

# The radius of the ring on which the density stands.
_RING = 0.35
# For a familiar period: its number of marks, and how to write one.
_MARKS: dict[float, tuple[int, Any]] = {
    24: (8, "{:02.0f}:00".format),
    360: (8, "{:.0f}°".format),
    7: (7, "{:g}".format),
    12: (12, "{:g}".format),
    60: (12, "{:g}".format),
    2 * np.pi: (4, lambda angle: ("0", "π/2", "π", "3π/2")[round(angle / np.pi * 2)]),
}
# From so many rows on, a circle gets twice the bins.
_MANY_ROWS = 1000
# A grid with more places on the circle is too fine to make bins uneven.
_MOST_PLACES = 10_000
# Fewer bins show no shape.
_FEWEST_BINS = 5
# Intervals that range over more turns are drawn at their middles.
_MOST_TURNS = 50
# A longer name does not fit in the corner, so the legend goes underneath.
_LONGEST_NAME = 14


def _edges(scene: Scene, period: float) -> Array:
    assert scene.data is not None
    bins, start = 24 if scene.data.n < _MANY_ROWS else 48, 0.0
    values = scene.data.lows[scene.data.finite]
    step = scene.step or (1.0 if np.all(values == np.rint(values)) else None)
    if step and (places := round(period / step)) <= _MOST_PLACES:
        bins = max((count for count in range(1, bins + 1) if places % count == 0), default=bins)
        bins, start = bins if bins >= _FEWEST_BINS else min(places, 24), values[0] % step - step / 2
    return start + np.linspace(0, period, bins + 1)


def _shares(scene: Scene, edges: Array, period: float) -> Array:
    data = scene.data
    assert data is not None
    if np.array_equal(data.lows, data.highs) or np.ptp(data.ends) > _MOST_TURNS * period:
        middles = (data.lows / 2 + data.highs / 2)[data.finite]
        return np.histogram((middles - edges[0]) % period + edges[0], edges, weights=data.shares[data.finite])[0]
    laps = np.arange(np.floor(data.ends[0] / period) - 1, data.ends[1] / period + 1)
    return sum(np.diff(data.below(edges + lap * period)) for lap in laps)  # type: ignore[return-value]


def clock(scene: Scene, ax: Any = None) -> Any:
    ax, period = axes(ax), float(scene.best.dist.support_ends()[1])
    x = np.linspace(0, period, 721)
    top = max(fit.pdf(x).max() for fit in scene.fits.values())
    if scene.data is not None:
        edges = _edges(scene, period)
        heights = _shares(scene, edges, period) / np.diff(edges)
        top = max(min(top, 2 * heights.max()), heights.max())

    def place(values: Any, heights: Any) -> tuple[Array, Array]:
        # Areas, and not lengths, are in proportion to the density.
        radius, angle = np.sqrt(_RING**2 + (1 - _RING**2) * np.divide(heights, top)), 2 * np.pi * values / period
        return radius * np.sin(angle), radius * np.cos(angle)

    marks, write = _MARKS.get(period, (4, "{:.4g}".format))
    for value in np.arange(marks) * period / marks:
        ax.plot(*place(np.full(2, value), [0, 1.08 * top]), color="0.9", linewidth=0.7, zorder=0)
        ax.text(*(1.21 * np.array(place(value, top))), write(value), ha="center", va="center", fontsize="small")
    for height in (0, 1.08 * top):
        ax.plot(*place(x, height), color="0.75", linewidth=0.8)
    if scene.data is not None:
        for low, high, height in zip(edges[:-1], edges[1:], heights, strict=True):
            arc = np.linspace(low, high, 12)
            ax.fill(*place(np.r_[arc, arc[::-1]], np.repeat([height, 0], 12)), color=BARS, ec="white", linewidth=0.5)
        ax.fill([], [], color=BARS, label=scene.data.name)
    for index, (weight, part) in enumerate(components(scene.best.dist) if len(scene.fits) == 1 else []):
        outline = place(np.r_[x, x[::-1]], np.r_[weight * part.pdf(x), 0 * x])
        ax.fill(*outline, label=f"{index}: {weight:.0%}", **component_style(index))
    for fit, style in scene.styles():
        ax.plot(*place(x, fit.pdf(x)), **style)
    ax.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect="equal")
    ax.set_axis_off()
    is_long = max(map(len, scene.fits)) > _LONGEST_NAME
    legend(ax, loc="upper center" if is_long else "upper left", bbox_to_anchor=(0.5, 0.02) if is_long else (0.92, 1.0))
    return label(ax, title=f"{scene.name}, round the circle" if scene.column else "The fit round the circle")
