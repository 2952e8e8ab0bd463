"""Kriging."""

from functools import partial

import numpy as np
import pandas as pd
from accuracy import fields
from checks import close, no_lower, same_law
from harness import growth, memory, optional, race, rng, script, sized, sizes
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import estimand as es

celerite2, gpboost, gpflash = map(optional, ["celerite2", "gpboost", "gpflash"])
K, NOISE = es.kernels, 0.3
as_likely, same = no_lower(1e-4), close(1e-5, 1e-6)
field = partial(fields.field, noise=NOISE, seed=rng)


def by_gpflash(X, y, kernel="Matern32"):
    options = gpflash.OptzOptions()
    options.model_options.kernel_id = getattr(gpflash.KernelId, kernel)
    return gpflash.GaussianProcess(options).fit(X, y, sig2_f_val=-1.0)


def bench_exact():
    """Each peer with its own model: gpflash has a lengthscale for each input, and scikit-learn a known mean."""
    for n, width, name in (
        (30, 1, "Matern52"),
        (100, 2, "Matern32"),
        (200, 5, "Matern52"),
        (300, 2, "Matern32"),
        (500, 3, "Matern32"),
        (900, 2, "Matern52"),
        (3000, 2, "Matern32"),
    ):
        (X, y), kernel = field(sized(n), 0.3 if n < 1000 else 0.1, width=width), getattr(K, name)(per_input=True)
        peers = {"gpflash": lambda: by_gpflash(X, y, name).mll()}
        yield race(f"{name}, {len(X):,} x {width}", lambda: es.krige(X=X, y=y, kernel=kernel).loglik, peers, as_likely)

    (X, y), t = field(250, 0.3), np.sort(rng.uniform(0, 60, (200, 1)), axis=0)
    cycle = np.sin(2 * np.pi * t[:, 0] / 7) + np.cos(t[:, 0] / 15) + rng.normal(0, 0.2, 200)
    size = kernels.ConstantKernel()
    seasonal = size * kernels.ExpSineSquared(1, 7) + size * kernels.RBF(10)
    for label, inputs, response, ours, theirs in (
        ("default kernel, a frame", pd.DataFrame(X, columns=["east", "north"]), y, None, size * kernels.Matern()),
        ("RBF, float32", X.astype("f4"), y, K.RBF(), size * kernels.RBF()),
        ("rational quadratic", X, y, K.RationalQuadratic(), size * kernels.RationalQuadratic()),
        ("Matern12, at 36 sites", (5 * X).round(), y, K.Matern12(), size * kernels.Matern(nu=0.5)),
        ("periodic plus RBF", t, cycle, K.Periodic() + K.RBF(), seasonal),
        ("Matern32", *field(sized(1500)), K.Matern32(), size * kernels.Matern()),
    ):
        peer, centred = GaussianProcessRegressor(theirs + kernels.WhiteKernel()), response - response.mean()
        peers = {"scikit-learn": lambda: peer.fit(inputs, centred).log_marginal_likelihood_value_}
        work = f"{label}, {len(inputs):,} x {inputs.shape[1]}"
        yield race(work, lambda: es.krige(X=inputs, y=centred, kernel=ours, mean=0).loglik, peers, as_likely)


def bench_predictions():
    for n, places in ((100, 1), (100, sized(10**5)), (500, 1000), (2000, sized(4000))):
        (X, y), new = field(n, 0.3), rng.random((places, 2))
        fit = es.krige(X=X, y=y, kernel=K.Matern32(1, 0.3), noise_variance=0.1, mean=0)
        peer = GaussianProcessRegressor(kernels.Matern(0.3), alpha=0.1, optimizer=None).fit(X, y)
        size = f"{places:,} points from {n:,}"
        yield race(f"means, {size}", lambda: fit.predict(new), {"scikit-learn": lambda: peer.predict(new)}, same)
        peers = {"scikit-learn": lambda: peer.predict(new, return_std=True)[1]}
        yield race(f"variances, {size}", lambda: fit.predictive(new, latent=True).sd, peers, same)
    new = new[:500]
    peers = {"scikit-learn": lambda: peer.predict(new, return_cov=True)[1]}
    yield race("covariance of 500 points from 2,000", lambda: fit.covariance(new, latent=True), peers, same)
    mean, cov = peer.predict(new, return_cov=True)
    whitened = lambda paths: np.linalg.solve(np.linalg.cholesky(cov), (paths - mean).T).ravel()
    ours, peers = lambda: fit.sample(new, 10, latent=True), {"scikit-learn": lambda: peer.sample_y(new, 10).T}
    yield race("10 paths at 500 points from 2,000", ours, peers, lambda *paths: same_law(*map(whitened, paths)))
    (X, y), new = field(300, 0.3), rng.random((sized(20_000), 2))
    fit, flash = es.krige(X=X, y=y, kernel=K.Matern32(per_input=True)), by_gpflash(X, y)
    ours, peers = lambda: fit.predictive(new).mean, {"gpflash": lambda: flash.predict(new).mean_post_vec}
    yield race(f"variances, {len(new):,} points from 300", ours, peers, close(atol=0.02))


