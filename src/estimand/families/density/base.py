"""What the densities without a family share. Their one hole is the table that a fit makes from the rows."""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.data.pairing import check_paired
from estimand.data.rows import Rows
from estimand.data.statistics import Direction
from estimand.families.base import Distribution, Spelling, shape_of
from estimand.families.constraints import positive
from estimand.families.density.domain import Axis, as_bounds, as_period, axes_of
from estimand.families.family import Family
from estimand.families.multivariate.base import Multivariate, Size, frozen
from estimand.numerics.special import LOG_2, log1mexp
from estimand.numerics.types import Array, Seed, Value

# Below this change in the log tail, rounding swamps the difference of two tails.
_SLIGHT = 1e-8
# Beyond this a distance's square overflows.
FARTHEST = 1e150


def positive_or_none(what: str) -> Callable[[Any], Any]:
    return lambda value: None if value is None else positive.coerce(value, what)


def redrawn(weights: Array, rng: np.random.Generator, draws: int) -> Array:
    total = weights.sum()
    return rng.multinomial(draws, weights.ravel() / total).reshape(weights.shape) * (total / draws)


class Nonparametric(Distribution):
    is_parametric: ClassVar[bool] = False
    # Whether no summary of a stream can stand for the rows.
    needs_every_row: ClassVar[bool] = False
    # For each setting, the function that checks it and returns its plain form.
    _readers: ClassVar[dict[str, Callable[[Any], Any]]] = {"bounds": as_bounds, "period": as_period}
    # The values that are too long to print.
    _tables: ClassVar[tuple[str, ...]] = ("points", "weights")
    refused_options: ClassVar = {
        "truncated": "without a family, nothing is known of the density outside the window; bounds=(low, high) in"
        " es.KDE or es.Histogram estimates it inside",
        "resolution": "rounding only sets a floor on the smoothing, and the default rules find it from the ties",
    }

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        if any(isinstance(value, Distribution) for value in values.values()):
            raise TypeError(f"{type(self).__name__} has no parameters, so it takes no prior")
        values = values | {name: read(values[name]) for name, read in self._readers.items() if name in values}
        for value in values.values():
            if type(value) is np.ndarray:
                frozen(value)
        super().set_values(spelling, values, holes)

    def with_table(self, kind: Any, **values: Any) -> Any:
        """A distribution of some `kind` with this model's settings, which takes over the arrays in `values`."""
        names = (*kind.standard_spelling.constraints, *kind.setting_names)
        return kind.unchecked({name: values.get(name, self.given.get(name)) for name in names})

    def resampled(self, rng: np.random.Generator, draws: int) -> Self:
        """With the same smoothing and total weight, on so many of its points drawn with replacement."""
        points, weights = self.given["points"], self.given["weights"]
        weights = redrawn(np.ones(len(points)) if weights is None else weights, rng, draws)
        return self.with_table(type(self), points=points[weights > 0], weights=weights[weights > 0])

    def _log_density(self, columns: Array) -> Array:
        raise NotImplementedError

    def axes_for(self, dim: int) -> list[Axis]:
        return axes_of(self.given["bounds"], self.given["period"], dim)

    def require_complete(self) -> None:
        if self.holes:
            raise ValueError(f"{self!r} has no data yet; use es.fit({self!r}, data).dist")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(_same(v, other.given[name]) for name, v in self.given.items())

    __hash__ = Distribution.__hash__

    def __format__(self, digits: str) -> str:
        def shown(name: str, value: Any) -> str:
            if name in self._tables:
                return f"<{' x '.join(map(str, value.shape if isinstance(value, np.ndarray) else [len(value)]))}>"
            return format(value, digits) if isinstance(value, float) else repr(np.asarray(value, object).tolist())

        given = ((name, v) for name, v in self.given.items() if not _same(v, self.declared[name].default))
        return f"{type(self).__name__}({', '.join(f'{name}={shown(name, value)}' for name, value in given)})"


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return not isinstance(first, tuple) and not isinstance(second, tuple) and np.array_equal(first, second)


