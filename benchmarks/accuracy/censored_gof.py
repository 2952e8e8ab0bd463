"""How often `gof` rejects a censored regression at 5%: python benchmarks/accuracy/censored_gof.py [DATA SETS]"""

import sys

import numpy as np

import estimand as es

STRESS, ENDS = np.repeat([0.0, 1.0, 2.0], 20), np.repeat([0.5, 0.35, 0.25], 20)


def until(lives, limits):
    return es.Censored.right(np.minimum(lives, limits), lives < limits)


def stresses(rng, draw):
    return STRESS, until(draw(60) * np.exp(-1.2 * STRESS), ENDS), es.Weibull()


def random_limits(rng, draw, n, mean_limit):
    x = rng.uniform(0, 2, n)
    return x, until(draw(n) * np.exp(x), rng.exponential(mean_limit(x), n)), es.Weibull()


def non_detects(rng):
    y = rng.normal(x := rng.uniform(0, 2, 60))
    return x, es.Censored.left(np.maximum(y, 0.7), y > 0.7), es.Normal()


def inspections(rng):
    x = rng.uniform(0, 2, 60)
    last = np.minimum(np.floor(rng.weibull(1.5, 60) * np.exp(x)), 5)
    return x, es.Censored(last, np.where(last < 5, last + 1, np.inf)), es.Weibull()


def weibull(rng):
    return lambda n: rng.weibull(1.5, n)


def lognormal(rng):
    return lambda n: rng.lognormal(0, 1, n)


CASES = {
    "true: three stresses, each with its own end": lambda rng: stresses(rng, weibull(rng)),
    "true: random limits": lambda rng: random_limits(rng, weibull(rng), 60, lambda x: 3),
    "true: limits that follow x": lambda rng: random_limits(rng, weibull(rng), 60, lambda x: np.exp(3 * x - 2)),
    "true: non-detects": non_detects,
    "true: inspections": inspections,
    "lognormal taken for Weibull: three stresses": lambda rng: stresses(rng, lognormal(rng)),
    "lognormal taken for Weibull: 200 rows": lambda rng: random_limits(rng, lognormal(rng), 200, lambda x: 8),
}


def is_rejected(case, seed):
    x, y, family = case(np.random.default_rng(seed))
    return es.regress(X=x[:, None], y=y, family=family).gof(replicates=19, seed=seed).pvalue <= 0.05


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    for name, case in CASES.items():
        print(f"{np.mean([is_rejected(case, seed) for seed in range(count)]):6.1%}  {name}", flush=True)
