"""Long inputs go through blocks and tables. Short ones, which the other tests check, are their judge."""

import inspect

import numpy as np
import pytest
from members import MEMBERS, each
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.data import fold
from estimand.numerics.piecewise import Piecewise

ODD = [
    es.Gamma(0.002, 1e-30),
    es.Gamma(1e9, 1e40),
    es.Beta(0.05, 0.03),
    es.Beta(1e6, 3e6),
    es.StudentT(0.3, 1e9, 1e-2),
    es.VonMises(0.1, 2000),
    es.SkewNormal(-5, 1e-3, -200),
    es.Mixture([es.Normal(0, 1), es.Laplace(50, 1e-3), es.Uniform(2, 3)], weights=[0.6, 0.001, 0.399]),
    es.ZeroInflated(es.Poisson(300)).replace(weights=[0.4, 0.6]),
    es.Tweedie(1, 10, 1.5),
    es.Poisson(0),
    es.Poisson(1e-9),
    es.Poisson(1e5),
    es.Binomial(7, 1),
    es.NegativeBinomial(3, 0.01),
    es.BetaBinomial(40, 0.1, 0.1),
    es.from_scipy(stats.skellam(3, 8)),
]
COSTLY = [member.dist for member in MEMBERS if member.dist._costly] + ODD
LENGTH, CHECKED = 4200, 200


@pytest.mark.parametrize("dist", COSTLY, ids=lambda dist: f"{dist:g}"[:40])
@np.errstate(invalid="ignore")
def test_tables_agree_with_the_formulas(dist):
    x = np.resize(dist.sample(CHECKED, seed=0), LENGTH).astype(float)
    x[:8] = np.nan, np.inf, -np.inf, -1e300, 1e30 * x[8], 1e-30 * x[9], x[10] + 0.5, 0
    for method in (dist.cdf, dist.sf, dist.logcdf, dist.logsf, dist.logpdf):
        # A table takes x through a change of scale, which may round it. That shows where the sd is tiny beside x.
        plain = method(x[:CHECKED])
        rounded = (
            0 if dist.support.whole else np.nan_to_num(method(x[:CHECKED] * (1 + 2**-51)) - plain, posinf=0, neginf=0)
        )
        assert np.isclose(method(x)[:CHECKED], plain, rtol=2e-12, atol=np.abs(rounded), equal_nan=True).all()
    q = np.random.default_rng(0).random(LENGTH)
    q[:40] = np.nan, 0, 1, 1e-30, *10.0 ** -np.linspace(1, 9, 18), *(1 - 10.0 ** -np.linspace(1, 9, 18))
    with np.errstate(all="ignore"):
        plain = dist._checked_quantile(q[:60])
    spread = 0 if dist.support.whole or dist.support.low == 0 else np.ptp(dist.quantile([0.25, 0.75]))
    assert_allclose(dist.quantile(q)[1:60], plain[1:], rtol=1e-11, atol=1e-12 * spread)
    assert np.isnan(dist.quantile(q)[0])


@each([member for member in MEMBERS if member.dist._costly and not (member.discrete or member.mass(0))])
def test_tables_answer_nearly_every_row(member):
    q, tables = np.linspace(1e-3, 1 - 1e-3, 500), member.dist._lookups
    assert np.isnan(tables._quantiles(q)).mean() < 0.01
    assert np.isnan(tables._log_odds(member.dist.quantile(q))).mean() < 0.01


def test_a_cell_with_a_kink_is_left_to_the_function():
    x = np.linspace(-1.5, 1.5, 10_001)
    found = Piecewise(lambda x: np.exp(x) + 1e-6 * np.maximum(x - 0.3, 0), -1, 1)(x)
    answered = ~np.isnan(found)
    assert_array_equal(answered[np.abs(x - 0.3) > 0.011], (np.abs(x) <= 1)[np.abs(x - 0.3) > 0.011])
    assert not answered[np.abs(x - 0.3).argmin()]
    assert_allclose(found[answered], (np.exp(x) + 1e-6 * np.maximum(x - 0.3, 0))[answered], rtol=1e-14)


