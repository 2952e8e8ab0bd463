"""How the ends of an interval are found, by each method, from a likelihood surface or from refits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError, UndefinedError
from estimand.families.base import Distribution
from estimand.families.constraints import Constraint, real
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.calibration import Calibration
from estimand.results.delta import Quantity, StackableQuantity, mapped
from estimand.results.intervals import (
    BOOTSTRAPS,
    BY_LIKELIHOOD,
    FAR,
    REPLICATES,
    SCALES,
    ConfidenceIntervals,
    Replicates,
    acceleration,
    bca,
    critical,
    failure_notes,
    natural_scale,
    normal_level,
)
from estimand.results.result import Question
from estimand.results.surface import Surface

# For each coordinate, the points that the searches of all an array's entries have in common.
_SHARED_POINTS = 8
# A multiple of the distance to an end that is just beyond it, and a reciprocal that is clearly beyond zero.
_PAST_END, _PAST_POLE = 1.01, 1e-3


def entry_of(function: Question, index: tuple[int | slice, ...], subject: Any) -> Any:
    return np.asarray(function(subject))[index]


def _memoised(function: Question, subject_at: Callable[[Array], Any], size: int) -> tuple[Question, Question]:
    """Both, so that an answer is not computed again for each entry, level and side."""
    answers = dict[int, tuple[Any, Any]]()
    known_at = lru_cache(size)(lambda point, shape: subject_at(np.frombuffer(point).reshape(shape)))

    def answer(subject: Any) -> Any:
        # The subject is kept with its answer, so that its id stays its own.
        known = answers[id(subject)] = (
            answers.pop(id(subject)) if id(subject) in answers else (subject, function(subject))
        )
        if len(answers) > size:
            del answers[next(iter(answers))]
        return known[1]

    return answer, lambda point: known_at(point.tobytes(), point.shape)


def _far(scale: Constraint, value: float, side: int) -> float:
    """How far a quantity must move on its scale to have no end. A remote probability may come a long way back."""
    if not scale.bounded:
        return np.inf
    return FAR + max(-side * scale.to_real(value), 0.0) * np.isfinite(scale.high)


def _passes_a_pole(quantity: Quantity, value: float, ends: Array, furthest: Callable[[Quantity], float]) -> bool:
    """Whether the quantity runs through infinity and returns from the other side, as a ratio does (Fieller).

    A search may have stepped across, which leaves the ends reversed. Or one found no end, and a reciprocal shows more.
    """
    if np.isinf(ends).sum() != 1 or not 0 < (gap := np.abs(ends - value).min()) < np.inf:
        return bool(ends[0] > ends[1])
    side = 1 if np.isinf(ends[1]) else -1
    # It is -1 at the estimate and 0 at infinity, and has its own pole just beyond the finite end.
    return (
        furthest(lambda subject: -1 / (1 + side * (np.float64(quantity(subject)) - value) / (_PAST_END * gap)))
        > _PAST_POLE
    )


class IntervalSearch:
    """A subclass supplies its log-likelihood as a `_surface`, and for the bootstraps a `_refit`."""

    # Intervals are as wide as Student's t makes them on so many degrees of freedom.
    df: float = np.inf

    @property
    def _subject(self) -> Any:
        """What users' functions are applied to."""
        raise NotImplementedError

    @property
    def _estimated(self) -> Sequence[str]:
        raise NotImplementedError

    def _parameter(self, subject: Any, name: str) -> Any:
        return subject[name] if isinstance(subject, Mapping) else subject.params[name]

    def _parameter_scale(self, name: str) -> Constraint | None:
        """The range of a parameter, or None to find it out as for any other quantity."""
        return None

    @cached_property
    def _surface(self) -> Surface:
        raise NotImplementedError

    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        """On which a method finds the interval of a user's function, or without one those of the parameters."""
        return self._surface

    @property
    def _calibration(self) -> Calibration | None:
        """For the surface of the calibrated method. None where the profile needs no correction."""
        return None

    def _calibrated_end(self, quantity: Quantity, level: float, far: float, surface: Surface) -> float:
        if self._calibration is None:
            return self._furthest(quantity, level, far, surface, 1.0)
        return self._calibration.furthest(surface, quantity, critical(level), far)

    def _end(self, quantity: Quantity, level: float, method: str, far: float, surface: Surface, effect: float) -> float:
        if method == "calibrated":
            return self._calibrated_end(quantity, level, far, surface)
        return self._furthest(quantity, level, far, surface, effect)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        """The subject for one data set, simulated or drawn again from the rows. It may raise `EstimationError`."""
        raise NotImplementedError

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        dists = []
        with progress(count, "bootstrap") as advance:
            for _ in range(count):
                try:
                    dists.append(self._refit(rng, resample))
                except (EstimationError, DataError):
                    continue
                finally:
                    advance(1)
        params = {name: np.array([self._parameter(dist, name) for dist in dists]) for name in self._estimated}
        return Replicates(dists, params, count - len(dists))

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        """The factor by which the quantity's variance exceeds what the surface's curvature says."""
        return 1.0

    def _needs_profile(self, quantity: Quantity) -> bool:
        """Whether the quantity depends on an estimate for which Wald's method and the bootstrap both fail."""
        return False

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        return surface.far_dists()

    def _stderr_of(self, quantity: Quantity, surface: Surface) -> float:
        return surface.stderr(quantity)

    def _furthest(self, quantity: Quantity, level: float, far: float, surface: Surface, effect: float) -> float:
        """`effect` is the design effect, which scales the fall in the log-likelihood."""
        return surface.furthest(quantity, effect * critical(level, self.df) ** 2 / 2, far)

    def _answer(self, function: Question) -> Any:
        value = np.asarray(function(self._subject), float)
        return value if value.ndim else float(value)

    def _searched_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        found, sets, surface = ConfidenceIntervals(), self._sets(method, replicates, seed), self._surface_for(method)
        for name in self._estimated:
            draws, function = sets and sets.params[name], partial(self._parameter, name=name)
            lows, highs = self._intervals(function, [level], method, self._parameter_scale(name), surface, sets, draws)
            found[name] = lows[0], highs[0]
        if sets is not None:
            found.failed = sets.failed
            failure_notes(sets.failed, replicates or REPLICATES)
        return found

    def _ends_at_levels(
        self,
        function: Question,
        levels: Sequence[float],
        method: str,
        scale: str | None,
        replicates: int | None,
        seed: Seed,
    ) -> tuple[Any, list[Any], list[Any], int]:
        """The value, its lower and upper ends at each level, and the number of failed replicates."""
        if scale is not None and scale not in SCALES:
            raise ValueError(f"scale must be one of {', '.join(SCALES)}, not {scale!r}")
        value = self._answer(function)
        if scale is not None and not (method == "wald" and np.all(SCALES[scale].contains(value))):
            raise ValueError(f'scale="{scale}" is for method="wald", and a quantity that is {SCALES[scale]}')
        if np.isnan(value).any():
            shown = f"distribution, {self._subject:.4g}" if isinstance(self._subject, Distribution) else "estimates"
            raise UndefinedError(f"the quantity is not a number for the fitted {shown}")
        sets, surface = self._sets(method, replicates, seed), self._surface_for(method, function)
        draws = sets and np.array([function(dist) for dist in sets.dists], float)
        ends = self._intervals(function, levels, method, SCALES.get(scale or ""), surface, sets, draws)
        return value, *ends, sets.failed if sets else 0

    def _sets(self, method: str, replicates: int | None, seed: Seed) -> Replicates | None:
        if method not in BOOTSTRAPS:
            return None
        count, rng = replicates or REPLICATES, own_rng(0 if seed is None else seed)
        with np.errstate(all="ignore"):
            sets = self._replicates(count, rng, method == "resample")
        if sets.failed == count:
            failure_notes(sets.failed, count)
        return sets

    def _intervals(
        self,
        function: Question,
        levels: Sequence[float],
        method: str,
        scale: Constraint | None,
        surface: Surface,
        sets: Replicates | None,
        draws: Any,
    ) -> tuple[list[Any], list[Any]]:
        value = np.asarray(function(self._subject), float)
        with np.errstate(all="ignore"):
            stacked = surface.stackable(function) if method in BY_LIKELIHOOD else None
        shared = _SHARED_POINTS * (len(surface.point) + 1)
        if value.size > 1 or stacked:
            function, dist = _memoised(function, surface.dist, shared)
            surface = replace(surface, dist=dist)
        if stacked and surface.members:
            stacked, members = _memoised(stacked, surface.members, shared)
            surface = replace(surface, members=members)
        shares = [normal_level(level, self.df) for level in levels]
        ends = np.empty((2, len(levels), *value.shape))
        with np.errstate(all="ignore"):
            for index in np.ndindex(value.shape):
                quantity = partial(entry_of, function, index) if index else function
                if stacked is not None:
                    quantity = StackableQuantity(quantity, partial(entry_of, stacked, (slice(None), *index)))
                chosen = "profile" if method not in BY_LIKELIHOOD and self._needs_profile(quantity) else method
                if sets is not None and chosen != "profile":
                    found = bca(float(value[index]), draws[:, *index], acceleration(surface, quantity, sets), shares)
                else:
                    allowed = scale or natural_scale(quantity, self._far_dists(surface))
                    found = np.transpose([self._ends(quantity, level, chosen, allowed, surface) for level in levels])
                ends[:, :, *index] = found
        lows, highs = ([end if value.ndim else float(end) for end in side] for side in ends)
        return lows, highs

    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        value = np.float64(quantity(surface.dist(surface.point)))
        if not scale.low < value < scale.high:
            scale = real

        strays = []

        def on_scale(side: int, answer: Any) -> Any:
            found = np.float64(answer)
            if scale.bounded and np.count_nonzero((found < scale.low) | (found > scale.high)):
                strays.append(found)
            return side * scale.to_real(found)

        scaled = {side: mapped(partial(on_scale, side), quantity) for side in (-1, 1)}

        def furthest(quantity: Quantity, far: float) -> float:
            return self._end(quantity, level, method, far, surface, effect)

        effect = self._design_effect(quantity, method)
        width = np.sqrt(effect) * critical(level, self.df)
        # A quantity that moves in steps has no slope, and so no Wald interval.
        if method == "wald" and (half := width * self._stderr_of(scaled[1], surface)):
            ends = scale.to_real(value) + np.array([-half, half]) if np.isfinite(half) else np.array([-np.inf, np.inf])
        elif np.isinf(value):
            # An infinite mean or variance may yet have a finite end, which its reciprocal shows.
            nearest = 1 / furthest(lambda dist: abs(1 / np.float64(quantity(dist))), np.inf)
            return np.sort([value, np.sign(value) * nearest])
        else:
            ends = np.array([side * furthest(own, _far(scale, value, side)) for side, own in scaled.items()])
            if scale is real and _passes_a_pole(quantity, value, ends, lambda own: furthest(own, np.inf)):
                return np.array([-np.inf, np.inf])
        if strays and method != "wald":  # the scale was a guess at the quantity's range, and too narrow
            return self._ends(quantity, level, method, real, surface)
        return scale.from_real(ends)
