"""Pictures of histograms, kernel estimates and nearest-neighbour densities."""

from functools import partial
from typing import Any

import numpy as np

from estimand.data.matrix import Names
from estimand.data.order import Points
from estimand.families.density.histogram import Histogram, JointHistogram
from estimand.families.density.kde import KDE
from estimand.families.density.knn import KNN
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.rendering import with_legible_text
from estimand.report.plots.scene import UNNAMED

_MOST_DOTS = 2000
_CURVE_POINTS, _MAP_POINTS = 1000, 160
# The view ends this many interquartile ranges past the quartiles, so that outliers cannot squash the rest.
_WIDEST_VIEW = 12.0


def of_density(fit: Any) -> dict[str, Picture]:
    return {"density": partial(plot_density, fit.dist, names=fit.names or (fit.column and (fit.column,)))}


@with_legible_text
def plot_density(dist: Any, ax: Any = None, columns: Any = None, names: Names = None) -> Any:
    dist.require_complete()
    if isinstance(dist, KDE | Histogram):
        if columns is not None:
            raise ValueError("this density has one column, so there are none to choose")
        return _curve(dist, axes(ax), str(names[0]) if names else UNNAMED)
    wanted = range(min(dist.dim, 2)) if columns is None else columns if np.ndim(columns) else [columns]
    kept = dist.positions(wanted)
    if len(kept) not in (1, 2):
        raise ValueError(f"a picture shows one or two columns, not {len(kept)}")
    titles = [str(dist.names[index]) if dist.names else f"column {index}" for index in kept]
    if kept != list(range(dist.dim)):
        dist = dist.marginal(wanted) if len(kept) == 2 else dist.column_alone(kept[0])
    return _map(dist, axes(ax), titles) if len(kept) == 2 else _curve(dist, axes(ax), titles[0])


def _view(dist: Any, column: int) -> tuple[float, float]:
    if isinstance(dist, KNN):
        points = Points(dist.points[:, column], dist.weights)
        low, first, third, high = points.quantile([0, 0.25, 0.75, 1])
        low, high = low - dist.scale[column] / 2, high + dist.scale[column] / 2
    else:
        dist = dist if isinstance(dist, KDE | Histogram) else dist.column_alone(column)
        low, high = dist.edges[[0, -1]] if isinstance(dist, Histogram) else dist.ranges(3.0)[0]
        if dist.circular:
            return low, high
        first, third = dist.quantile([0.25, 0.75])
    reach = _WIDEST_VIEW * (third - first) or np.inf
    return max(low, first - reach), min(high, third + reach)


def _dots(dist: Any) -> Array:
    """The points, or a repeatable choice of them by weight."""
    if len(dist.points) <= _MOST_DOTS:
        return dist.points
    shares = None if dist.weights is None else dist.weights / dist.weights.sum()
    return dist.points[own_rng().choice(len(dist.points), _MOST_DOTS, p=shares)]


def _curve(dist: Any, ax: Any, title: str) -> Any:
    low, high = _view(dist, 0)
    if isinstance(dist, Histogram):
        ax.stairs(dist.heights, dist.edges, fill=True, color=FIT_COLOUR, alpha=0.25)
        ax.stairs(dist.heights, dist.edges, color=FIT_COLOUR)
    else:
        x = np.linspace(low, high, _CURVE_POINTS)
        density, dots = dist.pdf(x), _dots(dist).ravel()
        ax.plot(x, density, color=FIT_COLOUR)
        ax.fill_between(x, density, color=FIT_COLOUR, alpha=0.15, linewidth=0)
        ax.vlines(dots, 0, 0.03, transform=ax.get_xaxis_transform(), color=DATA_COLOUR, linewidth=0.6)
    ax.set(xlim=(low, high), ylim=(0, None))
    hidden = 0.0 if isinstance(dist, KNN) else dist.cdf(low) + dist.sf(high)
    return label(ax, f"{title} ({hidden:.1%} lies out of view)" if hidden > 0.002 else title, "density")


def _map(dist: Any, ax: Any, titles: list[str]) -> Any:
    views = _view(dist, 0), _view(dist, 1)
    if isinstance(dist, JointHistogram):
        shading = ax.pcolormesh(*dist.edges, dist.heights.T, cmap="Blues")
    else:
        x, y = np.meshgrid(*(np.linspace(*view, _MAP_POINTS) for view in views))
        shading = ax.contourf(x, y, dist.pdf(np.stack([x, y], axis=-1)), levels=12, cmap="Blues")
        ax.scatter(*_dots(dist).T, s=3, color="0.25", alpha=0.5, linewidths=0)
    ax.set(xlim=views[0], ylim=views[1])
    ax.figure.colorbar(shading, ax=ax, label="density")
    return label(ax, *titles)
