"""The method of moments: match the lowest moments that tell a model's holes apart."""

import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from estimand.data.rows import Rows
from estimand.data.statistics import MOMENTS
from estimand.data.weights import is_sampled
from estimand.engine.checks import check_spread, check_support
from estimand.engine.likelihood import Likelihood, Problem
from estimand.engine.starts import informed_starts, trial_starts
from estimand.errors import NoEstimateError
from estimand.families.family import Family
from estimand.numerics.stencil import probe_length
from estimand.numerics.types import Array

_ORDERS = 4
# A moment tells nothing new if it moves less than this, once the lower ones are held.
_LEAST_SLOPE = 1e-5


def identifying_orders(slopes: Iterable[Array]) -> list[int] | None:
    """From each moment's slopes in turn, the places of the first moments that together tell the holes apart."""
    kept: dict[int, Array] = {}
    for place, row in enumerate(slopes):
        if not np.isfinite(row).all():
            return None
        if np.linalg.matrix_rank([*kept.values(), row], _LEAST_SLOPE) > len(kept):
            kept[place] = row
        if len(kept) == len(row):
            return list(kept)
    return None


class _Matcher:
    """The gaps between a model's standardised moments and the data's, as it shifts from one start."""

    def __init__(
        self, likelihood: Likelihood, start: Family, mean: float, sd: float, powers: Array, spread: Array
    ) -> None:
        self._spread = spread
        self._likelihood, self._mean, self._sd, self._powers = likelihood, mean, sd, powers
        self._origin = likelihood.point_of(start)
        # A coordinate with no bound may be in the data's units.
        axes = zip(np.eye(len(self._origin)), np.isfinite(likelihood.chart.reach), strict=True)
        self._unit = np.array([1.0 if bounded else self._length(axis) for axis, bounded in axes])

    def _length(self, axis: Array) -> float:
        x = self._likelihood.member(self._origin).quantile([0.3, 0.5, 0.9])
        others = self._origin * (1 - axis)
        return float(probe_length(lambda u: self._likelihood.member(others + u * axis).logpdf(x), self._origin @ axis))

    def _gaps(self, shift: Array, orders: Sequence[int]) -> Array:
        member, sd = self._likelihood.member(self._origin + self._unit * shift), self._sd

        def moment(order: int) -> float:
            if order > 2:
                return member.expect(lambda x: ((x - member.mean) / sd) ** order)
            return (member.mean - self._mean) / sd if order == 1 else member.variance / sd**2

        return np.array([moment(order) - self._powers[order] for order in orders])

    def _slopes(self, order: int) -> Array:
        steps = 1e-4 * np.eye(len(self._origin))
        return np.ravel([self._gaps(step, [order]) - self._gaps(-step, [order]) for step in steps]) / 2e-4

    def solve(self) -> tuple[Family, Array] | None:
        """The distribution, and the covariance of its estimates for one observation."""
        from scipy.optimize import least_squares  # slow to import, and every fit loads this module

        if (places := identifying_orders(map(self._slopes, range(1, _ORDERS + 1)))) is None:
            return None
        orders = [place + 1 for place in places]
        tolerances = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-14)
        found = least_squares(self._gaps, 0 * self._origin, "3-point", max_nfev=60, args=(orders,), **tolerances)
        if not (np.abs(found.fun).max() < 1e-7 and np.linalg.cond(found.jac) < 1e10):
            return None
        likelihood, point = self._likelihood, self._origin + self._unit * found.x
        slopes = np.reshape(likelihood.programs.jacobian.bind(*likelihood.held.values())(point), (len(point), -1))
        influence = slopes * self._unit @ np.linalg.inv(found.jac)
        return likelihood.dist(point), influence @ _moment_cov(self._powers, self._spread, orders) @ influence.T


def match_moments(problem: Problem) -> tuple[Family, Array]:
    """The distribution, and the sandwich covariance of its estimates."""
    check_support(problem)
    check_spread(problem)
    likelihood, moments = Likelihood(problem), _standardised_powers(problem)
    for start in _moment_starts(problem):
        if (found := _Matcher(likelihood, start, *moments).solve()) is not None:
            return found[0], found[1] / problem.n
    raise NoEstimateError(f"no {type(problem.model).__name__} has the moments of this data")


def _standardised_powers(problem: Problem) -> tuple[float, float, Array, Array]:
    """The mean, the standard deviation, and the means of the standardised values' powers from 0 up.

    Last come those means as they enter a variance, which is with sampling weights squared.
    """
    n, centre, variance = MOMENTS.over(problem.sample)
    sd = np.sqrt(variance) or abs(centre) or 1.0

    def sums(rows: Rows) -> Array:
        return rows.frequencies @ np.vander((rows.x - centre) / sd, 2 * _ORDERS + 1, increasing=True)

    powers = problem.sample.fold(sums, operator.add) / n
    spread = problem.sample.fold_squared(sums) if is_sampled(problem.sample.weighting) else powers
    return centre, sd, powers, spread / spread[0]


def _moment_starts(problem: Problem) -> Iterator[Family]:
    """The usual starts, then each of them with a parameter enlarged, since heavy tails have no moments."""
    model = problem.model
    starts = [*informed_starts(problem)] or [*trial_starts(problem)]
    yield from starts
    for start in starts:
        values = start.spelled(model.spelling)
        for name in model.holes:
            yield from (model.filled(values | {name: np.float64(value)}) for value in (10.0, 0.1))


def _moment_cov(powers: Array, spread: Array, orders: Sequence[int]) -> Array:
    """The covariance of one row's influence on the mean and the central moments."""
    polynomials = np.zeros((len(orders), _ORDERS + 1))
    for row, order in zip(polynomials, orders, strict=True):
        row[order], row[0] = 1.0, -powers[order]
        row[1] -= order * powers[order - 1] * (order > 1)
    return polynomials @ spread[np.add.outer(*2 * [np.arange(_ORDERS + 1)])] @ polynomials.T
