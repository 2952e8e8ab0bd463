import csv
import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from estimand.cli.main import app
from estimand.methods.formulas.safe import check_formula

approx = pytest.approx


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_every_example_in_the_help_runs(estimand):
    for name in app.commands:
        examples = re.findall(r"^ +estimand (.+)", estimand(f"{name} --help"), re.MULTILINE)
        assert examples, name
        for line in examples:
            assert estimand(line), line


def test_posterior(estimand):
    found = estimand.json("posterior - --family bernoulli --prior 'p=Beta(2, 2)'", "won\nyes\nyes\nno\nyes\n")
    assert found["params"]["p"] == approx(5 / 8)
    assert found["intervals"]["p"] == approx(stats.beta(5, 3).interval(0.95))


def test_density(estimand):
    found = estimand.json("density - --bandwidth 0.5 --between -inf 2", "1 2 4")
    assert next(iter(found["estimates"].values()))["value"] == approx(stats.norm.cdf([2, 0, -4]).mean())


def test_study(estimand):
    findings = estimand.json("study 'Normal(0, 1)' --n 5 --estimator mle")["findings"]
    (variance,) = (finding for finding in findings if finding["quantity"] == "variance")
    assert variance["bias"] == approx(-1 / 5, abs=4 * variance["bias_error"])


def test_families(estimand):
    assert {"Weibull", "Poisson", "Dirichlet"} <= {entry["family"] for entry in estimand.json("families")}
    assert list(estimand.json("families GAMMA")["params"]) == ["shape", "rate"]


def test_regress_then_predict(estimand):
    import statsmodels.formula.api as smf

    shop = pd.read_csv("examples/shop.csv", comment="#")
    peer = smf.ols("spent ~ items + till", shop).fit()
    found = estimand.json("regress examples/shop.csv 'spent ~ items + till' --save model.json")
    assert found["coef"] == approx(peer.params.to_dict())
    new = "Till;Items;note\nside;2,5;=1+1\nfront;;-4\n"
    output = estimand("predict model.json -", new)
    known = peer.get_prediction(pd.DataFrame({"till": ["side"], "items": [2.5]})).summary_frame().iloc[0]
    predicted = frame(output)
    assert predicted.iloc[0, 3:].tolist() == approx([known["mean"], known.obs_ci_lower, known.obs_ci_upper])
    assert predicted.note.tolist() == ["'=1+1", "-4"]
    assert np.isnan(predicted.predicted[1])
    assert "line 2" in estimand.error("predict model.json -", "till,items\nback,1\n")


def test_labels_that_look_like_numbers_stay_labels_in_new_rows(estimand):
    estimand("regress - 'y ~ g' --save model.json", "g,y\nA,1\nA,2\nB,4\nB,6\nC,1\nC,3\n1,8\n1,10\n")
    assert estimand.json("predict model.json -", "g\n1\n")["predicted"] == approx([9])


