"""Keys and terms as people give them, where a wrong reading would be silent."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import estimand as es
from estimand.cli.main import app

rng = np.random.default_rng(0)
G = np.repeat(np.arange(12), 6)
Y = rng.normal(0, 4, 12)[G] + rng.normal(size=72)
DAYS = pd.date_range("2024-01-01", periods=12)


@pytest.mark.parametrize(
    ("levels", "asked"),
    [
        (np.arange(12), "3"),
        (np.arange(12).astype(str), 3),
        (DAYS, datetime.date(2024, 1, 4)),
        (DAYS, "2024-01-04"),
        (DAYS.date, DAYS[3]),
        (DAYS.tz_localize("Europe/Paris"), DAYS[3]),
        (np.arange(12, dtype=np.float32) / 10, 0.3),
    ],
)
def test_a_known_key_in_another_type_does_not_pass_for_a_new_level(levels, asked):
    fit = es.regress("y ~ (1 | g)", pd.DataFrame({"y": Y, "g": levels[G]}))
    with pytest.raises(es.DataError, match="same type"):
        fit.predict(pd.DataFrame({"g": [asked]}))
    assert_allclose(fit.predict({"g": ["new"]}), Y.mean())


@pytest.mark.parametrize("keys", [["1", "2", "X"], ["1.1", "1.10", "2"], ["2024-01-01", "2024-01-02", "2024-01-03"]])
def test_the_command_knows_its_keys_again(keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"y": [1, 2, 1.5, 9, 10, 9.5, 5, 6, 5.5], "store": np.repeat(keys, 3)})
    table.to_csv("all.csv", index=False)
    table[:6].to_csv("two.csv", index=False)
    found = json.loads(
        CliRunner().invoke(app, ["regress", "all.csv", "y ~ (1 | store)", "--save", "s.json", "--json"]).stdout
    )
    assert found["intervals"]["sd(Intercept | store)"][0] > 1 and found["edf"]["(Intercept | store)"] > 1.9
    rows = CliRunner().invoke(app, ["predict", "s.json", "two.csv", "--mean"]).stdout.splitlines()[1:]
    assert_allclose([float(row.split(",")[2]) for row in rows], np.repeat([1.5, 9.5], 3), atol=0.05)


def test_new_levels_are_independent_of_each_other():
    fit = es.regress("y ~ (1 | g)", {"y": Y, "g": G})
    one, sd = fit.at({"g": 99}).stderr["mean"], fit.params["sd(Intercept | g)"]
    there = fit.at({"g": [98, 99, 99]})
    apart, same = (there.estimate(lambda d, i=i: d.mean[i] - d.mean[2], method="wald").high / 1.96 for i in (0, 1))
    assert same == 0 and 2**0.5 * sd < apart < 2**0.5 * one


@pytest.mark.parametrize("kind", [bool, int])
def test_a_flag_in_by_is_a_factor(kind):
    x, flag = rng.random(300), (rng.random(300) < 0.5).astype(kind)
    data = {"x": x, "flag": flag, "y": np.sin(6 * x) + flag + rng.normal(0, 0.3, 300)}
    fit, factor = es.regress("y ~ s(x, by=flag)", data), es.regress("y ~ s(x, by=C(flag))", data)
    assert_allclose(fit.predict(), factor.predict(), atol=1e-5)
    assert_allclose(fit.smooth().estimate, factor.smooth().estimate, atol=1e-5)


def test_a_trend_and_a_season_in_one_column():
    t = np.arange(1400.0)
    season = np.sin(2 * np.pi * t / 365)
    data = {"t": t, "y": (t / 700) ** 2 + season + rng.normal(0, 0.2, 1400)}
    fit = es.regress("y ~ s(t, k=6) + s(t, period=365)", data)
    cycle, trend = fit.smooth("s(t, period=365)"), fit.smooth("s(t)")
    assert np.ptp(cycle.estimate - np.sin(2 * np.pi * cycle.t / 365)) < 0.15
    assert np.ptp(trend.estimate - (trend.t / 700) ** 2) < 0.15
    assert es.lr_test(es.regress("y ~ s(t, k=6)", data), fit).pvalue < 1e-9
    with pytest.raises(ValueError, match="not nested"):
        es.lr_test(es.regress("y ~ s(t, period=300)", data), fit)


@pytest.mark.parametrize("seed", range(3))
def test_a_fast_wave_is_followed_or_remarked_on(seed):
    rng = np.random.default_rng(seed)
    x = rng.random(600)
    fit = es.regress("y ~ s(x)", {"x": x, "y": 0.25 * np.sin(100 * x) + rng.normal(0, 0.3, 600)})
    assert fit.edf["s(x)"] > 25 or "pattern" in fit.summary()


def test_a_level_without_a_curve_is_named():
    x, kinds = rng.random(100), ["rare", *"abc" * 33]
    with pytest.raises(es.DataError, match="where kind is 'rare'"):
        es.regress("y ~ s(x, by=kind)", {"x": x, "kind": kinds, "y": np.sin(6 * x) + rng.normal(0, 0.3, 100)})


def test_ties_do_not_hide_the_other_values():
    x = np.r_[np.zeros(6000), 1:16]
    fit = es.regress("y ~ s(x)", {"x": x, "y": np.sin(x / 2) + rng.normal(0, 0.02, len(x))})
    assert_allclose(fit.predict({"x": [3, 9]}), np.sin([1.5, 4.5]), atol=0.06)


def test_an_effect_for_each_row_is_judged_by_its_marginal_likelihood():
    data = {"k": rng.negative_binomial(2, 2 / 7, 300), "row": np.arange(300)}
    fit = es.regress("k ~ (1 | row)", data, es.Poisson())
    assert fit.aic == pytest.approx(4 - 2 * fit.loglik)
    with pytest.raises(es.DataError, match="from the noise"):
        es.regress("k ~ (1 | row)", data, precision_weights=np.ones(300))
    with pytest.raises(es.DataError, match="from the noise"):
        es.fit(es.Normal(), data["k"], by=data["row"], pool=True)


def test_events_in_only_one_level():
    data = {"events": [0, 0, 0, 5], "arm": range(4)}
    fit, by_ml = (es.regress("events ~ (1 | arm)", data, es.Binomial(n=100), method=own) for own in (None, "ml"))
    assert fit.params == by_ml.params and "by ML" in fit.notes[0]
    low, high = es.empirical_bayes(data["events"], trials=100).interval()
    assert low[3] < 0.05 < high[3] and 0.005 < high[0] < 0.04


def test_a_limit_that_only_the_merged_groups_reach():
    g = np.repeat(np.arange(30), 20)
    y = np.linspace(-30, 30, 30)[g] + np.random.default_rng(0).standard_t(3, 600)
    assert es.fit(es.StudentT(), y).at_limit
    assert es.fit(es.StudentT(), y, by=g, pool=True).to_frame()["df"].median() == pytest.approx(3, abs=1)
