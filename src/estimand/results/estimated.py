"""`confint`, `estimate` and `gof`, once, for everything that has estimates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.families.constraints import Constraint, real
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.calibration import Calibration
from estimand.results.delta import Quantity
from estimand.results.division import dividing_by_zero
from estimand.results.interval_search import IntervalSearch, entry_of
from estimand.results.intervals import (
    BY_LIKELIHOOD,
    METHOD_NAMES,
    REPLICATES,
    ConfidenceIntervals,
    Side,
    both_sides,
    check_interval_options,
    check_replicates,
    check_side,
    critical,
    failure_notes,
    one_sided,
    wald_ends,
)
from estimand.results.result import Estimate, Question, Result
from estimand.results.sandwich import Sandwich
from estimand.results.simulated_tests import GoodnessOfFit, Trial
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd


class Estimated(IntervalSearch, Result):
    """Named estimates, and intervals for them or for any function of them.

    A subclass supplies what `IntervalSearch` needs. The hooks here are shortcuts and refusals.
    """

    # The method of `confint` and `estimate` where there is no calibrated interval.
    _plain_method = "profile"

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
        function = dividing_by_zero(function)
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
    def _estimated(self) -> Sequence[str]:
        return list(self.stderr)

    def _value_of(self, name: str) -> Any:
        """The estimate that goes with an entry of `stderr`."""
        return self.params[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        """The label and the index of each distinct number in an estimate."""
        return {name: ()}

    def _further_estimates(self) -> dict[str, tuple[float, float]]:
        """Each value and standard error that is not in `stderr`. A frame ends with them, and gives Wald's intervals."""
        return {}

    @property
    def _has_regular_peak(self) -> bool:
        """Whether its surface alone gives its intervals, with no edge, kink or limit to allow for."""
        return self._interval_source is self

    @property
    def _can_calibrate(self) -> bool:
        return False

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

    def _checked_method(self, level: float, method: str | None, replicates: int | None, seed: Seed) -> str:
        check_interval_options(level, method := self.method_for(method), replicates, seed)
        self._check_method(method)
        return method

    def _wald_intervals(self, level: float) -> ConfidenceIntervals:
        """From the standard errors alone."""
        width = critical(level, self.df)
        return ConfidenceIntervals(
            (name, wald_ends(self._value_of(name), width * error, self._wald_scale(name)))
            for name, error in self.stderr.items()
        )

    def _wald_scale(self, name: str) -> Constraint:
        return self._parameter_scale(name) or real
