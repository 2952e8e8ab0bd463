"""Two columns of a multivariate Normal or t, as ellipses over the rows."""

from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.families.multivariate.elliptical import Elliptical
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label

_LEVELS = {0.5: "-", 0.95: "--", 0.99: ":"}
_MOST_POINTS = 20_000


def plot_ellipses(dist: Elliptical, rows: Matrix | None, columns: Any, ax: Any) -> Any:
    if columns is None:
        columns = (dist.names or range(dist.dim or 0))[:2]
    if isinstance(columns, str) or len(chosen := dist._positions(columns)) != 2:
        raise ValueError("the plot needs two columns; for one, use marginal(column)")
    pair, ax = dist.marginal(columns), axes(ax)
    if rows is not None:
        points = rows.values[:, chosen][slice(None) if rows.weights is None else rows.weights > 0]
        points = points[:: 1 + len(points) // _MOST_POINTS]
        ax.scatter(*points.T, s=np.clip(6000 / len(points), 2, 16), color=DATA_COLOUR, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 200)
    outline = pair._factor.root @ [np.cos(angles), np.sin(angles)]
    for level, style in _LEVELS.items():
        ellipse = pair._centre[:, None] + np.sqrt(pair._squared_radius(level)) * outline
        ax.plot(*ellipse, style, color=FIT_COLOUR, label=f"{level:.0%}")
    ax.legend(loc="upper left")
    x, y = pair.names or (f"column {index}" for index in chosen)
    return label(ax, str(x), str(y), type(dist).__name__)
