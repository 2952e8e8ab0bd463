"""`es.regress` and `es.krige` as scikit-learn's regressors and classifier."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from estimand.data.design import INTERCEPT, from_matrix
from estimand.errors import DataError
from estimand.families.binomial import Bernoulli
from estimand.families.categorical import Categorical
from estimand.families.normal import Normal
from estimand.interop.base import SklearnEstimator, checked_weights, declared_as, is_finite, seed_of
from estimand.methods.fit import as_model
from estimand.methods.regression.basis import lengths
from estimand.numerics.types import Array
from estimand.tasks.calls.krige import krige
from estimand.tasks.calls.regress import regress

# The prior's standard deviation for the change in log odds over one standard deviation of a column.
_WEAK = 2.5


def _spreads(X: Any, weights: Array | None) -> Array:
    """Each column's standard deviation, or 1 if it is constant."""
    if sparse.issparse(X):
        return StandardScaler(with_mean=False).fit(X, sample_weight=weights).scale_
    with np.errstate(all="ignore"):
        spreads = lengths(from_matrix(X), weights)[1:] / np.sqrt(len(X) if weights is None else weights.sum())
    return np.where(spreads > 1e-12 * np.abs(X[0 if weights is None else weights.argmax()]), spreads, 1.0)


class _GLM(SklearnEstimator):
    link: str | None
    fit_intercept: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _regress(self, X: Any, y: Array, **options: Any) -> Any:
        return regress(X=self._named(X), y=y, link=self.link, intercept=self.fit_intercept, **options)

    def _means(self, X: Any) -> Array:
        new = self._new(X, checks_finite=False)
        if not is_finite(means := self.result_.predict(new)):
            self._validated(X, reset=False)
        return means

    def _terms(self, prefix: str) -> list[str]:
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)])
        return [prefix + name for name in names]

    def _coefficients(self, prefix: str = "") -> tuple[Array, float]:
        """The slopes and the intercept. A column that was left out as redundant gets zero."""
        coef = self.result_.coef
        intercept = coef.get(prefix + INTERCEPT, 0.0) if self.fit_intercept else 0.0
        return np.array([coef.get(term, 0.0) for term in self._terms(prefix)]), intercept


