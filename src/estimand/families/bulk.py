"""Long inputs: blocks on the fold's threads, and tables that stand in for costly formulas.

A table is a function that gives NaN wherever it has no answer, and the formula then fills those rows in.
"""

import math
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.columns import with_nulls
from estimand.data.fold import BLOCK, fold
from estimand.families import numerical
from estimand.families.constraints import Constraint
from estimand.numerics.locator import Locator
from estimand.numerics.piecewise import Piecewise
from estimand.numerics.special import sigmoid
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.families.family import Family

Formula = Callable[[Any, Array], Value]
Table = Callable[[Array], Array]

# From so many values, a table of polynomials costs less to build than it saves.
_INTERPOLATED_FROM = 4096
_COUNTED_FROM = 256
_MOST_COUNTS = 1 << 20
# The log odds that tables reach to. Remoter tails always come from the formulas.
_REACH = 11.0
# Threads pay only where each NumPy call is long; a tail by series or quadrature needs many temporaries.
_QUICK_BLOCK, _COSTLY_BLOCK = 2 * BLOCK, BLOCK // 4
# Beyond these a formula can overflow to NaN, and its limit then stands in.
_HUGE, _TINY = 1e150, 1e-300
# Just short of 2^63.
_LARGEST_COUNT = 9e18


def _in_blocks(length: int, compute: Callable[[slice], Value], block: int, dtype: type = float) -> Array:
    result: Array = np.empty(length, dtype)
    fold(length, lambda span: result.__setitem__(span, compute(span)), lambda a, b: None, block)
    return result


def _keeping_missing(formula: Formula, dist: "Family", x: Array) -> Value:
    found = formula(dist, x)
    if np.shape(found) == x.shape and not np.count_nonzero(np.isnan(found) | np.isnan(x)):
        return found
    limit = np.where(abs(x) > _HUGE, np.inf * x, np.where(abs(x) < _TINY, 0.0, x))
    if np.any(lost := np.isnan(found) & (abs(limit - x) > 0)):
        found = np.where(lost, formula(dist, limit), found)
    return np.where(np.isnan(x), np.nan, found)


def numbers(x: Any) -> Array:
    """An array, of floats unless it is of other numbers, which are converted a block at a time."""
    array = x.astype(float).filled(np.nan) if hasattr(x, "filled") else np.asarray(with_nulls(x))
    if array.dtype.kind in "cmM":
        raise TypeError(f"a distribution takes real numbers, not {array.dtype}")
    return array if array.dtype.kind in "fiu" else np.asarray(with_nulls(x), dtype=float)


@np.errstate(all="ignore")
def evaluate(dist: "Family", formula: Formula, x: Array, table: Table | None = None, *, costly: bool = False) -> Value:
    """`formula(dist, x)`, and NaN where `x` is."""
    batch = dist.batch_shape
    shape = np.broadcast_shapes(batch, x.shape) if batch else x.shape
    block = _COSTLY_BLOCK if costly else _QUICK_BLOCK
    if table is not None and x.size:
        flat = x.reshape(-1)
        result = _in_blocks(x.size, lambda span: table(np.asarray(flat[span], float)), _QUICK_BLOCK)
        if len(missed := np.flatnonzero(np.isnan(result))):
            result[missed] = evaluate(dist, formula, flat[missed], costly=costly)
    elif math.prod(shape) <= block or (batch and len(shape) > 1):
        result = _keeping_missing(formula, dist, np.asarray(x, float))
    else:
        flat = np.broadcast_to(x, shape).reshape(-1)

        def compute(span: slice) -> Value:
            return _keeping_missing(formula, dist.member_at(shape, span), np.asarray(flat[span], float))

        result = _in_blocks(len(flat), compute, block)
    result = np.asarray(result).reshape(shape)
    return result if shape else float(result)