def test_a_saved_model_finds_its_sheet(estimand):
    with pd.ExcelWriter("new.xlsx") as book:
        pd.DataFrame({"Read me": ["Nothing"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"x": [4]}).to_excel(book, sheet_name="Rows", index=False)
    estimand("regress - 'y ~ x' --save model.json", "x,y\n0,1\n1,1\n2,4\n")
    assert estimand.json("predict model.json new.xlsx")["predicted"] == approx([6.5])


def test_kriging_without_noise_passes_through_the_data(estimand):
    Path("sites.csv").write_text("x,y,depth m\n0,0,1\n1,0,3\n0,1,2\n1,1,7\n2,1,4\n")
    kernel = "'matern32(variance=4, lengthscale=1)'"
    estimand(f"krige sites.csv 'depth m' --coords x,y --kernel {kernel} --noise-variance 0 --save model.json")
    assert estimand.json("predict model.json sites.csv")["predicted"] == approx([1, 3, 2, 7, 4])


def test_a_saved_winner_predicts_and_samples(estimand):
    estimand("fit - --family normal --family uniform --family cauchy --save model.json", "x\n1.5\n2.1\n3.3\n5.5\n")
    assert frame(estimand("predict model.json -", "x\n2.5\n")).iloc[0].tolist() == approx([2.5, 0.25, 0.25, 0.75])
    draws = estimand("sample model.json --n 2000 --seed 1")
    assert draws == estimand("sample model.json --n 2000 --seed 1")
    assert stats.kstest(frame(draws).x, stats.uniform(1.5, 4).cdf).pvalue > 0.01


def test_update_adds_each_row_once(estimand):
    x = np.random.default_rng(0).normal(size=60).round(4)
    text = ["x\n" + "".join(f"{value}\n" for value in part) for part in (x[:20], x[20:40], x[20:])]
    Path("a.csv").write_text(text[0])
    Path("copy.gz").write_bytes(gzip.compress(text[0].encode()))
    assert estimand.json("update s.json a.csv --family normal")["n"] == 20
    assert estimand.json("update s.json copy.gz -", text[1])["n"] == 40
    assert "added before" in estimand.stderr
    grown = estimand.json("update s.json -", text[2])
    assert "first 20 rows" in estimand.stderr
    assert grown["params"] == approx({"mean": x.mean(), "sd": x.std()})
    assert estimand.json("update s.json a.csv --again")["n"] == 80


def test_a_refused_update_changes_nothing(estimand):
    Path("good.csv").write_text("x\n4\n9\n")
    estimand("update s.json - --family gamma", "x\n1\n2\n7\n")
    before = Path("s.json").read_bytes()
    assert "line 3" in estimand.error("update s.json good.csv -", "x\n1\n-2\n")
    assert "holds a stream for Gamma" in estimand.error("update s.json good.csv --family normal")
    assert "is not the --column x" in estimand.error("update s.json - --column y", "x,y\n1,2\n")
    assert Path("s.json").read_bytes() == before


def test_pictures_and_reports(estimand):
    estimand("fit examples/portpirie.csv --family gumbel --plot fit.png --report fit.html")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    assert "Gumbel" in Path("fit.html").read_text(encoding="utf-8")


def test_a_formulas_columns_are_found():
    uses = check_formula("log(`a b`) ~ C(g, Sum) + bs(x, df=3):Q('odd name') + I(z**2 > 1) + offset(np.log(t))")
    assert (set(uses.columns), uses.categories) == ({"a b", "g", "x", "odd name", "z", "t"}, {"g"})


@pytest.mark.parametrize(
    "term",
    [
        "open('made', 'w')",
        "np.save('made', x)",
        "I(x.tofile('made'))",
        "I(x.__class__)",
        "I([v for v in x])",
        "I((lambda: 1)())",
        "C(x, print)",
        "I(x + 9**9**9)",
        "I(x + 9**I(999999999))",
        "I('a' * 3)",
    ],
)
def test_formulas_may_use_only_the_listed_functions(estimand, term):
    with pytest.raises(ValueError, match="cannot hold"):
        check_formula(f"y ~ {term}")


def test_a_saved_formula_reads_the_columns_that_it_was_fitted_to(estimand):
    area, dose, cap = np.random.default_rng(0).uniform(1, 9, (3, 30))
    y = np.log(area) + (dose - dose.mean()) ** 2 + 3 * np.min([area, dose, cap], axis=0) + 2 * (cap <= 5)
    table = np.column_stack([y + 1e-6 * np.sin(np.arange(30)), area, dose, cap])
    for name, rows in (("all.csv", table), ("few.csv", table[:2])):
        np.savetxt(name, rows, delimiter=",", header="y,m²,dose µg,cap", comments="", encoding="utf-8")
    terms = "log(m² * pi) + I(center(`dose µg`) * center(`dose µg`)) + minimum(m², `dose µg`, cap) + I(~(cap > 5))"
    estimand(f"regress all.csv 'y ~ {terms}' --save fit.json")
    predicted = list(csv.DictReader(estimand("predict fit.json few.csv").splitlines()))
    assert [float(row["predicted"]) for row in predicted] == pytest.approx(y[:2], abs=1e-4)


def test_the_command_checks_its_formulas(estimand):
    assert "cannot hold" in estimand.error("regress examples/faithful.csv \"waiting ~ open('made', 'w')\"")
    assert not Path("made").exists()


def test_a_stream_of_grouped_posteriors(estimand):
    estimand("update s.json - --column k --by g --family poisson --prior 'rate=Gamma(2, 1)'", "g,k\na,3\nb,0\n")
    groups = estimand.json("update s.json - --column k --by g", "g,k\na,4\n")["groups"]
    assert [group["params"]["rate"] for group in groups] == approx([9 / 3, 2 / 2])
    draws = estimand.json("sample s.json --group a --parameters --n 2000 --seed 0")["rate"]
    assert stats.kstest(draws, stats.gamma(9, scale=1 / 3).cdf).pvalue > 0.01


def test_a_prior_on_a_term_with_brackets(estimand):
    found = estimand.json("regress examples/shop.csv 'spent ~ log(items)' --prior 'log(items)=Normal(3, 1e-6)'")
    assert found["coef"]["log(items)"] == pytest.approx(3)


@pytest.mark.parametrize(
    "line", ["regress - 'x ~ 1' --family gamma", "posterior - x --family exponential --prior weak"]
)
def test_a_group_that_fails_names_its_line_and_keeps_its_key(line, estimand):
    rows = "g,x\nrow 1,1\nrow 1,2.5\nrow 1,4\nrow 2,3\nrow 2,-1\nrow 2,2\n"
    assert "\nrow 2: " in estimand(f"{line} --by g --table t.csv", rows)
    assert "line 6" in pd.read_csv("t.csv")["error"][1]


def test_an_error_about_two_rows_names_both_lines(estimand):
    error = estimand.error("krige - z --coords x --noise-variance 0", "x,z\n1,2\n2,3\n3,5\n2,4\n5,1\n")
    assert "line 3 and line 5 are at one site" in error


def test_json_as_pandas_writes_it(estimand):
    rows = pd.DataFrame({"g": list("abc"), "x": [1.5, None, 4.5]}, index=[3, 10, 4]).to_json()
    found = estimand.json("fit - x --family normal", rows)
    assert (found["params"]["mean"], found["n_missing"]) == (3, 1)
