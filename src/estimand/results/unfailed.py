"""A life test in which nothing failed. It has no estimate, but with one parameter unknown it has an exact bound."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from estimand.data.sample import Sample
from estimand.engine.likelihood import Problem, log_likelihood
from estimand.errors import NoEstimateError
from estimand.families.family import Family
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.profile import crossing
from estimand.results.result import Part, Question
from estimand.results.shown_level import level_words, shown_level

# In the hole's coordinate: ever longer steps, as far as a logarithm can go.
_STOPS = 2.0 ** np.arange(-1, 10) * 1.35
# Beyond a bound, the places at which a quantity is looked at, in case it turns back.
_LOOKS = np.geomspace(0.01, _STOPS[-1], 300)
# A log-likelihood this near to zero says that every unit was sure to survive.
_CERTAIN = 1e-9
# As a share of the distance searched, the error in a bound.
_END_TOLERANCE = 1e-13


class NoFailuresError(NoEstimateError):
    """For those who need an estimate, such as a ranking. `es.fit` itself returns the `fit`, which gives bounds."""

    fit: "UnfailedFit"

    def __reduce__(self) -> tuple[Any, ...]:
        return NoEstimateError, self.args


class UnfailedFit(Fit[Family]):
    """The likelihood is the chance that every unit survives. A bound is where that chance is the one of missing."""

    model: Family
    _can_calibrate, has_own_intervals, loglik = True, False, 0.0

    def __init__(self, problem: Problem) -> None:
        self.model, self._sample, self._lattice = problem.model, problem.sample, problem.lattice
        self.n, self.n_missing, self.weighting = problem.n, problem.sample.extent.missing, problem.sample.weighting
        (self._name,) = self.model.holes
        self._range = problem.allowed(self._name)
        self._way = max((-1, 1), key=lambda side: sorted(map(self._height, side * _STOPS), reverse=True))
        self.dist = self._member(self._way * np.inf)

    def __reduce__(self) -> tuple[Any, ...]:
        # Its `dist` is at the end of a range, which a distribution may not be made with.
        return _refitted, (self.model, self._sample), {"column": self.column}

    @classmethod
    def of(cls, problem: Problem) -> "UnfailedFit | None":
        """None unless every row is a survivor, and the one hole can make that certain."""
        model = problem.model
        if problem.sample.extent.least_upper < np.inf or len(model.holes) != 1 or problem.priors or model.support.whole:
            return None
        found = cls(problem)
        return found if any(found._height(found._way * stop) > -_CERTAIN for stop in _STOPS) else None

    def _member(self, place: float) -> Family:
        # A few long steps must reach any size, as they do on a logarithm.
        value = self._range.from_real(np.float64(place)) if self._range.bounded else np.sinh(place)
        return self.model.filled({self._name: value})

    def _height(self, place: float) -> float:
        member = self._member(place)
        found = self._sample.fold(lambda rows: log_likelihood(member, rows, self._lattice), np.add)
        return float(np.nan_to_num(found, nan=-np.inf, neginf=-np.inf))

    def _bound(self, level: float) -> float:
        """The place at which the interval of this two-sided level ends."""
        floor = np.log((1 - level) / 2)
        start = next(place for place in self._way * _STOPS if self._height(place) > floor)
        stops = (start - self._way * stop for stop in np.r_[_STOPS, 2 * _STOPS[-1]])
        end = crossing(lambda place: self._height(place) - floor, start, stops, _END_TOLERANCE)
        return -self._way * np.inf if end is None else end

    @np.errstate(all="ignore")
    def _ends_at_levels(
        self,
        function: Question,
        levels: Sequence[float],
        method: str,
        scale: str | None,
        replicates: int | None,
        seed: Seed,
    ) -> tuple[Any, list[Any], list[Any], int]:
        def ends(level: float) -> Array:
            bound = self._bound(level)
            places = [bound, *(bound + self._way * stop for stop in _LOOKS), self._way * np.inf]
            values = np.array([function(self._member(place)) for place in places], float)
            return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])

        if scale is not None:
            raise ValueError('scale= is for method="wald", which needs a failure')
        lows, highs = (
            [end if end.ndim else float(end) for end in side] for side in zip(*map(ends, levels), strict=True)
        )
        return self._answer(function), lows, highs, 0

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        _, (low,), (high,), _ = self._ends_at_levels(
            lambda dist: dist.given[self._name], [level], method, None, None, None
        )
        return ConfidenceIntervals({self._name: (low, high)})

    def _check_method(self, method: str) -> None:
        if method != "calibrated":
            self._refuse(f"{method} interval")

    def _refuse(self, what: str) -> NoReturn:
        raise NoEstimateError(f"nothing failed, so there is no {what}; confint() and estimate() give exact bounds")

    def _trial(self, *args: Any) -> NoReturn:
        self._refuse("test of fit")

    def check_testable(self) -> NoReturn:
        self._refuse("likelihood-ratio test")

    def plot(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse("fitted distribution to draw")

    def save(self, path: Any) -> NoReturn:
        self._refuse("fitted distribution to save")

    @property
    def fitted_sample(self) -> Sample:
        return self._sample

    @cached_property
    def cov(self) -> Array:
        return np.full((1, 1), np.inf)

    def _remarks(self) -> list[str]:
        return [f"Nothing failed, so the data bounds {self._name} on one side only. Pass side= for a one-sided bound."]

    def _parts(self) -> list[Part]:
        ((low, high),) = self.confint(shown_level()).values()
        return [self._title(), f"{level_words()} interval for {self._name}: {low:.4g} to {high:.4g}", *self.notes]


@np.errstate(all="ignore")
def _refitted(model: Family, sample: Sample) -> UnfailedFit:
    return UnfailedFit(Problem(model, sample))
