"""The conjugate priors of a Normal: for its precision, and for its mean and precision together."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.errors import DataError
from estimand.families.base import Distribution, param, setting, shape_of, with_signature
from estimand.families.constraints import positive, real
from estimand.families.gamma import Gamma
from estimand.families.multivariate.base import Multivariate, Size, positive_definite, positive_number, vector
from estimand.families.multivariate.student import MultivariateT
from estimand.families.normal import log_standard_normal
from estimand.families.symmetric import StudentT
from estimand.numerics.linalg import Factor
from estimand.numerics.special import LOG_2, LOG_SQRT_2PI
from estimand.numerics.types import Array, Seed, Value


class _OfMatrices(Multivariate):
    df: Any

    def _check(self) -> None:
        super()._check()
        if isinstance(self.df, float) and self.dim and self.df <= self.dim - 1:
            raise ValueError(
                f"{type(self).__name__}'s df must be above {self.dim - 1} in {self.dim} dimensions, not {self.df:g}"
            )


@with_signature
class Wishart(_OfMatrices):
    """Positive definite matrices, with mean `df * scale`.

    Args:
        df: The degrees of freedom, above the dimension less one.
        scale: A positive definite matrix, or a vector for a diagonal one.
        names: A name for each row and column.
    """

    df: Value = param(positive_number)
    scale: Value = param(positive_definite)
    names: Value = setting(None, None)

    @cached_property
    def cholesky(self) -> Factor:
        self.require_complete()
        return Factor.of(self.scale)

    @cached_property
    def log_normaliser(self) -> float:
        log_det = self.cholesky.log_det
        return float(self.df / 2 * (log_det + self.dim * LOG_2) + special.multigammaln(self.df / 2, self.dim))

    def logpdf(self, x: Any) -> Value:
        """Of one matrix, or of matrices stacked along leading axes."""
        whitener, x = self.cholesky.whitener, np.asarray(x, dtype=float)
        if x.shape[-2:] != self.scale.shape:
            raise DataError(f"this Wishart is of {self.dim} by {self.dim} matrices, but x has shape {x.shape}")
        with np.errstate(all="ignore"):
            sd = np.sqrt(np.diagonal(x, axis1=-2, axis2=-1))
            standard = np.nan_to_num(x / sd[..., None] / sd[..., None, :], posinf=0.0, neginf=0.0)
            spectrum = np.linalg.eigvalsh(standard)
            log_det = (np.log(spectrum) + 2 * np.log(sd)).sum(axis=-1)
            trace = ((whitener @ x) * whitener).sum(axis=(-2, -1))
            inside = np.isfinite(log_det + trace) & (np.abs(standard - standard.mT).max(axis=(-2, -1)) < 1e-6)
            value = ((self.df - self.dim - 1) * log_det - trace) / 2 - self.log_normaliser
        return np.where(inside, value, np.where(np.isnan(x).any(axis=(-2, -1)), np.nan, -np.inf))[()]

    def _sample_roots(self, rng: np.random.Generator, size: Size) -> Array:
        """The Cholesky factors of draws, by Bartlett's decomposition."""
        root, shape, index = self.cholesky.root, shape_of(size), np.arange(self.dim)
        bartlett = np.tril(rng.standard_normal((*shape, self.dim, self.dim)))
        bartlett[..., index, index] = np.sqrt(rng.chisquare(self.df - index, (*shape, self.dim)))
        return root @ bartlett

    def sample(self, size: Size = (), seed: Seed = None) -> Array:
        """Random matrices, stacked in the shape `size`."""
        roots = self._sample_roots(np.random.default_rng(seed), size)
        return roots @ roots.mT

    @property
    def mean(self) -> Array:
        self.require_complete()
        return self.df * self.scale

    @property
    def mode(self) -> Array:
        """NaN unless df is above the dimension plus one."""
        self.require_complete()
        return (self.df - self.dim - 1 if self.df > self.dim + 1 else np.nan) * self.scale

    @property
    def variance(self) -> Array:
        """Of each entry."""
        return self.df * (np.square(np.outer(self.cholesky.sd, self.cholesky.sd)) + np.square(self.scale))

    @property
    def mean_log_det(self) -> float:
        log_det = self.cholesky.log_det
        return float(special.psi((self.df - np.arange(self.dim)) / 2).sum() + self.dim * LOG_2 + log_det)

    @property
    def entropy(self) -> float:
        """In nats."""
        return self.log_normaliser + float(self.df * self.dim - (self.df - self.dim - 1) * self.mean_log_det) / 2

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        self.require_complete()
        return stats.wishart(self.df, self.scale)


class _MeanAndPrecision(Distribution):
    """A joint distribution for a Normal's mean and precision."""

    def _marginals(self) -> dict[str, Any]:
        raise NotImplementedError

    def marginal(self, name: str) -> Any:
        """The distribution of the "mean" or of the "precision"."""
        self.require_complete()
        if name not in ("mean", "precision"):
            raise ValueError(f'{type(self).__name__} has the marginals "mean" and "precision", not {name!r}')
        return self._marginals()[name]


