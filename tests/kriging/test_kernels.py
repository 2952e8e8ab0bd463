import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as peer

import estimand as es
from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Measurements, Sites
from estimand.methods.kriging.solvers import SolverChoice

K = es.kernels


def spherical(X):
    r = cdist(X, X) / 0.7
    return np.where(r < 1, 1 - 1.5 * r + 0.5 * r**3, 0)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (K.RBF(2, 0.4), 2 * peer.RBF(0.4)),
        (K.RBF(2, [0.4, 3]), 2 * peer.RBF([0.4, 3])),
        (K.Matern12(2, 0.4), 2 * peer.Matern(0.4, nu=0.5)),
        (K.Matern32(2, [0.4, 0.1]), 2 * peer.Matern([0.4, 0.1], nu=1.5)),
        (K.Matern52(2, 0.4), 2 * peer.Matern(0.4, nu=2.5)),
        (K.RationalQuadratic(2, 0.4, alpha=0.6), 2 * peer.RationalQuadratic(0.4, 0.6)),
        (K.Periodic(1, 0.8, period=0.3, inputs="b"), lambda X: peer.ExpSineSquared(0.8, 0.3)(X[:, 1:])),
        (K.Linear(3, 2), 0.75 * peer.DotProduct(0)),
        (K.Spherical(1, 0.7), spherical),
        ((K.RBF(1, 1) + K.Linear(1, 1)) * K.RBF(3, 2), (peer.RBF(1) + peer.DotProduct(0)) * 3 * peer.RBF(2)),
    ],
    ids=lambda value: f"{value:name}" if isinstance(value, K.Kernel) else "",
)
def test_values(kernel, expected):
    X = np.random.default_rng(0).random((12, 2))
    model = CovarianceModel(kernel, 0.0, ["a", "b"])
    assert_allclose(model.covariance(PointPairs.between(X.T, X.T), model.values([])), expected(X), atol=1e-14)


@pytest.mark.parametrize("neighbours", [None, 7])
@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        K.RBF(per_input=True) + K.Matern12(per_input=True) + K.Linear(per_input=True),
        K.Matern52(lengthscale=es.Gamma(3, 2)) * K.Periodic(per_input=True) + K.Spherical(),
        (K.Matern32() + K.Linear()) * K.RationalQuadratic(lengthscale=[None, 0.5]) + K.Periodic(),
    ],
    ids=lambda kernel: f"{kernel:name}",
)
def test_gradient_matches_differences(book, kernel, restricted, neighbours):
    X, y = book.field(45)
    X[40:] = X[:5]
    design = np.column_stack([np.ones(45), np.sin(np.arange(45))])
    sites = Sites(Measurements(X, y, design, np.ones(45), np.arange(45)), ["one", "wave"])
    model = CovarianceModel(kernel, None, ["a", "b"])
    point = np.random.default_rng(1).normal(-0.5, 0.3, len(model.free))
    likelihood = KrigingLikelihood(
        model, sites, SolverChoice(neighbours).solver(model, sites, model.values(point)), restricted
    )
    moves = 1e-6 * np.eye(len(point))
    values = np.array([[likelihood(point + side * move, False).value for side in (-1, 1)] for move in moves])
    assert_allclose(likelihood(point).gradient, np.diff(values)[:, 0] / 2e-6, rtol=1e-5, atol=1e-6)


def test_repr_rebuilds_the_kernel():
    kernel = (K.RBF(2, [None, 3]) + K.Linear(inputs="t")) * K.Periodic(period=es.Normal(7, 1), per_input=True)
    assert eval(repr(kernel), {**vars(K), "Normal": es.Normal}) == kernel


def test_a_product_estimates_one_variance(book):
    X, y = book.field(60)
    fit = es.krige(X=X, y=y, kernel=K.RBF(inputs=0) * K.RBF(inputs=1))
    same = es.krige(X=X, y=y, kernel=K.RBF(per_input=True))
    assert fit.n_params == same.n_params == 5
    assert fit.params["rbf_2.variance"] == 1
    assert_allclose([fit.params[f"rbf_{i}.lengthscale"] for i in (1, 2)], same.params["lengthscale"], rtol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: K.RBF(lengthscale=-1), "above 0"),
        (lambda: K.RBF(variance=[1, 2]), "one number"),
        (lambda: K.RBF(lengthscale=[1, 2]), "2 lengthscales for 4 inputs"),
        (lambda: K.RBF(inputs="z"), "among x0, x1"),
        (lambda: K.RBF(lengthscale=es.Normal()), "with all its parameters"),
        (lambda: K.Spherical(), "up to three inputs"),
        (lambda: K.RBF, "with its brackets"),
    ],
)
def test_bad_kernels(book, make, message):
    X, y = book.field(20, width=4)
    with pytest.raises((TypeError, ValueError), match=message):
        es.krige(X=X, y=y, kernel=make())
