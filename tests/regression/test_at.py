"""The fitted distribution at given covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

rng = np.random.default_rng(8)
D = pd.DataFrame({"x": rng.uniform(1, 2, 120), "site": rng.choice(list("abc"), 120)})
life = rng.weibull(2, 120) * np.exp(5 - 2 * D.x)
D = D.assign(t=np.minimum(life, 12), failed=life < 12, y=3 * D.x + rng.normal(size=120), cost=rng.gamma(4, np.exp(D.x)))
NEW = pd.DataFrame({"x": [0.5, 1.5]})


def b10(dist):
    return dist.quantile(0.1)


def test_a_b10_life_has_the_profile_interval_of_a_direct_search():
    fit = es.regress("Censored.right(t, failed) ~ x", D, es.Weibull())
    found = fit.at({"x": 0.5}).estimate(b10, method="profile")

    def loss(others, log_b10):
        slope, shape = others
        scale = np.exp(log_b10 + slope * (D.x - 0.5)) / (-np.log(0.9)) ** (1 / shape)
        own = stats.weibull_min(shape, scale=scale)
        return -np.where(D.failed, own.logpdf(D.t), own.logsf(D.t)).sum()

    for end in found.low, found.high:
        fall = fit.loglik + optimize.minimize(loss, [-2, 2], (np.log(end),), method="Nelder-Mead").fun
        assert fall == pytest.approx(1.92073, abs=2e-3)
    both = fit.at(NEW).estimate(b10, method="wald")
    assert both.value[0] == pytest.approx(found.value)
    assert both.low[0] * both.high[0] == pytest.approx(found.value**2)
    assert_allclose([both.low[0], both.high[0]], [found.low, found.high], rtol=0.1)


def test_a_normal_mean_has_its_t_interval_and_a_quantile_allows_for_the_spread():
    fit = es.regress("y ~ x", D)
    means, wanted = fit.at(NEW).estimate(lambda d: d.mean, method="wald"), fit.predict(NEW, interval="confidence")
    assert_allclose([means.value, means.low, means.high], [wanted.value, wanted.low, wanted.high])
    far, t = fit.at(NEW).estimate(lambda d: d.quantile(0.99), method="wald"), stats.t.ppf(0.975, 118)
    variance = ((wanted.high - wanted.value) / t) ** 2 + (stats.norm.ppf(0.99) * fit.params["sd"]) ** 2 / 240
    assert_allclose(far.high - far.value, t * np.sqrt(variance), rtol=1e-4)


@pytest.mark.parametrize("model", [es.Gamma(), es.LogNormal(), es.InverseGaussian(), es.NegativeBinomial()])
def test_without_covariates_the_intervals_are_the_family_s_own(model):
    y = D.cost.round().clip(1)
    wanted = es.fit(model, y).estimate(lambda d: d.sf(25))
    at = es.regress("y ~ 1", {"y": y}, model).at({"x": 0})
    for method, tolerance in ("profile", 0.01), ("wald", 0.08), ("resample", 0.25):
        found = at.estimate(lambda d: d.sf(25), method=method, replicates=199 if method == "resample" else None)
        assert_allclose([found.value, found.low, found.high], [wanted.value, wanted.low, wanted.high], rtol=tolerance)


def test_rows_can_be_compared_drawn_and_saved(tmp_path):
    fit = es.regress("cost ~ x", D, es.Gamma())
    ratio = fit.at(NEW).estimate(lambda d: d.mean[1] / d.mean[0], method="wald")
    assert_allclose([ratio.low, ratio.high], np.exp(fit.confint(method="wald")["x"]))
    assert len(fit.at(NEW).plot().lines) == 2
    assert "Gamma(mean=" in fit.at(NEW).summary()
    fit.save(tmp_path / "fit.json")
    assert_allclose(
        es.load(tmp_path / "fit.json").at(NEW).estimate(b10, method="wald").high,
        fit.at(NEW).estimate(b10, method="wald").high,
    )
    with pytest.raises(es.DataError, match="row 1 has a missing value"):
        fit.at({"x": [1, None]})


def test_levels_get_a_categorical():
    fit = es.regress("site ~ x", D, es.Categorical())
    found, wanted = fit.at({"x": 1.5}).estimate(lambda d: d.probs), fit.predict(NEW[1:], interval="confidence")
    assert_allclose([found.value, found.low, found.high], [wanted.value[0], wanted.low[0], wanted.high[0]], rtol=1e-4)
    assert [dist.levels for dist in fit.at(NEW).dist] == [("a", "b", "c")] * 2


def test_the_fitted_rows_have_a_distribution():
    fit = es.regress("cost ~ x", D, es.Gamma())
    assert_allclose(fit.dist.mean, fit.predict())
    assert fit.dist.logpdf(D.cost).sum() == pytest.approx(fit.loglik)


def test_the_parameters_at_new_rows_have_intervals():
    fit = es.regress("y ~ x", D)
    frame, wanted = fit.at(NEW).to_frame(method="wald"), fit.predict(NEW, interval="confidence")
    assert list(frame.index) == ["mean[0]", "mean[1]", "sd"]
    assert_allclose(frame[["estimate", "low", "high"]][:2].T, [wanted.value, wanted.low, wanted.high])
    assert frame.stderr["sd"] == pytest.approx(fit.params["sd"] / 240**0.5, rel=1e-3)
    assert list(es.regress("y ~ x", D, es.Normal(sd=1)).at({"x": 1}).confint(method="profile")) == ["mean"]


def test_an_array_is_not_computed_again_for_each_entry():
    calls = []
    es.regress("cost ~ x", D, es.Gamma()).at(D).estimate(lambda d: calls.append(d) or d.mean, method="wald")
    assert len(calls) < len(D) / 2
