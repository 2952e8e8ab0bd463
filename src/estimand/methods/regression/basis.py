"""Well-conditioned working columns for a design, without its redundant ones.

Most designs are used as they are, or centred. The rest are made orthonormal by a QR decomposition.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from estimand.data.design import Design
from estimand.data.fold import BLOCK, fold
from estimand.errors import DataError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.blocks import Block, Constant, Explicit, InPlace, Mixed, ones
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import independent, invert, merged, root_of, triangle
from estimand.numerics.types import Array, Value

T = TypeVar("T")

# A design with up to this many cells is copied, and is one block.
SMALL = 1 << 19
# From this many cells, BLAS would start threads, and its sums would depend on their number.
THREADED = 1 << 13
_BLOCK_CELLS = 1 << 19
_WORTH_THREADS = 1 << 27  # multiplications in a cross product
_COMPILED_FROM = 1 << 18  # filled sparse cells
# The variance inflation up to which cross products keep enough digits.
AS_GIVEN, _CENTRED, _WITH_FACTORS = 1e3, 1e5, 1e8
# Relative to a column's length: the error of QR, of a cross product's root, and of storing the numbers.
_QR_NOISE, _GRAM_NOISE, _ULPS = 1e-13, 1e-7, 4
# If centring leaves less than this share of a sum of squares, too many of its digits have cancelled.
_CANCELLED = 1e-6
# Sums of squares between these can be multiplied by weights without overflow or underflow.
_LEAST_SQUARES, _MOST_SQUARES = 1e-280, 1e280
# What is left of a dropped column is more than rounding above this.
_EXACT_TIE = 1e-8


def is_small(design: Design) -> bool:
    return design.length * len(design.names) <= SMALL


def _suits_blas(matrix: Array) -> bool:
    return matrix.dtype == np.float64 and matrix.itemsize in matrix.strides


class Basis:
    """Working columns: the dense ones less `centre` and times `whitener`, then the `kept_sparse` ones."""

    centre: Array | None = None
    whitener: Array | None = None
    kept_sparse: Array | None = None
    # The stored columns that are left out, and a combination of columns that is within `slack` of zero in every row.
    dropped: Sequence[int] = ()
    null: Array | None = None
    slack = 0.0
    # Whether products with the uncentred columns keep enough digits, and whether cross products can be single.
    near = True
    single = False
    block_cells = _BLOCK_CELLS
    # The weighted cross product, on the rows from which the basis was chosen.
    cross: Array
    inverse: Array
    inflation: float
    _whole: Block | None = None

    def __init__(self, design: Design) -> None:
        self.design, self.size = design, len(design.names)
        self.small = is_small(design)

    def over(self, design: Design) -> "Basis":
        """The same working columns, from other rows."""
        other = Basis.__new__(Basis)
        vars(other).update(vars(self))
        other.design, other._whole, other.small = design, None, is_small(design)
        return other

    def about(self, coefficients: Array) -> "Basis":
        """With the predictor's slopes at these coefficients as its columns, which only a curve's depend on."""
        return self

    def changed(self, **changes: Any) -> "Basis":
        other = self.over(self.design)
        if changes.keys() <= {"inverse", "single"}:
            other._whole = self._whole
        vars(other).update(changes)
        sparse = len(self.design.names) - self.design.n_dense if other.kept_sparse is None else len(other.kept_sparse)
        other.size = sparse + (self.design.n_dense if other.whitener is None else other.whitener.shape[1])
        return other

    def block(self, span: slice) -> Block:
        if not self.small:
            return self._build(span)
        if self._whole is None:
            self._whole = self._build(slice(0, self.design.length))
        whole: Any = self._whole
        if span.stop - span.start == self.design.length:
            return whole
        columns = whole.columns[:, span]
        return type(whole)(columns) if whole.sparse is None else Mixed(columns, whole.sparse[span])

    @property
    def _is_plain(self) -> bool:
        """Whether the caller's matrix can be used where it is."""
        design = self.design
        return self.whitener is None and design.sparse is None and self.near and type(design.dense) is np.ndarray

    def _build(self, span: slice) -> Block:
        design = self.design
        if design.intercept and len(design.names) == 1 and self.whitener is None:
            return Constant(ones(span.stop - span.start)[None])
        if not self.small and self._is_plain:
            rows = design.dense[span] if design.rows is None else design.dense[design.rows[span]]
            return InPlace(
                rows if _suits_blas(rows) else rows.astype(float), design.intercept, self.centre, self.single
            )
        columns = design.dense_rows(span)
        if self.centre is not None:
            columns[1:] -= self.centre[:, None]
        if self.whitener is not None:
            columns = self.whitener.T @ columns
        if design.sparse is None:
            return Explicit(columns)
        sparse = design.sparse_rows(span)
        sparse = sparse if self.kept_sparse is None else sparse[:, self.kept_sparse]
        return Mixed(columns, sparse, compiled=design.sparse.nnz > _COMPILED_FROM)

    def expand(self, working: Array) -> Array:
        """Coefficients of the stored columns from those of the working ones, along the first axis."""
        if self.centre is None and self.whitener is None and self.kept_sparse is None:
            return working
        stored = self.design.n_dense
        dense = stored if self.whitener is None else self.whitener.shape[1]
        result = np.zeros((len(self.design.names), *working.shape[1:]))
        result[:stored] = working[:dense] if self.whitener is None else self.whitener @ working[:dense]
        result[stored:][slice(None) if self.kept_sparse is None else self.kept_sparse] = working[dense:]
        if self.centre is not None:
            result[0] -= self.centre @ result[1:stored]
        return result

    @property
    def shown(self) -> Any:
        """An index to the stored columns that have coefficients, in the user's order."""
        order = self.design.order
        if not self.dropped:
            return slice(None) if order is None else order
        order = np.arange(len(self.design.names)) if order is None else order
        return order[~np.isin(order, self.dropped)]

    @property
    def names(self) -> Sequence[str]:
        return [self.design.names[column] for column in self.shown] if self.dropped else self.design.shown_names

    def rows_in_block(self, filled: bool = False) -> int:
        """`filled` says that the work on a block takes room for all of its cells, zeros too."""
        design = self.design
        if self.small:
            return max(design.length, 1)
        if design.sparse is None or filled:
            most = min(max(self.block_cells // len(design.names), 512), BLOCK // 2)
        else:
            most = min(max(4 * _BLOCK_CELLS // max(design.n_dense, 1), 4096), BLOCK)
        # A sparse cell takes about as long as this many dense ones.
        width = design.n_dense + (0 if design.sparse is None else 8 * design.sparse.nnz / design.sparse.shape[0])
        if design.length * (len(design.names) if filled else width) ** 2 < _WORTH_THREADS:
            return most
        # Equal blocks, in a number that threads can share evenly.
        return -(-design.length // (8 * -(-design.length // (8 * most))))

    def fold(self, summarise: Callable[[slice], T], merge: Callable[[Any, Any], Any], filled: bool = False) -> T:
        """One pass over the rows. Call it with floating-point warnings silenced."""
        if self.small:
            return summarise(slice(0, self.design.length))
        with one_blas_thread():
            return fold(self.design.length, summarise, merge, self.rows_in_block(filled))

    def each_row(self, compute: Callable[[slice], Value], filled: bool = False) -> Array:
        """One result for each row, along the first axis."""
        parts = self.fold(lambda span: [compute(span)], list.__add__, filled)
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def gram(self, weights: Array | None) -> Array:
        return self.fold(lambda span: self.block(span).gram(None if weights is None else weights[span]), np.add)

    def project(self, values: Array, weights: Array | None) -> Array:
        """The weighted least-squares coefficients of `values`."""
        weighted = values if weights is None else values * weights
        return self.inverse.dot(self.fold(lambda span: self.block(span).sums(weighted[span]), np.add))

    def predictor(self, coefficients: Array) -> Array:
        design = self.design
        if self._whole is None and self._is_plain and design.rows is None and _suits_blas(design.dense):
            # One product does not repay a copy of the columns, or threads.
            with one_blas_thread(design.dense.size > THREADED):
                return InPlace(design.dense, design.intercept, self.centre, False).times(coefficients)

        def compute(span: slice) -> Array:
            eta = self.block(span).times(coefficients)
            return eta if eta.ndim else np.full(span.stop - span.start, eta)

        return self.each_row(compute)

    def breaks_tie(self, design: Design) -> Array:
        """The rows in which the columns left out are not the same combinations of the others."""
        return np.zeros(1, bool) if self.null is None else np.abs(Basis(design).predictor(self.null)) > self.slack

    def refuse_unsupported(self, design: Design, numbers: Array | None = None) -> None:
        """A new row that breaks the tie between redundant columns has a prediction that the data does not determine."""
        if self.null is not None and (bad := self.breaks_tie(design)).any():
            row = int(bad.argmax() if numbers is None else numbers[bad.argmax()])
            names = ", ".join(design.names[column] for column in self.dropped[:6])
            raise DataError(
                f"row {row} cannot be predicted: it depends on a coefficient that the data did not determine ({names})",
                row,
            )


def constant(length: int) -> Basis:
    return Basis(Design(("Intercept",), length, True, ()))


def checksum(design: Design) -> Array:
    """A weighted sum of each column. It is finite only if they are, and it changes if they do."""
    basis = Basis(design)
    basis.small = False
    ramp = np.linspace(1, 2, basis.rows_in_block())
    return basis.fold(lambda s: basis.block(s).sums(ramp[: s.stop - s.start]) * (1 + s.start / len(design)), np.add)


def lengths(design: Design, weights: Array | None = None) -> Array:
    """The length of each stored column, about its mean if there is an intercept."""
    raw = Basis(design)
    gram = raw.gram(weights)
    if not design.intercept:
        return np.sqrt(gram.diagonal())
    squares = gram.diagonal().copy()
    squares[1 : design.n_dense] -= gram[0, 1 : design.n_dense] ** 2 / gram[0, 0]
    if not np.all(squares > _CANCELLED * gram.diagonal()):
        squares = raw.changed(centre=gram[0, 1 : design.n_dense] / gram[0, 0], near=False).gram(weights).diagonal()
    return np.sqrt(squares)


def _usable(basis: Basis, gram: Array, limit: float) -> bool:
    basis.cross, (basis.inverse, basis.inflation) = gram, invert(gram)
    return basis.inflation < limit


def _dense_basis(design: Design, weights: Array | None, limit: float, ridge: Any, barred: Sequence[int]) -> Basis:
    basis = Basis(design)
    gram = basis.gram(weights)
    if _usable(basis, gram, limit) and not barred:
        return basis
    squares = gram.diagonal()
    if design.intercept:
        basis = basis.changed(centre=gram[0, 1:] / gram[0, 0])
        basis.near = bool(np.all((squares - gram[0] ** 2 / gram[0, 0] > _CANCELLED * squares)[1:]))
        if _usable(basis, basis.gram(weights), _CENTRED) and not barred:
            return basis

    def factor(span: slice) -> Array:
        columns = basis.block(span).filled()
        return triangle((columns if weights is None else columns * np.sqrt(weights[span])).T)

    root = basis.fold(factor, merged)
    if (extreme := ~(squares < _MOST_SQUARES) | ((squares < _LEAST_SQUARES) & root.any(axis=0))).any():
        raise DataError(f"{design.names[int(extreme.argmax())]} is too large or too small to square; change its units")
    spread = np.linalg.norm(root, axis=0)
    if ridge is not None:
        root = merged(root, np.diag(ridge[: len(spread)]))
    noise = _QR_NOISE * spread + _ULPS * _precision(design) * np.sqrt(squares)
    root[:, list(barred)] = 0.0
    kept, whitener = independent(root, noise)
    basis = basis.changed(whitener=whitener, dropped=np.flatnonzero(~kept).tolist())
    _usable(basis, basis.gram(weights) + _penalty(basis, ridge), np.inf)
    return basis


def _precision(design: Design) -> Array:
    """The relative rounding of each dense column as it is stored."""
    columns = design.dense if type(design.dense) is tuple else [design.dense] * (design.n_dense - design.intercept)
    kinds = [np.float64] * design.intercept + [c.dtype if c.dtype == np.float32 else np.float64 for c in columns]
    # Single precision is coarse enough that its usual error must be used, and not a bound on it.
    return np.array([np.finfo(kind).eps / (8 if kind == np.float32 else 1) for kind in kinds])


def _penalty(basis: Basis, ridge: Array | None) -> Any:
    if ridge is None:
        return 0.0
    root = ridge[: len(basis.design.names), None] * basis.expand(np.eye(basis.size))
    return root.T @ root


def _with_factors(design: Design, weights: Array | None, ridge: Any, barred: Sequence[int] = ()) -> Basis | None:
    """The dense columns are conditioned alone, so that the others stay sparse."""
    stored = design.n_dense
    alone = Design(design.names[:stored], design.length, design.intercept, design.dense, rows=design.rows)
    dense = _dense_basis(alone, weights, AS_GIVEN, ridge, barred) if stored else Basis(alone)
    basis = Basis(design).changed(centre=dense.centre, whitener=dense.whitener, dropped=dense.dropped)
    gram = basis.gram(weights) + _penalty(basis, ridge)
    if _usable(basis, gram, _WITH_FACTORS):
        return basis
    # Later columns give way to earlier ones, in the user's order.
    column_of = np.delete(np.arange(len(design.names)), list(dense.dropped))
    order = np.argsort(column_of if design.order is None else np.argsort(design.order)[column_of])
    kept = np.empty(basis.size, bool)
    kept[order] = independent(root_of(gram)[:, order], _GRAM_NOISE * np.sqrt(gram.diagonal())[order])[0]
    lost = column_of[~kept]
    if lost.size and lost[0] < stored:
        return _with_factors(design, weights, ridge, [*dense.dropped, *lost[lost < stored]])
    basis = basis.changed(kept_sparse=np.flatnonzero(kept[dense.size :]), dropped=[*dense.dropped, *lost.tolist()])
    return basis if _usable(basis, gram[np.ix_(kept, kept)], _WITH_FACTORS) else None


def _tie(basis: Basis, weights: Array | None) -> float:
    """Record a random combination of the redundancies. Returns how far it is from zero, relative to its parts."""
    raw, dropped = Basis(basis.design), list(basis.dropped)
    spread = lengths(basis.design)[dropped] / np.sqrt(basis.design.length)
    means = np.abs(np.r_[0.0, basis.centre, np.zeros(raw.size)][dropped]) if basis.centre is not None else 0.0
    spread = np.maximum(spread, 1e-6 * means)
    null = np.zeros(raw.size)
    null[dropped] = own_rng().uniform(1, 2, len(dropped)) / np.where(spread > 0, spread, 1.0)
    for _ in range(2):
        null -= basis.expand(basis.project(raw.predictor(null), weights))
    gap = float(np.abs(raw.predictor(null)).max())
    basis.null, basis.slack = null, 1e-6 + 100 * gap
    return gap


def choose(design: Design, weights: Array | None, limit: float = AS_GIVEN, shrunk: Array | None = None) -> Basis:
    """Columns are centred if their variance inflation is over `limit`. A prior determines those that are `shrunk`."""

    def attempt(ridge: Array | None) -> Basis | None:
        if design.sparse is None:
            return _dense_basis(design, weights, limit, ridge, ())
        return _with_factors(design, weights, ridge)

    basis = attempt(None)
    if shrunk is not None and (basis is None or basis.dropped):
        sizes = lengths(design, weights)
        basis = attempt(1e-2 * shrunk * np.where(sizes > 0, sizes, 1.0))
    if basis is not None and not basis.dropped:
        return basis
    if basis is None or (_tie(basis, weights) > _EXACT_TIE and basis.kept_sparse is not None and shrunk is None):
        # The sparse columns are nearly dependent but not exactly, and only QR can tell the difference.
        if shrunk is not None and design.order is not None:
            shrunk = shrunk[design.order]
        return choose(design.filled_in(), weights, limit, shrunk)
    return basis
