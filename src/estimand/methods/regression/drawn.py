"""What draws of a regression's parameters say about rows: the fitted ones, and new ones."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.fold import BLOCK, spans
from estimand.engine.target import Values
from estimand.families.family import Family
from estimand.families.flat import nested
from estimand.methods.regression.averaged import averaged
from estimand.methods.regression.general import softmax
from estimand.methods.regression.new_rows import NewRows
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.prediction import mean_of
from estimand.methods.regression.recorded import drawn, drawn_levels, observations, values_and_steps
from estimand.methods.regression.response import Response
from estimand.methods.regression.stacked import StackedRegression, StackedTerm, columns_of, stacked_etas
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression


class PointLayout:
    """Where a regression's parameters lie in a point of its stacked likelihood. It is of the model that was asked for,
    even if the fit is at a limit of that."""

    def __init__(self, fit: "Regression") -> None:
        solution = fit.solution
        self.model, self.form = solution.asked, solution.asked.form
        bases = list(solution.predictors.bases) if self.form.is_softmax else solution.bases
        if not self.form.is_softmax:
            bases = [bases[0]] * (len(self.form.mains) - 1) + bases
        if len(bases) != len(self.model.prefixes):
            raise ValueError("the fit is at a limit that lacks one of its formulas; take the posterior of that model")
        self.predictors = Predictors(bases, self.model.prefixes, len(self.form.mains))
        self.coefficients, size = list(self.predictors.names), self.predictors.size
        self.constants = slice(size, size + len(self.form.constants))
        self.size = self.constants.stop
        labels = [self.model.labels[name] for name in self.form.constants]
        # A curve's parameter may have the name of one of the family's.
        self.names = self.coefficients + [f"family.{own}" if own in self.coefficients else own for own in labels]
        self.to_shown = self.predictors.shown(np.eye(size))
        self.to_working = np.linalg.inv(self.to_shown)
        self.mixture: Any = self.model.spelled if hasattr(self.model.family, "components") else None
        self.sticks = [size + place for place, name in enumerate(self.form.constants) if name.startswith("stick[")]

    def terms(self, predictors: Predictors, span: slice) -> list[StackedTerm]:
        columns = {basis: columns_of(basis, span) for basis in dict.fromkeys(predictors.bases)}
        parts = [slice(*part.indices(predictors.size)) for part in predictors.parts]
        return [StackedTerm(j, parts[j], columns[basis]) for j, basis in enumerate(predictors.bases)]

    def working(self, numbers: Array) -> Array:
        """From a row with a number for each name, in which a mixture's weights are still sticks."""
        points = numbers[:, : self.constants.stop].copy()
        points[:, : self.constants.start] = numbers[:, : self.constants.start] @ self.to_working.T
        for place, name in enumerate(self.form.constants, self.constants.start):
            points[:, place] = self.form.ranges[name].to_real(numbers[:, place])
        return points

    def named(self, numbers: Array) -> dict[str, Array]:
        numbers, sticks = numbers[:, : self.constants.stop].copy(), numbers[:, self.sticks]
        numbers[:, self.sticks[1:]] *= np.cumprod(1 - sticks[:, :-1], axis=1)
        return dict(zip(self.names, np.ascontiguousarray(numbers.T), strict=True))

    def points(self, draws: Values) -> Array:
        """The inverse of `named`, and then `working`."""
        numbers = np.column_stack([draws[name] for name in self.names])
        numbers[:, self.sticks[1:]] /= 1 - np.cumsum(numbers[:, self.sticks[:-1]], axis=1)
        return self.working(numbers)

    def likelihood(self, response: Response) -> StackedRegression:
        return StackedRegression(self.model, partial(self.terms, self.predictors), response, self.constants)

    def members(self, etas: Sequence[Value], points: Array, trials: Value, precision: Value) -> Any:
        """`points` has each draw's numbers along its first axis."""
        return self.model.member(etas, points[self.constants], trials, precision)


def _alone(draw: Values) -> Values:
    return {name: np.asarray(value)[None] for name, value in draw.items()}


