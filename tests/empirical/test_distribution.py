"""`Empirical` as a distribution."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

X = np.random.default_rng(0).gamma(2, 3, 40).round(1)
SHARES = np.arange(41) / 40
# A third at 1, a third at 3, and a third somewhere beyond 4.
CENSORED = es.fit(es.Empirical(), es.Censored.right([1, 3, 4], [1, 1, 0])).dist


@pytest.mark.parametrize("dist", [es.Empirical(X), es.fit(es.Empirical(), X).dist])
def test_it_answers_as_its_values_do(dist, tmp_path):
    assert_allclose([dist.mean, dist.sd, dist.mode], [X.mean(), X.std(), stats.mode(X).mode])
    assert_array_equal(dist.quantile(SHARES), np.sort(X)[np.maximum(np.arange(41) - 1, 0)])
    assert_array_equal(dist.isf(1 - SHARES), dist.quantile(SHARES))
    assert_allclose(dist.pdf(X), (X[:, None] == X).mean(axis=0))
    assert_allclose(dist.hazard(X), (X[:, None] == X).sum(axis=0) / (X[:, None] >= X).sum(axis=0))
    assert_allclose(dist.probability(X[0], X), ((X[:, None] >= X[0]) & (X[:, None] <= X)).mean(axis=0))
    assert_allclose(
        dist.limited_mean([-1, 4, X[3], np.inf]), np.minimum(X[:, None], [-1, 4, X[3], np.inf]).mean(axis=0)
    )
    top = np.sort(X)[::-1]
    assert_allclose(
        dist.tail_mean([0, 0.9, 1 - 1.5 / 40, 1]), [X.mean(), top[:4].mean(), (top[0] + top[1] / 2) / 1.5, top[0]]
    )
    assert_allclose(
        [dist.expect(np.log), dist.expect(lambda x: max(x, 3))], [np.log(X).mean(), np.maximum(X, 3).mean()]
    )
    assert dist.entropy == pytest.approx(stats.entropy(np.unique(X, return_counts=True)[1]))
    assert dist.remaining_life(5).mean == pytest.approx(np.mean(X[X > 5] - 5))
    assert_allclose(dist.remaining_life([2.0, 5.0]).sf(1), [np.mean(X[age < X] > age + 1) for age in (2, 5)])
    assert set(dist.sample(2000, seed=0)) == set(X)
    assert dist.to_scipy().mean() == pytest.approx(X.mean())
    assert np.isnan([dist.cdf(np.nan), dist.quantile(np.nan), dist.limited_mean(np.nan)]).all()
    assert pickle.loads(pickle.dumps(dist)) == dist
    dist.save(tmp_path / "dist.json")
    assert_array_equal(es.load(tmp_path / "dist.json").cdf(X), dist.cdf(X))


def test_even_intervals_are_a_histogram():
    edges, counts = np.array([0, 1, 3, 4.0]), [2, 5, 1]
    dist, reference = (
        es.Empirical(edges[:-1], counts, edges[1:], "even"),
        stats.rv_histogram((counts, edges), density=False),
    )
    at = np.linspace(-0.9, 4.9, 21)
    assert_allclose([dist.cdf(at), dist.pdf(at)], [reference.cdf(at), reference.pdf(at)], atol=1e-15)
    assert_allclose(
        [dist.quantile(SHARES), dist.isf(SHARES)], [reference.ppf(SHARES), reference.isf(SHARES)], atol=1e-14
    )
    assert_allclose([dist.mean, dist.sd, dist.entropy], [reference.mean(), reference.std(), reference.entropy()])
    fine = reference.ppf((np.arange(80_000) + 0.5) / 80_000)
    found = dist.limited_mean(2), dist.tail_mean(0.6), dist.expect(np.exp), dist.remaining_life(2).mean
    assert_allclose(
        found, [np.minimum(fine, 2).mean(), fine[48_000:].mean(), np.exp(fine).mean(), fine[fine > 2].mean() - 2]
    )


def test_what_censoring_hides_is_not_a_number():
    dist = CENSORED
    assert_allclose([dist.sf(4), dist.quantile(2 / 3), dist.limited_mean(4), dist.cdf(np.inf)], [1 / 3, 3, 8 / 3, 1])
    hidden = [dist.sf(4.1), dist.pdf(5), dist.quantile(0.7), dist.isf(0.1), dist.mean, dist.sd, dist.limited_mean(5)]
    assert np.isnan([*hidden, dist.tail_mean(0.5), dist.expect(np.log), dist.mode, dist.placed("even").mean]).all()
    assert (dist.placed("lower").mean, dist.placed("upper").mean) == (pytest.approx(8 / 3), np.inf)
    for call in (dist.sample, dist.to_scipy, lambda: es.Compound(es.Poisson(2), dist)):
        with pytest.raises(ValueError, match="needs the whole distribution"):
            call()


@pytest.mark.parametrize(("within", "mean"), [(None, np.nan), ("even", 2.0), ("lower", 1.0), ("upper", 3.0)])
def test_the_model_says_where_an_interval_has_its_share(within, mean):
    dist = es.fit(es.Empirical(within=within), es.Censored([0, 2], [2, 4])).dist
    assert_allclose(dist.mean, mean)
    assert within or (dist.cdf(2) == 0.5 and np.isnan(dist.cdf(1)))


@pytest.mark.parametrize("unit", [1, 0.1])
def test_a_total_of_empirical_losses_follows_panjers_recursion(unit):
    sizes = np.random.default_rng(0).integers(1, 200, 60)
    masses, found = np.bincount(sizes, minlength=4000) / 60, np.zeros(4000)
    found[0] = np.exp(-8)
    for k in range(1, 4000):
        found[k] = 8 / k * (np.arange(1, k + 1) * masses[1 : k + 1]) @ found[k - 1 :: -1]
    total = es.Compound(es.Poisson(8), es.Empirical(sizes * unit))
    assert_allclose([total.mean, total.variance], [8 * unit * sizes.mean(), 8 * np.mean((unit * sizes) ** 2)])
    # Sums that are not whole are smoothed, so they agree to within a step.
    assert_allclose(total.quantile([0.5, 0.995]) / unit, found.cumsum().searchsorted([0.5, 0.995]), atol=unit < 1)


def test_a_limit_makes_a_total_of_censored_losses_known():
    total = es.Compound(es.Empirical([0, 1, 1, 2]), CENSORED.placed("upper"), limit=4)
    assert total.mean == pytest.approx(8 / 3)
    assert total.cdf(3.5) == pytest.approx(1 / 4 + 1 / 2 * 2 / 3 + 1 / 4 / 9, abs=1e-4)
