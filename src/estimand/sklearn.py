"""scikit-learn estimators. Each keeps estimand's own result, with its errors and notes, as `result_`."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "estimand.sklearn needs scikit-learn; install it with: pip install scikit-learn", name="sklearn"
    ) from error

from estimand.interop.densities import DensityEstimator, MixtureEstimator
from estimand.interop.regressions import GaussianProcessRegressor, GLMClassifier, GLMRegressor

__all__ = ["DensityEstimator", "GLMClassifier", "GLMRegressor", "GaussianProcessRegressor", "MixtureEstimator"]
