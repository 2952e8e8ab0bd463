"""Mixtures: each value comes from one of several components, chosen with probabilities `weights`."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, overload

import numpy as np

from estimand.data.matrix import Names, map_rows
from estimand.data.pairing import check_paired
from estimand.families import bulk
from estimand.families.base import Distribution, is_formula, setting
from estimand.families.categorical import Categorical, simplex
from estimand.families.circular import circular_moments, mean_resultant
from estimand.families.constraints import Constraint
from estimand.families.counts import Poisson
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.columns import ByColumn, VectorOfColumns
from estimand.families.multivariate.structure import Structure, are_blank_normals, checked_ties
from estimand.numerics.expression import where
from estimand.numerics.quadrature import log_sum
from estimand.numerics.special import log1mexp, log_add
from estimand.numerics.types import Array, Value

# More quantiles than this start from a table. Beyond these log odds, a share is too near 0 or 1 to pass to a component.
_FEW_QUANTILES, _BRACKETED = 20, 25.0
# The largest share of a component that is taken for a tail of the mixture.
_MOST_OF_A_TAIL = 0.9

MOST_COMPONENTS = 200

_Tied = str | Sequence[str] | None


def _sizes(k: Any) -> tuple[int, ...]:
    sizes = tuple(k) if isinstance(k, Iterable) else (k,)
    if not sizes or not all(isinstance(size, int | np.integer) and 1 <= size <= MOST_COMPONENTS for size in sizes):
        raise ValueError(f"k must be a whole number from 1 to {MOST_COMPONENTS}, or a range of them, not {k!r}")
    return tuple(sorted(set(map(int, sizes))))


def _component(given: Any) -> Distribution:
    component = given() if isinstance(given, type) and issubclass(given, Distribution) else given
    component = component.as_one_family if isinstance(component, Family) else component
    if not isinstance(component, Family | Multivariate) or isinstance(component, BaseMixture | Nonparametric):
        raise TypeError(f"a mixture's component must be a family such as es.Normal(), not {given!r:.60}")
    return component


class BaseMixture(Distribution):
    """What mixtures of numbers and of vectors share."""

    components = setting()
    weights = setting()
    k = setting()
    tied = setting()

    def __init__(self, components: Any, weights: Any = None, k: Any = None, tied: _Tied = None) -> None:
        listed = isinstance(components, Sequence)
        parts = tuple(map(_component, components if listed else [components]))
        if not parts:
            raise ValueError("a mixture needs at least one component")
        if weights is not None and not (isinstance(weights, Distribution) or is_formula(weights)):
            weights = simplex.coerce(weights, "a mixture's weights")
        count = len(parts) if listed else getattr(weights, "dim", None) or np.size(weights) * (np.ndim(weights) > 0)
        if k is None and not count:
            raise TypeError("say how many components there are: Mixture(Normal(), k=2), or k=range(1, 6) to choose")
        sizes = _sizes(count if k is None else k)
        if (count and sizes != (count,)) or (isinstance(weights, np.ndarray) and sizes != weights.shape):
            raise ValueError("the numbers of components, of weights and k do not agree")
        parts = parts if listed or len(sizes) > 1 else parts * sizes[0]
        tied = checked_ties(parts, (tied,) if isinstance(tied, str) else tuple(tied or ()))
        holes = ("components",) * any(part.holes for part in parts)
        holes += ("weights",) * (not isinstance(weights, np.ndarray))
        values = {"components": parts, "weights": weights, "k": sizes if len(sizes) > 1 else sizes[0], "tied": tied}
        self.set_values(self.standard_spelling, values, holes)
        self._check()
        vars(self)["row_indexes"] = check_paired({"components": parts})

    @classmethod
    def of_components(cls, components: Iterable[Distribution], weights: Any) -> Self:
        """Unchecked. The weights may be traced, or stacked along later axes."""
        parts = tuple(components)
        return cls.unchecked({"components": parts, "weights": weights, "k": len(parts), "tied": ()})

    def with_size(self, k: int) -> Self:
        return self.replace(components=self.components[0], k=k)

    @property
    def _arguments(self) -> dict[str, Any]:
        return self.given | ({"components": self.components[0]} if isinstance(self.k, tuple) else {})

    def replace(self, **changes: Any) -> Self:
        return Mixture(**self._arguments | ({"k": None} if "components" in changes else {}) | changes)  # type: ignore[return-value]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Mixture, **self._arguments), ()

    @property
    def formulas(self) -> dict[str, str]:
        parts = enumerate(self.components)
        return super().formulas | {f"{name}[{j}]": text for j, part in parts for name, text in part.formulas.items()}

    def __hash__(self) -> int:
        return hash(self.components)

    def __format__(self, digits: str) -> str:
        parts = [format(part, digits) for part in self.components]
        alike = self.holes and len(set(parts)) == 1
        arguments = [f"{parts[0]}, k={self.k}" if alike else f"[{', '.join(parts)}]"]
        if isinstance(self.weights, np.ndarray):
            # Rounded weights must still add up to one.
            shown = [float(format(weight, digits)) for weight in self.weights.tolist()]
            largest = int(self.weights.argmax())
            shown[largest] = round(shown[largest] + 1 - sum(shown), 15) if digits else shown[largest]
            arguments.append(f"weights={shown}")
        elif self.weights is not None:
            arguments.append(
                f"weights={repr(self.weights) if is_formula(self.weights) else format(self.weights, digits)}"
            )
        if self.tied:
            arguments.append(f"tied={self.tied[0] if len(self.tied) == 1 else self.tied!r}")
        return f"Mixture({', '.join(arguments)})"

    def _from_joint(self, formula: Callable[[Array], Array], x: Any, *shape: int, dtype: Any = float) -> Value:
        """A formula of log(weight x density), which has the components along its first axis."""
        raise NotImplementedError

    def responsibilities(self, x: Any) -> Array:
        """The probability that each value or row of `x` came from each component, along a new last axis."""
        return self._from_joint(normalised, x, self.k)

    def classify(self, x: Any) -> Value:
        """The index of the likeliest component for each value or row of `x`, or -1 if it is missing or impossible."""
        return self._from_joint(likeliest, x, dtype=np.intp)

    def _drawn_from(self, index: int, size: int, rng: np.random.Generator) -> Array:
        return self.components[index].sample(size, rng)

    def _draw(self, rng: np.random.Generator, count: int) -> Array:
        sizes = rng.multinomial(count, self.weights).tolist()
        draws = np.concatenate([self._drawn_from(index, size, rng) for index, size in enumerate(sizes)])
        return draws.take(rng.permutation(count), axis=0)


def normalised(logs: Array) -> Array:
    """Probabilities along the first axis, from their logs up to a constant."""
    odds = np.exp(logs - logs.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds


def likeliest(logs: Array) -> Array:
    """`argmax` along the first axis, which NumPy is slow at, or -1 where nothing is possible."""
    top = logs.max(axis=0)
    index, later = np.zeros(top.shape, np.int32), True
    for own in logs[:-1]:
        index += (later := later & (own < top))
    return np.where(top > -np.inf, index, -1)


def _has_vectors(part: Family) -> bool:
    return any(np.ndim(part.given[name]) for name in part.spelling.constraints)


def own_logpdf(part: Family, x: Value) -> Value:
    """A component's log density, which is minus infinity where only the others have support."""
    if part.circular:
        return part._logpdf(x)
    low, high = part._bounds()
    on_edges = part.support.closed or any(p.irregular == "edge" for p in part.declared.values())
    return where((x >= low) & (x <= high) if on_edges else (x > low) & (x < high), part._logpdf(x), -np.inf)


