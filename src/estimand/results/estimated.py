"""`confint`, `estimate` and `gof`, once, for everything that has estimates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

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
    METHOD_NAMES,
    REPLICATES,
    SCALES,
    ConfidenceIntervals,
    Replicates,
    Side,
    acceleration,
    bca,
    both_sides,
    check_interval_options,
    check_replicates,
    check_side,
    critical,
    failure_notes,
    natural_scale,
    normal_level,
    one_sided,
    wald_ends,
)
from estimand.results.result import Estimate, Result
from estimand.results.sandwich import Sandwich
from estimand.results.simulated_tests import GoodnessOfFit, Trial
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd

Question = Callable[[Any], Any]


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


class Estimated(Result):
    """Named estimates, and intervals for them or for any function of them.

    A subclass supplies its log-likelihood as a `_surface`, and for the bootstraps a `_refit`. The other hooks are
    shortcuts and refusals.
    """

    # The method of `confint` and `estimate` where there is no calibrated interval.
    _plain_method = "profile"
    # Intervals are as wide as Student's t makes them on so many degrees of freedom.
    df: float = np.inf

    if TYPE_CHECKING:  # some kinds compute these, and others store them

        @property
        def params(self) -> dict[str, Any]: ...
        @property
        def stderr(self) -> dict[str, Any]: ...

    def __getstate__(self) -> dict[str, Any]:
        # A surface holds closures, and is made again when it is needed.
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, Surface | Sandwich | Calibration)
        }

    @property
    def default_method(self) -> str:
        """That of `confint` and `estimate`, unless another is asked for."""
        source = self._interval_source
        return "calibrated" if source._can_calibrate else source._plain_method

    @property
    def subject(self) -> Any:
        """What `estimate` applies a function to, at the estimates."""
        return self._subject

    @property
    def estimated_by(self) -> "Estimated":
        """The fit whose estimates these are. Results that share one are not independent."""
        return self

    def method_for(self, asked: str | None) -> str:
        """The method that serves a request."""
        return self.default_method if asked is None or asked == "calibrated" else asked

    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        side: Side = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> ConfidenceIntervals:
        """Each estimate's interval, as {name: (low, high)}. An end that does not exist is infinite.

        Args:
            level: The chance that an interval covers the true value.
            method: "calibrated" (the default, which holds its level in small samples), "profile", "wald", "bootstrap"
                (data simulated from the fit) or "resample" (rows drawn again, which does not trust the model). Where
                calibration is needless or impossible, `default_method` says which stands in for it.
            side: "lower" or "upper" for a one-sided bound. The other end is then infinite.
            replicates: For the last two methods, the number of data sets to refit. By default 2,000.
            seed: For the last two methods. Without one they repeat.
        """
        found = ConfidenceIntervals()
        for prefix, stage in self._stages(method).items():
            own = stage._own_intervals(level, method, side, replicates, seed)
            found.update((prefix + name, ends) for name, ends in own.items())
            found.failed += own.failed
        return found

    def _own_intervals(
        self, level: float, method: str | None, side: Side, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals:
        method, source = self._checked_method(level, method, replicates, seed), self._interval_source
        check_side(side, level)

        @cache
        def at(level: float) -> ConfidenceIntervals:
            with np.errstate(all="ignore"):
                found = source._direct_intervals(level, method, replicates, seed)
            return source._searched_intervals(level, method, replicates, seed) if found is None else found

        if side is None:
            return at(level)
        found = ConfidenceIntervals(usual := at(both_sides(level, side)))
        found.failed = usual.failed
        for name in found:
            own = float(source._two_sided_levels(partial(source._parameter, name=name), level, side, method).max())
            found[name] = one_sided(*at(own)[name], side)
        return found

    def estimate(
        self,
        function: Question,
        level: float = 0.95,
        method: str | None = None,
        *,
        side: Side = None,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """A function of what was fitted, with an interval: `fit.estimate(lambda d: d.quantile(0.99))`.

        Args:
            function: To a number or an array, from the fitted distribution. For a regression, a curve or kriging, it
                is from a dict of the estimates: `lambda b: -b["Intercept"] / b["dose"]`.
            level: The chance that the interval covers the true value.
            method: As for `confint`.
            side: "lower" for a one-sided bound in `low`, or "upper" for one in `high`.
            scale: Where Wald's interval is symmetric: "identity", "log" or "logit". By default the log for a
                quantity that is always positive, and the logit for a probability.
            replicates: As for `confint`.
            seed: As for `confint`.
        """
        stage, question = self._stage_for(function, method)
        if stage is not self:
            return stage.estimate(question, level, method, side=side, scale=scale, replicates=replicates, seed=seed)
        method, source = self._checked_method(level, method, replicates, seed), self._interval_source
        check_side(side, level)
        both = source._two_sided_levels(function, level, side, method)
        ends_at = partial(source._ends_at_levels, method=method, scale=scale, replicates=replicates, seed=seed)
        value, (low,), (high,), failed = ends_at(function, [float(both.min())])
        for index in map(tuple, np.argwhere(both > both.min())):
            _, (low[index],), (high[index],), _ = ends_at(partial(entry_of, function, index), [both[index]])
        name, notes = METHOD_NAMES[method], failure_notes(failed, replicates or REPLICATES)
        if method not in BY_LIKELIHOOD and source._needs_profile(lambda subject: np.sum(function(subject))):
            notes += (f"The {name} interval fails for an estimate on an edge, so this is the profile one.",)
            name = METHOD_NAMES["profile"]
        found = Estimate(value, *one_sided(low, high, side), level, name, notes, failed, side)
        return self._finished(found if source is self else replace(found, value=self._answer(function)))

    def gof(self, statistic: str | None = None, *, replicates: int = 999, seed: Seed = 0) -> GoodnessOfFit:
        """Test whether the data could have come from this model. A small p-value says that it could not.

        Args:
            statistic: For one column of numbers: "ad" (Anderson-Darling, the default), "ks" or "cvm"; on a circle,
                "watson" or "kuiper". Other models have one test each. A regression's is of its quantile residuals.
            replicates: The number of data sets to simulate from the fit and refit.
            seed: For the simulation.
        """
        check_replicates(replicates)
        with np.errstate(all="ignore"):
            return self._trial(statistic, replicates, own_rng(seed)).run()

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame with a row for each estimated number: `estimate`, `stderr`, `low` and `high`.

        Args:
            level: The chance that an interval covers the true value.
            method: As for `confint`, whose default it has.
            **options: Others of `confint`, such as `seed`.
        """
        import pandas as pd

        ends = self.confint(level, method, **options)
        rows = self._by_number(lambda name: (self._value_of(name), self.stderr[name], *ends[name]))
        width, further = critical(level, self.df), self._further_estimates()
        wald = [[value, error, value - width * error, value + width * error] for value, error in further.values()]
        return pd.DataFrame([*rows.values(), *wald], [*rows, *further], ["estimate", "stderr", "low", "high"], float)

    def estimates_with_errors(self) -> dict[str, Sequence[float]]:
        """The value and the standard error of each row of `to_frame`, without the wait for intervals."""
        return {**self._by_number(lambda name: (self._value_of(name), self.stderr[name])), **self._further_estimates()}

    def _by_number(self, cells_of: Callable[[str], tuple[Any, ...]]) -> dict[str, list[float]]:
        rows: dict[str, list[float]] = {}
        for name in self.stderr:
            cells, numbers = cells_of(name), self._numbers_of(name)
            columns = np.broadcast_arrays(*cells) if any(numbers.values()) else cells
            for label, index in numbers.items():
                rows[label] = [column[index] for column in columns] if index else list(cells)
        return rows

    @property
    def _subject(self) -> Any:
        """What users' functions are applied to."""
        raise NotImplementedError

    @property
    def _estimated(self) -> Sequence[str]:
        return list(self.stderr)

    def _parameter(self, subject: Any, name: str) -> Any:
        return subject[name] if isinstance(subject, Mapping) else subject.params[name]

    def _value_of(self, name: str) -> Any:
        """The estimate that goes with an entry of `stderr`."""
        return self.params[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        """The label and the index of each distinct number in an estimate."""
        return {name: ()}

    def _further_estimates(self) -> dict[str, tuple[float, float]]:
        """Each value and standard error that is not in `stderr`. A frame ends with them, and gives Wald's intervals."""
        return {}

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
    def _has_regular_peak(self) -> bool:
        """Whether its surface alone gives its intervals, with no edge, kink or limit to allow for."""
        return self._interval_source is self

    @property
    def _can_calibrate(self) -> bool:
        return False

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

    def _two_sided_level(self, quantity: Quantity, level: float, side: Side, method: str) -> float:
        """At which an interval's end is a one-sided bound. An edge's interval does all its missing on one side."""
        return level if self._needs_profile(quantity) else both_sides(level, side)

    @np.errstate(all="ignore")
    def _two_sided_levels(self, function: Question, level: float, side: Side, method: str) -> Array:
        """For each entry of the answer."""
        if side is None or self._has_regular_peak:
            return np.array(both_sides(level, side))
        shape = np.shape(function(self._subject))
        levels = [self._two_sided_level(partial(entry_of, function, i), level, side, method) for i in np.ndindex(shape)]
        return np.reshape(levels, shape)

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

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        """The misfit of the data, and of so many data sets that are simulated from this fit."""
        if self._interval_source is self:
            raise NotImplementedError
        return self._interval_source._trial(statistic, replicates, rng)

    def _check_method(self, method: str) -> None:
        """Refuse a kind of interval that does not suit this result."""

    @property
    def _interval_source(self) -> "Estimated":
        """Whose intervals these are, where the estimates are not the peak of their own likelihood."""
        return self

    def _stages(self, method: str | None) -> Mapping[str, "Estimated"]:
        """Of a fit in stages, those that give intervals, by the prefix of their names. The later ones prevail."""
        return {"": self}

    def _stage_for(self, function: Question, method: str | None) -> tuple["Estimated", Question]:
        """The stage that alone settles an answer, and the question as it is put to that."""
        return self, function

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        """The answer of `confint`, where there is a quicker way to it than a search for each number."""
        return None

    def _finished(self, found: Estimate) -> Estimate:
        """With whatever this kind of result adds to an answer."""
        return found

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

    def _checked_method(self, level: float, method: str | None, replicates: int | None, seed: Seed) -> str:
        check_interval_options(level, method := self.method_for(method), replicates, seed)
        self._check_method(method)
        return method

    def _answer(self, function: Question) -> Any:
        value = np.asarray(function(self._subject), float)
        return value if value.ndim else float(value)

    def _wald_intervals(self, level: float) -> ConfidenceIntervals:
        """From the standard errors alone."""
        width = critical(level, self.df)
        return ConfidenceIntervals(
            (name, wald_ends(self._value_of(name), width * error, self._wald_scale(name)))
            for name, error in self.stderr.items()
        )

    def _wald_scale(self, name: str) -> Constraint:
        return self._parameter_scale(name) or real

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
