"""Tables of numbers as checked blocks of rows, and their mergeable centred statistics."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.columns import as_numbers, is_lazy, needs_memory, same_length
from estimand.data.fold import SMALL_BLOCK, fold
from estimand.data.pairing import check_paired
from estimand.data.rows import Rows
from estimand.data.source import COPY_LIMIT, PILOT_ROWS
from estimand.data.weights import Weighting, Weights, like, weight_column
from estimand.errors import DataError
from estimand.numerics.types import Array

T = TypeVar("T")
Names = tuple[Hashable, ...] | None

_FEW_ENTRIES, _BLOCK_ENTRIES = 1 << 14, 1 << 16
_FEWEST_BLOCK_ROWS = 1 << 10
_FINGERPRINT_ROWS = 32

NEEDS_BOXES = (
    "a row that is censored, truncated or rounded in several columns has the probability of a box as its likelihood, "
    "and that integral has no formula; fit each column on its own, or mark unknown entries as missing"
)


def block_rows(width: int) -> int:
    """How many rows of this width to work on at once."""
    return min(max(_BLOCK_ENTRIES // width, _FEWEST_BLOCK_ROWS), SMALL_BLOCK)


def fold_rows(
    length: int, width: int, summarise: Callable[[slice], T], merge: Callable[[T, T], T], light: bool = False
) -> T:
    """The fold, over blocks that suit this width. Its threads take the place of those of BLAS.

    `light` work gets longer blocks, since threads would otherwise queue for the interpreter between its short calls.
    """
    if length * width <= _FEW_ENTRIES:
        with np.errstate(all="ignore"):
            return summarise(slice(0, length))
    from estimand.numerics.blas_threads import one_blas_thread

    with one_blas_thread():
        return fold(length, summarise, merge, block_rows(width) * (4 if light else 1))


def map_rows(formula: Callable[[Array], Array], rows: Array, *shape: int, dtype: Any = float) -> Array:
    """Apply a formula to blocks that have one row in each column. Each row's result has `shape`."""
    result = np.empty((len(rows), *shape), dtype)

    def work(span: slice) -> None:
        result[span] = formula(rows[span].T.astype(float, copy=False)).T

    if len(rows):
        fold_rows(len(rows), rows.shape[1], work, lambda a, b: None, light=True)
    return result


def deviations_from(columns: Array, centre: Array) -> Array:
    """`columns - centre`, laid out so that NumPy's inner loops are long."""
    return np.subtract(columns, centre[:, None], order="K" if len(centre) > 12 else "C")


def column_label(names: Names, index: int) -> str:
    return f"column {index if names is None else names[index]!r}"


def as_names(labels: Any) -> Names:
    """Labels as a tuple, or None if they only number the columns."""
    names = () if labels is None else tuple(name.item() if isinstance(name, np.generic) else name for name in labels)
    if len(set(names)) < len(names):
        raise DataError(f"two columns are named {next(n for n in names if names.count(n) > 1)!r}; rename one")
    return None if names == tuple(range(len(names))) else names


def labels_of(data: Any) -> Names:
    """The names in a frame, a structured array, a mapping or a pandas Series."""
    if isinstance(data, np.ndarray):
        return data.dtype.names
    for attribute in ("column_names", "columns"):
        if hasattr(type(data), attribute):
            return as_names(getattr(data, attribute))
    return as_names(data.keys()) if hasattr(data, "keys") else None


def is_table(data: Any) -> bool:
    """Whether the data has several columns."""
    if isinstance(data, list | tuple):
        return bool(data) and (len(data[0]) if isinstance(data[0], Mapping) else np.size(data[0])) > 1
    if isinstance(data, Mapping | Matrix):
        return (data.width if isinstance(data, Matrix) else len(data)) > 1
    if isinstance(data, np.ndarray) and data.dtype.names:
        return len(data.dtype.names) > 1
    if is_lazy(data) and hasattr(data, "columns"):
        return getattr(data, "ndim", 2) == 2 and len(data.columns) > 1
    shape: Any = getattr(data, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def chosen_names(names: Names, wanted: Names) -> Names:
    if names is None or wanted is None:
        return names
    if absent := [name for name in wanted if name not in names]:
        raise DataError(f"the data has no column {absent[0]!r}; its columns are {list(names)!r:.200}")
    return wanted


def with_names(values: Array, names: Names) -> Any:
    """Rows, in a form that `es.fit` takes."""
    return values if names is None else dict(zip(names, values.T, strict=True))


def materialised(data: Any) -> Any:
    """An iterator as a list, a list of records as a dict of columns, and a lazy Polars frame collected."""
    data = list(data) if isinstance(data, Iterator) else data
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    return data.collect() if hasattr(type(data), "collect") else data


def _stacked(columns: Sequence[Any], names: Names) -> Array:
    labels = [column_label(names, index) for index in range(len(columns))]
    numbers = [as_numbers(column, label) for column, label in zip(columns, labels, strict=True)]
    return np.array([same_length(c, len(numbers[0]), label) for c, label in zip(numbers, labels, strict=True)]).T


def _is_plain_frame(data: Any) -> bool:
    """Whether it is a pandas frame of NumPy's floats and integers, which may be one array already."""
    is_frame = getattr(data, "ndim", 0) == 2 and hasattr(data, "dtypes")
    return is_frame and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in data.dtypes)


