"""`es.fit` as scikit-learn's density estimators."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from estimand.data.reading import read_matrix
from estimand.data.tied_columns import as_rounded
from estimand.errors import NoEstimateError
from estimand.families.density.kde import KDE
from estimand.families.mixture import Mixture
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.interop.base import SklearnEstimator, checked_weights, declared_as, seed_of
from estimand.methods.fit import fit_model
from estimand.numerics.types import Array
from estimand.tasks.selection.fit import fit_choosing_margins


class _Density(DensityMixin, SklearnEstimator):
    def _fit(self, model: Any, is_default: bool, X: Any, sample_weight: Any, **options: Any) -> Self:
        X = self._training(X, sample_weight=sample_weight)
        options["weights"] = declared_as(sample_weight, checked_weights(sample_weight, len(X)))
        try:
            self.result_ = fit_choosing_margins(model, self._named(X), **options)
        except NoEstimateError as error:
            if not is_default or X.shape[1] == 1:
                raise
            self.result_ = fit_model(self._uncorrelated(X, options["weights"]), self._named(X), **options)
            warnings.warn(f"correlations are left out, since with them there is no estimate: {error}", stacklevel=3)
        self.dist_ = self.result_.dist
        return self

    def _uncorrelated(self, X: Array, weights: Any) -> Any:
        """The default model, for rows that do not determine a covariance."""
        raise NotImplementedError

    def _points(self, X: Any) -> Any:
        table = self._new(X)
        return table if isinstance(self.dist_, Multivariate) else np.asarray(table)[:, 0]

    def score_samples(self, X: Any) -> Array:
        """The log density of each row."""
        points = self._points(X)
        return self.dist_.logpdf(points)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        logs = self.score_samples(X)
        if (weights := checked_weights(sample_weight, len(logs))) is None:
            return float(logs.mean())
        # A row without weight may be impossible, and zero times minus infinity is NaN.
        return float(np.average(logs[weights > 0], weights=weights[weights > 0]))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Random draws, one in each row."""
        check_is_fitted(self)
        return self.dist_.sample(n_samples, seed=seed_of(random_state)).reshape(n_samples, self.n_features_in_)


class DensityEstimator(_Density):
    """`es.fit` as a density estimator.

    Args:
        model: Anything that `es.fit` takes, by default `es.KDE()`.
    """

    def __init__(self, model: Any = None) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of `X`. Weights are as for `es.fit`, and `y` is not used."""
        return self._fit(KDE() if self.model is None else self.model, self.model is None, X, sample_weight)

    def _uncorrelated(self, X: Array, weights: Any) -> KDE:
        # A constant column has no spread of its own, so it takes that of its rounding.
        rows = as_rounded(read_matrix(self._named(X), weights), only_if_coarse=True)
        normal = fit_model(MultivariateNormal(covariance="diagonal"), rows)
        return KDE(bandwidth=normal.dist.sd * normal.n ** (-1 / (X.shape[1] + 4)))  # Scott's rule


class MixtureEstimator(_Density):
    """`es.fit` of an `es.Mixture`, as a density estimator and a clusterer.

    Args:
        component: A model, or a list with one for each component. By default `es.MultivariateNormal()`.
        k: The number of components, a range to choose from, or None: one, or those that `component` lists.
        tied: The parameters that all the components share, such as "cov".
        criterion: How to choose from a range of `k`: "bic" (the default), "icl" or "cv".
        starts: The number of random starts.
        max_iter: The most iterations.
        random_state: For the starts, as `seed` is in `es.fit`.
    """

    def __init__(
        self,
        component: Any = None,
        *,
        k: Any = None,
        tied: Any = None,
        criterion: str | None = None,
        starts: int | None = None,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.component, self.k, self.tied, self.criterion = component, k, tied, criterion
        self.starts, self.max_iter, self.random_state = starts, max_iter, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of `X`. Weights are as for `es.fit`, and `y` is not used."""
        model = self._mixture(MultivariateNormal() if self.component is None else self.component)
        options = {"criterion": self.criterion, "starts": self.starts, "max_iter": self.max_iter}
        self._fit(model, self.component is None, X, sample_weight, seed=seed_of(self.random_state), **options)
        self.k_, self.weights_ = self.dist_.k, self.dist_.weights
        # scikit-learn counts a closed form as one iteration.
        self.n_iter_ = max(self.result_.iterations, 1)
        return self

    def _mixture(self, component: Any) -> Mixture:
        k = 1 if self.k is None and not isinstance(component, list | tuple) else self.k
        return Mixture(component, k=k, tied=self.tied)

    def _uncorrelated(self, X: Array, weights: Any) -> Mixture:
        return self._mixture(MultivariateNormal(covariance="diagonal"))

    def predict(self, X: Any) -> Array:
        """The index of each row's likeliest component, or -1 for a row that none could have produced."""
        points = self._points(X)
        return self.dist_.classify(points)

    def predict_proba(self, X: Any) -> Array:
        """The probability that each row came from each component."""
        points = self._points(X)
        return self.dist_.responsibilities(points)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and give each row's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)
