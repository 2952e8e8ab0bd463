"""Fits with a model for each column: the rows beside synthetic ones, latent classes, and a copula's correlations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.families.categorical import Categorical
from estimand.families.multivariate.margins import is_discrete
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.parts import legend, named_rows, short

_POINTS, _MOST_SHOWN = 1500, 30
# Tied values are spread over this share of the least step between them.
_JITTER = 0.6


def _first(dist: Any) -> Any:
    return getattr(dist, "components", [dist])[0]


def _spread(margin: Any, values: Array, rng: np.random.Generator) -> Array:
    if not is_discrete(margin):
        return values
    step = np.diff(np.sort(np.array(margin.levels, float))).min(initial=1.0) if isinstance(margin, Categorical) else 1.0
    return values + step * _JITTER * (rng.random(len(values)) - 0.5)


def _pair(dist: Any, rows: Callable[[], Matrix | None], ax: Any = None, columns: Any = None) -> Any:
    part, rng, ax = _first(dist), own_rng(), axes(ax)
    names = list(part.margins)
    if isinstance(columns, str) or len(chosen := dist.positions(names[:2] if columns is None else columns)) != 2:
        raise ValueError("the plot needs two columns; for one, use marginal(column)")

    def scatter(values: Array, **style: Any) -> None:
        ax.scatter(*(_spread(part.numeric_margins[j], values[:, j], rng) for j in chosen), s=9, linewidths=0, **style)

    data = None if (found := rows()) is None else found.drawn(_POINTS, rng).values
    shown = dist.draws(_POINTS if data is None else len(data), rng)
    if dist is part:
        if data is not None:
            scatter(data, color=DATA_COLOUR, label="data")
        scatter(shown, color=FIT_COLOUR, alpha=0.45, label="drawn from the fit")
        title = "Rows drawn from the fit" if data is None else "The rows, and as many drawn from the fit"
    else:
        classes = dist.classify(shown := shown if data is None else data)
        for j, weight in enumerate(dist.weights):
            scatter(shown[classes == j], color=f"C{j % 10}", alpha=0.6, label=f"{j}: {weight:.0%}")
        title = f"{'Drawn rows' if data is None else 'The rows'}, by their likeliest class"
    for axis, j in zip((ax.xaxis, ax.yaxis), chosen, strict=True):
        if 0 < len(levels := part.labels.get(names[j], ())) <= _MOST_SHOWN:
            axis.set_ticks(range(len(levels)), list(map(short, levels)), parse_math=False)
    legend(ax, frameon=True)
    return label(ax, short(names[chosen[0]]), short(names[chosen[1]]), title)


def _classes(dist: Any, ax: Any = None) -> Any:
    """Each column's mean, and each level's share, in standard deviations of all the rows from theirs."""
    names, means, variances, ax = list[str](), list[Any](), list[Any](), axes(ax)
    for j, (column, margin) in enumerate(_first(dist).margins.items()):
        margins = [part.numeric_margins[j] for part in dist.components]
        if column in _first(dist).labels:
            names += [f"{column}: {level}" for level in margin.levels]
            shares = np.transpose([own.probs for own in margins])
            means, variances = [*means, *shares], [*variances, *shares * (1 - shares)]
        else:
            names.append(f"{column}")
            means, variances = [*means, [own.mean for own in margins]], [*variances, [own.variance for own in margins]]
    gaps = np.array(means) - (means @ dist.weights)[:, None]
    gaps = (gaps / np.sqrt((gaps**2 + variances) @ dist.weights)[:, None])[:_MOST_SHOWN]
    places = named_rows(ax, names[:_MOST_SHOWN])
    ax.axvline(0, color=DATA_COLOUR, linewidth=0.8)
    for j, weight in enumerate(dist.weights):
        ax.plot(gaps[:, j], places, "o", color=f"C{j % 10}", label=f"{j}: {weight:.0%}")
    legend(ax, frameon=True)
    return label(ax, "standard deviations from the mean of all the rows", None, "How the classes differ")


def _correlations(dist: Any, ax: Any = None) -> Any:
    names, ax = list(map(short, dist.margins))[:_MOST_SHOWN], axes(ax)
    image = ax.imshow(dist.correlation[:_MOST_SHOWN, :_MOST_SHOWN], vmin=-1, vmax=1, cmap="RdBu_r")
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=30, ha="right")
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.grid(False)
    ax.figure.colorbar(image, ax=ax)
    return label(ax, None, None, "The copula's correlations")


def of_columns(fit: Any, rows: Callable[[], Matrix | None]) -> dict[str, Picture]:
    dist = fit.dist
    found: dict[str, Picture] = {"classes": partial(_classes, dist)} if hasattr(dist, "components") else {}
    if dist.dim > 1:
        found["pair"] = partial(_pair, dist, rows)
    return found | ({"correlations": partial(_correlations, dist)} if hasattr(dist, "correlation") else {})
