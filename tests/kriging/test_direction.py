"""Kernels with a direction, against textbook kriging in coordinates that are turned and stretched."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import estimand as es

K = es.kernels


def straightened(X, ratio, angle):
    z = (X[:, 0] + 1j * X[:, 1]) * np.exp(-1j * np.radians(angle))
    return np.column_stack([z.real, z.imag / ratio])


def stretched(book, n, angle, ratio=0.2):
    rng = np.random.default_rng(0)
    own = straightened(X := rng.uniform(-0.5, 0.5, (n, 2)), ratio, angle)
    return X, np.linalg.cholesky(book.matern32(own, own, 1, 0.6) + 0.04 * np.eye(n)) @ rng.normal(size=n)


def loglik(book, X, y, variance, lengthscale, ratio, angle, noise):
    own = straightened(X, ratio, angle)
    return book.loglik(book.matern32(own, own, variance, lengthscale) + noise * np.eye(len(y)), np.ones((len(y), 1)), y)


@pytest.mark.parametrize("angle", [45, 120])
def test_the_default_finds_a_diagonal(book, angle, tmp_path):
    X, y = stretched(book, 80, angle)
    es.krige(X=X, y=y).save(tmp_path / "k.json")
    fit = es.load(tmp_path / "k.json")
    best, errors = (np.array(list(own.values())[:5]) for own in (fit.params, fit.stderr))
    assert abs(fit.params["angle"] - angle) < 3 * fit.stderr["angle"] < 15
    assert_allclose(fit.loglik, loglik(book, X, y, *best))

    def at(move):
        return loglik(book, X, y, *best + errors * move)

    steps = np.eye(5) / 200
    hessian = [[(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) * 1e4 for a in steps] for b in steps]
    assert_allclose([at(a) - at(-a) for a in steps], 0, atol=1e-5)
    assert_allclose(np.linalg.inv(hessian).diagonal(), -1, rtol=0.01)
    for end in fit.confint()["angle"]:
        held = optimize.minimize(
            lambda u, end=end: -loglik(book, X, y, *np.exp(u[:3]), end, np.exp(u[3])), np.log(best[[0, 1, 2, 4]])
        )
        assert_allclose(2 * (fit.loglik + held.fun), 3.8415, atol=0.01)


def test_a_round_field_gets_no_direction_and_has_no_interval_for_one(book):
    X, y = book.field(60)
    assert "angle" not in es.krige(X=X, y=y).params
    fit = es.krige(X=X, y=y, kernel=K.Matern32(directional=True))
    assert fit.loglik >= es.krige(X=X, y=y, kernel=K.Matern32()).loglik
    assert fit.confint()["ratio"][1] == 1
    assert fit.confint()["angle"] == (-np.inf, np.inf)


@pytest.mark.parametrize("options", [{}, {"neighbours": 10}])
def test_a_direction_is_a_change_of_coordinates(book, options):
    (X, y), new = stretched(book, 80, 30), np.random.default_rng(0).uniform(-0.5, 0.5, (5, 2))
    fit = es.krige(X=X, y=y, kernel=K.RationalQuadratic(1, 0.4, 2, ratio=0.2, angle=-150), **options)
    plain = es.krige(X=straightened(X, 0.2, 30), y=y, kernel=K.RationalQuadratic(1, 0.4, 2), **options)
    assert_allclose(fit.predict(new), plain.predict(straightened(new, 0.2, 30)), atol=0.02 if options else 1e-5)


def test_on_the_globe_it_is_from_east_towards_north(book):
    X, y = stretched(book, 80, 30)
    flat, fit = es.krige(X=X, y=y), es.krige(X=X * [0.2, 0.1] + [180, 60], y=y, distance="earth")
    assert_allclose(
        [fit.params[n] for n in ("angle", "ratio")], [flat.params[n] for n in ("angle", "ratio")], rtol=0.01
    )


def test_angles_near_zero_stay_together_in_the_bootstrap_and_the_posterior(book):
    X, y = stretched(book, 70, 0)
    fit = es.krige(X=X, y=y, kernel=K.Matern32(1, 0.6, ratio=0.2), noise_variance=0.04)
    assert np.ptp(fit.confint(method="bootstrap", replicates=40)["angle"]) < 40
    angles = fit.params["angle"] + np.linspace(-90, 90, 181)
    own = (straightened(X, 0.2, angle) for angle in angles)
    logs = [book.loglik(book.matern32(Z, Z, 1, 0.6) + 0.04 * np.eye(70), np.ones((70, 1)), y, True) for Z in own]
    expected = np.average(angles, weights=np.exp(logs))
    assert_allclose(fit.posterior("weak").params["angle"].mean, expected, atol=0.1)
    pulled = es.krige(X=X, y=y, kernel=K.Matern32(1, 0.6, ratio=0.2, angle=es.Normal(-10, 1)), noise_variance=0.04)
    peak = optimize.minimize_scalar(lambda a: (a + 10) ** 2 / 2 - loglik(book, X, y, 1, 0.6, 0.2, a, 0.04), (-11, -9))
    assert_allclose(pulled.params["angle"], peak.x, atol=1e-3)


def test_a_directional_variogram(book):
    X, y = stretched(book, 60, 45)
    fit, (i, j) = es.krige(X=X, y=y), np.triu_indices(60, 1)
    gaps = (X[i] - X[j]) @ [1, 1j]
    chosen = (np.abs(gaps) < 0.3) & (np.abs(np.angle(gaps, deg=True) % 180 - 135) < 22.5)
    assert_allclose(fit.variogram(1, 0.3, angle=135).semivariance, np.mean((y[i] - y[j])[chosen] ** 2) / 2)
    assert len(fit.plot("directions").lines) == 4


def test_refusals(book):
    with pytest.raises(ValueError, match="at most 1"):
        K.RBF(ratio=2)
    with pytest.raises(ValueError, match="one lengthscale"):
        K.RBF(angle=10, per_input=True)
    X, y = book.field(20, width=3)
    with pytest.raises(ValueError, match="two inputs of a map"):
        es.krige(X=X, y=y, kernel=K.RBF(directional=True))


def test_a_direction_without_a_maximum_gives_way(book):
    r = np.random.default_rng(12)
    X = r.uniform(0, 1, (75, 2))
    y = np.linalg.cholesky(book.matern32(X, X, 1, 0.1) + 1e-9 * np.eye(75)) @ r.normal(size=75) + r.normal(0, 0.1, 75)
    fit = es.krige(X=X[:15], y=y[:15])
    assert fit.params == es.krige(X=X[:15], y=y[:15], kernel=K.Matern32()).params
    assert not any("direction" in note for note in fit.notes)
