"""One family or a choice of them, by likelihood and by L-moments."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from checks import close, no_lower, recovers
from harness import growth, memory, optional, race, rng, script, sized, sizes
from scipy import optimize, stats

import estimand as es

lifelines, surpyval, lmoments3 = map(optional, ["lifelines", "surpyval", "lmoments3.distr"])

AT_ZERO = {"floc": 0}
# A member to draw from, SciPy's family, what makes that the same model, and the most rows that SciPy is timed on.
FAMILIES = {
    type(row[0]).__name__: row
    for row in [
        (es.Normal(10, 2), stats.norm, {}, 10**7),
        (es.LogNormal(1, 2), stats.lognorm, AT_ZERO, 10**7),
        (es.Exponential(0.3), stats.expon, AT_ZERO, 10**7),
        (es.Gamma(0.5, 0.5), stats.gamma, AT_ZERO, 10**7),
        (es.InverseGaussian(2, 5), stats.invgauss, AT_ZERO, 10**7),
        (es.Weibull(0.7, 30), stats.weibull_min, AT_ZERO, 10**5),
        (es.LogLogistic(1.5, 5), stats.fisk, AT_ZERO, 10**4),
        (es.StudentT(2, 1, 2), stats.t, {}, 10**4),
        (es.Logistic(5, 2), stats.logistic, {}, 10**6),
        (es.Gumbel(5, 2), stats.gumbel_r, {}, 10**6),
        (es.GEV(5, 2, 0.2), stats.genextreme, {}, 10**4),
        (es.SkewNormal(5, 2, 3), stats.skewnorm, {}, 10**4),
        (es.Pareto(1.5, 2), stats.pareto, AT_ZERO, 10**6),
        (es.Uniform(-1, 3), stats.uniform, {}, 10**7),
        (es.Laplace(1, 2), stats.laplace, {}, 10**7),
        (es.InverseGamma(3, 2), stats.invgamma, AT_ZERO, 10**4),
        (es.Lomax(1.5, 2), stats.lomax, AT_ZERO, 10**4),
        (es.Burr(3, 1.5, 2), stats.burr12, AT_ZERO, 10**4),
        (es.GeneralizedPareto(scale=2, shape=0.3), stats.genpareto, AT_ZERO, 10**4),
        (es.Cauchy(1, 2), stats.cauchy, {}, 10**4),
        (es.HalfNormal(1, 2), stats.halfnorm, {}, 10**7),
        (es.Beta(2, 5), stats.beta, {"floc": 0, "fscale": 1}, 10**6),
        (es.VonMises(2, 3), stats.vonmises, {"fscale": 1}, 10**6),
    ]
}
# The first twelve are a usual list to choose from, and the last three suit only special data.
TWELVE, GENERAL = list(FAMILIES)[:12], list(FAMILIES)[:-3]
COLUMNS = {
    "array": lambda x: x,
    "pandas": pd.Series,
    "float32": lambda x: x.astype(np.float32),
    "strided": lambda x: np.c_[x, x][:, 0],
    "Polars": pl.Series,
}


def blank(truth):
    return truth.replace(**dict.fromkeys(truth.spelling.constraints))


def by_scipy(name, x):
    _, peer, held, _ = FAMILIES[name]
    return peer.fit(x, **held)


def loglik(name, params, lower, upper=None):
    """By SciPy, of exact values or of intervals."""
    dist, lower = FAMILIES[name][1](*np.array(params, float)), np.asarray(lower, float)
    if upper is None:
        return dist.logpdf(lower).sum()
    exact = lower == upper
    return dist.logpdf(lower[exact]).sum() + np.log(dist.sf(lower[~exact]) - dist.sf(upper[~exact])).sum()


def race_fit(name, n, label, change):
    truth, *_, most = FAMILIES[name]
    data, most = change(truth.sample(n, rng)), sized(most)
    return race(
        f"{name}, {n:,} rows, {label}",
        partial(es.fit, blank(truth), data),
        {"SciPy": lambda: by_scipy(name, np.asarray(data[:most]))},
        lambda fit, params: no_lower()(fit.loglik, loglik(name, params, data)),
        min(most / n, 1),
    )


def bench_families():
    # A process changes to the compiled sketch after 17 million rows. `first` has the times before then.
    es.fit(es.Gumbel(), np.linspace(0, 1, 2 * 10**7))
    columns = itertools.cycle(COLUMNS.items())
    for name, n in itertools.product(FAMILIES, sizes(200, 10**4, 10**6)):
        yield race_fit(name, n, *next(columns))
    for name in ("Normal", "Exponential", "Gamma", "Uniform", "Weibull"):
        yield race_fit(name, sized(10**7), *next(columns))


def bench_awkward():
    changes = {"tied": lambda x: np.ceil(10 * x) / 10, "offset by 10^9": lambda x: x + 1e9, "list": np.ndarray.tolist}
    for change, names in zip(changes.items(), ("Weibull Laplace GEV", "Normal Logistic Cauchy", "Gamma"), strict=True):
        for name, n in zip(names.split(), (10**6, 10**6, 10**4), strict=False):
            yield race_fit(name, sized(n), *change)


def bench_long():
    x = rng.weibull(2, sized(10**8))
    yield growth("Weibull", lambda n: es.fit(es.Weibull(), x[:n]), sized(10**7), recovers(shape=2, scale=1))
    yield memory(f"`select`, {len(x):,} rows", lambda: es.select(x), lambda found: recovers(shape=2)(found["Weibull"]))


def bench_first():
    for ours, theirs, n in (("Weibull", "weibull_min.fit(x, floc=0)", 100), ("Gumbel", "gumbel_r.fit(x)", 10**6)):
        data = f"import numpy; x = numpy.random.default_rng({rng.integers(99)}).weibull(2, {sized(n)})"
        yield race(
            f"a script that fits a {ours}, {sized(n):,} rows",
            script(f"{data}; import estimand as es; print(es.fit(es.{ours}(), x).params['scale'])"),
            {"SciPy": script(f"{data}; from scipy import stats; print(stats.{theirs}[-1])")},
            close(1e-3),
        )


def race_select(label, x, named=None):
    """Unless families are named, SciPy fits the single families only, and `select` its mixtures too."""
    some, names = x[: sized(20_000)], named or [name for name in GENERAL if x.min() > 0 or not FAMILIES[name][2]]
    families = named and [getattr(es, name) for name in named]

    def as_likely(ranking, fitted):
        """A family whose best fit is another's is listed once, under that other."""
        rows = (x - ranking.resolution / 2, x + ranking.resolution / 2) if ranking.resolution else (x,)
        shared = fitted.keys() & ranking.names
        return shared and all(no_lower()(ranking[name].loglik, loglik(name, fitted[name], *rows)) for name in shared)

    work = f"`select` among {'twelve' if named else 'the defaults'}, {len(x):,} rows, {label}"
    peers = {"SciPy": lambda: {name: by_scipy(name, some) for name in names}}
    return race(work, lambda: es.select(x, families), peers, as_likely, len(some) / len(x))


