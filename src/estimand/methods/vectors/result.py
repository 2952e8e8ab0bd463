"""A fitted multivariate Normal or t: its errors, intervals and summary."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.data.weights import is_sampled
from estimand.families.constraints import Constraint
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.vectors import em
from estimand.methods.vectors.derivatives import MOST_PARAMETERS, Coordinates
from estimand.methods.vectors.elliptical import ClosedForm, solve_elliptical
from estimand.methods.vectors.em import EllipticalSolution
from estimand.methods.vectors.problem import Member, Model, roles
from estimand.methods.vectors.profiles import DfSlices, normal_profile
from estimand.methods.vectors.small_samples import (
    calibrated_marginal,
    canonical_moves,
    columns_used,
    degrees_of_freedom,
    normal_intervals,
    surface_of,
)
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Seed
from estimand.results.calibration import FEW_OBSERVATIONS, Calibration
from estimand.results.delta import Quantity
from estimand.results.intervals import ConfidenceIntervals, chi_square_fall, critical
from estimand.results.iterates import FitByEM
from estimand.results.result import Line, Measured, Part, Table, count
from estimand.results.surface import Surface
from estimand.results.table_fit import ENDLESS, TableFit

_MOST_CORRELATIONS = 10


class EllipticalFit(FitByEM, TableFit):
    """A multivariate Normal or t, fitted. `n_incomplete` of its `n` rows lack some entries."""

    _endless_at_limit = "df"

    _solution: EllipticalSolution
    _lacking = staticmethod(np.all)

    def __init__(self, model: Model, matrix: Matrix, solution: EllipticalSolution) -> None:
        super().__init__(model, matrix, solution)
        # Whether the estimates are the mean and covariance of complete rows, whose errors have a closed form.
        self._plain, self._pinned = isinstance(solution, ClosedForm), solution.pinned
        self.n_incomplete = 0.0 if self._plain else round(solution.problem.data.n_incomplete, 6)

    @staticmethod
    @np.errstate(all="ignore")
    def fitter(model: Model, matrix: Matrix) -> "EllipticalFit":
        return EllipticalFit(model, matrix, solve_elliptical(model, matrix))

    def _remarks(self) -> list[str]:
        notes = super()._remarks()
        if self.n_incomplete:
            notes.append(
                f"Rows that lack some entries: {count(self.n_incomplete)}. Their other entries are used, "
                "which assumes that the gaps are missing at random."
            )
        if self._pinned:
            notes.append("The estimate of df is at a corner of its range or prior, so it has no standard error.")
        return notes

    @property
    def _chart(self) -> Coordinates:
        return self._solution.objective

    def _em_steps(self, start: Any) -> Iterator[tuple[Any, float]]:
        problem, member = self._solution.problem, em.starts(self._solution.problem)[0]
        if start is not None:
            if type(start) is not type(self.dist) or start.holes or start.dim != problem.width:
                raise ValueError(f"start must be a whole {type(self.dist).__name__} of {problem.width} columns")
            # What the model holds stays held.
            centre = start.centre - problem.data.origin if problem.centre is None else problem.centre
            member = Member(centre, problem.factor or start.cholesky, problem.df or start.df)
        while True:
            here, member = em.step(problem, member)
            yield here.dist, here.value

    def _entries(self, dist: Any, name: str) -> Any:
        return dist.given[name]

    def _require_hessian(self) -> None:
        if self.n_params > MOST_PARAMETERS:
            raise ValueError(
                f"this needs the curvature in {self.n_params:,} parameters, and the limit is {MOST_PARAMETERS:,}; "
                'fit fewer columns, or use method="resample" for intervals'
            )

    @cached_property
    def _errors(self) -> tuple[Array, dict[str, Array]]:
        self._require_hessian()
        with np.errstate(all="ignore"):
            cov, places = self._chart.errors()
        return cov, {name: places[name] for name in self._estimated}

    @cached_property
    def _inverse_information(self) -> Array:
        """Of every entry of the estimates, in the order of `stderr`. A matrix is flattened row by row."""
        cov, places = self._errors
        order = np.concatenate([np.empty(0, int), *(own.ravel() for own in places.values())])
        return cov[np.ix_(order, order)]

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each estimated parameter, in its shape, from the observed information."""
        if is_sampled(self.weighting) and self._plain and self._stand_in is None:
            return self._weighted_stderr()
        if self._sandwich is not None:
            return super().stderr
        if not self._plain:
            cov, places = self._errors
            return {
                name: np.sqrt(cov.diagonal()[own]) if own.ndim else cov[0, 0].item() ** 0.5
                for name, own in places.items()
            }
        return self._plain_stderr

    @property
    def _plain_stderr(self) -> dict[str, Any]:
        dist = self.dist
        matrix = dist.given[dist.matrix_name]
        root = np.sqrt(matrix.diagonal())
        if dist.covariance == "full":
            spread = np.hypot(matrix, np.outer(root, root)) / np.sqrt(self.n)
        else:
            spread = matrix * np.sqrt(2 / (self.n * (dist.dim if dist.covariance == "spherical" else 1)))
        return {name: dist.sd / np.sqrt(self.n) if name == "mean" else spread for name in self._estimated}

    def stderr_of(self, quantity: Quantity) -> float:
        """The standard error of a function of `dist`, by the delta method."""
        return self._stderr_of(quantity, self._surface)

    def _weighted_stderr(self) -> dict[str, Any]:
        """The sandwich of a Normal's complete rows, which takes one pass however many columns there are."""
        dist, name = self.dist, self.dist.matrix_name
        matrix, structure = dist.given[name], dist.covariance

        def sums(block: Block) -> Array:
            deviations, weights = block.columns - dist.mean[:, None], block.frequencies
            own = matrix @ deviations if name == "precision" else deviations
            if structure == "full":
                squares = np.square(own)
                spread = (squares * weights) @ squares.T - 2 * matrix * ((own * weights) @ own.T)
                spread += np.square(matrix) * weights.sum()
            else:
                gaps = np.square(own) - matrix.diagonal()[:, None]
                gaps[:] = gaps.mean(axis=0) if structure == "spherical" else gaps
                spread = np.diag(np.square(gaps) @ weights)
            return np.vstack([np.square(deviations) @ weights, spread])

        errors = np.sqrt(np.abs(self._rows().fold_squared(sums)) * self.weighting.correction(1)) / self.n  # type: ignore[union-attr]
        return {hole: errors[0] if hole == "mean" else errors[1:] for hole in self._estimated}

    def _flattened(self, dist: Any) -> Array:
        return np.concatenate([np.ravel(dist.given[name]) for name in self._estimated])

    def _surface_of(self, around: Coordinates) -> Surface:
        def objective(point: Array) -> Taylor:
            self._require_hessian()
            with np.errstate(all="ignore"):
                return around.taylor(point)

        return replace(surface_of(around, self.n), objective=objective)

    @cached_property
    def _surface(self) -> Surface:
        return self._surface_of(self._chart)

    @cached_property
    def _surface_short_of_limit(self) -> Surface:
        approach = self._solution.approach
        return self._surface if approach is None else self._surface_of(approach.objective)

    @property
    def _can_calibrate(self) -> bool:
        if not (self._plain and self._estimated) or self.at_limit or is_sampled(self.weighting):
            return False
        return (
            self.dist.matrix_name not in self._estimated
            or degrees_of_freedom(self.dist, self._estimated, self.n)[2] > 0
        )

    @property
    def _needs_correction(self) -> bool:
        """With the matrix held, the profile is exact."""
        return self._can_calibrate and self.n <= FEW_OBSERVATIONS and self.dist.matrix_name in self._estimated

    @cached_property
    def _calibration(self) -> Calibration | None:
        """Of all the columns, for a function of several fits."""
        return Calibration(canonical_moves(self._chart, self._surface)) if self._needs_correction else None

    def _calibrated_end(self, quantity: Quantity, level: float, far: float, surface: Surface) -> float:
        if self._needs_correction:
            model, solution = self._fitted_model, self._solution
            columns = columns_used(quantity, model, self.dist)
            surface, calibration = calibrated_marginal(model, self.dist, solution.scatter, columns)  # type: ignore[attr-defined]
            return calibration.furthest(surface, quantity, critical(level), far)
        return super()._calibrated_end(quantity, level, far, surface)

    def _on_edge(self) -> list[str]:
        return ["df"] if self._pinned else []

    def _needs_profile(self, quantity: Quantity) -> bool:
        if not self._pinned:
            return False
        problem, peak = self._chart.problem, self._chart.anchor
        return bool(quantity(problem.dist(peak)) != quantity(problem.dist(peak._replace(df=1.01 * peak.df))))

    def _furthest(self, quantity: Quantity, level: float, far: float, surface: Surface, effect: float) -> float:
        if not self._pinned:
            return super()._furthest(quantity, level, far, surface, effect)
        problem, slices = self._chart.problem, self.__dict__.setdefault("_slices", {})
        if (fall := effect * chi_square_fall(level)) not in slices:
            slices[fall] = DfSlices(problem, self._chart.anchor, fall)

        def on_slice(member: Member, left: float) -> float:
            return self._surface_of(Coordinates(problem, member)).furthest(quantity, left, far)

        return slices[fall].furthest(on_slice)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        """The flat places of the matrix's distinct entries, and each entry's place among those."""
        return np.unique(self._chart.slot, return_index=True, return_inverse=True)[1:]

    def _parameter(self, dist: Any, name: str) -> Any:
        value = super()._parameter(dist, name)
        return value.ravel()[self._distinct[0]] if value.ndim == 2 else value

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        if method == "calibrated":
            return ConfidenceIntervals(normal_intervals(self.dist, self._estimated, self.n, level))
        if self._plain and method == "profile":
            return self._plain_profile(level)
        if method == "wald" and not self._pinned:
            return self._wald_intervals(level)
        found = self._searched_intervals(level, method, replicates, seed)
        if (name := roles(self.dist)[1]) in found:
            low, high = found[name]
            found[name] = low[self._distinct[1]], high[self._distinct[1]]
        return found

    def _plain_profile(self, level: float) -> ConfidenceIntervals:
        """Sampling weights stretch each interval about its estimate, as they do its standard error."""
        ends = normal_profile(self.dist, self._estimated, 2 * chi_square_fall(level) / self.n)
        for name in ends if is_sampled(self.weighting) else ():
            value, usual = self.dist.given[name], self._plain_stderr[name]
            stretch = np.divide(self.stderr[name], usual, out=np.ones(value.shape), where=usual > 0)
            is_positive = np.eye(len(value), dtype=bool) if value.ndim == 2 else False
            with np.errstate(all="ignore"):
                low, high = (
                    np.where(is_positive, value * (end / value) ** stretch, value + (end - value) * stretch)
                    for end in ends[name]
                )
            ends[name] = low, high
        return ConfidenceIntervals(ends)

    def _wald_scale(self, name: str) -> Constraint:
        return self.dist.spelling.constraints[name]

    def _short_of_limit(self, limit: MultivariateNormal) -> MultivariateT:
        return MultivariateT.from_cholesky(ENDLESS, limit.mean, limit.cholesky, limit.names)

    def _parts(self) -> list[Part]:
        dist, (centre, spread) = self.dist, roles(self.dist)
        errors = self.stderr if self._plain or self.n_params <= MOST_PARAMETERS else {}
        parts: list[Part] = [self._title()]
        if "df" in errors and not self._pinned:
            parts.append(Line(("df ", Measured(dist.df, errors["df"]), ", stderr ", Measured(*[errors["df"]] * 2))))
        elif isinstance(dist, MultivariateT):
            parts.append(f"df {dist.df:g}")
        diagonal = dist.given[spread].diagonal(), errors[spread].diagonal() if spread in errors else None
        parts += self._by_column(
            {centre: (dist.centre, errors.get(centre)), "variance" if spread == "cov" else spread: diagonal}
        )
        if (structure := dist.given.get("covariance", "full")) != "full":
            parts.append(f"The covariance is {structure}.")
        elif 1 < dist.dim <= _MOST_CORRELATIONS:
            labels, correlation = self._labels(), dist.correlation
            rows = [
                [labels[i], *(Measured(round(r, 3), 0.1) if j < i else None for j, r in enumerate(correlation[i, :-1]))]
                for i in range(1, dist.dim)
            ]
            parts.append(Table(["correlation", *labels[:-1]], rows))
        if held := [name for name in dist.spelling.constraints if name not in self._estimated]:
            parts.append(f"Held at the given value: {', '.join(held)}.")
        if self._estimated and not errors:
            parts.append(f"There are no standard errors for more than {MOST_PARAMETERS:,} parameters.")
        return parts + self._closing_parts()
