"""Random effects and smooths."""

import functools

import numpy as np
import pandas as pd
from checks import no_lower
from harness import growth, memory, optional, race, rng, sized, sizes
from scipy import special

import estimand as es

gpboost, mixedlm_rs, mgcv_rust = map(optional, ["gpboost", "mixedlm_rs", "mgcv_rust"])
SIZES = sizes(100_000, 1_000_000)


def table(n, per_level=20):
    """Levels in random order. The items cross them, and there are as many as twice the root of the rows."""
    levels, items = n // per_level, int(2 * n**0.5)
    d = pd.DataFrame({"g": rng.integers(0, levels, n), "item": rng.integers(0, items, n), "x": rng.normal(size=n)})
    effects = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.25]], levels)[d.g]
    eta, noise = 0.5 * d.x + effects[:, 0], rng.normal(size=n)
    d["sloped"], d["crossed"] = eta + effects[:, 1] * d.x + noise, eta + rng.normal(0, 0.5, items)[d.item] + noise
    return d.assign(event=rng.binomial(1, special.expit(eta - 0.5)))


def with_errors(fit):
    assert np.isfinite(list(fit.stderr.values())).all()
    return fit


def bench_slope():
    """Both give standard errors."""
    for n in SIZES:
        d = table(n)
        yield race(
            f"correlated slope, {n:,} rows in {n // 20:,} levels",
            lambda: with_errors(es.regress("sloped ~ x + (x | g)", d)).restricted_loglik,
            {"mixedlm-rs": lambda: mixedlm_rs.mixedlm("sloped ~ x", d, groups="g", re_formula="~x").fit().llf},
            no_lower(1e-3),
        )


def by_gpboost(d, response, groups, likelihood, **options):
    model = gpboost.GPModel(group_data=d[groups].to_numpy(), likelihood=likelihood, **options)
    model.fit(y=d[response].to_numpy(float), X=np.c_[np.ones(len(d)), d.x])
    return -model.get_current_neg_log_likelihood()


def bench_crossed():
    """GPBoost's iterative method only estimates its log-likelihood, so the two must merely be close."""
    for n in SIZES:
        peer = functools.partial(by_gpboost, d := table(n), "crossed", ["g", "item"], "gaussian")
        methods = ("iterative", "cholesky")[: 1 + (n == SIZES[0])]
        yield race(
            f"crossed factors, {n:,} rows, {n // 20:,} by {d.item.nunique():,} levels",
            lambda: es.regress("crossed ~ x + (1 | g) + (1 | item)", d, method="ml").loglik,
            {f"GPBoost ({own})": functools.partial(peer, matrix_inversion_method=own) for own in methods},
            lambda ours, theirs: ours >= theirs - 1e-5 * abs(theirs),
        )


def bench_logistic():
    """GPBoost stops at Laplace's approximation, which is lower than the likelihood here."""
    for n in SIZES:
        d = table(n)
        yield race(
            f"logistic random intercept, {n:,} rows in {n // 20:,} levels",
            lambda: es.regress("event ~ x + (1 | g)", d, es.Bernoulli(), method="ml").loglik,
            {"GPBoost": functools.partial(by_gpboost, d, "event", ["g"], "bernoulli_logit")},
            no_lower(1e-3),
        )


def bench_smooths():
    """The bases differ, so the fits are compared by their distance from the truth."""
    for n in SIZES:
        X = pd.DataFrame(rng.random((n, 4)), columns=list("abcd"))
        truth = (2 * np.sin(np.pi * X.a) + np.exp(2 * X.b) + np.sin(9 * X.c) + 0.0 * X.d).to_numpy()
        d = X.assign(y=truth + rng.normal(0, 2, n))

        def peer(**options):
            return mgcv_rust.Gam(k_default=20, **options).fit(X, d.y.to_numpy())

        def as_close(*fits):
            ours, theirs = (np.mean((fit.predict(X[:20_000]) - truth[:20_000]) ** 2) for fit in fits)
            return ours < 1.1 * theirs

        yield race(
            f"four smooths of 20 functions, {n:,} rows",
            lambda: with_errors(es.regress("y ~ s(a, k=20) + s(b, k=20) + s(c, k=20) + s(d, k=20)", d)),
            {"mgcv-rust": peer, "mgcv-rust (discrete)": functools.partial(peer, discrete=True)},
            as_close,
        )


def bench_levels():
    rows = sized(10**6)
    tables = {n: table(n, 10) for n in (rows // 10, rows)}
    fit = lambda n=rows: es.regress("sloped ~ x + (x | g)", tables[n])
    finds_slope = lambda found: abs(found.coef["x"] - 0.5) < 5 * found.stderr["x"]
    yield growth("a correlated slope, ten rows a level", fit, rows, finds_slope)
    yield memory(f"a correlated slope in {rows // 10:,} levels", fit, finds_slope)
