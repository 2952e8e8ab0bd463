"""Models made from models."""

import numpy as np
from checks import no_lower
from harness import optional, race, rng, sized, sizes
from scipy import optimize, stats
from statsmodels.discrete.count_model import ZeroInflatedPoisson
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson

import estimand as es

lifelines, surpyval = map(optional, ["lifelines", "surpyval"])


def races(name, model, draw, peers):
    """Each peer takes the data, and returns its log-likelihood or a function that gives that."""
    for n in sizes(1000, 10**6):
        data, most = draw(n), min(n, sized(50_000))
        part = draw(most) if most < n else data
        yield race(
            f"{name}, {n:,} rows",
            lambda: es.fit(model, data),
            {peer: lambda fit=fit: fit(part) for peer, fit in peers.items()},
            lambda _, found: no_lower()(es.fit(model, part).loglik, found() if callable(found) else found),
            most / n,
        )


def sampled(dist):
    return lambda n: dist.sample(n, rng)


def by_scipy(family, **options):
    def fit(x):
        params = family.fit(x, **options)
        return lambda: family.logpdf(x, *params).sum()

    return fit


def by_surpyval(family, **options):
    def fit(data):
        rows = (data.lower, (data.lower < data.upper).astype(int)) if isinstance(data, es.Censored) else (data,)
        found = getattr(surpyval, family).fit(*rows, **options)
        return lambda: -found.neg_ll()

    return fit


def by_statsmodels(model, **options):
    return lambda x: model(x, np.ones((len(x), 1)), **options).fit(disp=0, maxiter=200).llf


def by_simplex(loglik, start):
    """For a model that no peer has, what a user would write with SciPy."""
    return lambda x: -optimize.minimize(lambda b: np.fmin(-loglik(x, *b), 1e300), start, method="Nelder-Mead").fun


def bench_thresholds():
    for truth, peer, other in [
        (es.Weibull(2.2, 30), stats.weibull_min, "Weibull"),
        (es.LogNormal(3, 0.5), stats.lognorm, "LogNormal"),
        (es.Gamma(4, 0.2), stats.gamma, "Gamma"),
    ]:
        peers = {"SciPy": by_scipy(peer), "surpyval": by_surpyval(other, offset=True)}
        yield from races(f"Shifted {peer.name}", es.Shifted(type(truth)), sampled(es.Shifted(truth, 10)), peers)


def bench_scales():
    ranged = sampled(es.Ranged(es.Beta(3, 5), 10, 20))
    yield from races("Ranged Beta", es.Ranged(es.Beta), ranged, {"SciPy": by_scipy(stats.beta)})
    logs = sampled(es.Log(es.Gumbel(1, 0.2)))

    def of_logs(x):
        return by_scipy(stats.gumbel_r)(np.log(x))() - np.log(x).sum()

    yield from races("Log Gumbel", es.Log(es.Gumbel), logs, {"SciPy": of_logs})
    cut, peers = sampled(es.Truncated(es.Normal(2, 1.5), 0, 5)), {"surpyval": by_surpyval("Normal", tl=0, tr=5)}
    yield from races("Truncated Normal", es.Truncated(es.Normal, 0, 5), cut, peers)


def bench_zeros():
    amounts = sampled(es.ZeroInflated(es.Weibull(0.8, 12), 0.3))
    peers = {"surpyval": by_surpyval("Weibull", zi=True)}
    yield from races("ZeroInflated Weibull", es.ZeroInflated(es.Weibull), amounts, peers)
    counts = sampled(es.ZeroInflated(es.Poisson(3), 0.3))
    for model, peer in [(es.ZeroInflated, ZeroInflatedPoisson), (es.Hurdle, HurdleCountModel)]:
        yield from races(f"{model.__name__} Poisson", model(es.Poisson), counts, {"statsmodels": by_statsmodels(peer)})
    positive, peers = sampled(es.Truncated(es.Poisson(2), 1)), {"statsmodels": by_statsmodels(TruncatedLFPoisson)}
    yield from races("Truncated Poisson", es.Truncated(es.Poisson, 1), positive, peers)


def bench_lives():
    def watched(n):
        lives, ends = es.Cured(es.Weibull(1.5, 2), 0.4).sample(n, rng), es.Uniform(0, 12).sample(n, rng)
        return es.Censored.right(np.minimum(lives, ends), lives <= ends)

    def by_lifelines(data):
        fitter = lifelines.MixtureCureFitter(lifelines.WeibullFitter())
        return fitter.fit(data.lower, data.lower == data.upper).log_likelihood_

    peers = {"lifelines": by_lifelines, "surpyval": by_surpyval("Weibull", lfp=True)}
    yield from races("Cured Weibull", es.Cured(es.Weibull), watched, peers)

    def competing(x):
        class TwoModes(lifelines.fitters.ParametricUnivariateFitter):
            _fitted_parameter_names = ("a_", "b_", "c_", "d_")

            def _cumulative_hazard(self, params, times):
                return (times / params[1]) ** params[0] + (times / params[3]) ** params[2]

        return TwoModes().fit(x, initial_point=np.array([1.0, 10, 4, 10])).log_likelihood_

    lives = sampled(es.Minimum([es.Weibull(0.9, 15), es.Weibull(5, 8)]))
    yield from races("Minimum of two Weibulls", es.Minimum([es.Weibull] * 2), lives, {"lifelines": competing})


def bench_splices():
    claims = sampled(es.Spliced(es.LogNormal(1, 0.5), es.GeneralizedPareto(scale=2, shape=0.2), 4, 0.3))

    def apart(x):
        body, tail = x[x <= 4], x[x > 4]
        shares = len(body) * np.log(len(body) / len(x)) + len(tail) * np.log(len(tail) / len(x))
        return by_surpyval("LogNormal", tr=4)(body)() + by_scipy(stats.genpareto, floc=4)(tail)() + shares

    given = es.Spliced(es.LogNormal, es.GeneralizedPareto, 4)
    yield from races("Spliced at a given threshold", given, claims, {"surpyval and SciPy": apart})

    def composite(x, meanlog, sdlog, shape, threshold):
        body, tail = stats.lognorm(sdlog, 0, np.exp(meanlog)), stats.pareto(shape, 0, threshold)
        weight = body.pdf(threshold) * threshold / shape
        logs = np.where(x <= threshold, body.logpdf(x), np.log(weight) + tail.logpdf(x))
        return logs.sum() - len(x) * np.log(body.cdf(threshold) + weight)

    free, peers = sampled(es.Spliced(es.LogNormal(1, 0.4), es.Pareto(3), 4)), by_simplex(composite, [1, 0.5, 2, 3.5])
    yield from races(
        "Spliced at an estimated one", es.Spliced(es.LogNormal, es.Pareto), free, {"SciPy's simplex": peers}
    )
