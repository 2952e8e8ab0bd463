"""A column's values as Normal scores, and back. A value with a probability of its own has a range of scores."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.families.categorical import Categorical
from estimand.families.multivariate.margins import has_masses, is_discrete
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

# Nearer than this to zero or one, a cdf has lost digits that the tail keeps.
_NEAR_ONE, _NEAR_ZERO = 1e-4, 1e-200


class NormalScores(NamedTuple):
    """The ends are equal for a value that has a density. They are NaN where it says nothing of the other columns."""

    low: Array
    high: Array

    @property
    def is_range(self) -> Array:
        return self.low < self.high

    @property
    @quiet
    def middle(self) -> Array:
        """Each range's mean score."""
        ends = np.exp(-np.square(self) / 2) / np.sqrt(2 * np.pi)
        mass = np.where(
            self.low > 0, -np.diff(special.ndtr(np.negative(self)), axis=0), np.diff(special.ndtr(self), axis=0)
        )
        return np.where(self.is_range & (mass[0] > 0), (ends[0] - ends[1]) / mass[0], self.low)

    def take(self, which: Any) -> "NormalScores":
        return NormalScores(self.low[which], self.high[which])


def normal_scores(margin: Any, x: Array) -> Array:
    """Those that have the same cdf."""
    below = np.asarray(margin.cdf(x))
    scores = np.array(special.ndtri(below))
    if (upper := below > 1 - _NEAR_ONE).any():
        scores[upper] = -special.ndtri_exp(margin.logsf(x[upper]))
    if (lower := below < _NEAR_ZERO).any():
        scores[lower] = special.ndtri_exp(margin.logcdf(x[lower]))
    return scores


def _level_cuts(margin: Categorical) -> Array:
    """The scores that part the levels, in their stated order, which need not be that of their numbers."""
    below, above = np.r_[0.0, np.cumsum(margin.probs)], np.r_[np.cumsum(margin.probs[::-1])[::-1], 0.0]
    return np.where(below < above, special.ndtri(below), -special.ndtri(above))


def scores_of(margin: Any, x: Array) -> NormalScores:
    if isinstance(margin, Categorical):
        levels, cuts = np.array(margin.levels, float), _level_cuts(margin)
        order = np.argsort(levels)
        places = order.take(np.searchsorted(levels[order], x), mode="clip")
        found = NormalScores(*np.where(levels[places] == x, [cuts[places], cuts[places + 1]], np.nan))
    elif is_discrete(margin):
        values, index = np.unique(x, return_inverse=True)
        found = NormalScores(normal_scores(margin, values - 1)[index], normal_scores(margin, values)[index])
    else:
        found = NormalScores(high := normal_scores(margin, x), high)
        if has_masses(margin):
            on_mass = (below := margin.just_below(x)) < x
            found = NormalScores(low := high.copy(), high)
            low[on_mass] = normal_scores(margin, below[on_mass])
    # A value on an edge of a density has an infinite score, and no probability that could depend on it.
    is_usable = found.is_range | np.isfinite(found.high)
    return found if is_usable.all() else NormalScores(*np.where(is_usable, found, np.nan))


def scores_of_columns(margins: list[Any], columns: Array) -> NormalScores:
    return NormalScores(*map(np.array, zip(*map(scores_of, margins, columns), strict=True)))


def values_at(margin: Any, scores: Array) -> Array:
    if isinstance(margin, Categorical):
        return np.array(margin.levels)[np.searchsorted(_level_cuts(margin)[1:-1], scores)]
    return margin.quantile(np.clip(special.ndtr(scores), np.finfo(float).tiny, 1 - np.finfo(float).epsneg))
