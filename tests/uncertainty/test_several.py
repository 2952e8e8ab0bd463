"""`es.estimate`: a function of independent results."""

import numpy as np
import pytest
import small_samples
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

RNG = np.random.default_rng
TAILS = np.array([0.025, 0.975])
X, Y = RNG(0).normal(0, 1, 8), RNG(1).normal(1, 2, 12)
Z = stats.norm.ppf(0.975)


def ends(found):
    return found.low, found.high


def difference(a, b):
    return b.mean - a.mean


def ratio(a, b):
    return b.mean / a.mean


def successes(count, trials):
    return es.fit(es.Bernoulli(), np.arange(trials) < count)


def test_two_means_have_nearly_welchs_interval():
    found, welch = (
        es.estimate(difference, es.fit(es.Normal(), X), es.fit(es.Normal(), Y)),
        stats.ttest_ind(Y, X, equal_var=False),
    )
    assert (found.value, found.method) == (pytest.approx(Y.mean() - X.mean()), "calibrated")
    assert_allclose(ends(found), welch.confidence_interval(), atol=0.01)


def test_two_least_squares_fits_have_welchs_interval():
    a, b = (es.regress("y ~ 1", {"y": y}) for y in (X, Y))
    found = es.estimate(lambda a, b: b["Intercept"] - a["Intercept"], a, b)
    assert_allclose(ends(found), stats.ttest_ind(Y, X, equal_var=False).confidence_interval(), atol=1e-4)


def test_a_ratio_of_lives_has_fishers_f():
    u, v = RNG(0).exponential(1, 5), RNG(1).exponential(2, 7)
    fits, want = (
        [es.fit(es.Exponential(), x) for x in (u, v)],
        v.mean() / u.mean() / stats.f(14, 10).isf([*TAILS, 0.05]),
    )
    assert_allclose(ends(es.estimate(ratio, *fits)), want[:2], rtol=1e-3)
    assert ends(es.estimate(ratio, *fits, side="lower")) == (pytest.approx(want[2], rel=1e-3), np.inf)


def test_the_profile_and_walds_interval_are_those_of_the_joint_likelihood():
    fits, gap = [es.fit(es.Normal(), x) for x in (X, Y)], Y.mean() - X.mean()
    half = Z * np.sqrt(X.var() / 8 + Y.var() / 12)
    assert_allclose(ends(es.estimate(difference, *fits, method="wald")), [gap - half, gap + half], rtol=1e-6)

    def twice_the_fall(mean, shift):
        return 8 * np.log(np.mean((X - mean) ** 2) / X.var()) + 12 * np.log(np.mean((Y - mean - shift) ** 2) / Y.var())

    for end in ends(es.estimate(difference, *fits, method="profile")):
        assert optimize.minimize_scalar(twice_the_fall, args=(end,)).fun == pytest.approx(Z**2, abs=1e-3)


@pytest.mark.parametrize("method", ["bootstrap", "resample"])
def test_a_bootstrap_draws_each_sample_again(method):
    x, y = RNG(0).normal(size=(2, 300)) * [[1], [2]]
    found = es.estimate(
        difference, es.fit(es.Normal(), x), es.fit(es.Normal(), y), method=method, replicates=10_000, seed=1
    )
    assert_allclose(ends(found), stats.ttest_ind(y, x, equal_var=False).confidence_interval(), atol=0.02)


def test_sampling_weights_widen_their_own_part():
    x, y, weights = RNG(0).normal(size=400), RNG(1).normal(size=2000), RNG(2).lognormal(size=400)
    fits = es.fit(es.Normal(), x, weights=weights), es.fit(es.Normal(), y)
    shares = weights / weights.sum()
    error = np.sqrt(np.sum((shares * (x - shares @ x)) ** 2) * 400 / 399 + y.var() / 2000)
    assert np.ptp(ends(es.estimate(difference, *fits))) == pytest.approx(2 * Z * error, rel=0.01)


def test_posteriors_are_drawn_independently():
    a, b = (es.posterior(es.Normal(mean=es.Normal(0, 1e3), sd=1), x) for x in (X, Y))
    exact = stats.norm(Y.mean() - X.mean(), np.sqrt(1 / 8 + 1 / 12))
    assert_allclose(ends(es.estimate(difference, a, b)), exact.ppf(TAILS), atol=0.02)
    assert es.estimate(difference, a, b, side="upper").high == pytest.approx(exact.ppf(0.95), abs=0.02)
    assert es.estimate(lambda a, b: b.mean > a.mean + 1, a, b).value == pytest.approx(exact.sf(1), abs=0.01)
    # A fit with a known spread has the same interval as its posterior.
    assert_allclose(ends(es.estimate(difference, a, es.fit(es.Normal(sd=1), Y))), exact.ppf(TAILS), atol=0.002)


def test_other_results_are_combined_on_the_scale_on_which_their_effects_add():
    x, y = RNG(0).gamma(3, size=40), RNG(1).gamma(3, 9, size=40)
    results = es.select(x, [es.Gamma, es.LogNormal]), es.fit(es.Gamma(), y)
    (a, a_low, a_high), (b, b_low, b_high) = (
        (own.value, *ends(own)) for own in (result.estimate(lambda d: d.mean) for result in results)
    )
    for function, scale in ((difference, np.positive), (ratio, np.log)):
        gaps = scale([[a_high, b_low], [a_low, b_high]]) - scale([a, b])
        want = scale(b) - scale(a) + np.linalg.norm(gaps, axis=1) * [-1, 1]
        assert_allclose(scale(ends(es.estimate(function, *results))), want, atol=2e-3)


