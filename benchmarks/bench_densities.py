"""Histograms, kernel densities and nearest neighbours."""

import numpy as np
import pandas as pd
import polars as pl
from checks import close, same_law
from harness import growth, memory, optional, race, rng, script, sized, sizes
from scipy import optimize, special, stats
from sklearn.neighbors import KernelDensity, NearestNeighbors

import estimand as es

KDEpy, boost = map(optional, ["KDEpy", "boost_histogram"])
# What estimand promises, as a share of the peak.
ERROR = 1e-4
MOST_PEER_CELLS = 1 << 21


def of_peak(tolerance=ERROR):
    return lambda ours, theirs: close(0, tolerance * np.abs(ours).max())(ours, theirs)


def kde(x, weights=None, **settings):
    return es.fit(es.KDE(**settings), x, weights=weights).dist


def direct_sum(x, at, bandwidth, kernel="gaussian", weights=None):
    """The density by its definition, with KDEpy's formula for the kernel. `bandwidth` is on KDEpy's scale."""
    shape, x = KDEpy.FFTKDE._available_kernels[kernel], np.asarray(x, float).reshape(len(x), -1)
    reach, found = 1.01 * min(shape.support, 15) * bandwidth, []
    for place in at.reshape(len(at), -1):
        near = np.flatnonzero(np.abs(x[:, 0] - place[0]) <= reach)
        heights = shape(x[near] - place, bw=bandwidth) if len(near) else near
        found.append(heights.sum() / len(x) if weights is None else heights @ weights[near] / weights.sum())
    return np.array(found)


def race_grid(label, x, bandwidth, kernel="gaussian", weights=None, size=1024):
    """Against KDEpy at equal accuracy. Its grid is refined until its error is within what estimand promises.

    Each side is judged by a direct sum at its own bandwidth.
    """
    is_rule = isinstance(bandwidth, str)
    # In two dimensions KDEpy keeps the radius that a kernel has in one.
    own = bandwidth * (5 / 6) ** 0.5 if (kernel, x.ndim) == ("epa", 2) else bandwidth

    def ours():
        return (dist := kde(x, weights, bandwidth=own, kernel=kernel)), *dist.grid(size)

    def theirs(size):
        peer = KDEpy.FFTKDE(kernel, bw="ISJ" if bandwidth == "sj" else bandwidth).fit(x, weights)
        return peer, *peer.evaluate(size)

    def error(at, density, width):
        chosen = np.searchsorted(np.cumsum(density), density.sum() * np.linspace(0.02, 0.98, 12))
        return np.abs(density[chosen] - direct_sum(x, at[chosen], width, kernel, weights)).max() / density.max()

    def as_promised(found, _):
        dist, at, density = found
        at = at if x.ndim == 1 else np.stack(np.meshgrid(*at, indexing="ij"), axis=-1).reshape(-1, 2)
        return error(at, density.ravel(), dist.bandwidth if is_rule else bandwidth) <= ERROR

    for fine in (size << doublings for doublings in range(20)):
        peer, at, density = theirs(fine)
        if (missed := error(at, density, peer.bw)) <= ERROR or (2 * fine) ** x.ndim > MOST_PEER_CELLS:
            break
    name = f"KDEpy on {' x '.join([f'{fine:,}'] * x.ndim)} points" + f", error {missed:.0e}" * bool(missed > ERROR)
    work = f"KDE of {len(x):,} {label} to {' x '.join([f'{size:,}'] * x.ndim)} points, {kernel}, bandwidth {bandwidth}"
    return race(work, ours, {name: lambda: theirs(fine)}, as_promised)


