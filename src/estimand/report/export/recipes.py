"""Each family from simpler ones, for a tool that lacks it. All four have the Normal, the Gamma and the Beta."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import estimand as es
from estimand.families.flat import Flat
from estimand.families.mixture import JointMixture
from estimand.report.export.code import Code, NoEquivalentError
from estimand.report.export.writer import RAREST, Recipe, Writer

# A shape this near its limit is taken to be there, since dividing by it would cost more digits than that does.
_SLIGHT = 1e-6


def _normal(w: Writer) -> Code:
    return w.of(es.Normal(0.0, 1.0))


def _exponential(w: Writer) -> Code:
    return w.of(es.Exponential(1.0))


def _gumbel(w: Writer) -> Code:
    return -w.call("log", -w.call("log", w.uniform()))


def _odds(w: Writer) -> Code:
    return 1 / (1 - w.uniform()) - 1


def _expanded(w: Writer, value: Code, shape: float) -> Code:
    return value if abs(shape) < _SLIGHT else w.call("expm1", shape * value) / shape


def _bent_gamma(w: Writer, bend: float) -> Code:
    """With mean 1 and sd |bend|, rising with the probability if the bend is positive."""
    return (w if bend > 0 else w.falling).of(es.Gamma(bend**-2, bend**-2))


def _symmetric(w: Writer, beyond: Callable[[Code], Code]) -> Code:
    """From the distance that is exceeded with a given probability."""
    p = w.named(w.uniform())
    return w.call("where", p < 0.5, -1, 1) * beyond(2 * w.call("minimum", p, 1 - p))


def _student(d: Any, w: Writer) -> Code:
    def beyond(p: Code) -> Code:
        return w.call("sqrt", d.df * (1 / w.at(p).of(es.Beta(d.df / 2, 0.5)) - 1))

    return d.loc + d.scale * _symmetric(w, beyond)


def _skew_normal(d: Any, w: Writer) -> Code:
    leaning = d.shape * w.call("abs", _normal(w.apart)) + _normal(w)
    return d.loc + d.scale / np.hypot(1.0, d.shape) * leaning


def _pearson(d: Any, w: Writer) -> Code:
    bend = d.skew / 2
    return d.mean + d.sd * (_normal(w) if abs(bend) < _SLIGHT else (_bent_gamma(w, bend) - 1) / bend)


def _generalized_gamma(d: Any, w: Writer) -> Code:
    standard = _normal(w) if abs(d.Q) < _SLIGHT else w.call("log", _bent_gamma(w, d.Q)) / d.Q
    return w.call("exp", d.mu + d.sigma * standard)


def _inverse_gaussian(d: Any, w: Writer) -> Code:
    """Michael, Schucany and Haas's choice between two roots, whose product is the mean squared."""
    y = w.named(d.mean / (2 * d.shape) * w.power(_normal(w.apart), 2))
    root = w.named(1 + y + w.call("sqrt", y * (y + 2)))
    return d.mean * w.call("where", w.uniform() < root / (1 + root), 1 / root, root)


def _triangular(d: Any, w: Writer) -> Code:
    p, width = w.named(w.uniform()), d.high - d.low
    rising = d.low + w.call("sqrt", width * (d.mode - d.low) * p)
    falling = d.high - w.call("sqrt", width * (d.high - d.mode) * (1 - p))
    return w.call("where", p < (d.mode - d.low) / width, rising, falling)


def _pert(d: Any, w: Writer) -> Code:
    rise = (d.mode - d.low) / (d.high - d.low)
    return d.low + (d.high - d.low) * w.of(es.Beta(1 + 4 * rise, 5 - 4 * rise))


def _power_function(d: Any, w: Writer) -> Code:
    return d.tip + (d.edge - d.tip) * w.power((w if d.edge > d.tip else w.falling).uniform(), 1 / d.shape)


def _tweedie(d: Any, w: Writer) -> Code:
    rate, shape = d.mean ** (2 - d.power) / (d.dispersion * (2 - d.power)), (2 - d.power) / (d.power - 1)
    count = w.named(w.apart.of(es.Poisson(rate)))
    total = d.mean / (rate * shape) * w.call("gamma", shape * w.call("maximum", count, 1))
    return w.call("where", count < 1, 0, total)


def _between(base: Any, w: Writer, below: float, within: float) -> Code:
    if within < RAREST**0.5:
        raise NoEquivalentError(f"The range is too far into a tail for {w.tool.title}'s quantile functions")
    return w.at(below + within * w.uniform()).of(base)


def _truncated(d: Any, w: Writer) -> Code:
    below = d.base.cdf(np.ceil(d.low) - 1 if d.support.whole else d.low)
    return _between(d.base, w, below, d.base.cdf(d.high) - below)


