"""A member of every univariate family, with its SciPy equivalent and its density in mpmath, both written apart."""

from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats
from scipy.optimize import elementwise

import estimand as es


class Member(NamedTuple):
    dist: Any
    scipy: Any
    density: Any
    # Points far into the lower and upper tails.
    remote: tuple[Any, Any] = (None, None)

    @property
    def model(self):
        model = self.dist.replace(**dict.fromkeys(self.dist.spelling.constraints))
        return model.replace(loc=0) if type(model).__name__ == "nakagami" else model

    @property
    def discrete(self):
        return hasattr(self.scipy, "pmf")

    def mass(self, x):
        """The probability of exactly x."""
        return self.scipy.pmf(x) if self.discrete else (x == 0) * self.dist.has_mass_at_zero * self.scipy.cdf(0)

    def scipy_logpdf(self, x):
        return self.scipy.logpmf(x) if self.discrete else self.scipy.logpdf(x)


def scaled(density, loc, scale):
    return lambda x: density((x - loc) / scale) / scale


def gev(shape):
    return lambda z: (1 + shape * z) ** (-1 - 1 / mp.mpf(shape)) * mp.exp(-((1 + shape * z) ** (-1 / mp.mpf(shape))))


class Rayleigh(es.Family):
    """A user's family, with nothing but a density."""

    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)


class HyperbolicSecant(es.Family):
    loc = es.param(es.real)
    scale = es.param(es.positive)

    def _logpdf(self, x):
        z = (x - self.loc) / self.scale
        return np.log(2 / np.pi / self.scale) - np.logaddexp(z, -z)


class Logarithmic(es.Family):
    p = es.param(es.unit_interval)
    support = es.interval(1, whole=True)

    def _logpdf(self, x):
        return x * np.log(self.p) - np.log(x) - np.log(-np.log1p(-self.p))


class PoissonGamma(stats.rv_continuous):
    """The sum of a Poisson number of Gammas, term by term. Its `pdf` at zero is the mass there."""

    COUNTS = np.arange(1, 60)

    def _pdf(self, x, count, shape):
        return self._summed(stats.gamma.pdf, x, count, shape)

    def _summed(self, method, x, count, shape):
        x, count, shape = (np.asarray(value)[..., None] for value in (x, count, shape))
        return np.sum(stats.poisson.pmf(self.COUNTS, count) * method(x, self.COUNTS * shape), axis=-1)

    def pdf(self, x, count, shape, scale):
        return np.where(x == 0, np.exp(-count), self._pdf(x / scale, count, shape) / scale)

    def logpdf(self, x, count, shape, scale):
        return np.log(self.pdf(x, count, shape, scale))

    def cdf(self, x, count, shape, scale):
        return np.exp(-count) * (x >= 0) + self._summed(stats.gamma.cdf, x / scale, count, shape)

    def sf(self, x, count, shape, scale):
        return 1 - self.cdf(x, count, shape, scale)

    def ppf(self, q, count, shape, scale):
        q = np.asarray(q)
        found = elementwise.find_root(lambda x, q: self.cdf(x, count, shape, scale) - q, (0, 99 * scale), args=(q,))
        return np.where(q <= np.exp(-count), 0.0, found.x)[()]

    def _stats(self, count, shape):
        return count * shape, count * shape * (1 + shape), None, None

    def entropy(self, count, shape, scale):
        rest = integrate.quad(lambda x: special.entr(self.pdf(x, count, shape, scale)), 0, 99 * scale)[0]
        return count * np.exp(-count) + rest


class Zeta(type(stats.zipf)):
    def _entropy(self, a):
        """SciPy's own sum stops short."""
        return float(mp.log(mp.zeta(a)) - a * mp.zeta(a, derivative=1) / mp.zeta(a))


def generalized_gamma(shape, power):
    return lambda z: abs(power) * z ** (shape * power - 1) * mp.exp(-(z**power)) / mp.gamma(shape)


