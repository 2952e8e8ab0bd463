"""A default ranking spares the searches for mixtures that cannot win, and no others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es
from estimand.data.reading import read_sample
from estimand.tasks.selection.headroom import headroom

RNG = np.random.default_rng
NOT_FITTED = "it is not fitted"
MIXTURES = [es.Mixture(es.Normal(), k=2), es.Mixture(es.Normal(), k=3)]


def censored(x, rng):
    limits = rng.uniform(x.min(), x.min() + 3 * (x.mean() - x.min()), len(x))
    return es.Censored.right(np.minimum(x, limits), x < limits)


FORMS = {"exact": lambda x, rng: x, "rounded": lambda x, rng: np.round(x), "censored": censored}
FEATURES = {
    "a shoulder": lambda rng: np.r_[rng.normal(50, 6, 500), rng.normal(62, 3, 250)],
    "a clump": lambda rng: np.r_[rng.normal(50, 6, 700), rng.normal(44, 0.4, 70)],
    "a few far values": lambda rng: np.r_[rng.normal(50, 6, 500), rng.normal(8, 1, 8)],
    "two spreads": lambda rng: np.r_[rng.normal(80, 4, 1200), rng.normal(80, 13, 700)],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("feature", FEATURES)
def test_no_mixture_that_is_named_beats_the_default_winner(feature, form):
    rng = RNG(2)
    x = FORMS[form](FEATURES[feature](rng), rng)
    ranking = es.select(x)
    assert ranking.names[0].startswith("Mixture")
    assert ranking.scores[0] < es.select(x, MIXTURES, resolution=ranking.resolution).scores[0] + 1e-3


@pytest.mark.parametrize("form", FORMS)
def test_mixtures_are_left_out_of_a_long_sample_of_one_family(form):
    rng = RNG(1)
    x = FORMS[form](rng.gamma(4, 10, 1500), rng)
    ranking = es.select(x)
    assert all(NOT_FITTED in ranking.skipped[f"Mixture({name})"] for name in ("Normal, k=3", "LogNormal, k=2"))
    assert es.select(x, MIXTURES, resolution=ranking.resolution).scores[0] > ranking.scores[0]


def test_extra_zeros_are_tried_only_if_there_are_more_than_expected():
    few, many = (np.repeat(np.arange(7), [zeros, 27, 27, 18, 9, 4, 1]) for zeros in (10, 40))
    assert np.mean(few == 0) < np.exp(-few.mean())
    assert NOT_FITTED in es.select(few).skipped["ZeroInflated(Poisson)"]
    assert es.select(many).names[0] == "ZeroInflated(Poisson)"


def test_the_headroom_covers_what_the_true_distribution_gains():
    x = stats.weibull_min(1.15).rvs(2000, random_state=RNG(0))
    gain = stats.weibull_min(1.15).logpdf(x).sum() - stats.expon(scale=x.mean()).logpdf(x).sum()
    assert gain < headroom(es.Exponential(mean=x.mean()), read_sample(x, None, None, None)) < 3 * gain


def test_intervals_that_overlap_are_not_judged():
    low = RNG(0).gamma(3, 2, 200)
    assert headroom(es.Gamma(3, 0.5), read_sample(es.Censored(low, low + 2), None, None, None)) == np.inf


@pytest.mark.parametrize("n", [50, 1500])
def test_a_generalised_pareto_far_from_its_threshold_reaches_the_peak_of_its_profile(n):
    x = np.r_[RNG(0).gumbel(30, 6, n), 110.0]

    def depth(end):
        shape = np.log1p(-x / end).mean()
        return -stats.genpareto(shape, 0, -shape * end).logpdf(x).sum()

    best = optimize.minimize_scalar(depth, bounds=(110.0001, 200), method="bounded", options={"xatol": 1e-9})
    assert_allclose(es.fit(es.GeneralizedPareto(), x).loglik, -best.fun, atol=1e-6)
    groups = es.fit(es.GeneralizedPareto(), np.r_[np.tile(x, 4), x - x.min()], by=np.repeat(np.arange(5), len(x)))
    assert_allclose(groups.to_frame()["loglik"].iloc[:4], -best.fun, atol=1e-6)
