"""What `select` loses by sparing searches for mixtures: python benchmarks/accuracy/headroom.py [FIRST_SEED [COUNT]]

Most samples have a feature that is only just worth a mixture. Each is ranked as usual, and with every search run.
"""

import sys
from collections import Counter
from unittest import mock

import numpy as np

import estimand as es
from estimand.tasks.selection.contest import Contest

PLAIN = (
    lambda rng, n: rng.gamma(rng.uniform(0.7, 8), 30, n),
    lambda rng, n: rng.lognormal(3, rng.uniform(0.2, 1.3), n),
    lambda rng, n: 100 * rng.weibull(rng.uniform(0.8, 5), n),
    lambda rng, n: rng.normal(rng.choice([0, 50]), 8, n),
    lambda rng, n: 40 * rng.pareto(rng.uniform(1.5, 5), n),
    lambda rng, n: rng.gumbel(30, 6, n),
    lambda rng, n: 60 + 5 * rng.standard_t(rng.uniform(2, 8), n),
    lambda rng, n: 100 * rng.beta(*rng.uniform(1, 3, 2), n),
)


def plain(rng, n):
    return rng.choice(PLAIN)(rng, n)


def overlapping(rng, n):
    """Longer samples have closer components, which keeps them hard to see."""
    k = rng.choice([2, 2, 3])
    centres = np.cumsum(rng.uniform(1.5, 3.5, k)) * (300 / n) ** 0.125
    own = rng.choice(k, n, p=rng.dirichlet([2] * k))
    z = rng.normal(centres[own], np.exp(rng.uniform(-1, 0.3, k))[own])
    return 50 + 6 * z if rng.random() < 0.6 else np.exp(2 + rng.uniform(0.1, 0.8) * z)


def clump(rng, n):
    x, count = plain(rng, n), int(rng.uniform(4, 2.2 * n**0.5))
    x[:count] = rng.normal(np.quantile(x, rng.random()), x.std() * np.exp(rng.uniform(-5, -1.5)), count)
    return x


def outliers(rng, n):
    x, count = plain(rng, n), rng.integers(1, 8)
    x[:count] = x.max() + x.std() * (rng.uniform(0, 4) + rng.exponential(np.exp(rng.uniform(-3, 0.5)), count))
    return x


def two_spreads(rng, n):
    return rng.normal(80, 4 * np.where(rng.random(n) < rng.uniform(0.05, 0.6), rng.uniform(1.5, 5), 1))


def censored(rng, x):
    limits = x.min() + rng.uniform(0, rng.uniform(1.5, 4) * (x.mean() - x.min()), len(x))
    return es.Censored.right(np.minimum(x, limits), x < limits)


SHAPES = plain, overlapping, overlapping, overlapping, clump, outliers, two_spreads
FORMS = (
    *[lambda rng, x: x] * 3,
    censored,
    lambda rng, x: np.round(x / x.std() * rng.uniform(1.5, 12)),
    lambda rng, x: np.round(100 * x),
    lambda rng, x: rng.poisson(np.exp(rng.uniform(0, 4.5)) * np.abs(x) / np.abs(x).mean()),
)


def main(first=0, count=2000):
    tally = Counter()
    for seed in range(first, first + count):
        rng = np.random.default_rng(seed)
        x = rng.choice(FORMS)(rng, rng.choice(SHAPES)(rng, int(np.exp(rng.uniform(np.log(35), np.log(3000))))))
        usual = es.select(x)
        with mock.patch.object(Contest, "_to_reach", return_value=-np.inf):
            whole = es.select(x)
        tally["won by a mixture"] += whole.names[0].startswith("Mixture")
        tally["a plausible mixture left out"] += any(
            whole.names[i] in usual.skipped for i in np.flatnonzero(whole.differences < 7)
        )
        if usual.names[0] != whole.names[0]:
            tally["another winner"] += 1
            print(f"seed {seed}: {whole.names[0]} beats {usual.names[0]} by {usual.scores[0] - whole.scores[0]:.2f}")
    print(f"Of {count:,} samples:", dict(tally))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
