"""Quantiles across a gap, moments near divergence, and masses at rounded multiples."""

import numpy as np
import pytest
from scipy import stats

import estimand as es


@pytest.mark.parametrize(("far", "sd", "weight"), [(200, 1, 0.5), (1e6, 1e3, 0.01), (1e4, 1, 0.9)])
def test_quantiles_cross_a_gap_where_the_density_underflows(far, sd, weight):
    mixture = es.Mixture([es.Normal(100, 1), es.Normal(far, sd)], weights=[1 - weight, weight])
    for share in (0.01, 0.3, 0.8, 0.99):
        assert mixture.quantile(share * (1 - weight)) == pytest.approx(stats.norm(100, 1).ppf(share))
        assert mixture.isf(share * weight) == pytest.approx(stats.norm(far, sd).isf(share))
    assert mixture.tail_mean(1 - weight) == pytest.approx(far)


def test_a_total_of_two_kinds_of_loss_far_apart():
    sizes = es.Mixture([es.Normal(100, 1), es.Normal(1e6, 1e3)], weights=[0.99, 0.01])
    k = np.arange(1, 30)
    below = np.exp(-0.03) * (np.exp(-2.97) + stats.poisson.pmf(k, 2.97) @ stats.norm.cdf(301, 100 * k, np.sqrt(k)))
    assert es.Compound(es.Poisson(3), sizes).quantile(below) == pytest.approx(301, rel=1e-3)


@pytest.mark.parametrize(
    ("base", "first", "second"),
    [
        (es.Gamma(0.5, 1), np.inf, np.inf),
        (es.Gamma(0.5, 2), 2**0.5, np.inf),
        (es.Gamma(20, 1.05), 21.0**20, np.inf),
        (es.Gamma(5, 2.02), (2.02 / 1.02) ** 5, 101.0**5),
        (es.PearsonIII(0, 1.98, 1), np.exp(-3.96) * 100.0**4, np.inf),
        (es.PearsonIII(0, 1, -1), np.exp(2) / 1.5**4, np.exp(4) / 2**4),
        (es.PearsonIII(1, 2, 0), np.exp(3), np.exp(10)),
        (es.Normal(0, 12), np.exp(72), np.exp(288)),
    ],
)
def test_the_moments_of_an_exponential_are_the_generating_functions(base, first, second):
    dist = es.Log(base)
    assert (dist.mean, dist.variance) == pytest.approx((first, second if second == np.inf else second - first**2))
    assert np.isinf(dist.tail_mean(0.99)) == np.isinf(first)


@pytest.mark.parametrize(("shape", "rate"), [(20, 1.05), (5, 1.02), (2, 4)])
def test_the_tail_mean_of_a_log_gamma(shape, rate):
    p = np.array([0, 0.5, 0.99])
    share = stats.gamma(shape, scale=1 / (rate - 1)).sf(stats.gamma(shape, scale=1 / rate).ppf(p))
    assert es.Log(es.Gamma(shape, rate)).tail_mean(p) == pytest.approx((rate / (rate - 1)) ** shape * share / (1 - p))


@pytest.mark.parametrize(("limit", "written"), [(0.1, 0.3), (0.7, 2.1)])
def test_a_multiple_of_the_limit_is_reached_however_it_is_written(limit, written):
    total = es.Compound(es.Poisson(3), es.Pareto(3, 1), limit=limit)
    assert total.cdf([written, 3 * limit]) == pytest.approx(stats.poisson.cdf(3, 3))


def test_a_quantile_beyond_the_floats_is_infinite():
    # The tail falls as x^-0.02, which is still 1e-7 at the greatest float.
    dist = es.Mixture([es.StudentT(df=0.02, loc=0, scale=1), es.Normal(0, 1)], weights=[0.5, 0.5])
    assert dist.quantile([1e-9, 1 - 1e-9]).tolist() == [-np.inf, np.inf]
