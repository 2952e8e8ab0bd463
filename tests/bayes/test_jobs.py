"""Comparing posteriors, empirical Bayes, priors from ranges, and the structure of exponential families."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import estimand as es


def exact_beta_comparison(b, a):
    i = np.arange(b.a)
    logs = special.betaln(a.a + i, a.b + b.b) - np.log(b.b + i) - special.betaln(1 + i, b.b) - special.betaln(a.a, a.b)
    return np.exp(logs).sum()


@pytest.mark.parametrize("arms", [(10_138, 200_000, 10_000, 200_000), (3, 10, 900, 5000), (0, 50, 30, 100)])
def test_probability_that_b_beats_a(arms):
    b, a = (es.posterior(es.Binomial(n, es.Beta(1, 1)), k) for k, n in (arms[:2], arms[2:]))
    assert es.probability_greater(b, a) == pytest.approx(exact_beta_comparison(b.joint, a.joint), rel=1e-6)


@pytest.mark.parametrize("dist", [es.Beta(5, 0.05), es.Beta(0.05, 5), es.Gamma(0.1, 1), es.Cauchy(1e9, 1)])
def test_equal_distributions_are_even(dist):
    assert es.probability_greater(dist, dist) == pytest.approx(0.5)


def test_margins_and_arrays():
    b, a = es.Normal([1, 2, 3], [1e-4, 1, 50]), es.Normal(0.5, 2)
    np.testing.assert_allclose(es.probability_greater(b, a, by=1), stats.norm.cdf((b.mean - 1.5) / np.hypot(b.sd, 2)))
    with pytest.raises(ValueError, match="which parameter"):
        es.probability_greater(es.posterior(es.Normal(), [1, 2, 4], prior="jeffreys"), a)


@pytest.mark.parametrize("kind", ["trials", "exposure"])
def test_empirical_bayes_maximises_the_marginal_likelihood(kind):
    rng = np.random.default_rng(0)
    sizes, truth = rng.integers(1, 300, 200), rng.beta(4, 30, 200)
    events = rng.binomial(sizes, truth) if kind == "trials" else rng.poisson(sizes * truth)

    def loss(logs):
        a, b = np.exp(logs)
        marginal = stats.betabinom(sizes, a, b) if kind == "trials" else stats.nbinom(a, b / (b + sizes))
        return -marginal.logpmf(events).sum()

    best = optimize.minimize(loss, [1, 3], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-10})
    found = es.empirical_bayes(events, **{kind: sizes})
    np.testing.assert_allclose(list(found.prior.params.values()), np.exp(best.x), rtol=1e-5)
    assert np.mean((found.shrunk - truth) ** 2) < 0.7 * np.mean((found.raw - truth) ** 2)
    low, high = found.interval()
    assert 0.9 < np.mean((low < truth) & (truth < high)) < 0.99


@pytest.mark.parametrize("kind", ["trials", "exposure"])
def test_the_intervals_of_few_arms_hold_their_level_at_the_limit_too(kind):
    rng, covered, at_limit = np.random.default_rng(0), [], []
    for _ in range(60):
        truth = rng.beta(30, 270, 10)
        events = rng.binomial(200, truth) if kind == "trials" else rng.poisson(200 * truth)
        found = es.empirical_bayes(events, **{kind: 200})
        low, high = found.interval()
        covered.append(np.mean((low < truth) & (truth < high)))
        at_limit.append(found.at_limit)
    assert 0.92 < np.mean(covered) < 0.98
    assert sum(at_limit) > 10 and np.mean(covered, where=at_limit) > 0.87


def test_arms_that_do_not_differ_are_pooled_and_empty_arms_get_the_prior():
    found = es.empirical_bayes(pd.Series([5, 10, 0, None], index=list("abcd")), exposure=[10, 20, 0, 4])
    assert found.at_limit and found.n_missing == 1 and "pooled" in found.summary()
    assert found.to_frame()["shrunk"].to_dict() == dict.fromkeys("abcd", 0.5)
    with pytest.raises(es.DataError, match="row 1"):
        es.empirical_bayes([1, 5], trials=[3, 4])


@pytest.mark.parametrize("family", [es.Normal, es.Gamma, es.LogNormal, es.Beta, es.Weibull, es.StudentT(df=3)])
@pytest.mark.parametrize(("low", "high", "sure"), [(0.19, 0.21, 0.95), (1e-4, 0.9, 0.5), (0.01, 0.1, 0.999)])
def test_a_prior_from_a_range(family, low, high, sure):
    assert es.from_range(low, high, sure, family).to_scipy().interval(sure) == pytest.approx((low, high), rel=1e-5)


MEMBERS = [
    es.Normal(mean=1, variance=4),
    es.LogNormal(0.3, 0.5),
    es.Exponential(2),
    es.Gamma(mean=2, shape=3),
    es.InverseGamma(3, 2),
    es.InverseGaussian(2, 3),
    es.Beta(2, 5),
    es.VonMises(20, 2, period=24),
    es.Bernoulli(0.3),
    es.Binomial(7, 0.3),
    es.Poisson(3),
    es.Geometric(0.3),
    es.Categorical([0.2, 0.5, 0.3], list("abc")),
    es.Multinomial([0.2, 0.5, 0.3], n=6),
    es.Dirichlet([2, 3, 4]),
    es.MultivariateNormal([1, -2], [[2, 0.6], [0.6, 1]]),
]


@pytest.mark.parametrize("dist", MEMBERS, ids=lambda dist: type(dist).__name__)
def test_exponential_family_structure(dist):
    form, x = es.exponential_family(dist), dist.sample(300, seed=0)
    rebuilt = form.statistics(x) @ form.natural - form.log_partition + form.log_base(x)
    np.testing.assert_allclose(rebuilt, dist.logpdf(x), atol=1e-10)
    np.testing.assert_allclose(form.from_natural(form.natural).logpdf(x), dist.logpdf(x), atol=1e-10)
    for index, step in enumerate(1e-5 * np.eye(len(form.natural))):
        up, down = (es.exponential_family(form.from_natural(form.natural + move)) for move in (step, -step))
        assert (up.log_partition - down.log_partition) / 2e-5 == pytest.approx(form.mean_statistics[index], rel=1e-6)
        slopes = (up.mean_statistics - down.mean_statistics) / 2e-5
        np.testing.assert_allclose(slopes, form.fisher_information[index], rtol=1e-5)
    # Maximum likelihood matches the means of the statistics.
    fitted = es.fit(dist.replace(**dict.fromkeys(dist.spelling.constraints)), x).dist
    np.testing.assert_allclose(es.exponential_family(fitted).mean_statistics, form.statistics(x).mean(axis=0), 1e-6)


def test_what_is_not_an_exponential_family():
    with pytest.raises(TypeError, match="exponential families"):
        es.exponential_family(es.Cauchy(0, 1))
    with pytest.raises(ValueError, match="no Normal"):
        es.exponential_family(es.Normal(0, 1)).from_natural([0, 1])


def test_vague_priors_with_mass_beyond_floats():
    # B / (A + B) is Beta when the rates are equal.
    b, a = (es.posterior(es.Poisson(es.Gamma(0.001, 0.001)), [0], exposure=time) for time in (0.999, 1.999))
    assert es.probability_greater(b, a) == pytest.approx(special.betainc(0.001, 0.001, 2 / 3))
    assert es.probability_greater(es.Gamma(0.001, 1), es.Gamma(0.002, 1)) == pytest.approx(
        stats.beta(0.001, 0.002).sf(0.5)
    )
    assert es.probability_greater(es.Beta(0.001, 0.001), es.Beta(0.001, 0.001)) == pytest.approx(0.5)
    assert es.probability_greater(es.Beta(1, 0.001), es.Beta(1, 0.002)) == pytest.approx(2 / 3)
