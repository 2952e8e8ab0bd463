"""Fits of the nearest-neighbour density."""

import math
from typing import Any, NoReturn

import numpy as np

from estimand.data.columns import require_memory
from estimand.data.reading import as_rows, read_matrix
from estimand.errors import DataError
from estimand.families.density.domain import Axis, for_each_column
from estimand.families.density.knn import KNN, TIE
from estimand.methods.density.column import UsableRows
from estimand.methods.density.result import DensityFit
from estimand.numerics.types import Array
from estimand.results.result import Part


class KNNFit(DensityFit):
    method = "nearest neighbours"

    def _no_likelihood(self) -> NoReturn:
        raise AttributeError("a KNN density does not integrate to 1, so it has no likelihood to compare")

    loglik = n_params = property(_no_likelihood)

    def _description(self) -> list[Part]:
        chosen = "chosen from their number" if self.model.k is None else "as given"  # type: ignore[attr-defined]
        return [f"K / (N V) with K = {self.dist.k:,}, {chosen}. This density does not integrate to 1."]


def read_table(data: Any, weights: Any) -> UsableRows:
    require_memory("a nearest-neighbour density", data)
    values, names = as_rows(data)
    matrix = read_matrix(values, weights, names)
    return UsableRows.of(matrix, [Axis()] * matrix.width)


def _usual_k(n: float, dim: int) -> int:
    """It grows at the rate that balances bias and variance, until queries would become slow."""
    root = math.sqrt(n)
    return max(round(min(max(n ** (4 / (dim + 4)) / 2, min(root, 10)), max(root, 500))), 1)


def neighbours(model: KNN, table: UsableRows) -> tuple[KNN, Array]:
    """The density, and which of its points each row is."""
    columns = table.columns([Axis()] * len(table.values))
    if model.scale is None:
        scale = [column.tally.spread for column in columns]
    else:
        scale = for_each_column(model.scale, np.ndim(model.scale) == 0, len(columns), "scale")
    points, weights, codes = table.distinct()
    if len(weights) == 1:
        raise columns[0].constant_error()
    n = table.n
    k = model.k or _usual_k(n, len(columns))
    if k > n * (1 + TIE):
        raise DataError(f"k is {k:,}, but there are only {n:,.6g} observations")
    table_of_points = {"points": np.ascontiguousarray(points.T), "weights": weights, "names": table.names}
    return model.with_table(KNN, k=k, scale=scale, **table_of_points), codes


def fit_knn(model: KNN, data: Any, weights: Any = None) -> KNNFit:
    with np.errstate(all="ignore"):
        table = read_table(data, weights)
        dist = neighbours(model, table)[0]
    return KNNFit(model, dist, table, table.names, [])
