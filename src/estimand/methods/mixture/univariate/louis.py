"""Mixtures whose components are one model. Their formulas are run once on a stack of components, not once for each."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from estimand.data.rows import Kind, Term
from estimand.engine.likelihood import Likelihood
from estimand.engine.programs import Programs, log_probability
from estimand.families.family import Family
from estimand.methods.mixture.space import shares, stick_log_weights
from estimand.numerics.derivatives import taylor
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value


@functools.lru_cache(maxsize=128)
def _row_by_row(programs: Programs, kind: Kind) -> Program:
    """As `programs.term`, but not summed."""

    def formula(member: Family, graph: Graph) -> tuple[list[Any], Value]:
        step, columns = graph.input(), [graph.input(rows=True) for _ in range(2 if kind is Kind.BETWEEN else 1)]
        return [step, *columns], log_probability(member, kind, columns, step)

    return programs.compile(formula, taylor)


class LouisLikelihood(Likelihood):
    """Louis's identity builds the derivatives from those of one `component`, by a few matrix products.

    It takes one point at a time, not a stack.
    """

    def __init__(self, problem: Any, component: Likelihood) -> None:
        super().__init__(problem)
        self._component, self._k = component, len(problem.model.slots)
        self._own_stick, self._sticks_reached = np.eye(self._k, self._k - 1), np.tri(self._k, self._k - 1)

    def _traced(self, term: Term) -> Callable[[Any], list[Value]]:
        program, held = _row_by_row(self._component.programs, term.kind), self._component.held.values()
        return functools.partial(self._taylor, program.bind(*held, self.step, *term.columns), term.weights)

    def _taylor(self, program: Callable[[Any], list[Value]], weights: Array, point: Array) -> Any:
        k, size = self._k, self._component.size
        sticks, own = point[: k - 1], np.empty((k, 1 + size + size * size, len(weights)))
        for index, part in enumerate(program(point[k - 1 :].reshape(k, size).T[..., None])):
            own[:, index] = part
        responsibilities, logs = shares(own[:, 0] + stick_log_weights(sticks)[:, None])
        slopes, counts, taken = own[:, 1 : size + 1], responsibilities * weights, special.expit(sticks)
        by_stick = self._own_stick - self._sticks_reached * taken
        scores = np.concatenate([by_stick.T @ responsibilities, *(slopes * responsibilities[:, None])])
        sums, sizes = (own[:, 1:] @ counts[..., None])[..., 0], counts.sum(-1)
        # With known labels: the Hessian plus the score's outer product. What the labels hide is then taken off.
        hessian, places = np.zeros((self.size, self.size)), np.arange(k - 1, self.size).reshape(k, size)
        bends = taken * (1 - taken) * (sizes @ self._sticks_reached)
        hessian[: k - 1, : k - 1] = by_stick.T * sizes @ by_stick - np.diag(bends)
        hessian[: k - 1, k - 1 :] = by_stick.T.repeat(size, axis=1) * sums[:, :size].ravel()
        hessian[k - 1 :, : k - 1] = hessian[: k - 1, k - 1 :].T
        blocks = sums[:, size:].reshape(k, size, size) + slopes * counts[:, None] @ slopes.mT
        hessian[places[..., None], places[:, None]] = blocks
        hessian -= scores * weights @ scores.T
        return np.concatenate([[logs @ weights], scores @ weights, hessian.ravel()])
