"""A family's log-likelihood at many values of its holes at once, from the terms of all the batches so far."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from estimand.data.fold import BLOCK, spans
from estimand.data.rows import Kind, Term
from estimand.engine.programs import log_probability, programs_for, summary_log_probability
from estimand.engine.target import Values
from estimand.families.constraints import Constraint
from estimand.numerics.derivatives import first_order
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.quadrature import NotADensityError
from estimand.numerics.types import Array, Value

# Terms of one kind, each with the step of its rounding. Their `held` has every value that the model holds.
Terms = list[tuple[Term, float]]

_BLOCK_ROWS = 1024
# Where a truncation's range is less likely than this, in logs, dividing by it leaves only rounding.
_MOST_CANCELLED = 1e13


def merged(terms: Terms) -> Terms:
    """Terms of the same kind as one, so that many small updates cost no more than one large one."""
    groups: dict[Any, list[Term]] = {}
    for term, step in terms:
        groups.setdefault((term.kind, step), []).append(term)

    def joined(group: list[Term], parts: list[Value]) -> Array:
        if all(np.ndim(part) == 0 and part == parts[0] for part in parts):
            return parts[0]
        return np.concatenate([np.broadcast_to(p, len(t.weights)) for t, p in zip(group, parts, strict=True)])

    found = []
    for (kind, step), group in groups.items():
        columns = tuple(joined(group, list(parts)) for parts in zip(*(term.columns for term in group), strict=True))
        held = {name: joined(group, [term.held[name] for term in group]) for name in group[0].held}
        found.append((Term(kind, columns, np.concatenate([term.weights for term in group]), False, held), step))
    return found


def _blocks(term: Term) -> Iterator[Term]:
    def cut(value: Value) -> Value:
        return value[span] if np.ndim(value) else value

    for span in spans(len(term.weights), _BLOCK_ROWS):  # noqa: B007
        held = {name: cut(value) for name, value in term.held.items()}
        yield Term(term.kind, tuple(map(cut, term.columns)), cut(term.weights), False, held)


class StackedLikelihood:
    def __init__(self, model: Any, terms: Terms) -> None:
        self.model, self.terms = model, terms
        # Blocks have many points as well as many rows, so that what depends on a row alone is seldom computed again.
        self._blocks = [(part, np.float64(step)) for whole, step in terms for part in _blocks(whole)]
        self.rows = sum(len(term.weights) for term, _ in terms)

    def _wraps(self, term: Term) -> tuple[Any, ...]:
        return tuple(own.wrap for own in self.model.sufficient_statistics()) if term.kind is Kind.SUMMARY else ()

    def _logs(self, member: Any, term: Term, step: float) -> Value:
        if term.kind is Kind.SUMMARY:
            return summary_log_probability(member, self._wraps(term), term.columns)
        if term.kind is Kind.EXACT and self.model.moves_support():
            return member.logpdf_anywhere(term.columns[0])
        try:
            return log_probability(member, term.kind, term.columns, step)
        except NotADensityError:
            return np.nan

    def __call__(self, values: Values) -> Array:
        model, (total, cancelled) = self.model, np.zeros((2, len(next(iter(values.values())))))
        for term, step in self._blocks:
            for span in spans(len(total), BLOCK // 2 // len(term.weights)):
                member = model.unchecked(term.held | {n: v[span, None] for n, v in values.items()}, model.spelling)
                logs = self._logs(member, term, step) * term.weights
                if (is_window := term.weights < 0).any():
                    # A range that is impossible for the truncation is impossible for the rows too.
                    logs = np.where(is_window & (logs == np.inf), -np.inf, logs)
                    cancelled[span] += logs[..., is_window].sum(axis=-1)
                total[span] += logs.sum(axis=-1)
        return np.where(cancelled > _MOST_CANCELLED, np.nan, total)

    def gradient(self, ranges: Mapping[str, Constraint]) -> Gradient:
        """With its slopes in the coordinates of these ranges, from the traced programs."""
        model, runs = self.model, []
        for term, step in self._blocks:
            by_row = tuple(name for name, value in term.held.items() if np.ndim(value))
            programs = programs_for(type(model), model.spelling, tuple(term.held), by_row, (), tuple(ranges.items()))
            program = programs.term(term.kind, False, self._wraps(term), first_order)
            columns = [own if term.kind is Kind.SUMMARY else own + 0 * term.weights for own in term.columns]
            runs.append((program.bind(*term.held.values(), term.weights, step, *columns), len(term.weights)))

        def evaluate(points: Array) -> tuple[Array, Array]:
            found = np.zeros((1 + len(ranges), len(points), 1))
            for run, length in runs:
                for span in spans(len(points), BLOCK // 2 // length):
                    for total, part in zip(found, run(list(points[span].T[..., None])), strict=True):
                        total[span] += part
            return found[0, :, 0], found[1:, :, 0].T

        return evaluate
