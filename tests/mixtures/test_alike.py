"""Stacked components against the mixture's own traced formulas."""

import numpy as np
import pytest

import estimand as es
from estimand.data.reading import read_sample
from estimand.families.flat import flatten
from estimand.methods.mixture.univariate.louis import LouisLikelihood
from estimand.methods.mixture.univariate.space import UnivariateSpace

X = np.random.default_rng(0).gamma(4, 2, 80)


@pytest.mark.parametrize(
    ("part", "data", "resolution"),
    [
        (es.Normal(), X, None),
        (es.Normal(), X.round(), 1.0),
        (es.StudentT(df=4), X, None),
        (es.Gamma(), X, None),
        (es.Poisson(), X.round(), None),
        (es.Weibull(), es.Censored.right(np.minimum(X, 10), X < 10), None),
    ],
)
@np.errstate(all="ignore")
def test_the_derivatives_are_those_of_the_whole_mixture(part, data, resolution):
    space = UnivariateSpace(flatten(es.Mixture(part, k=3)), read_sample(data, None, None, resolution))
    assert space.stacked
    point = np.random.default_rng(1).uniform(0.5, 2, space.likelihood.size)
    found = LouisLikelihood(space.likelihood.problem, space.component)(point)
    for ours, plain in zip(found, space.likelihood(point), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-8, atol=1e-8)
