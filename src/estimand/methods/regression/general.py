"""Likelihoods with several linear predictors: any family's own formulas, censored or not, and the softmax."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.rows import Kind, Term
from estimand.engine.programs import compiled_for, log_probability
from estimand.families.glm import Wanted
from estimand.methods.regression.glm import Slopes, spread_out
from estimand.methods.regression.model import Form, RegressionModel
from estimand.methods.regression.response import Response
from estimand.model.links import FAR, LOG, natural_link
from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph, where
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value


def pairs(count: int) -> list[tuple[int, int]]:
    """The order in which kernels list the upper triangle of their information."""
    return list(itertools.combinations_with_replacement(range(count), 2))


def _result_count(what: Wanted, predictors: int) -> int:
    return {"loss": 1, "score": predictors, "gradient": 1 + predictors}.get(
        what, (predictors + 1) * (predictors + 2) // 2
    )


@functools.lru_cache(maxsize=256)
def _program(form: Form, kind: Kind, has_precision: bool, what: Wanted, is_shortcut: bool) -> Program:
    """For the family's shortcut, `low` and `high` are its two columns."""
    trace = functools.partial(_traced, form, kind, has_precision, what, is_shortcut)
    return compiled_for(form.family, trace)


def _traced(form: Form, kind: Kind, has_precision: bool, what: Wanted, is_shortcut: bool, family: Any) -> Program:
    graph = Graph()
    varying: list[Value] = [graph.input(free=True, rows=True) for _ in form.links]
    etas = varying + [graph.input(free=True) for _ in form.constants]
    held = {name: graph.input() for name in form.held}
    low, high, precision, trials = (graph.input(rows=True) for _ in range(4))
    step = graph.input()
    constants = form.constants_at(etas)
    if form.link is LOG and kind is Kind.ABOVE:
        varying[0] = np.minimum(varying[0], FAR)
    elif form.link is LOG and kind is Kind.BELOW:
        varying[0] = np.maximum(varying[0], -FAR)
    elif form.link is LOG and form.family.can_be_zero():
        varying[0] = where(low > 0, varying[0], np.maximum(varying[0], -FAR))
    member = form.member(
        varying, held | constants | dict.fromkeys(form.trials, trials), precision if has_precision else None
    )
    member = family.unchecked(member.given, form.spelling)
    if is_shortcut:
        value = form.family.shortcut.formula(member, varying[0], low, high)
    else:
        value = log_probability(member, kind, (low, high), step)
    along = [Differentiator(eta) for eta in etas]
    scores = [derive(value) for derive in along]
    information = [-along[j](scores[i]) for i, j in pairs(len(etas))] if what in ("observed", "expected") else []
    for (name, link), eta in zip(form.links.items(), etas, strict=False):
        if link is not natural_link(allowed := form.spelling.constraints[name]) and not link.for_probabilities:
            value = where((link.inverse(eta) > allowed.low) & (link.inverse(eta) < allowed.high), value, np.nan)
    outputs = scores if what == "score" else [-value, *scores, *information][: _result_count(what, len(etas))]
    return Program([*held.values(), low, high, precision, trials, step], etas, outputs)


class General:
    """One predictor for each parameter that is not held: those with formulas, then the constants."""

    canonical = True  # the observed information is the one reported
    is_squares = False

    def __init__(self, model: RegressionModel, has_main: bool = True) -> None:
        """Unless it `has_main`, the first predictor is not the one that the family's shortcut is written in."""
        self.model, self._has_main = model, has_main

    @staticmethod
    def weights(rows: Response) -> Array | None:
        return rows.frequency

    def _bind_shortcut(self, low: Array, high: Array | None, what: Wanted) -> Any:
        """None if the family has none that suits these rows."""
        form = self.model.form
        if form.shortcut is None or not self._has_main or (columns := form.shortcut.columns(low, high)) is None:
            return None
        program = _program(form, Kind.EXACT, False, what, True)
        return program.bind(*self.model.held.values(), *columns, None, None, None)

    def _bind(self, term: Term, rows: Response, which: Any, what: Wanted) -> Any:
        if term.kind is Kind.EXACT and (run := self._bind_shortcut(term.columns[0], None, what)):
            return run
        program = _program(self.model.form, term.kind, rows.precision is not None, what, False)
        by_row = [column if column is None else column[which] for column in (rows.precision, rows.trials)]
        step = None if rows.step is None else rows.step[0]
        return program.bind(*self.model.held.values(), term.columns[0], term.columns[-1], *by_row, step)

    def bind(self, rows: Response, what: Wanted = "observed") -> Slopes:
        length, form, what = len(rows.y), self.model.form, "observed" if what == "expected" else what
        if rows.floor is None and rows.step is None and (run := self._bind_shortcut(rows.y, rows.upper, what)):
            return lambda etas: spread_out(run(etas), length)
        recorded, lattice = rows.recorded(form.family.support.whole)
        if rows.upper is None and rows.floor is None:
            run = self._bind(recorded.terms(lattice)[0], rows, slice(None), what)
            return lambda etas: spread_out(run(etas), length)
        recorded.held, parts = {"row": np.arange(length)}, []
        for term in recorded.terms(lattice):
            which = term.held["row"] if len(term.weights) < length else slice(None)
            parts.append((which, term.is_window, self._bind(term, rows, which, what)))

        def slopes(etas: Sequence[Value]) -> Sequence[Array]:
            # Several points are stacked along a first axis, with a column for each constant.
            results = np.zeros((_result_count(what, len(etas)), *etas[0].shape[:-1], length))
            for which, is_window, run in parts:
                own = [eta[..., which] if eta.shape[-1:] == (length,) else eta for eta in etas]
                for result, values in zip(results, run(own), strict=True):
                    result[..., which] = result[..., which] - values if is_window else values
            return list(results)

        return slopes


def softmax(etas: Sequence[Value], length: int) -> Array:
    """Log probabilities, with a row for each level. The first level's predictor is zero."""
    logs = np.zeros((len(etas) + 1, *np.shape(etas[0])[:-1], length))
    for row, eta in zip(logs[1:], etas, strict=True):
        row[:] = eta
    logs -= logs.max(axis=0)
    return logs - np.log(np.exp(logs).sum(axis=0))


class Softmax:
    """`y` holds each row's level, by number. Every level but the first has a predictor."""

    canonical, is_squares = True, False

    @staticmethod
    def weights(rows: Response) -> Array | None:
        return rows.frequency

    def bind(self, rows: Response, what: Wanted = "observed") -> Slopes:
        levels = rows.y.astype(np.intp)

        def slopes(etas: Sequence[Value]) -> Any:
            logs = softmax(etas, len(levels))
            probs = np.exp(logs[1:])
            scores = [(levels == level) - p for level, p in enumerate(probs, 1)]
            if what == "score":
                return scores
            # The information comes one vector at a time, since there are many.
            information = (probs[i] * ((i == j) - probs[j]) for i, j in pairs(len(etas)))
            return itertools.chain([-logs[levels, ..., np.arange(len(levels))].T], scores, information)

        return slopes
