"""Sufficient statistics: weighted, mergeable, and centred so that offsets and tight data cost no digits.

Each is a triple: the total weight and two numbers. All work along the last axis, on stacked data sets too.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimand.data.fold import SMALL_BLOCK
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.numerics.derivatives import dot
from estimand.numerics.special import ratio_gap, versine
from estimand.numerics.types import Array, Value


class Centred(NamedTuple):
    """A centre, and the mean divergence of the values from it."""

    n: Value
    centre: Value
    spread: Value


class Range(NamedTuple):
    n: Value
    low: Value
    high: Value


class Statistic(Hashable, Protocol):
    def of(self, rows: Rows) -> tuple[Value, Value, Value]:
        """The statistic of one block."""

    def over(self, sample: Sample) -> tuple[Value, Value, Value]:
        """The statistic of a whole sample."""

    def wrap(self, n: Value, first: Value, second: Value, /) -> tuple[Value, Value, Value]:
        """Name the three numbers."""


def _total(values: Array, weights: Array | None = None) -> Value:
    if weights is None:
        return np.add.reduce(values, axis=-1, keepdims=values.ndim > 1)  # type: ignore[call-overload]
    # BLAS would use threads on a long block, and round differently for each number of them.
    if values.shape[-1] <= SMALL_BLOCK:
        return dot(values, weights)
    total = np.einsum("...i,...i->...", values, weights)
    return total[..., None] if total.ndim else total


def weight_of(rows: Rows) -> Value:
    return len(rows) if rows.weights is None else _total(rows.weights)


def squared(x: Value, centre: Value) -> Value:
    return np.square(x - centre)


def log_gap(x: Value, centre: Value) -> Value:
    """Its mean about the mean is log(mean) - mean(log)."""
    return ratio_gap(x * (1 / centre))


def reciprocal_gap(x: Value, centre: Value) -> Value:
    """Its mean about the mean is mean(1 / x) - 1 / mean."""
    return np.square(x / centre - 1) / x


def _jensen_gap(divergence: Any, x: Array, weights: Array | None, n: Value, centre: Value) -> Value | None:
    """The mean divergence as mean(f(x)) - f(mean), which takes fewer passes. None if that cancels too much."""
    if divergence is squared:
        mean, at_centre = _total(x, x if weights is None else x * weights) / n, centre * centre
    elif divergence is log_gap:
        mean, at_centre = -_total(np.log(x), weights) / n, -np.log(centre)
    elif divergence is reciprocal_gap:
        mean, at_centre = _total(1 / x, weights) / n, 1 / centre
    else:
        return None
    gap = mean - at_centre
    return gap if np.all(gap > 1e-3 * (np.abs(mean) + (divergence is log_gap))) else None


@dataclass(frozen=True)
class Mean:
    """The mean of `transform(x)`, with the mean Bregman `divergence` from it, which merges exactly."""

    transform: Callable[[Array], Array] | None = None
    divergence: Callable[[Value, Value], Value] | None = None
    wrap = Centred

    def of(self, rows: Rows) -> Centred:
        x, n = rows.x if self.transform is None else self.transform(rows.x), weight_of(rows)
        centre = _total(x, rows.weights) / n
        if self.divergence is None:
            return Centred(n, centre, 0.0)
        if x.size > SMALL_BLOCK and (quick := _jensen_gap(self.divergence, x, rows.weights, n, centre)) is not None:
            return Centred(n, centre, quick)
        if self.divergence is squared and rows.weights is None:
            deviations = x - centre
            return Centred(n, centre, _total(deviations, deviations) / n)
        return Centred(n, centre, _total(self.divergence(x, centre), rows.weights) / n)

    def merge(self, a: Centred, b: Centred) -> Centred:
        n = a.n + b.n
        centre = a.centre + (b.centre - a.centre) * (b.n / n)
        if self.divergence is None:
            return Centred(n, centre, 0.0)
        return Centred(n, centre, sum(p.n * (p.spread + self.divergence(p.centre, centre)) for p in (a, b)) / n)

    def over(self, sample: Sample) -> Centred:
        return sample.fold(self.of, self.merge)


@dataclass(frozen=True)
class Extremes:
    wrap = Range

    def of(self, rows: Rows) -> Range:
        x = rows.x if rows.weights is None else np.where(rows.weights > 0, rows.x, np.nan)
        low, high = (end.reduce(x, axis=-1, keepdims=x.ndim > 1) for end in (np.fmin, np.fmax))  # type: ignore[call-overload]
        return Range(weight_of(rows), low, high)

    def merge(self, a: Range, b: Range) -> Range:
        return Range(a.n + b.n, np.minimum(a.low, b.low), np.maximum(a.high, b.high))

    def over(self, sample: Sample) -> Range:
        extent = sample.extent
        return Range(extent.n, np.float64(extent.least_upper), np.float64(extent.greatest_lower))


@dataclass(frozen=True)
class Direction:
    """The circular mean, and the mean of 1 - cos(angle from it)."""

    period: float
    wrap = Centred

    def of(self, rows: Rows) -> Centred:
        n, radians = weight_of(rows), 2 * np.pi / self.period
        # The half-angle tangent gives both sine and cosine, in a fraction of their time.
        tangent = np.tan((rows.x - rows.x[..., :1]) * (radians / 2))
        factor = 2 / (1 + tangent * tangent)
        sine, cosine = _total(tangent * factor, rows.weights), _total(factor, rows.weights) - n
        centre = (rows.x[..., :1] if rows.x.ndim > 1 else rows.x[0]) + np.arctan2(sine, cosine) / radians
        # One less the resultant's length cancels only if the angles are close together.
        if np.all((spread := 1 - np.hypot(sine, cosine) / n) > 0.01):
            return Centred(n, centre, spread)
        return Centred(n, centre, _total(versine((rows.x - centre) * radians), rows.weights) / n)

    def merge(self, a: Centred, b: Centred) -> Centred:
        lengths = np.array([a.n * (1 - a.spread), b.n * (1 - b.spread)])
        resultant = self.of(Rows(np.array([a.centre, b.centre]), weights=np.maximum(lengths, 1e-300)))
        n = a.n + b.n
        return Centred(n, resultant.centre, (a.n * a.spread + b.n * b.spread + resultant.n * resultant.spread) / n)

    def over(self, sample: Sample) -> Centred:
        return sample.fold(self.of, self.merge)


@dataclass(frozen=True)
class NonZero:
    """A mergeable statistic of the values that are not zero."""

    inner: Any

    def wrap(self, n: Value, first: Value, second: Value, /) -> Any:
        return self.inner.wrap(n, first, second)

    def of(self, rows: Rows) -> Any:
        kept = rows.x != 0
        if rows.x.ndim == rows.frequencies.ndim == 1 and kept.any():
            return self.inner.of(rows.take(kept))
        return self.inner.of(Rows(np.where(kept, rows.x, 0.5), weights=rows.frequencies * kept))

    def merge(self, a: Any, b: Any) -> Any:
        merged = zip(a, b, self.inner.merge(a, b), strict=True)
        return self.wrap(*(np.where(b[0] == 0, x, np.where(a[0] == 0, y, both))[()] for x, y, both in merged))

    def over(self, sample: Sample) -> Any:
        return sample.fold(self.of, self.merge)


def _is_zero(x: Array) -> Array:
    return x == 0.0


ZEROS = Mean(_is_zero)
MEAN = Mean()
MOMENTS = Mean(None, squared)
LOG_MEAN = Mean(np.log)
LOG_MOMENTS = Mean(np.log, squared)
LOG_GAP = Mean(None, log_gap)
EXTREMES = Extremes()
