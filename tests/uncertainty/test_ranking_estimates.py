import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es
from estimand.report.findings import findings

RNG = np.random.default_rng
WRONG = [es.LogNormal, es.Weibull]


def lumpy(n, seed=0):
    rng = RNG(seed)
    return np.where(rng.random(n) < 0.2, rng.uniform(30, 32, n), rng.lognormal(2, 0.5, n))


def ends(found):
    return [found.value, found.low, found.high]


def test_the_value_and_the_ends_are_on_one_curve():
    ranking = es.select(RNG(0).gamma(9, 1, 40), [es.Normal, es.Logistic, es.Gumbel])
    own = np.array([ends(fit.estimate(lambda d: d.quantile(0.99), method="wald")) for fit in ranking.fits])
    errors = (own[:, 2] - own[:, 0]) / stats.norm.ppf(0.975)

    def point(p):
        return optimize.brentq(lambda v: ranking.weights @ stats.norm.cdf(v, own[:, 0], errors) - p, 0, 100)

    found = ranking.estimate(lambda d: d.quantile(0.99), method="wald")
    assert_allclose(ends(found), list(map(point, (0.5, 0.025, 0.975))), rtol=0.005)


def test_a_wild_fit_with_little_weight_does_not_set_the_value(genfan):
    ranking = es.select(genfan, [es.Exponential, es.Weibull, es.LogNormal, es.InverseGamma])
    assert ranking["InverseGamma"].dist.quantile(0.95) > 1e7
    assert 6e4 < ranking.estimate(lambda d: d.quantile(0.95)).value < 2e5


def test_when_nothing_fits_the_rows_answer():
    x = np.sort(lumpy(600))
    ranking = es.select(x, WRONG)
    found = ranking.estimate(
        lambda d: np.array([d.sf(20), d.sf(500), d.quantile(0.9), d.mean]), method="resample", replicates=3000
    )
    assert found.method == "distribution-free"
    assert "rows themselves" in found.notes[0]
    assert_allclose(found.value[[0, 2, 3]], [np.mean(x > 20), x[539], x.mean()])
    for index, k in enumerate((int(np.sum(x > 20)), 0)):
        exact = stats.binomtest(k, 600).proportion_ci()
        assert_allclose([found.low[index], found.high[index]], exact, rtol=0.02 if k else 0.1)
    exact = stats.quantile_test(x, p=0.9).confidence_interval()
    assert_allclose([found.low[2], found.high[2]], exact, atol=0.05)
    assert_allclose([found.low[3], found.high[3]], stats.norm.interval(0.95, x.mean(), stats.sem(x)), rtol=0.01)


def test_what_the_rows_cannot_answer_does_not_look_sure(tmp_path):
    ranking = es.select(x := lumpy(300), WRONG)
    remote = ranking.estimate(lambda d: d.quantile(0.99999))
    assert (remote.low, remote.high) == (x.max(), np.inf)
    assert ends(ranking.estimate(lambda d: d.entropy))[1:] == [-np.inf, np.inf]
    ranking.save(tmp_path / "ranking.json")
    assert es.load(tmp_path / "ranking.json").estimate(lambda d: d.median).high == np.inf
    again = es.load(tmp_path / "ranking.json", data=x).estimate(lambda d: d.median)
    assert ends(again) == ends(ranking.estimate(lambda d: d.median))


def test_censored_rows_answer_as_kaplan_and_meier_do():
    x, limit = lumpy(500), RNG(1).uniform(0, 28, 500)
    times, seen = np.minimum(x, limit), x < limit
    ranking = es.select(es.Censored.right(times, seen), [es.Normal])
    reference = stats.ecdf(stats.CensoredData.right_censored(times, ~seen)).sf
    found, band = ranking.estimate(lambda d: d.sf(10)), reference.confidence_interval()
    assert_allclose(found.value, reference.evaluate(10))
    assert_allclose([found.low, found.high], [band.low.evaluate(10), band.high.evaluate(10)], atol=0.01)
    assert ranking.estimate(lambda d: d.mean).high == np.inf
    assert "KDE" not in ranking.verdict.text
    gaps = [np.abs(1 - reference.evaluate(t) - ranking.best.dist.cdf(t)).max() for t in (times, times - 1e-9)]
    assert_allclose(ranking.verdict.test.distance, max(gaps), rtol=1e-6)


