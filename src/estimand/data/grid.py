"""Find the grid that values were rounded to, from their distinct values and how often each occurs."""

from typing import NamedTuple

import numpy as np

from estimand.data.rows import Lattice, Rows
from estimand.errors import DataError
from estimand.numerics.types import Array

# In steps, how far from its grid point a value may be: after single precision, and after a change of unit that was
# rounded in turn, as when whole inches become whole centimetres.
_EXACT_SLACK, _CONVERTED_SLACK = 0.01, 0.3
# The share of the values that may be off the grid altogether, such as those that were imputed or read more finely.
_MOST_STRAYS = 0.1
# Readings can always be made coarser, so an exact grid is worth finding while it has this share of them.
_LEAST_ON_GRID = 0.5
# Beyond this many steps, the errors of floating point make any values look as if they were on a grid.
MOST_STEPS = 1e6
# A value with less than this share of the second commonest one's count may be a stray, so it does not place the grid.
_COMMON = 0.2
# Steps, or strengths of phase, within this ratio are as one.
_ALIAS = 0.97
_MOST_COMMON, _TRIAL_STEPS = 40, 400
# Any two values are on some grid.
_FEWEST_PLACES = 3
# A grid with fewer places than this for each distinct value is too full for a coarser one.
_FULL = 1.2


