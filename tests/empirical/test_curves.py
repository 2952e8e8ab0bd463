"""The estimates, against SciPy, statsmodels and the conditions that define them."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import estimand as es
from estimand.data import empirical, turnbull

RNG = np.random.default_rng


def fit(data, **options):
    return es.fit(es.Empirical(), data, **options)


def lives(n, seed=0, digits=0):
    rng = RNG(seed)
    x, limit = 10 * rng.weibull(1.5, n), rng.uniform(0, 25, n)
    return np.minimum(x, limit).round(digits), x < limit


def inspected(n, seed, exact=0.0):
    rng, rows = RNG(seed), np.arange(n)
    x, visits = 10 * rng.weibull(1.5, n), np.c_[np.zeros(n), rng.uniform(1, 5, (n, 5)).cumsum(1), np.full(n, np.inf)]
    passed, is_exact = (visits < x[:, None]).sum(axis=1), rng.random(n) < exact
    return np.where(is_exact, x, visits[rows, passed - 1]), np.where(is_exact, x, visits[rows, passed])


@pytest.mark.parametrize(("n", "digits", "shift"), [(60, 0, 0), (60, 8, 0), (60, 0, -9), (300_000, 3, 0)])
def test_kaplan_meier_is_scipys(n, digits, shift):
    times, seen = lives(n, digits=digits)
    times = times + shift
    reference = stats.ecdf(stats.CensoredData.right_censored(times, ~seen)).sf
    assert_allclose(
        fit(es.Censored.right(times, seen)).dist.sf(reference.quantiles), reference.probabilities, atol=1e-14
    )
    assert_allclose(fit(times).dist.cdf(times), stats.ecdf(times).cdf.evaluate(times))


def test_the_life_table_is_statsmodels():
    (times, seen), weights = lives(80), RNG(1).integers(1, 4, 80)
    table = fit(es.Censored.right(times, seen), weights=weights).to_frame()
    assert table["events"].sum() + table["censored"].sum() == weights.sum()
    reference = SurvfuncRight(times.repeat(weights), seen.repeat(weights))
    expected = [reference.surv_times, reference.n_risk, reference.n_events, reference.surv_prob, reference.surv_prob_se]
    assert_allclose(table.query("events > 0")[["time", "at_risk", "events", "survival", "stderr"]].T, expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_splitting_lives_into_episodes_changes_nothing(weighted):
    (times, seen), weights = lives(80), RNG(1).uniform(1, 3, 80) if weighted else np.ones(80)
    times, cut = times + 1, RNG(2).integers(1, 12, 80)
    long = times > cut
    episodes = es.Censored.right(np.r_[cut[long], times], np.r_[np.zeros(long.sum()), seen])
    entries = np.r_[np.zeros(long.sum()), np.where(long, cut, 0)]
    split = fit(episodes, truncated=(entries, None), weights=np.r_[weights[long], weights])
    assert_allclose(
        split.dist.sf(times), fit(es.Censored.right(times, seen), weights=weights).dist.sf(times), atol=1e-14
    )


def test_late_entry_counts_those_at_risk():
    # At 2, 3 and 5 there are 3, 3 and 2 at risk. The row that enters at 3 is not one of them then.
    found = fit(es.Censored.right([2, 3, 4, 5, 6], [1, 1, 0, 1, 0]), truncated=([1, 1, 1, 2.5, 3], None))
    assert_allclose(found.dist.sf([2, 3, 5]), np.cumprod([2 / 3, 2 / 3, 1 / 2]))
    assert "values above 1" in str(found)
    # A failure on the day of entry shows that all who entered then were at risk.
    assert fit([0, 1, 2, 3], truncated=([0, 0, 0, 1], None)).dist.sf(0) == pytest.approx(2 / 3)


def test_a_risk_set_that_empties_is_reported():
    assert "ignores every later row" in str(fit([1, 5, 6], truncated=([0, 2, 2], None)))
    assert "No row was at risk from 1 to 2" in str(fit(es.Censored.right([1, 5], [0, 1]), truncated=([0, 2], None)))


@pytest.mark.parametrize("floor", [-np.inf, 0.0])
def test_non_detects_are_kaplan_meier_flipped(floor):
    rng = RNG(0)
    x, limit = rng.lognormal(1, 1, 70).round(1) + 0.1, rng.choice([1.0, 2.0, 4.0], 70)
    seen, shown = x >= limit, np.maximum(x, limit)
    found, at = fit(es.Censored(np.where(seen, x, floor), shown)), np.arange(1.05, 20, 0.1)
    assert_allclose(found.dist.cdf(at), stats.ecdf(stats.CensoredData.right_censored(-shown, ~seen)).sf.evaluate(-at))
    assert np.isnan(found.dist.cdf(0.5))
    assert f"{np.sum(~seen)} left-censored" in str(found)
    # One more row, which says nothing, takes the general route to the same answer.
    general = fit(es.Censored(np.r_[np.where(seen, x, floor), floor], np.r_[shown, 999]))
    assert_allclose(general.dist.cdf(at), found.dist.cdf(at))


def test_right_truncation_is_lynden_bells():
    rng = RNG(0)
    x, top = rng.gamma(3, 1, 200), rng.uniform(1, 14, 200)
    x, top = x[x <= top], top[x <= top]
    at_risk = ((x <= x[:, None]) & (x[:, None] <= top)).sum(axis=1)
    expected = [np.prod(1 - 1 / at_risk[x > t]) for t in x]
    assert_allclose(fit(x, truncated=(None, top)).dist.cdf(x), expected)


def gradient_ratios(dist, low, high, weights, window=(-np.inf, np.inf)):
    """For a mass at each place, the likelihood's gradient over its price. At a maximum, none is over 1."""
    ends = np.unique(np.r_[low, high, *window])
    ends = ends[np.isfinite(ends)]
    places = np.r_[ends, ends[:-1] / 2 + ends[1:] / 2, ends[-1] + 1]
    lows, highs, masses = dist.cells
    held = np.where(np.isinf(highs), lows + 1e3, lows / 2 + highs / 2)

    def pull(low, high):
        def covers(x):
            return np.where((low == high)[:, None], x == low[:, None], (low[:, None] < x) & (x <= high[:, None]))

        return (weights / (covers(held) @ masses)) @ covers(places)

    price = pull(*(np.broadcast_to(end, low.shape) for end in window))
    return pull(low, high)[price > 0] / price[price > 0]