def test_frequencies_answer_as_their_rows_do():
    x = lumpy(400).round(1)
    values, counts = np.unique(x, return_counts=True)
    long, short = (es.select(d, WRONG, weights=w).estimate(lambda d: d.sd) for d, w in ((x, None), (values, counts)))
    assert_allclose(ends(short), ends(long))
    assert_allclose(long.value, x.std())


def test_inspections_and_truncation_are_allowed_for():
    x, width, truth = lumpy(400), RNG(2).uniform(1, 3, 400), lumpy(10**6, seed=3)
    inspected = es.select(es.Censored(np.floor(x / width) * width, np.ceil(x / width) * width), WRONG)
    found = inspected.estimate(lambda d: d.median, method="resample", replicates=200)
    assert 7 < found.low < np.median(truth) < found.high < 11
    cut = es.select(x[x > 5], WRONG, truncated=(5, None))
    assert_allclose(cut.estimate(lambda d: d.sf(20) / d.sf(6)).value, np.sum(x > 20) / np.sum(x > 6))
    assert cut.estimate(lambda d: d.median).low == 0
    assert "KDE" not in cut.verdict.text


def test_a_spike_in_long_data_keeps_its_place():
    x = np.r_[lumpy(20_000), np.full(2000, 10.0)]
    assert_allclose(
        es.select(x, WRONG).estimate(lambda d: d.cdf(10), method="resample", replicates=99).value, np.mean(x <= 10)
    )


def test_a_report_gives_no_number_far_beyond_censored_data(genfan, tmp_path):
    ranking = es.select(genfan, [es.Exponential, es.Weibull])
    ranking.save(tmp_path / "ranking.json")
    for result in (ranking, ranking.best, es.load(tmp_path / "ranking.json")):
        page = str(findings(result).details)
        assert "'10%'" in page
        assert "'95%'" not in page
        assert "cannot say where these points lie: 95%, 99%" in page
    assert "58 of the 70" in ranking.verdict.text


def test_exact_zeros_keep_their_share():
    rng = np.random.default_rng(0)
    claims = np.where(rng.random(500) < 0.3, 0, rng.lognormal(5, 1, 500)).round(2)
    ranking, zeros = es.select(claims, [es.LogNormal, es.Gamma]), int((claims == 0).sum())
    found = ranking.estimate(lambda d: d.cdf(0))
    assert found.value == pytest.approx(zeros / 500)
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(zeros, 500).proportion_ci()), abs=0.006)
    assert ranking.estimate(lambda d: d.quantile(0.1)).value == 0


def test_what_is_derived_from_the_rows_of_a_rejected_fit_answers_too():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(10, 1, 200), rng.normal(30, 1, 200)]
    ranking, few = es.select(x, [es.Gamma()]), {"method": "resample", "replicates": 50}
    assert ranking.estimate(lambda d: d.remaining_life(20).mean, **few).value == pytest.approx(x[200:].mean() - 20)
    total = ranking.estimate(lambda d: es.Compound(es.Poisson(4), d).quantile(0.9), **few)
    simulated = [rng.choice(x, count).sum() for count in rng.poisson(4, 5000)]
    assert total.low < total.value == pytest.approx(np.quantile(simulated, 0.9), rel=0.03)


def test_counts_are_not_averaged_with_what_was_rounded_to_them():
    x = np.repeat([0, 1, 2, 3, 4, 5], [28, 35, 16, 7, 3, 1])
    ranking = es.select(x, [es.Poisson(), es.Gamma(), es.Weibull()])
    assert ranking.names[0] == "Poisson" and len(ranking.plausible) == 3
    assert ranking.estimate(lambda d: d.sf(0)).value == pytest.approx(stats.poisson.sf(0, x.mean()))
    assert ranking.estimate(lambda d: d.quantile(0.9)).value == stats.poisson.ppf(0.9, x.mean())


def test_a_coarse_gauge_does_not_choose_the_family():
    x = np.repeat([9.99, 10.0, 10.01], [20, 158, 22])
    ranking = es.select(x, [es.Normal(), es.Logistic()])
    steps = np.rint(100 * (x - 10))
    sd = stats.norm.fit(stats.CensoredData.interval_censored(steps - 0.5, steps + 0.5))[1] / 100
    assert ranking.names[0] == "Normal"
    assert ranking.best.dist.sd == pytest.approx(sd, rel=1e-3)
