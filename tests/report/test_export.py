"""Exported code is run, and its draws are compared with the distribution that it came from."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from members import MEMBERS, Rayleigh, each
from scipy import stats
from wrapped import WRAPPED

import estimand as es

N = 20_000
# By the Dvoretzky-Kiefer-Wolfowitz bound, a right sampler strays further with a probability of 1e-7.
STRAY = np.sqrt(np.log(2e7) / (2 * N))
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")

# These have cdfs that other tests compare with SciPy's.
OTHERS = [
    *(wrapped.dist for wrapped in WRAPPED.values()),
    es.GEV(3, 2, 0),
    es.GeneralizedPareto(1, 2, 0),
    es.PearsonIII(1, 2, 0),
    es.StudentT(2.5, -1, 3),
    es.NegativeBinomial(900, 1.5),
    es.Geometric(1),
    es.HalfNormal(1, 2, side=-1),
    es.Mixture([es.Normal(-2, 1), es.Weibull(2, 9), es.Laplace(20, 1)], [0.2, 0.5, 0.3]),
    es.Mixture([es.VonMises(23, 4, 24), es.VonMises(12, 9, 24)], [0.6, 0.4]),
    es.ZeroInflated(es.Poisson(4), zero=0.3),
    es.Shifted(es.Mixture([es.Gamma(2, 1), es.Gamma(30, 2)], [0.5, 0.5]), 4),
    *(
        es.Truncated(base, 1.5, 4)
        for base in (
            es.InverseGamma(3, 4),
            es.PearsonIII(2, 1, -0.8),
            es.GeneralizedGamma(1, 0.5, -0.7),
            es.PowerFunction(2, 5, 1),
            es.StudentT(3.5, 2, 1),
            es.Laplace(2, 1),
            es.SkewNormal(1, 2, 3),
            es.Poisson(3),
        )
    ),
    es.Compound(es.Poisson(1.5), es.Gamma(2, 1)),
    es.Empirical([3, 1, 4, 1, 5.5]),
    es.fit(es.KDE(), es.Gamma(2, 1).sample(50, seed=0)).dist,
    es.Normal(1.7e9, 1e-3),
    Rayleigh(1e-7),
]
CASES = [(member.dist, member.scipy) for member in MEMBERS if not member.dist.circular]
CASES += [(dist, dist) for dist in [*OTHERS, *(member.dist for member in MEMBERS if member.dist.circular)]]


def in_python(code, n=N):
    names = {}
    exec(code.replace("default_rng(), 1000", f"default_rng(0), {n}"), names)
    return names["x"]


def in_excel(formula, n=N):
    """The worksheet functions, as Microsoft documents them, with a cell in each place of an array."""
    rng = np.random.default_rng(0)
    names = {name.upper(): getattr(np, name) for name in ("exp", "sqrt", "sinh", "tan", "abs", "mod")} | {
        "RAND": lambda: rng.random(n),
        "LN": np.log,
        "INT": np.floor,
        "MIN": np.minimum,
        "MAX": np.maximum,
        "IF": np.where,
        "LET": lambda *values: values[-1],
        "MATCH": lambda value, row: np.searchsorted(row, value, side="right"),
        "INDEX": lambda row, _, place: np.array(row)[place - 1],
        "CHOOSE": lambda place, *values: np.choose(place - 1, values),
        "NORM_INV": stats.norm.ppf,
        "LOGNORM_INV": lambda p, mean, sd: np.exp(stats.norm.ppf(p, mean, sd)),
        "GAMMA_INV": lambda p, alpha, beta: stats.gamma.ppf(p, alpha, scale=beta),
        "BETA_INV": stats.beta.ppf,
        "BINOM_INV": lambda trials, chance, p: stats.binom.ppf(p, trials, chance),
    }
    assert len(formula) <= 8192
    # Excel would negate first.
    assert not re.search(r"(?<![eE\d)] )(?<![eE])-[\w.]+\^", formula)
    text = formula.removeprefix("=").translate(str.maketrans("{}", "[]")).replace("^", "**").replace(".INV", "_INV")
    for name in dict.fromkeys(re.findall(r"v_\d+", text)):
        text = text.replace(f"{name}, ", f"{name} := ", 1)
    return eval(text, names)


def in_r(codes, folder, n=N):
    written = "{}\nwriteBin(as.double(x), out)\n".format
    body = "".join(written(code.replace("n <- 1000", f"n <- {n}")) for code in codes)
    (folder / "draw.R").write_text(f'options(warn = 2); set.seed(0); out <- file("x", "wb")\n{body}close(out)', "utf-8")
    subprocess.run(["Rscript", "draw.R"], cwd=folder, check=True)
    return np.fromfile(folder / "x").reshape(len(codes), -1)


def assert_follows(x, dist, judge):
    places = dist.quantile(np.linspace(0.002, 0.998, 60))
    places = places[np.isfinite(places)]
    assert x.shape == (N,) and not np.isnan(x).any()
    assert np.abs((x[:, None] <= places).mean(axis=0) - judge.cdf(places)).max() < STRAY, dist
    assert not dist.support.whole or np.all(x == np.round(x))


@pytest.mark.parametrize("tool", ["scipy", "numpy", "excel"])
@pytest.mark.parametrize(("dist", "judge"), CASES, ids=[format(dist, "g")[:60] for dist, _ in CASES])
def test_the_draws_follow_the_distribution(dist, judge, tool):
    found = dist.export(tool)
    assert_follows(in_excel(found.code) if tool == "excel" else in_python(str(found)), dist, judge)


@needs_r
def test_the_draws_in_r_follow_the_distribution(tmp_path):
    for x, (dist, judge) in zip(in_r([str(dist.export("r")) for dist, _ in CASES], tmp_path), CASES, strict=True):
        assert_follows(x, dist, judge)


@each([member for member in MEMBERS if not member.dist.circular])
def test_scipys_parameters_rebuild_the_distribution(member):
    found, x = member.dist.export("scipy"), member.dist.quantile([0.1, 0.5, 0.9])
    if found.function:
        rebuilt = getattr(stats, found.function.removeprefix("stats."))(**found.params)
        assert rebuilt.cdf(x) == pytest.approx(member.scipy.cdf(x), rel=1e-10)
    else:
        assert found.notes[0].startswith("SciPy has no")


@pytest.mark.parametrize(
    ("dist", "tool", "function", "params"),
    [
        (es.Gamma(2, 4), "excel", "GAMMA.DIST", {"alpha": 2, "beta": 0.25}),
        (es.Gamma(2, 4), "r", "rgamma", {"shape": 2, "rate": 4}),
        (es.Gamma(2, 4), "NumPy", "Generator.gamma", {"shape": 2, "scale": 0.25}),
        (es.GEV(1, 2, 0.1), "scipy", "stats.genextreme", {"c": -0.1, "loc": 1, "scale": 2}),
        (es.Weibull(2, 9), "excel", "WEIBULL.DIST", {"alpha": 2, "beta": 9}),
        (es.NegativeBinomial(6, 2), "numpy", "Generator.negative_binomial", {"n": 2, "p": 0.25}),
        (es.Shifted(es.Weibull(2, 9), 5), "scipy", "stats.weibull_min", {"c": 2, "scale": 9, "loc": 5}),
        (es.Truncated(es.Normal(1, 2), 0), "scipy", "stats.truncnorm", {"a": -0.5, "b": np.inf, "loc": 1, "scale": 2}),
        (es.Burr(2, 3, 1), "r", None, {}),
    ],
)
def test_parameters_are_in_the_tools_convention(dist, tool, function, params):
    found = dist.export(tool)
    assert (found.function, found.params, found.exact) == (function, params, True)


def test_a_table_says_that_it_is_one_and_how_good():
    found = Rayleigh(2).export("numpy")
    shares, values = eval(found.code.partition("rng.random(n), ")[2][:-1])
    x = np.linspace(0, 14, 10_000)
    error = np.abs(np.interp(x, values, shares) - stats.rayleigh.cdf(x, scale=2)).max()
    assert not found.exact and found.notes[0].startswith("NumPy has no way to draw from this Rayleigh")
    assert error == pytest.approx(float(found.notes[0].split()[-1][:-1]), rel=0.5)


COV = [[2, 0.8], [0.8, 1]]
VECTORS = es.Mixture([es.MultivariateNormal([0, 5], COV), es.MultivariateNormal([4, 1], COV)], [0.25, 0.75])


@pytest.mark.parametrize("tool", ["scipy", "numpy", pytest.param("r", marks=needs_r)])
def test_a_mixture_of_vectors_keeps_its_rows_together(tool, tmp_path):
    code = VECTORS.export(tool).code
    x = in_r([code], tmp_path).reshape(2, -1).T if tool == "r" else in_python(code)
    assert x.mean(axis=0) == pytest.approx([3, 2], abs=0.07)
    assert np.cov(x.T) == pytest.approx(np.add(COV, [[3, -3], [-3, 3]]), abs=0.2)


LABELS = ["plain", 'a "quote"', "back\\", "'); stop(1); ('", "=1+1", "{0}", "東京"]


@pytest.mark.parametrize("tool", ["scipy", "numpy"])
def test_labels_stay_text_in_python(tool):
    labels = [*LABELS, "two\nlines"]
    assert set(in_python(str(es.Categorical([1 / 8] * 8, labels).export(tool)))) == set(labels)


@needs_r
def test_labels_stay_text_in_r(tmp_path):
    labels = [*LABELS, "two\nlines\u202e"]
    code = str(es.Categorical([1 / 8] * 8, labels).export("r")) + "\nx <- sort(nchar(unique(x), 'bytes'))"
    assert in_r([code], tmp_path)[0].tolist() == sorted(len(label.encode()) for label in labels)


def test_labels_stay_text_in_excel():
    found = es.Categorical([0.25, 0.75], ['"&A1&"', "=1+1"]).export("excel")
    assert found.code == '=INDEX({"""&A1&""", "=1+1"}, 1, MATCH(RAND(), {0, 0.25}))'


@pytest.mark.parametrize(
    ("dist", "tool", "message"),
    [
        (es.Normal(0, 1), "matlab", "exported to scipy, numpy, r, excel, not 'matlab'"),
        (es.Normal(), "r", "mean"),
        (es.Normal([0, 1], 1), "r", "differ from row to row"),
        (VECTORS, "excel", "Excel has no way to draw from this MultivariateNormal; draw the values with sample"),
        (es.Cured(Rayleigh(1), 0.3), "r", "R has no way to draw from this Rayleigh.* infinite"),
        (es.Categorical([0.5, 0.5], ["a", "b\n"]), "excel", "control character"),
    ],
)
def test_what_cannot_be_exported_says_why(dist, tool, message):
    with pytest.raises(ValueError, match=message):
        dist.export(tool)
