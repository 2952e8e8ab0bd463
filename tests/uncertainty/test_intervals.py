import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

RNG = np.random.default_rng
FALL = stats.chi2.ppf(0.95, 1) / 2


def ends(estimate):
    return [estimate.value, estimate.low, estimate.high]


def test_published_intervals(portpirie, genfan):
    assert_allclose(
        ends(es.fit(es.GEV(), portpirie).estimate(lambda d: d.quantile(0.99), method="profile")),
        [4.688, 4.490, 5.261],
        atol=6e-4,
    )
    fans = es.fit(es.Weibull(), genfan)
    assert_allclose(ends(fans.estimate(lambda d: d.quantile(0.1), method="profile")), [3137, 1420, 5662], atol=0.6)
    assert_allclose(ends(fans.estimate(lambda d: d.quantile(0.1), method="wald")), [3137, 1686, 5837], atol=0.6)


def test_the_normal_means_profile_has_a_closed_form():
    x = RNG(0).normal(1e9, 1, 20)
    half = x.std() * np.sqrt(np.expm1(2 * FALL / 20))
    assert_allclose(
        np.subtract(es.fit(es.Normal(), x).confint(method="profile")["mean"], x.mean()), [-half, half], rtol=1e-5
    )


@pytest.mark.parametrize(
    "truth",
    [
        es.Gamma(0.5, 1e-9),
        es.GEV(0, 1, 0.3),
        es.StudentT(2, 0, 1),
        es.Burr(2, 0.5, 1),
        es.Laplace(0, 1),
        es.NegativeBinomial(4, 1),
        es.Beta(2, 3),
        es.SkewNormal(0, 1, 3),
    ],
    ids=repr,
)
def test_holding_a_parameter_at_an_end_costs_the_cut_off(truth):
    x, model = truth.sample(150, seed=3), type(truth)()
    fit = es.fit(model, x)
    for name, interval in fit.confint(method="profile").items():
        falls = [fit.loglik - es.fit(model.replace(**{name: end}), x).loglik for end in interval]
        assert_allclose(falls, FALL, rtol=1e-4)


def test_a_long_flat_ridge():
    data = es.Censored.right([*RNG(0).uniform(0, 1000, 6), 1000], [1] * 6 + [0])
    fit = es.fit(es.Weibull(), data, weights=[1] * 6 + [20_000])
    falls = [
        fit.loglik - es.fit(es.Weibull(scale=end), data, weights=[1] * 6 + [20_000]).loglik
        for end in fit.confint(method="profile")["scale"]
    ]
    assert_allclose(falls, FALL, rtol=1e-4)


def test_ends_that_do_not_exist_are_infinite():
    fit = es.fit(es.StudentT(), RNG(1).normal(size=60))
    assert not fit.at_limit
    assert fit.confint()["df"][1] == fit.confint(method="bootstrap")["df"][1] == np.inf
    heavy = es.fit(es.Lomax(), es.Lomax(1.1, 1).sample(60, seed=0))
    mean = heavy.estimate(lambda d: d.mean)
    assert 0 < mean.low < mean.high == np.inf


def test_at_a_limit_the_interval_allows_for_members_short_of_it():
    x = stats.norm.ppf(np.linspace(0.01, 0.99, 50))
    as_t, as_normal = (es.fit(model, x).estimate(lambda d: d.quantile(0.999)) for model in (es.StudentT(), es.Normal()))
    assert as_t.value == as_normal.value
    assert as_t.high > 1.1 * as_normal.high


@pytest.mark.parametrize("method", ["profile", "wald", "bootstrap"])
def test_edges_get_exact_intervals(method):
    x = RNG(0).uniform(1, 3, 12)
    assert_allclose(
        es.fit(es.Uniform(low=1), x).confint(method=method)["high"], [x.max(), 1 + (x.max() - 1) * 0.05 ** (-1 / 12)]
    )
    assert_allclose(
        es.fit(es.Uniform(), x).confint(method=method)["low"], [x.max() - np.ptp(x) * 0.05 ** (-1 / 11), x.min()]
    )
    fit = es.fit(es.Pareto(), x)
    lowest = x.min() * np.exp(-stats.f.ppf(0.95, 2, 22) / (11 * fit.params["shape"]))
    assert_allclose(fit.confint(method=method)["scale"], [lowest, x.min()], rtol=1e-6)


def test_no_events_give_the_rule_of_three():
    assert_allclose(es.fit(es.Poisson(), [0] * 20).confint(method="profile")["rate"], [0, -np.log(0.05) / 20])
    assert_allclose(es.fit(es.Bernoulli(), [1] * 3).confint(method="profile")["p"], [0.05 ** (1 / 3), 1])


