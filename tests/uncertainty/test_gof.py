import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import estimand as es

RNG = np.random.default_rng


@pytest.mark.parametrize("statistic", ["ad", "ks", "cvm"])
def test_agrees_with_scipy(statistic):
    x = RNG(0).gamma(30, 1, 80)
    found = es.fit(es.Normal(), x).gof(statistic, replicates=4999)
    known = dict(zip(("loc", "scale"), stats.norm.fit(x), strict=True))
    assert_allclose(
        found.statistic,
        stats.goodness_of_fit(stats.norm, x, known_params=known, statistic=statistic, n_mc_samples=9).statistic,
    )
    # SciPy refits with n - 1, which changes the statistic a little and its p-value hardly at all.
    assert (
        abs(found.pvalue - stats.goodness_of_fit(stats.norm, x, statistic=statistic, n_mc_samples=4999, rng=0).pvalue)
        < 0.04
    )


def test_statistics_for_counts():
    x = RNG(0).poisson(3, 50)
    fit, levels = es.fit(es.Poisson(), x), np.arange(40)
    u = np.r_[0, stats.poisson.cdf(levels, x.mean())]
    gaps = np.r_[0, (x[:, None] <= levels).mean(0)] - u
    assert_allclose(fit.gof("ks").statistic, np.abs(gaps).max())
    integral = integrate.quad(lambda t: np.interp(t, u, gaps) ** 2 / (t * (1 - t)), 0, 1, points=u[1:14], limit=200)[0]
    assert_allclose(fit.gof().statistic, 50 * integral, rtol=1e-6)


def test_watsons_statistic_ignores_where_the_circle_is_cut(icu_arrivals):
    fit = es.fit(es.VonMises(period=24), icu_arrivals)
    u = np.sort(stats.vonmises.cdf(icu_arrivals * np.pi / 12, fit.params["kappa"], fit.params["mean"] * np.pi / 12) % 1)
    n = len(u)
    expected = np.sum((u - (np.arange(n) + 0.5) / n) ** 2) + 1 / (12 * n) - n * (u.mean() - 0.5) ** 2
    assert_allclose(fit.gof(replicates=19).statistic, expected, rtol=1e-7)
    assert_allclose(es.fit(es.VonMises(period=24), icu_arrivals + 9).gof(replicates=19).statistic, expected, rtol=1e-7)


def test_rejects_wrong_families_under_every_kind_of_data():
    rng = RNG(1)
    x, limit = rng.lognormal(0, 1, 600), rng.uniform(0, 6, 600)
    edges = np.array([0, 0.25, 0.5, 1, 2, 4, 8, np.inf])
    cell, width = np.searchsorted(edges, x), rng.uniform(0.05, 0.3, 600)
    for data, options in (
        (es.Censored.right(np.minimum(x, limit), x < limit), {}),
        (es.Censored.left(np.maximum(x, 0.3), x > 0.3), {}),
        (es.Censored(edges[cell - 1], edges[cell]), {}),
        (es.Censored(np.floor(x / width) * width, np.ceil(x / width) * width), {}),
        (np.round(x, 1), {"resolution": 0.1}),
        (x[x > 0.1], {"truncated": (0.1, None)}),
    ):
        assert es.fit(es.Weibull(), data, **options).gof(replicates=99).pvalue == 0.01
        assert es.fit(es.LogNormal(), data, **options).gof(replicates=99).pvalue > 0.02


@pytest.mark.parametrize(
    "truth", [es.Gamma(3, 1), es.Uniform(0, 1), es.Poisson(4), es.NegativeBinomial(1e5, 3)], ids=repr
)
def test_long_data(truth):
    x = truth.sample(400_000, seed=1)
    test = es.fit(type(truth)(), x).gof(replicates=199)
    assert test.pvalue > 0.02
    assert test.distance < 0.003


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_long_data_in_memory_has_the_statistic_of_its_rows(n):
    x = RNG(0).normal(size=n)
    below = np.sort(stats.norm(x.mean(), x.std()).cdf(x))
    expected = -n - np.arange(1, 2 * n, 2) @ (np.log(below) + np.log1p(-below[::-1])) / n
    assert_allclose(es.fit(es.Normal(), x).gof(replicates=19).statistic, expected, rtol=1e-6)


def test_data_that_is_measured_in_bins_keeps_its_p_value(monkeypatch):
    """Bins hide part of Kolmogorov's distance, which would add 0.06 to these if the nulls kept theirs."""
    monkeypatch.setattr("estimand.results.gof._MOST_SORTED", 0)
    samples = RNG(0).normal(size=(12, 10_000))
    binned = [es.fit(es.Normal(0, 1), x).gof("ks", replicates=199, seed=n).pvalue for n, x in enumerate(samples)]
    assert_allclose(np.mean(binned), np.mean([stats.kstest(x, "norm").pvalue for x in samples]), atol=0.025)


