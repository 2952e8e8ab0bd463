"""Keys and categories are the same by the command and by a scan, and no two of them merge."""

from pathlib import Path

import numpy as np
import pytest

import estimand as es

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MERGING = [["1.1", "1.10", "1.2"], ["001", "01", "1"]]
AS_WRITTEN = [*MERGING, ["1", "2", "none"], ["(1)", "(2)"], ["10%", "20%"], ["02134", "10001"]]


def written(labels, name="a.csv", length=60):
    """The mean of x is ten times a label's place."""
    noise = np.random.default_rng(0).normal(0, 0.1, length)
    lines = (f"{labels[i % len(labels)]},{10 * (i % len(labels)) + noise[i]:.4f}\n" for i in range(length))
    Path(name).write_text("g,x\n" + "".join(lines))
    return es.scan(name)


@pytest.mark.parametrize(
    ("labels", "keys"), [*zip(AS_WRITTEN, AS_WRITTEN, strict=True), (["-2", "9", "10", ""], [-2, 9, 10])], ids=str
)
def test_groups_have_the_keys_that_were_written(labels, keys, estimand):
    scan = written(labels)
    assert [group["key"] for group in estimand.json("fit a.csv x --family normal --by g")["groups"]] == keys
    x, g = scan["x"], scan["g"]
    for groups in (
        fitted := es.fit(es.Normal(), x, by=g),
        es.select(x, [es.Normal], by=scan[["g"]]),
        es.posterior(es.Normal(), x, by=[g], prior="jeffreys"),
        es.regress("x ~ 1", scan, by="g"),
        es.Online(es.Normal()).update(x, by=g).fit(),
    ):
        assert repr(list(groups)) == repr(keys)
    assert [fitted[key].dist.mean for key in keys] == pytest.approx(10 * np.arange(len(keys)), abs=0.1)


@pytest.mark.parametrize(("labels", "keys"), [(["0.5", "2"], [0.5, 2.0]), (["False", "True"], [False, True])], ids=str)
def test_plain_decimals_and_flags_are_values_in_python(labels, keys, estimand):
    scan = written(labels)
    groups = es.fit(es.Normal(), scan["x"], by=scan["g"])
    assert repr(list(groups)) == repr(keys)
    assert groups[keys[1]].dist.mean == pytest.approx(10, abs=0.1)


def test_a_column_can_be_both_the_keys_and_the_values(estimand):
    scan = written(["01", "1", "02"])
    groups = es.fit(es.Poisson(), scan["g"], by=scan["g"])
    assert {key: fit.dist.mean for key, fit in groups.items()} == pytest.approx({"01": 1, "02": 2, "1": 1})


def test_files_agree_on_keys_and_categories(estimand):
    for labels, name in ((["1", "2"], "a.csv"), (["01"], "b.csv"), ([""], "c.csv")):
        written(labels, name)
    scan = es.scan("?.csv")
    assert list(es.fit(es.Normal(), scan["x"], by=scan["g"])) == ["01", "1", "2"]
    assert es.fit(es.Categorical(), scan["g"]).dist.levels == ("01", "1", "2")
    scan = es.scan(["a.csv", "c.csv"])
    assert repr(list(es.fit(es.Normal(), scan["x"], by=scan["g"]))) == "[1, 2]"


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        *zip(MERGING, MERGING, strict=True),
        (["1.5", "2.5", "ND"],) * 2,
        (["1", "2", "none"],) * 2,
        (["2", "10.5", "NA"], [2, 10.5]),
    ],
    ids=str,
)
def test_categories_are_numbers_only_if_none_merge(labels, levels, estimand):
    scan = written(labels)
    estimand("fit a.csv g --family categorical --save fit.json")
    for fit in (
        es.load("fit.json"),
        es.fit(es.Categorical(), scan["g"]),
        es.Online(es.Categorical()).update(scan["g"]).fit(),
    ):
        assert list(fit.dist.levels) == levels
    estimand("regress a.csv 'x ~ C(g)' --save line.json")
    line = es.regress("x ~ C(g)", scan)
    assert dict(line.coef) == pytest.approx(dict(es.load("line.json").coef))
    assert line.predict(written(labels[1:2], "new.csv")).collect() == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("classes", [[False, True], ["01", "1"]], ids=str)
def test_classes_are_categories(classes, estimand):
    scan = written(classes)
    assert es.classifier(es.Normal(), scan["x"], scan["g"]).predict([0, 10]).tolist() == classes


def test_measurements_with_a_word_are_not_taken_for_categories_unasked(estimand):
    with pytest.raises(es.DataError, match="line 4: g is 'ND'"):
        es.select(written(["1.5", "2.5", "ND"])["g"])


def test_long_files_are_read_alike(estimand):
    scan = written([*MERGING[0], ""], length=40_000)
    assert list(es.regress("x ~ 0 + C(g)", scan).coef.values()) == pytest.approx([0, 10, 20], abs=0.01)
