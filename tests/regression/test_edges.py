"""Regressions of families with an estimated edge, and links that leave a parameter's range."""

import numpy as np
import pytest
from scipy import optimize, stats

import estimand as es

SHIFTED = es.Shifted(es.Exponential())


def lives(seed, n=150):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, n)
    return x, 5 + rng.exponential(np.exp(-1 + 1.5 * x))


def highest(loglik, start):
    options = {"xatol": 1e-7, "fatol": 1e-9, "maxfev": 5000}
    with np.errstate(all="ignore"):
        return -optimize.minimize(lambda b: -loglik(*b), start, method="Nelder-Mead", options=options).fun


@pytest.mark.parametrize("seed", range(3))
def test_an_edge_among_rounded_values_is_found_with_the_slopes(seed):
    x, y = lives(seed)
    y = y.round()

    def loglik(a, b, shift):
        dist = stats.expon(shift, np.exp(a + b * x))
        return np.log(dist.sf(y - 0.5) - dist.sf(y + 0.5)).sum()

    fit = es.regress("y ~ x", {"x": x, "y": y}, SHIFTED, resolution=1)
    assert fit.loglik == pytest.approx(highest(loglik, [-1, 1.5, 5]), abs=1e-4)
    found = fit.at({"x": 0}).estimate(lambda d: d.shift)
    assert found.low < 5 < found.high


@pytest.mark.parametrize("seed", range(3))
def test_an_edge_behind_a_limit_of_detection(seed):
    x, y = lives(seed)

    def loglik(a, b, shift):
        dist = stats.expon(shift, np.exp(a + b * x))
        return np.where(y < 5.5, dist.logcdf(5.5), dist.logpdf(y)).sum()

    data = es.Censored(np.where(y < 5.5, -np.inf, y), np.maximum(y, 5.5))
    fit = es.regress("~ x", {"x": x}, SHIFTED, y=data)
    assert fit.loglik == pytest.approx(highest(loglik, [-1, 1.5, 5]), abs=1e-4)


def test_without_slopes_an_edge_has_its_exact_interval():
    y = lives(0, 40)[1]
    found = es.regress("y ~ 1", {"y": y}, SHIFTED).at({}).estimate(lambda d: d.shift)
    reach = (y.mean() - y.min()) * stats.f.ppf(0.95, 2, 2 * 39) / 39
    assert (found.low, found.high) == pytest.approx((y.min() - reach, y.min()), abs=0.01 * reach)


def test_intervals_at_some_covariates_allow_for_the_edge():
    truth, covered = stats.expon(5, np.exp(-1)).ppf([0.01, 0.1, 0.9]), 0
    for seed in range(100):
        x, y = lives(seed, 60)
        found = (
            es.regress("y ~ x", {"x": x, "y": y}, SHIFTED).at({"x": 0}).estimate(lambda d: d.quantile([0.01, 0.1, 0.9]))
        )
        covered += (found.low <= truth) & (truth <= found.high)
    # Wald's intervals are a little short at 60 rows. Taking the edge as known covers a fifth of the time.
    assert np.all(covered >= 85)


def test_a_bootstrap_is_refused_on_an_edge():
    x, y = lives(0)
    with pytest.raises(ValueError, match="fails for an estimate on an edge"):
        es.regress("y ~ x", {"x": x, "y": y}, SHIFTED).at({"x": 0}).estimate(lambda d: d.mean, method="bootstrap")


def test_an_edge_of_a_family_that_runs_to_its_limit():
    x = lives(0)[0]
    data = {"x": x, "y": 5 + np.random.default_rng(1).gamma(3, 1, 150)}
    fit = es.regress("y ~ x", data, es.Shifted(es.Lomax()))
    assert fit.at_limit
    assert fit.n_params == 4
    assert fit.loglik == pytest.approx(es.regress("y ~ x", data, SHIFTED).loglik, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "link", "name"), [(es.Poisson(), "identity", "rate"), (es.Normal(sd="~ x"), {"sd": "identity"}, "sd")]
)
def test_a_link_that_leaves_the_range_gives_no_distribution(family, link, name):
    x = lives(0)[0]
    fit = es.regress("y ~ x", {"x": x, "y": np.random.default_rng(1).poisson(1 + 4 * x)}, family, link=link)
    for ask in (lambda new: fit.at(new).dist, lambda new: fit.predict(new, interval="prediction")):
        with pytest.raises(es.DataError, match=f"row 0 a {name} of -.*out of range"):
            ask({"x": [-5]})


@pytest.mark.parametrize(
    ("small", "large"),
    [(es.Weibull, es.GeneralizedGamma()), (es.Gamma, es.GeneralizedGamma()), (es.Weibull, es.Shifted(es.Weibull()))],
)
def test_a_family_is_nested_in_its_generalisation_with_the_same_terms(small, large):
    x = lives(0)[0]
    data = {"x": x, "y": 10 + np.random.default_rng(2).weibull(2.5, 150) * np.exp(1 + 0.4 * x)}
    fits = [es.regress("y ~ x", data, family) for family in (small(), large)]
    test = es.lr_test(*fits, replicates=19)
    assert (test.statistic, test.df) == (pytest.approx(2 * (fits[1].loglik - fits[0].loglik)), 1)


def test_the_summary_names_a_link_that_differs_from_the_first():
    model = es.Spliced(es.LogNormal(), es.Pareto(), threshold=4)
    claims = es.Spliced(es.LogNormal(1, 0.4), es.Pareto(3), 4).sample(200, seed=0)
    assert "The coefficients of shape[1] have the log link." in str(es.regress("y ~ 1", {"y": claims}, model))
