"""A choice among labels or numbers."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.columns import as_column, is_beyond_floats, with_dates, with_nulls
from estimand.families.base import Distribution, param, setting, shape_of, with_signature
from estimand.families.constraints import Constraint, probability
from estimand.numerics.types import Array, Seed, Value

# A sum of probabilities can miss the fraction that it stands for by this share of it.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Simplex(Constraint):
    """Vectors of probabilities that add up to one."""

    def coerce(self, value: Any, name: str) -> Value:
        probs = probability.coerce(value, name)
        if probs.ndim != 1 or abs(probs.sum() - 1) > 1e-6:
            raise ValueError(f"{name} must be {self}, not {value!r:.60}")
        return probs if abs(probs.sum() - 1) < 1e-14 else probability.coerce(probs / probs.sum(), name)

    def __str__(self) -> str:
        return "a list of probabilities that add up to 1"


simplex = Simplex(0.0, 1.0, closed=True)


@with_signature
class Categorical(Distribution):
    """One of `levels`, with probabilities `probs`. The levels are 0, 1, 2, ... unless given or fitted."""

    probs: Value = param(simplex)
    levels: Value = setting(None, None)
    most_levels = np.inf

    def entry_names(self, name: str) -> tuple[Any, ...] | None:
        return self.levels

    def set_values(self, spelling: Any, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        levels = values["levels"]
        if levels is None and not holes:
            levels = range(len(values["probs"]))
        if levels is not None:
            levels = tuple(
                with_dates(np.asarray(level)).item() if isinstance(level, np.generic) else level for level in levels
            )
        super().set_values(spelling, values | {"levels": levels}, holes)

    def _check(self) -> None:
        if self.levels is not None and len(set(self.levels)) < len(self.levels):
            raise ValueError("Categorical's levels must differ from each other")
        if not self.holes and len(self.levels) != len(self.probs):
            raise ValueError(f"Categorical has {len(self.levels)} levels but {len(self.probs)} probs")

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def _values(self) -> Array:
        self.require_complete()
        values = np.array(self.levels, dtype=object if any(isinstance(v, str) for v in self.levels) else None)
        return as_column(self.levels) if values.dtype.kind == "f" and is_beyond_floats(values) else values

    def _ordered(self, what: str) -> tuple[Array, Array]:
        if self._values.dtype.kind not in "biuf":
            raise TypeError(f"a Categorical of labels has no {what}")
        order = np.argsort(self._values)
        return self._values[order], self.probs[order]

    def pdf(self, x: Any) -> Value:
        """The probability of each value; zero for one that is not a level."""
        given = np.asarray(x := with_nulls(x))
        if given.dtype.kind == "f" and given.ndim == 1:
            x = given = as_column(x)
        if self._values.dtype.kind in "biuf" and given.dtype.kind in "biuf" and not is_beyond_floats(self._values):
            levels, probs = self._ordered("order")
            position = np.minimum(np.searchsorted(levels, given), len(levels) - 1)
            return np.where(np.isnan(given), np.nan, np.where(levels[position] == given, probs[position], 0.0))[()]
        labels = np.asarray(with_dates(given) if hasattr(x, "__array__") else x, dtype=object)
        positions = [self._positions.get(label, -1) for label in labels.ravel()]
        return np.r_[self.probs, 0.0][positions].reshape(labels.shape)[()]

    def _tail(self, x: Any, upper: bool) -> Value:
        levels, probs = self._ordered("order")
        tails = np.r_[np.cumsum(probs[::-1])[::-1], 0.0] if upper else np.r_[0.0, np.cumsum(probs)]
        return np.where(np.isnan(x), np.nan, np.minimum(tails[np.searchsorted(levels, x, side="right")], 1.0))[()]

    def cdf(self, x: Any) -> Value:
        return self._tail(x, upper=False)

    def sf(self, x: Any) -> Value:
        return self._tail(x, upper=True)

    def logpdf(self, x: Any) -> Value:
        return special.xlogy(1.0, self.pdf(x))

    def logcdf(self, x: Any) -> Value:
        return special.xlogy(1.0, self.cdf(x))

    def logsf(self, x: Any) -> Value:
        return special.xlogy(1.0, self.sf(x))

    def quantile(self, q: Any) -> Value:
        levels, probs = self._ordered("quantiles")
        position = np.searchsorted(np.cumsum(probs), probability.coerce(q, "q") * (1 - _ROUNDING))
        return levels[np.minimum(position, len(levels) - 1)]

    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Value:
        return self._values[np.random.default_rng(seed).choice(len(self._values), shape_of(size), p=self.probs)]

    @property
    def mean(self) -> float:
        levels, probs = self._ordered("mean")
        return float(levels @ probs)

    @property
    def variance(self) -> float:
        levels, probs = self._ordered("variance")
        return float((levels - self.mean) ** 2 @ probs)

    @property
    def sd(self) -> float:
        return self.variance**0.5

    @property
    def entropy(self) -> float:
        self.require_complete()
        return float(special.entr(self.probs).sum())

    def to_scipy(self) -> Any:
        from scipy import stats

        return stats.rv_discrete(values=self._ordered("SciPy equivalent"))()
