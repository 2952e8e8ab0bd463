"""The default interval: exact where that is known, and near it elsewhere."""

import math
import pickle

import numpy as np
import pytest
import small_samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

RNG = np.random.default_rng
TAILS = np.array([0.025, 0.975])
FIVE = RNG(1).normal(3, 2, 5)


def ends(found):
    return found.low, found.high


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95, 0.999])
@pytest.mark.parametrize("spread", ["sd", "variance", "precision"])
def test_a_normal_has_students_t_and_chi_square(spread, level):
    fit, tails = es.fit(es.Normal(**{spread: None}), FIVE), 0.5 + np.array([-level, level]) / 2
    sds = FIVE.std() * np.sqrt(5 / stats.chi2(4).isf(tails))
    found, power = fit.confint(level), {"sd": 1, "variance": 2, "precision": -2}[spread]
    assert_allclose(found["mean"], stats.t(4, FIVE.mean(), stats.sem(FIVE)).ppf(tails), rtol=2e-4)
    assert_allclose(found[spread], np.sort(sds**power), rtol=5e-4)
    assert_allclose(ends(fit.estimate(lambda d: d.sd, level)), sds, rtol=5e-4)


@pytest.mark.parametrize(("family", "back"), [(es.Normal, np.positive), (es.LogNormal, np.exp)])
def test_a_tolerance_bound_is_the_noncentral_t(family, back):
    factor = stats.nct(4, stats.norm.ppf(0.9) * 5**0.5).ppf(0.95) / 5**0.5
    found = es.fit(family(), back(FIVE)).estimate(lambda d: d.quantile(0.9), side="upper")
    assert ends(found) == (-np.inf, pytest.approx(back(FIVE.mean() + factor * FIVE.std(ddof=1)), rel=1e-3))
    assert "95% calibrated upper bound" in str(found)


def test_counts_and_waits_have_their_exact_intervals():
    assert_allclose(es.fit(es.Binomial(n=10), [1, 2]).confint()["p"], stats.binomtest(3, 20).proportion_ci())
    assert_allclose(es.fit(es.Bernoulli(), [1, 1, 1]).confint()["p"], stats.binomtest(3, 3).proportion_ci())
    assert_allclose(es.fit(es.Poisson(), [1, 3]).confint()["rate"], stats.chi2([8, 10]).ppf(TAILS) / 4)
    mean = es.fit(es.Exponential(), [1.0, 2.0, 6.0]).estimate(lambda d: d.mean)
    assert_allclose(ends(mean), 18 / stats.chi2(6).isf(TAILS))
    assert es.fit(es.Bernoulli(), [0, 1, 0]).estimate(lambda d: d.variance).high == pytest.approx(0.25)
    assert es.fit(es.Poisson(), [0] * 10).confint(side="upper")["rate"][1] == pytest.approx(-np.log(0.05) / 10)


def test_a_test_that_stops_at_a_failure_has_chi_square():
    life = RNG(0).weibull(2, 5000)
    data = small_samples.stopped_at_failure(life, None)
    exposure = np.square(np.minimum(life, np.sort(life)[4])).sum()
    found = es.fit(es.Weibull(shape=2), data).confint()["scale"]
    assert_allclose(found, np.sqrt(2 * exposure / stats.chi2(10).isf(TAILS)), rtol=1e-3)


def test_a_test_that_stops_at_a_time_has_the_modified_root_of_a_poisson_count():
    life = np.r_[0.1, 0.3, 0.5, 0.7, 0.9, np.full(5000, 2.0)]
    found = es.fit(es.Exponential(), small_samples.stopped_at(1.0, life, None)).confint()["rate"]
    means = 5002.5 * np.array(found)
    roots = np.sign(5 - means) * np.sqrt(2 * (5 * np.log(5 / means) - 5 + means))
    assert_allclose(stats.norm.sf(roots + np.log(5**0.5 * np.log(5 / means) / roots) / roots), TAILS, atol=1e-4)


