"""Rounding that nobody declared: when a ranking must allow for it, and the data as a test of fit should see it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from estimand.data.grid import MOST_STEPS, apparent_grid, decimal_grid, is_on, offsets, placed_grid
from estimand.data.rows import Lattice, Rows
from estimand.data.sample import Sample, concatenate
from estimand.data.sketch import tabulate
from estimand.data.weights import is_sampled
from estimand.families.base import Distribution
from estimand.model.support import fixed_ends, has_mass_at_zero
from estimand.numerics.types import Array

# More of the data than this on a truncation point, with no rounding to explain it, is a spike that no density fits.
_MOST_ON_CUT = 0.05
# The cells beside a truncation point whose trend says how many values its own would hold if it were whole.
_TREND_CELLS = 5
# Ties come from rounding, and are not just spikes, if so many values are tied and have this share of the rows.
_FEWEST_CLASSES, _LEAST_TIED = 5, 0.75
# So many values nearest to zero say how dense the data is there.
_BESIDE_ZERO = 8
# A Gamma of shape 0.05 gives its zero cell about this many times what those values suggest.
_BEYOND_ROUNDING = 100.0
# The distinct readings of a coarse gauge. Fewer leave no estimate of a spread.
_FEWEST_READINGS, _MOST_READINGS = 3, 20
# A value with more than this share of the rows is a spike.
_SPIKE = 0.9


def apparent_lattice(sample: Sample) -> Lattice | None:
    """The grid that the exact values were rounded to, if their ties show one."""
    return sample.remember("apparent grid", lambda: apparent_grid(sample.readings))


def _grid_of_all(sample: Sample) -> Lattice | None:
    """The apparent grid, unless many values were read more finely."""
    grid = apparent_lattice(sample)
    return grid if grid and placed_grid(sample.readings, grid.step)[1] is None else None


def _is_whole_cell(sample: Sample, cut: float, step: float) -> bool:
    """Whether values were rounded and then truncated. In the other order, the cell on the cut is half as full."""
    values, counts = sample.readings
    cells = np.rint(np.abs(values - cut) / step).clip(max=_TREND_CELLS + 1).astype(int)
    own, *beside = np.bincount(cells, counts, _TREND_CELLS + 2)[:-1] + 0.5
    expected = np.exp(np.polyfit(np.arange(1, _TREND_CELLS + 1), np.log(beside), 1, w=np.sqrt(beside))[1])
    # As a Poisson count, it is then likelier with this mean than with half of it.
    return bool(own * np.log(2) > expected / 2)


def _written_grid(sample: Sample) -> Lattice | None:
    return sample.remember("written grid", lambda: _grid_of_all(sample) or decimal_grid(sample.readings.values))


def zeros_and_expected(sample: Sample) -> tuple[float, float]:
    """The exact zeros among the pilot rows, and how many rounding would make of values as dense as those nearest."""
    values, counts = sample.readings
    zeros, others = float(counts[values == 0].sum()), values != 0
    if not (zeros and others.any()):
        return zeros, zeros
    step = sample.resolution or ((grid := _written_grid(sample)) and grid.step) or 0.0
    order = np.argsort(np.abs(values[others]))
    distances, within = np.abs(values[others])[order], np.cumsum(counts[others][order])
    reach = distances[min(np.searchsorted(within, _BESIDE_ZERO), len(within) - 1)]
    sides = 2 if values[0] < 0 < values[-1] else 1
    return zeros, float(within[distances <= reach][-1] * step / (sides * reach))


def zeros_are_exact(sample: Sample) -> bool:
    """Whether there are zeros that no density could have been rounded to."""
    zeros, expected = zeros_and_expected(sample)
    if not zeros and sample.rows is None:  # the pilot may have missed a few
        zeros = sample.fold(lambda rows: float(np.count_nonzero((rows.x == 0) & (rows.high == 0))), operator.add)
    return sample.resolution is None and zeros > _BEYOND_ROUNDING * expected


def _coarse_step(sample: Sample) -> float | None:
    """That of a gauge, if it is wider than the values' spread. Taken as exact, its ties would choose the shape."""
    values, counts = sample.readings
    if not (sample.plain and _FEWEST_READINGS <= len(values) <= _MOST_READINGS and (grid := _grid_of_all(sample))):
        return None
    if counts.max() > _SPIKE * counts.sum():
        return None
    spread = np.sqrt(np.average((values - np.average(values, weights=counts)) ** 2, weights=counts))
    # Whole numbers may be counts, whose families have their own step.
    return grid.step if grid.step > spread and (grid.step == 1 or not sample.whole) else None


