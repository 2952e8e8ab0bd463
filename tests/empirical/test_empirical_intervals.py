"""Intervals that assume no family."""

import math
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

RNG = np.random.default_rng
TRUTH = stats.weibull_min(1.5, scale=10)


def fit(data, **options):
    return es.fit(es.Empirical(), data, **options)


def lives(n, rng):
    x, limit = 10 * rng.weibull(1.5, n), rng.uniform(0, 25, n)
    return np.minimum(x, limit), x < limit


def ends(found):
    return np.array([found.low, found.high])


@pytest.mark.parametrize("n", [1, 10, 300])
def test_exact_values_get_the_exact_intervals(n):
    x = RNG(n).normal(size=n).round(1) - 9
    found, at = fit(x), np.r_[-99, np.unique(x), 99]
    expected = [stats.binomtest(int(np.sum(x <= t)), n).proportion_ci(0.9) for t in at]
    assert_allclose(ends(found.estimate(lambda d: d.cdf(at), 0.9)).T, expected, atol=1e-10)
    for p in (0.05, 0.5, 0.99):
        low, high = stats.quantile_test(x, p=p).confidence_interval()
        expected = np.nan_to_num(low, nan=-np.inf, neginf=-np.inf), np.nan_to_num(high, nan=np.inf, posinf=np.inf)
        assert_allclose(ends(found.estimate(lambda d, p=p: d.quantile(p))), expected)


def test_wilks_needs_59_rows_and_a_success_run_22():
    x = RNG(0).gamma(2, 1, 59)
    assert fit(x).estimate(lambda d: d.quantile(0.95), side="upper").high == x.max()
    assert fit(x[1:]).estimate(lambda d: d.quantile(0.95), side="upper").high == np.inf
    survivors = fit(es.Censored.right(np.full(22, 1000), np.zeros(22)))
    for options, close in (({}, 1e-12), ({"replicates": 4000}, 0.006)):
        found = survivors.estimate(lambda d: d.sf([1000, 1001]), 0.9, side="lower", **options)
        assert_allclose(found.low, [0.1 ** (1 / 22), 0], atol=close)


def test_wald_intervals_are_scipys_log_log():
    times, seen = lives(90, RNG(0))
    times, seen = np.r_[times, 99], np.r_[seen, False]
    reference = stats.ecdf(stats.CensoredData.right_censored(times, ~seen)).sf
    table = fit(es.Censored.right(times, seen)).to_frame(method="wald").query("survival < 1")
    with warnings.catch_warnings(action="ignore"):
        band = reference.confidence_interval(method="log-log")
    assert_allclose(table[["low", "high"]].T, [end.evaluate(table["time"]) for end in (band.low, band.high)])


@pytest.mark.parametrize("kind", ["right", "left", "late", "long"])
def test_the_formulas_are_the_limit_of_the_draws(kind):
    times, seen = lives(20_000 if kind == "long" else 60, RNG(1))
    data = es.Censored.left(30 - times, seen) if kind == "left" else es.Censored.right(times, seen)
    found = fit(data, truncated=((times * RNG(2).uniform(-1, 1, 60)).clip(0), None) if kind == "late" else None)
    at = 30 - np.array([3, 8, 13]) if kind == "left" else np.array([3, 8, 13])
    exact, drawn = (found.estimate(lambda d: [*d.sf(at), d.median], replicates=count) for count in (None, 3000))
    assert exact.method != drawn.method
    assert np.all(np.abs(ends(drawn) - ends(exact)) < [0.06, 0.06, 0.06, 0.15] * (exact.high - exact.low))


def test_only_a_question_about_single_points_uses_the_formulas():
    found = fit(np.arange(1.0, 31))
    assert found.estimate(lambda d: [d.median, d.sf(4)]).method == "exact"
    for function in (lambda d: d.sf(d.median), lambda d: abs(d.median - 16), lambda d: [d.median, d.sf(d.median)]):
        assert found.estimate(function).method == "distribution-free"
    assert found.estimate(lambda d: min(d.median, 16)).high == 16


