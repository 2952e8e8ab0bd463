"""A design matrix that leaves its columns where they are: an implied intercept, dense columns and sparse ones."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from estimand.data.columns import as_numbers
from estimand.data.fold import SMALL_BLOCK, spans
from estimand.data.frames import Frame, is_frame
from estimand.errors import DataError
from estimand.numerics.types import Array

INTERCEPT = "Intercept"
# The information matrix is dense, so memory grows with the square of this.
MAX_COLUMNS = 10_000
# A sparse column with more than this share of its cells filled is treated as dense, so that it can be centred.
_FILLED = 0.6


class TermColumns(NamedTuple):
    """The rows of a random effect or a smooth, as its `term` in the formula reads them.

    Each row has one of the `levels`, or a negative number for a new one. A column of ones is None. A smooth's columns
    are its inputs, which have `places` for knots, and then any numbers that it is multiplied by.
    """

    term: Any
    names: Sequence[str]
    columns: Sequence[Array | None]
    codes: Array | None = None
    levels: tuple[Any, ...] = ()
    places: Sequence[Array] = ()

    def take(self, rows: Any) -> "TermColumns":
        columns = [column if column is None else column[rows] for column in self.columns]
        return self._replace(columns=columns, codes=None if self.codes is None else self.codes[rows])


@dataclass(slots=True)
class Design:
    """Columns are stored as intercept, dense, sparse. `order` lists them as the user named them.

    `dense` is a matrix, a tuple of columns, or a CSR matrix to fill in block by block. `rows` picks the rows in use.
    The `penalised` terms are no part of the matrix, and have only the rows in use.
    """

    names: Sequence[str]
    length: int
    intercept: bool
    dense: Any
    sparse: Any = None
    order: Array | None = None
    rows: Array | None = None
    penalised: tuple[TermColumns, ...] = ()

    def __len__(self) -> int:
        return self.length

    @property
    def n_dense(self) -> int:
        """With the intercept."""
        return len(self.names) - (0 if self.sparse is None else self.sparse.shape[1])

    @property
    def shown_names(self) -> Sequence[str]:
        return self.names if self.order is None else [self.names[column] for column in self.order]

    def take(self, rows: Array) -> Self:
        stored, penalised = rows if self.rows is None else self.rows[rows], tuple(t.take(rows) for t in self.penalised)
        return dataclasses.replace(self, length=len(rows), rows=stored, penalised=penalised)

    def copied(self) -> "Design":
        """With cells of its own, for the rows in use."""
        rows, dense = self.rows, self.dense

        def copy(cells: Any) -> Any:
            if rows is None:
                return cells.copy()
            return cells.take(rows, axis=0) if type(cells) is np.ndarray and cells.flags.c_contiguous else cells[rows]

        dense = tuple(map(copy, dense)) if type(dense) is tuple else copy(dense)
        sparse = None if self.sparse is None else copy(self.sparse)
        return Design(self.names, self.length, self.intercept, dense, sparse, self.order, None, self.penalised)

    def dense_rows(self, span: slice) -> Array:
        """The dense columns as the rows of a matrix, with ones first if there is an intercept."""
        first, rows = int(self.intercept), span if self.rows is None else self.rows[span]
        out = np.empty((self.n_dense, span.stop - span.start))
        out[:first] = 1.0
        if type(self.dense) is tuple:
            for target, column in zip(out[first:], self.dense, strict=True):
                target[:] = column[rows]
        else:
            block = self.dense[rows]
            out[first:] = (block if type(block) is np.ndarray else block.toarray()).T
        return out

    def sparse_rows(self, span: slice) -> Any:
        """Treat them as read-only, since they may be a view."""
        whole = self.sparse
        if self.rows is not None:
            return whole[self.rows[span]]
        # SciPy copies a slice, whether it is asked for one or is built from one.
        part, ends = type(whole)((span.stop - span.start, whole.shape[1])), whole.indptr[span.start : span.stop + 1]
        part.indptr, part.indices, part.data = (
            ends - ends[0],
            *(a[ends[0] : ends[-1]] for a in (whole.indices, whole.data)),
        )
        return part

    def times(self, coefficients: Array) -> Array:
        """Block by block, so that sparse columns are never all filled in."""
        parts = (self.take(np.arange(span.start, span.stop)) for span in spans(len(self), SMALL_BLOCK))
        return np.concatenate([part.to_array() @ coefficients for part in parts])

    def to_array(self) -> Array:
        """The whole matrix, dense, with its columns in the order of `shown_names`."""
        everything = slice(0, self.length)
        matrix = self.dense_rows(everything).T
        if self.sparse is not None:
            matrix = np.hstack([matrix, self.sparse_rows(everything).toarray()])
        return matrix if self.order is None else matrix[:, self.order]

    def _joined(self) -> Any:
        """All stored rows without the intercept, as a CSR matrix with its columns in the order shown."""
        from scipy import sparse

        parts = [self.dense] if type(self.dense) is not tuple else [np.transpose(self.dense)] if self.dense else []
        parts += [] if self.sparse is None else [self.sparse]
        joined = sparse.hstack([sparse.csr_array(part, dtype=float) for part in parts], format="csr")
        return joined if self.order is None else joined[:, self.order[self.intercept :] - self.intercept]

    def filled_in(self) -> "Design":
        """The same columns, all treated as dense."""
        return dataclasses.replace(self, names=self.shown_names, dense=self._joined(), sparse=None, order=None)

    def stored_like(self, other: "Design") -> "Design":
        """These rows, with their columns divided between dense and sparse as another design's are."""
        if self.n_dense == other.n_dense and np.array_equal(self.order, other.order):  # type: ignore[arg-type]
            return self
        first, joined = int(self.intercept), self._joined()
        if other.order is not None:
            joined = joined[:, np.argsort(other.order)[first:] - first]
        split = other.n_dense - first
        rest = None if other.sparse is None else joined[:, split:]
        return dataclasses.replace(self, names=other.names, dense=joined[:, :split], sparse=rest, order=other.order)


