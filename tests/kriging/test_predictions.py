import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

KERNEL = es.kernels.Matern32(1.3, 0.3)
MEANS = {
    4.0: lambda X: X[:, :0],
    None: lambda X: np.ones((len(X), 1)),
    "x0 + I(x1**2)": lambda X: np.column_stack([np.ones(len(X)), X[:, 0], X[:, 1] ** 2]),
}
# With as many neighbours as sites, Vecchia's approximation is exact.
SOLVERS = [{}, {"neighbours": 40}]


@pytest.fixture
def data(book):
    """Repeated sites and uneven noise, with a noiseless reading among noisy ones at the first site."""
    X, y = book.field(30)
    X[24:] = X[[0, 0, 1, 1, 1, 2]]
    return X, y, np.concatenate([[0], np.linspace(0.01, 0.3, 29)])


@pytest.mark.parametrize("options", SOLVERS)
@pytest.mark.parametrize("mean", MEANS)
def test_simple_ordinary_and_universal_kriging(book, data, mean, options):
    (X, y, noise), new = data, np.random.default_rng(5).uniform(-0.2, 1.2, (9, 2))
    new[-1] = new[0]
    known, design = mean if isinstance(mean, float) else 0.0, MEANS[mean]
    K, cross, own = (book.matern32(a, b, 1.3, 0.3) for a, b in [(X, X), (X, new), (new, new)])
    K += np.diag(noise)
    centre, cov = book.predict(K, design(X), y - known, cross, own, design(new))

    fit = es.krige(X=X, y=y, kernel=KERNEL, noise_variance=noise, mean=mean, **options)
    assert_allclose(fit.loglik, book.loglik(K, design(X), y - known), rtol=1e-9)
    assert_allclose(fit.predict(new), centre + known, rtol=1e-9)
    assert_allclose(fit.predictive(new, latent=True).variance, cov.diagonal(), rtol=1e-8)
    assert_allclose(fit.covariance(new, noise_variance=0.2), cov + 0.2 * np.eye(9), atol=1e-9)
    above = stats.norm(centre + known, np.sqrt(cov.diagonal() + 0.2)).sf(5.5)
    assert_allclose(fit.exceedance(new, 5.5, noise_variance=0.2), above, rtol=1e-7)

    draws = fit.sample(new, 20_000, latent=True, seed=0)
    assert_allclose(draws.mean(axis=0), centre + known, atol=0.04)
    assert_allclose(np.cov(draws.T), cov, atol=0.04 * cov.max())
    assert_allclose(draws[:, 0], draws[:, -1])


@pytest.mark.parametrize("options", SOLVERS)
@pytest.mark.parametrize("mean", MEANS)
def test_leave_one_out_matches_refitting(book, data, mean, options):
    X, y, noise = data
    known, F = mean if isinstance(mean, float) else 0.0, MEANS[mean](X)
    K = book.matern32(X, X, 1.3, 0.3) + np.diag(noise)
    loo = es.krige(X=X, y=y, kernel=KERNEL, noise_variance=noise, mean=mean, **options).loo
    for i in range(len(y)):
        rest = np.arange(len(y)) != i
        centre, cov = book.predict(K[rest][:, rest], F[rest], y[rest] - known, K[rest][:, [i]], K[i, i], F[[i]])
        assert_allclose([loo.mean[i], loo.variance[i]], [centre[0] + known, cov[0, 0]], rtol=1e-7)


@pytest.mark.parametrize("options", SOLVERS)
def test_no_noise_interpolates(book, options):
    X, y = book.field(100)
    fit = es.krige(X=X, y=y, kernel=KERNEL, noise_variance=0, **options)
    assert_allclose(fit.predict(X), y, atol=1e-6)
    assert fit.predictive(X).sd.max() < 1e-5
    assert_allclose(fit.sample(X, 2, seed=0), [y, y], atol=1e-4)


def test_a_new_observation_adds_the_noise(book):
    X, y = book.field(100)
    fit = es.krige(X=X, y=y)
    gap = fit.predictive(X + 0.01).variance - fit.predictive(X + 0.01, latent=True).variance
    assert_allclose(gap, fit.params["noise_variance"])


def test_a_large_grid_takes_bounded_memory(book):
    X, y = book.field(200)
    fit = es.krige(X=X, y=y, kernel=KERNEL, noise_variance=0.1)
    grid = np.stack(np.meshgrid(np.linspace(0, 1, 300), np.linspace(0, 1, 400)), axis=-1)
    tracemalloc.start()
    found = fit.predictive(grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # all the covariances at once would take 192 MB
    assert_allclose(found.mean[-1, ::50], fit.predict(grid[-1, ::50]))


def test_variogram(book):
    X, y = book.field(40)
    found = es.krige(X=X, y=y, kernel=KERNEL, noise_variance=0.1).variogram(bins=2, max_distance=0.5)
    i, j = np.triu_indices(40, 1)
    near = np.hypot(*(X[i] - X[j]).T) < 0.25
    assert found.pairs[0] == near.sum()
    assert_allclose(found.semivariance[0], np.mean((y[i] - y[j])[near] ** 2) / 2)
    assert_allclose(found.fitted[0], np.mean(1.4 - book.matern32(X, X, 1.3, 0.3)[i, j][near]))
