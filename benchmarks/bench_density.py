"""Histograms, kernel densities and nearest neighbours."""

import boost_histogram as bh
import numpy as np
from harness import memory, race
from KDEpy import FFTKDE
from scipy import stats
from sklearn.neighbors import KernelDensity, KNeighborsClassifier

import estimand as es


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def to_grid(x, size, **settings):
    return es.fit(es.KDE(**settings), x).dist.grid(size)


def bench_grid():
    x = normal(10**7)
    for work, ours, theirs, target in (
        ("a given bandwidth", 0.05, 0.05, 3),
        ("Silverman's rule", "silverman", "silverman", 5),
        ("Sheather-Jones", "sj", "ISJ", 5),
    ):
        yield race(
            f"KDE, 10^7 rows to 1,024 points, {work}",
            lambda ours=ours: to_grid(x, 1024, bandwidth=ours),
            {"KDEpy": lambda theirs=theirs: FFTKDE(bw=theirs).fit(x).evaluate(1024)},
            target,
        )
    for kernel in ("epa", "box"):
        yield race(
            f"KDE, 10^7 rows to 1,024 points, {es.KDE(kernel=kernel).kernel} kernel",
            lambda kernel=kernel: to_grid(x, 1024, bandwidth=0.05, kernel=kernel),
            {"KDEpy": lambda kernel=kernel: FFTKDE(kernel, bw=0.05).fit(x).evaluate(1024)},
            2,
        )
    skewed = np.exp(x)
    yield race(
        "KDE, 10^7 log-normal rows to 1,024 points, Sheather-Jones",
        lambda: to_grid(skewed, 1024),
        {"KDEpy": lambda: FFTKDE(bw="ISJ").fit(skewed).evaluate(1024)},
        2,
    )
    plane = normal(10**6, 2)
    for kernel in ("gaussian", "epa"):
        yield race(
            f"KDE, 10^6 x 2 to 256 x 256 points, {es.KDE(kernel=kernel).kernel} kernel",
            lambda kernel=kernel: to_grid(plane, 256, bandwidth=0.1, kernel=kernel),
            {"KDEpy": lambda kernel=kernel: FFTKDE(kernel, bw=0.1).fit(plane).evaluate(256)},
            2,
        )


def bench_small():
    for rows in (300, 10**4, 10**5):
        x = normal(rows)
        yield race(
            f"KDE, {rows:,} rows to 1,024 points, Sheather-Jones",
            lambda x=x: to_grid(x, 1024),
            {"KDEpy": lambda x=x: FFTKDE(bw="ISJ").fit(x).evaluate(1024)},
            2,
        )
        yield race(
            f"KDE, {rows:,} rows to 1,024 points, a given bandwidth",
            lambda x=x: to_grid(x, 1024, bandwidth=0.2),
            {"KDEpy": lambda x=x: FFTKDE(bw=0.2).fit(x).evaluate(1024)},
            2,
        )


def bench_points():
    for dim, target in ((1, 100), (2, 100), (5, 3)):
        rows, at = np.split(normal(110_000, dim), [100_000])
        few = at[:200]
        tree = KernelDensity(bandwidth="scott").fit(rows)
        yield race(
            f"KDE, 10^5 x {dim} at 10^4 points, fit included",
            lambda rows=rows, at=at: es.fit(es.KDE(), rows).dist.logpdf(at),
            {
                "SciPy": lambda rows=rows, few=few: stats.gaussian_kde(rows.T)(few.T),
                "scikit-learn": lambda tree=tree, few=few: tree.score_samples(few),
            },
            target,
            peer_share=len(few) / len(at),
        )
    yield memory("KDE, 10^5 x 5 at 10^4 points", lambda: es.fit(es.KDE(), rows).dist.logpdf(at), 50)


def bench_histogram():
    x = normal(10**7)
    edges = np.linspace(-6, 6, 101)

    def counts(**settings):
        return es.fit(es.Histogram(**settings), x).dist.counts

    for work, bins in (("100 bins", 100), ("Freedman-Diaconis", "fd")):
        yield race(
            f"histogram, 10^7 rows, {work}",
            lambda bins=bins: counts(bins=bins),
            {"NumPy": lambda bins=bins: np.histogram(x, bins)[0]},
            3,
            np.array_equal,
        )
    yield race(
        "histogram, 10^7 rows, 100 bins in a given range",
        lambda: counts(bins=edges),
        {"boost-histogram": lambda: bh.Histogram(bh.axis.Regular(100, -6, 6)).fill(x).values()},
        1,
        np.array_equal,
    )
    yield race(
        "histogram, 10^7 rows, 100 bins",
        lambda: counts(bins=100),
        {"boost-histogram": lambda: bh.numpy.histogram(x, 100)[0]},
        1,
    )
    plane = x[: 2 * 10**6].reshape(-1, 2)
    yield race(
        "histogram, 10^6 x 2, 50 x 50 bins",
        lambda: es.fit(es.Histogram(50), plane).dist.counts,
        {"NumPy": lambda: np.histogramdd(plane, 50)[0]},
        3,
        np.array_equal,
    )


def bench_neighbours():
    rows, at = np.split(normal(110_000, 3), [100_000])
    labels = (rows[:, 0] + rows[:, 1] ** 2 > 1).astype(int)
    yield race(
        "15-nearest-neighbour rule, 10^5 x 3 at 10^4 points",
        lambda: es.classifier(es.KNN(k=15, scale=1), rows, labels).predict(at),
        {"scikit-learn": lambda: KNeighborsClassifier(15).fit(rows, labels).predict(at)},
        2,
        np.array_equal,
    )
