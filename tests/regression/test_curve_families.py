"""A curve with any family, with known error bars, with a breakpoint, and from a poor start."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

rng = np.random.default_rng(3)
X = np.r_[0.0, rng.uniform(0, 10, 199)]
MEAN = 12 * X / (2 + X)
COUNTS, AMOUNTS = rng.poisson(MEAN), (MEAN + 1) * rng.gamma(6, 1 / 6, 200)
START = {"top": 5, "half": 1}


def saturating(x, top, half):
    return top * x / (half + x)


def raised(x, top, half):
    return 1 + saturating(x, top, half)


def broken(x, base, slope, knee):
    return base + slope * np.minimum(x, knee)


def best(log_likelihood, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 5000}
    return optimize.minimize(lambda p: -log_likelihood(*p).sum(), start, method="Nelder-Mead", options=options)


HITS, THINNED = rng.binomial(20, MEAN / 13), COUNTS * (rng.random(200) < 0.7)
NOISY = MEAN + rng.standard_t(3, 200)
CASES = {
    "Poisson": (es.Poisson(), saturating, COUNTS, lambda m: stats.poisson.logpmf(COUNTS, m), []),
    "Gamma": (es.Gamma(), raised, AMOUNTS, lambda m, k: stats.gamma.logpdf(AMOUNTS, k, scale=m / k), [5]),
    "StudentT": (es.StudentT(df=3), saturating, NOISY, lambda m, s: stats.t.logpdf(NOISY, 3, m, s), [1]),
    "Laplace": (es.Laplace(), saturating, NOISY, lambda m, s: stats.laplace.logpdf(NOISY, m, s), [1]),
    "censored Weibull": (
        es.Weibull(),
        raised,
        es.Censored.right(np.minimum(AMOUNTS, 12), AMOUNTS < 12),
        lambda m, k: np.where(AMOUNTS < 12, stats.weibull_min.logpdf(AMOUNTS, k, scale=m), -((12 / m) ** k)),
        [2],
    ),
    "zero-inflated": (
        es.ZeroInflated(es.Poisson()),
        saturating,
        THINNED,
        lambda m, zero: np.log(zero * (THINNED == 0) + (1 - zero) * stats.poisson.pmf(THINNED, m)),
        [0.3],
    ),
    "Binomial": (
        es.Binomial(n=20),
        lambda x, top, half: saturating(x, top / 13, half),
        HITS,
        lambda p: stats.binom.logpmf(HITS, 20, p),
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_any_family_reaches_its_maximum_and_is_saved(name, tmp_path):
    family, f, y, logs, others = CASES[name]
    fit = es.fit_curve(f, X, y, START, family=family)
    wanted = best(lambda top, half, *rest: logs(f(X, top, half), *rest), [12, 2, *others])
    assert fit.loglik == pytest.approx(-wanted.fun, abs=1e-3)
    assert_allclose(list(fit.params.values()), wanted.x[:2], 2e-3)
    assert fit.n_params == len(wanted.x)
    fit.save(path := tmp_path / "curve.json")
    for loaded in es.load(path, model=f), es.load(path, model=f, data=(X, y)):
        assert str(loaded) == str(fit)
        assert_allclose(*(own.predict([0, 3, np.nan], interval="confidence").high for own in (loaded, fit)), 1e-3)
    assert fit.plot(ax=Figure().subplots()).collections


@pytest.mark.parametrize(("family", "y"), [(es.Poisson(), COUNTS), (es.Gamma(), AMOUNTS), (es.Weibull(), AMOUNTS)])
def test_a_log_linear_curve_is_the_regression(family, y):
    weights = es.SamplingWeights(1 + X % 1)
    curve = es.fit_curve(lambda x, a, b: np.exp(a + b * x), X, y, {"a": 0, "b": 0}, family=family, weights=weights)
    line = es.regress(X=X, y=y, family=family, weights=weights)
    for ask in (
        lambda fit: list(fit.stderr.values()),
        lambda fit: list(fit.confint(method="profile").values()),
        lambda fit: fit.at([4.0]).estimate(lambda d: d.sf(9)).high,
        lambda fit: fit.predict([4.0], interval="prediction").high,
    ):
        assert_allclose(ask(curve), ask(line), 1e-5)


def test_named_curves_suit_the_family():
    cured = np.random.default_rng(0).random(200) < special.expit(X - 5)
    fit, line = (
        es.fit_curve("logistic", X, cured, family=es.Bernoulli(), held={"capacity": 1}),
        es.regress(X=X, y=cured, family=es.Bernoulli()),
    )
    assert (fit.params["rate"], fit.stderr["rate"]) == pytest.approx((line.coef["x0"], line.stderr["x0"]))
    on_logs = es.fit_curve("michaelis-menten", X, AMOUNTS, family=es.LogNormal())
    assert on_logs.stderr == pytest.approx(es.fit_curve("michaelis-menten", X, np.log(AMOUNTS)).stderr)


def test_groups_dask_and_pickles_take_a_family(monkeypatch):
    monkeypatch.setattr("estimand.methods.regression.streamed.read.PILOT_ROWS", 100)
    table = dd.from_pandas(pd.DataFrame({"x": X, "y": AMOUNTS}), 2)
    whole, lazy = (
        es.fit_curve(raised, x, y, START, family=es.Weibull()) for x, y in [(X, AMOUNTS), (table.x, table.y)]
    )
    groups = es.fit_curve(
        raised, np.r_[X, X], np.r_[AMOUNTS, AMOUNTS], START, family=es.Weibull(), by=[0] * 200 + [1] * 200
    )
    for other in lazy, groups[1], pickle.loads(pickle.dumps(whole)):
        assert other.params | other.family_params == pytest.approx(whole.params | whole.family_params, 1e-5)
        assert other.stderr == pytest.approx(whole.stderr, 1e-4)


def test_the_distribution_at_x():
    fit = es.fit_curve(saturating, X, NOISY, START)
    found, band = fit.at(4).estimate(lambda d: d.mean, method="wald"), fit.predict([4], interval="confidence")
    assert_allclose([found.value, found.low, found.high], np.ravel([band.value, band.low, band.high]), 1e-6)
    assert fit.at(4).dist.sd == pytest.approx((fit.rss / 200) ** 0.5)
    pair = es.fit_curve(lambda x, top, half: saturating(x[0] * x[1], top, half), (X, X**0), NOISY, START)
    assert pair.at((2, 2)).dist.mean == pytest.approx(found.value)
    with pytest.raises(es.DataError, match="row 1 has a missing value"):
        fit.at([1, np.nan])


def test_known_error_bars():
    bars = 0.5 + X / 10
    values, cov = optimize.curve_fit(saturating, X, NOISY, [12, 2], bars, absolute_sigma=True, ftol=1e-13)
    for f in saturating, "michaelis-menten", lambda x, **p: saturating(x, p["top"], p["half"]):
        start = None if isinstance(f, str) else START
        fit = es.fit_curve(f, X, NOISY, start, precision_weights=bars**-2, held={"sd": 1})
        assert_allclose(fit.cov, cov, 1e-4)
        assert fit.loglik == pytest.approx(stats.norm.logpdf(NOISY, saturating(X, *values), bars).sum())
        assert (fit.df, fit.n_params, len(fit.params)) == (np.inf, 2, 2)
    # Two rows are then enough for two parameters.
    assert es.fit_curve(saturating, [2, 6], [6, 9], START, held={"sd": 1}).params == pytest.approx(
        {"top": 12, "half": 2}
    )


@pytest.mark.parametrize(
    "f", [lambda x, top, sd=1: saturating(x, top, sd), lambda x, **p: saturating(x, p["top"], p["sd"])]
)
def test_a_held_name_is_the_functions_first(f):
    fit, column = es.fit_curve(f, X, NOISY, {"top": 1}, held={"sd": 2}), saturating(X, 1, 2)
    assert fit.params == pytest.approx({"top": column @ NOISY / (column @ column), "sd": 2})
    assert fit.df == 199


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"family": es.Normal(sd="~ x")}, ValueError, "not a formula"),
        ({"family": es.Categorical()}, TypeError, "one parameter"),
        ({"family": es.Mixture(es.Normal(), k=2)}, TypeError, "one parameter"),
        ({"family": es.Normal(sd=2), "held": {"sd": 1}}, ValueError, "both family= and held="),
        ({"family": es.Poisson(), "precision_weights": 2}, TypeError, "no dispersion"),
        ({"family": es.Bernoulli()}, es.DataError, "for Bernoulli it must be"),
    ],
)
def test_what_a_curve_refuses(options, error, message):
    with pytest.raises(error, match=message):
        es.fit_curve(saturating, X, COUNTS, START, **options)


def test_a_missing_x_keeps_its_place():
    fit = es.fit_curve(saturating, X, NOISY, START, resolution=0.01)
    found, alone = fit.predictive([np.nan, 3]), fit.predictive([3])
    assert_allclose(found.quantile(0.9), [np.nan, *alone.quantile(0.9)])


def test_a_curve_outside_its_range_predicts_nothing():
    with pytest.raises(es.DataError, match="in row 1, but the rate must be"):
        es.fit_curve(saturating, X, COUNTS, START, family=es.Poisson()).predict([1, -1])


ROWS = np.linspace(0, 10, 30)


def least_over_knees(y):
    knees = np.r_[np.linspace(2, 7, 251), ROWS[6:20]]
    return min((np.linalg.lstsq(np.c_[ROWS**0, np.minimum(ROWS, knee)], y)[1][0], knee) for knee in knees)


def test_a_breakpoint_is_the_best_one_on_a_row_or_between():
    on_rows = 0
    for seed in range(30):
        y = broken(ROWS, 3, 2, 4.137) + np.random.default_rng(seed).normal(size=30)
        (rss, knee), start = least_over_knees(y), {"base": 3, "slope": 2, "knee": 4}
        assert es.fit_curve(broken, ROWS, y, start).rss <= rss * (1 + 1e-9)
        if knee in ROWS:
            on_rows += 1
            untraced = es.fit_curve(lambda x, **p: np.asarray(broken(x, **p)), ROWS, y, start)
            lines = es.fit_curve(lambda x, a, b, c: np.clip(a + b * x, None, c), ROWS, y, {"a": 3, "b": 2, "c": 11})
            rounded = es.fit_curve(broken, ROWS, y, start, resolution=1e-5)
            assert [untraced.rss, lines.rss] == pytest.approx([rss, rss], rel=1e-4)
            assert rounded.params["knee"] == pytest.approx(knee, abs=0.02)
    assert on_rows >= 3


POOR = {
    "growth": (lambda x, a, b, c: a * np.exp(-b * x) + c, np.arange(40.0, 75), (2, -0.09, 30)),
    "peak": (lambda x, a, b, c: a * np.exp(-(((x - b) / c) ** 2)), np.linspace(400, 700, 60), (50, 520, 30)),
    "years": (lambda x, a, b, c: a / (1 + np.exp(b * (c - x))), np.arange(1950.0, 2020), (300, 0.1, 1990)),
    "knee": (lambda x, a, b, c: broken(x, a, b, c), np.linspace(100, 200, 40), (3, 2, 140)),
}


@pytest.mark.parametrize("name", POOR)
def test_a_poor_start_is_mended_or_blamed(name):
    f, x, truth = POOR[name]
    y, ones = f(x, *truth) + np.random.default_rng(0).normal(size=len(x)), dict.fromkeys("abc", 1)
    wanted = f(x, *optimize.curve_fit(f, x, y, truth)[0])
    assert_allclose(es.fit_curve(f, x, y, ones).predict(), wanted, atol=1e-3)
    assert_allclose(es.fit_curve(f, x, y, ones, family=es.StudentT(df=1e6)).predict(), wanted, atol=1e-3)
    with pytest.raises(es.EstimationError, match="from this start") as caught:
        es.fit_curve(lambda x, **p: np.asarray(f(x, **p)), x, y, ones)
    assert not isinstance(caught.value, es.NoEstimateError)


@pytest.mark.parametrize("family", [None, es.Poisson()])
def test_the_data_is_blamed_where_no_start_would_help(family):
    with pytest.raises(es.NoEstimateError, match="does not determine half"):
        es.fit_curve(saturating, np.full(20, 3.0), COUNTS[1:21], START, family=family)


@pytest.mark.parametrize("family", [es.Poisson(), es.Laplace()])
def test_a_plateau_that_the_data_never_shows_is_no_estimate(family):
    with pytest.raises(es.EstimationError, match="no maximum from this start"):
        es.fit_curve("logistic", ROWS, np.rint(5 * np.exp(0.1 * ROWS + 0.02 * ROWS**2)), family=family)


def test_profiles_of_few_rows_end_where_the_likelihood_falls():
    x, y = X[1:13], NOISY[1:13]
    fit = es.fit_curve(saturating, x, y, START)
    for half in fit.confint(0.8, "profile")["half"]:
        rss = np.linalg.lstsq(saturating(x, 1, half)[:, None], y)[1][0]
        assert (rss - fit.rss) / fit.sd**2 == pytest.approx(stats.t.ppf(0.9, 10) ** 2, rel=1e-4)
