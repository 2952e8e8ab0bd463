"""Mixtures, the multivariate families, Categorical fits and classifiers."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from harness import first_call, growth, on_one_and_all_threads, race
from scipy import optimize, special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

import estimand as es

warnings.simplefilter("ignore", ConvergenceWarning)


def normal(rng, width, centre=0.0):
    root = np.eye(width) + rng.normal(size=(width, width)) * 0.3 / width**0.5
    return es.MultivariateNormal(centre + np.zeros(width), root @ root.T)


def clusters(rng, width, k, apart):
    steps = np.abs(rng.normal(size=(k, width)))
    centres = np.cumsum(apart * steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    return es.Mixture([normal(rng, width, centre) for centre in centres], rng.dirichlet(np.full(k, 8.0)))


def close(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-7, atol=1e-9)


def as_likely(ours, theirs):
    return ours >= theirs - 1e-2


def gaussian_race(work, model, data, x, **options):
    def as_likely_on_rows(fit, peer):
        return as_likely(fit.dist.logpdf(data).sum(), peer.score(x.astype(float)) * len(x))

    peer = GaussianMixture(model.k, random_state=0, tol=1e-6, max_iter=2000, **options)
    peers = on_one_and_all_threads({"scikit-learn": lambda: peer.fit(x)})
    return race(work, lambda: es.fit(model, data), peers, 2, as_likely_on_rows)


def sweep_gaussian(rng):
    """Gaussian mixtures."""
    for n, k, apart in ((100, 2, 5), (10**4, 3, 3), (10**6, 2, 8)):
        x = clusters(rng, 1, k, apart).sample(n, rng)
        options = {"n_init": 10} if n < 1000 else {}
        yield gaussian_race(f"one column, {n:,}, k = {k}", es.Mixture(es.Normal(), k=k), x[:, 0], x, **options)
    x = np.round(clusters(rng, 1, 3, 4).sample(10**4, rng), 1) + 1e4
    yield gaussian_race("ties and an offset, 10,000", es.Mixture(es.Normal(), k=3), pd.Series(x[:, 0]), x)
    tied = es.Mixture(es.Normal(), k=3, tied="sd")
    yield gaussian_race("one column, tied, 10,000", tied, x[:, 0], x, covariance_type="tied")
    shapes = {"full": np.asfortranarray, "diag": pd.DataFrame, "spherical": pl.DataFrame, "tied": np.float32}
    for n, width, k in ((100, 2, 2), (10**4, 4, 3), (50_000, 16, 4)):
        x = clusters(rng, width, k, 6).sample(n, rng)
        for form, shaped in shapes.items():
            part = es.MultivariateNormal(covariance={"diag": "diagonal", "tied": "full"}.get(form, form))
            model = es.Mixture(part, k=k, tied="cov" if form == "tied" else None)
            options = {"covariance_type": form, "n_init": 10 if n < 1000 else 1}
            yield gaussian_race(f"{form}, {n:,} x {width}, k = {k}", model, shaped(x), x, **options)


def sweep_sizes(rng):
    """Choosing the number of components, and long tables."""
    for width, n in ((1, 10**4), (3, 1000), (3, 20_000)):
        x = clusters(rng, width, 3, 5).sample(n, rng)
        model = es.Mixture(es.MultivariateNormal() if width > 1 else es.Normal(), k=range(1, 7))
        peers = [GaussianMixture(k, random_state=0, tol=1e-5, max_iter=2000) for k in model.k]
        yield race(
            f"choosing k from 1 to 6, {n:,} x {width}",
            lambda model=model, x=x: es.fit(model, x).bic,
            on_one_and_all_threads({"scikit-learn": lambda peers=peers, x=x: min(p.fit(x).bic(x) for p in peers)}),
            2,
            lambda ours, theirs: as_likely(-ours, -theirs),
        )
    x, model = clusters(rng, 2, 3, 4).sample(10**7, rng), es.Mixture(es.MultivariateNormal(), k=3)
    yield growth("2 columns, 10^6 to 10^7 rows", lambda: es.fit(model, x[: 10**6]), lambda: es.fit(model, x))


def maximum(log_joint, start):
    """SciPy fits no mixtures, so its users hand two components' densities to its optimiser. It starts at the truth."""

    def loss(point):
        first, second = log_joint(point[1:])
        return -np.logaddexp(special.log_expit(point[0]) + first, special.log_expit(-point[0]) + second).sum()

    return -optimize.minimize(loss, np.r_[0.0, start], method="L-BFGS-B").fun


