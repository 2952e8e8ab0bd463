import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import estimand as es

DIST = es.Mixture([es.Normal(0, 1), es.Gamma(20, 2)], [0.3, 0.7])
PARTS = stats.norm(0, 1), stats.gamma(20, scale=0.5)
X = np.array([-3.0, 0.5, 4, 12])


def mixed(method, x):
    return 0.3 * getattr(PARTS[0], method)(x) + 0.7 * getattr(PARTS[1], method)(x)


def test_is_a_distribution():
    for method in ("pdf", "cdf", "sf"):
        assert_allclose(getattr(DIST, method)(X), mixed(method, X))
    assert_allclose(DIST.logcdf(60), -mixed("sf", 60))
    for q in (np.array([1e-200, 0.3, 0.9]), np.linspace(0.01, 0.99, 50)):
        assert_allclose(mixed("cdf", DIST.quantile(q)), q)
    assert_allclose([DIST.mean, DIST.variance], [7, 0.3 + 0.7 * 105 - 49])
    assert_allclose(DIST.entropy, integrate.quad(lambda x: -mixed("pdf", x) * np.log(mixed("pdf", x)), -10, 40)[0])
    assert stats.kstest(DIST.sample(3000, seed=0), lambda x: mixed("cdf", x)).pvalue > 0.01
    assert (
        pickle.loads(pickle.dumps(DIST))
        == DIST
        == eval(repr(DIST), {name: getattr(es, name) for name in ("Mixture", "Normal", "Gamma")})
    )


def test_responsibilities_and_classes():
    assert_allclose(DIST.responsibilities(X)[:, 0], 0.3 * PARTS[0].pdf(X) / mixed("pdf", X))
    assert_array_equal(DIST.classify([-1, 9, np.nan]), [0, 1, -1])


def test_zero_inflation():
    dist = es.Mixture([es.Poisson(0), es.Poisson(3)], [0.25, 0.75])
    assert_allclose(dist.pdf([0, 2]), [0.25, 0] + 0.75 * stats.poisson.pmf([0, 2], 3))
    assert_array_equal(dist.quantile([0.2, 0.5, 0.99]), stats.poisson.ppf([0.01, 0.25 / 0.75, 0.74 / 0.75], 3))


def test_on_a_circle():
    dist = es.Mixture([es.VonMises(23, 8, period=24), es.VonMises(3, 8, period=24)], [0.5, 0.5])
    assert_allclose(dist.mean, 1)
    assert_allclose(dist.probability(22, 2), integrate.quad(dist.pdf, -2, 2)[0])


def test_marginal_and_conditional():
    parts = [es.MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]]), es.MultivariateNormal([3, 1], [[2, -1], [-1, 1]])]
    dist = es.Mixture(parts, [0.4, 0.6])
    point = [1.0, 0.3]
    joint = sum(w * stats.multivariate_normal.pdf(point, p.mean, p.cov) for w, p in zip([0.4, 0.6], parts, strict=True))
    marginal = 0.4 * stats.norm.pdf(1) + 0.6 * stats.norm.pdf(1, 3, 2**0.5)
    assert_allclose(
        [dist.pdf(point), dist.marginal(0).pdf(1), dist.condition({0: 1}).pdf([0.3])],
        [joint, marginal, joint / marginal],
    )
    assert_allclose(np.cov(dist.sample(200_000, seed=0).T), dist.cov, atol=0.03)
    assert_array_equal(dist.classify([[0, 0], [4, 0]]), [0, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: es.Mixture(es.Normal()), "how many components"),
        (lambda: es.Mixture(es.Normal(), k=0), "k must be"),
        (lambda: es.Mixture([es.Normal()] * 2, k=3), "do not agree"),
        (lambda: es.Mixture(es.Normal(), [0.5, 0.6]), "add up to 1"),
        (lambda: es.Mixture([es.Normal(), es.Poisson()]), "all discrete or all continuous"),
        (lambda: es.Mixture([es.Normal(), es.VonMises()]), "circle"),
        (lambda: es.Mixture([es.Normal(), es.MultivariateNormal()]), "all be of numbers"),
        (lambda: es.Mixture(es.Normal(), k=2, tied="rate"), "can be tied only"),
        (lambda: es.Mixture(es.KDE(), k=2), "must be a family"),
    ],
)
def test_bad_models(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
