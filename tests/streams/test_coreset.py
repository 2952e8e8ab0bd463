import numpy as np
import pytest

import estimand as es
from estimand.data.coreset import thinned
from estimand.data.rows import Rows


def test_thinning_keeps_the_moments_and_a_rare_cluster():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(3, 20_000)), rng.normal(50, 1, (3, 12))] * [[1], [1e-6], [1e6]]
    weights = rng.gamma(2, 1, x.shape[1])
    kept = thinned(Rows(x, weights=weights), 2000)
    assert len(kept) <= 2000
    assert kept.weights.sum() == pytest.approx(weights.sum())
    assert kept.weights[kept.x[0] > 25].sum() == pytest.approx(weights[-12:].sum(), rel=0.01)
    np.testing.assert_allclose(*(np.cov(r.x, aweights=r.weights, ddof=0) for r in (kept, Rows(x, None, weights))), 1e-3)


@pytest.mark.parametrize("order", ["cluster", "column"])
def test_a_long_mixture_of_vectors_is_right_in_any_order(order):
    rng, model = np.random.default_rng(0), es.Mixture(es.MultivariateNormal(), k=3)
    x = rng.normal(size=(420_000, 2)) + np.repeat([[0, 0], [4, 1], [1, 5]], [250_000, 140_000, 30_000], axis=0)
    stream = es.Online(model)
    for part in np.array_split(x if order == "cluster" else x[np.argsort(x[:, 0])], 14):
        stream.update(part)
    found, exact = stream.fit(), es.fit(model, x)
    assert "sketch" in found.notes[-1]
    assert (found.n, found.loglik) == pytest.approx((len(x), exact.loglik), rel=1e-4)
    for name, error in exact.stderr.items():
        assert np.all(np.abs(found.params[name] - exact.params[name]) < 0.3 * error)
        assert found.stderr[name] == pytest.approx(error, rel=0.1)


def test_thinning_is_not_taken_for_another_component():
    x = np.random.default_rng(0).normal(size=(400_000, 6))
    normal, two = es.MultivariateNormal(), es.Mixture(es.MultivariateNormal(), k=2)
    assert es.Online(normal, sketch=True).update(x).select([normal, two]).names[0] == "MultivariateNormal"


def test_a_widened_mixture_has_standard_errors_that_cover_the_truth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400_000, 8)) + (rng.random((400_000, 1)) < 0.3)
    found = es.Online(es.Mixture(es.MultivariateNormal(), k=(1, 2))).update(x).fit()
    assert found.ranking.names[0] == "k=2"
    assert any("widened" in note for note in found.notes)
    assert abs(found.dist.weights.min() - 0.3) < 3 * found.stderr["weights"][0] < 0.01
