"""The distribution that is made of the data's own values."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.data.cells import Cells
from estimand.data.life_table import from_the_end
from estimand.data.pairing import check_paired
from estimand.families.base import Spelling, param, setting, with_signature
from estimand.families.constraints import Constraint, counts, nonnegative, real
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family, checked_probabilities
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value

_WITHIN = (None, "even", "lower", "upper")
# A sum of shares can miss the fraction that it stands for by this share of it.
ROUNDING = 1e-12
_TINY = np.finfo(float).tiny
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
# Every float beyond this is a whole number, so it says nothing of counts.
_LARGEST_COUNT = 2.0**52
_WHOLE_NUMBERS = Constraint(whole=True)


def _as_within(value: Any) -> Any:
    if not isinstance(value, str | None) or value not in _WITHIN:
        raise ValueError(f'within must be "even", "lower" or "upper", or None, not {value!r:.60}')
    return value


def _as_column(value: Any) -> Array | None:
    is_frozen = type(value) is np.ndarray and value.dtype == float and not value.flags.writeable
    return value if value is None or is_frozen else np.array(value, float)


class _Support:
    """Whole numbers are counts, which is known only from the table."""

    def __get__(self, dist: "Empirical | None", owner: type) -> Constraint:
        if dist is None or dist.holes:
            return real
        places = dist.atoms()[0]
        is_whole = bool(np.all((np.rint(places) == places) & (np.abs(places) < _LARGEST_COUNT)))
        is_whole = is_whole and dist.is_atomic and len(places) > 0 and not dist.has_mass_at_infinity
        found = vars(dist)["support"] = real if not is_whole else counts if places[0] >= 0 else _WHOLE_NUMBERS
        return found


@with_signature
class Empirical(Nonparametric, Family):
    """The data's own distribution: its ECDF, or Kaplan and Meier's or Turnbull's estimate if it is censored.

    Censoring can leave a share that is known only to lie in an interval. An answer that depends on where it lies is
    NaN, unless `within` says where to put it. `pdf` is the probability of a point, and a density in an interval.

    Args:
        points: The values, or the lower ends of intervals. Leave them out, and `es.fit` finds them.
        weights: Of each point, on any scale. By default they are equal.
        uppers: The upper end of each interval, which is the point itself for an exact value. They may not overlap.
        within: Where an interval's share lies: at its "lower" or "upper" end, or "even" to spread it if it has two.
    """

    points: Any = param()
    weights: Any = setting()
    uppers: Any = setting()
    within: Any = setting()

    support = _Support()
    batch_shape = ()
    needs_every_row, lacks_data = True, False
    refused_options: ClassVar = {}
    _readers: ClassVar = {"weights": _as_column, "uppers": _as_column, "within": _as_within}
    _tables = ("points", "weights", "uppers")
    _costly = False

    def __init__(self, points: Any = None, weights: Any = None, uppers: Any = None, within: str | None = None) -> None:
        if points is None or isinstance(points, Family | str):
            super().__init__(points, weights, uppers, within)
            return
        # An end may be infinite, which a parameter may not.
        table = {"points": np.array(points, float), "weights": weights, "uppers": uppers, "within": within}
        self.set_values(self.standard_spelling, table, ())
        self._check()

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        if holes and (self.weights is not None or self.uppers is not None):
            raise ValueError("weights and censoring go with the data: es.fit(es.Empirical(), x, weights=...)")

    def _check(self) -> None:
        if self.holes:
            return
        if self.points.ndim != 1 or not self.points.size:
            raise ValueError(f"Empirical's points must be one column, and cannot have shape {self.points.shape}")
        if any(own is not None and own.shape != self.points.shape for own in (self.weights, self.uppers)):
            raise ValueError("Empirical needs as many weights and uppers as points")
        if self.weights is not None and not np.sum(nonnegative.coerce(self.weights, "Empirical's weight")) > 0:
            raise ValueError("every weight is zero")
        lows, highs, _ = self.cells
        if not (np.all((lows <= highs) & (lows < np.inf) & (highs > -np.inf)) and np.all(highs[:-1] <= lows[1:])):
            raise ValueError(
                "Empirical's points must be finite, and its intervals in order and apart; for missing or censored"
                " values, use es.fit(es.Empirical(), data)"
            )

    @classmethod
    def of(cls, cells: Cells, within: str | None = None) -> Self:
        """From unchecked cells, whose arrays it takes over."""
        lows, highs, weights = cells
        found = object.__new__(cls)
        given = {"points": lows, "weights": weights, "uppers": None if highs is lows else highs, "within": within}
        lows.flags.writeable = highs.flags.writeable = weights.flags.writeable = False
        vars(found).update(given, given=given, spelling=cls.standard_spelling, holes=(), cells=cells)
        return found

    def with_weights(self, weights: Array) -> Self:
        """A replicate: the same cells with other unchecked weights, sharing what depends only on where they lie."""
        found = self.of(self.cells._replace(weights=weights), self.within)
        vars(found).update(_ends=self._ends, _widths=self._widths, _centres=self._centres, is_replicate=True)
        return found

    @cached_property
    def cells(self) -> Cells:
        """The `lows`, `highs` and `weights` that it is made of, in order."""
        self.require_complete()
        weights = np.ones(len(self.points)) if self.weights is None else self.weights
        order = np.lexsort((self.points if self.uppers is None else self.uppers, self.points))
        order = order[weights[order] > 0]
        lows = self.points[order]
        return Cells(lows, lows if self.uppers is None else self.uppers[order], weights[order])

    def placed(self, within: str | None) -> "Empirical":
        """The same cells, with each interval's share at its "lower" or "upper" end, or spread "even"."""
        return self.replace(within=within) if self.holes else Empirical.of(self.cells, _as_within(within))

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """Of the cells, once `within` has placed them."""
        lows, highs, _ = self.cells
        return (lows, lows) if self.within == "lower" else (highs, highs) if self.within == "upper" else (lows, highs)

    @cached_property
    @quiet
    def _widths(self) -> Array:
        """NaN where it is not known how the share is spread."""
        lows, highs = self._ends
        if highs is lows:
            return np.zeros(len(lows))
        widths = highs - lows
        return np.where(lows == highs, 0.0, np.where(widths < np.inf, widths, np.nan) if self.within else np.nan)

    @cached_property
    def is_determined(self) -> bool:
        """Whether it says where all its probability lies."""
        return not np.any(np.isnan(self._widths) & (self.cells.weights > 0))

    def require_determined(self, what: str) -> None:
        if not self.is_determined:
            unknown, (lows, highs, weights) = np.isnan(self._widths), self.cells
            low, high = lows[unknown][-1], highs[unknown][-1]
            raise ValueError(
                f"{what} needs the whole distribution, but censoring leaves {weights[unknown].sum() / self._total:.3g}"
                f" of it somewhere in intervals such as {low:g} to {high:g}; fit a family, or put that share at an end"
                ' with dist.placed("lower") or dist.placed("upper")'
            )

    @cached_property
    def is_atomic(self) -> bool:  # type: ignore[override]
        return not np.any(self._widths)

    @cached_property
    def has_mass_at_infinity(self) -> bool:  # type: ignore[override]
        return bool(self.mass_at_infinity())

    def mass_at_infinity(self) -> Value:
        return float(self._above[self._ends[0].searchsorted(np.inf)] / self._above[0])

    @cached_property
    def _below(self) -> Array:
        """The weight before each cell, and lastly of them all."""
        found = np.zeros(len(self.cells.weights) + 1)
        self.cells.weights.cumsum(out=found[1:])
        return found

    @cached_property
    def _above(self) -> Array:
        """The weight from each cell on. It is summed from the end, which keeps the digits of a small tail."""
        found = np.zeros(len(self.cells.weights) + 1)
        self.cells.weights[::-1].cumsum(out=found[-2::-1])
        return found

    @property
    def _total(self) -> float:
        return self._below[-1]

    def _share(self, x: Array, upper: bool, strict: bool = False) -> Array:
        """P(X <= x), or if `upper` P(X > x). If `strict`, a mass at x is counted as above it."""
        lows, highs = self._ends
        passed, running = highs.searchsorted(x, "left" if strict else "right"), self._above if upper else self._below
        found = running[passed]
        if highs is not lows and np.count_nonzero(inside := x > lows.take(passed, mode="clip")):
            cell, inside = np.minimum(passed, len(lows) - 1), inside & (passed < len(lows))
            part = np.where(x >= highs[cell], 1.0, (x - lows[cell]) / self._widths[cell]) * self.cells.weights[cell]
            found = np.where(inside, np.maximum(found - part if upper else found + part, 0.0), found)
        return found / running[upper - 1]

    def tail_anywhere(self, x: Array, upper: bool) -> Value:
        return self._share(x, upper)

    @quiet
    def log_tails(self, x: Value) -> tuple[Value, Value]:
        return np.log(self._share(np.asarray(x), False)), np.log(self._share(np.asarray(x), True))

    _tails = log_tails

    def _log_tail(self, x: Array, upper: bool) -> Value:
        return np.log(self._share(x, upper))

    def _evaluate(self, formula: Any, x: Any, of_log_odds: Any = None) -> Value:
        """It is a table already."""
        x = self._argument(x, "x")
        with np.errstate(all="ignore"):
            found = formula(self, x)
        found = np.where(missing, np.nan, found) if np.count_nonzero(missing := np.isnan(x)) else found
        return found if x.ndim else float(found)

    def _between(self, low: Array, high: Array, closed: bool) -> Array:
        """From whichever tail is the smaller."""
        beyond, before = self._share(high, True), self._share(low, False, closed)
        found = np.where(before < beyond, self._share(high, False) - before, self._share(low, True, closed) - beyond)
        return np.where(np.isnan(low) | np.isnan(high), np.nan, np.where(low > high, 0.0, np.maximum(found, 0.0)))

    @quiet
    def probability(self, low: Any, high: Any) -> Value:
        """P(low <= X <= high)."""
        check_paired({"low": low, "high": high})
        return self._between(self._argument(low, "low"), self._argument(high, "high"), True)[()]

    @quiet
    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        return np.log(self._between(np.asarray(low), np.asarray(high), False))

    def just_below(self, x: Value) -> Value:
        return np.nextafter(x, -np.inf)

    def _heights(self, x: Array) -> Array:
        (lows, highs), weights = self._ends, self.cells.weights
        first, last = highs.searchsorted(x), lows.searchsorted(x, "right")
        cell = np.minimum(first, len(lows) - 1)
        density = np.where((first < last) & (lows[cell] < x), weights[cell] / self._widths[cell] / self._total, 0.0)
        mass = self._between(x, x, True)
        return np.where(mass > 0, mass, density)

    @quiet
    def logpdf_anywhere(self, x: Array) -> Value:
        return np.log(self._heights(np.asarray(x)))

    _logpdf = logpdf_anywhere

    def pdf(self, x: Any) -> Value:
        """The probability of a point, or the density in an interval whose share is spread evenly."""
        return self._evaluate(type(self)._heights, x)

    def _hazard_anywhere(self, x: Array) -> Value:
        return self._heights(x) / self._share(x, True, True)

    def _bounds(self) -> tuple[Value, Value]:
        return self._ends[0][0], self._ends[1][-1]

    def _place(self, cell: Array, part: Array) -> Array:
        """The value that is so far into each cell's weight."""
        (lows, highs), weights = self._ends, self.cells.weights
        if highs is lows or not np.count_nonzero(lows[cell] != highs[cell]):
            return lows[cell]
        inside = lows[cell] + self._widths[cell] * np.clip(part / weights[cell], 0.0, 1.0)
        return np.where(lows[cell] == highs[cell], lows[cell], inside)

    def _checked_quantile(self, q: Array) -> Value:
        wanted = checked_probabilities(q, "quantile") * self._total
        cell = self._below[1:-1].searchsorted(np.maximum(wanted * (1 - ROUNDING), _TINY))
        return self._place(cell, wanted - self._below[cell])

    _quantile = _checked_quantile

    def _invert(self, formula: Any, q: Array) -> Value:
        return self._evaluate(formula, q)

    def _checked_isf(self, p: Array) -> Value:
        wanted = checked_probabilities(p, "isf") * self._above[0]
        cell = len(self._above) - 2 - self._above[-2:0:-1].searchsorted(wanted * (1 + ROUNDING), "right")
        return self._place(cell, self._above[cell] - wanted)

    @quiet
    def remote_quantile(self, log_odds: Array) -> Array:
        tail = 1 / (1 + np.exp(np.abs(log_odds)))
        return np.asarray(np.where(log_odds > 0, self._checked_isf(tail), self._checked_quantile(tail)))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        self.require_determined("a sample")
        return self._sample_by_inversion(rng, size)

    def atoms(self) -> tuple[Array, Array]:
        """The finite values that have a probability of their own, in order, and those probabilities."""
        return self._atoms

    @cached_property
    def _atoms(self) -> tuple[Array, Array]:
        places, weights = self._ends[0], self.cells.weights
        chosen = (self._widths == 0) & np.isfinite(places) & (weights > 0)
        places, which = np.unique(places[chosen], return_inverse=True)
        return places, np.bincount(which, weights[chosen], len(places)) / self._total

    def _average(self, of_cells: Array) -> Value:
        weights = self.cells.weights
        return np.where(weights > 0, of_cells, 0.0) @ weights / self._total

    @cached_property
    @quiet
    def _centres(self) -> Array:
        return self._ends[0] if self._ends[0] is self._ends[1] else self._ends[0] + self._widths / 2

    def _mean(self) -> Value:
        return self._average(self._centres)

    def _variance(self) -> Value:
        if np.isinf(mean := self.mean):
            return np.inf
        return self._average(np.square(self._centres - mean) + np.square(self._widths) / 12)

    def _entropy(self) -> Value:
        if self.is_atomic:
            masses = np.append(self.atoms()[1], self.mass_at_infinity() or 1.0)
            return -masses @ np.log(masses)
        return self._average(-np.log(self._heights(self._centres)))

    @cached_property
    @quiet
    def mode(self) -> Value:
        """The likeliest point, or the middle of the densest interval: the least of any ties."""
        centres, heights = self.atoms() if self.is_atomic else (self._centres, self._heights(self._centres))
        if not (self.is_determined and len(centres)):
            return np.nan
        return float(centres[np.argmax(heights >= heights.max() * (1 - ROUNDING))])

    def expect(self, function: Callable[[Any], Any]) -> Value:
        """The mean of `function(X)`. It is NaN if censoring leaves a part of the distribution unknown.

        Args:
            function: From an array of values to an array of numbers, or from one value to one number.
        """
        if not callable(function):
            return super().expect(function)
        if not self.is_determined:
            return np.nan
        nodes, shares = (np.zeros(1), np.ones(1)) if self.is_atomic else (_NODES / 2, _NODE_WEIGHTS / 2)
        used = self.cells.weights > 0
        x = (self._centres[used, None] + self._widths[used, None] * nodes).ravel()
        try:
            values = np.asarray(function(x), float)
        except (TypeError, ValueError):
            values = np.vectorize(function, otypes=[float])(x)
        if values.shape not in ((), x.shape):
            raise ValueError("expect takes a function that gives one number for each value")
        values = np.broadcast_to(values, x.shape).reshape(-1, len(nodes))
        return self._summary(lambda: values @ shares @ self.cells.weights[used] / self._total)

    def _limited_mean(self, limit: Array) -> Array:
        (lows, highs), weights = self._ends, self.cells.weights
        passed = highs.searchsorted(limit, "right")
        cell, earlier = np.minimum(passed, len(lows) - 1), slice(passed.max(initial=0))
        terms = np.where(weights[earlier] > 0, weights[earlier] * self._centres[earlier], 0.0)
        found, above = np.concatenate([[0.0], terms.cumsum()])[passed], self._above[passed]
        found = found + np.where(above > 0, limit * above, 0.0)
        if highs is not lows:
            short = weights[cell] * np.square(limit - lows[cell]) / (2 * self._widths[cell])
            found = found - np.where((passed < len(lows)) & (limit > lows[cell]), short, 0.0)
        return found / self._above[0]

    def limited_mean(self, limit: Any) -> Value:
        """The mean of min(X, limit): the restricted mean survival time, or a loss up to a policy's limit."""
        return self._evaluate(type(self)._limited_mean, limit)

    def _tail_mean(self, p: Array) -> Array:
        weights, wanted = self.cells.weights, (1 - checked_probabilities(p, "tail_mean")) * self._above[0]
        # The cells from `whole` on are all in the tail, with a `part` of the one before.
        whole = len(weights) - self._above[-2::-1].searchsorted(wanted * (1 + ROUNDING), "right")
        cell, part = np.maximum(whole - 1, 0), wanted - self._above[whole]
        found = from_the_end(np.append(np.where(weights > 0, weights * self._centres, 0.0), 0.0))[whole]
        middle = self._ends[1][cell] - self._widths[cell] * part / weights[cell] / 2
        found = found + np.where(part > ROUNDING * wanted, part * middle, 0.0)
        return np.where(wanted > 0, found / wanted, self._checked_quantile(np.ones(())))

    def tail_mean(self, p: Any) -> Value:
        """The mean of the highest 1 - p of the outcomes, also called the expected shortfall, or TVaR."""
        return self._evaluate(type(self)._tail_mean, p)

    def remaining_life(self, age: Any) -> Any:
        """The distribution of X - age, given that X > age. Of a loss, it is the excess over a deductible."""
        if np.ndim(age):
            return super().remaining_life(age)
        (lows, highs), surviving = self._ends, self.sf(age := real.coerce(age, "age"))
        if not surviving > 0:
            known = "has no values" if surviving == 0 else "does not say how many are"
            raise ValueError(f"{self!r} {known} beyond an age of {age:g}")
        kept = slice(highs.searchsorted(age, "right"), None)
        weights = self.cells.weights[kept].copy()
        if lows[kept][0] < age:
            weights[0] *= (highs[kept][0] - age) / self._widths[kept][0]
        starts = np.maximum(lows[kept] - age, 0.0)
        return self.of(Cells(starts, starts if highs is lows else highs[kept] - age, weights), self.within)

    def _scipy(self, stats: Any) -> Any:
        self.require_determined("SciPy")
        return stats.rv_discrete(values=self.atoms())() if self.is_atomic else super()._scipy(stats)

    def plot(self, kind: Any = None, ax: Any = None) -> Any:
        """Draw it, and return the Matplotlib axes.

        Args:
            kind: "cdf" (the default), "sf" or "cumulative hazard".
            ax: Your own axes, to draw on.
        """
        from estimand.report.plots import plot

        return plot(self, kind, ax)