def test_held_categorical_probabilities():
    test = es.fit(es.Categorical([0.5, 0.25, 0.25]), [0, 1, 2], weights=[180, 120, 100]).gof(replicates=3999)
    assert "0.5" in es.fit(es.Categorical([0.5, 0.5]), [0, 1, 1]).summary()
    reference = stats.chisquare([180, 120, 100], [200, 100, 100])
    assert_allclose([test.statistic, test.pvalue], reference, atol=0.012)


def test_likelihood_ratio_tests():
    x = RNG(0).gamma(1.2, 1, 400)
    small, large = es.fit(es.Exponential(), x), es.fit(es.Gamma(), x)
    statistic = 2 * (
        stats.gamma.logpdf(x, *stats.gamma.fit(x, floc=0)).sum() - stats.expon.logpdf(x, 0, x.mean()).sum()
    )
    test = es.lr_test(small, large)
    assert_allclose([test.statistic, test.pvalue], [statistic, stats.chi2.sf(statistic, 1)])
    assert es.lr_test(es.fit(es.Gamma(shape=1), x), large).pvalue == pytest.approx(test.pvalue)
    for pair, message in (
        ((large, small), "more parameters"),
        ((es.fit(es.Exponential(), x[1:]), large), "same data"),
        ((es.fit(es.Exponential(), x, resolution=0.1), large), "same resolution"),
        ((es.fit(es.GEV(shape=0.1, scale=1), x), es.fit(es.GEV(shape=0.2), x)), "not nested"),
    ):
        with pytest.raises(ValueError, match=message):
            es.lr_test(*pair)


def test_few_rows_get_the_exact_t_test():
    x = RNG(0).normal(0.2, 1, 8)
    test = es.lr_test(es.fit(es.Normal(mean=0), x), es.fit(es.Normal(), x), replicates=19_999)
    assert_allclose(test.pvalue, stats.ttest_1samp(x, 0).pvalue, rtol=0.1)


def test_on_a_boundary_the_p_value_is_about_halved():
    x = es.NegativeBinomial(5, 30).sample(300, seed=1)
    test = es.lr_test(es.fit(es.Poisson(), x), es.fit(es.NegativeBinomial(), x), replicates=1999)
    assert 0.3 < test.pvalue / stats.chi2.sf(test.statistic, 1) < 0.65


def test_verdicts():
    clear = es.select(es.LogNormal(0, 1).sample(3000, seed=0)).verdict
    assert (clear.kind, clear.models, clear.upper_tail.finding) == ("fits", ("LogNormal",), "agrees")
    assert es.select(es.Gamma(200, 1).sample(50, seed=0)).verdict.kind == "several"
    losses = es.Lomax(1.5, 1).sample(2000, seed=0)
    wrong = es.select(losses, [es.Exponential(), es.Gamma()]).verdict
    assert (wrong.kind, wrong.upper_tail.finding) == ("none", "heavier")
    assert wrong.upper_tail.observed == pytest.approx(np.sum(losses > wrong.upper_tail.beyond))
    assert "KDE" in wrong.text


def test_a_slight_misfit_in_much_data_is_called_slight():
    verdict = es.select(es.StudentT(60, 0, 1).sample(1_000_000, seed=0), [es.Normal()]).verdict
    assert verdict.kind == "none"
    assert "slight" in verdict.text
    assert verdict.test.distance == pytest.approx(0.002, abs=0.001)


def test_a_censored_tail_is_not_confirmed(genfan):
    assert es.select(genfan, [es.Weibull()]).verdict.upper_tail.finding == "censored"


@pytest.mark.parametrize("n", [1500, 30_000])
def test_rounding_alone_does_not_reject(n):
    test = es.fit(es.Normal(), RNG(0).normal(20, 0.5, n).round(1)).gof(replicates=99)
    assert test.pvalue > 0.05
    assert "steps of 0.1" in test.notes[0]
    assert es.fit(es.Normal(), RNG(0).logistic(20, 0.3, n).round(1)).gof(replicates=99).pvalue < 0.05


def censored_at_70(x):
    return es.Censored.right(np.minimum(x, 70), x < 70)


