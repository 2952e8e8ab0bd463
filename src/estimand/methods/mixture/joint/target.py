"""The log posterior of a mixture of multivariate Normals or t's, whose rows may lack some entries."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from estimand.data.fold import LONG_BLOCK, spans
from estimand.data.matrix import Block
from estimand.engine.target import Target, Values, differenced
from estimand.errors import EstimationError
from estimand.families.constraints import Constraint, real, unit_interval
from estimand.families.family import Family
from estimand.families.flat import sticks
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.mixture.labels import Relabelling, stick_priors
from estimand.methods.mixture.result import by_reported_name
from estimand.methods.mixture.search import kinds_of
from estimand.methods.mixture.space import shares, stick_log_weights
from estimand.methods.vectors.problem import roles
from estimand.methods.vectors.stacked import (
    MATRICES,
    EllipticalRows,
    Pattern,
    elliptical_rows,
    precision_in,
    precision_of,
    within_floats,
)
from estimand.model.chart import Chart
from estimand.model.priors import cut_prior
from estimand.model.transforms import DefiniteMatrix, Entries, Transform
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import Mode, climb, heaviest
from estimand.numerics.types import Array

# Its peaks are found from values alone, so the work grows with the square of this.
_MOST_COORDINATES = 40


def check_components(model: Any) -> None:
    for part in model.components:
        if not isinstance(part, MultivariateNormal | MultivariateT) or part.given.get("covariance", "full") != "full":
            raise TypeError(
                "the posterior of a mixture of vectors is for MultivariateNormal or MultivariateT components with "
                f"full matrices, not {part!r:.100}; es.fit gives the mode"
            )


class JointMixtureTarget(Target):
    """Every matrix is measured against the one whose root is `anchor`, so that components can swap coordinates."""

    has_plain_coordinates = False
    # Mixtures from which to climb.
    starts: list[Any]

    def __init__(self, model: Any, anchor: Array, blocks: Mapping[Pattern, Block]) -> None:
        self._model, self._blocks, self._anchor = model, blocks, anchor
        self._sticks = stick_priors(model) if "weights" in model.holes and model.k > 1 else {}
        holes: dict[str, Constraint | Transform] = dict.fromkeys(self._sticks, unit_interval)
        self._priors: dict[str, Any] = dict(self._sticks)
        for j, part in enumerate(model.components):
            for name, prior in part.priors.items():
                prior = cut_prior(prior, Constraint(0.0), name) if name == "df" else prior
                holes[self._flat(name, j)], self._priors[self._flat(name, j)] = self._hole(name, prior), prior
        self.chart, coordinates = Chart(holes), np.arange(Chart(holes).size)
        if self.chart.size > _MOST_COORDINATES:
            raise ValueError(f"the posterior of a mixture of vectors has at most {_MOST_COORDINATES} parameters")
        own = [[self._flat(n, j) for n in part.holes if n not in model.tied] for j, part in enumerate(model.components)]
        places = [[int(i) for name in names for i in np.ravel(coordinates[self.chart.places[name]])] for names in own]
        self.labels = Relabelling(kinds_of(model), places, range(len(self._sticks)))
        self.cost: int = sum(len(block.frequencies) for block in blocks.values()) * len(anchor) * model.k
        self._own_charts = {name: Chart({name: hole}) for name, hole in holes.items()}
        self._centres = [roles(part)[0] for part in model.components]

    def _flat(self, name: str, component: int) -> str:
        return name if name in self._model.tied else f"{name}[{component}]"

    def _hole(self, name: str, prior: Any) -> Constraint | Transform:
        if name in MATRICES:
            return DefiniteMatrix(
                np.linalg.cholesky(np.linalg.inv(self._anchor @ self._anchor.T))
                if name == "precision"
                else self._anchor
            )
        if isinstance(prior, Family):
            raise ValueError(f"the prior on {name} must be a MultivariateNormal or a MultivariateT, not {prior!r:.80}")
        return prior.constraint if name == "df" else Entries(real, len(self._anchor))

    def _parts(self, values: Values) -> list[dict[str, Any]]:
        parts = enumerate(self._model.components)
        return [part.held | {name: values[self._flat(name, j)] for name in part.holes} for j, part in parts]

    def _log_weights(self, points: Array) -> Array:
        if self._sticks:
            return stick_log_weights(points[:, : len(self._sticks)])
        return np.log(np.tile([1.0] if self._model.k == 1 else self._model.weights, (len(points), 1)))

    def _mixed(self, points: Array) -> tuple[Array, Values, list[list[tuple[EllipticalRows, Array]]]]:
        """The log density, the values, and for each pattern each component's rows with their shares."""
        values = self.chart.values((kept := within_floats(self.chart, points)).T)
        total = self.chart.log_jacobian(kept.T) + sum(own.logpdf(values[name]) for name, own in self._priors.items())
        parts = zip(self._parts(values), self._centres, strict=True)
        found = [elliptical_rows(self._blocks, own.get("df"), own[centre], precision_in(own)) for own, centre in parts]
        log_weights, patterns = self._log_weights(kept).T[..., None], []
        for each in zip(*found, strict=True):
            joint = [rows.logs + own for rows, own in zip(each, log_weights, strict=True)]
            weights, logs = shares(np.stack(joint, axis=1))
            total = total + logs @ each[0].rows.frequencies
            patterns.append(list(zip(each, weights.swapaxes(0, 1), strict=True)))
        return np.where((kept != points).any(axis=1) | (total == np.inf), np.nan, total), values, patterns

    def log_density(self, points: Array) -> Array:
        return np.concatenate([self._mixed(points[s])[0] for s in spans(len(points), max(LONG_BLOCK // self.cost, 1))])

    def _slopes(self, points: Array) -> tuple[Array, dict[str, Array]]:
        """The log density, and the likelihood's slopes in each hole's value."""
        (total, values, patterns), sizes = self._mixed(points), list[Any]()
        found: dict[str, Any] = dict.fromkeys(self._priors, 0.0)
        for j, each in enumerate(zip(*patterns, strict=True)):
            weighted = [(rows, share * rows.rows.frequencies) for rows, share in each]
            terms = [(weights.sum(axis=1), *rows.slopes(weights)) for rows, weights in weighted]
            size, by_centre, by_cov, by_df = (np.sum(own, axis=0) for own in zip(*terms, strict=True))
            sizes.append(size)
            for name in self._model.components[j].holes:
                slope = by_cov if name in MATRICES else by_df if name == "df" else by_centre
                if name == "precision":
                    slope = -(cov := precision_of(values[self._flat(name, j)])) @ slope @ cov
                found[self._flat(name, j)] += slope
        for j, name in enumerate(self._sticks):
            found[name] = sizes[j] / values[name] - sum(sizes[j + 1 :]) / (1 - values[name])
        return total, found

    def _tangent(self, name: str, slopes: Array, points: Array) -> Array:
        """One hole's log prior, and the likelihood as if it were linear in the value, at some points for each slope."""
        chart = self._own_charts[name]
        value = chart.values((kept := within_floats(chart, points)).T)[name]
        linear = np.matvec(value.reshape(len(slopes), -1, slopes[0].size), slopes.reshape(len(slopes), -1))
        return chart.log_jacobian(kept.T) + self._priors[name].logpdf(value) + linear.ravel()

    def gradient(self, scales: Array) -> Gradient:
        """The rows are visited once. The rest is by differences, in each hole's own coordinates."""

        def gradient(points: Array) -> tuple[Array, Array]:
            (total, slopes), found = self._slopes(points), np.empty(points.shape)
            for name, place in self.chart.places.items():
                own = np.ravel(np.arange(self.chart.size)[place])
                found[:, own] = differenced(partial(self._tangent, name, slopes[name]), scales[own])(points[:, own])[1]
            return total, found

        return gradient

    def values(self, points: Array) -> dict[str, Array]:
        def parts_at(points: Array) -> list[dict[str, Any]]:
            return self._parts(self.chart.values(within_floats(self.chart, points).T))

        each = zip(parts_at(points), self._centres, strict=True)
        centres = [own[name][..., 0] + 0 * points[:, 0] for own, name in each]
        points = self.labels.sorted_by(points, [np.transpose([centres[j] for j in g]) for g in self.labels.groups])
        return by_reported_name(self._model, parts_at(points), np.exp(self._log_weights(points)).T)

    def _point_of(self, dist: Any) -> Array:
        values = sticks(dist.weights)
        for j, (model, part) in enumerate(zip(self._model.components, dist.components, strict=True)):
            values |= {self._flat(name, j): getattr(part, name, np.inf) for name in model.holes}
        return np.nan_to_num(self.chart.point(values), posinf=0.0, neginf=0.0)

    def _climbed(self, points: Array) -> list[Mode]:
        def density(points: Array) -> Array:
            return np.fmax(self.log_density(points), -np.inf)

        found = [
            climb(density, own, value) for own, value in zip(points, density(points), strict=True) if value > -np.inf
        ]
        if not (found := [mode for mode in found if np.isfinite(mode.log_mass)]):
            raise EstimationError("no parameters that the prior allows were found to give every row a chance")
        return heaviest(found)

    def peaks(self) -> list[Mode]:
        points = list(map(self._point_of, self.starts))
        modes = self._climbed(
            np.array([*points, *self.labels.other_orders(points[0], [*map(type, self._model.components)])])
        )
        if not self.labels.groups:
            return modes
        self.labels.separate(modes[0])
        self.symmetry, found = self.labels, np.array([mode.point for mode in modes])
        return (
            modes
            if np.array_equal(self.labels.canonical(found), found)
            else self._climbed(self.labels.canonical(found))
        )
