"""Quicker ways to the likelihood of rounded values, other intervals and tails. Each checks itself at every point."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.data.rows import Kind, Rows, Term
from estimand.numerics.derivatives import dot
from estimand.numerics.types import Array, Value

Summand = Callable[[Any], list[Value]]

# What the densities may miss in all, without regard to sign. It changes by less than itself over a standard error,
# so it moves an estimate by less than this many of them.
_UNSEEN = 1e-3
# An interval with less than this share of its tail has lost too many digits.
_CANCELLED = 1e-4
# A tail below about this is not found by subtraction, which would lose its digits.
_SMALL_TAIL = 0.01
_SIGNS = np.array([[-2.0], [2.0]])


def is_fine(step: float, spread: float, n: float) -> bool:
    """Whether a bell curve of this spread would miss so little."""
    return n * step**2 / 24 < _UNSEEN * spread**2


def by_density(term: Term, step: float, bind: Callable[[Term], Summand], logs_at: Callable[..., Summand]) -> Summand:
    """The density stands in for a narrow interval. Simpson's rule corrects the value, and shows where it cannot.

    Args:
        term: Of rounded values, or a stack of them.
        step: That they were rounded to.
        bind: From a term to the function that gives its sum and derivatives.
        logs_at: From some values to the function that gives their log densities.
    """
    (x,), weights = term.columns, term.weights
    logs, count = logs_at(np.concatenate([x - step / 2, x, x + step / 2], axis=-1)), x.shape[-1]
    whole, share = bind(term._replace(kind=Kind.EXACT)), _UNSEEN / weights.sum(-1, keepdims=True)

    def evaluate(point: Any) -> list[Value]:
        (found,) = logs(point)
        low, middle, high = found[..., :count], found[..., count:-count], found[..., -count:]
        missed = (np.expm1(low - middle) + np.expm1(high - middle)) / 6
        is_unseen = dot(sizes := np.abs(missed), weights) < _UNSEEN
        if np.count_nonzero(is_unseen) == is_unseen.size:
            total = whole(point)
        else:
            is_unseen = is_unseen | (sizes < share)
            rows = Rows(np.broadcast_to(x, is_unseen.shape), weights=weights)
            parts = rows.term(Kind.EXACT, is_unseen, rows.x) + rows.term(Kind.ROUNDED, ~is_unseen, rows.x)
            total = [sum(own) for own in zip(*(bind(part)(point) for part in parts), strict=True)]
        rest = np.where(is_unseen, np.log1p(missed) + np.log(step), 0.0)
        return [total[0] + dot(rest, weights), *total[1:]]

    return evaluate


def by_tails(low: Array, high: Array, weights: Array, tails_at: Callable[..., Summand], plain: Summand) -> Summand:
    """For one data set, the formula of the tails is run once, on all the distinct ends, and a few products join them.

    Args:
        low: The open lower end of each interval.
        high: Their upper ends.
        weights: Of the intervals.
        tails_at: From some values to the function that says whether each one's upper tail is the smaller, and gives
            the log of the smaller with its derivatives.
        plain: What is used instead for a stack of points, or if the tails cancel.
    """
    ends, places = np.unique([low, high], return_inverse=True)
    tails = tails_at(ends)

    def evaluate(point: Any) -> list[Value]:
        if (size := len(point)) and np.ndim(point[0]):
            return plain(point)
        found = np.empty((2 + size + size * size, len(ends)))
        for row, part in zip(found, tails(point), strict=True):
            row[:] = part
        found = found.take(places, axis=1)
        is_upper, logs = found[0], found[1]
        spans_median = is_upper[1] - is_upper[0]
        larger = np.where(spans_median, 0.0, np.maximum(logs[0], logs[1]))
        if not math.isfinite(value := larger.dot(weights)):
            return [value] + [np.nan] * (len(found) - 2)
        signed = np.exp(logs - larger) * (_SIGNS * (0.5 - is_upper))
        chances = spans_median + signed[0] + signed[1]
        shares, slopes = signed / chances, found[2 : 2 + size]
        parts = slopes * shares
        scores, slopes = parts[:, 0] + parts[:, 1], slopes.reshape(size, shares.size)
        outer = (parts * weights).reshape(slopes.shape).dot(slopes.T) - (scores * weights).dot(scores.T)
        hessian = found[2 + size :].reshape(-1, shares.size).dot((shares * weights).ravel()) + outer.ravel()
        total = [value + np.log(chances).dot(weights), *scores.dot(weights).tolist(), *hessian.tolist()]
        return total if math.isfinite(sum(total)) and not np.count_nonzero(chances < _CANCELLED) else plain(point)

    return evaluate


def above_zero(mass: Summand, weight: float, tail: Summand, point: Any) -> Any:
    """The `tail` above a count of zero, from that count's log `mass`, whose derivatives need no differences."""
    log_mass, *slopes = mass(point)
    if np.ndim(log_mass) or not -np.inf < log_mass < -_SMALL_TAIL:
        return tail(point)
    rest, gradient = -np.expm1(log_mass), np.array(slopes[: len(point)])
    hessian = np.outer(gradient, gradient).ravel() / rest + slopes[len(point) :]
    factor = -weight * np.exp(log_mass) / rest
    return [weight * np.log1p(-np.exp(log_mass)), *(factor * gradient), *(factor * hessian)]
