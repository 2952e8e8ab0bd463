"""Values that are exactly zero with a probability of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, overload

import numpy as np

from estimand.data.order import Points
from estimand.data.statistics import ZEROS, Centred, NonZero, Statistic
from estimand.families.base import Distribution, is_formula, param
from estimand.families.bounded import Beta
from estimand.families.constraints import probability
from estimand.families.counts import CountFamily, Poisson
from estimand.families.family import Family
from estimand.families.mixture import Mixture, own_logpdf
from estimand.families.multivariate.compositions import Dirichlet
from estimand.families.wrapper import Wrapper, entropy_of_choice
from estimand.numerics.expression import where
from estimand.numerics.special import log1mexp, log_add
from estimand.numerics.types import Array, Value


class _WithZeros(Wrapper):
    """Zero with probability `zero`, and otherwise a value of `base`."""

    zero = param(probability)
    _costly = False

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        base, support = parts[0], parts[0].support
        if base.has_mass_at_zero:
            raise ValueError(f"{base.__name__} has a mass at zero already, so {cls.__name__} cannot add one")
        if support.whole and support.low < 0:
            raise ValueError(f"{cls.__name__} takes counts that are never negative, unlike {base.__name__}'s")
        wider = replace(support, low=min(support.low, 0.0), high=max(support.high, 0.0), closed=True)
        return {"support": wider, "has_mass_at_zero": not support.whole, "closed_form": cls._splits(base)}

    @staticmethod
    def _splits(base: type[Family]) -> bool:
        """Whether the zeros and the rest are fitted apart, the rest by formula."""
        is_regular = not any(own.irregular for own in base.declared.values())
        return base.closed_form and base.states_mean_logpdf() and is_regular and not base.support.whole

    @property
    def _log_rest(self) -> Value:
        """What is added to the log probabilities of the base."""
        return np.log1p(-self.zero)

    @property
    def _log_zero(self) -> Value:
        return np.log(self.zero)

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.base._bounds()
        return np.minimum(low, 0.0), np.maximum(high, 0.0)

    def _logpdf(self, x: Value) -> Value:
        inside = own_logpdf(self.base, x) if self.base.support.low > 0 else self._inside(self.base, x)
        return where(x == 0, self._log_zero, self._log_rest + inside)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below, above = (self._log_rest + tail for tail in self.base.log_tails(x))
        return where(x < 0, below, self._with_zeros(below, above)), where(x < 0, log1mexp(below), above)

    def _with_zeros(self, below: Value, above: Value) -> Value:
        return log_add(np.log(self.zero), below)

    def _quantile(self, q: Array) -> Array:
        rest = np.exp(self._log_rest)
        above = self.base.quantile(np.clip(1 - (1 - q) / rest, 0.0, 1.0))
        below = np.minimum(self.base.quantile(np.minimum(q / rest, 1.0)), 0.0) if self.support.low < 0 else 0.0
        return np.where(q <= np.exp(self._tails(np.float64(0.0))[0]) * (1 + 1e-15), below, above)

    def _mean(self) -> Value:
        return np.exp(self._log_rest) * self.base.mean

    def _variance(self) -> Value:
        rest, mean = np.exp(self._log_rest), self.base.mean
        return np.where(np.isinf(mean), np.inf, rest * (self.base.variance + (1 - rest) * mean**2))

    def _entropy(self) -> Value:
        if self.support.whole:
            return super()._entropy()
        return entropy_of_choice(self.zero) + (1 - self.zero) * self.base.entropy

    def _statistics(self) -> tuple[Statistic, ...]:
        return (ZEROS, *map(NonZero, self.base._statistics())) if self.closed_form else ()

    def _estimate(self, zeros: Centred, *rest: Any) -> tuple[Value, ...]:
        return *self.slots[0].spelling.from_declared(*self.base._estimate(*rest)), zeros.centre

    def _mean_logpdf(self, zeros: Centred, *rest: Any) -> Value:
        share = zeros.centre
        of_zeros = where(share > 0, share * self._log_zero, 0.0)
        return of_zeros + where(share < 1, (1 - share) * (self._log_rest + self.base._mean_logpdf(*rest)), 0.0)

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        zero = np.clip(points.average(points.x == 0), 0.5 / (points.n + 1), 1 - 0.5 / (points.n + 1))
        return ((*start, zero) for start in self._part_starts(points.where(points.x != 0)))


class ZeroInflated(_WithZeros):
    """Extra zeros beside `base`: amounts that are often exactly zero, such as rainfall, or counts with too many.

    For counts, the result is a `Mixture` whose first component is always zero.

    Args:
        base: The model of the other values, such as `Gamma()` or `Poisson()`.
        zero: The probability of an extra zero: left out, a number, a prior, or a formula in a regression.
    """

    @overload
    def __new__(cls, base: CountFamily | type[CountFamily], zero: Value = None) -> Mixture: ...  # type: ignore[misc,overload-overlap]
    @overload
    def __new__(cls, base: Family | type[Family] = ..., zero: Value = None, *, counts: Any = None) -> Self: ...
    def __new__(cls, base: Family | type[Family] | None = None, zero: Value = None, *, counts: Any = None) -> Any:
        family = cls.around([counts if base is None else base], zero=zero)
        if not family.support.whole or (isinstance(zero, Distribution) and not isinstance(zero, Beta)):
            return family
        weights: Any = zero
        if isinstance(zero, Beta):
            weights = Dirichlet([zero.a, zero.b])
        elif not (zero is None or is_formula(zero)):
            weights = [family.zero, 1 - family.zero]
        mixture = Mixture([Poisson(0.0), counts if base is None else base], weights)
        vars(mixture)["as_one_family"] = family
        return mixture

    @property
    def _log_zero(self) -> Value:
        has_own = self.support.whole and self.base.support.low == 0
        return log_add(np.log(self.zero), self._log_rest + self.base._logpdf(_ZERO)) if has_own else np.log(self.zero)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.where(rng.random(size) < self.zero, 0, self.base._sample(rng, size))


class Hurdle(_WithZeros):
    """Zero with its own probability, and otherwise a value of `base` that is not zero.

    Counts may then have fewer zeros than `base` would give, as well as more. For a density it equals `ZeroInflated`.

    Args:
        base: The model of the other values, such as `Poisson()`.
        zero: The probability of a zero.
    """

    def __new__(cls, base: Family | type[Family], zero: Value = None) -> "Hurdle":
        return cls.around([base], zero=zero)

    @property
    def _removes_zeros(self) -> bool:
        return self.support.whole and self.base.support.low == 0

    @property
    def _log_rest(self) -> Value:
        return np.log1p(-self.zero) - (log1mexp(self.base._logpdf(_ZERO)) if self._removes_zeros else 0.0)

    def _with_zeros(self, below: Value, above: Value) -> Value:
        return log1mexp(np.minimum(above, 0.0)) if self._removes_zeros else super()._with_zeros(below, above)


_ZERO = np.float64(0.0)
