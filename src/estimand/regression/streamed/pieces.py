"""Read one piece of a stream as `regress` reads a frame, with what was learnt from all of them."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.design import Design
from estimand.data.frames import Labels
from estimand.numerics.types import Array
from estimand.regression.inputs import Inputs, NoRowsError
from estimand.regression.model import Model, Response


class Arguments(NamedTuple):
    """Those of `regress` that may have rows. `options` has the weights, offset and so on."""

    data: Any
    X: Any
    y: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, names: Sequence[str], data: Any, X: Any, y: Any, *options: Any) -> "Arguments":
        return cls(data, X, y, dict(zip(names, options, strict=True)))

    @property
    def flat(self) -> tuple[Any, ...]:
        return self.data, self.X, self.y, *self.options.values()

    @property
    def length(self) -> int:
        return len(self.X if self.data is None else self.data)

    def take(self, rows: Array) -> "Arguments":
        return self.of(list(self.options), *(_taken(value, rows) for value in self.flat))


def _taken(value: Any, rows: Array) -> Any:
    if isinstance(value, Censored):
        return Censored(value.lower[rows], value.upper[rows])
    return value.iloc[rows] if hasattr(value, "iloc") else value[rows] if np.ndim(value) else value


def _joined(values: Sequence[Any]) -> Any:
    if isinstance(values[0], Censored):
        return Censored(np.concatenate([v.lower for v in values]), np.concatenate([v.upper for v in values]))
    if any(hasattr(value, "iloc") for value in values):
        import pandas as pd

        return pd.concat([v if hasattr(v, "iloc") else pd.Series(v) for v in values], ignore_index=True)
    return np.concatenate(values) if np.ndim(values[0]) else values[0]


def joined(pieces: Sequence[Arguments]) -> Arguments:
    return Arguments.of(list(pieces[0].options), *map(_joined, zip(*(piece.flat for piece in pieces), strict=True)))


def without_rows(design: Design) -> Design:
    """All that says how the columns are stored."""
    sparse = None if design.sparse is None else design.sparse[:0]
    return dataclasses.replace(design, length=0, dense=(), sparse=sparse, rows=None)


class Reader(NamedTuple):
    """What every piece is read with. `formulas` has the main one first, if there is one."""

    model: Model
    text: str | None
    intercept: bool
    formulas: Sequence[Any]
    levels: tuple[Any, ...] | None = None
    # Whether X is known to have no missing or infinite cell.
    is_complete: bool = False

    def read(self, kind: type["Taught"], piece: Arguments) -> tuple["Taught", list[Design], Response | None]:
        """There is no response if no row is usable."""
        inputs = kind(self, piece.options)
        try:
            return inputs, *inputs.read(self.model, self.text, piece.data, piece.X, piece.y, None)
        except NoRowsError:
            return inputs, [], None


class Taught(Inputs):
    """Inputs whose transforms have their state already."""

    streamed = True

    def __init__(self, reader: Reader, options: dict[str, Any]) -> None:
        super().__init__(reader.intercept, options)
        self._taught, self.levels = list(reader.formulas), reader.levels
        self._is_complete = reader.is_complete

    def _formula(self, text: str, context: Mapping[str, Any] | None) -> Any:
        formula = copy.copy(self._taught.pop(0))
        formula.state, formula.unportable = copy.deepcopy(formula.state), set()
        return formula

    def _unknown_rows(self, design: Design) -> tuple[Array | None, Array | None]:
        return (None, None) if self._is_complete else super()._unknown_rows(design)


class Piece(Taught):
    """Inputs whose factors and response have their levels too."""

    _is_checked = True

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        return [reading.design(used) for reading in readings]

    def _levels(self, model: Model, labels: Labels, used: Array | None) -> Array:
        return labels.positions(self.levels or ()).astype(float)


class Surveyed(Taught):
    """Inputs that only note their `factors`, the response among them if it has labels."""

    def __init__(self, reader: Reader, options: dict[str, Any]) -> None:
        super().__init__(reader, options)
        self.factors: dict[tuple[int, str], Labels] = {}

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        for number, reading in enumerate(readings):
            self.factors |= {(number, name): labels for name, labels in reading.labels.items()}
        return []

    def _levels(self, model: Model, labels: Labels, used: Array | None) -> Array:
        self.factors[-1, ""] = labels
        return np.zeros(len(labels))
