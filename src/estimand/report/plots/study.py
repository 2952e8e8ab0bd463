"""Pictures of a simulation study."""

from functools import partial
from typing import Any

import numpy as np

from estimand.report.plots import Picture
from estimand.report.plots.axes import axes, label
from estimand.report.plots.parts import legend
from estimand.tasks.study import Finding, Study

_MOST_TICKS = 8


def _convergence(ax: Any, study: Study, findings: list[Finding], colour: str) -> None:
    sizes = [f.n for f in findings]
    low, high = np.transpose([np.nanquantile(study.estimates[f[:3]], [0.025, 0.975]) for f in findings])
    ax.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    ax.plot(sizes, [f.mean for f in findings], "o-", color=colour, label=findings[0].estimator)


def _error(ax: Any, study: Study, findings: list[Finding], colour: str) -> None:
    ax.loglog([f.n for f in findings], [f.mse for f in findings], "o-", color=colour, label=findings[0].estimator)


def _sampling(ax: Any, study: Study, findings: list[Finding]) -> None:
    edges = np.linspace(-4, 4, 41)
    for f in findings:
        z = (study.estimates[f[:3]] - f.truth) / np.sqrt(f.variance)
        heights = np.histogram(z, edges)[0] / (np.isfinite(z).sum() * (edges[1] - edges[0]))
        ax.stairs(heights, edges, label=f"{f.estimator}, n = {f.n}")
    grid = np.linspace(-4, 4, 200)
    ax.plot(grid, np.exp(-grid * grid / 2) / np.sqrt(2 * np.pi), "k--", label="standard Normal")


def _draw(study: Study, kind: str, ax: Any = None, quantity: str | None = None) -> Any:
    quantities = list(dict.fromkeys(f.quantity for f in study.findings))
    if (quantity := quantity or quantities[0]) not in quantities:
        raise ValueError(f"quantity must be one of {', '.join(quantities)}, not {quantity!r}")
    ax, chosen = axes(ax), [f for f in study.findings if f.quantity == quantity]
    groups = [[f for f in chosen if f.estimator == name] for name in dict.fromkeys(f.estimator for f in chosen)]
    if kind == "sampling":
        _sampling(ax, study, groups[0])
        label(ax, f"error in {quantity}, in standard deviations", "density")
    else:
        for index, findings in enumerate(groups):
            (_convergence if kind == "convergence" else _error)(ax, study, findings, f"C{index}")
        sizes, truth = [f.n for f in groups[0]], chosen[0].truth
        if kind == "convergence":
            ax.axhline(truth, color="k", linestyle="--", label="truth")
        elif np.isfinite(chosen[0].cramer_rao):
            ax.plot(sizes, [f.cramer_rao for f in groups[0]], "k--", label="Cramer-Rao bound")
        ax.set_xscale("log")
        if len(sizes) <= _MOST_TICKS:
            ax.set_xticks(sizes, map(str, sizes))
            ax.set_xticks([], minor=True)
        label(ax, "sample size", f"{quantity}: mean and central 95%" if kind == "convergence" else f"MSE of {quantity}")
    legend(ax)
    return ax


def of_study(study: Study) -> dict[str, Picture]:
    return {kind: partial(_draw, study, kind) for kind in ("convergence", "mse", "sampling")}
