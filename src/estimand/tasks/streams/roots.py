"""`find_root`: Robbins and Monro's method for a function that can only be measured with noise."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.iterates import Iterates
from estimand.results.result import Estimate
from estimand.tasks.streams.schedule import Schedule

_FEWEST_CALLS = 200
# A sign is known once the mean of some measurements is this many standard errors from zero.
_SURE = 4.0
_BATCH = 8
# The 97.5% point of W(1) / sqrt(integral of (W(t) - t W(1))^2) for a Brownian motion W.
_CRITICAL = 6.747
# From simulated linear functions, on which it gives 93% to 96% coverage in runs of any length.
_SHORT_RUN = 12.0


@dataclass(frozen=True, repr=False, kw_only=True)
class RootEstimate(Estimate):
    """A root that has kept the way to it."""

    iterates: Iterates

    def path(self) -> Iterates:
        """The place after each call of the function, once any search for `scale` was over."""
        return self.iterates


class _Measurement(NamedTuple):
    place: float
    mean: float
    sign: int  # 0 if it is in doubt


class _CheckedFunction:
    """The user's function, with its calls counted and its answers checked."""

    def __init__(self, function: Callable[[Any], Any], shape: tuple[int, ...], calls: int) -> None:
        self._function, self._shape, self.left = function, shape, calls
        self.first: Any = None
        self._places: dict[float, float] = {}

    def __call__(self, place: Any) -> Any:
        self.left -= 1
        value = np.asarray(self._function(place.copy() if self._shape else float(place)), float)
        if value.shape != self._shape or not np.isfinite(value).all():
            raise DataError(
                f"the function gave {value!s:.60} at {place}; it must give finite numbers in the shape of start"
            )
        if self.first is None:
            self.first = np.abs(value)
        return value[()]

    def reading(self, place: float, most: int, reserve: int, jump: float = 0.0) -> _Measurement:
        """`jump` is how far the function's values are known to range."""
        values: list[float] = []
        while len(values) < most:
            if self.left < reserve:
                raise EstimationError(
                    "no change of sign was found in half of the calls; give bounds, scale, or more calls"
                )
            values += [self(place) for _ in range(max(len(values), _BATCH))]
            mean = float(np.mean(values))
            error = np.std(values, ddof=1) / math.sqrt(len(values))
            # The same value at another place means outcomes such as yes and no, where a run of one can be luck.
            if self._places.setdefault(values[0], place) != place:
                error = max(error, jump / len(values))
            if abs(mean) > _SURE * error:
                return _Measurement(place, mean, 1 if mean > 0 else -1)
        return _Measurement(place, mean, 0)


