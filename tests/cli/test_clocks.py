"""Cells such as 0:12:30: durations, or times of day."""

import datetime
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

approx = pytest.approx
SHIFTS = pd.to_timedelta(["7:30:00", "8:15:36", "9:00:00", "12:45:00"])
HOURS = [7.5, 8.26, 9, 12.75]


def column(name, cells):
    return "".join(f'"{cell}"\n' if "," in cell else f"{cell}\n" for cell in [name, *cells])


@pytest.mark.parametrize(
    ("name", "cells", "options", "values"),
    [
        ("t", ["0:12:30", "0:09:00", "1:02:06"], "", [12.5 / 60, 0.15, 1.035]),
        ("t", ["18:30", "25:15", "31:00", "124:45"], "", [18.5, 25.25, 31, 124.75]),
        ("t", ["6:23.4", "7:01.2", "6:57.0"], "", [6.39, 7.02, 6.95]),
        ("t", ["0 days 08:00:00", "1 days 02:30:00", "-1 days +23:00:00"], "", [8, 26.5, -1]),
        ("t", ["8:00:00", "1 day, 2:30:00", "-0:30:00"], "", [8, 26.5, -0.5]),
        ("Call duration", ["7:30", "24:00", "9:15"], "", [7.5, 24, 9.25]),
        ("wait_time (m:ss)", ["7:30", "12:00", "9:15"], "", [7.5, 12, 9.25]),
        ("t", ["7:30", "25:00", "9:15"], "--period 0", [7.5, 25, 9.25]),
        ("t", ["7:30 PM", "8:00 AM", "9:15 AM"], "--period 0", [19.5, 8, 9.25]),
    ],
)
def test_durations_are_plain_numbers(name, cells, options, values, estimand):
    found = estimand.json(f"fit - --family normal {options}", column(name, cells))
    assert found["params"] == approx({"mean": np.mean(values), "sd": np.std(values)})
    assert "as durations" in found["file_notes"][0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t", ["0:12:30"] * 300 + ["22:10:00"]),
        ("t", ["1:10 AM", "2:20 a.m.", "3:00 AM"]),
        ("t", ["24:00", "24:00", "24:00", "22:10"]),
        ("wait began", ["7:30", "12:00", "9:15"]),
    ],
)
def test_times_of_day_stay_on_their_circle(name, cells, estimand):
    assert "Normal is not for a circle" in estimand.error("fit - --family normal", column(name, cells))


def test_a_family_for_a_circle_takes_the_small_hours_as_times(estimand):
    found = estimand.json("fit - --family vonmises", column("t", ["1:00", "2:00", "3:00"]))
    assert (found["params"]["period"], found["params"]["mean"]) == approx((24, 2))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["7:30", "25:10", "9:00"], "line 3: t is '25:10', which is not a time of day; if these are durations"),
        (["1:02:10", "59:30", "58:00", "57:10"], "line 3: t is '59:30', which could be hours or minutes"),
        (["0:02:10", "0:03:10", "DNF"], "line 4: t is 'DNF', which is not a duration"),
    ],
)
def test_doubtful_cells_are_refused(cells, cause, estimand):
    assert cause in estimand.error("fit -", column("t", cells))


@pytest.mark.parametrize("name", ["ms.parquet", "ns.parquet", "a.csv", "a.xlsx"])
def test_stored_durations_are_hours_in_any_format(name, estimand):
    frame, book = pd.DataFrame({"t": SHIFTS}), openpyxl.Workbook()
    frame.to_csv("a.csv", index=False)
    for unit in ("ms", "ns"):
        frame.astype(f"timedelta64[{unit}]").to_parquet(f"{unit}.parquet")
    for cell in ["t", *(datetime.timedelta(hours=hours) for hours in HOURS)]:
        book.active.append([cell])
    book.save("a.xlsx")
    found = estimand.json(f"fit {name} --family exponential --between 8:00:00 30:00:00 --save a.json")
    rate = 1 / np.mean(HOURS)
    assert found["params"]["rate"] == approx(rate)
    assert next(iter(found["estimates"].values()))["value"] == approx(np.exp(-8 * rate) - np.exp(-30 * rate))
    assert estimand.json(f"predict a.json {name}")["sf"] == approx(np.exp(-rate * np.array(HOURS)))


def test_a_stream_remembers_that_it_has_durations(estimand):
    Path("b.csv").write_text(column("t", ["7:00:00", "26:00:00"]))
    estimand("update s.json - --family exponential", column("t", ["0:30:00", "2:30:00"]))
    assert estimand.json("update s.json b.csv --family exponential")["params"]["rate"] == approx(4 / 36)


@pytest.mark.parametrize("by", ["", "--by till"])
def test_only_answers_that_are_times_of_day_are_shown_so(by, estimand):
    rows = "till,t\n" + "".join(f"a,{time}\n" for time in ("9:00", "10:30", "11:00", "11:30", "13:00"))
    asked = "--estimate mean --estimate 'isf(0.5)' --estimate 'quantile(0.75)-median' --between 0:00 24:00"
    output = estimand(f"fit - t --family vonmises {asked} {by}", rows).partition("Estimates")[2]
    assert re.search(r"mean:? +11:00", output)
    assert re.search(r"isf\(0.5\):? +11:00", output)
    assert re.search(r"-median:? +0\.\d\d", output)
    assert re.search(r"24:00:? +1\b", output)


def test_an_interval_all_round_the_clock_says_so(estimand):
    output = estimand("fit examples/shop.csv arrived --family vonmises --estimate mean --by till")
    assert re.search(r"side +mean +16:03 +any +any", output)
