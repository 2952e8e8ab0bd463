"""What the distributions of vectors share: checked vector and matrix parameters, and named columns."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from estimand.data.fold import fold
from estimand.data.matrix import NEEDS_BOXES, Names, map_rows
from estimand.data.tables import as_names, as_table, labels_of
from estimand.errors import DataError
from estimand.families.base import Distribution, Spelling, shape_of
from estimand.families.constraints import Constraint, real
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.types import Array, Seed, Value

Size = int | tuple[int, ...]

_DRAWN_AT_ONCE = 1 << 16
DENSITIES, PROBABILITIES = "densities", "probabilities"


@dataclass(frozen=True)
class Scalar(Constraint):
    """One number, since these distributions do not broadcast."""

    def coerce(self, value: Any, name: str) -> Value:
        number = super().coerce(value, name)
        if number.ndim:
            raise ValueError(f"{name} must be one number, not an array of shape {number.shape}")
        return number


@dataclass(frozen=True)
class Vector(Constraint):
    """One number for each column."""

    def coerce(self, value: Any, name: str) -> Value:
        numbers = super().coerce(np.atleast_1d(value), name)
        if numbers.ndim != 1 or not numbers.size:
            raise ValueError(f"{name} must be a vector, not an array of shape {numbers.shape}")
        return numbers


@dataclass(frozen=True)
class PositiveDefinite(Constraint):
    """A symmetric positive definite matrix. A vector stands for a diagonal one."""

    def coerce(self, value: Any, name: str) -> Value:
        matrix = real.coerce(value, name)
        if matrix.ndim < 2:
            matrix = np.diag(np.atleast_1d(matrix))
        if matrix.shape != (len(matrix), len(matrix)) or not matrix.size:
            raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}")
        size = np.sqrt(np.abs(matrix.diagonal()))
        if (uneven := np.abs(matrix - matrix.T) > 1e-6 * np.outer(size, size)).any():
            i, j = np.argwhere(uneven)[0]
            raise ValueError(f"{name} must be symmetric, but [{i}, {j}] is {matrix[i, j]} and [{j}, {i}] is not")
        matrix = matrix / 2 + matrix.T / 2
        try:
            Factor.of(matrix)
        except SingularError as error:
            why = "is determined by the others" if matrix[error.index, error.index] > 0 else "has no variance"
            raise ValueError(
                f"{name} must be positive definite, but it is singular or indefinite: variable {error.index} {why}"
            ) from None
        return frozen(matrix)

    def is_distinct(self, index: tuple[int, ...]) -> bool:
        return list(index) == sorted(index)


positive_number = Scalar(0.0)
vector = Vector()
positive_vector = Vector(0.0)
positive_definite = PositiveDefinite()


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def reordered(value: Any, names: Names, what: str) -> Any:
    """A labelled vector or matrix in the order of `names`. Other values are returned as they are."""
    labels = labels_of(value)
    if labels is None:
        return value
    table = as_table(value)[0]
    if names is None or not set(names) & set(labels):
        return table
    if set(names) != set(labels):
        raise ValueError(f"{what} is labelled {list(labels)}, but the columns are {list(names)}")
    return table[np.ix_(*[[labels.index(name) for name in names]] * table.ndim)]


class Multivariate(Distribution):
    """A distribution of vectors. Each subclass declares the setting `names`, for their entries."""

    names: Names
    # Whether the likelihood uses a row that lacks some of its entries.
    uses_incomplete_rows: ClassVar[bool] = False
    # What its likelihood is of. Only likelihoods of the same thing can be compared.
    measure: ClassVar[str] = DENSITIES
    # Whether a row's entries add up to a total that is known, so that only their shares vary.
    has_total: ClassVar[bool] = False
    refused_options: ClassVar[dict[str, str]] = {"truncated": NEEDS_BOXES, "resolution": NEEDS_BOXES}

    def __init__(self, *args: Any, **named: Any) -> None:
        given = dict(zip(self.declared, args, strict=False)) | named
        if len(given) == len(args) + len(named):
            values = {name: value for name, value in given.items() if name not in self.setting_names}
            labels = (v.names if isinstance(v, Multivariate) else labels_of(v) for v in values.values())
            names = next(filter(None, labels), None) if given.get("names") is None else as_names(given["names"])
            values = {name: reordered(v, names, f"{type(self).__name__}'s {name}") for name, v in values.items()}
            args, named = (), given | values | {"names": names}
        super().__init__(*args, **named)

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        for value in self.__dict__.values():
            if type(value) is np.ndarray:
                frozen(value)

    def _sizes(self) -> dict[str, int]:
        """The dimension that each given value implies."""
        sizes = {name: len(v) for name, v in self.given.items() if isinstance(v, np.ndarray | tuple)}
        return sizes | {name: size for name, prior in self.priors.items() if (size := getattr(prior, "dim", None))}

    def _check(self) -> None:
        if len(set(self._sizes().values())) > 1:
            found = " and ".join(f"{name} has {size}" for name, size in self._sizes().items())
            raise ValueError(f"{type(self).__name__}'s dimensions do not agree: {found}")

    @cached_property
    def dim(self) -> Any:
        """The number of columns, or None for a model that leaves it to the data."""
        return next(iter(self._sizes().values()), None)

    def positions(self, columns: Iterable[Hashable]) -> list[int]:
        """Columns given by name or by number, as numbers."""
        self.require_complete()
        known: dict[Hashable, int] = {name: index for index, name in enumerate(self.names or ())}
        if not any(isinstance(name, int) for name in known):
            known |= {index: index % self.dim for index in range(-self.dim, self.dim)}
        found = []
        for column in columns:
            if column not in known or isinstance(column, bool | np.bool_):
                choices = list(self.names) if self.names else f"numbered 0 to {self.dim - 1}"
                raise ValueError(f"there is no column {column!r}; the columns are {choices}")
            if known[column] in found:
                raise ValueError(f"column {column!r} is given twice")
            found.append(known[column])
        return found

    def _chosen(self, columns: Hashable | Iterable[Hashable]) -> tuple[list[int], bool]:
        """The places of a marginal's columns, and whether one was given alone and not in a list."""
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            return self.positions([columns]), True
        if not (kept := self.positions(columns)):
            raise ValueError("a marginal needs at least one column")
        return kept, False

    def entry_names(self, name: str) -> Names:
        return self.names

    def _names_at(self, positions: list[int]) -> Names:
        return self.names and tuple(self.names[index] for index in positions)

    def _points(self, x: Any) -> Array:
        """Points along the last axis."""
        self.require_complete()
        points = as_table(x, self.names)[0]
        if self.dim == 1 and points.shape[-1:] != (1,) and points.ndim < 2:
            points = points[..., None]
        if points.shape[-1:] != (self.dim,):
            raise DataError(f"this {type(self).__name__} has {self.dim} dimensions, but x has shape {points.shape}")
        return points

    def _by_row(self, formula: Callable[[Array], Array], x: Any, *shape: int, dtype: Any = float) -> Value:
        """Apply a formula to blocks that have one point in each column. Each point's result has `shape`."""
        points = self._points(x)
        result = map_rows(formula, points.reshape(-1, self.dim), *shape, dtype=dtype)
        return result.reshape(points.shape[:-1] + shape)[()]

    def _logpdf(self, columns: Array) -> Array:
        raise NotImplementedError

    def logpdf(self, x: Any) -> Value:
        """The log density, or log mass, of one point `x` or of each row. A frame's columns are matched by name."""
        return self._by_row(self._logpdf, x)

    def pdf(self, x: Any) -> Value:
        """The density, or mass, of one point or of each row."""
        return np.exp(self.logpdf(x))

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        raise NotImplementedError

    def sample(self, size: Size = (), seed: Seed = None) -> Any:
        """Random draws.

        Args:
            size: How many, as a number or a shape. The columns follow along a last axis.
            seed: A number or a NumPy generator, for draws that repeat.
        """
        return self.as_shown(self.draws(size, seed))

    def as_shown(self, draws: Array) -> Any:
        """Rows of numbers, in the form that users get them."""
        return draws

    def draws(self, size: Size, seed: Seed) -> Array:
        """`sample`, as an array of numbers."""
        self.require_complete()
        rng, shape, block = np.random.default_rng(seed), shape_of(size), _DRAWN_AT_ONCE // self.dim + 1
        if (count := math.prod(shape)) <= 2 * block:
            return self._sample(rng, count).reshape(*shape, self.dim)
        # Each block has its own generator, so the thread count never changes the draws.
        seeds = np.random.SeedSequence(rng.integers(1 << 63, size=4)).spawn(count // block + 1)
        draws = np.empty((count, self.dim), self._sample(rng, 0).dtype)

        def fill(span: slice) -> None:
            draws[span] = self._sample(
                np.random.Generator(np.random.SFC64(seeds[span.start // block])), len(draws[span])
            )

        with one_blas_thread():
            fold(count, fill, lambda a, b: None, block)
        return draws.reshape(*shape, self.dim)

    def draws_like(self, rows: Array, rng: np.random.Generator) -> Array:
        """A draw in the place of each row, with what the likelihood takes as given: its gaps, or its total."""
        return np.where(np.isnan(rows), np.nan, self.draws(len(rows), rng))

    def completed(self, row: Array, rng: np.random.Generator) -> Array:
        """With each gap drawn, given the rest of the row."""
        gaps, found = np.isnan(row), row.copy()
        seen = {label: value for label, value in zip(self.names or range(self.dim), row, strict=True) if value == value}
        found[gaps] = self.condition(seen).draws(1, rng)[0]  # type: ignore[attr-defined]
        return found

    def rough_logpdf(self, rows: Array) -> Array:
        """Enough to tell usual rows from unusual ones, where `logpdf` is costly."""
        return self.logpdf(rows)

    @property
    def variance(self) -> Array:
        """Of each column."""
        self.require_complete()
        return self.cov.diagonal()  # type: ignore[attr-defined]

    @property
    def sd(self) -> Array:
        return np.sqrt(self.variance)