@pytest.mark.parametrize("dist", [es.Poisson(4), es.Gamma(2, 1), es.Normal(0, 1)], ids=str)
def test_a_wrong_probability_is_refused_at_any_length(dist):
    for length in (3, 5000):
        for wrong in (-0.1, 1.5):
            with pytest.raises(ValueError, match=f"not {wrong}"):
                dist.quantile(np.r_[np.full(length, 0.5), wrong])


def test_blocks_follow_the_parameters_and_the_layout():
    x = np.random.default_rng(0).gamma(2, size=(600, 500)).astype(np.float32)
    rate = np.linspace(1, 2, x.size)
    assert_allclose(es.Exponential(2).sf(x.T), np.exp(-2 * x.T.astype(float)), rtol=1e-14)
    assert_allclose(es.Exponential(rate).sf(x.ravel()), np.exp(-rate * x.ravel()), rtol=1e-14)
    assert_allclose(es.Exponential(rate).median, np.log(2) / rate, rtol=1e-14)
    assert_allclose(es.Exponential(rate).sf([[1], [2]]), np.exp(-rate * [[1], [2]]), rtol=1e-14)
    assert es.Normal(rate, 1e-9).sample(1, seed=0).shape == (1, x.size)
    assert_allclose(es.Normal(rate, 1e-9).sample(seed=0), rate, rtol=1e-7)


@pytest.mark.parametrize("member", [MEMBERS[0], MEMBERS[7], MEMBERS[27]], ids=lambda member: str(member.dist))
def test_long_samples_follow_the_cdf_on_any_number_of_threads(member, monkeypatch):
    x = member.dist.sample((3, 200_000), seed=1)
    monkeypatch.setattr(fold, "thread_count", lambda: 1)
    assert_array_equal(x, member.dist.sample((3, 200_000), seed=1))
    edges = np.unique(member.scipy.ppf(np.linspace(0.001, 0.999, 30)))
    observed = np.bincount(np.searchsorted(edges, x.ravel()))
    assert stats.chisquare(observed, np.diff(np.r_[0, member.scipy.cdf(edges), 1]) * x.size).pvalue > 0.001
    assert abs(np.corrcoef(x.ravel()[: 1 << 17], x.ravel()[1 << 17 : 1 << 18])[0, 1]) < 0.012


@pytest.mark.parametrize("size", [-1, 2.5, "3", None, (2, -1), np.nan])
def test_a_size_must_be_whole(size):
    with pytest.raises(ValueError, match="size must be a whole number"):
        es.Normal(0, 1).sample(size)


def test_signatures_show_the_parameters():
    assert str(inspect.signature(es.Gamma)) == "(shape=None, rate=None, *, mean=None, scale=None)"
    assert inspect.signature(es.VonMises).parameters["period"].default == 2 * np.pi
    assert "components" in inspect.signature(es.Mixture).parameters


@each()
def test_one_number_gives_one_float(member):
    median = member.dist.quantile(0.5)
    for found in (median, member.dist.cdf(median), member.dist.logpdf(int(median))):
        assert type(found) is float
    assert np.shape(member.dist.sample()) == ()


@each()
def test_nothing_gives_nothing(member):
    name = next(iter(member.dist.spelling.constraints))
    for found in (member.dist.quantile([]), member.dist.cdf([]), member.dist.sample(0)):
        assert found.shape == (0,)
    assert member.dist.circular or member.dist.replace(**{name: []}).cdf(1).shape == (0,)


def test_values_that_are_not_plain_numbers():
    assert_array_equal(es.Uniform(0, 4).cdf(np.ma.array([1, 2], mask=[0, 1])), [0.25, np.nan])
    for wrong in (np.array([1j]), np.array(["2020"], "M8[D]")):
        with pytest.raises(TypeError, match="real numbers"):
            es.Normal(0, 1).cdf(wrong)
    with pytest.raises(OverflowError, match="too large"):
        es.Geometric(1e-30).sample(seed=0)


def test_a_heavy_tail_of_counts_is_not_summed_for_a_table():
    assert es.from_scipy(stats.zipf(1.5)).quantile(0.5) == stats.zipf(1.5).ppf(0.5)