def optimiser_race(work, model, data, log_joint, start):
    peers = {"SciPy minimize": lambda: maximum(log_joint, start)}
    return race(work, lambda: es.fit(model, data).loglik, peers, 2, as_likely)


def sweep_families(rng):
    """Mixtures of other families."""
    for n in (200, 10**4):
        for family, peer, truth in (
            (es.Gamma, lambda x, a, b: stats.gamma.logpdf(x, a, scale=1 / b), [[2, 2], [20, 4]]),
            (es.Weibull, lambda x, a, b: stats.weibull_min.logpdf(x, a, scale=b), [[0.9, 2], [5, 20]]),
            (es.StudentT, stats.t.logpdf, [[3, 1, 1], [4, 9, 2]]),
            (es.Poisson, stats.poisson.logpmf, [[1], [7]]),
        ):
            x = es.Mixture([family(*own) for own in truth], [0.4, 0.6]).sample(n, rng)

            def log_joint(point, peer=peer, x=x):
                return [peer(x, *own) for own in np.exp(point).reshape(2, -1)]

            model = es.Mixture(family(), k=2)
            yield optimiser_race(f"{family.__name__}, {n:,}", model, x, log_joint, np.log(truth).ravel())
    times = es.Mixture([es.Weibull(0.9, 2), es.Weibull(5, 20)], [0.4, 0.6]).sample(2000, rng)
    seen = times < (limits := rng.uniform(5, 40, len(times)))
    times = np.minimum(times, limits)
    yield optimiser_race(
        "Weibull, censored, 2,000",
        es.Mixture(es.Weibull(), k=2),
        es.Censored.right(times, seen),
        lambda point: [
            np.where(seen, stats.weibull_min.logpdf(times, a, scale=b), stats.weibull_min.logsf(times, a, scale=b))
            for a, b in np.exp(point).reshape(2, 2)
        ],
        np.log([0.9, 2, 5, 20]),
    )
    counts = rng.poisson(3, 10**5) * (rng.random(10**5) > 0.3)
    yield optimiser_race(
        "ZeroInflated(Poisson), 100,000",
        es.ZeroInflated(es.Poisson()),
        counts,
        lambda point: (np.where(counts, -np.inf, 0.0), stats.poisson.logpmf(counts, np.exp(point[0]))),
        [1.0],
    )


def sweep_vectors(rng):
    """Mixtures of other vectors."""
    n, side = 5000, rng.random(5000) < 0.4
    probs = rng.dirichlet(np.full(6, 4.0), 2)
    counts, flags = rng.multinomial(20, probs[side.astype(int)]), rng.random((n, 6)) < 2 * probs[side.astype(int)]
    shares = np.where(side[:, None], *(rng.dirichlet(30 * own, n) for own in probs[::-1]))
    for part, x, density, truth in (
        (es.Multinomial(), counts, lambda u: stats.multinomial.logpmf(counts, 20, special.softmax(u)), np.log(probs)),
        (es.Dirichlet(), shares, lambda u: stats.dirichlet.logpdf(shares.T, np.exp(u)), np.log(30 * probs)),
        (es.Bernoulli(), flags, lambda u: flags @ u + special.log_expit(-u).sum(), np.log(2 * probs)),
    ):
        yield optimiser_race(
            f"{type(part).__name__}, {n:,} x 6",
            es.Mixture(part, k=2),
            x,
            lambda point, density=density: map(density, point.reshape(2, 6)),
            truth.ravel(),
        )

    def elliptical(u):
        root = np.array([[u[2], 0], [u[3], u[4]]])
        return u[:2], root @ root.T

    heavy = rng.standard_normal((n, 2)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4) + 4 * side[:, None]
    yield optimiser_race(
        f"MultivariateT, {n:,} x 2",
        es.Mixture(es.MultivariateT(), k=2),
        heavy,
        lambda point: [stats.multivariate_t.logpdf(heavy, *elliptical(u), np.exp(u[5])) for u in point.reshape(2, 6)],
        [0, 0, 1, 0, 1, 1.4, 4, 4, 1, 0, 1, 1.4],
    )
    gappy, cut = rng.standard_normal((n, 2)) + 3 * side[:, None], n // 5
    gappy[:cut, 1] = np.nan

    def with_gaps(u):
        whole = stats.multivariate_normal.logpdf(gappy[cut:], *elliptical(u))
        return np.r_[stats.norm.logpdf(gappy[:cut, 0], u[0], abs(u[2])), whole]

    yield optimiser_race(
        f"MultivariateNormal with gaps, {n:,} x 2",
        es.Mixture(es.MultivariateNormal(), k=2),
        gappy,
        lambda point: map(with_gaps, point.reshape(2, 5)),
        [0, 0, 1, 0, 1, 3, 3, 1, 0, 1],
    )


