"""Exponential families: each row's deviance and its derivatives in the linear predictor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand.families.glm import GLMForm, Wanted
from estimand.methods.regression.response import Response
from estimand.model.links import FAR, LOG, Link
from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph, where
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value

# From the linear predictors to each row's loss (minus its log-likelihood, up to a constant), then its scores,
# then the upper triangle of its information, row by row.
Slopes = Callable[[Sequence[Value]], Sequence[Array]]

# A start keeps this far from a probability of 0 or 1, whose predictor is infinite.
_LEAST_SHARE = 1e-9
# A dispersion below this is only rounding.
_ROUNDING = 1e-15


def glm_of(family: type) -> GLMForm | None:
    """Its own declaration. A subclass may have another density, and so inherits none."""
    return vars(family).get("glm")


def standard_member(family: Any, *values: Value) -> Any:
    """From its parameters in their usual order."""
    return family.unchecked(dict(zip(family.standard_spelling.constraints, values, strict=True)))


def is_normal(family: type) -> bool:
    """Whether its likelihood is that of least squares."""
    return (glm := glm_of(family)) is not None and glm.is_squares


@functools.cache
def _program(family: Any, link: Link, what: str) -> Program:
    graph, glm = Graph(), family.glm
    eta, y, known = graph.input(free=True, rows=True), graph.input(rows=True), graph.input()
    derive = Differentiator(eta)
    if glm.half_deviance is None:
        log_p, log_q = link.log_tails(eta)
        loss = where(y > 0, y * (np.log(y) - log_p), 0.0) + where(y < 1, (1 - y) * (np.log1p(-y) - log_q), 0.0)
        information = -derive(log_p) * derive(log_q)
        if not link.for_probabilities:
            loss = where((log_p < 0) & (log_q < 0), loss, np.nan)
    else:
        mean = link.inverse(where(y > 0, eta, np.maximum(eta, -FAR)) if link is LOG and family.can_be_zero() else eta)
        loss, information = glm.half_deviance(y, mean, known), derive(mean) ** 2 / glm.variance(mean, known)
        if family.support.bounded and link is not LOG:
            loss = where(mean > 0, loss, np.nan)
    score = -derive(loss)
    outputs = {
        "observed": lambda: [loss, score, derive(derive(loss))],
        "expected": lambda: [loss, score, information],
        "score": lambda: [score],
        "loss": lambda: [loss],
        "gradient": lambda: [loss, score],
        "information": lambda: [information, derive(information), derive(derive(information))],
    }
    return Program([y, known], [eta], outputs[what]())


def spread_out(values: Sequence[Value], length: int) -> list[Array]:
    return [value if type(value) is np.ndarray else np.full(length, value) for value in values]


class GLMKernel:
    """An exponential family with a link: from the formulas that it declares, or by its fast kernel for that link."""

    def __init__(self, family: Any, link: Link, known: float = 0.0) -> None:
        self.family, self.link, self.known = family, link, np.float64(known)
        self.canonical, self.is_squares = link.name == family.glm.canonical, family.glm.is_squares
        self._is_share, self._is_positive = family.glm.half_deviance is None, family.support.bounded

    @property
    def unbounded(self) -> bool:
        """Whether every predictor gives a mean that the family allows."""
        if self._is_share:
            return self.link.for_probabilities
        return self.link is LOG or (self.link.takes_any_sign and not self._is_positive)

    @staticmethod
    def weights(rows: Response) -> Array | None:
        return rows.weight

    def _traced(self, rows: Response, what: str) -> Slopes:
        run = _program(self.family, self.link, what).bind(rows.y, self.known)
        return lambda etas: spread_out(run(etas), len(rows.y))

    def bind(self, rows: Response, what: Wanted = "observed") -> Slopes:
        if (fast := self.family.glm.fast.get(self.link.name)) is None:
            return self._traced(rows, what)
        run = fast(rows.y, what, self.known) if self.family.glm.known else fast(rows.y, what)
        return lambda etas: run(etas[0]) or self._traced(rows, what)(etas)

    def information_slopes(self, rows: Response, eta: Value) -> Sequence[Array]:
        """Each row's expected information, and its first two derivatives."""
        return self._traced(rows, "information")([eta])

    def start(self, rows: Response) -> tuple[Array, Value]:
        """Two guesses at each row's linear predictor: one from its own response, and one from the average alone."""
        y, weight, link = rows.y, rows.weight, self.link
        mean = y.dot(np.ones(len(y))) / len(y) if weight is None else y.dot(weight) / weight.sum()
        if self._is_share:
            mean = min(max(mean, _LEAST_SHARE), 1 - _LEAST_SHARE)
        elif mean <= 0 and (link is LOG or self._is_positive):
            mean = np.abs(y).mean() or 1.0
        if self._is_positive and not self.family.can_be_zero():
            return link.forward(0.9 * y + 0.1 * mean), link.forward(mean)
        if rows.offset is not None and link is LOG and not self._is_share:
            exposure = np.exp(rows.offset - rows.offset.max())
            mean = exposure * (mean / np.average(exposure, weights=weight))
        guess = link.forward(0.75 * y + 0.25 * mean)
        if not self._is_positive:
            guess = np.where(np.isfinite(guess), guess, link.forward(0.25 * mean))
        return guess, link.forward(mean)

    def best_dispersion(self, deviance: float, rows: Response) -> float:
        """By maximum likelihood."""
        rough = deviance / rows.n
        if self.family.glm.mean_half_deviance is None or rough < _ROUNDING:
            return rough
        expected, inverse = self.family.glm.mean_half_deviance
        if rows.precision is None:
            return float(1 / inverse(np.float64(rough / 2)))
        from scipy.optimize import brentq

        def excess(ratio: float) -> float:
            def total(own: Any) -> float:
                return own.weight @ expected(own.precision / (ratio * rough))

            return rows.fold(total, np.add) / deviance - 0.5

        # The mean half deviance is between half the dispersion and all of it.
        return rough * brentq(excess, 0.49, 1.01, xtol=1e-14)
