"""Regressions and curves. Our fits include their standard errors."""

import contextlib
import tempfile
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from checks import close
from harness import growth, memory, on_one_and_all_threads, optional, race, rng, script, sized, sizes
from scipy import optimize, sparse, special
from sklearn import linear_model
from statsmodels.miscmodels.tmodel import TLinearModel

import estimand as es

glum = optional("glum")
NEWTON = {"solver": "newton-cholesky"}
# Our family, how to draw it, scikit-learn's estimator, glum's family, and statsmodels' fastest model.
GLMS = {
    "Normal": (es.Normal(), rng.normal, linear_model.LinearRegression, "normal", sm.OLS),
    "logistic": (
        es.Bernoulli(),
        lambda eta: 1.0 * (rng.random(len(eta)) < special.expit(eta)),
        partial(linear_model.LogisticRegression, C=np.inf, **NEWTON),
        "binomial",
        sm.Logit,
    ),
    "Poisson": (
        es.Poisson(),
        lambda eta: 1.0 * rng.poisson(np.exp(eta)),
        partial(linear_model.PoissonRegressor, alpha=0, **NEWTON),
        "poisson",
        sm.Poisson,
    ),
    "Gamma": (
        es.Gamma(),
        lambda eta: rng.gamma(2.0, np.exp(eta) / 2),
        partial(linear_model.GammaRegressor, alpha=0, **NEWTON),
        "gamma",
        partial(sm.GLM, family=sm.families.Gamma(sm.families.links.Log())),
    ),
}
LAYOUTS = {
    "": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "far from zero": lambda X: X + 1000,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
}
roughly = close(0.01, 0.01)


def design(n, p, heavy=False):
    n = max(sized(n), min(n, 20 * p))
    X = rng.standard_t(3, (n, p)) if heavy else rng.standard_normal((n, p))
    return X, np.clip(0.2 + X @ rng.normal(0, (0.2 if heavy else 0.7) / p**0.5, p), -8, 8)


def title(name, X, *details):
    return ", ".join(filter(None, [name, f"{X.shape[0]:,} x {X.shape[1]}", *details]))


def regress(*args, **options):
    fit = es.regress(*args, **options)
    return np.array([list(fit.coef.values()), list(fit.stderr.values())])


def coefficients(fitted):
    return np.r_[fitted.intercept_, np.ravel(fitted.coef_)]


def fitted(model, **options):
    """A statsmodels fit with its errors, and without its printing."""
    with contextlib.redirect_stdout(None):
        fit = model.fit(**options)
    return fit if fit.bse is not None else None


def agree(found, theirs):
    """The peers stop at their own tolerances, so this checks that all reach the same maximum."""
    coef, stderr = found
    return np.all(np.abs(coef - np.ravel(theirs)[: len(coef)]) < 0.5 * stderr)


def race_glm(name, X, eta, detail="", weights=None, offset=None):
    family, draw, scikit, glum_family, model = GLMS[name]
    y, peers = draw(eta if offset is None else eta + offset), {}
    if offset is None:
        peers["scikit-learn"] = lambda: coefficients(scikit().fit(X, y, sample_weight=weights))
    if len(y) <= 10_000 and detail in LAYOUTS:
        peers["statsmodels"] = lambda: fitted(model(y, sm.add_constant(np.asarray(X)))).params
    if len(y) <= 1_000_000 and detail != "far from zero":
        of_glum = lambda: glum.GeneralizedLinearRegressor(family=glum_family, alpha=0)
        peers["glum"] = lambda: coefficients(of_glum().fit(X, y, sample_weight=weights, offset=offset))
    fit = partial(regress, X=X, y=y, family=family, weights=weights, offset=offset)
    return race(title(name, X, detail), fit, on_one_and_all_threads(peers), agree)


def bench_dense():
    for n, widths, layouts in [
        (200, [4] * 4, [""] * 4),
        (10_000, [10, 30, 5, 10], ["pandas", "", "float32", "far from zero"]),
        (100_000, [8, 8, 20, 3], ["strided", "Polars", "column-major", "pandas"]),
        (200_000, [100] * 4, [""] * 4),
        (1_000_000, [20] * 4, [""] * 4),
        (1_000_000, [10] * 4, ["float32", "float32", "pandas", "column-major"]),
    ]:
        for name, p, layout in zip(GLMS, widths, layouts, strict=True):
            X, eta = design(n, p)
            yield race_glm(name, LAYOUTS[layout](X), eta, layout)
    yield race_glm("logistic", *design(5000, 400))
    yield race_glm("Normal", *design(3000, 1000))
    X, eta = design(300_000, 12, heavy=True)
    yield race_glm("logistic", X, eta - 5, "heavy tails, rare events")
    yield race_glm("Gamma", X, eta, "heavy tails, weights", weights=1.0 * rng.integers(1, 9, len(X)))
    yield race_glm("Poisson", X, eta, "heavy tails, offset", offset=rng.normal(size=len(X)))
    yield race_glm("Normal", X, eta, "heavy tails, weights", weights=rng.exponential(size=len(X)))


