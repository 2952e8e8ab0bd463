import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

COV = np.array([[2.0, -0.9], [-0.9, 1.0]])
X = stats.multivariate_t([1, 2], COV, 4).rvs(80, random_state=0)
FALL = stats.chi2(1).ppf(0.95) / 2


@pytest.mark.parametrize(
    "model",
    [
        es.MultivariateNormal(),
        es.MultivariateNormal(precision=None),
        es.MultivariateNormal(covariance="diagonal"),
        es.MultivariateNormal(covariance="spherical"),
        es.MultivariateNormal(mean=[0, 0]),
        es.MultivariateNormal(cov=COV),
    ],
)
def test_closed_form_profile_agrees_with_the_search(model):
    fit = es.fit(model, X[:15])
    for name, ends in fit.confint(method="profile").items():
        searched = fit.estimate(lambda d, name=name: d.params[name], method="profile")
        assert_allclose(ends, [searched.low, searched.high], rtol=1e-4)


@pytest.mark.parametrize("prior", [None, es.Uniform(8, 100)])
def test_profile_ends_for_df_are_where_the_likelihood_has_fallen(prior):
    fit = es.fit(es.MultivariateT(df=prior), X)
    interval = fit.estimate(lambda d: d.df)
    falls = [fit.loglik - es.fit(es.MultivariateT(df=df), X).loglik for df in (interval.low, interval.high)]
    assert_allclose(falls, [FALL if prior is None else 0, FALL], atol=1e-3)


@pytest.mark.parametrize("method", ["profile", "wald", "bootstrap", "resample"])
def test_every_method_gives_ends_in_the_parameters_shape(method):
    x = stats.multivariate_normal([1, 2], COV).rvs(1000, random_state=0)
    x[::5, 0] = np.nan
    fit = es.fit(es.MultivariateNormal(), x)
    for name, (low, high) in fit.confint(
        method=method, replicates=None if method in ("profile", "wald") else 199
    ).items():
        assert_allclose((high - low) / fit.stderr[name], 2 * 1.96, rtol=0.25)
        assert np.all((low < fit.params[name]) & (fit.params[name] < high))


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
@pytest.mark.parametrize(
    ("model", "x", "name"),
    [
        (es.MultivariateT(), es.MultivariateT(15, [0, 0], COV).sample(100, seed=3), "df"),
        (es.DirichletMultinomial(), es.DirichletMultinomial([20, 30], 10).sample(50, seed=2), "alpha"),
    ],
)
def test_a_plausible_limit_is_an_infinite_end(model, x, name, method):
    fit = es.fit(model, x)
    low, high = fit.confint(method=method, replicates=199 if method == "bootstrap" else None)[name]
    assert np.all(low < fit.params[name])
    assert np.all(high == np.inf)


def test_a_column_that_never_occurs_still_has_a_range():
    fit = es.fit(es.Multinomial(), [[1, 2, 0], [3, 4, 0]])
    assert_allclose(fit.confint()["probs"][1][2], 1 - 0.05 ** (1 / 10), rtol=1e-4)


def test_results_do_not_depend_on_the_callers_array():
    small, large = X.copy(), np.tile(X, (2000, 1))
    fits = [es.fit(es.MultivariateNormal(), x) for x in (small, large)]
    expected = pickle.loads(pickle.dumps(fits[0])).confint(method="resample", replicates=19)
    small *= 2
    large *= 2
    assert_allclose(fits[0].confint(method="resample", replicates=19)["mean"], expected["mean"])
    assert_allclose(fits[1].cov * 2000, fits[0].cov, atol=1e-12)
    with pytest.raises(es.DataError, match="changed"):
        fits[1].confint(method="resample", replicates=19)


@pytest.mark.parametrize("model", [es.MultivariateNormal(names=["$a$", "b"]), es.MultivariateT(names=["$a$", "b"])])
def test_the_plotted_ellipse_holds_its_share(model):
    fit = es.fit(model, X)
    ax = fit.plot()
    assert ax.get_xlabel() == "$a$"
    inside = ax.lines[1].get_path().contains_points(fit.dist.sample(20_000, seed=0))
    assert abs(inside.mean() - 0.95) < 0.005
    plt.close(ax.figure)


def test_wald_intervals_agree_with_the_delta_method():
    fit = es.fit(es.MultivariateT(), X)
    for name, ends in fit.confint(method="wald").items():
        by_differences = fit.estimate(lambda d, name=name: d.params[name], method="wald")
        assert_allclose(ends, [by_differences.low, by_differences.high], rtol=1e-4)


def test_at_the_limit_an_estimate_allows_for_overdispersion():
    x = np.array([[5, 5], [4, 6], [6, 4], [3, 7], [7, 3]])
    fit = es.fit(es.DirichletMultinomial(n=10), x)
    total = optimize.brentq(
        lambda a: stats.betabinom(10, a / 2, a / 2).logpmf(x[:, 0]).sum() - fit.loglik + FALL, 1, 99
    )
    assert fit.at_limit
    assert_allclose(fit.estimate(lambda d: d.variance[0]).high, 2.5 * (total + 10) / (total + 1), rtol=1e-3)


def test_goodness_of_fit_sees_heavy_tails_and_bends():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    heavy, bent = es.MultivariateT(4, [0, 0], COV).sample(300, seed=0), x[:300] + 0.6 * x[:300, :1] ** 2 * [0, 1]
    assert [es.fit(es.MultivariateNormal(), rows).gof(replicates=49).pvalue for rows in (heavy, bent)] == [0.02, 0.02]
    pvalues = [es.fit(es.MultivariateNormal(), x[s::30]).gof(replicates=19, seed=s).pvalue for s in range(30)]
    assert 0.35 < np.mean(pvalues) < 0.7
    assert "2,000 of the rows" in es.fit(es.MultivariateNormal(), x).gof(replicates=19).summary()


def test_goodness_of_fit_allows_gaps_that_depend_on_what_is_seen():
    def pvalue(truth, seed):
        x = truth.sample(200, seed=seed)
        x[x[:, 0] > 0.3, 1] = np.nan
        return es.fit(es.MultivariateNormal(), x).gof(replicates=19, seed=seed).pvalue

    assert 0.35 < np.mean([pvalue(es.MultivariateNormal([0, 0], COV), seed) for seed in range(15)]) < 0.75
    assert pvalue(es.MultivariateT(3, [0, 0], COV), 0) == 0.05


def test_likelihood_ratio_of_tables():
    x = es.MultivariateNormal([0.1, 0.1], COV).sample(200, seed=0)
    held, free = es.fit(es.MultivariateNormal(mean=[0, 0]), x), es.fit(es.MultivariateNormal(), x)
    hotelling = x.mean(axis=0) @ np.linalg.solve(np.cov(x.T, bias=True), x.mean(axis=0))
    assert es.lr_test(held, free).statistic == pytest.approx(200 * np.log1p(hotelling))
    assert es.lr_test(held, free, replicates=299).pvalue == pytest.approx(stats.f.sf(hotelling * 99, 2, 198), abs=0.08)
    with pytest.raises(ValueError, match="same data"):
        es.lr_test(held, es.fit(es.MultivariateNormal(), x + 1))


def test_a_long_table_that_has_moved_is_noticed():
    x = np.random.default_rng(0).normal(size=(140_000, 2))
    fit = es.fit(es.MultivariateNormal(), x)
    x += 5
    with pytest.raises(es.DataError, match="has changed"):
        fit.gof()
