"""Failures whose modes are known."""

import numpy as np
import pytest

import estimand as es

LIVES = np.random.default_rng(1).exponential(size=(200, 2))
TIMES, CAUSES = LIVES.min(axis=1), LIVES.argmin(axis=1)
KNOWN = es.Minimum([es.Exponential()] * 2, cause=CAUSES)


@pytest.mark.parametrize(
    "wrap", [lambda m: es.Truncated(m, low=0), lambda m: es.Shifted(m, 0), lambda m: es.Cured(m, 0)]
)
def test_a_wrapper_leaves_the_causes_out_of_the_fitted_distribution(wrap, tmp_path):
    fit = es.fit(wrap(KNOWN), TIMES)
    fit.save(tmp_path / "fit.json")
    for dist in (fit.dist, es.load(tmp_path / "fit.json").dist):
        assert dist.batch_shape == ()
        assert dist.hazard(0.5) == pytest.approx(1 / TIMES.mean())


def test_likelihoods_with_and_without_causes_are_not_compared():
    with pytest.raises(ValueError, match="the same cause"):
        es.select(TIMES, [KNOWN, es.Weibull()])
    with pytest.raises(ValueError, match="the same cause"):
        es.lr_test(es.fit(KNOWN, TIMES), es.fit(es.Minimum([es.Weibull()] * 2), TIMES))
    wider = es.Minimum([es.Weibull()] * 2, cause=CAUSES)
    assert es.select(TIMES, [wider, KNOWN]).best.n_params == 2
    assert es.lr_test(es.fit(KNOWN, TIMES), es.fit(wider, TIMES)).df == 2


def test_a_regression_says_how_to_use_causes():
    with pytest.raises(ValueError, match="regress each mode alone"):
        es.regress("t ~ 1", {"t": TIMES}, KNOWN)
