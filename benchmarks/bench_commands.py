"""Each whole command, start-up included, against the script that a user would write in its place."""

import io
import json
import pickle
import re
import shlex
import tempfile
import zipfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from checks import close, no_lower, same_law
from harness import growth, python, race, rng, sized, sizes
from scipy import stats
from statsmodels.formula.api import ols

import estimand as es
from estimand.data.files.table import FileTable

_scratch = tempfile.TemporaryDirectory()
FOLDER = Path(_scratch.name)
READERS = {
    "csv": "import polars as pl; d = pl.read_csv('{}')",
    "parquet": "import polars as pl; d = pl.read_parquet('{}')",
    "xlsx": "import pandas as pd; d = pd.read_excel('{}', engine='calamine')",
}
SCIPY = "from scipy import stats; import numpy as np; x = d['t'].to_numpy()"
WEIBULL = f"{SCIPY}; print(stats.weibull_min.logpdf(x, *stats.weibull_min.fit(x, floc=0)).sum())"
NORMAL = f"{SCIPY}; print(stats.norm.logpdf(x, *stats.norm.fit(x)).sum())"
FAMILIES = "norm lognorm gamma weibull_min expon logistic gumbel_r genextreme t fisk invgauss laplace skewnorm"
RANKING = f"""{SCIPY}
def bic(name):
    f = getattr(stats, name); held = {{'floc': 0}} if f.a == 0 else {{}}; p = f.fit(x, **held)
    return (len(p) - len(held)) * np.log(len(x)) - 2 * f.logpdf(x, *p).sum()
print(-min(map(bic, {FAMILIES.split()})))"""
GROUPS = """from scipy import stats
print(*(stats.gamma.fit(own['t'], floc=0)[0] for _, own in sorted(d.group_by('g'))))"""
MIXTURE = """from sklearn.mixture import GaussianMixture
X = d.select('two').to_numpy(); print(len(X) * GaussianMixture(2, random_state=0).fit(X).score(X))"""
OLS = "import statsmodels.formula.api as smf; r = smf.ols('y ~ x + g', d.to_pandas()).fit()"
GLM = "import statsmodels.formula.api as smf; print(smf.poisson('k ~ x + g', d.to_pandas()).fit(disp=0).llf)"
PROCESS = """from sklearn.gaussian_process import GaussianProcessRegressor, kernels as k
kernel, y = k.ConstantKernel() * k.Matern() + k.WhiteKernel(), d['y'].to_numpy()
print(GaussianProcessRegressor(kernel).fit(d.select('x').to_numpy(), y - y.mean()).log_marginal_likelihood_value_)"""
KDE = """from KDEpy import FFTKDE
kde = FFTKDE(bw='ISJ').fit(d['t'].to_numpy()); kde.evaluate(); print(kde.bw)"""
STUDY = """from scipy import stats; import numpy as np
for n in (10, 100): print(np.mean([stats.gamma.fit(x, floc=0)[0] for x in stats.gamma(2).rvs((2000, n))]))"""
DRAWS = """import numpy as np, polars as pl, sys
pl.DataFrame({'x': np.random.default_rng().gamma(2, 1, ROWS)}).write_csv(sys.stdout)"""
PREDICT = f"""import sys; new, d = d, pl.read_csv('200.csv'); {OLS}
p = r.get_prediction(new.select('x', 'g').to_pandas()); low, high = p.conf_int(obs=True).T
new.with_columns(predicted=p.predicted_mean, low=low, high=high).write_csv(sys.stdout)"""
CONJUGATE = "from scipy import stats; print(*stats.gamma(2 + d['k'].sum(), scale=1 / (1 + len(d))).interval(0.95))"


def _workbook(frame, path):
    """openpyxl would take a minute to write a long sheet, so only its first row comes from there."""
    frame[:0].to_pandas().to_excel(template := io.BytesIO(), index=False)
    cells = [pl.format("<c><v>{}</v></c>", name) for name in frame.columns]
    rows = frame.select(pl.concat_str(pl.lit("<row>"), *cells, pl.lit("</row>")).str.join()).item()
    with zipfile.ZipFile(template) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))


