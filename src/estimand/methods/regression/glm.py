"""Exponential families: each row's deviance and its derivatives in the linear predictor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.gamma import Gamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.normal import Normal
from estimand.methods.regression.response import Response
from estimand.model.links import FAR, FOR_PROBABILITIES, IDENTITY, LOG, LOGIT, Link, link_named
from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph, where
from estimand.numerics.program import Program
from estimand.numerics.special import digamma_gap, inverse_digamma_gap, ratio_gap
from estimand.numerics.types import Array, Value

# From the linear predictors to each row's loss (minus its log-likelihood, up to a constant), then its scores,
# then the upper triangle of its information, row by row.
Slopes = Callable[[Sequence[Value]], Sequence[Array]]

_BINARY = (Bernoulli, Binomial)


def _poisson_gap(y: Value, mean: Value) -> Value:
    return where(y > 0, y * ratio_gap(mean / y), mean)


# Half the unit deviance, and the variance function, given the mean and NegativeBinomial's size.
_FORMULAS: dict[type, Callable[[Value, Value, Value], tuple[Value, Value]]] = {
    Normal: lambda y, mean, size: (0.5 * (y - mean) ** 2, 1.0),
    Poisson: lambda y, mean, size: (_poisson_gap(y, mean), mean),
    Gamma: lambda y, mean, size: (ratio_gap(y / mean), mean * mean),
    InverseGaussian: lambda y, mean, size: ((y / mean - 1) ** 2 / (2 * y), mean * mean * mean),
    NegativeBinomial: lambda y, mean, size: (
        _poisson_gap(y, mean * ((size + y) / (size + mean))) + size * ratio_gap((size + y) / (size + mean)),
        mean * (1 + mean / size),
    ),
}


def has_kernel(family: type) -> bool:
    """Whether it is one of the exponential families that these formulas serve."""
    return family in _FORMULAS or family in _BINARY


@functools.cache
def _program(family: Any, link: Link, what: str) -> Program:
    graph = Graph()
    eta, y, size = graph.input(free=True, rows=True), graph.input(rows=True), graph.input()
    derive = Differentiator(eta)
    if family in _BINARY:
        log_p, log_q = link.log_tails(eta)
        loss = where(y > 0, y * (np.log(y) - log_p), 0.0) + where(y < 1, (1 - y) * (np.log1p(-y) - log_q), 0.0)
        information = -derive(log_p) * derive(log_q)
        if link.name not in FOR_PROBABILITIES:
            loss = where((log_p < 0) & (log_q < 0), loss, np.nan)
    else:
        mean = link.inverse(where(y > 0, eta, np.maximum(eta, -FAR)) if link is LOG and family.support.whole else eta)
        loss, variance = _FORMULAS[family](y, mean, size)
        information = derive(mean) ** 2 / variance
        if family is not Normal and link is not LOG:
            loss = where(mean > 0, loss, np.nan)
    score = -derive(loss)
    outputs = {
        "observed": lambda: [loss, score, derive(derive(loss))],
        "expected": lambda: [loss, score, information],
        "score": lambda: [score],
        "information": lambda: [information, derive(information), derive(derive(information))],
    }
    return Program([y, size], [eta], outputs[what]())


def spread_out(values: Sequence[Value], length: int) -> list[Array]:
    return [value if type(value) is np.ndarray else np.full(length, value) for value in values]


class GLMKernel:
    """Any exponential family with any link, from traced formulas. The subclasses are the common pairs, by hand."""

    def __init__(self, family: type, link: Link, size: float = 0.0) -> None:
        self.family, self.link, self.size = family, link, np.float64(size)
        # With a canonical link, the observed information is the expected one.
        canonical = LOGIT if family in _BINARY else IDENTITY if family is Normal else LOG if family is Poisson else None
        self.canonical = link is canonical

    @property
    def unbounded(self) -> bool:
        """Whether every predictor gives a mean that the family allows."""
        if self.family in _BINARY:
            return self.link.name in FOR_PROBABILITIES
        return self.family is Normal or self.link is LOG

    @staticmethod
    def weights(rows: Response) -> Array | None:
        return rows.weight

    def bind(self, rows: Response, what: str = "observed") -> Slopes:
        """`what` is the information wanted, "observed" or "expected"; or "score" for that alone."""
        run = _program(self.family, self.link, what).bind(rows.y, self.size)
        return lambda etas: spread_out(run(etas), len(rows.y))

    def start(self, rows: Response) -> tuple[Array, Value]:
        """Two guesses at each row's linear predictor: one from its own response, and one from the average alone."""
        y, weight, link = rows.y, rows.weight, self.link
        mean = y.dot(np.ones(len(y))) / len(y) if weight is None else y.dot(weight) / weight.sum()
        if self.family in _BINARY:
            mean = min(max(mean, 1e-9), 1 - 1e-9)
        elif mean <= 0 and (link is LOG or self.family is not Normal):
            mean = np.abs(y).mean() or 1.0
        if self.family is Gamma or self.family is InverseGaussian:
            return link.forward(0.9 * y + 0.1 * mean), link.forward(mean)
        if rows.offset is not None and link is LOG and self.family not in _BINARY:
            exposure = np.exp(rows.offset - rows.offset.max())
            mean = exposure * (mean / np.average(exposure, weights=weight))
        guess = link.forward(0.75 * y + 0.25 * mean)
        if self.family is Normal:
            guess = np.where(np.isfinite(guess), guess, link.forward(0.25 * mean))
        return guess, link.forward(mean)


