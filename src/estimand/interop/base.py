"""scikit-learn's conventions for input and randomness, translated to estimand's."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from estimand.data.columns import per_row
from estimand.data.pairing import check_paired
from estimand.data.weights import Weights, check_weights, like, values_of
from estimand.errors import DataError
from estimand.numerics.types import Array


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0


def is_finite(values: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(abs(values.sum()) < np.inf)


def _is_plain_response(y: Any, X: Array) -> bool:
    return type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "bif" and is_finite(y)


class SklearnEstimator(BaseEstimator):
    result_: Any
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _validated(self, *data: Any, **options: Any) -> Any:
        formats = ["csr", "csc"] if get_tags(self).input_tags.sparse else False
        return validate_data(self, *data, accept_sparse=formats, dtype=np.float64, **options)

    def _training(self, X: Any, *y: Any, sample_weight: Any = None, **options: Any) -> Any:
        # If this fit fails, the last one must not answer in its place.
        self.__dict__.pop("result_", None)
        check_paired({"X": X, "y": y, "sample_weight": sample_weight})
        if not (_is_plain(X) and len(X) > 1 and is_finite(X) and all(_is_plain_response(own, X) for own in y)):
            return self._validated(X, *y, ensure_min_samples=2, **options)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = X.shape[1]
        return (X, *y) if y else X

    def _new(self, X: Any, checks_finite: bool = True) -> Any:
        """scikit-learn's checks take longer than most predictions, so an array that would pass them skips them."""
        is_unnamed = hasattr(self, "result_") and not hasattr(self, "feature_names_in_")
        if is_unnamed and _is_plain(X) and X.shape[1] == self.n_features_in_ and (not checks_finite or is_finite(X)):
            return X
        check_is_fitted(self)
        return self._named(self._validated(X, reset=False))

    def _named(self, X: Any) -> Any:
        """With the names of the fitted frame, so that results show them and options can refer to them."""
        if sparse.issparse(X) or not hasattr(self, "feature_names_in_"):
            return X
        return pd.DataFrame(X, columns=self.feature_names_in_, copy=False)


def checked_weights(sample_weight: Any, length: int) -> Array | None:
    """Unlike elsewhere in estimand, a missing one is an error, as it is in scikit-learn."""
    if sample_weight is None:
        return None
    weights = per_row(values_of(sample_weight), length, "sample_weight").astype(float)
    check_weights(weights)
    if np.isnan(weights).any():
        row = int(np.isnan(weights).argmax())
        raise DataError(f"sample_weight is missing in row {row}; give it 0 to leave the row out", row)
    if not weights.any():
        raise DataError("every sample_weight is zero, so there are no rows to fit")
    return weights


def declared_as(sample_weight: Any, weights: Array | None) -> Any:
    """Checked weights, of the kind that `sample_weight` declares, if it does."""
    return like(sample_weight, weights) if isinstance(sample_weight, Weights) else weights


def seed_of(random_state: Any) -> Any:
    """A whole number stays as it is, so that it gives the same result as estimand's `seed=`."""
    if isinstance(random_state, int | np.integer | np.random.Generator):
        return random_state
    return check_random_state(random_state).randint(2**31 - 1)
