import copy

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimand as es


@pytest.mark.parametrize(
    ("spelled", "declared"),
    [
        (es.Gamma(mean=6, shape=2), es.Gamma(2, 1 / 3)),
        (es.Gamma(shape=2, scale=3), es.Gamma(2, 1 / 3)),
        (es.Normal(mean=1, variance=4), es.Normal(1, 2)),
        (es.Normal(mean=1, precision=0.25), es.Normal(1, 2)),
        (es.Exponential(mean=4), es.Exponential(0.25)),
        (es.Beta(mean=0.25, concentration=8), es.Beta(2, 6)),
    ],
)
def test_spellings_agree(spelled, declared):
    assert_allclose([spelled.cdf(0.7), spelled.mean, spelled.sd], [declared.cdf(0.7), declared.mean, declared.sd])


def test_mixed_spellings_and_missing_settings_are_refused():
    with pytest.raises(TypeError, match=r"takes \(shape, rate\) or \(mean, shape\)"):
        es.Gamma(mean=1, rate=2)
    with pytest.raises(ValueError, match="needs a value for n"):
        es.fit(es.Binomial(), [1, 2])
    with pytest.raises(ValueError, match="below its high"):
        es.Uniform(2, 1)


def test_parameters_do_not_follow_the_callers_array():
    means = np.array([1.0, 2.0])
    dist = es.Normal(means, 1)
    means[:] = 0
    assert_array_equal(dist.mean, [1, 2])


@pytest.mark.parametrize(
    ("dist", "expected"),
    [
        (es.Gamma(1, 3), 3),
        (es.Gamma(2, 3), 0),
        (es.Gamma(0.5, 3), np.inf),
        (es.Weibull(1, 2), 0.5),
        (es.Beta(1, 4), 4),
        (es.LogNormal(0, 1), 0),
    ],
)
def test_density_at_zero_is_its_limit(dist, expected):
    assert_allclose(dist.pdf(0), expected)


@pytest.mark.parametrize(
    ("dist", "x", "exact"),
    [
        (
            es.Gamma(1e12, 1e6),
            1e6 + 1,
            lambda x: 1e12 * mp.log(1e6 * x) - mp.log(x) - 1e6 * x - mp.loggamma(1e12),
        ),
        (es.Poisson(1e12), 1e12 + 1e6, lambda x: x * mp.log(1e12) - 1e12 - mp.loggamma(x + 1)),
        (
            es.NegativeBinomial(1e12, 2),
            3e12,
            lambda x: mp.log(x + 1) + x * mp.log(1 - 2 / mp.mpf(1e12 + 2)) + 2 * mp.log(2 / mp.mpf(1e12 + 2)),
        ),
        (es.NegativeBinomial(4, 1e15), 7, lambda x: x * mp.log(4) - 4 - mp.loggamma(x + 1)),
        (es.StudentT(1e15, 0, 1), 2, lambda x: mp.log(mp.npdf(x))),
        (es.GEV(0, 1, 1e-14), 2, lambda x: -x - mp.exp(-x)),
    ],
)
def test_log_densities_do_not_cancel(dist, x, exact):
    with mp.workdps(50):
        assert_allclose(dist.logpdf(x), float(exact(mp.mpf(x))), rtol=1e-10)


def test_moments_that_do_not_exist():
    assert es.Pareto(0.9, 1).mean == es.StudentT(1.5, 0, 1).variance == es.GEV(0, 1, 0.6).sd == np.inf
    assert np.isnan(es.Cauchy(0, 1).mean)
    assert_allclose(es.GEV(0, 1, 0).variance, np.pi**2 / 6)


def test_circle_wraps():
    dist = es.VonMises(-1, 2, period=24)
    assert dist.mean == 23
    assert_allclose(dist.pdf([-2, 22, 46]), dist.pdf(0))
    assert_allclose(dist.probability(22, 2), dist.sf(22) + dist.cdf(2))
    assert_allclose(es.VonMises(0, 2).entropy, stats.vonmises(2).entropy())
    assert_allclose(es.VonMises(1, 1e10).cdf(1 + 2e-5), special.ndtr(2), rtol=1e-8)
    assert_allclose(es.VonMises(1, 0, period=4).cdf(3), 0.75)


