"""Errors and tests under sampling weights, from how the rows' own scores scatter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimand.data.weights import Weighting
from estimand.numerics.types import Array

# Each row's log probability under a distribution.
RowLogs = Callable[[Any, Any], Array]


class WeightedRows(Protocol):
    """A `Sample` or a `Matrix`."""

    def fold_squared(self, summarise: Callable[[Any], Array]) -> Array: ...


class Squared(NamedTuple):
    """A `Sample` or a `Matrix` whose weights are squared already."""

    rows: Any

    def fold_squared(self, summarise: Callable[[Any], Array]) -> Array:
        return self.rows.fold(summarise, np.add)


class Neighbours(NamedTuple):
    """Distributions on either side of a fit. `to_slopes` turns the gaps between them into slopes along uncorrelated
    steps of one standard error, as the likelihood's curvature gives those."""

    ahead: Sequence[Any]
    behind: Sequence[Any]
    to_slopes: Array

    def map(self, change: Callable[[Any], Any]) -> "Neighbours":
        return Neighbours(list(map(change, self.ahead)), list(map(change, self.behind)), self.to_slopes)

    def slopes(self, function: Callable[[Any], Any]) -> Array:
        """A row for each step."""
        gaps = [np.subtract(function(a), function(b)) for a, b in zip(self.ahead, self.behind, strict=True)]
        return self.to_slopes @ np.array(gaps, float)


def _score_products(neighbours: Neighbours, row_logs: RowLogs, block: Any) -> Array:
    """Of the scores and a row of ones, over the rows that the likelihood uses."""
    scores = neighbours.slopes(lambda dist: row_logs(dist, block))
    used = np.isfinite(scores).all(axis=0)
    scores = np.vstack([np.where(used, scores, 0.0), used])
    return (scores * block.frequencies) @ scores.T


class Sandwich(NamedTuple):
    """`meat` is the estimates' covariance along the neighbours' steps. The likelihood alone says that it is 1."""

    neighbours: Neighbours
    meat: Array

    @classmethod
    def of(
        cls, neighbours: Neighbours, row_logs: RowLogs, rows: WeightedRows, weighting: Weighting
    ) -> "Sandwich | None":
        """None if there is no step to take, as when every estimate is on an edge."""
        if not neighbours.ahead:
            return None
        with np.errstate(all="ignore"):
            products = rows.fold_squared(partial(_score_products, neighbours, row_logs))
        # A stream may have forgotten some rows before it met sampling weights. Those count as the model says.
        forgotten = max(1 - products[-1, -1] / weighting.n, 0.0)
        meat = products[:-1, :-1] * weighting.correction(1) + forgotten * np.eye(len(products) - 1)
        return cls(neighbours, meat)

    def design_effect(self, quantity: Callable[[Any], Any]) -> float:
        """The factor on a quantity's variance. One that has no slope, as a quantile of counts, gets the average."""
        slopes = self.neighbours.slopes(quantity)
        if 0 < (size := np.abs(slopes).max()) < np.inf:
            slopes = slopes / size
            return float(slopes @ self.meat @ slopes / (slopes @ slopes))
        return float(self.meat.diagonal().mean())

    def covariance(self, estimates: Callable[[Any], Array], by_likelihood: Array) -> Array:
        """Of some estimates. The part of `by_likelihood` that the steps do not reach, an edge's, stays as it is."""
        slopes = self.neighbours.slopes(estimates)
        unreached = ~np.any(slopes, axis=0)
        return slopes.T @ self.meat @ slopes + by_likelihood * np.outer(unreached, unreached)


def _gap_products(small: Any, large: Any, row_logs: RowLogs, block: Any) -> Array:
    gaps = row_logs(large, block) - row_logs(small, block)
    used = np.isfinite(gaps)
    return np.array([np.square(gaps[used]) @ block.frequencies[used], block.frequencies[used].sum()])


def ratio_variance(small: Any, large: Any, row_logs: RowLogs, rows: WeightedRows, n: float) -> float:
    """The variance of the log-likelihood's gain from one distribution to another, for an effective size `n`."""
    with np.errstate(all="ignore"):
        squares, weight = rows.fold_squared(partial(_gap_products, small, large, row_logs))
    return float(n * squares / weight)


def adjusted_ratio(statistic: float, variance: float) -> float:
    """A likelihood-ratio statistic over its design effect, in the direction in which the two fits differ.

    Where each row counts once and the model is right, the gain's variance equals the statistic.
    """
    return statistic * statistic / variance if variance > 0 else statistic


def ratio_from_gains(statistic: float, gains: Array, weights: Array, n: float) -> float:
    """A likelihood ratio under sampling weights, from each row's gain. The rows may be a sample of all `n`."""
    return adjusted_ratio(statistic, n * float(np.average(np.square(gains), weights=np.square(weights))))
