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

_WAVES = np.pi * np.arange(1, 7)[:, None]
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


def headroom(dist: Family, sample: Sample) -> float:
    """A generous estimate, which adds up a smooth misfit, the fullest run of values and half of the emptiest.

    It is infinite for rows that it cannot judge.
    """
    rows = sample.rows
    if rows is None or rows.held or rows.has_row_windows or dist.circular or dist.has_mass_at_infinity:
        return np.inf
    below, above = row_tails(dist, rows, COUNTS if dist.support.whole else sample.lattice)
    if (counts := _observed_and_expected(-below[1], -above[1], rows)) is None or len(counts[0]) <= _FEWEST_ROWS:
        return np.inf
    observed, expected = counts
    places = (expected[1:] + expected[:-1]) / (2 * expected[-1])
    smooth = np.square(np.cos(_WAVES * places) @ np.diff(observed - expected)).sum() / expected[-1]
    first, last = windows(len(observed))
    seen, due = observed[last] - observed[first], expected[last] - expected[first]
    gains = np.where(due > 0, special.kl_div(seen, due), 0.0)
    is_peak = (seen > due) & ((seen >= _FEWEST_ROWS) | (first == 0) | (last == len(observed) - 1))
    return float(smooth + gains.max(initial=0.0, where=is_peak) + gains.max(initial=0.0, where=seen < due) / 2)
