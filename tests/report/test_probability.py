"""Probability plots, hazards, confidence bands and the choice of a threshold, against SciPy and closed forms."""

import numpy as np
import pytest
from drawing import band_at, dots, drawn, is_straight, layer, legend_of, line, on_screen
from scipy import stats

import estimand as es

rng = np.random.default_rng(11)
X = rng.weibull(1.5, 40) * 10
LIMITS = rng.uniform(0, 25, 40)
TIMES, FAILED = np.minimum(X, LIMITS), X < LIMITS
LIVES = es.Censored.right(TIMES, FAILED)
BAND = "95% confidence band"


@pytest.mark.parametrize(
    "name",
    [
        "Weibull",
        "LogNormal",
        "Normal",
        "Gumbel",
        "Exponential",
        "Logistic",
        "LogLogistic",
        "Pareto",
        "Laplace",
        "Cauchy",
        "Uniform",
        "HalfNormal",
    ],
)
def test_a_family_is_straight_on_its_own_paper(name):
    ax = drawn(es.fit(getattr(es, name)(), X), "probability", level=None)
    assert is_straight(ax, *line(ax, name))


class Maxwell(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return 0.5 * np.log(2 / np.pi) + 2 * np.log(x) - 3 * np.log(self.scale) - x**2 / (2 * self.scale**2)


class DeclaredMaxwell(Maxwell):
    paper = es.Weibull.paper


@pytest.mark.parametrize(
    ("model", "shift", "title"),
    [
        (es.GEV(), 0, "Gumbel"),
        (es.Log(es.PearsonIII()), 0, "Lognormal"),
        (es.Log(es.Gumbel()), 0, "Fréchet"),
        (es.Mixture(es.Weibull(), k=2), 0, "Weibull"),
        (es.Mixture([es.Weibull(), es.LogNormal()]), 0, "Lognormal"),
        (es.Shifted(es.Weibull(), 3), 3, "Weibull"),
        (es.Shifted(es.Weibull(), -3), -3, "Normal"),
        (es.StudentT(df=4), 0, "Normal"),
        (Maxwell(), 0, "Lognormal"),
        (DeclaredMaxwell(), 0, "Weibull"),
    ],
)
def test_any_other_model_gets_a_paper(model, shift, title):
    assert drawn(es.fit(model, X + shift), "probability", level=None).get_title() == f"{title} probability plot"


def test_another_paper_bends_the_line():
    ax = drawn(es.fit(es.Weibull(), X), "probability", paper=es.LogNormal)
    x, shares = line(ax, "Weibull")
    assert not is_straight(ax, x, shares)
    assert is_straight(ax, x, stats.lognorm(1, scale=5).cdf(x))


def test_points_are_at_hazens_positions_and_weights_repeat_them():
    values, shares = dots(drawn(es.fit(es.Weibull(), X), "probability"), "data")
    np.testing.assert_allclose([values, shares], [np.sort(X), (np.arange(40) + 0.5) / 40])
    weighted = dots(drawn(es.fit(es.Weibull(), X, weights=[2] * 40), "probability"), "data")
    np.testing.assert_allclose(weighted, [np.sort(X).repeat(2), (np.arange(80) + 0.5) / 80])


def test_failures_are_halfway_up_their_steps_and_survivors_are_marked():
    ax = drawn(es.fit(es.Weibull(), LIVES), "probability")
    values, shares = dots(ax, "data")
    steps = stats.ecdf(stats.CensoredData.right_censored(TIMES, ~FAILED)).cdf.evaluate
    np.testing.assert_allclose(values, np.sort(TIMES[FAILED]))
    np.testing.assert_allclose(shares, (steps(values) + steps(values - 1e-9)) / 2)
    np.testing.assert_allclose(line(ax, f"{(~FAILED).sum()} censored")[0], np.sort(TIMES[~FAILED]))
    assert ax.get_ylabel() == "percent failed"


@pytest.mark.parametrize(
    ("model", "data", "options", "offset"),
    [
        (es.Weibull(), es.Censored(np.floor(X), np.floor(X) + 1), {}, 1),
        (es.Normal(), np.floor(X), {"resolution": 1}, 0.5),
        (es.Poisson(), np.floor(X), {}, 0),
    ],
)
def test_classes_and_counts_show_the_cdf_at_their_upper_ends(model, data, options, offset):
    values, shares = dots(drawn(es.fit(model, data, **options), "probability"), "data")
    distinct, counts = np.unique(np.floor(X), return_counts=True)
    np.testing.assert_allclose([values, shares], [distinct[:-1] + offset, counts.cumsum()[:-1] / 40])


def test_bands_are_the_exact_intervals_of_an_exponential():
    """Twice the sum over the mean is chi-square."""
    fit, rates = es.fit(es.Exponential(), X[:10]), stats.chi2(20).ppf([[0.025], [0.975]]) / (2 * X[:10].sum())
    shares, x = np.array([0.06, 0.3, 0.77, 0.9]), np.linspace(X[:10].min(), X[:10].max(), 9)[1:-1]
    ends = band_at(layer(drawn(fit, "probability"), BAND), shares, along=1)
    np.testing.assert_allclose(ends, -np.log1p(-shares) / rates[::-1], rtol=2e-3)
    np.testing.assert_allclose(band_at(layer(drawn(fit, "cdf"), BAND), x), -np.expm1(-rates * x), rtol=2e-3)
    np.testing.assert_allclose(band_at(layer(drawn(fit, "hazard"), BAND), x), rates + 0 * x, rtol=2e-3)


@pytest.mark.parametrize(("model", "data"), [(es.Weibull(), LIVES), (es.GEV(), X)])
def test_a_band_agrees_with_the_numbers_between_its_knots(model, data):
    fit, shares = es.fit(model, data), np.array([0.03, 0.1, 0.25, 0.5, 0.63, 0.8])
    found = fit.estimate(lambda d: d.quantile(shares), 0.9)
    ends = band_at(layer(drawn(fit, "probability", level=0.9), "90% confidence"), shares, along=1)
    np.testing.assert_array_less(np.abs(np.subtract(ends, [found.low, found.high])) / (found.high - found.low), 0.01)


@pytest.mark.parametrize("per_year", [1, 2.5])
def test_return_levels_allow_for_the_events_in_a_year(per_year):
    fit = es.fit(es.GeneralizedPareto(loc=3), peaks := X[X > 3])
    ax, truth = drawn(fit, "probability", per_year=per_year), fit.dist.to_scipy()
    periods, levels = line(ax, "GeneralizedPareto")
    seen = (levels > 3) & (periods < 1000)
    np.testing.assert_allclose(levels[seen], truth.isf(1 / (per_year * periods[seen])))
    ranks = np.arange(len(peaks), 0, -1)
    np.testing.assert_allclose(dots(ax, "data"), [len(peaks) / per_year / (ranks - 0.5), np.sort(peaks)])
    ax.figure.draw_without_rendering()
    assert {"2", "10", "100"} <= {text.get_text() for text in ax.get_xticklabels()}


def test_a_gumbel_is_straight_against_return_periods_over_the_span_asked_for():
    ax = drawn(es.fit(es.Gumbel(), X), "probability", return_period=True, span=(2, 10_000))
    assert is_straight(ax, *line(ax, "Gumbel"))
    assert ax.get_xlim() == pytest.approx((2, 10_000))


def test_a_ranking_has_its_rivals_and_the_band_of_the_best():
    ranking = es.select(X, [es.Weibull(), es.LogNormal()])
    ax = drawn(ranking, "probability")
    x, shares = line(ax, "LogNormal")
    np.testing.assert_allclose(shares, stats.norm(np.log(X).mean(), np.log(X).std()).cdf(np.log(x)))
    assert f"{BAND} of the {ranking.names[0]}" in legend_of(ax)


def test_groups_share_one_paper():
    keys = np.resize(["_a", "b", "c"], 40)
    groups = es.fit(es.Exponential(), X, by=keys)
    ax = drawn(groups, "probability", keys=["_a", "c"])
    for key, label, points in zip(["_a", "c"], [" _a: ", "c: "], ax.collections[::2], strict=True):
        x, shares = line(ax, label)
        np.testing.assert_allclose(shares, stats.expon(scale=X[keys == key].mean()).cdf(x))
        np.testing.assert_allclose(points.get_offsets()[:, 0], np.sort(X[keys == key]))
    with pytest.raises(ValueError, match="key 'z'"):
        groups.plot("hazard", keys=["z"])


def test_a_loaded_fit_has_its_line_and_walds_band(reloaded):
    fit = es.fit(es.Normal(), X)
    ends = band_at(layer(drawn(reloaded(fit), "probability"), BAND), 0.5, along=1)
    np.testing.assert_allclose(ends, stats.norm(X.mean(), X.std() / 40**0.5).interval(0.95), rtol=1e-3)
    assert BAND not in legend_of(drawn(reloaded(es.fit(es.Uniform(), X)), "probability"))


def test_the_hazard_of_the_data_follows_the_truth():
    own = np.random.default_rng(0)
    lives, limits = own.weibull(2, 30_000), own.exponential(2, 30_000)
    ax = drawn(fit := es.fit(es.Weibull(), es.Censored.right(np.minimum(lives, limits), lives < limits)), "hazard")
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(heights, edges[1:] + edges[:-1], rtol=0.2)
    x, heights = line(ax, "Weibull")
    np.testing.assert_allclose(heights, fit.dist.to_scipy().pdf(x) / fit.dist.to_scipy().sf(x))


def test_the_hazard_of_counts_is_a_chance():
    ax = drawn(es.fit(es.Geometric(), np.random.default_rng(0).geometric(0.3, 20_000)), "hazard")
    np.testing.assert_allclose(ax.patches[0].get_data()[0][:5], 0.3, atol=0.02)


@pytest.mark.parametrize("model", [es.Gamma(), es.Empirical()])
def test_the_mean_excess_has_students_band(model):
    ax = drawn(es.fit(model, X), "mean_excess", thresholds=[2, 8])
    excesses = [X[threshold < X] - threshold for threshold in (2, 8)]
    np.testing.assert_allclose(line(ax, "mean excess"), [[2, 8], list(map(np.mean, excesses))])
    expected = [stats.ttest_1samp(own, 0).confidence_interval() for own in excesses]
    np.testing.assert_allclose(np.transpose(band_at(layer(ax, BAND), [2, 8])), expected)


def test_the_shape_at_each_threshold_is_scipys():
    x = stats.genpareto(0.3).rvs(400, random_state=1)
    thresholds, shapes = line(drawn(es.fit(es.Gamma(), x), "stability"), "estimate")
    assert (x > thresholds[-1]).sum() == 15
    expected = [stats.genpareto.fit(x[x > own], floc=own)[0] for own in thresholds[::6]]
    np.testing.assert_allclose(shapes[::6], expected, atol=1e-3)


def test_thresholds_fall_between_rounded_values():
    thresholds, _ = line(drawn(es.fit(es.Normal(), np.rint(np.tile(X, 3))), "mean_excess"), "mean excess")
    assert not np.isin(thresholds, np.rint(X)).any()


SKEWED = np.random.default_rng(3).lognormal(0, 2, 200)


@pytest.mark.parametrize("kind", ["density", "cdf", "qq", "tails", "probability", "hazard"])
@pytest.mark.parametrize(
    ("model", "x", "floor", "ceiling"),
    [
        (es.LogNormal(), SKEWED, 0.0, np.inf),
        (es.LogNormal(), SKEWED, 1e-200, 1e30),
        (es.Normal(), X / 10, -1e9, 9999.0),
    ],
)
def test_an_end_that_stands_for_no_limit_is_drawn_as_none(kind, model, x, floor, ceiling):
    low, high = np.quantile(x, [0.25, 0.98])

    def view(floor, ceiling):
        data = es.Censored(np.where(x < low, floor, x.clip(max=high)), np.where(x > high, ceiling, x.clip(low)))
        return drawn(es.fit(model, data), kind).get_xlim()

    found = view(floor, ceiling)
    assert found == pytest.approx(view(-np.inf, np.inf), rel=0.05)
    assert np.ptp(found) < 10 * high
    assert floor < 0 or found[0] > low / 100


def test_the_first_class_of_a_table_keeps_its_bar():
    heights, edges, _ = drawn(es.fit(es.Weibull(), es.Censored(X // 5 * 5, X // 5 * 5 + 5))).patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_every_point_is_in_view():
    for data in (X[:3], LIVES, SKEWED):
        ax = drawn(es.fit(es.Weibull(), data), "probability")
        places = on_screen(ax, *dots(ax, "data"))
        assert np.all((places > 0) & (places < 1))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("probability", {"paper": "weibull"}, "must be a family"),
        ("probability", {"paper": es.Weibull}, "logarithms of the values"),
        ("probability", {"level": 95}, "level must be"),
        ("probability", {"per_year": 0}, "rows in a year"),
        ("probability", {"per_year": 2, "return_period": False}, "axis of return periods"),
        ("probability", {"return_period": 100}, "True or False"),
        ("probability", {"span": (1, 99)}, "between 0 and 1"),
        ("probability", {"span": (1, 100), "return_period": True}, "above 1"),
        ("mean_excess", {"thresholds": [1e3]}, "two or more values"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        es.fit(es.Normal(), X - 5).plot(kind, **options)


def test_too_few_rows_have_no_threshold():
    with pytest.raises(es.DataError, match="too few"):
        es.fit(es.Normal(), X[:12]).plot("stability")


def test_groups_with_long_or_paired_keys_keep_their_own_points():
    def points(**options):
        layers = drawn(groups, "probability", level=None, **options).collections
        return np.sort(np.concatenate([own.get_offsets()[:, 0] for own in layers]))

    sites = [f"{'north' * 5} {n} {'south' * 3}" for n in np.arange(40) % 2]
    groups = es.fit(es.Weibull(), X, by={"site": sites, "line": ["a"] * 40})
    np.testing.assert_allclose(points(), np.sort(X))
    np.testing.assert_allclose(points(keys=(sites[0], "a")), np.sort(X[::2]))


def test_a_band_reaches_zero_where_a_threshold_may_lie():
    fit = es.fit(es.Shifted(es.Weibull()), es.Weibull(1.8, 10).sample(200, seed=1) + 5)
    ax, near = drawn(fit, "cdf"), fit.params["shift"] + 0.1
    found = fit.estimate(lambda d: d.cdf(np.array([near, 14.0])))
    assert found.low[0] == 0
    np.testing.assert_allclose(band_at(layer(ax, BAND), 14.0), [found.low[1], found.high[1]], rtol=0.02)
    assert band_at(layer(ax, BAND), near)[0] < 1e-9
