"""The saved file: what it holds, what it refuses, and how your own code and data come back."""

import base64
import datetime
import decimal
import hashlib
import inspect
import json
import os
import pkgutil
import re
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kept import FRAME as FITTED_ROWS
from kept import KEPT

import estimand as es
from estimand.report import registry, saved
from estimand.report.saved import kinds, values
from estimand.results.result import Result

VERSION_1 = Path(__file__).parent / "version_1"
CURRENT = Path(__file__).parent / f"version_{saved.VERSION}"
FILES = sorted(Path(__file__).parent.glob("version_*/*.json"))
rng = np.random.default_rng(3)
X = rng.gamma(3.0, 2.0, 200)
FRAME = pd.DataFrame({"x": X, "y": 1 + X / 2 + rng.normal(size=200), "g": np.arange(200) % 4})


class Rayleigh(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x) - 2 * np.log(self.scale) - x * x / (2 * self.scale**2)


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def half(x):
    return x / 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.json"


def rewrite(path, old, new):
    """Edit a file, and mend its checksum."""
    file = json.loads(path.read_text())
    text = json.dumps(file["content"], separators=(",", ":"))
    assert old in text
    text = text.replace(old, new)
    path.write_text(
        json.dumps(file | {"content": json.loads(text), "sha256": hashlib.sha256(text.encode()).hexdigest()})
    )


def numbers_in(tree):
    if isinstance(tree, dict) and "base64" in tree:
        return np.frombuffer(base64.b64decode(tree["base64"]), tree["dtype"]).tolist()
    if isinstance(tree, dict | list):
        return [number for item in (tree.values() if isinstance(tree, dict) else tree) for number in numbers_in(item)]
    return [tree]


@pytest.mark.parametrize(
    "make",
    [
        lambda: es.fit(es.Weibull(), X),
        lambda: es.select(X, [es.Gamma(), es.LogNormal()]),
        lambda: es.fit(es.Mixture(es.Normal(), k=2), X),
        lambda: es.fit(es.MultivariateT(), FRAME[["x", "y"]]),
        lambda: es.fit(es.Gamma(), X, by=FRAME.g),
        lambda: es.posterior(es.Weibull(es.Gamma(2, 1), 6.0), X),
        lambda: es.regress("y ~ x", FRAME, context={"everything": X}),
        lambda: es.fit_curve(decay, X, FRAME.y, {"height": 1, "rate": 0}),
    ],
)
def test_a_file_holds_no_rows(make, path):
    make().save(path)
    inner = set(np.sort(X)[1:-1]) | set(FRAME.y)
    assert not inner & set(numbers_in(json.loads(path.read_text())))


def test_a_file_is_strict_json_and_may_be_laid_out_again(path):
    fit = es.fit(es.Gamma(), X)
    fit.save(path)
    path.write_text(json.dumps(json.loads(path.read_text(), parse_constant=pytest.fail), indent=2))
    assert es.load(path).dist == fit.dist


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "not a result saved by estimand"),
        (lambda text: "[1, 2]", "not a result saved by estimand"),
        (lambda text: "[" * 100_000, "not a result saved by estimand"),
        (lambda text: text.replace('"n":200', '"n":300'), "changed since it was saved"),
        (lambda text: text.replace('"version":2', '"version":3'), "newer estimand, in format version 3"),
    ],
)
def test_damaged_and_newer_files_are_refused(change, message, path):
    es.fit(es.Gamma(), X).save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(es.DataError, match=message):
        es.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"$":"fit"', '"$":"os:getcwd"'), ('"Gamma"', '"load"'), ('"loglik"', '"other"'), ('"float64"', '"V8"')],
)
def test_only_listed_names_are_loaded(old, new, path):
    es.fit(es.Gamma(), X).save(path)
    rewrite(path, old, new)
    with pytest.raises(es.DataError, match="is damaged"):
        es.load(path)


