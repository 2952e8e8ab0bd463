"""What a multivariate distribution says of rows: their likelihood, what that is of, and other rows like them."""

from typing import Any

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.families.family import Family
from estimand.families.multivariate.base import DENSITIES, PROBABILITIES, Multivariate
from estimand.numerics.types import Array


def measure_of(model: Any) -> str:
    """What its likelihood is of."""
    part = getattr(model, "components", [model])[0]
    if isinstance(part, Multivariate):
        return part.measure
    return PROBABILITIES if isinstance(part, Family) and part.support.whole else DENSITIES


def row_logs(dist: Any, block: Block) -> Array:
    return dist.logpdf(block.columns.T)


def redrawn(rows: Matrix, dist: Any, rng: np.random.Generator) -> Matrix:
    """Rows that keep their weights: drawn with replacement, or with their values drawn from `dist`."""
    if dist is None:
        return rows.take(np.sort(rng.integers(len(rows), size=len(rows))))
    return Matrix(dist.draws_like(rows.values, rng), rows.weights, rows.names)
