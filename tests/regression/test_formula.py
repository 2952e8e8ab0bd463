import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import estimand as es
from estimand.methods.formulas.formula import Formula
from estimand.methods.formulas.terms import parse


def table(n=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 2, n),
            "z": rng.normal(size=n),
            "k": rng.integers(1, 4, n),
            "g": rng.choice(list("cab"), n),
            "h": pd.Categorical(rng.choice(["low", "high"], n), categories=["low", "high"]),
            "flag": rng.random(n) < 0.5,
            "two words": rng.normal(size=n),
        }
    )


RIGHT_SIDES = [
    "x + z",
    "g * x + flag",
    "0 + g + h",
    "g:h",
    "0 + g:h:x",
    "g * h * C(k)",
    "x + g:x + h:g",
    "g / x",
    "(x + z + g) ** 2",
    "poly(x, 2):g + bs(z, df=4)",
    "C(g, contr.sum) * h + C(k, Treatment(2))",
    "np.log(x) + I(x ** 2) + scale(z) + `two words` + center(`two words`):h",
]


@pytest.mark.parametrize("n", [60, 20_000])
@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_columns_are_formulaics(right, n):
    data = table(n)
    formula = Formula(f"y ~ {right}")
    design, expected = formula.read(data).learn(), formulaic.model_matrix(right, data)
    assert list(design.shown_names) == list(expected.columns)
    np.testing.assert_allclose(design.to_array(), expected.to_numpy(float), atol=1e-12)
    again = formula.read(data.iloc[5:8].drop(columns="y"), response=False).design()
    np.testing.assert_allclose(again.to_array(), expected.to_numpy(float)[5:8], atol=1e-12)


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table, dict, lambda c: pd.DataFrame(c).convert_dtypes()])
def test_every_kind_of_frame(convert):
    columns = {"y": [1.0, 2, 3, 4, 5], "k": [1, None, 2, 2, 1], "g": ["b", "a", None, "a", "b"]}
    reading = Formula("y ~ k + g").read(convert(columns))
    assert reading.missing.tolist() == [False, True, True, False, False]
    assert reading.learn().to_array()[~reading.missing].tolist() == [[1, 1, 1], [1, 2, 0], [1, 1, 1]]


def test_missing_values_reach_through_transforms_and_comparisons():
    data = {"x": [1.0, np.nan, 3.0, 5.0]}
    for text, expected in [("~ 0 + scale(x)", [-1, 0, 1]), ("~ 0 + I(x > 2)", [0, 1, 1])]:
        reading = Formula(text).read(data)
        assert reading.learn().to_array()[~reading.missing, 0].tolist() == expected


def test_whole_numbers_do_not_overflow():
    assert Formula("~ 0 + I(x ** 7)").read({"x": np.array([2000])}).learn().to_array()[0, 0] == 2000.0**7


def test_dot_offset_and_shadowed_functions():
    reading = Formula("y ~ . + offset(log(t)) - t").read({"y": [1, 2], "log": [3, 4], "t": [1.0, np.e]})
    assert list(reading.learn().names) == ["Intercept", "log"]
    np.testing.assert_allclose(reading.offset, [0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ xx", "no column 'xx'; did you mean 'x'"),
        ("y ~ log(w)", "no column 'w'"),
        ("y ~ log(z)", r"log\(z\) is nan in row"),
        ("y ~ mystery(x)", "unknown function"),
        ("y ~ x +", "cannot read"),
        ("y + x ~ z", "one response"),
        ("y ~ x | g", "several parts"),
    ],
)
def test_clear_errors(text, message):
    with pytest.raises(ValueError, match=message):
        Formula(text).read(table()).learn()


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x / np.max(x))", "np.cumsum(x)", "I(z / np.std(z))"])
def test_a_term_that_looks_at_all_rows_is_not_applied_to_new_ones(term):
    formula = Formula(f"y ~ {term}")
    formula.read(table()).learn()
    with pytest.raises(es.DataError, match="all the rows together"):
        formula.read(table(5))


def test_unseen_level():
    formula = Formula("y ~ g")
    formula.read(table()).learn()
    with pytest.raises(es.DataError, match="g is 'd' in row 1"):
        formula.read({"g": ["a", "d"]}, response=False).design()


def test_any_formula_expands_as_formulaics_does():
    rng = np.random.default_rng(0)

    def terms(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(["a", "b", "c", "`a`", "`d e`", "log(a+1)", "I(`d e`*2)", "."])
        if (operator := rng.choice(["+", "+", "*", ":", "/", "%in%", "**"])) == "**":
            return f"({terms(depth - 1)})**{rng.integers(1, 4)}"
        return f"({terms(depth - 1)}) {operator} {terms(depth - 1)}"

    for right in (terms(3) for _ in range(60)):
        expected = formulaic.Formula(f"y ~ {right.replace('.', '(a + f)')}").rhs
        names = [tuple(factor.expr for factor in term.factors if factor.expr != "1") for term in expected]
        assert list(parse(f"y ~ {right}", ("y", "a", "f")).terms) == names, right


def test_a_high_power_stops_when_it_adds_nothing():
    assert parse("y ~ (a + b + c) ** 10000000000").terms == parse("y ~ (a + b + c) ** 3").terms


MANY = [f"x{number}" for number in range(40)]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (f"({' + '.join(MANY)}) ** 30", "10,000 terms"),
        (" * ".join(MANY), "10,000 terms"),
        (". ** 4", "10,000 terms"),
        (":".join(f"C({name})" for name in MANY), "at most 13 categorical"),
        ("poly(x0, 1000000)", "degree can be at most 100"),
        ("cr(x0, df=1000000)", "df can be at most 10,000"),
    ],
)
def test_a_formula_past_a_limit_is_refused(right, message):
    with pytest.raises(ValueError, match=message):
        es.regress(f"y ~ {right}", dict.fromkeys(["y", *MANY], np.arange(6.0) % 2))


def test_a_column_with_a_number_for_its_name_is_not_the_intercept():
    X = np.random.default_rng(0).normal(size=(20, 3))
    data = pd.DataFrame(X).assign(y=X @ [1, 2, 3] + np.sin(np.arange(20)))
    expected = np.linalg.lstsq(np.c_[np.ones(20), X], data["y"])[0]
    for frame in (data, data.rename(columns=str)):
        assert es.regress("y ~ .", frame).coef == pytest.approx(dict(zip(["Intercept", *"012"], expected, strict=True)))
