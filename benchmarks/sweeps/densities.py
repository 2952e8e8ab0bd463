"""Histograms, kernel densities and nearest neighbours: fitting them, and asking questions of them."""

# Each race is run before its loop moves on.
# ruff: noqa: B023

import boost_histogram as bh
import numpy as np
import pandas as pd
import polars as pl
from bench_density import direct_sum, grid_race
from harness import first_call, growth, race
from scipy import special, stats
from scipy.optimize import brentq
from sklearn.neighbors import KernelDensity, NearestNeighbors

import estimand as es


def close(tolerance):
    """To a peer's exact answer, which may cover only the first of our points."""
    return lambda ours, theirs: np.abs(ours[: len(theirs)] - theirs).max() <= tolerance * np.abs(ours).max()


def kde(x, weights=None, **settings):
    return es.fit(es.KDE(**settings), x, weights=weights).dist


def sweep_grids(rng):
    """Kernel densities on a grid."""
    for rows in (100, 10**4, 10**5, 10**6):
        x = rng.normal(size=rows)
        yield grid_race(f"{rows:,} rows, a given bandwidth", x, 0.1)
        yield grid_race(f"{rows:,} rows, Sheather-Jones", x, "sj")
    yield grid_race("10^6 rows, Silverman's rule, float32", x.astype("f4"), "silverman")
    yield grid_race("10^6 weighted rows", x, 0.05, weights=rng.exponential(size=10**6))
    yield grid_race("10^5 log-normal rows, strided", np.exp(x)[::10], "sj")
    yield grid_race("10^6 rows of t(3)", rng.standard_t(3, 10**6), 0.1)
    yield grid_race("10^5 rounded rows, offset", 1e6 + x[: 10**5].round(1), 0.2)
    for kernel, rows in (("epa", 10**4), ("tri", 10**5), ("biweight", 10**6), ("box", 10**6), ("exponential", 10**5)):
        yield grid_race(f"{rows:,} rows, {es.KDE(kernel=kernel).kernel} kernel", x[:rows], 0.1, kernel)
    plane = np.asfortranarray(x[:400_000].reshape(-1, 2))
    yield grid_race("1,000 x 2", plane[:1000], 0.3, size=128)
    yield grid_race("200,000 x 2, column-major", plane, 0.15, size=128)
    yield grid_race("10^5 x 2, epanechnikov kernel", plane[: 10**5], 0.2, "epa", size=128)
    long = rng.normal(size=10**7)
    yield growth("KDE, 10^7 rows against 10^6", lambda: kde(x).grid(), lambda: kde(long).grid())


