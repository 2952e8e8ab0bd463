"""A small weighted sample on which a univariate mixture has nearly the same optima."""

from dataclasses import replace

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import bin_moments, from_moments, sketch, tabulate
from estimand.numerics.types import Array

# Rounding to so many steps, or more, hardly moves the optima, so the search can ignore it.
_FINE_ROUNDING = 15
_MOST_SEARCHED = 600


def _condensed(rows: Rows, cuts: Array) -> Rows:
    x, weights = tabulate(rows.x, rows.frequencies)
    if len(x) <= _MOST_SEARCHED:
        return Rows(x, weights=weights)
    edges = np.unique(np.clip(np.r_[x[_cuts(x, _MOST_SEARCHED // 4)], cuts], x[0], x[-1]))
    return from_moments(bin_moments(x, weights, edges), edges).fine


def _cuts(x: Array, count: int) -> Array:
    """Of sorted values, into cells that are even in rank. Cuts at the widest gaps leave distant clusters their own."""
    return np.r_[np.linspace(0, len(x) - 1, count).astype(int), 1 + np.argpartition(np.diff(x), -count)[-count:]]


def _merged(sample: Sample) -> Sample:
    """Rows that are exact or censored on one side, with the middle row of each cell standing for it."""
    rows = sample.gathered()
    x, kinds = rows.representatives(), np.isinf(rows.high) + 2 * np.isinf(rows.x)
    if (
        len(rows) <= 2 * _MOST_SEARCHED
        or rows.has_row_windows
        or rows.held
        or np.any((kinds == 0) & (rows.x < rows.high))
    ):
        return sample
    order = np.lexsort((x, kinds))
    starts = np.union1d(_cuts(x[order], _MOST_SEARCHED // 3), 1 + np.flatnonzero(np.diff(kinds[order])))
    middles = rows.take(order[(starts + np.r_[starts[1:], len(x)]) // 2])
    return Sample(replace(middles, weights=np.add.reduceat(rows.frequencies[order], starts)), sample.resolution)


def search_sample(sample: Sample) -> Sample:
    if not sample.plain:
        return sample.remember("merged", lambda: _merged(sample if sample.rows is not None else sample.thinned()))
    return _as_sample(sample.remember("condensed", lambda: _condensed(sketch(sample).fine, np.empty(0))), sample)


def condensed_sample(sample: Sample, rows: Rows, cuts: Array) -> Sample:
    """A search sample from these rows, which stand for the sample's exact values, with cells cut at these too."""
    return _as_sample(_condensed(rows, cuts), sample)


def _as_sample(rows: Rows, like: Sample) -> Sample:
    return Sample(replace(rows, window=like.source.window), None if len(rows) >= _FINE_ROUNDING else like.resolution)
