"""Nonlinear least squares: Gauss-Newton steps, after MINPACK's Levenberg-Marquardt if they fail on their own.

These are not `maximise`'s steps, because an ill-conditioned curve needs a QR factor, which a Hessian cannot give.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from estimand.data.fold import SMALL_BLOCK, fold
from estimand.methods.regression.curve import LONG, CurveBasis
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import spaced_rows
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.corners import highest_nearby, maximise_on_corner
from estimand.numerics.jacobian import Differenced
from estimand.numerics.solution import Outcome, Solution, Taylor
from estimand.numerics.triangle import independent, invert, merged, triangle
from estimand.numerics.types import Array

# The searches to try in turn: whether the first trust radius is measured against the residuals or the parameters,
# and its size. Bold steps cross long curved valleys, and timid ones keep off plateaus.
_SEARCHES = ((True, 1.0), (False, 100.0), (True, 0.01))
# The evaluations that a search may take from the user's start, and from each of several others.
_MOST_EVALUATIONS, _MOST_AT_RESTART = 1000, 150
PILOT_ROWS = 1 << 12
# Squared distances to the minimum, in standard errors: where to stop on long and on short data, and what to accept.
_LONG_ENOUGH, _ENOUGH, _ACCEPTED = 1e-9, 1e-16, 1e-6
# The variance inflation up to which the normal equations keep enough digits.
_WELL_CONDITIONED = 1e6
# From the user's start, each step must gain this share of what it promised, or it may have leapt to another valley.
_KEPT_PROMISE = 0.5


class Squares(NamedTuple):
    """The sum of (`roots` x (`y` - curve))^2. Where these rows are a `pilot`, `fold` is over all the rows."""

    curve: Differenced
    y: Array
    roots: Array | None
    pilot: tuple[Response, CurveBasis] | None = None

    @classmethod
    def of(cls, basis: Any, rows: Response) -> "Squares":
        roots = None if rows.weight is None else np.sqrt(rows.weight)
        return cls(basis.curve, rows.y, roots, (rows, basis) if rows.is_pilot else None)

    def take(self, rows: Array | slice) -> "Squares":
        y, roots = self.y[rows], None if self.roots is None else self.roots[rows]
        return Squares(self.curve.take(rows, len(y)), y, roots)

    def _weighted(self, values: Array) -> Array:
        return values if self.roots is None else values * self.roots

    def residuals(self, point: Array) -> Array:
        return self._weighted(self.y - self.curve.values(point))

    def slopes(self, point: Array) -> Array:
        return self._weighted(self.curve.slopes(point)[1])

    @property
    def exact(self) -> bool:
        return self.curve.exact

    @property
    def is_long(self) -> bool:
        return self.pilot is not None or (self.exact and len(self.y) > LONG)

    def fold(self, summarise: Callable[["Squares"], Array], merge: Callable[[Array, Array], Array]) -> Array:
        if self.pilot is not None:
            response, basis = self.pilot
            return response.fold_beside(
                Predictors([basis]), lambda own, rows: Squares.of(own.bases[0], rows).fold(summarise, merge), merge
            )
        if not self.is_long:
            return summarise(self)
        with one_blas_thread():
            return fold(len(self.y), lambda span: summarise(self.take(span)), merge, 2 * SMALL_BLOCK)

    def table(self, point: Array) -> Array:
        """The slopes, then the residuals, then the observations, each as a row."""
        table = np.empty((len(point) + 2, len(self.y)))
        np.subtract(self.y, self.curve.slopes(point, table[:-2])[0], out=table[-2])
        table[-1] = self.y
        return self._weighted(table)


class SquaresSolution(Solution[Squares]):
    """Its value is minus half the sum of squares. `inverse` is that of J'J, by QR if need be, at a minimum only."""

    def __init__(self, squares: Squares, point: Array, rss: float, inverse: Array | None = None) -> None:
        self.objective, self.point, self.start, self.value = squares, point, point, -rss / 2
        self.rss, self.inverse, self.outcome = rss, inverse, Outcome.STALLED if inverse is None else Outcome.CONVERGED

    @property
    def hessian(self) -> Array:  # type: ignore[override]
        return _log_likelihood(self.objective, 1.0, self.point)[2]


def _approach(squares: Squares, start: Array, by_residuals: bool, radius: float, evaluations: int) -> Array:
    """`by_residuals`, the unknown is the move from the start, so no step depends on where a parameter's zero is."""
    origin = start * by_residuals
    unit = np.linalg.norm(squares.residuals(start)) or 1.0

    def residuals(move: Array) -> Array:
        found = squares.residuals(origin + move) / unit
        return found if found.dot(found) < 1e100 else np.full(len(found), 1e50)

    def slopes(move: Array) -> Array:
        found = squares.slopes(origin + move) / -unit
        return found if np.isfinite(found.sum()) else np.nan_to_num(found)

    move = optimize.leastsq(
        residuals,
        start - origin,
        Dfun=slopes,
        col_deriv=True,
        full_output=True,
        ftol=1e-12,
        xtol=1e-15,
        maxfev=evaluations,
        factor=radius,
    )[0]
    return origin + move


class _Step(NamedTuple):
    move: Array
    gain: float
    rss: float  # before the move
    inverse: Array
    rounding: float  # the sum of squares below which residuals have no direction to follow
    is_ill_conditioned: bool = False  # ill conditioned, and cheap enough to check


def _cross_products(squares: Squares, point: Array) -> Array:
    """Of the rows of `Squares.table`."""
    return squares.fold(lambda own: (table := own.table(point)).dot(table.T), np.add)


