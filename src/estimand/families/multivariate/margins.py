"""The model of one column of a table: its parameters by name, and its values as numbers."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from estimand.data.columns import is_missing, is_number, is_one_value
from estimand.data.frames import as_labels
from estimand.families.base import Distribution, Spelling, setting
from estimand.families.categorical import Categorical, simplex
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.mixture_layout import layout_of
from estimand.numerics.types import Array, Value

# A floor and a cap, or None where there is none.
Limits = tuple[float | None, float | None]


def checked_margin(name: Hashable, given: Any) -> Any:
    """None leaves the choice to the data."""
    margin = given() if isinstance(given, type) and issubclass(given, Distribution) else given
    if isinstance(margin, Family) and margin.is_parametric and not margin.batch_shape:
        return margin.as_one_family
    if margin is None or isinstance(margin, Categorical):
        return margin
    raise TypeError(
        f"the model of column {name!r} must be a family of one column with single values for its parameters, "
        f"such as es.Gamma() or es.Categorical(), not {given!r:.60}"
    )


def parameters_of(margin: Any) -> dict[str, tuple[Constraint, bool]]:
    """The range of each parameter and whether it is a hole, under the name that the margin's own fit gives it."""
    if not hasattr(margin, "components"):
        return {name: (allowed, name in margin.holes) for name, allowed in margin.spelling.constraints.items()}
    found: dict[str, tuple[Constraint, bool]] = {"weights": (simplex, "weights" in margin.holes)}
    for name, (own, which) in layout_of(margin).items():
        found[name] = parameters_of(margin.components[np.min(which)])[own]
    return found


def parameter(margin: Any, name: str) -> Any:
    """A mixture's is an array over its components, or is one component's, as in `df[1]`."""
    if name in margin.given:
        return margin.given[name]
    own, _, index = name.partition("[")
    if index:
        return margin.components[int(index[:-1])].given[own]
    values = [part.given[name] for part in margin.components]
    return np.array(values) if all(map(is_number, values)) else next(v for v in values if not is_number(v))


def text_levels(margin: Any) -> tuple[Any, ...] | None:
    """The levels, if they are not numbers. In an array of numbers, each is its position among them."""
    levels = margin.levels if isinstance(margin, Categorical) else None
    return None if levels is None or all(map(is_number, levels)) else levels


def codes_of(labels: Any, levels: tuple[Any, ...]) -> Value:
    """The position of each label, NaN if it is missing, or -1 if it is not one of the levels."""
    if is_one_value(labels):
        return np.nan if is_missing(labels) else levels.index(labels) if labels in levels else -1
    found = as_labels(labels)
    return np.where(found.codes < 0, np.nan, found.positions(levels))


def of_numbers(margin: Any, is_rounded: bool = False, limits: Limits | None = None) -> Any:
    """The same model, for the numbers that stand for the column."""
    if limits:
        margin = Clipped.unchecked({"base": margin, "limits": limits})
    if is_rounded:
        return Rounded.unchecked({"base": margin})
    if (levels := text_levels(margin)) is None:
        return margin
    return margin.unchecked(margin.given | {"levels": range(len(levels))}, margin.spelling, margin.holes)


def is_discrete(margin: Any) -> bool:
    return isinstance(margin, Categorical) or margin.support.whole


def has_masses(margin: Any) -> bool:
    """Whether any value has a probability of its own."""
    return is_discrete(margin) or bool(margin.mass_places())


def as_range(limits: Limits) -> tuple[float, float]:
    return -np.inf if limits[0] is None else limits[0], np.inf if limits[1] is None else limits[1]


def as_column_of(margin: Any, numbers: Array) -> Any:
    """Drawn numbers as the labels, flags or whole numbers that they stand for."""
    if levels := text_levels(margin):
        return np.fromiter(levels, object)[numbers.astype(np.intp)]
    if isinstance(margin, Categorical):
        return numbers.astype(np.array(margin.levels).dtype)
    return numbers.astype(np.int64) if margin.support.whole and np.all(np.abs(numbers) < 2.0**63) else numbers


class Rounded(Family):
    """A value of `base`, rounded to a whole number."""

    base = setting()
    _costly = False

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        low, high = self.base.support.low, self.base.support.high
        vars(self)["support"] = Constraint(np.floor(low + 0.5), np.ceil(high - 0.5), closed=True, whole=True)

    def _logpdf(self, x: Value) -> Value:
        return self.base.log_between(x - 0.5, x + 0.5, np.float64(1.0))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.base.log_tails(x + 0.5)

    def _quantile(self, q: Array) -> Array:
        return np.ceil(self.base.quantile(q) - 0.5) + 0.0

    def __format__(self, digits: str) -> str:
        return f"Rounded({self.base:{digits}})"


class Clipped(Family):
    """A value of `base`, or the limit that it would pass."""

    base = setting()
    limits = setting()
    batch_shape = ()
    _costly = False

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        ends = np.clip([self.base.support.low, self.base.support.high], *as_range(self.limits))
        vars(self)["support"] = Constraint(float(ends[0]), float(ends[1]), closed=True)

    def _bounds(self) -> tuple[Value, Value]:
        return tuple(np.clip(self.base.support_ends(), *as_range(self.limits)))

    def _is_under(self, x: Value, low: Value) -> Value:
        return x < low

    def just_below(self, x: Value) -> Value:
        return np.where(np.isin(x, as_range(self.limits)), np.nextafter(x, -np.inf), x)

    def mass_places(self) -> tuple[float, ...]:
        return tuple(end for end in self.limits if end is not None)

    def _logpdf(self, x: Value) -> Value:
        (floor, cap), (below, above) = as_range(self.limits), self.base.log_tails(x)
        return np.where(x == floor, below, np.where(x == cap, above, self.base.logpdf_anywhere(x)))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.base.log_tails(x)

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        floor, cap = as_range(self.limits)
        low, high = (np.where(end < floor, -np.inf, np.where(end >= cap, np.inf, end)) for end in (low, high))
        return self.base.log_between(low, high, np.where(np.isfinite(high - low), width, np.inf))

    def _quantile(self, q: Array) -> Array:
        return np.clip(self.base.quantile(q), *as_range(self.limits))

    def __format__(self, digits: str) -> str:
        return f"Clipped({self.base:{digits}}, {self.limits})"
