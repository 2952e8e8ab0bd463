"""`pool=`, against the analysis of variance and sums over grids."""

import pickle

import hierarchical_coverage
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

KEYS = np.repeat(np.arange(6), 5)


def batches(between, seed=1):
    """With the same spread in each, and their mean squares between and within."""
    rng = np.random.default_rng(seed)
    x = rng.normal(1500, between, (6, 1)) + 50 * stats.zscore(rng.normal(size=(6, 5)), axis=1, ddof=1)
    return x.ravel(), 5 * x.mean(axis=1).var(ddof=1), 2500


def test_the_spreads_are_those_of_the_analysis_of_variance():
    x, between, within = batches(60)
    pooled, means = es.fit(es.Normal(), x, by=KEYS, pool=True), x.reshape(6, 5).mean(axis=1)
    assert_allclose([pooled.model.mean.sd, pooled.model.sd], np.sqrt([(between - within) / 5, within]), 1e-4)
    assert_allclose(pooled.to_frame()["mean"], means - within / between * (means - x.mean()), atol=0.01)
    assert "sd is 50 in all" in pooled.notes[0]


def test_groups_that_do_not_differ_share_one_value_and_keep_their_errors():
    x, between, within = batches(5)
    assert between < within
    pooled = es.fit(es.Normal(), x, by=KEYS, pool=True)
    table = pooled.to_frame()
    assert_allclose(table["mean"], x.mean())
    assert table["mean_stderr"].between(stats.sem(x), 50 / 5**0.5).all()
    assert pooled[0].params == pytest.approx({"mean": x.mean(), "sd": x.std(ddof=1)}, rel=1e-4)


@pytest.mark.parametrize("pool", [True, "mean"])
def test_intervals_are_the_quantiles_of_the_posterior_under_the_wider_priors(pool):
    x = batches(60)[0]
    pooled = es.fit(es.Normal(), x, by=KEYS, pool=pool)
    own, priors = pooled[2], pooled[2].model.priors
    assert priors["mean"].sd > pooled.model.mean.sd
    mean, sd = np.linspace(1000, 2000, 4001)[:, None], np.geomspace(5, 2000, 600)
    logs = stats.norm.logpdf(x[KEYS == 2, None, None], mean, sd).sum(axis=0) + priors["mean"].logpdf(mean)
    marginal = special.softmax(logs + (priors["sd"].logpdf(sd) if pool is True else 0)).sum(axis=1)
    shares = np.interp(own.confint()["mean"], mean[:, 0], marginal.cumsum() - marginal / 2)
    assert_allclose(shares, [0.025, 0.975], atol=0.003)
    table = pooled.estimate(lambda d: d.quantile(0.9)).to_frame()
    alone = own.estimate(lambda d: d.quantile(0.9))
    assert_allclose(table.loc[2, ["value", "low", "high"]].astype(float), [alone.value, alone.low, alone.high], 1e-4)


def test_intervals_hold_their_level_with_ten_groups():
    """Taking the priors as known, these cover about 80%."""
    rngs = map(np.random.default_rng, range(40))
    assert 0.91 < np.mean([hierarchical_coverage.pooled("Poisson", 0.25, rng)["all pooled"] for rng in rngs]) < 0.99


def test_pooled_fits_are_saved_copied_and_streamed(tmp_path):
    x = batches(60)[0]
    pooled = es.fit(es.Gamma(), x, by=KEYS, pool=True)
    pooled.save(path := tmp_path / "pooled.json")
    assert_allclose(es.load(path)[1].to_frame().iloc[:, :2], pooled[1].to_frame().iloc[:, :2])
    streamed = es.Online(es.Gamma(), sketch=True).update(x, by=KEYS).fit(pool=True)
    for other in (es.load(path, data=x, by=KEYS)[1], pickle.loads(pickle.dumps(pooled[1])), streamed[1]):
        assert_allclose(other.to_frame(), pooled[1].to_frame(), 1e-3)


