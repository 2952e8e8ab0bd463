"""The estimators agree with independent implementations, and work inside scikit-learn's tools."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import gaussian_process, linear_model
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import estimand as es
from estimand.sklearn import DensityEstimator, GaussianProcessRegressor, GLMClassifier, GLMRegressor, MixtureEstimator

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2)).astype(np.float32).astype(float)
WAVE = np.sin(2 * X[:, 0]) + rng.normal(0, 0.1, 120)
COUNTS = rng.poisson(np.exp(1 + X[:, 0]))
KINDS = np.array(["ash", "elm", "oak"])[np.digitize(X[:, 0] + rng.normal(size=120), [-0.5, 0.5])]
CLUSTERS = X + 8 * (np.arange(120) % 2)[:, None]
WEIGHTS = rng.integers(0, 4, 120)
EACH = [
    (DensityEstimator(), None, "score_samples"),
    (MixtureEstimator(k=2), None, "predict_proba"),
    (GLMRegressor(es.Poisson()), COUNTS, "predict"),
    (GLMClassifier(), KINDS, "predict_proba"),
    (GaussianProcessRegressor(), WAVE, "predict"),
]


def test_kernel_density_is_scikit_learns():
    ours = DensityEstimator(es.KDE(bandwidth=0.4)).fit(X, sample_weight=WEIGHTS + 1)
    wanted = KernelDensity(bandwidth=0.4).fit(X, sample_weight=WEIGHTS + 1).score_samples(X)
    assert_allclose(ours.score_samples(X), wanted, rtol=1e-6)
    assert ours.score(X, sample_weight=WEIGHTS) == pytest.approx(np.average(wanted, weights=WEIGHTS))


def test_a_family_takes_one_column():
    ours = DensityEstimator(es.Normal()).fit(X[:, :1])
    assert_allclose(ours.score_samples(X[:, :1]), stats.norm(X[:, 0].mean(), X[:, 0].std()).logpdf(X[:, 0]))
    assert_array_equal(ours.sample(4, random_state=1), ours.dist_.sample(4, seed=1)[:, None])


def test_an_impossible_row_without_weight_does_not_spoil_the_score():
    ours = DensityEstimator(es.Exponential(rate=1)).fit([[1], [2]])
    assert ours.score([[-1], [3]], sample_weight=[0, 1]) == pytest.approx(-3)


def test_mixture_is_scikit_learns():
    ours = MixtureEstimator(k=range(1, 4))
    labels = ours.fit_predict(CLUSTERS)
    theirs = GaussianMixture(2, reg_covar=0, tol=1e-10, random_state=0).fit(CLUSTERS)
    assert ours.k_ == 2
    assert_array_equal(labels, np.arange(120) % 2)
    assert_allclose(ours.score_samples(CLUSTERS), theirs.score_samples(CLUSTERS), rtol=1e-5)


def test_listed_components_need_no_k():
    assert MixtureEstimator([es.Normal(sd=1), es.Normal()]).fit(CLUSTERS[:, :1]).k_ == 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_poisson_regression_is_scikit_learns(intercept, form):
    ours = GLMRegressor(es.Poisson(), fit_intercept=intercept).fit(form(X), COUNTS, WEIGHTS)
    theirs = linear_model.PoissonRegressor(alpha=0, fit_intercept=intercept, solver="newton-cholesky", tol=1e-12)
    theirs.fit(X, COUNTS, WEIGHTS)
    assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-6)


def test_a_redundant_column_keeps_its_place():
    wide = np.c_[X[:, 0], 2 * X[:, 0], X[:, 1]]
    ours = GLMRegressor().fit(wide, WAVE)
    assert ours.coef_[1] == 0
    assert_allclose(wide @ ours.coef_ + ours.intercept_, linear_model.LinearRegression().fit(X, WAVE).predict(X))


def test_undetermined_predictions_warn_and_follow_the_coefficients():
    ours, new = GLMRegressor().fit(np.c_[X, X.sum(axis=1)], WAVE), np.c_[X, np.ones(len(X))]
    with pytest.warns(UserWarning, match="taken as zero"):
        assert_allclose(ours.predict(new), linear_model.LinearRegression().fit(X, WAVE).predict(X))


def test_defaults_leave_out_correlations_that_have_no_estimate():
    flat = np.c_[X, X.sum(axis=1)] * [1e-6, 1, 1e6]
    with pytest.warns(UserWarning, match="correlations are left out"):
        mixture, kernels = MixtureEstimator().fit(flat), DensityEstimator().fit(flat)
    sd = flat.std(axis=0)
    assert_allclose(mixture.score_samples(flat), stats.norm.logpdf(flat, flat.mean(axis=0), sd).sum(axis=1))
    wanted = stats.norm.pdf(flat[:5, None], flat, sd * len(flat) ** (-1 / 7)).prod(axis=2).mean(axis=1)
    assert_allclose(kernels.score_samples(flat[:5]), np.log(wanted), rtol=1e-6)
    with pytest.raises(es.NoEstimateError):
        MixtureEstimator(es.MultivariateNormal()).fit(flat)


# Its replacement is not in the oldest scikit-learn that works.
WITH_C = pytest.mark.filterwarnings("ignore:'C' was deprecated")


@WITH_C
def test_the_weak_prior_is_ridge_on_standardised_columns():
    theirs = make_pipeline(StandardScaler(), linear_model.LogisticRegression(C=2.5**2, tol=1e-10))
    separated, rescaled = X[:, 0] > 0, X * [1e-8, 1e8] + [0, 1e12]
    wanted = theirs.fit(X, separated).predict_proba(X)
    assert_allclose(GLMClassifier().fit(rescaled, separated).predict_proba(rescaled), wanted, atol=1e-5)
    with pytest.raises(es.NoEstimateError):
        GLMClassifier(prior=None).fit(X, separated)


@WITH_C
def test_several_classes_by_maximum_likelihood():
    ours = GLMClassifier(prior=None).fit(X, KINDS)
    wanted = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(X, KINDS).predict_proba(X)
    assert_allclose(ours.predict_proba(X), wanted, atol=1e-5)
    assert_allclose(special.softmax(X @ ours.coef_.T + ours.intercept_, axis=1), wanted, atol=1e-5)


@pytest.mark.parametrize("absent", [0, 1, 3])
@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight_is_not_a_class(absent, classes):
    labels = np.arange(120) % classes
    kept = labels != absent
    weighted, subset = GLMClassifier().fit(X, labels, kept), GLMClassifier().fit(X[kept], labels[kept])
    assert_array_equal(weighted.classes_, subset.classes_)
    assert_allclose(weighted.coef_, subset.coef_, atol=1e-8)
    assert_allclose(weighted.predict_proba(X), subset.predict_proba(X))


def test_gaussian_process_is_scikit_learns():
    ours = GaussianProcessRegressor(es.kernels.RBF(1, 0.7), noise_variance=0.01, mean=0).fit(X, WAVE)
    theirs = gaussian_process.GaussianProcessRegressor(gaussian_process.kernels.RBF(0.7), alpha=0.01, optimizer=None)
    new = X[:5] + 0.3
    mean, cov = theirs.fit(X, WAVE).predict(new, return_cov=True)
    assert_allclose(ours.predict(new, return_std=True), [mean, np.sqrt(cov.diagonal() + 0.01)], rtol=1e-6)
    assert_allclose(ours.predict(new, return_cov=True, latent=True)[1], cov, atol=1e-9)
    assert_allclose(ours.sample_y(new, 4000).mean(axis=1), mean, atol=0.05)
    with pytest.raises(ValueError, match="not both"):
        ours.predict(new, return_std=True, return_cov=True)


@pytest.mark.parametrize(
    ("estimator", "data", "name", "worse", "better"),
    [
        (DensityEstimator(), (CLUSTERS,), "model", es.MultivariateNormal(), es.KDE()),
        (MixtureEstimator(), (CLUSTERS,), "k", 1, 2),
        (GLMRegressor(), (X, COUNTS), "family", es.Normal(), es.Poisson()),
        (GLMClassifier(), load_iris(return_X_y=True), "prior", es.Normal(0, 0.001), "weak"),
        (GaussianProcessRegressor(), (X, WAVE), "kernel", es.kernels.Linear(), es.kernels.RBF()),
    ],
)
def test_grid_search_over_a_pipeline(estimator, data, name, worse, better):
    key = f"{type(estimator).__name__.lower()}__{name}"
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator), {key: [worse, better]}, cv=folds, error_score="raise"
    )
    assert search.fit(*data).best_params_ == {key: better}
    assert pickle.loads(pickle.dumps(search)).score(*data) == pytest.approx(search.score(*data), rel=1e-14)


@pytest.mark.parametrize(("estimator", "y", "method"), EACH)
def test_frames_give_the_same_answers(estimator, y, method):
    frame = pd.DataFrame(CLUSTERS.astype(np.float32), columns=["girth", "height (m)"])
    array = frame.to_numpy(float)
    wanted = getattr(clone(estimator).fit(array, y), method)(array)
    for table in (frame, frame.astype("Float32"), pl.from_pandas(frame), pa.table(frame)):
        assert_allclose(getattr(clone(estimator).fit(table, y), method)(table), wanted, rtol=1e-6, atol=1e-12)


def test_options_and_results_use_the_names_of_columns():
    frame = pd.DataFrame(X, columns=["girth", "height"])
    ours = GLMRegressor(prior={"height": es.Normal(5, 1e-6)}).fit(frame, WAVE)
    assert list(ours.result_.coef) == ["Intercept", "girth", "height"]
    assert ours.coef_[1] == pytest.approx(5)


@pytest.mark.parametrize(("weight", "problem"), [(np.nan, "missing in row 7"), (-1, "row 7 is -1")])
def test_bad_weights(weight, problem):
    with pytest.raises(es.DataError, match=problem):
        GLMRegressor().fit(X, WAVE, np.where(np.arange(120) == 7, weight, 1))


def test_a_failed_fit_does_not_leave_the_last_one():
    ours = DensityEstimator().fit(X)
    with pytest.raises(es.NoEstimateError):
        ours.fit(np.ones((9, 2)))
    with pytest.raises(NotFittedError):
        ours.score(X)


def test_scikit_learn_is_optional():
    code = (
        "import sys; sys.modules['sklearn'] = None; import estimand as es;"
        "print(es.fit(es.Normal(), [1, 3]).params['mean']); import estimand.sklearn"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "2.0\n"
    assert "pip install scikit-learn" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("estimator", [GLMRegressor(es.Poisson()), GLMClassifier()])
def test_arrays_that_skip_the_checks_get_the_answers_and_errors_of_lists(estimator, bad):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(40, 2)), rng.integers(2, size=40)
    wanted = estimator.fit(rows.tolist(), y.tolist()).predict(rows.tolist())
    assert_allclose(estimator.fit(rows, y).predict(rows), wanted)
    rows[3, 1] = bad
    for call in (estimator.predict, lambda new: estimator.fit(new, y)):
        with pytest.raises(ValueError, match=r"NaN|infinit"):
            call(rows)
