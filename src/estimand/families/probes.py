"""What a formula does not declare about itself, found by evaluating it: its corners, and its total mass."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal

import numpy as np

from estimand.families import numerical
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.numerics.quadrature import NotADensityError, log_integral
from estimand.numerics.types import Array, Value

# As shares of the distance over which the density changes: the step of a probe, the steepest slope that is not a
# pole, and the least change of slope that is a kink.
_STEP, _STEEPEST, _BEND = 1e-6, 1e3, 1e-2
# As shares of the spread: distances from a place, so short that the density there is a constant or a power.
_NEAR, _CLOSE, _CLOSEST = 1e-3, 1e-6, 1e-12
# The nearest probe keeps this many floats away, and a smaller change in a log density may be rounding.
_FLOATS_APART, _LOG_ROUNDING = 100, 1e-9
# A log density that changes by more than this so near the place is not settling, but running out of digits.
_SETTLING = 0.5
# A total that is out by this much moves the log-likelihood of a thousand rows by one.
_MASS_TOLERANCE = 1e-3
# Panels double in width this many times on each side of the data.
_DOUBLINGS = 24
# Counts are summed this far on each side of the data, if that makes no more than the second number of them.
_SPARE_COUNTS, _MOST_COUNTS = 500, 100_000


def is_bare_formula(family: Family) -> bool:
    """Whether it states little but its density, and so nothing of where its maximum lies."""
    return not (family.has_starts() or family.is_normalised)


def ordinary_members(model: Family, held: Mapping[str, Value]) -> Iterator[Family]:
    """Two members with no special values, but for those that are `held`."""
    ranges = model.standard_spelling.constraints.items()
    for first in (0.21, 0.83):
        values = {name: c.from_real(np.float64(first + 0.37 * i)) for i, (name, c) in enumerate(ranges)}
        settings = {name: 3.0 if value is None else value for name, value in model.settings.items()}
        yield model.unchecked(values | settings | dict(held))


def support_of(member: Family) -> Constraint:
    low, high = member._bounds()
    return Constraint(float(low), float(high))


@np.errstate(all="ignore")
def corner_at(member: Family, place: float, width: float = 1.0) -> Literal["edge", "kink"] | None:
    """Whether the density jumps from zero at this place, or has a kink there."""
    far_left, left, right, far_right = member.logpdf_anywhere(place + _STEP * width * np.array([-2, -1, 1, 2]))
    slopes = [slope for slope in ((left - far_left) / _STEP, (far_right - right) / _STEP) if abs(slope) < _STEEPEST]
    if len(slopes) == 1 and -np.inf in (left, right):
        return "edge"
    return "kink" if len(slopes) == 2 and slopes[0] - slopes[1] > _BEND else None


@np.errstate(all="ignore")
def density_beside(member: Family, place: float, side: int, width: float) -> Literal["zero", "finite", "pole"]:
    """What the density tends to at this place, from below if `side` is -1 and from above if it is 1."""
    if not np.isfinite(place):
        return "zero"
    nearest = max(_CLOSEST * width, _FLOATS_APART * np.spacing(abs(place)))
    logs = member.logpdf_anywhere(place + side * np.geomspace(max(_CLOSE * width, _FLOATS_APART * nearest), nearest, 3))
    if not np.isfinite(logs.sum()):
        return "pole" if np.inf in logs else "zero"
    # A power changes the logarithm equally at each step, while the steps towards a finite limit die away.
    first, second = np.diff(logs)
    if abs(first) < _SETTLING and abs(second) < abs(first) / 2 + _LOG_ROUNDING:
        return "finite"
    return "pole" if first > 0 else "zero"


@np.errstate(all="ignore")
def cusp_at(member: Family, place: float, width: float) -> Literal["zero", "pole"] | None:
    """Whether the density vanishes, or is infinite, at this one place inside the support."""
    left, right, nearer = member.logpdf_anywhere(place + _CLOSE * width * np.array([-1, 1, 0.5]))
    # A pole rises more slowly than 1 / distance. A faster rise is the tail of a smooth member that has shrunk.
    if not (np.isfinite(left + right) and nearer - right < np.log(2)):
        return None
    above = density_beside(member, place, 1, width)
    return above if above != "finite" and above == density_beside(member, place, -1, width) else None


@np.errstate(all="ignore")
def is_sharp_cusp(member: Family, place: float, width: float) -> bool:
    """Whether it is a pole or a zero with infinite slopes, which differences smooth into a false peak."""
    close, near = member.logpdf_anywhere(place + width * np.array([_CLOSE, _NEAR]))
    return bool(near - close < np.log(_NEAR / _CLOSE) and cusp_at(member, place, width))


@np.errstate(all="ignore")
def wrong_total(member: Family, x: Array) -> float | None:
    """The total probability, if it is clearly not 1. `x` is some sorted values from where the mass lies."""
    total, error = _summed(member, x) if member.support.whole else _integrated(member, x)
    if not (total - 1 > _MASS_TOLERANCE + min(error, 1.0) or 1 - total > _MASS_TOLERANCE + error):
        return None
    if not member.support.whole:
        # Fixed panels can step over a distant peak, which the slower, adaptive table finds.
        with suppress(NotADensityError):
            total = float(np.exp(numerical.table(member).log_total))
    return total if abs(total - 1) > _MASS_TOLERANCE else None


def _summed(member: Family, x: Array) -> tuple[float, float]:
    """The total, and how much more may lie beyond the counts that were summed."""
    first, last = x[0] - _SPARE_COUNTS, x[-1] + _SPARE_COUNTS
    if last - first > _MOST_COUNTS:
        return 1.0, np.inf
    masses = np.nan_to_num(np.exp(member.logpdf_anywhere(np.arange(first, last + 1))))
    total = float(masses.sum())
    return total, 0.0 if total > 1 else float(_MOST_COUNTS**2 * (masses[0] + masses[-1]))


def _integrated(member: Family, x: Array) -> tuple[float, float]:
    """The total, and its error to judge by a rule of lower order and by the outermost panels."""
    support = support_of(member)

    def log_density(y: Array) -> Array:
        inside = support.contains(values := support.from_real(y))
        logs = np.full(y.shape, -np.inf)
        logs[inside] = member._logpdf(values[inside]) + support.log_stretch(y[inside])
        return np.fmax(logs, -np.inf)

    if len(inner := np.unique(support.to_real(x[support.contains(x)]))) < 2:
        return 1.0, np.inf
    reach = np.ptp(inner) / len(inner) * np.exp2(np.arange(_DOUBLINGS))
    edges = np.r_[inner[0] - reach[::-1], inner, inner[-1] + reach]
    rough, masses = (np.exp(log_integral(log_density, edges[:-1], np.diff(edges), order)) for order in (8, 12))
    return float(masses.sum()), float(10 * np.abs(masses - rough).sum() + _DOUBLINGS * (masses[0] + masses[-1]))
