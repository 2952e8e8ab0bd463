"""Mixtures, against scikit-learn's GaussianMixture, R's mclust and SciPy's optimiser."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from checks import close, no_lower, same_law
from harness import Timed, growth, memory, on_one_and_all_threads, race, rng, script, sized, sizes
from scipy import optimize, special, stats
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.mixture import GaussianMixture

import estimand as es


def normal(width, centre=0.0):
    root = np.eye(width) + rng.normal(size=(width, width)) * 0.3 / width**0.5
    return es.MultivariateNormal(centre + np.zeros(width), root @ root.T)


def clusters(width, k, apart):
    """Correlated clusters of unequal size, each about `apart` standard deviations from the next."""
    steps = np.abs(rng.normal(size=(k, width)))
    centres = np.cumsum(apart * steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    return es.Mixture([normal(width, centre) for centre in centres], rng.dirichlet(np.full(k, 8.0)))


def race_gaussian(label, model, data, x, **options):
    """The peer runs to convergence, or on few rows takes ten starts."""
    options |= {"n_init": 10} if len(x) < 1000 else {"tol": 1e-7, "max_iter": 5000}
    peer = GaussianMixture(model.k, random_state=0, **options)
    return race(
        f"{label}, {len(x):,} x {x.shape[1]}, k = {model.k}",
        lambda: es.fit(model, data),
        on_one_and_all_threads({"scikit-learn": lambda: peer.fit(x)}),
        lambda fit, peer: no_lower()(fit.dist.logpdf(data).sum(), peer.score(x) * len(x)),
    )


def bench_gaussian():
    for label, apart, shapes in (
        ("near", 4, [(300, 1, 2), (300, 1, 3), (300, 4, 3), (10**4, 1, 3)]),
        ("overlapping", 2, [(10**5, 1, 3), (10**5, 2, 3), (10**5, 8, 4)]),
        ("well apart", 12, [(10**6, 1, 3), (10**6, 2, 3), (10**6, 10, 5)]),
    ):
        for n, width, k in shapes:
            x = clusters(width, k, apart).sample(sized(n), rng)
            part, data = (es.MultivariateNormal(), x) if width > 1 else (es.Normal(), x[:, 0])
            yield race_gaussian(label, es.Mixture(part, k=k), data, x)
    x = np.round(clusters(1, 3, 4).sample(sized(10**4), rng), 1) + 1e4
    yield race_gaussian("ties and an offset", es.Mixture(es.Normal(), k=3), pd.Series(x[:, 0]), x)
    yield race_gaussian("tied", es.Mixture(es.Normal(), k=3, tied="sd"), x[:, 0], x, covariance_type="tied")
    layouts = {"full": np.asfortranarray, "diag": pd.DataFrame, "spherical": pl.DataFrame, "tied": np.float32}
    for n, width, k in ((100, 2, 2), (10**4, 4, 3), (50_000, 16, 4)):
        x = clusters(width, k, 6).sample(sized(n), rng)
        for form, layout in layouts.items():
            part = es.MultivariateNormal(covariance={"diag": "diagonal", "tied": "full"}.get(form, form))
            model = es.Mixture(part, k=k, tied="cov" if form == "tied" else None)
            yield race_gaussian(form, model, layout(x), x, covariance_type=form)


def bench_sizes():
    """On the larger tables the peer has its default tolerance, so it stops long before it converges."""
    for n, width, tol in (10**4, 1, 1e-5), (1000, 3, 1e-5), (30_000, 4, 1e-3), (30_000, 16, 1e-3), (3000, 16, 1e-3):
        x = clusters(width, 4, 4 + width // 8).sample(sized(n), rng)
        model = es.Mixture(es.MultivariateNormal() if width > 1 else es.Normal(), k=range(1, 8))
        each = [GaussianMixture(k, random_state=0, tol=tol, max_iter=2000) for k in model.k]
        peers = {"scikit-learn": lambda: -min(peer.fit(x).bic(x) for peer in each)}
        work = f"choosing k from 1 to 7, {len(x):,} x {width}"
        yield race(work, lambda: -es.fit(model, x).bic, on_one_and_all_threads(peers), no_lower())


def bench_long():
    truth, model = clusters(2, 8, 12), es.Mixture(es.MultivariateNormal(), k=8)
    x = truth.sample(sized(10**7), rng)
    beats_truth = lambda fit: no_lower()(fit.dist.logpdf(x).sum(), truth.logpdf(x).sum())
    yield growth("2 columns, k = 8", lambda n: es.fit(model, x[:n]), len(x), beats_truth)
    x = x[: sized(4 * 10**6)]
    yield memory(f"{len(x):,} x 2, k = 8", lambda: es.fit(model, x), beats_truth)


def bench_first():
    for n, width, part in ((300, 1, "Normal"), (sized(10**5), 2, "MultivariateNormal")):
        data = (
            f"import numpy; x = numpy.random.default_rng({rng.integers(99)}).normal(size=({n}, {width})); x[::3] += 4"
        )
        ours = f"{data}; import estimand as es; print(es.fit(es.Mixture(es.{part}(), k=2), x).loglik)"
        peer = f"{data}; from sklearn.mixture import GaussianMixture as G; print(G(2).fit(x).lower_bound_ * {n})"
        yield race(f"a script, {n:,} x {width}", script(ours), {"scikit-learn": script(peer)}, no_lower())


def mclust(x):
    """The least of three times that Mclust takes within R, and its BIC, which is higher where better."""
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError(name="R")
    code = (
        "suppressMessages(library(mclust)); x <- read.table(file('stdin')); seconds <- Inf; for (i in 1:3) "
        "if (i == 1 || seconds < 2) seconds <- min(seconds, system.time(m <- Mclust(x, verbose = FALSE))[3]); "
        "cat(seconds, sprintf('%.4f', m$bic))"
    )
    rows = "".join(" ".join(map(repr, row)) + "\n" for row in x.tolist())
    done = subprocess.run(["Rscript", "-e", code], input=rows, capture_output=True, text=True, check=True)
    return Timed(*map(float, done.stdout.split()))


def bench_structures():
    for name, x in {
        "iris": load_iris().data,
        "Old Faithful": np.loadtxt(Path(__file__).parents[1] / "examples/faithful.csv", delimiter=",", skiprows=1),
        "wine": load_wine().data,
        "breast cancer": load_breast_cancer().data[:, [1, 23, 24]],
        "four clusters": clusters(5, 4, 4).sample(sized(5000), rng),
    }.items():
        work = f"`select`, {name}, {len(x):,} x {x.shape[1]}"
        yield race(work, lambda: -es.select(x).best.bic, {"mclust": partial(mclust, x)}, no_lower())


def race_optimiser(part, data, density, truth, detail=""):
    """SciPy fits no mixtures, so its users hand two components' densities to its optimiser. It starts at the truth."""

    def loss(point):
        first, second = map(density, point[1:].reshape(2, -1))
        return -np.logaddexp(special.log_expit(point[0]) + first, special.log_expit(-point[0]) + second).sum()

    peers = {"SciPy minimize": lambda: -optimize.minimize(loss, np.r_[0.0, np.ravel(truth)], method="L-BFGS-B").fun}
    work = f"{type(part).__name__}{detail}, {len(data):,} rows"
    return race(work, lambda: es.fit(es.Mixture(part, k=2), data).loglik, peers, no_lower())


