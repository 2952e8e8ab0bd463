import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng = np.random.default_rng(0)
X = np.r_[rng.normal(0, 1, 120), rng.normal(4, 1.5, 80)]
TABLE = np.c_[X, X + rng.normal(size=200)]
START = es.Mixture([es.Normal(-1, 2), es.Normal(1, 2)], [0.5, 0.5])


def test_the_steps_are_the_textbooks():
    path = es.fit(es.Mixture(es.Normal(), k=2), X, method="em", start=START).path(max_iter=5)
    weights, means, sds = np.array([[0.5, 0.5], [-1, 1], [2, 2]])
    for _, row in path.to_frame().iterrows():
        joint = weights * stats.norm.pdf(X[:, None], means, sds)
        assert_allclose(row, [np.log(joint.sum(1)).sum(), *weights, *means, *sds])
        shares = joint / joint.sum(1, keepdims=True)
        weights, means = shares.mean(0), X @ shares / shares.sum(0)
        sds = np.sqrt((shares * (X[:, None] - means) ** 2).sum(0) / shares.sum(0))
    assert list(path.steps) == [0, 1, 2, 3, 4, 5] and "below the fit's own maximum" in path.summary()


def test_a_step_fills_gaps_as_the_textbook_does():
    gappy = np.where(np.arange(200)[:, None] % 3 * [0, 1] == 1, np.nan, TABLE)
    start = es.MultivariateNormal([0, 1], [[2, 1], [1, 3]])
    after = es.fit(es.MultivariateNormal(), gappy).path(start).dists[1]
    lacks = np.isnan(gappy[:, 1])
    filled = np.c_[X, np.where(lacks, 1 + X / 2, gappy[:, 1])]
    assert_allclose(after.mean, filled.mean(0))
    assert_allclose(after.cov, np.cov(filled.T, bias=True) + np.diag([0, 2.5 * lacks.mean()]))


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (es.Mixture(es.Normal(), k=range(1, 4)), X),
        (es.Mixture(es.Gamma(), k=2), es.Censored.right(np.minimum(X, 6) + 5, X < 6)),
        (es.Mixture(es.Poisson(), k=2), rng.poisson([1, 7] * 80)),
        (es.Mixture(es.MultivariateNormal(), k=2), TABLE),
        (es.MultivariateT(df=4), TABLE),
    ],
)
def test_the_path_climbs_to_the_fit(model, data):
    fit = es.fit(model, data)
    frame = (path := fit.path()).to_frame()
    assert np.all(np.diff(frame["loglik"]) > -1e-9) and len(frame) > 5 and not path.notes
    assert_allclose(frame["loglik"].iloc[-1], fit.loglik, atol=1e-5)
    estimates = fit.to_frame(method="wald")["estimate"]
    assert_allclose(frame.iloc[-1][estimates.index], estimates, rtol=1e-3, atol=1e-3)
    assert_allclose(path.plot(parameter="loglik").lines[0].get_ydata(), frame["loglik"])


def test_pictures_and_refusals(tmp_path):
    fit = es.fit(es.Mixture(es.Normal(), k=2), X)
    path = fit.path(START)
    assert [len(panel.lines) for panel in path.plot()] == [1, 2, 2, 2]
    assert len(path.plot(parameter="mean[1]").lines) == 1
    first = path.plot("density").lines[0]
    assert_allclose(first.get_ydata(), START.pdf(first.get_xdata()))
    with pytest.raises(ValueError, match="same 2 families"):
        fit.path(es.Normal(0, 1))
    with pytest.raises(ValueError, match="max_iter"):
        fit.path(max_iter=0)
    spike = es.Mixture([es.Normal(X.max(), 1e-3), es.Normal(1, 2)], [0.01, 0.99])
    assert "collapses" in fit.path(spike).notes[0]
    fit.save(file := tmp_path / "fit.json")
    with pytest.raises(ValueError, match="data"):
        es.load(file).path()
    assert_allclose(es.load(file, data=X).path().objective["loglik"][:5], fit.path().objective["loglik"][:5], rtol=1e-6)
