"""scikit-learn's conventions for input and randomness, translated to estimand's."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from estimand.data.columns import check_weights, per_row
from estimand.errors import DataError
from estimand.numerics.types import Array


class Estimator(BaseEstimator):
    result_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _validated(self, *data: Any, **options: Any) -> Any:
        formats = ["csr", "csc"] if get_tags(self).input_tags.sparse else False
        return validate_data(self, *data, accept_sparse=formats, dtype=np.float64, **options)

    def _training(self, *data: Any, **options: Any) -> Any:
        # If this fit fails, the last one must not answer in its place.
        self.__dict__.pop("result_", None)
        return self._validated(*data, ensure_min_samples=2, **options)

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._named(self._validated(X, reset=False))

    def _named(self, X: Any) -> Any:
        """With the names of the fitted frame, so that results show them and options can refer to them."""
        if sparse.issparse(X) or not hasattr(self, "feature_names_in_"):
            return X
        return pd.DataFrame(X, columns=self.feature_names_in_, copy=False)


def frequencies(sample_weight: Any, length: int) -> Array | None:
    """Checked weights. Unlike elsewhere in estimand, a missing one is an error, as it is in scikit-learn."""
    if sample_weight is None:
        return None
    weights = per_row(sample_weight, length, "sample_weight").astype(float)
    check_weights(weights)
    if np.isnan(weights).any():
        row = int(np.isnan(weights).argmax())
        raise DataError(f"sample_weight is missing in row {row}; give it 0 to leave the row out", row)
    if not weights.any():
        raise DataError("every sample_weight is zero, so there are no rows to fit")
    return weights


def seed_of(random_state: Any) -> Any:
    """A whole number stays as it is, so that it gives the same result as estimand's `seed=`."""
    if isinstance(random_state, int | np.integer | np.random.Generator):
        return random_state
    return check_random_state(random_state).randint(2**31 - 1)
