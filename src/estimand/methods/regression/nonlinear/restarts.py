"""When a search for a curve fails: look for a better start, and tell a poor start from a redundant parameter."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from estimand.engine.search import Search
from estimand.errors import EstimationError
from estimand.methods.regression.curve import CurveDesign, float_columns
from estimand.methods.regression.nonlinear.squares import (
    PILOT_ROWS,
    Squares,
    SquaresSolution,
    brief_search,
    effective,
    least_squares,
)
from estimand.methods.regression.search import spaced_rows
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import triangle
from estimand.numerics.types import Array

# The points to screen, and the best of them to search from. A function that cannot be traced may be slow.
_TRACED, _UNTRACED = (256, 6), (16, 2)
_SCREENED_ROWS = 256
# Sums of squares within this share of each other are the same.
_SAME = 1e-6
# Residuals below this share of the response are rounding.
_EXACT = 1e-12


def _sample(squares: Squares, count: int) -> Squares:
    return squares.take(spaced_rows(len(squares.y), count)) if len(squares.y) > count else squares


class Restarts(Search[Array, SquaresSolution]):
    """Screens many points, and searches from the best few on a sample of the rows."""

    def __init__(self, squares: Squares, design: CurveDesign) -> None:
        super().__init__()
        self._squares, self._design, self._pilot = squares, design, _sample(squares, PILOT_ROWS)
        self._screened, self._searched = _TRACED if squares.exact else _UNTRACED

    @cached_property
    def _points(self) -> Array:
        """The start, then points whose parameters are each like their start, or a place, width or rate along x."""
        start, rng = self._design.point, own_rng()
        shape = (self._screened, len(start))
        points = np.where(start == 0, 1.0, start) * 10 ** rng.uniform(-1, 1, shape)
        if self._squares.exact:  # other code may fail or crawl far from where its author meant it to run
            kinds, signs = [points, points * 10 ** rng.uniform(-2, 2, shape)], rng.choice([1, 1, -1], shape)
            for column in float_columns(self._design.dense.x, self._design.dense.length):
                if (column := column[np.isfinite(column)]).size and (span := np.ptp(column)):
                    widths = span * 10 ** rng.uniform(-1.5, 0.3, shape)
                    kinds += [rng.choice(column, shape) * signs, widths, 1 / widths]
            points = signs * np.take_along_axis(np.array(kinds), rng.integers(len(kinds), size=(1, *shape)), 0)[0]
        return np.vstack([start, points])

    def _effective(self, squares: Squares, point: Array) -> Array | None:
        """Which parameters add an effect of their own there. None if the curve is not finite."""
        with suppress(ArithmeticError, ValueError):
            slopes = squares.slopes(point)
            if np.isfinite(slopes).all():
                # Otherwise one steep row would hide what the others say.
                slopes = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300)
                slopes = slopes / np.maximum(np.abs(slopes).max(axis=0), 1e-300) if squares.exact else slopes
                return effective(triangle(slopes.T), squares.exact)[0]
        return None

    def _lacking(self, kept: Array | None) -> list[str]:
        return [] if kept is None else [name for name, has in zip(self._design.names, kept, strict=True) if not has]

    def redundant(self, point: Array) -> list[str]:
        return self._lacking(self._effective(self._squares, point))

    @cached_property
    def _fullest(self) -> tuple[Array, Array | None]:
        """The first point at which the most parameters have effects of their own, and which those are."""
        best: tuple[Array, Array | None] = self._design.point, None
        for point in self._points:
            kept = self._effective(self._pilot, point)
            if kept is not None and (best[1] is None or kept.sum() > best[1].sum()):
                best = point, kept
                if kept.all():
                    break
        return best

    def undetermined(self, end: Array) -> list[str]:
        """The parameters that are redundant wherever they were tried, or at an `end` that fits every row exactly."""
        if not (lost := self.redundant(end)):
            return []
        squares = self._squares
        if np.abs(squares.residuals(end)).max() <= _EXACT * np.abs(squares.y).max():
            return lost
        if not squares.exact:
            return []  # it is tried only near its start, which proves nothing
        point, kept = self._fullest
        return self._lacking(kept) and self.redundant(point)

    def _linear(self, squares: Squares) -> Array:
        """Parameters in which the curve is linear, all together."""
        point, linear = self._fullest[0], np.zeros(len(self._design.point), bool)
        slopes = squares.slopes(point)
        for index in range(len(point) if squares.exact else 0):
            linear[index] = True
            moved = squares.slopes(np.where(linear, 1.7 * point + 0.3, point))
            linear[index] = np.allclose(moved[linear], slopes[linear], 1e-9, 0)
        return linear

    def _ranked(self) -> Iterator[tuple[float, Array]]:
        """Each point with its linear parameters at their best, and its sum of squares."""
        squares = _sample(self._squares, _SCREENED_ROWS)
        linear = self._linear(squares)
        for point in self._points:
            point = np.where(linear, 0.0, point)
            with suppress(ArithmeticError, ValueError):
                residuals = squares.residuals(point)
                if linear.any():
                    columns = squares.slopes(point)[linear]
                    sizes = np.abs(columns).max(axis=1)
                    if not (np.isfinite(sizes.sum() + residuals.sum()) and sizes.all()):
                        continue
                    point[linear] = np.linalg.lstsq(columns.T / sizes, residuals)[0] / sizes
                    residuals = squares.residuals(point)
                if (rss := residuals @ residuals) < np.inf:
                    yield float(rss), point

    def starts(self) -> list[Array]:
        if self._lacking(self._fullest[1]):
            return []
        return [point for _, point in sorted(self._ranked(), key=lambda pair: pair[0])[: self._searched]]

    def climb(self, start: Array) -> SquaresSolution | None:
        with suppress(ArithmeticError, ValueError):
            return brief_search(self._pilot, start)
        return None

    def maxima(self) -> list[SquaresSolution]:
        """A minimum counts only if no search went lower, as one does on its way to infinity."""
        least = min((end.rss for end in self.ends), default=np.inf)
        return [end for end in self.ends if end.converged and end.rss <= least * (1 + _SAME)]

    def improve(self, failed: SquaresSolution) -> SquaresSolution:
        """The best minimum from the other starts, if it is no worse than where the first search `failed`."""
        try:
            best = self.solve()
        except EstimationError:
            return failed
        if self._pilot is not self._squares:
            best = least_squares(self._squares, best.point, len(self._squares.y))
        return best if best.converged and best.rss <= failed.rss * (1 + _SAME) else failed
