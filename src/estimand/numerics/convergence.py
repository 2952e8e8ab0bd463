"""Whether Markov chains have mixed: rank-normalised R-hat, and the effective draws in the bulk and in the tails.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Draws have the shape
(quantities, chains, iterations).
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from estimand.numerics.types import Array

_TAIL = 0.05
# Quantities are taken so many numbers at a time, which bounds the memory.
_MOST_NUMBERS = 1 << 18


class Convergence(NamedTuple):
    """A value for each quantity."""

    r_hat: Array
    bulk: Array
    tail: Array


def _split(draws: Array) -> Array:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Array) -> Array:
    """Of the ranks among all the chains. Ties, which every rejected move makes, share their average rank."""
    flat = draws.reshape(len(draws), -1)
    count, order = flat.shape[1], np.argsort(flat)
    is_first = np.ones((len(flat), count + 1), bool)
    is_first[:, 1:-1] = np.diff(np.take_along_axis(flat, order, 1)) != 0
    places = np.arange(count)
    first = np.maximum.accumulate(places * is_first[:, :-1], axis=1)
    last = np.minimum.accumulate(np.where(is_first[:, 1:], places, count)[:, ::-1], axis=1)[:, ::-1]
    by_half_rank = special.ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, by_half_rank[first + last], 1)
    return scores.reshape(draws.shape)


def _r_hat(draws: Array) -> Array:
    length, within = draws.shape[-1], draws.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((length - 1) / length + draws.mean(axis=-1).var(axis=-1, ddof=1) / within)


def effective_draws(draws: Array) -> Array:
    """For a mean, by Geyer's initial monotone sequence of the autocorrelations."""
    _, chains, length = draws.shape
    means, padded = draws.mean(axis=-1), fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(draws - means[..., None], padded)
    covariances = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), padded)[:, :length] / length
    within, total = covariances[:, :1] * length / (length - 1), covariances[:, 0] + means.var(axis=-1, ddof=1)
    correlations = 1 - (within - covariances) / total[:, None]
    correlations[:, 0] = 1.0
    evens, odds = (correlations[:, start : (length - 1) // 2 * 2 : 2] for start in (0, 1))
    is_counted = np.logical_and.accumulate(evens + odds > 0, axis=1)
    is_counted[:, -1] = False
    pairs = np.minimum.accumulate(evens + odds, axis=1) * is_counted
    next_even = np.take_along_axis(evens, is_counted.sum(axis=1, keepdims=True), 1)[:, 0]
    time = 2 * pairs.sum(axis=1) - 1 + np.maximum(next_even, 0.0)
    return np.where(total > 0, chains * length / np.maximum(time, 1 / np.log10(chains * length)), chains * length)


def _diagnosed(draws: Array) -> Array:
    halves = _split(draws)
    low, median, high = np.quantile(draws, [_TAIL, 0.5, 1 - _TAIL], axis=(1, 2))[..., None, None]
    scores = _normal_scores(halves)
    r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(halves - median))))
    tails = [effective_draws((halves <= end).astype(float)) for end in (low, high)]
    return np.array([r_hat, effective_draws(scores), np.minimum(*tails)])


@np.errstate(all="ignore")
def convergence_of(draws: Array) -> Convergence:
    """R-hat is NaN for a quantity that never changes."""
    parts = np.array_split(draws, min(len(draws), -(-draws.size // _MOST_NUMBERS)))
    return Convergence(*np.hstack([_diagnosed(np.ascontiguousarray(part)) for part in parts]))
