"""What the estimates without a family share: cells that hold the rows, and other shares that those could have."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from estimand.numerics.types import Array

_MOST_POINTS, _DIGITS = 600, 9


class Cells(NamedTuple):
    """`weights` lie above each of `lows` and up to `highs`, or at a point where those are equal. They are in order."""

    lows: Array
    highs: Array
    weights: Array

    def mirrored(self) -> "Cells":
        return Cells(0.0 - self.highs[::-1], 0.0 - self.lows[::-1], self.weights[::-1])

    def clipped(self, low: float, high: float) -> "Cells":
        lows = self.lows.clip(low, high)
        return Cells(lows, lows if self.highs is self.lows else self.highs.clip(low, high), self.weights)


class Draw(NamedTuple):
    """The Bayesian bootstrap with one more row: the shares if that lies as low as can be, and as high."""

    lowest: Array
    highest: Array


class Redraws(NamedTuple):
    """The cells that each side of a `Draw` has shares of. The outermost is infinite, and holds the unseen row."""

    lowest: tuple[Array, Array]
    highest: tuple[Array, Array]
    draws: Callable[[np.random.Generator], Iterator[Draw]]

    def mirrored(self) -> "Redraws":
        def draws(rng: np.random.Generator) -> Iterator[Draw]:
            return (Draw(own.highest[::-1], own.lowest[::-1]) for own in self.draws(rng))

        lowest, highest = ((0.0 - highs[::-1], 0.0 - lows[::-1]) for lows, highs in (self.highest, self.lowest))
        return Redraws(lowest, highest, draws)


class NPMLE(Protocol):
    """The nonparametric maximum-likelihood estimate of some rows' distribution."""

    # Its usual name.
    name: str

    @property
    def cells(self) -> Cells:
        """Only those that have weight."""

    def redraws(self, marks: Sequence[float]) -> Redraws:
        """Cells may be merged to make draws quick, but not across any of the `marks`."""


def spread(lows: Array, highs: Array, step: float, floor: float) -> tuple[Array, Array]:
    """Each point widened to the step that it was rounded to, as far as its neighbours allow.

    Values on the `floor`, such as days without rain, may well be exact, so they stay there.
    """
    is_rounded = (lows == highs) & (lows != floor)
    share = np.where(is_rounded[:-1], np.where(is_rounded[1:], 0.5, 1.0), 0.0)
    with np.errstate(invalid="ignore"):
        borders = np.where(share == 1, lows[1:], highs[:-1] + share * (lows[1:] - highs[:-1]))
    wider = np.maximum(lows - step / 2, np.r_[floor, borders]), np.minimum(highs + step / 2, np.r_[borders, np.inf])
    return np.where(is_rounded, wider[0], lows), np.where(is_rounded, wider[1], highs)


def reweighted(totals: Array, units: Array | float, rng: np.random.Generator) -> Array:
    """Each total as the Bayesian bootstrap draws it, if it is made of rows that each weigh so many `units`."""
    # NumPy has another sampler for shapes under 1, which rounding must not choose for a single row.
    return units * rng.standard_gamma(np.round(totals / units, _DIGITS) if np.ndim(units) else totals)


def spaced_ranks(n: int, most: int = _MOST_POINTS) -> Array:
    """From 1 to n: all of them if they are few, and otherwise those that are evenly spaced or near an end."""
    if n <= most:
        return np.arange(1.0, n + 1)
    half = np.rint(np.geomspace(1, n / 2, most // 3))
    return np.unique(np.r_[half, n + 1 - half, np.rint(np.linspace(1, n, most // 3))])


def run_ends(weights: Array, most: int) -> Array:
    """The last of each of about `most` runs of cells. Runs are short in the tails, and a heavy cell has its own."""
    if len(weights) <= most:
        return np.arange(len(weights))
    running = weights.cumsum()
    marks = running.searchsorted(np.linspace(0, running[-1], most // 4))
    return np.unique(np.r_[spaced_ranks(len(weights), most // 2) - 1, marks, marks - 1].clip(0)).astype(np.intp)
