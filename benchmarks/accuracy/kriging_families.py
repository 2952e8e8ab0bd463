"""The coverage of 95% intervals from kriging with a family.

python benchmarks/accuracy/kriging_families.py [DATA SETS]
"""

import sys

import numpy as np
from fields import field
from scipy.special import expit

import estimand as es

_NEW = 200


def loose_counts(f, rng):
    return np.exp(f + 1.125), rng.poisson(np.exp(f + 1 + 0.5 * rng.normal(size=len(f))))


def counts(mean):
    return lambda f, rng: (np.exp(f + mean), rng.poisson(np.exp(f + mean)))


def presences(mean):
    return lambda f, rng: (expit(1.5 * f + mean), rng.binomial(1, expit(1.5 * f + mean)))


# The family, the sites, and from the field to the mean response and the observations.
CASES = {
    "counts, about 3 a site": (es.Poisson(), 50, counts(0.5)),
    "overdispersed counts": (es.Poisson(), 260, loose_counts),
    "counts, 9 in 10 of them zero": (es.Poisson(), 260, counts(-2.7)),
    "presences, few sites": (es.Bernoulli(), 50, presences(0)),
    "presences": (es.Bernoulli(), 260, presences(0)),
    "presences at 1 site in 10": (es.Bernoulli(), 260, presences(-3)),
}


def coverage(family, n, observe, seed):
    (X, f), rng = field(n + _NEW, 0.2, 0.0, seed=seed), np.random.default_rng([seed, 1])
    mean, y = observe(f - 5, rng)
    fit = es.krige(X=X[:n], y=y[:n], family=family)
    found, dist = fit.predict(X[n:], interval="confidence"), fit.predictive(X[n:])
    # Randomised, since the interval of a count covers more than its level.
    shares = dist.cdf(y[n:]) - rng.random(_NEW) * dist.pdf(y[n:])
    return np.mean(np.abs(shares - 0.5) < 0.475), np.mean((found.low <= mean[n:]) & (mean[n:] <= found.high))


if __name__ == "__main__":
    print("| data | sites | a new observation | the mean |\n|---|---|---|---|")
    for name, case in CASES.items():
        new, mean = np.mean([coverage(*case, seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 30)], axis=0)
        print(f"| {name} | {case[1]} | {new:.1%} | {mean:.1%} |", flush=True)
