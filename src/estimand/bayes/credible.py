"""Credible intervals, from a marginal's quantiles or from draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.numerics.types import Array, Value
from estimand.results.result import check_level

# For a vector or a matrix whose entries have no quantiles of their own.
_DRAWS = 1 << 17
MOST_ENTRIES = 1 << 23

INTERVAL_NAMES = {"central": "central credible", "hdi": "highest-density credible"}


def interval_of(quantile: Callable[[Array], Array], level: float, method: str) -> tuple[Value, Value]:
    """A credible interval. `quantile` takes probabilities along a first axis, before those of its own entries."""
    check_level(level)
    if method not in INTERVAL_NAMES:
        raise ValueError(f'method must be "central" or "hdi", not {method!r}')
    shape = np.shape(quantile(np.array(0.5)))
    below = np.full((1, *shape), (1 - level) / 2)
    # The shortest interval: search the probability left below it on ever finer grids.
    for reach in (1 - level) / 2 / 8.0 ** np.arange(7 if method == "hdi" else 0):
        trials = np.clip(below + reach * np.linspace(-1, 1, 17).reshape(-1, *[1] * len(shape)), 0, 1 - level)
        widths = quantile(np.minimum(trials + level, 1)) - quantile(trials)
        below = np.take_along_axis(trials, widths.argmin(axis=0)[None], axis=0)
    low, high = quantile(np.concatenate([below, np.minimum(below + level, 1)]))
    return (low, high) if shape else (float(low), float(high))


def quantiles_of_draws(draws: Array) -> Callable[[Array], Array]:
    ordered = np.sort(draws, axis=0)

    def quantile(q: Array) -> Array:
        place = np.clip(q * len(ordered) - 0.5, 0, len(ordered) - 1) + np.zeros((1, *ordered.shape[1:]))
        low, high = (np.take_along_axis(ordered, side(place).astype(int), axis=0) for side in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):
            found = np.where(low == high, low, low + (high - low) * (place % 1))
        return found if q.ndim else found[0]

    return quantile


def quantiles_of(marginal: Any) -> Callable[[Array], Array]:
    """The quantile function of a marginal, entry by entry."""
    if hasattr(marginal, "quantile"):
        return marginal.quantile
    if not hasattr(marginal, "marginal"):
        return quantiles_of_draws(marginal.sample(min(_DRAWS, MOST_ENTRIES // marginal.dim**2), seed=0))
    entries = [marginal.marginal(name) for name in marginal.names or range(marginal.dim)]
    return type(entries[0])(**{name: [e.given[name] for e in entries] for name in entries[0].given}).quantile
