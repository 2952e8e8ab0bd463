"""The multivariate families, labels and classifiers."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from bench_mixtures import normal
from bench_regression import LAYOUTS
from checks import close, no_lower, same_law
from harness import memory, race, rng, sized, sizes
from scipy import optimize, special, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import estimand as es


def covariance(x, **options):
    return es.fit(es.MultivariateNormal(), x, **options).dist.cov


def bench_normal():
    for n, width, layout in (
        (200, 4, ""),
        (10**4, 30, "column-major"),
        (10**5, 100, ""),
        (10**6, 3, "strided"),
        (10**6, 5, "Polars"),
        (10**6, 8, "float32"),
        (10**6, 10, "pandas"),
        (10**7, 2, ""),
        (10**6, 10, ""),
    ):
        dist = normal(width, 100.0)
        x, size = dist.sample(sized(n), rng), f"{sized(n):,} x {width} {layout}".strip()
        data, frozen, learnt = LAYOUTS[layout](x), dist.to_scipy(), EmpiricalCovariance().fit(x[:1000])
        peers = {
            "SciPy": lambda: stats.multivariate_normal.fit(np.asarray(data, float))[1],
            "scikit-learn": lambda: EmpiricalCovariance().fit(np.asarray(data, float)).covariance_,
        }
        yield race(f"MultivariateNormal fit, {size}", lambda: covariance(data), peers, close())
        if not layout:
            learnt.location_, learnt.precision_, peak = dist.mean, dist.precision, frozen.logpdf(dist.mean)
            peers = {"SciPy": lambda: frozen.logpdf(x), "scikit-learn": lambda: peak - learnt.mahalanobis(x) / 2}
            yield race(f"MultivariateNormal logpdf, {size}", lambda: dist.logpdf(x), peers, close())
    weights = rng.integers(1, 5, len(x))
    peers = {"NumPy": lambda: np.cov(x.T, fweights=weights, bias=True)}
    yield race(f"MultivariateNormal fit, {size} weighted", lambda: covariance(x, weights=weights), peers, close())
    yield memory(f"MultivariateNormal fit, {size}", lambda: covariance(x), partial(close(), np.cov(x.T, bias=True)))


def maximum(loglik, start):
    """SciPy has no fit for these, so its users hand its density to its optimiser."""
    return -optimize.minimize(lambda point: -loglik(point), start, method="L-BFGS-B").fun


def elliptical(x, with_df):
    width, seen = x.shape[1], ~np.isnan(x)
    groups = [(mask, x[(seen == mask).all(axis=1)][:, mask]) for mask in np.unique(seen[seen.any(axis=1)], axis=0)]
    lower = np.tril_indices(width)

    def loglik(point):
        root = np.zeros((width, width))
        root[lower] = point[width : width + len(lower[0])]
        family, df = (stats.multivariate_t, [np.exp(point[-1])]) if with_df else (stats.multivariate_normal, [])
        return sum(np.sum(family.logpdf(rows, point[:width][m], root[m] @ root[m].T, *df)) for m, rows in groups)

    root = np.linalg.cholesky(np.cov(x[seen.all(axis=1)].T))
    return maximum(loglik, np.r_[np.nanmean(x, axis=0), root[lower], [2.0] * with_df])


def dirichlet(shares):
    logs, n, gammaln = np.log(shares).sum(axis=0), len(shares), special.gammaln
    return maximum(
        lambda u: n * (gammaln(np.exp(u).sum()) - gammaln(np.exp(u)).sum()) + np.expm1(u) @ logs, np.zeros(10)
    )


def compound(counts):
    return maximum(lambda u: stats.dirichlet_multinomial.logpmf(counts, np.exp(u), 50).sum(), np.zeros(10))


def bench_searches():
    gauss, alpha = normal(4), rng.uniform(0.5, 5, 10)
    heavy = es.MultivariateT(5, gauss.mean, gauss.cov).sample(sized(20_000), rng)
    gappy = np.where(rng.random(heavy.shape) < 0.15, np.nan, heavy)
    for family, x, peer in (
        (es.MultivariateT, heavy[:200], partial(elliptical, with_df=True)),
        (es.MultivariateT, heavy, partial(elliptical, with_df=True)),
        (es.MultivariateNormal, gappy, partial(elliptical, with_df=False)),
        (es.Dirichlet, es.Dirichlet(alpha).sample(sized(100_000), rng), dirichlet),
        (es.DirichletMultinomial, es.DirichletMultinomial(alpha, 50).sample(sized(5000), rng), compound),
    ):
        work = f"{family.__name__} fit, {len(x):,} x {x.shape[1]}" + ", 15% missing" * (x is gappy)
        yield race(work, lambda: es.fit(family(), x).loglik, {"SciPy minimize": partial(peer, x)}, no_lower(1e-6))


def bench_values():
    gauss, alpha = normal(10), rng.uniform(0.5, 5, 10)
    student = es.MultivariateT(5, gauss.mean, gauss.cov)
    shared = [student, es.Dirichlet(alpha), es.Multinomial(alpha / alpha.sum(), 50)]
    for dist in (*shared, es.DirichletMultinomial(alpha, 50)):
        x, frozen = dist.sample(sized(300_000), rng), dist.to_scipy()
        peer = partial(getattr(frozen, "logpmf", None) or frozen.logpdf, x.T if isinstance(dist, es.Dirichlet) else x)
        yield race(f"{type(dist).__name__} logpdf, {len(x):,} x 10", lambda: dist.logpdf(x), {"SciPy": peer}, close())
    for dist in (gauss, *shared, es.Wishart(8, gauss.cov[:5, :5])):
        for n in sizes(100, 20_000 if isinstance(dist, es.Wishart) else 200_000):
            peers = {"SciPy": partial(dist.to_scipy().rvs, size=n, random_state=rng)}
            yield race(f"{type(dist).__name__} sample, {n:,}", lambda: dist.sample(n, rng), peers, same_law)
    for width, n in ((2, 1000), (5, 10)):
        dist = gauss.marginal(list(range(width)))
        x = dist.sample(n, rng)
        peers = {"SciPy": partial(dist.to_scipy().cdf, x)}
        yield race(f"MultivariateNormal cdf, {n:,} x {width}", lambda: dist.cdf(x), peers, close(atol=1e-3))


def bench_labels():
    for n in sizes(100, 10**6):
        codes = rng.zipf(1.5, n) % 50
        words = pd.Series(np.array([f"level {code}" for code in range(50)], object)[codes])
        columns = {"integers": pd.Series(codes), "text": words, "categories": words.astype("category")}
        for kind, column in (columns | {"Polars text": pl.Series(words.tolist())}).items():
            yield race(
                f"Categorical fit, {n:,} {kind}",
                lambda: es.fit(es.Categorical(), column).dist.probs,
                {"value_counts": lambda: column.value_counts(normalize=True)},
                lambda ours, theirs: close()(
                    np.sort(ours), np.sort(theirs["proportion"] if theirs.shape[1:] else theirs)
                ),
            )


def bench_classifiers():
    rules = {
        "GaussianNB": (GaussianNB(var_smoothing=0), es.MultivariateNormal(covariance="diagonal"), {}),
        "QDA": (QuadraticDiscriminantAnalysis(), es.MultivariateNormal(), {}),
        "LDA": (LinearDiscriminantAnalysis(solver="lsqr"), es.MultivariateNormal(), {"tied": "cov"}),
    }
    same_labels = lambda ours, theirs: np.mean(ours == theirs) > 0.95
    for n, width, k, is_named in ((100, 2, 2, False), (10**4, 20, 5, True), (10**6, 4, 3, False)):
        labels = rng.integers(k, size=(n := sized(n)))
        x = normal(width).sample(n, rng) + rng.normal(size=(k, width))[labels]
        labels, size = np.array(list("abcde"), object)[labels] if is_named else labels, f"{n:,} x {width}, {k} classes"
        for name, (peer, model, options) in rules.items():
            fit = partial(es.classifier, model, x, labels, **options)
            check = lambda *fitted: same_labels(*(own.predict(x[:2000]) for own in fitted))
            yield race(f"{name} fit, {size}", fit, {name: lambda: peer.fit(x, labels)}, check)
            for method, check in (("predict", same_labels), ("predict_proba", close(atol=0.02))):
                peers = {name: partial(getattr(peer, method), x)}
                yield race(f"{name} {method}, {size}", partial(getattr(fit(), method), x), peers, check)
    rows, at = rng.normal(size=(sized(10**5), 3)), rng.normal(size=(sized(10**4), 3))
    labels = (rows[:, 0] + rows[:, 1] ** 2 > 1).astype(int)
    yield race(
        f"15-nearest-neighbour rule, {len(rows):,} x 3 at {len(at):,} points",
        lambda: es.classifier(es.KNN(k=15, scale=1), rows, labels).predict(at),
        {"scikit-learn": lambda: KNeighborsClassifier(15).fit(rows, labels).predict(at)},
        np.array_equal,
    )
