"""The univariate families as values, against SciPy's frozen and newer classes and NumPy."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
from checks import close, same_law
from harness import growth, race, rng, script, sized
from scipy import stats

import estimand as es

# Ours, SciPy's, and NumPy's generator with its arguments where it has one.
CONTINUOUS = [
    (es.Normal(3, 2), stats.norm(3, 2), ("normal", 3, 2)),
    (es.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e), ("lognormal", 1, 0.5)),
    (es.HalfNormal(1, 2), stats.halfnorm(1, 2), None),
    (es.SkewNormal(1, 2, 3), stats.skewnorm(3, 1, 2), None),
    (es.StudentT(3.5, 1, 2), stats.t(3.5, 1, 2), None),
    (es.Cauchy(0, 1), stats.cauchy(), ("standard_cauchy",)),
    (es.Laplace(1e9, 2), stats.laplace(1e9, 2), ("laplace", 1e9, 2)),
    (es.Logistic(0, 1), stats.logistic(), ("logistic",)),
    (es.Gumbel(1, 2), stats.gumbel_r(1, 2), ("gumbel", 1, 2)),
    (es.GEV(1, 2, 0.2), stats.genextreme(-0.2, 1, 2), None),
    (es.GeneralizedPareto(1, 2, 0.3), stats.genpareto(0.3, 1, 2), None),
    (es.Exponential(0.5), stats.expon(scale=2), ("exponential", 2)),
    (es.Gamma(2.5, 0.5), stats.gamma(2.5, scale=2), ("gamma", 2.5, 2)),
    (es.InverseGamma(3.2, 2), stats.invgamma(3.2, scale=2), None),
    (es.InverseGaussian(2, 3), stats.invgauss(2 / 3, scale=3), ("wald", 2, 3)),
    (es.Weibull(1.7, 1), stats.weibull_min(1.7), ("weibull", 1.7)),
    (es.LogLogistic(3.3, 2), stats.fisk(3.3, scale=2), None),
    (es.Burr(2.2, 1.5, 2), stats.burr12(2.2, 1.5, scale=2), None),
    (es.Lomax(2.5, 1), stats.lomax(2.5), ("pareto", 2.5)),
    (es.Pareto(1.2, 2), stats.pareto(1.2, scale=2), None),
    (es.Beta(2.3, 5.1), stats.beta(2.3, 5.1), ("beta", 2.3, 5.1)),
    (es.Uniform(-1, 3), stats.uniform(-1, 4), ("uniform", -1, 3)),
    (es.VonMises(np.pi, 3), stats.vonmises(3, np.pi), ("vonmises", np.pi, 3)),
]
COUNTS = [
    (es.Bernoulli(0.3), stats.bernoulli(0.3), ("binomial", 1, 0.3)),
    (es.Binomial(200, 0.3), stats.binom(200, 0.3), ("binomial", 200, 0.3)),
    (es.BetaBinomial(30, 2, 3), stats.betabinom(30, 2, 3), None),
    (es.Poisson(7), stats.poisson(7), ("poisson", 7)),
    (es.Geometric(0.2), stats.geom(0.2, loc=-1), ("geometric", 0.2)),
    (es.NegativeBinomial(6, 2), stats.nbinom(2, 0.25), ("negative_binomial", 2, 0.25)),
]
NEWER = {
    es.Normal: stats.Normal(mu=3.0, sigma=2.0),
    es.Uniform: stats.Uniform(a=-1.0, b=3.0),
    es.Logistic: stats.Logistic(),
    es.Binomial: stats.Binomial(n=200, p=0.3),
}
METHODS = ("logpdf", "pdf", "cdf", "sf", "quantile", "sample")
# SciPy finds these one value at a time, so it is timed on a few.
SLOW = {(es.VonMises, "quantile"), (es.BetaBinomial, "quantile"), (es.BetaBinomial, "cdf"), (es.BetaBinomial, "sf")}
exact = close(1e-9, 1e-11)


def race_method(family, method, rows, layout=np.asarray, how=""):
    """Ours is built afresh in each call, so that its tables are paid for. SciPy's is frozen beforehand."""
    (dist, frozen, generator), rows = family, sized(rows or 100 * (method == "sample"))
    work = f"{type(dist).__name__}.{method}, {f'{rows:,} values' if rows else 'one number'}{how}"
    most = 10**6 if not dist._costly else 2000 if method == "quantile" else 10**5
    timed = min(rows, 20 if (type(dist), method) in SLOW else most)
    share, ours = timed / rows if rows else 1.0, lambda: type(dist).unchecked(dist.given)
    if method == "sample":
        peers = {"SciPy": lambda: frozen.rvs(timed, rng)}
        if generator:
            peers = {"NumPy": lambda: getattr(rng, generator[0])(*generator[1:], size=timed)}
        # NumPy's angles start at -pi, and its geometric counts at one.
        moved = {es.VonMises: lambda x: x % (2 * np.pi), es.Geometric: lambda x: x - 1}.get(type(dist), np.asarray)
        return race(work, lambda: ours().sample(rows, rng), peers, lambda x, theirs: same_law(x, moved(theirs)), share)
    x = rng.random(rows or None) if method == "quantile" else dist.sample(rows or (), rng)
    x = layout(x) if rows else float(x)
    part = np.asarray(x)[:timed] if rows else x
    name = method.replace("pdf", "pmf") if dist.support.whole else method
    peers = {"SciPy": lambda: getattr(frozen, {"quantile": "ppf"}.get(name, name))(part)}
    if newer := NEWER.get(type(dist)):
        peers["SciPy's newer class"] = lambda: getattr(newer, {"quantile": "icdf", "sf": "ccdf"}.get(name, name))(part)
    # SciPy computes in float32 if it is given that.
    check = close(1e-5) if getattr(part, "dtype", None) == np.float32 else exact
    return race(work, lambda: getattr(ours(), method)(x), peers, check, share)


