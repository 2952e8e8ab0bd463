"""Run code that was written for one group's numbers on a column of groups.

Where the groups would take different branches, they are parted and each part is run again.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from estimand.data.order import Points
from estimand.data.rows import Rows
from estimand.data.statistics import MOMENTS
from estimand.numerics.derivatives import dot
from estimand.numerics.types import Array, Value

T = TypeVar("T")


class _PartedError(Exception):
    def __init__(self, condition: Array) -> None:
        self.condition = condition


class _Column(np.ndarray):
    """A number for each group, with shape (groups, 1), or a vector for each, with shape (length, groups, 1)."""

    def __bool__(self) -> bool:
        plain = np.asarray(self)
        if plain.any() != plain.all():
            raise _PartedError(plain[:, 0] != 0)
        return bool(plain.all())

    def max(self, *args: Any, **options: Any) -> Any:
        return np.maximum.reduce(self) if self.ndim > 2 else self

    def min(self, *args: Any, **options: Any) -> Any:
        return np.minimum.reduce(self) if self.ndim > 2 else self


def column(values: Value) -> Value:
    return values.view(_Column) if np.ndim(values) > 1 else values


def in_lockstep(function: Callable[[Array], T], which: Array) -> Iterator[tuple[Array, T]]:
    """`function(part)` for parts of `which` that branch alike. Code that cannot run on columns yields nothing."""
    pending = [which] if len(which) else []
    while pending:
        part = pending.pop()
        try:
            result = function(part)
        except _PartedError as parted:
            pending += [part[parted.condition], part[~parted.condition]]
        except (TypeError, ValueError):
            return
        else:
            yield part, result


class StackedPoints(Points):
    """The `Points` of every group in a stack. Weightless values must repeat others of their group."""

    def __init__(self, x: Array, weights: Array | None = None) -> None:
        self.rows = Rows(x, weights=weights)
        self.x = column(x.T[..., None])
        self.n, self.mean, self.variance = map(column, MOMENTS.of(self.rows))
        self.sd = np.sqrt(self.variance)

    def average(self, values: Array) -> Value:
        return column(dot(np.asarray(values)[..., 0].T, self.rows.frequencies)) / self.n

    @cached_property
    def logs(self) -> "StackedPoints":
        return StackedPoints(np.log(self.rows.x), self.rows.weights)

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        x, weights = self.rows.x, np.broadcast_to(self.rows.frequencies, self.rows.x.shape)
        order = np.argsort(np.where(weights > 0, x, np.inf))
        x, weights = np.maximum.accumulate(np.take_along_axis(x, order, 1), 1), np.take_along_axis(weights, order, 1)
        return x, weights, (np.cumsum(weights, 1) - weights / 2) / np.asarray(self.n)

    @cached_property
    def ranked(self) -> tuple[Array, Array, Array]:
        x, weights, shares = (column(part.T[..., None]) for part in self._sorted)
        return x, weights, shares

    def quantile(self, q: Value) -> Value:
        if np.ndim(q):
            return column(np.array([self.quantile(share) for share in q]))
        x, _, shares = self._sorted
        pair = np.clip(np.count_nonzero(shares < q, axis=1)[:, None] + [-1, 0], 0, x.shape[1] - 1)
        x, shares = np.take_along_axis(x, pair, 1), np.take_along_axis(shares, pair, 1)
        return column(x[:, :1] + np.diff(x) * np.nan_to_num((q - shares[:, :1]) / np.diff(shares), posinf=0, neginf=0))
