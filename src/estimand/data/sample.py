"""One variable's observations, checked and served block by block."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, is_number, per_row, refuse_first
from estimand.data.fold import LONG_BLOCK, SMALL_BLOCK, fold, or_none, spans
from estimand.data.grid import Readings, grid_under_truncation
from estimand.data.rows import Lattice, Rows
from estimand.data.source import COPY_LIMIT, PILOT_ROWS
from estimand.data.splits import fold_weights
from estimand.data.weights import Weighting, check_weights, is_sampled, values_of
from estimand.errors import DataError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed, Value

T = TypeVar("T")
# A random draw leaves no more usable rows than this if nearly all are missing, and a pass then finds the rest.
_SCANT_PILOT = 100
# In steps: a value that is further from the grid is not on it.
_OFF_GRID = 0.01


class Extent(NamedTuple):
    """What one pass learns. For exact values, `least_upper` and `greatest_lower` are the minimum and maximum."""

    n: float
    rows: int
    missing: int
    least_upper: float
    greatest_lower: float
    checksum: int = 0
    # The least and the greatest finite end of any interval.
    least_limit: float = math.inf
    greatest_limit: float = -math.inf

    def merge(self, other: "Extent") -> "Extent":
        return Extent(
            self.n + other.n,
            self.rows + other.rows,
            self.missing + other.missing,
            min(self.least_upper, other.least_upper),
            max(self.greatest_lower, other.greatest_lower),
            hash((self.checksum, other.checksum)),
            min(self.least_limit, other.least_limit),
            max(self.greatest_limit, other.greatest_limit),
        )


class Sample:
    """Values with their weights, censoring, truncation and rounding. Missing and weightless rows are left out."""

    # Whether the rows are in files or on other machines, where only `fold` reaches them.
    streamed = False
    # False for a stream that kept only its statistics.
    has_values = True
    # The kind of weights that the user gave. Sampling weights also have their sums as given, since they are rescaled.
    _weighted: Weighting | bool = False

    def __init__(self, source: Rows, resolution: float | None = None) -> None:
        if not len(source):
            raise DataError("the data is empty")
        self.resolution = resolution
        # Long data stays in the caller's arrays, and a checksum notices if those change.
        self.borrowed = len(source) > COPY_LIMIT
        self.source = source if self.borrowed else source.map(_own_copy)
        self.plain = source.upper is None and not source.held and not source.has_row_windows
        self._cache: dict[Hashable, Any] = {}
        self._extent: Extent | None = None
        # All the usable rows, where they are few enough to be one block.
        self.rows: Rows | None = None
        if len(source) <= SMALL_BLOCK:
            self.rows, extent = _clean(self.source, 0)
            self._accept(extent)

    def weighted(self, sampling: bool) -> "Sample":
        """With its weights taken as one kind. Sampling weights are scaled to add up to the effective number of rows."""
        if not sampling:
            self._weighted = True
            return self
        given = self.fold(lambda rows: Weighting.of(rows.frequencies), Weighting.merge)
        sample = self._rescaled(given.scale)
        sample._weighted = given
        return sample

    def _rescaled(self, scale: float) -> "Sample":
        return Sample(rescaled(scale, self.source), self.resolution)

    @property
    def weighting(self) -> Weighting | None:
        return Weighting(False, self.extent.rows, self.extent.n) if self._weighted is True else self._weighted or None

    def fold_squared(self, summarise: Callable[[Rows], Array]) -> Array:
        """The sum over blocks whose weights are squared."""
        return self.fold(lambda rows: summarise(replace(rows, weights=rows.frequencies**2)), operator.add, SMALL_BLOCK)

    def __reduce__(self) -> tuple[Any, ...]:
        return *self._recipe(), {"_weighted": self._weighted}

    def _recipe(self) -> tuple[Any, ...]:
        return Sample, (self.source, self.resolution)

    def rounded(self, resolution: float | None) -> "Sample":
        """The same rows, taken as rounded to this step. What has been computed from them is shared."""
        twin = object.__new__(type(self))
        twin.__dict__ = {**self.__dict__, "resolution": resolution}
        return twin

    def _accept(self, extent: Extent) -> None:
        if not extent.rows:
            raise DataError("every row is missing" if extent.missing == len(self.source) else "every weight is zero")
        if self._extent is not None and extent != self._extent:
            raise DataError(
                "the data has changed since it was fitted, and was too long to copy; fit it again, or pass a copy"
            )
        self._extent = extent

    def fold(self, summarise: Callable[[Rows], T], merge: Callable[[Any, Any], Any], block: int = LONG_BLOCK) -> T:
        """Merge the summaries of all blocks. Every pass checks the rows as it goes."""
        if self.rows is not None:
            return summarise(self.rows)

        extent, summary = fold(
            len(self.source),
            lambda span: summarise_span(self.source, span, summarise, merge, block, self.borrowed),
            with_extent(merge),
            LONG_BLOCK,
            threaded=block > SMALL_BLOCK,
        )
        self._accept(extent)
        return summary

    def refold(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """The fold, without its checks once a pass has found that every row of a long sample is usable."""
        source = self.source
        if self._extent is None or self._extent.rows < len(source) or not self.is_long:
            return self.fold(summarise, merge)
        return fold(len(source), lambda span: summarise(_as_floats(source, span)), merge)

    @property
    def is_long(self) -> bool:
        """Whether there are too many rows to copy."""
        return len(self.source) > COPY_LIMIT

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something from these rows once, however many models ask for it."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @property
    def extent(self) -> Extent:
        if self._extent is None:
            self.fold(len, max)
        assert self._extent is not None
        return self._extent

    def stands_for(self, rows: int, missing: int) -> None:
        """It is a sketch of so many rows, beside which so many were missing."""
        self._extent = self.extent._replace(rows=rows, missing=missing)

    @property
    def pilot(self) -> Rows:
        """All the rows of a small sample, and a repeatable random choice from a long one."""
        return self.rows or self.remember("pilot", self._draw_pilot)

    def _pilot_rows(self) -> Rows:
        return self.source.take(pilot_numbers(len(self.source))).map(_own_copy)

    def _draw_pilot(self) -> Rows:
        drawn = self._pilot_rows()
        try:
            rows = _clean(drawn, 0)[0]
        except DataError:
            self.fold(len, max)  # names the first bad row, by its real number
            raise
        return rows if len(rows) > _SCANT_PILOT else self.fold(_thin, lambda a, b: _thin(concatenate(a, b)))

    @property
    def whole(self) -> bool:
        """Whether every exact value is a whole number."""

        def check_all() -> bool:
            return is_whole(self.pilot) and (self.rows is not None or self.fold(is_whole, min))

        return self.source.x.dtype.kind != "f" or self.remember("whole", check_all)

    @property
    def readings(self) -> Readings:
        """Exact values as they were written, from the pilot."""
        return self.remember("readings", lambda: Readings.of(self.pilot))

    @property
    def lattice(self) -> Lattice | None:
        """The recorded values' grid, if they were rounded."""
        if self.resolution is None:
            return None
        if self.source.window is not None and len(self.readings.values):
            place = functools.partial(grid_under_truncation, self.readings, self.resolution)
            return self.remember(("grid", self.resolution), place)
        step, exact = self.resolution, self.pilot.x[self.pilot.x == self.pilot.high]
        origin = _nearest_zero(self.pilot)[1]
        if self.rows is None and np.any(np.abs((steps := (exact - origin) / step) - np.rint(steps)) > _OFF_GRID):
            # With values off the grid, the pilot's choice would depend on the order of the rows.
            origin = self.remember("origin", lambda: self.fold(_nearest_zero, min))[1]
        return Lattice(step, origin)

    def gathered(self) -> Rows:
        """All the usable rows as one block, however long."""
        return concatenate(*self.fold(lambda rows: [rows], list.__add__))

    def has_at_hand(self, most: int) -> bool:
        """Whether the rows are in memory, are no summary of others, and number no more than this."""
        return not self.streamed and self.extent.rows <= min(len(self.source), most)

    def used_rows(self) -> Array | None:
        """The numbers of the usable rows, unless those are all of them or are not in memory."""
        if self.extent.rows == len(self.source):
            return None
        return np.flatnonzero(~missing_rows(self.source) & (self.source.frequencies > 0))

    def in_memory(self) -> Rows:
        """All the usable rows, or the pilot if they are elsewhere and too many to fetch."""
        return self.gathered()

    def preview(self) -> "Sample":
        return self

    def fetched(self, what: str = "this") -> "Sample":
        return self

    def check_room(self, rows: int, what: str) -> None:
        """Refuse to make this many rows in memory, if the sample's own could not be fetched at that length."""

    def splits(self, folds: int, seed: Seed) -> list[tuple["Sample", "Sample"]]:
        """For each fold of a cross-validation, the rows to fit and the rows that are held out."""
        rows = self.gathered()

        def weighted(weights: Array) -> Sample:
            kept = replace(rows, weights=weights).take(weights > 0)
            return Sample(replace(kept, weights=None) if rows.weights is None else kept, self.resolution)

        dealt = fold_weights(rows.frequencies, folds, seed, is_sampled(self.weighting))
        return [(weighted(rows.frequencies - held_out), weighted(held_out)) for held_out in dealt if held_out.any()]

    def prepare(self, statistics: Sequence[Any]) -> None:
        """Say which statistics will be asked for, so that they can share a pass where passes are costly."""

    def with_rows(self, rows: Rows) -> "Sample":
        """Other rows, with the same resolution and kind of weights."""
        other = Sample(rows, self.resolution)
        return other.weighted(True) if is_sampled(self.weighting) else other

    def thinned(self) -> "Sample":
        """The pilot rows as a sample of their own."""
        return self.with_rows(self.pilot)

    def refuse(self, is_bad: Callable[[Rows], Array], problem: str) -> None:
        """Raise a `DataError` on the first usable row that is bad, if there is one."""
        refuse_rows(self.source, is_bad, problem)


