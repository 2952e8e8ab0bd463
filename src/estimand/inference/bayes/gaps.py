"""A posterior leaves out rows that lack some entries, which is harmless only if they are like the others."""

import operator

import numpy as np

from estimand.data.matrix import Block, Matrix, Scatter, column_label
from estimand.errors import DataError
from estimand.numerics.types import Array

# In standard errors: a difference that chance does not explain, and a bias that matters.
_SIGNIFICANT, _VISIBLE = 4.5, 0.5


@np.errstate(all="ignore")
def check_gaps(matrix: Matrix, complete: Scatter) -> None:
    """Refuse if the entries that incomplete rows do have would move a column's mean."""

    def sums(block: Block) -> Array:
        lacking = block.take(np.isnan(block.columns).any(axis=0))
        deviations = lacking.columns - complete.mean[:, None]
        known = np.nan_to_num(deviations)
        return np.array([~np.isnan(deviations), known, known**2]) @ lacking.frequencies

    count, total, squares = matrix.fold(sums, operator.add)
    n = complete.n + count
    sd = np.sqrt((complete.products.diagonal() + squares - total**2 / n) / n)
    bias = np.abs(total / n) / (sd / np.sqrt(complete.n))
    if (biased := (bias > _VISIBLE) & (bias * np.sqrt(n / count) > _SIGNIFICANT)).any():
        column = column_label(matrix.names, int(biased.argmax()))
        raise DataError(
            f"rows that lack an entry differ from the others in {column}, so a posterior, which takes complete rows "
            "only, would be biased; es.fit uses incomplete rows. To describe the complete ones, drop the others first"
        )
