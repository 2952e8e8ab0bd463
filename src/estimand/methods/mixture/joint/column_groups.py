"""The E- and M-steps of columns that share a model, for a stack of components at once.

Any weighting of a column's rows has the same likelihood as some weights on a few values: the levels of labels, two or
three anchors for a family with a sufficient statistic, and otherwise the distinct values. The M-step sees only those.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Kind, Rows, Term
from estimand.data.sample import Sample
from estimand.data.statistics import Mean
from estimand.engine.em import newton_step
from estimand.engine.likelihood import Likelihood, Problem
from estimand.engine.starts import from_declared, informed_starts, trial_starts
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.methods.mixture.joint.space import END
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

# A continuous component whose spread or shape is this far from the column's, in logarithms, has shrunk onto a value.
_COLLAPSED = 14.0
# Where a formula is only a guess, it is kept this near the column's own fit, and so many Newton steps follow.
_GUESS_REACH, _START_STEPS = 5.0, 3
# In rows, the least that a rising share is given; and the rise in its logarithm that is more than rounding.
_FELT_ROWS, _RISING = 0.02, 0.01
_ANCHOR_SHARES = (0.5, 0.9, 0.7)
# A component that has fewer rows of a column than this makes them up from the column's own fit, at these quantiles.
# Only a spread needs several. Otherwise a trace settles what the rows leave open.
_ROWS_FOR_SPREAD, _TRACE, _FILLING_SHARES = 3.0, 1e-12, (np.arange(8) + 0.5) / 8


def _released(own: Array | None, following: Array, rows: Array) -> Array:
    """A share near zero that EM would raise goes at once to where its slope can be felt, which would take it ages."""
    if own is None:
        return following
    floor = np.log(_FELT_ROWS / np.maximum(rows, 1.0))
    return np.where((following < floor) & (following > own + _RISING), floor, following)


class ValueWeights(NamedTuple):
    """The values are the same in every block of rows. The weights have a row for each component."""

    values: Array
    weights: Array

    def merge(self, other: "ValueWeights") -> "ValueWeights":
        return ValueWeights(self.values, self.weights + other.weights)


class ColumnGroup:
    """`own` has a row of coordinates for each component. Log densities are less those of `reference_logs`."""

    size: int
    # The numbers that `features` keeps for each row. None if it needs all the rows at once.
    features_per_row: int | None

    def __init__(self, places: Sequence[int]) -> None:
        self.places = np.array(places)

    def reference_logs(self, columns: Array) -> Array:
        """Of each entry. An impossible one is not finite."""
        raise NotImplementedError

    def features(self, columns: Array) -> Any:
        raise NotImplementedError

    def logs(self, own: Array, features: Any) -> Array:
        raise NotImplementedError

    def tally(self, weights: Array, features: Any) -> ValueWeights:
        raise NotImplementedError

    def filled_up(self, tally: ValueWeights, row: float) -> ValueWeights:
        """With enough in each column for an estimate, even where a class skips one. A `row` has this weight."""
        return tally

    def maximised(self, own: Array | None, tally: ValueWeights) -> Array:
        """An M-step from `own`, or a start."""
        raise NotImplementedError

    def gradient(self, own: Array, tally: ValueWeights) -> Array:
        raise NotImplementedError

    def log_prior(self, own: Array) -> Array:
        raise NotImplementedError

    def is_free(self, own: Array) -> Array:
        """Marks the coordinates that the data can move either way."""
        return np.abs(own) < END / 3

    def values(self, own: Array) -> dict[str, Any]:
        """For one component, each hole's value in each column."""
        raise NotImplementedError

    def coordinates(self, margins: Sequence[Any]) -> Array:
        raise NotImplementedError


