"""Step sizes for stochastic approximation, and the noise that they leave in an estimate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.data.columns import is_number
from estimand.numerics.types import Array, Value

# Rows are taken together until their steps add up to this.
_STRIDE = 0.25
_MOST_ROWS = 1 << 16
# Rows are refused whose steps vary this many times more than chance would have them.
_OUT_OF_ORDER = 8.0


@dataclass(frozen=True)
class Schedule:
    """The step for row N is scale / (N + delay)^power."""

    scale: float = 1.0
    power: float = 1.0
    delay: float = 0.0

    def __post_init__(self) -> None:
        if not (is_number(self.scale) and 0 < self.scale < math.inf):
            raise ValueError(f"scale must be a positive number, not {self.scale!r}")
        if not (is_number(self.power) and (self.power == 0 or 0.5 < self.power <= 1)):
            raise ValueError(f"power must be above 0.5 and at most 1, or 0 for a constant step, not {self.power!r}")
        if not (is_number(self.delay) and 0 <= self.delay < math.inf):
            raise ValueError(f"delay must be a number of at least 0, not {self.delay!r}")

    def __call__(self, number: Value) -> Value:
        return self.scale / (number + self.delay) ** self.power

    def _shares(self, numbers: Value, most: float) -> Value:
        # No row counts for less than it would in a plain average, so the first rows need no starting value.
        return np.maximum(np.minimum(self(numbers), most), 1 / numbers)

    def stride(self, seen: int, most: float = 1.0) -> int:
        """How many rows to take in the next step."""
        return int(np.clip(_STRIDE / self._shares(seen + 1.0, most), 1, _MOST_ROWS))

    def weights(self, seen: int, count: int, most: float = 1.0) -> tuple[float, Array]:
        """After `count` more rows, the weight left on the past and that on each row. They add up to one."""
        shares = self._shares(np.arange(seen + 1.0, seen + count + 1), most)
        kept = np.cumprod(1 - shares[::-1])[::-1]
        return float(kept[0]), shares * np.append(kept[1:], 1.0)


class Noise(NamedTuple):
    """Variances in units of one row's: of the last iterate, of the sum of them all, and their covariance."""

    last: float = 0.0
    shared: float = 0.0
    total: float = 0.0

    def after(self, kept: float, weights: Array) -> "Noise":
        last = kept * kept * self.last + float(np.square(weights).sum())
        shared, count = kept * self.shared, len(weights)
        return Noise(last, shared + count * last, self.total + 2 * count * shared + count * count * last)

    def of_estimate(self, seen: int, averaged: bool) -> float:
        return self.total / seen**2 if averaged else self.last


class OrderCheck(NamedTuple):
    """Whether each step's rows fall alike among the first step's quartiles: a chi-square for each column."""

    quartiles: Array
    counts: Array
    squares: Array
    steps: int = 0

    @classmethod
    def begun(cls, x: Array) -> "OrderCheck":
        quartiles = np.nanquantile(np.atleast_2d(x), [0.25, 0.5, 0.75], axis=1, method="lower")
        return cls(quartiles, *np.zeros((2, 4, quartiles.shape[1])))

    def after(self, x: Array) -> "OrderCheck":
        length = x.shape[-1]
        counts = np.diff(np.count_nonzero(x <= self.quartiles[..., None], axis=-1), axis=0, prepend=0, append=length)
        return OrderCheck(self.quartiles, self.counts + counts, self.squares + counts**2 / length, self.steps + 1)

    @property
    def has_failed(self) -> bool:
        chi_squares = self.counts.sum(axis=0) * (np.sum(self.squares / np.maximum(self.counts, 1), axis=0) - 1)
        return bool(chi_squares.max() > _OUT_OF_ORDER * 3 * (self.steps + 1))