def learnt(dist):
    """The same mixture, as a fitted GaussianMixture."""
    peer = GaussianMixture(dist.k, random_state=0)
    peer.weights_, peer.means_ = dist.weights, np.array([part.mean for part in dist.components])
    peer.covariances_ = np.array([part.cov for part in dist.components])
    peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(peer.covariances_)).mT
    return peer


def sweep_values(rng):
    """A mixture's density, quantiles, draws and labels."""
    for n, width, k in ((100, 1, 2), (10**6, 1, 3), (100, 3, 3), (10**4, 20, 5), (10**6, 3, 3)):
        joint = clusters(rng, width, k, 3)
        peer, rows, size = learnt(joint), joint.sample(n, rng), f"{n:,} x {width}, k = {k}"
        dist, x = (joint, rows) if width > 1 else (joint.marginal(0), rows[:, 0])
        for ours, theirs in (
            ("logpdf", "score_samples"),
            ("responsibilities", "predict_proba"),
            ("classify", "predict"),
        ):
            peers = {"scikit-learn": partial(getattr(peer, theirs), rows)}
            yield race(f"{ours}, {size}", partial(getattr(dist, ours), x), peers, 2, close)
        yield race(
            f"sample, {size}", lambda d=dist, n=n: d.sample(n, 0), {"scikit-learn": lambda p=peer, n=n: p.sample(n)}
        )
    dist = clusters(rng, 1, 3, 3).marginal(0)
    peer = stats.Mixture([stats.Normal(mu=part.mean, sigma=part.sd) for part in dist.components], weights=dist.weights)
    for n in (100, 10**4, 10**6):
        x, q = dist.sample(n, rng), rng.random(min(n, 10**5))
        yield race(f"cdf, {n:,}", lambda x=x: dist.cdf(x), {"SciPy": lambda x=x: peer.cdf(x)}, 2, close)
        yield race(f"quantile, {len(q):,}", lambda q=q: dist.quantile(q), {"SciPy": lambda q=q: peer.icdf(q)}, 2, close)


