import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import estimand as es
from estimand.data import fold
from estimand.methods.mixture.joint import gaussian_space

RNG = np.random.default_rng
IRIS = load_iris().data
GAUSSIAN = es.Mixture(es.MultivariateNormal(), k=2)
FORMS = {
    "full": es.Mixture(es.MultivariateNormal(), k=3),
    "diag": es.Mixture(es.MultivariateNormal(covariance="diagonal"), k=3),
    "spherical": es.Mixture(es.MultivariateNormal(covariance="spherical"), k=3),
    "tied": es.Mixture(es.MultivariateNormal(), k=3, tied="cov"),
}


@pytest.mark.parametrize("form", FORMS)
def test_iris_is_at_least_as_likely_as_in_scikit_learn(form):
    fit = es.fit(FORMS[form], IRIS)
    peer = GaussianMixture(
        3, covariance_type=form, tol=1e-10, reg_covar=0, max_iter=2000, n_init=3, random_state=0
    ).fit(IRIS)
    assert fit.bic <= peer.bic(IRIS) + 1e-5
    assert fit.n_params == peer._n_parameters()
    assert fit.loglik == pytest.approx(fit.dist.logpdf(IRIS).sum())
    assert fit.dist.responsibilities(IRIS).sum(0).min() > 30
    assert np.all(np.diff(fit.params["mean"][:, 0]) > 0)
    assert np.all(np.diff(fit.trace) > -1e-10)
    assert es.fit(FORMS[form], IRIS, method="em").loglik == pytest.approx(fit.loglik, abs=1e-5)


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_compiled_pass_equals_the_plain_one(form, weighted, monkeypatch):
    rng = RNG(0)
    x = (rng.normal(size=(20_001, 7)) + 3 * rng.integers(3, size=(20_001, 1))).astype(np.float32, order="F")
    weights = rng.integers(3, size=len(x)) if weighted else None
    compiled = es.fit(FORMS[form], x, weights=weights)
    monkeypatch.setattr(fold, "thread_count", lambda: 1)
    assert es.fit(FORMS[form], x, weights=weights).loglik == compiled.loglik
    monkeypatch.setattr(gaussian_space, "COMPILED_FROM", np.inf)
    plain = es.fit(FORMS[form], x, weights=weights)
    assert_allclose(compiled.loglik, plain.loglik, rtol=1e-12)
    assert_allclose(compiled.params["cov"], plain.params["cov"], atol=1e-6)


def test_names_units_and_offsets(faithful):
    fit = es.fit(GAUSSIAN, faithful)
    assert fit.dist.marginal("waiting").mean == pytest.approx(faithful["waiting"].mean())
    assert "eruptions" in fit.summary()
    moved = es.fit(GAUSSIAN, faithful * [1e-9, 1] + [0, 1e9])
    assert_allclose(moved.loglik + 272 * np.log(1e-9), fit.loglik, atol=1e-4)
    assert pickle.loads(pickle.dumps(fit)).loglik == pytest.approx(fit.loglik)


def test_standard_errors_agree_with_the_univariate_engine():
    x = es.Mixture([es.Normal(0, 1), es.Normal(3, 1.5)], [0.4, 0.6]).sample(500, seed=0)
    joint, single = es.fit(GAUSSIAN, x[:, None]), es.fit(es.Mixture(es.Normal(variance=None), k=2), x)
    for ours, theirs in (("weights", "weights"), ("mean", "mean"), ("cov", "variance")):
        assert_allclose(joint.stderr[ours].ravel(), single.stderr[theirs], rtol=1e-3)
    assert_allclose(joint.estimate(lambda d: d.weights[0]).high, single.confint()["weights"][1][0], rtol=1e-3)


def test_errors_of_distinct_components():
    x = np.r_[RNG(0).normal(size=(100, 2)) @ [[1, 1], [0, 2]], RNG(1).normal(50, 1, (300, 2))]
    alone = es.fit(es.MultivariateNormal(), x[:100])
    for model in (GAUSSIAN, es.Mixture([es.MultivariateNormal(), es.MultivariateNormal(covariance="diagonal")])):
        fit = es.fit(model, x)
        own = fit.dist.weights.argmin()
        expected = alone.stderr["mean"]
        assert_allclose(fit.stderr["mean"][own], expected, rtol=1e-3)
    assert_allclose(es.fit(GAUSSIAN, x).stderr["cov"][0], alone.stderr["cov"], rtol=1e-3)


