"""A member of every wrapper, with its log density and cdf put together from SciPy's."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import estimand as es


class Wrapped(NamedTuple):
    """`build` takes the numbers of `truth`, or nothing for the model. So does `scipy`, which gives (pdf, cdf)."""

    build: Any
    scipy: Any
    truth: tuple

    @property
    def dist(self):
        return self.build(*self.truth).as_one_family

    @property
    def model(self):
        return self.build(*[None] * len(self.truth))

    def data(self, n, seed=0):
        """Lifetimes that may never end are watched until 8."""
        x = self.dist.sample(n, seed=seed)
        return es.Censored.right(np.minimum(x, 8), x < 8) if self.dist.quantile(1 - 1e-9) == np.inf else x

    def loglik(self, numbers, data):
        pdf, cdf = self.scipy(*numbers)
        low, high = (data.lower, data.upper) if isinstance(data, es.Censored) else (data, data)
        with np.errstate(all="ignore"):
            return np.log(np.where(low == high, pdf(low), 1 - cdf(low))).sum()


def pair(dist):
    return getattr(dist, "pmf", None) or dist.pdf, dist.cdf


def weibull(shape, scale, loc=0):
    return pair(stats.weibull_min(shape, loc, scale))


def with_zeros(base, zero, has_own=False):
    pdf, cdf = base
    return (
        lambda x: np.where(x == 0, zero + has_own * (1 - zero) * np.nan_to_num(pdf(0)), (1 - zero) * pdf(x)),
        lambda x: zero * (x >= 0) + (1 - zero) * cdf(x),
    )


def truncated(base, low, high):
    """`low` is open."""
    pdf, cdf = base
    kept = cdf(high) - cdf(low)
    return lambda x: pdf(x) * (x > low) * (x <= high) / kept, lambda x: (cdf(np.clip(x, low, high)) - cdf(low)) / kept


def cured(base, share):
    return lambda x: (1 - share) * base[0](x), lambda x: (1 - share) * base[1](x)


def least(a, b):
    return lambda x: a[0](x) * (1 - b[1](x)) + b[0](x) * (1 - a[1](x)), lambda x: 1 - (1 - a[1](x)) * (1 - b[1](x))


def spliced(body, tail, threshold, share=None):
    body, tail = truncated(body, -np.inf, threshold), truncated(tail, threshold, np.inf)
    if share is None:
        share = 1 / (1 + tail[0](threshold * (1 + 1e-14)) / body[0](threshold))
    return tuple((lambda x, a=a, b=b: (1 - share) * a(x) + share * b(x)) for a, b in zip(body, tail, strict=True))


def lognormal(meanlog, sdlog):
    return pair(stats.lognorm(sdlog, 0, np.exp(meanlog)))


WRAPPED = {
    "shifted": Wrapped(lambda a, b, c: es.Shifted(es.Weibull(a, b), c), weibull, (2.5, 3, 10)),
    "ranged": Wrapped(
        lambda a, b: es.Ranged(es.Beta(a, b), 10, 20), lambda a, b: pair(stats.beta(a, b, 10, 10)), (3, 5)
    ),
    "ranged freely": Wrapped(
        lambda low, high: es.Ranged(es.Beta(3, 4), low, high),
        lambda low, high: pair(stats.beta(3, 4, low, high - low)),
        (10, 20),
    ),
    "log": Wrapped(
        lambda a, b: es.Log(es.Gumbel(a, b)), lambda a, b: pair(stats.invweibull(1 / b, 0, np.exp(a))), (1, 0.2)
    ),
    "truncated": Wrapped(
        lambda a, b: es.Truncated(es.Normal(a, b), 0, 5),
        lambda a, b: truncated(pair(stats.norm(a, b)), -1e-300, 5),
        (2, 1.5),
    ),
    "truncated counts": Wrapped(
        lambda a: es.Truncated(es.Poisson(a), 1), lambda a: truncated(pair(stats.poisson(a)), 0, np.inf), (2,)
    ),
    "zeros by formula": Wrapped(
        lambda a, b, z: es.ZeroInflated(es.Gamma(a, b), z),
        lambda a, b, z: with_zeros(pair(stats.gamma(a, 0, 1 / b)), z),
        (2, 0.5, 0.3),
    ),
    "zeros among shares": Wrapped(
        lambda a, b, z: es.Hurdle(es.Beta(a, b), z), lambda a, b, z: with_zeros(pair(stats.beta(a, b)), z), (2, 3, 0.2)
    ),
    "zeros in the middle": Wrapped(
        lambda a, b, z: es.ZeroInflated(es.Logistic(a, b), z),
        lambda a, b, z: with_zeros(pair(stats.logistic(a, b)), z),
        (1, 2, 0.3),
    ),
    "hurdle": Wrapped(
        lambda a, z: es.Hurdle(es.Poisson(a), z),
        lambda a, z: with_zeros(truncated(pair(stats.poisson(a)), 0, np.inf), z),
        (2, 0.05),
    ),
    "cured": Wrapped(
        lambda a, b, c: es.Cured(es.Weibull(a, b), c), lambda a, b, c: cured(weibull(a, b), c), (1.5, 2, 0.4)
    ),
    "competing": Wrapped(
        lambda r, a, b: es.Minimum([es.Exponential(r), es.Weibull(a, b)]),
        lambda r, a, b: least(pair(stats.expon(0, 1 / r)), weibull(a, b)),
        (0.06, 6, 10),
    ),
    "spliced": Wrapped(
        lambda m, s, scale, shape, p: es.Spliced(
            es.LogNormal(m, s), es.GeneralizedPareto(scale=scale, shape=shape), 4, p
        ),
        lambda m, s, scale, shape, p: spliced(lognormal(m, s), pair(stats.genpareto(shape, 4, scale)), 4, p),
        (1, 0.5, 2, 0.15, 0.3),
    ),
    "spliced freely": Wrapped(
        lambda m, a, t: es.Spliced(es.LogNormal(m, 0.4), es.Pareto(a), t),
        lambda m, a, t: spliced(lognormal(m, 0.4), pair(stats.pareto(a, 0, t)), t),
        (1, 3, 2.2),
    ),
    "nested": Wrapped(
        lambda b, c, z: es.ZeroInflated(es.Cured(es.Shifted(es.Weibull(3, b), 1), c), z),
        lambda b, c, z: with_zeros(cured(weibull(3, b, 1), c), z),
        (2, 0.2, 0.1),
    ),
    "truncated extra zeros": Wrapped(
        lambda a, z: es.Truncated(es.ZeroInflated(es.Poisson(a), z), high=6),
        lambda a, z: truncated(with_zeros(pair(stats.poisson(a)), z, has_own=True), -1, 6),
        (4, 0.3),
    ),
}
