"""How often intervals cover the truth and tests reject it, at n = 50.

python benchmarks/accuracy/calibration.py [SAMPLES]
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import estimand as es

N = 50
METHODS = ("profile", "wald", "bootstrap")


def exact(truth, rng):
    return truth.sample(N, rng), {}


def censored(truth, rng):
    life, limit = truth.sample(N, rng), rng.uniform(0, 3 * truth.mean, N)
    return es.Censored.right(np.minimum(life, limit), life <= limit), {}


def rounded(truth, rng):
    return np.rint(truth.sample(N, rng)), {"resolution": 1}


def truncated(truth, rng):
    return truth.quantile(rng.uniform(0.05, 1, N)), {"truncated": (truth.quantile(0.05), None)}


def inspected(truth, rng):
    period = rng.uniform(0.1, 0.5, N) * truth.mean
    last_seen = np.floor(truth.sample(N, rng) / period) * period
    return es.Censored(last_seen, last_seen + period), {}


CASES = [
    (es.Normal(10, 2), exact),
    (es.Gamma(2, 1), exact),
    (es.Weibull(1.5, 10), exact),
    (es.Uniform(0, 1), exact),
    (es.Pareto(2, 1), exact),
    (es.Poisson(4), exact),
    (es.NegativeBinomial(6, 2), exact),
    (es.Weibull(1.5, 10), censored),
    (es.LogNormal(1, 0.7), censored),
    (es.Weibull(1.5, 10), inspected),
    (es.Normal(10, 2), rounded),
    (es.Exponential(1), truncated),
]


def simulate(truth, collect, samples, methods=METHODS):
    """Each method's coverage of each parameter, and the share of Anderson-Darling tests that reject at 5%."""
    rng, covered, rejected = np.random.default_rng(0), {method: [] for method in methods}, []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*could not be fitted")
        for _ in range(samples):
            data, options = collect(truth, rng)
            fit = es.fit(type(truth)(), data, **options)
            for method, hits in covered.items():
                simulation = {"replicates": 499, "seed": rng} if method in ("bootstrap", "resample") else {}
                intervals = fit.confint(method=method, **simulation)
                # A fit at its family's limit has lost a parameter, and counts as a miss.
                ends = [intervals.get(name, (np.nan, np.nan)) for name in truth.params]
                hits.append(
                    [low <= value <= high for (low, high), value in zip(ends, truth.params.values(), strict=True)]
                )
            rejected.append(fit.gof(replicates=99, seed=rng).pvalue <= 0.05)
    return {method: np.mean(hits, axis=0) for method, hits in covered.items()}, np.mean(rejected)


def main(samples):
    print(f"| truth | data | {' | '.join(METHODS)} | true models rejected |\n{'|---' * (len(METHODS) + 3)}|")
    with ProcessPoolExecutor() as pool:
        results = pool.map(simulate, *zip(*CASES, strict=True), [samples] * len(CASES))
        for (truth, collect), (coverage, rejected) in zip(CASES, results, strict=True):
            cells = [", ".join(f"{100 * share:.1f}" for share in coverage[method]) for method in METHODS]
            print(f"| {truth:g} | {collect.__name__} | {' | '.join(cells)} | {100 * rejected:.1f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