def _by_place(table: Array, wanted: tuple[Any, ...]) -> tuple[Array, Names]:
    """Names that are numbers pick columns from an array that has others too."""
    width = table.shape[-1] if table.ndim > (len(wanted) == 1) else 0
    is_wider = width > len(wanted) and all(type(name) is int and 0 <= name < width for name in wanted)
    return (table[..., list(wanted)], wanted) if is_wider else (table, None)


def as_table(data: Any, wanted: Names = None) -> tuple[Array, Names]:
    """An array of some real type with NaN for missing entries, and the names along its last axis.

    Where the data has names, the `wanted` ones are picked in their order. An array is not copied.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return _by_place(data, wanted) if wanted else (data, None)
    if isinstance(data, Matrix):
        data = data.as_columns()
    if is_lazy(data):
        raise needs_memory()
    if isinstance(data := materialised(data), Mapping):
        check_paired({"the data": data})
    labels = labels_of(data)
    if labels is None and wanted and hasattr(type(data), "columns") and all(isinstance(n, int) for n in wanted):
        labels = tuple(data.columns)  # numbers that are names after all
    names = chosen_names(labels, wanted)
    if names is not None and not (names == labels and _is_plain_frame(data)):
        columns = [data[name] for name in names]
        if np.isscalar(columns[0]) or columns[0] is None:
            return as_numbers(columns, "the row"), names
        return _stacked(columns, names), names
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        table = np.asarray(data)
    except ValueError as error:
        raise DataError("the data must be a table, but its rows have different lengths") from error
    if table.dtype.kind in "biuf":
        return _by_place(table, wanted) if wanted and not names else (table, names)
    if table.dtype.kind in "US":
        # NumPy turns every number in a mixed list into text.
        table = np.asarray(data, dtype=object)
    if table.ndim == 0:
        raise DataError(f"the data must be a table of numbers, not a {type(data).__name__}")
    return (_stacked(list(table.T), None) if table.ndim == 2 else as_numbers(table)), None


class Scatter(NamedTuple):
    """The total weight of some rows, their mean, and their summed products of deviations from it.

    The mean is `origin + shift`, so that a large offset costs no digits. `products` may be just the diagonal.
    """

    n: float
    origin: Array
    shift: Array
    products: Array

    @classmethod
    def of(cls, columns: Array, weights: Array | None = None, diagonal: bool = False) -> "Scatter":
        """From complete observations, one in each column."""
        width, length = columns.shape
        frequencies = Rows(columns, weights=weights).frequencies
        n = float(length if weights is None else weights.sum())
        if not n:
            return cls(0.0, np.zeros(width), np.zeros(width), np.zeros(width if diagonal else (width, width)))
        if weights is None:
            # Any point among the rows is close enough to their mean.
            few = columns[:, :: 1 + length // 64]
            origin = few @ frequencies[: few.shape[1]] / few.shape[1]
        else:
            origin = columns @ weights / n
        deviations = deviations_from(columns, origin)
        # Unlike `@` with a small result, `dot` lets other threads run.
        shift = deviations.dot(frequencies) / n
        if weights is not None:
            deviations *= np.sqrt(weights)
        if diagonal:
            return cls(n, origin, shift, np.einsum("ij,ij->i", deviations, deviations) - n * shift * shift)
        return cls(n, origin, shift, deviations.dot(deviations.T) - n * (shift[:, None] * shift))

    def _square(self, vector: Array) -> Array:
        return vector * vector if self.products.ndim == 1 else vector[:, None] * vector

    def merge(self, other: "Scatter") -> "Scatter":
        if not (self.n and other.n):
            return self if self.n else other
        n, gap = self.n + other.n, other.offset_from(self.origin) - self.shift
        products = self.products + other.products + self.n * (other.n / n) * self._square(gap)
        return Scatter(n, self.origin, self.shift + gap * (other.n / n), products)

    @property
    def mean(self) -> Array:
        return self.origin + self.shift

    @property
    def cov(self) -> Array:
        """Divided by n."""
        return self.products / self.n

    def offset_from(self, point: Array) -> Array:
        return (self.origin - point) + self.shift

    def about(self, point: Array) -> Array:
        """The summed products of deviations from `point`."""
        return self.products + self.n * self._square(self.offset_from(point))


class Block(NamedTuple):
    """Neighbouring rows, from row `start`, as floats with one observation in each column. Never write to it."""

    columns: Array
    weights: Array | None
    start: int

    def take(self, which: Any) -> "Block":
        return Block(self.columns[:, which], None if self.weights is None else self.weights[which], self.start)

    @property
    def frequencies(self) -> Array:
        return Rows(self.columns, weights=self.weights).frequencies

    def complete(self) -> "Block":
        """The rows with no missing entry."""
        return self.take(~np.isnan(self.columns).any(axis=0)) if np.isnan(self.columns.sum()) else self


def rescaled(scale: float, matrix: "Matrix") -> "Matrix":
    return matrix if scale == 1 else replace(matrix, weights=matrix.frequencies * scale, weighting=None)


def check_width(found: int, names: Names, width: int | None) -> None:
    width = len(names) if names else width
    if width not in (None, found):
        raise DataError(f"the model has {width} dimensions, but the data has {found} columns")


@dataclass(frozen=True)
class Matrix:
    """Observations in rows, with NaN for missing entries. `values` and `weights` may be the caller's own arrays."""

    values: Array
    weights: Array | None = None
    names: Names = None
    # Of the weights that the user gave. Sampling weights are scaled to add up to the effective number of rows.
    weighting: Weighting | None = None
    # For each column, the step that it is taken as rounded to, or zero. A value is spread evenly over its step.
    steps: Array | None = None

    def rounded(self, steps: Array | None) -> "Matrix":
        if steps is self.steps:
            return self
        twin = copy.copy(self)
        vars(twin)["steps"] = steps
        return twin

    @property
    def rounding_variances(self) -> Array:
        return np.zeros(self.width) if self.steps is None else self.steps**2 / 12

    def as_columns(self) -> Any:
        return with_names(self.values, self.names)

    def weighted(self, sampling: bool) -> "Matrix":
        """With its weights taken as one kind."""

        def of_block(block: Block) -> Weighting:
            return Weighting.of(block.frequencies * ~np.isnan(block.columns).all(axis=0), sampling)

        weighting = self.fold(of_block, Weighting.merge, light=True)
        if not (weighting.rows or self.total_weight):
            raise DataError("every weight is zero, so there is nothing to fit")
        return self._rescaled(weighting)

    def _rescaled(self, weighting: Weighting) -> "Matrix":
        return replace(rescaled(weighting.scale, self), weighting=weighting)

    def fold_squared(self, summarise: Callable[[Block], Array]) -> Array:
        """The sum over blocks whose weights are squared."""
        return self.fold(lambda block: summarise(block._replace(weights=block.frequencies**2)), np.add)

    @classmethod
    def of(cls, values: Array, weights: Any, names: Names) -> "Matrix":
        """A row whose weight is missing becomes a missing row."""
        if weights is not None:
            weights = weight_column(weights, len(values))
            if (unknown := np.isnan(weights)).any():
                values, weights = np.where(unknown[:, None], np.nan, values), np.where(unknown, 1.0, weights)
        return cls(values, weights, names)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def frequencies(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def given_weights(self) -> Weights | None:
        """With their kind and their first scale, for another reader."""
        return like(self.weighting, self.frequencies / self.weighting.scale if self.weighting else self.weights)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def size(self) -> int:
        return len(self) * self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    def fold_pieces(self, summarise: Callable[["Matrix"], T], merge: Callable[[T, T], T]) -> T:
        """The fold over pieces that each fit in memory, of which an array is one."""
        return summarise(self)

    def take(self, rows: Array) -> "Matrix":
        """The rows with these numbers, which are in order."""
        weights = None if self.weights is None else self.weights[rows]
        return Matrix(self.values.take(rows, axis=0), weights, self.names, steps=self.steps)

    def with_columns(self, places: list[int]) -> "Matrix":
        """Only these. Columns that had no names are named by their places."""
        names = tuple(places if self.names is None else (self.names[place] for place in places))
        return Matrix(self.values[:, places], self.weights, names, self.weighting)

    def drawn(self, count: int, rng: np.random.Generator) -> "Matrix":
        """The rows that have some weight, or about `count` of them at random if there are more."""
        if self.weights is None:
            edges = np.arange(min(count, len(self)) + 1) * len(self) // min(count, len(self))
            return self.take(rng.integers(edges[:-1], edges[1:]))
        if np.count_nonzero(self.weights) <= count:
            return self.take(np.flatnonzero(self.weights))
        # Rows are drawn in proportion to their weights, and each then stands for those that it beat.
        share = self.total_weight / count
        kept = np.flatnonzero(rng.random(len(self)) * share < self.weights)
        return Matrix(self.values[kept], np.maximum(self.weights[kept], share), self.names)

    def preview(self, count: int = PILOT_ROWS) -> "Matrix":
        return self

    def fetched(self, what: str = "this") -> "Matrix":
        return self

    def kept(self) -> "Matrix":
        """For a result to hold: a copy if it is short. A long one stays where it is."""
        return self.copy() if self.size <= COPY_LIMIT else self

    def fingerprint(self) -> Array | None:
        """A copy of a few of the rows that `kept` leaves in the caller's arrays, to notice if those change."""
        return None if self.size <= COPY_LIMIT else self.values[:: len(self) // _FINGERPRINT_ROWS + 1].copy()

    def where(self, keep: Callable[["Matrix"], Array]) -> "Matrix":
        """The rows that `keep` marks."""
        return self.take(np.flatnonzero(keep(self)))

    def copy(self) -> "Matrix":
        weights = None if self.weights is None else self.weights.copy()
        return replace(self, values=self.values.copy(order="K"), weights=weights)

    def block(self, span: slice) -> Block:
        weights = None if self.weights is None else self.weights[span]
        return Block(self.values[span].T.astype(float, copy=False), weights, span.start or 0)

    def fold(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T], light: bool = False) -> T:
        return fold_rows(len(self), self.width, lambda span: summarise(self.block(span)), merge, light)

    def refuse(self, block: Block, bad: Array, problem: str) -> None:
        """Raise a `DataError` on the first entry of `block` where `bad` holds."""
        if bad.any():
            row, column = np.argwhere(bad.T)[0].tolist()
            place = f"row {block.start + row}, {column_label(self.names, column)}"
            raise DataError(f"{place} is {block.columns[column, row]:.15g}; {problem}", block.start + row)

    def refuse_infinite(self, block: Block) -> None:
        self.refuse(block, np.isinf(block.columns), "remove it, or mark it as missing with NaN")

    def check_finite(self) -> None:
        _ = self.has_gaps

    @cached_property
    def has_gaps(self) -> bool:
        """Whether an entry is missing. An infinite entry is an error."""

        def in_block(block: Block) -> bool:
            self.refuse_infinite(block)
            return bool(np.isnan(block.columns).any())

        def in_piece(piece: Matrix) -> bool:
            is_odd = piece.dtype.kind == "f" and not np.isfinite(np.einsum("ij->", piece.values))
            return is_odd and piece.fold(in_block, max)

        return self.fold_pieces(in_piece, max)

    def scatter(self, diagonal: bool = False) -> Scatter:
        """The statistics of the complete rows, in one pass that also settles `has_gaps`."""

        def summarise(block: Block) -> tuple[Scatter, bool]:
            found = Scatter.of(block.columns, block.weights, diagonal)
            if found.n and np.isfinite(found.shift).all():
                return found, False
            self.refuse_infinite(block)
            whole = block.complete()
            return Scatter.of(whole.columns, whole.weights, diagonal), whole.columns.size < block.columns.size

        found, vars(self)["has_gaps"] = self.fold(summarise, lambda a, b: (a[0].merge(b[0]), a[1] or b[1]), light=True)
        if not np.isfinite(found.products).all():
            raise DataError("the values are so large that their squares overflow; divide them by a constant")
        if self.steps is None:
            return found
        within = found.n * self.rounding_variances
        return found._replace(products=found.products + (within if diagonal else np.diag(within)))
