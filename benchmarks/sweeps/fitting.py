"""One family, `select`, intervals and tests."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from harness import first_call, growth, race
from scipy import optimize, stats
from statsmodels.discrete.discrete_model import NegativeBinomial

import estimand as es

AT_ZERO = {"floc": 0}
# A member to draw from, SciPy's family, what makes that the same model, and the most rows that SciPy is timed on.
SOLVED = [
    (es.Normal(10, 2), stats.norm, {}, 10**7),
    (es.LogNormal(1, 2), stats.lognorm, AT_ZERO, 10**7),
    (es.Exponential(0.3), stats.expon, AT_ZERO, 10**7),
    (es.Gamma(0.5, 0.5), stats.gamma, AT_ZERO, 10**7),
    (es.InverseGaussian(2, 5), stats.invgauss, AT_ZERO, 10**7),
    (es.Pareto(1.5, 2), stats.pareto, AT_ZERO, 10**6),
    (es.Uniform(-1, 3), stats.uniform, {}, 10**7),
    (es.HalfNormal(1, 2), stats.halfnorm, {}, 10**7),
    (es.Laplace(1, 2), stats.laplace, {}, 10**7),
    (es.Beta(2, 5), stats.beta, {"floc": 0, "fscale": 1}, 10**6),
    (es.VonMises(2, 3), stats.vonmises, {"fscale": 1}, 10**6),
    (es.Logistic(5, 2), stats.logistic, {}, 10**6),
    (es.Gumbel(5, 2), stats.gumbel_r, {}, 10**6),
]
SEARCHED = [
    (es.Weibull(0.7, 30), stats.weibull_min, AT_ZERO, 10**4),
    (es.LogLogistic(1.5, 5), stats.fisk, AT_ZERO, 10**4),
    (es.InverseGamma(3, 2), stats.invgamma, AT_ZERO, 10**4),
    (es.Lomax(1.5, 2), stats.lomax, AT_ZERO, 10**4),
    (es.Burr(3, 1.5, 2), stats.burr12, AT_ZERO, 10**4),
    (es.GeneralizedPareto(scale=2, shape=0.3), stats.genpareto, AT_ZERO, 10**4),
    (es.Cauchy(1, 2), stats.cauchy, {}, 10**4),
    (es.StudentT(2, 1, 2), stats.t, {}, 10**4),
    (es.GEV(5, 2, 0.2), stats.genextreme, {}, 10**4),
    (es.SkewNormal(5, 2, 3), stats.skewnorm, {}, 10**4),
]
BY_NAME = {type(row[0]).__name__: row for row in SOLVED + SEARCHED}
SHAPES = {
    "array": lambda x: x,
    "pandas": pd.Series,
    "float32": lambda x: x.astype(np.float32),
    "strided": lambda x: np.c_[x, x][:, 0],
    "Polars": pl.Series,
}


def blank(truth):
    return truth.replace(**dict.fromkeys(truth.spelling.constraints))


def race_fit(label, truth, peer, options, most, data, target=2):
    model, x = blank(truth), np.asarray(data, float)

    def as_likely(fit, params):
        return fit.loglik >= peer.logpdf(x, *np.array(params, float)).sum() - 0.01

    return race(
        f"{type(truth).__name__}, {len(x):,} rows, {label}",
        lambda: es.fit(model, data),
        {"SciPy": lambda: peer.fit(np.asarray(data[:most]), **options)},
        target,
        as_likely,
        min(most / len(x), 1),
    )


def load_compiled_sketch():
    """A process changes to it after 17 million rows. `sweep_first` has the times before then."""
    es.fit(es.Gumbel(), np.linspace(0, 1, 2 * 10**7))


def sweep_long(rng):
    """One family, 10^7 rows."""
    x = rng.weibull(2, 10**7)
    load_compiled_sketch()
    for model in (es.Weibull(), es.Gamma()):
        yield growth(f"{model}, 10^6 to 10^7 rows", partial(es.fit, model, x[: 10**6]), partial(es.fit, model, x))
    for name, shape in zip(("Exponential", "Normal", "Gumbel", "Uniform", "Weibull"), SHAPES, strict=True):
        truth, *peer = BY_NAME[name]
        yield race_fit(shape, truth, *peer, SHAPES[shape](truth.sample(10**7, rng)))


def sweep_families(rng):
    """Each continuous family, 100 to 10^6 rows, in each kind of column."""
    load_compiled_sketch()
    shapes = itertools.cycle(SHAPES)
    for (truth, *peer), n in itertools.product(SOLVED + SEARCHED, (100, 10**4, 10**6)):
        shape = next(shapes)
        yield race_fit(shape, truth, *peer, SHAPES[shape](truth.sample(n, rng)))


def sweep_awkward(rng):
    """Ties, offsets and lists."""
    changes = {"tied": lambda x: np.ceil(10 * x) / 10, "offset by 10^9": lambda x: x + 1e9, "list": np.ndarray.tolist}
    for name, change, n in (
        ("Weibull", "tied", 10**6),
        ("Laplace", "tied", 10**6),
        ("GEV", "tied", 10**4),
        ("Normal", "offset by 10^9", 10**6),
        ("Logistic", "offset by 10^9", 10**6),
        ("Cauchy", "offset by 10^9", 10**4),
        ("Gamma", "list", 10**6),
        ("Gumbel", "list", 10**4),
    ):
        truth, *peer = BY_NAME[name]
        yield race_fit(change, truth, *peer, changes[change](truth.sample(n, rng)))


def by_hand(loglik, start):
    """What a SciPy user writes where `fit` cannot help."""
    return np.exp(optimize.minimize(lambda logs: -loglik(*np.exp(logs)), np.log(start), method="L-BFGS-B").x)


def sweep_counts(rng):
    """Counts, 100 to 10^6 rows."""
    for n in (100, 10**4, 10**6):
        x = es.NegativeBinomial(6, 2).sample(n, rng)
        some = x[: 10**5]
        yield race(
            f"NegativeBinomial, {n:,} rows",
            lambda x=x: es.fit(es.NegativeBinomial(), x),
            {"statsmodels": lambda some=some: NegativeBinomial(some, np.ones(len(some))).fit(disp=0).params},
            as_accurate=lambda fit, p, x=x: (
                fit.loglik >= stats.nbinom.logpmf(x, 1 / p[1], 1 / (1 + np.exp(p[0]) * p[1])).sum() - 1e-6
            ),
            peer_share=len(some) / n,
        )
    for truth, peer, start, n in (
        (es.Poisson(4), stats.poisson, [4], 10**6),
        (es.Geometric(0.02), lambda odds: stats.geom(odds / (1 + odds), -1), [0.02], 10**4),
        (es.BetaBinomial(30, 2, 3), lambda a, b: stats.betabinom(30, a, b), [1, 1], 10**4),
        (es.Binomial(20, 0.3), lambda odds: stats.binom(20, odds / (1 + odds)), [1], 100),
    ):
        x = truth.sample(n, rng)
        x = x[x > 0]

        def scipy(x=x, peer=peer, start=start):
            values, counts = np.unique(x, return_counts=True)
            return peer(*by_hand(lambda *p: counts @ (peer(*p).logpmf(values) - peer(*p).logsf(0)) / len(x), start))

        yield race(
            f"{type(truth).__name__} without its zeros, {n:,} rows",
            partial(es.fit, blank(truth), x, truncated=(1, None)),
            {"SciPy on a table": scipy},
            as_accurate=lambda fit, d, x=x: fit.loglik >= (d.logpmf(x) - d.logsf(0)).sum() - 1e-6,
        )


def sweep_censored(rng):
    """Right-, left- and interval-censored data."""
    for name, kind, n in (
        ("Weibull", "right", 100),
        ("Weibull", "right", 10**6),
        ("Weibull", "interval", 10**5),
        ("LogNormal", "left", 10**4),
        ("Normal", "interval", 100),
        ("Exponential", "right", 10**6),
        ("Gamma", "right", 10**4),
        ("Gamma", "interval", 10**4),
        ("Beta", "interval", 100),
        ("Laplace", "right", 10**6),
        ("StudentT", "left", 100),
        ("GEV", "right", 10**4),
    ):
        truth, peer, options, _ = BY_NAME[name]
        x, limits = truth.sample((2, n), rng)
        if kind == "interval":
            shares = truth.cdf(x)
            ends = truth.quantile([shares * rng.uniform(0.8, 1, n), 1 - (1 - shares) * rng.uniform(0.8, 1, n)])
        else:
            ends = np.where(x < limits, x, [limits, limits + np.inf])
            ends = ends if kind == "right" else np.where(x > limits, x, [limits - np.inf, limits])
        data, some = es.Censored(*ends), stats.CensoredData.interval_censored(*ends[:, :3000])

        def as_likely(fit, params, dist=peer, lower=ends[0], upper=ends[1]):
            exact, dist = lower == upper, dist(*params)
            theirs = dist.logpdf(lower[exact]).sum() + np.log(dist.sf(lower[~exact]) - dist.sf(upper[~exact])).sum()
            return fit.loglik >= theirs - 0.01

        yield race(
            f"{name}, {n:,} rows, {kind}-censored",
            partial(es.fit, blank(truth), data),
            {"SciPy": partial(peer.fit, some, **options)},
            as_accurate=as_likely,
            peer_share=len(some) / n,
        )


def sweep_weighted(rng):
    """Weights, with and without truncation."""
    for (name, n), entry in zip(
        (("Weibull", 100), ("Gamma", 10**4), ("LogLogistic", 10**6), ("Lomax", 10**6), ("Gamma", 10**6)),
        itertools.cycle(["truncated", "each truncated", "whole"]),
    ):
        truth, peer, *_ = BY_NAME[name]
        x, low = truth.sample(n, rng), truth.quantile(rng.uniform(0, 0.3, n) if entry == "each truncated" else 0.2)
        low = 0.0 if entry == "whole" else low
        x, low = x[x > low], low[x > low] if np.ndim(low) else low
        weights, most = rng.integers(1, 5, len(x)), min(len(x), 10**4)

        def loglik(shape, scale, rows=most, x=x, low=low, weights=weights, peer=peer):
            unseen = peer.logsf(low[:rows] if np.ndim(low) else low, shape, 0, scale)
            return weights[:rows] @ (peer.logpdf(x[:rows], shape, 0, scale) - unseen)

        options = {"weights": weights, "truncated": None if entry == "whole" else (low, None)}
        yield race(
            f"{name}, {n:,} weighted rows, {entry}",
            partial(es.fit, blank(truth), x, **options),
            {"SciPy": lambda loglik=loglik, most=most, x=x: by_hand(lambda *p: loglik(*p) / most, [1, np.median(x)])},
            as_accurate=lambda fit, params, loglik=loglik: fit.loglik >= loglik(*params, None) - 0.01,
            peer_share=most / len(x),
        )


def sweep_select(rng):
    """`select` among all its default candidates, against SciPy's fits of the single families."""
    for label, x in (
        ("heavy tail", es.LogNormal(3, 2).sample(100, rng)),
        ("both signs", es.StudentT(3, 0, 1).sample(100, rng)),
        ("counts", es.NegativeBinomial(6, 2).sample(1000, rng)),
        ("tied", es.Gamma(9, 1).sample(10**4, rng).round(1)),
        ("two peaks", rng.normal(20, 1, 10**4) + 5 * rng.integers(2, size=10**4)),
        ("float32", es.Weibull(2, 100).sample(10**6, rng).astype(np.float32)),
    ):
        some = x[:3000]
        suitable = {
            name: row
            for name, row in BY_NAME.items()
            if name not in ("Beta", "VonMises", "HalfNormal") and (x.min() > 0 or not row[2])
        }

        def as_likely(ranking, fitted, x=x):
            """Where values are taken as rounded, our scores are probabilities and do not compare with densities."""
            return ranking.resolution or all(
                ranking[name].loglik >= BY_NAME[name][1].logpdf(x, *np.array(fitted[name], float)).sum() - 0.01
                for name in fitted.keys() & ranking.names
            )

        yield race(
            f"select, {len(x):,} rows, {label}",
            partial(es.select, x),
            {"SciPy": lambda some=some, rows=suitable: {n: row[1].fit(some, **row[2]) for n, row in rows.items()}},
            as_accurate=as_likely,
            peer_share=len(some) / len(x),
        )


