"""Several columns of scanned files or Dask partitions, for a histogram."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.data.reading import read_complete_column, read_matrix
from estimand.families.density.domain import Axis
from estimand.methods.density.column import Column, UsableRows
from estimand.numerics.types import Array


def _is_usable(piece: Matrix) -> Array:
    return ~np.isnan(piece.values).any(axis=1) & (piece.block(slice(None)).frequencies > 0)


class StreamedTable:
    """Each of `columns` is a sample of its own, which leaves out the rows that lack any entry."""

    def __init__(self, data: Any, weights: Any, axes: list[Axis]) -> None:
        self._matrix, self._axes = read_matrix(data, weights), axes
        self.names = self._matrix.names
        self.columns = [
            Column(read_complete_column(data, index, weights), axis, column_label(self.names, index))
            for index, axis in enumerate(axes)
        ]

    def total(self, count: Callable[[UsableRows], Array]) -> Array:
        """The sum over the pieces of what `count` makes of each."""
        axes = self._axes

        def of_piece(piece: Matrix) -> Any:
            return count(UsableRows.of(piece, axes)) if len(piece := piece.where(_is_usable)) else 0.0

        return self._matrix.fold_pieces(of_piece, operator.add)
