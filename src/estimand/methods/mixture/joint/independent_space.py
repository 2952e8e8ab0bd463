"""EM for latent classes: components whose columns are independent, each with a model of its own."""

import functools
import itertools
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.matrix import Block, Matrix, column_label
from estimand.data.source import PILOT_ROWS
from estimand.data.statistics import MEAN
from estimand.engine.em import EMStep
from estimand.errors import DataError, NoEstimateError
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.families.multivariate.columns import Independent, VectorOfColumns
from estimand.families.multivariate.margins import is_discrete
from estimand.methods.mixture.cloud import Cloud, rounding_steps
from estimand.methods.mixture.joint.column_groups import (
    AnyColumn,
    ColumnGroup,
    LabelColumns,
    StatisticColumns,
    ValueWeights,
)
from estimand.methods.mixture.joint.space import JointSpace, blurred
from estimand.methods.mixture.space import shares
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

T = TypeVar("T")

# The most numbers that are kept between passes, which spares making the features again.
_MOST_KEPT = 1 << 24
_MOST_PATTERNS = 2.0**40
_FEW_SEEN = 30
# Starts see the commonest levels of each column, along this many principal axes for each component.
_MOST_LEVELS_SEEN, _AXES_PER_COMPONENT, _POWER_STEPS = 20, 1.5, 3


class _Features(NamedTuple):
    of_groups: list[Any]
    weights: Array


def _margins_of(model: Any, width: int) -> list[Any]:
    """A family on a table stands for one in each column."""
    first = model.components[0]
    is_shared = all(part == first for part in model.components) and first.holes and not model.tied
    if isinstance(first, Independent):
        if not is_shared or first.rounded or first.clipped:
            raise ValueError(
                "Independent components must all be one model with something to estimate, and nothing tied or "
                "rounded or clipped; give one, with k="
            )
        return first.numeric_margins
    if not (is_shared and first.sufficient_statistics() == (MEAN,)):
        raise DataError(
            f"{model:.4g} is for one column. For several, use MultivariateNormal or Independent, or one of Bernoulli, "
            "Binomial, Poisson, Geometric and Exponential with nothing held"
        )
    if not first.batch_shape:
        return [first] * width
    return [first.replace(**{n: np.broadcast_to(v, width)[j] for n, v in first.held.items()}) for j in range(width)]


def _check_smooth(margin: Family, label: str) -> None:
    margin.require_settings()
    has_corner = any(getattr(margin.declared.get(name), "irregular", None) for name in margin.holes)
    has_edge = margin.moves_support() and not (margin.support.whole or margin.is_cut or margin.circular)
    if has_corner or has_edge or hasattr(margin, "components"):
        raise ValueError(
            f"{label} has the model {margin!r:.60}, but within a latent class a column takes no mixture, and no "
            "family with an edge or a kink to estimate"
        )


def _pilot(matrix: Matrix) -> Block:
    """Some rows, and all those that have a value in a column that few do."""
    pilot = matrix.drawn(PILOT_ROWS, own_rng()).block(slice(None))
    counts = np.count_nonzero(~np.isnan(pilot.columns), axis=1)
    if len(matrix) > PILOT_ROWS and (is_sparse := counts < _FEW_SEEN).any():
        blocks = [pilot, *matrix.fold(lambda b: [b.take(~np.isnan(b.columns[is_sparse]).all(axis=0))], operator.iadd)]
        pilot = Block(np.hstack([b.columns for b in blocks]), np.concatenate([b.frequencies for b in blocks]), 0)
    for place in np.flatnonzero(np.isnan(pilot.columns).all(axis=1)).tolist():
        raise DataError(f"{column_label(matrix.names, place)} has no values; leave it out")
    return pilot


def _groups(margins: list[Any], matrix: Matrix) -> list[ColumnGroup]:
    """Of the columns that have something to estimate."""
    pilot, alike = _pilot(matrix), dict[Any, list[int]]()
    for place, margin in enumerate(margins):
        if margin.holes:
            alike.setdefault(Categorical if isinstance(margin, Categorical) else margin, []).append(place)
    found: list[ColumnGroup] = []
    for margin, places in alike.items():
        if margin is Categorical:
            found.append(LabelColumns(places, [margins[place] for place in places]))
            continue
        _check_smooth(margin, column_label(matrix.names, places[0]))
        kind, sets = (StatisticColumns, [places]) if StatisticColumns.suits(margin) else (AnyColumn, zip(places))
        for own in map(list, sets):
            found.append(group := kind(own, margin, pilot.columns[own], pilot.frequencies))
            for place in group.places[~group.has_spread].tolist():
                raise NoEstimateError(f"{column_label(matrix.names, place)} is constant, or nearly so; leave it out")
    return found


