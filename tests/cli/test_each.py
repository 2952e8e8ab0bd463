"""`--each`, the tables of `--table`, and what `--by` says of how groups differ."""

import datetime as dt
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest
from scipy import stats
from statsmodels.duration.survfunc import survdiff

import estimand as es
from estimand.tasks import processes

N = 48
rng = np.random.default_rng(5)
LINE = np.resize(["a", "b", "=c"], N)
SHEET = {
    "#": list(range(1, N + 1)),
    "Date": [dt.datetime(2026, 3, 1 + row // 4) for row in range(N)],
    "Serial no.": rng.integers(10**5, 10**6, N).tolist(),
    "Line": LINE.tolist(),
    "Cut": (rng.gamma(9, 2, N) * np.where(LINE == "b", 2, 1)).round(2).tolist(),
    "Repair": np.sort(np.ceil(rng.weibull(1.5, 20) * 90)).tolist(),
    "Defects per lot": rng.poisson(3, N).tolist(),
    "Arrived": [dt.time(int(hour), int(hour % 1 * 60)) for hour in rng.normal(23, 1, N) % 24],
    "Pass": np.resize(["yes", "no"], N).tolist(),
    "Target": [12.5] * N,
    "Remarks": [],
    "Paint": [1.5, 2.25, "see note", *rng.gamma(3, 1, 9).round(2).tolist()],
    "Lead": ["<0.5" if value < 0.5 else value for value in rng.lognormal(0, 1, 30).round(2).tolist()],
    "w": rng.integers(1, 4, N).tolist(),
    "Status": np.resize(["F", "F", "S", "F"], N).tolist(),
}
D = pd.DataFrame({name: SHEET[name] for name in ("Line", "Cut", "w", "Status")}).assign(site=np.arange(N) // 24)
TWO = "--family normal --family lognormal"
linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are processes forked unasked")


@pytest.fixture(autouse=True)
def _files(estimand):
    book = openpyxl.Workbook()
    for place, (name, values) in enumerate(SHEET.items(), 1):
        for row, value in enumerate([name, *values], 3):
            cell = book.active.cell(row, place, value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.active["A1"] = "A simulated time study"
    book.save("s.xlsx")
    D.to_csv("d.csv", index=False)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    monkeypatch.setattr(processes, "_REPAYS_FORK", -np.inf)


def by_key(record):
    return {own.pop("key"): own for own in record["groups"]}


def test_each_column_gets_its_own_answer_on_any_number_of_cores(estimand, two_cores):
    asked = "--quantile 0.5 --level 0.9"
    columns = by_key(estimand.json(f"fit s.xlsx Repair 'Defects per lot' Cut --each {asked}"))
    for name in ("Defects per lot", "Cut"):
        alone = estimand.json(f"fit s.xlsx '{name}' {asked}")
        assert columns[name] == {key: alone[key] for key in alone.keys() - {"column", "file_notes", "python", "level"}}


def test_which_columns_of_a_sheet_are_fitted(estimand):
    found = estimand.json("fit s.xlsx --each --family exponential")
    assert found["left_out"] == {
        "#": "goes in even steps, like a row number",
        "Date": "holds dates",
        "Serial no.": "is named like an identifier",
        "Line": "holds labels",
        "Pass": "holds only yes or no",
        "Target": "is always 12.5",
        "Remarks": "is empty",
        "Status": "holds labels",
    }
    assert found["failed"]["Paint"].startswith("Row 6: Paint is 'see note'")
    columns = by_key(found)
    assert list(columns) == ["Cut", "Repair", "Defects per lot", "Lead", "w"]
    assert "circle" in found["failed"]["Arrived"]
    assert columns["Repair"]["params"]["rate"] == pytest.approx(1 / np.mean(SHEET["Repair"]))
    assert columns["Lead"]["params"] == estimand.json("fit s.xlsx Lead --family exponential")["params"]


def test_columns_that_options_name_are_not_fitted(estimand):
    found = estimand.json("fit d.csv --each --family exponential --weights w --observed Status=F --truncate-below 2")
    assert (found["left_out"]["w"], found["left_out"]["Status"]) == ("is used for --weights", "is used for --observed")
    rate = (D.w * (D.Status == "F")).sum() / (D.w * (D.Cut - 2)).sum()
    assert {key: own["params"] for key, own in by_key(found).items()} == {"Cut": {"rate": pytest.approx(rate)}}


def test_a_column_that_is_named_is_fitted_whatever_it_looks_like(estimand):
    found = estimand.json("fit s.xlsx '#' target --each --family normal")
    assert by_key(found)["#"]["params"]["mean"] == pytest.approx((N + 1) / 2)
    assert list(found["failed"]) == ["Target"]
    twins = by_key(estimand.json("fit - --each --family normal", "x,x\n1,10\n2,30\n6,50\n"))
    assert {key: own["params"]["mean"] for key, own in twins.items()} == {"x (column 1)": 3, "x (column 2)": 30}


def test_a_question_that_does_not_suit_one_column_spares_the_others(estimand):
    found = by_key(estimand.json("fit d.csv Cut Line --each --quantile 0.5"))
    assert "quantile 0.5" in found["Cut"]["estimates"]
    assert "one column of numbers" in found["Line"]["unanswered"]


def test_each_with_by(estimand, two_cores):
    found = estimand.json("fit d.csv Cut w --each --by Line --family normal --table t.csv")
    table = pd.read_csv("t.csv").set_index(["column", "Line"])
    for name in ("Cut", "w"):
        assert table.loc[(name, "b"), "mean"] == pytest.approx(D[name][D.Line == "b"].mean())
        assert found["comparisons"][name] == estimand.json(f"fit d.csv {name} --by Line --family normal")["comparison"]


def test_each_saves_draws_and_reports(estimand):
    text = estimand(f"fit s.xlsx Cut Repair --each {TWO} --save m.json --plot m.svg --report m.html --quantile 0.5")
    assert es.load("m.json").summary() in text
    assert estimand.json("predict m.json --group Repair")["n"] == 20
    assert Path("m.svg").read_text(encoding="utf-8").count('id="axes_') == 2
    page = Path("m.html").read_text(encoding="utf-8")
    assert (page.count("<section"), page.count("quantile 0.5")) == (2, 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit s.xlsx Paint --each", "no column could be fitted. Paint: Row 6"),
        ("fit d.csv --each --weights wt", "there is no column 'wt'"),
        ("fit d.csv --each --upper w", "--upper goes with one column"),
        ("fit d.csv --each --family copula", "a model of one column"),
        ("fit d.csv --each --weights w --by Cut", "no column looks like a sample: Line holds labels"),
        ("fit d.csv --each --table t.xls", ".csv or .xlsx"),
        ("fit d.csv Cut --versus a", "need --by"),
        ("fit d.csv Cut --by Line --family normal --versus z", "such as =c, a, b; not 'z'"),
        ("fit d.csv Cut --by Line --pool all", "needs one --family"),
    ],
)
def test_refusals(estimand, line, message):
    assert message in estimand.error(line)


def test_the_library_does_it_in_one_call(two_cores):
    frame = D.assign(row=np.arange(N), day=pd.date_range("2026", periods=N), root=D.Cut**0.5, twice=2 * D.Cut)
    found = es.each(es.fit, es.Normal(), frame, weights="w")
    assert (list(found), list(found.left_out)) == (
        ["Cut", "root", "twice"],
        ["Line", "w", "Status", "site", "row", "day"],
    )
    means = [np.average(frame[name], weights=D.w) for name in found]
    frame.loc[:, "twice"] = 0.0
    assert list(found.to_frame()["mean"]) == pytest.approx(means)
    assert found["twice"].params["mean"] == pytest.approx(means[2])
    ragged = es.each(es.posterior, es.Poisson(es.Gamma(2, 1)), {"a": [3, 5], "b": [0, 4, 9]})
    assert list(ragged.to_frame()["rate"]) == pytest.approx([10 / 3, 15 / 4])


@linux
def test_processes_start_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    assert set(processes.map_in_processes(lambda _: os.getpid(), range(9), "")) == {os.getpid()}
    monkeypatch.setattr(processes, "_REPAYS_FORK", -np.inf)
    assert len(set(processes.map_in_processes(lambda _: os.getpid(), range(9), ""))) == 3


@linux
def test_what_a_worker_cannot_do_is_done_here(two_cores):
    here = os.getpid()
    assert processes.map_in_processes(lambda x: x if os.getpid() == here else os._exit(1), range(5), "") == [*range(5)]
    assert [own() for own in processes.map_in_processes(lambda x: lambda: x, range(5), "")] == [*range(5)]
    with pytest.raises(ZeroDivisionError):
        processes.map_in_processes(lambda x: 1 / (x - 3), range(5), "")


STUCK = """
import os, signal, time, estimand
from estimand.tasks import processes
signal.signal(signal.SIGINT, signal.default_int_handler)
processes.usable_cores, processes._REPAYS_FORK, here, fit = lambda: 2, -9.0, os.getpid(), estimand.fit
estimand.fit = lambda *a, **k: fit(*a, **k) if os.getpid() == here else (os.write(1, b"."), time.sleep(60))
from estimand.__main__ import main
main()
"""


@linux
@pytest.mark.parametrize(("send", "number"), [("killpg", signal.SIGINT), ("kill", signal.SIGTERM)])
def test_a_signal_is_quiet_and_leaves_no_worker(send, number):
    line = [sys.executable, "-c", STUCK, "fit", "d.csv", "Cut", "w", "site", "--each", "--family", "normal"]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    assert process.stdout.read(2) == b".."
    assert len(psutil.Process(process.pid).children()) == 2
    getattr(os, send)(process.pid, number)
    # The pipes close only once the workers have ended too.
    assert (process.communicate(timeout=30), process.returncode) == ((b"", b""), -number)


def test_a_table_has_plain_cells(estimand):
    estimand(f"fit d.csv Cut --by Line {TWO} --criterion aic --quantile 0.9 --side upper --level 0.9 --table t.csv")
    row, cut = pd.read_csv("t.csv").set_index("Line").loc["b"], D.Cut[D.Line == "b"]
    name, values = ("mean", cut) if row["model"] == "Normal" else ("meanlog", np.log(cut))
    assert (row[name], row["interval level"]) == (pytest.approx(values.mean()), 0.9)
    assert "quantile 0.9 high" in row and "quantile 0.9 low" not in row and "params" not in row
    estimand("fit d.csv Status --by site --family categorical --table t.csv")
    assert list(pd.read_csv("t.csv")["probs[S]"]) == [0.25, 0.25]
    estimand("fit d.csv Cut w --by site --family multivariatenormal --table t.csv")
    assert pd.read_csv("t.csv")["cov[Cut, w]"][0] == pytest.approx(np.cov(D.Cut[:24], D.w[:24], ddof=0)[0, 1])
    estimand("fit d.csv w --each --family binomial --trials 7 --table t.csv")
    assert pd.read_csv("t.csv")[["n", "n_estimate"]].to_numpy().tolist() == [[N, 7]]


def test_a_workbook_has_numbers_as_numbers_and_text_as_text(estimand):
    keys = ["007", "<r><t>x</t></r>", "=1+1", "http://a.example", "{=A1}"]
    rows = "g,x\n" + "".join(f"{key},{place + x}\n" for place, key in enumerate(keys) for x in (1, 2))
    estimand("fit - x --by g --family normal --table t.xlsx", rows)
    sheet = openpyxl.load_workbook("t.xlsx")["Results"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in sheet["A"][1:]] == [(k, "s", None) for k in keys]
    assert [cell.value for cell in sheet["D"]] == ["mean", 1.5, 2.5, 3.5, 4.5, 5.5]
    assert b"<f>" not in zipfile.ZipFile("t.xlsx").read("xl/worksheets/sheet1.xml")


def test_only_an_untouched_table_is_replaced(estimand):
    line = "regress d.csv 'Cut ~ w' --by site --table"
    estimand(f"{line} t.xlsx")
    estimand(f"{line} t.xlsx")
    (book := openpyxl.load_workbook("t.xlsx")).create_sheet("Mine")
    book.save("t.xlsx")
    for name in ("t.xlsx", "s.xlsx"):
        before = Path(name).read_bytes()
        assert "--force" in estimand.error(f"{line} {name}")
        assert Path(name).read_bytes() == before
    estimand(f"{line} t.xlsx --force")


def test_by_says_whether_the_groups_differ(estimand):
    assert "The groups differ" in estimand(f"fit d.csv Cut --by Line {TWO}")
    assert "The groups are not clearly different" in estimand("density d.csv Cut --by site")
    test = estimand.json("fit d.csv Cut --by Line --family normal")["comparison"]["test"]
    spreads = D.groupby("Line").Cut.var(ddof=0)
    assert test["statistic"] == pytest.approx(N * (np.log(D.Cut.var(ddof=0)) - np.log(spreads).mean()))
    test = estimand.json("fit d.csv Status --by Line")["comparison"]["test"]
    assert test["statistic"] == pytest.approx(0, abs=1e-9)


def test_groups_that_differ_only_in_spread(estimand):
    scores = stats.norm.ppf(np.linspace(0.02, 0.98, 25))
    pd.DataFrame({"g": np.repeat([1, 2], 25), "x": np.r_[scores, 3 * scores]}).to_csv("v.csv", index=False)
    assert estimand.json("fit v.csv x --by g --family normal --family logistic")["comparison"]["differ"]


def test_censored_groups_get_the_log_rank_test_within_any_strata(estimand):
    line = f"fit d.csv Cut --observed Status {TWO} --by Line"
    test = estimand.json(line)["comparison"]["test"]
    assert test["statistic"] == pytest.approx(survdiff(D.Cut, D.Status == "F", D.Line)[0])
    found = estimand.json("fit d.csv Cut --observed Status --family empirical --by Line --by site --versus a")
    within = survdiff(D.Cut, D.Status == "F", D.Line, strata=D.site)[0]
    assert found["comparison"]["test"]["statistic"] == pytest.approx(within)
    assert all(own["versus"] == ["a", own["key"][1]] for own in found["comparison"]["contrasts"])


def test_rows_without_a_key_or_a_value_are_left_out_of_the_test(estimand):
    line = "fit - x --by g --family exponential"
    rows = "g,x\na,1\na,3\nb,7\nb,20\n"
    assert estimand.json(line, rows + ",99\nc,\n")["comparison"] == estimand.json(line, rows)["comparison"]


def test_counts_are_compared_as_shares_of_their_trials(estimand):
    rows = "g,k,n\n" + "".join(f"a,{k},10\nb,{10 * k},100\n" for k in (3, 4, 5, 6, 7) * 4)
    test = estimand.json("fit - k --by g --family binomial --trials n", rows)["comparison"]["test"]
    assert test["statistic"] == pytest.approx(0, abs=1e-8)


def test_versus(estimand):
    found = estimand.json("fit d.csv Cut --by Line --family exponential --versus A --estimate mean --level 0.9")
    ratio = next(own for own in found["comparison"]["contrasts"] if (own["key"], own["kind"]) == ("b", "ratio"))
    means = D.groupby("Line").Cut.mean()
    exact = means["b"] / means["a"] / stats.f(32, 32).ppf([0.95, 0.05])
    assert [ratio["low"], ratio["high"]] == pytest.approx(exact, rel=2e-3)
    found = estimand.json("fit d.csv Cut --by site --family normal --versus 0 --table t.xlsx")["comparison"]
    spreads = D.groupby("site").Cut.var(ddof=0)
    assert found["parameters"]["sd"]["statistic"] == pytest.approx(
        N * (np.log(spreads.mean()) - np.log(spreads).mean())
    )
    assert list(pd.read_excel("t.xlsx", "Comparisons", engine="openpyxl").estimate) == pytest.approx(
        [c["value"] for c in found["contrasts"]]
    )


def test_pool(estimand):
    D.assign(g=np.arange(N) % 6).to_csv("p.csv", index=False)
    found = json.loads(estimand("fit p.csv Cut --by g --family lognormal --pool meanlog --json"))
    pooled = es.fit(es.LogNormal(), D.Cut, by=np.arange(N) % 6, pool="meanlog")
    assert (found["groups"][1]["params"], found["notes"]) == (pytest.approx(pooled[1].params), pooled.notes)


def test_columns_that_follow_a_plan_are_not_samples():
    plans = {"Cavity": np.resize([1, 2, 3, 4], 42), "Sample": np.arange(42) // 5, "Head": np.arange(42) // 2 % 3 + 1}
    samples = {"rare": np.r_[2, np.zeros(40), 2], "sorted": np.sort(np.random.default_rng(0).poisson(2, 42))}
    found = es.each(es.fit, es.Poisson(), plans | samples)
    assert (list(found.left_out), list(found)) == (list(plans), list(samples))


def comparison(estimand, table, options):
    return estimand.json(f"fit - x --by g {options}", pd.DataFrame(table).to_csv(index=False))["comparison"]


@pytest.mark.parametrize("family", ["--family poisson", "--family poisson --family geometric"])
def test_a_tally_is_compared_as_its_rows_are(estimand, family):
    rows = pd.DataFrame({"g": np.resize([1, 1, 2], 90), "x": np.random.default_rng(1).geometric(0.25, 90)})
    tally = pd.concat([rows.value_counts().reset_index(), pd.DataFrame({"g": [2], "x": [77], "count": [0]})])
    found, expected = (
        comparison(estimand, *own)["test"] for own in [(tally, f"{family} --weights count"), (rows, family)]
    )
    assert found["statistic"] == pytest.approx(expected["statistic"])
    assert "permutations" in found["method"]


def test_a_wrong_family_does_not_make_censored_groups_differ(estimand):
    lives, ends = np.tile(stats.weibull_min.ppf(np.linspace(0.005, 0.995, 100), 0.5), 2), np.repeat([0.3, 9.0], 100)
    table = {"g": ends, "x": np.minimum(lives, ends), "failed": 1 * (lives < ends)}
    found = comparison(estimand, table, "--observed failed --family exponential")
    assert (found["differ"], found["test"]["name"]) == (False, "Log-rank test")
    table["x"] = table["x"] * np.repeat([5, 1], 100)
    found = comparison(estimand, table, "--observed failed --family weibull")
    assert (found["differ"], found["test"]["name"]) == (True, "Likelihood ratio under Weibull")


def test_lots_that_vary_more_than_a_binomial_do_not_make_lines_differ(estimand):
    table = {"g": np.repeat([1, 2], 6), "x": [5, 60, 22, 11, 41, 30, 9, 75, 28, 18, 55, 43], "n": 400 + np.arange(12)}
    totals = pd.DataFrame(table).groupby("g").sum()
    assert stats.fisher_exact(np.c_[totals.x, totals.n - totals.x]).pvalue < 0.01
    assert comparison(estimand, table, "--family binomial --trials n")["differ"] is False


def test_long_groups_are_compared_by_ranks_whatever_the_family(estimand):
    g, x = np.resize([0, 1, 1], 6000), np.random.default_rng(2).lognormal(0, 1, 6000).round(1) + 1
    scores = stats.norm.ppf(stats.rankdata(x) / 6001)
    design = np.c_[np.ones(6000), scores, scores**2]
    explained = 1 - np.linalg.lstsq(design, g)[1][0] / (6000 * g.var())
    test = comparison(estimand, {"g": g, "x": x}, "--family normal")["test"]
    assert (test["statistic"], test["df"]) == (pytest.approx(6000 * explained), 2)


def test_against_shares_the_trials(estimand):
    k, n = np.array([5, 60, 22, 11, 41, 30, 9, 75]), 400 + np.arange(8)
    rows = pd.DataFrame({"k": k, "n": n}).to_csv(index=False)
    found = estimand.json("fit - k --family betabinomial --trials n --against binomial", rows)
    narrow = stats.binom.logpmf(k, n, k.sum() / n.sum()).sum()
    assert found["tests"][0]["statistic"] == pytest.approx(2 * (found["loglik"] - narrow))