def bench_methods():
    """Each family's every method, at sizes that take turns. Zero is one number."""
    for (i, family), (j, method) in itertools.product(enumerate(CONTINUOUS + COUNTS), enumerate(METHODS)):
        yield race_method(family, method, (0, 10**6, 100, 10**4, 10**6)[(i + j) % 5])


def bench_shapes():
    normal, gamma, weibull, poisson = CONTINUOUS[0], CONTINUOUS[12], CONTINUOUS[15], COUNTS[3]
    for family, method in ((normal, "logpdf"), (normal, "sample"), (gamma, "quantile"), (poisson, "pdf")):
        yield race_method(family, method, 10**7)
    yield race_method(weibull, "sf", 10**6, lambda x: x.astype(np.float32), ", float32")
    yield race_method(gamma, "logpdf", 10**6, lambda x: np.repeat(x, 3)[::3], ", strided")
    yield race_method(gamma, "cdf", 10**6, pd.Series, ", pandas")
    yield race_method(poisson, "sf", 10**6, pl.Series, ", Polars")
    means = rng.gamma(4, 2, sized(10**6))
    counts, amounts = rng.poisson(means), rng.gamma(2.5, means)
    for work, ours, theirs in (
        ("Poisson.logpdf", lambda: es.Poisson(means).logpdf(counts), lambda: stats.poisson.logpmf(counts, means)),
        ("Gamma.cdf", lambda: es.Gamma(2.5, scale=means).cdf(amounts), lambda: stats.gamma.cdf(amounts, 2.5, 0, means)),
        ("Normal.quantile", lambda: es.Normal(means, 2).quantile(0.9), lambda: stats.norm.ppf(0.9, means, 2)),
    ):
        yield race(f"{work}, a parameter for each of {len(means):,} rows", ours, {"SciPy": theirs}, exact)
    rates = means[: sized(10**5)]
    work, peers = f"Poisson.quantile, {len(rates):,} rates", {"SciPy": lambda: stats.poisson.ppf(0.9, rates[:1000])}
    yield race(work, lambda: es.Poisson(rates).quantile(0.9), peers, exact, 1000 / len(rates))
    x = gamma[0].sample(sized(10**7), rng)
    yield growth("Gamma.cdf", lambda n: gamma[0].cdf(x[:n]), len(x), lambda found: exact(found, gamma[1].cdf(x[:999])))
    yield race(
        "a script that gives one Gamma quantile",
        script("import estimand as es; print(es.Gamma(2, 1).quantile(0.9))"),
        {"SciPy": script("from scipy import stats; print(stats.gamma(2).ppf(0.9))")},
        exact,
    )


class Rayleigh(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)


def bench_own():
    by_density = type("rayleigh", (stats.rv_continuous,), {"_pdf": lambda self, x: x * np.exp(-x * x / 2)})(a=0)
    q = rng.random(10**4)
    for method, theirs, few in (("cdf", by_density.cdf, 20), ("quantile", by_density.ppf, 4)):
        work, peers = f"a user's family, {method} of {len(q):,} values", {"SciPy": lambda: theirs(q[:few])}
        yield race(work, lambda: getattr(Rayleigh(1), method)(q), peers, close(atol=1e-8), few / len(q))
