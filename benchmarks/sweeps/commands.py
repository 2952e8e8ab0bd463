"""Each whole command, start-up included, against the script that a user would write in its place."""

import io
import json
import pickle
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import growth, race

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
# Each script prints one number, which the command's JSON must match or beat.
WEIBULL = f"{SCIPY}; print(stats.weibull_min.logpdf(x, *stats.weibull_min.fit(x, floc=0)).sum())"
NORMAL = f"{SCIPY}; print(stats.norm.logpdf(x, *stats.norm.fit(x)).sum())"
FAMILIES = "norm lognorm gamma weibull_min expon logistic gumbel_r genextreme t fisk invgauss laplace skewnorm"
RANKING = f"""{SCIPY}
def bic(name):
    f = getattr(stats, name); held = {{'floc': 0}} if f.a == 0 else {{}}; p = f.fit(x, **held)
    return (len(p) - len(held)) * np.log(len(x)) - 2 * f.logpdf(x, *p).sum()
print(-min(map(bic, {FAMILIES.split()})))"""
GROUPS = "from scipy import stats; print([stats.gamma.fit(own['t'], floc=0) for _, own in d.group_by('g')])"
MIXTURE = """from sklearn.mixture import GaussianMixture
X = d.select('two').to_numpy(); print(len(X) * GaussianMixture(2, random_state=0).fit(X).score(X))"""
OLS = "import statsmodels.formula.api as smf; r = smf.ols('y ~ x + g', d.to_pandas()).fit()"
GLM = "import statsmodels.formula.api as smf; print(smf.poisson('k ~ x + g', d.to_pandas()).fit(disp=0).llf)"
PROCESS = """from sklearn.gaussian_process import GaussianProcessRegressor, kernels as k
kernel, y = k.ConstantKernel() * k.Matern() + k.WhiteKernel(), d['y'].to_numpy()
GaussianProcessRegressor(kernel).fit(d.select('x').to_numpy(), y - y.mean())"""
KDE = """from KDEpy import FFTKDE
print(FFTKDE(bw='ISJ').fit(d['t'].to_numpy()).evaluate())"""
STUDY = """from scipy import stats; import numpy as np
for n in (10, 100): print(np.var([stats.gamma.fit(x, floc=0) for x in stats.gamma(2).rvs((2000, n))], axis=0))"""
DRAWS = """import numpy as np, polars as pl, sys
pl.DataFrame({'x': np.random.default_rng().gamma(2, 1, 10**6)}).write_csv(sys.stdout)"""
PREDICT = f"""import sys; new, d = d, pl.read_csv('200.csv'); {OLS}
p = r.get_prediction(new.select('x', 'g').to_pandas()); low, high = p.conf_int(obs=True).T
new.with_columns(predicted=p.predicted_mean, low=low, high=high).write_csv(sys.stdout)"""
CONJUGATE = "from scipy import stats; print(stats.gamma(2 + d['k'].sum(), scale=1 / (1 + len(d))).interval(0.95))"


def _workbook(frame, path):
    """openpyxl would take a minute to write a long sheet, so only its first row comes from there."""
    frame[:0].to_pandas().to_excel(template := io.BytesIO(), index=False)
    cells = [pl.format("<c><v>{}</v></c>", name) for name in frame.columns]
    rows = frame.select(pl.concat_str(pl.lit("<row>"), *cells, pl.lit("</row>")).str.join()).item()
    with zipfile.ZipFile(template) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))


def written(rng, n, kind):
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


def _run(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=FOLDER, check=True, capture_output=True).stdout


def command(line):
    return _run("-m", "estimand", *shlex.split(line))


def against(line, file, peer, script, score=None):
    """`score` is a key of the command's JSON, which must be as high as the number that the script prints."""

    def as_accurate(ours, theirs):
        record = json.loads(ours)
        return (-record[score] if score == "bic" else record[score]) >= float(theirs) - 0.02

    line = line.format(file) + " --json" * bool(score)
    reader = READERS[file.partition(".")[2]].format(file) if file else ""
    peers = {f"{peer} script": lambda: _run("-c", f"{reader}\n{script}")}
    return race(f"`estimand {line}`", lambda: command(line), peers, as_accurate=score and as_accurate)