class LabelColumns(ColumnGroup):
    """The coordinates are the log probabilities of all the levels, up to a constant in each column."""

    def __init__(self, places: Sequence[int], margins: Sequence[Categorical]) -> None:
        super().__init__(places)
        counts = [len(margin.levels) for margin in margins]
        self._levels = np.concatenate([margin.levels for margin in margins], dtype=float)
        self._column, self._firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum([0, *counts[:-1]])
        self._extra = np.concatenate([self._prior_counts(margin) for margin in margins])
        self.size = self.features_per_row = len(self._levels)

    @staticmethod
    def _prior_counts(margin: Categorical) -> Array:
        alpha = getattr(margin.priors["probs"], "alpha", ()) if margin.priors else np.ones(len(margin.levels))
        if np.shape(alpha) != (len(margin.levels),) or np.min(alpha) < 1:
            raise ValueError(
                f"in a mixture, the prior on probs must be a Dirichlet with {len(margin.levels)} alphas of at least 1"
            )
        return np.subtract(alpha, 1)

    def _totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self._firsts, axis=-1)[..., self._column]

    def _log_probs(self, own: Array) -> Array:
        return own - np.log(self._totals(np.exp(own)))

    def reference_logs(self, columns: Array) -> Array:
        return np.zeros(columns.shape)

    def features(self, columns: Array) -> Array:
        return (columns[self._column] == self._levels[:, None]).astype(float)

    def logs(self, own: Array, features: Array) -> Array:
        return self._log_probs(own) @ features

    def tally(self, weights: Array, features: Array) -> ValueWeights:
        return ValueWeights(self._levels, weights @ features.T)

    def maximised(self, own: Array | None, tally: ValueWeights) -> Array:
        counts = tally.weights + self._extra + np.finfo(float).tiny
        logs = np.maximum(np.log(counts / (totals := self._totals(counts))), -END)
        return _released(own if own is None else self._log_probs(own), logs, totals)

    def gradient(self, own: Array, tally: ValueWeights) -> Array:
        counts = tally.weights + self._extra
        return np.where(own > -END / 2, counts - self._totals(counts) * np.exp(self._log_probs(own)), 0.0)

    def log_prior(self, own: Array) -> Array:
        return self._log_probs(own) @ self._extra if self._extra.any() else np.zeros(len(own))

    def is_free(self, own: Array) -> Array:
        """The likeliest level of each column stays put, which settles the constant."""
        free = self._log_probs(own) > -END / 3
        for first, part in zip(self._firsts, np.split(own, self._firsts[1:], axis=-1), strict=True):
            free[np.arange(len(own)), first + part.argmax(axis=-1)] = False
        return free

    def values(self, own: Array) -> dict[str, Any]:
        return {"probs": np.split(np.exp(self._log_probs(own)), self._firsts[1:])}

    def coordinates(self, margins: Sequence[Any]) -> Array:
        return np.maximum(np.log(np.concatenate([margin.probs for margin in margins])), -END)


