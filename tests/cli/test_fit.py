import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import estimand as es
from estimand.report import terminal

approx = pytest.approx


def rebuilt(output):
    scope = {"es": es}
    exec(output.splitlines()[-1], scope)
    return scope["dist"]


def test_the_main_command_ranks_and_ends_with_python(estimand):
    output = estimand("fit examples/faithful.csv WAITING")
    assert re.search(r"ranked by BIC.*95% low.*75 to 79 +54 █.*Verdict", output, re.DOTALL)
    assert rebuilt(output).mean == approx(70.897, abs=0.01)


def test_json_describes_the_winner(estimand):
    x = pd.read_csv("examples/faithful.csv").eruptions
    found = estimand.json("fit examples/faithful.csv 1 --family log-normal")
    meanlog, sdlog = np.log(x).mean(), np.log(x).std(ddof=0)
    assert (found["family"], found["n"], found["verdict"]["kind"]) == ("LogNormal", 272, "none")
    assert found["params"] == approx({"meanlog": meanlog, "sdlog": sdlog})
    assert found["stderr"]["meanlog"] == approx(sdlog / 272**0.5)
    assert found["loglik"] == approx(stats.lognorm(sdlog, scale=np.exp(meanlog)).logpdf(x).sum())


@pytest.mark.parametrize(
    ("line", "known"),
    [
        ("examples/portpirie.csv --family GEV --quantile 0.99", [4.688, 4.490, 5.261]),
        ("examples/genfan.csv lower --upper upper --family weibull --quantile 0.1", [3137, 1420, 5662]),
    ],
)
def test_published_quantiles(estimand, line, known):
    """The published intervals are the profile's, and the command's are the library's default."""
    (found,) = estimand.json(f"fit {line} --save fit.json")["estimates"].values()
    table = pd.read_csv(line.split()[0])
    data = es.Censored(table["lower"], table["upper"].fillna(np.inf)) if "upper" in table else table["level"]
    fit, share = es.fit(es.load("fit.json").model, data), float(line.split()[-1])
    profile, default = (fit.estimate(lambda d: d.quantile(share), method=method) for method in ("profile", None))
    assert [found["value"], profile.low, profile.high] == approx(known, rel=5e-4)
    assert [found["low"], found["high"], found["method"]] == [approx(default.low), approx(default.high), "calibrated"]


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ("", 4 / 16),
        ("--observed failed", 3 / 16),
        ("--censored failed=yes", 1 / 16),
        ("--weights units", 5 / 18),
        ("--truncate-below 1", 4 / 12),
        ("--truncate-below entry", 4 / 13),
        ("--prior 'rate=Gamma(3, 4)'", (4 + 2) / (16 + 4)),
    ],
)
def test_how_values_were_recorded(estimand, options, rate):
    rows = "t,failed,units,entry\n2,yes,2,\n3,yes,1,1\n4,no,1,2\n7,yes,1,0\n"
    assert estimand.json(f"fit - t --family exponential {options}", rows)["params"]["rate"] == approx(rate, rel=1e-6)


def test_held_values_in_any_spelling(estimand):
    for options in ("--family gamma --hold shape=2 ", "--family 'gamma(Shape=4/2)'"):
        assert estimand.json(f"fit - {options}", "1 2 6")["params"] == approx({"shape": 2, "rate": 2 / 3})
    assert estimand.json("fit - --family normal --hold variance=4", "1 2 6")["params"] == {"mean": 3, "variance": 4}
    rows = "k,n\n1,4\n5,6\n"
    assert estimand.json("fit - k --family binomial --trials n", rows)["params"]["p"] == approx(0.6)


def test_clock_times_have_peaks_across_midnight(estimand):
    output = estimand("fit examples/shop.csv arrived --mixture 2 --between 22:00 2:00")
    # The times were simulated about 12:30 and 23:36.
    assert re.search(r"Peaks, highest first: 12:[23]\d, 23:[34]\d\.", output)
    assert re.search(r"mean +23:\d\d +[\d.]+ min +23:\d\d +23:\d\d", output)
    hours = pd.read_csv("examples/shop.csv", comment="#").arrived.str[:2].astype(int)
    share = float(re.search(r"between 22:00 and 2:00: ([\d.]+)", output)[1])
    assert share == approx(((hours >= 22) | (hours < 2)).mean(), abs=0.01)


def test_groups(estimand):
    rows = "g,x\n" + "".join(f"{month},{month + d}\n" for month in range(1, 13) for d in (0, 2)) + "13,5\n"
    found = estimand.json("fit - x --by g --family normal --table out.csv", rows)
    assert [(group["key"], group["params"]["mean"]) for group in found["groups"]] == [(m, m + 1) for m in range(1, 13)]
    assert list(found["failed"]) == ["13"]
    assert pd.read_csv("out.csv")["mean"][:12].tolist() == list(range(2, 14))
    assert re.search(r"\n +12 +2 +13 ", estimand("fit - x --by g --family normal", rows))


