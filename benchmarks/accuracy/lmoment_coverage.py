"""How often the intervals of L-moment fits miss the 10-year and the 100-year level, on each side.

python benchmarks/accuracy/lmoment_coverage.py [RECORDS [METHOD ...]]
"""

import sys
import warnings
from contextlib import suppress

import numpy as np

import estimand as es

CASES = [
    *((es.GEV(), es.GEV(100, 30, shape)) for shape in (-0.2, 0.1, 0.3)),
    (es.Log(es.PearsonIII()), es.Log(es.PearsonIII(5, 0.5, 0.4))),
]


def levels(dist):
    return dist.quantile(np.array([0.9, 0.99]))


def main(records, methods):
    warnings.filterwarnings("ignore", ".*could not be fitted")
    print("| truth | years | method | 10-year: covered (too high, too low) | 100-year |\n|---|---|---|---|---|")
    for seed, (model, truth, years) in enumerate((*case, years) for case in CASES for years in (15, 50)):
        misses = {method: [] for method in methods}
        for x in truth.sample((records, years), seed):
            with suppress(es.NoEstimateError):
                fit = es.fit(model, x, method="lmoments")
                for method, found in misses.items():
                    ends = fit.estimate(levels, method=method)
                    found.append([ends.low > levels(truth), ends.high < levels(truth)])
        for method, found in misses.items():
            cells = [f"{100 - high - low:.1f} ({high:.1f}, {low:.1f})" for high, low in 100 * np.mean(found, axis=0).T]
            print(f"| {truth:g} | {years} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:] or ["calibrated", "wald"])
