"""Random effects in other families, against brute-force quadrature and a dense Laplace approximation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import estimand as es

rng = np.random.default_rng(0)
LEVELS, N = 30, 150
G, H, x = np.arange(N) % LEVELS, rng.integers(0, 6, N), rng.normal(size=N)
ETA = 0.3 + 0.6 * x + rng.normal(0, 1, LEVELS)[G]
life = np.exp(ETA) * rng.weibull(1.5, N)
D = pd.DataFrame(
    {"g": G, "h": H, "x": x, "exposure": rng.uniform(1, 3, N), "t": np.minimum(life, 3), "alive": life > 3}
)
D["event"], D["count"] = rng.binomial(1, special.expit(2 * ETA)), rng.poisson(np.exp(ETA) * D.exposure)
D["wide"], D["amount"] = rng.negative_binomial(2, 2 / (2 + 3 * np.exp(ETA))), rng.gamma(3, np.exp(ETA) / 3)
D["noisy"], D["wins"] = rng.normal(0, np.exp(ETA)), rng.binomial(5, special.ndtr(ETA))
D["both"] = rng.poisson(np.exp(ETA + rng.normal(0, 0.6, 6)[H] + rng.normal(0, 0.5, LEVELS)[G] * x))
C = {name: column.to_numpy() for name, column in D.items()}


def weibull(eta, shape):
    z = (C["t"] / np.exp(eta)) ** shape
    return np.where(C["alive"], 0.0, np.log(shape * z / C["t"])) - z


# The call, and each row's log-likelihood given its predictor and any other parameter.
SCALAR = {
    "logistic": (
        ("event ~ x + (1 | g)", D, es.Bernoulli()),
        {},
        lambda eta: special.log_expit((2 * C["event"] - 1) * eta),
    ),
    "probit": (
        ("wins ~ x + (1 | g)", D, es.Binomial()),
        {"trials": 5, "link": "probit"},
        lambda eta: stats.binom.logpmf(C["wins"], 5, special.ndtr(eta)),
    ),
    "rates": (
        ("count ~ x + (1 | g) + offset(log(exposure))", D, es.Poisson()),
        {},
        lambda eta: stats.poisson.logpmf(C["count"], np.exp(eta) * C["exposure"]),
    ),
    "overdispersed": (
        ("wide ~ x + (1 | g)", D, es.NegativeBinomial()),
        {},
        lambda eta, size: stats.nbinom.logpmf(C["wide"], size, size / (size + np.exp(eta))),
    ),
    "amounts": (
        ("amount ~ x + (1 | g)", D, es.Gamma()),
        {},
        lambda eta, shape: stats.gamma.logpdf(C["amount"], shape, scale=np.exp(eta) / shape),
    ),
    "frailty": (("Censored.right(t, ~alive) ~ x + (1 | g)", D, es.Weibull()), {}, weibull),
}
GRID = np.linspace(-8, 8, 321)


def by_quadrature(row_logs, point):
    a, b, sd, *others = point
    with np.errstate(all="ignore"):
        logs = row_logs(a + b * x + sd * GRID[:, None], *others).reshape(len(GRID), -1, LEVELS).sum(axis=1)
    return special.logsumexp(logs + stats.norm.logpdf(GRID)[:, None], 0, GRID[1] - GRID[0]).sum()


@pytest.mark.parametrize("name", SCALAR)
def test_one_scalar_effect_is_integrated_exactly(name):
    arguments, options, row_logs = SCALAR[name]
    fit = es.regress(*arguments, **options, method="ml")
    *others, sd = (value for key, value in fit.params.items())
    point = np.array([*fit.coef.values(), sd, *others])
    assert_allclose(fit.loglik, by_quadrature(row_logs, point), atol=0.01)
    slopes = optimize.approx_fprime(point, lambda own: by_quadrature(row_logs, own), 1e-6)
    cov = np.linalg.inv(-approx_hess(point, lambda own: by_quadrature(row_logs, own)))
    assert slopes @ cov @ slopes < 1e-5
    assert_allclose(list(fit.stderr.values()), np.sqrt(cov.diagonal()[:2]), 0.02)
    assert_allclose(fit.variance_components().stderr, np.sqrt(cov.diagonal()[2:]), 0.05)


def test_reml_widens_the_variance_and_leaves_the_coefficients_at_their_marginal_peak():
    arguments, _, row_logs = SCALAR["logistic"]
    fit, sd = es.regress(*arguments), es.regress(*arguments, method="ml").params["sd(Intercept | g)"]
    own = fit.params["sd(Intercept | g)"]
    assert 1.01 < own / sd < 1.2
    found = optimize.minimize(lambda coef: -by_quadrature(row_logs, [*coef, own]), [0, 1])
    assert_allclose(list(fit.coef.values()), found.x, atol=2e-3)


def test_an_effect_in_another_hole():
    fit = es.regress("noisy ~ 1", D, es.Normal(sd="~ x + (1 | g)"), method="ml")
    mean, *point = [*fit.coef.values(), fit.params["sd~sd(Intercept | g)"]]

    def height(own):
        return by_quadrature(lambda eta: stats.norm.logpdf(C["noisy"], own[0], np.exp(eta)), own[1:])

    found = optimize.minimize(lambda own: -height(own), [0, 0, 0.5, 1])
    assert_allclose([mean, *point, fit.loglik], [*found.x, -found.fun], atol=2e-3)


def by_laplace(point):
    a, b, d, e, f, s = point
    by_g = np.eye(LEVELS)[G]
    design = np.c_[by_g * (d + e * x)[:, None], by_g * (f * x)[:, None], s * np.eye(6)[H]]
    units = np.zeros(design.shape[1])
    for _ in range(25):
        mean = np.exp(a + b * x + design @ units)
        precision = design.T * mean @ design + np.eye(len(units))
        units += np.linalg.solve(precision, design.T @ (C["both"] - mean) - units).clip(-1, 1)
    return stats.poisson.logpmf(C["both"], mean).sum() - units @ units / 2 - np.linalg.slogdet(precision)[1] / 2


def test_several_effects_have_laplaces_approximation():
    fit = es.regress("both ~ x + (x | g) + (1 | h)", D, es.Poisson(), method="ml")
    first, slope, correlation, other = fit.params.values()
    point = np.array([*fit.coef.values(), first, correlation * slope, np.sqrt(1 - correlation**2) * slope, other])
    assert_allclose(fit.loglik, by_laplace(point), atol=1e-6)
    assert np.abs(optimize.approx_fprime(point, by_laplace, 1e-6)).max() < 5e-3
    assert_allclose(fit.leverage.sum(), 2 + sum(fit.edf.values()), 0.01)


def test_a_familys_limit():
    counts = np.random.default_rng(1).binomial(40, special.expit(ETA - 1))
    fit, limit = (
        es.regress("k ~ x + (1 | g)", D.assign(k=counts), family) for family in (es.NegativeBinomial(), es.Poisson())
    )
    assert fit.at_limit and "Poisson" in fit.notes[0]
    assert_allclose(fit.loglik, limit.loglik)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("log(amount) ~ x + (1 | g)", es.StudentT(df=4)),
        ("log(amount) ~ x + (1 | g)", es.GEV()),
        ("log(amount) ~ x + (1 | g)", es.Normal(sd="~ (1 | g)")),
        ("wide ~ x + (1 | g)", es.ZeroInflated(es.Poisson(), zero="~ (1 | h)")),
        ("C(wins // 2) ~ x + (1 | g)", es.Categorical()),
        ("amount ~ s(x) + (1 | g)", es.Gamma()),
    ],
)
def test_any_family_answers_everything(formula, family):
    fit = es.regress(formula, D, family)
    plain = es.regress(formula.partition("~")[0] + "~ x", D, family.replace(**dict.fromkeys(family.formulas)))
    assert fit.loglik > plain.loglik + 5 and fit.aic < plain.aic
    assert "effective parameters" in fit.summary()
    new = pd.DataFrame({"x": 0.0, "g": [0, -1], "h": 0})
    found = fit.predict(new, interval="confidence")
    assert np.all((found.low < found.value) & (found.value < found.high))
    assert np.all(np.diff(np.ravel(np.transpose(found.high - found.low)))[:1] != 0)
    assert len(fit.residuals()) == N and fit.at(new).stderr and fit.predictive(new) is not None


def test_a_new_levels_predictive_averages_over_the_levels():
    rng, g = np.random.default_rng(0), np.arange(8000) % 2000
    fit = es.regress("k ~ (1 | g)", {"k": rng.poisson(np.exp(rng.normal(1, 0.7, 2000))[g]), "g": g}, es.Poisson())
    centre, sd = fit.coef["Intercept"], fit.params["sd(Intercept | g)"]
    assert_allclose(fit.predict({"g": [-1]}), np.exp(centre))
    assert_allclose(fit.predictive({"g": [-1]}).mean, np.exp(centre + sd**2 / 2), 2e-3)


def test_levels_that_are_all_alike_within_have_no_estimate():
    with pytest.raises(es.NoEstimateError, match="keeps rising"):
        es.regress("y ~ (1 | g)", {"y": G % 2, "g": G}, es.Bernoulli())
    with pytest.raises(es.NoEstimateError, match="exactly"):
        es.regress("y ~ (1 | g)", {"y": np.sqrt(G), "g": G})


def test_a_pole_of_laplaces_approximation_is_named_and_not_climbed():
    counts = [0, 2, 0, 3, 0, 0, 0, 14, 13, 0, 0, 0, 0, 1, 3, 0, 7, 4, 9, 0, 0, 0, 0, 0]
    rows = {"y": counts, "g": list("555530150500324144533201"), "h": list("012101012111200002212202")}
    with pytest.raises(es.EstimationError, match="its effect has two peaks"):
        es.regress("y ~ (1 | g / h)", rows, es.ZeroInflated(es.Poisson()), method="reml")
