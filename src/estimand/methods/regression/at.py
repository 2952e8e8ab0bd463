"""A regression's fitted distribution at given covariates, and intervals for any question about it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from estimand.families.flat import nested
from estimand.methods.regression.general import softmax
from estimand.methods.regression.new_rows import NewRows
from estimand.methods.regression.small_samples import lacks_others, whole_point
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.methods.regression.uncertainty import standardised_surface
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed, Value
from estimand.results.calibration import Calibration
from estimand.results.delta import Quantity, far_points
from estimand.results.edges import LEAST_LEVEL
from estimand.results.estimated import Estimated
from estimand.results.intervals import BY_LIKELIHOOD, Side, both_sides, critical
from estimand.results.result import Heading, Part, Question, Table, count
from estimand.results.sandwich import Sandwich
from estimand.results.surface import Surface

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

_MOST_SHOWN = 10
# The step in a dispersion's logarithm across which its score is taken.
_STEP = 1e-4


def _variance_of_other(solution: RegressionSolution, n: float) -> float:
    """Of the coordinate of an exponential family's second parameter, which is uncorrelated with the coefficients."""
    form = solution.model.form
    (name,) = form.constants
    allowed, value = form.ranges[name], np.float64(solution.params[name])
    if solution.estimated_size is not None:
        slope = (allowed.to_real(value * (1 + _STEP)) - allowed.to_real(value)) / (value * _STEP)
        return float(slope * solution.estimated_size[1]) ** 2

    if isinstance(solution, GLMSolution) and solution.log_dispersion_variance is not None:
        return solution.log_dispersion_variance

    def member(step: float) -> Any:
        return form.family.unchecked(
            {form.centre: 1.0, name: allowed.from_real(allowed.to_real(value) + step)}, form.spelling
        )

    ahead, behind = member(_STEP), member(-_STEP)
    information = member(0.0).expect(lambda x: np.square((ahead.logpdf(x) - behind.logpdf(x)) / (2 * _STEP)))
    return float(1 / (n * information))