def test_a_formula_may_call_only_listed_functions(path):
    es.regress("y ~ log(x)", FRAME, es.Normal(sd="~ sqrt(x)")).save(path)
    original = path.read_text()
    for old in ("y ~ log(x)", "~ sqrt(x)"):
        path.write_text(original)
        rewrite(path, old, f"{old} + print(x)")
        with pytest.raises(es.DataError, match=r"cannot hold print\(x\)"):
            es.load(path)
    path.write_text(original)
    rewrite(path, '"sd":"~ sqrt(x)"', '"sd":"~ print(x)"')
    with pytest.raises(es.DataError, match="is damaged"):
        es.load(path, data=FRAME)


def test_a_formula_gets_its_own_code_from_the_caller(path):
    fit = es.regress("y ~ I(half(x) + shift)", FRAME, context={"half": half, "shift": 2})
    fit.save(path)
    with pytest.raises(es.DataError, match="half is your own code"):
        es.load(path)
    for model in (half, {"half": half}):
        np.testing.assert_equal(es.load(path, model=model).predict(FRAME), fit.predict(FRAME))

    (fit := es.regress("y ~ np.arctan(x)", FRAME)).save(path)
    with pytest.raises(es.DataError, match="If you trust the formula"):
        es.load(path)
    np.testing.assert_equal(es.load(path, model="y ~ np.arctan(x)").predict(FRAME), fit.predict(FRAME))


def test_your_own_family_and_curve_come_back_through_model(path):
    (fit := es.fit(Rayleigh(), X)).save(path)
    bare = es.load(path)
    assert bare.confint()["scale"] == pytest.approx(fit.confint(method="wald")["scale"], rel=1e-6)
    with pytest.raises(es.DataError, match="model=Rayleigh"):
        bare.dist.pdf(1.0)
    assert es.load(path, model=Rayleigh, data=X).confint() == fit.confint()

    (curve := es.fit_curve(decay, X, FRAME.y, {"height": 1, "rate": 0})).save(path)
    assert es.load(path).confint() == curve.confint()
    with pytest.raises(es.DataError, match="function is your own code"):
        es.load(path).predict([1.0])
    assert es.load(path, model=decay).predict([1.0]) == curve.predict([1.0])


def test_options_that_would_be_ignored_are_refused(path):
    es.fit(es.Gamma(), X).save(path)
    with pytest.raises(TypeError, match="uses no"):
        es.load(path, model=Rayleigh)
    with pytest.raises(TypeError, match="only beside data="):
        es.load(path, weights=X)


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("gamma", lambda fit: fit.gof()),
        ("gamma", lambda fit: fit.confint(method="profile")),
        ("gamma", lambda fit: fit.estimate(lambda d: d.mean, method="bootstrap")),
        ("edge", lambda fit: fit.confint()),
        ("edge", lambda fit: fit.estimate(lambda d: d.quantile(0.9))),
        ("poisson", lambda fit: fit.residuals()),
        ("poisson", lambda fit: fit.robust()),
        ("poisson", lambda fit: fit.confint(method="profile")),
        ("curve", lambda fit: fit.predict()),
        ("grid posterior", lambda posterior: posterior.updated([1.0])),
    ],
)
def test_what_needs_the_rows_says_so(name, ask, named, reloaded):
    with pytest.raises(es.DataError, match=r"es.load\(path, data="):
        ask(reloaded(named(name)))


@pytest.mark.parametrize("other", [X[1:], X * 2, X + 5])
def test_other_data_is_refused(other, reloaded):
    with pytest.raises(es.DataError, match="not the data that was fitted"):
        reloaded(es.fit(es.Normal(), X), data=other)
    with pytest.raises(es.DataError, match="not the data that was fitted"):
        reloaded(es.regress("y ~ 1", {"y": X}), data={"y": other})


@pytest.mark.parametrize("name", ["improper prior", "summarised posterior"])
def test_a_posterior_with_statistics_updates_after_loading(name, named, reloaded):
    assert reloaded(named(name)).updated([3, 4]).interval() == named(name).updated([3, 4]).interval()


def test_a_stream_goes_on_as_if_it_had_never_stopped(reloaded):
    stream = es.Online(es.Weibull()).update(X[:90])
    assert reloaded(stream).update(X[90:]).fit().params == stream.update(X[90:]).fit().params


