"""The log posterior of a mixture of multivariate Normals or t's, whose rows may lack some entries."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.data.fold import LONG_BLOCK, spans
from estimand.data.matrix import Block
from estimand.engine.target import Target, Values
from estimand.errors import EstimationError
from estimand.families.constraints import Constraint, real, unit_interval
from estimand.families.family import Family
from estimand.families.flat import sticks
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.mixture.labels import Relabelling, stick_priors
from estimand.methods.mixture.result import by_reported_name
from estimand.methods.mixture.search import kinds_of
from estimand.methods.mixture.space import stick_log_weights
from estimand.methods.vectors.problem import roles
from estimand.methods.vectors.stacked import MATRICES, Pattern, elliptical_logs, precision_in, within_floats
from estimand.model.chart import Chart
from estimand.model.priors import cut_prior
from estimand.model.transforms import DefiniteMatrix, Entries, Transform
from estimand.numerics.peaks import Mode, climb, heaviest
from estimand.numerics.special import log_add
from estimand.numerics.types import Array

# Its gradient is by differences, so the work grows with the square of this.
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
        self._rows = sum(len(block.frequencies) for block in blocks.values()) * len(anchor)
        self.cost = self._rows * model.k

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

    def _of_block(self, points: Array) -> Array:
        values = self.chart.values((kept := within_floats(self.chart, points)).T)
        total = self.chart.log_jacobian(kept.T) + sum(own.logpdf(values[name]) for name, own in self._priors.items())
        mixed: list[Array] = []
        for part, own, logs in zip(self._model.components, self._parts(values), self._log_weights(kept).T, strict=True):
            found = elliptical_logs(self._blocks, own.get("df"), own[roles(part)[0]], precision_in(own))
            weighted = [row_logs + logs[:, None] for _, row_logs in found]
            mixed = list(map(log_add, mixed, weighted)) if mixed else weighted
        total = total + sum(
            own @ self._blocks[p].frequencies for own, p in zip(mixed, sorted(self._blocks), strict=True)
        )
        return np.where((kept != points).any(axis=1) | (total == np.inf), np.nan, total)

    def log_density(self, points: Array) -> Array:
        return np.concatenate([self._of_block(points[s]) for s in spans(len(points), max(LONG_BLOCK // self._rows, 1))])

    def values(self, points: Array) -> dict[str, Array]:
        def parts_at(points: Array) -> list[dict[str, Any]]:
            return self._parts(self.chart.values(within_floats(self.chart, points).T))

        components, parts = self._model.components, parts_at(points)
        centres = [own[roles(part)[0]][..., 0] + 0 * points[:, 0] for part, own in zip(components, parts, strict=True)]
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