def _bracket(measure: _CheckedFunction, start: float, low: float, high: float) -> tuple[float, float, float]:
    """A place near the root, the slope around it, and the width over which that was measured."""
    most, reserve = max(measure.left // 40, 2 * _BATCH), measure.left // 2
    readings = [measure.reading(start, most, reserve)]
    reach = min(abs(start) or 1.0, high - low) / 4
    while not {1, -1} <= {reading.sign for reading in readings}:
        places = {max(start - reach, low), min(start + reach, high)} - {reading.place for reading in readings}
        if not places:
            raise EstimationError(f"the function does not clearly change sign between {low:g} and {high:g}")
        readings += [measure.reading(place, most, reserve) for place in sorted(places)]
        reach *= 4
    sure = sorted(reading for reading in readings if reading.sign)
    pairs = [(a, b) for a, b in itertools.pairwise(sure) if a.sign != b.sign]
    left, right = min(pairs, key=lambda pair: abs(pair[0].place + pair[1].place - 2 * start))
    # Narrow from each side in turn, until neither end can move in without its sign falling into doubt.
    share, stuck, jump = 0.5, 0, abs(right.mean - left.mean)
    while stuck < 3 and measure.left > 1.4 * reserve:
        place = left.place + share * (right.place - left.place)
        if not left.place < place < right.place:
            break
        middle = measure.reading(place, most, 0, jump)
        left, right = middle if middle.sign == left.sign else left, middle if middle.sign == right.sign else right
        stuck = 0 if middle.sign else stuck + 1
        share = (0.5, 0.25, 0.75, 0.5)[stuck]
    slope = (right.mean - left.mean) / (right.place - left.place)
    return left.place - left.mean / slope, slope, right.place - left.place


def find_root(
    function: Callable[[Any], Any],
    start: Any,
    *,
    calls: int = 10_000,
    bounds: tuple[Any, Any] | None = None,
    scale: Any = None,
    power: float = 0.7,
    delay: float = 0.0,
    average: bool = True,
    keep_path: bool = False,
) -> Estimate:
    """Where the mean of a noisy `function` is zero, with a 95% interval.

    Call N moves the place by -scale * function(place) / (N + delay)^power.

    Args:
        function: Takes a place, and gives one noisy measurement there.
        start: A number, or an array in the shape of the function's answer.
        calls: How many times to call the function.
        bounds: `(low, high)`, outside which it is never called.
        scale: About one over the slope, with its sign. For one unknown, it is measured if it is left out.
        power: Above 0.5 and at most 1, or 0 for a constant step.
        delay: Shortens the early steps.
        average: Whether to report the average of the places, rather than the last.
        keep_path: Whether the result keeps every place, for its `path()`.
    """
    schedule, place = Schedule(1.0, power, delay), np.array(start, float)
    low, high = (None, None) if bounds is None else bounds
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not (isinstance(calls, int | np.integer) and calls >= _FEWEST_CALLS):
        raise ValueError(f"calls must be a whole number of at least {_FEWEST_CALLS}, not {calls!r}")
    if place.ndim > 1 or not np.all(np.isfinite(place) & (low <= place) & (place <= high) & np.less(low, high)):
        raise ValueError(f"start must be a finite number or vector within the bounds, not {start!r}")
    measure, longest = _CheckedFunction(function, place.shape, calls), np.inf
    if scale is None:
        if place.ndim:
            raise ValueError("with several unknowns, give scale: about one over the slope of each, with its sign")
        near, slope, longest = _bracket(measure, float(place), low, high)
        place, scale = np.array(near), 1 / slope
    elif not np.all(np.isfinite(scale) & (np.asarray(scale) != 0)):
        raise ValueError(f"scale must be finite and not zero, not {scale!r}")
    places, values = np.empty((2, measure.left, *place.shape))
    with progress(len(places), "root") as advance:
        for index in range(len(places)):
            values[index] = measure(place)
            step = np.minimum(np.maximum(schedule(index + 1) * values[index] * scale, -longest), longest)
            places[index] = place = np.minimum(np.maximum(place - step, low), high)
            advance(1)
    found = _estimate(places, values, measure.first, average)
    return RootEstimate(**vars(found), iterates=_iterates(places, calls, average)) if keep_path else found


def _settled(length: Any) -> Any:
    """The first of so many places that counts in their average."""
    return length // 10


def _iterates(places: Array, calls: int, average: bool) -> Iterates:
    columns = places.reshape(len(places), -1).T
    names = [f"root[{index}]" for index in range(len(columns))] if places.ndim > 1 else ["root"]
    lengths, sums = np.arange(1, len(places) + 1), np.pad(np.cumsum(columns, axis=1), ((0, 0), (1, 0)))
    means = (sums[:, lengths] - sums[:, _settled(lengths)]) / (lengths - _settled(lengths))
    values, averages = (dict(zip(names, own, strict=True)) for own in (columns, means))
    steps = calls - len(places) + lengths
    return Iterates("The steps of Robbins and Monro's method", "calls", steps, values, averages if average else {})


def _estimate(places: Array, values: Array, first: Any, average: bool) -> Estimate:
    late = values[len(values) // 2 :]
    # Without noise any remainder is significant, so it must also be large beside where the function began.
    if np.any(np.abs(late.mean(axis=0)) > np.maximum(5 * late.std(axis=0) / math.sqrt(len(late)), 1e-6 * first)):
        raise EstimationError(
            f"no root was reached: the function still averages {late.mean(axis=0)} near {places[-1]}; "
            "check the size and sign of scale, and the bounds"
        )
    kept = places[_settled(len(places)) :]
    mean = kept.mean(axis=0)
    # The wandering of the running sum measures the error without the slope or the noise.
    reach = _CRITICAL * np.sqrt(np.square(np.cumsum(kept - mean, axis=0)).sum(axis=0) / len(kept) ** 3)
    # That falls short unless the places forget their past many times over. Their steps and spread tell how many.
    with np.errstate(all="ignore"):
        renewals = np.square(np.diff(kept, axis=0)).sum(axis=0) / (2 * kept.var(axis=0))
    reach = reach * (1 + _SHORT_RUN / np.fmax(renewals, 1))
    value = mean if average else places[-1]
    numbers = value, np.minimum(mean - reach, value), np.maximum(mean + reach, value)
    value, low, high = numbers if mean.ndim else map(float, numbers)
    return Estimate(value, low, high, 0.95, "self-normalised")
