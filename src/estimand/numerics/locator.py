"""Which bin each value falls in. A table of equal cells answers for most values, without a search."""

from functools import cached_property

import numpy as np

from estimand.numerics.bin_sums import is_worth_compiling
from estimand.numerics.types import Array

_GUIDED_FROM, _COMPILED_FROM = 1 << 11, 1 << 19


class Locator:
    """Numbers the bins from 1, with 0 below them and one more above. The last bin includes its upper edge."""

    def __init__(self, edges: Array) -> None:
        self._edges = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))
        self._cells = min(max(128 * len(edges), 1 << 12), 1 << 18)
        # Outliers' edges are left to the end cells.
        low, first, last, high = (edges[round(share * (len(edges) - 1))] for share in (0, 0.1, 0.9, 1))
        self._origin = max(low, first - 2 * (last - first))
        self._per_unit = self._cells / (min(high, last + 2 * (last - first)) - self._origin)

    def _cell(self, x: Array) -> Array:
        places = (x - self._origin) * self._per_unit
        with np.errstate(invalid="ignore"):
            return places.clip(0.0, self._cells - 1.0, out=places).astype(np.intp)

    @cached_property
    def _guide(self) -> Array:
        """How many edges lie before each cell."""
        return np.cumsum(np.bincount(self._cell(self._edges) + 1, minlength=self._cells + 1)).astype(np.uint32)

    @cached_property
    def _answers(self) -> Array:
        """The bin of each cell, or -1 if it holds an edge."""
        return np.where(np.diff(self._guide) == 0, self._guide[:-1].astype(np.intp), -1)

    def __call__(self, x: Array) -> Array:
        if len(x) < _GUIDED_FROM:
            return np.searchsorted(self._edges, x, "right")
        found = self._answers.take(self._cell(x), mode="clip")  # NaN has no cell
        unsure = np.flatnonzero(found < 0)
        found[unsure] = np.searchsorted(self._edges, x[unsure], "right")
        return found

    def totals(self, x: Array, weights: Array | None, rows: int) -> Array:
        """The weight with each number, in one block of data that has so many `rows` in all."""
        if rows < _COMPILED_FROM or not is_worth_compiling(len(x)):
            return np.bincount(self(x), weights, len(self._edges) + 1).astype(float)
        from estimand.numerics.binning import guided_totals

        return guided_totals(x, weights, self._edges, self._origin, self._per_unit, self._guide)