def check_width(columns: int, advice: str = "") -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"the model has {columns:,} coefficients, and the limit is {MAX_COLUMNS:,}{advice}")


@functools.lru_cache(maxsize=16)
def _numbered(count: int, intercept: bool) -> tuple[str, ...]:
    check_width(count)
    return (INTERCEPT,) * intercept + tuple(f"x{column}" for column in range(count))


def _from_sparse(matrix: Any, intercept: bool) -> Design:
    from scipy import sparse

    matrix = sparse.csr_array(matrix, dtype=float)
    length, width = matrix.shape
    names = _numbered(width, intercept)
    filled = np.bincount(matrix.indices, minlength=width) > _FILLED * length
    if filled.all():
        return Design(names, length, intercept, matrix)
    if not filled.any():
        return Design(names, length, intercept, (), matrix)
    stored = np.r_[np.arange(int(intercept)), np.argsort(~filled, kind="stable") + intercept]
    return Design(
        [names[column] for column in stored], length, intercept, matrix[:, filled], matrix[:, ~filled], stored.argsort()
    )


def from_columns(frame: Frame, names: Sequence[Any], intercept: bool) -> Design:
    shown = [INTERCEPT] * intercept + [str(name) for name in names]
    check_width(len(names))
    if len(set(shown)) < len(shown):
        raise DataError(f"the columns of X need different names, none of them {INTERCEPT!r} unless intercept=False")
    return Design(shown, len(frame), intercept, tuple(map(frame.numbers, names)))


def from_matrix(matrix: Any, intercept: bool = True) -> Design:
    """From an array, a SciPy sparse matrix, or a frame of numbers, whose columns keep their names."""
    if type(matrix) is not np.ndarray or matrix.dtype.names:
        if hasattr(matrix, "tocsr"):
            return _from_sparse(matrix, intercept)
        if is_frame(matrix):
            frame = Frame(matrix)
            return from_columns(frame, frame.names, intercept)
        try:
            matrix = np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
        except ValueError as error:
            raise DataError("X must be a matrix, but its rows have different lengths") from error
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise DataError(f"X must have a row for each observation and a column for each predictor, not {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        matrix = np.transpose([as_numbers(column, f"column {j} of X") for j, column in enumerate(matrix.T)])
    return Design(_numbered(matrix.shape[1], intercept), len(matrix), intercept, matrix)
