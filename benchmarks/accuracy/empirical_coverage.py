"""How often the 95% intervals of `Empirical` cover the truth.

python benchmarks/accuracy/empirical_coverage.py [DESIGN ...]
"""

import sys

import numpy as np
from scipy import stats

import estimand as es

TRUTH = stats.weibull_min(1.5, scale=10)
SHARES, HORIZON = np.array([0.2, 0.5, 0.8, 0.01, 0.99]), 12.0
AT = TRUTH.ppf(SHARES)
# Data sets for each cell of the table, where an interval has a formula and where it takes so many draws.
BY_FORMULA, BY_DRAWS, DRAWS = 2000, 200, 200


def lives(rng, n):
    return 10 * rng.weibull(1.5, n)


def exact(rng, n):
    return lives(rng, n), {}


def censored(rng, n):
    x, limit = lives(rng, n), rng.uniform(0, 25, n)
    return es.Censored.right(np.minimum(x, limit), x < limit), {}


def late(rng, n):
    x, entry = lives(rng, 6 * n), rng.uniform(-3, 8, 6 * n).clip(0)
    kept = np.flatnonzero(x > entry)[:n]
    return x[kept], {"truncated": (entry[kept], None)}


def weighted(rng, n):
    x = lives(rng, 8 * n)
    chance = np.where(x > 8, 1.0, 0.3)
    kept = np.flatnonzero(rng.random(len(x)) < chance)[:n]
    return x[kept], {"weights": es.SamplingWeights(1 / chance[kept])}


def _between(x, visits):
    visits = np.c_[np.zeros(len(x)), visits, np.full(len(x), np.inf)]
    passed, rows = (visits < x[:, None]).sum(axis=1), np.arange(len(x))
    return es.Censored(visits[rows, passed - 1], visits[rows, passed]), {}


def inspected(rng, n):
    return _between(lives(rng, n), rng.uniform(1, 6, (n, 5)).cumsum(axis=1))


def once(rng, n):
    return _between(lives(rng, n), rng.uniform(0, 25, n))


def points(d):
    return np.append(d.cdf(AT), d.median)


def everything(d):
    median, fifth = d.quantile([0.5, 0.2])
    return np.concatenate([d.cdf(AT), [median, d.limited_mean(HORIZON), median / fifth]])


def misses(design, n, function, truth, sets, **options):
    rng, found = np.random.default_rng(n), np.zeros((2, len(truth)))
    for _ in range(sets):
        data, recording = design(rng, n)
        estimate = es.fit(es.Empirical(), data, **recording).estimate(function, **options)
        found += [estimate.low > truth, estimate.high < truth]
    return found / sets


def main(wanted):
    designs = {own.__name__: own for own in (exact, censored, late, weighted, inspected, once)}
    truths = np.r_[SHARES, AT[1], TRUTH.expect(lambda x: min(x, HORIZON)), AT[1] / AT[0]]
    print("| design | n | cdf at 20%, 50%, 80% | at 1%, 99% | median | restricted mean | ratio | one end |")
    print("|---" * 8 + "|")
    for name in wanted or designs:
        for n in (10, 30, 200):
            found = misses(designs[name], n, everything, truths, BY_DRAWS, replicates=DRAWS)
            if name in ("exact", "censored", "late"):
                found[:, :6] = misses(designs[name], n, points, truths[:6], BY_FORMULA)
            covered = 100 * (1 - found.sum(axis=0))
            cells = covered[:3].min(), covered[3:5].min(), *covered[5:], 100 * found.max()
            print(f"| {name} | {n} | " + " | ".join(f"{cell:.1f}" for cell in cells) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
