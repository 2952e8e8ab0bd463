"""What every univariate distribution can do, from the few formulas that its family states."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from estimand.data.pairing import check_paired
from estimand.families import bulk, numerical
from estimand.families.base import Distribution, Spelling, shape_of
from estimand.families.constraints import Constraint, real
from estimand.families.glm import GLMForm, Shortcut
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_2, log1mexp, sigmoid, softplus
from estimand.numerics.types import Array, Seed, Value

if TYPE_CHECKING:
    from estimand.data.order import Points
    from estimand.data.statistics import Statistic

# Below this change in the log tail, an interval's probability comes from the density, since the tails would cancel.
_NARROW = 1e-3
_TINY = np.finfo(float).tiny
_GAUSS_NODE = 3**-0.5
_USUAL_MAINS = ("mean", "meanlog", "loc", "scale")

LogPrior = Callable[[Mapping[str, Array]], Value]


@dataclass(frozen=True)
class Limit:
    """Another family that this one tends to. A model can reach it if it holds only parameters that it `carries`."""

    model: Callable[[Any], "Family"] = field(repr=False)  # from a member near the limit to the limiting model
    distance: Callable[[Any], Value] = field(repr=False)  # dimensionless, and zero at the limit
    why: str
    carries: dict[str, str] = field(default_factory=dict)  # parameters that keep their meaning, and their new names
    # Where the limit lies inside the family: from a member near it to a start on its other side.
    beyond: Callable[[Any], "Family"] | None = field(default=None, repr=False)
    # Where there are two limiting models, such as mirror images: which of them a member is near.
    side: Callable[[Any], Value] = field(default=lambda near: True, repr=False)
    # Where a parameter runs to neither zero nor infinity: from the limiting member to its name, its value there, and
    # the furthest that it can be from that.
    way_back: Callable[[Any], tuple[str, Value, Value]] | None = field(default=None, repr=False)

    def applies_to(self, model: "Family") -> bool:
        return all(value is None or name in self.carries for name, value in model.given.items())

    def model_for(self, model: "Family", near: "Family") -> "Family":
        """The limiting model, with what `model` holds."""
        given = model.given
        return self.model(near).replace(
            **{new: given[old] for old, new in self.carries.items() if given.get(old) is not None}
        )


class Family(Distribution):
    """A univariate family. A subclass needs only its parameters, its `support` and `_logpdf`.

    The other underscored methods are optional, and replace a numerical default. Write `_logpdf` and `_tails`
    with NumPy's functions and `np.where`; they are traced for their derivatives, and see only `x` in the support.
    """

    support: ClassVar[Constraint] = real
    # Whether the support wraps round, so that any real x stands for a point between the bounds.
    circular: ClassVar[bool] = False
    # Whether zero has a probability of its own beside the density. `_logpdf(0)` is then its log, and `_tails` has it.
    has_mass_at_zero: ClassVar[bool] = False
    # Whether the density can jump at given places: inside the support, or at its ends. No sketch can follow a jump.
    has_jumps: ClassVar[bool] = False
    # Whether each value comes from one of several components, and it is not known which.
    is_mixed: ClassVar[bool] = False
    is_cut: ClassVar[bool] = False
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
    # False for one that is made of the data's own values, such as a histogram.
    is_parametric: ClassVar[bool] = True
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

    @cached_property
    def as_one_family(self) -> "Family":
        """Itself, unless it is a mixture that can also be written as one family."""
        return self

    def without_row_labels(self) -> "Family":
        """As a fit shows it: without any setting that only says more about the fitted rows."""
        return self

    def with_main(self) -> Self:
        """The same model, in a spelling that has its main parameter."""
        main = self.main_parameter()
        if main is None or main in self.given:
            return self
        return type(self)(**{name: value for name, value in self.given.items() if value is not None}, **{main: None})

    @classmethod
    def has_starts(cls) -> bool:
        """Whether the family can guess its own parameters."""
        return cls._starts is not Family._starts or cls._statistics is not Family._statistics

    @classmethod
    def residual_start(cls, guesses: dict[str, Value], residuals: Array, resistant: bool) -> dict[str, Value]:
        """A regression's start, from the usual one for what a line leaves. The line may be `resistant` to outliers."""
        return guesses

    @classmethod
    def moves_support(cls) -> bool:
        """Whether the ends of the support depend on the parameters."""
        return cls._bounds is not Family._bounds

    @classmethod
    def states_quantile(cls) -> bool:
        """Whether quantiles come from a formula, and not from a search."""
        return cls._quantile is not Family._quantile

    @classmethod
    def states_mean_logpdf(cls) -> bool:
        """Whether the sufficient statistics give the likelihood too."""
        return hasattr(cls, "_mean_logpdf")

    # A family states the underscored formulas, and the rest of the library reads them through these.
    def support_ends(self) -> tuple[Value, Value]:
        """The least and the greatest value that the distribution can take."""
        return self._bounds()

    def possible_corners(self) -> dict[str, Value]:
        """The places where the density may jump or have a kink, each under a name. A fit finds out which do."""
        low, high = self._bounds()
        return {"lower end": low, "upper end": high} | {name: getattr(self, name) for name in self.locations}

    def unchecked_quantile(self, q: Array) -> Array:
        """For `q` strictly between 0 and 1."""
        return self._quantile(q)

    def unchecked_sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        """`size` includes the shape of the parameters."""
        return self._sample(rng, size)

    def starting_values(self, points: "Points") -> Iterable[tuple[Value, ...]]:
        """Guesses at the declared parameters, best first."""
        return self._starts(points)

    def sufficient_statistics(self) -> tuple["Statistic", ...]:
        """Empty if the family has none."""
        return self._statistics()

    def from_statistics(self, *summaries: Any) -> tuple[Value, ...]:
        """The declared parameters, from the values of the sufficient statistics."""
        return self._estimate(*summaries)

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

    def _logpdf(self, x: Value) -> Value:
        raise NotImplementedError(f"{type(self).__name__} must define _logpdf(self, x)")

    def _tails(self, x: Value) -> tuple[Value, Value]:
        """log P(X <= x) and log P(X > x)."""
        return numerical.tails(self, x)

    def _tail(self, x: Array, upper: bool) -> Value:
        """P(X > x) if `upper`, else P(X <= x). It is never traced, and is worth stating where it saves logarithms."""
        return np.exp(self.log_tails(x)[upper])

    @property
    def _costly(self) -> bool:
        """Whether tails and quantiles take an iteration or a quadrature, so that long inputs repay a table."""
        return type(self)._tails is Family._tails

    @property
    def is_normalised(self) -> bool:
        """Whether the total probability can be taken to be 1, as it can where the tails are stated too."""
        return (type(self)._tails, type(self).log_tails) != (Family._tails, Family.log_tails)

    def _bounds(self) -> tuple[Value, Value]:
        """The ends of the support, where they depend on the parameters."""
        return self.support.low, self.support.high

    def _quantile(self, q: Array) -> Array:
        return numerical.invert(self, np.log(q) - np.log1p(-q))

    def _polished(self, q: Array, guess: Array, is_sure: Array) -> Array:
        """Quantiles from SciPy's inverse, which is only a first guess wherever it is known to lose digits."""
        return guess if is_sure.all() else numerical.invert(self, np.log(q) - np.log1p(-q), guess)

    def _quantile_at_odds(self, log_odds: Array) -> Array:
        return self._quantile(sigmoid(log_odds)) if self.states_quantile() else numerical.invert(self, log_odds)

    def rough_quantile(self, log_odds: Array) -> Array:
        return numerical.rough_quantile(self, log_odds)

    def _sample_by_inversion(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._invert(type(self)._quantile, np.asarray(np.maximum(rng.random(size), 2.0**-54)))

    _sample = _sample_by_inversion

    def _mean(self) -> Value:
        return numerical.expect(self, lambda member, x: x)

    def _variance(self) -> Value:
        return numerical.expect(self, lambda member, x: np.square(x - member.mean))

    def _entropy(self) -> Value:
        return numerical.expect(self, lambda member, x: -member.logpdf(x))

    def _scipy(self, stats: Any) -> Any:
        return numerical.as_scipy(self, stats)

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

    def irregular_stderr(self, n: Value) -> Value:
        """The standard error of an irregular parameter, which curvature does not give."""
        return np.ptp(self.quantile([0.25, 0.75])) / n

    def stderr_at_corner(self, name: str, n: float) -> Value:
        """By default, an edge's is the expected gap from it to the nearest of n values."""
        if type(self).irregular_stderr is not Family.irregular_stderr or self.declared[name].irregular != "edge":
            return self.irregular_stderr(n)
        edge = getattr(self, name)
        return np.abs(self.quantile(np.where(edge == self._bounds()[0], 1, n) / (n + 1)) - edge)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        """Exact corrections to `fitted`, this model's maximum on n exact values. None where there are none."""
        return None

    def why_degenerate(self) -> str | None:
        """Why there is no regular maximum beyond this member, if a search should give up here."""
        return None

    def _is_under(self, x: Value, low: Value) -> Value:
        return x < low if self.support.whole or self.has_mass_at_zero else x <= low

    def just_below(self, x: Value) -> Value:
        """The open lower end of an interval that is to include `x`. It differs only at a point mass."""
        return where(x == 0, -_TINY, x) if self.has_mass_at_zero else x

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        """`_tails` for any x."""
        low, high = self._bounds()
        log_cdf, log_sf = self._tails(x)
        under, over = self._is_under(x, low), x >= high
        if type(under) is np.ndarray and np.shape(log_cdf) == under.shape and not (under.any() or np.any(over)):
            return log_cdf, log_sf
        return where(under, -np.inf, where(over, 0.0, log_cdf)), where(under, 0.0, where(over, -np.inf, log_sf))

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        """log P(low < X <= high). `width` is high - low, which the caller may know better than their difference."""
        (cdf_low, sf_low), (cdf_high, sf_high) = self.log_tails(low), self.log_tails(high)
        from_above = cdf_low > -LOG_2
        larger = where(from_above, sf_low, cdf_high)
        change = where(from_above, sf_high, cdf_low) - larger
        wide = where(larger == -np.inf, -np.inf, larger + log1mexp(change))
        half = width / 2
        centre, offset = low + half, half * _GAUSS_NODE
        if self.support.whole:
            # The Gauss rule for a sum over whole numbers.
            centre, offset = centre + 0.5, np.sqrt((width * width - 1) / 12)
        narrow = np.logaddexp(self._logpdf(centre - offset), self._logpdf(centre + offset)) + np.log(half)
        is_narrow = (change > -_NARROW) & (narrow > -np.inf)
        return where(is_narrow & ((low >= 0) | (high < 0)) if self.has_mass_at_zero else is_narrow, narrow, wide)

    def quantile_within(self, q: Value, low: Value, high: Value) -> Value:
        """Quantiles given that low < X <= high, however remote that range is."""
        with np.errstate(all="ignore"):
            ends = [self.log_tails(np.asarray(end, float)) for end in (low, high)]
            log_cdf, log_sf = (np.logaddexp(a + np.log1p(-q), b + np.log(q)) for a, b in zip(*ends, strict=True))
            if np.all(log_sf > -12) and np.all(log_cdf > -600):
                found = self.quantile(np.exp(log_cdf))
            else:
                found = numerical.invert(self, log_cdf - log_sf)
        return np.clip(found, low + self.support.whole, high)

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        # A prior may have a parameter called shape, which NumPy would take for its own.
        shapes = [np.shape(value) for value in self.given.values() if not isinstance(value, float | Distribution)]
        return np.broadcast_shapes(*shapes) if shapes else ()

    def member_at(self, shape: tuple[int, ...], which: Any) -> Self:
        """The members at index `which`, once the parameters are broadcast to `shape`."""
        if not self.batch_shape:
            return self
        picked = {name: np.broadcast_to(v, shape)[which] if np.ndim(v) else v for name, v in self.given.items()}
        return self.unchecked(picked, self.spelling)

    @cached_property
    def _lookups(self) -> bulk.Tables:
        return bulk.Tables(self)

    def _evaluate(self, formula: bulk.Formula, x: Any, of_log_odds: bulk.Table | None = None) -> Value:
        """`formula(self, x)` for a user's `x`. A tail also says how it follows from the log odds."""
        self.require_complete()
        if self.row_indexes:
            check_paired({"the distribution": self, "x": x})
        x = bulk.numbers(x)
        table = self._lookups.for_values(formula, x, of_log_odds)
        return bulk.evaluate(self, formula, x, table, costly=of_log_odds is not None and self._costly)

    def _invert(self, formula: bulk.Formula, q: Array) -> Value:
        return bulk.evaluate(self, formula, q, self._lookups.for_quantiles(q.size), costly=self._costly)

    def logpdf_anywhere(self, x: Array) -> Value:
        low, high = self._bounds()
        log_density = self._logpdf(x)
        if self.support.whole:
            return np.where((x >= low) & (x <= high) & (np.rint(x) == x) & np.isfinite(x), log_density, -np.inf)
        inside = (x > low) & (x < high)
        if np.count_nonzero(inside) == np.size(inside):
            return log_density
        on_edge = ((x == low) | (x == high)) & np.isfinite(x)
        if np.any(on_edge & np.isnan(log_density)):
            log_density = np.where(on_edge & np.isnan(log_density), numerical.edge_logpdf(self, x, low), log_density)
        return np.where(inside | on_edge, log_density, -np.inf)

    def tail_anywhere(self, x: Array, upper: bool) -> Value:
        low, high = self._bounds()
        x = np.floor(x) if self.support.whole else x
        tail, under, over = self._tail(x, upper), self._is_under(x, low), x >= high
        if np.count_nonzero(under | over):
            return np.where(under, float(upper), np.where(over, float(not upper), tail))
        return tail

    def _log_tail(self, x: Array, upper: bool) -> Value:
        return self.log_tails(np.floor(x) if self.support.whole else x)[upper]

    def logpdf(self, x: Any) -> Value:
        """The log density, or the log mass of a discrete distribution."""
        return self._evaluate(type(self).logpdf_anywhere, x)

    def pdf(self, x: Any) -> Value:
        """The density, or the mass of a discrete distribution."""
        return self._evaluate(lambda d, x: np.exp(d.logpdf_anywhere(x)), x)

    def logcdf(self, x: Any) -> Value:
        """log P(X <= x), finite even where the probability underflows."""
        return self._evaluate(lambda d, x: d._log_tail(x, False), x, lambda t: -softplus(-t))

    def logsf(self, x: Any) -> Value:
        """log P(X > x), finite even where the probability underflows."""
        return self._evaluate(lambda d, x: d._log_tail(x, True), x, lambda t: -softplus(t))

    def cdf(self, x: Any) -> Value:
        """P(X <= x)."""
        return self._evaluate(lambda d, x: d.tail_anywhere(x, False), x, sigmoid)

    def sf(self, x: Any) -> Value:
        """P(X > x)."""
        return self._evaluate(lambda d, x: d.tail_anywhere(x, True), x, lambda t: sigmoid(-t))

    def probability(self, low: Any, high: Any) -> Value:
        """P(low <= X <= high), accurate for narrow and remote intervals too."""
        check_paired({"the distribution": self, "low": low, "high": high})
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        if self.support.whole:
            low, high = np.ceil(low) - 1, np.floor(high)
        low = self.just_below(low)
        self.require_complete()
        with np.errstate(all="ignore"):
            return np.where(low >= high, 0.0, np.exp(self.log_between(low, high, high - low)))[()]

    def _checked_quantile(self, q: Array) -> Value:
        inside = (q > 0) & (q < 1)
        if np.count_nonzero(inside) == q.size:
            return self._quantile(q)
        if (wrong := q[(q < 0) | (q > 1)]).size:
            raise ValueError(f"quantile takes probabilities from 0 to 1, not {wrong[0]:g}")
        return np.where(inside, self._quantile(np.where(inside, q, 0.5)), np.where(q == 0, *self._bounds()))

    def quantile(self, q: Any) -> Value:
        """The smallest x with cdf(x) >= q."""
        self.require_complete()
        if self.row_indexes:
            check_paired({"the distribution": self, "q": q})
        return self._invert(type(self)._checked_quantile, bulk.numbers(q))

    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Value:
        """Random draws, of shape `size` followed by the shape of the parameters."""
        self.require_complete()
        return bulk.draw(self, np.random.default_rng(seed), (*shape_of(size), *self.batch_shape))[()]

    def _summary(self, formula: Callable[[], Value]) -> Value:
        self.require_complete()
        with np.errstate(all="ignore"):
            value = formula()
        return np.broadcast_to(value, self.batch_shape) if self.batch_shape else float(value)

    # These are not plain properties, so that a parameter of the same name can take their place.
    @cached_property
    def mean(self) -> Value:
        """Infinite if it diverges, and NaN if it is undefined."""
        return self._summary(self._mean)

    @cached_property
    def variance(self) -> Value:
        """Infinite if it diverges, and NaN if it is undefined."""
        return self._summary(self._variance)

    @cached_property
    def sd(self) -> Value:
        """The standard deviation."""
        return self._summary(lambda: np.sqrt(self.variance))

    @cached_property
    def entropy(self) -> Value:
        """In nats."""
        return self._summary(self._entropy)

    @cached_property
    def median(self) -> Value:
        """The quantile at one half."""
        return self.quantile(0.5)

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        self.require_complete()
        return self._scipy(stats)