def test_pooled_means_are_the_textbook_shrinkage():
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(400), 4)
    x = rng.normal(rng.normal(1e6, 2, 400)[keys], 3)
    means = pd.Series(x).groupby(keys).mean()
    total = ((means - means.mean()) ** 2).sum() / 399
    expected = means.mean() + (1 - 9 / 4 / total) * (means - means.mean())
    pooled = es.fit(es.Normal(sd=3), x, by=keys, pool=True).to_frame()
    assert pooled["mean"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)


def test_tiny_groups_reveal_the_population_and_all_get_estimates():
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(1500), rng.integers(1, 6, 1500))
    scales = np.exp(rng.normal(3, 0.5, 1500))
    x = rng.weibull(2, len(keys)) * scales[keys]
    pooled, apart = es.fit(es.Weibull(), x, by=keys, pool=True), es.fit(es.Weibull(), x, by=keys)
    assert apart.failed
    assert not pooled.failed
    assert pooled.model.scale.sdlog == pytest.approx(0.5, abs=0.05)
    assert pooled.to_frame()["shape"].median() == pytest.approx(2, rel=0.07)
    errors = [np.log(groups.to_frame().scale / scales)[list(apart)].std() for groups in (pooled, apart)]
    assert errors[0] < 0.9 * errors[1]
    assert pooled[5].params["scale"] == pytest.approx(pooled.to_frame().scale[5])


def test_pooled_proportions_have_the_log_odds_of_a_logit_normal():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 40, 500)
    wins = rng.binomial(trials, rng.beta(2, 10, 500))
    z = np.linspace(-7, 7, 141)

    def loss(point):
        chances = stats.binom.pmf(wins[:, None], trials[:, None], special.expit(point[0] + point[1] * z))
        return -np.log(chances @ stats.norm.pdf(z)).sum()

    mean, sd = optimize.minimize(loss, [-2, 1]).x
    prior = es.fit(es.Binomial(n=trials), wins, by=np.arange(500), pool="p").model.p
    shapes = np.array([prior.a, prior.b]) - 1  # its density is that of the log odds
    assert special.psi(shapes) @ [1, -1] == pytest.approx(mean, abs=0.002)
    assert special.polygamma(1, shapes).sum() ** 0.5 == pytest.approx(sd, abs=0.005)  # REML's is a little larger


def test_pooling_does_not_depend_on_units_and_can_take_one_parameter():
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(30), 5)
    x = rng.gamma(3, np.exp(rng.normal(size=30))[keys])
    x[7] = -1
    small, large = (es.fit(es.Weibull(), x * unit, by=keys, pool="shape") for unit in (1, 1e9))
    assert list(small.failed) == [1]
    assert small.model.scale is None
    assert (large.to_frame().scale / small.to_frame().scale).dropna().to_numpy() == pytest.approx(1e9, rel=1e-5)


def test_what_cannot_be_pooled():
    x, keys = np.arange(1.0, 13), np.arange(12) % 4
    with pytest.raises(ValueError, match="left out"):
        es.fit(es.Normal(), x, by=keys, pool="shape")
    with pytest.raises(ValueError, match="edge"):
        es.fit(es.Pareto(), x, by=keys, pool=True)
    with pytest.raises(es.DataError, match="at least 3 groups"):
        es.fit(es.Normal(), x, by=keys % 2, pool=True)


def test_tied_values_do_not_pass_for_groups_without_spread():
    x, keys = np.round(np.random.default_rng(0).normal(0, 0.7, 180)), np.arange(180) // 3
    for resolution in (None, 1):
        assert_allclose(es.fit(es.Normal(), x, by=keys, pool=True, resolution=resolution).to_frame().sd, 0.7, 0.2)
    with pytest.raises(es.EstimationError, match="resolution"):
        es.fit(es.Normal(), keys % 7 + (np.arange(180) < 2), by=keys, pool=True)
