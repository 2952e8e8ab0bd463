"""The rows of a column or a table, as a posterior without covariates is checked against them."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from estimand.bayes.reading import as_rows, only_weights, read_batch
from estimand.data.levels import weighted_levels
from estimand.data.reading import read_matrix
from estimand.data.sample import Sample
from estimand.engine.likelihood import with_row_values
from estimand.engine.target import Values
from estimand.families.family import Family
from estimand.methods.regression.recorded import drawn, observations, row_logs, values_and_steps
from estimand.methods.regression.response import Response
from estimand.numerics.types import Array
from estimand.results.posterior_model import CheckedRows
from estimand.results.table_rows import DENSITIES, measure_of

if TYPE_CHECKING:
    from estimand.bayes.result import Posterior


class ColumnObservations:
    """`member` gives the distribution for one draw, or for a column of them."""

    def __init__(self, family: Family, member: Callable[[Values], Family], sample: Sample) -> None:
        sample = sample.fetched("checking a posterior")
        rows, self._member = sample.gathered(), member
        floor, ceiling = (np.full(len(rows), own, float) for own in rows.window) if rows.window else (None, None)
        step = None if sample.lattice is None else np.full(len(rows), sample.lattice.step)
        self._response = Response(
            rows.x.astype(float), rows.upper, frequency=rows.weights, floor=floor, ceiling=ceiling, step=step
        )
        self._held, self.frequencies, self.numbers = rows.held, rows.frequencies, sample.used_rows()
        self.values, self.steps = values_and_steps(family, self._response)

    def _at(self, draws: Values, which: Any) -> Family:
        return with_row_values(self._member(draws), {name: own[which] for name, own in self._held.items()})

    def row_logs(self, draws: Values, span: slice) -> Array:
        return row_logs(self._at({name: own[:, None] for name, own in draws.items()}, span), self._response.take(span))

    @cached_property
    def _singly(self) -> tuple[Array, Response]:
        which = observations(self._response.frequency, len(self.values))
        return which, self._response.take(which).counted(None)

    def replicated(self, draw: Values, rng: np.random.Generator) -> tuple[Any, Response, Response]:
        member, seen = self._at(draw, self._singly[0]), self._singly[1]
        return member, seen, drawn(member, seen, np.zeros(1), rng)


class TableObservations:
    """Of vectors or labels, whose distributions are built one draw at a time."""

    def __init__(self, member: Callable[[Values], Any], values: Any, frequencies: Array, typical: Any) -> None:
        """Rows that the `typical` member cannot score are those that the posterior left out."""
        self.numbers = np.flatnonzero(~np.isnan(typical.logpdf(values)) & (frequencies > 0))
        self._member, self.values, self.frequencies = member, values[self.numbers], frequencies[self.numbers]
        self.steps = np.full(len(self.numbers), float(measure_of(typical) != DENSITIES))

    def row_logs(self, draws: Values, span: slice) -> Array:
        each = (dict(zip(draws, own, strict=True)) for own in zip(*draws.values(), strict=True))
        return np.array([self._member(draw).logpdf(self.values[span]) for draw in each])

    def replicated(self, draw: Values, rng: np.random.Generator) -> NoReturn:
        raise TypeError("a predictive check is for one column of numbers; test es.fit of the same model with gof()")


def rows_for(posterior: "Posterior", data: Any, options: dict[str, Any]) -> CheckedRows:
    model = posterior.model
    if isinstance(model, Family):
        family, sample = read_batch(posterior.family, as_rows(data), options)
        return ColumnObservations(family, lambda values: family.filled(posterior._holes(values)), sample)
    if model.most_levels:
        totals = weighted_levels(data, only_weights(model, options))[0]
        values, frequencies = np.fromiter(totals, object), np.array([*totals.values()], float)
    else:
        table = read_matrix(data, only_weights(model, options), model.names).fetched()
        values, frequencies = table.values, table.frequencies
    return TableObservations(posterior._member, values, frequencies, posterior.subject)