class Mixture(BaseMixture, Family):
    """Each value comes from one of several components: `Mixture(Normal(), k=3)`, or `Mixture([Normal(), Gamma()])`.

    With complete components and weights, it is a distribution like any other.

    Args:
        components: A list of models, or one model for all `k` of them. They are all of numbers, or all of vectors.
        weights: The probability of each component: left out, held at a list, or given a Dirichlet prior.
        k: The number of components, or a range of numbers for the data to choose from.
        tied: The name of a parameter that all the components share, or a list of names. `MultivariateNormal`
            components can also share the "volume", "shape" or "orientation" of their covariances.
    """

    @overload
    def __new__(  # type: ignore[misc]
        cls, components: "Multivariate | Sequence[Multivariate]", weights: Any = None, k: Any = None, tied: _Tied = None
    ) -> "JointMixture": ...
    @overload
    def __new__(cls, components: Any, weights: Any = None, k: Any = None, tied: _Tied = None) -> Self: ...
    def __new__(cls, components: Any, weights: Any = None, k: Any = None, tied: _Tied = None) -> Any:
        first = components[0] if isinstance(components, Sequence) and components else components
        kind = first if isinstance(first, type) else type(first)
        if issubclass(kind, Multivariate) or (isinstance(first, Family) and _has_vectors(first)):
            return JointMixture(components, weights, k, tied)
        return super().__new__(cls)

    @property
    def _made_from(self) -> Sequence[Family]:
        return self.components

    def _check(self) -> None:
        if not all(isinstance(part, Family) and not _has_vectors(part) for part in self.components):
            raise ValueError("a mixture's components must all be of numbers, or all of vectors")
        if len({part.support.whole for part in self.components}) > 1:
            raise ValueError(
                "a mixture's components must be all discrete or all continuous, since masses and densities do not add"
            )
        if len({getattr(part, "period", None) for part in self.components}) > 1:
            raise ValueError("a mixture's components must all be on the same circle, or none on one")

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        """Not empty where a setting, such as a Binomial's n, is given row by row."""
        shapes = [np.shape(value) for part in self.components for value in part.held.values()]
        return np.broadcast_shapes(*shapes, self.weights.shape[1:] if isinstance(self.weights, np.ndarray) else ())

    @property
    def is_zero_inflated(self) -> bool:
        return self.k == 2 and self.components[0] == Poisson(0.0)

    def member_at(self, shape: tuple[int, ...], which: Any) -> Self:
        weights = self.weights
        if np.ndim(weights) > 1:
            weights = np.array([np.broadcast_to(weight, shape)[which] for weight in weights])
        return self.of_components((part.member_at(shape, which) for part in self.components), weights)

    @cached_property
    def support(self) -> Constraint:  # type: ignore[override]
        supports = [part.support for part in self.components]
        low, high = min(s.low for s in supports), max(s.high for s in supports)
        return Constraint(low, high, any(s.closed and s.low == low for s in supports), supports[0].whole)

    @property
    def circular(self) -> bool:  # type: ignore[override]
        return self.components[0].circular

    @property
    def has_mass_at_zero(self) -> bool:  # type: ignore[override]
        return any(part.has_mass_at_zero for part in self.components)

    @property
    def has_mass_at_infinity(self) -> bool:  # type: ignore[override]
        return any(part.has_mass_at_infinity for part in self.components)

    def _mode_guesses(self, count: int = 64) -> Array:
        own = super()._mode_guesses(count)
        peaks = [np.broadcast_to(part.mode, own.shape[1:]) for part in self.components]
        return np.sort([*own, *peaks], axis=0)

    @property
    def period(self) -> float | None:
        return getattr(self.components[0], "period", None)

    def _mix(self, logs: Iterable[Value]) -> Value:
        return functools.reduce(log_add, (np.log(w) + log for w, log in zip(self.weights, logs, strict=True)))

    def _bounds(self) -> tuple[Value, Value]:
        lows, highs = zip(*(part._bounds() for part in self.components), strict=True)
        return functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)

    def component_logpdf(self, part: Family, x: Value) -> Value:
        everywhere = part.support == self.support and not part.moves_support()
        return self._beside_mass(part, x, part._logpdf(x) if everywhere else own_logpdf(part, x))

    def _beside_mass(self, part: Family, x: Value, logs: Value) -> Value:
        """A density gives zero no probability, beside a component that does."""
        return where(x == 0, -np.inf, logs) if self.has_mass_at_zero and not part.has_mass_at_zero else logs

    def _logpdf(self, x: Value) -> Value:
        return self._mix(self.component_logpdf(part, x) for part in self.components)

    def _logs_anywhere(self, x: Array) -> Iterable[Value]:
        return (self._beside_mass(part, x, part.logpdf_anywhere(x)) for part in self.components)

    def logpdf_anywhere(self, x: Array) -> Value:
        return self._mix(self._logs_anywhere(x))

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        below, above = map(self._mix, zip(*(part.log_tails(x) for part in self.components), strict=True))
        # Close to one, a sum of probabilities has lost the digits that its complement keeps.
        return where(below < above, below, log1mexp(above)), where(below < above, log1mexp(below), above)

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        return self._mix(part.log_between(low, high, width) for part in self.components)

    def _tail(self, x: Array, upper: bool) -> Value:
        return np.minimum(self._average(part.tail_anywhere(x, upper) for part in self.components), 1.0)

    @np.errstate(all="ignore")
    def _from_joint(self, formula: Callable[[Array], Array], x: Any, *shape: int, dtype: Any = float) -> Value:
        def of(x: Array) -> Array:
            logs = [np.log(w) + own for w, own in zip(self.weights, self._logs_anywhere(x), strict=True)]
            return formula(np.array(np.broadcast_arrays(*logs)) + 0 * x)

        self.require_complete()
        x = bulk.numbers(x)
        if self.batch_shape:
            return np.moveaxis(of(x.astype(float)), 0, -1 if shape else 0)
        return map_rows(lambda rows: of(rows[0]), x.reshape(-1, 1), *shape, dtype=dtype).reshape(x.shape + shape)[()]

    def quantile_bracket(self, log_odds: Array) -> tuple[Value, Value]:
        """It is among the components' own. From a gap between them, Newton's step would land far outside."""
        low, high = self._bounds()
        is_plain = not (self.period or self.support.whole) and np.all(np.abs(log_odds) < _BRACKETED)
        if not (is_plain and (np.size(log_odds) < _FEW_QUANTILES or self.batch_shape)):
            return low, high
        # A little to each side, so that rounding cannot leave the answer out.
        below, above = (
            [part._quantile(1 / (1 + np.exp(side - log_odds))) for part in self.components] for side in (0.1, -0.1)
        )
        return np.fmax(low, functools.reduce(np.minimum, below)), np.fmin(high, functools.reduce(np.maximum, above))

    def _quantile_by_one(self, log_odds: Array) -> Value:
        """A tail is mostly the component's that reaches furthest with all of it. If none is so heavy, they average."""
        side, tail = np.where(log_odds > 0, 1.0, -1.0), np.maximum(1 / (1 + np.exp(np.abs(log_odds))), 1e-15)
        furthest: Value = -np.inf
        mean = 0.0
        for weight, part in zip(self.weights, self.components, strict=True):
            is_enough = tail < _MOST_OF_A_TAIL * weight
            own = np.where(is_enough, tail / weight, tail)
            x = part._quantile(np.where(side > 0, 1 - own, own))
            furthest, mean = np.fmax(furthest, np.where(is_enough, side * x, -np.inf)), mean + weight * x
        return np.where(furthest > -np.inf, side * furthest, mean)

    def rough_quantile(self, log_odds: Array) -> Value:
        if self.period:
            grid = np.linspace(0, self.period, 513)
            if self.batch_shape:
                return self.period / (1 + np.exp(-log_odds))
            masses = np.cumsum(np.exp(self._logpdf((grid[1:] + grid[:-1]) / 2)) + 1e-300)
            return np.interp(masses[-1] / (1 + np.exp(-log_odds)), np.append(0.0, masses), grid)
        if np.size(log_odds) < _FEW_QUANTILES or self.batch_shape:
            return self._quantile_by_one(log_odds)
        shares = 1 / (1 + np.exp(-np.linspace(-12, 12, 100)))
        grid = np.unique([part._quantile(shares) for part in self.components])
        return np.interp(log_odds, np.clip(np.subtract(*self.log_tails(grid)), -1e3, 1e3), grid)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        if not self.batch_shape:
            return self._draw(rng, math.prod(size)).reshape(size)
        luck = rng.random(size)
        chosen = sum(luck >= share for share in np.cumsum(self.weights, axis=0)[:-1]) + np.zeros(size, int)
        return np.choose(chosen, [p._sample(rng, size) for p in self.components])

    def _average(self, values: Iterable[Value]) -> Value:
        return sum(w * value for w, value in zip(self.weights, values, strict=True) if np.any(w))

    @cached_property
    def _circular_moments(self) -> tuple[Value, Value]:
        return circular_moments(self._average(map(mean_resultant, self.components)), self.period)

    def _mean(self) -> Value:
        if self.period:
            return self._circular_moments[0]
        return self._average(part.mean for part in self.components)

    def _variance(self) -> Value:
        if self.period:
            return self._circular_moments[1]
        spread = self._average(part.variance + (part.mean - self.mean) ** 2 for part in self.components)
        return np.where(np.isinf(self.mean), np.inf, spread)

    def probability(self, low: Any, high: Any) -> Value:
        """P(low <= X <= high). On a circle, the arc may pass through zero."""
        self.require_complete()
        return self._average(part.probability(low, high) for part in self.components)