class Fitted(Estimated):
    """The result of `at`: the distribution of the response at some covariates, as it was estimated.

    Unlike `predictive`, it does not average over the uncertainty of the estimates. Its intervals allow for that:
    `estimate(lambda d: d.quantile(0.1))`.
    """

    _plain_method = "wald"

    def __init__(self, regression: "Regression", rows: NewRows, is_single: bool) -> None:
        self._regression, self._rows, self._is_single, self.df = regression, rows, is_single, regression.df
        self.solution = solution = regression.solution
        self._predictors = solution.predictors.over(rows.designs)
        self._blocks, self._point = self._predictors.blocks(slice(0, rows.length)), whole_point(solution)

    def _at(self, point: Array) -> Any:
        return self._member(
            self._predictors.etas(self._blocks, point[: self._predictors.size], self._rows.offset), point
        )

    def _member(self, etas: Sequence[Value], point: Array) -> Any:
        """`point` ends with the coordinates of the family's constants."""
        model, rows = self.solution.model, self._rows
        if model.form.is_softmax:
            dists = model.of_levels(np.exp(softmax(etas, rows.length)).T)
            return dists[0] if self._is_single else dists
        member = model.member([np.broadcast_to(eta, rows.length) for eta in etas], point, rows.trials, rows.precision)
        return nested(member.member_at((1,), 0) if self._is_single else member)

    @cached_property
    @quiet
    def dist(self) -> Any:
        """It has parameters for each row. For levels, it is a list with a `Categorical` for each row."""
        etas = list(self.solution.etas(self._predictors, self._rows.offset))
        if not self.solution.model.form.is_softmax:
            self.solution.model.check_ranges(etas)
        return self._member(etas, self._point)

    @property
    def each(self) -> list[Any]:
        """Each row's own distribution."""
        if self._is_single or isinstance(self.dist, list):
            return [self.dist] if self._is_single else self.dist
        return [self.dist.member_at((self._rows.length,), row) for row in range(self._rows.length)]

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter of `dist`."""
        return {name: self._parameter(self.dist, name) for name in self.each[0].params}

    @cached_property
    @quiet
    def stderr(self) -> dict[str, Any]:
        """Of each parameter that depends on the estimates, by the delta method."""
        neighbours, found = self._surface_for("wald").neighbours(), {}
        for name, value in self.params.items():
            if np.asarray(value).dtype == float:
                slopes = neighbours.slopes(lambda dist: np.ravel(self._parameter(dist, name)))  # noqa: B023
                found[name] = self._errors_from(slopes).reshape(np.shape(value))[()]
        return {name: errors for name, errors in found.items() if errors.any()}

    def _errors_from(self, slopes: Array) -> Array:
        """Each column has a quantity's slopes along the surface's axes."""
        return np.linalg.norm(slopes, axis=0)

    @property
    def estimated_by(self) -> Estimated:
        return self._regression

    @property
    def _has_regular_peak(self) -> bool:
        return self._regression._has_regular_peak

    @property
    def _subject(self) -> Any:
        return self.dist

    def _parameter(self, subject: Any, name: str) -> Any:
        return np.array([own.params[name] for own in subject]) if isinstance(subject, list) else subject.params[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        return {f"{name}{list(index) or ''}": index for index in np.ndindex(np.shape(self.stderr[name]))}

    def _check_method(self, method: str) -> None:
        self._regression._check_method(method)
        if self.solution.pinned_edges and method not in ("wald", "profile"):
            raise ValueError(f'a {method} fails for an estimate on an edge; use method="wald" or "profile"')

    def _two_sided_level(self, quantity: Quantity, level: float, side: Side, method: str) -> float:
        return level if self.solution.pinned_edges else both_sides(level, side)

    def _ends_at_levels(
        self,
        function: Question,
        levels: Sequence[float],
        method: str,
        scale: str | None,
        replicates: int | None,
        seed: Seed,
    ) -> tuple[Any, list[Any], list[Any], int]:
        """With an estimated edge, the union of the intervals at its places. Each has the allowance that is left."""
        value, lows, highs, failed = super()._ends_at_levels(function, levels, method, scale, replicates, seed)
        for index, level in enumerate(levels) if self.solution.pinned_edges else ():
            for moved, share in self._regression._along_edges(level):
                left = max(float(special.erf(critical(level) * np.sqrt((1 - share) / 2))), LEAST_LEVEL)
                there = Fitted(moved, self._rows, self._is_single)
                _, (low,), (high,), _ = there._ends_at_levels(function, [left], method, None, None, None)
                lows[index], highs[index] = np.fmin(lows[index], low), np.fmax(highs[index], high)
        return value, lows, highs, failed

    @cached_property
    def _cov(self) -> Array:
        cov, solution = self.solution.cov, self.solution
        return block_diag(cov, _variance_of_other(solution, self._regression.n)) if lacks_others(solution) else cov

    @cached_property
    def _surface(self) -> Surface:
        return self._regression._profile_surface(self._regression._joint, self._at)

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        return self._regression._profile_sandwich(self._regression._joint, self._surface)

    @quiet
    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        if method not in BY_LIKELIHOOD or self._regression._is_exact:
            return standardised_surface(self._at, self._point, self._cov, self._regression.n)
        self._regression.check_rows()
        return self._surface

    @property
    def _can_calibrate(self) -> bool:
        return self._regression._can_calibrate

    @property
    def _calibration(self) -> Calibration:
        return self._regression._joint_calibration

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        sandwich = method == "profile" and self._regression.robust_kind and self._sandwich
        return sandwich.design_effect(quantity) if sandwich else 1.0

    def _far_dists(self, surface: Surface) -> Iterator[Any]:
        """A curve's function may fail far from the estimates."""
        for point in far_points(surface.point, np.zeros(len(surface.point), bool), np.ones(len(surface.point))):
            with suppress(ArithmeticError, ValueError):
                yield surface.dist(point)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        return type(self)(self._regression._replicate(rng, resample), self._rows, self._is_single).dist

    def _parts(self) -> list[Part]:
        length = self._rows.length
        rows = [[row, f"{dist:.6g}"] for row, dist in enumerate(self.each[:_MOST_SHOWN])]
        hidden = [f"{count(length - _MOST_SHOWN)} more rows are not shown."] * (length > _MOST_SHOWN)
        return [
            Heading("The fitted distribution at the given covariates"),
            Table(["row", "distribution"], rows),
            *hidden,
        ]