def test_a_range_gets_clopper_and_pearsons_interval():
    found = fit(np.arange(1.0, 31))
    for low, high, inside in ((3.2, 3.8, 0), (5, 10, 6), (-np.inf, 10, 10), (0, 10, 10), (21, np.inf, 10)):
        drawn = found.estimate(lambda d, low=low, high=high: d.probability(low, high), replicates=4000)
        assert_allclose(ends(drawn), stats.binomtest(inside, 30).proportion_ci(), atol=0.012)


def test_a_monotone_function_of_one_point_has_that_points_interval():
    found = fit(np.arange(1.0, 31))
    expected = -np.log(stats.binomtest(20, 30).proportion_ci())[::-1]
    assert_allclose(ends(found.estimate(lambda d: -math.log(d.sf(10)))), expected)
    wald = ends(found.estimate(lambda d: d.cdf(10), method="wald"))
    assert_allclose(ends(found.estimate(lambda d: 100 - 100 * d.sf(10), method="wald")), 100 * wald)
    assert np.isnan(ends(fit(es.Censored.right([1, 2], [1, 0])).estimate(lambda d: d.sf(np.nan)))).all()


@pytest.mark.parametrize(
    ("function", "inside", "of"),
    [
        (lambda d: d.cdf(3.8) - d.cdf(3.2), [0], 30),
        (lambda d: np.diff(d.cdf([3.2, 3.8, 8, 10])), [0, 5, 2], 30),
        (lambda d: 1 - d.sf(20.8) / d.sf(20.2), [0], 10),
        (lambda d: d.remaining_life(10).cdf(2), [2], 20),
    ],
)
def test_differences_and_ratios_of_the_curve_get_clopper_and_pearsons_interval(function, inside, of):
    drawn = ends(fit(np.arange(1.0, 31)).estimate(function, replicates=3000)).T
    assert_allclose(
        drawn.reshape(-1, 2), [stats.binomtest(k, of).proportion_ci() for k in inside], rtol=0.07, atol=2e-3
    )


def test_a_narrow_range_of_long_data_gets_clopper_and_pearsons_interval():
    drawn = ends(fit(np.arange(1.0, 100_001)).estimate(lambda d: np.diff(d.cdf([40_000.2, 40_000.8, 40_004])))).T
    assert_allclose(drawn, [stats.binomtest(k, 100_000).proportion_ci() for k in (0, 4)], rtol=0.1, atol=1e-12)


def test_an_empty_range_is_as_uncertain_as_the_rows_still_at_risk_make_it():
    # Nothing fails. 100 rows leave early, so only 5 speak for the range.
    found = fit(es.Censored.right([1, 9], [0, 0]), weights=[100, 5])
    for function in (lambda d: d.probability(4, 5), lambda d: d.sf(4) - d.sf(5)):
        assert_allclose(ends(found.estimate(function)), stats.binomtest(0, 5).proportion_ci(), atol=0.04)


def test_rows_that_are_all_alike_do_not_settle_the_mean():
    # With the unseen share at zero, the mean is 5 times the other, which has Clopper and Pearson's bound.
    found = fit([5.0] * 8).estimate(lambda d: d.mean)
    assert_allclose(ends(found), [5 * stats.binomtest(8, 8).proportion_ci().low, np.inf], rtol=0.04)


def test_a_draw_that_reaches_zero_leaves_an_end_open():
    found = fit(np.arange(1.0, 11))
    ratio = found.estimate(lambda d: d.median / d.quantile(0.1))
    assert (ratio.value, ratio.high) == (5, np.inf)
    assert ratio.low >= 1
    assert found.estimate(lambda d: math.log(d.quantile(0.1))).low == -np.inf


def test_means_have_their_usual_intervals_in_long_data():
    x = RNG(0).gamma(2, 1, 50_000)
    assert_allclose(
        ends(fit(x).estimate(lambda d: d.mean)),
        stats.norm.interval(0.95, x.mean(), stats.sem(x)),
        atol=0.2 * stats.sem(x),
    )


