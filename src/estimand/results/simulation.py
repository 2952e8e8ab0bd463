"""Simulate data sets as the real one was collected: with the same truncation, censoring and rounding."""

from dataclasses import replace

import numpy as np

from estimand.data.life_table import life_table
from estimand.data.rows import Lattice, Rows
from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.data.weights import is_sampled
from estimand.engine.likelihood import with_row_values
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.numerics.types import Array, Value
from estimand.results.misfit import closed, own_turn

# Weights can claim any number of observations. No more than this many are simulated, unless there are as many rows.
_MOST_SIMULATED = 10**7
# Nearer to zero than this, a draw divided by the mean could underflow.
_NEAREST = 1e-300
# In steps: a rounded draw that equals its limit may differ from it in the last digit.
_SLACK = 1e-6
# Merging equal rows is not worth its cost if this share of them are distinct.
_MOSTLY_DISTINCT = 0.7


def common_classes(dist: Family, rows: Rows, lattice: Lattice | None) -> Rows | None:
    """The classes of a frequency table, with the gaps between them, if the intervals never overlap."""
    if np.any(rows.x == rows.high):
        return None
    cells, step = np.unique(np.c_[rows.x, rows.high], axis=0), lattice.step if lattice else 0.0
    if np.any(cells[1:, 0] < cells[:-1, 1] + step / 2):
        return None
    ends = [cells[0, 0] + dist.support_ends()[1]] if own_turn(dist, rows, lattice) else [-np.inf, np.inf]
    starts = np.unique(np.r_[cells[:, 0], cells[:, 1] + step, ends])
    return Rows(starts[:-1], starts[1:] - step)


def quantiles_within(dist: Family, q: Array, window: tuple[Value, Value] | None) -> Array:
    low, high = closed(dist, *(window or (-np.inf, np.inf)))
    if not dist.circular:
        return dist.quantile_within(q, low, high)
    # An arc may pass through zero, and is then taken in two parts.
    period = dist.support_ends()[1]
    turns = np.floor(low / period) * period
    low, high = low - turns, np.minimum(high, low + period) - turns
    stop = np.minimum(high, period)
    share = np.exp(dist.log_between(low, stop, stop - low) - dist.log_between(low, high, high - low))
    before = q <= share
    within = np.where(before, q / share, (q - share) / (1 - share))
    x = dist.quantile_within(within, np.where(before, low, 0.0), np.where(before, stop, high - period))
    return x + turns + period * ~before


def _inside(dist: Family) -> tuple[Value, Value]:
    """The outermost values that a fit accepts. A draw can be nearer to an end of the support than any float is."""
    low, high = (dist.support.low, dist.support.high) if dist.circular or dist.batch_shape else dist.support_ends()
    least = low if dist.has_mass_at_zero else np.maximum(np.nextafter(low, np.inf), low + _NEAREST)
    return least, np.minimum(np.nextafter(high, -np.inf), high - _NEAREST)


class _CensoringLimit:
    """A censoring limit that is seen for censored rows, and known only to lie beyond the value for the others.

    The unseen ones are drawn from the Kaplan-Meier estimate of the limits, given that they lie beyond.
    """

    def __init__(self, values: Array, censored: Array, step: float) -> None:
        self._values, self._censored = values, censored
        # A value that is tied with a limit was seen, so its own limit was not at risk there.
        times = np.where(censored, values, np.nextafter(values, -np.inf))
        table = life_table(Rows(times, np.where(censored, values, np.inf)))
        limits, self._survival = table.times[table.events > 0], np.r_[1.0, table.survival[table.events > 0]]
        # What the estimate leaves beyond the largest value is placed just past it, as Efron proposed.
        self._limits = np.r_[
            limits, max(values.max() + step, np.nextafter(values.max(), np.inf)) if len(limits) else np.inf
        ]
        self._passed = self._survival[np.searchsorted(limits, values, "right")]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        chosen = np.searchsorted(-self._survival[1:], -self._passed * rng.random(shape), "right")
        return np.where(self._censored, self._values, self._limits[chosen])


