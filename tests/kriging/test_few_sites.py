"""With few sites, predictions allow for the kernel's uncertainty."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

NEW = np.array([[0.5, 0.5], [0.55, 0.5], [1.2, 0.1]])


@pytest.mark.parametrize(("kernels", "error"), [(32, 0.1), (500, 0.02)])
def test_variances_are_mean_squared_errors_over_the_posterior(book, monkeypatch, kernels, error):
    monkeypatch.setattr("estimand.methods.kriging.plausible._KEPT", kernels)
    X, y = book.field(12)
    kernel, F = es.kernels.Matern32(es.LogNormal(0, 1), es.LogNormal(-1, 1)), np.ones((12, 1))
    fit = es.krige(X=X, y=y, kernel=kernel, noise_variance=0.1)
    logs, squares, z = [], [], np.linspace(-4, 4, 25)
    for u, v in np.reshape(np.meshgrid(z, z), (2, -1)).T:
        K, cross, own = (book.matern32(a, b, np.exp(u), np.exp(v - 1)) for a, b in [(X, X), (X, NEW), (NEW, NEW)])
        mean, cov = book.predict(K + 0.1 * np.eye(12), F, y, cross, own, F[:3])
        logs.append(book.loglik(K + 0.1 * np.eye(12), F, y, restricted=True) - (u * u + v * v) / 2)
        squares.append(cov.diagonal() + (mean - fit.predict(NEW)) ** 2)
    expected = np.sqrt(np.average(squares, axis=0, weights=np.exp(logs)))
    assert_allclose(fit.predictive(NEW, latent=True).sd, expected, rtol=error)


@pytest.mark.parametrize("options", [{}, {"neighbours": 20}])
def test_draws_covariances_and_files_agree_with_the_variances(book, options, tmp_path):
    X, y = book.field(12)
    fit = es.krige(X=X, y=y, **options)
    cov = fit.covariance(NEW)
    assert_allclose(cov.diagonal(), fit.predictive(NEW).variance)
    assert_allclose(np.cov(fit.sample(NEW, 20_000, seed=0).T), cov, atol=0.04 * cov.max())
    fit.save(tmp_path / "k.json")
    assert_array_equal(es.load(tmp_path / "k.json").predictive(NEW).sd, fit.predictive(NEW).sd)


def test_units_do_not_matter(book):
    X, y = book.field(15)
    plain, moved = es.krige(X=X, y=y), es.krige(X=1e6 * X + 1e7, y=y / 1e9)
    assert_allclose(1e9 * moved.predictive(1e6 * NEW + 1e7).sd, plain.predictive(NEW).sd, rtol=1e-3)


def test_no_noise_still_interpolates(book):
    X, y = book.field(10)
    assert es.krige(X=X, y=y, noise_variance=0).predictive(X).sd.max() < 1e-4


def test_smooth_data_whose_best_noise_is_zero_stay_precise():
    t = np.linspace(0, 20, 30)
    found = es.krige(X=t, y=np.sin(t), kernel=es.kernels.RBF()).predictive(t[:-1] + 0.3)
    assert np.abs(found.mean - np.sin(t[:-1] + 0.3)).max() < 3 * found.sd.max() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_five_sites_near_a_plane(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((5, 2))
    found = es.krige(X=X, y=X @ [1, 2] + rng.normal(0, 1e-4, 5)).predictive([X.mean(axis=0)])
    assert_allclose(found.mean, X.mean(axis=0) @ [1, 2], atol=0.01)
    assert np.isfinite(found.sd).all()
