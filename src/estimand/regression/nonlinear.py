"""Nonlinear least squares: Gauss-Newton steps, after MINPACK's Levenberg-Marquardt if they fail on their own.

These are not `maximise`'s steps, because an ill-conditioned curve needs a QR factor, which a Hessian cannot give.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from estimand.data.fold import SMALL_BLOCK, fold
from estimand.errors import EstimationError, NoEstimateError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.jacobian import Differenced, Traced
from estimand.numerics.triangle import independent, invert, merged, triangle
from estimand.numerics.types import Array
from estimand.regression.search import spaced_rows

# The searches to try in turn: whether the first trust radius is measured against the residuals or the parameters,
# and its size. Bold steps cross long curved valleys, and timid ones keep off plateaus.
_SEARCHES = ((True, 1.0), (False, 100.0), (True, 0.01))
_PILOT_ROWS = 1 << 12
# Squared distances to the minimum, in standard errors: where to stop on long and on short data, and what to accept.
_LONG_ENOUGH, _ENOUGH, _ACCEPTED = 1e-9, 1e-16, 1e-6
# The variance inflation up to which the normal equations keep enough digits.
_WELL_CONDITIONED = 1e6
# From the user's start, each step must gain this share of what it promised, or it may have leapt to another valley.
_KEPT_PROMISE = 0.5


class Squares(NamedTuple):
    """The sum of (`roots` x (`y` - curve))^2, where `roots` is 0 for a row that is left out."""

    curve: Differenced
    y: Array
    roots: Array | None
    recorded: Any = None  # the rows as a `Response`, for the likelihood

    def take(self, rows: Array | slice) -> "Squares":
        assert isinstance(self.curve, Traced)
        y, roots = self.y[rows], None if self.roots is None else self.roots[rows]
        return Squares(self.curve.take(rows, len(y)), y, roots, self.recorded and self.recorded.take(rows))

    def _weighted(self, values: Array) -> Array:
        if self.roots is None:
            return values
        return values * self.roots if self.roots.all() else np.where(self.roots > 0, values * self.roots, 0.0)

    def residuals(self, point: Array) -> Array:
        return self._weighted(self.y - self.curve.values(point))

    def slopes(self, point: Array) -> Array:
        return self._weighted(self.curve.slopes(point)[1])

    @property
    def exact(self) -> bool:
        return self.curve.exact

    @property
    def is_long(self) -> bool:
        return self.exact and len(self.y) > 4 * _PILOT_ROWS

    def fold(self, summarise: Callable[["Squares"], Array], merge: Callable[[Array, Array], Array]) -> Array:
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


class Minimum(NamedTuple):
    point: Array
    rss: float
    inverse: Array  # of J'J


def _approach(squares: Squares, start: Array, by_residuals: bool, radius: float) -> Array:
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
        maxfev=1000,
        factor=radius,
    )[0]
    return origin + move


class _Step(NamedTuple):
    move: Array
    gain: float
    rss: float  # before the move
    inverse: Array
    rounding: float  # the sum of squares below which residuals have no direction to follow
    is_delicate: bool = False  # ill conditioned, and cheap enough to check


def cross_products(squares: Any, point: Array) -> Array:
    """Of the rows of `Squares.table`."""
    return squares.fold(lambda own: (table := own.table(point)).dot(table.T), np.add)


def _step(squares: Any, point: Array, names: Sequence[str]) -> _Step | None:
    """By the normal equations where they will do, and otherwise by QR. None if the curve is not finite."""
    size, gram = len(point), cross_products(squares, point)
    rounding = (1e-11 if squares.exact else 1e-9) ** 2 * gram[-1, -1]
    inverse, inflation = invert(gram[:size, :size])
    if inflation < _WELL_CONDITIONED:
        move = inverse.dot(gram[size, :size])
        return _Step(move, move.dot(gram[size, :size]), gram[size, size], inverse, rounding)
    factor = squares.fold(lambda own: triangle(own.table(point)[:-1].T), merged)
    if not np.isfinite(factor).all():
        return None
    slopes, along = factor[:size, :-1], factor[:size, -1]
    kept, whitener = independent(slopes, (1e-12 if squares.exact else 1e-8) * np.linalg.norm(slopes, axis=0))
    if not kept.all():
        lost = ", ".join(name for name, is_kept in zip(names, kept, strict=True) if not is_kept)
        raise NoEstimateError(
            f"the data does not determine {lost}: near the best curve found, changing it has no effect that the "
            "other parameters lack. Try another start, or a curve with fewer parameters"
        )
    move = whitener @ ((slopes @ whitener).T @ along)
    return _Step(move, along.dot(along), gram[size, size], whitener @ whitener.T, rounding, not squares.is_long)


def finish(squares: Any, point: Array, spare: float, names: Sequence[str], is_near: bool = True) -> Minimum:
    """Gauss-Newton steps go on past where the sum of squares can tell them apart, for as long as they shrink."""
    best, least, promised = None, np.inf, np.inf
    for _ in range(200 if is_near else 20):
        try:
            step = _step(squares, point, names)
        except NoEstimateError:
            if best is None:
                raise
            break
        if step is None:
            break
        rss = max(float(step.rss - step.gain), 0.0)
        distance = spare * step.gain / (rss + step.rounding + 1e-300)
        if not (distance < least if is_near or least < _ACCEPTED else step.rss <= promised):
            break
        point, promised = point + step.move, step.rss - _KEPT_PROMISE * step.gain
        # The steps shrink at a steady rate, which says how far this one leaves to go.
        left = distance * (distance / least if distance < _ACCEPTED and least < np.inf else 1.0)
        best, least, last = Minimum(point, rss, step.inverse), distance, step
        if left < (_LONG_ENOUGH if squares.is_long else _ENOUGH):
            break
    # The last step was taken on trust, and beside a pole, rounding can undo it.
    if best and last.is_delicate and not np.square(squares.residuals(point)).sum() <= 1.001 * best.rss + last.rounding:
        best = None
    if best is None or least > _ACCEPTED:
        raise EstimationError(
            "the search found no minimum; a parameter may be running to infinity, as a plateau does when the data "
            "shows no sign of it. Try another start, or a simpler curve"
        )
    return best


def _approaches(squares: Squares, start: Array, spare: float, names: Sequence[str]) -> Iterator[Array]:
    if squares.is_long:
        with suppress(EstimationError):
            yield least_squares(squares.take(spaced_rows(len(squares.y), _PILOT_ROWS)), start, spare, names).point
    for search in _SEARCHES:
        yield _approach(squares, start, *search)


def least_squares(squares: Squares, start: Array, spare: float, names: Sequence[str]) -> Minimum:
    """`spare` is the degrees of freedom. Call it with floating-point warnings silenced."""
    if not squares.is_long:
        with suppress(EstimationError):
            return finish(squares, start, spare, names, is_near=False)
    failures = []
    for point in _approaches(squares, start, spare, names):
        try:
            return finish(squares, point, spare, names)
        except EstimationError as error:
            failures.append(error)
    raise failures[0]
