"""Where a classifier chooses each class."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array

from estimand.families.categorical import Categorical
from estimand.families.multivariate.compositions import Composition
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import axes, label
from estimand.report.plots.joint import column_names
from estimand.report.plots.parts import in_legend, legend, named_rows, short
from estimand.tasks.classify import DensityClassifier, NeighbourClassifier

_DRAWS, _SIDE = 500, 160


def _typical_rows(rule: Any) -> Array:
    if isinstance(rule, NeighbourClassifier):
        return rule.pooled.points
    # A classifier does not keep its rows, so draws from its densities stand for them.
    draws = [fit.dist.sample(_DRAWS, 0) for fit in rule.fits.values()]
    return np.concatenate(draws).reshape(-1, rule.width)


def _range(column: Array, size: int) -> Array:
    low, high = np.quantile(column, [0.002, 0.998])
    x = np.linspace(low, high, size)
    return np.unique(np.rint(x)) if column.dtype.kind in "iu" else x


def _regions(rule: Any, ax: Any = None, columns: Any = None) -> Any:
    """Other columns are held at their medians."""
    names = list(rule.names or range(rule.width))
    columns = names[:2] if columns is None else columns if np.ndim(columns) else [columns]
    if not (0 < len(set(columns)) == len(columns) <= 2 and set(columns) <= set(names)):
        raise ValueError(f"columns must be one or two of {names!s:.200}")
    ax, rows, chosen = axes(ax), _typical_rows(rule), [names.index(column) for column in columns]
    sides = [_range(rows[:, index], _SIDE) for index in chosen]
    grid = np.tile(np.median(rows, axis=0), (math.prod(map(len, sides)), 1))
    grid[:, chosen] = np.column_stack([part.ravel() for part in np.meshgrid(*sides)])
    chances, titles = rule.predict_proba(grid), np.take(column_names(rule.names, rule.width), chosen)
    held = "" if len(chosen) == rule.width else ", at the other columns' medians"
    for index, name in enumerate(rule.classes.tolist()):
        line = (sides[0], chances[:, index]) if len(chosen) == 1 else ([], [])
        ax.plot(*line, color=f"C{index % 10}", linewidth=2, label=in_legend(short(name)))
    if len(chosen) == 1:
        legend(ax)
        return label(ax, titles[0], "probability", f"The chance of each class{held}")
    colours = to_rgba_array([f"C{index}" for index in range(10)])[chances.argmax(axis=1) % 10]
    colours[:, 3] = 0.1 + 0.55 * np.nan_to_num(chances.max(axis=1)) ** 2
    extent = (*sides[0][[0, -1]], *sides[1][[0, -1]])
    ax.imshow(colours.reshape(len(sides[1]), -1, 4), origin="lower", extent=extent, aspect="auto")
    legend(ax, frameon=True)
    return label(ax, titles[0], titles[1], f"The likeliest class{held}")


def _priors(rule: Any, ax: Any = None) -> Any:
    ax = axes(ax)
    ax.barh(named_rows(ax, rule.classes.tolist()), rule.priors)
    return label(ax, "prior probability", None, "The classes")


def of_classifier(rule: Any) -> dict[str, Picture]:
    dists = [fit.dist for fit in rule.fits.values()] if isinstance(rule, DensityClassifier) else []
    # Labels have no axis, and a row of shares or of split counts cannot move in one column alone.
    is_free = not any(isinstance(dist, Categorical | Composition) or getattr(dist, "labels", None) for dist in dists)
    return ({"regions": partial(_regions, rule)} if is_free else {}) | {"priors": partial(_priors, rule)}
