"""A costly smooth function as polynomials on equal cells, each checked against the function itself."""

from collections.abc import Callable

import numpy as np

from estimand.numerics.types import Array

_CELLS, _DEGREE = 192, 6
_NODES = np.polynomial.chebyshev.chebpts1(_DEGREE + 1) / 2
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES))
# The error allowed in a cell, as a share of the function's change across it.
_TOLERANCE = 1e-12


class Piecewise:
    """A monotone `function` from `low` to `high`. It gives NaN elsewhere, and in each cell that failed its check."""

    def __init__(self, function: Callable[[Array], Array], low: float, high: float) -> None:
        self._per_unit = _CELLS / (high - low)
        # Cell k is centred on k. The first and the last stand for everything outside.
        self._origin = low - 0.5 / self._per_unit
        places = np.r_[np.arange(_CELLS + 1) + 0.5, (np.arange(1, _CELLS + 1) + _NODES[:, None]).ravel()]
        ends, values = np.split(function(self._origin + places / self._per_unit), [_CELLS + 1])
        coefficients = _TO_COEFFICIENTS @ (values.reshape(-1, _CELLS) - ends[:-1])
        # Between Chebyshev's nodes, the error is no larger than at the ends of the cell.
        left, right = np.vander([-0.5, 0.5], _DEGREE + 1) @ coefficients
        change = np.diff(ends)
        passed = np.maximum(abs(left), abs(right - change)) < _TOLERANCE * abs(change) + 8 * np.spacing(abs(ends[1:]))
        coefficients[-1] += ends[:-1]
        self._coefficients = np.full((_DEGREE + 1, _CELLS + 2), np.nan)
        self._coefficients[:, 1:-1] = np.where(passed, coefficients, np.nan)

    def __call__(self, x: Array) -> Array:
        offset = (x - self._origin) * self._per_unit
        centre = np.rint(offset)
        offset -= centre
        cell = centre.astype(np.intp)
        total = self._coefficients[0].take(cell, mode="clip")
        for coefficients in self._coefficients[1:]:
            total *= offset
            total += coefficients.take(cell, mode="clip", out=centre)
        return total
