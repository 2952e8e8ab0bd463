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


@pytest.mark.parametrize("kernel", [K.Matern32(2e10, 7e6), K.Periodic(1e7, 1, 50) + K.Matern52(1e7, 1e5)])
def test_a_noise_that_is_tiny_beside_the_variance(kernel):
    t, new = np.r_[:300.0, 1300:1600], [-30, -2, -1, 150.5, 1290, 1299, 1600]
    given = {"X": t, "y": t / 10 + np.random.default_rng(1).normal(0, 0.3, 600), "noise_variance": 0.09}
    dense, fit = (es.krige(**given, kernel=kernel, solver=solver) for solver in ("exact", "state-space"))
    cov = dense.covariance(new)
    sds = np.sqrt(cov.diagonal())
    assert_allclose(fit.predictive(new).sd, sds, rtol=0.002)
    assert_allclose((fit.covariance(new) - cov) / np.outer(sds, sds), 0, atol=0.004)
    assert_allclose(fit.sample(new, 2000, seed=0).std(axis=0), sds, rtol=0.06)


def test_a_floor_that_stands_in_for_the_noise_is_noted():
    t = np.arange(2000.0)
    y = t / 10 + np.random.default_rng(1).normal(0, 0.3, 2000)
    assert any("rounding" in note for note in es.krige(X=t, y=y).notes)
    assert not any("rounding" in note for note in es.krige(X=t, y=y, mean="x0").notes)


@pytest.mark.parametrize("solver", ["auto", "state-space"])
def test_a_search_that_outgrows_the_filter_changes_solver(solver):
    r = np.random.default_rng(0)
    t = np.sort(r.uniform(0, 100, 1050))
    fit = es.krige(X=t, y=(t % 7 < 1) * 3 + r.normal(0, 0.1, 1050), kernel=K.Periodic(period=7), solver=solver)
    assert fit.solver == "exact"
    assert_allclose(fit.loglik, 202.696, atol=0.001)


@pytest.mark.parametrize(("lengthscale", "solver"), [(3, "state-space"), (0.15, "exact")])
def test_the_default_weighs_the_states(lengthscale, solver):
    t, kernel = np.arange(1100.0), K.Periodic(1, lengthscale, 24.3)
    assert es.krige(X=t, y=np.sin(t), kernel=kernel, noise_variance=1).solver == solver


def test_a_cycle_that_is_left_to_the_approximation_is_noted():
    t = np.arange(4100.0)
    fit = es.krige(X=t, y=np.sin(t), kernel=K.Periodic(1, 0.05, 24.3), noise_variance=1)
    assert fit.solver == "vecchia"
    assert any("too many harmonics" in note for note in fit.notes)


def test_an_average_needs_no_matrix():
    given = {"X": TIMES, "y": VALUES, "kernel": KERNELS["smooth"], "noise_variance": 0.1}
    dense, fit = es.krige(**given), es.krige(**given, solver="state-space")
    assert_allclose(fit.average(NEW).high, dense.average(NEW).high)
    coarse, fine = (15 + 10 * (np.arange(count) + 0.5) / count for count in (500, 200_000))
    assert_allclose(fit.average(fine).high, dense.average(coarse).high, atol=1e-5)
    with pytest.raises(MemoryError, match="coarser grid"):
        dense.average(np.linspace(0, 1, 1_000_000))
