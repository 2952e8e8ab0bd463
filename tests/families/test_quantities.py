"""isf, hazard, mode, expect, limited_mean, tail_mean, remaining_life and plot, on every kind of distribution."""

import itertools
import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from matplotlib.figure import Figure
from members import MEMBERS, Rayleigh, each
from scipy import integrate, special, stats
from wrapped import WRAPPED

import estimand as es

approx = pytest.approx
every_wrapper = pytest.mark.parametrize("wrapped", WRAPPED.values(), ids=WRAPPED)
# SciPy sums a Zipf's masses one by one, so it has a test of its own.
LINES = [member for member in MEMBERS if not (member.dist.circular or isinstance(member.dist, es.Zipf))]
COUNTS = np.arange(2500.0)


def close(expected, rel=1e-10):
    return approx(expected, rel=rel, abs=0, nan_ok=True)


def reference(member, function, low=-np.inf, high=np.inf):
    """E[function(X); low < X <= high], by mpmath."""
    least, greatest = member.scipy.support()
    if member.discrete:
        counts = COUNTS[(low < COUNTS) & (high >= COUNTS)]
        return sum(function(k) * p for k, p in zip(counts, member.scipy.pmf(counts), strict=True))
    # Far out, mpmath would take for ever over a Gompertz's exp(-exp(x)).
    low, high = max(low, least), min(high, 20 if isinstance(member.dist, es.Gompertz) else greatest)
    inner = [x for x in member.scipy.ppf([0.01, 0.5, 0.9999]) if low < x < high]
    return float(mp.quad(lambda x: function(x) * member.density(x), [low, *inner, high]))


@each(LINES)
def test_means_of_parts(member):
    d, (early, late) = member.dist, member.scipy.ppf([0.3, 0.95])
    if isinstance(d, es.Cauchy):
        assert (d.limited_mean(3), d.tail_mean(0.95), d.remaining_life(3).mean) == (-np.inf, np.inf, np.inf)
        return
    excess = reference(member, lambda x: x - late, low=late)
    assert d.tail_mean(0.95) == close(late + excess / 0.05)
    assert d.limited_mean([late, np.inf]) == close([member.scipy.mean() - excess, member.scipy.mean()])
    assert d.tail_mean([0, 1]) == close([member.scipy.mean(), member.scipy.support()[1]])
    assert d.expect(lambda x: (x - early) ** 2) == close(member.scipy.var() + (member.scipy.mean() - early) ** 2)
    if (beyond := member.scipy.sf(late)) > 0:
        assert d.remaining_life(late).mean == close(excess / beyond)


@each(LINES)
def test_isf_hazard_and_remaining_life(member):
    d, ref, p = member.dist, member.scipy, np.array([0.93, 0.4, 1e-2, 1e-7])
    assert d.isf(p) == close(ref.ppf(1 - p), 1e-8)
    assert np.array_equal(d.isf([1, 0, np.nan]), d.quantile([0, 1, np.nan]), equal_nan=True)
    tiny = np.array([1e-20, 1e-100, 1e-250])
    x = d.isf(tiny)
    if member.discrete:
        assert np.all(d.sf(x) <= tiny) and np.all(d.sf(x - 1) > tiny)
    elif ref.support()[1] == np.inf:
        assert d.sf(x) == close(tiny)
    else:
        assert x[-1] == ref.support()[1]
    x = ref.ppf([0.2, 0.6, 0.99])
    assert d.hazard(x) == close(np.exp(member.scipy_logpdf(x)) / ref.sf(x - member.discrete))
    left, kept = d.remaining_life(x[0]), ref.sf(x[0])
    assert left.sf(x[1:] - x[0]) == close(ref.sf(x[1:]) / kept)
    assert left.quantile([0.31, 0.9]) == close(ref.ppf(1 - kept * np.array([0.69, 0.1])) - x[0], 1e-8)


@each()
def test_the_mode_is_the_highest_point(member):
    mode, (low, high) = member.dist.mode, member.dist.support_ends()
    if member.discrete:
        masses = member.scipy.pmf(COUNTS)
        assert mode == np.argmax(masses > masses.max() * (1 - 1e-12))
        return
    if member.dist.has_mass_at_zero:
        assert mode == 0
        return
    assert member.dist.pdf(mode) >= member.scipy.pdf(member.scipy.ppf(np.linspace(0, 1, 500)[1:-1])).max() * (1 - 1e-14)
    if low < mode < high and not isinstance(member.dist, es.Triangular):
        assert abs(member.density(mp.mpf(mode) + 1e-5) / member.density(mp.mpf(mode) - 1e-5) - 1) < 1e-12


