"""What a family can declare about fitting it. Every declaration is optional."""

from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from estimand.families.base import Distribution, Spelling
from estimand.families.glm import GLMForm, Shortcut
from estimand.families.limit import Limit
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.data.order import Points
    from estimand.data.rows import Rows
    from estimand.data.statistics import Statistic
    from estimand.families.family import Family
_USUAL_MAINS = ("mean", "meanlog", "loc", "scale")

LogPrior = Callable[[Mapping[str, Array]], Value]


class Fittable(Distribution):
    """The part of `Family` that searches, regressions and intervals read: roles, starts, limits and exact results."""

    # Whether the density can jump inside the support. A sketch of long data follows only `known_jumps`.
    has_jumps: ClassVar[bool] = False
    # Whether each value comes from one of several components, and it is not known which.
    is_mixed: ClassVar[bool] = False
    # Whether it is another family cut to a given range, at whose ends the density jumps.
    is_cut: ClassVar[bool] = False
    # Whether it is on 0, 1, 2, ... with tails that cost more than masses, so that P(X > 0) is best had from P(X = 0).
    has_costly_tail_from_zero: ClassVar[bool] = False
    limits: ClassVar[tuple[Limit, ...]] = ()
    # The families that this one becomes at an ordinary value of a parameter.
    special_cases: ClassVar[tuple[type["Family"], ...]] = ()
    # The parameter that a regression's formula sets. By default, the first hole that is a mean, a loc or a scale.
    main: ClassVar[str | None] = None
    # The parameters that only shift, or only stretch, the values or their logarithms.
    locations: ClassVar[tuple[str, ...]] = ()
    scales: ClassVar[tuple[str, ...]] = ()
    # The parameters that are a power of the dispersion, which a precision weight divides.
    dispersion_powers: ClassVar[Mapping[str, float]] = MappingProxyType({})
    # Quicker ways for a regression: as an exponential family, as one of the values' logarithms, or by another formula.
    glm: ClassVar[GLMForm | None] = None
    log_family: ClassVar[type["Family"] | None] = None
    shortcut: ClassVar[Shortcut | None] = None
    # What to do instead, when a regression's response is outside the support.
    support_advice: ClassVar[str | None] = None
    # Whether both tails fall only as a power.
    has_power_tails: ClassVar[bool] = False
    # Parameters that are less correlated than the declared ones, for the search to use where it can.
    searched_as: ClassVar[Spelling | None] = None
    # Whether the likelihood often has several maxima, so that every start is worth trying.
    multimodal: ClassVar[bool] = False
    # Whether `_estimate` is the maximum itself, rather than a start.
    closed_form: ClassVar[bool] = False
    # What to do about a likelihood that rises until an end of the support reaches the data.
    advice_at_wall: ClassVar[str] = "Hold the parameter that sets that end"

    def _spelling_for(self, name: str) -> Spelling | None:
        """One in which `name` is a bare hole, beside all that this model was given."""
        stated = {own for own in self.spelling.constraints if self.given[own] is not None}
        spellings = (self.spelling, self.standard_spelling, *self.spellings)
        return None if name in stated else next((s for s in spellings if {name, *stated} <= s.constraints.keys()), None)

    def main_parameter(self) -> str | None:
        """The hole that a regression's formula sets, if the model leaves it open. An edge is the last resort."""
        edges = [name for name, declared in self.declared.items() if declared.irregular == "edge"]
        usual = [name for name in (*_USUAL_MAINS, *self.spelling.constraints) if name not in edges] + edges
        return next((name for name in ([self.main] if self.main else usual) if self._spelling_for(name)), None)

    def main_parameters(self) -> tuple[str, ...]:
        """`main_parameter`, or that of each part where there are several."""
        return (main,) if (main := self.main_parameter()) else ()

    @property
    def row_labels(self) -> list[Value]:
        """The settings that only say more about the fitted rows, and whose probability is part of the likelihood."""
        return []

    def with_main(self) -> Self:
        """The same model, in a spelling that has its main parameter."""
        main = self.main_parameter()
        if main is None or main in self.given:
            return self
        return type(self)(**{name: value for name, value in self.given.items() if value is not None}, **{main: None})

    @classmethod
    def has_starts(cls) -> bool:
        """Whether the family can guess its own parameters."""
        return cls._starts is not Fittable._starts or cls._statistics is not Fittable._statistics

    @classmethod
    def residual_start(cls, guesses: dict[str, Value], residuals: Array, resistant: bool) -> dict[str, Value]:
        """A regression's start, from the usual one for what a line leaves. The line may be `resistant` to outliers."""
        return guesses

    @classmethod
    def states_mean_logpdf(cls) -> bool:
        """Whether the sufficient statistics give the likelihood too."""
        return hasattr(cls, "_mean_logpdf")

    @classmethod
    def states_lmoments(cls) -> bool:
        """Whether a formula gives all the parameters from as many L-moments."""
        return hasattr(cls, "_from_lmoments")

    def starting_values(self, points: "Points") -> Iterable[tuple[Value, ...]]:
        """Guesses at the declared parameters, best first."""
        return self._starts(points)

    def sufficient_statistics(self) -> tuple["Statistic", ...]:
        """Empty if the family has none."""
        return self._statistics()

    def from_statistics(self, *summaries: Any) -> tuple[Value, ...]:
        """The declared parameters, from the values of the sufficient statistics."""
        return self._estimate(*summaries)

    def from_lmoments(self, *lmoments: Value) -> tuple[Value, ...]:
        """The declared parameters. One is NaN or out of its range if no member has these L-moments."""
        return self._from_lmoments(*lmoments)  # type: ignore[attr-defined]

    def mean_logpdf_from(self, *summaries: Any) -> Value:
        """The mean log density of the rows that the sufficient statistics summarise."""
        return self._mean_logpdf(*summaries)

    def jeffreys(self, free: Collection[str]) -> LogPrior | None:
        """The log of Jeffreys' prior on some holes, where the family knows it.

        Locations and scales each take it for themselves: flat, or flat in the logarithm.
        """
        if not set(free) <= {*self.locations, *self.scales}:
            return None
        return lambda values: -sum(np.log(values[n]) for n in free if self.spelling.constraints[n].bounded)

    def _starts(self, points: "Points") -> Iterable[tuple[Value, ...]]:
        """Guesses at the declared parameters, best first."""
        statistics = self._statistics()
        return [self._estimate(*(statistic.of(points.rows) for statistic in statistics))] if statistics else []

    def _statistics(self) -> tuple["Statistic", ...]:
        """Sufficient statistics. `_estimate` and `_mean_logpdf` take their values."""
        return ()

    # The declared parameters from the statistics, and the mean log density of the rows that they summarise.
    _estimate: Callable[..., tuple[Value, ...]]
    _mean_logpdf: Callable[..., Value]

    def known_jumps(self) -> tuple[float, ...] | None:
        """Where the density jumps inside its support, whatever the holes are. None if that cannot be said."""
        return None if self.has_jumps else ()

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        """Exact corrections to `fitted`, this model's maximum on n exact values. None where there are none."""
        return None

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        """Where exact intervals exist: each declared parameter's ends, at a lower and an upper tail probability.

        `fitted` is this model's maximum on n exact values. For counts, an exact interval covers at least as it says.
        """
        return {}

    def scant_parts(self, fitted: Self, rows: "Rows", n: float) -> tuple[list[float], dict[str, Any]]:
        """Of `n` rows like these, how many show each part that has too few for a fit, and what a refit must hold."""
        return [], {}

    def why_degenerate(self) -> str | None:
        """Why there is no regular maximum beyond this member, if a search should give up here."""
        return None
