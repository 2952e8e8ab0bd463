"""What a fit of one column expects: quantiles with their intervals, or on a circle its peaks."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.inference.ranking import PLAUSIBLE, Entry, Ranking
from estimand.inference.result import Heading, Measured, Part, Table
from estimand.inference.verdict import _listed
from estimand.report.saved import fits
from estimand.report.saved.distributions import lacks_code
from estimand.report.saved.kinds import Supplied

_SHARES = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
_MINUTES, _MOST_PEAKS = 24 * 60, 6


def _is_column(dist: Any) -> bool:
    return isinstance(dist, Family) and not lacks_code(dist) and not dist._batch_shape


def peaks(dist: Any) -> list[Part]:
    if not (_is_column(dist) and dist.circular):
        return []
    period = float(dist._bounds()[1])
    heights = dist.pdf(x := np.arange(_MINUTES) * (period / _MINUTES))
    tops = np.flatnonzero((heights > np.roll(heights, 1)) & (heights >= np.roll(heights, -1)))
    tops = np.sort(tops[np.argsort(-heights[tops])[:_MOST_PEAKS]])
    places = [f"{top // 60:02}:{top % 60:02}" if period == 24 else f"{x[top]:.3g}" for top in tops]
    return [f"Values gather around {_listed(places)}."] if places else []


def _is_quick(fit: Any) -> bool:
    """A profile takes thousands of quantiles, which is slow unless they have a formula."""
    return all(_is_column(dist) and type(dist)._quantile is not Family._quantile for dist in (fit.model, fit.dist))


def _with_intervals(fit: Any, ranking: Ranking | None) -> Any:
    """What to ask for the intervals: the plausible fits together, this one, or this one without its rows."""
    if not _is_quick(fit):
        is_count = fit.dist.support.whole and not hasattr(fit.dist, "components")
        return fit if is_count else fits.restore(fits.state(fit, False), Supplied(None))
    # The quantiles of counts move in steps, and averaging their intervals is slow too.
    if ranking is None or ranking.resolution == 1:
        return fit
    entries = map(Entry, ranking.names, ranking.fits, ranking.scores)
    rivals = [entry for entry in entries if entry.score < ranking.scores[0] + PLAUSIBLE and _is_quick(entry.fit)]
    return type(ranking)(rivals, {}, ranking.criterion) if len(rivals) > 1 else fit


def quantiles(fit: Any, ranking: Ranking | None = None) -> list[Part]:
    if not _is_column(fit.dist) or fit.dist.circular:
        return []
    columns, heads, notes = [fit.dist.quantile(_SHARES)], ["share of values", "fall at or below"], []
    errors = np.full(len(_SHARES), np.ptp(columns[0]) / 10)
    if hasattr(fit, "estimate") and fit.n_params:
        with suppress(DataError, EstimationError):
            found = _with_intervals(fit, ranking).estimate(lambda d: d.quantile(_SHARES))
            columns, heads = [found.value, found.low, found.high], [*heads, "95% low", "95% high"]
            errors = 2 * np.fmin(found.value - found.low, found.high - found.value)
            notes = [f"The ranges are {found.method} intervals.", *found.notes]
    rows = [
        [f"{share:.0%}", *(Measured(value, error * (value % 1 > 0)) for value in values)]
        for share, error, *values in zip(_SHARES, errors, *columns, strict=True)
    ]
    return [Heading("What to expect"), Table(heads, rows), *notes]