def bench_select():
    faithful = pd.read_csv(Path(__file__).parents[1] / "examples/faithful.csv")
    yield race_select("Old Faithful", faithful.waiting.to_numpy(float), TWELVE)
    yield race_select("Gamma", es.Gamma(4, 0.1).sample(300, rng), TWELVE)
    yield race_select("LogNormal", es.LogNormal(3, 0.4).sample(sized(200_000), rng), TWELVE)
    yield race_select("heavy tail", es.LogNormal(3, 2).sample(100, rng))
    yield race_select("both signs", es.StudentT(3, 0, 1).sample(100, rng))
    yield race_select("counts", es.NegativeBinomial(6, 2).sample(1000, rng))
    yield race_select("tied", es.Gamma(9, 1).sample(n := sized(10**4), rng).round(1))
    yield race_select("two peaks", rng.normal(20, 1, n) + 5 * rng.integers(2, size=n))
    yield race_select("float32", es.Weibull(2, 100).sample(sized(10**6), rng).astype(np.float32))


def by_hand(loglik, start):
    """What a SciPy user writes where `fit` cannot help."""
    return np.exp(optimize.minimize(lambda logs: -loglik(*np.exp(logs)), np.log(start), method="L-BFGS-B").x)


def bench_counts():
    for n in sizes(100, 10**4, 10**6):
        x = es.NegativeBinomial(6, 2).sample(n, rng)
        some = x[: sized(10**5)]
        yield race(
            f"NegativeBinomial, {n:,} rows",
            partial(es.fit, es.NegativeBinomial(), x),
            {"statsmodels": lambda: sm.NegativeBinomial(some, np.ones(len(some))).fit(disp=0).params},
            lambda fit, p: fit.loglik >= stats.nbinom.logpmf(x, 1 / p[1], 1 / (1 + np.exp(p[0]) * p[1])).sum() - 1e-6,
            len(some) / n,
        )
    for truth, peer, start, n in (
        (es.Poisson(4), stats.poisson, [4], 10**6),
        (es.Geometric(0.02), lambda odds: stats.geom(odds / (1 + odds), -1), [0.02], 10**4),
        (es.BetaBinomial(30, 2, 3), lambda a, b: stats.betabinom(30, a, b), [1, 1], 10**4),
        (es.Binomial(20, 0.3), lambda odds: stats.binom(20, odds / (1 + odds)), [1], 100),
    ):
        x = truth.sample(sized(n), rng)
        x = x[x > 0]

        def on_a_table():
            values, counts = np.unique(x, return_counts=True)
            return peer(*by_hand(lambda *p: counts @ (peer(*p).logpmf(values) - peer(*p).logsf(0)) / len(x), start))

        yield race(
            f"{type(truth).__name__} without its zeros, {len(x):,} rows",
            partial(es.fit, blank(truth), x, truncated=(1, None)),
            {"SciPy on a table": on_a_table},
            lambda fit, dist: fit.loglik >= (dist.logpmf(x) - dist.logsf(0)).sum() - 1e-6,
        )


