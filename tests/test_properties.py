"""What holds of any fit, on data that Hypothesis makes up."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from members import MEMBERS
from numpy.testing import assert_allclose

import estimand as es
from estimand.data.rows import Rows
from estimand.data.statistics import LOG_GAP, LOG_MOMENTS, MOMENTS, Direction

BUILT_IN = st.sampled_from([member for member in MEMBERS if type(member.dist).__module__.count(".") == 2])
SEEDS = st.integers(0, 2**32 - 1)
ANY_NUMBERS = st.lists(st.floats() | st.integers(-3, 30) | st.floats(0, 10) | st.none(), max_size=12)


@settings(max_examples=400)
@given(BUILT_IN, ANY_NUMBERS, st.booleans())
def test_any_input_gives_a_sound_fit_or_one_of_our_errors(member, values, censor):
    try:
        data = es.Censored.right(values, np.arange(len(values)) % 3 > 0) if censor else values
        fit = es.fit(member.model, data)
        numbers = [fit.loglik, *fit.params.values(), *fit.stderr.values()]
    except (es.DataError, es.EstimationError) as error:
        assert str(error)
    else:
        assert np.isfinite(numbers).all()


@settings(max_examples=100)
@given(BUILT_IN, st.integers(100, 400), SEEDS)
def test_no_fit_is_less_likely_than_the_truth_and_order_does_not_matter(member, n, seed):
    x = member.dist.sample(n, seed)
    fit = es.fit(member.model, x)
    assert fit.loglik >= member.scipy_logpdf(x).sum() - 1e-9
    assert_allclose(es.fit(member.model, np.sort(x)).loglik, fit.loglik, atol=1e-7)


@given(st.sampled_from([MOMENTS, LOG_MOMENTS, LOG_GAP, Direction(24.0)]), st.integers(1, 49), SEEDS)
def test_merged_parts_equal_the_whole(statistic, cut, seed):
    rng = np.random.default_rng(seed)
    rows = Rows(rng.gamma(5, 1, 50), weights=rng.uniform(0.1, 3, 50))
    merged = statistic.merge(statistic.of(rows.take(slice(cut))), statistic.of(rows.take(slice(cut, None))))
    assert_allclose(merged, statistic.of(rows), rtol=1e-12)