def without_idle_upper(rows: Rows) -> Rows:
    """If no row is censored, they are exact values."""
    return rows if rows.upper is None or np.count_nonzero(rows.x < rows.upper) else replace(rows, upper=None)


def read_rows(data: Any, weights: Any, truncated: Any, held: Mapping[str, Array] | None = None) -> Rows:
    rows = without_idle_upper(Rows(data.lower, data.upper)) if isinstance(data, Censored) else Rows(as_numbers(data))
    if weights is not None:
        rows.weights = per_row(values_of(weights), len(rows), "weights")
    if truncated is not None:
        rows.window = read_window(truncated, len(rows))
    if held:
        rows.held = {name: per_row(column, len(rows), name) for name, column in held.items()}
    return rows


def rescaled(scale: float, rows: Rows) -> Rows:
    return replace(rows, weights=np.multiply(rows.frequencies, scale, dtype=float))


def _as_floats(source: Rows, span: slice) -> Rows:
    return source.map(lambda column: np.ascontiguousarray(column[span], dtype=float))


def summarise_span(
    source: Rows, span: slice, summarise: Callable[[Rows], T], merge: Callable[[T, T], T], block: int, watched: bool
) -> tuple[Extent, T | None]:
    """Check some rows, and summarise the usable ones. Those that are `watched` get a checksum."""
    raw = _as_floats(source, span)
    rows, extent = _clean(raw, span.start)
    if watched:
        extent = extent._replace(checksum=hash(tuple(int(np.einsum("i->", c.view(np.uint64))) for c in raw.columns())))
    summary, either = None, or_none(merge)
    for part in spans(len(rows), block):
        summary = either(summary, summarise(rows if block >= len(rows) else rows.take(part)))
    return extent, summary