def needed_resolution(sample: Sample, models: Sequence[Distribution]) -> float | None:
    """The step that the data was rounded to, if values lie on a boundary, where they cannot be taken as exact.

    On an end of its support a density is often zero or infinite. On a truncation point, they stand for values beyond.
    And only a probability can be compared with a mass at zero. A coarse gauge's values are never exact.
    """
    densities = [model for model in models if not has_mass_at_zero(model)]
    if 0 < len(densities) < len(models) and 0 in sample.readings.values:
        return (grid := _written_grid(sample)) and grid.step
    extremes = {sample.extent.least_upper, sample.extent.greatest_lower}
    if sample.source.upper is not None:
        extremes &= set(sample.readings.values[[0, -1]] if len(sample.readings.values) else ())
    if any(extremes & (fixed_ends(model) - ({0.0} if has_mass_at_zero(model) else set())) for model in models):
        return (grid := _written_grid(sample)) and grid.step
    cuts = set() if sample.source.has_row_windows else extremes & set(sample.source.window or ())
    grid = _grid_of_all(sample) if cuts else None
    return grid.step if grid and all(_is_whole_cell(sample, cut, grid.step) for cut in cuts) else _coarse_step(sample)


def _counted(rows: Rows) -> Rows:
    values, weights = tabulate(rows.x, rows.weights)
    return Rows(values, None, weights.astype(float), rows.window)


def _all_counted(sample: Sample, change: Callable[[Rows], Rows]) -> Rows:
    return sample.fold(lambda rows: _counted(change(rows)), lambda a, b: _counted(concatenate(a, b)))


def _snapped(sample: Sample, grid: Lattice) -> Rows:
    """The rows with their exact values moved onto the grid, and likewise any limits that were meant to be on it."""

    def near(ends: Array) -> Array:
        return np.where(np.abs(offsets(ends, grid)) <= grid.slack, grid.nearest(ends), ends)

    def snap(rows: Rows) -> Rows:
        exact, x = rows.x == rows.high, grid.nearest(rows.x)
        window = rows.window and (near(rows.window[0])[()], near(rows.window[1])[()])
        if window:
            first, last = grid.span(*window)
            x = np.clip(grid.nearest(np.clip(x, first + grid.step / 2, last - grid.step / 2)), *window)
        upper = None if rows.upper is None else np.where(exact, x, near(rows.upper))
        return replace(rows, x=np.where(exact, x, near(rows.x)), upper=upper, window=window)

    if not sample.plain or is_sampled(sample.weighting):
        return snap(sample.in_memory())
    return _all_counted(sample, snap)


def _beyond_cut_cells(rows: Rows, grid: Lattice) -> Rows:
    """Truncated past any cell that the cut goes through, which is fuller if the rounding came first."""
    assert rows.window is not None
    inset = (0.5 - grid.slack) * grid.step
    first, last = grid._replace(slack=0.0).span(rows.window[0] + inset, rows.window[1] - inset)
    low, high = grid.nearest(first + grid.step / 2)[()], grid.nearest(last - grid.step / 2)[()]
    rows = replace(rows, window=(low, high))
    rows = rows.take((rows.high > first) & (rows.x < last) & (low < high))
    assert rows.window is not None
    x = np.where(rows.x == rows.high, np.clip(rows.x, *rows.window), np.minimum(rows.x, rows.window[1]))
    return replace(rows, x=x, upper=None if rows.upper is None else np.where(rows.x == rows.upper, x, rows.upper))


