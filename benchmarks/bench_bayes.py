"""Posteriors against what people write by hand with NumPy and SciPy."""

import numpy as np
from harness import memory, race
from scipy import integrate, optimize, stats

import estimand as es


def _within(tolerance):
    return lambda ours, theirs: np.allclose(ours, theirs, rtol=tolerance, atol=0)


def bench_conjugate():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(5, 2, 10**7), rng.poisson(4, 10**7)
    yield race(
        "Normal, Jeffreys' prior, interval of the mean, 10^7 rows",
        lambda: es.posterior(es.Normal(), x, prior="jeffreys").interval()["mean"],
        {"scipy.stats.bayes_mvs": lambda: stats.bayes_mvs(x, 0.95)[0].minmax},
        2,
        _within(1e-6),
    )

    def evidence():
        exact = stats.gamma(2 + counts.sum(), scale=1 / (1 + len(counts)))
        return stats.poisson(4).logpmf(counts).sum() + stats.gamma(2).logpdf(4) - exact.logpdf(4)

    model = es.Poisson(es.Gamma(2, 1))
    yield race(
        "Poisson, Gamma prior, evidence, 10^7 rows",
        lambda: es.posterior(model, counts).log_evidence,
        {"SciPy": evidence},
        2,
        _within(1e-10),
    )
    yield memory("Poisson, Gamma prior, 10^7 rows", lambda: es.posterior(model, counts), 10)


def bench_numerical():
    x = np.random.default_rng(0).gamma(2, 2, 10)
    logs = np.log(x)

    def joint(log_scale, log_shape):
        z = np.exp(log_shape) * (logs - log_scale)
        return np.exp(np.sum(log_shape + z - np.exp(z) - logs) - (log_shape**2 + log_scale**2) / 2) / (2 * np.pi)

    model = es.Weibull(es.LogNormal(0, 1), es.LogNormal(0, 1))
    yield race(
        "Weibull, LogNormal priors, evidence, 10 rows",
        lambda: es.posterior(model, x).log_evidence,
        {"scipy.integrate.dblquad": lambda: np.log(integrate.dblquad(joint, -3, 3, -4, 5, epsabs=0, epsrel=1e-3)[0])},
        2,
        _within(1e-4),
    )


def bench_jobs():
    a, b = (es.Beta(1 + k, 200_001 - k) for k in (10_000, 10_138))
    first, second = a.to_scipy(), b.to_scipy()
    ends = second.ppf([1e-12, 1 - 1e-12])
    yield race(
        "P(B > A), 200,000 trials an arm",
        lambda: es.probability_greater(b, a),
        {"scipy.integrate.quad": lambda: integrate.quad(lambda p: second.pdf(p) * first.cdf(p), *ends)[0]},
        2,
        _within(1e-7),
    )
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 500, 10_000)
    events = rng.binomial(trials, rng.beta(4, 30, len(trials)))

    def by_search():
        return optimize.minimize(lambda u: -stats.betabinom.logpmf(events, trials, *np.exp(u)).sum(), [1, 3]).fun

    yield race(
        "Empirical Bayes, 10,000 arms",
        lambda: -es.empirical_bayes(events, trials=trials).loglik,
        {"scipy.optimize.minimize": by_search},
        2,
        lambda ours, theirs: ours <= theirs + 1e-6,
    )