def test_wald_keeps_to_the_quantitys_range():
    x = RNG(0).exponential(size=10)
    fit, z = es.fit(es.Exponential(), x), stats.norm.ppf(0.95)
    assert_allclose(fit.confint(0.9, "wald")["rate"], np.exp([-z / 10**0.5, z / 10**0.5]) / x.mean())
    rare = fit.estimate(lambda d: d.sf(5), method="wald")
    assert 0 < rare.low < rare.value < rare.high < 1
    assert fit.estimate(lambda d: d.sf(5), method="wald", scale="identity").low < 0
    laplace = es.fit(es.Laplace(), x)
    assert_allclose(
        laplace.estimate(lambda d: d.mean, method="wald").high, np.median(x) + 1.96 * laplace.stderr["loc"], rtol=0.2
    )


def test_a_quantile_of_counts_moves_in_steps():
    fit = es.fit(es.Poisson(), RNG(0).poisson(40, 10))
    for method in ("profile", "wald"):
        assert ends(fit.estimate(lambda d: d.quantile(0.9), method=method))[1:] == list(
            stats.poisson.ppf(0.9, fit.confint(method="profile")["rate"])
        )


def test_several_quantities_at_once(portpirie):
    fit = es.fit(es.Gumbel(), portpirie)
    both = fit.estimate(lambda d: d.quantile([0.5, 0.99]))
    assert_allclose(np.array(ends(both))[:, 1], ends(fit.estimate(lambda d: d.quantile(0.99))))


def test_an_interval_on_a_circle_is_in_one_piece():
    fit = es.fit(es.VonMises(period=24), RNG(0).normal(23.9, 2, 60) % 24)
    for method in ("profile", "wald", "bootstrap"):
        low, high = fit.confint(method=method)["mean"]
        assert low < fit.params["mean"] < high < low + 1.5


def test_bootstraps_agree_with_exact_and_scipy_answers():
    x = RNG(0).exponential(size=30)
    fit = es.fit(es.Exponential(), x)
    assert_allclose(
        fit.confint(method="bootstrap", replicates=20_000)["rate"],
        stats.gamma.ppf([0.025, 0.975], 30) / x.sum(),
        rtol=0.015,
    )
    reference = stats.bootstrap((x,), np.mean, n_resamples=20_000, rng=0).confidence_interval
    assert_allclose(
        ends(fit.estimate(lambda d: d.mean, method="resample", replicates=20_000))[1:], reference, rtol=0.015
    )
    assert fit.confint(method="bootstrap") == fit.confint(method="bootstrap") != fit.confint(method="bootstrap", seed=1)


def test_failed_replicates_are_counted():
    fit = es.fit(es.Normal(), [1.0, 2.0, 4.0])
    with pytest.warns(UserWarning, match="could not be fitted"):
        found = fit.estimate(lambda d: d.sd, method="resample", replicates=900)
    assert 70 < found.failed < 130  # one resample in nine is constant
    with pytest.raises(es.EstimationError, match="could not be fitted"):
        es.fit(es.Normal(), [1.0, 2.0]).confint(method="resample")


def test_averaging_widens_the_interval_to_include_the_choice():
    ranking = es.select(es.Gamma(8, 1).sample(60, seed=2), [es.Gamma(), es.LogNormal(), es.InverseGamma()])

    def question(dist):
        return dist.quantile(0.999)

    averaged, own = ranking.estimate(question), [fit.estimate(question) for fit in ranking.fits]
    assert min(e.value for e in own) < averaged.value < max(e.value for e in own)

    def confidence(fit, value):
        return optimize.brentq(lambda level: fit.estimate(question, level).high - value, 1e-6, 1 - 1e-13) / 2 + 0.5

    assert_allclose(ranking.weights @ [confidence(fit, averaged.high) for fit in ranking.fits], 0.975, atol=1e-3)
    assert averaged.high - averaged.low > own[0].high - own[0].low


def test_categorical_intervals():
    fit = es.fit(es.Categorical(), list("aaabbbbbcc"))
    low, high = fit.confint(method="profile")["probs"]
    assert_allclose(stats.binom.logpmf(3, 10, 0.3) - stats.binom.logpmf(3, 10, [low[0], high[0]]), FALL, rtol=1e-5)
    assert_allclose(ends(fit.estimate(lambda d: d.pdf("a"), method="profile"))[1:], [low[0], high[0]], rtol=1e-4)


def test_a_quantile_of_numbered_levels():
    assert ends(es.fit(es.Categorical(), [1, 2, 3], weights=[50, 48, 2]).estimate(lambda d: d.quantile(0.5))) == [
        1,
        1,
        2,
    ]