def test_categorical():
    labels = es.Categorical([0.25, 0.75], ["no", "yes"])
    assert_array_equal(labels.pdf(["yes", "maybe"]), [0.75, 0])
    assert set(labels.sample(50, seed=0)) == {"no", "yes"}
    with pytest.raises(TypeError, match="labels has no mean"):
        _ = labels.mean
    numbers, reference = (
        es.Categorical([0.5, 0.2, 0.3], [7, 1, 4]),
        stats.rv_discrete(values=([1, 4, 7], [0.2, 0.3, 0.5])),
    )
    x = np.arange(9)
    assert_allclose(
        [numbers.pdf(x), numbers.cdf(x), numbers.sf(x)], [reference.pmf(x), reference.cdf(x), reference.sf(x)]
    )
    assert_allclose(
        [numbers.mean, numbers.variance, numbers.entropy], [reference.mean(), reference.var(), reference.entropy()]
    )
    assert_array_equal(numbers.quantile([0.1, 0.5, 0.6]), [1, 4, 7])
    with pytest.raises(ValueError, match="add up to 1"):
        es.Categorical([0.5, 0.6])


def test_a_users_density_must_integrate_to_one():
    class Unscaled(es.Family):
        scale = es.param(es.positive)

        def _logpdf(self, x):
            return -((x / self.scale) ** 2)

    with pytest.raises(ValueError, match=r"integrates to 1\.772"):
        Unscaled(1).cdf(0)


def test_from_scipy_takes_frozen_and_discrete_distributions():
    assert_allclose(es.from_scipy(stats.rice(1.5, scale=2)).cdf(3), stats.rice.cdf(3, 1.5, scale=2))
    assert_allclose(es.from_scipy(stats.zipf(3)).pdf(2), 1 / 8 / special.zeta(3))
    assert es.from_scipy(stats.rice).params == {"b": None, "loc": 0, "scale": None}
    with pytest.raises(TypeError, match="univariate family"):
        es.from_scipy(stats.multivariate_normal)


def test_a_users_density_far_from_zero_or_with_distant_peaks():
    class Secant(es.Family):
        loc = es.param(es.real)

        def _logpdf(self, x):
            return -np.log(np.pi * np.cosh(x - self.loc))

    class Twins(es.Family):
        apart = es.param(es.positive)

        def _logpdf(self, x):
            return np.logaddexp(-((x - self.apart) ** 2) / 2, -((x + self.apart) ** 2) / 2) - np.log(8 * np.pi) / 2

    assert_allclose(Secant(5000).cdf(5001), stats.hypsecant.cdf(1))
    assert_allclose(Twins(300).cdf([-300, 0, 301]), [0.25, 0.5, 0.5 + special.ndtr(1) / 2])


@pytest.mark.parametrize(
    ("truth", "held"),
    [
        (stats.laplace(1, 2), {}),
        (stats.pareto(3), {"floc": 0}),
        (stats.triang(0.3), {"floc": 0, "fscale": 1}),
        (stats.rice(2), {"floc": 0}),
    ],
    ids=lambda value: getattr(getattr(value, "dist", None), "name", ""),
)
def test_scipy_families_with_edges_and_kinks(truth, held):
    x = truth.rvs(151, random_state=1)
    assert es.fit(es.from_scipy(truth.dist), x).loglik > truth.dist.logpdf(x, *truth.dist.fit(x, **held)).sum() - 1e-6


@pytest.mark.parametrize("shape", [1e6, 1e9])
@pytest.mark.parametrize("z", [4.6, 7])
def test_the_lower_tail_of_a_large_shape(shape, z):
    sd, x = shape**0.5, shape - z * shape**0.5
    with mp.workdps(30):
        log_gamma, stops = mp.loggamma(shape), [x - k * sd for k in (8, 3, 1, 0.3, 0)]
        tail = float(mp.quad(lambda t: mp.exp((shape - 1) * mp.log(t) - t - log_gamma), stops))
    gamma, inverse = es.Gamma(shape, 1), es.InverseGamma(shape, 1)
    assert_allclose([gamma.cdf(x), inverse.sf(1 / x), es.Poisson(x).sf(shape - 1)], tail, rtol=1e-9)
    assert_allclose(gamma.quantile(tail), x, rtol=0, atol=1e-8 * sd)
    assert_allclose(1 / inverse.quantile(1 - tail), x, rtol=0, atol=1e-4 * sd)