def _shared_limits(rows: Rows) -> tuple[float, float]:
    """Those at which all the left-censored rows, and all the right-censored ones, stop. Infinite if there is none."""
    below, above = np.unique(rows.high[rows.x == -np.inf]), np.unique(rows.x[rows.high == np.inf])
    return below[0] if len(below) == 1 else -np.inf, above[0] if len(above) == 1 else np.inf


def _censored_by_cell(rows: Rows, grid: Lattice) -> Rows:
    """With the whole cell that a shared limit goes through censored, which is true whichever came first."""
    low, high = map(grid.nearest, _shared_limits(rows))
    under, over = rows.high < low + grid.step / 2, rows.x > high - grid.step / 2
    under, over = under | (rows.x == -np.inf) & (low > -np.inf), over | (rows.high == np.inf) & (high < np.inf)
    x = np.where(under, -np.inf, np.where(over, high, rows.x))
    return replace(rows, x=x, upper=np.where(under, low, np.where(over, np.inf, rows.high)))


def _on_cut(rows: Rows) -> Array:
    assert rows.window is not None
    return (rows.x == rows.high) & ((rows.x == rows.window[0]) | (rows.x == rows.window[1]))


def _without_ties_on_cut(sample: Sample) -> Sample:
    tied = sample.fold(lambda rows: float(rows.frequencies @ _on_cut(rows)), operator.add)
    if not 1 < tied <= _MOST_ON_CUT * sample.extent.n:
        return sample
    rows = sample.in_memory()
    return sample.with_rows(rows.take(~_on_cut(rows)))


def _in_classes(sample: Sample) -> Sample:
    """Where nearly all the values are tied but on no grid, as after logarithms, each stands for those nearest to it."""
    counts = np.sort(sample.readings.counts)[:-1]  # the commonest may be a spike
    tied = counts[counts >= 2]
    if not sample.plain or len(tied) < _FEWEST_CLASSES or tied.sum() < _LEAST_TIED * counts.sum():
        return sample
    rows = sample.in_memory() if is_sampled(sample.weighting) else _all_counted(sample, lambda rows: rows)
    values, codes = np.unique(rows.x, return_inverse=True)
    ends = np.r_[1.5 * values[0] - values[1] / 2, values[1:] / 2 + values[:-1] / 2, 1.5 * values[-1] - values[-2] / 2]
    return sample.with_rows(replace(rows, x=ends[codes], upper=ends[codes + 1]))


def as_recorded(sample: Sample, ties_matter: bool) -> Sample:
    """The sample, or a stand-in that differs from simulated ones only if the model is wrong.

    Values near a grid are put on it. A grid that they are on exactly becomes their resolution if `ties_matter`.
    """
    grid, is_cut = sample.lattice or apparent_lattice(sample), sample.source.window is not None
    if grid is None:
        return _without_ties_on_cut(sample) if is_cut else _in_classes(sample)
    values, is_stated = sample.readings.values, sample.resolution is not None
    if not len(values) or np.ptp(values) > MOST_STEPS * grid.step:
        return sample
    has_limit = not (is_stated or is_cut or sample.plain) and np.isfinite(_shared_limits(sample.pilot)).any()
    if is_on(values, grid) and (is_stated or not (is_cut or has_limit)):
        return sample.rounded(grid.step) if ties_matter and not is_stated else sample
    grid = placed_grid(sample.readings, grid.step)[0]
    rows = _snapped(sample, grid)
    if has_limit:
        rows = _censored_by_cell(rows, grid)
    if is_cut and not is_stated and len(inner := _beyond_cut_cells(rows, grid)):
        rows = inner
    return sample.with_rows(rows).rounded(grid.step)
