"""Numerical stand-ins for the formulas that a family does not state."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.families.constraints import Constraint
from estimand.numerics.expression import Expr, UntraceableError, where
from estimand.numerics.quadrature import DensityTable, NotADensityError, log_sum
from estimand.numerics.roots import first_whole, solve_increasing
from estimand.numerics.special import log1mexp
from estimand.numerics.stencil import differenced, probe_length
from estimand.numerics.tails import both_tails, from_smaller_tail
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.families.family import Family

# As far out as a formula can be asked to go, with room for a change of scale.
REMOTEST = 1e300
_MOST_COUNTS = 1 << 22
# How many members at a time try the panels of another.
_SHARING_PANELS = 128
_MOST_SUMMED = 2048
# Beyond this cumulative hazard the logarithms of density and sf cancel, and the hazard is its slope over such a step.
_LONG_HAZARD, _HAZARD_STEP = 1e6, 1e-5


class _ContinuousTable:
    """A density's table on the real line, onto which its support is mapped."""

    def __init__(self, member: "Family") -> None:
        low, high = map(float, member._bounds())
        self._map = Constraint(low, high)
        values = np.array([value for value in member.given.values() if isinstance(value, float)])
        hints = self._map.to_real(np.r_[values, -values])
        self._table = DensityTable(functools.partial(self._log_density, member), hints[np.isfinite(hints)])
        self.log_total = self._table.log_total

    def _log_density(self, dist: "Family", y: Array) -> Array:
        x = self._map.from_real(y)
        return np.where(self._map.contains(x), dist._logpdf(x) + self._map.log_stretch(y), -np.inf)

    def tails(self, x: Array) -> tuple[Array, Array]:
        return both_tails(*self._table.smaller_tail(self._map.to_real(x)))

    def lend(self, others: "Family", which: Array, x: Array) -> Array:
        """The log tails at each x of the member `which` of `others`, from this table's panels. NaN if in doubt."""
        own = others.member_at(others.batch_shape, which)
        stacked, chosen = (functools.partial(self._log_density, dist) for dist in (others, own))
        return np.array(both_tails(*self._table.lend(stacked, chosen, which, self._map.to_real(x))))

    def rough_quantile(self, log_odds: Array) -> Array:
        return self._map.from_real(self._table.rough_quantile(log_odds))

    def points(self) -> tuple[Array, Array]:
        y, logs = self._table.points()
        return self._map.from_real(y), logs


