"""What holds for every family at any parameters, however extreme."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from members import MEMBERS
from numpy.testing import assert_allclose

import estimand as es

BUILT_IN = [member.dist for member in MEMBERS if hasattr(es, type(member.dist).__name__)]
SHARES = np.array([1e-12, 1e-4, 0.1, 0.5, 0.9, 1 - 1e-4])
quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)


@st.composite
def members(draw):
    dist = draw(st.sampled_from(BUILT_IN))
    values = {
        name: allowed.from_real(draw(st.floats(-4, 9))) for name, allowed in dist.standard_spelling.constraints.items()
    }
    if type(dist) is es.Uniform:
        values["high"] = values["low"] + np.exp(values["high"])
    if "mode" in values:
        values["mode"] = values["low"] + np.exp(values["mode"])
        values["high"] = values["mode"] + np.exp(values["high"])
    if type(dist) is es.Zipf:
        values["exponent"] += 0.5  # or its draws outgrow 64 bits
    if "tip" in values:
        values["edge"] = values["tip"] + np.copysign(np.exp(values["edge"]), values["edge"])
    return type(dist)(**values, **dist.settings)


@quick
@given(members(), st.lists(st.floats(), min_size=1, max_size=6))
def test_any_value_has_sound_probabilities(dist, values):
    x = np.sort([value for value in values if not np.isnan(value)])
    cdf, sf, logpdf = dist.cdf(x), dist.sf(x), dist.logpdf(x)
    assert np.all((cdf >= 0) & (sf >= 0) & (np.diff(cdf, prepend=0) > -1e-12))
    assert_allclose(cdf + sf, 1, rtol=1e-9)
    assert_allclose(np.exp([dist.logcdf(x), dist.logsf(x)]), [cdf, sf], rtol=1e-7, atol=1e-290)
    assert not np.isnan(logpdf[np.isfinite(x)]).any()


@quick
@given(members())
def test_a_quantile_is_the_first_value_that_reaches_its_share(dist):
    x = dist.quantile(SHARES)
    assert np.all(x[1:] >= x[:-1])
    # A float can be no nearer than its own rounding, and that of the parameters.
    largest = np.maximum(np.abs(x), np.abs(getattr(dist, "loc", getattr(dist, "low", 0.0))))
    with np.errstate(invalid="ignore"):
        step = np.fmax(1e-12 * largest, 1e-300)
        under, over = (x - np.fmax(step, 1), x + step) if dist.support.whole else (x - step, x + step)
    finite = np.abs(x) < 1e300
    assert np.all(dist.cdf(under)[finite] <= SHARES[finite] * (1 + 1e-7))
    assert np.all(dist.cdf(over)[finite] >= SHARES[finite] * (1 - 1e-7))


@quick
@given(members())
def test_draws_and_moments_are_sound(dist):
    low, high = dist.quantile([0, 1])
    draws = dist.sample(20, seed=0)
    assert np.all((draws >= low) & (draws <= high))
    assert not dist.variance < 0
    assert not (dist.mean < low or dist.mean > high)
    assert not np.isnan(dist.entropy)
    if np.isfinite(dist.sd) and not dist.circular:
        assert abs(dist.mean - dist.median) <= dist.sd * (1 + 1e-9)


@quick
@given(members().filter(lambda dist: "scale" in dist.params), st.integers(-200, 200))
def test_units_do_not_matter(dist, power):
    unit = 2.0**power
    scaled = dist.replace(
        **{name: value * unit for name, value in dist.params.items() if name in ("loc", "median", "scale")}
    )
    x = dist.quantile(SHARES[2:5])
    x = x[(np.abs(x) > 1e-200) & (np.abs(x) < 1e200)]
    assert_allclose(scaled.cdf(x * unit), dist.cdf(x), rtol=1e-9)
    assert_allclose(scaled.logpdf(x * unit) + np.log(unit), dist.logpdf(x), rtol=1e-8, atol=1e-8)
