"""Pictures of an estimator's steps."""

from functools import partial
from typing import Any

import numpy as np

from estimand.families.family import Family
from estimand.report.plots import Picture
from estimand.report.plots.axes import axes, label
from estimand.report.plots.parts import legend, panels, short
from estimand.report.plots.scene import UNNAMED
from estimand.results.iterates import Iterates

_MOST_LINES, _MOST_MARKED, _MOST_DENSITIES = 10, 40, 6
# Steps that span this factor get a logarithmic axis, since most of the movement is early.
_WIDE_SPAN = 50


def _steps(found: Iterates, ax: Any = None, parameter: str | None = None) -> Any:
    """A panel for each parameter, with a line for each of its entries. `parameter` may also name one entry."""
    columns, steps = found.objective | found.values, found.steps
    stems = (
        [parameter]
        if parameter and parameter in columns
        else list(dict.fromkeys(name.partition("[")[0] for name in columns))
    )
    ax, pairs = panels(ax, stems, parameter)
    for panel, stem in pairs:
        names = [name for name in columns if stem in (name, name.partition("[")[0])][:_MOST_LINES]
        for index, name in enumerate(names):
            style = {"color": f"C{index}", "label": short(name) if names[1:] else None}
            if name in found.averages:
                panel.plot(steps, columns[name], color=style["color"], alpha=0.35, linewidth=0.8)
                panel.plot(steps, found.averages[name], **style)
            else:
                panel.plot(steps, columns[name], marker="." if len(steps) <= _MOST_MARKED else "", **style)
        if steps[-1] > _WIDE_SPAN * max(steps[0], 1):
            panel.set_xscale("log" if steps[0] else "symlog", **{} if steps[0] else {"linthresh": 1, "linscale": 0.3})
        elif steps[0] == 0:
            panel.xaxis.get_major_locator().set_params(integer=True)
        label(panel, found.unit, f"{short(stem)}, and its average" if found.averages else short(stem))
        legend(panel)
    return ax


def _densities(found: Iterates, ax: Any = None) -> Any:
    ax, dists = axes(ax), found.dists
    chosen = np.unique(np.rint(np.geomspace(1, len(dists), _MOST_DENSITIES)).astype(int)) - 1
    ends = np.array([dists[index].quantile([0.002, 0.998]) for index in chosen])
    x = np.linspace(ends.min(), ends.max(), 400)
    x = np.unique(np.rint(x)) if dists[0].support.whole else x
    for index, shade in zip(chosen, np.linspace(0.8, 0.0, len(chosen)), strict=True):
        colour = (shade * 0.9, 0.15 + shade * 0.9, 0.45 + shade * 0.65)
        ax.plot(x, dists[index].pdf(x), color=colour, label=f"{found.unit} {found.steps[index]}")
    legend(ax)
    return label(ax, found.column or UNNAMED, "probability" if dists[0].support.whole else "density", found.title)


def of_iterates(found: Iterates) -> dict[str, Picture]:
    has_density = bool(found.dists) and isinstance(found.dists[0], Family) and not found.dists[0].batch_shape
    return {"steps": partial(_steps, found)} | ({"density": partial(_densities, found)} if has_density else {})
