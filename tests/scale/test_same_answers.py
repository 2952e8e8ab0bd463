"""Files and a cluster of processes give what the same rows give in memory."""

import numpy as np
import pytest

import estimand as es

FITS = {
    "normal": lambda d: es.fit(es.Normal(), d["gappy"]),
    "weighted gamma": lambda d: es.fit(es.Gamma(), d["life"], weights=d["weight"]),
    "weibull": lambda d: es.fit(es.Weibull(), d["life"]),
    "prior": lambda d: es.fit(es.Normal(mean=es.Normal(0, 0.01)), d["life"]),
    "laplace": lambda d: es.fit(es.Laplace(), d["gappy"]),
    "counts": lambda d: es.fit(es.NegativeBinomial(), d["claims"]),
    "arithmetic": lambda d: es.fit(es.Logistic(), np.log(d["life"] * 60), weights=d["region"] == "south"),
    "censored": lambda d: es.fit(es.Weibull(), es.Censored.right(d["time"], d["failed"]), truncated=(d["entry"], None)),
    "mixture": lambda d: es.fit(es.Mixture(es.Normal(), k=2), d["a"]),
    "multivariate": lambda d: es.fit(es.MultivariateNormal(), d[["a", "b"]], weights=d["weight"]),
    "gaps": lambda d: es.fit(es.MultivariateNormal(), d[["x", "gappy"]]),
    "joint mixture": lambda d: es.fit(es.Mixture(es.MultivariateNormal(), k=2), d[["a", "b"]]),
    "tied with gaps": lambda d: es.fit(es.Mixture(es.MultivariateNormal(), k=2, tied="cov"), d[["a", "gappy"]]),
    "labels": lambda d: es.fit(es.Categorical(), d["region"], weights=d["weight"]),
}


@pytest.mark.parametrize("name", FITS)
def test_fit(name, lazy, in_memory):
    found, expected = FITS[name](lazy), in_memory(FITS[name])
    assert (found.n, found.n_missing) == (expected.n, expected.n_missing)
    assert found.loglik == pytest.approx(expected.loglik, abs=0.01)
    for key, error in expected.stderr.items():
        if key in expected.params:
            assert np.all(np.abs(found.params[key] - expected.params[key]) <= 2e-3 * error), key
        assert found.stderr[key] == pytest.approx(error, rel=1e-3), key


def test_select(lazy, frame):
    candidates = [es.Gamma, es.Weibull, es.LogNormal, es.Exponential, es.Poisson]
    found, expected = (es.select(data["life"], candidates) for data in (lazy, frame))
    assert [fit.bic for fit in found.fits] == pytest.approx([fit.bic for fit in expected.fits], abs=0.02)
    assert found.skipped == expected.skipped
    assert isinstance(es.select(lazy["region"]).best.dist, es.Categorical)


def test_densities(lazy, frame):
    found, expected = (es.fit(es.Histogram(), data["life"]).dist for data in (lazy, frame))
    assert np.array_equal(found.counts, expected.counts)
    found, expected = (es.fit(es.Histogram(), data[["x", "gappy"]], weights=data["weight"]) for data in (lazy, frame))
    assert found.n == expected.n and found.dist == expected.dist
    found, expected = (es.fit(es.KDE(), data["life"] ** 6).dist for data in (lazy, frame))
    assert found.bandwidth == pytest.approx(expected.bandwidth, rel=1e-6)
    grid = np.quantile(frame["life"] ** 6, [0.01, 0.3, 0.7, 0.99])
    assert found.pdf(grid) == pytest.approx(expected.pdf(grid), rel=1e-5)


def test_cross_validation_streams(logs, frame):
    found, expected = (es.select(data["life"], [es.Gamma, es.Weibull], "cv") for data in (logs, frame))
    assert isinstance(found.best.dist, es.Weibull)
    # The folds differ, which moves a score by about the number of parameters.
    assert found.to_frame()["cv"].tolist() == pytest.approx(expected.to_frame()["cv"].tolist(), abs=10)
