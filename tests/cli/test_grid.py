"""Every option of every command gives what the library gives, or is refused."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import estimand as es
from estimand.cli.main import app
from tests.cli import test_questions

rng = np.random.default_rng(0)
N = 40
D = pd.DataFrame(
    {"x": rng.uniform(0, 4, N), "t": np.rint(rng.gamma(3, 4, N)) / 2 + 1, "hour": rng.normal(23, 1.5, N) % 24}
)
D = D.assign(y=np.sin(D.x) + rng.normal(0, 0.2, N), top=D.t + 1, two=rng.normal(np.arange(N) % 2 * 9)).round(2)
D = D.assign(g=np.resize(["a", "b"], N), site=np.arange(N) % 8, w=rng.integers(1, 4, N), ok=(np.arange(N) % 5 > 0) * 1)
D = D.assign(k=rng.binomial(9, 0.4, N), n=9 + D.w)
RATE, PRIOR = es.Exponential(es.Gamma(2, 1)), "--family exponential --prior 'rate=Gamma(2, 1)'"
NORMAL = es.Normal()


@pytest.fixture(autouse=True)
def _files(estimand):
    D.to_csv("d.csv", index=False)


def means(posterior):
    return {name: marginal.mean for name, marginal in posterior.params.items()}


def ends(estimate):
    return [estimate.value, estimate.low, estimate.high]


def asked(record):
    (answer,) = record["estimates"].values()
    return [answer[end] for end in ("value", "low", "high") if end in answer]


def q90(dist):
    return dist.quantile(0.9)


def under5(dist):
    return dist.cdf(5.0)


def in_b(record):
    return record["groups"][1]["params"]


def scores(record):
    return [list(entry.values())[3] for entry in record["ranking"]]


def mse(record):
    return [finding["mse"] for finding in record["findings"]]


def studied(n=(10,), **options):
    return [finding.mse for finding in es.study(es.Exponential(0.2), n, replicates=19, **options).findings]


def regressed(formula="t ~ x", *family, **options):
    return es.regress(formula, D, *family, **options)


def kriged(**options):
    return es.krige("y ~ 1", D, coords=["x"], **options).params


def smoothed(model, **options):
    return es.fit(model, D.t, **options).dist.pdf(D.t)


def heights(record):
    return es.load("k.json").dist.pdf(D.t)


FIT, POSTERIOR, UPDATE = "fit d.csv", "posterior d.csv", "update s.json d.csv --column"
DENSITY, REGRESS, KRIGE = "density d.csv t --save k.json", "regress d.csv 't ~ x'", "krige d.csv y --coords x"
STUDY = "study 'Exponential(0.2)' --n 10 --replicates 19"
B = D[D.g == "b"]

# The command line, the part of its JSON, and the library's answer.
CELLS = [
    (f"{FIT} t --family gamma --hold shape=2", "params", lambda: {"shape": 2, "rate": 2 / D.t.mean()}),
    (f"{FIT} t {PRIOR}", "params", lambda: {"rate": (N + 1) / (1 + D.t.sum())}),
    (f"{FIT} k --family binomial --trials n", "params", lambda: {"n": D.n, "p": D.k.sum() / D.n.sum()}),
    (f"{FIT} t --family normal --by g", in_b, lambda: {"mean": B.t.mean(), "sd": B.t.std(ddof=0)}),
    (f"{FIT} t --family gamma --quantile 0.9", asked, lambda: ends(es.fit(es.Gamma(), D.t).estimate(q90))),
    (f"{FIT} t --family gamma --between 0 5", asked, lambda: ends(es.fit(es.Gamma(), D.t).estimate(under5))),
    (
        f"{FIT} t --family gamma --family normal --criterion CV --seed 3",
        scores,
        lambda: es.select(D.t, [es.Gamma(), NORMAL], "cv", seed=3).scores,
    ),
    (
        f"{FIT} two --mixture 1-2 --criterion icl --by g",
        lambda record: scores(record["groups"][1]),
        lambda: es.fit(es.Mixture(NORMAL, k=(1, 2)), B.two, criterion="icl").ranking.scores,
    ),
    (f"{FIT} x y t --criterion aic", scores, lambda: es.select(D[["x", "y", "t"]], criterion="aic").scores),
    (
        f"{POSTERIOR} t --family gamma --hold shape=2 --prior 'rate=Gamma(2, 1)'",
        "params",
        lambda: {"rate": (2 + 2 * N) / (1 + D.t.sum())},
    ),
    (
        f"{POSTERIOR} k --family poisson --prior flat --exposure t",
        "params",
        lambda: {"rate": (D.k.sum() + 1) / D.t.sum()},
    ),
    (
        f"{POSTERIOR} k --family binomial --prior flat --trials 9",
        "params",
        lambda: {"p": (D.k.sum() + 1) / (9 * N + 2)},
    ),
    (
        f"{POSTERIOR} 't ~ x' --prior weak --by g",
        in_b,
        lambda: means(es.posterior("t ~ x", B, prior="weak")),
    ),
    (f"{POSTERIOR} t {PRIOR} --by g", in_b, lambda: {"rate": (2 + len(B)) / (1 + B.t.sum())}),
    (
        f"{POSTERIOR} 't ~ x' --link log --offset y --precision-weights w --draws 400 --seed 1 --prior weak",
        "params",
        lambda: means(
            es.posterior("t ~ x", D, prior="weak", link="log", offset="y", precision_weights="w", draws=400, seed=1)
        ),
    ),
    (
        f"{POSTERIOR} two --mixture 2 --hold sd=1 --prior weak",
        lambda record: record["params"]["mean"],
        lambda: means(es.posterior(es.Mixture(es.Normal(sd=1), k=2), D.two, prior="weak"))["mean"],
    ),
    (f"{POSTERIOR} t {PRIOR} --quantile 0.9", asked, lambda: ends(es.posterior(RATE, D.t).estimate(q90))),
    (f"{POSTERIOR} t {PRIOR} --between 0 5", asked, lambda: ends(es.posterior(RATE, D.t).estimate(under5))),
    (f"{UPDATE} t --family gamma --hold shape=2", "params", lambda: {"shape": 2, "rate": 2 / D.t.mean()}),
    (f"{UPDATE} t {PRIOR} --by g", in_b, lambda: {"rate": (2 + len(B)) / (1 + B.t.sum())}),
    (f"{UPDATE} t --family normal --half-life 10", "n", lambda: (0.5 ** (np.arange(N) / 10)).sum()),
    (f"{UPDATE} t --family normal d.csv --skip-overlap", "n", lambda: N),
    (f"{UPDATE} t --family normal d.csv --again", "n", lambda: 2 * N),
    (f"{UPDATE} t --family gamma --quantile 0.9", asked, lambda: ends(es.fit(es.Gamma(), D.t).estimate(q90))),
    (f"{UPDATE} t --family gamma --between 0 5", asked, lambda: ends(es.fit(es.Gamma(), D.t).estimate(under5))),
    (
        f"{UPDATE} x --column two --family 'Mixture(MultivariateNormal, k=2)'",
        "loglik",
        lambda: es.fit(es.Mixture(es.MultivariateNormal(), k=2), D[["x", "two"]]).loglik,
    ),
    (f"{DENSITY} --bandwidth 2 --kernel box", heights, lambda: smoothed(es.KDE(bandwidth=2, kernel="box"))),
    (
        f"{DENSITY} --weights w --weight-kind sampling",
        heights,
        lambda: smoothed(es.KDE(), weights=es.SamplingWeights(D.w)),
    ),
    (f"{DENSITY} --bounds 1 inf --weights w", heights, lambda: smoothed(es.KDE(bounds=(1, np.inf)), weights=D.w)),
    (f"{DENSITY} --period 24", heights, lambda: smoothed(es.KDE(period=24))),
    (f"{DENSITY} --method histogram --bins 3", heights, lambda: smoothed(es.Histogram(bins=3))),
    ("density d.csv t --method knn --neighbours 5", lambda record: record["params"]["k"], lambda: 5),
    (
        "density d.csv t --by g --method histogram --bins 1 --between -inf 5 --quantile 0.5",
        lambda record: [answer["value"] for answer in record["groups"][1]["estimates"].values()],
        lambda: [(B.t.min() + B.t.max()) / 2, (5 - B.t.min()) / np.ptp(B.t)],
    ),
    (f"{REGRESS} --family gamma --link LOG", "coef", lambda: regressed("t ~ x", es.Gamma(), link="log").coef),
    (f"{REGRESS} --hold sd=2", "stderr", lambda: regressed("t ~ x", es.Normal(sd=2)).stderr),
    (f"{REGRESS} --prior 'Normal(0, 0.1)'", "coef", lambda: regressed(prior=es.Normal(0, 0.1)).coef),
    (f"{REGRESS} --weights w --offset y", "stderr", lambda: regressed(weights="w", offset="y").stderr),
    (
        f"{REGRESS} --weights w --weight-kind sampling",
        "stderr",
        lambda: regressed(weights=es.SamplingWeights("w")).stderr,
    ),
    (f"{REGRESS} --precision-weights w", "stderr", lambda: regressed(precision_weights="w").stderr),
    (
        f"{REGRESS} --by g --cluster site",
        lambda record: record["groups"][1]["stderr"],
        lambda: es.regress("t ~ x", B).robust_stderr(cluster="site"),
    ),
    (f"{REGRESS} --robust", "stderr", lambda: regressed().robust_stderr("HC3")),
    (f"{REGRESS} --hc 0", "stderr", lambda: regressed().robust_stderr("HC0")),
    (f"{REGRESS} --hc 2", "stderr", lambda: regressed().robust_stderr("HC2")),
    (f"{REGRESS} --cluster site --hc 0", "stderr", lambda: regressed().robust_stderr("HC0", cluster="site")),
    (
        "regress d.csv 'k ~ x' --family binomial --trials n",
        "coef",
        lambda: regressed("k ~ x", es.Binomial(), trials="n").coef,
    ),
    (
        "regress d.csv 't ~ s(x) + (1 | site)' --method ml",
        "loglik",
        lambda: regressed("t ~ s(x) + (1 | site)", method="ml").loglik,
    ),
    (f"{REGRESS} --by g", lambda record: record["groups"][1]["coef"], lambda: es.regress("t ~ x", B).coef),
    (
        f"{REGRESS} --truncate-below 1 --truncate-above 25 --resolution 0.5",
        "coef",
        lambda: regressed(truncated=(1, 25), resolution=0.5).coef,
    ),
    (
        f"{KRIGE} --by g --precision-weights w",
        in_b,
        lambda: es.krige("y ~ 1", B, coords=["x"], precision_weights="w").params,
    ),
    (
        f"{KRIGE},hour --distance earth",
        "params",
        lambda: es.krige("y ~ 1", D, coords=["x", "hour"], distance="earth").params,
    ),
    (
        "krige d.csv k --coords x --family binomial --link PROBIT --trials n --offset y",
        "params",
        lambda: es.krige("k ~ 1", D, coords=["x"], family=es.Binomial(), link="probit", trials="n", offset="y").params,
    ),
    (f"{KRIGE} --level 0.8", "intervals", lambda: dict(es.krige("y ~ 1", D, coords=["x"]).confint(0.8))),
    (f"{KRIGE} --kernel rbf --reml", "params", lambda: kriged(kernel=es.kernels.RBF(), method="reml")),
    (f"{KRIGE} --noise-variance 0.1 --neighbours 5", "params", lambda: kriged(noise_variance=0.1, neighbours=5)),
    (
        "fit d.csv t --family gev --method lmoments",
        "params",
        lambda: es.fit(es.GEV(), D.t, method="lmoments").params,
    ),
    (f"{STUDY} --n 7 --seed 4", mse, lambda: studied([7], seed=4)),
    (f"{STUDY} --estimator moments", mse, lambda: studied(estimators={"moments": "moments"})),
    (f"{STUDY} --between 0 5", mse, lambda: studied(quantities={"share": lambda d: d.probability(0, 5)})),
    (f"{STUDY} --quantile 0.9", mse, lambda: studied(quantities={"quantile": q90})),
    ("sample 'Gamma(2, 1)' --n 3 --seed 5", "x", lambda: es.Gamma(2, 1).sample(3, 5)),
]


def check(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = (np.hstack([own[name] for name in expected]) for own in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(("line", "part", "expected"), CELLS, ids=[cell[0] for cell in CELLS])
def test_an_option_gives_what_the_library_gives(estimand, line, part, expected):
    record = estimand.json(line)
    check(part(record) if callable(part) else record[part], expected())


RECORDINGS = {
    "--weights w --observed ok": (es.Censored.right(D.t, D.ok), {"weights": D.w}),
    "--weights w --weight-kind sampling": (D.t, {"weights": es.SamplingWeights(D.w)}),
    "--censored ok --left": (es.Censored.left(D.t, 1 - D.ok), {}),
    "--upper top --truncate-below 1": (es.Censored(D.t, D.top), {"truncated": (1, None)}),
    "--truncate-above 25 --resolution 0.5": (D.t, {"truncated": (None, 25), "resolution": 0.5}),
}
ANGLES = "hour --period 24 --family 'VonMises(kappa=2)'"


@pytest.mark.parametrize("options", RECORDINGS)
def test_how_values_were_recorded(estimand, options):
    data, given = RECORDINGS[options]
    fitted = es.fit(es.Exponential(), data, **given).params
    check(estimand.json(f"{FIT} t --family exponential {options}")["params"], fitted)
    check(estimand.json(f"{UPDATE} t --family exponential {options}")["params"], fitted)
    check(estimand.json(f"{POSTERIOR} t {PRIOR} {options}")["params"], means(es.posterior(RATE, data, **given)))


@pytest.mark.parametrize("line", [f"{FIT} {ANGLES}", f"{UPDATE} {ANGLES}", f"{POSTERIOR} {ANGLES} --prior flat"])
def test_a_period(estimand, line):
    assert estimand.json(line)["params"]["mean"] == pytest.approx(stats.circmean(D.hour, 24), abs=1e-3)


READERS = {
    "fit": "fit {} t --family exponential",
    "posterior": f"posterior {{}} t {PRIOR}",
    "density": "density {} t",
    "regress": "regress {} 't ~ x'",
    "krige": "krige {} y --coords x",
    "update": "update {0}.json {0} --column t --family exponential",
    "predict": "predict line.json {}",
    "sample": "sample line.json {} --seed 0",
}
READING = (
    "--header 2 --separator '!' --decimal , --encoding cp037 --missing lost --drop-lines 3 --keep-totals --comment %"
)


@pytest.mark.parametrize("command", READERS)
def test_each_command_reads_as_it_is_told(estimand, command):
    clean = D[["t", "x", "y"]].assign(note="Total")
    clean.loc[3, ["t", "y"]] = np.nan
    clean.to_csv("clean.csv", index=False)
    header, *rows = clean.to_csv(index=False, sep="!", decimal=",", na_rep="lost").splitlines()
    Path("odd.txt").write_text("\n".join(["x!y!t!note", header, "9!9!9!test", "% checked", *rows]), encoding="cp037")
    with pd.ExcelWriter("book.xlsx") as book:
        clean[:9].to_excel(book, sheet_name="Old", index=False)
        clean.to_excel(book, sheet_name="New", index=False)
    regressed().save("line.json")
    sources = {"clean.csv": "", "odd.txt": READING, "book.xlsx": "--sheet new"}
    plain, *others = (
        estimand.json(f"{READERS[command].format(name)} --keep-totals {options}") | {"file_notes": []}
        for name, options in sources.items()
    )
    assert others == [plain, plain]


DATES = "--start-date a --end-date b --as-of 2024-12-31 --time-unit hours --date-order dmy --detection-limit 1"


@pytest.mark.parametrize("command", [name for name in READERS if name not in ("krige", "predict", "sample")])
def test_each_command_reads_dates(estimand, command):
    ends = pd.Timestamp("2024-01-02") + pd.to_timedelta((60 * D.t).round(), "min")
    rows = D[["x"]].assign(a="02/01/2024 00:00", b=ends.dt.strftime("%d/%m/%Y %H:%M"))
    rows.assign(hours=(60 * D.t).round() / 60).to_csv("clean.csv", index=False)
    rows.assign(hours=0).to_csv("dated.csv", index=False)
    line = re.sub(r"\b[ty]\b", "hours", READERS[command])
    plain, dated = (
        estimand.json(f"{line.format(name)} {own}") for name, own in (("clean.csv", ""), ("dated.csv", DATES))
    )
    assert dated | {"file_notes": []} == plain | {"file_notes": []}


WRITERS = [
    f"{FIT} t --family normal --by g --table out.csv",
    f"{POSTERIOR} t {PRIOR} --by g --table out.csv",
    f"{UPDATE} t --family normal --by g --table out.csv",
    "density d.csv t --by g --table out.csv",
    f"{REGRESS} --by g --table out.csv",
    f"{KRIGE} --by g --table out.csv",
    STUDY,
    "predict fit.json",
]
FILES = "--save out.json --plot out.svg --report out.html --force"


@pytest.mark.parametrize("line", WRITERS)
def test_each_command_writes_its_files(estimand, monkeypatch, line):
    # What the pictures of a report hold is tested with the reports.
    monkeypatch.setattr("estimand.report.page._pictures", lambda result, options: [])
    es.fit(NORMAL, D.t).save("fit.json")
    title = estimand(f"{line} {FILES}").splitlines()[0]
    assert es.load("out.json").summary().startswith(title)
    assert "<svg" in Path("out.svg").read_text(encoding="utf-8")
    assert "<table>" in Path("out.html").read_text(encoding="utf-8")
    if "--table" in line:
        assert pd.read_csv("out.csv")[["g", "n"]].to_numpy().tolist() == [["a", 20], ["b", 20]]


PICTURES = {"--picture pie": "and not 'pie'"}


@pytest.mark.parametrize("line", WRITERS)
def test_each_command_chooses_among_its_results_pictures(estimand, line):
    es.fit(NORMAL, D.t).save("fit.json")
    for options, message in PICTURES.items():
        assert message in estimand.error(f"{line} --plot out.svg {options}")


def banded(estimate):
    return dict(zip(("predicted", "low", "high"), ends(estimate), strict=True))


def curve():
    return es.fit_curve("michaelis-menten", D.x, 5 * D.x / (1 + D.x) + D.y / 5)


def shares(rule, rows):
    return {"probability a": rule.predict_proba(rows)[:, 0], "predicted": rule.predict(rows)}


def densities(dist, x):
    return {"density": dist.pdf(x)}


# How to make a result, the rest of the command line, and the columns that the library gives for it.
PREDICTIONS = {
    "regression": (regressed, "--level 0.8 --mean", lambda r: banded(r.predict(D, interval="confidence", level=0.8))),
    "precision": (
        lambda: regressed(precision_weights="w"),
        "",
        lambda r: banded(r.predict(D, interval="prediction", precision_weights=D.w)),
    ),
    "every column": (lambda: es.regress("log(t) ~ .", D[["t", "x", "g"]]), "", lambda r: {"predicted": r.predict(D)}),
    "arrays": (lambda: es.regress(X=D[["x", "y"]].to_numpy(), y=D.t), "x y", lambda r: {"predicted": r.predict()}),
    "softmax": (lambda: regressed("g ~ x", es.Categorical()), "", lambda r: {"probability b": r.predict(D)[:, 1]}),
    "curve": (curve, "x", lambda r: banded(r.predict(D.x, interval="prediction"))),
    "curve's mean": (curve, "x --mean --level 0.5", lambda r: banded(r.predict(D.x, interval="confidence", level=0.5))),
    "kriging": (
        lambda: es.krige("y ~ 1", D, coords=["x"]),
        "--mean",
        lambda r: {"sd": r.predictive(D, latent=True).sd},
    ),
    "kriged counts": (
        lambda: es.krige("k ~ 1", D, coords=["x"], family=es.Binomial(), trials="n", offset="y"),
        "--above 4",
        lambda r: {"predicted": r.predict(D), "exceedance": r.exceedance(D, 4)},
    ),
    "kriged logarithms": (
        lambda: es.krige("log(t) ~ 1", D, coords=["x"]),
        "--scale original --above 8",
        lambda r: {"predicted": r.predict(D, scale="original"), "exceedance": r.exceedance(D, np.log(8))},
    ),
    "classifier": (
        lambda: es.classifier(es.MultivariateNormal(), D[["y", "x"]], D.g),
        "",
        lambda r: shares(r, D[["y", "x"]]),
    ),
    "classifier of a column": (lambda: es.classifier(NORMAL, D.two.to_numpy(), D.g), "two", lambda r: shares(r, D.two)),
    "group": (lambda: es.fit(NORMAL, D.t, by=D.g), "t --group b", lambda r: {"cdf": r["b"].dist.cdf(D.t)}),
    "ranking": (lambda: es.select(D.t, [es.Gamma(), NORMAL]), "t", lambda r: densities(r.best.dist, D.t)),
    "mixture": (lambda: es.fit(es.Mixture(NORMAL, k=2), D.two), "two", lambda r: {"component 1": 1.0 * (D.g == "b")}),
    "vectors": (lambda: es.fit(es.MultivariateNormal(), D[["y", "x"]]), "", lambda r: densities(r.dist, D[["y", "x"]])),
    "labels": (lambda: es.fit(es.Categorical(), D.g), "g", lambda r: {"probability": np.full(N, 0.5)}),
    "kernel density": (lambda: es.fit(es.KDE(), D.t), "t", lambda r: densities(r.dist, D.t)),
    "posterior": (lambda: es.posterior(RATE, D.t), "t", lambda r: densities(r.predictive, D.t)),
    "stream": (lambda: es.Online(es.Gamma()).update(D.t), "t", lambda r: densities(r.fit().dist, D.t)),
    "stepping stream": (lambda: es.RobbinsMonro(NORMAL).update(D.t), "t", lambda r: densities(r.fit().dist, D.t)),
    "regression stream": (
        lambda: es.OnlineRegression("t ~ x").update(D),
        "",
        lambda r: {"predicted": r.fit().predict(D)},
    ),
}


@pytest.mark.parametrize("kind", PREDICTIONS)
def test_each_kind_of_result_predicts_and_is_shown(estimand, kind):
    make, options, expected = PREDICTIONS[kind]
    (result := make()).save("m.json")
    found = pd.read_csv(io.StringIO(estimand(f"predict m.json d.csv {options}")))
    pd.testing.assert_frame_equal(found[D.columns], D)
    for name, values in expected(result).items():
        pd.testing.assert_series_equal(found[name], pd.Series(values, name=name), rtol=1e-9, atol=1e-6)
    assert estimand("predict m.json")
    assert {"n", "groups"} & estimand.json("predict m.json").keys()


def test_questions_for_a_saved_fit(estimand):
    (fit := es.fit(es.Gamma(), D.t)).save("m.json")
    for option, question in (("--quantile 0.9", q90), ("--between 0 5", under5)):
        found = asked(estimand.json(f"predict m.json {option}"))
        assert found == pytest.approx(ends(fit.estimate(question, method="wald")), rel=1e-3)


SAMPLES = {
    "--group b --parameters": (lambda: es.posterior(RATE, D.t, by=D.g), "rate", lambda r: r["b"].sample(2, 1)["rate"]),
    "d.csv": (regressed, "sample 2", lambda r: r.predictive(D).sample(2, 1)[1]),
    "d.csv x": (curve, "sample 2", lambda r: r.predictive(D.x).sample(2, 1)[1]),
}


@pytest.mark.parametrize("options", SAMPLES)
def test_samples_of_saved_results(estimand, options):
    make, name, expected = SAMPLES[options]
    (result := make()).save("m.json")
    check(pd.read_csv(io.StringIO(estimand(f"sample m.json {options} --n 2 --seed 1")))[name], expected(result))


REFUSALS = {
    f"{FIT} t --family gamma --criterion bic": "needs several candidates",
    f"{FIT} t --criterion icl": "--mixture 1-4",
    f"{FIT} t --criterion best": "takes bic, aic",
    f"{FIT} t --family gamma --by g --seed 1": "seed",
    f"{FIT} t --trials 9": "need --family",
    f"{FIT} t --left": "--left needs",
    f"{FIT} t --table out.csv": "--table needs --by",
    f"{FIT} t --by g --table out.csv --save out.csv": "a file of their own",
    f"{FIT} t x --period 24": "for one column",
    f"{FIT} t x --quantile 0.5": "one column of numbers",
    f"{FIT} g --family categorical --period 24": "--period does not apply",
    f"{FIT} t --sheet a": "does not apply",
    "fit d.parquet t --keep-totals": "does not apply",
    "fit d.parquet t --comment %": "does not apply",
    f"{FIT} t --comment //": "one character",
    "density d.csv t --bins 4": "does not apply",
    f"{REGRESS} --hc 4": "HC3",
    f"{UPDATE} t --save s.json": "would overwrite",
    "update s.json --half-life 5": "no stream",
    "predict fit.json --sheet a": "describe a file",
    "predict fit.json t --plot out.png": "name no file",
    "predict fit.json d.csv t --level 0.9": "are for the predictions",
    "predict fit.json --group a": "has no groups",
    "predict labels.json d.csv --mean": "without intervals",
    "predict labels.json d.csv x": "name none",
    "predict labels.json --quantile 0.5": "as in --at",
    "sample fit.json --parameters": "is for a saved posterior",
    "sample 'Normal(0, 1)' --group a": "is for a saved result",
    "sample 'Normal(0, 1)' --decimal ,": "describe a file",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_an_option_that_cannot_apply_is_refused(estimand, line):
    if "d.parquet" in line:
        D.to_parquet("d.parquet")
    if " fit.json" in line:
        es.fit(NORMAL, D.t).save("fit.json")
    if "labels.json" in line:
        regressed("g ~ x", es.Categorical()).save("labels.json")
    assert REFUSALS[line] in estimand.error(line)


def test_the_grid_has_every_option():
    lines = [cell[0] for cell in CELLS] + [f"{line} {FILES}" for line in WRITERS]
    lines += [f"{line} {READING} {DATES} --sheet" for line in READERS.values()]
    lines += [f"{line} {options}" for line in (FIT, POSTERIOR, UPDATE) for options in (*RECORDINGS, ANGLES)]
    lines += [f"predict {cell[1]} --quantile --between" for cell in PREDICTIONS.values()]
    lines += [f"{line} {options}" for line in WRITERS for options in PICTURES]
    lines += [f"sample {options}" for options in SAMPLES] + test_questions.LINES
    lines += [f"{FIT} --each --versus --pool"]  # in test_each.py
    tried = {(shlex.split(line)[0], flag) for line in lines for flag in re.findall(r"--[a-z-]+", line)}
    commands = app.commands
    flags = {(name, own.opts[0]) for name, command in commands.items() for own in command.params}
    assert {(name, flag) for name, flag in flags if flag.startswith("--") and flag != "--json"} <= tried
