"""A numerical posterior's predictive distribution keeps its family's masses, and its circle."""

import numpy as np
from numpy.testing import assert_allclose

import estimand as es


def test_the_mass_at_zero_is_in_the_cdf():
    model = es.ZeroInflated(es.Gamma(shape=2, rate=1), zero=es.Beta(1, 1))
    predictive = es.posterior(model, [0, 0, 0, 1.2, 0.4, 2.5, 3.1, 1.9]).predictive
    # Laplace's rule of succession.
    assert_allclose([predictive.cdf(0), predictive.probability(0, 0), predictive.sf(0)], [0.4, 0.4, 0.6], rtol=1e-4)
    assert predictive.quantile(0.3) == 0


def test_the_cured_never_fail():
    model = es.Cured(es.Exponential(rate=1), cured=es.Beta(1, 1))
    times = np.array([0.5, 1.0, 2.0, 0.3, 50, 50, 50, 50])
    predictive = es.posterior(model, es.Censored(times, np.where(times == 50, np.inf, times))).predictive
    assert_allclose(predictive.mass_at_infinity(), 0.5, rtol=1e-4)
    assert_allclose(predictive.quantile([0.25, 0.9]), [np.log(2), np.inf], rtol=1e-3)


def test_an_arc_may_pass_through_zero():
    model = es.VonMises(mean=0, kappa=es.Gamma(2, 1), period=24)
    predictive = es.posterior(model, [23.5, 0.4, 1.2, 22.0, 0.1, 2.5]).predictive
    # It is symmetric about midnight.
    assert_allclose(predictive.probability([23, -1, 18], [1, 1, 6]), 2 * predictive.cdf([1, 1, 6]))
