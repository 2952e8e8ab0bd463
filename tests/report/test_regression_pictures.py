"""A regression's response and residuals, as drawn."""

import numpy as np
import pandas as pd
import pytest
from drawing import band_at, dots, drawn, is_straight, legend_of, line
from matplotlib.collections import PathCollection
from scipy import stats

import estimand as es

rng = np.random.default_rng(4)
VOLTS = np.repeat([26.0, 30.0, 34.0], 10)
LIFE = rng.weibull(2, 30) * np.exp(41 - 10 * np.log(VOLTS))
TEST = pd.DataFrame({"kV": VOLTS, "minutes": np.minimum(LIFE, 3000), "failed": LIFE < 3000})
ROWS = pd.DataFrame({"x": rng.uniform(0, 4, 61), "z": rng.normal(size=61), "g": np.resize(["a", "b", "b"], 61)})
ROWS["y"] = ROWS.x + 2 * ROWS.z + (ROWS.g == "b") + rng.normal(size=61)


@pytest.fixture(scope="module")
def life_test():
    return es.regress("Censored.right(minutes, failed) ~ log(kV)", TEST, es.Weibull())


def weibull_at(fit, volts):
    return stats.weibull_min(fit.params["shape"], scale=np.exp(fit.coef["Intercept"]) * volts ** fit.coef["log(kV)"])


def test_life_against_stress(life_test):
    ax = drawn(life_test, "curve", span=(20, 34))
    volts, medians = line(ax, "median")
    assert (ax.get_xlabel(), ax.get_ylabel(), volts[0]) == ("kV", "minutes", 20)
    assert is_straight(ax, volts, medians)
    heights = [own.get_ydata() for own in ax.lines[:3]]
    np.testing.assert_allclose(heights, weibull_at(life_test, volts).ppf([[0.5], [0.1], [0.9]]))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), TEST[TEST.failed][["kV", "minutes"]])
    np.testing.assert_allclose(dots(ax, "censored: above").T, TEST[~TEST.failed][["kV", "minutes"]])
    assert [text.get_text() for text in ax.texts] == [str((~TEST.failed).sum())]


def test_the_band_of_a_chosen_quantile_agrees_with_the_numbers(life_test):
    found = life_test.at({"kV": 27.3}).estimate(lambda d: d.quantile(0.1))
    ends = band_at(drawn(life_test, "curve", quantiles=0.1).collections[2], 27.3)
    np.testing.assert_allclose(ends, [found.low, found.high], rtol=2e-3)


def test_a_straight_line_has_students_band():
    ax, slope = drawn(es.regress("y ~ x", ROWS), "curve"), stats.linregress(ROWS.x, ROWS.y)
    x, spread = np.array([0.5, 2.0, 3.5]), ((ROWS.x - ROWS.x.mean()) ** 2).sum()
    half = stats.t(59).ppf(0.975) * slope.stderr * np.sqrt(spread / 61 + (x - ROWS.x.mean()) ** 2)
    np.testing.assert_allclose(
        band_at(ax.collections[1], x), slope.intercept + slope.slope * x + [-half, half], atol=5e-3
    )


def test_other_covariates_are_held_and_the_points_are_partial_residuals():
    matrix = np.c_[np.ones(61), ROWS.x, ROWS.z, ROWS.g == "b"]
    coef = np.linalg.lstsq(matrix, ROWS.y)[0]
    ax = drawn(es.regress("y ~ x + z + g", ROWS), "curve")
    for level, points in zip("ab", ax.collections[::2], strict=True):
        x, heights = line(ax, f"g = {level}")
        np.testing.assert_allclose(heights, coef @ [1 + 0 * x, x, ROWS.z.median() + 0 * x, (level == "b") + 0 * x])
        own = ROWS[ROWS.g == level]
        np.testing.assert_allclose(points.get_offsets(), np.c_[own.x, own.y - coef[2] * (own.z - ROWS.z.median())])
    assert "adjusted" in ax.get_ylabel()
    ax = drawn(es.regress(X=matrix[:, 1:], y=ROWS.y), "curve", x="x1", by=None, at={"x0": 1, "x2": 0})
    z, heights = line(ax, "median")
    np.testing.assert_allclose(heights, coef[0] + coef[1] + coef[2] * z)


def test_a_factor_goes_along_the_axis():
    ax = drawn(es.regress("y ~ g", ROWS), "curve")
    np.testing.assert_allclose(line(ax, "median")[1], ROWS.groupby("g").y.mean())
    assert [text.get_text() for text in ax.get_xticklabels()] == ["a", "b"]


