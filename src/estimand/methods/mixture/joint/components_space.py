"""EM for any components of vectors. Each is moved by a step of its own family's fit, with its share of each row."""

from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.engine.em import EMStep, newton_step
from estimand.errors import DataError, EstimationError
from estimand.families.mixture import normalised
from estimand.families.multivariate.compositions import Multinomial
from estimand.families.multivariate.elliptical import Elliptical
from estimand.methods.mixture.joint.space import END, JointSpace, blurred
from estimand.methods.mixture.space import shares
from estimand.methods.vectors import batches, em
from estimand.methods.vectors.derivatives import Coordinates
from estimand.methods.vectors.dirichlet import alpha_likelihood, filled, solve_composition
from estimand.methods.vectors.elliptical import solve_elliptical
from estimand.methods.vectors.problem import EllipticalProblem, Member
from estimand.model.chart import REACH
from estimand.numerics.linalg import SingularError
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.types import Array
from estimand.results.table_fit import TableSolution

_FAILURES = (DataError, EstimationError, SingularError, np.linalg.LinAlgError)
# A component whose df, or total alpha, is above this is checked for having run to its limit.
_NEAR_LIMIT = 100


def _newton_step(objective: Objective, point: Array, size: float) -> Array:
    def stacked(points: Array, _: Array) -> Any:
        return tuple(np.array([part]) for part in objective(points[0]))

    return newton_step(stacked, point[None], np.full(len(point), REACH), size)[0]


class _PerColumn:
    """A component's unconstrained coordinates, one for each column. `names` has the parameter that each is of."""

    def __init__(self, model: Any, matrix: Matrix) -> None:
        self.model, self.matrix, self.names = model, matrix, list(model.holes) * matrix.width

    def on(self, matrix: Matrix) -> Any:
        twin = copy(self)
        twin.matrix = matrix
        return twin

    def member(self, point: Array) -> Any:
        raise NotImplementedError

    def log_prior(self, point: Array) -> float:
        return sum(np.sum(prior.logpdf(self.member(point).given[name])) for name, prior in self.model.priors.items())


class _Alphas(_PerColumn):
    """In the chart of the family's own likelihood."""

    def __init__(self, model: Any, matrix: Matrix) -> None:
        super().__init__(model, matrix)
        self._likelihood = alpha_likelihood(model, matrix)

    def _weighted(self, weights: Array) -> Matrix:
        return Matrix(self.matrix.values, weights, self.matrix.names)

    def member(self, point: Array) -> Any:
        return self._likelihood.member(point) if self.names else self._likelihood.with_alpha(self.model.alpha)

    def coordinates(self, member: Any) -> Array:
        return self._likelihood.chart.point(member.given)[: len(self.names)]

    def guess(self, weights: Array) -> Array:
        found = solve_composition(self.model, self._weighted(weights))
        alpha = found.dist.probs * 1e3 * self.matrix.values.max() if found.limit else found.dist.alpha
        return self._likelihood.chart.point({"alpha": alpha})

    def objective(self, weights: Array) -> Objective:
        """The weighted log-likelihood plus the log prior."""
        return alpha_likelihood(self.model, self._weighted(weights))

    def improved(self, point: Array, weights: Array) -> Array:
        return _newton_step(self.objective(weights), point, weights.sum())


class _Probs(_PerColumn):
    """Log probabilities, up to a constant. A penalty holds that at zero, since any one column may be empty."""

    def _counts(self, weights: Array) -> Array:
        return weights @ self.matrix.values + sum(prior.alpha - 1 for prior in self.model.priors.values())

    def _logs(self, shares: Array) -> Array:
        return np.maximum(np.log(shares / shares.sum()), -END)[: len(self.names)]

    def member(self, point: Array) -> Any:
        return filled(self.model, self.matrix, probs=normalised(point) if self.names else self.model.probs)

    def coordinates(self, member: Any) -> Array:
        return self._logs(member.probs)

    def guess(self, weights: Array) -> Array:
        return self._logs(self._counts(weights))

    def objective(self, weights: Array) -> Objective:
        counts = self._counts(weights)

        def taylor(point: Array) -> Taylor:
            probs, excess = normalised(point), np.logaddexp.reduce(point)
            total, outer = counts.sum() + excess, np.outer(probs, probs)
            value = counts @ (point - excess) - excess**2 / 2
            return value, counts - total * probs, total * (outer - np.diag(probs)) - outer

        return taylor

    def improved(self, point: Array, weights: Array) -> Array:
        return self.guess(weights)

    def log_prior(self, point: Array) -> float:
        return super().log_prior(point) - np.logaddexp.reduce(point) ** 2 / 2