def _count_table(dist: "Family", formula: Formula, x: Array) -> Table | None:
    """The formula at each count in the range of `x`, if those are fewer than the values."""
    if x.size < _COUNTED_FROM or not (dist.support.whole and dist._costly) or dist.batch_shape:
        return None
    some = x.reshape(-1)[:: x.size // 4096 + 1].astype(float)
    low, high = np.floor(np.fmin.reduce(some)), np.fmax.reduce(some)
    if not -(2.0**52) < low <= high < min(low + x.size / 2, 2.0**52):
        return None
    values = np.concatenate([[np.nan], evaluate(dist, formula, np.arange(low, high + 1)), [np.nan]])

    def look_up(x: Array) -> Array:
        whole = x.astype(np.intp)
        found = values.take(whole - int(low - 1), mode="clip")
        found[whole != x] = np.nan
        return found

    return look_up


class Tables:
    """Those of one distribution, each built on first use. Which serves depends only on the length of the input."""

    def __init__(self, dist: "Family") -> None:
        # A cycle would keep the distribution's arrays until the next garbage collection.
        self._reference: Callable[[], Any] = weakref.ref(dist)

    @property
    def _dist(self) -> "Family":
        return self._reference()

    def _interpolates(self, size: int) -> bool:
        dist = self._dist
        return size >= _INTERPOLATED_FROM and dist._costly and not (dist.support.whole or dist.batch_shape)

    def for_values(self, formula: Formula, x: Array, of_log_odds: Table | None) -> Table | None:
        if of_log_odds is None or not self._interpolates(x.size):
            return _count_table(self._dist, formula, x)
        log_odds = self._log_odds
        return lambda x: of_log_odds(log_odds(x))

    def for_quantiles(self, size: int) -> Table | None:
        dist = self._dist
        if dist.support.whole and dist._costly and not dist.batch_shape:
            return self._counts if np.ptp(self._count_range) < min(size + 500, _MOST_COUNTS) else None
        return self._quantiles if self._interpolates(size) else None

    @cached_property
    def _landmarks(self) -> tuple[float, Constraint, Array]:
        """A unit and the support in it, whose real coordinate is then small; and five quantiles in that."""
        x = self._dist._quantile_at_odds(np.array([-_REACH, -1, 0, 1, _REACH]))
        low, high = map(float, self._dist._bounds())
        unit = 2.0 ** np.frexp(min(x[2] - low, high - x[2]))[1]
        support = Constraint(low / unit, high / unit)
        return unit, support, support.to_real(x / unit)

    @cached_property
    @np.errstate(all="ignore")
    def _log_odds(self) -> Table:
        dist, (unit, support, (first, below, centre, above, last)) = self._dist, self._landmarks
        scale = (above - below) / 2

        def exact(z: Array) -> Array:
            return np.subtract(*dist.log_tails(unit * support.from_real(centre + scale * np.sinh(z))))

        # A quantile may have been rounded to an end of the support.
        ends = np.arcsinh((np.array([first, last]) - centre) / scale)
        pieces = Piecewise(exact, *np.where(np.isfinite(ends), ends, [-2.0, 2.0]))
        return lambda x: pieces(np.arcsinh((support.to_real(x / unit) - centre) / scale))

    @cached_property
    @np.errstate(all="ignore")
    def _quantiles(self) -> Table:
        dist, (unit, support, _) = self._dist, self._landmarks
        pieces = Piecewise(lambda t: support.to_real(dist._quantile_at_odds(t) / unit), -_REACH, _REACH)
        return lambda q: unit * support.from_real(pieces(np.log(q / (1 - q))))

    @cached_property
    @np.errstate(all="ignore")
    def _count_range(self) -> Array:
        low, high = self._dist._bounds()
        return np.clip(np.rint(self._dist.rough_quantile(np.array([-14.0, 14.0]))) + np.array([-2, 2]), low - 1, high)

    @cached_property
    @np.errstate(all="ignore")
    def _counts(self) -> Table:
        counts = np.arange(self._count_range[0], self._count_range[1] + 1)
        log_odds = np.clip(np.subtract(*self._dist.log_tails(counts)), -600, 40)
        # Remoter probabilities are left to the search, as are 0, 1 and what is no probability at all.
        edges = np.clip(sigmoid(log_odds + numerical.slack(log_odds)), 1e-200, 1 - 1e-9)
        locate = Locator(np.maximum.accumulate(edges))
        answers = np.concatenate([[np.nan], np.where(edges[:-1] < edges[-1], counts[1:], np.nan), [np.nan]])
        return lambda q: answers.take(locate(q))


@np.errstate(all="ignore")
def draw(dist: "Family", rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Long samples are drawn in blocks, each from its own generator, so the thread count never changes them."""
    length, dtype = math.prod(shape), np.int64 if dist.support.whole else float

    def checked(draws: Array) -> Array:
        if dist.support.whole and np.count_nonzero(draws > _LARGEST_COUNT):
            raise OverflowError(f"{dist!r:.200} drew a count that is too large for a 64-bit integer")
        return np.asarray(draws)

    if length <= _QUICK_BLOCK or dist.batch_shape not in ((), (length,)):
        return checked(dist._sample(rng, shape)).astype(dtype, copy=False)
    seeds = np.random.SeedSequence(rng.integers(1 << 63, size=4)).spawn(length // _QUICK_BLOCK + 1)
    is_looked_up = dist.support.whole and dist._lookups.for_quantiles(_INTERPOLATED_FROM) is not None

    def compute(span: slice) -> Array:
        own = np.random.Generator(np.random.SFC64(seeds[span.start // _QUICK_BLOCK]))
        member, size = dist.member_at((length,), span), (span.stop - span.start,)
        return checked((member._sample_by_inversion if is_looked_up else member._sample)(own, size))

    return _in_blocks(length, compute, _QUICK_BLOCK, dtype).reshape(shape)
