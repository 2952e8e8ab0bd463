"""Pictures of results that are a few numbers: estimates, tests and checks."""

from functools import partial
from typing import Any

import numpy as np

from estimand.report.plots import Picture, limits, pictures
from estimand.report.plots.axes import FIT_COLOUR, axes, label
from estimand.report.plots.parts import legend, named_rows, panels, whiskers
from estimand.results.shown_level import level_words, shown_level
from estimand.tasks.groups.comparison import SIGNIFICANCE

_MOST_ROWS = 30
_MOST_POINTS = 5000


def _estimate(estimate: Any, ax: Any = None) -> Any:
    ax, (values, lows, highs) = axes(ax), map(np.ravel, (estimate.value, estimate.low, estimate.high))
    title = f"With the {100 * estimate.level:g}% {estimate.method} {'bound' if estimate.side else 'interval'}"
    if len(values) > _MOST_ROWS:
        order = np.argsort(values)
        ranks = np.unique(np.linspace(0, len(order) - 1, _MOST_POINTS).astype(int))
        ax.vlines(ranks, lows[order[ranks]], highs[order[ranks]], color=FIT_COLOUR, alpha=0.25)
        ax.plot(ranks, values[order[ranks]], color=FIT_COLOUR)
        return label(ax, "entry, in order of size", "estimate", title)
    names = [", ".join(map(str, index)) for index in np.ndindex(np.shape(estimate.value))]
    whiskers(ax, named_rows(ax, names), values, lows, highs)
    return label(ax, "estimate", "entry" if np.ndim(estimate.value) else None, title)


def of_estimate(estimate: Any) -> dict[str, Picture]:
    return {"interval": partial(_estimate, estimate)}


def of_capability(found: Any) -> dict[str, Picture]:
    own = pictures(found.process)
    return {kind: partial(own[kind], limits=found.limits) for kind in own if kind in limits.KINDS}


def parameters(fit: Any, ax: Any = None, parameter: str | None = None) -> Any:
    """Each parameter in a panel of its own, since their units differ."""
    intervals = fit.confint(shown_level())
    if not intervals:
        raise ValueError("nothing was estimated, and there is no one distribution to draw")
    ax, pairs = panels(ax, list(intervals), parameter)
    for panel, name in pairs:
        values, lows, highs = (np.ravel(part)[:_MOST_ROWS] for part in (fit.params[name], *intervals[name]))
        whiskers(panel, named_rows(panel, range(len(values)) if len(values) > 1 else [""]), values, lows, highs)
        label(panel, f"{name}, with its {level_words()} interval")
    return ax


def of_parameters(fit: Any) -> dict[str, Picture]:
    return {"parameters": partial(parameters, fit)}


def _pvalue(test: Any, ax: Any = None) -> Any:
    ax, least = axes(ax), min(max(test.pvalue, 1e-12) / 3, 1e-3)
    ax.axvspan(least, SIGNIFICANCE, color="C3", alpha=0.12, linewidth=0, label="rejected at 5%")
    ax.axvline(max(test.pvalue, 1e-12), color=FIT_COLOUR, linewidth=2.5, label=f"p = {test.pvalue:.2g}")
    ax.set(xscale="log", xlim=(least, 1.05), yticks=[])
    ax.set_box_aspect(0.3)
    legend(ax, loc="upper left")
    return label(ax, "p-value", None, test.name)


def of_test(test: Any) -> dict[str, Picture]:
    return {"pvalue": partial(_pvalue, test)}


def of_verdict(verdict: Any) -> dict[str, Picture]:
    def untested(ax: Any = None) -> Any:
        (ax := axes(ax)).set_axis_off()
        return label(ax, title=f"{verdict.models[0]} was not tested")

    return {"pvalue": untested} if verdict.test is None else of_test(verdict.test)
