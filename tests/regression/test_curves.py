import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

X = np.linspace(0.5, 10, 50)
NOISE = np.random.default_rng(5).normal(0, 0.05, 50)


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


START, Y = {"a": 1, "b": 1, "c": 0}, decay(X, 3, 0.5, 1) + NOISE


def check_against_scipy(fit, f, x, y, **options):
    best, cov = optimize.curve_fit(
        f, x, y, np.array(list(fit.params.values())) * 1.01, ftol=1e-14, xtol=1e-14, **options
    )
    assert_allclose(list(fit.params.values()), best, 1e-6)
    assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(cov)), 1e-4)


@pytest.mark.parametrize(
    ("f", "x", "exact"),
    [
        (decay, X, True),
        (lambda x, a, b, c: decay(x[:, 0] * x[:, 1], a, b, c), np.column_stack([X, X * 0 + 1]), True),
        (lambda x, a, b, c: decay(x["t"], a, b, c), pd.DataFrame({"t": X}), True),
        (lambda x, a, b, c: np.where(x[1] > 0, decay(x[0], a, b, c), 0), (X, X), True),
        (lambda x, a, b, c: [a * math.exp(-b * t) + c for t in x], X, False),
        (lambda x, a, b, c: np.cumsum(np.diff(decay(x, a, b, c), prepend=0)), X, False),
    ],
)
def test_any_function(f, x, exact):
    fit = es.fit_curve(f, x, Y, START)
    check_against_scipy(fit, decay, X, Y)
    assert bool(fit.notes) != exact
    assert_allclose(
        fit.predict(x, interval="confidence").low, es.fit_curve(decay, X, Y, START).predict(interval="confidence").low
    )


@pytest.mark.parametrize(
    ("name", "f", "truth"),
    [
        ("exponential", lambda x, a, r: a * np.exp(r * (x - X[0])), (2, 0.3)),
        ("exponential", lambda x, a, r: a * np.exp(r * (x - X[0])), (-4, -1)),
        ("logistic", lambda x, k, r, m: k / (1 + np.exp(-r * (x - m))), (5, 1.2, 6)),
        ("logistic", lambda x, k, r, m: k / (1 + np.exp(-r * (x - m))), (5, -3, 3)),
        ("gompertz", lambda x, k, r, m: k * np.exp(-np.exp(-r * (x - m))), (5, 0.7, 4)),
        ("michaelis-menten", lambda x, v, k: v * x / (k + x), (5, 2)),
    ],
)
def test_named_curves(name, f, truth):
    y = f(X, *truth) + NOISE
    fit = es.fit_curve(name, X, y)
    check_against_scipy(fit, f, X, y)
    assert_allclose(list(fit.params.values()), truth, 0.1)
    seconds = X * 86400 + (name != "michaelis-menten") * 1.7e9
    assert_allclose(es.fit_curve(name, seconds, y * 1e-9).predict(), fit.predict() * 1e-9, 1e-6, 1e-18)


def test_differences_follow_the_function_and_not_the_parameter():
    def peak(x, height, centre, width, base):
        return np.asarray(height * np.exp(-(((x - centre) / width) ** 2)) + base)

    y = peak(X, 2, 5, 1, 0) + NOISE
    fit = es.fit_curve(peak, X + 1.7e9, y, {"height": 1, "centre": 1.7e9 + 4.5, "width": 2, "base": 0})
    cov = optimize.curve_fit(peak, X, y, [2, 5, 1, 0.1])[1]
    assert fit.notes
    assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(cov)), 1e-3)


def test_weights_and_missing_values():
    w = np.arange(50) % 3 + 1
    check_against_scipy(es.fit_curve(decay, X, Y, START, precision_weights=w), decay, X, Y, sigma=w**-0.5)
    check_against_scipy(es.fit_curve(decay, X, Y, START, weights=w - 1), decay, X.repeat(w - 1), Y.repeat(w - 1))
    fit = es.fit_curve(decay, np.r_[np.nan, X, 1], np.r_[1, Y, np.nan], START)
    check_against_scipy(fit, decay, X, Y)
    assert (fit.n, fit.n_missing) == (50, 2)


def test_long_data():
    x = np.linspace(0, 10, 40_000)
    y = decay(x, 3, 0.5, 1) + np.random.default_rng(0).normal(size=len(x))
    check_against_scipy(es.fit_curve(decay, x, y, START), decay, x, y)