def bench_grids():
    for n in sizes(300, 10**4, 10**5, 10**7):
        x = rng.normal(size=n)
        yield race_grid("rows", x, 0.1)
        yield race_grid("rows", x, "sj")
    yield growth("KDE", lambda n: kde(x[:n]).grid(), n, lambda grid: of_peak(0.1)(grid[1], stats.norm.pdf(grid[0])))
    yield race_grid("log-normal rows", np.exp(x), "sj")
    x = x[: (n := sized(10**6))]
    yield race_grid("rows of float32", x.astype("f4"), "silverman")
    yield race_grid("weighted rows", x, 0.05, weights=rng.exponential(size=n))
    yield race_grid("strided log-normal rows", np.exp(x)[::10], "sj")
    yield race_grid("rows of t(3)", rng.standard_t(3, n), 0.1)
    yield race_grid("rounded and offset rows", 1e6 + x[: n // 10].round(1), 0.2)
    for kernel, rows in (("epa", 10**4), ("tri", 10**5), ("biweight", 10**6), ("box", 10**6), ("exponential", 10**5)):
        yield race_grid("rows", x[: sized(rows)], 0.1, kernel)
    plane = rng.normal(size=(n, 2))
    yield race_grid("pairs", plane[:1000], 0.3, size=128)
    yield race_grid("column-major pairs", np.asfortranarray(plane[: n // 5]), 0.15, size=128)
    yield race_grid("pairs", plane, 0.1, size=256)
    yield race_grid("pairs", plane, 0.1, "epa", size=256)


def bench_first():
    """Each script prints the sd of its density. The peer's rule for the bandwidth is too erratic to check ours by."""
    for n in sizes(1000, 10**6):
        data = f"import numpy as np; x = np.random.default_rng({(seed := rng.integers(99))}).normal(size={n})"
        square, best = np.mean(np.random.default_rng(seed).normal(size=n) ** 2), 1.06 * n**-0.2
        text = data + "; at, y = {}; print(np.sqrt(at**2 @ y / y.sum()))"
        ours = script("import estimand as es; " + text.format("es.fit(es.KDE(), x).dist.grid()"))
        peer = script("import KDEpy; " + text.format("KDEpy.FFTKDE(bw='ISJ').fit(x).evaluate()"), needs="KDEpy")
        has_best_width = lambda sd, _: close(0.25)(np.sqrt(np.square(sd) - square), best)
        yield race(f"a script, KDE of {n:,} rows", ours, {"KDEpy": peer}, has_best_width)


def bench_questions():
    for n, places in ((100, 100), (10**4, 10**4), (10**6, 10**3), (300, 10**6)):
        x, at = rng.standard_t(5, n := sized(n)), rng.standard_t(5, places := sized(places))
        few, peer = at[: 2 * 10**6 // n], stats.gaussian_kde(x, 0.2 / x.std(ddof=1))
        ours, size, share = lambda: kde(x, bandwidth=0.2), f"{n:,} rows at {places:,} points", len(few) / places
        yield race(f"pdf, {size}", lambda: ours().pdf(at), {"SciPy": lambda: peer(few)}, of_peak(), share)
        peers = {"ndtr": lambda: special.ndtr((few[:, None] - x) / 0.2).mean(axis=1)}
        yield race(f"cdf, {size}", lambda: ours().cdf(at), peers, of_peak(), share)
        peers = {"SciPy": lambda: peer.resample(places)[0]}
        yield race(f"sample, {size}", lambda: ours().sample(places), peers, same_law)
    for n, places in ((100, 5), (10**4, 99), (10**3, 10**5)):
        x, q = rng.gamma(2, size=n), rng.random(places)
        peer = stats.gaussian_kde(x, 0.2 / x.std(ddof=1))
        root = lambda p: optimize.brentq(lambda t: peer.integrate_box_1d(-np.inf, t) - p, -5, 30)
        work, peers = f"{places:,} quantiles, {n:,} rows", {"SciPy": lambda: [*map(root, q[:5])]}
        yield race(work, lambda: ours().quantile(q), peers, of_peak(), 5 / places)
    x, weights, at = rng.exponential(size=(n := sized(10**5))), rng.integers(1, 9, n), rng.exponential(size=1000)
    peer = stats.gaussian_kde(x, 0.1 / x.std(), weights)
    ours, peers = lambda: kde(x, weights, bandwidth=0.1).sample(n), {"SciPy": lambda: peer.resample(n)[0]}
    yield race(f"sample, {n:,} weighted rows", ours, peers, same_law)
    for label, settings, peer in (
        ("bound", {"bounds": (0, None)}, lambda: 2 * direct_sum(np.r_[x, -x], at[:10], 0.1)),
        ("period", {"period": 2}, lambda: 3 * direct_sum(np.r_[x % 2 - 2, x % 2, x % 2 + 2], at[:10] % 2, 0.1)),
    ):
        ours = lambda: kde(x, bandwidth=0.1, **settings).pdf(at)
        yield race(f"pdf with a {label}, {n:,} rows", ours, {"NumPy": peer}, of_peak(), 0.01)


def bench_columns():
    for n, width, places in ((200, 3, 200), (3000, 3, 3000), (10**4, 10, 2000), (10**5, 2, 10**4), (10**5, 5, 10**4)):
        X, at = rng.normal(size=(n := sized(n), width)), rng.normal(size=(sized(places), width))
        few, work = at[: 10**7 // n], f"KDE, {n:,} x {width} at {len(at):,} points"
        ours, peer = lambda: kde(X, bandwidth="scott").pdf(at), lambda: stats.gaussian_kde(X.T)(few.T)
        yield race(work, ours, {"SciPy": peer}, of_peak(), len(few) / len(at))
    yield memory(work, ours, lambda found: of_peak()(found, peer()))
    X, at = rng.normal(size=(sized(20_000), 3)), rng.normal(size=(2000, 3))
    peer = KernelDensity(kernel="epanechnikov", bandwidth=0.2 * 7**0.5)
    ours, peers = (
        lambda: kde(X, bandwidth=0.2, kernel="epa").pdf(at),
        {"scikit-learn": lambda: np.exp(peer.fit(X).score_samples(at))},
    )
    yield race(f"KDE, epanechnikov, {len(X):,} x 3", ours, peers, of_peak())
    X, at = X[:500, :2], at[:200, :2]
    peers = {"SciPy": lambda: [stats.gaussian_kde(X.T).integrate_box([-np.inf] * 2, place) for place in at[:2]]}
    yield race(
        "joint cdf, 500 x 2 at 200 points", lambda: kde(X, bandwidth="scott").cdf(at), peers, of_peak(3e-3), 0.01
    )
    for n, width, k in ((200, 2, 10), (10**5, 1, 300), (10**5, 2, 50), (30_000, 5, 20), (10**4, 20, 10)):
        X, at = rng.normal(size=(n := sized(n), width)), rng.normal(size=(min(n, 3000), width))

        def by_radius():
            radii = NearestNeighbors(n_neighbors=k).fit(X).kneighbors(at)[0][:, -1]
            return np.log(k / n / np.pi ** (width / 2) * special.gamma(width / 2 + 1)) - width * np.log(radii)

        ours = lambda: es.fit(es.KNN(k, 1), X).dist.logpdf(at)
        yield race(f"KNN, {n:,} x {width}, K = {k}", ours, {"scikit-learn": by_radius}, of_peak(1e-7))


def race_histogram(label, data, bins, weights=None):
    """A row on an edge may fall on either side of it."""
    x = np.asarray(data)
    name = "histogram" if x.ndim == 1 else "histogramdd"
    peers = {"NumPy": lambda: getattr(np, name)(x, bins, weights=weights)[0]}
    if not isinstance(bins, str):
        peers["boost-histogram"] = lambda: getattr(boost.numpy, name)(x, bins, weights=weights)[0]
    ours = lambda: es.fit(es.Histogram(bins), data, weights=weights).dist.counts
    return race(f"histogram, {len(x):,} {label}", ours, peers, close(atol=1 + 1e-5 * len(x)))


def bench_histograms():
    for n in sizes(100, 10**4, 10**5, 10**7):
        x = rng.normal(size=n)
        yield race_histogram("rows, 100 bins", x, 100)
        yield race_histogram("rows, Freedman-Diaconis", x, "fd")
    x, q = x[: (n := sized(10**6))], rng.random(n)
    yield race_histogram("weighted rows", x, 50, q)
    yield race_histogram("rows, uneven edges", x, np.r_[-9, np.sort(rng.normal(size=200)), 9])
    yield race_histogram("rows of float32", x.astype("f4"), 50)
    yield race_histogram("rows in pandas", pd.Series(x), "scott")
    yield race_histogram("rows in Polars", pl.Series(x), "sturges")
    yield race_histogram("whole numbers", rng.poisson(300, n), 37)
    yield race_histogram("x 2", rng.normal(size=(n, 2)), 50)
    yield race_histogram("x 3", rng.normal(size=(sized(300_000), 3)), 20)
    ours, theirs = es.fit(es.Histogram(200), x).dist, stats.rv_histogram(np.histogram(x, 200), density=False)
    for name, peer, at in (("pdf", theirs.pdf, 0.99 * x), ("cdf", theirs.cdf, x), ("quantile", theirs.ppf, q)):
        work = f"a histogram's {name} at {n:,} points"
        yield race(work, lambda: getattr(ours, name)(at), {"SciPy": lambda: peer(at)}, of_peak(1e-9))
    yield race(f"a histogram's {n:,} draws", lambda: ours.sample(n), {"SciPy": lambda: theirs.rvs(size=n)}, same_law)
