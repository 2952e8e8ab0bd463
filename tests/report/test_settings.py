"""Pictures and reports leave Matplotlib's settings alone, and need no LaTeX."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.texmanager import TexManager

import estimand as es


@pytest.fixture
def absent_latex(monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    monkeypatch.setattr(TexManager, "make_dvi", lambda *arguments: pytest.fail("LaTeX was asked for"))


def test_reports_from_threads_write_no_setting(tmp_path, monkeypatch):
    fit = es.fit(es.Categorical(), ["台北", "台北", "plain"])
    fit.report(tmp_path / "alone.html")
    written, filters = [], list(warnings.filters)
    monkeypatch.setattr(matplotlib.RcParams, "__setitem__", lambda settings, key, value: written.append(key))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit.report, [tmp_path / f"{number}.html" for number in range(3)]))
    assert (written, warnings.filters) == ([], filters)
    assert len({page.read_bytes() for page in tmp_path.iterdir()}) == 1


def test_a_report_needs_no_latex(named, tmp_path, absent_latex):
    named("kde").report(tmp_path / "report.html")
    assert "image/svg+xml" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "draw",
    [
        lambda named: named("gamma").plot("tails"),
        lambda named: named("joint kde").dist.plot(),
        lambda named: named("normal vectors").dist.plot(),
    ],
)
def test_a_picture_needs_no_latex(draw, named, absent_latex):
    np.ravel(draw(named))[0].figure.savefig(picture := io.BytesIO(), format="png", dpi=20)
    assert picture.getvalue().startswith(b"\x89PNG")


def test_the_callers_own_text_keeps_its_latex(named, absent_latex):
    ours, other = Figure().subplots(2)
    note = ours.text(0, 0, r"\textbf{mine}")
    named("gamma").plot("qq", ours)
    assert note.get_usetex()
    assert other.title.get_usetex()
    assert not any(text.get_usetex() for text in [ours.xaxis.label, *ours.get_legend().get_texts()])
