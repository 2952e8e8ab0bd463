"""A posterior against its data: among its replicates, and row by row."""

from functools import partial
from typing import Any

import numpy as np

from estimand.numerics.pareto_smoothing import HEAVIEST_TAIL
from estimand.report.plots import Picture
from estimand.report.plots.axes import FIT_COLOUR, axes, label
from estimand.report.plots.parts import legend, named_rows, whiskers

_REPLICATE_ALPHA = 0.25


def replicates(check: Any, ax: Any = None) -> Any:
    ax, (data, *others) = axes(ax), check.quantiles
    shares = np.arange(len(data) + 1) / len(data)
    for index, own in enumerate(others):
        name = None if index else "replicates"
        ax.step(np.r_[own[0], own], shares, where="post", color=FIT_COLOUR, alpha=_REPLICATE_ALPHA, lw=0.8, label=name)
    ax.step(np.r_[data[0], data], shares, where="post", color="0.1", linewidth=1.6, label="data")
    if reach := np.ptp(data):  # a replicate with a heavy tail must not squash the data
        left, right = ax.get_xlim()
        ax.set_xlim(max(left, data[0] - reach / 2), min(right, data[-1] + reach / 2))
    legend(ax, loc="lower right")
    return label(ax, check.column or "value", "share at or below", "The data among replicates")


def _statistics(check: Any, ax: Any = None) -> Any:
    ax, finite = axes(ax), check.replicated[np.isfinite(check.replicated)]
    if np.ptp(check.observed) == 0:
        ax.hist(finite, 40, color=FIT_COLOUR, alpha=0.5, label="replicates")
        ax.axvline(check.statistic, color="0.1", label="data")
        legend(ax)
        return label(ax, "statistic", "replicates", f"p-value {check.pvalue:.2g}")
    ax.scatter(check.observed, check.replicated, s=8, color=FIT_COLOUR, alpha=0.5, linewidths=0)
    ax.axline((0, 0), slope=1, color="0.1", linewidth=1)
    return label(ax, "statistic of the data", "statistic of a replicate", f"p-value {check.pvalue:.2g}")


def of_check(check: Any) -> dict[str, Picture]:
    return {"replicates": partial(replicates, check), "statistic": partial(_statistics, check)}


def _tail_indexes(scores: Any, ax: Any = None) -> Any:
    ax, indexes = axes(ax), scores.tail_indexes
    rows = np.arange(len(indexes)) if scores.numbers is None else scores.numbers
    ax.scatter(rows, indexes, s=10, color=FIT_COLOUR, linewidths=0, rasterized=True)
    ax.axhline(HEAVIEST_TAIL, color="0.2", linestyle="--", linewidth=1)
    return label(ax, "row", "Pareto tail index", "Above the line, a score is unreliable")


def of_loo(scores: Any) -> dict[str, Picture]:
    return {"influence": partial(_tail_indexes, scores)}


def _differences(comparison: Any, ax: Any = None) -> Any:
    ax, (behind, errors) = axes(ax), np.transpose(list(comparison.differences.values()))
    whiskers(ax, named_rows(ax, list(comparison.scores)), behind, behind - 2 * errors, behind + 2 * errors)
    ax.axvline(0.0, color="0.2", linestyle="--", linewidth=1)
    return label(ax, "behind the best, with two standard errors")


def of_comparison(comparison: Any) -> dict[str, Picture]:
    return {"differences": partial(_differences, comparison)}
