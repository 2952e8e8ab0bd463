"""A censored response is simulated with its censoring, so that it can be tested and bootstrapped."""

import numpy as np
import pytest
from scipy import stats

import estimand as es
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.recorded import drawn

STRESS = np.repeat([0.0, 1.0, 2.0], 20)
ENDS = np.repeat([0.5, 0.35, 0.1], 20)


def life_test(rng):
    lives = rng.weibull(1.5, 60) * np.exp(-1.2 * STRESS)
    data = es.Censored.right(np.minimum(lives, ENDS), lives < ENDS)
    return es.regress(X=STRESS[:, None], y=data, family=es.Weibull())


def test_each_stress_keeps_its_own_end():
    solution, rng = life_test(np.random.default_rng(0)).solution, np.random.default_rng(1)
    for _ in range(10):
        found = drawn(fitted(solution).plain, solution.given, fitted(solution).etas[0], rng)
        assert np.all(np.where(found.upper == np.inf, found.y == ENDS, found.y < ENDS))


def test_a_true_model_gets_uniform_pvalues():
    pvalues = [life_test(np.random.default_rng(seed)).gof(replicates=19, seed=seed).pvalue for seed in range(60)]
    assert stats.chisquare(np.bincount(np.rint(np.multiply(pvalues, 20) - 1).astype(int) // 4)).pvalue > 0.01


def test_a_wrong_family_is_rejected():
    rng = np.random.default_rng(0)
    x, limits = rng.uniform(0, 2, 400), rng.exponential(8, 400)
    lives = rng.lognormal(x, 1)
    data = es.Censored.right(np.minimum(lives, limits), lives < limits)
    assert es.regress(X=x[:, None], y=data, family=es.Weibull()).gof(replicates=49).pvalue == 0.02
    assert es.regress(X=x[:, None], y=data, family=es.LogNormal()).gof(replicates=49).pvalue > 0.05


Y = np.random.default_rng(2).gamma(4, np.exp(0.3 * STRESS))


@pytest.mark.parametrize(
    ("family", "data", "options"),
    [
        (es.LogNormal(), es.Censored(np.where(Y < 3, 0, Y), np.maximum(Y, 3)), {}),
        (es.Gamma(), es.Censored(np.floor(Y), np.floor(Y) + 1), {}),
        (es.Gamma(), es.Censored(np.where(Y < 5, 0, 5), np.where(Y < 5, 5, np.inf)), {"family": es.Gamma(shape=4)}),
        (es.Gamma(), es.Censored.left(np.maximum(np.rint(Y), 3), np.rint(Y) > 3), {"resolution": 1}),
        (es.Gamma(), es.Censored.right(np.minimum(Y, 8), Y < 8), {"truncated": (0.1, None), "weights": [1, 2] * 30}),
        (es.NegativeBinomial(), es.Censored.right(np.minimum(np.rint(Y), 8), np.rint(Y) < 8), {}),
    ],
)
def test_every_kind_of_censoring_is_bootstrapped_to_about_walds_interval(family, data, options):
    fit = es.regress(X=STRESS[:, None], y=data, **{"family": family} | options)
    found, expected = fit.confint(method="bootstrap", replicates=199)["x0"], fit.confint(method="wald")["x0"]
    np.testing.assert_allclose(found, expected, atol=0.3 * np.ptp(expected))
    assert fit.gof(replicates=19).failed == 0
