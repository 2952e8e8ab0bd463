"""A fitted mixture of vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Block, Matrix
from estimand.errors import DataError
from estimand.families.multivariate.columns import Independent
from estimand.methods.columns.tables import class_profiles
from estimand.methods.incomplete_rows import lacking_rule
from estimand.methods.mixture.joint.search import JointSolution, solve_joint
from estimand.methods.mixture.joint.space import JointSpace
from estimand.methods.mixture.result import MixtureResult
from estimand.methods.mixture.rounded import can_round, check_wider_than_steps, rounded_if_needed
from estimand.methods.mixture.search import MixtureOptions, centre_of
from estimand.methods.mixture.space import shares
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array
from estimand.results.fit import Estimator
from estimand.results.result import Measured, Part, Table, count
from estimand.results.surface import Surface
from estimand.results.table_fit import TableFit

# In rows times parameters: below the first the Hessian is renewed at every point, and below the second it is shown.
_TINY, _CHEAP = 10_000, 1_000_000
_MOST_COLUMNS_SHOWN = 8
_UNSETTLED = "other values of the parameters fit as well, so they have no standard errors; use fewer components"


@np.errstate(all="ignore")
def fit_joint(model: Any, matrix: Matrix, options: MixtureOptions, relabel: bool = True) -> "JointMixtureFit":
    def fit_to(rows: Matrix) -> JointMixtureFit:
        solution = solve_joint(model, rows, options, relabel)
        if can_round(model):
            check_wider_than_steps(solution.dist, rows)
        return JointMixtureFit(model, rows, solution, options)

    return rounded_if_needed(fit_to, matrix) if can_round(model) else fit_to(matrix)


class JointMixtureFit(MixtureResult, TableFit):
    """A mixture of vectors, fitted."""

    _solution: JointSolution

    def __init__(self, model: Any, matrix: Matrix, solution: JointSolution, options: MixtureOptions) -> None:
        self._space: JointSpace = solution.objective
        self.start = options.start
        if options.guess is not None:  # it is for these rows only
            options = options._replace(guess=None, is_brief=False)
        self.trace, self._options, self._lacking = np.array(solution.trace), options, lacking_rule(solution.model)
        TableFit.__init__(self, model, matrix, solution)
        if any(part.priors for part in solution.model.components):
            self.estimator = Estimator.POSTERIOR_MODE

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: getattr(self, name) for name in ("trace", "model", "n_params", "at_limit", "notes", "ranking")}
        kept["start"] = self.start
        return fit_joint, (self._fitted_model, self._rows(), MixtureOptions(start=self.dist), False), kept

    @property
    def _work_for_cov(self) -> float:
        return 0.0 if "cov" in vars(self) else len(self._matrix) * self.n_params

    def fitter(self, model: Any, matrix: Matrix) -> Any:
        return fit_joint(self._fitted_model if isinstance(model.k, tuple) else model, matrix, self._options)

    def _again(self, matrix: Matrix) -> Any:
        return fit_joint(self._fitted_model, matrix, MixtureOptions(start=self.dist), relabel=False)

    _estimated = MixtureResult._estimated  # type: ignore[assignment]

    def _em_space(self) -> tuple[Any, Callable[[Any], Array], Callable[[Array], Any]]:
        space = self._space.on(self._space.usable(self._fitted_model, self._rows().fetched()))
        return space, space.point_of_start, space.dist

    def _component_value(self, dist: Any, name: str, index: int) -> Any:
        return getattr(dist.components[index], name)

    @cached_property
    def _surface(self) -> Surface:
        if not (origin := self._solution.point).size:
            return Surface(lambda point: (self.loglik, point, np.eye(0)), lambda _: self.dist, origin, self.n)
        space = self._space.on(self._space.usable(self._fitted_model, self._rows()), True)
        with np.errstate(all="ignore"):
            steps = 1e-3 * space.steps(origin)
        if not (moving := np.isfinite(steps)).any():
            raise DataError(_UNSETTLED)

        directions = np.zeros((moving.sum(), len(origin)))
        directions[:, moving] = np.eye(len(directions))
        directions, steps, at = space.along(origin, directions), steps[moving, None], origin[moving]

        def whole(point: Array) -> Array:
            return origin + (point - at) @ directions

        def slopes(points: Array) -> Array:
            parts = np.array_split(points, 1 + len(points) // 16)
            return np.concatenate([space.step(part).gradients for part in parts]) @ directions.T

        @np.errstate(all="ignore")
        def hessian(point: Array) -> Array:
            moves = steps * directions
            bends = (slopes(whole(point) + moves) - slopes(whole(point) - moves)) / (2 * steps)
            return (bends + bends.T) / 2

        # With much data the curvature hardly changes across an interval, and each Hessian takes many passes.
        at_peak, renew = hessian(at), len(space.matrix) * len(at) < _TINY and space.has_cheap_gradients

        with np.errstate(all="ignore"):
            scaled = np.nan_to_num(-at_peak / np.sqrt(np.outer(*[at_peak.diagonal()] * 2)))
        if np.linalg.eigvalsh(scaled).min(initial=1.0) <= space.least_curvature:
            raise DataError(_UNSETTLED)

        @np.errstate(all="ignore")
        def objective(point: Array) -> Taylor:
            _, values, gradients = space.step(whole(point)[None])
            return values[0], directions @ gradients[0], hessian(point) if renew else at_peak  # type: ignore[index]

        reach = np.full(moving.sum(), space.reach)
        return Surface(objective, lambda point: space.dist(whole(point)), at, self.n, reach)

    @cached_property
    def _inverse_information(self) -> Array:
        slopes = self._slopes(self._surface.dist, self._surface.point, self._surface.axes)
        return slopes.T @ slopes if slopes.size else np.eye(0)

    def _entropy_of_labels(self) -> float:
        def summarise(block: Block) -> float:
            return special.entr(shares(self.dist.joint_columns(block.columns))[0]).sum(0) @ block.frequencies

        return float(self._space.usable(self._fitted_model, self._rows()).fold(summarise, np.add))

    def _parts(self) -> list[Part]:
        dist, labels = self.dist, self._labels()[:_MOST_COLUMNS_SHOWN]
        work = len(self._matrix) * self.n_params * (1 if self._space.has_cheap_gradients else 20)
        errors, remarks = [None] * dist.k, []
        if "weights" in self._estimated and work < _CHEAP and self.n_params < 200:
            try:
                errors = self.stderr["weights"]
            except DataError:
                remarks.append(f"{_UNSETTLED.capitalize()}.")
        rows = [
            [
                f"{j}: {type(part).__name__}",
                Measured(weight, error or 0.01),
                error and Measured(error, error),
                *centre_of(part)[: len(labels)],
            ]
            for j, (part, weight, error) in enumerate(zip(dist.components, dist.weights, errors, strict=True))
        ]
        if isinstance(dist.components[0], Independent):
            table = Table(["component", "weight", "stderr"], [row[:3] for row in rows])
            return [self._title(), table, *class_profiles(dist.components), *remarks, *self._closing_parts()]
        hidden = [f"{count(dist.dim - len(labels))} more columns are not shown."] * (dist.dim > len(labels))
        table = Table(["component", "weight", "stderr", *labels], rows)
        return [
            self._title(),
            table,
            "Each component's centre is under the columns' names.",
            *hidden,
            *remarks,
            *self._closing_parts(),
        ]
