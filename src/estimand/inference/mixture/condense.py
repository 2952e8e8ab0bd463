"""A small weighted sample on which a univariate mixture has nearly the same optima."""

from dataclasses import replace

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.sketch import bin_moments, from_moments, sketch, tabulate
from estimand.errors import DataError
from estimand.numerics.types import Array

# Rounding to so many steps, or more, hardly moves the optima, so the search can ignore it.
_FINE_ROUNDING = 15
_MOST_SEARCHED = 600
# A narrow peak holds less of the data than the first. Its log-likelihood ratio beats chance by the second.
_PEAK_SHARE, _PEAK_EVIDENCE = 0.015, 8.0
_MOST_PEAKS, _MOST_SCANNED = 3, 100_000


def _distinct(rows: Rows) -> tuple[Array, Array]:
    x, weights = tabulate(rows.x, rows.weights)
    return x, weights.astype(float)


def _scanned(sample: Sample) -> Rows:
    """Real rows, which unlike the sketch's show the narrowest peak. Of long data, only some."""
    if sample.streamed:
        return sample.pilot
    if not sample.borrowed:
        return sample.gathered()
    some = sample.source.take(slice(None, None, len(sample.source) // _MOST_SCANNED + 1))
    try:
        return Sample(some).gathered()
    except DataError:  # nearly every row is missing
        return sample.pilot


def _find_peaks(x: Array, weights: Array) -> list[tuple[float, float]]:
    running, found = np.r_[0.0, np.cumsum(weights)], []
    size, needed = 8, np.log(len(x)) + _PEAK_EVIDENCE
    while 9 * size < len(x) > _MOST_SEARCHED:
        # Each run of values, against the density of the runs beside it on its denser side.
        first = np.arange(4, len(x) - size - 4, size // 2)
        ends = np.clip(first + size * np.array([[-2], [0], [1], [3]]), 0, len(x) - 1)
        widths, counts = np.diff(x[ends], axis=0), np.diff(running[ends], axis=0)
        expected = widths[1] * np.maximum(counts[0] / widths[0], counts[2] / widths[2])
        evidence = np.where(
            counts[1] > 3 * expected, counts[1] * np.log(counts[1] / expected) - counts[1] + expected, 0.0
        )
        # Heaped values are ties, which no component may shrink onto.
        evidence *= (counts[1] < _PEAK_SHARE * running[-1]) & (counts[1] < 3 * size * running[-1] / len(x))
        found += [(evidence[i], x[first[i]], x[first[i] + size]) for i in np.flatnonzero(evidence > needed)]
        size *= 2
    peaks: list[tuple[float, float]] = []
    for _, low, high in sorted(found, reverse=True):
        if len(peaks) < _MOST_PEAKS and all(high < a or low > b for a, b in peaks):
            peaks.append((low, high))
    return peaks


def narrow_peaks(sample: Sample) -> list[tuple[float, float]]:
    """Ranges that hold a light, narrow peak, which random starts would seldom hit and wide cells would blur."""
    if not sample.plain:
        return []
    return sample.remember("narrow peaks", lambda: _find_peaks(*_distinct(_scanned(sample))))


def _condensed(sample: Sample) -> Rows:
    by_sketch = not narrow_peaks(sample)
    x, weights = _distinct(sketch(sample).fine if by_sketch else _scanned(sample))
    weights *= sample.extent.n / weights.sum()
    if len(x) <= _MOST_SEARCHED:
        return Rows(x, weights=weights)
    cuts = _cuts(x, _MOST_SEARCHED // 4)
    around_peaks = [low + (high - low) * np.linspace(-2, 3, 16) for low, high in narrow_peaks(sample)]
    edges = np.unique(np.clip(np.concatenate([x[cuts], *around_peaks]), x[0], x[-1]))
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
    rows = replace(sample.remember("condensed", lambda: _condensed(sample)), window=sample.source.window)
    return Sample(rows, None if len(rows) >= _FINE_ROUNDING else sample.resolution)