def bench_censored():
    for kind, cases in {
        "right": [("Weibull", 100), ("Weibull", 10**6), ("Exponential", 10**6), ("Gamma", 10**4), ("Laplace", 10**6)],
        "left": [("LogNormal", 10**4), ("StudentT", 100), ("GEV", 10**4)],
        "interval": [("Weibull", 10**5), ("Normal", 100), ("Gamma", 10**4), ("Beta", 100)],
    }.items():
        for name, n in cases:
            truth, n = FAMILIES[name][0], sized(n)
            x, limits = truth.sample((2, n), rng)
            below, above = rng.uniform(0.8, 1, (2, n))
            ends = {
                "right": np.where(x < limits, x, [limits, limits + np.inf]),
                "left": np.where(x > limits, x, [limits - np.inf, limits]),
                "interval": truth.quantile([below * truth.cdf(x), 1 - above * truth.sf(x)]),
            }[kind]
            some = stats.CensoredData.interval_censored(*ends[:, :3000])
            yield race(
                f"{name}, {n:,} rows, {kind}-censored",
                partial(es.fit, blank(truth), es.Censored(*ends)),
                {"SciPy": partial(by_scipy, name, some)},
                lambda fit, params: no_lower()(fit.loglik, loglik(name, params, *ends)),
                len(some) / n,
            )


def bench_weighted():
    for name, n, entry in (
        ("Weibull", 100, "truncated"),
        ("Gamma", 10**4, "each truncated"),
        ("LogLogistic", 10**6, "whole"),
        ("Lomax", 10**6, "truncated"),
        ("Gamma", 10**6, "each truncated"),
    ):
        (truth, peer, *_), n = FAMILIES[name], sized(n)
        unseen = {"whole": 0.0, "truncated": 0.2, "each truncated": rng.uniform(0, 0.3, n)}[entry]
        x, low = truth.quantile(rng.uniform(unseen, 1, n)), truth.quantile(unseen)
        weights, most = rng.integers(1, 5, n), min(n, 10**4)

        def total(shape, scale, rows=most):
            seen = peer.logsf(low[:rows] if np.ndim(low) else low, shape, 0, scale)
            return weights[:rows] @ (peer.logpdf(x[:rows], shape, 0, scale) - seen)

        yield race(
            f"{name}, {n:,} weighted rows, {entry}",
            partial(es.fit, blank(truth), x, weights=weights, truncated=None if entry == "whole" else (low, None)),
            {"SciPy": lambda: by_hand(lambda *p: total(*p) / most, [1, np.median(x)])},
            lambda fit, params: no_lower()(fit.loglik, total(*params, None)),
            most / n,
        )


def frozen(family, **held):
    return lambda x: family(*family.fit(x, **held))


def by_lifelines(x, seen=None):
    fitter = lifelines.GeneralizedGammaFitter().fit(x, seen, timeline=[1.0])
    return es.GeneralizedGamma(fitter.mu_, np.exp(fitter.ln_sigma_), fitter.lambda_)


def by_simplex(logs, start):
    """For a family that no library fits: a peer's density in SciPy's optimiser."""
    return optimize.minimize(lambda p: -logs(*p).sum(), start, method="Nelder-Mead").x


def pert(x):
    def logs(low, mode, high):
        rise = 4 * (mode - low) / (high - low)
        return stats.beta.logpdf(x, 1 + rise, 5 - rise, low, high - low)

    return es.PERT(*by_simplex(logs, [x.min() - 0.1 * x.std(), np.median(x), x.max() + 0.1 * x.std()]))


