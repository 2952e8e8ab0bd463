"""The best few fits over the data, and how far behind the others are."""

from functools import partial
from typing import Any

import numpy as np

from estimand.report.expectations import is_column
from estimand.report.plots import Picture, fits
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.parts import legend, named_rows
from estimand.results.ranking import Ranking
from estimand.results.result import CRITERION_NAMES
from estimand.results.verdict import PLAUSIBLE, TIED

_MOST_CURVES, _MOST_ROWS = 3, 25


def _scores(ranking: Ranking, ax: Any = None) -> Any:
    ax, gaps = axes(ax), ranking.differences[:_MOST_ROWS]
    places = named_rows(ax, ranking.names[:_MOST_ROWS])
    furthest = max(gaps[np.isfinite(gaps)].max(), PLAUSIBLE)
    shown = np.minimum(gaps, 1.2 * furthest)
    ax.axvspan(0, TIED, color=FIT_COLOUR, alpha=0.15, linewidth=0, label="as good as the best")
    ax.hlines(places, 0, shown, color=DATA_COLOUR, linewidth=1)
    ax.scatter(
        shown, places, c=[FIT_COLOUR if gap < PLAUSIBLE else DATA_COLOUR for gap in gaps], zorder=3, clip_on=False
    )
    for place, x, gap in zip(places, shown, gaps, strict=True):
        ax.annotate(f"{gap:,.1f}", (x, place), xytext=(7, 0), textcoords="offset points", va="center", fontsize="small")
    is_wide = furthest > 50
    if is_wide:
        ax.set_xscale("symlog", linthresh=10)
    ax.set_xlim(0, furthest * (6 if is_wide else 1.35))
    legend(ax, loc="upper right")
    return label(ax, f"{CRITERION_NAMES[ranking.criterion]}, above the best", None, "How the models compare")


def of_ranking(ranking: Ranking) -> dict[str, Picture]:
    best, found = ranking.best, {}
    if getattr(best, "ranking", None) is None and not hasattr(best, "names"):
        found = fits.of_fit(best)
    if is_column(best.dist):
        rivals = [(name, fit) for name, fit in zip(ranking.names, ranking.fits, strict=True) if is_column(fit.dist)]
        found |= fits.of_scene(fits.scene_of(dict(rivals[:_MOST_CURVES])))
    return found | {"scores": partial(_scores, ranking)}
