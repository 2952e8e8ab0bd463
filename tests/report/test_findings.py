"""The headlines of reports, against numbers from least squares and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import estimand as es
from estimand.report.findings import opening
from estimand.report.page import _narrowed
from estimand.report.text import as_text
from estimand.results.result import Table

rng = np.random.default_rng(0)
N = 4000
D = pd.DataFrame({"x": rng.uniform(1, 3, N), "g": rng.choice(["a", "b"], N), "z": rng.normal(size=N)})
NOISE = 0.01 * rng.normal(size=N)
D = D.assign(
    line=5 - 2 * D.x + NOISE,
    falling=0.6**D.x * np.exp(NOISE),
    cubed=D.x**3 * np.exp(NOISE),
    by_level=np.where(D.g == "b", 1.5, 1) * np.exp(NOISE),
    crossed=np.where(D.g == "b", 2.01, 2) * D.x + NOISE,
    bowl=(D.x - 2) ** 2 + NOISE,
    metres=1000 * D.x,
    noise=NOISE,
)


@pytest.mark.parametrize(
    ("formula", "family", "start", "number", "end"),
    [
        ("line ~ x + z", es.Normal(), "For each extra unit of x, line is", 2, "lower"),
        ("falling ~ x", es.Gamma(), "For each extra unit of x, falling is", 40, "lower"),
        ("falling ~ x", es.LogNormal(), "For each extra unit of x, falling is", 40, "lower"),
        ("log10(falling) ~ x", es.Normal(), "For each extra unit of x, falling is", 40, "lower"),
        (
            "log(falling) ~ metres",
            es.Normal(),
            "For each extra 10 of metres, falling is",
            100 - 100 * 0.6**0.01,
            "lower",
        ),
        ("log2(cubed) ~ log10(x)", es.Normal(), "For each doubling of x, cubed is", 8, "times"),
        ("by_level ~ C(g)", es.Gamma(), "Where g is b rather than a, by_level is", 50, "higher"),
        ("by_level ~ C(g, Treatment('b'))", es.Gamma(), "Where g is a rather than b, by_level is", 100 / 3, "lower"),
        ("crossed ~ x * g", es.Normal(), "For each extra unit of x, crossed is", 2, "higher"),
    ],
)
def test_a_link_is_given_on_the_scale_of_the_data(formula, family, start, number, end):
    headline = opening(es.regress(formula, D, family), 0.95).headline
    assert headline.startswith(start)
    shown, word, *_ = headline.removeprefix(start).split()
    assert (float(shown.rstrip("%")), word) == (pytest.approx(number, rel=3e-3), end)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("crossed ~ x * g", {}, ", where g is a"),
        ("crossed ~ x * g", {}, "The link between x and crossed depends on g."),
        ("bowl ~ x + I(x**2)", {}, "There is a clear link between bowl and x"),
        ("noise ~ z", {}, "The data shows no clear link between noise and z"),
        ("by_level ~ 0 + g", {}, "The level of by_level"),
        ("falling ~ x", {"family": es.Gamma(), "link": "inverse"}, "For each extra unit of x, falling is lower"),
    ],
)
def test_no_number_is_given_where_it_would_mislead(formula, options, words):
    found = opening(es.regress(formula, D, **options), 0.95)
    assert words in f"{found.headline} {found.parts}"


def test_odds_are_of_the_level_that_is_named():
    rows = {"arm": ["new"] * 100 + ["old"] * 100, "ends": ["well"] * 80 + ["ill"] * 70 + ["well"] * 50}
    headline = opening(es.regress("ends ~ arm", rows, es.Bernoulli()), 0.95).headline
    assert headline.startswith("Where arm is old rather than new, the odds that ends is well are 75% lower (")


def test_lives_open_with_b10_and_the_probability_plot(tmp_path):
    hours = 1000 * np.random.default_rng(1).weibull(2, 300)
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(hours.clip(max=900), hours > 900), floc=0)
    fit = es.fit(es.Weibull(), es.Censored.right(pd.Series(hours.clip(max=900), name="hours"), hours <= 900))
    fit.report(tmp_path / "life.html", level=0.9)
    page, ends = (tmp_path / "life.html").read_text("utf-8"), fit.estimate(lambda d: d.quantile(0.1), 0.9)
    b10 = stats.weibull_min.ppf(0.1, shape, scale=scale)
    assert f"<h1>The B10 life is {b10:.0f} hours ({ends.low:.0f} to {ends.high:.0f})</h1>" in page
    assert page.split('<img alt="')[1].startswith("Weibull probability plot")


def test_tables_line_up_with_wide_and_combining_characters():
    rows = [["台北", 1], ["e\u0301te\u0301s", 2], ["a\u3000b", 3], ["abcd", 4]]
    assert as_text([Table(["name", "n"], rows)]).splitlines()[1:] == [f"  {name}  {n}" for name, n in rows]


SOME = D[:200].assign(wait=lambda own: 100 * np.exp(own.x) * rng.weibull(3, 200))
SOME = SOME.assign(hours=SOME.wait.clip(upper=900), failed=SOME.wait < 900, tries=rng.geometric(1 / SOME.x**2) - 1)


@pytest.mark.parametrize(
    ("formula", "family", "headline"),
    [
        ("wait ~ x", es.GeneralizedPareto(loc=10), "For each extra unit of x, wait is higher"),
        ("wait ~ x", es.Truncated(es.Weibull(), 10, 1e6), "For each extra unit of x, wait is higher"),
        ("tries ~ x", es.Hurdle(es.Poisson()), "For each extra unit of x, tries is higher"),
        ("tries ~ x", es.Geometric(), "For each extra unit of x, tries is higher"),
        ("wait ~ x + offset(3 * x)", es.Weibull(), "There is a clear link between wait and x beyond its offset"),
    ],
)
def test_a_coefficient_is_not_passed_off_as_the_change_in_the_response(formula, family, headline):
    assert opening(es.regress(formula, SOME, family), 0.95).headline == headline


@pytest.mark.parametrize("response", ["Censored.right(log(hours), failed)", "log10(Censored.right(hours, failed))"])
def test_b10_of_logarithms_is_in_the_unit_of_the_lives(response):
    plain = opening(es.regress("Censored.right(hours, failed) ~ x", SOME, es.LogNormal()), 0.95)
    found = opening(es.regress(f"{response} ~ x", SOME), 0.95)
    assert "the B10 life is" in plain.parts[0]
    assert (found.headline, found.parts[0]) == (plain.headline, plain.parts[0])


def test_a_root_of_lives_has_no_b10():
    assert "B10" not in str(opening(es.regress("Censored.right(sqrt(hours), failed) ~ x", SOME), 0.95).parts)


def test_a_posterior_of_lives_has_a_probability_plot():
    fit = es.fit(es.Exponential(), es.Censored.right(SOME.hours, SOME.failed))
    ax = fit.posterior(prior="jeffreys").plot("probability")
    x, shares = ax.lines[0].get_data()
    assert shares == pytest.approx(-np.expm1(-x.clip(0) * SOME.failed.sum() / SOME.hours.sum()), rel=0.02)
    assert {"95% credible band"} < set(ax.get_legend_handles_labels()[1])


def test_groups_columns_and_classes_have_findings():
    groups = es.regress("slope ~ x", D.assign(slope=np.where(D.g == "a", D.x, 0) + D.noise), by="g")
    assert opening(groups, 0.95).headline == "There is a clear link between slope and x in 1 of the 2 groups"
    density = es.fit(es.Histogram(bins=40), D[["x", "line"]])
    assert opening(density, 0.95).headline == "The correlation of x and line is -1.00"
    rule = es.classifier(es.Normal(), D.x, D.g)
    assert opening(rule, 0.95).headline == "The rule sorts rows into 2 classes: a and b"


def test_a_wide_table_goes_on_with_all_its_keys():
    rows = [[site, year, *range(10)] for site in "ab" for year in (2023, 2024)]
    parts = list(_narrowed(Table(["site", "year", *"cdefghijkl"], rows)))
    assert [part.columns for part in parts] == [["site", "year", *"cdefg"], ["site", "year", *"hijkl"]]