@every_wrapper
def test_wrappers(wrapped):
    d, (pdf, cdf) = wrapped.dist, wrapped.scipy(*wrapped.truth)
    start, limit = d.quantile([0.45, 0.55])

    def integral(function, low, high):
        if d.support.whole:
            return function(np.arange(low, min(high, 200.0))).sum()
        edges = [low, *(x for x in (0, 1, 2.2, 4, 5, 10, 20) if low < x < high), high]
        return sum(integrate.quad(function, a, b, epsabs=1e-11)[0] for a, b in itertools.pairwise(edges))

    least = max(d.support_ends()[0], -100)
    assert d.limited_mean(limit) == close(limit - integral(cdf, least, limit), 1e-8)
    excess = np.inf if d.has_mass_at_infinity else integral(lambda x: 1 - cdf(x), start, np.inf)
    assert d.tail_mean(0.45) == close(start + excess / 0.55, 1e-7)
    assert d.remaining_life(start).mean == close(excess / (1 - cdf(start)), 1e-7)
    assert d.expect(lambda x: x <= limit) == close(cdf(limit), 1e-8)
    assert d.expect(lambda x: x) == close(d.mean)
    assert d.isf([0.9, 0.55, 1e-4]) == close(d.quantile([0.1, 0.45, 1 - 1e-4]), 1e-9)
    assert d.hazard(limit) == close(pdf(limit) / (1 - cdf(limit - (d.support.whole or 1e-300))), 1e-9)
    x = d.quantile(np.linspace(0.001, 0.55, 300))
    assert d.mode == 0 if d.has_mass_at_zero else pdf(d.mode) >= pdf(x).max() * (1 - 1e-12)


@pytest.mark.parametrize("shape", [1.0001, 1.01, 1.2, 3])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_power_tails_in_any_units(shape, unit):
    d, p = es.Pareto(shape, unit), np.array([0, 0.5, 0.99, 1 - 2.0**-40])
    assert d.tail_mean(p) == close(unit * (1 - p) ** (-1 / shape) * shape / (shape - 1), 1e-7)
    assert d.limited_mean(1e12 * unit) == close(unit * (shape - 1e12 ** (1 - shape)) / (shape - 1))
    assert d.remaining_life(1e50 * unit).mean == close(1e50 * unit / (shape - 1), 1e-7)


def test_long_tails_and_poles():
    for sdlog in (0.001, 3, 10):
        expected = np.exp(12 + sdlog**2 / 2) * special.ndtr(sdlog - special.ndtri(0.99)) / 0.01
        assert es.LogNormal(12, sdlog).tail_mean(0.99) == close(expected)
    assert es.Gamma([1e-4, 0.01, 1e8], 2).expect(lambda x: x) == close([5e-5, 0.005, 5e7], 1e-9)
    assert es.Beta([0.01, 1, 0.3], [0.02, 0.01, 0.2]).expect(np.square) == close(
        [stats.beta(a, b).moment(2) for a, b in ((0.01, 0.02), (1, 0.01), (0.3, 0.2))], 1e-7
    )
    assert es.Weibull(0.05, 1).expect(lambda x: x) == close(math.factorial(20))
    assert es.Exponential(1).expect(lambda x: x**-0.99) == close(special.gamma(0.01))
    assert es.Normal(0, 10).expect(np.exp) == close(np.exp(50))
    assert es.Normal(1e9, 1).tail_mean(0.5) - 1e9 == close((2 / np.pi) ** 0.5, 1e-6)
    assert es.Normal(0, 1).limited_mean([-np.inf, -50, 0, 1e30]) == approx([-np.inf, -50, -((2 * np.pi) ** -0.5), 0])
    assert es.Poisson([0, 1e-9, 1e4, 1e12]).expect(lambda k: k * (k - 1)) == close([0, 1e-18, 1e8, 1e24])
    assert es.Geometric(1e-9).remaining_life(5e9).mean == close(1e9)
    assert es.from_scipy(stats.zipf(2.5)).expect(lambda k: k) == close(special.zeta(1.5) / special.zeta(2.5))


