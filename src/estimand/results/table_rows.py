"""What a multivariate distribution says of rows: their likelihood, what that is of, and other rows like them."""

from typing import Any

import numpy as np

from estimand.data.matrix import Block, Matrix
from estimand.families.family import Family
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.families.multivariate.margins import has_masses, is_discrete
from estimand.numerics.types import Array

# What a likelihood is of. Only likelihoods of the same thing can be compared.
DENSITIES, SHARES, SPLIT_COUNTS = "densities", "densities of shares", "probabilities given each row's total"
_PROBABILITIES = "probabilities"


def measure_of(model: Any) -> str:
    part = getattr(model, "components", [model])[0]
    if isinstance(part, Dirichlet | Multinomial | DirichletMultinomial):
        return SHARES if isinstance(part, Dirichlet) else SPLIT_COUNTS
    if not isinstance(part, ByColumn):
        return _PROBABILITIES if isinstance(part, Family) and part.support.whole else DENSITIES
    if "margins" in part.holes:
        return "whatever suits each column"
    named = zip(part.margins, part.numeric_margins, strict=True)
    masses = sorted(f"{name}" for name, own in named if has_masses(own))
    if all(map(is_discrete, part.numeric_margins)):
        return _PROBABILITIES
    return f"probabilities in {', '.join(masses)} and densities elsewhere" if masses else DENSITIES


def row_logs(dist: Any, block: Block) -> Array:
    return dist.logpdf(block.columns.T)


def redrawn(rows: Matrix, dist: Any, rng: np.random.Generator) -> Matrix:
    """Rows that keep their weights: drawn with replacement, or with their values drawn from `dist`."""
    if dist is None:
        return rows.take(np.sort(rng.integers(len(rows), size=len(rows))))
    return Matrix(dist.draws_like(rows.values, rng), rows.weights, rows.names)
