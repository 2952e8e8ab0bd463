"""Syntax, refusals, tests, long data, saving and pictures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.methods.formulas.terms import parse
from estimand.report.plots import pictures


def table(n, levels=12):
    rng = np.random.default_rng(0)
    g, h = rng.integers(0, levels, n), rng.integers(0, 5, n)
    d = pd.DataFrame({"x": rng.uniform(0, 3, n), "z": rng.normal(size=n), "g": g, "h": np.array(list("abcde"))[h]})
    eta = (
        np.sin(2 * d.x)
        + rng.normal(0, 0.6, levels)[g]
        + rng.normal(0, 0.4, 5)[h]
        + rng.normal(0.3, 0.3, levels)[g] * d.z
    )
    return d.assign(y=eta + rng.normal(0, 0.5, n), k=rng.poisson(np.exp(eta)))


D = table(240)


@pytest.mark.parametrize(
    ("text", "terms", "random"),
    [
        ("y ~ (1 | g)", [()], [(("g",), ((),), True)]),
        ("y ~ (x | g) + x - 1", [("x",)], [(("g",), ((), ("x",)), True)]),
        ("y ~ (0 + x || `a|b`)", [()], [(("a|b",), (("x",),), False)]),
        (
            "y ~ I((a > 1) | (b > 1)) + (1|a/b)",
            [(), ("I((a > 1) | (b > 1))",)],
            [(("a",), ((),), True), (("a", "b"), ((),), True)],
        ),
        ("y ~ s(log(x), by=g)", [(), ("g",), ("log(x)",), ("g", "log(x)")], []),
        ("y ~ s(x / 1e-3) + s(t, period=7)", [(), ("I(x / 0.001)",)], []),
    ],
)
def test_syntax(text, terms, random):
    assert (list(parse(text).terms), list(parse(text).random)) == (terms, random)


def test_names_that_clash_with_the_syntax_still_work():
    own = es.regress("y ~ s(x)", D, context={"s": np.sqrt})
    assert_allclose(own.coef["s(x)"], es.regress("y ~ sqrt(x)", D).coef["sqrt(x)"])
    assert list(es.regress("y ~ s(s)", D.assign(s=D.x)).edf) == ["s(s)"]
    assert list(es.regress("y ~ . + (1 | g)", D[["y", "x", "g"]]).coef) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ (1 | one)", {}, es.DataError, "only one level"),
        ("y ~ (1 | row)", {}, es.DataError, "told from the noise"),
        ("I(k > 1) ~ (1 | row)", {"family": es.Bernoulli()}, es.DataError, "told from the noise"),
        ("y ~ (x | I(row // 2))", {}, es.DataError, "told from the noise"),
        ("y ~ (1 | g) + (1 | I(-g))", {}, es.DataError, "cannot be told apart"),
        ("y ~ (1 | g) + (x | g)", {}, es.DataError, "cannot be told apart"),
        ("y ~ h + (1 | h)", {}, es.DataError, "already fit"),
        ("y ~ C(g) + s(g)", {}, es.DataError, "already fit"),
        ("y ~ (one | g)", {}, es.DataError, "constant"),
        ("y ~ s(I(g % 3))", {}, es.DataError, "4 distinct values"),
        ("y ~ s(g, period=2)", {}, es.DataError, "within its period"),
        ("y ~ s(h)", {}, es.DataError, "by="),
        ("y ~ (1 | shop)", {}, es.DataError, "no column 'shop'"),
        ("y ~ x | g", {}, ValueError, "in brackets"),
        ("y ~ x:(1 | g)", {}, ValueError, "brackets|cannot read"),
        ("y ~ (1 | g | h)", {}, ValueError, "terms . factor"),
        ("y ~ (1 | 1)", {}, ValueError, "needs a factor"),
        ("y ~ (s(x) | g)", {}, ValueError, "columns and expressions"),
        ("y ~ s(x):h", {}, ValueError, "by=g"),
        ("y ~ s(x, 20)", {}, ValueError, "k="),
        ("y ~ s(x, k=3)", {}, ValueError, "from 4"),
        ("y ~ s(x, bs='cr')", {}, ValueError, "may have k="),
        ("y ~ s(x) + s(x, k=9)", {}, ValueError, "twice"),
        ("y ~ x", {"method": "reml"}, ValueError, "has none"),
        ("y ~ s(x)", {"method": "gcv"}, ValueError, "reml"),
        ("y ~ s(x)", {"prior": es.Normal(0, 1)}, ValueError, "only es.posterior takes others"),
        ("y ~ s(x)", {"family": es.Laplace()}, ValueError, "corner"),
        ("y ~ s(x)", {"weights": es.SamplingWeights(D.x)}, es.DataError, "sampling weights"),
    ],
)
def test_refusals(formula, options, error, words):
    with pytest.raises(error, match=words):
        es.regress(formula, D.assign(one=1, row=np.arange(len(D))), **options)


def test_what_cannot_use_them_says_so():
    fit = es.regress("y ~ s(x) + (1 | g)", D)
    for call in (
        lambda: es.krige("y ~ s(z)", D, coords=["x"]),
        lambda: es.OnlineRegression("y ~ (1 | g)"),
        fit.robust,
        lambda: fit.confint(method="resample"),
        lambda: fit.confint(method="profile"),
        lambda: fit.random_effects("h"),
        lambda: fit.at(D[:1]).confint(method="bootstrap"),
    ):
        with pytest.raises(ValueError, match=r"random effects|bootstrap|name one"):
            call()


def test_missing_rows_are_left_out_and_the_callers_arrays_are_free():
    holed = {name: own.to_numpy(copy=True) for name, own in D.astype({"g": float}).items()}
    holed["g"][0] = holed["x"][1] = holed["z"][2] = np.nan
    fit, whole = es.regress("y ~ s(x) + (z | g)", holed), es.regress("y ~ s(x) + (z | g)", D[3:])
    for name in "gxzy":
        holed[name][:] = 0
    assert fit.n_missing == 3
    assert_allclose(fit.predict(), np.r_[[np.nan] * 3, whole.predict()], atol=1e-9)
    assert_allclose(fit.variance_components(), whole.variance_components(), 1e-6)


def test_a_test_allows_for_the_boundary():
    plain, level, sloped = (es.regress(f"y ~ z{more}", D[:90]) for more in ("", " + (1 | g)", " + (z | g)"))
    found = es.lr_test(level, sloped)
    assert_allclose(found.statistic, 2 * (sloped.restricted_loglik - level.restricted_loglik))
    assert_allclose(found.pvalue, stats.chi2.sf(found.statistic, [1, 2]).mean())
    by_ml = es.regress("y ~ z + (1 | g)", D[:90], method="ml")
    assert_allclose(es.lr_test(plain, by_ml).pvalue, stats.chi2.sf(2 * (by_ml.loglik - plain.loglik), 1) / 2, 1e-6)
    # With other fixed terms, restricted likelihoods cannot be compared.
    fewer = es.regress("y ~ (1 | g)", D[:90], method="ml")
    found = es.lr_test(es.regress("y ~ (1 | g)", D[:90]), level)
    assert_allclose(found.pvalue, stats.chi2.sf(2 * (by_ml.loglik - fewer.loglik), 1), 1e-5)
    assert es.lr_test(es.regress("y ~ x", D), es.regress("y ~ s(x)", D)).pvalue < 1e-6
    for other, words in [(es.regress("y ~ z + (1 | h)", D[:90]), "not nested"), (es.regress("y ~ z", D), "same rows")]:
        with pytest.raises(ValueError, match=words):
            es.lr_test(other, sloped)


def test_a_simulated_test_is_the_exact_f_test_of_a_balanced_layout():
    rng, g = np.random.default_rng(3), np.repeat(np.arange(6), 4)
    data = {"g": g, "y": rng.normal(0, 0.5, 6)[g] + rng.normal(size=24)}
    exact = stats.f_oneway(*data["y"].reshape(6, 4)).pvalue
    found = es.lr_test(es.regress("y ~ 1", data), es.regress("y ~ (1 | g)", data), replicates=199)
    assert 0.01 < exact < 0.45 and abs(found.pvalue - exact) < 3 * np.sqrt(exact * (1 - exact) / 199)


def test_simulation_draws_new_levels():
    fit = es.regress("y ~ z + s(x) + (z | g) + (1 | h)", D)
    low, high = fit.confint(method="bootstrap", replicates=59)["z"]
    assert 0.6 < (high - low) / np.ptp(fit.confint()["z"]) < 1.4
    assert fit.gof(replicates=19).pvalue > 0.05
    found = fit.variance_components(method="bootstrap", replicates=19)
    assert np.all(found.low <= found.high)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ s(x, k=12) + z + (z | g) + (1 | g:h)", es.Normal()), ("k ~ x + (1 | g)", es.Poisson())],
)
def test_files_and_dask_give_the_fit_in_memory(formula, family, tmp_path):
    import dask.dataframe as dd

    long = table(34_000, 700).sort_values("g", ignore_index=True)
    long.to_parquet(path := tmp_path / "long.parquet", row_group_size=9000)
    expected = es.regress(formula, long, family)
    for data in (es.scan(path), dd.from_pandas(long, 3))[: 1 + (family == es.Normal())]:
        found = es.regress(formula, data, family)
        assert_allclose(found.loglik, expected.loglik, atol=1e-4)
        assert_allclose(found.predict(long[:50]), expected.predict(long[:50]), atol=1e-4)
        assert_allclose(found.random_effects("g"), expected.random_effects("g"), atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ s(x, by=h, k=6) + (z | g) + (1 | g:h)", es.Normal()), ("k ~ s(x, z, k=5) + (1 | g)", es.Poisson())],
)
def test_a_saved_fit_answers_as_before(formula, family, tmp_path):
    fit = es.regress(formula, D, family, method="ml")
    fit.save(path := tmp_path / "fit.json")
    new = D[:4].assign(g=[0, 1, 2, 99])
    for other in (es.load(path), es.load(path, data=D), pickle.loads(pickle.dumps(fit))):
        assert other.summary() == fit.summary()
        for kind in ("confidence", "prediction"):
            assert_allclose(other.predict(new, interval=kind).high, fit.predict(new, interval=kind).high)
        assert_allclose(other.random_effects("g"), fit.random_effects("g"))
        assert_allclose(other.smooth().stderr, fit.smooth().stderr)
        assert_allclose(
            other.at(new).stderr["mean" if family == es.Normal() else "rate"], next(iter(fit.at(new).stderr.values()))
        )
        assert np.all(other.variance_components(0.8).high >= other.variance_components().estimate.fillna(-1))


def test_each_smooth_and_effect_has_a_picture(tmp_path):
    import matplotlib.pyplot as plt

    fit = es.regress("y ~ s(x, by=h, k=6) + s(x, z, k=4) + (1 | g)", D)
    assert list(pictures(fit))[:3] == ["s(x, by=h)", "s(x, z)", "Intercept | g"]
    assert_allclose(fit.plot().lines[0].get_ydata(), fit.smooth("s(x, by=h)").query("h == 'a'").estimate)
    plt.close("all")
    fit.report(path := tmp_path / "page.html")
    assert "sd(Intercept | g)" in path.read_text("utf-8")


def test_groups_of_fits():
    found = es.regress("y ~ z + (1 | g)", D, by="h", method="ml")
    assert_allclose(found["a"].loglik, es.regress("y ~ z + (1 | g)", D[D.h == "a"], method="ml").loglik)