@pytest.mark.parametrize("s", [2.01, 3.5])
def test_a_power_tail_of_counts(s):
    d = es.Zipf(s)
    k, mean = d.quantile(0.999), special.zeta(s - 1) / special.zeta(s)
    excess = (special.zeta(s - 1, k + 1) - k * special.zeta(s, k + 1)) / special.zeta(s)
    assert (d.tail_mean(0.999), d.limited_mean(k)) == close((k + excess / 0.001, mean - excess), 1e-9)
    assert special.zeta(s, d.isf([1e-30, 1e-200]) + 1) / special.zeta(s) == close([1e-30, 1e-200], 1e-9)
    assert d.hazard(k) == close(k**-s / special.zeta(s, k))
    assert es.Zipf(2).tail_mean(0.5) == es.Zipf(1.2).expect(np.sqrt) == np.inf


def test_what_diverges_is_infinite():
    for d in (es.Pareto(1, 2), es.Lomax(0.3, 2), es.StudentT(1, 0, 1), es.GEV(0, 1, 1), es.Log(es.Laplace(0, 1))):
        assert (d.tail_mean(0.9), d.limited_mean(np.inf) > -np.inf) == (np.inf, not isinstance(d, es.StudentT))
        assert d.expect(np.abs) == np.inf
    assert es.StudentT(4, 0, 1).expect(lambda x: x**4) == es.LogNormal(0, 1).expect(np.exp) == np.inf
    assert es.Exponential(1).expect(lambda x: 1 / x) == es.Exponential(1).expect(np.exp) == np.inf
    assert es.Uniform(1, 3).expect(lambda x: 1 / (x - 3)) == -np.inf
    assert es.Geometric(0.5).expect(lambda k: 2.0**k) == es.from_scipy(stats.zipf(2)).expect(lambda k: k) == np.inf
    assert np.isnan(es.Cauchy(0, 1).expect(lambda x: x))
    assert es.Cauchy(0, 1).expect(lambda x: np.log1p(x * x)) == close(np.log(4))
    assert es.Truncated(es.Pareto(1.5, 1), 2).variance == np.inf
    assert es.Pareto(0.1, 1).isf(1e-40) == np.inf


def test_atoms():
    rain = es.ZeroInflated(es.Exponential(0.5), 0.9999)
    assert rain.isf([0.5, 2e-4, 1e-5]) == close([0, 0, 2 * np.log(10)])
    assert rain.tail_mean([0, 0.5]) == close([2e-4, 4e-4])
    assert (rain.hazard(0), rain.mode, rain.remaining_life(0).mean) == close((0.9999, 0, 2))
    assert es.ZeroInflated(es.Gamma(3, 1), 1e-4).mode == close(2)
    cured = es.Cured(es.Exponential(1), 0.25)
    assert cured.isf([0.625, 0.25, 1e-30]) == close([np.log(2), np.inf, np.inf])
    assert cured.limited_mean([2, np.inf]) == close([0.5 - 0.75 * np.expm1(-2), np.inf])
    assert cured.probability(10, 40) == close(0.75 * (np.exp(-10) - np.exp(-40)))
    assert cured.expect(lambda x: np.exp(-x)) == close(0.375)
    assert cured.remaining_life(np.log(3)).quantile([0.25, 0.6]) == close([np.log(2), np.inf])
    assert es.Minimum([cured, cured]).mean == es.Mixture([cured, es.Gamma(2, 1)], [0.5, 0.5]).tail_mean(0.1) == np.inf
    assert es.Minimum([cured, es.Exponential(1)]).mean == close(0.25 + 0.75 / 2)


def test_counts_come_back_from_their_own_tails():
    d, k = es.Binomial(5000, 1e-4), np.arange(60)
    assert d.isf(1e-20) == k[stats.binom.sf(k, 5000, 1e-4) <= 1e-20][0]
    assert np.array_equal(es.Poisson(20).isf(es.Poisson(20).sf(k)), k)
    assert es.Poisson(700).expect(lambda k: k % 2 == 0) == close(0.5)