class _Logistic(GLMKernel):
    def bind(self, rows: Response, what: str = "observed") -> Slopes:
        y = rows.y
        if what == "score":
            return lambda etas: [y - 1 / (1 + np.exp(-etas[0]))]
        sign, careful = y + y - 1.0, super().bind

        def slopes(etas: Sequence[Value]) -> Sequence[Array]:
            odds = np.exp(-(etas[0] * sign))  # against what happened
            total = odds + 1.0
            miss = odds / total
            if miss.dot(miss) >= 0:
                return np.log(total), miss * sign, miss / total
            return careful(rows, what)(etas)  # the odds overflowed

        return slopes


class _Probit(GLMKernel):
    def bind(self, rows: Response, what: str = "observed") -> Slopes:
        sign, careful = rows.y + rows.y - 1.0, super().bind

        def slopes(etas: Sequence[Value]) -> Sequence[Array]:
            t = etas[0] * sign  # towards what happened
            tail, density = special.ndtr(-np.abs(t)), np.exp(-0.5 * t * t) * (2 * np.pi) ** -0.5
            if not tail.min() > 1e-150:
                return careful(rows, what)(etas)
            chance = np.abs((t > 0) - tail)
            ratio = density / chance
            if what == "score":
                return [ratio * sign]
            information = ratio * (ratio + t) if what == "observed" else density * density / (tail - tail * tail)
            return -np.log(chance), ratio * sign, information

        return slopes


class _LogPoisson(GLMKernel):
    def bind(self, rows: Response, what: str = "observed") -> Slopes:
        y = rows.y
        if what == "score":
            return lambda etas: [y - np.exp(etas[0])]
        log_y = np.log(np.maximum(y, 1.0))

        def slopes(etas: Sequence[Value]) -> Sequence[Array]:
            mean = np.exp(etas[0])
            score = y - mean
            return y * (log_y - etas[0]) - score, score, mean if mean.ndim else np.full(len(y), mean)

        return slopes


class _LogGamma(GLMKernel):
    def bind(self, rows: Response, what: str = "observed") -> Slopes:
        y = rows.y
        if what == "score":
            return lambda etas: [y * np.exp(-etas[0]) - 1.0]
        log_y = np.log(y)

        def slopes(etas: Sequence[Value]) -> Sequence[Array]:
            log_ratio = log_y - etas[0]
            score = np.expm1(log_ratio)
            return score - log_ratio, score, score + 1.0 if what == "observed" else np.ones(len(y))

        return slopes


_BY_HAND: dict[Any, type[GLMKernel]] = {
    (Bernoulli, LOGIT): _Logistic,
    (Bernoulli, link_named("probit")): _Probit,
    (Poisson, LOG): _LogPoisson,
    (Gamma, LOG): _LogGamma,
}


def exponential(family: type, link: Link, size: float = 0.0) -> GLMKernel:
    return _BY_HAND.get((family, link), GLMKernel)(family, link, size)


def information_slopes(kernel: GLMKernel, rows: Response, eta: Value) -> list[Array]:
    """Each row's expected information, and its first two derivatives."""
    run = _program(kernel.family, kernel.link, "information").bind(rows.y, kernel.size)
    return spread_out(run([eta]), len(rows.y))


def best_dispersion(family: type, deviance: float, rows: Response) -> float:
    """By maximum likelihood."""
    rough = deviance / rows.n
    if family is not Gamma or rough < 1e-15:
        return rough
    if rows.precision is None:
        return float(1 / inverse_digamma_gap(np.float64(rough / 2)))
    from scipy.optimize import brentq

    def excess(ratio: float) -> float:
        def total(own: Any) -> float:
            return own.weight @ digamma_gap(own.precision / (ratio * rough))

        return rows.fold(total, np.add) / deviance - 0.5

    # The gap is between 1 / (2 a) and 1 / a.
    return rough * brentq(excess, 0.49, 1.01, xtol=1e-14)