def test_bad_arguments():
    fit = es.fit(es.Cauchy(), [1.0, 2.0, 4.0, 7.0])
    for options in ({"level": 95}, {"method": "jackknife"}, {"method": "bootstrap", "replicates": 3}):
        with pytest.raises(ValueError, match=list(options)[-1]):
            fit.confint(**options)
    with pytest.raises(ValueError, match="not a number"):
        fit.estimate(lambda d: d.mean)


def test_an_edge_that_truncation_hides():
    x = es.Pareto(2, 3).sample(150, seed=2)
    fit = es.fit(es.Pareto(), x[x > 4], truncated=(4, None))
    assert fit.confint()["scale"] == (0, pytest.approx(x[x > 4].min()))
    assert_allclose(fit.confint()["shape"][0], es.fit(es.Pareto(scale=4), x[x > 4]).confint()["shape"][0], rtol=0.02)
    assert "Truncation hides scale" in fit.notes[0]


def test_a_limit_with_an_edge_allows_for_members_short_of_it():
    x = es.SkewNormal(0, 1, 3).sample(50, seed=2)
    fit = es.fit(es.SkewNormal(), x)
    assert isinstance(fit.dist, es.HalfNormal)
    assert_allclose(fit.loglik - es.fit(es.SkewNormal(loc=fit.confint()["loc"][1]), x).loglik, FALL, rtol=1e-3)


def test_a_question_about_the_limits_own_parameter():
    x = RNG(0).uniform(size=200)
    assert es.fit(es.Burr(), x).estimate(lambda d: d.scale, method="profile") == es.fit(es.Weibull(), x).estimate(
        lambda d: d.scale, method="profile"
    )
    counts = RNG(0).binomial(10, 0.5, 200)
    assert (
        es.fit(es.NegativeBinomial(), counts).estimate(lambda d: d.rate, method="profile").high
        == es.fit(es.Poisson(), counts).confint(method="profile")["rate"][1]
    )


HOURS = stats.vonmises(4, 24.5, 12 / np.pi).ppf(np.random.default_rng(0).random(400))
NIGHT, WATCHES = HOURS[(HOURS > 21) & (HOURS < 28)], 2 + 4 * np.floor((HOURS - 2) % 24 / 4)


@pytest.mark.parametrize(
    ("hours", "options"),
    [
        (NIGHT, {"truncated": (21, 28)}),
        (HOURS[HOURS > 22] - 12, {"truncated": (10, None)}),
        (es.Censored(WATCHES, WATCHES + 4), {}),
        (es.Censored(np.floor(HOURS[:40]), np.floor(HOURS[:40]) + 1), {}),
    ],
    ids=["truncated through midnight", "an open end", "classes through midnight", "empty classes"],
)
def test_simulation_on_a_circle_follows_the_ranges_round_it(hours, options):
    fit = es.fit(es.VonMises(period=24), hours, **options)
    simulated = fit.confint(0.8, "bootstrap", replicates=99 if options else 499)
    for name, ends in fit.confint(0.8).items():
        assert_allclose(simulated[name], ends, atol=0.7 * fit.stderr[name])
    test = fit.gof(replicates=39)
    assert test.pvalue > 0.05
    assert test.distance < 0.2


def test_a_profile_follows_an_edge_up_to_the_nearest_exact_value():
    x = [1.46, 3.38, 1.77, 2.6, 5.66, 4.65, 3.15, 1.98, 1.8, 1.77]
    data = es.Censored.left(x, [1, 1, 0, 1, 0, 1, 1, 0, 1, 1])
    fit = es.fit(es.HalfNormal(), data)
    for end in fit.confint()["scale"]:
        held = es.fit(es.HalfNormal(scale=end), data)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_ridge_that_stays_plausible_has_no_end():
    """A Burr tends to a Weibull as its scale grows."""
    for seed in range(4):
        x = stats.burr12(3, 1.5, scale=2).rvs(70, random_state=seed)
        burr, weibull = (es.fit(model, x[x > 0.8], truncated=(0.8, None)) for model in (es.Burr, es.Weibull))
        if not burr.at_limit:
            assert np.isinf(burr.confint()["scale"][1]) == (2 * (burr.loglik - weibull.loglik) < 3.84)


def test_a_profile_end_lies_on_the_furthest_arm_of_the_region():
    truth = stats.skewnorm(3)
    x, cut = truth.ppf(np.random.default_rng(5).uniform(0.15, 1, 300)), truth.ppf(0.15)
    fit = es.fit(es.SkewNormal(), x, truncated=(cut, None))

    def depth(free):
        member = stats.skewnorm(free[0], 1.0, free[1])
        return len(x) * member.logsf(cut) - member.logpdf(x).sum()

    # The nearest end is at 0.13, but a location of 1 is plausible too, with the opposite skew.
    assert -optimize.minimize(depth, [-1, 1.5], method="Nelder-Mead").fun > fit.loglik - 1.92
    assert fit.estimate(lambda dist: dist.loc).high > 1
