import pickle

import mpmath as mp
import numpy as np
import pytest
from members import MEMBERS, each
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from wrapped import WRAPPED

import estimand as es
from estimand.families.wrapper import Wrapper

SHARES = np.array([0.001, 0.02, 0.2, 0.45, 0.6, 0.9, 0.999])


def test_every_exported_family_is_listed():
    exported = {
        name for name in es.__all__ if isinstance(getattr(es, name), type) and issubclass(getattr(es, name), es.Family)
    }
    without_parameters = {"Family", "KDE", "Histogram", "Empirical", "Mixture", "Compound"}
    wrappers = {name for name in exported if issubclass(getattr(es, name), Wrapper)}
    assert wrappers == {case.dist.wrapper.__name__ for case in WRAPPED.values()}
    assert exported - without_parameters - wrappers <= {type(member.dist).__name__ for member in MEMBERS}


@each()
def test_agrees_with_scipy(member):
    dist, reference = member.dist, member.scipy
    x = reference.ppf(SHARES)
    assert_allclose(dist.logpdf(x), member.scipy_logpdf(x), rtol=1e-10, atol=1e-12)
    assert_allclose(dist.pdf(x), np.exp(member.scipy_logpdf(x)), rtol=1e-10)
    assert_allclose(dist.cdf(x), reference.cdf(x), rtol=1e-9)
    assert_allclose(dist.sf(x), reference.sf(x), rtol=1e-9)
    assert_allclose(dist.quantile(SHARES), x, rtol=1e-8)
    assert_allclose(dist.to_scipy().cdf(x), reference.cdf(x), rtol=1e-9)


@each([member for member in MEMBERS if not member.dist.circular])
def test_moments_and_entropy(member):
    dist, reference = member.dist, member.scipy
    assert_allclose(
        [dist.mean, dist.variance, dist.sd], [reference.mean(), reference.var(), reference.std()], rtol=1e-8
    )
    assert_allclose(dist.entropy, reference.entropy(), rtol=1e-7)


def mp_tail(member, x, upper):
    low, high = member.scipy.support() if not member.dist.circular else (0, 24)
    if member.discrete:
        return mp.fsum(
            member.density(k) for k in (range(x + 1, int(min(high, x + 300)) + 1) if upper else range(int(low), x + 1))
        )
    x, end = mp.mpf(x), high if upper else low
    height = member.density(x)
    # Integrate in units of the distance over which the density changes there.
    slope = abs(mp.diff(lambda t: mp.log(member.density(t)), x, h=min(abs(x), abs(end - x)) * mp.mpf(10) ** -12))
    unit = min(1 / slope if slope else mp.inf, abs(end - x)) * (1 if upper else -1)
    stop = (end - x) / unit
    if stop > 100 and member.density(x + 100 * unit) < 1e-30 * height:
        stop = 100
    return (
        abs(unit)
        * height
        * mp.quad(lambda t: abs(member.density(x + t * unit)) / height, [0, *(t for t in (1, 30) if t < stop), stop])
    )


@each([member for member in MEMBERS if member.remote[0] is not None])
def test_remote_tails(member):
    with mp.workdps(40):
        for upper, x in enumerate(member.remote):
            tail = mp_tail(member, x, upper)
            logs = [member.dist.logcdf(x), member.dist.logsf(x)]
            assert_allclose(logs[upper], float(mp.log(tail)), rtol=1e-9)
            assert_allclose(logs[1 - upper], float(mp.log1p(-tail)), rtol=1e-7, atol=1e-300)
            assert_allclose(member.dist.logpdf(x), float(mp.log(member.density(mp.mpf(x)))), rtol=1e-9)


@each()
def test_quantile_inverts_cdf(member):
    dist = member.dist
    if member.discrete:
        x = np.unique(member.scipy.ppf(SHARES))
        assert_array_equal(dist.quantile(dist.cdf(x)), x)
    else:
        q = np.array([member.mass(0) + 1e-6, 0.3, 0.5, 1 - 1e-6])
        assert_allclose(dist.cdf(dist.quantile(q)), q, rtol=1e-8)
        assert_allclose(dist.sf(dist.quantile(q)), 1 - q, rtol=1e-8)
    low, high = (0, 24) if dist.circular else member.scipy.support()
    assert_allclose(dist.quantile([0, 1]), [low, high])


@each()
def test_samples_follow_the_cdf(member):
    x = member.dist.sample(4000, seed=1)
    assert_array_equal(x, member.dist.sample(4000, seed=1))
    spread = np.random.default_rng(2).random(4000) * member.mass(x)
    assert stats.kstest(member.scipy.cdf(x) - spread, "uniform").pvalue > 0.001


@each()
def test_outside_the_support_and_missing(member):
    dist = member.dist
    assert_array_equal(dist.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    assert_array_equal(dist.sf([-np.inf, np.inf]), [1, 0])
    if not dist.circular:
        low, high = member.scipy.support()
        assert_array_equal(dist.pdf([low - 1, high + 1, np.nan]), [0, 0, np.nan])
    if member.discrete:
        assert dist.pdf(1.5) == 0
        assert dist.cdf(1.5) == dist.cdf(1)


@each()
def test_probability_of_intervals(member):
    low, high = member.scipy.ppf([0.2, 0.9])
    below = member.scipy.cdf(low - member.discrete)
    assert_allclose(member.dist.probability(low, high), member.scipy.cdf(high) - below, rtol=1e-9)
    if not member.discrete:
        high = low + 1e-12
        assert_allclose(member.dist.probability(low, high), member.scipy.pdf(low) * (high - low), rtol=1e-8)


@each()
def test_parameters_broadcast(member):
    name = list(member.dist.spelling.constraints)[-1]
    values = member.dist.params[name] * np.array([1.0, 1.1, 1.2])
    stacked, singles = member.dist.replace(**{name: values}), [member.dist.replace(**{name: v}) for v in values]
    x = member.scipy.ppf([[0.3], [0.8]])
    for method, at in (("logpdf", x), ("cdf", x), ("quantile", np.array([[0.3], [0.8]]))):
        assert_allclose(getattr(stacked, method)(at), np.hstack([getattr(d, method)(at) for d in singles]), rtol=1e-9)
    assert_allclose(stacked.entropy, [d.entropy for d in singles])
    assert stacked.sample(5, seed=0).shape == (5, 3)


@each()
def test_is_an_immutable_value(member):
    dist = member.dist
    assert pickle.loads(pickle.dumps(dist)) == dist == type(dist)(**dist.params)
    assert hash(dist) == hash(dist.replace())
    with pytest.raises(AttributeError, match="immutable"):
        dist.scale = 1
    with pytest.raises(ValueError, match="no value for"):
        member.model.cdf(1)
    for name, allowed in dist.spelling.constraints.items():
        for bad in (np.nan, np.inf, allowed.low - 1):
            with pytest.raises(ValueError, match=name):
                dist.replace(**{name: bad})


@each([member for member in MEMBERS if member.discrete])
def test_many_quantiles_of_counts(member):
    q = np.linspace(0.0005, 0.9993, 400)
    assert_array_equal(member.dist.quantile(q), member.scipy.ppf(q))