class GLMRegressor(RegressorMixin, _GLM):
    """`es.regress` as a regressor. The default is least squares.

    Args:
        family: The response's distribution, by default `es.Normal()`.
        link: By default the family's own.
        prior: A distribution for every slope, or a dict of them by column. By default there is no penalty.
        fit_intercept: Whether to add an intercept.
    """

    def __init__(
        self, family: Any = None, *, link: str | None = None, prior: Any = None, fit_intercept: bool = True
    ) -> None:
        self.family, self.link, self.prior, self.fit_intercept = family, link, prior, fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are as for `es.fit`."""
        X, y = self._training(X, y, sample_weight=sample_weight, y_numeric=True)
        family = Normal() if self.family is None else as_model(self.family)
        if isinstance(family, Categorical):
            raise ValueError("a Categorical response has no mean to predict; use GLMClassifier")
        weights = declared_as(sample_weight, checked_weights(sample_weight, len(y)))
        options = {"family": family, "prior": self.prior, "weights": weights}
        self.result_ = self._regress(X, y, **options)
        self.coef_, self.intercept_ = self._coefficients()
        # The same fit with the redundant columns at zero, for rows that `result_` refuses to predict.
        self._reduced = self._regress(self._zeroed(X), y, **options) if self.result_.dropped else None
        return self

    def _zeroed(self, X: Any) -> Any:
        return X @ sparse.diags_array(1.0 - np.isin(self._terms(""), self.result_.dropped))

    def predict(self, X: Any) -> Array:
        """The mean of each row."""
        try:
            return self._means(X)
        except DataError as error:
            if self._reduced is None:
                raise
            means = self._reduced.predict(self._named(self._zeroed(self._validated(X, reset=False))))
            warnings.warn(f"the coefficients of redundant columns are taken as zero; otherwise {error}", stacklevel=2)
            return means


class GLMClassifier(ClassifierMixin, _GLM):
    """Logistic regression: `es.regress` with `es.Bernoulli()` for two classes, and `es.Categorical()` for more.

    Args:
        link: For two classes, "logit" (the default), "probit", "cloglog" or "cauchit".
        prior: "weak" is Normal(0, 2.5 / the column's sd) on each slope, so that separated classes have an estimate,
            whatever the units. None gives maximum likelihood, and anything else goes to `es.regress`.
        fit_intercept: Whether to add an intercept.
    """

    def __init__(self, *, link: str | None = None, prior: Any = "weak", fit_intercept: bool = True) -> None:
        self.link, self.prior, self.fit_intercept = link, prior, fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weights are as for `es.fit`. A class with none is not among `classes_`."""
        X, y = self._training(X, y, sample_weight=sample_weight)
        weights = checked_weights(sample_weight, len(y))
        if y.dtype.kind not in "bi" and (y.dtype.kind != "f" or np.any(np.rint(y) != y)):
            check_classification_targets(y)
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        levels = self.classes_.tolist()
        if len(levels) < 2:
            raise DataError(f"y has only one class, {levels[0]!r}, so there is nothing to tell apart")
        prefixes = [""] if len(levels) == 2 else [f"{level}~" for level in levels[1:]]
        family, response = (Bernoulli(), y == levels[1]) if len(levels) == 2 else (Categorical(), y)
        prior = self.prior
        if isinstance(prior, str) and prior == "weak":
            each = [Normal(0, _WEAK / spread) for spread in _spreads(X, weights)]
            prior = {term: own for prefix in prefixes for term, own in zip(self._terms(prefix), each, strict=True)}
        self.result_ = self._regress(
            X, response, family=family, prior=prior, weights=declared_as(sample_weight, weights)
        )
        rows = [self._coefficients(prefix) for prefix in prefixes]
        if len(levels) > 2:
            rows.insert(0, (np.zeros(self.n_features_in_), 0.0))
        self.coef_, self.intercept_ = map(np.array, zip(*rows, strict=True))
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_` in each row."""
        found = self._means(X)
        return found if found.ndim == 2 else np.column_stack([1 - found, found])

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        found = self._means(X)
        return self.classes_.take(found.argmax(axis=1) if found.ndim == 2 else found > 0.5)


class GaussianProcessRegressor(RegressorMixin, SklearnEstimator):
    """`es.krige` as a regressor.

    Args:
        kernel: One of `es.kernels`, whose holes are estimated.
        noise_variance: A number to hold it at. By default it is estimated.
        mean: As for `es.krige`, like the rest. By default an unknown constant.
        method: "ml" or "reml".
        solver: "exact", "state-space", "vecchia", or "auto" to choose by the number of rows.
        neighbours: How many points each is conditioned on by the "vecchia" solver.
        distance: "earth" for longitude and latitude, or "plane".
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        noise_variance: Any = None,
        mean: float | str | None = None,
        method: str = "ml",
        solver: str = "auto",
        neighbours: int | None = None,
        distance: str | None = None,
    ) -> None:
        self.kernel, self.noise_variance, self.mean = kernel, noise_variance, mean
        self.method, self.solver, self.neighbours, self.distance = method, solver, neighbours, distance

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate the holes in the kernel, the noise and the mean."""
        X, y = self._training(X, y, y_numeric=True)
        self.result_ = krige(X=self._named(X), y=y, **self.get_params(deep=False))
        self.kernel_ = self.result_.kernel
        return self

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False, *, latent: bool = False) -> Any:
        """The means, and on request the sd or covariance of new observations, or with `latent` of the function."""
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        new = self._new(X)
        if return_std:
            predictive = self.result_.predictive(new, latent=latent)
            return predictive.mean, predictive.sd
        means = self.result_.predict(new)
        return (means, self.result_.covariance(new, latent=latent)) if return_cov else means

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0, *, latent: bool = False) -> Array:
        """Joint draws at the rows of `X`, one in each column."""
        new = self._new(X)
        return self.result_.sample(new, n_samples, latent=latent, seed=seed_of(random_state)).T
