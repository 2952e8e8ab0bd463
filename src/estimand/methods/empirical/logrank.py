"""The log-rank test: whether some groups' rows fail sooner than the pooled rows would have them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.data.empirical import informative
from estimand.data.kaplan_meier import mirrored
from estimand.data.life_table import LifeTable, entries, from_the_end, is_right_censored, life_table
from estimand.data.rows import Rows
from estimand.data.turnbull import Turnbull
from estimand.errors import DataError, EstimationError
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# A direction with less than this share of the greatest variance has none: the groups' scores add up to zero.
_NO_VARIANCE = 1e-10
# Conjugate gradients stop at this relative residual, whose square is about the statistic's relative error.
_RESIDUAL = 1e-7
# Less than any row weighs, and safe to divide by.
_NOBODY = 1e-100
_NOTHING_TO_TEST = "no row failed while rows of another group were at risk, so there is nothing to test"


class LogRankScores(NamedTuple):
    """For each group, its failures less those expected, and their covariance if the groups are alike."""

    excess: Array
    cov: Array

    def chi_square(self) -> tuple[float, int]:
        variances = self.cov.diagonal()
        used = (variances > max(_NO_VARIANCE * variances.max(), 0.0)).nonzero()[0]
        scale = np.sqrt(variances[used])
        variances, axes = np.linalg.eigh(self.cov[used][:, used] / scale / scale[:, None])
        if not (df := int(np.count_nonzero(kept := variances > _NO_VARIANCE))):
            raise DataError(_NOTHING_TO_TEST)
        along = (self.excess[used] / scale) @ axes[:, kept]
        return float(along @ (along / variances[kept])), df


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


class RiskSets:
    """Some groups' life tables, merged in order of time. A group may have several, and `gone` is negative on entry.

    Where steps have one time, the first of them stands for it, and has all its failures.
    """

    @quiet
    def __init__(self, tables: Sequence[LifeTable], labels: Array, size: int, rho: float) -> None:
        times = np.concatenate([own.times for own in tables])
        order = times.argsort(kind="stable")  # which merges runs that are in order already
        self.times, self._size = times.take(order), size
        self._labels = labels.repeat([len(own.times) for own in tables]).take(order)
        self._gone = np.concatenate([own.gone for own in tables]).take(order)
        events = own_events = np.concatenate([own.events for own in tables]).take(order)
        if np.count_nonzero(is_new := self.times[1:] != self.times[:-1]) < len(is_new):
            first, events = np.concatenate([[True], is_new]).nonzero()[0], np.zeros(len(times))
            events[first] = np.add.reduceat(own_events, first)
        # Where nobody is at risk nobody fails, so any number serves.
        self.at_risk = at_risk = np.maximum(events, _NOBODY)
        np.maximum(at_risk, from_the_end(self._gone), out=at_risk)
        self.hazards, self.emphasis = events / at_risk, np.ones(1)
        # The hypergeometric variance, which allows for ties. Like the hazard, it is for each row at risk.
        self._spread, tied = self.hazards * (at_risk > 1), (events > 1).nonzero()
        self._spread[tied] *= (at_risk[tied] - events[tied]) / (at_risk[tied] - 1)
        if rho:
            self.emphasis = np.r_[1.0, (1 - self.hazards[:-1]).cumprod()][self.times.searchsorted(self.times)] ** rho
            self._spread *= self.emphasis**2
            self.hazards, own_events = self.hazards * self.emphasis, own_events * self.emphasis
        self.excess = np.bincount(self._labels, own_events - self._gone * self.hazards.cumsum(), size)

    def means(self, values: Array) -> Array:
        """At each time, the mean over those at risk of a value that each group has."""
        return from_the_end(self._gone * values.take(self._labels)) / self.at_risk

    def _exposure(self, terms: Array) -> Array:
        """For each group, the sum over times of a term for each of its rows at risk."""
        return np.bincount(self._labels, self._gone * terms.cumsum(), self._size)

    def scores(self) -> LogRankScores:
        # Two groups covary as much as they were at risk together, and each row of the covariance adds up to zero.
        together = np.zeros((self._size, self._size))
        for index, unit in enumerate(np.eye(self._size)[:-1]):
            exposure = self._exposure(self._spread * self.means(unit))
            later = exposure[index + 1 :]
            together[index, index + 1 :] = later * (later > _NO_VARIANCE * exposure[index])
        together += together.T
        return LogRankScores(self.excess, np.diag(together.sum(axis=1)) - together)

    def chi_square(self) -> tuple[float, int]:
        """By conjugate gradients, which for many groups spares forming the covariance. No row may enter late."""
        from scipy.sparse.linalg import LinearOperator, cg  # it is slow to import

        exposure = self._exposure(self._spread)
        # All the groups with any variance were at risk at the first failure, so only their total is fixed.
        if (df := int(np.count_nonzero(exposure)) - 1) < 1:
            raise DataError(_NOTHING_TO_TEST)
        scale = (exposure > 0) / np.sqrt(np.maximum(exposure, _NOBODY))
        total = exposure * scale / np.sqrt(exposure.sum())

        def times_cov(values: Array) -> Array:
            # The total is given a variance, so that there is an inverse.
            shared = scale * self._exposure(self._spread * self.means(scale * values))
            return values - shared + total * (total @ values)

        cov, excess = LinearOperator((self._size, self._size), times_cov, dtype=float), scale * self.excess
        solution, unfinished = cg(cov, excess, rtol=_RESIDUAL)
        if unfinished:
            raise EstimationError("the log-rank statistic of so many groups did not converge")
        return float(excess @ solution), df


def _by_risk_sets(rows: Rows, labels: Array, size: int, rho: float, sampling: bool) -> LogRankScores:
    entered = entries(rows) if rows.has_row_windows else None
    exits = Rows(rows.x if entered is None else np.maximum(rows.x, entered), rows.upper, rows.weights)
    present, starts = np.unique(labels, return_index=True)
    parts = list(itertools.starmap(slice, itertools.pairwise([*starts, len(rows)])))
    tables = [life_table(exits.take(part)) for part in parts]
    if entered is not None:
        arrivals = (life_table(Rows(entered, weights=rows.weights).take(part)) for part in parts)
        tables += [own._replace(events=np.zeros(len(own.times)), gone=-own.gone) for own in arrivals]
    sets = RiskSets(tables, np.resize(present, len(tables)), size, rho)
    if not sampling:
        return sets.scores()
    own, last = sets.times.searchsorted(exits.x), sets.times.searchsorted(exits.x, "right")
    first = np.zeros_like(last) if entered is None else sets.times.searchsorted(entered, "right")
    # Each row's own part of the score: its failure, less its share of those expected while it was at risk.
    shares, own_group = np.column_stack(list(map(sets.means, np.eye(size)))), np.eye(size)[labels]
    failures, hazards = (rows.x == rows.high) * sets.emphasis.take(own, mode="clip"), sets.hazards[:, None]
    terms = failures[:, None] * (own_group - shares[own])
    terms -= own_group * _sums(hazards, first, last) - _sums(hazards * shares, first, last)
    return LogRankScores(sets.excess, _sandwich(terms * rows.frequencies[:, None]))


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
