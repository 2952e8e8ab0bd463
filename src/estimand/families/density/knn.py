"""The nearest-neighbour density estimate."""

import math
import numbers
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from estimand.data.fold import spans, thread_count
from estimand.data.matrix import as_names
from estimand.families.base import param, setting
from estimand.families.constraints import real
from estimand.families.density.base import ManyColumns, positive_or_none
from estimand.families.density.kernels import log_ball
from estimand.numerics.types import Array

_BLOCK_ENTRIES = 1 << 20
_THREADED_FROM = 1 << 15
_FARTHEST = 1e150
# Distances and weights that differ by less than this share differ only by rounding.
TIE = 1e-9


def _as_count(k: Any) -> int | None:
    if k is not None and (not isinstance(k, numbers.Integral) or isinstance(k, bool) or int(k) < 1):
        raise ValueError(f"KNN's k must be a whole number of at least 1, not {k!r:.60}")
    return None if k is None else int(k)


class KNN(ManyColumns):
    """The density K / (N V), where V is the volume of the ball that holds the K nearest of N observations.

    It does not integrate to 1, so it has no cdf, quantiles or samples.

    Args:
        k: How many observations the ball holds. By default it is chosen from their number.
        scale: The unit of distance, or one for each column. By default it is each column's own spread.
    """

    k = setting(None, None)
    scale = setting(None, None)
    points = param(real)
    weights = setting(None, None)
    names = setting(None, None)
    _readers: ClassVar = {
        "k": _as_count,
        "scale": positive_or_none("KNN's scale"),
        "weights": positive_or_none("KNN's weight"),
        "names": as_names,
    }

    def _check(self) -> None:
        if self._holes and (self.weights is not None or self.names is not None):
            raise ValueError("weights and names go with the data: es.fit(es.KNN(), X, weights=...)")
        if not self._holes and (self.points.ndim != 2 or any(v is None for v in (self.k, self.scale, self.weights))):
            raise ValueError("a KNN with points needs k, scale and weights too; es.fit(es.KNN(), X) finds them")

    @cached_property
    def dim(self) -> int:
        self._require_complete()
        return self.points.shape[1]

    @cached_property
    def _centre(self) -> Array:
        return np.median(self.points[:: len(self.points) // 256 + 1], axis=0)

    def _standardised(self, rows: Array) -> Array:
        return np.clip((rows - self._centre) / self.scale, -_FARTHEST, _FARTHEST)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self._standardised(self.points), leafsize=32, balanced_tree=False, compact_nodes=False)

    def _query(self, places: Array, ranks: Any) -> tuple[Array, Array]:
        threads = thread_count() if len(places) * ranks[-1] > _THREADED_FROM else 1
        return self._tree.query(places, ranks, workers=threads)

    def _by_neighbours(self, rows: Array, weight: float, summarise: Callable[[Array, Array, Array], Array]) -> Array:
        """Join `summarise(rows' numbers, distances, points' numbers)` over blocks of rows.

        Each row's neighbours come nearest first. They go past the distance at which they hold `weight`.
        """
        places, count = self._standardised(rows), len(self.points)
        waiting, asked, results, done = np.arange(len(rows)), math.ceil(weight / np.median(self.weights)) + 1, [], []
        while len(waiting):
            asked, unfinished = min(asked, count), []
            for span in spans(len(waiting), _BLOCK_ENTRIES // asked + 1):
                distances, which = self._query(places[waiting[span]], np.arange(1, asked + 1))
                held = (self.weights[which] * (distances < distances[:, -1:] * (1 - 2 * TIE))).sum(axis=1)
                enough = (held >= weight * (1 - TIE)) | (asked == count)
                results.append(summarise(waiting[span][enough], distances[enough], which[enough]))
                done.append(waiting[span][enough])
                unfinished.append(waiting[span][~enough])
            waiting, asked = np.concatenate(unfinished), 2 * asked
        return np.concatenate(results)[np.argsort(np.concatenate(done))]

    def _balls(self, rows: Array) -> tuple[Array, Array]:
        """The radius that holds a weight of k, and the nearest point."""
        if self.weights.min() == self.weights.max():
            rank = min(math.ceil(self.k / self.weights[0] * (1 - TIE)), len(self.points))
            distances, which = self._query(self._standardised(rows), sorted({1, rank}))
            return distances[:, -1], which[:, 0]

        def summarise(_: Array, distances: Array, which: Array) -> Array:
            return np.c_[radius_holding(self.k, distances, self.weights[which]), which[:, 0]]

        radii, nearest = self._by_neighbours(rows, self.k, summarise).T
        return radii, nearest.astype(np.intp)

    def _logpdf(self, columns: Array) -> Array:
        logs, finite = np.full(columns.shape[1], -np.inf), np.isfinite(columns).all(axis=0)
        if not finite.any():
            return logs
        radii, nearest = self._balls(columns.T[finite])
        # A pile of k or more duplicates would have no volume, so it fills the ball halfway to the next point.
        if (piled := self.weights[nearest] >= self.k).any():
            piles, index = np.unique(nearest[piled], return_inverse=True)
            radii[piled] = np.maximum(radii[piled], self._query(self._tree.data[piles], [2])[0][index, 0] / 2)
        log_unit = log_ball(self.dim) + np.log(np.broadcast_to(self.scale, self.dim)).sum()
        share = np.maximum(self.k, self.weights[nearest]) / self.weights.sum()
        logs[finite] = np.log(share) - self.dim * np.log(np.maximum(radii, 1 / _FARTHEST)) - log_unit
        return logs

    def _not_a_distribution(self, *args: Any, **named: Any) -> Any:
        raise TypeError("a KNN density does not integrate to 1, so it has only pdf and logpdf; use es.KDE for the rest")

    cdf = sf = _draw = _marginal = _alone = _not_a_distribution


def radius_holding(weight: float, distances: Array, weights: Array) -> Array:
    """For each row of neighbours, nearest first, the distance at which their weights reach `weight`."""
    rank = np.minimum((np.cumsum(weights, axis=1) < weight * (1 - TIE)).sum(axis=1), distances.shape[1] - 1)
    return distances[np.arange(len(rank)), rank]
