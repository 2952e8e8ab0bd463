"""Products with a block of a design matrix Z: Z b, Z'v and Z'WZ, for each way that the block can be stored."""

from typing import Any

import numpy as np

from estimand.numerics.types import Array, Value

# Up to this many multiplications, BLAS skips the packing that takes most of the time of a narrow product.
_FEW_PRODUCTS = 900_000
_ONES = np.ones(1 << 16)
_ONES.flags.writeable = False
# A Gram matrix of fewer columns is quicker in short runs of rows; in the compiled loop, if it is the dense corner of a
# sparse one; and from a copy of the rows.
_NARROW, _NARROW_CORNER, _COPIED = 32, 16, 4


def ones(length: int) -> Array:
    """Read-only. A dot product with these is the quickest sum."""
    return _ONES[:length] if length <= len(_ONES) else np.ones(length)


class LinearMap:
    """A block whose predictor is Z b. A curve's is not, and its columns are its slopes, which move with b."""

    def times(self, coefficients: Array) -> Value:
        raise NotImplementedError

    def predictor(self, coefficients: Array) -> Value:
        return self.times(coefficients)

    def tangent(self, coefficients: Array) -> tuple[Any, Value]:
        """The block of the predictor's slopes there, and the predictor."""
        return self, self.times(coefficients)


class Explicit(LinearMap):
    """Each column of Z is a row of `columns`."""

    sparse: Any = None

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    def times(self, coefficients: Array) -> Value:
        return self.columns.T.dot(coefficients)

    def sums(self, values: Array) -> Array:
        return self.columns.dot(values)

    def gram(self, weights: Array | None) -> Array:
        columns = self.columns
        if weights is None:
            return columns.dot(columns.T)
        if columns.size * len(columns) < _FEW_PRODUCTS:
            return (columns * weights).dot(columns.T)
        if len(columns) < _NARROW:
            step = _FEW_PRODUCTS // len(columns) ** 2
            parts = (slice(start, start + step) for start in range(0, len(weights), step))
            return sum((columns[:, part] * weights[part]) @ columns[:, part].T for part in parts)  # type: ignore[return-value]
        if weights.min() < 0:
            return (columns * weights).dot(columns.T)
        scaled = columns * np.sqrt(weights)  # a symmetric product is half the work
        return scaled.dot(scaled.T)

    def explicit(self) -> "Explicit":
        return self

    def filled(self) -> Array:
        """Every column, as a row."""
        return self.columns


class Constant(Explicit):
    """An intercept alone. Its predictor is one number, so what depends on nothing else is computed once."""

    def times(self, coefficients: Array) -> Value:
        return coefficients[0] if coefficients.ndim == 1 else super().times(coefficients)


class Mixed(Explicit):
    """Dense columns, then those of a CSR matrix. `compiled` says that there is enough data to repay loading Numba."""

    def __init__(self, columns: Array, sparse: Any, compiled: bool = False) -> None:
        self.columns, self.sparse, self.compiled = columns, sparse, compiled

    def times(self, coefficients: Array) -> Value:
        dense = len(self.columns)
        return super().times(coefficients[:dense]) + self.sparse @ coefficients[dense:]

    def sums(self, values: Array) -> Array:
        return np.concatenate([super().sums(values), self.sparse.T @ values])

    def gram(self, weights: Array | None) -> Array:
        sparse, dense = self.sparse, len(self.columns)
        weights = np.ones(sparse.shape[0]) if weights is None else weights
        if not self.compiled:
            return cross(self, weights, self)
        from estimand.numerics.sparse_loops import narrow_gram, sparse_gram

        gram = np.zeros((dense + sparse.shape[1],) * 2)
        gram[:dense, :dense] = narrow_gram(self.columns, weights) if dense < _NARROW_CORNER else super().gram(weights)
        sparse_gram(self.columns, sparse.indptr, sparse.indices, sparse.data, weights, gram)
        return gram

    def filled(self) -> Array:
        return np.vstack([self.columns, self.sparse.T.toarray()])


class InPlace(LinearMap):
    """A view of the caller's matrix, less `centre`, with a column of ones implied if there is an `intercept`.

    With `single`, Z'WZ is formed in single precision, which is twice as fast.
    """

    def __init__(self, rows: Array, intercept: bool, centre: Array | None, single: bool) -> None:
        self.rows, self.intercept, self.centre, self.single = rows, intercept, centre, single

    def times(self, coefficients: Array) -> Value:
        if not self.intercept:
            return self.rows @ coefficients
        slopes = coefficients[1:]
        result = self.rows @ slopes
        result += coefficients[0] if self.centre is None else coefficients[0] - self.centre @ slopes
        return result

    def sums(self, values: Array) -> Array:
        sums = self.rows.T @ values
        if not self.intercept:
            return sums
        total = values.sum(axis=0, keepdims=True)
        return np.concatenate([total, sums if self.centre is None else sums - np.multiply.outer(self.centre, total[0])])

    def gram(self, weights: Array | None) -> Array:
        if weights is not None and (self.rows.shape[1] < _COPIED or not weights.min() >= 0):
            return self.explicit().gram(weights)
        kind: Any = np.float32 if self.single else np.float64
        if self.centre is None:
            scaled: Array = self.rows.astype(kind, copy=weights is not None)
        else:
            scaled = np.subtract(self.rows, self.centre, out=np.empty_like(self.rows, kind), casting="same_kind")
        roots: Array
        if weights is None:
            unit, total, roots = 1.0, len(scaled), np.ones(len(scaled), kind)
        else:
            total = weights.sum()
            unit = total / len(scaled) or 1.0
            roots = np.sqrt((weights * (1 / unit)).astype(kind))
            scaled *= roots[:, None]
        first = int(self.intercept)
        gram = np.empty((first + scaled.shape[1],) * 2)
        gram[first:, first:] = scaled.T @ scaled
        if first:
            gram[0, 0] = total / unit
            gram[0, 1:] = gram[1:, 0] = roots @ scaled
        return gram * unit

    def explicit(self) -> Explicit:
        columns = np.ones((self.intercept + self.rows.shape[1], len(self.rows)))
        np.subtract(self.rows.T, 0.0 if self.centre is None else self.centre[:, None], out=columns[self.intercept :])
        return Explicit(columns)

    def filled(self) -> Array:
        return self.explicit().columns


Block = Explicit | InPlace


def cross(left: Block, weights: Array, right: Block) -> Array:
    """A'WB for two blocks of the same rows."""
    left, right = left.explicit(), right.explicit()
    weighted = left.columns * weights
    top = weighted @ right.columns.T
    if right.sparse is not None:
        top = np.hstack([top, (right.sparse.T @ weighted.T).T])
    if left.sparse is None:
        return top
    dense = len(left.columns)
    bottom = np.zeros((left.sparse.shape[1], top.shape[1]))
    corner = top[:, dense:].T if left is right else left.sparse.T @ (right.columns * weights).T
    bottom[:, : corner.shape[1]] = corner
    if right.sparse is not None:
        scaled = left.sparse.T.tocsr()
        scaled.data *= weights[scaled.indices]
        bottom[:, corner.shape[1] :] = (scaled @ right.sparse).toarray()
    return np.vstack([top, bottom])
