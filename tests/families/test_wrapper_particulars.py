"""What is particular to each wrapper, and the input that each refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng = np.random.default_rng(0)
AMOUNTS = np.where(rng.random(200) < 0.3, 0, rng.gamma(0.8, 12, 200))
LIVES = np.c_[10 * rng.weibull(0.9, 300), 6 * rng.weibull(4, 300)]
TWO_WEIBULLS = [es.Weibull(), es.Weibull()]


def test_known_causes_give_each_mode_the_fit_in_which_the_others_are_censored():
    times, cause = LIVES.min(axis=1), LIVES.argmin(axis=1)
    fit = es.fit(es.Minimum(TWO_WEIBULLS, cause=cause), times)
    for mode, part in enumerate(fit.dist.parts):
        seen = stats.CensoredData.right_censored(times, cause != mode)
        assert_allclose([part.shape, part.scale], stats.weibull_min.fit(seen, floc=0)[::2], rtol=1e-3)
    assert fit.dist.sf(3.0) == pytest.approx(np.prod([part.sf(3.0) for part in fit.dist.parts]))
    assert np.ndim(fit.dist.quantile(0.1)) == 0


def test_a_cause_may_be_missing():
    times, cause = LIVES.min(axis=1), np.where(np.arange(300) % 2, LIVES.argmin(axis=1), np.nan)
    fit = es.fit(es.Minimum(TWO_WEIBULLS, cause=cause), times)
    a, b = (stats.weibull_min(part.shape, 0, part.scale) for part in fit.dist.parts)
    densities = a.pdf(times) * b.sf(times) * (cause != 1) + b.pdf(times) * a.sf(times) * (cause != 0)
    assert (fit.n, fit.loglik) == (300, pytest.approx(np.log(densities).sum()))


def test_causes_are_paired_with_their_rows():
    table = pd.DataFrame({"time": LIVES.min(axis=1), "cause": LIVES.argmin(axis=1)})
    with pytest.raises(es.DataError, match="index"):
        es.fit(es.Minimum(TWO_WEIBULLS, cause=table["cause"]), table["time"].sort_values())


@pytest.mark.parametrize("seed", range(12))
def test_a_needless_mode_is_no_failure(seed):
    x = np.random.default_rng(seed).gamma(2, 3, 300)
    single = stats.weibull_min.logpdf(x, *stats.weibull_min.fit(x, floc=0)).sum()
    assert single - 1e-6 <= es.fit(es.Minimum(TWO_WEIBULLS), x).loglik < single + 10


def test_a_probability_is_not_tested_against_a_density():
    table, plain, zeros = {"y": AMOUNTS, "x": np.arange(200.0)}, es.Exponential(), es.ZeroInflated(es.Exponential())
    for full in (es.fit(zeros, AMOUNTS), es.regress("y ~ x", table, zeros)):
        with pytest.raises(ValueError, match="only one of the fits gives a probability to the zeros"):
            es.lr_test(es.fit(plain, AMOUNTS), full)
    rounded = (es.fit(model, AMOUNTS.round(1), resolution=0.1) for model in (plain, zeros))
    assert es.lr_test(*rounded, method="chi-square").pvalue < 1e-20


def test_no_zeros_put_the_share_at_zero_with_an_upper_end():
    x = AMOUNTS[AMOUNTS > 0]
    low, high = es.fit(es.ZeroInflated(es.Gamma()), x).confint(method="profile")["zero"]
    assert (low, high) == (0, pytest.approx(1 - 0.05 ** (1 / len(x)), rel=0.02))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: es.Shifted(es.Poisson()), ValueError, "continuous family"),
        (lambda: es.Shifted(es.Shifted(es.Gamma())), ValueError, "has a shift already"),
        (lambda: es.Log(es.ZeroInflated(es.Normal())), ValueError, "put the zeros outermost"),
        (lambda: es.Hurdle(es.ZeroInflated(es.Gamma())), ValueError, "already"),
        (lambda: es.Cured(es.Beta()), ValueError, "no last value"),
        (lambda: es.Cured(es.Weibull(), cured=1.5), ValueError, "cured"),
        (lambda: es.Cured(es.MultivariateNormal()), TypeError, "a family on a line"),
        (lambda: es.Cured(es.Mixture(es.Weibull(), k=2)), TypeError, "wrap its components"),
        (lambda: es.Ranged(es.Gamma(), 0, 1), ValueError, "between 0 and 1"),
        (lambda: es.Ranged(es.Beta(), 3, 1), ValueError, "low below high"),
        (lambda: es.Truncated(es.Gamma(), -5, -1), ValueError, "no value of Gamma"),
        (lambda: es.Minimum([es.Weibull()]), TypeError, "a list of 2"),
        (lambda: es.Minimum(TWO_WEIBULLS, cause=[0, 2]), ValueError, "from 0 to 1"),
        (lambda: es.Spliced(es.Gamma(), es.Pareto(), share=0.1), ValueError, "leave share out"),
        (lambda: es.fit(es.Spliced(es.Gamma(), es.Pareto(), 1e4), LIVES[:, 0]), es.DataError, "above the threshold"),
        (lambda: es.fit(es.Shifted(es.Gamma(), 5), LIVES[:, 0]), es.DataError, "row"),
        (lambda: es.fit(es.Truncated(es.Normal(), 0, 1), LIVES[:, 0]), es.DataError, "row"),
        (lambda: es.fit(es.Truncated(es.Poisson(), 1), [1] * 30), es.NoEstimateError, "rate runs towards 0"),
        (lambda: es.fit(es.Gamma(), AMOUNTS), es.DataError, "ZeroInflated"),
        (lambda: es.fit(es.ZeroInflated(es.Uniform()), [0, 0, 0, 1.5, 1.5]), es.NoEstimateError, "no spread"),
    ],
)
def test_bad_input_is_explained(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("seed", range(5))
def test_a_needless_tail_is_no_failure(seed):
    x = np.random.default_rng(seed).lognormal(1, 0.5, 200)
    body = stats.lognorm.logpdf(x, *stats.lognorm.fit(x, floc=0)).sum()
    assert body - 1e-6 <= es.fit(es.Spliced(es.LogNormal, es.Pareto), x).loglik < body + 6


def test_a_jump_in_long_data_is_placed_between_the_right_rows():
    x = es.Spliced(es.LogNormal(1, 0.5), es.Pareto(2), 4, share=0.6).sample(200_000, seed=0)
    tail, model = x[x > 4], es.Spliced(es.LogNormal, es.Pareto, 4)
    for fit in (es.fit(model, x), es.Online(model).update(x).fit()):
        assert fit.params["share"] == pytest.approx(len(tail) / len(x), abs=0.02 * fit.stderr["share"])
        assert fit.params["shape[1]"] == pytest.approx(1 / np.log(tail / 4).mean(), abs=0.02 * fit.stderr["shape[1]"])
