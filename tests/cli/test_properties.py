"""How a table is written down does not matter, and no file or command line ends in a traceback."""

import csv
import gzip
import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from refusals import MAY_REFUSE, must_answer

from estimand.cli.main import app
from estimand.data.files.options import FileError
from estimand.data.files.table import FileTable
from estimand.data.files.write import write_csv

quick = settings(
    max_examples=6, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
amounts = st.integers(-(10**9), 10**9).map(lambda cents: cents / 100)
LABELS = ["North", "São Paulo", "a, b", 'the "old" one', "x;y", "", "12b"]


@quick
@given(
    rows=st.lists(st.tuples(st.sampled_from(LABELS), amounts), min_size=3, max_size=12),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([".", ",", ".,", ",.", ", "]),
    title=st.sampled_from(["", "Sales, by town\n\n", "# exported 2024-01-05\n"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    first=st.booleans(),
    packed=st.booleans(),
)
def test_numbers_are_read_as_written_or_refused(
    estimand, rows, separator, marks, title, ending, encoding, first, packed
):
    def spelled(value):
        return f"{value:,.2f}".translate({ord("."): marks[0], ord(","): marks[1:]})

    lines = [("town", "amount"), *((town, spelled(value)) for town, value in rows)]
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending).writerows(
        line[::-1] if first else line for line in lines
    )
    contents = (title + text.getvalue()).encode(encoding)
    Path("t.csv").write_bytes(gzip.compress(contents) if packed else contents)
    try:
        assert FileTable("t.csv", wanted=["amount"]).numbers("amount").tolist() == [value for _, value in rows]
    except FileError as error:
        assert "total" in str(error)


@quick
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5), st.text(min_size=1))
def test_written_numbers_are_exact_and_text_is_no_formula(values, label):
    write_csv(file := io.BytesIO(), ["x", "label"], [[np.array(values), np.array([label] * len(values), object)]])
    _, *rows = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    assert [float(row[0]) for row in rows] == values
    assert not rows[0][1].lstrip(" \t\n").startswith(("=", "@"))


PIECES = [
    "x",
    "1",
    "2.5",
    "1,234",
    "-",
    "7:30",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\n",
    '"',
    "#",
    "{",
    "[",
    "]",
    ":",
    "é",
    "\0",
    "%",
]


@quick
@must_answer([("x\n1\n2.5\n",), ("x;é\n2.5;7:30\n1;-\n",)])
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), MAY_REFUSE)
def test_any_text_gives_a_column_or_our_error(estimand, text, may_refuse):
    Path("t.csv").write_text(text, encoding="utf-8")
    try:
        table = FileTable("t.csv")
        assert len(table.column("1").values) == len(table)
    except FileError as error:
        assert may_refuse and str(error)


@quick
@given(st.permutations(range(8)), st.sampled_from([1e-9, 1, 1e12]), st.sampled_from(["csv", "parquet", "xlsx"]))
def test_order_units_and_format_do_not_change_a_fit(estimand, order, unit, kind):
    x, w = np.array([3.1, 0.4, 9.2, 5.5, 1.7, 2.6, 7.3, 4.8]), np.arange(8) % 3 + 1
    frame = pd.DataFrame({"x": x * unit, "w": w}).iloc[list(order)]
    getattr(frame, f"to_{kind.replace('xlsx', 'excel')}")(f"t.{kind}", index=False)
    found = estimand.json(f"fit t.{kind} x --family normal --weights w")["params"]
    assert found == pytest.approx(
        {"mean": unit * np.repeat(x, w).mean(), "sd": unit * np.repeat(x, w).std()}, abs=0, rel=1e-9
    )


LINES = ["fit d.csv x --family gamma", "fit d.csv g", "fit d.csv x w --family multivariate-normal", "density d.csv x"]
LINES += ["posterior d.csv w --family poisson --prior flat", "regress d.csv 'x ~ w'", "update s.json d.csv --column x"]
LINES += ["krige d.csv x --coords w", "sample 'Normal(0, 1)'", "predict m.json", "predict m.json d.csv x", "families"]
VALUES = [
    "x",
    "w",
    "g",
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "inf",
    "nan",
    "",
    "normal",
    "kde",
    "mixture(normal, k=2)",
    "[1]",
    "sd=1",
]
COMMANDS = app.commands


@quick
@given(st.sampled_from(LINES).map(shlex.split), st.data())
def test_any_command_line_ends_without_a_traceback(estimand, words, data):
    Path("d.csv").write_text("x,w,g\n3.1,1,a\n0.4,0,b\n9.2,2,a\n5.5,1,b\n1.7,3,a\n2.6,1,b\n")
    Path("s.json").unlink(missing_ok=True)
    if not Path("m.json").exists():
        estimand("fit d.csv x --family gamma --save m.json")
    options = [own for own in COMMANDS[words[0]].params if own.opts[0].startswith("--")]
    for own in data.draw(st.lists(st.sampled_from(options), min_size=1, max_size=2)):
        words = [
            *words,
            own.opts[0],
            *(data.draw(st.sampled_from(VALUES)) for _ in range(own.nargs * (not own.is_flag))),
        ]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code in (0, 2) or result.stderr.splitlines()[-1].startswith("estimand: ")