def test_scipys_tails_are_mended_where_they_are_one_less_the_cdf():
    assert es.from_scipy(stats.fisk(3)).isf([1e-12, 1e-30]) == close([1e4, 1e10], 1e-8)
    assert es.from_scipy(stats.fisk(3)).hazard(1e7) == close(3e-7, 1e-8)
    assert es.from_scipy(stats.rice(1.5)).isf(1e-20) == close(stats.ncx2.isf(1e-20, 2, 1.5**2) ** 0.5, 1e-8)


def test_remote_hazards_do_not_cancel():
    assert es.Weibull(2.5, 1).hazard([1e4, 1e20]) == close(2.5 * np.array([1e4, 1e20]) ** 1.5, 1e-8)
    assert (es.Normal(0, 1).hazard(1e9), es.Gamma(2, 3).hazard(1e18)) == close((1e9, 3), 1e-8)
    assert es.Geometric(0.25).hazard([0, 1e14]) == close([0.25, 0.25], 1e-8)
    assert es.Uniform(0, 2).hazard([-1, 1, 2, 3]) == close([0, 1, np.inf, np.nan])


def test_modes_at_ends_poles_and_narrow_peaks():
    exact = [(es.HalfNormal(1, 2), 1), (es.Gamma(0.5, 1), 0), (es.Beta(2, 0.5), 1), (es.Uniform(1, 5), 3)]
    exact += [(es.Truncated(es.Normal(9, 1), 0, 5), 5), (es.Poisson(1e9 + 0.5), 1e9), (es.Pareto(2, 3), 3)]
    assert [d.mode for d, _ in exact] == [mode for _, mode in exact]
    assert es.LogNormal(0, [0.01, 5]).mode == close(np.exp([-1e-4, -25]), 1e-8)
    assert es.Mixture([es.Normal(0, 1), es.Normal(2.5, 1e-6)], [0.9999, 1e-4]).mode == close(2.5)
    assert es.VonMises([0.01, 23.99], 2, period=24).mode == approx([0.01, 23.99], abs=1e-9)


def test_a_narrow_distant_component_is_found():
    d = es.Mixture([es.Normal(0, 1), es.Normal(1e6, 1)], [1 - 1e-5, 1e-5])
    assert d.expect(lambda x: x) == close(10, 1e-8)
    assert d.tail_mean(0.5) == close(20 + (2 / np.pi) ** 0.5, 1e-5)


def test_densities_without_a_family():
    x = np.r_[es.Gamma(3, 1).sample(300, seed=0), 500]
    for model in (es.KDE(), es.KDE(kernel="epanechnikov"), es.KDE(bounds=(0, None)), es.Histogram(bins=400)):
        d, grid = es.fit(model, x).dist, np.linspace(0, 10, 2001)
        assert d.expect(lambda x: x) == close(d.mean, 1e-7)
        assert d.limited_mean(4) + d.sf(4) * d.remaining_life(4).mean == close(d.mean, 1e-7)
        assert d.sf(d.isf(1e-5)) == close(1e-5, 1e-6)
        assert d.pdf(d.mode) >= d.pdf(grid).max() * (1 - 1e-6)
    assert es.fit(es.Histogram(bins=[0, 1, 2, 3]), [0.5, 1.1, 1.2, 2.5]).dist.mode == close(1.5)


def test_predictives_and_batches():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=80)), "y": rng.gamma(3, np.exp(x) / 3)}
    fit, new = es.regress("y ~ x", data, es.Gamma()), {"x": np.array([-1.0, 0.0, 2.0])}
    d = fit.at(new).dist
    q = stats.gamma.ppf(0.9, d.shape, scale=1 / d.rate)
    assert d.tail_mean([[0.0], [0.9]]) == close(
        np.array([d.mean, d.mean * special.gammaincc(d.shape + 1, q * d.rate) / 0.1])
    )
    assert d.mode == close((d.shape - 1) / d.rate, 1e-9)
    assert d.expect(lambda y: (y - d.mean) ** 2) == close(d.variance)
    posterior = es.posterior(es.Weibull(es.LogNormal(0, 1), es.LogNormal(0, 1)), data["y"])
    for d in (fit.predictive(new), posterior.predictive, Rayleigh([1.0, 50.0])):
        middle = d.isf(0.3)
        assert d.limited_mean(middle) + 0.3 * d.remaining_life(middle).mean == close(d.mean, 1e-7)
        assert np.all(d.pdf(d.mode) >= d.pdf(d.mode * 1.001))


