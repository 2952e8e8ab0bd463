import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info

import estimand as es
from estimand.data import fold
from estimand.numerics.neighbours import Tree

K = es.kernels


@pytest.mark.parametrize("n", [1, 2, 17, 333])
@pytest.mark.parametrize("on_grid", [False, True])
def test_nearest_earlier_points_match_brute_force(n, on_grid):
    points = np.random.default_rng(n).random((n, 3)) * [9, 3, 1]
    tree = Tree(points.round() if on_grid else points)
    assert sorted(tree.ranks) == sorted(tree.order) == list(range(n))
    distances = np.where(tree.ranks < tree.ranks[:, None], cdist(tree.points, tree.points), np.inf)
    padded = np.pad(distances, [(0, 0), (0, 6)], constant_values=np.inf)
    found = np.take_along_axis(padded, tree.nearest(tree.points, 6, tree.ranks), axis=1)
    assert_allclose(found, np.sort(padded)[:, :6])


@pytest.mark.parametrize(("kernel", "stretch"), [(K.Matern32(), 1), (K.Matern52(per_input=True), 1000)])
def test_it_is_close_to_the_exact_answer(book, kernel, stretch):
    X, y = book.field(1100, lengthscale=0.1)
    X[:, 1] *= stretch
    exact, near = (es.krige(X=X[:900], y=y[:900], kernel=kernel, solver=name) for name in ("exact", "vecchia"))
    for name, error in exact.stderr.items():
        assert np.all(np.abs(near.params[name] - exact.params[name]) < 0.5 * error)
        assert_allclose(near.stderr[name], error, rtol=0.2)
    assert_allclose(near.loglik, exact.loglik, atol=3)
    assert_allclose(near.loo.rmse, exact.loo.rmse, rtol=0.005)
    wanted, found = exact.predictive(X[900:]), near.predictive(X[900:])
    assert np.abs((found.mean - wanted.mean) / wanted.sd).max() < 0.1
    assert_allclose(found.sd, wanted.sd, rtol=0.02)


@pytest.mark.parametrize("on_grid", [False, True])
def test_dense_noisy_data_are_averaged_as_well_as_by_the_exact_solver(on_grid):
    rng = np.random.default_rng(0)
    x, new = np.linspace(0, 1, 1500) if on_grid else rng.random(1500), np.linspace(0, 1, 50)
    options = {"X": x, "y": np.sin(4 * x) + rng.normal(size=1500), "kernel": K.Matern52(1, 0.5), "noise_variance": 1}
    exact, near = (es.krige(**options, solver=name).predictive(new, latent=True) for name in ("exact", "vecchia"))
    # From the 60 nearest sites alone it would be over 1.
    assert np.sqrt(np.mean((near.mean - exact.mean) ** 2 / exact.variance)) < 0.2
    assert_allclose(near.sd, exact.sd, rtol=0.03)


def test_it_takes_over_by_itself_and_is_calibrated(book):
    X, y = book.field(17_000, lengthscale=0.1)
    fit = es.krige(X=X[:13_000], y=y[:13_000])
    assert fit.solver == "vecchia" and "Vecchia's approximation" in fit.summary()
    assert abs(fit.params["noise_variance"] - 0.09) < 3 * fit.stderr["noise_variance"]
    assert 0.94 < np.mean(np.abs(fit.predictive(X[13_000:]).cdf(y[13_000:]) - 0.5) < 0.475) < 0.96
    assert_allclose(fit.variogram(max_distance=0.02).semivariance, fit.variogram(max_distance=0.02).fitted, rtol=0.2)


def test_threads_change_nothing_and_blas_is_left_alone(book, monkeypatch):
    (X, y), found, before = book.field(1500), [], threadpool_info()
    for threads in (1, 3):
        monkeypatch.setattr(fold, "thread_count", lambda threads=threads: threads)
        fit = es.krige(X=X, y=y, kernel=K.Matern32(), solver="vecchia")
        found.append([fit.loglik, fit.loo.rmse, *fit.predict(X + 0.01)])
    assert_array_equal(*found)
    assert all(library in threadpool_info() for library in before)


def test_an_exact_solve_that_cannot_fit_is_refused():
    x = np.arange(500_000.0)
    with pytest.raises(MemoryError, match='solver="vecchia"'):
        es.krige(X=x, y=np.sin(x), solver="exact")


def test_predictions_take_more_neighbours_where_they_need_them(book, tmp_path):
    X, y = book.field(1100, width=5, lengthscale=1.5, noise=0.1)
    given = {"X": X[:1000], "y": y[:1000], "kernel": es.kernels.Matern32(1, 1.5), "noise_variance": 0.01}
    es.krige(**given, solver="vecchia").save(tmp_path / "k.json")
    fits = es.krige(**given), es.krige(**given, neighbours=30), es.load(tmp_path / "k.json")
    exact, fixed, chosen = (fit.predictive(X[1000:], latent=True) for fit in fits)
    fixed_excess, excess = (np.mean((own.mean - exact.mean) ** 2) / exact.variance.mean() for own in (fixed, chosen))
    assert excess < 0.05 < fixed_excess