def sweep_small(rng):
    """Whole commands on 200 rows."""
    csv, parquet, xlsx = (written(rng, 200, kind) for kind in READERS)
    yield against("fit {} t", csv, "SciPy", RANKING, "bic")
    yield against("fit {} t --family weibull", xlsx, "SciPy", WEIBULL, "loglik")
    yield against("fit {} two --mixture 2", parquet, "scikit-learn", MIXTURE, "loglik")
    yield against("posterior {} k --family poisson --prior 'rate=Gamma(2, 1)'", csv, "SciPy", CONJUGATE)
    yield against("density {} t", parquet, "KDEpy", KDE)
    yield against("regress {} 'y ~ x + g'", csv, "statsmodels", f"{OLS}; print(r.llf)", "loglik")
    yield against("krige {} y --coords x", csv, "scikit-learn", PROCESS)
    yield against("study 'Gamma(2, 1)' --estimator mle", "", "SciPy", STUDY)


def sweep_long(rng):
    """Whole commands on a million rows."""
    csv, parquet = (written(rng, 10**6, kind) for kind in ("csv", "parquet"))
    yield against("fit {} t --family weibull", csv, "SciPy", WEIBULL, "loglik")
    yield against("fit {} t --family gamma --by g", parquet, "SciPy", GROUPS)
    yield against("regress {} 'k ~ x + g' --family poisson", parquet, "statsmodels", GLM, "loglik")
    yield against("update s.json {} --column t --family normal --again", csv, "SciPy", NORMAL)
    yield against("sample 'Gamma(2, 1)' --n 1000000", "", "NumPy and Polars", DRAWS)
    command(f"regress {written(rng, 200, 'csv')} 'y ~ x + g' --save m.json")
    yield against("predict m.json {}", csv, "statsmodels", PREDICT)
    short = written(rng, 10**5, "csv")
    yield growth("reading a CSV column", *(lambda n=n: FileTable(str(FOLDER / n)).column("t") for n in (short, csv)))


def sweep_workbook(rng):
    """A workbook of a million rows."""
    yield against("fit {} t --family normal", written(rng, 10**6, "xlsx"), "SciPy", NORMAL, "loglik")


def sweep_presenting(rng):
    """Pictures, reports, saving and loading."""
    import matplotlib.pyplot as plt
    from scipy import stats
    from statsmodels.formula.api import ols

    plt.switch_backend("agg")

    def saved(figure, kind="png"):
        figure.savefig(io.BytesIO(), format=kind)
        plt.close(figure)

    def histogram(x, dist, kind="png"):
        figure, ax = plt.subplots(layout="constrained")
        ax.hist(x, 50, density=True, label="data")
        ax.plot(grid := np.linspace(x.min(), x.max(), 400), dist.pdf(grid), label="fit")
        ax.legend()
        saved(figure, kind)

    def qq(x, dist, kind="png"):
        figure, ax = plt.subplots(layout="constrained")
        stats.probplot(x, dist=dist, plot=ax)
        saved(figure, kind)

    def page(x, dist):
        stats.goodness_of_fit(stats.weibull_min, x, known_params={"loc": 0}, n_mc_samples=199, rng=0)
        for draw in (histogram, histogram, qq, qq):
            draw(x, dist, "svg")

    for n in (200, 10**6):
        fit = es.fit(es.Weibull(), x := 10 * rng.weibull(1.5, n))
        dist = fit.dist.to_scipy()
        for kind, peer in (("density", histogram), ("qq", qq)):
            ours = lambda fit=fit, kind=kind: saved(fit.plot(kind).figure)  # noqa: E731
            yield race(f"plot, {kind}, {n:,} rows", ours, {"Matplotlib": lambda x=x, d=dist, peer=peer: peer(x, d)})
    fit = es.fit(es.Weibull(), x := x[:200])
    yield race(
        "report, 200 rows", lambda: fit.report(FOLDER / "r.html"), {"SciPy and Matplotlib": lambda: page(x, dist)}
    )

    frame = pl.read_parquet(FOLDER / written(rng, 10**5, "parquet")).to_pandas()
    ours, theirs, pickled = es.regress("y ~ x + g", frame), ols("y ~ x + g", frame).fit(), FOLDER / "r.pickle"
    yield race("save a regression", lambda: ours.save(FOLDER / "r.json"), {"statsmodels": lambda: theirs.save(pickled)})
    yield race("load a regression", lambda: es.load(FOLDER / "r.json"), {"statsmodels": lambda: theirs.load(pickled)})
    fit.save(FOLDER / "f.json")
    pickled.write_bytes(pickle.dumps(dist))
    yield race("load a fit", lambda: es.load(FOLDER / "f.json"), {"pickle": lambda: pickle.loads(pickled.read_bytes())})