def test_a_rare_distant_cluster_is_found():
    x = np.r_[RNG(0).normal(size=(200_000, 2)), RNG(1).normal(30, 0.5, (300, 2))]
    assert es.fit(GAUSSIAN, x).dist.weights[1] == pytest.approx(300 / 200_300)


def test_bernoulli_vectors():
    truth = es.Mixture([es.Bernoulli([0.1, 0.3, 0.9, 0.7]), es.Bernoulli([0.9, 0.8, 0.1, 0.2])], [0.7, 0.3])
    x = truth.sample(1000, seed=0).astype(float)
    x[::7, 2] = np.nan
    fit = es.fit(es.Mixture(es.Bernoulli(), k=2), x)

    def loss(v):
        w, p = special.expit(v[0]), special.expit(v[1:]).reshape(2, 1, 4)
        return -np.log([w, 1 - w] @ np.nanprod(stats.bernoulli.pmf(x, p), axis=-1)).sum()

    best = optimize.minimize(loss, special.logit([0.7, *truth.components[0].p, *truth.components[1].p]))
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(fit.params["p"].ravel(), special.expit(best.x[1:]), atol=1e-4)
    with pytest.raises(es.DataError, match="row 0, column 0 is 2"):
        es.fit(es.Mixture(es.Bernoulli(), k=2), np.r_[[[2, 0, 0, 0]], x])


def test_other_components_and_missing_entries(faithful):
    x = faithful.to_numpy(float, copy=True)
    x[::9, 0] = np.nan
    gaps = es.fit(GAUSSIAN, x)
    assert gaps.n == 272
    assert gaps.loglik > es.fit(GAUSSIAN, faithful).dist.logpdf(x).sum()
    wild = np.r_[faithful.to_numpy(), [[30, 500]]]
    robust = es.fit(es.Mixture(es.MultivariateT(df=4), k=2), wild)
    assert_allclose(robust.params["loc"], [[2, 54], [4.3, 80]], rtol=0.02)
    counts = np.r_[RNG(0).multinomial(30, [0.7, 0.2, 0.1], 60), RNG(1).multinomial(30, [0.1, 0.2, 0.7], 40)]
    assert_allclose(
        es.fit(es.Mixture(es.Multinomial(), k=2), counts).params["probs"][1], counts[:60].sum(0) / 1800, rtol=1e-4
    )


def test_chooses_the_number_of_components(faithful):
    assert es.fit(es.Mixture(es.MultivariateNormal(), k=range(1, 5)), faithful).dist.k == 2


def test_refusals():
    x = RNG(0).normal(size=(50, 2))
    with pytest.raises(es.NoEstimateError, match="column 2 is constant"):
        es.fit(es.Mixture(es.MultivariateT(), k=2), np.c_[x, np.full(50, 0.1)])
    with pytest.raises(es.NoEstimateError, match="column 2"):
        es.fit(GAUSSIAN, np.c_[x, x.sum(1)])
    with pytest.raises(es.DataError, match="at least 3 distinct rows"):
        es.fit(FORMS["full"], np.repeat(x[:2], 10, axis=0))
    with pytest.raises(es.DataError, match="use MultivariateNormal"):
        es.fit(es.Mixture(es.Normal(), k=2), x)
    with pytest.raises(es.DataError, match="row 3, column 1 is inf"):
        es.fit(GAUSSIAN, np.where(np.arange(100).reshape(50, 2) == 7, np.inf, x))


@pytest.mark.parametrize("seed", range(2))
def test_many_clusters_of_unequal_size(seed):
    rng = RNG(seed)
    centres, weights = rng.normal(0, 10, (10, 10)), rng.dirichlet(np.ones(10))
    truth = es.Mixture([es.MultivariateNormal(c, np.eye(10) * rng.uniform(0.2, 1)) for c in centres], weights)
    x = truth.sample(20_000, seed=1)
    assert es.fit(es.Mixture(es.MultivariateNormal(), k=10), x).loglik > truth.logpdf(x).sum()


