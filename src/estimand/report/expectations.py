"""What a fit of one column expects: quantiles with their intervals, or on a circle its peaks."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.quantities import UNITS_OF_LIFE
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.numerics.types import Array
from estimand.report.phrases import rounded, with_range
from estimand.report.saved.distributions import lacks_code
from estimand.report.terminal import clock
from estimand.results.ranking import Entry, Ranking
from estimand.results.reach import Reach
from estimand.results.result import Estimate, Heading, Measured, Part, Table

B10 = 0.1
_SHARES = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
# Listed too where the data covers only part of the distribution, the rare ones until it has a few.
_FINER, _RARE, _FEWEST_SHARES = (0.1, 0.25, 0.75, 0.9), (1e-3, 1e-4, 1e-5), 2
# Every float beyond this is a whole number.
_LARGEST_COUNT = 2.0**52
_GRID_POINTS = 24 * 60
# A peak that rises less than this share of the highest density above its surroundings is a ripple.
_RIPPLE = 0.05


def is_column(dist: Any) -> bool:
    """Whether it is one distribution of one number, and can be evaluated."""
    return isinstance(dist, Family) and not lacks_code(dist) and not dist.batch_shape


def ranked_alone(fit: Any, seed: int = 0) -> Ranking:
    """One fit as a ranking, for its verdict."""
    name = (
        type(fit.model).__name__
        if isinstance(fit.dist, Family) and fit.dist.batch_shape
        else format(fit.model, ".6g").removesuffix("()")
    )
    return Ranking([Entry(name, fit, fit.bic)], {}, "bic", None, seed)


def peaks(dist: Any) -> list[Any] | None:
    """Where a density on a circle has its local maxima, highest first. On a circle of 24 they are clock times."""
    if not (is_column(dist) and dist.circular):
        return None
    period = float(dist.support_ends()[1])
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
    return all(is_column(dist) and dist.states_quantile() for dist in (fit.model, fit.dist))


def _quickly(ranking: Ranking) -> Any:
    """What to ask for the intervals: the rows, the plausible fits together, one fit, or that fit without its rows."""
    from estimand.report.saved import fits, kinds

    verdict, entries = ranking.verdict, list(map(Entry, ranking.names, ranking.fits, ranking.scores))
    if verdict.kind == "none":
        return ranking
    first, *others = (entries[place] for place in ranking.plausible)
    if not _is_quick(fit := first.fit):
        is_count = fit.dist.support.whole and not isinstance(fit.dist, Mixture)
        return fit if is_count else fits.restore(fits.state(fit, False), kinds.Supplied(None))
    # The quantiles of counts move in steps, and averaging their intervals is slow too.
    rivals = [entry for entry in others if _is_quick(entry.fit) and ranking.resolution != 1]
    if not (rivals or verdict.doubts_a_tail):
        return fit
    fewer = type(ranking)([first, *rivals], {}, ranking.criterion)
    fewer.verdict = verdict
    return fewer


def _shares(covered: Reach) -> Array:
    """Those to list. Data that stops short gets more of the shares that it does reach."""
    if not any(map(covered.is_far, _SHARES)):
        return _SHARES
    shares = np.union1d(_SHARES, [share for share in _FINER if not covered.excess(share)])
    for rare in _RARE:
        if sum(not covered.excess(share) for share in shares) < _FEWEST_SHARES:
            shares = np.union1d(shares, [share for share in (rare, 1 - rare) if not covered.excess(share)])
    return shares


def _estimated(ranking: Ranking, shares: Array, level: float) -> Estimate | None:
    if ranking.best.has_own_intervals and ranking.best.n_params and len(shares):
        with suppress(DataError, EstimationError):
            return _quickly(ranking).estimate(lambda d: d.quantile(shares), level)
    return None


def b10(ranking: Ranking, level: float) -> Estimate | None:
    """The life by which a tenth fail, unless the data stops far short of it."""
    fit, places = ranking.best, ranking.plausible
    if fit.has_own_intervals and fit.n_params and not fit.reach.is_far(B10):
        is_sure = ranking.verdict.kind != "none" and not ranking.verdict.doubts_a_tail and len(places) == 1
        with suppress(DataError, EstimationError):
            return (ranking[places[0]] if is_sure else ranking).estimate(lambda d: d.quantile(B10), level)
    return None


def b10_words(value: float, low: float, high: float, column: str | None) -> str:
    """A column that is named after its unit gives the number one."""
    unit = f" {column.lower()}" if column and column.lower() in UNITS_OF_LIFE else ""
    if not np.isfinite(value):
        return f"B10 life is at least {rounded(low)}{unit}"
    return f"B10 life is {with_range(value, (low, high), after=unit)}"


def quantiles(ranking: Ranking, level: float = 0.95) -> list[Part]:
    """A table of them. What lies far beyond the data gets no number, since only a family's shape would give it one."""
    fit = ranking.best
    if not is_column(fit.dist) or fit.dist.circular:
        return []
    covered = fit.reach
    far = [share for share in _shares(covered) if covered.is_far(share)]
    shares = np.setdiff1d(_shares(covered), far)
    columns, heads, notes = [fit.dist.quantile(shares)], ["share of values", "fall at or below"], []
    errors = np.full(len(shares), np.ptp(fit.dist.quantile(_SHARES)) / 10)
    if (found := _estimated(ranking, shares, level)) is not None:
        columns, heads = (
            [found.value, found.low, found.high],
            [*heads, f"{percent(level)} low", f"{percent(level)} high"],
        )
        errors = 2 * np.fmin(found.value - found.low, found.high - found.value)
        notes = [f"The ranges are {found.method} intervals.", *found.notes]
    elif ranking.verdict.kind == "none":
        return []
    rows: list[list[Any]] = [
        [percent(share), *(_cell(value, max(error, abs(value - values[0]) / 10)) for value in values)]
        for share, error, *values in zip(shares, errors, *columns, strict=True)
    ]
    if any(map(covered.excess, shares)):
        heads.append("")
        for row, share in zip(rows, shares, strict=True):
            row.append("extrapolated" if covered.excess(share) else None)
    if far:
        listed = ", ".join(map(percent, far))
        notes.insert(0, f"{covered.words} It cannot say where these points lie: {listed}.")
    return [Heading("What to expect"), *[Table(heads, rows)] * bool(rows), *notes]


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _cell(value: float, error: float) -> Measured:
    """To the third digit of the error, on either side of the point. A count keeps all its digits."""
    if not 0 < error < np.inf or (value % 1 == 0 and abs(value) < _LARGEST_COUNT):
        return Measured(value, 0.0)
    decimals = 2 - int(np.floor(np.log10(error)))
    return Measured(np.round(value, decimals) if decimals < 0 else value, error)
