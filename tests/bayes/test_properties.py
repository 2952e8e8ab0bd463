"""What holds for every univariate posterior."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from refusals import MAY_REFUSE, must_answer

import estimand as es

quick = settings(
    max_examples=15, deadline=None, derandomize=True, database=None, phases=[Phase.explicit, Phase.generate]
)
WIDE = es.LogNormal(0, 1)
MODELS = [
    es.Poisson(es.Gamma(2, 1)),
    es.Geometric(es.Beta(2, 3)),
    es.Binomial(40, es.Beta(1, 1)),
    es.Exponential(mean=es.InverseGamma(3, 2)),
    es.Gamma(2, es.Gamma(2, 1)),
    es.Normal(es.Normal(0, 5), 2),
    es.Normal(3, precision=es.Gamma(2, 2)),
    es.Weibull(WIDE, WIDE),
    es.Laplace(es.Normal(0, 9), 3),
    es.NegativeBinomial(WIDE, WIDE),
]
JEFFREYS = [es.Normal(), es.Logistic(), es.Gumbel(), es.Uniform(), es.Laplace(scale=None)]


@quick
@given(
    st.sampled_from(MODELS), st.lists(st.tuples(st.integers(1, 40), st.integers(0, 3)), max_size=8), st.integers(0, 8)
)
def test_order_batches_and_weights_do_not_matter(model, rows, cut):
    x, weights = np.reshape(rows, (-1, 2)).astype(int).T
    whole = es.posterior(model, np.repeat(x, weights)[::-1])
    parts = es.posterior(model, x[:cut], weights=weights[:cut]).updated(x[cut:], weights=weights[cut:])
    tolerance = 1e-9 if whole.exact else 3e-3
    assert parts.log_evidence == pytest.approx(whole.log_evidence, abs=tolerance)
    for name, marginal in whole.params.items():
        assert parts.params[name].cdf(marginal.median) == pytest.approx(0.5, abs=tolerance)


@quick
@given(st.sampled_from(MODELS), st.lists(st.integers(1, 40), min_size=1, max_size=8))
def test_the_evidence_is_the_product_of_predictions(model, x):
    before, after = es.posterior(model, x[1:]), es.posterior(model, x)
    if (predicted := before.predictive.logpdf(x[0])) > -12:
        # Importance sampling predicts from 8,192 draws.
        tolerance = 1e-9 if before.exact else 0.01 if "nodes" in before.diagnostics else 0.03
        assert after.log_evidence - before.log_evidence == pytest.approx(predicted, abs=tolerance)


@quick
@given(st.sampled_from(JEFFREYS), st.integers(0, 99), st.integers(-60, 60), st.sampled_from([0, 1e3, -1e8]))
def test_units_and_offsets_do_not_matter(model, seed, power, offset):
    x, unit = np.random.default_rng(seed).normal(size=7), 10.0**power
    plain, moved = (es.posterior(model, values, prior="jeffreys") for values in (x, (x + offset) * unit))
    name = model.holes[0]
    expected, found = plain.params[name], moved.params[name]
    assert [found.mean / unit - offset, found.sd / unit] == pytest.approx([expected.mean, expected.sd], abs=0.01)


@quick
@must_answer((model, [1, 3, 2, 7, 4]) for model in MODELS + JEFFREYS)
@given(
    st.sampled_from(MODELS + JEFFREYS),
    st.lists(st.floats(-1e100, 1e100) | st.just(np.nan) | st.integers(0, 3), max_size=5),
    MAY_REFUSE,
)
def test_any_data_gives_intervals_or_one_of_our_errors(model, x, may_refuse):
    try:
        post = es.posterior(model, x, prior=None if model.priors else "jeffreys")
    except (es.DataError, es.EstimationError):
        assert may_refuse
        return
    assert all(low <= high for low, high in post.interval().values())
    assert not (model.priors and np.isnan(post.log_evidence))