def written(n, kind):
    x = rng.normal(size=n)
    columns = {"t": 10 * rng.weibull(1.5, n) + 0.001, "x": x, "y": np.sin(2 * x) + rng.normal(0, 0.3, n)}
    frame = pl.DataFrame(columns | {"two": rng.normal(6 * (rng.random(n) < 0.4))}).select(pl.all().round(4))
    frame = frame.with_columns(g=rng.choice(["north", "south", "east"], n), k=rng.poisson(np.exp(1 + x / 4)))
    name = f"{n}.{kind}"
    if kind == "xlsx":
        _workbook(frame.select("t"), FOLDER / name)
    else:
        getattr(frame, f"write_{kind}")(FOLDER / name)
    return name


def command(line):
    return python("-m", "estimand", *shlex.split(line), cwd=FOLDER)


def against(line, file, peer, script, check, needs=""):
    """`check` takes what each side printed."""
    line, reader = line.format(file), READERS[file.partition(".")[2]].format(file) if file else ""
    peers = {f"{peer} script": lambda: python("-c", f"{reader}\n{script}", needs=needs, cwd=FOLDER)}
    return race(f"`estimand {line}`", lambda: command(line), peers, check)


def in_json(pick, check):
    """Part of the command's JSON, against the numbers that the script prints."""
    return lambda ours, theirs: check(pick(json.loads(ours)), np.array(theirs.split(), float))


def in_csv(columns, check):
    return lambda *printed: check(*(pl.read_csv(io.StringIO(text))[columns].to_numpy() for text in printed))


as_likely = in_json(lambda found: found["loglik"], no_lower(0.02))


def bench_small():
    csv, parquet, xlsx = (written(200, kind) for kind in READERS)
    yield against("fit {} t --json", csv, "SciPy", RANKING, in_json(lambda found: -found["bic"], no_lower(0.02)))
    yield against("fit {} t --family weibull --json", xlsx, "SciPy", WEIBULL, as_likely)
    yield against("fit {} two --mixture 2 --json", parquet, "scikit-learn", MIXTURE, as_likely)
    yield against("regress {} 'y ~ x + g' --json", csv, "statsmodels", f"{OLS}; print(r.llf)", as_likely)
    yield against("krige {} y --coords x --json", csv, "scikit-learn", PROCESS, as_likely)
    check = in_json(lambda found: found["intervals"]["rate"], close())
    yield against("posterior {} k --family poisson --prior 'rate=Gamma(2, 1)' --json", csv, "SciPy", CONJUGATE, check)
    # The two rules for a bandwidth differ, so the densities are judged where the truth is known.
    check = in_json(
        lambda found: misfit(csv, found["params"]["bandwidth"]), lambda ours, bw: ours < 2 * misfit(csv, bw)
    )
    yield against("density {} t --json", csv, "KDEpy", KDE, check, "KDEpy")
    check = in_json(lambda found: [own["mean"] for own in found["findings"][:2]], close(0.1))
    yield against("study 'Gamma(2, 1)' --estimator mle --json", "", "SciPy", STUDY, check)


def bench_each():
    draws = (rng.gamma, rng.lognormal, lambda a, b, n: b * rng.weibull(a, n), lambda a, b, n: rng.normal(10 * a, b, n))
    columns = {f"c{j}": draws[j % 4](rng.uniform(1, 4), rng.uniform(0.3, 1), 1000).round(4) + 0.001 for j in range(30)}
    pl.DataFrame(columns).write_csv(FOLDER / "sheet.csv")
    script = f"sheet = d\nfor column in sheet: d = {{'t': column}}; exec({RANKING!r})"
    check = in_json(lambda found: [-own["bic"] for own in found["groups"]], no_lower(0.02))
    yield against("fit {} --each --json", "sheet.csv", "SciPy", script, check)


def misfit(csv, bandwidth):
    at, x = np.linspace(0, 30, 100), pl.read_csv(FOLDER / csv)["t"].to_numpy()
    return np.abs(stats.norm.pdf(at[:, None], x, bandwidth).mean(axis=1) - stats.weibull_min.pdf(at, 1.5, 0, 10)).sum()


