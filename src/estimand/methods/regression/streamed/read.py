"""A regression's inputs from a stream: the solvers start on a pilot, and their sums run over every piece."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.arguments import Arguments, Pieces
from estimand.data.columns import needs_memory
from estimand.data.design import Design
from estimand.data.levels import in_order
from estimand.data.parts import Parts, column_names, used_as
from estimand.errors import DataError
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.inputs import BY_ROW, Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.response import Response
from estimand.methods.regression.solution import RegressionSolution
from estimand.methods.regression.streamed.pieces import Piece, PieceReader, TrainedInputs, without_rows
from estimand.methods.regression.streamed.pilot import PILOT_ROWS, draw, tie_breakers

T = TypeVar("T")

_PILOT_CELLS = 1 << 22


def _blank(most_cells: int, basis: Basis) -> Basis:
    blank = basis.over(without_rows(basis.design))
    blank.block_cells = min(blank.block_cells, most_cells)
    return blank


class Stream(NamedTuple):
    """All the rows, of total weight `n`. `designs` says how many of those each piece has."""

    parts: Parts
    reader: PieceReader
    n: float
    rows: int
    designs: int
    pilot: Arguments
    on_logs: bool = False

    def blank(self, predictors: Predictors) -> Predictors:
        return predictors.map(functools.partial(_blank, self.parts.most_cells))

    def fold(self, predictors: Predictors | None, work: Callable[[Any, Response], T], merge: Callable[[T, T], T]) -> T:
        """Merge what `work` makes of each piece, as the same predictors on its rows and as a response."""
        reader, on_logs = self.reader, self.on_logs
        blank = predictors and self.blank(predictors)
        like = [basis.design for basis in dict.fromkeys(blank.bases)][: self.designs] if blank else []

        def one(piece: Arguments, start: int) -> T | None:
            _, designs, response = reader.read(Piece, piece)
            if response is None:
                return None
            stored = [design.stored_like(other) for design, other in zip(designs, like, strict=False)]
            return work(blank and blank.over(stored), response.logged() if on_logs else response)

        return self.parts.fold(one, merge)


class Pilot(Response):
    """Its columns are the pilot's, and `n` and `stream` are for all the rows. `take` gives a plain response."""

    stream: Stream

    @classmethod
    def of(cls, response: Response, stream: Stream) -> "Pilot":
        pilot = cls(*response)
        pilot.stream = stream
        return pilot

    @property
    def is_pilot(self) -> bool:
        return True

    @property
    def n(self) -> float:
        return self.stream.n

    @property
    def n_rows(self) -> int:
        return self.stream.rows

    def logged(self) -> Response:
        return self.of(super().logged(), self.stream._replace(on_logs=True))

    def fold_beside(self, predictors: Any, work: Callable[[Any, Response], T], merge: Callable[[T, T], T]) -> T:
        return self.stream.fold(predictors, work, merge)

    def fold_as(self, whole: Any, work: Callable[[Any], T], merge: Callable[[Any, Any], Any]) -> T:
        blank = whole.on(self.stream.blank(whole.predictors), Response(np.empty(0)))  # workers get no rows of ours
        return self.stream.fold(whole.predictors, lambda own, rows: work(blank.on(own, rows)), merge)


def on_same_pilot(
    solution: RegressionSolution, options: Mapping[str, Any], other: Response
) -> RegressionSolution | None:
    """A solution as if it had started from the other response's pilot, or None if they are not of the same rows.

    `options` are its inputs' own. It raises a `DataError` if it needs a column that the pilot lacks.
    """
    own = solution.response
    if not (isinstance(own, Pilot) and isinstance(other, Pilot) and own.n == other.n):
        return None
    moved, pilot = copy.copy(solution), other.stream.pilot
    given = {
        name: pilot.options.get(name) if how == BY_ROW or name == "weights" else how for name, how in options.items()
    }
    _, designs, response = own.stream.reader.read(Piece, pilot._replace(options=given))
    assert response is not None
    moved.predictors = moved.predictors.over(
        [d.stored_like(old) for d, old in zip(designs, moved.designs, strict=True)]
    )
    moved.response = response.logged() if moved.on_logs else response
    return moved


def _formulas(model: RegressionModel, text: str | None, context: Mapping[str, Any] | None) -> list[Any]:
    texts = [text] * (text is not None) + [*model.formulas.values(), *model.rival_formulas]
    if not texts:
        return []
    from estimand.methods.formulas.formula import Formula

    return [Formula(own, context) for own in texts]  # type: ignore[arg-type]


def _narrowed(given: Arguments, formulas: Sequence[Any]) -> Arguments:
    """With only the columns that the call names, read as it uses them."""
    if (columns := column_names(given.data)) is None:
        raise TypeError("a formula needs a table with named columns")
    for formula in formulas:
        given = given._replace(data=used_as(given.data, "categories", formula.categories(columns)))
    if any(formula.parsed.has_dot for formula in formulas):
        return given
    named = set(given.column_names)
    for formula in formulas:
        # Here, a misspelt name can still be compared with all the columns.
        formula.check_names(columns)
        named.update(formula.columns_read(columns))
    return given._replace(data=given.data[[name for name in columns if name in named] or columns[:1]])


def _check_row_by_row(formulas: Sequence[Any], trained: Sequence[Any]) -> None:
    """An expression such as `x - x.mean()` would mean something else in each piece."""
    for formula, before in zip(formulas, trained, strict=True):
        if untrained := [key for key, state in formula.state.items() if state and key not in before.state]:
            raise needs_memory(f"{untrained[0]}, written this way,")
        if formula.unportable:
            raise needs_memory(f"{min(formula.unportable)}, unlike center(...) and scale(...),")


def read_stream(
    model: RegressionModel, text: str | None, pieces: Pieces, intercept: bool, context: Mapping[str, Any] | None
) -> tuple[Inputs, list[Design], Response]:
    formulas = _formulas(model, text, context)
    if text is not None:
        pieces = pieces._replace(given=_narrowed(pieces.given, formulas))
    parts, table = pieces.parts(), pieces.given.table
    if len(parts) <= PILOT_ROWS:
        rows, inputs = Arguments.joined(parts.fold(lambda piece, start: [piece], operator.iadd)), Inputs(intercept)
        return inputs, *inputs.read(model, text, rows, context)

    for formula in formulas:
        from estimand.methods.regression.streamed.transforms import train

        if column_names(table) is None:
            raise DataError("a parameter's formula needs named columns; pass X as a Dask frame")
        train(formula, table)
    reader, width = PieceReader(model, text, intercept, formulas), 1 if table.ndim == 1 else table.shape[1]
    survey, pilot = draw(parts, reader, min(max(_PILOT_CELLS // width, 4 * width), PILOT_ROWS))
    for (number, grouping), levels in survey.groups.items():
        formulas[number].groups = formulas[number].groups | {grouping: tuple(in_order(levels))}
    reader = reader._replace(weighting=survey.weighting)
    n = survey.n if survey.weighting is None else survey.weighting.n
    while True:
        inputs, designs, response = reader.read(TrainedInputs, pilot)
        assert response is not None
        read = [*inputs.formulas, *inputs.rival_formulas]
        trained = reader._replace(formulas=read, levels=inputs.levels, is_complete=not survey.missing)
        _check_row_by_row(read, formulas)
        if model.is_curve or not (more := tie_breakers(parts, trained, designs, response)):
            break
        pilot = Arguments.joined([pilot, *more])
    inputs.n_missing, inputs.length = survey.missing, len(parts)
    return inputs, designs, Pilot.of(response, Stream(parts, trained, n, survey.rows, len(designs), pilot))
