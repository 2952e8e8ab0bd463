import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.mixture import GaussianMixture

import estimand as es

RNG = np.random.default_rng
TWO = es.Mixture([es.Normal(0, 1), es.Normal(5, 1.5)], [0.4, 0.6])
X = TWO.sample(400, seed=0)


def assert_is_maximum(fit, height):
    """Moving any one estimate by a hundredth of its standard error loses."""
    top, dist = height(fit.dist), fit.dist
    for size in (-0.01, 0.01):
        if "weights" in fit.stderr:
            moved = dist.weights + size * fit.stderr["weights"][0] * np.r_[1, -1, np.zeros(dist.k - 2)]
            assert height(es.Mixture(dist.components, moved)) < top + 1e-9
        for j, part in enumerate(fit.model.components):
            for name in part.holes:
                error = fit.stderr[name][j] if name in fit.stderr else fit.stderr[f"{name}[{j}]"]
                parts = [
                    p.replace(**{name: p.params[name] + size * error}) if i == j or name in fit.model.tied else p
                    for i, p in enumerate(dist.components)
                ]
                assert height(es.Mixture(parts, dist.weights)) < top + 1e-9
    assert np.all(np.diff(fit.trace) >= 0)


def scipy_mix(dist, method, x):
    return sum(w * getattr(part.to_scipy(), method)(x) for w, part in zip(dist.weights, dist.components, strict=True))


def test_old_faithful(faithful):
    fit = es.fit(es.Mixture(es.Normal(), k=2), faithful["waiting"])
    column = faithful[["waiting"]].to_numpy(float)
    peer = GaussianMixture(2, tol=1e-12, reg_covar=0, max_iter=1000, means_init=[[50], [80]]).fit(column)
    assert_allclose(fit.params["mean"], peer.means_[:, 0], rtol=1e-6)
    assert_allclose(fit.params["weights"], peer.weights_, rtol=1e-5)
    assert_allclose(fit.bic, peer.bic(column))
    assert fit.gof(replicates=199).pvalue > 0.05
    for options in ({}, {"method": "bootstrap", "replicates": 499}):
        low, high = fit.confint(**options)["mean"]
        assert_allclose((high - low) / 3.92, fit.stderr["mean"], rtol=0.15)
    assert pickle.loads(pickle.dumps(fit)).loglik == pytest.approx(fit.loglik)


def test_errors_of_distinct_components_are_those_of_separate_fits():
    x = np.r_[RNG(0).normal(0, 1, 100), RNG(1).normal(50, 2, 300)]
    fit = es.fit(es.Mixture(es.Normal(), k=2), x)
    assert_allclose(fit.stderr["mean"], [x[:100].std() / 10, x[100:].std() / 300**0.5], rtol=1e-6)
    assert_allclose(fit.stderr["weights"], (0.25 * 0.75 / 400) ** 0.5, rtol=1e-6)
    assert fit.icl == pytest.approx(fit.bic)


@pytest.mark.parametrize(
    "parts",
    [
        [es.StudentT(3, 0, 1), es.StudentT(3, 9, 1)],
        [es.Gamma(2, 2), es.Gamma(30, 3)],
        [es.LogNormal(0, 0.5), es.LogNormal(3, 0.3)],
        [es.Weibull(0.8, 2), es.Weibull(5, 50)],
        [es.Laplace(0, 1), es.Laplace(8, 1)],
        [es.Normal(-2, 1), es.Gamma(20, 3)],
        [es.Poisson(1), es.Poisson(9)],
        [es.Binomial(20, 0.2), es.Binomial(20, 0.7)],
        [es.VonMises(1, 5, period=24), es.VonMises(13, 3, period=24)],
    ],
    ids=lambda parts: type(parts[0]).__name__ + type(parts[1]).__name__,
)
def test_any_families(parts):
    truth = es.Mixture(parts, [0.35, 0.65])
    x = truth.sample(600, seed=1)
    fit = es.fit(es.Mixture([part.replace(**dict.fromkeys(part.spelling.constraints)) for part in parts]), x)

    def loglik(dist):
        return np.log(scipy_mix(dist, "pmf" if dist.support.whole else "pdf", x)).sum()

    assert fit.loglik == pytest.approx(loglik(fit.dist))
    assert fit.loglik > loglik(truth)
    assert_is_maximum(fit, loglik)


