"""What every univariate distribution can do, from the few formulas that its family states."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.data.pairing import check_paired
from estimand.families import bulk, modes, numerical, papers
from estimand.families.base import Distribution, Spelling, setting, shape_of
from estimand.families.constraints import Constraint, nonnegative, real
from estimand.families.expectation import each, expectation, of_function, of_members
from estimand.families.fittable import Fittable
from estimand.numerics.expression import where
from estimand.numerics.floats import quiet
from estimand.numerics.special import LOG_2, log1mexp, sigmoid, softplus
from estimand.numerics.tails import from_smaller_tail
from estimand.numerics.types import Array, Seed, Value

# Below this change in the log tail, an interval's probability comes from the density, since the tails would cancel.
_NARROW = 1e-3
# In logarithms: a tail that is so much smaller than another is lost beside it, and its slopes have no digits left.
_NEGLIGIBLE = 700.0
# Unless the log density changes by more than this within it, as it can where the sf levels off.
_LEVEL = 0.1
_TINY = np.finfo(float).tiny
_GAUSS_NODE = 3**-0.5
# Log odds: up to the first, 1 - p keeps thirteen digits of p. Beyond the second, a quantile's formula is not asked.
_ROUNDED_ODDS, _LAST_ODDS = 7.0, 14.0


def checked_probabilities(p: Array, method: str) -> Array:
    if (wrong := p[(p < 0) | (p > 1)]).size:
        raise ValueError(f"{method} takes probabilities from 0 to 1, not {wrong[0]:g}")
    return p


class Family(Fittable):
    """A univariate family. A subclass needs only its parameters, its `support` and `_logpdf`.

    The other underscored methods are optional, and replace a numerical default. Write `_logpdf` and `_tails`
    with NumPy's functions and `np.where`; they are traced for their derivatives, and see only `x` in the support.
    """

    support: ClassVar[Constraint] = real
    # Whether the support wraps round, so that any real x stands for a point between the bounds.
    circular: ClassVar[bool] = False
    # Whether zero has a probability of its own beside the density. `_logpdf(0)` is then its log, and `_tails` has it.
    has_mass_at_zero: ClassVar[bool] = False
    # Whether infinity may have one too, as it does for lifetimes that never end. The sf then levels off.
    has_mass_at_infinity: ClassVar[bool] = False
    # Whether it has no density, so that `atoms` lists all its finite values.
    is_atomic: ClassVar[bool] = False
    # The axes of its probability plot, where those that `probability_paper` would choose are not the customary ones.
    paper: ClassVar[papers.Paper | None] = None
    # False for one that is made of the data's own values, such as a histogram.
    is_parametric: ClassVar[bool] = True
    # Whether it is one of a bootstrap's many, so that what is costly to derive from it need not be exact.
    is_replicate = False

    @cached_property
    def as_one_family(self) -> "Family":
        """Itself, unless it is a mixture that can also be written as one family."""
        return self

    def probability_paper(self) -> papers.Paper:
        """Its own, or the one that its parts share. Failing that it is Normal, on logs for positive amounts."""
        shared = {self.paper} if self.paper else {part.probability_paper() for part in self._made_from}
        if len(shared) == 1:
            return shared.pop()
        is_amount = not self.support.whole and (self.support.low, self.support.high) == (0, np.inf)
        return papers.NORMAL.on_logs() if is_amount else papers.NORMAL

    @property
    def _made_from(self) -> Iterable["Family"]:
        """The families that a wrapper or a mixture is made from."""
        return ()

    def without_row_labels(self) -> "Family":
        """As a fit shows it."""
        return self

    @classmethod
    def can_be_zero(cls) -> bool:
        """Whether it is of counts, or of amounts that include exact zeros."""
        return cls.support.whole or cls.has_mass_at_zero is True

    @classmethod
    def moves_support(cls) -> bool:
        """Whether the ends of the support depend on the parameters."""
        return cls._bounds is not Family._bounds

    @classmethod
    def states_quantile(cls) -> bool:
        """Whether quantiles come from a formula, and not from a search."""
        return cls._quantile is not Family._quantile

    @classmethod
    def states_mean(cls) -> bool:
        """Whether the mean is a parameter or comes from a formula, and not from an integral."""
        return cls._mean is not Family._mean or "mean" in cls.declared

    def for_lmoments(self) -> tuple["Family", Callable[[Array], Array] | None]:
        """The model that the method of L-moments fits, with the same holes, and any function of the values it is of."""
        return self, None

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

    def quantile_bracket(self, log_odds: Array) -> tuple[Value, Value]:
        """Between which a search for these quantiles stays."""
        return self._bounds()

    def _quantile(self, q: Array) -> Array:
        return numerical.invert(self, np.log(q) - np.log1p(-q))

    def _polished(self, q: Array, guess: Array, is_sure: Array) -> Array:
        """Quantiles from SciPy's inverse, which is only a first guess wherever it is known to lose digits."""
        return guess if is_sure.all() else numerical.invert(self, np.log(q) - np.log1p(-q), guess)

    def _quantile_at_odds(self, log_odds: Array) -> Array:
        return self._quantile(sigmoid(log_odds)) if self.states_quantile() else numerical.invert(self, log_odds)

    def remote_quantile(self, log_odds: Array) -> Array:
        """The smallest x at which log(cdf / sf) reaches `log_odds`, however far into either tail that is."""
        near = np.clip(log_odds, -600.0, _LAST_ODDS)
        guess = self._quantile(sigmoid(near)) if self.states_quantile() else self.rough_quantile(log_odds)
        is_sure = (near == log_odds) & (log_odds < _ROUNDED_ODDS) & (self.states_quantile() and not self.support.whole)
        if np.all(is_sure):
            return guess
        found = np.where(is_sure, guess, numerical.invert(self, log_odds, guess, is_exact=True))
        if self.has_mass_at_zero:
            first, last = (np.subtract(*self.log_tails(np.float64(x))) for x in (-_TINY, 0.0))
            found = np.where((first < log_odds) & (log_odds <= last), 0.0, found)
        # The search stops within rounding of an end, and of the greatest float.
        high, never = self._bounds()[1], -softplus(log_odds) <= np.log(self.mass_at_infinity())
        found = np.where(
            (found > numerical.REMOTEST) | never | (high - found <= 4 * np.spacing(np.abs(high))), high, found
        )
        return np.where(found < -numerical.REMOTEST, -np.inf, found)

    def mass_places(self) -> tuple[float, ...]:
        """In order, the finite values at which every member has a mass beside its density."""
        return (0.0,) * bool(self.has_mass_at_zero)

    def atoms(self) -> tuple[Array, Array]:
        """For one member with a density: the finite values that have masses beside it, in order, and those masses."""
        places = np.array(self.mass_places())
        return places, self.pdf(places)

    def require_determined(self, what: str) -> None:
        """Refuse `what`, which needs the whole distribution, if censoring has left a part of it unknown."""

    @quiet
    def mass_at_infinity(self) -> Value:
        """The probability of a lifetime that never ends."""
        return np.exp(self.log_tails(np.float64(numerical.REMOTEST))[1]) if self.has_mass_at_infinity else 0.0

    def _mode_guesses(self, count: int = 64) -> Array:
        """Sorted values along a new first axis, with one close to each peak. They include any finite ends."""
        shares = np.r_[1e-4, np.arange(1, count) / count, 1 - 1e-4].reshape(-1, *[1] * len(self.batch_shape))
        x = self.quantile(shares * (1 - self.mass_at_infinity()))
        low, high = (np.where(np.isinf(end), x[index], end) for index, end in zip((0, -1), self._bounds(), strict=True))
        return np.clip([low, *x, high], -numerical.REMOTEST, numerical.REMOTEST)

    def rough_quantile(self, log_odds: Array) -> Array:
        return numerical.rough_quantile(self, log_odds)

    def _sample_by_inversion(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._invert(type(self)._quantile, np.asarray(np.maximum(rng.random(size), 2.0**-54)))

    _sample = _sample_by_inversion

    def log_exponential_moment(self, power: float) -> Value | None:
        """The logarithm of E exp(power X), where it has a formula."""
        return None

    def _mean(self) -> Value:
        return expectation(self, lambda x, which: x)

    def _variance(self) -> Value:
        if not np.isfinite(mean := self.mean).any():
            return np.abs(mean)
        spread = expectation(self, lambda x, which: np.square(x - each(mean, self.batch_shape, which)))
        return np.where(np.isfinite(mean), spread, np.abs(mean))

    def _entropy(self) -> Value:
        def surprise(members: Family, x: Array) -> Array:
            return np.where(x == np.inf, -np.log(members.mass_at_infinity()), -numerical.any_logpdf(members, x))

        return of_members(self, surprise)

    def _scipy(self, stats: Any) -> Any:
        return numerical.as_scipy(self, stats)

    def irregular_stderr(self, n: Value) -> Value:
        """The standard error of an irregular parameter, which curvature does not give."""
        return np.ptp(self.quantile([0.25, 0.75])) / n

    def stderr_at_corner(self, name: str, n: float) -> Value:
        """By default, an edge's is the expected gap from it to the nearest of n values."""
        if type(self).irregular_stderr is not Family.irregular_stderr or self.declared[name].irregular != "edge":
            return self.irregular_stderr(n)
        edge = getattr(self, name)
        return np.abs(self.quantile(np.where(edge == self._bounds()[0], 1, n) / (n + 1)) - edge)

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
        if type(under) is np.ndarray and np.shape(log_cdf) == under.shape and not np.count_nonzero(under | over):
            return log_cdf, log_sf
        return where(under, -np.inf, where(over, 0.0, log_cdf)), where(under, 0.0, where(over, -np.inf, log_sf))

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        """log P(low < X <= high). `width` is high - low, which the caller may know better than their difference."""
        (cdf_low, sf_low), (cdf_high, sf_high) = self.log_tails(low), self.log_tails(high)
        from_above = cdf_low > -LOG_2
        larger = where(from_above, sf_low, cdf_high)
        change = where(from_above, sf_high, cdf_low) - larger
        wide = where(larger == -np.inf, -np.inf, where(change < -_NEGLIGIBLE, larger, larger + log1mexp(change)))
        half = width / 2
        centre, offset = low + half, half * _GAUSS_NODE
        if self.support.whole:
            # The Gauss rule for a sum over whole numbers.
            centre, offset = centre + 0.5, np.sqrt((width * width - 1) / 12)
        left, right = self._logpdf(centre - offset), self._logpdf(centre + offset)
        narrow = np.logaddexp(left, right) + np.log(half)
        is_narrow = (change > -_NARROW) & (left - right < _LEVEL) & (right - left < _LEVEL)
        return where(is_narrow & ((low >= 0) | (high < 0)) if self.has_mass_at_zero else is_narrow, narrow, wide)

    def quantile_within(self, q: Value, low: Value, high: Value) -> Value:
        """Quantiles given that low < X <= high, however remote that range is."""
        with np.errstate(all="ignore"):
            ends = [self.log_tails(np.asarray(end, float)) for end in (low, high)]
            log_cdf, log_sf = (np.logaddexp(a + np.log1p(-q), b + np.log(q)) for a, b in zip(*ends, strict=True))
            if np.all(log_sf > -12) and np.all(log_cdf > -600):
                found = self.quantile(np.exp(log_cdf))
            else:
                found = self.remote_quantile(log_cdf - log_sf)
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

    def _argument(self, value: Any, name: str) -> Array:
        """A user's numbers, once it is sure that this distribution can answer for them."""
        self.require_complete()
        if self.row_indexes:
            check_paired({"the distribution": self, name: value})
        return bulk.numbers(value)

    def _evaluate(self, formula: bulk.Formula, x: Any, of_log_odds: bulk.Table | None = None) -> Value:
        """`formula(self, x)` for a user's `x`. A tail also says how it follows from the log odds."""
        x = self._argument(x, "x")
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
        checked_probabilities(q, "quantile")
        return np.where(inside, self._quantile(np.where(inside, q, 0.5)), np.where(q == 0, *self._bounds()))

    def quantile(self, q: Any) -> Value:
        """The smallest x with cdf(x) >= q."""
        return self._invert(type(self)._checked_quantile, self._argument(q, "q"))

    def _checked_isf(self, p: Array) -> Value:
        inside = (checked_probabilities(p, "isf") > 0) & (p < 1)
        log_odds = np.where(inside, np.log1p(-p) - np.log(p), 0.0)
        # A count is forgiven the rounding in a probability that came from `sf`.
        found = self.remote_quantile(log_odds - self.support.whole * numerical.slack(-log_odds))
        return np.where(inside, found, np.where(p == 1, *self._bounds()))

    def isf(self, p: Any) -> Value:
        """The smallest x with sf(x) <= p. Unlike `quantile(1 - p)`, it is accurate however small `p` is."""
        return bulk.evaluate(self, type(self)._checked_isf, self._argument(p, "p"), costly=True)

    def _hazard_anywhere(self, x: Array) -> Value:
        return numerical.hazard(self, x)

    def hazard(self, x: Any) -> Value:
        """The rate of failure at `x` among those that reach it: pdf(x) / P(X >= x). It is NaN where none do."""
        return self._evaluate(type(self)._hazard_anywhere, x)

    def expect(self, function: Callable[[Any], Any]) -> Value:
        """The mean of `function(X)`: infinite if it diverges, and NaN if it is undefined.

        Args:
            function: From an array of values to an array of numbers, or from one value to one number.
        """
        if not callable(function):
            raise TypeError(f"expect takes a function, such as lambda x: x**2, not {function!r:.60}")
        return self._summary(lambda: of_function(self, function))

    def _known_infinite_mean(self) -> Value:
        """Whether the family says that its upper tail diverges, which it may do only beyond the reach of floats."""
        return type(self)._mean is not Family._mean and (self.mean == np.inf) & (self._bounds()[1] == np.inf)

    @quiet
    def limited_mean(self, limit: Any) -> Value:
        """The mean of min(X, limit): a loss up to a policy's limit, or a lifetime up to a horizon."""
        limit = self._argument(limit, "limit").astype(float)
        beyond = self.sf(limit)
        found = expectation(self, lambda x, which: x, high=limit) + np.where(beyond > 0, limit * beyond, 0.0)
        if np.any(limit == np.inf):
            found = np.where((limit == np.inf) & self._known_infinite_mean(), np.inf, found)
        return found if np.ndim(found) else float(found)

    @quiet
    def tail_mean(self, p: Any) -> Value:
        """The mean beyond the `p` quantile, also called the expected shortfall, or TVaR.

        It is the mean of the highest 1 - p of the outcomes. So if the quantile has a mass of its own, as a count does,
        enough of that mass is included to make up this share.
        """
        p = checked_probabilities(self._argument(p, "p").astype(float), "tail_mean")
        start = np.asarray(self.quantile(p))
        about = np.where(np.isinf(start), self.median, start) if np.any(p == 0) else start
        about = np.where(np.isfinite(about), about, 0.0)
        found = np.where((p == 1) | (start == np.inf), start, about + self._excess(start, about) / (1 - p))
        found = np.where(self._known_infinite_mean() & (p >= 0), np.inf, found)
        return found if np.ndim(found) else float(found)

    def _excess(self, start: Array, about: Array) -> Array:
        """E[X - about; X > start]."""
        return expectation(self, lambda x, which: x - each(about, start.shape, which), low=start)

    def remaining_life(self, age: Any) -> "RemainingLife":
        """The distribution of X - age, given that X > age. Of a loss, it is the excess over a deductible."""
        return RemainingLife(self, self._argument(age, "age"))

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

    @cached_property
    def mode(self) -> Value:
        """Where the density or the mass is highest: the least of any ties, or the middle of a level stretch.

        A mass at zero beside a density is the mode if it is at least 1%.
        """
        return self._summary(lambda: modes.mode(self, self._mode_guesses()))

    def plot(self, kind: Any = None, ax: Any = None) -> Any:
        """Draw it, and return the Matplotlib axes.

        Args:
            kind: "density" (the default), "cdf", "sf" or "hazard". On a circle, the default is "clock".
            ax: Your own axes, to draw on.
        """
        from estimand.report.plots.distributions import plot_distribution

        return plot_distribution(self, kind, ax)

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        self.require_complete()
        return self._scipy(stats)


class RemainingLife(Family):
    """What is left of a `life` that has passed `age`. Any distribution's `remaining_life` makes one."""

    life = setting()
    age = setting(real)
    is_parametric = False
    _costly = False

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        if not isinstance(self.life, Family):
            raise TypeError(
                "a remaining life cannot be part of a model; fit the life itself, with truncated=(age, None)"
            )
        support = Constraint(1.0, closed=True, whole=True) if self.life.support.whole else nonnegative
        vars(self).update(support=support, has_mass_at_infinity=self.life.has_mass_at_infinity)

    def _check(self) -> None:
        if self.life.circular:
            raise ValueError("values on a circle have no remaining life, since none comes after another")
        if self.support.whole and np.any(self.age % 1):
            raise ValueError(f"the age of a count must be a whole number, not {self.age}")
        if self.life.has_mass_at_zero and np.any(self.age < 0):
            raise ValueError(f"age must be at least 0 where zero has a mass of its own, not {self.age}")
        if not np.all(self._log_survival > -np.inf):
            raise ValueError(f"{self.life!r:.200} has no values beyond an age of {self.age}")

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.life.batch_shape, np.shape(self.age))

    def member_at(self, shape: tuple[int, ...], which: Any) -> Self:
        age = np.broadcast_to(self.age, shape)[which] if np.ndim(self.age) else self.age
        return self.unchecked({"life": self.life.member_at(shape, which), "age": age}) if self.batch_shape else self

    @cached_property
    @quiet
    def _log_survival(self) -> Value:
        return self.life.log_tails(self.age)[1]

    def _bounds(self) -> tuple[Value, Value]:
        low, high = self.life._bounds()
        return np.maximum(low - self.age, self.support.low), high - self.age

    def _logpdf(self, x: Value) -> Value:
        later = np.maximum(self.age + x, np.nextafter(self.age, np.inf))
        return numerical.any_logpdf(self.life, later) - self._log_survival

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below, above = self.life.log_between(self.age, self.age + x, x), self.life.log_tails(self.age + x)[1]
        below, above = (np.minimum(tail - self._log_survival, 0.0) for tail in (below, above))
        return from_smaller_tail(below, above)

    def _quantile(self, q: Array) -> Array:
        # A quantile that is short beside the age has lost its digits, and is found again.
        found = self.life.quantile_within(q, self.age, np.inf) - self.age
        is_sure = (found > _NARROW * np.abs(self.age)) & (q < 1 - _NARROW) & ~np.bool_(self.support.whole)
        return np.where(found == np.inf, found, self._polished(q, found, is_sure | (found == np.inf)))

    def _mean(self) -> Value:
        return np.where(self.life._known_infinite_mean(), np.inf, super()._mean())

    def __format__(self, digits: str) -> str:
        age = self.age.tolist() if np.ndim(self.age) else format(self.age, digits)
        return f"{self.life:{digits}}.remaining_life({age})"
