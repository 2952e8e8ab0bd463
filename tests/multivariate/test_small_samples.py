import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

TRUTH = es.MultivariateNormal([5, -2, 0], [[4, 1, 0.5], [1, 1, 0], [0.5, 0, 9]])
X = stats.multivariate_normal(TRUTH.mean, TRUTH.cov).rvs(10, random_state=0)
S, COUNTS = np.cov(X.T), np.arange(10) % 3 + 1
STRUCTURES = {"full": S, "diagonal": np.diag(S.diagonal()), "spherical": S.trace() / 3 * np.eye(3)}


def unbiased(x=X, weights=None, by=None, **given):
    return es.fit(es.MultivariateNormal(**given), x, method="unbiased", weights=weights, by=by)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_unbiased_covariance_is_numpys(structure):
    found, plain = unbiased(covariance=structure), es.fit(es.MultivariateNormal(covariance=structure), X)
    assert_allclose(found.dist.cov, STRUCTURES[structure])
    assert_allclose(found.loglik, stats.multivariate_normal(X.mean(0), STRUCTURES[structure]).logpdf(X).sum())
    assert_allclose(found.stderr["cov"], plain.stderr["cov"] * 10 / 9)
    assert_allclose(np.sqrt(found.cov.diagonal()[3:]), found.stderr["cov"].ravel(), atol=1e-12)
    assert_allclose(found.confint()["cov"], plain.confint()["cov"])
    assert_allclose(found.estimate(lambda d: d.cov[0, 0]).value, STRUCTURES[structure][0, 0])
    assert "unbiased" in found.summary()


def test_weights_held_means_and_groups():
    assert_allclose(unbiased(weights=COUNTS).dist.cov, np.cov(X.T, fweights=COUNTS))
    assert_allclose(unbiased(weights=COUNTS / 7).dist.cov, np.cov(X.T, aweights=COUNTS))
    assert_allclose(unbiased(mean=TRUTH.mean).dist.cov, (X - TRUTH.mean).T @ (X - TRUTH.mean) / 10)
    assert_allclose(unbiased(cov=S).dist.cov, S)
    groups = unbiased(by=np.arange(10) // 5)
    assert_allclose([groups[1].dist.cov, groups.to_frame()["cov"][1]], [np.cov(X[5:].T)] * 2)


def test_the_unbiased_precision_allows_for_the_inverse_wisharts_mean():
    assert_allclose(
        unbiased(precision=None).dist.precision * stats.invwishart(9, 9 * np.eye(3)).mean()[0, 0], np.linalg.inv(S)
    )
    own = unbiased(precision=None, covariance="diagonal").dist.precision.diagonal()
    assert_allclose(own * stats.invgamma(4.5, scale=4.5).mean(), 1 / S.diagonal())


def test_files_streams_and_saving(tmp_path):
    pd.DataFrame(X, columns=[*"abc"]).to_csv(tmp_path / "x.csv", index=False)
    assert_allclose(unbiased(es.scan(tmp_path / "x.csv")).dist.cov, S)
    for sketch in (None, True):
        stream = es.Online(es.MultivariateNormal(), sketch=sketch).update(X[:4]).update(X[4:])
        assert_allclose(stream.fit(method="unbiased").dist.cov, S)
    weighted = es.Online(es.MultivariateNormal()).update(X, weights=COUNTS / 7).fit(method="unbiased")
    assert_allclose(weighted.dist.cov, np.cov(X.T, aweights=COUNTS))
    (found := unbiased()).save(path := tmp_path / "fit.json")
    for loaded in (es.load(path), es.load(path, data=X), pickle.loads(pickle.dumps(found))):
        assert_allclose([loaded.dist.cov, loaded.stderr["cov"]], [S, found.stderr["cov"]])
    found.plot()
    assert found.gof(replicates=19).pvalue > 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: unbiased(np.where(np.eye(10, 3), np.nan, X)), es.DataError, "gaps"),
        (lambda: unbiased(X[:5], precision=None), es.NoEstimateError, "too few"),
        (lambda: unbiased(mean=es.Normal(0, 1)), ValueError, "no priors"),
        (lambda: es.fit(es.MultivariateT(), X, method="unbiased"), ValueError, 'must be "mle"'),
        (lambda: es.fit(es.MultivariateNormal(), X, method="moments"), ValueError, '"mle" or "unbiased"'),
        (lambda: es.lr_test(unbiased(covariance="diagonal"), unbiased()), ValueError, "maximum-likelihood"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("structure", "df"), [("full", 9), ("diagonal", 9), ("spherical", 27)])