def with_extent(merge: Callable[[T, T], T]) -> Callable[[Any, Any], Any]:
    either = or_none(merge)
    return lambda a, b: (a[0].merge(b[0]), either(a[1], b[1]))


def refuse_rows(source: Rows, is_bad: Callable[[Rows], Array], problem: str) -> None:
    for span in spans(len(source), LONG_BLOCK):
        rows = source.take(span).map(_own_copy)
        bad = is_bad(rows) & ~missing_rows(rows) & (rows.frequencies > 0)
        refuse_first(bad, np.where(np.isinf(rows.x), rows.high, rows.x), problem, span.start)


@functools.lru_cache(maxsize=8)
def pilot_numbers(length: int) -> Array:
    return np.sort(own_rng().integers(length, size=PILOT_ROWS))


def is_whole(rows: Rows) -> bool:
    off = np.rint(rows.x) != rows.x
    return not np.count_nonzero(off if rows.upper is None else off & (rows.x == rows.upper))


def concatenate(*blocks: Rows) -> Rows:
    joined = map(np.concatenate, zip(*(block.columns() for block in blocks), strict=True))
    return blocks[0].map(lambda column: next(joined))


def _nearest_zero(rows: Rows) -> tuple[float, float]:
    """The size of the smallest exact value, and that value."""
    exact = rows.x[rows.x == rows.high]
    size = float(np.abs(exact).min(initial=np.inf))
    return size, (size if size in exact else -size) if len(exact) else 0.0