@pytest.mark.parametrize("seed", range(2))
def test_overlapping_clusters_in_many_columns(seed):
    rng = RNG(seed)
    steps = np.abs(rng.normal(size=(4, 8)))
    centres = np.cumsum(2 * steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    roots = np.eye(8) + 0.1 * rng.normal(size=(4, 8, 8))
    truth = es.Mixture(list(map(es.MultivariateNormal, centres, roots @ roots.mT)), [0.46, 0.28, 0.14, 0.12])
    x = truth.sample(60_000, seed=seed)
    assert es.fit(es.Mixture(es.MultivariateNormal(), k=4), x).loglik > truth.logpdf(x).sum()


def test_a_light_overlapping_cluster_in_long_data():
    rng = RNG(0)
    means, sds = 0.7 * rng.normal(size=(3, 8)), rng.uniform(0.6, 1.3, (3, 8))
    truth = es.Mixture(list(map(es.MultivariateNormal, means, sds**2)), [0.495, 0.495, 0.01])
    x = truth.sample(200_000, seed=0)
    assert es.fit(FORMS["full"], x).loglik > truth.logpdf(x).sum()


def test_limits():
    rng = RNG(0)
    light = rng.uniform(size=(120, 2)) + 9 * (np.arange(120) % 2)[:, None]
    fit = es.fit(es.Mixture(es.MultivariateT(), k=2), light)
    assert fit.at_limit and fit.n_params == 13
    assert fit.loglik == pytest.approx(es.fit(GAUSSIAN, light).loglik)
    even = rng.binomial(8, 0.5, (200, 3))
    fit = es.fit(es.Mixture(es.Poisson(), k=2), even)
    assert fit.at_limit
    assert_allclose(fit.params["rate"], [even.mean(axis=0)])


@pytest.mark.parametrize(("part", "unit"), [(es.Poisson(), 10**9), (es.Exponential(), 1e18), (es.Exponential(), 1e-18)])
def test_columns_of_any_size(part, unit):
    means = unit * np.repeat([[1, 3], [1000, 2000]], 50, axis=0)
    x = RNG(0).poisson(means) if part.support.whole else RNG(0).exponential(means)
    fit = es.fit(es.Mixture(part, k=2), x)
    assert fit.loglik == pytest.approx(fit.dist.logpdf(x).sum(), abs=0.5 if part.support.whole else 1e-6)
    assert_allclose(fit.dist.components[1].mean, x[50:].mean(axis=0), rtol=1e-3)


def test_a_column_that_one_component_never_has():
    counts = RNG(0).multinomial(60, np.repeat([[0.7, 0.3, 0], [0.1, 0.1, 0.8]], [40, 60], axis=0))
    fit = es.fit(es.Mixture(es.Multinomial(), k=2), counts)
    assert_allclose(fit.stderr["probs"][1], es.fit(es.Multinomial(), counts[:40]).stderr["probs"], atol=1e-5)
    assert es.fit(fit.dist, counts).stderr == {}


def test_components_that_the_columns_cannot_tell_apart():
    flags = RNG(0).random((200, 2)) < np.repeat([[0.9], [0.2]], 100, axis=0)
    assert "no standard errors" in es.fit(es.Mixture(es.Bernoulli(), k=2), flags).summary()


@pytest.mark.parametrize(("part", "shape", "seed"), [(es.Normal(), 400, 23), (es.MultivariateNormal(), (300, 2), 18)])
def test_a_needless_component_that_only_collapses_is_dropped(part, shape, seed):
    x = RNG(seed).normal(size=shape)
    assert es.fit(es.Mixture(part, k=2), x).loglik >= es.fit(part, x).loglik - 1e-6


def test_a_lower_maximum_is_used_if_the_best_collapse(monkeypatch):
    from estimand.methods.mixture.joint import search as joint

    model, rows = es.Mixture(es.MultivariateNormal(), k=5), IRIS + RNG(0).normal(0, 0.03, IRIS.shape)
    fewer, best = (es.fit(own, rows).loglik for own in (FORMS["full"], model))
    monkeypatch.setattr(joint._JointSearch, "_leading_starts", lambda self: self._searched() and [])
    monkeypatch.setattr(joint._JointSearch, "_smaller", lambda *_, **__: None)
    found = es.fit(model, rows)
    assert found.dist.k == 5
    assert fewer < found.loglik <= best + 1e-3


def test_a_slow_second_climb_to_the_same_top_does_not_spoil_the_fit():
    rng = np.random.default_rng(23)
    probs = rng.dirichlet(np.full(6, 4.0), 2)
    counts = rng.multinomial(20, probs[(rng.random(5000) < 0.4).astype(int)])
    truth = np.log(
        0.6 * stats.multinomial.pmf(counts, 20, probs[0]) + 0.4 * stats.multinomial.pmf(counts, 20, probs[1])
    )
    assert es.fit(es.Mixture(es.Multinomial(), k=2), counts).loglik > truth.sum()