def test_successes_are_drawn_as_shares():
    table = {"dose": [1.0, 2.0, 3.0, 4.0], "dead": [1, 4, 15, 9], "n": [10, 10, 20, 10]}
    ax = drawn(fit := es.regress("dead ~ dose", table, es.Binomial(), trials="n"), "curve")
    x, shares = line(ax, "mean")
    np.testing.assert_allclose(shares, stats.logistic.cdf(fit.coef["Intercept"] + fit.coef["dose"] * x))
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], [0.1, 0.4, 0.75, 0.9])


def test_long_data_that_was_not_copied_is_drawn_from_some_of_its_rows():
    x = np.random.default_rng(0).random(300_000)
    table = {"x": x, "y": np.exp(x)}
    fit = es.regress("y ~ x", table)
    ax = drawn(fit, "curve")
    across, up = np.transpose(ax.collections[0].get_offsets())
    np.testing.assert_allclose(up, np.exp(across))
    assert "of 300,000 rows" in ax.get_title()


def test_each_stress_has_its_points_and_its_line_on_paper(life_test):
    ax = drawn(life_test, "probability", at={"kV": 20})
    for volts in (20, 26, 30, 34):
        x, shares = line(ax, f"kV = {volts}:")
        np.testing.assert_allclose(shares, weibull_at(life_test, volts).cdf(x))
    np.testing.assert_allclose(ax.collections[4].get_offsets(), np.c_[np.sort(LIFE[20:]), np.arange(0.05, 1, 0.1)])


def test_rows_of_many_settings_are_carried_to_one():
    fit = es.regress("exp(y) ~ x + z", ROWS, es.LogNormal())
    values, _ = dots(drawn(fit, "probability", at={"x": 0, "z": 0}), "data")
    np.testing.assert_allclose(values, np.sort(np.exp(ROWS.y - fit.coef["x"] * ROWS.x - fit.coef["z"] * ROWS.z)))


def test_censored_residuals_are_marked_at_their_limits(life_test):
    scores = stats.norm.ppf(weibull_at(life_test, VOLTS).cdf(TEST.minutes))
    np.testing.assert_allclose(dots(drawn(life_test), "censored: above")[1], scores[~TEST.failed])
    assert "right-censored" in legend_of(drawn(life_test, "leverage"))
    expected, found = np.array((ax := drawn(life_test, "qq")).collections[1].get_offsets()).T
    steps = stats.ecdf(stats.CensoredData.right_censored(scores, ~TEST.failed)).cdf.evaluate
    np.testing.assert_allclose(found, np.sort(scores[TEST.failed]))
    np.testing.assert_allclose(stats.norm.cdf(expected), (steps(found + 1e-9) + steps(found - 1e-9)) / 2)
    assert "censored" in legend_of(ax)


@pytest.mark.parametrize("floor", [0.0, -np.inf])
def test_a_curves_non_detects_are_marked_at_their_limit(floor):
    y = np.exp(-ROWS.x + ROWS.z / 5).rename("level")
    data = es.Censored(y.where(y > 0.1, floor), y.clip(0.1))
    ax = drawn(es.fit_curve(lambda x, a, b: a * np.exp(-b * x), ROWS.x, data, {"a": 1, "b": 1}, family=es.LogNormal()))
    np.testing.assert_allclose(dots(ax, "censored: below"), [ROWS.x[y <= 0.1], 0.1 + 0 * y[y <= 0.1]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "level")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "w"}, "x must name one of"),
        ({"by": "z"}, "at most 10 values"),
        ({"x": "z", "at": {"z": 0}}, "different covariates"),
        ({"at": {"g": "c"}}, r"one of \['a', 'b'\]"),
        ({"at": {"z": [0, 1]}}, "one value"),
        ({"at": [1]}, "must be a dict"),
        ({"quantiles": [10, 90]}, "between 0 and 1"),
        ({"span": (3, 1)}, "rising values"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        es.regress("y ~ x + z + g", ROWS).plot("curve", **options)


@pytest.mark.parametrize("settings", [[10001, 10002, 10003], [f"{'north' * 5} {n} {'south' * 3}" for n in (1, 2, 3)]])
def test_settings_that_look_alike_keep_their_own_points(settings):
    ax = drawn(es.regress("y ~ lot", {"y": LIFE, "lot": np.repeat(settings, 10)}, es.Weibull()), "probability")
    points = np.concatenate([own.get_offsets()[:, 0] for own in ax.collections if isinstance(own, PathCollection)])
    np.testing.assert_allclose(np.sort(points), np.sort(LIFE))
    assert isinstance(settings[0], str) or any("lot = 10,002" in name for name in legend_of(ax))