def _thin(rows: Rows) -> Rows:
    return rows.take(slice(None, None, len(rows) // PILOT_ROWS + 1)).map(_own_copy)


def _own_copy(column: Array) -> Array:
    return column.astype(float)


def read_window(truncated: Any, length: int) -> tuple[Value, Value] | None:
    if not isinstance(truncated, tuple | list | np.ndarray) or len(truncated) != 2:
        raise DataError("truncated must be (low, high): each a number, one number for each row, or None if open")
    low = -np.inf if truncated[0] is None else truncated[0]
    high = np.inf if truncated[1] is None else truncated[1]
    if not (is_number(low) and is_number(high)):
        return per_row(low, length, "truncated[0]"), per_row(high, length, "truncated[1]")
    if not low < high:
        raise DataError(f"truncated must be (low, high) with low below high, not ({low}, {high})")
    return None if (low, high) == (-np.inf, np.inf) else (np.float64(low), np.float64(high))


def missing_rows(rows: Rows) -> Array:
    return np.logical_or.reduce([np.isnan(column) for column in rows.columns()])


def _ends(rows: Rows) -> tuple[float, float]:
    """NaN if any value is."""
    if len(rows) > SMALL_BLOCK:
        return float(rows.high.min()), float(rows.x.max())
    return rows.high.item(rows.high.argmin()), rows.x.item(rows.x.argmax())


def _clean(rows: Rows, offset: int) -> tuple[Rows, Extent]:
    """Check a block, and drop its missing and weightless rows."""
    rows, extent = _usable(rows, offset)
    if rows.upper is None:
        return rows, extent
    return rows, extent._replace(
        least_limit=_finite_end(np.fmin, rows.x, np.inf), greatest_limit=_finite_end(np.fmax, rows.upper, -np.inf)
    )


def _finite_end(extreme: np.ufunc, ends: Array, default: float) -> float:
    if abs(found := extreme.reduce(ends, initial=default)) == np.inf:
        # Open ends become NaN, which is several times quicker than choosing the others.
        with np.errstate(invalid="ignore"):
            finite = ends * 0.0
        finite += ends
        found = extreme.reduce(finite, initial=default)
    return float(found)


def _usable(rows: Rows, offset: int) -> tuple[Rows, Extent]:
    least, greatest = _ends(rows)
    if not (rows.held or rows.has_row_windows) and math.isfinite(greatest - least):
        n = len(rows) if rows.weights is None else float(rows.weights.sum()) if rows.weights.min() > 0 else math.nan
        if math.isfinite(n) and (rows.window is None or (rows.window[0] <= least and greatest <= rows.window[1])):
            return rows, Extent(n, len(rows), 0, least, greatest)

    missing = missing_rows(rows)
    keep = ~missing
    if rows.weights is not None:
        check_weights(rows.weights, offset)
        keep &= rows.weights > 0
    if rows.upper is None:
        problem = "row {row} is {value}; values must be finite (es.Censored is for those known only to be large)"
        refuse_first(np.isinf(rows.x) & keep, rows.x, problem, offset)
    if rows.window is not None:
        low, high = rows.window
        if rows.has_row_windows:
            problem = "row {row} is truncated to an empty range, from {value}; low must be below high"
            refuse_first(keep & (low >= high), low, problem, offset)
        problem = "row {row} is {value}, outside the range that the data is truncated to, so it could not be recorded"
        refuse_first(keep & ((rows.high < low) | (rows.x > high)), rows.x, problem, offset)
    if not keep.all():
        rows = rows.take(keep)
        least, greatest = _ends(rows) if len(rows) else (math.inf, -math.inf)
    n = len(rows) if rows.weights is None else float(rows.weights.sum())
    return rows, Extent(n, len(rows), int(np.count_nonzero(missing)), least, greatest)
