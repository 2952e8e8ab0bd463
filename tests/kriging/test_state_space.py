"""The filter for one input, against dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimand as es

K = es.kernels
rng = np.random.default_rng(0)
TIMES = np.r_[rng.uniform(-20, 20, 110), np.arange(20.0), 3, 3, 5]
VALUES = np.sin(2 * np.pi * TIMES / 7) + np.sin(TIMES / 3) + rng.normal(0, 0.3, len(TIMES))
NEW = np.array([30, -25, 3, 0.5, 0.6, 30, 21])
KERNELS = {
    "rough": K.Matern12(1, 3),
    "smooth": K.Matern52(2, 30) + K.Matern32(0.5, 1),
    "product": K.Matern52(2, 9) * K.Matern32(1, 4),
    "changing cycle": K.Periodic(1, 0.6, 7) * K.Matern32(1, 50) + K.Matern12(0.3, 2),
    "two cycles": K.Periodic(1, 4, 7) * K.Periodic(1, 5, 3.5),
}


@pytest.mark.parametrize("name", KERNELS)
def test_everything_agrees_with_the_dense_solver(name, tmp_path):
    given = {"X": TIMES, "y": VALUES, "kernel": KERNELS[name], "noise_variance": 0.1, "mean": "x0"}
    es.krige(**given, solver="state-space").save(tmp_path / "k.json")
    dense, fit = es.krige(**given), es.load(tmp_path / "k.json")
    assert (dense.solver, fit.solver) == ("exact", "state-space")
    assert_allclose(fit.loglik, dense.loglik, atol=1e-8)
    found, expected = fit.predictive(NEW), dense.predictive(NEW)
    assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], atol=1e-9)
    assert_allclose([fit.loo.mean, fit.loo.variance], [dense.loo.mean, dense.loo.variance], atol=1e-9)
    cov = dense.covariance(NEW, latent=True)
    assert_allclose(fit.covariance(NEW, latent=True), cov, atol=1e-9)
    sds = np.sqrt(cov.diagonal())
    assert_allclose(
        np.cov(fit.sample(NEW, 4000, latent=True, seed=0).T / sds[:, None]), cov / np.outer(sds, sds), atol=0.08
    )


@pytest.mark.parametrize(
    ("kernel", "method"), [(None, "reml"), (K.Periodic(lengthscale=es.LogNormal(1, 0.3)) + K.Matern52(), "ml")]
)
def test_estimates_and_errors_agree(kernel, method):
    dense, fit = (es.krige(X=TIMES, y=VALUES, kernel=kernel, method=method, solver=s) for s in ("exact", "state-space"))
    for name, error in dense.stderr.items():
        assert_allclose([fit.params[name], fit.stderr[name]], [dense.params[name], error], atol=0.002 * error)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_units_do_not_matter(unit):
    kernel = K.Matern52(lengthscale=9 * unit) * K.Matern52(lengthscale=20 * unit)
    plain = es.krige(X=TIMES, y=VALUES, kernel=K.Matern52(lengthscale=9) * K.Matern52(lengthscale=20))
    fit = es.krige(X=TIMES * unit, y=VALUES * unit, kernel=kernel, solver="state-space")
    assert_allclose(fit.predict(NEW * unit) / unit, plain.predict(NEW), atol=1e-4)


def test_a_long_series_is_filtered_by_default_and_can_have_no_noise():
    t = np.arange(5000.0)
    fit = es.krige(X=t, y=(y := np.sin(t / 30)), kernel=K.Matern32(1, 100), noise_variance=0)
    assert fit.solver == "state-space"
    assert_allclose(fit.predict(t), y, atol=1e-6)
    assert_allclose(fit.sample(t[::100], seed=0)[0], y[::100], atol=1e-3)


def test_other_kernels():
    with pytest.raises(ValueError, match="Matern and Periodic"):
        es.krige(X=TIMES, y=VALUES, kernel=K.RBF(), solver="state-space")
    spikes = K.Periodic(1, 0.01, 7)
    assert es.krige(X=TIMES, y=VALUES, kernel=spikes, noise_variance=1, solver="state-space").solver == "exact"