def bench_families():
    weibull, modes = stats.weibull_min, [[0.9, 2], [5, 20]]
    for n in sizes(200, 10**4):
        for family, peer, truth in (
            (es.Gamma, lambda x, a, b: stats.gamma.logpdf(x, a, scale=1 / b), [[2, 2], [20, 4]]),
            (es.Weibull, lambda x, a, b: weibull.logpdf(x, a, scale=b), modes),
            (es.StudentT, stats.t.logpdf, [[3, 1, 1], [4, 9, 2]]),
            (es.Poisson, stats.poisson.logpmf, [[1], [7]]),
        ):
            x = es.Mixture([family(*own) for own in truth], [0.4, 0.6]).sample(n, rng)
            yield race_optimiser(family(), x, lambda u: peer(x, *np.exp(u)), np.log(truth))
    lives, limits = (
        es.Mixture([es.Weibull(*own) for own in modes], [0.4, 0.6]).sample(2000, rng),
        rng.uniform(5, 40, 2000),
    )
    x, seen = np.minimum(lives, limits), lives < limits

    def censored(u):
        shape, scale = np.exp(u)
        return np.where(seen, weibull.logpdf(x, shape, 0, scale), weibull.logsf(x, shape, 0, scale))

    yield race_optimiser(es.Weibull(), es.Censored.right(x, seen), censored, np.log(modes), ", censored")