def test_means_and_variances_have_their_exact_intervals(structure, df):
    fit, variance = es.fit(es.MultivariateNormal(covariance=structure), X), STRUCTURES[structure][1, 1]
    means = stats.t.interval(0.9, df, X[:, 1].mean(), np.sqrt(variance / 10))
    variances = df * variance / stats.chi2.isf([0.05, 0.95], df)
    assert_allclose(np.array(fit.confint(0.9)["mean"])[:, 1], means)
    assert_allclose(np.array(fit.confint(0.9)["cov"])[:, 1, 1], variances)
    for quantity, exact in ((lambda d: d.mean[1], means), (lambda d: d.cov[1, 1], variances)):
        found = fit.estimate(quantity, 0.9)
        assert_allclose([found.low, found.high], exact, rtol=1e-3)


def test_held_parameters_have_theirs():
    low, high = es.fit(es.MultivariateNormal(cov=S), X).confint()["mean"]
    assert_allclose([low, high], stats.norm.interval(0.95, X.mean(0), np.sqrt(S.diagonal() / 10)))
    fit = es.fit(es.MultivariateNormal(mean=TRUTH.mean), X)
    exact, found = np.sum((X[:, 0] - 5) ** 2) / stats.chi2.isf([0.025, 0.975], 10), fit.estimate(lambda d: d.cov[0, 0])
    assert_allclose(np.array(fit.confint()["cov"])[:, 0, 0], exact)
    assert_allclose([found.low, found.high], exact, rtol=5e-3)


def test_a_covariance_reaches_zero_where_pearsons_test_does():
    test = stats.pearsonr(X[:, 0], X[:, 1])
    ends = np.array(es.fit(es.MultivariateNormal(), X).confint(1 - test.pvalue)["cov"])[:, 0, 1]
    assert np.abs(ends).min() < 1e-9
    residuals = [X[:, j] - np.polyval(np.polyfit(X[:, 2], X[:, j], 1), X[:, 2]) for j in (0, 1)]
    partial = np.corrcoef(residuals)[0, 1]
    level = 1 - 2 * stats.t.sf(abs(partial) * np.sqrt(7 / (1 - partial**2)), 7)
    ends = np.array(es.fit(es.MultivariateNormal(precision=None), X).confint(level)["precision"])[:, 0, 1]
    assert np.abs(ends).min() < 1e-9


def test_the_ends_of_a_correlation_and_a_difference_have_the_right_tails():
    fit = es.fit(es.MultivariateNormal(), X)
    found, rng = fit.estimate(lambda d: d.correlation[0, 1]), np.random.default_rng(0)
    for end, share in ((found.low, 0.025), (found.high, 0.975)):
        drawn = stats.wishart(9, [[1, end], [end, 1]]).rvs(40_000, random_state=rng)
        beyond = np.mean(drawn[:, 0, 1] / np.sqrt(drawn[:, 0, 0] * drawn[:, 1, 1]) > found.value)
        assert abs(beyond - share) < 0.005
    gap = fit.estimate(lambda d: d.mean[0] - d.mean[2])
    paired = stats.ttest_rel(X[:, 0], X[:, 2]).confidence_interval()
    assert_allclose([gap.low, gap.high], paired, atol=0.02 * np.ptp(paired))


def test_a_ratio_of_two_fits_variances_is_near_fishers():
    other = 2 * X[::-1] ** 2
    found = es.estimate(
        lambda a, b: a.cov[0, 0] / b.cov[0, 0], *(es.fit(es.MultivariateNormal(), x) for x in (X, other))
    )
    assert_allclose([found.low, found.high], found.value * np.array(stats.f.interval(0.95, 9, 9)), rtol=0.05)


def test_covariances_are_covered_from_ten_rows():
    samples = stats.multivariate_normal(TRUTH.mean, TRUTH.cov).rvs((3000, 10), random_state=1)
    low, high = np.moveaxis([es.fit(es.MultivariateNormal(), x).confint()["cov"] for x in samples], 1, 0)
    for misses in (np.mean(low > TRUTH.cov, axis=0), np.mean(high < TRUTH.cov, axis=0)):
        assert np.all((misses > 0.015) & (misses < 0.035))
