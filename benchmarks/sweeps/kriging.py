"""Kriging: fits from 30 points up, and predictions."""

# Each race is run before its loop moves on.
# ruff: noqa: B023

import gpboost
import numpy as np
import pandas as pd
from bench_kriging import field, flash_fit, no_lower
from harness import first_call, growth, race
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import estimand as es

K = es.kernels


def close(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def sweep_fits(rng):
    """Exact kriging fits."""
    for n, width, name in (
        (30, 1, "Matern52"),
        (100, 2, "Matern32"),
        (200, 5, "Matern52"),
        (300, 2, "Matern32"),
        (500, 3, "Matern32"),
        (900, 2, "Matern52"),
    ):
        X, y = field(n, 0.3, width=width, seed=rng.integers(99))
        kernel = getattr(K, name)(per_input=True)
        peers = {"gpflash": lambda: flash_fit(X, y, name).mll()}
        yield race(f"{name}, {n} x {width}", lambda: es.krige(X=X, y=y, kernel=kernel).loglik, peers, 2, no_lower)

    X, y = field(250, 0.3, seed=rng.integers(99))
    t = np.sort(rng.uniform(0, 60, (200, 1)), axis=0)
    cycle = np.sin(2 * np.pi * t[:, 0] / 7) + np.cos(t[:, 0] / 15) + rng.normal(0, 0.2, 200)
    size, frame = kernels.ConstantKernel(), pd.DataFrame(X, columns=["east", "north"])
    for work, inputs, response, ours, theirs in (
        ("default kernel, a frame, 250 x 2", frame, y, None, size * kernels.Matern(nu=1.5)),
        ("RBF, float32, 250 x 2", X.astype("f4"), y, K.RBF(), size * kernels.RBF()),
        ("rational quadratic, 250 x 2", X, y, K.RationalQuadratic(), size * kernels.RationalQuadratic()),
        ("Matern12, 250 rows at 36 sites", (5 * X).round(), y, K.Matern12(), size * kernels.Matern(nu=0.5)),
        (
            "periodic plus RBF, 200 x 1",
            t,
            cycle,
            K.Periodic() + K.RBF(),
            size * kernels.ExpSineSquared(1, 7) + size * kernels.RBF(10),
        ),
    ):
        peer, centred = GaussianProcessRegressor(theirs + kernels.WhiteKernel()), response - response.mean()
        peers = {"scikit-learn": lambda: peer.fit(inputs, centred).log_marginal_likelihood_value_}
        yield race(work, lambda: es.krige(X=inputs, y=centred, kernel=ours, mean=0).loglik, peers, 2, no_lower)


def sweep_predictions(rng):
    """Predictions from exact kriging."""
    for n, places in ((100, 1), (100, 10**5), (500, 1000), (2000, 4000)):
        (X, y), new = field(n, 0.3, seed=rng.integers(99)), rng.random((places, 2))
        fit = es.krige(X=X, y=y, kernel=K.Matern32(1, 0.3), noise_variance=0.1, mean=0)
        peer = GaussianProcessRegressor(kernels.Matern(0.3, nu=1.5), alpha=0.1, optimizer=None).fit(X, y)
        size = f"{places:,} points from {n:,}"
        yield race(f"means, {size}", lambda: fit.predict(new), {"scikit-learn": lambda: peer.predict(new)}, 2, close)
        peers = {"scikit-learn": lambda: peer.predict(new, return_std=True)[1]}
        yield race(f"variances, {size}", lambda: fit.predictive(new, latent=True).sd, peers, 2, close)
    new = new[:500]
    peers = {"scikit-learn": lambda: peer.predict(new, return_cov=True)[1]}
    yield race("covariance of 500 points from 2,000", lambda: fit.covariance(new, latent=True), peers, 2, close)
    yield race(
        "10 paths at 500 points from 2,000",
        lambda: fit.sample(new, 10),
        {"scikit-learn": lambda: peer.sample_y(new, 10)},
    )

    (X, y), new = field(300, 0.3, seed=rng.integers(99)), rng.random((20_000, 2))
    fit, flash = es.krige(X=X, y=y, kernel=K.Matern32(per_input=True)), flash_fit(X, y)
    yield race(
        "variances, 20,000 points from 300", lambda: fit.predictive(new).mean, {"gpflash": lambda: flash.predict(new)}
    )


def sweep_vecchia(rng):
    """Kriging by Vecchia's approximation."""
    for n, width in ((4500, 2), (5000, 1)):
        X, y = field(n + 2000, 0.1, width=width, seed=rng.integers(99))
        models = {}

        def rmse(means):
            return np.sqrt(np.mean((means - y[n:]) ** 2))

        def ours():
            models["ours"] = es.krige(X=X[:n], y=y[:n], kernel=K.Matern32())

        def theirs():
            models["theirs"] = gpboost.GPModel(
                gp_coords=X[:n], cov_function="matern", cov_fct_shape=1.5, gp_approx="vecchia"
            )
            models["theirs"].fit(y=y[:n], X=np.ones((n, 1)))

        yield race(f"fit, {n:,} x {width}", ours, {"GPBoost": theirs})
        yield race(
            f"variances, 2,000 points from {n:,} x {width}",
            lambda: rmse(models["ours"].predictive(X[n:]).mean),
            {
                "GPBoost": lambda: rmse(
                    models["theirs"].predict(gp_coords_pred=X[n:], X_pred=np.ones((2000, 1)), predict_var=True)["mu"]
                )
            },
            as_accurate=lambda found, other: found <= 1.005 * other,
        )
    X, y = field(60_000, seed=rng.integers(99))
    yield growth(
        "fit, 60,000 points against 6,000", lambda: es.krige(X=X[:6000], y=y[:6000]), lambda: es.krige(X=X, y=y)
    )


def sweep_start(rng):
    """Kriging in a new interpreter."""
    data = f"import numpy as np; r = np.random.default_rng({rng.integers(99)}); X = r.random((200, 2)); "
    data += "y = np.sin(5 * X.sum(1)) + r.normal(0, 0.2, 200); "
    peer = "import sklearn.gaussian_process as g; k = g.kernels; "
    peer += "g.GaussianProcessRegressor(1.0 * k.Matern() + k.WhiteKernel()).fit(X, y)"
    yield first_call(
        "200 points, first call", data + "import estimand as es; es.krige(X=X, y=y)", {"scikit-learn": data + peer}
    )
