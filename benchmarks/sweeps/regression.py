"""Regressions, curves and the scikit-learn estimators. Our fits include their standard errors."""

# Each race is run before its loop goes on.
# ruff: noqa: B023, E731

import contextlib
import tempfile
import warnings
from functools import partial

import glum
import harness
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import first_call, growth
from scipy import optimize, sparse, special
from sklearn import gaussian_process, linear_model, mixture, neighbors
from statsmodels.miscmodels.tmodel import TLinearModel
from threadpoolctl import ThreadpoolController

import estimand as es
from estimand import sklearn as ours

warnings.simplefilter("ignore")
POOLS = ThreadpoolController()

# Our family, how to draw it, scikit-learn's estimator, and glum's and statsmodels' families.
GLMS = {
    "Normal": (es.Normal(), lambda rng, eta: rng.normal(eta), linear_model.LinearRegression, "normal", None),
    "logistic": (
        es.Bernoulli(),
        lambda rng, eta: (rng.random(len(eta)) < special.expit(eta)).astype(float),
        partial(linear_model.LogisticRegression, C=np.inf, solver="newton-cholesky"),
        "binomial",
        sm.families.Binomial(),
    ),
    "Poisson": (
        es.Poisson(),
        lambda rng, eta: rng.poisson(np.exp(eta)).astype(float),
        partial(linear_model.PoissonRegressor, alpha=0, solver="newton-cholesky"),
        "poisson",
        sm.families.Poisson(),
    ),
    "Gamma": (
        es.Gamma(),
        lambda rng, eta: rng.gamma(2.0, np.exp(eta) / 2),
        partial(linear_model.GammaRegressor, alpha=0, solver="newton-cholesky"),
        "gamma",
        sm.families.Gamma(sm.families.links.Log()),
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


def race(*args, **options):
    """BLAS and OpenMP get one thread, with which the peers are fastest on narrow designs. Some peers print."""
    with POOLS.limit(limits=1), contextlib.redirect_stdout(None):
        return harness.race(*args, **options)


def design(rng, n, p, heavy=False):
    X = rng.standard_t(3, (n, p)) if heavy else rng.standard_normal((n, p))
    return X, np.clip(0.2 + X @ rng.normal(0, (0.2 if heavy else 0.7) / p**0.5, p), -8, 8)


def title(name, X, *details):
    return ", ".join(filter(None, [name, f"{X.shape[0]:,} x {X.shape[1]}", *details]))


def regress(*args, **options):
    fit = es.regress(*args, **options)
    return np.array([list(fit.coef.values()), list(fit.stderr.values())])


def coefficients(fitted):
    return np.r_[fitted.intercept_, np.ravel(fitted.coef_)]


def agree(found, theirs):
    """The peers stop at their own tolerances, so this checks that all reach the same maximum."""
    coef, stderr = found
    return np.all(np.abs(coef - np.ravel(theirs)[: len(coef)]) < 0.5 * stderr)


def close(found, theirs):
    return np.allclose(found, theirs, rtol=0.01, atol=0.01)


def with_errors(fitted):
    return fitted.params if fitted.bse is not None else None


def glm_race(rng, name, X, eta, detail="", weights=None, offset=None):
    family, draw, scikit, glum_family, theirs = GLMS[name]
    y = draw(rng, eta if offset is None else eta + offset)
    peers = {}
    if offset is None:
        peers["scikit-learn"] = lambda: coefficients(scikit().fit(X, y, sample_weight=weights))
    if len(y) <= 10_000 and weights is None:
        model = partial(sm.GLM, family=theirs, offset=offset) if theirs else sm.OLS
        peers["statsmodels"] = lambda: with_errors(model(y, sm.add_constant(np.asarray(X))).fit())
    if len(y) <= 1_000_000 and detail != "far from zero":
        model_of_glum = partial(glum.GeneralizedLinearRegressor, family=glum_family, alpha=0)
        peers["glum"] = lambda: coefficients(model_of_glum().fit(X, y, sample_weight=weights, offset=offset))
    fit = partial(regress, X=X, y=y, family=family, weights=weights, offset=offset)
    return race(title(name, X, detail), fit, peers, as_accurate=agree)


def sweep_dense(rng):
    """Regression on dense arrays and frames."""
    cases = [
        *((name, 100, 3, "") for name in GLMS),
        *zip(GLMS, [10_000] * 4, [10, 30, 5, 10], ["pandas", "", "float32", "far from zero"], strict=True),
        *zip(GLMS, [100_000] * 4, [8, 8, 20, 3], ["strided", "Polars", "column-major", ""], strict=True),
        *zip(GLMS, [1_000_000] * 4, [10] * 4, ["float32", "float32", "pandas", "column-major"], strict=True),
        ("logistic", 5_000, 400, ""),
        ("Normal", 3_000, 1_000, ""),
    ]
    for name, n, p, layout in cases:
        X, eta = design(rng, n, p)
        yield glm_race(rng, name, LAYOUTS[layout](X), eta, layout)
    X, eta = design(rng, 300_000, 12, heavy=True)
    yield glm_race(rng, "logistic", X, eta - 5, "heavy tails, rare events")
    yield glm_race(rng, "Gamma", X, eta, "heavy tails, weights", weights=rng.integers(1, 9, len(X)).astype(float))
    yield glm_race(rng, "Poisson", X, eta, "heavy tails, offset", offset=rng.normal(size=len(X)))
    yield glm_race(rng, "Normal", X, eta, "heavy tails, weights", weights=rng.exponential(size=len(X)))


def sweep_long(rng):
    """Regression on ten million rows."""
    X, eta = design(rng, 10_000_000, 3)
    yield glm_race(rng, "Normal", X, eta)
    y, part = GLMS["logistic"][1](rng, eta), slice(1_000_000)
    fits = [partial(regress, X=X[rows], y=y[rows], family=es.Bernoulli()) for rows in (part, slice(None))]
    peers = {"scikit-learn": lambda: GLMS["logistic"][2]().fit(X[part], y[part])}
    yield race(title("logistic", X), fits[1], peers, peer_share=0.1)
    yield growth("logistic, from 1,000,000 rows", *fits)


def sweep_sparse(rng):
    """Regression on sparse matrices, formulas and files."""
    glum.GeneralizedLinearRegressor(formula="y ~ x").fit(pd.DataFrame({"x": [1.0, 2, 3], "y": [1.0, 3, 2]}))  # imports
    for name, n, p, density in [("logistic", 200_000, 300, 0.02), ("Poisson", 20_000, 100, 0.05)]:
        X = sparse.random_array((n, p), density=density, format="csr", rng=rng)
        yield glm_race(rng, name, X, X @ rng.normal(0, 0.4, p), "sparse")
    for name, n, levels, kind in [
        ("Poisson", 100, 3, "pandas"),
        ("Gamma", 10_000, 20, "pandas"),
        ("logistic", 50_000, 40, "Polars"),
        ("Poisson", 500_000, 100, "pandas"),
        ("Normal", 500_000, 12, "Polars"),
        ("logistic", 1_000_000, 12, "Parquet"),
    ]:
        family, draw, _, glum_family, _ = GLMS[name]
        (X, eta), codes = design(rng, n, 3), rng.integers(levels, size=(2, n))
        frame = pd.DataFrame(X, columns=list("abc")).assign(y=draw(rng, eta + rng.normal(0, 0.3, levels)[codes].sum(0)))
        for column, own in zip("fg", codes, strict=True):
            frame[column] = pd.Categorical.from_codes(own, [f"{level:03}" for level in range(levels)])
        formula = "y ~ a + b + c + f + g"
        model = partial(glum.GeneralizedLinearRegressor, family=glum_family, alpha=0, formula=formula, drop_first=True)
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            if kind == "Parquet":
                frame.to_parquet(file.name)
                data, read = partial(es.scan, file.name), partial(pd.read_parquet, file.name)
            else:
                # glum cannot read Polars' categories.
                table = pl.from_pandas(frame) if kind == "Polars" else frame
                data, read = lambda: table, lambda: frame
            peers = {"glum": lambda: coefficients(model().fit(read()))}
            fit = lambda: regress(formula, data(), family)
            yield race(f"{name} formula, {n:,} rows, {2 * levels} levels, {kind}", fit, peers, as_accurate=agree)


def weibull_by_scipy(X, times, failed):
    """With the gradient written by hand, which is faster than any survival package."""
    logs, count = np.log(times), failed.sum()

    def loss(point):
        shape, z = np.exp(point[-1]), np.exp(point[-1]) * (logs - point[0] - X @ point[1:-1])
        hazard = np.exp(z)
        left = failed - hazard
        value = hazard.sum() - z @ failed - count * point[-1]
        return value / len(z), np.r_[shape * left.sum(), shape * (left @ X), -left @ z - count] / len(z)

    return optimize.minimize(loss, np.zeros(X.shape[1] + 2), jac=True, method="L-BFGS-B").x


def sweep_families(rng):
    """Regression with other families, censoring and priors."""
    for n, p in [(100, 3), (10_000, 8), (200_000, 8)]:
        X, eta = design(rng, n, p)
        Z, cases = sm.add_constant(X), {}
        counts = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))).astype(float)
        peer = lambda: sm.NegativeBinomial(counts, Z).fit(disp=0, maxiter=200).params
        cases["NegativeBinomial"] = {"y": counts, "family": es.NegativeBinomial()}, {"statsmodels": peer}
        life, end = rng.weibull(1.5, n) * np.exp(eta), rng.exponential(2, n)
        times, failed = np.minimum(life, end), (life < end).astype(float)
        peers = {"SciPy L-BFGS-B": partial(weibull_by_scipy, X, times, failed)}
        cases["censored Weibull"] = {"y": es.Censored.right(times, failed), "family": es.Weibull()}, peers
        events = (rng.normal(eta) > 0).astype(float)
        peers = {"statsmodels": lambda: sm.Probit(events, Z).fit(disp=0).params}
        cases["probit"] = {"y": events, "family": es.Bernoulli(), "link": "probit"}, peers
        scikit = linear_model.LogisticRegression(C=1, solver="newton-cholesky")
        peers = {"scikit-learn": lambda: coefficients(scikit.fit(X, events))}
        cases["ridge logistic"] = {"y": events, "family": es.Bernoulli(), "prior": es.Normal(0, 1)}, peers
        noisy = rng.normal(eta)
        peers = {"scikit-learn": lambda: coefficients(linear_model.Ridge(1.0).fit(X, noisy))}
        cases["ridge"] = {"y": noisy, "family": es.Normal(sd=1), "prior": es.Normal(0, 1)}, peers
        peers = {"scikit-learn BayesianRidge": lambda: coefficients(linear_model.BayesianRidge().fit(X, noisy))}
        cases["Bayesian linear"] = {"y": noisy, "prior": es.Normal(0, 1)}, peers
        levels = (np.outer(eta, [0, 1, -1, 0.5]) + rng.gumbel(size=(n, 4))).argmax(axis=1)

        def softmax(solver):
            fitted = linear_model.LogisticRegression(C=np.inf, solver=solver).fit(X, levels)
            table = np.c_[fitted.intercept_, fitted.coef_]
            return table[1:] - table[0]

        peers = {f"scikit-learn {solver}": partial(softmax, solver) for solver in ("lbfgs", "newton-cholesky")}
        cases["softmax"] = {"y": levels, "family": es.Categorical()}, peers
        if n <= 10_000:
            wild = eta + rng.standard_t(3, n)
            peers = {"statsmodels": lambda: TLinearModel(wild, Z).fit(method="bfgs", disp=0).params}
            cases["StudentT"] = {"y": wild, "family": es.StudentT()}, peers
        for name, (options, peers) in cases.items():
            yield race(title(name, X), partial(regress, X=X, **options), peers, as_accurate=agree)


