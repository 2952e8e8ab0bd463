"""What must hold for any kernel and any data."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from refusals import MAY_REFUSE, must_answer

import estimand as es

K = es.kernels
quick = settings(max_examples=int(os.environ.get("EXAMPLES", 8)), deadline=None, derandomize=True, database=None)
seeds, kinds = st.integers(0, 2**32), st.sampled_from([K.Matern12, K.Matern32, K.Matern52, K.RBF])


def drawn(seed, kind):
    """Data from the kernel itself, and the true values."""
    rng = np.random.default_rng(seed)
    X = rng.random((rng.integers(20, 50), rng.integers(1, 4)))
    truth = {"kernel": kind(1.0, rng.uniform(0.15, 0.6)), "noise_variance": rng.uniform(0.05, 0.4) ** 2, "mean": 0}
    # One site far away leaves the process here as it was.
    prior = es.krige(X=np.full((1, X.shape[1]), 1e3), y=[0.0], **truth)
    return X, prior.sample(X, seed=rng)[0], truth


@quick
@given(seeds, kinds, st.booleans())
def test_no_fit_is_less_likely_than_the_truth(seed, kind, per_input):
    X, y, truth = drawn(seed, kind)
    assert es.krige(X=X, y=y, kernel=kind(per_input=per_input)).loglik >= es.krige(X=X, y=y, **truth).loglik - 1e-6


@quick
@given(seeds, kinds, st.integers(-30, 30), st.integers(-30, 30), st.sampled_from(["ml", "reml"]))
def test_units_offsets_and_row_order_do_not_matter(seed, kind, x_power, y_power, method):
    X, y, _ = drawn(seed, kind)
    a, b = 10.0**x_power, -(10.0**y_power)
    plain = es.krige(X=X, y=y, kernel=kind(), method=method)
    moved = es.krige(X=a * (X[::-1] + 1e4), y=b * (y[::-1] + 1e4), kernel=kind(), method=method)
    assert moved.loglik + (len(y) - (method == "reml")) * np.log(-b) == pytest.approx(plain.loglik, abs=1e-4)
    assert_allclose(moved.predict(a * (X + 1e4 + 0.01)) / b - 1e4, plain.predict(X + 0.01), atol=1e-3)


@quick
@given(seeds, kinds)
def test_vecchia_with_every_neighbour_is_exact(seed, kind):
    X, y, _ = drawn(seed, kind)
    exact, near = (es.krige(X=X, y=y, kernel=kind(), **how) for how in ({}, {"neighbours": 50}))
    assert near.loglik == pytest.approx(exact.loglik, abs=0.02)


numbers = st.one_of(st.integers(-2, 2).map(float), st.floats(), st.floats(-10, 10))
KERNELS = [None, K.RBF(), K.Spherical(), K.RationalQuadratic(), K.Linear() + K.Matern12(), K.Periodic()]
kernels, WAVE = st.sampled_from(KERNELS), [(x / 2, np.sin(x / 2) + np.sin(x * x) / 9) for x in range(20)]


@settings(quick, max_examples=2 * quick.max_examples)
@must_answer((WAVE, kernel, None) for kernel in KERNELS)
@given(
    st.lists(st.tuples(numbers, numbers), min_size=5, max_size=12), kernels, st.sampled_from([None, 0, 1]), MAY_REFUSE
)
def test_any_input_gives_a_sound_fit_or_our_error(rows, kernel, noise, may_refuse):
    x, y = np.transpose(rows)
    try:
        fit = es.krige(X=x, y=y, kernel=kernel, noise_variance=noise)
    except (es.DataError, es.EstimationError):
        assert may_refuse
        return
    found = fit.predictive(x[np.isfinite(x + y)])
    assert np.isfinite([fit.loglik, *found.mean, *found.sd]).all()
    assert "nan" not in fit.summary().replace("covariance", "")