@with_signature
class NormalGamma(_MeanAndPrecision):
    """The conjugate prior of a Normal's mean and precision together.

    Args:
        mean: The centre of the mean.
        count: Given the precision, the mean is known as well as from this many observations.
        shape: The shape of the precision's Gamma distribution.
        rate: Its rate.
    """

    mean: Value = param(real)
    count: Value = param(positive)
    shape: Value = param(positive)
    rate: Value = param(positive)

    def _student(self, variance_ratio: Value) -> StudentT:
        return StudentT(2 * self.shape, self.mean, np.sqrt(variance_ratio * self.rate / self.shape))

    def _marginals(self) -> dict[str, Any]:
        return {"mean": self._student(1 / self.count), "precision": Gamma(self.shape, self.rate)}

    @property
    def predictive(self) -> StudentT:
        """The distribution of an observation."""
        self.require_complete()
        return self._student(1 + 1 / self.count)

    def logpdf(self, mean: Any, precision: Any) -> Value:
        of_precision = self.marginal("precision").logpdf(precision)
        with np.errstate(all="ignore"):
            root = np.sqrt(self.count * np.asarray(precision, dtype=float))
            value = of_precision + np.log(root) + log_standard_normal(root * (np.asarray(mean) - self.mean))
        return np.where(np.less_equal(precision, 0) | np.isinf(precision), -np.inf, value)[()]

    def pdf(self, mean: Any, precision: Any) -> Value:
        return np.exp(self.logpdf(mean, precision))

    def sample(self, size: Size = (), seed: Seed = None) -> dict[str, Value]:
        """Draws of the "mean" and the "precision"."""
        self.require_complete()
        rng = np.random.default_rng(seed)
        shape = shape_of(size) + np.broadcast_shapes(*map(np.shape, self.given.values()))
        precision = rng.gamma(self.shape, 1 / self.rate, shape)
        with np.errstate(divide="ignore"):
            mean = self.mean + rng.standard_normal(shape) / np.sqrt(self.count * precision)
        return {"mean": mean, "precision": precision[()]}


@with_signature
class NormalWishart(_OfMatrices, _MeanAndPrecision):
    """The conjugate prior of a multivariate Normal's mean and precision together.

    Args:
        mean: The centre of the mean, with a number for each column.
        count: Given the precision, the mean is known as well as from this many observations.
        df: The degrees of freedom of the precision's Wishart distribution.
        scale: Its scale matrix.
        names: A name for each column.
    """

    mean: Value = param(vector)
    count: Value = param(positive_number)
    df: Value = param(positive_number)
    scale: Value = param(positive_definite)
    names: Value = setting(None, None)

    @cached_property
    def _wishart(self) -> Wishart:
        self.require_complete()
        return Wishart.unchecked({"df": self.df, "scale": self.scale, "names": self.names})

    def _student(self, variance_ratio: float) -> MultivariateT:
        df = self.df - self.dim + 1
        root = Factor.of_precision(self.scale).root * np.sqrt(variance_ratio / df)
        return MultivariateT.from_cholesky(df, self.mean, Factor(root), self.names)

    def _marginals(self) -> dict[str, Any]:
        return {"mean": self._student(1 / self.count), "precision": self._wishart}

    @property
    def predictive(self) -> MultivariateT:
        """The distribution of an observation."""
        self.require_complete()
        return self._student(1 + 1 / self.count)

    @property
    def variance(self) -> Array:
        """Of each entry of the mean."""
        return self.marginal("mean").variance

    def logpdf(self, mean: Any, precision: Any) -> Value:  # type: ignore[override]
        of_precision, deviation = self._wishart.logpdf(precision), self._points(mean) - self.mean
        weight = self.count * np.asarray(precision, dtype=float)
        with np.errstate(all="ignore"):
            squared = np.einsum("...i,...ij,...j", deviation, weight, deviation)
            value = of_precision + (np.linalg.slogdet(weight)[1] - squared) / 2 - self.dim * LOG_SQRT_2PI
        return np.where(of_precision == -np.inf, -np.inf, value)[()]

    def pdf(self, mean: Any, precision: Any) -> Value:  # type: ignore[override]
        return np.exp(self.logpdf(mean, precision))

    def sample(self, size: Size = (), seed: Seed = None) -> Any:
        """Draws of the "mean" and the "precision"."""
        rng = np.random.default_rng(seed)
        roots = self._wishart._sample_roots(rng, size)
        deviations = np.linalg.solve(roots.mT, rng.standard_normal((*roots.shape[:-1], 1)))[..., 0]
        return {"mean": self.mean + deviations / np.sqrt(self.count), "precision": roots @ roots.mT}
