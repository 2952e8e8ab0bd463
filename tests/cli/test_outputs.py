"""What the command's outputs may replace, who may read them, and what a failure or a signal leaves behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import estimand as es

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and signals")
FIT = "fit d.csv x --family normal --by g"
OUTPUTS = ["--save o.json", "--table o.csv", "--plot o.png", "--plot o.svg", "--plot o.pdf", "--report o.html"]


@pytest.fixture(autouse=True)
def _rows(estimand, monkeypatch):
    x = np.random.default_rng(0).gamma(3, 2, 30).round(3)
    Path("d.csv").write_text("g,x\n" + "".join(f"{'ab'[i % 2]},{value}\n" for i, value in enumerate(x)))
    monkeypatch.setattr("estimand.report.page._pictures", lambda *_: [])


@pytest.mark.parametrize("name", ["thesis.png", "thesis.svg", "thesis.pdf"])
def test_a_plot_does_not_replace_the_users_own_figure(estimand, name):
    Figure().savefig(name)
    before = Path(name).read_bytes()
    assert "is not a plot from estimand" in estimand.error(f"{FIT} --plot {name}")
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_output_replaces_its_own_kind_and_no_other(estimand, output):
    path = Path(output.split()[1])
    path.touch()
    estimand(f"{FIT} {output}")
    estimand(f"{FIT} {output}")
    for other in ('{"my": "notes"}', "g,n,error\na,1,0.5\n", '<?xml version="1.0"?><svg/>', "%PDF-1.4\n", "<html>"):
        path.write_text(other)
        assert "--force" in estimand.error(f"{FIT} {output}")
        assert path.read_text() == other
    estimand(f"{FIT} {output} --force")
    assert path.read_bytes() != other.encode()


@pytest.mark.parametrize("line", ["posterior d.csv x --family normal --prior jeffreys", "regress d.csv 'x ~ 1'"])
def test_every_kind_of_table_is_refreshed(estimand, line):
    estimand(f"{line} --by g --table o.csv")
    estimand("fit d.csv x --family normal --family gamma --by g --table o.csv")
    estimand(f"{line} --by g --table o.csv")


def test_a_stream_is_not_replaced_by_a_fit(estimand):
    es.RobbinsMonro(es.Normal()).update([1.0, 2.0]).save("steps.json")
    estimand("update s.json d.csv --column x --family normal")
    for name in ("s.json", "steps.json"):
        assert "is a stream" in estimand.error(f"{FIT} --save {name}")
    assert "would overwrite" in estimand.error("update s.json --save s.json --force")
    assert isinstance(es.load("s.json"), es.Online)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_failed_write_leaves_the_old_file_and_names_it(estimand, monkeypatch, output):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := Path(output.split()[1])).write_text("old")
    before = set(Path().iterdir())
    monkeypatch.setattr(os, "fsync", full)
    assert estimand.error(f"{FIT} {output} --force") == f"estimand: {path}: No space left on device\n"
    assert (path.read_text(), set(Path().iterdir())) == ("old", before)


@posix
def test_a_file_that_holds_rows_is_private_and_says_so(estimand):
    Path("usual").touch()
    usual = Path("usual").stat().st_mode
    estimand("fit d.csv x --family gamma --save o.json")
    assert (Path("o.json").stat().st_mode, estimand.stderr) == (usual, "")
    estimand("density d.csv x --save o.json")
    assert "o.json holds values from the rows" in estimand.stderr
    assert Path("o.json").stat().st_mode & 0o777 == 0o600


def test_a_long_model_is_no_file_name(estimand):
    parts = ", ".join(f"Normal({mean}, 0.001)" for mean in range(30))
    draws = estimand.json(f"sample 'Mixture([{parts}], weights={[1 / 30] * 30})' --seed 0")["x"]
    assert draws == pytest.approx(np.round(draws), abs=0.01)


def started(line, code="", **options):
    """The real entry point, after `code`, with a temporary folder of its own."""
    Path("tmp").mkdir(exist_ok=True)
    script = f"import os, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{code}\n"
    return subprocess.Popen(
        [sys.executable, "-c", script + "from estimand.__main__ import main\nmain()", *line.split()],
        env=os.environ | {"TMPDIR": str(Path("tmp").resolve()), "PYTHONIOENCODING": "cp1252"},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def test_an_input_is_not_replaced_through_standard_input():
    with open("d.csv") as rows:
        _, error = started("fit - x --by g --table d.csv", stdin=rows).communicate()
    assert b"which is an input" in error


def test_rows_are_printed_as_utf_8_on_any_console():
    es.fit(es.Normal(), [0, 2]).save("m.json")
    Path("n.csv").write_text("name,x\nŁukasz 王,1\n", encoding="utf-8")
    output, _ = started("predict m.json n.csv x").communicate()
    assert output.decode().splitlines()[1].startswith("Łukasz 王,1,")
    assert not list(Path("tmp").iterdir())


WHILE = {
    "importing": "import sys\nsys.addaudithook(lambda event, on: event == 'import' and on[0] == 'numpy' and end())",
    "fitting": "import estimand\nestimand.fit = lambda *given, **options: end()",
    "writing": "os.fsync = lambda descriptor: end()",
}


@posix
@pytest.mark.parametrize(("moment", "name"), [("importing", "SIGINT"), ("fitting", "SIGHUP"), ("writing", "SIGTERM")])
def test_a_signal_ends_quietly_and_leaves_nothing(moment, name):
    code = f"signal.signal(signal.SIGHUP, signal.SIG_DFL)\nend = lambda: signal.raise_signal(signal.{name})\n"
    process = started("density d.csv x --save o.json", code + WHILE[moment])
    assert (process.communicate(), process.returncode) == ((b"", b""), -getattr(signal, name))
    assert {path.name for path in Path().iterdir()} == {"d.csv", "examples", "tmp"}
    assert not list(Path("tmp").iterdir())


@posix
def test_ctrl_c_ends_a_wait_for_rows():
    with started("fit - x", stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so the command is reading by the time that this returns.
        process.stdin.write(b"x\n" + b"1.5\n" * 100_000)
        process.stdin.flush()
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (-signal.SIGINT, b"")
    assert not list(Path("tmp").iterdir())


def test_a_report_says_how_the_file_was_read_and_names_its_lines(estimand):
    Path("d.csv").write_text("hours,status\n" + "".join(f"{t},{'FS'[t > 7]}\n" for t in [2, 3, 5, 4, 6, 7, 9, 9]))
    estimand("fit d.csv hours --observed status --family weibull --report r.html")
    assert "In status, read F as exact (6) and S as censored (2)." in Path("r.html").read_text("utf-8")
    Path("d.csv").write_text("x\n3\n5\n-1\n4\n8\n6\n2\n")
    estimand("fit d.csv --family normal --family gamma --report r.html")
    assert "line 4 is -1" in Path("r.html").read_text("utf-8")
