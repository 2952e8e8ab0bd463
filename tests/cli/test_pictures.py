"""`--plot` reaches every kind of picture."""

from pathlib import Path

import matplotlib
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

FANS = "fit examples/genfan.csv lower --upper upper --family weibull"


@pytest.fixture
def saved_axes(monkeypatch):
    found, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (found.append(self.axes[0]), save(self, *a, **k)))
    return found


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        (f"{FANS} --picture probability", ("lower", "percent failed")),
        (f"{FANS} --picture Hazard", ("lower", "hazard")),
        ("fit examples/portpirie.csv --family gev --per-year 1", ("return period in years", "level")),
        (
            "fit examples/shop.csv spent --family gamma --by till --picture probability",
            ("spent", "percent at or below"),
        ),
        ("fit examples/shop.csv spent --family gamma --picture mean-excess", ("threshold for spent", "mean excess")),
        ("regress examples/faithful.csv 'waiting ~ eruptions' --picture curve", ("eruptions", "waiting")),
    ],
)
def test_a_picture_is_chosen_and_has_the_columns_name(estimand, saved_axes, line, labels):
    estimand(f"{line} --plot o.svg")
    assert (saved_axes[0].get_xlabel(), saved_axes[0].get_ylabel()[: len(labels[1])]) == labels


def test_a_saved_fit_remembers_its_column(estimand, saved_axes):
    assert "12 failures, 58 censored" in estimand(f"{FANS} --save fans.json")
    estimand("predict fans.json --plot o.svg --picture probability")
    assert saved_axes[0].get_xlabel() == "lower"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--picture hazard", "is for --plot"),
        ("--plot o.png --picture pie", "probability, hazard"),
        ("--plot o.png --per-year 0", "positive number"),
        ("--plot o.png --per-year 1 --picture cdf", "--picture probability"),
    ],
)
def test_a_bad_choice_is_refused(estimand, options, message):
    assert message in estimand.error(f"{FANS} {options}")
    assert not Path("o.png").exists()


def test_letters_without_a_font_get_one_line_of_advice(estimand, monkeypatch):
    bundled = [own for own in font_manager.fontManager.ttflist if own.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    monkeypatch.setattr("estimand.report.plots.fonts._register_new_fonts", lambda: None)
    Path("d.csv").write_text("寿命\n1.5\n2.7\n3.1\n4.9\n", encoding="utf-8")
    estimand("fit d.csv --family normal --plot o.png")
    assert estimand.stderr.count("\n") == 1
    assert "no installed font has 命寿" in estimand.stderr