class DrawnRows:
    """Some rows of covariates."""

    def __init__(self, layout: PointLayout, rows: NewRows, is_single: bool = False) -> None:
        self._layout, self._rows, self._is_single = layout, rows, is_single

    def __len__(self) -> int:
        return self._rows.length

    def _terms(self, which: Array) -> list[StackedTerm]:
        predictors = self._layout.predictors.over([design.take(which) for design in self._rows.designs])
        return self._layout.terms(predictors, slice(0, len(which)))

    @cached_property
    def _all_terms(self) -> list[StackedTerm]:
        return self._terms(np.arange(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_all_terms"}

    def _etas(self, points: Array, which: Array | None) -> list[Array]:
        terms, offset = self._all_terms if which is None else self._terms(which), self._rows.offset
        offset = offset if offset is None or which is None else offset[which]
        return stacked_etas(terms, points, offset, len(self._layout.form.mains))[0]

    def _members(self, points: Array, which: Array) -> Any:
        """With a row for each of those rows, and a column for each point."""
        # Rows that are asked for again and again, as a quantile's search does, are worked out once.
        distinct, places = np.unique(which if len(which) else [0], return_inverse=True)
        etas = [eta.T[places[: len(which)]] for eta in self._etas(points, distinct)]
        columns = (own if own is None else own[which, None] for own in (self._rows.trials, self._rows.precision))
        return self._layout.members(etas, points.T, *columns)

    def flat_member(self, draw: Values) -> tuple[Any, Array]:
        """For one draw, with the main predictor. For levels, it is their probabilities in each row."""
        points = self._layout.points(_alone(draw))
        etas = [eta[0] for eta in self._etas(points, None)]
        if self._layout.form.is_softmax:
            return np.exp(softmax(etas, len(self))).T, etas[0]
        return self._layout.members(etas, points[0], self._rows.trials, self._rows.precision), etas[0]

    def member(self, values: Values) -> Any:
        member = self.flat_member(values)[0]
        if self._layout.form.is_softmax:
            dists = self._layout.model.of_levels(member)
            return dists[0] if self._is_single else dists
        return nested(member.member_at((1,), 0) if self._is_single else member)

    def _means(self, points: Array, which: Array) -> Array:
        """With the draws along the last axis."""
        if self._layout.form.is_softmax:
            return np.exp(softmax([eta.T for eta in self._etas(points, which)], len(points))).transpose(1, 0, 2)
        means = mean_of(self._members(points, which))
        if np.isnan(means).any():
            raise ValueError(f"with the {self._layout.form.link.name} link, some draws leave the family's range there")
        return np.broadcast_to(means, (len(which), len(points)))

    def mean_summary(self, draws: Values, shares: Sequence[float]) -> Array:
        points, found = self._layout.points(draws), []
        for span in spans(len(self), max(4 * BLOCK // len(points), 1)):
            means = self._means(points, np.arange(span.start, span.stop))
            found.append(np.array([means.mean(axis=-1), *np.quantile(means, shares, axis=-1)]))
        return np.concatenate(found, axis=1) if found else np.empty((1 + len(shares), 0))

    def _nodes(self, points: Array, which: Array) -> tuple[Family, Array]:
        members = self._members(points, which)
        logs, ranges = np.zeros((len(which), len(points))), members.spelling.constraints
        for name in self._layout.form.links:
            if np.any((members.given[name] < ranges[name].low) | (members.given[name] > ranges[name].high)):
                raise ValueError(
                    f"with the {self._layout.form.links[name].name} link, some draws leave {name}'s range there"
                )
        return members, logs - np.log(len(points))

    def predictive(self, draws: Values) -> Any:
        form = self._layout.form
        if not form.has_levels:
            return averaged(partial(self._nodes, self._layout.points(draws)), len(self))
        means = self.mean_summary(draws, [])[0]
        return self._layout.model.of_levels(means) if form.is_softmax else form.family(np.minimum(means, 1.0))


class FittedObservations:
    def __init__(self, layout: PointLayout, fit: "Regression") -> None:
        self._layout, self._designs, self._response = layout, fit.solution.designs, fit.solution.given
        (self.values, self.steps), self.numbers = values_and_steps(layout.form.family, self._response), fit.inputs.rows
        self.frequencies = np.ones(len(self.values)) if self._response.frequency is None else self._response.frequency

    @cached_property
    def _likelihood(self) -> StackedRegression:
        return self._layout.likelihood(self._response)

    def row_logs(self, draws: Values, span: slice) -> Array:
        return self._likelihood.block(span).row_logs(self._layout.points(draws))

    @cached_property
    def _singly(self) -> tuple[DrawnRows, Response]:
        which = observations(self._response.counts, len(self.values))
        own, designs = self._response.take(which).counted(None), [design.take(which) for design in self._designs]
        return DrawnRows(self._layout, NewRows(designs, own.offset, own.trials, own.precision, len(which), None)), own

    def replicated(self, draw: Values, rng: np.random.Generator) -> tuple[Any, Response, Response]:
        (member, eta), seen = self._singly[0].flat_member(draw), self._singly[1]
        if self._layout.form.is_softmax:
            return None, seen, drawn_levels(member, seen, rng)
        return member, seen, drawn(member, seen, eta, rng)
