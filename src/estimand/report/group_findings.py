"""What the report of groups says first."""

from typing import Any

import numpy as np

from estimand.report.expectations import B10, is_column
from estimand.report.findings import SIGNIFICANCE, Findings
from estimand.report.lives import is_life_data
from estimand.report.phrases import rounded, some
from estimand.report.plots.parts import key_words
from estimand.report.regression_findings import links_in_groups
from estimand.results.reach import WHOLE
from estimand.results.result import common_dist, parts_of

_MOST_GROUPS, _MOST_COMPARED = 300, 60


def _gist_of_groups(groups: Any, level: float) -> str | None:
    """Those with the least and the greatest median, or for lives B10. Of regressions, how many have a link."""
    if not 1 < len(groups) <= _MOST_COMPARED or groups.unit != "group":
        return None
    fits = {key: getattr(groups[key], "best", groups[key]) for key in groups}
    if all(getattr(fit, "has_covariates", False) for fit in fits.values()):
        return links_in_groups(fits, level)
    if not all(is_column(dist := common_dist(fit)) and not dist.circular for fit in fits.values()):
        return None
    is_life = any(map(is_life_data, fits.values()))
    share, name = (B10, "B10 life") if is_life else (0.5, "median")
    values = {key: float(fit.dist.quantile(share)) for key, fit in fits.items()}
    if not np.isfinite(list(values.values())).all() or any(
        getattr(fit, "reach", WHOLE).is_far(share) for fit in fits.values()
    ):
        return None
    low, high = (pick(values, key=values.__getitem__) for pick in (min, max))
    gap = values[high] - values[low]
    ends = (f"{rounded(values[key], gap / 10)} for {key_words(key)}" for key in (low, high))
    return f"The {name} runs from {' to '.join(ends)}" if gap else None


def of_groups(groups: Any, level: float) -> Findings:
    headline = groups.heading
    details = groups.table_parts(_MOST_GROUPS)[1:]
    found = Findings(groups.headline, [f"{headline}."] * (groups.headline != headline), details=details)
    if gist := _gist_of_groups(groups, level):
        finding = groups.comparison and groups.comparison.finding
        # A spread that may be chance is no finding.
        is_chance = finding and not groups.comparison.differ
        first, second = (finding, gist) if is_chance else (gist, finding or "Chance alone makes estimates differ")
        found = Findings(first, [f"{headline}. {second}."], details=details)
    if not groups.failed:
        return found
    return found._replace(parts=[*found.parts, f"These could not be fitted: {some(groups.failed)}."], tone="caution")


def of_curves(groups: Any, level: float) -> Findings:
    found, test = of_groups(groups, level), groups.summary_test
    if test is None:
        return found
    headline = "The groups differ" if test.pvalue < SIGNIFICANCE else "The groups are not clearly different"
    return found._replace(headline=headline, parts=[*parts_of(test), *found.parts * bool(groups.failed)])
