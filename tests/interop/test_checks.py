"""scikit-learn's own conformance checks."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    estimator_checks_generator,
)

import estimand as es
from estimand.sklearn import DensityEstimator, GaussianProcessRegressor, GLMClassifier, GLMRegressor, MixtureEstimator

ESTIMATORS = [DensityEstimator(), MixtureEstimator(), GLMRegressor(), GLMClassifier(), GaussianProcessRegressor()]
WITH_WIDE_DATA = [
    DensityEstimator(es.KDE(bandwidth=0.5)),
    MixtureEstimator(es.MultivariateNormal(covariance="diagonal")),
    GLMRegressor(es.Normal(sd=1), prior=es.Normal(0, 1)),
]
# These checks fit 30 columns to at most 15 distinct rows, which determine neither a covariance nor 30 free slopes.
WIDE = (check_sample_weight_equivalence_on_dense_data, check_sample_weight_equivalence_on_sparse_data)
REFUSALS = {
    DensityEstimator: (es.NoEstimateError, "no density in 30 dimensions"),
    MixtureEstimator: (es.NoEstimateError, "covariance of 30 columns is singular"),
    GLMRegressor: (es.DataError, "did not determine"),
}


CASES = [
    pytest.param(own, check, id=f"{type(own).__name__}-{check.func.__name__}")
    for estimator in ESTIMATORS
    for own, check in estimator_checks_generator(estimator)
]


@pytest.mark.parametrize(("estimator", "check"), CASES)
def test_defaults_conform(estimator, check):
    if check.func in WIDE and type(estimator) in REFUSALS:
        error, reason = REFUSALS[type(estimator)]
        with pytest.raises(error, match=reason):
            check(estimator)
    else:
        check(estimator)


@pytest.mark.parametrize("estimator", WITH_WIDE_DATA, ids=repr)
def test_models_that_suit_wide_data_pass_every_check(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
