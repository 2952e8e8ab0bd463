"""Every kind of result prints, draws and reports, and is saved and comes back with the same answers."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import estimand as es
from estimand.report import page
from estimand.report.plots import pictures

SCORES = ("n", "n_params", "n_missing", "loglik", "aic", "bic", "notes", "method", "at_limit", "stderr", "coef", "cov")


def test_predictions_are_identical(example, reloaded):
    loaded = reloaded(example.result)
    np.testing.assert_equal(example.ask(loaded), example.ask(example.result))
    for name in SCORES:
        np.testing.assert_equal(getattr(loaded, name, None), getattr(example.result, name, None), name)


def test_it_draws_before_and_after_loading(example, reloaded):
    kind = "loo" if example.name == "kriging" else None
    for result in (example.result, reloaded(example.result)):
        ax = Figure().add_subplot()
        assert result.plot(kind, ax=ax) is ax
        assert ax.has_data()
    with pytest.raises(ValueError, match=re.escape(next(iter(pictures(example.result))))):
        example.result.plot("pie")
    with pytest.raises(TypeError, match="colour"):
        example.result.plot(kind, ax=ax, colour="red")


def test_a_loaded_result_has_a_report_with_its_tables(example, reloaded, monkeypatch, tmp_path):
    monkeypatch.setattr(page, "_pictures", lambda result, options: [])
    (loaded := reloaded(example.result)).report(tmp_path / "page.html", "A <title>")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.search(r"A &lt;title&gt;</p>\s*<h1>\w", text)
    assert "<table>" in text or "<table>" not in loaded._repr_html_()


def test_summary_is_the_same_or_says_wald(example, reloaded):
    summary = reloaded(example.result).summary()
    assert "Wald" in summary or summary == example.result.summary()


def test_a_loaded_result_saves_the_same_file(example, reloaded, tmp_path):
    reloaded(example.result).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "saved.json").read_text()


def test_data_brings_back_the_whole_result(example, reloaded):
    if example.data is not None:
        loaded = reloaded(example.result, **example.data)
        assert type(loaded) is type(example.result)
        np.testing.assert_equal(example.ask(loaded), example.ask(example.result))


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("gamma", lambda d: d.quantile(0.99)),
        ("censored", lambda d: d.sf(10.0)),
        ("spelled, with a prior", lambda d: d.variance),
        ("circular", lambda d: d.pdf(1.0)),
        ("mixture", lambda d: d.cdf(3.0)),
        ("unlike mixture", lambda d: d.mean),
        ("joint mixture", lambda d: d.cov[0, 1]),
        ("normal vectors", lambda d: d.correlation[0, 1]),
        ("student vectors", lambda d: d.condition({"a": 1.0}).loc),
        ("dirichlet", lambda d: d.mean),
        ("multinomial", lambda d: d.probs[0] / d.probs[1]),
    ],
)
def test_wald_intervals_match_those_from_the_likelihood(name, question, named, reloaded):
    fit, loaded = named(name), reloaded(named(name))
    found, expected = loaded.estimate(question), fit.estimate(question, method="wald")
    assert found.method == "Wald"
    np.testing.assert_allclose([found.low, found.high], [expected.low, expected.high], rtol=1e-3)
    for parameter, ends in fit.confint(0.9, "wald").items():
        np.testing.assert_allclose(loaded.confint(0.9)[parameter], ends, rtol=1e-3)


def test_a_loaded_ranking_averages_wald_intervals(named, reloaded):
    found, expected = (
        ranking.estimate(lambda d: d.quantile(0.9), **options)
        for ranking, options in [(reloaded(named("ranking")), {}), (named("ranking"), {"method": "wald"})]
    )
    assert found.method == "model-averaged wald"
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), rel=1e-4)


def test_a_mixture_keeps_its_ranking(named, reloaded):
    loaded = reloaded(named("mixture"))
    assert loaded.ranking.best is loaded
    assert loaded.ranking.names == named("mixture").ranking.names
    assert loaded.iterations == named("mixture").iterations


def test_vecchia_predictions_are_identical(reloaded):
    rng = np.random.default_rng(0)
    X, new = rng.random((150, 2)), rng.random((20, 2))
    fit = es.krige(X=X, y=np.sin(5 * X[:, 0]), kernel=es.kernels.Matern32(1.0, 0.3), noise_variance=0.01, neighbours=8)
    np.testing.assert_equal(reloaded(fit).predictive(new).params, fit.predictive(new).params)