class _FamilyColumns(ColumnGroup):
    """The coordinates are the family's own, from each column's own fit and in units that suit it."""

    def __init__(self, places: Sequence[int], model: Family, columns: Array, weights: Array) -> None:
        """The columns and their weights are of a sample of the rows."""
        super().__init__(places)
        self._model, self._likelihood = model, Likelihood(Problem(model, Sample(Rows(np.ones(1))), summarised=False))
        self._shape, self._reach = (len(places), self._likelihood.size), self._likelihood.chart.reach
        self.size, self._is_unit_free = len(places) * self._likelihood.size, np.isfinite(self._reach)
        self.can_collapse = not model.support.whole and len(model.holes) > 1
        weights = weights * (inside := model.support.contains(columns))
        origin = self._column_fits(columns := np.where(inside, columns, self._ordinary(columns, inside)), weights)
        self.has_spread = (np.ptp(columns, axis=1) > 0) | (not self.can_collapse)
        self._origin, self._unit = np.nan_to_num(origin, posinf=0.0, neginf=0.0), np.ones(self._shape)
        self._reference = self._members(np.zeros((1, self.size)))
        if not self._is_unit_free.all():
            width = np.ptp(self._reference.quantile(np.array([0.25, 0.75])), axis=-1, keepdims=True)
            bends = self._taylor(columns, weights)(self._origin)[2].diagonal(axis1=1, axis2=2)
            unit = np.sqrt(weights.sum(axis=1, keepdims=True) / np.abs(bends))
            self._unit = np.where(self._is_unit_free, 1.0, np.where(np.isfinite(unit), unit, width))

    @staticmethod
    def _ordinary(columns: Array, inside: Array) -> Array:
        """For each column, a value that can stand in the place of a gap."""
        return np.take_along_axis(np.nan_to_num(columns), inside.argmax(axis=1)[:, None], axis=1)

    def _column_fits(self, columns: Array, weights: Array) -> Array:
        raise NotImplementedError

    def _points(self, own: Array) -> Array:
        """A row for each component and column, in the family's chart."""
        return (self._origin + self._unit * own.reshape(-1, *self._shape)).reshape(-1, self._shape[1])

    def _own(self, points: Array) -> Array:
        own = (points.reshape(-1, *self._shape) - self._origin) / self._unit
        if self.can_collapse:
            own = np.where(self._is_unit_free & (np.abs(own) > _COLLAPSED) & ~self._has_ends, np.nan, own)
        return np.where(self._is_unit_free, np.clip(own, -END, END), own).reshape(-1, self.size)

    @cached_property
    def _has_ends(self) -> Array:
        """Marks the holes, such as probabilities, that may sit at an end of their range."""
        return np.array([allowed.closed for allowed in self._likelihood.chart.holes.values()])  # type: ignore[union-attr]

    def _members(self, own: Array) -> Family:
        return self._likelihood.member(self._points(own).T[..., None])

    def _taylor(self, values: Array, weights: Array) -> Any:
        return self._likelihood.stacked([Term(Kind.EXACT, (values,), weights, False, {})])

    @cached_property
    def _filling(self) -> Array:
        """Values that stand for each column's own fit."""
        return self._reference.quantile(_FILLING_SHARES) * np.ones((self._shape[0], 1))

    def _filling_weights(self, values: Array) -> Array:
        """On the values of a tally, which add up to one in each column."""
        raise NotImplementedError

    def filled_up(self, tally: ValueWeights, row: float) -> ValueWeights:
        weights = tally.weights.reshape(len(tally.weights), self._shape[0], -1)
        lacking = row * (_ROWS_FOR_SPREAD if self.can_collapse else _TRACE) - weights.sum(axis=-1, keepdims=True)
        # Beside a mass at zero, a class may have no other values.
        if (least := row * _TRACE * self._model.has_mass_at_zero) or lacking.max() > 0:
            weights = weights + np.maximum(lacking, least) * self._filling_weights(tally.values)
        return ValueWeights(tally.values, weights)

    def _rows_of(self, tally: ValueWeights) -> tuple[Array, Array]:
        """The values and their weights, for each component and column."""
        weights = tally.weights.reshape(-1, tally.values.shape[-1])
        return np.tile(tally.values, (len(tally.weights), 1)), weights

    def _by_formula(self, values: Array, weights: Array) -> Array:
        model, rows = self._model, Rows(values, weights=weights)
        found = model.sufficient_statistics()[0].of(rows)
        estimates = model.from_statistics(found._replace(spread=np.maximum(found.spread, 0.0)))  # type: ignore[attr-defined]
        ranges = model.standard_spelling.constraints.values()
        # Rounding may take a spread or a probability past its end.
        inside = tuple(np.clip(value, own.low, own.high) for value, own in zip(estimates, ranges, strict=True))
        return self._likelihood.points_of(from_declared(model, inside), len(values))

    def _guess(self, values: Array, weights: Array) -> Array:
        return np.zeros((len(values) // self._shape[0], self.size))

    def reference_logs(self, columns: Array) -> Array:
        return self._reference.logpdf_anywhere(columns)

    def maximised(self, own: Array | None, tally: ValueWeights) -> Array:
        values, weights = self._rows_of(tally)
        points = self._points(self._guess(values, weights) if own is None else own)

        def objective(trials: Array, which: Array) -> Taylor:
            return self._taylor(values[which], weights[which])(trials)

        for _ in range(_START_STEPS if own is None else 1):
            points = newton_step(objective, points, self._reach, weights.sum(axis=1).mean())
        return self._own(points)

    def gradient(self, own: Array, tally: ValueWeights) -> Array:
        slopes = self._taylor(*self._rows_of(tally))(self._points(own))[1].reshape(-1, *self._shape) * self._unit
        is_at_end = self._is_unit_free & (np.abs(own.reshape(slopes.shape)) > END / 2)
        return np.where(is_at_end, 0.0, slopes).reshape(own.shape)

    def log_prior(self, own: Array) -> Array:
        if not self._model.priors:
            return np.zeros(len(own))
        return self._likelihood.stacked([])(self._points(own))[0].reshape(len(own), -1).sum(axis=1)

    def is_free(self, own: Array) -> Array:
        return super().is_free(own) | ~np.tile(self._is_unit_free, self._shape[0])

    def values(self, own: Array) -> dict[str, Any]:
        spelled = self._likelihood.member(self._points(own).T).spelled(self._model.spelling)
        return {name: spelled[name] for name in self._model.holes}

    def coordinates(self, margins: Sequence[Any]) -> Array:
        own = (np.array([self._likelihood.point_of(margin) for margin in margins]) - self._origin) / self._unit
        return np.where(self._is_unit_free, np.clip(own, -END, END), own).ravel()


class _StatisticFeatures(NamedTuple):
    """Which entries are seen, with one row for all the columns if none is missing; and the statistic's terms."""

    seen: Array
    terms: Array


class StatisticColumns(_FamilyColumns):
    """Of a family whose log density is linear in one or two functions of x, and so is known from a few anchors."""

    def __init__(self, places: Sequence[int], model: Family, columns: Array, weights: Array) -> None:
        statistic: Any = model.sufficient_statistics()[0]
        self._statistic = statistic
        super().__init__(places, model, columns, weights)
        count, low = 2 + (statistic.divergence is not None), model.support.low
        if count == 2 and model.support.closed:
            typical = self._reference.mean - low if model.states_mean() else self._reference.median - low
            typical = (
                np.maximum(np.rint(np.minimum(typical, 1 / np.finfo(float).eps)), 1) if model.support.whole else typical
            )
            self._anchors = low + typical * np.array([0.0, 1.0])
        else:
            self._anchors = self._reference.quantile(np.array(_ANCHOR_SHARES[:count]))
        self._at_anchors = self._reference.unchecked_logpdf(self._anchors)
        terms = np.concatenate([np.ones((len(places), 1, count)), self._terms(self._anchors)], axis=1)
        # For each column, from the sums of the terms to the anchors' weights.
        sizes = np.abs(terms).max(axis=-1, keepdims=True)
        self._to_anchors = np.linalg.inv(np.where(np.isfinite(terms / sizes), terms / sizes, np.eye(count))) / sizes.mT
        self._is_exact = model.closed_form and not model.priors and len(model.holes) == len(model.spelling.constraints)
        self.features_per_row = len(places) * count

    @staticmethod
    def suits(model: Family) -> bool:
        statistics = model.sufficient_statistics()
        return len(statistics) == 1 and isinstance(statistics[0], Mean)

    def _terms(self, columns: Array) -> Array:
        """They are zero at the first anchor. The axes are the columns, the terms and the rows."""
        transform, divergence = self._statistic.transform or np.asarray, self._statistic.divergence
        x, centre = transform(columns), transform(self._anchors[:, :1])
        return (x - centre)[:, None] if divergence is None else np.stack([x - centre, divergence(x, centre)], axis=1)

    def _column_fits(self, columns: Array, weights: Array) -> Array:
        return self._by_formula(columns, weights)

    def _guess(self, values: Array, weights: Array) -> Array:
        own = (self._by_formula(values, weights).reshape(-1, *self._shape) - self._origin) / self._unit
        reach = np.where(self._is_unit_free, _GUESS_REACH, np.inf)
        return np.clip(np.nan_to_num(own), -reach, reach).reshape(-1, self.size)

    def features(self, columns: Array) -> _StatisticFeatures:
        gaps = np.isnan(columns)
        terms = self._terms(np.where(gaps, self._anchors[:, :1], columns) if (any_gap := gaps.any()) else columns)
        return _StatisticFeatures(~(gaps if any_gap else gaps[:1]) * 1.0, terms.reshape(-1, columns.shape[1]))

    def logs(self, own: Array, features: _StatisticFeatures) -> Array:
        members = self._likelihood.member(self._points(own).T.reshape(-1, len(own), self._shape[0], 1).swapaxes(1, 2))
        logs = members.unchecked_logpdf(self._anchors[:, None]) - self._at_anchors[:, None]
        lines = (logs @ self._to_anchors).swapaxes(0, 1)
        found = lines[..., 1:].reshape(len(own), -1) @ features.terms
        is_complete = len(features.seen) < self._shape[0]
        found += lines[..., 0].sum(axis=1, keepdims=True) if is_complete else lines[..., 0] @ features.seen
        return found

    def tally(self, weights: Array, features: _StatisticFeatures) -> ValueWeights:
        sums = np.empty((len(weights), *self._anchors.shape))
        sums[..., 0] = weights @ features.seen.T
        sums[..., 1:] = (weights @ features.terms.T).reshape(len(weights), self._shape[0], -1)
        return ValueWeights(self._anchors, (sums.swapaxes(0, 1) @ self._to_anchors.mT).swapaxes(0, 1))

    def _filling_weights(self, values: Array) -> Array:
        return self.tally(np.ones((1, len(_FILLING_SHARES))), self.features(self._filling)).weights / len(
            _FILLING_SHARES
        )

    def maximised(self, own: Array | None, tally: ValueWeights) -> Array:
        if not self._is_exact:
            return super().maximised(own, tally)
        following = self._own(self._by_formula(*self._rows_of(tally)))
        if own is None or not self._model.support.whole:
            return following
        side = np.where(own < 0, 1.0, -1.0)
        return side * _released(side * own, side * following, tally.weights.sum(axis=-1).repeat(self._shape[1], axis=1))


class _Distinct(NamedTuple):
    """A column's distinct values; each row's place among them, with gaps last; and the rows in that order."""

    values: Array
    places: Array
    order: Array
    firsts: Array


class AnyColumn(_FamilyColumns):
    """One column of any smooth family."""

    features_per_row = None

    def _column_fits(self, columns: Array, weights: Array) -> Array:
        problem = Problem(self._model, Sample(Rows(columns[0], weights=weights[0]).take(weights[0] > 0)))
        if self.can_collapse and not np.ptp(problem.sample.gathered().x):
            return np.full(self._shape, np.inf)
        points = map(self._likelihood.point_of, itertools.chain(informed_starts(problem), trial_starts(problem)))
        return next((point for point in points if np.isfinite(point).all()), np.zeros(self._shape[1]))[None]

    def features(self, columns: Array) -> _Distinct:
        values, index = np.unique(columns[0], return_inverse=True)
        order = np.argsort(index, kind="stable")[: np.count_nonzero(~np.isnan(columns[0]))]
        values = values[~np.isnan(values)]
        return _Distinct(values[None], index, order, np.searchsorted(index[order], np.arange(len(values))))

    def _filling_weights(self, values: Array) -> Array:
        return (np.arange(values.size) < len(_FILLING_SHARES)) / len(_FILLING_SHARES)

    def logs(self, own: Array, features: _Distinct) -> Array:
        logs = np.zeros((len(own), features.values.size + 1))
        logs[:, :-1] = self._members(own).unchecked_logpdf(features.values) - self.reference_logs(features.values)
        return logs.take(features.places, axis=1)

    def tally(self, weights: Array, features: _Distinct) -> ValueWeights:
        sums = np.add.reduceat(weights[:, features.order], features.firsts, axis=1)
        return ValueWeights(
            np.c_[self._filling, features.values], np.c_[np.zeros((len(sums), self._filling.size)), sums]
        )
