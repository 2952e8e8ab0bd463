"""Estimates against statsmodels, which shares no code with them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, stats

import estimand as es

links = sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")


def simulated(n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(size=n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    mean = np.exp(0.5 + 0.6 * data.x + 0.3 * (data.g == "b"))
    return data.assign(
        w=rng.integers(1, 4, n),
        firm=rng.integers(25, size=n),
        real=mean + rng.normal(0, 0.5, n),
        count=rng.poisson(mean),
        spread=rng.negative_binomial(2, 2 / (2 + mean)),
        amount=rng.gamma(4, mean / 4),
        event=(rng.random(n) < mean / 6).astype(int),
        hits=rng.binomial(8, mean / 6),
    )


DATA = simulated()
CASES = [
    ("real", es.Normal(), None, sm.families.Gaussian()),
    ("real", es.Normal(), "log", sm.families.Gaussian(links.Log())),
    ("real", es.Normal(), "inverse", sm.families.Gaussian(links.InversePower())),
    ("count", es.Poisson(), None, sm.families.Poisson()),
    ("count", es.Poisson(), "identity", sm.families.Poisson(links.Identity())),
    ("spread", es.NegativeBinomial(size=2), None, sm.families.NegativeBinomial(alpha=0.5)),
    ("amount", es.Gamma(), None, sm.families.Gamma(links.Log())),
    ("amount", es.Gamma(), "identity", sm.families.Gamma(links.Identity())),
    ("amount", es.Gamma(), "inverse", sm.families.Gamma()),
    ("amount", es.InverseGaussian(), None, sm.families.InverseGaussian(links.Log())),
    ("amount", es.InverseGaussian(), "1/mu^2", sm.families.InverseGaussian()),
    ("real", es.Normal(), "1/mu²", sm.families.Gaussian(links.InverseSquared(), check_link=False)),
    ("event", es.Bernoulli(), "cauchit", sm.families.Binomial(links.Cauchy())),
    ("event", es.Bernoulli(), None, sm.families.Binomial()),
    ("event", es.Bernoulli(), "probit", sm.families.Binomial(links.Probit())),
    ("event", es.Bernoulli(), "cloglog", sm.families.Binomial(links.CLogLog())),
    ("event", es.Bernoulli(), "log", sm.families.Binomial(links.Log())),
]
each_case = pytest.mark.parametrize(("response", "family", "link", "theirs"), CASES)


def same(ours, theirs, rtol=1e-5):
    assert_allclose([ours[name] for name in theirs.index], theirs, rtol, 1e-7 * np.abs(theirs).max())


@each_case
def test_estimates_and_diagnostics(response, family, link, theirs):
    formula = f"{response} ~ x + z + g"
    fit, expected = es.regress(formula, DATA, family, link=link), smf.glm(formula, DATA, family=theirs).fit(tol=1e-14)
    same(fit.coef, expected.params)
    same(fit.stderr, expected.bse)
    assert fit.deviance == pytest.approx(expected.deviance)
    assert_allclose(fit.predict(), expected.fittedvalues, 1e-5)
    assert_allclose(fit.residuals("pearson"), expected.resid_pearson, atol=1e-5)
    assert_allclose(fit.residuals(), expected.resid_deviance, atol=1e-5)
    assert_allclose(fit.leverage, expected.get_hat_matrix_diag(observed=False), 1e-4)
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@each_case
def test_a_saved_fit_keeps_its_link(response, family, link, theirs, tmp_path):
    fit = es.regress(f"{response} ~ x", DATA, family, link=link)
    fit.save(path := tmp_path / "fit.json")
    expected = smf.glm(f"{response} ~ x", DATA, family=theirs).fit(tol=1e-14).get_prediction(DATA[:5])
    for loaded in es.load(path), es.load(path, data=DATA):
        assert loaded.link == fit.link
        band = loaded.predict(DATA[:5], interval="confidence")
        assert_allclose(band.value, expected.predicted, 1e-5)
        assert_allclose(np.c_[band.low, band.high], np.sort(expected.conf_int()), 2e-3)  # t against z


@each_case
def test_frequencies_are_repeated_rows(response, family, link, theirs):
    formula = f"{response} ~ x + g + offset(0.01 * z)"
    fit = es.regress(formula, DATA, family, link=link, weights="w")
    long = es.regress(formula, DATA.loc[DATA.index.repeat(DATA.w)], family, link=link)
    for ask in (
        lambda r: r.coef,
        lambda r: r.stderr,
        lambda r: r.pvalues,
        lambda r: r.params | {"loglik": r.loglik, "bic": r.bic},
        lambda r: r.robust_stderr("HC3"),
        lambda r: r.robust_stderr(cluster="firm"),
    ):
        assert ask(fit) == pytest.approx(ask(long), rel=1e-4, abs=1e-8)


@pytest.mark.parametrize(
    ("family", "theirs", "logpdf"),
    [
        (es.Normal(), sm.families.Gaussian(), lambda y, m, w, sd: stats.norm.logpdf(y, m, sd / w**0.5)),
        (es.Gamma(), sm.families.Gamma(links.Log()), lambda y, m, w, a: stats.gamma.logpdf(y, a * w, scale=m / a / w)),
        (
            es.InverseGaussian(),
            sm.families.InverseGaussian(links.Log()),
            lambda y, m, w, a: stats.invgauss.logpdf(y, m / a / w, scale=a * w),
        ),
    ],
)
def test_precision_weights(family, theirs, logpdf):
    fit = es.regress("amount ~ x + g", DATA, family, precision_weights="w")
    expected = smf.glm("amount ~ x + g", DATA, family=theirs, var_weights=DATA.w).fit(tol=1e-14)
    same(fit.coef, expected.params)
    same(fit.stderr, expected.bse)
    (best,) = fit.params.values()
    around = [logpdf(DATA.amount, fit.predict(), DATA.w, best * nudge).sum() for nudge in (0.9999, 1, 1.0001)]
    assert fit.loglik == pytest.approx(around[1]) and np.argmax(around) == 1


def test_binomial():
    fit = es.regress("hits ~ x + g", DATA, es.Binomial(n=8))
    expected = smf.glm("hits + I(8 - hits) ~ x + g", DATA, family=sm.families.Binomial()).fit()
    same(fit.coef, expected.params)
    assert (fit.loglik, fit.deviance) == pytest.approx((expected.llf, expected.deviance))
    assert_allclose(fit.predict(DATA), 8 * expected.fittedvalues)
    assert_allclose(fit.predict(DATA, trials=1), expected.fittedvalues)


def test_negative_binomial_and_its_limit():
    fit = es.regress("spread ~ x + g", DATA, es.NegativeBinomial())
    expected = smf.negativebinomial("spread ~ x + g", DATA).fit(method="newton", disp=0)
    same(fit.coef | {"alpha": 1 / fit.params["size"]}, expected.params)
    assert (fit.loglik, fit.aic) == pytest.approx((expected.llf, expected.aic))
    tight = es.regress("hits ~ x", DATA, es.NegativeBinomial())
    assert tight.at_limit and "Poisson" in tight.notes[0]
    assert tight.coef == es.regress("hits ~ x", DATA, es.Poisson()).coef


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors(kind):
    fit, expected = es.regress("amount ~ x + g", DATA), smf.ols("amount ~ x + g", DATA).fit(cov_type=kind, use_t=True)
    same(fit.robust_stderr(kind), expected.bse)
    same(fit.robust(kind).pvalues, expected.pvalues)


def test_clustered_errors():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}}
    expected = smf.ols("amount ~ x + g", DATA).fit(use_t=True, **options)
    same(es.regress("amount ~ x + g", DATA).robust(cluster="firm").pvalues, expected.pvalues)
    expected = smf.glm("count ~ x", DATA, family=sm.families.Poisson()).fit(**options)
    same(es.regress("count ~ x", DATA, es.Poisson()).robust_stderr("HC1", cluster=DATA.firm), expected.bse)


def test_unclustered_errors_leave_the_clusters_degrees_of_freedom_behind():
    expected = smf.ols("amount ~ x + g", DATA).fit(use_t=True, cov_type="HC3")
    same(es.regress("amount ~ x + g", DATA).robust(cluster="firm").robust("HC3").pvalues, expected.pvalues)


def test_overdispersion_is_noted_only_where_it_is():
    assert "overdispersed" in es.regress("spread ~ x", DATA, es.Poisson()).summary()
    assert not es.regress("count ~ x + g", DATA, es.Poisson()).notes


def test_likelihood_ratio():
    small, large = (es.regress(f, DATA) for f in ("real ~ x", "real ~ x + z + g"))
    expected = smf.ols("real ~ x + z + g", DATA).fit().compare_f_test(smf.ols("real ~ x", DATA).fit())
    assert es.lr_test(small, large).pvalue == pytest.approx(expected[1], rel=1e-6, abs=0)
    small, large = (es.regress(f, DATA, es.Poisson()) for f in ("count ~ x", "count ~ x + z"))
    assert es.lr_test(small, large).pvalue == pytest.approx(stats.chi2.sf(small.deviance - large.deviance, 1))
    edge = es.lr_test(*(es.regress("spread ~ x", DATA, f) for f in (es.Poisson(), es.NegativeBinomial())))
    assert edge.pvalue == pytest.approx(stats.chi2.sf(edge.statistic, 1) / 2, rel=1e-6, abs=0)
    with pytest.raises(ValueError, match="not nested"):
        es.lr_test(es.regress("count ~ z", DATA, es.Poisson()), es.regress("count ~ x + g", DATA, es.Poisson()))
    with pytest.raises(ValueError, match="same rows"):
        es.lr_test(es.regress("count ~ x", DATA[1:], es.Poisson()), large)


def test_profile_interval_is_where_the_deviance_has_risen():
    data = DATA[:40]
    fit = es.regress("event ~ x + z", data, es.Bernoulli())
    for end in fit.confint(method="profile")["x"]:
        held = smf.glm("event ~ z", data, family=sm.families.Binomial(), offset=end * data.x).fit()
        assert held.deviance - fit.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-5)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist]
)
def test_arrays(form):
    X = np.column_stack([DATA.g == "b", DATA.x, DATA.g == "c"]).astype(float)
    fit = es.regress(X=form(X), y=DATA["count"], family=es.Poisson)
    expected = sm.GLM(DATA["count"].to_numpy(), sm.add_constant(X), sm.families.Poisson()).fit()
    assert list(fit.coef) == ["Intercept", "x0", "x1", "x2"]
    assert_allclose(list(fit.coef.values()), expected.params)
    assert_allclose(fit.cov, expected.cov_params(), 1e-5)
    for new in (form(X[:4]), X[:4], sparse.csr_array(X[:4])):
        assert_allclose(fit.predict(new), expected.fittedvalues[:4])
