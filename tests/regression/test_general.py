"""Fits with several parameters, and priors, against direct maximisation of SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import estimand as es

N = 200
rng = np.random.default_rng(1)
X = np.column_stack([np.ones(N), rng.normal(size=N), rng.uniform(size=N)])
DATA = pd.DataFrame({"x": X[:, 1], "z": X[:, 2]})
ETA = X @ [1.0, 0.5, -0.5]
NOISE, UNIFORM = rng.normal(size=N), rng.random(N)


def check_maximum(fit, log_density, others=(), prior=lambda theta: 0.0):
    theta = np.array([*fit.coef.values(), *(fit.params[name] for name in others)])

    def total(theta):
        return log_density(X @ theta[:3], *theta[3:]).sum() + prior(theta)

    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(theta, total))))
    assert_allclose(approx_fprime(theta, total, centered=True) * errors, 0, atol=1e-4)
    assert_allclose(list(fit.stderr.values()), errors[: len(fit.coef)], 1e-3)
    assert fit.loglik == pytest.approx(total(theta) - prior(theta))


@pytest.mark.parametrize(
    ("family", "other", "frozen"),
    [
        (es.Normal(), "sd", lambda eta, sd: stats.norm(eta, sd)),
        (es.LogNormal(), "sdlog", lambda eta, sd: stats.lognorm(sd, scale=np.exp(eta))),
        (es.Weibull(), "shape", lambda eta, k: stats.weibull_min(k, scale=np.exp(eta))),
        (es.LogLogistic(), "shape", lambda eta, k: stats.fisk(k, scale=np.exp(eta))),
        (es.Gamma(), "shape", lambda eta, k: stats.gamma(k, scale=np.exp(eta) / k)),
    ],
)
def test_censored(family, other, frozen):
    y = frozen(ETA, 1.3).ppf(UNIFORM)
    first, second, third = np.quantile(y, [0.1, 0.2, 0.7])
    low = np.where(y < first, -np.inf, np.where(y < second, first, np.minimum(y, third)))
    high = np.where(y < first, first, np.where(y < second, second, np.where(y > third, np.inf, y)))
    fit = es.regress("Censored(low, high) ~ x + z", DATA.assign(low=low, high=high), family)

    def log_density(eta, value):
        dist = frozen(eta, value)
        return np.log(np.where(low == high, dist.pdf(y), dist.cdf(high) - dist.cdf(low)))

    check_maximum(fit, log_density, [other])
    assert es.regress("~ x + z", DATA, family, y=es.Censored(low, high)).coef == fit.coef
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01


def test_censored_counts():
    y = np.minimum(stats.poisson.ppf(UNIFORM, np.exp(ETA)), 4)
    fit = es.regress("Censored.right(y, y < 4) ~ x + z", DATA.assign(y=y), es.Poisson())
    check_maximum(fit, lambda e: np.where(y < 4, stats.poisson.logpmf(y, np.exp(e)), stats.poisson.logsf(3, np.exp(e))))


def test_student_resists_outliers_and_has_a_limit():
    y = ETA + 0.2 * NOISE + 1e4 * (UNIFORM < 0.05)
    fit = es.regress("y ~ x + z", DATA.assign(y=y), es.StudentT())
    check_maximum(fit, lambda eta, df, scale: stats.t.logpdf(y, df, eta, scale), ["df", "scale"])
    assert fit.coef["x"] == pytest.approx(0.5, abs=0.05)
    light = DATA.assign(y=ETA + UNIFORM)
    fit = es.regress("y ~ x + z", light, es.StudentT())
    assert fit.at_limit and fit.coef == es.regress("y ~ x + z", light).coef


def test_spread_follows_covariates():
    y = ETA + NOISE * np.exp(X[:, 2])
    fit = es.regress("y ~ x + z", DATA.assign(y=y), es.Normal(sd="~ z"))
    assert list(fit.coef)[3:] == ["sd~Intercept", "sd~z"]
    check_maximum(fit, lambda eta, a, b: stats.norm.logpdf(y, eta, np.exp(a + b * X[:, 2])))
    by_arrays = es.regress(X=X[:, 1:], y=y, family=es.Normal(variance="~ x1"))
    assert by_arrays.coef["variance~x1"] == pytest.approx(2 * fit.coef["sd~z"])
    assert_allclose(by_arrays.predictive(X[:3, 1:]).sd, fit.predictive(DATA[:3]).sd, 1e-6)


def test_softmax():
    y = np.array(["no", "maybe", "yes"])[np.digitize(ETA + NOISE, [0.2, 1.2])]
    fit, expected = es.regress("y ~ x + z", DATA.assign(y=y), es.Categorical()), sm.MNLogit(y, X).fit(disp=0)
    assert fit.levels == ("maybe", "no", "yes") and list(fit.coef)[1] == "no~x"
    assert_allclose(list(fit.coef.values()), expected.params.T.ravel(), 1e-6)
    assert_allclose(list(fit.stderr.values()), expected.bse.T.ravel(), 1e-4)
    assert_allclose(
        list(fit.robust_stderr("HC0").values()), sm.MNLogit(y, X).fit(disp=0, cov_type="HC0").bse.T.ravel(), 1e-4
    )
    assert_allclose(fit.predict(DATA), expected.predict(), 1e-6)
    assert_allclose(fit.predictive(DATA[:1])[0].probs, expected.predict()[0], atol=0.01)
    assert (fit.loglik, fit.n_params) == (pytest.approx(expected.llf), 6)


def test_softmax_of_two_levels_is_logistic():
    data = DATA.assign(y=np.where(ETA + NOISE > 1, "yes", "no"))
    two, one = (es.regress("y ~ x", data, f).predict(interval="confidence") for f in (es.Categorical(), es.Bernoulli()))
    assert_allclose([two.low[:, 1], two.high[:, 1]], [one.low, one.high], 1e-4)


@pytest.mark.parametrize("prior", [es.Normal(0.1, 0.5), es.StudentT(3, 0, 0.2), es.Cauchy(0, 2.5)])
def test_laplace(prior):
    y = X[:, 1] > 0  # separated, so only the prior gives an estimate
    fit = es.regress("y ~ x + z", DATA.assign(y=y), es.Bernoulli(), prior=prior)
    density = prior.to_scipy()
    check_maximum(fit, lambda eta: special.log_expit(np.where(y, eta, -eta)), (), lambda b: density.logpdf(b[1:]).sum())


def test_ridge_with_known_sd_keeps_redundant_columns():
    wide, y = np.random.default_rng(0).normal(size=(8, 20)), NOISE[:8]
    fit = es.regress(X=wide, y=y, family=es.Normal(sd=0.5), prior=es.Normal(0.1, 2))
    design, precision = sm.add_constant(wide), np.r_[0, np.full(20, 0.25)]
    cov = np.linalg.inv(4 * design.T @ design + np.diag(precision))
    assert_allclose(list(fit.coef.values()), cov @ (4 * design.T @ y + 0.1 * precision))
    assert_allclose(fit.cov, cov, atol=1e-10)
    assert_allclose(fit.predictive(wide).variance, 0.25 + np.diag(design @ cov @ design.T))
    assert np.isfinite(list(es.regress(X=wide, y=y, prior=es.Normal(0, 2)).stderr.values())).all()


def test_ridge_integrates_over_an_unknown_sd():
    x, y = X[:8, 1], (ETA + NOISE)[:8]
    fit = es.regress(X=x, y=y, intercept=False, prior=es.Normal(0, 0.7))

    def mass(power, upto=np.inf):
        # With a flat prior on log sd, the likelihood integrates to a power of the sum of squares.
        return integrate.quad(
            lambda b: b**power * stats.norm.pdf(b, 0, 0.7) / np.sum((y - b * x) ** 2) ** 4, -8, min(upto, 8), epsabs=0
        )[0]

    mean = mass(1) / mass(0)
    assert fit.coef["x0"] == pytest.approx(mean)
    assert fit.stderr["x0"] == pytest.approx((mass(2) / mass(0) - mean**2) ** 0.5)
    assert mass(0, fit.confint()["x0"][1]) / mass(0) == pytest.approx(0.975)


def test_wide_prior_gives_least_squares_intervals():
    data = DATA.assign(y=ETA + NOISE)[:10]
    wide, plain = es.regress("y ~ x + z", data, prior={"x": es.Normal(0, 1e7)}), es.regress("y ~ x + z", data)
    assert_allclose(list(wide.confint().values()), list(plain.confint().values()), 1e-6)
    assert_allclose(*(fit.predict(data, interval="prediction").high for fit in (wide, plain)), 1e-6)


def test_firth_adds_a_half_to_each_cell():
    table = {"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [7, 3, 0, 5]}
    fit = es.regress("y ~ x", table, es.Bernoulli(), weights="n", prior="jeffreys")
    assert fit.coef["x"] == pytest.approx(np.log(5.5 / 0.5) - np.log(3.5 / 7.5), rel=1e-7)


@pytest.mark.parametrize(("link", "dist"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_firth_under_complete_separation(link, dist):
    x, y = X[:30], X[:30, 1] > 0

    def loss(beta):
        eta = x @ beta
        weights = np.exp(2 * dist.logpdf(eta) - dist.logcdf(eta) - dist.logsf(eta))
        return -dist.logcdf(np.where(y, eta, -eta)).sum() - np.linalg.slogdet(x.T * weights @ x)[1] / 2

    fit = es.regress(X=x[:, 1:], y=y, family=es.Bernoulli(), link=link, prior="jeffreys")
    best = optimize.minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13})
    assert_allclose(list(fit.coef.values()), best.x, atol=1e-5)
    assert fit.confint(method="profile")["x0"][0] > 0


def test_firth_intervals_reach_the_far_arms_of_the_region():
    rng = np.random.default_rng(43)
    n, p = rng.integers(8, 40), rng.integers(1, 4)
    x = rng.normal(size=(n, p))
    y = x @ rng.normal(size=p) + 0.3 * rng.normal() > 0
    fit = es.regress(X=x, y=y, family=es.Bernoulli(), prior="jeffreys")
    design, peak = np.c_[np.ones(n), x], np.array(list(fit.coef.values()))

    def penalised(beta):
        eta = beta @ design.T
        information = np.einsum("kn,ni,nj->kij", stats.logistic.pdf(eta), design, design)
        return stats.logistic.logcdf(np.where(y, eta, -eta)).sum(-1) + np.linalg.slogdet(information)[1] / 2

    points = peak * rng.uniform(0, 8, (50_000, 1)) + rng.normal(0, 3, (50_000, p + 1))
    inside = points[penalised(points) > penalised(peak[None]) - stats.chi2.ppf(0.95, 1) / 2]
    low, high = np.transpose(list(fit.confint(method="profile").values()))
    assert np.all((low <= inside) & (inside <= high))
    assert inside[:, 0].max() > 0.8 * high[0]


def test_a_profile_is_followed_towards_the_normal_limit():
    rng = np.random.default_rng(64)
    x = rng.normal(size=(rng.choice([8, 15, 40, 150]), 2))
    rng.uniform(size=len(x))
    y = x @ [1, -0.5] + rng.standard_t(3, len(x))
    fit = es.regress(X=x, y=y, family=es.StudentT())
    for end in fit.confint(method="profile")["x0"]:
        held = es.regress(X=x[:, 1], y=y, offset=end * x[:, 0], family=es.StudentT())
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2(1).ppf(0.95), abs=0.01)