def bench_vecchia():
    for n, width in ((4500, 2), (5000, 1), (max(sized(40_000), 6000), 2)):
        X, y = field(n + n // 4, width=width)

        def ours():
            found = es.krige(X=X[:n], y=y[:n], kernel=K.Matern32()).predictive(X[n:])
            return found.mean, found.variance

        def peer():
            model = gpboost.GPModel(gp_coords=X[:n], cov_function="matern", cov_fct_shape=1.5, gp_approx="vecchia")
            model.fit(y=y[:n], X=np.ones((n, 1)))
            found = model.predict(gp_coords_pred=X[n:], X_pred=np.ones((n // 4, 1)), predict_var=True)
            return found["mu"], found["var"]

        def score(found):
            return -np.mean((y[n:] - found[0]) ** 2 / found[1] + np.log(found[1])) / 2

        predicts_as_well = lambda *found: no_lower(0.005)(*map(score, found))
        yield race(f"fit {n:,} x {width}, predict {n // 4:,}", ours, {"GPBoost": peer}, predicts_as_well)


def bench_families():
    """Without a nugget, as GPBoost has none. Its own likelihood judges both estimates."""
    for n in sizes(300, 2000, 20_000):
        X, f = field(n, noise=0.0)
        for name, family, y in (
            ("poisson", es.Poisson(), 1.0 * rng.poisson(np.exp(f - 4.5))),
            ("bernoulli_logit", es.Bernoulli(), 1.0 * (rng.random(n) < 1 / (1 + np.exp(1.5 * (5 - f))))),
        ):

            def model(is_exact):
                shape = {"cov_function": "matern", "cov_fct_shape": 1.5}
                return gpboost.GPModel(
                    gp_coords=X, likelihood=name, gp_approx="none" if is_exact else "vecchia", **shape
                )

            def ours():
                found = es.krige(X=X, y=y, family=family, kernel=K.Matern32(), noise_variance=0).params
                return np.array([found["variance"], found["lengthscale"]]), found["mean"]

            def peer():
                fitted = model(n < 1000).fit(y=y, X=np.ones((n, 1)))
                return fitted.get_cov_pars().values[0], fitted.get_coef().values[0, 0]

            def as_good(*estimates):
                judge = model(n <= 2000)
                logliks = (-judge.neg_log_likelihood(kernel, y, np.full(n, mean)) for kernel, mean in estimates)
                # Where the judge is itself approximate and random, it favours its own peak.
                return no_lower(1e-4 if n < 1000 else 0.02 if n <= 2000 else 0.5)(*logliks)

            yield race(f"{type(family).__name__} field, {n:,} sites", ours, {"GPBoost": peer}, as_good)


def by_celerite(t, y):
    """By L-BFGS, from within a factor of 3 of the truth."""

    def loss(point):
        sd, lengthscale, noise = np.exp(point[1:])
        term = celerite2.terms.Matern32Term(sigma=sd, rho=lengthscale, eps=1e-5)
        process = celerite2.GaussianProcess(term, mean=point[0])
        process.compute(t, diag=noise, quiet=True)
        return -process.log_likelihood(y) / len(y)

    start, options = [y.mean(), *np.log([y.std(), 100, 0.2])], {"eps": 1e-6, "ftol": 1e-10, "gtol": 1e-7}
    return -len(y) * optimize.minimize(loss, start, method="L-BFGS-B", options=options).fun


def bench_series():
    """Uneven times, some hundreds to a lengthscale."""
    X, y = field(n := sized(300_000), 300 / n, width=1)
    t, y = n * np.sort(X[:, 0]), y[np.argsort(X[:, 0])]
    peers = {"celerite2": lambda: by_celerite(t, y)}
    yield race(f"fit a series of {n:,}", lambda: es.krige(X=t, y=y).loglik, peers, no_lower())


def bench_long():
    X, y = field(n := sized(10**6))
    fit = lambda n=n: es.krige(X=X[:n], y=y[:n], kernel=K.Matern32())
    finds_noise = lambda found: close(0.05)(found.params["noise_variance"], NOISE**2)
    yield growth("a fit", fit, n, finds_noise)
    yield memory(f"a fit of {n:,} points", fit, finds_noise)
    covers = lambda found: close(0.03)(np.mean((y - found.mean) ** 2 < 1.96**2 * found.variance), 0.95)
    for known in (n // 10, 500):
        fitted = fit(known)
        yield memory(f"mean and variance at {n:,} points, from {known:,}", lambda: fitted.predictive(X), covers)


def bench_first():
    data = f"import numpy as np; r = np.random.default_rng({rng.integers(99)}); X = r.random((200, 2)); "
    data += "y = np.sin(5 * X.sum(1)) + r.normal(0, 0.2, 200); "
    ours = "import estimand as es; print(es.krige(X=X, y=y).loglik)"
    peer = "import sklearn.gaussian_process as g; k = 1.0 * g.kernels.Matern() + g.kernels.WhiteKernel(); "
    peer += "print(g.GaussianProcessRegressor(k).fit(X, y).log_marginal_likelihood_value_)"
    yield race("a script, 200 points", script(data + ours), {"scikit-learn": script(data + peer)}, as_likely)
