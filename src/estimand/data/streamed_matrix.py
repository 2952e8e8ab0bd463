"""A `Matrix` whose rows are in scanned files or Dask partitions."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.fold import SMALL_BLOCK
from estimand.data.matrix import Block, Matrix, Names, rescaled
from estimand.data.parts import Parts, column_names, within
from estimand.data.source import PILOT_ROWS, check_fetchable
from estimand.data.tables import as_names, as_table, check_width, chosen_names
from estimand.data.weights import Weighting
from estimand.errors import DataError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

T = TypeVar("T")


def _read(names: Names, piece: Arguments) -> Matrix:
    values = as_table(np.asarray(piece.data)[:, None] if piece.data.ndim == 1 else piece.data)[0]
    return Matrix.of(values, piece.options["weights"], names)


def _joined(pieces: list[Matrix]) -> Matrix:
    weights = None if pieces[0].weights is None else np.concatenate([piece.weights for piece in pieces])
    return Matrix(np.concatenate([piece.values for piece in pieces]), weights, pieces[0].names)


def streamed_matrix(data: Any, weights: Any, names: Names, width: int | None) -> Matrix:
    if data.ndim == 1 and width != 1:
        raise DataError("the data must be a table with one row for each observation, not one column")
    found = chosen_names(as_names(column_names(data)), names)
    data = data[list(found)] if found else data
    columns = 1 if data.ndim == 1 else data.shape[1]
    check_width(columns, names, width)
    parts = Arguments(data, None, None, {"weights": weights}).parts(functools.partial(_read, found or names))
    if not columns:
        raise DataError("the data is empty")
    matrix = StreamedMatrix(parts, (len(parts), columns), found or names, weights is not None)
    return matrix if len(parts) > SMALL_BLOCK else matrix.copy()


class StreamedMatrix(Matrix):
    """`values` and `weights` fetch the rows if they are few, and refuse if not."""

    def __init__(self, parts: Parts, shape: tuple[int, int], names: Names, weighted: bool, keep: Any = None) -> None:
        """`keep` marks the rows of a piece that belong to it."""
        self._parts, (self._length, self._width), self._weighted, self._keep = parts, shape, weighted, keep
        self._dtype: Any = np.dtype(float)
        vars(self)["names"] = names

    def _rescaled(self, weighting: Weighting) -> Matrix:
        parts = self._parts.map(functools.partial(rescaled, weighting.scale))
        matrix = StreamedMatrix(parts, (len(self), self.width), self.names, True)
        vars(matrix)["weighting"] = weighting
        return matrix

    def with_columns(self, places: list[int]) -> Matrix:
        parts = self._parts.map(operator.methodcaller("with_columns", places))
        names = Matrix(np.empty((0, self.width)), None, self.names).with_columns(places).names
        matrix = StreamedMatrix(parts, (len(self), len(places)), names, self._weighted)
        vars(matrix)["weighting"] = self.weighting
        return matrix

    def __repr__(self) -> str:
        return f"StreamedMatrix({len(self)} rows, {self.width} columns)"

    def _for_workers(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fetched"}

    def __len__(self) -> int:
        return self._length

    @property
    def width(self) -> int:
        return self._width

    @property
    def is_weighted(self) -> bool:
        return self._weighted

    @functools.cached_property
    def total_weight(self) -> float:
        return self.fold_pieces(lambda piece: piece.total_weight, operator.add) if self._weighted else float(len(self))

    @property
    def dtype(self) -> Any:
        """The coarsest type that a pass has met."""
        return self._dtype

    @functools.cached_property
    def _fetched(self) -> Matrix:
        check_fetchable(len(self))
        return replace(_joined(self.fold_pieces(lambda piece: [piece], operator.iadd)), weighting=self.weighting)

    values = property(lambda self: self._fetched.values)
    weights = property(lambda self: self._fetched.weights)

    def copy(self) -> Matrix:
        return self._fetched.rounded(self.steps)

    def fetched(self, what: str = "this") -> Matrix:
        check_fetchable(len(self), what)
        return self.copy()

    def preview(self, count: int = PILOT_ROWS) -> Matrix:
        return self.drawn(count, own_rng())

    def kept(self) -> Matrix:
        return self

    def fingerprint(self) -> None:
        return None

    def fold_pieces(self, summarise: Callable[[Matrix], T], merge: Callable[[T, T], T]) -> T:
        keep = self._keep

        def one(piece: Matrix, start: int) -> tuple[T, bool] | None:
            piece = piece.where(keep) if keep else piece
            return (summarise(piece), piece.dtype == np.float32) if len(piece) else None

        summary, is_single = self._parts.fold(one, lambda a, b: (merge(a[0], b[0]), a[1] or b[1]))
        self._dtype = np.dtype(np.float32 if is_single else float)
        return summary

    def fold(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T], light: bool = False) -> T:
        return self.fold_pieces(lambda piece: piece.fold(summarise, merge, light), merge)

    def drawn(self, count: int, rng: np.random.Generator) -> Matrix:
        def is_usable(piece: Matrix) -> Array:
            usable = np.ones(len(piece), bool) if piece.weights is None else piece.weights > 0
            return usable & keep(piece) if keep else usable

        keep, total = self._keep, len(self._parts)
        usable = self.fold(lambda b: np.count_nonzero(b.frequencies), operator.add) if self._weighted else len(self)
        # Where most rows are of no use, their numbers would be too many to send, so each piece draws its own.
        rows = np.sort(rng.integers(total, size=count)) if usable == total > count else None
        seed = int(rng.integers(1 << 62)) if rows is None else 0

        def pick(piece: Matrix, start: int) -> list[Matrix]:
            if rows is not None:
                return [piece.take(within(rows, start, len(piece)))]
            lucky = own_rng([seed, start]).random(len(piece)) < count / usable
            return [piece.take(np.flatnonzero(lucky & is_usable(piece)))]

        return _joined(self._parts.fold(pick, operator.iadd))

    def where(self, keep: Callable[[Matrix], Array]) -> Matrix:
        assert self._keep is None
        length = self.fold_pieces(lambda piece: int(np.count_nonzero(keep(piece))), operator.add)
        kept = StreamedMatrix(self._parts, (length, self.width), self.names, self._weighted, keep).rounded(self.steps)
        return kept if length > SMALL_BLOCK or not length else kept.copy()
