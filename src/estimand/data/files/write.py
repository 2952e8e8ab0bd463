"""Columns as CSV in UTF-8 that is safe to open in a spreadsheet or to print on a terminal."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.files import arrays
from estimand.data.files.ahead import map_ahead
from estimand.numerics.types import Array

# All but the tab, the line feed and the carriage return.
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"(?i)^\s*[-+]([\p{Sc}\d.,'%\s\p{Zs}]*(e[-+]?\d+)?|inf|infinity)\s*$"
# Some readers take the rest of a line after # for a comment.
_NEEDS_QUOTES = r'[",\r\n#]'
_WORTH_A_LOOK = rf"{_CONTROL}|{_NEEDS_QUOTES}|^\s*([+=@]|-.*[^\d.])"


def _joined(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    texts = (arrays.from_texts([part])[0] if isinstance(part, str) else part for part in (*parts, separator))
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def _where(rows: Array, chosen: pa.Array, others: pa.Array) -> pa.Array:
    return pc.if_else(arrays.from_numpy(rows), chosen, others)


def _escaped_for_spreadsheets(texts: pa.Array) -> pa.Array:
    """A spreadsheet would run some text as a formula, and a terminal would obey control characters."""
    is_formula = arrays.matching(texts, _FORMULA) & ~arrays.matching(texts, _NUMBER)
    texts = pc.replace_substring_regex(texts, _CONTROL, "\ufffd")
    # A carriage return stays where it ends a line. No null byte is left by now, so one can hold its place.
    for old, new in (("\r\n", "\0"), ("\r", "\ufffd"), ("\0", "\r\n")):
        texts = pc.replace_substring(texts, old, new)
    return _where(is_formula, _joined("'", texts), texts)


def _text_cells(texts: pa.Array) -> pa.Array:
    if not (odd := arrays.matching(texts, _WORTH_A_LOOK)).any():
        return texts
    cells = _escaped_for_spreadsheets(arrays.take(texts, np.flatnonzero(odd)))
    quoted = _joined('"', pc.replace_substring(cells, '"', '""'), '"')
    cells = _where(arrays.matching(cells, _NEEDS_QUOTES), quoted, cells)
    return pc.replace_with_mask(texts, arrays.from_numpy(odd), cells)


def _cells(column: pa.Array) -> pa.Array:
    if column.type == pa.string():
        return _text_cells(column)
    texts = column.cast(pa.string())
    if pa.types.is_floating(column.type) and (arrays.to_numpy(pc.equal(pc.floor(column), column))).any():
        return pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")  # or it would be read back as an integer
    return texts


def as_arrow(column: Array) -> pa.Array:
    """Numbers, or else text. What is missing is null."""
    if column.dtype.kind in "iuf":
        return arrays.from_numpy(column, ~np.isnan(column))
    # NumPy would round an array's entries, and leave some out.
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.tolist())
    return arrays.from_texts([None if cell is None or cell != cell else str(cell) for cell in cells])


def _lines(columns: Sequence[pa.Array]) -> memoryview:
    """Every cell is followed by a comma, and the last of a row becomes its line's end. That spares a second join."""
    ends, codes = arrays.offsets_and_bytes(_joined(*map(_cells, columns), "", separator=","))
    codes = codes.copy()
    codes[ends[1:] - 1] = ord("\n")
    return codes.data


def write_batches(file: BinaryIO, names: Sequence[str], batches: Iterable[Sequence[pa.Array]]) -> None:
    """Each batch is some rows of the named columns."""
    header = _text_cells(arrays.from_texts(names)).to_pylist()
    file.write(f"{','.join(header)}\n".encode())
    file.writelines(map_ahead(_lines, batches))
    file.flush()


def write_csv(file: BinaryIO, names: Sequence[str], blocks: Iterable[Iterable[Array]]) -> None:
    write_batches(file, names, (list(map(as_arrow, block)) for block in blocks))
