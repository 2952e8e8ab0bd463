"""Groups side by side, and streams through the answer that they give now."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from estimand.report.expectations import is_column
from estimand.report.plots import Picture, marks_for, pictures
from estimand.report.plots.axes import FIT_COLOUR, axes, label, new_figure
from estimand.report.plots.fits import scene_of
from estimand.report.plots.hazard import hazard
from estimand.report.plots.parts import (
    by_parameter,
    in_legend,
    key_words,
    legend,
    named_rows,
    only_on_request,
    panels,
    told_apart,
    whiskers,
)
from estimand.report.plots.probability import probability
from estimand.report.plots.scene import UNNAMED
from estimand.results.intervals import chi_square_fall
from estimand.results.result import common_dist
from estimand.tasks.groups.each import EachColumn

_MOST_NAMED, _MOST_DRAWN, _MOST_CURVES, _MOST_PANELS = 30, 2000, 10, 36


def _asked(columns: Any) -> dict[str, tuple[str, str]]:
    """The columns of values in a table from `groups.estimate`, and those of their ends."""
    ends = {name: (name.replace("value", "low", 1), name.replace("value", "high", 1)) for name in columns}
    return {name: pair for name, pair in ends.items() if name not in pair and set(pair) <= columns.keys()}


def _ends(groups: Any, name: str) -> tuple[Any, Any, str]:
    columns = groups.columns
    if f"{name}_low" in columns:
        return columns[f"{name}_low"], columns[f"{name}_high"], ", with its 95% credible interval"
    if name in (asked := _asked(columns)):
        return columns[asked[name][0]], columns[asked[name][1]], ", with its interval"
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
            keys = [key_words(groups.all_keys[index]) for index in known]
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
    return label(ax, f"{groups.unit}s", None, "Where each model is best")


def _column_of(result: Any) -> Any:
    return dist if is_column(dist := common_dist(getattr(result, "best", result))) else None


def _densities(groups: Any, ax: Any = None) -> Any:
    ax, keys = axes(ax), list(groups)[:_MOST_CURVES]
    dists = [_column_of(groups[key]) for key in keys]
    ends = np.array([dist.support_ends() if dist.circular else dist.quantile([0.002, 0.99]) for dist in dists])
    x = np.linspace(ends.min(), ends.max(), 500)
    for key, dist in zip(keys, dists, strict=True):
        own = np.unique(np.rint(x)) if dist.support.whole else x
        ax.plot(own, dist.pdf(own), marker="o" * (len(own) < 60), markersize=3, label=in_legend(key_words(key)))
    ax.set_ylim(bottom=0)
    legend(ax)
    title = "Each group's fit" if len(keys) == len(groups) else f"The first {len(keys)} of {len(groups):,} groups"
    return label(ax, groups.column or UNNAMED, "probability" if dists[0].support.whole else "density", title)


def _overlaid(draw: Picture, groups: Any, ax: Any = None, keys: Any = None, **options: Any) -> Any:
    """`keys` chooses the groups. By default they are the first few."""
    is_one = isinstance(keys, str) or not isinstance(keys, Iterable) or (isinstance(keys, tuple) and keys in groups)
    chosen = list(islice(groups, _MOST_CURVES)) if keys is None else [keys] if is_one else list(dict.fromkeys(keys))
    if unknown := [key for key in chosen if key not in groups]:
        raise ValueError(f"no group with a fit has the key {unknown[0]!r}")
    if not 0 < len(chosen) <= _MOST_CURVES:
        raise ValueError(f"keys must name from 1 to {_MOST_CURVES} groups, not {len(chosen)}")
    fits = (getattr(groups[key], "best", groups[key]) for key in chosen)
    scenes = (scene_of({type(fit.dist).__name__: fit}) for fit in fits)
    ax = draw(dict(zip(told_apart(map(key_words, chosen)), scenes, strict=True)), ax, **options)
    if keys is None and len(chosen) < len(groups):
        label(ax, title=f"{ax.get_title()}: the first {len(chosen)} of {len(groups):,} groups")
    return ax


def _sizes(groups: Any, ax: Any = None) -> Any:
    return _estimates(groups, ["n"], ax)


def _side_by_side(
    each: EachColumn[Any],
    kinds: dict[Any, str],
    ax: Any = None,
    level: float | None = None,
    limits: Any = None,
    per_year: float | None = None,
    **options: Any,
) -> Any:
    """A panel for each key of `kinds`, since columns have no scale in common."""
    if ax is None:
        across = math.ceil(math.sqrt(len(kinds)))
        down = math.ceil(len(kinds) / across)
        figure = new_figure((4.6 * across, 3.5 * down))
        ax = np.array([figure.add_subplot(down, across, place + 1) for place in range(len(kinds))])
        if len(kinds) < len(each):
            figure.suptitle(f"{len(kinds)} of the {len(each):,} fits")
    marks = {name: own for name, own in {"level": level, "limits": limits, "per_year": per_year}.items() if own}
    for panel, (key, kind) in zip(np.ravel(ax), kinds.items(), strict=False):
        drawn = pictures(each[key])[kind](panel, **marks_for(each[key], kind, marks) | options)
        label(np.ravel(drawn)[0], title=key_words(key))
    return ax


def _of_columns(each: EachColumn[Any]) -> dict[str, Picture]:
    """The first has each column's usual picture. A report has those in its sections."""
    offered = {key: list(pictures(each[key])) for key in islice(each, _MOST_PANELS)}
    chosen = {"columns": {key: own[0] for key, own in offered.items()}}
    for kind in dict.fromkeys(kind for own in offered.values() for kind in own):
        chosen[kind] = {key: kind for key, own in offered.items() if kind in own}
    found = {name: partial(_side_by_side, each, kinds) for name, kinds in chosen.items()}
    return {name: only_on_request(draw) for name, draw in (found | {"winners": partial(_winners, each)}).items()}


def of_groups(groups: Any) -> dict[str, Picture]:
    if isinstance(groups, EachColumn):
        return _of_columns(groups)
    columns, found = groups.columns, dict[str, Picture]()
    names = [name for name in columns if {f"{name}_stderr", f"{name}_low"} & columns.keys() or name in _asked(columns)]
    if names := [name for name in names if columns[name].dtype.kind == "f" and np.isfinite(columns[name]).any()]:
        found["estimates"] = by_parameter(partial(_estimates, groups, names), names)
    if "model" in columns and len(groups):
        found["winners"] = partial(_winners, groups)
    dists = [_column_of(groups[key]) for key in islice(groups, _MOST_CURVES)]
    if dists and all(dist is not None for dist in dists):
        found["densities"] = partial(_densities, groups)
        if all(dist.is_parametric and not dist.circular for dist in dists):
            found["probability"] = partial(_overlaid, probability, groups)
            found["hazard"] = only_on_request(partial(_overlaid, hazard, groups))
    return found or {"sizes": partial(_sizes, groups)}


def of_stream(stream: Any) -> dict[str, Picture]:
    return pictures(stream.answer().of_column(stream.column))
