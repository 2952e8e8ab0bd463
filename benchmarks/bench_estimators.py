"""The scikit-learn estimators, against scikit-learn's own."""

from functools import partial

import numpy as np
from bench_regression import GLMS, design, roughly, title
from checks import close, no_lower
from harness import on_one_and_all_threads, race, rng, sizes
from sklearn import gaussian_process, linear_model, metrics, mixture, neighbors

from estimand import KDE
from estimand import sklearn as ours


def races(name, own, peer, X, y, methods):
    """Half of the rows are held out. Our score on them must be no worse, and each method has its own check."""
    (X, new), (y, new_y) = np.split(X, 2), (None, None) if y is None else np.split(y, 2)

    def scores_as_well(*fitted):
        score = lambda model: model.score_samples(new[:200]).mean() if y is None else model.score(new, new_y)
        return no_lower(0.05)(*map(score, fitted))

    for method, check in {"fit": scores_as_well, **methods}.items():
        arguments = {"fit": (X, y), "score": (new, new_y)}.get(method, (new,))
        first, second = (partial(getattr(model, method), *arguments) for model in (own, peer))
        yield race(title(f"{name}.{method}", X), first, on_one_and_all_threads({"scikit-learn": second}), check)


def bench_linear():
    for name, n, p in (("Normal", 100, 3), ("Poisson", 10_000, 10), ("Normal", 300_000, 10)):
        (X, eta), (family, draw, scikit, *_) = design(2 * n, p), GLMS[name]
        pair = ours.GLMRegressor(family), scikit()
        # Our score is always R², and PoissonRegressor's is a share of the deviance.
        methods = {"predict": roughly} | ({"score": roughly} if name == "Normal" else {})
        yield from races(f"{name} GLMRegressor", *pair, X, draw(eta), methods)
        pair = ours.GLMClassifier(), linear_model.LogisticRegression()
        methods = {"predict_proba": lambda a, b: np.abs(a - b).mean() < 0.03, "score": no_lower(0.05)}
        yield from races("GLMClassifier", *pair, X, GLMS["logistic"][1](eta), methods)


def bench_densities():
    for n in sizes(100, 30_000):
        X = rng.normal(size=(2 * n, 3)) + 4 * rng.integers(3, size=(2 * n, 1))
        pair = ours.MixtureEstimator(k=3), mixture.GaussianMixture(3, random_state=0)
        methods = {"predict": lambda *labels: metrics.adjusted_rand_score(*labels) > 0.9, "score": no_lower(0.05)}
        yield from races("MixtureEstimator", *pair, X, None, methods)
    for n, width in [(100, 1), (3000, 2)]:
        pair = ours.DensityEstimator(KDE(0.3)), neighbors.KernelDensity(bandwidth=0.3)
        methods = {"score_samples": lambda *logs: close(atol=1e-4)(*np.exp(logs))}
        yield from races("DensityEstimator", *pair, rng.normal(size=(2 * n, width)), None, methods)


def bench_processes():
    for n in (100, 500):
        X, kernels = rng.uniform(0, 10, (2 * n, 2)), gaussian_process.kernels
        kernel = kernels.ConstantKernel() * kernels.Matern(nu=1.5) + kernels.WhiteKernel()
        pair = ours.GaussianProcessRegressor(), gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
        y = np.sin(X).sum(axis=1) + rng.normal(0, 0.2, 2 * n)
        methods = {"predict": lambda a, b: np.std(a - b) < 0.05, "score": no_lower(0.05)}
        yield from races("GaussianProcessRegressor", *pair, X, y, methods)
