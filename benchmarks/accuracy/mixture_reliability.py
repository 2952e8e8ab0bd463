"""How often a mixture's search succeeds: python benchmarks/accuracy/mixture_reliability.py [FIRST_SEED [SHARE]]

The best optimum is at least as likely as the parameters that the data came from, so a fit that is less likely has
missed it. So has a refusal. A range of k must match the BIC of the true parameters.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import estimand as es

ROUNDING = 1e-3


class Problem(NamedTuple):
    truth: es.Mixture
    rows: np.ndarray
    is_range: bool = False
    is_scanned: bool = False


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def normal(centre, root):
    return es.Normal(centre[0], abs(root[0, 0])) if len(centre) == 1 else es.MultivariateNormal(centre, root @ root.T)


def direction(rng, width):
    step = rng.normal(size=width)
    return step / np.linalg.norm(step)


def shape(rng, width):
    """The root of a covariance whose axes point anywhere, and differ by up to six times."""
    if width == 1:
        return log_uniform(rng, 0.5, 1.6, (1, 1))
    return np.linalg.qr(rng.normal(size=(width, width)))[0] * log_uniform(rng, 0.3, 1.8, width)


def bulk(rng, width, k, apart):
    """Centres and roots of clusters, each about `apart` from one of those before it."""
    centres = [np.zeros(width)]
    for j in range(1, k):
        step = apart * rng.uniform(0.8, 1.3) * direction(rng, width)
        centres.append(centres[-1] + np.abs(step) if width == 1 else centres[rng.integers(j)] + step)
    return [(centre, shape(rng, width)) for centre in centres]


def sizes(rng, n, k, fewest):
    return fewest + rng.multinomial(n - k * fewest, rng.dirichlet(np.full(k, 3.0)))


def drawn(rng, parts, counts):
    rows = np.concatenate([part.sample(int(count), rng) for part, count in zip(parts, counts, strict=True)])
    return Problem(es.Mixture(parts, np.divide(counts, len(rows))), rows[rng.permutation(len(rows))])


def clusters(rng, widths, lengths, apart=(2, 8), most=6):
    width, n = rng.choice(widths), rng.choice(lengths)
    fewest = 2 * width + 8
    k = rng.integers(2, min(most, n // fewest) + 1)
    parts = [normal(*own) for own in bulk(rng, width, k, rng.uniform(*apart))]
    return drawn(rng, parts, sizes(rng, n, k, fewest))


def with_extra(rng, width, n, count, place):
    """One to three clusters, and `count` more rows that `place` puts beside one of them."""
    main = bulk(rng, width, k := rng.integers(1, 4), rng.uniform(2.5, 7))
    parts = [normal(*own) for own in [*main, place(*main[rng.integers(k)])]]
    return drawn(rng, parts, [*sizes(rng, n - count, k, n // 20), count])


def rare_cluster(rng, widths, lengths, counts):
    width = rng.choice(widths)

    def place(centre, root):
        return centre + root @ direction(rng, width) * log_uniform(rng, 7, 40), shape(rng, width)

    return with_extra(rng, width, rng.choice(lengths), int(log_uniform(rng, *counts)), place)


def narrow_peak(rng, widths, lengths, shares):
    width, n = rng.choice(widths), rng.choice(lengths)

    def place(centre, root):
        shoulder = centre + root @ direction(rng, width) * rng.uniform(0.5, 2.2)
        return shoulder, root * log_uniform(rng, *((0.01, 0.15) if width == 1 else (0.03, 0.25)))

    return with_extra(rng, width, n, max(int(n * log_uniform(rng, *shares)), 2 * width + 18), place)


def outlier(rng, widths, lengths):
    problem = clusters(rng, widths, lengths, (3, 7), most=5)
    table = problem.rows.reshape(len(problem.rows), -1)
    along = table @ (way := direction(rng, table.shape[1]))
    table[0] = table[along.argmax()] + way * along.std() * rng.uniform(2, 5)
    return problem


def other_family(rng):
    k, n = rng.integers(2, 4), rng.choice([200, 1000, 20_000])
    means = 3 * np.cumprod(log_uniform(rng, 2, 5, k))
    make = rng.choice(
        [
            lambda mean, spread: es.Gamma(spread**-2, spread**-2 / mean),
            lambda mean, spread: es.LogNormal(np.log(mean), spread),
            lambda mean, spread: es.Weibull(1.2 / spread, mean),
            lambda mean, spread: es.Poisson(mean),
        ]
    )
    counts = 15 + rng.multinomial(n - 15 * k, rng.dirichlet(np.full(k, 0.7)))
    return drawn(rng, [make(mean, log_uniform(rng, 0.04, 0.6)) for mean in means], counts)


def either_extra(rng, widths, lengths):
    if rng.random() < 0.5:
        return rare_cluster(rng, widths, lengths, (30, 200))
    return narrow_peak(rng, widths, lengths, (0.005, 0.03))


def ranged(rng, widths):
    return either_extra(rng, widths, [3000, 20_000])._replace(is_range=True)


def scanned(rng, widths):
    return either_extra(rng, widths, [300_000])._replace(is_scanned=True)


def kind(count, make, *arguments):
    return count, lambda rng: make(rng, *arguments)


COLUMN, VECTORS = [1], [2, 3, 5, 8]
KINDS = {
    "column: clusters": kind(200, clusters, COLUMN, [100, 400, 3000, 50_000]),
    "column: rare cluster": kind(150, rare_cluster, COLUMN, [20_000, 200_000], (20, 200)),
    "column: narrow peak": kind(250, narrow_peak, COLUMN, [1000, 5000, 20_000], (0.01, 0.04)),
    "column: faint peak in long data": kind(40, narrow_peak, COLUMN, [200_000, 10**6], (0.001, 0.005)),
    "column: outlier": kind(200, outlier, COLUMN, [30, 60, 150, 400]),
    "column: other families": kind(100, other_family),
    "column: range of k": kind(60, ranged, COLUMN),
    "column: scanned": kind(15, scanned, COLUMN),
    "vectors: clusters": kind(150, clusters, VECTORS, [300, 1000, 5000, 30_000]),
    "vectors: 150 rows, 8 columns": kind(150, clusters, [8], [150], (3, 8), 4),
    "vectors: rare cluster": kind(200, rare_cluster, VECTORS, [20_000], (60, 200)),
    "vectors: rare cluster in long data": kind(20, rare_cluster, VECTORS, [200_000], (30, 200)),
    "vectors: narrow peak": kind(150, narrow_peak, VECTORS, [1000, 5000, 20_000], (0.01, 0.04)),
    "vectors: faint peak in long data": kind(6, narrow_peak, [2, 3, 5], [10**6], (0.002, 0.002)),
    "vectors: outlier": kind(150, outlier, [2, 3, 5], [60, 150, 400]),
    "vectors: range of k": kind(24, ranged, VECTORS),
    "vectors: scanned": kind(10, scanned, [2, 3, 5]),
}


def problem_of(name, seed):
    return KINDS[name][1](np.random.default_rng([seed, *name.encode()]))


def fitted(problem):
    truth, rows = problem.truth, problem.rows
    model = es.Mixture(type(truth.components[0])(), k=range(1, truth.k + 2) if problem.is_range else truth.k)
    if not problem.is_scanned:
        return es.fit(model, rows)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(rows).rename(columns="x{}".format).to_parquet(path := Path(folder, "rows.parquet"))
        return es.fit(model, es.scan(path) if rows.ndim > 1 else es.scan(path)["x0"])


def shortfall(problem):
    """By how much the fit's log-likelihood is below the truth's, allowing for BIC's charge if it chose another k."""
    try:
        fit = fitted(problem)
    except es.EstimationError:
        return np.inf
    truth, rows = problem.truth, problem.rows
    spared = (fit.n_params + 1) * (truth.k / fit.dist.k - 1) * np.log(len(rows)) / 2 if problem.is_range else 0.0
    return truth.logpdf(rows).sum() - fit.dist.logpdf(rows).sum() - spared


def main(first_seed=0, share=1.0):
    show = functools.partial(print, flush=True)
    show("| kind | problems | as likely as the truth | CPU time for each | missed seeds (by) |\n|---|---|---|---|---|")
    total = missed = 0
    for name, (count, _) in KINDS.items():
        seeds, began = range(first_seed, first_seed + max(round(count * share), 1)), time.process_time()
        misses = [f"{s} ({short:.3g})" for s in seeds if (short := shortfall(problem_of(name, s))) > ROUNDING]
        each = 1000 * (time.process_time() - began) / len(seeds)
        show(f"| {name} | {len(seeds)} | {1 - len(misses) / len(seeds):.1%} | {each:.0f} ms | {', '.join(misses)} |")
        total, missed = total + len(seeds), missed + len(misses)
    show(f"| all | {total} | {1 - missed / total:.2%} | {time.process_time() / total * 1000:.0f} ms | {missed} |")


if __name__ == "__main__":
    main(*(read(text) for read, text in zip((int, float), sys.argv[1:], strict=False)))