def sweep_questions(rng):
    """The pdf, cdf, quantiles and samples of kernel densities."""
    for rows, places in ((100, 100), (10**4, 10**4), (10**6, 10**3), (300, 10**6)):
        x, at, size = rng.standard_t(5, rows), rng.standard_t(5, places), f"{rows:,} rows at {places:,} points"
        few = at[: max(2 * 10**6 // rows, 1)]
        peer = stats.gaussian_kde(x, 0.2 / x.std(ddof=1))
        share = len(few) / places
        yield race(
            f"pdf, {size}",
            lambda: kde(x, bandwidth=0.2).pdf(at),
            {"SciPy": lambda: peer(few)},
            2,
            close(1e-4),
            share,
        )
        by_hand = {"ndtr": lambda: special.ndtr((few[:, None] - x) / 0.2).mean(axis=1)}
        yield race(f"cdf, {size}", lambda: kde(x, bandwidth=0.2).cdf(at), by_hand, 2, close(1e-4), share)
        yield race(
            f"sample, {size}", lambda: kde(x, bandwidth=0.2).sample(places), {"SciPy": lambda: peer.resample(places)}
        )
    for rows, places in ((100, 5), (10**4, 99), (10**3, 10**5)):
        x, q = rng.gamma(2, size=rows), rng.random(places)
        peer = stats.gaussian_kde(x, 0.2 / x.std(ddof=1))
        roots = {"SciPy": lambda: [brentq(lambda t: peer.integrate_box_1d(-np.inf, t) - p, -5, 30) for p in q[:5]]}
        yield race(
            f"{places:,} quantiles, {rows:,} rows",
            lambda: kde(x, bandwidth=0.2).quantile(q),
            roots,
            2,
            close(1e-4),
            5 / places,
        )

    x, weights, at = rng.exponential(size=10**5), rng.integers(1, 9, 10**5), rng.exponential(size=1000)
    weighted = stats.gaussian_kde(x, weights=weights)
    yield race(
        "sample, 10^5 weighted rows",
        lambda: kde(x, weights, bandwidth=0.1).sample(10**5),
        {"SciPy": lambda: weighted.resample(10**5)},
    )
    mirrored = {"NumPy": lambda: 2 * direct_sum(np.r_[x, -x], at[:10], 0.1)}
    yield race(
        "pdf with a bound, 10^5 rows",
        lambda: kde(x, bandwidth=0.1, bounds=(0, None)).pdf(at),
        mirrored,
        2,
        close(1e-4),
        0.01,
    )
    wrapped = {"NumPy": lambda: 3 * direct_sum(np.r_[x % 2 - 2, x % 2, x % 2 + 2], at[:10] % 2, 0.1)}
    yield race(
        "pdf with a period, 10^5 rows", lambda: kde(x, bandwidth=0.1, period=2).pdf(at), wrapped, 2, close(1e-4), 0.01
    )


def sweep_columns(rng):
    """Kernel and nearest-neighbour densities of several columns."""
    for rows, dim, places in ((200, 3, 200), (2000, 2, 2000), (3000, 3, 3000), (10**4, 10, 2000), (50_000, 4, 2000)):
        X, at = rng.normal(size=(rows, dim)), rng.normal(size=(places, dim))
        few, size = at[: 10**6 // rows], f"{rows:,} x {dim} at {places:,} points"
        peers = {"SciPy": lambda: stats.gaussian_kde(X.T)(few.T)}
        yield race(f"KDE, {size}", lambda: kde(X, bandwidth="scott").pdf(at), peers, 2, close(1e-4), len(few) / places)
    X, at = rng.normal(size=(20_000, 3)), rng.normal(size=(2000, 3))
    peers = {
        "scikit-learn": lambda: np.exp(
            KernelDensity(kernel="epanechnikov", bandwidth=0.2 * 7**0.5).fit(X).score_samples(at)
        )
    }
    yield race(
        "KDE, epanechnikov, 20,000 x 3", lambda: kde(X, bandwidth=0.2, kernel="epa").pdf(at), peers, 2, close(1e-4)
    )
    X, at = X[:500, :2], at[:200, :2]
    peers = {"SciPy": lambda: [stats.gaussian_kde(X.T).integrate_box([-np.inf] * 2, place) for place in at[:2]]}
    yield race(
        "joint cdf, 500 x 2 at 200 points", lambda: kde(X, bandwidth="scott").cdf(at), peers, 2, close(3e-3), 0.01
    )

    for rows, dim, k in ((200, 2, 10), (10**5, 1, 300), (10**5, 2, 50), (30_000, 5, 20), (10**4, 20, 10)):
        X, at = rng.normal(size=(rows, dim)), rng.normal(size=(min(rows, 3000), dim))

        def by_radius(algorithm):
            radii = NearestNeighbors(n_neighbors=k, algorithm=algorithm).fit(X).kneighbors(at)[0][:, -1]
            return np.log(k / rows / np.pi ** (dim / 2) * special.gamma(dim / 2 + 1)) - dim * np.log(radii)

        peers = {"scikit-learn": lambda: by_radius("auto")}
        yield race(
            f"KNN, {rows:,} x {dim}, K = {k}", lambda: es.fit(es.KNN(k, 1), X).dist.logpdf(at), peers, 2, close(1e-7)
        )


def sweep_histograms(rng):
    """Histograms."""

    def counts(x, bins, weights=None):
        return es.fit(es.Histogram(bins), x, weights=weights).dist.counts

    def peers(x, bins, weights=None):
        found = {"NumPy": lambda: np.histogram(x, bins, weights=weights)[0]}
        if not isinstance(bins, str):
            found["boost-histogram"] = lambda: bh.numpy.histogram(x, bins, weights=weights)[0]
        return found

    for rows in (100, 10**4, 10**5, 10**6):
        x = rng.normal(size=rows)
        for bins in (50, "fd"):
            yield race(f"{rows:,} rows, bins={bins}", lambda: counts(x, bins), peers(x, bins), 2, close(1e-4))
    weights, edges = rng.random(10**6), np.r_[-9, np.sort(rng.normal(size=200)), 9]
    for work, data, bins, given in (
        ("weighted", x, 50, weights),
        ("uneven edges", x, edges, None),
        ("float32", x.astype("f4"), 50, None),
        ("pandas", pd.Series(x), "scott", None),
        ("Polars", pl.Series(x), "sturges", None),
        ("whole numbers", rng.poisson(300, 10**6), 37, None),
    ):
        yield race(
            f"10^6 rows, {work}",
            lambda: counts(data, bins, given),
            peers(np.asarray(data), bins, given),
            2,
            close(1e-3),
        )
    cube = x[:900_000].reshape(-1, 3)
    both = {"NumPy": lambda: np.histogramdd(cube, 20)[0], "boost-histogram": lambda: bh.numpy.histogramdd(cube, 20)[0]}
    yield race("300,000 x 3", lambda: counts(cube, 20), both, 2, close(1e-3))
    ours, theirs = es.fit(es.Histogram(200), x).dist, stats.rv_histogram(np.histogram(x, 200), density=False)
    for name, peer, at in (("pdf", theirs.pdf, 0.99 * x), ("cdf", theirs.cdf, x), ("quantile", theirs.ppf, weights)):
        yield race(
            f"{name} at 10^6 points", lambda: getattr(ours, name)(at), {"SciPy": lambda: peer(at)}, 2, close(1e-9)
        )
    yield race("10^6 draws", lambda: ours.sample(10**6), {"SciPy": lambda: theirs.rvs(size=10**6)})


def sweep_start(rng):
    """A density in a new interpreter."""
    for rows in (1000, 10**6):
        data = f"import numpy as np; x = np.random.default_rng({rng.integers(99)}).normal(size={rows}); "
        yield first_call(
            f"KDE of {rows:,} rows, first call",
            data + "import estimand as es; es.fit(es.KDE(), x).dist.grid()",
            {"KDEpy": data + "from KDEpy import FFTKDE; FFTKDE(bw='ISJ').fit(x).evaluate()"},
        )