def tweedie(x):
    def logs(dispersion, power):
        return sm.families.Tweedie(var_power=power).loglike_obs(x, x.mean(), scale=dispersion)

    return es.Tweedie(x.mean(), *by_simplex(logs, [x.var() / x.mean() ** 1.5, 1.5]))


def log_density(dist, x):
    if hasattr(dist, "Hf"):  # surpyval's
        return np.log(dist.df(x)).sum()
    return (dist.logpmf(x) if hasattr(dist, "logpmf") else dist.logpdf(x)).sum()


def bench_flexible():
    gengamma = {"SciPy": frozen(stats.gengamma, floc=0), "surpyval": lambda x: surpyval.GeneralizedGamma.fit(x)}
    gompertz = {"SciPy": frozen(stats.gompertz, floc=0), "surpyval": lambda x: surpyval.Gompertz.fit(x)}
    for n in sizes(1000, 10**6):
        most = min(n, sized(20_000))
        for truth, peers in [
            (es.GeneralizedGamma(1, 0.5, 0.6), gengamma | {"lifelines": by_lifelines}),
            (es.Gompertz(0.09, 1e-4), gompertz),
            (es.PearsonIII(5, 2, 0.7), {"SciPy": frozen(stats.pearson3)}),
            (es.JohnsonSU(-0.6, 1.4, 1, 2), {"SciPy": frozen(stats.johnsonsu)}),
            (es.Triangular(1, 3, 8), {"SciPy": frozen(stats.triang)}),
            (es.PERT(1, 3, 8), {"SciPy's Beta and simplex": pert}),
            (es.Tweedie(4, 3, 1.6), {"statsmodels' density and a simplex": tweedie}),
            (es.Zipf(2.2), {"SciPy": lambda x: stats.zipf(stats.fit(stats.zipf, x, {"a": (1, 20)}).params.a)}),
        ]:
            x = truth.sample(n, rng)
            yield race(
                f"{type(truth).__name__}, {n:,} rows",
                lambda: es.fit(type(truth)(), x).dist,
                {name: partial(fit, x[:most]) for name, fit in peers.items()},
                lambda *dists: no_lower()(*(log_density(dist, x) for dist in dists)),
                most / n,
            )
        life, end = es.GeneralizedGamma(1, 0.5, 0.6).sample(n, rng), rng.uniform(0, 8, n)
        x, seen = np.minimum(life, end), life < end

        def height(dist):
            return log_density(dist, x[seen]) + (-dist.Hf(x) if hasattr(dist, "Hf") else dist.logsf(x))[~seen].sum()

        yield race(
            f"GeneralizedGamma, censored, {n:,} rows",
            lambda: es.fit(es.GeneralizedGamma(), es.Censored.right(x, seen)).dist,
            {
                "lifelines": lambda: by_lifelines(x[:most], seen[:most]),
                "surpyval": lambda: surpyval.GeneralizedGamma.fit(x[:most], c=1 - seen[:most]),
            },
            lambda *dists: no_lower()(*map(height, dists)),
            most / n,
        )


def bench_lmoments():
    peers = {es.GEV: lmoments3.gev, es.PearsonIII: lmoments3.pe3, es.Gumbel: lmoments3.gum}
    for (family, peer), n in itertools.product(peers.items(), sizes(40, 100_000)):
        x = es.GEV(100, 30, 0.1).sample(n, rng)
        yield race(
            f"{family.__name__} by L-moments, {n:,} rows",
            partial(es.fit, family(), x, method="lmoments"),
            {"lmoments3": partial(peer.lmom_fit, x)},
            lambda fit, params: close(1e-4)(fit.dist.quantile(0.99), peer.ppf(0.99, **params)),
        )
    for gauges in sizes(100, 10_000):
        keys = pd.Series(rng.integers(gauges, size=40 * gauges))
        x, peer = es.GEV(100, 30, 0.1).sample(len(keys), rng), peers[es.GEV]
        yield race(
            f"GEV by L-moments, {gauges:,} groups of about 40 rows",
            lambda: es.fit(es.GEV(), x, by=keys, method="lmoments").to_frame(),
            {"lmoments3": lambda: pd.DataFrame(peer.lmom_fit(x[rows]) for rows in keys.groupby(keys).indices.values())},
            lambda ours, theirs: close(atol=1e-5)(ours["shape"], -theirs["c"]),
        )