def test_a_line_is_a_regression():
    curve, line = es.fit_curve(lambda x, a, b: a + b * x, X, Y, {"a": 0, "b": 0}), es.regress(X=X, y=Y)
    assert (curve.loglik, curve.aic) == pytest.approx((line.loglik, line.aic))
    assert_allclose(*(fit.predict([20.0], interval="prediction").high for fit in (curve, line)))
    flat = es.fit_curve(lambda x, a: a, X, Y, {"a": 0})
    assert es.lr_test(flat, curve).pvalue == pytest.approx(line.pvalues["x0"], rel=1e-6, abs=0)


def test_no_estimate():
    with pytest.raises(es.NoEstimateError, match="does not determine b"):
        es.fit_curve(lambda x, a, b: a * b * x, X, Y, {"a": 1, "b": 1})
    with pytest.raises(es.EstimationError):
        es.fit_curve("logistic", X, np.exp(0.1 * X + 0.01 * X**2))
    with pytest.raises(es.DataError, match="at the start"):
        es.fit_curve(lambda x, a: np.log(x - a), X, Y, {"a": 5})


@pytest.mark.parametrize("kind", ["curve", "residuals", "qq"])
def test_plots(kind):
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert es.fit_curve(decay, X, Y, START).plot(kind, ax) is ax and ax.collections


@pytest.mark.parametrize("traceable", [True, False])
def test_a_missing_dose_does_not_spoil_the_derivatives_of_the_others(traceable):
    from scipy.optimize import curve_fit

    def hill(x, top, middle, slope):
        return top / (1 + np.exp((slope if traceable else float(slope)) * (np.log(x) - middle)))

    x = np.repeat([0, 0.1, 1, 3, 10, 30, 100], 3)
    y = 90 / (1 + (x / 8) ** 1.3) + np.random.default_rng(0).normal(size=len(x))
    fit = es.fit_curve(hill, np.r_[x, np.nan], np.r_[y, 1], {"top": 100, "middle": 1, "slope": 1})
    with np.errstate(divide="ignore"):
        values, cov = curve_fit(hill, x, y, [100, 1, 1], xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(list(fit.params.values()), values, rtol=1e-6)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-4)
    np.testing.assert_allclose(
        fit.predict([0, np.nan], interval="confidence").low, [fit.confint(method="wald")["top"][0], np.nan]
    )


@pytest.mark.parametrize("limit", [4, 6, 7])
def test_a_curve_that_is_mostly_below_a_detection_limit(limit):
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 4, 300)
    y = 8 * special.expit(2 * (x - 2)) + rng.normal(size=300)

    def loss(point):
        dist = stats.norm(point[0] * special.expit(point[1] * (x - point[2])), np.exp(point[3]))
        return -np.where(y > limit, dist.logpdf(y), dist.logcdf(limit)).sum()

    fit = es.fit_curve("logistic", x, es.Censored.left(np.maximum(y, limit), y > limit))
    assert_allclose(list(fit.params.values()), optimize.minimize(loss, [8, 2, 2, 0]).x[:3], rtol=1e-4)


BESIDE_A_POLE = [[0, 0, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0], [0, -1, -1, 0]]


@pytest.mark.parametrize("y", BESIDE_A_POLE)
@pytest.mark.parametrize("offset", [0, 1e3])
def test_a_fit_beside_a_pole_joins_the_means_at_the_two_x(y, offset):
    fit = es.fit_curve("michaelis-menten", offset + np.array([1, 1, 1, 2]), y)
    assert [fit.rss, np.square(fit.residuals()).sum()] == pytest.approx([3 * np.var(y[:3])] * 2, rel=1e-3)


@pytest.mark.parametrize("y", BESIDE_A_POLE)
def test_a_fit_that_rounding_may_put_on_a_pole_is_right_or_refused(y):
    """Which of the two depends on the processor's rounding."""
    try:
        fit = es.fit_curve("michaelis-menten", 1e9 + np.array([1, 1, 1, 2]), y)
    except es.EstimationError as error:
        assert "found no minimum" in str(error)
    else:
        assert [fit.rss, np.square(fit.residuals()).sum()] == pytest.approx([3 * np.var(y[:3])] * 2, rel=1e-3)


@pytest.mark.parametrize("option", ["start", "held"])
@pytest.mark.parametrize(
    ("given", "message"),
    [({"rate": es.Normal(0, 1)}, "goes in prior="), ({"rate": np.ones(2)}, "one number"), (np.ones(2), "by name")],
)
def test_starts_and_held_values_are_numbers_by_name(option, given, message):
    with pytest.raises(TypeError, match=message):
        es.fit_curve("exponential", X, Y, **{option: given})
