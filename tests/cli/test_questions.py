"""The options that ask questions, and the formulas that are curves."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import estimand as es

rng = np.random.default_rng(0)
N = 30
D = pd.DataFrame({"x": rng.uniform(0.5, 9, N), "t": rng.normal(10, 1, N), "wait": rng.exponential(4, N)})
D = D.assign(y=8 / (1 + np.exp(4 - D.x)) + rng.normal(0, 0.3, N), maker=np.resize(["Acme, Inc", "Bolt"], N)).round(3)
D["dose (µg)"] = np.exp(D.x)

SPEC = "--spec 7 12"
ASKED = "--quantile 0.9 --between 9 11 --estimate 'sf(11)' --return-period 5 --per-year 2 --minima --level 0.9"
ASKED += " --side upper"
SOURCES = {
    f"fit d.csv t --family normal {SPEC} --intervals wald": lambda: es.fit(es.Normal(), D.t),
    f"update s.json d.csv --column t --family normal {SPEC} --intervals wald": lambda: es.fit(es.Normal(), D.t),
    f"predict line.json --at x=3 {SPEC} --intervals wald": lambda: es.regress("t ~ x", D).at({"x": 3}),
    f"regress d.csv 't ~ x' --at x=3 {SPEC} --intervals wald": lambda: es.regress("t ~ x", D).at({"x": 3}),
    f"posterior d.csv t --family normal --prior flat {SPEC}": lambda: es.posterior(es.Normal(), D.t, prior="flat"),
    "density d.csv t --method histogram --intervals resample": lambda: es.fit(es.Histogram(), D.t),
}
CURVE = "regress d.csv 'y ~ top / (1 + exp(mid - x))' --start top=5,mid=3"
REFUSED = {
    "fit d.csv t --spec 12 7": "the lower limit and then the upper",
    "fit d.csv t --spec none none": "the lower limit and then the upper",
    "fit d.csv t --export matlab": "scipy, numpy, r, excel",
    "regress d.csv 't ~ x' --export r": "with --at",
    "fit d.csv t x --family MultivariateNormal --export excel": "Excel has no way to draw",
    "fit d.csv t --level 95": "from 0.5 to 1",
    "fit d.csv t --level 0.05": "from 0.5 to 1",
    "fit d.csv t --quantile 0.5 --side left": "lower, upper",
    "fit d.csv t --family normal --side lower": "the answer to a question",
    "fit d.csv t --return-period 0.5": "must be over 1",
    "fit d.csv t --minima": "is for --return-period",
    "fit d.csv t --family normal --estimate 'quantile(90)'": "between 0 and 1",
    "fit d.csv t --family normal --estimate 'sf('": "cannot read",
    "fit d.csv t --family normal --estimate 'print(1)'": "cannot read print(1)",
    "fit d.csv t --family normal --estimate 'fitted.given'": "does not know given",
    "fit d.csv t --family normal --estimate 'remaining_life(3)'": "a whole distribution",
    "fit d.csv t --family gamma --family weibull --estimate shape": "name that with --family",
    "fit d.csv t --family gamma --family weibull --against exponential": "one --family",
    "fit d.csv maker --spec 0 1": "one column of numbers",
    "fit d.csv t --plot p.png --picture 'cdf(level=open(1))'": "cannot read --picture",
    f"density d.csv t {SPEC}": "fit a family",
    "density d.csv t --against normal": "likelihood",
    "update s.json d.csv --column t --family normal --against gamma": "is for fit",
    "posterior d.csv t --family normal --prior flat --at x=1": "for a regression",
    "posterior d.csv t --family normal --prior flat --quantile 0.5 --intervals wald": "a credible interval",
    "regress d.csv 't ~ x' --quantile 0.5": "as in --at",
    "regress d.csv 't ~ x + maker' --at x=1": "a value for maker",
    "regress d.csv 't ~ maker' --at maker=Cog": "--at maker=Cog: maker is 'Cog', a level that",
    "regress d.csv 't ~ x' --at z=1": "each of x",
    "regress d.csv 't ~ x' --at x=hot": "a number for x",
    "regress d.csv 't ~ x' --link log --link sd=log": "give each its parameter",
    "regress d.csv 'y ~ logistic(x) + maker'": "the whole right side",
    "regress d.csv 'y ~ a * x^b' --start a=1": "give it a --start",
    "regress d.csv 'y ~ a * x.sum()' --start a=1": "a curve cannot hold x.sum()",
    "regress d.csv 'y ~ logistic(x)' --link log": "not for a curve",
    "study 'Normal(0, 1)' --estimate shape": "does not know shape",
}
TESTED = {
    "fit d.csv wait --family normal --against 'Normal(mean=3)' --level 0.9": None,
    "regress d.csv 't ~ x' --against 't ~ 1' --gof": None,
}
# For the grid of every option.
LINES = [*(f"{line} {ASKED} --export" for line in SOURCES), *REFUSED, *TESTED, CURVE]


@pytest.fixture(autouse=True)
def _files(estimand):
    D.to_csv("d.csv", index=False)


def numbers(answer):
    return [answer["value"], answer["low"], answer["high"]]


def only(record):
    (answer,) = record["estimates"].values()
    return numbers(answer)


@pytest.mark.parametrize("line", SOURCES)
def test_each_command_answers_as_the_library_does(estimand, line):
    if "line.json" in line:
        es.regress("t ~ x", D).save("line.json")
    result, options = SOURCES[line](), {"level": 0.9, "side": "upper"} | ({"method": "wald"} if "wald" in line else {})
    asked = [lambda d: d.quantile(0.9), lambda d: d.probability(9, 11), lambda d: d.sf(11), lambda d: d.quantile(0.1)]
    expected = [result.estimate(function, **options) for function in asked]
    expected += es.capability(result, 7, 12, **options).estimates.values() if SPEC in line else ()
    found = estimand.json(f"{line} {ASKED}")["estimates"].values()
    ours = [[own["value"], own["high"]] for own in found]
    np.testing.assert_allclose(ours, [[own.value, own.high] for own in expected], rtol=1e-4)
    assert {(own["level"], own["side"]) for own in found} == {(0.9, "upper")}


@pytest.mark.parametrize("line", REFUSED)
def test_a_bad_question_gets_one_line(estimand, line):
    assert REFUSED[line] in estimand.error(line)


def test_the_level_reaches_parameters_and_the_page(estimand):
    exact = stats.t.interval(0.8, N - 1, D.t.mean(), D.t.sem())
    assert estimand.json("fit d.csv t --family normal --level 0.8")["intervals"]["mean"] == pytest.approx(exact)
    for line in ("regress d.csv 't ~ 1'", "fit d.csv t --family normal --save f.json"):
        text = estimand(f"{line} --level 0.8")
        assert "80% low" in text and f"{exact[0]:.3f}" in text and "95%" not in text
    assert "Wald 80% low" in estimand("predict f.json --level 0.8")
    estimand("fit d.csv t --family normal --spec none 12 --quantile 0.9 --level 0.8 --report r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "Capability: upper limit 12" in page and "quantile 0.9: " in page and "95% low" not in page
    assert "95%" in estimand("regress d.csv 't ~ 1'")


def test_return_levels_count_only_the_peaks_over_a_threshold(estimand):
    (peaks := D[D.wait > 2]).to_csv("peaks.csv", index=False)
    expected = 2 + (peaks.wait.mean() - 2) * np.log(50 * 4)
    ask = "--return-period 50 --per-year 4"
    found = estimand.json(f"fit peaks.csv wait --family exponential --truncate-below 2 {ask} --save f.json")
    assert found["estimates"]["50-year return level"]["value"] == pytest.approx(expected)
    assert only(estimand.json(f"predict f.json {ask}"))[0] == pytest.approx(expected)
    assert "200-row return level: " in estimand("predict f.json --return-period 200")
    line = f"posterior peaks.csv wait --family exponential --prior jeffreys --truncate-below 2 {ask}"
    assert "threshold of these truncated rows" in estimand.error(line)
    line = "regress peaks.csv 'wait ~ x' --family exponential --truncate-below 2"
    estimand(f"{line} --save r.json")
    for source in (line, "predict r.json"):
        assert "threshold of these truncated rows" in estimand.error(f"{source} --at x=1 {ask}")


MEAN = D.wait.mean()
QUANTITIES = {
    "mean": MEAN,
    "rate": 1 / MEAN,
    "hazard(3) * 2^3": 8 / MEAN,
    "-log(survival(3))": 3 / MEAN,
    "limited_mean(5)": MEAN * (1 - np.exp(-5 / MEAN)),
    "tail_mean(0.99)": MEAN * (1 + np.log(100)),
    "remaining_life(7).median": MEAN * np.log(2),
    "Compound(Poisson(40), fitted).mean": 40 * MEAN,
    'mean / saved("t.json").mean': MEAN / D.t.mean(),
}


def test_quantities_of_an_exponential(estimand):
    es.fit(es.Normal(), D.t).save("t.json")
    es.fit(es.Exponential(), D.wait).save("wait.json")
    found = estimand.json("predict wait.json " + " ".join(f"--estimate '{text}'" for text in QUANTITIES))["estimates"]
    assert {text: own["value"] for text, own in found.items()} == pytest.approx(QUANTITIES)
    exact = 2 * D.wait.sum() / stats.chi2.ppf([0.975, 0.025], 2 * N)
    assert only(estimand.json("fit d.csv wait --family exponential --estimate mean"))[1:] == pytest.approx(exact, 1e-3)


def test_a_written_distribution_answers(estimand):
    found = estimand.json(
        "predict 'Mixture([Normal(0, 1), Normal(4, 1)], weights=[0.5, 0.5])' --estimate 'mean[1]-mean'"
    )
    assert found["estimates"] == {"mean[1]-mean": {"value": 2}}


def test_places_and_coefficients_of_a_regression(estimand):
    design = np.c_[np.ones(N), D.x, D.maker == "Bolt"]
    first, slope, bolt = np.linalg.lstsq(design, D.t)[0]
    line = "regress d.csv 't ~ x + maker' --at 'maker=Acme, Inc,X=2' --at 'x=3, maker=Bolt' --estimate mean"
    found = estimand.json(f"{line} --estimate '-Intercept / x'")["estimates"]
    assert {name: own["value"] for name, own in found.items()} == pytest.approx(
        {
            "-Intercept / x": -first / slope,
            "mean at maker=Acme, Inc, x=2": first + 2 * slope,
            "mean at x=3, maker=Bolt": first + 3 * slope + bolt,
        }
    )


def test_a_formula_without_covariates_needs_no_place(estimand):
    found = only(estimand.json("regress d.csv 't ~ 1' --quantile 0.5"))
    assert found[1:] == pytest.approx(stats.t.interval(0.95, N - 1, D.t.mean(), D.t.sem()), rel=1e-4)


def test_quantiles_for_each_row_of_a_file(estimand):
    estimand("regress d.csv 't ~ x' --save line.json")
    Path("new.csv").write_text("id,x\na,1\nb,\nc,5\n")
    found = pd.read_csv(io.StringIO(estimand("predict line.json new.csv --quantile 0.1 --side lower")))
    line = np.poly1d(np.polyfit(D.x, D.t, 1))
    expected = stats.norm.ppf(0.1, line(np.array([1, np.nan, 5])), (D.t - line(D.x)).std(ddof=0))
    np.testing.assert_allclose(found["quantile 0.1"], expected)
    assert list(found.columns[2:]) == ["predicted", "low", "quantile 0.1", "quantile 0.1 low"]
    assert (found["quantile 0.1 low"] < found["quantile 0.1"]).tolist() == [True, False, True]


def logistic(x, top, mid, rate=1.0):
    return top / (1 + np.exp(rate * (mid - x)))


@pytest.mark.parametrize(
    ("line", "start"), [(CURVE, [5, 3]), ("regress d.csv 'y ~ logistic(log(`dose (µg)`))'", [5, 3, 1])]
)
def test_a_curve_is_fitted_saved_and_applied(estimand, line, start):
    expected = logistic(D.x, *optimize.curve_fit(logistic, D.x, D.y, start)[0])
    estimand(f"{line} --save c.json")
    np.testing.assert_allclose(estimand.json("predict c.json d.csv")["predicted"], expected, rtol=1e-4)
    (name,) = es.load("c.json").written.f.columns
    assert only(estimand.json(f"predict c.json --at '{name}={D[name][0]}'"))[0] == pytest.approx(expected[0], 1e-4)


def test_nested_models(estimand):
    line, other = TESTED
    test, fits = estimand.json(other)["tests"]
    assert test["pvalue"] == pytest.approx(stats.linregress(D.x, D.t).pvalue)
    assert fits["name"] == "Anderson-Darling"
    (test,) = estimand.json(line)["tests"]
    assert test["statistic"] == pytest.approx(N * np.log(np.mean((D.wait - 3) ** 2) / D.wait.var(ddof=0)))
    (test,) = estimand.json("regress d.csv 't ~ 1' --against 't ~ x'")["tests"]
    assert test["question"] == "Is t ~ x needed, against this model?"
    (test,) = estimand.json("regress d.csv 'y ~ a * x^b' --start a=1,b=1 --against b=1")["tests"]
    assert test["df"] == 1


def test_a_picture_takes_options(estimand):
    estimand("regress d.csv 't ~ x + y' --plot p.svg --picture 'curve(x=y, quantiles=[0.25, 0.5])' --level 0.8")
    drawn = Path("p.svg").read_text(encoding="utf-8")
    assert "25% point" in drawn and "80% confidence band" in drawn


def test_a_total_of_a_rejected_fit_is_not_bounded(estimand):
    line = "fit d.csv t --family exponential --estimate 'Compound(Poisson(4), fitted).mean'"
    (found,) = estimand.json(line)["estimates"].values()
    assert numbers(found) == [pytest.approx(4 * D.t.mean()), None, None]
    assert found["notes"][-1].startswith("If Exponential were right")


def test_known_causes_of_failure(estimand):
    D.assign(mode=np.resize(["wear", "shock", "wear"], N)).to_csv("m.csv", index=False)
    line = "fit m.csv wait --family 'Minimum({wear: Exponential, %s: Exponential}, cause=mode)'"
    found = estimand.json(line % "shock" + " --estimate 'rate[1]' --estimate median")["estimates"]
    assert [own["value"] for own in found.values()] == pytest.approx([1 / (3 * MEAN), MEAN * np.log(2)], rel=1e-5)
    assert "'shock' has no model" in estimand.error(line % "rust")


@pytest.mark.parametrize("line", SOURCES)
def test_each_command_exports_its_distribution(estimand, line):
    es.regress("t ~ x", D).save("line.json")
    result, (found,) = SOURCES[line](), estimand.json(f"{line} --quantile 0.5 --export SciPy")["exports"].values()
    exec(found["code"].replace("default_rng()", "default_rng(0)"), names := {})
    dist = result.predictive if "posterior" in line else result.dist
    assert stats.kstest(names["x"], dist.cdf).pvalue > 1e-3


def test_groups_and_columns_are_exported_one_by_one(estimand):
    printed = estimand("fit d.csv wait --family exponential --by maker --export r")
    name, rate = re.findall(r"distribution of (.*):\n.*\n.*\nx <- rexp\(n, rate = (.*)\)", printed)[1]
    assert (name, float(rate)) == ("Bolt", pytest.approx(1 / D.wait[D.maker == "Bolt"].mean()))
    found = estimand.json("fit d.csv t wait --each --family normal --export excel")["exports"]
    assert found["distribution of t"]["params"] == pytest.approx({"mean": D.t.mean(), "standard_dev": D.t.std(ddof=0)})


def test_a_limit_that_is_not_a_number_is_named_as_such(estimand):
    assert "plain numbers" in estimand.error("fit d.csv t --spec 88% 96%")


def test_a_report_of_capability_opens_with_it(estimand):
    estimand("fit d.csv t --family normal --spec none 12 --report r.html")
    z = (12 - D.t.mean()) / D.t.std(ddof=0)
    ppm = float(f"{1e6 * stats.norm.sf(z):.2g}")
    assert f"<h1>Ppk is {z / 3:.2f}, with about {ppm:,.0f} in a million (up to " in Path("r.html").read_text("utf-8")
