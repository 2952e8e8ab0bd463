"""Mixtures of regressions, against a direct search from the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

RNG, N = np.random.default_rng(0), 500
X, Z = RNG.normal(size=(2, N))
LINES, ODDS = np.array([[0.5, 0.6], [2.0, -0.5], [3.0, 0.3]]), np.array([[0.2, 1.5], [0, -1.0]])


def joint(v, y):
    """A row for each component."""
    weights = special.softmax(np.r_[v[6:].reshape(2, 2) @ [np.ones(N), Z], [np.zeros(N)]], axis=0)
    return weights * stats.poisson.pmf(y, np.exp(v[:6].reshape(3, 2) @ [np.ones(N), X]))


TRUE = (special.softmax(np.r_[ODDS @ [np.ones(N), Z], [np.zeros(N)]], axis=0).cumsum(axis=0) < RNG.random(N)).sum(
    axis=0
)
TABLE = pd.DataFrame({"x": X, "z": Z, "y": RNG.poisson(np.exp(LINES[TRUE, 0] + LINES[TRUE, 1] * X))})


def test_weights_are_a_multinomial_logit_and_k_is_chosen():
    best = optimize.minimize(lambda v: -np.log(joint(v, TABLE["y"]).sum(axis=0)).sum(), np.r_[LINES, ODDS].ravel())
    table = pd.concat([TABLE, pd.DataFrame({"y": [1]})], ignore_index=True)
    fit = es.regress("y ~ x", table, es.Mixture(es.Poisson(), k=range(1, 5), weights="~ z"))
    assert (fit.ranking.names[0], fit.n_params) == ("k=3", 10)
    assert_allclose([*fit.coef.values(), fit.loglik], [*best.x, -best.fun], atol=1e-3)
    expected = joint(best.x, TABLE["y"])
    assert_allclose(fit.responsibilities()[:-1], (expected / expected.sum(axis=0)).T, atol=1e-3)
    assert np.mean(fit.classify()[:-1] == TRUE) > 0.85 and fit.classify()[-1] == -1
    assert fit.ranking["k=1"].loglik == pytest.approx(es.regress("y ~ x", TABLE, es.Poisson()).loglik)


@pytest.mark.parametrize("tied", [None, "sd"])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_beats_a_climb_from_the_truth(seed, tied):
    rng = np.random.default_rng(seed)
    lines, design = 1.5 * rng.normal(size=(3, 3)), np.c_[np.ones(N), X, Z]
    y = rng.normal(np.vecdot(lines[rng.integers(3, size=N)], design), 0.5)

    def loss(v):
        each = stats.norm.pdf(y, v[:9].reshape(3, 3) @ design.T, np.exp(v[11:])[:, None])
        return -np.log(special.softmax([0, *v[9:11]]) @ each).sum()

    best = optimize.minimize(loss, [*lines.ravel(), 0, 0, *[-0.7] * (1 if tied else 3)])
    assert es.regress("y ~ x + z", TABLE.assign(y=y), es.Mixture(es.Normal(), k=3, tied=tied)).loglik > -best.fun - 1e-4


def test_refusals():
    apart = TABLE.assign(y=np.where(Z > 0, 9 + X, -X) + 0.3 * RNG.normal(size=N))
    with pytest.raises(es.NoEstimateError, match="covariates of the weights"):
        es.regress("y ~ x", apart, es.Mixture(es.Normal(), k=2, weights="~ z"))
    with pytest.raises(ValueError, match="criterion chooses"):
        es.regress("y ~ x", TABLE, es.Poisson(), criterion="aic")
    with pytest.raises(TypeError, match=r"es\.Mixture"):
        es.regress("y ~ x", TABLE, es.Poisson()).responsibilities()


def test_every_k_has_the_same_rows():
    table = TABLE.assign(z=TABLE["z"].mask(TABLE.index % 3 == 0))
    model = es.Mixture(es.Poisson(), k=range(1, 3), weights="~ z")
    gaps, whole = (es.regress("y ~ x", own, model).ranking for own in (table, table.dropna()))
    assert [fit.n for fit in gaps.fits] == [len(table.dropna())] * 2
    assert_allclose(gaps.scores, whole.scores)
