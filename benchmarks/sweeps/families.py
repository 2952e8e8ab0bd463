"""The univariate families as values, and posteriors, against SciPy's frozen and newer classes and NumPy."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
from harness import first_call, growth, race
from scipy import integrate, optimize, special, stats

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


def _close(ours, theirs):
    return np.allclose(np.ravel(ours)[: np.size(theirs)], np.ravel(theirs), rtol=1e-9, atol=1e-11)


def _race(rng, family, method, rows, layout=np.asarray, how=""):
    """Ours is built afresh in each call, so that its tables are paid for. SciPy's is frozen beforehand."""
    dist, frozen, generator = family
    work = f"{type(dist).__name__}.{method}, {f'{rows:,} values' if rows else 'one number'}{how}"
    is_slow = (type(dist), method) in SLOW
    is_iterative = method == "quantile" and dist._costly
    timed = min(rows, 20 if is_slow else 2_000 if is_iterative else 10**5 if dist._costly else 10**6)
    share, newer = timed / rows if rows else 1.0, NEWER.get(type(dist))

    def ours():
        return type(dist).unchecked(dist.given)

    if method == "sample":
        peers = {"SciPy": lambda: frozen.rvs(timed or None, rng)}
        if generator:
            peers = {"NumPy": lambda: getattr(rng, generator[0])(*generator[1:], size=timed or None)}
        return race(work, lambda: ours().sample(rows or (), rng), peers, peer_share=share)
    x = rng.random(rows or None) if method == "quantile" else dist.sample(rows or (), rng)
    x = layout(x) if rows else float(x)
    part = np.asarray(x)[:timed] if rows else x
    name = method.replace("pdf", "pmf") if dist.support.whole else method
    peers = {"SciPy": lambda: getattr(frozen, {"quantile": "ppf"}.get(name, name))(part)}
    if newer is not None:
        peers["SciPy's newer class"] = lambda: getattr(newer, {"quantile": "icdf", "sf": "ccdf"}.get(name, name))(part)
    # SciPy computes in float32 if it is given that.
    as_accurate = None if getattr(part, "dtype", None) == np.float32 else _close
    return race(work, lambda: getattr(ours(), method)(x), peers, as_accurate=as_accurate, peer_share=share)


def _rotation(rng, families, sizes):
    """Each family's every method, at sizes that take turns."""
    for (i, family), (j, method) in itertools.product(enumerate(families), enumerate(METHODS)):
        yield _race(rng, family, method, sizes[(i + j) % len(sizes)])


def sweep_continuous(rng):
    """Continuous families: densities, tails, quantiles and draws."""
    yield from _rotation(rng, CONTINUOUS, (0, 10**6, 100, 10**4, 10**6))


def sweep_counts(rng):
    """Families of counts: masses, tails, quantiles and draws."""
    yield from _rotation(rng, COUNTS, (0, 10**6, 100, 10**4, 10**6))


class Rayleigh(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)


def sweep_shapes(rng):
    """Families on long, converted and row-by-row inputs, and a user's own."""
    normal, gamma, weibull, poisson = CONTINUOUS[0], CONTINUOUS[12], CONTINUOUS[15], COUNTS[3]
    for family, method in (
        (normal, "logpdf"),
        (normal, "cdf"),
        (normal, "sample"),
        (gamma, "quantile"),
        (poisson, "pdf"),
    ):
        yield _race(rng, family, method, 10**7)
    yield _race(rng, weibull, "sf", 10**6, lambda x: x.astype(np.float32), ", float32")
    yield _race(rng, gamma, "logpdf", 10**6, lambda x: np.repeat(x, 3)[::3], ", strided")
    yield _race(rng, gamma, "cdf", 10**6, pd.Series, ", pandas")
    yield _race(rng, poisson, "sf", 10**6, pl.Series, ", Polars")
    means = rng.gamma(4, 2, 10**6)
    counts, amounts = rng.poisson(means), rng.gamma(2.5, means)
    for work, ours, theirs in (
        ("Poisson.logpdf", lambda: es.Poisson(means).logpdf(counts), lambda: stats.poisson.logpmf(counts, means)),
        ("Gamma.cdf", lambda: es.Gamma(2.5, scale=means).cdf(amounts), lambda: stats.gamma.cdf(amounts, 2.5, 0, means)),
        ("Normal.quantile", lambda: es.Normal(means, 2).quantile(0.9), lambda: stats.norm.ppf(0.9, means, 2)),
    ):
        yield race(f"{work}, a parameter for each of 10^6 rows", ours, {"SciPy": theirs}, as_accurate=_close)
    few = means[:2000]
    yield race(
        "Poisson.quantile, a rate for each of 10^5 rows",
        lambda: es.Poisson(means[: 10**5]).quantile(0.9),
        {"SciPy": lambda: stats.poisson.ppf(0.9, few)},
        as_accurate=_close,
        peer_share=0.02,
    )
    by_density = type("rayleigh", (stats.rv_continuous,), {"_pdf": lambda self, x: x * np.exp(-x * x / 2)})(a=0)
    q = rng.random(10**4)
    for method, theirs, share in (("cdf", by_density.cdf, 20), ("quantile", by_density.ppf, 4)):
        yield race(
            f"a user's family, {method} of 10,000 values",
            lambda method=method: getattr(Rayleigh(1), method)(q),
            {"SciPy": lambda theirs=theirs, share=share: theirs(q[:share])},
            as_accurate=lambda ours, theirs: np.allclose(ours[: len(theirs)], theirs, rtol=1e-7),
            peer_share=share / len(q),
        )
    x = gamma[0].sample(10**7, rng)
    yield growth("Gamma.cdf, 10^7 values against 10^6", lambda: gamma[0].cdf(x[: 10**6]), lambda: gamma[0].cdf(x))
    yield first_call(
        "import, and one Gamma quantile",
        "import estimand as es; es.Gamma(2, 1).quantile(0.9)",
        {"SciPy": "from scipy import stats; stats.gamma(2).ppf(0.9)"},
    )


