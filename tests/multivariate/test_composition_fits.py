import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimand as es

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet([0.7, 2, 5], 150)
COUNTS = RNG.multinomial(RNG.integers(0, 40, 150), SHARES)


def scipy_loglik(x, alpha):
    if x.dtype.kind == "f":
        return stats.dirichlet(alpha).logpdf(x.T).sum()
    x = x[x.any(axis=1)]
    return stats.dirichlet_multinomial.logpmf(x, alpha, x.sum(axis=1)).sum()


@pytest.mark.parametrize("prior", [None, es.Gamma(2, 3)])
@pytest.mark.parametrize(("family", "x"), [(es.Dirichlet, SHARES), (es.DirichletMultinomial, COUNTS)])
def test_alpha_is_the_peak_of_scipys_density(family, x, prior):
    fit = es.fit(family(prior), x)
    alpha, steps = fit.dist.alpha, np.diag(1e-2 * fit.stderr["alpha"])

    def objective(a):
        return scipy_loglik(x, a) + (0 if prior is None else prior.to_scipy().logpdf(a).sum())

    def slopes(a):
        return np.array([objective(a + s) - objective(a - s) for s in steps]) / 2

    assert_allclose(fit.loglik, scipy_loglik(x, alpha))
    assert np.abs(slopes(alpha)).max() < 1e-6
    hessian = np.array([slopes(alpha + s) - slopes(alpha - s) for s in steps]) / 2
    assert_allclose(fit.cov, steps @ np.linalg.inv(-hessian) @ steps, rtol=1e-3)
    assert_allclose(es.fit(family(alpha), x).loglik, fit.loglik)
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@pytest.mark.parametrize("alpha", [[0.03, 0.05, 0.02], [0.1, 1e4], [1e9, 2e9, 5e9], np.linspace(0.2, 3, 200)])
def test_dirichlet_at_extremes(alpha):
    gammas = np.random.default_rng(0).gamma(alpha, size=(400, len(alpha)))
    fit = es.fit(es.Dirichlet(), gammas / gammas.sum(axis=1, keepdims=True))
    assert np.all(np.abs(fit.dist.alpha - alpha) < 4 * fit.stderr["alpha"])


def test_multinomial():
    fit, sums = es.fit(es.Multinomial(), COUNTS), COUNTS.sum(axis=0)
    assert_allclose(fit.dist.probs, sums / sums.sum())
    assert_allclose(fit.loglik, stats.multinomial.logpmf(COUNTS, COUNTS.sum(axis=1), fit.dist.probs).sum())
    assert_allclose(fit.stderr["probs"], np.sqrt(sums * (sums.sum() - sums) / sums.sum() ** 3))
    assert_allclose(es.fit(es.Multinomial(es.Dirichlet([2, 2])), [[3, 0]]).dist.probs, [0.8, 0.2])


def test_huge_counts_keep_their_digits():
    fit = es.fit(es.Multinomial(), [[10**13, 10**13]])
    assert_allclose(fit.loglik, -np.log(special.gamma(0.5) * 10**6.5), rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "x"), [(es.Dirichlet(), SHARES), (es.Multinomial(), COUNTS), (es.DirichletMultinomial(), COUNTS)]
)
def test_weights_are_repeats_and_incomplete_rows_are_left_out(model, x):
    weights = np.arange(151) % 4
    weighted = es.fit(model, np.r_[x, [[np.nan, 1, 1]]], weights=weights)
    repeated = es.fit(model, np.repeat(x, weights[:-1], axis=0))
    assert (weighted.n, weighted.n_missing) == (repeated.n, 1)
    assert_allclose(weighted.loglik, repeated.loglik)
    assert_allclose(weighted.cov, repeated.cov, rtol=1e-6)


@pytest.mark.parametrize("x", [[[5, 5, 4], [5, 4, 5], [4, 5, 5]], np.eye(3)])
def test_underdispersed_counts_reach_the_limit(x):
    fit = es.fit(es.DirichletMultinomial(), x)
    assert fit.at_limit
    assert_allclose(fit.dist.probs, 1 / 3)


@pytest.mark.parametrize(
    ("model", "x", "error", "message"),
    [
        (es.Dirichlet(), [[0.5, 0.5], [0, 1]], es.DataError, "row 1, column 0 is 0"),
        (es.Dirichlet(), [[40, 60], [30, 70]], es.DataError, "row 0 adds up to 100"),
        (es.Dirichlet(), [[0.3, 0.7]] * 5, es.NoEstimateError, "all the same"),
        (es.Multinomial(), [[1, 2], [1.5, 2]], es.DataError, "row 1, column 0 is 1.5"),
        (es.Multinomial(), [[1, -2]], es.DataError, "whole numbers"),
        (es.Multinomial(), [[1, np.inf]], es.DataError, "whole numbers"),
        (es.Multinomial(), [[1, np.nan]], es.DataError, "missing"),
        (es.Multinomial(), [[0, 0]], es.NoEstimateError, "zero"),
        (es.Multinomial(n=3), [[1, 2], [2, 2]], es.DataError, "row 1 adds up to 4"),
        (es.Multinomial(es.Dirichlet([0.5, 0.5])), [[3, 0]], es.NoEstimateError, "no mode"),
        (es.DirichletMultinomial(), [[1, 0, 2], [3, 0, 1]], es.NoEstimateError, "column 1 is always zero"),
        (es.DirichletMultinomial(), [[4, 0], [0, 3]], es.NoEstimateError, "one column"),
    ],
)
def test_clear_errors(model, x, error, message):
    with pytest.raises(error, match=message):
        es.fit(model, x)


def test_one_long_row_does_not_hide_overdispersion():
    counts = np.array([[0, 2], [1, 4], [0, 3], [1, 4], [108, 92]])
    a, b = np.meshgrid(*[np.geomspace(0.1, 1e3, 300)] * 2)
    best = stats.betabinom.logpmf(counts[:, 0], counts.sum(axis=1), a[..., None], b[..., None]).sum(axis=-1).max()
    assert es.fit(es.DirichletMultinomial(), counts).loglik == pytest.approx(best, abs=0.005)
