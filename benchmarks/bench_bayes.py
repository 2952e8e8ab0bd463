"""Posteriors, against what people write by hand with NumPy and SciPy, and against compiled samplers."""

import functools
import itertools
import json
from subprocess import TimeoutExpired

import numpy as np
import pandas as pd
import samplers
from checks import close, no_lower
from harness import Timed, memory, python, race, rng, sized, sizes
from scipy import integrate, optimize, special, stats

import estimand as es

WEIBULL = es.Weibull(es.LogNormal(0, 1), es.LogNormal(0, 1))
# The true value of the parameter that is watched in each model.
SAMPLED = {"logistic": 1.0, "poisson": 0.3, "mixture": 4.0}
# The seconds that a sampler has for its two runs.
PATIENCE = 400


def bench_conjugate():
    rate = es.Poisson(es.Gamma(2, 1))
    for n in sizes(100, 10**4, 10**6, 10**7):
        flips, counts, x = rng.random(n) < 0.3, rng.poisson(4, n), 1e6 + rng.standard_t(3, n)
        exact = lambda: stats.gamma(2 + counts.sum(), scale=1 / (1 + n))
        yield race(
            f"Bernoulli, Beta prior, interval, {n:,} rows",
            lambda: es.posterior(es.Bernoulli(es.Beta(2, 2)), flips).interval()["p"],
            {"SciPy": lambda: stats.beta(2 + flips.sum(), 2 + n - flips.sum()).interval(0.95)},
            close(1e-9),
        )
        yield race(
            f"Poisson, Gamma prior, interval, {n:,} rows in pandas",
            lambda counts=pd.Series(counts): es.posterior(rate, counts).interval()["rate"],
            {"SciPy": lambda: exact().interval(0.95)},
            close(1e-9),
        )
        yield race(
            f"Normal, Jeffreys' prior, interval, {n:,} offset rows",
            lambda: es.posterior(es.Normal(), x, prior="jeffreys").interval()["mean"],
            {"scipy.stats.bayes_mvs": lambda: stats.bayes_mvs(x, 0.95)[0].minmax},
            close(1e-9),
        )
    work, ours = f"Poisson, Gamma prior, evidence, {n:,} rows", lambda: es.posterior(rate, counts).log_evidence
    evidence = lambda: stats.poisson(4).logpmf(counts).sum() + stats.gamma(2).logpdf(4) - exact().logpdf(4)
    yield race(work, ours, {"SciPy": evidence}, close(1e-10))
    yield memory(work, ours, lambda found: close(1e-10)(found, evidence()))


def log_joint(u, logs, seen):
    """Of WEIBULL, at the logs of its shape and its scale."""
    z = np.exp(u[0]) * (logs - u[1])
    return np.sum(seen * (u[0] + z) - np.exp(z)) - (u[0] ** 2 + u[1] ** 2) / 2


def on_a_grid(logs, seen):
    """The mean of the shape, on 41 x 41 nodes about the mode."""
    mode = optimize.minimize(lambda u: -log_joint(u, logs, seen) / len(logs), [0.0, logs.mean()]).x
    axis = np.linspace(-8, 8, 41) / np.sqrt(seen.sum())
    nodes = mode + np.array(list(itertools.product(axis, axis)))
    return special.softmax([log_joint(u, logs, seen) for u in nodes]) @ np.exp(nodes[:, 0])


def bench_numerical():
    logs = np.log(x := rng.gamma(2, 2, 10))

    def evidence():
        area = integrate.dblquad(lambda b, a: np.exp(log_joint((a, b), logs, 1)), -3, 3, -4, 5, epsabs=0, epsrel=1e-3)
        return np.log(area[0] / (2 * np.pi)) - logs.sum()

    work = "Weibull, LogNormal priors, evidence, 10 rows"
    yield race(work, lambda: es.posterior(WEIBULL, x).log_evidence, {"SciPy dblquad": evidence}, close(1e-4))
    for n in sizes(100, 3000, 10**5):
        times = np.minimum(rng.weibull(1.5, n), 1.5)
        yield race(
            f"Weibull, LogNormal priors, posterior mean, {n:,} censored rows",
            lambda: es.posterior(WEIBULL, es.Censored.right(times, times < 1.5)).params["shape"].mean,
            {"SciPy and a NumPy grid": lambda: on_a_grid(np.log(times), times < 1.5)},
            close(1e-3),
        )


def bench_arms():
    for trials in (100, 200_000):
        a, b = (es.Beta(1 + k, 1 + trials - k) for k in rng.binomial(trials, 0.1, 2))
        f, g = a.to_scipy(), b.to_scipy()
        peers = {"SciPy quad": lambda: integrate.quad(lambda p: g.pdf(p) * f.cdf(p), *g.interval(1 - 1e-11))[0]}
        yield race(f"P(B > A), {trials:,} trials an arm", lambda: es.probability_greater(b, a), peers, close(1e-6))
    for arms in sizes(100, 10**4):
        exposure, trials = rng.lognormal(2, 1, arms), rng.integers(1, 500, arms)
        events, wins = rng.poisson(exposure * rng.gamma(3, 0.1, arms)), rng.binomial(trials, rng.beta(4, 30, arms))
        for counts, given, logs in (
            (events, {"exposure": exposure}, lambda a, b: stats.nbinom.logpmf(events, a, 1 / (1 + exposure / b))),
            (wins, {"trials": trials}, lambda a, b: stats.betabinom.logpmf(wins, trials, a, b)),
        ):
            yield race(
                f"Empirical Bayes, {arms:,} arms with {next(iter(given))}",
                lambda: es.empirical_bayes(counts, **given).loglik,
                {"SciPy minimize": lambda: -optimize.minimize(lambda u: -logs(*np.exp(u)).sum(), [1, 2]).fun},
                no_lower(1e-6),
            )


@functools.cache
def printed(side, *arguments):
    """One process serves the cold race and the warm one, even if it runs out of time."""
    try:
        return python(samplers.__file__, side, *arguments, needs=side.lower(), timeout=PATIENCE)
    except TimeoutExpired as error:
        return error


def sampled(side, model, rows, seed):
    """The times to 1,000 effective draws, each with the watched parameter's mean and sd."""
    if isinstance(text := printed(side, model, rows, seed), TimeoutExpired):
        raise text
    found = json.loads(text.splitlines()[-1])
    rate, moments = found["warm"] / found["effective"], np.array([found["mean"], found["sd"]])
    # A run that fell short is given the rest at its own rate.
    cold = found["cold"] + max(1000 - found["at first"], 0.0) * rate
    return {"cold": Timed(cold, moments), "warm": Timed(1000 * rate, moments)}


def bench_samplers():
    seed = rng.integers(99)
    shapes = [*itertools.product(SAMPLED, sizes(200, 100_000)), ("poisson", sized(3000))]
    for (model, rows), start in itertools.product(dict.fromkeys(shapes), ("cold", "warm")):
        ours, *peers = (lambda side=side: sampled(side, model, rows, seed)[start] for side in samplers.SIDES)
        same_moments = lambda ours, theirs: np.abs(ours - theirs).max() < 0.2 * theirs[1]
        yield race(f"{model}, {rows:,} rows, {start}", ours, {"nutpie": peers[0], "NumPyro": peers[1]}, same_moments)


def bench_memory():
    for model, truth in SAMPLED.items():
        run = samplers.with_estimand(model, samplers.simulated(model, rows := sized(100_000), rng), None)
        yield memory(f"{model}, {rows:,} rows", run, lambda found: abs(found()[1] - truth) < 5 * found()[2])
