"""The intervals of many fits of one family, found together. Any that is out of the ordinary is left for its own fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.engine.refit import pick
from estimand.engine.stacked_solve import stacked_likelihood
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.numerics.types import Array
from estimand.results.at_once import at_once, checked_members
from estimand.results.calibration import MOST_STEPS, OF_POSTERIOR, TOLERANCE, Calibration
from estimand.results.delta import Neighbourhood
from estimand.results.family_calibration import (
    are_few,
    calibration_for,
    exact_ends,
    has_tangent,
    stand_ins,
    with_declared,
)
from estimand.results.interval_search import entry_of
from estimand.results.intervals import critical, natural_scale
from estimand.results.profile import PROBE
from estimand.results.ridge import follow_ridge

# Most searches end within so many steps. The rest are taken up again by themselves.
_USUAL_STEPS = 4

Answers = Callable[[Family], Any]


class StackedEnds(NamedTuple):
    """Each array has a row for each of the fits numbered `which`. An end that was not found is NaN."""

    which: Array
    method: str
    value: Array
    low: Array
    high: Array


class StackedFits:
    """Regular maxima of a model on stacked rows. Silence NumPy's warnings around it."""

    def __init__(
        self,
        model: Family,
        rows: Rows,
        resolution: float | None,
        params: dict[str, Array],
        peaks: dict[str, Array] | None = None,
    ) -> None:
        """Pooled estimates have `peaks`, as in `Solutions`."""
        self._model, self._rows, self._resolution, self._params, self._peaks = model, rows, resolution, params, peaks
        self._likelihood, objective = stacked_likelihood(model, rows, resolution)
        self._count, self._problem = len(rows.x), self._likelihood.problem
        self._n = np.broadcast_to(rows.frequencies.sum(-1), self._count)
        self._fitted = self._members(peaks or params)
        points = self._likelihood.points_of(self._fitted, self._count)
        self._surface = Neighbourhood(objective, self._at, points, self._problem.n, self._likelihood.chart.reach)

    def _members(self, params: dict[str, Array]) -> Family:
        return self._model.filled({name: values[:, None] for name, values in params.items()})

    def _at(self, points: Array) -> Family:
        return self._likelihood.dist(points.T[..., None])

    def _take(self, chosen: Array) -> "StackedFits":
        params, peaks = (own and {name: own[name][chosen] for name in own} for own in (self._params, self._peaks))
        return StackedFits(self._model, pick(self._rows, chosen), self._resolution, params or {}, peaks)

    @cached_property
    def _calibration(self) -> Calibration:
        if self._peaks:
            return OF_POSTERIOR
        has_stand_ins = self._problem.summaries and not self._model.support.whole
        rows = stand_ins(self._problem, self._fitted) if has_stand_ins else self._rows
        return calibration_for(self._likelihood, self._surface, rows, self._n)

    def ends(
        self, function: Callable[[Any], Any], level: float, method: str, scale: Constraint | None
    ) -> Iterator[StackedEnds]:
        """By the "calibrated", "profile" or "wald" method. Nothing, if `function` takes only one member at a time."""
        members = [self._likelihood.dist(self._surface.point[index]) for index in checked_members(self._count)]
        found = at_once(function, [self._fitted], self._count, np.array([function(own) for own in members], float))
        if found is None:
            return
        (answers, value), everyone = found, np.arange(self._count)
        exact = exact_ends(self._problem, self._fitted, self._n[:, None], level) if method == "calibrated" else {}
        if len(exact) == len(self._model.holes) == 1:
            yield StackedEnds(everyone, method, value, *self._within_exact(answers, *exact.popitem()))
            return
        is_corrected = np.broadcast_to(are_few(self._rows), self._count) & has_tangent(self._problem, self._fitted)
        if self._peaks:
            is_corrected, value = np.ones(self._count, bool), answers(self._members(self._params))
        for chosen, own in ((is_corrected, method), (~is_corrected, "profile" if method == "calibrated" else method)):
            if (which := everyone[chosen]).size:
                fits, ends = self if chosen.all() else self._take(which), np.empty((2, len(which), *value.shape[1:]))
                for index in np.ndindex(value.shape[1:]):
                    allowed = scale or natural_scale(partial(entry_of, function, index), self._far_dists())
                    ends[:, :, *index] = fits._ends(answers, index, critical(level), own, allowed)
                yield StackedEnds(which, method if exact else own, value[which], *ends)

    def _far_dists(self) -> Iterator[Any]:
        """Those of the first fit, which show the quantity's range for them all."""
        top = tuple(part[0] for part in self._surface.top)
        first = replace(
            self._surface, objective=lambda _: top, dist=self._likelihood.dist, point=self._surface.point[0]
        )
        return first.far_dists()

    def _within_exact(self, answers: Answers, name: str, ends: Array) -> tuple[Array, Array]:
        """Where the quantity only rises or only falls across the one parameter's interval."""
        low, high = ends[:, :1], ends[:, 1:]
        places = low, low + PROBE * (high - low), high - PROBE * (high - low), high
        values = np.array([answers(with_declared(self._model, self._fitted, name, place)) for place in places])
        rises = np.diff(values, axis=0)
        values[:, ~((rises >= 0).all(axis=0) | (rises <= 0).all(axis=0))] = np.nan
        return values.min(axis=0), values.max(axis=0)

    def _ends(self, answers: Answers, index: tuple[int, ...], z: float, method: str, scale: Constraint) -> Array:
        def scaled(members: Family) -> Any:
            return scale.to_real(answers(members)[(slice(None), *index)])

        centre = scaled(self._fitted)
        if method == "wald":
            ends = centre + np.multiply.outer([-z, z], self._surface.stderr(scaled))
        else:
            ends = np.array([self._end(scaled, side * z, method, _USUAL_STEPS) for side in (-1, 1)])
        # Ends in the wrong order have passed a pole, as a ratio's do where its denominator may be zero.
        return scale.from_real(np.where((ends[0] < ends[1]) & np.isfinite(ends).all(axis=0), ends, np.nan))

    def _end(self, quantity: Any, z: float, method: str, steps: int, start: Array | None = None) -> Array:
        if method == "calibrated":
            end = self._calibration.follow(self._surface, quantity, z, steps, start)
        else:
            end = follow_ridge(self._surface, quantity, z, None, TOLERANCE, steps, start)
        if start is None and (left := np.flatnonzero(np.isnan(end.value))).size:
            end.value[left] = self._take(left)._end(quantity, z, method, MOST_STEPS, end.place[left])
        return end.value
