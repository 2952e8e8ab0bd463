"""Distributions of rows that have a model for each column. Column `cost`'s parameter `shape` is `cost.shape`."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from estimand.data.matrix import Matrix, Names
from estimand.data.tables import as_names, chosen_names, labels_of
from estimand.families.base import Spelling, setting
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.mixture_layout import with_parameters
from estimand.families.multivariate.base import DENSITIES, PROBABILITIES, Multivariate, Size
from estimand.families.multivariate.margins import (
    Limits,
    as_column_of,
    as_range,
    checked_margin,
    codes_of,
    has_masses,
    is_discrete,
    of_numbers,
    parameter,
    parameters_of,
    text_levels,
)
from estimand.numerics.types import Array, Seed

if TYPE_CHECKING:
    import pandas as pd

Margins = Mapping[Any, Any] | Sequence[Any] | None
Clips = Mapping[Any, Limits] | None


def _limits(name: Hashable, given: Any) -> Limits:
    if np.shape(given) == (2,):
        floor, cap = (None if end is None or np.isinf(end) else float(end) for end in given)
        if (floor, cap) != (None, None) and np.less(*as_range((floor, cap))):
            return floor, cap
    raise ValueError(f"column {name!r} is clipped at a floor and a higher cap, or at one and None, not {given!r:.60}")


class ByColumn(Multivariate):
    """What `Independent` and `Copula` share. Their formulas take numbers, so a label is its place among the levels."""

    margins = setting()
    rounded = setting(default=())
    clipped = setting(default={})
    uses_incomplete_rows = True

    def __init__(self, margins: Margins, rounded: Iterable[Hashable], clipped: Clips, **own: Any) -> None:
        if not isinstance(margins, Mapping | list | tuple | None):
            example = '{"cost": es.Gamma(), "region": es.Categorical()}'
            raise TypeError(f"{type(self).__name__} takes a model for each column, as in {example}")
        named = margins.items() if isinstance(margins, Mapping) else enumerate(margins or ())
        margins = {name: checked_margin(name, margin) for name, margin in named}
        rounded = (rounded,) if isinstance(rounded, str) else tuple(rounded)
        if not isinstance(clipped, Mapping | None):
            raise TypeError('clipped takes a floor and a cap for each column, as in {"pay": (None, 9000)}')
        recorded = {"rounded": rounded, "clipped": {name: _limits(name, own) for name, own in (clipped or {}).items()}}
        for option, name in ((option, name) for option, names in recorded.items() for name in names):
            if margins.get(name) is None or is_discrete(margins[name]):
                raise ValueError(f"{option} names {name!r}, so give that column a continuous family")
        for name in recorded["clipped"]:
            if margins[name].has_mass_at_zero:
                raise ValueError(f"column {name!r} is clipped, so its family needs no mass at zero; give a floor of 0")
        self.set_values(self.standard_spelling, {"margins": margins, **recorded, **own}, ())
        self._check()

    def _own_parameters(self, values: dict[str, Any]) -> dict[str, tuple[Constraint, bool]]:
        """Those beside the margins', as `parameters_of` gives them."""
        return {}

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        """A value under a flat name replaces the margin's own. The spelling and the holes follow from the margins."""
        margins, flat, found = dict(values["margins"]), {}, {}
        changes: dict[str, dict[str, Any]] = {}
        for key in values.keys() - self.declared:
            prefix, _, name = key.rpartition(".")
            changes.setdefault(prefix, {})[name] = values[key]
        for column, margin in margins.items():
            if margin is None:
                continue
            if named := changes.get(f"{column}"):
                margin = margins[column] = with_parameters(margin, named)
            for name, facts in parameters_of(margin).items():
                flat[f"{column}.{name}"], found[f"{column}.{name}"] = parameter(margin, name), facts
        found |= self._own_parameters(values)
        holes = ("margins",) * (not margins or None in margins.values()) + tuple(n for n in found if found[n][1])
        given = flat | {name: values[name] for name in self.declared} | {"margins": margins}
        vars(self).update(given, given=given, holes=holes, names=as_names(margins) or None, dim=len(margins) or None)
        vars(self)["spelling"] = Spelling({name: allowed for name, (allowed, _) in found.items()})

    def _check(self) -> None:
        pass

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that rebuild it."""
        return {name: self.given[name] for name in self.declared}

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in super().params.items() if name in self.spelling.constraints}

    @property
    def priors(self) -> dict[str, Any]:
        def of(margin: Any) -> dict[str, Any]:
            return functools.reduce(dict.__or__, map(of, getattr(margin, "components", ())), margin.priors)

        known = ((column, margin) for column, margin in self.margins.items() if margin is not None)
        return {f"{column}.{name}": prior for column, margin in known for name, prior in of(margin).items()}

    def replace(self, **changes: Any) -> Self:
        arguments = self.arguments | {name: changes.pop(name) for name in changes.keys() & self.declared}
        margins = dict(arguments["margins"])
        for key, value in changes.items():
            column, name = self.owner(key)
            margins[column] = margins[column].replace(**{name: value})
        return type(self)(**arguments | {"margins": margins})

    def owner(self, key: str) -> tuple[Hashable, str]:
        """The column of a flat name, and the margin's own name for the parameter."""
        prefix, _, name = key.rpartition(".")
        for column in self.margins:
            if f"{column}" == prefix:
                return column, name
        raise TypeError(f"this {type(self).__name__} has no parameter {key!r}")

    def entry_names(self, name: str) -> Names:
        return self.names if name in self.declared else self.margins[self.owner(name)[0]].entry_names(name)

    @property
    def measure(self) -> str:  # type: ignore[override]
        if "margins" in self.holes:
            return "whatever suits each column"
        if all(map(is_discrete, self.numeric_margins)):
            return PROBABILITIES
        named = zip(self.margins, self.numeric_margins, strict=True)
        masses = sorted(f"{name}" for name, own in named if has_masses(own))
        return f"probabilities in {', '.join(masses)} and densities elsewhere" if masses else DENSITIES

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self.arguments), ()

    def __eq__(self, other: Any) -> bool:
        if type(other) is not type(self) or list(self.margins.items()) != list(other.margins.items()):
            return False
        return all(np.array_equal(self.given[name], other.given[name]) for name in self.declared if name != "margins")

    def __hash__(self) -> int:
        return hash(tuple(self.margins.items()))

    def _own_arguments(self, digits: str) -> list[str]:
        return []

    def __format__(self, digits: str) -> str:
        named = (f"{name!r}: {margin and format(margin, digits)}" for name, margin in self.margins.items())
        arguments = [f"{{{', '.join(named)}}}"] * bool(self.margins) + self._own_arguments(digits)
        arguments += [f"rounded={list(self.rounded)}"] * bool(self.rounded)
        arguments += [f"clipped={self.clipped}"] * bool(self.clipped)
        return f"{type(self).__name__}({', '.join(arguments)})"

    def as_recorded(self, column: Hashable, margin: Any) -> Any:
        """A model of a column, for the numbers that stand for it once it is rounded or clipped."""
        return of_numbers(margin, column in self.rounded, self.clipped.get(column))

    @cached_property
    def numeric_margins(self) -> list[Any]:
        """For the numbers that stand for each column."""
        return [self.as_recorded(name, margin) for name, margin in self.margins.items()]

    @cached_property
    def labels(self) -> dict[Hashable, tuple[Any, ...]]:
        """The levels of each column that is not of numbers."""
        return {name: levels for name, margin in self.margins.items() if (levels := text_levels(margin))}

    def coded(self, x: Any) -> Array:
        """Rows as the numbers that the formulas take."""
        return self._points(x)

    def _points(self, x: Any) -> Array:
        self.require_complete()
        if not self.labels or isinstance(x, Matrix) or (type(x) is np.ndarray and x.dtype.kind == "f"):
            return super()._points(x)
        if isinstance(x, list) and x and isinstance(x[0], Mapping):
            x = {name: [row.get(name) for row in x] for name in self.margins}
        if (found := labels_of(x)) is None and not isinstance(x, Mapping):
            if (rows := np.asarray(x, dtype=object)).shape[-1:] != (self.dim,):
                return super()._points(np.zeros(rows.shape))  # which says what is wrong
            x = dict(zip(self.margins, rows.T, strict=True))
        chosen_names(found, tuple(self.margins))
        coded = {
            name: codes_of(x[name], self.labels[name]) if name in self.labels else x[name] for name in self.margins
        }
        return super()._points(coded if self.names else np.array(list(coded.values()), float).T)

    def _margin_logs(self, columns: Array) -> Array:
        """The log density of each entry alone, and NaN for those that are missing."""
        return np.array([margin.logpdf(x) for margin, x in zip(self.numeric_margins, columns, strict=True)])

    def _as_column(self, margin: Any, numbers: Array) -> Any:
        return as_column_of(margin, numbers)

    def as_shown(self, draws: Array) -> Any:
        if draws.ndim > 2:
            raise ValueError("the draws are the rows of a frame, so size is one number")
        import pandas as pd

        columns = map(self._as_column, map(self._one, range(self.dim)), np.atleast_2d(draws).T)
        frame = pd.DataFrame(dict(zip(self.margins, columns, strict=True)))
        return frame if draws.ndim == 2 else frame.astype(object).iloc[0].rename(None)

    def sample(self, size: Size = (), seed: Seed = None) -> "pd.DataFrame":
        """Random rows as a pandas frame, with labels as labels and counts as whole numbers.

        Args:
            size: How many. Without it, the result is one row.
            seed: A number or a NumPy generator, for draws that repeat.
        """
        return super().sample(size, seed)

    def _of(self, kept: list[int], **own: Any) -> Any:
        """The same kind of distribution, of some of the columns."""
        items = list(self.margins.items())
        margins = dict(items[index] for index in kept)
        rounded = tuple(name for name in self.rounded if name in margins)
        clipped = {name: limits for name, limits in self.clipped.items() if name in margins}
        return self.unchecked(self.arguments | own | {"margins": margins, "rounded": rounded, "clipped": clipped})

    def _one(self, index: int) -> Any:
        name, margin = list(self.margins.items())[index]
        return self.numeric_margins[index] if name in (*self.rounded, *self.clipped) else margin

    def marginal(self, columns: Hashable | Iterable[Hashable]) -> Any:
        """The distribution of a list of columns, by name or number. One column alone gives its own distribution."""
        kept, is_single = self._chosen(columns)
        if is_single:
            return self._one(kept[0])
        return self._of(kept)

    def _known(self, given: Mapping[Any, Any]) -> tuple[list[int], Array, list[int]]:
        """The places of the given columns, their values as numbers, and the places of the others."""
        if not hasattr(given, "keys"):
            raise TypeError(f"condition takes a mapping from columns to their values, not {given!r:.60}")
        known, values = self.positions(given.keys()), [value for _, value in given.items()]
        if not (rest := sorted(set(range(self.dim)) - set(known))):
            raise ValueError("every column is given, so none is left to have a distribution")
        if any(map(np.ndim, values)):
            raise ValueError("condition takes one value for each column")
        numbers = self._of(known)._points(values).astype(float) if known else np.empty(0)
        for index, value, number in zip(known, values, numbers, strict=True):
            if not np.isfinite(number):
                raise ValueError(f"column {list(self.margins)[index]!r} cannot be given as {value!r}; leave it out")
        return known, numbers, rest

    def _each_column(self, name: str) -> Array:
        self.require_complete()
        pairs = zip(self.margins, self.numeric_margins, strict=True)
        return np.array([np.nan if column in self.labels else getattr(own, name) for column, own in pairs])

    @property
    def mean(self) -> Array:
        """Of each column. It is NaN for labels."""
        return self._each_column("mean")

    @property
    def variance(self) -> Array:
        """Of each column. It is NaN for labels."""
        return self._each_column("variance")