class _CountTable:
    """Every mass that matters, summed from each end."""

    def __init__(self, member: "Family") -> None:
        low, high = member._bounds()
        size = 256
        while True:
            first = low if low > -np.inf else min(high, size // 2) - size + 1
            self._x = np.arange(first, min(high + 1, first + size))
            self._logs = np.nan_to_num(member._logpdf(self._x), nan=-np.inf, neginf=-np.inf)
            open_ends = self._logs[[0, -1]][[self._x[0] > low, self._x[-1] < high]]
            if np.all(open_ends < self._logs.max() - 800) or size >= _MOST_COUNTS:
                break
            size *= 4
        self.log_total = log_sum(self._logs)
        # A heavy tail outruns the table; what is missing from the total then lies beyond it.
        beyond = np.log(-np.expm1(np.minimum(self.log_total, 0.0))) if size >= _MOST_COUNTS else -np.inf
        self._below = np.logaddexp.accumulate(self._logs)
        self._above = np.logaddexp.accumulate(np.r_[beyond, self._logs[:0:-1]])[::-1]

    def tails(self, x: Array) -> tuple[Array, Array]:
        index = np.clip(np.nan_to_num(x - self._x[0]), 0, len(self._x) - 1).astype(int)
        below, above = self._below[index], self._above[index]
        return from_smaller_tail(below, above)

    def rough_quantile(self, log_odds: Array) -> Array:
        return self._x[np.minimum(np.searchsorted(self._below - self._above, log_odds), len(self._x) - 1)]

    def points(self) -> tuple[Array, Array]:
        return self._x, self._logs


@functools.lru_cache(maxsize=64)
def table(member: "Family") -> _ContinuousTable | _CountTable:
    """For a member with scalar parameters."""
    return _CountTable(member) if member.support.whole else _ContinuousTable(member)


def by_member(dist: "Family", compute: Callable[[Any, Array], Value], x: Value) -> Array:
    """Apply a method of one member, on a flat array, to all that broadcast with `x`."""
    shape = np.broadcast_shapes(dist.batch_shape, np.shape(x))
    x, result = np.broadcast_to(x, shape), np.empty(shape)
    padded = (1,) * (len(shape) - len(dist.batch_shape)) + dist.batch_shape
    for index in np.ndindex(padded):
        part = tuple(slice(None) if size == 1 else i for i, size in zip(index, padded, strict=True))
        result[part] = np.reshape(compute(dist.member_at(padded, index), np.ravel(x[part])), np.shape(x[part]))
    return result


def any_logpdf(dist: "Family", x: Value) -> Value:
    """For stacked parameters too, even if the formula is written for single numbers."""
    try:
        return dist.logpdf_anywhere(x)
    except (TypeError, ValueError):
        if not dist.batch_shape:
            raise
        return by_member(dist, type(dist).logpdf_anywhere, x)


def untraced(dist: "Family", formula: Callable[["Family", Value], Value], x: Value) -> Value:
    """`formula(dist, x)` as one node of a graph, to be differentiated by differences."""
    family, spelling = type(dist), dist.standard_spelling
    names = [*spelling.constraints, *dist.setting_names]
    values = [vars(dist)[name] for name in names]
    if Expr not in map(type, [x, *values]):
        return formula(dist, x)

    def member(values: tuple[Value, ...]) -> "Family":
        return family.unchecked(dict(zip(names, values, strict=True)))

    def lengths(x: Value, *values: Value) -> list[Value]:
        found: list[Value] = [None] * (1 + len(values))
        for i, constraint in enumerate(spelling.constraints.values()):

            def moved(value: Value, i: int = i) -> Value:
                return any_logpdf(member((*values[:i], value, *values[i + 1 :])), x)

            room = np.minimum(values[i] - constraint.low, constraint.high - values[i])
            found[1 + i] = functools.partial(probe_length, moved, values[i], room)
        # x moves only in a prior, where it is itself a parameter.
        found[0] = probe_length(member(values).logpdf_anywhere, x) if np.ndim(x) == 0 else None
        return found

    return differenced(lengths, stacks=False)(lambda x, *values: formula(member(values), x))(x, *values)


def _untraced_tails(dist: "Family", both: Callable[["Family", Value], Any], x: Value) -> tuple[Value, Value]:
    return untraced(dist, lambda d, x: both(d, x)[0], x), untraced(dist, lambda d, x: both(d, x)[1], x)


def _checked_tails(member: "Family", x: Array) -> tuple[Array, Array]:
    found = table(member)
    if not abs(found.log_total) < 1e-3 and np.isfinite(found.log_total) and not member.support.whole:
        raise NotADensityError(
            f"the density of {member!r} integrates to {np.exp(found.log_total):.4g}, not 1; "
            "check its support, and that _logpdf has every constant"
        )
    return found.tails(x)


def _summed_tails(dist: "Family", x: Value) -> tuple[Value, Value]:
    """Of counts, for all members at once. NaN where that would take many masses."""
    low, high = dist.support.low, np.max(dist._bounds()[1])
    last = high if high - low < _MOST_SUMMED else np.max(x, where=np.isfinite(x), initial=low)
    if not (last - low < _MOST_SUMMED and (last - low) * math.prod(dist.batch_shape) < _MOST_COUNTS):
        return np.nan, np.nan
    shape = np.broadcast_shapes(dist.batch_shape, np.shape(x))
    logs = any_logpdf(dist, np.arange(low, last + 1).reshape(-1, *[1] * len(shape)))
    index = np.broadcast_to(np.clip(np.nan_to_num(x - low), 0, last - low), (1, *shape)).astype(int)
    below = np.minimum(np.take_along_axis(np.logaddexp.accumulate(logs), index, 0)[0], 0.0)
    if last < high:
        # The rest is known only by subtraction.
        below = np.where(below < -1e-5, below, np.nan)
        return below, log1mexp(below)
    above = np.logaddexp.accumulate(np.r_[np.full_like(logs[:1], -np.inf), logs[:0:-1]])[::-1]
    above = np.take_along_axis(above, index, 0)[0]
    return from_smaller_tail(below, above)


def _stacked_tails(dist: "Family", x: Value) -> Array:
    """A table takes milliseconds, so each one is tried on the next members too. One that has none gets NaN."""
    batch, shape = dist.batch_shape, np.broadcast_shapes(dist.batch_shape, np.shape(x))
    owners = np.broadcast_to(np.arange(math.prod(batch)).reshape(batch), shape).ravel()
    order = np.argsort(owners, kind="stable").reshape(math.prod(batch), -1)
    summed = _summed_tails(dist, x) if dist.support.whole else (np.nan, np.nan)
    x, *known = (np.broadcast_to(part, shape).ravel()[order] for part in (x, *summed))
    result = np.array(known)
    low, high = dist.support.low - dist.support.whole, dist.support.high
    # Outside the support the caller knows the tails.
    result[:, ~((x > low) & (x < high))] = 0.0
    can_borrow = not any(map(np.ndim, dist._bounds()))
    pending, failures = np.flatnonzero(np.isnan(result[0]).any(axis=1)), []
    while len(pending):
        first, near = pending[0], pending[1 : 1 + _SHARING_PANELS]
        lender = dist.member_at(batch, np.unravel_index(first, batch))
        try:
            result[:, first] = _checked_tails(lender, x[first])
        except NotADensityError as error:
            failures.append(error)
        else:
            if can_borrow and len(near) and isinstance(panels := table(lender), _ContinuousTable):
                which, column = np.nonzero(np.isnan(result[0, near]))
                others = dist.member_at(batch, np.unravel_index(near, batch))
                # A formula that is written for single numbers cannot be lent to.
                with suppress(TypeError, ValueError):
                    result[:, near[which], column] = panels.lend(others, which, x[near[which], column])
        pending = np.r_[near[np.isnan(result[0, near]).any(axis=1)], pending[1 + _SHARING_PANELS :]]
    if len(failures) == len(order):
        raise failures[0]
    return result.reshape(2, -1)[:, np.argsort(order, axis=None)].reshape(2, *shape)


def _numerical_tails(dist: "Family", x: Value) -> Any:
    if 0 in (shape := np.broadcast_shapes(dist.batch_shape, np.shape(x))):
        return np.empty((2, *shape))
    if dist.batch_shape:
        return _stacked_tails(dist, x)
    return tuple(tail.reshape(np.shape(x))[()] for tail in _checked_tails(dist, np.ravel(x)))


def tails(dist: "Family", x: Value) -> tuple[Value, Value]:
    is_traced = Expr in map(type, [x, *dist.given.values()])
    return _untraced_tails(dist, _numerical_tails, x) if is_traced else tuple(_numerical_tails(dist, x))


def opaque(family: type["Family"]) -> type["Family"]:
    """A twin of a family whose formulas cannot be traced, for the likelihood to use in its place."""

    def restored(dist: "Family") -> "Family":
        return family.unchecked(dist.given, dist.spelling)

    def mean_logpdf(self: "Family", *statistics: Any) -> Value:
        raise UntraceableError(f"{family.__name__}._mean_logpdf must use only NumPy's functions")

    methods = {
        "_logpdf": lambda self, x: untraced(restored(self), any_logpdf, x),
        "_bounds": lambda self: (-np.inf, np.inf),
        "log_tails": lambda self, x: _untraced_tails(restored(self), family.log_tails, x),
        "_mean_logpdf": mean_logpdf,
    }
    twin: Any = type(family.__name__, (family,), methods)
    twin.standard_spelling = family.standard_spelling
    return twin


def rough_quantile(dist: "Family", log_odds: Array) -> Array:
    return by_member(dist, lambda member, t: table(member).rough_quantile(t), log_odds)


def slack(log_odds: Array) -> Array:
    """How far rounding may have moved the log odds of a probability that came from `cdf`."""
    return 1e-14 * (1 + np.abs(log_odds)) + 3e-16 * np.exp(np.minimum(log_odds, 35.0))


def invert(dist: "Family", log_odds: Array, guess: Array | None = None, is_exact: bool = False) -> Array:
    """The quantiles at which log(cdf / sf) is `log_odds`, which tells apart probabilities close to 0 or 1.

    Unless the odds are exact, a count is forgiven the rounding in a probability that came from `cdf`.
    """
    shape = np.broadcast_shapes(dist.batch_shape, np.shape(log_odds)) or (1,)
    guess = dist.rough_quantile(log_odds) if guess is None else guess
    target, start, low, high = (np.full(shape, v).ravel() for v in (log_odds, guess, *dist.quantile_bracket(log_odds)))
    flat = dist.member_at(shape, np.unravel_index(np.arange(target.size), shape)) if dist.batch_shape else dist

    def excess(x: Array, which: Array) -> tuple[Array, Array]:
        members = flat if len(which) == len(target) else flat.member_at(target.shape, which)
        log_cdf, log_sf = members.log_tails(x)
        return log_cdf - log_sf - target[which], np.exp(members._logpdf(x) - log_cdf - log_sf)

    def reached(x: Array, which: Array) -> Array:
        least = target[which] - (0.0 if is_exact else slack(target[which]))
        return np.subtract(*flat.member_at(target.shape, which).log_tails(x)) >= least

    found = first_whole(reached, start, low, high) if dist.support.whole else solve_increasing(excess, start, low, high)
    if dist.has_mass_at_zero:
        # The search closes in on a jump without reaching it.
        found[np.abs(found) < np.finfo(float).tiny] = 0.0
    if dist.has_mass_at_infinity:
        found[found > REMOTEST] = np.inf
    return found.reshape(np.broadcast_shapes(dist.batch_shape, np.shape(log_odds)))


def log_difference(low: tuple[Value, Value], high: tuple[Value, Value]) -> tuple[Value, Value]:
    """The log probability between two values, from the log tails at each, and the log tail that holds it."""
    from_above = low[1] < low[0]
    larger, smaller = where(from_above, low[1], high[0]), where(from_above, high[1], low[0])
    return np.where(smaller >= larger, -np.inf, larger + log1mexp(smaller - larger)), larger


def edge_logpdf(dist: "Family", x: Array, low: Value) -> Array:
    """The log density's limit on an edge of the support, where its formula is 0 x infinity."""
    inward = np.where(x == low, 1.0, -1.0)
    nudge = np.where(x == 0, 1e-200, 4 * np.spacing(np.abs(x)))
    near, further = dist._logpdf(x + inward * nudge), dist._logpdf(x + inward * 16 * nudge)
    return np.where(np.abs(near - further) < 1e-9, near, np.where(near > further, np.inf, -np.inf))


def hazard(dist: "Family", x: Array) -> Value:
    whole, log_density = dist.support.whole, dist.logpdf_anywhere(x)
    log_reached = dist._log_tail(x - 1 if whole else dist.just_below(x), True)
    rate = np.exp(log_density - log_reached)
    if np.any(is_remote := (log_reached < -_LONG_HAZARD) & (log_reached > -np.inf) & (log_density > -np.inf)):
        step = _HAZARD_STEP * np.minimum(x - dist.median, dist._bounds()[1] - x)
        step = np.maximum(np.rint(step), 0.5) if whole else step
        ahead, behind = x - whole / 2 + step, x - whole / 2 - step
        slope = -log_reached * np.log(dist._log_tail(ahead, True) / dist._log_tail(behind, True)) / (ahead - behind)
        rate = np.where(is_remote & (slope > 0), -np.expm1(-slope) if whole else slope, rate)
    return np.minimum(rate, 1.0) if whole else rate


def as_scipy(dist: "Family", stats: Any) -> Any:
    """A frozen SciPy distribution that calls back into this one."""
    if dist.batch_shape:
        raise ValueError(f"SciPy has no {type(dist).__name__}, so to_scipy needs its parameters to be single numbers")
    methods = {"_logpmf" if dist.support.whole else "_logpdf": dist.logpdf, "_ppf": dist.quantile}
    methods |= {"_pmf" if dist.support.whole else "_pdf": dist.pdf, "_cdf": dist.cdf, "_sf": dist.sf}
    methods |= {"_logcdf": dist.logcdf, "_logsf": dist.logsf}

    def bound(method: Callable[[Array], Array]) -> Callable[[Any, Array], Array]:
        return lambda self, x: method(x)

    base = stats.rv_discrete if dist.support.whole else stats.rv_continuous
    low, high = dist._bounds()
    name = type(dist).__name__
    return type(name, (base,), {hook: bound(method) for hook, method in methods.items()})(
        a=dist.just_below(low), b=high, name=name
    )()
