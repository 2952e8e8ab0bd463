import numpy as np
import pandas as pd
import pytest

import estimand as es


def test_pooled_means_are_the_textbook_shrinkage():
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(400), 4)
    x = rng.normal(rng.normal(1e6, 2, 400)[keys], 3)
    means = pd.Series(x).groupby(keys).mean()
    # One degree of freedom goes on the grand mean, and one on keeping the spread from zero.
    total = ((means - means.mean()) ** 2).sum() / 399
    expected = means.mean() + (1 - 9 / 4 / total) * (means - means.mean())
    pooled = es.fit(es.Normal(sd=3), x, by=keys, pool=True).to_frame()
    assert pooled["mean"].to_numpy() == pytest.approx(expected.to_numpy(), abs=0.02)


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


def test_pooled_proportions_are_the_beta_binomial_posterior_means():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 40, 500)
    wins = rng.binomial(trials, rng.beta(2, 10, 500))
    prior = es.fit(es.BetaBinomial(n=trials), wins).dist
    pooled = es.fit(es.Binomial(n=trials), wins, by=np.arange(500), pool="p").to_frame()
    assert pooled.p.to_numpy() == pytest.approx((prior.a + wins) / (prior.a + prior.b + trials), abs=0.005)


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


@pytest.mark.parametrize(
    ("candidates", "criterion"),
    [
        (None, "bic"),
        ([es.Normal, es.StudentT, es.Gamma, es.Poisson, es.NegativeBinomial], "aicc"),
        ([es.Normal, es.Gamma], "cv"),
    ],
)
def test_each_group_gets_the_ranking_of_its_own_rows(candidates, criterion):
    rng = np.random.default_rng(0)
    parts = [rng.gamma(2, 1, 70), rng.normal(size=60), rng.poisson(3, 50), np.round(rng.normal(9, 1, 60), 1)]
    parts += [rng.normal([0, 9] * 30), rng.lognormal(size=50), np.full(9, 2.5)]
    keys = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    groups = es.select(np.concatenate(parts), candidates, criterion, by=keys)
    table = groups.to_frame()
    assert "constant" in groups.failed[6]
    for key, part in enumerate(parts[:-1]):
        own, row = es.select(part, candidates, criterion), table.loc[key]
        assert [row.model, row.runner_up][: len(own)] == own.names[:2]
        assert row[criterion] == pytest.approx(own.scores[0])
    assert groups[0].names[0] == table.model[0]


def test_tied_values_are_pooled_as_rounded_or_not_at_all():
    x, keys = np.round(np.random.default_rng(0).normal(0, 0.7, 180)), np.arange(180) // 3
    with pytest.raises(es.EstimationError, match="resolution"):
        es.fit(es.Normal(), x, by=keys, pool=True)
    assert es.fit(es.Normal(), x, by=keys, pool=True, resolution=1).to_frame().sd.median() == pytest.approx(
        0.7, rel=0.2
    )