class _StratifiedLimit:
    """Where rows that are alike may have limits of their own, as each stress of a life test has its own end."""

    def __init__(self, values: Array, censored: Array, step: float, strata: Array | None) -> None:
        self._members: list[Array | slice] = (
            [slice(None)] if strata is None else [strata == own for own in np.unique(strata)]
        )
        self._limits = [_CensoringLimit(values[rows], censored[rows], step) for rows in self._members]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        found = np.empty(shape)
        for rows, limit in zip(self._members, self._limits, strict=True):
            found[:, rows] = limit.draw(rng, found[:, rows].shape)
        return found


class CensoringScheme:
    """How values become intervals. Rows draw the limits that they do not show from others of their `strata`."""

    def __init__(self, dist: Family, rows: Rows, lattice: Lattice | None, strata: Array | None = None) -> None:
        low, high, lowest = rows.x, rows.high, -np.inf if lattice else dist.support.low
        self._left, self._right = (low <= lowest) & (low < high) & (high < np.inf), high == np.inf
        self._low, self._high = low, high
        self._inner = np.flatnonzero(~(self._left | self._right))
        self.classes = common_classes(dist, rows, lattice)
        self._step = lattice.step if lattice else 0.0
        self._ceiling = _StratifiedLimit(np.where(self._right, low, high), self._right, self._step, strata)
        self._floor = _StratifiedLimit(-np.where(self._left, high, low), self._left, self._step, strata)

    def apply(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if self.classes is not None:
            cell = np.searchsorted(self.classes.x, x + self._step / 2, "right") - 1
            return self.classes.x[cell], self.classes.high[cell]
        if not self._inner.size:
            # Each row was inspected once.
            cut = np.where(self._right, self._low, self._high + self._step)
            return np.where(x >= cut, cut, -np.inf), np.where(x >= cut, np.inf, cut - self._step)
        low, high = self._inspected(x, rng)
        ceiling, floor = self._ceiling.draw(rng, x.shape), -self._floor.draw(rng, x.shape)
        over, under = x >= ceiling - _SLACK * self._step, x <= floor + _SLACK * self._step
        wide = low < high
        low = np.where(wide, np.maximum(low, floor + self._step), low)
        high = np.where(wide, np.minimum(high, ceiling - self._step), high)
        low, high = np.where(under, -np.inf, low), np.where(under, floor, high)
        return np.where(over, ceiling, low), np.where(over, np.inf, high)

    def _inspected(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Repeat each row's interval along the line, by its width or its ratio, whichever varies less among rows."""
        low, high = self._low[self._inner], self._high[self._inner]
        wide = low < high
        if not wide.any():
            return x, x
        by_ratio = not self._step and low.min() > 0 and x.min() > 0
        by_ratio = by_ratio and np.log(np.log(high / low)[wide]).std() < np.log((high - low)[wide]).std()
        forward, back = (np.log, np.exp) if by_ratio else (np.positive, np.positive)
        own = np.where(self._left | self._right, rng.choice(self._inner, x.shape), np.arange(x.shape[1]))
        origin = forward(self._low[own])
        width = forward(self._high[own]) - origin + self._step
        start = origin + np.floor((forward(x) - origin + self._step / 2) / width) * width
        exact = self._low[own] == self._high[own]
        return np.where(exact, x, back(start)), np.where(exact, x, back(start + width) - self._step)


class _Sampling:
    """How rows were chosen from a population, where sampling weights may depend on the values.

    Each row stands for its own stretch of the weighted cdf. So rows drawn evenly, each placed at random within its
    stretch, have weights like the data's, and with those weights their places are uniform.
    """

    def __init__(self, sample: Sample) -> None:
        rows = sample.pilot
        weights = rows.frequencies[np.argsort(rows.representatives(), kind="stable")]
        self._widths = weights / weights.sum()
        self._starts = np.cumsum(self._widths) - self._widths
        # The effective number of rows, as a share of them all.
        self.efficiency = float(1 / (self._widths @ self._widths) / len(weights))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[Array, Array]:
        """Places in the cdf, and weights that add up to each data set's effective number of rows."""
        picks = rng.integers(len(self._widths), size=shape)
        widths = self._widths[picks]
        places = np.minimum(self._starts[picks] + widths * rng.random(shape), 1 - 2.0**-53)
        return places, widths * (widths.sum(axis=1) / np.square(widths).sum(axis=1))[:, None]


class SamplingDesign:
    """The circumstances of `size` rows like those of a sample, which count as `n` observations."""

    def __init__(
        self, sample: Sample, dist: Family, lattice: Lattice | None, size: int, recorded: Lattice | None
    ) -> None:
        """`recorded` is a grid that values are rounded to, although the likelihood takes them as exact."""
        self.size, self._recorded = size, recorded
        sample.check_room(size, "simulating observations")
        if size > max(_MOST_SIMULATED, len(sample.source)):
            raise DataError(f'the weights add up to {size:,}, too many to simulate one by one; use method="resample"')
        self._dist, self._lattice = dist, lattice
        self._limits = _inside(dist)
        self._rows = Rows(np.empty(0), window=sample.source.window)
        self._censoring, self._sampling = None, _Sampling(sample) if is_sampled(sample.weighting) else None
        self.n = size * (self._sampling.efficiency if self._sampling else 1)
        if not sample.plain:
            rows = sample.gathered()
            # Evenly spaced picks repeat each row as often as its weight.
            running = np.cumsum(rows.frequencies)
            picks = np.searchsorted(running, (np.arange(self.size) + 0.5) * (running[-1] / self.size))
            self._rows = replace(rows.take(picks), weights=None)
            self._dist = with_row_values(dist, self._rows.held)
            if rows.upper is not None:
                self._censoring = CensoringScheme(dist, self._rows, lattice)

    def __len__(self) -> int:
        return self.size

    def draw(self, rng: np.random.Generator, count: int) -> Rows:
        rows = self.draw_rows(rng, count)
        return tabulated(rows) if self._lattice or (self._censoring and self._censoring.classes) else rows

    def draw_rows(self, rng: np.random.Generator, count: int) -> Rows:
        """With every observation in its own place."""
        dist, lattice, window, shape = self._dist, self._lattice, self._rows.window, (count, self.size)
        shares, weights = self._sampling.draw(rng, shape) if self._sampling else (None, None)
        if window is None and shares is None:
            x = np.asarray(dist.unchecked_sample(rng, shape), float)
            if turn := own_turn(dist, self._rows, lattice):
                x = turn[0] + (x - turn[0]) % (turn[1] - turn[0])
        else:
            span = lattice.span(*window) if lattice and window else window or own_turn(dist, self._rows, lattice)
            x = quantiles_within(dist, np.maximum(rng.random(shape) if shares is None else shares, 2.0**-54), span)
        if lattice is None:
            x = np.clip(x, *self._limits)
        if lattice is not None and not lattice.discrete:
            x = lattice.nearest(x) if window is None else np.clip(lattice.nearest(x), *window)
        if (grid := self._recorded) is not None:
            rounded = grid.nearest(x)
            possible = dist.support.contains(np.round(rounded / grid.step, 3) * grid.step)
            x = np.where(possible & (window[0] <= rounded) & (rounded <= window[1]) if window else possible, rounded, x)
        low, high = self._censoring.apply(x, rng) if self._censoring else (x, None)
        return replace(self._rows, x=low, upper=high, weights=weights)


def tabulated(rows: Rows) -> Rows:
    """Stacked data sets as counts of their shared distinct rows, where that is shorter."""
    if rows.held or rows.has_row_windows:
        return rows
    packed = rows.x if rows.upper is None else np.stack([rows.x, rows.upper], axis=-1).view(complex)[..., 0]
    values = tabulate(packed.ravel(), None)[0]
    if len(values) > _MOSTLY_DISTINCT * len(rows):
        return rows
    cells = np.searchsorted(values, packed) + len(values) * np.arange(len(packed))[:, None]
    weights = None if rows.weights is None else rows.weights.ravel()
    counts = np.bincount(cells.ravel(), weights, minlength=len(packed) * len(values)).reshape(len(packed), -1)
    return Rows(
        values.real.copy(), None if rows.upper is None else values.imag.copy(), counts.astype(float), rows.window
    )
