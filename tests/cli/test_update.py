"""update adds each row once: none is lost, none is doubled, and a doubt stops it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import estimand as es
from estimand.cli.added.checksums import COARSE, FINE, Checksums, Values
from estimand.cli.added.overlaps import Comparison
from estimand.cli.added.sources import AddedSource, Origin
from estimand.data.files.table import FileTable

approx = pytest.approx
rng = np.random.default_rng(5)
X = rng.gamma(3, 20, 300).round(2)
LIVES = pd.DataFrame({"t": X, "failed": rng.integers(0, 2, 300), "w": rng.integers(1, 4, 300), "g": X // 1 % 2})
RELEASED = Path(__file__).parent / "released_stream.json"


def write(name, values, spelling="{}"):
    """Beside a column that is not in use."""
    lines = "".join(f"{os.urandom(2).hex()}z,{spelling.format(value)}\n" for value in values)
    Path(name).write_text("note,x\n" + lines)


@pytest.fixture
def add(estimand):
    def run(name, values=None, options="", spelling="{}"):
        if values is not None:
            write(name, values, spelling)
        estimand(f"update s.json {name} --column x --family normal {options}")
        return es.load("s.json")

    return run


@pytest.fixture
def refusal(estimand):
    def run(name, values, options="", spelling="{}"):
        before = Path("s.json").read_bytes()
        write(name, values, spelling)
        message = estimand.error(f"update s.json {name} {options}")
        assert Path("s.json").read_bytes() == before
        return message

    return run


def is_of(stream, values):
    return stream.n == len(values) and stream.fit().params == approx({"mean": np.mean(values), "sd": np.std(values)})


@pytest.mark.parametrize(
    "later",
    [X[:100], X[:150], np.r_[X[100:150], X[:100]], np.r_[X[200:], X[:100], X[100:200]], np.sort(X[:100])],
    ids=["saved again", "grown", "newest first", "in the middle", "sorted"],
)
def test_an_earlier_file_is_skipped_wherever_it_stands(add, later):
    add("a.csv", X[:100])
    assert is_of(add("b.csv", later, spelling="{:.4f}"), later)
    assert is_of(add("c.csv", X[:100]), later)


def test_values_are_known_in_another_format_and_at_fifteen_digits(add):
    add("a.csv", values := rng.normal(size=50))
    pd.DataFrame({"x": values}).to_parquet("a.parquet")
    assert add("a.parquet").n == add("b.csv", values, spelling="{:.15g}").n == 50


def test_short_files_are_known_once_they_are_joined(add):
    for day, value in enumerate(X[:12]):
        add(f"{day}.csv", [value])
    assert is_of(add("all.csv", X[:14]), X[:14])


def test_blank_rows_are_counted_once(add):
    add("a.csv", ["", *X[:20], ""])
    stream = add("a.csv", ["", *X[:20], "", "", *X[20:30]])
    assert is_of(stream, X[:30])
    assert stream.n_missing == add("b.csv", X[:30]).n_missing == 3


@pytest.mark.parametrize("values", [X, X.round(-1), np.arange(300.0)], ids=["fine", "coarse", "sorted"])
@pytest.mark.parametrize("rows", [30, 200])
def test_an_edit_stops_it_until_the_overlap_is_skipped(add, refusal, values, rows):
    add("a.csv", values[:rows])
    edited = values + (np.arange(300) == rows // 2)
    assert f"line 2 to line {rows + 1} overlap what was added from a.csv" in refusal("b.csv", edited[:250])
    assert is_of(add("b.csv", options="--skip-overlap"), values[:250])
    assert is_of(add("b.csv", edited), values)


def test_a_half_written_line_is_named(add, refusal):
    add("a.csv", [*X[:99], 1])
    assert "line 101, which differs, as if that had been read while half written" in refusal("a.csv", X)


@pytest.mark.parametrize(("rows", "step"), [(20, 7), (200, 100)])
def test_a_moving_window_adds_its_new_rows_when_told(add, refusal, rows, step):
    add("a.csv", X[:rows])
    assert "overlap" in refusal("b.csv", X[step : rows + step])
    assert is_of(add("b.csv", options="--skip-overlap"), X[: rows + step])


def test_other_overlaps_are_refused(add, refusal):
    add("a.csv", (values := rng.normal(size=300))[:200])
    assert "rounded" in refusal("b.csv", values, spelling="{:.8g}")
    assert "removed" in refusal("b.csv", np.delete(values, [3, 90]))
    assert "overlap" in refusal("b.csv", values[:120])
    assert "another order" in refusal("b.csv", np.sort(values), "--skip-overlap")


@pytest.mark.parametrize("spelling", ["{:.3f}", "{:.2f}", "{:.0f}", "{:.3g}"])
def test_a_rounded_copy_stops_it(add, refusal, spelling):
    add("a.csv", (values := np.random.default_rng(1).gamma(4, 5, 220))[:200])
    assert "line 2 to line 201 seem to be its earlier version, rounded" in refusal("a.csv", values, spelling=spelling)
    assert add("a.csv", options="--skip-overlap").n == 220


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ("--observed ended", lambda rows: {"t": rows.t + 3 * (1 - rows.ended)}),
        ("--observed ended", lambda rows: {"ended": 1 - rows.ended}),
        ("--by g", lambda rows: {"g": rows.g.str.upper()}),
        ("--weights w", lambda rows: {"w": 2 * rows.w}),
    ],
    ids=["followed up", "censoring", "keys", "weights"],
)
def test_the_same_rows_stop_it_when_most_have_changed(estimand, options, change):
    rows = LIVES.assign(ended=(np.random.default_rng(1).random(300) < 0.3) * 1, g=LIVES.g.map({0: "a", 1: "b"}))
    rows.to_csv("a.csv", index=False)
    estimand(f"update s.json a.csv --column t --family exponential {options}")
    rows.assign(**change(rows)).to_csv("a.csv", index=False)
    assert "line 2 to line 301 overlap its earlier version" in estimand.error("update s.json a.csv")


def test_tables_of_counts_may_list_the_same_values(estimand):
    counts = np.random.default_rng(1).integers(1, 200, (3, 90))
    for own in counts:
        pd.DataFrame({"g": np.arange(90) // 30, "x": np.arange(90) % 30, "w": own}).to_csv("a.csv", index=False)
        found = estimand.json("update s.json a.csv --column x --weights w --by g --family poisson")
    assert sum(group["n"] for group in found["groups"]) == counts.sum()


@pytest.mark.parametrize("rows", [200, 1000])
@pytest.mark.parametrize("digits", [2, 12])
def test_a_few_rows_repeated_from_the_end_of_a_file_are_found(add, refusal, rows, digits):
    values = np.random.default_rng(1).gamma(4, 5, 2 * rows).round(digits)
    add("a.csv", values[:rows])
    assert "line 2 to line 4 overlap a part of" in refusal("b.csv", values[rows - 3 :])
    assert is_of(add("b.csv", options="--skip-overlap"), values)


def test_a_log_may_restart_and_then_grow(add, refusal):
    add("log.csv", X[:20])
    add("log.csv", [17.31, 22.08])
    assert is_of(add("log.csv", [17.31, 22.08, *X[20:23]]), [17.31, 22.08, *X[:23]])
    add("counts.csv", [0, 1])
    add("counts.csv", [2, 0, 3, 1])
    assert "chance could explain" in refusal("counts.csv", [2, 0, 3, 1, 2])


def test_a_file_that_is_written_afresh_may_repeat_a_count_or_two(add):
    days = [[1], [3], [3, 0], [3, 0, 2], [2, 1], [2, 1, 1, 4]]
    assert [add("today.csv", day).n for day in days] == [1, 2, 4, 7, 9, 13]


def test_a_rotated_log_may_come_back_longer(add, refusal):
    add("log.csv", X[:50])
    add("log.csv", X[:100])
    assert is_of(add("log.csv", X[100:]), X)
    add("rare.csv", [0] * 5)
    add("rare.csv", [0] * 8, "--skip-overlap")
    assert "--again if it was started afresh" in refusal("rare.csv", [1, *[0] * 8, 1])


@pytest.mark.parametrize(
    ("first", "second"), [([3], [3]), ([0] * 20, [0] * 22 + [1, 0, 1]), ([0] * 95 + [1] * 5,) * 2, ([1299.99],) * 2]
)
def test_what_chance_can_explain_is_added_unless_the_file_is_untouched(add, estimand, first, second):
    add("a.csv", first)
    add("b.csv", second)
    assert "as chance might" in estimand.stderr
    write("c.csv", [7])
    assert add("a.csv b.csv c.csv").n == len(first) + len(second) + 1


def test_a_name_is_asked_about_once(add, refusal):
    add("log.csv", [0] * 5)
    assert "chance could explain" in refusal("log.csv", [0] * 8)
    assert add("log.csv", options="--skip-overlap").n == 8
    assert add("log.csv", [0] * 11).n == 11
    add("today.csv", [3])
    assert "chance could explain" in refusal("today.csv", ["3.0"])
    assert add("today.csv", options="--again").n == 13
    assert add("today.csv", [3]).n == 14


UNRELATED = {
    "rare events": lambda rng, n: rng.random(n) < 0.02,
    "counts": lambda rng, n: rng.poisson(3, n),
    "sorted lives": lambda rng, n: np.sort(np.ceil(100 * rng.weibull(2, n))),
    "slow drift": lambda rng, n: np.cumsum(rng.normal(0, 0.07, n)).round(1),
    "shops": lambda rng, n: (1.5 ** (np.arange(n) * 7 % 31) * rng.normal(100, 1, n)).round(2),
    "prices": lambda rng, n: rng.choice([4.99, 9.99, 19.99, 149, 1299.99], n),
}


@pytest.mark.parametrize("kind", UNRELATED)
def test_unrelated_files_are_neither_skipped_nor_refused(kind):
    rng, sources = np.random.default_rng(0), {}
    for place, rows in enumerate([1, 3, 10, 50, 500] * 6):
        values = Values([UNRELATED[kind](rng, rows).astype(float)], None, None, [])
        origin, sums = Origin(f"{place}.csv", ""), (Checksums(values, FINE), Checksums(values, COARSE))
        compared = Comparison(sources, origin, *sums, False)
        assert not compared.known.any()
        assert not compared.overlaps
        sources[place] = AddedSource.of(origin, {}, *sums, 0, False)


@pytest.mark.parametrize(
    "options",
    ["--observed failed", "--censored 2 --left", "--weights w --weight-kind sampling", "--by g", "--missing 7"],
)
def test_the_stream_remembers_its_columns_and_options(estimand, options):
    rows = LIVES.assign(t=LIVES.t.mask(LIVES.index % 50 == 0, 7))
    rows.to_csv("all.csv", index=False)
    rows[:100].to_csv("a.csv", index=False)
    rows[100:][["g", "w", "t", "failed"]].to_csv("b.csv", index=False)
    estimand(f"update s.json a.csv --column 1 --family weibull {options}")
    found = estimand.json("update s.json b.csv")
    assert "like the stream's earlier rows" in estimand.stderr
    expected = estimand.json(f"fit all.csv t --family weibull {options}")
    for ours, theirs in zip(found.get("groups", [found]), expected.get("groups", [expected]), strict=True):
        assert (ours["n"], ours["params"]) == (theirs["n"], approx(theirs["params"]))


def test_an_option_changes_only_when_the_file_calls_for_it(estimand):
    LIVES[:100].to_csv("a.csv", index=False)
    LIVES[100:200].to_csv("b.csv", index=False)
    LIVES[200:].rename(columns={"failed": "dead"}).to_csv("c.csv", index=False)
    estimand("update s.json a.csv --column t --observed failed --family exponential")
    assert "is not the --observed failed" in estimand.error("update s.json b.csv --censored failed")
    assert "other options" in estimand.error("update s.json a.csv --weights w")
    assert "--observed ''" in estimand.error("update s.json c.csv")
    estimand("update s.json b.csv --observed ''")
    failures = LIVES.failed[:100].sum() + 100 + LIVES.failed[200:].sum()
    assert estimand.json("update s.json c.csv --observed dead")["params"]["rate"] == approx(failures / X.sum())


def test_a_key_is_one_group_however_its_file_types_it(estimand):
    estimand("update s.json - --column x --by g --family poisson", "g,x\n1,2\n2,5\n")
    groups = estimand.json("update s.json -", "g,x\n1,4\nA,1\n")["groups"]
    assert {str(group["key"]): group["params"]["rate"] for group in groups} == {"1": 3, "2": 5, "A": 1}


def test_checksums_are_those_that_saved_streams_have():
    """They are part of the format. A run of rows has the same one wherever it stands."""
    sums = Checksums(Values([np.r_[np.zeros(70_000), 1.5, -2.25, 1e300]], None, None, []), FINE)
    alone = Checksums(Values([np.array([1.5, -2.25, 1e300])], None, np.ones(3), []), FINE)
    assert sums.ordered([70_000], 3) == alone.ordered([0], 3) == 13036091596181150157


@pytest.mark.parametrize("text", ["", "note,x\n"])
def test_a_file_without_rows_is_skipped_among_others(add, estimand, text):
    Path("empty.csv").write_text(text)
    write("a.csv", X)
    assert "empty.csv: it " in estimand.error("update s.json empty.csv --column x")
    assert is_of(add("empty.csv a.csv"), X)
    assert "so it is skipped" in estimand.stderr


def test_a_failed_update_adds_nothing(add, refusal):
    add("a.csv", X[:5])
    refusal("b.csv", X[5:9], "--quantile 2")


def test_a_stream_of_the_first_release_goes_on(estimand):
    """It had the first 40 of these rows, with `--column t --observed failed --family exponential`."""
    shutil.copy(RELEASED, "s.json")
    lines = ["t,failed\n", *(f"{i * 37 % 101 + 1}.50,{i % 2}\n" for i in range(60))]
    Path("old.csv").write_text("".join(lines[:41]))
    Path("grown.csv").write_text("".join(lines))
    Path("resaved.csv").write_text("".join(lines).replace(".50", ".5"))
    assert "has censored rows" in estimand.error("update s.json grown.csv --column t")
    assert estimand.json("update s.json old.csv --observed failed")["n"] == 40
    found = estimand.json("update s.json resaved.csv grown.csv")
    assert (found["n"], found["params"]["rate"]) == (60, approx(30 / pd.read_csv("grown.csv").t.sum()))


@pytest.mark.usefixtures("estimand")
def test_each_format_has_the_digest_that_the_first_release_gave_it():
    rows = pd.DataFrame({"x": [1.0, 1e-7, 2.5], "note": ["a\r\nb", "c", None]})
    rows.to_csv("d.csv", index=False)
    rows.to_excel("d.xlsx", index=False)
    rows.assign(t=pd.date_range("2024", periods=3, freq="1500ms")).to_parquet("d.parquet")
    Path("d.jsonl").write_text('{"x": 1, "k": 1}\n{"x": 1e-7, "k": 2}\n{"x": 2.50, "k": 3}\n')
    released = {
        "d.csv": "e5120d165a385fd8c23c3b0c4c9499ae",
        "d.xlsx": "2e39928433abb1f808978a2c1a3a44e6",
        "d.parquet": "9366e737ef20c2a2f2dbfff24fe071e1",
        "d.jsonl": "ddf47046104a2c0774d8fef139864d60",
    }
    assert {name: FileTable(name).digests([3])[3] for name in released} == released


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_stream_that_holds_rows_is_private_and_its_fit_is_not(estimand):
    write("a.csv", X)
    estimand("update s.json a.csv --column x --family weibull")
    assert "`estimand predict s.json --save FIT.json`" in estimand.stderr
    assert Path("s.json").stat().st_mode & 0o777 == 0o600
    estimand("update s.json -", "x\n5\n")
    assert estimand.stderr == ""
    estimand("predict s.json --save fit.json")
    assert Path("fit.json").stat().st_mode == Path("a.csv").stat().st_mode
    assert es.load("fit.json").n == 301


def test_an_update_waits_for_another_and_sees_its_rows(add):
    stream = add("a.csv", X[:100])
    write("b.csv", X[200:])
    code = "from estimand.cli import main, update; update._QUIET_WAIT_SECONDS = 0; main.app()"
    line = [sys.executable, "-c", code, "update", "s.json", "b.csv"]
    with FileLock(".s.json.lock"):
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert b"waiting" in process.stderr.readline()
        stream.update(X[100:200]).save("s.json")
    process.communicate()
    assert is_of(es.load("s.json"), X)
