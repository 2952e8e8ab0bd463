"""The HTML report."""

import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

import estimand as es
from estimand.report.findings import findings
from estimand.report.page import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
ODD = '<b id="odd">$x$ & \x07 台北</b>'


@pytest.fixture
def page_of(tmp_path):
    def write(result):
        result.report(tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def pictures_in(page):
    return [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]+)"', page)]


@pytest.mark.parametrize(
    ("name", "headline", "pictures"),
    [
        ("ranking", "Gamma fits the data", 6),
        ("edge", "Uniform does not fit the data", 5),
        ("joint mixture", "The data looks like 2 clusters, with 50% and 50% of the rows", 2),
        ("kde", "nine values in ten lie from", 1),
        ("softmax", "no clear link between g and x", 2),
        ("kriging", "Predictions of y are typically out by", 2),
        ("beta posterior", "Given the data, p is about 0.42", 2),
        ("groups", "The median runs from", 7),
        ("stream of statistics", "The median is 4.78", 3),
    ],
)
def test_the_verdict_comes_first_and_nothing_is_fetched(name, headline, pictures, named, page_of):
    page = page_of(named(name))
    assert headline in re.search(r"<body>\s*<header[^>]*>\s*<h1>(.*)</h1>", page)[1]
    assert len(pictures_in(page)) == pictures
    assert not re.search(r'<script|<link|href=|url\(|src="(?!data:)', page)
    assert not plt.get_fignums()


def test_a_page_takes_answers_and_a_level(tmp_path):
    fit = es.fit(es.Normal(), np.random.default_rng(0).normal(size=50))
    median = fit.estimate(lambda d: d.median, 0.8)
    fit.report(tmp_path / "report.html", parts=[ODD, median], level=0.8)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert median.summary() in page and "80% low" in page and "<b id" not in page
    assert any("80% " in "".join(picture.itertext()) for picture in pictures_in(page))


def test_each_group_has_a_section_and_the_cap_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr("estimand.report.page._MOST_PICTURED", 1)
    groups = es.fit(es.Normal(), np.random.default_rng(0).normal(size=60), by=np.repeat(["a", "b", "c"], 20))
    groups.report(tmp_path / "report.html", parts={"b": ["Only of b."]})
    above, *sections = (tmp_path / "report.html").read_text(encoding="utf-8").split("<section")
    assert "The first 1 of 3 have a picture." in above
    assert [(len(pictures_in(own)), "Only of b." in own) for own in sections] == [(1, False), (0, True), (0, False)]


def test_too_little_data_is_not_called_a_fit():
    found = findings(es.fit(es.Normal(), [1.0, 2.0, 4.0, 5.5, 7.0]))
    assert (found.tone, found.headline) == ("caution", "There is too little data to confirm or rule out Normal")


def test_the_peaks_of_a_day_are_given_as_times():
    hours = np.random.default_rng(0).normal(0, 0.5, 40)
    fit = es.fit(es.VonMises(period=24), np.r_[hours, -hours] - 0.25)
    assert findings(fit).parts[0] == "The peak is at 23:45."


def test_quantiles_are_averaged_over_the_plausible_fits(named):
    ranking = named("ranking")
    expected = ranking.estimate(lambda d: d.quantile(0.99))
    share, *cells = findings(ranking).details[1].rows[-1]
    assert share == "99%"
    assert [cell.value for cell in cells] == pytest.approx([expected.value, expected.low, expected.high])


def test_labels_stay_text_and_the_page_repeats(page_of):
    fit = es.fit(es.Categorical(), [ODD, ODD, "plain"])
    page = page_of(fit)
    assert "<b " not in page
    assert "&lt;b id=&#34;odd&#34;&gt;$x$ &amp; \\x07 台北" in page
    assert "$x$ & \\x07 台北" in "".join(pictures_in(page)[0].itertext())
    assert page_of(fit) == page


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_the_page_loads_in_a_browser(tmp_path):
    write_report(es.fit(es.Categorical(), np.resize([ODD, ODD, "plain"], 30)), tmp_path / "report.html", title=ODD)
    # The report allows no script, so a second page frames it and says what the browser made of it.
    (tmp_path / "frame.html").write_text(
        """<iframe src="report.html" width="1000" onload="const page = this.contentDocument;
        document.title = [page.querySelector('img').naturalWidth > 0, page.querySelectorAll('#odd').length,
        page.querySelectorAll('tbody tr').length, getComputedStyle(page.querySelector('header')).borderLeftWidth]">
        </iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, timeout=60, check=True)
    assert b"<title>true,0,2,6px</title>" in shown.stdout


def test_a_density_lists_quantiles_without_empty_intervals():
    table = findings(es.fit(es.KDE(), es.Normal(0, 1).sample(100, seed=0))).details[1]
    assert list(table.columns) == ["share of values", "fall at or below"]


def test_a_test_without_failures_reports_its_bound(tmp_path):
    es.fit(es.Exponential(), es.Censored.right([100.0] * 10, [False] * 10)).report(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h1>Nothing failed" in text
    assert f"0 to {-np.log(0.025) / 1000:.4g}" in text


def test_the_capability_of_groups_has_a_section_for_each(named, tmp_path):
    (groups := named("capability of groups")).report(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(own.headline in text for own in groups.values())
