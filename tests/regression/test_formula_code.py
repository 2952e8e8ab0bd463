"""The code in a formula means the same on every route and for every row, and leaves the caller's arrays alone."""

import json
import unicodedata

import formulaic.transforms
import numpy as np
import pandas as pd
import pytest

import estimand as es
from estimand.methods.formulas.formula import Formula

rng = np.random.default_rng(3)
A, B, C = rng.uniform(1, 9, (3, 60))
NOISE = rng.normal(0, 0.1, 60)
Y = 2 + (A - 5) ** 2 + NOISE


def least_squares(*columns, y=Y):
    design = np.column_stack([np.ones(len(y)), *columns])
    return design @ np.linalg.lstsq(design, y)[0]


def centred(x):
    return x - x.mean()


DATA = pd.DataFrame({"y": Y, "a": A, "a b": B, "a_b": C, "a-b": A * B, "a b c": A + C, "g": list("uvw") * 20})
LEARNING = {
    "I(center(a) * center(a))": [centred(A) ** 2],
    "I(center(`a b`) * center(`a b`) + `a b`)": [centred(B) ** 2 + B],
    "I(center(`a b`) * a) + I(center(a_b) * a) + I(center(`a-b`) * a)": [centred(x) * A for x in (B, C, A * B)],
    "I(center(`a b`) * center(`a b c`))": [centred(B) * centred(A + C)],
    "center(center(a) ** 2):center(`a`)": [centred(centred(A) ** 2) * centred(A)],
    "exp(scale(Q('a b')) / 2)": [np.exp(centred(B) / B.std(ddof=1) / 2)],
}


@pytest.mark.parametrize("right", LEARNING)
def test_transforms_learn_once(right, tmp_path):
    expected, fit = least_squares(*LEARNING[right]), es.regress(f"y ~ {right}", DATA)
    fit.save(tmp_path / "fit.json")
    stream = es.OnlineRegression(f"y ~ {right}").update(DATA).fit()
    for result in (fit, es.load(tmp_path / "fit.json"), stream):
        np.testing.assert_allclose(result.predict(DATA[A > 7]), expected[A > 7], rtol=1e-6)
        np.testing.assert_allclose(result.predict(DATA[:1]), expected[:1], rtol=1e-6)


def test_a_trend_and_a_parameters_formula_learn_once():
    term, data = "I(center(`a b`) * center(`a b`))", DATA.assign(square=centred(B) ** 2)
    written, computed = (es.regress("y ~ a", data, es.Normal(sd=f"~ {x}")) for x in (term, "square"))
    np.testing.assert_allclose(written.predictive(data[:2]).sd, computed.predictive(data[:2]).sd, rtol=1e-6)
    written, computed = (es.krige(f"y ~ {x}", data, coords=["a"]) for x in (term, "square"))
    np.testing.assert_allclose(written.predict(data[:2]), computed.predict(data[:2]), rtol=1e-6)


def test_a_scan_teaches_each_transform_its_own_column(tmp_path):
    x, z = np.random.default_rng(0).normal(5, 1, (2, 40_000))
    y, unused = x * z + np.sin(np.arange(len(x))), np.where(x > 5, np.nan, 1)
    pd.DataFrame({"y": y, "µg m²": x, "µg_m²": z, "µg": unused}).to_parquet(tmp_path / "rows.parquet")
    fit = es.regress("y ~ I(center(`µg m²`) * center(`µg m²`) * center(µg_m²))", es.scan(tmp_path / "rows.parquet"))
    expected = least_squares(centred(x) ** 2 * centred(z), y=y)
    np.testing.assert_allclose(fit.predict({"µg m²": x[:3], "µg_m²": z[:3]}), expected[:3])


@pytest.mark.parametrize(
    "right",
    [
        "poly(center(a), 3) + standardize(a_b)",
        "bs(scale(a), df=5) + cr(a_b, df=4, constraints='center') + cc(`a b`, df=3)",
        "scale(bs(a, df=4)) + center(poly(a_b, 2))",
        "C(scale(a) > 0, contr.sum) + I(g.isin(['u']) * center(a))",
        "bs(a, df=4, lower_bound=a.min() - 1) + np.where(a > 5, a, 0) + own(a) + I(own(a) * k)",
    ],
)
def test_a_row_has_the_same_columns_alone(right):
    formula = Formula(f"y ~ {right}", {"own": formulaic.transforms.scale, "k": 2})
    together = formula.read(DATA).learn().to_array()
    for row in (0, 17, 59):
        np.testing.assert_allclose(formula.read(DATA[row : row + 1]).design().to_array()[0], together[row], atol=1e-12)


