import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, optimize

import estimand as es


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_with_a_knot_at_every_value_it_is_the_smoothing_spline_that_reml_chooses():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, 40))
    y = np.sin(6 * x) + rng.normal(0, 0.3, 40)
    fit, line = es.regress("y ~ s(x, k=42)", {"x": x, "y": y}), np.c_[np.ones(40), x]
    # The curve is the integral of a Brownian motion.
    least, most = np.minimum.outer(x, x), np.maximum.outer(x, x)
    kernel, contrasts = least**2 * (3 * most - least) / 6, np.linalg.qr(line, "complete")[0][:, 2:]

    def loss(log_penalty):
        cov = contrasts.T @ (kernel / np.exp(log_penalty) + np.eye(40)) @ contrasts
        return np.linalg.slogdet(cov)[1] + 38 * np.log(y @ contrasts @ np.linalg.solve(cov, contrasts.T @ y))

    penalty = np.exp(optimize.minimize_scalar(loss, bounds=(-15, 0), options={"xatol": 1e-7}).x)
    expected, grid = interpolate.make_smoothing_spline(x, y, lam=penalty), np.linspace(x[0], x[-1], 99)
    assert_allclose(fit.predict({"x": grid}), expected(grid), atol=1e-4)
    curve = fit.smooth()
    assert (
        np.ptp(curve.estimate - expected(curve.x)) < 2e-4 and abs(np.interp(x, curve.x, curve.estimate).mean()) < 0.03
    )


def test_a_straight_line_stays_straight():
    x = np.linspace(0, 1, 101)
    data = {"x": x, "y": 2 * x + np.resize([0.1, -0.1], 101)}
    fit, line = es.regress("y ~ s(x)", data), es.regress("y ~ x", data)
    assert fit.edf == {"s(x)": 0}
    assert_allclose([fit.coef["x"], fit.stderr["x"], fit.coef_df["x"]], [line.coef["x"], line.stderr["x"], 99], 0.03)


@pytest.mark.parametrize("turns", [6, 30])
def test_the_basis_grows_until_it_is_enough(turns):
    rng = np.random.default_rng(0)
    truth = np.sin(2 * np.pi * turns * (x := rng.uniform(0, 1, 2000)))
    data = {"x": x, "y": truth + rng.normal(0, 0.3, 2000)}
    fit = es.regress("y ~ s(x)", data)
    assert rms(fit.predict() - truth) < 0.1 and not fit.notes
    assert "larger k" in es.regress("y ~ s(x, k=10)", data).notes[0]


def test_a_cycle_joins_up():
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 1000, 4000)
    fit = es.regress(
        "y ~ s(day, period=365)",
        {"day": day, "y": rng.poisson(np.exp(1 + np.cos(day * 2 * np.pi / 365)))},
        es.Poisson(),
    )
    assert list(fit.coef) == ["Intercept"]
    assert_allclose(fit.predict({"day": [-365, 0, 364.9999, 3650]}), np.exp(2), 0.1)
    assert np.ptp(fit.predict({"day": [-365, 0, 364.9999, 3650]})) < 1e-4


def test_each_level_has_its_own_curve_and_smoothness():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.uniform(0, 1, 600), "g": rng.choice(["flat", "wavy"], 600)})
    truth = np.where(d.g == "flat", 2 + d.x, np.sin(12 * d.x))
    fit = es.regress("y ~ s(x, by=g)", d.assign(y=truth + rng.normal(0, 0.2, 600)))
    assert rms((fit.predict() - truth)[d.g == "flat"]) < 0.035 and rms(fit.predict() - truth) < 0.05
    curves = fit.smooth("s(x, by=g)")
    assert np.ptp(fit.predict(curves) - curves.estimate) < 1e-9


def test_a_coefficient_can_vary_smoothly():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 1, 500), rng.normal(size=500)
    curve = es.regress(
        "y ~ s(x, by=z)", {"x": x, "z": z, "y": 3 + z * np.exp(2 * x) + rng.normal(0, 0.3, 500)}
    ).smooth()
    assert rms(curve.estimate - np.exp(2 * curve.x)) < 0.06


@pytest.mark.parametrize(
    "formula", ["y ~ s(u, v)", "y ~ s(u) + s(u, v, k=(8, 6))", "y ~ s(u, v, period=(None, 6.2832))"]
)
def test_a_surface_whatever_the_units(formula):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"u": rng.uniform(-1, 1, 700), "v": rng.uniform(0, 6.2832, 700)})
    d["y"] = (truth := np.exp(-2 * d.u**2) * np.sin(d.v) + d.u) + rng.normal(0, 0.1, 700)
    fit = es.regress(formula, d)
    assert rms(fit.predict() - truth) < 0.03
    assert_allclose(es.regress(formula, d.assign(u=1e6 * d.u + 1e8)).predict(), fit.predict(), atol=1e-4)
    surface = fit.smooth("s(u, v)")
    assert np.ptp(fit.predict(surface) - surface.estimate) < 1e-9


@pytest.mark.parametrize("n", [600, 40_000])
def test_the_spread_follows_a_smooth_too(n):
    rng = np.random.default_rng(0)
    age, g = rng.uniform(0, 1, n), rng.integers(0, 20, n)
    sd = np.exp(np.sin(5 * age) - 1)
    d = {"age": age, "g": g, "y": rng.normal(np.sqrt(age + 0.1) + rng.normal(0, 0.3, 20)[g], sd)}
    fit = es.regress("y ~ s(age, k=8) + (1 | g)", d, es.Normal(sd="~ s(age, k=8)"))
    assert rms(np.log(fit.dist.sd / sd)) < 2.5 * np.sqrt(8 / (2 * n)) + 0.005
    assert list(fit.edf) == ["(Intercept | g)", "s(age)", "sd~s(age)"]
    assert_allclose(fit.leverage.sum(), 4 + sum(fit.edf.values()), 0.01)


def test_bands_cover_across_the_function():
    x, covered = np.linspace(0, 1, 100), []
    for seed in range(40):
        found = es.regress("y ~ s(x)", {"x": x, "y": np.random.default_rng(seed).normal(np.sin(7 * x), 0.4)}).predict(
            interval="confidence"
        )
        covered.append((found.low < np.sin(7 * x)) & (np.sin(7 * x) < found.high))
    assert 0.93 < np.mean(covered) < 0.99