def bench_vectors():
    n, probs = sized(5000), rng.dirichlet(np.full(6, 4.0), 2)
    side = (rng.random(n) < 0.4).astype(int)
    counts, flags = rng.multinomial(20, probs[side]), rng.random((n, 6)) < 2 * probs[side]
    shares = np.array([rng.dirichlet(30 * own) for own in probs[side]])
    for part, x, density, truth in (
        (es.Multinomial(), counts, lambda u: stats.multinomial.logpmf(counts, 20, special.softmax(u)), probs),
        (es.Dirichlet(), shares, lambda u: stats.dirichlet.logpdf(shares.T, np.exp(u)), 30 * probs),
        (es.Bernoulli(), flags, lambda u: flags @ u + special.log_expit(-u).sum(), 2 * probs),
    ):
        yield race_optimiser(part, x, density, np.log(truth), " in 6 columns")

    def elliptical(u):
        root = np.array([[u[2], 0], [u[3], u[4]]])
        return u[:2], root @ root.T

    heavy = rng.standard_normal((n, 2)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4) + 4 * side[:, None]
    density = lambda u: stats.multivariate_t.logpdf(heavy, *elliptical(u), np.exp(u[5]))
    yield race_optimiser(es.MultivariateT(), heavy, density, [[0, 0, 1, 0, 1, 1.4], [4, 4, 1, 0, 1, 1.4]])
    gappy, cut = rng.standard_normal((n, 2)) + 3 * side[:, None], n // 5
    gappy[:cut, 1] = np.nan

    def with_gaps(u):
        whole = stats.multivariate_normal.logpdf(gappy[cut:], *elliptical(u))
        return np.r_[stats.norm.logpdf(gappy[:cut, 0], u[0], abs(u[2])), whole]

    yield race_optimiser(es.MultivariateNormal(), gappy, with_gaps, [[0, 0, 1, 0, 1], [3, 3, 1, 0, 1]], " with gaps")


def learnt(dist):
    """The same mixture, as a fitted GaussianMixture."""
    peer = GaussianMixture(dist.k, random_state=0)
    peer.weights_, peer.means_ = dist.weights, np.array([part.mean for part in dist.components])
    peer.covariances_ = np.array([part.cov for part in dist.components])
    peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(peer.covariances_)).mT
    return peer


def bench_values():
    methods = {"logpdf": "score_samples", "responsibilities": "predict_proba", "classify": "predict"}
    for n, width, k in ((100, 1, 2), (10**6, 1, 3), (100, 3, 3), (10**4, 20, 5), (10**6, 3, 3)):
        joint, n = clusters(width, k, 3), sized(n)
        peer, rows, size = learnt(joint), joint.sample(n, rng), f"{n:,} x {width}, k = {k}"
        dist, x = (joint, rows) if width > 1 else (joint.marginal(0), rows[:, 0])
        for ours, theirs in methods.items():
            peers = {"scikit-learn": partial(getattr(peer, theirs), rows)}
            yield race(f"{ours}, {size}", partial(getattr(dist, ours), x), peers, close(atol=1e-9))
        # The peer's draws are sorted by component.
        check = lambda ours, theirs: same_law(ours, rng.permutation(theirs[0]))
        yield race(f"sample, {size}", lambda: dist.sample(n, 0), {"scikit-learn": lambda: peer.sample(n)}, check)
    dist = clusters(1, 3, 3).marginal(0)
    peer = stats.Mixture([stats.Normal(mu=part.mean, sigma=part.sd) for part in dist.components], weights=dist.weights)
    for n in sizes(100, 10**4, 10**6):
        x, q = dist.sample(n, rng), rng.random(min(n, 10**5))
        yield race(f"cdf, {n:,}", lambda: dist.cdf(x), {"SciPy": lambda: peer.cdf(x)}, close())
        yield race(f"quantile, {len(q):,}", lambda: dist.quantile(q), {"SciPy": lambda: peer.icdf(q)}, close(atol=1e-9))