def bench_long():
    yield race_glm("Normal", *design(10**7, 3))
    for n, p in ((10**7, 3), (10**6, 20)):
        X, eta = design(n, p)
        y, truth = GLMS["logistic"][1](eta), np.linalg.lstsq(sm.add_constant(X[:999]), eta[:999])[0]
        fit = lambda n=len(X): regress(X=X[:n], y=y[:n], family=es.Bernoulli())
        finds_truth = lambda found: np.all(np.abs(found[0] - truth) < 5 * found[1])
        yield growth(f"logistic, {p} columns", fit, len(X), finds_truth)
    yield memory(title("logistic", X), fit, finds_truth)


def bench_first():
    data = f"import numpy as np; r = np.random.default_rng({rng.integers(99)}); X = r.normal(size=(1000, 3)); "
    data += "y = r.poisson(2, 1000); "
    ours = "import estimand as es; fit = es.regress(X=X, y=y, family=es.Poisson()); fit.stderr; "
    peer = "from sklearn.linear_model import PoissonRegressor as P; print(P(alpha=0).fit(X, y).intercept_)"
    ours += "print(fit.coef['Intercept'])"
    yield race("a script, Poisson, 1,000 x 3", script(data + ours), {"scikit-learn": script(data + peer)}, close(1e-3))


def bench_sparse():
    for name, n, p, density in [("logistic", 200_000, 300, 0.02), ("Poisson", 20_000, 100, 0.05)]:
        X = sparse.random_array((sized(n), p), density=density, format="csr", rng=rng)
        yield race_glm(name, X, X @ rng.normal(0, 0.4, p), "sparse")


def bench_formulas():
    glum.GeneralizedLinearRegressor(formula="y ~ x").fit(pd.DataFrame({"x": [1.0, 2, 3], "y": [1.0, 3, 2]}))  # imports
    for name, n, levels, kind in [
        ("Poisson", 200, 3, "pandas"),
        ("Gamma", 10_000, 20, "pandas"),
        ("logistic", 50_000, 40, "Polars"),
        ("Normal", 500_000, 12, "Polars"),
        ("Poisson", 1_000_000, 256, "pandas"),
        ("logistic", 1_000_000, 256, "text"),
        ("logistic", 1_000_000, 12, "Parquet"),
    ]:
        (family, draw, _, glum_family, _), formula = GLMS[name], "y ~ a + b + c + f + g"
        X, eta = design(n, 3)
        codes = rng.integers(levels, size=(2, len(X)))
        frame = pd.DataFrame(X, columns=list("abc")).assign(y=draw(eta + rng.normal(0, 0.3, levels)[codes].sum(0)))
        for column, own in zip("fg", codes, strict=True):
            labels = pd.Categorical.from_codes(own, [f"{level:03}" for level in range(levels)])
            frame[column] = pd.Series(labels, dtype="str" if kind == "text" else None)
        model = partial(glum.GeneralizedLinearRegressor, family=glum_family, alpha=0, formula=formula, drop_first=True)
        # glum cannot read Polars' categories.
        table = pl.from_pandas(frame) if kind == "Polars" else frame
        data, read = lambda: table, lambda: frame
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            if kind == "Parquet":
                frame.to_parquet(file.name)
                data, read = partial(es.scan, file.name), partial(pd.read_parquet, file.name)
            peers = on_one_and_all_threads({"glum": lambda: coefficients(model().fit(read()))})
            if n == 200:
                names = list(es.regress(formula, frame, family).coef)
                peers["statsmodels"] = lambda: fitted(smf.poisson(formula, frame)).params[names]
            work = f"{name} formula, {len(X):,} rows, {2 * levels} levels, {kind}"
            yield race(work, lambda: regress(formula, data(), family), peers, agree)


def weibull_by_scipy(X, times, failed):
    """With the gradient written by hand, which is faster than any survival package. It gives no errors."""
    logs, count = np.log(times), failed.sum()

    def loss(point):
        shape, z = np.exp(point[-1]), np.exp(point[-1]) * (logs - point[0] - X @ point[1:-1])
        hazard = np.exp(z)
        left = failed - hazard
        value = hazard.sum() - z @ failed - count * point[-1]
        return value / len(z), np.r_[shape * left.sum(), shape * (left @ X), -left @ z - count] / len(z)

    return optimize.minimize(loss, np.zeros(X.shape[1] + 2), jac=True, method="L-BFGS-B").x


