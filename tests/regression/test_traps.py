"""Data on which a regression could be silently wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng = np.random.default_rng(3)
N = 120
DATA = pd.DataFrame({"x": rng.normal(size=N), "z": rng.normal(size=N), "g": np.resize(list("abcd"), N)})
DATA = DATA.assign(
    y=DATA.x + rng.normal(size=N), k=rng.poisson(2, N), b=rng.integers(2, size=N), t=rng.gamma(2, size=N)
)
IN_C = DATA.g == "c"


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_separation(link, scale):
    data = DATA.assign(x=(DATA.x + 100) * scale, flag=IN_C * scale)
    with pytest.raises(es.NoEstimateError, match=r"of x .*\(complete separation\).*jeffreys"):
        es.regress("b ~ z + x", data.assign(b=DATA.x > 0.3), es.Bernoulli(), link=link)
    with pytest.raises(es.NoEstimateError, match=r"of flag runs.*quasi-complete"):
        es.regress("b ~ x + flag", data.assign(b=DATA.b | IN_C), es.Bernoulli(), link=link)


@pytest.mark.parametrize(
    ("formula", "family", "name"),
    [
        ("I(k * (g != 'c')) ~ x + g", es.Poisson(), r"g\[T.c\]"),
        ("I(k * k * (g != 'c')) ~ x + g", es.NegativeBinomial(), r"g\[T.c\]"),
        ("Censored.right(t, g != 'c') ~ x + g", es.Weibull(), r"g\[T.c\]"),
        ("Censored.right(t * 1e6, g != 'c') ~ x + g", es.Normal(), r"g\[T.c\]"),
        ("g ~ x + I(g == 'c')", es.Categorical(), "c~I"),
        ("I(0 * b) ~ x", es.Bernoulli(), "Intercept"),
        ("I(0 * k) ~ x", es.Poisson(), "Intercept"),
    ],
)
def test_other_infinite_coefficients(formula, family, name):
    with pytest.raises(es.NoEstimateError, match=name):
        es.regress(formula, DATA, family)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8])
def test_barely_overlapping_data_is_fitted(gap):
    x = np.r_[np.linspace(-3, -1, 20), gap, -gap, np.linspace(1, 3, 20)]
    y = np.arange(42) > 20
    fit = es.regress(X=x, y=y, family=es.Bernoulli())
    assert (y - fit.predict()) @ x == pytest.approx(0, abs=0.05 * gap)


def test_far_outlier_is_not_separation():
    data = DATA.assign(b=DATA.y > 0)
    far = pd.concat([data, pd.DataFrame({"x": [1e8], "b": [True]})])
    assert es.regress("b ~ x", far, es.Bernoulli()).coef == pytest.approx(
        es.regress("b ~ x", data, es.Bernoulli()).coef
    )


@pytest.mark.parametrize(
    ("formula", "family", "far"),
    [
        ("I(k * k * (y > 0)) ~ x", es.NegativeBinomial(), {"x": -1e4, "k": 0, "y": 1}),
        ("Censored.right(t * exp(y), b) ~ x", es.Weibull(), {"x": 1e4, "t": 1, "y": 0, "b": 0}),
    ],
)
def test_a_certain_row_far_away_changes_nothing(formula, family, far):
    data = pd.concat([DATA, pd.DataFrame([far])])
    assert es.regress(formula, data, family).coef == pytest.approx(es.regress(formula, DATA, family).coef, rel=1e-5)


def test_maximum_on_the_edge_of_a_link():
    with pytest.raises(es.NoEstimateError, match="identity link"):
        es.regress("I(k * (x > 0)) ~ x", DATA, es.Poisson(), link="identity")


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize(
    ("formula", "plain", "dropped"),
    [
        ("x + z + I(x - 3 * z)", "x + z", ["I(x - 3 * z)"]),
        ("I(0 * x + 0.1) + x", "x", ["I(0 * x + 0.1)"]),
        ("x + I(x + 1e9)", "x", ["I(x + 1000000000.0)"]),
        ("g + I(0.1 * (g == 'b')) + x", "g + x", ["I(0.1 * (g == 'b'))"]),
        ("C(g == 'd') + g + x", "C(g == 'd') + I(g == 'b') + I(g == 'c') + x", ["g[T.d]"]),
    ],
)
def test_redundant_columns_are_named(formula, plain, dropped, copies):
    data = pd.concat([DATA] * copies)
    fit, expected = (es.regress(f"k ~ {right}", data, es.Poisson()) for right in (formula, plain))
    assert fit.dropped == dropped and dropped[0] in fit.notes[0]
    assert_allclose(list(fit.coef.values()), list(expected.coef.values()), 1e-6)
    assert_allclose(fit.predict(DATA), expected.predict(DATA), 1e-6)
    assert fit.aic == pytest.approx(expected.aic)


def test_an_empty_cell_cannot_be_predicted():
    fit = es.regress("y ~ g * C(b)", DATA[~(IN_C & (DATA.b == 1))])
    assert fit.dropped == ["g[T.c]:C(b)[T.1]"]
    with pytest.raises(es.DataError, match="row 1 cannot be predicted"):
        fit.predict({"g": ["c", "c"], "b": [0, 1]})


def test_shares_in_single_precision_are_redundant():
    shares = np.random.default_rng(0).dirichlet(np.ones(4), N).astype(np.float32)
    assert es.regress(X=shares, y=DATA.y).dropped == ["x3"]


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("start", ["g", "0 + g"])
def test_raw_powers_of_a_year(start, copies):
    data = pd.concat([DATA.assign(year=2000 + np.rint(5 * DATA.x))] * copies)
    raw = es.regress(f"b ~ {start} + year + I(year**2) + I(year**3)", data, es.Bernoulli())
    assert not raw.dropped
    assert raw.loglik == pytest.approx(es.regress("b ~ g + poly(year, 3)", data, es.Bernoulli()).loglik, rel=1e-8)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        (es.Normal(), None),
        (es.Normal(), "log"),
        (es.Gamma(), "inverse"),
        (es.InverseGaussian(), None),
        (es.StudentT(), None),
        (es.Weibull(), None),
        (es.Normal(sd="~ x"), None),
    ],
)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_offsets_do_not_matter(family, link, unit):
    plain = es.regress("t ~ x + g", DATA, family, link=link)
    moved = es.regress("t ~ x + g", DATA.assign(t=DATA.t * unit, x=(DATA.x + 1e6) / unit), family, link=link)
    assert_allclose(moved.predict(), plain.predict() * unit, 1e-5)
    assert moved.pvalues["x"] == pytest.approx(plain.pvalues["x"], rel=1e-4)


def test_exact_fits():
    assert es.regress("I(2 * x + 1) ~ x", DATA).coef == pytest.approx({"Intercept": 1, "x": 2})
    assert es.regress("exp(x) ~ x", DATA, es.Gamma()).coef == pytest.approx({"Intercept": 0, "x": 1})
    assert "sd 0" in es.regress("I(0 * x) ~ x", DATA).summary()
    for formula, data, family in [("y ~ x + z", DATA[:3], es.Normal()), ("exp(x) ~ x", DATA, es.Weibull())]:
        with pytest.raises(es.NoEstimateError):
            es.regress(formula, data, family)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"family": es.Gamma()}, "for Gamma it must be a number above 0"),
        ("t ~ x", {"family": es.Poisson()}, "offset"),
        ("k ~ x", {"family": es.Bernoulli()}, "trials="),
        ("k ~ x", {"family": es.Binomial(n=2)}, "more than its trials"),
        ("g ~ x", {}, "has labels"),
        ("y ~ x", {"weights": "z"}, "not negative"),
        ("y ~ x", {"weights": "w"}, "no column 'w'"),
        ("y ~ x", {"offset": [1, 2]}, "each of the 120 rows"),
        ("y ~ x", {"weights": DATA.t[::-1]}, "different orders"),
        ("y ~ x", {"trials": 3}, "is for es.Binomial"),
        ("k ~ x", {"family": es.Poisson(), "precision_weights": "t"}, "no dispersion"),
        ("k ~ x", {"family": es.Poisson(rate=2)}, "leave it out"),
        ("k ~ x", {"family": es.Poisson(), "link": "logit"}, "for probabilities"),
        ("y ~ x", {"prior": es.Laplace(0, 1)}, "smooth"),
        ("y ~ x", {"prior": {"w": es.Normal(0, 1)}}, "prior names 'w'"),
        ("y ~ x", {"family": es.Uniform()}, "Uniform is an edge"),
        ("y ~ I(x * 1e160)", {}, "too large or too small"),
        ("y ~ I(x * 1e-170)", {}, "too large or too small"),
        ("y ~ 0", {}, "no coefficients"),
    ],
)
def test_clear_refusals(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        es.regress(formula, DATA, **options)


def test_small_inputs_are_copied():
    X, y = DATA[["x", "z"]].to_numpy().copy(), DATA.k.to_numpy(float).copy()
    fit, twin = (es.regress(X=a, y=b, family=es.Poisson()) for a, b in [(X, y), (X.copy(), y.copy())])
    X[:], y[:] = 1, 0
    assert fit.summary() == twin.summary() and fit.robust_stderr() == twin.robust_stderr()


@pytest.mark.parametrize(
    "term",
    [
        "I(x > np.median(x))",
        "I(x < np.median(x))",
        "C(x > np.median(x))",
        "minimum(x, np.quantile(x, 0.95))",
        "np.clip(x, np.quantile(x, 0.01), None)",
        "poly(x - x.mean(), 2)",
        "I(x / x.size)",
    ],
)
def test_terms_that_summarise_their_column_are_not_recomputed_on_new_rows(term):
    with pytest.raises(es.DataError, match="all the rows together"):
        es.regress(f"y ~ {term}", DATA).predict(DATA[:4])


@pytest.mark.parametrize(
    "term",
    ["np.clip(x, -1, 1)", "C(np.digitize(x, [0, 1]))", "C(g, contr.sum)", "bs(np.tanh(x), df=4)", "g.isin(['a'])"],
)
def test_terms_that_work_row_by_row_predict_new_rows(term):
    fit = es.regress(f"y ~ {term}", DATA)
    assert_allclose(fit.predict(DATA[:4]), fit.predict()[:4])


def test_pandas_inputs_in_different_orders_are_refused():
    shuffled = DATA.sample(frac=1, random_state=0)
    for call in (
        lambda: es.regress(X=DATA.x, y=shuffled.y),
        lambda: es.regress("y ~ x", DATA).robust(cluster=shuffled.g),
        lambda: es.regress("y ~ x", DATA, offset=DATA.z).predict(DATA, offset=shuffled.z),
        lambda: es.fit_curve("exponential", DATA.x, shuffled.t),
    ):
        with pytest.raises(es.DataError, match="different orders"):
            call()


def test_a_constant_response_has_no_significant_slope():
    assert np.isnan(es.regress("y ~ x", DATA.assign(y=3.0)).pvalues["x"])


def test_a_dot_in_a_second_formula_leaves_out_the_response():
    fit = es.regress("log(t) ~ x", DATA[["t", "x"]], es.Normal(sd="~ ."))
    assert list(fit.coef) == ["Intercept", "x", "sd~Intercept", "sd~x"]


@pytest.mark.parametrize(
    ("response", "small", "large", "nested"),
    [
        ("y", es.Normal(sd="~ z"), es.Normal(sd="~ g"), False),
        ("y", es.Normal(sd="~ z"), es.Normal(), False),
        ("y", es.Normal(sd=3), es.Normal(sd=1), False),
        ("y", es.Normal(sd="~ z"), es.Normal(variance="~ z + g"), True),
        ("y", es.Normal(sd=2), es.Normal(variance=4), True),
        ("y", es.Normal(), es.StudentT(scale="~ z"), True),
        ("t", es.Gamma(shape=1), es.Gamma(shape=2), False),
        ("t", es.Gamma(shape=1), es.Gamma(), True),
    ],
)
def test_a_likelihood_ratio_needs_the_other_parameters_nested_too(response, small, large, nested):
    first, second = es.regress(f"{response} ~ 1", DATA, small), es.regress(f"{response} ~ x + g", DATA, large)
    if nested:
        assert_allclose(es.lr_test(first, second).statistic, 2 * (second.loglik - first.loglik))
    else:
        with pytest.raises(ValueError, match="not nested"):
            es.lr_test(first, second)


def test_students_t_on_few_rows_finds_the_maximum_beside_least_squares():
    # Light-tailed residuals make the Normal a local maximum, though the likelihood is unbounded elsewhere.
    checked = 0
    for seed in range(60):
        own = np.random.default_rng(seed)
        X, y = own.normal(size=(10, 3)), own.normal(size=10)
        columns = np.c_[np.ones(10), X]
        residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
        if np.mean(residuals**4) < 2.8 * np.mean(residuals**2) ** 2:
            normal = -5 * (np.log(2 * np.pi * np.mean(residuals**2)) + 1)
            assert es.regress(X=X, y=y, family=es.StudentT()).loglik > normal - 1e-9
            checked += 1
    assert checked > 20


@pytest.mark.parametrize(
    "term", ["C(x > 0)", "np.where(x > 0, 'high', 'low')", "I((x > 0) * 2)", "np.digitize(x, [0])"]
)
def test_a_comparison_does_not_hide_a_missing_value(term):
    holed = DATA.assign(x=DATA.x.where(~IN_C))
    fit = es.regress(f"y ~ {term}", holed)
    assert fit.n_missing == IN_C.sum()
    assert_allclose(fit.predict({"x": [1, np.nan]}), [holed.y[holed.x > 0].mean(), np.nan])


def test_a_formula_may_fill_missing_values_itself():
    fit = es.regress("y ~ np.nan_to_num(x) + np.isnan(x)", DATA.assign(x=DATA.x.where(~IN_C)))
    assert fit.n_missing == 0
    assert_allclose(fit.predict({"x": [np.nan]}), DATA.y[IN_C].mean())


def test_a_prior_on_the_scale_follows_students_t_to_its_limit():
    flat, prior = DATA.assign(y=np.linspace(-1, 1, N)), es.Normal(0, 0.1)
    fit = es.regress("y ~ x", flat, es.StudentT(scale="~ z"), prior={"scale~z": prior})
    assert fit.at_limit
    assert fit.coef == es.regress("y ~ x", flat, es.Normal(sd="~ z"), prior={"sd~z": prior}).coef


def test_the_gof_statistic_of_counts_does_not_depend_on_the_seed():
    y = np.random.default_rng(3).poisson(0.8, 150)
    fit = es.regress("y ~ 1", {"y": y}, es.Poisson())
    # The mean square of the gap between the diagonal and the counts' cdf, each spread over its range of probability.
    u, cdf = (np.arange(20_000)[:, None] + 0.5) / 20_000, stats.poisson(y.mean()).cdf
    gaps = np.clip((u - cdf(y - 1)) / (cdf(y) - cdf(y - 1)), 0, 1).mean(axis=1) - u[:, 0]
    for seed in (1, 2):
        assert fit.gof("cvm", replicates=19, seed=seed).statistic == pytest.approx(150 * np.mean(gaps**2), rel=1e-3)
