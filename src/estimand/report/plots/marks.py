"""How rows are marked: dots for values, and hollow arrowheads for limits that values lie beyond."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.cells import spaced_ranks
from estimand.data.censoring import censored_sides
from estimand.data.rows import Rows
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots.axes import DATA_COLOUR
from estimand.report.plots.scene import CensoredRows

DOTS = "0.35"
MOST_DOTS = 5000
_EXTREMES = 100
# From so many on, dots are drawn smaller: along a line, and in a cloud.
_CROWDED_LINE, _CROWDED_CLOUD = 200, 500
_MOST_LIMITS, _MOST_COUNTED = 90, 12
# An interval that is so many times as wide as the range of all the rows' other ends is as good as open.
_AS_IF_OPEN = 100.0
# As a share of the picture, the height of each row of limits along its edge.
_ROW_HEIGHT = 0.025


def dot_size(count: int) -> int:
    return 14 if count < _CROWDED_LINE else 6


def hollow(colour: str) -> dict[str, Any]:
    return {"facecolors": "none", "edgecolors": colour, "linewidths": 0.8}


def mark_censored(
    ax: Any, sides: Sequence[CensoredRows], colour: str = DOTS, row: int | None = None, upright: bool = False
) -> None:
    """Limits go along the edge of the values' axis, which may be `upright`. Groups have a `row` each, and no legend."""
    for side in sides:
        limits = side.limits[spaced_ranks(len(side.limits), _MOST_LIMITS).astype(int) - 1]
        edge = np.full(len(limits), _ROW_HEIGHT * ((row or 0) + 0.8))
        places, frame = (
            ((edge, limits), ax.get_yaxis_transform()) if upright else ((limits, edge), ax.get_xaxis_transform())
        )
        marker = ("v^" if upright else "<>")[side.is_right]
        style = {"markersize": 5, "markerfacecolor": "none", "markeredgewidth": 0.8, "transform": frame}
        ax.plot(*places, marker, color=colour, label=side.words if row is None else None, **style)


def values_and_sides(rows: Rows, lowest: float) -> tuple[Array, Array | None]:
    """For `scatter`: each row's value, its limit, or the middle of its interval. No value is below `lowest`."""
    if rows.upper is None:
        return rows.x, None
    low, high, (left, right) = rows.x, rows.high, censored_sides(rows, lowest)
    least, greatest = np.nanmin(high), np.nanmax(low)
    reach = _AS_IF_OPEN * max(abs(greatest - least), abs(least), abs(greatest))
    left, right = left | (~right & (low < least - reach)), right | (high > greatest + reach)
    return np.where(right, low, np.where(left, high, rows.representatives())), right.astype(int) - (left & ~right)


def thinned(x: Array, y: Array, chosen: Any = True, most: int = MOST_DOTS) -> Array:
    """The numbers of the rows to draw. Long data is thinned, but keeps its most extreme points."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & chosen)
    if len(rows) <= most:
        return rows
    remote = [np.argpartition(side * v[rows], _EXTREMES)[:_EXTREMES] for v in (x, y) for side in (1, -1)]
    return rows[np.unique(np.r_[own_rng().choice(len(rows), most), *remote])]


def scatter(
    ax: Any,
    x: Array,
    y: Array,
    sides: Array | None = None,
    colour: str = DATA_COLOUR,
    words: tuple[str, str] = ("censored: above this", "censored: below this"),
    **style: Any,
) -> None:
    """`sides` is 1 where the value is known only to be above `y`, -1 where it is below, and 0 elsewhere."""
    size = 16 if len(x) < _CROWDED_CLOUD else 5
    rows = thinned(x, y, True if sides is None else sides == 0)
    ax.scatter(x[rows], y[rows], s=size, color=colour, linewidths=0, **style)
    for side, marker, name in zip((1, -1), "^v", words, strict=True):
        if sides is not None and len(rows := thinned(x, y, sides == side, MOST_DOTS // 2)):
            named = None if name in ax.get_legend_handles_labels()[1] else name
            edge = "C1" if colour == DATA_COLOUR else colour
            ax.scatter(x[rows], y[rows], s=1.5 * size, marker=marker, **hollow(edge) | style | {"label": named})
            _count_ties(ax, x[rows], y[rows], edge)


def _count_ties(ax: Any, x: Array, y: Array, colour: str) -> None:
    """The units that are still running at the end of a test would look like one."""
    places, counts = np.unique(np.c_[x, y], axis=0, return_counts=True)
    for place, count in (
        zip(places, counts, strict=True) if len(places) <= _MOST_COUNTED and len(x) < _CROWDED_CLOUD else ()
    ):
        if count > 1:
            ax.annotate(str(count), place, xytext=(5, 2), textcoords="offset points", fontsize="small", color=colour)
