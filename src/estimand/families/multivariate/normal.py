"""The multivariate Normal, and Bayes' theorem for linear-Gaussian models."""

from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.columns import as_numbers
from estimand.data.matrix import Names
from estimand.errors import DataError
from estimand.families.base import Spelling, param, setting, with_signature
from estimand.families.constraints import positive
from estimand.families.multivariate.base import frozen, positive_definite, vector
from estimand.families.multivariate.elliptical import Elliptical
from estimand.families.normal import Normal
from estimand.numerics.linalg import Factor, SingularError, is_diagonal
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array, Value

STRUCTURES = ("full", "diagonal", "spherical")


def _inverted(mean: Array, matrix: Array) -> tuple[Array, Array]:
    try:
        return mean, Factor.of_precision(matrix).cov
    except SingularError:
        # Only unchecked values get here, such as those at the far end of a search.
        return mean, np.full(matrix.shape, np.nan)


def _noise(noise: Any, length: int) -> Array:
    """A covariance matrix, or a vector of the variances if they are independent."""
    if np.ndim(noise) and np.shape(noise)[0] != length:
        raise DataError(f"the matrix has {length} rows, but the noise has shape {np.shape(noise)}")
    if np.ndim(noise) > 1:
        return positive_definite.coerce(noise, "the noise covariance")
    return np.broadcast_to(positive.coerce(noise, "the noise variance"), length)


@with_signature
class MultivariateNormal(Elliptical):
    """The bell curve in many dimensions. It may also be spelled with `precision`, the inverse of `cov`.

    Args:
        mean: A number for each column. Its prior is a `MultivariateNormal`, or a `Normal` for each column.
        cov: A positive definite matrix, or a vector of variances. Its prior is a `Wishart`.
        covariance: The form that a fit gives the matrix: "full", "diagonal" or "spherical".
        names: A name for each column. A frame's columns are then picked by name.
    """

    mean: Value = param(vector)
    cov: Value = param(positive_definite)
    covariance: Value = setting(None, "full")
    names: Value = setting(None, None)
    _: KW_ONLY
    precision: Value = cached_property(lambda self: frozen(self.cholesky.precision))
    spellings = (Spelling({"mean": vector, "precision": positive_definite}, _inverted, _inverted),)

    def _check(self) -> None:
        super()._check()
        if not isinstance(self.covariance, str) or self.covariance not in STRUCTURES:
            raise ValueError(
                f'covariance must be "full", "diagonal" or "spherical", not {self.covariance!r:.60}; '
                "a matrix is given as cov"
            )
        matrix = self.given[self.matrix_name]
        if self.covariance != "full" and isinstance(matrix, np.ndarray):
            uneven = self.covariance == "spherical" and np.ptp(matrix.diagonal()) > 0
            if uneven or not is_diagonal(matrix):
                raise ValueError(f"MultivariateNormal's {self.matrix_name} is not {self.covariance}")

    @property
    def matrix_name(self) -> str:
        return "cov" if "cov" in self.given else "precision"

    @property
    def centre(self) -> Array:
        return self.mean

    @cached_property
    def cholesky(self) -> Factor:
        self.require_complete()
        return Factor.of(self.cov) if "cov" in self.given else Factor.of_precision(self.precision)

    @classmethod
    def from_cholesky(cls, mean: Array, factor: Factor, names: Names = None, covariance: str = "full") -> Self:
        """Unchecked. It takes `mean` as its own."""
        made = cls.unchecked({"mean": mean, "cov": factor.cov, "covariance": covariance, "names": names})
        made.__dict__["cholesky"] = factor
        return made

    def _like(self, centre: Array, factor: Factor, names: Names) -> Self:
        return self.from_cholesky(centre, factor, names)

    def _univariate(self, centre: float, scale: float) -> Normal:
        return Normal(centre, scale)

    def radial(self, squared: Value, dim: int) -> Value:
        return -0.5 * squared - dim * LOG_SQRT_2PI

    def squared_radius(self, level: Array) -> Array:
        return special.chdtri(self.dim, 1 - level)

    @property
    def entropy(self) -> float:
        """In nats."""
        return 0.5 * self.cholesky.log_det + self.dim * (LOG_SQRT_2PI + 0.5)

    def kl_divergence(self, other: "MultivariateNormal") -> float:
        """KL(self || other) in nats. Named columns are matched by name."""
        if not isinstance(other, MultivariateNormal):
            raise TypeError(f"kl_divergence needs another MultivariateNormal, not {other!r:.60}")
        root = self.cholesky.root
        if len(other.cholesky.root) != self.dim:
            raise ValueError(f"the two distributions have {self.dim} and {other.dim} dimensions")
        if self.names and other.names and self.names != other.names:
            other = other.marginal(self.names)
        # In terms of differences, so that nearly equal distributions keep their digits.
        excess = other.cholesky.whiten(np.c_[root - other.cholesky.root, self.mean - other.mean])
        stretch = excess.diagonal()
        log_ratio = np.log(root.diagonal() / other.cholesky.root.diagonal())
        np.log1p(stretch, out=log_ratio, where=stretch > -0.5)
        return float(0.5 * np.square(excess).sum() + (stretch - log_ratio).sum())

    def affine(self, matrix: Any, offset: Any = 0.0, *, noise: Any = None, names: Any = None) -> Self:
        """The distribution p(y) of `y = matrix @ x + offset`, plus Normal noise if that is given.

        Args:
            matrix: A row for each entry of y, and a column for each of x.
            offset: A number for each entry of y, or one for all.
            noise: A covariance matrix, a variance for each entry of y, or one variance for all.
            names: A name for each entry of y.
        """
        if noise is None:
            return super().affine(matrix, offset, names=names)
        matrix, centre = self._linear_map(matrix, offset)
        noise = _noise(noise, len(matrix))
        root = Factor.of(noise).root if noise.ndim == 2 else np.diag(np.sqrt(noise))
        return self._image(centre, np.c_[matrix @ self.cholesky.root, root], names)

    def observe(self, y: Any, matrix: Any, offset: Any = 0.0, *, noise: Any) -> Self:
        """Bayes' theorem: p(x | y), with `matrix`, `offset` and `noise` as in `affine`. Gaps in `y` are left out."""
        matrix, expected = self._linear_map(matrix, offset)
        noise, y = _noise(noise, len(matrix)), as_numbers(np.atleast_1d(y), "y")
        if len(y) != len(matrix):
            raise DataError(f"the matrix has {len(matrix)} rows, but y has {len(y)} entries")
        if np.isinf(y).any():
            raise DataError("y has an infinite entry; remove it, or mark it as missing with NaN")
        if not (seen := ~np.isnan(y)).any():
            return self
        system = np.c_[matrix, y - expected][seen]
        if noise.ndim == 2:
            system = Factor.of(noise[np.ix_(seen, seen)]).whiten(system)
        else:
            system /= np.sqrt(noise[seen])[:, None]
        # Least squares by QR, with the prior as extra rows. The residual comes first, to be regressed on the rest.
        system = np.r_[np.roll(system, 1, axis=1), np.c_[np.zeros(self.dim), self.cholesky.whitener]]
        whitener = Factor.of_whitener(np.r_[system, np.eye(1, self.dim + 1)]).whitener
        factor = Factor.of_lower_whitener(whitener[1:, 1:])
        return self._like(self.mean + factor.root @ whitener[1:, 0], factor, self.names)

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        return stats.multivariate_normal(self.mean, stats.Covariance.from_cholesky(self.cholesky.root))
