"""Fits to labels and to tables: shares, and a mixture's components as ellipses."""

import operator
from functools import partial
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.families.multivariate.compositions import Dirichlet, _Split
from estimand.families.multivariate.elliptical import Elliptical
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, axes, label
from estimand.report.plots.multivariate import plot_ellipses
from estimand.report.plots.parts import legend, named_rows, short, whiskers
from estimand.report.plots.univariate import BARS

_MOST_ROWS = 30
_MOST_POINTS = 5000


def column_names(names: Any, width: int) -> list[str]:
    return [short(name) for name in names] if names else [f"column {index}" for index in range(width)]


def _bars(ax: Any, names: Any, found: Any, fitted: Array, ends: Any, what: str, title: str) -> Any:
    shown = np.sort(np.argsort(-(fitted if found is None else found), kind="stable")[:_MOST_ROWS])
    places = named_rows(ax, [names[index] for index in shown])
    if found is not None:
        ax.barh(places, found[shown], color=BARS, label="data")
    whiskers(ax, places, *(part[shown] for part in (fitted, *ends)), label=what)
    ax.set(xlim=(0, None), ylim=(0.3 - len(shown), 0.7 + len(shown) / 12))
    legend(ax, loc="upper right", ncols=2)
    return label(
        ax, "share", None, title if len(shown) == len(names) else f"The largest {len(shown)} of {len(names):,}"
    )


def levels(fit: Any, ax: Any = None) -> Any:
    probs, intervals = fit.dist.probs, fit.confint()
    what = "fit, with 95% interval" if intervals else "held"
    ends = intervals.get("probs", (probs, probs))
    return _bars(axes(ax), fit.dist.levels, fit.counts / fit.counts.sum(), probs, ends, what, "The share of each level")


def _rows(fit: Any) -> Matrix | None:
    """None if the fit was loaded, or is a stream's. Data that stays in its files is thinned."""
    if not hasattr(fit, "_rows") or "_rows" in vars(fit):
        return None
    if not getattr(matrix := fit._matrix, "streamed", False):
        return fit._rows()
    every = slice(None, None, len(matrix) // _MOST_POINTS + 1)

    def thinned(piece: Matrix) -> list[tuple[Array, Array]]:
        values = piece.values[every].copy()
        return [(values, np.ones(len(values)) if piece.weights is None else piece.weights[every].copy())]

    values, weights = map(np.concatenate, zip(*matrix.fold_pieces(thinned, operator.add), strict=True))
    return Matrix(values, weights, matrix.names)


def _mean_shares(dist: Any) -> Array:
    values = dist._given["alpha" if "alpha" in dist._given else "probs"]
    return values / values.sum()


def _shares(fit: Any, ax: Any = None) -> Any:
    dist, found, fitted = fit.dist, None, _mean_shares(fit.dist)
    if (rows := _rows(fit)) is not None:
        weights = rows.frequencies
        found = np.nan_to_num(weights * np.isfinite(rows.values).all(axis=1)) @ np.nan_to_num(rows.values)
        found = found / found.sum()
    if "alpha" in dist._given:
        parts = [Dirichlet(dist.alpha).marginal(column) for column in range(dist.dim)]
        ends, what = (
            np.transpose([part.quantile([0.025, 0.975]) for part in parts]),
            "fit, with the range of 95% of rows",
        )
    else:
        ends, what = fit.confint().get("probs", (fitted, fitted)), "fit, with 95% interval"
    return _bars(axes(ax), column_names(dist.names, dist.dim), found, fitted, ends, what, "The share of each column")


def _clusters(fit: Any, ax: Any = None, columns: Any = None) -> Any:
    dist, ax = fit.dist, axes(ax)
    columns = (dist.names or range(dist.dim))[:2] if columns is None else columns
    if isinstance(columns, str) or len(chosen := dist._positions(columns)) != 2:
        raise ValueError("the plot needs two columns; for one, use marginal(column)")
    if (rows := _rows(fit)) is not None:
        values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
        values = values[np.random.default_rng(0).permutation(len(values))[:_MOST_POINTS]]
        colours = [DATA_COLOUR if index < 0 else f"C{index % 10}" for index in dist.classify(values)]
        ax.scatter(*values[:, chosen].T, s=np.clip(5000 / len(values), 3, 14), c=colours, alpha=0.5, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 200)
    for index, (weight, part) in enumerate(zip(dist.weights, dist.components, strict=True)):
        pair, colour = part.marginal(columns), f"C{index % 10}"
        outline = pair._factor.root @ [np.cos(angles), np.sin(angles)]
        for level, style, name in ((0.5, "-", f"{index}: {weight:.0%}"), (0.95, "--", None)):
            ellipse = pair._centre[:, None] + np.sqrt(pair._squared_radius(level)) * outline
            ax.plot(*ellipse, style, color=colour, linewidth=1.4, label=name)
    legend(ax, frameon=True)
    x, y = np.take(column_names(dist.names, dist.dim), chosen)
    return label(ax, x, y, "Components, with their 50% and 95% ellipses")


def _means(fit: Any, ax: Any = None) -> Any:
    dist, ax = fit.dist, axes(ax)
    names = column_names(dist.names or getattr(getattr(fit, "_matrix", None), "names", None), dist.dim)
    places, are_shares = np.arange(dist.dim), isinstance(dist.components[0], _Split)
    for index, (weight, part) in enumerate(zip(dist.weights, dist.components, strict=True)):
        heights = _mean_shares(part) if are_shares else part._centre if isinstance(part, Elliptical) else part.mean
        ax.plot(places, heights, marker="o" * (dist.dim <= _MOST_ROWS), markersize=4, label=f"{index}: {weight:.0%}")
    if dist.dim <= _MOST_ROWS:
        ax.set_xticks(places, names, parse_math=False, rotation=30, ha="right")
    legend(ax)
    return label(ax, None, "mean share" if are_shares else "mean", "Each component's means")


def of_vectors(fit: Any) -> dict[str, Picture]:
    dist = fit.dist
    if isinstance(dist, _Split):
        return {"shares": partial(_shares, fit)}
    if isinstance(dist, Elliptical) and dist.dim > 1:

        def ellipses(ax: Any = None, columns: Any = None) -> Any:
            return plot_ellipses(dist, _rows(fit), columns, ax)

        return {"ellipses": ellipses}
    if not hasattr(dist, "components"):
        return {}
    has_ellipses = dist.dim > 1 and all(isinstance(part, Elliptical) for part in dist.components)
    return ({"ellipses": partial(_clusters, fit)} if has_ellipses else {}) | {"means": partial(_means, fit)}
