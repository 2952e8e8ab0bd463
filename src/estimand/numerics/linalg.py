"""Covariances as Cholesky factors. No test here depends on the units of a row or column."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from estimand.numerics.triangle import triangle
from estimand.numerics.types import Array, Value

# The share of a variable's variance that the others leave unexplained, below which it is mere rounding.
SINGULAR = 1e-13
# A direction with less than this share of a unit variance is one in which some estimates are tied together.
TIED = 1e-10


class SingularError(ValueError):
    """A matrix is not positive definite. Variable `index` is constant, or determined by the others."""

    def __init__(self, index: int) -> None:
        super().__init__(f"the matrix is not positive definite, at row {index}")
        self.index = index


def is_diagonal(matrix: Array) -> bool:
    return np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


def finite(values: Array) -> Array:
    """`np.nan_to_num`, which is slow where there is nothing to do."""
    return values if np.count_nonzero(np.isfinite(values)) == values.size else np.nan_to_num(values)


def solved(matrices: Array, targets: Array) -> Array:
    """The solutions of a stack of linear systems, with NaN for any that is singular."""
    try:
        return np.linalg.solve(matrices, targets)
    except np.linalg.LinAlgError:
        is_singular = (np.linalg.slogdet(matrices)[0] == 0)[..., None, None]
        regular = np.where(is_singular, np.eye(matrices.shape[-1]), matrices)
        return np.where(is_singular, np.nan, np.linalg.solve(regular, targets))


def uncorrelated_steps(cov: Array, errors: Array, least: float = -np.inf) -> Array:
    """Rows of one standard error along the principal axes of the correlations, with a variance above `least`.

    `errors` are the roots of the diagonal. Where one is zero, that variable does not move.
    """
    scale = np.where(errors > 0, errors, np.inf)
    variances, directions = np.linalg.eigh(cov / np.outer(scale, scale))
    return (directions * np.sqrt(np.abs(variances)))[:, variances > least].T * errors


def _cholesky(matrix: Array) -> Array:
    root, failure = lapack.dpotrf(matrix, lower=True)
    if failure or not np.isfinite(root.diagonal()).all():
        raise SingularError(failure - 1 if failure else int(np.isfinite(root.diagonal()).argmin()))
    return root


def _inverse(lower: Array) -> Array:
    return lapack.dtrtri(lower, lower=True)[0]


def _triangle(wide: Array) -> Array:
    """The lower triangular L with L L' = wide wide', found without forming that product."""
    # Householder's method keeps small rows accurate only if the large ones come first.
    order = np.argsort(-np.abs(wide).max(axis=0), kind="stable")
    upper = triangle(wide.T[order])
    signs = np.sign(upper.diagonal())
    if len(signs) < len(wide) or not signs.all():
        raise SingularError(int(np.r_[np.abs(signs), 0].argmin()))
    return upper.T * signs


class Factor:
    """A covariance as `root @ root.T`, and its inverse as `whitener.T @ whitener`. Both are lower triangular."""

    def __init__(self, root: Array) -> None:
        self.root = root

    @classmethod
    def of(cls, cov: Array) -> "Factor":
        """Raises `SingularError` unless `cov` is positive definite by more than its rounding."""
        return cls(_cholesky(cov)).checked()

    @classmethod
    def of_precision(cls, precision: Array) -> "Factor":
        return cls.of_lower_whitener(_cholesky(precision[::-1, ::-1]).T[::-1, ::-1])

    @classmethod
    def of_root(cls, wide: Array) -> "Factor":
        """The covariance `wide @ wide.T`."""
        return cls(_triangle(wide))

    @classmethod
    def of_whitener(cls, tall: Array) -> "Factor":
        """The covariance whose inverse is `tall.T @ tall`."""
        return cls.of_lower_whitener(_triangle(tall.T[::-1]).T[::-1, ::-1])

    @classmethod
    def of_lower_whitener(cls, whitener: Array) -> "Factor":
        factor = cls(_inverse(whitener))
        factor.__dict__["whitener"] = np.ascontiguousarray(whitener)
        return factor

    @classmethod
    def of_stack(cls, whiteners: Array) -> "Factor":
        """Several factors along leading axes, which have only a whitener, a precision and a log determinant."""
        factor = object.__new__(cls)
        log_dets = -2 * np.log(whiteners.diagonal(0, -2, -1)).sum(-1)
        vars(factor).update(whitener=whiteners, log_det=log_dets, is_diagonal=False, inflation=1.0)
        return factor

    def checked(self, least: float = SINGULAR) -> "Factor":
        """This factor, if each variable has more than the share `least` of its variance to itself."""
        if not self.inflation * least < 1:
            raise SingularError(int((self.root.diagonal() / self.sd).argmin()))
        return self

    @cached_property
    def inflation(self) -> float:
        """The largest ratio of a variable's variance to its variance given the others."""
        return np.square(self.whitener * self.sd).sum(axis=0).max()

    @cached_property
    def whitener(self) -> Array:
        return _inverse(self.root)

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(np.vecdot(self.root, self.root))

    @cached_property
    def cov(self) -> Array:
        return self.root @ self.root.T

    @cached_property
    def precision(self) -> Array:
        return self.whitener.mT @ self.whitener

    @cached_property
    def log_det(self) -> Value:
        """Of the covariance."""
        return 2 * float(np.log(self.root.diagonal()).sum())

    @cached_property
    def is_diagonal(self) -> bool:
        return is_diagonal(self.root)

    def whiten(self, deviations: Array) -> Array:
        """Uncorrelated scores of unit variance, from deviations that have one observation in each column."""
        if self.is_diagonal:
            return deviations / self.root.diagonal()[:, None]
        return self.whitener @ deviations if deviations.flags.c_contiguous else (deviations.T @ self.whitener.T).T

    def squared_lengths(self, deviations: Array) -> Array:
        """The squared Mahalanobis length of each column."""
        if self.is_diagonal:
            return self.root.diagonal() ** -2.0 @ np.square(deviations)
        scores = self.whiten(deviations)
        return np.einsum("ij,ij->j", scores, scores)

    def axes(self) -> tuple[Array, Array]:
        """The variances along the principal axes, largest first, and those axes as rows."""
        # Jacobi's method keeps the small variances accurate when the variables have very different units.
        lengths, _, directions, scaling, _, _ = lapack.dgejsv(self.root.T, joba=0, jobu=3, jobr=0, jobp=0)
        directions = directions.T
        largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], axis=1)
        return np.square(lengths * (scaling[0] / scaling[1])), directions * np.sign(largest)
