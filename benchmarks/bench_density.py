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


# What estimand promises, as a share of the peak.
_ERROR = 1e-4
_MOST_PEER_CELLS = 1 << 21


def direct_sum(x, at, bandwidth, kernel="gaussian", weights=None):
    """The density by its definition, with KDEpy's formula for the kernel. `bandwidth` is on KDEpy's scale."""
    shape, x = FFTKDE._available_kernels[kernel], np.asarray(x, float).reshape(len(x), -1)
    reach, found = 1.01 * min(shape.support, 15) * bandwidth, []
    for place in at.reshape(len(at), -1):
        near = np.flatnonzero(np.abs(x[:, 0] - place[0]) <= reach)
        heights = shape(x[near] - place, bw=bandwidth) if len(near) else near
        found.append(heights.sum() / len(x) if weights is None else heights @ weights[near] / weights.sum())
    return np.array(found)


def grid_race(work, x, bandwidth, kernel="gaussian", weights=None, size=1024, target=2):
    """Against KDEpy at equal accuracy. Its grid is refined until its error is within what estimand promises.

    Each side is judged by a direct sum at its own bandwidth.
    """
    # In two dimensions KDEpy keeps the radius that a kernel has in one.
    ours_per_theirs = (5 / 6) ** 0.5 if (kernel, x.ndim) == ("epa", 2) else 1.0
    own = bandwidth if isinstance(bandwidth, str) else bandwidth * ours_per_theirs

    def ours():
        dist = es.fit(es.KDE(own, kernel), x, weights=weights).dist
        return dist, *dist.grid(size)

    def theirs(size):
        peer = FFTKDE(kernel, bw="ISJ" if bandwidth == "sj" else bandwidth).fit(x, weights)
        return peer, *peer.evaluate(size)

    def error(at, density, width):
        chosen = np.searchsorted(np.cumsum(density), density.sum() * np.linspace(0.02, 0.98, 12))
        return np.abs(density[chosen] - direct_sum(x, at[chosen], width, kernel, weights)).max() / density.max()

    dist, at, density = ours()
    at = at if x.ndim == 1 else np.stack(np.meshgrid(*at, indexing="ij"), axis=-1).reshape(-1, 2)
    if not error(at, density.ravel(), dist.bandwidth if isinstance(bandwidth, str) else bandwidth) <= _ERROR:
        raise AssertionError(f"{work}: further from the direct sum than promised")
    for fine in (size << doublings for doublings in range(20)):
        peer, at, density = theirs(fine)
        if (missed := error(at, density, peer.bw)) <= _ERROR or (2 * fine) ** x.ndim > _MOST_PEER_CELLS:
            break
    name = f"KDEpy on {' x '.join([f'{fine:,}'] * x.ndim)} points" + f", error {missed:.0e}" * bool(missed > _ERROR)
    return race(
        f"KDE to {' x '.join([f'{size:,}'] * x.ndim)} points, {work}", ours, {name: lambda: theirs(fine)}, target
    )


def bench_grid():
    x = normal(10**7)
    yield grid_race("10^7 rows, a given bandwidth", x, 0.05, target=3)
    yield grid_race("10^7 rows, Silverman's rule", x, "silverman", target=5)
    yield grid_race("10^7 rows, Sheather-Jones", x, "sj", target=5)
    yield grid_race("10^7 log-normal rows, Sheather-Jones", np.exp(x), "sj")


def bench_kernels():
    x, plane = normal(10**7), normal(10**6, 2)
    yield grid_race("10^7 rows, epanechnikov kernel", x, 0.05, "epa")
    yield grid_race("10^7 rows, box kernel", x, 0.05, "box")
    yield grid_race("10^6 x 2, gaussian kernel", plane, 0.1, size=256)
    yield grid_race("10^6 x 2, epanechnikov kernel", plane, 0.1, "epa", size=256)


def bench_small():
    for rows in (300, 10**4, 10**5):
        yield grid_race(f"{rows:,} rows, Sheather-Jones", normal(rows), "sj")
        yield grid_race(f"{rows:,} rows, a given bandwidth", normal(rows), 0.2)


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
