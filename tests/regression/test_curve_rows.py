"""A curve whose function looks at all of x predicts what was fitted, or refuses."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate

import estimand as es

rng = np.random.default_rng(0)
X = np.sort(rng.uniform(100, 110, 40))
NOISE = rng.normal(0, 0.02, 40)
Y = 3 * np.exp(-0.5 * (X - X[0])) + NOISE
START = {"size": 2, "rate": 1}
NEW = np.array([107.0, X[5], 101.5, np.nan, 112.0, 107.0])


def from_least(x, size, rate):
    return size * np.exp(-rate * (x - x.min()))


def from_mean(x, size, rate):
    return size * np.exp(-rate * (x - x.mean()))


def from_first(x, size, rate):
    return integrate.odeint(lambda y, t: -rate * y, size, x, rtol=1e-12, atol=1e-12)[:, 0]


def with_origin(origin, x=X, y=Y, **options):
    return es.fit_curve(lambda x, size, rate: size * np.exp(-rate * (x - origin)), x, y, START, **options)


def ends(fit, x):
    found = fit.predict(x, interval="prediction")
    return [found.value, found.low, found.high]


@pytest.mark.parametrize("function", [from_least, from_first])
def test_new_rows_keep_the_fitted_origin(function, tmp_path):
    fit, expected = es.fit_curve(function, X, Y, START), with_origin(X[0])
    fit.save(tmp_path / "fit.json")
    for result in (fit, es.load(tmp_path / "fit.json", model=function)):
        np.testing.assert_allclose(ends(result, NEW), ends(expected, NEW), atol=1e-6)
        np.testing.assert_allclose(result.predict(105), expected.predict(105), atol=1e-6)
        with pytest.raises(es.DataError, match="another curve than the one fitted"):
            result.predict([99, 105])


@pytest.mark.parametrize(
    ("shaped", "column"),
    [
        (lambda x: {"t": x, "site": ["a"] * len(x)}, lambda x: x["t"]),
        (lambda x: (x, 2 * x), lambda x: x[0]),
        (lambda x: np.c_[x, 2 * x], lambda x: x[:, 0]),
        (lambda x: np.array([x, 2 * x]), lambda x: x[0]),
    ],
)
def test_every_form_of_x(shaped, column):
    fit = es.fit_curve(lambda x, size, rate: from_least(column(x), size, rate), shaped(X), Y, START)
    np.testing.assert_allclose(ends(fit, shaped(NEW)), ends(with_origin(X[0]), NEW), atol=1e-9)


def test_a_mean_allows_only_the_fitted_rows(tmp_path):
    fit, expected = es.fit_curve(from_mean, X, Y, START), with_origin(X.mean())
    np.testing.assert_allclose(ends(fit, X[-3:]), ends(expected, X[-3:]), atol=1e-9)
    with pytest.raises(es.DataError, match="another curve"):
        fit.predict([107.0])
    np.testing.assert_allclose(fit.plot(ax=Figure().add_subplot()).lines[-1].get_data(), [X, expected.predict()])
    fit.save(tmp_path / "fit.json")
    with pytest.raises(ValueError, match="all of x together"):
        es.load(tmp_path / "fit.json", model=from_mean).predict(X[-3:])
    loaded = es.load(tmp_path / "fit.json", model=from_mean, data=(X, Y))
    np.testing.assert_allclose(loaded.predict(X[-3:]), expected.predict(X[-3:]))


def test_rows_that_depend_on_their_place_are_refused():
    doses = np.resize([1.0, 2.0, 4.0], 40)
    fit = es.fit_curve(lambda x, slope: slope * np.cumsum(x), doses, np.cumsum(doses) + NOISE, {"slope": 2})
    np.testing.assert_array_equal(fit.predict(doses), fit.predict())
    for new in ([2.0], [5.0, 6.0]):
        with pytest.raises(es.DataError, match="another curve"):
            fit.predict(new)


def test_gaps_do_not_move_the_origin():
    x, y = np.where(np.arange(40) == 9, np.nan, X), np.r_[np.nan, Y[1:]]
    fit, expected = es.fit_curve(from_least, x, y, START), with_origin(X[0], x, y)
    np.testing.assert_allclose(fit.predict(), expected.predict())
    found, wanted = (result.confint(method="bootstrap", replicates=40)["size"] for result in (fit, expected))
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_a_solvers_error_is_not_taken_for_dependence():
    def logistic(t, top, rate):
        return integrate.solve_ivp(lambda t, y: rate * y * (1 - y / top), (0, t.max()), [0.1], t_eval=t).y[0]

    def exact(t, top, rate):
        return top / (1 + (10 * top - 1) * np.exp(-rate * t))

    t = np.linspace(0, 10, 40)
    fit = es.fit_curve(logistic, t, exact(t, 5, 1) + NOISE, {"top": 5, "rate": 1})
    np.testing.assert_allclose(fit.predict([3, 20]), exact(np.array([3, 20]), **fit.params), rtol=0.01)


@pytest.mark.parametrize("rate", [0, 1])
def test_a_scan_refuses_a_function_of_all_its_rows(rate, tmp_path, monkeypatch):
    monkeypatch.setattr("estimand.methods.regression.streamed.read.PILOT_ROWS", 30)
    pd.DataFrame({"x": X, "y": Y}).to_parquet(tmp_path / "rows.parquet")
    rows = es.scan(tmp_path / "rows.parquet")
    with pytest.raises(es.DataError, match="all of x together"):
        es.fit_curve(from_least, rows["x"], rows["y"], {"size": 2, "rate": rate})
