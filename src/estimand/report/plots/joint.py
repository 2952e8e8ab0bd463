"""Fits to labels and to tables: shares, and a mixture's components as ellipses."""

from functools import partial
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.compositions import Composition, Dirichlet
from estimand.families.multivariate.elliptical import Elliptical
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.columns import of_columns
from estimand.report.plots.parts import legend, named_rows, short, whiskers
from estimand.report.plots.rendering import with_legible_text
from estimand.report.plots.univariate import BARS
from estimand.results.shown_level import level_words, shown_level
from estimand.results.table_fit import TableFit

_MOST_ROWS = 30
_MOST_POINTS = 5000
_LEVELS = ((0.5, "-"), (0.95, "--"), (0.99, ":"))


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
    probs, intervals = fit.dist.probs, fit.confint(shown_level())
    what = f"fit, with {level_words()} interval" if intervals else "held"
    ends = intervals.get("probs", (probs, probs))
    ax = _bars(axes(ax), fit.dist.levels, fit.counts / fit.counts.sum(), probs, ends, what, "The share of each level")
    return label(ax, y=fit.column and short(fit.column))


def _rows(fit: Any) -> Matrix | None:
    """None if the fit was loaded, or is a stream's. Data that stays in its files is thinned."""
    return fit.fitted_table.preview(_MOST_POINTS) if isinstance(fit, TableFit) and fit.has_rows else None


def _mean_shares(dist: Any) -> Array:
    values = dist.given["alpha" if "alpha" in dist.given else "probs"]
    return values / values.sum()


def _shares(fit: Any, ax: Any = None) -> Any:
    dist, found, fitted = fit.dist, None, _mean_shares(fit.dist)
    if (rows := _rows(fit)) is not None:
        found = fit.frequencies(rows) @ np.nan_to_num(rows.values)
        found = found / found.sum()
    if "alpha" in dist.given:
        parts = [Dirichlet(dist.alpha).marginal(column) for column in range(dist.dim)]
        ends, what = (
            np.transpose([part.quantile([0.025, 0.975]) for part in parts]),
            "fit, with the range of 95% of rows",
        )
    else:
        ends, what = fit.confint(shown_level()).get("probs", (fitted, fitted)), f"fit, with {level_words()} interval"
    return _bars(axes(ax), column_names(dist.names, dist.dim), found, fitted, ends, what, "The share of each column")


@with_legible_text
def plot_ellipses(dist: Any, rows: Matrix | None, ax: Any = None, columns: Any = None) -> Any:
    """Of a Normal or a t, or of each component of their mixture."""
    columns = (dist.names or range(dist.dim or 0))[:2] if columns is None else columns
    if isinstance(columns, str) or len(chosen := dist.positions(columns)) != 2:
        raise ValueError("the plot needs two columns; for one, use marginal(column)")
    ax, is_mixture, angles = axes(ax), isinstance(dist, JointMixture), np.linspace(0, 2 * np.pi, 200)
    if rows is not None:
        values = rows.drawn(_MOST_POINTS, own_rng()).values
        colours = [DATA_COLOUR if j < 0 else f"C{j % 10}" for j in dist.classify(values)] if is_mixture else DATA_COLOUR
        size, alpha = np.clip(5000 / len(values), 3, 15), 0.5 if is_mixture else 1.0
        ax.scatter(*values[:, chosen].T, s=size, c=colours, alpha=alpha, linewidths=0)
    for j, part in enumerate(dist.components if is_mixture else [dist]):
        pair = part.marginal(columns)
        outline = pair.cholesky.root @ [np.cos(angles), np.sin(angles)]
        for level, style in _LEVELS[: 2 if is_mixture else 3]:
            name = f"{level:.0%}" if not is_mixture else f"{j}: {dist.weights[j]:.0%}" if level == 0.5 else None
            ellipse = pair.centre[:, None] + np.sqrt(pair.squared_radius(level)) * outline
            ax.plot(*ellipse, style, color=f"C{j % 10}" if is_mixture else FIT_COLOUR, linewidth=1.4, label=name)
    legend(ax, frameon=True)
    x, y = np.take(column_names(dist.names, dist.dim), chosen).tolist()
    return label(ax, x, y, "Components, with their 50% and 95% ellipses" if is_mixture else type(dist).__name__)


def _means(fit: Any, ax: Any = None) -> Any:
    dist, ax = fit.dist, axes(ax)
    names = column_names(fit.column_names if isinstance(fit, TableFit) else dist.names, dist.dim)
    places, are_shares = np.arange(dist.dim), isinstance(dist.components[0], Composition)
    for index, (weight, part) in enumerate(zip(dist.weights, dist.components, strict=True)):
        heights = _mean_shares(part) if are_shares else part.centre if isinstance(part, Elliptical) else part.mean
        ax.plot(places, heights, marker="o" * (dist.dim <= _MOST_ROWS), markersize=4, label=f"{index}: {weight:.0%}")
    if dist.dim <= _MOST_ROWS:
        ax.set_xticks(places, names, parse_math=False, rotation=30, ha="right")
    legend(ax)
    return label(ax, None, "mean share" if are_shares else "mean", "Each component's means")


def of_vectors(fit: Any) -> dict[str, Picture]:
    dist = fit.dist
    if isinstance(dist, Composition):
        return {"shares": partial(_shares, fit)}
    found: dict[str, Picture] = {}
    parts = dist.components if isinstance(dist, JointMixture) else [dist]
    if isinstance(parts[0], ByColumn):
        return of_columns(fit, partial(_rows, fit))
    if dist.dim > 1 and all(isinstance(part, Elliptical) for part in parts):
        found["ellipses"] = lambda ax=None, columns=None: plot_ellipses(dist, _rows(fit), ax, columns)
    return found | ({"means": partial(_means, fit)} if isinstance(dist, JointMixture) else {})
