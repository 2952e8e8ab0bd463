"""Groups of `Empirical`, and the tests of them."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import estimand as es

RNG = np.random.default_rng(0)
KEY, SITE = RNG.integers(3, size=150), RNG.integers(2, size=150)
LIFE, LIMIT = (8 + 2 * KEY) * RNG.weibull(1.5, 150), RNG.uniform(0, 30, 150)
TIMES, SEEN = np.ceil(np.minimum(LIFE, LIMIT)), LIFE < LIMIT
DATA, ENTRY, WEIGHTS = (
    es.Censored.right(TIMES, SEEN),
    (TIMES * RNG.uniform(-1, 1, 150)).clip(0),
    RNG.integers(1, 4, 150),
)


def fit(data=DATA, **options):
    return es.fit(es.Empirical(), data, **options)


def numbers(test):
    return test.statistic, test.pvalue


def test_two_groups_agree_with_scipy():
    samples = [stats.CensoredData.right_censored(TIMES[k == SITE], ~SEEN[k == SITE]) for k in (0, 1)]
    assert fit(by=SITE).logrank().pvalue == pytest.approx(stats.logrank(*samples).pvalue)


def test_several_groups_agree_with_statsmodels():
    groups = fit(by=KEY)
    assert_allclose(numbers(groups.logrank()), survdiff(TIMES, SEEN, KEY))
    assert es.lr_test(fit(), groups) == groups.logrank()
    assert_allclose(numbers(groups.logrank(rho=1)), survdiff(TIMES, SEEN, KEY, "fh", fh_p=1))
    late = fit(by=KEY, truncated=(ENTRY, None)).logrank()
    assert_allclose(numbers(late), survdiff(TIMES, SEEN, KEY, entry=ENTRY))
    repeated = survdiff(*(own.repeat(WEIGHTS) for own in (TIMES, SEEN, KEY)))
    assert_allclose(numbers(fit(by=KEY, weights=WEIGHTS).logrank()), repeated)


@pytest.mark.parametrize("rho", [0, 1])
def test_many_groups_agree_with_statsmodels(rho):
    key, weighted = np.arange(150) % 30, {"weight_type": "fh", "fh_p": 1} if rho else {}
    found = fit(by=key).logrank(rho)
    assert_allclose(numbers(found), survdiff(TIMES, SEEN, key, **weighted))
    assert "too small" in found.notes[0]
    # A group that has gone before anything fails adds nothing.
    longer = fit(es.Censored.right(np.r_[TIMES, 0], np.r_[SEEN, 0]), by=np.r_[key, 30]).logrank(rho)
    assert_allclose(numbers(longer), numbers(found))


def test_groups_that_are_never_at_risk_together_have_no_test():
    key, weights = np.repeat([0, 1], 75), es.FrequencyWeights(WEIGHTS * 1.1)
    groups = fit(LIFE + 100 * key, by=key, truncated=(LIFE / 2 + 100 * key, None), weights=weights)
    with pytest.raises(es.DataError, match="nothing to test"):
        groups.logrank()


def test_many_groups_have_the_order_statistics_intervals():
    key = np.random.default_rng(2).integers(12, size=150)
    groups = fit(LIFE - 5, by=key)
    table, quartiles = groups.to_frame(), groups.estimate(lambda d: d.quantile([0.25, 0.75]), 0.8)
    for k in groups:
        x = LIFE[key == k] - 5
        found = [table.loc[k, ["median_low", "median_high"]], *np.transpose([quartiles[k].low, quartiles[k].high])]
        for own, p, level in zip(found, (0.5, 0.25, 0.75), (0.95, 0.8, 0.8), strict=True):
            low, high = stats.quantile_test(x, p=p).confidence_interval(level)
            expected = np.nan_to_num(low, nan=0 if x.min() >= 0 else -np.inf), np.nan_to_num(high, nan=np.inf)
            assert_allclose(np.array(own, float), expected)


@pytest.mark.parametrize("options", [{}, {"side": "lower"}, {"method": "wald"}])
@pytest.mark.parametrize("given", [{}, {"weights": WEIGHTS}, {"truncated": (ENTRY, None)}])
def test_groups_together_get_what_each_does_alone(given, options):
    groups = fit(by=np.arange(150) % 12, **given)
    for function in (lambda d: d.median, lambda d: np.r_[d.sf([3, 9]), d.isf([0.1, 0.9])], lambda d: 2 * d.sf(3)):
        together = groups.estimate(function, **options)
        for key, own in groups.items():
            found, alone = together[key], own.estimate(function, **options)
            assert_allclose([found.value, found.low, found.high], [alone.value, alone.low, alone.high])
            assert (found.method, found.notes) == (alone.method, alone.notes)


def test_long_partitions_are_fetched_for_their_groups():
    times, seen, key = (da.from_array(np.tile(own, 2000), 100_000) for own in (TIMES, SEEN, SITE))
    found = fit(es.Censored.right(times, seen), by=key)
    expected = SurvfuncRight(TIMES[SITE == 1], SEEN[SITE == 1])
    assert_allclose(found[1].dist.sf(expected.surv_times), expected.surv_prob, atol=1e-12)


def test_strata():
    groups, expected = fit(by={"arm": KEY, "site": SITE}), survdiff(TIMES, SEEN, KEY, strata=SITE)
    assert_allclose(numbers(groups.logrank(strata="site")), expected)
    assert_allclose(numbers(es.lr_test(fit(by={"site": SITE}), groups)), expected)


def test_non_detects_are_tested_by_their_negatives():
    found = fit(es.Censored.left(99 - TIMES, SEEN), by=KEY).logrank(rho=1)
    assert_allclose(numbers(found), survdiff(TIMES, SEEN, KEY, "fh", fh_p=1))


def test_sampling_weights_get_the_robust_score_test_of_coxs_model():
    times = np.minimum(LIFE, LIMIT)
    parts = PHReg(times, SITE[:, None] * 1.0, SEEN).score_residuals(np.zeros(1))[:, 0]
    parts = np.nan_to_num(parts)
    found = fit(es.Censored.right(times, SEEN), by=SITE, weights=es.SamplingWeights(np.full(150, 7.0))).logrank()
    assert found.statistic == pytest.approx(parts.sum() ** 2 / (150 * parts.var(ddof=1)))


def test_weights_that_undo_a_biased_sample_keep_the_size_of_the_test():
    rng, rejected = np.random.default_rng(1), 0
    for _ in range(150):
        x, key = rng.exponential(1, 400), rng.integers(2, size=400)
        chance = np.where((x > 1) == key, 0.3, 0.9)
        kept = rng.random(400) < chance
        rejected += fit(x[kept], by=key[kept], weights=1 / chance[kept]).logrank().pvalue < 0.05
    assert 2 <= rejected <= 14


def test_intervals_get_the_score_test():
    # With rho=1, classes that do not overlap have their mid-ranks as scores, so this is Kruskal and Wallis's test.
    classes = LIFE // 4 * 4
    found = fit(es.Censored(classes, classes + 4), by=KEY).logrank(rho=1)
    assert_allclose(numbers(found), stats.kruskal(*(classes[k == KEY] for k in range(3))), rtol=1e-6)
    narrow = fit(es.Censored(LIFE - 1e-9, LIFE), by=KEY).logrank()
    assert narrow.statistic == pytest.approx(survdiff(LIFE, np.ones(150), KEY)[0], rel=0.15)


def test_a_difference_of_two_curves_has_the_usual_interval():
    groups = fit(by=SITE)
    curves = [SurvfuncRight(TIMES[k == SITE], SEEN[k == SITE]) for k in (0, 1)]
    values, errors = np.transpose(
        [(own.surv_prob[own.surv_times == 6], own.surv_prob_se[own.surv_times == 6]) for own in curves]
    )[0]
    found = es.estimate(lambda a, b: b.sf(6) - a.sf(6), *groups.values())
    assert found.value == pytest.approx(values[1] - values[0])
    assert_allclose([found.low, found.high], stats.norm.interval(0.95, found.value, np.hypot(*errors)), atol=0.025)


def test_groups_have_a_table_and_survive_saving(tmp_path):
    groups = fit(by=KEY)
    assert groups.to_frame().loc[1, "exact"] == SEEN[KEY == 1].sum()
    assert groups.to_frame().loc[1, "median_low"] == groups[1].estimate(lambda d: d.median).low
    groups.save(tmp_path / "groups.json")
    loaded = es.load(tmp_path / "groups.json")
    assert_allclose(numbers(loaded.logrank()), numbers(groups.logrank()))
    assert "Log-rank test" in str(loaded)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit(by=np.zeros(150)).logrank(), "at least 2"),
        (lambda: fit(es.Censored.right([1, 2], [0, 0]), by=[0, 1]).logrank(), "nothing to test"),
        (lambda: fit(by=KEY).logrank(strata="site"), "among the keys"),
        (lambda: es.lr_test(fit(TIMES), fit(by=KEY)), "same rows"),
        (lambda: es.lr_test(fit(), fit(by=KEY), replicates=99), "chi-square"),
        (lambda: es.lr_test(es.fit(es.Weibull(), DATA), fit(by=KEY)), "tested against"),
        (lambda: es.lr_test(fit(), fit()), "as groups"),
        (lambda: es.lr_test(fit(), es.fit(es.Weibull(), DATA, by=KEY)), "no likelihood-ratio"),
        (lambda: fit(es.Censored(TIMES, TIMES + 3), by=SITE, truncated=(ENTRY, None)).logrank(), "does not cover"),
    ],
)
def test_tests_that_are_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
