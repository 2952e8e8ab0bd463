"""Points of many groups' curves at once, since with short groups the time goes on NumPy's calls."""

from collections.abc import Sequence

import numpy as np

from estimand.data.fold import spans
from estimand.methods.empirical.bands import StackedBetaProduct
from estimand.methods.empirical.result import EmpiricalFit
from estimand.numerics.types import Array

# A stack has so many tables of up to so many times. Its running sums then keep enough digits for each.
_STACKED, _LONGEST = 1024, 1024


class EmpiricalFits:
    """Fits that all have formulas for their intervals. Each answer has an entry for each, along its last axis."""

    def __init__(self, fits: Sequence[EmpiricalFit]) -> None:
        self._fits = fits

    def read(self, asked: str, x: Array) -> Array:
        return np.stack([getattr(fit.dist, asked)(x) for fit in self._fits], axis=-1)

    def formula_ends(self, asked: str, x: Array, level: float = 0.95) -> Array:
        """As each fit's own."""
        found, tables = np.empty((2, len(x), len(self._fits))), {}
        is_quantile = asked in ("quantile", "isf") and not np.isnan(x).any()
        for index, fit in enumerate(self._fits):
            if is_quantile and (table := fit.untruncated_table) is not None and len(table.times) <= _LONGEST:
                tables[index] = table
            else:
                found[..., index] = fit.formula_ends(asked, x, level)
        stacked = list(tables)
        for which in (stacked[span] for span in spans(len(stacked), _STACKED)):
            ends = StackedBetaProduct([tables[index] for index in which]).isf(x if asked == "isf" else 1 - x, level)
            found[..., which] = np.maximum(ends, [self._fits[index].own.floor for index in which])
        return found
