"""Nonlinear least squares: MINPACK's Levenberg-Marquardt to get near, then Gauss-Newton steps to finish."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from estimand.data.fold import SMALL_BLOCK, fold
from estimand.errors import EstimationError, NoEstimateError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.jacobian import Differenced, Traced
from estimand.numerics.triangle import independent, merged, triangle
from estimand.numerics.types import Array

# The searches to try in turn: whether the first trust radius is measured against the residuals or the parameters,
# and its size. Bold steps cross long curved valleys, and timid ones keep off plateaus.
_SEARCHES = ((True, 1.0), (False, 100.0), (True, 0.01))
_PILOT_ROWS = 1 << 12
# Squared distances to the minimum, in standard errors: where to stop on long and on short data, and what to accept.
_LONG_ENOUGH, _ENOUGH, _ACCEPTED = 1e-9, 1e-16, 1e-6


class Squares(NamedTuple):
    """The sum of (`roots` x (`y` - curve))^2, where `roots` is 0 for a row that is left out."""

    curve: Differenced
    y: Array
    roots: Array | None

    def take(self, rows: Array | slice) -> "Squares":
        assert isinstance(self.curve, Traced)
        y = self.y[rows]
        return Squares(self.curve.take(rows, len(y)), y, None if self.roots is None else self.roots[rows])

    def _weighted(self, values: Array) -> Array:
        return values if self.roots is None else np.where(self.roots > 0, values * self.roots, 0.0)

    def residuals(self, point: Array) -> Array:
        return self._weighted(self.y - self.curve.values(point))

    def slopes(self, point: Array) -> Array:
        return self._weighted(self.curve.slopes(point)[1])

    @property
    def is_long(self) -> bool:
        return self.curve.exact and len(self.y) > 4 * _PILOT_ROWS

    def factor(self, point: Array) -> Array:
        """R of the QR decomposition of the slopes with the residuals beside them."""
        if self.is_long:
            with one_blas_thread():
                return fold(len(self.y), lambda span: self.take(span).factor(point), merged, 2 * SMALL_BLOCK)
        values, slopes = self.curve.slopes(point)
        return triangle(self._weighted(np.vstack([slopes, self.y - values])).T)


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


def _finish(squares: Squares, point: Array, spare: float, names: Sequence[str]) -> Minimum:
    """Gauss-Newton steps go on past where the sum of squares can tell them apart, for as long as they shrink."""
    best, least = None, np.inf
    # Residuals at the level of rounding have no direction to follow.
    rounding = (1e-11 if squares.curve.exact else 1e-9) ** 2 * np.square(squares._weighted(squares.y)).sum()
    for _ in range(200):
        factor = squares.factor(point)
        if not np.isfinite(factor).all():
            break
        slopes, along = factor[: len(point), :-1], factor[: len(point), -1]
        noise = (1e-12 if squares.curve.exact else 1e-8) * np.linalg.norm(slopes, axis=0)
        kept, whitener = independent(slopes, noise)
        if not kept.all():
            if best is not None:
                break
            lost = ", ".join(name for name, is_kept in zip(names, kept, strict=True) if not is_kept)
            raise NoEstimateError(
                f"the data does not determine {lost}: near the best curve found, changing it has no effect that the "
                "other parameters lack. Try another start, or a curve with fewer parameters"
            )
        rss = float(np.square(factor[len(point) :, -1]).sum())
        distance = spare * along.dot(along) / (rss + rounding + 1e-300)
        if not distance < least:
            break
        point = point + whitener @ ((slopes @ whitener).T @ along)
        best, least = Minimum(point, rss, whitener @ whitener.T), distance
        if distance < (_LONG_ENOUGH if squares.is_long else _ENOUGH):
            break
    if best is None or least > _ACCEPTED:
        raise EstimationError(
            "the search found no minimum; a parameter may be running to infinity, as a plateau does when the data "
            "shows no sign of it. Try another start, or a simpler curve"
        )
    return best


def _attempts(squares: Squares, start: Array) -> Iterator[Array]:
    if squares.is_long:
        rows = (np.arange(_PILOT_ROWS) + np.random.default_rng(0).random(_PILOT_ROWS)) * (len(squares.y) / _PILOT_ROWS)
        yield _approach(squares.take(rows.astype(np.intp)), start, *_SEARCHES[0])
    for search in _SEARCHES:
        yield _approach(squares, start, *search)


def least_squares(squares: Squares, start: Array, spare: float, names: Sequence[str]) -> Minimum:
    """`spare` is the degrees of freedom. Call it with floating-point warnings silenced."""
    failures = []
    for point in _attempts(squares, start):
        try:
            return _finish(squares, point, spare, names)
        except EstimationError as error:
            failures.append(error)
    raise failures[0]
