"""Fitting and selection."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import memory, race
from scipy import stats

import estimand as es

# Our family, SciPy's, the arguments that give SciPy the same model, and a member to draw data from.
CLOSED_FORM = [
    (es.Normal, stats.norm, {}, es.Normal(10, 2)),
    (es.LogNormal, stats.lognorm, {"floc": 0}, es.LogNormal(1, 0.6)),
    (es.Exponential, stats.expon, {"floc": 0}, es.Exponential(0.3)),
    (es.Gamma, stats.gamma, {"floc": 0}, es.Gamma(3, 0.5)),
    (es.InverseGaussian, stats.invgauss, {"floc": 0}, es.InverseGaussian(2, 5)),
]
ITERATIVE = [
    (es.Weibull, stats.weibull_min, {"floc": 0}, es.Weibull(1.7, 30)),
    (es.LogLogistic, stats.fisk, {"floc": 0}, es.LogLogistic(3, 5)),
    (es.StudentT, stats.t, {}, es.StudentT(4, 1, 2)),
    (es.Logistic, stats.logistic, {}, es.Logistic(5, 2)),
    (es.Gumbel, stats.gumbel_r, {}, es.Gumbel(5, 2)),
    (es.GEV, stats.genextreme, {}, es.GEV(5, 2, 0.1)),
    (es.SkewNormal, stats.skewnorm, {}, es.SkewNormal(5, 2, 3)),
]
TWELVE = CLOSED_FORM + ITERATIVE
FAITHFUL = Path(__file__).parents[1] / "examples" / "faithful.csv"


def at_least_as_likely(dist, peer, params, x):
    return dist.logpdf(x).sum() >= peer.logpdf(x, *params).sum() - 1e-6 - 1e-12 * len(x)


def race_family(family, peer, options, truth, n, target):
    x, model = truth.sample(n, seed=n), family()
    return race(
        f"{family.__name__}, {n:,} rows",
        lambda: es.fit(model, x),
        {"SciPy": lambda: peer.fit(x, **options)},
        target,
        lambda fit, params: at_least_as_likely(fit.dist, peer, params, x),
    )


def race_select(name, x, target):
    families = [row[0] for row in TWELVE]

    def as_accurate(ranking, fitted):
        # A family whose best fit is another's is listed once, under that other.
        pairs = [
            (ranking[f.__name__], peer, p)
            for (f, peer, *_), p in zip(TWELVE, fitted, strict=True)
            if f.__name__ in ranking.names
        ]
        return all(at_least_as_likely(fit.dist, peer, params, x) for fit, peer, params in pairs)

    def scipy_loop():
        return [peer.fit(x, **options) for _, peer, options, _ in TWELVE]

    return race(
        f"select among twelve, {name}", lambda: es.select(x, families), {"SciPy": scipy_loop}, target, as_accurate
    )


def bench_select():
    yield race_select("Old Faithful (272 rows)", np.loadtxt(FAITHFUL, delimiter=",", skiprows=1)[:, 1], 8)
    yield race_select("300 rows", es.Gamma(4, 0.1).sample(300, seed=1), 8)
    yield race_select("200,000 rows", es.LogNormal(3, 0.4).sample(200_000, seed=2), 200)
    x, families = es.Weibull(2, 100).sample(10**7, seed=3), [row[0] for row in TWELVE]
    yield race(
        "select among twelve, 10,000,000 rows",
        lambda: es.select(x, families),
        {"one `np.log`": lambda: np.log(x)},
        1 / 20,
    )


def bench_small():
    yield from (race_family(*row, 200, 5) for row in ITERATIVE)
    yield from (race_family(*row, 200, 1 / 5) for row in CLOSED_FORM)


def bench_closed():
    yield from (race_family(*row, 10**7, 2) for row in CLOSED_FORM)


def bench_large():
    # A process changes to the compiled sketch after 17 million rows, and these are its times from then on.
    es.fit(es.Gumbel(), np.random.default_rng(0).gumbel(size=2 * 10**7))
    yield from (race_family(*row, 10**6, 20) for row in ITERATIVE)


def bench_command():
    column = f"pandas.read_csv({str(FAITHFUL)!r}).waiting"
    script = f"import pandas, scipy.stats; print(scipy.stats.weibull_min.fit({column}, floc=0))"
    command = [str(Path(sys.executable).with_name("estimand")), "fit", str(FAITHFUL), "waiting", "--family", "Weibull"]

    def run(*arguments):
        return lambda: subprocess.run(arguments, check=True, capture_output=True)

    yield race(
        "`estimand fit --family Weibull`, whole command",
        run(*command),
        {"pandas and SciPy script": run(sys.executable, "-c", script)},
        1,
    )


def bench_memory():
    x = np.random.default_rng(4).standard_gamma(3, 10**8)
    yield memory("select among all families, 100,000,000 rows: extra memory", lambda: es.select(x), 100)
