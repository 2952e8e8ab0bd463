"""The probability that one uncertain quantity exceeds another."""

from typing import Any

import numpy as np

from estimand.bayes.result import Posterior
from estimand.families.bounded import Beta
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.numerics.special import sigmoid
from estimand.numerics.types import Array, Value

# The log odds beyond which a probability cannot be told from one.
_REACH = 36.0
_HALVINGS = 8
_TINY = 1e-290
# Within this of 1 a Beta is mirrored, since floats are finer near 0.
_NEAR_ONE = 1e-6
# A probability has settled once it changes by the first share of its smaller side, or by rounding.
_TOLERANCE, _ROUNDING = 1e-6, 1e-15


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


def _tail(dist: Family, over: Family, log_odds: Array, shift: Value, upper: bool) -> Array:
    """The probability that `dist` is above, or below, a quantile of `over` plus `shift`."""

    def at(dist: Family, over: Family, q: Array, shift: Value, upper: bool) -> tuple[Array, Array]:
        x = over.quantile(q)
        chance = (dist.sf if upper else dist.cdf)(x + shift)
        if np.any(lost := (x >= 0) & (x < _TINY) & (shift == 0) & (over.cdf(0.0) == 0) & (dist.cdf(_TINY) > 0)):
            # A vague Gamma or Beta has much of its mass below the least float, where each cdf is a power.
            with np.errstate(all="ignore"):
                (own, own_further), (its, its_further) = ([d.logcdf(t) for t in (_TINY, 1e-300)] for d in (dist, over))
                below = np.exp(own + (np.log(q) - its) * (own - own_further) / (its - its_further))
            chance = np.where(lost & np.isfinite(below), 1 - below if upper else below, chance)
        return x, chance

    x, chance = at(dist, over, sigmoid(log_odds), shift, upper)
    if isinstance(dist, Beta) and isinstance(over, Beta) and np.any(near_one := x > 1 - _NEAR_ONE):
        mirrored = at(Beta(dist.b, dist.a), Beta(over.b, over.a), sigmoid(-log_odds), -shift, not upper)[1]
        return np.where(near_one, mirrored, chance)
    return chance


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
    over_b = np.broadcast_arrays(_width(b) <= _width(a), by)[0]

    def sums(log_odds: Array) -> Array:
        """Averaging over the quantiles of the narrower one finds its mass wherever that is, and is smooth."""
        log_odds = log_odds.reshape(-1, *[1] * over_b.ndim)
        q, chance = sigmoid(log_odds), np.zeros(())
        if over_b.any():
            chance = _tail(a, b, log_odds, -by, upper=False)
        if not over_b.all():
            chance = np.where(over_b, chance, _tail(b, a, log_odds, by, upper=True))
        return (chance * q * sigmoid(-log_odds)).sum(axis=0)

    step = 1.0
    found = sums(np.arange(-_REACH, _REACH + step, step))
    for _ in range(_HALVINGS):
        before, found = found, (found + step * sums(np.arange(step / 2 - _REACH, _REACH, step))) / 2
        step /= 2
        if np.all(np.abs(found - before) <= _TOLERANCE * np.minimum(found, 1 - found) + _ROUNDING):
            break
    found = np.clip(found, 0.0, 1.0)
    return found if found.ndim else float(found)
