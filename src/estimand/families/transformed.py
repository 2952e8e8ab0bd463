"""A family on another scale: stretched over a range, or as the logarithm of the values."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.order import Points
from estimand.families import papers
from estimand.families.base import param
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.families.wrapper import Wrapper, require_continuous
from estimand.numerics.types import Array, Value

# Searches start with an end this many standard deviations beyond the data.
_GAPS = (0.3, 0.03, 2.0)


def _shares(low: Value, high: Value, x: Array) -> Array:
    return np.clip((x - low) / (high - low), 1e-6, 1 - 1e-6)


class _Transformed(Wrapper):
    """An increasing function of a value of `base`."""

    def _from_base(self, value: Value) -> Value:
        raise NotImplementedError

    def _to_base(self, x: Value) -> Value:
        raise NotImplementedError

    def _check(self) -> None:
        if corners := [name for name in self.base.holes if getattr(self.declared[name], "irregular", None)]:
            raise ValueError(
                f"{self.wrapper.__name__} cannot estimate {corners[0]}, which is an edge or a kink on another scale; "
                f"hold it, or transform the data and fit {type(self.base).__name__}"
            )

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.base._bounds()
        return self._from_base(low), self._from_base(high)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.base.log_tails(self._to_base(x))

    def _quantile(self, q: Array) -> Array:
        return self._from_base(self.base._quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._from_base(self.base._sample(rng, size))


class Log(_Transformed):
    """A positive value whose natural logarithm follows `base`, as in log-Pearson III. `Log(Normal())` is a LogNormal.

    Args:
        base: A continuous family, such as `PearsonIII()`.
    """

    def __new__(cls, base: Family | type[Family]) -> "Log":
        return cls.around([base])

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        require_continuous(cls, *parts)
        support = parts[0].support
        low, high = np.exp([support.low, support.high]).tolist()
        return {"support": replace(support, low=low, high=high, closed=support.closed and low > 0)}

    def probability_paper(self) -> papers.Paper:
        return self.base.probability_paper().on_logs()

    def _from_base(self, value: Value) -> Value:
        return np.exp(value)

    def _to_base(self, x: Value) -> Value:
        return np.log(x)

    def _logpdf(self, x: Value) -> Value:
        return self.base._logpdf(logs := np.log(x)) - logs

    def _mean(self) -> Value:
        first = self.base.log_exponential_moment(1.0)
        return super()._mean() if first is None else np.exp(first)

    def _excess(self, start: Array, about: Array) -> Array:
        """Most of a mean can lie beyond the reach of floats, and is then what the rest leaves of it."""
        found = super()._excess(start, about)
        if self.base.log_exponential_moment(1.0) is None:
            return found
        left = self.mean - self.limited_mean(start) + (start - about) * self.sf(start)
        return np.where(left > self.mean / 2, left, found)

    def _variance(self) -> Value:
        first, second = map(self.base.log_exponential_moment, (1.0, 2.0))
        if first is None:
            return super()._variance()
        return np.where(second == np.inf, np.inf, np.exp(2 * first) * np.expm1(second - 2 * first))

    def _entropy(self) -> Value:
        return self.base.entropy + self.base.mean

    def for_lmoments(self) -> tuple[Family, Callable[[Array], Array] | None]:
        # Hydrologists fit log-Pearson III to the L-moments of the logarithms.
        return self.base, np.log

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        return self._part_starts(points.logs)


class Ranged(_Transformed):
    """A share from `base`, stretched to lie between `low` and `high`, as in the four-parameter Beta.

    An end that is left out is estimated by the interior maximum, as for `Shifted`.

    Args:
        base: A family of values between 0 and 1, such as `Beta()`.
        low: Where the values start.
        high: Where they end.
    """

    low = param(real)
    high = param(real)
    sets_ends = True

    def __new__(cls, base: Family | type[Family], low: Value = None, high: Value = None) -> "Ranged":
        return cls.around([base], low=low, high=high)

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        require_continuous(cls, *parts)
        if (parts[0].support.low, parts[0].support.high) != (0, 1):
            raise ValueError(f"Ranged takes a family of values between 0 and 1, unlike {parts[0].__name__}")
        return {"support": real}

    def _check(self) -> None:
        super()._check()
        if not {"low", "high"} & set(self.holes) and not np.all(self.low < self.high):
            raise ValueError(f"Ranged needs low below high, not {self.low} and {self.high}")

    def _from_base(self, value: Value) -> Value:
        return self.low + (self.high - self.low) * value

    def _to_base(self, x: Value) -> Value:
        return (x - self.low) / (self.high - self.low)

    def _logpdf(self, x: Value) -> Value:
        return self.base._logpdf(self._to_base(x)) - np.log(self.high - self.low)

    def _mean(self) -> Value:
        return self._from_base(self.base.mean)

    def _variance(self) -> Value:
        return (self.high - self.low) ** 2 * self.base.variance

    def _entropy(self) -> Value:
        return self.base.entropy + np.log(self.high - self.low)

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        for gap in _GAPS if {"low", "high"} & set(self.holes) else _GAPS[:1]:
            low = points.x.min() - gap * points.sd if "low" in self.holes else self.low
            high = points.x.max() + gap * points.sd if "high" in self.holes else self.high
            shares = points.map(functools.partial(_shares, low, high))
            yield from ((*start, low, high) for start in self._part_starts(shares))
