"""Every result with a likelihood answers to the same names."""

from collections.abc import Callable
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

rng = np.random.default_rng(4)
N = 60
x, y = np.linspace(0, 6, N), rng.normal(5, 2, N)
line = 1 + 2 * x + rng.normal(size=N)
table = pd.DataFrame({"a": y, "b": y + rng.normal(size=N)})
apart = np.r_[y[:20], y[20:] + 100]
labels = np.repeat(["p", "q", "r"], [10, 20, 30])
splits = rng.multinomial(8, [0.2, 0.3, 0.5], N)
shares = rng.dirichlet([2, 3], N)
field = np.sin(2 * x) + x + rng.normal(0, 0.2, N)
events = rng.poisson(rng.gamma(2, 3, N))
MEAN = y.mean(), y.std() / N**0.5
SLOPE = stats.linregress(x, line).slope, stats.linregress(x, line).stderr


def by_search(logpdf, start):
    """The first parameter's estimate and standard error."""

    def loss(p):
        return -logpdf(*p).sum()

    best = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10}).x
    steps = 1e-3 * np.eye(len(best))
    hessian = [
        [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b) for a in steps]
        for b in steps
    ]
    return best[0], np.linalg.inv(np.divide(hessian, 4e-6))[0, 0] ** 0.5


def by_known_kernel(design):
    """Generalised least squares, for the last column."""
    precision = np.linalg.inv(np.exp(-np.abs(x - x[:, None])) + 0.1 * np.eye(N))
    cov = np.linalg.inv(design.T @ precision @ design)
    return (cov @ design.T @ precision @ field)[-1], cov[-1, -1] ** 0.5


class Case(NamedTuple):
    result: Callable
    # A row of the frame, its estimate and standard error, and the same number as a question.
    row: str
    wanted: Callable
    question: Callable
    no_test: str | None = None
    tolerance: float = 1e-4


KNOWN = {"kernel": es.kernels.Matern12(variance=1, lengthscale=1), "noise_variance": 0.1}
CASES = {
    "family": Case(lambda: es.fit(es.Normal(), y), "mean", lambda: MEAN, lambda d: d.mean),
    "moments": Case(
        lambda: es.fit(es.Normal(), y, method="moments"), "mean", lambda: MEAN, lambda d: d.mean, None, 0.01
    ),
    "stream": Case(lambda: es.Online(es.Normal()).update(y).fit(), "mean", lambda: MEAN, lambda d: d.mean, "sketch"),
    "mixture": Case(
        lambda: es.fit(es.Mixture(es.Normal(), k=2), apart),
        "mean[0]",
        lambda: (y[:20].mean(), y[:20].std() / 20**0.5),
        lambda d: d.components[0].mean,
    ),
    "levels": Case(
        lambda: es.fit(es.Categorical(), labels),
        "probs[r]",
        lambda: (0.5, 0.5 / N**0.5),
        lambda d: d.probs[2],
        "exactly",
    ),
    "vectors": Case(lambda: es.fit(es.MultivariateNormal(), table), "mean[a]", lambda: MEAN, lambda d: d.mean[0]),
    "mixture of vectors": Case(
        lambda: es.fit(es.Mixture(es.MultivariateNormal(), k=2), table.assign(a=apart)),
        "mean[0, a]",
        lambda: (y[:20].mean(), y[:20].std() / 20**0.5),
        lambda d: d.components[0].mean[0],
    ),
    "counts": Case(
        lambda: es.fit(es.Multinomial(), splits),
        "probs[1]",
        lambda: (p := splits[:, 1].mean() / 8, (p * (1 - p) / (8 * N)) ** 0.5),
        lambda d: d.probs[1],
    ),
    "shares": Case(
        lambda: es.fit(es.Dirichlet(), shares),
        "alpha[0]",
        lambda: by_search(lambda a, b: stats.beta.logpdf(shares[:, 0], a, b), [2, 3]),
        lambda d: d.alpha[0],
    ),
    "regression": Case(lambda: es.regress("y ~ x", {"x": x, "y": line}), "x", lambda: SLOPE, lambda b: b["x"]),
    "curve": Case(
        lambda: es.fit_curve(lambda x, a, b: a + b * x, x, line, {"a": 0, "b": 1}), "b", lambda: SLOPE, lambda p: p["b"]
    ),
    "kriging": Case(
        lambda: es.krige(X=x, y=field, **KNOWN),
        "mean",
        lambda: by_known_kernel(np.ones((N, 1))),
        lambda p: p["mean"],
        "correlated",
    ),
    "steps": Case(
        lambda: es.RobbinsMonro(es.Normal(sd=2)).update(y).fit(),
        "mean",
        lambda: (y.mean(), 2 / N**0.5),
        lambda d: d.mean,
        "forget",
    ),
    "regression by steps": Case(
        lambda: es.OnlineRegression("y ~ x").update({"x": x, "y": line}).fit(),
        "x",
        lambda: SLOPE,
        lambda b: b["x"],
        "forget",
        0.03,
    ),
}


