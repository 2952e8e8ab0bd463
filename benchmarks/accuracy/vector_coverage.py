"""How often a MultivariateNormal's default intervals miss on each side, from ten rows.

python benchmarks/accuracy/vector_coverage.py [SAMPLES]
"""

import sys

import numpy as np

import estimand as es

ROWS = 10
QUANTITIES = {
    "covariance": lambda d: d.cov[0, 1],
    "correlation": lambda d: d.correlation[0, 1],
    "mean difference": lambda d: d.mean[0] - d.mean[1],
}


def main(samples):
    names = [*QUANTITIES, "confint's covariance", "confint's precision"]
    print(f"| columns | correlation | {' | '.join(names)} |\n{'|---' * (len(names) + 2)}|")
    for seed, (width, correlation) in enumerate([(2, 0.0), (2, 0.9), (5, 0.5)]):
        truth = es.MultivariateNormal(np.zeros(width), correlation + (1 - correlation) * np.eye(width))
        targets = [*(quantity(truth) for quantity in QUANTITIES.values()), truth.cov[0, 1], truth.precision[0, 1]]
        ends = []
        for x in truth.sample((samples, ROWS), seed):
            fit, inverse = es.fit(es.MultivariateNormal(), x), es.fit(es.MultivariateNormal(precision=None), x)
            found = [(own.low, own.high) for own in map(fit.estimate, QUANTITIES.values())]
            ends.append(
                [*found, *(np.array(own)[:, 0, 1] for own in (fit.confint()["cov"], inverse.confint()["precision"]))]
            )
        lows, highs = np.moveaxis(ends, -1, 0)
        misses = 100 * np.mean([lows > targets, highs < targets], axis=1).T
        cells = [f"{100 - high - low:.1f} ({high:.1f}, {low:.1f})" for high, low in misses]
        print(f"| {width} | {correlation} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
