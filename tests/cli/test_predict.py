"""predict gives its rows back unchanged, and the same answers whatever the size of its blocks."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import estimand as es
from estimand.cli.main import app

rng = np.random.default_rng(1)
ROWS = pd.DataFrame({"x": rng.uniform(1, 5, 40).round(3), "g": np.repeat(list("abcd"), 10), "k": np.arange(40) % 2})
ROWS["y"] = ROWS.x + rng.normal(size=40)
# The second block has only gaps, and each block lacks some levels.
NEW = ROWS.assign(x=ROWS.x.mask(ROWS.index // 7 == 1), g=ROWS.g.mask(ROWS.index // 7 == 1))


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr("estimand.cli.predict.BLOCK_ROWS", 7)


def printed(line):
    """As bytes, since Click's text would hide carriage returns."""
    output = CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout_bytes
    return list(csv.reader(io.StringIO(output.decode(), newline="")))


def test_cells_come_back_as_they_were_written(estimand):
    es.fit(es.Normal(), [0, 2]).save("m.json")
    cells = ["a\r\nb", "c\nd", 'say "no", twice', "007", "1.50", "-3", " é 王 ", "#10", "", "12345678901234567890123"]
    with open("d.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["x", "note"], *([1, cell] for cell in [*cells, "=1+1", "a\x1b[2Jb\rc"])])
    assert [row[1] for row in printed("predict m.json d.csv x")[1:]] == [*cells, "'=1+1", "a\ufffd[2Jb\ufffdc"]
    ids = [2**53 + 1, 2**64 + 1, -(10**40) - 1]
    Path("d.jsonl").write_text("".join(json.dumps({"id": own, "x": 1.5}) + "\n" for own in ids))
    assert [row[0] for row in printed("predict m.json d.jsonl x")[1:]] == list(map(str, ids))


MODELS = {
    "formula": (lambda: es.regress("y ~ scale(x) + g", ROWS), "", "predicted", lambda fit: fit.predict(NEW)),
    "lag": (lambda: es.regress("y ~ lag(x)", ROWS), "", "predicted", lambda fit: fit.predict(NEW)),
    "kriging": (lambda: es.krige("y ~ 1", ROWS, coords=["x"]), "", "predicted", lambda fit: fit.predict(NEW)),
    "curve": (lambda: es.fit_curve("exponential", ROWS.x, ROWS.y), "x", "predicted", lambda fit: fit.predict(NEW.x)),
    "mixture": (lambda: es.fit(es.Mixture(es.Normal(), k=2), ROWS.x), "x", "cdf", lambda fit: fit.dist.cdf(NEW.x)),
    "labels": (
        lambda: es.fit(es.Categorical(), ROWS.g),
        "g",
        "probability",
        lambda fit: NEW.g.map(lambda g: 0.25, "ignore"),
    ),
    "classifier": (
        lambda: es.classifier(es.Normal(), ROWS.x, ROWS.k),
        "x",
        "probability 1",
        lambda rule: rule.predict_proba(NEW.x)[:, 1],
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_blocks_give_what_the_whole_does(estimand, kind):
    make, columns, name, ask = MODELS[kind]
    (fit := make()).save("m.json")
    NEW.to_csv("d.csv", index=False)
    found = pd.read_csv(io.StringIO(estimand(f"predict m.json d.csv {columns}")))
    pd.testing.assert_frame_equal(found[NEW.columns], NEW)
    np.testing.assert_allclose(found[name], np.asarray(ask(fit), float))
    pd.testing.assert_frame_equal(
        pd.DataFrame(estimand.json(f"predict m.json d.csv {columns}")), found.iloc[:, 4:], check_dtype=False
    )


@pytest.mark.parametrize("row", ["2,z", "two,a"])
def test_a_late_fault_names_its_line_and_prints_nothing(estimand, row):
    es.regress("y ~ x + g", ROWS).save("m.json")
    assert "line 32" in estimand.error("predict m.json -", "x,g\n" + "1.5,a\n" * 30 + row + "\n")


def test_kriging_on_the_original_scale(estimand):
    (fit := es.krige("log(y + 9) ~ 1", ROWS, coords=["x"])).save("m.json")
    NEW.to_csv("d.csv", index=False)
    found = pd.read_csv(io.StringIO(estimand("predict m.json d.csv --scale original --above 3")))
    logs = fit.predictive(NEW)
    np.testing.assert_allclose(found.predicted, np.exp(logs.mean + logs.variance / 2) - 9)
    np.testing.assert_allclose(found.exceedance, logs.sf(np.log(12)))
    assert "original" in estimand.error("predict m.json d.csv --above 30")
    assert "kriging" in estimand.error("predict m.json --above 3")


def test_kriging_on_the_globe_with_a_direction(estimand):
    ROWS.assign(north=np.arange(40) / 9).to_csv("d.csv", index=False)
    estimand("krige d.csv y --coords x,north --distance earth --kernel Matern32(directional=True) --save m.json")
    found = es.load("m.json")
    assert "angle" in found.params
    assert "kilometres" in str(found)
