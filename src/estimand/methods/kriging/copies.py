"""Find the records that were entered twice. Taken for repeated readings, they would say that there is no noise.

A copy may have been rounded on the way, in its place or its value, so it is known by agreeing beyond all chance.
"""

import numpy as np

from estimand.methods.kriging.sites import ROUNDING, Measurements, bulk
from estimand.numerics.types import Array

# Rows are compared within cells of this share of their usual spacing.
_CELL = 0.25
# The share of the copies found that may be coincidences.
_CHANCE = 1e-3
# As shares of a column's standard deviation: a difference that is always a slip, and the most that one can be.
_TINY, SLIGHT = 3e-7, 2e-2


def _close_pairs(places: Array, y: Array) -> Array:
    """Rows that share a cell and are next to each other in value. Shifted grids catch those that a wall parts."""
    count, width = places.shape
    mix, found = np.sqrt(np.arange(width) + np.pi), []
    for shift in (1 / 6, 1 / 2, 5 / 6):
        cells = np.einsum("ij,j->i", np.floor(places * (count ** (1 / width) / _CELL) + shift), mix)
        order = np.argsort(cells)
        shared = np.flatnonzero(np.diff(cells[order]) == 0)
        rows = np.union1d(order[shared], order[shared + 1])
        rows = rows[np.lexsort((*places[rows].T, y[rows], cells[rows]))]
        found.append((rows[:-1] * count + rows[1:])[np.diff(cells[rows]) == 0])
    return np.array(np.divmod(np.unique(np.concatenate(found)), count))


def _is_rounded(pairs: Array) -> Array:
    """Whether one of each pair is the other in single precision, or with fewer decimals."""
    steps = pairs / 10 ** np.ceil(np.log10(2 * np.abs(pairs[0] - pairs[1])))
    return ((pairs.astype(np.float32) == pairs[::-1]) | (np.abs(steps - np.rint(steps)) < 1e-9)).any(axis=0)


def copies(rows: Measurements, noise_is_free: bool) -> tuple[Array, Array]:
    """The rows that are copies, and those that may as well be very precise repeats.

    If the noise is known, only rows without any can mislead.
    """
    chosen = np.arange(len(rows.y)) if noise_is_free else np.flatnonzero(rows.noise == 0)
    if len(chosen) < 2:
        return chosen[:0], chosen[:0]
    X, y, design, *_ = rows.take(chosen)
    middle, spans = bulk(X.T)
    places = ((X - middle) / spans)[:, spans > 0] if spans.any() else 0 * X
    first, second = pairs = _close_pairs(places, y)
    gaps, differences = np.abs(places[first] - places[second]).max(axis=1), y[second] - y[first]
    gaps[(X[pairs].astype(np.float32) == X[pairs[::-1]]).all(axis=2).any(axis=0)] = 0.0
    same = differences <= _TINY * y.std() + ROUNDING * np.abs(y).max()
    alike = (np.abs(design[first] - design[second]) <= SLIGHT * design.std(axis=0)).all(axis=1)
    close = alike & (gaps < _CELL) & (same | (noise_is_free & (differences < SLIGHT * y.std())))
    agree = close & (same | _is_rounded(y[pairs]))

    # Were the other rows of equal value strewn at random, so many pairs of them would be as close as each of these.
    values, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    expected = (np.maximum(counts @ (counts - 1) / 2 - same.sum(), 0) + 1) * (2 * gaps) ** places.shape[1]
    found = agree & (expected <= _CHANCE * np.searchsorted(np.sort(gaps[agree]), gaps, "right"))
    repeats = ~agree & (gaps <= 10 * gaps[found].max(initial=0.0))
    if noise_is_free and repeats.any():
        # A common value, such as no rain, ties by itself.
        found &= counts[which[first]] <= max(len(y) / 10, 2)
        # So do real repeats, if others differ by only a few steps of the recorded values.
        step = np.diff(values).min(initial=np.inf)
        by_chance = 2 + 20 * np.square(step / differences[repeats & ~same]).sum()
        found &= len(np.setdiff1d(first[found], second[found])) > by_chance
    return np.unique(chosen[second[found]]), chosen[second[close & ~found & (gaps < 3 * _TINY)]]
