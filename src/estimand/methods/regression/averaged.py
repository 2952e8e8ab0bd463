"""Distributions of new observations, averaged over what the fit leaves uncertain."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.fold import BLOCK, spans
from estimand.families.base import param, setting
from estimand.families.constraints import counts, positive, real
from estimand.families.family import Family
from estimand.families.normal import Exponentiated
from estimand.families.symmetric import StudentT
from estimand.model.holes import trial_names
from estimand.numerics.types import Array, Value

# From row numbers to the members of a family, with a row for each and a column for each node, and their log weights.
Nodes = Callable[[Array], tuple[Family, Array]]


class AveragedByRow(Family):
    """For each `row`, a finite mixture whose members are the nodes of a quadrature rule."""

    row = setting(counts)
    nodes = setting()

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.nodes(np.zeros(0, np.intp))[0].support

    @cached_property
    def has_mass_at_zero(self) -> bool:  # type: ignore[override]
        return self.nodes(np.zeros(0, np.intp))[0].has_mass_at_zero

    def _apply(self, compute: Callable[[Family, Array, Array], Value], x: Value = 0.0, count: int = 1) -> Any:
        """`compute(members, log weights, x)` on a few rows at a time, since each has many nodes."""
        x, rows = np.broadcast_arrays(x, self.row)
        flat, rows, result = x.ravel(), rows.ravel().astype(np.intp), np.empty((count, x.size))
        width = self.nodes(rows[:1])[1].shape[1]
        for span in spans(x.size, max(BLOCK // width, 1)):
            members, log_weights = self.nodes(rows[span])
            result[:, span] = compute(members, log_weights, flat[span, None])
        return np.reshape(result, (count,) * (count > 1) + x.shape)

    @staticmethod
    def _pick(members: Family, scores: Array) -> Family:
        return members.member_at(scores.shape, (np.arange(len(scores)), scores.argmax(axis=1)))

    def _bounds(self) -> tuple[Value, Value]:
        if not (names := trial_names(type(self.nodes(np.zeros(0, np.intp))[0]))):
            return super()._bounds()
        return 0.0, self._apply(lambda members, logs, x: self._pick(members, logs).given[names[0]])

    def _logpdf(self, x: Value) -> Value:
        return self._apply(lambda members, logs, x: special.logsumexp(members.logpdf(x) + logs, axis=1), x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        def compute(members: Family, logs: Array, x: Array) -> Value:
            return [np.minimum(special.logsumexp(tail + logs, axis=1), 0.0) for tail in members.log_tails(x)]

        return tuple(self._apply(compute, x, 2))

    def _tail(self, x: Array, upper: bool) -> Value:
        return self._apply(
            lambda members, logs, x: np.vecdot(np.exp(logs), members.tail_anywhere(x, upper)).clip(0, 1), x
        )

    def rough_quantile(self, log_odds: Array) -> Array:
        def compute(members: Family, logs: Array, log_odds: Array) -> Value:
            return self._pick(members, logs).quantile(special.expit(np.clip(log_odds[:, 0], -30, 30)))

        return self._apply(compute, log_odds)

    def _quantile(self, q: Array) -> Array:
        # A row with a missing covariate keeps its place.
        return np.where(np.isnan(self._apply(lambda members, logs, x: logs.max(axis=1))), np.nan, super()._quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        def compute(members: Family, logs: Array, x: Array) -> Value:
            return self._pick(members, logs + rng.gumbel(size=logs.shape)).unchecked_sample(rng, (len(x),))

        return self._apply(compute, np.zeros(size))

    def _mean(self) -> Value:
        return self._apply(lambda members, logs, x: (np.exp(logs) * members.mean).sum(axis=1))

    def _variance(self) -> Value:
        def compute(members: Family, logs: Array, mean: Array) -> Value:
            return (np.exp(logs) * (members.variance + (members.mean - mean) ** 2)).sum(axis=1)

        return self._apply(compute, self.mean)

    def __format__(self, digits: str) -> str:
        family = type(self.nodes(np.zeros(0, np.intp))[0]).__name__
        return f"<{family} for each of {np.size(self.row)} rows, averaged over the coefficients' uncertainty>"


def averaged(nodes: Nodes, length: int) -> AveragedByRow:
    return AveragedByRow.unchecked({"row": np.arange(float(length)), "nodes": nodes})


class LogStudentT(Exponentiated):
    """A positive amount whose logarithm is Student's t. Its tail is too heavy for a mean."""

    df = param(positive)
    loc = param(real)
    scale = param(positive)

    @property
    def _log(self) -> StudentT:
        return StudentT.unchecked(self.given)

    def _mean(self) -> Value:
        return np.inf

    _variance = _mean
