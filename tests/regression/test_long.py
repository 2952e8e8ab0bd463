"""The fast paths for long data give the plain path's answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import estimand as es
from estimand.data import fold
from estimand.methods.formulas import coding
from estimand.methods.regression import basis, search

N = 30_000
rng = np.random.default_rng(4)
X = rng.normal(size=(N, 6))
ETA = X @ rng.normal(0, 0.3, 6)
COUNTS = rng.poisson(np.exp(ETA))
MODELS = {
    "normal": {"y": ETA + rng.normal(size=N), "precision_weights": rng.uniform(1, 2, N)},
    "logistic": {"y": rng.logistic(size=N) < ETA, "family": es.Bernoulli()},
    "probit": {"y": rng.logistic(size=N) < ETA, "family": es.Bernoulli(), "link": "probit"},
    "poisson": {"y": COUNTS, "family": es.Poisson(), "offset": X[:, 0] ** 2 / 10, "weights": rng.integers(3, size=N)},
    "ridge": {"y": COUNTS, "family": es.Poisson(), "prior": es.Normal(0, 0.01)},
    "gamma": {"y": np.exp(ETA + rng.normal(size=N)), "family": es.Gamma()},
    "negative binomial": {"y": rng.poisson(np.exp(ETA) * rng.gamma(2, size=N)), "family": es.NegativeBinomial()},
    "weibull": {"y": es.Censored.right(np.exp(ETA) * rng.weibull(2, N), rng.random(N) < 0.7), "family": es.Weibull()},
    "softmax": {"y": np.minimum(COUNTS, 2), "family": es.Categorical()},
}


def treat_as_long(monkeypatch):
    for module in (basis, search):
        monkeypatch.setattr(module, "SMALL", 1 << 14)
    monkeypatch.setattr(basis, "_BLOCK_CELLS", 1 << 14)


def height(fit):
    """What was maximised. With a prior, the log-likelihood alone is not level at the peak."""
    slopes = [value for name, value in fit.coef.items() if name != "Intercept"]
    return fit.loglik + (fit.prior.logpdf(slopes).sum() if isinstance(fit.prior, es.Family) else 0)


def check_same(fast, plain):
    errors = np.array(list(plain.stderr.values()))
    assert list(fast.coef) == list(plain.coef)
    assert_allclose((np.array(list(fast.coef.values())) - list(plain.coef.values())) / errors, 0, atol=1e-3)
    assert_allclose(list(fast.stderr.values()), errors, 2e-4)
    assert height(fast) == pytest.approx(height(plain), abs=1e-4)


def awkward(kind):
    changed = X.copy()
    if kind == "offset":
        changed += [2000, 0, 5, 0, 0, 0]
    elif kind == "rare":
        changed[:, 5] = np.arange(N) % 1000 == 7
    elif kind == "heavy":
        changed[:, 5] = np.exp(2 * X[:, 5] ** 2 / 3) * np.sign(X[:, 5])
    elif kind == "collinear":
        changed[:, 5] = X[:, 4] + 1e-6 * X[:, 5]
    elif kind in ("redundant", "nearly redundant"):
        changed[:, 5] = X[:, 4] - X[:, 3] + (kind != "redundant") * (np.arange(N) % 2000 == 7)
    elif kind == "missing":
        changed[::97, 2] = np.nan
    return changed.astype(np.float32, order="F") if kind == "single" else changed


@pytest.mark.parametrize("name", MODELS)
def test_every_model(name, monkeypatch):
    plain = es.regress(X=X, **MODELS[name])
    treat_as_long(monkeypatch)
    check_same(es.regress(X=X, **MODELS[name]), plain)


@pytest.mark.parametrize(
    "kind", ["offset", "rare", "heavy", "collinear", "redundant", "nearly redundant", "missing", "single"]
)
@pytest.mark.parametrize("name", ["normal", "logistic", "gamma"])
def test_awkward_designs(name, kind, monkeypatch):
    plain = es.regress(X=awkward(kind), **MODELS[name])
    treat_as_long(monkeypatch)
    fast = es.regress(X=awkward(kind), **MODELS[name])
    check_same(fast, plain)
    assert_allclose(fast.leverage, plain.leverage, 2e-3, 1e-9)


def test_separation_in_a_few_rows(monkeypatch):
    treat_as_long(monkeypatch)
    for every in (50, 10_000):
        flag = np.arange(N) % every == 1
        with pytest.raises(es.NoEstimateError, match="x6"):
            es.regress(X=np.column_stack([X, flag]), y=MODELS["logistic"]["y"] | flag, family=es.Bernoulli())


@pytest.mark.parametrize("family", [es.Poisson(), es.Normal(sd="~ h + x")])
@pytest.mark.parametrize("compiled_from", [0, np.inf])
def test_factors_as_codes(family, compiled_from, monkeypatch):
    data = pd.DataFrame({"y": COUNTS, "x": X[:, 0], "g": np.arange(N) % 11, "h": np.where(X[:, 1] > 0, "up", "down")})
    data, clusters = data[:9000], np.arange(9000) % 700
    treat_as_long(monkeypatch)
    monkeypatch.setattr(basis, "_COMPILED_FROM", compiled_from)
    fast = es.regress("y ~ C(g) * x + h", data, family)
    found = fast.robust_stderr(cluster=clusters), fast.predict(data[:5], interval="confidence").low
    monkeypatch.undo()
    monkeypatch.setattr(coding, "_FEW_CELLS", np.inf)
    plain = es.regress("y ~ C(g) * x + h", data, family)
    check_same(fast, plain)
    assert found[0] == pytest.approx(plain.robust_stderr(cluster=clusters), rel=1e-4)
    assert_allclose(found[1], plain.predict(data[:5], interval="confidence").low, 1e-5)


def test_threads_change_nothing(monkeypatch):
    treat_as_long(monkeypatch)
    before, fits = threadpool_info(), []
    for count in (1, 3):
        monkeypatch.setattr(fold, "thread_count", lambda count=count: count)
        fits.append(es.regress(X=X, **MODELS["logistic"]))
    assert (fits[0].coef, fits[0].stderr) == (fits[1].coef, fits[1].stderr)
    assert threadpool_info() == before


def test_borrowed_data_is_checked(monkeypatch):
    treat_as_long(monkeypatch)
    mine = X.copy()
    fit, twin = (es.regress(X=given, y=COUNTS, family=es.Poisson()) for given in (mine, X))
    mine[5, 2] += 1
    assert fit.summary() == twin.summary()
    with pytest.raises(es.DataError, match="changed"):
        fit.residuals()


@pytest.mark.parametrize("seed", [0, 4, 7])
def test_a_rare_column_is_not_steered_onto_a_plateau(seed):
    """An InverseGaussian's likelihood levels off for large means, and a pilot with one rare row overshoots."""
    rng, n = np.random.default_rng(seed), 40_000
    rare, y = np.zeros(n), rng.wald(1, 3, n)
    drawn = search.spaced_rows(n, n // 16)[5]
    rare[np.r_[drawn, rng.integers(n, size=30)]], y[drawn] = 1, 0.08 + 0.02 * seed
    fit = es.regress(X=rare, y=y, family=es.InverseGaussian())
    assert fit.coef["x0"] == pytest.approx(np.log(y[rare == 1].mean() / y[rare == 0].mean()), abs=1e-3)