def test_intervals_of_them():
    fit = es.fit(es.Lomax(), es.Lomax(3, 1000).sample(500, seed=1))

    def by_formula(d):
        return [(q := d.quantile(0.99)) + (q + d.scale) / (d.shape - 1), (d.scale + 500) / (d.shape - 1)]

    for options in ({"method": "profile"}, {"method": "wald", "scale": "log"}):
        ours = fit.estimate(lambda d: [d.tail_mean(0.99), d.remaining_life(500).mean], **options)
        exact = fit.estimate(by_formula, **options)
        assert [*ours.low, *ours.high] == close([*exact.low, *exact.high], 1e-5)
    fit = es.fit(es.Gamma(), es.Gamma(4, 1).sample(100, seed=1))
    ours, exact = fit.estimate(lambda d: d.mode), fit.estimate(lambda d: (d.shape - 1) / d.rate)
    assert (ours.low, ours.high) == close((exact.low, exact.high), 1e-5)


def test_a_parameter_may_be_called_mode():
    class Peaked(es.Family):
        mode = es.param(es.positive)
        support = es.positive

        def _logpdf(self, x):
            return np.log(x / self.mode**2) - x / self.mode

    x = Peaked(2).sample(200, seed=0)
    assert (Peaked().mode, Peaked(2).mode, es.fit(Peaked(), x).dist.mode) == (None, 2, close(x.mean() / 2, 1e-6))
    assert es.Shifted(Peaked(2), 5).mode == close(7, 1e-9)
    assert es.fit(es.Shifted(Peaked(), 5), x + 5).params["mode"] == close(x.mean() / 2, 1e-6)


def test_functions_of_one_number():
    d = es.Gamma(3, 2)
    assert d.expect(math.log) == close(special.digamma(3) - np.log(2))
    assert d.expect(lambda x: 1 if x > 2 else 0) == close(stats.gamma.sf(4, 3), 1e-8)
    assert d.expect(lambda x: 7) == close(7)


def test_a_remaining_life_is_a_distribution():
    left = es.Weibull(2, 10).remaining_life([0, 30])
    assert left.quantile(1e-12) == close([1e-5, 1e-12 / 0.6], 1e-9)
    assert left.sample(4000, seed=0).mean(axis=0) == close(left.mean, 0.05)
    assert pickle.loads(pickle.dumps(left)) == left == eval(f"es.{left!r}")
    assert es.Exponential(2).remaining_life(1e4).variance == close(0.25, 1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.Gamma().tail_mean(0.5), "no value for shape"),
        (lambda: es.Gamma().mode, "no value for shape"),
        (lambda: es.Gamma().plot(), "no value for shape"),
        (lambda: es.Gamma(1, 1).tail_mean(99), "tail_mean takes probabilities from 0 to 1, not 99"),
        (lambda: es.Gamma(1, 1).isf(-1), "isf takes probabilities"),
        (lambda: es.Gamma(1, 1).expect(2), "takes a function"),
        (lambda: es.Gamma(1, 1).expect(lambda x: np.array([x, x * x])), "one number for each value"),
        (lambda: es.Gamma(1, 1).plot("qq"), "pictures are density, cdf, sf, hazard"),
        (lambda: es.Beta(1, 1).remaining_life(2), "no values beyond"),
        (lambda: es.Poisson(1).remaining_life(0.5), "whole number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_pictures():
    def drawn(d, *kind):
        ax = d.plot(*kind, ax=Figure().add_subplot())
        return ax, ax.get_legend_handles_labels()[1]

    ax, names = drawn(es.ZeroInflated(es.Cured(es.Gamma(3, 1), 0.5), 0.3))
    assert names == ["30.0% is exactly 0", "35.0% is infinite"]
    x, y = ax.lines[0].get_data()
    assert y == approx(0.35 * stats.gamma.pdf(x, 3)) and x[-1] > 10
    assert drawn(es.Normal([0, 5], 1), "cdf")[1] == ["[0]", "[1]"]
    assert drawn(es.LogNormal(0, 3))[0].get_xscale() == "log"
    for d in (es.Poisson(3), es.VonMises(1, 2), es.fit(es.KDE(), [1, 2, 4]).dist):
        assert drawn(d)[0].lines and drawn(d, "hazard")[0].lines