def test_a_weibull_matches_its_exact_conditional_interval():
    """Lawless's, by quadrature over the location and the log scale of the logarithms."""
    x = RNG(3).weibull(1.5, 8)
    shapes = np.geomspace(0.05, 20, 4000)
    sums = (x ** shapes[:, None]).sum(axis=1)
    weights = special.softmax(7 * np.log(shapes) + shapes * np.log(x).sum() - 8 * np.log(sums))
    fit = es.fit(es.Weibull(), x)
    assert_allclose(np.interp(fit.confint()["shape"], shapes, weights.cumsum()), TAILS, atol=0.002)
    for end, tail in zip(ends(fit.estimate(lambda d: d.quantile(0.01))), TAILS, strict=True):
        assert weights @ special.gammaincc(8, -np.log(0.99) * sums / end**shapes) == pytest.approx(tail, abs=0.003)


def test_truncation_weights_and_rounding_change_only_what_they_should():
    x = RNG(0).exponential(size=6)
    assert_allclose(
        es.fit(es.Exponential(), x + np.arange(6), truncated=(np.arange(6), None)).confint()["rate"],
        stats.gamma(6).ppf(TAILS) / x.sum(),
        rtol=1e-3,
    )
    counts, x = np.array([1, 2, 1, 3, 1, 2]), np.round(x, 4)
    plain = es.fit(es.Weibull(), x.repeat(counts)).confint()["shape"]
    assert_allclose(es.fit(es.Weibull(), x, weights=counts).confint()["shape"], plain, rtol=1e-5)
    assert_allclose(es.fit(es.Weibull(), x, weights=counts, resolution=1e-4).confint()["shape"], plain, rtol=1e-3)


@pytest.mark.parametrize("family", [es.Weibull, es.Gamma, es.LogNormal, es.NegativeBinomial])
def test_a_regression_on_nothing_has_the_fits_interval(family):
    y = np.array([3.0, 9, 4, 15, 1, 7, 22, 6, 11, 2])
    asked = lambda d: d.sf(10)  # noqa: E731
    regression = es.regress("y ~ 1", {"y": y, "x": y}, family()).at({"x": 0.0})
    assert_allclose(ends(regression.estimate(asked)), ends(es.fit(family(), y).estimate(asked)), rtol=3e-3)


def test_a_lines_quantile_is_the_noncentral_t():
    x = np.arange(7.0)
    y, row, design = x + RNG(0).normal(size=7), np.array([1, 9.0]), np.c_[np.ones(7), x]
    coef, (squares,) = np.linalg.lstsq(design, y)[:2]
    width = np.sqrt(row @ np.linalg.inv(design.T @ design) @ row)
    want = row @ coef + np.sqrt(squares / 5) * width * stats.nct(5, stats.norm.ppf(0.1) / width).ppf(TAILS)
    found = es.regress("y ~ x", {"x": x, "y": y}).at({"x": 9.0}).estimate(lambda d: d.quantile(0.1))
    assert_allclose(ends(found), want, rtol=2e-4)


