"""Mixtures, against scikit-learn's GaussianMixture and R's mclust."""

import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
from harness import Row, best_time, duration, memory, on_one_and_all_threads, race, times_text
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import estimand as es
from estimand.data.matrix import Matrix
from estimand.methods.mixture.joint.gaussian_space import GaussianSpace

warnings.simplefilter("ignore", ConvergenceWarning)


def clusters(n, width, k, apart):
    """Correlated clusters of unequal size, each about `apart` standard deviations from the next."""
    rng = np.random.default_rng(n + width + k)
    directions = np.abs(rng.normal(size=(k, width)))
    centres = np.cumsum(apart * directions / np.linalg.norm(directions, axis=1, keepdims=True), axis=0)
    roots = np.eye(width) + rng.normal(size=(k, width, width)) * 0.3 / width**0.5
    parts = [es.MultivariateNormal(centre, root @ root.T) for centre, root in zip(centres, roots, strict=True)]
    truth = es.Mixture(parts, rng.dirichlet(np.full(k, 8.0)))
    return truth.sample(n, rng), truth


def bench_step():
    for n, width, k, target in ((10**6, 1, 3, 50), (10**6, 2, 3, 50), (300_000, 8, 5, 20), (10**5, 32, 5, 3)):
        x, truth = clusters(n, width, k, 3)
        space = GaussianSpace(es.Mixture(es.MultivariateNormal(), k=k), Matrix(x), x.mean(0), x.std(0))
        point = space.point_of(truth)[None]
        peer = GaussianMixture(k, reg_covar=0, max_iter=1, init_params="random_from_data")
        peer.set_params(weights_init=truth.weights, means_init=[part.mean for part in truth.components])
        peer.set_params(
            precisions_init=np.array([part.precision for part in truth.components]), init_params="random"
        ).fit(x[:5000])

        def step(peer=peer, x=x):
            peer._m_step(x, peer._e_step(x)[1])

        def as_likely(ours, _, space=space, x=x, truth=truth):
            # The peer moves on with each repeat, so the step is judged from the truth that it started at.
            is_right = np.isclose(ours.values[0], truth.logpdf(x).sum(), rtol=1e-10)
            return is_right and space.step(ours.points).values[0] > ours.values[0]

        yield race(
            f"one EM step, {n:,} x {width}, k = {k}",
            lambda s=space, p=point: s.step(p),
            on_one_and_all_threads({"scikit-learn": step}),
            target,
            as_likely,
        )


def race_fit(name, n, width, k, apart, target, **peer_options):
    x = clusters(n, width, k, apart)[0]
    model, data = (
        (es.Mixture(es.MultivariateNormal(), k=k), x) if width > 1 else (es.Mixture(es.Normal(), k=k), x[:, 0].copy())
    )
    return race(
        f"whole fit, {name}, {n:,} x {width}, k = {k}",
        lambda: es.fit(model, data),
        on_one_and_all_threads({"scikit-learn": lambda: GaussianMixture(k, random_state=0, **peer_options).fit(x)}),
        target,
        lambda fit, peer: fit.dist.logpdf(data).sum() >= peer.score(x) * n - 1e-3,
    )


def bench_overlapping():
    for n, width, k in ((10**5, 1, 3), (10**5, 2, 3), (10**5, 8, 4)):
        yield race_fit("overlapping", n, width, k, 2, 30, tol=1e-7, max_iter=5000)


def bench_apart():
    for n, width, k in ((10**5, 1, 3), (10**6, 1, 3), (10**5, 2, 3), (10**6, 2, 3), (10**5, 10, 5), (10**6, 10, 5)):
        yield race_fit("well apart", n, width, k, 12, 10, tol=1e-7, max_iter=5000)


def bench_small():
    for width, k, apart in ((1, 2, 4), (1, 3, 3), (2, 3, 4), (4, 3, 5)):
        yield race_fit("against `n_init=10`", 300, width, k, apart, 2, n_init=10)


def bench_wide():
    yield race_fit("overlapping", 150_000, 9, 6, 3, 10, tol=1e-7, max_iter=5000)
    yield race_fit("apart", 50_000, 16, 4, 6, 2, tol=1e-7, max_iter=5000)


def bench_sizes():
    """The peer has its default tolerance, so it stops long before it converges."""
    for width in (4, 16):
        x, model = clusters(30_000, width, 4, 4 + width // 8)[0], es.Mixture(es.MultivariateNormal(), k=range(1, 8))
        peers = [GaussianMixture(k, random_state=0) for k in model.k]
        yield race(
            f"choosing k from 1 to 7, 30,000 x {width}",
            lambda model=model, x=x: es.fit(model, x).bic,
            on_one_and_all_threads({"scikit-learn": lambda peers=peers, x=x: min(p.fit(x).bic(x) for p in peers)}),
            2,
            lambda ours, theirs: ours <= theirs + 1e-2,
        )


def mclust(x):
    """The least of three times that Mclust takes within R, and its BIC."""
    script = (
        "suppressMessages(library(mclust)); x <- read.table(file('stdin')); seconds <- Inf; for (i in 1:3) "
        "if (i == 1 || seconds < 2) seconds <- min(seconds, system.time(m <- Mclust(x, verbose = FALSE))[3]); "
        "cat(seconds, sprintf('%.4f', -m$bic))"
    )
    rows = "".join(" ".join(map(repr, row)) + "\n" for row in x.tolist())
    done = subprocess.run(["Rscript", "-e", script], input=rows, capture_output=True, text=True, check=True)
    return map(float, done.stdout.split())


def bench_structures():
    """It needs Rscript on the path, with mclust."""
    tables = {
        "iris": load_iris().data,
        "Old Faithful": np.loadtxt(Path(__file__).parents[1] / "examples/faithful.csv", delimiter=",", skiprows=1),
        "wine": load_wine().data,
        "breast cancer": load_breast_cancer().data[:, [1, 23, 24]],
        "four clusters": clusters(5000, 5, 4, 4)[0],
    }
    for name, x in tables.items() if shutil.which("Rscript") else ():
        (ours, bic), (theirs, their_bic) = best_time(lambda x=x: es.select(x).best.bic), mclust(x)
        assert bic <= their_bic + 1e-2, f"{name}: a worse BIC than mclust's"
        work, ratio = f"`select`, {name}, {len(x):,} x {x.shape[1]}", theirs / ours
        yield Row(work, duration(ours), f"mclust {duration(theirs)}", times_text(ratio), "5x", ratio >= 5, ours, ratio)


def bench_memory():
    x, model = clusters(4 * 10**6, 2, 8, 12)[0], es.Mixture(es.MultivariateNormal(), k=8)
    es.fit(model, x[:100_000])
    yield memory("4,000,000 x 2, k = 8: extra memory (an n x k array is 256 MB)", lambda: es.fit(model, x), 32)