def _within(tolerance):
    return lambda ours, theirs: np.allclose(ours, theirs, rtol=tolerance, atol=0)


def _weibull_on_a_grid(x, seen):
    """The mean of the shape under LogNormal(0, 1) priors, on 41 x 41 nodes about the mode."""
    logs = np.log(x)

    def log_joint(u):
        z = np.exp(u[0]) * (logs - u[1])
        return np.sum(seen * (u[0] + z) - np.exp(z)) - u @ u / 2

    mode = optimize.minimize(lambda u: -log_joint(u) / len(x), [0.0, logs.mean()]).x
    axis = np.linspace(-8, 8, 41) / np.sqrt(seen.sum())
    nodes = mode + np.array(list(itertools.product(axis, axis)))
    return special.softmax([log_joint(u) for u in nodes]) @ np.exp(nodes[:, 0])


def sweep_bayes(rng):
    """Posteriors, comparisons and empirical Bayes."""
    for rows in (100, 10**4, 10**6):
        flips, counts, x = rng.random(rows) < 0.3, rng.poisson(4, rows), 1e6 + rng.standard_t(3, rows)
        yield race(
            f"Bernoulli, Beta prior, interval, {rows:,} rows",
            lambda flips=flips: es.posterior(es.Bernoulli(es.Beta(2, 2)), flips).interval()["p"],
            {"SciPy": lambda flips=flips: stats.beta(2 + flips.sum(), 2 + len(flips) - flips.sum()).interval(0.95)},
            as_accurate=_within(1e-10),
        )
        yield race(
            f"Poisson, Gamma prior, interval, {rows:,} rows in pandas",
            lambda counts=pd.Series(counts): es.posterior(es.Poisson(es.Gamma(2, 1)), counts).interval()["rate"],  # noqa: B008
            {"SciPy": lambda counts=counts: stats.gamma(2 + counts.sum(), scale=1 / (1 + len(counts))).interval(0.95)},
            as_accurate=_within(1e-10),
        )
        yield race(
            f"Normal, Jeffreys' prior, interval, {rows:,} offset rows",
            lambda x=x: es.posterior(es.Normal(), x, prior="jeffreys").interval()["mean"],
            {"scipy.stats.bayes_mvs": lambda x=x: stats.bayes_mvs(x, 0.95)[0].minmax},
            as_accurate=_within(1e-9),
        )
    model = es.Weibull(es.LogNormal(0, 1), es.LogNormal(0, 1))
    for rows in (100, 3000, 10**5):
        times = rng.weibull(1.5, rows)
        times, seen = np.minimum(times, 1.5), times < 1.5
        yield race(
            f"Weibull, LogNormal priors, posterior mean, {rows:,} censored rows",
            lambda times=times, seen=seen: es.posterior(model, es.Censored.right(times, seen)).params["shape"].mean,
            {"SciPy and a NumPy grid": lambda times=times, seen=seen: _weibull_on_a_grid(times, seen)},
            as_accurate=_within(1e-3),
        )
    for trials in (100, 10**6):
        a, b = (es.Beta(1 + k, 1 + trials - k) for k in rng.binomial(trials, 0.1, 2))
        first, second = a.to_scipy(), b.to_scipy()
        yield race(
            f"P(B > A), {trials:,} trials an arm",
            lambda a=a, b=b: es.probability_greater(b, a),
            {
                "SciPy": lambda f=first, s=second: integrate.quad(
                    lambda p: s.pdf(p) * f.cdf(p), *s.interval(1 - 1e-11)
                )[0]
            },
            as_accurate=_within(1e-6),
        )
    for arms in (100, 10**4):
        exposure = rng.lognormal(2, 1, arms)
        events = rng.poisson(exposure * rng.gamma(3, 0.1, arms))

        def by_search(events=events, exposure=exposure):
            def loss(u):
                return -stats.nbinom.logpmf(events, np.exp(u[0]), 1 / (1 + exposure * np.exp(-u[1]))).sum()

            return optimize.minimize(loss, [0, 1]).fun

        yield race(
            f"Empirical Bayes, {arms:,} arms with exposures",
            lambda events=events, exposure=exposure: -es.empirical_bayes(events, exposure=exposure).loglik,
            {"scipy.optimize.minimize": by_search},
            as_accurate=lambda ours, theirs: ours <= theirs + 1e-6,
        )
