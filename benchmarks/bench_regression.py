"""Regression and curves, standard errors included."""

import functools
import warnings

import glum
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import memory, on_one_and_all_threads, race
from scipy import optimize
from sklearn import linear_model

import estimand as es

warnings.simplefilter("ignore")

# Our family, then glum's, scikit-learn's and statsmodels'.
FAMILIES = {
    "logistic": (
        es.Bernoulli(),
        "binomial",
        functools.partial(linear_model.LogisticRegression, C=np.inf),
        sm.families.Binomial(),
    ),
    "Poisson": (
        es.Poisson(),
        "poisson",
        functools.partial(linear_model.PoissonRegressor, alpha=0),
        sm.families.Poisson(),
    ),
    "Gamma": (
        es.Gamma(),
        "gamma",
        functools.partial(linear_model.GammaRegressor, alpha=0),
        sm.families.Gamma(sm.families.links.Log()),
    ),
}


def responses(eta, rng):
    return {
        "logistic": (rng.random(len(eta)) < 1 / (1 + np.exp(-eta))).astype(float),
        "Poisson": rng.poisson(np.exp(eta)).astype(float),
        "Gamma": rng.gamma(2.0, np.exp(eta) / 2),
        "Normal": eta + rng.normal(size=len(eta)),
    }