def bench_families():
    for n, p in [(100, 3), (10_000, 8), (200_000, 8)]:
        X, eta = design(n, p)
        n, Z, unit = len(X), sm.add_constant(X), es.Normal(0, 1)
        counts, claims = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))), es.Tweedie(np.exp(eta), 4, 1.5)
        life, end, noisy = rng.weibull(1.5, n) * np.exp(eta), rng.exponential(2, n), rng.normal(eta)
        times, failed, events, amounts = (
            np.minimum(life, end),
            1.0 * (life < end),
            1.0 * (noisy > 0),
            claims.sample(seed=rng),
        )
        levels, wild = (np.outer(eta, [0, 1, -1, 0.5]) + rng.gumbel(size=(n, 4))).argmax(1), eta + rng.standard_t(3, n)

        def against(name, peers, y, family=None, **options):
            fit = partial(regress, X=X, y=y, family=family, **options)
            return race(title(name, X), fit, on_one_and_all_threads(peers), agree)

        def scikit(y, *models):
            return {f"scikit-learn {own}": lambda own=own: coefficients(own.fit(X, y)) for own in models}

        def statsmodels(model, y, **options):
            return {"statsmodels": lambda: fitted(model(y, Z), **options).params}

        def softmax(solver):
            table = linear_model.LogisticRegression(C=np.inf, solver=solver).fit(X, levels)
            return (table := np.c_[table.intercept_, table.coef_])[1:] - table[0]

        peers = statsmodels(sm.NegativeBinomial, counts, maxiter=200)
        yield against("NegativeBinomial", peers, counts, es.NegativeBinomial())
        peers = {"SciPy L-BFGS-B": partial(weibull_by_scipy, X, times, failed)}
        yield against("censored Weibull", peers, es.Censored.right(times, failed), es.Weibull())
        yield against("probit", statsmodels(sm.Probit, events), events, es.Bernoulli(), link="probit")
        peers = scikit(events, linear_model.LogisticRegression(**NEWTON))
        yield against("ridge logistic", peers, events, es.Bernoulli(), prior=unit)
        yield against("ridge", scikit(noisy, linear_model.Ridge()), noisy, es.Normal(sd=1), prior=unit)
        yield against("Bayesian linear", scikit(noisy, linear_model.BayesianRidge()), noisy, prior=unit)
        peers = {f"scikit-learn {solver}": partial(softmax, solver) for solver in ("lbfgs", "newton-cholesky")}
        yield against("softmax", peers, levels, es.Categorical())
        tweedie = partial(linear_model.TweedieRegressor, power=1.5, alpha=0)
        yield against("Tweedie", scikit(amounts, tweedie(), tweedie(**NEWTON)), amounts, es.Tweedie(power=1.5))
        if n <= 10_000:
            yield against("StudentT", statsmodels(TLinearModel, wild, method="bfgs"), wild, es.StudentT())


def bench_after():
    """Predictions and errors."""
    for name, n in [("Normal", 100), ("logistic", 10_000), ("Poisson", 10_000), ("Normal", 300_000)]:
        (X, eta), (family, draw, _, _, model) = design(n, 8), GLMS[name]
        y, Z, groups = draw(eta), sm.add_constant(X), np.arange(len(X)) % 50
        fit, peer = es.regress(X=X, y=y, family=family), fitted(model(y, Z))
        yield race(
            title(f"{name} predict", X), lambda: fit.predict(X), {"statsmodels": lambda: peer.predict(Z)}, roughly
        )
        for interval, options in [("confidence", {})] + [("prediction", {"obs": True})] * (name == "Normal"):
            peers = {"statsmodels": lambda: peer.get_prediction(Z).conf_int(**options)[:, 0]}
            yield race(
                title(f"{name} {interval} band", X), lambda: fit.predict(X, interval=interval).low, peers, roughly
            )
        for kind, own, options in [("HC0", {"kind": "HC0"}, {}), ("cluster", {"cluster": groups}, {"groups": groups})]:
            errors = lambda: list(es.regress(X=X, y=y, family=family).robust_stderr(**own).values())
            peers = {"statsmodels": lambda: fitted(model(y, Z), cov_type=kind, cov_kwds=options).bse}
            yield race(title(f"{name} with {kind} errors", X), errors, peers, close(0.06))
    for n in sizes(100, 300_000):
        frame = pd.DataFrame({"x": rng.uniform(1, 9, n), "f": rng.choice(list("abcdefgh"), n), "y": rng.poisson(3, n)})
        part = frame[:10_000]
        fit, peer = es.regress("y ~ log(x) + f", part, es.Poisson()), fitted(smf.poisson("y ~ np.log(x) + f", part))
        peers = {"statsmodels": lambda: peer.predict(frame)}
        yield race(f"formula predict, {n:,} rows", lambda: fit.predict(frame), peers, roughly)
        peers = {"statsmodels, without the coefficients' errors": lambda: peer.get_distribution(part).sf(5)}
        work = f"Poisson predictive tail, {len(part):,} rows"
        yield race(work, lambda: fit.predictive(part).sf(5), peers, close(atol=5 / len(part)))