def check_names(result, case, no_test):
    frame, intervals = result.to_frame(0.9), result.confint(0.9)
    assert list(frame.columns[:4]) == ["estimate", "stderr", "low", "high"] and isinstance(result.params, dict)
    assert intervals.keys() == result.stderr.keys()
    value, error, low, high = frame.loc[case.row].iloc[:4]
    assert_allclose([value, error], case.wanted(), case.tolerance)
    name = case.row.partition("[")[0]
    assert error in np.ravel(result.stderr[name])
    assert low in np.ravel(intervals[name][0]) and high in np.ravel(intervals[name][1])
    # An exact interval for a level's share is wider by one row.
    assert_allclose(
        high - low - (name == "probs" and result.default_method == "calibrated") / getattr(result, "n", 1),
        2 * 1.645 * error,
        0.05,
    )
    asked = result.estimate(case.question, 0.9)
    assert_allclose([asked.value, asked.low, asked.high], [value, low, high], atol=0.2 * error)
    if no_test:
        with pytest.raises((TypeError, ValueError), match=no_test):
            result.gof()
    else:
        assert 0.05 < result.gof(replicates=19).pvalue <= 1


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_result_answers(case):
    check_names(result := case.result(), case, case.no_test)
    assert np.ravel(result.plot())[0].has_data()
    plt.close("all")


@pytest.mark.parametrize("name", ["family", "mixture", "vectors", "regression", "kriging"])
def test_a_loaded_result_answers(name, tmp_path):
    CASES[name].result().save(path := tmp_path / "result.json")
    check_names(es.load(path), CASES[name], CASES[name].no_test or "needs the data")


def test_a_frame_has_each_estimated_number_once():
    assert list(es.fit(es.MultivariateNormal(), table).to_frame().index[2:]) == ["cov[a, a]", "cov[a, b]", "cov[b, b]"]
    assert list(es.fit(es.Normal(sd=2), y).to_frame().index) == ["mean"]
    assert es.fit(es.Normal(5, 2), y).to_frame().shape == (0, 4)
    kernel = es.kernels.Matern32(lengthscale=[9, None])
    found = es.krige(X=pd.DataFrame({"u": y, "v": x}), y=field, kernel=kernel)
    assert found.to_frame(method="wald").loc["lengthscale[v]", "estimate"] == found.params["lengthscale"][1]
    assert "lengthscale[u]" not in found.to_frame(method="wald").index


def test_a_frame_has_a_trend():
    frame = es.krige("z ~ x", {"x": x, "z": field}, coords=["x"], **KNOWN).to_frame()
    value, error = by_known_kernel(np.c_[np.ones(N), x])
    assert_allclose(frame.loc["x"], [value, error, value - 1.96 * error, value + 1.96 * error], 1e-4)


def test_a_density_says_why_it_has_no_frame():
    with pytest.raises(TypeError, match="no parameters"):
        es.fit(es.KDE(), y).to_frame()


def test_a_learnt_prior_answers(tmp_path):
    es.empirical_bayes(events, exposure=np.full(N, 2)).save(path := tmp_path / "arms.json")
    found = es.load(path)
    wanted = by_search(lambda rate, shape: stats.nbinom.logpmf(events, shape, rate / (rate + 2)), [0.7, 2])
    assert_allclose([found.params["rate"], found.stderr["rate"]], wanted, 1e-3)
    low, high = found.confint(method="wald")["rate"]
    assert_allclose(np.log(high / low), 2 * 1.96 * wanted[1] / wanted[0], 1e-3)
    assert found.confint()["shape"][0] < 2 < found.confint()["shape"][1]
    assert_allclose(found.estimate(lambda prior: prior.mean).value, events.mean() / 2, 1e-6)
    assert found.gof(replicates=19).pvalue > 0.05
    with pytest.raises(es.NoEstimateError, match="no more than chance"):
        es.empirical_bayes([5, 5, 6], trials=[50, 50, 50]).confint()
