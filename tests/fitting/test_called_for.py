"""By default `select` tries zeros, thresholds and cures where the data calls for them, and only there."""

import numpy as np
import pytest
from flexibility import ORDINARY, censored, is_wrapped, with_zeros
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng = np.random.default_rng(3)
AMOUNTS = with_zeros(rng, rng.gamma(3, 12, 400), 0.3)
CALLED_FOR = {
    "ZeroInflated(Gamma)": AMOUNTS,
    "ZeroInflated(LogNormal)": with_zeros(rng, rng.lognormal(3.5, 1.2, 20_000), 0.95).round(2),
    "ZeroInflated(Beta)": with_zeros(rng, rng.beta(0.8, 0.9, 300), 0.2),
    "ZeroInflated(StudentT)": with_zeros(rng, rng.standard_t(3, 2000), 0.1),
    "ZeroInflated(Weibull)": with_zeros(rng, 9 * rng.weibull(2.2, 2000), 0.5).round(1),
    "Shifted(Weibull)": 100 + 50 * rng.weibull(1.7, 1000),
    "Shifted(Exponential)": rng.exponential(2, 100) - 3,
    "Cured(Weibull)": censored(rng, rng.weibull(2, 500), 5, cured=0.3),
}


@pytest.mark.parametrize("name", CALLED_FOR)
def test_the_true_model_wins(name):
    ranking = es.select(CALLED_FOR[name])
    assert (ranking.names[0], ranking.verdict.kind in ("fits", "several")) == (name, True)


def test_ordinary_small_samples_keep_ordinary_winners():
    winners = [
        es.select(draw(np.random.default_rng(seed), 20)).names[0] for draw in ORDINARY.values() for seed in (0, 1, 2)
    ]
    assert sum(map(is_wrapped, winners)) <= 1


def test_zeros_that_rounding_made_are_no_mass():
    ranking = es.select(np.random.default_rng(0).gamma(0.3, 3, 500).round(1))
    assert (ranking.names[0], ranking.resolution) == ("Gamma", 0.1)


@pytest.mark.parametrize("step", [None, 0.5])
def test_a_mass_and_densities_rank_alike_in_any_unit(step):
    x = AMOUNTS if step is None else step * np.rint(AMOUNTS / step)
    models = [es.Exponential(), es.Normal(), es.ZeroInflated(es.Gamma()), es.Hurdle(es.Weibull())]
    small, large = (es.select(x * unit, models) for unit in (1e-6 * np.pi, 1e6))
    assert small.names == large.names and small.names[0] == "ZeroInflated(Gamma)"
    assert_allclose(small.differences, large.differences, rtol=1e-4)


def test_the_ranked_fit_is_the_share_of_zeros_and_the_fit_of_the_rest():
    shape, _, scale = stats.gamma.fit(AMOUNTS[AMOUNTS > 0], floc=0)
    ranking = es.select(AMOUNTS)
    assert ranking.best.params == pytest.approx({"shape": shape, "rate": 1 / scale, "zero": np.mean(AMOUNTS == 0)})
    assert "no probability" in es.select(AMOUNTS, [es.Normal(), es.ZeroInflated(es.Gamma())]).skipped["Normal"]


def test_groups_are_ranked_as_they_would_be_alone():
    parts = [AMOUNTS, CALLED_FOR["Shifted(Weibull)"], AMOUNTS[AMOUNTS > 0], CALLED_FOR["Shifted(Exponential)"]]
    table = es.select(np.concatenate(parts), by=np.repeat(range(4), list(map(len, parts)))).to_frame()
    alone = [es.select(part) for part in parts]
    assert list(table["model"]) == [ranking.names[0] for ranking in alone]
    assert_allclose(table["difference"], [ranking.differences[1] for ranking in alone], atol=1e-3)
