"""Shifted is written only as formulas on its base, and every feature serves it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

N = 400
rng = np.random.default_rng(1)
X, Z = 10 + 3 * rng.weibull(2.2, N), rng.normal(size=N)
MODEL = es.Shifted(es.Weibull())


def test_it_is_scipy_s_family_with_a_loc():
    dist, wanted = es.Shifted(es.Gamma(mean=6, shape=3), shift=-2), stats.gamma(3, -2, 2)
    x = np.array([-3, -1.5, 4, 40])
    assert_allclose([dist.pdf(x), dist.cdf(x), dist.logsf(x)], [wanted.pdf(x), wanted.cdf(x), wanted.logsf(x)])
    assert_allclose(
        [dist.mean, dist.sd, dist.entropy, dist.median], [4, wanted.std(), wanted.entropy(), wanted.median()]
    )
    assert stats.kstest(dist.sample(2000, seed=0), wanted.cdf).pvalue > 0.01
    assert repr(dist) == "Shifted(Gamma(mean=6.0, shape=3.0), shift=-2.0)"
    assert pickle.loads(pickle.dumps(dist)) == dist == dist.replace(shift=1).replace(shift=-2)


@pytest.mark.parametrize(
    ("base", "truth"),
    [
        (es.Weibull(), stats.weibull_min(2.2, 10, 3)),
        (es.LogNormal(), stats.lognorm(0.5, 5, 3)),
        (es.Gamma(mean=None), stats.gamma(4, -5)),
        (es.Exponential(), stats.expon(7)),
    ],
)
def test_the_fit_is_scipy_s_interior_maximum(base, truth):
    x = truth.rvs(N, random_state=2)
    *shapes, loc, scale = truth.dist.fit(x, *truth.args[: truth.dist.numargs], loc=truth.support()[0])
    fit = es.fit(es.Shifted(base), x)
    assert fit.loglik == pytest.approx(truth.dist.logpdf(x, *shapes, loc, scale).sum(), abs=1e-5)
    low, high = fit.confint(0.99)["shift"]
    assert low < truth.support()[0] < high <= x.min()


def test_a_mean_that_follows_covariates_is_predicted_with_its_shift():
    y = 50 + rng.wald(np.exp(1 + Z / 3), 20)
    assert es.regress("y ~ z", {"y": y, "z": Z}, es.Shifted(es.InverseGaussian())).predict().mean() == pytest.approx(
        y.mean(), abs=0.05
    )


def test_a_limit_of_the_base_is_shifted_too():
    fit = es.fit(es.Shifted(es.Lomax()), x := 7 + rng.random(80))
    assert fit.at_limit
    assert fit.params == pytest.approx({"rate": 1 / (x.mean() - x.min()), "shift": x.min()})


def test_without_an_interior_maximum_there_is_no_estimate():
    with pytest.raises(es.NoEstimateError, match="runs into the data"):
        es.fit(MODEL, 10 + rng.weibull(0.7, N))


@pytest.mark.parametrize("base", [es.Normal(), es.Poisson(), es.Pareto(), MODEL, es.KDE(), es.Mixture(es.Gamma(), k=2)])
def test_what_cannot_be_shifted_is_refused(base):
    with pytest.raises((TypeError, ValueError), match=r"[Ss]hift"):
        es.Shifted(base)


def test_it_is_ranked_grouped_streamed_drawn_and_saved(tmp_path):
    fit = es.fit(MODEL, X)
    assert es.select(X, [es.Weibull, MODEL]).best.params == fit.params
    groups = es.fit(MODEL, np.tile(X, 12), by=np.repeat(np.arange(12), N)).to_frame()
    assert_allclose(groups["shift"], fit.params["shift"], rtol=1e-5)
    es.Online(MODEL).update(X).save(tmp_path / "stream.json")
    assert es.load(tmp_path / "stream.json").fit().params == pytest.approx(fit.params, rel=1e-5)
    fit.save(tmp_path / "fit.json")
    assert es.load(tmp_path / "fit.json").dist == fit.dist
    x, y = fit.plot().lines[0].get_data()
    assert_allclose(y, fit.dist.pdf(x))


def test_it_is_a_component():
    fit = es.fit(es.Mixture([MODEL, es.Normal()]), np.r_[X, rng.normal(40, 1, 100)])
    assert fit.dist.components[0].params == pytest.approx(es.fit(MODEL, X).params, rel=1e-3)


def test_it_has_a_posterior():
    x, places = X[:30], np.linspace(5, X[:30].min(), 4001)
    density = np.exp(stats.weibull_min.logpdf(x[:, None], 2.2, places, 3).sum(axis=0)) * stats.norm.pdf(places, 9, 1)
    post = es.posterior(es.Shifted(es.Weibull(2.2, 3), shift=es.Normal(9, 1)), x)
    assert post.params["shift"].mean == pytest.approx(np.average(places, weights=density), abs=1e-3)


@pytest.mark.parametrize("slope", [0.3, 1.5])
def test_its_scale_or_its_shift_follows_covariates(slope):
    y = 10 + Z / 2 + np.exp(1 + slope * Z) * np.random.default_rng(5).weibull(3, N)

    def loss(b):
        return -stats.weibull_min.logpdf(y, b[4], b[2] + b[3] * Z, np.exp(b[0] + b[1] * Z)).sum()

    wanted = optimize.minimize(
        loss, [1, slope, 10, 0.5, 3], method="Nelder-Mead", options={"maxfev": 9999, "fatol": 1e-8}
    )
    fit = es.regress("y ~ z", {"y": y, "z": Z}, es.Shifted(es.Weibull(), shift="~ z"))
    assert fit.loglik == pytest.approx(-wanted.fun, abs=1e-4)
    assert_allclose([*fit.coef.values(), fit.params["shape"]], wanted.x, atol=0.01)
