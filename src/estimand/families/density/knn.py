"""The nearest-neighbour density estimate."""

import math
import numbers
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from estimand.data.fold import fold, spans, thread_count
from estimand.data.tables import as_names
from estimand.families.base import param, setting, with_signature
from estimand.families.constraints import real
from estimand.families.density.base import FARTHEST, ManyColumns, positive_or_none
from estimand.families.density.kernels import log_ball
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array, Value

_BLOCK_ENTRIES, _SCORES = 1 << 20, 1 << 17
_THREADED_FROM = 1 << 15
# From this many columns a tree skips next to nothing, and distances come quicker from a product of matrices. Those
# keep enough digits to pick the neighbours within this many units of the centre.
_WIDE, _CENTRAL = 13, 1e3
# Distances and weights that differ by less than this share differ only by rounding.
TIE = 1e-9


def _as_count(k: Any) -> int | None:
    if k is not None and (not isinstance(k, numbers.Integral) or isinstance(k, bool) or int(k) < 1):
        raise ValueError(f"KNN's k must be a whole number of at least 1, not {k!r:.60}")
    return None if k is None else int(k)


@with_signature
class KNN(ManyColumns):
    """The density K / (N V), where V is the volume of the ball that holds the K nearest of N observations.

    It does not integrate to 1, so it has no cdf, quantiles or samples.

    Args:
        k: How many observations the ball holds. By default it is chosen from their number.
        scale: The unit of distance, or one for each column. By default it is each column's own spread.
    """

    k: Value = setting(None, None)
    scale: Value = setting(None, None)
    points: Value = param(real)
    weights: Value = setting(None, None)
    names: Value = setting(None, None)
    _readers: ClassVar = {
        "k": _as_count,
        "scale": positive_or_none("KNN's scale"),
        "weights": positive_or_none("KNN's weight"),
        "names": as_names,
    }

    def _check(self) -> None:
        if self.holes and (self.weights is not None or self.names is not None):
            raise ValueError("weights and names go with the data: es.fit(es.KNN(), X, weights=...)")
        if not self.holes and (self.points.ndim != 2 or any(v is None for v in (self.k, self.scale, self.weights))):
            raise ValueError("a KNN with points needs k, scale and weights too; es.fit(es.KNN(), X) finds them")

    @cached_property
    def dim(self) -> int:
        self.require_complete()
        return self.points.shape[1]

    @cached_property
    def centre(self) -> Array:
        return np.median(self.points[:: len(self.points) // 256 + 1], axis=0)

    def _standardised(self, rows: Array) -> Array:
        return np.clip((rows - self.centre) / self.scale, -FARTHEST, FARTHEST)

    @cached_property
    def _places(self) -> Array:
        return self._standardised(self.points)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self._places, leafsize=32, balanced_tree=False, compact_nodes=False)

    def _query(self, places: Array, ranks: Any) -> tuple[Array, Array]:
        """The distances and numbers of each place's neighbours of some ranks, which count from 1."""
        if self.dim >= _WIDE and np.abs(self._places).max() < _CENTRAL:
            return _among_all(self._places, places, np.asarray(ranks))
        threads = thread_count() if len(places) * ranks[-1] > _THREADED_FROM else 1
        return self._tree.query(places, ranks, workers=threads)

    def by_neighbours(self, rows: Array, weight: float, summarise: Callable[[Array, Array, Array], Array]) -> Array:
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
        if self.dim == 1:
            return _on_a_line(self._places[:, 0], self.weights, self.k, self._standardised(rows)[:, 0])
        if self.weights.min() == self.weights.max():
            rank = min(math.ceil(self.k / self.weights[0] * (1 - TIE)), len(self.points))
            distances, which = self._query(self._standardised(rows), sorted({1, rank}))
            return distances[:, -1], which[:, 0]

        def summarise(_: Array, distances: Array, which: Array) -> Array:
            return np.c_[radius_holding(self.k, distances, self.weights[which]), which[:, 0]]

        radii, nearest = self.by_neighbours(rows, self.k, summarise).T
        return radii, nearest.astype(np.intp)

    def _log_density(self, columns: Array) -> Array:
        logs, finite = np.full(columns.shape[1], -np.inf), np.isfinite(columns).all(axis=0)
        if not finite.any():
            return logs
        radii, nearest = self._balls(columns.T[finite])
        # A pile of k or more duplicates would have no volume, so it fills the ball halfway to the next point.
        if (piled := self.weights[nearest] >= self.k).any():
            piles, index = np.unique(nearest[piled], return_inverse=True)
            radii[piled] = np.maximum(radii[piled], self._query(self._places[piles], [2])[0][index, 0] / 2)
        log_unit = log_ball(self.dim) + np.log(np.broadcast_to(self.scale, self.dim)).sum()
        share = np.maximum(self.k, self.weights[nearest]) / self.weights.sum()
        logs[finite] = np.log(share) - self.dim * np.log(np.maximum(radii, 1 / FARTHEST)) - log_unit
        return logs

    def _not_a_distribution(self, *args: Any, **named: Any) -> Any:
        raise TypeError("a KNN density does not integrate to 1, so it has only pdf and logpdf; use es.KDE for the rest")

    cdf = sf = _draw = _marginal = column_alone = _not_a_distribution


def _on_a_line(points: Array, weights: Array, weight: float, places: Array) -> tuple[Array, Array]:
    """Each place's ball is the nearer of the two runs of points, just heavy enough, whose middles are beside it."""
    order = np.argsort(points, kind="stable")
    points, running = points[order], np.cumsum(weights[order])
    lasts = np.searchsorted(running, running - weights[order] + min(weight, running[-1]) * (1 - TIE))
    highs = points[lasts[lasts < len(points)]]
    lows = points[: len(highs)]
    runs = (np.searchsorted((lows + highs) / 2, places) - [[1], [0]]).clip(0, len(highs) - 1)
    radii = np.maximum(places - lows[runs], highs[runs] - places).min(axis=0)
    return radii, order[np.searchsorted((points[1:] + points[:-1]) / 2, places)]


def _among_all(points: Array, places: Array, ranks: Array) -> tuple[Array, Array]:
    lifted = np.vstack([-points.T, np.vecdot(points, points) / 2])

    def block(span: slice) -> list[tuple[Array, Array]]:
        scores = np.c_[places[span], np.ones(span.stop - span.start)] @ lifted
        which = np.argpartition(scores, ranks[-1] - 1, axis=1)[:, : ranks[-1]]
        distances = np.linalg.norm(points[which] - places[span, None], axis=2)
        order = np.argsort(distances, axis=1)[:, ranks - 1]
        return [(np.take_along_axis(distances, order, 1), np.take_along_axis(which, order, 1))]

    with one_blas_thread():
        distances, which = zip(*fold(len(places), block, operator.iadd, _SCORES // len(points) + 8), strict=True)
    return np.concatenate(distances), np.concatenate(which)


def radius_holding(weight: float, distances: Array, weights: Array) -> Array:
    """For each row of neighbours, nearest first, the distance at which their weights reach `weight`."""
    rank = np.minimum((np.cumsum(weights, axis=1) < weight * (1 - TIE)).sum(axis=1), distances.shape[1] - 1)
    return distances[np.arange(len(rank)), rank]
