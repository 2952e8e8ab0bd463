"""Read new rows in the way that a regression's own were read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.design import Design, from_columns, from_matrix
from estimand.data.frames import Frame, is_frame
from estimand.data.pairing import check_paired
from estimand.errors import DataError
from estimand.methods.regression.inputs import Inputs, second_source
from estimand.methods.regression.missing import either, incomplete_rows, missing_values
from estimand.numerics.types import Array


class NewRows(NamedTuple):
    designs: Sequence[Design]
    offset: Array | None
    trials: Array | None
    precision: Array | None
    length: int
    # The rows with nothing missing, if that is not all of them.
    rows: Array | None


def _new_matrix(inputs: Inputs, new: Any) -> Design:
    if inputs.x_columns is not None and is_frame(new):
        return from_columns(Frame(new), inputs.x_columns, inputs.intercept)
    if not (is_frame(new) or hasattr(new, "tocsr")) and np.ndim(new) < 2:
        new = np.reshape(new, (1, -1) if inputs.width > 1 else (-1, 1))
    design = from_matrix(new, inputs.intercept)
    if (width := len(design.names) - inputs.intercept) != inputs.width:
        raise DataError(f"the new rows have {width} columns, but X had {inputs.width}")
    return design


def read_new(
    inputs: Inputs, new: Any, like: Sequence[Design], offset: Any, trials: Any, precision: Any, trusting: bool = False
) -> NewRows:
    """`like` has the fitted designs, whose columns the new ones must store in the same way.

    `trusting` takes a matrix to be complete without looking.
    """
    check_paired({"new": new, "offset": offset, "trials": trials, "precision_weights": precision})
    readings, designs, missing = [], [], None
    if inputs.formula is None:
        designs = [_new_matrix(inputs, new)]
        length = len(designs[0])
        missing = incomplete_rows(designs[0])[0] if length and not trusting else None
        frame = second_source(new, designs[0]) if inputs.second_formulas else None
    else:
        readings, frame = [inputs.formula.read(new, response=False)], new
        length = len(readings[0].missing)
    readings += [formula.read(frame, response=False) for formula in inputs.second_formulas]
    options = (("offset", offset, True), ("trials", trials, True), ("precision_weights", precision, False))
    columns = [inputs.new_option(name, given, new, length, required) for name, given, required in options]
    if inputs.formula is not None and (own := readings[0].offset) is not None:
        columns[0] = own if columns[0] is None else columns[0] + own
    for reading in readings:
        missing = either(missing, reading.missing)
    for column, (name, *_) in zip(columns, options, strict=True):
        missing = missing if column is None else either(missing, missing_values(column, name))
    used = ~missing if missing is not None and missing.any() else None
    designs += [reading.design(used) for reading in readings]
    designs = [design.stored_like(fitted) for design, fitted in zip(designs, like, strict=True)]
    if used is None:
        return NewRows(designs, columns[0], columns[1], columns[2], length, None)
    rows = np.flatnonzero(used)
    offset, trials, precision = (None if column is None else column[rows] for column in columns)
    return NewRows([design.take(rows) for design in designs], offset, trials, precision, length, rows)
