"""The fit of `Empirical`: the rows' own distribution, with intervals that assume no family."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from estimand.data.cells import run_ends
from estimand.data.censoring import Censoring
from estimand.data.empirical import OwnDistribution, own_rows
from estimand.data.kaplan_meier import KaplanMeier, ReverseKaplanMeier
from estimand.data.life_table import LifeTable
from estimand.data.reading import read_sample
from estimand.data.rows import Rows
from estimand.data.sample import without_idle_upper
from estimand.data.weights import Weighting, is_sampled
from estimand.errors import UndefinedError
from estimand.families.empirical import Empirical
from estimand.methods.empirical.bands import BetaProduct, LogLog
from estimand.methods.empirical.pointwise import pointwise
from estimand.methods.empirical.summary import notes_on, row_counts_of, summary_parts
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed
from estimand.results.division import dividing_by_zero
from estimand.results.envelope import Envelope, Question
from estimand.results.fit import Fit
from estimand.results.intervals import ConfidenceIntervals, Replicates, Side, both_sides, check_side, one_sided
from estimand.results.ranking import FROM_ROWS
from estimand.results.result import Estimate, Part

if TYPE_CHECKING:
    import pandas as pd

# Of a longer life table, the intervals are found at about so many times, and their widths are interpolated.
_MOST_EXACT, _MOST_DRAWN = 1 << 14, 1 << 10
_DRAWS_FOR_ERRORS = 400

_IN_A_CELL = "Censoring hides where in its interval a value lies, so the estimate takes each to be spread evenly."
UNKNOWN = "Censoring hides a part of the distribution that this depends on, so the data only bounds it."
_MOMENT = "The interval takes the tail beyond the data to be light; no sample can rule out a remote value."


def fit_empirical(
    model: Empirical, data: Any, weights: Any = None, truncated: Any = None, resolution: float | None = None
) -> "EmpiricalFit":
    if not model.holes:
        raise ValueError("this Empirical has its points already, and no parameters to estimate; fit es.Empirical()")
    if model.formulas:
        raise TypeError("Empirical has no parameters, so it takes no formula")
    sample = read_sample(data, weights, truncated, resolution)
    sample.borrowed = False  # the rows are copied, so nothing need watch the caller's
    rows = without_idle_upper(own_rows(sample))
    return EmpiricalFit(model, rows, sample.resolution, sample.extent.n, sample.extent.missing, sample.weighting)


class EmpiricalFit(Fit[Empirical]):
    """The data's own distribution. It keeps the rows, so a loaded one can do all that the original did.

    `params` has each `time` of the life table and the `survival` just after it, which `stderr` and `confint` are of.

    Attributes:
        rows: The usable rows.
        resolution: The step that they were rounded to.
    """

    cov = np.empty((0, 0))
    _plain_method, has_own_intervals = "resample", False

    def __init__(
        self,
        model: Empirical,
        rows: Rows,
        resolution: float | None,
        n: float,
        n_missing: int,
        weighting: Weighting | None,
    ) -> None:
        self.model, self.rows, self.resolution = model, rows, resolution
        self.n, self.n_missing, self.weighting = n, n_missing, weighting
        self.own = OwnDistribution(rows, is_sampled(weighting), resolution)
        self.dist = Empirical.of(self.own.cells, model.within or ("even" if resolution else None))

    def __getstate__(self) -> dict[str, Any]:
        # The envelope holds closures and draws, and is made again when it is needed.
        return {name: value for name, value in vars(self).items() if not isinstance(value, Envelope)}

    @cached_property
    def method(self) -> str:
        return self.own.estimate.name

    @cached_property
    def row_counts(self) -> Censoring:
        """How many of the rows are exact, and how many are censored in each way."""
        return row_counts_of(self.rows, self.own)

    @cached_property
    def censoring(self) -> Censoring | None:
        return self.row_counts if self.row_counts.censored else None

    @cached_property
    def _subject(self) -> Empirical:
        """An estimate has an interval to allow for where a share lies, so its value may interpolate."""
        return self.dist.placed(self.dist.within or "even")

    def _remarks(self) -> list[str]:
        return notes_on(self.own, self.dist)

    def _parts(self) -> list[Part]:
        return summary_parts(self)

    @cached_property
    def _envelope(self) -> Envelope:
        return Envelope(self.own, self.own.recordable, self.own.recordable)

    @property
    def _counted(self) -> KaplanMeier | None:
        """The estimate with a life table, which for non-detects is of the values' negatives."""
        if isinstance(estimate := self.own.estimate, ReverseKaplanMeier):
            return estimate.forward
        return estimate if isinstance(estimate, KaplanMeier) else None

    @property
    def has_formulas(self) -> bool:
        """Whether probabilities and quantiles have intervals without simulation."""
        return self._counted is not None and not (self.own.sampling or self.resolution)

    @cached_property
    def _bands(self) -> dict[str, BetaProduct]:
        return {}

    @property
    def untruncated_table(self) -> LifeTable | None:
        """The life table of rows that are exact or right-censored, if it counts them just as they were given."""
        is_plain = self.rows.window is None and not self.own.sampling
        return self.own.estimate.table if is_plain and isinstance(self.own.estimate, KaplanMeier) else None

    def _band(self, method: str) -> BetaProduct:
        assert self._counted is not None
        if method not in self._bands:
            self._bands[method] = (LogLog if method == "wald" else BetaProduct)(self._counted.table)
        return self._bands[method]

    def formula_name(self, method: str = "resample") -> str:
        is_complete = self._counted is not None and self._counted.is_complete
        return LogLog.name if method == "wald" else "exact" if is_complete else BetaProduct.name

    def formula_ends(self, asked: str, x: Array, level: float = 0.95, method: str = "resample") -> Array:
        """A row for each end of the intervals of "cdf", "sf", "quantile" or "isf" at a column of values."""
        band = self._band(method)
        is_forward, (least, greatest) = self._counted is self.own.estimate, self.own.recordable
        if asked in ("cdf", "sf"):
            ends = band.sf(x, level) if is_forward else 1 - band.sf(np.nextafter(-x, -np.inf), level)[::-1]
            ends = np.where((x < least) | (x >= greatest), x < least, ends)
            ends = ends if asked == "sf" else 1 - ends[::-1]
        else:
            ends = band.isf(x if (asked == "isf") == is_forward else 1 - x, level)
            ends = np.minimum(np.maximum(ends if is_forward else 0.0 - ends[::-1], least), greatest)
        return np.where(np.isnan(x), np.nan, ends)

    def _check_method(self, method: str) -> None:
        if method not in ("resample", "wald"):
            raise ValueError("the data's own distribution has no model to profile or simulate; leave out method=")
        if method == "wald" and not self.has_formulas:
            raise ValueError(
                "Greenwood's formula does not allow for intervals, rounding or sampling weights; leave out method="
            )

    @quiet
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
        """A function of the distribution, with an interval that assumes no family: `fit.estimate(lambda d: d.median)`.

        Args:
            function: From the distribution to a number or an array.
            level: The least chance that the interval covers the true value.
            method: "wald" gives Greenwood's log-log interval for `sf`, `cdf` or quantiles, as other programs print it.
            side: "lower" for a one-sided bound in `low`, or "upper" for one in `high`.
            scale: It is refused, since these intervals are the same on any scale.
            replicates: The number of draws, by default 2,000. Single probabilities and quantiles usually need none.
            seed: For the draws. Without one they repeat.
        """
        method = self._checked_method(level, method, replicates, seed)
        check_side(side, level)
        if scale is not None:
            raise ValueError("the data's own distribution has no choice of scale; its Wald intervals are log-log")
        function = dividing_by_zero(function)
        both = both_sides(level, side)
        (value, notes), name, found = self._value_and_notes(function), FROM_ROWS, None
        if self.has_formulas and replicates is None and seed is None:
            lookup = partial(self.formula_ends, level=both, method=method)
            found = pointwise(function, lambda asked, x: getattr(self.dist, asked)(x), lookup)
        if found is not None:
            name, ends = self.formula_name(method), (found[1], found[2])
        else:
            if method == "wald":
                raise ValueError(
                    "Greenwood's formula is for sf, cdf, quantile, isf or median alone, or a monotone function of one"
                    " such value; leave out method="
                )
            low, high, is_moment = self._envelope.bounds(function, both, replicates, seed)
            ends, notes = (low, high), notes + (_MOMENT,) * bool(np.any(is_moment & np.isfinite(value)))
        numbers = value, np.fmin(ends[0], value), np.fmax(ends[1], value)
        plain = [own if own.ndim else float(own) for own in numbers]
        return Estimate(plain[0], *one_sided(plain[1], plain[2], side), level, name, notes, side=side)

    def _value_and_notes(self, function: Question) -> tuple[Array, tuple[str, ...]]:
        value = np.asarray(function(self.dist), float)
        if not np.isnan(value).any():
            return value, ()
        if self.dist.is_determined:
            raise UndefinedError(
                "the quantity is not a number for the data's own distribution; it may divide zero by zero, or use"
                " what censoring hides in another result"
            )
        even = np.where(np.isnan(value), np.asarray(function(self.subject), float), value)
        is_spread, is_unknown = np.any(np.isnan(value) > np.isnan(even)), np.isnan(even).any()
        return even, (_IN_A_CELL,) * bool(is_spread) + (UNKNOWN,) * bool(is_unknown)

    def bounding_draws(self, count: int, seed: Seed = 0) -> Iterator[tuple[Empirical, Empirical]]:
        """Pairs of distributions that could have given the rows: one as low as they allow, and one as high.

        The intervals of `estimate` are from these. The higher has a share at infinity, for a row that was not seen.

        Args:
            count: The number of pairs.
            seed: For the draws.
        """
        return self._envelope.pairs(count, seed)

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        return Replicates(self._envelope.replicates(count, rng), {}, 0)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Empirical:
        return next(self._envelope.replicates(1, rng))

    @cached_property
    def life_table(self) -> dict[str, Array]:
        """The columns of `to_frame` that only count rows."""
        if (counted := self._counted) is None:
            lows, highs, weights = self.dist.cells
            found = {"after": lows, "time": highs, "events": self.n * weights / weights.sum()}
            found = {name: column[np.isfinite(highs)] for name, column in found.items()}
        else:
            table, order = counted.table, slice(None, None, 1 if counted is self.own.estimate else -1)
            found = {"time": 0.0 + order.step * table.times, "at_risk": table.at_risk, "events": table.events}
            found = {name: own[order] for name, own in (found | {"censored": table.gone - table.events}).items()}
        # Rows count as much as they were given to.
        scale = 1.0 if self.weighting is None else 1 / self.weighting.scale
        return {name: column if name in ("after", "time") else scale * column for name, column in found.items()}

    @cached_property
    def _read_at(self) -> Array:
        """A rounded time has been passed at the end of its step."""
        if (counted := self._counted) is None:
            return self.life_table["time"]
        return counted.spans[1] if counted is self.own.estimate else 0.0 - counted.spans[0][::-1]

    @cached_property
    def params(self) -> dict[str, Any]:
        return {"time": self.life_table["time"], "survival": self.dist.placed("upper").sf(self._read_at)}

    @property
    def _estimated(self) -> Sequence[str]:
        return ("survival",)

    def _landmarks(self, most: int) -> Array:
        return run_ends(self.life_table["events"] + self.life_table.get("censored", 0.0), most)

    def _everywhere(self, chosen: Array, values: Array) -> Array:
        return np.interp(np.arange(len(self._read_at)), chosen, values) if len(chosen) < len(self._read_at) else values

    @cached_property
    @quiet
    def stderr(self) -> dict[str, Any]:
        """Of the survival at each time: by Greenwood's formula where that holds, and otherwise from draws."""
        survival, counted = self.params["survival"], self._counted
        if counted is None or self.own.sampling:
            chosen = self._landmarks(_MOST_DRAWN)
            pairs = self._envelope.pairs(_DRAWS_FOR_ERRORS, 0)
            draws = [(low.sf(self._read_at[chosen]) + high.sf(self._read_at[chosen])) / 2 for low, high in pairs]
            return {"survival": self._everywhere(chosen, np.std(draws, axis=0, ddof=1))}
        if counted is self.own.estimate:
            return {"survival": survival * np.sqrt(counted.table.greenwood)}
        return {"survival": (1 - survival) * np.sqrt(np.r_[0.0, counted.table.greenwood[:-1]])[::-1]}

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        chosen, survival = self._landmarks(_MOST_EXACT if self.has_formulas else _MOST_DRAWN), self.params["survival"]
        times = self._read_at[chosen]
        found = self.estimate(lambda d: d.sf(times), level, method, replicates=replicates, seed=seed)
        ends = found.low, found.high
        if len(chosen) < len(survival):
            ends = tuple(np.clip(survival + self._everywhere(chosen, end - survival[chosen]), 0, 1) for end in ends)
        return ConfidenceIntervals(survival=ends)

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """The life table as a pandas frame: `at_risk`, `events`, `censored`, `survival`, `stderr`, `low` and `high`.

        It has a row for each `time`. Turnbull's has the `events` that it expects `after` one time and up to another.

        Args:
            level: The least chance that each interval covers the true value.
            method: "wald" for Greenwood's log-log intervals.
            **options: Others of `confint`, such as `side`.
        """
        import pandas as pd

        low, high = self.confint(level, method, **options)["survival"]
        ends = {"stderr": self.stderr["survival"], "low": np.maximum(low, 0.0), "high": np.minimum(high, 1.0)}
        return pd.DataFrame(self.life_table | self.params | ends)

    def estimates_with_errors(self) -> dict[str, Sequence[float]]:
        return {}

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> NoReturn:
        raise TypeError("the data's own distribution follows its rows by construction; test a family's fit instead")

    def nested_test(self, restricted: Any, **options: Any) -> NoReturn:
        raise TypeError("two samples are compared as groups: es.fit(es.Empirical(), data, by=keys).logrank()")