class OneColumn(Nonparametric, Family):
    """Subclasses state their formulas for flat arrays, whose values may lie outside the support."""

    batch_shape = ()

    @cached_property
    def _axis(self) -> Axis:
        return self.axes_for(1)[0]

    @property
    def circular(self) -> bool:  # type: ignore[override]
        return self._axis.periodic

    def _check(self) -> None:
        if not self.holes:
            _ = self._axis

    def _flat_tails(self, x: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _logpdf(self, x: Value) -> Value:
        return self._log_density(np.reshape(x, (1, -1))).reshape(np.shape(x))

    logpdf_anywhere = _logpdf

    def _tails(self, x: Value) -> tuple[Value, Value]:
        flat = np.ravel(x)
        below, above = self._flat_tails(np.where(np.isnan(flat), np.inf, flat))
        return below.reshape(np.shape(x)), above.reshape(np.shape(x))

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        low, high, width = np.broadcast_arrays(low, high, width)
        (cdf_low, sf_low), (cdf_high, sf_high) = self.log_tails(low), self.log_tails(high)
        larger, smaller = np.where(cdf_low > -LOG_2, [sf_low, sf_high], [cdf_high, cdf_low])
        change = np.minimum(smaller - larger, 0.0)
        logs = np.where(larger == -np.inf, -np.inf, larger + log1mexp(change))
        if (slight := (change > -_SLIGHT) & (width > 0)).any():
            logs[slight] = self._log_slight(low[slight], width[slight])
        return np.where(np.isnan(low) | np.isnan(high), np.nan, logs)

    def _log_slight(self, low: Array, width: Array) -> Array:
        """The log probability of intervals that hold too little to show in the tails. This suits a level density."""
        return self._logpdf(low + width / 2) + np.log(width)

    def probability(self, low: Any, high: Any) -> Value:
        """P(low <= X <= high). With a period, it is the arc from `low` forwards to `high`, which may pass zero."""
        if not self.circular:
            return super().probability(low, high)
        check_paired({"low": low, "high": high})
        period = self._axis.high
        width: Value = np.subtract(high, low)
        start: Value = np.mod(low, period)
        end: Value = start + np.minimum(np.where(width < 0, width % period, width), period)
        return np.minimum(super().probability(start, end) + super().probability(0.0, end - period), 1.0)

    def _nodes(self) -> tuple[Array, Array]:
        """Values and their probabilities, which stand for the density in any smooth expectation."""
        raise NotImplementedError

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """With a period they are circular, as VonMises's are."""
        x, shares = self._nodes()
        if not self.circular:
            mean = np.average(x, weights=shares)
            return mean, np.average(np.square(x - mean), weights=shares)
        period = self._axis.high
        direction = Direction(period).of(Rows(x, weights=shares))
        return direction.centre % period, -2 * np.log1p(-min(direction.spread, 1.0)) * (period / (2 * np.pi)) ** 2

    def _mean(self) -> Value:
        return self._moments[0]

    def _variance(self) -> Value:
        return self._moments[1]

    def _entropy(self) -> Value:
        x, shares = self._nodes()
        return -np.average(self._logpdf(x[shares > 0]), weights=shares[shares > 0])

    def _mode_guesses(self, count: int = 1024) -> Array:
        """More than for a family, since a table may have a peak at each of its values."""
        return super()._mode_guesses(count)


class ManyColumns(Nonparametric, Multivariate):
    def __init__(self, *args: Any, **named: Any) -> None:
        Distribution.__init__(self, *args, **named)

    def _check(self) -> None:
        """The columns are counted from the table."""

    def _whole(self, formula: Callable[[Array], Array], x: Any) -> Value:
        """Apply a formula to all the points at once, so that it can choose its method by their number."""
        points = self._points(x)
        with np.errstate(all="ignore"):
            columns = np.array(points.reshape(-1, self.dim).T, dtype=float, order="C")
            return np.where(np.isnan(columns).any(axis=0), np.nan, formula(columns)).reshape(points.shape[:-1])[()]

    def logpdf(self, x: Any) -> Value:
        """The log density at one point or at each row. A frame's columns are matched by name."""
        return self._whole(self._logpdf, x)

    def _logpdf(self, columns: Array) -> Array:
        return self._log_density(columns)

    def _draw(self, rng: np.random.Generator, count: int) -> Array:
        raise NotImplementedError

    def sample(self, size: Size = (), seed: Seed = None) -> Array:
        """Random draws, with the columns along a new last axis."""
        shape = shape_of(size)
        return self._draw(np.random.default_rng(seed), math.prod(shape)).T.reshape(*shape, self.dim)

    @cached_property
    def mean(self) -> Array:
        return np.array([self.column_alone(column).mean for column in range(self.dim)])

    def _marginal(self, kept: list[int]) -> Self:
        raise NotImplementedError

    def column_alone(self, column: int) -> Any:
        raise NotImplementedError

    def marginal(self, columns: Hashable | Iterable[Hashable]) -> Any:
        """The density of a list of columns, by name or number. One column alone gives a univariate distribution."""
        kept, is_single = self._chosen(columns)
        if is_single:
            return self.column_alone(kept[0])
        return self._marginal(kept)

    def _domain_at(self, kept: list[int]) -> dict[str, Any]:
        axes = [self.axes_for(self.dim)[column] for column in kept]
        bounds = [None if axis.periodic or axis.is_free else axis[:2] for axis in axes]
        periods = [axis.high if axis.periodic else None for axis in axes]
        if len(kept) == 1:
            return {"bounds": bounds[0], "period": periods[0]}
        bounds_of_all = [pair or (None, None) for pair in bounds] if any(bounds) else None
        return {"bounds": bounds_of_all, "period": periods if any(periods) else None}

    def quantile(self, q: Any) -> Array:
        """The quantiles of each column, along a new last axis."""
        return np.stack([self.column_alone(column).quantile(q) for column in range(self.dim)], axis=-1)

    def plot(self, ax: Any = None, columns: Any = None) -> Any:
        """Draw the density of two `columns`, by default the first two, and return the Matplotlib axes."""
        from estimand.report.plots.density import plot_density

        return plot_density(self, ax, columns)
