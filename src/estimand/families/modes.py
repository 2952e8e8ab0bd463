"""The highest point of any univariate density, or of each in a batch."""

from typing import TYPE_CHECKING

import numpy as np

from estimand.families.numerical import any_logpdf
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array

if TYPE_CHECKING:
    from estimand.families.family import Family

_EPS, _TINY = np.finfo(float).eps, np.finfo(float).tiny
# A mass at zero that is smaller than this would not stand out in a histogram, and is passed over.
VISIBLE_MASS = 0.01
# So many of the highest peaks among the guesses are climbed.
_PEAKS = 4
# Each round shrinks a bracket eightfold, so these can cross the whole range of floats.
_PROBES, _MOST_ROUNDS = np.linspace(0, 1, 17), 700
# Differences of the log density are taken over a distance in which it falls by about this much.
_FALL = 1e-6
# Masses that agree to this share are equal but for rounding.
_SAME_MASS = 1e-13


def _heights(dist: "Family", x: Array) -> Array:
    logs = any_logpdf(dist, np.where(x == 0, _TINY, x) if dist.has_mass_at_zero else x)
    return np.where(np.isnan(logs), -np.inf, np.broadcast_to(logs, x.shape))


def _at(values: Array, index: Array) -> Array:
    return np.take_along_axis(values, np.clip(index, 0, len(values) - 1)[None], 0)[0]


def _rounding(dist: "Family", top: Array) -> Array:
    return (_SAME_MASS if dist.support.whole else 4 * _EPS) * (1 + np.abs(np.nan_to_num(top, posinf=0, neginf=0)))


def _climbed(dist: "Family", low: Array, best: Array, high: Array, from_right: bool) -> tuple[Array, Array, Array]:
    """The first or the last of the highest points in each bracket, its height, and a step for differences there."""
    shares, step = _PROBES.reshape(-1, *[1] * low.ndim), (high - low) / 8
    low, high = (high, low) if from_right else (low, high)
    top = _heights(dist, best)
    for _ in range(_MOST_ROUNDS):
        x = low * (1 - shares) + high * shares
        x = np.rint(x) if dist.support.whole else np.clip(x, np.fmin(low, high), np.fmax(low, high))
        logs = _heights(dist, x)
        highest = logs.max(axis=0)
        is_found, width = highest >= top - _rounding(dist, top), np.abs(high - low)
        index = (logs >= highest - _rounding(dist, highest)).argmax(axis=0)
        # A peak may be too narrow for the probes, and then they close in on the best point so far.
        index = np.where(is_found, index, np.abs(x - best).argmin(axis=0))
        best, top = np.where(is_found, _at(x, index), best), np.maximum(top, highest)
        fall = top - logs.min(axis=0)
        step = np.where(fall > _FALL, width / 8, step)
        finest = len(_PROBES) - 1 if dist.support.whole else _TINY
        is_narrow = width <= np.maximum(finest, 32 * _EPS * np.abs(best))
        if np.all(is_narrow | ~(fall > _rounding(dist, top)) | np.isinf(top)):
            break
        low, high = _at(x, index - 1), _at(x, index + 1)
    return best, top, step


@quiet
def mode(dist: "Family", guesses: Array) -> Array:
    """`guesses` are sorted along their first axis, and reach past every peak."""
    logs = _heights(dist, guesses)
    beside = np.pad(logs, [(1, 1)] + [(0, 0)] * (logs.ndim - 1), constant_values=-np.inf)
    peaks = np.argsort(np.where(logs >= np.maximum(beside[:-2], beside[2:]), -logs, np.inf), axis=0, kind="stable")
    best = np.take_along_axis(guesses, np.sort(peaks[:_PEAKS], axis=0), 0)
    low = np.max(np.where(guesses[:, None] < best, guesses[:, None], guesses[0]), axis=0)
    high = np.min(np.where(guesses[:, None] > best, guesses[:, None], guesses[-1]), axis=0)
    found, tops, steps = _climbed(dist, low, best, high, from_right=False)
    top = tops.max(axis=0)
    level = top - _rounding(dist, top)
    index = (tops >= level).argmax(axis=0)
    x, step = _at(found, index), _at(steps, index)
    if dist.support.whole:
        return x
    # Heights place a smooth peak to half their digits, and a slope to nearly all.
    far_left, left, right, far_right = (_heights(dist, x + k * step) for k in (-2, -1, 1, 2))
    polished = x + step * (8 * (right - left) - (far_right - far_left)) / (12 * (2 * top - left - right))
    is_smooth = (_heights(dist, polished) >= level - 16 * _rounding(dist, top)) & (np.abs(polished - x) < step / 8)
    is_smooth &= (left < level) & (right < level)
    x = np.where(is_smooth, polished, x)
    if not is_smooth.all():
        # Of a level stretch, the middle.
        fallen = (guesses > x) & (logs < level)
        end = np.min(np.where(fallen, guesses, guesses[-1]), axis=0)
        last = np.max(np.where((guesses > x) & (guesses < end), guesses, x), axis=0)
        middle = x / 2 + _climbed(dist, last, last, end, from_right=True)[0] / 2
        x = np.where(~is_smooth & (middle - x > step) & (_heights(dist, middle) >= level), middle, x)
    for end in guesses[[0, -1]]:
        x = np.where((_heights(dist, end) >= level) & (np.abs(end - x) <= step), end, x)
    return np.where(np.exp(any_logpdf(dist, np.float64(0.0))) >= VISIBLE_MASS, 0.0, x) if dist.has_mass_at_zero else x