def test_predictions_allow_for_the_spread(tmp_path):
    """A row that is censored far below its value says nothing, so Student's t for the others is the answer."""
    X, new = RNG(0).normal(size=(9, 2)), RNG(1).normal(size=(3, 2))
    y = X.sum(axis=1) + RNG(2).normal(size=9)
    exact = es.regress(X=X[1:], y=y[1:])
    fit = es.regress(X=X, y=es.Censored.right(np.r_[-50, y[1:]], np.arange(9) > 0))
    fit.save(tmp_path / "fit.json")
    for own in (fit, es.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        for kind in ("prediction", "confidence"):
            assert_allclose(ends(own.predict(new, interval=kind)), ends(exact.predict(new, interval=kind)), atol=0.03)


def test_a_weibull_regressions_predictions_have_their_exact_tails():
    """By quadrature over the slope and the shape, with the intercept integrated out by hand."""
    x = np.linspace(-1, 1, 10)
    y = np.exp(x) * RNG(0).weibull(2, 10)
    slopes, shapes = np.linspace(-3, 5, 300)[:, None], np.geomspace(0.1, 20, 300)
    logs = shapes[:, None] * (np.log(y) - slopes * x)[:, None]
    sums = np.exp(logs).sum(axis=2)
    weights = special.softmax(9 * np.log(shapes) + logs.sum(axis=2) - 10 * np.log(sums))
    found = es.regress("y ~ x", {"x": x, "y": y}, es.Weibull()).predict({"x": [1.0]}, interval="prediction")
    survivals = [(weights * (1 + (end / np.exp(slopes)) ** shapes / sums) ** -10).sum() for end in ends(found)]
    assert_allclose(survivals, 1 - TAILS, atol=0.003)


@pytest.mark.parametrize("method", [None, "profile", "wald"])
def test_a_bound_is_an_end_of_a_wider_interval(method):
    fit = es.fit(es.Gamma(), RNG(0).gamma(2, size=30))
    low, high = fit.confint(0.9, method)["shape"]
    assert fit.confint(method=method, side="lower")["shape"] == pytest.approx((low, np.inf))
    assert ends(fit.estimate(lambda d: d.shape, method=method, side="upper")) == pytest.approx((-np.inf, high))


def test_a_bound_on_an_edge_is_exact():
    found = es.fit(es.Uniform(low=0), [0.2, 0.5, 1.0]).confint(side="upper")
    assert found["high"][1] == pytest.approx(0.05 ** (-1 / 3))


@pytest.mark.parametrize("options", [{"side": "left"}, {"side": "lower", "level": 0.05}, {"seed": 1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"side|seed"):
        es.fit(es.Normal(), FIVE).confint(**options)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_no_failures_give_a_bound(unit):
    hours = unit * np.array([500.0, 800, 800, 1000])
    data = es.Censored.right(hours, np.zeros(4))
    fit, scale = es.fit(es.Weibull(shape=2), data), np.sqrt(hours @ hours / -np.log(0.1))
    assert fit.params["scale"] == np.inf
    assert fit.confint(0.9, side="lower")["scale"] == pytest.approx((scale, np.inf))
    survival = fit.estimate(lambda d: d.sf(hours), 0.9, side="lower")
    assert_allclose(survival.low, np.exp(-np.square(hours / scale)))
    assert "Nothing failed" in str(fit)
    assert_allclose(es.fit(es.Exponential(), data).confint()["rate"], (0, -np.log(0.025) / hours.sum()))
    want = optimize.brentq(lambda m: stats.norm.logsf(np.log(hours), m).sum() - np.log(0.05), -50, 50)
    assert es.fit(es.LogNormal(sdlog=1), data).confint(side="lower")["meanlog"][0] == pytest.approx(want)
    with pytest.raises(es.NoEstimateError, match="nothing failed"):
        fit.confint(method="wald")


def test_long_data_priors_and_edges_keep_their_plain_method():
    x = RNG(0).gamma(2, size=2000)
    assert es.fit(es.Gamma(), x[:20]).default_method == es.fit(es.Gamma(), x[:20], method="moments").default_method
    assert es.fit(es.Gamma(), x[:20]).default_method == "calibrated"
    for fit in (es.fit(es.Gamma(), x), es.fit(es.Gamma(shape=es.Gamma(2, 1)), x[:20]), es.fit(es.Uniform(), x[:20])):
        assert fit.estimate(lambda d: d.mean).method == "profile-likelihood"
    assert es.regress(X=np.arange(2000.0), y=x, family=es.Gamma()).default_method == "wald"


def test_slopes_cover_in_a_small_run_of_the_benchmark():
    case, samples = small_samples.CASES["Weibull regression, 12"], 120
    rates = small_samples.miss_rates(case._replace(questions={"slopes": case.questions["slopes"]}), samples)[0]
    # Two and a half binomial standard errors, for three slopes in each sample. The profile misses 11%.
    assert rates["slopes"].sum() == pytest.approx(0.05, abs=2.5 * (0.05 * 0.95 / (3 * samples)) ** 0.5)


def test_a_tail_index_beside_its_edge_has_chi_square():
    x = es.Pareto(shape=3, scale=2).sample(8, seed=0)
    fit = es.fit(es.Pareto(), x)
    assert_allclose(fit.confint()["shape"], stats.gamma(7).ppf(TAILS) / np.log(x / x.min()).sum(), rtol=1e-3)
    for side in (None, "lower"):
        assert_allclose(fit.confint(side=side)["scale"], fit.confint(method="profile", side=side)["scale"])


@pytest.mark.parametrize("method", [None, "profile", "wald"])
def test_a_parameter_below_one_is_not_taken_for_a_probability(method):
    fit = es.fit(es.NegativeBinomial(), [0, 1, 1, 2, 3, 4, 4, 5, 7, 8, 10, 14, 19, 25, 0, 0, 34])
    found = fit.estimate(lambda d: d.size, method=method)
    assert found.value < 1 < found.high
    assert_allclose(ends(found), fit.confint(method=method)["size"], rtol=1e-3)


def test_many_coefficients_have_the_same_ends_side_by_side_and_alone():
    X = RNG(0).normal(size=(60, 13))
    fit = es.regress(X=X, y=RNG(1).weibull(2, 60), family=es.Weibull())
    assert_allclose(ends(fit.estimate(lambda b: np.exp(b["x3"]))), np.exp(fit.confint()["x3"]), rtol=1e-3)


def test_a_formula_that_takes_no_column_of_parameters_keeps_the_plain_method():
    class Plain(es.Family):
        shape, scale, support, main = es.param(es.positive), es.param(es.positive), es.positive, "scale"

        def _logpdf(self, x):
            return (
                math.log(self.shape) - np.log(x) + self.shape * np.log(x / self.scale) - (x / self.scale) ** self.shape
            )

    data = {"x": np.arange(30) % 5, "y": RNG(0).weibull(2, 30)}
    for call, method in ((lambda m: es.fit(m, data["y"]), "profile"), (lambda m: es.regress("y ~ x", data, m), "wald")):
        found, want = call(Plain()).confint(), call(es.Weibull()).confint(method=method)
        assert_allclose(list(found.values()), list(want.values()), atol=1e-3)


def test_a_summary_says_where_a_p_value_overstates():
    x = np.linspace(-1, 1, 8)
    fits = [
        es.regress("y ~ x", {"x": x, "y": np.exp(x / 2) * RNG(seed).weibull(2, 8)}, es.Weibull()) for seed in range(12)
    ]
    overstated = [fit.pvalues["x"] < 0.05 and fit.confint()["x"][0] < 0 for fit in fits]
    assert 0 < sum(overstated) < len(fits)
    assert [str(fit).endswith("x.") for fit in fits] == overstated


@pytest.mark.parametrize("seed", range(12))
def test_a_ratio_has_ends_only_if_its_denominator_cannot_be_zero(seed):
    x = RNG(seed).normal(0.9, 1, 6)
    found = es.fit(es.Normal(), x).estimate(lambda d: d.sd / d.mean)
    if stats.ttest_1samp(x, 0).pvalue > 0.05:
        assert ends(found) == (-np.inf, np.inf)
    else:
        assert_allclose(stats.nct.sf(x.mean() / stats.sem(x), 5, 6**0.5 / np.array(ends(found))), 1 - TAILS, atol=1e-4)


def test_a_median_dose_near_its_pole_is_symmetric():
    fit = es.regress("y ~ x", {"x": np.arange(1.0, 9), "y": [0, 0, 0, 1, 0, 1, 1, 1]}, es.Bernoulli())
    assert np.mean(ends(fit.estimate(lambda b: -b["Intercept"] / b["x"], 0.93))) == pytest.approx(4.5, abs=0.01)


@pytest.mark.parametrize("limit", [6, 4, -5])
def test_a_remote_probability_has_the_noncentral_t(limit):
    x = np.array([9, 10, 10.5, 11, 9.5])
    score = optimize.brentq(lambda z: stats.nct.sf((x.mean() - limit) / stats.sem(x), 4, z * 5**0.5) - 0.025, 1, 20)
    fit, want = es.fit(es.Normal(), x), stats.norm.sf(score)
    assert fit.estimate(lambda d: d.cdf(limit)).high == pytest.approx(want, rel=1e-3)
    assert 1 - fit.estimate(lambda d: d.sf(limit)).low == pytest.approx(want, rel=1e-3, abs=1e-10)


@pytest.mark.parametrize("family", [es.Weibull, es.LogNormal])
def test_a_reliability_that_rounds_to_one_has_the_bound_of_its_complement(family):
    fit = es.fit(family(), es.Censored.right([990] + [1000] * 19, [True] + [False] * 19))
    risk = fit.estimate(lambda d: d.cdf(500)).high
    assert 0.001 < risk == pytest.approx(1 - fit.estimate(lambda d: d.sf(500)).low, rel=0.01)


def test_each_entry_beside_an_edge_has_its_own_bound():
    x = np.array([1.2, 1.5, 2, 3, 6])
    fit, total = es.fit(es.Pareto(), x), np.log(x / 1.2).sum()
    shape, scale = fit.estimate(lambda d: [d.shape, d.scale], side="lower").low
    assert shape == pytest.approx(stats.gamma(4).ppf(0.05) / total, rel=1e-3)
    assert scale == pytest.approx(1.2 * np.exp(-stats.f(2, 8).ppf(0.95) * total / 20))
    regression = es.regress("y ~ 1", {"y": x, "x": x}, es.Pareto()).at({"x": 1})
    assert regression.estimate(lambda d: d.scale, side="lower").low == pytest.approx(scale, rel=1e-3)


def test_a_quantity_that_misses_on_both_sides_of_its_edges_has_half_the_allowance():
    fit = es.fit(es.Uniform(), RNG(0).uniform(size=20))
    assert fit.estimate(lambda d: d.mean, side="upper").high == pytest.approx(
        fit.estimate(lambda d: d.mean, 0.9).high, rel=2e-3
    )


def test_other_uses_of_a_test_with_no_failures():
    data = es.Censored.right([1000.0] * 20, [False] * 20)
    fit = pickle.loads(pickle.dumps(es.fit(es.Weibull(shape=2), data)))
    hazards = np.linspace(0, -np.log(0.025) / 20, 1001)
    greatest = np.max(np.exp(-25 * hazards) - np.exp(-36 * hazards))
    assert fit.estimate(lambda d: d.cdf(6000) - d.cdf(5000)).high == pytest.approx(greatest, rel=2e-3)
    assert es.fit(es.Uniform(low=0), data).confint()["high"] == pytest.approx((1000 / (1 - 0.025**0.05), np.inf))
    groups = es.fit(es.Exponential(), data, by=np.arange(20) // 10)
    assert_allclose(groups.estimate(lambda d: d.mean, side="lower").to_frame()["low"], 10_000 / -np.log(0.05))


@pytest.mark.parametrize("seed", [21, 28, 35, 36])
def test_an_end_that_lies_at_a_limit_is_the_limits_own(seed):
    x, levels = RNG(seed).exponential(10, 50), [0.5, 0.8, 0.9, 0.95, 0.99]
    fit = es.fit(es.Lomax(), x)
    lows = [fit.estimate(lambda dist: dist.quantile(0.99), level=level).low for level in levels]
    assert np.all(np.diff(lows) < 0)
    top = stats.lomax(fit.dist.shape, scale=fit.dist.scale).logpdf(x).sum()
    for level, low in zip(levels[-2:], lows[-2:], strict=True):
        fall = top - stats.expon(scale=low / np.log(100)).logpdf(x).sum()
        assert_allclose(2 * fall, stats.chi2(1).ppf(level), rtol=5e-3)
