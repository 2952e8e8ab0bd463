"""A `Sample` whose rows are in scanned files or Dask partitions."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import needs_memory
from estimand.data.evidence import summarise_at_once
from estimand.data.fold import LONG_BLOCK, SMALL_BLOCK, spans
from estimand.data.parts import LazyCensored, Parts, within
from estimand.data.rows import Rows
from estimand.data.sample import (
    Extent,
    Sample,
    concatenate,
    is_whole,
    pilot_numbers,
    read_rows,
    read_window,
    refuse_rows,
    rescaled,
    summarise_span,
    with_extent,
)
from estimand.data.source import COPY_LIMIT, check_fetchable
from estimand.data.splits import check_folds, dealt
from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed

T = TypeVar("T")
# Changes a piece, given the number of its first row.
Change = Callable[[Rows, int], Rows]


class Elsewhere(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a column that is not in memory, and refuses any use of its values."""

    ndim, dtype = 1, np.dtype(float)

    def __init__(self, length: int) -> None:
        self.shape = (length,)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise needs_memory()

    __getitem__ = __iter__ = __array_ufunc__ = astype = take = __array__


def _read(piece: Arguments) -> Rows:
    held = dict(piece.options)
    rows = read_rows(piece.data, held.pop("weights"), held.pop("truncated"), held)
    # Every piece has the same columns, even one in which nothing is censored.
    return replace(rows, upper=piece.data.upper) if isinstance(piece.data, Censored) else rows


def streamed_sample(
    data: Any, weights: Any, truncated: Any, resolution: float | None, held: Mapping[str, Array] | None
) -> Sample:
    if data.ndim == 2 and data.shape[1] != 1:
        raise DataError(f"the data must be one column, but it has {data.shape[1]}; choose one, as in data['name']")
    by_row = isinstance(truncated, tuple | list) and len(truncated) == 2 and any(map(np.ndim, truncated))
    window = None if by_row or truncated is None else read_window(truncated, 0)
    options = {"weights": weights, "truncated": truncated if by_row else window, **(held or {})}
    parts = Arguments(data, None, None, options).parts(_read)
    column: Any = Elsewhere(len(parts))
    outline = Rows(column, column if isinstance(data, LazyCensored) else None, None if weights is None else column)
    outline.window, outline.held = (column, column) if by_row else window, dict.fromkeys(held or (), column)
    sample = StreamedSample(parts, outline, resolution)
    return sample if len(parts) > SMALL_BLOCK else Sample(sample.every_row(), resolution)


class StreamedSample(Sample):
    """`source` says only which columns there are. The first pass, whatever it is for, also draws the pilot."""

    streamed = borrowed = True
    rows = None

    def __init__(self, parts: Parts, outline: Rows, resolution: float | None, change: Change | None = None) -> None:
        self._parts, self.source, self.resolution, self._change = parts, outline, resolution, change
        self.plain = outline.upper is None and not (outline.held or outline.has_row_windows)
        self._cache, self._extent = {}, None

    def _recipe(self) -> tuple[Any, ...]:
        return StreamedSample, (self._parts, self.source, self.resolution, self._change)

    def _rescaled(self, scale: float) -> Sample:
        return StreamedSample(self._parts.map(functools.partial(rescaled, scale)), self.source, self.resolution)

    def _for_workers(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def splits(self, folds: int, seed: Seed) -> list[tuple[Sample, Sample]]:
        check_folds(folds, self.extent.n)
        deal = functools.partial(dealt, folds, int(own_rng(seed).integers(1 << 62)), is_sampled(self.weighting))

        def side(which: int, held_out: bool) -> Sample:
            return StreamedSample(self._parts, self.source, self.resolution, functools.partial(deal, which, held_out))

        assert self._change is None
        return [(side(which, False), side(which, True)) for which in range(folds)]

    def prepare(self, statistics: Sequence[Any]) -> None:
        if self.plain:
            summarise_at_once(self, statistics)

    def _over_pieces(self, summarise: Callable[[Rows, int], Any], merge: Callable[[Any, Any], Any]) -> Any:
        change = self._change
        return self._parts.fold(lambda rows, start: summarise(change(rows, start) if change else rows, start), merge)

    def fold(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T], block: int = LONG_BLOCK) -> T:
        merge_checked = with_extent(merge)
        chosen = None if "survey" in self._cache else pilot_numbers(len(self.source))

        def one(rows: Rows, start: int) -> tuple[Any, list[Rows], bool]:
            blocks = (summarise_span(rows, s, summarise, merge, block, False) for s in spans(len(rows), LONG_BLOCK))
            checked = functools.reduce(merge_checked, blocks)
            if chosen is None:
                return checked, [], True
            drawn = rows.take(within(chosen, start, len(rows))).map(lambda column: column.astype(float))
            return checked, [drawn], _all_whole(rows)

        (extent, summary), drawn, whole = self._over_pieces(
            one, lambda a, b: (merge_checked(a[0], b[0]), operator.iadd(a[1], b[1]), a[2] and b[2])
        )
        self._accept(extent)
        if chosen is not None:
            self._cache["survey"] = extent, concatenate(*drawn), whole
        return summary

    def refold(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return self.fold(summarise, merge)

    def _survey(self) -> tuple[Extent, Rows, bool]:
        if "survey" not in self._cache:
            self.fold(len, max)
        return self._cache["survey"]

    @property
    def extent(self) -> Extent:
        return self._survey()[0]

    def _pilot_rows(self) -> Rows:
        return self._survey()[1]

    @property
    def whole(self) -> bool:
        return self._survey()[2]

    def every_row(self) -> Rows:
        """Every row, usable or not."""
        rows = concatenate(*self._over_pieces(lambda rows, start: [rows], operator.iadd))
        return replace(rows, upper=None) if np.array_equal(rows.x, rows.high, equal_nan=True) else rows

    def fetched(self, what: str = "this") -> Sample:
        self.check_room(self.extent.rows, what)
        sample = Sample(self.gathered(), self.resolution)
        sample._weighted = self._weighted
        return sample

    def check_room(self, rows: int, what: str) -> None:
        check_fetchable(rows, what)

    def gathered(self) -> Rows:
        check_fetchable(self.extent.rows)
        return super().gathered()

    def in_memory(self) -> Rows:
        return self.pilot if self.extent.rows > COPY_LIMIT else self.gathered()

    def preview(self) -> Sample:
        return self.thinned()

    def used_rows(self) -> None:
        return None

    def refuse(self, is_bad: Callable[[Rows], Array], problem: str) -> None:
        self._over_pieces(lambda rows, start: refuse_rows(rows, is_bad, problem), max)


def _all_whole(rows: Rows) -> bool:
    if rows.x.dtype.kind != "f":
        return True
    # A fraction usually turns up at once.
    return all(is_whole(part.take(~np.isnan(part.x) & (part.frequencies > 0))) for part in (rows.take(slice(64)), rows))