@pytest.mark.parametrize(
    "written",
    [
        lambda x: (x.round() * 2.54).round(1),
        lambda x: (x.round() * 2.54).round(),
        lambda x: ((x.round() - 32) / 1.8).round(1),
        lambda x: np.r_[x[1:].round(), 67.37],
        lambda x: np.r_[x[20:].round(), x[:20]],
        lambda x: np.r_[x[5:].round(), [x.mean()] * 5],
        lambda x: censored_at_70(x.round()),
    ],
)
def test_a_grid_is_found_after_a_change_of_unit_or_among_strays(written):
    rng = RNG(3)
    verdicts = [es.select(written(rng.normal(68, 3, 500)), [es.Normal]).verdict for _ in range(8)]
    assert sum(verdict.kind == "none" or verdict.doubts_a_tail for verdict in verdicts) <= 2
    assert es.select(written(rng.laplace(68, 3, 1500)), [es.Normal]).verdict.kind == "none"


def test_a_spike_is_not_taken_for_rounding():
    x = RNG(0).exponential(1, 400)
    assert es.fit(es.Exponential(), np.r_[x, [1] * 80]).gof(replicates=99).pvalue == 0.01
    assert es.fit(es.Exponential(), 2 + np.r_[x, [0] * 80], truncated=(2, None)).gof(replicates=99).pvalue == 0.01
    few = es.select(2 + np.r_[x, [0] * 8], [es.Exponential], truncated=(2, None)).verdict
    assert (few.kind, few.lower_tail.finding) == ("fits", "agrees")


@pytest.mark.parametrize("truth", [es.Gamma(0.005, 1), es.Beta(2, 0.1)], ids=repr)
def test_draws_too_near_an_open_end_are_still_refitted(truth):
    x = truth.sample(200, seed=0).clip(1e-300, np.nextafter(truth.support.high, 0))
    assert es.fit(type(truth)(), x).gof(replicates=99).failed == 0


RECORDED = {
    "two precisions": lambda x: np.r_[x[:350].round(), x[350:].round(1)],
    "logarithms of whole numbers": lambda x: np.log(np.exp(2.3 + 0.15 * (x - 20)).round()),
}


@pytest.mark.parametrize("how", RECORDED)
def test_uneven_rounding_neither_rejects_a_true_model_nor_hides_a_wrong_one(how):
    rng = np.random.default_rng(2)

    def pvalue(x):
        return es.fit(es.Normal(), RECORDED[how](x)).gof(replicates=99).pvalue

    assert sum(pvalue(rng.normal(20, 2, 500)) < 0.05 for _ in range(8)) <= 2
    assert pvalue(16 + rng.gamma(4, 1, 500)) < 0.05


@pytest.mark.parametrize("n, far", [(60, [400, 900]), (300, [-100, 200]), (2000, [200, 260])])
def test_a_mixture_that_rests_on_two_outliers_is_tested_and_says_so(n, far):
    verdict = es.select(np.r_[RNG(2).normal(50, 6, n), far]).verdict
    assert verdict.kind in ("fits", "several") and verdict.test.failed == 0
    assert "One component rests on only 2 of the values" in verdict.text


@pytest.mark.parametrize("bulk", [stats.norm(50, 6), stats.gamma(12, scale=4), stats.uniform(30, 40)])
def test_beside_two_outliers_a_mixture_is_rejected_as_its_other_component_would_be(bulk):
    x = bulk.rvs(400, random_state=RNG(0))
    alone = stats.goodness_of_fit(stats.norm, x, n_mc_samples=199, rng=0).pvalue
    found = es.fit(es.Mixture(es.Normal(), k=2), np.r_[x, 200, 260]).gof(replicates=199)
    assert (found.pvalue < 0.05) == (alone < 0.05)


@pytest.mark.parametrize("n", [2000, 40_000])
def test_the_data_sets_of_a_verdict_keep_enough_rare_values_to_be_fitted(n):
    counts = np.r_[np.zeros(n - 12), 1, 1, 1, 1, 1, 2, 2, 3, 4, 5, 7, 11]
    amounts = np.r_[np.zeros(n - 14), stats.gamma(2).ppf((np.arange(14) + 0.5) / 14)]
    for x, model in ((counts, es.NegativeBinomial()), (amounts, es.ZeroInflated(es.Gamma()))):
        verdict = es.select(x, [model]).verdict
        assert verdict.kind == "fits" and verdict.test.failed == 0


def test_a_component_is_judged_by_its_uncensored_rows():
    x = RNG(0).normal(50, 6, 300)
    data = es.Censored.right(np.r_[np.minimum(x, 55), 200, 260], np.r_[x < 55, True, True])
    verdict = es.select(data, [es.Mixture(es.Normal(), k=2)]).verdict
    assert verdict.kind == "fits" and "rests on only 2 of the values" in verdict.text
