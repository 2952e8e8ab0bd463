"""Histograms, against NumPy's and SciPy's."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import estimand as es

RULES = ["auto", "fd", "scott", "sturges", "doane", "rice", "sqrt", "cv", "blocks"]


def histogram(x, bins="auto", weights=None, **settings):
    return es.fit(es.Histogram(bins, **settings), x, weights=weights).dist


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.mark.parametrize("bins", [17, [-9, -1, 0, 0.001, 20], "fd", "scott", "sturges", "doane", "rice", "sqrt"])
@pytest.mark.parametrize("n", [300, 530_000])
def test_bins_are_numpys(rng, bins, n):
    x = rng.gamma(9, size=n) / 3 - 3
    dist, (counts, edges) = histogram(x, bins), np.histogram(x, bins)
    np.testing.assert_array_equal(dist.edges, edges)
    np.testing.assert_array_equal(dist.counts, counts)


@pytest.mark.parametrize("n", [500, 530_000])
def test_values_on_edges_and_weights(rng, n):
    x, weights = rng.integers(0, 101, n) / 10, rng.random(n)
    np.testing.assert_allclose(histogram(x, 100, weights).counts, np.histogram(x, 100, weights=weights)[0])


def test_it_is_scipys_distribution(rng):
    dist = histogram(np.r_[rng.normal(size=200), rng.normal(12, 1, 100)], 20)
    peer = stats.rv_histogram((dist.counts, dist.edges), density=False)
    x, q = np.linspace(-5, 17, 200), np.linspace(0.01, 0.99, 20)
    np.testing.assert_allclose(dist.pdf(x), peer.pdf(x))
    np.testing.assert_allclose([dist.cdf(x), dist.sf(x)], [peer.cdf(x), peer.sf(x)], atol=1e-14)
    np.testing.assert_allclose(dist.quantile(q), peer.ppf(q))
    np.testing.assert_allclose([dist.mean, dist.variance, dist.entropy], [peer.mean(), peer.var(), peer.entropy()])
    assert dist.probability(-0.3, 11) == pytest.approx(peer.cdf(11) - peer.cdf(-0.3))
    assert dist.probability(5, 6) == 0
    assert dist.pdf(dist.edges[-1]) > 0
    assert stats.kstest(dist.sample(3000, seed=0), peer.cdf).pvalue > 1e-3
    assert pickle.loads(pickle.dumps(dist)) == dist


@pytest.mark.parametrize("domain", [{}, {"bounds": (0, None)}, {"bounds": (0, 12)}, {"period": 12}])
def test_weight_reserved_for_unseen_values(domain):
    dist = histogram([1, 1.5, 2, 8, 9], 6, unseen=2, **domain)
    x = np.linspace(*dist.quantile([1e-9, 1 - 1e-9]), 200_001)
    density = dist.pdf(x)
    assert density.min() > 0
    np.testing.assert_allclose(dist.cdf(x), integrate.cumulative_trapezoid(density, x, initial=0), atol=3e-4)
    q = np.array([1e-7, 0.02, 0.5, 0.99])
    np.testing.assert_allclose([dist.cdf(dist.quantile(q)), dist.sf(dist.quantile(q))], [q, 1 - q], rtol=1e-7)
    assert stats.kstest(dist.sample(5000, seed=0), dist.cdf).pvalue > 1e-3
    if "period" not in domain:
        assert dist.variance == pytest.approx(np.trapezoid((x - dist.mean) ** 2 * density, x), rel=1e-3)


def test_the_summary_explains_minus_infinity():
    fit = es.fit(es.Histogram(), [1, 2, 2.5, 4])
    assert fit.dist.logpdf(5) == -np.inf
    assert "unseen=1" in fit.summary()
    assert fit.loglik == pytest.approx(fit.dist.logpdf([1, 2, 2.5, 4]).sum())
    assert np.isfinite(histogram([1, 2, 2.5, 4], unseen=1).logpdf(1e9))


@pytest.mark.parametrize("rule", ["auto", "fd", "cv", "blocks"])
@pytest.mark.parametrize(("n", "outlier"), [(2000, 1e9), (2000, -1e30), (300_000, 1e12)])
def test_a_far_outlier_costs_a_few_bins(rng, rule, n, outlier):
    dist = histogram(np.r_[rng.normal(size=n), outlier], rule)
    assert len(dist.counts) < 800
    assert dist.counts.sum() == n + 1
    np.testing.assert_allclose(dist.pdf([-1, 0, 1]), stats.norm.pdf([-1, 0, 1]), atol=0.08)


@pytest.mark.parametrize("rule", ["auto", "cv", "blocks"])
@pytest.mark.parametrize("n", [5000, 300_000])
@pytest.mark.parametrize("levels", [7, 47])
def test_rounded_data_gives_level_bins(rng, rule, n, levels):
    dist = histogram((rng.integers(levels, size=n) / 10).astype("float32"), rule)
    np.testing.assert_allclose(dist.heights, 10 / levels, rtol=15 / n**0.5)


def test_cross_validation_minimises_rudemos_risk(rng):
    x = rng.normal(size=200)

    def risk(bins):
        return (2 - 201 * np.sum((np.histogram(x, bins)[0] / 200) ** 2)) * bins

    assert len(histogram(x, "cv").counts) == min(range(1, 24), key=risk)


@pytest.mark.parametrize("n", [600, 60_000])
def test_bayesian_blocks_find_the_steps(rng, n):
    x = np.r_[rng.uniform(0, 10, n), rng.uniform(4, 5, n)]
    np.testing.assert_allclose(histogram(x, "blocks").edges, [0, 4, 5, 10], atol=0.06)


@pytest.mark.parametrize("rule", RULES)
def test_units_and_weights(rng, rule):
    x, counts = rng.gamma(2, size=200), rng.integers(1, 4, 200)
    np.testing.assert_allclose(histogram(x * 1e-20, rule).edges, histogram(x, rule).edges * 1e-20)
    assert histogram(x, rule, counts) == histogram(np.repeat(x, counts), rule)


def test_survey_weights_do_not_multiply_the_bins(rng):
    assert len(histogram(rng.normal(size=500), weights=rng.uniform(500, 2000, 500)).counts) < 25


def test_several_columns(rng):
    x = rng.normal(size=(500, 2)) @ [[1, 1], [0, 2]]
    dist, (heights, edges) = histogram(x, (4, 6)), np.histogramdd(x, (4, 6), density=True)
    np.testing.assert_allclose(dist.heights, heights)
    np.testing.assert_allclose(dist.pdf([edges[0][1], edges[1][2]]), heights[1, 2])
    assert dist.marginal(1) == histogram(x[:, 1], 6)
    assert pickle.loads(pickle.dumps(dist)) == dist
    for each in (dist, histogram(x, unseen=100, bounds=[(-5, None), None])):
        draws = each.sample(200_000, seed=0)
        np.testing.assert_allclose(np.cov(draws.T), each.cov, rtol=0.05, atol=0.08)
        assert each.cdf([0.3, -1]) == pytest.approx((draws <= [0.3, -1]).all(axis=1).mean(), abs=0.004)


def test_bad_bins(rng):
    for bins in (0, 2.5, "many", [0.0, 2.0, 1.0], 10**9, []):
        with pytest.raises(ValueError, match="bins"):
            es.Histogram(bins)
    with pytest.raises(es.DataError, match="row 2 is 7, outside the bins"):
        histogram([1, 2, 7], [0, 2, 4])
    with pytest.raises(ValueError, match="limit"):
        histogram(rng.normal(size=(10, 8)), 100)
    with pytest.raises(es.DataError, match="at most 8 columns"):
        histogram(rng.normal(size=(100, 20)))