def _or_zero(d: Any, w: Writer) -> Code:
    is_cut = d.wrapper is es.Hurdle and d.support.whole
    return w.call("where", w.apart.uniform() < d.zero, 0, w.of(es.Truncated(d.base, 1) if is_cut else d.base))


def _cured(d: Any, w: Writer) -> Code:
    w.notes[f"A unit that never fails gets {w.tool.literal(np.inf)}."] = None
    return w.call("where", w.apart.uniform() < d.cured, np.inf, w.of(d.base))


def _spliced(d: Any, w: Writer) -> Code:
    body, tail = d.parts
    is_body, beyond = w.apart.uniform() < d.cdf(d.threshold), tail.sf(d.threshold)
    return w.call(
        "where", is_body, _between(body, w, 0.0, body.cdf(d.threshold)), _between(tail, w, 1 - beyond, beyond)
    )


def _mixture(d: Any, w: Writer, phrase: str = "choose") -> Code:
    if phrase != "choose" and any(isinstance(part, es.Family) for part in d.components):
        raise NoEquivalentError(f"{w.tool.title} has no way to draw from this mixture of columns")
    which = w.apart.position(d.weights)
    return w.call(phrase, which, Code(", ".join(str(w.of(part)) for part in d.components)))


RECIPES: dict[type, Recipe] = {
    es.Uniform: lambda d, w: d.low + (d.high - d.low) * w.uniform(),
    es.Exponential: lambda d, w: -w.call("log", 1 - w.uniform()) / d.rate,
    es.Weibull: lambda d, w: d.scale * w.power(_exponential(w), 1 / d.shape),
    es.Gumbel: lambda d, w: d.loc + d.scale * _gumbel(w),
    es.GEV: lambda d, w: d.loc + d.scale * _expanded(w, _gumbel(w), d.shape),
    es.GeneralizedPareto: lambda d, w: d.loc + d.scale * _expanded(w, _exponential(w), d.shape),
    es.Pareto: lambda d, w: d.scale * w.call("exp", _exponential(w) / d.shape),
    es.Lomax: lambda d, w: d.scale * w.call("expm1", _exponential(w) / d.shape),
    es.Burr: lambda d, w: d.scale * w.power(w.call("expm1", _exponential(w) / d.k), 1 / d.c),
    es.Gompertz: lambda d, w: w.call("log1p", d.shape / d.rate * _exponential(w)) / d.shape,
    es.Logistic: lambda d, w: d.loc + d.scale * w.call("log", _odds(w)),
    es.LogLogistic: lambda d, w: d.scale * w.power(_odds(w), 1 / d.shape),
    es.Cauchy: lambda d, w: d.loc + d.scale * w.call("tan", np.pi * (w.uniform() - 0.5)),
    es.Laplace: lambda d, w: d.loc - d.scale * _symmetric(w, lambda p: w.call("log", p)),
    es.StudentT: _student,
    es.HalfNormal: lambda d, w: d.loc + d.side * d.scale * w.call("abs", _normal(w.apart)),
    es.SkewNormal: _skew_normal,
    es.JohnsonSU: lambda d, w: d.loc + d.scale * w.call("sinh", (_normal(w) - d.a) / d.b),
    es.JohnsonSL: lambda d, w: d.median + d.scale * _expanded(w, _normal(w), d.shape),
    es.PearsonIII: _pearson,
    es.GeneralizedGamma: _generalized_gamma,
    es.InverseGamma: lambda d, w: d.scale / w.falling.of(es.Gamma(d.shape, 1.0)),
    es.InverseGaussian: _inverse_gaussian,
    es.Triangular: _triangular,
    es.PERT: _pert,
    es.PowerFunction: _power_function,
    es.Tweedie: _tweedie,
    es.Bernoulli: lambda d, w: w.call("where", w.uniform() < 1 - d.p, 0, 1),
    es.Geometric: lambda d, w: w.call("floor", _exponential(w) / -np.log1p(-min(d.p, 1 - RAREST))),
    es.BetaBinomial: lambda d, w: w.call("binomial", int(d.n), w.apart.of(es.Beta(d.a, d.b))),
    es.Categorical: lambda d, w: w.one_of(d.levels, d.probs),
    es.Shifted: lambda d, w: d.shift + w.of(d.base),
    es.Ranged: lambda d, w: d.low + (d.high - d.low) * w.of(d.base),
    es.Log: lambda d, w: w.call("exp", w.of(d.base)),
    es.Truncated: _truncated,
    es.ZeroInflated: _or_zero,
    es.Hurdle: _or_zero,
    es.Cured: _cured,
    es.Minimum: lambda d, w: functools.reduce(functools.partial(w.call, "minimum"), map(w.apart.of, d.parts)),
    es.Spliced: _spliced,
    es.Mixture: _mixture,
    JointMixture: functools.partial(_mixture, phrase="choose rows"),
    Flat: lambda d, w: w.of(d.mixture),
}
