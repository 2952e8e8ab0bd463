"""scikit-learn's own conformance checks."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from estimand.sklearn import DensityEstimator, GaussianProcessRegressor, GLMClassifier, GLMRegressor, MixtureEstimator

ESTIMATORS = [DensityEstimator(), MixtureEstimator(), GLMRegressor(), GLMClassifier(), GaussianProcessRegressor()]


@pytest.mark.filterwarnings("ignore:correlations are left out", "ignore:the coefficients of redundant")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_defaults_pass_every_check(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
