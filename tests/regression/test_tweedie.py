"""Tweedie's density, against its series in mpmath, and its regressions, against statsmodels."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import estimand as es

N = 400
rng = np.random.default_rng(0)
AGE, YEARS = rng.normal(size=N), rng.uniform(0.2, 2, N)
POLICIES = pd.DataFrame({"age": AGE, "years": YEARS})
POLICIES["cost"] = es.Tweedie(300 * np.exp(AGE / 2), 40 / YEARS, 1.6).sample(seed=rng)
DESIGN = sm.add_constant(AGE)


def their_loglik(mean, dispersion, power):
    family = sm.families.Tweedie(var_power=power)
    return family.loglike(POLICIES.cost.to_numpy(), mean, var_weights=YEARS, scale=dispersion)


@pytest.mark.parametrize(
    ("mean", "dispersion", "power", "x"),
    [
        (1, 1, 1.02, 2.5),
        (1, 1, 1.98, 1e-9),
        (5, 0.01, 1.5, 5.3),
        (1, 200, 1.3, 900),
        (2, 1, 1.7, 300),
        (9, 0.1, 1.2, 1),
    ],
)
def test_density_and_tails_are_the_series(mean, dispersion, power, x):
    dist = es.Tweedie(mean, dispersion, power)
    with mp.workdps(30):
        count, shape = mp.mpf(mean) ** (2 - power) / (dispersion * (2 - power)), mp.mpf(2 - power) / (power - 1)
        z = x * count * shape / mean
        shares = {k * shape: mp.exp(-count) * count**k / mp.factorial(k) for k in range(1, 700)}
        density = mp.fsum(share * z**a * mp.exp(-z) / mp.gamma(a) for a, share in shares.items()) / x
        ends = (z, mp.inf) if x > mean else (0, z)
        tail = mp.fsum(share * mp.gammainc(a, *ends, regularized=True) for a, share in shares.items())
        wanted = [float(mp.log(value)) for value in (density, tail + (x <= mean) * mp.exp(-count))]
    assert_allclose([dist.logpdf(x), dist.logsf(x) if x > mean else dist.logcdf(x)], wanted, rtol=1e-10)
    assert_allclose([dist.logpdf(0), dist.logcdf(0)], float(-count), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_given_power_makes_a_glm(link):
    family = sm.families.Tweedie(sm.families.links.Identity() if link == "identity" else None, 1.6, check_link=False)
    wanted = sm.GLM(POLICIES.cost, DESIGN, family, var_weights=YEARS).fit(tol=1e-13)
    fit = es.regress("cost ~ age", POLICIES, es.Tweedie(power=1.6), link=link, precision_weights="years")
    assert_allclose([*fit.coef.values(), *fit.stderr.values()], [*wanted.params, *wanted.bse], rtol=1e-5)
    assert fit.deviance == pytest.approx(wanted.deviance)
    best = optimize.minimize_scalar(lambda dispersion: -their_loglik(wanted.mu, dispersion, 1.6), bounds=(10, 200))
    assert_allclose([fit.params["dispersion"], fit.loglik], [best.x, -best.fun], rtol=1e-6)


def test_the_power_is_estimated_with_the_rest():
    fit = es.regress("cost ~ age", POLICIES, es.Tweedie(), precision_weights="years")
    best = optimize.minimize(
        lambda b: -their_loglik(np.exp(DESIGN @ b[:2]), np.exp(b[2]), b[3]),
        [5.7, 0.5, 3.7, 1.6],
        method="Nelder-Mead",
        options={"xatol": 1e-6},
    )
    found = [*fit.coef.values(), np.log(fit.params["dispersion"]), fit.params["power"], fit.loglik]
    assert_allclose(found, [*best.x, -best.fun], rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_dispersion_s_error_has_no_units_and_is_saved(unit, tmp_path):
    fit, alone = (
        es.regress("cost ~ 1", {"cost": POLICIES.cost * unit}, es.Tweedie(power=1.6)),
        es.fit(es.Tweedie(power=1.6), POLICIES.cost),
    )
    fit.save(tmp_path / "fit.json")
    for own in fit, es.load(tmp_path / "fit.json"):
        share = own.at({"age": 0}).stderr["dispersion"] / own.params["dispersion"]
        assert share == pytest.approx(alone.stderr["dispersion"] / alone.params["dispersion"], rel=1e-3)


@pytest.mark.parametrize("model", [es.Tweedie(), es.Tweedie(power=1.5)], ids=str)
def test_a_level_with_no_claims_has_no_estimate(model):
    table = POLICIES.assign(new=(POLICIES.cost == 0) & (AGE > 0))
    with pytest.raises(es.NoEstimateError, match="separation"):
        es.regress("cost ~ age + new", table, model)


@pytest.mark.parametrize("model", [es.Tweedie(power=1.6), es.Tweedie(), es.Hurdle(es.Gamma())], ids=str)
def test_predictions_keep_the_mass_at_zero(model):
    fit = es.regress("cost ~ age", POLICIES, model)
    for new in {"age": 0}, {"age": [0, 1]}:
        assert np.all(fit.predict(new, interval="prediction").low == 0)
        assert_allclose(fit.predictive(new).cdf(0), fit.at(new).dist.cdf(0), rtol=0.1)


def test_counts_take_the_power_to_one():
    with pytest.raises(es.NoEstimateError, match="power runs to 1"):
        es.fit(es.Tweedie(), np.random.default_rng(0).poisson(1.5, 200))


def test_at_most_zero_is_zero():
    y = POLICIES.cost.to_numpy()
    censored = es.fit(es.Tweedie(), es.Censored(np.where(y == 0, -np.inf, y), y))
    assert censored.params == pytest.approx(es.fit(es.Tweedie(), y).params)