def _distinct(rows: Matrix) -> Matrix:
    """Each pattern of whole numbers once, with all its weight, if they are so few that they must often repeat."""
    digits = np.nan_to_num(rows.values - np.fmin.reduce(rows.values, dtype=float) + 1)
    if (bases := digits.max(axis=0) + 1).prod() > _MOST_PATTERNS or np.any(digits % 1):
        return rows
    _, first, index = np.unique(digits @ (np.cumprod(bases) / bases), return_index=True, return_inverse=True)
    return Matrix(rows.values[first], np.bincount(index, rows.frequencies), rows.names)


def _principal_scores(columns: Array, weights: Array, count: int) -> Array:
    """Centred columns along their first few principal axes, by subspace iteration."""
    if len(columns) <= count:
        return columns
    axes = own_rng().standard_normal((len(columns), count))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(columns @ (axes.T @ columns * weights).T)[0]
    return axes.T @ columns


class IndependentSpace(JointSpace):
    """After the weights, each component has the coordinates of each group of columns."""

    reach, least_curvature = 1.5, 1e-6

    def __init__(self, model: Any, matrix: Matrix) -> None:
        super().__init__(model, matrix)
        self._part, self._margins = model.components[0], _margins_of(model, matrix.width)
        self._groups = _groups(self._margins, matrix)
        ends = [0, *itertools.accumulate(group.size for group in self._groups)]
        self._spans = [slice(*own) for own in itertools.pairwise(ends)]
        self._has_priors = bool(self._part.priors)
        self._needs_all_rows = any(group.features_per_row is None for group in self._groups)
        self.matrix = matrix.fetched() if self._needs_all_rows else matrix
        self._row = min(matrix.total_weight / len(matrix), 1.0)
        _ = self._reference_total

    def on(self, matrix: Matrix, wants_gradients: bool = False) -> Any:
        twin = super().on(matrix, wants_gradients)
        if len(matrix) < len(self.matrix):  # a sample, whose rows each stand for many
            twin._row = matrix.total_weight / len(matrix)
        return twin

    @cached_property
    def _reference_total(self) -> float:
        """The part of the log-likelihood that is the same for every point. This pass checks the rows too."""

        def summarise(block: Block) -> float:
            logs = np.empty(block.columns.shape)
            for group in self._groups:
                logs[group.places] = group.reference_logs(block.columns[group.places])
            for place, margin in enumerate(self._margins):
                if not margin.holes:
                    logs[place] = margin.logpdf(block.columns[place])
            logs[np.isnan(block.columns)] = 0.0
            if (bad := ~np.isfinite(logs)).any():
                margin = self._margins[np.argwhere(bad.T)[0, 1]]
                is_outside = isinstance(margin, Family) and not margin.moves_support()
                needs = margin.support if is_outside else f"possible under {margin!r:.80}"
                self.matrix.refuse(block, bad, f"a value from {type(margin).__name__} must be {needs}")
            return logs.sum(axis=0) @ block.frequencies

        return self.matrix.fold(summarise, operator.add)

    def _features(self, block: Block) -> _Features:
        return _Features([group.features(block.columns[group.places]) for group in self._groups], block.frequencies)

    @cached_property
    def _whole(self) -> _Features:
        return self._features(self._block)

    @cached_property
    def _kept(self) -> list[_Features] | None:
        if self._needs_all_rows:
            return [self._whole]
        if len(self.matrix) * sum(group.features_per_row or 0 for group in self._groups) > _MOST_KEPT:
            return None

        def of_piece(piece: Matrix) -> list[_Features]:
            rows = _distinct(piece) if all(map(is_discrete, self._margins)) else piece
            if rows is self.matrix and len(rows) <= PILOT_ROWS:
                return [self._whole]
            return rows.fold(lambda block: [self._features(block)], operator.iadd)

        return self.matrix.fold_pieces(of_piece, operator.iadd)

    def _fold(self, summarise: Callable[[_Features], T], merge: Callable[[T, T], T]) -> T:
        if self._kept is None:
            return self.matrix.fold(lambda block: summarise(self._features(block)), merge)
        return functools.reduce(merge, map(summarise, self._kept))

    def _owns(self, points: Array) -> list[tuple[ColumnGroup, Array]]:
        """Each group, with a row of its coordinates for each component of each point."""
        owns = points[:, self._odds :].reshape(len(points) * self.k, -1)
        return [(group, owns[:, span]) for group, span in zip(self._groups, self._spans, strict=True)]

    def _joined(self, first: Array, owns: list[Array]) -> Array:
        return np.concatenate([first, np.concatenate(owns, 1).reshape(len(first), -1)], 1)

    def _log_joint(self, points: Array, features: _Features) -> Array:
        each = zip(self._owns(points), features.of_groups, strict=True)
        logs = functools.reduce(operator.iadd, (group.logs(own, found) for (group, own), found in each))
        logs += self._log_weights(points).reshape(-1, 1)
        return logs.reshape(len(points), self.k, -1)

    def responsibilities(self, points: Array) -> Array:
        return shares(self._log_joint(points, self._whole))[0]

    def log_prior(self, points: Array) -> Array:
        if not self._has_priors:
            return super().log_prior(points)
        logs = sum(group.log_prior(own) for group, own in self._owns(points))
        return super().log_prior(points) + np.reshape(logs, (-1, self.k)).sum(axis=1)

    def _tallies(self, responsibilities: Array, features: _Features) -> tuple[Array, list[ValueWeights]]:
        """Each component's weight, and what each group needs of the rows. It reuses the responsibilities."""
        weights = np.multiply(responsibilities, features.weights, out=responsibilities)
        each, by_component = zip(self._groups, features.of_groups, strict=True), weights.reshape(-1, weights.shape[-1])
        return weights.sum(-1), [group.tally(by_component, found) for group, found in each]

    def start(self, responsibilities: Array) -> Array:
        sizes, tallies = self._tallies(blurred(responsibilities, 0.1), self._whole)
        owns = [
            group.maximised(None, group.filled_up(tally, self._row))
            for group, tally in zip(self._groups, tallies, strict=True)
        ]
        return self._joined(self._odds_from(sizes), owns)

    def step(self, points: Array) -> EMStep:
        def summarise(features: _Features) -> Any:
            responsibilities, logs = shares(self._log_joint(points, features))
            return logs @ features.weights, *self._tallies(responsibilities, features)

        def merge(a: Any, b: Any) -> Any:
            return a[0] + b[0], a[1] + b[1], list(map(ValueWeights.merge, a[2], b[2]))

        values, sizes, tallies = self._fold(summarise, merge)
        each = [
            (group, own, group.filled_up(tally, self._row))
            for (group, own), tally in zip(self._owns(points), tallies, strict=True)
        ]
        following = self._joined(self._odds_from(sizes), [group.maximised(own, tally) for group, own, tally in each])
        values = values + self._reference_total + self.log_prior(points)
        if not self.wants_gradients:
            return EMStep(following, values)
        by_odds = self._odds_gradient(self._log_weights(points), sizes)
        return EMStep(
            following, values, self._joined(by_odds, [group.gradient(own, tally) for group, own, tally in each])
        )

    def steps(self, point: Array) -> Array:
        free = [group.is_free(own) for group, own in self._owns(point[None])]
        return np.where(self._joined(np.ones((1, self._odds), bool), free)[0], super().steps(point), np.inf)

    def components(self, point: Array) -> list[Any]:
        def member(j: int) -> Any:
            found = [(group.places, group.values(own[j])) for group, own in self._owns(point[None])]
            if isinstance(self._part, Family):
                order = np.argsort(np.concatenate([places for places, _ in found]))
                return self._part.filled({n: np.concatenate([own[n] for _, own in found])[order] for n in found[0][1]})
            names = list(self._part.margins)
            each = ((places, name, own) for places, values in found for name, own in values.items())
            return self._part.filled(
                {f"{names[p]}.{name}": v for places, name, own in each for p, v in zip(places, own, strict=True)}
            )

        return list(map(member, range(self.k)))

    def point_of(self, dist: Any) -> Array:
        def coordinates(part: Any) -> list[Array]:
            if isinstance(part, Independent) and (part.names, part.labels) != (self._part.names, self._part.labels):
                raise ValueError("start must have the model's columns and levels, in the same order")
            margins = (part if isinstance(part, Independent) else VectorOfColumns(part, None)).numeric_margins
            return [group.coordinates([margins[place] for place in group.places]) for group in self._groups]

        return self._with_weights(dist, np.concatenate([own for part in dist.components for own in coordinates(part)]))

    def as_seen(self, cloud: Cloud, rows: Matrix) -> Cloud:
        """Codes of labels have no distances, so the discrete columns give way to their principal axes."""
        weights, spread, discrete = cloud.weights / cloud.weights.sum(), list[Array](), list[Array]()
        for margin, values, standard in zip(self._margins, rows.values.T, cloud.columns, strict=True):
            if isinstance(margin, Categorical):
                marks = values == np.array(margin.levels, float)[:, None]
                marks = marks[np.argsort(-(marks @ weights))[:_MOST_LEVELS_SEEN]]
                common = (marks @ weights / (~np.isnan(values) @ weights))[:, None]
                discrete.append(np.nan_to_num((marks - common) / np.sqrt(common) * ~np.isnan(values)))
            else:
                (discrete if is_discrete(margin) else spread).append(standard[None])
        columns = np.concatenate([np.empty((0, len(weights))), *spread])
        steps = rounding_steps(columns) if spread else None
        if discrete:
            scores = _principal_scores(np.concatenate(discrete), weights, int(_AXES_PER_COMPONENT * self.k))
            columns, steps = np.r_[columns, scores], steps if steps is None else np.r_[steps, np.zeros(len(scores))]
        collapsible = np.full(self.k, any(getattr(group, "can_collapse", False) for group in self._groups))
        return cloud._replace(columns=columns, collapsible=collapsible, shape="diagonal", steps=steps, located=None)
