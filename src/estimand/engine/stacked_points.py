"""Give a family's formulas the numbers of many groups at once.

A number becomes a column with shape (groups, 1), and a vector has shape (length, groups, 1).
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from estimand.data.order import Points
from estimand.data.rows import Rows
from estimand.data.statistics import MOMENTS
from estimand.numerics.derivatives import dot
from estimand.numerics.types import Array, Value

T = TypeVar("T")


def over_groups(function: Callable[[Array], T], which: Array) -> list[tuple[Array, T]]:
    """`function` of the groups numbered `which`: of all at once, or of each alone if it branches on their values.

    Code that cannot take columns at all gives nothing, which leaves its groups to be solved singly.
    """
    if not len(which):
        return []
    with suppress(TypeError, ValueError):
        return [(which, function(which))]
    with suppress(TypeError, ValueError):
        return [(one, function(one)) for one in which[:, None]]
    return []


class StackedPoints(Points):
    """The `Points` of every group in a stack. Weightless values must repeat others of their group."""

    def __init__(self, x: Array, weights: Array | None = None) -> None:
        self.rows = Rows(x, weights=weights)
        self.x = x.T[..., None]
        self.n, self.mean, self.variance = MOMENTS.of(self.rows)
        self.sd = np.sqrt(self.variance)

    def average(self, values: Array) -> Value:
        return dot(values[..., 0].T, self.rows.frequencies) / self.n

    def where(self, chosen: Array) -> "StackedPoints":
        weights = self.rows.frequencies * chosen[..., 0].T
        x, kept = self.rows.x, weights > 0
        greatest = x.max(axis=1, keepdims=True, where=kept, initial=-np.inf)
        varies = greatest > x.min(axis=1, keepdims=True, where=kept, initial=np.inf)
        return StackedPoints(np.where(kept | ~varies, x, greatest), np.where(varies, weights, self.rows.frequencies))

    def map(self, change: Callable[[Array], Array]) -> "StackedPoints":
        return StackedPoints(change(self.x)[..., 0].T, self.rows.weights)

    @cached_property
    def logs(self) -> "StackedPoints":
        return StackedPoints(np.log(self.rows.x), self.rows.weights)

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        x, weights = self.rows.x, np.broadcast_to(self.rows.frequencies, self.rows.x.shape)
        order = np.argsort(np.where(weights > 0, x, np.inf))
        x, weights = np.maximum.accumulate(np.take_along_axis(x, order, 1), 1), np.take_along_axis(weights, order, 1)
        return x, weights, (np.cumsum(weights, 1) - weights / 2) / self.n

    @cached_property
    def ranked(self) -> tuple[Array, Array, Array]:
        x, weights, shares = (part.T[..., None] for part in self._sorted)
        return x, weights, shares

    def quantile(self, q: Value) -> Value:
        if np.ndim(q):
            return np.array([self.quantile(share) for share in q])
        x, _, shares = self._sorted
        pair = np.clip(np.count_nonzero(shares < q, axis=1)[:, None] + [-1, 0], 0, x.shape[1] - 1)
        x, shares = np.take_along_axis(x, pair, 1), np.take_along_axis(shares, pair, 1)
        return x[:, :1] + np.diff(x) * np.nan_to_num((q - shares[:, :1]) / np.diff(shares), posinf=0, neginf=0)