@pytest.mark.parametrize("method", ["mle", "em"])
def test_censoring_truncation_weights_and_priors_together(method):
    x, weights = X[X > -1], np.arange(np.sum(X > -1)) % 3 + 1
    model = es.Mixture([es.Normal(mean=es.Normal(0.5, 0.2)), es.Normal(sd=1.5)], weights=es.Dirichlet([20, 5]))
    fit = es.fit(
        model, es.Censored.right(np.minimum(x, 6), x < 6), weights=weights, truncated=(-1, None), method=method
    )

    def loglik(dist):
        return weights @ np.log(
            np.where(x < 6, scipy_mix(dist, "pdf", x), scipy_mix(dist, "sf", 6)) / scipy_mix(dist, "sf", -1)
        )

    def posterior(dist):
        return (
            loglik(dist)
            + stats.norm.logpdf(dist.components[0].mean, 0.5, 0.2)
            + stats.dirichlet.logpdf(dist.weights, [20, 5])
        )

    assert fit.loglik == pytest.approx(loglik(fit.dist))
    assert fit.n_params == 4
    assert_is_maximum(fit, posterior)


def test_tied_and_held():
    tied = es.fit(es.Mixture(es.Normal(), k=2, tied="sd"), X)
    peer = GaussianMixture(2, covariance_type="tied", tol=1e-12, reg_covar=0, random_state=0).fit(X[:, None])
    assert_allclose(
        [tied.loglik, tied.n_params, *tied.params["sd"]],
        [400 * peer.score(X[:, None]), 4, *[peer.covariances_[0, 0] ** 0.5] * 2],
        rtol=1e-6,
    )
    held = es.fit(es.Mixture(es.Normal(), [0.7, 0.3]), X)
    assert held.params["mean"][0] > held.params["mean"][1]
    assert_is_maximum(held, lambda dist: dist.logpdf(X).sum())


def test_zero_inflated_counts():
    x = RNG(0).poisson(3, 500) * (RNG(1).random(500) > 0.3)
    fit = es.fit(es.ZeroInflated(es.Poisson()), x)
    rate = fit.dist.components[1].rate
    assert_allclose([rate / -np.expm1(-rate), fit.dist.pdf(0)], [x[x > 0].mean(), np.mean(x == 0)], rtol=1e-7)


