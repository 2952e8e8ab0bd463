"""Answer a question about a distribution from its rows alone, for when no model fits them."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from estimand.data.cells import Cells
from estimand.data.empirical import own_distribution
from estimand.data.sample import Sample
from estimand.families.family import Family
from estimand.numerics.types import Array, Seed, Value
from estimand.results.envelope import Envelope, Redrawn

# The rows settle an answer if what they do not show could move it by no more than this share of its interval.
_SETTLED = 0.1


class RowsAnswer(NamedTuple):
    """Where a value is not `settled`, the rows only bound it."""

    value: Array
    low: Array
    high: Array
    settled: Array


class _InPlaceOfFit(Redrawn):
    """Of `n` rows, answering as the family that it replaces would: with a density, or on a circle."""

    n: float
    is_discrete: bool
    period: float | None
    settings_of_draws = ("n", "is_discrete", "period")

    def probability(self, low: Any, high: Any) -> Value:
        if self.period is None:
            return super().probability(low, high)
        low, high, period = np.asarray(low, float), np.asarray(high, float), self.period
        start, stop = low % period, high % period
        turns = np.floor(high / period) - np.floor(low / period) + (low > high) - (start > stop)
        across = super().probability(start, period) + super().probability(0.0, stop)
        return np.clip(np.where(start > stop, across, super().probability(start, stop)) + turns, 0.0, 1.0)[()]

    def remaining_life(self, age: Any) -> Any:
        found = super().remaining_life(age)
        vars(found).update(n=self.n * self.sf(age), is_discrete=self.is_discrete, period=None)
        return found

    def _heights(self, x: Array) -> Array:
        """The slope of the cdf, over few enough rows that its bias is small beside its error."""
        if self.is_discrete:
            return super()._heights(x)
        centre = self.cdf(x)
        reach = (self.n * np.minimum(centre, 1 - centre)) ** (2 / 3) / self.n
        low, high = self.quantile(np.clip([centre - reach, centre + reach], 0.0, 1.0))
        return 2 * reach / (high - low)

    def _average(self, of_cells: Array) -> Value:
        return np.nan if self.period else super()._average(of_cells)

    def _needs_model(self) -> NoReturn:
        raise AttributeError("only a model can answer this")

    entropy = mode = params = property(_needs_model)


def _envelope(sample: Sample, dist: Family) -> Envelope | None:
    period = float(dist.support_ends()[1]) if dist.circular else None
    # Whole numbers stay as they are, since they may be counts.
    step = sample.resolution if sample.resolution != 1 and not period else None
    if (own := own_distribution(sample, step, period)) is None:
        return None
    n = own.rows.frequencies.sum()
    possible = recordable = own.floor, period or np.inf
    if (window := sample.pilot.window) is not None and not period:
        low, high, half = min(np.min(window[0]), own.cells.highs[0]), np.max(window[1]), (step or 0.0) / 2
        # A cut that even the rejected fit has less than one row beyond, such as the earliest late entry, hides none.
        hides = n * dist.cdf(np.nextafter(low, -np.inf)) >= 1, n * dist.sf(high) >= 1
        recordable = max(float(low) - half, own.floor) if hides[0] else own.floor, high + half if hides[1] else np.inf

    def make(cells: Cells, within: str) -> Redrawn:
        found = _InPlaceOfFit.of(cells, within)
        vars(found).update(n=n, is_discrete=dist.support.whole, period=period)
        return found

    return Envelope(own, possible, recordable, make)


@np.errstate(all="ignore")
def answer_from_rows(
    sample: Sample,
    dist: Family,
    function: Callable[[Any], Any],
    level: float,
    replicates: int | None = None,
    seed: Seed = None,
) -> RowsAnswer | None:
    """None if the question needs a model, as one about a parameter does. `dist` says what kind of values they are."""
    if (envelope := _envelope(sample, dist)) is None:
        return None
    share = 1 / max(envelope.own.rows.frequencies.sum(), 2.0)

    def with_row(side: int, far_cells: bool, far_row: bool) -> Array:
        return np.asarray(function(envelope.with_row(side, far_cells, far_row, share)), float)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a user's quadrature objects to the steps
        try:
            value = np.asarray(function(envelope.make(envelope.closed, "even")), float)
        except (AttributeError, ArithmeticError):
            return None
        low, high, is_moment = envelope.bounds(function, level, replicates, seed)
        doubt = np.empty(value.shape)
        for far_row in np.unique(~is_moment).tolist():
            moves = [with_row(side, True, far_row) - with_row(side, False, False) for side in (0, 1)]
            doubt = np.where(is_moment != far_row, np.abs(moves).max(axis=0), doubt)
    settled = np.isfinite(value) & np.isfinite(doubt) & (doubt <= _SETTLED * (high - low))
    return RowsAnswer(value, np.fmin(low, value), np.fmax(high, value), settled)
