import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.2], [-0.4, 0.2, 0.5]])
NORMAL = es.MultivariateNormal(MEAN, COV, names=["a", "b", "c"])
STUDENT = es.MultivariateT(9, MEAN, COV)
PAIRS = [
    (NORMAL, stats.multivariate_normal(MEAN, COV)),
    (es.MultivariateNormal(MEAN, precision=np.linalg.inv(COV)), stats.multivariate_normal(MEAN, COV)),
    (STUDENT, stats.multivariate_t(MEAN, COV, 9)),
    (es.Dirichlet([0.7, 2, 5]), stats.dirichlet([0.7, 2, 5])),
    (es.Dirichlet([7e3, 2e4, 5e3]), stats.dirichlet([7e3, 2e4, 5e3])),
    (es.Multinomial([0.2, 0.3, 0.5], n=12), stats.multinomial(12, [0.2, 0.3, 0.5])),
    (es.Multinomial([0.2, 0.3, 0.5], n=20_000), stats.multinomial(20_000, [0.2, 0.3, 0.5])),
    (es.DirichletMultinomial([0.7, 2, 5], n=12), stats.dirichlet_multinomial([0.7, 2, 5], 12)),
    (es.Wishart(5.5, COV), stats.wishart(5.5, COV)),
]


@pytest.mark.parametrize(("dist", "peer"), PAIRS)
def test_density_and_entropy_match_scipy(dist, peer):
    x = dist.sample(30, seed=0)
    for frozen in (peer, dist.to_scipy()):
        assert_allclose(dist.logpdf(x), list(map(getattr(frozen, "logpmf", None) or frozen.logpdf, x)), rtol=1e-9)
    assert_allclose(dist.pdf(x[0]), np.exp(dist.logpdf(x)[0]))
    if hasattr(peer, "entropy"):
        assert_allclose(dist.entropy, peer.entropy(), rtol=1e-9)
    assert pickle.loads(pickle.dumps(dist)) == dist


@pytest.mark.parametrize("dist", [dist for dist, _ in PAIRS])
def test_draws_have_the_stated_moments(dist):
    x = dist.sample(40_000, seed=1)
    assert np.all(np.abs(x.mean(axis=0) - dist.mean) < 4 * dist.sd / 200)
    assert_allclose(x.var(axis=0), dist.variance, rtol=0.05)


def test_points_outside_the_support():
    assert_allclose(es.Dirichlet([1, 2]).pdf([[0, 1], [-0.5, 1.5], [0.5, 0.6], [np.nan, 1]]), [2, 0, 0, np.nan])
    rows = [[1, 1, 0], [1, 0, 1], [0.5, 1.5, 0], [1, 2, 0], [np.nan, 1, 1]]
    assert_allclose(es.Multinomial([0.5, 0.5, 0], n=2).pdf(rows), [0.5, 0, 0, 0, np.nan])
    assert es.Wishart(4, np.eye(2)).logpdf([[1, 2], [2, 1]]) == -np.inf
    assert NORMAL.logpdf([np.inf, np.inf, 0]) == -np.inf


@pytest.mark.parametrize("dist", [NORMAL, STUDENT])
def test_joint_is_marginal_times_conditional(dist):
    x = np.array([0.3, 1.0, -2.0])
    parts = dist.marginal([2, 0]).logpdf(x[[2, 0]]) + dist.condition({2: x[2], 0: x[0]}).logpdf(x[1])
    assert_allclose(parts, dist.logpdf(x))
    assert_allclose(dist.logpdf([[0.3, None, None], [None] * 3]), [dist.marginal(0).logpdf(0.3), np.nan])
    assert_allclose(dist.impute([0.3, np.nan, np.nan]), [0.3, *dist.condition({0: 0.3}).mean])


def test_distance_whitening_and_axes():
    x = NORMAL.sample(5, seed=0)
    assert_allclose(NORMAL.mahalanobis(x) ** 2, np.vecdot(x - MEAN, np.linalg.solve(COV, (x - MEAN).T).T))
    assert_allclose(NORMAL.whiten(x) @ np.linalg.cholesky(COV).T + MEAN, x)
    variances, directions = NORMAL.principal_axes()
    assert_allclose(variances, np.linalg.eigvalsh(COV)[::-1])
    assert_allclose(directions.T * variances @ directions, COV)


