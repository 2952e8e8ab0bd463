"""Pictures of smooths and of random effects."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.methods.hierarchical.terms import RandomEffect, Smooth
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.parts import in_legend, legend, short
from estimand.report.plots.regression import of_regression

if TYPE_CHECKING:
    from estimand.methods.hierarchical.result import HierarchicalRegression

# With more levels, their names would not fit, and with more than the second number, evenly spaced ranks are drawn.
_MOST_NAMED, _MOST_DRAWN = 30, 400
_MOST_IN_LEGEND, _CONTOURS = 10, 12


def _surface(ax: Any, table: Any, smooth: Smooth, by: Any) -> str:
    """Of one level, if there are several. Returns the words for that."""
    if smooth.levels:
        if (by := smooth.levels[0] if by is None else by) not in smooth.levels:
            raise ValueError(f"by must be one of {list(smooth.levels)!s:.200}, not {by!r:.60}")
        table = table[table[smooth.term.by] == by]
    first, second = smooth.term.inputs
    heights = table.pivot(index=second, columns=first, values="estimate")
    reach = float(np.abs(heights.to_numpy()).max()) or 1.0
    filled = ax.contourf(heights.columns, heights.index, heights, _CONTOURS, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.figure.colorbar(filled, ax=ax, label="effect")
    return f", where {smooth.term.by} is {short(by)}" if smooth.levels else ""


def _smooth(fit: "HierarchicalRegression", smooth: Smooth, ax: Any = None, level: float = 0.95, by: Any = None) -> Any:
    ax, table, inputs = axes(ax), fit.smooth(smooth.name, level), smooth.term.inputs
    if by is not None and not (smooth.levels and inputs[1:]):
        raise TypeError("by= chooses the level for a smooth of two inputs that has one for each level")
    if inputs[1:]:
        return label(ax, inputs[0], inputs[1], smooth.name + _surface(ax, table, smooth, by))
    for index, own in enumerate(smooth.levels or [None]):
        rows, colour = (table[table[smooth.term.by] == own], f"C{index}") if smooth.levels else (table, FIT_COLOUR)
        ax.fill_between(rows[inputs[0]], rows["low"], rows["high"], color=colour, alpha=0.2, linewidth=0)
        ax.plot(rows[inputs[0]], rows["estimate"], color=colour, label=in_legend(short(own)) if smooth.levels else None)
    if 0 < len(smooth.levels) <= _MOST_IN_LEGEND:
        legend(ax)
    ax.axhline(0, color="0.2", linewidth=0.8)
    ax.plot(smooth.places[0], 0 * smooth.places[0], "|", color=DATA_COLOUR, transform=ax.get_xaxis_transform())
    return label(ax, inputs[0], "effect, on the link's scale", f"{smooth.name}, with its {100 * level:g}% band")


def _effects(
    fit: "HierarchicalRegression", effect: RandomEffect, name: str, ax: Any = None, level: float = 0.95
) -> Any:
    ax, table = axes(ax), fit.random_effects(effect.grouping, level).loc[effect.prefix + name].sort_values("estimate")
    ranks = np.unique(np.linspace(0, len(table) - 1, min(len(table), _MOST_DRAWN)).round().astype(int))
    shown, is_named = table.iloc[ranks], len(table) <= _MOST_NAMED
    ax.hlines(ranks + 1, shown["low"], shown["high"], color=FIT_COLOUR, linewidth=1.5 if is_named else 0.5)
    ax.plot(shown["estimate"], ranks + 1, "o", color=FIT_COLOUR, markersize=4 if is_named else 1.5)
    ax.axvline(0, color="0.2", linewidth=0.8)
    if is_named:
        ax.set_yticks(ranks + 1, list(map(short, shown.index)), parse_math=False, fontsize=8)
    title = f"Each {effect.grouping}, with its {100 * level:g}% interval"
    return label(ax, f"effect on {effect.prefix}{name}", None if is_named else "rank", title)


def of_hierarchical(fit: "HierarchicalRegression") -> dict[str, Picture]:
    hierarchy = fit.solution.hierarchy
    found: dict[str, Picture] = {smooth.name: partial(_smooth, fit, smooth) for smooth in hierarchy.smooths}
    for effect in sorted(hierarchy.effects, key=lambda own: (own.predictor, own.place)):
        found |= {
            f"{effect.prefix}{name} | {effect.grouping}": partial(_effects, fit, effect, name) for name in effect.names
        }
    return found | of_regression(fit)
