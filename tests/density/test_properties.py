"""What must hold for any density and any data."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from refusals import MAY_REFUSE, must_answer

import estimand as es
from estimand.families.density.kernels import KERNELS

quick = settings(max_examples=int(os.environ.get("EXAMPLES", 20)), deadline=None, derandomize=True, database=None)
seeds, widths = st.integers(0, 2**32), st.sampled_from([1, 1, 2, 3])
kernels = st.sampled_from(list(KERNELS))
models = st.one_of(
    st.builds(es.KDE, st.sampled_from(["sj", "cv", "scott", "silverman"]), kernels),
    st.builds(es.Histogram, st.sampled_from(["auto", "fd", "doane", "cv", "blocks", 7])),
    st.just(es.KNN()),
)


def drawn(seed, width, rows=None):
    rng = np.random.default_rng(seed)
    shape = (rows or rng.integers(30, 300), width)
    x = [rng.normal(size=shape), rng.standard_t(1.5, shape), rng.lognormal(size=shape)][rng.integers(3)]
    return rng, (x + 8 * rng.integers(2) * rng.integers(2, size=(len(x), 1))).squeeze()


@quick
@given(seeds, widths, models, st.integers(-60, 60))
def test_units_offsets_and_row_order_do_not_matter(seed, width, model, power):
    rng, x = drawn(seed, width)
    unit, at = 10.0**power, x + rng.normal(0, 0.01, x.shape)
    plain, moved = (es.fit(model, rows).dist for rows in (x, unit * (x[::-1] + 1000)))
    assert_allclose(moved.pdf(unit * (at + 1000)) * unit**width, plain.pdf(at), rtol=2e-3)


@quick
@given(seeds, widths, models)
def test_weights_are_repeated_rows(seed, width, model):
    rng, x = drawn(seed, width)
    counts = rng.integers(4, size=len(x))
    weighted, repeated = es.fit(model, x, weights=counts).dist, es.fit(model, x.repeat(counts, axis=0)).dist
    assert_allclose(weighted.pdf(x), repeated.pdf(x), rtol=1e-5)


@quick
@given(seeds, widths, kernels, st.sampled_from([0.03, 0.3, 3]), st.sampled_from([200, 3000, 40_000]))
def test_many_points_at_once_agree_with_each_alone(seed, width, kernel, bandwidth, rows):
    rng, x = drawn(seed, width, rows)
    dist, at = es.fit(es.KDE(bandwidth, kernel), x).dist, x[:400] + bandwidth * rng.normal(size=x[:400].shape)
    together = dist.pdf(at)
    assert_allclose(together[:8], [dist.pdf(place) for place in at[:8]], rtol=0, atol=1e-4 * together.max())


@quick
@given(seeds, widths)
def test_the_histograms_of_halves_add_up(seed, width):
    x = drawn(seed, width)[1]
    whole = es.fit(es.Histogram(), x).dist
    halves = [es.fit(es.Histogram(whole.edges), half).dist.counts for half in (x[:15], x[15:])]
    assert_allclose(sum(halves), whole.counts)


numbers = st.one_of(st.integers(-2, 2).map(float), st.floats(), st.floats(-10, 10))


@settings(quick, max_examples=3 * quick.max_examples)
@must_answer(
    (drawn(0, 2, 12)[1], is_joint, model)
    for is_joint in (False, True)
    for model in (es.KDE(), es.Histogram(), es.KNN())
)
@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=12), st.booleans(), models, MAY_REFUSE)
def test_any_input_gives_a_sound_density_or_our_error(rows, is_joint, model, may_refuse):
    x = np.array(rows) if is_joint else np.array(rows)[:, 0]
    try:
        fit = es.fit(model, x)
    except (es.DataError, es.EstimationError):
        assert may_refuse
        return
    assert np.isfinite(fit.dist.logpdf(x[~np.isnan(x.reshape(len(x), -1)).any(axis=1)])).all()
    assert "nan" not in fit.summary()
    if not (is_joint or isinstance(model, es.KNN)):
        assert np.isfinite(fit.dist.median) and fit.dist.cdf(np.inf) == pytest.approx(1)
