"""Posterior modes, against a direct search of SciPy's densities."""

import numpy as np
import pytest
from scipy import optimize, stats

import estimand as es

X = np.random.default_rng(3).gamma(3, 1.2, 15)
SEEN, WEIGHTS = X < 4.5, np.arange(15) % 3 + 1.0
WIDE = es.LogNormal(0, 1)

CASES = [
    (es.Gamma(mean=es.Normal(20, 1)), lambda m, a: stats.gamma(a, scale=m / a)),
    (es.Gamma(shape=WIDE, scale=es.Gamma(9, 3)), lambda a, s: stats.gamma(a, scale=s)),
    (es.Normal(mean=es.Normal(1, 0.5), variance=es.InverseGamma(3, 2)), lambda m, v: stats.norm(m, v**0.5)),
    (es.Normal(precision=es.Gamma(3, 2)), lambda m, p: stats.norm(m, p**-0.5)),
    (es.Normal(mean=es.Laplace(3, 0.05)), stats.norm),
    (es.Normal(mean=es.Laplace(0, 2)), stats.norm),
    (es.Normal(mean=es.Uniform(5, 6), sd=es.Uniform(0.1, 1)), stats.norm),
    (es.Normal(sd=es.HalfNormal(0, 0.5)), stats.norm),
    (es.Weibull(es.Uniform(3, 9), es.Laplace(4, 0.01)), lambda a, s: stats.weibull_min(a, scale=s)),
    (es.Exponential(mean=es.Pareto(2, 8)), lambda m: stats.expon(scale=m)),
    (es.Laplace(es.Normal(0, 0.5)), stats.laplace),
    (es.Uniform(0, es.Normal(30, 2)), lambda high: stats.uniform(0, high)),
    (es.Uniform(0, es.Pareto(2, 1)), lambda high: stats.uniform(0, high)),
    (es.Uniform(es.Normal(-3, 0.3), es.Normal(2, 1)), lambda low, high: stats.uniform(low, high - low)),
    (es.Pareto(WIDE, es.LogNormal(-3, 0.1)), lambda a, s: stats.pareto(a, scale=s)),
    (es.StudentT(df=es.Gamma(2, 0.1)), stats.t),
    (es.Cauchy(es.Cauchy(40, 0.01), 30), lambda m: stats.cauchy(m, 30)),
]


@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.parametrize(("model", "member"), CASES)
def test_no_search_finds_a_higher_point(model, member, censored):
    fit = es.fit(model, es.Censored.right(X, SEEN), weights=WEIGHTS) if censored else es.fit(model, X)
    priors = {name: prior.to_scipy() for name, prior in model.priors.items()}

    def loglik(values):
        dist = member(*values)
        return WEIGHTS @ np.where(SEEN, dist.logpdf(X), dist.logsf(X)) if censored else dist.logpdf(X).sum()

    def loss(values):
        named = dict(zip(model.holes, values, strict=True))
        return np.fmin(-loglik(values) - sum(prior.logpdf(named[name]) for name, prior in priors.items()), 1e300)

    found = np.array([fit.params[name] for name in model.holes])
    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, found, method="Nelder-Mead", options={"maxfev": 50})
    assert loss(found) < min(best.fun + 1e-7, 1e9)
    assert fit.loglik == pytest.approx(loglik(found), abs=1e-6)


@pytest.mark.parametrize("family", [es.Normal, es.Gamma, es.Weibull, es.LogNormal, es.Laplace, es.Gumbel, es.Pareto])
def test_a_flat_prior_gives_maximum_likelihood(family):
    flat = family(**dict.fromkeys(family().holes, es.Uniform(-1e3, 1e3)))
    for data in (X, es.Censored.right(X, SEEN)):
        assert es.fit(flat, data).params == pytest.approx(es.fit(family(), data).params, rel=1e-6)


def test_modes_with_formulas():
    assert es.fit(es.Bernoulli(es.Beta(2, 2)), [1, 1, 1]).params["p"] == pytest.approx(4 / 5)
    assert es.fit(es.Bernoulli(es.Beta(1, 1)), [1, 1, 1]).params["p"] == 1
    assert es.fit(es.Poisson(es.Gamma(3, 2)), [0, 0]).params["rate"] == pytest.approx(2 / 4)
    assert es.fit(es.Poisson(es.Exponential(2)), [0, 0]).params["rate"] == 0
    assert es.fit(es.Normal(es.Normal(0, 1), 1), [4.0]).params["mean"] == pytest.approx(2)


def test_a_prior_outside_the_range_is_an_error():
    with pytest.raises(ValueError, match="wholly outside"):
        es.fit(es.Gamma(shape=es.Uniform(-2, -1)), X)


def test_a_prior_on_a_line_reaches_round_a_circle():
    hours = np.array([1, 2, 0.5, 1.5])
    late = es.fit(es.VonMises(mean=es.Normal(23, 1), period=24), hours)
    noon = es.fit(es.VonMises(mean=es.Normal(11, 1), period=24), hours + 12)
    assert late.params["mean"] + 12 == pytest.approx(noon.params["mean"])
    assert late.loglik == pytest.approx(late.dist.logpdf(hours).sum())
    np.testing.assert_allclose(np.add(late.confint()["mean"], 12), noon.confint()["mean"], rtol=1e-5)


def test_a_mode_on_the_end_of_a_prior_beats_a_lower_one_inside():
    x, prior = [2.03, 2.42, 6.46, 4.28, 3.08, 6.15], stats.cauchy(5.03, 0.2)
    fit = es.fit(es.Cauchy(es.Uniform(-1.11, 3.58), es.Cauchy(5.03, 0.2)), x)
    loc, scale = np.meshgrid(np.linspace(-1.11, 3.58, 100), np.linspace(0.1, 8, 800))
    best = (stats.cauchy.logpdf(np.reshape(x, (-1, 1, 1)), loc, scale).sum(0) + prior.logpdf(scale)).argmax()
    assert fit.params == pytest.approx({"loc": loc.flat[best], "scale": scale.flat[best]}, abs=0.01)