class _Ellipse:
    """The coordinates of a Normal or a t, about one member that all the components share."""

    def __init__(self, model: Any, matrix: Matrix) -> None:
        self._problem = problem = EllipticalProblem(model, batches.every_row(matrix), matrix.names)
        self._around = around = Coordinates(problem, em.starts(problem)[0], problem.df is None)
        self.names = [name for name in around.chart.holes for _ in around.places(name)]

    def on(self, matrix: Matrix) -> Any:
        twin, data = copy(self), self._problem.data
        twin._problem = copy(self._problem)
        twin._problem.data = batches.Batches.of(matrix.values, matrix.frequencies, data.origin, data.scale)
        return twin

    def _weighted(self, weights: Array) -> EllipticalProblem:
        problem = copy(self._problem)
        problem.data = problem.data.weighted(weights)
        return problem

    def _member(self, point: Array) -> Member:
        centre, factor, df = self._around.member(point)
        return Member(centre, factor, float(np.clip(df, *em.df_range(self._problem))) if self._around.vary_df else df)

    def member(self, point: Array) -> Any:
        return self._problem.dist(self._member(point))

    def coordinates(self, member: Any) -> Array:
        centre, df = member.centre - self._problem.data.origin, getattr(member, "df", em.MOST_DF)
        return self._around.coordinates(Member(centre, member.cholesky, df))

    def guess(self, weights: Array) -> Array:
        problem = self._weighted(weights)
        problem.df = (member := self._around.anchor).df
        for _ in range(2):
            member = em.step(problem, member)[1]
        return self._around.coordinates(member)

    def objective(self, weights: Array) -> Objective:
        around = copy(self._around)
        around.problem = self._weighted(weights)
        return around.taylor

    def improved(self, point: Array, weights: Array) -> Array:
        return self._around.coordinates(em.step(self._weighted(weights), self._member(point))[1])

    def log_prior(self, point: Array) -> float:
        return self._problem.prior_terms(self._member(point)).value if self._problem.model.priors else 0.0


def _part(model: Any, matrix: Matrix) -> Any:
    if isinstance(model, Elliptical):
        return _Ellipse(model, matrix)
    # Each of these checks the rows.
    if isinstance(model, Multinomial):
        solve_composition(model, matrix)
        return _Probs(model, matrix)
    return _Alphas(model, matrix)


