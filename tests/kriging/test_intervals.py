"""Profile intervals, against dense matrices and general-purpose optimisers."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import estimand as es

FALL = stats.chi2(1).ppf(0.95) / 2


def profile(book, X, y, start, **held):
    """The greatest log-likelihood with some of the parameters held."""
    names = [name for name in start if name not in held and name != "mean"]

    def cost(logs):
        p = dict(zip(names, np.exp(logs), strict=True)) | held
        K = book.matern32(X, X, p["variance"], p["lengthscale"]) + p["noise_variance"] * np.eye(len(y))
        root = linalg.cholesky(K, lower=True)
        white, ones = linalg.solve_triangular(root, np.c_[y, np.ones(len(y))], lower=True).T
        errors = white - p.get("mean", white @ ones / (ones @ ones)) * ones
        return np.log(root.diagonal()).sum() + (errors @ errors + len(y) * np.log(2 * np.pi)) / 2

    logs = np.log([start[name] for name in names])
    return -optimize.minimize(cost, logs, method="Nelder-Mead", options={"xatol": 1e-4, "fatol": 1e-9}).fun


def assert_is_an_end(book, X, y, fit, start, name, end):
    """The true end is within 0.001 standard errors of it."""
    floor, error = profile(book, X, y, start) - FALL, 1e-3 * fit.stderr[name]
    below, above = (profile(book, X, y, start, **{name: end + side * error}) - floor for side in (-1, 1))
    assert below * above < 0


@pytest.mark.parametrize("name", ["variance", "lengthscale", "noise_variance", "mean"])
def test_the_ends_of_the_guides_map_are_the_true_ones(book, name):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3000, (2, 150)).T
    y = 6 + np.sin(X[:, 0] / 400) * np.cos(X[:, 1] / 600) + rng.normal(0, 0.2, 150)
    fit = es.krige(X=X, y=y)
    for end in fit.confint()[name]:
        assert_is_an_end(book, X, y, fit, fit.params, name, end)
    assert fit.confint()["variance"][1] == pytest.approx(1.87366, abs=1e-4)


def test_a_noise_that_is_best_at_zero_comes_back_along_a_profile(book):
    X, y = book.field(40)
    fit = es.krige(X=X, y=y, kernel=es.kernels.Matern32())
    assert fit.params["noise_variance"] == 0
    ends, start = fit.confint(), fit.params | {"noise_variance": 0.01}
    assert_is_an_end(book, X, y, fit, start, "variance", ends["variance"][0])
    assert_is_an_end(book, X, y, fit, start, "lengthscale", ends["lengthscale"][1])


def test_there_is_no_single_distribution(book):
    X, y = book.field(20)
    with pytest.raises(AttributeError, match=r"predictive\(new\)"):
        _ = es.krige(X=X, y=y).dist
