"""Exact posteriors, against textbook formulas and SciPy's quadrature."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import estimand as es
from estimand.data.sample import Sample

RNG = np.random.default_rng(0)
COUNTS, AMOUNTS, REALS = np.array([0, 3, 1, 4, 2, 0, 5]), RNG.gamma(2, 1.5, 7), RNG.normal(3, 2, 7)
TABLE = RNG.normal(size=(9, 2)) @ [[1, 0.5], [0, 2]] + [3, -1]
SCALE = np.array([[0.5, 0.1], [0.1, 0.3]])

# A model, its data, and SciPy's distribution at a value of the hole.
PAIRS = [
    (es.Bernoulli(es.Beta(2, 3)), COUNTS % 2, stats.bernoulli),
    (es.Bernoulli(es.Uniform(0, 1)), COUNTS % 2, stats.bernoulli),
    (es.Binomial(6, es.Beta(2, 3)), COUNTS, lambda p: stats.binom(6, p)),
    (es.Geometric(es.Beta(2, 3)), COUNTS, lambda p: stats.geom(p, loc=-1)),
    (es.Poisson(es.Gamma(2, 0.5)), COUNTS, stats.poisson),
    (es.Poisson(es.Exponential(0.5)), COUNTS, stats.poisson),
    (es.Exponential(es.Gamma(2, 3)), AMOUNTS, lambda r: stats.expon(scale=1 / r)),
    (es.Exponential(mean=es.InverseGamma(2, 3)), AMOUNTS, lambda m: stats.expon(scale=m)),
    (es.Gamma(2.5, es.Gamma(2, 3)), AMOUNTS, lambda r: stats.gamma(2.5, scale=1 / r)),
    (es.Gamma(shape=2.5, mean=es.InverseGamma(2, 3)), AMOUNTS, lambda m: stats.gamma(2.5, scale=m / 2.5)),
    (es.Gamma(shape=2.5, scale=es.InverseGamma(2, 3)), AMOUNTS, lambda s: stats.gamma(2.5, scale=s)),
    (es.Normal(es.Normal(1, 3), 2), REALS, lambda m: stats.norm(m, 2)),
    (es.Normal(mean=es.Normal(1, 3), precision=4), REALS, lambda m: stats.norm(m, 0.5)),
    (es.Normal(mean=2, precision=es.Gamma(2, 3)), REALS, lambda p: stats.norm(2, p**-0.5)),
    (es.Normal(mean=2, variance=es.InverseGamma(2, 3)), REALS, lambda v: stats.norm(2, v**0.5)),
]


@pytest.mark.parametrize(("model", "x", "member"), PAIRS)
def test_pairs_match_integration(model, x, member):
    post = es.posterior(model, x)
    ((name, marginal),) = post.params.items()
    values = np.linspace(*marginal.quantile([1e-11, 1 - 1e-9]), 8001)[:, None]
    dist = member(values)
    density = dist.pmf if model.support.whole else dist.pdf
    joint = density(x).prod(axis=1) * model.params[name].to_scipy().pdf(values[:, 0])
    evidence = integrate.simpson(joint, x=values[:, 0])

    def expect(column):
        return integrate.simpson(joint * column[:, 0], x=values[:, 0]) / evidence

    assert post.exact
    assert post.log_evidence == pytest.approx(np.log(evidence), abs=1e-6)
    assert marginal.mean == pytest.approx(expect(values), rel=1e-6)
    assert post.predictive.pdf(x[1]) == pytest.approx(expect(density(x[1])), rel=1e-6)
    assert post.predictive.cdf(x[2]) == pytest.approx(expect(dist.cdf(x[2])), rel=1e-6)
    assert post.estimate(lambda d: d.cdf(x[2])).value == pytest.approx(expect(dist.cdf(x[2])), rel=1e-3)


JOINT = [
    (es.Normal(), REALS, es.NormalGamma(1, 2, 3, 4)),
    (es.Categorical(es.Dirichlet([1, 2, 3])), COUNTS % 3, None),
    (es.Multinomial(es.Dirichlet([1, 2])), np.c_[COUNTS, COUNTS[::-1]], None),
    (es.MultivariateNormal(), TABLE, es.NormalWishart([0, 1], 2, 4, SCALE)),
    (es.MultivariateNormal(es.MultivariateNormal([0, 1], SCALE), 3 * SCALE), TABLE, None),
    (es.MultivariateNormal([3, 0], precision=es.Wishart(3, SCALE)), TABLE, None),
]


@pytest.mark.parametrize(("model", "x", "prior"), JOINT + [(model, x, None) for model, x, _ in PAIRS])
def test_pieces_equal_all_at_once_and_the_evidence_is_a_product_of_predictions(model, x, prior):
    whole, post, predicted = es.posterior(model, x, prior=prior), es.posterior(model, x[:0], prior=prior), 0.0
    for index in range(len(x)):
        predicted += post.predictive.logpdf(x[index])
        post = pickle.loads(pickle.dumps(post.updated(x[index : index + 1])))
    assert post.n == whole.n == len(x)
    assert [post.log_evidence, predicted] == pytest.approx([whole.log_evidence] * 2, abs=1e-9)
    draws = whole.sample(20_000, seed=0)
    for name, marginal in whole.params.items():
        np.testing.assert_allclose(post.params[name].mean, marginal.mean, rtol=1e-11)
        assert np.all(np.abs(draws[name].mean(axis=0) - marginal.mean) < 0.03 * marginal.sd)
        np.testing.assert_allclose(draws[name].std(axis=0), marginal.sd, rtol=0.1)
    assert "log evidence" in whole.summary()


@pytest.mark.parametrize(("model", "x", "prior"), JOINT + [(model, x, None) for model, x, _ in PAIRS])
def test_weights_are_repeats(model, x, prior):
    weights = np.arange(len(x)) % 3 * 100
    weighted = es.posterior(model, x, prior=prior, weights=weights)
    repeated = es.posterior(model, np.repeat(x, weights, axis=0), prior=prior)
    assert weighted.log_evidence == pytest.approx(repeated.log_evidence, rel=1e-11)


def test_three_heads():
    assert es.fit(es.Bernoulli(), [1, 1, 1]).params["p"] == 1
    assert es.posterior(es.Bernoulli(p=es.Beta(2, 2)), [1, 1, 1]).predictive.pdf(1) == pytest.approx(5 / 7)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_jeffreys_gives_the_t_interval(offset):
    post, n = es.posterior(es.Normal(), REALS + offset, prior="jeffreys"), len(REALS)
    expected = stats.t.interval(0.95, n - 1, REALS.mean(), stats.sem(REALS))
    np.testing.assert_allclose(np.subtract(post.interval()["mean"], offset), expected, atol=1e-6)
    chi = stats.chi2.ppf([0.975, 0.025], n - 1)
    np.testing.assert_allclose(post.interval()["sd"], np.sqrt(n * REALS.var() / chi), rtol=1e-6)
    with pytest.raises(ValueError, match="improper"):
        _ = post.log_evidence


@pytest.mark.parametrize("prior", ["flat", "jeffreys"])
def test_one_column_is_the_univariate_posterior(prior):
    many = es.posterior(es.MultivariateNormal(), REALS[:, None], prior=prior)
    one = es.posterior(es.Normal(mean=None, variance=None), REALS, prior=prior)
    np.testing.assert_allclose(np.ravel(many.interval()["mean"]), one.interval()["mean"])
    assert many.params["cov"].mean.item() == pytest.approx(one.params["variance"].mean)
    assert many.params["cov"].logpdf([[3.0]]) == pytest.approx(one.params["variance"].logpdf(3.0))


@pytest.mark.parametrize(
    ("model", "x", "prior"),
    [
        (es.Normal(), [1.0], "jeffreys"),
        (es.Normal(), [0.1] * 7, "jeffreys"),
        (es.Normal(), [1.0, 2.0], "flat"),
        (es.Poisson(), [], "flat"),
        (es.Exponential(), es.Censored.right([3, 4], [0, 0]), "jeffreys"),
        (es.MultivariateNormal(), TABLE[:2], "jeffreys"),
        (es.MultivariateNormal(), TABLE[:, [0, 0]], "jeffreys"),
    ],
)
def test_an_improper_posterior_is_an_error(model, x, prior):
    with pytest.raises(es.NoEstimateError, match="improper"):
        es.posterior(model, x, prior=prior)


def test_exposure_trials_and_right_censoring():
    post = es.posterior(es.Poisson(es.Gamma(2, 1)), [3, 5, None, 1], exposure=[1.5, 2, 9, None]).updated(4, exposure=3)
    assert (post.params["rate"], post.n_missing) == (es.Gamma(14, 7.5), 2)
    assert post.predictive_at(exposure=15).mean == pytest.approx(28)
    post = es.posterior(es.Binomial([10, 20], es.Beta(1, 1)), [3, 5]).updated([7], n=30)
    assert post.params["p"] == es.Beta(16, 46)
    with pytest.raises(ValueError, match="new rows"):
        post.updated([1, 2])
    coefficients = special.comb([10, 20, 30], [3, 5, 7])
    assert post.log_evidence == pytest.approx(np.log(coefficients).sum() + special.betaln(16, 46))
    post = es.posterior(es.Exponential(es.Gamma(1, 2)), es.Censored.right([3, 4, 5], [1, 0, 0]))
    assert post.exact and post.params["rate"] == es.Gamma(2, 14)


def test_groups():
    found = es.posterior(es.Poisson(es.Gamma(1, 1)), [3, 5, 2], exposure=[1, 2, 4], by=list("aba"))
    assert (found["a"].params["rate"], found["b"].params["rate"]) == (es.Gamma(6, 6), es.Gamma(6, 3))


def test_labels_are_kept():
    post = es.posterior(es.Categorical(es.Dirichlet({"b": 1, "a": 2, "c": 3})), ["a", "a", None]).updated("c")
    assert post.predictive.pdf(["a", "b", "c"]) == pytest.approx(np.array([4, 1, 4]) / 9)
    frame = pd.DataFrame(TABLE, columns=["u", "v"])
    post = es.posterior(es.MultivariateNormal(), frame[:5], prior="jeffreys").updated(frame[5:][["v", "u"]])
    assert post.predictive.names == ("u", "v")
    np.testing.assert_allclose(post.params["mean"].mean, TABLE.mean(axis=0))


def test_highest_density_intervals():
    post = es.posterior(es.Poisson(es.Gamma(1, 1)), [1, 2])
    low, high = post.interval(0.9, "hdi")["rate"]
    expected = stats.gamma(4, scale=1 / 3)
    assert expected.cdf(high) - expected.cdf(low) == pytest.approx(0.9)
    assert expected.pdf(low) == pytest.approx(expected.pdf(high), rel=1e-4)
    assert es.posterior(es.Bernoulli(), [0] * 9, prior="flat").interval(method="hdi")["p"] == pytest.approx(
        (0, 1 - 0.05**0.1)
    )


def test_long_data_takes_one_pass(monkeypatch):
    passes, fold = [], Sample.fold
    monkeypatch.setattr(Sample, "fold", lambda *args: passes.append(1) or fold(*args))
    x = RNG.poisson(3, 300_000).astype(float)
    post = es.posterior(es.Poisson(es.Gamma(1, 1)), x)
    assert len(passes) == 1
    total = x.sum() + 1
    expected = special.gammaln(total) - total * np.log(len(x) + 1) - special.gammaln(x + 1).sum()
    assert post.log_evidence == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "x", "options", "message"),
    [
        (es.Bernoulli(es.Beta(1, 1)), [0, 2], {}, "row 1 is 2"),
        (es.Poisson(es.Gamma(1, 1)), [0, 1.5], {}, "row 1 is 1.5"),
        (es.Poisson(es.Gamma(1, 1)), [0] * 300 + [-1], {}, "row 300 is -1"),
        (es.Poisson(es.Uniform(-2, -1)), [1], {}, "wholly outside"),
        (es.Normal(es.Normal(0, 1)), [1], {}, "sd must have a prior"),
        (es.Normal(), [1], {"prior": "vague"}, "prior must be"),
        (es.Normal(0, 1), [1], {}, "nothing to estimate"),
        (es.Gamma(), [1], {"prior": es.NormalGamma(0, 1, 1, 1)}, "a prior for es.Normal"),
        (es.Normal(), [1, 2], {"prior": "flat", "exposure": 2}, "exposure"),
        (es.Categorical(es.Dirichlet([1, 1, 1])), ["a", "b"], {}, "levels"),
        (es.MultivariateNormal(), TABLE, {"prior": es.NormalWishart([0], 1, 2, [[1]])}, "dimensions"),
        (es.MultivariateNormal(), TABLE, {"prior": "flat", "resolution": 1}, "resolution"),
    ],
)
def test_bad_input(model, x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        es.posterior(model, x, **options)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_each_row_has_its_own_error_bar(offset):
    sd, x = np.arange(1.0, 8.0), REALS + offset
    post = es.posterior(es.Normal(es.Normal(1 + offset, 3), sd[:6]), x[:6]).updated(x[6], sd=7)
    precision = 1 / 9 + np.sum(sd**-2)
    assert post.exact
    assert post.joint.mean - offset == pytest.approx((1 / 9 + REALS @ sd**-2) / precision)
    assert post.predictive_at(sd=2).variance == pytest.approx(4 + 1 / precision)
    assert post.log_evidence == pytest.approx(stats.multivariate_normal(np.ones(7), 9 + np.diag(sd**2)).logpdf(REALS))
    later = post.updated(es.Censored([4 + offset], [np.inf]), sd=2)
    assert later.log_evidence - post.log_evidence == pytest.approx(post.predictive_at(sd=2).logsf(4 + offset), abs=1e-4)


def test_a_normal_prior_for_each_column():
    post = es.posterior(es.MultivariateNormal(es.Normal([0, 1], 2), np.eye(2)), TABLE)
    assert post.exact
    np.testing.assert_allclose(post.joint.mean, (TABLE.sum(axis=0) + np.array([0, 1]) / 4) / 9.25)


def test_a_binomial_needs_its_trials():
    with pytest.raises(ValueError, match="needs a value for n"):
        es.posterior(es.Binomial(p=es.Beta(1, 1)), [1])


def test_long_integer_counts_keep_their_evidence_and_their_row_numbers():
    model, x = es.Poisson(es.Gamma(2, 1)), np.random.default_rng(1).poisson(4, 300_000)
    post, shape, rate = es.posterior(model, x), 2 + x.sum(), 1 + len(x)
    assert (post.n, post.joint.shape, post.joint.rate) == (len(x), shape, rate)
    evidence = special.gammaln(shape) - shape * np.log(rate) - special.gammaln(x + 1).sum()
    assert post.log_evidence == pytest.approx(evidence, rel=1e-12)
    with pytest.raises(es.DataError, match="row 300000 is -1"):
        es.posterior(model, np.r_[x, -1])