@pytest.mark.parametrize("rate", [800, 3e4, 1e7])
def test_a_large_count_is_the_quantile_of_its_own_cdf(rate):
    counts, dist = np.rint(rate + np.linspace(-7, 5, 200) * rate**0.5), es.Poisson(rate)
    assert_array_equal(dist.quantile(dist.cdf(counts)), counts)


def test_a_rare_event_in_very_many_trials():
    q = [1e-9, 0.025, 0.5, 0.975]
    assert_allclose(es.Beta(1000, 1e9).quantile(q), stats.gamma.ppf(q, 1000) / 1e9, rtol=2e-6)


def test_from_scipy_takes_the_newer_objects():
    gamma, x = stats.make_distribution(stats.gamma), es.Gamma(3, 1).sample(50, seed=0)
    for newer, own in (
        (stats.Normal(mu=1, sigma=2), es.Normal(1, 2)),
        (2 * gamma(a=3), es.Gamma(3, 0.5)),
        (stats.Binomial(n=10, p=0.3), es.Binomial(10, 0.3)),
    ):
        found, expected = ([d.pdf(2), d.logsf(2), d.quantile(0.3), d.sd] for d in (es.from_scipy(newer), own))
        assert_allclose(found, expected)
        assert es.from_scipy(newer).sample(4000, seed=0).mean() == pytest.approx(own.mean, abs=0.06 * own.sd)
    assert es.fit(es.from_scipy(gamma), x).params["a"] == pytest.approx(stats.gamma.fit(x, floc=0, fscale=1)[0], 1e-4)
    assert es.fit(es.from_scipy(stats.Uniform), x).params == pytest.approx({"a": x.min(), "b": x.max()})
    assert copy.deepcopy(es.from_scipy(stats.Normal, mu=1, sigma=2)).mean == 1
    assert copy.deepcopy(es.from_scipy(stats.Uniform(a=1, b=5))).mean == 3
    with pytest.raises(ValueError, match="beside the class"):
        es.from_scipy(stats.Normal(mu=[1, 2], sigma=1))


def test_an_object_that_scipy_copies_wrongly_is_not_copied():
    class Forgetful(stats.Uniform):
        def __deepcopy__(self, memo):
            return stats.Uniform(a=0, b=1)

    with pytest.raises(TypeError, match="SciPy cannot copy"):
        copy.deepcopy(es.from_scipy(Forgetful(a=1, b=5)))


@pytest.mark.parametrize(
    ("family", "given", "message"),
    [
        (stats.nakagami, {"nu": -1}, "nu must be"),
        (stats.binom, {"n": 2.5}, "n must be"),
        (stats.Normal, {"sigma": -1}, "sigma must be"),
        (stats.Binomial, {"n": 2.5}, "n must be"),
    ],
)
def test_scipy_still_tells_the_range_of_each_parameter(family, given, message):
    """It does so only through private names. If they moved, any real number would be allowed."""
    with pytest.raises(ValueError, match=message):
        es.from_scipy(family, **given)


def test_scipy_still_tells_which_of_its_classes_are_discrete():
    assert es.from_scipy(stats.Binomial, n=5).support.whole
    assert not es.from_scipy(stats.Normal).support.whole


def test_a_zero_comes_from_the_component_that_gives_it_a_probability():
    mixture = es.Mixture([es.ZeroInflated(es.Gamma(2, 1), 0.2), es.Normal(0, 1)], [0.5, 0.5])
    at_one = np.array([0.8 * stats.gamma.pdf(1, 2), stats.norm.pdf(1)])
    assert_allclose(mixture.responsibilities([0.0, 1.0]), [[1, 0], at_one / at_one.sum()])
    assert mixture.classify(0.0) == 0


def test_a_categorical_quantile_forgives_the_rounding_of_a_sum():
    assert_array_equal(es.Categorical([0.7, 0.1, 0.2]).quantile([0.7, 0.8, 0.8001]), [0, 1, 2])


def test_a_nearest_neighbour_density_says_why_it_has_no_summaries():
    dist = es.fit(es.KNN(), np.random.default_rng(0).normal(size=(30, 2))).dist
    for ask in (lambda: dist.mean, lambda: dist.quantile(0.5), lambda: dist.marginal(0)):
        with pytest.raises(TypeError, match="does not integrate to 1"):
            ask()