def test_limits():
    x = RNG(0).binomial(10, 0.4, 300)
    for model in (es.ZeroInflated(es.Poisson()), es.Mixture(es.Poisson(), k=3)):
        fit = es.fit(model, x)
        assert fit.at_limit
        assert_allclose(fit.params["rate"], [x.mean()])
    inflated = es.fit(es.ZeroInflated(es.NegativeBinomial()), np.r_[x, np.zeros(100)])
    assert isinstance(inflated.dist.components[1], es.Poisson)
    assert "limit, Poisson" in inflated.notes[0]


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_units_and_offsets(unit, offset):
    fit, moved = (es.fit(es.Mixture(es.Normal(), k=2), x) for x in (X, X * unit + offset))
    assert_allclose((moved.params["mean"] - offset) / unit, fit.params["mean"], atol=1e-5)
    assert_allclose(moved.stderr["sd"] / unit, fit.stderr["sd"], rtol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_no_component_collapses_onto_ties(seed):
    x = np.r_[np.round(np.r_[RNG(4).normal(10, 1, 80), RNG(5).normal(14, 1, 70)], 1), 27, 27]
    fit = es.fit(es.Mixture(es.Normal(), k=2), x, seed=seed)
    assert fit.params["sd"].min() > 0.3
    assert fit.loglik == pytest.approx(es.fit(es.Mixture(es.Normal(), k=2), x, starts=200).loglik)


def test_a_small_distant_cluster_is_kept():
    for n in (300, 300_000):
        fit = es.fit(es.Mixture(es.Normal(), k=2), np.r_[RNG(0).normal(size=n), RNG(1).normal(40, 0.02, 8)])
        assert_allclose(fit.params["weights"][1], 8 / (n + 8), rtol=1e-4)


def test_heavy_overlap_is_climbed_to_the_top():
    x = es.Mixture([es.Normal(0, 1), es.Normal(1.2, 1.3)], [0.6, 0.4]).sample(50_000, seed=0)
    fit = es.fit(es.Mixture(es.Normal(), k=2), x)
    assert abs(fit.loglik - fit.dist.logpdf(x).sum()) < 0.01
    assert_is_maximum(fit, lambda dist: dist.logpdf(x).sum())


@pytest.mark.parametrize("criterion", ["bic", "icl", "cv"])
def test_chooses_the_number_of_components(criterion):
    x = es.Mixture([es.Normal(c, 1) for c in (0, 10, 20)], [0.3, 0.3, 0.4]).sample(300, seed=0)
    fit = es.fit(es.Mixture(es.Normal(), k=range(1, 5)), x, criterion=criterion)
    assert fit.dist.k == 3
    assert fit.ranking.names[0] == "k=3"


def test_start_and_max_iter():
    model, start = es.Mixture(es.Normal(), k=2), es.Mixture([es.Normal(3, 1), es.Normal(2, 1)], [0.5, 0.5])
    fit = es.fit(model, X, start=start, method="em")
    assert fit.trace[0] == pytest.approx(start.logpdf(X).sum())
    assert fit.trace[-1] == pytest.approx(es.fit(model, X).loglik)
    assert fit.params["mean"][0] < fit.params["mean"][1]
    with pytest.raises(es.EstimationError, match="did not converge in 2"):
        es.fit(model, X, start=start, max_iter=2)
    with pytest.raises(ValueError, match="same 2 families"):
        es.fit(model, X, start=es.Normal(0, 1))


def test_the_number_of_components_is_tested_by_simulation():
    one, two = (es.fit(es.Mixture(es.Normal(), k=k), X) for k in (1, 2))
    assert es.lr_test(one, two, replicates=19).pvalue == pytest.approx(0.05, abs=0.01)


def test_refusals():
    with pytest.raises(es.DataError, match="at least 3 distinct values"):
        es.fit(es.Mixture(es.Normal(), k=3), [1, 2, 1, 2])
    with pytest.raises(es.NoEstimateError, match="constant"):
        es.fit(es.Mixture(es.Normal(), k=2), [1, 1, 1])
    with pytest.raises(es.NoEstimateError, match=r"outlier 1e\+06"):
        es.fit(es.Mixture(es.Normal(), k=2), np.r_[RNG(0).normal(size=100), 1e6])
    with pytest.raises(es.DataError, match="row 1 is -1"):
        es.fit(es.Mixture(es.Gamma(), k=2), [1, -1, 2, 3])


@pytest.mark.parametrize("n", [5000, 20_000, 300_000])
def test_a_light_narrow_peak_is_found(n):
    truth = es.Mixture([es.Normal(0, 1), es.Normal(2.5, 0.005)], [0.995, 0.005])
    x = truth.sample(n, seed=1)
    fit = es.fit(es.Mixture(es.Normal(), k=2), x)
    assert fit.loglik == pytest.approx(fit.dist.logpdf(x).sum())
    assert fit.loglik > truth.logpdf(x).sum()


@pytest.mark.parametrize(
    "parts",
    [
        [es.Normal(0, 1), es.Uniform(3, 9)],
        [es.Normal(0, 3), es.Uniform(1, 2)],
        [es.Exponential(0.3), es.Pareto(scale=2, shape=5)],
    ],
)
def test_edges(parts):
    truth = es.Mixture(parts, [0.45, 0.55])
    x = truth.sample(100, seed=1)
    fit = es.fit(es.Mixture([type(part)() for part in parts]), x)
    assert fit.loglik == pytest.approx(fit.dist.logpdf(x).sum())
    assert fit.loglik > truth.logpdf(x).sum()


def test_only_one_component_has_estimated_edges():
    with pytest.raises(ValueError, match="local maximum at nearly every value"):
        es.fit(es.Mixture(es.Uniform(), k=2), X)


def test_an_outlier_is_named():
    fit = es.fit(es.Mixture(es.Normal(), k=2), np.r_[X, 40])
    assert "The value 40 lies far from the rest" in fit.notes[0]
    assert_is_maximum(fit, lambda dist: dist.logpdf(np.r_[X, 40]).sum())


def test_trials_that_differ_by_row():
    n = RNG(0).integers(5, 30, 300)
    x = RNG(1).binomial(n, RNG(2).choice([0.2, 0.7], 300))
    fit = es.fit(es.Mixture(es.Binomial(n=n), k=2), x)
    assert_is_maximum(fit, lambda dist: np.log(scipy_mix(dist, "pmf", x)).sum())
    assert_allclose(fit.params["p"], [0.2, 0.7], atol=0.03)


def test_a_very_distant_cluster():
    fit = es.fit(es.Mixture(es.Normal(), k=3), np.r_[X, 1e9 + RNG(1).normal(size=30)])
    assert_allclose(fit.params["mean"][:2], es.fit(es.Mixture(es.Normal(), k=2), X).params["mean"], rtol=1e-5)


def test_an_outlier_does_not_hide_two_peaks_from_select():
    assert es.select(np.r_[X, 60]).best.dist.k == 2


def test_a_weight_that_truncation_hides():
    with pytest.raises(es.NoEstimateError):
        es.fit(es.ZeroInflated(es.Poisson(3)), RNG(0).poisson(3, 100) + 1, truncated=(1, None))


def test_study_of_a_mixture():
    mean = es.study(TWO, 200, quantities={"mean": lambda d: d.mean}, replicates=30).findings[0]
    assert mean.cramer_rao == pytest.approx(TWO.variance / 200, rel=1e-3)
    assert 0.4 < mean.variance / mean.cramer_rao < 2


def test_no_component_shrinks_onto_a_heavy_row_of_long_data():
    rng = np.random.default_rng(5)
    x, weights = rng.gamma(3, 2, 10**5), rng.pareto(1, 10**5)
    two, three = (es.fit(es.Mixture(es.Normal(), k=k), x, weights=weights) for k in (2, 3))
    assert three.dist.k == 3
    assert (three.dist.logpdf(x) - two.dist.logpdf(x)) @ weights > 1000


def test_a_component_at_its_limit_is_kept_when_a_higher_climb_collapses():
    x = es.Mixture([es.Normal(0, 1), es.Normal(4, 1)], [0.7, 0.3]).sample(300, seed=24)
    three = es.fit(es.Mixture(es.StudentT(), k=3), x)
    normal = GaussianMixture(3, tol=1e-8, max_iter=5000, means_init=[[0], [3.5], [5]], random_state=0).fit(x[:, None])
    assert three.dist.k == 3
    assert three.dist.logpdf(x).sum() > 300 * normal.score(x[:, None]) - 1e-3


def test_trials_given_row_by_row_follow_a_mixture_to_its_limit():
    rng = np.random.default_rng(0)
    n = rng.integers(5, 30, 300)
    x = rng.binomial(n, 0.4)
    fit = es.fit(es.ZeroInflated(es.Binomial(n=n)), x)
    assert fit.at_limit
    assert fit.loglik == pytest.approx(stats.binom.logpmf(x, n, x.sum() / n.sum()).sum())


def test_a_pickle_keeps_the_choice_of_k():
    fit = es.fit(es.Mixture(es.Normal(), k=range(1, 3)), X)
    loaded = pickle.loads(pickle.dumps(fit))
    assert (str(loaded), loaded.ranking.names) == (str(fit), ["k=2", "k=1"])
    assert loaded.ranking.best is loaded