def effective(factor: Array, exact: bool) -> tuple[Array, Array]:
    """From the slopes' triangular factor: which parameters have effects of their own, and what whitens those."""
    return independent(factor, (1e-12 if exact else 1e-8) * np.linalg.norm(factor, axis=0))


def _step(squares: Squares, point: Array) -> _Step | None:
    """By the normal equations where they will do, and otherwise by QR. None if the slopes give no step."""
    size, gram = len(point), _cross_products(squares, point)
    rounding = (1e-11 if squares.exact else 1e-9) ** 2 * gram[-1, -1]
    inverse, inflation = invert(gram[:size, :size])
    if inflation < _WELL_CONDITIONED:
        move = inverse.dot(gram[size, :size])
        return _Step(move, move.dot(gram[size, :size]), gram[size, size], inverse, rounding)
    factor = squares.fold(lambda own: triangle(own.table(point)[:-1].T), merged)
    if not np.isfinite(factor).all():
        return None
    slopes, along = factor[:size, :-1], factor[:size, -1]
    kept, whitener = effective(slopes, squares.exact)
    if not kept.all():
        return None
    move = whitener @ ((slopes @ whitener).T @ along)
    return _Step(move, along.dot(along), gram[size, size], whitener @ whitener.T, rounding, not squares.is_long)


def _gauss_newton(squares: Squares, point: Array, spare: float, is_near: bool) -> SquaresSolution | None:
    """The steps go on past where the sum of squares can tell them apart, for as long as they shrink."""
    best, least, promised = None, np.inf, np.inf
    for _ in range(200 if is_near else 20):
        if (step := _step(squares, point)) is None:
            break
        rss = max(float(step.rss - step.gain), 0.0)
        distance = spare * step.gain / (rss + step.rounding + 1e-300)
        if not (distance < least if is_near or least < _ACCEPTED else step.rss <= promised):
            break
        point, promised = point + step.move, step.rss - _KEPT_PROMISE * step.gain
        # The steps shrink at a steady rate, which says how far this one leaves to go.
        left = distance * (distance / least if distance < _ACCEPTED and least < np.inf else 1.0)
        best, least, last = SquaresSolution(squares, point, rss, step.inverse), distance, step
        if left < (_LONG_ENOUGH if squares.is_long else _ENOUGH):
            break
    # The last step was taken on trust, and beside a pole, rounding can undo it.
    if (
        best
        and last.is_ill_conditioned
        and not np.square(squares.residuals(point)).sum() <= 1.001 * best.rss + last.rounding
    ):
        best = None
    return None if least > _ACCEPTED else best


def _log_likelihood(squares: Squares, variance: float, point: Array) -> Taylor:
    size, gram = len(point), _cross_products(squares, point) / variance
    return -gram[size, size] / 2, gram[size, :size], -gram[:size, :size]


def _on_corner(squares: Squares, point: Array, spare: float) -> SquaresSolution | None:
    """Where a breakpoint is on a row, each side's slopes point to the other side."""
    variance = _cross_products(squares, point)[-2, -2] / spare
    found = maximise_on_corner(functools.partial(_log_likelihood, squares, variance), point, spare)
    if not found.converged:
        return None
    return SquaresSolution(squares, found.point, -2 * found.value * variance, invert(-found.hessian * variance)[0])


def lowest_nearby(squares: Squares, found: SquaresSolution, spare: float) -> SquaresSolution:
    """With a breakpoint, there may be a minimum between each pair of rows."""
    variance = found.rss / spare
    objective = functools.partial(_log_likelihood, squares, variance)
    value, _, hessian = objective(found.point)
    own = Solution(objective, found.point, value, hessian)
    best = highest_nearby(
        objective, own, squares.curve.cornered, lambda point: maximise_on_corner(objective, point, spare)
    )
    return found if best is own else finish(squares, best.point, spare) or found


def finish(squares: Squares, point: Array, spare: float) -> SquaresSolution | None:
    """From near the minimum."""
    found = _gauss_newton(squares, point, spare, True)
    return _on_corner(squares, point, spare) if found is None and squares.curve.may_have_corners else found


def _ended(squares: Squares, point: Array) -> SquaresSolution:
    return SquaresSolution(squares, point, float(np.fmin(np.square(squares.residuals(point)).sum(), np.inf)))


def brief_search(squares: Squares, start: Array) -> SquaresSolution:
    """One brief search, for a start that is one of several."""
    point = _approach(squares, start, *_SEARCHES[0], _MOST_AT_RESTART)
    return finish(squares, point, len(squares.y)) or _ended(squares, point)


def _approaches(squares: Squares, start: Array, spare: float) -> Iterator[Array]:
    if squares.is_long:
        rough = least_squares(squares.take(spaced_rows(len(squares.y), PILOT_ROWS)), start, spare)
        if rough.converged:
            yield rough.point
    for search in _SEARCHES:
        yield _approach(squares, start, *search, _MOST_EVALUATIONS)


def least_squares(squares: Squares, start: Array, spare: float) -> SquaresSolution:
    """`spare` is the degrees of freedom. Call it with floating-point warnings silenced."""
    if not squares.is_long and (found := _gauss_newton(squares, start, spare, False)):
        return found
    ends = []
    for point in _approaches(squares, start, spare):
        if found := finish(squares, point, spare):
            return found
        ends.append(_ended(squares, point))
    return min(ends, key=lambda end: end.rss)
