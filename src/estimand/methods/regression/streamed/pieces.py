"""Read one piece of a stream as `regress` reads a frame, with what was learnt from all of them."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import needs_memory
from estimand.data.design import Design
from estimand.data.frames import Labels
from estimand.data.weights import Weighting
from estimand.methods.regression.inputs import Inputs, NoRowsError
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.numerics.types import Array


def without_rows(design: Design) -> Design:
    """All that says how the columns are stored."""
    sparse = None if design.sparse is None else design.sparse[:0]
    return dataclasses.replace(design, length=0, dense=(), sparse=sparse, rows=None, penalised=())


class PieceReader(NamedTuple):
    """What every piece is read with. `formulas` has the main one first, if there is one."""

    model: RegressionModel
    text: str | None
    intercept: bool
    formulas: Sequence[Any]
    levels: tuple[Any, ...] | None = None
    # Whether X is known to have no missing or infinite cell.
    is_complete: bool = False
    # Of all the pieces, once that is known.
    weighting: Weighting | None = None

    def read(
        self, kind: type["TrainedInputs"], piece: Arguments
    ) -> tuple["TrainedInputs", list[Design], Response | None]:
        """There is no response if no row is usable."""
        inputs = kind(self)
        if not piece.length:
            return inputs, [], None
        try:
            return inputs, *inputs.read(self.model, self.text, piece, None)
        except NoRowsError:
            return inputs, [], None


class TrainedInputs(Inputs):
    """Inputs whose transforms have their state already."""

    _must_copy = False

    def __init__(self, reader: PieceReader) -> None:
        super().__init__(reader.intercept)
        self._trained, self.levels = list(reader.formulas), reader.levels
        self._is_complete, self.weighting = reader.is_complete, reader.weighting

    def _formula(self, text: str, context: Mapping[str, Any] | None) -> Any:
        formula = copy.copy(self._trained.pop(0))
        formula.state = copy.deepcopy(formula.state)
        return formula

    def _incomplete_rows(self, design: Design) -> tuple[Array | None, Array | None]:
        return (None, None) if self._is_complete else super()._incomplete_rows(design)

    def _copied_or_checksummed(self, designs: list[Design], source: Any, lack_checksums: bool) -> list[Design]:
        self.fingerprints = [None] * len(designs)
        return designs

    def check_in_memory(self, what: str) -> None:
        raise needs_memory(what)


class Piece(TrainedInputs):
    """Inputs whose factors and response have their levels too."""

    _is_checked = True

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        return [reading.design(used) for reading in readings]

    def _levels(self, model: RegressionModel, labels: Labels, used: Array | None) -> Array:
        return labels.positions(self.levels or ()).astype(float)


class SurveyInputs(TrainedInputs):
    """Inputs that only note their `factors`, the response among them if it has labels, and their `groupings`."""

    def __init__(self, reader: PieceReader) -> None:
        super().__init__(reader)
        self.factors: dict[tuple[int, str], Labels] = {}
        self.groupings: dict[tuple[int, str], tuple[Any, ...]] = {}

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        for number, reading in enumerate(readings):
            self.factors |= {(number, name): labels for name, labels in reading.labels.items()}
            self.groupings |= {(number, name): levels for name, levels in reading.groups(used).items()}
        return []

    def _levels(self, model: RegressionModel, labels: Labels, used: Array | None) -> Array:
        self.factors[-1, ""] = labels
        return np.zeros(len(labels))
