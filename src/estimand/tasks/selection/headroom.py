"""How much log-likelihood a fit leaves for a more flexible model to gain.

Time on test, measured in the fit's cumulative hazard, turns the values into a Poisson process of rate one if the fit
is right, whether or not some are censored on the right. What another model can gain is what another rate would.
"""

import numpy as np
from scipy import special

from estimand.data.rows import COUNTS, Rows
from estimand.data.sample import Sample
from estimand.families.family import Family
from estimand.methods.mixture.scan_statistic import windows
from estimand.numerics.types import Array
from estimand.results.misfit import row_tails

# The waves span so many sds on each side. The ridge is for fewer distinct values than waves.
_WAVES, _REACH, _RIDGE = np.pi / 2 * np.arange(9)[:, None], 3.0, 1e-10
# The two gains overlap, and a mixture may find more than their sum. benchmarks/accuracy/headroom.py tries these.
_COUNTED_TWICE, _ALLOWANCE = 1.5, 1.25
# Fewer rows make no peak, unless they are the most extreme.
_FEWEST_ROWS = 4
# A range of less hazard than this is a point.
_NARROW = 1e-4


def _observed_and_expected(low: Array, high: Array, rows: Rows) -> tuple[Array, Array] | None:
    """The running counts of values, at the ends of their ranges of hazard. None if such ranges overlap."""
    is_seen = np.isfinite(rows.high)
    knots = np.unique(np.concatenate([[0.0], low[is_seen], high[is_seen]]))
    if np.any(np.searchsorted(knots, high[is_seen]) > np.searchsorted(knots, low[is_seen]) + 1):
        return None
    width = np.where(is_seen & (low < np.inf), high - low, 0.0)
    exits = low + np.where(width > _NARROW, 1 - np.nan_to_num(width / np.expm1(width)), width / 2)
    # A value on an estimated upper edge outlasts the others by the usual time.
    exits = np.minimum(exits, exits.max(initial=0.0, where=exits < np.inf) + 1)
    order = np.argsort(exits)
    exits, weights = exits[order], rows.frequencies[order]
    knots = np.append(knots[knots < exits[-1]], exits[-1])
    running = np.zeros((3, len(exits) + 1))
    running[:, 1:] = np.cumsum([weights * is_seen[order], weights * exits, weights], axis=1)
    observed, spent, gone = running.take(np.searchsorted(exits, knots, "right") * (knots > 0), 1)
    return observed, spent + knots * (running[2, -1] - gone)


def _smooth_gain(observed: Array, expected: Array) -> float:
    """Of a rate that is a sum of waves in the normal score, so that the tails count as much as the middle."""
    places, due = (expected[1:] + expected[:-1]) / (2 * expected[-1]), np.diff(expected)
    reach = min(-special.ndtri(0.5 / max(expected[-1], 2.0)), _REACH)
    waves = np.cos(_WAVES * (special.ndtri(places).clip(-reach, reach) / _REACH + 1))
    slopes = waves @ (np.diff(observed) - due)
    return slopes @ np.linalg.solve(waves * due @ waves.T + _RIDGE * expected[-1] * np.eye(len(waves)), slopes) / 2


def _peak_gain(observed: Array, expected: Array) -> float:
    """Of a higher rate in one run of values."""
    first, last = windows(len(observed))
    seen, due = observed[last] - observed[first], expected[last] - expected[first]
    is_peak = (seen > due) & (due > 0) & ((seen >= _FEWEST_ROWS) | (first == 0) | (last == len(observed) - 1))
    return special.kl_div(seen[is_peak], due[is_peak]).max(initial=0.0)


@np.errstate(all="ignore")
def headroom(dist: Family, sample: Sample) -> float:
    """A generous estimate, and no bound. It is infinite for rows that it cannot judge."""
    rows = sample.rows
    if rows is None or rows.held or rows.has_row_windows or dist.circular:
        return np.inf
    below, above = row_tails(dist, rows, COUNTS if dist.support.whole else sample.lattice)
    if (counts := _observed_and_expected(-below[1], -above[1], rows)) is None or len(counts[0]) <= _FEWEST_ROWS:
        return np.inf
    return _ALLOWANCE * (_smooth_gain(*counts) + _peak_gain(*counts) - _COUNTED_TWICE)


def has_zeros_enough(dist: Family, rows: Rows) -> bool:
    """Whether a fit to counts expects as many zeros as there are, so that the best share of extra ones is none."""
    weights = rows.frequencies
    return rows.window is None and bool(dist.pdf(0) * weights.sum() >= weights @ (rows.x == 0))