MEMBERS = [
    Member(es.Normal(3, 2), stats.norm(3, 2), scaled(mp.npdf, 3, 2), (-100, 300)),
    Member(
        es.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e), lambda x: mp.npdf(mp.log(x), 1, 0.5) / x, (1e-9, 1e12)
    ),
    Member(es.HalfNormal(1, 2), stats.halfnorm(1, 2), scaled(lambda z: 2 * mp.npdf(z), 1, 2), (1 + 2**-40, 200)),
    Member(es.Exponential(0.5), stats.expon(scale=2), lambda x: mp.exp(-x / 2) / 2, (1e-200, 5000)),
    Member(
        es.Gamma(2.5, 0.5),
        stats.gamma(2.5, scale=2),
        scaled(lambda z: z**1.5 * mp.exp(-z) / mp.gamma(2.5), 0, 2),
        (1e-200, 5000),
    ),
    Member(
        es.InverseGamma(6, 2),
        stats.invgamma(6, scale=2),
        scaled(lambda z: z**-7 * mp.exp(-1 / z) / 120, 0, 2),
        (1e-3, 1e80),
    ),
    Member(
        es.InverseGaussian(2, 3),
        stats.invgauss(2 / 3, scale=3),
        lambda x: mp.sqrt(3 / (2 * mp.pi * x**3)) * mp.exp(-3 * (x - 2) ** 2 / (8 * x)),
        (1e-3, 1e5),
    ),
    Member(
        es.Weibull(2.5, 3),
        stats.weibull_min(2.5, scale=3),
        scaled(lambda z: 2.5 * z**1.5 * mp.exp(-(z**2.5)), 0, 3),
        (1e-200, 100),
    ),
    Member(
        es.LogLogistic(5, 2),
        stats.fisk(5, scale=2),
        scaled(lambda z: 5 * z**4 / (1 + z**5) ** 2, 0, 2),
        (1e-100, 1e100),
    ),
    Member(
        es.Burr(3, 1.5, 2),
        stats.burr12(3, 1.5, scale=2),
        scaled(lambda z: 4.5 * z**2 * (1 + z**3) ** -2.5, 0, 2),
        (1e-150, 1e150),
    ),
    Member(es.Lomax(3, 2), stats.lomax(3, scale=2), scaled(lambda z: 3 * (1 + z) ** -4, 0, 2), (1e-200, 1e200)),
    Member(es.Pareto(3, 2), stats.pareto(3, scale=2), lambda x: 24 / x**4, (2 + 2**-40, 1e200)),
    Member(es.Beta(2, 5), stats.beta(2, 5), lambda x: 30 * x * (1 - x) ** 4, (1e-200, 1 - 2**-40)),
    Member(es.Uniform(-1, 3), stats.uniform(-1, 4), lambda x: mp.mpf(0.25), (-1 + 2**-40, 3 - 2**-40)),
    Member(
        es.StudentT(4, 1, 2), stats.t(4, 1, 2), scaled(lambda z: 0.375 * (1 + z * z / 4) ** -2.5, 1, 2), (-1e200, 1e90)
    ),
    Member(es.Cauchy(1, 2), stats.cauchy(1, 2), scaled(lambda z: 1 / (mp.pi * (1 + z * z)), 1, 2), (-1e200, 1e200)),
    Member(es.Laplace(1, 2), stats.laplace(1, 2), scaled(lambda z: mp.exp(-abs(z)) / 2, 1, 2), (-3000, 3000)),
    Member(es.Logistic(1, 2), stats.logistic(1, 2), scaled(lambda z: mp.sech(z / 2) ** 2 / 4, 1, 2), (-3000, 3000)),
    Member(es.Gumbel(1, 2), stats.gumbel_r(1, 2), scaled(lambda z: mp.exp(-z - mp.exp(-z)), 1, 2), (-15, 3000)),
    Member(
        es.SkewNormal(1, 2, 3),
        stats.skewnorm(3, 1, 2),
        scaled(lambda z: 2 * mp.npdf(z) * mp.ncdf(3 * z), 1, 2),
        (-40, 100),
    ),
    Member(es.GEV(1, 2, 0.125), stats.genextreme(-0.125, 1, 2), scaled(gev(0.125), 1, 2), (-9, 1e100)),
    Member(es.GEV(1, 2, -0.25), stats.genextreme(0.25, 1, 2), scaled(gev(-0.25), 1, 2), (-50, 9 - 2**-20)),
    Member(
        es.GeneralizedPareto(1, 2, 0.25),
        stats.genpareto(0.25, 1, 2),
        scaled(lambda z: (1 + z / 4) ** -5, 1, 2),
        (1 + 2**-40, 1e200),
    ),
    Member(
        es.VonMises(12, 3, period=24),
        stats.vonmises(3, 12, 12 / np.pi),
        lambda x: mp.exp(3 * mp.cos((x - 12) * mp.pi / 12)) / (24 * mp.besseli(0, 3)),
        (1e-30, 24 - 2**-30),
    ),
    Member(es.Bernoulli(0.3), stats.bernoulli(0.3), lambda x: 0.3 if x else 0.7),
    Member(
        es.Binomial(2000, 0.5), stats.binom(2000, 0.5), lambda x: mp.binomial(2000, x) / mp.mpf(2) ** 2000, (3, 1990)
    ),
    Member(
        es.BetaBinomial(12, 2, 3),
        stats.betabinom(12, 2, 3),
        lambda x: mp.binomial(12, x) * mp.beta(x + 2, 15 - x) * 12,
        (0, 11),
    ),
    Member(es.Poisson(4), stats.poisson(4), lambda x: mp.exp(-4) * mp.mpf(4) ** x / mp.factorial(x), (0, 500)),
    Member(es.Geometric(0.25), stats.geom(0.25, loc=-1), lambda x: mp.mpf(0.75) ** x / 4, (0, 5000)),
    Member(es.NegativeBinomial(6, 2), stats.nbinom(2, 0.25), lambda x: (x + 1) * mp.mpf(0.75) ** x / 16, (0, 5000)),
    Member(es.Zipf(3.5), Zeta(a=1)(3.5), lambda x: mp.mpf(x) ** -3.5 / mp.zeta(3.5)),
    Member(
        es.GeneralizedGamma(0, 0.25, 0.5),
        stats.gengamma(4, 2, scale=0.5),
        scaled(generalized_gamma(4, 2), 0, 0.5),
        (1e-100, 30),
    ),
    Member(
        es.GeneralizedGamma(0, 0.25, -0.5),
        stats.gengamma(4, -2, scale=2),
        scaled(generalized_gamma(4, -2), 0, 2),
        (0.03, 1e100),
    ),
    Member(
        es.PearsonIII(1, 2, 0.5),
        stats.gamma(16, -7, 0.5),
        scaled(generalized_gamma(16, 1), -7, 0.5),
        (-7 + 2**-20, 900),
    ),
    Member(
        es.Gompertz(0.5, 0.125),
        stats.gompertz(0.25, scale=2),
        lambda x: mp.exp(x / 2 - mp.expm1(x / 2) / 4) / 8,
        (1e-200, 20),
    ),
    Member(
        es.JohnsonSU(-0.5, 1.25, 1, 2),
        stats.johnsonsu(-0.5, 1.25, 1, 2),
        scaled(lambda z: 1.25 * mp.npdf(1.25 * mp.asinh(z) - 0.5) / mp.hypot(1, z), 1, 2),
        (-1e15, 1e15),
    ),
    Member(
        es.JohnsonSL(1, 2, 0.5),
        stats.lognorm(0.5, -3, 4),
        scaled(lambda z: z and mp.npdf(mp.log(z), 0, 0.5) / z, -3, 4),
        (-3 + 2**-20, 1e12),
    ),
    Member(
        es.Triangular(1, 3, 6),
        stats.triang(0.4, 1, 5),
        lambda x: min((x - 1) / 5, (6 - x) / 7.5),
        (1 + 2**-40, 6 - 2**-40),
    ),
    Member(
        es.PERT(1, 4, 9),
        stats.beta(2.5, 3.5, 1, 8),
        scaled(lambda z: z**1.5 * (1 - z) ** 2.5 / mp.beta(2.5, 3.5), 1, 8),
        (1 + 2**-40, 9 - 2**-40),
    ),
    Member(
        es.PowerFunction(3, 1, 5), stats.powerlaw(3, 1, 4), scaled(lambda z: 3 * z * z, 1, 4), (1 + 2**-40, 5 - 2**-40)
    ),
    Member(
        es.Tweedie(4, 2, 1.5),
        PoissonGamma(a=0, shapes="count, shape")(2, 1, scale=2),
        lambda x: mp.exp(-2 - x / 2) * mp.besseli(1, 2 * mp.sqrt(x)) / mp.sqrt(x),
    ),
    Member(Rayleigh(2), stats.rayleigh(scale=2), lambda x: x / 4 * mp.exp(-x * x / 8), (1e-100, 150)),
    Member(HyperbolicSecant(1, 2), stats.hypsecant(1, 2), scaled(lambda z: mp.sech(z) / mp.pi, 1, 2), (-3000, 1000)),
    Member(Logarithmic(0.75), stats.logser(0.75), lambda x: mp.mpf(0.75) ** x / (x * mp.log(4)), (1, 1000)),
    Member(
        es.from_scipy(stats.nakagami, nu=2, scale=3),
        stats.nakagami(2, scale=3),
        scaled(lambda z: 8 * z**3 * mp.exp(-2 * z * z), 0, 3),
    ),
]


def each(members=MEMBERS):
    return pytest.mark.parametrize("member", members, ids=lambda member: format(member.dist, "g"))
