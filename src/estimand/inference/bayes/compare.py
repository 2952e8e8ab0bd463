"""The probability that one uncertain quantity exceeds another."""

from typing import Any

import numpy as np

from estimand.families.bounded import Beta
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.inference.bayes.result import Posterior
from estimand.numerics.special import sigmoid
from estimand.numerics.types import Array, Value

# The log odds beyond which a probability cannot be told from one.
_REACH = 36.0
_HALVINGS = 8


def _marginal(source: Any, parameter: str | None) -> Family:
    if isinstance(source, Posterior):
        if parameter not in source.params and (parameter is not None or len(source.params) > 1):
            raise ValueError(f"say which parameter to compare: parameter= one of {list(source.params)}")
        source = source.params[parameter or next(iter(source.params))]
    if not isinstance(source, Family) or source.support.whole:
        raise TypeError(f"expected a posterior or a continuous distribution of one number, not {source!r:.60}")
    return source


def _width(dist: Family) -> Value:
    return dist.quantile(0.75) - dist.quantile(0.25)


def probability_greater(b: Any, a: Any, *, by: Any = 0.0, parameter: str | None = None) -> Value:
    """P(B > A + by), for independent posteriors or distributions. Arrays of parameters broadcast.

    Args:
        b: A posterior, or a continuous distribution.
        a: Another.
        by: The margin by which B must be greater.
        parameter: Which to compare, where the posteriors have several.
    """
    if parameter is not None and not (isinstance(b, Posterior) or isinstance(a, Posterior)):
        raise TypeError("parameter chooses a marginal of a posterior, but neither argument is one")
    b, a, by = _marginal(b, parameter), _marginal(a, parameter), real.coerce(by, "by")
    if isinstance(a, Beta) and isinstance(b, Beta):
        # Floats are finer near 0 than near 1, and 1 - A > 1 - B + by is the same event.
        flip = np.add(a.mean, b.mean) > 1
        b, a = (Beta(np.where(flip, two.b, one.a), np.where(flip, two.a, one.b)) for one, two in ((b, a), (a, b)))
    over_b = np.broadcast_arrays(_width(b) <= _width(a), by)[0]

    def sums(log_odds: Array) -> Array:
        """Averaging over the quantiles of the narrower one finds its mass wherever that is, and is smooth."""
        log_odds = log_odds.reshape(-1, *[1] * over_b.ndim)
        q, chance = sigmoid(log_odds), np.zeros(())
        if over_b.any():
            chance = a.cdf(b.quantile(q) - by)
        if not over_b.all():
            chance = np.where(over_b, chance, b.sf(a.quantile(q) + by))
        return (chance * q * sigmoid(-log_odds)).sum(axis=0)

    step = 1.0
    found = sums(np.arange(-_REACH, _REACH + step, step))
    for _ in range(_HALVINGS):
        before, found = found, (found + step * sums(np.arange(step / 2 - _REACH, _REACH, step))) / 2
        step /= 2
        if np.all(np.abs(found - before) <= 1e-6 * np.minimum(found, 1 - found) + 1e-15):
            break
    found = np.clip(found, 0.0, 1.0)
    return found if found.ndim else float(found)
