import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng = np.random.default_rng(2)
DATA = pd.DataFrame({"x": rng.normal(size=40), "g": np.resize(list("ab"), 40), "t": rng.uniform(1, 3, 40)})
DATA = DATA.assign(y=np.exp(0.3 * DATA.x + rng.normal(0, 0.4, 40)), k=rng.poisson(DATA.t * np.exp(0.3 * DATA.x)))
NEW = pd.DataFrame({"x": [0.0, 4.0], "g": ["b", "b"], "t": [1.0, 3000.0]})


@pytest.mark.parametrize(("interval", "columns"), [("confidence", "mean_ci"), ("prediction", "obs_ci")])
def test_linear_intervals(interval, columns):
    found = es.regress("y ~ x + g", DATA, precision_weights="t").predict(NEW, interval=interval, level=0.9)
    expected = smf.wls("y ~ x + g", DATA, weights=DATA.t).fit().get_prediction(NEW, weights=NEW.t).summary_frame(0.1)
    assert_allclose([found.low, found.high], expected[[f"{columns}_lower", f"{columns}_upper"]].T)


def test_lognormal_is_least_squares_on_logs():
    fit, logs = es.regress("y ~ x", DATA, es.LogNormal()), es.regress("log(y) ~ x", DATA)
    assert fit.stderr == pytest.approx(logs.stderr)
    assert fit.loglik == pytest.approx(logs.loglik - np.log(DATA.y).sum())
    assert_allclose(fit.predict(NEW), np.exp(logs.predict(NEW) + logs.params["sd"] ** 2 / 2))
    assert_allclose(fit.predictive(NEW).quantile(0.9), np.exp(logs.predictive(NEW).quantile(0.9)))


def test_exposure_is_kept():
    expected = smf.glm("k ~ x", DATA, family=sm.families.Poisson(), exposure=DATA.t).fit()
    expected = expected.get_prediction(NEW, exposure=NEW.t.to_numpy()).summary_frame()
    by_array = es.regress("k ~ x", DATA, es.Poisson(), offset=np.log(DATA.t))
    by_name = es.regress("k ~ x", DATA.assign(o=np.log(DATA.t)), es.Poisson(), offset="o")
    for found in (
        es.regress("k ~ x + offset(log(t))", DATA, es.Poisson()).predict(NEW, interval="confidence"),
        by_name.predict(NEW.assign(o=np.log(NEW.t)), interval="confidence"),
        by_array.predict(NEW, offset=np.log(NEW.t), interval="confidence"),
    ):
        assert_allclose(
            [found.value, found.low, found.high], expected[["mean", "mean_ci_lower", "mean_ci_upper"]].T, 1e-5
        )
    for fit in (by_array, by_name):
        with pytest.raises(es.DataError, match="the model has offset"):
            fit.predict(NEW)


@pytest.mark.parametrize(
    ("formula", "family", "draw"),
    [
        ("k ~ x + offset(log(t))", es.Poisson(), lambda fit, mean: stats.poisson(mean * NEW.t.to_numpy())),
        ("k ~ x", es.Binomial(n=20), lambda fit, odds: stats.binom(20, odds / (1 + odds))),
    ],
)
def test_predictive_averages_over_the_coefficients(formula, family, draw):
    fit = es.regress(formula, DATA, family)
    design, scores = np.column_stack([np.ones(2), NEW.x]), stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    eta = design @ list(fit.coef.values()) + scores[:, None] * np.sqrt(np.diag(design @ fit.cov @ design.T))
    members, new = draw(fit, np.exp(eta)), fit.predictive(NEW)
    for q in (0.025, 0.5, 0.975):
        x = new.quantile(q)
        assert_allclose(new.cdf(x), members.cdf(x).mean(axis=0), atol=1e-4)
        assert np.all(new.cdf(x) >= q - 1e-9) and np.all(new.cdf(x - 1) < q)
    assert_allclose(new.mean, members.mean().mean(axis=0), 1e-3)
    assert_allclose(new.sample(1000, seed=0).mean(axis=0), new.mean, 0.1)


def test_weibull_mean_interval_includes_the_shape():
    fit = es.regress("y ~ 1", DATA, es.Weibull())
    found = fit.predict(NEW, interval="confidence")
    expected = es.fit(es.Weibull(), DATA.y).estimate(lambda d: np.log(d.mean), method="wald", scale="identity")
    assert_allclose([found.low[0], found.high[0]], np.exp([expected.low, expected.high]), 5e-3)


def test_missing_values_keep_their_place():
    holed = DATA.assign(x=DATA.x.mask(DATA.index == 3), g=DATA.g.mask(DATA.index == 5))
    fit = es.regress("y ~ x + g", holed)
    assert (fit.n, fit.n_missing) == (38, 2) and "missing: 2" in fit.summary()
    assert fit.coef == pytest.approx(es.regress("y ~ x + g", holed.dropna()).coef)
    for values in (
        fit.predict(),
        fit.predict(holed),
        fit.residuals(),
        fit.leverage,
        fit.predict(holed, interval="prediction").low,
    ):
        assert np.flatnonzero(np.isnan(values)).tolist() == [3, 5]
    with pytest.raises(es.DataError, match="row 3"):
        fit.predictive(holed)


def test_new_rows_must_suit_the_model():
    fit = es.regress("y ~ x + g", DATA)
    assert fit.predict({"x": 0, "g": "b"})[0] == pytest.approx(fit.coef["Intercept"] + fit.coef["g[T.b]"])
    assert fit.predict(DATA[:0]).shape == (0,)
    assert np.isnan(es.regress("k ~ x", DATA, es.Poisson()).predict({"x": np.nan}, interval="prediction").low)
    for new, message in [
        ({"x": [1]}, "no column 'g'"),
        ({"x": 1, "g": "c"}, "'c' in row 0"),
        ({"x": "1", "g": "a"}, "numbers"),
    ]:
        with pytest.raises(es.DataError, match=message):
            fit.predict(new)


@pytest.mark.parametrize("kind", ["residuals", "qq", "leverage", "coefficients"])
@pytest.mark.parametrize("family", [es.Gamma(), es.Weibull()])
def test_plots(kind, family):
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert es.regress("y ~ x + g", DATA, family).plot(kind, ax) is ax and ax.collections


@pytest.mark.parametrize("family", [es.Gamma, es.InverseGaussian])
def test_an_observation_with_no_precision_has_a_mean_but_no_interval(family):
    data = {"x": [0, 0, 0, 1, 1, 1], "y": [1.0, 2, 3, 4, 6, 8]}
    fit = es.regress("y ~ x", data, family=family(), precision_weights=np.ones(6))
    assert fit.predict({"x": [0, 1]}) == pytest.approx([2, 6])
    with pytest.raises(es.DataError, match="row 1 has a precision weight of 0"):
        fit.predict({"x": [0, 1]}, interval="prediction", precision_weights=[1, 0])