def sweep_uncertainty(rng):
    """Profile intervals, bootstraps and tests of fit."""
    for name, n in (("Weibull", 100), ("GEV", 100), ("Gamma", 10**4)):
        truth, peer, options, _ = BY_NAME[name]
        x, model = truth.sample(n, rng), blank(truth)

        def profile(x=x, peer=peer, options=options):
            """The upper end for the shape, by refitting with it held."""
            best = peer.fit(x, **options)
            floor = peer.logpdf(x, *best).sum() - 1.9207
            return optimize.brentq(
                lambda shape: peer.logpdf(x, *peer.fit(x, f0=shape, **options)).sum() - floor,
                best[0],
                best[0] + 0.5,
                xtol=1e-4,
            )

        yield race(
            f"printing a {name} fit to {n:,} rows, with its profile intervals",
            lambda x=x, model=model: str(es.fit(model, x)),
            {"SciPy": profile},
            peer_share=0.5 / len(model.holes),
        )
    for name, method, n in (
        ("Normal", "resample", 100),
        ("Gamma", "bootstrap", 10**4),
        ("Weibull", "resample", 10**6),
        ("Gumbel", "bootstrap", 10**6),
        ("Laplace", "resample", 10**4),
        ("Uniform", "gof", 100),
        ("Normal", "gof", 10**4),
        ("Gamma", "gof", 100),
        ("Weibull", "gof", 10**6),
    ):
        truth, peer, options, most = BY_NAME[name]
        x, model = truth.sample(n, rng), blank(truth)
        some, refits = x[: min(most, 10**5)], 999 if n == 100 else 9
        if method == "gof":
            known = {"loc": 0} if options else None
            yield race(
                f"`gof` of a {name}, {n:,} rows",
                lambda x=x, model=model: es.fit(model, x).gof(),
                {
                    "SciPy": lambda a=(peer, some), k=known, m=refits: stats.goodness_of_fit(
                        *a, known_params=k, n_mc_samples=m
                    )
                },
                peer_share=len(some) / n * (refits + 1) / 1000,
            )
        else:
            yield race(
                f'2,000 refits of a {name}, {n:,} rows, `"{method}"`',
                lambda x=x, model=model, method=method: es.fit(model, x).confint(method=method),
                {
                    "SciPy": lambda x=some, p=peer, o=options, m=refits: [
                        p.fit(rng.choice(x, len(x)), **o) for _ in range(m)
                    ]
                },
                peer_share=len(some) / n * refits / 2000,
            )


def sweep_first(rng):
    """A whole script, with its imports."""
    for ours, theirs, n in (("Weibull", "weibull_min.fit(x, floc=0)", 100), ("Gumbel", "gumbel_r.fit(x)", 10**6)):
        data = f"import numpy; x = numpy.random.default_rng({rng.integers(99)}).weibull(2, {n})"
        yield first_call(
            f"first {ours} fit, {n:,} rows",
            f"{data}; import estimand as es; es.fit(es.{ours}(), x).params",
            {"SciPy": f"{data}; from scipy import stats; stats.{theirs}"},
        )
