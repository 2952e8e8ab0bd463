"""Groups side by side, and streams through the answer that they give now."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from estimand.families.family import Family
from estimand.report.plots import Picture, pictures
from estimand.report.plots.axes import FIT_COLOUR, axes, label
from estimand.report.plots.parts import by_parameter, legend, named_rows, panels, short, whiskers
from estimand.results.intervals import chi_square_fall
from estimand.results.ranking import Ranking
from estimand.results.result import common_dist

_MOST_NAMED, _MOST_DRAWN, _MOST_CURVES = 30, 2000, 10


def _ends(groups: Any, name: str) -> tuple[Any, Any, str]:
    columns = groups.columns
    if f"{name}_low" in columns:
        return columns[f"{name}_low"], columns[f"{name}_high"], ", with its 95% credible interval"
    if f"{name}_stderr" not in columns:
        return columns[name], columns[name], ""
    half = np.sqrt(2 * chi_square_fall(0.95)) * columns[f"{name}_stderr"]
    return columns[name] - half, columns[name] + half, ", with 1.96 standard errors each way"


def _estimates(groups: Any, names: list[str], ax: Any = None, parameter: str | None = None) -> Any:
    ax, pairs = panels(ax, names, parameter)
    for panel, name in pairs:
        values, (lows, highs, words) = groups.columns[name], _ends(groups, name)
        known = np.flatnonzero(np.isfinite(values))
        if len(known) <= _MOST_NAMED:
            keys = [groups.all_keys[index] for index in known]
            keys = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in keys]
            whiskers(panel, named_rows(panel, keys), values[known], lows[known], highs[known])
            label(panel, name + words)
            continue
        ranks = np.unique(np.linspace(0, len(known) - 1, _MOST_DRAWN).astype(int))
        shown = known[np.argsort(values[known])][ranks]
        panel.hlines(ranks + 1, lows[shown], highs[shown], color=FIT_COLOUR, alpha=0.3, linewidth=0.8)
        panel.plot(values[shown], ranks + 1, color=FIT_COLOUR)
        label(panel, name + words, "groups, in order of their estimates")
    return ax


def _winners(groups: Any, ax: Any = None) -> Any:
    ax, wins = axes(ax), Counter(filter(None, groups.columns["model"])).most_common(_MOST_NAMED)
    ax.barh(named_rows(ax, [name for name, _ in wins]), [number for _, number in wins], color=FIT_COLOUR)
    ax.xaxis.get_major_locator().set_params(integer=True)
    return label(ax, "groups", None, "Where each model is best")


def _column_of(result: Any) -> Any:
    dist = common_dist(result.best if isinstance(result, Ranking) else result)
    return dist if isinstance(dist, Family) and not dist.batch_shape else None


def _densities(groups: Any, ax: Any = None) -> Any:
    ax, keys = axes(ax), list(groups)[:_MOST_CURVES]
    dists = [_column_of(groups[key]) for key in keys]
    ends = np.array([dist.support_ends() if dist.circular else dist.quantile([0.002, 0.99]) for dist in dists])
    x = np.linspace(ends.min(), ends.max(), 500)
    for key, dist in zip(keys, dists, strict=True):
        own = np.unique(np.rint(x)) if dist.support.whole else x
        ax.plot(own, dist.pdf(own), marker="o" * (len(own) < 60), markersize=3, label=f" {short(key)}")
    ax.set_ylim(bottom=0)
    legend(ax)
    title = "Each group's fit" if len(keys) == len(groups) else f"The first {len(keys)} of {len(groups):,} groups"
    return label(ax, "value", "probability" if dists[0].support.whole else "density", title)


def _sizes(groups: Any, ax: Any = None) -> Any:
    return _estimates(groups, ["n"], ax)


def of_groups(groups: Any) -> dict[str, Picture]:
    columns, found = groups.columns, dict[str, Picture]()
    names = [name for name in columns if {f"{name}_stderr", f"{name}_low"} & columns.keys()]
    if names := [name for name in names if columns[name].dtype.kind == "f" and np.isfinite(columns[name]).any()]:
        found["estimates"] = by_parameter(partial(_estimates, groups, names), names)
    if "model" in columns and len(groups):
        found["winners"] = partial(_winners, groups)
    if len(groups) and all(_column_of(groups[key]) is not None for key in list(groups)[:_MOST_CURVES]):
        found["densities"] = partial(_densities, groups)
    return found or {"sizes": partial(_sizes, groups)}


def of_stream(stream: Any) -> dict[str, Picture]:
    return pictures(stream.answer())
