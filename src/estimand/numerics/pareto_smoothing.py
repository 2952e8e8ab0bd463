"""Importance weights whose largest are replaced by the quantiles of a generalised Pareto distribution.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), with the estimator of Zhang and Stephens (2009).
"""

import numpy as np
from scipy import special

from estimand.numerics.types import Array

# Beyond this Pareto index of the weights' tail, averages converge too slowly for their errors to be trusted.
HEAVIEST_TAIL = 0.7
# The index is drawn towards a half, as if by so many draws.
_PRIOR_DRAWS = 10
_FEWEST_CANDIDATES = 30


def _fitted_pareto(excess: Array) -> tuple[Array, Array]:
    """The index and the scale for each row of sorted excesses."""
    count = excess.shape[1]
    candidates = _FEWEST_CANDIDATES + int(np.sqrt(count))
    spread = 1 - np.sqrt(candidates / (np.arange(candidates) + 0.5))
    rates = 1 / excess[:, -1] + spread[:, None] / (3 * excess[:, int(count / 4 + 0.5) - 1])
    indexes = np.array([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates])
    rate = (rates * special.softmax(count * (np.log(-rates / indexes) - indexes - 1), axis=0)).sum(axis=0)
    index = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (count * index + _PRIOR_DRAWS / 2) / (count + _PRIOR_DRAWS), -index / rate


@np.errstate(all="ignore")
def smoothed(logs: Array) -> tuple[Array, Array]:
    """For each row of log weights: those smoothed and normalised, and the index of their tail.

    Where a quarter of the tail is level, as it is if the weights are all alike, they are bounded and the index is 0.
    """
    length = logs.shape[1]
    count = int(np.ceil(min(length / 5, 3 * np.sqrt(length))))
    logs = logs - logs.max(axis=1, keepdims=True)
    places = np.argpartition(logs, length - count - 1, axis=1)[:, -count - 1 :]
    places = np.take_along_axis(places, np.argsort(np.take_along_axis(logs, places, 1)), 1)
    largest = np.exp(np.take_along_axis(logs, places, 1))
    cutoff, tail = largest[:, :1], largest[:, 1:]
    index, scale = (own[:, None] for own in _fitted_pareto(tail - cutoff))
    expected = cutoff + scale * np.expm1(-index * np.log1p(-(np.arange(count) + 0.5) / count)) / index
    is_fitted = np.isfinite(index)
    np.put_along_axis(logs, places[:, 1:], np.log(np.where(is_fitted, np.minimum(expected, 1.0), tail)), 1)
    unfitted = np.where(cutoff > 0, 0.0, np.inf)
    return special.log_softmax(logs, axis=1), np.where(is_fitted, index, unfitted)[:, 0]
