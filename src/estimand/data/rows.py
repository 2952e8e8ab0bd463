"""A block of observations, and the terms that it adds to a log-likelihood."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from estimand.data.fold import LONG_BLOCK
from estimand.numerics.types import Array, Value

_ONES = np.ones(LONG_BLOCK)
_ONES.flags.writeable = False


class Kind(enum.Enum):
    """What is known about a value, and so which probability it contributes."""

    EXACT = "the density at x"
    ROUNDED = "within half a step of x"
    ABOVE = "P(X > x)"
    BELOW = "P(X <= x)"
    BETWEEN = "P(low < X <= high)"
    SUMMARY = "the mean log density, from sufficient statistics"


class Term(NamedTuple):
    """A weighted sum of log probabilities of one kind. Truncation is a term with negative weights."""

    kind: Kind
    columns: tuple[Value, ...]
    weights: Array
    all_ones: bool
    held: dict[str, Array]
    is_window: bool = False


class Lattice(NamedTuple):
    """The values that can be recorded: `origin` plus multiples of `step`. Counts are `discrete`, not rounded."""

    step: float
    origin: float = 0.0
    discrete: bool = False
    # In steps, how far from its place a value may be written.
    slack: float = 1e-6

    def nearest(self, x: Value) -> Value:
        nearest = self.origin + np.rint((x - self.origin) / self.step) * self.step
        # Rounding must not carry a zero to the wrong side of a support that starts there.
        return np.where(np.abs(nearest) < 1e-6 * self.step, 0.0, nearest)

    def span(self, low: Value, high: Value) -> tuple[Value, Value]:
        """The half-open interval of true values that are recorded between `low` and `high`, both included."""
        first = np.ceil((low - self.origin) / self.step - self.slack)
        last = np.floor((high - self.origin) / self.step + self.slack)
        if self.discrete:
            return first - 1, last
        return self.origin + (first - 0.5) * self.step, self.origin + (last + 0.5) * self.step


COUNTS = Lattice(1.0, discrete=True)


@dataclass(slots=True)
class Rows:
    """Observations along the last axis. Leading axes stack separate data sets.

    `x` is the value, or the lower end where there is an `upper` one. `window` is the truncation, as two
    numbers or two columns. `held` has the parameters that are given row by row.
    """

    x: Array
    upper: Array | None = None
    weights: Array | None = None
    window: tuple[Value, Value] | None = None
    held: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.x.shape[-1]

    def map(self, change: Callable[[Array], Array]) -> "Rows":
        """These rows with `change` applied to every column."""
        return Rows(
            change(self.x),
            None if self.upper is None else change(self.upper),
            None if self.weights is None else change(self.weights),
            (change(self.window[0]), change(self.window[1])) if self.window and self.has_row_windows else self.window,
            {name: change(column) for name, column in self.held.items()},
        )

    def take(self, which: Array | slice) -> "Rows":
        if isinstance(which, slice):
            return self.map(lambda column: column[..., which])
        numbers = np.flatnonzero(which) if which.dtype.kind == "b" else which
        return self.map(lambda column: column.take(numbers, axis=-1))

    def columns(self) -> list[Array]:
        windows = self.window if self.window and self.has_row_windows else ()
        return [part for part in (self.x, self.upper, self.weights, *windows, *self.held.values()) if part is not None]

    @property
    def has_row_windows(self) -> bool:
        return self.window is not None and np.ndim(self.window[0]) > 0

    @property
    def high(self) -> Array:
        return self.x if self.upper is None else self.upper

    @property
    def frequencies(self) -> Array:
        if self.weights is not None:
            return self.weights
        return _ONES[: len(self)] if len(self) <= LONG_BLOCK else np.ones(len(self))

    def representatives(self) -> Array:
        """One finite value for each row, good enough to start a search from."""
        if self.upper is None:
            return self.x
        middle = np.where(self.x > 0, np.sqrt(self.x) * np.sqrt(self.upper), self.x / 2 + self.upper / 2)
        return np.where(np.isinf(self.x), self.upper, np.where(np.isinf(self.upper), self.x, middle))

    def terms(self, lattice: Lattice | None) -> list[Term]:
        """The likelihood's terms: one for each kind of row, then those for truncation."""
        kind = Kind.EXACT if lattice is None or lattice.discrete else Kind.ROUNDED
        if self.upper is None:
            terms = [Term(kind, (self.x,), self.frequencies, self.weights is None, self.held)]
        else:
            exact = self.x == self.upper
            low, high = self.x, self.upper
            if self.window is not None:
                low, high = np.maximum(low, self.window[0]), np.minimum(high, self.window[1])
            terms = self.term(kind, exact, self.x) + self._intervals(~exact, low, high, lattice)
        return terms + self.window_terms(lattice)

    def window_terms(self, lattice: Lattice | None) -> list[Term]:
        if self.window is None:
            return []
        rows = self
        if not (self.has_row_windows or self.held):
            rows = Rows(self.x[..., :1], weights=self.frequencies.sum(axis=-1, keepdims=True))
        low, high = (np.broadcast_to(end, np.shape(end) or len(rows)) for end in self.window)
        terms = rows._intervals(np.True_, low, high, lattice)
        return [term._replace(weights=-term.weights, all_ones=False, is_window=True) for term in terms]

    def _intervals(self, chosen: Value, low: Array, high: Array, lattice: Lattice | None) -> list[Term]:
        if lattice is not None:
            low, high = lattice.span(low, high)
        has_low, has_high = low > -np.inf, high < np.inf
        return [
            *self.term(Kind.ABOVE, chosen & has_low & ~has_high, low),
            *self.term(Kind.BELOW, chosen & ~has_low & has_high, high),
            *self.term(Kind.BETWEEN, chosen & has_low & has_high, low, high),
        ]

    def term(self, kind: Kind, chosen: Array, *columns: Array) -> list[Term]:
        """That of the chosen rows, if there are any."""
        if not chosen.any():
            return []
        if chosen.ndim == 1:
            which, all_ones = np.flatnonzero(chosen), self.weights is None
            weights = self.frequencies[: len(which)] if all_ones else _pick(self.frequencies, which)
        else:
            # Stacked data sets choose different rows, so the shorter choices are padded with weightless repeats.
            counts = chosen.sum(axis=-1, keepdims=True)
            real = np.arange(counts.max()) < counts
            which = np.argsort(~chosen, axis=-1, kind="stable")[..., : real.shape[-1]]
            which = np.where(real, which, which[..., :1])
            weights, all_ones = _pick(self.frequencies, which) * real, False
            donor = np.where(counts[:, 0] > 0, np.arange(len(counts)), counts.argmax())
            columns, which = tuple(column[donor] if column.ndim > 1 else column for column in columns), which[donor]
        held = {name: _pick(column, which) for name, column in self.held.items()}
        return [Term(kind, tuple(_pick(column, which) for column in columns), weights, all_ones, held)]


def _pick(column: Array, which: Array) -> Array:
    return np.take_along_axis(column, which, -1) if column.ndim == which.ndim > 1 else column.take(which, -1)
