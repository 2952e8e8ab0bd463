"""Simulation-based calibration (Talts and others, 2018).

python benchmarks/accuracy/posterior_calibration.py [REPLICATES [NAME]]

Parameters are drawn from the prior, and data from them with NumPy. If the posterior is right, the share of it that lies
below each true value is uniform.
"""

import sys
import time

import numpy as np
from scipy import stats

import estimand as es

_DRAWS = 400
_UNIT, _SPREAD = es.Normal(0, 1), es.LogNormal(-0.5, 0.5)


def _logistic(rng):
    truth, columns = rng.normal(size=4), {name: rng.normal(size=25) for name in "uvw"}
    y = 1 * (rng.logistic(size=25) < truth[0] + truth[1:] @ [*columns.values()])
    names = ["Intercept", *columns]
    post = es.posterior(
        "y ~ u + v + w", columns | {"y": y}, es.Bernoulli(), prior=dict.fromkeys(names, _UNIT), draws=_DRAWS, seed=rng
    )
    return post, dict(zip(names, truth, strict=True))


def _survival(rng):
    truth, x = {"Intercept": rng.normal(), "x": rng.normal(), "shape": rng.lognormal(0.5, 0.4)}, rng.normal(size=40)
    lives = np.exp(truth["Intercept"] + truth["x"] * x) * rng.weibull(truth["shape"], 40)
    limits = rng.lognormal(1, 2, 40)
    rows = {"x": x, "t": np.minimum(lives, limits), "failed": lives < limits}
    priors = {"Intercept": _UNIT, "x": _UNIT, "shape": es.LogNormal(0.5, 0.4)}
    return es.posterior(
        "Censored.right(t, failed) ~ x", rows, es.Weibull(), prior=priors, draws=_DRAWS, seed=rng
    ), truth


def _saturating(x, top, rate):
    return top * (1 - np.exp(-rate * x))


def _curve(rng):
    truth = {"top": rng.lognormal(2, 0.3), "rate": rng.lognormal(-0.5, 0.4), "sd": rng.lognormal(-1, 0.3)}
    x = np.linspace(0.3, 8, 15)
    y = rng.normal(_saturating(x, truth["top"], truth["rate"]), truth["sd"])
    priors = {"top": es.LogNormal(2, 0.3), "rate": es.LogNormal(-0.5, 0.4), "sd": es.LogNormal(-1, 0.3)}
    return es.fit_curve(_saturating, x, y, {"top": 7, "rate": 0.6}).posterior(priors, draws=_DRAWS, seed=rng), truth


def _random_intercepts(rng):
    sd, intercept, g = rng.lognormal(-0.5, 0.5), rng.normal(1, 0.5), np.arange(30) % 6
    effects = rng.normal(0, sd, 6)
    priors = {"Intercept": es.Normal(1, 0.5), "sd(Intercept | g)": _SPREAD}
    rows = {"y": rng.poisson(np.exp(intercept + effects[g])), "g": g}
    post = es.posterior("y ~ (1 | g)", rows, es.Poisson(), prior=priors, draws=_DRAWS, seed=rng)
    return post, {"Intercept": intercept, "sd(Intercept | g)": sd, "Intercept | g": effects}


def _random_slopes(rng):
    (first, second, noise), correlation = rng.lognormal(-0.5, 0.5, 3), 2 * rng.beta(2, 2) - 1
    cov = np.outer([first, second], [first, second]) * [[1, correlation], [correlation, 1]]
    effects, coef = rng.multivariate_normal([0, 0], cov, 10), rng.normal(size=2)
    g, x = np.arange(60) // 6, np.tile(np.linspace(-1.5, 1.5, 6), 10)
    y = rng.normal(coef[0] + effects[g, 0] + (coef[1] + effects[g, 1]) * x, noise)
    truth = {"Intercept": coef[0], "x": coef[1], "sd": noise, "sd(Intercept | g)": first, "sd(x | g)": second}
    priors = {name: _SPREAD if "sd" in name else _UNIT for name in truth}
    post = es.posterior("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": g}, prior=priors, draws=_DRAWS, seed=rng)
    return post, truth | {"cor(Intercept, x | g)": correlation}


def _mixture(rng):
    means, sds, weights = np.sort(rng.normal(0, 3, 2)), rng.lognormal(-0.5, 0.5, 2), rng.dirichlet([4, 4])
    labels = rng.choice(2, 50, p=weights)
    model = es.Mixture(es.Normal(es.Normal(0, 3), _SPREAD), es.Dirichlet([4, 4]))
    post = es.posterior(model, rng.normal(means[labels], sds[labels]), draws=_DRAWS, seed=rng)
    return post, {"mean": means, "sd": sds, "weights": weights}


def _kriging(rng):
    variance, lengthscale, noise = rng.lognormal([0, 0, -3], 0.5)
    t = rng.uniform(0, 8, 20)
    cov = variance * np.exp(-np.abs(np.subtract.outer(t, t)) / lengthscale) + noise * np.eye(20)
    kernel = es.kernels.Matern12(variance=es.LogNormal(0, 0.5), lengthscale=es.LogNormal(0, 0.5))
    rows = {"t": t, "y": rng.multivariate_normal(np.full(20, 5.0), cov)}
    fit = es.krige("y ~ 1", rows, coords=["t"], kernel=kernel, noise_variance=es.LogNormal(-3, 0.5))
    return fit.posterior(draws=_DRAWS, seed=rng), {
        "variance": variance,
        "lengthscale": lengthscale,
        "noise_variance": noise,
        "mean": 5,
    }


MODELS = {
    "logistic regression": _logistic,
    "censored Weibull regression": _survival,
    "curve": _curve,
    "Poisson with random intercepts": _random_intercepts,
    "correlated random slopes": _random_slopes,
    "two Normals": _mixture,
    "kriging": _kriging,
}


def ranks(model, replicates):
    """A row for each data set, with the share of the posterior below each true value, and the errors that arose."""
    found, failures = [], []
    for seed in range(replicates):
        try:
            post, truth = model(rng := np.random.default_rng(seed))
        except (es.EstimationError, es.DataError) as error:
            failures.append(f"{seed}: {error}")
            continue
        draws = post.sample(2000, rng)
        below = np.concatenate([np.ravel((draws[name] < value).sum(axis=0)) for name, value in truth.items()])
        found.append((below + 0.5) / 2001)
    return np.array(found), failures


def uniformity(shares):
    """The least p-value of any parameter's bias or spread, times the number of those tests."""
    scores, count = stats.norm.ppf(shares), len(shares)
    squares = stats.chi2.cdf(np.sum(scores**2, axis=0), count)
    tails = np.r_[stats.norm.sf(np.abs(scores.sum(axis=0)) / np.sqrt(count)), np.minimum(squares, 1 - squares)]
    return min(2 * tails.min() * len(tails), 1.0)


if __name__ == "__main__":
    print("| model | data sets | refused | 90% intervals cover | p-value of uniform ranks | seconds each |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[2:] or MODELS:
        started, count = time.perf_counter(), int(sys.argv[1]) if sys.argv[1:] else 200
        shares, refused = ranks(MODELS[name], count)
        cells = f"{np.mean(np.abs(shares - 0.5) < 0.45):.1%} | {uniformity(shares):.2f}"
        print(
            f"| {name} | {count} | {len(refused)} | {cells} | {(time.perf_counter() - started) / count:.2f} |",
            flush=True,
        )
        print(*refused, sep="\n", end="\n" * bool(refused), file=sys.stderr)