class JointMixture(BaseMixture, Multivariate):
    """A mixture of vectors. A univariate family with vector parameters stands for independent columns."""

    def _check(self) -> None:
        if len({dimension(part) for part in self.components} - {None}) > 1 or not (
            all(isinstance(part, Multivariate) for part in self.components)
            or all(isinstance(part, Family) and len(part.batch_shape) == 1 for part in self.components)
        ):
            raise ValueError("a mixture's components must all have the same dimension")
        if any(isinstance(part, ByColumn) for part in self.components):
            first, *rest = ((part.names, getattr(part, "labels", None)) for part in self.components)
            if any(own != first for own in rest):
                raise ValueError("a mixture's components must all have the same columns and levels, in one order")

    @cached_property
    def dim(self) -> Any:
        return next(filter(None, map(dimension, self.components)), None)

    @cached_property
    def names(self) -> Names:  # type: ignore[override]
        return next(filter(None, (getattr(part, "names", None) for part in self.components)), None)

    @property
    def structure(self) -> str | None:
        """mclust's code, such as "VEV", for a model of `MultivariateNormal` components with nothing held."""
        return Structure.of(self).code if are_blank_normals(self.components, self.tied) else None

    @cached_property
    def _of_rows(self) -> list[Any]:
        """The components, as distributions of rows."""
        return [VectorOfColumns(part, self.names) if isinstance(part, Family) else part for part in self.components]

    @property
    def _reader(self) -> Any:
        """Whose are the ways between users' rows and numbers."""
        return first if isinstance(first := self.components[0], ByColumn) else super()

    def _points(self, x: Any) -> Array:
        self.require_complete()
        return self._reader._points(x)

    def as_shown(self, draws: Array) -> Any:
        return self._reader.as_shown(draws)

    def entry_names(self, name: str) -> Names:
        return None if name == "weights" else self._reader.entry_names(name)

    def joint_columns(self, columns: Array) -> Array:
        logs = (part._logpdf(columns) for part in self._of_rows)
        return np.array([np.log(weight) + own for weight, own in zip(self.weights, logs, strict=True)])

    def _drawn_from(self, index: int, size: int, rng: np.random.Generator) -> Array:
        return self._of_rows[index].draws(size, rng)

    def completed(self, row: Array, rng: np.random.Generator) -> Array:
        return self._of_rows[rng.choice(self.k, p=self.responsibilities(row))].completed(row, rng)

    def _logpdf(self, columns: Array) -> Array:
        return log_sum(self.joint_columns(columns))

    def _from_joint(self, formula: Callable[[Array], Array], x: Any, *shape: int, dtype: Any = float) -> Value:
        return self._by_row(lambda columns: formula(self.joint_columns(columns)), x, *shape, dtype=dtype)

    def cdf(self, x: Any) -> Value:
        """The probability that every entry is at most that of the point `x`, or of each row."""
        return np.tensordot(self.weights, self._each("cdf", x), 1)[()]

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        return self._draw(rng, count)

    def draws_like(self, rows: Array, rng: np.random.Generator) -> Array:
        chosen, draws = rng.choice(self.k, len(rows), p=self.weights), np.empty(rows.shape)
        for index, part in enumerate(self._of_rows):
            draws[chosen == index] = part.draws_like(rows[chosen == index], rng)
        return draws

    @property
    def mean(self) -> Array:
        self.require_complete()
        return self.weights @ np.array([part.mean for part in self.components])

    @property
    def cov(self) -> Array:
        offsets = np.array([part.mean for part in self.components]) - self.mean
        within = [part.cov for part in self._of_rows]
        return np.tensordot(self.weights, within, 1) + offsets.T * self.weights @ offsets

    def _each(self, method: str, argument: Any) -> list[Any]:
        self.require_complete()
        if not all(hasattr(part, method) for part in self._of_rows):
            raise TypeError(f"{method} needs components that are MultivariateNormal or MultivariateT")
        return [getattr(part, method)(argument) for part in self._of_rows]

    def marginal(self, columns: Hashable | Iterable[Hashable]) -> Any:
        """The mixture for a list of columns, by name or number. One column alone gives a univariate mixture."""
        chosen = columns if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
        if isinstance((parts := self._each("marginal", chosen))[0], Categorical):
            levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
            return Categorical(self.weights @ np.array([part.pdf(list(levels)) for part in parts]), levels)
        return Mixture(parts, self.weights)

    def condition(self, given: Mapping[Any, Any]) -> Any:
        """The mixture for the other columns, given `{column: value}`."""
        parts = self._each("condition", given)
        if not len(given):
            return self
        weights = self.marginal(list(given.keys())).responsibilities([value for _, value in given.items()])
        if np.isnan(weights).any():
            raise ValueError(f"no component can give {dict(given)!r:.200}")
        return Mixture(parts, weights)


def dimension(part: Any) -> int | None:
    return part.dim if isinstance(part, Multivariate) else next(iter(part.batch_shape), None)