def bench_long():
    n = sized(10**6)
    csv, parquet, xlsx = (written(n, kind) for kind in READERS)
    yield against("fit {} t --family weibull --json", csv, "SciPy", WEIBULL, as_likely)
    yield against("fit {} t --family normal --json", xlsx, "SciPy", NORMAL, as_likely)
    yield against("regress {} 'k ~ x + g' --family poisson --json", parquet, "statsmodels", GLM, as_likely)
    check = in_json(lambda found: [own["params"]["shape"] for own in found["groups"]], close(1e-3))
    yield against("fit {} t --family gamma --by g --json", parquet, "SciPy", GROUPS, check)
    # Each repeat adds the same rows again.
    check = in_json(lambda found: found["loglik"] * n / found["n"], close(1e-6))
    yield against("update s.json {} --column t --family normal --again --json", csv, "SciPy", NORMAL, check)
    draws = DRAWS.replace("ROWS", str(n))
    yield against(f"sample 'Gamma(2, 1)' --n {n}", "", "NumPy and Polars", draws, in_csv(["x"], same_law))
    command(f"regress {written(200, 'csv')} 'y ~ x + g' --save m.json")
    yield against("predict m.json {}", csv, "statsmodels", PREDICT, in_csv(["predicted", "low", "high"], close()))
    written(n // 10, "csv")
    read = lambda rows: FileTable(str(FOLDER / f"{rows}.csv")).column("t").values
    yield growth("reading a CSV column", read, n, lambda found: close()(found, pl.read_csv(FOLDER / csv)["t"]))


def saved(figure, kind="png"):
    figure.savefig(io.BytesIO(), format=kind)
    plt.close(figure)
    return figure.axes[0]


def histogram(x, dist, kind="png"):
    figure, ax = plt.subplots(layout="constrained")
    ax.hist(x, 50, density=True, label="data")
    ax.plot(grid := np.linspace(x.min(), x.max(), 400), dist.pdf(grid), label="fit")
    ax.legend()
    return saved(figure, kind)


def qq(x, dist, kind="png"):
    figure, ax = plt.subplots(layout="constrained")
    stats.probplot(x, dist=dist, plot=ax)
    return saved(figure, kind)


def draws_the_curve(ours, theirs):
    """Some line or set of points of ours follows the peer's first line."""
    x, y = theirs.lines[0].get_data()
    at = np.linspace(*np.quantile(x, [0.2, 0.6]), 20)
    marks = [line.get_xydata() for line in ours.lines] + [points.get_offsets() for points in ours.collections]
    return any(close(0.03)(np.interp(at, *own.T), np.interp(at, x, y)) for own in marks if len(own) > 20)


def bench_pictures():
    plt.switch_backend("agg")
    for n in sizes(200, 10**6):
        fit = es.fit(es.Weibull(), x := 10 * rng.weibull(1.5, n))
        for kind, peer in (("density", histogram), ("qq", qq)):
            peers = {"Matplotlib": lambda dist=fit.dist.to_scipy(): peer(x, dist)}
            yield race(f"plot, {kind}, {n:,} rows", lambda: saved(fit.plot(kind).figure), peers, draws_the_curve)
    fit, path = es.fit(es.Weibull(), x := x[:200]), FOLDER / "r.html"

    def page():
        test = stats.goodness_of_fit(stats.weibull_min, x, known_params={"loc": 0}, n_mc_samples=199, rng=0)
        for draw in (histogram, histogram, qq, qq):
            draw(x, stats.weibull_min(*test.fit_result.params), "svg")
        return test.fit_result.params.c

    def shows_shape(_, shape):
        return any(abs(float(number) - shape) < 0.006 for number in re.findall(r">(\d\.\d+)<", path.read_text()))

    yield race("report, 200 rows", lambda: fit.report(path), {"SciPy and Matplotlib": page}, shows_shape)


def bench_saving():
    frame = pl.read_parquet(FOLDER / written(sized(10**5), "parquet")).to_pandas()
    ours, theirs = es.regress("y ~ x + g", frame), ols("y ~ x + g", frame).fit()
    path, pickled = FOLDER / "r.json", FOLDER / "r.pickle"
    same = lambda *_: close()(es.load(path).predict(frame), theirs.load(pickled).predict(frame))
    yield race("save a regression", lambda: ours.save(path), {"statsmodels": lambda: theirs.save(pickled)}, same)
    yield race("load a regression", lambda: es.load(path), {"statsmodels": lambda: theirs.load(pickled)}, same)
    (fit := es.fit(es.Weibull(), frame.t[:200])).save(path)
    pickled.write_bytes(pickle.dumps(fit.dist.to_scipy()))
    peers = {"pickle": lambda: pickle.loads(pickled.read_bytes())}
    yield race("load a fit", lambda: es.load(path), peers, lambda fit, dist: close()(fit.dist.cdf(9), dist.cdf(9)))