def test_sampling_weights_get_the_sandwich():
    rng = RNG(0)
    x = rng.gamma(2, 1, 1500)
    weights = rng.uniform(1, 2, 1500) * np.where(x > 2, 8, 1)
    share = np.average(x > 2, weights=weights)
    error = np.sqrt(np.sum((weights * ((x > 2) - share)) ** 2)) / weights.sum()
    found, scaled = (fit(x, weights=k * weights).estimate(lambda d: d.sf(2), replicates=6000) for k in (1, 1e6))
    assert_allclose(ends(found), stats.norm.interval(0.95, share, error), atol=0.3 * error)
    assert_allclose(ends(scaled), ends(found))


def test_classes_get_the_binomial_interval_at_their_edges():
    found = fit(es.Censored([0, 1, 2], [1, 2, np.inf]), weights=[6, 20, 14])
    assert_allclose(ends(found.estimate(lambda d: d.cdf(1))), stats.binomtest(6, 40).proportion_ci(), atol=0.03)
    median = found.estimate(lambda d: d.median)
    assert median.value == pytest.approx(1.7)
    assert "spread evenly" in median.notes[0]


def test_what_the_data_only_bounds_says_so():
    found = fit(es.Censored.right([1, 3, 4], [1, 1, 0])).estimate(lambda d: d.mean)
    assert np.isnan(found.value)
    assert 0 < found.low < 8 / 3
    assert found.high == np.inf
    assert "only bounds" in str(found)


def test_coverage_with_ten_censored_rows():
    rng, shares = RNG(0), np.array([0.02, 0.5, 0.9, 0.999])
    at, misses = TRUTH.ppf(shares), np.zeros((2, 8))
    for _ in range(300):
        found = fit(es.Censored.right(*lives(10, rng))).estimate(lambda d: np.r_[d.cdf(at), d.quantile(shares)])
        misses += [found.low > np.r_[shares, at], found.high < np.r_[shares, at]]
        assert np.all(found.low < found.high)
    assert misses.max() <= 0.035 * 300


def test_coverage_with_ten_rows_that_were_inspected_once():
    rng, misses = RNG(0), 0
    for _ in range(40):
        at = rng.uniform(0, 25, 10)
        failed = 10 * rng.weibull(1.5, 10) <= at
        found = fit(es.Censored(np.where(failed, 0, at), np.where(failed, at, np.inf)))
        low, high = ends(found.estimate(lambda d: d.sf(TRUTH.median()), replicates=200))
        misses += not low <= 0.5 <= high
    assert misses <= 2


def test_a_long_life_table_has_its_intervals_everywhere():
    x = RNG(0).normal(size=40_000)
    table, below = fit(x).to_frame(), np.arange(1, 40_000)
    assert_allclose(table["high"][:-1], stats.beta(40_001 - below, below).ppf(0.975), atol=1e-6)


def test_replicates_keep_what_is_unknown():
    times, seen = lives(50, RNG(0))
    found = fit(es.Censored.right(np.r_[times, 40], np.r_[seen, False]))
    dists = list(found._replicates(400, RNG(0), True).dists)
    assert np.isnan([dist.mean for dist in dists]).all()
    expected = ends(found.estimate(lambda d: d.sf(8), method="wald"))
    assert_allclose(np.quantile([dist.sf(8) for dist in dists], [0.025, 0.975]), expected, atol=0.04)
    assert all(low.median <= high.median for low, high in found.bounding_draws(20))


def test_the_picture_has_the_curve_its_band_and_marks():
    times, seen = np.array([1, 2, 3, 4.0]), np.array([1, 0, 1, 0])
    ax = fit(es.Censored.right(times, seen)).plot()
    curve, marks = ax.lines
    assert {(0, 1), (1, 1), (1, 0.75), (3, 0.75), (3, 0.375), (4, 0.375)} == set(map(tuple, curve.get_xydata()[:-2]))
    assert_allclose(marks.get_xydata(), [[2, 0.75], [4, 0.375]])
    assert np.isclose(ax.collections[0].get_paths()[0].vertices[:, 1], 0.025 ** (1 / 4)).any()
    assert es.Empirical([1, 2]).plot("cumulative hazard").has_data()
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "words"),
    [({"method": "profile"}, "no model"), ({"method": "wald"}, "median alone"), ({"scale": "log"}, "no choice")],
)
def test_intervals_that_do_not_apply_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        fit([1, 2, 3]).estimate(lambda d: d.mean, **options)