@pytest.mark.parametrize("exact", [0.0, 0.03, 0.5])
@pytest.mark.parametrize("n", [8, 400])
def test_turnbull_meets_the_conditions_of_a_maximum(n, exact):
    (low, high), weights = inspected(n, n, exact), RNG(0).integers(1, 5, n)
    ratios = gradient_ratios(fit(es.Censored(low, high), weights=weights).dist, low, high, weights)
    assert ratios.max() == pytest.approx(1, abs=1e-7)


def test_a_few_exact_rows_among_intervals_take_few_steps(monkeypatch):
    monkeypatch.setattr(turnbull, "_MOST_STEPS", 40)
    low, high = inspected(3000, 0, 0.02)
    assert gradient_ratios(fit(es.Censored(low, high)).dist, low, high, np.ones(3000)).max() == pytest.approx(
        1, abs=1e-7
    )


def test_turnbull_allows_for_truncation():
    (low, high), rng = inspected(300, 0, 0.3), RNG(1)
    entry = np.where(rng.random(300) < 0.3, 0, low * rng.random(300))
    dist = fit(es.Censored(low, high), truncated=(entry, None)).dist
    assert gradient_ratios(dist, low, high, np.ones(300), (entry, np.inf)).max() == pytest.approx(1, abs=1e-7)
    x = rng.uniform(0, 10, 150)
    window = (start := x - rng.uniform(0, 8, 150)), start + 8
    assert gradient_ratios(fit(x, truncated=window).dist, x, x, np.ones(150), window).max() == pytest.approx(
        1, abs=1e-7
    )