def test_units_do_not_matter():
    units = np.array([1e-9, 1e9, 1])
    scaled = es.MultivariateNormal(MEAN * units, COV * np.outer(units, units))
    x = [[0.3, 1, 2], [np.nan, np.nan, 1]]
    assert_allclose(scaled.logpdf(x * units), NORMAL.logpdf(x))
    assert_allclose(scaled.condition({1: 1e9}).mean / units[[0, 2]], NORMAL.condition({1: 1}).mean)
    assert_allclose(scaled.principal_axes().variances.prod(), np.linalg.det(COV))


def test_kl_divergence():
    other = es.MultivariateNormal([0, 0, 0], [1.0, 2.0, 3.0])
    expected = (np.sum((np.diag(COV) + MEAN**2) / [1, 2, 3]) - 3 + np.log(6 / np.linalg.det(COV))) / 2
    assert_allclose(NORMAL.kl_divergence(other), expected)
    assert NORMAL.kl_divergence(NORMAL.marginal(["c", "a", "b"])) < 1e-25


@pytest.mark.parametrize("noise", [0.3, [0.3, 0.3], 0.3 * np.eye(2)])
def test_linear_gaussian_bayes(noise):
    a, b, y = np.array([[1.0, 2, 0], [0, -1, 3]]), np.array([1.0, 2]), np.array([0.5, 4])
    evidence, posterior = NORMAL.affine(a, b, noise=noise), NORMAL.observe(y, a, b, noise=noise)
    assert_allclose(evidence.mean, a @ MEAN + b)
    assert_allclose(evidence.cov, a @ COV @ a.T + 0.3 * np.eye(2))
    gain = COV @ a.T @ np.linalg.inv(evidence.cov)
    assert_allclose(posterior.mean, MEAN + gain @ (y - evidence.mean))
    assert_allclose(posterior.cov, COV - gain @ a @ COV)
    assert_allclose(NORMAL.observe([0.5, np.nan], a, b, noise=noise).mean, NORMAL.observe(0.5, a[0], 1, noise=0.3).mean)


def test_precise_measurement_under_a_vague_prior():
    posterior = es.MultivariateNormal([0, 0], [1e16, 1e16]).observe([3, 1], [[1, 1], [1, -1]], noise=1e-12)
    assert_allclose(posterior.mean, [2, 1])
    assert_allclose(posterior.variance, 5e-13)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_columns_are_matched_by_name(table):
    frame = table({"c": [1.0, None], "id": ["p", "q"], "a": [2, 0], "b": [3.0, 1.0]})
    assert_allclose(NORMAL.logpdf(frame), NORMAL.logpdf([[2, 3, 1], [0, 1, np.nan]]))


def test_names_are_kept():
    cov = pd.DataFrame(COV, index=list("abc"), columns=list("abc"))
    dist = es.MultivariateNormal(pd.Series(MEAN, index=list("abc")), cov.loc[list("cab"), list("cab")])
    assert dist == NORMAL
    assert dist.condition({"b": 1}).names == ("a", "c")
    assert dist.logpdf({"c": 1, "a": 2, "b": 3}) == dist.logpdf([2, 3, 1])


def test_numbers_as_names():
    dist = es.MultivariateNormal([0, 5], [1, 2], names=[1, 0])
    assert dist.logpdf(pd.DataFrame([[5, 0]])) == dist.logpdf([0, 5])
    assert dist.marginal(0).mean == 5


