"""Life data and laboratory results as they are kept: status codes, limits in cells, and dates."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import estimand as es
from estimand.report.findings import opening

TIMES = [2, 3, 4, 7]
# Three failures in 16 hours.
RATE = approx(3 / 16)


def lives(*codes, name="status"):
    return f"t,{name}\n" + "".join(f"{time},{code}\n" for time, code in zip(TIMES, codes, strict=True))


def rate(estimand, options, rows):
    return estimand.json(f"fit - --family exponential {options}", rows)["params"]["rate"]


@pytest.mark.parametrize(
    "codes",
    [
        ("F", "f ", "S", " F"),
        ("Failed", "FAILED", "suspended", "F"),
        ("dead", "Dead", "alive", "died"),
        ("event", "event", "Censored", "event"),
        ("D", "D", "A", "D"),
        ("F", "Ｆ", "C", "F"),  # noqa: RUF001
        ("failure", "failure", "Right-censored", "failure"),
    ],
)
def test_words_mean_the_same_whichever_option_names_them(estimand, codes):
    for option in ("--observed", "--censored"):
        assert rate(estimand, f"t {option} status", lives(*codes)) == RATE
    assert es.fit(es.Exponential(), es.Censored.right(TIMES, list(codes))).params["rate"] == RATE
    found = estimand.json("regress - 'Censored.right(t, status) ~ 1' --family exponential", lives(*codes))
    assert np.exp(-found["coef"]["Intercept"]) == RATE


@pytest.mark.parametrize("codes", [("T", "T", "F", "T"), ("y", "Yes", "N", "Y"), ("1", "1.0", "0", "TRUE")])
def test_flags_are_true_of_what_the_option_says(estimand, codes):
    assert rate(estimand, "t --observed status", lives(*codes)) == RATE
    assert rate(estimand, "t --censored status", lives(*codes)) == approx(1 / 16)


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ("--observed status=2", (2, 2, 1, 2)),
        ("--censored Status=x", ("a", "b", "X", "a")),
        ("--observed 'status=wear, crack'", ("wear", "crack", "", "Wear")),
        ("--censored status=S", ("", "", "S", "")),
        ("--observed status=a --censored status=b,blank", ("a", "a", "", "a")),
    ],
)
def test_codes_can_be_named(estimand, options, codes):
    assert rate(estimand, f"t {options}", lives(*codes)) == RATE


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ("--observed status", lives(*"FFFF"), "line 2: status is 'F', which could mean exact or censored"),
        ("--observed status", lives(*"FSXF"), "line 4: status is 'X'"),
        ("--observed status", lives(*"FSTF"), "--observed status=F"),
        ("--observed status", lives(*"1121"), "line 4: status is '2'"),
        ("--observed status", lives("yes", "failed", "no", "yes"), "line 2: status is 'yes'"),
        ("--observed status", lives("failed", "failed", "", "failed"), "line 4: status is blank"),
        ("--observed status", lives("ND", "detected", "ND", "ND"), "give --left"),
        ("--observed status --left", lives("failed", "failed", "running", "failed"), "leave out --left"),
        ("--observed status=F", lives("F", "failed", "S", "F"), "line 3: status is 'failed', which seems to mean"),
        ("--observed status=fial", lives(*"FFSF"), "never fial"),
        ("--observed status=a", lives("a", "b", "", "a"), "line 4: status is blank"),
        ("--observed status=a --censored status=b", lives(*"abca"), "line 4: status is 'c'"),
        ("--observed status=a --censored status=a", lives(*"abca"), "both name a"),
        ("--observed censored", lives(*"0010", name="censored"), "give --censored censored"),
        ("--censored failed", lives(*"1101", name="failed"), "give --observed failed"),
    ],
)
def test_a_code_in_doubt_is_refused(estimand, options, rows, message):
    assert message in estimand.error(f"fit - t {options}", rows)


def test_the_library_refuses_a_code_in_doubt():
    with pytest.raises(es.DataError, match="row 2 is 'X'"):
        es.Censored.right(TIMES, list("FSXF"))


LEVELS = np.round(np.random.default_rng(0).lognormal(0, 1, 60), 2)
CENSORED = stats.CensoredData(
    LEVELS[(LEVELS >= 0.5) & (LEVELS <= 4)], left=[0.5] * sum(LEVELS < 0.5), right=[4] * sum(LEVELS > 4)
)


def written(below="<0.5", above=">4"):
    return [below if level < 0.5 else above if level > 4 else str(level) for level in LEVELS]


@pytest.fixture(scope="module")
def expected():
    shape, _, scale = stats.lognorm.fit(CENSORED, floc=0)
    return approx([np.log(scale), shape], abs=2e-4)


@pytest.mark.parametrize(
    ("below", "above", "mark", "options"),
    [
        ("<0.5", ">4", ".", ""),
        ("< 0.5", "> 4", ",", ""),
        ("≤0.5", ">=4", ".", ""),
        ("ND (<0.5)", "4+", ".", ""),
        ("＜0.50", "≥ 4", ",", ""),  # noqa: RUF001
        ("ND", ">4", ".", "--detection-limit 0.5"),
        ("<LOD", ">4", ",", "--detection-limit lod"),
    ],
)
def test_limits_in_cells_are_censored_values(estimand, expected, below, above, mark, options):
    rows = "lead;lod\n" + "".join(f"{cell};0.5\n" for cell in written(below, above)).replace(".", mark)
    found = estimand.json(f"fit - lead --family lognormal {options}", rows)
    assert list(found["params"].values()) == expected
    assert f"{sum(LEVELS < 0.5)} below a limit and {sum(LEVELS > 4)} above" in found["file_notes"][0]


def test_limits_in_the_library(tmp_path, expected):
    pd.DataFrame({"lead": written("ND")}).to_csv(file := tmp_path / "lead.csv", index=False)
    for column in (pd.read_csv(file)["lead"], es.scan(file)["lead"], [*LEVELS[:1], *written()[1:]]):
        assert list(es.fit(es.LogNormal(), es.parse_censored(column, 0.5)).params.values()) == expected
    with pytest.raises(es.DataError, match="give limit"):
        es.parse_censored(["1", "ND"])


def test_a_count_under_five_is_at_most_four(estimand):
    def loss(mean):
        return (
            -stats.poisson.logpmf([5, 6, 8], mean).sum() - stats.poisson.logcdf(4, mean) - stats.poisson.logsf(9, mean)
        )

    found = estimand.json("fit - --family poisson", "<5\n5\n6\n8\n>9\n")["params"]["rate"]
    assert found == approx(optimize.minimize_scalar(loss, bounds=(1, 20)).x, rel=1e-4)


def test_limits_by_every_route(estimand, expected):
    rows = pd.DataFrame({"lead": written(), "site": "a", "x": np.arange(60) % 2})
    rows.to_csv("all.csv", index=False)
    rows[:30].to_csv("a.csv", index=False)
    rows[30:].to_csv("b.csv", index=False)
    estimand("update s.json a.csv --column lead --family lognormal")
    (group,) = estimand.json("fit all.csv lead --family lognormal --by site")["groups"]
    for found in (estimand.json("update s.json b.csv"), group):
        assert list(found["params"].values()) == expected
    centre = approx(expected.expected[0], abs=2e-4)
    for model in ("'lead ~ 1' --family lognormal", "'log(lead) ~ 1'"):
        assert estimand.json(f"regress all.csv {model}")["coef"]["Intercept"] == centre
    assert len(estimand.json("regress all.csv 'log(lead) ~ x' --by site")["groups"]) == 1
    assert "left-censored" in estimand("posterior all.csv lead --family lognormal --prior weak")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("regress - 'y ~ x'", "x is censored in line 3, but only the response"),
        ("regress - 'y ~ log(x)'", "log(x) is censored in line 3"),
        ("regress - 'I(2 * x) ~ y'", "only a logarithm or a square root"),
        ("fit - y --weights x", "line 3: x is '<2', a limit and not a value"),
        ("fit - x y", "line 3: x is '<2', a limit and not a value"),
        ("fit - z", "line 4: z is 'ND', a limit with no number; write it as in <0.5, or give --detection-limit\n"),
    ],
)
def test_a_limit_that_cannot_be_used(estimand, line, message):
    assert message in estimand.error(line, "x,y,z\n1,1,1.5\n<2,2,2.5\n3,4,ND\n5,3,1\n")


START = [datetime.date(2023, 1, 5), datetime.date(2023, 2, 20), datetime.date(2023, 3, 1), datetime.date(2024, 2, 1)]
END = [datetime.date(2023, 1, 25), datetime.date(2023, 3, 2), None, datetime.date(2024, 3, 1)]
# Three failures, in 20 + 10 + 29 days and the 397 of the unit that still runs.
DAYS = 456
DATES = "--start-date installed --end-date removed"


def dated(form):
    ends = (end.strftime(form) if end else "" for end in END)
    return "installed;removed;status\n" + "".join(
        f"{start.strftime(form)};{end};{code}\n" for start, end, code in zip(START, ends, "FS F", strict=True)
    )


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y 00:00", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%Y-%m-%dT00:00Z"]
)
def test_durations_from_dates(estimand, form):
    assert rate(estimand, f"{DATES} --as-of 2024-04-01", dated(form)) == approx(3 / DAYS)


def test_dates_with_a_unit_a_status_and_a_formula(estimand):
    options, rows = f"{DATES} --as-of '1 April 2024'", dated("%Y-%m-%d")
    assert rate(estimand, f"{options} --time-unit hours", rows) == approx(3 / DAYS / 24)
    assert rate(estimand, f"{options} --observed status", rows) == approx(2 / DAYS)
    for response, failures in (("days", 3), ("Censored.right(days, status)", 2)):
        found = estimand.json(f"regress - '{response} ~ 1' --family exponential {options}", rows)
        assert np.exp(found["coef"]["Intercept"]) == approx(DAYS / failures)


def test_a_unit_with_no_end_needs_no_status(estimand):
    rows, options = dated("%Y-%m-%d").replace(";F", ";failed").replace(";S", ";failed"), f"{DATES} --as-of 2024-04-01"
    assert rate(estimand, f"{options} --observed status", rows) == approx(3 / DAYS)
    found = estimand.json(f"regress - 'Censored.right(days, status) ~ 1' --family exponential {options}", rows)
    assert np.exp(found["coef"]["Intercept"]) == approx(DAYS / 3)
    assert "line 4 has a status that contradicts" in estimand.error(
        f"fit - {options} --observed status", rows.replace("; ", ";failed")
    )


def test_times_zones_and_a_failure_on_the_first_day(estimand):
    rows = "installed,removed\n2024-03-30T12:00+01:00,2024-03-31T12:00+02:00\n2024-01-01 8:00 AM,2024-01-01 9:00 PM\n"
    assert rate(estimand, f"{DATES} --time-unit hours", rows) == approx(2 / (23 + 13))
    found = rate(estimand, DATES, "installed,removed\n2024-01-01,2024-01-01\n2024-01-01,2024-01-04\n")
    assert found == approx(1 / stats.expon.fit(stats.CensoredData([3], left=[1]), floc=0)[1], rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("01/02/2024,03/04/2024", "", "line 2: installed is '01/02/2024', whose order is in doubt"),
        ("13/02/2024,03/14/2024", "", "line 2: removed is '03/14/2024', but the dates are in the order dmy"),
        ("2024-01-02,2024-02-30", "", "line 2: removed is '2024-02-30', which is not a date"),
        ("2024-01-02,2024-02-03\n2024-01-02,", "", "line 3: removed is blank, as for a unit still running"),
        ("2024-01-02,9999-12-31", "", "give --as-of"),
        ("2024-01-02,2024-01-01", "", "line 2: removed (2024-01-01) is before installed (2024-01-02)"),
        ("2024-01-02,2024-03-01", "--as-of 2024-02-01", "line 2: removed (2024-03-01) is after 2024-02-01"),
        ("2024-01-02,2024-01-03\n2024-03-01,", "--as-of 2024-02-01", "line 3: --as-of is before installed"),
        ("2024-01-02,2024-01-03", "--as-of 01/02/2024", "--as-of takes a date such as"),
        ("2024-01-02,2024-01-03", "hours", "the column days"),
        ("\n".join(f"2024-0{n}-0{n},13/12/2024" for n in range(1, 8)), "", "swapped their days and months"),
    ],
)
def test_dates_in_doubt_are_refused(estimand, rows, options, message):
    assert message in estimand.error(f"fit - {DATES} {options}", f"installed,removed\n{rows}\n")


def test_a_stream_remembers_its_dates_and_codes_but_not_how_recent_it_is(estimand):
    Path("a.csv").write_text(dated("%d/%m/%Y"))
    Path("b.csv").write_text("installed,removed,status\n01/05/2024,11/05/2024,F\n")
    Path("c.csv").write_text("installed,removed,status\n01/06/2024,,S\n")
    estimand(f"update s.json a.csv --family exponential {DATES} --as-of 2024-04-01 --observed status")
    assert estimand.json("update s.json b.csv")["params"]["rate"] == approx(3 / (DAYS + 10))
    assert "give --as-of" in estimand.error("update s.json c.csv")
    assert estimand.json("update s.json c.csv --as-of 2024-06-05")["params"]["rate"] == approx(3 / (DAYS + 14))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        *((name, "--censored", "--observed") for name in ("Censored?", "IsCensored", "Censored (1=yes)", "CNSR")),
        *((name, "--censored", "--observed") for name in ("never_failed", "still running flag")),
        *((name, "--observed", "--censored") for name in ("Failed?", "failure_flag", "not_censored")),
    ],
)
def test_flags_cannot_be_read_against_their_name(estimand, name, right, wrong):
    rows = lives(*((1, 1, 0, 1) if right == "--observed" else (0, 0, 1, 0)), name=name)
    assert rate(estimand, f"t {right} '{name}'", rows) == RATE
    assert "opposite of its name" in estimand.error(f"fit - t {wrong} '{name}'", rows)


@pytest.mark.parametrize(
    ("options", "rows", "words"),
    [
        ("--observed detected", lives(*"YYNY", name="detected"), "give --left"),
        ("--censored below_lod", lives(0, 0, 1, 0, name="below_lod"), "give --left"),
        ("--censored status=<", lives("", "", "<", ""), "line 4: status is '<', which marks a value below"),
        ("--observed status=ok", lives("ok", "ok", "ND", "ok"), "give --left"),
        ("--censored status=< --left", lives(*"=><="), "line 3: status is '>', which marks a value above"),
        ("--observed status", lives(1, -1, 0, 1), "line 3: status is '-1'"),
    ],
)
def test_a_value_is_not_censored_on_the_wrong_side(estimand, options, rows, words):
    assert words in estimand.error(f"fit - t {options}", rows)


def test_a_status_that_is_not_used_is_pointed_out(estimand):
    notes = estimand.json("fit - t --family exponential", lives(*"FFSF"))["file_notes"]
    assert notes == ["The statuses in status are not used; give --observed status."]
    assert not estimand.json("fit - t --family exponential", lives(*"ABCD")).get("file_notes")


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ("2024-01-01,2999-12-31", "", "line 3: b (2999-12-31) is after today"),
        ("1899-12-30,2024-03-01", "", "line 3: a (1899-12-30) is how a date of zero"),
        ("2024-01-01,?", "--as-of 2025-01-01", "line 3: b (?) is not known"),
        ("2024-01-01,2024-03-01", "--each", "leave out --each"),
    ],
)
def test_dates_that_stand_for_something_else_are_refused(estimand, row, options, words):
    rows = f"a,b,z\n2024-01-01,2024-02-01,1.5\n{row},2.5\n"
    assert words in estimand.error(f"fit - --start-date a --end-date b {options}", rows)


def test_only_commands_that_take_dates_list_them(estimand):
    listed = [
        name for name in ("fit", "update", "predict", "sample", "krige") if "--as-of" in estimand(f"{name} --help")
    ]
    assert listed == ["fit", "update"]


def test_a_stream_of_sums_says_how_to_add_limits(estimand):
    Path("a.csv").write_text("x\n1.25\n2.5\n3.75\n")
    Path("b.csv").write_text("x\n<0.5\n7.1\n4.3\n")
    estimand("update s.json a.csv --family lognormal")
    before = Path("s.json").read_bytes()
    assert "start a new stream that has this file first" in estimand.error("update s.json b.csv")
    assert Path("s.json").read_bytes() == before
    assert estimand.json("update new.json b.csv a.csv --family lognormal")["n"] == 6


@pytest.mark.parametrize(
    ("name", "last", "options", "is_life"),
    [("coli", ">30", "", False), ("run_hours", ">30", "", True), ("Laufzeit", "30", "--observed status", True)],
)
def test_lives_are_told_from_readings_even_after_saving(estimand, name, last, options, is_life):
    rows = f"{name},status\n" + "".join(f"{value},failed\n" for value in (3.5, 5.2, 8.1, 13.7, 21.3, last))
    estimand(f"fit - {name} --family exponential {options} --save fit.json", rows)
    headline = opening(es.load("fit.json"), 0.95).headline
    b10 = -np.log(0.9) * 81.8 / (5 + (last == "30"))
    assert headline.startswith(f"The B10 life is {b10:.1f} ") if is_life else "B10" not in headline


@pytest.mark.parametrize(("codes", "no"), [((0, 0, 1, 0), "0"), ("NNYN", '"N"')])
def test_a_formula_does_not_read_flags_against_their_name(estimand, codes, no):
    rows, line = lives(*codes, name="censored"), "regress - 'Censored.right(t, {}) ~ 1' --family exponential"
    assert "opposite of the name censored" in estimand.error(line.format("censored"), rows)
    assert np.exp(-estimand.json(line.format(f"censored == {no}"), rows)["coef"]["Intercept"]) == RATE
    Path("lives.csv").write_text(rows)
    for frame in (pd.read_csv("lives.csv"), es.scan("lives.csv")):
        with pytest.raises(es.DataError, match="opposite of the name"):
            es.regress("Censored.right(t, observed=censored) ~ 1", frame, es.Exponential())


@pytest.mark.parametrize("line", ["fit - coli --family lognormal", "regress - 'log(coli) ~ 1'"])
def test_readings_over_a_limit_are_not_counted_as_failures(estimand, line):
    assert "(3 exact, 1 right-censored)" in estimand(line, "coli\n3.5\n5.2\n8.1\n>30\n")


def test_each_column_is_told_as_lives_or_readings(estimand):
    values = [*np.random.default_rng(0).uniform(1, 29, 20).round(2), ">30"]
    estimand("fit - --each --family weibull --report r.html", "coli,hours\n" + "".join(f"{x},{x}\n" for x in values))
    sections = Path("r.html").read_text("utf-8").split("<section")[1:]
    assert [("B10" in own, "failures" in own) for own in sections] == [(False, False), (True, True)]