def sweep_multivariate(rng):
    """Multivariate families and labels."""
    for n, width, shaped in (
        (100, 3, np.array),
        (10**4, 30, np.asfortranarray),
        (10**6, 5, pl.DataFrame),
        (10**6, 8, np.float32),
        (10**6, 3, lambda x: np.repeat(x, 2, axis=1)[:, ::2]),
        (10**7, 2, np.array),
    ):
        data = shaped(normal(rng, width, 100.0).sample(n, rng))
        yield race(
            f"MultivariateNormal fit, {n:,} x {width}, {type(data).__name__} of {np.asarray(data[:1]).dtype}",
            lambda data=data: es.fit(es.MultivariateNormal(), data).dist.cov,
            {"SciPy": lambda data=data: stats.multivariate_normal.fit(np.asarray(data, float))[1]},
            2,
            close,
        )
    x, weights = normal(rng, 5).sample(10**6, rng), rng.integers(1, 5, 10**6)
    yield race(
        "MultivariateNormal fit, weighted, 1,000,000 x 5",
        lambda: es.fit(es.MultivariateNormal(), x, weights=weights).dist.cov,
        {"NumPy": lambda: np.cov(x.T, fweights=weights, bias=True)},
        2,
        close,
    )
    gauss, alpha = normal(rng, 5), rng.uniform(0.5, 5, 5)
    student = es.MultivariateT(5, gauss.mean, gauss.cov)
    for dist in (
        gauss,
        student,
        es.Dirichlet(alpha),
        es.Multinomial(alpha / alpha.sum(), 30),
        es.Wishart(8, gauss.cov),
    ):
        for n in (100, 20_000 if isinstance(dist, es.Wishart) else 200_000):
            peers = {"SciPy": partial(dist.to_scipy().rvs, size=n, random_state=rng)}
            yield race(f"{type(dist).__name__} sample, {n:,} x 5", lambda d=dist, n=n: d.sample(n, rng), peers)
    for dist, n in ((gauss.marginal([0, 1]), 1000), (gauss, 10), (student.marginal([0, 1, 2]), 10)):
        x = dist.sample(n, rng)
        if hasattr(dist, "cdf"):
            yield race(
                f"{type(dist).__name__} cdf, {n:,} x {dist.dim}",
                lambda dist=dist, x=x: dist.cdf(x),
                {"SciPy": partial(dist.to_scipy().cdf, x)},
                2,
                lambda ours, theirs: np.allclose(ours, theirs, rtol=0, atol=1e-3),
            )
    for n in (100, 10**6):
        codes = rng.zipf(1.5, n) % 50
        words = pd.Series(np.array([f"level {code}" for code in range(50)], object)[codes])
        columns = {"integers": pd.Series(codes), "text": words, "categories": words.astype("category")}
        for kind, column in (columns | {"Polars text": pl.Series(words.tolist())}).items():
            yield race(
                f"Categorical fit, {n:,} {kind}",
                lambda column=column: es.fit(es.Categorical(), column).dist.probs,
                {"value_counts": lambda column=column: column.value_counts(normalize=True)},
                2,
                lambda ours, theirs: close(
                    np.sort(ours), np.sort(theirs["proportion"] if theirs.shape[1:] else theirs)
                ),
            )


def sweep_classifiers(rng):
    """Classifiers."""
    rules = {
        "GaussianNB": (GaussianNB(var_smoothing=0), es.MultivariateNormal(covariance="diagonal"), {}),
        "QDA": (QuadraticDiscriminantAnalysis(), es.MultivariateNormal(), {}),
        "LDA": (LinearDiscriminantAnalysis(solver="lsqr"), es.MultivariateNormal(), {"tied": "cov"}),
    }
    for n, width, k, names in ((100, 2, 2, False), (10**4, 20, 5, True), (10**6, 4, 3, False)):
        labels = rng.integers(k, size=n)
        x = normal(rng, width).sample(n, rng) + rng.normal(size=(k, width))[labels]
        labels = np.array(list("abcde"), object)[labels] if names else labels
        for name, (peer, model, options) in rules.items():
            size = f"{n:,} x {width}, {k} classes"

            def fitted(model=model, options=options, x=x, labels=labels):
                return es.classifier(model, x, labels, **options)

            def agree(ours, theirs, x=x):
                return np.mean(ours.predict(x[:2000]) == theirs.predict(x[:2000])) > 0.95

            yield race(f"{name} fit, {size}", fitted, {name: lambda p=peer, x=x, y=labels: p.fit(x, y)}, 2, agree)
            for method in ("predict", "predict_proba"):
                peers = {name: partial(getattr(peer, method), x)}
                yield race(f"{name} {method}, {size}", partial(getattr(fitted(), method), x), peers)


def sweep_first(rng):
    """The first mixture in a new interpreter."""
    for shape, part in (("300, 1", "Normal"), ("100_000, 2", "MultivariateNormal")):
        data = f"import numpy as np; x = np.random.default_rng({rng.integers(99)}).normal(size=({shape})); x[::3] += 4"
        ours = f"{data}; import estimand as es; es.fit(es.Mixture(es.{part}(), k=2), x)"
        theirs = f"{data}; from sklearn.mixture import GaussianMixture; GaussianMixture(2).fit(x)"
        yield first_call(f"first call, {shape.replace(', ', ' x ').replace('_', ',')}", ours, {"scikit-learn": theirs})
