"""The values that a parameter or an observation may take, and maps between them and the real line."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.data.parts import checked_parameter
from estimand.numerics.special import sigmoid, softplus
from estimand.numerics.types import Value


@dataclass(frozen=True)
class Constraint:
    """The numbers between `low` and `high`. The finite ends belong to it if it is `closed`."""

    low: float = -np.inf
    high: float = np.inf
    closed: bool = False
    whole: bool = False

    def contains(self, value: Value) -> Value:
        inside = (value > self.low) & (value < self.high)
        if self.closed:
            inside = inside | (np.isfinite(value) & ((value == self.low) | (value == self.high)))
        return inside & (np.rint(value) == value) if self.whole else inside

    def coerce(self, value: Any, name: str) -> Value:
        """`value` as a NumPy number or a read-only array of its own, or an error that says what `name` must be."""
        return checked_parameter(self._checked, value, name)

    def is_distinct(self, index: tuple[int, ...]) -> bool:
        """Whether this entry of a value is worth listing, being neither a constant nor a copy of another."""
        return True

    def _checked(self, value: Any, name: str) -> Value:
        try:
            numbers = np.array(value, dtype=float) if np.asarray(value).dtype.kind not in "US" else None
        except (TypeError, ValueError):
            numbers = None
        if numbers is None:
            raise TypeError(f"{name} must be a number, an array of numbers or a prior, not {value!r:.60}")
        numbers.flags.writeable = False
        allowed = self.contains(numbers[()])
        if not np.all(allowed):
            raise ValueError(f"{name} must be {self}, not {numbers[~allowed].flat[0]:g}")
        return numbers[()]

    def from_real(self, u: Value) -> Value:
        if self.high == np.inf:
            return u if self.low == -np.inf else np.exp(u) if self.low == 0 else self.low + np.exp(u)
        return self.high - np.exp(-u) if self.low == -np.inf else self.low + (self.high - self.low) * sigmoid(u)

    def to_real(self, value: Value) -> Value:
        if self.high == np.inf:
            return value if self.low == -np.inf else np.log(value - self.low)
        return -np.log(self.high - value) if self.low == -np.inf else np.log((value - self.low) / (self.high - value))

    def log_stretch(self, u: Value) -> Value:
        """The log of the slope of `from_real`."""
        if np.isfinite(width := self.high - self.low):
            return np.log(width) - softplus(u) - softplus(-u)
        return 0.0 if not self.bounded else u if self.high == np.inf else -u

    @property
    def bounded(self) -> bool:
        """Whether it has an end, in which case its coordinate on the real line is free of units."""
        return self.low > -np.inf or self.high < np.inf

    def __str__(self) -> str:
        noun = "a whole number" if self.whole else "a number" if self.bounded else "a finite number"
        if self.low > -np.inf and self.high < np.inf:
            return f"{noun} {'from {:g} to {:g}' if self.closed else 'strictly between {:g} and {:g}'}".format(
                self.low, self.high
            )
        if self.low > -np.inf:
            return f"{noun} {'of at least' if self.closed else 'above'} {self.low:g}"
        return f"{noun} {'of at most' if self.closed else 'below'} {self.high:g}" if self.bounded else noun


class TowardsLimit(Constraint):
    """Positive, and searched as 1 / u^2. A best value of infinity is then an ordinary maximum, at u = 0."""

    def from_real(self, u: Value) -> Value:
        return 1 / (u * u)

    def to_real(self, value: Value) -> Value:
        return 1 / np.sqrt(value)


def interval(low: float = -np.inf, high: float = np.inf, *, closed: bool = False, whole: bool = False) -> Constraint:
    """The numbers between `low` and `high`, as a parameter's range or a family's support."""
    if not low < high:
        raise ValueError(f"an interval needs low below high, not {low} and {high}")
    return Constraint(float(low), float(high), closed or whole, whole)


real = Constraint()
positive = Constraint(0.0)
nonnegative = Constraint(0.0, closed=True)
unit_interval = Constraint(0.0, 1.0)
probability = Constraint(0.0, 1.0, closed=True)
counts = Constraint(0.0, closed=True, whole=True)
positive_or_limit = TowardsLimit(0.0)