def test_a_table_of_groups_keeps_every_digit_of_a_vector(estimand):
    estimand("fit - x --by g --table out.csv --family categorical", "g,x\n1,a\n1,b\n1,b\n")
    assert list(pd.read_csv("out.csv").loc[0, ["probs[a]", "probs[b]"]]) == approx([1 / 3, 2 / 3], rel=1e-15)


def test_several_columns(estimand):
    found = estimand.json("fit examples/faithful.csv eruptions waiting --family multivariate-normal")
    np.testing.assert_allclose(found["params"]["cov"], pd.read_csv("examples/faithful.csv").cov(ddof=0))


def test_the_librarys_rows_become_lines(estimand):
    message = estimand.error("fit - x --family gamma", "A title\n\nid,x\na,1\n\nb,N/A\nc,-2\nd,5\n")
    assert message.startswith("estimand: standard input: line 7 is -2")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit examples/faithful.csv", "one of eruptions, waiting"),
        ("fit examples/portpirie.csv --family weibul", "did you mean Weibull"),
        ("fit examples/portpirie.csv --family erlang", "did you mean Gamma"),
        ("fit examples/portpirie.csv --family log-pearson", "did you mean Log(PearsonIII)"),
        ("fit examples/portpirie.csv --family rankin", "`estimand families` lists them"),
        ("fit examples/portpirie.csv --family shifted", "is made from other families"),
        ("fit examples/portpirie.csv --family normal --hold foo=1", "Normal takes"),
        ("fit examples/portpirie.csv --hold sd=1", "need --family"),
        ("fit examples/portpirie.csv --quantile 99", "between 0 and 1"),
        ("fit examples/portpirie.csv --save examples/portpirie.csv", "would overwrite"),
        ("fit examples/portpirie.csv --plot absent/a.png", "folder that exists"),
        ("fit examples/shop.csv arrived --family normal", "--period 0"),
    ],
)
def test_errors_take_one_line(estimand, line, message):
    assert message in estimand.error(line)


@pytest.mark.parametrize("text", ["open('made', 'w')", "Normal(mean=open('made', 'w'))", "Normal.mro()", "load('a')"])
def test_models_are_parsed_and_not_run(estimand, text):
    estimand.error(f'fit examples/portpirie.csv --family "{text}"')
    assert not Path("made").exists()


def test_labels_stay_text(estimand):
    rows = "kind\n\x1b[31mred\n[bold]b\n[bold]b\nit's\n"
    output = estimand("fit - --encoding utf-8", rows)
    assert "\x1b" not in output and "[bold]b" in output
    assert set(rebuilt(output).levels) == {"\x1b[31mred", "[bold]b", "it's"}


def test_the_histogram_counts_every_value_and_marks_the_fit():
    lines = terminal.histogram(es.Uniform(0, 1), np.r_[np.arange(1000) / 1000 + 0.0005, 1e6, np.nan])[2:]
    assert [int(re.search(r"(\d+) [█●]", line)[1]) for line in lines if "█" in line] == [100] * 10
    assert lines[0].endswith("█" * 49 + "●")
    assert lines[-1].split()[1:3] == ["up", "1"]


def test_a_small_fit_imports_nothing_heavy(estimand):
    script = (
        "import sys; from estimand.cli.main import app\n"
        "app(['fit', '-', '--family', 'weibull'], standalone_mode=False)\n"
        "print({'pandas', 'scipy.stats', 'numba', 'formulaic', 'matplotlib'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", script], input=b"1.5\n2.5\n7\n3\n", capture_output=True, check=True)
    assert done.stdout.splitlines()[-1] == b"set()"


def test_answers_say_what_they_rest_on(estimand):
    fans = estimand.json("fit examples/genfan.csv lower --upper upper --family weibull --quantile 0.1 --quantile 0.95")
    assert not fans["estimates"]["quantile 0.1"]["notes"]
    assert "far beyond the data" in fans["estimates"]["quantile 0.95"]["notes"][-1]
    found = estimand.json("fit examples/faithful.csv waiting --family normal --quantile 0.99")["estimates"]
    waiting = pd.read_csv("examples/faithful.csv")["waiting"]
    assert found["quantile 0.99"]["value"] == np.quantile(waiting, 0.99, method="inverted_cdf")
    assert f"{stats.norm.ppf(0.99, *stats.norm.fit(waiting)):.4g}" in found["quantile 0.99"]["notes"][-1]