@pytest.mark.parametrize(
    "label",
    [
        "$",
        '台北\n\ud800"',
        2**70,
        ("a", (1, None)),
        b"\x00",
        -np.inf,
        datetime.time(19, 42),
        datetime.timedelta(days=2, microseconds=1),
        decimal.Decimal("1.10"),
        uuid.UUID(int=5),
        np.datetime64("2024-02-29"),
        pd.Timestamp("2024-06-01 12:00", tz="Europe/Paris"),
        pd.Period("2024Q3"),
        pd.Interval(0.5, 2.0),
    ],
    ids=ascii,
)
def test_labels_keep_their_values(label):
    tree = json.loads(json.dumps(values.encode({label: [label]}), allow_nan=False))
    assert values.Decoder(kinds.Supplied(None))(tree) == {label: [label]}


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"saved\.json"):
        es.fit(es.Gamma(), X).save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_a_link_and_a_mode(path):
    path.touch(0o600)
    (link := path.with_name("latest.json")).symlink_to(path)
    es.fit(es.Gamma(), X).save(link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, es.load(path).n) == (0o600, 200)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_files_of_every_version_still_load(file, asked):
    name, expected = file.stem.replace("_", " "), json.loads(file.with_suffix(".txt").read_text())
    loaded = es.load(file, model=KEPT[name].model if name in KEPT else None)
    np.testing.assert_allclose(asked(name, loaded)[: len(expected)], expected, rtol=1e-6, atol=1e-12)
    assert str(loaded)


def fields_in(tree, place=""):
    """Every name in a file, as its path from the nearest thing that has a kind."""
    if isinstance(tree, list):
        return {field for item in tree for field in fields_in(item, place)}
    if not isinstance(tree, dict) or tree.get("$") in ("array", "float"):
        return set()
    place = tree.get("$", place)
    return {field for name, item in tree.items() for field in (f"{place}/{name}", *fields_in(item, f"{place}/{name}"))}


@pytest.mark.parametrize("file", sorted(CURRENT.glob("*.json")), ids=lambda file: file.stem)
def test_the_names_of_fields_are_frozen(file, named, path):
    """To change them, raise the version if it has been released, and run write_fixtures.py."""
    name = file.stem.replace("_", " ")
    saved.save(KEPT[name].make() if name in KEPT else named(name), path)
    assert fields_in(json.loads(path.read_text())) == fields_in(json.loads(file.read_text()))


@pytest.mark.parametrize(
    ("folder", "later"),
    [
        (
            VERSION_1,
            {"weighting", "root", "iterates", "empirical fit", "censoring", "hierarchical regression"}
            | {"conditional posterior", "discrete posterior", "latent kriging"}
            | {"predictive check", "posterior leave-one-out", "posterior comparison"}
            | {"capability", "group comparison", "contrast"},
        ),
        (CURRENT, set()),
    ],
)
def test_every_kind_has_a_file(folder, later):
    found = {kind for file in folder.glob("*.json") for kind in re.findall(r'"\$": ?"([^"]+)"', file.read_text())}
    assert {*kinds.RECORDS, *kinds.PARTS, *kinds.CODECS} - found == later


def test_every_public_result_has_a_saved_kind():
    public = (getattr(es, name) for name in dir(es))
    results = [own for own in public if isinstance(own, type) and issubclass(own, Result)]
    # A posterior is always of a narrower class, and `at` gives only a view of its regression.
    assert {own.__name__ for own in results if not registry.listed(own, "saved")} <= {"Result", "Posterior", "Fitted"}


def test_a_view_says_to_save_its_regression(named, path):
    with pytest.raises(TypeError, match="save the fit that it came from"):
        named("robust").at({"x": 1.0, "g": "east"}).save(path)


def test_the_steps_of_a_fit_keep_their_column(named, reloaded):
    assert reloaded(named("mixture").path().of_column("depth")).column == "depth"


def test_a_loaded_mixture_tells_its_own_k_from_a_parameter_of_that_name(reloaded):
    fit = es.fit(es.Mixture(es.Burr(c=4), k=2), np.r_[X, 40 * X])
    assert list(reloaded(fit).to_frame().index) == [
        f"{name}[{j}]" for name in ("weights", "k", "scale") for j in (0, 1)
    ]


