"""What a fit of one column expects: quantiles with their intervals, or on a circle its peaks."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.inference.ranking import PLAUSIBLE, Entry, Ranking
from estimand.inference.result import Heading, Measured, Part, Table
from estimand.report.terminal import clock

_SHARES = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
_GRID_POINTS = 24 * 60
# A peak that rises less than this share of the highest density above its surroundings is a ripple.
_RIPPLE = 0.05


def is_column(dist: Any) -> bool:
    """Whether it is one distribution of one number, and can be evaluated."""
    from estimand.report.saved.distributions import lacks_code

    return isinstance(dist, Family) and not lacks_code(dist) and not dist._batch_shape


def sample_of(fit: Any) -> Any:
    return fit._problem.sample if hasattr(fit, "_problem") else getattr(fit, "_sample", None)


def has_values(fit: Any) -> bool:
    """False for a loaded fit, and for that of a stream which kept only its statistics."""
    return (sample := sample_of(fit)) is not None and getattr(sample, "_digest", True) is not None


def is_testable(fit: Any) -> bool:
    """Whether a verdict can be given: it is a fit of a family, of numbers or vectors, with its rows at hand."""
    return hasattr(fit, "_matrix") or (hasattr(fit, "_solution") and has_values(fit))


def ranked_alone(fit: Any, seed: int = 0) -> Ranking:
    """One fit as a ranking, for its verdict."""
    name = (
        type(fit.model).__name__
        if getattr(fit.dist, "_batch_shape", ())
        else format(fit.model, ".6g").removesuffix("()")
    )
    return Ranking([Entry(name, fit, fit.bic)], {}, "bic", None, seed)


def peaks(dist: Any) -> list[Any] | None:
    """Where a density on a circle has its local maxima, highest first. On a circle of 24 they are clock times."""
    if not (is_column(dist) and dist.circular):
        return None
    period = float(dist._bounds()[1])
    heights = dist.pdf(grid := np.arange(_GRID_POINTS) * period / _GRID_POINTS)
    tops = np.flatnonzero((heights > np.roll(heights, 1)) & (heights >= np.roll(heights, -1)))

    def rise(top: int) -> float:
        onwards = np.roll(heights, -top)[1:]
        dips = [side[: np.argmax(np.r_[side, np.inf] > heights[top])].min() for side in (onwards, onwards[::-1])]
        return float(heights[top] - max(dips))

    def place(top: int) -> Any:
        near = grid[top] + np.linspace(-1, 1, 2001) * period / _GRID_POINTS
        found = float(near[dist.pdf(near).argmax()] % period)
        return clock(found) if period == 24 else float(f"{found:.4g}")

    return [place(top) for top in tops[np.argsort(-heights[tops])] if rise(top) > _RIPPLE * heights.max()]


def peak_parts(dist: Any) -> list[Part]:
    if not (tops := peaks(dist)):
        return [] if tops is None else ["The fit has no peak."]
    return [f"Peaks, highest first: {', '.join(map(str, tops))}." if tops[1:] else f"The peak is at {tops[0]}."]


def _is_quick(fit: Any) -> bool:
    """A profile takes thousands of quantiles, which is slow unless they have a formula."""
    return all(is_column(dist) and type(dist)._quantile is not Family._quantile for dist in (fit.model, fit.dist))


def _with_intervals(fit: Any, ranking: Ranking | None) -> Any:
    """What to ask for the intervals: the plausible fits together, this one, or this one without its rows."""
    from estimand.report.saved import fits, kinds

    if not _is_quick(fit):
        is_count = fit.dist.support.whole and not hasattr(fit.dist, "components")
        return fit if is_count else fits.restore(fits.state(fit, False), kinds.Supplied(None))
    # The quantiles of counts move in steps, and averaging their intervals is slow too.
    if ranking is None or ranking.resolution == 1:
        return fit
    entries = map(Entry, ranking.names, ranking.fits, ranking.scores)
    rivals = [entry for entry in entries if entry.score < ranking.scores[0] + PLAUSIBLE and _is_quick(entry.fit)]
    return type(ranking)(rivals, {}, ranking.criterion) if len(rivals) > 1 else fit


def quantiles(fit: Any, ranking: Ranking | None = None) -> list[Part]:
    if not is_column(fit.dist) or fit.dist.circular:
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