def test_a_count_of_zero_does_not_hide_the_other_counts_error():
    found = es.estimate(ratio, successes(2, 1000), successes(0, 1000))
    share = stats.binomtest(0, 2).proportion_ci().high  # exact, given the two events
    assert found.value == found.low == 0
    assert share / (1 - share) <= found.high < np.inf
    alone = stats.binomtest(0, 100).proportion_ci().high
    assert_allclose(ends(es.estimate(difference, successes(0, 100), successes(0, 100))), [-alone, alone])


def test_a_test_with_no_failures_bounds_a_ratio():
    old = es.fit(es.Exponential(), RNG(0).exponential(100, 10))
    new = es.fit(es.Exponential(), es.Censored.right([1000.0] * 5, [False] * 5))
    found, total = es.estimate(ratio, old, new, side="lower"), 10 * old.dist.mean
    share = stats.binomtest(0, 10, alternative="less").proportion_ci().high
    assert found.value == np.inf
    assert 1 < found.low <= (1 - share) / share * 5000 / total


def test_a_total_has_the_uncertainty_of_its_count_and_of_its_size():
    count, size = es.fit(es.Poisson(), [3, 5, 4, 8]), es.fit(es.Exponential(), RNG(0).exponential(size=30))
    found = es.estimate(lambda n, x: es.Compound(n, x).quantile(0.995), count, size, method="wald")

    def point(rate):
        counts = np.arange(1, 80)
        return optimize.brentq(lambda x: stats.poisson.pmf(counts, rate) @ stats.gamma.sf(x, counts) - 0.005, 1, 99)

    slope = np.log(point(5.01) / point(4.99)) / 0.02
    half = Z * np.sqrt(slope**2 * 5 / 4 + 1 / 30)
    assert_allclose(ends(found), point(5) * size.dist.mean * np.exp([-half, half]), rtol=1e-3)


def test_arrays_and_a_result_that_is_given_twice():
    a, b = es.fit(es.Normal(), X), es.fit(es.Normal(), Y)
    both = es.estimate(lambda a, b: b.quantile([0.5, 0.9]) - a.quantile([0.5, 0.9]), a, b)
    assert_allclose(np.array(ends(both))[:, 0], ends(es.estimate(difference, a, b)), atol=1e-3)
    assert ends(es.estimate(difference, a, a)) == (0, 0)
    assert_allclose(ends(es.estimate(lambda a, b: a.mean + b.mean, a, a)), 2 * np.array(a.confint()["mean"]), atol=1e-4)


def test_mistakes_are_refused():
    fit, line = es.fit(es.Normal(), X), es.regress("y ~ x", {"x": np.arange(8), "y": X})
    with pytest.raises(ValueError, match="not independent"):
        es.estimate(difference, line.at({"x": 0}), line.at({"x": 1}))
    with pytest.raises(TypeError, match="not a float"):
        es.estimate(difference, fit, fit, 0.9)
    with pytest.raises(TypeError, match="a function and then"):
        es.estimate(fit, fit)


def test_a_ratio_covers_in_a_small_run_of_the_benchmark():
    samples = 300
    (rates,) = small_samples.miss_rates(small_samples.CASES["Two Weibulls, 10 each"], samples)[0].values()
    assert rates.sum() == pytest.approx(0.05, abs=2.5 * (0.05 * 0.95 / samples) ** 0.5)


def test_a_bound_keeps_the_level_of_an_edge():
    edge, known = es.fit(es.Uniform(low=0), [1.2, 1.5, 2, 3, 6]), es.fit(es.Normal(), np.tile([-0.01, 0.01], 1000))
    assert es.estimate(lambda a, b: a.high - b.mean, edge, known, side="upper").high == pytest.approx(
        6 / 0.05**0.2, rel=1e-4
    )


@pytest.mark.parametrize("copies", [1, 500])
def test_a_ratio_to_a_mean_that_may_be_zero_has_no_ends(copies):
    fits = es.fit(es.Normal(), [-1.0, 0, 1, 2]), es.fit(es.Normal(), np.tile([10.0, 11, 12, 13], copies))
    assert ends(es.estimate(ratio, *fits)) == (-np.inf, np.inf)


def test_a_ratio_to_a_count_of_zero_is_infinite_and_has_a_lower_end():
    none, some = es.fit(es.Poisson(), np.zeros(10)), es.fit(es.Poisson(), [1, 2, 0, 3, 1])
    garwood = stats.gamma.ppf(0.975, 1) / 10
    groups = es.fit(es.Poisson(), np.zeros(20), by=np.repeat([0, 1], 10))
    for found in (
        none.estimate(lambda d: 1 / d.mean),
        es.estimate(lambda d: 1 / d.mean, none),
        groups.estimate(lambda d: 1 / d.mean)[1],
    ):
        assert_allclose([found.value, *ends(found)], [np.inf, 1 / garwood, np.inf])
    found = es.estimate(lambda a, b: b.mean / a.mean, none, some)
    inverse = es.estimate(lambda a, b: a.mean / b.mean, none, some)
    assert_allclose([found.value, *ends(found)], [np.inf, 1 / inverse.high, np.inf], rtol=1e-4)


def test_a_ratio_to_a_quantile_that_may_be_zero_has_no_upper_end():
    counts = [1, 2, 0, 3, 1]
    for fit in es.fit(es.Poisson(), counts), es.posterior(es.Poisson(es.Gamma(1, 1)), counts):
        assert fit.estimate(lambda d: 1 / d.quantile(0.4)).high == np.inf
    assert es.fit(es.Empirical(), [0, 0, 0, 1, 2]).estimate(lambda d: 1 / d.median).value == np.inf
