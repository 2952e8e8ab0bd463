"""What holds of groups and streams for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import MAY_REFUSE, must_answer

import estimand as es

OURS = (es.DataError, es.EstimationError)
FAMILIES = [
    es.Normal(3, 1),
    es.LogNormal(0, 2),
    es.Gamma(0.5, 1),
    es.Exponential(2),
    es.InverseGaussian(1, 2),
    es.Weibull(2, 1),
    es.Laplace(0, 1),
    es.Uniform(1, 2),
    es.Beta(2, 3),
    es.Poisson(0.7),
    es.Bernoulli(0.3),
    es.NegativeBinomial(4, 2),
    es.VonMises(1, 2),
]
MEMBERS = st.sampled_from(FAMILIES)
SEEDS = st.integers(0, 2**32 - 1)
ANY_VALUE = st.floats() | st.integers(-2, 5).map(float) | st.sampled_from([0.1, 0.7, 1e9, 1e9 + 1, 1e-200])


def drawn(member, seed):
    rng = np.random.default_rng(seed)
    length = rng.integers(6, 300)
    return member.sample(length, seed=rng), rng.integers(6, size=length), rng


def outcome(ask):
    """The log-likelihood, or NaN for one of our errors."""
    try:
        return ask().loglik
    except OURS:
        return np.nan


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-5)


@given(MEMBERS, SEEDS)
def test_groups_equal_their_own_fits_in_any_order_and_beat_the_truth(member, seed):
    x, keys, rng = drawn(member, seed)
    order = rng.permutation(len(x))
    table = es.fit(type(member), x[order], by=keys[order]).to_frame()
    assert_same(table.loglik, [outcome(lambda key=key: es.fit(type(member), x[keys == key])) for key in table.index])
    assert not np.any(table.loglik < np.bincount(keys, member.logpdf(x))[table.index] - 1e-6)
    assert np.isfinite(table.loglik[np.bincount(keys)[table.index] >= 20]).all()


@given(MEMBERS, SEEDS)
def test_weights_are_repeated_rows_and_merged_halves_are_the_whole(member, seed):
    x, keys, rng = drawn(member, seed)
    weights, cut, model = rng.integers(1, 4, len(x)), rng.integers(len(x)), type(member)()
    expected = es.fit(model, np.repeat(x, weights), by=np.repeat(keys, weights)).to_frame()
    first, second = (es.Online(model).update(x[s], weights[s], keys[s]) for s in (slice(cut), slice(cut, None)))
    first.state()  # the other's rows are still waiting
    for groups in es.fit(model, x, weights=weights, by=keys), second.merge(first).fit():
        assert_same(groups.to_frame()[["n", "loglik"]], expected[["n", "loglik"]])


@given(st.sampled_from([es.Normal, es.Laplace, es.Gumbel]), SEEDS, st.integers(-40, 40), st.sampled_from([0, 2**30]))
def test_units_and_offsets_do_not_matter(family, seed, power, offset):
    x, keys, _ = drawn(es.Normal(0, 1), seed)
    x, unit = np.round(x * 1024) / 1024, 4.0**power
    expected, moved = es.fit(family, x, by=keys).to_frame(), (x + offset) * unit
    for groups in es.fit(family, moved, by=keys), es.Online(family).update(moved, by=keys).fit():
        table = groups.to_frame()
        np.testing.assert_allclose(table.loglik + table.n * np.log(unit), expected.loglik, atol=1e-3)


@must_answer([(es.Weibull(2, 1), [(value, value % 2) for value in range(1, 13)])])
@given(
    MEMBERS, st.lists(st.tuples(ANY_VALUE, st.sampled_from([0, 1, 2, 3, 4, None])), min_size=1, max_size=30), MAY_REFUSE
)
def test_any_groups_are_fitted_or_refused_as_they_would_be_alone(member, rows, may_refuse):
    x, keys = np.array([value for value, _ in rows] + [1.0]), [key for _, key in rows] + [0]
    table = es.fit(type(member), x, by=keys).to_frame()
    assert np.array_equal(np.isfinite(table.loglik), table.error.isna())
    alone = [outcome(lambda key=key: es.fit(type(member), x[np.equal(keys, key)])) for key in table.index]
    assert np.array_equal(np.isnan(table.loglik), np.isnan(alone))
    assert may_refuse or np.isfinite(alone).all()


@must_answer((member, member.sample((3, 10), seed=0).tolist(), key) for member in FAMILIES for key in (None, "key"))
@given(MEMBERS, st.lists(st.lists(ANY_VALUE, max_size=5), max_size=6), st.sampled_from([None, "key"]), MAY_REFUSE)
def test_any_stream_gives_a_sound_fit_of_the_batches_that_it_took(member, batches, key, may_refuse):
    stream, taken = es.Online(type(member)), []
    for batch in batches:
        try:
            stream.update(np.array(batch), by=key)
        except es.DataError:
            assert may_refuse
            continue
        taken += batch
    assert (stream.n, stream.n_missing) == (np.isfinite(taken).sum(), np.isnan(taken).sum())
    try:
        found = stream.fit()
    except OURS:
        assert may_refuse
        return
    assert may_refuse or not key or list(found) == [key]
    for fit in found.values() if key else [found]:
        assert np.isfinite([fit.loglik, *fit.params.values()]).all()


@given(st.sampled_from([es.MultivariateNormal(), es.MultivariateT(df=5), es.Dirichlet(), es.Multinomial()]), SEEDS)
def test_streams_of_tables_merge_in_any_order(model, seed):
    rng = np.random.default_rng(seed)
    x = rng.dirichlet([2, 3, 4], 40)
    x = rng.multinomial(9, x) if type(model) is es.Multinomial else x if type(model) is es.Dirichlet else np.log(x)
    weights, (first, second) = rng.integers(3, size=40), np.split(rng.permutation(40), [rng.integers(41)])
    stream = (
        es.Online(model).update(x[first], weights[first]).merge(es.Online(model).update(x[second], weights[second]))
    )
    assert stream.fit().loglik == pytest.approx(es.fit(model, np.repeat(x, weights, axis=0)).loglik, abs=1e-5)
