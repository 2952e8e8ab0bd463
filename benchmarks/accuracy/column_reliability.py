"""How often copulas' intervals cover, and the searches for latent classes and mixed regressions succeed.

python benchmarks/accuracy/column_reliability.py [coverage | classes | regressions] [repeats]
"""

import itertools
import sys
from collections import Counter
from contextlib import suppress

import numpy as np
from column_problems import latent_classes, regressions
from flexmix import flexmix

import estimand as es

# A fit that is this far below another has missed the optimum.
MISSED = 0.1
CORRELATION = [[1, 0.7, -0.3], [0.7, 1, -0.1], [-0.3, -0.1, 1]]
CONTINUOUS = {"a": es.Gamma(2, 1), "b": es.Weibull(1.5, 3), "c": es.LogNormal(0, 1)}
MIXED = {"a": es.Gamma(2, 1), "b": es.Poisson(2), "c": es.Bernoulli(0.3)}


def coverage(repeats=400):
    print("| copula | rows | correlation[a, b] | correlation[b, c] | df | mean a / mean b |\n|---|---|---|---|---|---|")
    cases = [
        (CONTINUOUS, None, 50, 0),
        (CONTINUOUS, None, 500, 0.2),
        (CONTINUOUS, 5, 500, 0),
        (MIXED, None, 100, 0),
        (MIXED, None, 500, 0.2),
    ]
    for margins, df, rows, gaps in cases:
        truth, rng, covered = es.Copula(margins, CORRELATION, df), np.random.default_rng(0), []
        model = es.Copula({name: type(own)() for name, own in margins.items()}, kind=truth.kind)
        for _ in range(repeats):
            table = truth.sample(rows, rng)
            fit = es.fit(model, table.mask(rng.random(table.shape) < gaps))
            ends, ratio = fit.confint(method="wald"), fit.estimate(lambda d: d.mean[0] / d.mean[1])
            holds = (ends["correlation"][0] < truth.correlation) & (truth.correlation < ends["correlation"][1])
            has_df = "df" in ends and ends["df"][0] < df < ends["df"][1]
            covered.append([holds[0, 1], holds[1, 2], has_df, ratio.low < truth.mean[0] / truth.mean[1] < ratio.high])
        name = f"{truth.kind}, {'continuous' if margins is CONTINUOUS else 'mixed'}{', with gaps' * bool(gaps)}"
        print(f"| {name} | {rows} | {' | '.join(f'{share:.1%}' * bool(share) for share in np.mean(covered, axis=0))} |")


def classes(repeats=5):
    """Against a climb from the truth, and a search with 100 starts."""
    tally = Counter()
    grid = itertools.product(range(repeats), (300, 3000), (2, 3, 5), ("llllll", "ffffffffff", "llfcng", "ccnngg"))
    for seed, (_, rows, k, kinds) in enumerate(grid):
        model, table, truth = latent_classes(seed, rows, k, kinds, 0.1 * (seed % 3 == 0))
        best = es.fit(model, table, starts=100, seed=1).loglik
        with suppress(ValueError, es.EstimationError):  # a level did not occur, or a class collapsed
            best = max(best, es.fit(model, table, start=truth).loglik)
        gap = best - es.fit(model, table).loglik
        tally.update(
            {"problems": 1, f"missed, {rows} rows, k={k}": int(gap > MISSED), "missed by over 2": int(gap > 2)}
        )
    print(dict(+tally))


def mixed_regressions(repeats=1):
    """Against flexmix, from the true components and from three random starts."""
    tally = Counter()
    grid = itertools.product(range(repeats), (200, 600, 3000), (2, 3, 4), (es.Normal, es.Poisson), (False, True))
    for seed, (_, *settings) in enumerate(grid):
        table, formula, model = regressions(seed, *settings)
        theirs = flexmix(table, formula, model, 3)[0]
        try:
            ours = es.regress(formula, table, model).loglik
        except es.NoEstimateError:
            ours = np.nan
        best = max(theirs, flexmix(table, formula, model)[0], ours)
        missed = {"missed": int(ours < best - MISSED), "missed by flexmix": int(theirs < best - MISSED)}
        tally.update({"problems": 1, "no estimate": int(np.isnan(ours))} | missed)
    print(dict(tally))


if __name__ == "__main__":
    {"coverage": coverage, "classes": classes, "regressions": mixed_regressions}[sys.argv[1]](*map(int, sys.argv[2:]))
