"""The series for a sum of a Poisson number of Gammas, each of the same `shape`.

Its terms form one bell. Where that is wide, every few terms give the same sum, so a row takes at most about a hundred.
"""

from collections.abc import Callable

import numpy as np

from estimand.numerics.expression import where
from estimand.numerics.quadrature import DECAY, log_sum
from estimand.numerics.special import (
    LOG_2,
    LOG_SQRT_2PI,
    digamma_gap,
    digamma_gap_slope,
    log_gamma_peak,
    log_poisson,
    ratio_gap,
)
from estimand.numerics.stencil import differenced, with_partials
from estimand.numerics.tails import both_tails, gamma_tails
from estimand.numerics.types import Array, Value

# Rows at a time, whose terms then stay in cache.
_CHUNK = 512
# A bell is summed over so many of its standard deviations each way, with at least so many terms in each.
_REACH, _TERMS_PER_SD = 8.5, 1.5
_MOST_TERMS = 2000
# From this variance of the count, and this shape of the sum, the saddlepoint's next term is lost in rounding.
_SADDLEPOINT = 1e5
_AXES = ((), (0,), (1,), (0, 0), (0, 1), (1, 1))


def _counts(centre: Array, shape: Value, sharpness: Value) -> tuple[Array, Array]:
    """The counts that matter, along a new first axis, and their stride. The bell's variance is centre / sharpness."""
    reach = _REACH * np.sqrt(centre / sharpness)
    first = np.maximum(np.floor(centre - reach), 1.0)
    length = centre + reach + 1 + np.minimum(DECAY / 2, DECAY / np.log1p(1 / centre)) / sharpness - first
    # Terms can be skipped only if the bell is clear of zero.
    stride = np.where(centre * sharpness > DECAY, np.floor(np.sqrt(centre / (1 + shape)) / _TERMS_PER_SD), 1.0)
    stride = np.maximum(stride, np.ceil(length / _MOST_TERMS).clip(1))
    return first + stride * np.arange(np.ceil(np.max(length / stride)) + 1)[:, None], stride


def _in_chunks(compute: Callable[..., Value], outputs: int, wanted: Array, centre: Array, *args: Value) -> Array:
    """`compute(centre, *args)` on the `wanted` rows, and NaN elsewhere. Similar centres go together."""
    shape = np.broadcast_shapes(*map(np.shape, (wanted, centre, *args)))
    centre, rows = np.broadcast_to(centre, shape).ravel(), np.flatnonzero(np.broadcast_to(wanted, shape))
    rows = rows[np.argsort(centre[rows])] if len(rows) > _CHUNK else rows
    flat = [np.broadcast_to(arg, shape).ravel() if np.ndim(arg) else arg for arg in args]
    result = np.full((outputs, len(centre)), np.nan)
    for start in range(0, len(rows), _CHUNK):
        which = rows[start : start + _CHUNK]
        result[:, which] = compute(centre[which], *(arg[which] if np.ndim(arg) else arg for arg in flat))
    return result.reshape(outputs, *shape)


def _series(centre: Array, shape: Value, with_slopes: bool) -> list[Array]:
    """The log sum, and if asked its derivatives in log(centre) and the shape, as `_AXES` lists them."""
    sharpness = 1 + shape
    counts, stride = _counts(centre, shape, sharpness)
    least, most = counts[0].min(), counts[-1].max()
    is_tabled = np.ndim(shape) == 0 and most - least < counts.size
    j = np.arange(least, most + 1) if is_tabled else counts
    places = (counts - least).astype(np.intp) if is_tabled else ...
    fall = counts * ratio_gap(centre / counts)
    logs = (log_gamma_peak(j) - np.log(j) + log_gamma_peak(j * shape))[places] - sharpness * fall
    shares = np.exp(logs - (top := logs.max(axis=0)))
    value = top + np.log((total := shares.sum(axis=0)) * stride)
    if not with_slopes:
        return [value]

    def mean(values: Array, weights: Array = shares) -> Array:
        return np.einsum("ij,ij->j", values, weights) / total

    surplus, by_shape = counts - centre, (j * digamma_gap(j * shape))[places] - fall
    mean_surplus, shape_slope = mean(surplus), mean(by_shape)
    by_shape -= shape_slope
    weighted = shares * surplus
    return [
        value,
        sharpness * mean_surplus,
        shape_slope,
        sharpness * (sharpness * (mean(surplus, weighted) - mean_surplus**2) - centre),
        mean_surplus + sharpness * mean(by_shape, weighted),
        mean(by_shape * by_shape + (j * j * digamma_gap_slope(j * shape))[places]),
    ]


def _is_nearly_normal(centre: Value, shape: Value) -> Value:
    return centre * np.minimum(shape, 1 / shape) > _SADDLEPOINT


def _summed(log_centre: Value, shape: Value, with_slopes: bool) -> Array:
    centre = np.exp(log_centre)
    wanted = (centre > 0) & (shape > 0) & (shape < np.inf) & ~_is_nearly_normal(centre, shape)
    return _in_chunks(_series, len(_AXES) if with_slopes else 1, wanted, centre, shape, with_slopes)


class _Partials:
    def __init__(self, log_centre: Value, shape: Value) -> None:
        self.partial = dict(zip(_AXES, _summed(log_centre, shape, True), strict=True)).__getitem__


_log_series = with_partials(lambda log_centre, shape: _summed(log_centre, shape, False)[0], _Partials)


def log_height(log_count: Value, shape: Value) -> Value:
    """The log density of the logarithm of the sum, at the sum's mean, given the log of the mean count."""
    count = np.exp(log_count)
    correction = (1 / 12 + 1 / (12 * shape) + 1 / (24 * (1 + shape))) / count
    saddlepoint = 0.5 * (log_count - np.log1p(1 / shape)) - LOG_SQRT_2PI - correction
    return where(_is_nearly_normal(count, shape), saddlepoint, _log_series(log_count, shape))


def _tail_series(centre: Array, count: Value, shape: Value, ratio: Value, is_upper: Value) -> Array:
    counts, stride = _counts(centre, shape, 1.0)
    lower, upper = gamma_tails(counts * shape, ratio * count * shape)
    total = log_sum(log_poisson(counts, count) + np.where(is_upper, upper, lower)) + np.log(stride)
    return np.minimum(np.where(is_upper, total, np.logaddexp(total, -count)), 0.0)


@differenced(
    lambda count, shape, ratio, is_upper: (count, shape, ratio / np.sqrt(1 + count * shape / (1 + shape)), None)
)
def _log_tail(count: Value, shape: Value, ratio: Value, is_upper: Value) -> Value:
    centre = count * ratio ** (shape / (1 + shape))
    wanted = (centre > 0) & (centre < np.inf) & (shape > 0)
    return _in_chunks(_tail_series, 1, wanted, centre, count, shape, ratio, is_upper)[0]


def poisson_gamma_tails(count: Value, shape: Value, ratio: Value) -> tuple[Value, Value]:
    """The log cdf and log sf, at a positive `ratio` to the sum's mean, given the mean count."""
    is_upper = (ratio > 1) | (count < LOG_2)
    return both_tails(_log_tail(count, shape, ratio, is_upper), is_upper)