def sweep_after(rng):
    """Predictions and errors from a regression."""
    for name, n in [("Normal", 100), ("logistic", 10_000), ("Poisson", 10_000), ("Normal", 300_000)]:
        (X, eta), (family, draw, _, _, theirs) = design(rng, n, 8), GLMS[name]
        y, Z = draw(rng, eta), sm.add_constant(X)
        model = sm.GLM(y, Z, theirs) if theirs else sm.OLS(y, Z)
        fit, peer = es.regress(X=X, y=y, family=family), model.fit()
        yield race(
            title(f"{name} predict", X), partial(fit.predict, X), {"statsmodels": partial(peer.predict, Z)}, 2, close
        )
        for interval in ["confidence"] + ["prediction"] * (name == "Normal"):
            own = lambda: fit.predict(X, interval=interval).low
            band = lambda: peer.get_prediction(Z).conf_int(obs=interval == "prediction")[:, 0]
            yield race(title(f"{name} {interval} band", X), own, {"statsmodels": band}, as_accurate=close)
        for kind, own, options in [
            ("HC0", {"kind": "HC0"}, {"cov_type": "HC0"}),
            (
                "clustered",
                {"cluster": (groups := np.arange(n) % 50)},
                {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
            ),
        ]:
            errors = lambda: list(es.regress(X=X, y=y, family=family).robust_stderr(**own).values())
            peers = {"statsmodels": lambda: (sm.GLM(y, Z, theirs) if theirs else sm.OLS(y, Z)).fit(**options).bse}
            yield race(title(f"{name} with {kind} errors", X), errors, peers, as_accurate=close)
    for n in (100, 300_000):
        frame = pd.DataFrame({"x": rng.uniform(1, 9, n), "f": rng.choice(list("abcdefgh"), n), "y": rng.poisson(3, n)})
        formula, part = "y ~ log(x) + f", frame[:5000]
        fit, peer = es.regress(formula, part, es.Poisson()), smf.poisson("y ~ np.log(x) + f", part).fit(disp=0)
        peers = {"statsmodels": partial(peer.predict, frame)}
        yield race(f"formula predict, {n:,} rows", partial(fit.predict, frame), peers, as_accurate=close)
        own = lambda: fit.predictive(frame[:10_000]).sf(5)
        peers = {"statsmodels, without the coefficients' errors": lambda: peer.get_distribution(frame[:10_000]).sf(5)}
        yield race(f"Poisson predictive tail, {min(n, 10_000):,} rows", own, peers)


def logistic_growth(x, capacity, rate, midpoint):
    return capacity / (1 + np.exp(-rate * (x - midpoint)))


def two_decays(x, fast, fast_rate, slow, slow_rate):
    return fast * np.exp(-fast_rate * x) + slow * np.exp(-slow_rate * x)


def peak(x, height, centre, width, floor):
    return floor + height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def sweep_curves(rng):
    """Curves."""
    curves = {
        logistic_growth: {"capacity": 10, "rate": 1, "midpoint": 5},
        two_decays: {"fast": 5, "fast_rate": 2, "slow": 3, "slow_rate": 0.2},
        peak: {"height": 4, "centre": 6, "width": 0.8, "floor": 1},
    }
    for n, f in zip([100, 100, 10_000, 10_000, 100_000, 1_000_000], [*curves, *curves], strict=True):
        x, start = rng.uniform(0, 10, n), {name: value * rng.uniform(0.85, 1.15) for name, value in curves[f].items()}
        sigma = rng.uniform(0.05, 0.2, n) if f is two_decays else None
        y = f(x, **curves[f]) + rng.normal(0, 0.1 if sigma is None else sigma, n)

        def own():
            fit = es.fit_curve(f, x, y, start, precision_weights=None if sigma is None else sigma**-2)
            return np.array([list(fit.params.values()), list(fit.stderr.values())])

        peers = {"SciPy curve_fit": lambda: optimize.curve_fit(f, x, y, list(start.values()), sigma)[0]}
        yield race(f"{f.__name__.replace('_', ' ')}, {n:,} rows", own, peers, as_accurate=agree)


def sweep_groups(rng):
    """A regression for each group, and intervals by refitting."""
    for name, groups, size in [("Normal", 300, 40), ("Poisson", 20, 2_000)]:
        (X, eta), (family, draw, _, _, theirs) = design(rng, groups * size, 3), GLMS[name]
        y, keys = draw(rng, eta), rng.permutation(len(X)) % groups
        model = partial(sm.GLM, family=theirs) if theirs else sm.OLS

        def own():
            return np.array([list(fit.coef.values()) for fit in es.regress(X=X, y=y, family=family, by=keys).values()])

        def loop():
            Z, each = sm.add_constant(X), pd.Series(y).groupby(keys).indices.values()
            return np.array([with_errors(model(y[rows], Z[rows]).fit()) for rows in each])

        yield race(f"{name}, {groups} groups of {size:,}", own, {"statsmodels in a loop": loop}, as_accurate=close)
    X, y = X[:300], y[:300]
    fit, Z = es.regress(X=X, y=y, family=family), sm.add_constant(X)

    def resample():
        draws = [sm.Poisson(y[rows], Z[rows]).fit(disp=0).params for rows in rng.integers(300, size=(199, 300))]
        return np.quantile(draws, [0.025, 0.975], axis=0)

    own = partial(fit.confint, method="resample", replicates=199)
    yield race("Poisson, 300 x 3, 199 resamples", own, {"statsmodels in a loop": resample})


def sweep_online(rng):
    """Online regression, against steps that are less accurate."""
    X, eta = design(rng, 200_000, 10)
    peers_of = {
        "Normal": lambda: linear_model.SGDRegressor().partial_fit,
        "logistic": lambda: partial(linear_model.SGDClassifier("log_loss").partial_fit, classes=[0, 1]),
    }
    for name, size, total in [("Normal", 100, 20_000), ("logistic", 1_000, 50_000), ("logistic", 20_000, 200_000)]:
        y = GLMS[name][1](rng, eta)
        batches = [(X[start : start + size], y[start : start + size]) for start in range(0, total, size)]

        def own():
            stream = es.OnlineRegression(family=GLMS[name][0])
            return [stream.update(X=rows, y=response) for rows, response in batches][-1].fit()

        def theirs():
            step = peers_of[name]()
            return [step(*batch) for batch in batches]

        yield race(f"{name}, {total:,} x 10 in batches of {size:,}", own, {"scikit-learn SGD": theirs})


def estimator_races(name, own, peer, X, y, methods):
    """Our score on the same rows must be no worse."""
    X, new, y, new_y = X[::2], X[1::2], *((None, None) if y is None else (y[::2], y[1::2]))
    X, new = np.ascontiguousarray(X), np.ascontiguousarray(new)

    def scores_as_well(*fitted):
        first, second = (
            model.score_samples(new[:200]).mean() if y is None else model.score(new, new_y) for model in fitted
        )
        return first > second - 0.05

    calls = [("fit", (X, y)), *((method, (new, new_y) if method == "score" else (new,)) for method in methods)]
    for method, arguments in calls:
        first, second = (partial(getattr(model, method), *arguments) for model in (own, peer))
        yield race(
            title(f"{name}.{method}", X),
            first,
            {"scikit-learn": second},
            2,
            scores_as_well if method == "fit" else None,
        )


def sweep_estimators(rng):
    """The scikit-learn estimators."""
    for n in (100, 10_000, 300_000):
        X, eta = design(rng, 2 * n, 10 if n > 100 else 3)
        name = "Poisson" if n == 10_000 else "Normal"
        family, draw, scikit, *_ = GLMS[name]
        yield from estimator_races(
            f"{name} GLMRegressor", ours.GLMRegressor(family), scikit(), X, draw(rng, eta), ["predict", "score"]
        )
        pair = ours.GLMClassifier(), linear_model.LogisticRegression()
        yield from estimator_races("GLMClassifier", *pair, X, GLMS["logistic"][1](rng, eta), ["predict_proba", "score"])
    for n in (100, 30_000):
        X = rng.normal(size=(2 * n, 3)) + 4 * rng.integers(3, size=(2 * n, 1))
        pair = ours.MixtureEstimator(k=3), mixture.GaussianMixture(3, random_state=0)
        yield from estimator_races("MixtureEstimator", *pair, X, None, ["predict", "score"])
    for n, width in [(100, 1), (3_000, 2)]:
        pair = ours.DensityEstimator(), neighbors.KernelDensity(bandwidth="scott")
        yield from estimator_races("DensityEstimator", *pair, rng.normal(size=(2 * n, width)), None, ["score_samples"])
    for n in (100, 500):
        X, kernels = rng.uniform(0, 10, (2 * n, 2)), gaussian_process.kernels
        kernel = kernels.ConstantKernel() * kernels.Matern(nu=1.5) + kernels.WhiteKernel()
        pair = ours.GaussianProcessRegressor(), gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
        y = np.sin(X).sum(axis=1) + rng.normal(0, 0.2, 2 * n)
        yield from estimator_races("GaussianProcessRegressor", *pair, X, y, ["predict", "score"])


def sweep_first(rng):
    """A regression in a new interpreter."""
    data = (
        "import numpy as np; rng = np.random.default_rng(0); X = rng.normal(size=(1000, 3)); y = rng.poisson(2, 1000)\n"
    )
    own = "import estimand as es; es.regress(X=X, y=y, family=es.Poisson()).stderr"
    peer = "from sklearn.linear_model import PoissonRegressor; PoissonRegressor(alpha=0).fit(X, y)"
    yield first_call("Poisson, 1,000 x 3, first call", data + own, {"scikit-learn": data + peer})
