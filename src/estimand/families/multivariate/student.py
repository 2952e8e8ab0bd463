"""Student's t in many dimensions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from estimand.data.matrix import Names
from estimand.families.base import param, setting, with_signature
from estimand.families.multivariate.base import positive_definite, positive_number, vector
from estimand.families.multivariate.elliptical import Elliptical
from estimand.families.symmetric import StudentT
from estimand.numerics.linalg import Factor
from estimand.numerics.special import digamma_gap, log_student
from estimand.numerics.types import Array, Value


@with_signature
class MultivariateT(Elliptical):
    """A Normal with heavy tails. Its covariance is `shape * df / (df - 2)`.

    Args:
        df: The degrees of freedom. The fewer there are, the heavier the tails.
        loc: The centre, with a number for each column.
        shape: A positive definite matrix, or a vector for a diagonal one.
        names: A name for each column. A frame's columns are then picked by name.
    """

    df: Value = param(positive_number)
    loc: Value = param(vector)
    shape: Value = param(positive_definite)
    names: Value = setting(None, None)

    @property
    def centre(self) -> Array:
        return self.loc

    @cached_property
    def cholesky(self) -> Factor:
        self.require_complete()
        return Factor.of(self.shape)

    @classmethod
    def from_cholesky(cls, df: float, loc: Array, factor: Factor, names: Names = None) -> Self:
        """Unchecked. It takes `loc` as its own."""
        made = cls.unchecked({"df": np.float64(df), "loc": loc, "shape": factor.cov, "names": names})
        made.__dict__["cholesky"] = factor
        return made

    def _like(self, centre: Array, factor: Factor, names: Names) -> Self:
        return self.from_cholesky(self.df, centre, factor, names)

    def _after_seeing(self, scores: Array) -> Self:
        df = self.df + len(scores)
        widened = Factor(self.cholesky.root * np.sqrt((self.df + scores @ scores) / df))
        return self.from_cholesky(df, self.loc, widened, self.names)

    def _univariate(self, centre: float, scale: float) -> StudentT:
        return StudentT(self.df, centre, scale)

    def radial(self, squared: Value, dim: int) -> Value:
        return log_student(squared, self.df, dim)

    def squared_radius(self, level: Array) -> Array:
        return self.dim * special.fdtri(self.dim, self.df, level)

    def _stretches(self, rng: np.random.Generator, count: int) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / np.sqrt(rng.chisquare(self.df, (count, 1)) / self.df)

    @property
    def mean(self) -> Array:
        """NaN unless df is above 1."""
        self.require_complete()
        return np.where(self.df > 1, self.loc, np.nan)

    @property
    def cov(self) -> Array:
        """Unless df is above 2, the variances are infinite or NaN and the rest is NaN."""
        self.require_complete()
        if self.df > 2:
            return self.shape * (self.df / (self.df - 2))
        return np.where(np.eye(self.dim) * (self.df > 1), np.inf, np.nan)

    @property
    def entropy(self) -> float:
        """In nats."""
        log_peak = self.logpdf(self.loc)
        half, total = self.df / 2, (self.df + self.dim) / 2
        return float(total * (np.log1p(self.dim / self.df) + digamma_gap(half) - digamma_gap(total)) - log_peak)

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        self.require_complete()
        return stats.multivariate_t(self.loc, self.shape, self.df)
