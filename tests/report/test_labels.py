"""Pictures carry the user's own names, as text and in a font that has their letters."""

import io
import pickle

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from drawing import drawn
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

import estimand as es
from estimand.report.plots import fonts, pictures

NAME = r"$\cost{$"
X = pd.Series(np.random.default_rng(2).weibull(2, 60) * 10, name=NAME)
KEYS = np.resize([r"$\a{$", "b"], 60)
OF_ONE_COLUMN = ("density", "cdf", "qq", "tails", "probability", "hazard", "mean_excess", "stability", "densities")
RESULTS = {
    "fit": lambda: es.fit(es.Weibull(), X),
    "polars": lambda: es.fit(es.Normal(), pl.Series(NAME, X.to_numpy())),
    "one column of a frame": lambda: es.fit(es.Normal(), X.to_frame()),
    "censored": lambda: es.fit(es.Weibull(), es.Censored.right(X, X < 12)),
    "intervals": lambda: es.fit(es.Weibull(), es.Censored(X, X.to_numpy() + 1)),
    "pickled": lambda: pickle.loads(pickle.dumps(es.fit(es.Normal(), X))),
    "ranking": lambda: es.select(X, [es.Weibull(), es.Normal()]),
    "ranked fit": lambda: es.select(X, [es.Weibull(), es.Normal()])["Normal"],
    "groups": lambda: es.fit(es.Normal(), X, by=KEYS),
    "group": lambda: es.fit(es.Normal(), X, by=KEYS)["b"],
    "empirical": lambda: es.fit(es.Empirical(), X),
    "empirical groups": lambda: es.fit(es.Empirical(), X, by=KEYS),
    "density": lambda: es.fit(es.KDE(), X),
    "stream": lambda: es.Online(es.Normal()).update(X),
    "stepping stream": lambda: es.RobbinsMonro(es.Normal()).update(X),
    "posterior": lambda: es.posterior(es.Exponential(es.Gamma(1, 1)), X).updated([3.0]),
    "regression": lambda: es.regress(X=pd.DataFrame({r"$\b{$": np.arange(60.0)}), y=X).robust(),
    "named afterwards": lambda: es.fit(es.Normal(), X.to_numpy()).of_column(NAME),
}


@pytest.mark.parametrize("name", RESULTS)
def test_axes_take_the_columns_name(name, reloaded):
    result = RESULTS[name]()
    kinds = ["curve", "probability"] if name == "regression" else [*OF_ONE_COLUMN, "predictive"]
    kinds = [kind for kind in kinds if kind in pictures(result) and (kind != "stability" or name == "fit")]
    for own, kind in [(result, kind) for kind in kinds] + [(reloaded(result), kinds[0])] * (name != "regression"):
        ax = drawn(own, kind)
        assert NAME in ax.get_xlabel() + ax.get_ylabel(), kind
        if name in ("fit", "groups", "regression"):
            ax.figure.draw_without_rendering()  # which fails if the name is read as mathematics


def test_a_scanned_column_has_its_name(tmp_path):
    pd.DataFrame({"hours": X, "failed": (X < 12).astype(int)}).to_csv(path := tmp_path / "lives.csv", index=False)
    table = es.scan(path)
    for data in (table["hours"], es.Censored.right(table["hours"], table["failed"])):
        assert drawn(es.fit(es.Weibull(), data), "cdf").get_xlabel() == "hours"


def test_a_column_without_a_name_is_a_value():
    for data in (X.to_numpy(), X.rename(0), X.tolist()):
        assert drawn(es.fit(es.Normal(), data)).get_xlabel() == "value"


@pytest.fixture
def installed_font(tmp_path, monkeypatch):
    """A font of a few Chinese letters, installed since Matplotlib last looked, on a machine that has no other."""
    pen, builder, letters = TTGlyphPen(None), FontBuilder(1000, isTTF=True), "寿命甲"
    pen.moveTo((100, 0))
    for corner in ((500, 700), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder.setupGlyphOrder(names := [".notdef", "wedge"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "wedge"))
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 100)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": (family := f"Wedges {tmp_path.name}"), "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path := tmp_path / "wedges.ttf")
    bundled = [own for own in font_manager.fontManager.ttflist if own.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(path)])
    fonts._register_new_fonts.cache_clear()
    yield family
    fonts._register_new_fonts.cache_clear()


@pytest.mark.filterwarnings("error")
def test_chinese_labels_use_an_installed_font(installed_font):
    settings = dict(matplotlib.rcParams)
    groups = es.fit(es.Normal(), X.rename("寿命 h"), by=np.resize(["甲", "b"], 60))
    for kind in ("probability", "estimates"):
        ax = drawn(groups, kind)
        ax.figure.savefig(io.BytesIO(), format="png", dpi=30)  # which warns of a letter that it has no font for
    assert drawn(groups, "densities").xaxis.label.get_fontfamily() == [*settings["font.family"], installed_font]
    assert dict(matplotlib.rcParams) == settings


def test_the_callers_own_text_keeps_its_font(installed_font):
    note = (ax := Figure().add_subplot()).text(0, 0, "寿命")
    es.fit(es.Normal(), X.rename("寿命")).plot(ax=ax)
    assert (note.get_fontfamily(), ax.title.get_fontfamily()) == (matplotlib.rcParams["font.family"],) * 2
    assert (fonts.lacking(note), fonts.lacking(ax.xaxis.label)) == ({"寿", "命"}, set())