def simulated(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, responses(0.2 + X @ rng.normal(size=p) * (0.7 / p**0.5), rng)


def ours(*args, **options):
    fit = es.regress(*args, **options)
    return fit.coef, fit.stderr


def coefficients(fitted):
    return np.r_[fitted.intercept_, np.ravel(fitted.coef_)]


def statsmodels_fit(model, **options):
    fit = model.fit(**options)
    return fit.params if fit.bse is not None else None


def agree(our_result, theirs):
    """The peers stop at their own tolerances, so this is a check that all fit the same model."""
    coef, stderr = (np.array(list(part.values())) for part in our_result)
    return np.all(np.abs(coef - theirs) < 0.5 * stderr)


def agree_by_name(our_result, theirs):
    return agree(our_result, theirs[list(our_result[0])].to_numpy())


def dense(n, p):
    X, ys = simulated(n, p)
    for name, (family, glum_family, scikit, _) in FAMILIES.items():
        y = ys[name]
        peers = {
            "glum": lambda y=y, f=glum_family: coefficients(
                glum.GeneralizedLinearRegressor(family=f, alpha=0).fit(X, y)
            ),
            "scikit-learn": lambda y=y, model=scikit: coefficients(model(solver="newton-cholesky").fit(X, y)),
        }
        fit = functools.partial(ours, X=X, y=y, family=family)
        yield race(f"{name}, {n:,} x {p}", fit, on_one_and_all_threads(peers), 5, agree)


def bench_long():
    yield from dense(1_000_000, 20)


def bench_wide():
    yield from dense(200_000, 100)


def bench_statsmodels():
    for n, p in [(1_000_000, 20), (200_000, 100)]:
        X, ys = simulated(n, p)
        part = sm.add_constant(X[: n // 4])
        for name, (family, _, _, theirs) in FAMILIES.items():
            peer = lambda y=ys[name][: n // 4], f=theirs, part=part: statsmodels_fit(sm.GLM(y, part, f))  # noqa: E731
            fit = functools.partial(ours, X=X, y=ys[name], family=family)
            peers = on_one_and_all_threads({"statsmodels GLM": peer})
            on_part = ours(X=X[: n // 4], y=ys[name][: n // 4], family=family)
            as_accurate = lambda _, found, own=on_part: agree(own, found)  # noqa: E731
            yield race(f"{name}, {n:,} x {p}", fit, peers, 50, as_accurate, peer_share=0.25)


def bench_formula():
    rng, n = np.random.default_rng(0), 1_000_000
    frame = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    eta = frame.to_numpy() @ [0.2, -0.1, 0.1, 0.0, 0.3]
    for name, count in [("region", 300), ("vehicle", 200), ("band", 12)]:
        codes = rng.integers(count, size=n)
        frame[name] = pd.Categorical.from_codes(codes, [f"{name}{level:03}" for level in range(count)])
        eta += rng.normal(0, 0.2, count)[codes]
    frame = frame.assign(**responses(eta, rng))
    as_text = frame.astype(dict.fromkeys(["region", "vehicle", "band"], "str"))
    for name, data, kind in [("Poisson", frame, "categories"), ("logistic", as_text, "text")]:
        formula, (family, glum_family, *_) = f"{name} ~ a + b + c + d + e + region + vehicle + band", FAMILIES[name]

        def peer(formula=formula, data=data, family=glum_family):
            model = glum.GeneralizedLinearRegressor(family=family, alpha=0, formula=formula, drop_first=True)
            return coefficients(model.fit(data))

        fit = functools.partial(ours, formula, data, family)
        yield race(
            f"{name} formula, {n:,} rows, 512 levels as {kind}", fit, on_one_and_all_threads({"glum": peer}), 2, agree
        )


def bench_least_squares():
    X, ys = simulated(1_000_000, 20)
    peers = {"scikit-learn": lambda: coefficients(linear_model.LinearRegression().fit(X, ys["Normal"]))}
    yield race(
        "least squares, 1,000,000 x 20", lambda: ours(X=X, y=ys["Normal"]), on_one_and_all_threads(peers), 3, agree
    )


def bench_small():
    X, ys = simulated(200, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(g=np.resize(list("uvw"), 200), **ys)
    for name, (family, _, _, theirs) in [*FAMILIES.items(), ("Normal", (None, None, None, None))]:
        y, formula = ys[name], f"{name} ~ a + b + c + d + g"
        title, model, by_formula = ("GLM", sm.GLM, smf.glm) if theirs else ("OLS", sm.OLS, smf.ols)
        options = {"family": theirs} if theirs else {}
        peers = {f"statsmodels {title}": lambda y=y, m=model, o=options: statsmodels_fit(m(y, sm.add_constant(X), **o))}
        fit = functools.partial(ours, X=X, y=y, family=family)
        yield race(f"{name}, 200 x 4", fit, peers, 3, agree)
        if direct := {"logistic": sm.Logit, "Poisson": sm.Poisson}.get(name):
            peer = lambda y=y, model=direct: statsmodels_fit(model(y, sm.add_constant(X)), disp=0)  # noqa: E731
            yield race(f"{name}, 200 x 4", fit, {f"statsmodels {direct.__name__}": peer}, 3, agree)
        peers = {"statsmodels": lambda f=formula, m=by_formula, o=options: statsmodels_fit(m(f, frame, **o))}
        yield race(
            f"{name} formula, 200 rows", functools.partial(ours, formula, frame, family), peers, 1, agree_by_name
        )


def bench_curves():
    def growth(x, capacity, rate, midpoint):
        return capacity / (1 + np.exp(-rate * (x - midpoint)))

    start = {"capacity": 8.0, "rate": 0.5, "midpoint": 4.0}
    for n in (200, 1_000_000):
        x = np.linspace(0, 10, n)
        y = growth(x, 10, 1, 5) + np.random.default_rng(0).normal(0, 0.3, n)
        peers = {"SciPy curve_fit": lambda x=x, y=y: optimize.curve_fit(growth, x, y, list(start.values()))[0]}
        fit = functools.partial(es.fit_curve, growth, x, y, start)
        yield race(f"logistic growth, {n:,} rows", fit, peers, 2, lambda c, theirs: agree((c.params, c.stderr), theirs))


def bench_memory():
    X, ys = simulated(1_000_000, 20)
    for name, family in [("logistic", es.Bernoulli()), ("Normal", es.Normal())]:
        fit = functools.partial(ours, X=X, y=ys[name], family=family)
        yield memory(f"extra memory, {name}, X of 160 MB", fit, 40)