def test_one_inspection_each_gives_the_isotonic_regression():
    from sklearn.isotonic import IsotonicRegression

    at = np.sort(RNG(0).uniform(0, 25, 500))
    failed = 10 * RNG(1).weibull(1.5, 500) <= at
    dist = fit(es.Censored(np.where(failed, 0, at), np.where(failed, at, np.inf))).dist
    assert_allclose(dist.cdf(at), IsotonicRegression().fit_transform(at, failed), atol=1e-7)


@pytest.mark.parametrize("windows", [([0, 0, 5, 5], [3, 3, 9, 9]), ([0, 0, 0, 6.5], [3, 9, 9, 9])])
def test_windows_that_do_not_link_the_rows_are_refused(windows):
    with pytest.raises(es.NoEstimateError, match="overlap"):
        fit([1, 2, 6, 7], truncated=windows)


def test_rounded_values_are_spread_over_their_steps():
    x = np.array([1, 2, 2, 3, 3, 3, 3, 5]) / 10
    dist = fit(x, resolution=0.1).dist
    assert_allclose([dist.median, dist.mean, dist.variance], [0.275, x.mean(), x.var() + 0.01 / 12])
    classes = fit(es.Censored([0.1, 0.4, 0.4, 0.7], [0.3, 0.6, 0.6, 0.9]), resolution=0.1).dist
    assert_allclose(classes.cdf([0.05, 0.35, 0.5, 0.65, 0.95]), [0, 0.25, 0.5, 0.75, 1], atol=1e-12)


def test_missing_rows_are_counted_and_the_rest_are_copied():
    assert fit(es.Censored.right([1, np.nan, 3, 4], [1, 1, np.nan, 0])).n_missing == 2
    x = RNG(0).normal(size=300_000)
    found, expected = fit(x), x.mean()
    x[:] = 0
    assert pickle.loads(pickle.dumps(found)).dist.mean == pytest.approx(expected)


def test_long_partitions_are_fetched_or_counted(monkeypatch):
    times, seen = lives(30_000, digits=1)
    lazy, expected = (
        es.Censored.right(da.from_array(times, 9000), da.from_array(seen, 9000)),
        fit(es.Censored.right(times, seen)),
    )
    assert_array_equal(fit(lazy).to_frame(), expected.to_frame())
    monkeypatch.setattr(empirical, "MOST_FETCHED", 10_000)
    assert_allclose(fit(lazy).to_frame(), expected.to_frame())
    monkeypatch.setattr(empirical, "MOST_COUNTED", 100)
    with pytest.raises(es.DataError, match="rounded so that"):
        fit(lazy)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fit([]), es.DataError, "empty"),
        (lambda: fit([1, np.inf]), es.DataError, "finite"),
        (lambda: fit(["a", "b"]), es.DataError, "numbers"),
        (lambda: fit(es.Censored([-np.inf], [np.inf])), es.DataError, "says nothing"),
        (lambda: fit([1, 2], method="moments"), TypeError, "not method"),
        (lambda: fit([1, 2], by=[0, 1], pool=True), ValueError, "pooling"),
        (lambda: es.fit(es.Empirical([1, 2]), [1, 2]), ValueError, "already"),
        (lambda: es.select([1, 2, 4.5], [es.Empirical()], "cv"), ValueError, "cannot be ranked"),
        (lambda: es.Empirical(within="middle"), ValueError, "within must be"),
        (lambda: es.Empirical(weights=[1, 2]), ValueError, "go with the data"),
        (lambda: es.Empirical([1, np.nan]), ValueError, "finite"),
        (lambda: es.Empirical([0, 1], uppers=[2, 3]), ValueError, "apart"),
        (lambda: es.Empirical().cdf(1), ValueError, "no data yet"),
    ],
)
def test_what_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
