"""The multivariate families against SciPy and scikit-learn."""

import numpy as np
import pandas as pd
from harness import memory, race
from scipy import optimize, special, stats
from sklearn.covariance import EmpiricalCovariance

import estimand as es


def _normal(width):
    rng = np.random.default_rng(width)
    root = rng.normal(size=(width, 2 * width))
    return es.MultivariateNormal(rng.normal(size=width), root @ root.T / width)


def _close(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-8, atol=1e-10)


def _as_likely(ours, theirs):
    return ours >= theirs - 1e-6


def _fit_race(work, x):
    peers = {
        "SciPy": lambda: stats.multivariate_normal.fit(x)[1],
        "scikit-learn": lambda: EmpiricalCovariance().fit(x).covariance_,
    }
    return race(work, lambda: es.fit(es.MultivariateNormal(), x).dist.cov, peers, 2, _close)


def _logpdf_race(rows, width):
    dist = _normal(width)
    x, scipy = dist.sample(rows, seed=0), stats.multivariate_normal(dist.mean, dist.cov)
    learnt = EmpiricalCovariance().fit(x[:1000])
    learnt.location_, learnt.precision_, peak = dist.mean, dist.precision, scipy.logpdf(dist.mean)
    peers = {"SciPy": lambda: scipy.logpdf(x), "scikit-learn": lambda: peak - learnt.mahalanobis(x) / 2}
    return race(f"MultivariateNormal logpdf, {rows:,} x {width}", lambda: dist.logpdf(x), peers, 2, _close)


def bench_normal():
    for rows, width in ((1_000_000, 10), (1_000_000, 2), (100_000, 100)):
        yield _fit_race(f"MultivariateNormal fit, {rows:,} x {width}", _normal(width).sample(rows, seed=0))
        yield _logpdf_race(rows, width)
    x = _normal(10).sample(1_000_000, seed=0)
    yield _fit_race("MultivariateNormal fit, pandas 1,000,000 x 10", pd.DataFrame(x).add_prefix("x"))
    yield memory("MultivariateNormal fit, 1,000,000 x 10 (80 MB)", lambda: es.fit(es.MultivariateNormal(), x), 10)


def bench_small():
    yield _fit_race("MultivariateNormal fit, 200 x 4", _normal(4).sample(200, seed=0))
    yield _logpdf_race(200, 4)


def _maximum(loglik, start):
    """SciPy has no fit for these, so its users hand its density to its optimiser."""
    return -optimize.minimize(lambda point: -loglik(point), start, method="L-BFGS-B").fun


def _optimise_elliptical(x, with_df):
    width, seen = x.shape[1], ~np.isnan(x)
    groups = [(mask, x[(seen == mask).all(axis=1)][:, mask]) for mask in np.unique(seen[seen.any(axis=1)], axis=0)]
    lower = np.tril_indices(width)

    def loglik(point):
        root = np.zeros((width, width))
        root[lower] = point[width : width + len(lower[0])]
        family, df = (stats.multivariate_t, [np.exp(point[-1])]) if with_df else (stats.multivariate_normal, [])
        return sum(np.sum(family.logpdf(rows, point[:width][m], root[m] @ root[m].T, *df)) for m, rows in groups)

    root = np.linalg.cholesky(np.cov(x[seen.all(axis=1)].T))
    return _maximum(loglik, np.r_[np.nanmean(x, axis=0), root[lower], [2.0] * with_df])


def bench_em():
    normal = _normal(4)
    heavy = es.MultivariateT(5, normal.mean, normal.cov).sample(20_000, seed=0)
    gappy = np.where(np.random.default_rng(0).random(heavy.shape) < 0.15, np.nan, heavy)
    for model, x, kind in (
        (es.MultivariateT(), heavy[:200], ""),
        (es.MultivariateT(), heavy, ""),
        (es.MultivariateNormal(), gappy, ", 15% missing"),
    ):
        yield race(
            f"{type(model).__name__} fit, {len(x):,} x 4{kind}",
            lambda model=model, x=x: es.fit(model, x).loglik,
            {"SciPy minimize": lambda model=model, x=x: _optimise_elliptical(x, "df" in model.params)},
            2,
            _as_likely,
        )


def bench_densities():
    normal, alpha, rows = _normal(10), np.linspace(0.5, 5, 10), 300_000
    for dist in (
        es.MultivariateT(5, normal.mean, normal.cov),
        es.Dirichlet(alpha),
        es.Multinomial(alpha / alpha.sum(), n=50),
        es.DirichletMultinomial(alpha, n=50),
    ):
        x, frozen = dist.sample(rows, seed=0), dist.to_scipy()
        peer = getattr(frozen, "logpmf", None) or frozen.logpdf
        theirs = x.T if isinstance(dist, es.Dirichlet) else x
        yield race(
            f"{type(dist).__name__} logpdf, {rows:,} x 10",
            lambda dist=dist, x=x: dist.logpdf(x),
            {"SciPy": lambda peer=peer, theirs=theirs: peer(theirs)},
            2,
            _close,
        )


def bench_compositions():
    alpha = np.linspace(0.5, 5, 10)
    shares, counts = (
        es.Dirichlet(alpha).sample(100_000, seed=0),
        es.DirichletMultinomial(alpha, 50).sample(5000, seed=0),
    )

    def from_statistics():
        logs, n = np.log(shares).sum(axis=0), len(shares)
        return _maximum(
            lambda u: n * (special.gammaln(np.exp(u).sum()) - special.gammaln(np.exp(u)).sum()) + np.expm1(u) @ logs,
            np.zeros(10),
        )

    yield race(
        "Dirichlet fit, 100,000 x 10",
        lambda: es.fit(es.Dirichlet(), shares).loglik,
        {"SciPy minimize": from_statistics},
        2,
        _as_likely,
    )
    loglik = lambda u: stats.dirichlet_multinomial.logpmf(counts, np.exp(u), 50).sum()  # noqa: E731
    yield race(
        "DirichletMultinomial fit, 5,000 x 10",
        lambda: es.fit(es.DirichletMultinomial(), counts).loglik,
        {"SciPy minimize": lambda: _maximum(loglik, np.zeros(10))},
        2,
        _as_likely,
    )
