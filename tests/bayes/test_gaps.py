"""Multivariate posteriors of rows that lack some entries."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimand as es

COV = np.array([[1, 0.8], [0.8, 1]])


def hidden_at_random(n, seed=0):
    """The second entry is missing where the first is extreme, which shifts no mean."""
    rows = np.random.default_rng(seed).multivariate_normal([0, 0], COV, n)
    rows[np.abs(rows[:, 0]) > 1, 1] = np.nan
    return rows


def assert_first_column(post, x, df):
    """A column that every row has is settled by its own values, whatever the others lack."""
    n, squares = len(x), np.sum((x - x.mean()) ** 2)
    draws = post.sample(100_000, seed=0)
    variances = (draws["cov"] if "cov" in draws else np.linalg.inv(draws["precision"]))[:, 0, 0]
    assert stats.kstest(squares / variances, stats.chi2(df).cdf).statistic < 0.01
    assert stats.kstest(draws["mean"][:, 0], stats.t(df, x.mean(), np.sqrt(squares / n / df)).cdf).statistic < 0.01
    assert (post.n, post.exact) == (n, False)


@pytest.mark.parametrize(
    ("holes", "prior", "lost"),
    [({}, "jeffreys", 2), ({"precision": None}, "jeffreys", 2), ({"precision": None}, "flat", -1)],
)
def test_the_marginal_of_a_complete_column(holes, prior, lost):
    rows = hidden_at_random(40) * [1e4, 1e-4] + [1e9, 0]
    assert_first_column(es.posterior(es.MultivariateNormal(**holes), rows, prior=prior), rows[:, 0], 40 - lost)


@pytest.mark.parametrize("way", ["updates", "stream", "scan", "saved"])
def test_every_way_in(way, tmp_path):
    rows, model = hidden_at_random(300_000), es.MultivariateNormal()
    if way == "updates":
        lacks = np.isnan(rows[:, 1])
        post = es.posterior(model, rows[~lacks], prior="jeffreys").updated(rows[lacks][1:]).updated(rows[lacks][:1])
    elif way == "stream":
        post = es.Online(model).update(rows).posterior("jeffreys")
    elif way == "scan":
        pd.DataFrame(rows, columns=["x", "y"]).to_parquet(path := tmp_path / "rows.parquet")
        post = es.posterior(model, es.scan(path), prior="jeffreys")
    else:
        es.posterior(model, rows, prior="jeffreys").save(path := tmp_path / "post.json")
        post = es.load(path)
    post.n = round(post.n)
    assert_first_column(post, rows[:, 0], len(rows) - 2)
    assert_allclose(post.params["cov"].mean, COV, atol=0.02)


def test_the_evidence_under_a_normal_wishart():
    prior, rows = es.NormalWishart([0, 1], 2, 6, [[0.3, 0.1], [0.1, 0.2]]), np.nan_to_num(hidden_at_random(12))
    exact = es.posterior(es.MultivariateNormal(), rows, prior=prior)
    later = exact.updated([[np.nan, 2.5], [np.nan, np.nan]])
    assert later.log_evidence == pytest.approx(exact.log_evidence + exact.predictive.marginal(1).logpdf(2.5), abs=0.01)
    assert (later.n, later.n_missing) == (13, 1)


def test_a_students_t_against_a_grid():
    rows = hidden_at_random(15, seed=1)
    rows[np.flatnonzero(~np.isnan(rows[:, 1]))[:3], 0] = np.nan
    post = es.posterior(es.MultivariateT(4, es.MultivariateNormal([0, 0], [4, 4]), COV), rows)
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 151)] * 2), axis=-1).reshape(-1, 2)
    logs = stats.norm(0, 2).logpdf(grid).sum(axis=1)
    for row, seen in zip(rows, ~np.isnan(rows), strict=True):
        logs += stats.multivariate_t(row[seen], COV[np.ix_(seen, seen)], df=4).logpdf(grid[:, seen])
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) + 2 * np.log(0.04), abs=0.01)
    assert_allclose(post.params["loc"].mean, special.softmax(logs) @ grid, atol=0.005)


def test_several_gaps_in_a_row_with_a_known_covariance():
    rng, cov = np.random.default_rng(2), 0.4 * np.eye(4) + 0.6
    rows = np.where(rng.random((60, 4)) < 0.4, np.nan, rng.multivariate_normal(np.arange(4), cov, 60))
    information, pull = np.zeros((4, 4)), np.zeros(4)
    for row, seen in zip(rows, ~np.isnan(rows), strict=True):
        information[np.ix_(seen, seen)] += (own := np.linalg.inv(cov[np.ix_(seen, seen)]))
        pull[seen] += own @ row[seen]
    mean = es.posterior(es.MultivariateNormal(cov=cov), rows, prior="flat").params["mean"]
    assert_allclose(mean.mean, np.linalg.solve(information, pull), atol=0.003)
    assert_allclose(mean.variance, np.linalg.inv(information).diagonal(), rtol=0.02)


def test_refusals():
    wide = np.random.default_rng(3).normal(size=(50, 7))
    wide[0] = np.nan
    exact = es.posterior(es.MultivariateNormal(), wide, prior="jeffreys")
    assert (exact.exact, exact.n, exact.n_missing) == (True, 49, 1)
    with pytest.raises(es.DataError, match="six columns"):
        exact.updated([[np.nan, 1, 2, 3, 4, 5, 6]])
    with pytest.raises(es.NoEstimateError, match="only the complete rows"):
        es.posterior(es.MultivariateNormal(), [[0, 1], [1, 3], *[[i, np.nan] for i in range(9)]], prior="jeffreys")
