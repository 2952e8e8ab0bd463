"""The log-rank test: whether some groups' rows fail sooner than the pooled rows would have them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.data.empirical import informative
from estimand.data.fold import spans
from estimand.data.kaplan_meier import mirrored
from estimand.data.life_table import entries, is_right_censored, life_table, weight_from
from estimand.data.rows import Rows
from estimand.data.turnbull import Turnbull
from estimand.errors import DataError
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# A direction with less than this share of the greatest variance has none: the groups' scores add up to zero.
_NO_VARIANCE = 1e-10
# The groups' shares of those at risk are tabulated for so many pairs of a group and a time at once.
_MOST_CELLS = 1 << 22


class LogRankScores(NamedTuple):
    """For each group, its failures less those expected, and their covariance if the groups are alike."""

    excess: Array
    cov: Array

    def chi_square(self) -> tuple[float, int]:
        scale = np.sqrt(np.maximum(self.cov.diagonal(), 0.0))
        used = scale > _NO_VARIANCE**0.5 * scale.max()
        variances, axes = np.linalg.eigh(self.cov[np.ix_(used, used)] / np.outer(scale[used], scale[used]))
        if not (kept := variances > _NO_VARIANCE).any():
            raise DataError("no row failed while rows of another group were at risk, so there is nothing to test")
        along = (self.excess[used] / scale[used]) @ axes[:, kept]
        return float(np.sum(along**2 / variances[kept])), int(kept.sum())


def pooled(groups: Sequence[Rows]) -> tuple[Rows, Array]:
    """All the rows, and the number of each one's group."""
    lengths = list(map(len, groups))
    rows = Rows(np.concatenate([own.x for own in groups]), np.concatenate([own.high for own in groups]))
    if any(own.weights is not None for own in groups):
        rows.weights = np.concatenate([own.frequencies for own in groups])
    if any(own.window is not None for own in groups):
        windows = [[np.broadcast_to(end, len(own)) for end in own.window or (-np.inf, np.inf)] for own in groups]
        lows, highs = map(np.concatenate, zip(*windows, strict=True))
        rows.window = lows, highs
    # They go along as a column, so that they stay with their rows.
    rows = informative(replace(rows, held={"group": np.repeat(np.arange(len(groups)), lengths)}))
    return replace(rows, held={}), rows.held["group"]


class _RiskSets:
    """Of one group. `entered` follows the pooled rows' rule for ties."""

    def __init__(self, rows: Rows, entered: Array | None) -> None:
        self._rows, self._entered = rows, entered
        exits = rows.x if entered is None else np.maximum(rows.x, entered)
        self.table = life_table(Rows(exits, rows.upper, rows.weights))

    def at(self, times: Array) -> Array:
        found = np.append(self.table.at_risk, 0.0)[self.table.times.searchsorted(times)]
        if self._entered is not None:
            found = np.maximum(found - weight_from(self._entered, self._rows.weights, times), 0.0)
        return found


def _by_risk_sets(rows: Rows, labels: Array, size: int, rho: float, sampling: bool) -> LogRankScores:
    table, entered = life_table(rows), entries(rows) if rows.has_row_windows else None
    failed = table.events > 0
    times, events, at_risk = table.times[failed], table.events[failed], table.at_risk[failed]
    emphasis = np.r_[1.0, table.survival[:-1]][failed] ** rho if rho else np.ones(len(times))
    # The hypergeometric variance, which allows for ties.
    spread = emphasis**2 * events * np.where(at_risk > 1, np.minimum((at_risk - events) / (at_risk - 1), 1.0), 0.0)
    excess, cov, sets, kept = np.zeros(size), np.zeros((size, size)), {}, []
    for index, (start, stop) in enumerate(itertools.pairwise(labels.searchsorted(np.arange(size + 1)))):
        if stop > start:
            own = slice(start, stop)
            sets[index] = _RiskSets(rows.take(own), None if entered is None else entered[own])
            own_times, own_events = (column[sets[index].table.events > 0] for column in sets[index].table[:2])
            excess[index] = own_events @ emphasis[times.searchsorted(own_times)] if rho else own_events.sum()
    for span in spans(len(times), max(_MOST_CELLS // size, 1)):
        shares = np.zeros((size, len(times[span])))
        for index, members in sets.items():
            shares[index] = members.at(times[span]) / at_risk[span]
        excess -= shares @ (emphasis[span] * events[span])
        cov += np.diag(shares @ spread[span]) - (shares * spread[span]) @ shares.T
        kept += [shares] * sampling
    if kept:
        last = times.searchsorted(rows.x, "right")
        first = np.zeros_like(last) if entered is None else np.minimum(times.searchsorted(entered, "right"), last)
        # Each row's own part of the score: its failure, less its share of those expected while it was at risk.
        shares, own_group, hazards = np.hstack(kept).T, np.eye(size)[labels], (emphasis * events / at_risk)[:, None]
        parts = ((rows.x == rows.high) * emphasis[last - 1])[:, None] * (own_group - shares[last - 1])
        parts -= own_group * _sums(hazards, first, last) - _sums(hazards * shares, first, last)
        cov = _sandwich(parts * rows.frequencies[:, None])
    return LogRankScores(excess, cov)


def _sums(terms: Array, first: Array, last: Array) -> Array:
    running = np.vstack([np.zeros_like(terms[:1]), terms]).cumsum(axis=0)
    return running[last] - running[first]


def _sandwich(parts: Array) -> Array:
    parts = parts - parts.mean(axis=0)
    return parts.T @ parts * len(parts) / max(len(parts) - 1, 1)


def _by_intervals(rows: Rows, labels: Array, size: int, rho: float, sampling: bool) -> LogRankScores:
    """Finkelstein's score test, with the variance that permuting the rows would give."""
    if rows.has_row_windows:
        raise DataError(
            "the log-rank test does not cover intervals that are truncated row by row, or truncation on both sides;"
            ' test the key as a term of a regression, as in es.regress("y ~ key", ..., es.Weibull())'
        )
    before, after = Turnbull(rows).survival_around_rows()
    # Each row's score is the mean slope of this function of the survival, over the share that the row covers.
    heights = [own * (own**rho - 1) / rho if rho else special.xlogy(own, own) for own in (before, after)]
    scores, weights = (heights[0] - heights[1]) / (before - after), rows.frequencies
    excess, shares = np.bincount(labels, weights * scores, size), np.bincount(labels, weights, size) / weights.sum()
    if sampling:
        return LogRankScores(excess, _sandwich((weights * scores)[:, None] * (np.eye(size)[labels] - shares)))
    n = weights.sum()
    return LogRankScores(excess, weights @ scores**2 * n / max(n - 1, 1) * (np.diag(shares) - np.outer(shares, shares)))


@quiet
def logrank_scores(groups: Sequence[Rows], rho: float, sampling: bool) -> tuple[LogRankScores, bool]:
    """And whether they are from intervals. Non-detects are tested by their negatives, as is usual."""
    rows, labels = pooled(groups)
    if is_right_censored(rows):
        return _by_risk_sets(rows, labels, len(groups), rho, sampling), False
    if (negatives := mirrored(rows)) is not None:
        excess, cov = _by_risk_sets(negatives, labels, len(groups), rho, sampling)
        return LogRankScores(-excess, cov), False
    return _by_intervals(rows, labels, len(groups), rho, sampling), True