@pytest.mark.parametrize("kind", kinds.RECORDS)
def test_a_record_saves_all_that_its_constructor_takes(kind):
    assert {*kinds.RECORDS[kind].values()} == {*inspect.signature(registry.saved_class(kind)).parameters}


@pytest.mark.parametrize(("name", "rows"), [("own curve", [2.0, 3.0]), ("backticks", FITTED_ROWS[1:3])])
def test_a_file_of_version_1_predicts_a_few_rows_as_it_did_all(name, rows):
    file = VERSION_1 / f"{name.replace(' ', '_')}.json"
    expected = json.loads(file.with_suffix(".txt").read_text())[1:3]
    np.testing.assert_allclose(es.load(file, model=KEPT[name].model).predict(rows), expected)


def test_all_that_is_listed_exists():
    for place, listing in registry.REGISTRY.items():
        assert registry.path_of(cls := pkgutil.resolve_name(f"estimand.{place}")) == place
        assert not listing.pictures or callable(registry.picture_lister(cls))
        assert not listing.findings or callable(registry.findings_writer(cls))
    listed = [listing.saved for listing in registry.REGISTRY.values() if listing.saved]
    assert sorted(listed) == sorted([*kinds.RECORDS, *kinds.PARTS, *kinds.CODECS])


HOLD_ROWS = {
    "hierarchical",
    "empirical",
    "empirical groups",
    *("kriging counts", "kriging presences"),
    *("kde", "joint kde", "knn", "neighbour rule", "kriging", "kriging a line", "leave-one-out", "shrinkage"),
    *(
        "random effects posterior",
        "kriging posterior",
        "predictive check",
        "posterior leave-one-out",
        "posterior comparison",
    ),
    *("trials by row", "stream", "keyed stream", "stepping stream", "regression stream"),
}


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_only_a_file_that_holds_rows_is_private(example, path):
    path.touch()
    path.chmod(0o644)
    example.result.save(path)
    assert path.stat().st_mode & 0o777 == (0o600 if example.name in HOLD_ROWS else 0o644)


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize(
    ("make", "has_rows"),
    [
        (lambda: es.fit(es.KDE(), X, by=FRAME.g), True),
        (lambda: es.classifier(es.KDE(), X, FRAME.g), True),
        (lambda: es.Online().update(X), True),
        (lambda: es.Online(es.MultivariateT()).update(FRAME[["x", "y"]]), True),
        (lambda: es.Online(es.MultivariateNormal()).update(FRAME[["x", "y"]]), False),
        (
            lambda: es.Online(es.MultivariateNormal()).update(
                FRAME[["x", "y"]].mask(FRAME.index.values[:, None] == [7, -1])
            ),
            True,
        ),
        (lambda: es.Online(es.Weibull()).update(X).fit(), False),
    ],
)
def test_a_file_is_private_if_rows_are_found_in_it(make, has_rows, path):
    path.touch()
    path.chmod(0o644)
    make().save(path)
    found = set(np.sort(X)[1:-1]) | set(FRAME.y)
    assert bool(found & set(numbers_in(json.loads(path.read_text())))) == has_rows
    assert path.stat().st_mode & 0o777 == (0o600 if has_rows else 0o644)


def test_loaded_groups_keep_robust(path):
    frame = FRAME.assign(half=np.arange(len(FRAME)) % 2)
    own = frame[frame.half == 0]
    design = np.c_[np.ones(len(own)), own.x]
    spread = np.linalg.pinv(design) * (own.y - design @ np.linalg.lstsq(design, own.y)[0]).to_numpy()
    whites = pytest.approx(np.linalg.norm(spread, axis=1), rel=1e-9)
    groups = es.regress("y ~ x", frame, by="half")
    groups.robust("HC0").save(path)
    assert list(es.load(path)[0].stderr.values()) == whites
    groups.save(path)
    assert list(es.load(path, data=frame, by="half").robust("HC0")[0].stderr.values()) == whites