def test_joint_priors():
    one, many = es.NormalGamma(1, 2, 3, 4), es.NormalWishart([1], 2, 6, [[1 / 8]])
    expected = stats.gamma(3, scale=1 / 4).logpdf(0.7) + stats.norm(1, 1.4**-0.5).logpdf(0.2)
    assert_allclose([one.logpdf(0.2, 0.7), many.logpdf([0.2], [[0.7]])], expected)
    assert_allclose([one.predictive.logpdf(3), many.predictive.logpdf(3)], stats.t(6, 1, 2**0.5).logpdf(3))
    assert_allclose(one.sample(40_000, seed=0)["mean"].var(), one.marginal("mean").variance, rtol=0.05)
    prior = es.NormalWishart(MEAN, 2, 12, COV)
    assert_allclose(np.cov(prior.sample(40_000, seed=0)["mean"].T), np.linalg.inv(COV) / 16, rtol=0.05)
    assert_allclose(prior.marginal("mean").cov, np.linalg.inv(COV) / 16)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: es.MultivariateNormal([0, 0], [[1, 1], [1, 1]]), "singular"),
        (lambda: es.MultivariateNormal([0, 0], [[1, 0.5], [0.1, 1]]), "symmetric"),
        (lambda: es.MultivariateNormal([0, 0], COV), "mean has 2 and cov has 3"),
        (lambda: es.MultivariateNormal(MEAN, COV, covariance="diagonal"), "not diagonal"),
        (lambda: es.MultivariateNormal(covariance=COV), "given as cov"),
        (lambda: es.MultivariateNormal().logpdf([0, 0]), "no value for mean"),
        (lambda: es.Wishart(2, COV), "above 2"),
        (lambda: NORMAL.logpdf([1, 2]), "3 dimensions"),
        (lambda: NORMAL.marginal(["z"]), "no column 'z'"),
        (lambda: NORMAL.condition({"a": 1, 0: 2}), "twice"),
        (lambda: NORMAL.affine([[1, 1, 0], [2, 2, 0]]), "singular"),
        (lambda: NORMAL.observe([1, 2], [1, 0, 0], noise=1), "y has 2"),
        (lambda: es.Multinomial([0.5, 0.5]).sample(), "total"),
    ],
)
def test_clear_errors(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize(("df", "limit"), [(3, -30), (3, -1e4), (30, -8), (0.02, 1)])
def test_cdf_of_a_t_keeps_the_digits_of_its_tail(df, limit):
    dist = es.MultivariateT(df, [0, 0], np.eye(2))
    # With no correlation, the second entry is as likely to be negative as positive, whatever the first.
    assert_allclose(dist.cdf([[limit, np.inf], [limit, 0]]), stats.t.cdf(limit, df) / np.array([1, 2]), rtol=1e-3)


def test_cdf():
    # Sheppard's formula for the quadrant, and 1 / (d + 1) for an orthant with every correlation a half.
    pair = es.MultivariateNormal([1, 2], [[4, -1.2], [-1.2, 1]])
    assert pair.cdf([1, 2]) == pytest.approx(0.25 + np.arcsin(-0.6) / (2 * np.pi))
    x = np.array([[0.5, 2.2], [3, 1], [-1, -1], [1, 3], [np.inf, 2.5]])
    assert_allclose(pair.cdf(x), pair.to_scipy().cdf(x), atol=1e-7)
    assert_allclose(pair.cdf([[np.nan, 2.5], [np.nan, np.nan]]), [stats.norm.cdf(0.5), np.nan])
    half = (np.eye(5) + 1) / 2
    for dist in (es.MultivariateNormal(np.zeros(5), half), es.MultivariateT(3, np.zeros(5), half)):
        assert dist.cdf(np.zeros(5)) == pytest.approx(1 / 6, abs=2e-5)
        assert dist.cdf([1.5, *[np.inf] * 4]) == pytest.approx(dist.marginal(0).cdf(1.5), abs=2e-5)
        assert dist.cdf([-np.inf, 0, 0, 0, 0]) == 0
    assert es.Mixture([pair, pair.replace(mean=[99, 99])], [0.3, 0.7]).cdf(x[0]) == pytest.approx(0.3 * pair.cdf(x[0]))


def test_long_draws_do_not_depend_on_the_threads(monkeypatch):
    dist = es.MultivariateT(9, [1, 2], [[2, 1], [1, 2]])
    draws = dist.sample(300_000, seed=0)
    assert_allclose(np.cov(draws.T), dist.cov, rtol=0.03)
    monkeypatch.setattr("estimand.data.fold.thread_count", lambda: 1)
    assert np.array_equal(dist.sample(300_000, seed=0), draws)