@pytest.mark.parametrize(
    "term", ["I(a - a.min())", "np.gradient(a)", "C(a > np.median(a))", "I(a * weight)", "I(lag(a) - a.mean())"]
)
def test_mixing_rows_is_remembered_by_a_saved_fit(term, tmp_path):
    fit = es.regress(text := f"y ~ {term}", DATA, context={"weight": B})
    fit.save(tmp_path / "fit.json")
    for result in (fit, es.load(tmp_path / "fit.json", model=text)):
        with pytest.raises(es.DataError, match="all the rows together"):
            result.predict(DATA)


def test_mixing_that_the_first_rows_cannot_show_is_found():
    fit = es.regress("y ~ np.where(np.isnan(a), np.nanmax(a), a)", DATA)
    np.testing.assert_allclose(fit.predict(DATA[:3]), least_squares(A)[:3])
    with pytest.warns(RuntimeWarning), pytest.raises(es.DataError, match="all the rows together"):
        fit.predict({"a": [1.0, 2.0, np.nan]})
    (formula := Formula("y ~ I(a - a.mean())")).read(DATA[:1]).learn()
    with pytest.raises(es.DataError, match="all the rows together"):
        formula.read(DATA[1:2])


def test_a_name_keeps_its_meaning_on_new_rows(tmp_path):
    fit = es.regress("y ~ I(a ** k * pi)", DATA.assign(pi=B), context={"k": 2, "a": np.full(60, 12345.0)})
    fit.save(tmp_path / "fit.json")
    assert "12345" not in json.dumps(json.loads((tmp_path / "fit.json").read_text())["content"])
    for result in (fit, es.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(result.predict(DATA.assign(pi=B, k=7)), least_squares(A**2 * B))
        with pytest.raises(es.DataError, match="no column 'pi'"):
            result.predict(DATA)


@pytest.mark.parametrize(
    "name", ["m²", "µg", "温度", "मूल्य", "°C", "ﬁ", "yield", "C", "log", "`x`", "`it's (a)`", "`a~b`", "`None`", "`1`"]
)
def test_odd_names(name):
    data = {"y": Y, name.strip("`"): A, "m2": B, "fi": B}
    fit = es.regress(f"y ~ {name} + log({name}) + exp(center({name})) + C({name} > 5)", data)
    assert {name.strip("`"), f"log({name})"} < fit.coef.keys()
    expected = least_squares(A, np.log(A), np.exp(centred(A)), A > 5)
    np.testing.assert_allclose(fit.predict({name.strip("`"): A[:2]}), expected[:2])


@pytest.mark.parametrize(
    ("typed", "held"), [("\N{MICRO SIGN}g", "\N{GREEK SMALL LETTER MU}g"), ("é", unicodedata.normalize("NFD", "é"))]
)
def test_names_that_look_the_same_are(typed, held):
    for one, other in ((typed, held), (held, typed)):
        fit = es.regress(f"y ~ {one} + log({one})", {"y": Y, other: A})
        np.testing.assert_allclose(fit.predict(), least_squares(A, np.log(A)))


def test_brackets_in_a_level_are_text():
    fit = es.regress("y ~ I(g == '1) first')", {"y": Y, "g": np.where(A > 5, "1) first", "2) second")})
    np.testing.assert_allclose(fit.predict(), least_squares(A > 5))


def clipped_in_place(x):
    x[x > 5] = 5
    return x


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("minimum(a, b, c)", np.min([A, B, C], axis=0)),
        ("np.maximum(a, 4, b, c)", np.max([A, B, C], axis=0).clip(4)),
        ("I(clipped_in_place(a) + a)", A.clip(None, 5) + A),
        ("log(a, b)", "log takes 1 argument"),
        ("log(a, 2)", "log takes 1 argument"),
        ("sqrt(a, out=c)", "no use for out="),
        ("np.clip(a, 0, 5, c)", "read-only"),
        ("np.clip(a, 0, 5, k)", "read-only"),
        ("I(a.sort())", "read-only"),
    ],
)
def test_the_callers_arrays_are_not_written_to(term, expected):
    data, context = {"y": Y, "a": A.copy(), "b": B.copy(), "c": C.copy()}, {"k": C.copy()}
    context["clipped_in_place"] = clipped_in_place
    if isinstance(expected, str):
        with pytest.raises(es.DataError, match=expected):
            es.regress(f"y ~ {term}", data, context=context)
    else:
        np.testing.assert_allclose(es.regress(f"y ~ {term}", data, context=context).predict(), least_squares(expected))
    np.testing.assert_array_equal([data["a"], data["b"], data["c"], context["k"]], [A, B, C, C])
    assert data["a"].flags.writeable


@pytest.mark.parametrize("response", ["`a b`", "log(`a b`)", "log(Q('a b'))"])
def test_a_dot_leaves_out_the_response_and_nothing_else(response):
    fit = es.regress(f"{response} ~ .", {"a b": Y, "a": A, "log": B}, es.Normal(sd="~ ."))
    assert list(fit.coef) == [prefix + name for prefix in ("", "sd~") for name in ("Intercept", "a", "log")]