class ComponentsSpace(JointSpace):
    """After the weights come the components' own coordinates. `_slots` has their places, which tied ones share."""

    has_cheap_gradients = wants_gradients = False

    def __init__(self, model: Any, matrix: Matrix) -> None:
        super().__init__(model, matrix.fetched())
        made = {part: _part(part, self.matrix) for part in set(model.components)}
        self._parts = [made[part] for part in model.components]
        places: dict[tuple[Any, ...], int] = {}
        self._slots: list[Array] = []
        for j, part in enumerate(self._parts):
            ranks = np.arange(len(part.names)) - [part.names.index(name) for name in part.names]
            keys = [(name, rank, name in model.tied or str(j)) for name, rank in zip(part.names, ranks, strict=True)]
            self._slots.append(np.array([places.setdefault(key, self._odds + len(places)) for key in keys], int))
        self._names = ["weights"] * self._odds + [name for name, *_ in places]
        self._copies = np.maximum(np.bincount(np.concatenate(self._slots), minlength=len(self._names)), 1)

    def on(self, matrix: Matrix, wants_gradients: bool = False) -> Any:
        twin = super().on(matrix, wants_gradients)
        moved = {part: part.on(matrix) for part in set(self._parts)}
        twin._parts = [moved[part] for part in self._parts]
        return twin

    @cached_property
    def _free(self) -> list[tuple[int, Any, Array]]:
        return [
            (j, part, slots) for j, (part, slots) in enumerate(zip(self._parts, self._slots, strict=True)) if slots.size
        ]

    def _joined(self, odds: Array, owns: list[Array]) -> Array:
        """Tied coordinates are averaged."""
        slots = np.concatenate([np.arange(self._odds), *self._slots])
        return np.bincount(slots, np.concatenate([odds, *owns]), len(self._names)) / self._copies

    def components(self, point: Array) -> list[Any]:
        return [part.member(point[slots]) for part, slots in zip(self._parts, self._slots, strict=True)]

    def point_of(self, dist: Any) -> Array:
        owns = [part.coordinates(member) for part, member in zip(self._parts, dist.components, strict=True)]
        return self._joined(self._with_weights(dist, np.empty(0)), owns)

    def _expected(self, point: Array) -> tuple[Array, Array]:
        return shares(self.dist(point).joint_columns(self._block.columns))

    def responsibilities(self, points: Array) -> Array:
        return np.array([self._expected(point)[0] for point in points])

    def log_prior(self, points: Array) -> Array:
        owns = [sum(part.log_prior(point[slots]) for _, part, slots in self._free) for point in points]
        return super().log_prior(points) + owns

    def start(self, responsibilities: Array) -> Array:
        points = np.full((len(responsibilities), len(self._names)), np.nan)
        for point, weights in zip(points, blurred(responsibilities, 0.01) * self._block.frequencies, strict=True):
            with suppress(*_FAILURES):
                owns = [part.guess(weights[j]) for j, part, _ in self._free]
                point[:] = self._joined(self._odds_from(weights.sum(-1)[None])[0], owns)
        return points

    def _objective(self, weights: Array) -> Objective:
        """What the M-step maximises, in the coordinates after the weights'."""
        parts = [(part.objective(weights[j]), slots - self._odds) for j, part, slots in self._free]

        def taylor(point: Array) -> Taylor:
            value, gradient, hessian = 0.0, np.zeros(len(point)), np.zeros((len(point),) * 2)
            for objective, slots in parts:
                own = objective(point[slots])
                value += own[0]
                gradient[slots] += own[1]
                hessian[np.ix_(slots, slots)] += own[2]
            return value, gradient, hessian

        return taylor

    def _step(self, point: Array) -> tuple[Array, float, Array]:
        weights, logs = self._expected(point)
        weights *= self._block.frequencies
        sizes, rest = weights.sum(-1)[None], point[self._odds :]
        value, odds = logs @ self._block.frequencies + self.log_prior(point[None])[0], self._odds_from(sizes)[0]
        if self.wants_gradients:
            by_odds = self._odds_gradient(self._log_weights(point[None]), sizes)[0]
            return point, value, np.r_[by_odds, self._objective(weights)(rest)[1]]
        if self.model.tied:
            return np.r_[odds, _newton_step(self._objective(weights), rest, sizes.sum())], value, point
        owns = [part.improved(point[slots], weights[j]) for j, part, slots in self._free]
        return self._joined(odds, owns), value, point

    def step(self, points: Array) -> EMStep:
        """With `wants_gradients`, the points stay where they are."""
        found = EMStep(np.full(points.shape, np.nan), np.full(len(points), np.nan), np.full(points.shape, np.nan))
        for index in np.flatnonzero(np.isfinite(points.sum(-1))):
            with suppress(*_FAILURES):
                found.points[index], found.values[index], found.gradients[index] = self._step(points[index])  # type: ignore[index]
        return found

    def steps(self, point: Array) -> Array:
        weights = self._expected(point)[0] * self._block.frequencies
        bends = np.abs(self._objective(weights)(point[self._odds :])[2].diagonal())
        # What the data hardly bends, such as a probability of zero or an endless df, is at the end of its range.
        return np.r_[super().steps(point)[: self._odds], np.where(bends > 1e-6, bends**-0.5, np.inf)]

    def limits(self, point: Array) -> dict[int, TableSolution]:
        weights, found = self._expected(point)[0] * self._block.frequencies, {}
        for j, (part, member) in enumerate(zip(self.model.components, self.components(point), strict=True)):
            if any(name in part.holes and member.given[name].sum() > _NEAR_LIMIT for name in ("df", "alpha")):
                solve = solve_elliptical if isinstance(part, Elliptical) else solve_composition
                found[j] = solve(part, Matrix(self.matrix.values, weights[j], self.matrix.names))
        return {j: own for j, own in found.items() if own.limit}