class Readings(NamedTuple):
    """Distinct exact values, in order, and how often each occurs."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, rows: Rows) -> "Readings":
        exact = rows.take(rows.x == rows.high)
        values, codes = np.unique(exact.x, return_inverse=True)
        # Only whole weights stand for repeats.
        repeats = exact.weights if np.array_equal(np.rint(exact.frequencies), exact.frequencies) else None
        return cls(values, np.bincount(codes, repeats, len(values)))

    @property
    def has_ties(self) -> bool:
        return bool(self.counts.max(initial=0) >= 2)


def offsets(values: Array, grid: Lattice) -> Array:
    """From the nearest grid point, in steps."""
    steps = (values - grid.origin) / grid.step
    return steps - np.rint(steps)


def is_on(values: Array, grid: Lattice) -> bool:
    return bool(np.abs(offsets(values, grid)).max(initial=0.0) < _EXACT_SLACK)


def _exact_grid(values: Array) -> Lattice | None:
    span, nearest = values[-1] - values[0], np.diff(values).min()
    for parts in (1, 2, 3, 4, 5, 10):
        step = span / np.rint(span / nearest * parts)
        if span < MOST_STEPS * step and is_on(values, Lattice(step, values[0])):
            return Lattice(float(f"{step:.6g}"), float(values[len(values) // 2]))
    return None


def decimal_grid(values: Array) -> Lattice | None:
    """That of the last decimal place, if the values were written with few enough."""
    size = np.abs(values).max(initial=0.0)
    steps = 10.0 ** (np.floor(np.log10(size or 1.0)) - np.arange(np.log10(MOST_STEPS)))
    # A value that is merely small is not a zero.
    steps = steps[steps < 2 * np.abs(values[values != 0]).min(initial=np.inf)]
    return next((grid for step in steps if is_on(values, grid := Lattice(float(f"{step:.0e}")))), None)


def _tied_grid(values: Array, counts: Array) -> Lattice | None:
    """The grid that the commonest values mark out, if most of the others are those of its other points."""
    by_count = np.argsort(-counts, kind="stable")[:_MOST_COMMON]
    common = np.sort(by_count[counts[by_count] >= max(2, _COMMON * counts[by_count[1]])])
    if len(common) < _FEWEST_PLACES:
        return None
    centre = values[by_count[0]]
    x, weights, gaps = values[common] - centre, np.sqrt(counts[common]), np.diff(values[common])
    # The step is the period at which they are most nearly in phase.
    trials = np.quantile(gaps, 0.5, method="lower") * np.geomspace(1 / 1.4, 1.4, _TRIAL_STEPS)
    phases = np.exp(2j * np.pi * x / trials[:, None]) @ weights
    # A second rounding gives the step shorter aliases, which are just as much in phase.
    longest = trials[np.abs(phases) > _ALIAS * np.abs(phases).max()].max()
    best = np.where(trials > _ALIAS * longest, np.abs(phases), 0.0).argmax()
    grid = Lattice(trials[best], centre + trials[best] * np.angle(phases[best]) / (2 * np.pi))
    if np.ptp(values) > MOST_STEPS * grid.step:
        return None
    for reach in (np.abs(x).max(), 4 * np.abs(x).max(), np.inf, np.inf):
        # Each grid point is recorded as one value, which is the commonest of those around it.
        places = np.rint((values - grid.origin) / grid.step)
        order = np.lexsort((-counts, places))
        own = order[np.diff(places[order], prepend=-np.inf) > 0]
        own = own[(np.abs(offsets(values[own], grid)) < _CONVERTED_SLACK) & (np.abs(values[own] - centre) <= reach)]
        if len(own) < _FEWEST_PLACES:
            return None
        step, origin = np.polyfit(places[own], values[own] - centre, 1, w=np.sqrt(counts[own]))
        grid = Lattice(float(step), float(centre + origin))
    # A spike is on any grid through it, so it is no evidence.
    strays = (counts.sum() - counts[own].sum()) / (counts.sum() - counts.max())
    if strays > _MOST_STRAYS:
        return _exact_grid(values[common]) if strays < 1 - _LEAST_ON_GRID else None
    # A stray that has a grid point to itself must not tilt a grid that the tied values lie on exactly.
    tied = values[own[counts[own] >= 2]]
    plain = _exact_grid(tied) if len(tied) > 2 else None
    return plain if plain and np.isclose(plain.step, grid.step, rtol=_EXACT_SLACK) else grid


def apparent_grid(readings: Readings) -> Lattice | None:
    """The coarsest grid that accounts for the ties, if there are any."""
    if len(readings.values) < _FEWEST_PLACES or not readings.has_ties:
        return None
    exact = _exact_grid(readings.values)
    if exact and np.ptp(readings.values) < _FULL * exact.step * (len(readings.values) - 1) - exact.step:
        return exact
    tied = _tied_grid(*readings)
    return tied if tied and not (exact and tied.step < (1 + _EXACT_SLACK) * exact.step) else exact


def placed_grid(readings: Readings, step: float) -> tuple[Lattice, float | None]:
    """The grid of a given step that suits the values best and, if too many are off it, one of those."""
    values, counts = readings
    centre = float(values[counts.argmax()])
    phase = np.angle(np.exp(2j * np.pi * (values - centre) / step) @ counts) / (2 * np.pi)
    grid = Lattice(step, centre)
    if counts[np.abs(offsets(values, grid)) < _EXACT_SLACK].sum() < (1 - _MOST_STRAYS) * counts.sum():
        grid = Lattice(step, centre + float(phase) * step)
    errors = np.abs(offsets(values, grid))
    is_stray = errors > _CONVERTED_SLACK
    if counts[is_stray].sum() > max(_MOST_STRAYS * counts.sum(), 1):
        return grid, float(values[is_stray][0])
    # A limit was written in the same way as the values, and may be a little further off than any of them.
    slack = min(2 * errors[~is_stray].max(initial=0.0), _CONVERTED_SLACK) if grid.origin != centre else 0.0
    return grid._replace(slack=grid.slack + float(slack)), None


def grid_under_truncation(readings: Readings, step: float) -> Lattice:
    """The grid of a stated step. It says where between two recorded values a truncation cut, so it must be true."""
    grid, stray = placed_grid(readings, step)
    if stray is None:
        return grid
    own = apparent_grid(readings) or decimal_grid(readings.values)
    advice = f"they are on steps of {own.step:g}, so give that" if own else "leave resolution out"
    raise DataError(
        f"resolution is {step:g}, but values such as {stray:.15g} lie between those steps, which would misplace the"
        f" truncation and bias the fit; {advice}, or round them"
    )
