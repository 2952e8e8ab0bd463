"""Kriging."""

import functools

import numpy as np
from harness import Row, best_time, duration, memory, race

import estimand as es

_HELD_OUT = 10_000


@functools.cache
def field(n, lengthscale=0.1, noise=0.3, width=2, seed=0):
    """A Matern 3/2 process on the unit cube, drawn by random waves, with noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, width))
    waves = rng.normal(size=(width, 400)) / np.sqrt(rng.chisquare(3, 400) / 3) / lengthscale
    phases = rng.uniform(0, 2 * np.pi, 400)
    sums = [np.cos((block @ waves + phases).astype("f4")).sum(axis=1) for block in np.array_split(X, n // 2000 + 1)]
    return X, 5 + np.concatenate(sums) * np.sqrt(2 / 400) + noise * rng.normal(size=n)


def no_lower(ours, theirs):
    return ours >= theirs - 1e-4


def flash_fit(X, y, kernel="Matern32"):
    import gpflash

    options = gpflash.OptzOptions()
    options.model_options.kernel_id = getattr(gpflash.KernelId, kernel)
    return gpflash.GaussianProcess(options).fit(X, y, sig2_f_val=-1.0)


def exact_rows(n):
    """Each peer with its own model: scikit-learn has a known mean, and gpflash a lengthscale for each input."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    X, y = field(n)

    def scikit_learn():
        kernel = kernels.ConstantKernel() * kernels.Matern(nu=1.5) + kernels.WhiteKernel()
        return GaussianProcessRegressor(kernel).fit(X, y - y.mean()).log_marginal_likelihood_value_

    def ours(mean=None, per_input=False):
        return es.krige(X=X, y=y, kernel=es.kernels.Matern32(per_input=per_input), mean=mean).loglik

    work = f"exact fit, {n:,} points"
    yield race(work, lambda: ours(mean=y.mean()), {"scikit-learn": scikit_learn}, 5, no_lower)
    yield race(
        f"{work}, two lengthscales",
        lambda: ours(per_input=True),
        {"gpflash": lambda: flash_fit(X, y).mll()},
        2,
        no_lower,
    )


def bench_exact():
    yield from exact_rows(1500)


def bench_larger_exact():
    yield from exact_rows(3000)


def bench_vecchia():
    import gpboost

    n = 40_000
    X, y = field(n + _HELD_OUT)

    def scores(mean, variance):
        errors = y[n:] - mean
        return np.sqrt(np.mean(errors**2)), np.mean(errors**2 < 1.96**2 * variance)

    def ours():
        found = es.krige(X=X[:n], y=y[:n], kernel=es.kernels.Matern32()).predictive(X[n:])
        return scores(found.mean, found.variance)

    def peer():
        model = gpboost.GPModel(gp_coords=X[:n], cov_function="matern", cov_fct_shape=1.5, gp_approx="vecchia")
        model.fit(y=y[:n], X=np.ones((n, 1)))
        found = model.predict(gp_coords_pred=X[n:], X_pred=np.ones((_HELD_OUT, 1)), predict_var=True)
        return scores(found["mu"], found["var"])

    def as_accurate(found, theirs):
        return found[0] <= 1.005 * theirs[0] and 0.94 <= found[1] <= 0.96

    yield race(f"fit {n:,} points, predict {_HELD_OUT:,}", ours, {"GPBoost": peer}, 10, as_accurate)


def series(n):
    """A Matern 3/2 process with noise at uneven times, some hundreds to a lengthscale."""
    X, y = field(n, lengthscale=300 / n, width=1)
    order = np.argsort(X[:, 0])
    return n * X[order, 0], y[order]


def celerite_fit(t, y):
    """By L-BFGS, from within a factor of 3 of the truth."""
    import celerite2
    from scipy import optimize

    def loss(point):
        sd, lengthscale, noise = np.exp(point[1:])
        process = celerite2.GaussianProcess(
            celerite2.terms.Matern32Term(sigma=sd, rho=lengthscale, eps=1e-5), mean=point[0]
        )
        process.compute(t, diag=noise, quiet=True)
        return -process.log_likelihood(y) / len(y)

    start, options = [y.mean(), *np.log([y.std(), 100, 0.2])], {"eps": 1e-6, "ftol": 1e-10, "gtol": 1e-7}
    return -len(y) * optimize.minimize(loss, start, method="L-BFGS-B", options=options).fun


def bench_series():
    t, y = series(300_000)
    peers = {"celerite2": lambda: celerite_fit(t, y)}
    yield race("fit a series of 300,000", lambda: es.krige(X=t, y=y).loglik, peers, 3, lambda a, b: a >= b - 0.01)


def bench_million():
    X, y = field(10**6)

    def fit(n):
        return es.krige(X=X[:n], y=y[:n], kernel=es.kernels.Matern32())

    (tenth, smaller), (whole, _) = best_time(lambda: fit(10**5)), best_time(lambda: fit(10**6), warm_up=False)
    work = "fit 10^6 points, against 10^5"
    yield Row(work, duration(whole), "", f"{whole / tenth:.1f}x the time", "12x at most", whole <= 12 * tenth)
    yield memory("fit 10^6 points", lambda: fit(10**6), 2000)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 1000)] * 2), axis=-1)
    yield memory("mean and variance on a grid of 10^6, from 10^5 points", lambda: smaller.predictive(grid), 150)
    exact = fit(500)
    yield memory("mean and variance on a grid of 10^6, from 500 points", lambda: exact.predictive(grid), 150)


def family_rows(n, approximation):
    """Without a nugget, as GPBoost has none. Its own likelihood judges both estimates."""
    import gpboost

    (X, f), rng = field(n, noise=0.0), np.random.default_rng(1)
    cases = {
        "poisson": (es.Poisson(), rng.poisson(np.exp(f - 4.5))),
        "bernoulli_logit": (es.Bernoulli(), rng.random(n) < 1 / (1 + np.exp(1.5 * (5 - f)))),
    }

    def row(name, family, y):
        def model(approximation):
            shape = {"cov_function": "matern", "cov_fct_shape": 1.5}
            return gpboost.GPModel(gp_coords=X, likelihood=name, gp_approx=approximation, **shape)

        def ours():
            found = es.krige(X=X, y=y, family=family, kernel=es.kernels.Matern32(), noise_variance=0).params
            return [found["variance"], found["lengthscale"]], found["mean"]

        def peer():
            fitted = model(approximation).fit(y=y, X=np.ones((n, 1)))
            return fitted.get_cov_pars().values[0], fitted.get_coef().values[0, 0]

        def as_likely(*estimates):
            judge = model("none" if n <= 2000 else "vecchia")
            own, theirs = (
                judge.neg_log_likelihood(np.array(kernel), y, np.full(n, mean)) for kernel, mean in estimates
            )
            # Where the judge is itself approximate and random, it favours its own peak.
            return own <= theirs + (1e-4 if n <= 1000 else 0.02 if n <= 2000 else 0.5)

        return race(f"{type(family).__name__} field, {n:,} sites", ours, {"GPBoost": peer}, 2, as_likely)

    for name, (family, y) in cases.items():
        yield row(name, family, y.astype(float))


def bench_families():
    yield from family_rows(300, "none")
    yield from family_rows(2000, "vecchia")


def bench_large_families():
    yield from family_rows(20_000, "vecchia")