def logistic_growth(x, capacity, rate, midpoint):
    return capacity / (1 + np.exp(-rate * (x - midpoint)))


def two_decays(x, fast, fast_rate, slow, slow_rate):
    return fast * np.exp(-fast_rate * x) + slow * np.exp(-slow_rate * x)


def peak(x, height, centre, width, floor):
    return floor + height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def bench_curves():
    curves = {
        logistic_growth: {"capacity": 10, "rate": 1, "midpoint": 5},
        two_decays: {"fast": 5, "fast_rate": 2, "slow": 3, "slow_rate": 0.2},
        peak: {"height": 4, "centre": 6, "width": 0.8, "floor": 1},
    }
    for n, f in zip(map(sized, [200, 100, 10**4, 10**6, 10**5, 10**6]), [*curves, *curves], strict=True):
        x, start = rng.uniform(0, 10, n), {name: value * rng.uniform(0.85, 1.15) for name, value in curves[f].items()}
        sigma = rng.uniform(0.05, 0.2, n) if f is two_decays else None
        y = f(x, **curves[f]) + rng.normal(0, 0.1 if sigma is None else sigma, n)

        def ours():
            fit = es.fit_curve(f, x, y, start, precision_weights=None if sigma is None else sigma**-2)
            return np.array([list(fit.params.values()), list(fit.stderr.values())])

        peers = {"SciPy curve_fit": lambda: optimize.curve_fit(f, x, y, list(start.values()), sigma)[0]}
        yield race(f"{f.__name__.replace('_', ' ')}, {n:,} rows", ours, peers, agree)


def bench_refits():
    for name, groups, size in [("Normal", 300, 40), ("Poisson", 20, 2000)]:
        (X, eta), (family, draw, _, _, model) = design(groups * size, 3), GLMS[name]
        groups = len(X) // size
        y, Z, keys = draw(eta), sm.add_constant(X), pd.Series(rng.permutation(len(X)) % groups)
        ours = lambda: [list(fit.coef.values()) for fit in es.regress(X=X, y=y, family=family, by=keys).values()]
        loop = lambda: [fitted(model(y[rows], Z[rows])).params for rows in keys.groupby(keys).indices.values()]
        yield race(title(name, X, f"in {groups} groups"), ours, {"statsmodels in a loop": loop}, roughly)
    fit = es.regress(X=X[:300], y=y[:300], family=family)

    def resample():
        draws = [model(y[rows], Z[rows]).fit(disp=0).params for rows in rng.integers(300, size=(199, 300))]
        return np.quantile(draws, [0.025, 0.975], axis=0).T

    ours = lambda: list(fit.confint(method="resample", replicates=199).values())
    same_ends = close(atol=1.5 * max(fit.stderr.values()))
    yield race("Poisson, 300 x 3, 199 resamples", ours, {"statsmodels in a loop": resample}, same_ends)


def bench_online():
    """The peer's steps are less accurate, so ours must be nearer to the fit of all the rows."""
    steps = {
        "Normal": lambda: linear_model.SGDRegressor().partial_fit,
        "logistic": lambda: partial(linear_model.SGDClassifier("log_loss").partial_fit, classes=[0, 1]),
    }
    for name, size, n in [("Normal", 100, 20_000), ("logistic", 1000, 50_000), ("logistic", 20_000, 200_000)]:
        (X, eta), (family, draw, scikit, *_) = design(n, 10), GLMS[name]
        y = draw(eta)
        batches = [(X[start : start + size], y[start : start + size]) for start in range(0, len(X), size)]

        def ours():
            stream = es.OnlineRegression(family=family)
            return list([stream.update(X=rows, y=response) for rows, response in batches][-1].fit().coef.values())

        def theirs():
            step = steps[name]()
            return coefficients([step(*batch) for batch in batches][-1])

        exact = coefficients(scikit().fit(X, y))
        is_nearer = lambda *found: np.less(*np.linalg.norm(found - exact, axis=1))
        yield race(title(name, X, f"in batches of {size:,}"), ours, {"scikit-learn SGD": theirs}, is_nearer)