def is_by_column(model: Any) -> bool:
    """Whether it, or each of its components, has a model for each column, and so takes labels."""
    return isinstance(getattr(model, "components", [model])[0], ByColumn)


class Independent(ByColumn):
    """Rows whose columns are independent, each with a model of its own. As a mixture's component, it is a latent class.

    Args:
        margins: A model for each column, by name: `{"cost": es.Gamma(), "region": es.Categorical()}`. None for a
            column leaves its model to the data. Without any, it is of every column.
        rounded: The columns of whole numbers whose model is a continuous family, rounded.
        clipped: The floor and cap of each column whose values pile up on one: `{"pay": (None, 9000)}`.
    """

    def __init__(self, margins: Margins = None, *, rounded: Iterable[Hashable] = (), clipped: Clips = None) -> None:
        super().__init__(margins, rounded, clipped)

    def _logpdf(self, columns: Array) -> Array:
        logs = self._margin_logs(columns)
        return np.where(np.isnan(logs).all(axis=0), np.nan, np.nansum(logs, axis=0))

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        return np.array([margin.sample(count, rng) for margin in self.numeric_margins], float).T

    def completed(self, row: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(row), self._sample(rng, 1)[0], row)

    def condition(self, given: Mapping[Any, Any]) -> "Independent":
        """The distribution of the other columns, given `{column: value}`, which changes nothing about them."""
        return self._of(self._known(given)[2])

    @property
    def centre(self) -> Array:
        """Each column's mean, with labels as their places, or its median if it has no mean."""
        return np.array([own.mean if np.isfinite(own.mean) else own.median for own in self.numeric_margins])

    @property
    def cov(self) -> Array:
        return np.diag(self.variance)


class VectorOfColumns(Independent):
    """A family with vector parameters, as independent columns. They are evaluated together, since there may be many."""

    family: Family

    def __init__(self, family: Family, names: Names) -> None:
        vars(self).update(family=family, names=names, dim=family.batch_shape[0], rounded=(), clipped={}, labels={})

    @cached_property
    def margins(self) -> dict[Hashable, Family]:
        return {name: self.family.member_at((self.dim,), j) for j, name in enumerate(self.names or range(self.dim))}

    def require_complete(self) -> None:
        self.family.require_complete()

    def _of(self, kept: list[int], **own: Any) -> Any:
        return Independent(self.margins)._of(kept)

    def _margin_logs(self, columns: Array) -> Array:
        return self.family.logpdf(columns.T).T

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        return self.family.sample(count, rng)
